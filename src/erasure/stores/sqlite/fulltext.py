"""Rid a full-text index of deleted words, and list what it has to find afterwards."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from ...formats.sqlite.fts5 import MAIN_INDEX, leaf_entries
from ...formats.sqlite.tables import sql_name
from ..base import CannotClean, digests
from .connection import first_column, module_of, tables_of

if TYPE_CHECKING:
    import sqlite3

FTS_SHADOWS = {5: "data idx", 4: "segments segdir stat"}  # the tables that hold the index itself
FTS_OPTION = r"""[(,]\s*{}\s*=\s*('(?:''|[^'])*'|"(?:""|[^"])*"|\[[^\]]*\]|`[^`]*`|[^\s,)]*)"""


class FullText:
    """One FTS3, FTS4 or FTS5 table."""

    def __init__(self, db: sqlite3.Connection, name: str, sql: str, version: int) -> None:
        self.db, self.name, self.sql, self.version = db, name, sql, max(version, 4)
        self.content = self.option("content", name)  # its own name, another table's, or empty for none
        suffixes = FTS_SHADOWS[self.version] + (" docsize content" if self.content else "")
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
