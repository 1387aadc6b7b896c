"""Decide which of the records that were found go. None goes from a place that the user did not name."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ...model.patterns import PlacePattern
from ...model.results import BY_RECORD
from .dependents import Dependents
from .found import BY_OWNER, Alike, Home
from .survey import Survey


class Batch(NamedTuple):
    """Some records of one place. They go, unless there is a reason why not."""

    home: Home
    table: str
    kind: str
    ids: list[str]
    reason: str = ""


class Choice:
    """`refusal` says why nothing can be removed from a home, if that is so."""

    def __init__(
        self,
        survey: Survey,
        remove: Sequence[PlacePattern],
        accept: Sequence[PlacePattern],
        refusal: Callable[[Home], str],
    ) -> None:
        self.survey, self.remove, self.accept = survey, remove, accept
        self.going: dict[Alike, list[str]] = defaultdict(list)
        self.held: list[Batch] = []
        self.left: list[Alike] = []  # neither to go nor accepted
        for alike, ids in survey.found.items():
            self.sort(alike, ids, refusal)
        for home in {alike.home for alike in self.going if alike.kind == "collection"}:
            self.keep_filled_collections(home)
        self.keep_links()
        for home in {alike.home for alike in self.going if alike.kind == "row"}:
            self.follow_cascades(home)
        self.keep_filled_folders()

    def is_accepted(self, home: Home, table: str, id: str) -> bool:
        return any(place.covers(home.name, table, id) for place in self.accept)

    def sort(self, alike: Alike, ids: list[str], refusal: Callable[[Home], str]) -> None:
        home, table = alike.home, alike.table
        places = [place for place in self.remove if place.reaches(home.name)]
        refused, held, is_left = refusal(home) if places else "", [], False
        for id in (id for id in ids if not self.is_accepted(home, table, id)):
            naming = [place for place in places if place.covers(home.name, table, id)]
            is_allowed = any(place.record or alike.removal != BY_RECORD for place in naming)
            if is_allowed and alike.removal and not refused:
                self.going[alike].append(id)
            else:
                is_left = True
                held += [id] if naming else []
        if held:
            self.held.append(Batch(home, table, alike.kind, held, refused or alike.reason))
        if is_left:
            self.left.append(alike)

    def hold(self, alike: Alike, reason: str) -> None:
        self.held.append(Batch(alike.home, alike.table, alike.kind, self.going.pop(alike), reason))

    def names(self, home: Home) -> set[tuple[str, str]]:
        return {(alike.table, id) for alike, ids in self.going.items() if alike.home == home for id in ids}

    def keep_filled_collections(self, home: Home) -> None:
        going = self.names(home)
        records = self.survey.containers[home].records()
        filled = {one.table for one in records if (one.table, one.id) not in going}
        for alike in list(self.going):
            if alike.home == home and alike.kind == "collection" and alike.table in filled:
                self.hold(alike, "other records are in it")

    def keep_links(self) -> None:
        """A row may be all that shows whose an upload is. Without it, the next scan would not find that."""
        carriers = defaultdict(list)  # owner -> the files in which records of theirs stay that name nobody
        for alike in self.left:
            if alike.standing.state and all(spelling == BY_OWNER for _, spelling in alike.hits):
                carriers[alike.standing.owner].append(alike.home.name)
        gaps = sorted(self.survey.uncounted) if self.survey.followed else []
        unread = [gap.file for gap in gaps if not any(place.covers(gap.file) for place in self.accept)]
        for alike in [alike for alike in self.going if alike.kind == "row" and alike.standing.state]:
            if files := [file for file in carriers[alike.standing.owner] + unread if file != alike.home.name]:
                self.hold(alike, f"only it shows whose records in {files[0]} are; remove or accept those too")

    def follow_cascades(self, home: Home) -> None:
        def is_offered(table: str, id: str) -> bool:
            return any(place.table and place.covers(home.name, table, id) for place in self.remove)

        chosen, by_record = self.names(home), [place for place in self.remove if place.record]
        named = {name for name in chosen if any(place.covers(home.name, *name) for place in by_record)}
        with self.survey.owners_in(home) as owners:
            dependents = Dependents(owners, chosen, lambda *name: self.is_accepted(home, *name), is_offered)
            going, held = dependents.decide(named)
        for alike in [alike for alike in self.going if alike.home == home]:
            for id in self.going.pop(alike):
                if reason := held.get((alike.table, id)):
                    self.held.append(Batch(home, alike.table, alike.kind, [id], reason))
                else:
                    self.going[alike].append(id)
        for table, id in sorted(going - chosen):
            self.going[Alike(home, table, "row")].append(id)
        for batch in (batch for batch in self.held if batch.home == home):
            batch.ids[:] = [id for id in batch.ids if (batch.table, id) not in going]

    def keep_filled_folders(self) -> None:
        gone = {alike.home.path for alike in self.going if alike.kind in ("file", "folder")}
        for alike in [alike for alike in self.going if alike.kind == "folder"]:
            if not gone.issuperset(alike.home.path.rglob("*")):
                self.hold(alike, "other files are in it")

    def batches(self) -> Iterator[Batch]:
        """One for each place and reason."""
        joined: dict[tuple[Home, str, str, str], list[str]] = defaultdict(list)
        going = (Batch(alike.home, alike.table, alike.kind, ids) for alike, ids in self.going.items())
        for batch in (*going, *self.held):
            joined[batch.home, batch.table, batch.kind, batch.reason] += batch.ids
        for (home, table, kind, reason), ids in sorted(joined.items()):
            if ids:
                yield Batch(home, table, kind, sorted(sorted(ids), key=len), reason)
