"""The report of `clean`: what was done to each store, and what is left to do."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

from ..model.results import ERROR, Result
from ..report.closing import tally
from ..report.lines import Section, counted, listed, unbroken
from ..report.report import Report, environment
from ..report.worklist import FEW, WorkList, shortened
from .plan import CLEANED, PLANNED, UNCHANGED, Unit

MOST_UNITS = 40  # in a report for people, after those that are alike were joined


class CleanReport(Report):
    """A scan of the copy, with the stores that were found in SOURCE."""

    def __init__(self, source: str, dest: str) -> None:
        super().__init__("clean", "ok", environment(), [])
        self.source, self.dest = source, dest  # as they are shown
        self.stores: list[Unit] = []
        self.written = self.swapped = False
        self.swap_command = ""  # what puts DEST in the place of SOURCE
        self.old = ""  # where the original is after the swap, as a word of a command
        self.found = ""  # what the scan came to, in words

    def take_scan(self, scanned: Report) -> None:
        """The census is a result only where it found something, or could not look."""
        vars(self).update(vars(scanned), job="clean", notes=self.notes + scanned.notes, written=True)
        self.results = [result for result in self.results if result is not self.census]
        census = self.census or Result()
        self.found = f"the census finds {'' if census.findings else 'no '}deleted records"
        self.found += f"; {tally(self)}" if self.results else ""
        self.results += [census] if census.findings or census.problems else []

    def fail(self, cause: str) -> None:
        self.results = [Result("clean", verdict=ERROR, problems=[cause])]
        for unit in (unit for unit in self.stores if unit.state == CLEANED):
            unit.state = PLANNED

    def complete(self, show: Callable[[str], str]) -> None:
        """A file's name or a library's message may hold a value. Only that clause is hidden."""

        def masked(lines: list[str]) -> list[str]:
            return [show(re.sub(r"[^\s:;][^:;]*", lambda clause: show(clause[0]), line)) for line in lines]

        self.source, self.dest, self.notes = show(self.source), show(self.dest), masked(self.notes)
        self.old, self.swap_command = show(self.old), show(self.swap_command)
        for unit in self.stores:
            unit.path, unit.notes = show(unit.path), masked(unit.notes)
        if self.results and not self.written:
            self.results[0].problems = masked(self.results[0].problems)
        else:
            self.preface = [self.store_list()]

    def store_list(self) -> Section:
        alike, lines = defaultdict(list), []
        for unit in sorted(self.stores, key=lambda unit: unit.state != UNCHANGED):
            alike[unit.state, unit.store, tuple(unit.notes)].append(unit)
        for (state, store, notes), units in alike.items():
            memory = max(unit.memory for unit in units)
            said = "; ".join([*notes, *[f"took {memory / 1e6:,.0f} MB of memory"] * bool(memory)])
            lines.append(
                (state, f"{store} in {listed((u.path for u in units), FEW)}{': ' * bool(said)}{said}")
            )
        return Section("Stores", shortened(lines, MOST_UNITS) or [("", "none was recognised")])

    def more_json(self) -> dict[str, Any]:
        keys = ("store", "path", "state", "notes", "memory")
        stores = [{key: getattr(unit, key) for key in keys} for unit in self.stores]
        folders = {"source": self.source, "dest": self.dest, "written": self.written, "swapped": self.swapped}
        return {**folders, "stores": stores}

    def closing(self) -> list[str]:
        source, dest = unbroken(self.source), unbroken(self.dest)
        states = Counter(unit.state for unit in self.stores).items()
        stores = ", ".join(f"{counted(number, 'store')} {state}" for state, number in states) or "no store"
        if not self.written:
            outcome, step = (
                ("see why above", "mend that") if self.results else (stores, "stop the application")
            )
            again = [f"Next: {step}, and run:", unbroken(self.command.replace(" --dry-run", "", 1))]
            what = f"{source} was left as it is" if source == dest else f"{dest} was not written"
            return [f"Outcome: {what}; {outcome}.", *again, "SOURCE still holds the data."]
        by_hand = " Then follow the do: lines." if WorkList(self).by_hand else ""
        if self.swapped:
            return [
                f"Outcome: {source} is now the clean copy; {stores}; {self.found}.",
                f"The old folder holds the data until you remove it.{by_hand}",
                "Next: try the application, and once it works:",
                unbroken(f"{'rmdir /s' if os.name == 'nt' else 'rm -r'} {self.old}"),
            ]
        return [
            f"Outcome: {dest} is written; {stores}; {self.found}.",
            f"SOURCE holds the data until you remove it. The command below leaves it at {unbroken(self.old)}."
            + by_hand,
            "Next: before the application starts again, put the copy in its place"
            + (" (it is or contains a mount point):" if "cp -a" in self.swap_command else ":"),
            unbroken(self.swap_command),
        ]

    @property
    def exit_code(self) -> int:
        if self.instrument != "ok" or any(unit.state == UNCHANGED for unit in self.stores):
            return 3
        return super().exit_code if self.results else 0
