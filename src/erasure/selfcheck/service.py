"""The child's side of a backend."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

from ..model.errors import Unreadable
from ..stores.app.backend import App
from ..stores.backend import WAYS, Backend, LooseEnds, Missing, Record
from ..stores.server import Server
from ..stores.table import BACKENDS


class Loaded(NamedTuple):
    """What importing a backend showed."""

    version: str | None = None
    ways: Sequence[str] = ()
    missing: str = ""  # what has to be installed first


class Opened(NamedTuple):
    """What opening a store showed."""

    compaction: str
    has_vectors: bool | None
    dimensions: int
    notes: list[str]


class BackendService:
    """Drives one backend inside a child."""

    backend: type[Backend]
    store: Backend

    def load(self, name: str, app: Path | None) -> Loaded:
        self.backend = App if app else BACKENDS[name]
        if app:
            App.path = app
        try:
            self.backend.load()
            return Loaded(self.backend.version(), self.backend.ways())
        except Missing as error:
            return Loaded(missing=str(error))

    def open(self, directory: Path, options: dict[str, Any], ids: dict[str, str]) -> Opened:
        self.store = store = self.backend(directory, options)
        store.ids.update(ids)
        return Opened(store.compaction, store.has_vectors, store.dimensions, store.notes)

    def write(self, records: list[Record]) -> dict[str, list[float]] | None:
        return self.store.write(records)

    def mature(self) -> None:
        self.store.mature()

    def loose_ends(self) -> LooseEnds:
        return self.store.loose_ends()

    def keys(self, records: list[Record]) -> dict[str, str]:
        return self.store.keys(records)

    def delete(self, way: str, what: Any) -> None:
        getattr(self.store, WAYS[way])(what)

    def read(self, records: Sequence[Record]) -> dict[str, list[str]]:
        """Surface -> the ids of the records whose text it returns."""
        answers = {}
        for surface, answer in self.store.ask(records).items():
            words = set(re.findall("[a-z0-9]+", repr(answer)))
            answers[surface] = [record.id for record in records if record.marker in words]
        return answers

    def compact(self) -> None:
        if self.store.compact() is False:
            raise Unreadable("it reported that it did not run")

    def close(self) -> dict[str, str]:
        self.store.close()
        return self.store.ids

    def purge(self) -> str:
        return cast(Server, self.store).purge()
