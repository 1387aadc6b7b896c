"""Find the records that hold a person, have no owner, or are marked as deleted."""

from __future__ import annotations

import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from ...formats.binary import batches_of
from ...match.matcher import AnyMatcher
from ...model.errors import library_errors
from ...model.places import FILE_NAME, LIVE_ROW, Gap, Place
from ...model.results import SAFE_TO_REMOVE
from ...model.values import INSIDE_WORD
from ...read.reader import Reader
from .base import (
    OF_ANOTHER_ID,
    UUID,
    WHOLE_THING,
    RecordContainer,
    Requested,
    Standing,
    StoredRecord,
    joint_standing,
    outermost_owners,
    requested_needle,
    uuids_in,
)
from .database import SqlDatabase, read_only
from .dependents import Dependents
from .found import BY_OWNER, Alike, Hits, Home, Suspect, container_of, hits_of, home_of
from .owners import Owners
from .schema import Schema
from .whole import WholeFile

GZIP_ERRORS = (OSError, EOFError, zlib.error)


class Survey:
    """`telling` maps each needle that only one person has, an e-mail address or an id, to that person."""

    def __init__(
        self, matcher: AnyMatcher, needles: Sequence[int], requested: Requested, telling: Mapping[int, int]
    ) -> None:
        self.reader, self.needles = Reader(matcher), needles  # its needle N is the scan's needles[N]
        self.requested, self.telling = requested, telling
        self.found: dict[Alike, list[str]] = defaultdict(list)
        self.followed: dict[str, Standing] = {}  # the UUIDs of owners and rows that are lost or requested
        self.claimed: dict[str, int] = {}  # owner -> a needle of the person whose id that is
        self.with_accounts: set[Home] = set()
        self.containers: dict[Home, RecordContainer] = {}
        self.homes: dict[str, Home] = {}  # by the name of a suspect
        self.uncounted: set[Gap] = set()
        self.unnamed: set[Gap] = set()  # files whose hits stand, but without their records

    def read(self, suspects: Sequence[Suspect], others: Iterable[Suspect]) -> None:
        """Databases come first: they show whose ids to follow. `others` have a UUID in their name."""
        opened = []
        for suspect in suspects:
            with self.attempt(suspect.name, bool(suspect.store)):
                opened.append((suspect, container_of(suspect)))
        databases = [(suspect, one) for suspect, one in opened if isinstance(one, SqlDatabase)]
        unsettled = [database for database in databases if self.read_database(*database)]
        for database in unsettled if self.followed else ():
            self.read_database(*database)
        for suspect, container in (*opened, *((one, None) for one in others if self.is_followed(one.name))):
            is_census = bool(self.followed and suspect.store) or self.is_followed(suspect.name)
            with self.attempt(suspect.name, is_census):
                self.read_file(suspect, container)
        self.look_up_labels()
        self.attribute()

    @contextmanager
    def attempt(self, name: str, is_census: bool) -> Iterator[None]:
        self.reader.reading.gaps = self.uncounted if is_census else self.unnamed
        what = "not counted" if is_census else "its records cannot be told apart"
        with self.reader.guard(Place(name), what), library_errors(*GZIP_ERRORS):
            yield

    def settle(self, suspect: Suspect, container: RecordContainer) -> Home:
        home = self.homes[suspect.name] = home_of(suspect, container)
        self.containers[home] = container
        return home

    def searched(
        self, container: RecordContainer, records: Iterable[StoredRecord]
    ) -> Iterator[tuple[StoredRecord, Hits]]:
        """Those that hold a needle."""
        for batch in batches_of((record, container.text_of(record)) for record in records):
            for record, seen in self.reader.search_each(batch, set(range(len(self.needles)))):
                yield record, hits_of((self.needles[needle], place) for needle, place in seen.hits)

    def is_followed(self, labels: str) -> bool:
        return bool(self.followed) and any(uuid in self.followed for uuid in uuids_in(labels))

    @contextmanager
    def owners_in(self, home: Home) -> Iterator[Owners]:
        spared = [table for store in SqlDatabase(home.path).libraries for table in store.tables]
        with read_only(home.path) as db:
            yield Owners(home.name, Schema(db), self.requested, dict(self.followed), spared)

    def read_database(self, suspect: Suspect, database: SqlDatabase) -> bool:
        """Returns whether it has owners but no table of them, so that other databases may tell more."""
        home, rows = self.settle(suspect, database), {}
        tables = {str(place.table) for _, place in suspect.hits if place.region == LIVE_ROW}
        with self.attempt(suspect.name, bool(suspect.store)), self.owners_in(home) as owners:
            for row, standing in owners.going_rows():
                rows[row.table, row.id] = Alike(home, row.table, "row", (), standing)
                keys = (standing.owner, row.key(owners.tables[row.table].primary) or "")
                self.followed.update((key, standing) for key in keys if re.fullmatch(UUID, key))
            for record, hits in self.searched(database, database.rows_in(owners.schema, tables)):
                standing = owners.standing(record.more)
                caution = database.caution(record) if standing.owner else self.caution(database, record)
                standing = standing.with_caution(caution)
                rows[record.table, record.id] = Alike(home, record.table, "row", hits, standing)
            removable = [name for name, alike in rows.items() if alike.removal]
            obstacles, conditions = Dependents(owners, removable).hindrances()
            # A row is proposed only if it can go without any row that is not.
            safe = [name for name in removable if rows[name].removal == SAFE_TO_REMOVE]
            for name in Dependents(owners, safe).decide()[1]:
                rows[name] = rows[name]._replace(standing=rows[name].standing._replace(is_sure=False))
            for alike in [alike for alike in self.found if alike.home == home]:  # of its first reading
                del self.found[alike]
            for name, alike in rows.items():
                obstacle, condition = obstacles.get(name, ""), conditions.get(name, "")
                self.found[alike._replace(obstacle=obstacle, condition=condition)].append(name[1])
            self.claimed.update(owners.needles)
            if owners.schema.accounts:
                self.with_accounts.add(home)
            return bool(owners.schema.links_to[""])
        return False

    def read_file(self, suspect: Suspect, container: RecordContainer | None) -> None:
        """One that is named for a person or a lost id is one record, whatever it holds."""
        names = hits_of(hit for hit in suspect.hits if hit[1].region == FILE_NAME)
        is_followed = self.is_followed(suspect.name)
        is_named = is_followed or any(INSIDE_WORD not in spelling for _, spelling in names)
        if is_named or isinstance(container, WholeFile):
            file, record = WholeFile(suspect.path), StoredRecord("", WHOLE_THING, b"", suspect.name)
            if not file.obstacle(record):
                alike = self.alike(self.settle(suspect, file), record, hits_of(suspect.hits))
                self.found[alike._replace(standing=Standing()) if is_named else alike].append(record.id)
                return
            if is_followed:  # it cannot go, but it counts
                home = home_of(suspect, file)
                self.containers[home] = file
                self.found[self.alike(home, record, ())].append(record.id)
        is_read_already = isinstance(container, (SqlDatabase, WholeFile))
        may_hold_values = bool(suspect.hits or suspect.short_ids)
        if container and not is_read_already and (may_hold_values or self.followed):
            is_new = home_of(suspect, container) not in self.containers
            home = self.settle(suspect, container)
            if is_new:
                self.found.update(self.records_in(home, may_hold_values))

    def caution(self, container: RecordContainer, record: StoredRecord) -> str:
        """Why it goes only where a PLACE names its RECORD."""
        needles = {requested_needle(self.requested, id, name) for name, id in outermost_owners(record.fields)}
        return OF_ANOTHER_ID if needles == {None} else container.caution(record)

    def alike(self, home: Home, record: StoredRecord, hits: Hits) -> Alike:
        container = self.containers[home]
        standing = Standing(caution=self.caution(container, record))
        kind, obstacle = container.kind_of(record), container.obstacle(record)
        return Alike(home, record.table, kind, hits, standing, obstacle, uuids_in(record.labels))

    def records_in(self, home: Home, has_hits: bool) -> dict[Alike, list[str]]:
        """All of them or, after an error, none: half a list would pass for a whole one."""
        container, found, followed = self.containers[home], defaultdict(list), {}

        def to_search() -> Iterator[StoredRecord]:
            for record in container.records():
                if container.follows_ids and self.is_followed(record.labels):
                    followed[record.table, record.id] = self.alike(home, record, ())
                if has_hits:
                    yield record

        for record, hits in self.searched(container, to_search()):
            found[self.alike(home, record, hits)].append(record.id)
            followed.pop((record.table, record.id), None)
        for (_, id), alike in followed.items():
            found[alike].append(id)
        return found

    def look_up_labels(self) -> None:
        """A record is whoever's the ids in its labels are. An id that one database lost, another may have."""
        standings = defaultdict(list, {uuid: [standing] for uuid, standing in self.followed.items()})
        uuids = {uuid for alike in self.found for uuid in alike.uuids}
        for home in sorted(self.with_accounts) if uuids else ():
            with self.attempt(home.name, True), self.owners_in(home) as owners:
                for uuid in uuids:
                    standings[uuid] += owners.standing_of_id(uuid)

        def settled(alike: Alike) -> Alike:
            told = joint_standing(standing for uuid in alike.uuids for standing in standings[uuid])
            return alike._replace(standing=told.with_caution(alike.standing.caution), uuids=())

        self.change_each(lambda alike: settled(alike) if alike.uuids else alike)

    def attribute(self) -> None:
        """Where the records of a lost owner hold the address or id of one person, all of them are theirs."""
        told: dict[str, dict[int, int]] = defaultdict(dict)  # owner -> person -> needle
        for alike in (alike for alike in self.found if alike.standing.is_lost and not alike.standing.caution):
            for needle, spelling in alike.hits:
                if needle in self.telling and INSIDE_WORD not in spelling:
                    told[alike.standing.owner][self.telling[needle]] = needle
        alone = {owner: min(people.values()) for owner, people in told.items() if len(people) == 1}
        self.claimed = {**alone, **self.claimed}

        def attributed(alike: Alike) -> Alike:
            needle = self.claimed.get(alike.standing.owner)
            if needle is None or not alike.standing.state or needle in dict(alike.hits):
                return alike
            return alike._replace(hits=(*alike.hits, (needle, BY_OWNER)))

        self.change_each(attributed)

    def change_each(self, change: Callable[[Alike], Alike]) -> None:
        found, self.found = self.found, defaultdict(list)
        for alike, ids in found.items():
            self.found[change(alike)] += ids
