"""The reader, with its short cuts: records are parsed only near leads, and small texts searched together."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ..formats.binary import HEAD, SMALL_FILE
from ..formats.sink import Parser, member_place
from ..formats.table import formats_of
from ..match.letters import looks_like_text
from ..match.sieve import SEPARATOR, compiled
from ..model.errors import PAST_LIMIT, LimitReached
from ..model.places import Place, Reading
from .account import is_small_ciphertext, is_unexplained
from .probe import Probe
from .searcher import Searcher

UNPROBED = 3  # batches of pages that are parsed at once, after one that was full of leads


class Reader(Searcher):
    """Searches files for needles. The self-check and `scan` both use it."""

    unprobed = 0

    def records_in(self, pages: Sequence[bytes], parse: Parser, place: Place) -> None:
        if self.matcher.needs_parsing or self.unprobed:
            self.unprobed = max(0, self.unprobed - 1)
            super().records_in(pages, parse, place)
            return
        probe = Probe(self.matcher, self.libraries, self.hints)
        probe.allowance, probe.with_stores = self.allowance, self.with_stores
        chosen = probe.pages_to_parse(pages, place)
        if 2 * sum(map(len, chosen)) > len(pages):
            self.unprobed = UNPROBED if len(probe.leads) > UNPROBED else 0
            chosen = [range(len(pages))]
        else:
            self.allowance = probe.allowance
            self.reading.gaps |= probe.reading.gaps
        if chosen:
            self.records((record for numbers in chosen for record in parse(numbers)), place)

    @staticmethod
    def can_batch(data: bytes, name: str) -> bool:
        """Whether it is a small text whose start and end do not matter, as a format's or base64's do."""
        is_text = (
            len(data) < SMALL_FILE
            and looks_like_text(data)
            and b"\0" not in data
            and not compiled(rb"[\w+/-]{24}").match(data)
        )
        return is_text and not formats_of(data[:HEAD], data[-8:], name)

    def account_for(self, text: bytes, place: Place, name: str) -> None:
        """For a small text that was searched together with others."""
        self.check_header(text, place)
        if is_unexplained(text, self.matcher.numpy) or is_small_ciphertext(text, name):
            self.unexplained(place)

    def search_each(
        self, items: Sequence[tuple[Any, bytes]], sought: set[int] | None = None
    ) -> Iterator[tuple[Any, Reading]]:
        """The keys of the small pieces of data that show anything, or else one of the `sought` needles.

        They are searched all at once, and in smaller groups only where something shows.
        """
        trial = Reader(self.matcher, self.libraries)
        try:
            trial.search_and_open(
                [SEPARATOR.join(data for _, data in items)], Place("").with_keys(), has_edges=True
            )
        except LimitReached as error:
            trial.gap(Place(""), PAST_LIMIT, str(error))
        found = {needle for needle, _ in trial.reading.hits}
        step = -(-len(items) // 8)
        for at in range(0, len(items), step or 1):
            if not (found or trial.reading.gaps if sought is None else found & sought):
                return
            yield from (
                self.search_each(items[at : at + step], sought)
                if items[1:]
                else [(items[0][0], trial.reading)]
            )

    def small_members(self, members: Sequence[tuple[bytes, bytes]], archive: Place) -> None:
        are_texts = [self.can_batch(contents, name.decode("latin-1")) for name, contents in members]
        texts = [member for member, is_text in zip(members, are_texts) if is_text]
        if texts and (reader := self.turn_for(b"".join(name for name, _ in texts))):
            reader.small_texts(texts, archive)
        super().small_members([one for one, is_text in zip(members, are_texts) if not is_text], archive)

    def small_texts(self, texts: Sequence[tuple[bytes, bytes]], archive: Place) -> None:
        """Only those that show something when searched together are read singly."""
        keyed = [(number, name + SEPARATOR + contents) for number, (name, contents) in enumerate(texts)]
        showing = {number for number, _ in self.search_each(keyed)}
        for number, (name, contents) in enumerate(texts):
            if number in showing:
                super().small_members([(name, contents)], archive)
            else:
                self.account_for(contents, member := member_place(archive, name), member.file)

    def turn_for(self, work: bytes) -> Reader | None:
        return self
