"""Every page image of a SQLite database, its -wal and its journal.

https://www.sqlite.org/fileformat2.html
"""

from __future__ import annotations

import bisect
import io
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import IO

from ...model.errors import PAST_LIMIT, Unreadable
from ..binary import Layout, big_endian, read_at

SQLITE_MAGIC = b"SQLite format 3\0"
WAL_MAGIC = (b"\x37\x7f\x06\x82", b"\x37\x7f\x06\x83")
JOURNAL_MAGIC = b"\xd9\xd5\x05\xf9\x20\xa1\x63\xd7"
PAGE_SIZES = [512 << shift for shift in range(8)]
MAX_LOG_PAGES = 400_000

DATABASE_HEADER = Layout(
    ">16xH2xB3xIII20xI32xI4x", "page_size reserved changes pages first_trunk encoding pages_valid_for"
)
WAL_HEADER = Layout(">8xI4x8s8x", "page_size salt")
WAL_FRAME = Layout(">II8s8x", "page pages_on_commit salt")
JOURNAL_HEADER = Layout(">20xII", "sector page_size")


def wal_frames(file: IO[bytes], page_size: int) -> Iterator[tuple[int, int, bool, int]]:
    """(page number, offset, is of the current log, database size if it commits) for each frame."""
    salt = WAL_HEADER.at(file, 0).salt
    for at in range(WAL_HEADER.size, file.seek(0, 2) - WAL_FRAME.size, WAL_FRAME.size + page_size):
        frame = WAL_FRAME.at(file, at)
        yield frame.page, at + WAL_FRAME.size, frame.salt == salt, frame.pages_on_commit


def journal_records(file: IO[bytes], page_size: int) -> Iterator[tuple[int, int]]:
    """(page number, offset) for each record. A committed journal may have its header zeroed."""
    sector = JOURNAL_HEADER.at(file, 0).sector or (512 if any(read_at(file, 512, 4)) else 4096)
    at, size = sector, file.seek(0, 2)
    while at + 4 < size:
        border = at + -at % sector
        if JOURNAL_HEADER.at(file, border) == (sector, page_size):
            at = border + sector  # a long transaction starts again with another header
        yield big_endian(read_at(file, at, 4)), at + 4
        at += page_size + 8


def stated_page_size(head: bytes) -> int:
    log_header = WAL_HEADER if head.startswith(WAL_MAGIC) else JOURNAL_HEADER
    size: int = (DATABASE_HEADER if head.startswith(SQLITE_MAGIC) else log_header).of(head).page_size
    return 65536 if size == 1 else size


def stated_length(head: bytes) -> int:
    """Of a database, in bytes; 0 if an old SQLite has written to it since."""
    header = DATABASE_HEADER.of(head)
    return int(stated_page_size(head) * header.pages) if header.changes == header.pages_valid_for else 0


def page_size_of(file: IO[bytes]) -> int:
    """From the header of a database or a log; else the size at which a journal makes sense."""
    size = stated_page_size(read_at(file, 0, 32))
    for guess in [size] if size else PAGE_SIZES:
        numbers = (number for number, _ in itertools.islice(journal_records(file, guess), 4))
        if guess in PAGE_SIZES and (size or all(0 < number < 1 << 24 for number in numbers)):
            return guess
    raise Unreadable("no valid page size")


class Pages:
    """Every page image in a database and its logs. Image n, up to `in_main`, is page n."""

    def __init__(self, main: IO[bytes] | None, logs: Sequence[IO[bytes]]) -> None:
        self.files = [main or io.BytesIO(), *logs]
        self.size = page_size_of(main or logs[0])
        self.usable = self.size - DATABASE_HEADER.at(self.files[0], 0).reserved
        self.in_main = -(-self.files[0].seek(0, 2) // self.size)
        self.logged: list[tuple[int, int]] = []  # (index into files, offset)
        self.images: dict[int, list[int]] = defaultdict(list)  # page number -> logged images
        self.current: dict[int, int] = {}  # pages whose committed image is in the -wal
        for source, log in enumerate(logs, 1):
            self.add_log(source, log)
        self.highest = max([self.in_main, *(n for n in self.images if n < 1 << 24)])
        self.count = self.in_main + len(self.logged)

    def add_log(self, source: int, log: IO[bytes]) -> None:
        if not read_at(log, 0, 4).startswith(WAL_MAGIC):
            for number, offset in journal_records(log, self.size):
                self.add_image(number, source, offset)
            return
        pending, valid = {}, True
        for number, offset, is_current, commits in wal_frames(log, self.size):
            pending[number] = self.add_image(number, source, offset)
            valid = valid and is_current
            if valid and commits:
                self.current.update(pending)
                pending.clear()

    def add_image(self, number: int, source: int, offset: int) -> int:
        if len(self.logged) >= MAX_LOG_PAGES:
            raise Unreadable(f"its log has over {MAX_LOG_PAGES:,} pages; checkpoint it", PAST_LIMIT)
        self.logged.append((source, offset))
        self.images[number].append(self.in_main + len(self.logged))
        return self.in_main + len(self.logged)

    def locate(self, image: int) -> tuple[int, int]:
        in_main = image <= self.in_main
        return (0, (image - 1) * self.size) if in_main else self.logged[image - self.in_main - 1]

    def read(self, image: int) -> bytes:
        source, offset = self.locate(image)
        return read_at(self.files[source], offset, self.size)

    def live(self, number: int) -> int:
        if number not in self.current and not 0 < number <= self.in_main:
            raise Unreadable("a page is missing")
        return self.current.get(number, number)

    def near(self, number: int, image: int) -> list[int]:
        """The images of a page that may have been written together with `image`, best first."""
        logged = self.images.get(number, [])
        split = bisect.bisect(logged, image)
        close = sorted(logged[max(0, split - 2) : split + 2], key=lambda other: abs(other - image))
        main = [number] if 1 < number <= self.in_main else []
        return main + close + logged[-1:] if image <= self.in_main else close + main


LOG_SUFFIXES = ("-wal", "-journal")
