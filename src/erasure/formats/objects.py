"""List the texts and numbers of a pickle or a msgpack object. Nothing in it is run."""

from __future__ import annotations

import io
import re
import struct
from collections.abc import Iterator
from typing import Any

from ..model.errors import Unreadable, library_errors
from .binary import unpack

OPEN_OBJECT, CLOSE_OBJECT = object(), object()
PICKLE_START = rb"\x80[\x02-\x05][\x95}\](c]"
MSGPACK_START = (
    rb"[\x81-\x8f][\xa1-\xbf][ -~]"  # a map
    rb"|[\x91-\x9f][\x81-\x9f\xa2-\xbf\xc7\xc8\xd9]"  # a list
    rb"|[\xc7\xc8\xde].{1,3}[\x90-\xbf]"  # an object, or a large map
)
DEEPEST_OBJECT = 100
LONGEST_MEMO = 64  # letters of a text that is repeated where a pickle refers to it again
# For a first byte of msgpack: how its size or number is packed, and what that is.
MSGPACK_TYPES = {
    **{0xC4 + n: (code, "bytes") for n, code in enumerate("BHI")},
    **{0xC7 + n: (code, "extension") for n, code in enumerate("BHI")},
    **{0xCA + n: (code, "number") for n, code in enumerate("fdBHIQbhiq")},
    **{0xD9 + n: (code, "bytes") for n, code in enumerate("BHI")},
    **{0xDC + n: (code, kind) for n, (code, kind) in enumerate(zip("HIHI", ["list", "list", "map", "map"]))},
}


def object_items(data: bytes) -> list[Any] | None:
    """None unless all of the data is such an object."""
    try:
        if re.match(PICKLE_START, data) and b"c_codecs\nencode\n" not in data:  # which keeps bytes as text
            return list(pickle_items(data))
        if re.match(MSGPACK_START, data, re.S):
            items: list[Any] = []
            return items if read_msgpack(data, 0, items, 0) == len(data) else None
    except Unreadable:
        return None
    return None


def pickle_items(data: bytes) -> Iterator[Any]:
    import pickletools

    file = io.BytesIO(data)
    while file.tell() < len(data):
        memo, last = dict[int, Any](), None
        with library_errors(ValueError):
            for code, argument, _ in pickletools.genops(file):
                if code.name.endswith(("MEMOIZE", "PUT")):
                    is_short = isinstance(last, str) and len(last) <= LONGEST_MEMO
                    memo[len(memo) if argument is None else argument] = last if is_short else None
                    continue
                last = memo.get(argument or 0) if code.name.endswith("GET") else argument
                if code.name == "MARK":
                    yield OPEN_OBJECT
                elif pickletools.markobject in code.stack_before:
                    yield CLOSE_OBJECT
                elif last is not None and code.name not in ("FRAME", "PROTO"):
                    yield last


def msgpack_header(data: bytes, at: int) -> tuple[str, Any, int]:
    """(kind, its size or number, the offset behind the header)."""
    (first,) = unpack("B", data, at)
    if first in MSGPACK_TYPES:
        code, kind = MSGPACK_TYPES[first]
        return kind, unpack(">" + code, data, at + 1)[0], at + 1 + struct.calcsize(code)
    if 0xD4 <= first <= 0xD8:
        return "extension", 1 << first - 0xD4, at + 1
    if 0x80 <= first < 0xC0:
        kind = "map" if first < 0x90 else "list" if first < 0xA0 else "bytes"
        return kind, first & (31 if kind == "bytes" else 15), at + 1
    return "number", None, at + 1


def read_msgpack(data: bytes, at: int, items: list[Any], depth: int) -> int:
    """Add one object to `items`, and return where it ends. LangGraph nests msgpack in its extensions."""
    kind, size, at = msgpack_header(data, at)
    if depth > DEEPEST_OBJECT:
        raise Unreadable
    if kind in ("map", "list"):
        items.append(OPEN_OBJECT)
        for _ in range(2 * size if kind == "map" else size):
            at = read_msgpack(data, at, items, depth + 1)
        items.append(CLOSE_OBJECT)
    elif kind == "number":
        items.append(size)
    else:
        start = at + (kind == "extension")
        items.append(data[start : (at := start + size)])
    return at
