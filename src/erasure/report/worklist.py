"""The findings of a scan, sorted by what the user has to do about them. These are data, not yet words."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from typing import TYPE_CHECKING, NamedTuple

from ..model.errors import INTERNAL
from ..model.patterns import SQLITE_SIDE_FILE
from ..model.places import LEFTOVER
from ..model.results import BY_RECORD, REMOVABLE, SAFE_TO_REMOVE, Finding, Problem, ScanResult
from ..stores.base import Remedy, Store
from ..stores.table import CAUSES, STORE_KINDS
from .globs import Spot, globbed

if TYPE_CHECKING:
    from .report import Report

# What is to be done about a finding.
BY_CLEANING = "clean removes it"
WILL_REMOVE = "scan proposes --remove"
MAY_REMOVE = "--remove can take it"
IF_NAMED = "--remove takes it only by its :RECORD"
BY_HAND = "the user has to act"
IN_ARCHIVE = "it goes only with its archive"
IS_ACCEPTED = "it is accepted"
ACTION_OF_REMOVAL = {SAFE_TO_REMOVE: WILL_REMOVE, REMOVABLE: MAY_REMOVE, BY_RECORD: IF_NAMED}
FEW = 3  # files, records or people that are named in any case
EXPIRES, CHECKED = "a backup that will expire", "checked by hand"  # reasons that --accept is offered with


class Chore(NamedTuple):
    """A finding, whose it is, and what to do."""

    name: str  # of the result; empty for the census
    finding: Finding
    action: str
    advice: str = ""


def spot_of(finding: Finding) -> Spot:
    """Which table a freed page belonged to makes no difference."""
    file, in_archive, _ = finding.file.partition("!")
    return Spot(file, finding.table if not in_archive and (finding.records or finding.live) else None)


def holder_of(finding: Finding) -> Spot:
    """The archive or store that it lies in, or else its file."""
    file, in_archive, _ = finding.file.partition("!")
    store = finding.store_path or ".."
    return Spot(file if in_archive or store.startswith("..") else store)


def accept_option(place: str, reason: str) -> str:
    return f"{place.replace('=', '[=]')}={reason}"


def way_out(place: str, problem: Problem) -> tuple[str, str]:
    """A bug of ours is never accepted. Its file can only be left out."""
    if problem.code == INTERNAL:
        return "--exclude", Spot(problem.file.partition("!")[0]).pattern().text
    return "--accept", accept_option(place, CHECKED)


class WorkList:
    def __init__(self, report: Report[ScanResult]) -> None:
        self.report = report
        found = [(r.name, f) for r in report.results if r is not report.census for f in r.findings]
        found += [("", f) for f in (report.census.findings if report.census else ())]
        found.sort(key=lambda whose: (whose[1].file, whose[1].table or ""))
        # An index entry or a file's name goes with the record that it belongs to.
        recorded = {(name, holder_of(f)) for name, f in found if f.records and not f.accepted}
        self.chores = [
            Chore(name, f, *self.action_for(f))
            for name, f in found
            if f.records or f.cause or f.live or f.accepted or (name, holder_of(f)) not in recorded
        ]
        for name, problem in filter(self.goes_by_cleaning, self.problems()):
            database = re.sub(SQLITE_SIDE_FILE, "", problem.file)
            left = Finding("text", problem.file, LEFTOVER, live=False, store="sqlite", store_path=database)
            self.chores.append(Chore(name, left, BY_CLEANING, problem.reason))
        # --remove takes all that it can in a place, so it is proposed only where all of that is safe.
        in_use = {spot_of(finding) for finding in self.findings(MAY_REMOVE)}
        patterns = {spot: spot.pattern() for spot in map(spot_of, self.findings(WILL_REMOVE))}
        mixed = {spot for spot, place in patterns.items() if any(place.covers(*other) for other in in_use)}
        for number, chore in enumerate(self.chores):
            if chore.action == WILL_REMOVE and spot_of(chore.finding) in mixed:
                self.chores[number] = chore._replace(action=MAY_REMOVE)

    def action_for(self, finding: Finding) -> tuple[str, str]:
        """And the advice that goes with it."""
        kind = STORE_KINDS.get(finding.store or "", Store)
        remedy = (kind.fix or CAUSES[finding.cause].fix) if finding.cause else kind.if_live or Remedy()
        refusal = self.report.refusals.get(finding.store_path or "")
        has_ids = self.report.has_user_ids and (finding.store or "").startswith(("mem0", "qdrant-local"))
        if finding.accepted:
            return IS_ACCEPTED, ""
        if "!" in finding.file and not finding.removal:
            return IN_ARCHIVE, ""
        if (finding.store_path or "").startswith(".."):
            return BY_HAND, "only a part of this store was scanned; scan its whole folder"
        if refusal and (remedy.by_clean or finding.removal):
            return BY_HAND, f"clean cannot rewrite it: {refusal}"
        if remedy.by_clean and finding.cause and (has_ids or not remedy.needs_user):
            return BY_CLEANING, "" if remedy.needs_user else remedy.advice
        if finding.removal:
            return ACTION_OF_REMOVAL[finding.removal], finding.obstacle
        if finding.cause == "llama-index.docstore" and self.report.has_user_ids:
            return MAY_REMOVE, ""
        if remedy.needs_user:
            return BY_HAND, "; ".join(filter(None, ["clean removes it only with --user", remedy.advice]))
        if remedy.by_clean:  # it may be live, and clean does no harm then
            return BY_CLEANING, remedy.advice
        return BY_HAND, finding.obstacle or remedy.advice or "delete it with the program that wrote it"

    def of(self, *actions: str) -> list[Chore]:
        return [chore for chore in self.chores if chore.action in actions]

    def findings(self, *actions: str) -> list[Finding]:
        return [chore.finding for chore in self.of(*actions)]

    def spot_for(self, chore: Chore) -> Spot:
        """Leftover bytes are named by their store: the user never acts on one of its files."""
        is_loose = chore.action == BY_HAND and not chore.finding.records
        return (holder_of if is_loose or chore.action == BY_CLEANING else spot_of)(chore.finding)

    def place_names(self, action: str) -> dict[Spot, str]:
        """--remove leaves alone what it cannot take, but --accept would settle all that a glob covers.

        Records that have to be named get no glob.
        """
        others = [chore.finding for chore in self.chores if chore.action != action or action == IF_NAMED]
        if action != IN_ARCHIVE:
            others = [f for f in others if f.removal and action in ACTION_OF_REMOVAL.values()]
        spots = map(self.spot_for, self.of(action))
        return globbed(spots, set(map(spot_of, others)), widely=action in (BY_CLEANING, WILL_REMOVE))

    def places(self, action: str) -> list[str]:
        return list(dict.fromkeys(self.place_names(action).values()))

    def problems(self) -> list[tuple[str, Problem]]:
        """What was not read or is in doubt, and whom it concerns if not all."""
        problems = [("", problem) for problem in self.report.unread + self.report.uncounted]
        problems += [(r.name, doubt) for r in self.report.results for doubt in r.doubts if doubt.is_match]
        return [(name, problem) for name, problem in problems if not problem.accepted]

    def goes_by_cleaning(self, whose: tuple[str, Problem]) -> bool:
        problem = whose[1]
        return problem.freed and re.sub(SQLITE_SIDE_FILE, "", problem.file) not in self.report.refusals

    def unseen(self) -> list[tuple[str, str, Problem]]:
        """The problems that `clean` does not end, each after its place."""
        problems = itertools.filterfalse(self.goes_by_cleaning, self.problems())
        spots = [(Spot(p.file.partition("!")[0], p.table), name, p) for name, p in problems]
        found = {spot_of(chore.finding) for chore in self.chores if chore.action != IS_ACCEPTED}
        names = globbed((spot for spot, _, _ in spots), found, widely=False)
        return [(names[spot], name, problem) for spot, name, problem in spots]

    def open_places(self) -> set[str]:
        """Those that only the user can decide on."""
        found = (self.places(action) for action in (MAY_REMOVE, IF_NAMED, BY_HAND, IN_ARCHIVE))
        return {place for place, _, _ in self.unseen()}.union(*found)

    def ways_out(self) -> list[str]:
        """The options that would settle the archives, the unread files and the doubts."""
        options = {place: way_out(place, problem) for place, _, problem in self.unseen()}
        for place in self.places(IN_ARCHIVE):
            options[place] = "--accept", accept_option(place, EXPIRES)
        return [word for option in options.values() for word in option]

    def statements(self) -> dict[str, str]:
        """For each server that was scanned, by its folder: what its operator has to run."""
        by_store = defaultdict(list)
        for finding in self.findings(BY_CLEANING, WILL_REMOVE, MAY_REMOVE, IF_NAMED, BY_HAND):
            by_store[finding.store, finding.store_path or "."].append(finding)
        scripts = {path: STORE_KINDS[kind].statements(f) for (kind, path), f in by_store.items() if kind}
        return {path: script for path, script in scripts.items() if script}
