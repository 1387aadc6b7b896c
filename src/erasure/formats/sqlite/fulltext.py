"""Search the FTS5 indexes of a database, and the leaves of any index among its leftover bytes."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO

from ...match.indexes import ANYWHERE, IN_ORDER
from ...match.letters import letters_in, plain_of, skeleton_of
from ...model.errors import OPAQUE, Unreadable
from ...model.places import FREED_INDEX, Place
from ..binary import expect, read_at
from ..sink import Sink
from .fts5 import (
    CARVED,
    FTS5,
    FTS_NO_POSITIONS,
    FTS_TOKENIZER,
    carve_leaves,
    headless_terms,
    merging_segments,
)
from .postings import Phrase, Postings, Start, phrases_of
from .rows import RowNames
from .tables import Database, Table

TEXTS_AT_ONCE = 2000
CONTENT_OPTION = r"""(?i)[(,]\s*content\s*=\s*['"`\[]?([^'"`\],)]*)"""


class FullTextReader:
    """An index has only terms. Where it still matches its row, the row shows what stands around a value."""

    def __init__(self, sink: Sink, db: Database, spool: IO[bytes]) -> None:
        self.sink, self.db, self.spool = sink, db, spool
        self.indexes: dict[str, Postings] = {}  # by tokenizer
        self.carved: dict[int, tuple[int, Place, int, int]] = {}  # number, place, offset in the spool, size
        self.headless: dict[bytes, Place] = {}  # the terms of leaves whose rows can no longer be read
        # By the name of a live index: the place of each of its pages, and the table that has its rows.
        self.place_of: dict[str | None, Callable[[int], Place]] = {}
        self.contents: dict[str | None, Table] = {}

    def carve(self, data: bytes, place: Place) -> None:
        place, leaves = place._replace(region=FREED_INDEX, table=None, kind="index"), list(carve_leaves(data))
        for number, leaf in leaves:
            if (key := hash((place.file, number, leaf))) not in self.carved:
                self.carved[key] = (number, place, self.spool.seek(0, 2), len(leaf))
                self.spool.write(leaf)
        if not leaves:
            self.headless.update(dict.fromkeys(headless_terms(data), place))

    def rounds(self) -> Iterator[None]:
        """Each spelling of a value is a phrase, so a long list of values is sought a part at a time."""
        texts = tuple(self.sink.sought.texts.items())
        for at in range(0, len(texts), TEXTS_AT_ONCE):
            self.texts, self.indexes = texts[at : at + TEXTS_AT_ONCE], {}
            yield

    def index(self, tokenizer: str) -> Postings:
        tokenizer = re.sub(r"^\W(\w+)\W$", r"\1", tokenizer)
        if tokenizer not in self.indexes:
            self.indexes[tokenizer] = Postings(phrases_of(tokenizer, self.texts), self.spool)
        return self.indexes[tokenizer]

    def read_index(self, table: Table, place_of: Callable[[int], Place]) -> None:
        if re.search("fts(5vocab|4aux|3tokenize)", table.sql, re.I):  # mere views
            return
        if not FTS5.search(table.sql) or FTS_NO_POSITIONS.search(table.sql):
            raise Unreadable("only FTS5 with positions is decoded", OPAQUE)
        tokenizer, option = FTS_TOKENIZER.search(table.sql), re.search(CONTENT_OPTION, table.sql)
        self.place_of[table.name] = place_of
        if (
            content := self.db.table(option[1].strip() if option else f"{table.name}_content")
        ) and content.root:
            self.contents[table.name] = content
        self.search_terms(self.fill(self.index(tokenizer[1] if tokenizer else "unicode61"), table.name))

    def search_terms(self, leaves: Iterable[tuple[Place, bytes]]) -> None:
        """A value may be a single term."""
        for place, group in itertools.groupby(leaves, key=lambda leaf: leaf[0]):
            self.sink.records(([("", terms)] for _, terms in group), place)

    def add_carved(self) -> Iterator[tuple[Place, bytes]]:
        for number, place, offset, size in sorted(self.carved.values(), key=lambda leaf: leaf[0]):
            leaf = read_at(self.spool, offset, size)
            for index in self.indexes.values():
                terms = index.add(place, CARVED, number, leaf, CARVED)
            yield place, terms

    def fill(self, index: Postings, name: str | None) -> Iterator[tuple[Place, bytes]]:
        """Hand it the leaves of a live index, and yield their longer terms."""
        data, merges = expect(self.db.table(f"{name}_data"), Table), {}
        for image, rowid, row in self.db.rows(data.root):
            block = expect(row[-1] if row else None, bytes)
            segment, number = rowid >> 37, rowid & (1 << 37) - 1
            if rowid == 10:
                merges = merging_segments(block)
            elif 0 < segment < 1 << 16 and number < 1 << 31:  # the others hold no terms
                place = self.place_of[name](image)
                yield place, index.add(place, segment, number, block, merges.get(segment, segment))

    def finish(self) -> None:
        # A carved leaf may be of a dropped table. Stems match too much to be tried without need.
        guesses = ("unicode61", "trigram") if self.place_of else ("unicode61", "trigram", "porter")
        for tokenizer in guesses if self.carved or self.headless else ():
            self.index(tokenizer)
        self.search_terms(self.add_carved())
        for index in self.indexes.values():
            self.judge_phrases(index)
            for phrase, place in index.partly_lost(self.headless):
                self.sink.indexed(phrase.needle, ANYWHERE, place)

    def judge_phrases(self, index: Postings) -> None:
        rows, without_rows = defaultdict[Place, set[int]](set), list[tuple[Phrase, dict[Start, Place]]]()
        for phrase in index.phrases:
            for starts in index.starts_of(phrase):
                for start, place in list(starts.items()):
                    if self.row_shows(phrase, place, start.row):
                        rows[starts.pop(start)].add(start.row)
                without_rows += [(phrase, starts)] if starts else []
            for place in index.marked_places(phrase):
                self.sink.indexed(phrase.needle, IN_ORDER if phrase.is_whole else ANYWHERE, place)
        for place, rowids in rows.items():
            content = self.contents[place.table]
            values = ((rowid, self.db.row(content.root, rowid)) for rowid in sorted(rowids))
            self.sink.records(RowNames(self.db, content).records(values), place)
        self.judge_without_rows(index, without_rows)

    def row_shows(self, phrase: Phrase, place: Place, rowid: int) -> bool:
        """A stemmer may have changed the last letter of a term."""
        row = self.db.row(self.contents[place.table].root, rowid) if place.table in self.contents else []
        letters = skeleton_of(plain_of(b" ".join(cell for cell in row if isinstance(cell, bytes))))
        terms = (letters_in(term.decode("utf-8", "replace")) for term in phrase.terms)
        return bool(row) and all(term[: max(3, len(term) - 1)] in letters for term in terms)

    def judge_without_rows(self, index: Postings, found: Sequence[tuple[Phrase, dict[Start, Place]]]) -> None:
        """The outer terms show what touches the value. Trigrams beside a phrase take a second reading."""
        wider = Postings([phrase.widened() for phrase, _ in found if phrase.is_trigrams], self.spool)
        for name in {place.table for _, starts in found for place in starts.values()}:
            deque(self.fill(wider, name) if name and wider.phrases else (), maxlen=0)
        for phrase, starts in found:
            source, terms, shift = (
                (wider, phrase.widened().terms, -1) if phrase.is_trigrams else (index, phrase.terms, 0)
            )
            first = source.letters_beyond(terms[0], shift, starts, at_start=True) if phrase.is_whole else {}
            last = source.letters_beyond(terms[-1], len(terms) - 1 + shift, starts, at_start=False)
            for place, before, after in {(p, first.get(s, ""), last.get(s, "")) for s, p in starts.items()}:
                self.sink.indexed(
                    phrase.needle, IN_ORDER if phrase.is_whole else ANYWHERE, place, before, after
                )
