"""Split a row of a table or of a B-tree into its columns, so that it is known where each value ends."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ...model.errors import Unreadable
from ..binary import unpack, uuid_text
from .pages import pg_datum
from .values import carved_text, numeric_text, pg_jsonb, pg_numeric

PG_INTEGERS, PG_NUMERIC, PG_UUID, PG_TSVECTOR = (20, 21, 23), 1700, 2950, 3614  # oids of types
TOAST_POINTER = b"\1\x12"  # its value is in the TOAST table. The second byte is the pointer's length
INDEX_ROW_HEADER, HAS_NULLS = 8, 1


class PgColumn(NamedTuple):
    name: str
    type: int  # 0 once it is dropped
    size: int  # -1 where each value says its own
    alignment: int


def row_fields(row: bytes, columns: Sequence[PgColumn], in_index: bool) -> list[tuple[str, Any]]:
    """Raises Unreadable unless the columns account for the row."""
    if in_index:  # the numbers of more rows may follow its key
        if unpack("<6xH", row)[0] & ~0x6000 != len(row):
            raise Unreadable
        return list(column_values(row, INDEX_ROW_HEADER, columns, False))
    count, hints, start = unpack("<18xHHB", row)
    if not 0 < count & 0x7FF <= len(columns) or start not in range(24, 256, 8):
        raise Unreadable
    stored = int.from_bytes(row[23:start], "little") if hints & HAS_NULLS else -1
    present = [column for n, column in enumerate(columns[: count & 0x7FF]) if stored >> n & 1]
    return list(column_values(row, start, present, True))


def column_values(
    row: bytes, at: int, columns: Sequence[PgColumn], fills_row: bool
) -> Iterator[tuple[str, Any]]:
    for name, type, size, alignment in columns:
        if size > 0 or not unpack("B", row, at)[0]:  # a length in one byte is never aligned, and never 0
            at += -at % alignment
        if size > 0:
            (value,) = unpack(f"{size}s", row, at)
            if type in PG_INTEGERS:
                value = int.from_bytes(value, "little", signed=True)
            yield name, uuid_text(value) if type == PG_UUID else value
        elif row.startswith(TOAST_POINTER, at):
            size = TOAST_POINTER[1]
        else:
            size, value = sized_value(row, at)
            if type == PG_NUMERIC:  # a record keeps no text of a fraction
                yield name, numeric_text(value) if isinstance(number := pg_numeric(value), float) else number
            else:
                yield name, parsed_value(value)
                if carved := carved_text(row[at : at + size]):
                    yield name, carved
        at += size
    if at > len(row) or (fills_row and at < len(row)):
        raise Unreadable


def sized_value(row: bytes, at: int) -> tuple[int, bytes]:
    """The low bits of its length say whether that takes one byte, and whether the value is compressed."""
    (first,) = unpack("B", row, at)
    header, size = (1, first >> 1) if first & 1 else (4, unpack("<I", row, at)[0] >> 2)
    value, whole = row[at + header : at + size], size >= header
    if first & 3 == 2:
        value, _, whole = pg_datum(value)[1]
    if not whole:
        raise Unreadable
    return size, value


def parsed_value(data: bytes) -> Any:
    """Only jsonb adds up as jsonb, so its column's type is not needed."""
    with suppress(Unreadable):
        return pg_jsonb(data)
    return data
