"""Redis and Valkey: the snapshot and the append-only log."""

from __future__ import annotations

import json
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import IO, Any

from ..formats.binary import HEAD, open_file, pieces_of, read_at
from .backend import Backend, Missing, Record, float32, ids_of
from .base import CannotClean, Cause, Count, Remedy, Store

REDIS_DELETE = rb"(?i)\r\n\$\d\r\n(?:DEL|UNLINK|HDEL|SREM|ZREM|LREM|LTRIM|XDEL|FLUSHDB|FLUSHALL)\r\n"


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


class Redis(Backend):
    """A throwaway server on a private Unix socket. It is never an existing one."""

    name, compaction = "redis", ""

    @staticmethod
    def program() -> str:
        import shutil

        found = os.name == "posix" and (shutil.which("redis-server") or shutil.which("valkey-server"))
        if not found:
            raise Missing("install Redis or Valkey, with redis-server or valkey-server on PATH")
        return found

    @classmethod
    def version(cls) -> str:
        import subprocess

        said = subprocess.run(
            [cls.program(), "--version"], capture_output=True, text=True, check=False
        ).stdout
        return " ".join([*re.findall(r"v=(\S+)", said), *re.findall("^Valkey", said)])

    def open(self) -> None:
        import socket
        import subprocess

        self.notes.append("judged before the next snapshot or rewrite of the log falls due")
        os.chdir(self.directory.parent)  # a socket's path has to be short
        settings = {"port": "0", "unixsocket": "../redis.sock", "unixsocketperm": "700", "save": ""}
        settings |= {"dir": str(self.directory), "appendonly": "yes", "appendfsync": "always"}
        words = [word for name, value in settings.items() for word in (f"--{name}", value)]
        self.server = subprocess.Popen([self.program(), *words])
        while True:
            self.socket = socket.socket(socket.AF_UNIX)
            with suppress(OSError, ValueError):  # still starting, or loading its files
                self.socket.connect("redis.sock")
                self.replies = self.socket.makefile("rb")
                self.command("DBSIZE")
                return
            self.socket.close()
            if self.server.poll() is not None:
                raise RuntimeError(f"the server exited with {self.server.returncode}")
            time.sleep(0.02)

    def command(self, *words: str | bytes) -> Any:
        parts = [word.encode() if isinstance(word, str) else word for word in words]
        self.socket.sendall(b"*%d\r\n" % len(parts) + b"".join(b"$%d\r\n%s\r\n" % (len(p), p) for p in parts))
        return redis_reply(self.replies)

    def overwrite(self, records: Sequence[Record]) -> None:
        for r in records:
            self.command(
                "HSET", r.id, "text", r.text, "vector", float32(r.vector), "more", json.dumps(r.metadata)
            )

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
        self.server.terminate()
        self.server.wait()


class RedisFile(Store):
    """A snapshot, or one file of a log."""

    name, backends = "redis", (Redis,)
    head = rb"REDIS0[0-9]{3}|VALKEY[0-9]{3}|(?:#TS:\d+\r\n)?\*\d+\r\n\$\d+\r\n(?i:SELECT|MULTI)\r\n"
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
        """Up to Redis 6, the commands may follow a snapshot in one file. A snapshot alone shows no delete."""
        number, tail = 0, b""
        with open_file(self.root) as file:
            for piece in pieces_of(file):
                number += sum(found.end() > len(tail) for found in re.finditer(REDIS_DELETE, tail + piece))
                tail = piece[-HEAD:]
            if number or read_at(file, 0, 1) in b"*#":
                yield Count("", "deletes in Redis's log", number, "redis.aof", with_vectors=True)

    def check_cleanable(self) -> None:
        raise CannotClean("a server rewrites its own files: run SAVE and BGREWRITEAOF there")
