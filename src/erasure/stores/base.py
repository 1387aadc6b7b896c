"""What one module knows of one kind of store: how to recognise, explain, count and clean it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from ..formats.binary import file_bytes, parse_json
from ..formats.sqlite.tables import Database
from ..model.places import FILE_NAME, FREED_INDEX, LEFTOVER, Place
from ..model.results import Finding
from .backend import Backend, is_installed

if TYPE_CHECKING:
    import sqlite3


SIDE_FILE = r"(?:-wal|-shm|-journal|\.wal|\.shadow)$"  # what a store in one file keeps beside it


class Remedy(NamedTuple):
    """What removes the residue of a cause."""

    advice: str = ""  # what the user has to do, or to know besides
    by_clean: bool = False
    needs_user: bool = False  # `clean` removes it only for the ids given as --user

    def __str__(self) -> str:
        command = "clean --user ID" if self.needs_user else "clean" if self.by_clean else ""
        return "; ".join(filter(None, [command and f"`{command}` removes it", self.advice]))


BY_CLEAN = Remedy(by_clean=True)


class Cause(NamedTuple):
    """Why deleted data stays at a place. It fits a place in its own store that matches all its fields."""

    id: str  # public, and kept for good
    why: str
    fix: Remedy
    upstream: str = ""
    table: str = ""
    region: str = ""
    role: str = ""
    file: str = ""  # a regular expression for the end of the file's name
    also_live: bool = False  # a record that was never deleted is found there too
    by_chance: bool = False  # it varies from run to run, so baselines and --until-gone leave it out
    place_varies: bool = False  # from run to run, so baselines compare only the store

    def fits(self, place: Place) -> bool:
        region = LEFTOVER if place.region == FREED_INDEX else place.region
        fields = ((self.table, place.table), (self.region, region), (self.role, place.role))
        named = re.search(f"(?:{self.file})$", place.file)
        return bool(named) and region != FILE_NAME and all(wanted in ("", had) for wanted, had in fields)


class Count(NamedTuple):
    """One thing that the census looked at. Without a cause it is only a note."""

    file: str  # relative to the store's root, until the census gives it the name that reports show
    what: str
    number: int
    cause: str | None = None
    kind: str = "text"
    table: str | None = None
    with_vectors: bool = False  # records that are counted as text, and may have vectors too
    nameless: bool = False  # texts that are about a person without naming them, such as "Has asthma"
    store: str = ""  # the census fills in these two
    root: str = ""
    # In the census of owners. These are as in a Finding.
    records: tuple[str, ...] = ()
    record_kind: str = ""
    removal: str = ""
    obstacle: str = ""


class CannotClean(Exception):
    """No safe remedy exists for this store here. The message says why, and never holds a value."""

    def __init__(self, reason: str, install: str = "") -> None:
        super().__init__(reason)
        self.install = install  # what pip has to install, if that is all that is missing


def check_library(backend: type[Backend]) -> None:
    if not is_installed(backend):
        command = backend.install_hint()
        raise CannotClean(f"its library is missing: {command}", command.removeprefix("pip install "))
    if backend.is_too_old():
        raise CannotClean(f"its library is too old: needs {backend.package} {backend.oldest} or later")


class UserId(NamedTuple):
    """A user, document or session whose leftovers are to go."""

    id: str
    place: str = "."  # it holds for the stores at or under this path
    names_store: bool = False  # given as PATH:ID, which vouches for a delete that the files do not show


class Cleaning(NamedTuple):
    """What a remedy is handed."""

    work: Path  # an empty private folder on the same file system, which all its steps share
    users: Sequence[UserId] = ()
    top: Path = Path()  # the whole copy, in which a remedy may read other stores

    def users_of(self, store: Path) -> list[UserId]:
        return [user for user in self.users if store.is_relative_to(self.top / user.place)]


class Store:
    """A kind of store. An instance is one such store on disk.

    Only `survivors` and the `steps` may open it with its library. They run in children, on a copy.
    """

    name: ClassVar[str]

    # Recognition. A kind with `tables` is a SQLite database, and SQLite's own causes apply to it too.
    tables: ClassVar[dict[str, str]] = {}  # table -> some of its columns; it has to have them all
    landmarks: ClassVar[tuple[str, ...]] = ()  # for a folder: globs of files, any of which marks its root
    head: ClassVar[bytes] = b""  # for a single file: a regular expression for its first bytes
    format: ClassVar[str] = ""  # a row of the table of formats that no other store writes

    # Encrypted tables that hide nothing: live records are in plain text too, and erasure destroys the key.
    sealed: ClassVar[tuple[str, ...]] = ()
    causes: ClassVar[tuple[Cause, ...]] = ()  # the first that fits a place wins
    shows_live: ClassVar[bool] = True  # whether the reader can tell a live record in it from residue
    fix: ClassVar[Remedy | None] = None  # in place of each cause's own
    if_live: ClassVar[Remedy | None] = None  # for a finding without a cause, which may be live
    backends: ClassVar[tuple[type[Backend], ...]] = ()

    # For the environment of a child.
    offline: ClassVar[dict[str, str]] = {}  # what turns telemetry and downloads off
    homes: ClassVar[tuple[str, ...]] = ()  # variables that are pointed at the scratch home
    inherited: ClassVar[tuple[str, ...]] = ()  # variables of the user's that are passed on

    cost: ClassVar[str] = ""  # what its remedy does not keep
    leaks_memory: ClassVar[bool] = False  # its library writes stray memory to disk, so steps share no process

    def __init__(self, root: Path) -> None:
        self.root = root  # its folder if it has landmarks, else its file

    @classmethod
    def is_at(cls, folder: Path) -> bool:
        return any(any(folder.glob(landmark)) for landmark in cls.landmarks)

    @classmethod
    def is_file(cls, path: Path) -> bool:
        """A further test of a file that starts with its `head`."""
        return True

    @staticmethod
    def holds_stray_memory(path: str) -> bool:
        return False

    @staticmethod
    def statements(findings: Sequence[Finding]) -> str:
        """For a server: what its operator has to run, given all that was found in it."""
        return ""

    def role_of(self, path: Path, kind: str) -> str:
        """What one of its files is to the store, given the kind of residue found in it."""
        return ""

    def census(self) -> Iterator[Count]:
        """The deleted records that it still holds, read from the bytes alone."""
        return iter(())

    def dead_in(self, db: Database, table: str) -> set[int]:
        """In a table of its database, the rowids of the live rows that only a deleted record had."""
        return set()

    def owns(self, path: Path) -> bool:
        """Whether its remedy may change this file, by the path alone. No other file may come or go."""
        if self.landmarks:
            return path.is_relative_to(self.root)
        return str(self.root) in (str(path), re.sub(SIDE_FILE, "", str(path)))

    def residue(self, db: sqlite3.Connection, job: Cleaning) -> dict[str, str]:
        """In a SQLite database of its own: table -> the SQL condition of the rows that are residue.

        SQLite's remedy deletes them table by table, so a condition may not read an earlier table.
        """
        return {}

    def user_ids(self) -> Iterable[str]:
        """The ids in it that --user can name. Only reads."""
        return ()

    def check_cleanable(self) -> None:
        """Raise CannotClean for what shows without opening it, such as a missing library. Only reads."""

    def is_spotless(self) -> bool:
        """Whether it shows that it never deleted anything. Then it is spared the cost of its remedy."""
        return False

    def check_whole(self) -> None:
        """Raise CannotClean if the copy is damaged. A remedy would drop what could still be recovered."""

    def survivors(self, job: Cleaning) -> Iterator[tuple[str, Any]]:
        """(part, item) for all that it would answer, in any order. Items are compared by `repr`."""
        return iter(())

    def kept_note(self, job: Cleaning) -> str:
        """After the remedy: what stays because the files do not show that it was deleted."""
        return ""

    def clean(self, job: Cleaning) -> Iterable[str] | None:
        """Remove the residue in place. May return notes on what was not kept, or is left to the user."""
        raise CannotClean("no remedy is known for it")

    def steps(self) -> Sequence[Callable[[Cleaning], Iterable[str] | None]]:
        """The remedy. Each step runs in a child, and SQLite's remedy follows on its databases."""
        is_only_a_database = self.tables and not self.landmarks and type(self).clean is Store.clean
        return [] if is_only_a_database else [self.clean]


def store_files(folder: Path, pattern: str) -> list[Path]:
    """Without those that macOS puts beside them."""
    return [path for path in folder.glob(pattern) if not path.name.startswith((".DS_Store", "._"))]


def read_json(path: Path) -> Any:
    return parse_json(file_bytes(path))


def digests(survivors: Iterable[tuple[str, Any]]) -> dict[str, int]:
    """For each part, the sum of its items' hashes. That takes no memory, and no order."""
    import hashlib

    sums = Counter[str]()
    for part, item in survivors:
        sums[part] += int.from_bytes(hashlib.sha256(repr(item).encode()).digest(), "big")
    return dict(sums)


def changed_parts(before: dict[str, int], after: dict[str, int]) -> str:
    """The first few, for a message. Empty if the digests are the same."""
    return ", ".join(sorted({part for part, _ in before.items() ^ after.items()})[:5])


def require_same(before: dict[str, int], rebuilt: Iterable[tuple[str, Any]]) -> None:
    """For a library that cannot write back all that it can hold. Its store is then left as it is."""
    if parts := changed_parts(before, digests(rebuilt)):
        raise CannotClean(f"its library cannot write it again without changing its {parts}")
