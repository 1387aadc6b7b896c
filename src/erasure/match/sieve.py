"""Find many byte strings at once."""

from __future__ import annotations

import functools
import itertools
import re
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, AnyStr

SEPARATOR = b"\x1e\x1f"  # ends a record, or any other piece that must not match as one with the next
PAGE_END = SEPARATOR * 6  # ends a raw page. It is long enough to count as text amid any noise
FIELD_END = b"\x1f"  # ends a field of a record that a format has parsed
PRINTABLE = bytes(range(32, 127)) + b"\t\n\r"
BASE64 = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/-_\r\n"
HEX = b"0123456789abcdefABCDEF"
DECIMALS = b"0123456789.+-eE,;) \t\r\n\"'Fa"  # pickle protocol 0 wraps a float in F and a
COMPILED: dict[Any, re.Pattern[Any]] = {}
NUMBER = re.compile(rb"-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")


def compiled(pattern: AnyStr) -> re.Pattern[AnyStr]:
    """Compiled on first use: most runs need few of the patterns in the tables."""
    if (known := COMPILED.get(pattern)) is None:
        known = COMPILED[pattern] = re.compile(pattern, re.S)
    return known


def base64_end(text: bytes, at: int) -> int:
    """Its lines may be indented."""
    match = compiled(rb"[\w+/\r-]*(?:\n[ \t]*[\w+/\r-]*)*").match(text, at)
    return match.end() if match else at


def positions(data: bytes | bytearray, part: bytes) -> Iterator[int]:
    at = data.find(part)
    while at >= 0:
        yield at
        at = data.find(part, at + 1)


LITTLE_WORK = 60_000  # bytes that plain searches pass over in the time that a sieve takes to start
FEW_ANCHORS = 4  # for up to so many, a plain search for each is quicker than a sieve


class Sieve:
    """Finds many anchors at once, at a cost that hardly depends on how many there are.

    A window cut every `stride` bytes lands inside the head of every occurrence of every anchor, so
    looking those windows up misses nothing. numpy does that faster, and never decides a match.
    """

    def __init__(self, anchors: Iterable[bytes], numpy: Any) -> None:
        self.anchors, self.numpy = set(anchors), numpy
        self.sizes = sorted(set(map(len, self.anchors)))
        shortest = self.sizes[0]
        self.width = min(shortest, max(5, min((shortest + 1) // 2, 8)))
        self.stride = min(shortest - self.width + 1, 12)  # a longer one only adds windows to the table
        self.head = self.width + self.stride - 1  # bytes
        self.are_few = len(self.anchors) <= (FEW_ANCHORS if numpy else max(FEW_ANCHORS, 80 // self.stride))
        self.bits = min(22, (len(self.anchors) * self.stride).bit_length() + 7)  # of a window's hash

    @classmethod
    def by_length(cls, anchors: Iterable[bytes], numpy: Any) -> list[Sieve]:
        """Keep short anchors apart, or they would shorten the stride for all."""
        tiers = defaultdict(list)
        for anchor in anchors:
            tiers[(len(anchor) >= 5) + (len(anchor) >= 12)].append(anchor)
        return [cls(tier, numpy) for tier in tiers.values()]

    def find(self, data: bytes) -> list[tuple[bytes, int]]:
        """(anchor, offset) of each occurrence."""
        if self.are_few or len(self.anchors) * (len(data) + 100) < LITTLE_WORK:
            return [(one, at) for one in self.anchors if one in data for at in positions(data, one)]
        return [
            (anchor, at)
            for at in (self.by_numpy(data) if self.numpy else self.by_windows(data))
            for size in self.sizes
            if (anchor := data[at : at + size]) in self.anchors and len(anchor) == size
        ]

    @functools.cached_property
    def heads(self) -> set[bytes]:
        return {anchor[: self.head] for anchor in self.anchors}

    @functools.cached_property
    def windows(self) -> dict[bytes, list[int]]:
        """Each with the offsets that it has in heads."""
        windows = defaultdict(list)
        for shift in range(self.stride):
            for window in {head[shift : shift + self.width] for head in self.heads}:
                windows[window].append(shift)
        return windows

    def by_windows(self, data: bytes) -> Iterator[int]:
        """Where a head starts."""
        for at in self.known_windows(data):
            for shift in self.windows[data[at : at + self.width].ljust(self.width, b"\0")]:
                if at >= shift and data[at - shift : at - shift + self.head] in self.heads:
                    yield at - shift

    def known_windows(self, data: bytes) -> Iterator[int]:
        count = 4096 if len(data) > 1 << 16 else 32
        step = -(-self.width // self.stride) * self.stride  # windows that overlap take several rounds
        size, layout = count * step, f"{self.width}s{step - self.width}x" * count
        for first in range(0, step, self.stride):
            padded = data[first:].ljust(-(-len(data) // size) * size, b"\0")
            for block, cut in enumerate(struct.iter_unpack(layout, padded)):
                if not self.windows.keys().isdisjoint(cut):
                    offsets = itertools.count(first + block * size, step)
                    yield from itertools.compress(offsets, map(self.windows.__contains__, cut))

    def by_numpy(self, data: bytes) -> Iterable[int]:
        """A bitmap of hashes rules out most windows, and a sorted list of keys the rest."""
        (bitmap, known), words = self.lookup, self.words(data)
        windows = self.keys(words[: len(data) : self.stride], self.width)
        if not len(found := bitmap.take(self.hashes(windows)).nonzero()[0]):
            return ()
        starts, sure = (found[:, None] * self.stride - self.numpy.arange(self.stride)).ravel(), set[int]()
        starts = starts[starts >= 0]
        for size in {self.key_size(size) for size in self.sizes}:
            likely = starts[bitmap.take(self.hashes(self.keys_at(words, starts, size)))]
            keys = self.keys_at(words, likely, size)
            sure.update(likely[known.take(known.searchsorted(keys), mode="clip") == keys].tolist())
        return sure

    @functools.cached_property
    def lookup(self) -> tuple[Any, Any]:
        bitmap, known, by_size = self.numpy.zeros(1 << self.bits, bool), [], defaultdict(list)
        for anchor in self.anchors:
            head = anchor[: self.key_size(len(anchor))]
            by_size[len(head)].append(head)
        for size, heads in by_size.items():
            words, starts = self.words(b"".join(heads)), self.numpy.arange(len(heads)) * size
            for shift in range(self.stride):
                bitmap[self.hashes(self.keys(words[starts + shift], self.width))] = True
            bitmap[self.hashes(self.keys_at(words, starts, size))] = True
            known.append(self.keys_at(words, starts, size))
        return bitmap, self.numpy.sort(self.numpy.concatenate(known))

    def key_size(self, size: int) -> int:
        """How much of an anchor numpy compares: its head, or more if that fits into one word."""
        return max(self.head, min(size, 8))

    def words(self, data: bytes) -> Any:
        """The eight bytes at every offset."""
        return self.numpy.ndarray(len(data) + self.head, "<u8", data + bytes(self.head + 8), 0, (1,))

    def keys(self, words: Any, size: int) -> Any:
        """Of their first bytes: the others overflow."""
        return words * self.numpy.uint64((0x9E3779B97F4A7C15 << 64 - 8 * size) % 2**64)

    def keys_at(self, words: Any, starts: Any, size: int) -> Any:
        keys = self.keys(words[starts], min(size, 8))
        return self.keys(keys + words[starts + size - 8], 8) if size > 8 else keys

    def hashes(self, keys: Any) -> Any:
        """In place of the keys."""
        keys >>= self.numpy.uint64(64 - self.bits)
        return keys.view(self.numpy.int64)


def anchors_of(options: Sequence[Sequence[bytes]], most: int, size: int) -> tuple[int, set[bytes]]:
    """(start, spellings) of the longest, most varied window over the letters.

    `options` holds each letter's spellings. A window has up to `size` bytes and `most` spellings.
    """
    best, best_score, start, spellings, length = (0, 0), -1, 0, 1, 0
    first = [choices[0] for choices in options]
    for end, choices in enumerate(options, 1):
        spellings, length = spellings * len(choices), length + len(choices[0])
        while spellings > most or length > size:
            spellings, length = spellings // len(options[start]), length - len(first[start])
            start += 1
        score = length + len(set(b"".join(first[start:end])))
        if score > best_score:
            best, best_score = (start, end), score
    return best[0], set(map(b"".join, itertools.product(*options[best[0] : best[1]])))
