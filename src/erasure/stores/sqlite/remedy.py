"""Rewrite a SQLite database without what was deleted from it, and list what has to survive that."""

from __future__ import annotations

import functools
import marshal
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...formats.sqlite.fts5 import MAIN_INDEX, leaf_entries
from ...formats.sqlite.tables import sql_name
from ..base import CannotClean, digests

if TYPE_CHECKING:
    import sqlite3


# The first SQLite whose VACUUM INTO keeps rowids. A plain VACUUM may renumber them.
OLDEST_SQLITE = (3, 31)
SETTINGS_KEPT = ("page_size", "auto_vacuum", "encoding", "journal_mode", "user_version", "application_id")
SAMPLE_TABLES = ("sqlite_stat2", "sqlite_stat3", "sqlite_stat4")  # ANALYZE copies index keys there
FTS_SHADOWS = {5: "data idx", 4: "segments segdir stat"}  # the tables that hold the index itself
FTS_OPTION = r"""[(,]\s*{}\s*=\s*('(?:''|[^'])*'|"(?:""|[^"])*"|\[[^\]]*\]|`[^`]*`|[^\s,)]*)"""
MODULE_USED = re.compile(r"CREATE\s+VIRTUAL\s+TABLE\s.*?\bUSING\s+\W?(\w+)", re.I | re.S)
MODULES_KNOWN = re.compile(r"|fts[345]\w*|vec0|dbstat")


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


def not_residue(residue: dict[str, str], table: str) -> str:
    return f"({residue.get(table, '0')}) IS NOT TRUE"


class FullText:
    """One FTS3, FTS4 or FTS5 table."""

    def __init__(self, db: sqlite3.Connection, name: str, sql: str, version: int) -> None:
        self.db, self.name, self.sql, self.version = db, name, sql, max(version, 4)
        self.content = self.option("content", name)  # its own name, another table's, or empty for none
        suffixes = FTS_SHADOWS[self.version] + " docsize content" * bool(self.content)
        self.shadows = {f"{name}_{suffix}" for suffix in suffixes.split()} - {self.content}

    def option(self, name: str, default: str) -> str:
        found = re.search(FTS_OPTION.format(name), self.sql, re.I)
        if found and found[1].startswith(tuple("'\"[`")):
            return found[1][1:-1].replace(found[1][0] * 2, found[1][0])
        return found[1] if found else default

    def going(self, residue: dict[str, str]) -> str:
        """The ids of the rows that the remedy deletes, in SQL. No other entry may leave the index."""
        if self.content not in residue:
            return "()"
        table, id = sql_name(self.content), sql_name(self.option("content_rowid", "rowid"))
        return f"(SELECT {table}.{id} FROM {table} WHERE {residue[self.content]})"

    def terms(self, residue: dict[str, str]) -> Iterator[Any]:
        """What a search can find: each term, with its rows or a checksum of them and its positions."""
        module = "fts5vocab(main, {}, instance)" if self.version == 5 else "fts4aux(main, {})"
        self.db.execute(f"CREATE VIRTUAL TABLE temp.terms USING {module.format(sql_name(self.name))}")
        yield from (self.fts5_terms if self.version == 5 else self.fts4_terms)(self.going(residue))
        self.db.execute("DROP TABLE temp.terms")

    def fts5_terms(self, going: str) -> Iterable[Any]:
        names = first_column(self.db, "SELECT name FROM pragma_table_info(?)", self.name)
        column = "ifnull(instr(:columns, '|' || col || '|'), 1)" if len(names) > 1 else "1"
        position = f"(doc % 1000003 + 1) * (ifnull(offset, 0) + 7) * {column} % 1000033"
        query = f"""SELECT term, count(*), sum({position})
            FROM temp.terms WHERE doc NOT IN {going} GROUP BY term"""
        return self.db.execute(query, {"columns": f"|{'|'.join(names)}|"})

    def fts4_terms(self, going: str) -> Iterator[Any]:
        """Its list of terms has only counts, so each is searched for, in the index of each language."""
        table, column = sql_name(self.name), self.option("languageid", "")
        indexes = 1 + len(re.findall(r"\d+", self.option("prefix", "")))
        levels = f"SELECT DISTINCT level / 1024 / {indexes} FROM {sql_name(f'{self.name}_segdir')}"
        terms = "SELECT term, documents, occurrences FROM temp.terms WHERE languageid = ? AND col = '*'"
        for language in first_column(self.db, levels):
            search = f"SELECT docid IN {going}, docid, matchinfo({table}, 'y') FROM {table}"
            search += f" WHERE {table} MATCH ?" + (f" AND {sql_name(column)} = {language}" if column else "")
            number = language * indexes  # fts4aux takes each prefix index for another language
            for term, *counts in self.db.execute(terms, [number]):
                hits = self.db.execute(search, ['"{}"'.format(term.replace('"', " "))]).fetchall()
                # A stem may be stemmed again, and then only its counts are known.
                yield from ((language, term, hit) for goes, *hit in hits or [(False, counts)] if not goes)

    def digest(self, residue: dict[str, str]) -> dict[str, int]:
        return digests(("", term) for term in self.terms(residue))

    def command(self, word: str) -> None:
        self.db.execute(f"INSERT INTO {sql_name(self.name)}({sql_name(self.name)}) VALUES (?)", [word])

    def rebuild(self) -> None:
        """Of another table's rows, those that were left out of the index stay out."""
        sizes = f"{self.name}_docsize"  # it lists the rows in the index
        if self.content == self.name or sizes not in tables_of(self.db):
            return self.command("rebuild")
        self.db.execute(f"CREATE TABLE temp.listed AS SELECT rowid FROM {sql_name(sizes)}")
        self.command("rebuild")
        self.db.execute(f"DELETE FROM {sql_name(self.name)} WHERE rowid NOT IN temp.listed")
        self.db.execute("DROP TABLE temp.listed")

    def rebuilt(self, before: dict[str, int]) -> bool:
        """Build the index anew from its rows, unless a search would then find something else."""
        import sqlite3

        self.db.execute("BEGIN")
        try:
            self.rebuild()
            is_same = self.digest({}) == before
        except sqlite3.OperationalError as error:
            if "tokenizer" not in str(error):  # one that only the application has
                raise
            is_same = False
        self.db.execute("COMMIT" if is_same else "ROLLBACK")
        return is_same

    def keeps_deleted_terms(self) -> bool:
        """In FTS5. A merge drops them only if it reaches the oldest level, which 'optimize' can miss."""
        leaves = f"""SELECT block FROM {sql_name(f"{self.name}_data")}
            WHERE id >> 37 BETWEEN 1 AND 65535 AND id % (1 << 37) < 1 << 31"""
        stored = (term for (leaf,) in self.db.execute(leaves) for term, _, _ in leaf_entries(leaf) if term)
        return sum(term[0] == MAIN_INDEX for term in stored) > sum(1 for _ in self.terms({}))

    def purge(self, before: dict[str, int]) -> None:
        """`before` is the digest of what it has to find."""
        if self.content and self.rebuilt(before):
            return
        if self.content in ("", self.name):
            self.command("optimize")
            if self.version < 5 or not self.keeps_deleted_terms():
                return
        raise CannotClean(
            f"the full-text index {self.name} may hold deleted words, and cannot be built here to find what "
            "it finds now; have its application build it again. If it should find only what its table holds, "
            f"run INSERT INTO {self.name}({self.name}) VALUES ('rebuild')"
        )


def full_text_indexes(db: sqlite3.Connection) -> list[FullText]:
    modules = ((name, sql, module_of(sql)) for name, sql in tables_of(db).items())
    return [FullText(db, name, sql, int(m[3])) for name, sql, m in modules if m in ("fts3", "fts4", "fts5")]


def only_slots(slots: bytes, count: int, kept: bytes) -> bytes:
    """Zero each of `count` slots whose bit in `kept` is not set."""
    size, bits = len(slots) // count, int.from_bytes(kept, "little")
    return b"".join(slots[n * size : (n + 1) * size] if bits >> n & 1 else bytes(size) for n in range(count))


class VectorTable:
    """One vec0 table of sqlite-vec, read without the extension. An old version only marks a slot as free."""

    def __init__(self, db: sqlite3.Connection, name: str) -> None:
        self.db, self.name, self.list = db, name, sql_name(f"{name}_chunks")
        vectors = (t for t in tables_of(db) if re.fullmatch(rf"{re.escape(name)}_vector_chunks\d+", t))
        self.chunks = {f"{name}_chunks": "rowids", **dict.fromkeys(vectors, "vectors")}  # its last column

    def live_slots(self) -> Iterator[tuple[Any, ...]]:
        """By the table of its rows, and not by the marks that `purge` goes by."""
        import hashlib

        used = Counter[int]()
        rows = sql_name(f"{self.name}_rowids")
        for chunk, slot in self.db.execute(f"SELECT chunk_id, chunk_offset FROM {rows}"):
            used[chunk] |= 1 << slot
        for table in map(sql_name, self.chunks):
            query = (
                f"SELECT c.chunk_id, c.size, t.* FROM {table} t JOIN {self.list} c ON c.chunk_id = t._rowid_"
            )
            for chunk, count, *others, slots in self.db.execute(query):
                live = only_slots(slots, count, used[chunk].to_bytes(count, "little"))
                yield table, others, hashlib.sha256(live).digest()

    def purge(self) -> None:
        self.db.create_function("only_slots", 3, only_slots)
        for table, column in ((sql_name(table), column) for table, column in self.chunks.items()):
            live = f"SELECT only_slots({table}.{column}, size, validity) FROM {self.list} c"
            self.db.execute(f"UPDATE {table} SET {column} = ({live} WHERE c.chunk_id = {table}._rowid_)")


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
    """Triggers are off meanwhile: one could copy the rows to another table, or delete live ones."""
    triggers = db.execute("SELECT name, sql FROM sqlite_master WHERE type = 'trigger'").fetchall()
    db.execute("BEGIN")
    for name, _ in triggers:
        db.execute(f"DROP TRIGGER {sql_name(name)}")
    for table, condition in residue.items():
        if count := db.execute(f"DELETE FROM {sql_name(table)} WHERE {condition}").rowcount:
            yield f"rows removed from table {table}: {count:,}"
    for _, sql in triggers:
        db.execute(sql)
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
