"""What a Lance manifest or index file says of itself.

Field numbers: https://github.com/lance-format/lance/tree/main/protos
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ...model.errors import Unreadable
from ..binary import IN_MEMORY, file_bytes, open_file, read_at, unpack
from .files import Message, packed_numbers

ROARING_WITH_RUNS, ROARING_ARRAY_LIMIT = 12347, 4096
STORAGE_CLASS = 11  # of a column. Older versions wrote "default" there, and newer ones leave it out


class Fragment(NamedTuple):
    """Files are named from the table's root."""

    id: int
    data: tuple[str, ...]
    side_files: tuple[str, ...]  # its list of deleted rows, and its row ids
    rows: int
    deleted: int
    is_counted: bool  # early versions wrote no counts, and then 1 stands for each
    has_dropped_column: bool


class LanceIndex(NamedTuple):
    """One index, or one of the segments that share its name."""

    name: str
    folder: str
    fragments: frozenset[int]  # those that it covers
    is_of_lists: bool  # then it may have several entries for a row


class Manifest(NamedTuple):
    fragments: list[Fragment]
    indexes: list[LanceIndex]
    parts: set[str]  # the files and index folders that this version needs
    features: int  # flags for what a reader or writer has to know
    has_base_paths: bool  # some of its files may lie in other folders
    settings: list[Any]  # the schema, the storage version, the configuration and all metadata
    writer: list[bytes]
    formats: set[tuple[str, int]]  # of its indexes


def lance_message(path: Path) -> bytes:
    return file_bytes(path, 0, 8 * IN_MEMORY)


def read_manifest(path: Path) -> Manifest:
    data = lance_message(path)

    def section(start: int) -> Message:
        return Message(data[start + 4 :][: unpack("<I", data, start)[0]])

    manifest = section(unpack("<Q", data[-16:-8])[0])
    types = {column.number(3): column.string(5) for column in manifest.messages(1)}
    indexes = [index for start in manifest.numbers(6) for index in section(start).messages(1)]
    columns = frozenset(types)
    fragments = [lance_fragment(fragment, columns) for fragment in manifest.strings(2)]
    described = [lance_index(index, types) for index in indexes]
    parts = {f"_versions/{path.name}", f"_transactions/{manifest.text(12)}"}
    parts.update(*(f.data + f.side_files for f in fragments), (index.folder for index in described))
    schema = [
        sorted((key, sorted(values, key=repr)) for key, values in fields.items() if key != STORAGE_CLASS)
        for fields in (column.fields for column in manifest.messages(1))
    ]
    return Manifest(
        fragments,
        described,
        parts,
        features=manifest.number(9) | manifest.number(10),
        has_base_paths=bool(manifest.fields[18]),
        settings=[schema, *(sorted(manifest.strings(number)) for number in (5, 15, 16, 19))],
        writer=manifest.strings(13),
        formats={(index.text(3), index.number(7)) for index in indexes},
    )


@functools.lru_cache(maxsize=1 << 15)  # each version repeats the fragments of the one before
def lance_fragment(data: bytes, columns: frozenset[int]) -> Fragment:
    fragment = Message(data)
    id, files, marks = fragment.number(1), fragment.messages(2), fragment.messages(3)
    side_files = [
        f"_deletions/{id}-{mark.number(2)}-{mark.number(3)}.{'bin' if mark.number(1) else 'arrow'}"
        for mark in marks
    ]
    side_files += [file.text(1) for field in (6, 8, 10) for file in fragment.messages(field)]
    if not files:
        raise Unreadable
    return Fragment(
        id=id,
        data=tuple(f"data/{file.text(1)}" for file in files),
        side_files=tuple(side_files),
        rows=fragment.number(4) or 1,
        deleted=sum(mark.number(4) or 1 for mark in marks),
        is_counted=all(counted.numbers(4) for counted in (fragment, *marks)),
        has_dropped_column=not all(columns.issuperset(packed_numbers(file.string(2))) for file in files),
    )


def lance_index(index: Message, types: dict[int, bytes]) -> LanceIndex:
    import uuid

    return LanceIndex(
        name=index.text(3),
        folder=f"_indices/{uuid.UUID(bytes=unpack('16s', Message(index.string(1)).string(1))[0])}",
        fragments=frozenset(number for bitmap in index.strings(5) for number in roaring_numbers(bitmap)),
        is_of_lists=any(b"list" in types.get(id, b"")[:10] for id in packed_numbers(index.string(2))),
    )


def roaring_numbers(data: bytes) -> Iterator[int]:
    """https://github.com/RoaringBitmap/RoaringFormatSpec"""
    cookie, last, count = unpack("<HHI", data)
    runs, at = 0, 8
    if cookie == ROARING_WITH_RUNS:
        count, at = last + 1, 5 + last // 8
        runs = int.from_bytes(data[4:at], "little")
    containers = [unpack("<HH", data, at + 4 * number) for number in range(count)]
    at += 4 * count * (1 if cookie == ROARING_WITH_RUNS and count < 4 else 2)  # past the offsets too
    for i, (high, last) in enumerate(containers):
        if runs >> i & 1:
            size = 2 + 4 * unpack("<H", data, at)[0]
            spans = (unpack("<HH", data, span) for span in range(at + 2, at + size, 4))
            lows = [low for start, more in spans for low in range(start, start + more + 1)]
        elif last < ROARING_ARRAY_LIMIT:
            size, lows = 2 * (last + 1), list(unpack(f"<{last + 1}H", data, at))
        else:
            size, bits = 1 << 13, unpack("8192B", data, at)
            lows = [low for low in range(1 << 16) if bits[low // 8] >> low % 8 & 1]
        at += size
        yield from (high << 16 | low for low in lows)


def lance_descriptor(path: Path) -> tuple[int, dict[str, bytes]]:
    """The number of rows and the schema's metadata. Nothing, for a file older than Lance 2.0."""
    with open_file(path) as file:
        buffers_at, *version = unpack("<Q8xHH", read_at(file, file.seek(0, 2) - 24, 20))
        if version <= [0, 2]:
            return 0, {}
        offset, size = unpack("<QQ", read_at(file, buffers_at, 16))
        descriptor = Message(read_at(file, offset, min(size, 8 * IN_MEMORY)))
    entries = Message(descriptor.string(1)).messages(5)
    return descriptor.number(2), {entry.text(1): entry.string(2) for entry in entries}
