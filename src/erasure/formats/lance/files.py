"""Lance's footers, manifests and FSST pages."""

from __future__ import annotations

import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import IO, Any

from ...match.sieve import SEPARATOR, positions
from ...model.errors import Unreadable
from ..binary import IN_MEMORY, expect, expect_text, known, pieces_of, read_at, unpack


class Message:
    """A message of Protocol Buffers. A field that is missing is empty, or 0."""

    def __init__(self, data: bytes) -> None:
        self.fields: dict[int, list[Any]] = defaultdict(list)  # by number; each value is an int or bytes
        stream = io.BytesIO(data)
        while stream.tell() < len(data):
            number, wire = divmod(leb128(stream), 8)
            size = leb128(stream) if wire == 2 else known({0: 0, 1: 8, 5: 4}, wire)
            self.fields[number].append(stream.read(min(size, len(data))) if wire else leb128(stream))

    def numbers(self, field: int) -> list[int]:
        return [expect(value, int) for value in self.fields[field]]

    def strings(self, field: int) -> list[bytes]:
        return [expect(value, bytes) for value in self.fields[field]]

    def number(self, field: int) -> int:
        return sum(self.numbers(field))

    def string(self, field: int) -> bytes:
        return b"".join(self.strings(field))

    def text(self, field: int) -> str:
        return expect_text(self.string(field))

    def messages(self, field: int) -> list[Message]:
        return list(map(Message, self.strings(field)))


def leb128(stream: IO[bytes]) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (read := stream.read(1)):
            raise Unreadable
        byte = read[0]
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
    columns_at, _, _, columns = unpack("<QQII", read_at(file, file.seek(0, 2) - 32, 24))
    for column in range(columns):
        offset, size = unpack("<QQ", read_at(file, columns_at + 16 * column, 16))
        for page in Message(read_at(file, offset, min(size, 4 * IN_MEMORY))).messages(2):
            encoding = page.string(4)
            buffers = list(zip(*(packed_numbers(page.string(number)) for number in (1, 2))))
            for table in positions(encoding, b"TSSF"):
                count, symbols = encoding[table - 4], encoding[table + 4 :]
                sizes = unpack(f"{count}B", symbols, 8 * count)
                meaning = [symbols[8 * i :][:size] for i, size in enumerate(sizes)]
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
