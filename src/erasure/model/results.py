"""What every job returns: verdicts and findings."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

ABSENT = "absent"
PRESENT = "PRESENT"
ACCEPTED = "accepted"
INCONCLUSIVE = "inconclusive"
NOT_INSTALLED = "not-installed"
ERROR = "error"
CONTROL_FAILED = "control-failed"
COMPACTION_FAILED = "compaction-failed"
KINDS = ("text", "index", "vector")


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
    records: tuple[str, ...] = ()  # line numbers, JSON keys, rowids or a store's own ids
    record_kind: str = ""  # line, row, member, record or file; empty for leftover bytes
    removal: str = ""  # empty where --remove cannot take them
    obstacle: str = ""  # why not, or why each has to be named
    accepted: str = ""  # the reason that --accept gave for this place


# The codes of a scan's problems, besides those of a gap.
BROKEN_INSTRUMENT = "instrument"
NO_CONTROL = "control"
NOT_SEARCHED = "not searched"  # a cell of the requests
MAY_BE_THEIRS = "nameless"  # the census counts deleted data that names nobody
CENSUS_ALONE = "census"  # nothing was searched for


class Problem(NamedTuple):
    """What keeps a scan from clearing somebody."""

    code: str
    reason: str
    file: str = ""
    column: str = ""  # of the requests
    is_match: bool = False  # something was seen there that may be the value
    table: str | None = None
    freed: bool = False  # it lies in the freed space of a SQLite database, which `clean` empties
    install: str = ""  # what pip has to install, so that the file can be read
    accepted: str = ""  # the reason that --accept gave for this place

    def __str__(self) -> str:
        text = f"{self.file}: {self.reason}" if self.file else self.reason
        return f"{text} (column {self.column})" if self.column else text


@dataclass
class Result:
    """What a self-check and a scan both have for each thing that they judge. It starts as no verdict."""

    name: str = ""
    verdict: str = INCONCLUSIVE
    checked: list[str] = dataclasses.field(default_factory=list)
    findings: list[Finding] = dataclasses.field(default_factory=list)
    problems: list[str] = dataclasses.field(default_factory=list)  # what the reader or the backend failed at
    notes: list[str] = dataclasses.field(default_factory=list)
    required: bool = True  # False for a backend that nobody named and that is not installed

    @property
    def undecided(self) -> bool:
        return self.required and self.verdict not in (ABSENT, ACCEPTED, PRESENT)


@dataclass
class TrialResult(Result):
    """The verdict of a self-check on one backend, in one scenario and for one way to delete."""

    version: str | None = None
    scenario: str | None = None
    delete: str | None = None
    after_delete: str | None = None
    after_delete_findings: list[Finding] = dataclasses.field(default_factory=list)
    targets: int | None = None
    recovered: int | None = None
    api_returns: list[str] = dataclasses.field(default_factory=list)
    unseen: list[dict[str, str]] | None = None  # the problems, each as `file` and `code`
    compaction: str | None = None
    after_purge: str | None = None
    remedy: dict[str, str] | None = None
    writes_until_gone: dict[str, int | None] | None = None
    baseline: dict[str, list[str]] | None = None  # known, new and gone residue


@dataclass
class ScanResult(Result):
    """The verdict of a scan on one person, value or vector, or the census."""

    doubts: list[Problem] = dataclasses.field(default_factory=list)  # the problems as data, accepted ones too

    # Every result has all the documented keys. Here those of a trial are empty.
    version = scenario = delete = after_delete = targets = recovered = unseen = compaction = None
    after_purge = remedy = writes_until_gone = baseline = None
    after_delete_findings = api_returns = ()


RANDOM_NAME = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{16,}|tmp[a-z0-9_]{8}|\b\d{4,}"


def file_pattern(file: str) -> str:
    """A file's name without the parts that differ from run to run."""
    return re.sub(RANDOM_NAME, "*", file, flags=re.I)


def without_stale_copies(findings: Sequence[Finding]) -> list[Finding]:
    """Whether a live row also has an old copy in its file's free space is chance.

    A record that is named stands for its entries in an index too.
    """
    live = {(finding.file, finding.kind) for finding in findings if finding.live is not False}
    live |= {(finding.file, "index") for finding in findings if finding.records and finding.kind == "text"}
    return [f for f in findings if f.live is not False or (f.file, f.kind) not in live]
