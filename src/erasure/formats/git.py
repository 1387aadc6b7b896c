"""git's packs, which bundles have too. A loose object is only a zlib stream.

https://git-scm.com/docs/gitformat-pack
"""

from __future__ import annotations

import re
import zlib
from collections import defaultdict
from collections.abc import Iterator
from typing import IO, NamedTuple

from ..model.errors import OPAQUE, PAST_LIMIT, Unreadable
from ..model.places import Place
from .binary import HEAD, IN_MEMORY, Stream, batches_of, big_endian, read_at, spooled
from .compressed import decoded_by
from .sink import Sink

GIT_TYPES = {1: b"commit", 2: b"tree", 3: b"blob", 4: b"tag"}
DELTA_BY_OFFSET, DELTA_BY_ID = 6, 7
GIT_HASHES = {20: "sha1", 32: "sha256"}  # by the length of an id. A pack does not say which it uses
ZLIB_START = re.compile(b"[\x08\x18(8HXhx]")
LARGEST_GIT_OBJECT = 8 * IN_MEMORY


class PackEntry(NamedTuple):
    type: int
    offset: int  # in the pack
    start: int  # among the inflated entries
    size: int


def pack_number(stream: Stream) -> list[int]:
    """The seven-bit digits of a number."""
    digits = [stream.exactly(1)[0]]
    while digits[-1] & 0x80 and len(digits) < 10:
        digits.append(stream.exactly(1)[0])
    return [digit & 0x7F for digit in digits]


def with_delta(base: bytes, delta: bytes) -> bytes:
    """After two sizes, each instruction inserts some bytes, or copies a range of the base."""
    stream, result = Stream([delta]), bytearray()
    _, size = (sum(digit << 7 * n for n, digit in enumerate(pack_number(stream))) for _ in range(2))
    while len(result) < min(size, LARGEST_GIT_OBJECT):
        if (code := stream.exactly(1)[0]) < 0x80:
            result += stream.exactly(code)
        else:  # its bits say which bytes of the offset and of the length follow
            fields = bytes(stream.exactly(1)[0] if code >> bit & 1 else 0 for bit in range(7))
            length, start = divmod(int.from_bytes(fields, "little"), 1 << 32)
            result += base[start : start + (length or 0x10000)]
    if len(result) != size:
        raise Unreadable(f"it is damaged, or has a file of over {LARGEST_GIT_OBJECT >> 20} MiB", PAST_LIMIT)
    return bytes(result)


class Pack:
    """Its entries are inflated into a scratch file first, since a delta may come before its base."""

    def __init__(self, sink: Sink, inflated: IO[bytes]) -> None:
        self.sink, self.inflated, self.id_size = sink, inflated, 0
        # By the offset or the id of their base. Whole objects are under None.
        self.entries: dict[int | bytes | None, list[PackEntry]] = defaultdict(list)

    def load(self, stream: Stream) -> None:
        for _ in range(big_endian(stream.exactly(12), 8)):
            offset, type, start = stream.position, pack_number(stream)[0] >> 4, self.inflated.tell()
            base = self.base_of(stream, type, offset)
            for piece in self.sink.metered(decoded_by(zlib.decompressobj(), stream, HEAD, b"")):
                self.inflated.write(piece)
            self.entries[base].append(PackEntry(type, offset, start, self.inflated.tell() - start))

    def base_of(self, stream: Stream, type: int, offset: int) -> int | bytes | None:
        if type == DELTA_BY_OFFSET:
            distance = -1
            for digit in pack_number(stream):
                distance = (distance + 1) << 7 | digit
            return offset - distance
        if type == DELTA_BY_ID:
            after_sha1 = stream.peek(22)[20:]
            is_sha1 = ZLIB_START.match(after_sha1) and big_endian(after_sha1) % 31 == 0
            self.id_size = self.id_size or (20 if is_sha1 else 32)
            return stream.exactly(self.id_size)
        if type not in GIT_TYPES:
            raise Unreadable("it is damaged")
        return None

    def objects(self) -> Iterator[tuple[bytes, bytes]]:
        """(type, contents), each followed by those that are made from it."""
        import hashlib

        waiting = [(GIT_TYPES[entry.type], b"", entry) for entry in self.entries.pop(None, [])]
        while waiting:
            type, base, entry = waiting.pop()
            if entry.size > LARGEST_GIT_OBJECT:
                self.entries[None].append(entry)
                continue
            data = read_at(self.inflated, entry.start, entry.size)
            if entry.type not in GIT_TYPES:
                data = with_delta(base, data)
                self.sink.spend(len(data))
            deltas = self.entries.pop(entry.offset, [])
            if self.id_size:
                id = hashlib.new(GIT_HASHES[self.id_size], b"%s %d\0%s" % (type, len(data), data))
                deltas += self.entries.pop(id.digest(), [])
            waiting += [(type, data, delta) for delta in deltas]
            yield type, data


def tree_names(tree: bytes) -> bytes:
    """A tree has a mode, a name and an id for each of its files. Only one length of id fits all of it."""
    for id_size in GIT_HASHES:
        entry = re.compile(rb"[0-7]+ ([^\0]+)\0.{%d}" % id_size, re.S)
        if not entry.sub(b"", tree):
            return b"\n".join(entry.findall(tree))
    return tree


def read_git_pack(sink: Sink, stream: Stream, place: Place) -> None:
    """Objects have no names of their own, so all that they hold is found at the pack."""
    with spooled() as inflated:
        pack = Pack(sink, inflated)
        with sink.guard(place, "git pack"):  # what precedes the damage is still searched
            pack.load(stream)
        texts = ((b"", tree_names(data) if type == b"tree" else data) for type, data in pack.objects())
        for batch in batches_of(texts):
            sink.small_members(batch, place)
    if pack.entries:
        limit = LARGEST_GIT_OBJECT >> 20
        raise Unreadable(f"it has a file of over {limit} MiB, or changes to one that it lacks", OPAQUE)
