"""Zip and tar archives, mail attachments, old pickles and printed bytes, read forwards only."""

from __future__ import annotations

import re
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, cast

from ..match.sieve import SEPARATOR, compiled
from ..model.errors import DAMAGED, OPAQUE, Unreadable, library_errors
from ..model.places import Place
from .base import Source
from .binary import HEAD, IN_MEMORY, SMALL_FILE, Stream, pieces_of, read_at, spooled, unpack
from .compressed import decompressed
from .sink import Sink

MEMBERS_AT_ONCE = 64
PRINTED_LEAD = 12  # letters that printed bytes may have before their first escape
BYTE_ESCAPE = rb"\\(x[\da-f]{2}|.)"
ZIP_END = re.compile(b".*PK\5\6\0{4}..(..).{10}", re.S)
# A sparse member's `path` is made up, so its other name comes first.
PAX_NAME = rb" (?:GNU\.sparse\.name|path(?!(?s:.*) GNU\.sparse\.name=))=(.*)"


def read_zip_member(sink: Sink, stream: Source, place: Place) -> None:
    """Goes by local headers, so a member that was dropped from the directory is still read."""
    flags, method, size, name_size, extra_size = unpack("<6xHH8xI4xHH", stream.read(30))
    name, extra = stream.read(name_size), stream.read(extra_size)
    member = sink.member(place, name)
    codec = {0: "", 8: "deflate", 12: "bz2", 14: "xz", 93: "zstd", 95: "xz"}.get(method)
    if flags & 1 or codec is None:
        raise Unreadable("a member is encrypted or has an unknown compression; unpack it first", OPAQUE)
    if codec:
        start = stream.read(9)[4:] + b"\xff" * 8 if method == 14 else b""  # as an .lzma header
        sink.nested(decompressed(sink, stream, member, codec, start), member, member.file)
        return
    if size == 0xFFFFFFFF:
        size = unpack("<2xQ", extra.partition(b"\1\0")[2])[0]
    if flags & 8 and not size:  # its end is not known, so it is read as part of the outer bytes
        sink.open_head(stream, member)
    sink.nested(stream.take(size), member, member.file)


def check_zip_end(sink: Sink, head: bytes, tail: bytes, members: int, place: Place) -> None:
    listed = ZIP_END.match(tail) if b"PK\5\6" in tail else None
    if listed and int.from_bytes(listed[1], "little") > members:
        sink.gap(place, DAMAGED, "zip: a member that it lists was not found")
    if not listed and head.startswith(b"PK\3\4"):
        sink.gap(place, DAMAGED, "zip: it is cut off")


def read_tars(sink: Sink, stream: Stream, place: Place) -> None:
    sink.search_raw(tar_framing(sink, stream, place), place)


def tar_framing(sink: Sink, stream: Stream, place: Place) -> Iterator[bytes]:
    """Read the members, and yield the bytes between them. One archive may be appended to another."""
    small: list[tuple[bytes, bytes]] = []
    with sink.guard(place, "tar"):
        while stream.peek(512)[257:262] == b"ustar":
            yield from read_tar(sink, stream, place, small)
    sink.small_members(small, place)


def read_tar(sink: Sink, stream: Stream, place: Place, small: list[tuple[bytes, bytes]]) -> Iterator[bytes]:
    """A pax or GNU header may hold the name of the next member."""
    import tarfile

    long_name = b""
    while (header := stream.peek(512)).strip(b"\0"):
        with library_errors(tarfile.HeaderError):
            info = tarfile.TarInfo.frombuf(header, "utf-8", "surrogateescape")
        if info.size < 0:
            raise Unreadable
        yield stream.read(512)
        more_holes = info.type == b"S" and header[482]
        while more_holes:
            yield (holes := stream.exactly(512))
            more_holes = holes[504]
        size, start = 0 if info.type in b"123456" else info.size, stream.position
        name, long_name = long_name or info.name.encode("utf-8", "surrogateescape"), b""
        if pattern := {b"L": b"^([^\0]+)", b"x": PAX_NAME}.get(info.type):
            long_name = b"".join(re.findall(pattern, stream.peek(min(size, 8192)))[:1])
            yield from stream.take(size)
        elif size < SMALL_FILE:
            small.append((name, stream.read(size)))
            if len(small) == MEMBERS_AT_ONCE:
                sink.small_members(small, place)
                small.clear()
        else:
            sink.small_members(small, place)  # in order, so that a database comes before its log
            small.clear()
            member = sink.member(place, name)
            sink.nested(stream.take(size), member, member.file, cost=0)
        if stream.position - start < size:
            raise Unreadable("it is cut off")
        yield stream.read(-size % 512)
    if len(header) < 512:
        raise Unreadable("it is cut off")
    while stream.peek(512) == bytes(512):
        stream.skip(512)


def read_attachment(sink: Sink, stream: Stream, place: Place) -> None:
    """Its name may be all that tells its format. Its body is not taken: the end of that is a guess."""
    import email

    size = HEAD
    while len(data := stream.peek(size)) == size < 4 * IN_MEMORY and b"\n--" not in data:
        size *= 8
    part = email.message_from_bytes(data[1:].partition(b"\n--")[0])
    if re.match("(?i)base64|quoted", str(part["Content-Transfer-Encoding"])):
        stream.skip(len(re.split(b"\n\r?\n", data, maxsplit=1)[0]))
        member = sink.member(place, part.get_filename("").encode("utf-8", "replace"))
        sink.nested([cast(bytes, part.get_payload(decode=True) or b"")], member, member.file)


def read_object(sink: Sink, source: Source, place: Place) -> bool:
    """A larger one, or one that does not parse, is searched as it is."""
    if source.file.seek(0, 2) > 4 * IN_MEMORY:
        return False
    data = read_at(source.file, 0, 4 * IN_MEMORY)
    sink.records_from(data, [[("", data)]], place)
    return True


def read_old_pickle(sink: Sink, stream: Stream, place: Place) -> None:
    """Before protocol 3, bytes are kept as text. The opcodes are only listed, and nothing is run."""
    with spooled(text.encode("latin-1", "replace") + SEPARATOR for text in pickled_texts(stream)) as strings:
        sink.nested(pieces_of(strings), place)


def read_printed_bytes(sink: Sink, stream: Stream, place: Place) -> None:
    """As Python prints them, up to the end of the line."""
    size = HEAD
    while len(line := printed_line(stream.peek(size))) == size < IN_MEMORY:
        size *= 8
    stream.skip(max(0, len(line) - PRINTED_LEAD))  # the lead of the next line may reach back into this one
    if 2 * line.count(b"\\\\x") > line.count(b"\\x"):  # in JSON, which doubles each backslash
        line = re.sub(rb'\\([\\"])', rb"\1", line)
    sink.nested([compiled(BYTE_ESCAPE).sub(lambda escape: escaped_byte(escape[1]), line)], place, cost=0)


def printed_line(data: bytes) -> bytes:
    end = compiled(rb"[^ -~]").search(data, PRINTED_LEAD)
    return data[: end.start()] if end else data


def escaped_byte(code: bytes) -> bytes:
    return bytes([int(code[1:], 16)]) if code[1:] else {b"n": b"\n", b"r": b"\r", b"t": b"\t"}.get(code, code)


def pickled_texts(stream: Stream) -> Iterator[str]:
    import pickletools

    file: Any = SimpleNamespace(read=stream.read, readline=lambda: b"".join(stream.until(b"\n")))
    with library_errors(ValueError):
        yield from (text for _, text, _ in pickletools.genops(file) if isinstance(text, str))
