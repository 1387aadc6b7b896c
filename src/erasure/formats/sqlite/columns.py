"""Look for encrypted columns in a sample of each table's pages."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from ...model.errors import Unreadable
from ...model.places import LIVE_ROW, Place
from ..binary import big_endian, unpack
from ..columns import Cells, check_columns
from ..sink import Sink
from .pages import DATABASE_HEADER
from .rows import RowNames
from .tables import INDEX_INTERIOR, PAGE_HEADER, TABLE_INTERIOR, Database, Table, record_values

SAMPLED_PAGES = 32


def sampled_rows(db: Database, number: int, pages: int, depth: int = 0) -> Iterator[list[Any]]:
    """The rows on so many leaves, spread from the first to the last. Long ones are cut short."""
    page = db.pages.read(db.pages.live(number))
    start = DATABASE_HEADER.size if number == 1 else 0
    header = PAGE_HEADER.of(page, start)
    is_interior = header.type in (INDEX_INTERIOR, TABLE_INTERIOR)
    cells = unpack(f">{header.cells}H", page, start + (12 if is_interior else 8))
    for at in cells if header.type != TABLE_INTERIOR else ():
        cell = db.cell(page, header.type, at)
        more = b"".join(part[4:end] for _, part, end in itertools.islice(db.overflow(page, cell), 2))
        yield record_values(page[cell.start : cell.end] + more)
    if is_interior:
        if depth > 20:
            raise Unreadable("a table's pages do not form a tree")
        children = [*(big_endian(page, at) for at in cells), header.last_child]
        chosen = {children[-1 - n * (len(children) - 1) // max(1, pages - 1)] for n in range(pages)}
        for child in sorted(chosen):
            yield from sampled_rows(db, child, pages // len(chosen), depth + 1)


class ColumnCheck:
    """Leaves a gap for each column that looks encrypted, and remembers the tables that hold keys."""

    def __init__(self, sink: Sink, db: Database) -> None:
        self.sink, self.db = sink, db
        self.with_keys: set[str] = set()

    def may_have_keys(self, table: str | None) -> bool:
        """A page of keys, hashes or binary vectors looks like ciphertext. A free one may be any table's."""
        return table in self.with_keys if table else bool(self.with_keys)

    def check(self, tables: list[Table], database: Place) -> None:
        sealed = self.sink.sealed_tables(self.db) if tables else ()
        self.with_keys.update(sealed)
        for table in tables:
            if table.root and table.sql and table.type == "table" and table.name not in sealed:
                with self.sink.guard(database, "SQLite"):
                    self.check_table(table, database._replace(region=LIVE_ROW, table=table.name))

    def check_table(self, table: Table, place: Place) -> None:
        names = RowNames(self.db, table).labels

        def cells(rows: Iterable[list[Any]]) -> Cells:
            return (cell for row in rows for cell in zip(itertools.chain(names, itertools.repeat("")), row))

        sample = cells(sampled_rows(self.db, table.root, SAMPLED_PAGES))
        if check_columns(self.sink, sample, cells(row for _, _, row in self.db.rows(table.root)), place):
            self.with_keys.add(table.name)
