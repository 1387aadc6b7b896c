"""A work list in words: a section for each thing to do, with a line for each place and who is in it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..model.errors import UNAVAILABLE
from ..model.patterns import pasteable_place
from ..model.places import LEFTOVER
from ..model.results import BY_RECORD, MAY_BE_THEIRS, NOT_SEARCHED, PRESENT, Finding, Problem
from ..stores.table import CAUSES
from .commands import shell_word
from .lines import Section, counted, joined, listed, unbroken
from .worklist import (
    BY_CLEANING,
    BY_HAND,
    CHECKED,
    EXPIRES,
    FEW,
    IN_ARCHIVE,
    IS_ACCEPTED,
    MAY_REMOVE,
    WILL_REMOVE,
    Chore,
    WorkList,
    accept_option,
    holder_of,
    place_of,
)

WORK_HEADINGS = {
    BY_CLEANING: "Deleted, but still in the files. clean removes this:",
    WILL_REMOVE: "Logs, and rows whose owner is gone or that are marked deleted. These go for good:",
    MAY_REMOVE: "Records that the application may still use. Delete them there, or give clean:",
    BY_HAND: "For you to deal with:",
    IN_ARCHIVE: "In archives, which clean never changes. Make them anew, or add:",
    IS_ACCEPTED: "Found in accepted places:",
}
LEFT_BY_CLEAN = "Deleted, and left by clean; see what it says of the store:"
NAMESAKE = "by name alone: may be a namesake"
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
        yield "control", "found" if scope["control_found"] else "NOT found"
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
    return finding.file.rpartition("/")[2] if finding.where == "file contents" else finding.where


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
        for finding in (finding for finding in findings if not finding.count):
            by_kind[finding.record_kind].update({(finding.file, one): None for one in finding.records})
        for kind, records in (item for item in by_kind.items() if item[1]):
            ids = [record for _, record in records]
            ids = sorted(ids, key=int) if all(map(str.isdecimal, ids)) else ids
            in_one_file = kind != "file" and len({file for file, _ in records}) == 1
            is_shown = in_one_file and (self.detail or max(map(len, ids)) < 8)
            yield counted(len(ids), kind) + (
                f" ({listed(ids, max(FEW, self.most // 2))})" if is_shown else ""
            )

    def facts(self, chores: Sequence[Chore]) -> str:
        """What is in one place, and whose it is."""
        findings = [chore.finding for chore in chores]
        facts = list(self.records(findings))
        if self.detail:
            files = {finding.file for finding in findings if "!" in finding.file}
            loose = (f for f in findings if f.store and not (f.records or f.count or files))
            facts += filter(None, [joined(map(where_in_file, loose), self.most)])
            facts += [f"in {listed(sorted(file.partition('!')[2] for file in files), FEW)}"] if files else []
            exact = {chore.name for chore in chores if not chore.finding.spelling}
            facts += sorted({chore.finding.spelling or "" for chore in chores if chore.name not in exact})
        by_more = {chore.name for chore in chores if chore.finding.column not in self.report.name_columns}
        by_name = [
            t.name for t in chores if t.name not in by_more and t.action not in (BY_CLEANING, IS_ACCEPTED)
        ]
        facts += filter(None, [self.who(chore.name for chore in chores if chore.name not in by_name)])
        facts += [f"{self.who(by_name)} ({NAMESAKE})"] if by_name else []
        census = Counter[str]()
        for finding in findings:
            census[finding.where] += finding.count or 0
        return "; ".join(facts + [f"{number:,} {what}" for what, number in census.items() if number])

    def place_lines(self, action: str) -> Iterator[tuple[str, str]]:
        names, places = self.work.place_names(action), defaultdict(list)
        for chore in self.work.of(action):
            is_loose = action in (BY_CLEANING, BY_HAND) and not (chore.finding.records or chore.finding.live)
            in_store = action == BY_CLEANING or (is_loose and chore.finding.store)
            places[holder_of(chore.finding) if in_store else names[place_of(chore.finding)]].append(chore)
        for place, chores in places.items():
            store = chores[0].finding.store or ""
            title = unbroken(place) + (f" ({store})" if action == BY_CLEANING and store not in place else "")
            if action in (WILL_REMOVE, MAY_REMOVE):
                title = option_text("--remove", place)
            elif action == IN_ARCHIVE:
                title = option_text("--accept", accept_option(place, EXPIRES))
            yield "", f"{title}: {self.facts(chores)}"

    def advice_lines(self, action: str) -> Iterator[tuple[str, str]]:
        """Each piece of advice and each cause once."""
        chores, holders = self.work.of(action), defaultdict(list)
        for chore in (chore for chore in chores if chore.advice and action != IS_ACCEPTED):
            holders[chore.advice].append(holder_of(chore.finding))
        for advice, names in holders.items():
            yield "do", f"{listed(names, max(FEW, self.most))}: {advice}"
        named = [
            chore.finding for chore in chores if chore.finding.removal == BY_RECORD and action == BY_HAND
        ]
        for one in named[:1]:
            place = pasteable_place(one.file, one.table, one.records[0])
            yield (
                "do",
                f"clean takes such a record only if it is named, as in {option_text('--remove', place)}",
            )
        if self.detail and action in (BY_CLEANING, BY_HAND):
            yield from {("why", CAUSES[t.finding.cause].why): None for t in chores if t.finding.cause}

    def unseen_lines(self) -> Iterator[tuple[str, str]]:
        names = self.work.unseen_names()
        places: dict[str, list[tuple[str, Problem]]] = defaultdict(list)
        for name, problem in self.work.unseen():
            if not problem.accepted:
                places[names[problem.file]].append((name, problem))
        for place, problems in places.items():
            first, files = problems[0][1], {problem.file for _, problem in problems}
            can_be_mended = first.install or first.code == UNAVAILABLE
            title = (
                unbroken(place) if can_be_mended else option_text("--accept", accept_option(place, CHECKED))
            )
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
        most, sections = MOST_PLACES + self.most, []
        for action, heading in WORK_HEADINGS.items():
            lines = shortened(list(self.place_lines(action)), most)
            lines += shortened(list(self.advice_lines(action)), most)
            is_left = action == BY_CLEANING and self.report.job == "clean"
            sections.append(Section(LEFT_BY_CLEAN if is_left else heading, lines))
        unseen = shortened(list(self.unseen_lines()), most)
        sections.append(Section("Not read, or in doubt. Look at these yourself:", unseen))
        sections.append(Section("No verdict:", shortened(list(self.doubt_lines()), most)))
        for folder, sql in self.work.statements().items():
            sections.append(Section(f"Statements for {unbroken(folder)}", [], sql))
        return [section for section in sections if section.lines or section.sql]
