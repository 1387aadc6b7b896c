"""SQLite's tables, rows and leftover bytes.

https://www.sqlite.org/fileformat2.html#b_tree_pages
"""

from __future__ import annotations

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

from ...match.sieve import SEPARATOR
from ...model.errors import Unreadable
from ...model.values import MAX_VALUE
from ..binary import IN_MEMORY, Layout, big_endian, expect, expect_text, open_file, unpack, varint
from .pages import DATABASE_HEADER, SQLITE_MAGIC, Pages, stated_length

PAGE_NUMBER = re.compile(b"\0(?=[^\0]..|\0[^\0].|\0\0[^\0])", re.S)


Region = tuple[int, bool, Iterable[bytes]]  # (page image, is live, bytes)


INDEX_INTERIOR, TABLE_INTERIOR, TABLE_LEAF = 2, 5, 13
PAGE_TYPES = 2, 5, 10, 13
INTERIOR_PAGES, DEEPEST_TREE = (INDEX_INTERIOR, TABLE_INTERIOR), 40
NO_COLUMN = 1 << 15  # more than any table has
PAGE_HEADER = Layout(">BHHHxI", "type first_free cells content last_child")  # a leaf's has no last field


class Cell(NamedTuple):
    rowid: int
    start: int  # of the payload in the page
    end: int
    spilled: int  # bytes that are on overflow pages


class Table(NamedTuple):
    name: str  # for an index, of its table
    root: int
    sql: str
    type: str = "table"

    @property
    def columns(self) -> list[str]:
        """In order, and then the first words of its constraints."""
        body = re.sub(r"\([^()]*\)", "", re.sub(r"--.*", "", self.sql).partition("(")[2])
        return [part.split()[0].strip("\"'`[])") for part in body.split(",") if part.strip()]


def sql_name(*names: str) -> str:
    return ".".join('"{}"'.format(name.replace('"', '""')) for name in names)


def record_values(payload: bytes, codec: str = "utf-8") -> list[Any]:
    """The columns of a row. Text stays bytes, and is made UTF-8 from `codec`."""
    at, header = varint(payload, 0)
    values: list[Any] = []
    header_end = at
    while header < header_end:
        serial, header = varint(payload, header)
        size = (serial - 12) // 2 if serial > 11 else (0, 1, 2, 3, 4, 6, 8, 8, 0, 0, 0, 0)[serial]
        raw, at = payload[at : at + size], at + size
        if serial > 11:
            values.append(raw.decode(codec, "replace").encode() if codec != "utf-8" and serial & 1 else raw)
        elif serial == 7:
            values.append(unpack(">d", raw.ljust(8, b"\0"))[0])
        elif size:
            values.append(int.from_bytes(raw, "big", signed=True))
        else:
            values.append(serial - 8 if serial in (8, 9) else None)
    return values


class Database:
    """Splits a SQLite database into live rows, table by table, and everything else."""

    LIVE, JOINED = 1, 2

    def __init__(self, main: IO[bytes] | None, logs: Sequence[IO[bytes]] = ()) -> None:
        self.pages = Pages(main, logs)
        self.state = bytearray(self.pages.count + 1)
        self.header = self.pages.read(self.pages.live(1))[: DATABASE_HEADER.size] if main else b""
        self.codec = {2: "utf-16-le", 3: "utf-16-be"}.get(DATABASE_HEADER.of(self.header).encoding, "utf-8")

    def check_length(self) -> None:
        stated = 0 if self.pages.current else stated_length(self.header)  # the -wal may hold the rest
        if self.pages.files[0].seek(0, 2) < max(stated, self.pages.in_main * self.pages.size):
            raise Unreadable("it is cut off")

    @functools.cached_property
    def tables(self) -> list[Table]:
        tables = [Table("sqlite_schema", 1, "")] if self.header else []
        for _, _, row in self.rows(1) if self.header else ():
            if len(row) != 5:
                raise Unreadable("its schema is damaged")
            kind, _, owner, root, sql = row
            name, source, kind = (expect_text(cell or b"", self.codec) for cell in (owner, sql, kind))
            tables.append(Table(name, expect(root or 0, int), source, kind))
        return tables

    def table(self, name: str) -> Table | None:
        return next((t for t in self.tables if t.name == name and t.type == "table"), None)

    def tree(self, root: int) -> Iterator[tuple[int, bytes, Any, Sequence[int], int]]:
        """(image, page, its header, offsets of its cells, end of that list) for each page, in key order."""
        waiting, seen = [root], bytearray(len(self.state) // 8 + 1)
        while waiting:
            number = waiting.pop()
            image = self.pages.live(number)
            if seen[image >> 3] >> (image & 7) & 1:
                raise Unreadable("a table's pages do not form a tree")
            seen[image >> 3] |= 1 << (image & 7)
            page, header, cells, end = self.page_at(image, number == 1)
            if header.type in INTERIOR_PAGES:
                waiting += [header.last_child, *(big_endian(page, at) for at in reversed(cells))]
            yield image, page, header, cells, end

    def cell(self, page: bytes, page_type: int, at: int) -> Cell:
        size, at = varint(page, at + 4 if page_type == INDEX_INTERIOR else at)
        rowid, at = varint(page, at) if page_type == TABLE_LEAF else (0, at)
        usable, most = self.pages.usable, self.most_local(page_type)
        if size <= most:
            return Cell(rowid, at, at + size, 0)
        least = (usable - 12) * 32 // 255 - 23
        local = least + (size - least) % (usable - 4)
        local = local if local <= most else least
        return Cell(rowid, at, at + local, size - local)

    def most_local(self, page_type: int) -> int:
        """The largest payload that needs no overflow page."""
        usable: int = self.pages.usable
        return usable - 35 if page_type == TABLE_LEAF else (usable - 12) * 64 // 255 - 23

    def overflow(self, page: bytes, cell: Cell) -> Iterator[tuple[int, bytes, int]]:
        """(image, page, end of the payload in it) along a live cell's overflow chain."""
        number, left = big_endian(page, cell.end), cell.spilled
        if left > self.pages.count * self.pages.size:
            raise Unreadable("a row is longer than its file")
        while left > 0:
            image = self.pages.live(number)
            page = self.pages.read(image)
            yield image, page, min(4 + left, self.pages.usable)
            number, left = big_endian(page), left - self.pages.usable + 4

    def rows(self, root: int) -> Iterator[tuple[int, int, list[Any]]]:
        """(image, rowid, columns) for each row. Columns past the first megabytes come out empty."""
        return ((image, rowid, record_values(record)) for image, rowid, record in self.records(root))

    def records(self, root: int) -> Iterator[tuple[int, int, bytes]]:
        for image, page, header, cells, _ in self.tree(root):
            for at in cells if header.type != TABLE_INTERIOR else ():
                cell = self.cell(page, header.type, at)
                yield image, cell.rowid, self.payload(page, cell)

    def payload(self, page: bytes, cell: Cell) -> bytes:
        if not cell.spilled:
            return page[cell.start : cell.end]
        chain = itertools.islice(self.overflow(page, cell), IN_MEMORY // self.pages.size)
        return page[cell.start : cell.end] + b"".join(part[4:end] for _, part, end in chain)

    def page_at(self, image: int, is_first: bool) -> tuple[bytes, Any, Sequence[int], int]:
        """(page, its header, offsets of its cells, end of that list)."""
        page, start = self.pages.read(image), DATABASE_HEADER.size if is_first else 0
        header = PAGE_HEADER.of(page, start)
        if header.type not in PAGE_TYPES:
            raise Unreadable("a table's pages do not form a tree")
        first = start + PAGE_HEADER.size - (0 if header.type in INTERIOR_PAGES else 4)
        cells = unpack(f">{header.cells}H", page, first)
        if cells and max(cells) + (4 if header.type in INTERIOR_PAGES else 0) >= len(page):
            raise Unreadable
        return page, header, cells, first + 2 * len(cells)

    def row(self, root: int, rowid: int) -> list[Any]:
        """Nothing if the table has no such row."""
        number = root
        for _ in range(DEEPEST_TREE):
            page, header, cells, _ = self.page_at(self.pages.live(number), number == 1)
            if header.type != TABLE_INTERIOR:
                found = (self.cell(page, header.type, at) for at in cells if header.type == TABLE_LEAF)
                cell = next((cell for cell in found if cell.rowid == rowid), None)
                return record_values(self.payload(page, cell), self.codec) if cell else []
            children = (big_endian(page, at) for at in cells if varint(page, at + 4)[0] >= rowid)
            number = next(children, header.last_child)
        raise Unreadable("a table's pages do not form a tree")

    def table_regions(self, root: int) -> Iterator[Region]:
        """Every byte of one table or index."""
        for image, page, header, cells, gap in self.tree(root):
            self.claim(image)
            dead = [(0, header.content or 65536), (self.pages.usable, len(page))]
            dead += self.free_blocks(page, header.first_free)
            spilled = self.spilled_cells(page, header.type, cells)
            live, at = [], 0
            for start, end in sorted(dead + [(cell.start, cell.end) for cell in spilled]):
                live.append(page[at:start])
                at = max(at, end)
            yield image, True, [SEPARATOR.join(live)]
            for cell in spilled:
                slack: list[tuple[int, bytes]] = []
                yield image, True, self.long_row(page, cell, slack)
                yield from ((last, False, [unused]) for last, unused in slack)
            for start, end in dead:
                yield from self.leftovers(image, page[start or gap : end])

    def claim(self, image: int) -> None:
        if self.state[image] == self.LIVE:
            raise Unreadable("a page is used twice")
        self.state[image] = self.LIVE

    def long_row(self, page: bytes, cell: Cell, slack: list[tuple[int, bytes]]) -> Iterator[bytes]:
        yield page[cell.start : cell.end]
        for image, part, end in self.overflow(page, cell):
            self.claim(image)
            yield part[4:end]
            if part[end:].strip(b"\0"):
                slack.append((image, part[end:]))

    @staticmethod
    def free_blocks(page: bytes, at: int) -> Iterator[tuple[int, int]]:
        previous = 0
        while at > previous:
            yield at, at + big_endian(page, at + 2, 2)
            at, previous = big_endian(page, at, 2), at

    def spilled_cells(self, page: bytes, page_type: int, cells: Sequence[int]) -> list[Cell]:
        """A payload of up to 100 bytes fits in any page, and its size in one byte."""
        most, skip = self.most_local(page_type), 4 if page_type == INDEX_INTERIOR else 0
        large = [at for at in cells if page[at + skip] > 100] if page_type != TABLE_INTERIOR else []
        return [self.cell(page, page_type, at) for at in large if varint(page, at + skip)[0] > most]

    def unused_regions(self) -> Iterator[Region]:
        """The same for free pages and old images. Call it after every table has been read."""
        for image in range(1, self.pages.count + 1):
            page = self.pages.read(image) if self.state[image] != self.LIVE else b""
            if not page.strip(b"\0"):
                continue
            # An old image of the first page is not the start of another database.
            yield from self.leftovers(image, page.removeprefix(SQLITE_MAGIC))
            following = self.pages.near(big_endian(page), image)
            if self.state[image] == self.JOINED:  # the best guess was followed then
                following = following[1:]
            if big_endian(page, 4) <= self.pages.usable // 4:
                # The free list overwrote this page's link; its first entry was freed next.
                following += self.pages.near(big_endian(page, 8), image) + self.pages.near(image + 1, image)
            for other in dict.fromkeys(following):
                yield other, False, self.joined(page[: self.pages.usable], other)

    def leftovers(self, image: int, data: bytes) -> Iterator[Region]:
        """Leftover bytes, then each part of them that ends in a page number, joined to that page."""
        if data.count(0) == len(data):
            return
        yield image, False, [data]
        links = defaultdict(list)
        for match in PAGE_NUMBER.finditer(data, 16):
            if 1 < (number := big_endian(data, match.start())) <= self.pages.highest:
                links[number].append(match.start())
        for number, offsets in links.items():
            for other in self.pages.near(number, image):
                if big_endian(self.pages.read(other)) <= self.pages.highest:  # as in an overflow page
                    yield from ((other, False, self.joined(data[:at], other)) for at in offsets[-4:])

    def joined(self, start: bytes, image: int) -> Iterator[bytes]:
        """`start` and a deleted overflow chain, up to a little past what was read before."""
        yield start
        reread = 0
        while image and reread < MAX_VALUE:
            page = self.pages.read(image)
            yield page[4 : self.pages.usable]
            reread += self.pages.size if self.state[image] else 0
            self.state[image] = self.state[image] or self.JOINED
            image = next(iter(self.pages.near(big_endian(page), image)), 0)


@contextmanager
def open_database(path: Path) -> Iterator[Database]:
    with ExitStack() as stack:
        paths = [name for name in (path, Path(f"{path}-wal")) if name == path or name.is_file()]
        main, *logs = (stack.enter_context(open_file(name)) for name in paths)
        yield Database(main, logs)


def select(db: Database, name: str, *columns: str) -> Iterator[list[Any]]:
    """Some columns of a table, by name. A column that stands for the rowid is given as such."""
    table = db.table(name)
    if not table:
        return
    numbers = {column: number for number, column in enumerate(table.columns, 1)} | {"rowid": 0}
    wanted = [numbers.get(column, NO_COLUMN) for column in columns]
    for _, rowid, record in db.records(table.root):
        row = [rowid, *record_values(record)]
        yield [row[number] if number < len(row) else None for number in wanted]


def has_columns(db: Database, name: str, columns: str) -> bool:
    table = db.table(name)
    return table is not None and set(columns.split()) <= {"rowid", *re.findall(r"\w+", table.sql)}
