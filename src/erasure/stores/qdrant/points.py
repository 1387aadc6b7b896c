"""The points of a local Qdrant collection, read without its client."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...formats.binary import expect, member_of
from ...formats.pickles import plain_unpickle
from ...formats.sqlite.tables import open_database, select
from ...model.errors import Unreadable


def qdrant_points(file: Path, word: bytes = b"") -> Iterator[tuple[int, Any, dict[str, Any]]]:
    """(rowid, id, payload) for each point of a collection. To save time, those without `word` are skipped."""
    if Path(f"{file}-journal").exists():
        raise Unreadable("a Qdrant collection was left in the middle of a write; open it with its client")
    with open_database(file) as db:
        for rowid, pickled in select(db, "points", "rowid", "point"):
            if word in expect(pickled, bytes) or not pickled.endswith(b"."):  # one that is cut off raises
                point = member_of(getattr(plain_unpickle(pickled), "state", {}), "__dict__", dict)
                yield rowid, point["id"], point["payload"] or {}
