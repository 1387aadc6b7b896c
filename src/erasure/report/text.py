"""The report for a terminal."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from ..model.results import ABSENT, NOT_INSTALLED, PRESENT, ScanResult, TrialResult
from ..stores.backend import OUR_VACUUM
from .closing import gate_section
from .lines import (
    INSTRUMENT,
    NOT_JUDGED,
    SELF_ATTESTED,
    VERBATIM,
    Section,
    about,
    after_remedy,
    details,
    explanation,
    headline,
    label,
    listed,
    notes_of,
    outcome,
    remedy_in,
    rows_of,
    summary,
    this_python,
    title,
    unbroken,
    words_defined,
)
from .sections import WorkSections, scope_lines
from .worklist import WorkList

if TYPE_CHECKING:
    from .report import Report

WIDTH = 80
SCREEN, PAGE = 40, 120  # lines. A longer report leaves out the detail; and then cuts its lists shorter
FEW_RESULTS = 10  # get a line each, and more are grouped by verdict
NAME_WIDTH = len("qdrant-local")


def wrapped(text: str, first: str = "", rest: int = 0) -> list[str]:
    """No word is broken, and nothing that `unbroken` marks."""
    import textwrap

    parts = text.split(VERBATIM)
    parts[1::2] = [part.replace(" ", VERBATIM) for part in parts[1::2]]
    wrapper = textwrap.TextWrapper(WIDTH, first, " " * (rest or len(first)))
    wrapper.break_on_hyphens = wrapper.break_long_words = False
    return [line.replace(VERBATIM, " ") for line in wrapper.wrap("".join(parts))]


def text_sections(sections: Iterable[Section]) -> Iterator[str]:
    for heading, lines, sql in sections:
        yield from wrapped(heading, rest=2)
        for key, text in lines:
            yield from wrapped(text, f"  {key}: " if key else "  ", 6)
        yield from (f"    {line}".rstrip() for line in sql.splitlines())


def text_trials(results: Sequence[TrialResult]) -> Iterator[str]:
    earlier: list[str] = []
    for result in results:
        lines = [*details(result), *after_remedy(result)]
        again = earlier if earlier and set(earlier) <= set(lines) else []
        above = "" if not again else "; as above" if len(again) == len(lines) else "; as above, and"
        yield from wrapped(f"{label(result) + ':':6} {summary(result)}{above}", "    ", 6)
        yield from (part for line in lines if line not in again for part in wrapped(line, " " * 6, 8))
        earlier = list(details(result))  # each trial says for itself what its remedy left


def text_row(name: str, results: Sequence[TrialResult], width: int) -> list[str]:
    lines = [f"  {name:{width}}  {headline(results):8} {results[0].version or ''}".rstrip()]
    if all(r.baseline and not r.baseline["new"] and not (r.remedy or r.writes_until_gone) for r in results):
        late = dict.fromkeys(summary(r) for r in results if r.verdict == ABSENT != summary(r))
        return (
            [f"{lines[0]} (known)"]
            if headline(results) == PRESENT
            else [*lines, *(f"    {one}" for one in late)]
        )
    if any(OUR_VACUUM in (result.compaction or "") for result in results):
        lines[0] += " (we ran VACUUM; the library never does)"
    if headline(results) == NOT_INSTALLED:
        lines += [line for detail in details(results[0]) for line in wrapped(detail, "    ", 6)]
    elif any(result.verdict != ABSENT or outcome(result) for result in results):
        lines += text_trials(results)
    for heading, text in explanation(results):
        lines += wrapped(text, f"    {heading + ':':7}")
    if remedy := remedy_in(results):
        lines += wrapped(remedy["cost"], "    cost:  ")
        lines += ["    remedy, as it was run:", *(f"    {line}" for line in remedy["code"].splitlines())]
    return lines


def text_instrument(report: Report[Any], width: int) -> list[str]:
    return wrapped(INSTRUMENT, f"  {'instrument':{width}}  {report.instrument:8} ")


def text_selfcheck(report: Report[TrialResult]) -> Iterator[str]:
    rows = rows_of(report)
    width = max([NAME_WIDTH, *map(len, rows)])
    lines = [line for name, results in rows.items() for line in text_row(name, results, width)]
    yield from [*text_instrument(report, width), *lines, ""]
    if report.baseline or any(line.startswith("    ") for line in lines):
        yield from wrapped(words_defined(report), rest=2)
    missing = {result.name for result in report.results} - rows.keys()
    if missing and len(rows) > 1:  # or the closing says it
        yield from wrapped(f"Not installed in {this_python()}: {len(missing)} more (--list)", rest=2)


def text_verdicts(report: Report[ScanResult], most: int, detail: bool) -> Iterator[str]:
    """A line for each result, or else for each verdict."""
    results, names = report.results, defaultdict(list)
    each_has_a_line = detail and len(results) <= FEW_RESULTS
    width = max([NAME_WIDTH, *(len(result.name) for result in results if each_has_a_line)])
    if report.scope and (detail or report.instrument != "ok"):
        yield from text_instrument(report, width)
    for result in results:
        names[result.verdict].append(result.name)
        if each_has_a_line:
            yield from wrapped(unbroken(f"{result.name:{width}}  {result.verdict}"), "  ")
    for verdict in () if each_has_a_line else sorted(names):
        yield from wrapped(listed(names[verdict], 50 + 5 * most), f"  {verdict:{width}}  ", 6)


def text_scan(report: Report[ScanResult], taken: int) -> list[str]:
    """With as much as fits beside the lines that are `taken`."""
    work = WorkList(report)
    for most, detail, room in [(12, True, SCREEN), *((most, False, PAGE) for most in (6, 4, 2, 1))]:
        scope = [Section("", list(scope_lines(report.scope, most)))] if report.scope else []
        gap, sections = [""] if detail else [], WorkSections(work, most, detail).all()
        lines = [*text_sections([*scope, *report.preface]), *gap, *text_verdicts(report, most, detail), ""]
        lines += [*text_sections(sections), ""]
        lines = [line for line, before in zip(lines, [None, *lines]) if line or before != ""]
        if taken + len(lines) - sum(len(section.sql.splitlines()) for section in sections) <= room:
            break
    return lines


def text_end(report: Report[Any]) -> list[str]:
    lines = [line for note in notes_of(report) for line in wrapped(note, rest=2)] + wrapped(NOT_JUDGED)
    if report.scope and report.ok:  # then it may be filed
        lines += wrapped(SELF_ATTESTED)
    for text in report.closing():
        lines += wrapped(text, "  " if text.startswith(VERBATIM) else "", 2)
    return lines


def render_text(report: Report[Any]) -> str:
    heading = f"{title(report)}  {about(report)}"
    lines = [*text_sections([gate_section(report)]), ""] if report.baseline else []
    lines += [heading] if len(heading) <= WIDTH else [title(report), *wrapped(about(report))]
    end = text_end(report)
    lines += text_selfcheck(report) if report.job == "selfcheck" else text_scan(report, len(lines + end))
    return "\n".join(lines + end) + "\n"


def coloured(text: str) -> str:
    """Colours the verdict on each headline."""
    colours = {PRESENT: 31, "BROKEN": 31, ABSENT: 32, "ok": 32}
    verdicts = r"PRESENT|BROKEN|absent|accepted|ok|inconclusive|error|not-installed|\w+-failed"
    headlines = rf"(?m)^(  (?:\S.*?  +)?)({verdicts})(?!\S)"
    return re.sub(headlines, lambda m: f"{m[1]}\x1b[{colours.get(m[2], 33)}m{m[2]}\x1b[0m", text)
