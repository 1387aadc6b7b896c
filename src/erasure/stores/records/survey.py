"""Find the records that hold a person, have no owner, or are marked as deleted."""

from __future__ import annotations

import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from ...formats.binary import batches_of
from ...match.matcher import AnyMatcher
from ...model.errors import library_errors
from ...model.places import FILE_NAME, LIVE_FRAGMENT, LIVE_ROW, Gap, Place
from ...model.results import BY_RECORD, REMOVABLE, SAFE_TO_REMOVE
from ...model.values import INSIDE_WORD
from ...read.reader import Reader
from ..chroma.files import CHROMA_DATABASE
from ..lance.history import MARKED_FRAGMENT
from ..table import store_around
from .base import UUID, WHOLE_THING, RecordContainer, Standing, StoredRecord, joint_standing, uuids_in
from .database import SqlDatabase, read_only
from .dependents import Dependents, RowName
from .libraries import ChromaRecords, LanceRecords
from .lines import CsvFile, JsonLines, LogFile, line_file, text_start
from .members import JsonFile
from .owners import Owners, Requested
from .schema import Schema, SqlRow
from .whole import DOCUMENT_NAME, WholeFile

CONTAINER_KINDS = {
    kind.__name__: kind
    for kind in (LogFile, JsonLines, CsvFile, JsonFile, SqlDatabase, ChromaRecords, LanceRecords, WholeFile)
}
BY_OWNER = "under their id"  # the `spelling` of a record that is theirs without holding a value of theirs
MAYBE_ANOTHERS = "the match is inside a longer word"

Hits = tuple[tuple[int, str], ...]  # (needle, spelling)


class Home(NamedTuple):
    """Where records are kept."""

    name: str  # as reports show it
    path: Path
    container: str  # a key of CONTAINER_KINDS

    def open(self) -> RecordContainer:
        return CONTAINER_KINDS[self.container](self.path)


class Alike(NamedTuple):
    """All that is known of some records of one table, but their ids."""

    home: Home
    table: str
    kind: str
    hits: Hits = ()
    standing: Standing = Standing()
    obstacle: str = ""
    uuids: tuple[str, ...] = ()  # in their labels, until those are looked up

    @property
    def is_certain(self) -> bool:
        return bool(self.standing.state) or any(INSIDE_WORD not in spelling for _, spelling in self.hits)

    @property
    def reason(self) -> str:
        """Why naming their place is not enough to remove them."""
        return self.obstacle or (self.standing.caution if self.is_certain else MAYBE_ANOTHERS)

    @property
    def removal(self) -> str:
        if self.obstacle or not self.is_certain:
            return ""
        if self.standing.caution:
            return BY_RECORD
        is_safe = self.standing.is_sure or CONTAINER_KINDS[self.home.container].is_log
        return SAFE_TO_REMOVE if is_safe else REMOVABLE


class Suspect(NamedTuple):
    """A file or folder that may hold records of interest."""

    name: str
    path: Path
    hits: list[tuple[int, Place]]
    store: str = ""  # what the census took it for, where it has to be looked at without a hit


def hits_of(hits: Iterable[tuple[int, Place]]) -> Hits:
    """For each needle, its surest and plainest spelling."""
    spellings = sorted(((n, p.spelling) for n, p in hits), key=lambda hit: (INSIDE_WORD in hit[1], hit[1]))
    return tuple(sorted(dict(reversed(spellings)).items()))


def container_of(suspect: Suspect) -> RecordContainer | None:
    """None for the other files of a store, which only its own remedy may touch."""
    path, places = suspect.path, [place for _, place in suspect.hits if "!" not in place.file]
    stores = {suspect.store, *(place.store for place in places)} - {""}
    if "chroma" in stores:
        return ChromaRecords(path) if path.name == CHROMA_DATABASE else None
    if any(place.role in (LIVE_FRAGMENT, MARKED_FRAGMENT) for place in places):
        return LanceRecords(store.root) if (store := store_around(path)) else None
    if suspect.store or any(place.region == LIVE_ROW and place.store != "postgres" for place in places):
        return SqlDatabase(path)
    if stores or all(place.region == FILE_NAME for _, place in suspect.hits):
        return None
    if lines := line_file(path, suspect.name):
        return lines
    is_json = text_start(path).lstrip().startswith(("{", "[")) and not re.search(DOCUMENT_NAME, path.name)
    return document if is_json and any((document := JsonFile(path)).collections()) else WholeFile(path)


class Survey:
    """`telling` are the needles that only one person has: e-mail addresses and ids."""

    def __init__(
        self, matcher: AnyMatcher, needles: Sequence[int], requested: Requested, telling: Mapping[int, int]
    ) -> None:
        self.reader, self.needles = Reader(matcher), needles  # its needle N is the scan's needles[N]
        self.requested, self.telling = requested, telling  # needle -> person
        self.found: dict[Alike, list[str]] = defaultdict(list)
        self.followed: dict[str, Standing] = {}  # the UUIDs of owners and rows that are lost or requested
        self.claimed: dict[str, int] = {}  # owner -> a needle of the person whose id that is
        self.with_accounts: list[Home] = []
        self.containers: dict[Home, RecordContainer] = {}
        self.homes: dict[str, Home] = {}  # by the name of a suspect
        self.uncounted: set[Gap] = set()
        self.unnamed: set[Gap] = set()  # files whose hits stand, but without their records

    @contextmanager
    def attempt(self, name: str, is_census: bool) -> Iterator[None]:
        self.reader.reading.gaps = self.uncounted if is_census else self.unnamed
        what = "not counted" if is_census else "its records cannot be told apart"
        with (
            self.reader.guard(Place(name), what),
            library_errors(OSError, EOFError, zlib.error),
        ):  # as of gzip
            yield

    def searched(self, records: Iterable[StoredRecord]) -> Iterator[tuple[StoredRecord, Hits]]:
        """Those that hold a needle."""
        for batch in batches_of((record, record.data) for record in records):
            for record, seen in self.reader.search_each(batch, set(range(len(self.needles)))):
                yield record, hits_of((self.needles[needle], place) for needle, place in seen.hits)

    @contextmanager
    def owners_in(self, home: Home) -> Iterator[Owners]:
        database = self.containers[home]
        assert isinstance(database, SqlDatabase)
        with read_only(home.path) as db:
            spared = [table for store in database.libraries for table in store.tables]
            yield Owners(home.name, Schema(db), self.requested, dict(self.followed), spared)

    def read_database(self, home: Home, database: SqlDatabase, tables: set[str]) -> bool:
        """Returns whether ids of other databases could tell more about it."""
        with self.owners_in(home) as owners:
            rows = {}
            for row, standing in owners.going_rows():
                rows[row.table, row.id] = Alike(home, row.table, "row", (), standing)
                primary = row.key(owners.tables[row.table].primary) or ""
                uuids = (key for key in (standing.owner, primary) if re.fullmatch(UUID, key))
                self.followed.update(dict.fromkeys(uuids, standing))
            for record, hits in self.searched(database.rows_in(owners.schema, tables)):
                rows[record.table, record.id] = Alike(
                    home, record.table, "row", hits, owners.standing(record.more)
                )
            self.claimed.update(owners.needles)
            _, held = dependents_of(owners, [name for name, alike in rows.items() if alike.removal]).decide()
            for alike in [alike for alike in self.found if alike.home == home]:
                del self.found[alike]
            for name, alike in rows.items():
                self.found[alike._replace(obstacle=held.get(name, ""))].append(name[1])
            if owners.schema.accounts and home not in self.with_accounts:
                self.with_accounts.append(home)
            return bool(owners.schema.links_to[""])

    def note(self, home: Home, record: StoredRecord, hits: Hits, is_named: bool = False) -> None:
        """`is_named` is for a file whose name tells whose it is."""
        container = self.containers[home]
        standing = Standing(caution="" if is_named else container.caution(record))
        kind, obstacle = container.kind_of(record), container.obstacle(record)
        self.found[Alike(home, record.table, kind, hits, standing, obstacle, uuids_in(record.labels))].append(
            record.id
        )

    def is_followed(self, labels: str) -> bool:
        return bool(self.followed) and any(uuid in self.followed for uuid in uuids_in(labels))

    def read_container(self, home: Home, has_hits: bool) -> None:
        container, going = self.containers[home], {}

        def records() -> Iterator[StoredRecord]:
            for record in container.records():
                if container.follows_ids and self.is_followed(record.labels):
                    going[record.table, record.id] = record._replace(data=b"")
                if has_hits:
                    yield record

        try:
            for record, hits in self.searched(records()):
                self.note(home, record, hits)
                going.pop((record.table, record.id), None)
        except BaseException:  # half a list would pass for a whole one
            self.found = defaultdict(
                list, {alike: ids for alike, ids in self.found.items() if alike.home != home}
            )
            raise
        for record in going.values():
            self.note(home, record, ())

    def read_whole(self, suspect: Suspect, is_named: bool) -> bool:
        """Returns whether the file is a record. An archive or a file of a store is one only to be counted."""
        home, record = (
            Home(suspect.name, suspect.path, "WholeFile"),
            StoredRecord("", WHOLE_THING, b"", suspect.name),
        )
        is_record = not (file := home.open()).obstacle(record)
        if is_record or self.is_followed(suspect.name):
            self.containers[home], self.homes[suspect.name] = file, home
            self.note(home, record, hits_of(suspect.hits) if is_record else (), is_named)
        return is_record

    def read(self, suspects: Sequence[Suspect], others: Iterable[Suspect]) -> None:
        """`others` are the files and folders with a UUID in their name."""
        opened = []
        for suspect in suspects:
            with self.attempt(suspect.name, bool(suspect.store)):
                opened.append((suspect, container_of(suspect)))
        self.read_databases([(suspect, c) for suspect, c in opened if isinstance(c, SqlDatabase)])
        opened += [(one, None) for one in others if self.is_followed(one.name)]
        for suspect, container in opened:
            is_followed = self.is_followed(suspect.name)
            names = hits_of(hit for hit in suspect.hits if hit[1].region == FILE_NAME)
            is_named = is_followed or any(INSIDE_WORD not in spelling for _, spelling in names)
            with self.attempt(suspect.name, is_followed or bool(suspect.store and self.followed)):
                if (is_named or isinstance(container, WholeFile)) and self.read_whole(suspect, is_named):
                    continue
                if container and not isinstance(container, (SqlDatabase, WholeFile)):
                    home = self.homes[suspect.name] = home_of(suspect, container)
                    if home not in self.containers and (suspect.hits or self.followed):
                        self.containers[home] = container
                        self.read_container(home, bool(suspect.hits))
        self.look_up_labels()
        self.attribute()

    def read_databases(self, databases: Sequence[tuple[Suspect, SqlDatabase]]) -> None:
        """One without a table of users is read again, once the others have shown whose ids are lost."""
        for is_again in (False, True):
            unsettled = []
            for suspect, database in databases if self.followed or not is_again else ():
                home = self.homes[suspect.name] = home_of(suspect, database)
                self.containers[home] = database
                tables = {str(place.table) for _, place in suspect.hits if place.region == LIVE_ROW}
                with self.attempt(suspect.name, bool(suspect.store)):
                    if self.read_database(home, database, tables):
                        unsettled.append((suspect, database))
            databases = unsettled

    def look_up_labels(self) -> None:
        """A record is whoever's the ids in its name and metadata are."""
        standings = defaultdict(list, {uuid: [standing] for uuid, standing in self.followed.items()})
        unknown = {uuid for alike in self.found for uuid in alike.uuids} - self.followed.keys()
        for home in self.with_accounts if unknown else ():
            with self.attempt(home.name, True), self.owners_in(home) as owners:
                for uuid in unknown:
                    standings[uuid] += owners.standing_of_id(uuid)

        def settled(alike: Alike) -> Alike:
            told = joint_standing(standing for uuid in alike.uuids for standing in standings[uuid])
            told = told._replace(caution=told.caution or alike.standing.caution)
            return alike._replace(standing=told, uuids=()) if alike.uuids else alike

        self.change_each(settled)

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


def home_of(suspect: Suspect, container: RecordContainer) -> Home:
    """A Lance table is a folder above the file that had the hit."""
    depth = len(suspect.path.parts) - len(container.path.parts)
    name = "/".join(suspect.name.split("/")[: -depth or None]) or "."
    return Home(name, container.path, type(container).__name__)


def dependents_of(
    owners: Owners, names: Iterable[RowName], is_accepted: Callable[[str, str], bool] = lambda *_: False
) -> Dependents:
    ids, rows = defaultdict(set), list[SqlRow]()
    for table, id in names:
        ids[table].add(id)
    for table in ids:
        rows += owners.tables[table].rows_by_id(ids[table])
    return Dependents(owners, rows, is_accepted)
