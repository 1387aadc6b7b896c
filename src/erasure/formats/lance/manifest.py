"""What a Lance manifest or index file says of itself.

Field numbers: https://github.com/lance-format/lance/tree/main/protos
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ..binary import IN_MEMORY, file_bytes, open_file, read_at
from .files import packed_numbers, protobuf

ROARING_WITH_RUNS, ROARING_ARRAY_LIMIT = 12347, 4096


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

    def section(start: int) -> dict[int, list[Any]]:
        return protobuf(data[start + 4 :][: struct.unpack_from("<I", data, start)[0]])

    fields = section(struct.unpack("<Q", data[-16:-8])[0])
    types = {sum(column[3]): b"".join(column[5]) for column in map(protobuf, fields[1])}
    columns, indexes = frozenset(types), [protobuf(i) for start in fields[6] for i in section(start)[1]]
    fragments, described = (
        [lance_fragment(f, columns) for f in fields[2]],
        [lance_index(i, types) for i in indexes],
    )
    parts = {f"_versions/{path.name}", "_transactions/" + b"".join(fields[12]).decode()}
    parts.update(*(f.data + f.side_files for f in fragments), (index.folder for index in described))
    schema = [sorted((key, sorted(values)) for key, values in protobuf(field).items()) for field in fields[1]]
    return Manifest(
        fragments,
        described,
        parts,
        features=sum(fields[9]) | sum(fields[10]),
        has_base_paths=bool(fields[18]),
        settings=[schema, *(sorted(fields[number]) for number in (5, 15, 16, 19))],
        writer=fields[13],
        formats={(index[3][0].decode(), sum(index[7])) for index in indexes},
    )


@functools.lru_cache(maxsize=1 << 15)  # each version repeats the fragments of the one before
def lance_fragment(message: bytes, columns: frozenset[int]) -> Fragment:
    fields = protobuf(message)
    id, files, marks = sum(fields[1]), list(map(protobuf, fields[2])), list(map(protobuf, fields[3]))
    side_files = [f"_deletions/{id}-{sum(m[2])}-{sum(m[3])}.{'bin' if sum(m[1]) else 'arrow'}" for m in marks]
    side_files += [protobuf(file)[1][0].decode() for file in fields[6] + fields[8] + fields[10]]
    return Fragment(
        id=id,
        data=tuple("data/" + file[1][0].decode() for file in files),
        side_files=tuple(side_files),
        rows=sum(fields[4]) or 1,
        deleted=sum(sum(mark[4]) or 1 for mark in marks),
        is_counted=bool(fields[4]) and all(mark[4] for mark in marks),
        has_dropped_column=not all(columns.issuperset(packed_numbers(b"".join(file[2]))) for file in files),
    )


def lance_index(fields: dict[int, list[Any]], types: dict[int, bytes]) -> LanceIndex:
    import uuid

    return LanceIndex(
        name=b"".join(fields[3]).decode(),
        folder=f"_indices/{uuid.UUID(bytes=protobuf(fields[1][0])[1][0])}",
        fragments=frozenset(number for bitmap in fields[5] for number in roaring_numbers(bitmap)),
        is_of_lists=any(b"list" in types.get(id, b"")[:10] for id in packed_numbers(b"".join(fields[2]))),
    )


def roaring_numbers(data: bytes) -> Iterator[int]:
    """https://github.com/RoaringBitmap/RoaringFormatSpec"""
    cookie, last, count = struct.unpack_from("<HHI", data)
    runs, at = 0, 8
    if cookie == ROARING_WITH_RUNS:
        count, at = last + 1, 5 + last // 8
        runs = int.from_bytes(data[4:at], "little")
    containers = list(struct.iter_unpack("<HH", data[at : at + 4 * count]))
    at += 4 * count * (1 if cookie == ROARING_WITH_RUNS and count < 4 else 2)  # past the offsets too
    for i, (high, last) in enumerate(containers):
        if runs >> i & 1:
            size = 2 + 4 * struct.unpack_from("<H", data, at)[0]
            spans = struct.iter_unpack("<HH", data[at + 2 : at + size])
            lows = [low for start, more in spans for low in range(start, start + more + 1)]
        elif last < ROARING_ARRAY_LIMIT:
            size, lows = 2 * (last + 1), list(struct.unpack_from(f"<{last + 1}H", data, at))
        else:
            size, lows = 1 << 13, [low for low in range(1 << 16) if data[at + low // 8] >> low % 8 & 1]
        at += size
        yield from (high << 16 | low for low in lows)


def lance_descriptor(path: Path) -> tuple[int, dict[str, bytes]]:
    """The number of rows and the schema's metadata. Nothing, for a file older than Lance 2.0."""
    with open_file(path) as file:
        buffers_at, *version = struct.unpack("<Q8xHH", read_at(file, file.seek(-24, 2), 20))
        if version <= [0, 2]:
            return 0, {}
        offset, size = struct.unpack("<QQ", read_at(file, buffers_at, 16))
        fields = protobuf(read_at(file, offset, min(size, 8 * IN_MEMORY)))
    entries = map(protobuf, protobuf(b"".join(fields[1]))[5])
    return sum(fields[2]), {entry[1][0].decode(): b"".join(entry[2]) for entry in entries}
