"""Open a database with SQLite itself, and ask it plain things."""

from __future__ import annotations

import functools
import marshal
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...formats.sqlite.tables import sql_name
from ..base import CannotClean

if TYPE_CHECKING:
    import sqlite3

MODULE_USED = re.compile(r"CREATE\s+VIRTUAL\s+TABLE\s.*?\bUSING\s+\W?(\w+)", re.I | re.S)


def first_column(db: sqlite3.Connection, query: str, *values: Any) -> list[Any]:
    return [row[0] for row in db.execute(query, values)]


def sqlite_uri(path: Path) -> str:
    """A name need not be text, and its URI is. SQLite takes a Windows share only as a part of the path."""
    return re.sub("^file://(?!/)", "file:////", path.as_uri())


@contextmanager
def connect(path: Path, options: str = "") -> Iterator[sqlite3.Connection]:
    """Open a copy. SQLite then rolls a hot journal back, and takes the -wal in.

    A schema may name the application's own functions and collations. Stand-ins let SQLite read
    it, and stop the remedy if they are ever called.
    """
    import sqlite3

    called = []

    def stand_in(name: str, *_: Any) -> int:
        called.append(name)
        return 0

    with closing(sqlite3.connect(sqlite_uri(path) + options, uri=True, isolation_level=None)) as db:
        db.text_factory = lambda raw: raw.decode("utf-8", "surrogateescape")
        schema = " ".join(first_column(db, "SELECT sql FROM sqlite_master WHERE sql NOT NULL")).lower()
        collations = set(re.findall(r"\bcollate\s+\W?(\w+)", schema)) - {"binary", "nocase", "rtrim"}
        for name in collations:
            db.create_collation(name, functools.partial(stand_in, name))
        functions = set(re.findall(r"\b(\w{1,99})\W?\s*\(", schema))
        for name in functions.difference(first_column(db, "PRAGMA function_list")):
            db.create_function(name, -1, functools.partial(stand_in, name), deterministic=True)
        try:
            yield db
        finally:
            if called:
                raise CannotClean(f"it needs the application's own function or collation {called[0]}")


def sql_texts(texts: Iterable[str]) -> list[str]:
    """As literals, whatever they hold."""
    return ["'{}'".format(text.replace("'", "''")) for text in texts]


def tables_of(db: sqlite3.Connection) -> dict[str, str]:
    return dict(db.execute("SELECT name, sql FROM sqlite_master WHERE type = 'table'"))


def module_of(sql: str) -> str:
    """Of a virtual table; empty for any other."""
    return used[1].lower() if (used := MODULE_USED.match(sql)) else ""


def stored_rows(db: sqlite3.Connection, table: str, condition: str) -> Iterator[bytes]:
    """A hash of each row, with its rowid. A column that is computed when read is left out."""
    import hashlib
    import sqlite3

    name = sql_name(table)
    stored = first_column(db, "SELECT name FROM pragma_table_xinfo(?) WHERE hidden IN (0, 3)", table)
    columns = list(map(sql_name, stored))
    for rowid in () if table.startswith("sqlite_") else ("rowid", "_rowid_", "oid"):
        with suppress(sqlite3.OperationalError):  # WITHOUT ROWID
            db.execute(f"SELECT {rowid} FROM {name} LIMIT 0")
            columns.append(rowid)  # under each of its names, as a column may have taken one
    for row in db.execute(f"SELECT {', '.join(columns)} FROM {name} NOT INDEXED WHERE {condition}"):
        yield hashlib.sha256(marshal.dumps(row, 2)).digest()  # version 2 writes equal values alike


@contextmanager
def without_triggers(
    db: sqlite3.Connection, may_run: Callable[[str], bool] = lambda _: False
) -> Iterator[None]:
    """In a transaction. A trigger could copy deleted rows to another table, or delete live ones."""
    triggers = db.execute("SELECT name, sql FROM sqlite_master WHERE type = 'trigger'").fetchall()
    dropped = {name: sql for name, sql in triggers if not may_run(sql)}
    for name in dropped:
        db.execute(f"DROP TRIGGER {sql_name(name)}")
    yield
    for sql in dropped.values():
        db.execute(sql)
