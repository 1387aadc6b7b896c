"""PostgreSQL's pages and compressed values, after its bufpage.h, htup_details.h and varatt.h."""

from __future__ import annotations

import functools
import operator
import re
import struct
from collections.abc import Iterator
from typing import IO

from ...match.sieve import compiled
from ...model.errors import Unreadable
from ..binary import unpack
from ..lz4 import LZ4_WINDOW, LZ4Block, lz4_block

PG_PAGE, PG_PAGE_HEADER, PG_LAYOUT = 8192, 24, 0x2004  # the last: that page size, and layout version 4
PG_ZERO_PAGE = bytes(PG_PAGE)
POINTER_IN_USE, POINTER_DEAD = 1, 3
PGLZ_WINDOW = 4096
LONGEST_DATUM = 24 << 20  # bytes that are joined or decoded as one value

# For each control byte of pglz: how many literals come before each match, and after the last.
PGLZ_RUNS = ([len(zeros) for zeros in f"{control:08b}"[::-1].split("1")] for control in range(256))
PGLZ_PLANS = [(runs[:-1], runs[-1]) for runs in PGLZ_RUNS]
PGLZ_TAGS = [((tag & 15) + 3, tag >> 4 << 8) for tag in range(256)]  # a match's length, and far distance
# A value compressed in line: a length whose low bits are 10, then its raw size and method.
# The patterns start at the length's last byte. Only a row that is logged whole outgrows a page.
DATUM_LENGTH = b"[%s]" % re.escape(bytes(range(2, 256, 4)))
# pglz starts with a literal, and with two more unless the first repeats. LZ4 starts with some too.
DATUM_DATA = rb"(?:\0(?:[%s]|[%s].[\0-\x0f]\x01|[%s]..[\0-\x0f][\1\2])|@[\x10-\xff])" % tuple(
    re.escape(bytes(range(first, 256, step))) for first, step in ((0, 8), (2, 4), (4, 8))
)
INLINE_DATUM = rb"\0(?<=%s[\0-\x7f]\0\0)(?![\0-\x17]\0\0)(?=..[\0-\x1f]%s)" % (DATUM_LENGTH, DATUM_DATA)
LOGGED_DATUM = rb"\0(?<=%s..\0)(?=...%s)" % (DATUM_LENGTH, DATUM_DATA)
# Up to the next row's header, which has its count of columns, its hints and its length at offset 18.
UNTIL_A_ROW = rb"(?:.{8})*?(?=.{18}[^\0][\0 @`\x80\xa0\xc0\xe0]..[\x18 (0]|.{0,23}\Z)"
# A TOAST row from that offset on, as a WAL record has it too: three columns, no nulls, and
# then the value's id, the chunk's number and its length.
TOAST_ROW = rb"\x03[\0 ][\2\x12B\x82\x92\xc2].\x18\0(?=.{7}\0.[\0-\x1f]\0\0)"
ROW_FIELDS, TOAST_HEADER, TOAST_CHUNK = 18, 18, 1996  # bytes before that pattern, from it on, of data
ToastChunk = tuple[int, int, int, int]  # the value's id, and the chunk's number, offset and size

# A page's checksum is 32 sums side by side (checksum_impl.h). Here each has 64 bits of one integer.
CHECKSUM_SEEDS = bytes.fromhex(
    "e9361f5b605952b8aa50ab022a6de61d7a46ff79a3f8b99bd27c7e212c3de1834f47d4f870b99ee316aec642fa163299"
    "5d3b097b3cffda982a9018f7db9c1c0b4b768fe5bc367618b13b7b5ddee73de779c9be92b2c0a6cc79094a30d443aa85"
    "bb253178a2eaa86cc6ea07e43efc5c4b768cbf9fbe20ca15d39fcaf256d79b95"
)
CHECKSUM_LANES, FNV_PRIME = int.from_bytes(b"\xff\xff\xff\xff\0\0\0\0" * 32, "little"), 16777619


def pg_checksum(data: bytes, block: int) -> bytes:
    """The seeds are mixed in with the first round, and two rounds of zeros follow the page."""
    sums, data = 0, CHECKSUM_SEEDS + data[:8] + b"\0\0" + data[10:] + bytes(256)
    for at in range(0, len(data), 128):
        words = int.from_bytes(data[at : at + 128], "little")
        sums = (sums ^ words ^ words << 992) & CHECKSUM_LANES  # the odd words follow the even ones
        sums = sums * FNV_PRIME ^ sums >> 17 if at else sums
    lanes = struct.unpack("<32Q", (sums & CHECKSUM_LANES).to_bytes(256, "little"))
    return struct.pack("<H", functools.reduce(operator.xor, lanes, block) % 65535 + 1)


def written_pages(file: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    return (page for page in enumerate(iter(lambda: file.read(PG_PAGE), b"")) if page[1] != PG_ZERO_PAGE)


def toast_chunk(data: bytes, at: int) -> ToastChunk | None:
    if not compiled(TOAST_ROW).match(data, at):
        return None
    value, number, length = unpack("<6x3I", data, at)
    size = (length >> 2) - 4
    return (value, number, at + TOAST_HEADER, size) if not length & 3 and 0 < size <= TOAST_CHUNK else None


class PgPage:
    """Free space lies between `lower` and `upper`. An index keeps its own fields from `special` on."""

    def __init__(self, data: bytes) -> None:
        self.lower, self.upper, self.special, layout = unpack("<12x4H8172x", data)
        if layout != PG_LAYOUT or not PG_PAGE_HEADER <= self.lower <= self.upper <= self.special <= PG_PAGE:
            raise Unreadable("a page is damaged")
        self.data = data
        self.pointers = memoryview(data)[PG_PAGE_HEADER : self.lower & ~3].cast("I")

    def rows(self) -> list[tuple[int, int]]:
        """The start and end of each row, live or dead. Padded to 8 bytes, they fill the page's end."""
        used = (pointer for pointer in self.pointers if pointer >> 15 & 3 == POINTER_IN_USE)
        rows = sorted((pointer & 0x7FFF, (pointer & 0x7FFF) + (pointer >> 17)) for pointer in used)
        if [*(start for start, _ in rows), self.special] != [self.upper, *(end + 7 & ~7 for _, end in rows)]:
            raise Unreadable("a page is damaged")
        return rows

    def freed_chunks(self) -> Iterator[ToastChunk]:
        """Rows are written from the end of a page down, so a later one takes the tail of an earlier."""
        end = self.upper
        for match in reversed(list(compiled(TOAST_ROW).finditer(self.data, self.lower, self.upper))):
            if (chunk := toast_chunk(self.data, match.start())) and chunk[2] < end:
                yield (*chunk[:3], min(chunk[3], end - chunk[2]))
                end = match.start() - ROW_FIELDS

    def beheaded(self) -> bytes:
        """What is left of a freed row into which the line pointers have grown."""
        until = compiled(UNTIL_A_ROW).match(self.data, self.lower - ROW_FIELDS + 7 & ~7, self.upper)
        return self.data[self.lower : until.end() if until else self.upper].strip(b"\0")


def pglz_block(data: bytes, size: int, at: int = 0, lost: int = 0) -> LZ4Block:
    """Like `lz4_block`, for PostgreSQL's own method (pg_lzcompress.c)."""
    out, end, size = bytearray(lost), len(data), size + lost
    try:
        while at < end and len(out) < size:
            runs, last = PGLZ_PLANS[data[at]]
            at += 1
            for literals in runs:
                if literals:
                    out += data[at : (at := at + literals)]
                length, distance = PGLZ_TAGS[data[at]]
                distance += data[at + 1]
                at += 2
                if length == 18:
                    length += data[at]
                    at += 1
                if (start := len(out) - distance) < 0 or not distance:
                    return LZ4Block(bytes(out[lost:]), at, False)
                if length <= distance:
                    out += out[start : start + length]
                else:  # the match runs into its own output
                    out += (out[start:] * (length // distance + 1))[:length]
            if last:
                out += data[at : (at := at + last)]
    except IndexError:
        at = end
    return LZ4Block(bytes(out[lost:]), min(at, end), len(out) == size)


PG_DECODERS = {"pglz": pglz_block, "lz4": lz4_block}


def pg_datum(data: bytes) -> tuple[int, LZ4Block]:
    """Try bytes as a compressed value. The first word has 2 bits of method and 30 of its raw size.

    That size is returned too, or 0 if they cannot be one.
    """
    method, size = divmod(int.from_bytes(data[:4], "little"), 1 << 30)
    if method > 1 or size <= len(data) - 4:
        return 0, LZ4Block(b"", 0, False)
    return size, PG_DECODERS["lz4" if method else "pglz"](data, min(size, LONGEST_DATUM), 4)


def with_datums_unpacked(data: bytes, pattern: bytes = INLINE_DATUM) -> Iterator[bytes]:
    """Some rows in pieces. A compressed value that is whole is replaced, and of others both forms come.

    They are carved, so neither column types nor line pointers are needed. Most starts are false.
    """
    done = 0
    for match in compiled(pattern).finditer(data):
        start = match.end()
        size = (int.from_bytes(data[start - 4 : start], "little") >> 2) - 4
        if start >= done and 8 < size < int.from_bytes(data[start : start + 3], "little") < 256 * size:
            text, end, whole = pg_datum(data[start : start + size])[1]
            if whole and end == size:
                yield data[done:start]
                done = start + size
            if len(text) > 16:
                yield text
    yield data[done:]


def picked_up_midway(data: bytes) -> Iterator[bytes]:
    """Compressed bytes without their start, by both methods. A decoder soon falls into step."""
    for decode, window in ((pglz_block, PGLZ_WINDOW), (lz4_block, LZ4_WINDOW)):
        at = 0
        for _ in range(8):
            block = decode(data, min(16 * len(data), LONGEST_DATUM), at, window)
            yield block.text
            if (at := block.end + 1) >= len(data):
                break
