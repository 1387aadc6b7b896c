"""The memories of the users that --user names, in mem0's local Qdrant."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ..base import Cleaning, read_json
from ..qdrant.points import qdrant_points
from .history import MEM0_FIELDS
from .rules import mem0_owners


class NamedMemory(NamedTuple):
    id: str
    users: list[str]  # those of its owners that were named
    goes: bool  # it has expired, like all of theirs: get_all() shows them as erased


def has_expired(memory: dict[str, Any]) -> bool:
    date = str(memory.get("expiration_date"))
    return bool(re.fullmatch(r"\d{4}-\d\d-\d\d", date)) and date < time.strftime("%Y-%m-%d", time.gmtime())


def mem0_memories(file: Path) -> Iterator[tuple[Any, dict[str, Any]]]:
    return ((id, memory) for _, id, memory in qdrant_points(file, b"hash") if MEM0_FIELDS.issubset(memory))


def named_memories(job: Cleaning) -> list[NamedMemory]:
    """Only the vector store knows whose a memory is."""
    noted = job.work.with_name("mem0.json")  # the history may be cleaned after the memories have gone
    if not job.users:
        return []
    if not noted.exists():
        owners, active = {}, set[str]()
        for file in job.top.rglob("collection/*/storage.sqlite"):
            users = {user.id.strip() for user in job.users_of(file)}
            for id, memory in mem0_memories(file) if users else ():
                if named := mem0_owners(memory) & users:
                    owners[str(id)] = named
                    active |= set() if has_expired(memory) else named
        noted.write_text(json.dumps([(id, list(named), not named & active) for id, named in owners.items()]))
    return [NamedMemory(*fields) for fields in read_json(noted)]
