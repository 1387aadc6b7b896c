"""The outcome of a run, and the next step."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from ..model.results import CONTROL_FAILED, NOT_INSTALLED, PRESENT
from ..stores.table import BACKENDS
from .lines import Section, command_line, counted, headline, label, listed, rows_of, this_python, unbroken
from .worklist import WorkList

if TYPE_CHECKING:
    from .report import Report

CORE_PACKAGES = "chromadb mem0ai lancedb qdrant-client inspeximus"


def tally(report: Report) -> str:
    """Such as "2 of 50 people PRESENT, 48 absent"."""
    rows = [[result] for result in report.results] if report.scope else list(rows_of(report).values())
    verdicts = Counter(map(headline, rows))
    people = report.scope and report.scope["people"] == len(rows)
    what = ("person", "people") if people else ("result",) if report.scope else ("backend",)
    others = (f", {number:,} {verdict}" for verdict, number in verdicts.items() if verdict != PRESENT)
    return f"{verdicts[PRESENT]:,} of {counted(len(rows), *what)} PRESENT{''.join(others)}"


def scan_step(report: Report) -> tuple[str, str]:
    """What to do now, and the command for it."""
    work, again = WorkList(report), report.command
    if commands := work.clean_commands():
        by_hand = "follow the other do: lines, " * bool(work.by_hand)
        return f"{by_hand}stop the application, and write a clean copy", commands[0]
    if work.by_hand:
        return "follow the do: lines, and scan again", again
    if any(result.verdict == CONTROL_FAILED for result in report.results):
        return "check the folder and the control, and scan again", again
    if report.census in report.results:
        return "search for the people who were erased", f"{again} --requests FILE"
    if report.unread:
        return (
            "make the unread files readable, or check them yourself and leave them out",
            f"{again} --exclude GLOB",
        )
    if not report.ok:
        return "settle what has no verdict, and scan again", again
    return "file the evidence", f"{again} --format markdown --receipt receipts.jsonl"


def selfcheck_step(report: Report) -> tuple[str, str]:
    results = [result for result in report.results if result.required]
    failing = list({result.name: None for result in results if report.fails(result)})
    if failing and report.baseline:
        run, _, baseline = report.command.rpartition(" --baseline ")
        return "mend it, or accept it", f"{run} --format json --output {baseline}"
    if (curable := [name for name in failing if name in BACKENDS]) and "--purge" not in report.command:
        is_plain = " --" not in report.command
        return "see what removes it", f"{command_line(*curable) if is_plain else report.command} --purge"
    if any(result.undecided for result in results) or len(curable) < len(failing):
        missing = any(result.verdict == NOT_INSTALLED for result in results)
        return "install it, and run again" if missing else "mend it, and run again", report.command
    return "look at a real store", command_line("scan", "FOLDER")


def closing_of(report: Report) -> list[str]:
    """The outcome, the next step, and last the command for it."""
    result, others_missing = tally(report), any(not result.required for result in report.results)
    if report.instrument != "ok":
        result, step, command = "no verdict, since the instrument is BROKEN", "mend it", report.command
    elif report.scope:
        step, command = scan_step(report)
        if report.census and report.census in report.results:
            result = f"the census finds {'deleted' if report.census.findings else 'no deleted'} records"
        result += f"; left out: {listed(report.scope['excluded'])}" if report.scope["excluded"] else ""
        return [f"Outcome: {result}.", f"Next: {step}:", unbroken(command)]
    elif list(rows_of(report)) == ["sqlite"] and others_missing and report.ok:
        result = f"only SQLite itself was checked, as no memory backend is installed in {this_python()}"
        step, command = "use your application's Python, or install some", f"pip install {CORE_PACKAGES}"
    else:
        step, command = selfcheck_step(report)
    return [f"Outcome: {result}. Next: {step}:", unbroken(command)]


def gate_section(report: Report) -> Section:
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
