"""A report, its exit code and its renderers."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable
from contextlib import closing
from typing import Any

from ..model.errors import UsageError, optional_module
from ..model.places import Gap
from ..model.results import INCONCLUSIVE, NOT_INSTALLED, PRESENT, Result
from ..model.version import __version__
from .closing import closing_of
from .lines import Section
from .markup import as_json, render_junit, render_markdown
from .text import render_text


class Report:
    """What `selfcheck` and `scan` return. It is true only where the command would exit 0."""

    def __init__(self, job: str, instrument: str, environment: dict[str, str], results: list[Result]) -> None:
        self.job = job  # selfcheck, scan or clean
        self.instrument = instrument  # ok or BROKEN
        self.environment, self.results = environment, results
        self.notes: list[str] = []
        self.command = ""  # that reproduces the run
        self.allow_present = False
        self.baseline = False  # whether the run was compared with one
        self.baseline_warning = ""
        # Only a report on a user's files has these.
        self.scope: dict[str, Any] | None = None
        self.census: Result | None = None
        self.unread: list[Gap] = []
        self.shared_problems: set[str] = set()  # what each result says of `unread`
        self.options: list[str] = []  # that ask for the same values again
        self.cleaning: dict[str, str] = {}  # the name of each path that was scanned -> its `clean` command
        self.preface: list[Section] = []

    def closing(self) -> list[str]:
        """The last lines of a report for people: the outcome, and the next step."""
        return closing_of(self)

    def more_json(self) -> dict[str, Any]:
        return {}

    def fails(self, result: Result) -> bool:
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


RENDERERS: dict[str, Callable[[Report], str]] = {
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


def report_of(job: str, faults: list[str], results: list[Result], notes: list[str]) -> Report:
    """A fault of the instrument voids every verdict."""
    for result in results:
        if faults and result.verdict != NOT_INSTALLED:
            result.verdict, result.problems = INCONCLUSIVE, ["the instrument is BROKEN"]
            result.after_delete = result.after_purge = result.writes_until_gone = None
    report = Report(job, "BROKEN" if faults else "ok", environment(), results)
    report.notes = faults + notes
    return report
