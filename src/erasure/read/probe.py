"""Find out which raw pages need parsing. Most hold nothing that resembles a value."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterator, Sequence

from ..match.judge import Found
from ..match.parts import NEXT_CHUNK
from ..match.sieve import PAGE_END
from ..model.places import Place
from .searcher import Searcher


class Probe(Searcher):
    """Searches raw bytes for leads, and judges none of them: that takes the edges of fields."""

    def pages_to_parse(self, pages: Sequence[bytes], place: Place) -> list[range]:
        """Those near a lead. All of them, if it is not known where one stands."""
        self.raw, self.is_anywhere = PAGE_END.join(pages), False
        self.leads: list[tuple[int, int]] = []
        self.search_and_open([self.raw], place, has_edges=False)
        if self.is_anywhere or self.reading.hits or (self.leads and self.raw.count(PAGE_END) >= len(pages)):
            return [range(len(pages))]
        return list(self.pages_near_leads(pages))

    def search_window(self, data: bytes, place: Place, has_edges: bool, cut: tuple[bool, bool]) -> None:
        self.match(data, found := Found(only_probing=True), place, has_edges, cut)
        if found or found.has_other_leads or (found.leads and data != self.raw):
            self.is_anywhere = True
        else:
            self.leads += found.leads

    def pages_near_leads(self, pages: Sequence[bytes]) -> Iterator[range]:
        """The judge looks so far for the other part of a value."""
        starts, near = [0, *itertools.accumulate(map(len, pages))], set[int]()
        for before, after in self.leads:  # a view may have lost some ends of pages, but has gained none
            first, last = sorted([min(before, len(pages) - 1), max(0, len(pages) - 1 - after)])
            low = bisect.bisect(starts, starts[first] - NEXT_CHUNK) - 1
            high = bisect.bisect(starts, starts[last + 1] + NEXT_CHUNK)
            near.update(range(max(0, low), min(high, len(pages))))
        for is_near, group in itertools.groupby(range(len(pages)), near.__contains__):
            numbers = list(group)
            if is_near:
                yield range(numbers[0], numbers[-1] + 1)
