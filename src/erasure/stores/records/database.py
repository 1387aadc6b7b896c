"""The rows of any SQLite database."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...formats.fields import record_text
from ...formats.sqlite.pages import LOG_SUFFIXES
from ...formats.sqlite.tables import open_database, sql_name
from ...model.errors import UNAVAILABLE, Unreadable, optional_module
from ...model.places import INDEX, LIVE_ROW, Place
from ..base import CannotClean
from ..sqlite.connection import connect, first_column, module_of, stored_rows, without_triggers
from ..sqlite.fulltext import FullText, full_text_indexes
from ..table import kinds_of_database, table_owners
from .base import Chosen, ProofFailed, RecordContainer, StoredRecord
from .schema import Schema

if TYPE_CHECKING:
    import sqlite3

# In a trigger's body: INSERT INTO notes, DELETE FROM "notes", UPDATE OR IGNORE notes
WRITTEN_TABLE = r"""(?i)\b(?:INTO|DELETE\s+FROM|UPDATE(?:\s+OR\s+\w+)?)\s+["'`\[]?(\w+)"""


def copy_of_database(files: list[Path], folder: str) -> Path:
    import shutil

    if 2 * sum(file.stat().st_size for file in files) > shutil.disk_usage(folder).free:
        raise Unreadable("no room for a scratch copy with its log; set TMPDIR to a larger disk", UNAVAILABLE)
    for file in files:
        shutil.copyfile(file, Path(folder, file.name))
    return Path(folder, files[0].name)


@contextmanager
def read_only(path: Path) -> Iterator[sqlite3.Connection]:
    """Open a user's database with no lock and no write. One with a log is copied, to take that in."""
    import tempfile

    if not (sqlite3 := optional_module("sqlite3")):
        raise Unreadable("this Python has no sqlite3", UNAVAILABLE)
    beside = (Path(f"{path}{suffix}") for suffix in LOG_SUFFIXES)
    logs = [log for log in beside if log.is_file() and log.stat().st_size]
    try:
        with ExitStack() as stack:
            if logs:
                path = copy_of_database([path, *logs], stack.enter_context(tempfile.TemporaryDirectory()))
            yield stack.enter_context(connect(path, "" if logs else "?mode=ro&immutable=1"))
    except (sqlite3.Error, CannotClean):
        raise Unreadable("SQLite cannot read it") from None


class SqlDatabase(RecordContainer):
    record_kind = "row"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with open_database(path) as db:
            self.libraries = [kind(path) for kind in kinds_of_database(db)[:-1]]
            self.stores = table_owners(db)
        self.indexed: dict[str, str] = {}  # a full-text index -> the table with its text

    def store_of(self, table: str) -> str:
        return self.stores.get(table) or self.stores[""]

    def rows_in(self, schema: Schema, tables: Collection[str]) -> Iterator[StoredRecord]:
        """Without those that only a deleted record had, which have a cause and a remedy of their own."""
        self.indexed = {index.name: index.content for index in full_text_indexes(schema.db)}
        for table in schema.tables.values():
            if table.name in tables or (table.is_virtual and f"{table.name}_content" in tables):
                with open_database(self.path) as db:
                    dead = {str(id) for store in self.libraries for id in store.dead_in(db, table.name)}
                for row in (row for row in table.rows() if row.id not in dead):
                    cells = ((column, cell) for column, cell in row.cells.items() if cell is not None)
                    yield StoredRecord(row.table, row.id, record_text(cells), "", row, row.cells.items())

    def explains(self, place: Place, tables: set[str]) -> bool:
        table = str(place.table)
        if place.region == INDEX:
            return self.indexed.get(table) in tables
        is_text_of_index = table.removesuffix("_content") in tables & self.indexed.keys()
        return place.region == LIVE_ROW and not place.role and (table in tables or is_text_of_index)

    def survivors(self, chosen: Chosen) -> Iterator[tuple[str, Any]]:
        """The schema and all stored rows. `delete` checks the full-text indexes."""
        with connect(self.path) as db:
            schema = Schema(db)
            conditions = chosen_conditions(schema, chosen)
            listed = db.execute("SELECT type, name, sql FROM sqlite_master")
            yield from (("the schema", row) for row in listed)
            indexes = full_text_indexes(db)
            shadows = {name for index in indexes for name in (*index.shadows, f"{index.name}_docsize")}
            for table in {name for name, sql in schema.sql.items() if not module_of(sql)} - shadows:
                rows = stored_rows(db, table, f"NOT ({conditions.get(table, '0')})")
                yield from ((f"table {table}", row) for row in rows)

    def delete(self, chosen: Chosen, work: Path) -> Iterator[str]:
        """Of the triggers, only those that keep an index run."""
        with connect(self.path) as db:
            schema, indexes = Schema(db), full_text_indexes(db)
            conditions = chosen_conditions(schema, chosen)
            external = [index for index in indexes if index.content not in ("", index.name)]
            fed = {index.name.lower() for index in indexes if index not in external}
            before = {index: indexed_rows(index, schema) for index in indexes}
            may_lose = {index: set(chosen.get(index.name, ())) for index in indexes}
            db.execute("BEGIN")
            with without_triggers(db, lambda sql: bool(written_by(sql)) and written_by(sql) <= fed):
                for index in external:
                    may_lose[index] = unindex(index, schema, conditions, before[index])
                for table, condition in conditions.items():
                    db.execute(f"DELETE FROM {sql_name(table)} WHERE {condition}")
            by_triggers = sum(map(len, chosen.values()))  # each row may take one entry with it
            for index in indexes:
                after = indexed_rows(index, schema)
                unasked = before[index].keys() - after.keys() - may_lose[index]
                is_same = after.items() <= before[index].items() and may_lose[index].isdisjoint(after)
                if not is_same or len(unasked) > (0 if index in external else by_triggers):
                    raise ProofFailed(f"the removal changed the full-text index {index.name}")
            db.execute("COMMIT")
            known = {index.name.lower() for index in indexes}
            for table, sql in db.execute("SELECT tbl_name, sql FROM sqlite_master WHERE type = 'trigger'"):
                if table in chosen and re.search(r"(?i)\bDELETE\s+ON\b", sql) and written_by(sql) - known:
                    yield f"the application's triggers on table {table} were not run"


def chosen_conditions(schema: Schema, chosen: Chosen) -> dict[str, str]:
    """Table -> the chosen rows, in SQL."""
    conditions = {}
    for number, (table, ids) in enumerate(chosen.items()):
        listed = f"temp.erasure_selfcheck_{number}"
        schema.db.execute(f"CREATE TABLE {listed}(id TEXT PRIMARY KEY)")
        schema.db.executemany(f"INSERT INTO {listed} VALUES (?)", ([id] for id in ids))
        conditions[table] = f"{schema.tables[table].id} IN {listed}"
    return conditions


def written_by(trigger: str) -> set[str]:
    body = re.split(r"(?i)\bBEGIN\b", trigger, maxsplit=1)[-1]
    return {table.lower() for table in re.findall(WRITTEN_TABLE, body)}


def indexed_rows(index: FullText, schema: Schema) -> dict[str, int]:
    """The id of each row in an index, and a hash of its text or its sizes."""
    suffix = "content" if index.content == index.name else "docsize"
    if f"{index.name}_{suffix}" not in schema.sql:
        return {}
    rows = schema.db.execute(f"SELECT * FROM {sql_name(f'{index.name}_{suffix}')}")
    return {str(row[0]): hash(row) for row in rows}


def unindex(index: FullText, schema: Schema, conditions: dict[str, str], listed: Collection[str]) -> set[str]:
    """Take rows out of an index whose text is in their table. That has to come before they go."""
    table = schema.table(index.content)
    if not table or table.name not in conditions:
        return set()
    key = sql_name(table.name, index.option("content_rowid", "rowid"))
    ids = first_column(schema.db, f"SELECT {key} FROM {sql_name(table.name)} WHERE {conditions[table.name]}")
    ids = [id for id in ids if str(id) in listed or f"{index.name}_docsize" not in schema.sql]
    schema.db.executemany(f"DELETE FROM {sql_name(index.name)} WHERE rowid = ?", ([id] for id in ids))
    return set(map(str, ids))
