"""Give each place its cause, and make a finding of it."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from ..model.places import Place
from ..model.results import KINDS, Finding
from .base import Cause, Count, Store
from .lance.history import OLD_VERSION
from .records.base import RECORD_CAUSES
from .sqlite.store import SQLiteStore
from .table import CAUSES, STORE_KINDS


def cause_at(place: Place) -> Cause | None:
    """A cause needs its store to be recognised."""
    kind = STORE_KINDS.get(place.store, Store)
    causes = (*RECORD_CAUSES, *kind.causes, *(SQLiteStore.causes if kind.tables else ()))
    return next((cause for cause in causes if cause.fits(place)), None)


def finding_at(place: Place, cause: Cause | None, show: Callable[[str], str]) -> Finding:
    where, table = show(place.where or "file contents"), place.table and show(place.table)
    finding = Finding(place.kind, show(place.file), where, table, place.live, cause.id if cause else None)
    finding = replace(finding, row=place.row, spelling=place.spelling or None)
    finding = replace(finding, records=place.records, record_kind=place.record_kind)
    finding = replace(finding, removal=place.removal, obstacle=place.obstacle)
    return replace(finding, store=place.store, store_path=show(place.root or ".")) if place.store else finding


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(set(findings), key=lambda f: (f.file, f.where, KINDS.index(f.kind)))


def trial_findings(places: Iterable[Place], show: Callable[[str], str], deleted: bool) -> list[Finding]:
    """In a scratch store, where the API has said whether the record is `deleted`."""
    causes = {place: cause_at(place) for place in places}
    return in_order(
        finding_at(p, c if c and (deleted or not c.also_live) else None, show) for p, c in causes.items()
    )


def scan_findings(
    places: Sequence[Place], show: Callable[[str], str], counts: Iterable[Count]
) -> list[Finding]:
    """In a user's stores, where each store has to show for itself that the record was deleted."""
    causes = {place: cause_at(place) for place in places}
    with_live_row = {(p.store, p.root) for p, cause in causes.items() if p.live and not cause}
    deleted = Counter[tuple[str, Any]]()
    for count in counts:
        deleted[count.root, count.cause] += count.number

    def finding(place: Place, cause: Cause | None) -> Finding:
        if cause and cause.also_live:
            # An old version may hold a row that was moved to another file, and deleted only there.
            is_gone = place.role == OLD_VERSION and (place.store, place.root) not in with_live_row
            if deleted.get((place.root, cause.id)) == 0 and not is_gone:  # the census saw nothing deleted
                return replace(finding_at(place, None, show), live=True)
            shown = STORE_KINDS[place.store].shows_live or deleted[place.root, cause.id]
            cause = cause if shown and (place.store, place.root) not in with_live_row else None
        return finding_at(place, cause, show)

    return in_order(itertools.starmap(finding, causes.items()))


def is_by_chance(finding: Finding) -> bool:
    return finding.cause in CAUSES and CAUSES[finding.cause].by_chance
