"""Find the stores in a folder, and decide in which order they are cleaned."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..model.errors import Unreadable, describe
from ..stores.base import SIDE_FILE, CannotClean, Store
from ..stores.sqlite.store import SQLiteStore
from ..stores.table import stores_marked_by

PLANNED, CLEANED, UNCHANGED, EXCLUDED = "planned", "cleaned", "unchanged", "excluded"


class Unit:
    """The stores that share files. They are cleaned together, or left unchanged together.

    That is a folder store with the stores in its own files, or all the stores in one file.
    """

    def __init__(self, stores: list[Store], top: Path) -> None:
        self.stores = stores
        self.path = stores[0].root.relative_to(top).as_posix()
        self.state = PLANNED
        self.notes: list[str] = []
        self.memory = 0  # in bytes: the most that one of its steps took

    @property
    def libraries(self) -> list[Store]:
        return [store for store in self.stores if type(store) is not SQLiteStore]

    @property
    def store(self) -> str:
        """SQLite is named only where it is nothing more."""
        return ", ".join(dict.fromkeys(store.name for store in self.libraries or self.stores))

    def owns(self, path: Path) -> bool:
        first = self.stores[0]
        return path.is_relative_to(first.root if first.landmarks else first.root.parent) and first.owns(path)

    def refuse(self, reason: str) -> None:
        self.state, self.notes = UNCHANGED, [reason]

    def check(self) -> None:
        """Say what its remedy will do, or refuse what shows without opening a store."""
        self.notes = list(
            dict.fromkeys(store.cost or SQLiteStore.cost for store in self.libraries or self.stores)
        )
        try:
            for store in self.stores:
                store.check_cleanable()
        except (CannotClean, OSError, Unreadable) as error:
            self.refuse(str(error) if isinstance(error, CannotClean) else describe(error))


def stores_in(files: Iterable[Path], top: Path) -> list[Store]:
    found: dict[tuple[str, Path], Store] = {}
    for file in files:
        try:
            for store in stores_marked_by(str(file)):
                found.setdefault((store.name, store.root), store)
        except Unreadable:  # SQLite itself may yet read it, after rolling a journal back
            found.setdefault((SQLiteStore.name, file), SQLiteStore(file))
    return [store for store in found.values() if store.root.is_relative_to(top)]


def units_in(files: Iterable[Path], top: Path) -> list[Unit]:
    """Folders come before what lies in them. In one file, SQLite itself comes last."""
    by_root: dict[Path, list[Unit]] = defaultdict(list)
    for store in sorted(stores_in(files, top), key=lambda store: store.root):
        around = (unit for root in (store.root, *store.root.parents) for unit in by_root.get(root, ()))
        if not store.landmarks and (owner := next((unit for unit in around if unit.owns(store.root)), None)):
            # A database gets SQLite's remedy as well. Any other file is for its owner to rewrite or remove.
            owner.stores += [store] if store.tables or isinstance(store, SQLiteStore) else []
        else:
            by_root[store.root].append(Unit([store], top))
    return [unit for units in by_root.values() for unit in units]


def owned_files(units: Sequence[Unit], paths: Iterable[Path]) -> dict[Unit, list[Path]]:
    """For each unit, those of the paths that it owns."""
    near, owned = defaultdict(list), {unit: list[Path]() for unit in units}
    for unit in units:
        near[unit.stores[0].root].append(unit)
    for path in paths:
        for root in {path, *path.parents, Path(re.sub(SIDE_FILE, "", str(path)))}:
            for unit in near.get(root, ()):
                if unit.owns(path):
                    owned[unit].append(path)
    return owned
