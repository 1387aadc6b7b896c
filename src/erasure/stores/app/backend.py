"""The user's own `Store` class as a backend."""

from __future__ import annotations

import functools
import gc
import io
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

from ..backend import WAYS, Backend, LooseEnds, Record, finished, ids_of
from .watch import FileWatch, ThreadWatch


class App(Backend):
    """The `Store` of an --app file, behind the same interface."""

    has_vectors = None
    needs_readers = True  # calibration cannot vouch for a format that it may use in any way
    path: ClassVar[Path]
    user_class: ClassVar[Any]
    files: ClassVar[FileWatch]
    threads: ClassVar[ThreadWatch]
    unsettled = ""

    @classmethod
    def load(cls) -> None:
        cls.files, cls.threads = FileWatch(), ThreadWatch()  # an import may open a log already
        sys.dont_write_bytecode = True
        sys.path.insert(0, str(cls.path.parent))
        module = sys.modules["erasure_selfcheck_app"] = ModuleType("erasure_selfcheck_app")
        module.__file__ = str(cls.path)
        exec(compile(cls.path.read_bytes(), cls.path, "exec"), vars(module))
        cls.user_class = getattr(module, "Store", None)
        if not all(hasattr(cls.user_class, method) for method in ("write", "delete")):
            raise TypeError("the file has to define a class Store with write() and delete()")

    @classmethod
    def version(cls) -> None:
        return None

    @classmethod
    def ways(cls) -> list[str]:
        return [way for way, method in WAYS.items() if hasattr(cls.user_class, method)]

    def open(self) -> None:
        self.store = self.user_class(self.directory)
        self.compaction = "compact()" if hasattr(self.store, "compact") else ""
        self.dimensions = getattr(self.store, "dimensions", self.dimensions)
        if not isinstance(self.dimensions, int) or not 8 <= self.dimensions <= 16384:
            raise ValueError("Store.dimensions has to be a whole number from 8 to 16384")
        self.settle = getattr(self.store, "settle", None)
        if self.settle is not None and not (isinstance(self.settle, (int, float)) and self.settle >= 0):
            raise ValueError("Store.settle has to be a number of seconds")
        if not hasattr(self.store, "read"):
            self.notes.append("the API was not asked: Store has no read()")

    def delete(self, records: Sequence[Record]) -> None:
        self.erase("delete", records)

    def erase(self, method: str, what: Any) -> None:
        self.threads.mark_delete()
        finished(getattr(self.store, method)(what))

    def __getattr__(self, method: str) -> Any:
        if method not in WAYS.values():
            raise AttributeError(method)
        return functools.partial(self.erase, method)

    def write(self, records: Sequence[Record]) -> Any:
        stored = finished(self.store.write(records))
        if not stored or not hasattr(stored, "items"):
            return None
        vectors = {str(id): list(map(float, vector)) for id, vector in stored.items()}
        if not vectors.keys() & set(ids_of(records)):
            raise ValueError("write() has to return None or {record.id: the stored vector}")
        return vectors

    def ask(self, records: Sequence[Record]) -> dict[str, Any]:
        if not hasattr(self.store, "read"):
            return {}
        return {"query": [record.text for record in records if finished(self.store.read(record))]}

    def mature(self) -> None:
        finished(getattr(self.store, "mature", lambda: None)())

    def loose_ends(self) -> LooseEnds:
        return LooseEnds(self.files.outside(self.directory), self.unsettled)

    def compact(self) -> Any:
        self.threads.settle(self.settle)  # a late write may need the store open
        return finished(self.store.compact()) if self.compaction else None

    def close(self) -> None:
        """Also does what a normal exit would, since a log that is flushed only then counts too."""
        import atexit

        finished(getattr(self.store, "close", lambda: None)())
        self.unsettled = self.threads.settle(self.settle)
        atexit._run_exitfuncs()
        for item in gc.get_objects():
            if issubclass(type(item), (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)):
                with suppress(ValueError):  # closed already
                    item.flush()
        self.store = None
        gc.collect()
