"""Known, new and gone residue."""

from __future__ import annotations

import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ..model.errors import (
    DAMAGED,
    IN_DOUBT,
    OPAQUE,
    PAST_LIMIT,
    UNAVAILABLE,
    UNKNOWN_BYTES,
    UsageError,
    describe,
)
from ..model.results import (
    ABSENT,
    NOT_INSTALLED,
    PRESENT,
    Finding,
    TrialResult,
    file_pattern,
    without_stale_copies,
)
from ..stores.backend import release_numbers
from ..stores.findings import is_by_chance
from ..stores.table import BACKENDS, CAUSES
from .session import BackendSession, Plan

RowKey = tuple[str, str, str]  # name, scenario and way
Residue = dict[str, str]  # what is compared -> how it is shown
LARGEST_BASELINE = 16 << 20


class Baseline(NamedTuple):
    """An earlier report of the self-check."""

    release: str
    rows: dict[RowKey, Residue | None]  # None where the row was not PRESENT
    measured: set[RowKey]  # those that had a verdict


def without_numbers(text: str) -> str:
    return re.sub(r"\*[*\d]*|(?<!sqlite)\d[*\d]*", "*", file_pattern(text))


# A report of 0.1.0 has only the sentence for what was not seen. The first pattern found gives its code.
RELEASED_WORDING = {
    "control-key": "^the control's key",
    "control-text": "^the control's text",
    "control-vector": "^the control's vector",
    "api": "^the API did not return",
    OPAQUE: "is not read;|may be compressed|encrypted|pip install|unpack it first|tokenizer|only FTS5",
    PAST_LIMIT: "past the limit|is nested more than|its log has over",
    IN_DOUBT: "may be chance",
    DAMAGED: "damaged|cut off|was not found|page|row is longer|number is too long",
    UNAVAILABLE: "",
}


def migrate_row(row: dict[str, Any]) -> None:
    """Give a row of 0.1.0 its codes. Nothing else reads a problem's words."""
    row["unseen"] = []
    for problem in row.get("problems", ()):
        file, named, reason = problem.partition(": ")
        code = next(code for code, words in RELEASED_WORDING.items() if re.search(words, reason or file))
        row["unseen"].append({"file": file if named else "", "code": code})


def unseen_key(file: str, code: str) -> str:
    return f"not seen: {file} ({code})" if file else f"not seen: {code}"


def residue_keys(
    findings: Sequence[Finding], api_returns: Iterable[str], unseen: Iterable[dict[str, str]]
) -> Residue:
    """What a baseline compares. Which table a freed page last belonged to is chance."""
    keys = {text: text for text in map("the API returns it ({})".format, api_returns)}
    varying = [f for f in findings if f.cause in CAUSES and CAUSES[f.cause].place_varies]
    keys.update((text, text) for text in (f"{f.kind} in {str(f.cause).split('.')[0]}" for f in varying))
    for finding in (f for f in without_stale_copies(findings) if not (is_by_chance(f) or f in varying)):
        table = "leftover bytes" if finding.live is False else finding.table
        start, end = f"{finding.kind} in ", f" ({table})" if table else ""
        keys[start + without_numbers(finding.file) + end] = start + file_pattern(finding.file) + end
    for file, code in ((spot["file"], spot["code"]) for spot in unseen if spot["code"] != IN_DOUBT):
        keys[unseen_key(without_numbers(file), code)] = unseen_key(file_pattern(file), code)
    return keys


def as_known(unseen: Iterable[dict[str, str]], old: Residue) -> Iterator[dict[str, str]]:
    """A file that was not read at all is no new gap when a later release reads a part of it."""
    for spot in unseen:
        codes = (OPAQUE, DAMAGED) if spot["code"] == UNKNOWN_BYTES else (OPAQUE,)
        known = (code for code in codes if unseen_key(without_numbers(spot["file"]), code) in old)
        yield {**spot, "code": next(known, spot["code"])}


def baseline_in(report: dict[str, Any]) -> Baseline:
    if report["schema"] != 1 or report["instrument"] != "ok":
        raise UsageError("--baseline needs a report of schema 1 whose instrument was ok")
    if "scope" in report or not all(row.get("scenario") for row in report["results"]):
        raise UsageError("--baseline takes a report of the self-check, not of scan")
    known = Baseline(str(report.get("environment", {}).get("tool")), {}, set())
    for row in (row for row in report["results"] if row["verdict"] != NOT_INSTALLED):
        if "unseen" not in row:
            migrate_row(row)
        findings = [
            Finding(f["kind"], f["file"], "", f.get("table"), f.get("live"), f.get("cause"))
            for f in row["findings"]
        ]
        key, is_present = (row["name"], row["scenario"], row["delete"]), row["verdict"] == PRESENT
        known.rows[key] = residue_keys(findings, row["api_returns"], row["unseen"]) if is_present else None
        if is_present or row["verdict"] == ABSENT:
            known.measured.add(key)
    return known


def load_baseline(path: str | os.PathLike[str]) -> Baseline:
    try:
        with open(path, "rb") as file:
            data = file.read(LARGEST_BASELINE + 1)
        if len(data) > LARGEST_BASELINE:
            raise UsageError(f"--baseline {path} is over the limit of {LARGEST_BASELINE >> 20} MiB")
        return baseline_in(json.loads(data))
    except OSError as error:
        raise UsageError(f"--baseline {path}: {describe(error)}") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise UsageError(f"--baseline {path} is not a report made with --format json") from None


def sort_residue(result: TrialResult, old: Residue | None) -> dict[str, list[str]]:
    now = residue_keys(result.findings, result.api_returns, as_known(result.unseen or (), old or {}))
    if old is None and result.verdict == PRESENT and not now:
        now = {"": "stray process memory"}
    old = old or {}
    return {
        "known": sorted(now[key] for key in now if key in old),
        "new": sorted(now[key] for key in now if key not in old),
        "gone": sorted(old[key] for key in old if key not in now),
    }


def compare(
    results: list[TrialResult], known: Baseline, sessions: Sequence[BackendSession], plan: Plan
) -> None:
    """Sort each result's residue into known, new and gone, and add the rows that are due and missing."""
    named, had = sessions[0].named, {name for name, _, _ in known.rows}
    names = {session.name for session in sessions} if named else had  # a run that names none stands for all
    due = known.rows.keys() & set(itertools.product(names, plan.scenarios, plan.ways))
    release = release_numbers(known.release)
    newer = {name for name, kind in BACKENDS.items() if release and release_numbers(kind.since) > release}
    for result in results:
        key = (result.name, result.scenario or "", result.delete or "")
        result.required |= key in due
        due.discard(key)
        if result.required and not named and result.name in newer - had:
            result.required = False
            result.notes.append(
                f"newer than the baseline's release {known.release}; name it to make it count"
            )
        elif result.verdict in (PRESENT, ABSENT):
            result.baseline = sort_residue(result, known.rows.get(key))
    for name, scenario, way in sorted(due):
        problem = "the baseline has this row, and this run lacks it"
        results.append(TrialResult(name, scenario=scenario, delete=way, problems=[problem]))
