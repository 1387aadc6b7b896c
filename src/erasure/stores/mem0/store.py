"""mem0."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar

from ...formats.sqlite.tables import Database, open_database, select
from ...model.places import DEAD_RECORD, LIVE_ROW
from ..backend import SEARCHES, Backend, Record
from ..base import Cause, Cleaning, Count, Remedy
from ..sqlite.connection import sql_texts
from ..sqlite.rows import RowStore, text_rows
from .memories import named_memories
from .rules import mem0_owners

# The owner of messages, as in agent_id=a&user_id=u. Any of the three may be missing.
MEM0_SCOPE = "(?s)" + "".join(f"(?:(?:^|&){key}_id=(?P<{key}_id>.*?))?" for key in ("agent", "run", "user"))


class StandIn:
    """mem0's embedder, LLM and entity extractor: all answer with the record that is being handled."""

    record: ClassVar[Record]

    def __init__(self, config: Any = None) -> None:
        self.config = config

    @classmethod
    def following(cls, records: Iterable[Record]) -> Iterator[Record]:
        for record in records:
            cls.record = record
            yield record

    def embed(self, *_: Any, **__: Any) -> list[float]:
        return self.record.vector

    def embed_batch(self, texts: Sequence[str], *_: Any, **__: Any) -> list[list[float]]:
        return [self.record.vector] * len(texts)

    def generate_response(self, *_: Any, **__: Any) -> str:
        return json.dumps({"memory": [{"text": self.record.text}]})

    @classmethod
    def entities(cls, _: str) -> list[tuple[str, str]]:
        return [("PROPER", cls.record.marker)] if cls.record.aged else []


class Mem0(Backend):
    slow, oldest = True, "2.0"
    name, package, module = "mem0", "mem0ai", "mem0"

    @classmethod
    def load(cls) -> None:
        sys.modules.update(dict.fromkeys(["spacy", "fastembed"]))  # type: ignore[arg-type]
        super().load()  # with either of those, mem0 would download a model

    def open(self) -> None:
        from mem0 import Memory
        from mem0.memory import main
        from mem0.utils.factory import EmbedderFactory, LlmFactory

        # Provider names come from a fixed list, so the stand-in takes over one of them.
        EmbedderFactory.provider_to_class["openai"] = f"{__name__}.StandIn"
        LlmFactory.register_provider("openai", f"{__name__}.StandIn")
        main.extract_entities = StandIn.entities
        main.extract_entities_batch = lambda texts: list(map(StandIn.entities, texts))
        path, history = str(self.directory / "qdrant"), str(self.directory / "history.db")
        qdrant = {"path": path, "on_disk": True, "embedding_model_dims": self.dimensions}
        store = {"provider": "qdrant", "config": qdrant}
        self.memory = Memory.from_config({"vector_store": store, "history_db_path": history})

    def write(self, records: Sequence[Record]) -> None:
        for record in StandIn.following(records):
            added = self.memory.add(record.text, user_id=record.subject, metadata=record.metadata)
            self.ids[record.id] = added["results"][0]["id"]

    def delete(self, records: Sequence[Record]) -> None:
        for record in records:
            self.memory.delete(self.ids[record.id])

    def delete_subject(self, subjects: Sequence[str]) -> None:
        for subject in subjects:
            self.memory.delete_all(user_id=subject)

    def overwrite(self, records: Sequence[Record]) -> None:
        for record in StandIn.following(records):
            self.memory.update(self.ids[record.id], record.text, metadata=record.metadata)

    def ask(self, records: Sequence[Record]) -> dict[str, Any]:
        ids = [self.ids[record.id] for record in records]
        found, listed = list(map(self.memory.get, ids)), []
        for record in StandIn.following(records[:SEARCHES]):
            user = {"user_id": record.subject}
            found.append(self.memory.search("what is known?", filters=user))
            listed.append(self.memory.get_all(filters=user))
        return {"query": found, "listing": listed, "history": list(map(self.memory.history, ids))}

    def close(self) -> None:
        self.memory.vector_store.client.close()
        self.memory.close()


def spellings_in_scope(user: str) -> set[str]:
    """mem0 2.2 escapes an id, and 2.0 does not. An id that looks escaped would then be another's."""
    if other := re.fullmatch("((?:run|agent)_id=)(.+)", user, re.S):
        return {other[1] + spelling for spelling in spellings_in_scope(other[2])}
    escaped = user.replace("%", "%25").replace("&", "%26").replace("=", "%3D")
    return {escaped, user} if re.search("[&=]|%(?!25|26|3D)", user) else {escaped}


class Mem0Store(RowStore):
    """Its history database. Its entities are in its vector store."""

    name, backends = "mem0", (Mem0,)
    tables = {"history": "memory_id old_memory new_memory event"}
    offline, homes = {"MEM0_TELEMETRY": "False"}, ("MEM0_DIR",)
    counted = Count(
        "", "history rows of deleted mem0 memories", 0, "mem0.history", table="history", nameless=True
    )
    cost = "drops deleted memories' history and entities; with --user, messages and earlier wordings"
    causes = (
        Cause(
            "mem0.history",
            "by design history keeps the text of every add, update and delete",
            Remedy(
                "for an updated memory's old wording, first delete the memory and add it again", by_clean=True
            ),
            table="history",
            role=DEAD_RECORD,
        ),
        Cause(
            "mem0.messages",
            "a user's last 10 messages are kept for the next LLM prompt",
            Remedy(by_clean=True, needs_user=True),
            table="messages",
            region=LIVE_ROW,
        ),
    )

    def census(self) -> Iterator[Count]:
        yield from super().census()
        with open_database(self.root) as db:
            number = len(list(select(db, "messages")))
        yield Count("", "mem0 messages (of live and erased users alike)", number)

    def history_of(self, db: Database, memories: set[str]) -> set[int]:
        return {rowid for rowid, id in text_rows(db, "history", "memory_id") if id in memories}

    def updated(self, db: Database) -> set[str]:
        events = text_rows(db, "history", "memory_id event old_memory new_memory")
        return {id for _, id, event, old, new in events if event == "UPDATE" and old != new}

    def dead_rows(self, db: Database) -> set[int]:
        events = text_rows(db, "history", "memory_id event")
        return self.history_of(db, {id for _, id, event in events if id and event == "DELETE"})

    def dead_in(self, db: Database, table: str) -> set[int]:
        return self.dead_rows(db) | self.history_of(db, self.updated(db)) if table == "history" else set()

    def message_owners(self, db: Database) -> Iterator[tuple[int, set[str]]]:
        for rowid, text in text_rows(db, "messages", "session_scope"):
            scope = re.fullmatch(MEM0_SCOPE, str(text))
            yield rowid, mem0_owners(scope.groupdict() if scope else {})

    def user_ids(self) -> Iterator[str]:
        from urllib.parse import unquote

        with open_database(self.root) as db:
            for id in set[str]().union(*(owners for _, owners in self.message_owners(db))):
                yield from (id, unquote(id))

    def messages_of(self, db: Database, users: Iterable[str]) -> set[int]:
        spellings = {spelling for user in users for spelling in spellings_in_scope(user)}
        return {rowid for rowid, owners in self.message_owners(db) if owners & spellings}

    def rows_to_remove(self, db: Database, job: Cleaning) -> dict[str, set[int]]:
        """A user who still has memories was not erased, unless --user says so by naming this store."""
        memories, updated = named_memories(job), self.updated(db)
        active = {user for memory in memories if not memory.goes for user in memory.users}
        users = {u.id.strip() for u in job.users_of(self.root) if u.names_store or u.id.strip() not in active}
        theirs = {m.id for m in memories if m.goes or (m.id in updated and users.intersection(m.users))}
        history = self.dead_rows(db) | self.history_of(db, theirs)
        return {"history": history, "messages": self.messages_of(db, users)}

    def answers(self, job: Cleaning) -> dict[str, str]:
        deleted = "SELECT memory_id FROM history WHERE event = 'DELETE' AND memory_id <> ''"
        named = ", ".join(sql_texts(memory.id for memory in named_memories(job)))
        ids = (id for user in job.users_of(self.root) for id in spellings_in_scope(user.id.strip()))
        of_named = "".join(f" WHEN instr(session_scope, {id}) THEN 0" for id in sql_texts(ids))
        return {
            "history": f"memory_id NOT IN ({deleted}) AND memory_id NOT IN ({named})",
            "messages": f"CASE{of_named} ELSE 1 END" if of_named else "1",
        }

    def kept_note(self, job: Cleaning) -> str:
        with open_database(self.root) as db:
            number = len(self.messages_of(db, (user.id.strip() for user in job.users_of(self.root))))
        note = "messages kept, as their user still has memories, and --user did not give PATH:ID"
        return f"{note}: {number:,}" if number else ""
