"""After the bytes are read, go back to the files that had a hit, and name their records."""

from __future__ import annotations

import math
import re
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ..match.matcher import matcher_for, values_among
from ..model.errors import ID_IN_A_TABLE, INTERNAL, UNAVAILABLE, StepFailed, optional_module
from ..model.places import LIVE_RECORD, LIVE_ROW, Gap, Place
from ..model.values import EMAIL, ID
from ..process.child import Child
from ..process.environment import scratch_folder
from ..stores.base import Count
from ..stores.chroma.files import CHROMA_DATABASE
from ..stores.findings import cause_at
from ..stores.records.base import UUID, id_text, kind_of_person
from ..stores.records.found import BY_OWNER, Alike, Home, Suspect
from ..stores.records.lines import CsvFile
from ..stores.records.owners import SAME_NUMBER
from ..stores.records.survey import Survey
from ..stores.sqlite.owned import OWNED_ROWS
from .search import Search
from .workers import NUMPY_FROM, ScanPool

Hit = tuple[int, Place]


class Question(NamedTuple):
    """What a survey is to look at, and for whom."""

    suspects: list[Suspect]
    with_uuid: list[Suspect]  # all other files and folders with a UUID in their name
    needles: dict[int, Any]  # those that were found
    requested: dict[str, dict[str, int]]
    telling: dict[int, int]
    is_large: bool


class Answer(NamedTuple):
    explained: list[Hit]  # hits in bytes, for which these stand now:
    hits: list[Hit]
    counts: list[Count]
    uncounted: set[Gap]
    parsed_tables: set[str]  # the CSV files, which settles whether they have a short id


def place_of_records(alike: Alike, store: str) -> Place:
    home, standing = alike.home, alike.standing
    live = {"row": LIVE_ROW, "record": LIVE_RECORD, "collection": LIVE_RECORD}.get(alike.kind, "")
    root = home.name.rpartition("/")[0] or "." if store == "chroma" else home.name
    place = Place(home.name, standing.state if standing.is_lost else live, alike.table or None)
    place = place._replace(record_kind=alike.kind, removal=alike.removal, obstacle=alike.reason)
    return place._replace(store=store, root=root) if store else place


def in_natural_order(ids: Sequence[str]) -> tuple[str, ...]:
    return tuple(sorted(sorted(ids), key=len))


class SurveyService:
    """The child's side. It opens databases and stores, read-only, so it may crash."""

    def find(self, question: Question) -> None:
        numpy = optional_module("numpy") if question.is_large and question.needles else None
        matcher = matcher_for(list(question.needles.values()), False, numpy)
        self.question = question
        self.survey = Survey(matcher, list(question.needles), question.requested, question.telling)
        self.survey.read(question.suspects, question.with_uuid)

    def places(self) -> Iterator[tuple[int | None, Place]]:
        """Under None are the lost records that are not known to be a requested person's."""
        ids: dict[tuple[int | None, Place], list[str]] = defaultdict(list)
        spellings, found = defaultdict(list), self.survey.found
        filled = {(alike.home, alike.table) for alike in found if alike.kind == "record"}
        for alike, records in found.items():
            if alike.kind == "collection" and (alike.home, alike.table) in filled:
                continue  # its records say the same
            place = place_of_records(alike, self.survey.containers[alike.home].store_of(alike.table))
            is_counted = alike.standing.is_lost and alike.standing.owner not in self.survey.claimed
            for needle, spelling in (*alike.hits, *([(None, "")] if is_counted else [])):
                ids[needle, place] += records
                spellings[needle, place].append(spelling)
        for (needle, place), records in ids.items():
            named, spelling = in_natural_order(records), min(spellings[needle, place])
            row = int(named[0]) if place.record_kind == "row" and named[0].isdigit() else None
            yield needle, place._replace(records=named, spelling=spelling, row=row)

    def explained(self) -> Iterator[Hit]:
        tables: dict[tuple[Home, int], set[str]] = defaultdict(set)
        for alike in self.survey.found:
            for needle, spelling in alike.hits:
                if spelling != BY_OWNER or alike.reason == SAME_NUMBER:  # there the value is the row's key
                    tables[alike.home, needle].add(alike.table)
        for suspect in (suspect for suspect in self.question.suspects if suspect.name in self.survey.homes):
            home = self.survey.homes[suspect.name]
            for needle, place in suspect.hits:
                if tables[home, needle] and self.survey.containers[home].explains(
                    place, tables[home, needle]
                ):
                    yield needle, place

    def answer(self) -> Answer:
        bugs = {gap for gap in self.survey.unnamed if gap.code == INTERNAL}
        tables = {name for name, home in self.survey.homes.items() if home.container == CsvFile.__name__}
        tables -= {gap.file for gap in self.survey.unnamed | self.survey.uncounted}
        answer = Answer(list(self.explained()), [], [], self.survey.uncounted | bugs, tables)
        for needle, place in self.places():
            if needle is None:
                answer.counts.append(count_at(place))
            else:
                answer.hits.append((needle, place))
        reasons = {gap.file: gap.reason for gap in self.survey.unnamed}
        for suspect in (suspect for suspect in self.question.suspects if suspect.name in reasons):
            answer.explained.extend(suspect.hits)
            answer.hits.extend(
                (n, place._replace(obstacle=reasons[suspect.name])) for n, place in suspect.hits
            )
        return answer


def count_at(place: Place) -> Count:
    cause = cause_at(place)
    count = Count(place.file, f"{place.record_kind}s {place.region}", len(place.records), cause and cause.id)
    known = ("table", "store", "root", "records", "record_kind", "removal", "obstacle")
    return count._replace(nameless=True, **{name: getattr(place, name) for name in known})


def suspects_in(pool: ScanPool, sought: dict[int, str]) -> tuple[list[Suspect], list[Suspect]]:
    """Those with a hit or with owned rows, and those that a lost id may be in the name of."""
    paths = {entry.name: entry.path for entry in pool.listing.files} | pool.listing.folders
    chroma = {
        c.file: "chroma" for c in pool.counts if c.store == "chroma" and c.file.endswith(CHROMA_DATABASE)
    }
    stores = {c.file: "sqlite" for c in pool.counts if c.what == OWNED_ROWS and c.file not in chroma}
    hits = defaultdict(list)
    for needle, place in (hit for hit in pool.reading.hits if hit[0] in sought):
        name = place.file if place.file in paths else place.file.partition("!")[0]
        database = re.sub("-(?:wal|journal)$", "", name)
        hits[database if place.region == LIVE_ROW or place.kind == "index" else name].append((needle, place))
    if stores:  # only a database can show that an owner is gone
        stores |= chroma
    ids = defaultdict(list)
    for gap in pool.reading.gaps:
        if gap.reason == ID_IN_A_TABLE and gap.needle is not None:
            ids[gap.file].append(gap.needle)
    names = sorted({*hits, *stores, *ids} & paths.keys())
    suspects = [
        Suspect(name, Path(paths[name]), hits[name], stores.get(name, ""), ids[name]) for name in names
    ]
    others = (name for name in paths if name not in hits and name not in stores and re.search(UUID, name))
    return suspects, [Suspect(name, Path(paths[name]), []) for name in others] if stores else []


def question_for(pool: ScanPool, search: Search) -> Question:
    """The control is somebody who stays, and a literal match may be a part of anything."""
    needles = search.needles()
    values = {} if search.literal else values_among(needles[: len(needles) - len(search.controls)])
    sought = {needle: value.text for needle, value in values.items()}
    suspects, with_uuid = suspects_in(pool, sought)
    found = {needle: needles[needle] for suspect in suspects for needle, _ in suspect.hits}
    found |= {needle: needles[needle] for suspect in suspects for needle in suspect.short_ids}
    requested, telling, first = defaultdict[str, dict[str, int]](dict), {}, 0
    for number, person in enumerate(search.requests.people):
        for needle, (_, value) in enumerate(person.values, first):
            if value.kind in (EMAIL, ID):
                requested[id_text(value.text)][""], telling[needle] = needle, number
        for column, id in person.short_ids:
            requested[id][kind_of_person(column)] = first
        first += len(person.values)
    return Question(suspects, with_uuid, found, dict(requested), telling, pool.total > NUMPY_FROM)


Surveyor = TypeVar("Surveyor", bound=SurveyService)


@contextmanager
def surveying(service: type[Surveyor], question: Question, temp: str) -> Iterator[Surveyor]:
    with (
        scratch_folder(temp) as scratch,
        closing(Child(service, threading.Event(), scratch / "home")) as child,
    ):
        surveyor = child.proxy(service, math.inf)
        surveyor.find(question)
        yield surveyor


def name_records(pool: ScanPool, search: Search, temp: str) -> None:
    """Put records in the place of the pool's hits, and add the census of owners to its counts."""
    question = question_for(pool, search)
    if not question.suspects:
        return
    try:
        with surveying(SurveyService, question, temp) as surveyor:
            answer = surveyor.answer()
    except StepFailed:  # the hits stand as they are
        reason = "not counted: the census of owners crashed"
        pool.uncounted |= {Gap(one.name, UNAVAILABLE, reason) for one in question.suspects if one.store}
        return
    pool.reading.hits = pool.reading.hits - set(answer.explained) | set(answer.hits)
    doubts = (gap for gap in pool.reading.gaps if gap.reason == ID_IN_A_TABLE)
    pool.reading.gaps -= {gap for gap in doubts if gap.file in answer.parsed_tables}
    pool.counts.update(answer.counts)
    pool.uncounted |= answer.uncounted
