"""The report for a terminal."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from ..model.results import ABSENT, AFTER_REMEDY, NOT_INSTALLED, PRESENT, Result
from ..stores.backend import OUR_VACUUM
from .closing import gate_section
from .lines import (
    INSTRUMENT,
    VERBATIM,
    Section,
    about,
    details,
    explanation,
    headline,
    label,
    limits,
    listed,
    notes_of,
    outcome,
    remedy_in,
    rows_of,
    scenarios_defined,
    summary,
    this_python,
    title,
    unbroken,
)
from .worklist import WorkList, scope_section

if TYPE_CHECKING:
    from .report import Report

WIDTH = 80
PAGE = 120  # lines; the lists of a longer work list are cut shorter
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


def text_trials(results: Sequence[Result]) -> Iterator[str]:
    earlier: list[str] = []
    for result in results:
        lines = list(details(result))
        again = earlier if earlier and set(earlier) <= set(lines) else []
        above = "" if not again else "; as above" if len(again) == len(lines) else "; as above, and"
        yield from wrapped(f"{label(result) + ':':6} {summary(result)}{above}", "    ", 6)
        yield from (part for line in lines if line not in again for part in wrapped(line, " " * 6, 8))
        earlier = [line for line in lines if not line.startswith(AFTER_REMEDY)]  # each trial says its own


def text_row(name: str, results: Sequence[Result], width: int) -> list[str]:
    lines = [f"  {name:{width}}  {headline(results):8} {results[0].version or ''}".rstrip()]
    if all(r.baseline and not r.baseline["new"] and not (r.remedy or r.writes_until_gone) for r in results):
        return [lines[0] + " (known)" * (headline(results) == PRESENT)]
    if any(OUR_VACUUM in (result.compaction or "") for result in results):
        lines[0] += " (our VACUUM; it never runs one)"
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


def text_instrument(report: Report, width: int) -> list[str]:
    return wrapped(INSTRUMENT, f"  {'instrument':{width}}  {report.instrument:8} ")


def text_selfcheck(report: Report) -> Iterator[str]:
    rows = rows_of(report)
    width = max([NAME_WIDTH, *map(len, rows)])
    lines = [line for name, results in rows.items() for line in text_row(name, results, width)]
    yield from [*text_instrument(report, width), *lines, ""]
    if report.baseline or any(line.startswith("    ") for line in lines):
        yield from wrapped(scenarios_defined(report), rest=2)
    missing = {result.name for result in report.results} - rows.keys()
    if missing and len(rows) > 1:  # or the closing says it
        yield from wrapped(f"Not installed in {this_python()}: {len(missing)} more (--list)", rest=2)


def text_verdicts(report: Report, most: int) -> Iterator[str]:
    results, names = report.results, defaultdict(list)
    width = max([NAME_WIDTH, *(len(r.name) for r in results if len(results) <= FEW_RESULTS)])
    yield from text_instrument(report, width) if report.scope else ()
    for result in results:
        names[result.verdict].append(result.name)
        if len(results) <= FEW_RESULTS:
            yield from wrapped(unbroken(f"{result.name:{width}}  {result.verdict}"), "  ")
    for verdict in sorted(names) if len(results) > FEW_RESULTS else ():
        yield from wrapped(listed(names[verdict], 50 + 5 * most), f"  {verdict:{width}}  ", 6)


def text_scan(report: Report, room: int) -> list[str]:
    work = WorkList(report)
    for most in (12, 6, 4, 3, 2, 1):
        opening = [*report.preface, *([scope_section(report.scope, most)] if report.scope else ())]
        lines = ["", *text_sections(opening), "", *text_verdicts(report, most)]
        lines += ["", *text_sections(work.sections(most)), ""]
        if len(lines) <= room:
            break
    return [line for line, before in zip(lines, [None, *lines]) if line or before != ""]


def text_end(report: Report) -> list[str]:
    lines = [line for note in notes_of(report) for line in wrapped(note, rest=2)] + wrapped(limits(report))
    for text in report.closing():
        lines += wrapped(text, "  " if text.startswith(VERBATIM) else "", 2)
    return lines


def render_text(report: Report) -> str:
    heading = f"{title(report)}  {about(report)}"
    lines = [*text_sections([gate_section(report)]), ""] if report.baseline else []
    lines += [heading] if len(heading) <= WIDTH else [title(report), *wrapped(about(report))]
    end = text_end(report)
    lines += (
        text_selfcheck(report) if report.job == "selfcheck" else text_scan(report, PAGE - len(lines + end))
    )
    return "\n".join(lines + end) + "\n"


def coloured(text: str) -> str:
    """Colours the verdict on each headline."""
    colours = {PRESENT: 31, "BROKEN": 31, ABSENT: 32, "ok": 32}
    verdicts = r"PRESENT|BROKEN|absent|ok|inconclusive|error|not-installed|\w+-failed"
    headlines = rf"(?m)^(  (?:\S.*?  +)?)({verdicts})(?!\S)"
    return re.sub(headlines, lambda m: f"{m[1]}\x1b[{colours.get(m[2], 33)}m{m[2]}\x1b[0m", text)
