"""All stores in one list, and their recognition."""

from __future__ import annotations

import functools
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from ..formats.binary import HEAD, file_bytes
from ..formats.qdrant.snapshot import SNAPSHOT_START, TAR_START
from ..formats.sqlite.pages import SQLITE_MAGIC
from ..formats.sqlite.tables import Database, has_columns, open_database
from ..formats.table import formats_of
from ..match.sieve import compiled
from ..read.opener import StoreHints
from .agents import AgentSessions
from .base import Store
from .chroma.store import ChromaStore
from .delentia import DelentiaStore
from .embedding_cache import EmbeddingCache
from .faiss import FaissIndex
from .git import GitRepository
from .hnsw import HnswlibIndex, UsearchIndex
from .inspeximus import InspeximusStore
from .kuzu.store import KuzuStore
from .lance.store import LanceStore
from .langgraph import LangGraphCheckpoints, LangGraphItems
from .llama_index import LlamaDocstore
from .mem0.faiss import Mem0Faiss
from .mem0.store import Mem0Store
from .milvus import MilvusCollection
from .postgres.store import PostgresStore
from .qdrant.edge import QdrantShard
from .qdrant.local import QdrantLocalStore
from .qdrant.server import QdrantServerShard, QdrantSnapshot
from .ragleap import RagleapStore
from .records.base import RECORD_CAUSES
from .redis import RedisFile
from .sqlite.store import SQLiteStore

# In the order of the self-check's rows.
STORES: tuple[type[Store], ...] = (
    SQLiteStore,
    InspeximusStore,
    QdrantLocalStore,
    LanceStore,
    Mem0Store,
    Mem0Faiss,
    ChromaStore,
    LangGraphCheckpoints,
    LangGraphItems,
    RagleapStore,
    PostgresStore,
    QdrantShard,
    QdrantServerShard,
    QdrantSnapshot,
    KuzuStore,
    DelentiaStore,
    AgentSessions,
    LlamaDocstore,
    FaissIndex,
    MilvusCollection,
    RedisFile,
    HnswlibIndex,
    UsearchIndex,
    EmbeddingCache,
    GitRepository,
)
STORE_KINDS = {kind.name: kind for kind in STORES}
BACKENDS = {backend.name: backend for kind in STORES for backend in kind.backends}
CAUSES = {cause.id: cause for kind in STORES for cause in (*kind.causes, *RECORD_CAUSES)}
# (kind, the end of a landmark's path, how many folders up its root is)
LANDMARKS = [
    (kind, re.compile("/" + re.escape(landmark).replace(r"\*", "[^/]*") + "$"), landmark.count("/"))
    for kind in STORES
    for landmark in kind.landmarks
]
VECTOR_STORE_NAME = re.compile("|".join([r"\.usearch$", *(pattern.pattern for _, pattern, _ in LANDMARKS)]))
VECTOR_STORE_HEAD = b"|".join([HnswlibIndex.head, b"IxM[p2]", TAR_START + SNAPSHOT_START])
NOT_COUNTED_INSIDE = (
    "not counted: it holds a vector store, which may keep deleted vectors; unpack it and scan that"
)


def kinds_of_database(db: Database) -> list[type[Store]]:
    """One file may serve several libraries. The last is always SQLite itself."""
    known = [k for k in STORES if k.tables and all(has_columns(db, *table) for table in k.tables.items())]
    return [*known, SQLiteStore]


def table_owners(db: Database) -> dict[str, str]:
    kinds = kinds_of_database(db)
    owned = ((table, k.name) for k in kinds for table in (*k.tables, *(cause.table for cause in k.causes)))
    return {**dict(owned), "": kinds[0].name}


def is_of_a_vector_store(name: str, head: bytes) -> bool:
    """For what is inside an archive, which the census does not reach."""
    return bool(
        VECTOR_STORE_NAME.search(f"/{name}".replace("!", "/")) or compiled(VECTOR_STORE_HEAD).match(head)
    )


STORE_HINTS = StoreHints(
    table_owners,
    lambda path: any(kind.holds_stray_memory(path) for kind in STORES),
    lambda db: [table for kind in kinds_of_database(db) for table in kind.sealed],
    is_of_a_vector_store,
)


def kinds_starting(path: Path, head: bytes) -> list[type[Store]]:
    return [kind for kind in STORES if kind.head and compiled(kind.head).match(head) and kind.is_file(path)]


def stores_marked_by(path: str) -> Iterator[Store]:
    """The stores that this file is, or is a landmark of. A folder's may be named by several files."""
    slashed = path.replace(os.sep, "/")
    for kind, pattern, depth in LANDMARKS:
        if pattern.search(slashed) and kind.is_at(Path(path).parents[depth]):
            yield kind(Path(path).parents[depth])
    head = file_bytes(path, 0, HEAD)
    if head.startswith(SQLITE_MAGIC):
        with open_database(Path(path)) as db:
            kinds = kinds_of_database(db)
    else:
        names = [format.name for format in formats_of(head)[:1]]
        kinds = [kind for kind in STORES if kind.format in names] + kinds_starting(Path(path), head)
    yield from (kind(Path(path)) for kind in kinds if not kind.landmarks)


@functools.lru_cache(256)
def kinds_at(folder: Path) -> list[type[Store]]:
    """Kept, as it lists the folder, and is asked for each file in it that holds a value."""
    return [kind for kind in STORES if kind.is_at(folder)]


def store_around(path: Path) -> Store | None:
    """The nearest store whose folder has this file as its own, or else the store that the file is."""
    folders = (kind(folder) for folder in path.parents for kind in kinds_at(folder))
    alone = [kind(path) for kind in kinds_starting(path, file_bytes(path, 0, HEAD))]
    return next((store for store in itertools.chain(folders, alone) if store.owns(path)), None)
