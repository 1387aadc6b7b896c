"""The outcome of a run in one line, and the verdict of a baseline."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

from ..model.results import PRESENT, TrialResult
from .lines import Section, counted, headline, label, listed, rows_of, unbroken

if TYPE_CHECKING:
    from .report import Report


def tally(report: Report[Any]) -> str:
    """Such as "2 of 50 people PRESENT, 48 absent"."""
    rows = [[result] for result in report.results] if report.scope else list(rows_of(report).values())
    verdicts = Counter(map(headline, rows))
    people = report.scope and report.scope["people"] == len(rows)
    what = ("person", "people") if people else ("result",) if report.scope else ("backend",)
    others = (f", {number:,} {verdict}" for verdict, number in verdicts.items() if verdict != PRESENT)
    return f"{verdicts[PRESENT]:,} of {counted(len(rows), *what)} PRESENT{''.join(others)}"


def outcome_of(report: Report[Any]) -> str:
    if report.instrument != "ok":
        return "no verdict, since the instrument is BROKEN"
    words = tally(report)
    if report.census and report.census in report.results:
        words = f"the stores show {'deleted' if report.census.findings else 'no deleted'} records"
    excluded = report.scope and report.scope["excluded"]
    return f"{words}; left out: {listed(excluded)}" if excluded else words


def gate_section(report: Report[TrialResult]) -> Section:
    """Whether a run with a baseline passed, and what is new."""
    found: dict[str, list[str]] = {"new": [], "gone": [], "known": []}
    for result in report.results:
        for state, keys in (result.baseline or {}).items():
            found[state] += [f"{unbroken(key)} ({unbroken(result.name)}, {label(result)})" for key in keys]
    new = counted(len(found["new"]), "new finding") if found["new"] else "no new residue"
    heading = {0: f"Baseline passed: {new}", 1: f"Baseline FAILED: {new}"}
    lines = [("warning", report.baseline_warning)] if report.baseline_warning else []
    lines += [(state, text) for state in ("new", "gone") for text in found[state]]
    if known := listed(r.name for r in report.results if r.baseline and r.baseline["known"]):
        lines.append(("known", f"{counted(len(found['known']), 'finding')} in {known}"))
    return Section(heading.get(report.exit_code, "Baseline FAILED: a row has no verdict"), lines)
