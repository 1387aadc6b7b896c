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
from ...match.sieve import SEPARATOR
from ...model.places import INDEX, LEFTOVER, LIVE_ROW, Gap, Place
from ..base import REMNANT, deeper
from ..binary import CHUNK, Stream, pieces_of, read_at, spooled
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
        self.full_text = FullTextReader(sink, db, spooled())

    def read(self) -> None:
        with self.sink.excusing(self.is_gone_for_good), self.full_text.spool:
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
        for table in indexes if self.sink.sought.texts else ():
            with self.sink.guard(self.places[0], "full-text index"):
                place_of = functools.partial(
                    self.place, live=True, table=f"{table.name}_data", index=table.name
                )
                self.full_text.read_index(table, place_of)
        with self.sink.guard(self.places[0], "full-text index"):
            self.full_text.finish()
        self.flush()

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
        base = self.places[self.db.pages.locate(image)[0]]
        base = base._replace(store=self.owners.get(table or "") or self.owners.get("", ""))
        if self.columns.may_have_keys(table):
            base = base.with_keys()
        if index and live:
            return base._replace(region=INDEX, table=index, kind="index")
        return base._replace(region=LIVE_ROW if live else LEFTOVER, table=table)

    def read_table(self, table: Table, index: str | None) -> None:
        """`index` names the full-text index that the table is a part of."""
        names, pages, raw = RowNames(self.db, table), dict[int, None](), bytearray()
        place = self.place(self.db.pages.live(table.root), True, table.name, None)
        try:
            for image, live, pieces in self.db.table_regions(table.root):
                here = self.place(image, live, table.name, index)
                if not live:
                    self.read_leftovers(here, pieces)
                elif table.name == f"{index}_data":  # the full-text reader decodes these leaves
                    deque(pieces, maxlen=0)  # which claims their overflow pages
                elif index:
                    self.add(here, pieces)
                else:
                    if image not in pages and (len(raw) > CHUNK or here != place):
                        self.read_rows(names, pages, raw, place)
                    place, pages[image] = here, None
                    self.collect(raw, iter(pieces), place)
        finally:  # what came before any damage
            self.read_rows(names, pages, raw, place)

    def collect(self, raw: bytearray, pieces: Iterator[bytes], place: Place) -> None:
        start = len(raw)
        for piece in pieces:
            raw += piece
            if len(raw) - start > LONGEST_PARSED_ROW:
                self.search(itertools.chain([bytes(raw[start:])], pieces), place)
                del raw[start:]
        raw += SEPARATOR

    def read_rows(self, names: RowNames, pages: dict[int, None], raw: bytearray, place: Place) -> None:
        """Search the rows that were collected, and start anew."""
        data, images = bytes(raw), list(pages)
        raw.clear()
        pages.clear()
        if images:
            self.search_jsonb(data, place)
            self.sink.records(names.records(rows_on(self.db, images)), place, data)

    def read_leftovers(self, place: Place, pieces: Iterable[bytes]) -> None:
        pieces = iter(pieces)
        start = b"".join(itertools.islice(pieces, 16))
        if self.sink.sought.texts:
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
        self.sink.search_and_open((self.search_jsonb(piece, place) for piece in pieces), place)

    def search_jsonb(self, data: bytes, place: Place) -> bytes:
        if self.sink.sought.vectors:
            self.sink.search(jsonb_numbers(data, self.sink.sought.shortest_vector), place)
        return data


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
