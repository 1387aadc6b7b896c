"""What else goes with a SQLite row, and what keeps it from going."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ...formats.sqlite.tables import sql_name
from ..sqlite.remedy import first_column, module_of
from .owners import Owners
from .schema import CASCADE, Link, SqlRow

RowName = tuple[str, str]  # its table and its id


class Dependents:
    """The rows that lead to some chosen rows, and on down each cascade."""

    def __init__(
        self,
        owners: Owners,
        chosen: Iterable[RowName],
        is_accepted: Callable[[str, str], bool] = lambda *_: False,
    ) -> None:
        self.owners, self.is_accepted, ids = owners, is_accepted, defaultdict(set)
        for table, id in chosen:
            ids[table].add(id)
        self.rows = {(t, row.id): row for t in ids for row in owners.tables[t].rows_by_id(ids[t])}
        self.chosen = set(self.rows)
        self.children: dict[RowName, list[tuple[RowName, bool]]] = defaultdict(
            list
        )  # and whether each cascades
        fresh = list(self.rows.values())
        while fresh:
            fresh = list(self.follow(fresh))

    def follow(self, rows: list[SqlRow]) -> Iterator[SqlRow]:
        """Note the children of these rows. Yields the new ones that go with them."""
        parents: dict[Link, dict[Any, list[SqlRow]]] = defaultdict(lambda: defaultdict(list))
        for row in rows:
            for link in self.owners.schema.links_to[row.table]:
                for key in self.owners.keys_leading_to(row, link):
                    parents[link][key].append(row)
        for link, by_key in parents.items():
            for child in self.owners.tables[link.child].rows_with(link.columns, by_key):
                name = child.table, child.id
                for parent in by_key[child.key(link.columns)]:
                    cascades = link.on_delete == CASCADE and self.may_follow(child, parent)
                    self.children[parent.table, parent.id].append((name, cascades))
                    if cascades and name not in self.rows:
                        self.rows[name] = child
                        yield child

    def may_follow(self, child: SqlRow, parent: SqlRow) -> bool:
        """A colleague's reply does not go with the post."""
        own, above = self.owners.standing(child), self.owners.standing(parent)
        is_anothers = own.caution and (own.owner, own.caution) != (above.owner, above.caution)
        return not is_anothers and not self.is_accepted(child.table, child.id)

    def cascade(self, roots: Iterable[RowName]) -> set[RowName]:
        going = set(waiting := list(roots))
        while waiting:
            fresh = {name for name, cascades in self.children[waiting.pop()] if cascades} - going
            going |= fresh
            waiting += fresh
        return going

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

    def decide(self) -> tuple[set[RowName], dict[RowName, str]]:
        """All the rows that go, and for each chosen row that stays, why."""
        vectors, held = self.with_vectors() if self.chosen else {}, dict[RowName, str]()
        while True:
            going, before = self.cascade(self.chosen - held.keys()), len(held)
            for root in sorted(self.chosen - held.keys()):
                for name in sorted(self.cascade([root])):
                    if name in vectors:
                        held[root] = (
                            f"its vector is in {vectors[name]}, which only its application can change"
                        )
                    for (table, _), _ in (child for child in self.children[name] if child[0] not in going):
                        held[root] = f"rows of table {table} depend on it"
            if len(held) == before:
                return going, held
