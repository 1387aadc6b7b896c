"""LanceDB."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ...formats.lance.manifest import read_manifest
from ..backend import KEPT, SEARCHES, Backend, Record, by_collection, ids_of, sql_list
from ..base import BY_CLEAN, CannotClean, Cause, Cleaning, Count, Remedy, Store, check_library
from .history import (
    DROPPED_COLUMN,
    HELD_VERSION,
    MARKED_FRAGMENT,
    OLD_VERSION,
    STRANDED,
    lance_history,
    lance_part,
)
from .remedy import KNOWN_LANCE_FEATURES, LANCE_FOLDERS, check_no_clone, clean_lance, lance_survivors


class LanceDB(Backend):
    name = package = module = "lancedb"
    filler, compaction = 2000, "optimize(cleanup_older_than=0)"
    oldest = "0.25"

    def open(self) -> None:
        import lancedb

        self.db = lancedb.connect(self.directory)
        self.opened = {path.stem: self.db.open_table(path.stem) for path in self.directory.glob("*.lance")}

    @staticmethod
    def rows(records: Sequence[Record]) -> list[dict[str, Any]]:
        return [vars(record) | record.metadata for record in records]

    def write(self, records: Sequence[Record]) -> None:
        for name, group in by_collection(records):
            if name in self.opened:
                self.opened[name].add(self.rows(group))
            else:
                self.opened[name] = self.db.create_table(name, self.rows(group))

    def mature(self) -> None:
        for table in self.opened.values():
            table.create_scalar_index("note")
            table.create_index(index_type="IVF_FLAT", num_partitions=1)
            table.create_fts_index("text", use_tantivy=False)

    def delete(self, records: Sequence[Record]) -> None:
        self.opened[KEPT].delete(f"id IN {sql_list(ids_of(records))}")

    def delete_subject(self, subjects: Sequence[str]) -> None:
        self.opened[KEPT].delete(f"subject IN {sql_list(subjects)}")

    def drop(self, collection: str) -> None:
        self.db.drop_table(collection)
        self.open()

    def overwrite(self, records: Sequence[Record]) -> None:
        self.opened[KEPT].merge_insert("id").when_matched_update_all().execute(self.rows(records))

    def ask(self, records: Sequence[Record]) -> dict[str, Any]:
        texts = []
        for table in self.opened.values():
            nearest = table.search([record.vector for record in records[:SEARCHES]]).limit(3)
            texts += [rows["text"].to_pylist() for rows in (nearest.to_arrow(), table.to_arrow())]
        return {"query": texts}

    def compact(self) -> None:
        import datetime

        for table in self.opened.values():
            table.optimize(cleanup_older_than=datetime.timedelta(0))


class LanceStore(Store):
    """One table."""

    name, backends, landmarks = "lance", (LanceDB,), ("_versions/*.manifest",)
    cost = "rewrites a table that has deleted rows; old versions go, so tag any that a shallow clone reads"
    causes = (
        Cause(
            "lance.fragment",
            "by design a fragment is rewritten only once over 10% is deleted",
            BY_CLEAN,
            role=MARKED_FRAGMENT,
        ),
        Cause(
            "lance.tag",
            "by design a tag or branch keeps its version, with the rows deleted since",
            Remedy("if you no longer need the tag or branch, delete it, and then run clean"),
            role=HELD_VERSION,
            also_live=True,
        ),
        Cause(
            "lance.predicate",
            "the table's history keeps the WHERE text of a delete, so delete by id",
            BY_CLEAN,
            file=r"_transactions/.*\.txn|_versions/.*\.manifest",
        ),
        Cause(
            "lance.index",
            "an index keeps the values of deleted rows until it is built anew",
            BY_CLEAN,
            file=r"_indices/[0-9a-f-]{36}/.*",
            also_live=True,
        ),
        Cause(
            "lance.old-version",
            "by design old versions stay until a cleanup such as optimize() runs",
            BY_CLEAN,
            "lancedb/lancedb#2266",
            role=OLD_VERSION,
            also_live=True,
        ),
        Cause(
            "lance.column",
            "by design a dropped or replaced column stays until its fragment is rewritten",
            BY_CLEAN,
            role=DROPPED_COLUMN,
        ),
        Cause(
            "lance.stranded",
            "no version names this file, and optimize() spares it without delete_unverified",
            BY_CLEAN,
            "lance-format/lance#8705",
            role=STRANDED,
        ),
    )

    @classmethod
    def is_at(cls, folder: Path) -> bool:
        """A branch is a part of its table."""
        tables = (above.parent for above in folder.parents if above.name == "tree")
        return super().is_at(folder) and not any(map(super().is_at, tables))

    def role_of(self, path: Path, kind: str) -> str:
        if path.is_relative_to(self.root / "tree"):
            return HELD_VERSION
        part = lance_part(self.root, path)
        role = lance_history(self.root).roles.get(part, STRANDED) if part else ""
        return role if part.startswith("data/") or role == HELD_VERSION else ""

    def census(self) -> Iterator[Count]:
        return lance_history(self.root).counts()

    def owns(self, path: Path) -> bool:
        return any(path.is_relative_to(self.root / name) for name in (*LANCE_FOLDERS, "_refs", "tree"))

    def is_spotless(self) -> bool:
        return lance_history(self.root).only_grew()

    def check_cleanable(self) -> None:
        if self.is_spotless():
            return
        check_library(LanceDB)
        if lance_history(self.root).may_have_lost_a_version():
            raise CannotClean(
                "it has data that is newer than its last version: a manifest is lost, or a write failed. "
                "Restore the manifest; after a failed write, any new write to the table settles it"
            )
        current, latest = lance_history(self.root).current, self.root / "_latest.manifest"
        if current.has_base_paths:
            raise CannotClean("it has files in other folders, as a shallow clone does")
        if current.features & ~KNOWN_LANCE_FEATURES or any(self.root.glob("*_mem_wal")):
            raise CannotClean("it has a write-ahead log, or another feature that the remedy does not know")
        if latest.exists() and read_manifest(latest).fragments == current.fragments:
            raise CannotClean("an early Lance wrote it, which could not open it after this one")
        if (self.root / "_indices/fts").exists():
            raise CannotClean("it has a Tantivy index, which finds rows by position; remove _indices/fts")

    def survivors(self, job: Cleaning) -> Iterator[tuple[str, Any]]:
        return lance_survivors(self.root, job.work)

    def clean(self, job: Cleaning) -> Iterator[str]:
        check_no_clone(self.root, job.top)
        return clean_lance(self.root, job.work)
