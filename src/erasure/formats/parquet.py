"""The dictionary of a Parquet column. A table that pandas has filtered keeps its old values there."""

from __future__ import annotations

import array
import re
from collections.abc import Iterable, Iterator
from typing import IO, Any, NamedTuple

from ..model.errors import optional_module
from .binary import read_at
from .fields import Fields
from .lance.files import packed_numbers

INTEGER_CODES = {"INT32": "i", "INT64": "q"}


class Dictionary(NamedTuple):
    page: bytes
    unused: list[Fields]  # each value that no row has


def dictionary_of(file: IO[bytes], column: Any, batches: Iterable[Any]) -> Dictionary:
    """`column` describes it, and `batches` are the arrays of its rows."""
    page, unused = dictionary_page(file, column), dict[Any, None]()
    if column.physical_type == "BYTE_ARRAY":
        unused = dict.fromkeys(dictionary_texts(page))
    elif column.physical_type in INTEGER_CODES:
        unused = dict.fromkeys(array.array(INTEGER_CODES[column.physical_type], page))
    for rows in map(leaf_values, batches if unused else ()):
        if not re.match(r"(?:dictionary<values=)?\w*(?:string|binary|int\d)", str(rows.type)):
            return Dictionary(page, [])  # such as times, which read otherwise than they are stored
        for value in rows.unique().to_pylist():
            unused.pop(value.encode() if isinstance(value, str) else value, None)
    return Dictionary(page, [[(column.path_in_schema, value)] for value in unused])


def leaf_values(rows: Any) -> Any:
    """Of a nested column, of which one leaf was read."""
    while re.match(r"\w*list<|struct<", str(rows.type)):
        rows = rows.field(0) if str(rows.type).startswith("struct") else rows.flatten()
    return rows


def dictionary_page(file: IO[bytes], column: Any) -> bytes:
    """Its header starts with its type and two sizes, each tagged."""
    arrow, header = optional_module("pyarrow"), read_at(file, column.dictionary_page_offset, 24)
    _, _, _, size, _, packed, *_ = (number // 2 for number in packed_numbers(header[:-1] + b"\0"))
    end = column.data_page_offset or column.dictionary_page_offset + column.total_compressed_size
    codec = "lz4_raw" if "LZ4" in column.compression else column.compression.lower()
    page = read_at(file, end - packed, packed)
    return page if codec == "uncompressed" else bytes(arrow.decompress(page, size, codec, asbytes=True))


def dictionary_texts(page: bytes) -> Iterator[bytes]:
    """Each follows its size."""
    at = 0
    while at < len(page):
        start = at + 4
        at = start + int.from_bytes(page[at:start], "little")
        yield page[start:at]
