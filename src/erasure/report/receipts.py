"""The hash-chained log of receipts."""

from __future__ import annotations

import json
import os
import re
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, NamedTuple

from ..model.errors import UsageError, describe
from ..model.results import ABSENT
from .lines import rows_of, utc_now
from .markup import as_json
from .report import Report

RECEIPT_START = b'{"schema": 1, "time": "'
# What follows the report on a line.
RECEIPT_END = rb'"prev": (?:null|"\w{64}")(?:, "interrupted": \[[\w", ]*\])?(, "hash": "(\w{64})")}'
LONGEST_RECEIPT = 256 << 20  # the log itself may have any length
MOST_TORN = 1000  # lines in a row that interrupted appends left
ATTESTATION = (
    "This is a self-attestation. Keep the head somewhere else: lines cut from the end, or a log "
    "that was written anew, show only against a head that you kept."
)


class Chain(NamedTuple):
    """What `verify` found in a receipt log."""

    receipts: int  # that are intact
    head: str | None  # the hash of the last of those
    fault: str | None = None
    interrupted: tuple[int, ...] = ()  # lines of appends that were cut short


def digest(line: bytes | memoryview, end: bytes = b"") -> str:
    import hashlib

    hashed = hashlib.sha256(line)
    hashed.update(end)
    return hashed.hexdigest()


def receipt_line(entry: dict[str, Any]) -> bytes:
    """A line carries a hash of itself, so that a change is blamed on it and not on the next."""
    line = json.dumps(entry).encode()
    return line[:-1] + f', "hash": "{digest(line)}"}}'.encode()


def starts_as_receipt(line: bytes) -> bool:
    return RECEIPT_START.startswith(line[: len(RECEIPT_START)])


def is_torn(line: bytes) -> bool:
    return starts_as_receipt(line) and not re.search(rb'"hash": "\w{64}"}$', line[-80:])


def links_on(line: bytes) -> dict[str, Any] | None:
    """Its `prev` and `interrupted`, or None if it does not match its own hash. The report is not parsed."""
    start = line.rfind(b'"prev": ')
    end = re.compile(RECEIPT_END).fullmatch(line, start)
    if not end or digest(memoryview(line)[: end.start(1)], b"}") != end[2].decode():
        return None
    return dict(json.loads(b"{" + line[start:]))


def lines_of(log: IO[bytes]) -> Iterator[bytes]:
    """One at a time."""
    torn = 0
    while line := log.readline(LONGEST_RECEIPT + 1):
        if len(line) > LONGEST_RECEIPT:
            raise UsageError(f"the receipt log has a line over the limit of {LONGEST_RECEIPT >> 20} MiB")
        line = line.rstrip(b"\r\n")
        if (torn := torn + 1 if is_torn(line) else 0) > MOST_TORN:
            raise UsageError(f"the receipt log has over {MOST_TORN:,} empty or cut-off lines in a row")
        yield line


def private_if_new(path: str, flags: int) -> int:
    """An `opener` for `open`. A report tells who asked to be erased, and where their data lies."""
    return os.open(path, flags, 0o600)


@contextmanager
def locked_log(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    with open(path, "a+b", opener=private_if_new) as log:
        if sys.platform == "win32":
            import msvcrt

            log.seek(1 << 40)  # past the end, as a locked byte cannot be read by others
            for _ in range(600):
                with suppress(OSError):  # another run has it
                    msvcrt.locking(log.fileno(), msvcrt.LK_NBLCK, 1)
                    break
                time.sleep(0.1)
            else:
                raise OSError(0, "the receipt log could not be locked within a minute")
        else:
            import fcntl

            fcntl.flock(log, fcntl.LOCK_EX)
        log.seek(0)
        yield log


def append_receipt(path: str | os.PathLike[str], report: Report[Any]) -> None:
    """Earlier bytes are never rewritten. What an interrupted append left is vouched for instead."""
    verdicts = {result.verdict for results in rows_of(report).values() for result in results}
    is_partial = report.scope and (report.scope["excluded"] or report.scope["accepted"])
    with locked_log(path) as log:
        last, torn = b"", list[str]()
        for line in lines_of(log):
            last, torn = (last, [*torn, digest(line)]) if is_torn(line) else (line, [])
        entry = {
            "schema": 1,
            "time": utc_now(),
            "complete": verdicts == {ABSENT} and report.ok and not is_partial,
            "report": as_json(report),
            "prev": digest(last) if last else None,
            **({"interrupted": torn} if torn else {}),
        }
        if len(line := receipt_line(entry)) >= LONGEST_RECEIPT:
            raise UsageError(f"the receipt would be over {LONGEST_RECEIPT >> 20} MiB; scan for fewer people")
        log.seek(max(0, log.tell() - 1))
        log.write((b"" if log.read() in b"\n" else b"\n") + line + b"\n")
        log.flush()
        os.fsync(log.fileno())


def follow_chain(lines: Iterable[bytes], kept: str | None) -> Chain:
    chain, torn = Chain(0, None), dict[int, str]()
    for number, line in enumerate(lines, 1):
        if is_torn(line):
            torn[number] = digest(line)
            continue
        links, first = links_on(line), min([*torn, number])
        if links is None:
            return chain._replace(fault=f"line {first} was changed")
        if links.get("interrupted", []) != list(torn.values()) or links["prev"] != chain.head:
            how = "changed" if torn else "removed or moved: what stands there does not follow on"
            return chain._replace(fault=f"line {first} was {how}")
        chain, torn = Chain(chain.receipts + 1, digest(line), None, (*chain.interrupted, *torn)), {}
        kept = None if kept == chain.head else kept
    if torn:
        return chain._replace(fault=f"line {min(torn)} was changed, or its append was interrupted")
    if not chain.receipts:
        return chain._replace(fault="the log is empty")
    return chain._replace(fault=kept and "the kept head is not in the log: it was cut or written anew")


def verify(path: str | os.PathLike[str], head: str | None = None) -> Chain:
    """Check a receipt log, and that it still holds the line whose hash is `head`."""
    if head is not None and not re.fullmatch(r"\s*[0-9a-fA-F]{64}\s*", head):
        raise UsageError("--head takes the 64 hexadecimal digits that verify printed")
    try:
        with open(path, "rb") as log:
            start = log.peek()
            if b'"report"' not in start and not starts_as_receipt(start.lstrip().partition(b"\n")[0]):
                raise UsageError(f"{path} is not a receipt log")
            return follow_chain(lines_of(log), head and head.strip().lower())
    except OSError as error:
        raise UsageError(f"{path}: {describe(error)}") from None
