"""Share the files of a scan among children."""

from __future__ import annotations

import functools
import math
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from ..model.errors import UNAVAILABLE, StepFailed
from ..model.places import Gap, Reading
from ..model.values import Value
from ..process.child import Child
from ..process.environment import scratch_folder
from ..process.jobs import JobRunner, cores
from ..read.files import WHOLE
from ..read.listing import Listing
from ..stores.base import Count
from ..stores.mem0.history import missing_histories
from .instrument import check_instrument
from .tasks import ScanService, Seen, Task, tasks_for

NUMPY_FROM = 4 << 20  # bytes in a scan; on fewer, importing it costs more than it saves
MOST_TEXTS, MOST_NUMBERS = 16_000, 400_000  # needles, and numbers of vectors, that one child holds


class ScanPass:
    """One pass over all files, for as many needles as fit into memory together."""

    def __init__(self, first: int, needles: list[Any], tasks: Iterable[Task]) -> None:
        self.first, self.needles = first, needles
        # The longest are taken first, from the end. A first share may be a whole archive or database.
        self.waiting = sorted(
            tasks, key=lambda task: task.size * (task.share.of if task.share.number < task.share.turns else 1)
        )
        self.turns: dict[str, list[Seen]] = defaultdict(list)  # by file
        self.lock = threading.Lock()

    def next_task(self) -> Task | None:
        with self.lock:
            return self.waiting.pop() if self.waiting else None

    def compare(self, task: Task, seen: Seen) -> None:
        """If those who took turns at a file may have missed something between them, one reads it again."""
        if task.share.turns == 1 or task.share.number >= task.share.turns:
            return
        with self.lock:
            (turns := self.turns[task.groups[0][0].name]).append(seen)
            if len(turns) == task.share.turns and may_have_missed(turns):
                self.waiting.append(task._replace(size=task.size * task.share.of, share=WHOLE))


def may_have_missed(turns: Sequence[Seen]) -> bool:
    """They cut the work differently, or none of them met what a database may hold."""
    return len({turn.walk for turn in turns}) > 1 or bool(set.intersection(*(t.unconfirmed for t in turns)))


def in_passes(needles: list[Any]) -> list[tuple[int, list[Any]]]:
    """(the number of its first needle, its needles) for each pass."""
    vectors = [len(needle) for needle in needles if not isinstance(needle, (str, Value))]
    most = max(1, MOST_NUMBERS // max([800, *vectors])) if vectors else MOST_TEXTS
    size = math.ceil(len(needles) / math.ceil(len(needles) / most)) if needles else 1
    return [(first, needles[first : first + size]) for first in range(0, max(1, len(needles)), size)]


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
        """Passes run side by side, since each child of a pass has to prepare all its needles."""
        self.runner, self.started, self.done = JobRunner(self.progress), time.monotonic(), list[int]()
        passes, jobs = in_passes(needles), list[Callable[[], None]]()
        workers, self.passes = math.ceil(cores() / len(passes)), len(passes)
        for first, some in passes:
            one = ScanPass(first, some, tasks_for(self.listing, self.total, workers))
            for _ in range(min(workers, max(1, len(one.waiting) - 1))):
                jobs.append(functools.partial(self.work, one, checks_instrument=not jobs))
        self.runner.run(jobs, min(len(jobs), cores()), self.status)

    def new_child(self) -> Child:
        return Child(ScanService, self.runner.stopping, self.scratch / "home")

    def status(self) -> str:
        done, seconds = sum(self.done) / self.passes / 1e6, max(time.monotonic() - self.started, 0.001)
        return f"scan: {done:,.0f} of {self.total / 1e6:,.0f} MB, {done / seconds:,.0f} MB/s"

    def work(self, one: ScanPass, checks_instrument: bool) -> None:
        with closing(self.new_child()) as child:
            if checks_instrument:
                read = functools.partial(self.read_planted, child)
                self.faults = check_instrument(self.scratch / "instrument", read, self.literal)
            self.serve(child, one)
        while one.waiting:
            with closing(self.new_child()) as child:
                self.serve(child, one)

    def load(self, child: Child, needles: list[Any]) -> None:
        child.proxy(ScanService, 600).load(needles, self.literal, self.total > NUMPY_FROM)

    def read_planted(self, child: Child, folder: Path, needles: list[Any]) -> Reading:
        """In the same child and with the same settings as the scan, so by the same code."""
        self.load(child, needles)
        seen = child.proxy(ScanService, 600).read(Task(0, list(Listing({str(folder): ""}).groups())))
        reading = Reading()
        reading.hits, reading.gaps = seen.hits, seen.gaps
        return reading

    def serve(self, child: Child, one: ScanPass) -> None:
        """Hand out tasks until none is left, or the child fails at one."""
        self.load(child, one.needles)
        while task := one.next_task():
            try:
                seen = child.proxy(ScanService, 300 + task.size / 2000).read(task)
            except StepFailed:
                self.recover(task, one)
                return
            self.gather(seen, one.first)
            one.compare(task, seen)
            self.done.append(task.size)

    def recover(self, task: Task, one: ScanPass) -> None:
        if len(task.groups) > 1:  # find the file that did it
            one.waiting += [task._replace(groups=[group]) for group in task.groups]
        else:
            name = task.groups[0][0].name if task.groups else "."
            self.reading.gaps.add(Gap(name, UNAVAILABLE, "the reader crashed or hung on it"))

    def gather(self, seen: Seen, first: int) -> None:
        """Several threads do this at once, so each set gets a finished list."""
        self.reading.hits.update([(first + needle, place) for needle, place in seen.hits])
        for spot in seen.gaps:
            needle = None if spot.needle is None else first + spot.needle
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
