"""Share the files of a scan among children."""

from __future__ import annotations

import functools
import itertools
import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

from ..formats.binary import IN_MEMORY
from ..match.matcher import matcher_for
from ..model.errors import OPAQUE, UNAVAILABLE, StepFailed, optional_module
from ..model.places import Gap, Place, Reading
from ..model.values import Value
from ..process.child import Child
from ..process.environment import scratch_folder
from ..process.jobs import JobRunner, cores
from ..read.files import WHOLE, Share, read_names, worth_reading
from ..read.listing import Entry, Listing
from ..read.reader import Reader
from ..stores.base import Count
from ..stores.explain import census_of, examine
from ..stores.mem0.history import missing_histories
from ..stores.table import NOT_COUNTED_INSIDE, STORE_HINTS
from .instrument import check_instrument

NUMPY_FROM = 4 << 20  # bytes in a scan; on fewer, importing it costs more than it saves
SHARE = 64 << 20  # a larger file is split among processes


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


class ScanService:
    """Reads files inside a child. There it cannot drop the SQLite locks of a calling program."""

    def load(self, needles: list[Any], literal: bool, large: bool) -> None:
        bytes(IN_MEMORY)  # once glibc has freed a block this large, it keeps those of later chunks
        self.matcher = matcher_for(needles, literal, optional_module("numpy") if large and needles else None)
        self.counted: set[tuple[str, Path]] = set()

    def read(self, task: Task) -> Seen:
        reader, counter, counts = Reader(self.matcher, hints=STORE_HINTS), Reader(self.matcher), list[Count]()
        read_names(reader, task.names)
        for group in worth_reading(reader, task.groups) if self.matcher.texts or self.matcher.vectors else ():
            examine(reader, group, task.share)
        for group in task.groups if task.share.number == 0 else ():
            counts += census_of(counter, group[0], self.counted)
        counter.reading.gaps |= {Gap(file, OPAQUE, NOT_COUNTED_INSIDE) for file in reader.with_stores}
        return Seen(reader.reading.hits, reader.reading.gaps, counts, counter.reading.gaps)


def tasks_for(listing: Listing, total: int) -> Iterator[Task]:
    """Small files go many at a time, and large ones in shares."""
    batch, size = [], 0
    for group in listing.groups():
        used = sum(entry.used for entry in group)
        if used > IN_MEMORY:
            shares = max(math.ceil(used / SHARE), 1 if total > 4 * used else cores())
            yield from (Task(used // shares, [group], (), Share(n, shares)) for n in range(shares))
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


class ScanPool:
    """Shares the files of a scan among child processes, and gathers what they saw."""

    def __init__(self, listing: Listing, literal: bool, progress: bool, scratch: Path) -> None:
        self.listing, self.literal, self.progress, self.scratch = listing, literal, progress, scratch
        self.reading = Reading()
        self.counts: set[Count] = set()
        self.uncounted: set[Gap] = set()
        self.faults = ["the instrument was not checked"]
        self.total = sum(entry.used for entry in listing.files)

    def run(self, needles: list[Any]) -> None:
        """Pass over the files, more than once if the needles would not fit into memory together."""
        vectors = [len(needle) for needle in needles if not isinstance(needle, (str, Value))]
        most = max(1, 400_000 // max([800, *vectors])) if vectors else 2000
        for first in range(0, max(1, len(needles)), most):
            self.first, self.needles = first, needles[first : first + most]
            self.run_pass()

    def run_pass(self) -> None:
        self.runner, self.started, self.done = JobRunner(self.progress), time.monotonic(), list[int]()
        # The longest are taken first, from the end. A first share may be a whole archive or database.
        self.waiting = list(tasks_for(self.listing, self.total))
        self.waiting.sort(key=lambda task: task.size * (1 if task.share.number else task.share.of))
        with ExitStack() as stack:
            count = min(cores(), max(1, len(self.waiting) - 1))
            children = [stack.enter_context(closing(self.new_child())) for _ in range(count)]
            jobs = [functools.partial(self.work, child, child is children[-1]) for child in children]
            self.runner.run(jobs, len(jobs), self.status)

    def new_child(self) -> Child:
        return Child(ScanService, self.runner.stopping, self.scratch / "home")

    def status(self) -> str:
        done, seconds = sum(self.done) / 1e6, max(time.monotonic() - self.started, 0.001)
        return f"scan: {done:,.0f} of {self.total / 1e6:,.0f} MB, {done / seconds:,.0f} MB/s"

    def work(self, child: Child, checks_instrument: bool) -> None:
        with closing(child):
            if checks_instrument and not self.first:
                read = functools.partial(self.read_planted, child)
                self.faults = check_instrument(self.scratch / "instrument", read, self.literal)
            self.serve(child)
        while self.waiting:
            with closing(self.new_child()) as child:
                self.serve(child)

    def load(self, child: Child, needles: list[Any]) -> None:
        child.proxy(ScanService, 600).load(needles, self.literal, self.total > NUMPY_FROM)

    def read_planted(self, child: Child, folder: Path, needles: list[Any]) -> Reading:
        """In the same child and with the same settings as the scan, so by the same code."""
        self.load(child, needles)
        seen = child.proxy(ScanService, 600).read(Task(0, list(Listing({str(folder): ""}).groups())))
        reading = Reading()
        reading.hits, reading.gaps = seen.hits, seen.gaps
        return reading

    def serve(self, child: Child) -> None:
        """Hand out tasks until none is left, or the child fails at one."""
        self.load(child, self.needles)
        while True:
            try:
                task = self.waiting.pop()
            except IndexError:
                return
            try:
                self.gather(child.proxy(ScanService, 300 + task.size / 2000).read(task))
            except StepFailed:
                self.recover(task)
                return
            self.done.append(task.size)

    def recover(self, task: Task) -> None:
        if len(task.groups) > 1:  # find the file that did it
            self.waiting += [task._replace(groups=[group]) for group in task.groups]
        else:
            name = task.groups[0][0].name if task.groups else "."
            self.reading.gaps.add(Gap(name, UNAVAILABLE, "the reader crashed or hung on it"))

    def gather(self, seen: Seen) -> None:
        """Several threads do this at once, so each set gets a finished list."""
        self.reading.hits.update([(self.first + needle, place) for needle, place in seen.hits])
        for spot in seen.gaps:
            needle = None if spot.needle is None else self.first + spot.needle
            self.reading.gaps.add(spot._replace(needle=needle))
        self.counts.update(seen.counts)
        self.uncounted.update(seen.uncounted)


def read_roots(
    roots: dict[str, str],
    needles: list[Any],
    literal: bool,
    progress: bool,
    exclude: Sequence[str],
    temp: str,
) -> tuple[ScanPool, list[str]]:
    """Read all that is under the roots. Also returns the faults of the instrument."""
    listing = Listing(roots, exclude)
    listing.other_names |= {(".", os.path.basename(root)) for root, name in roots.items() if not name}
    with scratch_folder(temp) as scratch:
        pool = ScanPool(listing, literal, progress, scratch)
        pool.run(needles)
    pool.reading.gaps |= listing.changes() | listing.gaps | missing_histories(pool.counts)
    empty = [name or "." for root, name in roots.items() if not listing.reaches(root)]
    pool.reading.gaps |= {Gap(name, UNAVAILABLE, "there are no files to read") for name in empty}
    return pool, pool.faults
