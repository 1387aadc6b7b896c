"""Qdrant's segment engine: a shard of Qdrant Edge, or of the server."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, ClassVar

from ...formats.qdrant.files import (
    deleted_points,
    deleted_vectors,
    freed_payloads,
    has_leftovers,
    point_slots,
)
from ...formats.qdrant.log import logged_changes
from ...model.places import FREED_PAYLOAD
from ..backend import Backend, Record, ids_of, number_in
from ..base import (
    BY_CLEAN,
    CannotClean,
    Cause,
    Cleaning,
    Count,
    Store,
    check_library,
    digests,
    read_json,
    require_same,
    store_files,
)

INDEXED_FIELDS = {"subject": "Keyword", "tags": "Keyword", "text": "Text"}  # in the aged scenario


class QdrantEngine(Backend):
    """What the probes of Edge and of the server share."""

    filler = 1200
    settings = {
        "deleted_threshold": number_in(float, 0, 1),
        "vacuum_min_vector_number": number_in(int, 1, 1_000_000),
        "dimensions": number_in(int, 16, 4096),
        "text_length": number_in(int, 0, 100_000),
    }

    def optimizer_settings(self) -> dict[str, Any]:
        """Takes the other options, which shape the records."""
        options = dict(self.options)
        self.dimensions = options.pop("dimensions", self.dimensions)
        self.padding = "".join(f" note {n * n % 997}" for n in range(options.pop("text_length", 0) // 18))
        return options

    def payload(self, record: Record) -> dict[str, Any]:
        text = f"{self.padding} {record.text}{self.padding}".lstrip()
        return {"text": text, "subject": record.subject, **record.metadata}


class QdrantEdge(QdrantEngine):
    name, package, module, compaction = "qdrant-edge", "qdrant-edge-py", "qdrant_edge", "optimize()"

    def open(self) -> None:
        import qdrant_edge as edge

        self.notes.append("this is Qdrant's segment engine, embedded, and not the server itself")
        self.edge, options, path = edge, self.optimizer_settings(), self.directory / "shard"
        vectors = edge.EdgeVectorParams(size=self.dimensions, distance=edge.Distance.Cosine)
        config = edge.EdgeConfig(vectors=vectors, optimizers=edge.EdgeOptimizersConfig(**options))
        start = edge.EdgeShard.load if path.exists() else edge.EdgeShard.create
        path.mkdir(exist_ok=True)
        self.shard = start(str(path), config)

    def update(self, operation: str, *arguments: Any) -> None:
        self.shard.update(getattr(self.edge.UpdateOperation, operation)(*arguments))
        self.shard.flush()

    def write(self, records: Sequence[Record]) -> None:
        self.update("upsert_points", [self.edge.Point(r.id, r.vector, self.payload(r)) for r in records])

    overwrite = write

    def mature(self) -> None:
        for field, kind in INDEXED_FIELDS.items():
            self.update("create_field_index", field, getattr(self.edge.PayloadSchemaType, kind))
        self.compact()

    def delete(self, records: Sequence[Record]) -> None:
        self.update("delete_points", ids_of(records))

    def delete_subject(self, subjects: Sequence[str]) -> None:
        owned = self.edge.FieldCondition("subject", match=self.edge.MatchAny(subjects))
        self.update("delete_points_by_filter", self.edge.Filter(must=[owned]))

    def ask(self, records: Sequence[Record]) -> dict[str, Any]:
        found = self.shard.retrieve(ids_of(records), True, False)
        listed, _ = self.shard.scroll(self.edge.ScrollRequest(limit=10_000, with_payload=True))
        return {"query": [p.payload for p in found], "listing": [p.payload for p in listed]}

    def compact(self) -> None:
        self.shard.optimize()  # False means that no segment passed the thresholds: by design
        self.shard.flush()

    def close(self) -> None:
        self.shard.close()


SHARD_FOLDERS = ("segments", "temp_segments", "wal")  # the engine's own; all else in a shard is kept
SHARD_FILE = re.compile(
    r"segments/[0-9a-f-]{36}(?:\.deleted)?|wal/(?:(?:open|closed)-[\d-]+|first-index|\.wal)"
)
# A file of data -> the one beside it that says how much of it counts
SEGMENT_LISTINGS = {
    "mutable_id_tracker.mappings": "mutable_id_tracker.versions",
    "chunk_0.mmap": "status.dat",
}
SERVER_FILES = ("shard_config.json", "replica_state.json", "newest_clocks.json")
KEPT_SEGMENT = Cause(
    "qdrant.segment", "by design a segment is rebuilt from 1,000 points and 20% deleted", BY_CLEAN
)
POINTS_AT_ONCE = 256


@contextmanager
def open_shard(path: Path) -> Iterator[Any]:
    """Loading writes the settings that it derives from the segments into the file, so that is undone."""
    import qdrant_edge as edge

    settings = (path / "edge_config.json").read_bytes()
    with closing(edge.EdgeShard.load(str(path))) as shard:
        yield shard
        shard.flush()
    (path / "edge_config.json").write_bytes(settings)


def point_pages(shard: Any) -> Iterator[list[Any]]:
    import qdrant_edge as edge

    offset = None
    while True:
        page, offset = shard.scroll(edge.ScrollRequest(offset, POINTS_AT_ONCE, None, True, True))
        yield page
        if offset is None:
            return


def plain_vectors(vectors: Any) -> Any:
    """A point's vectors, be they one or named, dense, multiple or sparse, as lists in a fixed order."""
    if isinstance(vectors, dict):
        return [(name, plain_vectors(vectors[name])) for name in sorted(vectors)]
    return (vectors.indices, vectors.values) if hasattr(vectors, "indices") else vectors


def qdrant_counts(top: Path, logs: Iterable[Path]) -> Iterator[Count]:
    """Of the segments under `top`, and of some folders that each hold one shard's WAL."""
    changes = sum(logged_changes(log.rglob("[oc]*-*")) for log in logs)
    yield Count("wal", "deletes and updates in the Qdrant WAL", changes, "qdrant.wal", with_vectors=True)
    segments = [path.parent for path in top.rglob("segment.json")]
    points = sum(map(deleted_points, segments))
    yield Count("segments", "deleted Qdrant points", points, KEPT_SEGMENT.id, with_vectors=True)
    vectors = sum(sum(deleted_vectors(segment)) for segment in segments)
    yield Count("segments", "deleted Qdrant vectors", vectors, KEPT_SEGMENT.id, "vector")
    pages = list(filter(has_leftovers, top.rglob("page_*.dat")))
    yield Count("segments", "Qdrant pages with freed bytes", len(pages), KEPT_SEGMENT.id)
    payloads = sum(freed_payloads(page) for page in pages if page.parent.name == "payload_storage")
    yield Count("segments", "freed Qdrant payloads", payloads, KEPT_SEGMENT.id)


class QdrantShard(Store):
    name, shows_live = "qdrant", False  # of a vector, or of an entry in the log, it cannot be told
    backends: ClassVar[tuple[type[Backend], ...]] = (QdrantEdge,)
    landmarks: ClassVar[tuple[str, ...]] = ("segments/*/segment.json",)
    causes = (
        Cause(
            "qdrant.wal",
            "the WAL keeps writes until its 32 MiB segments rotate",
            BY_CLEAN,
            file="wal/[^/]+",
            also_live=True,
        ),
        KEPT_SEGMENT._replace(region=FREED_PAYLOAD),
        KEPT_SEGMENT._replace(file="segments/[^/]+/(?:payload_index/|vector_).*", also_live=True),
    )
    cost = "writes the live points to a new shard and indexes them; their version numbers start again"

    @classmethod
    def is_at(cls, folder: Path) -> bool:
        served = any((folder / name).exists() for name in SERVER_FILES)
        return served == (cls is not QdrantShard) and super().is_at(folder)

    def owns(self, path: Path) -> bool:
        return any(path.is_relative_to(self.root / name) for name in (*SHARD_FOLDERS, "edge_config.json"))

    def segments(self) -> list[Path]:
        return [path.parent for path in self.root.glob(self.landmarks[0])]

    def census(self) -> Iterator[Count]:
        return qdrant_counts(self.root / "segments", [self.root / "wal"])

    def check_cleanable(self) -> None:
        check_library(QdrantEdge)
        for path in (*store_files(self.root, "segments/*"), *store_files(self.root, "wal/*")):
            if not SHARD_FILE.fullmatch(path.relative_to(self.root).as_posix()):
                raise CannotClean(f"its {path.parent.name} folder holds a file that is not Qdrant's")
        for segment in (path for path in store_files(self.root, "segments/*") if not path.suffix):
            if lost := [name for name in ("version.info", "segment.json") if not (segment / name).exists()]:
                raise CannotClean(f"a segment has no {lost[0]}, so its library would delete it")
        for data, listing in SEGMENT_LISTINGS.items():
            if not all(path.with_name(listing).exists() for path in self.root.glob(f"segments/**/{data}")):
                raise CannotClean(f"a segment has lost its {listing}, so its library would take it as empty")

    def survivors(self, job: Cleaning) -> Iterator[tuple[str, Any]]:
        listed = 0
        with open_shard(self.root) as shard:
            for point in itertools.chain.from_iterable(point_pages(shard)):
                listed += 1
                yield "points", (point.id, plain_vectors(point.vector), point.payload)
        if listed != sum(point_slots(segment) - deleted_points(segment) for segment in self.segments()):
            raise CannotClean("it stores points that its library does not list")
        yield "settings", (self.root / "edge_config.json").read_bytes()
        indexes = (read_json(path) for path in self.root.glob("segments/*/payload_index/config.json"))
        fields = {json.dumps(f, sort_keys=True) for index in indexes for f in index["indexed_fields"].items()}
        yield "payload indexes", sorted(fields)

    def clean(self, job: Cleaning) -> None:
        """Write the live points to a new shard with the same settings, and swap in its folders."""
        import shutil

        import qdrant_edge as edge

        fresh, operation, before = job.work / "shard", edge.UpdateOperation, digests(self.survivors(job))
        fresh.mkdir()
        with open_shard(self.root) as old:
            shutil.copy(self.root / "edge_config.json", fresh)  # with the derived settings
            with open_shard(fresh) as new:
                for page in point_pages(old):
                    new.update(operation.upsert_points([edge.Point(p.id, p.vector, p.payload) for p in page]))
                for field, index in old.info().payload_schema.items():
                    new.update(operation.create_field_index(field, index.params or index.data_type))
                new.optimize()  # builds the vector indexes that the settings call for
        for name in SHARD_FOLDERS:
            if (self.root / name).exists():
                shutil.rmtree(self.root / name)
            if (fresh / name).exists():
                (fresh / name).rename(self.root / name)
        require_same(before, self.survivors(job))
