"""Where the reader saw something, and where it could not see. These are data; words come last."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from .values import INSIDE_WORD

# The regions of a file.
LIVE_ROW, DEAD_ROW, LEFTOVER = "live row", "dead row", "leftover bytes"
INDEX, FREED_INDEX = "full-text index", "full-text index, leftover bytes"
LIVE_PAYLOAD, FREED_PAYLOAD, FREED_ROW = "live payload", "freed payload", "free space"
FILE_NAME, KEY = "file name", "key"
LIVE_RECORD = "live record"  # of a store, by its own id
OWNERLESS, MARKED_DELETED = "without an owner", "marked as deleted"
LIVENESS = {
    LIVE_ROW: True,
    LIVE_RECORD: True,
    DEAD_ROW: False,
    LEFTOVER: False,
    FREED_INDEX: False,
    LIVE_PAYLOAD: True,
    FREED_PAYLOAD: False,
    FREED_ROW: False,
}
LIVE_FRAGMENT = "fragment of live rows"  # the role of a Lance file from which nothing was deleted
# The roles of a live SQLite row whose record was deleted: left behind by its library, or brought back.
DEAD_RECORD, RETURNED = "deleted record", "returned record"


class Place(NamedTuple):
    """Where some bytes came from."""

    file: str
    region: str = ""
    table: str | None = None
    kind: str = "text"
    store: str = ""  # the kind of store that was recognised
    root: str = ""  # that store's file or folder, as reports show it
    role: str = ""  # what the file is to that store
    format: str = ""  # set where the format may hide text
    depth: int = 0
    accounted_from: int = 0  # the depth from which random bytes are a gap
    row: int | None = None  # of the first live row of this table that holds the value
    spelling: str = ""  # how it differs there from the value as given
    # Where records can be told apart. These are as in a Finding.
    records: tuple[str, ...] = ()
    record_kind: str = ""
    removal: str = ""
    obstacle: str = ""

    @property
    def live(self) -> bool | None:
        return True if self.role == LIVE_FRAGMENT else LIVENESS.get(self.region)

    def with_keys(self, layers: int = 1) -> Place:
        """For bytes that may look random and hide nothing, such as hashes. What they hold is judged anew."""
        return self._replace(accounted_from=self.depth + layers)

    @property
    def where(self) -> str:
        """In words. Empty where nothing is known but the file."""
        if self.region == INDEX:
            return f"{INDEX} {self.table}"
        if self.region in (FREED_INDEX, FILE_NAME, KEY):
            return self.region
        unused = "unused page" if self.region == LEFTOVER else ""
        table = f"{'table' if self.record_kind in ('', 'row') else 'collection'} {self.table}"
        return ", ".join(filter(None, [table if self.table else self.role or unused, self.region]))


class Gap(NamedTuple):
    """Something that the reader could not see into."""

    file: str
    code: str  # stable, unlike the reason
    reason: str
    format: str = ""  # set where calibration can show that the format hides nothing
    needle: int | None = None  # set where it concerns one needle only
    install: str = ""  # the package that would read it, as pip takes it
    table: str = ""  # set where it lies in the live rows of one table
    freed: bool = False  # it lies in the freed space of a SQLite database


class Reading:
    """What one pass over some files saw, and what it could not see."""

    def __init__(self) -> None:
        self.hits: set[tuple[int, Place]] = set()
        self.gaps: set[Gap] = set()
        # For comparing processes that take turns at a file:
        self.walk = 0  # a checksum of the pieces of work that it came by
        self.unconfirmed: set[tuple[str, int]] = set()  # (file, needle) that a parser may have missed

    def places(self, needle: int) -> list[Place]:
        """A bare file is left out where a table or member in it is named."""
        seen = sorted(
            (p for found, p in self.hits if found == needle),
            key=lambda p: (p.spelling == INSIDE_WORD, p.spelling),
            reverse=True,
        )
        places = {p._replace(depth=0, spelling=""): p._replace(depth=0) for p in seen}.values()  # the closest
        detailed = {(p.file, p.kind == "vector") for p in places if p.where and p.region != FILE_NAME}
        for place in places:
            archives = [place.file[: match.start()] for match in re.finditer("!", place.file)]
            detailed.update((file, place.kind == "vector") for file in archives)
        return [p for p in places if p.where or p.records or (p.file, p.kind == "vector") not in detailed]


def gap_lines(gaps: Iterable[Gap], show: Callable[[str], str]) -> list[str]:
    return sorted({f"{show(spot.file)}: {spot.reason}" if spot.file else spot.reason for spot in gaps})
