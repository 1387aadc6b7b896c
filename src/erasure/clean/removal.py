"""--remove: find the records in SOURCE, and take them out of the copy before the remedies run."""

from __future__ import annotations

import math
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from ..model.errors import StepFailed, without_paths
from ..model.patterns import PlacePattern, pasteable_place
from ..process.child import Child
from ..process.environment import temporary_folder
from ..scan.records import SurveyService, question_for, surveying
from ..scan.search import Search
from ..scan.workers import read_roots
from ..stores.chroma.files import CHROMA_DATABASE
from ..stores.records.base import WHOLE_THING
from ..stores.records.choice import Batch, Choice
from ..stores.records.found import Home
from ..stores.records.whole import WholeFile
from ..stores.sqlite.store import SQLiteStore, has_database
from .copy import Copy, differences, remove_tree, stamps_in
from .plan import CLEANED, PLANNED, Unit, owned_files
from .remedies import NotWritten


class ChoiceService(SurveyService):
    """Reads SOURCE, in a child."""

    def choose(
        self, source: Path, remove: list[PlacePattern], accept: list[PlacePattern], refused: dict[str, str]
    ) -> list[Batch]:
        """`refused` maps the root of each store that will not be cleaned to the reason."""

        def refusal(home: Home) -> str:
            if not home.path.is_relative_to(source):
                return "it lies outside SOURCE, behind a link"
            if home.container == WholeFile.__name__ and home.path != source / home.name:
                return "it is reached through a link, and may have other names"
            root = str(home.path.parent if home.path.name == CHROMA_DATABASE else home.path)
            return f"its store is left unchanged: {refused[root]}" if root in refused else ""

        gaps = sorted(self.survey.unnamed | self.survey.uncounted)
        unread = [gap for gap in gaps if any(place.reaches(gap.file) for place in remove)]
        held = [
            Batch(Home(gap.file, source / gap.file, ""), "", "file", [WHOLE_THING], gap.reason)
            for gap in unread
        ]
        return [*Choice(self.survey, remove, accept, refusal).batches(), *held]


class RemovalService:
    """Changes the copy, in a child."""

    def remove(self, home: Home, chosen: dict[str, set[str]], work: Path) -> list[str]:
        work.mkdir(0o700)
        if has_database(str(home.path)):  # before opening it drops a damaged -wal
            SQLiteStore(home.path).check_whole()
        notes = home.open().remove(chosen, work)
        remove_tree(work)
        return notes


class Removal:
    """The parent's side."""

    def __init__(self, source: Path, places: Sequence[PlacePattern], units: Sequence[Unit]) -> None:
        self.source, self.places, self.units = source, places, units
        self.batches: list[Batch] = []
        self.of_documents: set[PlacePattern] = set()  # places that a docstore's own remedy sees to

    def plan(self, search: Search, progress: bool) -> None:
        """By the same search as a scan's, so that what goes is what that has shown."""
        temp, _ = temporary_folder([str(self.source)])
        pool, faults = read_roots(
            {str(self.source): ""}, search.needles(), False, progress, search.exclude, temp
        )
        if faults:
            raise NotWritten(f"the search cannot be trusted to choose records: {faults[0]}")
        left = (unit for unit in self.units if unit.state != PLANNED)
        refused = {str(unit.stores[0].root): "; ".join(unit.notes) for unit in left}
        accepted = [acceptance.place for acceptance in search.accepted]
        with surveying(ChoiceService, question_for(pool, search), temp) as surveyor:
            self.batches = surveyor.choose(self.source, list(self.places), accepted, refused)

    def chosen(self) -> dict[Home, dict[str, set[str]]]:
        """What is in a folder comes before the folder."""
        homes: dict[Home, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for batch in sorted(self.batches, key=lambda batch: batch.home.path, reverse=True):
            if not batch.reason:
                homes[batch.home][batch.table].update(batch.ids)
        return homes

    def units_touched(self) -> list[Unit]:
        paths = {home.path for home in self.chosen()}
        owned = owned_files(self.units, paths)
        return [unit for unit in self.units if owned[unit] or unit.stores[0].root in paths]

    def carry_out(self, copy: Copy, stopping: threading.Event) -> Iterator[str]:
        """Yields notes. After any failure the copy may be half done, so there is no DEST."""
        before, work = stamps_in(copy.top), copy.top.with_name("work")
        with closing(Child(RemovalService, stopping, copy.top.with_name("home"))) as child:
            for home, chosen in self.chosen().items():
                in_copy = home._replace(path=copy.top / home.path.relative_to(self.source))
                try:
                    notes = child.proxy(RemovalService, math.inf).remove(in_copy, dict(chosen), work)
                except StepFailed as error:
                    raise NotWritten(f"--remove failed: {home.name}: {without_paths(str(error))}") from None
                yield from (f"{home.name}: {note}" for note in notes)
        touched = {self.source / name for name in differences(before, stamps_in(copy.top))}
        touched -= {home.path for home in self.chosen()}
        if strays := touched.difference(*owned_files(self.units_touched(), touched).values()):
            raise NotWritten(f"the proof failed: --remove changed {min(strays).relative_to(self.source)}")

    def check_purged(self) -> None:
        """A store whose remedy gave up was copied again, with the records that were to go."""
        for unit in (unit for unit in self.units_touched() if unit.state != CLEANED):
            raise NotWritten(f"--remove names a store that cannot be cleaned: {unit.path}: {unit.notes[0]}")

    def place_of(self, batch: Batch, id: str) -> PlacePattern | None:
        return next((place for place in self.places if place.covers(batch.home.name, batch.table, id)), None)

    def idle_places(self) -> list[PlacePattern]:
        def is_idle(place: PlacePattern) -> bool:
            reached = (batch for batch in self.batches if place.reaches(batch.home.name))
            return not any(place.covers(one.home.name, one.table, id) for one in reached for id in one.ids)

        return [place for place in self.places if is_idle(place) and place not in self.of_documents]

    def entries(self, show: Callable[[str], str], in_full: bool) -> list[dict[str, Any]]:
        """For the report. What went is only counted, by the PLACE that named it: a receipt outlives it."""
        entries, counts = [], Counter[tuple[str, str]]()
        for batch in self.batches:
            place = pasteable_place(show(batch.home.name), show(batch.table))
            if in_full or batch.reason:
                entry = {"place": place, "record_kind": batch.kind, "count": len(batch.ids)}
                entries.append(
                    {**entry, "records": list(map(show, batch.ids)), "kept": show(batch.reason) or None}
                )
            else:
                named = (self.place_of(batch, id) for id in batch.ids)
                counts.update((show(one.text) if one else place, batch.kind) for one in named)
        counted = ({"place": place, "record_kind": kind, "count": n} for (place, kind), n in counts.items())
        return [*counted, *entries]
