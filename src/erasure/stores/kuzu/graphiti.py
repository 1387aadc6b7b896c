"""Graphiti on Kuzu."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...model.errors import optional_module
from ..backend import Backend, Missing, Record, finished

# Kuzu packs a column of floats as integers, which hides them, unless a quarter of them cannot be packed.
UNPACKABLE = 1e-30


class Graphiti(Backend):
    """Each record is an episode with an entity and a fact of its own, so no LLM is asked."""

    name, package, module = "graphiti", "graphiti-core", "graphiti_core"
    slow = True
    compaction = "CHECKPOINT"

    @classmethod
    def install_hint(cls) -> str:
        return 'pip install "graphiti-core[kuzu]" httpx'

    @classmethod
    def version(cls) -> str | None:
        from importlib.util import find_spec

        origin = (spec := find_spec(cls.module)) and spec.origin
        if origin and not Path(origin).with_name("driver").joinpath("kuzu_driver.py").exists():
            raise Missing('this Graphiti has no Kuzu driver: pip install "graphiti-core[kuzu]==0.31.2" httpx')
        return super().version()

    @classmethod
    def load(cls) -> None:
        cls.version()
        if not (optional_module("kuzu") and optional_module("httpx")):
            raise Missing(cls.install_hint())
        super().load()

    def open(self) -> None:
        import graphiti_core
        from graphiti_core import cross_encoder, embedder, llm_client
        from graphiti_core.driver.kuzu_driver import KuzuDriver

        def unused(base: type, *arguments: Any) -> Any:
            return type("Unused", (base,), dict.fromkeys(vars(base)["__abstractmethods__"]))(*arguments)

        self.notes.append("Graphiti has deprecated its Kuzu driver, and says that it will remove it")
        self.driver = KuzuDriver(str(self.directory / "graph.kuzu"))
        self.graph = graphiti_core.Graphiti(
            graph_driver=self.driver,
            llm_client=unused(llm_client.LLMClient, None),
            embedder=unused(embedder.EmbedderClient),
            cross_encoder=unused(cross_encoder.CrossEncoderClient),
        )

    def query(self, cypher: str) -> Any:
        return finished(self.driver.execute_query(cypher))[0]

    def write(self, records: Sequence[Record]) -> None:
        for record in records:
            for part in self.episode(record):
                finished(part.save(self.driver))
        self.compact()

    @staticmethod
    def episode(record: Record) -> list[Any]:
        import datetime

        from graphiti_core.edges import EntityEdge, EpisodicEdge
        from graphiti_core.nodes import EntityNode, EpisodicNode

        now = datetime.datetime.now(datetime.timezone.utc)
        common = {"group_id": record.subject, "created_at": now}
        person = EntityNode(name="person", summary=record.text, attributes=record.metadata, **common)
        embedding = [*record.vector, *[UNPACKABLE] * len(record.vector)]
        fact = EntityEdge(
            source_node_uuid=person.uuid, target_node_uuid=person.uuid, name="SAID",
            fact=record.text, fact_embedding=embedding, episodes=[record.id], **common,
        )  # fmt: skip
        episode = EpisodicNode(
            uuid=record.id, name="note", source="text", source_description="chat",
            content=record.text, valid_at=now, entity_edges=[fact.uuid], **common,
        )  # fmt: skip
        mention = EpisodicEdge(source_node_uuid=record.id, target_node_uuid=person.uuid, **common)
        return [episode, person, fact, mention]

    def mature(self) -> None:
        from graphiti_core.graph_queries import get_fulltext_indices

        for statement in get_fulltext_indices(self.driver.provider):
            self.query(statement)
        self.compact()

    def delete(self, records: Sequence[Record]) -> None:
        for record in records:
            finished(self.graph.remove_episode(record.id))

    def ask(self, records: Sequence[Record]) -> dict[str, Any]:
        fields = {"Episodic": "content", "Entity": "summary", "RelatesToNode_": "fact"}
        return {"query": [self.query(f"MATCH (n:{t}) RETURN n.{f}") for t, f in fields.items()]}

    def compact(self) -> None:
        self.query("CHECKPOINT")  # closing Kuzu by hand can crash it, so there is no close()
