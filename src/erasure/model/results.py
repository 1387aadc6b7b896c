"""What every job returns: verdicts and findings."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

ABSENT = "absent"
PRESENT = "PRESENT"
INCONCLUSIVE = "inconclusive"
NOT_INSTALLED = "not-installed"
ERROR = "error"
CONTROL_FAILED = "control-failed"
COMPACTION_FAILED = "compaction-failed"
KINDS = ("text", "index", "vector")
AFTER_REMEDY = "after the remedy"  # starts each line that says what a remedy left


# What `clean --remove` can do with the records of a finding.
REMOVABLE = "removable"  # it can take them, and whether the application minds is for the user to say
SAFE_TO_REMOVE = "safe"  # a log, or rows without an owner or marked as deleted: `scan` proposes it
BY_RECORD = "by record"  # they belong to an account that stays, so each has to be named


@dataclass(frozen=True)
class Finding:
    """One place that holds a target or a value, or in which the census counted deleted records."""

    kind: str  # text, index or vector
    file: str  # relative to the store; "!" leads into an archive
    where: str
    table: str | None = None
    live: bool | None = None  # a live row, leftover bytes, or None where that is not known
    cause: str | None = None
    count: int | None = None  # of deleted records, in a census
    store: str | None = None  # the kind of store that was recognised
    store_path: str | None = None  # that store's file or folder
    row: int | None = None  # a SQLite rowid
    spelling: str | None = None  # how it differs there from the value as given
    column: str | None = None  # of the requests: which of a person's values this is
    # The place in the user's terms, PATH:TABLE:RECORD.
    place_path: str | None = None  # where that is not `file`, as for a Chroma folder
    collection: str | None = None  # where that is not `table`
    records: tuple[str, ...] = ()  # line numbers, JSON keys, rowids or a store's own ids
    record_kind: str = ""  # line, row, member, record or file; empty for leftover bytes
    removal: str = ""  # empty where --remove cannot take them


class Result(SimpleNamespace):
    """The verdict on one backend in one scenario, or on one value. It starts as no verdict."""

    def __init__(self, name: str = "", **known: Any) -> None:
        self.name = name
        self.version: str | None = None
        self.scenario: str | None = None
        self.delete: str | None = None
        self.verdict: str = INCONCLUSIVE
        self.after_delete: str | None = None
        self.targets: int | None = None
        self.recovered: int | None = None
        self.api_returns: list[str] = []
        self.checked: list[str] = []
        self.findings: list[Finding] = []
        self.after_delete_findings: list[Finding] = []
        self.problems: list[str] = []  # what the reader or the backend failed at
        self.unseen: list[dict[str, str]] | None = None  # a trial's problems, each as `file` and `code`
        self.notes: list[str] = []
        self.compaction: str | None = None
        self.required: bool = True  # False for a backend that nobody named and that is not installed
        self.after_purge: str | None = None
        self.remedy: dict[str, str] | None = None
        self.writes_until_gone: dict[str, int | None] | None = None
        self.baseline: dict[str, list[str]] | None = None  # known, new and gone residue
        vars(self).update(known)

    @property
    def undecided(self) -> bool:
        return self.required and self.verdict not in (ABSENT, PRESENT)


RANDOM_NAME = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{16,}|tmp[a-z0-9_]{8}|\b\d{4,}"


def file_pattern(file: str) -> str:
    """A file's name without the parts that differ from run to run."""
    return re.sub(RANDOM_NAME, "*", file, flags=re.I)


def without_stale_copies(findings: Sequence[Finding]) -> list[Finding]:
    """Whether a live row also has an old copy in its file's free space is chance."""
    live = {(finding.file, finding.kind) for finding in findings if finding.live is not False}
    return [f for f in findings if f.live is not False or (f.file, f.kind) not in live]
