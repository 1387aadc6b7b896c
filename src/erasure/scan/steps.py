"""The one command that gets the user further after a scan."""

from __future__ import annotations

import itertools
import os
import threading
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from pathlib import Path

from ..model.errors import UNAVAILABLE, StepFailed, Unreadable
from ..model.patterns import MASKED
from ..model.results import ABSENT, ACCEPTED, CONTROL_FAILED, NOT_SEARCHED, ScanResult
from ..process.child import Child
from ..process.mounts import old_folder, swap_refusal
from ..report.commands import Step, pip_command, runnable, without_home
from ..report.lines import counted
from ..report.report import Report
from ..report.worklist import BY_CLEANING, BY_HAND, IF_NAMED, MAY_REMOVE, WILL_REMOVE, WorkList
from ..stores.base import CannotClean
from ..stores.table import STORE_KINDS
from .mask import Mask
from .search import Search


class RefusalService:
    """Asks stores whether `clean` would refuse them. In a child, since it opens their files."""

    def refusal(self, kind: str, root: Path) -> tuple[str, str]:
        """Why, and what pip would have to install."""
        try:
            STORE_KINDS[kind](root).check_cleanable()
        except CannotClean as error:
            return str(error), error.install
        except (Unreadable, OSError):
            return "it is damaged, or cannot be read", ""
        return "", ""


class Advisor:
    """`roots` maps the real path of each one that was `given` to the name that reports start it with."""

    def __init__(
        self,
        report: Report[ScanResult],
        roots: dict[str, str],
        given: Sequence[str],
        search: Search,
        mask: Mask,
    ) -> None:
        self.report, self.roots, self.given, self.search, self.show = report, roots, given, search, mask.show
        self.installs = [problem.install for problem in report.unread if not problem.accepted]
        self.reads_input = False  # the command that was made last

    def root_of(self, name: str) -> str:
        named = (root for root, start in self.roots.items() if self.show(start) == name.partition("/")[0])
        return next(named, next(iter(self.roots)))

    def ask_stores(self, stores: Iterable[tuple[str, str]]) -> None:
        """For (kind, path as it is named): note those that `clean` would leave unchanged."""
        with suppress(StepFailed), closing(Child(RefusalService, threading.Event(), None)) as child:
            for kind, name in stores:
                root = self.root_of(self.show(name))
                path = os.path.normpath(os.path.join(root, os.path.relpath(name, self.roots[root] or ".")))
                why, install = child.proxy(RefusalService, 60).refusal(kind, Path(path))
                self.installs.append(install)
                if why and not install:
                    self.report.refusals[self.show(name)] = self.show(why)

    def command(self, *words: str) -> str:
        self.reads_input = "-" in words
        return runnable(*(self.show(without_home(word)) for word in words))

    def scan_again(self, *more: str) -> str:
        return self.command("scan", *self.given, *self.search.options(self.show), *more)

    def folder_and_dest(self, root: str) -> list[str]:
        """A folder that was not scanned whole is never swapped, and neither is the home folder."""
        path = next((path for path in self.given if os.path.realpath(path) == root), root)
        source = os.path.normpath(path if os.path.isdir(root) else os.path.dirname(path))
        is_nameless = os.path.basename(source) in ("", ".", "..") or without_home(source) == "~"
        if os.path.isdir(root) and not is_nameless and not swap_refusal(source):
            return [source, "--swap"]
        beside = os.path.join(source, "../data") if is_nameless or MASKED in self.show(source) else source
        if not os.access(os.path.dirname(os.path.abspath(beside)), os.W_OK):
            beside = os.path.expanduser("~/data")
        names = (f"{os.path.normpath(beside)}.clean{number or ''}" for number in itertools.count())
        return [source, next(name for name in names if not os.path.lexists(name))]

    def cleaning(self, work: WorkList, removed: str, *more: str) -> str:
        """For the first of the paths that needs it, with the places of the action `removed`.

        Records that others may need are left for the user to name.
        """
        root = self.root_of(work.findings(BY_CLEANING, removed)[0].file)
        start = f"{self.show(self.roots[root])}/" if self.roots[root] and os.path.isdir(root) else ""
        places = (place for place in work.places(removed) if place.startswith(start))
        removing = [word for place in places for word in ("--remove", place.removeprefix(start))]
        options = self.search.options(self.show, typed_values=bool(removing), inside=start)
        if removed == IF_NAMED:
            removing = []
        return self.command("clean", *self.folder_and_dest(root), *options, *removing, *more)

    def step_to_clean(self, work: WorkList) -> Step:
        old = old_folder(Path(self.root_of(work.findings(BY_CLEANING, WILL_REMOVE)[0].file)))
        words = "stop the application, and write a clean copy"
        if places := work.open_places():
            words = (
                f"stop the application, and run this. It leaves {counted(len(places), 'place')} above "
                "for you to decide: to finish in one run, add a --remove or --accept for each"
            )
        if old.exists():
            words += f" ({self.show(old.name)} from an earlier swap still holds data, and rules out --swap)"
        return Step(words, self.cleaning(work, WILL_REMOVE))

    def step_to_columns(self, unsearched: set[str]) -> Step:
        others = [column for column in self.search.requests.searched if column not in unsearched]
        if not others:
            return Step("correct those cells of the requests, and scan again", self.scan_again())
        search = self.search._replace(columns=",".join(column.replace(",", " ") for column in others))
        words = "correct those cells of the requests and scan again; or leave their columns out"
        return Step(words, self.command("scan", *self.given, *search.options(self.show)))

    def next_step(self) -> Step:
        """No value is printed, so the user has to give again those that were typed."""
        words, command = self.first_step()
        if self.reads_input:
            words += f" (paste the list, and end with {'Ctrl-Z' if os.name == 'nt' else 'Ctrl-D'})"
        return Step(f"{words} (add your --control again)" if self.search.controls else words, command)

    def first_step(self) -> Step:
        """The first that applies: each has to be done before those below it."""
        report, work = self.report, WorkList(self.report)
        verdicts = {result.verdict for result in report.results}
        doubts = [doubt for result in report.results for doubt in result.doubts if not doubt.accepted]
        if report.instrument != "ok":
            return Step("mend what is said above, and scan again", self.scan_again())
        if verdicts <= {ABSENT, ACCEPTED}:
            evidence = self.scan_again("--format", "markdown", "--receipt", "receipts.jsonl")
            return Step("file the evidence", evidence)
        if packages := list(filter(None, dict.fromkeys(self.installs + [doubt.install for doubt in doubts]))):
            return Step(
                "use your application's Python, or install this; then scan again", pip_command(packages)
            )
        if work.findings(BY_CLEANING, WILL_REMOVE):
            return self.step_to_clean(work)
        if work.findings(MAY_REMOVE):
            return Step("see what --remove would take", self.cleaning(work, MAY_REMOVE, "--dry-run"))
        if CONTROL_FAILED in verdicts:
            return Step(
                "check the control, and whether this is the right folder", self.command("scan", *self.given)
            )
        if work.findings(BY_HAND) or any(doubt.code == UNAVAILABLE for doubt in doubts):
            return Step("deal with what is listed above, and scan again", self.scan_again())
        if work.findings(IF_NAMED):
            words = "edit those records and scan again; or add a --remove or --accept for each to this"
            return Step(words, self.cleaning(work, IF_NAMED, "--dry-run"))
        if report.census in report.results:
            return Step("search for the people who were erased", self.scan_again("--requests", "-"))
        if accepting := work.ways_out():
            return Step(
                "look at those places yourself, and if what this says of them is true, run",
                self.scan_again(*accepting),
            )
        return self.step_to_columns({doubt.column for doubt in doubts if doubt.code == NOT_SEARCHED})
