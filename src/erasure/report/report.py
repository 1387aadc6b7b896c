"""A report, its exit code and its renderers."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any, Generic, TypeVar

from ..model.errors import UsageError, optional_module
from ..model.results import PRESENT, Problem, ScanResult, TrialResult
from ..model.version import __version__
from .closing import outcome_of
from .commands import Step
from .lines import Section, unbroken
from .markup import as_json, render_junit, render_markdown
from .text import render_text

Judged = TypeVar("Judged", TrialResult, ScanResult)


class Report(Generic[Judged]):
    """What `selfcheck` and `scan` return. It is true only where the command would exit 0."""

    def __init__(self, job: str, results: list[Judged], faults: Sequence[str] = ()) -> None:
        """`faults` are those of the instrument."""
        self.job = job  # selfcheck, scan or clean
        self.instrument, self.environment = "BROKEN" if faults else "ok", environment()
        self.results: list[Judged] = results
        self.notes = list(faults)
        self.command = ""  # that reproduces the run
        self.next_step = Step("", "")
        self.allow_present = False
        self.baseline = False  # whether the run was compared with one
        self.baseline_warning = ""
        # Only a report on a user's files has these.
        self.scope: dict[str, Any] | None = None
        self.census: ScanResult | None = None
        self.unread: list[Problem] = []
        self.uncounted: list[Problem] = []  # where the census could not be taken
        self.refusals: dict[str, str] = {}  # a store's path -> why `clean` would leave it unchanged
        self.name_columns: set[str] = set()  # of the requests
        self.has_user_ids = False
        self.preface: list[Section] = []

    def outcome(self) -> str:
        return outcome_of(self)

    def closing(self) -> list[str]:
        """The last lines of a report for people."""
        words, command = self.next_step
        return [f"Outcome: {self.outcome()}.", f"Next: {words}:", unbroken(command)]

    def more_json(self) -> dict[str, Any]:
        return {}

    def fails(self, result: Judged) -> bool:
        """Whether this result makes the run exit 1."""
        known = result.baseline is not None and not result.baseline["new"]
        return result.verdict == PRESENT and result.required and not known and not self.allow_present

    @property
    def exit_code(self) -> int:
        if self.instrument != "ok":
            return 3
        if any(map(self.fails, self.results)):
            return 1
        measured = [result for result in self.results if result.required]
        return 3 if not measured or any(result.undecided for result in measured) else 0

    @property
    def ok(self) -> bool:
        return self.exit_code == 0

    def __bool__(self) -> bool:
        return self.ok  # so that a bare `assert scan(...)` cannot pass on residue

    def check(self) -> None:
        """For a test: raise an AssertionError that shows the findings, unless the report is ok."""
        if not self.ok:
            raise AssertionError(f"\n{self.render()}")

    def render(self, format: str = "text") -> str:
        """The report as text, json, markdown or junit."""
        if format not in RENDERERS:
            raise UsageError(f"the formats are {', '.join(RENDERERS)}")
        return RENDERERS[format](self)

    def __repr__(self) -> str:
        return self.render()


RENDERERS: dict[str, Callable[[Report[Any]], str]] = {
    "text": render_text,
    "json": lambda report: json.dumps(as_json(report), indent=1) + "\n",
    "markdown": render_markdown,
    "junit": render_junit,
}


def environment() -> dict[str, str]:
    system, _, release, _, machine, *_ = (os if os.name == "posix" else optional_module("platform")).uname()
    facts = {"tool": __version__, "python": sys.version.split()[0], "os": system}
    facts |= {"os_release": release, "machine": machine}
    sqlite3 = optional_module("sqlite3")
    if not sqlite3:
        return facts | {"sqlite": "missing", "secure_delete": "unknown"}
    with closing(sqlite3.connect(":memory:")) as db:
        secure = ("off", "on", "fast")[db.execute("PRAGMA secure_delete").fetchone()[0]]
    return facts | {"sqlite": sqlite3.sqlite_version, "secure_delete": secure}
