"""The records of Chroma and LanceDB, by their own ids. They are removed through the library."""

from __future__ import annotations

import functools
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...formats.fields import record_text
from ...model.errors import UNAVAILABLE, Unreadable, library_errors, optional_module
from ...model.places import INDEX, LIVE_FRAGMENT, LIVE_ROW, Place
from ..chroma.remedy import CHROMA_BATCH, check_chroma_version, chroma_engine, chroma_query, live_vectors
from ..lance.remedy import LANCE_BATCH, exact_values
from ..sqlite.connection import tables_of
from .base import WHOLE_THING, Chosen, RecordContainer, StoredRecord
from .database import read_only

# Each collection, under the name that a PLACE gives it.
CHROMA_COLLECTIONS = """SELECT CASE WHEN (d.tenant_id, d.name) = ('default_tenant', 'default_database')
        THEN c.name ELSE d.tenant_id || '/' || d.name || '/' || c.name END,
    c.id, c.name, d.tenant_id, d.name FROM collections c JOIN databases d ON d.id = c.database_id"""
CHROMA_FIELDS = """SELECT e.embedding_id, m.key,
        coalesce(m.string_value, m.int_value, m.float_value, m.bool_value)
    FROM segments s JOIN embeddings e ON e.segment_id = s.id LEFT JOIN {} m ON m.id = e.id
    WHERE s.collection = ? ORDER BY e.embedding_id"""
CHROMA_DOCUMENT = "chroma:document"


def chroma_fields(db: Any, collection: str) -> Iterator[tuple[str, list[tuple[str, Any]]]]:
    """The id of each record, with its document and metadata. Lists have a table of their own."""
    import heapq

    tables = sorted({"embedding_metadata", "embedding_metadata_array"}.intersection(tables_of(db)))
    queries = (db.execute(CHROMA_FIELDS.format(table), [collection]) for table in tables)
    for id, rows in itertools.groupby(heapq.merge(*queries, key=lambda row: row[0]), lambda row: row[0]):
        yield id, [(key, value) for _, key, value in rows if key]


class ChromaRecords(RecordContainer):
    """Its path is that of its database. A collection is a record too, which goes once it is empty."""

    record_kind, store, follows_ids = "record", "chroma", True

    def records(self) -> Iterator[StoredRecord]:
        with read_only(self.path) as db:
            for shown, collection, name, *_ in db.execute(CHROMA_COLLECTIONS).fetchall():
                title = [("collection", name), ("collection", name.replace("-", " ").replace("_", " "))]
                yield StoredRecord(shown, WHOLE_THING, record_text(title), name, more=True)
                for id, own in chroma_fields(db, collection):
                    fields = [("id", id), *title, *own]
                    labels = " ".join(str(value) for key, value in fields if key != CHROMA_DOCUMENT)
                    yield StoredRecord(shown, id, record_text(fields), labels, fields=own)

    def kind_of(self, record: StoredRecord) -> str:
        return "collection" if record.more else "record"

    def obstacle(self, record: StoredRecord) -> str:
        is_ambiguous = record.id == WHOLE_THING and not record.more
        return "its id is also the word for its collection" if is_ambiguous else ""

    def explains(self, place: Place, tables: set[str]) -> bool:
        """A collection's metadata and a tenant's name are no record's."""
        is_live = place.region in (LIVE_ROW, INDEX) and not place.role
        return is_live and place.table not in ("collection_metadata", "databases", "tenants")

    def survivors(self, chosen: Chosen) -> Iterator[tuple[str, Any]]:
        yield from super().survivors(chosen)
        names = {id: shown for shown, id, *_ in chroma_query(self.path.parent, CHROMA_COLLECTIONS)}
        for batch in live_vectors(self.path.parent):
            name = names[batch.address["collection_id"]]
            for id, vector in zip(batch.address["ids"], batch.vectors):
                if id not in chosen.get(name, ()):
                    yield "vectors", (name, id, vector.tobytes())

    def remove(self, chosen: Chosen, work: Path) -> list[str]:
        check_chroma_version(self.path.parent, work)
        return super().remove(chosen, work)

    def delete(self, chosen: Chosen, work: Path) -> None:
        collections = chroma_query(self.path.parent, CHROMA_COLLECTIONS)
        engine = chroma_engine(self.path.parent)
        for shown, collection, name, tenant, database in collections:
            ids = sorted(chosen.get(shown, set()) - {WHOLE_THING})
            for at in range(0, len(ids), CHROMA_BATCH):
                engine.delete(collection, ids[at : at + CHROMA_BATCH], tenant=tenant, database=database)
            if WHOLE_THING in chosen.get(shown, ()):
                engine.delete_collection(name, tenant, database)


class LanceRecords(RecordContainer):
    """The live rows of one table. A row goes by its column `id` if that tells all apart, else by `_rowid`."""

    record_kind, store = "record", "lance"

    @functools.cached_property
    def table(self) -> Any:
        lancedb = optional_module("lancedb")
        if not lancedb or self.path.suffix != ".lance":
            raise Unreadable("it takes LanceDB, and a folder named *.lance", UNAVAILABLE)
        with library_errors(RuntimeError, ValueError):
            return lancedb.connect(self.path.parent).open_table(self.path.stem)

    def batches(self, columns: list[str]) -> Iterator[tuple[list[str], Any]]:
        """The ids of some rows, and the rows."""
        query = self.table.search().select(list({*columns, self.key} - {"_rowid"})).with_row_id(True)
        with library_errors(RuntimeError, ValueError):
            for batch in query.limit(None).to_batches(LANCE_BATCH):
                yield list(map(str, batch[self.key].to_pylist())), batch

    @functools.cached_property
    def key(self) -> str:
        if "id" in self.table.schema.names:
            with library_errors(RuntimeError, ValueError):
                ids = self.table.search().select(["id"]).limit(None).to_arrow()["id"].to_pylist()
            if len(set(map(str, ids)) - {""}) == len(ids):
                return "id"
        return "_rowid"

    def records(self) -> Iterator[StoredRecord]:
        columns = [field.name for field in self.table.schema if "list<item: float" not in str(field.type)]
        for ids, batch in self.batches(columns):
            for id, row in zip(ids, batch.to_pylist()):
                fields = [(name, cell_text(row[name])) for name in columns if row[name] is not None]
                labels = " ".join(str(text) for name, text in fields if name.lower().endswith("id"))
                yield StoredRecord("", id, record_text(fields), labels, fields=fields)

    def explains(self, place: Place, tables: set[str]) -> bool:
        return place.role == LIVE_FRAGMENT or "/_indices/" in f"/{place.file}"

    def survivors(self, chosen: Chosen) -> Iterator[tuple[str, Any]]:
        schema = self.table.schema
        for ids, batch in self.batches(schema.names):
            rows = zip(*(exact_values(self.table, field, batch) for field in schema))
            yield from (("other rows", row) for id, row in zip(ids, rows) if id not in chosen.get("", ()))

    def delete(self, chosen: Chosen, work: Path) -> None:
        """By position, since the table's history keeps the text of a condition."""
        positions = []
        for ids, batch in self.batches(self.table.schema.names[:1]):
            positions += [str(at) for id, at in zip(ids, batch["_rowid"].to_pylist()) if id in chosen[""]]
        self.table.delete(f"_rowid IN ({', '.join(positions)})")


def cell_text(cell: Any) -> Any:
    return json.dumps(cell, ensure_ascii=False, default=str) if isinstance(cell, (dict, list)) else cell
