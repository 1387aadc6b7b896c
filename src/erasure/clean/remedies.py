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
from ..model.errors import StepFailed
from ..process.child import Child
from ..process.serve import TRACEBACKS
from ..stores.base import CannotClean, Cleaning, Store, changed_parts, digests
from ..stores.sqlite.store import SQLiteStore
from ..stores.table import STORE_KINDS
from .plan import CLEANED, Unit

DISK_FULL = re.compile("no space left|disk is full|quota exceeded|file too large|disk i/o error", re.I)
CHECK, BEFORE, AFTER = "check", "survivors before", "survivors after"  # the stages around a remedy's steps
SPOTLESS = "it never deleted or replaced anything, so it is as it was"


class NotWritten(Exception):
    """The copy cannot be trusted, so there is no DEST. The message says why."""


class Done(NamedTuple):
    """What one step in a child came to."""

    notes: list[str]
    survivors: dict[str, int]  # part -> digest
    memory: int = 0
    refusal: str = ""
    is_spotless: bool = False


def peak_memory() -> int:
    """In bytes, or 0 on a system without /proc. getrusage would count the parent's peak as the child's."""
    with suppress(OSError, IndexError):
        return int(Path("/proc/self/status").read_bytes().split(b"VmHWM:")[1].split()[0]) << 10
    return 0


class RemedyService:
    """The child's side."""

    def run(self, kinds: list[str], roots: list[Path], job: Cleaning, stage: int | str) -> Done:
        """A stage of the last store's remedy, or the step of that number. The others live in its file."""
        *tenants, store = (STORE_KINDS[kind](root) for kind, root in zip(kinds, roots))
        if isinstance(store, SQLiteStore):
            store.tenants = tenants
        try:
            if isinstance(stage, int):
                return Done(list(store.steps()[stage](job) or ()), {}, peak_memory())
            if stage == CHECK:
                store.check_cleanable()
                store.check_whole()
                return Done([], {}, is_spotless=store.is_spotless())
            notes = [store.kept_note(job)] if stage == AFTER else []
            return Done(list(filter(None, notes)), digests(store.survivors(job)), peak_memory())
        except CannotClean as error:
            return Done([], {}, refusal=str(error))


class Remedies:
    """The parent's side. It changes the folder `job.top` in place, so that has to be a copy."""

    def __init__(self, job: Cleaning, stopping: threading.Event, timeout: float = math.inf) -> None:
        self.job, self.stopping, self.timeout = job, stopping, timeout
        self.children: dict[str, Child] = {}  # by kind of store, so that each library is imported once

    def close(self) -> None:
        while self.children:
            self.children.popitem()[1].close()

    def call(self, unit: Unit, stores: Sequence[Store], stage: int | str) -> Done:
        store = stores[-1]
        kind = store if stage != CHECK and store.steps() else SQLiteStore  # whose child needs no library
        if kind.name not in self.children:
            self.children[kind.name] = Child(RemedyService, self.stopping, self.job.work.with_name("home"))
        kinds, roots = [s.name for s in stores], [self.in_copy(unit, s) for s in stores]
        try:
            service = self.children[kind.name].proxy(RemedyService, self.timeout)
            done = service.run(kinds, roots, self.job, stage)
        finally:
            if kind.leaks_memory:
                self.children.pop(kind.name).close()
        if done.refusal:
            raise CannotClean(done.refusal)
        unit.notes += done.notes
        unit.memory = max(unit.memory, done.memory)
        return done

    def in_copy(self, unit: Unit, store: Store) -> Path:
        return self.job.top / unit.path / store.root.relative_to(unit.stores[0].root)

    @contextmanager
    def proven(self, unit: Unit, stores: Sequence[Store]) -> Iterator[None]:
        """Run the last store's steps, then the block, and compare its survivors before and after."""
        before = self.call(unit, stores, BEFORE).survivors
        for step in range(len(stores[-1].steps())):
            self.call(unit, stores, step)
        yield
        after = self.call(unit, stores[-1:], AFTER).survivors  # no row is excused now
        if parts := changed_parts(before, after):
            raise NotWritten(f"the proof failed: {unit.path}: the remedy changed {parts}")

    def run_steps(self, unit: Unit) -> None:
        """Each library's own steps, then SQLite's on each database that is still there."""
        libraries, checks = unit.libraries, [self.call(unit, [store], CHECK) for store in unit.stores]
        if all(check.is_spotless for check in checks):
            unit.notes = [SPOTLESS]
            return
        with ExitStack() as proofs:
            for store in libraries:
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
            if (full := DISK_FULL.search(str(error))) or shutil.disk_usage(self.job.top).free < CHUNK:
                reason = full[0] if full else "no space left"
                raise NotWritten(f"the disk was full or failed: {unit.path}: {reason}") from None
            kind = str(error).partition(": ")[0]  # in the rest, a library may quote a record
            unit.refuse(f"its remedy failed: {kind}; {TRACEBACKS}=1 shows more")
        shutil.rmtree(self.job.work)
