"""Read files with what is known of stores: say what a place is to its store, and take the census."""

from __future__ import annotations

import functools
import os
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ..formats.binary import batches_of
from ..formats.sqlite.tables import open_database
from ..match.matcher import AnyMatcher
from ..model.errors import Unreadable
from ..model.places import DEAD_RECORD, Place, Reading
from ..read.files import WHOLE, Share, read_group, read_names
from ..read.listing import Entry, Listing
from ..read.reader import Reader
from .base import Count, Store
from .sqlite.store import SQLiteStore, has_database
from .table import STORE_HINTS, STORE_KINDS, STORES, kinds_at, store_around, stores_marked_by


def shown_as(path: Path, entry: Entry) -> str:
    """The name that reports give a path near a listed file."""
    steps = os.path.relpath(path, entry.path)
    return os.path.normpath(os.path.join(entry.name, steps)).replace(os.sep, "/")


def in_its_store(place: Place, entry: Entry) -> Place:
    """With the store, its root and the file's role, where those are recognised."""
    kind = STORE_KINDS.get(place.store) or next((k for k in STORES if k.format == place.format != ""), None)
    if kind is SQLiteStore and "!" not in place.file and not has_database(entry.path):
        return place._replace(store="")  # a stray log, or pages inside another file: no remedy reaches those
    if kind and ("!" in place.file or not kind.landmarks):
        owner = re.sub("-(?:wal|journal)$", "", place.file)
        return place._replace(store=kind.name, root=os.path.dirname(owner) if kind.landmarks else owner)
    with suppress(OSError, Unreadable):  # the finding stands, only unexplained
        if "!" not in place.file and (store := store_around(Path(entry.path))):
            place = place._replace(store=place.store or store.name, root=shown_as(store.root, entry))
            return place if place.where else place._replace(role=store.role_of(Path(entry.path), place.kind))
    return place._replace(store=kind.name) if kind else place


def needles_in(reader: Reader, rows: Iterable[tuple[int, bytes]], needles: set[int]) -> set[int]:
    missing = set(needles)
    for batch in batches_of(rows):
        for _, seen in reader.search_each(batch, missing):
            missing -= {needle for needle, _ in seen.hits}
        if not missing:
            break
    return needles - missing


def tell_dead_rows(reader: Reader, path: Path, hits: Sequence[tuple[int, Place]]) -> None:
    """Search a table again, to tell the rows that only a deleted record had from the others."""
    store, name = STORE_KINDS.get(hits[0][1].store, Store)(path), str(hits[0][1].table)
    with open_database(path) as db:
        if not (table := db.table(name)) or not (dead := store.dead_in(db, name)):
            return
        found = {}
        for role in ("", store.role_of(path, "") or DEAD_RECORD):
            rows = (row[1:] for row in db.records(table.root) if (row[1] in dead) == bool(role))
            found[role] = needles_in(reader, rows, {needle for needle, _ in hits})
    for needle, place in hits:
        if roles := [role for role in found if needle in found[role]]:
            reader.reading.hits.remove((needle, place))
            reader.reading.hits.update((needle, place._replace(role=role)) for role in roles)


def examine(reader: Reader, group: Sequence[Entry], share: Share = WHOLE) -> None:
    """Read a file, and say what it is to its store if it holds anything."""
    earlier, reader.reading.hits = reader.reading.hits, set()
    read_group(reader, group, share)
    by_table = defaultdict(list)
    for needle, place in reader.reading.hits:
        if place.live and "!" not in place.file:
            by_table[place.table].append((needle, place))
    for hits in by_table.values():
        with reader.guard(hits[0][1], "its rows"), suppress(OSError, Unreadable):  # the finding stands
            tell_dead_rows(reader, Path(group[0].path), hits)

    @functools.cache
    def explained(place: Place) -> Place:
        with reader.guard(place, "its store"):
            return in_its_store(place, group[0])
        return place

    earlier.update((needle, explained(place)) for needle, place in reader.reading.hits)
    reader.reading.hits = earlier


def read_folder(
    folder: Path,
    matcher: AnyMatcher,
    libraries: bool,
    more: dict[str, str] | None = None,
    explain: bool = True,
) -> Reading:
    """Read a scratch store in this process, again if a background thread was writing to it.

    `more` maps files outside it to the names under which they are shown.
    """
    for attempt in range(5):
        time.sleep(0.1 * attempt)
        kinds_at.cache_clear()
        reader, listing = Reader(matcher, libraries, STORE_HINTS), Listing({str(folder): "", **(more or {})})
        read_names(reader, list(listing.names()))
        for group in listing.groups():
            (examine if explain else read_group)(reader, group)
        unsettled = listing.changes() | listing.gaps
        if not unsettled:
            break
    reader.reading.gaps |= unsettled
    return reader.reading


def census_of(reader: Reader, entry: Entry, counted: set[tuple[str, Path]]) -> Iterator[Count]:
    """What the stores that a file marks show of deleted records. `counted` holds those already done."""
    place = Place(entry.name)
    with reader.guard(place, "not counted"):
        for store in stores_marked_by(entry.path):
            if (store.name, store.root) not in counted:
                counted.add((store.name, store.root))
                with reader.guard(place, "not counted"):
                    yield from counts_in(store, entry)


def counts_in(store: Store, entry: Entry) -> Iterator[Count]:
    for count in store.census():
        file = shown_as(store.root / count.file, entry)
        if not file.startswith("../"):  # or it lies outside what is scanned
            yield count._replace(file=file, store=store.name, root=shown_as(store.root, entry))
