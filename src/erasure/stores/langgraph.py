"""LangGraph's SQLite checkpointer and store."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from ..formats.binary import expect_text
from ..formats.sqlite.tables import Database, select
from ..model.places import DEAD_RECORD
from .backend import KEPT, OUR_VACUUM, SEARCHES, Backend, Record
from .base import BY_CLEAN, Cause, Cleaning, Count
from .sqlite.rows import RowStore

CHECKPOINT_KEY = "thread_id checkpoint_ns checkpoint_id"
PATH_STEP = re.compile(r"\[[^]]*]?|[^.[{]+|{.*")


class LangGraphCheckpoint(Backend):
    name, package = "langgraph-checkpoint", "langgraph-checkpoint-sqlite"
    module, has_vectors = "langgraph.checkpoint.sqlite", False
    compaction = f"{OUR_VACUUM}, and close"

    def open(self) -> None:
        import sqlite3

        from langgraph.checkpoint.sqlite import SqliteSaver

        self.saver = SqliteSaver(sqlite3.connect(self.directory / "checkpoints.db", check_same_thread=False))

    @staticmethod
    def thread(record: Record) -> dict[str, Any]:
        return {"configurable": {"thread_id": record.id, "checkpoint_ns": ""}}

    def write(self, records: Sequence[Record]) -> None:
        from langgraph.checkpoint.base import empty_checkpoint

        for record in records:
            checkpoint = {**empty_checkpoint(), "channel_values": {"note": record.text}}
            config = self.saver.put(self.thread(record), checkpoint, record.metadata, {})
            self.saver.put_writes(config, [("note", record.text)], "task")

    def delete(self, records: Sequence[Record]) -> None:
        for record in records:
            self.saver.delete_thread(record.id)

    def ask(self, records: Sequence[Record]) -> dict[str, Any]:
        found = [self.saver.get_tuple(self.thread(record)) for record in records]
        return {"query": found, "history": list(self.saver.list(None))}

    def close(self) -> None:
        self.saver.conn.close()


class LangGraphStore(Backend):
    name, package = "langgraph-store", "langgraph-checkpoint-sqlite"
    module = "langgraph.store.sqlite"

    def open(self) -> None:
        import sqlite3

        from langgraph.store.sqlite import SqliteStore

        db = sqlite3.connect(self.directory / "store.db", check_same_thread=False, isolation_level=None)
        self.vectors: dict[str, list[float]] = {}
        self.has_vectors = hasattr(db, "enable_load_extension")
        if not self.has_vectors:
            self.notes.append("probed without an index: this Python cannot load SQLite extensions")
        index = {"dims": self.dimensions, "embed": self.embed, "text_fields": ["text", "tags[0]"]}
        self.store = SqliteStore(db, index=index if self.has_vectors else None)
        self.store.setup()

    def embed(self, texts: Sequence[str]) -> list[list[float]]:
        return [self.vectors[text] for text in texts]

    def write(self, records: Sequence[Record]) -> None:
        for record in records:
            self.vectors[record.text] = self.vectors[record.marker] = record.vector
            self.store.put((KEPT, record.subject), record.id, {"text": record.text, **record.metadata})

    overwrite = write

    def delete(self, records: Sequence[Record]) -> None:
        for record in records:
            self.store.delete((KEPT, record.subject), record.id)

    def ask(self, records: Sequence[Record]) -> dict[str, Any]:
        self.vectors.update((record.text, record.vector) for record in records)
        found = [self.store.get((KEPT, record.subject), record.id) for record in records]
        for record in records[:SEARCHES]:
            found += self.store.search((KEPT,), query=record.text, limit=3)
        listed = self.store.search((KEPT,), limit=10_000)
        return {"query": [item.value for item in found if item], "listing": [item.value for item in listed]}

    def close(self) -> None:
        self.store.conn.close()


class LangGraphCheckpoints(RowStore):
    name, backends = "langgraph-checkpoint", (LangGraphCheckpoint,)
    tables = {"checkpoints": CHECKPOINT_KEY, "writes": f"{CHECKPOINT_KEY} task_id"}
    offline = {"LANGSMITH_TRACING": "false"}
    counted = Count("", "LangGraph writes without a checkpoint", 0, "langgraph.writes", table="writes")
    cost = "drops the writes whose checkpoint is gone"
    causes = (
        Cause(
            "langgraph.writes",
            "a task that ends after its thread was deleted still saves its writes",
            BY_CLEAN,
            table="writes",
            role=DEAD_RECORD,
        ),
    )

    def dead_rows(self, db: Database) -> set[int]:
        """The saver reads writes only through their checkpoint. Hashes save memory; a clash keeps a row."""
        kept = {hash(tuple(key)) for key in select(db, "checkpoints", *CHECKPOINT_KEY.split())}
        writes = select(db, "writes", "rowid", *CHECKPOINT_KEY.split())
        return {rowid for rowid, *key in writes if hash(tuple(key)) not in kept}

    def answers(self, job: Cleaning) -> dict[str, str]:
        key = ", ".join(CHECKPOINT_KEY.split())
        return {"writes": f"({key}) IN (SELECT {key} FROM checkpoints)"}


def has_field(value: Any, steps: Sequence[str]) -> bool:
    """Whether a path of an index, such as facts[*].text, may still lead to something in an item."""
    if not steps or steps[0] == "$" or value is None:
        return value is not None
    step, members = steps[0], []
    if step.startswith("{"):
        fields = step[1:].partition("}")[0].split(",")
        return any(has_field(value, PATH_STEP.findall(field.strip())) for field in fields)
    if isinstance(value, dict):
        members = list(value.values()) if step == "*" else [value.get(step)]
    elif isinstance(value, list) and step in ("*", "[*]"):
        members = value
    elif isinstance(value, list):
        with suppress(ValueError, IndexError):
            members = [value[int(step[1:-1])]]
    return any(has_field(member, steps[1:]) for member in members)


def stale_vectors(item: Any, fields: Sequence[tuple[int, str]]) -> Iterator[int]:
    """Of an item's (rowid, field name), oldest first, those that an earlier put left.

    A put writes one row PATH for a single text, or else PATH.0, PATH.1 and so on, in that order.
    """
    puts: dict[str, list[int]] = defaultdict(list)  # path -> the rows of its latest put
    for rowid, name in fields:
        numbered = re.fullmatch(r"(.*[*{].*)\.(\d+)", name, re.S)
        if has_field(item, PATH_STEP.findall(name)) and not (numbered and "{" in name):
            path, number = name, "0"
        elif numbered and has_field(item, PATH_STEP.findall(numbered[1])):
            path, number = numbered.groups()
        else:
            yield rowid
            continue
        if number == "0":
            yield from puts.pop(path, ())
        puts[path].append(rowid)


class LangGraphItems(RowStore):
    name, backends = "langgraph-store", (LangGraphStore,)
    tables = {"store_vectors": "prefix key field_name embedding", "store": "prefix key value"}
    vectors = "embedding", rb"(?:...[\x37-\x40\xb7-\xc0]){24,}"
    counted = Count("", "ownerless LangGraph vectors", 0, "langgraph.vectors", "vector", "store_vectors")
    cost = "drops the vectors whose item or field is gone"
    causes = (
        Cause(
            "langgraph.vectors",
            "foreign keys are off, so a delete or a new put does not cascade to the vector",
            BY_CLEAN,
            "langchain-ai/langgraph#8757",
            table="store_vectors",
            role=DEAD_RECORD,
        ),
    )

    def dead_rows(self, db: Database) -> set[int]:
        fields, stale = defaultdict(list), set[int]()
        for rowid, prefix, key, name in select(db, "store_vectors", "rowid", "prefix", "key", "field_name"):
            fields[prefix, key].append((rowid, expect_text(name, db.codec)))
        for prefix, key, value in select(db, "store", "prefix", "key", "value"):
            with suppress(ValueError):  # an item that is too long to read keeps its vectors
                if own := fields.pop((prefix, key), None):
                    stale.update(stale_vectors(json.loads(value), own))
        return stale.union(rowid for ownerless in fields.values() for rowid, _ in ownerless)

    def answers(self, job: Cleaning) -> dict[str, str]:
        """The vectors of plain fields that their item has."""
        has_it = """SELECT 1 FROM store WHERE prefix = store_vectors.prefix AND key = store_vectors.key
            AND CASE WHEN field_name NOT GLOB '*[^a-zA-Z_.]*' AND json_valid(CAST(value AS TEXT))
            THEN json_extract(CAST(value AS TEXT), '$.' || field_name) END NOT NULL"""
        return {"store_vectors": f"EXISTS ({has_it})"}
