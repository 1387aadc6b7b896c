"""Whose each row of a SQLite database is: an account's that stays, a requested person's, or nobody's."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from ...formats.sqlite.tables import sql_name
from ...model.places import MARKED_DELETED, OWNERLESS
from .base import (
    OF_AN_ACCOUNT,
    OF_ANOTHER_ID,
    REQUESTED,
    UUID,
    Requested,
    Standing,
    is_nobody,
    joint_standing,
    kind_of_person,
    requested_needle,
)
from .lost import is_borne_out, marks_in, missing_keys
from .schema import CASCADE, UNDECLARED, Link, Schema, SqlRow, key_of

NOT_BORNE_OUT = "no id in its column is in the table of accounts, so it may lead elsewhere"
SAME_NUMBER = "only its number matches, and a number may have gone to a new account"


class Owners:
    """`elsewhere` has the UUIDs that other databases have shown to be lost or requested.

    The `spared` tables are those of a known library, which has rules of its own for what is deleted.
    """

    def __init__(
        self,
        name: str,
        schema: Schema,
        requested: Requested,
        elsewhere: Mapping[str, Standing],
        spared: Collection[str],
    ) -> None:
        self.name, self.schema, self.tables = name, schema, schema.tables
        self.requested, self.elsewhere, self.spared = requested, elsewhere, spared
        self.needles: dict[str, int] = {}  # owner -> a needle of the person whose account that is
        self.marks = {name: {} if name in spared else marks_in(table) for name, table in self.tables.items()}
        # Each of these takes a pass over a table, or is asked for many rows.
        self.missing = functools.cache(functools.partial(missing_keys, schema))
        self.is_borne_out = functools.cache(functools.partial(is_borne_out, schema))
        self.going_accounts = functools.cache(self.find_going_accounts)
        self.going_by_key = functools.cache(self.index_going_accounts)
        self.active_owners = functools.cache(self.find_active_owners)
        self.inherited = functools.cache(self.parent_standing)

    def owner_name(self, table: str, key: str | None) -> str:
        """A UUID is the same owner everywhere."""
        return key if key and re.fullmatch(UUID, key) else f"{self.name}:{table}:{key}"

    def claim(self, owner: str, key: str, named: str) -> bool:
        """Whether this key, in a table or column so named, is requested. If so, `owner` is theirs."""
        if (needle := requested_needle(self.requested, key, named)) is not None:
            self.needles[owner] = needle
        return needle is not None

    def is_marked(self, row: SqlRow) -> bool:
        return any(row.key([column]) in values for column, values in self.marks[row.table].items())

    def marked_rows(self, name: str) -> Iterator[SqlRow]:
        for column, values in self.marks[name].items():
            yield from self.tables[name].rows_with([column], values)

    def shows_loss(self, link: Link) -> bool:
        """Whether a row is without an owner when this link leads nowhere."""
        is_binding = link.names_owner if link.on_delete == UNDECLARED else not link.lets_go
        return is_binding and link.child not in self.spared

    def identities(self, row: SqlRow) -> list[str]:
        return list(filter(None, (row.key([column]) for column in self.tables[row.table].identity)))

    def account_standing(self, row: SqlRow) -> Standing:
        owner = self.owner_name(row.table, row.key(self.tables[row.table].primary) or row.id)
        theirs = [key for key in self.identities(row) if self.claim(owner, key, row.table)]
        if self.is_marked(row):
            return Standing(owner, MARKED_DELETED, is_account=True, is_sure=True)
        if not theirs:
            return Standing(owner, is_account=True, caution=OF_AN_ACCOUNT)
        caution = SAME_NUMBER if all(map(str.isdigit, theirs)) else ""
        return Standing(owner, REQUESTED, is_account=True, caution=caution)

    def find_going_accounts(self, name: str) -> list[SqlRow]:
        """Those that are marked as deleted, or may be a requested person's."""
        rows = list(self.marked_rows(name))
        for column in self.tables[name].identity:
            rows += self.tables[name].rows_with([column], self.requested)
        return rows

    def index_going_accounts(self, link: Link) -> dict[str | None, SqlRow]:
        rows = self.going_accounts(link.parent)
        return {key: row for row in rows for key in self.keys_leading_to(row, link)}

    def keys_leading_to(self, row: SqlRow, link: Link) -> set[str | None]:
        """A number in another column of an account could be the id of somebody else."""
        keys = {row.key(link.parent_columns)}
        if link.on_delete == UNDECLARED and row.table in self.schema.accounts:
            keys.update(key for key in self.identities(row) if not key.isdigit())
        return keys - {None}

    def parent_row(self, link: Link, cells: tuple[Any, ...]) -> SqlRow | None:
        condition = " AND ".join(f"{sql_name(column)} = ?" for column in link.parent_columns)
        return next(self.tables[link.parent].rows(f"{condition} LIMIT 1", *cells), None)

    def parent_standing(self, link: Link, cells: tuple[Any, ...], below: frozenset[str]) -> Standing:
        """What a row takes over from the row that one of its links leads to."""
        key, is_account = key_of(cells), link.parent in self.schema.accounts
        if key is None or (is_nobody(key) and not (link.parent and self.parent_row(link, cells))):
            return Standing()
        owner = self.owner_name(link.parent or kind_of_person(link.columns[-1]), key)
        if not link.parent:
            is_theirs = self.claim(owner, key, link.columns[-1])
            return self.elsewhere.get(key, Standing(owner, REQUESTED, True) if is_theirs else Standing())
        if key in self.missing(link):
            return self.vanished(link, key, owner) if self.shows_loss(link) else Standing()
        if is_account:
            row = self.going_by_key(link).get(key)
            parent = self.account_standing(row) if row else Standing(owner, "", True, caution=OF_AN_ACCOUNT)
        else:
            row = self.parent_row(link, cells)
            parent = self.standing(row, below) if row else Standing()
        # A message goes with its author's chat. An order is not lost with its product, nor a setting with
        # whoever changed it last.
        is_below_owned = parent.is_account and not is_account and not link.lets_go
        if parent.state and not (link.is_owning or is_below_owned):
            return Standing()
        state = OWNERLESS if parent.is_lost else parent.state
        return parent._replace(state=state, is_sure=parent.is_sure and link.is_owning)

    def vanished(self, link: Link, key: str, owner: str) -> Standing:
        is_theirs = link.names_owner and self.claim(owner, key, link.columns[-1])
        caution = "" if is_theirs or self.is_borne_out(link) else NOT_BORNE_OUT
        return Standing(owner, OWNERLESS, link.parent in self.schema.accounts, link.is_owning, caution)

    def find_active_owners(self, link: Link) -> set[str | None]:
        return {row.key(link.columns) for row in self.tables[link.child].rows() if not self.is_marked(row)}

    def unlisted_owner(self, row: SqlRow, link: Link) -> Standing:
        """Without a table of users, whoever has a row that is not marked as deleted stays."""
        key = row.key(link.columns)
        has_their_address = any("@" in one and one in self.requested for one in self.identities(row))
        if key is None or is_nobody(key) or has_their_address:
            return Standing()
        stays = not self.is_marked(row) or key in self.active_owners(link)
        owner = self.owner_name(kind_of_person(link.columns[0]), key)
        return Standing(owner, is_account=True, caution=OF_ANOTHER_ID if stays else "")

    def linked_standing(self, row: SqlRow, links: list[Link], below: frozenset[str]) -> Standing:
        """By its owner's column if that tells anything, else by a cascading link, else by any."""
        by_rank, below = defaultdict(list), below | {row.table}
        for link in (link for link in links if link.parent not in below):
            parent = self.inherited(link, tuple(row.cells[column] for column in link.columns), below)
            if parent.owner:
                by_rank[2 if link.names_owner else 1 if link.on_delete == CASCADE else 0].append(parent)
        unlisted = (self.unlisted_owner(row, link) for link in links if not link.parent)
        return joint_standing(by_rank[max(by_rank)] if by_rank else unlisted)

    def standing(self, row: SqlRow, below: frozenset[str] = frozenset()) -> Standing:
        """`below` are the tables through which the row was reached."""
        links = self.schema.links[row.table]
        if row.table in self.schema.accounts:
            # A user's contact is lost with them, and a customer is not with their salesman: count, and ask.
            own = self.account_standing(row)
            above = self.linked_standing(row, [link for link in links if link.names_owner], below)
            return above._replace(caution=own.caution) if above.state and not own.state else own
        standing = self.linked_standing(row, links, below)
        is_in_trash_bin = standing.caution and not standing.state
        if self.is_marked(row) and not standing.is_lost and not is_in_trash_bin:
            owner = standing.owner or self.owner_name(row.table, row.id)
            return standing._replace(owner=owner, state=MARKED_DELETED, is_sure=True)
        return standing

    def first_rows(self, name: str) -> Iterator[SqlRow]:
        """Those that may be lost or requested by what they say themselves."""
        yield from self.going_accounts(name) if name in self.schema.accounts else self.marked_rows(name)
        for link in self.schema.links[name]:
            if not link.parent:
                yield from self.tables[name].rows_with(link.columns, {*self.requested, *self.elsewhere})
            elif self.shows_loss(link):
                yield from self.tables[name].rows_with(link.columns, self.missing(link))

    def going_rows(self) -> Iterator[tuple[SqlRow, Standing]]:
        """Each row that is lost or of a requested account, by following the links down from the first."""
        seen, below = set[tuple[str, str]](), defaultdict[Link, set[Any]](set)
        waiting = [self.first_rows(name) for name in self.tables]
        while waiting or below:
            if not waiting:
                link, keys = below.popitem()
                waiting.append(self.tables[link.child].rows_with(link.columns, keys))
            for row in waiting.pop():
                if row[:2] not in seen and (standing := self.standing(row)).state:
                    seen.add(row[:2])
                    yield row, standing
                    for link in self.schema.links_to[row.table]:
                        below[link] |= self.keys_leading_to(row, link)

    def standing_of_id(self, uuid: str) -> Iterator[Standing]:
        """Of the rows that have it as their primary key."""
        dashed = re.sub("(.{8})(.{4})(.{4})(.{4})", r"\1-\2-\3-\4-", uuid)
        spellings = uuid, uuid.upper(), dashed, dashed.upper(), bytes.fromhex(uuid)
        for table in (table for table in self.tables.values() if len(table.primary) == 1):
            condition = f"{sql_name(table.primary[0])} COLLATE BINARY IN (?, ?, ?, ?, ?)"
            yield from map(self.standing, list(table.rows(condition, *spellings)))
