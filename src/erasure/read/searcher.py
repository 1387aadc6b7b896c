"""Search windows and parsed records, and note what the judge says of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import IO

from ..formats.base import deeper
from ..formats.binary import CHUNK, HEAD, pieces_of
from ..formats.fields import Fields, RecordWriter
from ..formats.table import formats_of
from ..match.decoder import Decoded
from ..match.judge import Found, Match, judge
from ..match.letters import looks_like_text
from ..match.matcher import AnyMatcher, Matcher
from ..model.errors import DAMAGED, IN_DOUBT, PICTURE, UNKNOWN_BYTES
from ..model.places import Place
from .opener import NO_HINTS, FormatOpener, StoreHints


class Searcher(FormatOpener):
    """A whole reader that takes no short cuts. `Reader` adds those."""

    def __init__(self, matcher: AnyMatcher, libraries: bool = True, hints: StoreHints = NO_HINTS) -> None:
        super().__init__(matcher, libraries, hints)
        self.judged: dict[str, set[int]] = defaultdict(set)  # file -> the needles with a candidate in it

    def search_window(self, data: bytes, place: Place, has_edges: bool, cut: tuple[bool, bool]) -> None:
        self.match(data, found := Found(), place, has_edges, cut)
        self.judged[place.file] |= found.judged
        for needle, match in found.items():
            if place.kind != "index" or not match.doubtful:  # there every word stands alone
                self.note(needle, match, place)

    def match(self, data: bytes, found: Found, place: Place, has_edges: bool, cut: tuple[bool, bool]) -> None:
        with self.guard(place, "not read in full"):
            for decoded in self.matcher.search(data, found, has_edges, cut):
                self.spend(len(decoded.data))
                with self.ignoring_damage() if decoded.may_be_garbled else nullcontext():
                    self.read_decoded(decoded, place.with_keys(layers=2))  # `Account` judges each run

    def ignoring_damage(self) -> AbstractContextManager[None]:
        """For bytes that a wrong guess may have garbled. Real damage shows where they are read as given."""
        return self.excusing(lambda gap: gap.code == DAMAGED)

    def read_decoded(self, decoded: Decoded, place: Place) -> None:
        if decoded.has_edges or not looks_like_text(head := decoded.data[:HEAD]) or formats_of(head):
            self.nested([decoded.data], place, cost=0)
        else:  # it reads as text, but one run may follow another at once
            self.search_and_open([decoded.data], deeper(place), has_edges=False)

    def note(self, needle: int, match: Match | None, place: Place) -> None:
        if match and match.doubtful:
            self.gap(place, IN_DOUBT, match.note, needle=needle)
        elif match:
            self.hit(needle, place._replace(spelling=match.note))

    def indexed(self, needle: int, order: str, place: Place, before: str = "", after: str = "") -> None:
        if isinstance(self.matcher, Matcher):  # an index does not hold the very bytes that --literal asks for
            self.note(needle, judge(self.matcher.indexed_candidate(needle, order, before, after)), place)

    def records(self, records: Iterable[Fields], place: Place) -> None:
        writer = RecordWriter()
        try:
            for fields in records:
                writer.add(fields)
                if writer.size > CHUNK:
                    writer, full = RecordWriter(), writer
                    self.search_written(full, place)
        finally:  # what was parsed before any damage
            self.search_written(writer, place)

    def search_written(self, writer: RecordWriter, place: Place) -> None:
        self.search_and_open([writer.text()], place, has_edges=True)
        self.search_and_open([writer.rest()], place, has_edges=False)

    def cross_check(self, files: Sequence[tuple[IO[bytes], Place]]) -> None:
        for file, place, needles in self.unconfirmed_in(files):
            if needles:
                self.search_parsed_bytes(pieces_of(file, skip_holes=True), place)

    def unconfirmed_in(
        self, files: Sequence[tuple[IO[bytes], Place]]
    ) -> Iterator[tuple[IO[bytes], Place, set[int]]]:
        """The needles that a parser may have missed: any if it left a gap, or those that it never met."""
        gaps = (gap for gap in self.reading.gaps if gap.code not in (PICTURE, UNKNOWN_BYTES))
        faulty = {gap.file for gap in gaps if gap.needle is None}
        for file, place in files:
            if faulty & {place.file, files[0][1].file}:
                yield file, place, {*self.sought.texts, *self.sought.vectors}
            else:
                yield file, place, self.plain_hits(file) - self.judged[place.file]

    def search_parsed_bytes(self, pieces: Iterable[bytes], place: Place) -> None:
        again = Searcher(self.matcher, self.libraries)
        again.allowance = self.allowance
        again.search_raw(pieces, place)
        self.reading.hits.update(hit for hit in again.reading.hits if hit[0] not in self.judged[place.file])
        self.reading.gaps.update(gap for gap in again.reading.gaps if gap.code != IN_DOUBT)

    def plain_hits(self, file: IO[bytes]) -> set[int]:
        """The texts that stand in a file byte for byte."""
        plain = Searcher(self.matcher.plain)
        plain.search_raw(pieces_of(file, skip_holes=True) if self.matcher.texts else (), Place(""))
        self.reading.gaps |= plain.reading.gaps
        return {needle for needle, _ in plain.reading.hits}
