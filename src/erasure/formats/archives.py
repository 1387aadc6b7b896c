"""Zip and tar archives, mail attachments and old pickles, read forwards only."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, cast

from ..match.sieve import SEPARATOR
from ..model.errors import DAMAGED, OPAQUE, Unreadable
from ..model.places import FILE_NAME, Place
from .base import Source
from .binary import HEAD, IN_MEMORY, SMALL_FILE, Stream, pieces_of, spooled
from .compressed import decompressed

if TYPE_CHECKING:
    from ..read.reader import Reader


TEXTS_AT_ONCE = 64
ZIP_END = re.compile(b".*PK\5\6\0{4}..(..).{10}", re.S)
# A sparse member's `path` is made up, so its other name comes first.
PAX_NAME = rb" (?:GNU\.sparse\.name|path(?!(?s:.*) GNU\.sparse\.name=))=(.*)"


def read_zip_member(reader: Reader, stream: Source, place: Place) -> None:
    """Goes by local headers, so a member that was dropped from the directory is still read."""
    flags, method, size, name_size, extra_size = struct.unpack("<6xHH8xI4xHH", stream.read(30))
    name, extra = stream.read(name_size), stream.read(extra_size)
    member = enter_member(reader, place, name)
    reader.members += 1
    codec = {0: "", 8: "deflate", 12: "bz2", 14: "xz", 93: "zstd", 95: "xz"}.get(method)
    if flags & 1 or codec is None:
        raise Unreadable("a member is encrypted or has an unknown compression; unpack it first", OPAQUE)
    if codec:
        start = stream.read(9)[4:] + b"\xff" * 8 if method == 14 else b""  # as an .lzma header
        reader.nested(decompressed(reader, stream, member, codec, start), member, member.file)
        return
    if size == 0xFFFFFFFF:
        size = struct.unpack_from("<Q", extra, extra.index(b"\1\0") + 4)[0]
    if flags & 8 and not size:  # its end is not known, so it is read as part of the outer bytes
        reader.open_head(stream, member, member.file)
    reader.nested(stream.take(size), member, member.file)


def check_zip_end(reader: Reader, head: bytes, tail: bytes, members: int, place: Place) -> None:
    listed = ZIP_END.match(tail) if b"PK\5\6" in tail else None
    if listed and int.from_bytes(listed[1], "little") > members:
        reader.gap(place, DAMAGED, "zip: a member that it lists was not found")
    if not listed and head.startswith(b"PK\3\4"):
        reader.gap(place, DAMAGED, "zip: it is cut off")


def read_tars(reader: Reader, stream: Stream, place: Place) -> None:
    reader.search_raw(tar_framing(reader, stream, place), place)


def tar_framing(reader: Reader, stream: Stream, place: Place) -> Iterator[bytes]:
    """Read the members, and yield the bytes between them. One archive may be appended to another."""
    texts: list[tuple[bytes, bytes]] = []
    with reader.guard(place, "tar"):
        while stream.peek(512)[257:262] == b"ustar":
            yield from read_tar(reader, stream, place, texts)
    read_small_members(reader, texts, place)


def read_small_members(reader: Reader, texts: list[tuple[bytes, bytes]], place: Place) -> None:
    """(name, text). Only those that show something when searched together are read singly."""
    for (name, text), _ in reader.search_each(
        [(one, name_variants(one[0]) + SEPARATOR + one[1]) for one in texts]
    ):
        reader.nested([text], enter_member(reader, place, name), cost=0)
    texts.clear()


def read_tar(
    reader: Reader, stream: Stream, place: Place, texts: list[tuple[bytes, bytes]]
) -> Iterator[bytes]:
    """A pax or GNU header may hold the name of the next member."""
    import tarfile

    long_name = b""
    while (header := stream.peek(512)).strip(b"\0"):
        info = tarfile.TarInfo.frombuf(header, "utf-8", "surrogateescape")
        yield stream.read(512)
        more_holes = info.type == b"S" and header[482]
        while more_holes:
            yield (holes := stream.read(512))
            more_holes = holes[504]
        size, start = 0 if info.type in b"123456" else info.size, stream.position
        name, long_name = long_name or info.name.encode("utf-8", "surrogateescape"), b""
        if pattern := {b"L": b"^([^\0]+)", b"x": PAX_NAME}.get(info.type):
            long_name = b"".join(re.findall(pattern, stream.peek(min(size, 8192)))[:1])
            yield from stream.take(size)
        elif info.isdir() or reader.can_batch(stream.peek(min(size, SMALL_FILE)), name.decode("latin-1")):
            texts.append((name, stream.read(size)))
            if len(texts) == TEXTS_AT_ONCE:
                read_small_members(reader, texts, place)
        else:
            member = enter_member(reader, place, name)
            reader.nested(stream.take(size), member, member.file, cost=0)
        if stream.position - start < size:
            raise Unreadable("it is cut off")
        yield stream.read(-size % 512)
    if len(header) < 512:
        raise Unreadable("it is cut off")
    while stream.peek(512) == bytes(512):
        stream.skip(512)


def read_attachment(reader: Reader, stream: Stream, place: Place) -> None:
    """Its name may be all that tells its format. Its body is not taken: the end of that is a guess."""
    import email

    size = HEAD
    while len(data := stream.peek(size)) == size < 4 * IN_MEMORY and b"\n--" not in data:
        size *= 8
    part = email.message_from_bytes(data[1:].partition(b"\n--")[0])
    if re.match("(?i)base64|quoted", str(part["Content-Transfer-Encoding"])):
        stream.skip(len(re.split(b"\n\r?\n", data, maxsplit=1)[0]))
        member = enter_member(reader, place, part.get_filename("").encode("utf-8", "replace"))
        reader.nested([cast(bytes, part.get_payload(decode=True) or b"")], member, member.file)


def read_old_pickle(reader: Reader, stream: Stream, place: Place) -> None:
    """Before protocol 3, bytes are kept as text. The opcodes are only listed, and nothing is run."""
    import pickletools

    file: Any = SimpleNamespace(read=stream.read, readline=lambda: b"".join(stream.until(b"\n")))
    texts = (text for _, text, _ in pickletools.genops(file) if isinstance(text, str))
    with spooled(text.encode("latin-1", "replace") + SEPARATOR for text in texts) as strings:
        reader.nested(pieces_of(strings), place)


def enter_member(reader: Reader, archive: Place, name: bytes) -> Place:
    member = archive._replace(file=f"{archive.file}!{name.decode('utf-8', 'replace')}")
    reader.search(name_variants(name), member._replace(region=FILE_NAME))
    return member


def name_variants(name: bytes) -> bytes:
    """A file name, and the same with spaces where names usually have _ . or -."""
    return name + SEPARATOR + re.sub(b"[_.-]", b" ", name)
