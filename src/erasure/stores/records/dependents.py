"""What else goes with a SQLite row, and what keeps it from going."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from ...formats.sqlite.tables import sql_name
from ..sqlite.connection import first_column, module_of
from .owners import Owners
from .schema import CASCADE, Link, SqlRow

RowName = tuple[str, str]  # its table and its id
# When a row goes with the row that it leads to
FOLLOWS_ALWAYS, FOLLOWS_NAMED, FOLLOWS_NEVER = "always", "if that one was named by its RECORD", "never"
HAS_A_VECTOR = "its vector is in {}, which only its application can change"
GO_IF_NAMED = "rows depend on it, and go with it if --remove names its RECORD and their tables"


class Dependents:
    """The rows that lead to some chosen rows, and on down each cascade.

    Many applications cascade in their own code, and declare none. The user can stand in for that:
    `is_offered` says whether a --remove names a row's table.
    """

    def __init__(
        self,
        owners: Owners,
        chosen: Iterable[RowName],
        is_accepted: Callable[[str, str], bool] = lambda *_: False,
        is_offered: Callable[[str, str], bool] = lambda *_: True,
    ) -> None:
        self.owners, self.is_accepted, self.is_offered = owners, is_accepted, is_offered
        ids = defaultdict(set)
        for table, id in chosen:
            ids[table].add(id)
        self.rows = {(t, row.id): row for t in ids for row in owners.tables[t].rows_by_id(ids[t])}
        self.chosen = set(self.rows)
        self.children: dict[RowName, list[tuple[RowName, str]]] = defaultdict(list)  # and when each follows
        fresh = list(self.rows.values())
        while fresh:
            fresh = list(self.follow(fresh))

    def follow(self, rows: list[SqlRow]) -> Iterator[SqlRow]:
        """Note the children of these rows. Yields the new ones that may go with them."""
        parents: dict[Link, dict[Any, list[SqlRow]]] = defaultdict(lambda: defaultdict(list))
        for row in rows:
            for link in self.owners.schema.links_to[row.table]:
                for key in self.owners.keys_leading_to(row, link):
                    parents[link][key].append(row)
        for link, by_key in parents.items():
            for child in self.owners.tables[link.child].rows_with(link.columns, by_key):
                name = child.table, child.id
                for parent in by_key[child.key(link.columns)]:
                    when = self.when_follows(child, parent, link)
                    self.children[parent.table, parent.id].append((name, when))
                    if when != FOLLOWS_NEVER and name not in self.rows:
                        self.rows[name] = child
                        yield child

    def when_follows(self, child: SqlRow, parent: SqlRow, link: Link) -> str:
        """A colleague's reply does not go with the post."""
        own, above = self.owners.standing(child), self.owners.standing(parent)
        is_anothers = own.caution and (own.owner, own.caution) != (above.owner, above.caution)
        if is_anothers or link.lets_go or self.is_accepted(child.table, child.id):
            return FOLLOWS_NEVER
        if link.on_delete == CASCADE:
            return FOLLOWS_ALWAYS
        return FOLLOWS_NAMED if self.is_offered(child.table, child.id) else FOLLOWS_NEVER

    def cascade(self, root: RowName, is_named: bool) -> set[RowName]:
        following = (FOLLOWS_ALWAYS, FOLLOWS_NAMED) if is_named else (FOLLOWS_ALWAYS,)
        going, waiting = {root}, [root]
        while waiting:
            fresh = {name for name, when in self.children[waiting.pop()] if when in following} - going
            going |= fresh
            waiting += fresh
        return going

    def tables_to_offer(self, root: RowName) -> list[str]:
        """Those that --remove has to name before this row can go."""
        below = (child for name in self.cascade(root, True) for child in self.children[name])
        return sorted({table for (table, _), when in below if when == FOLLOWS_NAMED})

    @functools.cached_property
    def with_vectors(self) -> dict[RowName, str]:
        """sqlite-vec declares no link. Its rows go with the smallest table that has most of their ids."""
        schema, found = self.owners.schema, {}
        for name in (name for name, sql in schema.sql.items() if module_of(sql) == "vec0"):
            query = f"SELECT CAST(ifnull(id, rowid) AS TEXT) FROM {sql_name(f'{name}_rowids')}"
            ids, fitting = set(first_column(schema.db, query)), []
            for table in schema.tables.values():
                for column in (table.id, *(f"CAST({sql_name(c)} AS TEXT)" for c in table.primary[:1])):
                    rows = dict(schema.db.execute(f"SELECT {column}, {table.id} FROM {sql_name(table.name)}"))
                    shared = ids & rows.keys()
                    fitting.append((-len(shared), len(rows), [(table.name, rows[id]) for id in shared]))
            best = min((fit[:2] for fit in fitting), default=None)
            found.update({row: name for fit in fitting if fit[:2] == best for row in fit[2]})
        return found

    def decide(self, named: Collection[RowName] = ()) -> tuple[set[RowName], dict[RowName, str]]:
        """All the rows that go, and for each chosen row that stays, why."""
        vectors, held = self.with_vectors if self.chosen else {}, dict[RowName, str]()
        while True:
            roots, before = sorted(self.chosen - held.keys()), len(held)
            going = {name for root in roots for name in self.cascade(root, root in named)}
            for root in roots:
                for name in sorted(self.cascade(root, root in named)):
                    if name in vectors:
                        held[root] = HAS_A_VECTOR.format(vectors[name])
                    for (table, _), _ in (child for child in self.children[name] if child[0] not in going):
                        held[root] = f"rows of table {table} depend on it"
            if len(held) == before:
                return going, held

    def hindrances(self) -> tuple[dict[RowName, str], dict[RowName, str]]:
        """Why some chosen rows cannot go at all, and what it takes for some others."""
        _, held = self.decide()
        obstacles = self.decide(named=held)[1] if held else {}
        conditions = {}
        for root in held.keys() - obstacles.keys():
            if tables := ", ".join(self.tables_to_offer(root)):
                conditions[root] = f"{GO_IF_NAMED}: {tables}"
            else:
                obstacles[root] = held[root]
        return obstacles, conditions
