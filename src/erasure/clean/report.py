"""The report of `clean`: what was done to each store, and what is left to do."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

from ..model.results import ERROR, ScanResult
from ..process.shell import SH, users_shell
from ..report.closing import tally
from ..report.commands import Step, through_cmd
from ..report.lines import Section, counted, listed, unbroken
from ..report.report import Report
from ..report.sections import shortened
from ..report.worklist import FEW
from ..stores.records.base import WHOLE_THING
from .plan import CLEANED, PLANNED, UNCHANGED, Unit

MOST_UNITS = 40  # in a report for people, after those that are alike were joined


class CleanReport(Report[ScanResult]):
    """A scan of the copy, with the stores that were found in SOURCE."""

    def __init__(self, source: str, dest: str) -> None:
        super().__init__("clean", [])
        self.source, self.dest = source, dest  # as they are shown
        self.stores: list[Unit] = []
        self.removed: list[dict[str, Any]] = []  # what --remove took or kept, by place, fit to show
        self.written = self.swapped = False
        self.swap_command = ""  # what puts DEST in the place of SOURCE
        self.old = ""  # where the original is after the swap, as a word of a command
        self.found = ""  # what the scan came to, in words

    def take_scan(self, scanned: Report[ScanResult]) -> None:
        """The census is a result only where it found something, or could not look."""
        vars(self).update(vars(scanned), job="clean", notes=self.notes + scanned.notes, written=True)
        self.results = [result for result in self.results if result is not self.census]
        census = self.census or ScanResult()
        self.found = f"the stores show {'' if census.findings else 'no '}deleted records"
        if self.results:
            self.found = f"{self.found}; {tally(self)}" if census.findings else tally(self)
        if census.findings or census.problems:
            self.results.append(census)

    def fail(self, cause: str) -> None:
        self.results = [ScanResult("clean", ERROR, problems=[cause])]
        for unit in (unit for unit in self.stores if unit.state == CLEANED):
            unit.state = PLANNED

    def complete(self, show: Callable[[str], str]) -> None:
        """A file's name or a library's message may hold a value."""

        def masked(lines: list[str]) -> list[str]:
            return list(map(show, lines))

        self.source, self.dest, self.notes = show(self.source), show(self.dest), masked(self.notes)
        self.old, self.swap_command = show(self.old), show(self.swap_command)
        for unit in self.stores:
            unit.path, unit.notes = show(unit.path), masked(unit.notes)
        if self.results and not self.written:
            self.results[0].problems = masked(self.results[0].problems)
        else:
            self.preface = [self.store_list(), *self.record_list()]

    def record_list(self) -> list[Section]:
        """A dry run lists each record."""
        lines = []
        for entry in self.removed:
            said = f"{counted(entry['count'], entry['record_kind'])} in {entry['place']}"
            if (records := entry.get("records", [WHOLE_THING])) != [WHOLE_THING]:
                said += ": " + (listed(records, FEW) if self.written else ", ".join(records))
            state = "kept" if entry.get("kept") else "removed" if self.written else "to remove"
            lines.append((state, f"{said}; {entry['kept']}" if entry.get("kept") else said))
        return [Section("Records", lines)] if lines else []

    def store_list(self) -> Section:
        alike, lines = defaultdict(list), []
        for unit in sorted(self.stores, key=lambda unit: unit.state != UNCHANGED):
            alike[unit.state, unit.store, tuple(unit.notes)].append(unit)
        for (state, store, notes), units in alike.items():
            memory = max(unit.memory for unit in units)
            said = "; ".join([*notes, f"took {memory / 1e6:,.0f} MB of memory"] if memory else notes)
            where = f"{store} in {listed((unit.path for unit in units), FEW)}"
            lines.append((state, f"{where}: {said}" if said else where))
        return Section("Stores", shortened(lines, MOST_UNITS) or [("", "none was recognised")])

    def more_json(self) -> dict[str, Any]:
        keys = ("store", "path", "state", "notes", "memory")
        stores = [{key: getattr(unit, key) for key in keys} for unit in self.stores]
        folders = {"source": self.source, "dest": self.dest, "written": self.written, "swapped": self.swapped}
        return {**folders, "stores": stores, "removed": self.removed}

    def step_after(self, again: str) -> Step:
        """`again` repeats the run, and writes."""
        if not self.written:
            words = "if those records may go for good, stop" if self.removed else "stop"
            return Step("mend that, and run" if self.results else f"{words} the application, and run", again)
        rest = "" if self.ok else ". Then scan again, for the way to deal with what is left"
        if self.swapped:
            remove = "rm -r" if users_shell() == SH else through_cmd("rmdir /s /q")
            return Step(
                f"try the application, and once it works, remove the old folder{rest}", f"{remove} {self.old}"
            )
        return Step(
            f"before the application starts again, put the copy in its place{rest}", self.swap_command
        )

    def outcome(self) -> str:
        source, dest, old = map(unbroken, (self.source, self.dest, self.old))
        states = Counter(unit.state for unit in self.stores).items()
        stores = (
            ", ".join(f"{counted(number, 'store')} {state}" for state, number in states) or "no known store"
        )
        if self.swapped:
            kept = f"{old} holds the data until you remove it"
            return f"{source} is now the clean copy; {stores}; {self.found}. {kept}"
        if self.written:
            kept = f"SOURCE holds the data until you remove it; the swap leaves it at {old}"
            return f"{dest} is written; {stores}; {self.found}. {kept}"
        what = f"{source} was left as it is" if source == dest else f"{dest} was not written"
        return f"{what}; {'see why above' if self.results else stores}. SOURCE still holds the data"

    @property
    def exit_code(self) -> int:
        if self.instrument != "ok" or any(unit.state == UNCHANGED for unit in self.stores):
            return 3
        return super().exit_code if self.results else 0
