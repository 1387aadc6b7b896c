"""The one command that gets the user further after a self-check."""

from __future__ import annotations

from collections.abc import Sequence

from ..model.results import NOT_INSTALLED, TrialResult
from ..report.commands import Step, command_line
from ..report.lines import rows_of, this_python
from ..report.report import Report
from ..stores.table import BACKENDS

CORE_PACKAGES = "chromadb mem0ai lancedb qdrant-client inspeximus"


def selfcheck_step(report: Report[TrialResult], options: Sequence[str], baseline: str, purged: bool) -> Step:
    """`options` are those of the run, without its backends and its baseline."""
    results = [result for result in report.results if result.required]
    names = [name for name in rows_of(report) if name in BACKENDS]
    failing = list({result.name: None for result in results if report.fails(result)})
    curable = [name for name in failing if name in BACKENDS]
    if report.instrument != "ok":
        return Step("mend what is said above, and run again", report.command)
    if list(rows_of(report)) == ["sqlite"] and len(results) < len(report.results) and report.ok:
        words = f"no memory backend is installed in {this_python()}, so only SQLite itself was checked"
        return Step(
            f"{words}. Use your application's Python, or install some", f"pip install {CORE_PACKAGES}"
        )
    if failing and baseline:
        saving = command_line(*names, *options, "--format", "json", "--output", baseline)
        return Step("mend it, or save it as known", saving)
    if curable and not purged:
        return Step(
            "see what removes it", command_line(*(names if options else curable), *options, "--purge")
        )
    if any(result.verdict == NOT_INSTALLED for result in results):
        return Step("install it, and run again", report.command)
    if any(result.undecided for result in results) or curable != failing:
        return Step("mend it, and run again", report.command)
    return Step("look at a real store", command_line("scan", "--help"))
