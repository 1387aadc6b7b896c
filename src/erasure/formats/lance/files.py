"""Lance's footers, manifests and FSST pages."""

from __future__ import annotations

import io
import re
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import IO, Any

from ...match.sieve import SEPARATOR, positions
from ...model.errors import Unreadable
from ..binary import IN_MEMORY, pieces_of, read_at


def protobuf(data: bytes) -> dict[int, list[Any]]:
    """Field number -> its values, each an int or bytes."""
    fields: dict[int, list[Any]] = defaultdict(list)
    stream = io.BytesIO(data)
    while stream.tell() < len(data):
        number, wire = divmod(leb128(stream), 8)
        size = leb128(stream) if wire == 2 else {0: 0, 1: 8, 5: 4}[wire]
        fields[number].append(stream.read(min(size, len(data))) if wire else leb128(stream))
    return fields


def leb128(stream: IO[bytes]) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = stream.read(1)[0]
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise Unreadable("a number is too long")


def packed_numbers(data: bytes) -> Iterator[int]:
    stream = io.BytesIO(data)
    while stream.tell() < len(data):
        yield leb128(stream)


def fsst_text(file: IO[bytes]) -> Iterator[bytes]:
    """The text in the FSST-compressed pages of a Lance data file, deleted rows included."""
    columns_at, _, _, columns = struct.unpack("<QQII", read_at(file, file.seek(-32, 2), 24))
    for column in range(columns):
        offset, size = struct.unpack("<QQ", read_at(file, columns_at + 16 * column, 16))
        for page in map(protobuf, protobuf(read_at(file, offset, min(size, 4 * IN_MEMORY)))[2]):
            encoding = b"".join(page[4])
            buffers = list(zip(*(packed_numbers(b"".join(page[number])) for number in (1, 2))))
            for table in positions(encoding, b"TSSF"):
                count, symbols = encoding[table - 4], encoding[table + 4 :]
                meaning = [symbols[8 * i :][: symbols[8 * count + i]] for i in range(count)]
                for start, length in buffers:
                    yield from fsst_decode(pieces_of(file, start, start + length), meaning)


def fsst_decode(pieces: Iterable[bytes], symbols: list[bytes]) -> Iterator[bytes]:
    """Each code stands for a symbol, and 255 for the byte that follows it."""
    meaning, carried = symbols + [SEPARATOR] * (255 - len(symbols)) + [b""], b""
    for piece in pieces:
        parts = re.split(b"(?s)\xff(.)", carried + piece)
        carried = b"\xff" if parts[-1].endswith(b"\xff") else b""
        parts[::2] = [b"".join(map(meaning.__getitem__, codes)) for codes in parts[::2]]
        yield b"".join(parts)
