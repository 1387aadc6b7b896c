"""mem0's FAISS store: for each collection a flat index, and a docstore in JSON or, in mem0 1, a pickle."""

from __future__ import annotations

import json
import marshal
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...formats.binary import expect, file_bytes, member_of, open_file, read_at, unpack
from ...formats.pickles import plain_unpickle
from ...match.sieve import compiled
from ...model.errors import Unreadable, library_errors
from ..base import BY_CLEAN, CannotClean, Cause, Cleaning, Count, Remedy, Store, read_json
from .history import NEEDS_HISTORY
from .rules import ENTITIES, unnamed_entities

FLAT_HEADER = struct.Struct("<4siq21sq")  # the kind of index, dimensions, vectors, the metric, floats
DOCSTORE_ENDS = rb'\{\s*"docstore":.*|\x80.\x95.{8}\}.*\x86\x94\.'  # the pickle is a pair of dicts


def is_docstore(path: Path) -> bool:
    if not path.is_file():
        return False
    with open_file(path) as file:
        ends = file.read(32) + read_at(file, max(0, file.seek(0, 2) - 3), 3)
    return bool(compiled(DOCSTORE_ENDS).fullmatch(ends))


def read_docstore(path: Path) -> tuple[dict[str, Any], dict[int, str]]:
    """Id -> payload, and position in the index -> id."""
    if path.suffix == ".json":
        stored = read_json(path)
        payloads, ids = member_of(stored, "docstore", dict), member_of(stored, "index_to_id", dict)
    else:
        payloads, ids = (expect(part, dict) for part in expect(plain_unpickle(file_bytes(path)), tuple))
    if not all(isinstance(payload, dict) for payload in payloads.values()):
        raise Unreadable("the docstore of a FAISS index is not as mem0 writes it")
    with library_errors(ValueError):
        return payloads, {int(position): id for position, id in ids.items()}


class FaissCollection:
    """What is live in one collection, and what is left of the rest."""

    def __init__(self, docstore: Path) -> None:
        self.docstore, self.index, self.pickle = docstore, *map(docstore.with_suffix, (".faiss", ".pkl"))
        payloads, ids = read_docstore(docstore)
        memories, dead = docstore.with_stem(docstore.stem.removesuffix(ENTITIES)), set()
        if memories != docstore and is_docstore(memories):
            dead = unnamed_entities(payloads.items(), read_docstore(memories)[0].items())
        self.payloads = {id: payload for id, payload in payloads.items() if id not in dead}
        self.ids = {position: ids[position] for position in sorted(ids) if ids[position] not in dead}
        old = read_docstore(self.pickle)[0] if self.pickle != docstore and is_docstore(self.pickle) else {}
        self.outdated = sum(self.payloads.get(id) != payload for id, payload in old.items())
        with open_file(self.index) as file:
            self.header = kind, width, count, _, _ = unpack(FLAT_HEADER.format, file.read(FLAT_HEADER.size))
            if kind not in (b"IxF2", b"IxFI") or file.seek(0, 2) != FLAT_HEADER.size + 4 * width * count:
                raise Unreadable("a FAISS index is cut off, or is not the flat one that mem0 writes")
        self.ownerless = count - len(self.ids)
        # After a delete, mem0 1 maps each new memory to an earlier position, so never to the last.
        self.is_in_step = not ids or max(ids) == count - 1

    def vectors(self) -> Iterator[bytes]:
        size = 4 * self.header[1]
        with open_file(self.index) as file:
            yield from (read_at(file, FLAT_HEADER.size + size * position, size) for position in self.ids)

    def rewrite(self, new: Path) -> None:
        import pickle

        (kind, width, _, metric, _), ids = self.header, dict(enumerate(self.ids.values()))
        with open(new, "wb") as file:
            file.write(FLAT_HEADER.pack(kind, width, len(ids), metric, width * len(ids)))
            file.writelines(self.vectors())
        new.replace(self.index)
        if self.docstore == self.pickle:
            marshal.dumps(self.payloads)  # raises on an object of a class, which was not really read
            self.docstore.write_bytes(pickle.dumps((self.payloads, ids), 4))
        else:
            self.docstore.write_text(json.dumps({"docstore": self.payloads, "index_to_id": ids}, indent=2))


class Mem0Faiss(Store):
    name, landmarks, shows_live = "mem0-faiss", ("*.faiss",), False
    cost = "drops the vectors and entities that no memory has, and a .pkl that a .json has replaced"
    causes = (
        Cause(
            "mem0.faiss",
            "mem0 1 leaves a deleted memory's vector in FAISS, and after a restart mem0 2 its entities",
            Remedy("if clean refuses the index, add the live memories to a new store", by_clean=True),
            file=rf"\.faiss|{ENTITIES}\.json",
            also_live=True,
        ),
        Cause("mem0.pickle", "mem0 keeps the .pkl that it migrated", BY_CLEAN, file=r"\.pkl", also_live=True),
    )

    @classmethod
    def is_at(cls, folder: Path) -> bool:
        return any(cls(folder).docstores())

    def docstores(self) -> Iterator[Path]:
        for index in self.root.glob(self.landmarks[0]):
            yield from list(filter(is_docstore, map(index.with_suffix, (".json", ".pkl"))))[:1]

    def owns(self, path: Path) -> bool:
        is_beside = path.parent == self.root and path.suffix in (".faiss", ".json", ".pkl")
        return is_beside and any(path.stem == docstore.stem for docstore in self.docstores())

    def census(self) -> Iterator[Count]:
        for part in map(FaissCollection, self.docstores()):
            yield Count(part.index.name, "vectors of no mem0 memory", part.ownerless, "mem0.faiss", "vector")
            yield Count(part.pickle.name, "outdated mem0 memories", part.outdated, "mem0.pickle")
            yield NEEDS_HISTORY._replace(file=part.docstore.name)

    def check_cleanable(self) -> None:
        if not all(part.is_in_step for part in map(FaissCollection, self.docstores())):
            raise CannotClean("mem0 1 may have given a deleted memory's vector to a later one")

    def survivors(self, job: Cleaning) -> Iterator[tuple[str, Any]]:
        for part in map(FaissCollection, self.docstores()):
            yield from ((part.docstore.name, item) for item in enumerate(part.payloads.items()))
            yield from ((part.index.name, item) for item in zip(part.ids.values(), part.vectors()))

    def clean(self, job: Cleaning) -> None:
        for part in map(FaissCollection, self.docstores()):
            if part.ownerless:
                part.rewrite(job.work / "index")
            if part.outdated:
                part.pickle.unlink()
