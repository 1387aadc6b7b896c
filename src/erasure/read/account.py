"""Account for the bytes that no format took: what looks encrypted or compressed there is a gap."""

from __future__ import annotations

import functools
import math
import zlib
from collections.abc import Sequence
from typing import IO, Any

from ..formats.base import Source
from ..formats.binary import HEAD, read_at
from ..formats.entropy import (
    LONG_ENCODED,
    RANDOM_WINDOW,
    are_keys,
    encoded_runs,
    has_random_window,
    noise_in_run,
    noise_in_value,
)
from ..formats.sink import Sink
from ..formats.table import formats_of
from ..model.places import Place
from .signs import sign_finder

CARRIED = 2 * RANDOM_WINDOW  # bytes that are looked at again with the next piece


def has_known_format(values: Sequence[bytes], numpy: Any = None) -> bool:
    if any(format.explains for value in values for format in formats_of(value[:HEAD])):
        return True
    starts = sign_finder().find(data := b"".join(values), numpy)
    return any(format.name != "zlib" or inflates(data[at:]) for at, format in starts)


def inflates(data: bytes) -> bool:
    """The two bytes that start a zlib stream turn up in any ciphertext. Its checksum or length does not."""
    decoder = zlib.decompressobj()
    try:
        return len(decoder.decompress(data, 1 << 16)) == 1 << 16 or decoder.eof
    except zlib.error:
        return False


def is_unexplained(data: bytes, numpy: Any = None, goes_on: bool = False) -> bool:
    """If the data `goes_on` from earlier data, a run at its start was judged there, by its first bytes."""
    runs = (run for at, run in encoded_runs(data, LONG_ENCODED) if at > 100 or not goes_on)
    has_format = functools.partial(has_known_format, numpy=numpy)
    return has_random_window(data, numpy) or any(noise_in_run(run, has_format) for run in runs)


def is_small_ciphertext(data: bytes, name: str) -> bool:
    """A file that is too short for a window is judged as one value, by its size and its name."""
    if len(data) >= CARRIED:
        return False
    noise = noise_in_value(data, lambda values: has_known_format(values) or inflates(values[0]))
    name = name.rpartition("/")[2]
    return bool(noise) and not are_keys(name, [len(noise)]) and not are_keys(name.rpartition(".")[0], [])


def end_of_noise(file: IO[bytes], start: int) -> int:
    """How much a share of a file has, at its start, of a stretch that the share before accounts for."""
    at = start
    while start and is_unexplained(read_at(file, at, HEAD)):
        at += HEAD
    return at - start


class Account:
    """Follows a source, and looks at what is passed over between its formats."""

    def __init__(self, sink: Sink, source: Source, place: Place, numpy: Any) -> None:
        self.sink, self.source, self.place, self.numpy = sink, source, place, numpy
        self.carried, self.end = b"", 0
        if place.depth < place.accounted_from or place.kind == "index":
            source.explain(math.inf)

    def pass_to(self, offset: int) -> None:
        source = self.source
        source.skip(int(max(0, min(offset, source.explained_to) - source.position)))
        if offset <= source.position:
            return
        carried = self.carried if source.position == self.end else b""
        data = carried + source.read(offset - source.position)
        self.carried, self.end = data[-CARRIED:], source.position
        if is_unexplained(data, self.numpy, goes_on=len(carried) == CARRIED):
            self.sink.unexplained(self.place)
            source.explain(math.inf)  # once is enough
