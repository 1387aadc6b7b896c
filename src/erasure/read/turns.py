"""Share one archive or database among processes.

It cannot be cut into parts, so each process walks all of it, which is quick. They take turns at the
search, which is not. Whose turn it is depends on the bytes alone, so they need not talk to each other.
That holds only if they all cut the work alike, so the scan compares a checksum of their walks.
"""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from ..formats.binary import HEAD, ends_of
from ..formats.sink import Parser
from ..formats.table import formats_of
from ..model.places import Place
from .reader import Reader


class TurnTaker(Reader):
    """Walks a file, and hands the work of its own turns to a plain reader."""

    def __init__(self, reader: Reader, number: int, turns: int) -> None:
        super().__init__(reader.matcher, reader.libraries, reader.hints)
        self.reader, self.number, self.turns, self.allowance = reader, number, turns, reader.allowance
        self.reading, self.judged, self.with_stores = reader.reading, reader.judged, reader.with_stores

    def turn_for(self, work: bytes) -> Reader | None:
        """The first process also counts deleted records, so work without a name goes to the last."""
        checksum = zlib.crc32(work[-HEAD:], len(work))
        self.reading.walk = zlib.crc32(checksum.to_bytes(4, "big"), self.reading.walk)
        return self.reader if (checksum - 1) % self.turns == self.number else None

    def search_window(self, data: bytes, place: Place, has_edges: bool, cut: tuple[bool, bool]) -> None:
        if reader := self.turn_for(data):
            reader.search_window(data, place, has_edges, cut)

    def records_in(self, pages: Sequence[bytes], parse: Parser, place: Place) -> None:
        if reader := self.turn_for(pages[-1]):
            reader.records_in(pages, parse, place)

    def read(self, file: IO[bytes], place: Place, name: str, path: str | Path | None = None) -> None:
        """A format that is read whole may compare its parts, or those of its archive's other members."""
        if not any(format.whole for format in formats_of(*ends_of(file, file.seek(0, 2)), name)):
            super().read(file, place, name, path)
        elif reader := self.turn_for(place.file.rpartition("!")[0].encode("utf-8", "replace")):
            reader.read(file, place, name, path)

    def cross_check(self, files: Sequence[tuple[IO[bytes], Place]]) -> None:
        """Another process may have met what this one has not, so the scan compares their lists."""
        for _, place, needles in self.unconfirmed_in(files):
            self.reading.unconfirmed.update((place.file, needle) for needle in needles)
