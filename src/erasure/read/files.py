"""Read a file, a share of one, or the names of many."""

from __future__ import annotations

import math
import mmap
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, NamedTuple

from ..formats.base import EXPANSION_FLOOR, EXPANSION_RATIO, Source
from ..formats.binary import SMALL_FILE, batches_of, ends_of, open_file, pieces_of, read_at
from ..formats.sqlite.pages import SQLITE_MAGIC
from ..formats.sqlite.reader import read_sqlite
from ..formats.table import formats_of
from ..match.sieve import FEW_ANCHORS, compiled
from ..model.errors import OPAQUE, PAST_LIMIT, LimitReached
from ..model.places import FILE_NAME, Place
from .account import end_of_noise, is_unexplained
from .listing import Entry
from .postgres_parts import pg_part_of, read_cluster_part
from .reader import Reader
from .turns import TurnTaker

ARROW_STREAM = b"\xff{4}[^\xff]..\0\x10\0\0\0"


class Share(NamedTuple):
    """One of several equal parts of a file. If that cannot be split, the first few take `turns` at it."""

    number: int = 0
    of: int = 1
    turns: int = 1

    def bounds(self, size: int, overlap: int) -> tuple[int, float]:
        """The last share is open-ended: some file systems understate a size."""
        start, end = size * self.number // self.of, size * (self.number + 1) // self.of
        return max(0, start - overlap), end if self.number + 1 < self.of else math.inf


WHOLE = Share()


def read_group(reader: Reader, group: Sequence[Entry], share: Share = WHOLE) -> None:
    """Read a file with its SQLite logs, or one share of a large file."""
    reader.allowance = EXPANSION_FLOOR + EXPANSION_RATIO * sum(entry.used for entry in group)
    place = Place(group[0].name)
    try:
        with ExitStack() as stack, reader.guard(place, "not read"):
            if part := pg_part_of(group):
                return None if share.number else read_cluster_part(reader, group, part)
            files = [stack.enter_context(open_file(entry.path)) for entry in group]
            if read_at(files[0], 0, 16) == SQLITE_MAGIC and not reader.matcher.literal:
                if share.number < share.turns:
                    with in_turns(reader, share) as taker:
                        read_sqlite(taker, files, [Place(entry.name) for entry in group])
            else:
                for file, entry in zip(files, group):
                    (read_literally if reader.matcher.literal else read_share)(reader, file, entry, share)
    except LimitReached as error:
        reader.gap(place, PAST_LIMIT, str(error))
    reader.close_kept()


@contextmanager
def in_turns(reader: Reader, share: Share) -> Iterator[Reader]:
    """The reader for a file that cannot be split."""
    taker = TurnTaker(reader, share.number, share.turns) if share.turns > 1 else reader
    try:
        yield taker
    finally:
        taker.close_kept()


def read_share(reader: Reader, file: IO[bytes], entry: Entry, share: Share) -> None:
    place, name, (head, tail) = Place(entry.name), entry.telling_name, ends_of(file, entry.size)
    start, end = share.bounds(entry.size, reader.matcher.overlap)
    pieces, formats = pieces_of(file, start, end, skip_holes=True), formats_of(head, tail, name)
    if not formats and reader.hints.holds_stray_memory(entry.path):
        with reader.excusing(lambda gap: gap.needle is None):  # scraps of any format turn up there
            reader.search_and_open(pieces, place.with_keys())
    elif share == WHOLE or any(format.open and not format.explains for format in formats):
        if share.number < share.turns:
            with in_turns(reader, share) as taker:
                taker.read(file, place, name, entry.path)
    else:
        reader.check_header(head, place)
        place = reader.mark_opaque(formats, place.with_keys() if formats else place)
        first = next((format for format in formats if format.open and not start), None)
        more = pieces_of(file, int(end)) if end < math.inf else ()
        reader.search_and_open(pieces, place, first, more, explained=end_of_noise(file, start))


def read_literally(reader: Reader, file: IO[bytes], entry: Entry, share: Share) -> None:
    head, tail = ends_of(file, entry.size)
    formats = formats_of(head, tail, entry.telling_name)
    place = reader.mark_opaque(formats, Place(entry.name))
    first = next((format for format in formats if format.open), None)
    if first and first.explains:
        reader.open(first, Source(pieces_of(file)), place)
    elif not formats and is_unexplained(head):
        reader.unexplained(place)
    elif (first and not first.name.startswith("SQLite")) or compiled(ARROW_STREAM).match(head):
        reader.gap(place, OPAQUE, "--literal does not open archives or compressed formats")
    start, end = share.bounds(entry.size, reader.matcher.overlap)
    if len(reader.matcher.texts) <= FEW_ANCHORS and (data := mapped(file, entry)):
        with data:
            for needle, text in reader.matcher.texts.items():
                if data.find(text.encode(), start, int(min(end, len(data)))) >= 0:
                    reader.hit(needle, place)
    else:
        reader.search_raw(pieces_of(file, start, end, skip_holes=True), place)


def mapped(file: IO[bytes], entry: Entry) -> mmap.mmap | None:
    """A file to search in place, which halves the time of a plain search.

    Not a sparse one; not on Windows, where a mapping blocks its writer; and not before
    Python 3.11, whose search of a mapping is slow.
    """
    if entry.used == entry.size and os.name == "posix" and sys.version_info >= (3, 11):
        with suppress(OSError, ValueError):  # an empty file, or a file system that cannot
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return None


def worth_reading(reader: Reader, groups: Sequence[list[Entry]]) -> Iterator[list[Entry]]:
    """Leaves out the small text files that show nothing when they are searched together."""
    texts = []
    for group in groups:
        if (text := small_text(reader, group)) is None:
            yield group
        else:
            texts.append((group, text))
            with reader.guard(place := Place(group[0].name), "not read"):
                reader.account_for(text, place, group[0].name)
    for batch in batches_of(texts):
        yield from (group for group, _ in reader.search_each(batch))


def small_text(reader: Reader, group: Sequence[Entry]) -> bytes | None:
    if len(group) == 1 and group[0].size < SMALL_FILE:
        with suppress(OSError), open_file(group[0].path) as file:  # it is reported when read singly
            text = file.read(SMALL_FILE)
            return text if reader.can_batch(text, group[0].telling_name) else None
    return None


def read_names(reader: Reader, names: Sequence[tuple[str, str]]) -> None:
    """(file, a name that it has or points to)."""
    spelled = [(file, name.encode("utf-8", "surrogateescape")) for file, name in names]
    for file, seen in reader.search_each(spelled):
        for needle, place in seen.hits:
            reader.hit(needle, Place(file, FILE_NAME, spelling=place.spelling))
        reader.reading.gaps |= {spot._replace(file=file) for spot in seen.gaps}
