"""What is known of the records that were found, and which kind of container a file is."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from ...model.places import FILE_NAME, LIVE_FRAGMENT, LIVE_ROW, Place
from ...model.results import BY_RECORD, REMOVABLE, SAFE_TO_REMOVE
from ...model.values import INSIDE_WORD
from ..chroma.files import CHROMA_DATABASE
from ..lance.history import MARKED_FRAGMENT
from ..table import store_around
from .base import RecordContainer, Standing
from .database import SqlDatabase
from .libraries import ChromaRecords, LanceRecords
from .lines import CsvFile, JsonLines, LogFile, TimedText, line_file
from .members import JsonFile
from .whole import WholeFile

FILE_KINDS = (LogFile, TimedText, JsonLines, CsvFile, JsonFile, WholeFile)
CONTAINER_KINDS = {kind.__name__: kind for kind in (*FILE_KINDS, SqlDatabase, ChromaRecords, LanceRecords)}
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
    condition: str = ""  # what it takes to remove them with the rows that depend on them

    @property
    def is_certain(self) -> bool:
        return bool(self.standing.state) or any(INSIDE_WORD not in spelling for _, spelling in self.hits)

    @property
    def reason(self) -> str:
        """Why naming their place is not enough to remove them."""
        if self.obstacle or not self.is_certain:
            return self.obstacle or MAYBE_ANOTHERS
        return "; ".join(filter(None, [self.standing.caution, self.condition]))

    @property
    def removal(self) -> str:
        if self.obstacle or not self.is_certain:
            return ""
        if self.standing.caution or self.condition:
            return BY_RECORD
        is_safe = self.standing.is_sure or CONTAINER_KINDS[self.home.container].is_log
        return SAFE_TO_REMOVE if is_safe else REMOVABLE


class Suspect(NamedTuple):
    """A file or folder that may hold records of interest."""

    name: str
    path: Path
    hits: list[tuple[int, Place]]
    store: str = ""  # what the census took it for, where it has to be looked at without a hit
    short_ids: Sequence[int] = ()  # the needles that may be in a column of this table of text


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
    if suspect.short_ids and isinstance(table := line_file(path, suspect.name), CsvFile):
        return table
    if stores or all(place.region == FILE_NAME for _, place in suspect.hits):
        return None
    if lines := line_file(path, suspect.name):
        return lines
    if re.search(r"(?i)\.json$", suspect.name) and any((document := JsonFile(path)).collections()):
        return document
    return WholeFile(path)


def home_of(suspect: Suspect, container: RecordContainer) -> Home:
    """A Lance table is a folder above the file that had the hit."""
    depth = len(suspect.path.parts) - len(container.path.parts)
    name = "/".join(suspect.name.split("/")[: -depth or None]) or "."
    return Home(name, container.path, type(container).__name__)
