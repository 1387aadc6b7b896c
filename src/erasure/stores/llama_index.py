"""LlamaIndex's persisted docstore.

A node that no index beside it holds was deleted, or is live for a keyword retriever or an index that is
kept elsewhere. The files cannot say which, so the census counts them all, and `clean` takes only those of
a named document that went into an index.
"""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ..formats.binary import HEAD, file_bytes, member_of, parse_json
from ..match.sieve import compiled
from .backend import Backend, Record
from .base import Cause, Cleaning, Count, Remedy, Store, read_json, store_files
from .faiss import FaissIndex

NODES, NODE_HASHES, DOCUMENTS = "docstore/data", "docstore/metadata", "docstore/ref_doc_info"
SOURCE_DOCUMENT = "1"  # a kind of relationship
LISTING_INDEXES = ("vector_store", "list", "keyword_table")  # those that name each of their nodes
LOCAL_VECTORS = ("default__vector_store.json", "vector_store.json")


class LlamaIndex(Backend):
    name, package, module, compaction = "llama-index", "llama-index-core", "llama_index.core", ""
    slow = True
    since = "0.2"

    def open(self) -> None:
        from llama_index.core import MockEmbedding, StorageContext, VectorStoreIndex, load_index_from_storage

        # Each record brings its vector and is one node, so nothing is embedded and no tokenizer is loaded.
        how = {"embed_model": MockEmbedding(embed_dim=self.dimensions), "transformations": [self.as_nodes]}
        if (self.directory / "docstore.json").exists():
            storage = StorageContext.from_defaults(persist_dir=str(self.directory))
            self.index = load_index_from_storage(storage, **how)
        else:
            self.index = VectorStoreIndex([], **how)

    @staticmethod
    def as_nodes(documents: Sequence[Any], **_: Any) -> list[Any]:
        from llama_index.core.node_parser.node_utils import build_nodes_from_splits

        return [node for document in documents for node in build_nodes_from_splits([document.text], document)]

    def each(self, action: Callable[[Any], Any], records: Sequence[Record]) -> None:
        from llama_index.core import Document

        for r in records:
            action(Document(id_=r.id, text=r.text, embedding=r.vector, metadata=r.metadata))
        self.index.storage_context.persist(str(self.directory))

    def write(self, records: Sequence[Record]) -> None:
        self.each(self.index.insert, records)

    def overwrite(self, records: Sequence[Record]) -> None:
        self.each(self.index.update_ref_doc, records)

    def delete(self, records: Sequence[Record]) -> None:
        self.each(lambda document: self.index.delete_ref_doc(document.id_), records)

    def ask(self, records: Sequence[Record]) -> dict[str, Any]:
        from llama_index.core import QueryBundle

        everything = self.index.as_retriever(similarity_top_k=10_000)
        found = everything.retrieve(QueryBundle("", embedding=records[0].vector))
        stored = self.index.docstore.docs.values()
        return {"query": [hit.text for hit in found], "docstore": [node.text for node in stored]}


def strings_in(value: Any) -> Iterator[str]:
    """Every key and text, however deep."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, (dict, list, tuple)):
        for item in value.items() if isinstance(value, dict) else value:
            yield from strings_in(item)


def is_faiss(path: Path) -> bool:
    return bool(compiled(FaissIndex.head).match(file_bytes(path, 0, HEAD)))


def once_indexed(store: dict[str, Any], document: str, held: set[str], vouched: bool) -> list[str]:
    """A document's nodes, oldest first, up to the last that went into an index. Later ones may be live.

    An index notes the hash of each document that it takes, and a node names the hash of its source.
    One that was built from nodes notes nothing, so there the user has to vouch for it.
    """
    ids = [id for id in store[DOCUMENTS][document]["node_ids"] if id in store[NODES]]
    hashes = {id: store.get(NODE_HASHES, {}).get(id, {}).get("doc_hash") for id in (document, *ids)}
    nodes = [store[NODES][id]["__data__"] for id in ids]
    sources = [node.get("relationships", {}).get(SOURCE_DOCUMENT, {}).get("hash") for node in nodes]
    indexed = {hashes[document]} if hashes[document] else set(sources) if vouched else set()
    pieces = {(hashes[id], node.get("start_char_idx")) for id, node in zip(ids, nodes)}
    if len(indexed) > 1 or len(pieces) < len(ids):  # it was added twice, and either may be live
        indexed = set()
    marks = (n for n, (id, source) in enumerate(zip(ids, sources), 1) if id in held or source in indexed)
    return ids[: max(marks, default=0)]


class LlamaDocstore(Store):
    name, backends, head, shows_live = "llama-index", (LlamaIndex,), rb'\{\s*"docstore/', False
    cost = "keeps every node but those that no index holds, of the documents that --user names"
    causes = (
        Cause(
            "llama-index.docstore",
            "by default delete_ref_doc() leaves the nodes in the docstore",
            Remedy(
                "give PATH:ID for each document that you deleted; in future, pass delete_from_docstore=True",
                by_clean=True,
                needs_user=True,
            ),
            "run-llama/llama_index#1345",
            also_live=True,
        ),
    )

    def held(self) -> set[str] | None:
        """Every id that an index beside the docstore names. None where no index lists its nodes there."""
        path = self.root.with_name("index_store.json")
        rows = read_json(path).get("index_store/data", {}).values() if path.is_file() else ()
        indexes = [parse_json(member_of(row, "__data__", str)) for row in rows]
        files = store_files(self.root.parent, "*vector_store.json")  # FAISS's binary index is named so too
        vectors = [read_json(path) for path in files if not is_faiss(path)]
        is_local = any(self.root.with_name(name).exists() for name in LOCAL_VECTORS)
        if not indexes or not is_local or any(row["__type__"] not in LISTING_INDEXES for row in rows):
            return None
        return set(strings_in([indexes, vectors]))

    def unheld(self, store: dict[str, Any]) -> dict[str, list[str]]:
        """Document -> those of its nodes that no index holds, and that no live node leads to."""
        held, nodes = self.held(), store.get(NODES, {})
        if held is None:
            return {}
        documents = {id: member_of(info, "node_ids", list) for id, info in store.get(DOCUMENTS, {}).items()}
        loose = {node for ids in documents.values() for node in ids if node in nodes} - held
        reached = nodes.keys() - loose
        while reached:
            fields = (nodes[id]["__data__"] for id in reached)
            links = [(node.get("relationships"), node.get("index_id")) for node in fields]
            reached = loose.intersection(strings_in(links))
            loose -= reached
        return {id: own for id, ids in documents.items() if (own := [n for n in ids if n in loose])}

    def census(self) -> Iterator[Count]:
        number = sum(map(len, self.unheld(read_json(self.root)).values()))
        yield Count("", "LlamaIndex nodes that no index holds", number, "llama-index.docstore")

    def user_ids(self) -> Iterable[str]:
        return list(read_json(self.root).get(DOCUMENTS, ()))

    def without_residue(self, job: Cleaning) -> dict[str, Any]:
        store, held, users = read_json(self.root), self.held() or set(), job.users_of(self.root)
        for document, loose in self.unheld(store).items():
            if named := [user for user in users if user.id == document]:
                vouched = any(user.names_store for user in named)
                going = set(loose).intersection(once_indexed(store, document, held, vouched))
                info = store[DOCUMENTS][document]  # it stays if the id was inserted again
                info["node_ids"] = [node for node in info["node_ids"] if node not in going]
                if not info["node_ids"] and document not in store[NODES]:
                    going.add(document)
                for part, id in itertools.product((NODES, NODE_HASHES, DOCUMENTS), going):
                    store.get(part, {}).pop(id, None)
        return dict(store)

    def survivors(self, job: Cleaning) -> Iterator[tuple[str, Any]]:
        """All that is not a named document's is listed as it stands, and so is what the indexes hold."""
        store, named = read_json(self.root), {user.id for user in job.users_of(self.root)}
        nodes = store.get(NODES, {})
        yield from (("indexed nodes", nodes[id]) for id in self.held() or () if id in nodes)
        for part, items in store.items():
            for id, item in items.items():
                if id not in named and store.get(NODE_HASHES, {}).get(id, {}).get("ref_doc_id") not in named:
                    yield part, (id, item)
        yield from (("nodes that stay", node) for node in self.without_residue(job).get(NODES, {}).items())

    def clean(self, job: Cleaning) -> Iterator[str]:
        before, store = read_json(self.root), self.without_residue(job)
        if store != before:
            self.root.write_text(json.dumps(store), "utf-8")
            yield f"nodes removed: {len(before[NODES]) - len(store[NODES]):,}"
        kept = self.unheld(store)
        if number := sum(map(len, kept.values())):
            yield f"nodes kept, as a retriever or an index elsewhere may use them: {number:,}"
        if any(user.id in kept for user in job.users_of(self.root)):
            yield (
                "the files do not show that all of a named document was deleted. If it was, give --user "
                "PATH:ID; if that keeps it too, call delete_ref_doc() with delete_from_docstore=True"
            )
