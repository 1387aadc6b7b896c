"""A collection of Milvus Lite 3.

Rows stand in Parquet files that never change. Each has a sequence number, and a later row or a later
entry of a delta file with the same key ends it.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from ..formats.binary import open_file
from ..model.errors import needs_package, optional_module
from .backend import KEPT, SEARCHES, Backend, Missing, Record, by_collection, ids_of
from .base import BY_CLEAN, CannotClean, Cause, Cleaning, Count, Store, check_library, read_json, store_files

SEQUENCE, PARTITION = "_seq", "_partition"


class MilvusLite(Backend):
    name, package, module, oldest = "milvus-lite", "milvus-lite", "milvus_lite", "3"
    compaction, needs_readers = "flush() and compact()", True
    since = "0.2"

    @classmethod
    def install_hint(cls) -> str:
        return "pip install milvus-lite pymilvus"

    @classmethod
    def load(cls) -> None:
        super().load()
        if not optional_module("pymilvus"):
            raise Missing(cls.install_hint())

    def open(self) -> None:
        from pymilvus import MilvusClient

        self.path = str(self.directory / "memory.db")
        self.client = MilvusClient(self.path)
        for name in self.client.list_collections():
            self.client.load_collection(name)

    def write(self, records: Sequence[Record]) -> None:
        for name, group in by_collection(records):
            if not self.client.has_collection(name):
                self.client.create_collection(name, self.dimensions, id_type="string", max_length=36)
            fields = ("id", "subject", "text", "vector")
            self.client.upsert(name, [{**{key: vars(r)[key] for key in fields}, **r.metadata} for r in group])
            self.client.flush(name)
        self.close()  # which waits for the index, built in the background
        self.open()

    overwrite = write

    def delete(self, records: Sequence[Record]) -> None:
        self.client.delete(KEPT, ids=ids_of(records))

    def delete_subject(self, subjects: Sequence[str]) -> None:
        self.client.delete(KEPT, filter=f"subject in {json.dumps(subjects)}")

    def drop(self, collection: str) -> None:
        self.client.drop_collection(collection)

    def ask(self, records: Sequence[Record]) -> dict[str, Any]:
        found = []
        for name in self.client.list_collections():
            vectors = [record.vector for record in records[:SEARCHES]]
            nearest = self.client.search(name, vectors, limit=3, output_fields=["text"])
            found += [hit["entity"] for hits in nearest for hit in hits]
            found += self.client.get(name, ids_of(records), output_fields=["text"])
        return {"query": found}

    def compact(self) -> None:
        self.client.flush(KEPT)
        self.client.compact(KEPT)

    def close(self) -> None:
        from milvus_lite.server_manager import server_manager_instance

        self.client.close()
        server_manager_instance.release_server(self.path)


class MilvusCollection(Store):
    name, backends, shows_live = "milvus-lite", (MilvusLite,), False
    landmarks = ("partitions/*/data/*.parquet", "wal/wal_data_*.arrow")
    cost = "builds the indexes of the rewritten segments again"
    causes = (
        Cause(
            "milvus-lite.segment",
            "by design a segment and its index are rewritten only when four or more are merged",
            BY_CLEAN,
            file="partitions/.*|wal/.*",
            also_live=True,
        ),
    )

    @classmethod
    def is_at(cls, folder: Path) -> bool:
        return (folder / "schema.json").is_file() and super().is_at(folder)

    def owns(self, path: Path) -> bool:
        ours = ("partitions", "wal", "manifest.json", "manifest.json.prev")
        return any(self.root / name in (path, *path.parents) for name in ours)

    def rows_in(self, path: Path, key: str) -> list[tuple[Any, int, str]]:
        """(key, sequence number, partition) for each row of a Parquet file or a log."""
        arrow, parquet = optional_module("pyarrow"), optional_module("pyarrow.parquet")
        if not parquet:
            raise needs_package("pyarrow", "to count the rows of Milvus Lite")
        with open_file(path) as file:
            if path.suffix == ".arrow":
                rows = arrow.ipc.open_stream(file).read_all()
                partitions = rows[PARTITION].to_pylist()
            else:
                rows = parquet.ParquetFile(file).read([key, SEQUENCE])
                partitions = [path.parents[1].name] * len(rows)
        return list(zip(rows[key].to_pylist(), rows[SEQUENCE].to_pylist(), partitions))

    def liveness(self) -> dict[Path, list[bool]]:
        """For each file of rows, which of them are live. A key may be live once in each partition."""
        key = next(f["name"] for f in read_json(self.root / "schema.json")["fields"] if f["is_primary"])
        files = (path for pattern in self.landmarks for path in store_files(self.root, pattern))
        data = {path: self.rows_in(path, key) for path in files}
        patterns = ("partitions/*/delta/*.parquet", "wal/wal_delta_*.arrow")
        deltas = (path for pattern in patterns for path in store_files(self.root, pattern))
        deleted = dict(sorted(row[:2] for path in deltas for row in self.rows_in(path, key)))
        newest = dict(sorted(((part, id), at) for rows in data.values() for id, at, part in rows))
        return {
            path: [newest[part, id] == at >= deleted.get(id, 0) for id, at, part in rows]
            for path, rows in data.items()
        }

    def live_rows(self) -> int:
        return sum(live.count(True) for live in self.liveness().values())

    def census(self) -> Iterator[Count]:
        number = sum(live.count(False) for live in self.liveness().values())
        yield Count("", "deleted or replaced Milvus rows", number, "milvus-lite.segment", with_vectors=True)

    def check_cleanable(self) -> None:
        check_library(MilvusLite)
        if any(self.root.glob("snapshots/metadata/*")):
            raise CannotClean("a snapshot shares its files; drop the snapshots first")

    @contextmanager
    def opened(self) -> Iterator[Any]:
        """By the engine itself, which replays the log and builds each index that is missing."""
        from milvus_lite.engine.collection import Collection
        from milvus_lite.schema.persistence import load_schema

        name, schema = load_schema(str(self.root / "schema.json"))
        with closing(Collection(name, str(self.root), schema)) as collection:
            collection.flush()
            collection.load()
            yield collection

    def survivors(self, job: Cleaning) -> Iterator[tuple[str, Any]]:
        """The files are counted first, as the engine removes those that its manifest does not name."""
        unlisted = self.live_rows()
        with self.opened() as collection:
            yield from (("indexes", collection.get_index_info(field)) for field in collection.list_indexes())
            for partition in [None, *collection.list_partitions()]:
                yield "partitions", partition
                rows = collection.query(partition_names=partition and [partition])
                unlisted -= len(rows) if partition else 0
                yield from (("rows", (partition, sorted(row.items()))) for row in rows)
        if unlisted > 0:
            raise CannotClean("it stores rows that were not deleted, and that its library does not list")

    def clean(self, job: Cleaning) -> None:
        from milvus_lite.storage.manifest import Manifest
        from pyarrow import parquet

        with self.opened():
            pass
        manifest = Manifest.load(str(self.root))
        for path, live in self.liveness().items():
            if not any(live):
                manifest.remove_data_files(path.parents[1].name, [f"data/{path.name}"])
            elif not all(live):
                parquet.write_table(parquet.ParquetFile(path).read().filter(live), path)
                for index in path.parents[1].glob(f"indexes/{path.stem}.*"):
                    index.unlink()
        for partition, deltas in manifest.get_all_delta_files().items():
            manifest.remove_delta_files(partition, deltas)  # they hold the deleted keys
        manifest.save()
        manifest.save()  # the one before is kept to fall back on
        with self.opened():  # removes the files that the manifest no longer names
            pass
