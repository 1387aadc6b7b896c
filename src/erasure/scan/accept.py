"""--accept 'PLACE=REASON': places that are searched, and whose findings the user answers for."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..model.errors import UsageError
from ..model.patterns import PlacePattern, parse_place
from ..model.results import Finding
from ..model.values import as_list

PLACE_AND_REASON = r"((?:\[=\]|[^=])*)=(.*)"  # an = in brackets belongs to the place


class Acceptance(NamedTuple):
    place: PlacePattern
    reason: str


def checked_acceptances(given: Mapping[str, str] | Iterable[str] | str) -> list[Acceptance]:
    """From PLACE=REASON, or a dict of the two. No message repeats them: they may hold a value."""
    if isinstance(given, Mapping):
        pairs = list(given.items())
    else:
        parts = (re.fullmatch(PLACE_AND_REASON, str(text), re.S) for text in as_list(given))
        pairs = [(part[1], part[2]) if part else ("", "") for part in parts]
    if not all(isinstance(reason, str) and reason.strip() for _, reason in pairs):
        raise UsageError("--accept takes PLACE=REASON, such as 'backups/*=expires after 30 days'")
    return [Acceptance(parse_place(str(place).strip(), "--accept"), why.strip()) for place, why in pairs]


class Acceptor:
    """Gives the reason for what lies in an accepted place, and remembers which places were of `use`."""

    def __init__(self, accepted: Sequence[Acceptance]) -> None:
        self.accepted, self.used = accepted, set[Acceptance]()

    def reason_for(self, file: str, table: str | None = None, record: str | None = None) -> str:
        covering = [one for one in self.accepted if one.place.covers(file, table, record)]
        self.used.update(covering)
        return covering[0].reason if covering else ""

    def marked(self, finding: Finding) -> list[Finding]:
        """It is split where only some of its records are accepted."""
        if not finding.records or not self.accepted:
            return [replace(finding, accepted=self.reason_for(finding.file, finding.table))]
        by_reason = defaultdict(list)
        for record in finding.records:
            by_reason[self.reason_for(finding.file, finding.table, record)].append(record)
        parts = [replace(finding, accepted=why, records=tuple(some)) for why, some in by_reason.items()]
        return [
            replace(part, count=len(part.records)) if part.count and parts[1:] else part for part in parts
        ]
