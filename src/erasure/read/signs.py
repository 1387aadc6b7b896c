"""Find where, in the middle of other bytes, a format may start."""

from __future__ import annotations

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..formats.base import Format
from ..formats.table import FORMATS
from ..match.masks import numpy_for
from ..match.sieve import compiled, positions

KEY_SIZE = 3  # bytes of a magic that are sought; its pattern checks the rest
KEY_HASHES = 65521
COMMON_BYTES = b' etaoinsr"lhdc\0upmfy_g:bw'  # in text and rows, the commonest first
AS_RARE = 8  # keys that differ by no more in commonness
ALL_BYTES = [bytes([byte]) for byte in range(256)]
SIGN_CONTEXT = 1024  # bytes that a pattern may need on either side of its magic


class Sign(NamedTuple):
    """One magic of a format, and the pattern that confirms it."""

    magic: bytes
    rest: bytes
    format: Format

    @property
    def pattern(self) -> re.Pattern[bytes]:
        return compiled(b"%s(?:%s)" % (re.escape(self.magic), self.rest))


class SignFinder:
    """Seeks all magics at once, each by a key of three different bytes, or else by its first two.

    Without numpy the data is translated so that the first byte of any key becomes 1, the second 2 and
    the third 3, and is then searched for 1, 2, 3. A byte has only one class in a table, so there are two,
    and a magic that fits neither is searched on its own.
    """

    def __init__(self, formats: Sequence[Format], only_ascii: bool = False) -> None:
        self.tables = bytearray(256), bytearray(256)
        self.keyed: dict[bytes, list[tuple[int, Sign]]] = defaultdict(list)  # with the key's offset
        self.on_their_own: list[tuple[int, Sign]] = []
        self.lookups: Any = None
        signs = [Sign(magic, rest, format) for format in formats for magic, rest in format.anywhere.items()]
        for sign in sorted(signs, key=lambda sign: len(sign.magic)):  # short ones have the least choice
            if not only_ascii or (sign.magic.isascii() and 0 not in sign.magic):
                self.add(sign)

    def add(self, sign: Sign) -> None:
        triples = (sign.magic[at : at + KEY_SIZE] for at in range(len(sign.magic)))
        keys = sorted((key for key in triples if len(set(key)) == KEY_SIZE), key=commonness)
        rarest = [key for key in keys if commonness(key) <= commonness(keys[0]) + AS_RARE]
        key = sign.magic[: 2 if 0 in sign.magic else KEY_SIZE]  # a pair of zeros would be everywhere
        for key, table in itertools.product(rarest, self.tables):
            if all(table[byte] in (0, number) for number, byte in enumerate(key, 1)):
                for number, byte in enumerate(key, 1):
                    table[byte] = number
                break
        else:
            self.on_their_own.append((sign.magic.index(key), sign))
        for start in [key] if key[1:] else filter(sign.pattern.match, (key + byte for byte in ALL_BYTES)):
            self.keyed[start].append((sign.magic.index(key), sign))

    def find(self, data: bytes, numpy: Any = None) -> list[tuple[int, Format]]:
        """(offset at which the format starts, format), in order."""
        numpy = numpy_for(data, numpy)
        found = [
            (at - shift - sign.format.lead, sign.format)
            for at in (self.keys_by_numpy(data, numpy) if numpy else self.keys_by_class(data))
            for key in {data[at : at + 2], data[at : at + KEY_SIZE]} & self.keyed.keys()
            for shift, sign in self.keyed[key]
            if data.startswith(sign.magic, at - shift) and sign.pattern.match(data, at - shift)
        ]
        # The pixels of a PNG are no text, and chunk headers break up their stream.
        return sorted((one for one in found if not data.endswith(b"IDAT", 0, one[0])), key=lambda one: one[0])

    def keys_by_class(self, data: bytes) -> set[int]:
        copy = bytearray(data)  # which translates faster
        in_classes = (
            compiled(b"\1\2\3").finditer(copy.translate(table)) for table in filter(any, self.tables)
        )
        starts = map(re.Match.start, itertools.chain(*in_classes))
        keys = {at for at in starts if data[at : at + KEY_SIZE] in self.keyed}
        possible = (own for own in self.on_their_own if all(byte in data for byte in own[1].magic))
        for shift, sign in possible:  # a missing byte shows ten times sooner than a missing magic
            matches = map(re.Match.start, sign.pattern.finditer(data))
            keys.update(at + shift for at in (positions(data, sign.magic) if sign.magic[1:] else matches))
        return keys

    def keys_by_numpy(self, data: bytes, numpy: Any) -> set[int]:
        """Of the two pairs in three bytes, one lies at an even offset. A short key follows any byte."""
        if self.lookups is None:
            self.lookups = numpy.zeros((3, 1 << 16), bool)
            for key in self.keyed:
                for triple in [key] if key[2:] else [byte + key for byte in ALL_BYTES]:
                    number = int.from_bytes(triple, "little")
                    self.lookups[0, number & 0xFFFF] = self.lookups[0, number >> 8] = True
                    self.lookups[(2, number % KEY_HASHES) if key[2:] else (1, number >> 8)] = True
        pairs, short, long = self.lookups
        even = 2 * pairs.take(numpy.frombuffer(data, "<u2", len(data) // 2)).nonzero()[0]
        offsets = numpy.concatenate([even[even > 0] - 1, even])
        words = numpy.ndarray(len(data), "<u4", data + bytes(3), 0, (1,))[offsets]
        keys, shorter = long.take((words & 0xFFFFFF) % KEY_HASHES), short.take(words >> 8 & 0xFFFF)
        return {0, *offsets[keys].tolist(), *(offsets[shorter] + 1).tolist()}


def commonness(key: bytes) -> int:
    return sum(len(COMMON_BYTES) - COMMON_BYTES.index(byte) for byte in key if byte in COMMON_BYTES)


@functools.cache
def sign_finder(with_vectors: bool = True, only_ascii: bool = False) -> SignFinder:
    """Most magics cannot stand in plain ASCII, and without them it is searched faster."""
    return SignFinder([format for format in FORMATS if format.hides_text or with_vectors], only_ascii)
