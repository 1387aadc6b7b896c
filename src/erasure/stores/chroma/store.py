"""Chroma."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from ...formats.sqlite.tables import Database, open_database
from ...model.places import DEAD_RECORD, INDEX
from ..backend import KEPT, SEARCHES, Backend, Record, by_collection, ids_of, number_in, release_numbers
from ..base import BY_CLEAN, SIDE_FILE, CannotClean, Cause, Cleaning, Count, Store, check_library
from .files import (
    CHROMA_DATABASE,
    CHROMA_FTS,
    CHROMA_LOG,
    HNSW_IDS,
    ChromaRows,
    count_in_hnsw,
    hnsw_elements,
    is_hnsw_file,
)
from .remedy import (
    chroma_query,
    chroma_survivors,
    indexes_of_a_lost_database,
    is_segment_part,
    put_vectors_back,
    take_vectors_out,
)

STRAY_MEMORY = "chroma.stray-memory"
HNSW_INDEX, ORPHANED_INDEX, UNUSED_INDEX_SPACE = "HNSW index", "orphaned HNSW index", "unused index space"


class Chroma(Backend):
    name, package, module, filler = "chroma", "chromadb", "chromadb", 1200
    settings = {"sync_threshold": number_in(int, 2, 1_000_000)}
    oldest, compaction = "1.0", "`chroma vacuum`"

    def open(self) -> None:
        import chromadb

        # Left unset, the implementation could be switched to a server from outside.
        local = "chromadb.api.rust.RustBindingsAPI"
        settings = chromadb.Settings(anonymized_telemetry=False, chroma_api_impl=local)
        self.client = chromadb.PersistentClient(str(self.directory), settings)

    def collection(self, name: str = KEPT) -> Any:
        configuration = {"hnsw": self.options} if self.options else None
        return self.client.get_or_create_collection(
            name, configuration=configuration, embedding_function=None
        )

    def columns(self, records: Sequence[Record]) -> dict[str, Any]:
        takes_lists = release_numbers(self.client.get_version()) >= [1, 5]
        more = [{k: v for k, v in r.metadata.items() if takes_lists or isinstance(v, str)} for r in records]
        return {
            "ids": ids_of(records),
            "documents": [record.text for record in records],
            "embeddings": [record.vector for record in records],
            "metadatas": [{"subject": record.subject, **fields} for record, fields in zip(records, more)],
        }

    def write(self, records: Sequence[Record]) -> None:
        for name, group in by_collection(records):
            self.collection(name).add(**self.columns(group))

    def delete(self, records: Sequence[Record]) -> None:
        self.collection().delete(ids=ids_of(records))

    def delete_subject(self, subjects: Sequence[str]) -> None:
        self.collection().delete(where={"subject": {"$in": subjects}})

    def drop(self, collection: str) -> None:
        self.client.delete_collection(collection)

    def overwrite(self, records: Sequence[Record]) -> None:
        self.collection().update(**self.columns(records))

    def ask(self, records: Sequence[Record]) -> dict[str, Any]:
        found, listed = [], []
        for collection in self.client.list_collections():
            nearest = collection.query([r.vector for r in records[:SEARCHES]], n_results=3)
            found += [nearest["documents"], collection.get(ids=ids_of(records))["documents"]]
            listed += collection.get(include=["documents"])["documents"]
        return {"query": found, "listing": listed}

    def compact(self) -> bool:
        """The command only prints its errors, but it logs each success."""
        import chromadb_rust_bindings

        before = chroma_query(self.directory, "SELECT 1 FROM maintenance_log")
        chromadb_rust_bindings.cli(["chroma", "vacuum", "--path", str(self.directory), "--force"])
        return chroma_query(self.directory, "SELECT 1 FROM maintenance_log") != before

    def close(self) -> None:
        if hasattr(self.client, "close"):
            self.client.close()
        else:  # before 1.5
            self.client._system.stop()
            self.client.clear_system_cache()


class ChromaStore(Store):
    name, backends, offline = "chroma", (Chroma,), {"ANONYMIZED_TELEMETRY": "False"}
    tables = {CHROMA_LOG: "topic id operation", "collections": "id", "segments": "id collection"}
    landmarks = (CHROMA_DATABASE, "*/data_level0.bin")
    holds_stray_memory = staticmethod(is_hnsw_file)
    leaks_memory = True
    cost = "builds the log and the indexes anew; a cosine vector's last bits may round differently"
    causes = (
        Cause(
            "chroma.log",
            "by design the log keeps writes until sync_threshold (1,000) passes",
            BY_CLEAN,
            "chroma-core/chroma#7659",
            table=CHROMA_LOG,
            role=DEAD_RECORD,
        ),
        Cause(
            "chroma.ownerless",
            "a delete left these rows without an owner, and no call reaches them",
            BY_CLEAN,
            "chroma-core/chroma#7594",
            role=DEAD_RECORD,
        ),
        Cause(
            "chroma.fts",
            "the trigram index keeps deleted terms until a merge reaches them",
            BY_CLEAN,
            "chroma-core/chroma#7662",
            table=CHROMA_FTS,
            region=INDEX,
            also_live=True,
        ),
        Cause(
            "chroma.hnsw",
            "the HNSW index marks a vector deleted and keeps its bytes",
            BY_CLEAN,
            "chroma-core/chroma#7662",
            role=HNSW_INDEX,
            also_live=True,
        ),
        Cause(
            "chroma.orphan",
            "delete_collection() leaves the segment folder on disk",
            BY_CLEAN,
            "chroma-core/chroma#5520",
            role=ORPHANED_INDEX,
        ),
        Cause(
            STRAY_MEMORY,
            "unused index space holds process memory; this varies by run",
            BY_CLEAN,
            "chroma-core/chroma#7688",
            role=UNUSED_INDEX_SPACE,
            by_chance=True,
        ),
    )

    def role_of(self, path: Path, kind: str) -> str:
        if path.name != HNSW_IDS and not is_hnsw_file(str(path)):
            return ""
        is_element = kind == "vector" and path.name == "data_level0.bin" and hnsw_elements(path.parent)[0]
        if not (is_element or path.name == HNSW_IDS):
            return UNUSED_INDEX_SPACE
        with self.rows() as rows:
            return ORPHANED_INDEX if rows and rows.is_orphan(path.parent) else HNSW_INDEX

    @contextmanager
    def rows(self) -> Iterator[ChromaRows | None]:
        """An index folder may have been copied without its database."""
        path = self.root / CHROMA_DATABASE
        with open_database(path) if path.is_file() else nullcontext() as db:
            yield ChromaRows(db) if db else None

    def dead_in(self, db: Database, table: str) -> set[int]:
        return ChromaRows(db).dead_in(table)

    def census(self) -> Iterator[Count]:
        with self.rows() as rows:
            yield from rows.counts() if rows else ()
            for index in sorted(self.root.glob("*/data_level0.bin")):
                yield count_in_hnsw(index.parent, rows)

    def owns(self, path: Path) -> bool:
        is_database = re.sub(SIDE_FILE, "", str(path)) == str(self.root / CHROMA_DATABASE)
        return is_database or is_segment_part(self.root, path)

    def check_cleanable(self) -> None:
        if not (self.root / CHROMA_DATABASE).is_file():
            raise CannotClean(f"it is an index without its {CHROMA_DATABASE}")
        check_library(Chroma)

    def check_whole(self) -> None:
        if folders := ", ".join(indexes_of_a_lost_database(self.root)):
            raise CannotClean(
                f"its {CHROMA_DATABASE} shows no sign of the vectors in {folders}; restore that file if it "
                "was lost, or remove those folders if their collections were deleted"
            )

    def survivors(self, job: Cleaning) -> Iterator[tuple[str, Any]]:
        return chroma_survivors(self.root, job.work)

    def steps(self) -> Sequence[Callable[[Cleaning], Any]]:
        """A process that has opened the old index may leak its memory into the new one."""
        root = self.root
        return [lambda job: take_vectors_out(root, job.work), lambda job: put_vectors_back(root, job.work)]
