"""A SQLite store whose library leaves live rows behind for records that it has deleted."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, ClassVar

from ...formats.sqlite.tables import Database, open_database, select
from ...match.sieve import compiled
from ..base import Cleaning, Count, Store
from .connection import connect, stored_rows, tables_of

WINDOW = 32  # bytes of a vector, which no other vector has
MOST_COMPARED = 2000  # of the vectors in freed space; any more count as deleted


def text_rows(db: Database, table: str, columns: str) -> Iterator[list[Any]]:
    """The rowid and some columns that hold text."""
    for row in select(db, table, "rowid", *columns.split()):
        yield [v.decode(db.codec, "surrogateescape") if isinstance(v, bytes) else v for v in row]


def freed_vectors(db: Database, table: str, column: str, floats: bytes) -> int:
    """Runs of floats in freed space that no live row has. SQLite also leaves copies of rows that it moves."""
    regions = itertools.chain(*(db.table_regions(t.root) for t in db.tables if t.root), db.unused_regions())
    freed = (piece for _, live, pieces in regions for piece in pieces if not live)
    # A run's ends may be overwritten. Of the rest, one window lines up with a live copy's.
    runs = {run[0][16 : 16 + 2 * WINDOW] for piece in freed for run in compiled(floats).finditer(piece)}
    compared = itertools.islice(runs, MOST_COMPARED)
    windows, live = {run: {run[at : at + WINDOW] for at in range(WINDOW)} for run in compared}, set[bytes]()
    wanted = set().union(*windows.values())
    for (row,) in select(db, table, column) if runs else ():
        live |= wanted.intersection(row[at : at + WINDOW] for at in range(0, len(row or b""), WINDOW))
    return sum(live.isdisjoint(windows.get(run, ())) for run in runs)


class RowStore(Store):
    """One rule, `dead_rows`, says what the census counts, what `clean` removes and what gets a cause."""

    counted: ClassVar[Count]  # what those rows are, and their table
    vectors: ClassVar[tuple[str, bytes] | None] = None  # their column, and a pattern for 96 bytes or more

    def dead_rows(self, db: Database) -> set[int]:
        """The rowids of what is left of deleted records. One in doubt stays out of `rows_to_remove`."""
        raise NotImplementedError

    def dead_in(self, db: Database, table: str) -> set[int]:
        return self.dead_rows(db) if table == self.counted.table else set()

    def rows_to_remove(self, db: Database, job: Cleaning) -> dict[str, set[int]]:
        return {str(self.counted.table): self.dead_rows(db)}

    def answers(self, job: Cleaning) -> dict[str, str]:
        """Table -> the SQL condition of rows that have to stay. It must not rest on `dead_rows`."""
        return {}

    def survivors(self, job: Cleaning) -> Iterator[tuple[str, Any]]:
        with connect(self.root) as db:
            for table, condition in self.answers(job).items():
                rows = stored_rows(db, table, condition) if table in tables_of(db) else ()
                yield from ((f"live rows of {table}", row) for row in rows)

    def census(self) -> Iterator[Count]:
        with open_database(self.root) as db:
            yield self.counted._replace(number=len(self.dead_rows(db)))
            if self.vectors:
                number = freed_vectors(db, str(self.counted.table), *self.vectors)
                yield Count("", "pieces of vectors in freed space", number, "sqlite.free-space", "vector")

    def residue(self, db: Any, job: Cleaning) -> dict[str, str]:
        db.execute("PRAGMA schema_version")  # rolls a hot journal back, before the bytes are read
        with open_database(self.root) as parsed:
            rows = self.rows_to_remove(parsed, job)
        return {table: f"rowid IN ({', '.join(map(str, ids))})" for table, ids in rows.items() if ids}
