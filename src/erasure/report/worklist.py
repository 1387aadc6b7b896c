"""The findings of a scan, sorted by what the user has to do about them. These are data, not yet words."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, NamedTuple

from ..model.patterns import pasteable_place
from ..model.results import REMOVABLE, SAFE_TO_REMOVE, Finding, Problem, ScanResult
from ..stores.base import Remedy, Store
from ..stores.table import CAUSES, STORE_KINDS

if TYPE_CHECKING:
    from .report import Report

# What is to be done about a finding.
BY_CLEANING = "clean removes it"
WILL_REMOVE = "scan proposes --remove"
MAY_REMOVE = "--remove can take it"
BY_HAND = "the user has to act"
IN_ARCHIVE = "it goes only with its archive"
IS_ACCEPTED = "it is accepted"
FEW = 3  # files, records or people that are named in any case
EXPIRES, CHECKED = "a backup that will expire", "checked by hand"  # reasons that --accept is offered with


class Chore(NamedTuple):
    """A finding, whose it is, and what to do."""

    name: str  # of the result; empty for the census
    finding: Finding
    action: str
    advice: str = ""


def place_of(finding: Finding) -> str:
    """As --remove and --accept take it. Which table a freed page belonged to makes no difference."""
    return pasteable_place(finding.file.partition("!")[0], finding.table if has_table(finding) else None)


def has_table(finding: Finding) -> bool:
    return "!" not in finding.file and bool(finding.records or finding.live)


def holder_of(finding: Finding) -> str:
    """The archive or store that it lies in, or else its file."""
    in_store = finding.store_path and "!" not in finding.file and not finding.store_path.startswith("..")
    return pasteable_place((in_store and finding.store_path) or finding.file.partition("!")[0])


def globbed(places: Iterable[str], others: Sequence[str]) -> dict[str, str]:
    """Place -> how it is named: many files of a folder by one glob, unless that fits one of the `others`."""
    alike = defaultdict(list)
    for place in dict.fromkeys(places):
        folder, slash, name = place.rpartition("/")
        ending = re.search(r"\.[A-Za-z]\w*$|\.7z$|$", name)
        alike[f"{folder}/*{ending[0]}" if slash and ending and ":" not in place else place].append(place)
    names = {}
    for glob, group in alike.items():
        is_short = len(group) > FEW and not any(fnmatchcase(o.partition(":")[0], glob) for o in others)
        names.update({place: glob if is_short else place for place in group})
    return names


def accept_option(place: str, reason: str) -> str:
    return f"{place.replace('=', '[=]')}={reason}"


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

    def action_for(self, finding: Finding) -> tuple[str, str]:
        """And the advice that goes with it."""
        kind = STORE_KINDS.get(finding.store or "", Store)
        remedy = kind.advice(CAUSES[finding.cause], finding) if finding.cause else kind.if_live or Remedy()
        refusal = self.report.refusals.get(finding.store_path or "")
        has_ids = self.report.has_user_ids and (finding.store or "").startswith("mem0")
        if finding.accepted:
            return IS_ACCEPTED, finding.accepted
        if "!" in finding.file and not finding.removal:
            return IN_ARCHIVE, ""
        if (finding.store_path or "").startswith(".."):
            return BY_HAND, "only a part of this store was scanned; scan its whole folder"
        if refusal and (remedy.by_clean or finding.removal):
            return BY_HAND, f"clean cannot rewrite it: {refusal}"
        if remedy.by_clean and finding.cause and (has_ids or not remedy.needs_user):
            return BY_CLEANING, "" if remedy.needs_user else remedy.advice
        if finding.removal in (SAFE_TO_REMOVE, REMOVABLE):
            return WILL_REMOVE if finding.removal == SAFE_TO_REMOVE else MAY_REMOVE, ""
        if finding.cause == "llama-index.docstore" and self.report.has_user_ids:
            return MAY_REMOVE, ""
        if remedy.needs_user:
            return BY_HAND, "; ".join(filter(None, ["clean removes it only with --user", remedy.advice]))
        if remedy.by_clean:  # it may be live, and clean does no harm then
            return BY_CLEANING, remedy.advice
        default = "delete it through its application" if finding.store else "edit or delete the file"
        return BY_HAND, finding.obstacle or remedy.advice or default

    def of(self, *actions: str) -> list[Chore]:
        return [chore for chore in self.chores if chore.action in actions]

    def findings(self, *actions: str) -> list[Finding]:
        return [chore.finding for chore in self.of(*actions)]

    def place_names(self, *actions: str) -> dict[str, str]:
        others = {place_of(chore.finding) for chore in self.chores if chore.action not in actions}
        return globbed(map(place_of, self.findings(*actions)), list(others))

    def places(self, *actions: str) -> list[str]:
        return list(dict.fromkeys(self.place_names(*actions).values()))

    def unseen(self) -> list[tuple[str, Problem]]:
        """What was not read or is in doubt, with the name of the result if it concerns one alone."""
        matches = [(r.name, doubt) for r in self.report.results for doubt in r.doubts if doubt.is_match]
        return [("", problem) for problem in self.report.unread + self.report.uncounted] + matches

    def unseen_names(self) -> dict[str, str]:
        """File -> its place."""
        files = {
            p.file: pasteable_place(p.file.partition("!")[0]) for _, p in self.unseen() if not p.accepted
        }
        found = {place_of(chore.finding) for chore in self.chores if chore.action != IS_ACCEPTED}
        names = globbed(files.values(), list(found))
        return {file: names[place] for file, place in files.items()}

    def ways_out(self) -> list[str]:
        """Each PLACE=REASON that would settle an archive, an unread file or a doubt."""
        reasons = dict.fromkeys(self.unseen_names().values(), CHECKED)
        reasons.update(dict.fromkeys(self.places(IN_ARCHIVE), EXPIRES))
        return [accept_option(place, reason) for place, reason in reasons.items()]

    def statements(self) -> dict[str, str]:
        """For each server that was scanned, by its folder: what its operator has to run."""
        by_store = defaultdict(list)
        for finding in (
            chore.finding for chore in self.chores if chore.action not in (IS_ACCEPTED, IN_ARCHIVE)
        ):
            by_store[finding.store, finding.store_path or "."].append(finding)
        scripts = {path: STORE_KINDS[kind].statements(f) for (kind, path), f in by_store.items() if kind}
        return {path: script for path, script in scripts.items() if script}
