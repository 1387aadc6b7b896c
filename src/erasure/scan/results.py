"""Sort what a scan saw into the findings and problems of each person, value and vector."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ..model.errors import INTERNAL, PICTURE, printable
from ..model.places import Gap, Reading
from ..model.results import (
    BROKEN_INSTRUMENT,
    CENSUS_ALONE,
    MAY_BE_THEIRS,
    NO_CONTROL,
    NOT_SEARCHED,
    Finding,
    Problem,
    ScanResult,
)
from ..stores.base import Count
from ..stores.findings import scan_findings
from .accept import Acceptor
from .mask import Mask
from .requests import Request
from .search import Search
from .verdict import scan_verdict
from .workers import ScanPool

MOST_REPEATED = 3  # unread files that each result names; the report's `unread` has them all
VECTORS_LEFT = Problem(MAY_BE_THEIRS, "deleted vectors may remain, and a vector does not say whose it is")
NAMELESS_LEFT = Problem(MAY_BE_THEIRS, "some leftover records name nobody, so one may be theirs")


def census_finding(count: Count) -> Finding:
    finding = Finding(count.kind, count.file, count.what, count.table, None, count.cause, count.number)
    finding = replace(finding, records=count.records, record_kind=count.record_kind)
    finding = replace(finding, removal=count.removal, obstacle=count.obstacle)
    return replace(finding, store=count.store or None, store_path=count.root or None)


class ScanResults:
    """Names are compared with --accept as they are, and masked after that."""

    def __init__(self, pool: ScanPool, search: Search, mask: Mask, faults: Sequence[str]) -> None:
        self.search, self.acceptor = search, Acceptor(search.accepted)
        self.mask, self.show = mask, mask.show
        self.readings: dict[int | None, Reading] = defaultdict(Reading)  # None: what concerns every needle
        for hit in pool.reading.hits:
            self.readings[hit[0]].hits.add(hit)
        for gap in pool.reading.gaps:
            self.readings[gap.needle].gaps.add(gap)
        self.counts: dict[str, list[Count]] = defaultdict(list)  # by store
        for count in sorted(pool.counts, key=lambda count: count[:2]):
            self.counts[count.root].append(count)
        self.needles = itertools.count()
        # Only a person can be in a picture.
        gaps = [gap for gap in self.readings[None].gaps if gap.code != PICTURE or search.requests.people]
        self.unread = self.problems_of(gaps)
        unread_files = {gap.file for gap in gaps}
        self.uncounted = self.problems_of(gap for gap in pool.uncounted if gap.file not in unread_files)
        control = self.readings[len(search.needles()) - 1]
        self.control_found = bool(control.hits) if search.controls else None
        self.is_broken = bool(faults)

    def problems_of(self, gaps: Iterable[Gap], column: str = "") -> list[Problem]:
        problems = set()
        for gap in gaps:
            problem = Problem(gap.code, gap.reason, self.show(gap.file), column, gap.needle is not None)
            accepted = "" if gap.code == INTERNAL else self.acceptor.reason_for(gap.file, gap.table)
            table = self.show(gap.table) or None
            problem = problem._replace(table=table, freed=gap.freed and "!" not in gap.file)
            problems.add(problem._replace(install=gap.install, accepted=self.show(accepted)))
        return sorted(problems, key=lambda problem: (problem.file, problem.table or "", problem.reason))

    def shown(self, findings: Iterable[Finding]) -> Iterator[Finding]:
        """Marked where they are accepted, and with nothing personal in a name."""
        for finding in (part for whole in findings for part in self.acceptor.marked(whole)):
            names = ("file", "where", "table", "store_path", "obstacle", "accepted")
            masked = {name: self.show(text) for name in names if (text := getattr(finding, name))}
            records = self.mask.show_all(finding.records)
            row = finding.row if records[:1] == finding.records[:1] else None  # a rowid may be their id
            yield replace(finding, records=records, row=row, **masked)  # type: ignore[arg-type]

    def next_needle(self, column: str = "") -> tuple[list[Finding], list[Problem]]:
        """In the order of `Search.needles`. A doubtful match says nothing more beside a certain one."""
        needle = next(self.needles)
        if needle not in self.readings:
            return [], []
        places = self.readings[needle].places(needle)
        counts = (count for root in {place.root for place in places} for count in self.counts.get(root, ()))
        findings = [replace(f, column=column or None) for f in self.shown(scan_findings(places, str, counts))]
        is_present = any(not finding.accepted for finding in findings)
        return findings, [] if is_present else self.problems_of(self.readings[needle].gaps, column)

    def shared_problems(self, of_a_person: bool) -> list[Problem]:
        """A few stand for all the files that were not read."""
        unread = [p for p in self.unread if not p.accepted and (of_a_person or p.code != PICTURE)]
        if len(unread) > MOST_REPEATED + 1:
            more = f"and {len(unread) - MOST_REPEATED:,} more, which `unread` lists"
            unread[MOST_REPEATED:] = [Problem(unread[MOST_REPEATED].code, more)]
        if self.control_found is False:
            unread.append(Problem(NO_CONTROL, "the control was not found"))
        if self.is_broken:
            unread.append(Problem(BROKEN_INSTRUMENT, "the instrument is BROKEN"))
        return unread

    def deleted_records(self) -> Iterator[Count]:
        return (count for counts in self.counts.values() for count in counts if count.number and count.cause)

    def census_doubts(self) -> list[Problem]:
        """Nobody has an erased person's embedding any more, or the wording of a fact about them."""
        doubts = set()
        for count in self.deleted_records():
            if not all(part.accepted for part in self.acceptor.marked(census_finding(count))):
                if count.kind == "vector" or count.with_vectors:
                    doubts.add(VECTORS_LEFT)
                elif count.nameless:
                    doubts.add(NAMELESS_LEFT)
        return [*sorted(doubts, key=str), *self.uncounted]

    def person(self, name: str, person: Request, shared: list[Problem]) -> ScanResult:
        findings, problems = [], [Problem(NOT_SEARCHED, why, column=at) for at, why in person.unsearched]
        for column, _ in person.values:
            found, doubts = self.next_needle(column)
            findings += found
            problems += doubts
        return judged(name, self.text_kinds(), findings, problems, shared)

    def text_kinds(self) -> list[str]:
        return ["text"] if self.search.literal else ["text", "index"]

    def of_needles(self) -> list[ScanResult]:
        """One for each person, value and vector."""
        shared = self.census_doubts() + self.shared_problems(of_a_person=True)
        people, results = self.search.requests.people, []
        for number, (one, shown) in enumerate(zip(people, self.mask.show_all([p.label for p in people])), 1):
            name = one.label if shown == printable(one.label) else f"request {number}"
            results.append(self.person(name, one, shared))
        shared = self.shared_problems(of_a_person=False)
        for number in range(1, len(self.search.values) + 1):
            results.append(judged(f"value {number}", self.text_kinds(), *self.next_needle(), shared))
        for number in range(1, len(self.search.vectors) + 1):
            results.append(judged(f"vector {number}", ["vector"], *self.next_needle(), shared))
        return results

    def of_census(self) -> ScanResult:
        """Finding nothing shows only that no store that we know has marked anything deleted."""
        counts = [count for counts in self.counts.values() for count in counts]
        findings = list(self.shown(map(census_finding, self.deleted_records())))
        never_absent = [] if findings else [Problem(CENSUS_ALONE, "a census never says absent")]
        shared = self.shared_problems(of_a_person=False) + never_absent
        result = judged("census", sorted({c.what for c in counts}), findings, self.uncounted, shared)
        result.notes = [
            f"{c.number} {c.what} in {self.show(c.file)}" for c in counts if c.number and not c.cause
        ]
        return result


def judged(
    name: str, checked: list[str], findings: list[Finding], own: list[Problem], shared: list[Problem]
) -> ScanResult:
    doubts = own + shared
    result = ScanResult(name, scan_verdict(findings, doubts), checked, findings, doubts=doubts)
    result.problems = [str(doubt) for doubt in doubts if not doubt.accepted and doubt.code != CENSUS_ALONE]
    return result
