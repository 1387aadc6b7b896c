"""The names by which a schema shows that rows have an owner, or can be marked as deleted."""

from __future__ import annotations

import re

from ...formats.sqlite.tables import Database
from ...match.numbers import PEOPLE

OWNER_COLUMN = rf"(?i:(?:{PEOPLE}|owner)_?id)"  # user_id, userId
# deleted_at, isDeleted, delete_time, date_deleted, trashed
MARK_COLUMN = (
    r"(?i:(?:is_?|date_?)?(?:soft_?)?(?:deleted|trashed)(?:_?(?:at|on|date|time|ts))?"
    r"|delet(?:e|ion)_?(?:time|date)|removed_?at)"
)
STATUS_COLUMN = "(?i:status|state)"  # which may say `deleted`
OWNED_ROWS = "rows without an owner or marked as deleted"


def may_have_lost_rows(db: Database) -> bool:
    """By the schema alone, so that most databases are never opened for the census of owners."""
    sign = rf"\b(?:(?i:REFERENCES)|{OWNER_COLUMN}|{MARK_COLUMN}|{STATUS_COLUMN})\b"
    return any(re.search(sign, table.sql) for table in db.tables if table.type == "table")
