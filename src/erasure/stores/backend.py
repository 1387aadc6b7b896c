"""What the self-check needs of a library.

Backends run in child processes only, and import their library where they use it.
"""

from __future__ import annotations

import functools
import gc
import importlib
import os
import re
import struct
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar, NamedTuple

from ..model.errors import StepFailed

KEPT, DROPPED = "memories", "dropped"  # collection names
WAYS = {"id": "delete", "subject": "delete_subject", "drop": "drop", "overwrite": "overwrite"}
OUR_VACUUM = "our VACUUM, which the library never runs"
SEARCHES = 9  # records that are also asked for by similarity; all are asked for by id


class Record(SimpleNamespace):
    id: str
    subject: str
    text: str
    vector: list[float]
    collection: str  # matters only to `--delete drop`
    aged = False

    @property
    def metadata(self) -> dict[str, Any]:
        """In the aged scenario the marker is there too, alone and in a list."""
        return {"note": self.marker, "tags": [self.marker, "visit"]} if self.aged else {}

    @property
    def marker(self) -> str:
        return self.text.split()[1]


class LooseEnds(NamedTuple):
    """What an application has done so far besides filling its folder."""

    files: Sequence[str] = ()  # that it opened for writing elsewhere
    unsettled: str = ""  # why it may still write


class Missing(Exception):
    """An engine that a backend needs is not installed. The message says what to install."""


def switch(text: str) -> bool:
    return bool(("off", "on").index(text.lower()))


def number_in(kind: Callable[[str], float], low: float, high: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        if not low <= kind(text) <= high:
            raise ValueError(text)
        return kind(text)

    parse.__name__ = f"a number from {low} to {high}"
    return parse


def one_of(*words: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        return words[words.index(text.lower())]

    parse.__name__ = f"one of {', '.join(words)}"
    return parse


def release_numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall("[0-9]+", version)]


def ids_of(records: Sequence[Record]) -> list[str]:
    return [record.id for record in records]


def by_collection(records: Sequence[Record]) -> Iterable[tuple[str, list[Record]]]:
    names = dict.fromkeys(record.collection for record in records)
    return [(name, [record for record in records if record.collection == name]) for name in names]


def float32(vector: Sequence[float]) -> bytes:
    return struct.pack(f"<{len(vector)}f", *vector)


def sql_list(texts: Iterable[str]) -> str:
    """Ids, subjects and texts are our own, and have no quotes."""
    return "({})".format(", ".join(f"'{text}'" for text in texts))


def vacuum(folder: Path) -> None:
    import sqlite3

    for path in sorted(path for path in folder.rglob("*") if path.suffix in (".db", ".sqlite", ".sqlite3")):
        with closing(sqlite3.connect(path)) as db:
            db.execute("VACUUM")


class Backend:
    """One store. Each way to delete is a method named in WAYS; a store may lack all but `delete`."""

    name: ClassVar[str]
    package: ClassVar[str] = ""  # what pip installs
    module: ClassVar[str] = "sqlite3"
    oldest: ClassVar[str] = "0"  # the first version of the package that this class can drive
    since: ClassVar[str] = "0.1"  # the first release of this tool that has it; an older baseline lacks it
    filler: ClassVar[int] = 200
    needs_readers: ClassVar[bool] = False  # whether its files are read with optional libraries too
    slow: ClassVar[bool] = False  # to import or to fill, so it is started first
    settings: ClassVar[dict[str, Callable[[str], Any]]] = {}  # what --set reaches
    compaction = OUR_VACUUM
    has_vectors: bool | None = True  # None: unknown
    dimensions = 32

    def __init__(self, directory: Path, options: dict[str, Any]) -> None:
        self.directory, self.options = directory, options
        self.ids: dict[str, str] = {}  # our id -> the library's, where it makes its own
        self.notes: list[str] = []
        self.open()

    @classmethod
    def load(cls) -> None:
        if cls.is_too_old():
            raise StepFailed(f"too old: needs version {cls.oldest} or later")
        gc.disable()  # these imports make a million objects that stay, and it would visit them all
        importlib.import_module(cls.module)
        gc.freeze()
        gc.enable()

    @classmethod
    def is_too_old(cls) -> bool:
        version = cls.version() if cls.package else None
        return version is not None and release_numbers(version) < release_numbers(cls.oldest)

    @classmethod
    def version(cls) -> str | None:
        from importlib import metadata

        with suppress(metadata.PackageNotFoundError):
            return metadata.version(cls.package)
        return None

    @classmethod
    def ways(cls) -> list[str]:
        return [way for way, method in WAYS.items() if hasattr(cls, method)]

    @classmethod
    def install_hint(cls) -> str:
        return f"pip install {cls.package}"

    @classmethod
    def scratch_parent(cls) -> str | None:
        return None

    def open(self) -> None:
        """Create the store, or open the one that is there."""
        raise NotImplementedError

    def write(self, records: Sequence[Record]) -> dict[str, list[float]] | None:
        """A store that embeds for itself returns {id: the stored vector}."""
        raise NotImplementedError

    def delete(self, records: Sequence[Record]) -> None:
        raise NotImplementedError

    def mature(self) -> None:
        """In the aged scenario, after the write: build the indexes and entities that the library offers."""

    def ask(self, records: Sequence[Record]) -> dict[str, Any]:
        """What each surface of the API returns. The texts in it are what counts."""
        raise NotImplementedError

    def keys(self, records: Sequence[Record]) -> dict[str, str]:
        """For a store that erases by destroying a key: each record's key, as it is on disk."""
        return {}

    def compact(self) -> Any:
        """Returning False says that compaction did not run."""
        if self.compaction:
            vacuum(self.directory)

    def loose_ends(self) -> LooseEnds:
        return LooseEnds()

    def close(self) -> None:
        pass


@functools.cache
def event_loop() -> Any:
    import asyncio

    return asyncio.new_event_loop()


def finished(result: Any) -> Any:
    """The result of a call, awaited if need be: an async method that is not awaited never runs."""
    return event_loop().run_until_complete(result) if hasattr(result, "__await__") else result


def is_installed(backend: type[Backend]) -> bool:
    """Without importing it. A data folder of the same name is not an installation."""
    from importlib.machinery import PathFinder
    from importlib.util import find_spec

    top, *inner = backend.module.split(".")
    spec = find_spec(top)
    for name in inner:  # find_spec would import the parents
        folders = [os.path.join(p, name) for p in (spec and spec.submodule_search_locations) or ()]
        spec = PathFinder.find_spec(name, list(map(os.path.dirname, folders))) if folders else None
    return bool(spec and spec.origin)
