"""Decide which stores each id is meant for. Like a value, an id is never shown."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ..model.errors import UsageError
from ..model.patterns import PlacePattern
from ..stores.base import Store, UserId
from ..stores.llama_index import LlamaDocstore
from ..stores.mem0.store import Mem0Store
from ..stores.qdrant.local import QdrantLocalStore

MEM0_KINDS = (Mem0Store, QdrantLocalStore)


class UserChoice:
    """Two tenants may each have a user 1, and only one of them asked to be erased."""

    def __init__(self, source: Path, ids: Mapping[Store, set[str]], show: Callable[[str], str]) -> None:
        self.source, self.ids, self.show = source, ids, show
        self.chosen: list[UserId] = []
        self.notes: list[str] = []

    def holders(self, id: str, place: str = ".") -> list[Store]:
        within = (store for store in self.ids if store.root.is_relative_to(self.source / place))
        return [store for store in within if self.ids[store] & {id, id.strip()}]

    def path_of(self, store: Store) -> str:
        return store.root.relative_to(self.source).as_posix()

    def rivals(self, stores: Sequence[Store]) -> str:
        """The paths of those that are of one kind, if there are any."""
        by_kind = defaultdict(list)
        for store in stores:
            by_kind[store.name].append(self.show(self.path_of(store)))
        return ", ".join(path for paths in by_kind.values() if len(paths) > 1 for path in paths)

    def parsed(self, text: str) -> UserId:
        """PATH:ID, unless a store has all of it as an id."""
        place, colon, id = text.partition(":")
        if colon and place and id and (self.source / place).exists() and not self.holders(text):
            return UserId(id, os.path.normpath(place), names_store=True)
        return UserId(text)

    def add_option(self, number: int, text: str) -> None:
        user = self.parsed(text)
        stores = self.holders(user.id, user.place)
        if not user.names_store and (rivals := self.rivals(stores)):
            raise UsageError(
                f"several stores have the id of --user number {number}: {rivals}. "
                "Give it as --user PATH:ID, where PATH is the store that you mean, or its folder, in SOURCE"
            )
        if not stores:  # a mistyped id would leave that person's messages in silence
            self.notes.append(f"No store has the id of --user number {number}, so nothing goes for it.")
        self.chosen.append(user)

    def add_documents(self, id: str, place: PlacePattern) -> bool:
        """Where --remove names a docstore, an id of the request is a document's too. Says whether it was."""
        paths = [self.path_of(store) for store in self.holders(id) if isinstance(store, LlamaDocstore)]
        named = [UserId(id, path, names_store=True) for path in paths if place.covers(path, "", "")]
        self.chosen += named
        return bool(named)

    def add_requested(self, id: str) -> None:
        """An id of the request is a user's, and so no document's or session's."""
        stores = [store for store in self.holders(id) if isinstance(store, MEM0_KINDS)]
        if not (rivals := self.rivals(stores)):
            self.chosen += (UserId(id, self.path_of(store)) for store in stores)
        elif all(user.id != id for user in self.chosen):
            note = f"An id of the request is in several stores, so it needs --user PATH:ID: {rivals}"
            self.notes += [] if note in self.notes else [note]
