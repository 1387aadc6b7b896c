"""The local mode of qdrant-client, and what mem0 leaves in it."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...formats.sqlite.tables import Database, open_database, select
from ...model.places import DEAD_RECORD, RETURNED
from ..backend import KEPT, SEARCHES, Backend, Record, by_collection, ids_of
from ..base import BY_CLEAN, Cause, Cleaning, Count, Remedy, read_json
from ..mem0.history import MEM0_FIELDS, history_needed
from ..mem0.memories import mem0_memories, named_memories
from ..mem0.rules import ENTITIES, mem0_owners, unnamed_entities
from ..sqlite.rows import RowStore
from .points import qdrant_points

UNLISTED = "unlisted collection"  # a role


class QdrantLocal(Backend):
    name, package, module = "qdrant-local", "qdrant-client", "qdrant_client"

    def open(self) -> None:
        from qdrant_client import QdrantClient, models

        self.client, self.models = QdrantClient(path=str(self.directory)), models

    def write(self, records: Sequence[Record]) -> None:
        for name, group in by_collection(records):
            if not self.client.collection_exists(name):
                config = self.models.VectorParams(size=self.dimensions, distance="Cosine")
                self.client.create_collection(name, config)
            point = self.models.PointStruct
            payloads = ({"text": r.text, "subject": r.subject, **r.metadata} for r in group)
            points = [point(id=r.id, vector=r.vector, payload=p) for r, p in zip(group, payloads)]
            self.client.upsert(name, points)

    overwrite = write

    def delete(self, records: Sequence[Record]) -> None:
        self.client.delete(KEPT, self.models.PointIdsList(points=ids_of(records)))
        for record in [record for record in records if record.aged and record.id not in self.ids]:
            self.ids[record.id] = record.id  # only once: the remedy is to delete it again
            with suppress(KeyError):  # a late update; some versions write the deleted point back
                self.client.set_payload(KEPT, {"seen": True}, [record.id])

    def delete_subject(self, subjects: Sequence[str]) -> None:
        owned = self.models.FieldCondition(key="subject", match=self.models.MatchAny(any=subjects))
        self.client.delete(KEPT, self.models.Filter(must=[owned]))

    def drop(self, collection: str) -> None:
        self.client.delete_collection(collection)

    def ask(self, records: Sequence[Record]) -> dict[str, Any]:
        found, listed = [], []
        for name in (collection.name for collection in self.client.get_collections().collections):
            found += self.client.retrieve(name, ids_of(records))
            for record in records[:SEARCHES]:
                found += self.client.query_points(name, record.vector, limit=3).points
            listed += self.client.scroll(name, limit=10_000)[0]
        return {"query": [p.payload for p in found], "listing": [p.payload for p in listed]}

    def close(self) -> None:
        self.client.close()


class QdrantLocalStore(RowStore):
    """One collection. Its points are pickles, so the client never opens a user's."""

    name, backends = "qdrant-local", (QdrantLocal,)
    tables = {"points": "id TEXT point BLOB"}
    vectors = "point", rb"(?:G[\0\x3b-\x40\xbb-\xc0].{7}){11,}"
    counted = Count("", "mem0 entities of no memory", 0, "mem0.entities", table="points", with_vectors=True)
    cost = "keeps every point but mem0's unused entities, and a --user's memories if all have expired"
    causes = (
        Cause(
            "qdrant.orphan",
            "meta.json does not list this collection: delete_collection() ignores a failure to remove it",
            Remedy("remove the collection's folder, unless you keep it as a backup"),
            table="points",
            role=UNLISTED,
        ),
        Cause(
            "mem0.entities",
            "after a restart, mem0 leaves the entities of a memory that it deletes or updates",
            BY_CLEAN,
            "mem0ai/mem0#7226",
            table="points",
            role=DEAD_RECORD,
        ),
        Cause(
            "qdrant.returns",
            "an update of a deleted point writes it back, and it returns after a restart",
            Remedy("upgrade qdrant-client (1.21.0 refuses the update), and delete the point again"),
            table="points",
            role=RETURNED,
        ),
    )

    def listed(self) -> list[Path] | None:
        """The files of all its client's collections, if they are known."""
        folder, meta = self.root.parent.parent, self.root.parent.parent.parent / "meta.json"
        if folder.name != "collection" or not meta.is_file():
            return None
        return [folder / name / self.root.name for name in read_json(meta)["collections"]]

    def role_of(self, path: Path, kind: str) -> str:
        files = self.listed()
        return "" if files is None or any(f.exists() and f.samefile(path) for f in files) else UNLISTED

    def unlisted_rows(self, db: Database) -> set[int]:
        return {rowid for (rowid,) in select(db, "points", "rowid")} if self.role_of(self.root, "") else set()

    def dead_in(self, db: Database, table: str) -> set[int]:
        return self.unlisted_rows(db) or self.dead_rows(db) if table == "points" else set()

    def census(self) -> Iterator[Count]:
        yield from super().census()
        with open_database(self.root) as db:
            number = len(self.unlisted_rows(db))
            (first,) = next(select(db, "points", "point"), [b""])
        fields = [field for field in MEM0_FIELDS if field.encode() in first]
        yield from history_needed("", [self.root.parent.name], fields)
        yield Count("", "points of an unlisted Qdrant collection", number, "qdrant.orphan", with_vectors=True)

    def dead_rows(self, db: Database, going: Container[str] = ()) -> set[int]:
        """Its memories are sought in every collection, as theirs may have been renamed or dropped."""
        if not self.root.parent.name.endswith(ENTITIES) or self.root not in (files := self.listed() or ()):
            return set()
        memories = (point[1:] for file in files for point in qdrant_points(file) if point[1] not in going)
        return unnamed_entities((point[::2] for point in qdrant_points(self.root)), memories)

    def user_ids(self) -> Iterable[str]:
        return (id for _, memory in mem0_memories(self.root) for id in mem0_owners(memory))

    def rows_to_remove(self, db: Database, job: Cleaning) -> dict[str, set[int]]:
        going = {memory.id for memory in named_memories(job) if memory.goes}
        points = qdrant_points(self.root, b"expiration_date") if going and job.users_of(self.root) else ()
        return {"points": self.dead_rows(db, going) | {rowid for rowid, id, _ in points if id in going}}

    def answers(self, job: Cleaning) -> dict[str, str]:
        """All points but mem0's entities and its memories that can expire."""
        lacks = "NOT instr(point, CAST('{}' AS BLOB))".format
        return {"points": f"{lacks('linked_memory_ids')} AND {lacks('expiration_date')}"}
