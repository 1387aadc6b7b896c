"""The index files of hnswlib and USearch. Both mark a vector as deleted, and keep it to route searches.

The layouts are those of hnswlib's hnswalg.h, and of USearch's index.hpp and index_dense.hpp.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

from ..formats.binary import Layout, open_file, pieces_of, read_at, unpack
from ..model.errors import Unreadable
from .base import BY_CLEAN, Cause, Cleaning, Count, Store

HNSWLIB_HEADER = Layout("<16xQQQQ48x", "elements size label_offset vector_offset")
USEARCH_HEADER = Layout("<15xBB8xQ31x8xQQ16x", "key_type slot_type deleted upper_links base_links")
USEARCH_FREE_KEYS = {14: 2**64 - 1, 20: 2**63 - 1}  # by the type of the keys: unsigned, signed
USEARCH_32_BIT_SLOTS = 15


class Graph(NamedTuple):
    """Where an index file has each node."""

    vectors: range  # the offset of each node's vector
    width: int  # of a vector, in bytes
    links: Sequence[int]  # the offset of each node's neighbours: a count and each one, in four bytes
    deleted: set[int]

    def vector(self, file: IO[bytes], node: int) -> bytes:
        return read_at(file, self.vectors[node], self.width)

    def live_nodes(self) -> Iterator[int]:
        return (node for node in range(len(self.vectors)) if node not in self.deleted)

    def stand_ins(self, file: IO[bytes]) -> dict[int, int]:
        """For each deleted node that has a path to one, a live node at the end of the shortest."""
        waiting, found = {node: self.neighbours(file, node) for node in self.deleted}, dict[int, int]()
        while reached := {
            node: found.get(other, other)
            for node, others in waiting.items()
            for other in others
            if other not in waiting
        }:
            found |= reached
            waiting = {node: others for node, others in waiting.items() if node not in reached}
        return found

    def neighbours(self, file: IO[bytes], node: int) -> list[int]:
        (count,) = struct.unpack("<H2x", read_at(file, self.links[node], 4))
        return list(struct.unpack(f"<{count}I", file.read(4 * count)))


def marked_elements(file: IO[bytes], offsets: range) -> set[int]:
    """hnswlib's deleted elements, which is how Chroma keeps them too. The mark follows the count of links."""
    return {node for node, at in enumerate(offsets) if unpack("B", read_at(file, at + 2, 1))[0] & 1}


class GraphIndex(Store):
    """It is not built again: hnswlib's file does not say which distance it was built for."""

    shows_live = False
    cost = "writes a live neighbour's vector over each deleted one; the graph and all other bytes stay"

    def graph(self, file: IO[bytes]) -> Graph:
        raise NotImplementedError

    def census(self) -> Iterator[Count]:
        """A deleted vector that is a copy of a live one, or zeros, tells nothing."""
        with open_file(self.root) as file:
            graph = self.graph(file)
            left = {hash(graph.vector(file, node)) for node in graph.deleted} - {hash(bytes(graph.width))}
            if left:
                left.difference_update(hash(graph.vector(file, node)) for node in graph.live_nodes())
        yield Count("", f"deleted {self.name} vectors", len(left), self.causes[0].id, "vector")

    def survivors(self, job: Cleaning) -> Iterator[tuple[str, Any]]:
        with open_file(self.root) as file:
            graph, start = self.graph(file), 0
            for end in [*sorted(graph.vectors[node] for node in graph.deleted), file.seek(0, 2)]:
                yield from (("bytes", (start, piece)) for piece in enumerate(pieces_of(file, start, end)))
                start = end + graph.width

    def clean(self, job: Cleaning) -> None:
        """Zeros in its place would lead searches away from the node, and so from those behind it."""
        with open(self.root, "r+b") as file:
            graph = self.graph(file)
            stand_ins = graph.stand_ins(file)
            for node in graph.deleted:
                vector = graph.vector(file, stand_ins[node]) if node in stand_ins else bytes(graph.width)
                file.seek(graph.vectors[node])
                file.write(vector)


class HnswlibIndex(GraphIndex):
    name = "hnswlib"
    # It has no magic: an offset of 0, five sizes, the entry point, M, 2M, M again, and 1 / ln(M).
    head = rb"\0{8}(?:.{4}\0{4}){2}(?:.{3}\0{5}){3}.{8}(..\0{6})..\0{6}\1.{7}\?"
    causes = (
        Cause(
            "hnswlib.marked",
            "by design mark_deleted() keeps the vector",
            BY_CLEAN,
            "nmslib/hnswlib#136",
            also_live=True,
        ),
    )

    def graph(self, file: IO[bytes]) -> Graph:
        header, start = HNSWLIB_HEADER.at(file, 0), HNSWLIB_HEADER.size
        end = start + header.elements * header.size
        if end > file.seek(0, 2) or not 0 < header.vector_offset < header.label_offset < header.size:
            raise Unreadable("it is damaged or cut off")
        links, vectors = (range(start + offset, end, header.size) for offset in (0, header.vector_offset))
        return Graph(vectors, header.label_offset - header.vector_offset, links, marked_elements(file, links))


def usearch_vectors(file: IO[bytes]) -> range:
    """The offset of each. Their number and width come first, in 32 or 64 bits, and the magic follows them."""
    for codes in ("<II", "<QQ"):
        sizes = Layout(codes, "rows width")
        rows, width = sizes.at(file, 0)
        end = sizes.size + rows * width
        if width and end < file.seek(0, 2) and read_at(file, end, 7) == b"usearch":
            return range(sizes.size, end, width)
    return range(0)


class UsearchIndex(GraphIndex):
    name = "usearch"
    head = rb"(?!\0{4})....(?:\0{4})?(?!\0{3})..[\0-\x0f]\0"  # some rows, of under 1 MiB each
    causes = (
        Cause(
            "usearch.removed",
            "by design remove() keeps the vector until an add takes its slot",
            BY_CLEAN,
            "unum-cloud/USearch#726",
            also_live=True,
        ),
    )

    @classmethod
    def is_file(cls, path: Path) -> bool:
        with open_file(path) as file:
            return bool(usearch_vectors(file))

    def graph(self, file: IO[bytes]) -> Graph:
        """After the header come each node's level, and then each node: its key, its level and its links."""
        vectors = usearch_vectors(file)
        header = USEARCH_HEADER.at(file, vectors.stop)
        if header.key_type not in USEARCH_FREE_KEYS or header.slot_type != USEARCH_32_BIT_SLOTS:
            raise Unreadable("it has a layout that is not known")
        levels = unpack(f"<{len(vectors)}H", file.read(2 * len(vectors)))
        sizes = (14 + 4 * header.base_links + level * (4 + 4 * header.upper_links) for level in levels)
        *nodes, end = itertools.accumulate(sizes, initial=file.tell())
        if end > file.seek(0, 2):
            raise Unreadable("it is damaged or cut off")
        free = struct.pack("<Q", USEARCH_FREE_KEYS[header.key_type])
        deleted = {node for node, at in enumerate(nodes) if read_at(file, at, 8) == free}
        if len(deleted) != header.deleted:
            raise Unreadable("its header and its keys disagree on how many vectors were removed")
        return Graph(vectors, vectors.step, [at + 10 for at in nodes], deleted)
