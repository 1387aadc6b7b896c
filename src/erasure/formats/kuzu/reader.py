"""Search a file of Kuzu or Ladybug.

Neither compresses text: see src/storage/table/dictionary_chunk.cpp. They do bit-pack integers, UUIDs and
floats, with parameters that only the live columns keep. So the library reads the live ones, and those
that were deleted cannot be read at all. `clean` writes a file that has none.
"""

from __future__ import annotations

import array
import re
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING, Any

from ...match.sieve import SEPARATOR
from ...model.errors import OPAQUE
from ...model.places import Place
from ..base import Source
from ..binary import pieces_of, read_at
from .graph import KUZU_PAGE, PACKED_TYPE, KuzuGraph, kuzu_leftovers, scratch_graph

if TYPE_CHECKING:
    from ..sink import Sink

# A value that a column may hold as a number: +49 30 901820, 1984-03-07, or a UUID.
MAY_BE_PACKED = re.compile(r"[\d\s()+./-]+|[\da-f]{8}(?:-?[\da-f]{4}){3}-?[\da-f]{12}", re.I)
TEXT_TYPE = re.compile("STRING|BLOB|(?i:JSON)")
NEXT_PAGE_AT, SEAM = KUZU_PAGE - 4, 512


def key_seams(file: IO[bytes]) -> Iterator[bytes]:
    """The index of primary keys has them in a chain of pages, each of which ends in the next one's number."""
    pages = file.seek(0, 2) // KUZU_PAGE
    for page in range(pages):
        end = read_at(file, page * KUZU_PAGE + NEXT_PAGE_AT - SEAM, SEAM + 4)
        if end[SEAM - 1] and 0 < (following := int.from_bytes(end[SEAM:], "little")) < pages:
            yield end[:SEAM] + read_at(file, following * KUZU_PAGE, SEAM) + SEPARATOR


def value_bytes(value: Any) -> bytes:
    if isinstance(value, list) and value and all(isinstance(item, float) for item in value):
        return array.array("f", value).tobytes()
    return value if isinstance(value, bytes) else str(value).encode()


def live_values(graph: KuzuGraph, types: re.Pattern[str]) -> Iterator[bytes]:
    for table, kind, _ in graph.tables:
        match = f"MATCH (x:`{table}`)" if kind == "NODE" else f"MATCH ()-[x:`{table}`]->()"
        for name, of_type, _ in graph.columns(table):
            if types.search(of_type):
                rows = graph.rows(f"{match} WHERE x.`{name}` IS NOT NULL RETURN x.`{name}`")
                yield from (value_bytes(value) + SEPARATOR for (value,) in rows)


def read_kuzu(sink: Sink, source: Source, place: Place) -> bool:
    """Its hashes and packed numbers look random. What an application has encrypted shows in its texts."""
    place = place._replace(format="Kuzu")
    sink.search_and_open(pieces_of(source.file), place.with_keys())
    sink.search_raw(key_seams(source.file), place)
    if not sink.libraries:
        sink.gap(place, OPAQUE, "Kuzu packs numbers and vectors", place.format)
        return True
    with sink.guard(place, place.format), scratch_graph(source.file) as graph:
        read_graph(sink, graph, place)
    return True


def read_graph(sink: Sink, graph: KuzuGraph, place: Place) -> None:
    texts = sink.sought.texts
    numbers = [*sink.sought.vectors, *(n for n, text in texts.items() if MAY_BE_PACKED.fullmatch(text))]
    sink.search_and_open(sink.metered(live_values(graph, TEXT_TYPE)), place)
    if numbers:
        sink.search_raw(sink.metered(live_values(graph, PACKED_TYPE)), place)
    left = kuzu_leftovers(graph)
    if left.hides_words:
        sink.gap(place, OPAQUE, "an index or BLOB may hide deleted words, until clean has run", "Kuzu")
    elif left.hides_numbers:
        for needle in numbers:
            sink.gap(place, OPAQUE, "it may keep deleted numbers packed, until clean has run", "Kuzu", needle)
