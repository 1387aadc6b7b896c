"""What Chroma's database and index files hold that no record owns any more."""

from __future__ import annotations

import functools
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ...formats.binary import expect, expect_text, file_bytes, member_of, open_file
from ...formats.pickles import plain_unpickle
from ...formats.sqlite.tables import Database, select
from ...model.errors import Unreadable
from ..base import Count
from ..hnsw import HNSWLIB_HEADER, marked_elements
from ..mem0.history import history_needed

CHROMA_DATABASE, CHROMA_LOG, CHROMA_FTS = "chroma.sqlite3", "embeddings_queue", "embedding_fulltext_search"
CHROMA_ADD, CHROMA_DELETE = 0, 3  # operations in the log
HNSW_FILES = ("data_level0.bin", "length.bin", "link_lists.bin")
HNSW_IDS = "index_metadata.pickle"
SEGMENT_NAME = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# Table -> the column that names a row's owner, and the table whose `id` that is. Owners come last.
CHROMA_OWNERS = {
    CHROMA_FTS: ("rowid", "embeddings"),
    "embedding_metadata_array": ("id", "embeddings"),
    "embedding_metadata": ("id", "embeddings"),
    "embeddings": ("segment_id", "segments"),
    "segment_metadata": ("segment_id", "segments"),
    "segments": ("collection", "collections"),
    "collection_metadata": ("collection_id", "collections"),
}


def is_hnsw_file(path: str) -> bool:
    """Chroma's index holds vectors and stray process memory, where scraps of any format turn up."""
    folder, name = os.path.split(path)
    return name in HNSW_FILES and os.path.isfile(os.path.join(folder, "header.bin"))


def hnsw_elements(folder: Path) -> tuple[int, int]:
    """How many elements a Chroma index holds, and the size of one."""
    data = file_bytes(folder / "header.bin", 0, 100)  # a version, and then hnswlib's header
    header = HNSWLIB_HEADER.of(data, 4)
    if not data.startswith(b"\1\0\0\0") or not 8 < header.size < 1 << 20:
        raise Unreadable("its header is not one that is known")
    return header.elements, header.size


def saved_ids(folder: Path) -> Any:
    """What an index has noted of its records. Before 1.0 it is an object, which also knows its progress."""
    loaded = plain_unpickle(file_bytes(folder / HNSW_IDS))
    return getattr(loaded, "state", loaded)


def log_number(value: Any) -> int:
    """Versions before 1.0 store it as bytes."""
    return int.from_bytes(value, "big") if isinstance(value, bytes) else expect(value, int)


class LogEntry(NamedTuple):
    number: int
    collection: bytes
    id: bytes
    operation: int
    has_vector: bool

    @property
    def ends_a_vector(self) -> bool:
        return self.operation == CHROMA_DELETE or (self.has_vector and self.operation != CHROMA_ADD)


class ChromaRows:
    """Tells the rows of a Chroma database that belong to a live record from the others."""

    def __init__(self, db: Database) -> None:
        self.db, self.collections = db, {id for (id,) in select(db, "collections", "id")}
        segments = select(db, "segments", "id", "collection")
        self.segments = {id: collection for id, collection in segments if collection in self.collections}
        self.applied = {id: log_number(n) for id, n in select(db, "max_seq_id", "segment_id", "seq_id")}

    @functools.cached_property
    def embeddings(self) -> dict[int, int]:
        """For each live record's rowid, the number of its last write."""
        rows = select(self.db, "embeddings", "rowid", "segment_id", "seq_id")
        return {rowid: log_number(number) for rowid, segment, number in rows if segment in self.segments}

    @functools.cached_property
    def log(self) -> list[LogEntry]:
        rows = select(self.db, CHROMA_LOG, "rowid", "topic", "id", "operation", "vector")
        return [
            LogEntry(n, expect(topic, bytes)[-36:], id, op, bool(vector)) for n, topic, id, op, vector in rows
        ]

    def dead_entries(self) -> list[LogEntry]:
        """All but the last write of each live record, and the last write that is yet to be applied."""
        applied = dict.fromkeys(self.collections, 0)
        for segment, collection in self.segments.items():
            applied[collection] = max(applied[collection], self.applied.get(segment, 0))
        waiting = {
            (e.collection, e.id): e for e in self.log if e.number > applied.get(e.collection, e.number)
        }
        live = {*self.embeddings.values(), *(entry.number for entry in waiting.values())}
        return [entry for entry in self.log if entry.number not in live or entry.operation == CHROMA_DELETE]

    def dead_in(self, table: str) -> set[int]:
        if table == CHROMA_LOG:
            return {entry.number for entry in self.dead_entries()}
        table = table.removesuffix("_content")
        # By far the longest table. Chroma leaves its rows behind only along with those of `embeddings`.
        if table not in CHROMA_OWNERS or (table == "embedding_metadata" and not self.dead_in("embeddings")):
            return set()
        column, owner = CHROMA_OWNERS[table]
        rows = select(self.db, f"{table}_docsize" if table == CHROMA_FTS else table, "rowid", column)
        return {rowid for rowid, id in rows if id not in getattr(self, owner)}

    def is_orphan(self, folder: Path) -> bool:
        is_segment = self.db.table("segments") and SEGMENT_NAME.fullmatch(folder.name)
        return bool(is_segment) and folder.name.encode() not in self.segments

    def unsynced(self, folder: Path) -> int:
        """Elements that the log has deleted or replaced, and that the index has yet to hear of."""
        segment, path = folder.name.encode(), folder / HNSW_IDS
        own = (entry for entry in self.log if entry.collection == self.segments.get(segment))
        changes = [entry for entry in own if entry.ends_a_vector]
        if not (changes and path.is_file()):
            return 0
        index = saved_ids(folder)
        labelled = member_of(index, "id_to_label", dict)
        synced = self.applied.get(segment) or index.get("max_seq_id") or 0
        return len({expect_text(e.id) for e in changes if e.number > synced}.intersection(labelled))

    def counts(self) -> Iterator[Count]:
        dead = self.dead_entries()
        records = {(entry.collection, entry.id) for entry in dead if entry.operation != CHROMA_DELETE}
        what = "deleted records in Chroma's log"
        yield Count(CHROMA_DATABASE, what, len(records), "chroma.log", table=CHROMA_LOG, with_vectors=True)
        deletes = sum(entry.operation == CHROMA_DELETE for entry in dead)
        yield Count(CHROMA_DATABASE, "ids of deletes in Chroma's log", deletes)
        ownerless = sum(len(self.dead_in(table)) for table in CHROMA_OWNERS)
        yield Count(CHROMA_DATABASE, "Chroma rows without an owner", ownerless, "chroma.ownerless")
        names = (name.decode("latin-1") for (name,) in select(self.db, "collections", "name") if name)
        first_keys = itertools.islice(select(self.db, "embedding_metadata", "key"), 100)
        yield from history_needed(CHROMA_DATABASE, names, (key.decode("latin-1") for (key,) in first_keys))


def count_in_hnsw(folder: Path, rows: ChromaRows | None) -> Count:
    name, (count, size) = f"{folder.name}/data_level0.bin", hnsw_elements(folder)
    if rows and rows.is_orphan(folder):
        # An index that was never synced is empty, but its vectors may be in space that the log has freed.
        what = "vectors in an orphaned Chroma segment" if count else "folder of a deleted Chroma collection"
        return Count(name, what, count or 1, "chroma.orphan", "vector")
    with open_file(folder / "data_level0.bin") as file:
        marked = len(marked_elements(file, range(0, count * size, size)))
    unsynced = rows.unsynced(folder) if rows else 0
    return Count(name, "deleted HNSW elements", marked + unsynced, "chroma.hnsw", "vector")
