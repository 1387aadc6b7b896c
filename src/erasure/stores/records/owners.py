"""Whose each row of a SQLite database is: which have lost their owner, and which are marked as deleted."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from ...formats.sqlite.tables import sql_name
from ...model.places import MARKED_DELETED, OWNERLESS
from ..sqlite.owned import MARK_COLUMN, OWNER_COLUMN, PEOPLE, STATUS_COLUMN
from .base import OF_AN_ACCOUNT, REQUESTED, UUID, Standing, joint_standing
from .schema import CASCADE, IDENTITY_COLUMN, UNDECLARED, Link, Schema, SqlRow, key_of

# It stands for nobody, so nobody has vanished.
NOBODY = (
    r"(?i)|0+|-\d+|\W*(?:system|default|anonymous|guest|admin|root|none|null|unknown|public|global|shared)\W*"
)
ID_SHAPES = ("[0-9a-f]{32}", "[0-9]+")  # a vanished id looks like those that are left
# The values of a mark: a flag, or a time as a number or a date. Some programs put a time for "never".
MARK_SET = (
    r"(?i)1|t|true|y|yes|(?!2147483647|2534023|92233720)\d{7,}(?:\.\d+)?|(?:19[89]\d|20\d\d)-\d\d-\d\d.*"
)
MARK_UNSET = r"(?i)|0|f|false|n|no|none|null|-?\d{7,}|\d{4}-\d\d-\d\d.*"
DELETED_STATUS = ("deleted", "Deleted", "DELETED")
NOT_BORNE_OUT = "no id in its column is in the table of accounts, so it may lead elsewhere"

SAME_NUMBER = "only its number matches, and a number may have gone to a new account"
ASKED_OFTEN = (  # methods whose answers are kept
    "missing", "marks", "is_borne_out", "identity_columns", "going_accounts", "going_by_key",
    "parent_standing", "active_owners",
)  # fmt: skip

# A requested id or e-mail address -> whose id it is (`user`, `customer`; empty for any) -> a needle
Requested = Mapping[str, Mapping[str, int]]


def kind_of_person(name: str) -> str:
    """`customer` for a table `shop_customers`, a column `customerId` or a heading `Customer no.`"""
    return ["user", *re.findall(PEOPLE, name.lower())][-1]


class Owners:
    """`elsewhere` has the UUIDs that other databases have shown to be lost or requested."""

    def __init__(
        self,
        name: str,
        schema: Schema,
        requested: Requested,
        elsewhere: Mapping[str, Standing],
        spared: Collection[str],
    ) -> None:
        self.name, self.schema, self.tables = name, schema, schema.tables
        self.requested, self.elsewhere = requested, elsewhere
        self.spared = spared  # the tables of a known library, which has rules of its own
        self.needles: dict[str, int] = {}  # owner -> a needle of the person whose account that is
        for method in ASKED_OFTEN:
            setattr(self, method, functools.cache(getattr(self, method)))

    def owner_name(self, table: str, key: str | None) -> str:
        """A UUID is the same owner everywhere."""
        return key if key and re.fullmatch(UUID, key) else f"{self.name}:{table}:{key}"

    def missing(self, link: Link) -> set[str]:
        """The keys in a link's columns that its parent lacks. SQLite compares; few reach Python."""
        is_counted = link.on_delete != UNDECLARED or (link.names_owner and link.parent)
        if not is_counted or link.on_delete.startswith("SET") or link.child in self.spared:
            return set()
        parent = self.tables[link.parent]
        query = f"{self.tables[link.child].select(link.columns)} EXCEPT {parent.select(link.parent_columns)}"
        keys = {
            key for key in map(key_of, self.schema.db.execute(query)) if key and not re.fullmatch(NOBODY, key)
        }
        if not keys:
            return keys
        present = parent.keys(link.parent_columns)
        for shape in ID_SHAPES:
            if present and all(re.fullmatch(shape, key) or re.fullmatch(NOBODY, key) for key in present):
                keys = {key for key in keys if re.fullmatch(shape, key)}
        if link.on_delete == UNDECLARED:  # it may hold the account's e-mail address, or its id elsewhere
            present = present.union(
                *(parent.keys([c]) for c in parent.named(f"{IDENTITY_COLUMN}|.*(?:id|mail)"))
            )
        folded = {key.casefold() for key in present}
        return {key for key in keys if key.casefold() not in folded}

    def is_borne_out(self, parent: str, column: str) -> bool:
        """Whether any column of this name holds the id of a row that is there."""
        links = [link for link in self.schema.links_to[parent] if link.columns == (column,)]
        present = self.tables[parent].keys(links[0].parent_columns)
        return any(present & self.tables[link.child].keys(link.columns) for link in links)

    def marks(self, name: str) -> dict[str, set[str]]:
        """Column -> the values that say `deleted`. A column with a value that no mark has is a count."""
        table, marks = self.tables[name], {}
        for column in table.named(MARK_COLUMN) if name not in self.spared else ():
            values = table.keys([column])
            if all(re.fullmatch(MARK_SET, value) or re.fullmatch(MARK_UNSET, value) for value in values):
                marks[column] = {value for value in values if re.fullmatch(MARK_SET, value)}
        for column in table.named(STATUS_COLUMN) if name not in self.spared else ():
            if any(table.rows(f"{sql_name(column)} COLLATE BINARY IN (?, ?, ?) LIMIT 1", *DELETED_STATUS)):
                marks[column] = set(DELETED_STATUS)
        return marks

    def is_marked(self, row: SqlRow) -> bool:
        return any(row.key([column]) in values for column, values in self.marks(row.table).items())

    def marked_rows(self, name: str) -> Iterator[SqlRow]:
        for column, values in self.marks(name).items():
            yield from self.tables[name].rows_with([column], values)

    def identity_columns(self, name: str) -> list[str]:
        """What says who a row is, and not whom it mentions, as `manager_email` does."""
        table = self.tables[name]
        own = (column for column in table.named(IDENTITY_COLUMN) if not re.fullmatch(OWNER_COLUMN, column))
        return list(dict.fromkeys([*own, *(table.primary if len(table.primary) == 1 else ())]))

    def claim(self, owner: str, key: str | None, named: str) -> bool:
        """Whether this key, in a table or column so named, is requested. If so, `owner` is theirs."""
        needles = self.requested.get(key or "", {})
        if (needle := needles.get("", needles.get(kind_of_person(named)))) is not None:
            self.needles[owner] = needle
        return needle is not None

    def account_standing(self, row: SqlRow) -> Standing:
        owner = self.owner_name(row.table, row.key(self.tables[row.table].primary) or row.id)
        keys = (row.key([column]) for column in self.identity_columns(row.table))
        theirs = [key for key in keys if key and self.claim(owner, key, row.table)]
        if self.is_marked(row):
            return Standing(owner, MARKED_DELETED, is_account=True, is_sure=True)
        if theirs:
            return Standing(
                owner, REQUESTED, True, caution=SAME_NUMBER if all(map(str.isdigit, theirs)) else ""
            )
        return Standing(owner, is_account=True, caution=OF_AN_ACCOUNT)

    def going_accounts(self, name: str) -> list[SqlRow]:
        """Those that are marked as deleted, or may be a requested person's."""
        rows = list(self.marked_rows(name))
        for column in self.identity_columns(name):
            rows += self.tables[name].rows_with([column], self.requested)
        return rows

    def going_by_key(self, link: Link) -> dict[str | None, SqlRow]:
        return {
            key: row for row in self.going_accounts(link.parent) for key in self.keys_leading_to(row, link)
        }

    def keys_leading_to(self, row: SqlRow, link: Link) -> set[str | None]:
        """A number in another column of an account could be the id of somebody else."""
        keys = {row.key(link.parent_columns)}
        if link.on_delete == UNDECLARED and row.table in self.schema.accounts:
            others = (row.key([column]) for column in self.identity_columns(row.table))
            keys.update(key for key in others if key and not key.isdigit())
        return keys - {None}

    def parent_standing(self, link: Link, cells: tuple[Any, ...], below: frozenset[str]) -> Standing:
        """What a row takes over from the row that one of its links leads to."""
        key, is_account = key_of(cells), link.parent in self.schema.accounts
        is_owning = link.names_owner or link.on_delete == CASCADE
        if key is None or re.fullmatch(NOBODY, key):
            return Standing()
        owner = self.owner_name(link.parent or kind_of_person(link.columns[-1]), key)
        is_gone = not link.parent or key in self.missing(link)
        is_theirs = is_gone and link.names_owner and self.claim(owner, key, link.columns[-1])
        if not link.parent:
            return self.elsewhere.get(key, Standing(owner, REQUESTED, True) if is_theirs else Standing())
        if is_gone:
            is_known = (
                is_theirs or link.on_delete != UNDECLARED or self.is_borne_out(link.parent, *link.columns)
            )
            return Standing(owner, OWNERLESS, is_account, is_owning, "" if is_known else NOT_BORNE_OUT)
        if is_account:
            row = self.going_by_key(link).get(key)
            parent = self.account_standing(row) if row else Standing(owner, "", True, caution=OF_AN_ACCOUNT)
        else:
            condition = " AND ".join(f"{sql_name(column)} = ?" for column in link.parent_columns)
            rows = list(self.tables[link.parent].rows(f"{condition} LIMIT 1", *cells))
            parent = self.standing(rows[0], below) if rows else Standing()
        # An order is not lost with its product, nor a setting with whoever changed it last.
        is_passed_on = is_owning or (
            parent.is_account and not is_account and not link.on_delete.startswith("SET")
        )
        if parent.state and not is_passed_on:
            return Standing()
        state = OWNERLESS if parent.is_lost else parent.state
        return parent._replace(state=state, is_sure=parent.is_sure and is_owning)

    def active_owners(self, link: Link) -> set[str | None]:
        return {row.key(link.columns) for row in self.tables[link.child].rows() if not self.is_marked(row)}

    def unlisted_owner(self, row: SqlRow, link: Link) -> Standing:
        """Without a table of users, whoever has a row that is not marked as deleted stays."""
        key = row.key(link.columns)
        is_theirs = any(
            "@" in (cell := row.key([c]) or "") and cell in self.requested
            for c in self.identity_columns(row.table)
        )
        if key is None or is_theirs or re.fullmatch(NOBODY, key):
            return Standing()
        stays = not self.is_marked(row) or key in self.active_owners(link)
        return Standing(
            self.owner_name(kind_of_person(link.columns[0]), key),
            "",
            True,
            caution=OF_AN_ACCOUNT if stays else "",
        )

    def standing(self, row: SqlRow, below: frozenset[str] = frozenset()) -> Standing:
        """By its owner's column if that tells anything, else by a cascading link, else by any."""
        if row.table in self.schema.accounts:
            return self.account_standing(row)
        below, links = below | {row.table}, self.schema.links[row.table]
        by_rank = defaultdict(list)
        for link in (link for link in links if link.parent not in below):
            parent = self.parent_standing(link, tuple(row.cells[column] for column in link.columns), below)
            if parent.owner:
                by_rank[link.names_owner, link.on_delete == CASCADE and not link.names_owner].append(parent)
        unlisted = (self.unlisted_owner(row, link) for link in links if not link.parent)
        standing = joint_standing(by_rank[max(by_rank)] if by_rank else unlisted)
        # The marked row of somebody who stays is their trash bin.
        if self.is_marked(row) and not standing.is_lost and (standing.state or not standing.caution):
            owner = standing.owner or self.owner_name(row.table, row.id)
            return standing._replace(owner=owner, state=MARKED_DELETED, is_sure=True)
        return standing

    def first_rows(self, name: str) -> Iterator[SqlRow]:
        """Those that may be lost or requested by what they say themselves."""
        yield from self.going_accounts(name) if name in self.schema.accounts else self.marked_rows(name)
        for link in self.schema.links[name]:
            keys = self.missing(link) if link.parent else {*self.requested, *self.elsewhere}
            yield from self.tables[name].rows_with(link.columns, keys)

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
