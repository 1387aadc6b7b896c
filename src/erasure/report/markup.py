"""The report as JSON, Markdown and JUnit."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from ..model.errors import printable
from ..model.results import Finding, Result
from .closing import gate_section
from .lines import (
    INSTRUMENT,
    VERBATIM,
    Section,
    about,
    causes_in,
    explanation,
    joined,
    label,
    limits,
    listed,
    notes_of,
    outcome,
    remedy_in,
    rows_of,
    scenarios_defined,
    title,
)
from .reproductions import reproduction
from .text import render_text
from .worklist import WorkList, holder_of, scope_section

if TYPE_CHECKING:
    from .report import Report

MOST_FILED = 50  # items of one list in a Markdown work list
VERDICTS_DEFINED = (
    "**PRESENT**: found in the files. **absent**: every file that was not left out was read, and nothing "
    "was found. Anything else is no verdict. A person is absent only if all their values are, and the "
    "census, which counts the deleted records that a store still holds, finds no deleted vector."
)


def json_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """The keys that belong to an option appear only with it."""
    optional = ("after_purge", "remedy", "writes_until_gone", "baseline", "unseen")
    shown = {key: value for key, value in fields.items() if value is not None or key not in optional}
    for key in shown.keys() & {"findings", "after_delete_findings"}:
        shown[key] = [json_finding(finding) for finding in shown[key]]
    return shown


def json_finding(finding: Finding) -> dict[str, Any]:
    always = ("table", "live", "cause")
    return {key: fact for key, fact in vars(finding).items() if fact not in (None, "", ()) or key in always}


def as_json(report: Report) -> dict[str, Any]:
    causes, scanned = causes_in([*report.results, *filter(None, [report.census])]), dict[str, Any]()
    if report.scope:
        scanned["scope"] = report.scope
        scanned["unread"] = [{"file": s.file, "code": s.code, "reason": s.reason} for s in report.unread]
        scanned["census"] = [json_finding(f) for f in (report.census or Result()).findings]
        scanned["statements"] = WorkList(report).statements()
    return {
        "schema": 1,
        "job": report.job,
        "instrument": report.instrument,
        "environment": report.environment,
        "command": report.command,
        **scanned,
        **report.more_json(),
        "results": [json_fields(vars(result)) for result in report.results],
        "causes": {
            id: {"why": c.why, "fix": str(c.fix), "upstream": c.upstream or None} for id, c in causes.items()
        },
        "notes": report.notes,
        "limits": limits(report),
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
        yield from ("", f"{level} {markdown_text(heading)}", "")
        yield from (f"- {key}{': ' * bool(key)}{markdown_text(text)}" for key, text in lines)
        yield from fenced(sql, "sql")[1:] if sql else ()


def markdown_row(name: str, results: Sequence[Result]) -> list[str]:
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
            lines += [
                "",
                f"With the library alone (`{id}`: {markdown_text(cause.why)}):",
                *fenced(code, "python"),
            ]
    if remedy := remedy_in(results):
        lines += ["", f"Remedy ({remedy['cost']}):", *fenced(remedy["code"], "python")]
    return lines


def markdown_selfcheck(report: Report) -> Iterator[str]:
    rows = rows_of(report)
    yield from ("", "| name | version | scenario | after delete | verdict |", "|---|---|---|---|---|")
    yield f"| instrument | | | | **{report.instrument}** |"
    for result in itertools.chain(*rows.values()):
        cells = [code_span(result.name), result.version, label(result), result.after_delete]
        yield f"| {' | '.join(cell or '' for cell in cells)} | **{result.verdict}** |"
    yield from ("", f"instrument: {INSTRUMENT}; {scenarios_defined(report)}.")
    yield from ("", "To reproduce:", "", f"    {report.command}")
    for name, results in rows.items():
        is_known = all(result.baseline and not result.baseline["new"] for result in results)
        if (explanation(results) or any(map(outcome, results))) and not is_known:
            yield from markdown_row(name, results)


def markdown_scan(report: Report) -> Iterator[str]:
    """No person is cut from this one: it is what gets filed."""
    yield from markdown_sections(report.preface)
    if report.scope:
        yield from markdown_sections([scope_section(report.scope, MOST_FILED)])
        yield f"- command: {code_span(report.command)}"
        yield f"- instrument ({INSTRUMENT}): **{report.instrument}**"
    if report.results:
        yield from ("", "### Verdicts", "", "| name | verdict | column | found in |", "|---|---|---|---|")
        for result in report.results:
            columns = listed(finding.column for finding in result.findings if finding.column)
            holders = joined(map(holder_of, result.findings), MOST_FILED)
            cells = [code_span(result.name), f"**{result.verdict}**", *map(markdown_text, (columns, holders))]
            yield f"| {' | '.join(cells)} |"
        yield from ("", VERDICTS_DEFINED)
    yield from markdown_sections(WorkList(report).sections(MOST_FILED))


def render_markdown(report: Report) -> str:
    facts, closing = report.environment, report.closing()
    lines = [*markdown_sections([gate_section(report)], "##"), ""][1:] if report.baseline else []
    lines += [f"## {title(report)}", "", f"{about(report)}; kernel {facts['os_release']}, {facts['machine']}"]
    lines += markdown_selfcheck(report) if report.job == "selfcheck" else markdown_scan(report)
    lines += [line for note in notes_of(report) for line in ("", code_span(note))]
    if report.job == "scan" and report.ok:  # this is the evidence, so no step is left
        closing = closing[:1]
    for text in [limits(report), *closing]:
        lines += ["", markdown_text(text)]
    return "\n".join(lines) + "\n"


def junit_outcome(report: Report, result: Result) -> tuple[str, dict[str, str], list[str]]:
    """(tag, attributes, lines) for what stands inside a test case."""
    lines = [result.verdict, *outcome(result)]
    lines += [f"{key}: {text}" for key, text in explanation([result]) if result.scenario]
    lines += [f"{state}: {key}" for state, keys in (result.baseline or {}).items() for key in keys]
    if report.fails(result):
        return "failure", {"message": result.verdict}, lines
    if result.undecided or not result.required:
        return "error" if result.required else "skipped", {"message": result.verdict}, lines
    return "system-out", {}, lines


def render_junit(report: Report) -> str:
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
    counted = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
    suite.attrib.update({name: str(len(suite.findall(path))) for name, path in counted.items()})
    indent(suite)
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + tostring(suite).decode("ascii") + "\n"
