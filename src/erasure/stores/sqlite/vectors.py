"""The tables of sqlite-vec: count and zero the slots of deleted vectors."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ...formats.binary import expect, unpack
from ...formats.sqlite.tables import Database, select, sql_name
from ...model.places import Place
from ..base import Cause
from .connection import tables_of

if TYPE_CHECKING:
    import sqlite3


def only_slots(slots: bytes, count: int, kept: bytes) -> bytes:
    """Zero each of `count` slots whose bit in `kept` is not set."""
    size, bits = len(slots) // count, int.from_bytes(kept, "little")
    return b"".join(slots[n * size : (n + 1) * size] if bits >> n & 1 else bytes(size) for n in range(count))


class VectorTable:
    """One vec0 table of sqlite-vec, read without the extension. An old version only marks a slot as free."""

    def __init__(self, db: sqlite3.Connection, name: str) -> None:
        self.db, self.name, self.list = db, name, sql_name(f"{name}_chunks")
        vectors = (t for t in tables_of(db) if re.fullmatch(rf"{re.escape(name)}_vector_chunks\d+", t))
        self.chunks = {f"{name}_chunks": "rowids", **dict.fromkeys(vectors, "vectors")}  # its last column

    def live_slots(self) -> Iterator[tuple[Any, ...]]:
        """By the table of its rows, and not by the marks that `purge` goes by."""
        import hashlib

        used = Counter[int]()
        rows = sql_name(f"{self.name}_rowids")
        for chunk, slot in self.db.execute(f"SELECT chunk_id, chunk_offset FROM {rows}"):
            used[chunk] |= 1 << slot
        for table in map(sql_name, self.chunks):
            query = (
                f"SELECT c.chunk_id, c.size, t.* FROM {table} t JOIN {self.list} c ON c.chunk_id = t._rowid_"
            )
            for chunk, count, *others, slots in self.db.execute(query):
                live = only_slots(slots, count, used[chunk].to_bytes(count, "little"))
                yield table, others, hashlib.sha256(live).digest()

    def purge(self) -> None:
        self.db.create_function("only_slots", 3, only_slots)
        for table, column in ((sql_name(table), column) for table, column in self.chunks.items()):
            live = f"SELECT only_slots({table}.{column}, size, validity) FROM {self.list} c"
            self.db.execute(f"UPDATE {table} SET {column} = ({live} WHERE c.chunk_id = {table}._rowid_)")


def freed_slots(db: Database, table: str) -> int:
    """A sqlite-vec that keeps a deleted vector keeps its rowid too."""
    count = 0
    for size, validity, rowids in select(db, f"{table}_chunks", "size", "validity", "rowids"):
        unused = bytes(byte ^ 0xFF for byte in expect(validity, bytes))
        freed = only_slots(expect(rowids, bytes), expect(size, int), unused)
        count += sum(map(bool, unpack(f"{size}q", freed)))
    return count


class SlotCause(Cause):
    """Fits the tables in which sqlite-vec keeps vectors. The user chose how their names begin."""

    def fits(self, place: Place) -> bool:
        return bool(re.search(r"_vector_chunks\d+$", place.table or ""))
