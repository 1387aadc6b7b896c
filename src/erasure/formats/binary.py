"""Streams, ranges of a file, and numbers in bytes.

Formats are parsed here, not by their own libraries: those take locks, write files and hide
deleted data. The reads here are checked: bytes that break their format raise `Unreadable`, so any
other exception is a bug.
"""

from __future__ import annotations

import errno
import io
import json
import math
import os
import struct
from collections import namedtuple
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, TypeVar

from ..model.errors import OPAQUE, Unreadable, library_errors

CHUNK, HEAD = 1 << 20, 4096
SMALL_FILE = 1 << 16
IN_MEMORY = 8 << 20  # more than this goes to an unnamed temporary file
T = TypeVar("T")


def read_at(file: IO[bytes], offset: int, size: int) -> bytes:
    if not 0 <= offset < 1 << 56:
        raise Unreadable
    file.seek(offset)
    return file.read(size)


def ends_of(file: IO[bytes], size: int) -> tuple[bytes, bytes]:
    """The first and last bytes, which tell what a file is."""
    return read_at(file, 0, HEAD), read_at(file, max(0, size - 8), 8)


def is_uniform(data: bytes) -> bool:
    return len(data) > 1 << 16 and data[:64] == data[:1] * 64 and data == data[:1] * len(data)


def pieces_of(
    file: IO[bytes], start: int = 0, end: float = math.inf, skip_holes: bool = False
) -> Iterator[bytes]:
    """A range of a file. `skip_holes` cuts each long hole of a sparse file down to one piece."""
    while start < end and (piece := read_at(file, start, int(min(CHUNK, end - start)))):
        start += len(piece)
        yield piece
        if skip_holes and is_uniform(piece) and not piece[0]:
            start = end_of_hole(file, start)


def end_of_hole(file: IO[bytes], at: int) -> int:
    """`at` itself, unless a hole starts there.

    From inside data, macOS may seek data in the next region, and may fail to seek a hole with ENXIO.
    """
    if type(file) is not io.BufferedReader or not hasattr(os, "SEEK_DATA"):
        return at  # only a file on disk has holes
    in_hole = False
    try:
        in_hole = file.seek(at, os.SEEK_HOLE) == at
        return file.seek(at, os.SEEK_DATA) if in_hole else at
    except OSError as error:
        only_a_hole_is_left = in_hole and error.errno == errno.ENXIO
        return file.seek(0, 2) if only_a_hole_is_left else at


def batches_of(items: Iterable[tuple[Any, bytes]]) -> Iterator[list[tuple[Any, bytes]]]:
    """Keyed pieces of data, about a chunk at a time."""
    batch, size = [], 0
    for item in items:
        batch.append(item)
        if (size := size + len(item[1])) > CHUNK:
            yield batch
            batch, size = [], 0
    yield batch


def spooled(pieces: Iterable[bytes] = ()) -> IO[bytes]:
    """Bytes that have to be read out of order."""
    import tempfile

    file = tempfile.SpooledTemporaryFile(IN_MEMORY)  # noqa: SIM115
    for piece in pieces:
        file.write(piece)
    return file


def descriptor_path(file: IO[bytes]) -> str:
    """For a library that takes only paths. Unlike a named copy, this leaves nothing behind after a kill."""
    number = file.fileno()
    file.flush()
    return file.name if os.name == "nt" else f"/dev/fd/{number}"  # Windows removes it once it is closed


def unpack(codes: str, data: bytes, at: int = 0) -> tuple[Any, ...]:
    try:  # `library_errors` would take ten times as long as the call
        return struct.unpack_from(codes, data, at)
    except (struct.error, OverflowError):
        raise Unreadable from None


def expect(value: Any, kind: type[T]) -> T:
    """A parsed value, such as a cell or a member of JSON, that its format says is of this type."""
    if not isinstance(value, kind):
        raise Unreadable("it is damaged, or has a layout that is not known here")
    return value


def member_of(parsed: Any, key: str, kind: type[T]) -> T:
    return expect(expect(parsed, dict).get(key), kind)


def known(meanings: Mapping[Any, T], code: object) -> T:
    if code not in meanings:
        raise Unreadable("it is damaged, or has a type of value that is not known here", OPAQUE)
    return meanings[code]


def expect_text(value: Any, codec: str = "utf-8") -> str:
    with library_errors(UnicodeError):
        return expect(value, bytes).decode(codec)


def parse_json(data: bytes | str) -> Any:
    with library_errors(ValueError, RecursionError):
        return json.loads(data)


def big_endian(data: bytes, at: int = 0, size: int = 4) -> int:
    return int.from_bytes(data[at : at + size], "big")


def varint(data: bytes, at: int) -> tuple[int, int]:
    """SQLite's variable-length integer, and the offset after it."""
    try:
        value = data[at]
        if value < 0x80:
            return value, at + 1
        value &= 0x7F
        for end in range(at + 1, at + 8):
            value = value << 7 | data[end] & 0x7F
            if data[end] < 0x80:
                return value, end + 1
        return value << 8 | data[at + 8], at + 9
    except IndexError:
        raise Unreadable from None


class Layout:
    """Named fields at fixed offsets. What is cut off reads as zeros."""

    def __init__(self, codes: str, names: str) -> None:
        self.codes, self.size = codes, struct.calcsize(codes)
        self.record: Any = namedtuple("record", names)  # type: ignore[misc]

    def of(self, data: bytes, at: int = 0) -> Any:
        return self.record(*struct.unpack(self.codes, data[at : at + self.size].ljust(self.size, b"\0")))

    def at(self, file: IO[bytes], offset: int) -> Any:
        return self.of(read_at(file, offset, self.size))


class Stream:
    """Forward-only bytes with lookahead."""

    def __init__(self, pieces: Iterable[bytes]) -> None:
        self.pieces, self.buffer, self.at, self.position = iter(pieces), b"", 0, 0

    def peek(self, size: int) -> bytes:
        missing = size - (len(self.buffer) - self.at)
        if missing > 0:
            parts = [self.buffer[self.at :]]
            while missing > 0 and (piece := next(self.pieces, None)) is not None:
                parts.append(piece)
                missing -= len(piece)
            self.buffer, self.at = b"".join(filter(None, parts)), 0
        return self.buffer[self.at : self.at + size]

    def skip(self, size: int) -> None:
        """Pass over bytes that have been peeked at."""
        self.at, self.position = self.at + size, self.position + size

    def read(self, size: int) -> bytes:
        data = self.peek(size)
        self.skip(len(data))
        return data

    def exactly(self, size: int) -> bytes:
        if len(data := self.peek(size)) < size:
            raise Unreadable("it is cut off")
        self.skip(size)
        return data

    def until(self, mark: bytes) -> Iterator[bytes]:
        """Up to and with the mark, or else to the end."""
        while (piece := self.peek(HEAD)) and mark not in piece:
            yield self.read(max(1, len(piece) - len(mark)))
        yield self.read(piece.find(mark) + len(mark))

    def take(self, size: float = math.inf) -> Iterator[bytes]:
        while size > 0 and (piece := self.read(int(min(size, CHUNK)))):
            size -= len(piece)
            yield piece


def open_file(path: str | Path) -> IO[bytes]:
    """Without blocking, in case a pipe has taken the file's place."""
    if not isinstance(path, (str, Path)):  # a path inside an archive
        return path.open("rb")
    flags = getattr(os, "O_NONBLOCK", 0)
    return open(path, "rb", opener=lambda name, mode: os.open(name, mode | flags))


def file_bytes(path: str | Path, start: int = 0, size: int = -1) -> bytes:
    with open_file(path) as file:
        return read_at(file, start, size)


def file_size(path: Path) -> int:
    with open_file(path) as file:
        return file.seek(0, 2)


def uuid_text(data: bytes) -> str | bytes:
    """Sixteen bytes as people write a UUID. Any others stay as they are."""
    parts = (data[start:end].hex() for start, end in ((0, 4), (4, 6), (6, 8), (8, 10), (10, 16)))
    return "-".join(parts) if len(data) == 16 else data
