"""Any SQLite database."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...formats.binary import big_endian, file_bytes, unpack
from ...formats.sqlite.pages import DATABASE_HEADER, JOURNAL_MAGIC, SQLITE_MAGIC, WAL_MAGIC
from ...formats.sqlite.tables import Database, open_database
from ...model.errors import optional_module
from ...model.places import INDEX, LEFTOVER
from ..backend import DROPPED, KEPT, Backend, Record, by_collection, float32, ids_of, sql_list, switch
from ..base import BY_CLEAN, SIDE_FILE, CannotClean, Cause, Cleaning, Count, Store
from .connection import connect, module_of
from .integrity import damage_in
from .owned import OWNED_ROWS, may_have_lost_rows
from .remedy import OLDEST_SQLITE, database_survivors, rewrite_database
from .vectors import SlotCause, freed_slots

if TYPE_CHECKING:
    import sqlite3


CHECKSUM_BYTES = 8  # reserved on each page by SQLite's cksumvfs
# How each file that SQLite keeps beside a database starts, unless with zeros.
SIDE_STARTS = {"-wal": WAL_MAGIC, "-journal": [JOURNAL_MAGIC[:4]], "-shm": [b"\x18\xe2-\0", b"\0-\xe2\x18"]}


def unzeroed_pages(db: Database) -> int:
    count, trunk, seen = 0, DATABASE_HEADER.of(db.header).first_trunk, set()
    while trunk and trunk not in seen:
        seen.add(trunk)
        page = db.pages.read(db.pages.live(trunk))
        leaves = unpack(f">{big_endian(page, 4)}I", page, 8)
        contents = (db.pages.read(db.pages.live(leaf)) for leaf in leaves)
        count += sum(map(any, itertools.chain([page[8 + 4 * len(leaves) :]], contents)))
        trunk = big_endian(page)
    return count


def has_database(path: str) -> bool:
    """Whether this file is a database, or the log of one that is there."""
    with suppress(OSError):
        return file_bytes(re.sub(SIDE_FILE, "", path), 0, len(SQLITE_MAGIC)) == SQLITE_MAGIC
    return False


class SQLite(Backend):
    name, compaction = "sqlite", "VACUUM"
    settings = {"secure_delete": switch, "fts": switch}

    @classmethod
    def version(cls) -> str:
        import sqlite3

        return sqlite3.sqlite_version

    def open(self) -> None:
        import sqlite3

        self.db = sqlite3.connect(self.directory / "memory.db")
        if "secure_delete" in self.options:
            self.db.execute(f"PRAGMA secure_delete = {self.options['secure_delete']:d}")

    def run(self, sql: str, rows: Iterable[Sequence[Any]] = ((),)) -> None:
        with self.db:
            self.db.executemany(sql, rows)

    def write(self, records: Sequence[Record]) -> None:
        plain = "TABLE IF NOT EXISTS {}(id, subject, text, vector)"
        indexed = "VIRTUAL TABLE IF NOT EXISTS {} USING fts5(id, subject, text, vector UNINDEXED)"
        for table, group in by_collection(records):
            self.db.execute("CREATE " + (indexed if self.options.get("fts") else plain).format(table))
            self.run(f"INSERT INTO {table} VALUES (?, ?, ?, ?)", map(self.row, group))

    @staticmethod
    def row(record: Record) -> tuple[str, str, str, bytes]:
        return record.id, record.subject, record.text, float32(record.vector)

    def delete(self, records: Sequence[Record]) -> None:
        self.run(f"DELETE FROM {KEPT} WHERE id IN {sql_list(ids_of(records))}")

    def delete_subject(self, subjects: Sequence[str]) -> None:
        self.run(f"DELETE FROM {KEPT} WHERE subject IN {sql_list(subjects)}")

    def drop(self, collection: str) -> None:
        self.db.execute(f"DROP TABLE {collection}")

    def overwrite(self, records: Sequence[Record]) -> None:
        rows = [(text, vector, id) for id, _, text, vector in map(self.row, records)]
        self.run(f"UPDATE {KEPT} SET text = ?, vector = ? WHERE id = ?", rows)

    def ask(self, records: Sequence[Record]) -> dict[str, Any]:
        tables = self.db.execute(f"SELECT name FROM sqlite_master WHERE name IN {sql_list([KEPT, DROPPED])}")
        return {"query": [self.db.execute(f"SELECT text FROM {t}").fetchall() for (t,) in list(tables)]}

    def close(self) -> None:
        self.db.close()


class SQLiteStore(Store):
    """Every SQLite database, whatever else it is."""

    name, backends = "sqlite", (SQLite,)
    cost = "rewrites the database and its full-text indexes; keeps every row, rowid and setting"
    tenants: Sequence[Store] = ()  # the stores that live in it, and say which rows are residue
    causes = (
        Cause(
            "sqlite.fts",
            "FTS5 keeps deleted terms until a merge; VACUUM does not remove them",
            BY_CLEAN,
            region=INDEX,
            also_live=True,
        ),
        Cause(
            "sqlite.wal",
            "the -wal file keeps old pages until it is truncated or closed",
            BY_CLEAN,
            region=LEFTOVER,
            file="-wal",
        ),
        Cause(
            "sqlite.journal",
            "a persistent journal keeps the old pages of earlier transactions",
            BY_CLEAN,
            region=LEFTOVER,
            file="-journal",
        ),
        Cause(
            "sqlite.free-space",
            "without secure_delete, SQLite does not zero the space it frees",
            BY_CLEAN,
            region=LEFTOVER,
        ),
        SlotCause(
            "sqlite.vec",
            "an old sqlite-vec marks a deleted vector's slot as free, and keeps its bytes",
            BY_CLEAN,
            "asg017/sqlite-vec#54",
            also_live=True,
        ),
    )

    def census(self) -> Iterator[Count]:
        with open_database(self.root) as db:
            yield Count("", "SQLite free pages that are not zeroed", unzeroed_pages(db))
            if may_have_lost_rows(db):
                yield Count("", OWNED_ROWS, 0)  # they are counted once the whole folder is known
            if tables := [table.name for table in db.tables if module_of(table.sql) == "vec0"]:
                number = sum(freed_slots(db, table) for table in tables)
                yield Count("", "deleted sqlite-vec vectors", number, "sqlite.vec", "vector")

    def check_cleanable(self) -> None:
        sqlite3 = optional_module("sqlite3")
        if not sqlite3 or sqlite3.sqlite_version_info < OLDEST_SQLITE:
            raise CannotClean("it takes a Python with SQLite {}.{} or later".format(*OLDEST_SQLITE))
        if DATABASE_HEADER.of(file_bytes(self.root, 0, DATABASE_HEADER.size)).reserved == CHECKSUM_BYTES:
            raise CannotClean("its pages carry checksums, which only its own application writes")
        for suffix, starts in SIDE_STARTS.items():
            side = Path(f"{self.root}{suffix}")
            if side.is_file() and any(start := file_bytes(side, 0, 4)) and start not in starts:
                raise CannotClean(f"SQLite would remove {side.name}, which it did not write; rename that")

    def check_whole(self) -> None:
        if damage := damage_in(self.root):
            raise CannotClean(f"it is damaged: {damage}; restore it, or recover it with the sqlite3 program")

    def residue(self, db: sqlite3.Connection, job: Cleaning) -> dict[str, str]:
        return {table: rows for tenant in self.tenants for table, rows in tenant.residue(db, job).items()}

    def survivors(self, job: Cleaning) -> Iterator[tuple[str, Any]]:
        with connect(self.root) as db:
            yield from database_survivors(db, self.residue(db, job))

    def clean(self, job: Cleaning) -> Iterator[str]:
        new = job.work / "rewritten.db"
        with connect(self.root) as db:
            yield from rewrite_database(db, self.residue(db, job), new)
        for suffix in SIDE_STARTS:
            Path(f"{self.root}{suffix}").unlink(missing_ok=True)
        new.replace(self.root)
