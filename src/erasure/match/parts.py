"""Parts of a value: what a text splitter, a preview or a later write has left of it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from ..model.values import EMAIL, ID, KEYED_ID
from .candidates import BINARY, PART, TWO_PARTS, Candidate, Form, Stretch, words_in
from .letters import ACCENTS, MARKS, letters_in, skeleton_of
from .sieve import compiled

SHORTEST_ANCHOR, LONGEST_ANCHOR = 5, 16  # letters
TELLING, SURELY_TELLING = 8, 40  # letters: the least of half a value, and enough of any
LONGEST_OTHER_NAME = 13  # letters; a longer field that the value starts with has been cut short
SHORTEST_CUT_ID = 16  # letters; the start of a shorter id is the start of many others
NEXT_CHUNK = 8192  # bytes
CUT = rb"""[\0-\x09\x0e-\x1f"]|'(?![A-Za-z])|(?<![A-Za-z])'"""  # what ends a field
# In a binary record a few bytes of the next header, which may look like letters, come before one.
CUT_AFTER = rb"[^0-9A-Za-z\x80-\xff]{0,5}?(?:%s|\Z)|(?:[^ ].{0,2})?[\0-\x08\x0e-\x1d]" % CUT
ANY_CUT = rb"""[\0-\x1f"'+]|[ ,]{8}"""
ENDS_LINE = rb"[ ,]*\r?\n"
PROSE = r"""(?:[^"'\0-\x09\x0e-\x1f]|(?<=\w)'(?=\w)){20}"""


def own_letters(form: Form) -> int:
    """How much of its skeleton is the person's own: a domain is shared by many."""
    return len(skeleton_of(form.plain.rpartition(b"@")[0])) if form.kind == EMAIL else len(form.skeleton)


def part_anchors(form: Form) -> Iterator[tuple[bytes, int]]:
    """(anchor, offset). One of two parts has half of the value, and a long part has any stretch."""
    skeleton, own = form.skeleton, own_letters(form)
    if form.plain.lstrip(b"+").isdigit() or (form.kind in (ID, KEYED_ID) and own < SHORTEST_CUT_ID):
        return
    half = (own + 1) // 2
    spans = [(0, half), (own - half, own), *((at, at + LONGEST_ANCHOR) for at in range(24, own - 24, 24))]
    if form.kind == EMAIL:
        spans[:2] = (0, max(half, TELLING)), (own - half, own + 4)
    elif half < SHORTEST_ANCHOR and len(words := form.plain.split()) > 1:  # it is cut between its words
        first, last = (len(skeleton_of(word)) for word in (words[0], words[-1]))
        spans = [(0, first) if first > last else (own - last, own)]
    for start, end in spans:
        anchor = skeleton[start:end][:LONGEST_ANCHOR]
        is_prefix = form.kind == ID and anchor.isalpha() and re.fullmatch(rb"\S*[_:-]\d\S*", form.plain)
        if len(anchor) >= 3 and not is_prefix:
            yield anchor, start


def shared_length(one: bytes, other: bytes) -> int:
    """Of their common start."""
    size = min(len(one), len(other))
    difference = int.from_bytes(one[:size], "big") ^ int.from_bytes(other[:size], "big")
    return size - (difference.bit_length() + 7) // 8


def part_around(form: Form, offset: int, skeleton: bytes, at: int) -> tuple[int, int]:
    """The span of the form's skeleton that stands around its anchor, which is at `at` in a text's."""
    back = shared_length(form.skeleton[:offset][::-1], skeleton[max(0, at - offset) : at][::-1])
    return offset - back, offset + shared_length(
        form.skeleton[offset:], skeleton[at : at + len(form.skeleton)]
    )


def parts_at(spot: Stretch, forms: Sequence[Form]) -> Iterator[Candidate]:
    """The letters may run on into the next field by chance, so those of the fullest field count."""
    (form,), plain = forms, spot.plain
    if not may_be_cut(spot):
        return
    longest = max(
        compiled(CUT).split(plain[spot.start : spot.end]), key=lambda piece: len(skeleton_of(piece))
    )
    start = plain.index(longest.strip(b" ,"), spot.start)
    first = spot.skipped + len(skeleton_of(plain[spot.start : start]))
    spot, last = (
        spot._replace(start=start, end=start + len(longest.strip(b" ,"))),
        first + len(skeleton_of(longest)),
    )
    is_head, is_tail = first == 0, last == len(form.skeleton)
    if is_head and is_tail:
        return
    may_have_a_tag = is_head and form.kind == EMAIL and plain.startswith(b"+", spot.end)
    if may_have_a_tag or ((is_head or starts_field(spot)) and (is_tail or ends_field(spot))):
        found = spot.candidate(form, PART)
        found.span = first, last
        yield found
    if is_head and (ends_field(spot) or compiled(ENDS_LINE).match(plain, spot.end)):
        yield from two_parts(form, ((spot, tail) for tail in spots_near(spot, form.skeleton[last:][:24])))
    elif is_tail and (starts_field(spot) or b"\n" in plain[max(0, start - 40) : start]):
        yield from two_parts(form, ((head, spot) for head in spots_near(spot, form.skeleton[:first][-24:])))


def may_be_cut(spot: Stretch) -> bool:
    """A quick test that most leads in running text fail. A value's start needs a cut behind it."""
    plain, start, end = spot[:3]
    low = start - 40 if spot.skipped else start
    is_at_an_end = low <= 0 or end + 8 >= len(plain)
    return is_at_an_end or bool(compiled(ANY_CUT).search(plain, low, end + 8))


def ends_field(spot: Stretch) -> bool:
    return bool(compiled(CUT_AFTER).match(spot.plain, spot.end))


def starts_field(spot: Stretch) -> bool:
    return bool(compiled(CUT_AFTER).match(spot.plain[max(0, spot.start - 8) : spot.start][::-1]))


def spots_near(spot: Stretch, letters: bytes) -> Iterator[Stretch]:
    if letters in spot.letters_around(NEXT_CHUNK):
        pattern = (rb"[ ,.@/+()%s-]{0,3}" % MARKS).join(re.escape(bytes([byte])) for byte in letters)
        low, high = max(0, spot.start - NEXT_CHUNK), spot.end + NEXT_CHUNK
        for match in compiled(b"(?i)" + pattern).finditer(spot.plain, low, high):
            if not spot.start <= match.start() < spot.end:
                yield spot._replace(start=match.start(), end=match.end())


def is_wrapped(head: Stretch, tail: Stretch) -> bool:
    """Whether a line was wrapped between two parts, and both lines start alike, as with a time."""
    wrapped = compiled(ENDS_LINE + rb"([^\n]{1,120})").fullmatch(
        head.plain, head.end, max(head.end, tail.start)
    )
    line = (
        compiled(rb"[\n\x1f]").split(head.plain[max(0, head.start - 512) : head.start])[-1]
        if wrapped
        else b""
    )
    return bool(wrapped and re.sub(rb"\d", b"0", line).startswith(re.sub(rb"\d", b"0", wrapped[1])))


def two_parts(form: Form, pairs: Iterable[tuple[Stretch, Stretch]]) -> Iterator[Candidate]:
    """Without what lies between them, but for a line break or the end of a field."""
    for head, tail in pairs:
        if (wrapped := is_wrapped(head, tail)) or (ends_field(head) and starts_field(tail)):
            first, second = head.candidate(form, TWO_PARTS), tail.candidate(form, TWO_PARTS)
            stored = first.stored + ("\n" if wrapped else "\x1f") + second.stored
            yield Candidate(
                form, TWO_PARTS, first.before, stored, second.after, first.has_edges and second.has_edges
            )


def is_not_telling(found: Candidate) -> bool:
    """It takes over half, the value's own punctuation, and more than a word that others have too."""
    form, (start, end), own = found.form, found.span, own_letters(found.form)
    letters = len(form.skeleton[start:end].decode("utf-8", "ignore"))
    if found.typed.translate(None, ACCENTS) not in form.typed.translate(None, ACCENTS):
        return True
    if form.kind == EMAIL:
        has_sign = "@" in found.stored or found.precedes("@")
        return not (has_sign and letters >= TELLING and 2 * (min(end, own) - start) > own)
    words = sorted(map(len, map(letters_in, words_in(found.stored))))
    is_varied = len(words_in(form.text)) < 2 or sum(words[:-1]) >= 2
    return letters < SURELY_TELLING and not (letters >= TELLING and 2 * (end - start) > own and is_varied)


def is_a_shorter_value(found: Candidate) -> bool:
    """Anna is not what is left of Hanna, unless something was written over it or says that it is cut."""
    (start, end), size = found.span, len(found.form.skeleton)
    if end - start >= SURELY_TELLING or found.precedes(r"\.\.\.|\0\0") or found.follows(r"\.\.\.|\0\0"):
        return False
    if (not start and found.joined_before) or (end == size and found.joined_after):
        return found.has_edges
    if found.has_edges and found.is_whole_field:
        return (
            bool(start)
            or end <= LONGEST_OTHER_NAME
            or size - end <= 3
            or (found.form.kind == ID and size - end < 8)
        )
    return max(start, size - end) <= 2


def has_a_plus_tag(found: Candidate) -> bool:
    domain = re.escape(found.form.text.rpartition("@")[2])
    is_mailbox = found.span == (0, own_letters(found.form)) and not found.follows(r"[\w.]")
    return is_mailbox and bool(re.match(rf"(?i)\+[\w.-]+@{domain}(?![\w-])", found.after))


def is_wrapped_in_a_log(found: Candidate) -> bool:
    return found.holds(r"\n") and not (found.joined_before or found.joined_after)


def is_not_cut_prose(found: Candidate) -> bool:
    """A splitter cuts running text. Two short fields of two records are two people's."""
    if found.has_edges and (found.joined_before or (found.joined_after and len(found.form.skeleton) <= 24)):
        return True
    if found.has_edges and found.is_name and (found.follows(r"[A-Z][a-z]+ ") and found.precedes('"')):
        return True
    return not (found.follows(PROSE) or (found.precedes(PROSE) and found.follows(rf"\w |{BINARY}")))
