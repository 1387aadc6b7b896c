"""Redis snapshots, which are also the base of its log.

https://github.com/redis/redis/blob/unstable/src/rdb.h
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

from ..match.sieve import SEPARATOR
from ..model.errors import OPAQUE, PAST_LIMIT, Unreadable
from ..model.places import Place
from .base import deeper
from .binary import IN_MEMORY, Stream, big_endian, known, unpack
from .sink import Sink

# The layout of what follows each type byte: s is a string, p one that packs several entries, i a set
# of integers, n a number and m a module's data. An int is so many bytes; a list is a count and items.
RDB_GROUP = (*"snnn", [16, 8, "n"], ["s", 16, [16]])
RDB_PRODUCERS = (*"nn", ["s", [*"snn"]], *"nn")
RDB_VALUES: dict[int, Sequence[Any]] = {
    0: "s", 1: (["s"],), 2: (["s"],), 3: ([*"ss"],), 4: ([*"ss"],), 5: (["s", 8],), 7: "m", 9: "p", 10: "p",
    11: "i", 12: "p", 13: "p", 14: (["p"],), 16: "p", 17: "p", 18: ([*"np"],), 20: "p",
    24: (8, [*"nss"]), 25: (8, "p"),
    15: ([*"sp"], *"nnn", [*"snn", [16, 8, "n"], ["s", 8, [16]]]),  # streams
    19: ([*"sp"], *"n" * 8, [*"snnn", [16, 8, "n"], ["s", 8, [16]]]),
    21: ([*"sp"], *"n" * 8, [*RDB_GROUP]),
    26: ([*"sp"], *"n" * 8, [*RDB_GROUP], *RDB_PRODUCERS),
    27: ([*"sp"], *"n" * 8, [*RDB_GROUP, [16]], *RDB_PRODUCERS),
}  # fmt: skip
RDB_RECORDS: dict[int, Sequence[Any]] = {
    **{type: ("s", *layout) for type, layout in RDB_VALUES.items()},  # a key, and its value
    244: "nnn", 245: "s", 247: "nM", 248: "n", 249: (1,), 250: "ss", 251: "nn", 252: (8,), 253: (4,),
    254: "n",
}  # fmt: skip
MODULE_FIELDS: dict[int, Sequence[Any]] = {1: "n", 2: "n", 3: (4,), 4: (8,), 5: "s"}
JSON_MODULE = 0x45E25238DF912C00 >> 10  # "ReJSON-RL", which saves plain text
RDB_END, LZF_STRING = b"\xff", 0xC3
# An integer of six digits or more in a listpack or ziplist. A chance match only adds a number to search.
PACKED_INTEGER = re.compile(b"[\xd0\xe0\xf0-\xf4](?=(?<=[\xf0\xf2])(...)|(?<=[\xd0\xf3])(....)|(.{8}))", re.S)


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


class Snapshot:
    """Walks a snapshot, and yields all that it holds, uncompressed."""

    def __init__(self, sink: Sink, stream: Stream, place: Place) -> None:
        self.sink, self.stream, self.place = sink, stream, place

    def contents(self) -> Iterator[bytes]:
        with self.sink.guard(self.place, "Redis"):
            self.stream.read(len("REDIS0011"))
            while (type := self.stream.exactly(1)) != RDB_END:
                yield from self.fields(known(RDB_RECORDS, type[0]))

    def fields(self, layout: Sequence[Any]) -> Iterator[bytes]:
        for field in layout:
            if isinstance(field, list):
                for _ in range(self.number()):
                    yield from self.fields(field)
            elif isinstance(field, int):
                yield b"\0" + self.stream.exactly(field)  # a module may save a vector number by number
            elif field == "n":
                self.number()
            elif field in "mM":
                if field == "m" and self.number() >> 10 != JSON_MODULE:
                    self.sink.gap(self.place, OPAQUE, "Redis: a module may encode its values in any way")
                while opcode := self.number():
                    yield from self.fields(known(MODULE_FIELDS, opcode))
            else:
                yield SEPARATOR + (data := self.string()) + SEPARATOR
                if field == "p":
                    numbers = [b"".join(groups) for groups in PACKED_INTEGER.findall(data)]
                    yield SEPARATOR.join(b"%d" % int.from_bytes(raw, "little") for raw in numbers)
                elif field == "i":
                    (width,) = unpack("<I", data)
                    code = known({2: "h", 4: "i", 8: "q"}, width)
                    integers = unpack(f"<{len(data[8:]) // width}{code}", data, 8)
                    yield SEPARATOR.join(b"%d" % number for number in integers)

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


def read_snapshot(sink: Sink, stream: Stream, place: Place) -> None:
    """What follows its end, or its damage, is searched as plain bytes. So are the commands of a log."""
    sink.search_and_open(sink.metered(Snapshot(sink, stream, place).contents()), deeper(place))
