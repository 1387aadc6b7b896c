"""A cut-off part is not an all-clear. A part that goes on as other text is somebody else."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from .letters import ACCENTS, CONTROLS, NO_LETTERS, skeleton_of
from .sieve import Sieve, compiled, positions
from .spellings import AS_GIVEN, MIDDLE_NAME, REACCENTED, RESPACED
from .words import Found, Match, WordForm

CUT_OFF = Match(True, "a telling part of the value is there, cut off or partly overwritten")
IN_TWO = Match(True, "two parts that add up to the value are in neighbouring fields")
FIELD_ENDS = CONTROLS + b"\t\"'"
FLAT = bytes.maketrans(FIELD_ENDS, bytes(len(FIELD_ENDS))).lower()
SHORT, ANCHOR = 5, 16  # bytes: a shorter anchor has to end its field, and a longer one is not needed
TELLING, SURELY_TELLING = 8, 40  # letters: the least of half a value, and enough of any
NEAR, NEXT_COLUMN, LINE = 8192, 64, 512  # bytes between two chunks, between two columns, and in a line

# These read away from a part, so what stands before it is reversed. BINARY is a byte that is no text.
# In a binary record a few bytes of the next header, which may look like letters, come before one.
BINARY = rb"[\0-\x08\x0e-\x1f]"
FIELD_END = rb"""[ \r\n]{0,3}(?:\.\.\.)?(?:["'\t]|%s)""" % BINARY
HEADER = rb"(?:[^ ].{0,2})?%s" % BINARY
PROSE = rb"""[^"\0-\x08\x0e-\x1f]{20}"""
GOES_ON = rb",? +(?![\w.]+=)[\w\x80-\xff]|[.@_-]\w|[a-z]{4}"
WENT_ON = rb" +[\w,.\x80-\xff]|[.@_-]\w"
WITH_MIDDLE_NAME = rb"(?<![A-Za-z])(?i:%s) [A-Z\x80-\xff][A-Za-z\x80-\xff]*\.? (?i:%s)(?![a-z])"
REDIS_FIELD = rb"\r\n\$\d+\r\n"  # in its log, this starts the next word of one command
NEXT_RECORD = rb"[{}]|- |\A[^:=\0-\x08\x0e-\x1f]*\n[^:=\0-\x08\x0e-\x1f]*\Z"


def shared_length(one: bytes, other: bytes) -> int:
    """Of their common start."""
    size = min(len(one), len(other))
    difference = int.from_bytes(one[:size], "big") ^ int.from_bytes(other[:size], "big")
    return size - (difference.bit_length() + 7) // 8


class Written:
    """A value with its own punctuation, which a part has to share."""

    def __init__(self, form: WordForm) -> None:
        self.needle = form.needle
        self.text = form.plain.translate(FLAT, ACCENTS).strip(NO_LETTERS.replace(b"+", b""))
        address = re.fullmatch(rb"(\S+)@\S+", self.text)
        self.own = address.end(1) if address else len(self.text)  # a domain is shared by many

    def anchors(self) -> Iterator[tuple[bytes, int]]:
        """(anchor, offset). One of two parts has half of the value, and a long part has any stretch."""
        half = (self.own + 1) // 2
        if self.own >= 2 * SHORT:
            yield self.text[: min(half, ANCHOR)], 0
            # A splitter drops the space at which it cuts, and that may be the very middle.
            start = len(self.text) - len(self.text[self.own - min(half, ANCHOR) :].lstrip(NO_LETTERS))
            yield self.text[start : start + ANCHOR], start
            yield from ((self.text[at : at + ANCHOR], at) for at in range(24, self.own - 24, 24))
        elif self.own < len(self.text):
            yield self.text[: self.own + 2], 0
        elif (space := self.text.rfind(b" ")) > 0:
            yield (self.text[:space] + b"\0", 0) if space >= half else (b"\0" + self.text[space + 1 :], space)

    def has_middle_name(self, near: bytes) -> bool:
        first, _, last = self.text.partition(b" ")
        has_both = last and first in (lower := near.lower()) and last in lower  # which spares the pattern
        return bool(has_both and re.search(WITH_MIDDLE_NAME % (re.escape(first), re.escape(last)), near))

    def splits_word(self, at: int) -> bool:
        return 0 < at < len(self.text) and len(skeleton_of(self.text[at - 1 : at + 1])) == 2

    def is_telling(self, start: int, end: int) -> bool:
        """Over half of it, and more than one word: others have the same first or last name."""
        own = self.text[start : min(end, self.own)]
        letters = len(skeleton_of(self.text[start:end]).decode("utf-8", "ignore"))
        words, all_words = (re.findall(rb"[\w\x80-\xff]+", text) for text in (own, self.text[: self.own]))
        varied = len(all_words) < 2 or sum(sorted(map(len, words))[:-1]) >= 2
        return letters >= SURELY_TELLING or (letters >= TELLING and 2 * len(own) > self.own and varied)


class Part:
    """As much of a value as stands at one place in a text."""

    def __init__(self, value: Written, text: bytes, origin: int, start: int, end: int) -> None:
        """The whole value would start at `origin`, and `start` and `end` are offsets into it."""
        self.value, self.start, self.end = value, start, end
        self.first, self.last = origin + start, origin + end
        self.before, self.after = (
            text[max(0, self.first - 32) : self.first][::-1],
            text[self.last : self.last + 32],
        )

    def is_cut(self, at: int, beyond: bytes) -> bool:
        """Whether its field ends on the side where the value would go on at `at`."""
        if at in (0, len(self.value.text)):
            return True
        if not self.value.splits_word(at):
            longer_number = beyond[:1].isdigit() and self.value.text[at - (at == self.end)] in b"0123456789"
            return bool(compiled(FIELD_END if longer_number else FIELD_END + b"|" + HEADER).match(beyond))
        # Anna is not what is left of Hanna, unless something was written over it.
        missing = at if at == self.start else len(self.value.text) - at
        return bool(compiled(FIELD_END).match(beyond)) and (missing > 2 or beyond.count(0, 0, 4) > 1)

    def stands_alone(self) -> bool:
        return not (compiled(WENT_ON).match(self.before) or compiled(GOES_ON).match(self.after))


def adds_up(head: Part, tail: Part, text: bytes) -> Match | None:
    """Whether two parts are one value: in two lines, two columns or two chunks of a longer text."""
    between = text[min(head.last, tail.last) : max(head.first, tail.first)]
    in_word = head.value.splits_word(head.end) and head.value.splits_word(tail.start)
    if head.last < tail.first and (wrapped := compiled(rb"\W*\n([^\n]{1,120})").fullmatch(between)):
        line = text[max(0, head.first - LINE) : head.first].rpartition(b"\n")[2].rpartition(b"\x1f")[2]
        shapes = [compiled(rb"\d").sub(b"0", part) for part in (line, wrapped[1])]
        if shapes[0].startswith(shapes[1]):  # both lines have the same prefix, such as a time
            return Match(False, RESPACED)
    between = compiled(REDIS_FIELD).sub(b"\t", between)
    columns = len(between) <= NEXT_COLUMN and not in_word and not compiled(NEXT_RECORD).search(between)
    if columns and head.stands_alone() and tail.stands_alone():
        return IN_TWO
    ends = compiled(FIELD_END + b"|" + HEADER).match(head.after) and compiled(PROSE).match(head.before)
    starts = compiled(rb"%s|[^ ]?%s%s" % (FIELD_END, BINARY, b"" if in_word else rb"|\w")).match(tail.before)
    return IN_TWO if ends and starts and not compiled(rb"[a-z]{4}").match(tail.after) else None


class PartMatcher:
    """Finds half of a value, follows it as far as it goes, and looks at how it ends."""

    def __init__(self, forms: list[WordForm], numpy: Any) -> None:
        self.owners: dict[bytes, list[tuple[Written, int]]] = defaultdict(list)
        for form in forms:
            if form.spelling.how in (AS_GIVEN, REACCENTED) and not form.plain.lstrip(b"+").isdigit():
                value = Written(form)
                for anchor, offset in value.anchors():
                    self.owners[anchor].append((value, offset))
        self.sieves = Sieve.by_length(self.owners, numpy)

    def search(self, plain: bytes, found: Found) -> None:
        text = plain
        for accent in ACCENTS if self.sieves else ():  # quicker than `translate`, as they are few
            text = text.replace(bytes([accent]), b"")
        flat = text.translate(FLAT)
        for anchor, at in (hit for sieve in self.sieves for hit in sieve.find(flat)):
            for value, offset in self.owners[anchor]:
                if value.needle not in found:
                    origin, size = at - offset, len(value.text)
                    middle = offset + 1  # an anchor may start with the end of a field
                    start = middle - shared_length(
                        value.text[:middle][::-1], flat[max(0, origin) : at + 1][::-1]
                    )
                    end = middle + shared_length(value.text[middle:], flat[at + 1 : origin + size])
                    if end - start < size:
                        found.add(value.needle, self.judge(Part(value, text, origin, start, end), text, flat))

    def judge(self, part: Part, text: bytes, flat: bytes) -> Match | None:
        value, is_head = part.value, part.start == 0
        if value.has_middle_name(text[max(0, part.first - NEXT_COLUMN) : part.last + NEXT_COLUMN]):
            return Match(True, MIDDLE_NAME)
        if compiled(rb"[ ,.]*[a-z]{4}|(?:[ ,.]+\w+){2} ").match(part.after if is_head else b""):
            return None
        cut = part.is_cut(part.start, part.before) and part.is_cut(part.end, part.after)
        if cut and value.is_telling(part.start, part.end):
            return CUT_OFF
        if not is_head and part.end < len(value.text):
            return None
        rest = (value.text[part.end :] if is_head else value.text[: part.start]).strip(NO_LETTERS)
        start = value.text.rfind(rest) if is_head else value.text.find(rest)
        low = max(0, part.first - NEAR)
        for at in positions(flat[low : part.last + NEAR], rest) if rest else ():
            other = Part(value, text, low + at - start, start, start + len(rest))
            if match := adds_up(part, other, text) if is_head else adds_up(other, part, text):
                return match
        return None
