"""Search a real store."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ..model.errors import PICTURE
from ..model.patterns import SQLITE_SIDE_FILE
from ..model.results import ABSENT, ScanResult
from ..model.values import NAME, as_list
from ..process.environment import temporary_folder
from ..report.commands import command_line, without_home
from ..report.lines import utc_now
from ..report.report import Report
from .records import name_records
from .results import ScanResults
from .search import Search, checked_search, roots_of
from .sheets import RequestSource
from .steps import Advisor
from .workers import ScanPool, read_roots

IMAGE_NAME = r"(?i)\.(?:png|jpe?g|gif|webp|bmp|tiff?|hei[cf]|avif)$"


def file_counts(pool: ScanPool) -> dict[str, int]:
    """Each file is counted once."""
    names = {entry.name for entry in pool.listing.files}
    gaps = {gap.file for gap in pool.reading.gaps if gap.needle is None and gap.code != PICTURE}
    unread = {file if file in names else file.partition("!")[0] for file in gaps}
    images = {name for name in names - unread if re.search(IMAGE_NAME, name)}
    return {"read": len(names - unread - images), "unread": len(unread), "images": len(images)}


def scope_of(pool: ScanPool, paths: Sequence[str], seen: ScanResults) -> dict[str, Any]:
    """What was looked at, so that a report can stand alone."""
    search, show = seen.search, seen.show
    return {
        "time": utc_now(),
        "paths": [show(without_home(path)) for path in paths],
        "excluded": [show(glob) for glob in search.exclude],
        "left_out": sorted(map(show, pool.listing.left_out)),
        "accepted": [
            {"place": show(one.place.text), "reason": show(one.reason), "used": one in seen.acceptor.used}
            for one in search.accepted
        ],
        "control_found": seen.control_found,
        "files": file_counts(pool),
        "bytes": pool.total,
        "people": len(search.requests.people),
        "columns": list(search.requests.searched),
        "other_columns": [show(column) for column in search.requests.passed_over],
    }


def scan_notes(pool: ScanPool, search: Search, results: Sequence[ScanResult]) -> Iterator[str]:
    if others := len(pool.listing.passed_over):
        yield f"passed over: {others} pipes, sockets, devices or links that lead nowhere"
    if search.literal:
        yield "--literal: a plain byte search; other cases, encodings and indexes were not searched"
    if any(result.name != person.label for result, person in zip(results, search.requests.people)):
        yield "a label that holds a value is not printed; `request N` is the Nth person in the file"
    if any(person.short_ids for person in search.requests.people):
        yield "an id as short as 42 counts only under a column or key such as user_id"
    yield from search.notes


def stores_seen(pool: ScanPool) -> list[tuple[str, str]]:
    """(kind, path) of those that hold a value or deleted records."""
    stores = {(place.store, place.root or ".") for _, place in pool.reading.hits if "!" not in place.file}
    stores |= {(count.store, count.root) for count in pool.counts if count.number and count.cause}
    freed = (gap.file for gap in pool.reading.gaps if gap.freed and "!" not in gap.file)
    stores |= {("sqlite", re.sub(SQLITE_SIDE_FILE, "", file)) for file in freed}
    return sorted(store for store in stores if store[0] and not store[1].startswith(".."))


def run_scan(
    paths: Sequence[Any],
    search: Search,
    progress: bool = False,
    shown_as: Any = None,
    avoid: Sequence[Any] = (),
) -> Report[ScanResult]:
    """Scan with checked arguments. A lone folder may be `shown_as` another path.

    No scratch file is made under the paths, or under those to `avoid`.
    """
    mask = search.mask()
    roots = roots_of(paths, mask)
    given = [os.fsdecode(path) for path in (paths if shown_as is None else [shown_as])]
    temp, notes = temporary_folder([*(root for root in roots if root != os.sep), *avoid])
    pool, faults = read_roots(roots, search.needles(), search.literal, progress, search.exclude, temp)
    name_records(pool, search, temp)
    seen = ScanResults(pool, search, mask, faults)
    results, census = seen.of_needles(), seen.of_census()
    if not results:
        looked_at = "; ".join(census.checked) or "no store of a known kind"
        census.notes.append(
            f"A census counts deleted records, and never says absent. It looked at: {looked_at}"
        )
    report = Report("scan", results or [census], faults)
    report.notes += [*notes, *scan_notes(pool, search, results)]
    report.scope, report.census, report.unread = scope_of(pool, given, seen), census, seen.unread
    report.uncounted = seen.uncounted if search.requests.people or not results else []
    values = (pair for person in search.requests.people for pair in person.values)
    report.name_columns = {column for column, value in values if value.kind == NAME}
    report.has_user_ids = bool(search.requests.user_ids)
    report.command = command_line("scan", *report.scope["paths"], *search.options(mask.show))
    advisor = Advisor(report, roots, given, search, mask)
    if (stores := stores_seen(pool)) and any(result.verdict != ABSENT for result in report.results):
        advisor.ask_stores(stores)
    report.next_step = advisor.next_step()
    return report


def scan(
    *paths: str | os.PathLike[str],
    values: Iterable[str] | str = (),
    vectors: Iterable[Sequence[float]] = (),
    requests: RequestSource | None = None,
    columns: Iterable[str] | str | None = None,
    label: str | None = None,
    exclude: Iterable[str] | str = (),
    accept: Mapping[str, str] | Iterable[str] | str = (),
    control: str | None = None,
    literal: bool = False,
    allow_present: bool = False,
    progress: bool = False,
) -> Report[ScanResult]:
    """Search real files, read-only, for people, values and vectors. With none, take a census.

    `requests` is the path of a CSV or .xlsx file, or a dict for each person. `accept` maps places to the
    reasons why what they hold may stay. `control` is a value that is known to be there.
    Raises UsageError on wrong use.
    """
    search = checked_search(
        values=values, vectors=vectors, requests=requests, columns=columns, label=label,
        exclude=exclude, accept=accept, control=control, literal=literal,
    )  # fmt: skip
    report = run_scan([path for items in paths for path in as_list(items)], search, progress)
    report.allow_present = allow_present
    return report
