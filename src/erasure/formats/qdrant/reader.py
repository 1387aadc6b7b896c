"""Search a Qdrant shard: its payloads, indexes and log, and what its configuration says may be hidden."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from ...match.sieve import SEPARATOR
from ...model.errors import DAMAGED, OPAQUE, Unreadable
from ...model.places import FREED_PAYLOAD, INDEX, LIVE_PAYLOAD, Place
from ..base import Source
from ..binary import batches_of, expect, member_of, parse_json, pieces_of
from ..sink import Sink
from .files import (
    GRID_PAGE,
    deleted_points,
    has_leftovers,
    live_spans,
    page_payloads,
    vector_settings,
    written_part,
)
from .log import logged_operations

QDRANT_INDEX = r"payload_index/[^/]+/(?:(?:log_)?page_\d+\.dat|vocab\.dat|point_to_values\.bin)"
QDRANT_SCRAPS = "parts of deleted records cannot be decoded; rebuild the shard, and scan it again"
QDRANT_STALE = "an index may keep words or numbers of deleted records; rebuild the shard, and scan it again"
NUMERIC_VALUE = re.compile(r"[\W\da-fA-FTZ]+")  # a number, date or UUID, which an index keeps in binary
CBOR_WORD = re.compile(b"|".join([b"\\x%x(.{%d})" % (0x60 + n, n) for n in range(1, 24)]), re.S)


def shard_of(place: Place) -> Place:
    """What is unread is named once for its shard, and not for each file."""
    inside = re.match(r"(.*)(?:^|[/!])(?:segments|wal)/", place.file)
    return place._replace(file=inside[1] or ".") if inside else place


def hide_in_shard(sink: Sink, place: Place, reason: str, needles: Iterable[int | None] = (None,)) -> None:
    for needle in needles:
        sink.gap(shard_of(place), OPAQUE, f"Qdrant: {reason}", needle=needle)


def path_of(source: Source) -> Path | None:
    return Path(source.path) if isinstance(source.path, str) else source.path


def read_qdrant_payloads(sink: Sink, source: Source, place: Place) -> bool:
    """A payload needs no other file to be decoded. Only the tracker beside it says whether it is live."""
    named, full = re.search(r"page_\d+\.dat$", source.name), source.file.seek(0, 2) == GRID_PAGE
    if not (named or full):  # other data may start as a payload does
        return False
    page, live, regions = path_of(source) if named else None, dict[int, int](), ("", "")
    with sink.guard(shard_of(place), "Qdrant"):
        if page:
            live, regions = live_spans(page), (FREED_PAYLOAD, LIVE_PAYLOAD)
        elif not full:
            raise Unreadable("a page is cut off, or was archived without its holes; unpack it first")
    whole = set[object]()
    for batch in batches_of(page_payloads(source.file, page)):
        for is_live, region in enumerate(regions):
            texts = (text + SEPARATOR for at, text in batch if (at in live) == is_live)
            search = sink.search_and_open if is_live else sink.search_raw  # the others may be garbled
            search(sink.metered(texts), place._replace(region=region))
        whole.update(at for at, _ in batch)
    if any(start >= 0 and start not in whole for start in live):
        sink.gap(shard_of(place), DAMAGED, "Qdrant: it is damaged or cut off")
    elif None in whole and (page or full):
        hide_in_shard(sink, place, QDRANT_SCRAPS)
    return True


def read_qdrant_index(sink: Sink, source: Source, place: Place) -> None:
    """An index is made from payloads, and is judged by those unless its entries may outlast theirs."""
    folder, name = source.name.split("/")[-2:]
    of_words, stale = folder.endswith("-text"), True
    if of_words and name != "vocab.dat":  # in their order only if it matches phrases
        words = (b"".join(word.groups(b"")) + b" " for word in CBOR_WORD.finditer(written_part(source.file)))
        sink.search_raw(words, place._replace(region=INDEX, table=folder.partition("-")[2], kind="index"))
    if (path := path_of(source)) and "/payload_index/" in place.file:  # or its payloads are not scanned
        with sink.guard(shard_of(place), "Qdrant"):
            stale = has_leftovers(path) if "page" in name else deleted_points(path.parents[2]) > 0
            stale |= not (path.parents[2] / "payload_storage/page_0.dat").exists()
    hidden = [n for n, text in sink.sought.texts.items() if of_words or NUMERIC_VALUE.fullmatch(text)]
    hide_in_shard(sink, place, QDRANT_STALE, hidden if stale else ())


def read_qdrant_log(sink: Sink, source: Source, place: Place) -> bool:
    """What follows its last entry is searched as plain bytes, and all of it if it is damaged."""
    parsed = 0
    with sink.guard(shard_of(place), "Qdrant"):
        sink.records(([("", operation)] for operation in logged_operations(source.file)), place)
        parsed = source.file.tell()
    sink.search_raw(pieces_of(source.file, parsed, skip_holes=True), place)
    return True


def read_qdrant_segment(sink: Sink, source: Source, place: Place) -> bool:
    sink.search_raw(pieces_of(source.file), place)
    with sink.guard(shard_of(place), "Qdrant"):
        settings = parse_json(source.read(GRID_PAGE))
        storage = member_of(settings, "config", dict).get("payload_storage_type", {})
        if expect(storage, dict).get("type") not in ("mmap", "in_ram_mmap"):
            hide_in_shard(sink, place, "its payloads are in RocksDB, or another storage that is not read")
        for vectors in vector_settings(settings).values():
            packed = vectors.get("quantization_config") or vectors.get("storage_type") == "Memory"
            if packed or vectors.get("datatype") not in (None, "float32", "float16"):
                hide_in_shard(sink, place, "its vectors are quantised, or in RocksDB", sink.sought.vectors)
    return True
