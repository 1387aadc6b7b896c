"""The Qdrant server. Its shards have the same files as those of Qdrant Edge."""

from __future__ import annotations

import json
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from ...formats.binary import HEAD, file_bytes, open_file
from ...formats.qdrant.snapshot import SNAPSHOT_START, TAR_START, QdrantTar
from ..backend import KEPT, Record, by_collection, ids_of
from ..base import CannotClean, Cause, Count, Remedy, Store
from ..server import Server, program_on_path, program_output
from .edge import INDEXED_FIELDS, POINTS_AT_ONCE, QdrantEngine, QdrantShard, qdrant_counts

ON_A_SERVER = (
    "copy the points to a new collection, delete the old one's snapshots and then itself, "
    "and give the new one its name as an alias"
)
NEW_SNAPSHOT = "delete the snapshot, or let it expire; take a new one once the collection is clean"
COPY_REQUESTS = """GET /collections/OLD  # its settings and indexes
PUT /collections/NEW
PUT /collections/NEW/index  # for each index
POST /collections/OLD/points/scroll  # with_vector, page by page
PUT /collections/NEW/points
DELETE /collections/OLD/snapshots/NAME  # for each snapshot
DELETE /collections/OLD
POST /collections/aliases  # create_alias OLD for NEW
"""


class QdrantServer(QdrantEngine, Server):
    """On loopback, behind a random key."""

    name, compaction = "qdrant-server", "its optimizers"
    since = "0.3"

    @staticmethod
    def program() -> str:
        return program_on_path("Qdrant", "qdrant")

    @classmethod
    def version(cls) -> str:
        return program_output(cls.program(), "--version").split()[-1]

    def open(self) -> None:
        import socket

        self.optimizers, self.key = self.optimizer_settings(), os.urandom(16).hex()
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        # These overrule /etc/qdrant. A file of settings that it cannot load would be passed over, and it
        # would then listen on all interfaces.
        settings = {
            "SERVICE__HOST": "127.0.0.1",
            "SERVICE__HTTP_PORT": self.port,
            "SERVICE__GRPC_PORT": 0,
            "SERVICE__API_KEY": self.key,
            "SERVICE__ENABLE_TLS": "false",
            "CLUSTER__ENABLED": "false",
            "STORAGE__SNAPSHOTS_CONFIG__SNAPSHOTS_STORAGE": "local",
            **{f"STORAGE__{n.upper()}_PATH": self.directory / n for n in ("storage", "snapshots", "temp")},
        }
        variables = {**os.environ, **{f"QDRANT__{name}": str(value) for name, value in settings.items()}}
        self.start(self.program(), "--disable-telemetry", cwd=self.directory.parent, env=variables)

    def is_ready(self) -> bool:
        with suppress(OSError):  # still starting
            if self.request("GET", "", key="wrong")[0] == 200:
                raise RuntimeError("another server has taken its port")
            return True
        return False

    def request(self, method: str, path: str, body: Any = None, key: str = "") -> tuple[int, bytes]:
        from http.client import HTTPConnection

        headers = {"api-key": key or self.key, "Content-Type": "application/json"}
        with closing(HTTPConnection("127.0.0.1", self.port)) as link:
            link.request(method, f"/collections{path}?wait=true", body and json.dumps(body), headers)
            reply = link.getresponse()
            return reply.status, reply.read()

    def call(self, method: str, path: str, **body: Any) -> Any:
        status, reply = self.request(method, path, body or None)
        if status != 200:
            raise RuntimeError(f"{method} {path}: {status} {reply[:200]!r}")
        return json.loads(reply)["result"]

    def collections(self) -> list[str]:
        return [collection["name"] for collection in self.call("GET", "")["collections"]]

    def write(self, records: Sequence[Record]) -> None:
        for name, group in by_collection(records):
            if name not in self.collections():
                vectors = {"size": self.dimensions, "distance": "Cosine"}
                self.call("PUT", f"/{name}", vectors=vectors, optimizers_config=self.optimizers)
            for at in range(0, len(group), POINTS_AT_ONCE):
                points = [self.point(record) for record in group[at : at + POINTS_AT_ONCE]]
                self.call("PUT", f"/{name}/points", points=points)

    overwrite = write

    def point(self, record: Record) -> dict[str, Any]:
        return {"id": record.id, "vector": record.vector, "payload": self.payload(record)}

    def mature(self) -> None:
        self.notes.append("a snapshot was taken before the delete, as a backup job would")
        for name in self.collections():
            for field, kind in INDEXED_FIELDS.items():
                self.call("PUT", f"/{name}/index", field_name=field, field_schema=kind.lower())
            self.call("POST", f"/{name}/snapshots")

    def delete(self, records: Sequence[Record]) -> None:
        self.call("POST", f"/{KEPT}/points/delete", points=ids_of(records))

    def delete_subject(self, subjects: Sequence[str]) -> None:
        owned = {"key": "subject", "match": {"any": subjects}}
        self.call("POST", f"/{KEPT}/points/delete", filter={"must": [owned]})

    def drop(self, collection: str) -> None:
        self.call("DELETE", f"/{collection}")

    def pages(self, name: str, **wanted: bool) -> Iterator[list[Any]]:
        page: Any = {"next_page_offset": 0}
        while (offset := page["next_page_offset"]) is not None:
            page = self.call("POST", f"/{name}/points/scroll", offset=offset, limit=POINTS_AT_ONCE, **wanted)
            yield page["points"]

    def ask(self, records: Sequence[Record]) -> dict[str, Any]:
        names, ids = self.collections(), ids_of(records)
        found = [self.call("POST", f"/{name}/points", ids=ids, with_payload=True) for name in names]
        return {"query": found, "listing": [list(self.pages(name)) for name in names]}

    def compact(self) -> None:
        """The optimizers start by themselves. This waits until none is running or queued."""
        while any(map(self.is_optimizing, self.collections())):
            time.sleep(0.1)
        for name in self.collections():  # it does not flush when it stops, but does for a snapshot
            snapshot = self.call("POST", f"/{name}/snapshots")
            self.call("DELETE", f"/{name}/snapshots/{snapshot['name']}")

    def is_optimizing(self, name: str) -> bool:
        plan = self.call("GET", f"/{name}/optimizations")
        return bool(plan["running"] or plan["summary"]["queued_optimizations"])

    def purge(self) -> str:
        for name in self.collections():
            old, new = self.call("GET", f"/{name}"), f"{name}-new"
            self.call("PUT", f"/{new}", **old["config"]["params"], optimizers_config=self.optimizers)
            for field, index in old["payload_schema"].items():
                self.call("PUT", f"/{new}/index", field_name=field, field_schema=index["data_type"])
            for points in self.pages(name, with_vector=True):
                self.call("PUT", f"/{new}/points", points=points)
            for snapshot in self.call("GET", f"/{name}/snapshots"):
                self.call("DELETE", f"/{name}/snapshots/{snapshot['name']}")
            self.drop(name)
            alias = {"collection_name": new, "alias_name": name}
            self.call("POST", "/aliases", actions=[{"create_alias": alias}])
        self.compact()
        return COPY_REQUESTS


class QdrantServerShard(QdrantShard):
    """A server's log, clocks and replicas refer to these files, so only it may rewrite them."""

    name, backends = "qdrant-server", (QdrantServer,)
    # The last three are those of an unpacked snapshot.
    landmarks = tuple(
        f"segments/*{end}"
        for end in ("/segment.json", ".tar", "/files/segment.json", "/snapshot/files/segment.json")
    )
    cost = "needs the space for a second copy, and a pause in writes"
    fix = Remedy(ON_A_SERVER)

    def check_cleanable(self) -> None:
        raise CannotClean(f"it is a server's shard: {ON_A_SERVER}")


class QdrantSnapshot(Store):
    name, head, cost = "qdrant-snapshot", TAR_START, "none: clean copies it as it is"
    causes = (
        Cause("qdrant.snapshot", "by design a snapshot keeps all that its shards held", Remedy(NEW_SNAPSHOT)),
    )

    @classmethod
    def is_file(cls, path: Path) -> bool:
        return path.suffix == ".snapshot" or bool(re.match(SNAPSHOT_START, file_bytes(path, 0, HEAD)))

    def census(self) -> Iterator[Count]:
        with open_file(self.root) as file:
            folder = QdrantTar(file).folder()
            for count in qdrant_counts(folder, {path.parent for path in folder.rglob("wal/*")}):
                yield count._replace(file="", cause=self.causes[0].id)

    def check_cleanable(self) -> None:
        raise CannotClean(NEW_SNAPSHOT)
