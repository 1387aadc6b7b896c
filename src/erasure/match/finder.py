"""Propose candidates in plain text. Letters and digits lead to them, whatever stands between those."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ..model.values import NAME, POSTAL_ADDRESS
from .addresses import address_in, streets_at
from .candidates import WHOLE_VALUE, Candidate, Form, Stretch
from .judge import Found
from .letters import MARKS, SKELETON_FOLD
from .masks import Folded
from .names import name_in, names_at
from .parts import part_anchors, part_around, parts_at
from .sieve import PAGE_END, Sieve, compiled
from .spellings import AS_GIVEN, REACCENTED, name_words


def whole_values_at(spot: Stretch, forms: Sequence[Form]) -> Iterator[Candidate]:
    return (spot.candidate(form, WHOLE_VALUE) for form in forms)


class Lead(NamedTuple):
    """Some letters of a text's skeleton, the forms that have them, and how to make candidates of that."""

    at: int
    length: int
    follow: Callable[[Stretch, Sequence[Form]], Iterator[Candidate]]
    forms: Sequence[Form]
    skipped: int = 0  # letters of the form before these


class TextFinder:
    """One pass over a skeleton finds whole values, a word of a name or street, and halves of values."""

    def __init__(self, forms: Iterable[Form], numpy: Any, with_parts: bool) -> None:
        self.whole: dict[bytes, list[Form]] = defaultdict(list)
        self.names: dict[bytes, list[Form]] = defaultdict(list)
        self.streets: dict[bytes, list[Form]] = defaultdict(list)
        self.parts: dict[bytes, list[tuple[Form, int]]] = defaultdict(list)
        self.numpy = numpy
        for form in forms:
            self.whole[form.skeleton].append(form)
            if with_parts and form.how in (AS_GIVEN, REACCENTED) and not form.spelling.needs_accents:
                self.add_parts(form)
        self.tables = ((whole_values_at, self.whole), (names_at, self.names), (streets_at, self.streets))
        self.sieves = Sieve.by_length({*self.whole, *self.names, *self.streets, *self.parts} - {b""}, numpy)

    def add_parts(self, form: Form) -> None:
        for anchor, offset in part_anchors(form):
            self.parts[anchor].append((form, offset))
        if form.kind == NAME and name_words(form.text)[1:]:
            for anchor in name_in(form.text).anchors:
                self.names[anchor].append(form)
        for anchor in address_in(form.text).anchors if form.kind == POSTAL_ADDRESS else ():
            self.streets[anchor].append(form)

    def leads(self, skeleton: bytes) -> Iterator[Lead]:
        for anchor, at in (hit for sieve in self.sieves for hit in sieve.find(skeleton)):
            for follow, table in self.tables:
                if anchor in table:
                    yield Lead(at, len(anchor), follow, table[anchor])
            for form, offset in self.parts.get(anchor, ()):
                first, last = part_around(form, offset, skeleton, at)
                yield Lead(at - offset + first, last - first, parts_at, [form], first)

    def leads_by_page(self, plain: bytes) -> Iterator[tuple[int, int]]:
        """For each lead, how many ends of pages stand before it and after it."""
        skeleton = Folded(plain, SKELETON_FOLD, self.numpy)
        starts = sorted({lead.at for lead in self.leads(skeleton.text)})
        ends = [end.start() for end in compiled(PAGE_END).finditer(plain)] if starts else []
        for at in starts:
            before = bisect.bisect(ends, skeleton.span(at, 1)[0])
            yield before, len(ends) - before

    def candidates(self, plain: bytes, has_edges: bool, found: Found) -> Iterator[Candidate]:
        """Only those that could add to what is `found`, which grows meanwhile."""
        skeleton = Folded(plain, SKELETON_FOLD, self.numpy)
        for lead in sorted(self.leads(skeleton.text), key=lambda lead: lead.at):
            if forms := [form for form in lead.forms if form.needle not in found.exact]:
                start, end = skeleton.span(lead.at, lead.length)
                end += 3 - len(plain[end : end + 3].ljust(3).lstrip(MARKS))  # those of its last letter
                if plain[end - 1 : end + 1].isdigit() and all(map(found.is_inside_a_word, forms)):
                    continue
                yield from lead.follow(Stretch(plain, start, end, has_edges, lead.skipped), forms)
