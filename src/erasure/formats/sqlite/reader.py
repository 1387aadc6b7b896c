"""Search a SQLite file, table by table."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from typing import IO

from ...match.indexes import ANYWHERE, Vocabulary
from ...match.sieve import PAGE_END, SEPARATOR
from ...model.places import INDEX, LEFTOVER, LIVE_ROW, Gap, Place
from ..base import REMNANT, deeper
from ..binary import CHUNK, Stream, pieces_of, read_at, spooled
from ..fields import Fields
from ..sink import Sink
from .columns import ColumnCheck
from .fts5 import FTS5, FTS_TABLE
from .fulltext import FullTextReader
from .pages import LOG_SUFFIXES, SQLITE_MAGIC, WAL_MAGIC, stated_length, stated_page_size
from .rows import (
    LONGEST_PARSED_ROW,
    RowNames,
    column_texts,
    first_columns,
    holds_tokens,
    holds_words,
    jsonb_numbers,
    rows_on,
)
from .tables import Database, Table


class DatabaseReader:
    """Searches one database and its logs, naming the table of each hit."""

    def __init__(self, sink: Sink, db: Database, places: Sequence[Place]) -> None:
        self.sink, self.db, self.places = sink, db, places
        self.batches: dict[Place, bytearray] = defaultdict(bytearray)
        self.owners: dict[str, str] = {}
        self.columns = ColumnCheck(sink, db)
        self.known_places: dict[tuple[object, ...], Place] = {}
        # A phrase may lie in several leaves, so one process reads all full-text indexes.
        alone = sink.turn_for(b"") if sink.sought.texts else None
        self.spool = spooled()
        self.full_text = FullTextReader(alone, db, self.spool) if alone else None

    def read(self) -> None:
        with self.sink.excusing(self.is_gone_for_good), self.spool:
            self.read_all()

    def read_all(self) -> None:
        tables: list[Table] = []
        with self.sink.guard(self.places[0], "SQLite"):
            tables = self.db.tables
            self.owners = self.sink.table_owners(self.db)
            self.db.check_length()
        indexes = [table for table in tables if FTS_TABLE.match(table.sql)]
        shadows = {
            f"{t.name}_{end}": t.name for t in indexes if FTS5.search(t.sql) for end in ("data", "idx")
        }
        self.columns.check([table for table in tables if table.name not in shadows], self.places[0])
        for table in filter(lambda table: table.root, tables):
            with self.sink.guard(self.places[0], "SQLite"):
                self.read_table(table, shadows.get(table.name))
                if table.type == "table" and table.sql and table.name not in shadows:
                    self.read_columns(table)
        for image, _, pieces in self.db.unused_regions():
            self.read_leftovers(self.place(image, False, None, None), pieces)
        if self.full_text:
            for _ in self.full_text.rounds():
                self.read_indexes(self.full_text, indexes)
        self.flush()

    def read_indexes(self, full_text: FullTextReader, indexes: list[Table]) -> None:
        for table in indexes:
            with self.sink.guard(self.places[0], "full-text index"):
                place_of = functools.partial(
                    self.place, live=True, table=f"{table.name}_data", index=table.name
                )
                full_text.read_index(table, place_of)
        with self.sink.guard(self.places[0], "full-text index"):
            full_text.finish()

    def read_columns(self, table: Table) -> None:
        """Some tables have a row for each word, or for each token of a reply."""
        place = self.place(self.db.pages.live(table.root), True, table.name, None)
        for number, sample in enumerate(first_columns(self.db, table) if self.sink.sought.texts else ()):
            texts = column_texts(self.db, table, number)
            if holds_tokens(sample):
                self.sink.search_raw(map(str.encode, texts), place)
            elif holds_words(sample, table):
                words = Vocabulary(self.sink.sought.texts)
                words.add(word for text in texts for word in re.findall(r"[^\W_]+", text))
                for needle in words.needles():
                    self.sink.indexed(needle, ANYWHERE, place)

    def is_gone_for_good(self, gap: Gap) -> bool:
        """A half-overwritten stream was read up to its damage, and its rest is gone for good.

        That holds unless a deleted overflow chain was found, in which the stream might go on.
        """
        is_ours = any(place.file == gap.file for place in self.places)
        return gap.format == REMNANT and is_ours and self.db.JOINED not in self.db.state

    def place(self, image: int, live: bool, table: str | None, index: str | None) -> Place:
        """Each page asks, so the answers are kept."""
        key = self.db.pages.locate(image)[0], live, table, index
        if key not in self.known_places:
            self.known_places[key] = self.place_in(self.places[key[0]], live, table, index)
        return self.known_places[key]

    def place_in(self, base: Place, live: bool, table: str | None, index: str | None) -> Place:
        base = base._replace(store=self.owners.get(table or "") or self.owners.get("", ""))
        if self.columns.may_have_keys(table):
            base = base.with_keys()
        if index and live:
            return base._replace(region=INDEX, table=index, kind="index")
        return base._replace(region=LIVE_ROW if live else LEFTOVER, table=table)

    def read_table(self, table: Table, index: str | None) -> None:
        """`index` names the full-text index that the table is a part of."""
        rows = RawRows(self, table)
        try:
            for image, live, pieces in self.db.table_regions(table.root):
                place = self.place(image, live, table.name, index)
                if not live:
                    self.read_leftovers(place, pieces)
                elif table.name == f"{index}_data":  # the full-text reader decodes these leaves
                    deque(pieces, maxlen=0)  # which claims their overflow pages
                elif index:
                    self.add(place, pieces)
                else:
                    rows.add(image, place, iter(pieces))
        finally:  # what came before any damage
            rows.search()

    def read_leftovers(self, place: Place, pieces: Iterable[bytes]) -> None:
        pieces = iter(pieces)
        start = b"".join(itertools.islice(pieces, 16))
        if self.full_text:
            self.full_text.carve(start, place)
        self.add(place, self.sink.metered(itertools.chain([start], pieces)))

    def add(self, place: Place, pieces: Iterable[bytes]) -> None:
        """Small regions are searched together; a long row is streamed."""
        batch, pieces = self.batches[place], iter(pieces)
        for piece in pieces:
            batch += piece
            if len(batch) > CHUNK:
                self.search(itertools.chain([bytes(self.batches.pop(place))], pieces), place)
                return
        batch += SEPARATOR
        if len(self.batches) > 16:
            self.flush()

    def flush(self) -> None:
        while self.batches:
            place, batch = self.batches.popitem()
            self.search([bytes(batch)], place)

    def search(self, pieces: Iterable[bytes], place: Place) -> None:
        def with_jsonb(piece: bytes) -> bytes:
            self.search_jsonb([piece], place)
            return piece

        self.sink.search_and_open(map(with_jsonb, pieces), place)

    def search_jsonb(self, pieces: Sequence[bytes], place: Place) -> None:
        if self.sink.sought.vectors and (sink := self.sink.turn_for(pieces[-1])):
            sink.search(jsonb_numbers(b"".join(pieces), sink.sought.shortest_vector), place)


class RawRows:
    """Collects the live bytes of a table's pages, each with the rows that spill from it."""

    def __init__(self, reader: DatabaseReader, table: Table) -> None:
        self.reader, self.names = reader, RowNames(reader.db, table)
        self.pages: dict[int, bytearray] = {}  # by image
        self.place, self.size = Place(""), 0

    def add(self, image: int, place: Place, pieces: Iterator[bytes]) -> None:
        if image not in self.pages and (self.size > CHUNK * 7 // 8 or place != self.place):  # one window
            self.search()
        self.place, page = place, self.pages.setdefault(image, bytearray())
        start = len(page)
        for piece in pieces:
            page += piece
            if len(page) - start > LONGEST_PARSED_ROW:
                self.reader.search(itertools.chain([bytes(page[start:])], pieces), place)
                del page[start:]
        page += SEPARATOR
        self.size += len(page) - start + len(PAGE_END)

    def search(self) -> None:
        """What was collected, and start anew."""
        images, pages = list(self.pages), list(map(bytes, self.pages.values()))
        self.pages, self.size = {}, 0

        def parse(numbers: range) -> Iterator[Fields]:
            return self.names.records(rows_on(self.reader.db, (images[number] for number in numbers)))

        if pages:
            self.reader.search_jsonb(pages, self.place)
            self.reader.sink.records_in(pages, parse, self.place)


def read_sqlite(sink: Sink, files: Sequence[IO[bytes]], places: Sequence[Place]) -> None:
    """A database and its logs. The layout of a journal is a guess, so its raw bytes are searched too."""
    with sink.guard(places[0], "SQLite"):
        DatabaseReader(sink, Database(files[0], files[1:]), places).read()
    page_size, paged = stated_page_size(read_at(files[0], 0, 32)), []
    for file, place in zip(files, places):
        head = read_at(file, 0, 32)
        if head.startswith((SQLITE_MAGIC, *WAL_MAGIC)) and stated_page_size(head) == page_size:
            paged.append((file, place))
        else:
            sink.search_raw(pieces_of(file, skip_holes=True), place)
    sink.cross_check(paged)


def read_embedded_sqlite(sink: Sink, stream: Stream, place: Place) -> None:
    read_sqlite_member(sink, stream.take(stated_length(stream.peek(100)) or math.inf), deeper(place))


def read_lone_log(sink: Sink, stream: Stream, place: Place) -> None:
    read_sqlite_member(sink, stream.take(), place)


def read_sqlite_member(sink: Sink, pieces: Iterable[bytes], place: Place) -> None:
    """Read a database or a log, with its partners if the archive had them shortly before."""
    file = spooled(pieces)
    recent = sink.keep(place.file, file)
    owner = re.sub("-(?:wal|journal)$", "", place.file)
    names = [name for name in (owner, *(owner + suffix for suffix in LOG_SUFFIXES)) if name in recent]
    if names[0] == owner and read_at(recent[owner], 0, 16) == SQLITE_MAGIC:
        read_sqlite(sink, [recent[name] for name in names], [place._replace(file=name) for name in names])
    else:  # without its database, all of a log counts as leftover bytes
        DatabaseReader(sink, Database(None, [file]), [place, place]).read()
