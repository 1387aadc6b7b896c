"""The reader's test of itself."""

from __future__ import annotations

import json
import zlib
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from ..match.masks import NUMPY_PAYS
from ..match.matcher import matcher_for
from ..model.errors import describe, without_paths
from ..model.places import Reading
from ..stores.backend import Record, float32
from ..stores.explain import read_folder
from ..stores.markers import RecordMaker


def plant(folder: Path, records: Sequence[Record], literal: bool) -> list[Any]:
    """Hide a record in a plain file, a compressed one, a page break and FTS5. Returns the needles."""
    import sqlite3

    plain, packed, split, indexed = records
    padding = b"enough for numpy. " * (NUMPY_PAYS // 16)
    folder.mkdir()
    (folder / "plain").write_bytes(padding + plain.text.encode() + float32(plain.vector))
    if literal:
        return [plain.marker]
    (folder / "packed").write_bytes(zlib.compress(padding + json.dumps(vars(packed)).encode()))
    with closing(sqlite3.connect(folder / "db", isolation_level=None)) as db:
        db.executescript("PRAGMA page_size=512; PRAGMA synchronous=OFF; CREATE TABLE t(x)")
        db.execute("INSERT INTO t VALUES (?)", [" " * 580 + split.marker + " " * 496])
        try:
            db.execute("CREATE VIRTUAL TABLE f USING fts5(x, tokenize=trigram, content='')")
        except sqlite3.OperationalError:  # such a SQLite reports those indexes as unread
            db.execute("CREATE TABLE f(x)")
        db.execute("INSERT INTO f VALUES (?)", [indexed.text])
    return [*(record.marker for record in records), plain.vector, packed.vector]


def read_here(folder: Path, needles: list[Any]) -> Reading:
    return read_folder(folder, matcher_for(needles, literal=False), libraries=False)


def check_instrument(
    folder: Path, read: Callable[[Path, list[Any]], Reading] = read_here, literal: bool = False
) -> list[str]:
    """Why the reader cannot be trusted here: it must find what was planted, and nothing else."""
    maker = RecordMaker(32)
    unwritten, *records = (maker.record() for _ in range(5))
    others: list[Any] = [unwritten.marker] if literal else [unwritten.marker, unwritten.vector]
    try:
        planted = plant(folder, records, literal)
        reading = read(folder, planted + others)
    except Exception as error:
        return [f"the instrument failed: {without_paths(describe(error))}"]
    found, expected = {needle for needle, _ in reading.hits}, set(range(len(planted)))
    faults = {
        "missed a planted marker": expected - found,
        "found a marker that was never written": found - expected,
        "could not read its own files": [spot for spot in reading.gaps if spot.needle not in found],
    }
    return [f"the instrument {fault}" for fault, happened in faults.items() if happened]
