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


@functools.cache
def membership(alphabet: bytes) -> bytes:
    """A table that turns the bytes of an alphabet into 1, and all others into 0."""
    return bytes(byte in alphabet for byte in range(256))


def spans_of(mask: bytes | bytearray, shortest: int = 1) -> Iterator[tuple[int, int]]:
    """The runs of 1 among bytes that are 0 or 1."""
    mask, run, end = mask + b"\0", b"\1" * shortest, 0
    while (start := mask.find(run, end)) >= 0:
        end = mask.find(0, start)
        yield start, end


def split_by(data: bytes, mask: Any) -> list[bytes]:
    """As `re.split` does with a group: the odd parts are those where an array of numpy is true."""
    edges = [0] * (1 + int(mask[0])) + ((mask[1:] != mask[:-1]).nonzero()[0] + 1).tolist()
    return [data[start:end] for start, end in zip(edges, edges[1:] + [len(data)] * 2)] + [b""] * int(mask[-1])


class Runs:
    """Cuts out the stretches that use only one alphabet and are long enough to matter."""

    def __init__(self, alphabet: bytes, shortest: int) -> None:
        self.table = membership(alphabet)
        self.shortest = min(shortest, 40)  # below the width at which base64 is wrapped

    def spans(self, data: bytes) -> Iterator[tuple[int, int]]:
        return spans_of(bytearray(data).translate(self.table), self.shortest)  # which is faster

    def cut(self, data: bytes) -> list[bytes]:
        return [data[start:end] for start, end in self.spans(data)]


FEW_ANCHORS = 4  # for up to so many, a plain search for each is quicker than a sieve
NUMPY_PAYS = 4096  # bytes in one piece of data


class Sieve:
    """Finds many anchors at once, at a cost that hardly depends on how many there are.

    A window cut every `stride` bytes lands inside every occurrence of every anchor, so looking
    those windows up in a table misses nothing. numpy does that faster, and never decides a match.
    """

    def __init__(self, anchors: Sequence[bytes], numpy: Any) -> None:
        shortest = min(map(len, anchors))
        self.anchors, self.numpy = anchors, numpy
        self.width = min(shortest, max(5, min((shortest + 1) // 2, 8)))
        self.stride = min(shortest - self.width + 1, 12)  # a longer one only adds windows to the table
        self.windows: dict[bytes, list[tuple[bytes, int]]] = defaultdict(list)
        self.bits = min(24, (len(anchors) * self.stride).bit_length() + 6)
        if len(anchors) > (FEW_ANCHORS if numpy else max(FEW_ANCHORS, 80 // self.stride)):
            for anchor, first in itertools.product(anchors, range(self.stride)):
                self.add_window(anchor, range(first, min(64, len(anchor) - self.width) + 1, self.stride))

    def add_window(self, anchor: bytes, shifts: range) -> None:
        """Any of them will do, so take one that few anchors share."""
        for shift in shifts or [shifts.start]:
            if len(self.windows.get(window := anchor[shift : shift + self.width], ())) < 2:
                break
        self.windows[window].append((anchor, shift))

    @classmethod
    def by_length(cls, anchors: Iterable[bytes], numpy: Any) -> list[Sieve]:
        """Keep short anchors apart, or they would shorten the stride for all."""
        tiers = defaultdict(list)
        for anchor in anchors:
            tiers[(len(anchor) >= 5) + (len(anchor) >= 12)].append(anchor)
        return [cls(tier, numpy) for tier in tiers.values()]

    def find(self, data: bytes) -> Iterator[tuple[bytes, int]]:
        """(anchor, offset) of each occurrence."""
        if not self.windows:
            yield from (
                (anchor, at) for anchor in self.anchors if anchor in data for at in positions(data, anchor)
            )
            return
        for at in self.candidates(data + bytes(self.stride + 8)):
            for anchor, shift in self.windows.get(data[at : at + self.width], ()):
                if at >= shift and data.startswith(anchor, at - shift):
                    yield anchor, at - shift

    def candidates(self, data: bytes) -> Iterator[int]:
        if self.numpy and len(data) > NUMPY_PAYS:
            yield from self.by_numpy(data)
            return
        count = 4096 if len(data) > 1 << 16 else 32
        step = -(-self.width // self.stride) * self.stride  # windows that overlap take several rounds
        size, layout = count * step, f"{self.width}s{step - self.width}x" * count
        for first in range(0, step, self.stride):
            padded = data[first:] + bytes((first - len(data)) % size)
            for block, cut in enumerate(struct.iter_unpack(layout, padded)):
                if not self.windows.keys().isdisjoint(cut):
                    offsets = itertools.count(first + block * size, step)
                    yield from itertools.compress(offsets, map(self.windows.__contains__, cut))

    def by_numpy(self, data: bytes) -> list[int]:
        """A bitmap of hashes rules most windows out, and a sorted list of whole keys the rest."""
        bitmap, known = self.lookup
        words = self.words(data, self.stride)
        found = bitmap.take(self.hashes(words)).nonzero()[0]
        keys = words[found] * self.factor
        return list((found[known.take(known.searchsorted(keys), mode="clip") == keys] * self.stride).tolist())

    @functools.cached_property
    def lookup(self) -> tuple[Any, Any]:
        words = self.words(b"".join(self.windows) + bytes(7), self.width)
        bitmap = self.numpy.zeros(1 << self.bits, bool)
        bitmap[self.hashes(words)] = True
        return bitmap, self.numpy.sort(words * self.factor)

    def words(self, data: bytes, stride: int) -> Any:
        """The eight bytes at every `stride` bytes of padded data."""
        return self.numpy.ndarray((len(data) - 8) // stride + 1, "<u8", data, 0, (stride,))

    @functools.cached_property
    def factor(self) -> Any:
        """It turns a word into the key of its window: what lies beyond the window overflows."""
        return self.numpy.uint64((0x9E3779B97F4A7C15 << 64 - 8 * self.width) % 2**64)

    def hashes(self, words: Any) -> Any:
        keys = words * self.factor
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
