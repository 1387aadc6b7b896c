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
from typing import Any, NamedTuple

from ..model.errors import StepFailed, UsageError, describe
from ..model.patterns import parse_place
from ..model.values import as_list
from ..process.child import Child
from ..process.jobs import JobRunner
from ..process.mounts import mount_points_in, old_folder, swap_refusal
from ..read.listing import any_fits
from ..read.paths import is_junction, real_path
from ..report.commands import command_line, runnable, without_home
from ..scan.run import run_scan
from ..scan.search import Search, checked_search
from ..stores.base import Cleaning, UserId
from ..stores.table import STORE_KINDS
from .access import give_access
from .copy import COPY_NAME, Copy, SourceService, Stamp, differences, stamps_in
from .plan import EXCLUDED, PLANNED, UNCHANGED, Unit, owned_files
from .private import clear_leftovers, private_folder
from .remedies import NotWritten, Remedies
from .removal import Removal
from .report import CleanReport
from .swap import steps_by_hand, swap_in, typed
from .users import UserChoice


def check_paths(source: Path, dest: Any, swap: bool) -> None:
    """`source` is a real path, and `dest` is as it was given."""
    if not source.is_dir():
        hint = "; after an interrupted swap, run clean --swap again" if old_folder(source).is_dir() else ""
        raise UsageError(f"SOURCE has to be a folder; for one database, give the folder that holds it{hint}")
    if os.name == "nt" and mount_points_in(source):
        raise UsageError("SOURCE is a whole drive or share, which no copy can replace; give a folder in it")
    if swap:
        if refusal := swap_refusal(source):
            raise UsageError(f"--swap: {refusal}")
        return
    new = real_path(dest)
    if os.path.lexists(Path(dest)) or new.exists():
        raise UsageError("DEST exists, and may be out of date: do not use it. clean only writes a new folder")
    if new.is_relative_to(source):
        raise UsageError("DEST lies inside SOURCE; put it beside it")
    if not (new.parent.is_dir() and os.access(new.parent, os.W_OK)):
        raise UsageError("cannot write beside DEST; is its parent folder missing?")


class CleanOptions(NamedTuple):
    """What `clean` is asked to do, besides the search of its copy."""

    source: Any
    dest: Any = None
    swap: bool = False
    users: Sequence[str] = ()
    dry_run: bool = False
    remove: Sequence[str] = ()

    def check(self) -> None:
        if self.swap == (self.dest is not None):
            raise UsageError("give either DEST, or --swap to put the copy in the place of SOURCE")
        if not all(isinstance(user, str) and user.strip() for user in self.users):
            raise UsageError("--user takes an id as text, and not an empty one")

    def flags(self) -> list[str]:
        """Like a value, an id is never shown."""
        words = [word for _ in self.users for word in ("--user", "ID")]
        words += [word for place in self.remove for word in ("--remove", place)]
        return [*words, "--dry-run"] if self.dry_run else words


class CleanRun:
    """One run, from the list of files to the rename."""

    reader: SourceService

    def __init__(self, options: CleanOptions, search: Search, progress: bool) -> None:
        given = [options.source, options.source if options.swap else options.dest]
        self.source, self.dest = map(real_path, given)  # the same, for a swap
        self.options, self.search, self.runner = options, search, JobRunner(progress)
        self.report = CleanReport(*(without_home(os.fspath(path)) for path in given))
        self.stamps: dict[str, Stamp] = {}
        self.users: list[UserId] = []
        self.show = search.mask().show
        places = [parse_place(place, "--remove") for place in options.remove]
        if places and search.literal:
            raise UsageError("--remove cannot go with --literal, whose matches may be parts of anything")
        self.removal = Removal(self.source, places, self.report.stores)
        self.step = ""  # for the progress line

    def run(self) -> None:
        options = self.options
        self.report.notes += clear_leftovers(self.dest.parent, self.source, options.dry_run)
        check_paths(self.source, options.dest, options.swap)
        with closing(Child(SourceService, self.runner.stopping, None)) as child:
            self.reader = child.proxy(SourceService, math.inf)
            self.stamps = stamps_in(self.source, self.is_closed)
            if not options.dry_run:
                self.check_unused(self.source)
            self.plan()
            self.check_space()
            if self.removal.places:
                self.removal.plan(self.search, self.runner.progress)
                idle = self.removal.idle_places()
                self.report.notes += [f"--remove found no record to take in: {place.text}" for place in idle]
            if not options.dry_run:
                self.write()
            self.report.removed = self.removal.entries(self.show, options.dry_run)

    def named(self, is_kind: Callable[[int], bool]) -> list[str]:
        return [name for name, stamp in self.stamps.items() if is_kind(stamp.mode)]

    def is_excluded(self, name: str) -> bool:
        names = (path.as_posix() for path in (Path(name), *Path(name).parents) if path.name)
        return any_fits(names, self.search.exclude)

    def is_closed(self, folder: str, top: Path | None = None) -> bool:
        """Such as lost+found. What cannot be read in it cannot be removed with the old folder either."""
        if os.access((top or self.source) / folder, os.R_OK):
            return False
        if not self.is_excluded(folder):
            raise NotWritten(f"a folder cannot be read: {folder}; --exclude it if the copy does not need it")
        return True

    def plan(self) -> None:
        files = self.named(stat.S_ISREG)
        for name in (name for name in files if not os.access(self.source / name, os.R_OK)):
            raise NotWritten(f"a file cannot be read, so a copy would lose it: {name}")
        for stores, state, notes in self.reader.plan(self.source, files):
            unit = Unit([STORE_KINDS[kind](root) for kind, root in stores], self.source)
            unit.state, unit.notes = (EXCLUDED, []) if self.is_excluded(unit.path) else (state, notes)
            self.report.stores.append(unit)
        links = [self.source / name for name in self.named(stat.S_ISLNK)]
        for unit, own in owned_files(self.planned(), links).items():
            if own:
                unit.refuse(f"a part of it is a link: {own[0].relative_to(self.source)}")
        if not self.options.swap:
            self.check_junctions(links)
        self.report.notes += self.not_kept(links)
        self.choose_users()

    def check_junctions(self, links: Sequence[Path]) -> None:
        """A junction holds a full path, so it cannot be right both in DEST and once that is renamed."""
        for link in links:
            if is_junction(os.lstat(link)) and real_path(link).is_relative_to(self.source):
                name = link.relative_to(self.source)
                raise NotWritten(f"a junction leads to another part of SOURCE: {name}; use --swap")

    def choose_users(self) -> None:
        given, requested = self.options.users, self.search.requests.user_ids
        stores = [store for unit in self.planned() for store in unit.libraries] if given or requested else []
        ids = {store: self.reader.user_ids(store.name, store.root) for store in stores}
        choice = UserChoice(self.source, ids, self.show)
        for number, text in enumerate(given, 1):
            choice.add_option(number, text)
        for id in requested:
            choice.add_requested(id)
            self.removal.of_documents.update(p for p in self.removal.places if choice.add_documents(id, p))
        self.users = choice.chosen
        self.report.notes += choice.notes

    def planned(self) -> list[Unit]:
        return [unit for unit in self.report.stores if unit.state == PLANNED]

    def not_kept(self, links: Sequence[Path]) -> Iterator[str]:
        outward = (link for link in links if not real_path(link).is_relative_to(self.source))
        special = self.named(lambda mode: stat.S_IFMT(mode) not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK))
        shared = [name for name in self.named(stat.S_ISREG) if self.stamps[name].links > 1]
        for what, names in {
            "Links out of SOURCE are kept, and where they lead needs a clean of its own": [
                str(link.relative_to(self.source)) for link in outward
            ],
            "Excluded folders that cannot be read are empty in the copy": list(
                filter(self.is_closed, self.named(stat.S_ISDIR))
            ),
            "Pipes, sockets and devices are not copied": special,
            "Hard links become files of their own, and their other names keep the old data": shared,
        }.items():
            if names:
                more = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
                yield f"{what}: {min(names)}{more}"

    def check_space(self) -> None:
        """For the copy, and for the largest store once more while its remedy writes it anew."""
        import shutil

        used = {self.source / name: self.stamps[name].used for name in self.named(stat.S_ISREG)}
        stores = [sum(map(used.__getitem__, files)) for files in owned_files(self.planned(), used).values()]
        needed, free = sum(used.values()) + max(stores, default=0), shutil.disk_usage(self.dest.parent).free
        if needed > free:
            sizes = f"{needed / 1e6:,.1f} MB is needed, and {free / 1e6:,.1f} MB is free"
            raise UsageError(f"too little free space beside DEST: {sizes}")

    def check_unused(self, top: Path) -> None:
        if holder := self.reader.holder(top, list(self.stamps)):
            process, name = holder
            raise NotWritten(f"SOURCE is in use by {process}, which has open: {name}; stop that first")

    def check_unchanged(self, top: Path) -> None:
        if changed := differences(self.stamps, stamps_in(top, lambda name: self.is_closed(name, top))):
            raise NotWritten(f"SOURCE changed meanwhile: {changed[0]}; stop the application first")

    def check_source(self, top: Path) -> None:
        """`top` is the name that it has now."""
        self.check_unused(top)
        self.check_unchanged(top)

    def copy_and_clean(self, copy: Copy) -> None:
        try:
            copy.fill(self.stamps)
        finally:
            self.check_unchanged(self.source)  # which would be the cause of a failure too
        if self.removal.chosen():
            self.step = "removing records"
            self.report.notes += self.removal.carry_out(copy, self.runner.stopping)
        self.run_remedies(copy)
        self.removal.check_purged()

    def run_remedies(self, copy: Copy) -> None:
        job = Cleaning(copy.top.with_name("work"), self.users, copy.top)
        files, planned, numbers = stamps_in(copy.top), self.planned(), itertools.count(1)
        with closing(Remedies(job, self.runner.stopping)) as remedies:
            # The other files are checked after each library's remedy, and once for a row of plain databases.
            for _, group in itertools.groupby(planned, lambda u: u if u.stores[0].landmarks else None):
                for unit in (units := list(group)):
                    position = f"store {next(numbers)} of {len(planned)}"
                    self.step = f"{position}, {unit.store} in {self.show(unit.path)}"
                    remedies.clean(unit)
                    if unit.state == UNCHANGED:
                        copy.restore(unit)
                files = copy.prove_the_rest(units, files)

    def write(self) -> None:
        started, total = time.monotonic(), sum(self.stamps[name].used for name in self.named(stat.S_ISREG))

        def status() -> str:
            copying = f"copying, {copy.copied / 1e6:,.0f} of {total / 1e6:,.0f} MB"
            return f"clean: {time.monotonic() - started:.0f} s, {self.step or copying}"

        with private_folder(self.dest.parent) as private:
            copy = Copy(self.source, self.stamps, private / COPY_NAME, self.reader)
            self.runner.run([functools.partial(self.copy_and_clean, copy)], 1, status)
            copy.make_links(copy.top)
            scanned = run_scan([copy.top], self.search, self.runner.progress, self.report.dest, [self.source])
            copy.make_links(self.dest)
            self.runner.show("clean: writing the copy to disk")
            copy.flush()
            self.report.notes += give_access(copy, self.report.stores, self.dest)
            self.runner.show("")
            self.put_in_place(copy)
            self.report.take_scan(scanned)

    def put_in_place(self, copy: Copy) -> None:
        self.check_source(self.source)
        if self.options.swap:
            swap_in(copy, self.check_source)
            old = old_folder(self.source)
        else:
            self.report.swap_command, old = steps_by_hand(self.source, self.dest)
            copy.move_to(self.dest)
            if mount_points_in(self.source):
                self.report.notes.append(
                    "SOURCE is or contains a mount point, so it is refilled, not renamed."
                )
        self.report.swapped, self.report.old = self.options.swap, typed(old)


def run_clean(options: CleanOptions, search: Search, progress: bool) -> CleanReport:
    options.check()
    run = CleanRun(options, search, progress)
    report = run.report
    try:
        run.run()
    except (NotWritten, StepFailed, OSError) as error:
        report.fail(str(error) if isinstance(error, NotWritten) else describe(error))
    report.complete(run.show)
    where = [report.source, "--swap" if options.swap else report.dest]
    searching = search.options(run.show, typed_values=bool(options.remove))
    report.command = command_line("clean", *where, *map(run.show, options.flags()), *searching)
    writing = map(run.show, options._replace(dry_run=False).flags())
    report.next_step = report.step_after(runnable("clean", *where, *writing, *searching))
    return report


def clean(
    source: str | os.PathLike[str],
    dest: str | os.PathLike[str] | None = None,
    *,
    swap: bool = False,
    users: Iterable[str] | str = (),
    remove: Iterable[str] | str = (),
    dry_run: bool = False,
    allow_present: bool = False,
    progress: bool = False,
    **search: Any,
) -> CleanReport:
    """Copy the folder `source` to `dest` without the data that was deleted from its stores.

    With `swap` in place of `dest`, the copy takes the name of `source`, which gets the ending ".old".
    `remove` are the places from which the records go that hold a person, have no owner or are marked deleted.
    `users` are mem0 users, LlamaIndex documents or Agents sessions whose leftovers go too, as ID or PATH:ID.
    The other keywords are those of `scan`, and say what the copy is searched for. No file of `source`
    is changed. Raises UsageError on wrong use.
    """
    options = CleanOptions(source, dest, swap, as_list(users), dry_run, as_list(remove))
    report = run_clean(options, checked_search(**search), progress)
    report.allow_present = allow_present
    return report
