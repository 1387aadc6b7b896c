"""Delentia."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from ..formats.sqlite.tables import Database
from ..model.places import DEAD_RECORD
from .backend import Backend, Record, switch
from .base import CannotClean, Cause, Cleaning, Count, Remedy
from .sqlite.rows import RowStore, text_rows

SEALED_EVENTS = ("add", "edit", "revoke")  # the others have no text
UNSEALED = (
    "there is no safe remedy: each event is part of a hash chain that the audit trail vouches for. "
    "Only a new store without that history would be free of them"
)


class Delentia(Backend):
    """Erases a person by destroying the key that seals their events."""

    name, package, module = "delentia", "delentia-os", "rct_control_plane"
    has_vectors, compaction, settings = False, "", {"seal": switch}

    def open(self) -> None:
        from rct_control_plane import memory_erasure, memory_eventlog, persistence

        os.environ["DELENTIA_MEMORY_KEYS_DIR"] = str(self.directory / "memory_keys")
        if "seal" in self.options:
            os.environ["DELENTIA_MEMORY_SEAL"] = "on" if self.options["seal"] else "off"
        self.store = persistence.ControlPlanePersistence(str(self.directory / "memory.db"))
        self.erasure, self.log = memory_erasure, memory_eventlog.MemoryEventLog(self.store)
        if not memory_erasure.sealing_enabled():
            self.notes.append("sealing is off")

    def write(self, records: Sequence[Record]) -> None:
        for record in records:
            self.store.save_memory(record.id, record.subject, "fact", record.text, record.metadata)
        self.subjects = {record.subject for record in records}

    def mature(self) -> None:
        for subject in self.subjects:
            self.log.checkpoint(subject)

    def keys(self, records: Sequence[Record]) -> dict[str, str]:
        sealed = records if self.erasure.sealing_enabled() else ()
        return {record.id: self.erasure.get_key(record.subject).hex() for record in sealed}

    def delete(self, records: Sequence[Record]) -> None:
        self.delete_subject([record.subject for record in records])

    def delete_subject(self, subjects: Sequence[str]) -> None:
        from rct_control_plane import approvals

        key = f"{self.directory}.pem"
        os.environ["DELENTIA_APPROVER_PUBKEYS"] = approvals.generate_approver_key(key)
        self.vacuumed = []
        for subject in subjects:
            signed = self.erasure.sign_erase(key, subject, self.log.head()["hash"])
            proof = signed["public_key"], signed["signature"]
            self.vacuumed.append(self.erasure.erase_person(self.store, subject, "test", *proof)["vacuumed"])

    def ask(self, records: Sequence[Record]) -> dict[str, Any]:
        subjects = {record.subject for record in records}
        found = [self.store.list_memories(subject, include_revoked=True) for subject in subjects]
        return {"query": found, "history": [self.log.fold(s, include_revoked=True) for s in subjects]}

    def compact(self) -> bool:
        return all(self.vacuumed)  # erase_person() runs its own VACUUM, and says if it could


class DelentiaStore(RowStore):
    name, backends = "delentia", (Delentia,)
    tables = {
        "memory_events": "namespace memory_id payload prev_hash event_hash",
        "memories": "namespace memory_type",
    }
    sealed = ("memory_events", "memory_checkpoints")
    homes, inherited = ("DELENTIA_HOME",), ("DELENTIA_MEMORY_SEAL",)
    counted = Count("", "unsealed Delentia events of erased people", 0, "delentia.log", table="memory_events")
    cost = "keeps every row; a log with erased people's events in plain text cannot be cleaned"
    causes = (
        Cause(
            "delentia.log",
            "the log is append-only: it keeps ids and provenance, and with sealing off the text",
            Remedy(UNSEALED),
            table="memory_events",
            role=DEAD_RECORD,
        ),
        Cause(
            "delentia.rows",
            "by design no row is deleted: a revoked memory keeps its text, and an erased person their id",
            Remedy("erase_person() scrubs the text of all that person's memories; nothing removes the id"),
            table="memories",
            role=DEAD_RECORD,
        ),
    )

    def dead_in(self, db: Database, table: str) -> set[int]:
        if table == "memories":
            rows = text_rows(db, table, "content revoked_at")
            return {rowid for rowid, text, revoked in rows if revoked or text == "[erased]"}
        events = list(text_rows(db, table, "namespace kind")) if table == "memory_events" else []
        erased = {person: rowid for rowid, person, kind in events if kind == "erase"}
        return {rowid for rowid, person, _ in events if rowid <= erased.get(person, 0)}

    def dead_rows(self, db: Database) -> set[int]:
        events = text_rows(db, "memory_events", "kind payload")
        plain = {n for n, kind, text in events if kind in SEALED_EVENTS and not text.startswith('{"enc":')}
        return plain and plain & self.dead_in(db, "memory_events")

    def check_cleanable(self) -> None:
        if any(count.number for count in self.census()):
            raise CannotClean(f"its log holds erased people's events in plain text, and {UNSEALED}")

    def rows_to_remove(self, db: Database, job: Cleaning) -> dict[str, set[int]]:
        return {}
