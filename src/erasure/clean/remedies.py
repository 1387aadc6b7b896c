"""Run the remedies of one unit in children, and prove that all else survived."""

from __future__ import annotations

import math
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from ..formats.binary import CHUNK
from ..model.errors import StepFailed, without_paths
from ..process.child import Child
from ..stores.base import CannotClean, Cleaning, Store, digests
from ..stores.sqlite.store import SQLiteStore
from ..stores.table import STORE_KINDS
from .plan import CLEANED, Unit

DISK_FULL = re.compile("no space left|disk is full|quota exceeded|file too large|disk i/o error", re.I)


class NotWritten(Exception):
    """The copy cannot be trusted, so there is no DEST. The message says why."""


class Done(NamedTuple):
    """What one step in a child came to."""

    notes: list[str]
    survivors: dict[str, int]  # part -> digest
    memory: int = 0
    refusal: str = ""


def peak_memory() -> int:
    """In bytes, or 0 on a system without /proc. getrusage would count the parent's peak as the child's."""
    with suppress(OSError, IndexError):
        return int(Path("/proc/self/status").read_bytes().split(b"VmHWM:")[1].split()[0]) << 10
    return 0


class RemedyService:
    """The child's side."""

    def run(self, kinds: list[str], roots: list[Path], job: Cleaning, step: int | None) -> Done:
        """One step of the last store's remedy, or with None its survivors. The others live in its file."""
        *tenants, store = (STORE_KINDS[kind](root) for kind, root in zip(kinds, roots))
        if isinstance(store, SQLiteStore):
            store.tenants = tenants
        try:
            if step is None:
                return Done([], digests(store.survivors(job)), peak_memory())
            return Done(list(store.steps()[step](job) or ()), {}, peak_memory())
        except CannotClean as error:
            return Done([], {}, refusal=str(error))


class Remedies:
    """The parent's side. It changes the folder `job.top` in place, so that has to be a copy."""

    def __init__(self, job: Cleaning, stopping: threading.Event, timeout: float = math.inf) -> None:
        self.job, self.stopping, self.timeout = job, stopping, timeout
        self.child: Child | None = None

    def close(self) -> None:
        if self.child:
            self.child.close()
        self.child = None

    def call(self, unit: Unit, stores: Sequence[Store], step: int | None) -> dict[str, int]:
        """A library may leak its process's memory into a file, so only SQLite's steps share a process."""
        shared = type(stores[-1]) is SQLiteStore
        if not shared:
            self.close()
        self.child = self.child or Child(RemedyService, self.stopping, self.job.work.with_name("home"))
        kinds, roots = [s.name for s in stores], [self.in_copy(unit, s) for s in stores]
        done = self.child.proxy(RemedyService, self.timeout).run(kinds, roots, self.job, step)
        if not shared:
            self.close()
        if done.refusal:
            raise CannotClean(done.refusal)
        unit.notes += done.notes
        unit.memory = max(unit.memory, done.memory)
        return done.survivors

    def in_copy(self, unit: Unit, store: Store) -> Path:
        return self.job.top / unit.path / store.root.relative_to(unit.stores[0].root)

    @contextmanager
    def proven(self, unit: Unit, stores: Sequence[Store]) -> Iterator[None]:
        """Run the last store's steps, then the block, and compare its survivors before and after."""
        before = self.call(unit, stores, None)
        for step in range(len(stores[-1].steps())):
            self.call(unit, stores, step)
        yield
        after = self.call(unit, stores[-1:], None)  # no row is excused now, so the residue has to be gone
        if parts := sorted({part for part, _ in before.items() ^ after.items()}):
            raise NotWritten(f"the proof failed: {unit.path}: the remedy changed {', '.join(parts[:5])}")

    def run_steps(self, unit: Unit) -> None:
        """Each library's own steps, then SQLite's on each database that is still there."""
        libraries = unit.libraries
        with ExitStack() as proofs:
            for store in libraries:
                if store.steps():
                    proofs.enter_context(self.proven(unit, [store]))
            for database in (store for store in unit.stores if store not in libraries):
                tenants = [store for store in libraries if store.owns(database.root)]
                if self.in_copy(unit, database).exists():
                    with self.proven(unit, [*tenants, database]):
                        pass

    def clean(self, unit: Unit) -> None:
        """A unit that this leaves UNCHANGED may be half done: the caller has to copy it again."""
        import shutil

        self.job.work.mkdir(0o700, parents=True)
        try:
            self.run_steps(unit)
            unit.state = CLEANED
        except CannotClean as error:
            unit.refuse(str(error))
        except StepFailed as error:
            self.close()
            reason = without_paths(str(error))
            if DISK_FULL.search(reason) or shutil.disk_usage(self.job.top).free < CHUNK:
                raise NotWritten(f"the disk was full or failed: {unit.path}: {reason}") from None
            unit.refuse(f"its remedy failed: {reason}")
        shutil.rmtree(self.job.work)
