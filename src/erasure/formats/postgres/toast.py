"""Join the TOAST chunks of long values, wherever they lie and in whatever order."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .pages import LONGEST_DATUM, TOAST_CHUNK

IN_LIVE_ROW, IN_DEAD_ROW, IN_FREE_SPACE = range(3)  # the ranks of a chunk's copies, best first
STRAY_TAIL = 40  # an old copy of a chunk may end in what is left of another row's header


class Chunk(NamedTuple):
    """Where one copy of a chunk is."""

    node: int  # the number of its relation's file
    origin: int  # the caller's number for the place
    block: int
    value: int
    number: int
    offset: int
    size: int
    rank: int


class ChunkIndex:
    """Sorts chunks in a temporary database, so that memory does not grow with the table."""

    def __init__(self) -> None:
        import sqlite3

        self.db = sqlite3.connect("")
        self.db.execute(f"CREATE TABLE chunk({', '.join(Chunk._fields)})")

    def add(self, chunk: Chunk) -> None:
        self.db.execute("INSERT INTO chunk VALUES (?, ?, ?, ?, ?, ?, ?, ?)", chunk)

    def ownerless(self) -> int:
        return sum(1 for _ in self.db.execute("SELECT 1 FROM chunk GROUP BY value HAVING min(rank)"))

    def runs(self, read: Callable[[Chunk], bytes]) -> Iterator[tuple[list[Chunk], bytes]]:
        """Each unbroken stretch of a value. A copy that differs from the best is a stretch of its own."""
        rows = self.db.execute("SELECT * FROM chunk ORDER BY node, value, number, rank, size DESC")
        for _, chunks in itertools.groupby(map(Chunk._make, rows), lambda chunk: (chunk.node, chunk.value)):
            run, parts = list[Chunk](), list[bytes]()
            for chunk in chunks:
                if run and chunk.number == run[-1].number:
                    if not parts[-1].startswith((copy := read(chunk))[:-STRAY_TAIL]):
                        yield [chunk], copy
                    continue
                follows = run and chunk.number == run[-1].number + 1 and run[-1].size == TOAST_CHUNK
                if run and (not follows or len(run) * TOAST_CHUNK > LONGEST_DATUM):
                    yield run, b"".join(parts)
                    run, parts = [], []
                run.append(chunk)
                parts.append(read(chunk))
            yield run, b"".join(parts)

    def close(self) -> None:
        self.db.close()
