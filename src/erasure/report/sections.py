"""A work list in words: a section for each thing to do, with a line for each place and who is in it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..model.errors import UNAVAILABLE
from ..model.patterns import pasteable_place
from ..model.places import LEFTOVER
from ..model.results import MAY_BE_THEIRS, NOT_SEARCHED, PRESENT, Finding, Problem
from ..stores.records.base import WHOLE_THING
from ..stores.table import CAUSES
from .commands import shell_word
from .lines import Section, counted, joined, listed, unbroken
from .worklist import (
    BY_CLEANING,
    BY_HAND,
    EXPIRES,
    FEW,
    IF_NAMED,
    IN_ARCHIVE,
    IS_ACCEPTED,
    MAY_REMOVE,
    WILL_REMOVE,
    Chore,
    WorkList,
    accept_option,
    spot_of,
    way_out,
)

WORK_HEADINGS = {
    BY_CLEANING: "Left over from deletes. clean removes this:",
    WILL_REMOVE: "Logs, and records without an owner or marked as deleted. To remove for good:",
    MAY_REMOVE: "Records that the application may still use. Delete them there, or give clean:",
    IF_NAMED: "Records that others may need. Edit them, --accept them, or name each to clean:",
    BY_HAND: "For you to deal with, or to --accept:",
    IN_ARCHIVE: "In archives, which clean never changes. Make them anew, or add:",
    IS_ACCEPTED: "Found in accepted places:",
}
LEFT_BY_CLEAN = "Left over from deletes, and not removed; see what is said of the store:"
NAME_ONLY = " (name only)"
NAMESAKE = "(name only): nothing but the name was found, so it may be a namesake's"
LONG_ID = 8  # characters; of such records only one is named in a terminal
MOST_PLACES = 12  # in a section, and as many more as a list has items


def shortened(lines: Sequence[tuple[str, str]], most: int) -> list[tuple[str, str]]:
    more = [("", f"and {len(lines) - most:,} more; --format json lists all")]
    return list(lines) if len(lines) <= most + 1 else [*lines[:most], *more]


def option_text(flag: str, argument: str) -> str:
    return unbroken(f"{flag} {shell_word(argument)}")


def scope_lines(scope: dict[str, Any], most: int) -> Iterator[tuple[str, str]]:
    files = scope["files"]
    counts = [f"{counted(files['read'], 'file')} read"]
    counts += [f"{files['unread']:,} unread"] if files["unread"] else []
    counts += [counted(files["images"], "image")] if files["images"] else []
    size = f"{scope['bytes'] / 1e6:,.1f} MB"
    yield "scanned", f"{listed(scope['paths'], most)} at {scope['time']}; {', '.join(counts)}; {size}"
    if scope["columns"]:
        others = f"; not for {listed(scope['other_columns'])}" if scope["other_columns"] else ""
        yield "searched for", listed(scope["columns"]) + others
    if scope["control_found"] is not None:
        found = "found" if scope["control_found"] else "NOT found"
        yield "control", f"{found} (a value that is known to be there)"
    if scope["excluded"]:
        matched = counted(len(scope["left_out"]), "path")
        yield "left out", f"{listed(scope['excluded'])} ({matched}), of which nothing is known"
    for place in scope["accepted"]:
        unused = "" if place["used"] else "; it matches nothing that was found or unread"
        yield "accepted", f"{unbroken(place['place'])}: {unbroken(place['reason'])}{unused}"


def where_in_file(finding: Finding) -> str:
    """For a line that names the store or table already."""
    if finding.live is False and finding.where.endswith(LEFTOVER):
        return LEFTOVER
    return finding.where


class WorkSections:
    """Lists are cut near `most` items. Without `detail`, a line says only where and who."""

    def __init__(self, work: WorkList, most: int, detail: bool) -> None:
        self.work, self.report, self.most, self.detail = work, work.report, most, detail
        self.present = [result.name for result in self.report.results if result.verdict == PRESENT]

    def who(self, names: Iterable[str]) -> str:
        named = dict.fromkeys(filter(None, names))
        others = [name for name in self.present if name not in named]
        if len(named) <= FEW or len(others) > min(self.most, len(named) // 2) or named.keys() - self.present:
            return listed(named, max(FEW, self.most))
        everyone = "all" if len(self.present) == len(self.report.results) else "all PRESENT"
        return f"{everyone} but {listed(others)}" if others else f"{everyone} ({len(named):,})"

    def records(self, findings: Sequence[Finding]) -> Iterator[str]:
        """How many of each kind, and which."""
        by_kind: dict[str, dict[tuple[str, str], None]] = defaultdict(dict)
        for finding in findings:
            by_kind[finding.record_kind].update({(finding.file, one): None for one in finding.records})
        for kind, records in (item for item in by_kind.items() if item[1]):
            ids = [record for _, record in records]
            ids = sorted(ids, key=int) if all(map(str.isdecimal, ids)) else ids
            words, is_long = counted(len(ids), kind), max(map(len, ids)) >= LONG_ID
            are_named = len({file for file, _ in records}) == 1 and ids != [WHOLE_THING]
            if are_named and (self.detail or not is_long):
                words += f" ({listed(ids, max(1, self.most // 12) if is_long else max(FEW, self.most // 2))})"
            yield words

    def details(self, chores: Sequence[Chore]) -> Iterator[str]:
        """Where in a store or archive it lies, and how it is spelled."""
        findings = [chore.finding for chore in chores]
        if members := sorted(f.file.partition("!")[2] for f in findings if "!" in f.file):
            yield f"in {listed(members, FEW)}"
        elif loose := [f for f in findings if f.where != "file contents" and not (f.records or f.count)]:
            yield joined(map(where_in_file, loose), self.most)
        if chores[0].action == BY_CLEANING and findings[0].column:
            return  # in leftover bytes, fields run into each other
        exact = {chore.name for chore in chores if not chore.finding.spelling}
        yield from sorted({chore.finding.spelling or "" for chore in chores if chore.name not in exact})

    def people(self, chores: Sequence[Chore]) -> Iterator[str]:
        by_more = {chore.name for chore in chores if chore.finding.column not in self.report.name_columns}
        at_risk = (chore for chore in chores if chore.action not in (BY_CLEANING, IS_ACCEPTED))
        by_name = {chore.name: None for chore in at_risk if chore.name not in by_more}
        yield self.who(chore.name for chore in chores if chore.name not in by_name)
        if by_name:
            yield self.who(by_name) + NAME_ONLY

    def census(self, findings: Sequence[Finding]) -> Iterator[str]:
        numbers = Counter[str]()
        for finding in (finding for finding in findings if finding.count):
            what = finding.where if self.detail or finding.records else "deleted records"
            numbers[what] += finding.count or 0
        yield from (f"{what}: {number:,}" for what, number in numbers.items())

    def facts(self, chores: Sequence[Chore]) -> str:
        """What is in one place, whose it is, and what to do."""
        findings, action = [chore.finding for chore in chores], chores[0].action
        facts = [*self.records(findings), *(self.details(chores) if self.detail else ())]
        facts += [*self.people(chores), *self.census(findings)]
        # What a cause adds to `clean` is a detail.
        needed = (c for c in chores if self.detail or action != BY_CLEANING or not c.finding.cause)
        facts += list({chore.advice: None for chore in needed})[: max(FEW, self.most)]
        return "; ".join(dict.fromkeys(part for fact in facts if fact for part in fact.split("; ")))

    def record_options(self, chores: Sequence[Chore]) -> str:
        """A --remove for each record of one place, as far as there is room."""
        spot, most = spot_of(chores[0].finding), max(FEW, self.most // 2)
        records = dict.fromkeys(record for chore in chores for record in chore.finding.records)
        options = [option_text("--remove", pasteable_place(*spot, record)) for record in records]
        return " ".join(options[:most]) + (" and so on" if len(options) > most else "")

    def place_lines(self, action: str) -> Iterator[tuple[str, str]]:
        names, places = self.work.place_names(action), defaultdict(list)
        for chore in self.work.of(action):
            places[names[self.work.spot_for(chore)]].append(chore)
        for place, chores in places.items():
            store = chores[0].finding.store or ""
            title = unbroken(place) + (f" ({store})" if action == BY_CLEANING and store not in place else "")
            if action in (WILL_REMOVE, MAY_REMOVE):
                title = option_text("--remove", place)
            elif action == IF_NAMED:
                title = self.record_options(chores)
            elif action == IN_ARCHIVE:
                title = option_text("--accept", accept_option(place, EXPIRES))
            yield "", f"{title}: {self.facts(chores)}"

    def cause_lines(self, action: str) -> list[tuple[str, str]]:
        findings = self.work.findings(action) if self.detail and action in (BY_CLEANING, BY_HAND) else []
        return list({("why", CAUSES[finding.cause].why): None for finding in findings if finding.cause})

    def reader_lines(self) -> Iterator[tuple[str, str]]:
        files = defaultdict(list)
        for _, problem in self.work.problems():
            if problem.install:
                files[problem.install].append(problem.file)
        yield from (("", f"pip install {package}: {listed(names, 1)}") for package, names in files.items())

    def unseen_lines(self) -> Iterator[tuple[str, str]]:
        places: dict[str, list[tuple[str, Problem]]] = defaultdict(list)
        for place, name, problem in self.work.unseen():
            if not problem.install:
                places[place].append((name, problem))
        for place, problems in places.items():
            first, files = problems[0][1], {problem.file for _, problem in problems}
            can_be_mended = first.code == UNAVAILABLE
            title = unbroken(place) if can_be_mended else option_text(*way_out(place, first))
            facts = [counted(len(files), "file") if files - {first.file} else "", first.reason]
            yield "", f"{title}: {'; '.join(filter(None, [*facts, self.who(name for name, _ in problems)]))}"

    def doubt_lines(self) -> Iterator[tuple[str, str]]:
        """Why somebody has no verdict, where no file is to blame."""
        people = defaultdict(list)
        for result in (result for result in self.report.results if result.undecided):
            for doubt in (doubt for doubt in result.doubts if doubt.code in (MAY_BE_THEIRS, NOT_SEARCHED)):
                people[str(doubt)].append(result.name)
            for problem in () if result.doubts else result.problems:  # why `clean` failed
                people[problem].append("")
        for words, names in people.items():
            yield "", f"{self.who(names)}: {words}" if any(names) else words

    def all(self) -> list[Section]:
        most = MOST_PLACES + self.most
        sections = [Section("Not read, since a package is missing:", list(self.reader_lines()))]
        for action, heading in WORK_HEADINGS.items():
            lines = shortened(list(self.place_lines(action)), most)
            lines += self.cause_lines(action)
            is_left = action == BY_CLEANING and self.report.job == "clean"
            sections.append(Section(LEFT_BY_CLEAN if is_left else heading, lines))
        if by_name := [one for one in sections if any(NAME_ONLY in text for _, text in one.lines)]:
            by_name[0].lines.append(("", NAMESAKE))
        unseen = shortened(list(self.unseen_lines()), most)
        sections.append(
            Section("Not read, or in doubt. Look at these, delete what is theirs, and then add:", unseen)
        )
        sections.append(Section("No verdict:", shortened(list(self.doubt_lines()), most)))
        for folder, sql in self.work.statements().items():
            which = "" if folder == "." else f" of {unbroken(folder)}"
            sections.append(Section(f"Statements to run on the server{which}:", [], sql))
        return [section for section in sections if section.lines or section.sql]
