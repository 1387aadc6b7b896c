"""The tables of any SQLite database, the links between them, and which of them hold accounts."""

from __future__ import annotations

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ...formats.sqlite.tables import sql_name
from ...match.numbers import PEOPLE
from ..sqlite.connection import first_column, module_of, tables_of
from ..sqlite.owned import OWNER_COLUMN
from .base import id_text

if TYPE_CHECKING:
    import sqlite3

ACCOUNT_TABLE = rf"(?i)(?:\w+_)?(?:(?:{PEOPLE})s?|people)"  # users, auth_user, Customer
IDENTITY_COLUMN = (
    r"(?i)(?:user_?)?(?:u?u?id|guid|e?_?mail(?:_?address)?|login)"
    r"|identifier|user_?name|(?:external|public)_?id"
)
WRITER_COLUMN = r"(?i)created_?by(?:_?id)?|(?:creator|sender)(?:_?id)?|owner|user"  # it leads to a user too
PERSONAL_COLUMN = r"(?i)e?_?mail|(?:first|last|full)?_?name"
SHADOW_TABLE = (  # what a virtual table keeps its data in
    r"_(?:data|idx|content|docsize|config|segments|segdir|stat|node|parent|rowids?|info|auxiliary|\w*chunks\d*"
    r"|metadatatext\d+)"
)
CASCADE, UNDECLARED = "CASCADE", ""
PASSES = itertools.count()


class Link(NamedTuple):
    """A foreign key, or a column that is named like one."""

    child: str
    columns: tuple[str, ...]
    parent: str  # empty for a `user_id` in a database without a table of users
    parent_columns: tuple[str, ...]
    on_delete: str = UNDECLARED

    @property
    def names_owner(self) -> bool:
        """As `user_id` does, and `approved_by` does not."""
        return bool(re.fullmatch(OWNER_COLUMN, self.columns[-1]))

    @property
    def lets_go(self) -> bool:
        """Whether the application means the child to outlive its parent."""
        return self.on_delete.startswith("SET")

    @property
    def is_owning(self) -> bool:
        return (self.names_owner and not self.lets_go) or self.on_delete == CASCADE


class SqlRow(NamedTuple):
    table: str
    id: str  # its rowid, or else its primary key
    cells: dict[str, Any]

    def key(self, columns: Sequence[str]) -> str | None:
        return key_of([self.cells[column] for column in columns])


def key_of(cells: Sequence[Any]) -> str | None:
    """A key with a NULL in it leads nowhere."""
    return None if None in cells else "\0".join(map(id_text, cells))


class SqlTable:
    def __init__(self, db: sqlite3.Connection, name: str, sql: str) -> None:
        self.db, self.name, self.is_virtual = db, name, bool(module_of(sql))
        # A column that is computed when read may need the application's own functions.
        query = "SELECT name, pk FROM pragma_table_xinfo(?) WHERE hidden IN (0, 3)"
        listed = db.execute(query, [name]).fetchall()
        self.columns = [column for column, _ in listed]
        self.primary = tuple(column for column, position in sorted(listed, key=lambda c: c[1]) if position)
        rowid = next(name for name in ("_rowid_", "rowid", "oid", "") if not self.column(name))
        if re.search(r"(?i)\bWITHOUT\s+ROWID\b[^)]*$", sql):
            rowid = " || ',' || ".join(f"quote({sql_name(column)})" for column in self.primary)
        self.id = f"CAST({rowid} AS TEXT) COLLATE BINARY"  # in SQL

    def column(self, name: str) -> str | None:
        """As the table spells it."""
        return next((column for column in self.columns if column.lower() == name.lower()), None)

    def named(self, pattern: str) -> list[str]:
        return [column for column in self.columns if re.fullmatch(pattern, column)]

    @functools.cached_property
    def identity(self) -> list[str]:
        """The columns that say who a row is, and not whom it mentions, as `manager_email` does."""
        own = [column for column in self.named(IDENTITY_COLUMN) if not re.fullmatch(OWNER_COLUMN, column)]
        return list(dict.fromkeys([*own, *self.primary] if len(self.primary) == 1 else own))

    def rows(self, condition: str = "1", *values: Any) -> Iterator[SqlRow]:
        query = f"SELECT {self.id}, {', '.join(map(sql_name, self.columns))} FROM {sql_name(self.name)}"
        for id, *cells in self.db.execute(f"{query} WHERE {condition}", values):
            yield SqlRow(self.name, id, dict(zip(self.columns, cells)))

    def rows_if(self, test: Callable[..., bool], arguments: str) -> Iterator[SqlRow]:
        """In one pass over the table. Each has its own function, as one may start within another."""
        name = f"erasure_selfcheck_{next(PASSES)}"
        self.db.create_function(name, -1, test)
        return self.rows(f"{name}({arguments})")

    def rows_with(self, columns: Sequence[str], keys: Collection[str | None]) -> Iterator[SqlRow]:
        """Most often there are none, which SQLite's list of the distinct values shows sooner."""
        if not keys or not any(key_of(cells) in keys for cells in self.db.execute(self.select(columns))):
            return iter(())
        return self.rows_if(lambda *cells: key_of(cells) in keys, ", ".join(map(sql_name, columns)))

    def rows_by_id(self, ids: Collection[str]) -> Iterator[SqlRow]:
        return self.rows_if(ids.__contains__, self.id)

    def select(self, columns: Sequence[str]) -> str:
        cells = ", ".join(f"{sql_name(column)} COLLATE BINARY" for column in columns)
        return f"SELECT DISTINCT {cells} FROM {sql_name(self.name)}"

    def keys(self, columns: Sequence[str]) -> set[str]:
        return set(filter(None, map(key_of, self.db.execute(self.select(columns)))))


class Schema:
    def __init__(self, db: sqlite3.Connection) -> None:
        self.db, self.sql = db, tables_of(db)
        virtual = [name for name, sql in self.sql.items() if module_of(sql)]
        hidden = "|".join(["sqlite_.*", *(re.escape(name) + SHADOW_TABLE for name in virtual)])
        self.tables = {
            name: SqlTable(db, name, sql)
            for name, sql in self.sql.items()
            if not re.fullmatch(hidden, name) and (name not in virtual or self.keeps_own_text(name))
        }

    def keeps_own_text(self, name: str) -> bool:
        """Whether it is a full-text table that can be read like any other."""
        sql = self.sql[name]
        is_own = f"{name}_content" in self.sql and not re.search(r"(?i)\bcontent\s*=", sql)
        if not (is_own and module_of(sql).startswith("fts")):
            return False
        try:
            first_column(self.db, f"SELECT 1 FROM {sql_name(name)} LIMIT 1")
        except self.db.OperationalError:  # its tokenizer is the application's own
            return False
        return True

    def table(self, name: str) -> SqlTable | None:
        return next((table for table in self.tables.values() if table.name.lower() == name.lower()), None)

    def declared_links(self, child: SqlTable) -> Iterator[Link]:
        query = 'SELECT id, "table", "from", "to", on_delete FROM pragma_foreign_key_list(?) ORDER BY id, seq'
        rows = self.db.execute(query, [child.name]).fetchall()
        for _, parts in itertools.groupby(rows, lambda part: part[0]):
            _, (name, *_), sources, targets, (on_delete, *_) = zip(*parts)
            if parent := self.table(name):
                own = tuple(filter(None, map(child.column, sources)))
                theirs = tuple(filter(None, map(parent.column, targets))) if all(targets) else parent.primary
                if len(own) == len(theirs) == len(sources):
                    yield Link(child.name, own, parent.name, theirs, on_delete)

    def named_link(self, child: SqlTable, column: str) -> Link | None:
        """`chat_id` leads to the table `chat` or `chats`, and `user_id` to `auth_user` as well."""
        named = re.fullmatch(r"(\w+?)(?:_id|_ID|_?Id|ID)", column)
        is_owner = re.fullmatch(OWNER_COLUMN, column)
        if re.fullmatch(f"{WRITER_COLUMN}|owner_?id", column):
            name = r"(?i)(?:\w+_)?users?"
        elif named:
            name = rf"(?i)(?:\w+_)?{named[1]}s?" if is_owner else rf"(?i){named[1]}(?:e?s)?"
        else:
            return None
        for parent in sorted(self.tables.values(), key=lambda table: len(table.name)):
            key = parent.primary or tuple(filter(None, [parent.column("id") or parent.column(column)]))
            # A table such as `group_user` has a `user_id` of its own, and lists no users.
            is_beside = (parent.column(column) if named else parent.column("user_id")) not in (None, *key)
            if re.fullmatch(name, parent.name) and len(key) == 1 and not is_beside:
                return None if parent is child else Link(child.name, (column,), parent.name, key)
        is_own_key = child.primary == (column,) and re.fullmatch(ACCOUNT_TABLE, child.name)
        return Link(child.name, (column,), "", ()) if is_owner and not is_own_key else None

    @functools.cached_property
    def links(self) -> dict[str, list[Link]]:
        """By child."""
        links = {}
        for table in self.tables.values():
            declared = list(self.declared_links(table))
            others = (c for c in table.columns if not any(c in link.columns for link in declared))
            links[table.name] = declared + list(filter(None, (self.named_link(table, c) for c in others)))
        return links

    @functools.cached_property
    def links_to(self) -> dict[str, list[Link]]:
        """By parent."""
        by_parent = defaultdict(list)
        for link in itertools.chain(*self.links.values()):
            by_parent[link.parent].append(link)
        return by_parent

    @functools.cached_property
    def accounts(self) -> set[str]:
        """The tables whose rows are people. One such as `group_members` only lists users."""
        named = set()
        for table in (table for table in self.tables.values() if re.fullmatch(ACCOUNT_TABLE, table.name)):
            if table.named("(?i)user_?id") in ([], list(table.primary)) or table.named(PERSONAL_COLUMN):
                named.add(table.name)
        return named | {name for name in self.tables if any(link.names_owner for link in self.links_to[name])}
