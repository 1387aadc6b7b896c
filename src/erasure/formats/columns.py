"""Find encrypted columns. One short value proves nothing, so a column is judged as a whole."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from ..match.sieve import compiled
from ..model.places import Place
from .blocks import is_raw_block
from .entropy import RANDOM_WINDOW, SHORTEST_CIPHERTEXT, HasFormat, are_keys, looks_random, noise_in_value
from .media import BMP_START, TIFF_START, note_picture
from .sink import Sink

ENOUGH_VALUES = 32
LONGEST_BITMAP_ICON = 5000  # bytes
Cells = Iterable[tuple[str, Any]]  # (column, value)


class Column:
    """The values in it that look random."""

    def __init__(self) -> None:
        self.others, self.is_packed = 0, False
        self.sizes: set[int] = set()
        self.lengths: set[int] = set()  # as they are stored
        self.ends: set[bytes] = set()  # the start of each may be a version, or the name of a key

    def add(self, value: bytes, has_format: HasFormat) -> None:
        if len(self.ends) == ENOUGH_VALUES and (len(value) in self.lengths or len(self.sizes) > 1):
            return  # it would show nothing new
        if noise := noise_in_value(value, has_format):
            self.sizes.add(len(noise))
            self.lengths.add(len(value))
            if len(self.ends) < ENOUGH_VALUES:
                self.ends.add(noise[len(noise) // 2 :][:RANDOM_WINDOW])
        else:
            if 16 * value.count(b" ") < len(value):  # prose never looks random by chance
                self.others += 1
            self.is_packed = self.is_packed or is_raw_block(value)

    def is_random(self) -> bool:
        """A few short values among many others may look so by chance. A long one cannot."""
        pooled = b"".join(sorted(self.ends))[:RANDOM_WINDOW]
        is_enough = len(self.ends) >= self.others or len(pooled) >= 128
        is_even = looks_random(pooled, 360 + len(pooled) // 8)  # short deflate is not quite as even
        return max(self.sizes, default=0) >= RANDOM_WINDOW or (is_enough and is_even)


def random_columns(cells: Cells, has_format: HasFormat) -> list[bool]:
    """For each column that looks random or compressed, whether it holds keys."""
    columns: dict[str, Column] = defaultdict(Column)
    for name, value in cells:
        if isinstance(value, (str, bytes)) and len(value) >= SHORTEST_CIPHERTEXT:
            columns[name].add(value if isinstance(value, bytes) else value.encode(), has_format)
    packed = [False for column in columns.values() if column.is_packed]
    return packed + [are_keys(name, column.sizes) for name, column in columns.items() if column.is_random()]


def check_columns(sink: Sink, sample: Cells, all_cells: Cells, place: Place, has_keys: bool = False) -> bool:
    """Leave a gap if a column looks encrypted. Returns whether one holds keys, hashes or binary vectors.

    The bytes of such a table look like ciphertext anyway, so all its cells are looked at in their place.
    """
    sample = list(sample)
    long_values = (
        value for _, value in sample if isinstance(value, bytes) and len(value) > LONGEST_BITMAP_ICON
    )
    if any(map(compiled(TIFF_START + b"|" + BMP_START).match, long_values)):
        note_picture(sink, place)
    kinds = random_columns(sample, sink.has_format)
    if has_keys := has_keys or any(kinds):
        kinds = random_columns(all_cells, sink.has_format)
    if not all(kinds):
        sink.unexplained(place)
    return has_keys
