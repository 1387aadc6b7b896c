"""LlamaIndex's persisted docstore.

A node that no index beside it holds was deleted, or is live for a keyword retriever or an index that is
kept elsewhere. The files cannot say which, so the census counts them all and `clean` takes the named ones.
"""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from ..formats.binary import member_of, parse_json
from .backend import Backend, Record
from .base import Cause, Cleaning, Count, Remedy, Store, read_json

NODES, NODE_HASHES, DOCUMENTS = "docstore/data", "docstore/metadata", "docstore/ref_doc_info"
LISTING_INDEXES = ("vector_store", "list", "keyword_table")  # those that name each of their nodes
LOCAL_VECTORS = ("default__vector_store.json", "vector_store.json")


class LlamaIndex(Backend):
    name, package, module, compaction = "llama-index", "llama-index-core", "llama_index.core", ""
    slow = True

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

        for record in records:
            action(
                Document(id_=record.id, text=record.text, embedding=record.vector, metadata=record.metadata)
            )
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
        return {
            "query": [hit.text for hit in found],
            "docstore": [n.text for n in self.index.docstore.docs.values()],
        }


def strings_in(value: Any) -> Iterator[str]:
    """Every key and text, however deep."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, (dict, list, tuple)):
        for item in value.items() if isinstance(value, dict) else value:
            yield from strings_in(item)


class LlamaDocstore(Store):
    name, backends, head, shows_live = "llama-index", (LlamaIndex,), rb'\{\s*"docstore/', False
    cost = "keeps every node but those that no index holds, of the documents that --user names"
    causes = (
        Cause(
            "llama-index.docstore",
            "by default delete_ref_doc() leaves the nodes in the docstore",
            Remedy(
                "give the id of each document that you deleted; in future, pass delete_from_docstore=True",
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
        vectors = [read_json(path) for path in self.root.parent.glob("*vector_store.json")]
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
            links = [
                nodes[id]["__data__"].get(key) for id in reached for key in ("relationships", "index_id")
            ]
            reached = loose.intersection(strings_in(links))
            loose -= reached
        return {id: own for id, ids in documents.items() if (own := [n for n in ids if n in loose])}

    def census(self) -> Iterator[Count]:
        number = sum(map(len, self.unheld(read_json(self.root)).values()))
        yield Count("", "LlamaIndex nodes that no index holds", number, "llama-index.docstore")

    def user_ids(self) -> Iterable[str]:
        return list(read_json(self.root).get(DOCUMENTS, ()))

    def without_residue(self, job: Cleaning) -> dict[str, Any]:
        store = read_json(self.root)
        for document, nodes in self.unheld(store).items():
            if document in job.users:
                info = store[DOCUMENTS][document]  # it stays if the id was inserted again
                info["node_ids"] = [node for node in info["node_ids"] if node not in nodes]
                going = [*nodes, *[document] * (not info["node_ids"] and document not in store[NODES])]
                for part, id in itertools.product((NODES, NODE_HASHES, DOCUMENTS), going):
                    store.get(part, {}).pop(id, None)
        return dict(store)

    def survivors(self, job: Cleaning) -> Iterator[tuple[str, Any]]:
        """What the indexes hold is listed apart, so that the proof does not rest on our own choice."""
        nodes = read_json(self.root).get(NODES, {})
        yield from (("indexed nodes", nodes[id]) for id in self.held() or () if id in nodes)
        yield from (
            (part, item) for part, items in self.without_residue(job).items() for item in items.items()
        )

    def clean(self, job: Cleaning) -> Iterator[str]:
        before, store = read_json(self.root), self.without_residue(job)
        if store != before:
            self.root.write_text(json.dumps(store), "utf-8")
            yield f"nodes removed: {len(before[NODES]) - len(store[NODES]):,}"
        if kept := list(self.unheld(store)):
            more = f" and {len(kept) - 1:,} more" * (len(kept) > 1)
            yield f"kept, as a retriever or an index elsewhere may use it: document {kept[0]}{more}"
