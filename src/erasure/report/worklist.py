"""A report on a user's files as a work list: each place, cause and remedy once, with who is in it."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from ..model.places import LEFTOVER
from ..model.results import PRESENT, Finding
from ..stores.base import Remedy, Store
from ..stores.table import CAUSES, STORE_KINDS
from .lines import Section, counted, joined, listed, unbroken

if TYPE_CHECKING:
    from .report import Report

Whose = tuple[str, Finding]  # a result's name, and one of its findings

IN_ARCHIVE = "a copy in an archive goes only with the archive; let it expire, or make it anew"
IN_NO_STORE = "clean copies these files as they are, so remove the person from them yourself"
MAYBE_LIVE = (
    "delete the record through its application; if that was done, its library has left it behind, "
    "for a live row need not be a live record"
)
LEFT_BY_CLEAN = "clean has left this; see what it says of the store"
CLEAN_AGAIN = "run clean again with"
FEW = 3  # files, rows or people that are named in any case
MOST_STORES = 12  # and as many more as a list has items


def holder_of(finding: Finding) -> str:
    """The archive, store or plain folder in which the user has to act."""
    if "!" in finding.file:
        return unbroken(finding.file.partition("!")[0])
    if finding.store_path:
        return f"this {finding.store} store" if finding.store_path == "." else unbroken(finding.store_path)
    folder = os.path.dirname(finding.file)
    return unbroken(f"{folder}/" if folder else finding.file)


def where_in_file(finding: Finding) -> str:
    """Which table a freed page belonged to makes no difference to the work."""
    return LEFTOVER if finding.where.endswith(LEFTOVER) else finding.where


def fix_for(finding: Finding) -> Remedy:
    if "!" in finding.file:
        return Remedy(IN_ARCHIVE)
    kind = STORE_KINDS.get(finding.store or "", Store)
    if not finding.cause:
        return kind.if_live or Remedy(MAYBE_LIVE if finding.store else IN_NO_STORE)
    return kind.advice(CAUSES[finding.cause], finding)


def scope_section(scope: dict[str, Any], most: int) -> Section:
    files, control = scope["files"], {True: "found", False: "NOT found", None: "none given"}
    read = f"{files['read']:,} read, {files['unread']:,} unread, {counted(files['images'], 'image')}"
    lines = [("time", scope["time"]), ("paths", listed(scope["paths"], most))]
    lines.append(("files", f"{read}; {scope['bytes'] / 1e6:,.1f} MB"))
    if scope["excluded"]:
        matched = counted(len(scope["left_out"]), "path")
        lines.append(("left out", f"{listed(scope['excluded'])} ({matched}), of which nothing is known"))
    if scope["columns"]:
        others = f"; not searched: {listed(scope['other_columns'])}" if scope["other_columns"] else ""
        lines.append(("columns", listed(scope["columns"]) + others))
    return Section("Scope", [*lines, ("control", control[scope["control_found"]])])


def place_text(found: Sequence[Whose]) -> str:
    """For findings in one place. A spelling is named where someone is there in no other."""
    first, rows = found[0][1], sorted({f.row for _, f in found if f.row is not None})
    exact = {name for name, f in found if not f.spelling}
    facts = [where_in_file(first)] if first.where != "file contents" else []
    facts += [f"rowid {', '.join(map(str, rows))}"] if 0 < len(rows) <= FEW else []
    facts += sorted({f.kind for _, f in found}) if any(f.kind == "vector" for _, f in found) else []
    facts += sorted({f.spelling or "" for name, f in found if name not in exact})
    if facts and first.file == first.store_path:  # which the heading names
        return ", ".join(facts)
    return unbroken(first.file) + (f" ({', '.join(facts)})" if facts else "")


def unread_lines(spots: Iterable[tuple[str, str]]) -> Iterator[str]:
    """From (file, reason). A file is named once, and many alike by their folder."""
    alike = defaultdict(list)
    for file, reason in dict(spots).items():
        folder = file.partition("/")[0] if "/" in file else ""
        alike[folder, re.sub(r"\d+", "", reason)].append((file, reason))
    for group in alike.values():
        files = [file for file, _ in group]
        names = listed(files)
        if len(files) > FEW:
            folder = os.path.commonpath(files) or "."
            names = f"{unbroken(folder + '/')} ({len(files):,} files)"
        yield f"{names}: {group[0][1]}"


def shortened(lines: Sequence[tuple[str, str]], most: int) -> list[tuple[str, str]]:
    more = [("", f"and {len(lines) - most:,} more; --format json lists all")]
    return list(lines) if len(lines) <= most + 1 else [*lines[:most], *more]


class WorkList:
    """The findings of a report, sorted by where the user has to act. Lists are cut near `most` items."""

    def __init__(self, report: Report) -> None:
        self.report = report
        self.present = [r.name for r in report.results if r.verdict == PRESENT]
        self.found: dict[str, list[Whose]] = defaultdict(list)  # by holder
        self.by_hand: dict[str, dict[str, None]] = defaultdict(dict)  # what to do -> the holders
        self.by_clean: dict[str, dict[str, str]] = defaultdict(dict)  # command -> holder -> more options
        found = [(r.name, f) for r in report.results for f in r.findings if not f.count]
        found += [("", f) for f in (report.census.findings if report.census else ())]
        for name, finding in sorted(found, key=lambda whose: whose[1].file):
            self.found[holder_of(finding)].append((name, finding))
        for holder, found in self.found.items():
            for fix in dict.fromkeys(fix_for(finding) for _, finding in found):
                self.add_fix(fix, holder, found[0][1].store_path or "")

    def add_fix(self, remedy: Remedy, holder: str, path: str) -> None:
        """One `clean` serves all the stores of a folder."""
        fix, commands = remedy.advice, self.report.cleaning
        if remedy.by_clean and self.report.job == "clean":
            fix = f"{CLEAN_AGAIN} --user ID; {fix}".rstrip("; ") if remedy.needs_user else LEFT_BY_CLEAN
        elif remedy.by_clean and path.startswith(".."):
            fix = "only a part of this store was scanned; scan its whole folder, which clean needs too"
        elif remedy.by_clean:
            holders = self.by_clean[commands.get(path.partition("/")[0]) or next(iter(commands.values()))]
            holders[holder] = " --user ID" if remedy.needs_user else holders.get(holder, "")
        if fix:
            self.by_hand[fix][holder] = None

    def clean_commands(self) -> list[str]:
        return [command + max(holders.values(), key=len) for command, holders in self.by_clean.items()]

    def who(self, found: Sequence[Whose], most: int) -> str:
        """With the columns that were found, where that tells something."""
        names, columns = {name: None for name, _ in found}, {f.column: None for _, f in found if f.column}
        people = listed(names, most)
        if len(names) > FEW and len(self.present) - len(names) <= min(most, len(names) // 2):
            others = listed(name for name in self.present if name not in names)
            everyone = "all" if len(self.present) == len(self.report.results) else "all PRESENT"
            people = f"{everyone} but {others}" if others else f"{everyone} ({len(names):,})"
        searched = (self.report.scope or {}).get("columns", ())
        is_telling = 0 < len(columns) < len(searched) and (len(names) <= FEW or len(columns) == 1)
        return people + (f", by {listed(c for c in searched if c in columns)}" if is_telling else "")

    def place_lines(self, found: Iterable[Whose], most: int) -> Iterator[str]:
        by_place = defaultdict(list)
        for name, finding in found:
            by_place[finding.file, where_in_file(finding)].append((name, finding))
        places = list(by_place.values())
        shown = len(places) if len(places) <= most + 1 else 0 if "!" in places[0][0][1].file else most
        for place in places[:shown]:
            yield f"{place_text(place)}: {self.who(place, most)}"
        if rest := [whose for place in places[shown:] for whose in place]:
            more = "more places" if shown else "places in it"
            yield f"{len(places) - shown:,} {more}: {self.who(rest, most)}"

    def store_section(self, holder: str, most: int, said: set[str]) -> Section:
        """`said` has the causes that earlier sections gave."""
        findings = [finding for _, finding in self.found[holder]]
        lines = [("", line) for line in self.place_lines((w for w in self.found[holder] if w[0]), most)]
        counts = Counter[str]()
        for finding in findings:
            counts[finding.where] += finding.count or 0
        if census := "; ".join(f"{what}: {number:,}" for what, number in counts.items() if number):
            lines.append(("census", census))
        causes = {f.cause: None for f in findings if f.cause and "!" not in f.file}
        lines += [("why", CAUSES[cause].why) for cause in causes if cause not in said]
        said.update(causes)
        kind = "" if "!" in findings[0].file else findings[0].store or ""
        return Section(holder if kind in holder else f"{holder} ({kind})", lines)

    def doubts(self, most: int) -> Iterator[tuple[str, str]]:
        """Why a result has no verdict, besides what was not read."""
        people = defaultdict(list)
        for result in (result for result in self.report.results if result.undecided):
            for problem in (p for p in result.problems if p not in self.report.shared_problems):
                people[problem.partition(" (column ")[0]].append(result.name)
        for problem, names in people.items():
            file, named, reason = problem.partition(": ")
            yield "", f"{unbroken(file) if named else file}{named}{reason} ({listed(names, most)})"

    def to_do(self, most: int) -> list[tuple[str, str]]:
        """What is done by hand comes first, since it leaves residue of its own for `clean`."""

        def do(holders: Iterable[str], what: str) -> tuple[str, str]:
            return "do", f"{joined(holders, MOST_STORES + most)}: {what}"

        by_hand = [do(holders, fix) for fix, holders in self.by_hand.items()]
        cleaning = zip(self.by_clean.values(), self.clean_commands())
        by_clean = [do(holders, f"write a clean copy: {unbroken(command)}") for holders, command in cleaning]
        return shortened(by_hand, MOST_STORES + most) + shortened(by_clean, most)

    def statements(self) -> dict[str, str]:
        """For each server that was scanned, by its folder: what its operator has to run."""
        scripts = {}
        for found in self.found.values():
            findings = [f for _, f in found if f.store and "!" not in f.file]
            if findings and (script := STORE_KINDS[findings[0].store or ""].statements(findings)):
                scripts[findings[0].store_path or "."] = script
        return scripts

    def sections(self, most: int) -> list[Section]:
        holders, said, shown = list(self.found), set[str](), MOST_STORES + most
        sections = [self.store_section(holder, most, said) for holder in holders[:shown]]
        if rest := [whose for holder in holders[shown:] for whose in self.found[holder]]:
            people = self.who([whose for whose in rest if whose[0]], most) or "the census"
            sections.append(Section("Elsewhere", [("", f"{joined(holders[shown:], most)}: {people}")]))
        unread = [
            ("", line) for line in unread_lines((spot.file, spot.reason) for spot in self.report.unread)
        ]
        sections.append(Section("Not read", shortened(unread, FEW + most)))
        sections.append(Section("No verdict", shortened(list(self.doubts(most)), FEW + most)))
        sections.append(Section("To do", self.to_do(most)))
        sections += [
            Section(f"Statements for {unbroken(s)}", [], sql) for s, sql in self.statements().items()
        ]
        return [section for section in sections if section.lines or section.sql]
