"""Qdrant's write-ahead log, after lib/wal and lib/shard/src/operations in its source."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from ...match.sieve import compiled
from ...model.errors import OPAQUE, Unreadable
from ..binary import expect, known, member_of, open_file, read_at, unpack, uuid_text

CBOR_ARGUMENTS = {24: ">B", 25: ">H", 26: ">I", 27: ">Q"}  # by the low five bits of an item's first byte
CBOR_FLOATS = {0xF9: ">e", 0xFA: ">f", 0xFB: ">d"}
CBOR_HALF = re.compile(rb"(?:\xfa.{4})+|\xf9(..)", re.S)
CBOR_UNTIL_BREAK, CBOR_BREAK, DEEPEST_CBOR = 31, b"\xff", 200
ONLY_ADDING = {"upsert_points", "create_index", "delete_index", "create_vector_name", "clock_tag"}
REMEMBERED_IDS = 500_000


def widened(floats: re.Match[bytes]) -> bytes:
    """CBOR stores a float in 16 bits where that loses nothing, even amid others."""
    return b"\xfa" + struct.pack(">f", *struct.unpack(">e", floats[1])) if floats[1] else floats[0]


def cbor_item(data: bytes, at: int, depth: int = 0) -> tuple[Any, int]:
    """An item, and where it ends. A vector stays in bytes, and a UUID becomes text."""
    (first,), at = unpack("B", data, at), at + 1
    major, size = divmod(first, 32)
    if size not in (*range(24), CBOR_UNTIL_BREAK):
        code = CBOR_FLOATS.get(first) or known(CBOR_ARGUMENTS, size)
        (size,), at = unpack(code, data, at), at + struct.calcsize(code)
    if major in (0, 1, 7):
        return -1 - size if major == 1 else size, at  # true, false and null come as small numbers
    is_open = first & 31 == CBOR_UNTIL_BREAK and major in (4, 5)
    if depth > DEEPEST_CBOR or major == 6 or (size > len(data) - at and not is_open):
        raise Unreadable
    if major in (2, 3):
        value = data[at : at + size]
        return value.decode("utf-8", "replace") if major == 3 else uuid_text(value), at + size
    may_be_vector = major == 4 and not is_open and data.startswith((b"\xf9", b"\xfa"), at)
    if may_be_vector and (floats := compiled(rb"(?:\xfa.{4}|\xf9..){%d}" % size).match(data, at)):
        return CBOR_HALF.sub(widened, floats[0]), floats.end()
    items = list[Any]()
    while not data.startswith(CBOR_BREAK, at) if is_open else len(items) < size * (major - 3):
        item, at = cbor_item(data, at, depth + 1)
        items.append(item)
    return items if major == 4 else dict(zip(map(str, items[::2]), items[1::2])), at + is_open


def logged_operations(file: IO[bytes]) -> Iterator[Any]:
    """Each entry is a length, an operation in CBOR, and a checksum that ends on a multiple of 8.

    The file is left behind the last entry that was read.
    """
    size = file.seek(0, 2)
    if read_at(file, 0, 8)[:4] != b"wal\0":
        raise Unreadable("it has a layout that is not known", OPAQUE)
    while length := int.from_bytes(file.read(8), "little"):
        if length > size - file.tell():
            raise Unreadable
        operation, end = cbor_item(file.read((length + 4 + 7) // 8 * 8), 0)
        if end != length:
            raise Unreadable
        yield operation


def upserted_ids(operation: Any) -> list[str]:
    """Points come as a list, or as a batch with a list for each of their parts."""
    upsert = expect(operation.get("upsert_points", {}), dict)
    ids = member_of(upsert["batch"], "ids", list) if "batch" in upsert else []
    points = expect(upsert.get("points") or [], list)
    return list(map(str, [*ids, *(expect(point, dict).get("id") for point in points)]))


def logged_changes(logs: Iterable[Path]) -> int:
    """The operations that remove or replace something. What they did it to may be earlier in the log."""
    changes, seen = 0, set[str]()
    for path in logs:
        with open_file(path) as file:
            for operation in logged_operations(file):
                ids = upserted_ids(expect(operation, dict))
                changes += not ONLY_ADDING.issuperset(operation) or len(set(ids) - seen) < len(ids)
                seen.update(ids if len(seen) < REMEMBERED_IDS else ())
    return changes
