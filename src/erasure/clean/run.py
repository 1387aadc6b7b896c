"""Write a copy of a folder without the data that was deleted from its stores."""

from __future__ import annotations

import functools
import itertools
import math
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from ..model.errors import StepFailed, UsageError, as_list, describe
from ..process.child import Child
from ..process.jobs import JobRunner
from ..read.listing import any_fits
from ..report.lines import command_line, without_home
from ..scan.run import run_scan
from ..scan.search import Search, checked_search
from ..stores.base import Cleaning
from ..stores.table import STORE_KINDS
from .copy import Copy, SourceService, Stamp, differences, stamps_in
from .plan import EXCLUDED, PLANNED, UNCHANGED, Unit, owned_files
from .private import clear_leftovers, private_folder
from .remedies import NotWritten, Remedies
from .report import CleanReport


def checked_paths(source: Any, dest: Any) -> tuple[Path, Path]:
    if not os.path.isdir(source):
        raise UsageError("SOURCE has to be a folder; for one database, give the folder that holds it")
    old, new = Path(os.path.realpath(source)), Path(os.path.realpath(dest))
    if os.path.lexists(Path(dest)) or new.exists():
        raise UsageError("DEST exists; clean only ever writes a new folder")
    if new.is_relative_to(old):
        raise UsageError("DEST lies inside SOURCE; put it beside it")
    if not (new.parent.is_dir() and os.access(new.parent, os.W_OK)):
        raise UsageError("cannot write beside DEST; is its parent folder missing?")
    return old, new


class CleanRun:
    """One run, from the list of files to the rename."""

    def __init__(self, source: Any, dest: Any, users: list[str], search: Search, progress: bool) -> None:
        self.source, self.dest = checked_paths(source, dest)
        self.users, self.search, self.runner = users, search, JobRunner(progress)
        self.report = CleanReport(*(without_home(os.fspath(path)) for path in (source, dest)))
        self.stamps: dict[str, Stamp] = {}
        self.show = search.mask().show
        self.step = ""  # for the progress line

    def named(self, is_kind: Callable[[int], bool]) -> list[str]:
        return [name for name, stamp in self.stamps.items() if is_kind(stamp.mode)]

    def is_excluded(self, unit: Unit) -> bool:
        names = (path.as_posix() for path in (Path(unit.path), *Path(unit.path).parents) if path.name)
        return any_fits(names, self.search.exclude)

    def plan(self, reader: SourceService) -> None:
        self.stamps = stamps_in(self.source)
        files = self.named(stat.S_ISREG)
        for name in (name for name in files if not os.access(self.source / name, os.R_OK)):
            raise NotWritten(f"a file cannot be read, so a copy would lose it: {name}")
        for stores, state, notes in reader.plan(self.source, files):
            unit = Unit([STORE_KINDS[kind](root) for kind, root in stores], self.source)
            unit.state, unit.notes = (EXCLUDED, []) if self.is_excluded(unit) else (state, notes)
            self.report.stores.append(unit)
        links = [self.source / name for name in self.named(stat.S_ISLNK)]
        for unit, own in owned_files(self.planned(), links).items():
            if own:
                unit.refuse(f"a part of it is a link: {own[0].relative_to(self.source)}")
        self.report.notes += self.not_kept(links)
        self.check_users(reader)

    def check_users(self, reader: SourceService) -> None:
        """A mistyped id would leave that person's messages in silence. Like a value, it is never shown."""
        stores = [(store.name, store.root) for unit in self.planned() for store in unit.libraries]
        if unknown := self.users and reader.unknown(self.users, stores):
            which = ", ".join(map(str, unknown))
            self.report.notes.append(f"No store has the id of --user number {which}, so nothing goes for it.")

    def planned(self) -> list[Unit]:
        return [unit for unit in self.report.stores if unit.state == PLANNED]

    def not_kept(self, links: Sequence[Path]) -> Iterator[str]:
        outward = (link for link in links if not Path(os.path.realpath(link)).is_relative_to(self.source))
        special = self.named(lambda mode: stat.S_IFMT(mode) not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK))
        shared = [name for name in self.named(stat.S_ISREG) if self.stamps[name].links > 1]
        for what, names in {
            "Links out of SOURCE are kept, and where they lead needs a clean of its own": [
                str(link.relative_to(self.source)) for link in outward
            ],
            "Pipes, sockets and devices are not copied": special,
            "Hard links become files of their own, and their other names keep the old data": shared,
        }.items():
            if names:
                yield f"{what}: {min(names)}" + f" and {len(names) - 1:,} more" * (len(names) > 1)

    def check_space(self) -> None:
        """For the copy, and for the largest store once more while its remedy writes it anew."""
        import shutil

        used = {self.source / name: self.stamps[name].used for name in self.named(stat.S_ISREG)}
        stores = [sum(map(used.__getitem__, files)) for files in owned_files(self.planned(), used).values()]
        needed, free = sum(used.values()) + max(stores, default=0), shutil.disk_usage(self.dest.parent).free
        if needed > free:
            sizes = f"{needed / 1e6:,.1f} MB is needed, and {free / 1e6:,.1f} MB is free"
            raise UsageError(f"too little free space beside DEST: {sizes}")

    def check_source(self) -> None:
        if changed := differences(self.stamps, stamps_in(self.source)):
            raise NotWritten(f"SOURCE changed meanwhile: {changed[0]}; stop the application first")

    def copy_and_clean(self, copy: Copy) -> None:
        try:
            copy.fill(self.stamps)
        finally:
            self.check_source()  # which would be the cause of a failure too
        job, files = Cleaning(copy.top.with_name("work"), self.users, copy.top), stamps_in(copy.top)
        with closing(Remedies(job, self.runner.stopping)) as remedies:
            # The other files are checked after each library's remedy, and once for a row of plain databases.
            for _, group in itertools.groupby(self.planned(), lambda u: u if u.stores[0].landmarks else None):
                for unit in (units := list(group)):
                    self.step = f"{unit.store} in {self.show(unit.path)}"
                    remedies.clean(unit)
                    if unit.state == UNCHANGED:
                        copy.restore(unit)
                files = copy.prove_the_rest(units, files)

    def write(self, reader: SourceService) -> None:
        started, total = time.monotonic(), sum(self.stamps[name].used for name in self.named(stat.S_ISREG))

        def status() -> str:
            copying = f"copying, {copy.copied / 1e6:,.0f} of {total / 1e6:,.0f} MB"
            return f"clean: {time.monotonic() - started:.0f} s, {self.step or copying}"

        with private_folder(self.dest.parent) as private:
            copy = Copy(self.source, self.stamps, private / "copy", reader)
            self.runner.run([functools.partial(self.copy_and_clean, copy)], 1, status)
            copy.make_links(copy.top)
            scanned = run_scan([copy.top], self.search, self.runner.progress, self.report.dest, [self.source])
            copy.make_links(self.dest)
            self.runner.show("clean: writing the copy to disk")
            copy.flush()
            self.report.notes += copy.finish()
            self.runner.show("")
            self.check_source()
            copy.move_to(self.dest)
            self.report.take_scan(scanned)


def run_clean(
    source: Any, dest: Any, users: Sequence[str], dry_run: bool, search: Search, progress: bool
) -> CleanReport:
    """With checked values."""
    if not all(isinstance(user, str) and user.strip() for user in users):
        raise UsageError("--user takes an id as text, and not an empty one")
    run = CleanRun(source, dest, list(users), search, progress)
    report, flags = run.report, [*["--user", "ID"] * len(users), *["--dry-run"] * dry_run]
    report.notes += clear_leftovers(run.dest.parent, run.source, dry_run)
    try:
        with closing(Child(SourceService, run.runner.stopping, None)) as child:
            run.plan(reader := child.proxy(SourceService, math.inf))
            run.check_space()
            if not dry_run:
                run.write(reader)
    except (NotWritten, StepFailed, OSError) as error:
        report.fail(str(error) if isinstance(error, NotWritten) else describe(error))
    report.complete(run.show)
    report.options = [run.show(without_home(word)) for word in search.words]
    report.command = command_line("clean", report.source, report.dest, *flags, *report.options)
    return report


def clean(
    source: str | os.PathLike[str],
    dest: str | os.PathLike[str],
    *,
    users: Iterable[str] | str = (),
    dry_run: bool = False,
    allow_present: bool = False,
    progress: bool = False,
    **search: Any,
) -> CleanReport:
    """Copy the folder `source` to `dest` without the data that was deleted from its stores.

    `users` are the ids of mem0 users, LlamaIndex documents or Agents sessions whose leftovers go too,
    where the files cannot tell those from live data. The other keywords are those of `scan`, and
    say what the copy is searched for. `source` is only read. Raises UsageError on wrong use.
    """
    report = run_clean(source, dest, as_list(users), dry_run, checked_search(**search), progress)
    report.allow_present = allow_present
    return report
