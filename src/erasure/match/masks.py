"""Work on all bytes of some data at once: with numpy where there is enough of it, and else without."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

NUMPY_PAYS = 4096  # bytes in one piece of data
SPARSE = 700  # bytes from one sign to the next
Shift = Callable[[Any, int], Any]  # moves a mask by so many bytes towards the end of its data


def numpy_for(data: bytes, numpy: Any) -> Any:
    return numpy if len(data) > NUMPY_PAYS else None


@functools.cache
def membership(alphabet: bytes) -> bytes:
    """A table that turns the bytes of an alphabet into 1, and all others into 0."""
    return bytes(byte in alphabet for byte in range(256))


def translated(data: bytes, table: bytes, numpy: Any) -> Any:
    return numpy.frombuffer(bytearray(data).translate(table), "u1")  # a bytearray translates faster


def spans_of(mask: bytes | bytearray, shortest: int = 1) -> Iterator[tuple[int, int]]:
    """The runs of 1 among bytes that are 0 or 1."""
    mask, run, end = mask + b"\0", b"\1" * shortest, 0
    while (start := mask.find(run, end)) >= 0:
        end = mask.find(0, start)
        yield start, end


def few_places(text: bytes, sign: int, second: bytes, numpy: Any) -> list[int] | None:
    """Where a sign stands before any byte of `second`, if that is rare enough to beat a pattern's search."""
    if not numpy_for(text, numpy):
        return None
    data = numpy.frombuffer(text, "u1")
    is_sign = data[:-1] == sign
    if not second and numpy.count_nonzero(is_sign) * SPARSE > len(text):
        return None
    at = is_sign.nonzero()[0]
    if second:
        at = at[numpy.frombuffer(membership(second), bool).take(data.take(at + 1))]
    return list(at.tolist()) if len(at) * SPARSE <= len(text) else None


def as_bits(mask: Any, numpy: Any) -> Any:
    """An array with one bit for each byte, so that one operation covers 64 of them. It ends in zeros."""
    packed = numpy.packbits(mask, bitorder="little").tobytes()
    return numpy.frombuffer(packed + bytes(32 - len(packed) % 8), "<u8")


def shifted_bits(bits: Any, places: int) -> Any:
    while places:
        step = max(-63, min(places, 63))
        moved = bits << step if step > 0 else bits >> -step
        if step > 0:
            moved[1:] |= bits[:-1] >> 64 - step
        else:
            moved[:-1] |= bits[1:] << 64 + step
        bits, places = moved, places - step
    return bits


def edges_of(bits: Any, numpy: Any) -> Any:
    """Where each run of set bits starts and ends, in turn."""
    changes = (bits ^ shifted_bits(bits, 1)).view("u1")
    return numpy.unpackbits(changes, bitorder="little").view(bool).nonzero()[0]


def run_ends(bits: Any, length: int, shift: Shift) -> Any:
    """Set where a run of that length ends."""
    done = 1
    while done < length:
        bits, done = bits & shift(bits, min(done, length - done)), min(2 * done, length)
    return bits


def spread_back(bits: Any, length: int, shift: Shift) -> Any:
    """Each set bit becomes the end of a run of that length."""
    done = 1
    while done < length:
        bits, done = bits | shift(bits, -min(done, length - done)), min(2 * done, length)
    return bits


class Runs:
    """Cuts out the stretches that use only one alphabet and are long enough to matter."""

    def __init__(self, alphabet: bytes, shortest: int, numpy: Any = None) -> None:
        self.table, self.numpy = membership(alphabet), numpy
        self.shortest = min(shortest, 40)  # below the width at which base64 is wrapped

    def spans(self, data: bytes) -> Iterable[tuple[int, int]]:
        if not (numpy := numpy_for(data, self.numpy)):
            return spans_of(bytearray(data).translate(self.table), self.shortest)
        bits = as_bits(translated(data, self.table, numpy), numpy)
        edges = edges_of(run_ends(bits, self.shortest, shifted_bits), numpy)
        return zip((edges[::2] - self.shortest + 1).tolist(), edges[1::2].tolist())

    def cut(self, data: bytes) -> list[bytes]:
        return [data[start:end] for start, end in self.spans(data)]


@functools.cache
def dropped_by(fold: bytes) -> bytes:
    return bytes(byte for byte in range(256) if not fold[byte])


def folded(data: bytes, fold: bytes) -> bytes:
    """A fold is a table for `translate` in which 0 drops a byte."""
    return data.translate(fold, dropped_by(fold))


class Folded:
    """Data as a fold leaves it, and the way back to the data."""

    def __init__(self, data: bytes, fold: bytes, numpy: Any) -> None:
        self.data, self.fold, self.offsets = data, fold, None
        self.passed = self.reached = 0  # how far it has counted without numpy, in the text and in the data
        if numpy_for(data, numpy):
            codes = translated(data, fold, numpy)
            self.offsets = (codes != 0).nonzero()[0]
            self.text: bytes = codes.take(self.offsets).tobytes()
        else:
            self.text = folded(data, fold)

    @functools.cached_property
    def mask(self) -> bytes:
        return self.data.translate(bytes(map(bool, self.fold)))

    def span(self, at: int, length: int) -> tuple[int, int]:
        """Where a stretch of the text starts and ends in the data. Ask in the order of the text."""
        if self.offsets is not None:
            return self.offsets.item(at), self.offsets.item(at + length - 1) + 1
        self.reached, self.passed = self.mask.find(1, self.behind(self.reached, at - self.passed)), at
        return self.reached, self.behind(self.reached, length)

    def behind(self, at: int, count: int) -> int:
        """The offset just behind the next `count` bytes that the fold keeps."""
        while count:
            start = self.mask.find(1, at)
            at, count = start + count, count - self.mask.count(1, start, start + count)
        return at
