"""The verdict, from what was seen before and after the delete."""

from __future__ import annotations

from typing import NamedTuple

from ..model.errors import PICTURE
from ..model.places import KEY, Gap, Place, gap_lines
from ..model.results import (
    ABSENT,
    COMPACTION_FAILED,
    CONTROL_FAILED,
    INCONCLUSIVE,
    KINDS,
    PRESENT,
    TrialResult,
)
from ..stores.backend import Record, ids_of
from ..stores.findings import trial_findings
from ..stores.markers import TrialRecords

PART_OF = {"text": "text", "index": "text", "vector": "vector"}  # kind of residue -> part of a record


class Sighting(NamedTuple):
    """One look at a store: through its API, and at its files."""

    api: dict[str, list[str]]  # surface -> record ids
    places: dict[str, list[Place]]  # record id -> where it is
    gaps: set[Gap]

    def shows(self, record: Record, format: str | None = None) -> set[str]:
        """The parts of a record (text, vector, key) that are on disk."""
        places = [p for p in self.places.get(record.id, ()) if format in (None, p.format)]
        return {"key" if place.region == KEY else PART_OF[place.kind] for place in places}


class Judge:
    """Holds a sighting against the calibration: what could be seen before the delete."""

    def __init__(self, records: TrialRecords, before: Sighting, known_parts: set[str]) -> None:
        """`known_parts` are those that the store is known to keep of a record, seen or not."""
        self.records, self.before, self.targets = records, before, set(ids_of(records.targets))
        self.parts = known_parts.union(*map(before.shows, records.watched))
        self.unseen: dict[str, str] = {}
        for part in sorted(self.parts):
            if count := sum(part not in before.shows(record) for record in records.watched):
                share = f"{count} of {len(records.watched)} records"
                self.unseen[part] = f"the {part} was not visible on disk before the delete ({share})"

    def verdict(self, now: Sighting, compaction_fault: str = "") -> TrialResult:
        """The first that applies."""
        result = self.residue(now)
        if lost := self.control_fault(now):
            result.verdict, result.problems = CONTROL_FAILED, [lost]
        elif compaction_fault:
            result.verdict, result.problems = COMPACTION_FAILED, [compaction_fault]
        elif result.recovered:
            result.verdict, blind = PRESENT, self.gaps_in(now)
            result.problems = gap_lines(blind, self.records.show)
            unseen = sorted({(gap.file, gap.code) for gap in blind})
            result.unseen = [{"file": self.records.show(file), "code": code} for file, code in unseen]
            result.notes = list(self.unseen.values())
        else:
            result.problems = [*self.unseen.values(), *gap_lines(self.gaps_in(now), self.records.show)]
            result.verdict = INCONCLUSIVE if result.problems else ABSENT
        return result

    def residue(self, now: Sighting) -> TrialResult:
        surfaces = [surface for surface, ids in now.api.items() if self.targets.intersection(ids)]
        on_disk = {id for id in self.targets if now.places.get(id)}
        places = [place for id in on_disk for place in now.places[id]]
        return TrialResult(
            api_returns=surfaces,
            findings=trial_findings(places, self.records.show, deleted="query" not in surfaces),
            recovered=len(self.targets & on_disk.union(*now.api.values())),
            checked=[kind for kind in KINDS if PART_OF[kind] in self.parts - self.unseen.keys()],
        )

    def control_fault(self, now: Sighting) -> str:
        if now.api and self.records.control.id not in now.api["query"]:
            return "the API does not return the control"
        if self.before.shows(self.records.control) and not now.shows(self.records.control):
            return "the control is no longer on disk"
        return ""

    def gaps_in(self, now: Sighting) -> list[Gap]:
        lost = self.before.shows(self.records.control) - now.shows(self.records.control)
        problems = [
            Gap("", f"control-{part}", f"the control's {part} is no longer visible on disk")
            for part in sorted(lost)
        ]
        if self.before.api and not self.targets.issubset(self.before.api["query"]):
            problems.append(Gap("", "api", "the API did not return every target before the delete"))
        formats = {spot.format for spot in now.gaps if spot.format}
        calibrated = {format for format in formats if self.vouches_for(format, now)}
        return problems + [gap for gap in now.gaps if gap.format not in calibrated and gap.code != PICTURE]

    def vouches_for(self, format: str, now: Sighting) -> bool:
        """A format hides nothing if every record was seen in it, and the control still is."""
        control = self.records.control
        seen = all(self.before.shows(record, format) for record in self.records.watched)
        return seen and self.before.shows(control, format) <= now.shows(control, format)
