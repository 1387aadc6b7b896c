"""Whose a mem0 record is, and which entities no memory names, in any of mem0's vector stores."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

ENTITIES = "_entities"  # mem0 adds this to the name of its collection
STEM = 4  # letters; an entity's nouns are lemmas, so their endings may differ from the memory's
Points = Iterable[tuple[Any, dict[str, Any]]]  # (id, payload)


def mem0_owners(ids: dict[str, Any]) -> set[str]:
    """As --user names them. Without a user, its run or its agent stands for the person: run_id=ID."""
    if ids.get("user_id"):
        return {str(ids["user_id"])}
    return {f"{key}={ids[key]}" for key in ("run_id", "agent_id") if ids.get(key)}


def may_name(memory: dict[str, Any], entity: str) -> bool:
    """A memory named its entities when it was written. Only an update can have changed that."""
    text = str(memory.get("data")).casefold()
    updated = memory.get("updated_at") not in (None, memory.get("created_at"))
    stems = (word[: min(STEM, len(word) - 1)] for word in re.findall(r"\w+", entity.casefold()))
    return not updated or all(stem in text for stem in stems)


def unnamed_entities(entities: Points, memories: Points) -> set[Any]:
    dead, linked = set(), defaultdict(list)
    for key, entity in entities:
        links = entity.get("linked_memory_ids")
        for memory_id in links if {"data", "entity_type"} <= entity.keys() and type(links) is list else ():
            dead.add(key)
            linked[memory_id].append((key, str(entity["data"])))
    for id, memory in memories if dead else ():
        dead -= {key for key, entity in linked.get(id, ()) if may_name(memory, entity)}
    return dead
