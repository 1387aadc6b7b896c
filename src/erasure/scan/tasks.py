"""Cut the work of a scan into tasks, and do one in a child."""

from __future__ import annotations

import gc
import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..formats.binary import IN_MEMORY
from ..match.matcher import matcher_for
from ..model.errors import OPAQUE, optional_module
from ..model.places import Gap, Place
from ..read.files import WHOLE, Share, read_names, worth_reading
from ..read.listing import Entry, Listing
from ..read.reader import Reader
from ..stores.base import Count
from ..stores.explain import census_of, examine
from ..stores.table import NOT_COUNTED_INSIDE, STORE_HINTS

SHARE = 64 << 20  # a larger file is split among processes
SMALLEST_SHARE = IN_MEMORY // 2


class Task(NamedTuple):
    """One request to a ScanService."""

    size: int
    groups: Sequence[list[Entry]] = ()
    names: Sequence[tuple[str, str]] = ()
    share: Share = WHOLE


class Seen(NamedTuple):
    """The reply to one task."""

    hits: set[tuple[int, Place]]
    gaps: set[Gap]
    counts: list[Count]
    uncounted: set[Gap]
    walk: int
    unconfirmed: set[tuple[str, int]]


class ScanService:
    """Reads files inside a child. There it cannot drop the SQLite locks of a calling program."""

    def load(self, needles: list[Any], literal: bool, large: bool) -> None:
        bytes(IN_MEMORY)  # once glibc has freed a block this large, it keeps those of later chunks
        gc.disable()  # it would go through the matcher's many objects again and again
        self.matcher = matcher_for(needles, literal, optional_module("numpy") if large and needles else None)
        gc.freeze()
        gc.enable()
        self.counted: set[tuple[str, Path]] = set()

    def read(self, task: Task) -> Seen:
        reader, counter, counts = Reader(self.matcher, hints=STORE_HINTS), Reader(self.matcher), list[Count]()
        read_names(reader, task.names)
        for group in worth_reading(reader, task.groups) if self.matcher.texts or self.matcher.vectors else ():
            examine(reader, group, task.share)
        for group in task.groups if task.share.number == 0 else ():
            counts += census_of(counter, group[0], self.counted)
        counter.reading.gaps |= {Gap(file, OPAQUE, NOT_COUNTED_INSIDE) for file in reader.with_stores}
        seen = reader.reading
        return Seen(seen.hits, seen.gaps, counts, counter.reading.gaps, seen.walk, seen.unconfirmed)


def tasks_for(listing: Listing, total: int, workers: int) -> Iterator[Task]:
    """Small files go many at a time, and large ones in shares."""
    batch, size = [], 0
    for group in listing.groups():
        used = sum(entry.used for entry in group)
        if used > IN_MEMORY:
            # Taking turns repeats some work, and pays only where the others would wait for this file.
            turns = min(workers, used // SMALLEST_SHARE) if 2 * workers * used > total else 1
            shares = max(math.ceil(used / SHARE), turns)
            yield from (Task(used // shares, [group], (), Share(n, shares, turns)) for n in range(shares))
            continue
        batch.append(group)
        size += used
        if size > IN_MEMORY or len(batch) == 256:
            yield Task(size, batch)
            batch, size = [], 0
    yield Task(size, batch)
    names = listing.names()
    while some := list(itertools.islice(names, 4096)):
        yield Task(0, names=some)
