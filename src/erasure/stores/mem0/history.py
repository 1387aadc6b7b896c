"""mem0 keeps its history apart from its vector store, by default in the user's home folder."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator

from ...model.errors import UNAVAILABLE
from ...model.places import Gap
from ..base import Count

MEM0_FIELDS = {"data", "hash", "created_at"}  # every memory has these
NEEDS_HISTORY = Count("", "whether mem0's history was scanned too", 0)
NO_HISTORY = (
    "it is mem0's, whose history keeps every deleted text and was not scanned; "
    "scan that too: it is ~/.mem0/history.db unless history_db_path or MEM0_DIR is set"
)


def history_needed(file: str, collections: Iterable[str], fields: Iterable[str]) -> Iterator[Count]:
    """For the census of a vector store. An emptied collection is known only by mem0's default name."""
    if "mem0" in collections or MEM0_FIELDS.issubset(fields):
        yield NEEDS_HISTORY._replace(file=file)


def missing_histories(counts: Collection[Count]) -> set[Gap]:
    if any(count.store == "mem0" for count in counts):
        return set()
    return {Gap(count.file, UNAVAILABLE, NO_HISTORY) for count in counts if count.what == NEEDS_HISTORY.what}
