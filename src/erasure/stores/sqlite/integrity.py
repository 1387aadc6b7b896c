"""Find damage that SQLite would pass over as it rewrites a database."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from ...formats.binary import open_file
from ...formats.sqlite.pages import WAL_HEADER, wal_frames
from ..base import CannotClean
from .connection import connect, first_column


def committed_frames(log: Path) -> int:
    """The length of a -wal up to its last commit. SQLite itself stops at a wrong checksum, without a word."""
    if not log.is_file():
        return 0
    with open_file(log) as file:
        frames = enumerate(wal_frames(file, WAL_HEADER.at(file, 0).page_size), 1)
        return max((n for n, (_, _, is_current, commits) in frames if is_current and commits), default=0)


def passes(path: Path, check: str) -> bool:
    """Without virtual tables, which may need the application's code. The tables behind them count."""
    import sqlite3

    with connect(path) as db:  # closing it rolls this back
        db.executescript("PRAGMA ignore_check_constraints = ON; PRAGMA writable_schema = ON; BEGIN")
        with suppress(sqlite3.OperationalError):  # the SQLite of macOS forbids it, so there they count too
            db.execute("DELETE FROM sqlite_master WHERE type = 'table' AND rootpage = 0")
        db.execute("PRAGMA writable_schema = RESET")
        return first_column(db, f"PRAGMA {check}(1)") == ["ok"]


def damage_in(path: Path) -> str:
    """In a copy. Empty if it is whole."""
    import sqlite3

    logged = committed_frames(Path(f"{path}-wal"))
    try:
        with connect(path) as db:
            _, accepted, _ = db.execute("PRAGMA wal_checkpoint").fetchone()
            (page_size,) = first_column(db, "PRAGMA page_size")
        if logged > max(accepted, 0):
            return "its -wal has commits that SQLite cannot read"
        if path.stat().st_size % page_size:
            return "it is cut off"
        try:
            is_whole = passes(path, "integrity_check")
        except CannotClean:  # an index needs the application's own code
            is_whole = passes(path, "quick_check")
    except sqlite3.OperationalError:  # such as a full disk
        raise
    except sqlite3.DatabaseError:
        return "SQLite finds it malformed"
    return "" if is_whole else "it fails SQLite's integrity check"
