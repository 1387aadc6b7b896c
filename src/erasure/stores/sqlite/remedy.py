"""Rewrite a SQLite database without what was deleted from it, and list what has to survive that."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...formats.sqlite.tables import sql_name
from .connection import connect, first_column, module_of, sqlite_uri, stored_rows, tables_of, without_triggers
from .fulltext import full_text_indexes
from .vectors import VectorTable

if TYPE_CHECKING:
    import sqlite3


# The first SQLite whose VACUUM INTO keeps rowids. A plain VACUUM may renumber them.
OLDEST_SQLITE = (3, 31)
SETTINGS_KEPT = ("page_size", "auto_vacuum", "encoding", "journal_mode", "user_version", "application_id")
SAMPLE_TABLES = ("sqlite_stat2", "sqlite_stat3", "sqlite_stat4")  # ANALYZE copies index keys there
MODULES_KNOWN = re.compile(r"|fts[345]\w*|vec0|dbstat")


def not_residue(residue: dict[str, str], table: str) -> str:
    return f"({residue.get(table, '0')}) IS NOT TRUE"


def database_survivors(db: sqlite3.Connection, residue: dict[str, str]) -> Iterator[tuple[str, Any]]:
    """The settings, the schema, and all rows and index terms but those of `residue`."""
    yield from (("settings", (name, first_column(db, f"PRAGMA {name}"))) for name in SETTINGS_KEPT)
    schema = "SELECT type, name, tbl_name, sql FROM sqlite_master WHERE name NOT GLOB 'sqlite_*'"
    yield from (("schema", row) for row in db.execute(schema))
    indexes = full_text_indexes(db)
    stored = {name for name, sql in tables_of(db).items() if not module_of(sql)}
    for index in indexes:
        yield from ((f"full-text index {index.name}", term) for term in index.terms(residue))
        stored = stored - index.shadows | ({index.name} if index.content == index.name else set())
    for name in (name for name, sql in tables_of(db).items() if module_of(sql) == "vec0"):
        vectors = VectorTable(db, name)
        yield from ((f"vectors of {name}", chunk) for chunk in vectors.live_slots())
        stored -= set(vectors.chunks)
    versions = {f"{index.name}_config": "k = 'version'" for index in indexes if index.version == 5}
    for table in stored.difference(SAMPLE_TABLES):
        rows = stored_rows(db, table, not_residue({**residue, **versions}, table))
        yield from ((f"table {table}", row) for row in rows)


def delete_residue(db: sqlite3.Connection, residue: dict[str, str]) -> Iterator[str]:
    db.execute("BEGIN")
    with without_triggers(db):
        for table, condition in residue.items():
            if count := db.execute(f"DELETE FROM {sql_name(table)} WHERE {condition}").rowcount:
                yield f"rows removed from table {table}: {count:,}"
    db.execute("COMMIT")


def rewrite_database(db: sqlite3.Connection, residue: dict[str, str], new: Path) -> Iterator[str]:
    """Write all that is live, and is not `residue`, to the file `new`."""
    indexes = {index.name: index.digest(residue) for index in full_text_indexes(db) if index.content}
    if residue:
        yield from delete_residue(db, residue)
    for index in full_text_indexes(db):
        index.purge(indexes.get(index.name, {}))
    for table, sql in tables_of(db).items():
        if module_of(sql) == "vec0":
            VectorTable(db, table).purge()
        if table in SAMPLE_TABLES and db.execute(f"DELETE FROM {table}").rowcount:
            yield f"the query planner's samples in {table} are not kept; ANALYZE takes new ones"
        if not MODULES_KNOWN.fullmatch(module := module_of(sql)):
            yield f"table {table} is kept as its module {module} stored it, which may include deleted data"
    vacuum_into(db, new)


def vacuum_into(db: sqlite3.Connection, new: Path) -> None:
    db.execute("VACUUM INTO ?", [sqlite_uri(new)])
    if first_column(db, "PRAGMA journal_mode") == ["wal"]:  # the one setting that VACUUM INTO drops
        with connect(new) as copy:
            copy.execute("PRAGMA journal_mode = WAL")
