"""Pictures, sound, video and fonts. They are not decoded, but their bytes are explained."""

from __future__ import annotations

import math
import re

from ..model.errors import PICTURE
from ..model.places import Place
from .base import Source, advice_at
from .binary import HEAD, IN_MEMORY, big_endian, unpack
from .sink import Sink

JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}  # the segments that give its size
JPEG_SCAN = 0xDA
LONGEST_ICON = 1 << 16  # bytes, for a GIF, which does not say where it ends
DOCUMENT_PREVIEW = r"!(?:docProps|Thumbnails)/thumbnail\.\w+$"  # of an office file, whose text is read
# Chance makes these too often in the middle of other bytes, so they count at the start of a file or a cell.
TIFF_START, BMP_START = rb"II\*\0...\0|MM\0\*\0", rb"BM....\0{4}..\0\0[(l|]\0\0\0.{8}"


def note_picture(sink: Sink, place: Place, width: float = math.inf, height: float = math.inf) -> bool:
    """One that is larger than an icon may be somebody's ID card. Returns whether it is."""
    if max(width, height) <= 128 or width == height <= 256 or re.search(DOCUMENT_PREVIEW, place.file):
        return False
    advice = advice_at(place, "look at it, and then remove or accept it")
    sink.gap(place, PICTURE, f"a picture, sound or video is not read; {advice}")
    return True


def distance_to(source: Source, mark: bytes, start: int = 0) -> float:
    """Nothing is taken from the source: a picture that is cut off may be followed by any other format."""
    size = start + HEAD
    while (at := (data := source.peek(size)).find(mark, start)) < 0 and len(data) == size < 2 * IN_MEMORY:
        size *= 4
    return at if at >= 0 else math.inf


def read_png(sink: Sink, source: Source, place: Place) -> None:
    note_picture(sink, place, *unpack(">16xII", source.peek(24)))
    source.explain(distance_to(source, b"IEND\xaeB`\x82"))


def read_jpeg(sink: Sink, source: Source, place: Place) -> None:
    at, size = 2, (math.inf, math.inf)
    while len(segment := source.peek(at + 9)[at:]) == 9 and segment[0] == 0xFF and segment[1] != JPEG_SCAN:
        if segment[1] in JPEG_FRAMES:
            size = unpack(">5xHH", segment)
        at += 2 + big_endian(segment, 2, 2)
    note_picture(sink, place, *size)
    source.explain(distance_to(source, b"\xff\xd9", at))  # past its thumbnail, which ends likewise


def read_gif(sink: Sink, source: Source, place: Place) -> None:
    source.explain(math.inf if note_picture(sink, place, *unpack("<6xHH", source.peek(10))) else LONGEST_ICON)


def read_bmp(sink: Sink, source: Source, place: Place) -> None:
    length, width, height = unpack("<2xI12xii", source.peek(26))
    note_picture(sink, place, width, abs(height))
    source.explain(length)


def webp_size(head: bytes) -> tuple[int, int]:
    """Each of its three kinds has its own way. All but the first store one less."""
    if head[15:16] == b" ":
        width, height = unpack("<26xHH", head)
        return width & 0x3FFF, height & 0x3FFF
    at, bits = (21, 14) if head[15:16] == b"L" else (24, 24)
    both = int.from_bytes(head[at : at + 6], "little")
    return both % (1 << bits) + 1, (both >> bits) % (1 << bits) + 1


def read_riff(sink: Sink, source: Source, place: Place) -> None:
    """WebP, WAV or AVI."""
    head = source.peek(30)
    note_picture(sink, place, *(webp_size(head) if head[8:12] == b"WEBP" else ()))
    source.explain(unpack("<4xI", head)[0])


def read_recording(sink: Sink, source: Source, place: Place) -> None:
    """Or a picture whose size and end are not worked out here."""
    note_picture(sink, place)
    source.explain(math.inf)


def read_font(sink: Sink, source: Source, place: Place) -> None:
    source.explain(unpack(">8xI", source.peek(12))[0])


def read_plain_font(sink: Sink, source: Source, place: Place) -> None:
    """Its tables of numbers can pass for the start of a stream."""
    sink.search_raw(source.take(), place)


def read_der(sink: Sink, source: Source, place: Place) -> None:
    """A key, a certificate or a signature, as a sequence with a length of one to three bytes."""
    (first,) = unpack("xB", head := source.peek(4))
    source.explain(4 + (first if first < 0x80 else big_endian(head, 2, first - 0x80)))
