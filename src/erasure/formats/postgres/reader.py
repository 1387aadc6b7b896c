"""Search PostgreSQL's relations and log, naming the table and region of each hit."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

from ...match.sieve import SEPARATOR, compiled
from ...model.errors import IN_DOUBT, OPAQUE, PAST_LIMIT, Unreadable
from ...model.places import DEAD_ROW, FREED_ROW, LIVE_ROW, Place
from ..binary import CHUNK, Stream, open_file, read_at
from ..columns import Cells, check_columns
from ..compressed import decompressed
from ..fields import Fields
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
    pg_checksum,
    pg_datum,
    picked_up_midway,
    toast_chunk,
    with_datums_unpacked,
    written_pages,
)
from .rows import parsed_value, row_fields
from .toast import IN_DEAD_ROW, IN_FREE_SPACE, IN_LIVE_ROW, Chunk, ChunkIndex
from .values import StemmedPhrases, carved_floats, carved_text
from .wal import XlogImage, xlog_pages, xlog_parts, xlog_records

IN_WAL, IN_INDEX = "WAL", "index"
OLD_ROWS, INDEX_KEYS, SAMPLES = "old rows", "index keys", "statistics"  # roles, which pick a cause
PG_ROLES = {DEAD_ROW: OLD_ROWS, FREED_ROW: OLD_ROWS, IN_INDEX: INDEX_KEYS}
SHORTEST_PIECE = 16  # bytes; no value hides in fewer compressed ones
CONVINCING = 300  # bytes that other data hardly ever yield when they are decoded by mistake
PLAIN_PIECE = rb"[^\0-\x08\x0e-\x1f]*\Z"  # compressed bytes are full of control characters
NO_SPECIAL_SPACE = PG_PAGE.to_bytes(2, "little")  # in a page's header: it is no index
UNLISTED_RELATION = Relation()
ONE_VALUE = Relation(kind="toast")  # stands for the relation of bytes that are a value, and not a row
STEMS_LEFT = "a tsvector of {} has the stems of its words side by side; delete that row if it is live"
PIECES_LEFT = "pieces of old rows are left that may be compressed, and cannot be decoded"


class ClusterReader:
    """Searches one part of a cluster. A long value may lie in any of the part's files."""

    def __init__(self, sink: Sink, folder: str, names: dict[str, str], chunks: ChunkIndex) -> None:
        """`names` says how each path is shown."""
        self.sink, self.names, self.chunks, self.folder = sink, names, chunks, Place(folder or ".")
        self.batches: dict[tuple[Place, Relation | None], list[bytes]] = defaultdict(list)
        self.waiting = 0  # bytes in the batches
        self.stemmed: set[str | None] = {None}  # the tables that may have a tsvector
        self.damaged: set[str] = set()

    def place(self, path: str, region: str = "", relation: Relation = UNLISTED_RELATION) -> Place:
        table = relation.table
        self.stemmed.update([table] if relation.has_tsvector else [])
        role = SAMPLES if table in PG_STATISTICS else PG_ROLES.get(region, "") if table else ""
        place = Place(self.names[path], region, table, store="postgres", root=self.folder.file, role=role)
        return place.with_keys() if role == SAMPLES else place  # a sample of hashes is one long value

    def doubt(self, reason: str = PIECES_LEFT, needle: int | None = None) -> None:
        """One line for a database's folder, or for the log."""
        folder = next(iter(self.names.values())).rpartition("/")[0] or "."
        reason = f"PostgreSQL: {reason}; run the statements in docs/servers.md, and scan again"
        self.sink.gap(Place(folder), IN_DOUBT, reason, needle=needle)

    def read_relation(self, cluster: PgCluster, database: int, node: int, fork: bool) -> None:
        """A `fork` is one of the maps beside a table or an index."""
        relation, paths = cluster.relations(database).get(node, Relation()), list(self.names)
        regions = (LIVE_ROW, DEAD_ROW, FREED_ROW, "" if fork else IN_INDEX)  # by a chunk's rank, and the rest
        places = [[self.place(path, region, relation) for region in regions] for path in paths]
        keys = GinKeys(self.sink.sought.texts if relation.kind.endswith("gin") and not fork else {})
        with ExitStack() as stack:
            files = [stack.enter_context(open_file(path)) for path in paths]
            for origin, path in enumerate(paths):
                first = PG_SEGMENT_PAGES * int(Path(self.names[path]).suffix[1:] or 0)
                for number, data in written_pages(files[origin]):
                    try:
                        page, source = PgPage(data), (node, origin, number)
                        if fork or page.special < PG_PAGE:
                            self.add_page(places[origin][-1], data, Relation() if fork else relation)
                            keys.add(page)
                        else:
                            for rank, chunk in self.read_rows(page, relation, places[origin], cluster):
                                self.chunks.add(Chunk(*source, *chunk, rank))
                        if cluster.has_checksums and data[8:10] != pg_checksum(data, first + number):
                            self.damaged.add(path)
                    except Unreadable:
                        self.damaged.add(path)
            pages = sum(file.tell() for file in files) // PG_PAGE
            self.read_long_values(files, places, relation)
        if not (fork or relation.builtin) and cluster.had_more_pages(database, node, pages):
            self.damaged.add(paths[-1])
        self.check_index_words(keys, cluster, database, relation)
        if pages and relation.kind not in ("", *PG_READ_KINDS):
            raise Unreadable(f"the {relation.kind} storage of {relation.table} is not decoded", OPAQUE)

    def read_long_values(self, files: list[IO[bytes]], places: list[list[Place]], relation: Relation) -> None:
        """Join the chunks that were met. A live value has to be whole, and an old one may be in pieces."""
        runs = self.chunks.runs(lambda c: read_at(files[c.origin], c.block * PG_PAGE + c.offset, c.size))
        for (start, *_), data in runs:
            if not self.read_value(data, start.number == 0, places[start.origin][start.rank]):
                if start.rank == IN_LIVE_ROW:
                    self.damaged.add(list(self.names)[start.origin])
                elif not relation.builtin:
                    self.doubt()

    def check_index_words(self, keys: GinKeys, cluster: PgCluster, database: int, index: Relation) -> None:
        """The words of live rows are judged in their table, so only those that may outlast a row count."""
        if needles := keys.matches(index.kind == "gin"):
            pages = cluster.pages(database, cluster.node_of(database, index.table_oid))
            for needle in needles if keys.emptied or any(map(cluster.dead_rows, pages)) else ():
                self.doubt(
                    f"an index of {index.table} has words of deleted rows that may add up to it", needle
                )

    def read_rows(
        self, page: PgPage, relation: Relation, places: list[Place], cluster: PgCluster | None = None
    ) -> Iterator[tuple[int, ToastChunk]]:
        """Search a table's page, but yield its TOAST chunks, each with its rank."""
        data, may_be_toast = page.data, relation.kind in ("toast", "")
        for start, end in page.rows():
            rank = IN_DEAD_ROW if cluster and cluster.is_dead(data, start) else IN_LIVE_ROW
            if may_be_toast and (chunk := toast_chunk(data, start + ROW_FIELDS)) and sum(chunk[2:]) == end:
                yield rank, chunk
            elif relation.kind == "toast":
                raise Unreadable("a row of a TOAST table is damaged")
            else:
                self.add(places[rank], data[start:end], relation)
        if not PG_ZERO_PAGE.startswith(free := data[page.lower : page.upper]):
            self.add(places[IN_FREE_SPACE], free)
            yield from ((IN_FREE_SPACE, chunk) for chunk in page.freed_chunks() if may_be_toast)
            if not self.read_value(page.beheaded(), False, places[IN_FREE_SPACE]) and not relation.builtin:
                self.doubt()

    def read_log(self, cluster: PgCluster | None, spool: IO[bytes]) -> None:
        """Without its cluster it is read all the same, and no table is named."""
        origins: dict[tuple[Place, int], int] = {}  # each with its database

        @functools.lru_cache(256)
        def described(path: str, database: int, node: int) -> tuple[Relation, Place]:
            relation = cluster.relations(database).get(node, Relation()) if cluster else Relation()
            return relation, self.place(path, IN_WAL, relation)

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
            self.add_page(place, page, relation)
        if may_be_toast and (chunk := toast_chunk(data, 0)) and sum(chunk[2:]) == len(data):
            yield data, chunk
        elif data:  # an insert has a table's row without the first fields of its header
            self.add(place, bytes(ROW_FIELDS) + data if relation.kind == "heap" else data, relation)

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
        self.add(place, text, ONE_VALUE if whole else None)
        if len(data) > LONGEST_DATUM or (compressed and size > LONGEST_DATUM):
            self.sink.gap(self.folder, PAST_LIMIT, f"PostgreSQL: a value is over {LONGEST_DATUM >> 20} MB")
        elif not (whole and end == len(data)):
            self.add(place, data, ONE_VALUE if has_start else None)
            if has_start or len(data) < SHORTEST_PIECE or compiled(PLAIN_PIECE).match(data):
                return not compressed
            self.sink.search_raw(picked_up_midway(data), place)
            return False
        return True

    def add_page(self, place: Place, data: bytes, relation: Relation) -> None:
        """An index's page, or an image in the log. One that is not all rows is searched as it is."""
        with suppress(Unreadable):
            if relation.columns and (rows := (page := PgPage(data)).rows()):
                for start, end in rows:
                    self.add(place, data[start:end], relation)
                data = data[page.lower : page.upper]
        self.add(place, data)

    def add(self, place: Place, data: bytes, relation: Relation | None = None) -> None:
        """Small pieces are searched together. With a `relation`, the piece may be one of its rows."""
        if data:
            can_parse = relation is ONE_VALUE or (relation and relation.columns)
            self.batches[place, relation if can_parse else None].append(data)
            self.waiting += len(data)
            if self.waiting > 2 * CHUNK:
                self.flush()

    def flush(self) -> None:
        self.waiting = 0
        while self.batches:
            (place, relation), batch = self.batches.popitem()
            raw = SEPARATOR.join(self.pieces(SEPARATOR.join(batch)))
            if relation:
                checked = self.with_columns_checked(batch, relation, place)
                self.sink.records_from(raw, (self.fields(data, relation) for data in batch), checked)
            else:
                self.sink.search_and_open([raw], place)
            for needle in set(self.phrases.needles_in(raw)) if place.table in self.stemmed else ():
                self.doubt(STEMS_LEFT.format(place.table or "a table"), needle)

    def with_columns_checked(self, rows: list[bytes], relation: Relation, place: Place) -> Place:
        """Looks for an encrypted column in the rows of a user's table."""
        if relation is ONE_VALUE or relation.builtin or place.role == SAMPLES or place.live is None:
            return place

        def cells(some: list[bytes]) -> Cells:
            return (cell for row in some for cell in self.fields(row, relation))

        has_keys = check_columns(self.sink, cells(rows[:: 1 + len(rows) // 32]), cells(rows), place)
        return place.with_keys() if has_keys else place

    @functools.cached_property
    def phrases(self) -> StemmedPhrases:
        return StemmedPhrases(self.sink.sought.texts)

    def pieces(self, data: bytes) -> Iterator[bytes]:
        for piece in self.sink.metered(with_datums_unpacked(data)):
            yield from (piece, carved_text(piece))
            if self.sink.sought.vectors and (floats := carved_floats(piece)):
                yield floats

    def fields(self, data: bytes, relation: Relation) -> Fields:
        with suppress(Unreadable):
            if relation is not ONE_VALUE:
                return row_fields(data, relation.columns, relation.kind == "btree")
            if (value := parsed_value(data)) is not data:
                return [("", value)]
        return [("", piece) for piece in self.pieces(data)]
