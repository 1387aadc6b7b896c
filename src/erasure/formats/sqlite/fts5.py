"""The leaves of an FTS5 index, live or among leftover bytes.

https://www.sqlite.org/fts5.html#fts5_data_structures
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress

from ...match.sieve import compiled
from ...model.errors import Unreadable
from ..binary import big_endian, varint

FTS_TABLE = re.compile(r"CREATE\s+VIRTUAL\s+TABLE\s.*?\bUSING\s+\W?fts(\d)", re.I | re.S)
FTS5 = re.compile(r"\bUSING\s+\W?fts5\b", re.I)
FTS_TOKENIZER = re.compile(r"""(?i)\btokenize\s*=\s*('(?:''|[^'])*'|"(?:""|[^"])*"|`[^`]*`|\[[^]]*]|\w+)""")
FTS_NO_POSITIONS = re.compile(r"\bdetail\s*=\s*\W?(?:none|col)", re.I)
# The record header of a row (NULL, blob): deleting it overwrites only the bytes before this.
FTS_LEAF_ROW = re.compile(b"\x04\0[\x81-\xff][\0-\x7f]|\x03\0[\x20-\x7e]|\x05\0[\x81-\x88]..", re.S)
# How many bytes a term shares with the one before, how many follow, and those. The first shares none.
TERM_ENTRY = rb"(?:([\1-\x1f])|(?=.0[a-z\d]))([\1-\x1f])(?=((?:[ -@\[-~]|[\xc2-\xef][\x80-\xbf]{1,2})+))"
FIRST_TERM = rb"0[\w\x80-\xf4]+"  # whose size may be lost with the header
FEWEST_HEADLESS_TERMS = 16
MAIN_INDEX = ord("0")  # the first byte of a term, unless it belongs to a prefix index
CARVED = -1  # the segment of a leaf that was found among leftover bytes


def leaf_entries(leaf: bytes) -> list[tuple[bytes, int, int]]:
    """(term, start, end) of each doclist on a leaf. The first continues the leaf before."""
    footer, offset, starts = big_endian(leaf, 2, 2), 0, []
    at = footer
    while at < len(leaf):
        step, at = (leaf[at], at + 1) if leaf[at] < 0x80 else varint(leaf, at)
        offset += step
        starts.append(offset)
    if not 4 <= footer <= len(leaf) or big_endian(leaf, 0, 2) > footer or offset >= footer:
        raise Unreadable("a full-text index page is damaged")
    entries, term = [(b"", 4, starts[0] if starts else footer)], b""
    for start, end in zip(starts, [*starts[1:], footer]):
        shared, size, at = leaf[start], leaf[start + 1], start + 2  # as nearly always, a byte each
        if not term or shared | size > 0x7F:
            shared, at = varint(leaf, start) if term else (0, start)
            size, at = varint(leaf, at)
        if shared > len(term) or not start < at + size <= end:
            raise Unreadable("a full-text index page is damaged")
        term = term[:shared] + leaf[at : at + size]
        entries.append((term, at + size, end))
    return entries


def carve_leaves(data: bytes) -> Iterator[tuple[int, bytes]]:
    """(number within its segment, leaf) for the FTS5 leaves among leftover bytes."""
    for match in FTS_LEAF_ROW.finditer(data, 2):
        with suppress(Unreadable):  # only looked like one
            serial, start = varint(data, match.start() + 2)
            leaf = data[start : start + (serial - 12) // 2]
            high, low = data[match.start() - 2 : match.start()]  # the end of its rowid
            if serial % 2 == 0 and all(term[:1].isdigit() for term, _, _ in leaf_entries(leaf)[1:]):
                yield (high & 0x7F) << 7 | low, leaf


def merging_segments(structure: bytes) -> dict[int, int]:
    """Input segment -> output segment of each half-finished merge, which splits rows in two."""
    second_format = structure[4:8] == b"\xff\0\0\1"
    at, numbers = 8 if second_format else 4, []
    while at < len(structure):
        number, at = varint(structure, at)
        numbers.append(number)
    # After three totals, each level has: segments being merged, segments, and a record for each.
    levels, width = numbers[3:], 8 if second_format else 3
    inputs, merges = list[int](), dict[int, int]()
    while levels:
        if len(levels) < 2:
            raise Unreadable
        merging, count, *rest = levels
        segments, levels = rest[: count * width : width], rest[count * width :]
        merges.update(dict.fromkeys(inputs, segments[-1] if segments else 0))
        inputs = segments[:merging]
    return merges


def headless_terms(data: bytes) -> list[bytes]:
    """The terms of a leaf whose header or footer is overwritten. Each shares a start with the one before."""
    terms, first = [b"0"], 0
    for match in compiled(TERM_ENTRY).finditer(data):
        shared, size, text = ord(match[1] or b"\0"), ord(match[2]), match[3]
        last, suffix = terms[-1], text[:size]
        follows = shared <= len(last) and last[:shared] + suffix > last
        if len(suffix) == size and (follows or (shared <= 1 < size)):
            terms.append(last[:shared] + suffix)
            first = first or (match.start() if terms[-1][1:] else 0)
    terms += compiled(FIRST_TERM).findall(data[max(0, first - 64) : first])
    return [term[1:] for term in terms] if len(terms) > FEWEST_HEADLESS_TERMS else []
