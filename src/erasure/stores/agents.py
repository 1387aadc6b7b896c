"""The SQLite sessions of the OpenAI Agents SDK."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

from ..formats.sqlite.tables import Database, open_database, select
from ..model.places import DEAD_RECORD
from .backend import Backend, Record, finished
from .base import Cause, Cleaning, Count, Remedy
from .sqlite.connection import sql_texts
from .sqlite.rows import RowStore, text_rows


class OpenAIAgents(Backend):
    """Each record is a session of its own. One is never closed, as in a running application."""

    name, package, module = "openai-agents", "openai-agents", "agents.memory"
    has_vectors = False
    since = "0.2"

    def open(self) -> None:
        from agents import SQLiteSession

        self.session = functools.partial(SQLiteSession, db_path=self.directory / "sessions.db")
        self.running = self.session("running")
        finished(self.running.get_items())
        self.notes.append("judged while another session is open; closing the last one removes the -wal")

    def call(self, record: Record, method: str, *arguments: Any) -> Any:
        with closing(self.session(record.id)) as session:
            return finished(getattr(session, method)(*arguments))

    def write(self, records: Sequence[Record]) -> None:
        for record in records:
            self.call(record, "add_items", [{"role": "user", "content": record.text, **record.metadata}])

    def delete(self, records: Sequence[Record]) -> None:
        for record in records:
            self.call(record, "clear_session")

    def ask(self, records: Sequence[Record]) -> dict[str, Any]:
        return {"query": [self.call(record, "get_items") for record in records]}


class AgentSessions(RowStore):
    name, backends, offline = "openai-agents", (OpenAIAgents,), {"OPENAI_AGENTS_DISABLE_TRACING": "1"}
    tables = {"agent_messages": "id session_id message_data", "agent_sessions": "session_id"}
    counted = Count("", "messages that no branch lists", 0, "openai-agents.branch", table="agent_messages")
    cost = "keeps every row but the messages of deleted branches, in the sessions that --user names"
    causes = (
        Cause(
            "openai-agents.branch",
            "no branch lists it: an older delete_branch() left it, or a plain SQLiteSession wrote it",
            Remedy("give the id of each session that no plain SQLiteSession uses", True, needs_user=True),
            "openai/openai-agents-python#3346",
            table="agent_messages",
            role=DEAD_RECORD,
        ),
    )

    def dead_rows(self, db: Database) -> set[int]:
        """Messages from before a session's first listed one are a plain session's, and so are live."""
        listed = {id for (id,) in select(db, "message_structure", "message_id")}
        branched, unlisted = set(), set()
        for rowid, session in select(db, "agent_messages", "rowid", "session_id"):
            if rowid in listed:
                branched.add(session)
            elif session in branched:
                unlisted.add(rowid)
        return unlisted

    def user_ids(self) -> Iterator[str]:
        with open_database(self.root) as db:
            yield from (id for _, id in text_rows(db, "agent_messages", "session_id"))

    def once_listed(self, db: Database) -> set[int]:
        """The unlisted messages whose entries a delete took. A plain session's messages never had one.

        Messages and entries are numbered in step, and no number is used twice. So between two listed
        messages, at least as many numbers of entries have to be missing as there are messages.
        """
        entries = sorted(map(tuple, select(db, "message_structure", "rowid", "message_id")))
        last = {name: number for _, name, number in text_rows(db, "sqlite_sequence", "name seq")}
        end = (last.get("message_structure", 0) + 1, last.get("agent_messages", 0) + 1)
        found, newest, missing = set[int](), 0, 0
        for (before, _), (entry, message) in zip([(0, 0), *entries], [*entries, end]):
            missing += entry - before - 1
            if message > newest:  # and not a branch's copy of an older entry
                if missing >= message - newest - 1:
                    found.update(range(newest + 1, message))
                newest, missing = message, 0
        return found & self.dead_rows(db)

    def named_rows(self, db: Database, job: Cleaning) -> set[int]:
        sessions = {user.id for user in job.users_of(self.root)}
        return {rowid for rowid, id in text_rows(db, "agent_messages", "session_id") if id in sessions}

    def rows_to_remove(self, db: Database, job: Cleaning) -> dict[str, set[int]]:
        return {"agent_messages": self.once_listed(db) & self.named_rows(db, job)}

    def answers(self, job: Cleaning) -> dict[str, str]:
        with open_database(self.root) as db:
            listed = "SELECT message_id FROM message_structure" if db.table("message_structure") else "id"
        sessions = ", ".join(sql_texts(user.id for user in job.users_of(self.root)))
        return {"agent_messages": f"id IN ({listed}) OR session_id NOT IN ({sessions})"}

    def kept_note(self, job: Cleaning) -> str:
        with open_database(self.root) as db:
            number = len(self.dead_rows(db) & self.named_rows(db, job))
        return f"messages kept, as a plain SQLiteSession may have written them: {number:,}" if number else ""
