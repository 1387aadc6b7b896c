"""Compressed streams: gzip, zlib, bz2, xz, zstd and LZ4."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from ..model.errors import Unreadable, library_errors, needs_package, optional_module
from ..model.places import Place
from .base import REMNANT, deeper
from .binary import CHUNK, Stream, big_endian, unpack
from .sink import Sink

STREAM_PROOF = 128  # bytes of input; chance does not go so far without an error


def decoder_for(name: str) -> Any:
    """None where only pyarrow can help."""
    if name == "bz2":
        import bz2

        return bz2.BZ2Decompressor()
    if name == "xz":
        import lzma

        return lzma.LZMADecompressor(memlimit=100 << 20)
    if name == "zstd" and (
        zstd := optional_module("compression.zstd", "backports.zstd", "pyzstd", "zstandard")
    ):
        decoder = zstd.ZstdDecompressor()
        return decoder.decompressobj() if zstd.__name__ == "zstandard" else decoder
    window = {"gzip": 31, "zlib": 15, "deflate": -15}.get(name)
    return window and zlib.decompressobj(window)


def decompress(decoder: Any, data: bytes, *most: int) -> bytes:
    """Each library has an error of its own."""
    step = decoder.decompress
    with library_errors(Exception):
        return bytes(step(data, *most))


def decoded_from(decoder: Any, data: bytes) -> Iterator[bytes]:
    """What some more input yields, in pieces of bounded size."""
    if hasattr(decoder, "needs_input"):
        yield decompress(decoder, data, CHUNK)
        while not decoder.eof and not decoder.needs_input:
            yield decompress(decoder, b"", CHUNK)
        return
    before = decoder.copy() if hasattr(decoder, "copy") else None
    try:
        yield decompress(decoder, data)  # it is fed too little to swell beyond a few megabytes
    except Unreadable:  # keep what precedes the damage, until the same error comes again
        yield from (decompress(before, data[at : at + 1]) for at in range(len(data)) if before)
        raise


def decoded_by(decoder: Any, stream: Stream, step: int, start: bytes) -> Iterator[bytes]:
    decompress(decoder, start)
    while not decoder.eof:
        if not (data := stream.peek(step)):
            raise Unreadable("it is cut off")
        yield from decoded_from(decoder, data)
        stream.skip(len(data) - len(decoder.unused_data))


def lz4_frame(stream: Stream) -> Iterator[bytes]:
    (flags,) = unpack("4xB", stream.peek(5))
    yield stream.read(7 + (flags & 8) + 4 * (flags & 1))
    while header := int.from_bytes(stream.peek(4), "little"):
        yield from stream.take(4 + (header & 0x7FFFFFFF) + (4 if flags & 16 else 0))
    yield stream.read(4 + (flags & 4))


def zstd_frame(stream: Stream) -> Iterator[bytes]:
    (flags,), header = unpack("4xB", stream.peek(5)), 0
    one_segment = flags >> 5 & 1
    yield stream.read(6 - one_segment + (0, 1, 2, 4)[flags & 3] + (one_segment, 2, 4, 8)[flags >> 6])
    while not header & 1 and (header := int.from_bytes(stream.peek(3), "little")):
        yield from stream.take(3 + (1 if header & 6 == 2 else header >> 3))  # 2: one byte, repeated
    yield stream.read(flags & 4)


def decoded_by_arrow(name: str, stream: Stream) -> Iterator[bytes]:
    """pyarrow does not say where a frame ends, so it is handed exactly one."""
    if not (arrow := optional_module("pyarrow")):
        raise needs_package("zstandard" if name == "zstd" else "pyarrow")
    frame = Stream(zstd_frame(stream) if name == "zstd" else lz4_frame(stream))
    source = arrow.PythonFile(SimpleNamespace(read=frame.read, closed=False, close=lambda: None), "r")
    with (
        library_errors(OSError, arrow.ArrowException),
        arrow.CompressedInputStream(source, name.lower()) as decoded,
    ):
        yield from iter(lambda: decoded.read_buffer(CHUNK).to_pybytes(), b"")  # read() leaks on damage


def decompressed(sink: Sink, stream: Stream, place: Place, name: str, start: bytes = b"") -> Iterator[bytes]:
    """Decode one stream and stop where it ends. Damage ends it too, and is recorded."""
    remnant = place.live is False and name in ("gzip", "zlib")
    with sink.guard(place, name, REMNANT if remnant else ""):
        decoder, step = decoder_for(name), 256 if name == "zstd" else 4096
        pieces = decoded_by(decoder, stream, step, start) if decoder else decoded_by_arrow(name, stream)
        yield from sink.metered(pieces)


def read_compressed(name: str, sink: Sink, stream: Stream, place: Place) -> None:
    """Streams in a row are one content: parallel compressors cut it anywhere."""

    def members() -> Iterator[bytes]:
        magic, before = stream.peek(3), -1
        while stream.position > before and stream.peek(3) == magic:
            before = stream.position
            yield from decompressed(sink, stream, place, name)

    sink.nested(members(), place)


def read_zlib(sink: Sink, stream: Stream, place: Place) -> None:
    """Two bytes of magic turn up by chance, so the stream has to show that it is one."""
    head = stream.peek(512)
    has_tables = big_endian(head, 2, 1) & 6 == 4
    enough = 8 if has_tables else max(8, min(sink.sought.shortest, 40) - 4)
    try:  # what fails before it has yielded nearly as much as the shortest needle holds none
        started = zlib.decompressobj().decompress(head, enough)
    except zlib.error:
        return
    # Chance hardly ever makes valid Huffman tables. Other streams need their checksum, or length.
    if not (started and has_tables):
        data, decoder, output = stream.peek(1 << 17), zlib.decompressobj(), bytearray()
        with suppress(Unreadable):
            for at in range(0, len(data), 256):
                if decoder.eof or len(output) >= 1 << 16:
                    break
                for piece in decoded_from(decoder, data[at : at + 256]):
                    output += piece
        if len(output) < 1 << 16 and not decoder.eof:
            sink.spend(len(output))
            sink.search(bytes(output), deeper(place))  # it may be a damaged one
            return
    sink.nested(decompressed(sink, stream, place, "zlib"), place)


def read_if_proven(name: str, sink: Sink, stream: Stream, place: Place) -> None:
    """Amid other data, a table of integers can spell the header. So a stream has to go on like one."""
    decoder, head, output = decoder_for(name), stream.peek(STREAM_PROOF), b""
    try:
        for at in range(len(head)):  # byte by byte, to keep what precedes an error
            output += b"" if decoder.eof else decompress(decoder, head[at : at + 1])
    except Unreadable:
        sink.search(output, deeper(place))  # it may be a damaged one
    else:
        read_compressed(name, sink, stream, place)
