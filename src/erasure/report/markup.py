"""The report as JSON, Markdown and JUnit."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from ..model.errors import printable
from ..model.results import Finding, ScanResult, TrialResult
from .closing import gate_section
from .lines import (
    INSTRUMENT,
    NOT_JUDGED,
    SELF_ATTESTED,
    VERBATIM,
    Section,
    about,
    causes_in,
    counted,
    explanation,
    label,
    listed,
    notes_of,
    outcome,
    remedy_in,
    rows_of,
    title,
    words_defined,
)
from .reproductions import reproduction
from .sections import WorkSections, scope_lines
from .text import render_text
from .worklist import WorkList, holder_of, spot_of

if TYPE_CHECKING:
    from .report import Report

MOST_FILED = 50  # items of one list in a Markdown work list
LIMITS = f"{NOT_JUDGED} {SELF_ATTESTED}"
VERDICTS_DEFINED = (
    "**PRESENT**: found in the files. **absent**: not found, although every file was read that is not left "
    "out or accepted; for a person, also no deleted vector is left, and no record whose owner is known to "
    "be gone. Any other record that holds none of their values, such as a log line, is not seen. "
    "**accepted**: found only in accepted places. Anything else is no verdict."
)


def json_result(result: TrialResult | ScanResult) -> dict[str, Any]:
    """The keys that belong to an option appear only with it."""
    optional = ("after_purge", "remedy", "writes_until_gone", "baseline", "unseen")
    facts = {field.name: getattr(result, field.name) for field in dataclasses.fields(TrialResult)}
    for key in ("findings", "after_delete_findings"):
        facts[key] = [json_finding(finding) for finding in facts[key]]
    return {key: fact for key, fact in facts.items() if fact is not None or key not in optional}


def json_finding(finding: Finding) -> dict[str, Any]:
    always = ("table", "live", "cause")
    return {key: fact for key, fact in vars(finding).items() if fact not in (None, "", ()) or key in always}


def json_scan(report: Report[ScanResult], census: ScanResult) -> dict[str, Any]:
    unread = [
        {"file": gap.file, "code": gap.code, "reason": gap.reason, "accepted": gap.accepted or None}
        for gap in report.unread
    ]
    return {
        "scope": report.scope,
        "unread": unread,
        "census": [json_finding(finding) for finding in census.findings],
        "statements": WorkList(report).statements(),
    }


def as_json(report: Report[Any]) -> dict[str, Any]:
    causes, notes = causes_in([*report.results, *filter(None, [report.census])]), list(report.notes)
    if report.census and report.census not in report.results:
        notes += [f"census: {line}" for line in [*report.census.notes, *map(str, report.uncounted)]]
    if report.baseline_warning:
        notes.append(report.baseline_warning)
    return {
        "schema": 1,
        "job": report.job,
        "instrument": report.instrument,
        "environment": report.environment,
        "command": report.command,
        **(json_scan(report, report.census) if report.census else {}),
        **report.more_json(),
        "results": [json_result(result) for result in report.results],
        "causes": {
            id: {"why": c.why, "fix": str(c.fix), "upstream": c.upstream or None} for id, c in causes.items()
        },
        "notes": notes,
        "limits": LIMITS,
    }


def character_references(text: str) -> str:
    return "".join(f"&#{ord(char)};" for char in text)


def code_span(text: str) -> str:
    """Text that no Markdown renderer takes for markup, a table cell or a mention, and each shows as it is."""
    parts = re.split("((?: ?[`|<])+ ?)", printable(text))
    return "".join(character_references(p) if n % 2 else f"`{p}`" for n, p in enumerate(parts) if p)


def markdown_text(text: str) -> str:
    """Our own words as they are, and what `unbroken` marks as code."""

    def plain(words: str) -> str:
        return re.sub(r"[][\\`*<|&~@$]|\b_|_\b", lambda m: character_references(m[0]), printable(words))

    return "".join(code_span(p) if n % 2 else plain(p) for n, p in enumerate(text.split(VERBATIM)))


def fenced(code: str, language: str) -> list[str]:
    fence = "`" + max(["``", *re.findall("`+", code)], key=len)
    return ["", fence + language, code.rstrip("\n"), fence]


def markdown_sections(sections: Iterable[Section], level: str = "###") -> Iterator[str]:
    for heading, lines, sql in sections:
        yield from ("", f"{level} {markdown_text(heading.rstrip(':'))}", "") if heading else ("",)
        yield from (f"- {markdown_text(f'{key}: {text}' if key else text)}" for key, text in lines)
        yield from fenced(sql, "sql")[1:] if sql else ()


def markdown_row(name: str, results: Sequence[TrialResult]) -> list[str]:
    lines = ["", f"### {code_span(name)}", ""]
    lines += ["**Expected:** after the delete and compaction, neither the files nor the API hold it.", ""]
    lines += ["**Actual:**", ""]
    for result in results:
        lines.append(f"- {label(result)}: **{result.verdict}**")
        lines += [f"  - {code_span(line)}" for line in outcome(result)]
    lines += [f"- {heading}: {code_span(text)}" for heading, text in explanation(results)]
    upstream = dict.fromkeys(cause.upstream for cause in causes_in(results).values())
    lines += [f"- known upstream: {issue}" for issue in upstream if issue]
    for id, cause in causes_in(results).items():
        if code := reproduction(name, id):
            heading = f"With the library alone (`{id}`: {markdown_text(cause.why)}):"
            lines += ["", heading, *fenced(code, "python")]
    if remedy := remedy_in(results):
        lines += ["", f"Remedy ({remedy['cost']}):", *fenced(remedy["code"], "python")]
    return lines


def markdown_selfcheck(report: Report[TrialResult]) -> Iterator[str]:
    rows = rows_of(report)
    yield from ("", "| name | version | scenario | after delete | verdict |", "|---|---|---|---|---|")
    yield f"| instrument | | | | **{report.instrument}** |"
    for result in itertools.chain(*rows.values()):
        cells = [code_span(result.name), result.version, label(result), result.after_delete]
        yield f"| {' | '.join(cell or '' for cell in cells)} | **{result.verdict}** |"
    yield from ("", f"instrument: {INSTRUMENT}; {words_defined(report)}.")
    yield from ("", "To reproduce:", "", f"    {report.command}")
    for name, results in rows.items():
        is_known = all(result.baseline and not result.baseline["new"] for result in results)
        if (explanation(results) or any(map(outcome, results))) and not is_known:
            yield from markdown_row(name, results)


def markdown_scan(report: Report[ScanResult]) -> Iterator[str]:
    """No person is cut from this one: it is what gets filed."""
    yield from markdown_sections(report.preface)
    if report.scope:
        yield from markdown_sections([Section("Scope", list(scope_lines(report.scope, MOST_FILED)))])
        yield f"- command: {code_span(report.command)}"
        yield f"- instrument ({INSTRUMENT}): **{report.instrument}**"
    if report.results:
        yield from ("", "### Verdicts", "", "| name | verdict | column | found in |", "|---|---|---|---|")
        for result in report.results:
            columns = listed(finding.column for finding in result.findings if finding.column)
            holders = listed((holder_of(finding).file for finding in result.findings), MOST_FILED)
            cells = [code_span(result.name), f"**{result.verdict}**", *map(markdown_text, (columns, holders))]
            yield f"| {' | '.join(cells)} |"
        yield from ("", VERDICTS_DEFINED)
    yield from markdown_sections(WorkSections(WorkList(report), MOST_FILED, detail=True).all())


def render_markdown(report: Report[Any]) -> str:
    facts, closing = report.environment, report.closing()
    lines = [*markdown_sections([gate_section(report)], "##"), ""][1:] if report.baseline else []
    lines += [f"## {title(report)}", "", f"{about(report)}; kernel {facts['os_release']}, {facts['machine']}"]
    lines += markdown_selfcheck(report) if report.job == "selfcheck" else markdown_scan(report)
    lines += [line for note in notes_of(report) for line in ("", code_span(note))]
    if report.job == "scan" and report.ok:  # this is the evidence, so no step is left
        closing = closing[:1]
    for text in [LIMITS, *closing]:
        lines += ["", markdown_text(text)]
    return "\n".join(lines) + "\n"


def junit_lines(result: TrialResult | ScanResult) -> Iterator[str]:
    yield result.verdict
    if isinstance(result, TrialResult):
        yield from outcome(result)
        yield from (f"{key}: {text}" for key, text in explanation([result]))
        yield from (f"{state}: {key}" for state, keys in (result.baseline or {}).items() for key in keys)
        return
    for finding in result.findings:
        what = f"{finding.count} {finding.where}" if finding.count else finding.where
        what = counted(len(finding.records), finding.record_kind) if finding.records else what
        accepted = f"; accepted: {finding.accepted}" if finding.accepted else ""
        yield f"{spot_of(finding).pattern().text}: {what}{accepted}"
    yield from result.problems


def junit_outcome(report: Report[Any], result: Any) -> tuple[str, dict[str, str], list[str]]:
    """(tag, attributes, lines) for what stands inside a test case."""
    lines = list(dict.fromkeys(junit_lines(result)))
    if report.fails(result):
        return "failure", {"message": result.verdict}, lines
    if result.undecided or not result.required:
        return "error" if result.required else "skipped", {"message": result.verdict}, lines
    return "system-out", {}, lines


def render_junit(report: Report[Any]) -> str:
    from xml.etree.ElementTree import Element, SubElement, indent, tostring

    suite = Element("testsuite", name=title(report))
    properties = SubElement(suite, "properties")
    for name, value in report.environment.items():
        SubElement(properties, "property", name=name, value=value)
    case = SubElement(suite, "testcase", classname=report.job, name="instrument")
    if report.instrument != "ok" or (report.exit_code == 3 and not any(r.undecided for r in report.results)):
        SubElement(case, "error", message=printable("; ".join(report.notes) or "no verdict"))
    for result in report.results:
        name, (tag, attributes, lines) = f"{result.name} {label(result)}", junit_outcome(report, result)
        case = SubElement(suite, "testcase", classname=report.job, name=printable(name.strip()))
        SubElement(case, tag, attributes).text = "\n".join(lines)
    SubElement(suite, "system-out").text = render_text(report)
    totals = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
    suite.attrib.update({name: str(len(suite.findall(path))) for name, path in totals.items()})
    indent(suite)
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + tostring(suite).decode("ascii") + "\n"
