"""Search a real store."""

from __future__ import annotations

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from ..model.errors import as_list, printable
from ..model.places import Gap, Reading, gap_lines
from ..model.results import ABSENT, CONTROL_FAILED, INCONCLUSIVE, PRESENT, Finding, Result
from ..process.environment import temporary_folder
from ..report.lines import FACTS_LEFT, NO_CENSUS, VECTORS_LEFT, command_line, utc_now, without_home
from ..report.report import Report, report_of
from ..stores.base import Count
from ..stores.explain import scan_findings
from .mask import Mask
from .requests import Request
from .search import Search, checked_search, roots_of
from .sheets import RequestSource
from .workers import ScanPool, read_roots

MOST_REPEATED = 3  # unread files that each result names; the report's `unread` has them all
IMAGE_NAME = r"(?i)\.(?:png|jpe?g|gif|webp|bmp|tiff?|hei[cf]|avif)$"


def value_result(
    name: str, needle: int, reading: Reading, mask: Mask, checked: list[str], counts: Iterable[Count] = ()
) -> Result:
    places = reading.places(needle)
    unread = [spot for spot in reading.gaps if spot.needle is None or (spot.needle == needle and not places)]
    findings = scan_findings(places, mask.show, counts) if places else []
    result = Result(name, checked=checked, findings=findings, problems=gap_lines(unread, mask.show))
    result.verdict = PRESENT if places else INCONCLUSIVE if unread else ABSENT
    return result


def person_result(name: str, person: Request, results: Sequence[Result]) -> Result:
    """`results` has one for each of their values."""
    result = Result(name, checked=["text", "index"], problems=list(person.unsearched))
    result.problems += [f"not searched: column {column!r} is too short" for column, _ in person.short_ids]
    for (column, _), part in zip(person.values, results):
        result.findings += [replace(finding, column=column) for finding in part.findings]
        result.problems += [f"{problem} (column {column})" for problem in part.problems]
    result.verdict = PRESENT if result.findings else INCONCLUSIVE if result.problems else ABSENT
    return result


def census_doubts(pool: ScanPool) -> list[str]:
    """Nobody has an erased person's embedding any more, or the wording of a fact about them."""
    left = [count for count in pool.counts if count.cause and count.number]
    doubts = [VECTORS_LEFT] * any(count.kind == "vector" or count.with_vectors for count in left)
    doubts = doubts or [FACTS_LEFT] * any(count.nameless for count in left)
    return doubts + [NO_CENSUS] * bool(pool.uncounted)


def census_result(pool: ScanPool, mask: Mask) -> Result:
    """Finding nothing shows only that no store that we know has marked anything deleted."""
    result = Result("census", problems=gap_lines(pool.uncounted, mask.show))
    counts = sorted(pool.counts, key=lambda count: count[:2])
    for one in (count for count in counts if count.number):
        if one.cause:
            finding = Finding(one.kind, mask.show(one.file), one.what, one.table, None, one.cause, one.number)
            result.findings.append(replace(finding, store=one.store, store_path=mask.show(one.root)))
        else:
            result.notes.append(f"{one.number} {one.what} in {mask.show(one.file)}")
    result.checked = sorted({count.what for count in counts})
    result.verdict = PRESENT if result.findings else INCONCLUSIVE
    return result


def readings_by_needle(whole: Reading) -> dict[int | None, Reading]:
    """What concerns every needle is under None."""
    readings: dict[int | None, Reading] = defaultdict(Reading)
    for hit in whole.hits:
        readings[hit[0]].hits.add(hit)
    for spot in whole.gaps:
        readings[spot.needle].gaps.add(spot)
    return readings


def needle_results(pool: ScanPool, search: Search, mask: Mask) -> list[Result]:
    """One for each person, value and vector, from what concerns it alone."""
    readings, needles = readings_by_needle(pool.reading), itertools.count()
    text_kinds, doubts = ["text"] if search.literal else ["text", "index"], census_doubts(pool)
    counts = defaultdict(list)
    for count in pool.counts:
        counts[count.root].append(count)

    def next_result(name: str, kinds: list[str]) -> Result:
        needle = next(needles)
        roots = {place.root for _, place in readings[needle].hits}
        return value_result(
            name, needle, readings[needle], mask, kinds, (c for r in roots for c in counts[r])
        )

    results = []
    for number, person in enumerate(search.requests.people, 1):
        shown = mask.show(person.label)
        name = person.label if shown == printable(person.label) else f"request {number}"  # it holds a value
        results.append(person_result(name, person, [next_result("", text_kinds) for _ in person.values]))
        withhold(results[-1], INCONCLUSIVE, doubts)
    results += [next_result(f"value {n + 1}", text_kinds) for n in range(len(search.values))]
    return results + [next_result(f"vector {n + 1}", ["vector"]) for n in range(len(search.vectors))]


def withhold(result: Result, verdict: str, problems: Sequence[str]) -> None:
    """Any problem takes the place of `absent`."""
    result.problems += problems
    if problems and result.verdict == ABSENT:
        result.verdict = verdict


def scope_of(pool: ScanPool, paths: Sequence[str], search: Search, mask: Mask) -> dict[str, Any]:
    """What was looked at, so that a report can stand alone. Each file is counted once."""
    names = {entry.name for entry in pool.listing.files}
    spots = {spot.file for spot in pool.reading.gaps if spot.needle is None}
    unread = {file if file in names else file.partition("!")[0] for file in spots}
    images = {name for name in names - unread if re.search(IMAGE_NAME, name)}
    control = len(search.needles()) - 1
    return {
        "time": utc_now(),
        "paths": [mask.show(without_home(path)) for path in paths],
        "excluded": [mask.show(glob) for glob in search.exclude],
        "left_out": sorted(map(mask.show, pool.listing.left_out)),
        "control_found": bool(pool.reading.places(control)) if search.controls else None,
        "files": {"read": len(names - unread - images), "unread": len(unread), "images": len(images)},
        "bytes": pool.total,
        "people": len(search.requests.people),
        "columns": list(search.requests.searched),
        "other_columns": [mask.show(column) for column in search.requests.passed_over],
    }


def scan_notes(pool: ScanPool, census: Result | None) -> Iterator[str]:
    """`census` is None where it is the result itself."""
    if others := len(pool.listing.passed_over):
        yield f"passed over: {others} pipes, sockets, devices or links that lead nowhere"
    if pool.literal:
        yield "--literal: a plain byte search; other cases, encodings and indexes were not searched"
    if census:
        yield from (f"census: {f.count} {f.where} in {f.file}" for f in census.findings)
        yield from (f"census: {line}" for line in census.notes + census.problems)


def cleaning_commands(
    roots: dict[str, str], given: Sequence[str], search: Search, mask: Mask
) -> dict[str, str]:
    """For the name of each root, a `clean` that runs as it stands."""
    commands, typed = {}, {os.path.realpath(path): path for path in given}
    for root, name in roots.items():
        path = typed.get(root, root)
        source = os.path.normpath(path if os.path.isdir(root) else os.path.dirname(path))
        is_nameless = os.path.basename(source) in ("", ".", "..") or without_home(source) == "~"
        beside = os.path.normpath(os.path.join(source, "../data")) if is_nameless else source
        free = (f"{beside}.clean{number or ''}" for number in itertools.count())
        words = [source, next(dest for dest in free if not os.path.lexists(dest)), *search.lasting]
        commands[mask.show(name)] = command_line("clean", *(mask.show(without_home(w)) for w in words))
    return commands


def run_scan(
    paths: Sequence[Any],
    search: Search,
    progress: bool = False,
    shown_as: Any = None,
    avoid: Sequence[Any] = (),
) -> Report:
    """Scan with checked arguments. A lone folder may be `shown_as` another path.

    No scratch file is made under the paths, or under those to `avoid`.
    """
    mask = search.mask()
    roots = roots_of(paths, mask)
    given = [os.fsdecode(path) for path in (paths if shown_as is None else [shown_as])]
    temp, notes = temporary_folder([*(root for root in roots if root != os.sep), *avoid])
    pool, faults = read_roots(roots, search.needles(), search.literal, progress, search.exclude, temp)
    spots = [spot for spot in pool.reading.gaps if spot.needle is None]
    unread_files, unread = {spot.file for spot in spots}, gap_lines(spots, mask.show)
    pool.uncounted = {spot for spot in pool.uncounted if spot.file not in unread_files}  # said once
    if len(unread) > MOST_REPEATED + 1:
        unread[MOST_REPEATED:] = [f"and {len(unread) - MOST_REPEATED:,} more, which `unread` lists"]
    scope, census = scope_of(pool, given, search, mask), census_result(pool, mask)
    results = needle_results(pool, search, mask)
    notes += scan_notes(pool, census if results else None)
    if not results:
        looked_at = "; ".join(census.checked) or "no store that the census knows"
        census.notes.append(f"looked at: {looked_at}. A census never says absent")
    for result in results or [census]:
        withhold(result, INCONCLUSIVE, unread)
        if scope["control_found"] is False and result.verdict == ABSENT:
            withhold(result, CONTROL_FAILED, ["the control was not found"])
    if any(result.name != person.label for result, person in zip(results, search.requests.people)):
        notes.append("a label that holds a value is not printed; `request N` is the Nth person in the file")
    report = report_of("scan", faults, results or [census], [*notes, *search.notes])
    report.scope, report.census, report.shared_problems = scope, census, set(unread)
    report.unread = sorted({Gap(mask.show(spot.file), spot.code, spot.reason) for spot in spots})
    report.options = [mask.show(without_home(word)) for word in search.words]
    report.command = command_line("scan", *scope["paths"], *report.options)
    report.cleaning = cleaning_commands(roots, given, search, mask)
    return report


def scan(
    *paths: str | os.PathLike[str],
    values: Iterable[str] | str = (),
    vectors: Iterable[Sequence[float]] = (),
    requests: RequestSource | None = None,
    columns: Iterable[str] | str | None = None,
    label: str | None = None,
    exclude: Iterable[str] | str = (),
    control: str | None = None,
    literal: bool = False,
    allow_present: bool = False,
    progress: bool = False,
) -> Report:
    """Search real files, read-only, for people, values and vectors. With none, take a census.

    `requests` is the path of a CSV file, or a dict for each person. `control` is a value that is
    known to be there. Raises UsageError on wrong use.
    """
    search = checked_search(
        values=values, vectors=vectors, requests=requests, columns=columns, label=label,
        exclude=exclude, control=control, literal=literal,
    )  # fmt: skip
    report = run_scan([path for items in paths for path in as_list(items)], search, progress)
    report.allow_present = allow_present
    return report
