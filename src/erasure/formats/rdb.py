"""The snapshots of Redis and Valkey, and their logs of commands. Up to Redis 6, one file may have both.

https://github.com/redis/redis/blob/unstable/src/rdb.h
"""

from __future__ import annotations

import bisect
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from ..model.errors import OPAQUE, PAST_LIMIT, Unreadable
from ..model.places import Place
from .base import deeper
from .binary import IN_MEMORY, Stream, big_endian, known, unpack
from .fields import Fields, in_sequence
from .sink import Sink

# The layout of what follows each type byte: s is a string, l a listpack, p a ziplist, i a set of integers,
# n a number, a an array and m a module's data; f, d and q are as in `struct`. An int is so many bytes that
# hold no value, and a list is a count and its items.
RDB_GROUP = (*"snnn", [16, 8, "n"], ["s", 16, [16]])
RDB_PRODUCERS = (*"nn", ["s", [*"snn"]], *"nn")
RDB_VALUES: dict[int, Sequence[Any]] = {
    0: "s", 1: (["s"],), 2: (["s"],), 3: ([*"ss"],), 4: ([*"ss"],), 5: ([*"sd"],), 7: "m", 9: "p", 10: "p",
    11: "i", 12: "p", 13: "p", 14: (["p"],), 16: "l", 17: "l", 18: ([*"nl"],), 20: "l", 28: "a",
    22: ([*"ss", 8],), 24: (8, [*"nss"]), 25: (8, "l"),  # hashes whose fields expire; the first is Valkey's
    15: ([*"sl"], *"nnn", [*"snn", [16, 8, "n"], ["s", 8, [16]]]),  # streams
    19: ([*"sl"], *"n" * 8, [*"snnn", [16, 8, "n"], ["s", 8, [16]]]),
    21: ([*"sl"], *"n" * 8, [*RDB_GROUP]),
    26: ([*"sl"], *"n" * 8, [*RDB_GROUP], *RDB_PRODUCERS),
    27: ([*"sl"], *"n" * 8, [*RDB_GROUP, [16]], *RDB_PRODUCERS),
}  # fmt: skip
RDB_RECORDS: dict[int, Sequence[Any]] = {
    **{type: ("s", *layout) for type, layout in RDB_VALUES.items()},  # a key, and its value
    244: "nnn", 245: "s", 247: "nM", 248: "n", 249: (1,), 250: "ss", 251: "nn", 252: (8,), 253: (4,),
    254: "n",
}  # fmt: skip
MODULE_FIELDS = {1: "n", 2: "n", 3: "f", 4: "d", 5: "s"}
ARRAY_ITEMS = {0: "s", 1: "q", 2: "d", 3: "s"}
LISTPACK_INTEGERS = {0xF1: 2, 0xF2: 3, 0xF3: 4, 0xF4: 8}  # their widths
FIELDS_AT_ONCE = 1000
JSON_MODULE = 0x45E25238DF912C00 >> 10  # "ReJSON-RL", which saves plain text
RDB_END, LZF_STRING = b"\xff", 0xC3
# An integer of six digits or more in a ziplist. A chance match only adds a number to search.
PACKED_INTEGER = re.compile(b"[\xd0\xe0\xf0](?=(?<=\xf0)(...)|(?<=\xd0)(....)|(.{8}))", re.S)
LOG_COMMAND = re.compile(rb"(?:#TS:\d+\r\n)?\*(\d{1,10})\r\n")  # how many words follow
LOG_WORD = re.compile(rb"\$(\d{1,8})\r\n")
REDIS_START = rb"REDIS0[0-9]{3}|VALKEY[0-9]{3}|(?:#TS:\d+\r\n)?\*\d+\r\n\$\d+\r\n(?i:SELECT|MULTI)\r\n"


def lzf(data: bytes, size: int) -> bytes:
    out, at = bytearray(), 0
    while at < len(data) and len(out) <= size:
        length, low = divmod(data[at], 32)
        if not length:
            out += data[at + 1 : at + low + 2]
            at += low + 2
            continue
        if at + (2 if length < 7 else 3) > len(data):
            break
        length, at = (length + 2, at + 2) if length < 7 else (9 + data[at + 1], at + 3)
        distance = (low << 8 | data[at - 1]) + 1
        if distance > len(out):
            break
        start = len(out) - distance
        out += (out[start : start + length] * -(-length // distance))[:length]  # it may reach its own output
    if len(out) != size:
        raise Unreadable("a compressed string is damaged")
    return bytes(out)


def listpack_entries(data: bytes) -> Iterator[bytes]:
    """Each is a header and its contents, and then their length in digits of seven bits."""
    at = 6
    while (first := unpack("B", data, at)[0]) != RDB_END[0]:
        if first in LISTPACK_INTEGERS:
            size = 1 + LISTPACK_INTEGERS[first]
            yield b"%d" % int.from_bytes(data[at + 1 : at + size], "little", signed=True)
        elif first < 0x80 or 0xC0 <= first < 0xE0:  # a number of four digits at most
            size = 1 if first < 0x80 else 2
            yield b"%d" % (big_endian(data, at, size) & 0x1FFF)
        else:
            header, mask = (1, 0x3F) if first < 0xC0 else (2, 0xFFF) if first < 0xF0 else (5, 0)
            size = header + (big_endian(data, at, header) & mask if mask else unpack("<I", data, at + 1)[0])
            yield data[at + header : at + size]
        at += size + 1 + bisect.bisect([128, 16383, 2097151, 268435455], size)
    if at + 1 != len(data):
        raise Unreadable


def unpacked_string(kind: str, data: bytes) -> Iterator[bytes]:
    """A long item of a list stands alone where a listpack would."""
    if kind == "l" and data.endswith(RDB_END) and int.from_bytes(data[:4], "little") == len(data):
        yield from listpack_entries(data)
    elif kind == "i":
        (width,) = unpack("<I", data)
        code = known({2: "h", 4: "i", 8: "q"}, width)
        yield from (b"%d" % number for number in unpack(f"<{len(data[8:]) // width}{code}", data, 8))
    else:
        yield data
        for groups in PACKED_INTEGER.findall(data) if kind == "p" else ():
            yield b"%d" % int.from_bytes(b"".join(groups), "little")


class Snapshot:
    """Walks a snapshot, and yields all that it holds, uncompressed."""

    def __init__(self, stream: Stream) -> None:
        self.stream, self.has_modules = stream, False

    def entries(self) -> Iterator[Iterator[Any]]:
        """For each key, its name and then its contents, which have to be taken before the next key."""
        if self.stream.peek(1).isalpha():  # a log may start without one
            self.stream.read(len("REDIS0011"))
            while (type := self.stream.exactly(1)) != RDB_END:
                yield self.fields(known(RDB_RECORDS, type[0]))
            self.stream.read(8)  # a checksum

    def fields(self, layout: Sequence[Any]) -> Iterator[Any]:
        for field in layout:
            if isinstance(field, list):
                for _ in range(self.number()):
                    yield from self.fields(field)
            elif isinstance(field, int):
                self.stream.exactly(field)
            elif field == "n":
                self.number()
            elif field in "fd":
                yield from unpack(f"<{field}", self.stream.exactly(4 if field == "f" else 8))
            elif field == "q":
                yield b"%d" % unpack("<q", self.stream.exactly(8))[0]
            elif field in "mM":
                self.has_modules |= field == "m" and self.number() >> 10 != JSON_MODULE
                while opcode := self.number():
                    yield from self.fields(known(MODULE_FIELDS, opcode))
            elif field == "a":
                yield from self.array()
            else:
                yield from unpacked_string(field, self.string())

    def array(self) -> Iterator[Any]:
        count = self.number()
        if self.number():  # it remembers where the last insert was
            self.number()
        for _ in range(count):
            self.number()  # the item's index
            yield from self.fields(known(ARRAY_ITEMS, self.number()))

    def number(self) -> int:
        first = self.stream.exactly(1)[0]
        if first < 0x80:
            return first if first < 0x40 else (first & 0x3F) << 8 | self.stream.exactly(1)[0]
        return big_endian(self.stream.exactly(known({0x80: 4, 0x81: 8}, first)), 0, 8)

    def size(self) -> int:
        if (size := self.number()) > 4 * IN_MEMORY:
            raise Unreadable(f"it is damaged, or has a string of over {4 * IN_MEMORY >> 20} MiB", PAST_LIMIT)
        return size

    def string(self) -> bytes:
        if self.stream.peek(1) < b"\xc0":
            return self.stream.exactly(self.size())
        if (encoding := self.stream.exactly(1)[0]) == LZF_STRING:
            packed, size = self.size(), self.size()
            return lzf(self.stream.exactly(packed), size)
        width = known({0xC0: 1, 0xC1: 2, 0xC2: 4}, encoding)
        return b"%d" % int.from_bytes(self.stream.exactly(width), "little", signed=True)


def log_commands(stream: Stream) -> Iterator[list[Any]]:
    """Up to the first bytes that are not one. A command that is cut off comes as far as it goes."""
    while start := LOG_COMMAND.match(stream.peek(48)):
        stream.skip(start.end())
        words: list[bytes] = []
        while len(words) < int(start[1]) and (word := LOG_WORD.match(stream.peek(12))):
            stream.skip(word.end())
            words.append(stream.read(int(word[1]) + 2).removesuffix(b"\r\n"))
        if words:
            yield words


def redis_records(snapshot: Snapshot) -> Iterator[Fields]:
    """A key with its contents is a record, and so is a command."""
    for entry in snapshot.entries():
        while fields := list(itertools.islice(entry, FIELDS_AT_ONCE)):
            yield in_sequence(fields)
    for words in log_commands(snapshot.stream):
        if words[0].upper().startswith(b"RESTORE") and len(words) > 3:
            dump = Snapshot(Stream([words.pop(3)]))
            words += dump.fields(known(RDB_VALUES, dump.stream.exactly(1)[0]))
            snapshot.has_modules |= dump.has_modules
        elif b"VALUES" in map(bytes.upper, words[2:5]):  # a vector, given number by number
            words.append(b" ".join(words))
        yield in_sequence(words)


def read_redis(sink: Sink, stream: Stream, place: Place) -> None:
    """What follows its end, or its damage, is searched as plain bytes."""
    snapshot = Snapshot(stream)
    sink.records(redis_records(snapshot), deeper(place))
    if snapshot.has_modules:
        sink.gap(place, OPAQUE, "Redis: a module may encode its values in any way")
