"""The postings of an FTS5 index, and the phrases that they spell."""

from __future__ import annotations

import functools
import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterator, Mapping
from contextlib import closing
from typing import IO, Any, NamedTuple

from ...match.indexes import last_digit_groupings, word_spellings
from ...match.sieve import SEPARATOR
from ...model.errors import OPAQUE, Unreadable
from ...model.places import Place
from ..binary import big_endian, read_at, varint
from .fts5 import CARVED, MAIN_INDEX, leaf_entries

SPACES = bytes.maketrans(b"\t\r\n", b"   ")
OPEN = b"\0"  # on a term's open side: a value may start and end in the middle of a word
STARTS_AT_ONCE = 100_000


class Phrase(NamedTuple):
    needle: int
    terms: tuple[bytes, ...]
    is_whole: bool  # or only the last digits of a phone number
    is_trigrams: bool

    def widened(self) -> Phrase:
        """With the trigram that starts a letter earlier, and the one that ends a letter later."""
        first, last = (term.decode("utf-8", "replace") for term in (self.terms[0], self.terms[-1]))
        return self._replace(terms=(OPEN + first[:2].encode(), *self.terms, last[1:].encode() + OPEN))


class Start(NamedTuple):
    """Where a phrase begins."""

    row: int
    column: int
    position: int
    segment: tuple[str | None, int] | None


def term_key(term: bytes) -> bytes:
    lower = term.lower() if term.isascii() else term.decode("utf-8", "replace").lower().encode()
    return lower.translate(SPACES)


def indexed_spellings(text: str) -> set[str]:
    """An index holds the text that it was given, escapes and all."""
    from urllib.parse import quote

    escaped = {json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1], quote(text, safe="")}
    return {*word_spellings(text), text.upper(), text.replace(" ", "  "), *escaped}


@functools.lru_cache(maxsize=3)
def phrases_of(tokenizer: str, texts: tuple[tuple[int, str], ...]) -> set[Phrase]:
    """Each spelling of each text, as SQLite's own tokenizer splits it."""
    import sqlite3

    spellings = [(needle, one, True) for needle, text in texts for one in indexed_spellings(text)]
    spellings += [(needle, one, False) for needle, text in texts for one in last_digit_groupings(text)]
    terms = defaultdict(list)
    try:
        with closing(sqlite3.connect(":memory:")) as db:
            db.execute(f"CREATE VIRTUAL TABLE t USING fts5(x, tokenize={tokenizer})")
            db.execute("CREATE VIRTUAL TABLE v USING fts5vocab(t, instance)")
            rows = [(row, spelling) for row, (_, spelling, _) in enumerate(spellings)]
            db.executemany("INSERT INTO t(rowid, x) VALUES (?, ?)", rows)
            for row, term in db.execute("SELECT doc, term FROM v ORDER BY doc, offset"):
                terms[row].append(term_key(term.encode()))
    except sqlite3.Error:
        raise Unreadable("this Python's SQLite lacks the tokenizer of a full-text index", OPAQUE) from None
    is_trigrams = "trigram" in tokenizer
    for phrase in (phrase for phrase in terms.values() if len(phrase) > 1 and not is_trigrams):
        phrase[0], phrase[-1] = OPEN + phrase[0], phrase[-1] + OPEN
    return {
        Phrase(spellings[row][0], tuple(words), spellings[row][2], is_trigrams)
        for row, words in terms.items()
    }


class Doclist(NamedTuple):
    """The rows that have one term, in one segment."""

    name: bytes  # as it was sought
    term: bytes
    place: Place
    segment: tuple[str | None, int]
    parts: list[tuple[int, int, int]]  # (offset in the spool, size, offset of a whole rowid)


class Postings:
    """Collects the postings of the sought terms, and finds them side by side in one row."""

    def __init__(self, phrases: Collection[Phrase], spool: IO[bytes]) -> None:
        self.phrases, self.spool = phrases, spool
        self.doclists: dict[bytes, list[Doclist]] = {t: [] for phrase in phrases for t in phrase.terms}
        self.unfinished: dict[tuple[Any, int], list[Doclist]] = {}
        self.sizes: Counter[bytes] = Counter()  # of each term's doclists
        self.sought_as = functools.lru_cache(1 << 16)(self.names_of)
        self.has_open_terms, self.has_carved = any(OPEN in term for term in self.doclists), False

    def names_of(self, term: bytes) -> list[bytes]:
        term = term_key(term)
        cuts = range(len(term) if self.has_open_terms else 0)
        ends = (name for cut in cuts for name in (OPEN + term[cut:], term[: cut + 1] + OPEN))
        return [name for name in (term, *ends) if name in self.doclists]

    def add(self, place: Place, segment: int, number: int, leaf: bytes, group: int) -> bytes:
        """Take in the leaf `number` of a segment, and return its longer terms."""
        entries, whole_rowid, key = leaf_entries(leaf), big_endian(leaf, 0, 2), (place.table, segment)
        lists = self.unfinished.get((key, number), [])
        self.has_carved |= segment == CARVED
        for term, start, end in entries:
            if term:
                names = self.sought_as(term[1:]) if term[0] == MAIN_INDEX else []
                lists = [Doclist(name, term[1:], place, (place.table, group), []) for name in names]
            elif segment == CARVED:  # which leaf this one continues is a guess, so try each
                lists = [doclist._replace(parts=list(doclist.parts)) for doclist in lists]
            for doclist in lists:
                if term or segment == CARVED:
                    self.doclists[doclist.name].append(doclist)
                doclist.parts.append((self.spool.seek(0, 2), end - start, whole_rowid - start))
                self.spool.write(leaf[start:end])
                self.sizes[doclist.name] += end - start
        if lists:  # carved leaves can share a number, and guesses would multiply: keep the last few
            self.unfinished[key, number + 1] = (self.unfinished.get((key, number + 1), []) + lists)[-8:]
        return SEPARATOR.join(term[1:] for term, _, _ in entries if len(term) > 5 and term[0] == MAIN_INDEX)

    def entries(self, doclist: Doclist, rows: Container[int] | None) -> Iterator[tuple[int, bool, bytes]]:
        """(rowid, whether the entry marks earlier ones as deleted, its positions)."""
        data, rowid = b"", 0
        for offset, size, whole_rowid in doclist.parts:
            restart = len(data) + whole_rowid if 0 <= whole_rowid < size else -1
            data, at = data + read_at(self.spool, offset, size), 0
            while at < len(data):
                try:
                    step, start = varint(data, at)
                    length, start = varint(data, start)
                except Unreadable:
                    break  # the entry goes on in the next leaf
                if start + length // 2 > len(data):
                    break
                rowid, at = (step if at == restart else rowid + step) % 2**64, start + length // 2
                if rows is None or rowid in rows:
                    yield rowid, bool(length & 1), data[start:at]
            data, rowid = data[at:], 0 if at == restart else rowid

    @staticmethod
    def spots(data: bytes) -> Iterator[tuple[int, int]]:
        at = column = position = 0
        padded = data + bytes(2)  # a carved list may end in the middle of a number
        while at < len(data):
            step, at = varint(padded, at)
            if step == 1:
                (column, at), position = varint(padded, at), 0
            else:
                position += step - 2
                yield column, position

    def starts(self, term: bytes, shift: int, pooled: bool, rows: Any) -> Iterator[tuple[Start, Doclist]]:
        """Where a phrase would start that has this term as its number `shift`."""
        for doclist in self.doclists[term]:
            segment = None if pooled else doclist.segment
            for row, _, positions in self.entries(doclist, rows):  # even if a later segment deletes it
                for column, position in self.spots(positions):
                    yield Start(row, column, position - shift, segment), doclist

    def aligned(self, terms: Mapping[int, bytes], pooled: bool) -> Iterator[dict[Start, Place]]:
        """`terms` are by their number in a phrase. The rarest leads, in batches to save memory."""
        rarest, *others = sorted(terms, key=lambda number: self.sizes[terms[number]])
        candidates = self.starts(terms[rarest], rarest, pooled, None)
        while batch := list(itertools.islice(candidates, STARTS_AT_ONCE)):
            left = {start for start, _ in batch}
            for number in others:
                if rows := {start.row for start in left}:
                    left &= {start for start, _ in self.starts(terms[number], number, pooled, rows)}
            if left:
                yield {start: doclist.place for start, doclist in batch if start in left}

    def starts_of(self, phrase: Phrase) -> Iterator[dict[Start, Place]]:
        """A row's old and new text share a rowid, so segments are pooled only as a last resort."""
        terms, found = dict(enumerate(phrase.terms)), False
        for pooled in (False, True) if self.has_carved else (False,):
            for starts in () if found else self.aligned(terms, pooled):
                found = True
                yield starts

    def letters_beyond(
        self, name: bytes, shift: int, starts: Collection[Start], at_start: bool
    ) -> dict[Start, str]:
        """What the stored term has on the open side of the one that was sought."""
        size, rows = len(name.strip(OPEN)), {start.row for start in starts}
        terms = {
            start: term_key(one.term)
            for start, one in self.starts(name, shift, False, rows)
            if start in starts
        }
        return {
            start: (term[: len(term) - size] if at_start else term[size:]).decode("utf-8", "ignore")
            for start, term in terms.items()
        }

    def marked_places(self, phrase: Phrase) -> set[Place]:
        """A delete writes each term of its row again, and in freed space that may outlast its positions."""
        rarest, *others = sorted(phrase.terms, key=self.sizes.__getitem__)
        lists = self.doclists
        rows = {row: d.place for d in lists[rarest] for row, is_mark, _ in self.entries(d, None) if is_mark}
        unordered = set[int]()  # where every term has its positions, those decide
        for term in (term for term in (rarest, *others) if rows):
            found = [entry for doclist in lists[term] for entry in self.entries(doclist, rows)]
            rows = {row: rows[row] for row, is_mark, _ in found if is_mark}
            unordered |= rows.keys() - {row for row, _, positions in found if positions}
        return {place for row, place in rows.items() if row in unordered}

    def partly_lost(self, headless: Mapping[bytes, Place]) -> Iterator[tuple[Phrase, Place]]:
        """The phrases of which some terms are in a leaf that has lost its rows, while the others line up."""
        lost = {name: place for term, place in headless.items() for name in self.names_of(term)}
        for phrase in self.phrases:
            if phrase.is_whole and not lost.keys().isdisjoint(phrase.terms):
                others = {number: term for number, term in enumerate(phrase.terms) if term not in lost}
                # A merge leaves old copies of live terms, so those alone show nobody.
                is_telling = len(others) > 2 or not all(map(self.is_live, lost.keys() & phrase.terms))
                if is_telling and (not others or any(self.aligned(others, True))):
                    yield phrase, next(lost[term] for term in phrase.terms if term in lost)

    def is_live(self, term: bytes) -> bool:
        return any(doclist.place.table for doclist in self.doclists.get(term, ()))
