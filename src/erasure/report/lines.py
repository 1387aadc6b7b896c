"""The wording that all reports share."""

from __future__ import annotations

import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ..model.errors import printable, without_user
from ..model.results import (
    ABSENT,
    ACCEPTED,
    NOT_INSTALLED,
    PRESENT,
    Finding,
    Result,
    ScanResult,
    TrialResult,
    file_pattern,
    without_stale_copies,
)
from ..model.version import __version__
from ..stores.base import Cause
from ..stores.table import CAUSES

if TYPE_CHECKING:
    from .report import Report


NOT_JUDGED = "Not judged: free disk blocks, backups elsewhere, paraphrases, legal compliance."
SELF_ATTESTED = "This is a self-attestation about files. It does not show that a disk was wiped."
INSTRUMENT = "this tool's test of itself, on planted data"
CONTROL_DEFINED = "control: a record that was not deleted, and has to be found"
CENSUS_DEFINED = "census: the count of deleted records that the stores still hold"
SCENARIO_WORDS = {
    "quiet": "a store of two records",
    "busy": "a store of hundreds or more",
    "aged": "a busy store with metadata and indexes, reopened around the delete",
}
UNEXPLAINED = "unexplained: this finding matches no cause that the tool knows"
MOST_PROBLEMS = 6  # in a report for people; JSON has them all
VERBATIM = "\0"  # stands on both sides of what `unbroken` marks


class Section(NamedTuple):
    """A part of a report for people, which text and Markdown each lay out in their own way."""

    heading: str
    lines: list[tuple[str, str]]  # (key or "", text)
    sql: str = ""  # shown as it is


def unbroken(text: str) -> str:
    """Mark a path, label or command: it is never wrapped, and never taken for markup."""
    return VERBATIM + printable(text) + VERBATIM


def joined(items: Iterable[str], most: int) -> str:
    """Each once, and not too many."""
    names = list(dict.fromkeys(items))
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def listed(names: Iterable[str], most: int = 100) -> str:
    return joined(map(unbroken, dict.fromkeys(names)), most)


def counted(number: int, one: str, several: str = "") -> str:
    return f"{number:,} {one if number == 1 else several or one + 's'}"


def words_defined(report: Report[Any]) -> str:
    """Those of our own that a self-check's rows use."""
    shown = {result.scenario for result in report.results}
    defined = [f"{name}: {words}" for name, words in SCENARIO_WORDS.items() if name in shown]
    if any("control" in problem for result in report.results for problem in result.problems):
        defined.append(CONTROL_DEFINED)
    return "; ".join(defined)


def this_python() -> str:
    return unbroken(without_user(sys.executable))


def utc_now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def causes_in(results: Iterable[TrialResult | ScanResult]) -> dict[str, Cause]:
    findings = (f for result in results for f in (*result.findings, *result.after_delete_findings))
    return {finding.cause: CAUSES[finding.cause] for finding in findings if finding.cause}


def headline(results: Sequence[Result]) -> str:
    """PRESENT if any result is, else a no-verdict, else accepted, else absent."""
    ranks = {PRESENT: 0, ACCEPTED: 2, ABSENT: 3}
    return min((result.verdict for result in results), key=lambda verdict: ranks.get(verdict, 1))


def label(result: TrialResult | ScanResult) -> str:
    way = f"by {result.delete}" if result.delete not in (None, "id") else ""
    return " ".join(filter(None, [result.scenario, way]))


def places_text(findings: Sequence[Finding]) -> list[str]:
    """One line for each file and table of a scratch store, with the kinds of residue in it."""
    kinds: dict[str, dict[str, None]] = defaultdict(dict)
    for finding in without_stale_copies(findings):
        where = "" if finding.where == "file contents" else f" ({finding.where})"
        kinds[file_pattern(finding.file) + where][finding.kind] = None
    return [f"{', '.join(found)} in {place}" for place, found in kinds.items()]


def summary(result: TrialResult) -> str:
    """One line for a trial."""
    if result.verdict == ABSENT and result.after_delete not in (None, ABSENT):
        return f"absent, but only after {result.compaction or 'close'}"
    if result.verdict != PRESENT:
        return result.verdict
    left = f"{result.recovered} of {result.targets} left"
    return f"{left}; the API returns it ({', '.join(result.api_returns)})" if result.api_returns else left


def details(result: TrialResult) -> Iterator[str]:
    """What else happened in a trial."""
    yield from places_text(result.findings)
    if result.after_delete not in (None, result.verdict):
        files = ", ".join(dict.fromkeys(file_pattern(f.file) for f in result.after_delete_findings))
        yield f"after the delete: {result.after_delete}" + (f" in {files}" if files else "")
    yield from result.problems[:MOST_PROBLEMS]
    if result.verdict == NOT_INSTALLED:
        yield f"looked for in {without_user(sys.executable)}"
    if len(result.problems) > MOST_PROBLEMS:
        yield f"and {len(result.problems) - MOST_PROBLEMS} more; --format json lists all"
    for kind, count in (result.writes_until_gone or {}).items():
        when = f"gone after {count} more writes" if count else "gone with the delete"
        yield f"{kind}: {'still there after the last write' if count is None else when}"


def after_remedy(result: TrialResult) -> list[str]:
    return [f"after the remedy: {result.after_purge}"] if result.after_purge else []


def outcome(result: TrialResult) -> list[str]:
    """The lines that say more than the bare verdict."""
    lines = [summary(result), *details(result), *after_remedy(result)]
    return [line for line in lines if line != result.verdict]


def explanation(results: Sequence[Result]) -> list[tuple[str, str]]:
    """(key, text) for what is the same across the trials of one backend."""
    findings = without_stale_copies([f for result in results for f in result.findings])
    whys = [("why", CAUSES[f.cause].why if f.cause else UNEXPLAINED) for f in findings]
    return list(dict.fromkeys(whys + [("note", note) for result in results for note in result.notes]))


def notes_of(report: Report[Any]) -> list[str]:
    """For people. A trial's notes stand in its row."""
    notes = report.notes + [note for result in report.results if not result.scenario for note in result.notes]
    if report.census in report.results[1:]:  # where it is the only result, it has a note of its own
        notes.append(CENSUS_DEFINED)
    return notes


def remedy_in(results: Sequence[TrialResult]) -> dict[str, str] | None:
    return next((result.remedy for result in results if result.remedy), None)


def rows_of(report: Report[TrialResult]) -> dict[str, list[TrialResult]]:
    rows = defaultdict(list)
    for result in report.results:
        if result.required or result.verdict != NOT_INSTALLED:
            rows[result.name].append(result)
    return rows


def about(report: Report[Any]) -> str:
    facts = report.environment
    return "Python {python}, {os}, SQLite {sqlite} (secure_delete {secure_delete})".format(**facts)


def title(report: Report[Any]) -> str:
    return f"erasure {report.job.replace('selfcheck', 'self-check')} {__version__}"
