"""The wording that all reports share."""

from __future__ import annotations

import os
import re
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ..model.errors import printable, without_user
from ..model.results import (
    ABSENT,
    AFTER_REMEDY,
    NOT_INSTALLED,
    PRESENT,
    Finding,
    Result,
    file_pattern,
    without_stale_copies,
)
from ..model.version import __version__
from ..stores.base import Cause
from ..stores.table import CAUSES

if TYPE_CHECKING:
    from .report import Report


NOT_JUDGED = "Not judged: free disk blocks, backups elsewhere, paraphrases, legal compliance"
NOT_SCANNED = (
    ", text in images, streamed deltas, token ids, later parts of a split archive, rare legacy encodings"
)
SELF_ATTESTED = "In NIST SP 800-88 Rev. 2 terms, a self-attestation of a clear, not of a purge."
INSTRUMENT = "the reader's test of itself, on planted markers"
SCENARIO_WORDS = {
    "quiet": "a store of two records",
    "busy": "a store of hundreds or more",
    "aged": "a busy store with metadata and indexes, reopened around the delete",
}
UNEXPLAINED = "unexplained: this finding matches no cause that the tool knows"
VECTORS_LEFT = "the census finds deleted vectors, and any of them may be theirs"
FACTS_LEFT = "the census finds deleted memories, which seldom name anyone, and any of them may be theirs"
NO_CENSUS = "the census could not be taken everywhere, so a deleted vector may be left"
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


def limits(report: Report) -> str:
    return f"{NOT_JUDGED}{NOT_SCANNED * (report.job != 'selfcheck')}. {SELF_ATTESTED}"


def scenarios_defined(report: Report) -> str:
    shown = {result.scenario for result in report.results}
    return "; ".join(f"{name}: {words}" for name, words in SCENARIO_WORDS.items() if name in shown)


def this_python() -> str:
    return unbroken(without_user(sys.executable))


def utc_now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def without_home(path: str) -> str:
    home = os.path.expanduser("~")
    return re.sub(rf"^{re.escape(home)}(?=[/\\]|$)", "~", path) if len(home) > 1 else path


def shell_word(word: str) -> str:
    """Quoted for this system's shell. A leading ~ stays outside the quotes, so that it expands."""
    import shlex

    if sys.platform == "win32":  # cmd knows neither single quotes nor ~
        word = re.sub(r"^~(?=[/\\]|$)", "%USERPROFILE%", word)
        return word if re.fullmatch(r"[\w.:/\\-]+", word) else '"{}"'.format(word.replace('"', '""'))
    if word in ("~", "~/"):
        return word
    return f"~/{shlex.quote(word[2:])}" if word.startswith("~/") else shlex.quote(word)


def command_line(*words: str) -> str:
    """A command of ours, ready to be pasted."""
    python = "python" if sys.platform == "win32" else "python3"
    installed = os.path.basename(sys.argv[0]) == "erasure-selfcheck"
    program = "erasure-selfcheck" if installed else f"{python} erasure_selfcheck.py"
    return " ".join([program, *map(shell_word, words)])


def causes_in(results: Iterable[Result]) -> dict[str, Cause]:
    findings = (f for result in results for f in result.findings + result.after_delete_findings)
    return {finding.cause: CAUSES[finding.cause] for finding in findings if finding.cause}


def headline(results: Sequence[Result]) -> str:
    """PRESENT if any result is, else a no-verdict, else absent."""
    return min((result.verdict for result in results), key=lambda v: (v != PRESENT, v == ABSENT))


def label(result: Result) -> str:
    way = f"by {result.delete}" if result.delete not in (None, "id") else ""
    return " ".join(filter(None, [result.scenario, way]))


def places_text(findings: Sequence[Finding], scratch: bool) -> list[str]:
    """One line for each file and table, with the kinds of residue in it."""
    kinds: dict[str, dict[str, None]] = defaultdict(dict)
    for finding in without_stale_copies(findings) if scratch else findings:
        file = file_pattern(finding.file) if scratch else finding.file
        where = "" if finding.where == "file contents" or finding.count else f" ({finding.where})"
        kinds[file + where][f"{finding.count} {finding.where}" if finding.count else finding.kind] = None
    return [f"{', '.join(found)} in {place}" for place, found in kinds.items()]


def summary(result: Result) -> str:
    """One line for a trial."""
    if result.verdict == ABSENT and result.after_delete not in (None, ABSENT):
        return f"absent, but only after {result.compaction or 'close'}"
    if result.verdict != PRESENT:
        return result.verdict
    left = f"{result.recovered} of {result.targets} left"
    return f"{left}; the API returns it ({', '.join(result.api_returns)})" if result.api_returns else left


def details(result: Result) -> Iterator[str]:
    """What else happened in a trial, or to a value."""
    yield from places_text(result.findings, scratch=result.scenario is not None)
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
    if result.after_purge:
        yield f"{AFTER_REMEDY}: {result.after_purge}"


def outcome(result: Result) -> list[str]:
    """The lines that say more than the bare verdict."""
    return [
        line
        for line in (summary(result) if result.scenario else "", *details(result))
        if line and line != result.verdict
    ]


def explanation(results: Sequence[Result]) -> list[tuple[str, str]]:
    """(key, text) for what is the same across the trials of one backend."""
    findings = without_stale_copies([f for result in results for f in result.findings])
    whys = [("why", CAUSES[f.cause].why if f.cause else UNEXPLAINED) for f in findings]
    return list(dict.fromkeys(whys + [("note", note) for result in results for note in result.notes]))


def notes_of(report: Report) -> list[str]:
    """For people. A work list has the census by store, and a baseline's warning comes first."""
    notes = report.notes + [note for result in report.results if not result.scenario for note in result.notes]
    return [note for note in notes if not note.startswith("census: ") and note != report.baseline_warning]


def remedy_in(results: Sequence[Result]) -> dict[str, str] | None:
    return next((result.remedy for result in results if result.remedy), None)


def rows_of(report: Report) -> dict[str, list[Result]]:
    rows = defaultdict(list)
    for result in report.results:
        if result.required or result.verdict != NOT_INSTALLED:
            rows[result.name].append(result)
    return rows


def about(report: Report) -> str:
    facts = report.environment
    return "Python {python}, {os}, SQLite {sqlite} (secure_delete {secure_delete})".format(**facts)


def title(report: Report) -> str:
    return f"erasure {report.job.replace('selfcheck', 'self-check')} {__version__}"
