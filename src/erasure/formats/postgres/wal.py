"""PostgreSQL's write-ahead log, after its xlog_internal.h and xlogrecord.h."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ...model.errors import Unreadable
from ..binary import file_bytes, open_file, unpack
from .pages import LONGEST_DATUM, PG_PAGE, written_pages

XLOG_HEADER = struct.Struct("<HH4xQI")  # magic, flags, the page's address, bytes left of an earlier record
XLOG_MAGICS, XLOG_MAGIC_15 = range(0xD087, 0xD119), 0xD110  # each version has its own: 9.5 to 18
XLOG_LONG_HEADER, XLOG_RECORD_HEADER = 2, 24
XLOG_FIELDS = {255: 1, 254: 4, 253: 2, 252: 4}  # id -> width; the first two give the main data's length
BLOCK_FORK, BLOCK_HAS_IMAGE, BLOCK_SAME_RELATION, IMAGE_HAS_HOLE = 0xF, 0x10, 0x80, 1
IMAGE_METHODS, IMAGE_METHODS_BEFORE_15 = {4: "pglz", 8: "lz4", 16: "zstd"}, {2: "pglz"}


class XlogImage(NamedTuple):
    """A page without its free space."""

    data: bytes
    method: str  # of compression
    hole_at: int
    hole: int
    is_of_rows: bool  # and not of a table's maps


XlogBlock = tuple[int, int, int, "XlogImage | None", bytes]  # database, file number, page, its image, data


def xlog_order(path: str) -> tuple[str, int]:
    """By timeline and address: a recycled segment has a future name and old contents."""
    return os.path.basename(path)[:8], int.from_bytes(file_bytes(path, 8, 8), "little")


def xlog_pages(paths: Iterable[str], damaged: set[str]) -> Iterator[tuple[str, bytes]]:
    for path in sorted(paths, key=xlog_order):
        with open_file(path) as file:
            for _, page in written_pages(file):
                if len(page) == PG_PAGE and XLOG_HEADER.unpack_from(page)[0] in XLOG_MAGICS:
                    yield path, page
                else:
                    damaged.add(path)
            if file.tell() < 1 << 20 or file.tell() & file.tell() - 1:  # its size is a power of two
                damaged.add(path)


def xlog_records(pages: Iterable[tuple[str, bytes]]) -> Iterator[tuple[str, bytes, int]]:
    """(file, record, magic), joined across pages and segments. A mere piece of one has no magic."""
    held, missing, following, first, whole = bytearray(), 0, -1, "", 0
    for path, page in pages:
        magic, flags, address, rest = XLOG_HEADER.unpack_from(page)
        if (address, rest) != (following, missing) or len(held) > LONGEST_DATUM:
            yield first or path, bytes(held), 0
            held, missing, first, whole = bytearray(), rest, path, 0
        following, at = address + PG_PAGE, 40 if flags & XLOG_LONG_HEADER else 24
        while at < PG_PAGE:
            if not missing:
                missing, first, whole = int.from_bytes(page[at : at + 4], "little"), path, magic
                if not missing:  # the log ends here, or goes on in the next segment
                    yield path, page[at:], 0
                    break
            piece = page[at : at + missing]
            missing, at = missing - len(piece), at + len(piece) + 7 & ~7
            if missing or held:
                held += piece
            if not missing:
                yield first, bytes(held) or piece, whole
                held.clear()
    if held:
        yield first, bytes(held), 0


def xlog_parts(record: bytes, magic: int) -> tuple[list[XlogBlock], bytes]:
    """What a record says of each page, and its main data. All headers come first, and have to add up."""
    at, end, relation, headers, blocks = XLOG_RECORD_HEADER, len(record), (0, 0), [], list[XlogBlock]()
    while at < end:
        if width := XLOG_FIELDS.get(record[at]):
            end -= int.from_bytes(record[at + 1 : at + 1 + width], "little") if record[at] >= 254 else 0
            at += 1 + width
            continue
        flags, size = unpack("<xBH", record, at)
        at, stored, image = at + 4, 0, None
        if flags & BLOCK_HAS_IMAGE:
            stored, hole_at, info, hole = unpack("<HHBH", record, at)
            methods = IMAGE_METHODS if magic >= XLOG_MAGIC_15 else IMAGE_METHODS_BEFORE_15
            method = next((name for flag, name in methods.items() if info & flag), "")
            if method and info & IMAGE_HAS_HOLE:  # only then is its size stated
                at += 7
            else:
                at, hole = at + 5, 0 if method else PG_PAGE - stored
            image = method, hole_at, hole, not flags & BLOCK_FORK
        if not flags & BLOCK_SAME_RELATION:
            at, relation = at + 12, unpack("<4xII", record, at)
        headers.append((relation, unpack("<I", record, at)[0], image, stored, size))
        at, end = at + 4, end - stored - size
    if at != end:
        raise Unreadable("a record is damaged")
    for relation, page, image, stored, size in headers:
        start, at = at, at + stored + size
        found = XlogImage(record[start : start + stored], *image) if image else None
        blocks.append((*relation, page, found, record[start + stored : at]))
    return blocks, record[at:]
