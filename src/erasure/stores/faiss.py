"""A FAISS index file. The layout is that of faiss/impl/index_write.cpp."""

from __future__ import annotations

import json
import struct
from collections.abc import Iterator, Sequence
from typing import Any

from ..formats.binary import open_file, pieces_of, read_at, unpack
from ..model.errors import Unreadable
from .backend import Backend, Record, one_of
from .base import BY_CLEAN, CannotClean, Cause, Cleaning, Count, Store, check_library, read_json

FAISS_KINDS = {"flat": "IDMap2,Flat", "ivf": "IVF1,Flat", "hnsw": "IDMap2,HNSW16"}
FAISS_HEADER = struct.Struct("<4siq")  # the kind of index, dimensions, vectors
NO_ID = -1  # FAISS's own mark for "no result", which applications give to what they cannot remove


class Faiss(Backend):
    """FAISS holds only vectors, so the texts go into a file beside it, as in the frameworks that use it."""

    name, package, module, compaction = "faiss", "faiss-cpu", "faiss", ""
    settings = {"index": one_of(*FAISS_KINDS)}
    since = "0.2"

    def open(self) -> None:
        import faiss
        import numpy

        self.faiss, self.array = faiss, numpy.array
        self.path, self.texts_path = self.directory / "index.faiss", self.directory / "texts.json"
        if self.path.exists():
            self.index = faiss.read_index(str(self.path))
            self.texts = read_json(self.texts_path)
        else:
            self.index = faiss.index_factory(self.dimensions, FAISS_KINDS[self.options.get("index", "flat")])
            self.texts = {}
            self.index.train(numpy.zeros((1, self.dimensions), "float32"))
        if self.options.get("index") == "hnsw":
            self.notes.append("HNSW cannot delete, so the targets' ids were set to -1, as applications do")

    def numbers(self, records: Sequence[Record]) -> Any:
        return self.array([int(record.id[-12:], 16) for record in records], "int64")

    def save(self) -> None:
        self.faiss.write_index(self.index, str(self.path))
        self.texts_path.write_text(json.dumps(self.texts))

    def write(self, records: Sequence[Record]) -> None:
        self.index.add_with_ids(self.array([r.vector for r in records], "float32"), self.numbers(records))
        self.texts.update((str(n), [r.text, r.metadata]) for n, r in zip(self.numbers(records), records))
        self.save()

    def delete(self, records: Sequence[Record]) -> None:
        numbers = self.numbers(records)
        if self.options.get("index") == "hnsw":  # remove_ids() raises
            ids = [NO_ID if id in numbers else id for id in self.faiss.vector_to_array(self.index.id_map)]
            self.faiss.copy_array_to_vector(self.array(ids, "int64"), self.index.id_map)
        else:
            self.index.remove_ids(numbers)
        for number in numbers:
            del self.texts[str(number)]
        self.save()

    def ask(self, records: Sequence[Record]) -> dict[str, Any]:
        _, nearest = self.index.search(self.array([record.vector for record in records], "float32"), 10)
        return {"query": [r.text for r, id, ids in zip(records, self.numbers(records), nearest) if id in ids]}


class FaissIndex(Store):
    name, backends, shows_live = "faiss", (Faiss,), False
    head = rb"I[A-Za-z][A-Za-z0-9]{2}.{12}(?:\0\0\x10\0{5}){2}[\0\1]"
    cost = "where vectors have lost their id, builds the index again; the order of near ties may change"
    causes = (
        Cause("faiss.hnsw", "by design an HNSW index cannot remove a vector", BY_CLEAN, also_live=True),
    )

    def ownerless(self) -> int:
        """An index that maps ids ends in them."""
        with open_file(self.root) as file:
            kind, _, count = unpack(FAISS_HEADER.format, file.read(FAISS_HEADER.size))
            if kind not in (b"IxMp", b"IxM2"):
                return 0
            start = file.seek(0, 2) - 8 * count
            if start < 8 or read_at(file, start - 8, 8) != struct.pack("<q", count):
                raise Unreadable("it is cut off")
            return sum(memoryview(piece).cast("q").tolist().count(NO_ID) for piece in pieces_of(file, start))

    def census(self) -> Iterator[Count]:
        yield Count("", "FAISS vectors whose id is -1", self.ownerless(), "faiss.hnsw", "vector")

    def check_cleanable(self) -> None:
        if self.ownerless():
            check_library(Faiss)

    def opened(self) -> tuple[Any, Any, Any]:
        """The index, the one inside it, and its ids."""
        import faiss

        index = faiss.read_index(str(self.root))
        inner = faiss.downcast_index(index.index)
        if not isinstance(inner, (faiss.IndexHNSWFlat, faiss.IndexFlat)):
            raise CannotClean("only a flat or HNSW index can be built again without changing its vectors")
        return index, inner, faiss.vector_to_array(index.id_map)

    def survivors(self, job: Cleaning) -> Iterator[tuple[str, Any]]:
        if not (job.work / "rebuilt").exists() and not self.ownerless():
            with open_file(self.root) as file:
                yield from (("bytes", piece) for piece in enumerate(pieces_of(file)))
            return
        index, inner, ids = self.opened()
        graph = getattr(inner, "hnsw", None)
        effort = graph and (graph.efSearch, graph.efConstruction, graph.nb_neighbors(0))
        yield "settings", (type(index), type(inner), index.d, index.metric_type, index.metric_arg, effort)
        for position, id in enumerate(ids):
            if id != NO_ID:
                yield "vectors", (id, inner.reconstruct(position).tobytes())

    def clean(self, job: Cleaning) -> None:
        if not self.ownerless():
            return
        import faiss

        index, inner, ids = self.opened()
        vectors = inner.reconstruct_n(0, inner.ntotal)[ids != NO_ID]
        index.reset()
        index.add_with_ids(vectors, ids[ids != NO_ID])
        faiss.write_index(index, str(self.root))
        (job.work / "rebuilt").touch()
