"""Qdrant's segments.

The layouts are those of lib/blobstore and lib/segment in https://github.com/qdrant/qdrant.
Payloads, and the indexes of a segment that takes writes, are kept in a "Gridstore": pages of
blocks, and a tracker that points at each live value. A delete clears the pointer and no byte.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from ...model.errors import OPAQUE, Unreadable
from ..binary import (
    CHUNK,
    expect,
    file_bytes,
    file_size,
    member_of,
    open_file,
    parse_json,
    pieces_of,
    read_at,
    unpack,
)
from ..lz4 import LZ4_WINDOW, LZ4Block, lz4_block

GRID_POINTER = struct.Struct("<4I")  # in use, page, block, length
GRID_PAGE, GRID_BLOCK = 32 << 20, 128  # those of payloads. An index may have smaller ones
GRID_MARGIN = 8 << 20  # how far a payload is followed into the next page
PAYLOAD_START = re.compile(rb'...[\0\1](?:[\x20-\xef]|[\xf0-\xff]\xff*[^\xff])\{["}]', re.S)
WRITTEN_BYTES = re.compile(rb"[^\0]+(?:\0{1,7}[^\0]+){0,4096}")  # LZ4 has no long run of zeros
# In a segment that takes writes: a number or a UUID gets a slot (1, 2), or is deleted (3, 4).
ID_CHANGE = re.compile(rb"\x01.{12}|\x02.{20}|(\x03.{8}|\x04.{16})", re.S)


def written_part(file: IO[bytes]) -> bytes:
    """A page without the zeros at its end, which are nearly all of most pages."""
    ends = (file.tell() for piece in pieces_of(file, 0, GRID_PAGE, skip_holes=True) if piece != bytes(CHUNK))
    return read_at(file, 0, max(ends, default=0))


def page_beside(page: Path, step: int) -> Path:
    return page.with_name(f"page_{int(page.stem.rpartition('_')[2]) + step}.dat")


def live_spans(page: Path) -> dict[int, int]:
    """Start -> end of each live value in a page. One may begin in an earlier page, or end in a later one."""
    config, spans = parse_json(file_bytes(page.with_name("config.json"))), {}
    size, block_size = (member_of(config, f"{unit}_size_bytes", int) for unit in ("page", "block"))
    if not page.stem.startswith("page_"):
        raise Unreadable("it has a layout that is not known", OPAQUE)
    number = int(page.stem.removeprefix("page_"))
    with open_file(page.with_name("tracker.dat")) as tracker:
        end = 4 + unpack("<I", tracker.read(4))[0] * GRID_POINTER.size
        if end > tracker.seek(0, 2) or not size == file_size(page) <= GRID_PAGE:
            raise Unreadable("it is damaged or cut off")
        for piece in pieces_of(tracker, 4, end):
            for used, first_page, block, length in GRID_POINTER.iter_unpack(piece):
                start = (first_page - number) * size + block * block_size
                if used and -length < start < size:
                    spans[start] = start + length
    return spans


def has_leftovers(page: Path) -> bool:
    """Whether any byte of a page is neither zero nor part of a live value."""
    with open_file(page) as file:
        data, at = written_part(file), 0
    for start, end in sorted([*live_spans(page).items(), (len(data), len(data))]):
        if start > at and data.count(0, at, start) < min(start, len(data)) - at:
            return True
        at = max(at, end)
    return False


def payload_at(data: bytes, at: int) -> LZ4Block:
    """A payload is its size, and one LZ4 block of JSON. Another's size in its midst would show as a zero."""
    payload = lz4_block(data, int.from_bytes(data[at : at + 4], "little"), at + 4)
    return payload._replace(whole=payload.whole and payload.text.endswith(b"}") and 0 not in payload.text)


def freed_payloads(page: Path) -> int:
    """The whole payloads in a page at which nothing points."""
    data, live = file_bytes(page, 0, GRID_PAGE), live_spans(page)
    starts = (
        at for at in range(0, len(data), GRID_BLOCK) if at not in live and PAYLOAD_START.match(data, at)
    )
    return sum(payload_at(data, at).whole for at in starts)


def overhang(page: Path) -> int:
    """How many bytes at the start of a page belong to a payload of the page before."""
    if not page_beside(page, -1).exists():
        return 0
    data = file_bytes(page_beside(page, -1), GRID_PAGE - GRID_MARGIN, GRID_MARGIN)
    data += file_bytes(page, 0, GRID_MARGIN)
    starts = (at for at in reversed(range(0, GRID_MARGIN, GRID_BLOCK)) if PAYLOAD_START.match(data, at))
    ends = (payload.end for at in starts if (payload := payload_at(data, at)).whole)
    return max(0, next(ends, 0) - GRID_MARGIN)


def page_payloads(file: IO[bytes], page: Path | None) -> Iterator[tuple[int | None, bytes]]:
    """Every byte of a page, decoded: each whole payload with its offset, and all else with None."""
    data, done = written_part(file), overhang(page) if page else 0
    end = len(data)
    if page and page_beside(page, 1).exists():
        data = data.ljust(GRID_PAGE, b"\0") + file_bytes(page_beside(page, 1), 0, GRID_MARGIN)
    for at in range(0, end, GRID_BLOCK):
        if at >= done and PAYLOAD_START.match(data, at):
            if (payload := payload_at(data, at)).whole:
                yield from payload_tails(data[done:at])
                done = payload.end
            yield at if payload.whole else None, payload.text
    yield from payload_tails(data[done:end])


def payload_tails(data: bytes) -> Iterator[tuple[None, bytes]]:
    """Bytes whose start a later write took. Begun at a wrong place, LZ4 soon falls into step by itself."""
    for match in WRITTEN_BYTES.finditer(data) if data.count(0) < len(data) else ():
        tail, at = match[0], 0
        yield None, tail
        while at < len(tail):
            block = lz4_block(tail, min(8 * len(tail), GRID_MARGIN), at, LZ4_WINDOW)
            at = block.end
            yield None, block.text


def point_slots(segment: Path) -> int:
    return sum(file_size(path) // 8 for path in segment.rglob("[!.]*_tracker.versions"))


def flagged_slots(segment: Path, name: str, header: int = 0) -> Iterator[int]:
    flags = file_bytes(segment / name, header)
    return (n for n in range(min(point_slots(segment), 8 * len(flags))) if flags[n // 8] >> n % 8 & 1)


def deleted_points(segment: Path) -> int:
    """The slots of a segment whose point was deleted, or was changed and so moved to another."""
    if (segment / "id_tracker.deleted").exists():
        return sum(1 for _ in flagged_slots(segment, "id_tracker.deleted"))
    logs = segment.rglob("mutable_id_tracker.mappings")  # the first write makes it
    return sum(bool(change[1]) for log in logs for change in ID_CHANGE.finditer(file_bytes(log)))


def vector_settings(segment_json: Any) -> dict[str, dict[str, Any]]:
    """By the name of each dense vector."""
    named = member_of(member_of(segment_json, "config", dict), "vector_data", dict)
    return {name: expect(settings, dict) for name, settings in named.items()}


def deleted_vectors(segment: Path) -> Iterator[bool]:
    """A dense vector can be deleted without its point. One that was never given is flagged, and all ones."""
    for name, config in vector_settings(parse_json(file_bytes(segment / "segment.json"))).items():
        width = {None: 4, "float32": 4, "float16": 2, "uint8": 1}.get(config.get("datatype"))
        folder = f"vector_storage-{name}" if name else "vector_storage"  # a later name may have none
        if width and not config.get("multivector_config") and (segment / folder).exists():
            size, frozen = width * member_of(config, "size", int), (segment / folder / "matrix.dat").exists()
            flags = (f"{folder}/deleted.dat", 8) if frozen else (f"{folder}/deleted/flags_a.dat", 0)
            for slot in flagged_slots(segment, *flags):
                chunk, row = divmod(slot, GRID_PAGE // max(size, 1) or 1)
                file = "matrix.dat" if frozen else f"vectors/chunk_{chunk}.mmap"
                vector = file_bytes(segment / folder / file, 4 + slot * size if frozen else row * size, size)
                yield vector != vector[:width] * config["size"]
