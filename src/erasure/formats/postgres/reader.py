"""Search PostgreSQL's relations and log, naming the table and region of each hit."""

from __future__ import annotations

import array
import functools
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from ...match.sieve import SEPARATOR, compiled
from ...model.errors import IN_DOUBT, OPAQUE, PAST_LIMIT, Unreadable
from ...model.places import DEAD_ROW, FREED_ROW, LIVE_ROW, Place
from ..binary import CHUNK, Stream, open_file, read_at
from ..compressed import decompressed
from ..sink import Sink
from .cluster import (
    PG_READ_KINDS,
    PG_SEGMENT_PAGES,
    PG_STATISTICS,
    PgCluster,
    Relation,
)
from .gin import GinKeys
from .pages import (
    LOGGED_DATUM,
    LONGEST_DATUM,
    PG_DECODERS,
    PG_PAGE,
    PG_ZERO_PAGE,
    ROW_FIELDS,
    PgPage,
    ToastChunk,
    jsonb_numerics,
    pg_checksum,
    pg_datum,
    picked_up_midway,
    toast_chunk,
    with_datums_unpacked,
    written_pages,
)
from .toast import Chunk, ChunkIndex
from .wal import XlogImage, xlog_pages, xlog_parts, xlog_records

IN_WAL, IN_INDEX = "WAL", "index"
OLD_ROWS, INDEX_KEYS, SAMPLES = "old rows", "index keys", "statistics"  # roles, which pick a cause
PG_ROLES = {DEAD_ROW: OLD_ROWS, FREED_ROW: OLD_ROWS, IN_INDEX: INDEX_KEYS}
SHORTEST_PIECE = 16  # bytes; no value hides in fewer compressed ones
CONVINCING = 300  # bytes that other data hardly ever yield when they are decoded by mistake
PLAIN_PIECE = rb"[^\0-\x08\x0e-\x1f]*\Z"  # compressed bytes are full of control characters
NO_SPECIAL_SPACE = PG_PAGE.to_bytes(2, "little")  # in a page's header: it is no index
PIECES_LEFT = "pieces of old rows are left that may be compressed, and cannot be decoded"


class ClusterReader:
    """Searches one part of a cluster. A long value may lie in any of the part's files."""

    def __init__(self, sink: Sink, folder: str, names: dict[str, str], chunks: ChunkIndex) -> None:
        """`names` says how each path is shown."""
        self.sink, self.names, self.chunks, self.folder = sink, names, chunks, Place(folder or ".")
        self.batches: dict[Place, bytearray] = defaultdict(bytearray)
        self.damaged: set[str] = set()

    def place(self, path: str, region: str = "", table: str | None = None) -> Place:
        role = SAMPLES if table in PG_STATISTICS else PG_ROLES.get(region, "") if table else ""
        return Place(self.names[path], region, table, store="postgres", root=self.folder.file, role=role)

    def doubt(self, reason: str = PIECES_LEFT, needle: int | None = None) -> None:
        """One line for a database's folder, or for the log."""
        folder = next(iter(self.names.values())).rpartition("/")[0] or "."
        reason = f"PostgreSQL: {reason}; run the statements in docs/servers.md, and scan again"
        self.sink.gap(Place(folder), IN_DOUBT, reason, needle=needle)

    def read_relation(self, cluster: PgCluster, database: int, node: int, fork: bool) -> None:
        """A `fork` is one of the maps beside a table or an index."""
        relation, paths = cluster.relations(database).get(node, Relation()), list(self.names)
        regions = (LIVE_ROW, DEAD_ROW, FREED_ROW, "" if fork else IN_INDEX)  # by a chunk's rank, and the rest
        places = [[self.place(path, region, relation.table) for region in regions] for path in paths]
        keys = GinKeys(self.sink.sought.texts if relation.kind.endswith("gin") and not fork else {})
        with ExitStack() as stack:
            files = [stack.enter_context(open_file(path)) for path in paths]
            for origin, path in enumerate(paths):
                first = PG_SEGMENT_PAGES * int(Path(self.names[path]).suffix[1:] or 0)
                for number, data in written_pages(files[origin]):
                    try:
                        page, source = PgPage(data), (node, origin, number)
                        if fork or page.special < PG_PAGE:
                            self.add(places[origin][-1], data)
                            keys.add(page)
                        else:
                            for rank, chunk in self.read_rows(page, relation, places[origin], cluster):
                                self.chunks.add(Chunk(*source, *chunk, rank))
                        if cluster.has_checksums and data[8:10] != pg_checksum(data, first + number):
                            self.damaged.add(path)
                    except Unreadable:
                        self.damaged.add(path)
            pages = sum(file.tell() for file in files) // PG_PAGE
            runs = self.chunks.runs(lambda c: read_at(files[c.origin], c.block * PG_PAGE + c.offset, c.size))
            for (start, *_), data in runs:
                if not self.read_value(data, start.number == 0, places[start.origin][start.rank]):
                    if not start.rank:
                        self.damaged.add(paths[start.origin])
                    elif not relation.builtin:
                        self.doubt()
        if not (fork or relation.builtin) and cluster.had_more_pages(database, node, pages):
            self.damaged.add(paths[-1])
        needles = keys.matches(relation.kind == "gin")
        rows = cluster.pages(database, cluster.node_of(database, relation.table_oid)) if needles else ()
        for needle in needles if keys.emptied or any(map(cluster.dead_rows, rows)) else ():
            self.doubt(
                f"an index of {relation.table} has words of deleted rows that may add up to it", needle
            )
        if pages and relation.kind not in ("", *PG_READ_KINDS):
            raise Unreadable(f"the {relation.kind} storage of {relation.table} is not decoded", OPAQUE)

    def read_rows(
        self, page: PgPage, relation: Relation, places: list[Place], cluster: PgCluster | None = None
    ) -> Iterator[tuple[int, ToastChunk]]:
        """Search a table's page, but yield its TOAST chunks, each with its rank."""
        data, may_be_toast, rows = page.data, relation.kind in ("toast", ""), (list[bytes](), list[bytes]())
        for start, end in page.rows():
            dead = cluster.is_dead(data, start) if cluster else False
            if may_be_toast and (chunk := toast_chunk(data, start + ROW_FIELDS)) and sum(chunk[2:]) == end:
                yield dead, chunk
            elif relation.kind == "toast":
                raise Unreadable("a row of a TOAST table is damaged")
            else:
                rows[dead].append(data[start:end])
        for place, found in zip(places, rows):
            self.add(place, SEPARATOR.join(found))
        if not PG_ZERO_PAGE.startswith(free := data[page.lower : page.upper]):
            self.add(places[2], free)
            yield from ((2, chunk) for chunk in page.freed_chunks() if may_be_toast)
            if not self.read_value(page.beheaded(), False, places[2]) and not relation.builtin:
                self.doubt()

    def read_log(self, cluster: PgCluster | None, spool: IO[bytes]) -> None:
        """Without its cluster it is read all the same, and no table is named."""
        origins: dict[tuple[Place, int], int] = {}  # each with its database

        @functools.lru_cache(256)
        def described(path: str, database: int, node: int) -> tuple[Relation, Place]:
            relation = cluster.relations(database).get(node, Relation()) if cluster else Relation()
            return relation, self.place(path, IN_WAL, relation.table)

        for path, record, magic in xlog_records(xlog_pages(self.names, self.damaged)):
            try:
                blocks, main = xlog_parts(record, magic) if magic else ([], b"")
                for database, node, block, image, data in blocks:
                    relation, place = described(path, database, node)
                    for source, (value, number, at, size) in self.read_block(image, data, relation, place):
                        origin = origins.setdefault((place, database), len(origins))
                        self.chunks.add(Chunk(node, origin, block, value, number, spool.tell(), size, 0))
                        spool.write(source[at : at + size])
                place = place if blocks else described(path, 0, 0)[1]
                for piece in with_datums_unpacked(main, LOGGED_DATUM) if len(main) > PG_PAGE else [main]:
                    self.add(place, piece)
                if not magic and not self.read_value(record.strip(b"\0"), False, place):
                    self.doubt()
            except Unreadable:
                self.damaged.add(path)
        places = list(origins)

        def read(chunk: Chunk) -> bytes:
            return read_at(spool, chunk.offset, chunk.size)

        for run, data in self.chunks.runs(read):
            place, database = places[run[0].origin]
            # A page's image has parts of values. They are decoded in the table, if it still has them.
            kept = (cluster and read(c) in cluster.page(database, c.node, c.block) for c in run)
            if not self.read_value(data, run[0].number == 0, place) and not all(kept):
                self.doubt()

    def read_block(
        self, image: XlogImage | None, data: bytes, relation: Relation, place: Place
    ) -> Iterator[tuple[bytes, ToastChunk]]:
        """Search what a record says of one page, but yield its TOAST chunks, each with its source."""
        may_be_toast, page = relation.kind in ("toast", ""), self.unpacked(image) if image else b""
        if may_be_toast and image and image.is_of_rows and page[16:18] == NO_SPECIAL_SPACE:
            yield from ((page, chunk) for _, chunk in self.read_rows(PgPage(page), relation, [place] * 3))
        else:
            self.add(place, page)
        if may_be_toast and (chunk := toast_chunk(data, 0)) and sum(chunk[2:]) == len(data):
            yield data, chunk
        else:
            self.add(place, data)

    def unpacked(self, image: XlogImage) -> bytes:
        data = image.data
        if image.method == "zstd":
            data = Stream(decompressed(self.sink, Stream([data]), self.folder, "zstd")).read(PG_PAGE)
        elif image.method:
            data, _, whole = PG_DECODERS[image.method](data, PG_PAGE - image.hole)
            if not whole:
                raise Unreadable("a page's image is damaged")
        return data[: image.hole_at] + bytes(image.hole) + data[image.hole_at :]

    def read_value(self, data: bytes, has_start: bool, place: Place) -> bool:
        """Search a long value, or a piece of one. Returns whether it can hide nothing more."""
        size, (text, end, whole) = pg_datum(data if has_start else b"")
        compressed = 0 < size < 16 * len(data) or len(text) - text.count(0) > CONVINCING
        self.sink.spend(len(text))
        self.add(place, text)
        if max(len(data), size * compressed) > LONGEST_DATUM:
            self.sink.gap(self.folder, PAST_LIMIT, f"PostgreSQL: a value is over {LONGEST_DATUM >> 20} MB")
        elif not (whole and end == len(data)):
            self.add(place, data)
            if has_start or len(data) < SHORTEST_PIECE or compiled(PLAIN_PIECE).match(data):
                return not compressed
            self.sink.search_raw(picked_up_midway(data), place)
            return False
        return True

    def add(self, place: Place, data: bytes) -> None:
        """Small pieces are searched together."""
        if data:
            batch = self.batches[place]
            batch += data + SEPARATOR
            if len(batch) > CHUNK or len(self.batches) > 64:
                self.flush()

    def flush(self) -> None:
        def pieces(data: bytes) -> Iterator[bytes]:
            for piece in self.sink.metered(with_datums_unpacked(data)):
                yield from (piece, SEPARATOR)
                if self.sink.sought.vectors and len(numbers := array.array("d", jsonb_numerics(piece))) > 3:
                    yield numbers.tobytes()

        while self.batches:
            place, batch = self.batches.popitem()
            self.sink.search_and_open(pieces(bytes(batch)), place)
