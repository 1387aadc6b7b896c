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
from .sqlite.rows import RowStore, text_rows


class OpenAIAgents(Backend):
    """Each record is a session of its own. One is never closed, as in a running application."""

    name, package, module = "openai-agents", "openai-agents", "agents.memory"
    has_vectors = False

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
    cost = "keeps every row but the messages that no branch lists, in the sessions that --user names"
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

    def rows_to_remove(self, db: Database, job: Cleaning) -> dict[str, set[int]]:
        """A plain session may have written later ones too, and nothing in the file tells those apart."""
        named = {rowid for rowid, id in text_rows(db, "agent_messages", "session_id") if id in job.users}
        return {"agent_messages": self.dead_rows(db) & named}
