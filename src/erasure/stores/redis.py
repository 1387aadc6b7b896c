"""Redis and Valkey: the snapshot and the append-only log."""

from __future__ import annotations

import json
import os
import re
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from ..formats.binary import HEAD, Stream, open_file, pieces_of
from ..formats.rdb import REDIS_START, Snapshot, log_commands
from ..model.errors import Unreadable
from .backend import Record, float32, ids_of
from .base import CannotClean, Cause, Count, Remedy, Store
from .server import Server, program_on_path, program_output

# Any other command counts as a delete. A key that expires is logged as deleted.
ONLY_ADD = re.compile(
    rb"SELECT|MULTI|EXEC|H?PEXPIREAT|H?PERSIST|[HM]?SETNX|APPEND|H?INCR(?:BY)?|DECR(?:BY)?|[LR]PUSHX?|LINSERT"
    rb"|SADD|ZADD|ZINCRBY|PFADD|SETBIT|XGROUP|XCLAIM|XACK|XSETID|JSON\.ARRAPPEND|FT\._?CREATE\w*"
)
REMEMBERED_KEYS = 1_000_000  # past this, every write may be an overwrite


def redis_reply(stream: IO[bytes]) -> Any:
    """One reply of a server."""
    line = stream.readline(HEAD)
    kind, rest = line[:1], line[1:].strip()
    if kind == b"*":
        return [redis_reply(stream) for _ in range(int(rest))]
    if kind == b"$":
        return stream.read(int(rest) + 2)[:-2] if int(rest) >= 0 else None
    if kind not in (b"+", b":"):
        raise ValueError(line.decode("utf-8", "replace").strip() or "it ended early")
    return rest


class Redis(Server):
    """On a private Unix socket."""

    name, compaction = "redis", ""
    since = "0.2"

    @staticmethod
    def program() -> str:
        return program_on_path("Redis or Valkey", "redis-server", "valkey-server")

    @classmethod
    def version(cls) -> str:
        said = program_output(cls.program(), "--version")
        return " ".join([*re.findall(r"v=(\S+)", said), *re.findall("^Valkey", said)])

    def open(self) -> None:
        self.notes.append("judged before the next snapshot or rewrite of the log falls due")
        os.chdir(self.directory.parent)  # a socket's path has to be short
        settings = {"port": "0", "unixsocket": "../redis.sock", "unixsocketperm": "700", "save": ""}
        settings |= {"dir": str(self.directory), "appendonly": "yes", "appendfsync": "always"}
        words = [word for name, value in settings.items() for word in (f"--{name}", value)]
        self.start(self.program(), *words)

    def is_ready(self) -> bool:
        import socket

        self.socket = socket.socket(socket.AF_UNIX)
        with suppress(OSError, ValueError):  # still starting, or loading its files
            self.socket.connect("redis.sock")
            self.replies = self.socket.makefile("rb")
            return bool(self.command("DBSIZE"))
        self.socket.close()
        return False

    def command(self, *words: str | bytes) -> Any:
        parts = [word.encode() if isinstance(word, str) else word for word in words]
        self.socket.sendall(b"*%d\r\n" % len(parts) + b"".join(b"$%d\r\n%s\r\n" % (len(p), p) for p in parts))
        return redis_reply(self.replies)

    def overwrite(self, records: Sequence[Record]) -> None:
        for r in records:
            fields = ("text", r.text, "vector", float32(r.vector), "more", json.dumps(r.metadata))
            self.command("HSET", r.id, *fields)

    def write(self, records: Sequence[Record]) -> None:
        self.overwrite(records)
        self.command("SAVE")

    def mature(self) -> None:
        self.purge()  # which moves the records from the log's commands into its base

    def delete(self, records: Sequence[Record]) -> None:
        self.command("DEL", *ids_of(records))

    def ask(self, records: Sequence[Record]) -> dict[str, Any]:
        return {"query": [self.command("HGET", record.id, "text") for record in records]}

    def purge(self) -> str:
        self.command("SAVE")
        self.command("BGREWRITEAOF")
        while re.search(rb"aof_rewrite_(?:in_progress|scheduled):1", self.command("INFO", "persistence")):
            time.sleep(0.02)
        return "SAVE\nBGREWRITEAOF\nINFO persistence  # repeat until aof_rewrite_in_progress is 0\n"

    def close(self) -> None:
        self.socket.close()
        super().close()


def written_parts(name: bytes, words: Sequence[bytes]) -> Sequence[bytes] | None:
    """The parts of its key that a command adds or replaces. None for one that may remove anything."""
    options = [word.upper() for word in words[2:6]]
    if name in (b"SET", b"JSON.SET"):
        return [b""]
    if name in (b"HSET", b"HMSET"):
        return words[2::2]
    if name == b"VADD":  # the element follows FP32 and a string, or VALUES, a count and so many numbers
        kind = 4 if options[:1] == [b"REDUCE"] else 2
        count = b"".join(words[kind + 1 : kind + 2]) if b"VALUES" in options else b"0"
        return words[kind + 2 + int(count[:9]) :][:1] if count.isdigit() else None
    if name == b"XADD":
        return None if {b"MAXLEN", b"MINID"}.intersection(options) else []
    return [] if ONLY_ADD.fullmatch(name) else None


class LogCensus:
    """Counts the commands that remove or replace something."""

    def __init__(self) -> None:
        self.written: set[int] = set()  # hashes of (key, part). A key of a snapshot may have any part

    def count(self, path: Path) -> int:
        with open_file(path) as file:
            stream = Stream(pieces_of(file))
            for entry in Snapshot(stream).entries():
                self.remember(next(entry, None), [None])
                deque(entry, maxlen=0)
            number = sum(map(self.is_a_change, log_commands(stream)))
            if stream.peek(1):
                raise Unreadable
        return number

    def remember(self, key: Any, parts: Sequence[bytes | None]) -> None:
        if len(self.written) < REMEMBERED_KEYS:
            self.written.update(hash((key, part)) for part in parts)

    def is_a_change(self, words: Sequence[bytes]) -> bool:
        if not (parts := written_parts(words[0].upper(), words)):
            return parts is None
        key = b"".join(words[1:2])
        is_old = any(hash((key, part)) in self.written for part in (None, *parts))
        self.remember(key, parts)
        return is_old or len(self.written) >= REMEMBERED_KEYS


class RedisFile(Store):
    """A snapshot, or one file of a log."""

    name, backends, head = "redis", (Redis,), REDIS_START
    cost = "SAVE blocks the server while it writes; replicas keep their own files"
    causes = (
        Cause(
            "redis.aof",
            "by design the log keeps every key, live or deleted, until it is rewritten",
            Remedy("DEL the key if it is still there; then BGREWRITEAOF, and wait for it to end"),
            "redis/redis#8428",
            file=r"\.aof|\.base\.rdb",
        ),
        Cause(
            "redis.rdb",
            "by design a snapshot keeps every key, live or since deleted, until the next one",
            Remedy("DEL the key if it is still there; then SAVE"),
        ),
    )

    def census(self) -> Iterator[Count]:
        """A snapshot alone shows no delete. A part of a log may replace what its other parts hold."""
        if self.root.suffix == ".rdb":
            return
        census = LogCensus()
        if part := re.fullmatch(r"(.*)\.\d+\.incr\.aof", self.root.name):
            for other in set(self.root.parent.iterdir()) - {self.root}:
                if other.name.startswith(part[1]) and other.suffix in (".aof", ".rdb"):
                    census.count(other)
        what = "deletes and overwrites in Redis's log"
        yield Count("", what, census.count(self.root), "redis.aof", with_vectors=True)

    def check_cleanable(self) -> None:
        raise CannotClean("a server rewrites its own files: run SAVE and BGREWRITEAOF there")
