"""Empty Chroma's log and vector indexes, and fill them again with the live vectors.

Tenants, collections, documents and metadata never leave their tables, so all that they hold is kept.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...formats.binary import member_of, open_file, pieces_of
from ..base import CannotClean
from ..sqlite.connection import connect, stored_rows, tables_of
from ..sqlite.remedy import delete_residue, not_residue, vacuum_into
from .files import (
    CHROMA_DATABASE,
    CHROMA_FTS,
    CHROMA_LOG,
    CHROMA_OWNERS,
    HNSW_FILES,
    HNSW_IDS,
    SEGMENT_NAME,
    hnsw_elements,
    saved_ids,
)

CHROMA_BATCH, OPEN_INDEXES, SAVED_VECTORS = 2000, 32, "vectors"
CHROMA_TEXTS = ("documents", "uris", "metadatas")
SEGMENT_FILES = (*HNSW_FILES, "header.bin", HNSW_IDS)
BOOKKEEPING = (CHROMA_LOG, "max_seq_id", "acquire_write", "embeddings")  # these change with any write
# Chroma keeps a cosine vector as a direction and a length, so each write may round its last bits.
COSINE_ROUNDING = 5e-7
# Those that it has, and those that its free pages may have held: a record frees 40 bytes at the least.
ROOM_FOR_RECORDS = """SELECT (SELECT count(*) FROM embeddings) + freelist_count * page_size / 40
    FROM pragma_freelist_count, pragma_page_size"""


class VectorBatch(NamedTuple):
    address: dict[str, Any]  # the tenant, database, collection and ids, as Chroma takes them
    rows: list[Any]  # of `embeddings`, which tie the ids to their documents and metadata
    vectors: Any
    texts: Any  # each record's id, with the other parts that Chroma was asked for


def chroma_query(root: Path, query: str, *values: Any) -> list[Any]:
    """Closed at once: Chroma has a SQLite of its own, which cannot see this one's locks."""
    with connect(root / CHROMA_DATABASE) as db:
        return db.execute(query, values).fetchall()


def chroma_engine(root: Path) -> Any:
    """The layer under the client. It reaches every tenant, and loads no stored embedding function."""
    import chromadb_rust_bindings as rust

    url = root / CHROMA_DATABASE
    is_sha = url.exists() and chroma_query(root, "SELECT 1 FROM migrations WHERE length(hash) > 32")
    hashes = rust.MigrationHash.SHA256 if is_sha else rust.MigrationHash.MD5
    config = rust.SqliteDBConfig(hash_type=hashes, migration_mode=rust.MigrationMode.Apply, url=str(url))
    return rust.Bindings(False, config, hnsw_cache_size=OPEN_INDEXES, persist_path=str(root))


def check_chroma_version(root: Path, work: Path) -> None:
    """Chroma migrates a store as it opens it, so compare with one that it has just made."""
    chroma_engine(work)
    had, wanted = ({*chroma_query(at, "SELECT dir, version FROM migrations")} for at in (root, work))
    if had != wanted:
        why = "a newer chromadb wrote it" if had - wanted else "this chromadb would migrate it"
        raise CannotClean(f"{why}; open it and run clean with one and the same version, 1.0 or later")


def live_vectors(root: Path, parts: Sequence[str] = ()) -> Iterator[VectorBatch]:
    import numpy

    collections = """SELECT d.tenant_id, d.name, c.id, c.dimension, s.id FROM collections c
        LEFT JOIN databases d ON d.id = c.database_id
        LEFT JOIN segments s ON s.collection = c.id AND s.scope = 'METADATA'"""
    unapplied = f"""SELECT 1 FROM {CHROMA_LOG} WHERE substr(topic, -36) = ?
        AND seq_id > (SELECT ifnull(max(seq_id), 0) FROM max_seq_id WHERE segment_id = ?)"""
    records = f"""SELECT embedding_id, id, created_at FROM embeddings
        WHERE segment_id = ? AND embedding_id >= ? ORDER BY 1 LIMIT {CHROMA_BATCH}"""
    engine = chroma_engine(root)
    for tenant, database, collection, dimensions, segment in chroma_query(root, collections):
        if not (database and segment):
            raise CannotClean("one of its collections has lost its database or its records")
        place = {"tenant": tenant, "database": database, "collection_id": collection}
        engine.get(**place, limit=1, include=["embeddings"])  # applies the writes that are only in the log
        if chroma_query(root, unapplied, collection, segment):
            raise CannotClean("its log has writes that Chroma does not apply")
        start = ""
        while rows := chroma_query(root, records, segment, start):
            ids = [row[0] for row in rows]
            found = engine.get(**place, ids=ids, include=["embeddings", *parts])
            by_id = dict(zip(found.ids, found.embeddings))
            if any(len(by_id.get(id, ())) != dimensions for id in ids):
                raise CannotClean("Chroma does not return every record with its vector")
            vectors = numpy.array([by_id[id] for id in ids], "float32")
            texts = list(zip(found.ids, *(getattr(found, part) for part in parts)))
            yield VectorBatch({**place, "ids": ids}, rows, vectors, texts)
            start = ids[-1] + "\0"


def saved_vectors(work: Path) -> Iterator[VectorBatch]:
    import pickle

    with open(work / SAVED_VECTORS, "a+b") as file:
        file.seek(0)
        while file.peek(1):
            yield VectorBatch(*pickle.load(file))


def has_owner(table: str) -> str:
    """A condition in SQL."""
    if table not in CHROMA_OWNERS:
        return "1"
    column, owner = CHROMA_OWNERS[table]
    return f"{column} IN (SELECT id FROM {owner} WHERE {has_owner(owner)})"


def ownerless_rows(db: Any) -> dict[str, str]:
    return {table: f"NOT {has_owner(table)}" for table in CHROMA_OWNERS if table in tables_of(db)}


def chroma_survivors(root: Path, work: Path) -> Iterator[tuple[str, Any]]:
    """After the remedy, vectors that differ from the saved ones only by rounding are given as saved."""
    import hashlib

    import numpy

    check_chroma_version(root, work)
    saved = saved_vectors(work)
    for batch in live_vectors(root, CHROMA_TEXTS):
        yield from (("records", (*texts, sorted((fields or {}).items()))) for *texts, fields in batch.texts)
        old = next(saved, batch)
        same = old.rows == batch.rows and numpy.allclose(batch.vectors, old.vectors, COSINE_ROUNDING, 1e-30)
        digest = hashlib.sha256(old.vectors if same else batch.vectors).digest()
        yield "vectors", (batch.address, batch.rows, digest)
    with connect(root / CHROMA_DATABASE) as db:
        residue = ownerless_rows(db)
        for table in tables_of(db):
            if table not in BOOKKEEPING and not table.startswith(f"{CHROMA_FTS}_"):
                rows = stored_rows(db, table, not_residue(residue, table))
                yield from ((f"table {table}", row) for row in rows)


def is_segment_part(root: Path, path: Path) -> bool:
    folder = path.parent if path.name in SEGMENT_FILES else path
    return folder.parent == root and bool(SEGMENT_NAME.fullmatch(folder.name))


def index_folders(root: Path) -> list[Path]:
    return [path.parent for path in root.glob("*/data_level0.bin") if is_segment_part(root, path)]


def orphaned_indexes(root: Path) -> dict[str, int]:
    """The folders of no collection, each with the number of records that it had when it was last saved."""
    segments, orphans = {id for (id,) in chroma_query(root, "SELECT id FROM segments")}, {}
    for folder in index_folders(root):
        if folder.name not in segments and (folder / HNSW_IDS).exists():
            orphans[folder.name] = len(member_of(saved_ids(folder), "id_to_label", dict))
    return orphans


def indexes_of_a_lost_database(root: Path) -> list[str]:
    """After that loss Chroma makes a new one, to which every index looks like that of a deleted collection.

    One that deleted a collection still has the index's name, room for its records, or the note of a vacuum.
    """
    orphans = orphaned_indexes(root)
    if not orphans or chroma_query(root, "SELECT 1 FROM maintenance_log"):
        return []
    with open_file(root / CHROMA_DATABASE) as file:
        for piece in pieces_of(file):
            orphans = {name: size for name, size in orphans.items() if name.encode() not in piece}
    ((room,),) = chroma_query(root, ROOM_FOR_RECORDS)
    return sorted(name for name, size in orphans.items() if size > room)


def take_vectors_out(root: Path, work: Path) -> Iterator[str]:
    import pickle

    if orphans := orphaned_indexes(root):
        yield f"indexes of deleted collections removed: {len(orphans):,}"
    with open(work / SAVED_VECTORS, "wb") as file:
        for batch in live_vectors(root):
            pickle.dump(tuple(batch), file)
    for folder in index_folders(root):
        for name in SEGMENT_FILES:
            (folder / name).unlink(missing_ok=True)
        if not any(folder.iterdir()):
            folder.rmdir()
    with connect(root / CHROMA_DATABASE) as db:
        yield from delete_residue(db, ownerless_rows(db))
        db.executescript(f"DELETE FROM {CHROMA_LOG}; DELETE FROM max_seq_id")
        # Whatever the next process reads may leak into the new index, so the free space has to go first.
        vacuum_into(db, work / "vacuumed")
    (work / "vacuumed").replace(root / CHROMA_DATABASE)


def put_vectors_back(root: Path, work: Path) -> None:
    """An upsert of a vector alone leaves the record's document and metadata as they are."""
    engine = chroma_engine(root)
    for batch in saved_vectors(work):
        engine.upsert(**batch.address, embeddings=list(batch.vectors))
    del engine
    for folder in index_folders(root):  # the space past the last element is this process's memory
        (count, size), path = hnsw_elements(folder), folder / "data_level0.bin"
        for length in (count * size, path.stat().st_size):
            os.truncate(path, length)
