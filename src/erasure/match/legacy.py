"""A value in bytes that are not UTF-8: code pages, wide encodings and integers.

These cannot be told from noise by looking, so encodings and letter case are spelled out in the
needle. A lossy "anchor" finds candidates quickly, and an exact test decides.
"""

from __future__ import annotations

import functools
import itertools
import math
import re
import struct
import unicodedata
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from .letters import INVISIBLE, canonical, letters_in
from .sieve import Sieve, anchors_of, compiled
from .spellings import AS_GIVEN, DOUBTFUL, REORDERED, is_name, spellings_for
from .words import EXACT, Found, Match, after_letters

WIDE_CODECS = ("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
CODE_PAGES = (
    *("cp850", "cp852", "cp866", "cp874", "koi8-r", "mac-roman"),
    *(f"cp{number}" for number in range(1250, 1259)),
    *(f"iso8859-{number}" for number in (2, 5, 7, 15)),
)
EAST_ASIAN_CODE_PAGES = ("cp932", "cp936", "cp949", "cp950", "euc-jp")
MIXED = "mixed"  # Latin-1 beside UTF-8: what unescaping leaves of pickle protocol 0 or ascii()
INTEGER = "integer"
CHANCE_BITS = 46  # a form that says less turns up in a gigabyte of noise
EAST_ASIAN_TEXT = "[\\s -~\u2000-\u206f\u3000-\u30ff\u4e00-\u9fff\uac00-\ud7a3\uff00-\uffef]*"
MAYBE_CHANCE = Match(True, "a match among random-looking bytes may be chance; try a longer value")

# A fold is (table, bytes to drop). In most scripts and encodings the two cases of a letter differ
# only outside the bits 0x0E, so those are kept. Spacing and quoting vary, so they are dropped.
SPACING = b"\0 \t\r\n+\"'"
NO_SPACING = bytes(byte not in SPACING for byte in range(256))
NARROW_FOLD = (bytes(range(128)).lower() + bytes(0x80 | byte & 0x0E for byte in range(128)), SPACING)
WIDE_FOLD = (bytes(byte & 0x0E for byte in range(256)), SPACING)
CASELESS_FOLD = (bytes(range(256)), SPACING)


class Letter(NamedTuple):
    """The byte strings that one character can be in one encoding."""

    choices: tuple[bytes, ...]
    repeats: int = 1


@functools.cache
def letter_of(char: str, codec: str) -> Letter:
    variants = {char, char.lower(), char.upper(), char.title(), char.upper().lower()}
    variants |= {"\u03c3": {"\u03c2"}, "\xdf": {"\u1e9e"}}.get(char.lower(), set())
    if char in "'\u2019":
        variants = set("'\u2019")
    if char.isspace():
        variants |= set(" \t\r\n+")
    if codec == "cp1258":  # Vietnamese keeps the tone as a separate mark
        parts = [unicodedata.normalize("NFD", variant) for variant in variants]
        variants |= {
            unicodedata.normalize("NFC", part.replace(mark, "")) + mark for part in parts for mark in part[1:]
        }
    choices = set()
    for variant in variants:
        with suppress(UnicodeEncodeError):  # this code page has no such letter
            latin = "latin-1" if max(variant) <= "\xff" else "utf-8"
            choices.add(variant.encode(latin if codec == MIXED else codec))
    # Lines are wrapped and indented at spaces; CSV and SQL double their quotes.
    return Letter(tuple(sorted(choices)), 200 if char.isspace() else 8 if char in "\"'\u2019" else 1)


def unicode_forms(value: str) -> set[str]:
    value = re.sub(r"(\s)\s+", r"\1", value)
    forms = {value, re.sub(f"[{INVISIBLE}]", "", value)}
    if canonical(value) != value.lower():
        forms.add(canonical(value))
    if re.search("[\xe7\xf6\xfc\u011f\u0131\u015f]", value.lower()) or value.isupper():  # maybe Turkish
        forms.add(value.replace("i", "\u0130").replace("I", "\u0131"))
    return {unicodedata.normalize(f, text) for text in forms for f in ("NFC", "NFD") if not text.isascii()}


def packed_forms(value: str) -> Iterator[bytes]:
    """An id or a phone number in a column that is not text."""
    if re.fullmatch(r"(?i)[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", value):
        yield bytes.fromhex(value.replace("-", ""))
    spelled = (letters_in(one.text).lstrip(b"0") for one in spellings_for(value) if one.how not in DOUBTFUL)
    for number in sorted({int(digits) for digits in spelled if 9 <= len(digits) <= 18 and digits.isdigit()}):
        sqlite_width = next(width for width in (4, 6, 8) if number < 1 << 8 * width - 1)
        yield number.to_bytes(sqlite_width, "big")
        yield from (struct.pack(code, number) for code in ["<d", "<q", *["<I", ">I"] * (number < 1 << 32)])
        if number >= 1 << 31:  # pickle gives it as many bytes as it needs
            yield bytes([0x8A, size := number.bit_length() // 8 + 1]) + number.to_bytes(size, "little")
        sevens = [number >> shift & 0x7F for shift in range(0, number.bit_length(), 7)]
        yield bytes([*(seven | 0x80 for seven in sevens[:0:-1]), sevens[0]])  # a rowid of SQLite


def encodings_of(value: str) -> Iterator[tuple[tuple[Letter, ...], str]]:
    for text in unicode_forms(value):
        for codec in (*WIDE_CODECS, MIXED, *CODE_PAGES, *EAST_ASIAN_CODE_PAGES * (max(text) >= "\u2e80")):
            if codec == MIXED and not re.search("[\x80-\xff]", text):
                continue
            if all(letter_of(char, codec).choices for char in sorted(set(text), reverse=True)):
                yield tuple(letter_of(char, codec) for char in text), codec
    for raw in packed_forms(value):
        yield tuple(Letter((bytes([byte]),)) for byte in raw), INTEGER


@functools.cache
def folded_letter(letter: Letter, fold: tuple[bytes, bytes]) -> tuple[bytes, ...]:
    return tuple(sorted({choice.translate(*fold) for choice in letter.choices}, key=len))


@functools.lru_cache(64)
def legacy_anchors(options: tuple[tuple[bytes, ...], ...]) -> set[bytes]:
    """Many encodings of a value fold to the same."""
    few = anchors_of(options, 2, 24)[1]
    return few if len(min(few)) >= 14 else anchors_of(options, 16, 24)[1]


class LegacyForm:
    """One value in one encoding, in any mix of letter cases."""

    def __init__(self, needle: int, letters: tuple[Letter, ...], codec: str, match: Match) -> None:
        self.needle, self.letters, self.codec, self.match = needle, letters, codec, match
        self.shortest = sum(len(letter.choices[0]) for letter in letters)
        cased = any(len(letter.choices) > 1 and letter.repeats == 1 for letter in letters)
        # Without its NUL bytes, wide Latin text is narrow.
        wide = codec in WIDE_CODECS and sum(len(one.choices[0].strip(b"\0")) == 1 for one in letters) < 9
        self.fold = CASELESS_FOLD if not cased else WIDE_FOLD if wide else NARROW_FOLD

    def anchors(self) -> set[bytes]:
        return legacy_anchors(tuple(folded_letter(letter, self.fold) for letter in self.letters[:24]))

    @functools.cached_property
    def pattern(self) -> re.Pattern[bytes]:
        source = b""
        for letter, same in itertools.groupby(self.letters):
            group, count = b"(?:%s)" % b"|".join(map(re.escape, letter.choices)), len(list(same))
            repeated = group + b"{%d,%d}" % (count, count * letter.repeats)
            source += repeated if letter.repeats > 1 else group * count
        return re.compile(source)

    def judge(self, data: bytes, start: int, end: int) -> Match | None:
        """A form that is short enough to turn up by chance counts only where it is not among noise."""
        if 8 * self.shortest - sum(math.log2(len(letter.choices)) for letter in self.letters) >= CHANCE_BITS:
            return self.match
        before, after = data[max(0, start - 48) : start], data[end : end + 48]
        around = before + data[start:end] + after
        if self.codec in (*WIDE_CODECS, INTEGER) and compiled(rb"[\s -~]{32,}").fullmatch(around):
            return None
        if len(set(before)) <= 30 >= len(set(after)):
            return self.match
        if self.codec == INTEGER:  # beside a vector, perhaps: after the header of a row of SQLite
            return MAYBE_CHANCE if compiled(rb"[\x03-\x08]\0?\x04.{0,6}\Z").search(before) else None
        text = around.decode("utf-8" if self.codec == MIXED else self.codec, "ignore")
        return self.match if re.fullmatch(EAST_ASIAN_TEXT, text) else None


class LegacyMatcher:
    def __init__(self, texts: dict[int, str], numpy: Any) -> None:
        self.owners: dict[tuple[bytes, bytes], dict[bytes, list[LegacyForm]]] = defaultdict(dict)
        self.forms = [
            LegacyForm(needle, letters, codec, Match(False, how))
            for needle, value in texts.items()
            for text, how in self.spellings(value)
            for letters, codec in dict(encodings_of(text)).items()
        ]
        for form in self.forms:
            for anchor in form.anchors():
                self.owners[form.fold].setdefault(anchor, []).append(form)
        self.sieves = {fold: Sieve.by_length(owners, numpy) for fold, owners in self.owners.items()}

    @staticmethod
    def spellings(value: str) -> list[tuple[str, str]]:
        """Latin-1 in another order is left to the search of plain text."""
        first, _, last = value.rpartition(" ")
        turned = [f"{last} {first}", f"{last}, {first}"] if is_name(value) and max(value) > "\xff" else []
        return [(value, AS_GIVEN), *((text, REORDERED) for text in turned)]

    def search(self, data: bytes, found: Found) -> None:
        for fold, sieves in self.sieves.items():
            folded = data.translate(*fold)
            hits = sorted((at, anchor) for sieve in sieves for anchor, at in sieve.find(folded))
            mask = data.translate(NO_SPACING) if hits else b""
            start = passed = 0
            for at, anchor in hits:
                start, passed = mask.find(1, after_letters(mask, start, at - passed)), at
                for form in (form for form in self.owners[fold][anchor] if found.get(form.needle) != EXACT):
                    reach = form.shortest + 800 * any(letter.repeats > 1 for letter in form.letters)
                    for match in form.pattern.finditer(data, max(0, start - reach), start + 2 * reach + 64):
                        found.add(form.needle, form.judge(data, *match.span()))


def looks_random(data: bytes) -> bool:
    return len(data) >= 1000 and len(zlib.compress(data, 1)) > 0.9 * len(data)
