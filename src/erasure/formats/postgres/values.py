"""The types that PostgreSQL does not keep as text, after its numeric.c, jsonb.h, inet.h and ts_type.h.

They are also carved by their looks, since free space, the log and arrays do not say what type they hold.
"""

from __future__ import annotations

import array
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from ...match.indexes import Vocabulary
from ...match.sieve import SEPARATOR, compiled
from ...model.errors import Unreadable
from ..binary import known, unpack
from .gin import ONE_KEY

# Each value starts with its length, in one byte or in four.
ALIGNED_NUMERIC = rb"[\x18 (08@HPX](?=\0\0\0.[\x80-\xbf])"  # as in jsonb, of up to 32 digits
# A number of 1 or more starts with its sign, scale and weight: in one word or, if those are over 63, in two.
SHORT_HEADER, LONG_HEADER = rb"[\0-?\x80-\xbf][\x80-\xbf]", rb"(?:[@-\xff][\0@].|\0[\0@][@-\xff])\0"
FIRST_DIGIT, DIGITS = rb"(?!\0\0).[\0-']", rb"(?!\0\0)(?:.[\0-']){4}"  # in base 10,000
# One of few digits has at most 20 before its point, or chance would make many.
NUMERIC_START = rb"(?:[\0-\4\x80-\x84][\x80-\xbf]%s|%s%s|%s%s)" % (
    FIRST_DIGIT, LONG_HEADER, FIRST_DIGIT, SHORT_HEADER, DIGITS,
)  # fmt: skip
NUMERICS = (
    rb"[%s](?=%s)" % (re.escape(bytes(range(0x0B, 256, 4))), NUMERIC_START),
    rb"[%s](?=[\0-\x0f]\0\0%s)" % (re.escape(bytes(range(0, 256, 8))), NUMERIC_START),
)
LONGEST_INTEGER = 18  # digits, which fit 64 bits
SHORTEST_CARVED = 5  # digits; a shorter number turns up by chance
INET = rb"(?:\x0f|\(\0\0\0)\x02[\1- ](.{4})|(?:'|X\0\0\0)\x03[\1-\x80](.{16})"  # family, mask, address
TSVECTOR = rb"[^\0](?=[\0-\x7f]\0\0[\2-\xff]\0\0\0)"  # how many words; the first one's length, and offset 0
JSONB_SCALAR, JSONB_OBJECT, JSONB_ARRAY, JSONB_SIZE, DEEPEST_JSONB = 1, 2, 4, 0x0FFFFFFF, 200
LONGEST_PHRASE = 12  # words


def numeric_text(data: bytes) -> str:
    """As the server prints it. After the header come digits in base 10,000. Empty where it is no number."""
    head, *digits = unpack(f"<{max(1, len(data) // 2)}H", data)
    if head >> 14 == 2:
        is_negative, scale, weight = head & 0x2000, head >> 7 & 63, (head & 63) - (head & 64)
    elif head >> 14 < 2 and digits:
        is_negative, scale, weight = head & 0x4000, head & 0x3FFF, unpack("<2xh", data)[0]
        del digits[0]
    else:  # NaN or infinity
        return ""
    has_more_than_its_scale = 4 * (len(digits) - weight - 2) >= scale
    if digits and (max(digits) > 9999 or not digits[-1] or has_more_than_its_scale):
        return ""
    point = 4 * max(0, weight + 1)
    text = "0000" * max(0, -weight - 1) + "".join(f"{digit:04}" for digit in digits)
    text = text.ljust(point + scale, "0")
    whole, fraction = text[:point].lstrip("0") or "0", text[point : point + scale]
    return f"{'-' if is_negative else ''}{whole}.{fraction}".rstrip(".")


def pg_numeric(data: bytes) -> float | str:
    """A number that Python's own would round, or that a record would pass over, stays text."""
    whole, _, fraction = (text := numeric_text(data) or "0").partition(".")
    if len(whole) > LONGEST_INTEGER:
        return text
    return float(text) if fraction.strip("0") else int(whole)


def carved_numerics(data: bytes, *patterns: bytes) -> Iterator[str]:
    for at in (match.start() for pattern in patterns for match in compiled(pattern).finditer(data)):
        header, size = (1, data[at] >> 1) if data[at] & 1 else (4, unpack("<I", data, at)[0] >> 2)
        if size > header + 1:
            yield numeric_text(data[at + header : at + size])


def carved_floats(data: bytes) -> bytes:
    """As doubles. Several in a row may be a vector in jsonb."""
    numbers = [float(text or 0) for text in carved_numerics(data, ALIGNED_NUMERIC)]
    return array.array("d", numbers).tobytes() if len(numbers) > 3 else b""


def carved_text(data: bytes) -> bytes:
    """The long numbers and the IP addresses in some bytes, as people write them."""
    import ipaddress

    numbers = (text for text in carved_numerics(data, *NUMERICS) if len(text) >= SHORTEST_CARVED)
    addresses = (ipaddress.ip_address(four or six) for four, six in compiled(INET).findall(data))
    return SEPARATOR.join(str(value).encode() for value in (*numbers, *addresses))


def pg_jsonb(data: bytes, depth: int = 0) -> Any:
    """A count, each item's type with its length or end, and then the items. Keys come first."""
    kind, count = divmod(unpack("<I", data)[0], JSONB_SIZE + 1)
    count *= known({JSONB_OBJECT: 2, JSONB_ARRAY: 1, JSONB_ARRAY | JSONB_SCALAR: 1}, kind)
    entries, body, start, items = unpack(f"<4x{count}I", data), data[4 + 4 * count :], 0, list[Any]()
    for entry in entries:
        type, end = entry >> 28 & 7, (entry & JSONB_SIZE) + (0 if entry >> 31 else start)
        aligned = body[start + 3 & ~3 : end]
        if end < start or depth > DEEPEST_JSONB:
            raise Unreadable
        if type == 0:
            items.append(body[start:end].decode("utf-8", "surrogateescape"))
        elif type == 5:
            items.append(pg_jsonb(aligned, depth + 1))
        else:  # a number, or else true, false or null
            items.append(pg_numeric(aligned[4:]) if type == 1 else None)
        start = end
    if start != len(body):
        raise Unreadable
    return dict(zip(map(str, items), items[count // 2 :])) if kind == JSONB_OBJECT else items


def tsvector_words(data: bytes, at: int) -> Iterator[tuple[int, bytes]]:
    """(position, stem). A word for each stem has its length and offset; its positions follow the stem."""
    with suppress(Unreadable):  # a false start, or a value that is cut off
        (count,), expected = unpack("<I", data, at), 0
        for number in range(count):
            (entry,) = unpack("<I", data, at + 4 + 4 * number)
            size, start = entry >> 1 & 0x7FF, at + 4 + 4 * count + expected
            if entry >> 12 != expected or not size:
                return
            expected, positions = expected + size, (0,)
            if entry & 1:
                (many,) = unpack("<H", data, listed := start + size + expected % 2)
                positions = unpack(f"<{min(many, 256)}H", data, listed + 2)
                expected += expected % 2 + 2 + 2 * many
            yield from ((position & 0x3FFF, data[start : start + size]) for position in positions)


class StemmedPhrases:
    """Tells which values have their words side by side in a tsvector, which keeps only stems."""

    def __init__(self, texts: Mapping[int, str]) -> None:
        self.texts = {needle: text for needle, text in texts.items() if not compiled(ONE_KEY).fullmatch(text)}
        self.words = Vocabulary(self.texts)

    def needles_in(self, data: bytes) -> Iterator[int]:
        for span, seen in set(self.phrases(data)):
            self.words.seen = set(seen)
            needles = self.words.needles(fewest=1)
            yield from (n for n in needles if span <= len(compiled(r"[^\W_]+").findall(self.texts[n])))

    def phrases(self, data: bytes) -> Iterator[tuple[int, frozenset[bytes]]]:
        """How many positions apart some of the values' words are, and those words."""
        for match in compiled(TSVECTOR).finditer(data):
            found = []
            for position, stem in sorted(tsvector_words(data, match.start())):
                self.words.seen = set()
                self.words.add(compiled(r"[^\W_]+").findall(stem.decode("utf-8", "replace")))
                found += [(position, self.words.seen)] if self.words.seen else []
            for number, (first, _) in enumerate(found):
                seen = frozenset[bytes]()
                for position, words in found[number:]:
                    if position - first > LONGEST_PHRASE:
                        break
                    yield position - first, (seen := seen | words)
