"""Search a SQLite file, table by table."""

from __future__ import annotations

import itertools
import math
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from typing import IO

from ...match.sieve import SEPARATOR
from ...model.errors import IN_DOUBT, OPAQUE, Unreadable
from ...model.places import FREED_INDEX, INDEX, LEFTOVER, LIVE_ROW, Gap, Place
from ..base import REMNANT, deeper
from ..binary import CHUNK, Stream, expect, pieces_of, read_at, spooled
from ..sink import Sink
from .fts5 import (
    CARVED,
    FTS5,
    FTS_NO_POSITIONS,
    FTS_TABLE,
    FTS_TOKENIZER,
    Postings,
    carve_leaves,
    merging_segments,
    phrases_of,
)
from .pages import LOG_SUFFIXES, SQLITE_MAGIC, WAL_MAGIC, stated_length, stated_page_size
from .rows import jsonb_numbers, short_ids_in, spread_over_rows
from .tables import Database, Region, Table


class DatabaseReader:
    """Searches one database and its logs, naming the table of each hit."""

    def __init__(self, sink: Sink, db: Database, places: Sequence[Place]) -> None:
        self.sink, self.db, self.places = sink, db, places
        self.batches: dict[Place, bytearray] = defaultdict(bytearray)
        self.indexes: dict[str, Postings] = {}  # by tokenizer
        self.carved: dict[int, tuple[int, Place, int, int]] = {}
        self.owners: dict[str, str] = {}
        self.spool = spooled()  # for carved leaves and postings

    def read(self) -> None:
        with self.sink.excusing(self.is_gone_for_good):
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
        for table in filter(lambda table: table.root, tables):
            with self.sink.guard(self.places[0], "SQLite"):
                self.read_regions(self.db.table_regions(table.root), table.name, shadows.get(table.name))
                if table.type == "table" and table.sql and table.name not in shadows:
                    self.read_cells(table)
        self.read_regions(self.db.unused_regions(), None, None)
        with self.sink.guard(self.places[0], "full-text index"), self.spool:
            self.read_indexes(indexes if self.sink.sought.texts else [])
        self.flush()

    def read_cells(self, table: Table) -> None:
        for needle in short_ids_in(self.db, table, self.sink.sought.texts):
            self.sink.hit(needle, self.place(self.db.pages.live(table.root), True, table.name, None))
        reason = "a keyword index has a row for each of its words, perhaps of several people"
        for needle in spread_over_rows(self.db, table, self.sink.sought.texts):
            self.sink.gap(self.places[0], IN_DOUBT, reason, needle=needle)

    def is_gone_for_good(self, gap: Gap) -> bool:
        """A half-overwritten stream was read up to its damage, and its rest is gone for good.

        That holds unless a deleted overflow chain was found, in which the stream might go on.
        """
        is_ours = any(place.file == gap.file for place in self.places)
        return gap.format == REMNANT and is_ours and self.db.JOINED not in self.db.state

    def place(self, image: int, live: bool, table: str | None, index: str | None) -> Place:
        base = self.places[self.db.pages.locate(image)[0]]
        base = base._replace(store=self.owners.get(table or "") or self.owners.get("", ""))
        if index and live:
            return base._replace(region=INDEX, table=index, kind="index")
        return base._replace(region=LIVE_ROW if live else LEFTOVER, table=table)

    def read_regions(self, regions: Iterable[Region], table: str | None, index: str | None) -> None:
        for image, live, pieces in regions:
            if live and index and table == f"{index}_data":  # `read_index` decodes these leaves
                deque(pieces, maxlen=0)  # which claims their overflow pages
                continue
            place = self.place(image, live, table, index)
            if not live:
                pieces = iter(pieces)
                start = b"".join(itertools.islice(pieces, 16))
                self.carve(start, place)
                pieces = self.sink.metered(itertools.chain([start], pieces))
            self.add(place, pieces)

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
        sought = self.sink.sought

        def with_numbers(piece: bytes) -> bytes:
            self.sink.search(jsonb_numbers(piece, sought.shortest_vector), place)
            return piece

        pieces = map(with_numbers, pieces) if sought.vectors else pieces
        self.sink.search_and_open(pieces, place)

    def carve(self, data: bytes, place: Place) -> None:
        place = place._replace(region=FREED_INDEX, table=None, kind="index")
        for number, leaf in carve_leaves(data) if self.sink.sought.texts else ():
            if (key := hash((place.file, number, leaf))) not in self.carved:
                self.carved[key] = (number, place, self.spool.seek(0, 2), len(leaf))
                self.spool.write(leaf)

    def index(self, tokenizer: str) -> Postings:
        tokenizer = re.sub(r"^\W(\w+)\W$", r"\1", tokenizer)
        if tokenizer not in self.indexes:
            texts = tuple(self.sink.sought.texts.items())
            self.indexes[tokenizer] = Postings(phrases_of(tokenizer, texts), self.spool)
        return self.indexes[tokenizer]

    def read_indexes(self, tables: Sequence[Table]) -> None:
        for table in tables:
            with self.sink.guard(self.places[0], "full-text index"):
                self.read_index(table)
        # A carved leaf may be of a dropped table. Stems match too much to be tried without need.
        guesses = ("unicode61", "trigram") if tables else ("unicode61", "trigram", "porter")
        for tokenizer in guesses if self.carved else ():
            self.index(tokenizer)
        for number, place, offset, size in sorted(self.carved.values(), key=lambda leaf: leaf[0]):
            for index in self.indexes.values():
                terms = index.add(place, CARVED, number, read_at(self.spool, offset, size), CARVED)
            self.add(place, [terms])
        for index in self.indexes.values():
            for needle, place in index.matches():
                self.sink.hit(needle, place)

    def read_index(self, table: Table) -> None:
        data, tokenizer = self.db.table(f"{table.name}_data"), FTS_TOKENIZER.search(table.sql)
        if not FTS5.search(table.sql) or FTS_NO_POSITIONS.search(table.sql) or not data:
            if not re.search("fts(5vocab|4aux|3tokenize)", table.sql, re.I):  # mere views
                raise Unreadable("only FTS5 with positions is decoded", OPAQUE)
            return
        index, merges = self.index(tokenizer[1] if tokenizer else "unicode61"), {}
        for image, rowid, row in self.db.rows(data.root):
            block = expect(row[-1] if row else None, bytes)
            segment, number = rowid >> 37, rowid & (1 << 37) - 1
            if rowid == 10:
                merges = merging_segments(block)
            elif 0 < segment < 1 << 16 and number < 1 << 31:  # the others hold no terms
                place = self.place(image, True, data.name, table.name)
                self.add(place, [index.add(place, segment, number, block, merges.get(segment, segment))])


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
