"""The values in a SQLite table that show a loss: an id that leads nowhere, and a mark for `deleted`."""

from __future__ import annotations

import re

from ...formats.sqlite.tables import sql_name
from ..sqlite.owned import MARK_COLUMN, STATUS_COLUMN
from .base import is_nobody
from .schema import IDENTITY_COLUMN, UNDECLARED, Link, Schema, SqlTable, key_of

ID_SHAPES = ("[0-9a-f]{32}", "[0-9]+")  # a vanished id looks like those that are left
MANY_IDS = 20  # fewer than one shared id in so many is chance
# A mark is a flag, or a time as a number or a date: 1, 1798701025, 2026-12-01. Some put a time for "never".
NEVER = "2147483647|2534023|92233720"  # how the largest times begin
MARK_SET = rf"(?i)1|t|true|y|yes|(?!{NEVER})\d{{7,}}(?:\.\d+)?|(?:19[89]\d|20\d\d)-\d\d-\d\d.*"
MARK_UNSET = r"(?i)|0|f|false|n|no|none|null|-?\d{7,}|\d{4}-\d\d-\d\d.*"
DELETED_STATUS = ("deleted", "Deleted", "DELETED")


def missing_keys(schema: Schema, link: Link) -> set[str]:
    """Those in a link's columns that its parent lacks. SQLite compares first, so few reach Python."""
    child, parent = schema.tables[link.child], schema.tables[link.parent]
    lacking = schema.db.execute(f"{child.select(link.columns)} EXCEPT {parent.select(link.parent_columns)}")
    keys = {key for key in map(key_of, lacking) if key and not is_nobody(key)}
    if not keys:
        return keys
    present = {key for key in parent.keys(link.parent_columns) if not is_nobody(key)}
    for shape in ID_SHAPES:
        if present and all(re.fullmatch(shape, key) for key in present):
            keys = {key for key in keys if re.fullmatch(shape, key)}
    if link.on_delete == UNDECLARED:  # it may hold the account's e-mail address, or its id elsewhere
        for column in parent.named(f"{IDENTITY_COLUMN}|.*(?:id|mail)"):
            present |= parent.keys([column])
    folded = {key.casefold() for key in present}
    keys = {key for key in keys if key.casefold() not in folded}
    return set() if leads_elsewhere(schema, link, len(keys)) else keys


def leads_elsewhere(schema: Schema, link: Link, missing: int) -> bool:
    """A column's name misleads if its ids and the table's have no more in common than chance gives."""
    if link.on_delete != UNDECLARED or missing < MANY_IDS:
        return False
    present = schema.tables[link.parent].keys(link.parent_columns)
    alike = (other for other in schema.links_to[link.parent] if other.columns == link.columns)
    shared = present & {key for other in alike for key in schema.tables[other.child].keys(other.columns)}
    return MANY_IDS * len(shared) < min(missing, len(present))


def is_borne_out(schema: Schema, link: Link) -> bool:
    """Whether it is declared, or any column of its name holds the id of a row that is there."""
    if link.on_delete != UNDECLARED:
        return True
    present = schema.tables[link.parent].keys(link.parent_columns)
    alike = (other for other in schema.links_to[link.parent] if other.columns == link.columns)
    return any(present & schema.tables[other.child].keys(other.columns) for other in alike)


def marks_in(table: SqlTable) -> dict[str, set[str]]:
    """Column -> the values that say `deleted`. A column with a value that no mark has is a count."""
    marks = {}
    for column in table.named(MARK_COLUMN):
        values = table.keys([column])
        if all(re.fullmatch(MARK_SET, value) or re.fullmatch(MARK_UNSET, value) for value in values):
            marks[column] = {value for value in values if re.fullmatch(MARK_SET, value)}
    for column in table.named(STATUS_COLUMN):
        if any(table.rows(f"{sql_name(column)} COLLATE BINARY IN (?, ?, ?) LIMIT 1", *DELETED_STATUS)):
            marks[column] = set(DELETED_STATUS)
    return marks
