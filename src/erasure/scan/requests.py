"""Read a table of erasure requests, in which one row is one person. No message shows a cell."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ..match.numbers import PEOPLE
from ..model.errors import UsageError, printable
from ..model.values import EMAIL, ID, KEYED_ID, NAME, PHONE_NUMBER, POSTAL_ADDRESS, Value
from ..report.commands import shell_word
from ..stores.records.base import kind_of_person
from .cells import CellValues, digits_in, is_contact, is_whole_name
from .columns import (
    ADDRESS_PART,
    BARE_ID,
    FIRST_NAME,
    HEADER_WITHIN,
    HOUSE_NUMBER,
    LAST_NAME,
    SECOND_NAME,
    STATE,
    TICKET,
    USER_ID,
    header_key,
    header_role,
    known_headers,
)
from .sheets import RequestSource, SheetRow, sheets_of
from .values import LOST_LETTER, checked_value, is_too_short

NAME_ROLES = (NAME, FIRST_NAME, SECOND_NAME, LAST_NAME)
ADDRESS_ROLES = (POSTAL_ADDRESS, HOUSE_NUMBER, ADDRESS_PART, STATE)
OWN_ROLES = (NAME, FIRST_NAME, LAST_NAME, EMAIL, PHONE_NUMBER, POSTAL_ADDRESS, ID, USER_ID)
KIND_OF_ROLE = {role: NAME if role in NAME_ROLES else ID if role == USER_ID else role for role in OWN_ROLES}
NO_VALUE = r"(?i:[-\u2013\u2014]*|#?n/a|null|none|unknown|not (?:given|provided)|k\.a\.)|NA|nan|NaN|<NA>"
SPOILT = r"\d(?:[.,]\d+)?[Ee]\+\d+|#[A-Z/0]+[!?]|###+"  # 4.9E+11, or a phone number taken for a formula
TICKET_NUMBER = r"#?\d+|[A-Z]+(?:-\d+)+"  # 4711 or DSR-101
LIKE_A_NAME = r"[^\W\d_]+(?:[ ,.'\u2019-]+[^\W\d_]+){0,4}"
MOST_VALUES = 100_000


class Request(NamedTuple):
    """One person."""

    label: str
    values: list[tuple[str, Value]]  # (column, value)
    unsearched: list[tuple[str, str]]  # (column, why its cell could not be searched for)
    short_ids: list[tuple[str, str]]  # (column, id) for ids such as 42, which count only under a name


class RequestTable(NamedTuple):
    people: Sequence[Request] = ()
    searched: Sequence[str] = ()  # columns
    passed_over: Sequence[str] = ()
    user_ids: Sequence[str] = ()  # of the `user id` column


def header_in(rows: Sequence[SheetRow], wanted: set[str]) -> int | None:
    """The number of the row that has the `wanted` columns and most known ones; -1 if no header is needed."""

    def score(number: int) -> tuple[int, int]:
        cells = rows[number].cells
        if any(map(is_contact, cells)):
            return 0, 0
        return len(wanted.intersection(map(header_key, cells))), known_headers(cells)

    numbers = range(min(len(rows), HEADER_WITHIN))
    if any(score(best := max(numbers, key=score))):
        return best
    for number in numbers:  # in an unknown language, it stands above the first address or phone number
        if contacts := [n for n, cell in enumerate(rows[number].cells) if is_contact(cell)]:
            above = "".join(rows[number - 1].cells[contacts[0] : contacts[0] + 1])
            return number - 1 if number == 0 or not re.fullmatch(NO_VALUE, above) else None
    return None


class Sheet:
    """The people below a header, and the role of each column."""

    def __init__(self, rows: Sequence[SheetRow], header_at: int) -> None:
        header = rows[header_at].cells if header_at >= 0 else [""] * len(rows[0].cells)
        self.header = [printable(" ".join(name.split())) or f"column {n}" for n, name in enumerate(header, 1)]
        self.at, self.rows = rows[max(0, header_at)].at, list[SheetRow]()
        for row in (row for row in rows[header_at + 1 :] if row.cells != header):
            if row.hidden:
                raise UsageError(f"--requests: {row.at} is hidden; show it if it is meant, or else delete it")
            if any(row.cells[len(header) :]):
                raise UsageError(
                    f"--requests: {row.at} has more cells than the header on {self.at}; "
                    "put a value that contains the separator in double quotes"
                )
            cells = ["" if re.fullmatch(NO_VALUE, cell) else cell for cell in row.cells]
            self.rows.append(row._replace(cells=cells + [""] * (len(header) - len(cells))))
        self.roles = list(map(header_role, self.header))
        self.roles = [self.role_by_content(n) for n in range(len(header))]

    def cells(self, column: int) -> list[str]:
        return [row.cells[column] for row in self.rows if row.cells[column]]

    def mostly(self, column: int, fits: Callable[[str], object]) -> bool:
        cells = self.cells(column)
        return 2 * sum(bool(fits(cell)) for cell in cells) > len(cells)

    def having(self, *roles: str, among: Iterable[int] | None = None) -> list[int]:
        return [n for n in (range(len(self.roles)) if among is None else among) if self.roles[n] in roles]

    def is_shared(self, column: int) -> bool:
        """Whether different people have the same cell there, as they have the same clerk or status."""
        own, first = self.having(*OWN_ROLES), dict[str, list[str]]()
        people = ((row.cells[column], [row.cells[n] for n in own]) for row in self.rows)
        return any(first.setdefault(cell, person) != person for cell, person in people if cell)

    def role_by_content(self, column: int) -> str:
        """Where the header leaves it open."""
        role = self.roles[column]
        if role == BARE_ID:
            role = TICKET if self.mostly(column, re.compile(TICKET_NUMBER).fullmatch) else ID
        if role == TICKET:  # a label is printed, so it must not be what somebody wrote
            return role if self.mostly(column, lambda cell: digits_in(cell) and len(cell.split()) < 3) else ""
        if role == STATE and ADDRESS_PART not in self.roles[max(0, column - 1) : column + 2]:
            return ""  # of the ticket
        if role == POSTAL_ADDRESS and self.mostly(column, is_contact):
            return EMAIL
        if not role and self.mostly(column, is_contact) and not self.is_shared(column):
            return EMAIL if "@" in "".join(self.cells(column)) else PHONE_NUMBER
        return role

    def named(self, name: str, option: str) -> list[int]:
        found = [n for n, column in enumerate(self.header) if header_key(column) == header_key(name)]
        if not found:
            raise UsageError(f"{option}: the header on {self.at} of the requests has no column {name!r}")
        return found

    def known_columns(self, labels: Sequence[int]) -> list[tuple[int, ...]]:
        """The columns of each value, where the user chose none."""
        chosen = [n for n in self.having(*OWN_ROLES, *NAME_ROLES, *ADDRESS_ROLES) if n not in labels]
        groups = [g for g in self.grouped(chosen) if self.having(*OWN_ROLES, among=g)]
        unknown = [n for n in self.having("") if n not in labels and not self.is_shared(n)]
        names = [n for n in unknown if self.mostly(n, re.compile(LIKE_A_NAME).fullmatch)]
        names = [n for n in names if self.mostly(n, lambda cell: " " in cell or not cell.islower())]
        named = [group for group in groups if self.having(*NAME_ROLES, among=group)]
        if names and not any(group[1:] or self.mostly(group[0], is_whole_name) for group in named):
            raise UsageError(self.which_columns(groups, names))
        if not groups:
            raise UsageError(
                f"--requests: {self.at} names no column of names, e-mail addresses, phone numbers, "
                "addresses or ids; choose with --columns A,B"
            )
        return groups

    def which_columns(self, known: list[tuple[int, ...]], names: list[int]) -> str:
        """A column that is passed over in silence could be the one that finds the person."""

        def option(groups: Iterable[tuple[int, ...]]) -> str:
            words = ("+".join(re.sub("[,+]", " ", self.header[n]) for n in group) for group in groups)
            return f"--columns {shell_word(','.join(words))}"

        half_known = self.having(*NAME_ROLES, among=(group[0] for group in known))
        parts, others = sorted(names + half_known), [group for group in known if group[0] not in half_known]
        are_halves = len(parts) == 2 and not any(self.mostly(n, lambda cell: " " in cell) for n in parts)
        guessed = [tuple(parts)] if are_halves else [(n,) for n in parts]
        unknown = " or ".join(repr(self.header[n]) for n in names)
        choice = f"If so, add {option(sorted(guessed + others))}"
        choice += f" and if not, {option(known)}" if known else ""
        return f"--requests: no column is known to hold whole names, and {unknown} might. {choice}"

    def chosen_columns(self, names: Iterable[str]) -> list[tuple[int, ...]]:
        """The columns of each value, from --columns, in which A+B joins two."""
        single, joined = set[int](), []
        for name in names:
            if "+" in name and header_key(name) not in map(header_key, self.header):
                joined.append(tuple(self.named(part, "--columns")[0] for part in name.split("+")))
            else:
                single.update(self.named(name, "--columns"))
        return sorted(joined + self.grouped(sorted(single)))

    def grouped(self, chosen: Sequence[int]) -> list[tuple[int, ...]]:
        """The parts of a name make one value, and so do those of an address."""
        firsts, middles, lasts, names = (
            self.having(role, among=chosen) for role in (FIRST_NAME, SECOND_NAME, LAST_NAME, NAME)
        )
        if bool(firsts) != bool(lasts):  # as in "Vorname, Name" and "Nombre, Apellidos"
            firsts, lasts = firsts or names, lasts or names
        groups: list[tuple[int, ...]] = [*itertools.product(firsts, lasts)]
        groups += itertools.product(firsts, middles, lasts)
        addresses = {street: [street] for street in self.having(POSTAL_ADDRESS, among=chosen)}
        for part in self.having(HOUSE_NUMBER, ADDRESS_PART, STATE, among=chosen) if addresses else ():
            addresses[max((n for n in addresses if n < part), default=min(addresses))].append(part)
        for parts in addresses.values():
            groups.append(tuple(sorted(parts, key=lambda n: (self.roles[n] in (ADDRESS_PART, STATE), n))))
        return sorted(groups + [(n,) for n in chosen if not any(n in group for group in groups)])

    def title_of(self, group: Sequence[int]) -> str:
        return " + ".join(self.header[n] for n in group)

    def text_in(self, row: SheetRow, group: Sequence[int]) -> str:
        cells = {n: row.cells[n] for n in group if row.cells[n]}
        for column, cell in ((self.header[n], cell) for n, cell in cells.items()):
            if re.fullmatch(SPOILT, cell):
                raise UsageError(
                    f"--requests: {row.at}: a spreadsheet has spoilt {column!r}; save it as text"
                )
            if "?" in cell and "=" not in cell:
                raise UsageError(f"--requests: {row.at}: {column!r} {LOST_LETTER}")
        if self.having(POSTAL_ADDRESS, among=group):
            if not self.having(POSTAL_ADDRESS, among=cells):
                return ""  # a town is nobody's own
            parts = self.having(ADDRESS_PART, STATE, among=cells)
            street = " ".join(cells[n] for n in cells if n not in parts)
            return ", ".join([street, *(cells[n] for n in parts)])
        text = " ".join(cells.values())
        whole = (cells[n] for n in self.having(NAME, among=cells) if len(cells) > 1)
        return next((name for name in whole if set(text.split()) == set(name.split())), text)

    def says_whose(self, column: int, id: str) -> bool:
        """Number 42 of an unknown kind need not be user 42."""
        is_named = self.roles[column] == USER_ID or re.search(PEOPLE, self.header[column].lower())
        return bool(is_named) or not id.isdigit()

    def request_on(self, row: SheetRow, label: str, groups: Sequence[tuple[int, ...]]) -> Request:
        request = Request(label, [], [], [])
        for group in groups:
            column, roles = self.title_of(group), (self.roles[n] for n in group)
            kind = next((KIND_OF_ROLE[role] for role in roles if role in KIND_OF_ROLE), "")
            cell = CellValues(self.text_in(row, group), kind)
            if cell.is_unclear:
                request.unsearched.append((column, "the cell may hold several values; put ; between them"))
            for value in cell.values:
                if value.kind == ID and is_too_short(value.text) and self.says_whose(group[0], value.text):
                    request.short_ids.append((column, value.text))
                    value = Value(f"{kind_of_person(column)}_id={value.text}", KEYED_ID)
                try:
                    value = value._replace(text=checked_value(value.text, "the cell"))
                except UsageError as error:
                    request.unsearched.append((column, f"not searched: {error}"))
                else:
                    if value not in (known for _, known in request.values):
                        request.values.append((column, value))
        if not request.values:
            whys = (f"; {column!r}: {why}" for column, why in request.unsearched)
            raise UsageError(f"--requests: {row.at} has no value to search for{''.join(whys)}")
        return request


def sheet_of_people(source: RequestSource, wanted: set[str]) -> Sheet:
    """The people of a second sheet might be the staff, so there must be only one."""
    found = [(rows, header_in(rows, wanted)) for rows in sheets_of(source) if rows]
    tables = [(rows, at) for rows, at in found if at is not None and rows[at + 1 :]]
    if len(tables) > 1:
        tables = [(rows, at) for rows, at in tables if {*map(header_role, rows[at].cells)} & {*OWN_ROLES}]
        if len(tables) != 1:
            raise UsageError("--requests: several sheets may list people; hide all but the one that is meant")
    if not tables:
        raise UsageError(
            "--requests: expected a header such as name,email and below it one row for each person; "
            "for other headers, name the columns with --columns A,B"
        )
    return Sheet(*tables[0])


def read_requests(
    source: RequestSource, columns: Iterable[str] | str | None, label: str | None
) -> RequestTable:
    """The people in a CSV or .xlsx file, or in a list of dicts."""
    names = None if columns is None else columns.split(",") if isinstance(columns, str) else list(columns)
    wanted = {header_key(part) for name in [*(names or ()), label or ""] for part in name.split("+")}
    sheet = sheet_of_people(source, wanted - {""})
    labels = [] if label is None else sheet.named(label, "--label")[:1]
    groups = sheet.known_columns(labels) if names is None else sheet.chosen_columns(names)
    searched = {n for group in groups for n in group}
    if searched.intersection(labels):
        raise UsageError("--label is printed and not searched, so it cannot be one of --columns")
    if len(groups) * len(sheet.rows) > MOST_VALUES:
        raise UsageError(
            f"--requests: people times columns is over the limit of {MOST_VALUES:,}; split the file"
        )
    tickets = sorted(
        set(sheet.having(TICKET)) - searched, key=lambda n: (header_role(sheet.header[n]) != TICKET, n)
    )
    labels = labels or tickets[:1]
    people: dict[str, Request] = {}
    for number, row in enumerate(sheet.rows, 1):
        name = "".join(row.cells[n] for n in labels)
        if not any(row.cells[n] for n in searched) and not re.fullmatch(r"\S*\d\S*", name):
            continue  # a total or a remark
        name = name or f"request {number}"
        name = f"{name} ({row.at})" if name in people else name  # one ticket may name two people
        people[name] = sheet.request_on(row, name, groups)
    if not people:
        raise UsageError("--requests: no row has a value to search for")
    cells = (cell for n in sheet.having(USER_ID, among=searched) for cell in sheet.cells(n))
    user_ids = [value.text for cell in cells for value in CellValues(cell, ID).values]
    others = [name for n, name in enumerate(sheet.header) if n not in {*searched, *labels} and sheet.cells(n)]
    return RequestTable(list(people.values()), list(map(sheet.title_of, groups)), others, user_ids)
