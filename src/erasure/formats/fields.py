"""Write parsed records as text that shows where their fields end."""

from __future__ import annotations

import array
import functools
import json
from collections.abc import Iterable, Iterator
from typing import Any

from ..match.integers import MOST_DIGITS
from ..match.letters import is_plain_text
from ..match.name_rules import NAME_KEY
from ..match.numbers import ID_COLUMN, INTEGER_SIGN, SHORT_NUMBER
from ..match.sieve import FIELD_END, SEPARATOR, compiled
from .objects import CLOSE_OBJECT, OPEN_OBJECT, object_items

Fields = Iterable[tuple[str, Any]]  # (column, value)
SMALLEST_ID = 10_000  # a smaller integer is any count or row number
SHORT_FIELD_SIZE = 128
DEEPEST_BLOB = 16


@functools.lru_cache(1024)
def name_label(column: str) -> bytes:
    """The judge asks whether a field is for a name. Other labels would part a value from its rest."""
    return column.encode("utf-8", "replace") + b"=" if compiled(NAME_KEY).search(column) else b""


@functools.lru_cache(1024)
def is_id_column(column: str) -> bool:
    return bool(compiled(ID_COLUMN + r"\W*\Z").search(column))


def in_sequence(items: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    """For keys and values that take turns, as in a pickle: each item is named by the one before it."""
    key = ""
    for item in items:
        yield key, item
        is_key = isinstance(item, (str, bytes)) and len(item) <= 40
        key = (item.decode("latin-1") if isinstance(item, bytes) else item) if is_key else ""
        key = key if key.isidentifier() else ""


class RecordWriter:
    """Collects the text of records, and apart from it their binary values, whose edges are not known."""

    def __init__(self) -> None:
        self.texts: list[bytes] = []
        self.blobs: list[bytes] = []
        self.floats = array.array("d")
        self.size = 0

    def add(self, fields: Fields) -> None:
        """Short fields come first, so that no other field's lines or brackets stand between them."""
        short, long = list[bytes](), list[bytes]()
        for column, value in fields:
            if value is not None and (text := self.text_of(column, value, 0)):
                (short if len(text) < SHORT_FIELD_SIZE and b"\n" not in text else long).append(text)
        self.texts.append(record := FIELD_END.join(short + long))
        self.size += len(record) + len(SEPARATOR)

    def text_of(self, column: str, value: Any, depth: int) -> bytes:
        if isinstance(value, str):
            value = value.encode("utf-8", "replace")
        if isinstance(value, (bytes, bytearray)):
            if not is_plain_text(b"." + value + b"."):
                return self.binary(bytes(value), depth)
            is_short_id = 0 < len(value) <= SHORT_NUMBER and is_id_column(column)
            return (column.encode("utf-8", "replace") + b"=" if is_short_id else name_label(column)) + value
        if isinstance(value, (int, float)) and 0 < value < SMALLEST_ID and is_id_column(column):
            return f"{column}={value:g}".encode("utf-8", "replace")  # pandas makes it a float
        if isinstance(value, float) and not (value.is_integer() and abs(value) >= SMALLEST_ID):
            self.floats.append(value)
            return b""
        if isinstance(value, (int, float)):
            is_id = SMALLEST_ID <= abs(value) < 10**MOST_DIGITS
            return f"{column}={INTEGER_SIGN}{abs(int(value))}".encode("utf-8", "replace") if is_id else b""
        if value is OPEN_OBJECT or value is CLOSE_OBJECT:
            return b"{" if value is OPEN_OBJECT else b"}"
        if isinstance(value, (dict, list, tuple)):
            nested = json.dumps(value, ensure_ascii=False, default=lambda item: self.inner_text(item, depth))
            return nested.encode("utf-8", "replace")
        return b"" if value is None else str(value).encode("utf-8", "replace")

    def inner_text(self, value: Any, depth: int) -> str:
        return self.text_of("", value, depth).decode("utf-8", "replace")

    def binary(self, data: bytes, depth: int) -> bytes:
        if depth < DEEPEST_BLOB and (items := object_items(data)) is not None:
            texts = (self.text_of(key, item, depth + 1) for key, item in in_sequence(items))
            return FIELD_END.join(filter(None, texts))
        self.blobs.append(data)
        self.size += len(data)
        return b""

    def text(self) -> bytes:
        return SEPARATOR.join(self.texts)

    def rest(self) -> bytes:
        return SEPARATOR.join(filter(None, [*self.blobs, self.floats.tobytes()]))


def record_text(fields: Fields) -> bytes:
    """One record as one piece, for `Reader.search_each`."""
    writer = RecordWriter()
    writer.add(fields)
    return writer.text() + SEPARATOR + (b"\0" + rest + b"\0" + SEPARATOR if (rest := writer.rest()) else b"")
