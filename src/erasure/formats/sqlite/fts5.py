"""The postings of an FTS5 index, and the phrases that they spell.

https://www.sqlite.org/fts5.html#fts5_data_structures
"""

from __future__ import annotations

import functools
import itertools
import json
import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from contextlib import closing, suppress
from typing import IO, Any, NamedTuple

from ...match.sieve import SEPARATOR
from ...match.spellings import word_spellings
from ...model.errors import OPAQUE, Unreadable
from ...model.places import Place
from ..binary import big_endian, read_at, varint

FTS_TABLE = re.compile(r"CREATE\s+VIRTUAL\s+TABLE\s.*?\bUSING\s+\W?fts(\d)", re.I | re.S)
FTS5 = re.compile(r"\bUSING\s+\W?fts5\b", re.I)
FTS_TOKENIZER = re.compile(r"""(?i)\btokenize\s*=\s*('(?:''|[^'])*'|"(?:""|[^"])*"|`[^`]*`|\[[^]]*]|\w+)""")
FTS_NO_POSITIONS = re.compile(r"\bdetail\s*=\s*\W?(?:none|col)", re.I)
# The record header of a row (NULL, blob): deleting it overwrites only the bytes before this.
FTS_LEAF_ROW = re.compile(b"\x04\0[\x81-\xff][\0-\x7f]|\x03\0[\x20-\x7e]|\x05\0[\x81-\x88]..", re.S)
SPACES = bytes.maketrans(b"\t\r\n", b"   ")
OPEN = b"\0"  # on a term's open side: a value may start and end in the middle of a word
MAIN_INDEX = ord("0")  # the first byte of a term, unless it belongs to a prefix index
CARVED = -1  # the segment of a leaf that was found among leftover bytes


def term_key(term: bytes) -> bytes:
    lower = term.lower() if term.isascii() else term.decode("utf-8", "replace").lower().encode()
    return lower.translate(SPACES)


def indexed_spellings(text: str) -> set[str]:
    """An index holds the text that it was given, escapes and all."""
    from urllib.parse import quote

    escaped = {json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1], quote(text, safe="")}
    return {*word_spellings(text), text.upper(), text.replace(" ", "  "), *escaped}


@functools.lru_cache(maxsize=8)
def phrases_of(tokenizer: str, texts: tuple[tuple[int, str], ...]) -> set[tuple[int, Any]]:
    """(needle, terms in order) for each text, as SQLite's own tokenizer splits it."""
    import sqlite3

    spellings = [(i, spelling) for i, text in texts for spelling in indexed_spellings(text)]
    terms = defaultdict(list)
    try:
        with closing(sqlite3.connect(":memory:")) as db:
            db.execute(f"CREATE VIRTUAL TABLE t USING fts5(x, tokenize={tokenizer})")
            db.execute("CREATE VIRTUAL TABLE v USING fts5vocab(t, instance)")
            rows = [(row, spelling) for row, (_, spelling) in enumerate(spellings)]
            db.executemany("INSERT INTO t(rowid, x) VALUES (?, ?)", rows)
            for row, term in db.execute("SELECT doc, term FROM v ORDER BY doc, offset"):
                terms[row].append(term_key(term.encode()))
    except sqlite3.Error:
        raise Unreadable("this Python's SQLite lacks the tokenizer of a full-text index", OPAQUE) from None
    for phrase in (phrase for phrase in terms.values() if len(phrase) > 1 and "trigram" not in tokenizer):
        phrase[0], phrase[-1] = OPEN + phrase[0], phrase[-1] + OPEN
    return {(spellings[row][0], tuple(phrase)) for row, phrase in terms.items()}


def leaf_entries(leaf: bytes) -> list[tuple[bytes, int, int]]:
    """(term, start, end) of each doclist on a leaf. The first continues the leaf before."""
    footer, offset, starts = big_endian(leaf, 2, 2), 0, []
    at = footer
    while at < len(leaf):
        step, at = (leaf[at], at + 1) if leaf[at] < 0x80 else varint(leaf, at)
        offset += step
        starts.append(offset)
    if not 4 <= footer <= len(leaf) or big_endian(leaf, 0, 2) > footer or offset >= footer:
        raise Unreadable("a full-text index page is damaged")
    entries, term = [(b"", 4, starts[0] if starts else footer)], b""
    for start, end in zip(starts, [*starts[1:], footer]):
        shared, size, at = leaf[start], leaf[start + 1], start + 2  # as nearly always, a byte each
        if not term or shared | size > 0x7F:
            shared, at = varint(leaf, start) if term else (0, start)
            size, at = varint(leaf, at)
        if shared > len(term) or not start < at + size <= end:
            raise Unreadable("a full-text index page is damaged")
        term = term[:shared] + leaf[at : at + size]
        entries.append((term, at + size, end))
    return entries


def carve_leaves(data: bytes) -> Iterator[tuple[int, bytes]]:
    """(number within its segment, leaf) for the FTS5 leaves among leftover bytes."""
    for match in FTS_LEAF_ROW.finditer(data, 2):
        with suppress(Unreadable):  # only looked like one
            serial, start = varint(data, match.start() + 2)
            leaf = data[start : start + (serial - 12) // 2]
            high, low = data[match.start() - 2 : match.start()]  # the end of its rowid
            if serial % 2 == 0 and all(term[:1].isdigit() for term, _, _ in leaf_entries(leaf)[1:]):
                yield (high & 0x7F) << 7 | low, leaf


def merging_segments(structure: bytes) -> dict[int, int]:
    """Input segment -> output segment of each half-finished merge, which splits rows in two."""
    second_format = structure[4:8] == b"\xff\0\0\1"
    at, numbers = 8 if second_format else 4, []
    while at < len(structure):
        number, at = varint(structure, at)
        numbers.append(number)
    # After three totals, each level has: segments being merged, segments, and a record for each.
    levels, width = numbers[3:], 8 if second_format else 3
    inputs, merges = list[int](), dict[int, int]()
    while levels:
        if len(levels) < 2:
            raise Unreadable
        merging, count, *rest = levels
        segments, levels = rest[: count * width : width], rest[count * width :]
        merges.update(dict.fromkeys(inputs, segments[-1] if segments else 0))
        inputs = segments[:merging]
    return merges


class Doclist(NamedTuple):
    """The rows that have one term, in one segment."""

    term: bytes
    place: Place
    segment: tuple[str | None, int]
    parts: list[tuple[int, int, int]]  # (offset in the spool, size, offset of a whole rowid)


class Postings:
    """Collects the postings of the sought terms, and finds them side by side in one row."""

    def __init__(self, phrases: set[tuple[int, Any]], spool: IO[bytes]) -> None:
        self.phrases, self.spool = phrases, spool
        self.doclists: dict[bytes, list[Doclist]] = {t: [] for _, terms in phrases for t in terms}
        self.unfinished: dict[tuple[Any, int], list[Doclist]] = {}
        self.sizes: Counter[bytes] = Counter()  # of each term's doclists
        self.sought_as = functools.lru_cache(1 << 16)(self.names_of)
        self.ends = tuple(term[1:] for term in self.doclists if term.startswith(OPEN))
        self.beginnings = tuple(term[:-1] for term in self.doclists if term.endswith(OPEN))

    def names_of(self, term: bytes) -> list[bytes]:
        term = term_key(term)
        names = [term] if term in self.doclists else []
        if term.endswith(self.ends) or term.startswith(self.beginnings):
            names += [OPEN + end for end in self.ends if term.endswith(end)]
            names += [start + OPEN for start in self.beginnings if term.startswith(start)]
        return names

    def add(self, place: Place, segment: int, number: int, leaf: bytes, group: int) -> bytes:
        """Take in the leaf `number` of a segment, and return its longer terms."""
        entries, whole_rowid, key = leaf_entries(leaf), big_endian(leaf, 0, 2), (place.table, segment)
        lists = self.unfinished.get((key, number), [])
        for term, start, end in entries:
            if term:
                names = self.sought_as(term[1:]) if term[0] == MAIN_INDEX else []
                lists = [Doclist(name, place, (place.table, group), []) for name in names]
            elif segment == CARVED:  # which leaf this one continues is a guess, so try each
                lists = [doclist._replace(parts=list(doclist.parts)) for doclist in lists]
            for doclist in lists:
                if term or segment == CARVED:
                    self.doclists[doclist.term].append(doclist)
                doclist.parts.append((self.spool.seek(0, 2), end - start, whole_rowid - start))
                self.spool.write(leaf[start:end])
                self.sizes[doclist.term] += end - start
        if lists:  # carved leaves can share a number, and guesses would multiply: keep the last few
            self.unfinished[key, number + 1] = (self.unfinished.get((key, number + 1), []) + lists)[-8:]
        return SEPARATOR.join(term[1:] for term, _, _ in entries if len(term) > 5)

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

    def starts(self, term: bytes, shift: int, pooled: bool, rows: Any) -> Iterator[tuple[Any, Place]]:
        """Where a phrase would start that has this term as its number `shift`."""
        for doclist in self.doclists[term]:
            segment = None if pooled else doclist.segment
            for row, _, positions in self.entries(doclist, rows):  # even if a later segment deletes it
                for column, position in self.spots(positions):
                    yield (row, column, position - shift, segment), doclist.place

    def places_of(self, terms: Sequence[bytes], pooled: bool) -> set[Place]:
        """Starts from the rarest term, a batch at a time, so that memory stays flat."""
        rarest, *others = sorted(range(len(terms)), key=lambda number: self.sizes[terms[number]])
        candidates, places = self.starts(terms[rarest], rarest, pooled, None), set()
        while batch := list(itertools.islice(candidates, 100_000)):
            left = {start for start, _ in batch}
            for i in others:
                rows = {start[0] for start in left}
                if rows:
                    left = {s for s, _ in self.starts(terms[i], i, pooled, rows) if s in left}
            places |= {place for start, place in batch if start in left}
        return places

    def marked_places(self, terms: Sequence[bytes]) -> set[Place]:
        """A delete writes each term of its row again, and in freed space that may outlast its positions."""
        rarest, *others = sorted(terms, key=self.sizes.__getitem__)
        lists = self.doclists
        rows = {row: d.place for d in lists[rarest] for row, is_mark, _ in self.entries(d, None) if is_mark}
        unordered = set[int]()  # where every term has its positions, those decide
        for term in (term for term in (rarest, *others) if rows):
            found = [entry for doclist in lists[term] for entry in self.entries(doclist, rows)]
            rows = {row: rows[row] for row, is_mark, _ in found if is_mark}
            unordered |= rows.keys() - {row for row, _, positions in found if positions}
        return {place for row, place in rows.items() if row in unordered}

    def matches(self) -> Iterator[tuple[int, Place]]:
        carved = any(d.segment[1] == CARVED for lists in self.doclists.values() for d in lists)
        for needle, terms in self.phrases:
            # A row's old and new text share a rowid, so segments are pooled only as a last resort.
            places = self.places_of(terms, False) or (carved and self.places_of(terms, True))
            yield from ((needle, place) for place in places or self.marked_places(terms))
