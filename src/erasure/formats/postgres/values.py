"""The types that PostgreSQL does not keep as text, after its numeric.c, jsonb.h, inet.h and ts_type.h.

They are also carved by their looks, since free space, the log and arrays do not say what type they hold.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from ...match.indexes import Vocabulary
from ...match.sieve import SEPARATOR, compiled
from ...model.errors import Unreadable
from ..binary import known, unpack
from .gin import ONE_KEY

# Each value starts with its length, in one byte or in four.
ANY_NUMERIC = rb"[\x18 (08@HPX]\0\0\0(?=.[\x80-\xbf])"
LONG_NUMERIC = rb"(?:[\x0b\x0d\x0f\x11\x13]|[ (08@]\0\0\0)(?=[\1-\4\x81-\x84][\x80-\x9f])"  # 5 to 20 digits
INET = rb"(?:\x0f|\(\0\0\0)\x02[\1- ](.{4})|(?:'|X\0\0\0)\x03[\1-\x80](.{16})"  # family, mask, address
TSVECTOR = rb"[^\0](?=[\0-\x7f]\0\0[\2-\xff]\0\0\0)"  # how many words; the first one's length, and offset 0
JSONB_SCALAR, JSONB_OBJECT, JSONB_ARRAY, JSONB_SIZE, DEEPEST_JSONB = 1, 2, 4, 0x0FFFFFFF, 200
LONGEST_PHRASE = 12  # words


def pg_numeric(data: bytes) -> float:
    """A word with the sign and the weight, and then digits in base 10,000."""
    head, *digits = unpack(f"<{max(1, len(data) // 2)}H", data)
    if head >> 14 != 2:  # NaN, or a number of hundreds of digits
        return 0
    weight, sign = (head & 63) - (head & 64), -1 if head & 0x2000 else 1
    return sign * sum(digit * 10_000 ** (weight - place) for place, digit in enumerate(digits[:20]))


def carved_numerics(data: bytes, pattern: bytes = ANY_NUMERIC) -> Iterator[float]:
    for match in compiled(pattern).finditer(data):
        size = match[0][0] >> (1 if len(match[0]) == 1 else 2)
        yield pg_numeric(data[match.end() : match.start() + size])


def carved_text(data: bytes) -> bytes:
    """The long whole numbers and the IP addresses in some bytes, as people write them."""
    import ipaddress

    numbers = (number for number in carved_numerics(data, LONG_NUMERIC) if isinstance(number, int))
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
