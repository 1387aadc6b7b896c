#!/usr/bin/env python3
# Generated from src/erasure by src/bundle.py. Edit the modules there, never this file.
"""Find out whether delete() removed the bytes from an AI agent's memory store.

    python3 erasure_selfcheck.py                          check every installed backend
    python3 erasure_selfcheck.py scan DIR --values FILE   search a real store, read-only
    python3 erasure_selfcheck.py --help

The self-check writes targets and a control into a scratch store and makes sure that it can
see them in the raw files. It then deletes the targets through the backend's own API, runs the
backend's compaction and reads the files again. `absent` has to be earned: where the reader
could not see, there is no verdict. This is an engineering signal, not a compliance verdict.

The script needs Python 3.9 and nothing else, and opens no network connection. Each section
is one module of the source, and uses only those above it.

MIT licence.
"""

from __future__ import annotations

import array
import binascii
import bisect
import dataclasses
import errno
import functools
import gc
import importlib
import io
import itertools
import json
import marshal
import math
import mmap
import operator
import os
import queue
import re
import stat
import struct
import sys
import threading
import time
import unicodedata
import zlib
from abc import ABC, abstractmethod
from collections import Counter, defaultdict, deque, namedtuple
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from types import FrameType, ModuleType, SimpleNamespace
from typing import Any, ClassVar, Generic, IO, NamedTuple, NoReturn, TYPE_CHECKING, TypeVar, Union, cast

if TYPE_CHECKING:
    import argparse
    import sqlite3
    from xml.etree.ElementTree import Element


# ==== model/errors ================================================================================
# Exceptions, messages that are fit to print, and optional imports.

# Why something was not seen. Baselines compare these codes, so a code keeps its spelling for good.
OPAQUE = "opaque"  # a format that is not decoded here, or encryption
DAMAGED = "damaged"  # or cut off
PAST_LIMIT = "limit"
UNAVAILABLE = "unavailable"  # the system would not hand the file over, or it changed meanwhile
UNKNOWN_BYTES = "unexplained"  # bytes that look encrypted or compressed, and are of no known format
PICTURE = "picture"  # or sound or video. It may show a person, and hides no string of --value
INTERNAL = "internal"  # a bug in this tool. Nothing excuses it
IN_DOUBT = "doubt"  # something matched, and it may not be the value


class UsageError(Exception):
    """Wrong use. The message names the cause, and never a value."""


class Unreadable(Exception):
    """Bytes that the reader cannot see into. They never count as clean."""

    def __init__(
        self, reason: str = "it is damaged or cut off", code: str = DAMAGED, install: str = ""
    ) -> None:
        super().__init__(reason)
        self.code, self.install = code, install


def needs_package(package: str, why: str = "to read it") -> Unreadable:
    return Unreadable(f"{why}, pip install {package}", OPAQUE, package)


class LimitReached(Exception):
    """Ends the reading of a whole file, however deep it is raised."""


class StepFailed(Exception):
    """A child process raised, crashed or timed out."""


@contextmanager
def library_errors(*kinds: type[BaseException]) -> Iterator[None]:
    """Around a library's call: these errors mean damage. Their message may quote the data, and is dropped."""
    try:
        yield
    except (Unreadable, LimitReached, NameError, KeyboardInterrupt, GeneratorExit):
        raise
    except kinds as error:
        if getattr(error, "strerror", None):  # the system's error, and not the library's
            raise
        raise Unreadable from None


def describe_bug(error: BaseException) -> str:
    """Its type, and the last line of ours that it passed. Its message may quote the data."""
    import traceback

    steps = list(traceback.walk_tb(error.__traceback__))
    frame, line = ([step for step in steps if step[0].f_globals is globals()] or steps)[-1]
    where = f"line {line}, in {frame.f_code.co_name}"
    return f"a bug in this tool ({type(error).__name__} at {where}); please report it"


def describe(error: BaseException) -> str:
    """One line for an exception. An OSError's file name is left out: it may hold a value."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    if isinstance(error, (Unreadable, StepFailed)):
        return str(error)
    return " ".join(f"{type(error).__name__}: {error}".split())[:300]


def printable(text: str) -> str:
    """Escape control characters, and bytes that were not text."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def without_user(text: str) -> str:
    """Take the home folder and the user's name out of a text."""
    import getpass

    home = os.path.expanduser("~")
    if len(home) > 1:
        text = re.sub(re.escape(home) + r"(?![\w-])", "~", text)
    with suppress(KeyError, OSError):  # an account without a name has none to hide
        text = re.sub(rf"(?<![\w-]){re.escape(getpass.getuser())}(?![\w-])", "<user>", text)
    return text


def without_paths(text: str) -> str:
    """Cut each absolute path in a library's message down to its last name."""
    folders = r"(?<![\w.])(?:[A-Za-z]:)?(?:[/\\]+[^\s/\\'\"]+)+[/\\]+(?=[^\s/\\])"
    return without_user(re.sub(folders, ".../", text))


def optional_module(*names: str) -> Any:
    """The first of these modules that is installed, or None."""
    for name in names:
        with suppress(ImportError):
            module = importlib.import_module(name)
            if getattr(module, "__file__", None):  # a data folder imports too, without a file
                return module
    return None


class StepRaised(StepFailed):
    """The step raised, and the child is still there."""


def as_list(items: Any) -> list[Any]:
    """A lone string or path is one item, not its letters."""
    return [items] if isinstance(items, (str, bytes, os.PathLike)) else list(items)


# ==== model/patterns ==============================================================================
# A PLACE, as --remove and --accept take it and as reports print it: FILE[:TABLE[:RECORD]].

MASKED = "[value]"  # stands for the personal part of a name
# Up to the next colon. One in brackets belongs to the name: logs/10[:]30.log
PLACE_PART = r"((?:\[:\]|[^:])*)"
SQLITE_SIDE_FILE = r"-(?:wal|shm|journal)$"


class PlacePattern(NamedTuple):
    """Three globs. An empty one fits everything."""

    text: str  # as it was typed
    file: str
    table: str = ""
    record: str = ""

    def reaches(self, file: str) -> bool:
        """Whether it names the file, a folder or an archive around it, or the database whose log it is."""
        around = [file[: edge.start()] for edge in re.finditer("[/!]", file)]
        names = [file, re.sub(SQLITE_SIDE_FILE, "", file), *around]
        return self.file == "." or any(fits_glob(name, self.file) for name in names)

    def covers(self, file: str, table: str | None = None, record: str | None = None) -> bool:
        """Whether all of this lies in the place. A whole file does not lie in one of its tables."""
        parts = ((table, self.table), (record, self.record))
        return self.reaches(file) and all(name and fits_glob(name, glob) for name, glob in parts if glob)


def fits_glob(name: str, glob: str) -> bool:
    return name == glob or fnmatchcase(name, glob)


def parse_place(text: str, flag: str) -> PlacePattern:
    """Raises UsageError, which names the flag and not the text: that may hold a value."""
    parts = isinstance(text, str) and re.fullmatch(f"{PLACE_PART}(?::{PLACE_PART}(?::(.*))?)?", text, re.S)
    if not parts or not parts[1].strip() or (text.endswith(":") and not parts[3]):
        raise UsageError(
            f"{flag} takes FILE, FILE:TABLE or FILE:TABLE:RECORD, such as 'logs/*' or app.db:notes"
        )
    file = os.path.normpath(parts[1]).replace(os.sep, "/")
    if os.path.isabs(text) or file.split("/")[0] == "..":
        raise UsageError(f"{flag} takes a path inside the folder, relative to it, such as 'logs/*'")
    return PlacePattern(text, file, parts[2] or "", parts[3] or "")


def pasteable_place(file: str, table: str | None = None, record: str | None = None) -> str:
    """A PLACE for these names, as reports show them. What was masked in them becomes a star."""

    def glob(name: str | None, special: str) -> str:
        return "*".join(re.sub(special, r"[\g<0>]", part) for part in (name or "").split(MASKED))

    parts = [glob(file or ".", "[*?[:]"), glob(table, "[*?[:]"), glob(record, "[*?[]")]
    while not parts[-1]:
        parts.pop()
    return ":".join(parts)


# ==== model/places ================================================================================
# Where the reader saw something, and where it could not see. These are data; words come last.

# The regions of a file.
LIVE_ROW, DEAD_ROW, LEFTOVER = "live row", "dead row", "leftover bytes"
INDEX, FREED_INDEX = "full-text index", "full-text index, leftover bytes"
LIVE_PAYLOAD, FREED_PAYLOAD, FREED_ROW = "live payload", "freed payload", "free space"
FILE_NAME, KEY = "file name", "key"
LIVE_RECORD = "live record"  # of a store, by its own id
OWNERLESS, MARKED_DELETED = "without an owner", "marked as deleted"
LIVENESS = {
    LIVE_ROW: True,
    LIVE_RECORD: True,
    DEAD_ROW: False,
    LEFTOVER: False,
    FREED_INDEX: False,
    LIVE_PAYLOAD: True,
    FREED_PAYLOAD: False,
    FREED_ROW: False,
}
LIVE_FRAGMENT = "fragment of live rows"  # the role of a Lance file from which nothing was deleted
# The roles of a live SQLite row whose record was deleted: left behind by its library, or brought back.
DEAD_RECORD, RETURNED = "deleted record", "returned record"


class Place(NamedTuple):
    """Where some bytes came from."""

    file: str
    region: str = ""
    table: str | None = None
    kind: str = "text"
    store: str = ""  # the kind of store that was recognised
    root: str = ""  # that store's file or folder, as reports show it
    role: str = ""  # what the file is to that store
    format: str = ""  # set where the format may hide text
    depth: int = 0
    row: int | None = None  # of the first live row of this table that holds the value
    spelling: str = ""  # how it differs there from the value as given
    # Where records can be told apart. These are as in a Finding.
    records: tuple[str, ...] = ()
    record_kind: str = ""
    removal: str = ""
    obstacle: str = ""

    @property
    def live(self) -> bool | None:
        return True if self.role == LIVE_FRAGMENT else LIVENESS.get(self.region)

    @property
    def where(self) -> str:
        """In words. Empty where nothing is known but the file."""
        if self.region == INDEX:
            return f"{INDEX} {self.table}"
        if self.region in (FREED_INDEX, FILE_NAME, KEY):
            return self.region
        unused = "unused page" if self.region == LEFTOVER else ""
        table = f"{'table' if self.record_kind in ('', 'row') else 'collection'} {self.table}"
        return ", ".join(filter(None, [table if self.table else self.role or unused, self.region]))


class Gap(NamedTuple):
    """Something that the reader could not see into."""

    file: str
    code: str  # stable, unlike the reason
    reason: str
    format: str = ""  # set where calibration can show that the format hides nothing
    needle: int | None = None  # set where it concerns one needle only
    install: str = ""  # the package that would read it, as pip takes it
    table: str = ""  # set where it lies in the live rows of one table
    freed: bool = False  # it lies in the freed space of a SQLite database


class Reading:
    """What one pass over some files saw, and what it could not see."""

    def __init__(self) -> None:
        self.hits: set[tuple[int, Place]] = set()
        self.gaps: set[Gap] = set()

    def places(self, needle: int) -> list[Place]:
        """A bare file is left out where a table or member in it is named."""
        seen = sorted(
            (p for found, p in self.hits if found == needle), key=lambda p: p.spelling, reverse=True
        )
        places = {p._replace(depth=0, spelling=""): p._replace(depth=0) for p in seen}.values()  # the closest
        detailed = {(p.file, p.kind == "vector") for p in places if p.where and p.region != FILE_NAME}
        for place in places:
            archives = [place.file[: match.start()] for match in re.finditer("!", place.file)]
            detailed.update((file, place.kind == "vector") for file in archives)
        return [p for p in places if p.where or p.records or (p.file, p.kind == "vector") not in detailed]


def gap_lines(gaps: Iterable[Gap], show: Callable[[str], str]) -> list[str]:
    return sorted({f"{show(spot.file)}: {spot.reason}" if spot.file else spot.reason for spot in gaps})


# ==== model/results ===============================================================================
# What every job returns: verdicts and findings.

ABSENT = "absent"
PRESENT = "PRESENT"
ACCEPTED = "accepted"
INCONCLUSIVE = "inconclusive"
NOT_INSTALLED = "not-installed"
ERROR = "error"
CONTROL_FAILED = "control-failed"
COMPACTION_FAILED = "compaction-failed"
KINDS = ("text", "index", "vector")


# What `clean --remove` can do with the records of a finding.
REMOVABLE = "removable"  # it can take them, and whether the application minds is for the user to say
SAFE_TO_REMOVE = "safe"  # a log, or rows without an owner or marked as deleted: `scan` proposes it
BY_RECORD = "by record"  # they belong to an account that stays, so each has to be named


@dataclass(frozen=True)
class Finding:
    """One place that holds a target or a value, or in which the census counted deleted records."""

    kind: str  # text, index or vector
    file: str  # relative to the store; "!" leads into an archive
    where: str
    table: str | None = None
    live: bool | None = None  # a live row, leftover bytes, or None where that is not known
    cause: str | None = None
    count: int | None = None  # of deleted records, in a census
    store: str | None = None  # the kind of store that was recognised
    store_path: str | None = None  # that store's file or folder
    row: int | None = None  # a SQLite rowid
    spelling: str | None = None  # how it differs there from the value as given
    column: str | None = None  # of the requests: which of a person's values this is
    records: tuple[str, ...] = ()  # line numbers, JSON keys, rowids or a store's own ids
    record_kind: str = ""  # line, row, member, record or file; empty for leftover bytes
    removal: str = ""  # empty where --remove cannot take them
    obstacle: str = ""  # why not, or why each has to be named
    accepted: str = ""  # the reason that --accept gave for this place


# The codes of a scan's problems, besides those of a gap.
BROKEN_INSTRUMENT = "instrument"
NO_CONTROL = "control"
NOT_SEARCHED = "not searched"  # a cell of the requests
MAY_BE_THEIRS = "nameless"  # the census counts deleted data that names nobody
CENSUS_ALONE = "census"  # nothing was searched for


class Problem(NamedTuple):
    """What keeps a scan from clearing somebody."""

    code: str
    reason: str
    file: str = ""
    column: str = ""  # of the requests
    is_match: bool = False  # something was seen there that may be the value
    table: str | None = None
    freed: bool = False  # it lies in the freed space of a SQLite database, which `clean` empties
    install: str = ""  # what pip has to install, so that the file can be read
    accepted: str = ""  # the reason that --accept gave for this place

    def __str__(self) -> str:
        text = f"{self.file}: {self.reason}" if self.file else self.reason
        return f"{text} (column {self.column})" if self.column else text


@dataclass
class Result:
    """What a self-check and a scan both have for each thing that they judge. It starts as no verdict."""

    name: str = ""
    verdict: str = INCONCLUSIVE
    checked: list[str] = dataclasses.field(default_factory=list)
    findings: list[Finding] = dataclasses.field(default_factory=list)
    problems: list[str] = dataclasses.field(default_factory=list)  # what the reader or the backend failed at
    notes: list[str] = dataclasses.field(default_factory=list)
    required: bool = True  # False for a backend that nobody named and that is not installed

    @property
    def undecided(self) -> bool:
        return self.required and self.verdict not in (ABSENT, ACCEPTED, PRESENT)


@dataclass
class TrialResult(Result):
    """The verdict of a self-check on one backend, in one scenario and for one way to delete."""

    version: str | None = None
    scenario: str | None = None
    delete: str | None = None
    after_delete: str | None = None
    after_delete_findings: list[Finding] = dataclasses.field(default_factory=list)
    targets: int | None = None
    recovered: int | None = None
    api_returns: list[str] = dataclasses.field(default_factory=list)
    unseen: list[dict[str, str]] | None = None  # the problems, each as `file` and `code`
    compaction: str | None = None
    after_purge: str | None = None
    remedy: dict[str, str] | None = None
    writes_until_gone: dict[str, int | None] | None = None
    baseline: dict[str, list[str]] | None = None  # known, new and gone residue


@dataclass
class ScanResult(Result):
    """The verdict of a scan on one person, value or vector, or the census."""

    doubts: list[Problem] = dataclasses.field(
        default_factory=list
    )  # the problems as data, and those accepted too

    # Every result has all the documented keys. Here those of a trial are empty.
    version = scenario = delete = after_delete = targets = recovered = unseen = compaction = None
    after_purge = remedy = writes_until_gone = baseline = None
    after_delete_findings = api_returns = ()


RANDOM_NAME = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{16,}|tmp[a-z0-9_]{8}|\b\d{4,}"


def file_pattern(file: str) -> str:
    """A file's name without the parts that differ from run to run."""
    return re.sub(RANDOM_NAME, "*", file, flags=re.I)


def without_stale_copies(findings: Sequence[Finding]) -> list[Finding]:
    """Whether a live row also has an old copy in its file's free space is chance."""
    live = {(finding.file, finding.kind) for finding in findings if finding.live is not False}
    return [f for f in findings if f.live is not False or (f.file, f.kind) not in live]


# ==== model/values ================================================================================
# A text that is searched for, and what kind of thing it is.

ANY_TEXT = ""  # from --value: a string, wherever it stands
NAME, EMAIL, PHONE_NUMBER, POSTAL_ADDRESS, ID = "name", "e-mail", "phone", "address", "id"
# The `spelling` of a hit that may be a part of somebody else's value. No record is removed for one.
INSIDE_WORD = "inside a longer word"


class Value(NamedTuple):
    """A request's column says what kind its values are, and those count only as whole words."""

    text: str
    kind: str = ANY_TEXT


# ==== model/version ===============================================================================
# The release that this is.

__version__ = "0.2.0"


# ==== match/sieve =================================================================================
# Find many byte strings at once.

MAX_VALUE = 4096  # bytes
SEPARATOR = b"\x1e\x1f"  # between pieces that must not match as one
PRINTABLE = bytes(range(32, 127)) + b"\t\n\r"
BASE64 = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/-_\r\n"
HEX = b"0123456789abcdefABCDEF"
DECIMALS = b"0123456789.+-eE,;) \t\r\n\"'Fa"  # pickle protocol 0 wraps a float in F and a
NUMBER = re.compile(rb"-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")


@functools.cache
def compiled(pattern: bytes) -> re.Pattern[bytes]:
    """Compiled on first use: most runs need few of the patterns in the tables."""
    return re.compile(pattern, re.S)


def base64_end(text: bytes, at: int) -> int:
    """Its lines may be indented."""
    match = compiled(rb"[\w+/\r-]*(?:\n[ \t]*[\w+/\r-]*)*").match(text, at)
    return match.end() if match else at


def positions(data: bytes | bytearray, part: bytes) -> Iterator[int]:
    at = data.find(part)
    while at >= 0:
        yield at
        at = data.find(part, at + 1)


@functools.cache
def membership(alphabet: bytes) -> bytes:
    """A table that turns the bytes of an alphabet into 1, and all others into 0."""
    return bytes(byte in alphabet for byte in range(256))


def spans_of(mask: bytes | bytearray, shortest: int = 1) -> Iterator[tuple[int, int]]:
    """The runs of 1 among bytes that are 0 or 1."""
    mask, run, end = mask + b"\0", b"\1" * shortest, 0
    while (start := mask.find(run, end)) >= 0:
        end = mask.find(0, start)
        yield start, end


def split_by(data: bytes, mask: Any) -> list[bytes]:
    """As `re.split` does with a group: the odd parts are those where an array of numpy is true."""
    edges = [0] * (1 + int(mask[0])) + ((mask[1:] != mask[:-1]).nonzero()[0] + 1).tolist()
    return [data[start:end] for start, end in zip(edges, edges[1:] + [len(data)] * 2)] + [b""] * int(mask[-1])


class Runs:
    """Cuts out the stretches that use only one alphabet and are long enough to matter."""

    def __init__(self, alphabet: bytes, shortest: int) -> None:
        self.table = membership(alphabet)
        self.shortest = min(shortest, 40)  # below the width at which base64 is wrapped

    def spans(self, data: bytes) -> Iterator[tuple[int, int]]:
        return spans_of(bytearray(data).translate(self.table), self.shortest)  # which is faster

    def cut(self, data: bytes) -> list[bytes]:
        return [data[start:end] for start, end in self.spans(data)]


FEW_ANCHORS = 4  # for up to so many, a plain search for each is quicker than a sieve
NUMPY_PAYS = 4096  # bytes in one piece of data


class Sieve:
    """Finds many anchors at once, at a cost that hardly depends on how many there are.

    A window cut every `stride` bytes lands inside every occurrence of every anchor, so looking
    those windows up in a table misses nothing. numpy does that faster, and never decides a match.
    """

    def __init__(self, anchors: Sequence[bytes], numpy: Any) -> None:
        shortest = min(map(len, anchors))
        self.anchors, self.numpy = anchors, numpy
        self.width = min(shortest, max(5, min((shortest + 1) // 2, 8)))
        self.stride = min(shortest - self.width + 1, 12)  # a longer one only adds windows to the table
        self.windows: dict[bytes, list[tuple[bytes, int]]] = defaultdict(list)
        self.bits = min(24, (len(anchors) * self.stride).bit_length() + 6)
        if len(anchors) > (FEW_ANCHORS if numpy else max(FEW_ANCHORS, 80 // self.stride)):
            for anchor, first in itertools.product(anchors, range(self.stride)):
                self.add_window(anchor, range(first, min(64, len(anchor) - self.width) + 1, self.stride))

    def add_window(self, anchor: bytes, shifts: range) -> None:
        """Any of them will do, so take one that few anchors share."""
        for shift in shifts or [shifts.start]:
            if len(self.windows.get(window := anchor[shift : shift + self.width], ())) < 2:
                break
        self.windows[window].append((anchor, shift))

    @classmethod
    def by_length(cls, anchors: Iterable[bytes], numpy: Any) -> list[Sieve]:
        """Keep short anchors apart, or they would shorten the stride for all."""
        tiers = defaultdict(list)
        for anchor in anchors:
            tiers[(len(anchor) >= 5) + (len(anchor) >= 12)].append(anchor)
        return [cls(tier, numpy) for tier in tiers.values()]

    def find(self, data: bytes) -> Iterator[tuple[bytes, int]]:
        """(anchor, offset) of each occurrence."""
        if not self.windows:
            yield from (
                (anchor, at) for anchor in self.anchors if anchor in data for at in positions(data, anchor)
            )
            return
        for at in self.candidates(data + bytes(self.stride + 8)):
            for anchor, shift in self.windows.get(data[at : at + self.width], ()):
                if at >= shift and data.startswith(anchor, at - shift):
                    yield anchor, at - shift

    def candidates(self, data: bytes) -> Iterator[int]:
        if self.numpy and len(data) > NUMPY_PAYS:
            yield from self.by_numpy(data)
            return
        count = 4096 if len(data) > 1 << 16 else 32
        step = -(-self.width // self.stride) * self.stride  # windows that overlap take several rounds
        size, layout = count * step, f"{self.width}s{step - self.width}x" * count
        for first in range(0, step, self.stride):
            padded = data[first:] + bytes((first - len(data)) % size)
            for block, cut in enumerate(struct.iter_unpack(layout, padded)):
                if not self.windows.keys().isdisjoint(cut):
                    offsets = itertools.count(first + block * size, step)
                    yield from itertools.compress(offsets, map(self.windows.__contains__, cut))

    def by_numpy(self, data: bytes) -> list[int]:
        """A bitmap of hashes rules most windows out, and a sorted list of whole keys the rest."""
        bitmap, known = self.lookup
        words = self.words(data, self.stride)
        found = bitmap.take(self.hashes(words)).nonzero()[0]
        keys = words[found] * self.factor
        return list((found[known.take(known.searchsorted(keys), mode="clip") == keys] * self.stride).tolist())

    @functools.cached_property
    def lookup(self) -> tuple[Any, Any]:
        words = self.words(b"".join(self.windows) + bytes(7), self.width)
        bitmap = self.numpy.zeros(1 << self.bits, bool)
        bitmap[self.hashes(words)] = True
        return bitmap, self.numpy.sort(words * self.factor)

    def words(self, data: bytes, stride: int) -> Any:
        """The eight bytes at every `stride` bytes of padded data."""
        return self.numpy.ndarray((len(data) - 8) // stride + 1, "<u8", data, 0, (stride,))

    @functools.cached_property
    def factor(self) -> Any:
        """It turns a word into the key of its window: what lies beyond the window overflows."""
        return self.numpy.uint64((0x9E3779B97F4A7C15 << 64 - 8 * self.width) % 2**64)

    def hashes(self, words: Any) -> Any:
        keys = words * self.factor
        keys >>= self.numpy.uint64(64 - self.bits)
        return keys.view(self.numpy.int64)


def anchors_of(options: Sequence[Sequence[bytes]], most: int, size: int) -> tuple[int, set[bytes]]:
    """(start, spellings) of the longest, most varied window over the letters.

    `options` holds each letter's spellings. A window has up to `size` bytes and `most` spellings.
    """
    best, best_score, start, spellings, length = (0, 0), -1, 0, 1, 0
    first = [choices[0] for choices in options]
    for end, choices in enumerate(options, 1):
        spellings, length = spellings * len(choices), length + len(choices[0])
        while spellings > most or length > size:
            spellings, length = spellings // len(options[start]), length - len(first[start])
            start += 1
        score = length + len(set(b"".join(first[start:end])))
        if score > best_score:
            best, best_score = (start, end), score
    return best[0], set(map(b"".join, itertools.product(*options[best[0] : best[1]])))


# ==== match/escapes ===============================================================================
# Undo escapes in the haystack, so that they may be nested in any order.

def decode_word(word: bytes) -> bytes:
    """A mail header is cut into words, each encoded on its own (RFC 2047)."""
    _, _, kind, text, _ = word.split(b"?")
    with suppress(binascii.Error):
        return binascii.a2b_qp(text, header=True) if kind in b"Qq" else binascii.a2b_base64(text + b"==")
    return text


@functools.lru_cache(maxsize=1 << 14)
def decode_escape(escape: bytes) -> bytes:
    lead, body = escape[:1], escape[1:]
    if escape.startswith(b"=?"):
        return decode_word(escape)
    if lead == b"\x1b":  # a colour
        return b""
    if lead == b"<":  # the end of a line, or of a field
        return b"\n" if re.match(rb"(?i)/(?:\w+:)?(?:p|tr|li|div|row)>|br\b", body) else b"\t"
    if lead == b"&":
        import html.entities

        known = body[:1] == b"#" or body.decode() in html.entities.html5
        return html.unescape(escape.decode()).encode("utf-8", "replace") if known else escape
    if body[:1] in (b"\r", b"\n"):  # a soft line break
        return b""
    if body[:1] in (b"u", b"U"):
        points = [min(int(digits, 16), 0x10FFFF) for digits in re.findall(rb"[\da-fA-F]+", body)]
        pairs = "".join(map(chr, points)).encode("utf-16-le", "surrogatepass")
        return pairs.decode("utf-16-le", "replace").encode()
    if lead != b"\\" or body[:1] == b"x":
        return binascii.unhexlify(body[-2:])
    if body.isdigit():
        return bytes([int(body, 8)])
    return {b"n": b"\n", b"r": b"\r", b"t": b"\t"}.get(body, body)


def narrow(text: bytes) -> bytes:
    """UTF-16 as UTF-8, and the ASCII of any wide encoding, so that escapes in it can be undone."""
    decoded = (text[shift:].decode("utf-16-le", "replace") for shift in (0, 1))
    # The wrong alignment reads as Chinese, with hardly a letter of ASCII.
    readable = [part.encode().replace(b"\0", b"\1") for part in decoded if re.search("[ -~]{6}", part)]
    return SEPARATOR.join([*readable, text.replace(bytes(4), SEPARATOR).replace(b"\0", b"")])


# (a byte that every match has, what its second byte can be if that tells, a pattern whose first is literal).
# H is a hexadecimal digit. What may cut another escape in two comes first, and what ordinary text
# resembles most comes last.
ESCAPES = (
    (b"?", b"?", rb"=\?[\w*-]{1,40}\?[BbQq]\?[!->@-~]*\?=(?:(?:\s|\\[nrt])+(?==\?))?"),
    (b"\n", b"\r\n", rb"=\r?\n"),
    (b"\\", b"", rb"\\(?:[nrt -/:-<>-@\[-`{-~]|u(?![dD][89abAB])HHHH|uHHHH\\uHHHH|u\{H{1,6}\}|UH{8}|xHH"
                 rb"|[0-3][0-7]{2}|\r?\n[ \t]*)"),
    (b"&", b"", rb"&(?:#\d{1,7}|#[xX]H{1,6}|[A-Za-z]\w{1,31});"),
    (b"%", HEX + b"u", rb"%(?:HH|u[dD][89abAB]HH%uHHHH|uHHHH)"),
    (b"=", HEX.upper(), rb"=[0-9A-F]{2}"),  # quoted-printable
    (b"\x1b", b"", b"\x1b\\[[0-9;]*[mK]"),
    (b"<", b"", rb"</?[A-Za-z][\w:-]*(?:\s[^<>\0-\x08]{0,2000})?/?>"),
)  # fmt: skip
WIDE_TEXT = rb"\0[ -~](?:\0{1,3}[ -~]){5}"
SPARSE = 1000  # bytes from one sign to the next
GOES, STAYS = -1, -2
Undone = dict[bytes, bytes]  # each escape that a round met -> what it stands for
MOST_ROUNDS = 24  # of one kind of escape
ESCAPED_BASE64 = re.compile(rb"\\(?:[nr/]|u002[bBfF])[\w\\+/]|%2[bBfF]|%0[aAdD]")


class Guess(bytes):
    """Bytes as they would be if some escapes were plain text. Where they were not, this garbles base64."""


def around(text: bytes, pattern: re.Pattern[bytes], starts: Iterable[int] | None, reach: int) -> bytes:
    """The parts of a text within `reach` of a match, never ending inside base64."""
    spans: list[list[int]] = []
    at = 0
    searched = iter(lambda: pattern.search(text, at), None)
    for match in searched if starts is None else matches_at(pattern, text, starts):
        if not spans or match.start() - reach > spans[-1][1]:
            spans.append([max(0, match.start() - reach), 0])
        at = match.start() + reach
        spans[-1][1] = base64_end(text, max(at + reach, spans[-1][1]))
    return SEPARATOR.join(text[start:end] for start, end in spans)


def few_signs(text: bytes, sign: bytes, follows: bytes, numpy: Any) -> list[int] | None:
    """Where a sign has one of `follows` behind it, if that is rare enough to beat a regular expression."""
    if not (numpy and len(text) > NUMPY_PAYS):
        return None
    data = numpy.frombuffer(text, "u1")
    at = (data[:-1] == sign[0]).nonzero()[0]
    if follows:
        at = at[numpy.frombuffer(membership(follows), bool).take(data.take(at + 1))]
    return at.tolist() if len(at) * SPARSE < len(text) else None


def matches_at(pattern: re.Pattern[bytes], text: bytes, starts: Iterable[int]) -> Iterator[re.Match[bytes]]:
    end = 0
    for match in filter(None, map(pattern.match, itertools.repeat(text), starts)):
        if match.start() >= end:
            end = match.end()
            yield match


def undo(pattern: re.Pattern[bytes], text: bytes, starts: list[int] | None) -> tuple[bytes, Undone]:
    """One round of one kind."""
    if starts is None:
        parts = pattern.split(text)
    else:
        edges = [
            0,
            *(edge for match in matches_at(pattern, text, starts) for edge in match.span()),
            len(text),
        ]
        parts = [text[start:end] for start, end in zip(edges, edges[1:])]
    undone = {escape: decode_escape(escape) for escape in set(parts[1::2])}
    parts[1::2] = map(undone.__getitem__, parts[1::2])
    return b"".join(parts), undone


def undo_json(pattern: re.Pattern[bytes], text: bytes, numpy: Any) -> tuple[bytes, Undone]:
    """The escapes of two or six bytes, all at once. A chat log has one every few words."""
    data = numpy.frombuffer(bytearray(text + bytes(8)), "u1")
    at = (data == ord("\\")).nonzero()[0]
    run_starts = numpy.maximum.accumulate(at * (numpy.diff(at, prepend=-2) > 1))
    at = at[(at - run_starts) % 2 == 0]  # of two backslashes, the first escapes the second
    doubled = at[(data[at + 1] == ord("\\")) & (data[at + 2] == ord("\\"))]
    if numpy.isin(data[doubled + 3], list(b"x0123")).any():  # one left for later would join the backslash
        return undo(pattern, text, None)
    is_long = (data[at + 1] == ord("u")) & (data[at + 2] | 32 != ord("d"))  # not half of a pair
    words = numpy.ndarray(len(text), "<i8", data, 0, (1,))[at] & numpy.where(is_long, (1 << 48) - 1, 0xFFFF)
    kinds = numpy.unique(words)
    kind_at = kinds.searchsorted(words)
    escapes = [word.to_bytes(6, "little").rstrip(b"\0") for word in kinds.tolist()]
    undone = {escape: decode_escape(escape) for escape in escapes if pattern.fullmatch(escape)}
    # For each byte of an escape: what takes its place, or whether it goes or stays.
    rows = [[*undone[e], *[GOES] * (len(e) - len(undone[e]))] if e in undone else [] for e in escapes]
    kept = numpy.ones(len(data), bool)
    for offset, column in enumerate(itertools.zip_longest(*rows, fillvalue=STAYS)):
        new = numpy.array(column)[kind_at]
        data[at[new >= 0] + offset], kept[at[new == GOES] + offset] = new[new >= 0], False
    return data[kept].tobytes()[:-8], undone


def false_escapes(values: Iterable[str], encoded: int) -> dict[bytes, re.Pattern[bytes]]:
    """For each sign, where it may be plain text: before a value, or before so much base64 or hex."""
    starts = (re.match(r"\W*([0-9a-fnrtx][0-9a-z]{0,2})", value.lower()) for value in values)
    groups = itertools.groupby(sorted({start[1] for start in starts if start}), key=lambda start: start[0])
    value = "|".join(f"{first}(?:{'|'.join(start[1:] for start in group)})" for first, group in groups)
    eaten = rf"(?=(?i:{value or '(?!)'})|[\w+/-]{{{min(encoded, 40)}}})"
    kinds = {
        "\\": rf"\\(?=[nrtx0-3])(?=(?:[x0-3][\dA-Fa-f]?)??{eaten})",
        "%": rf"%(?=[\dA-Fa-f]{{2}})(?=.??{eaten})",
        "=": rf"=(?=[\dA-F]{{2}})(?=.??{eaten})",
    }
    return {sign.encode(): re.compile(source.encode()) for sign, source in kinds.items()}


def views_of(
    text: bytes,
    reach: int,
    false: Mapping[bytes, re.Pattern[bytes]] = {},
    wide: bool = True,
    numpy: Any = None,
) -> Iterator[tuple[bytes, bool]]:
    """(view, whether it is of the whole text): the text with all escapes undone, and what that would eat.

    One kind is undone at a time, and a kind is looked for again only if its sign has come to light.
    """
    given, waiting, rounds = text, {sign for sign, *_ in ESCAPES}, Counter[bytes]()
    new_nul = False
    while waiting:
        sign, follows, source = next(kind for kind in ESCAPES if kind[0] in waiting)
        waiting.remove(sign)
        if sign not in text:
            continue
        pattern = compiled(b"(%s)" % source.replace(b"H", b"[0-9a-fA-F]"))
        before, starts = text, few_signs(text, source[:1], follows, numpy)
        if sign == b"\\" and starts is None and numpy and len(text) > NUMPY_PAYS and not rounds[sign]:
            text, undone = undo_json(pattern, text, numpy)
            waiting.add(sign)  # for the others
            rounds[sign] += not undone
        else:
            text, undone = undo(pattern, text, starts)
        if not (revealed := [new for old, new in undone.items() if new != old]):
            continue
        rounds[sign] += 1
        if rounds[sign] > MOST_ROUNDS:
            raise Unreadable("escapes are nested past the limit", PAST_LIMIT)
        if sign == b"<":  # attributes are text too
            yield SEPARATOR.join(undone), False
        elif sign in false and (near := around(before, false[sign], starts, reach)):  # C:\tom%40example.org
            yield near, False
            guesses = views_of(false[sign].sub(b" ", near), reach, wide=False)
            yield from ((Guess(view), False) for view, _ in guesses)
        signs = b"".join(revealed)
        waiting |= {one for one, *_ in ESCAPES if one in signs or b"" in revealed}
        new_nul = new_nul or b"\0" in signs
        waiting |= {b"?", b"\n"} if b"=" in signs else set()
    yield text, True
    for source in [given, *[text] * new_nul] if wide else ():
        if b"\0" in source and (stretches := around(source, compiled(WIDE_TEXT), None, 4 * reach)):
            yield from views_of(narrow(stretches), reach, false, wide=False)


# ==== match/letters ===============================================================================
# Text reduced to what decides a match.

# Plain text is UTF-8 in which an accent is one of these bytes, which UTF-8 never uses.
ACCENTS = bytes(range(0xF8, 0x100))
CONTROLS = bytes(byte for byte in range(32) if byte not in b"\t\n\r")
LOWER = bytes(range(256)).lower()
NO_LETTERS = bytes(byte for byte in range(128) if not chr(byte).isalnum()) + ACCENTS
ACCENT = re.compile("[\u0300-\u036f\u0591-\u05bd\u064b-\u065f\ufe00-\ufe0f]")
# What Unicode does not take apart. A stroke counts as an accent.
TAKEN_APART = str.maketrans(
    {"\u2019": "'", "\u02bc": "'", "\u2122": "~", "\xe6": "ae", "\u0153": "oe"}
    | {char: base + "\u0338" for char, base in zip("\xf8\u0142\u0111\xf0\u0127", "olddh")}
)
INVISIBLE = "\ufeff\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069"  # copy and paste picks these up
NOT_ASCII = re.compile(b"([\x80-\xff][\x80-\xff]*)")


def canonical(text: str) -> str:
    """One spelling for all letter cases and Unicode forms, the Turkish i included."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return unicodedata.normalize("NFKC", folded.replace("\u0131", "i").replace("i\u0307", "i"))


class PlainLetters(dict[int, str]):
    """A table for `str.translate` that fills itself. It gives bytes, as Latin-1."""

    def __missing__(self, point: int) -> str:
        char, stray = chr(point), point - 0xDC00
        if 0x80 <= stray <= 0xFF:  # no UTF-8: a letter or sign of Windows-1252, or else binary
            char = bytes([stray]).decode("cp1252") if stray >= 0xC0 or stray in b"\x92\x96\xa0" else "\x1f"
        if point > 0x1FFFF:  # noise would fill the table with these
            return char.encode().decode("latin-1")
        if "\u3400" <= char <= "\u9fff":
            char = char.encode().decode("latin-1")
        elif not char.isascii():
            parts = unicodedata.normalize("NFKD", canonical(char.translate(TAKEN_APART)))
            plain = "".join(map(self.plain, parts.translate(TAKEN_APART)))
            char = plain[0].upper() + plain[1:] if char.isupper() and plain[0].isascii() else plain
        self[point] = char
        return char

    @staticmethod
    def plain(char: str) -> str:
        kind = unicodedata.category(char)
        if ACCENT.match(char):
            return chr(ACCENTS[ord(char) % len(ACCENTS)])
        if char.isascii() or kind[0] in "LMN" or ord(char) > 0xFFFF:
            return char.encode().decode("latin-1")
        return {"Cf": "", "Pd": "-", "Zs": " ", "Zl": "\n", "Zp": "\n"}.get(kind, "~")


PLAIN_LETTERS = PlainLetters()


def plain_of(text: bytes, numpy: Any = None) -> bytes:
    """Accents and ligatures taken apart, other scripts in lower case, and all punctuation as ASCII."""
    if text.isascii():
        return text
    if numpy and len(text) > NUMPY_PAYS:
        parts = split_by(text, numpy.frombuffer(text, "u1") > 127)
    else:
        parts = NOT_ASCII.split(text)
    others = b"\0".join(parts[1::2]).decode("utf-8", "surrogateescape")
    parts[1::2] = others.translate(PLAIN_LETTERS).encode("latin-1").split(b"\0")
    return b"".join(parts)


def skeleton_of(plain: bytes) -> bytes:
    """The letters and digits alone."""
    return plain.translate(LOWER, NO_LETTERS)


def letters_in(text: str) -> bytes:
    return skeleton_of(plain_of(text.encode("utf-8", "surrogateescape")))


# ==== match/spellings =============================================================================
# The ways in which a store may have written a value.

AS_GIVEN, RESPACED, REACCENTED = "", "other spacing or punctuation", "other accents"
REORDERED, RENUMBERED, MISDECODED = "other word order", "other form of the number", "doubly encoded"
ONE_OF_SEVERAL = "one of several things in the value is there; give each as a value of its own"
MIDDLE_NAME = "the name is there but for a middle name; if that is the person, search for it as it is stored"
DOUBTFUL = ONE_OF_SEVERAL, MIDDLE_NAME
TITLE = r"(?i)\b\w{1,4}\.(?:\s|$)|^(?:mrs?|ms|miss|dr|prof|herr|frau|mme)\s"
LONGEST_NUMBER = 15  # digits of one phone number
COUNTRY_CODE = r"[17]|2[07]|3[0-469]|4[013-9]|5[1-8]|6[0-6]|8[1246]|9[0-58]|[2-9]\d\d"
ADDRESS, PHONE = r"[\w.%+'-]+@[\w-]+(?:\.[\w-]+)+", r"\+?\d(?:[ ()/.-]{0,3}\d){7,}"
SPELLED_OUT = {"\xe4": "ae", "\xf6": "oe", "\xfc": "ue", "\xe5": "aa", "\xf8": "oe"}


class Spelling(NamedTuple):
    """One way in which a store may have written a value."""

    text: str
    how: str = AS_GIVEN
    needs_accents: bool = False  # without them it would be another name: Michal is not Michael
    lead: str = ""  # of a national phone number: a pattern for the country codes that may precede it


def is_name(text: str) -> bool:
    return 2 <= len(text.split()) <= 5 and not re.search(r"[\d@:]", text)


def number_readings(value: str) -> Iterator[tuple[str, str]]:
    """(country code, national digits) of what may be a phone number. The code is empty if unknown.

    Without a plus sign, the first digits may be a country's or an area's.
    """
    digits, has_code = letters_in(value).decode(), re.match(r"\W*(?:\+|00)", value)
    if not digits.isdigit() or len(digits) < 8:
        return
    bare = digits.lstrip("0")
    if (has_code or re.fullmatch(r"[1-9]\d{10,14}", digits)) and (code := re.match(COUNTRY_CODE, bare)):
        yield code[0], bare[code.end() :].removeprefix("0")
    if not has_code:
        yield "", bare
    if not has_code and re.fullmatch(r"8[3489]\d{9}", digits):  # Russia writes 8 in place of +7
        yield "7", digits[1:]


def number_spellings(value: str) -> Iterator[Spelling]:
    """A phone number with its country code and without, and an id without its leading zeros."""
    for code, national in (reading for reading in number_readings(value) if len(reading[1]) >= 7):
        any_code = letters_in(value).startswith(b"0") or len(national) >= 10
        no_plus = "[78]" if code == "7" else code or (COUNTRY_CODE if any_code else "1")
        yield Spelling(code + national, RENUMBERED)
        yield Spelling(national, RENUMBERED, lead=rf"(?:\+|00)(?:{code or COUNTRY_CODE})|{no_plus}")
    if padded := re.fullmatch(r"'?0+([1-9]\d{5,})", value):
        yield Spelling(padded[1], RENUMBERED)


def with_umlauts(value: str) -> Iterator[Spelling]:
    """Each umlaut spelled out, and each pair of letters that may be one put back."""
    if (spelled := value.lower().translate(str.maketrans(SPELLED_OUT))) != value.lower():
        yield Spelling(spelled, REACCENTED)
    parts = re.split("([aou]e|aa)", value.lower(), maxsplit=3) if "@" not in value else []
    umlauts = {pair: char for char, pair in reversed(SPELLED_OUT.items())}
    for chosen in itertools.product(*({part, umlauts.get(part, part)} for part in parts)):
        if list(chosen) != parts:
            yield Spelling("".join(chosen), REACCENTED, needs_accents=True)


def pieces_in(value: str) -> set[str]:
    """The values that may have been pasted as one, and a value without its label, remark or title."""
    marks = r"[\t;|:#=<>()\[\]{}\uff1b]|\s(?:[-\u2013/&]|and|or)\s|\s{3}"
    cells = [cell.strip() for cell in re.split(marks + r"|[\r\n]", value)]
    listed = [cell.strip() for cell in re.split(marks + "|[\r\n,\uff0c]", value) if cell.strip()]
    pieces = set(listed if not re.search(r"\d", re.sub(f"{ADDRESS}|{PHONE}", "", value)) else cells)
    pieces.add(re.sub(TITLE, "", value).strip(" ,") if is_name(value) else "")
    whole = len(letters_in(value))
    pieces = {p for p in pieces if (is_name(p) and p == p.title()) or (not p.isascii() and " " not in p)}
    pieces |= {cell for cell in cells if 2 * len(letters_in(cell)) > whole}
    pieces |= {line for line in value.splitlines() if not re.match(r"\d{4,5} \D+$", line)}  # no mere town
    pieces |= set(re.findall(f"{ADDRESS}|{PHONE}", f"{value};{value.replace('/', ';')}"))
    return {piece for piece in pieces if 6 <= len(letters_in(piece)) < whole}


def in_doubt(value: str) -> Iterator[Spelling]:
    """What is not the whole value, and yet may be the person."""
    for piece in sorted(pieces_in(value)):
        yield from (one._replace(how=ONE_OF_SEVERAL) for one in [Spelling(piece), *number_spellings(piece)])
    names = " ".join(reversed(value.split(",", 1))).split()
    if is_name(value) and names[2:] and all(name[0].isupper() for name in names):
        yield Spelling(f"{names[0]} {names[-1]}", MIDDLE_NAME)


def spellings_for(value: str) -> list[Spelling]:
    """The value as given comes first."""
    composed = unicodedata.normalize("NFC", value)
    value = re.sub(r"^(\d+)\.0$", r"\1", value)  # pandas makes it a float
    if numbers := list(number_spellings(value)):
        are_several = len(letters_in(value)) > LONGEST_NUMBER
        return [Spelling(value), *numbers, *(in_doubt(value) if are_several else ())]
    spellings = [Spelling(value), *with_umlauts(composed)]
    for cased in {value, value.lower(), value.upper()} if re.search(r"[\\%&=<]", value) else ():
        with suppress(Unreadable):  # what looks like an escape in it is undone with the store's own
            undone = (view for view, whole in views_of(cased.encode(), 0, wide=False) if whole)
            spellings += (Spelling(view.decode("utf-8", "surrogateescape")) for view in undone)
    for text, _, needs_accents, _ in list(spellings) if is_name(value) else ():
        words = text.split()
        turned = (" ".join(words[n:] + words[:n]) for n in range(1, len(words)))
        spellings += (Spelling(other, REORDERED, needs_accents) for other in turned)
    if not value.isascii() and max(composed) < "\u0530":
        misread = {composed.encode().decode(codec, "replace") for codec in ("cp1252", "latin-1")}
        spellings += (Spelling(text, MISDECODED, needs_accents=True) for text in sorted(misread))
    return [*spellings, *in_doubt(value)]


def groupings(value: str, national: str) -> Iterator[str]:
    """The usual ways to write a national number: in the value's own groups, or as North America does."""
    own = re.findall(r"\d+", "".join(re.findall(r"\D*".join(national) + r"\D*$", value)))
    for groups in [own, *[[national[:3], national[3:6], national[6:]]] * (len(national) == 10)]:
        if groups[1:]:
            yield from (*(gap.join(groups) for gap in " -."), f"{groups[0]}) {'-'.join(groups[1:])}")
    yield from ["0" + national, letters_in(value).decode(), *[national] * (len(national) >= 10)]


def word_spellings(value: str) -> set[str]:
    """For an index of words, which has only its tokenizer's idea of letters."""
    spellings = {value}
    for one in spellings_for(value):
        if one.how not in DOUBTFUL and not one.needs_accents and one.text.isprintable():
            spellings.update(groupings(value, one.text) if one.lead else [one.text])
    if not value.isascii():
        spellings |= {unicodedata.normalize(form, value.casefold()) for form in ("NFC", "NFD", "NFKC")}
        spellings.add(plain_of(value.encode()).translate(None, ACCENTS).decode())
    return spellings


# ==== match/words =================================================================================
# Letters and digits decide: find a value whatever stands between them.

IS_LETTER = bytes(byte not in NO_LETTERS for byte in range(256))
GAP = rb"[^0-9A-Za-z\x80-\xff]"
LONG_ENOUGH, TOO_FEW = 12, 8  # so many letters never line up by chance, and fewer than these often do
BETWEEN_NAMES = rb"""\n|[.!?;] |["']"""  # the end of one name and the start of the next
ODD_CASE = rb"[A-Z]{2}[a-z]|[a-z][A-Z](?![a-z])"
CONTEXT = 40  # bytes on either side of a match that show what it stands in


class Match(NamedTuple):
    """How a needle was seen. The best sorts first."""

    doubtful: bool = False
    note: str = AS_GIVEN  # the kind of spelling, or the reason for doubt


EXACT = Match()


class Found(dict[int, Match]):
    """The best match of each needle."""

    def add(self, needle: int, match: Match | None) -> None:
        if match:
            self[needle] = min(match, self.get(needle, match))


def as_typed(plain: bytes) -> bytes:
    """Lines are wrapped at spaces, forms write them as +, and CSV and SQL double their quotes."""
    spaced = compiled(rb"[\s+]+").sub(b" ", plain.lower())
    return compiled(rb"""(["'])\1+""").sub(rb"\1", spaced).strip(NO_LETTERS[: -len(ACCENTS)])


def is_binary(plain: bytes) -> bool:
    return len(plain.translate(None, CONTROLS)) < len(plain)


def is_break(left: bytes, right: bytes) -> bool:
    """Whether a word may end between two bytes. Only ASCII letters show that it does not."""
    return not (left + right).isalpha() or not (left and right) or (left.islower() and right.isupper())


def word_lengths(bare: bytes) -> list[int]:
    return [len(word) for word in compiled(GAP + b"+|(?<=[a-z])(?=[A-Z])").split(bare) if word]


class WordForm:
    """One spelling of one value."""

    def __init__(self, needle: int, spelling: Spelling) -> None:
        self.needle, self.spelling = needle, spelling
        self.plain = plain_of(spelling.text.encode("utf-8", "surrogateescape"))
        self.skeleton = skeleton_of(self.plain)

    def judge(self, before: bytes, stored: bytes, after: bytes) -> Match | None:
        """`stored` has this form's letters. Is it the value, or do they only happen to line up?"""
        if b"\0" in stored and not compiled(rb"[ -~]{3}").search(stored):  # UTF-16 or UTF-32
            before, stored, after = (part.replace(b"\0", b"") for part in (before, stored, after))
        if is_binary(stored) or compiled(GAP + b"{400}").search(stored):
            return None
        typed, own, how = as_typed(stored), as_typed(self.plain), self.spelling.how
        accents = [len(text) - len(text.translate(None, ACCENTS)) for text in (typed, own)]
        if self.spelling.needs_accents and accents[0] < accents[1]:
            return None
        if self.skeleton.isdigit():
            is_own = how != RENUMBERED and not self.spelling.lead
            fits = self.is_number(before, stored, after, typed == own and is_own)
        else:
            fits = self.is_wording(before, stored, after, typed == own and how == AS_GIVEN)
        if how == AS_GIVEN and typed != own:
            how = REACCENTED if typed.translate(None, ACCENTS) == own.translate(None, ACCENTS) else RESPACED
        return Match(how in DOUBTFUL, how) if fits else None

    def is_wording(self, before: bytes, stored: bytes, after: bytes, as_given: bool) -> bool:
        """The shorter a spelling is, the more it has to look like words of its own."""
        bare, own = stored.translate(None, ACCENTS), self.plain.translate(None, ACCENTS)
        if self.spelling.how == REORDERED and set(compiled(BETWEEN_NAMES).findall(bare)) - set(
            compiled(BETWEEN_NAMES).findall(own)
        ):
            return False
        letters = len(self.skeleton.decode("utf-8", "ignore"))
        if len(self.skeleton) < TOO_FEW:
            encoded = compiled(rb"[A-Za-z\d+/]{%d}" % CONTEXT).search(before + stored + after)
            odd = compiled(ODD_CASE).search(bare) and bare != own
            weak = odd or (not as_given and (encoded or len(self.skeleton) < 6))
            if weak and (encoded or is_binary(before + after)):
                return False
        if as_given or letters >= LONG_ENOUGH:
            return True
        ends = is_break(before.rstrip(ACCENTS)[-1:], bare[:1]) + is_break(bare[-1:], after[:1])
        same_words = word_lengths(bare) == word_lengths(own)
        if letters >= TOO_FEW:
            return ends + (same_words and len(word_lengths(own)) > 1) >= 2
        spaced = not bare.isascii() and bare.lower().replace(b" ", b"") == self.skeleton
        return ends == 2 and (same_words or spaced or bare.istitle())

    def is_number(self, before: bytes, stored: bytes, after: bytes, as_given: bool) -> bool:
        """Digits inside a longer number are no phone number: stores hold millions of decimals."""
        if as_given and not stored.isdigit():
            return True
        if compiled(rb"(?<![\w.])\d{1,3}\.\d*$").search(before):
            return False
        if not as_given and compiled(rb"\d[,;:]|\A\d+\.\d+\Z").search(stored):
            return False
        if self.spelling.lead:
            lead = rf"(?:{self.spelling.lead})?[ ().-]*0?[ ()]*\Z"
            rest = compiled(lead.encode()).sub(b"", before, 1)
            if compiled(rb"\+\d{1,3}\Z").search(rest):  # another country
                return False
            before = rest + b" " * (not before[len(rest) :][:1].isdigit() and rest != before)
        if not before.rstrip(b"0")[-1:].isdigit() and not after[:1].isdigit():
            return True
        # In a binary record or a column of strings, the next field follows without a gap.
        glued = is_binary(before + after) or compiled(rb"[\d+]{32}").search(before + stored + after)
        return bool(glued) and (as_given or not stored.isdigit() or before.endswith(b"+"))


class WordMatcher:
    """Finds the letters of all spellings in the letters of a text, and then looks at each place."""

    def __init__(self, texts: dict[int, str], numpy: Any) -> None:
        self.forms: dict[bytes, list[WordForm]] = defaultdict(list)
        for needle, value in texts.items():
            for spelling in dict.fromkeys(spellings_for(value)):
                if (form := WordForm(needle, spelling)).skeleton:
                    self.forms[form.skeleton].append(form)
        self.sieves = Sieve.by_length(self.forms, numpy)

    def search(self, plain: bytes, found: Found) -> None:
        skeleton = skeleton_of(plain)
        hits = sorted((at, letters) for sieve in self.sieves for letters, at in sieve.find(skeleton))
        mask, start, passed = plain.translate(IS_LETTER) if hits else b"", 0, 0
        for at, letters in hits:
            if forms := [form for form in self.forms[letters] if found.get(form.needle) != EXACT]:
                start, passed = mask.find(1, after_letters(mask, start, at - passed)), at
                end = after_letters(mask, start, len(letters))
                end += 3 - len(plain[end : end + 3].ljust(3).lstrip(ACCENTS))
                parts = plain[max(0, start - CONTEXT) : start], plain[start:end], plain[end : end + CONTEXT]
                for form in forms:
                    found.add(form.needle, form.judge(*parts))


def after_letters(mask: bytes, at: int, count: int) -> int:
    """The offset just behind the next `count` letters."""
    while count:
        start = mask.find(1, at)
        at, count = start + count, count - mask.count(1, start, start + count)
    return at


# ==== match/legacy ================================================================================
# A value in bytes that are not UTF-8: code pages, wide encodings and integers.
#
# These cannot be told from noise by looking, so encodings and letter case are spelled out in the
# needle. A lossy "anchor" finds candidates quickly, and an exact test decides.

WIDE_CODECS = ("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
CODE_PAGES = (
    *("cp850", "cp852", "cp866", "cp874", "koi8-r", "mac-roman"),
    *(f"cp{number}" for number in range(1250, 1259)),
    *(f"iso8859-{number}" for number in (2, 5, 7, 15)),
)
EAST_ASIAN_CODE_PAGES = ("cp932", "cp936", "cp949", "cp950", "euc-jp")
MIXED = "mixed"  # Latin-1 beside UTF-8: what unescaping leaves of pickle protocol 0 or ascii()
INTEGER = "integer"
CHANCE_BITS = 46  # a form that says less turns up in a gigabyte of noise
EAST_ASIAN_TEXT = "[\\s -~\u2000-\u206f\u3000-\u30ff\u4e00-\u9fff\uac00-\ud7a3\uff00-\uffef]*"
MAYBE_CHANCE = Match(True, "a match among random-looking bytes may be chance; try a longer value")

# A fold is (table, bytes to drop). In most scripts and encodings the two cases of a letter differ
# only outside the bits 0x0E, so those are kept. Spacing and quoting vary, so they are dropped.
SPACING = b"\0 \t\r\n+\"'"
NO_SPACING = bytes(byte not in SPACING for byte in range(256))
NARROW_FOLD = (bytes(range(128)).lower() + bytes(0x80 | byte & 0x0E for byte in range(128)), SPACING)
WIDE_FOLD = (bytes(byte & 0x0E for byte in range(256)), SPACING)
CASELESS_FOLD = (bytes(range(256)), SPACING)


class Letter(NamedTuple):
    """The byte strings that one character can be in one encoding."""

    choices: tuple[bytes, ...]
    repeats: int = 1


@functools.cache
def letter_of(char: str, codec: str) -> Letter:
    variants = {char, char.lower(), char.upper(), char.title(), char.upper().lower()}
    variants |= {"\u03c3": {"\u03c2"}, "\xdf": {"\u1e9e"}}.get(char.lower(), set())
    if char in "'\u2019":
        variants = set("'\u2019")
    if char.isspace():
        variants |= set(" \t\r\n+")
    if codec == "cp1258":  # Vietnamese keeps the tone as a separate mark
        parts = [unicodedata.normalize("NFD", variant) for variant in variants]
        variants |= {
            unicodedata.normalize("NFC", part.replace(mark, "")) + mark for part in parts for mark in part[1:]
        }
    choices = set()
    for variant in variants:
        with suppress(UnicodeEncodeError):  # this code page has no such letter
            latin = "latin-1" if max(variant) <= "\xff" else "utf-8"
            choices.add(variant.encode(latin if codec == MIXED else codec))
    # Lines are wrapped and indented at spaces; CSV and SQL double their quotes.
    return Letter(tuple(sorted(choices)), 200 if char.isspace() else 8 if char in "\"'\u2019" else 1)


def unicode_forms(value: str) -> set[str]:
    value = re.sub(r"(\s)\s+", r"\1", value)
    forms = {value, re.sub(f"[{INVISIBLE}]", "", value)}
    if canonical(value) != value.lower():
        forms.add(canonical(value))
    if re.search("[\xe7\xf6\xfc\u011f\u0131\u015f]", value.lower()) or value.isupper():  # maybe Turkish
        forms.add(value.replace("i", "\u0130").replace("I", "\u0131"))
    return {unicodedata.normalize(f, text) for text in forms for f in ("NFC", "NFD") if not text.isascii()}


def packed_forms(value: str) -> Iterator[bytes]:
    """An id or a phone number in a column that is not text."""
    if re.fullmatch(r"(?i)[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", value):
        yield bytes.fromhex(value.replace("-", ""))
    spelled = (letters_in(one.text).lstrip(b"0") for one in spellings_for(value) if one.how not in DOUBTFUL)
    for number in sorted({int(digits) for digits in spelled if 9 <= len(digits) <= 18 and digits.isdigit()}):
        sqlite_width = next(width for width in (4, 6, 8) if number < 1 << 8 * width - 1)
        yield number.to_bytes(sqlite_width, "big")
        yield from (struct.pack(code, number) for code in ["<d", "<q", *["<I", ">I"] * (number < 1 << 32)])
        if number >= 1 << 31:  # pickle gives it as many bytes as it needs
            yield bytes([0x8A, size := number.bit_length() // 8 + 1]) + number.to_bytes(size, "little")
        sevens = [number >> shift & 0x7F for shift in range(0, number.bit_length(), 7)]
        yield bytes([*(seven | 0x80 for seven in sevens[:0:-1]), sevens[0]])  # a rowid of SQLite


def encodings_of(value: str) -> Iterator[tuple[tuple[Letter, ...], str]]:
    for text in unicode_forms(value):
        for codec in (*WIDE_CODECS, MIXED, *CODE_PAGES, *EAST_ASIAN_CODE_PAGES * (max(text) >= "\u2e80")):
            if codec == MIXED and not re.search("[\x80-\xff]", text):
                continue
            if all(letter_of(char, codec).choices for char in sorted(set(text), reverse=True)):
                yield tuple(letter_of(char, codec) for char in text), codec
    for raw in packed_forms(value):
        yield tuple(Letter((bytes([byte]),)) for byte in raw), INTEGER


@functools.cache
def folded_letter(letter: Letter, fold: tuple[bytes, bytes]) -> tuple[bytes, ...]:
    return tuple(sorted({choice.translate(*fold) for choice in letter.choices}, key=len))


@functools.lru_cache(64)
def legacy_anchors(options: tuple[tuple[bytes, ...], ...]) -> set[bytes]:
    """Many encodings of a value fold to the same."""
    few = anchors_of(options, 2, 24)[1]
    return few if len(min(few)) >= 14 else anchors_of(options, 16, 24)[1]


class LegacyForm:
    """One value in one encoding, in any mix of letter cases."""

    def __init__(self, needle: int, letters: tuple[Letter, ...], codec: str, match: Match) -> None:
        self.needle, self.letters, self.codec, self.match = needle, letters, codec, match
        self.shortest = sum(len(letter.choices[0]) for letter in letters)
        cased = any(len(letter.choices) > 1 and letter.repeats == 1 for letter in letters)
        # Without its NUL bytes, wide Latin text is narrow.
        wide = codec in WIDE_CODECS and sum(len(one.choices[0].strip(b"\0")) == 1 for one in letters) < 9
        self.fold = CASELESS_FOLD if not cased else WIDE_FOLD if wide else NARROW_FOLD

    def anchors(self) -> set[bytes]:
        return legacy_anchors(tuple(folded_letter(letter, self.fold) for letter in self.letters[:24]))

    @functools.cached_property
    def pattern(self) -> re.Pattern[bytes]:
        source = b""
        for letter, same in itertools.groupby(self.letters):
            group, count = b"(?:%s)" % b"|".join(map(re.escape, letter.choices)), len(list(same))
            repeated = group + b"{%d,%d}" % (count, count * letter.repeats)
            source += repeated if letter.repeats > 1 else group * count
        return re.compile(source)

    def judge(self, data: bytes, start: int, end: int) -> Match | None:
        """A form that is short enough to turn up by chance counts only where it is not among noise."""
        if 8 * self.shortest - sum(math.log2(len(letter.choices)) for letter in self.letters) >= CHANCE_BITS:
            return self.match
        before, after = data[max(0, start - 48) : start], data[end : end + 48]
        around = before + data[start:end] + after
        if self.codec in (*WIDE_CODECS, INTEGER) and compiled(rb"[\s -~]{32,}").fullmatch(around):
            return None
        if len(set(before)) <= 30 >= len(set(after)):
            return self.match
        if self.codec == INTEGER:  # beside a vector, perhaps: after the header of a row of SQLite
            return MAYBE_CHANCE if compiled(rb"[\x03-\x08]\0?\x04.{0,6}\Z").search(before) else None
        text = around.decode("utf-8" if self.codec == MIXED else self.codec, "ignore")
        return self.match if re.fullmatch(EAST_ASIAN_TEXT, text) else None


class LegacyMatcher:
    def __init__(self, texts: dict[int, str], numpy: Any) -> None:
        self.owners: dict[tuple[bytes, bytes], dict[bytes, list[LegacyForm]]] = defaultdict(dict)
        self.forms = [
            LegacyForm(needle, letters, codec, Match(False, how))
            for needle, value in texts.items()
            for text, how in self.spellings(value)
            for letters, codec in dict(encodings_of(text)).items()
        ]
        for form in self.forms:
            for anchor in form.anchors():
                self.owners[form.fold].setdefault(anchor, []).append(form)
        self.sieves = {fold: Sieve.by_length(owners, numpy) for fold, owners in self.owners.items()}

    @staticmethod
    def spellings(value: str) -> list[tuple[str, str]]:
        """Latin-1 in another order is left to the search of plain text."""
        first, _, last = value.rpartition(" ")
        turned = [f"{last} {first}", f"{last}, {first}"] if is_name(value) and max(value) > "\xff" else []
        return [(value, AS_GIVEN), *((text, REORDERED) for text in turned)]

    def search(self, data: bytes, found: Found) -> None:
        for fold, sieves in self.sieves.items():
            folded = data.translate(*fold)
            hits = sorted((at, anchor) for sieve in sieves for anchor, at in sieve.find(folded))
            mask = data.translate(NO_SPACING) if hits else b""
            start = passed = 0
            for at, anchor in hits:
                start, passed = mask.find(1, after_letters(mask, start, at - passed)), at
                for form in (form for form in self.owners[fold][anchor] if found.get(form.needle) != EXACT):
                    reach = form.shortest + 800 * any(letter.repeats > 1 for letter in form.letters)
                    for match in form.pattern.finditer(data, max(0, start - reach), start + 2 * reach + 64):
                        found.add(form.needle, form.judge(data, *match.span()))


def looks_random(data: bytes) -> bool:
    return len(data) >= 1000 and len(zlib.compress(data, 1)) > 0.9 * len(data)


# ==== match/parts =================================================================================
# A cut-off part is not an all-clear. A part that goes on as other text is somebody else.

CUT_OFF = Match(True, "a telling part of the value is there, cut off or partly overwritten")
IN_TWO = Match(True, "two parts that add up to the value are in neighbouring fields")
FIELD_ENDS = CONTROLS + b"\t\"'"
FLAT = bytes.maketrans(FIELD_ENDS, bytes(len(FIELD_ENDS))).lower()
SHORT, ANCHOR = 5, 16  # bytes: a shorter anchor has to end its field, and a longer one is not needed
TELLING, SURELY_TELLING = 8, 40  # letters: the least of half a value, and enough of any
NEAR, NEXT_COLUMN, LINE = 8192, 64, 512  # bytes between two chunks, between two columns, and in a line

# These read away from a part, so what stands before it is reversed. BINARY is a byte that is no text.
# In a binary record a few bytes of the next header, which may look like letters, come before one.
BINARY = rb"[\0-\x08\x0e-\x1f]"
FIELD_END = rb"""[ \r\n]{0,3}(?:\.\.\.)?(?:["'\t]|%s)""" % BINARY
HEADER = rb"(?:[^ ].{0,2})?%s" % BINARY
PROSE = rb"""[^"\0-\x08\x0e-\x1f]{20}"""
GOES_ON = rb",? +(?![\w.]+=)[\w\x80-\xff]|[.@_-]\w|[a-z]{4}"
WENT_ON = rb" +[\w,.\x80-\xff]|[.@_-]\w"
WITH_MIDDLE_NAME = rb"(?<![A-Za-z])(?i:%s) [A-Z\x80-\xff][A-Za-z\x80-\xff]*\.? (?i:%s)(?![a-z])"
REDIS_FIELD = rb"\r\n\$\d+\r\n"  # in its log, this starts the next word of one command
NEXT_RECORD = rb"[{}]|- |\A[^:=\0-\x08\x0e-\x1f]*\n[^:=\0-\x08\x0e-\x1f]*\Z"


def shared_length(one: bytes, other: bytes) -> int:
    """Of their common start."""
    size = min(len(one), len(other))
    difference = int.from_bytes(one[:size], "big") ^ int.from_bytes(other[:size], "big")
    return size - (difference.bit_length() + 7) // 8


class Written:
    """A value with its own punctuation, which a part has to share."""

    def __init__(self, form: WordForm) -> None:
        self.needle = form.needle
        self.text = form.plain.translate(FLAT, ACCENTS).strip(NO_LETTERS.replace(b"+", b""))
        address = re.fullmatch(rb"(\S+)@\S+", self.text)
        self.own = address.end(1) if address else len(self.text)  # a domain is shared by many

    def anchors(self) -> Iterator[tuple[bytes, int]]:
        """(anchor, offset). One of two parts has half of the value, and a long part has any stretch."""
        half = (self.own + 1) // 2
        if self.own >= 2 * SHORT:
            yield self.text[: min(half, ANCHOR)], 0
            # A splitter drops the space at which it cuts, and that may be the very middle.
            start = len(self.text) - len(self.text[self.own - min(half, ANCHOR) :].lstrip(NO_LETTERS))
            yield self.text[start : start + ANCHOR], start
            yield from ((self.text[at : at + ANCHOR], at) for at in range(24, self.own - 24, 24))
        elif self.own < len(self.text):
            yield self.text[: self.own + 2], 0
        elif (space := self.text.rfind(b" ")) > 0:
            yield (self.text[:space] + b"\0", 0) if space >= half else (b"\0" + self.text[space + 1 :], space)

    def has_middle_name(self, near: bytes) -> bool:
        first, _, last = self.text.partition(b" ")
        has_both = last and first in (lower := near.lower()) and last in lower  # which spares the pattern
        return bool(has_both and re.search(WITH_MIDDLE_NAME % (re.escape(first), re.escape(last)), near))

    def splits_word(self, at: int) -> bool:
        return 0 < at < len(self.text) and len(skeleton_of(self.text[at - 1 : at + 1])) == 2

    def is_telling(self, start: int, end: int) -> bool:
        """Over half of it, and more than one word: others have the same first or last name."""
        own = self.text[start : min(end, self.own)]
        letters = len(skeleton_of(self.text[start:end]).decode("utf-8", "ignore"))
        words, all_words = (re.findall(rb"[\w\x80-\xff]+", text) for text in (own, self.text[: self.own]))
        varied = len(all_words) < 2 or sum(sorted(map(len, words))[:-1]) >= 2
        return letters >= SURELY_TELLING or (letters >= TELLING and 2 * len(own) > self.own and varied)


class Part:
    """As much of a value as stands at one place in a text."""

    def __init__(self, value: Written, text: bytes, origin: int, start: int, end: int) -> None:
        """The whole value would start at `origin`, and `start` and `end` are offsets into it."""
        self.value, self.start, self.end = value, start, end
        self.first, self.last = origin + start, origin + end
        self.before, self.after = (
            text[max(0, self.first - 32) : self.first][::-1],
            text[self.last : self.last + 32],
        )

    def is_cut(self, at: int, beyond: bytes) -> bool:
        """Whether its field ends on the side where the value would go on at `at`."""
        if at in (0, len(self.value.text)):
            return True
        if not self.value.splits_word(at):
            longer_number = beyond[:1].isdigit() and self.value.text[at - (at == self.end)] in b"0123456789"
            return bool(compiled(FIELD_END if longer_number else FIELD_END + b"|" + HEADER).match(beyond))
        # Anna is not what is left of Hanna, unless something was written over it.
        missing = at if at == self.start else len(self.value.text) - at
        return bool(compiled(FIELD_END).match(beyond)) and (missing > 2 or beyond.count(0, 0, 4) > 1)

    def stands_alone(self) -> bool:
        return not (compiled(WENT_ON).match(self.before) or compiled(GOES_ON).match(self.after))


def adds_up(head: Part, tail: Part, text: bytes) -> Match | None:
    """Whether two parts are one value: in two lines, two columns or two chunks of a longer text."""
    between = text[min(head.last, tail.last) : max(head.first, tail.first)]
    in_word = head.value.splits_word(head.end) and head.value.splits_word(tail.start)
    if head.last < tail.first and (wrapped := compiled(rb"\W*\n([^\n]{1,120})").fullmatch(between)):
        line = text[max(0, head.first - LINE) : head.first].rpartition(b"\n")[2].rpartition(b"\x1f")[2]
        shapes = [compiled(rb"\d").sub(b"0", part) for part in (line, wrapped[1])]
        if shapes[0].startswith(shapes[1]):  # both lines have the same prefix, such as a time
            return Match(False, RESPACED)
    between = compiled(REDIS_FIELD).sub(b"\t", between)
    columns = len(between) <= NEXT_COLUMN and not in_word and not compiled(NEXT_RECORD).search(between)
    if columns and head.stands_alone() and tail.stands_alone():
        return IN_TWO
    ends = compiled(FIELD_END + b"|" + HEADER).match(head.after) and compiled(PROSE).match(head.before)
    starts = compiled(rb"%s|[^ ]?%s%s" % (FIELD_END, BINARY, b"" if in_word else rb"|\w")).match(tail.before)
    return IN_TWO if ends and starts and not compiled(rb"[a-z]{4}").match(tail.after) else None


class PartMatcher:
    """Finds half of a value, follows it as far as it goes, and looks at how it ends."""

    def __init__(self, forms: list[WordForm], numpy: Any) -> None:
        self.owners: dict[bytes, list[tuple[Written, int]]] = defaultdict(list)
        for form in forms:
            if form.spelling.how in (AS_GIVEN, REACCENTED) and not form.plain.lstrip(b"+").isdigit():
                value = Written(form)
                for anchor, offset in value.anchors():
                    self.owners[anchor].append((value, offset))
        self.sieves = Sieve.by_length(self.owners, numpy)

    def search(self, plain: bytes, found: Found) -> None:
        text = plain
        for accent in ACCENTS if self.sieves else ():  # quicker than `translate`, as they are few
            text = text.replace(bytes([accent]), b"")
        flat = text.translate(FLAT)
        for anchor, at in (hit for sieve in self.sieves for hit in sieve.find(flat)):
            for value, offset in self.owners[anchor]:
                if value.needle not in found:
                    origin, size = at - offset, len(value.text)
                    middle = offset + 1  # an anchor may start with the end of a field
                    start = middle - shared_length(
                        value.text[:middle][::-1], flat[max(0, origin) : at + 1][::-1]
                    )
                    end = middle + shared_length(value.text[middle:], flat[at + 1 : origin + size])
                    if end - start < size:
                        found.add(value.needle, self.judge(Part(value, text, origin, start, end), text, flat))

    def judge(self, part: Part, text: bytes, flat: bytes) -> Match | None:
        value, is_head = part.value, part.start == 0
        if value.has_middle_name(text[max(0, part.first - NEXT_COLUMN) : part.last + NEXT_COLUMN]):
            return Match(True, MIDDLE_NAME)
        if compiled(rb"[ ,.]*[a-z]{4}|(?:[ ,.]+\w+){2} ").match(part.after if is_head else b""):
            return None
        cut = part.is_cut(part.start, part.before) and part.is_cut(part.end, part.after)
        if cut and value.is_telling(part.start, part.end):
            return CUT_OFF
        if not is_head and part.end < len(value.text):
            return None
        rest = (value.text[part.end :] if is_head else value.text[: part.start]).strip(NO_LETTERS)
        start = value.text.rfind(rest) if is_head else value.text.find(rest)
        low = max(0, part.first - NEAR)
        for at in positions(flat[low : part.last + NEAR], rest) if rest else ():
            other = Part(value, text, low + at - start, start, start + len(rest))
            if match := adds_up(part, other, text) if is_head else adds_up(other, part, text):
                return match
        return None


# ==== match/prefilter =============================================================================
# The pass that every byte takes: where may text be? Noise is never text, whatever is sought.

# Each bit of a byte's flags says whether it is in one of these sets.
TEXT_BYTES = PRINTABLE + b"\0\1\x1b\xa0\xdf"  # with wide text, colours, and two signs of Latin-1
BYTE_SETS = (
    TEXT_BYTES,
    bytes(byte for byte in range(128) if chr(byte).isalpha()),
    bytes(range(0xC2, 0xF5)),  # starts a character of UTF-8
    bytes(range(0xC2, 0xE0)),  # one of two bytes
    bytes(range(0x80, 0xC0)),  # continues one
    b"\0",
    bytes(range(1, 256)),
)
WORD, MARGIN = 5, 32  # so many letters in a row are a word, and so many bytes around it are kept
BLOCK = 256  # bytes. Less is kept whole
SURE_RUN = 12  # bytes of text that are always kept
RARE = 1e-4  # how often noise may pass for legacy text
NOISE_WAS_HERE = b"\x1f"


def shifted(number: int, places: int) -> int:
    return number << 8 * places if places > 0 else number >> -8 * places


class Prefilter:
    """Keeps runs of UTF-8, the surroundings of words, and runs of the values' legacy bytes.

    It works on all bytes at once, as one array of numpy or else as one long integer.
    """

    def __init__(self, shortest: int, legacy: bytes, numpy: Any) -> None:
        self.shortest, self.numpy = min(shortest, SURE_RUN), numpy
        sets = (*BYTE_SETS, TEXT_BYTES + legacy)
        self.flags = bytes(sum((byte in one) << bit for bit, one in enumerate(sets)) for byte in range(256))
        share = len(set(sets[-1])) / 257
        self.legacy_run = math.ceil(math.log(RARE) / math.log(share)) if legacy else 0

    def of(self, data: bytes) -> bytes:
        """The data with one byte that is no text in place of each stretch of noise."""
        if len(data) < BLOCK or (data.isascii() and b"\0" not in data) or self.is_all_text(data):
            return data
        flags = bytearray(data).translate(self.flags)  # which is faster
        zeros = bytes(64) in data
        if self.numpy and len(data) > NUMPY_PAYS:
            kept = self.kept(self.numpy.frombuffer(flags, "u1"), self.moved, zeros) & 1
            parts = split_by(data, kept.view(bool))
        else:
            kept = self.kept(int.from_bytes(flags, "little"), shifted, zeros)
            mask = (kept & int.from_bytes(b"\1" * len(data), "little")).to_bytes(len(data), "little")
            edges = [0, *(edge for span in spans_of(mask) for edge in span), len(data)]
            parts = [data[start:end] for start, end in zip(edges, edges[1:])]
        parts[::2] = [part and NOISE_WAS_HERE for part in parts[::2]]
        return b"".join(parts)

    def is_all_text(self, data: bytes) -> bool:
        """Such as rows or msgpack, whose few other bytes would be kept as the surroundings of words."""
        if not (self.numpy and len(data) > NUMPY_PAYS):
            return False
        for part in (data[:NUMPY_PAYS], data[-BLOCK:], data):
            others = self.numpy.frombuffer(part, "i1", len(part) // BLOCK * BLOCK) < ord("\t")
            if (
                others.view("u8").reshape(-1, BLOCK // 8).sum(1).view("u1").reshape(-1, 8).sum(1).max()
                > 2 * MARGIN
            ):
                return False
        return True

    def moved(self, bits: Any, places: int) -> Any:
        return self.numpy.concatenate((bits[-places:], bits[:-places]))

    def kept(self, flags: Any, shift: Any, zeros: bool) -> Any:
        """The lowest bit of each byte says whether to keep it. `shift` moves bytes towards the end.

        If there are long runs of `zeros`, only their ends are kept.
        """

        def runs(bits: Any, length: int) -> Any:
            """Where one of that length ends."""
            done = 1
            while done < length:
                bits, done = bits & shift(bits, min(done, length - done)), min(2 * done, length)
            return bits

        def spread(bits: Any, length: int) -> Any:
            """Backwards, over that length."""
            done = 1
            while done < length:
                bits, done = bits | shift(bits, -min(done, length - done)), min(2 * done, length)
            return bits

        text, letter, lead, short, rest, empty, filled, legacy = (flags >> bit for bit in range(8))
        starts = lead & shift(rest, -1) & (short | shift(rest, -2))
        text = text | starts | rest & spread(shift(starts, 3), 3) | shift(empty, -1)  # wide Latin-1
        kept = spread(runs(text, self.shortest), self.shortest)
        kept |= spread(shift(runs(letter, WORD), MARGIN), 2 * MARGIN + WORD)
        if 0 < self.legacy_run < 256:
            kept |= spread(runs(legacy, self.legacy_run), self.legacy_run)
        return kept & spread(shift(filled, 7), 15) if zeros else kept


# ==== match/vectors ===============================================================================
# A vector in any width and byte order, within rounding.

BFLOAT16, INT8 = "bf", "b"  # the other types go by their struct code too, but bfloat16 has none
# (type, bytes from one number to the next). Pickle, CBOR and msgpack tag each number.
VECTOR_LAYOUTS = (("e", 2), ("e", 3), ("f", 4), ("f", 5), ("d", 8), ("d", 9), (BFLOAT16, 2), (INT8, 1))
WIDTHS = {"e": 2, "f": 4, "d": 8, BFLOAT16: 2, INT8: 1}
# (byte, mask): the bits of a big-endian number that are telling, yet survive rounding.
SIGNATURE = {"e": (0, 0xFF), "f": (1, 0xF0), "d": (1, 0xFE), BFLOAT16: (1, 0xF0), INT8: (0, 0xFF)}
HALF_A_DIGIT = 0.51  # how far rounding moves a number, in units of its last place
FLOAT16_ERROR, THREE_DIGITS_ERROR, BFLOAT16_ERROR = 0.001, 0.006, 0.008  # relative to the number itself
NOISE = 0.004  # allowed on every number, relative to the vector's root mean square
WHOLE_ENOUGH = 64  # so many numbers in a row identify a vector whose remainder is cut off
LEAST_INT8 = 24  # numbers besides 0; fewer single bytes could turn up by chance


def number_in_bytes(data: bytes, code: str, order: str) -> float:
    if code == BFLOAT16:  # the upper half of a float32
        data, code = data + b"\0\0" if order == ">" else b"\0\0" + data, "f"
    return float(struct.unpack(order + code, data)[0])


@functools.lru_cache(maxsize=256)
def signatures(code: str, number: float, tolerance: float) -> tuple[bytes, ...]:
    """Every signature of a number within the tolerance."""
    index, mask = SIGNATURE[code]
    if code == INT8:
        return tuple(
            bytes([n & mask]) for n in range(round(number - tolerance), round(number + tolerance) + 1)
        )
    if number == 0:
        return (b"\0", b"\x80") if code == "e" else (b"\0",)
    limit = 65504 if code == "e" else 3e38
    if not 2 * tolerance < abs(number) < limit - tolerance:  # it could be stored as anything
        return tuple(bytes([byte]) for byte in range(256))
    near = [number + tolerance * step / 8 for step in range(-8, 9)]
    if tolerance < abs(number) / 64:  # too narrow to span more than two signatures
        near = [near[0], near[-1]]
    return tuple({bytes([struct.pack(">" + code[-1], x)[index] & mask]) for x in near})


def vector_fault(vector: Sequence[Any]) -> str:
    """Why a vector cannot be searched for."""
    if not all(type(x) in (int, float) and abs(x) < 1e30 for x in vector):
        return "has to be an array of finite numbers"
    if sum(abs(x) > 1e-30 for x in vector) < 4 or len(set(vector)) < 2:
        return "is too plain to tell from chance: it needs four numbers besides 0, not all equal"
    return ""


class VectorForm:
    """One vector, as given or normalised, and how far rounding may have moved each number."""

    def __init__(self, needle: int, numbers: Sequence[float], tolerances: Sequence[float]) -> None:
        self.needle, self.numbers, self.tolerances = needle, numbers, tolerances
        self.scale = math.hypot(*numbers) / math.sqrt(len(numbers))

    @classmethod
    def both(cls, needle: int, numbers: Sequence[float], printed: bool) -> Iterator[VectorForm]:
        """A vector as given shows how it was rounded. A `printed` copy may have just three digits."""
        places = range(2 if len(numbers) >= 16 else 3, 7)
        exact = [d for d in places if all(math.isclose(round(x, d), x, rel_tol=1e-7) for x in numbers)]
        rounding, norm = HALF_A_DIGIT / 10 ** exact[0] if exact else 0, math.hypot(*numbers)
        three_digits = printed or all(float(f"{x:.3g}") == x for x in numbers)
        relative = THREE_DIGITS_ERROR if three_digits else FLOAT16_ERROR
        for length in {1, norm if abs(norm - 1) > 1e-4 else 1}:
            scaled, scale = [x / length for x in numbers], norm / length / math.sqrt(len(numbers))
            third_decimal = min(HALF_A_DIGIT / 1000, scale / 20) if printed else 0
            least = max(scale * NOISE, rounding / length + third_decimal)
            yield cls(needle, scaled, [abs(x) * relative + least for x in scaled])

    def stored_as(self, code: str) -> Iterator[VectorForm]:
        """Itself, but in the two coarse types. For int8, USearch scales it to a length of 127, and cuts."""
        pairs = zip(self.numbers, self.tolerances)
        if code == BFLOAT16:
            yield VectorForm(self.needle, self.numbers, [t + abs(x) * BFLOAT16_ERROR for x, t in pairs])
        elif code != INT8:
            yield self
        elif abs(math.hypot(*self.numbers) - 1) <= 1e-4:
            ranges = [(int(127 * (x - t)), int(127 * (x + t))) for x, t in pairs]
            if sum(low > 0 or high < 0 for low, high in ranges) >= LEAST_INT8:
                middles = [(low + high) / 2 for low, high in ranges]
                yield VectorForm(self.needle, middles, [(high - low) / 2 for low, high in ranges])

    def anchors(self, code: str) -> Iterator[tuple[int, set[bytes]]]:
        """(index, anchors) for a stretch in each half: one of them may be cut or overwritten."""
        count = len(self.numbers)
        telling = [i for i, x in enumerate(self.numbers) if x]
        # Allow more spellings until the anchor is long enough. Where nearly all numbers are tiny,
        # only their own digits can make one.
        attempts = [(most, self.tolerances) for most in (2, 8, 32, 256)]
        if code != INT8:
            attempts.append((32, [abs(x) / 1000 for x in self.numbers]))
        for first in {telling[0], telling[len(telling) // 2]} if count >= 64 else {0}:
            first = max(0, min(first, count - 32))
            stretch = range(first, min(count, first + 64))
            for most, tolerances in attempts:
                options = [signatures(code, self.numbers[i], tolerances[i]) for i in stretch]
                start, anchors = anchors_of(options, most, 16)
                if len(min(anchors)) >= (min(count, 12) if most < 256 else min(count // 2, 6)):
                    break
            yield first + start, anchors

    def stands_at(self, data: bytes, origin: int, code: str, order: str, stride: int, start: int) -> bool:
        """Whether number i is at origin + i * stride, for enough i around `start`."""

        def stored(i: int) -> float:
            at = origin + i * stride
            inside = 0 <= at <= len(data) - WIDTHS[code]
            return number_in_bytes(data[at : at + WIDTHS[code]], code, order) if inside else math.nan

        count, matched = len(self.numbers), 0
        for side in (range(start, count), range(start - 1, -1, -1)):
            for steps, i in enumerate(side):
                if not abs(stored(i) - self.numbers[i]) <= self.tolerances[i]:
                    rest = [abs(stored(k)) / self.scale for k in side[steps : steps + 4]]
                    if all(1e-4 < size < 10 for size in rest):  # not cut off: another vector
                        return False
                    break
                matched += count < 16 or self.numbers[i] != 0
        return matched >= self.enough

    @functools.cached_property
    def enough(self) -> float:
        count = len(self.numbers)
        return count if count < 16 else min(WHOLE_ENOUGH, 0.75 * sum(map(bool, self.numbers)))


class VectorMatcher:
    """Finds vectors by taking one signature byte from each number and searching those."""

    def __init__(self, vectors: dict[int, Sequence[float]], numpy: Any, printed: bool = False) -> None:
        self.vectors, self.numpy = vectors, numpy
        forms = [form for item in vectors.items() for form in VectorForm.both(*item, printed)]
        self.owners: dict[str, dict[bytes, list[tuple[VectorForm, int]]]] = {}
        for code in "d" if printed else SIGNATURE:
            self.owners[code] = defaultdict(list)
            for form in (stored for given in forms for stored in given.stored_as(code)):
                for start, anchors in form.anchors(code):
                    for anchor in anchors:
                        self.owners[code][anchor].append((form, start))
        self.sieves = {code: Sieve.by_length(owners, numpy) for code, owners in self.owners.items()}
        self.masks = {c: bytes(b & mask for b in range(256)) for c, (_, mask) in SIGNATURE.items()}
        self.shortest = 2 * min(int(form.enough) for form in forms)  # bytes, as float16
        self.decimals = Runs(DECIMALS, self.shortest)

    def in_binary(self, data: bytes, found: Found) -> None:
        for code, stride in VECTOR_LAYOUTS:
            if not self.sieves.get(code):
                continue
            masked = bytearray(data + bytes(-len(data) % stride)).translate(self.masks[code])
            lanes = b"".join(masked[lane::stride] for lane in range(stride))
            big = SIGNATURE[code][0]
            orders = {">": big, "<": WIDTHS[code] - 1 - big}
            for anchor, at in (hit for sieve in self.sieves[code] for hit in sieve.find(lanes)):
                lane, index = divmod(at, len(masked) // stride)
                for form, start in self.owners[code][anchor]:
                    origin = lane + (index - start) * stride
                    if form.needle not in found and any(
                        form.stands_at(data, origin - shift, code, order, stride, start)
                        for order, shift in orders.items()
                    ):
                        found[form.needle] = EXACT

    @functools.cached_property
    def printed(self) -> VectorMatcher:
        return VectorMatcher(self.vectors, self.numpy, printed=True)

    def in_decimals(self, text: bytes, found: Found) -> None:
        text = re.sub(rb"np\.float\d+\(", b"", text)
        numbers = NUMBER.findall(b" 9e99 ".join(self.decimals.cut(text)))  # 9e99 parts the lists
        if len(numbers) >= self.shortest // 2:
            self.printed.in_binary(struct.pack(f"<{len(numbers)}d", *map(float, numbers)), found)


# ==== match/matcher ===============================================================================
# All needles against one piece of data.

LONG_RUN = 16  # characters of base64. Shorter runs are mostly words, so each of those is decoded once
TO_BASE64 = bytes.maketrans(b"-_", b"+/")
BASE64_WORDS = bytes(byte if byte in BASE64 and byte > 32 else 32 for byte in range(256))


def texts_among(needles: Sequence[Any]) -> dict[int, str]:
    texts = (needle.text if isinstance(needle, Value) else needle for needle in needles)
    return {number: text for number, text in enumerate(texts) if isinstance(text, str)}


class Decoder:
    """Finds the base64 and hex that could hide so many bytes."""

    def __init__(self, shortest: int, numpy: Any = None) -> None:
        self.least, self.numpy = shortest * 4 // 3, numpy
        self.base64_runs, self.hex_runs = Runs(BASE64, max(LONG_RUN, self.least)), Runs(HEX, shortest * 2)

    def short_runs(self, text: bytes) -> list[bytes]:
        words = text.translate(BASE64_WORDS, b"\r\n") + b" "
        if self.numpy and len(words) > NUMPY_PAYS:  # most words are too short, and need no object each
            data = self.numpy.frombuffer(words, "u1")
            sizes = self.numpy.diff((data == ord(" ")).nonzero()[0], prepend=-1)  # each with its space
            words = data[((sizes > self.least) & (sizes <= LONG_RUN)).repeat(sizes)].tobytes()
        return [word for word in dict.fromkeys(words.split()) if self.least <= len(word) < LONG_RUN]

    def decodings(self, text: bytes, decoded: set[bytes]) -> Iterator[bytes]:
        """Decode base64 and hex at every alignment: where a run really starts is not known."""
        runs, done = [], 0
        for start, end in self.base64_runs.spans(text):
            if start < done or (end - start == 36 and text[start + 8 : start + 24 : 5] == b"----"):  # a UUID
                continue
            end = base64_end(text, start) if b"\n" in text[start:end] else end
            # Base64 that is broken up by escapes is whole in the view that undoes them.
            if not (end - start < 256 and ESCAPED_BASE64.match(text, end)):
                runs.append(text[start:end])
                done = end
        if self.least < LONG_RUN:
            runs += self.short_runs(text)
        fresh = [run for run in runs if run not in decoded]
        decoded.update(fresh)
        symbols = b"".join(fresh).translate(TO_BASE64, b" \t\r\n")
        aligned = [symbols[at:] + b"A" * ((at - len(symbols)) % 4) for at in range(min(4, len(symbols)))]
        yield from map(binascii.a2b_base64, aligned[:1])  # alone, as it may be a whole file
        yield from filter(None, [SEPARATOR.join(map(binascii.a2b_base64, aligned[1:]))])
        digits = b"".join(self.hex_runs.cut(symbols))
        for shift in range(2) if digits else ():
            yield binascii.unhexlify(digits[shift:] + b"0" * ((shift - len(digits)) % 2))


class LiteralMatcher:
    """Looks for the very bytes of each text, as --literal asks. Needles are known by their index."""

    literal, vectors, overlap = True, None, 8192

    def __init__(self, texts: dict[int, str], numpy: Any = None) -> None:
        self.texts, self.numpy, self.needles = texts, numpy, dict[bytes, list[int]]()
        for needle, text in texts.items():
            self.needles.setdefault(text.encode(), []).append(needle)
        self.sieves = Sieve.by_length(self.needles, numpy)
        self.shortest, self.plain = min(map(len, self.needles), default=40), self

    def search(self, data: bytes, found: Found) -> Iterator[bytes]:
        for text in {text for sieve in self.sieves for text, _ in sieve.find(data)}:
            found.update(dict.fromkeys(self.needles[text], EXACT))
        return iter(())


class Matcher:
    """Looks for needles (texts and vectors, known by their index) in any spelling and encoding."""

    literal = False

    def __init__(
        self, needles: Sequence[str | Value | Sequence[float]], numpy: Any = None, parts: bool = True
    ) -> None:
        """`numpy` is that module, if the job is large enough. `parts` says that a cut-off part counts."""
        self.numpy = numpy
        self.texts = texts_among(needles)
        vectors: dict[int, Any] = {i: needle for i, needle in enumerate(needles) if i not in self.texts}
        self.vectors = VectorMatcher(vectors, numpy) if vectors else None
        self.words, self.legacy = WordMatcher(self.texts, numpy), LegacyMatcher(self.texts, numpy)
        forms = [form for forms in self.words.forms.values() for form in forms]
        self.parts = PartMatcher(forms if parts else [], numpy)
        longest = max((len(text.encode()) for text in self.texts.values()), default=0)
        self.reach = 128 + 3 * longest
        # A character may become a dozen bytes, and those hex.
        self.overlap = 8192 + 48 * longest + (8192 if vectors else 0)
        # In bytes. A code page has one for a letter, even for a sharp s.
        sizes = [len(f.skeleton) - f.skeleton.count(b"ss") for f in forms if f.spelling.how not in DOUBTFUL]
        sizes += [len(text.encode()) for text in self.texts.values()]
        shortest_text = max(4, min([*sizes, self.vectors.shortest if self.vectors else 40]))
        shortest_legacy = min((form.shortest for form in self.legacy.forms), default=40)
        texts = (form.shortest for form in self.legacy.forms if form.codec != INTEGER)
        integers = any(form.codec == INTEGER for form in self.legacy.forms)
        self.shortest = min(shortest_text, *texts, 8 if integers else 40)  # none is encoded alone in less
        used = {
            choice for form in self.legacy.forms for letter in set(form.letters) for choice in letter.choices
        }
        self.prefilter = Prefilter(shortest_text, b"".join(used), numpy)
        # Short forms get lost among noise, and the bytes of Chinese may look like escapes.
        self.legacy_in_noise = (
            shortest_legacy < self.prefilter.legacy_run or CASELESS_FOLD in self.legacy.sieves
        )
        self.decoder = Decoder(self.shortest, numpy)
        self.false_escapes = false_escapes((form.spelling.text for form in forms), self.decoder.least)

    @functools.cached_property
    def plain(self) -> LiteralMatcher:
        return LiteralMatcher(self.texts, self.numpy)

    def search(self, data: bytes, found: Found) -> Iterator[bytes]:
        """Add matches to `found`, and yield what base64 and hex hide."""
        if self.vectors:
            self.vectors.in_binary(data, found)
        text, decoded = self.prefilter.of(data), set[bytes]()
        if self.legacy_in_noise:
            self.legacy.search(data, found)
        for view, whole in views_of(text, self.reach, self.false_escapes, numpy=self.numpy):
            plain = plain_of(view, self.numpy)
            self.words.search(plain, found)
            if view is not text or not self.legacy_in_noise:
                self.legacy.search(view, found)
            if whole:
                self.parts.search(plain, found)
            if whole and self.vectors:
                self.vectors.in_decimals(view, found)
            if isinstance(view, Guess):  # what it has decoded is still to be read from a true view
                yield from map(Guess, self.decoder.decodings(view, set(decoded)))
            else:
                yield from self.decoder.decodings(view, decoded)


AnyMatcher = Union[Matcher, LiteralMatcher]


def matcher_for(needles: Sequence[Any], literal: bool, numpy: Any = None) -> AnyMatcher:
    return LiteralMatcher(texts_among(needles), numpy) if literal else Matcher(needles, numpy)


# ==== formats/binary ==============================================================================
# Streams, ranges of a file, and numbers in bytes.
#
# Formats are parsed here, not by their own libraries: those take locks, write files and hide
# deleted data. The reads here are checked: bytes that break their format raise `Unreadable`, so any
# other exception is a bug.

CHUNK, HEAD = 1 << 19, 4096
SMALL_FILE = 1 << 16
IN_MEMORY = 8 << 20  # more than this goes to an unnamed temporary file
T = TypeVar("T")


def read_at(file: IO[bytes], offset: int, size: int) -> bytes:
    if not 0 <= offset < 1 << 56:
        raise Unreadable
    file.seek(offset)
    return file.read(size)


def ends_of(file: IO[bytes], size: int) -> tuple[bytes, bytes]:
    """The first and last bytes, which tell what a file is."""
    return read_at(file, 0, HEAD), read_at(file, max(0, size - 8), 8)


def is_uniform(data: bytes) -> bool:
    return len(data) > 1 << 16 and data[:64] == data[:1] * 64 and data == data[:1] * len(data)


def pieces_of(
    file: IO[bytes], start: int = 0, end: float = math.inf, skip_holes: bool = False
) -> Iterator[bytes]:
    """A range of a file. `skip_holes` cuts each long hole of a sparse file down to one piece."""
    while start < end and (piece := read_at(file, start, int(min(CHUNK, end - start)))):
        start += len(piece)
        yield piece
        if skip_holes and is_uniform(piece) and not piece[0]:
            start = end_of_hole(file, start)


def end_of_hole(file: IO[bytes], at: int) -> int:
    """On macOS, seeking data from inside data may skip to the next region, so a hole is sought first."""
    if not isinstance(file, io.BufferedReader) or not hasattr(os, "SEEK_DATA"):
        return at  # only a file on disk has holes
    try:
        return file.seek(at, os.SEEK_DATA) if file.seek(at, os.SEEK_HOLE) == at else at
    except OSError as error:
        return file.seek(0, 2) if error.errno == errno.ENXIO else at  # ENXIO: only a hole is left


def batches_of(items: Iterable[tuple[Any, bytes]]) -> Iterator[list[tuple[Any, bytes]]]:
    """Keyed pieces of data, about a chunk at a time."""
    batch, size = [], 0
    for item in items:
        batch.append(item)
        if (size := size + len(item[1])) > CHUNK:
            yield batch
            batch, size = [], 0
    yield batch


def spooled(pieces: Iterable[bytes] = ()) -> IO[bytes]:
    """Bytes that have to be read out of order."""
    import tempfile

    file = tempfile.SpooledTemporaryFile(IN_MEMORY)  # noqa: SIM115
    for piece in pieces:
        file.write(piece)
    return file


def descriptor_path(file: IO[bytes]) -> str:
    """For a library that takes only paths. Unlike a named copy, this leaves nothing behind after a kill."""
    number = file.fileno()
    file.flush()
    return f"/dev/fd/{number}"


def unpack(codes: str, data: bytes, at: int = 0) -> tuple[Any, ...]:
    with library_errors(struct.error, OverflowError):
        return struct.unpack_from(codes, data, at)


def expect(value: Any, kind: type[T]) -> T:
    """A parsed value, such as a cell or a member of JSON, that its format says is of this type."""
    if not isinstance(value, kind):
        raise Unreadable("it is damaged, or has a layout that is not known here")
    return value


def member_of(parsed: Any, key: str, kind: type[T]) -> T:
    return expect(expect(parsed, dict).get(key), kind)


def known(meanings: Mapping[Any, T], code: object) -> T:
    if code not in meanings:
        raise Unreadable("it is damaged, or has a type of value that is not known here", OPAQUE)
    return meanings[code]


def expect_text(value: Any, codec: str = "utf-8") -> str:
    with library_errors(UnicodeError):
        return expect(value, bytes).decode(codec)


def parse_json(data: bytes | str) -> Any:
    with library_errors(ValueError, RecursionError):
        return json.loads(data)


def big_endian(data: bytes, at: int = 0, size: int = 4) -> int:
    return int.from_bytes(data[at : at + size], "big")


def varint(data: bytes, at: int) -> tuple[int, int]:
    """SQLite's variable-length integer, and the offset after it."""
    try:
        value = data[at]
        if value < 0x80:
            return value, at + 1
        value &= 0x7F
        for end in range(at + 1, at + 8):
            value = value << 7 | data[end] & 0x7F
            if data[end] < 0x80:
                return value, end + 1
        return value << 8 | data[at + 8], at + 9
    except IndexError:
        raise Unreadable from None


class Layout:
    """Named fields at fixed offsets. What is cut off reads as zeros."""

    def __init__(self, codes: str, names: str) -> None:
        self.codes, self.size = codes, struct.calcsize(codes)
        self.record: Any = namedtuple("record", names)  # type: ignore[misc]

    def of(self, data: bytes, at: int = 0) -> Any:
        return self.record(*struct.unpack(self.codes, data[at : at + self.size].ljust(self.size, b"\0")))

    def at(self, file: IO[bytes], offset: int) -> Any:
        return self.of(read_at(file, offset, self.size))


class Stream:
    """Forward-only bytes with lookahead."""

    def __init__(self, pieces: Iterable[bytes]) -> None:
        self.pieces, self.buffer, self.at, self.position = iter(pieces), b"", 0, 0

    def peek(self, size: int) -> bytes:
        missing = size - (len(self.buffer) - self.at)
        if missing > 0:
            parts = [self.buffer[self.at :]]
            while missing > 0 and (piece := next(self.pieces, None)) is not None:
                parts.append(piece)
                missing -= len(piece)
            self.buffer, self.at = b"".join(filter(None, parts)), 0
        return self.buffer[self.at : self.at + size]

    def skip(self, size: int) -> None:
        """Pass over bytes that have been peeked at."""
        self.at, self.position = self.at + size, self.position + size

    def read(self, size: int) -> bytes:
        data = self.peek(size)
        self.skip(len(data))
        return data

    def exactly(self, size: int) -> bytes:
        if len(data := self.peek(size)) < size:
            raise Unreadable("it is cut off")
        self.skip(size)
        return data

    def until(self, mark: bytes) -> Iterator[bytes]:
        """Up to and with the mark, or else to the end."""
        while (piece := self.peek(HEAD)) and mark not in piece:
            yield self.read(max(1, len(piece) - len(mark)))
        yield self.read(piece.find(mark) + len(mark))

    def take(self, size: float = math.inf) -> Iterator[bytes]:
        while size > 0 and (piece := self.read(int(min(size, CHUNK)))):
            size -= len(piece)
            yield piece


def open_file(path: str | Path) -> IO[bytes]:
    """Without blocking, in case a pipe has taken the file's place."""
    flags = getattr(os, "O_NONBLOCK", 0)
    return open(path, "rb", opener=lambda name, mode: os.open(name, mode | flags))


def file_bytes(path: str | Path, start: int = 0, size: int = -1) -> bytes:
    with open_file(path) as file:
        return read_at(file, start, size)


# ==== formats/base ================================================================================
# What describes a format, and the limits on depth and size.

MAX_DEPTH = 16  # layers of compression, archives and base64
EXPANSION_FLOOR, EXPANSION_RATIO = 256 << 20, 200  # decoded bytes allowed for a file
REMNANT = "a stream among leftover bytes"


def deeper(place: Place) -> Place:
    if place.depth >= MAX_DEPTH:
        raise LimitReached(f"it is nested more than {MAX_DEPTH} deep")
    return place._replace(depth=place.depth + 1)


UNPACK, DECRYPT = "unpack it and scan the result", "scan a decrypted copy"
NO_READER = "this tool has no reader for it, and an export of it would hide the deleted records"


class Source(Stream):
    """The bytes that a format opens: forwards, or out of order by way of `file`."""

    def __init__(self, pieces: Iterable[bytes], name: str = "", path: str | None = None) -> None:
        super().__init__(pieces)
        self.name = name  # of a file or an archive member, with slashes; empty for other bytes
        self.path = path  # set where the bytes are a file on disk, and so may have siblings
        self.file: IO[bytes] = io.BytesIO()  # for a format that is read `whole`


def ending_in(path: str) -> re.Pattern[str]:
    return re.compile(rf"(?:^|[/!])(?:{path})$")


class Format(NamedTuple):
    """How a format is known, and how it is read.

    Of `head`, `tail` and `path`, all that are given have to fit. Alternatives are rows of their own.
    A format is the same format inside other data, so each that has a signature has it in `anywhere`.
    There it has to be strict enough not to turn up by chance, or in a text about the format.

    A format without `open` is a gap. One with it counts as fully read, unless `open` raises
    `Unreadable` or calls `sink.gap`. Its bytes are also searched as they are, with all that is
    embedded in them, unless it is read `whole` and `open` returns True to say that it saw to that.
    """

    name: str
    head: bytes = b""  # a regular expression for the first bytes
    anywhere: Mapping[bytes, bytes] = {}  # a magic that counts at any offset -> a pattern for what follows
    tail: bytes = b""  # one for the last eight bytes
    path: str = ""  # one for the last parts of the file's path
    open: Callable[[Sink, Source, Place], bool | None] | None = None
    whole: bool = False  # `open` needs `source.file`
    covers: bool = False  # `open` searches all that it takes, so those bytes need no search as they are
    lead: int = 0  # bytes before the magic
    hides_text: bool = True  # False for a gap that concerns only vectors
    help: str = NO_READER

    @property
    def start(self) -> bytes:
        """A pattern for all that the format may start with."""
        signs = (b".{%d}%s(?:%s)" % (self.lead, re.escape(m), rest) for m, rest in self.anywhere.items())
        return b"|".join(filter(None, [self.head, *(() if self.tail else signs)])).replace(b".{0}", b"")

    def fits(self, head: bytes, tail: bytes, name: str) -> bool:
        return bool(
            (not self.path or ending_in(self.path).search(name))
            and (not self.tail or compiled(rb"(?:%s)\Z" % self.tail).search(tail))
            and compiled(self.start).match(head)
        )


# ==== formats/sqlite/pages ========================================================================
# Every page image of a SQLite database, its -wal and its journal.
#
# https://www.sqlite.org/fileformat2.html

SQLITE_MAGIC = b"SQLite format 3\0"
WAL_MAGIC = (b"\x37\x7f\x06\x82", b"\x37\x7f\x06\x83")
JOURNAL_MAGIC = b"\xd9\xd5\x05\xf9\x20\xa1\x63\xd7"
PAGE_SIZES = [512 << shift for shift in range(8)]
MAX_LOG_PAGES = 400_000

DATABASE_HEADER = Layout(
    ">16xH2xB3xIII20xI32xI4x", "page_size reserved changes pages first_trunk encoding pages_valid_for"
)
WAL_HEADER = Layout(">8xI4x8s8x", "page_size salt")
WAL_FRAME = Layout(">II8s8x", "page pages_on_commit salt")
JOURNAL_HEADER = Layout(">20xII", "sector page_size")


def wal_frames(file: IO[bytes], page_size: int) -> Iterator[tuple[int, int, bool, int]]:
    """(page number, offset, is of the current log, database size if it commits) for each frame."""
    salt = WAL_HEADER.at(file, 0).salt
    for at in range(WAL_HEADER.size, file.seek(0, 2) - WAL_FRAME.size, WAL_FRAME.size + page_size):
        frame = WAL_FRAME.at(file, at)
        yield frame.page, at + WAL_FRAME.size, frame.salt == salt, frame.pages_on_commit


def journal_records(file: IO[bytes], page_size: int) -> Iterator[tuple[int, int]]:
    """(page number, offset) for each record. A committed journal may have its header zeroed."""
    sector = JOURNAL_HEADER.at(file, 0).sector or (512 if any(read_at(file, 512, 4)) else 4096)
    at, size = sector, file.seek(0, 2)
    while at + 4 < size:
        border = at + -at % sector
        if JOURNAL_HEADER.at(file, border) == (sector, page_size):
            at = border + sector  # a long transaction starts again with another header
        yield big_endian(read_at(file, at, 4)), at + 4
        at += page_size + 8


def stated_page_size(head: bytes) -> int:
    log_header = WAL_HEADER if head.startswith(WAL_MAGIC) else JOURNAL_HEADER
    size: int = (DATABASE_HEADER if head.startswith(SQLITE_MAGIC) else log_header).of(head).page_size
    return 65536 if size == 1 else size


def stated_length(head: bytes) -> int:
    """Of a database, in bytes; 0 if an old SQLite has written to it since."""
    header = DATABASE_HEADER.of(head)
    return int(stated_page_size(head) * header.pages) if header.changes == header.pages_valid_for else 0


def page_size_of(file: IO[bytes]) -> int:
    """From the header of a database or a log; else the size at which a journal makes sense."""
    size = stated_page_size(read_at(file, 0, 32))
    for guess in [size] if size else PAGE_SIZES:
        numbers = (number for number, _ in itertools.islice(journal_records(file, guess), 4))
        if guess in PAGE_SIZES and (size or all(0 < number < 1 << 24 for number in numbers)):
            return guess
    raise Unreadable("no valid page size")


class Pages:
    """Every page image in a database and its logs. Image n, up to `in_main`, is page n."""

    def __init__(self, main: IO[bytes] | None, logs: Sequence[IO[bytes]]) -> None:
        self.files = [main or io.BytesIO(), *logs]
        self.size = page_size_of(main or logs[0])
        self.usable = self.size - DATABASE_HEADER.at(self.files[0], 0).reserved
        self.in_main = -(-self.files[0].seek(0, 2) // self.size)
        self.logged: list[tuple[int, int]] = []  # (index into files, offset)
        self.images: dict[int, list[int]] = defaultdict(list)  # page number -> logged images
        self.current: dict[int, int] = {}  # pages whose committed image is in the -wal
        for source, log in enumerate(logs, 1):
            self.add_log(source, log)
        self.highest = max([self.in_main, *(n for n in self.images if n < 1 << 24)])
        self.count = self.in_main + len(self.logged)

    def add_log(self, source: int, log: IO[bytes]) -> None:
        if not read_at(log, 0, 4).startswith(WAL_MAGIC):
            for number, offset in journal_records(log, self.size):
                self.add_image(number, source, offset)
            return
        pending, valid = {}, True
        for number, offset, is_current, commits in wal_frames(log, self.size):
            pending[number] = self.add_image(number, source, offset)
            valid = valid and is_current
            if valid and commits:
                self.current.update(pending)
                pending.clear()

    def add_image(self, number: int, source: int, offset: int) -> int:
        if len(self.logged) >= MAX_LOG_PAGES:
            raise Unreadable(f"its log has over {MAX_LOG_PAGES:,} pages; checkpoint it", PAST_LIMIT)
        self.logged.append((source, offset))
        self.images[number].append(self.in_main + len(self.logged))
        return self.in_main + len(self.logged)

    def locate(self, image: int) -> tuple[int, int]:
        in_main = image <= self.in_main
        return (0, (image - 1) * self.size) if in_main else self.logged[image - self.in_main - 1]

    def read(self, image: int) -> bytes:
        source, offset = self.locate(image)
        return read_at(self.files[source], offset, self.size)

    def live(self, number: int) -> int:
        if number not in self.current and not 0 < number <= self.in_main:
            raise Unreadable("a page is missing")
        return self.current.get(number, number)

    def near(self, number: int, image: int) -> list[int]:
        """The images of a page that may have been written together with `image`, best first."""
        logged = self.images.get(number, [])
        split = bisect.bisect(logged, image)
        close = sorted(logged[max(0, split - 2) : split + 2], key=lambda other: abs(other - image))
        main = [number] if 1 < number <= self.in_main else []
        return main + close + logged[-1:] if image <= self.in_main else close + main


LOG_SUFFIXES = ("-wal", "-journal")


# ==== formats/sqlite/tables =======================================================================
# SQLite's tables, rows and leftover bytes.
#
# https://www.sqlite.org/fileformat2.html#b_tree_pages

PAGE_NUMBER = re.compile(b"\0(?=[^\0]..|\0[^\0].|\0\0[^\0])", re.S)


Region = tuple[int, bool, Iterable[bytes]]  # (page image, is live, bytes)


INDEX_INTERIOR, TABLE_INTERIOR, INDEX_LEAF, TABLE_LEAF = PAGE_TYPES = 2, 5, 10, 13
PAGE_HEADER = Layout(">BHHHxI", "type first_free cells content last_child")  # a leaf's has no last field


class Cell(NamedTuple):
    rowid: int
    start: int  # of the payload in the page
    end: int
    spilled: int  # bytes that are on overflow pages


class Table(NamedTuple):
    name: str  # for an index, of its table
    root: int
    sql: str
    type: str = "table"

    @property
    def columns(self) -> list[str]:
        """In order, and then the first words of its constraints."""
        body = re.sub(r"\([^()]*\)", "", re.sub(r"--.*", "", self.sql).partition("(")[2])
        return [part.split()[0].strip("\"'`[])") for part in body.split(",") if part.strip()]


def sql_name(*names: str) -> str:
    return ".".join('"{}"'.format(name.replace('"', '""')) for name in names)


def record_values(payload: bytes) -> list[Any]:
    """The columns of a row. Text stays bytes, and a float is None: no caller needs one."""
    at, header = varint(payload, 0)
    values: list[Any] = []
    header_end = at
    while header < header_end:
        serial, header = varint(payload, header)
        size = (serial - 12) // 2 if serial > 11 else (0, 1, 2, 3, 4, 6, 8, 8, 0, 0, 0, 0)[serial]
        raw, at = payload[at : at + size], at + size
        number = int.from_bytes(raw, "big", signed=True) if 0 < serial < 7 else None
        values.append(raw if serial > 11 else serial - 8 if serial in (8, 9) else number)
    return values


class Database:
    """Splits a SQLite database into live rows, table by table, and everything else."""

    LIVE, JOINED = 1, 2

    def __init__(self, main: IO[bytes] | None, logs: Sequence[IO[bytes]] = ()) -> None:
        self.pages = Pages(main, logs)
        self.state = bytearray(self.pages.count + 1)
        self.header = self.pages.read(self.pages.live(1))[: DATABASE_HEADER.size] if main else b""
        self.codec = {2: "utf-16-le", 3: "utf-16-be"}.get(DATABASE_HEADER.of(self.header).encoding, "utf-8")

    def check_length(self) -> None:
        stated = 0 if self.pages.current else stated_length(self.header)  # the -wal may hold the rest
        if self.pages.files[0].seek(0, 2) < max(stated, self.pages.in_main * self.pages.size):
            raise Unreadable("it is cut off")

    @functools.cached_property
    def tables(self) -> list[Table]:
        tables = [Table("sqlite_schema", 1, "")] if self.header else []
        for _, _, row in self.rows(1) if self.header else ():
            if len(row) != 5:
                raise Unreadable("its schema is damaged")
            kind, _, owner, root, sql = row
            name, source, kind = (expect_text(cell or b"", self.codec) for cell in (owner, sql, kind))
            tables.append(Table(name, expect(root or 0, int), source, kind))
        return tables

    def table(self, name: str) -> Table | None:
        return next((t for t in self.tables if t.name == name and t.type == "table"), None)

    def tree(self, root: int) -> Iterator[tuple[int, bytes, Any, Sequence[int], int]]:
        """(image, page, its header, offsets of its cells, end of that list) for each page, in key order."""
        waiting, seen = [root], bytearray(len(self.state) // 8 + 1)
        while waiting:
            number = waiting.pop()
            image = self.pages.live(number)
            page, start = self.pages.read(image), DATABASE_HEADER.size if number == 1 else 0
            header = PAGE_HEADER.of(page, start)
            if header.type not in PAGE_TYPES or seen[image >> 3] >> (image & 7) & 1:
                raise Unreadable("a table's pages do not form a tree")
            seen[image >> 3] |= 1 << (image & 7)
            interior = header.type in (INDEX_INTERIOR, TABLE_INTERIOR)
            first = start + PAGE_HEADER.size - (0 if interior else 4)
            cells = unpack(f">{header.cells}H", page, first)
            if cells and max(cells) + 4 * interior >= len(page):
                raise Unreadable
            if interior:
                waiting += [header.last_child, *(big_endian(page, at) for at in reversed(cells))]
            yield image, page, header, cells, first + 2 * len(cells)

    def cell(self, page: bytes, page_type: int, at: int) -> Cell:
        size, at = varint(page, at + 4 * (page_type == INDEX_INTERIOR))
        rowid, at = varint(page, at) if page_type == TABLE_LEAF else (0, at)
        usable, most = self.pages.usable, self.most_local(page_type)
        if size <= most:
            return Cell(rowid, at, at + size, 0)
        least = (usable - 12) * 32 // 255 - 23
        local = least + (size - least) % (usable - 4)
        local = local if local <= most else least
        return Cell(rowid, at, at + local, size - local)

    def most_local(self, page_type: int) -> int:
        """The largest payload that needs no overflow page."""
        usable: int = self.pages.usable
        return usable - 35 if page_type == TABLE_LEAF else (usable - 12) * 64 // 255 - 23

    def overflow(self, page: bytes, cell: Cell) -> Iterator[tuple[int, bytes, int]]:
        """(image, page, end of the payload in it) along a live cell's overflow chain."""
        number, left = big_endian(page, cell.end), cell.spilled
        if left > self.pages.count * self.pages.size:
            raise Unreadable("a row is longer than its file")
        while left > 0:
            image = self.pages.live(number)
            page = self.pages.read(image)
            yield image, page, min(4 + left, self.pages.usable)
            number, left = big_endian(page), left - self.pages.usable + 4

    def rows(self, root: int) -> Iterator[tuple[int, int, list[Any]]]:
        """(image, rowid, columns) for each row. Columns past the first megabytes come out empty."""
        return ((image, rowid, record_values(record)) for image, rowid, record in self.records(root))

    def records(self, root: int) -> Iterator[tuple[int, int, bytes]]:
        for image, page, header, cells, _ in self.tree(root):
            for at in cells if header.type != TABLE_INTERIOR else ():
                cell = self.cell(page, header.type, at)
                chain = itertools.islice(self.overflow(page, cell), IN_MEMORY // self.pages.size)
                rest = b"".join(part[4:end] for _, part, end in chain) if cell.spilled else b""
                yield image, cell.rowid, page[cell.start : cell.end] + rest

    def table_regions(self, root: int) -> Iterator[Region]:
        """Every byte of one table or index."""
        for image, page, header, cells, gap in self.tree(root):
            self.claim(image)
            dead = [(0, header.content or 65536), (self.pages.usable, len(page))]
            dead += self.free_blocks(page, header.first_free)
            spilled = self.spilled_cells(page, header.type, cells)
            live, at = [], 0
            for start, end in sorted(dead + [(cell.start, cell.end) for cell in spilled]):
                live.append(page[at:start])
                at = max(at, end)
            yield image, True, [SEPARATOR.join(live)]
            for cell in spilled:
                slack: list[tuple[int, bytes]] = []
                yield image, True, self.long_row(page, cell, slack)
                yield from ((last, False, [unused]) for last, unused in slack)
            for start, end in dead:
                yield from self.leftovers(image, page[start or gap : end])

    def claim(self, image: int) -> None:
        if self.state[image] == self.LIVE:
            raise Unreadable("a page is used twice")
        self.state[image] = self.LIVE

    def long_row(self, page: bytes, cell: Cell, slack: list[tuple[int, bytes]]) -> Iterator[bytes]:
        yield page[cell.start : cell.end]
        for image, part, end in self.overflow(page, cell):
            self.claim(image)
            yield part[4:end]
            if part[end:].strip(b"\0"):
                slack.append((image, part[end:]))

    @staticmethod
    def free_blocks(page: bytes, at: int) -> Iterator[tuple[int, int]]:
        previous = 0
        while at > previous:
            yield at, at + big_endian(page, at + 2, 2)
            at, previous = big_endian(page, at, 2), at

    def spilled_cells(self, page: bytes, page_type: int, cells: Sequence[int]) -> list[Cell]:
        """A payload of up to 100 bytes fits in any page, and its size in one byte."""
        most, skip = self.most_local(page_type), 4 * (page_type == INDEX_INTERIOR)
        large = [at for at in cells if page[at + skip] > 100] if page_type != TABLE_INTERIOR else []
        return [self.cell(page, page_type, at) for at in large if varint(page, at + skip)[0] > most]

    def unused_regions(self) -> Iterator[Region]:
        """The same for free pages and old images. Call it after every table has been read."""
        for image in range(1, self.pages.count + 1):
            page = self.pages.read(image) if self.state[image] != self.LIVE else b""
            if not page.strip(b"\0"):
                continue
            # An old image of the first page is not the start of another database.
            yield from self.leftovers(image, page.removeprefix(SQLITE_MAGIC))
            following = self.pages.near(big_endian(page), image)
            if self.state[image] == self.JOINED:  # the best guess was followed then
                following = following[1:]
            if big_endian(page, 4) <= self.pages.usable // 4:
                # The free list overwrote this page's link; its first entry was freed next.
                following += self.pages.near(big_endian(page, 8), image) + self.pages.near(image + 1, image)
            for other in dict.fromkeys(following):
                yield other, False, self.joined(page[: self.pages.usable], other)

    def leftovers(self, image: int, data: bytes) -> Iterator[Region]:
        """Leftover bytes, then each part of them that ends in a page number, joined to that page."""
        if data.count(0) == len(data):
            return
        yield image, False, [data]
        links = defaultdict(list)
        for match in PAGE_NUMBER.finditer(data, 16):
            if 1 < (number := big_endian(data, match.start())) <= self.pages.highest:
                links[number].append(match.start())
        for number, offsets in links.items():
            for other in self.pages.near(number, image):
                if big_endian(self.pages.read(other)) <= self.pages.highest:  # as in an overflow page
                    yield from ((other, False, self.joined(data[:at], other)) for at in offsets[-4:])

    def joined(self, start: bytes, image: int) -> Iterator[bytes]:
        """`start` and a deleted overflow chain, up to a little past what was read before."""
        yield start
        reread = 0
        while image and reread < MAX_VALUE:
            page = self.pages.read(image)
            yield page[4 : self.pages.usable]
            reread += self.pages.size if self.state[image] else 0
            self.state[image] = self.state[image] or self.JOINED
            image = next(iter(self.pages.near(big_endian(page), image)), 0)


@contextmanager
def open_database(path: Path) -> Iterator[Database]:
    with ExitStack() as stack:
        paths = [name for name in (path, Path(f"{path}-wal")) if name == path or name.is_file()]
        main, *logs = (stack.enter_context(open_file(name)) for name in paths)
        yield Database(main, logs)


def select(db: Database, name: str, *columns: str) -> Iterator[list[Any]]:
    """Some columns of a table, by name. A column that stands for the rowid is given as such."""
    table = db.table(name)
    if not table:
        return
    declared = table.columns
    for _, rowid, values in db.rows(table.root):
        row = {**dict(zip(declared, values)), "rowid": rowid}
        yield [row.get(column) for column in columns]


def has_columns(db: Database, name: str, columns: str) -> bool:
    table = db.table(name)
    return table is not None and set(columns.split()) <= {"rowid", *re.findall(r"\w+", table.sql)}


# ==== formats/sink ================================================================================
# All that a format knows of the reader: what is sought, and where to put what it decodes.

class Sought(NamedTuple):
    """The needles, known by their numbers, for formats that can spare work or have an index to look in."""

    texts: Mapping[int, str] = {}
    vectors: Sequence[int] = ()
    shortest: int = 4  # bytes that any of them takes
    shortest_vector: int = 0


class Sink(ABC):
    """A format adds bytes, hits and gaps to this, and reads none of them back."""

    def __init__(self, sought: Sought, libraries: bool = True) -> None:
        self.sought, self.libraries = sought, libraries
        self.reading = Reading()
        self.allowance = EXPANSION_FLOOR  # decoded bytes that the current file may still yield
        self.kept: deque[tuple[str, IO[bytes]]] = deque(maxlen=6)

    @abstractmethod
    def search(self, data: bytes, place: Place) -> None:
        """One small piece of text."""

    @abstractmethod
    def search_raw(self, pieces: Iterable[bytes], place: Place) -> None:
        """Bytes in which no other format is to be looked for."""

    @abstractmethod
    def search_and_open(self, pieces: Iterable[bytes], place: Place) -> object:
        """Bytes that may have other formats in them."""

    @abstractmethod
    def nested(self, pieces: Iterable[bytes], place: Place, name: str = "", cost: int = 1024) -> None:
        """Decoded bytes that are a file in their own right. Only an archive member has a `name`."""

    def small_members(self, members: Sequence[tuple[bytes, bytes]], archive: Place) -> None:
        """(name, contents) of members that follow each other. A sink may search them all at once."""
        for name, contents in members:
            member = self.member(archive, name)
            if contents:  # a folder has none, and may be named like a file
                self.nested([contents], member, member.file, cost=0)

    def member(self, archive: Place, name: bytes) -> Place:
        """The name of an archive's member. Returns the place for its contents."""
        if not name:
            return archive
        member = archive._replace(file=f"{archive.file}!{name.decode('utf-8', 'replace')}")
        self.search(name_variants(name), member._replace(region=FILE_NAME))
        return member

    @abstractmethod
    def open_head(self, source: Source, member: Place) -> None:
        """A member whose end is not known. Only a format that ends by itself is taken from the source."""

    @abstractmethod
    def cross_check(self, files: Sequence[tuple[IO[bytes], Place]]) -> None:
        """Files that were parsed together, to be searched as they are if the parser may have slipped."""

    def table_owners(self, db: Database) -> dict[str, str]:
        """Table -> its store; "" -> the store of the other bytes."""
        return {}

    def keep(self, name: str, file: IO[bytes]) -> dict[str, IO[bytes]]:
        """A member that is read together with others. Returns the last few of those, by name."""
        self.kept.append((name, file))
        return dict(self.kept)

    def hit(self, needle: int, place: Place) -> None:
        kind = place.kind if needle in self.sought.texts else "vector"
        self.reading.hits.add((needle, place._replace(kind=kind)))

    def gap(
        self,
        place: Place,
        code: str,
        reason: str,
        format: str = "",
        needle: int | None = None,
        install: str = "",
    ) -> None:
        table = place.table if place.table and place.live and code in (UNKNOWN_BYTES, PICTURE) else ""
        freed = place.region in (LEFTOVER, FREED_INDEX)
        self.reading.gaps.add(Gap(place.file, code, reason, format, needle, install, table, freed))

    def withdraw(self, place: Place, code: str, reason: str) -> None:
        """A gap that was waiting for a later member of the archive, which has now come."""
        self.reading.gaps.discard(Gap(place.file, code, reason))

    def spend(self, size: int) -> None:
        self.allowance -= size
        if self.allowance < 0:
            raise LimitReached(f"it expands past the limit; {UNPACK}")

    def metered(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        """Preallocated files are mostly zeros, and those cost little to search."""
        for piece in pieces:
            self.spend(len(piece) // (8 if is_uniform(piece) else 1))
            yield piece

    @contextmanager
    def guard(self, place: Place, what: str, format: str = "") -> Iterator[None]:
        """Whatever goes wrong in a parser, the place counts as unread."""
        try:
            yield
        except LimitReached:
            raise
        except Unreadable as error:
            self.gap(place, error.code, f"{what}: {error}", format, install=error.install)
        except Exception as error:
            if isinstance(error, OSError) and error.strerror:
                self.gap(place, UNAVAILABLE, f"{what}: {error.strerror}")
            else:  # without its format, so that calibration cannot excuse it
                self.gap(place, INTERNAL, f"{what}: {describe_bug(error)}")

    @contextmanager
    def excusing(self, is_harmless: Callable[[Gap], bool]) -> Iterator[None]:
        """Drops the gaps of the block that turn out, at its end, to hide nothing. Never that of a bug."""
        earlier, self.reading.gaps = self.reading.gaps, set()
        try:
            yield
        finally:
            earlier.update(gap for gap in self.reading.gaps if gap.code == INTERNAL or not is_harmless(gap))
            self.reading.gaps = earlier


def name_variants(name: bytes) -> bytes:
    """A file name, and the same with spaces where names usually have _ . or -."""
    return name + SEPARATOR + re.sub(b"[_.-]", b" ", name)


# ==== formats/compressed ==========================================================================
# Compressed streams: gzip, zlib, bz2, xz, zstd and LZ4.

STREAM_PROOF = 128  # bytes of input; chance does not go so far without an error


def decoder_for(name: str) -> Any:
    """None where only pyarrow can help."""
    if name == "bz2":
        import bz2

        return bz2.BZ2Decompressor()
    if name == "xz":
        import lzma

        return lzma.LZMADecompressor(memlimit=100 << 20)
    if name == "zstd" and (
        zstd := optional_module("compression.zstd", "backports.zstd", "pyzstd", "zstandard")
    ):
        decoder = zstd.ZstdDecompressor()
        return decoder.decompressobj() if zstd.__name__ == "zstandard" else decoder
    window = {"gzip": 31, "zlib": 15, "deflate": -15}.get(name)
    return window and zlib.decompressobj(window)


def decompress(decoder: Any, data: bytes, *most: int) -> bytes:
    """Each library has an error of its own."""
    step = decoder.decompress
    with library_errors(Exception):
        return bytes(step(data, *most))


def decoded_from(decoder: Any, data: bytes) -> Iterator[bytes]:
    """What some more input yields, in pieces of bounded size."""
    if hasattr(decoder, "needs_input"):
        yield decompress(decoder, data, CHUNK)
        while not decoder.eof and not decoder.needs_input:
            yield decompress(decoder, b"", CHUNK)
        return
    before = decoder.copy() if hasattr(decoder, "copy") else None
    try:
        yield decompress(decoder, data)  # it is fed too little to swell beyond a few megabytes
    except Unreadable:  # keep what precedes the damage, until the same error comes again
        yield from (decompress(before, data[at : at + 1]) for at in range(len(data)) if before)
        raise


def decoded_by(decoder: Any, stream: Stream, step: int, start: bytes) -> Iterator[bytes]:
    decompress(decoder, start)
    while not decoder.eof:
        if not (data := stream.peek(step)):
            raise Unreadable("it is cut off")
        yield from decoded_from(decoder, data)
        stream.skip(len(data) - len(decoder.unused_data))


def lz4_frame(stream: Stream) -> Iterator[bytes]:
    (flags,) = unpack("4xB", stream.peek(5))
    yield stream.read(7 + (flags & 8) + 4 * (flags & 1))
    while header := int.from_bytes(stream.peek(4), "little"):
        yield from stream.take(4 + (header & 0x7FFFFFFF) + (4 if flags & 16 else 0))
    yield stream.read(4 + (flags & 4))


def zstd_frame(stream: Stream) -> Iterator[bytes]:
    (flags,), header = unpack("4xB", stream.peek(5)), 0
    one_segment = flags >> 5 & 1
    yield stream.read(6 - one_segment + (0, 1, 2, 4)[flags & 3] + (one_segment, 2, 4, 8)[flags >> 6])
    while not header & 1 and (header := int.from_bytes(stream.peek(3), "little")):
        yield from stream.take(3 + (1 if header & 6 == 2 else header >> 3))  # 2: one byte, repeated
    yield stream.read(flags & 4)


def decoded_by_arrow(name: str, stream: Stream) -> Iterator[bytes]:
    """pyarrow does not say where a frame ends, so it is handed exactly one."""
    if not (arrow := optional_module("pyarrow")):
        raise needs_package("zstandard" if name == "zstd" else "pyarrow")
    frame = Stream(zstd_frame(stream) if name == "zstd" else lz4_frame(stream))
    source = arrow.PythonFile(SimpleNamespace(read=frame.read, closed=False, close=lambda: None), "r")
    with (
        library_errors(OSError, arrow.ArrowException),
        arrow.CompressedInputStream(source, name.lower()) as decoded,
    ):
        yield from iter(lambda: decoded.read_buffer(CHUNK).to_pybytes(), b"")  # read() leaks on damage


def decompressed(sink: Sink, stream: Stream, place: Place, name: str, start: bytes = b"") -> Iterator[bytes]:
    """Decode one stream and stop where it ends. Damage ends it too, and is recorded."""
    remnant = place.live is False and name in ("gzip", "zlib")
    with sink.guard(place, name, REMNANT if remnant else ""):
        decoder, step = decoder_for(name), 256 if name == "zstd" else 4096
        pieces = decoded_by(decoder, stream, step, start) if decoder else decoded_by_arrow(name, stream)
        yield from sink.metered(pieces)


def read_compressed(name: str, sink: Sink, stream: Stream, place: Place) -> None:
    """Streams in a row are one content: parallel compressors cut it anywhere."""

    def members() -> Iterator[bytes]:
        magic, before = stream.peek(3), -1
        while stream.position > before and stream.peek(3) == magic:
            before = stream.position
            yield from decompressed(sink, stream, place, name)

    sink.nested(members(), place)


def read_zlib(sink: Sink, stream: Stream, place: Place) -> None:
    """Two bytes of magic turn up by chance, so the stream has to show that it is one."""
    head = stream.peek(512)
    has_tables = big_endian(head, 2, 1) & 6 == 4
    enough = 8 if has_tables else max(8, min(sink.sought.shortest, 40) - 4)
    try:  # what fails before it has yielded nearly as much as the shortest needle holds none
        started = zlib.decompressobj().decompress(head, enough)
    except zlib.error:
        return
    # Chance hardly ever makes valid Huffman tables. Other streams need their checksum, or length.
    if not (started and has_tables):
        data, decoder, output = stream.peek(1 << 17), zlib.decompressobj(), bytearray()
        with suppress(Unreadable):
            for at in range(0, len(data), 256):
                if decoder.eof or len(output) >= 1 << 16:
                    break
                for piece in decoded_from(decoder, data[at : at + 256]):
                    output += piece
        if len(output) < 1 << 16 and not decoder.eof:
            sink.spend(len(output))
            sink.search(bytes(output), deeper(place))  # it may be a damaged one
            return
    sink.nested(decompressed(sink, stream, place, "zlib"), place)


def read_if_proven(name: str, sink: Sink, stream: Stream, place: Place) -> None:
    """Amid other data, a table of integers can spell the header. So a stream has to go on like one."""
    decoder, head, output = decoder_for(name), stream.peek(STREAM_PROOF), b""
    try:
        for at in range(len(head)):  # byte by byte, to keep what precedes an error
            output += b"" if decoder.eof else decompress(decoder, head[at : at + 1])
    except Unreadable:
        sink.search(output, deeper(place))  # it may be a damaged one
    else:
        read_compressed(name, sink, stream, place)


def check_signature(sink: Sink, stream: Stream, place: Place) -> None:
    """For a file whose name promises a signature that it does not have."""
    if looks_random(stream.peek(HEAD)):
        raise Unreadable(f"it looks encrypted or damaged; {DECRYPT}", OPAQUE)


# ==== formats/archives ============================================================================
# Zip and tar archives, mail attachments and old pickles, read forwards only.

MEMBERS_AT_ONCE = 64
ZIP_END = re.compile(b".*PK\5\6\0{4}..(..).{10}", re.S)
# A sparse member's `path` is made up, so its other name comes first.
PAX_NAME = rb" (?:GNU\.sparse\.name|path(?!(?s:.*) GNU\.sparse\.name=))=(.*)"


def read_zip_member(sink: Sink, stream: Source, place: Place) -> None:
    """Goes by local headers, so a member that was dropped from the directory is still read."""
    flags, method, size, name_size, extra_size = unpack("<6xHH8xI4xHH", stream.read(30))
    name, extra = stream.read(name_size), stream.read(extra_size)
    member = sink.member(place, name)
    codec = {0: "", 8: "deflate", 12: "bz2", 14: "xz", 93: "zstd", 95: "xz"}.get(method)
    if flags & 1 or codec is None:
        raise Unreadable("a member is encrypted or has an unknown compression; unpack it first", OPAQUE)
    if codec:
        start = stream.read(9)[4:] + b"\xff" * 8 if method == 14 else b""  # as an .lzma header
        sink.nested(decompressed(sink, stream, member, codec, start), member, member.file)
        return
    if size == 0xFFFFFFFF:
        size = unpack("<2xQ", extra.partition(b"\1\0")[2])[0]
    if flags & 8 and not size:  # its end is not known, so it is read as part of the outer bytes
        sink.open_head(stream, member)
    sink.nested(stream.take(size), member, member.file)


def check_zip_end(sink: Sink, head: bytes, tail: bytes, members: int, place: Place) -> None:
    listed = ZIP_END.match(tail) if b"PK\5\6" in tail else None
    if listed and int.from_bytes(listed[1], "little") > members:
        sink.gap(place, DAMAGED, "zip: a member that it lists was not found")
    if not listed and head.startswith(b"PK\3\4"):
        sink.gap(place, DAMAGED, "zip: it is cut off")


def read_tars(sink: Sink, stream: Stream, place: Place) -> None:
    sink.search_raw(tar_framing(sink, stream, place), place)


def tar_framing(sink: Sink, stream: Stream, place: Place) -> Iterator[bytes]:
    """Read the members, and yield the bytes between them. One archive may be appended to another."""
    small: list[tuple[bytes, bytes]] = []
    with sink.guard(place, "tar"):
        while stream.peek(512)[257:262] == b"ustar":
            yield from read_tar(sink, stream, place, small)
    sink.small_members(small, place)


def read_tar(sink: Sink, stream: Stream, place: Place, small: list[tuple[bytes, bytes]]) -> Iterator[bytes]:
    """A pax or GNU header may hold the name of the next member."""
    import tarfile

    long_name = b""
    while (header := stream.peek(512)).strip(b"\0"):
        with library_errors(tarfile.HeaderError):
            info = tarfile.TarInfo.frombuf(header, "utf-8", "surrogateescape")
        if info.size < 0:
            raise Unreadable
        yield stream.read(512)
        more_holes = info.type == b"S" and header[482]
        while more_holes:
            yield (holes := stream.exactly(512))
            more_holes = holes[504]
        size, start = 0 if info.type in b"123456" else info.size, stream.position
        name, long_name = long_name or info.name.encode("utf-8", "surrogateescape"), b""
        if pattern := {b"L": b"^([^\0]+)", b"x": PAX_NAME}.get(info.type):
            long_name = b"".join(re.findall(pattern, stream.peek(min(size, 8192)))[:1])
            yield from stream.take(size)
        elif size < SMALL_FILE:
            small.append((name, stream.read(size)))
            if len(small) == MEMBERS_AT_ONCE:
                sink.small_members(small, place)
                small.clear()
        else:
            sink.small_members(small, place)  # in order, so that a database comes before its log
            small.clear()
            member = sink.member(place, name)
            sink.nested(stream.take(size), member, member.file, cost=0)
        if stream.position - start < size:
            raise Unreadable("it is cut off")
        yield stream.read(-size % 512)
    if len(header) < 512:
        raise Unreadable("it is cut off")
    while stream.peek(512) == bytes(512):
        stream.skip(512)


def read_attachment(sink: Sink, stream: Stream, place: Place) -> None:
    """Its name may be all that tells its format. Its body is not taken: the end of that is a guess."""
    import email

    size = HEAD
    while len(data := stream.peek(size)) == size < 4 * IN_MEMORY and b"\n--" not in data:
        size *= 8
    part = email.message_from_bytes(data[1:].partition(b"\n--")[0])
    if re.match("(?i)base64|quoted", str(part["Content-Transfer-Encoding"])):
        stream.skip(len(re.split(b"\n\r?\n", data, maxsplit=1)[0]))
        member = sink.member(place, part.get_filename("").encode("utf-8", "replace"))
        sink.nested([cast(bytes, part.get_payload(decode=True) or b"")], member, member.file)


def read_old_pickle(sink: Sink, stream: Stream, place: Place) -> None:
    """Before protocol 3, bytes are kept as text. The opcodes are only listed, and nothing is run."""
    with spooled(text.encode("latin-1", "replace") + SEPARATOR for text in pickled_texts(stream)) as strings:
        sink.nested(pieces_of(strings), place)


def pickled_texts(stream: Stream) -> Iterator[str]:
    import pickletools

    file: Any = SimpleNamespace(read=stream.read, readline=lambda: b"".join(stream.until(b"\n")))
    with library_errors(ValueError):
        yield from (text for _, text, _ in pickletools.genops(file) if isinstance(text, str))


# ==== formats/lance/files =========================================================================
# Lance's footers, manifests and FSST pages.

class Message:
    """A message of Protocol Buffers. A field that is missing is empty, or 0."""

    def __init__(self, data: bytes) -> None:
        self.fields: dict[int, list[Any]] = defaultdict(list)  # by number; each value is an int or bytes
        stream = io.BytesIO(data)
        while stream.tell() < len(data):
            number, wire = divmod(leb128(stream), 8)
            size = leb128(stream) if wire == 2 else known({0: 0, 1: 8, 5: 4}, wire)
            self.fields[number].append(stream.read(min(size, len(data))) if wire else leb128(stream))

    def numbers(self, field: int) -> list[int]:
        return [expect(value, int) for value in self.fields[field]]

    def strings(self, field: int) -> list[bytes]:
        return [expect(value, bytes) for value in self.fields[field]]

    def number(self, field: int) -> int:
        return sum(self.numbers(field))

    def string(self, field: int) -> bytes:
        return b"".join(self.strings(field))

    def text(self, field: int) -> str:
        return expect_text(self.string(field))

    def messages(self, field: int) -> list[Message]:
        return list(map(Message, self.strings(field)))


def leb128(stream: IO[bytes]) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (read := stream.read(1)):
            raise Unreadable
        byte = read[0]
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise Unreadable("a number is too long")


def packed_numbers(data: bytes) -> Iterator[int]:
    stream = io.BytesIO(data)
    while stream.tell() < len(data):
        yield leb128(stream)


def fsst_text(file: IO[bytes]) -> Iterator[bytes]:
    """The text in the FSST-compressed pages of a Lance data file, deleted rows included."""
    columns_at, _, _, columns = unpack("<QQII", read_at(file, file.seek(0, 2) - 32, 24))
    for column in range(columns):
        offset, size = unpack("<QQ", read_at(file, columns_at + 16 * column, 16))
        for page in Message(read_at(file, offset, min(size, 4 * IN_MEMORY))).messages(2):
            encoding = page.string(4)
            buffers = list(zip(*(packed_numbers(page.string(number)) for number in (1, 2))))
            for table in positions(encoding, b"TSSF"):
                count, symbols = encoding[table - 4], encoding[table + 4 :]
                sizes = unpack(f"{count}B", symbols, 8 * count)
                meaning = [symbols[8 * i :][:size] for i, size in enumerate(sizes)]
                for start, length in buffers:
                    yield from fsst_decode(pieces_of(file, start, start + length), meaning)


def fsst_decode(pieces: Iterable[bytes], symbols: list[bytes]) -> Iterator[bytes]:
    """Each code stands for a symbol, and 255 for the byte that follows it."""
    meaning, carried = symbols + [SEPARATOR] * (255 - len(symbols)) + [b""], b""
    for piece in pieces:
        parts = re.split(b"(?s)\xff(.)", carried + piece)
        carried = b"\xff" if parts[-1].endswith(b"\xff") else b""
        parts[::2] = [b"".join(map(meaning.__getitem__, codes)) for codes in parts[::2]]
        yield b"".join(parts)


# ==== formats/columnar ============================================================================
# Lance and Parquet files, by way of their libraries.

END_OF_ROW = "}" + SEPARATOR.decode()  # parts of a value are not joined across a brace
SHORT_TEXT = 24  # bytes of a cell on average, with its offset


def batch_rows(rows: int, size: int) -> int:
    """How many of these rows make about two megabytes."""
    return max(1, min(2048, (rows << 21) // max(size, 1)))


def lance_batches(library: Any, file: IO[bytes], path: str | None) -> Iterator[Any]:
    with spooled(() if path else pieces_of(file)) as copy:
        table = library.LanceFileReader(path or descriptor_path(copy))
        rows = table.num_rows()
        step = batch_rows(rows, 4 * file.seek(0, 2))
        for at in range(0, rows, step):
            yield from table.read_range(at, min(step, rows - at)).to_batches()


def parquet_batches(library: Any, file: IO[bytes], path: str | None) -> Iterator[Any]:
    table = library.ParquetFile(file, buffer_size=CHUNK, pre_buffer=False)
    groups = list(map(table.metadata.row_group, range(table.num_row_groups)))
    step = min((batch_rows(group.num_rows, group.total_byte_size) for group in groups), default=1)
    yield from table.iter_batches(step, use_threads=False)
    for column in (group.column(number) for group in groups for number in range(group.num_columns)):
        if column.has_dictionary_page and column.compression != "UNCOMPRESSED":
            yield dictionary_page(file, column)


def dictionary_page(file: IO[bytes], column: Any) -> Any:
    """It may hold values that no row uses. Its header starts with its type and two sizes, each tagged."""
    arrow, header = optional_module("pyarrow"), read_at(file, column.dictionary_page_offset, 24)
    _, _, _, size, _, packed, *_ = (number // 2 for number in packed_numbers(header[:-1] + b"\0"))
    end = column.data_page_offset or column.dictionary_page_offset + column.total_compressed_size
    codec = "lz4_raw" if "LZ4" in column.compression else column.compression.lower()
    page = arrow.decompress(read_at(file, end - packed, packed), size, codec, asbytes=True)
    return arrow.record_batch({"page": [page]})


# format -> (module, package, how to read it)
COLUMNAR_READERS = {
    "Lance": ("lance.file", "pylance", lance_batches),
    "Parquet": ("pyarrow.parquet", "pyarrow", parquet_batches),
}


def short_texts_by_row(batch: Any) -> bytes:
    """A first and a last name lie a whole column apart, so they are put side by side again."""
    texts = (column for column in batch.columns if str(column.type).endswith("string"))
    short = [column for column in texts if column.nbytes < SHORT_TEXT * len(column)]
    if len(short) < 2:
        return b""
    join = optional_module("pyarrow.compute").binary_join_element_wise
    rows = join(*(column.cast("string") for column in short), END_OF_ROW, "\t", null_handling="skip")
    return SEPARATOR + bytes(rows.buffers()[2])


def from_library(batches: Iterator[Any]) -> Iterator[Any]:
    with library_errors(BaseException):  # a panic in a library written in Rust is not an Exception
        for batch in batches:
            batch.validate()
            yield batch


def arrow_bytes(format: str, file: IO[bytes], path: str | None) -> Iterator[bytes]:
    """The rows of a columnar file, uncompressed, by way of the library that knows it."""
    module, package, batches = COLUMNAR_READERS[format]
    library, arrow = optional_module(module), optional_module("pyarrow")
    if not library or not arrow:
        raise needs_package(package, f"{format} may be compressed; to read it")
    file.seek(0)
    for batch in from_library(batches(library, file, path)):
        # Four bytes among such numbers could be chance, and eight cannot.
        narrow = (column for column in batch.columns if str(column.type) in ("int32", "uint32"))
        yield from (column.cast("int64").buffers()[1].to_pybytes() for column in narrow if len(column))
        yield short_texts_by_row(batch)
        step = batch_rows(batch.num_rows, batch.nbytes)
        for at in range(0, batch.num_rows, step):
            buffer = arrow.BufferOutputStream()
            with arrow.ipc.new_stream(buffer, batch.schema) as writer:
                writer.write_batch(batch.slice(at, step))
            yield from pieces_of(arrow.BufferReader(buffer.getvalue()))


def is_plain_lance(file: IO[bytes]) -> bool:
    """Lance 2.0 compresses only on request."""
    size = file.seek(0, 2)
    footer = read_at(file, max(0, size - 40), 40)
    encodings = int.from_bytes(footer[:8], "little")
    if not footer.endswith((b"\0\0\3\0LANC", b"\2\0\0\0LANC")) or not 0 < size - encodings < IN_MEMORY:
        return False
    return not re.search(b"TSSF|lz4|zstd", read_at(file, encodings, IN_MEMORY))


def read_lance(sink: Sink, source: Source, place: Place) -> bool:
    """A blob column lies in the file as it is, and the library returns only where."""
    size, is_plain = source.file.seek(0, 2), is_plain_lance(source.file)
    if is_plain or b"lance-encoding:blob" in read_at(source.file, max(0, size - IN_MEMORY), IN_MEMORY):
        sink.search_and_open(pieces_of(source.file, 0, size - len("LANC")), place)
    return is_plain or read_columnar(sink, source, place._replace(format="Lance"))


def read_parquet(sink: Sink, source: Source, place: Place) -> bool:
    return read_columnar(sink, source, place._replace(format="Parquet"))


def read_columnar(sink: Sink, source: Source, place: Place) -> bool:
    file, path = source.file, source.path
    sink.search_raw(pieces_of(file), place)
    trouble = Unreadable(f"{place.format} may be compressed")
    if sink.libraries:
        try:
            sink.search_and_open(sink.metered(arrow_bytes(place.format, file, path)), place)
            return True
        except Unreadable as error:
            if error.code == OPAQUE:
                trouble = error
            else:
                sink.gap(place, DAMAGED, f"{place.format}: it is damaged, or too new for the library")
    sink.gap(place, OPAQUE, str(trouble), place.format, install=trouble.install)
    if place.format == "Lance":
        with sink.guard(place, "Lance"):
            sink.search_raw(sink.metered(fsst_text(file)), place)
    return True


def check_arrow_end(sink: Sink, source: Source, place: Place) -> None:
    """An Arrow file is plain, but for zstd or LZ4 frames, and those are found anywhere."""
    if not ends_of(source.file, source.file.seek(0, 2))[1].endswith(b"ARROW1"):
        raise Unreadable("it is cut off")


def read_row_numbers(sink: Sink, source: Source, place: Place) -> bool:
    """The frames in a Lance deletion list hold only numbers, so they need no library."""
    sink.search_raw(pieces_of(source.file), place)
    return True


# ==== formats/fields ==============================================================================
# Write a parsed record as text that shows where its fields end.

def record_text(fields: Iterable[tuple[str, Any]]) -> bytes:
    """From (column, value) pairs."""
    texts = (
        value if isinstance(value, bytes) else str(value).encode("utf-8", "replace") for _, value in fields
    )
    return b"\t".join(texts) + SEPARATOR


# ==== formats/git =================================================================================
# git's packs, which bundles have too. A loose object is only a zlib stream.
#
# https://git-scm.com/docs/gitformat-pack

GIT_TYPES = {1: b"commit", 2: b"tree", 3: b"blob", 4: b"tag"}
DELTA_BY_OFFSET, DELTA_BY_ID = 6, 7
GIT_HASHES = {20: "sha1", 32: "sha256"}  # by the length of an id. A pack does not say which it uses
ZLIB_START = re.compile(b"[\x08\x18(8HXhx]")
LARGEST_GIT_OBJECT = 8 * IN_MEMORY


class PackEntry(NamedTuple):
    type: int
    offset: int  # in the pack
    start: int  # among the inflated entries
    size: int


def pack_number(stream: Stream) -> list[int]:
    """The seven-bit digits of a number."""
    digits = [stream.exactly(1)[0]]
    while digits[-1] & 0x80 and len(digits) < 10:
        digits.append(stream.exactly(1)[0])
    return [digit & 0x7F for digit in digits]


def with_delta(base: bytes, delta: bytes) -> bytes:
    """After two sizes, each instruction inserts some bytes, or copies a range of the base."""
    stream, result = Stream([delta]), bytearray()
    _, size = (sum(digit << 7 * n for n, digit in enumerate(pack_number(stream))) for _ in range(2))
    while len(result) < min(size, LARGEST_GIT_OBJECT):
        if (code := stream.exactly(1)[0]) < 0x80:
            result += stream.exactly(code)
        else:  # its bits say which bytes of the offset and of the length follow
            fields = bytes(stream.exactly(1)[0] if code >> bit & 1 else 0 for bit in range(7))
            length, start = divmod(int.from_bytes(fields, "little"), 1 << 32)
            result += base[start : start + (length or 0x10000)]
    if len(result) != size:
        raise Unreadable(f"it is damaged, or has a file of over {LARGEST_GIT_OBJECT >> 20} MiB", PAST_LIMIT)
    return bytes(result)


class Pack:
    """Its entries are inflated into a scratch file first, since a delta may come before its base."""

    def __init__(self, sink: Sink, inflated: IO[bytes]) -> None:
        self.sink, self.inflated, self.id_size = sink, inflated, 0
        # By the offset or the id of their base. Whole objects are under None.
        self.entries: dict[int | bytes | None, list[PackEntry]] = defaultdict(list)

    def load(self, stream: Stream) -> None:
        for _ in range(big_endian(stream.exactly(12), 8)):
            offset, type, start = stream.position, pack_number(stream)[0] >> 4, self.inflated.tell()
            base = self.base_of(stream, type, offset)
            for piece in self.sink.metered(decoded_by(zlib.decompressobj(), stream, HEAD, b"")):
                self.inflated.write(piece)
            self.entries[base].append(PackEntry(type, offset, start, self.inflated.tell() - start))

    def base_of(self, stream: Stream, type: int, offset: int) -> int | bytes | None:
        if type == DELTA_BY_OFFSET:
            distance = -1
            for digit in pack_number(stream):
                distance = (distance + 1) << 7 | digit
            return offset - distance
        if type == DELTA_BY_ID:
            after_sha1 = stream.peek(22)[20:]
            is_sha1 = ZLIB_START.match(after_sha1) and big_endian(after_sha1) % 31 == 0
            self.id_size = self.id_size or (20 if is_sha1 else 32)
            return stream.exactly(self.id_size)
        if type not in GIT_TYPES:
            raise Unreadable("it is damaged")
        return None

    def objects(self) -> Iterator[tuple[bytes, bytes]]:
        """(type, contents), each followed by those that are made from it."""
        import hashlib

        waiting = [(GIT_TYPES[entry.type], b"", entry) for entry in self.entries.pop(None, [])]
        while waiting:
            type, base, entry = waiting.pop()
            if entry.size > LARGEST_GIT_OBJECT:
                self.entries[None].append(entry)
                continue
            data = read_at(self.inflated, entry.start, entry.size)
            if entry.type not in GIT_TYPES:
                data = with_delta(base, data)
                self.sink.spend(len(data))
            deltas = self.entries.pop(entry.offset, [])
            if self.id_size:
                id = hashlib.new(GIT_HASHES[self.id_size], b"%s %d\0%s" % (type, len(data), data))
                deltas += self.entries.pop(id.digest(), [])
            waiting += [(type, data, delta) for delta in deltas]
            yield type, data


def tree_names(tree: bytes) -> bytes:
    """A tree has a mode, a name and an id for each of its files. Only one length of id fits all of it."""
    for id_size in GIT_HASHES:
        entry = re.compile(rb"[0-7]+ ([^\0]+)\0.{%d}" % id_size, re.S)
        if not entry.sub(b"", tree):
            return name_variants(b"\n".join(entry.findall(tree)))
    return tree


def read_git_pack(sink: Sink, stream: Stream, place: Place) -> None:
    """Objects have no names of their own, so all that they hold is found at the pack."""
    with spooled() as inflated:
        pack = Pack(sink, inflated)
        with sink.guard(place, "git pack"):  # what precedes the damage is still searched
            pack.load(stream)
        texts = ((b"", tree_names(data) if type == b"tree" else data) for type, data in pack.objects())
        for batch in batches_of(texts):
            sink.small_members(batch, place)
    if pack.entries:
        limit = LARGEST_GIT_OBJECT >> 20
        raise Unreadable(f"it has a file of over {limit} MiB, or changes to one that it lacks", OPAQUE)


# ==== formats/kuzu/graph ==========================================================================
# A database of Kuzu, or of its fork Ladybug, as its own library opens it.

KUZU_LIBRARIES = {b"KUZU": "kuzu", b"LBUG": "ladybug"}  # by a file's first bytes
KUZU_PAGE = 4096
# The types that are bit-packed, and wide enough for a phone number, an id or a date of birth.
PACKED_TYPE = re.compile(r"INT(?:32|64|128)|UUID|DECIMAL|DATE|FLOAT|DOUBLE")
VECTOR_TYPE = re.compile(r"(?:FLOAT|DOUBLE)\[")
PROBE = "erasure_selfcheck_probe"


def cypher_text(text: str) -> str:
    return "'{}'".format(re.sub(r"(['\\])", r"\\\1", text))


def kuzu_library(path: Path) -> Any:
    """The two cannot be loaded into one process. Cognee gives Ladybug the name `kuzu` too."""
    name = KUZU_LIBRARIES[file_bytes(path, 0, 4)]
    if ("ladybug._lbug" if name == "kuzu" else "kuzu._kuzu") in sys.modules:
        raise Unreadable("Kuzu and Ladybug cannot be read in one run; scan this file alone", OPAQUE)
    if not (library := optional_module(name)):
        raise needs_package(name, "numbers and vectors are packed; to read them")
    return library


class KuzuGraph:
    """An open database. Kuzu can crash if it is closed while a result is still open."""

    def __init__(self, path: Path, library: Any = None) -> None:
        """With a `library`, the file may be new."""
        self.path, self.library = path, library or kuzu_library(path)
        self.connection = self.library.Connection(self.library.Database(path))
        self.tables = self.run("CALL show_tables() RETURN name, type, comment ORDER BY type, name")

    def close(self) -> None:
        self.connection.close()
        self.connection.database.close()

    def rows(self, cypher: str) -> Iterator[Any]:
        with closing(self.connection.execute(cypher)) as result:
            yield from result

    def run(self, cypher: str) -> list[Any]:
        return list(self.rows(cypher))

    def columns(self, table: str) -> list[Any]:
        return self.run(f"CALL table_info({cypher_text(table)}) RETURN name, type, `default expression`")

    def ends(self, table: str) -> list[Any]:
        """For each pair of tables that a table of relationships joins: their names, and their keys."""
        return self.run(f"CALL show_connection({cypher_text(table)}) RETURN *")

    def free_pages(self) -> list[int]:
        """Those that it lists as free, and those past its end."""
        ((end,),) = self.run("CALL file_info() RETURN *")
        spans = [range(start, start + count) for start, count in self.rows("CALL fsm_info() RETURN *")]
        return [page for span in (*spans, range(end, self.path.stat().st_size // KUZU_PAGE)) for page in span]

    def deleted_nodes(self) -> int:
        """A deleted node keeps its row. A deleted relationship does not, and its page is freed."""
        deleted = 0
        for table in (name for name, kind, _ in self.tables if kind == "NODE"):
            column = cypher_text(self.columns(table)[0][0])
            chunks = f"CALL storage_info({cypher_text(table)}) WHERE column_name = {column} RETURN num_values"
            ((live,),) = self.run(f"MATCH (x:`{table}`) RETURN count(x)")
            deleted += max(0, sum(number for (number,) in self.rows(chunks)) - live)
        return deleted

    def has_dropped_any(self) -> bool:
        """No number of a table or column is used twice, so a new one shows it. This writes to the file."""
        numbers = sum(1 if kind == "NODE" else 1 + len(self.ends(name)) for name, kind, _ in self.tables)
        self.run(f"CREATE NODE TABLE {PROBE}(id BOOL, key STRING PRIMARY KEY)")
        if self.run(f"CALL show_tables() WHERE name = '{PROBE}' RETURN id") != [[numbers]]:
            return True
        for table, kind, _ in self.tables:
            self.run(f"ALTER TABLE `{table}` ADD {PROBE} BOOL")
            ids = [id for id, *_ in self.rows(f"CALL table_info({cypher_text(table)}) RETURN *")]
            if max(ids) >= len(ids) + (kind != "NODE"):  # a relationship's own id is not listed
                return True
        return False


class KuzuLeftovers(NamedTuple):
    """What a file still holds of earlier states, and what may be in that besides plain text."""

    nodes: int
    pages: int
    has_vectors: bool
    hides_numbers: bool
    hides_words: bool  # an index has cut them into stems or prefixes


def kuzu_leftovers(graph: KuzuGraph) -> KuzuLeftovers:
    """Of a scratch copy, which it changes."""
    with open_file(graph.path) as file:
        pages = sum(any(read_at(file, page * KUZU_PAGE, KUZU_PAGE)) for page in graph.free_pages())
        had_full_text = any(b"_appears_in" in piece for piece in pieces_of(file))  # a table of such an index
    nodes, types = graph.deleted_nodes(), " ".join(c[1] for t, *_ in graph.tables for c in graph.columns(t))
    indexes = {kind for (kind,) in graph.rows("CALL show_indexes() RETURN index_type")}
    has_any = bool(nodes or pages)
    return KuzuLeftovers(
        nodes,
        pages,
        has_vectors=bool(VECTOR_TYPE.search(types)),
        hides_numbers=has_any and (bool(PACKED_TYPE.search(types)) or graph.has_dropped_any()),
        hides_words=has_any and (had_full_text or bool(indexes - {"HASH", "HNSW"})),
    )


@contextmanager
def scratch_graph(file: IO[bytes]) -> Iterator[KuzuGraph]:
    """The library locks and writes what it opens. It never gets the log, which can make it load code."""
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "graph")
        with open(path, "wb") as copy:
            copy.writelines(pieces_of(file))
        try:
            with library_errors(RuntimeError, IndexError), closing(KuzuGraph(path)) as graph:
                yield graph
        except Unreadable as error:
            if error.code == OPAQUE:
                raise
            raise Unreadable("it is damaged, or needs the version of its library that wrote it") from None


# ==== formats/kuzu/reader =========================================================================
# Search a file of Kuzu or Ladybug.
#
# Neither compresses text: see src/storage/table/dictionary_chunk.cpp. They do bit-pack integers, UUIDs and
# floats, with parameters that only the live columns keep. So the library reads the live ones, and those
# that were deleted cannot be read at all. `clean` writes a file that has none.

# A value that a column may hold as a number: +49 30 901820, 1984-03-07, or a UUID.
MAY_BE_PACKED = re.compile(r"[\d\s()+./-]+|[\da-f]{8}(?:-?[\da-f]{4}){3}-?[\da-f]{12}", re.I)
NEXT_PAGE_AT, SEAM = KUZU_PAGE - 4, 512


def key_seams(file: IO[bytes]) -> Iterator[bytes]:
    """The index of primary keys has them in a chain of pages, each of which ends in the next one's number."""
    pages = file.seek(0, 2) // KUZU_PAGE
    for page in range(pages):
        end = read_at(file, page * KUZU_PAGE + NEXT_PAGE_AT - SEAM, SEAM + 4)
        if end[SEAM - 1] and 0 < (following := int.from_bytes(end[SEAM:], "little")) < pages:
            yield end[:SEAM] + read_at(file, following * KUZU_PAGE, SEAM) + SEPARATOR


def unpacked(value: Any) -> bytes:
    if isinstance(value, list) and value and all(isinstance(item, float) for item in value):
        return array.array("f", value).tobytes()
    return str(value).encode()


def packed_values(graph: KuzuGraph) -> Iterator[bytes]:
    for table, kind, _ in graph.tables:
        match = f"MATCH (x:`{table}`)" if kind == "NODE" else f"MATCH ()-[x:`{table}`]->()"
        for name, of_type, _ in graph.columns(table):
            if PACKED_TYPE.search(of_type):
                rows = graph.rows(f"{match} WHERE x.`{name}` IS NOT NULL RETURN x.`{name}`")
                yield from (unpacked(value) + SEPARATOR for (value,) in rows)


def read_kuzu(sink: Sink, source: Source, place: Place) -> bool:
    place = place._replace(format="Kuzu")
    sink.search_and_open(pieces_of(source.file), place)
    sink.search_raw(key_seams(source.file), place)
    with sink.guard(place, place.format):
        read_what_is_packed(sink, source.file, place)
    return True


def read_what_is_packed(sink: Sink, file: IO[bytes], place: Place) -> None:
    if not sink.libraries:
        return sink.gap(place, OPAQUE, "Kuzu packs numbers and vectors", "Kuzu")
    texts = sink.sought.texts
    numbers = [*sink.sought.vectors, *(n for n, text in texts.items() if MAY_BE_PACKED.fullmatch(text))]
    with scratch_graph(file) as graph:
        if numbers:
            sink.search_raw(sink.metered(packed_values(graph)), place)
        left = kuzu_leftovers(graph)
    if left.hides_words:
        sink.gap(place, OPAQUE, "its index may keep deleted words in pieces, until clean has run", "Kuzu")
    for needle in numbers if left.hides_numbers and not left.hides_words else ():
        sink.gap(place, OPAQUE, "it may keep deleted numbers packed, until clean has run", "Kuzu", needle)


# ==== formats/lance/manifest ======================================================================
# What a Lance manifest or index file says of itself.
#
# Field numbers: https://github.com/lance-format/lance/tree/main/protos

ROARING_WITH_RUNS, ROARING_ARRAY_LIMIT = 12347, 4096
STORAGE_CLASS = 11  # of a column. Older versions wrote "default" there, and newer ones leave it out


class Fragment(NamedTuple):
    """Files are named from the table's root."""

    id: int
    data: tuple[str, ...]
    side_files: tuple[str, ...]  # its list of deleted rows, and its row ids
    rows: int
    deleted: int
    is_counted: bool  # early versions wrote no counts, and then 1 stands for each
    has_dropped_column: bool


class LanceIndex(NamedTuple):
    """One index, or one of the segments that share its name."""

    name: str
    folder: str
    fragments: frozenset[int]  # those that it covers
    is_of_lists: bool  # then it may have several entries for a row


class Manifest(NamedTuple):
    fragments: list[Fragment]
    indexes: list[LanceIndex]
    parts: set[str]  # the files and index folders that this version needs
    features: int  # flags for what a reader or writer has to know
    has_base_paths: bool  # some of its files may lie in other folders
    settings: list[Any]  # the schema, the storage version, the configuration and all metadata
    writer: list[bytes]
    formats: set[tuple[str, int]]  # of its indexes


def lance_message(path: Path) -> bytes:
    return file_bytes(path, 0, 8 * IN_MEMORY)


def read_manifest(path: Path) -> Manifest:
    data = lance_message(path)

    def section(start: int) -> Message:
        return Message(data[start + 4 :][: unpack("<I", data, start)[0]])

    manifest = section(unpack("<Q", data[-16:-8])[0])
    types = {column.number(3): column.string(5) for column in manifest.messages(1)}
    indexes = [index for start in manifest.numbers(6) for index in section(start).messages(1)]
    columns = frozenset(types)
    fragments = [lance_fragment(fragment, columns) for fragment in manifest.strings(2)]
    described = [lance_index(index, types) for index in indexes]
    parts = {f"_versions/{path.name}", f"_transactions/{manifest.text(12)}"}
    parts.update(*(f.data + f.side_files for f in fragments), (index.folder for index in described))
    schema = [
        sorted((key, sorted(values, key=repr)) for key, values in fields.items() if key != STORAGE_CLASS)
        for fields in (column.fields for column in manifest.messages(1))
    ]
    return Manifest(
        fragments,
        described,
        parts,
        features=manifest.number(9) | manifest.number(10),
        has_base_paths=bool(manifest.fields[18]),
        settings=[schema, *(sorted(manifest.strings(number)) for number in (5, 15, 16, 19))],
        writer=manifest.strings(13),
        formats={(index.text(3), index.number(7)) for index in indexes},
    )


@functools.lru_cache(maxsize=1 << 15)  # each version repeats the fragments of the one before
def lance_fragment(data: bytes, columns: frozenset[int]) -> Fragment:
    fragment = Message(data)
    id, files, marks = fragment.number(1), fragment.messages(2), fragment.messages(3)
    side_files = [
        f"_deletions/{id}-{mark.number(2)}-{mark.number(3)}.{'bin' if mark.number(1) else 'arrow'}"
        for mark in marks
    ]
    side_files += [file.text(1) for field in (6, 8, 10) for file in fragment.messages(field)]
    if not files:
        raise Unreadable
    return Fragment(
        id=id,
        data=tuple(f"data/{file.text(1)}" for file in files),
        side_files=tuple(side_files),
        rows=fragment.number(4) or 1,
        deleted=sum(mark.number(4) or 1 for mark in marks),
        is_counted=all(counted.numbers(4) for counted in (fragment, *marks)),
        has_dropped_column=not all(columns.issuperset(packed_numbers(file.string(2))) for file in files),
    )


def lance_index(index: Message, types: dict[int, bytes]) -> LanceIndex:
    import uuid

    return LanceIndex(
        name=index.text(3),
        folder=f"_indices/{uuid.UUID(bytes=unpack('16s', Message(index.string(1)).string(1))[0])}",
        fragments=frozenset(number for bitmap in index.strings(5) for number in roaring_numbers(bitmap)),
        is_of_lists=any(b"list" in types.get(id, b"")[:10] for id in packed_numbers(index.string(2))),
    )


def roaring_numbers(data: bytes) -> Iterator[int]:
    """https://github.com/RoaringBitmap/RoaringFormatSpec"""
    cookie, last, count = unpack("<HHI", data)
    runs, at = 0, 8
    if cookie == ROARING_WITH_RUNS:
        count, at = last + 1, 5 + last // 8
        runs = int.from_bytes(data[4:at], "little")
    containers = [unpack("<HH", data, at + 4 * number) for number in range(count)]
    at += 4 * count * (1 if cookie == ROARING_WITH_RUNS and count < 4 else 2)  # past the offsets too
    for i, (high, last) in enumerate(containers):
        if runs >> i & 1:
            size = 2 + 4 * unpack("<H", data, at)[0]
            spans = (unpack("<HH", data, span) for span in range(at + 2, at + size, 4))
            lows = [low for start, more in spans for low in range(start, start + more + 1)]
        elif last < ROARING_ARRAY_LIMIT:
            size, lows = 2 * (last + 1), list(unpack(f"<{last + 1}H", data, at))
        else:
            size, bits = 1 << 13, unpack("8192B", data, at)
            lows = [low for low in range(1 << 16) if bits[low // 8] >> low % 8 & 1]
        at += size
        yield from (high << 16 | low for low in lows)


def lance_descriptor(path: Path) -> tuple[int, dict[str, bytes]]:
    """The number of rows and the schema's metadata. Nothing, for a file older than Lance 2.0."""
    with open_file(path) as file:
        buffers_at, *version = unpack("<Q8xHH", read_at(file, file.seek(0, 2) - 24, 20))
        if version <= [0, 2]:
            return 0, {}
        offset, size = unpack("<QQ", read_at(file, buffers_at, 16))
        descriptor = Message(read_at(file, offset, min(size, 8 * IN_MEMORY)))
    entries = Message(descriptor.string(1)).messages(5)
    return descriptor.number(2), {entry.text(1): entry.string(2) for entry in entries}


# ==== formats/lance/terms =========================================================================
# The words in a Lance full-text index. They are lower-cased, stemmed, and kept as an FST.
#
# https://github.com/lance-format/lance (rust/lance-index) and https://github.com/BurntSushi/fst

LANCE_TERMS = "a Lance full-text index"
UNKNOWN_LAYOUT = "its layout is not known here; drop it, and prune the old versions"
FST_START = b"\3".ljust(16, b"\0")
FST_COMMON = b"te/oasripcnw.hlm-du012g=:bf3y5&_4v9678k%?xCDASFIBEjPTzRNM+LOqHG"  # named by six bits
FST_FINAL, FST_ONE_EDGE, FST_EDGE_TO_NEXT = 1, 2, 3
POSTING_BLOCK = 128
ENGLISH_ENDING = "(?:[esyl]|.?ed|.?ing|er|a[lt]|i[cvzt]|[ae]n[ct]|[ai]bl|ion|is[mt]|i|ment|ous|ful|ness){0,5}"


def fst_value(fst: bytes, key: bytes) -> int | None:
    """A node is read backwards from its last byte, and the value adds up along the way."""
    at, total = int.from_bytes(fst[-12:-4], "little"), 0
    for byte in (*key, None):
        if not at:
            return total if byte is None else None
        if not 0 < at < len(fst):
            raise Unreadable
        (kind, short), long = divmod(fst[at], 64), fst[at - 1]
        at -= 1 if short else 2
        count = 1 if kind >= FST_ONE_EDGE else short or (256 if long == 1 else long)
        edges = bytes([FST_COMMON[short - 1] if short else long])
        if kind == FST_EDGE_TO_NEXT and byte == edges[0]:
            continue
        link_size, value_size = divmod(fst[at], 16)
        if kind < FST_ONE_EDGE:
            at -= count + 256 * (count > 32)
            edges = fst[at : at + count]
        links = at - count * link_size
        values = links - count * value_size
        end = values - value_size * (kind == FST_FINAL)
        if byte is None or byte not in edges:
            ends_here = byte is None and kind == FST_FINAL
            return total + int.from_bytes(fst[end:values], "little") if ends_here else None
        total += number_at(fst, values, edges.index(byte), value_size)
        distance = number_at(fst, links, edges.index(byte), link_size)
        at = distance and end - distance
    return None


def number_at(data: bytes, start: int, index: int, size: int) -> int:
    return int.from_bytes(data[start + index * size : start + (index + 1) * size], "little")


def posted_rows(blocks: Sequence[bytes], count: int, are_varints: bool) -> Iterator[int]:
    """A block starts with a score. A full one packs the steps between its rows into four lanes."""
    full, rest = divmod(count, POSTING_BLOCK)
    if len(blocks) < full + bool(rest):
        raise Unreadable
    for block in blocks[:full]:
        first, bits = unpack("<4xIB", block)
        words = unpack(f"<{4 * bits}I", block, 9)
        lanes = [sum(word << 32 * n for n, word in enumerate(words[lane::4])) for lane in range(4)]
        steps = (lane >> bits * n & (1 << bits) - 1 for n in range(POSTING_BLOCK // 4) for lane in lanes)
        yield from itertools.accumulate(steps, initial=first)
    if rest and are_varints:
        yield from itertools.accumulate(map(leb128, itertools.repeat(io.BytesIO(blocks[full][4:]), rest)))
    elif rest:
        yield from unpack(f"<{rest}I", blocks[full], 4)


def index_of(lance: Any, paths: Sequence[str]) -> tuple[Callable[[str], Any], Callable[[int], set[int]]]:
    """The index's own tokenizer, and the rows that have a word."""
    with library_errors(BaseException):  # a panic in Rust is not an Exception
        settings, postings = map(lance.file.LanceFileReader, paths)
        params = expect(parse_json(settings.metadata().schema.metadata[b"params"]), dict)
        codec = (postings.metadata().schema.metadata or {}).get(b"posting_tail_codec", b"fixed32_v1")
    layout = params.get("block_size", POSTING_BLOCK), params.get("lance_tokenizer") or "text"
    if layout != (POSTING_BLOCK, "text") or codec not in (b"fixed32_v1", b"varint_delta_v1"):
        raise Unreadable(UNKNOWN_LAYOUT, OPAQUE)

    def rows(word: int) -> set[int]:
        with library_errors(BaseException):
            (row,) = postings.take_rows([word]).to_table().select(["_posting", "_length"]).to_pylist()
        return set(posted_rows(row["_posting"], row["_length"], codec.startswith(b"varint")))

    options = {name: params[name] for name in params if f" {name}=" in lance.tokenize.__text_signature__}

    def tokenize(text: str) -> Any:
        with library_errors(ValueError, OSError):  # it lacks the tokenizer, or its dictionary
            return lance.tokenize(text, **options)

    return tokenize, functools.lru_cache(64)(rows)


def came_together(fst: bytes, text: str) -> bool:
    """Without pylance. Words are numbered as they first turn up, so the newest has to follow another."""
    numbers, plain = set(), re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text.lower()))
    for word in re.findall(r"[^\W_]+", plain):
        lengths = range(len(word), min(len(word), 4) - 1, -1)
        cuts = [n for n in lengths if re.fullmatch(ENGLISH_ENDING, word[n:])]
        known = (fst_value(fst, (word[:n] + end).encode()) for n in cuts for end in ("", "i", "e"))
        numbers.add(next((number for number in known if number is not None), -2))
    return min(numbers, default=-2) >= 0 and (len(numbers) == 1 or max(numbers) - 1 in numbers)


def partners_of(tokens: str) -> list[str]:
    stem = tokens.removesuffix("tokens.lance")
    return [re.sub(r"part_\d+_$", "", stem) + "metadata.lance", stem + "invert.lance"]


def read_lance_terms(sink: Sink, source: Source, place: Place) -> bool:
    """One of the index's three files. In an archive they are kept until the last has come."""
    read_lance(sink, source, place)
    place = place._replace(kind="index", format=LANCE_TERMS)
    if sink.sought.texts and source.path and source.name.endswith("tokens.lance"):
        search_terms(sink, fst_in(source.file), partners_of(source.path), place)
    elif sink.sought.texts and not source.path:
        files = sink.keep(place.file, spooled(pieces_of(source.file)))
        for name, file in files.items():
            if name.endswith("tokens.lance") and place.file in (name, *partners_of(name)):
                kept = [descriptor_path(files[partner]) for partner in partners_of(name) if partner in files]
                search_terms(sink, fst_in(file), kept, place._replace(file=name))
    return True


def fst_in(file: IO[bytes]) -> bytes:
    """It lies uncompressed near the start, after its size, and ends with the address of its root."""
    start = read_at(file, 0, 80).find(FST_START, 8)
    size = number_at(read_at(file, 0, 80), 0 if start == 64 else start - 8, 0, 8)
    fst = read_at(file, start, size) if start > 0 and size < 8 * IN_MEMORY else b""
    if not fst or number_at(fst, size - 12, 0, 8) != size - 21:
        raise Unreadable(UNKNOWN_LAYOUT, OPAQUE)
    return fst


def search_terms(sink: Sink, fst: bytes, partners: Sequence[str], place: Place) -> None:
    """A value counts where one row has all its words."""
    spellings = [(needle, one) for needle, text in sink.sought.texts.items() for one in word_spellings(text)]
    lance = sink.libraries and optional_module("lance")
    if not hasattr(lance, "tokenize"):
        sink.gap(
            place,
            OPAQUE,
            f"{LANCE_TERMS} is not read; pip install -U pylance",
            LANCE_TERMS,
            install="pylance",
        )
        for needle in (needle for needle, text in spellings if came_together(fst, text)):
            sink.hit(needle, place)
        return
    lacking = f"{LANCE_TERMS} lacks its other files"
    if len(partners) < 2:
        sink.gap(place, OPAQUE, lacking)
        return
    tokenize, rows = index_of(lance, partners)
    for needle, text in spellings:
        words = {fst_value(fst, token.text.encode()) for token in tokenize(text)}
        if words and None not in words and set.intersection(*map(rows, words)):  # type: ignore[arg-type]
            if len(words) > 1 or len(text.split()) == 1:
                sink.hit(needle, place)
            else:
                reason = f"{LANCE_TERMS} has one of its words, and never keeps the others"
                sink.gap(place, IN_DOUBT, reason, needle=needle)
    sink.withdraw(place, OPAQUE, lacking)


# ==== formats/lz4 =================================================================================
# The LZ4 block format, as PostgreSQL and Qdrant store it: no frame, and the size kept elsewhere.
#
# https://github.com/lz4/lz4/blob/dev/doc/lz4_Block_format.md

LZ4_WINDOW = 1 << 16  # a match reaches no further back


class LZ4Block(NamedTuple):
    text: bytes  # all that was decoded, also before an error
    end: int  # the offset in the input at which decoding stopped
    whole: bool  # it ended as a block has to, with exactly the expected size


def lz4_length(data: bytes, at: int, length: int) -> tuple[int, int]:
    """A length that did not fit its four bits goes on until a byte is not 255."""
    while data[at] == 255:
        length, at = length + 255, at + 1
    return length + data[at], at + 1


def lz4_block(data: bytes, size: int, at: int = 0, lost: int = 0) -> LZ4Block:
    """Decode the block at `at` to no more than `size` bytes. It never raises, and other data may follow.

    To pick a block up midway, give `lost=LZ4_WINDOW`: what refers to the lost start becomes zeros.
    """
    out, size, whole = bytearray(lost), size + lost, False
    try:
        while True:
            token = data[at]
            literals, length, at = token >> 4, (token & 15) + 4, at + 1
            if literals:
                if literals == 15:
                    literals, at = lz4_length(data, at, literals)
                out += data[at : at + literals]
                at += literals
            if len(out) >= size:
                whole = len(out) == size and at <= len(data)
                break
            distance = data[at] | data[at + 1] << 8
            start, at = len(out) - distance, at + 2
            if start < 0 or not distance:
                break
            if length == 19:
                length, at = lz4_length(data, at, length)
                length = min(length, size + 1 - len(out))
            if length <= distance:
                out += out[start : start + length]
            else:  # the match runs into its own output
                out += (out[start:] * (length // distance + 1))[:length]
    except IndexError:  # the input is cut off
        pass
    return LZ4Block(bytes(out[lost:size]), min(at, len(data)), whole)


# ==== formats/pdf =================================================================================
# PDF documents, by way of pypdf.

PDF_END = b"%%EOF"
PDF_GOES_ON = re.compile(rb"\s*(?:\d+\s+\d+\s+obj|xref|endstream|%(?!PDF))")
SCAN_PIXELS, STAMP_LETTERS = 500_000, 200  # a picture this large with so little text is a stamped scan


def read_pdf(sink: Sink, stream: Stream, place: Place) -> None:
    """An edit is appended to a PDF, so each earlier revision is read too."""
    with spooled() as file:
        ends: list[int] = []
        while not ends or PDF_GOES_ON.match(stream.peek(HEAD)):
            for piece in stream.until(PDF_END):
                file.write(piece)
            # Neither the end of an attached PDF, nor that of the first page's index, ends a revision.
            early = re.search(rb"startxref\s+0\s+%%EOF", read_at(file, max(0, file.tell() - 32), 32))
            if not (early or re.match(rb"\s*endstream", stream.peek(64))) or not stream.peek(1):
                ends.append(file.tell())
        sink.search_and_open(pieces_of(file, 1), deeper(place))  # also streams that no index lists
        if not (pypdf := sink.libraries and optional_module("pypdf")):
            raise needs_package("pypdf")
        for end in reversed(ends):
            file.truncate(end)
            sink.spend(end)
            sink.search_and_open(sink.metered(pdf_contents(sink, pypdf, file, place)), deeper(place))


def pdf_contents(sink: Sink, pypdf: Any, file: IO[bytes], place: Place) -> Iterator[bytes]:
    """The text of the pages, then every object: metadata, form fields, notes and attachments."""
    with pdf_guard(sink, place), pypdf_complaints(sink, place):
        document = pypdf.PdfReader(file)
        if document.is_encrypted and not document.decrypt(""):
            raise Unreadable("it has a password; scan a decrypted copy", OPAQUE)
        shown: set[int] = set()
        for page in document.pages:
            parts = resolved(page, "/Contents")
            shown.update(
                [id(part.get_object()) for part in parts] if isinstance(parts, list) else [id(parts)]
            )
            with pdf_guard(sink, place):
                yield from page_text(page)
        listed = ((number, age) for age, numbers in document.xref.items() for number in numbers if number)
        for number, age in [*listed, *zip(document.xref_objStm, itertools.repeat(0))]:
            with pdf_guard(sink, place):
                item = document.get_object(pypdf.generic.IndirectObject(number, age, document))
                yield from (SEPARATOR + text for text in object_text(sink, item, place))
                is_bare = hasattr(item, "get_data") and {"/Filter", "/Length", "/DecodeParms"} >= set(item)
                if is_bare and id(item) not in shown and re.search(rb"[>)\]]\s*T[jJ]\s", item.get_data()):
                    raise Unreadable("it keeps text that no page shows, so its font is not known", OPAQUE)


@contextmanager
def pdf_guard(sink: Sink, place: Place) -> Iterator[None]:
    """pypdf parses an object when it is first touched, and damage can then raise anything."""
    import traceback

    with sink.guard(place, "PDF"):
        try:
            yield
        except Exception as error:
            modules = (frame.f_globals["__name__"] for frame, _ in traceback.walk_tb(error.__traceback__))
            if any(module.startswith("pypdf") for module in modules):
                raise Unreadable from None
            raise


@contextmanager
def pypdf_complaints(sink: Sink, place: Place) -> Iterator[None]:
    """pypdf passes over much that it cannot decode, and logs it. Only a mended index is harmless."""
    import logging

    class Listener(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.name not in ("pypdf._reader", "pypdf.generic._data_structures"):
                sink.gap(place, OPAQUE, "PDF: pypdf could not decode a part of it")

    logger, listener = logging.getLogger("pypdf"), Listener(logging.WARNING)
    logger.addHandler(listener)
    try:
        yield
    finally:
        logger.removeHandler(listener)


def page_text(page: Any) -> Iterator[bytes]:
    runs = []
    text = page.extract_text(visitor_text=lambda text, _, __, font, ___: runs.append((text, font)))
    yield text.encode("utf-8", "replace") + b"\n"
    objects = expect(resolved(resolved(page, "/Resources"), "/XObject"), dict)
    is_scan = any(pixels_of(resolved(objects, name)) > SCAN_PIXELS for name in objects)
    if len(text.strip()) < (STAMP_LETTERS if is_scan else 1):
        raise Unreadable("a page has no text, and may be a picture of some; look at it", OPAQUE)
    if not all(names_its_letters(font) for text, font in runs if font and text.strip()):
        raise Unreadable("a font does not say which letters it draws; look at the pages", OPAQUE)


def pixels_of(picture: Any) -> int:
    return expect(resolved(picture, "/Width") or 0, int) * expect(resolved(picture, "/Height") or 0, int)


def resolved(item: Any, key: str) -> Any:
    """`get` would not follow a reference."""
    return item[key] if isinstance(item, dict) and key in item else {}


def names_its_letters(font: Any) -> bool:
    """Otherwise pypdf returns the numbers of its glyphs, as if they were text."""
    encoding = resolved(font, "/Encoding")
    is_numbered = "Identity" in str(encoding) if encoding else resolved(font, "/Subtype") != "/Type1"
    return "/ToUnicode" in font or not (is_numbered or resolved(font, "/Subtype") == "/Type3")


def object_text(sink: Sink, item: Any, place: Place) -> Iterator[bytes]:
    """The strings in an object, and its stream unless that is a picture. An attachment is a member."""
    if isinstance(item, (str, bytes)):
        yield item if isinstance(item, bytes) else item.encode("utf-8", "replace")
    elif isinstance(item, (list, dict)):
        for part in item.values() if isinstance(item, dict) else item:
            yield from object_text(sink, part, place)
    if isinstance(item, dict):
        for attached in expect(resolved(item, "/EF"), dict).values():
            member = sink.member(place, str(resolved(item, "/UF") or resolved(item, "/F")).encode())
            sink.nested([attached.get_object().get_data()], member, member.file)
        if hasattr(item, "get_data") and item.get("/Subtype") != "/Image":
            yield item.get_data()


# ==== formats/pickles =============================================================================
# The plain data in a pickle. Nothing that it names is imported or called.

class Inert(dict[Any, Any]):
    """Stands in for every class and function that a pickle names."""

    state: Any = None

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state


def plain_unpickle(data: bytes) -> Any:
    import pickle

    class Powerless(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> type:
            return Inert

    with library_errors(Exception):  # damage can raise anything
        return Powerless(io.BytesIO(data)).load()


# ==== formats/postgres/pages ======================================================================
# PostgreSQL's pages and compressed values, after its bufpage.h, htup_details.h and varatt.h.

PG_PAGE, PG_PAGE_HEADER, PG_LAYOUT = 8192, 24, 0x2004  # the last: that page size, and layout version 4
PG_ZERO_PAGE = bytes(PG_PAGE)
POINTER_IN_USE, POINTER_DEAD = 1, 3
PGLZ_WINDOW = 4096
LONGEST_DATUM = 24 << 20  # bytes that are joined or decoded as one value

# For each control byte of pglz: how many literals come before each match, and after the last.
PGLZ_RUNS = ([len(zeros) for zeros in f"{control:08b}"[::-1].split("1")] for control in range(256))
PGLZ_PLANS = [(runs[:-1], runs[-1]) for runs in PGLZ_RUNS]
PGLZ_TAGS = [((tag & 15) + 3, tag >> 4 << 8) for tag in range(256)]  # a match's length, and far distance
# A value compressed in line: a length whose low bits are 10, then its raw size and method.
# The patterns start at the length's last byte. Only a row that is logged whole outgrows a page.
DATUM_LENGTH = b"[%s]" % re.escape(bytes(range(2, 256, 4)))
# pglz starts with a literal, and with two more unless the first repeats. LZ4 starts with some too.
DATUM_DATA = rb"(?:\0(?:[%s]|[%s].[\0-\x0f]\x01|[%s]..[\0-\x0f][\1\2])|@[\x10-\xff])" % tuple(
    re.escape(bytes(range(first, 256, step))) for first, step in ((0, 8), (2, 4), (4, 8))
)
INLINE_DATUM = rb"\0(?<=%s[\0-\x7f]\0\0)(?![\0-\x17]\0\0)(?=..[\0-\x1f]%s)" % (DATUM_LENGTH, DATUM_DATA)
LOGGED_DATUM = rb"\0(?<=%s..\0)(?=...%s)" % (DATUM_LENGTH, DATUM_DATA)
# Up to the next row's header, which has its count of columns, its hints and its length at offset 18.
UNTIL_A_ROW = rb"(?:.{8})*?(?=.{18}[^\0][\0 @`\x80\xa0\xc0\xe0]..[\x18 (0]|.{0,23}\Z)"
# A TOAST row from that offset on, as a WAL record has it too: three columns, no nulls, and
# then the value's id, the chunk's number and its length.
TOAST_ROW = rb"\x03[\0 ][\2\x12B\x82\x92\xc2].\x18\0(?=.{7}\0.[\0-\x1f]\0\0)"
ROW_FIELDS, TOAST_HEADER, TOAST_CHUNK = 18, 18, 1996  # bytes before that pattern, from it on, of data
ToastChunk = tuple[int, int, int, int]  # the value's id, and the chunk's number, offset and size

# A page's checksum is 32 sums side by side (checksum_impl.h). Here each has 64 bits of one integer.
CHECKSUM_SEEDS = bytes.fromhex(
    "e9361f5b605952b8aa50ab022a6de61d7a46ff79a3f8b99bd27c7e212c3de1834f47d4f870b99ee316aec642fa163299"
    "5d3b097b3cffda982a9018f7db9c1c0b4b768fe5bc367618b13b7b5ddee73de779c9be92b2c0a6cc79094a30d443aa85"
    "bb253178a2eaa86cc6ea07e43efc5c4b768cbf9fbe20ca15d39fcaf256d79b95"
)
CHECKSUM_LANES, FNV_PRIME = int.from_bytes(b"\xff\xff\xff\xff\0\0\0\0" * 32, "little"), 16777619


def pg_checksum(data: bytes, block: int) -> bytes:
    """The seeds are mixed in with the first round, and two rounds of zeros follow the page."""
    sums, data = 0, CHECKSUM_SEEDS + data[:8] + b"\0\0" + data[10:] + bytes(256)
    for at in range(0, len(data), 128):
        words = int.from_bytes(data[at : at + 128], "little")
        sums = (sums ^ words ^ words << 992) & CHECKSUM_LANES  # the odd words follow the even ones
        sums = sums * FNV_PRIME ^ sums >> 17 if at else sums
    lanes = struct.unpack("<32Q", (sums & CHECKSUM_LANES).to_bytes(256, "little"))
    return struct.pack("<H", functools.reduce(operator.xor, lanes, block) % 65535 + 1)


def written_pages(file: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    return (page for page in enumerate(iter(lambda: file.read(PG_PAGE), b"")) if page[1] != PG_ZERO_PAGE)


def toast_chunk(data: bytes, at: int) -> ToastChunk | None:
    if not compiled(TOAST_ROW).match(data, at):
        return None
    value, number, length = unpack("<6x3I", data, at)
    size = (length >> 2) - 4
    return (value, number, at + TOAST_HEADER, size) if not length & 3 and 0 < size <= TOAST_CHUNK else None


class PgPage:
    """Free space lies between `lower` and `upper`. An index keeps its own fields from `special` on."""

    def __init__(self, data: bytes) -> None:
        self.lower, self.upper, self.special, layout = unpack("<12x4H8172x", data)
        if layout != PG_LAYOUT or not PG_PAGE_HEADER <= self.lower <= self.upper <= self.special <= PG_PAGE:
            raise Unreadable("a page is damaged")
        self.data = data
        self.pointers = memoryview(data)[PG_PAGE_HEADER : self.lower & ~3].cast("I")

    def rows(self) -> list[tuple[int, int]]:
        """The start and end of each row, live or dead. Padded to 8 bytes, they fill the page's end."""
        used = (pointer for pointer in self.pointers if pointer >> 15 & 3 == POINTER_IN_USE)
        rows = sorted((pointer & 0x7FFF, (pointer & 0x7FFF) + (pointer >> 17)) for pointer in used)
        if [*(start for start, _ in rows), self.special] != [self.upper, *(end + 7 & ~7 for _, end in rows)]:
            raise Unreadable("a page is damaged")
        return rows

    def freed_chunks(self) -> Iterator[ToastChunk]:
        """Rows are written from the end of a page down, so a later one takes the tail of an earlier."""
        end = self.upper
        for match in reversed(list(compiled(TOAST_ROW).finditer(self.data, self.lower, self.upper))):
            if (chunk := toast_chunk(self.data, match.start())) and chunk[2] < end:
                yield (*chunk[:3], min(chunk[3], end - chunk[2]))
                end = match.start() - ROW_FIELDS

    def beheaded(self) -> bytes:
        """What is left of a freed row into which the line pointers have grown."""
        until = compiled(UNTIL_A_ROW).match(self.data, self.lower - ROW_FIELDS + 7 & ~7, self.upper)
        return self.data[self.lower : until.end() if until else self.upper].strip(b"\0")


def pglz_block(data: bytes, size: int, at: int = 0, lost: int = 0) -> LZ4Block:
    """Like `lz4_block`, for PostgreSQL's own method (pg_lzcompress.c)."""
    out, end, size = bytearray(lost), len(data), size + lost
    try:
        while at < end and len(out) < size:
            runs, last = PGLZ_PLANS[data[at]]
            at += 1
            for literals in runs:
                if literals:
                    out += data[at : (at := at + literals)]
                length, distance = PGLZ_TAGS[data[at]]
                distance += data[at + 1]
                at += 2
                if length == 18:
                    length += data[at]
                    at += 1
                if (start := len(out) - distance) < 0 or not distance:
                    return LZ4Block(bytes(out[lost:]), at, False)
                if length <= distance:
                    out += out[start : start + length]
                else:  # the match runs into its own output
                    out += (out[start:] * (length // distance + 1))[:length]
            if last:
                out += data[at : (at := at + last)]
    except IndexError:
        at = end
    return LZ4Block(bytes(out[lost:]), min(at, end), len(out) == size)


PG_DECODERS = {"pglz": pglz_block, "lz4": lz4_block}


def pg_datum(data: bytes) -> tuple[int, LZ4Block]:
    """Try bytes as a compressed value. The first word has 2 bits of method and 30 of its raw size.

    That size is returned too, or 0 if they cannot be one.
    """
    method, size = divmod(int.from_bytes(data[:4], "little"), 1 << 30)
    if method > 1 or size <= len(data) - 4:
        return 0, LZ4Block(b"", 0, False)
    return size, PG_DECODERS["lz4" if method else "pglz"](data, min(size, LONGEST_DATUM), 4)


def with_datums_unpacked(data: bytes, pattern: bytes = INLINE_DATUM) -> Iterator[bytes]:
    """Some rows in pieces. A compressed value that is whole is replaced, and of others both forms come.

    They are carved, so neither column types nor line pointers are needed. Most starts are false.
    """
    done = 0
    for match in compiled(pattern).finditer(data):
        start = match.end()
        size = (int.from_bytes(data[start - 4 : start], "little") >> 2) - 4
        if start >= done and 8 < size < int.from_bytes(data[start : start + 3], "little") < 256 * size:
            text, end, whole = pg_datum(data[start : start + size])[1]
            if whole and end == size:
                yield data[done:start]
                done = start + size
            if len(text) > 16:
                yield text
    yield data[done:]


def jsonb_numerics(data: bytes) -> Iterator[float]:
    """jsonb has numbers in base 10,000, after a word with their sign and weight (numeric.c)."""
    for match in compiled(rb"[\x18 (08@HPX]\0\0\0.[\x80-\xbf](?=.{16})").finditer(data + bytes(16)):
        head, *digits = unpack(f"<{match[0][0] // 8 - 2}H", match.string, match.start() + 4)
        weight, sign = (head & 63) - (head & 64), -1 if head & 0x2000 else 1
        yield sign * sum(digit * 1e4 ** (weight - place) for place, digit in enumerate(digits))


def picked_up_midway(data: bytes) -> Iterator[bytes]:
    """Compressed bytes without their start, by both methods. A decoder soon falls into step."""
    for decode, window in ((pglz_block, PGLZ_WINDOW), (lz4_block, LZ4_WINDOW)):
        at = 0
        for _ in range(8):
            block = decode(data, min(16 * len(data), LONGEST_DATUM), at, window)
            yield block.text
            if (at := block.end + 1) >= len(data):
                break


# ==== formats/postgres/cluster ====================================================================
# A PostgreSQL data folder: its version, which rows are dead, and what each file belongs to.

PG_CONTROL = "global/pg_control"
PG_VERSIONS = ("9.5", "9.6", *map(str, range(10, 19)))
PG_SEGMENT_PAGES = 131072  # a relation goes on in a new file after 1 GB
FSM_SLOTS = 4069
# In pg_control: a test number, which also shows the byte order, and the sizes it was built with.
PG_USUAL_BUILD = struct.pack("<d3I", 1234567.0, PG_PAGE, PG_SEGMENT_PAGES, PG_PAGE)

PG_TYPE, PG_ATTRIBUTE, PG_CLASS, PG_AM, PG_INDEX = 1247, 1249, 1259, 2601, 2610
PG_LARGEOBJECT, PG_NAMESPACE, PG_OPCLASS, FIRST_USER_OID = 2613, 2615, 2616, 16384
PG_STATISTICS = ("pg_statistic", "pg_statistic_ext_data")
PG_READ_KINDS = ("heap", "toast", "btree", "hash", "gist", "brin", "hnsw", "ivfflat", "gin", "trigram gin")

# Hints in a row's header, and the states in pg_xact.
HAS_OID, ONLY_LOCKED, XMIN_COMMITTED, XMIN_ABORTED = 0x8, 0x80, 0x100, 0x200
XMAX_COMMITTED, XMAX_INVALID, XMAX_IS_MULTI = 0x400, 0x800, 0x1000
XACT_COMMITTED, XACT_ABORTED = 1, 2


class Relation(NamedTuple):
    """What one file number stands for. The default is one that the catalog does not list."""

    table: str | None = None  # the table itself, also for its TOAST rows and its indexes
    kind: str = ""  # toast, or its access method: heap, btree, gin and so on
    builtin: bool = False  # a catalog that holds no copies of users' rows
    table_oid: int = 0


def usual_schema(table: str) -> str:
    return "pg_catalog" if table.startswith("pg_") else "public"


def catalog_name(row: bytes | None, at: int = 4) -> str:
    return expect(row, bytes)[at : at + 64].split(b"\0")[0].decode("utf-8", "replace")


def small_file(path: Path) -> bytes:
    if not path.exists():
        raise Unreadable(f"its file {path.name} is missing", UNAVAILABLE)
    return file_bytes(path, 0, 1 << 18)


class PgCluster:
    """It can be made only of a build whose files are understood, with all its folders there."""

    def __init__(self, root: Path) -> None:
        self.root, version = root, small_file(root / "PG_VERSION").decode("latin-1").strip()
        if version not in PG_VERSIONS:
            raise Unreadable(f"only versions {PG_VERSIONS[0]} to {PG_VERSIONS[-1]} are read", OPAQUE)
        sizes = small_file(root / PG_CONTROL).partition(PG_USUAL_BUILD)[2]
        if sizes[12:16] != struct.pack("<I", TOAST_CHUNK):
            raise Unreadable("its page size or byte order is unusual, or pg_control is damaged", OPAQUE)
        log, self.xact = ("pg_xlog", "pg_clog") if version.startswith("9") else ("pg_wal", "pg_xact")
        if not all(map(Path.is_dir, (root / "base", root / log, *(root / "pg_tblspc").glob("*")))):
            raise Unreadable(f"its base, {log} or a tablespace is missing", UNAVAILABLE)
        self.has_checksums = sizes[24:25] == b"\1"
        self.commits = functools.lru_cache(64)(lambda number: small_file(root / self.xact / f"{number:04X}"))
        self.nodes: dict[int, dict[int, int]] = {}  # database -> oid -> file number
        self.relations = functools.cache(self.read_catalog)
        self.tables_with_vectors = functools.cache(self.read_columns)

    def state_of(self, transaction: int) -> int:
        number, index = divmod(transaction, 1 << 20)
        return sum(self.commits(number)[index // 4 : index // 4 + 1]) >> index % 4 * 2 & 3

    def is_dead(self, page: bytes, at: int) -> bool:
        """Deleted, replaced or rolled back."""
        inserter, deleter, hints = unpack("<II12xH", page, at)
        if not hints & XMIN_COMMITTED and (
            hints & XMIN_ABORTED or not inserter or (inserter > 2 and self.state_of(inserter) == XACT_ABORTED)
        ):
            return True
        if not deleter or hints & (XMAX_INVALID | ONLY_LOCKED):
            return False
        return bool(hints & (XMAX_COMMITTED | XMAX_IS_MULTI)) or self.state_of(deleter) == XACT_COMMITTED

    def find(self, database: int | str, name: int | str = "") -> list[Path]:
        """A database's files of this name, in whichever tablespace."""
        folders = ("base", "pg_tblspc/*/PG_*")
        return [path for folder in folders for path in self.root.glob(f"{folder}/{database}/{name}")]

    def page(self, database: int, node: int | str, block: int) -> bytes:
        segment, number = divmod(block, PG_SEGMENT_PAGES)
        for path in self.find(database, f"{node}.{segment}" if segment else node):
            with open_file(path) as file:
                return read_at(file, number * PG_PAGE, PG_PAGE)
        return b""

    def had_more_pages(self, database: int, node: int, pages: int) -> bool:
        """By its free space map, whose leaves have a byte for each page, under two levels of parents."""
        leaf, slot = divmod(pages, FSM_SLOTS)
        return any(self.page(database, f"{node}_fsm", leaf + leaf // FSM_SLOTS + 2)[slot - FSM_SLOTS :])

    def pages(self, database: int, node: int) -> Iterator[PgPage]:
        for path in self.find(database, node):
            for segment in (path, *path.parent.glob(f"{node}.*")):
                with open_file(segment) as file:
                    yield from (PgPage(data) for _, data in written_pages(file))

    def dead_rows(self, page: PgPage) -> int:
        """With those that were pruned: their bytes stay, and a dead pointer until the next VACUUM."""
        pruned = sum(pointer >> 15 & 3 == POINTER_DEAD for pointer in page.pointers)
        return pruned + sum(self.is_dead(page.data, start) for start, _ in page.rows())

    def node_of(self, database: int, oid: int) -> int:
        return expect(self.nodes[database].get(oid), int)

    def catalog(self, database: int, table: int) -> Iterator[tuple[int, bytes]]:
        """Live rows and the oids they start with. Before version 12 that is the end of the header."""
        for page in self.pages(database, self.node_of(database, table)):
            for start, end in (row for row in page.rows() if not self.is_dead(page.data, row[0])):
                hints, header = unpack("<20xHB", page.data, start)
                row = page.data[start + header - (4 if hints & HAS_OID else 0) : end]
                yield int.from_bytes(row[:4], "little"), row

    def read_columns(self, database: int) -> set[int]:
        names = ("vector", "halfvec", "sparsevec", "_float4", "_float8")
        types = {row[:4] for _, row in self.catalog(database, PG_TYPE) if catalog_name(row) in names}
        return {table for table, row in self.catalog(database, PG_ATTRIBUTE) if row[68:72] in types}

    def read_catalog(self, database: int) -> dict[int, Relation]:
        """By file number. Empty for a database that was dropped, and for the shared catalogs."""
        if not self.find(database):
            return {}
        listed = b"".join(map(small_file, self.find(database, "pg_filenode.map")))
        pairs = unpack(f"<8x{2 * unpack('<4xB', listed)[0]}I", listed)
        nodes = self.nodes[database] = dict(zip(pairs[::2], pairs[1::2]))
        classes = dict(self.catalog(database, PG_CLASS))
        fields = {oid: unpack("<68xI12xII", row) for oid, row in classes.items()}
        nodes.update((oid, node) for oid, (_, _, node) in fields.items() if node)
        schemas, methods, indexes, operators = (
            dict(self.catalog(database, table)) for table in (PG_NAMESPACE, PG_AM, PG_INDEX, PG_OPCLASS)
        )
        trigrams = [row[:4] for row in operators.values() if "_trgm_" in catalog_name(row, 8)]
        relations = {}
        for oid in nodes.keys() & classes.keys():
            owner = int.from_bytes(indexes[oid][4:8], "little") if oid in indexes else oid
            kind = catalog_name(methods.get(fields[oid][1])) if fields[oid][1] else "heap"
            if toast := re.fullmatch(r"pg_toast_(\d+)", catalog_name(classes.get(owner))):
                owner, kind = int(toast[1]), "toast" if owner == oid else kind
            if any(operator in indexes.get(oid, b"")[8:] for operator in trigrams):
                kind = f"trigram {kind}"
            if owner in classes:  # or a rewrite was under way
                schema, name = catalog_name(schemas.get(fields[owner][0])), catalog_name(classes[owner])
                plain = schema == usual_schema(name) and re.fullmatch(r"\w+", name)
                builtin = owner < FIRST_USER_OID and name not in PG_STATISTICS
                kind = "large object" if oid == PG_LARGEOBJECT else kind
                relations[nodes[oid]] = Relation(
                    name if plain else sql_name(schema, name), kind, builtin, owner
                )
        return relations


# ==== formats/postgres/gin ========================================================================
# Tell which values the keys of a PostgreSQL GIN index may add up to.

GIN_LEAF = b"\2\0"  # a page's flags, where it has keys with their lists of rows
SHORTEST_KEY = 3
# An e-mail address that the server keeps as one word. It splits others, as at a plus sign.
ONE_KEY = r"(?ai)[a-z][a-z\d]*(?:[._-][a-z][a-z\d]*)*(?:\.\d+)?@(?:[a-z][a-z\d]*[.-])*[a-z]+\.[a-z]{2,}"


def stemmer_letters(data: bytes) -> bytes:
    """The English stemmer writes Andy as andi."""
    return data.lower().replace(b"y", b"i")


class GinKeys:
    """A GIN index keeps each word apart, often as a stem, and keeps it when its last row is gone."""

    def __init__(self, texts: Mapping[int, str]) -> None:
        self.texts, self.emptied = texts, False
        self.words = {
            needle: {stemmer_letters(word.encode()) for word in re.findall(r"[^\W_]{3,}", text)}
            for needle, text in texts.items()
        }
        # A dictionary may respell any other letter, so a word that has one is never ruled out.
        self.unseen = {word for words in self.words.values() for word in words if word.isascii()}
        self.words_of_stem: dict[bytes, set[bytes]] = defaultdict(set)
        for word in self.unseen:
            for length in range(SHORTEST_KEY, len(word) + 1):
                for ending in (b"", b"e"):  # Harding is kept as hard, and Waring as ware
                    self.words_of_stem[word[:length] + ending].add(word)

    def add(self, page: PgPage) -> None:
        if not self.texts:
            return
        data = stemmer_letters(page.data)
        keys = set(re.findall(rb"[a-z\d]{3,}", data))
        for stem in keys & self.words_of_stem.keys():
            self.unseen -= self.words_of_stem[stem]
        starts = {key[:4] for key in keys}  # for a key with another ending than the word's
        self.unseen -= {w for w in self.unseen if w[:4] in starts and w[: max(4, len(w) - 3)] in data}
        if data[-2:] == GIN_LEAF:
            self.emptied |= any(data.startswith(b"\0\0", (at & 0x7FFF) + 4) for at in page.pointers)

    def matches(self, has_words: bool) -> list[int]:
        """Trigrams may add up to anything."""
        return [needle for needle in self.texts if not has_words or self.has_most_words(needle)]

    def has_most_words(self, needle: int) -> bool:
        """Most, since an index leaves out stop words. A value that is one key is found as it is."""
        if re.fullmatch(ONE_KEY, self.texts[needle]):
            return False
        words = self.words[needle]
        return not words or 2 * len(words & self.unseen) < len(words)


# ==== formats/postgres/names ======================================================================
# The names of a PostgreSQL cluster's files, and which of them are read together.

PG_DATABASE = r"(?:base|(?:pg_tblspc/\d+/)?PG_[\d.]+_\d+)/(?P<database>\d+)"
PG_LOG = r"0000[\dA-F]{12}00000[\dA-F]{3}(?:\.partial)?"
# A cluster's folder, and then a file of a relation, of the log, or one that says what it is.
PG_PART = (
    rf"(?s)(?P<folder>(?:[^/]*/)*?)(?:(?P<relation>(?:global|{PG_DATABASE})/(?:t\d+_)?(?P<node>\d+)"
    rf"(?P<fork>_fsm|_vm|_init)?)(?:\.\d+)?|(?:pg_wal/|pg_xlog/)?(?P<log>{PG_LOG})"
    rf"|(?:base/\d+/)?PG_VERSION|{PG_CONTROL})"
)
PG_PATH = rf"base/\d+/\d+(?:\.\d+)?|{PG_LOG}|PG_VERSION"
# The header of a relation's page of 1 to 32 KB, or of a log segment. A page's special space starts at or
# just before its end. Without that test, a long number with many zeros would pass once it is read as hex.
PG_PAGE_ENDS = b"|".join(rb"(?:\0\x%02x|.\x%02x)\x04\x%02x" % (n, n - 1, n) for n in (4, 8, 16, 32, 64, 128))
PG_FIRST_PAGE = rb".{10}[\0-\7]\0.{3}[\0-\x80](?:%s)|.[\xd0\xd1].\0.{28}\0\0..\0 \0\0" % PG_PAGE_ENDS
PG_CONTROL_SIGN = {b"\x87\xd62A": rb"\0[\4-\x80]\0\0"}  # its test number, and the page size
# What is cut off the name of a file that is met without its cluster, to name them all in one line.
PG_INSIDE = r"(?:^|[/!])(?:(?:base|global|pg_\w+|PG_[\d._]+|\d+)/)*(?:PG_VERSION|pg_control|\d[\w.]*)$"


def pg_parts(names: Collection[str]) -> Iterator[list[str]]:
    """The files that a long value may be spread over, each time followed by their cluster's pg_control."""
    parts = defaultdict(list)
    for match in filter(None, map(re.compile(PG_PART).fullmatch, names)):
        if match["log"] or match["folder"] + PG_CONTROL in names:
            parts[match["folder"], match["relation"] or bool(match["log"])].append(match[0])
    for (folder, _), files in parts.items():
        files.sort(key=lambda name: name != folder + PG_CONTROL)  # the census looks at the first
        yield files + [folder + PG_CONTROL] * (folder + PG_CONTROL in names)


def read_pg_apart(sink: Sink, source: Source, place: Place) -> None:
    """A file of a cluster that is in an archive, renamed, or scanned without the rest."""
    folder = place._replace(file=re.sub(PG_INSIDE, "", place.file) or ".")
    sink.gap(folder, OPAQUE, "PostgreSQL is read only as a whole data folder on disk; scan that")
    if not source.position:  # streams in it are cut by its pages, and each would be reported as damaged
        sink.search_raw(source.take(), place)


# ==== formats/postgres/toast ======================================================================
# Join the TOAST chunks of long values, wherever they lie and in whatever order.

STRAY_TAIL = 40  # an old copy of a chunk may end in what is left of another row's header


class Chunk(NamedTuple):
    """Where one copy of a chunk is."""

    node: int  # the number of its relation's file
    origin: int  # the caller's number for the place
    block: int
    value: int
    number: int
    offset: int
    size: int
    rank: int  # 0 in a live row, 1 in a dead row, 2 in free space


class ChunkIndex:
    """Sorts chunks in a temporary database, so that memory does not grow with the table."""

    def __init__(self) -> None:
        import sqlite3

        self.db = sqlite3.connect("")
        self.db.execute(f"CREATE TABLE chunk({', '.join(Chunk._fields)})")

    def add(self, chunk: Chunk) -> None:
        self.db.execute("INSERT INTO chunk VALUES (?, ?, ?, ?, ?, ?, ?, ?)", chunk)

    def ownerless(self) -> int:
        return sum(1 for _ in self.db.execute("SELECT 1 FROM chunk GROUP BY value HAVING min(rank)"))

    def runs(self, read: Callable[[Chunk], bytes]) -> Iterator[tuple[list[Chunk], bytes]]:
        """Each unbroken stretch of a value. A copy that differs from the best is a stretch of its own."""
        rows = self.db.execute("SELECT * FROM chunk ORDER BY node, value, number, rank, size DESC")
        for _, chunks in itertools.groupby(map(Chunk._make, rows), lambda chunk: (chunk.node, chunk.value)):
            run, parts = list[Chunk](), list[bytes]()
            for chunk in chunks:
                if run and chunk.number == run[-1].number:
                    if not parts[-1].startswith((copy := read(chunk))[:-STRAY_TAIL]):
                        yield [chunk], copy
                    continue
                follows = run and chunk.number == run[-1].number + 1 and run[-1].size == TOAST_CHUNK
                if run and (not follows or len(run) * TOAST_CHUNK > LONGEST_DATUM):
                    yield run, b"".join(parts)
                    run, parts = [], []
                run.append(chunk)
                parts.append(read(chunk))
            yield run, b"".join(parts)

    def close(self) -> None:
        self.db.close()


# ==== formats/postgres/wal ========================================================================
# PostgreSQL's write-ahead log, after its xlog_internal.h and xlogrecord.h.

XLOG_HEADER = struct.Struct("<HH4xQI")  # magic, flags, the page's address, bytes left of an earlier record
XLOG_MAGICS, XLOG_MAGIC_15 = range(0xD087, 0xD119), 0xD110  # each version has its own: 9.5 to 18
XLOG_LONG_HEADER, XLOG_RECORD_HEADER = 2, 24
XLOG_FIELDS = {255: 1, 254: 4, 253: 2, 252: 4}  # id -> width; the first two give the main data's length
BLOCK_FORK, BLOCK_HAS_IMAGE, BLOCK_SAME_RELATION, IMAGE_HAS_HOLE = 0xF, 0x10, 0x80, 1
IMAGE_METHODS, IMAGE_METHODS_BEFORE_15 = {4: "pglz", 8: "lz4", 16: "zstd"}, {2: "pglz"}


class XlogImage(NamedTuple):
    """A page without its free space."""

    data: bytes
    method: str  # of compression
    hole_at: int
    hole: int
    is_of_rows: bool  # and not of a table's maps


XlogBlock = tuple[int, int, int, "XlogImage | None", bytes]  # database, file number, page, its image, data


def xlog_order(path: str) -> tuple[str, int]:
    """By timeline and address: a recycled segment has a future name and old contents."""
    return os.path.basename(path)[:8], int.from_bytes(file_bytes(path, 8, 8), "little")


def xlog_pages(paths: Iterable[str], damaged: set[str]) -> Iterator[tuple[str, bytes]]:
    for path in sorted(paths, key=xlog_order):
        with open_file(path) as file:
            for _, page in written_pages(file):
                if len(page) == PG_PAGE and XLOG_HEADER.unpack_from(page)[0] in XLOG_MAGICS:
                    yield path, page
                else:
                    damaged.add(path)
            if file.tell() < 1 << 20 or file.tell() & file.tell() - 1:  # its size is a power of two
                damaged.add(path)


def xlog_records(pages: Iterable[tuple[str, bytes]]) -> Iterator[tuple[str, bytes, int]]:
    """(file, record, magic), joined across pages and segments. A mere piece of one has no magic."""
    held, missing, following, first, whole = bytearray(), 0, -1, "", 0
    for path, page in pages:
        magic, flags, address, rest = XLOG_HEADER.unpack_from(page)
        if (address, rest) != (following, missing) or len(held) > LONGEST_DATUM:
            yield first or path, bytes(held), 0
            held, missing, first, whole = bytearray(), rest, path, 0
        following, at = address + PG_PAGE, 40 if flags & XLOG_LONG_HEADER else 24
        while at < PG_PAGE:
            if not missing:
                missing, first, whole = int.from_bytes(page[at : at + 4], "little"), path, magic
                if not missing:  # the log ends here, or goes on in the next segment
                    yield path, page[at:], 0
                    break
            piece = page[at : at + missing]
            missing, at = missing - len(piece), at + len(piece) + 7 & ~7
            if missing or held:
                held += piece
            if not missing:
                yield first, bytes(held) or piece, whole
                held.clear()
    if held:
        yield first, bytes(held), 0


def xlog_parts(record: bytes, magic: int) -> tuple[list[XlogBlock], bytes]:
    """What a record says of each page, and its main data. All headers come first, and have to add up."""
    at, end, relation, headers, blocks = XLOG_RECORD_HEADER, len(record), (0, 0), [], list[XlogBlock]()
    while at < end:
        if width := XLOG_FIELDS.get(record[at]):
            end -= int.from_bytes(record[at + 1 : at + 1 + width], "little") if record[at] >= 254 else 0
            at += 1 + width
            continue
        flags, size = unpack("<xBH", record, at)
        at, stored, image = at + 4, 0, None
        if flags & BLOCK_HAS_IMAGE:
            stored, hole_at, info, hole = unpack("<HHBH", record, at)
            methods = IMAGE_METHODS if magic >= XLOG_MAGIC_15 else IMAGE_METHODS_BEFORE_15
            method = next((name for flag, name in methods.items() if info & flag), "")
            stated = bool(method and info & IMAGE_HAS_HOLE)
            image = method, hole_at, hole * stated if method else PG_PAGE - stored, not flags & BLOCK_FORK
            at += 5 + 2 * stated
        if not flags & BLOCK_SAME_RELATION:
            at, relation = at + 12, unpack("<4xII", record, at)
        headers.append((relation, unpack("<I", record, at)[0], image, stored, size))
        at, end = at + 4, end - stored - size
    if at != end:
        raise Unreadable("a record is damaged")
    for relation, page, image, stored, size in headers:
        start, at = at, at + stored + size
        found = XlogImage(record[start : start + stored], *image) if image else None
        blocks.append((*relation, page, found, record[start + stored : at]))
    return blocks, record[at:]


# ==== formats/postgres/reader =====================================================================
# Search PostgreSQL's relations and log, naming the table and region of each hit.

IN_WAL, IN_INDEX = "WAL", "index"
OLD_ROWS, INDEX_KEYS, SAMPLES = "old rows", "index keys", "statistics"  # roles, which pick a cause
PG_ROLES = {DEAD_ROW: OLD_ROWS, FREED_ROW: OLD_ROWS, IN_INDEX: INDEX_KEYS}
SHORTEST_PIECE = 16  # bytes; no value hides in fewer compressed ones
CONVINCING = 300  # bytes that other data hardly ever yield when they are decoded by mistake
PLAIN_PIECE = rb"[^\0-\x08\x0e-\x1f]*\Z"  # compressed bytes are full of control characters
NO_SPECIAL_SPACE = PG_PAGE.to_bytes(2, "little")  # in a page's header: it is no index
PIECES_LEFT = "pieces of old rows are left that may be compressed, and cannot be decoded"


class ClusterReader:
    """Searches one part of a cluster. A long value may lie in any of the part's files."""

    def __init__(self, sink: Sink, folder: str, names: dict[str, str], chunks: ChunkIndex) -> None:
        """`names` says how each path is shown."""
        self.sink, self.names, self.chunks, self.folder = sink, names, chunks, Place(folder or ".")
        self.batches: dict[Place, bytearray] = defaultdict(bytearray)
        self.damaged: set[str] = set()

    def place(self, path: str, region: str = "", table: str | None = None) -> Place:
        role = SAMPLES if table in PG_STATISTICS else PG_ROLES.get(region, "") if table else ""
        return Place(self.names[path], region, table, store="postgres", root=self.folder.file, role=role)

    def doubt(self, reason: str = PIECES_LEFT, needle: int | None = None) -> None:
        """One line for a database's folder, or for the log."""
        folder = next(iter(self.names.values())).rpartition("/")[0] or "."
        reason = f"PostgreSQL: {reason}; run the statements in docs/servers.md, and scan again"
        self.sink.gap(Place(folder), IN_DOUBT, reason, needle=needle)

    def read_relation(self, cluster: PgCluster, database: int, node: int, fork: bool) -> None:
        """A `fork` is one of the maps beside a table or an index."""
        relation, paths = cluster.relations(database).get(node, Relation()), list(self.names)
        regions = (LIVE_ROW, DEAD_ROW, FREED_ROW, "" if fork else IN_INDEX)  # by a chunk's rank, and the rest
        places = [[self.place(path, region, relation.table) for region in regions] for path in paths]
        keys = GinKeys(self.sink.sought.texts if relation.kind.endswith("gin") and not fork else {})
        with ExitStack() as stack:
            files = [stack.enter_context(open_file(path)) for path in paths]
            for origin, path in enumerate(paths):
                first = PG_SEGMENT_PAGES * int(Path(self.names[path]).suffix[1:] or 0)
                for number, data in written_pages(files[origin]):
                    try:
                        page, source = PgPage(data), (node, origin, number)
                        if fork or page.special < PG_PAGE:
                            self.add(places[origin][-1], data)
                            keys.add(page)
                        else:
                            for rank, chunk in self.read_rows(page, relation, places[origin], cluster):
                                self.chunks.add(Chunk(*source, *chunk, rank))
                        if cluster.has_checksums and data[8:10] != pg_checksum(data, first + number):
                            self.damaged.add(path)
                    except Unreadable:
                        self.damaged.add(path)
            pages = sum(file.tell() for file in files) // PG_PAGE
            runs = self.chunks.runs(lambda c: read_at(files[c.origin], c.block * PG_PAGE + c.offset, c.size))
            for (start, *_), data in runs:
                if not self.read_value(data, start.number == 0, places[start.origin][start.rank]):
                    if not start.rank:
                        self.damaged.add(paths[start.origin])
                    elif not relation.builtin:
                        self.doubt()
        if not (fork or relation.builtin) and cluster.had_more_pages(database, node, pages):
            self.damaged.add(paths[-1])
        needles = keys.matches(relation.kind == "gin")
        rows = cluster.pages(database, cluster.node_of(database, relation.table_oid)) if needles else ()
        for needle in needles if keys.emptied or any(map(cluster.dead_rows, rows)) else ():
            self.doubt(
                f"an index of {relation.table} has words of deleted rows that may add up to it", needle
            )
        if pages and relation.kind not in ("", *PG_READ_KINDS):
            raise Unreadable(f"the {relation.kind} storage of {relation.table} is not decoded", OPAQUE)

    def read_rows(
        self, page: PgPage, relation: Relation, places: list[Place], cluster: PgCluster | None = None
    ) -> Iterator[tuple[int, ToastChunk]]:
        """Search a table's page, but yield its TOAST chunks, each with its rank."""
        data, may_be_toast, rows = page.data, relation.kind in ("toast", ""), (list[bytes](), list[bytes]())
        for start, end in page.rows():
            dead = cluster.is_dead(data, start) if cluster else False
            if may_be_toast and (chunk := toast_chunk(data, start + ROW_FIELDS)) and sum(chunk[2:]) == end:
                yield dead, chunk
            elif relation.kind == "toast":
                raise Unreadable("a row of a TOAST table is damaged")
            else:
                rows[dead].append(data[start:end])
        for place, found in zip(places, rows):
            self.add(place, SEPARATOR.join(found))
        if not PG_ZERO_PAGE.startswith(free := data[page.lower : page.upper]):
            self.add(places[2], free)
            yield from ((2, chunk) for chunk in page.freed_chunks() if may_be_toast)
            if not self.read_value(page.beheaded(), False, places[2]) and not relation.builtin:
                self.doubt()

    def read_log(self, cluster: PgCluster | None, spool: IO[bytes]) -> None:
        """Without its cluster it is read all the same, and no table is named."""
        origins: dict[tuple[Place, int], int] = {}  # each with its database

        @functools.lru_cache(256)
        def described(path: str, database: int, node: int) -> tuple[Relation, Place]:
            relation = cluster.relations(database).get(node, Relation()) if cluster else Relation()
            return relation, self.place(path, IN_WAL, relation.table)

        for path, record, magic in xlog_records(xlog_pages(self.names, self.damaged)):
            try:
                blocks, main = xlog_parts(record, magic) if magic else ([], b"")
                for database, node, block, image, data in blocks:
                    relation, place = described(path, database, node)
                    for source, (value, number, at, size) in self.read_block(image, data, relation, place):
                        origin = origins.setdefault((place, database), len(origins))
                        self.chunks.add(Chunk(node, origin, block, value, number, spool.tell(), size, 0))
                        spool.write(source[at : at + size])
                place = place if blocks else described(path, 0, 0)[1]
                for piece in with_datums_unpacked(main, LOGGED_DATUM) if len(main) > PG_PAGE else [main]:
                    self.add(place, piece)
                if not magic and not self.read_value(record.strip(b"\0"), False, place):
                    self.doubt()
            except Unreadable:
                self.damaged.add(path)
        places = list(origins)

        def read(chunk: Chunk) -> bytes:
            return read_at(spool, chunk.offset, chunk.size)

        for run, data in self.chunks.runs(read):
            place, database = places[run[0].origin]
            # A page's image has parts of values. They are decoded in the table, if it still has them.
            kept = (cluster and read(c) in cluster.page(database, c.node, c.block) for c in run)
            if not self.read_value(data, run[0].number == 0, place) and not all(kept):
                self.doubt()

    def read_block(
        self, image: XlogImage | None, data: bytes, relation: Relation, place: Place
    ) -> Iterator[tuple[bytes, ToastChunk]]:
        """Search what a record says of one page, but yield its TOAST chunks, each with its source."""
        may_be_toast, page = relation.kind in ("toast", ""), self.unpacked(image) if image else b""
        if may_be_toast and image and image.is_of_rows and page[16:18] == NO_SPECIAL_SPACE:
            yield from ((page, chunk) for _, chunk in self.read_rows(PgPage(page), relation, [place] * 3))
        else:
            self.add(place, page)
        if may_be_toast and (chunk := toast_chunk(data, 0)) and sum(chunk[2:]) == len(data):
            yield data, chunk
        else:
            self.add(place, data)

    def unpacked(self, image: XlogImage) -> bytes:
        data = image.data
        if image.method == "zstd":
            data = Stream(decompressed(self.sink, Stream([data]), self.folder, "zstd")).read(PG_PAGE)
        elif image.method:
            data, _, whole = PG_DECODERS[image.method](data, PG_PAGE - image.hole)
            if not whole:
                raise Unreadable("a page's image is damaged")
        return data[: image.hole_at] + bytes(image.hole) + data[image.hole_at :]

    def read_value(self, data: bytes, has_start: bool, place: Place) -> bool:
        """Search a long value, or a piece of one. Returns whether it can hide nothing more."""
        size, (text, end, whole) = pg_datum(data if has_start else b"")
        compressed = 0 < size < 16 * len(data) or len(text) - text.count(0) > CONVINCING
        self.sink.spend(len(text))
        self.add(place, text)
        if max(len(data), size * compressed) > LONGEST_DATUM:
            self.sink.gap(self.folder, PAST_LIMIT, f"PostgreSQL: a value is over {LONGEST_DATUM >> 20} MB")
        elif not (whole and end == len(data)):
            self.add(place, data)
            if has_start or len(data) < SHORTEST_PIECE or compiled(PLAIN_PIECE).match(data):
                return not compressed
            self.sink.search_raw(picked_up_midway(data), place)
            return False
        return True

    def add(self, place: Place, data: bytes) -> None:
        """Small pieces are searched together."""
        if data:
            batch = self.batches[place]
            batch += data + SEPARATOR
            if len(batch) > CHUNK or len(self.batches) > 64:
                self.flush()

    def flush(self) -> None:
        def pieces(data: bytes) -> Iterator[bytes]:
            for piece in self.sink.metered(with_datums_unpacked(data)):
                yield from (piece, SEPARATOR)
                if self.sink.sought.vectors and len(numbers := array.array("d", jsonb_numerics(piece))) > 3:
                    yield numbers.tobytes()

        while self.batches:
            place, batch = self.batches.popitem()
            self.sink.search_and_open(pieces(bytes(batch)), place)


# ==== formats/qdrant/files ========================================================================
# Qdrant's segments and write-ahead log.
#
# The layouts are those of lib/blobstore, lib/segment and lib/wal in https://github.com/qdrant/qdrant.
# Payloads, and the indexes of a segment that takes writes, are kept in a "Gridstore": pages of
# blocks, and a tracker that points at each live value. A delete clears the pointer and no byte.

GRID_POINTER = struct.Struct("<4I")  # in use, page, block, length
GRID_PAGE, GRID_BLOCK = 32 << 20, 128  # those of payloads. An index may have smaller ones
GRID_MARGIN = 8 << 20  # how far a payload is followed into the next page
PAYLOAD_START = re.compile(rb'...[\0\1](?:[\x20-\xef]|[\xf0-\xff]\xff*[^\xff])\{["}]', re.S)
WRITTEN_BYTES = re.compile(rb"[^\0]+(?:\0{1,7}[^\0]+){0,4096}")  # LZ4 has no long run of zeros
# In a segment that takes writes: a number or a UUID gets a slot (1, 2), or is deleted (3, 4).
ID_CHANGE = re.compile(rb"\x01.{12}|\x02.{20}|(\x03.{8}|\x04.{16})", re.S)
LOGGED_CHANGE = re.compile(rb".{2,3}(?:delete|clear|set|overwrite|update|sync)_(?!index)", re.S)
LOGGED_POINT = re.compile(rb"\xa3bid(.{1,38}?)fvector", re.S)
REMEMBERED_IDS = 500_000


def written_part(file: IO[bytes]) -> bytes:
    """A page without the zeros at its end, which are nearly all of most pages."""
    ends = (file.tell() for piece in pieces_of(file, 0, GRID_PAGE, skip_holes=True) if piece != bytes(CHUNK))
    return read_at(file, 0, max(ends, default=0))


def page_beside(page: Path, step: int) -> Path:
    return page.with_name(f"page_{int(page.stem.rpartition('_')[2]) + step}.dat")


def live_spans(page: Path) -> dict[int, int]:
    """Start -> end of each live value in a page. One may begin in an earlier page, or end in a later one."""
    config, spans = parse_json(file_bytes(page.with_name("config.json"))), {}
    size, block_size = (member_of(config, f"{unit}_size_bytes", int) for unit in ("page", "block"))
    if not page.stem.startswith("page_"):
        raise Unreadable("it has a layout that is not known", OPAQUE)
    number = int(page.stem.removeprefix("page_"))
    with open_file(str(page.with_name("tracker.dat"))) as tracker:
        end = 4 + unpack("<I", tracker.read(4))[0] * GRID_POINTER.size
        if end > tracker.seek(0, 2) or not size == page.stat().st_size <= GRID_PAGE:
            raise Unreadable("it is damaged or cut off")
        for piece in pieces_of(tracker, 4, end):
            for used, first_page, block, length in GRID_POINTER.iter_unpack(piece):
                start = (first_page - number) * size + block * block_size
                if used and -length < start < size:
                    spans[start] = start + length
    return spans


def has_leftovers(page: Path) -> bool:
    """Whether any byte of a page is neither zero nor part of a live value."""
    with open_file(page) as file:
        data, at = written_part(file), 0
    for start, end in sorted([*live_spans(page).items(), (len(data), len(data))]):
        if start > at and data.count(0, at, start) < min(start, len(data)) - at:
            return True
        at = max(at, end)
    return False


def payload_at(data: bytes, at: int) -> LZ4Block:
    """A payload is its size, and one LZ4 block of JSON. Another's size in its midst would show as a zero."""
    payload = lz4_block(data, int.from_bytes(data[at : at + 4], "little"), at + 4)
    return payload._replace(whole=payload.whole and payload.text.endswith(b"}") and 0 not in payload.text)


def freed_payloads(page: Path) -> int:
    """The whole payloads in a page at which nothing points."""
    data, live = file_bytes(page, 0, GRID_PAGE), live_spans(page)
    starts = (
        at for at in range(0, len(data), GRID_BLOCK) if at not in live and PAYLOAD_START.match(data, at)
    )
    return sum(payload_at(data, at).whole for at in starts)


def overhang(page: Path) -> int:
    """How many bytes at the start of a page belong to a payload of the page before."""
    if not page_beside(page, -1).exists():
        return 0
    data = file_bytes(page_beside(page, -1), GRID_PAGE - GRID_MARGIN, GRID_MARGIN)
    data += file_bytes(page, 0, GRID_MARGIN)
    starts = (at for at in reversed(range(0, GRID_MARGIN, GRID_BLOCK)) if PAYLOAD_START.match(data, at))
    ends = (payload.end for at in starts if (payload := payload_at(data, at)).whole)
    return max(0, next(ends, 0) - GRID_MARGIN)


def page_payloads(file: IO[bytes], page: Path | None) -> Iterator[tuple[int | None, bytes]]:
    """Every byte of a page, decoded: each whole payload with its offset, and all else with None."""
    data, done = written_part(file), overhang(page) if page else 0
    end = len(data)
    if page and page_beside(page, 1).exists():
        data = data.ljust(GRID_PAGE, b"\0") + file_bytes(page_beside(page, 1), 0, GRID_MARGIN)
    for at in range(0, end, GRID_BLOCK):
        if at >= done and PAYLOAD_START.match(data, at):
            if (payload := payload_at(data, at)).whole:
                yield from payload_tails(data[done:at])
                done = payload.end
            yield at if payload.whole else None, payload.text
    yield from payload_tails(data[done:end])


def payload_tails(data: bytes) -> Iterator[tuple[None, bytes]]:
    """Bytes whose start a later write took. Begun at a wrong place, LZ4 soon falls into step by itself."""
    for match in WRITTEN_BYTES.finditer(data) if data.count(0) < len(data) else ():
        tail, at = match[0], 0
        yield None, tail
        while at < len(tail):
            block = lz4_block(tail, min(8 * len(tail), GRID_MARGIN), at, LZ4_WINDOW)
            at = block.end
            yield None, block.text


def qdrant_log_entries(file: IO[bytes]) -> Iterator[bytes]:
    """Each entry is a length, an operation in CBOR, and a checksum that ends on a multiple of 8."""
    if read_at(file, 0, 4) != b"wal\0":
        raise Unreadable("it has a layout that is not known", OPAQUE)
    at, size = 8, file.seek(0, 2)
    while length := int.from_bytes(read_at(file, at, 8), "little"):
        start, at = at + 8, at + 8 + (length + 4 + 7) // 8 * 8
        if at > size:
            raise Unreadable("it is damaged or cut off")
        for offset in range(0, length, GRID_MARGIN):  # a whole import may be one operation
            yield read_at(file, start + offset, min(length - offset, GRID_MARGIN))


def logged_changes(logs: Iterable[Path]) -> int:
    """The operations that remove or replace something. What they did it to may be earlier in the log."""
    changes, seen = 0, set[bytes]()
    for path in logs:
        with open_file(path) as file:
            for entry in qdrant_log_entries(file):
                points = LOGGED_POINT.findall(entry)
                changes += bool(LOGGED_CHANGE.match(entry)) or len(set(points) - seen) < len(points)
                seen.update(points if len(seen) < REMEMBERED_IDS else ())
    return changes


def point_slots(segment: Path) -> int:
    return sum(path.stat().st_size // 8 for path in segment.glob("*id_tracker.versions"))


def flagged_slots(segment: Path, name: str, header: int = 0) -> Iterator[int]:
    flags = file_bytes(segment / name, header)
    return (n for n in range(min(point_slots(segment), 8 * len(flags))) if flags[n // 8] >> n % 8 & 1)


def deleted_points(segment: Path) -> int:
    """The slots of a segment whose point was deleted, or was changed and so moved to another."""
    if (segment / "id_tracker.deleted").exists():
        return sum(1 for _ in flagged_slots(segment, "id_tracker.deleted"))
    logs = segment.glob("mutable_id_tracker.mappings")  # the first write makes it
    return sum(bool(change[1]) for log in logs for change in ID_CHANGE.finditer(file_bytes(log)))


def vector_settings(segment_json: Any) -> dict[str, dict[str, Any]]:
    """By the name of each dense vector."""
    named = member_of(member_of(segment_json, "config", dict), "vector_data", dict)
    return {name: expect(settings, dict) for name, settings in named.items()}


def deleted_vectors(segment: Path) -> Iterator[bool]:
    """A dense vector can be deleted without its point. One that was never given is flagged, and all ones."""
    for name, config in vector_settings(parse_json(file_bytes(segment / "segment.json"))).items():
        width = {None: 4, "float32": 4, "float16": 2, "uint8": 1}.get(config.get("datatype"))
        folder = f"vector_storage-{name}" if name else "vector_storage"  # a later name may have none
        if width and not config.get("multivector_config") and (segment / folder).exists():
            size, frozen = width * member_of(config, "size", int), (segment / folder / "matrix.dat").exists()
            flags = (f"{folder}/deleted.dat", 8) if frozen else (f"{folder}/deleted/flags_a.dat", 0)
            for slot in flagged_slots(segment, *flags):
                chunk, row = divmod(slot, GRID_PAGE // max(size, 1) or 1)
                file = "matrix.dat" if frozen else f"vectors/chunk_{chunk}.mmap"
                vector = file_bytes(segment / folder / file, 4 + slot * size if frozen else row * size, size)
                yield vector != vector[:width] * config["size"]


# ==== formats/qdrant/reader =======================================================================
# Search a Qdrant shard: its payloads, indexes and log, and what its configuration says may be hidden.

QDRANT_INDEX = r"payload_index/[^/]+/(?:(?:log_)?page_\d+\.dat|vocab\.dat|point_to_values\.bin)"
QDRANT_SCRAPS = "parts of deleted records cannot be decoded; rebuild the shard, and scan it again"
QDRANT_STALE = "an index may keep words or numbers of deleted records; rebuild the shard, and scan it again"
NUMERIC_VALUE = re.compile(r"[\W\da-fA-FTZ]+")  # a number, date or UUID, which an index keeps in binary
CBOR_FLOATS = re.compile(rb"(?:\xfa.{4})+|\xf9(..)", re.S)
CBOR_WORD = re.compile(b"|".join([b"\\x%x(.{%d})" % (0x60 + n, n) for n in range(1, 24)]), re.S)


def shard_of(place: Place) -> Place:
    """What is unread is named once for its shard, and not for each file."""
    inside = re.match(r"(.*)(?:^|[/!])(?:segments|wal)/", place.file)
    return place._replace(file=inside[1] or ".") if inside else place


def hide_in_shard(sink: Sink, place: Place, reason: str, needles: Iterable[int | None] = (None,)) -> None:
    for needle in needles:
        sink.gap(shard_of(place), OPAQUE, f"Qdrant: {reason}", needle=needle)


def read_qdrant_payloads(sink: Sink, source: Source, place: Place) -> bool:
    """A payload needs no other file to be decoded. Only the tracker beside it says whether it is live."""
    named, full = re.search(r"page_\d+\.dat$", source.name), source.file.seek(0, 2) == GRID_PAGE
    if not (named or full):  # other data may start as a payload does
        return False
    page, live, regions = Path(source.path) if source.path and named else None, dict[int, int](), ("", "")
    with sink.guard(shard_of(place), "Qdrant"):
        if page:
            live, regions = live_spans(page), (FREED_PAYLOAD, LIVE_PAYLOAD)
        elif not full:
            raise Unreadable("a page is cut off, or was archived without its holes; unpack it first")
    whole = set[object]()
    for batch in batches_of(page_payloads(source.file, page)):
        for is_live, region in enumerate(regions):
            texts = (text + SEPARATOR for at, text in batch if (at in live) == is_live)
            sink.search_raw(sink.metered(texts), place._replace(region=region))
        whole.update(at for at, _ in batch)
    if any(start >= 0 and start not in whole for start in live):
        sink.gap(shard_of(place), DAMAGED, "Qdrant: it is damaged or cut off")
    elif None in whole and (page or full):
        hide_in_shard(sink, place, QDRANT_SCRAPS)
    return True


def read_qdrant_index(sink: Sink, source: Source, place: Place) -> None:
    """An index is made from payloads, and is judged by those unless its entries may outlast theirs."""
    folder, name = source.name.split("/")[-2:]
    of_words, stale = folder.endswith("-text"), True
    if of_words and name != "vocab.dat":  # in their order only if it matches phrases
        words = (b"".join(word.groups(b"")) + b" " for word in CBOR_WORD.finditer(written_part(source.file)))
        sink.search_raw(words, place._replace(region=INDEX, table=folder.partition("-")[2], kind="index"))
    if source.path and "/payload_index/" in place.file:  # or its payloads are not among what is scanned
        with sink.guard(shard_of(place), "Qdrant"):
            path = Path(source.path)
            stale = has_leftovers(path) if "page" in name else deleted_points(path.parents[2]) > 0
            stale |= not (path.parents[2] / "payload_storage/page_0.dat").exists()
    hidden = [n for n, text in sink.sought.texts.items() if of_words or NUMERIC_VALUE.fullmatch(text)]
    hide_in_shard(sink, place, QDRANT_STALE, hidden if stale else ())


def read_qdrant_log(sink: Sink, source: Source, place: Place) -> bool:
    """CBOR has text as it is. It stores a float in 16 bits where that loses nothing, even amid others."""

    def widened(floats: re.Match[bytes]) -> bytes:
        return b"\xfa" + struct.pack(">f", *struct.unpack(">e", floats[1])) if floats[1] else floats[0]

    sink.search_raw(pieces_of(source.file, skip_holes=True), place)
    with sink.guard(shard_of(place), "Qdrant"):
        entries = qdrant_log_entries(source.file)
        sink.search_raw((CBOR_FLOATS.sub(widened, e) for e in entries if sink.sought.vectors), place)
    return True


def read_qdrant_segment(sink: Sink, source: Source, place: Place) -> bool:
    sink.search_raw(pieces_of(source.file), place)
    with sink.guard(shard_of(place), "Qdrant"):
        settings = parse_json(source.read(GRID_PAGE))
        storage = member_of(settings, "config", dict).get("payload_storage_type", {})
        if expect(storage, dict).get("type") not in ("mmap", "in_ram_mmap"):
            hide_in_shard(sink, place, "its payloads are in RocksDB, or another storage that is not read")
        for vectors in vector_settings(settings).values():
            packed = vectors.get("quantization_config") or vectors.get("storage_type") == "Memory"
            if packed or vectors.get("datatype") not in (None, "float32", "float16"):
                hide_in_shard(sink, place, "its vectors are quantised, or in RocksDB", sink.sought.vectors)
    return True


# ==== formats/rdb =================================================================================
# Redis snapshots, which are also the base of its log.
#
# https://github.com/redis/redis/blob/unstable/src/rdb.h

# The layout of what follows each type byte: s is a string, p one that packs several entries, i a set
# of integers, n a number and m a module's data. An int is so many bytes; a list is a count and items.
RDB_GROUP = (*"snnn", [16, 8, "n"], ["s", 16, [16]])
RDB_PRODUCERS = (*"nn", ["s", [*"snn"]], *"nn")
RDB_VALUES: dict[int, Sequence[Any]] = {
    0: "s", 1: (["s"],), 2: (["s"],), 3: ([*"ss"],), 4: ([*"ss"],), 5: (["s", 8],), 7: "m", 9: "p", 10: "p",
    11: "i", 12: "p", 13: "p", 14: (["p"],), 16: "p", 17: "p", 18: ([*"np"],), 20: "p",
    24: (8, [*"nss"]), 25: (8, "p"),
    15: ([*"sp"], *"nnn", [*"snn", [16, 8, "n"], ["s", 8, [16]]]),  # streams
    19: ([*"sp"], *"n" * 8, [*"snnn", [16, 8, "n"], ["s", 8, [16]]]),
    21: ([*"sp"], *"n" * 8, [*RDB_GROUP]),
    26: ([*"sp"], *"n" * 8, [*RDB_GROUP], *RDB_PRODUCERS),
    27: ([*"sp"], *"n" * 8, [*RDB_GROUP, [16]], *RDB_PRODUCERS),
}  # fmt: skip
RDB_RECORDS: dict[int, Sequence[Any]] = {
    **{type: ("s", *layout) for type, layout in RDB_VALUES.items()},  # a key, and its value
    244: "nnn", 245: "s", 247: "nM", 248: "n", 249: (1,), 250: "ss", 251: "nn", 252: (8,), 253: (4,),
    254: "n",
}  # fmt: skip
MODULE_FIELDS: dict[int, Sequence[Any]] = {1: "n", 2: "n", 3: (4,), 4: (8,), 5: "s"}
JSON_MODULE = 0x45E25238DF912C00 >> 10  # "ReJSON-RL", which saves plain text
RDB_END, LZF_STRING = b"\xff", 0xC3
# An integer of six digits or more in a listpack or ziplist. A chance match only adds a number to search.
PACKED_INTEGER = re.compile(b"[\xd0\xe0\xf0-\xf4](?=(?<=[\xf0\xf2])(...)|(?<=[\xd0\xf3])(....)|(.{8}))", re.S)


def lzf(data: bytes, size: int) -> bytes:
    out, at = bytearray(), 0
    while at < len(data) and len(out) <= size:
        length, low = divmod(data[at], 32)
        if not length:
            out += data[at + 1 : at + low + 2]
            at += low + 2
            continue
        if at + (2 if length < 7 else 3) > len(data):
            break
        length, at = (length + 2, at + 2) if length < 7 else (9 + data[at + 1], at + 3)
        distance = (low << 8 | data[at - 1]) + 1
        if distance > len(out):
            break
        start = len(out) - distance
        out += (out[start : start + length] * -(-length // distance))[:length]  # it may reach its own output
    if len(out) != size:
        raise Unreadable("a compressed string is damaged")
    return bytes(out)


class Snapshot:
    """Walks a snapshot, and yields all that it holds, uncompressed."""

    def __init__(self, sink: Sink, stream: Stream, place: Place) -> None:
        self.sink, self.stream, self.place = sink, stream, place

    def contents(self) -> Iterator[bytes]:
        with self.sink.guard(self.place, "Redis"):
            self.stream.read(len("REDIS0011"))
            while (type := self.stream.exactly(1)) != RDB_END:
                yield from self.fields(known(RDB_RECORDS, type[0]))

    def fields(self, layout: Sequence[Any]) -> Iterator[bytes]:
        for field in layout:
            if isinstance(field, list):
                for _ in range(self.number()):
                    yield from self.fields(field)
            elif isinstance(field, int):
                yield b"\0" + self.stream.exactly(field)  # a module may save a vector number by number
            elif field == "n":
                self.number()
            elif field in "mM":
                if field == "m" and self.number() >> 10 != JSON_MODULE:
                    self.sink.gap(self.place, OPAQUE, "Redis: a module may encode its values in any way")
                while opcode := self.number():
                    yield from self.fields(known(MODULE_FIELDS, opcode))
            else:
                yield SEPARATOR + (data := self.string()) + SEPARATOR
                if field == "p":
                    numbers = [b"".join(groups) for groups in PACKED_INTEGER.findall(data)]
                    yield SEPARATOR.join(b"%d" % int.from_bytes(raw, "little") for raw in numbers)
                elif field == "i":
                    (width,) = unpack("<I", data)
                    code = known({2: "h", 4: "i", 8: "q"}, width)
                    integers = unpack(f"<{len(data[8:]) // width}{code}", data, 8)
                    yield SEPARATOR.join(b"%d" % number for number in integers)

    def number(self) -> int:
        first = self.stream.exactly(1)[0]
        if first < 0x80:
            return first if first < 0x40 else (first & 0x3F) << 8 | self.stream.exactly(1)[0]
        return big_endian(self.stream.exactly(known({0x80: 4, 0x81: 8}, first)), 0, 8)

    def size(self) -> int:
        if (size := self.number()) > 4 * IN_MEMORY:
            raise Unreadable(f"it is damaged, or has a string of over {4 * IN_MEMORY >> 20} MiB", PAST_LIMIT)
        return size

    def string(self) -> bytes:
        if self.stream.peek(1) < b"\xc0":
            return self.stream.exactly(self.size())
        if (encoding := self.stream.exactly(1)[0]) == LZF_STRING:
            packed, size = self.size(), self.size()
            return lzf(self.stream.exactly(packed), size)
        width = known({0xC0: 1, 0xC1: 2, 0xC2: 4}, encoding)
        return b"%d" % int.from_bytes(self.stream.exactly(width), "little", signed=True)


def read_snapshot(sink: Sink, stream: Stream, place: Place) -> None:
    """What follows its end, or its damage, is searched as plain bytes. So are the commands of a log."""
    sink.search_and_open(sink.metered(Snapshot(sink, stream, place).contents()), deeper(place))


# ==== formats/sqlite/fts5 =========================================================================
# The postings of an FTS5 index, and the phrases that they spell.
#
# https://www.sqlite.org/fts5.html#fts5_data_structures

FTS_TABLE = re.compile(r"CREATE\s+VIRTUAL\s+TABLE\s.*?\bUSING\s+\W?fts(\d)", re.I | re.S)
FTS5 = re.compile(r"\bUSING\s+\W?fts5\b", re.I)
FTS_TOKENIZER = re.compile(r"""(?i)\btokenize\s*=\s*('(?:''|[^'])*'|"(?:""|[^"])*"|`[^`]*`|\[[^]]*]|\w+)""")
FTS_NO_POSITIONS = re.compile(r"\bdetail\s*=\s*\W?(?:none|col)", re.I)
# The record header of a row (NULL, blob): deleting it overwrites only the bytes before this.
FTS_LEAF_ROW = re.compile(b"\x04\0[\x81-\xff][\0-\x7f]|\x03\0[\x20-\x7e]|\x05\0[\x81-\x88]..", re.S)
SPACES = bytes.maketrans(b"\t\r\n", b"   ")
OPEN = b"\0"  # on a term's open side: a value may start and end in the middle of a word
MAIN_INDEX = ord("0")  # the first byte of a term, unless it belongs to a prefix index
CARVED = -1  # the segment of a leaf that was found among leftover bytes


def term_key(term: bytes) -> bytes:
    lower = term.lower() if term.isascii() else term.decode("utf-8", "replace").lower().encode()
    return lower.translate(SPACES)


def indexed_spellings(text: str) -> set[str]:
    """An index holds the text that it was given, escapes and all."""
    from urllib.parse import quote

    escaped = {json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1], quote(text, safe="")}
    return {*word_spellings(text), text.upper(), text.replace(" ", "  "), *escaped}


@functools.lru_cache(maxsize=8)
def phrases_of(tokenizer: str, texts: tuple[tuple[int, str], ...]) -> set[tuple[int, Any]]:
    """(needle, terms in order) for each text, as SQLite's own tokenizer splits it."""
    import sqlite3

    spellings = [(i, spelling) for i, text in texts for spelling in indexed_spellings(text)]
    terms = defaultdict(list)
    try:
        with closing(sqlite3.connect(":memory:")) as db:
            db.execute(f"CREATE VIRTUAL TABLE t USING fts5(x, tokenize={tokenizer})")
            db.execute("CREATE VIRTUAL TABLE v USING fts5vocab(t, instance)")
            rows = [(row, spelling) for row, (_, spelling) in enumerate(spellings)]
            db.executemany("INSERT INTO t(rowid, x) VALUES (?, ?)", rows)
            for row, term in db.execute("SELECT doc, term FROM v ORDER BY doc, offset"):
                terms[row].append(term_key(term.encode()))
    except sqlite3.Error:
        raise Unreadable("this Python's SQLite lacks the tokenizer of a full-text index", OPAQUE) from None
    for phrase in (phrase for phrase in terms.values() if len(phrase) > 1 and "trigram" not in tokenizer):
        phrase[0], phrase[-1] = OPEN + phrase[0], phrase[-1] + OPEN
    return {(spellings[row][0], tuple(phrase)) for row, phrase in terms.items()}


def leaf_entries(leaf: bytes) -> list[tuple[bytes, int, int]]:
    """(term, start, end) of each doclist on a leaf. The first continues the leaf before."""
    footer, offset, starts = big_endian(leaf, 2, 2), 0, []
    at = footer
    while at < len(leaf):
        step, at = (leaf[at], at + 1) if leaf[at] < 0x80 else varint(leaf, at)
        offset += step
        starts.append(offset)
    if not 4 <= footer <= len(leaf) or big_endian(leaf, 0, 2) > footer or offset >= footer:
        raise Unreadable("a full-text index page is damaged")
    entries, term = [(b"", 4, starts[0] if starts else footer)], b""
    for start, end in zip(starts, [*starts[1:], footer]):
        shared, size, at = leaf[start], leaf[start + 1], start + 2  # as nearly always, a byte each
        if not term or shared | size > 0x7F:
            shared, at = varint(leaf, start) if term else (0, start)
            size, at = varint(leaf, at)
        if shared > len(term) or not start < at + size <= end:
            raise Unreadable("a full-text index page is damaged")
        term = term[:shared] + leaf[at : at + size]
        entries.append((term, at + size, end))
    return entries


def carve_leaves(data: bytes) -> Iterator[tuple[int, bytes]]:
    """(number within its segment, leaf) for the FTS5 leaves among leftover bytes."""
    for match in FTS_LEAF_ROW.finditer(data, 2):
        with suppress(Unreadable):  # only looked like one
            serial, start = varint(data, match.start() + 2)
            leaf = data[start : start + (serial - 12) // 2]
            high, low = data[match.start() - 2 : match.start()]  # the end of its rowid
            if serial % 2 == 0 and all(term[:1].isdigit() for term, _, _ in leaf_entries(leaf)[1:]):
                yield (high & 0x7F) << 7 | low, leaf


def merging_segments(structure: bytes) -> dict[int, int]:
    """Input segment -> output segment of each half-finished merge, which splits rows in two."""
    second_format = structure[4:8] == b"\xff\0\0\1"
    at, numbers = 8 if second_format else 4, []
    while at < len(structure):
        number, at = varint(structure, at)
        numbers.append(number)
    # After three totals, each level has: segments being merged, segments, and a record for each.
    levels, width = numbers[3:], 8 if second_format else 3
    inputs, merges = list[int](), dict[int, int]()
    while levels:
        if len(levels) < 2:
            raise Unreadable
        merging, count, *rest = levels
        segments, levels = rest[: count * width : width], rest[count * width :]
        merges.update(dict.fromkeys(inputs, segments[-1] if segments else 0))
        inputs = segments[:merging]
    return merges


class Doclist(NamedTuple):
    """The rows that have one term, in one segment."""

    term: bytes
    place: Place
    segment: tuple[str | None, int]
    parts: list[tuple[int, int, int]]  # (offset in the spool, size, offset of a whole rowid)


class Postings:
    """Collects the postings of the sought terms, and finds them side by side in one row."""

    def __init__(self, phrases: set[tuple[int, Any]], spool: IO[bytes]) -> None:
        self.phrases, self.spool = phrases, spool
        self.doclists: dict[bytes, list[Doclist]] = {t: [] for _, terms in phrases for t in terms}
        self.unfinished: dict[tuple[Any, int], list[Doclist]] = {}
        self.sizes: Counter[bytes] = Counter()  # of each term's doclists
        self.sought_as = functools.lru_cache(1 << 16)(self.names_of)
        self.ends = tuple(term[1:] for term in self.doclists if term.startswith(OPEN))
        self.beginnings = tuple(term[:-1] for term in self.doclists if term.endswith(OPEN))

    def names_of(self, term: bytes) -> list[bytes]:
        term = term_key(term)
        names = [term] if term in self.doclists else []
        if term.endswith(self.ends) or term.startswith(self.beginnings):
            names += [OPEN + end for end in self.ends if term.endswith(end)]
            names += [start + OPEN for start in self.beginnings if term.startswith(start)]
        return names

    def add(self, place: Place, segment: int, number: int, leaf: bytes, group: int) -> bytes:
        """Take in the leaf `number` of a segment, and return its longer terms."""
        entries, whole_rowid, key = leaf_entries(leaf), big_endian(leaf, 0, 2), (place.table, segment)
        lists = self.unfinished.get((key, number), [])
        for term, start, end in entries:
            if term:
                names = self.sought_as(term[1:]) if term[0] == MAIN_INDEX else []
                lists = [Doclist(name, place, (place.table, group), []) for name in names]
            elif segment == CARVED:  # which leaf this one continues is a guess, so try each
                lists = [doclist._replace(parts=list(doclist.parts)) for doclist in lists]
            for doclist in lists:
                if term or segment == CARVED:
                    self.doclists[doclist.term].append(doclist)
                doclist.parts.append((self.spool.seek(0, 2), end - start, whole_rowid - start))
                self.spool.write(leaf[start:end])
                self.sizes[doclist.term] += end - start
        if lists:  # carved leaves can share a number, and guesses would multiply: keep the last few
            self.unfinished[key, number + 1] = (self.unfinished.get((key, number + 1), []) + lists)[-8:]
        return SEPARATOR.join(term[1:] for term, _, _ in entries if len(term) > 5)

    def entries(self, doclist: Doclist, rows: Container[int] | None) -> Iterator[tuple[int, bool, bytes]]:
        """(rowid, whether the entry marks earlier ones as deleted, its positions)."""
        data, rowid = b"", 0
        for offset, size, whole_rowid in doclist.parts:
            restart = len(data) + whole_rowid if 0 <= whole_rowid < size else -1
            data, at = data + read_at(self.spool, offset, size), 0
            while at < len(data):
                try:
                    step, start = varint(data, at)
                    length, start = varint(data, start)
                except Unreadable:
                    break  # the entry goes on in the next leaf
                if start + length // 2 > len(data):
                    break
                rowid, at = (step if at == restart else rowid + step) % 2**64, start + length // 2
                if rows is None or rowid in rows:
                    yield rowid, bool(length & 1), data[start:at]
            data, rowid = data[at:], 0 if at == restart else rowid

    @staticmethod
    def spots(data: bytes) -> Iterator[tuple[int, int]]:
        at = column = position = 0
        padded = data + bytes(2)  # a carved list may end in the middle of a number
        while at < len(data):
            step, at = varint(padded, at)
            if step == 1:
                (column, at), position = varint(padded, at), 0
            else:
                position += step - 2
                yield column, position

    def starts(self, term: bytes, shift: int, pooled: bool, rows: Any) -> Iterator[tuple[Any, Place]]:
        """Where a phrase would start that has this term as its number `shift`."""
        for doclist in self.doclists[term]:
            segment = None if pooled else doclist.segment
            for row, _, positions in self.entries(doclist, rows):  # even if a later segment deletes it
                for column, position in self.spots(positions):
                    yield (row, column, position - shift, segment), doclist.place

    def places_of(self, terms: Sequence[bytes], pooled: bool) -> set[Place]:
        """Starts from the rarest term, a batch at a time, so that memory stays flat."""
        rarest, *others = sorted(range(len(terms)), key=lambda number: self.sizes[terms[number]])
        candidates, places = self.starts(terms[rarest], rarest, pooled, None), set()
        while batch := list(itertools.islice(candidates, 100_000)):
            left = {start for start, _ in batch}
            for i in others:
                rows = {start[0] for start in left}
                if rows:
                    left = {s for s, _ in self.starts(terms[i], i, pooled, rows) if s in left}
            places |= {place for start, place in batch if start in left}
        return places

    def marked_places(self, terms: Sequence[bytes]) -> set[Place]:
        """A delete writes each term of its row again, and in freed space that may outlast its positions."""
        rarest, *others = sorted(terms, key=self.sizes.__getitem__)
        lists = self.doclists
        rows = {row: d.place for d in lists[rarest] for row, is_mark, _ in self.entries(d, None) if is_mark}
        unordered = set[int]()  # where every term has its positions, those decide
        for term in (term for term in (rarest, *others) if rows):
            found = [entry for doclist in lists[term] for entry in self.entries(doclist, rows)]
            rows = {row: rows[row] for row, is_mark, _ in found if is_mark}
            unordered |= rows.keys() - {row for row, _, positions in found if positions}
        return {place for row, place in rows.items() if row in unordered}

    def matches(self) -> Iterator[tuple[int, Place]]:
        carved = any(d.segment[1] == CARVED for lists in self.doclists.values() for d in lists)
        for needle, terms in self.phrases:
            # A row's old and new text share a rowid, so segments are pooled only as a last resort.
            places = self.places_of(terms, False) or (carved and self.places_of(terms, True))
            yield from ((needle, place) for place in places or self.marked_places(terms))


# ==== formats/sqlite/rows =========================================================================
# Rows that hold a value in another shape: a row for each word, an id as an integer, a vector as JSONB.

WORD_COLUMN = r"(?i)[(,]\s*\W?(?:term|(?:key)?word|token|lemma|stem)\b"
PERSON = "(?i)user|customer|client|member|account|contact|person|owner|subject|phone"
SHORT_ID = "[0-9]{6,8}"  # as an integer it is a few bytes, which turn up anywhere
LONGEST_ENDING = 3  # letters that a stemmer may have taken off
# An integer or a float: its type and size, then its digits. https://www.sqlite.org/jsonb.html
JSONB_NUMBER = b"|".join(
    b"%s[-+.0-9eE]{%d}" % (re.escape(bytes([size << 4 | type] if size < 12 else [0xC0 | type, size])), size)
    for size, type in [(1, 3), (2, 3), *zip(range(3, 26), itertools.repeat(5))]
)


JSONB_BYTES = b"-+.0123456789eE#" + bytes([*range(12, 26), *range(0x35, 0xD0, 16)])


def jsonb_numbers(data: bytes, shortest: int) -> bytes:
    """The arrays of numbers that take at least so many bytes, as JSON writes them."""
    data = SEPARATOR.join(Runs(JSONB_BYTES, shortest).cut(data))
    arrays = map(compiled(JSONB_NUMBER).findall, compiled(b"(?:%s){4,}" % JSONB_NUMBER).findall(data))
    return SEPARATOR.join(b", ".join(number[1 + (number[0] >= 0xC0) :] for number in one) for one in arrays)


def short_ids_in(db: Database, table: Table, texts: Mapping[int, str]) -> Iterator[int]:
    """The needles that are an integer in a column named for people, or the id in a table that is."""
    sought = {needle: int(text) for needle, text in texts.items() if re.fullmatch(SHORT_ID, text)}
    columns = [c for c in table.columns if re.search(PERSON, table.name if c.lower() == "id" else c)]
    keys, numbers, seen = re.search(r"(?i)PRIMARY\s+KEY", table.sql), set(sought.values()), set()
    for rowid, *cells in select(db, table.name, "rowid", *columns) if sought and columns else ():
        seen |= numbers.intersection(rowid if cell is None and keys else cell for cell in cells)  # its alias
    return (needle for needle, number in sought.items() if number in seen)


def word_columns(db: Database, table: Table) -> Iterator[int]:
    """By its first rows: single words in lower case, of many kinds unless a column is named for them."""
    is_named = re.search(WORD_COLUMN, table.sql)
    for number, column in enumerate(zip(*(row for _, _, row in itertools.islice(db.rows(table.root), 32)))):
        texts = [cell.decode(db.codec, "replace") if isinstance(cell, bytes) else "" for cell in column]
        are_words = all(re.fullmatch(r"[\w.'@-]{1,32}", text) for text in texts)
        are_varied = 3 * len(set(texts)) > len(texts) and any(t.isalpha() and t.islower() for t in texts)
        if are_words and (is_named or are_varied):
            yield number


def spread_over_rows(db: Database, table: Table, texts: Mapping[int, str]) -> Iterator[int]:
    """The needles of which every word has a row, in one column. Such an index keeps no word order."""
    for column in word_columns(db, table):
        spelled = [
            (n, re.findall(r"[^\W_]+", one.lower())) for n in texts for one in word_spellings(texts[n])
        ]
        stems = {word: stems_of(word) for _, words in spelled for word in words}
        sought, seen = set().union(*stems.values()), set()
        for _, _, row in db.rows(table.root):
            if column < len(row) and isinstance(row[column], bytes):
                seen |= sought & {*re.findall(r"[^\W_]+", row[column].decode(db.codec, "replace").lower())}
        yield from (n for n, words in spelled if words[1:] and all(stems[word] & seen for word in words))


def stems_of(word: str) -> set[str]:
    cuts = range(1, LONGEST_ENDING + 1) if word.isalpha() else ()
    return {word, *(word[:-cut] for cut in cuts if len(word) - cut > LONGEST_ENDING + 1)}


# ==== formats/sqlite/reader =======================================================================
# Search a SQLite file, table by table.

class DatabaseReader:
    """Searches one database and its logs, naming the table of each hit."""

    def __init__(self, sink: Sink, db: Database, places: Sequence[Place]) -> None:
        self.sink, self.db, self.places = sink, db, places
        self.batches: dict[Place, bytearray] = defaultdict(bytearray)
        self.indexes: dict[str, Postings] = {}  # by tokenizer
        self.carved: dict[int, tuple[int, Place, int, int]] = {}
        self.owners: dict[str, str] = {}
        self.spool = spooled()  # for carved leaves and postings

    def read(self) -> None:
        with self.sink.excusing(self.is_gone_for_good):
            self.read_all()

    def read_all(self) -> None:
        tables: list[Table] = []
        with self.sink.guard(self.places[0], "SQLite"):
            tables = self.db.tables
            self.owners = self.sink.table_owners(self.db)
            self.db.check_length()
        indexes = [table for table in tables if FTS_TABLE.match(table.sql)]
        shadows = {
            f"{t.name}_{end}": t.name for t in indexes if FTS5.search(t.sql) for end in ("data", "idx")
        }
        for table in filter(lambda table: table.root, tables):
            with self.sink.guard(self.places[0], "SQLite"):
                self.read_regions(self.db.table_regions(table.root), table.name, shadows.get(table.name))
                if table.type == "table" and table.sql and table.name not in shadows:
                    self.read_cells(table)
        self.read_regions(self.db.unused_regions(), None, None)
        with self.sink.guard(self.places[0], "full-text index"), self.spool:
            self.read_indexes(indexes if self.sink.sought.texts else [])
        self.flush()

    def read_cells(self, table: Table) -> None:
        for needle in short_ids_in(self.db, table, self.sink.sought.texts):
            self.sink.hit(needle, self.place(self.db.pages.live(table.root), True, table.name, None))
        reason = "a keyword index has a row for each of its words, perhaps of several people"
        for needle in spread_over_rows(self.db, table, self.sink.sought.texts):
            self.sink.gap(self.places[0], IN_DOUBT, reason, needle=needle)

    def is_gone_for_good(self, gap: Gap) -> bool:
        """A half-overwritten stream was read up to its damage, and its rest is gone for good.

        That holds unless a deleted overflow chain was found, in which the stream might go on.
        """
        is_ours = any(place.file == gap.file for place in self.places)
        return gap.format == REMNANT and is_ours and self.db.JOINED not in self.db.state

    def place(self, image: int, live: bool, table: str | None, index: str | None) -> Place:
        base = self.places[self.db.pages.locate(image)[0]]
        base = base._replace(store=self.owners.get(table or "") or self.owners.get("", ""))
        if index and live:
            return base._replace(region=INDEX, table=index, kind="index")
        return base._replace(region=LIVE_ROW if live else LEFTOVER, table=table)

    def read_regions(self, regions: Iterable[Region], table: str | None, index: str | None) -> None:
        for image, live, pieces in regions:
            if live and index and table == f"{index}_data":  # `read_index` decodes these leaves
                deque(pieces, maxlen=0)  # which claims their overflow pages
                continue
            place = self.place(image, live, table, index)
            if not live:
                pieces = iter(pieces)
                start = b"".join(itertools.islice(pieces, 16))
                self.carve(start, place)
                pieces = self.sink.metered(itertools.chain([start], pieces))
            self.add(place, pieces)

    def add(self, place: Place, pieces: Iterable[bytes]) -> None:
        """Small regions are searched together; a long row is streamed."""
        batch, pieces = self.batches[place], iter(pieces)
        for piece in pieces:
            batch += piece
            if len(batch) > CHUNK:
                self.search(itertools.chain([bytes(self.batches.pop(place))], pieces), place)
                return
        batch += SEPARATOR
        if len(self.batches) > 16:
            self.flush()

    def flush(self) -> None:
        while self.batches:
            place, batch = self.batches.popitem()
            self.search([bytes(batch)], place)

    def search(self, pieces: Iterable[bytes], place: Place) -> None:
        sought = self.sink.sought

        def with_numbers(piece: bytes) -> bytes:
            self.sink.search(jsonb_numbers(piece, sought.shortest_vector), place)
            return piece

        pieces = map(with_numbers, pieces) if sought.vectors else pieces
        self.sink.search_and_open(pieces, place)

    def carve(self, data: bytes, place: Place) -> None:
        place = place._replace(region=FREED_INDEX, table=None, kind="index")
        for number, leaf in carve_leaves(data) if self.sink.sought.texts else ():
            if (key := hash((place.file, number, leaf))) not in self.carved:
                self.carved[key] = (number, place, self.spool.seek(0, 2), len(leaf))
                self.spool.write(leaf)

    def index(self, tokenizer: str) -> Postings:
        tokenizer = re.sub(r"^\W(\w+)\W$", r"\1", tokenizer)
        if tokenizer not in self.indexes:
            texts = tuple(self.sink.sought.texts.items())
            self.indexes[tokenizer] = Postings(phrases_of(tokenizer, texts), self.spool)
        return self.indexes[tokenizer]

    def read_indexes(self, tables: Sequence[Table]) -> None:
        for table in tables:
            with self.sink.guard(self.places[0], "full-text index"):
                self.read_index(table)
        # A carved leaf may be of a dropped table. Stems match too much to be tried without need.
        guesses = ("unicode61", "trigram") if tables else ("unicode61", "trigram", "porter")
        for tokenizer in guesses if self.carved else ():
            self.index(tokenizer)
        for number, place, offset, size in sorted(self.carved.values(), key=lambda leaf: leaf[0]):
            for index in self.indexes.values():
                terms = index.add(place, CARVED, number, read_at(self.spool, offset, size), CARVED)
            self.add(place, [terms])
        for index in self.indexes.values():
            for needle, place in index.matches():
                self.sink.hit(needle, place)

    def read_index(self, table: Table) -> None:
        data, tokenizer = self.db.table(f"{table.name}_data"), FTS_TOKENIZER.search(table.sql)
        if not FTS5.search(table.sql) or FTS_NO_POSITIONS.search(table.sql) or not data:
            if not re.search("fts(5vocab|4aux|3tokenize)", table.sql, re.I):  # mere views
                raise Unreadable("only FTS5 with positions is decoded", OPAQUE)
            return
        index, merges = self.index(tokenizer[1] if tokenizer else "unicode61"), {}
        for image, rowid, row in self.db.rows(data.root):
            block = expect(row[-1] if row else None, bytes)
            segment, number = rowid >> 37, rowid & (1 << 37) - 1
            if rowid == 10:
                merges = merging_segments(block)
            elif 0 < segment < 1 << 16 and number < 1 << 31:  # the others hold no terms
                place = self.place(image, True, data.name, table.name)
                self.add(place, [index.add(place, segment, number, block, merges.get(segment, segment))])


def read_sqlite(sink: Sink, files: Sequence[IO[bytes]], places: Sequence[Place]) -> None:
    """A database and its logs. The layout of a journal is a guess, so its raw bytes are searched too."""
    with sink.guard(places[0], "SQLite"):
        DatabaseReader(sink, Database(files[0], files[1:]), places).read()
    page_size, paged = stated_page_size(read_at(files[0], 0, 32)), []
    for file, place in zip(files, places):
        head = read_at(file, 0, 32)
        if head.startswith((SQLITE_MAGIC, *WAL_MAGIC)) and stated_page_size(head) == page_size:
            paged.append((file, place))
        else:
            sink.search_raw(pieces_of(file, skip_holes=True), place)
    sink.cross_check(paged)


def read_embedded_sqlite(sink: Sink, stream: Stream, place: Place) -> None:
    read_sqlite_member(sink, stream.take(stated_length(stream.peek(100)) or math.inf), deeper(place))


def read_lone_log(sink: Sink, stream: Stream, place: Place) -> None:
    read_sqlite_member(sink, stream.take(), place)


def read_sqlite_member(sink: Sink, pieces: Iterable[bytes], place: Place) -> None:
    """Read a database or a log, with its partners if the archive had them shortly before."""
    file = spooled(pieces)
    recent = sink.keep(place.file, file)
    owner = re.sub("-(?:wal|journal)$", "", place.file)
    names = [name for name in (owner, *(owner + suffix for suffix in LOG_SUFFIXES)) if name in recent]
    if names[0] == owner and read_at(recent[owner], 0, 16) == SQLITE_MAGIC:
        read_sqlite(sink, [recent[name] for name in names], [place._replace(file=name) for name in names])
    else:  # without its database, all of a log counts as leftover bytes
        DatabaseReader(sink, Database(None, [file]), [place, place]).read()


# ==== formats/table ===============================================================================
# All formats in one list, opaque ones too, and their recognition.

def compressed(name: str, magic: bytes, rest: bytes) -> Format:
    return Format(name, anywhere={magic: rest}, open=functools.partial(read_compressed, name))


def trailer(name: str, magic: bytes, rest: bytes = b"") -> Format:
    return Format(name, anywhere={magic: rest}, tail=re.escape(magic) + rest)


GZIP_HEADER = b"[\0-\x1f]....[\0\2\4][\0-\x13\xff]"
ZSTD_FRAME = b"[\0-\7@-G\x80-\x87\xc0-\xc7][\0-\xaf]|[ -'`-g\xa0-\xa7\xe0-\xe7]"
ZLIB_SMALL_WINDOW = (
    b"\x08[\x1d[\x99\xd7]|\x18[\x19W\x95\xd3]|\\([\x15S\x91\xcf]|8[\x11O\x8d\xcb]"
    b"|H[\rK\x89\xc7]|X[\tG\x85\xc3]|h[\5C\x81\xde]"
)
LZMA_SIZES = b"(?:[\1\2\4\x08\x10 @\x80]\0|\0[\1\2\4])(?:\xff{8}|(?!\0\0)....\0{4})\0(?:(?!\0\0).){8}"
FAISS_FILLER = b"\x10\0\0\0\0\0\0\0" + b"\x10\0\0\0\0\0"  # after the index's tag, its dimensions and its size
FAISS_NOT_FLAT = rb"(?<=I\w{3}.{28})(?<!I(?:xF[I2l]|xM[p2]|xRF|wF[ld]|HN[fc]|N[SN]f).{28})"
ARCHIVES = {
    b"7z\xbc\xaf'\x1c": b"\0", b"Rar!\x1a\7": b"[\0\1]", b"MSCF\0": b"\0{3}.{16}\3\1", b"LZIP\1": b".\0",
    b"\x89LZO\0\r\n": b"", b"sNaPpY": b"[\0\1]", b"\x82SNAPPY\0": b"", b"\2!L\x18": b"..[\0-\x80]\0[^\0]",
    b"mozLz40\0": b"", b"hsqs": b".{24}\4\0\0\0",
}  # fmt: skip
ARMOUR = rb".{0,200}?[\w+/]{40}"
CIPHERTEXTS = {
    b"Salted__": b".{0,15}[\x80-\xff]", b"age-encryption.org/": rb"v1(?:\n|\\n)-> ", b"LUKS\xba\xbe": b"\0",
    b"gAAAAA": rb"B(?:(?!AAA)[\w-]){90}", b"-BEGIN PGP MESSAGE-": ARMOUR, b"$ANSIBLE_VAULT;": ARMOUR,
    b"INSP\1": b"",
}  # fmt: skip

# Of the rows that fit a file, the first with an `open` reads it, and each without one is a gap.
# Every row has a sample in tests/formats/test_table.py.
FORMATS = (
    # A whole cluster on disk is read before any row is asked.
    Format("PostgreSQL", path=PG_PATH, open=read_pg_apart, covers=True),
    Format("PostgreSQL", PG_FIRST_PAGE, PG_CONTROL_SIGN, open=read_pg_apart, covers=True),
    Format("a temporary file of PostgreSQL", path=r"pgsql_tmp/.*|xid-.*\.spill", help="restart the server"),
    Format(LANCE_TERMS, path=r"_indices/.*\.term|ngram_postings\.lance"),
    Format(LANCE_TERMS, path=r"(?:part_\d+_)?(?:tokens|invert|metadata)\.lance",
           open=read_lance_terms, whole=True),
    Format("Qdrant", path=r"payload_storage/(?:log_)?page_\d+\.dat", open=read_qdrant_payloads, whole=True),
    Format("Qdrant", PAYLOAD_START.pattern, open=read_qdrant_payloads, whole=True),
    Format("Qdrant", path=QDRANT_INDEX, open=read_qdrant_index, whole=True),
    Format("Qdrant", path=r"wal/(?:open|closed)-[\d-]+", open=read_qdrant_log, whole=True),
    Format("Qdrant", path=r"(?:[\da-f-]{36}|snapshot/files)/segment\.json", open=read_qdrant_segment,
           whole=True),
    Format("Qdrant", anywhere={b'"payload_storage_type":{': b'"type":"'}, help="scan its shard as a folder"),
    # Lance has its signature at the end, so a stream or a cut-off file goes by its name.
    Format("Lance", anywhere={b"\0LANC": b"(?<=(?:\0\0\3|\2\0[\0-\t])\0LANC)"}, open=read_lance, whole=True,
           tail=b"(?:[^\0]...|\0\0[^\0-\2].)LANC"),  # not a manifest
    Format("Lance", path=r"[^/]*\.lance", open=read_lance, whole=True),
    Format("Parquet", head=b"PAR1\x15", open=read_parquet, whole=True),
    Format("Parquet", anywhere={b"PAR1\x15": b"[\0\4\6]\x15"}, open=read_parquet, whole=True),
    Format("Arrow", head=b"ARROW1", path=r"_deletions/[\d-]+\.arrow", open=read_row_numbers, whole=True),
    Format("Arrow", head=b"ARROW1", open=check_arrow_end, whole=True),
    Format("tar", anywhere={b"ustar": b"\x0000|  \0"}, lead=257, open=read_tars, covers=True),
    Format("zip", anywhere={b"PK\3\4": b"[\0-\x3f][\0-\x14]...\0"}, open=read_zip_member),
    Format("a mail attachment", anywhere={b"\nContent-": rb"(?:[^\n]+\n){0,6}?[^\n]*name[*0]*="},
           open=read_attachment),
    Format("a pickle", anywhere={b"c_codecs\nencode\n": b""}, open=read_old_pickle),
    Format("gzip", head=b"\x1f\x8b\x08" + GZIP_HEADER, open=functools.partial(read_compressed, "gzip")),
    Format("gzip", anywhere={b"\x1f\x8b\x08": GZIP_HEADER}, open=functools.partial(read_if_proven, "gzip")),
    compressed("bz2", b"BZh", b"[1-9]1AY&SY"),
    compressed("xz", b"\xfd7zXZ\0", b""),
    compressed("zstd", b"(\xb5/\xfd", ZSTD_FRAME),
    compressed("LZ4", b'\4"M\x18', b"[@-}][@P`p]"),
    Format("zlib", head=ZLIB_SMALL_WINDOW, open=read_zlib),
    Format("zlib", anywhere={b"x": b"[\x01\x5e\x9c\xda]"}, open=read_zlib),
    Format("lzma", head=b"]\0\0.[\0-\4](?:\xff{8}|.{5}\0{3})\0",
           open=functools.partial(read_compressed, "xz")),
    Format("lzma", anywhere={b"]\0\0": LZMA_SIZES}, open=functools.partial(read_if_proven, "xz")),
    Format("SQLite", SQLITE_MAGIC, {SQLITE_MAGIC: b"..[\1\2][\1\2].@  "}, open=read_embedded_sqlite,
           covers=True),
    Format("SQLite log", head=b"7\x7f\6[\x82\x83]|" + re.escape(JOURNAL_MAGIC), open=read_lone_log),
    Format("a SQLite log inside other data", help=UNPACK,
           anywhere={b"7\x7f\6": b"(?<=....)[\x82\x83]\0-\xe2\x18", JOURNAL_MAGIC: b"(?<=.{9}).{12}\0\0.\0"}),
    # A commit may zero the header of a journal.
    Format("SQLite log", head=b"\0{512}\0*[^\0]|\0{4096}", path="[^/]*-journal", open=read_lone_log),
    Format("DuckDB", b".{8}DUCK", {b"DUCK": b"[^\0]\0{7}"},
           help="it keeps deleted rows until it is copied to a new file, with COPY FROM DATABASE"),
    Format("Kuzu", b"KUZU.\0|LBUG.\0", open=read_kuzu, whole=True),
    Format("Kuzu", anywhere=dict.fromkeys([b"KUZU", b"LBUG"], b"(?<=.{5})[^\0]\0{7}"), help=UNPACK),
    Format("Redis", b"REDIS0[0-9]{3}|VALKEY[0-9]{3}", open=read_snapshot, covers=True,
           anywhere=dict.fromkeys([b"REDIS0", b"VALKEY"], b"[0-9]{3}[\xfa\xfe]")),
    Format("a key that Redis restored", anywhere={b"\nRESTORE\r": rb"\n\$", b"\nrestore\r": rb"\n\$"},
           help="run BGREWRITEAOF"),
    Format("Avro", b"Obj\1", {b"Obj\1": rb".{2,300}?avro\."}),
    Format("HDF5", anywhere={b"\x89HDF\r\n": b"\x1a\n"}),
    Format("PDF", b"%PDF-[12]", {b"%PDF-": rb"[12]\.\d.{0,200}?\d 0 obj"}, open=read_pdf, covers=True),
    Format("WiredTiger", b"A\xd8\1\0\1\0\0\0", {b"A\xd8\1\0\1\0\0\0": b"....\0{64}"}),
    Format("pg_dump", anywhere={b"PGDMP\1": b""}),
    Format("git pack", anywhere={b"PACK\0": b"\0\0[\2\3]\0"}, open=read_git_pack, covers=True),
    Format("a quantised FAISS index", anywhere={FAISS_FILLER: FAISS_NOT_FLAT}, lead=18, hides_text=False,
           help="build it again from the records that stay"),
    trailer("LevelDB", b"\x57\xfb\x80\x8b\x24\x75\x47\xdb"),
    trailer("RocksDB", b"\xf7\xcf\xf4\x85\xb7\x41\xe2\x88"),
    trailer("ORC", b"\xf4\3\3ORC", b"."),
    trailer("encrypted Parquet", b"\0\0PARE", b"(?![A-Z]{2})"),
    Format("Brotli or Snappy", path=r"[^/]*\.(?:br|snappy)", help=UNPACK),
    Format("an archive", b"7z\xbc\xaf'\x1c|\x1f\x9d[\x89-\x90]|\xff\6\0\0sNaPpY", ARCHIVES, help=UNPACK),
    Format("encrypted data", b"Salted__|U2FsdGVkX1|age-encryption|gAAAAA[AB]|-----BEGIN (?:PGP MESSAGE|AGE)",
           CIPHERTEXTS, help=DECRYPT),
    Format("a file without its signature", open=check_signature,
           path=r"(?i:[^/]*\.(?:db|sqlite3?|enc|gpg|pgp|gz|tgz|bz2|xz|zst|zip)(?:\.bak|\.old)?)"),
)  # fmt: skip


@functools.cache
def any_format() -> tuple[re.Pattern[bytes], re.Pattern[bytes], re.Pattern[str]]:
    """Patterns for the head, tail and path of all rows together. Most data fits none."""
    heads = b"|".join(filter(None, (format.start for format in FORMATS)))
    tails = b"|".join(format.tail for format in FORMATS if format.tail)
    paths = "|".join(format.path for format in FORMATS if format.path)
    return re.compile(heads, re.S), re.compile(rb"(?:%s)\Z" % tails, re.S), ending_in(paths)


def formats_of(head: bytes, tail: bytes = b"", name: str = "") -> list[Format]:
    """The rows that fit a file, a member or a decoded stream."""
    heads, tails, paths = any_format()
    if not (heads.match(head) or tails.search(tail) or paths.search(name)):
        return []
    return [format for format in FORMATS if format.fits(head, tail, name)]


def formats_by_name(name: str) -> set[str]:
    """The formats that go by this name, whatever the bytes."""
    if not any_format()[2].search(name):
        return set()
    return {format.name for format in FORMATS if format.path and ending_in(format.path).search(name)}


# ==== read/listing ================================================================================
# List the files under some paths.

class Entry(NamedTuple):
    """A regular file, as the walk found it."""

    path: str
    name: str  # as reports show it
    size: int
    used: int  # bytes on disk, which is less for a sparse file
    stamp: int

    @property
    def telling_name(self) -> str:
        """For formats known by name: the real path, unless a link's name tells more."""
        path = self.path.replace(os.sep, "/")
        return self.name if formats_by_name(self.name) - formats_by_name(path) else path


def logs_of(path: str, name: str) -> list[tuple[str, str]]:
    """A database is not whole without its logs, even where they lie outside the paths given."""
    return [(path + suffix, name + suffix) for suffix in LOG_SUFFIXES if os.path.exists(path + suffix)]


def any_fits(names: Iterable[str], globs: Sequence[str]) -> bool:
    from fnmatch import fnmatchcase

    return any(fnmatchcase(name, glob) or name == glob for name in names for glob in globs)


class Listing:
    """Every file under some paths. Links are followed, and nothing is listed twice."""

    def __init__(self, roots: dict[str, str], exclude: Sequence[str] = ()) -> None:
        """`roots` maps each path to the name under which it is shown. `exclude` has globs."""
        self.roots, self.exclude = roots, exclude
        self.left_out: set[str] = set()
        self.folders: dict[str, str] = {}  # name -> path
        self.gaps: set[Gap] = set()
        self.passed_over: set[str] = set()
        self.other_names: set[tuple[str, str]] = set()  # (entry, its name or its link's target)
        self.files = list(self.walk())

    def walk(self) -> Iterator[Entry]:
        waiting: list[tuple[str, str]] = []
        for root, name in reversed(self.roots.items()):
            waiting += [(root, name), *(logs_of(root, name) if os.path.isfile(root) else ())]
        seen: set[int] = set()
        while waiting:
            path, name = waiting.pop()
            if self.exclude and self.excludes(name):
                self.left_out.add(name)
                continue
            try:
                if entry := self.visit(path, name, seen, waiting):
                    yield entry
                    continue
            except OSError as error:
                self.gaps.add(Gap(name or ".", UNAVAILABLE, describe(error)))
            self.other_names.add((name, name))

    def excludes(self, name: str) -> bool:
        """Among several paths, a glob may start with the name of one, or inside it."""
        names = {name, name if "" in self.roots.values() else name.partition("/")[2]} - {""}
        return any_fits(names, self.exclude)

    def visit(self, path: str, name: str, seen: set[int], waiting: list[tuple[str, str]]) -> Entry | None:
        info = os.lstat(path)
        if stat.S_ISLNK(info.st_mode):
            self.other_names.add((name, os.readlink(path)))
            info, path = link_target(path) or info, os.path.realpath(path)
            waiting += logs_of(path, name) if stat.S_ISREG(info.st_mode) else ()
        identity = info.st_dev << 128 | info.st_ino
        # A second name for a file matters only if it tells what the first did not.
        if info.st_ino and identity in seen and not (stat.S_ISREG(info.st_mode) and formats_by_name(name)):
            return None
        seen.add(identity)
        if stat.S_ISREG(info.st_mode):
            used = min(info.st_size, getattr(info, "st_blocks", info.st_size) * 512)
            return Entry(path, name, info.st_size, used, info.st_mtime_ns)
        if stat.S_ISDIR(info.st_mode):
            self.folders[name] = path
            for child in sorted(os.listdir(path), reverse=True):
                waiting.append((os.path.join(path, child), f"{name}/{child}" if name else child))
        else:
            self.passed_over.add(name)
        return None

    def names(self) -> Iterator[tuple[str, str]]:
        yield from ((entry.name, entry.name) for entry in self.files)
        yield from sorted(self.other_names)

    def reaches(self, root: str) -> bool:
        """Whether a path has a file in it. Its files may be listed under another path."""
        inside = os.path.join(root, "")
        listed = any(entry.path.startswith(inside) for entry in self.files)
        return listed or bool(Listing({root: self.roots[root]}, self.exclude).files)

    def groups(self) -> Iterator[list[Entry]]:
        """Each file with the -wal and -journal beside it, and PostgreSQL's files by relation."""
        named = {entry.name: entry for entry in self.files}
        parts = [[named[name] for name in names] for names in pg_parts(named)]
        yield from parts
        taken = {entry for part in parts for entry in part}
        logs = {entry.path: entry for entry in self.files if entry.path.endswith(LOG_SUFFIXES)}
        for entry in self.files:
            if not entry.path.endswith(LOG_SUFFIXES) and entry not in taken:
                paths = [entry.path + suffix for suffix in LOG_SUFFIXES]
                yield [entry, *(logs.pop(path) for path in paths if path in logs)]
        yield from ([log] for log in logs.values())

    def changes(self) -> set[Gap]:
        """Walk again, and name the files that came, went or changed."""
        changed = {entry._replace(used=0) for entry in self.files}  # that moves as a fresh copy is flushed
        for entry in self.walk():
            changed ^= {entry._replace(used=0)}
        reason = "it changed while being read; stop the writer, or scan a snapshot"
        return {
            Gap(entry.name, UNAVAILABLE, reason) for entry in changed if not entry.name.endswith("-shm")
        }  # locks


def link_target(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            return None  # a link to nothing holds nothing
        raise  # its target may be there, on a failing disk or a stale mount


# ==== read/signs ==================================================================================
# Find where, in the middle of other bytes, a format may start.

KEY_SIZE = 3  # bytes of a magic that are sought; its pattern checks the rest
KEY_HASHES = 65521
COMMON_BYTES = b"\0 etaoinsrhldcu"
ALL_BYTES = [bytes([byte]) for byte in range(256)]
SIGN_CONTEXT = 1024  # bytes that a pattern may need on either side of its magic


class Sign(NamedTuple):
    """One magic of a format, and the pattern that confirms it."""

    magic: bytes
    rest: bytes
    format: Format

    @property
    def pattern(self) -> re.Pattern[bytes]:
        return compiled(b"%s(?:%s)" % (re.escape(self.magic), self.rest))


class SignFinder:
    """Seeks all magics at once, each by a key of three different bytes, or else by its first two.

    Without numpy the data is translated so that the first byte of any key becomes 1, the second 2 and
    the third 3, and is then searched for 1, 2, 3. A byte has only one class in a table, so there are two,
    and a magic that fits neither is searched on its own.
    """

    def __init__(self, formats: Sequence[Format]) -> None:
        self.tables = bytearray(256), bytearray(256)
        self.keyed: dict[bytes, list[tuple[int, Sign]]] = defaultdict(list)  # with the key's offset
        self.on_their_own: list[tuple[int, Sign]] = []
        self.lookups: Any = None
        signs = [Sign(magic, rest, format) for format in formats for magic, rest in format.anywhere.items()]
        for sign in sorted(signs, key=lambda sign: len(sign.magic)):  # short ones have the least choice
            self.add(sign)

    def add(self, sign: Sign) -> None:
        triples = (sign.magic[at : at + KEY_SIZE] for at in range(len(sign.magic)))
        keys = sorted((key for key in triples if len(set(key)) == KEY_SIZE), key=commonness)
        rarest = [key for key in keys if commonness(key) == commonness(keys[0])]
        key = sign.magic[: 2 if 0 in sign.magic else KEY_SIZE]  # a pair of zeros would be everywhere
        for table, key in itertools.product(self.tables, rarest):
            if all(table[byte] in (0, number) for number, byte in enumerate(key, 1)):
                for number, byte in enumerate(key, 1):
                    table[byte] = number
                break
        else:
            self.on_their_own.append((sign.magic.index(key), sign))
        for start in [key] if key[1:] else filter(sign.pattern.match, (key + byte for byte in ALL_BYTES)):
            self.keyed[start].append((sign.magic.index(key), sign))

    def find(self, data: bytes, numpy: Any = None) -> list[tuple[int, Format]]:
        """(offset at which the format starts, format), in order."""
        with_numpy = numpy and len(data) > NUMPY_PAYS
        found = [
            (at - shift - sign.format.lead, sign.format)
            for at in (self.keys_by_numpy(data, numpy) if with_numpy else self.keys_by_class(data))
            for key in {data[at : at + 2], data[at : at + KEY_SIZE]} & self.keyed.keys()
            for shift, sign in self.keyed[key]
            if data.startswith(sign.magic, at - shift) and sign.pattern.match(data, at - shift)
        ]
        # The pixels of a PNG are no text, and chunk headers break up their stream.
        return sorted((one for one in found if not data.endswith(b"IDAT", 0, one[0])), key=lambda one: one[0])

    def keys_by_class(self, data: bytes) -> set[int]:
        copy = bytearray(data)  # which translates faster
        keys = {at for table in self.tables for at in positions(copy.translate(table), b"\1\2\3")}
        possible = (own for own in self.on_their_own if all(byte in data for byte in own[1].magic))
        for shift, sign in possible:  # a missing byte shows ten times sooner than a missing magic
            matches = map(re.Match.start, sign.pattern.finditer(data))
            keys.update(at + shift for at in (positions(data, sign.magic) if sign.magic[1:] else matches))
        return keys

    def keys_by_numpy(self, data: bytes, numpy: Any) -> set[int]:
        """Of the two pairs in three bytes, one lies at an even offset. A short key follows any byte."""
        if self.lookups is None:
            self.lookups = numpy.zeros((3, 1 << 16), bool)
            for key in self.keyed:
                for triple in [key] if key[2:] else [byte + key for byte in ALL_BYTES]:
                    number = int.from_bytes(triple, "little")
                    self.lookups[0, number & 0xFFFF] = self.lookups[0, number >> 8] = True
                    self.lookups[(2, number % KEY_HASHES) if key[2:] else (1, number >> 8)] = True
        pairs, short, long = self.lookups
        even = 2 * pairs.take(numpy.frombuffer(data, "<u2", len(data) // 2)).nonzero()[0]
        offsets = numpy.concatenate([even[even > 0] - 1, even])
        words = numpy.ndarray(len(data), "<u4", data + bytes(3), 0, (1,))[offsets]
        keys, shorter = long.take((words & 0xFFFFFF) % KEY_HASHES), short.take(words >> 8 & 0xFFFF)
        return {0, *offsets[keys].tolist(), *(offsets[shorter] + 1).tolist()}


def commonness(key: bytes) -> int:
    return sum(byte in COMMON_BYTES for byte in key)


@functools.cache
def sign_finder(with_vectors: bool = True) -> SignFinder:
    return SignFinder([format for format in FORMATS if format.hides_text or with_vectors])


# ==== read/reader =================================================================================
# Search bytes, and open what they hold.
#
# Every byte of a file is searched, as it is or by a format that accounts for it. Whatever else the bytes
# turn out to hold (a stream, an archive member, a table) is searched again, decoded, under a place of its own.

class StoreHints(NamedTuple):
    """What the reader is told about stores."""

    owners: Callable[[Database], dict[str, str]]  # table -> its store; "" -> that of the other bytes
    holds_stray_memory: Callable[[str], bool]  # by path; scraps of any format turn up in such a file


NO_HINTS = StoreHints(lambda _: {}, lambda _: False)


class WindowSearch:
    """Searches bytes in overlapping windows as they pass through."""

    def __init__(self, reader: Reader, place: Place, opening: bool = False) -> None:
        self.reader, self.place, self.opening = reader, place, opening
        self.starts: deque[tuple[int, Format]] = deque()  # of embedded formats, if they are to be opened
        self.tail, self.size, self.done = b"", 0, False

    def through(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        stream, matcher = Stream(pieces), self.reader.matcher
        try:
            while chunk := stream.read(CHUNK):
                for _ in range(64):  # never end inside base64
                    if chunk[-12:].translate(None, BASE64) or is_uniform(chunk):
                        break
                    chunk += stream.read(base64_end(stream.peek(1 << 16), 0) + 1)
                window = self.tail + chunk
                if is_uniform(window):
                    window = window[: matcher.overlap]
                # A field ends where the data does, and not where a window does.
                ends = SEPARATOR * (not self.size), SEPARATOR * (len(chunk) < CHUNK)
                self.reader.search(window.join(ends), self.place)
                if self.opening:
                    self.note_starts(chunk, stream.peek(SIGN_CONTEXT))
                self.tail, self.size = window[-matcher.overlap :], self.size + len(chunk)
                yield chunk
        finally:
            self.done = True

    def note_starts(self, chunk: bytes, ahead: bytes) -> None:
        """Note the magics that start in this chunk."""
        skipped = len(chunk) - 1 if is_uniform(chunk) else 0
        behind = chunk[:SIGN_CONTEXT] if skipped else self.tail[-SIGN_CONTEXT:]
        data = b"".join([behind, chunk[skipped:], ahead])
        matcher = self.reader.matcher
        for at, format in sign_finder(bool(matcher.vectors)).find(data, matcher.numpy):
            if len(behind) <= at < len(data) - len(ahead):
                self.starts.append((self.size + skipped + at - len(behind), format))


class Reader(Sink):
    """Searches files for needles. The self-check and `scan` both use it."""

    def __init__(self, matcher: AnyMatcher, libraries: bool = True, hints: StoreHints = NO_HINTS) -> None:
        vectors = matcher.vectors
        sought = Sought(matcher.texts, shortest=matcher.shortest)
        if vectors:
            sought = sought._replace(vectors=list(vectors.vectors), shortest_vector=vectors.shortest)
        super().__init__(sought, libraries)
        self.matcher, self.hints = matcher, hints
        self.zip_members = 0

    def table_owners(self, db: Database) -> dict[str, str]:
        return self.hints.owners(db)

    def cross_check(self, files: Sequence[tuple[IO[bytes], Place]]) -> None:
        """The parser may have slipped if it left a gap, or if a plain search finds more."""
        faulty = {gap.file for gap in self.reading.gaps if gap.needle is None}
        for file, place in files:
            found = {needle for needle, hit in self.reading.hits if hit.file == place.file}
            if faulty & {place.file, files[0][1].file} or self.plain_hits(file) - found:
                self.search_raw(pieces_of(file, skip_holes=True), place)

    def plain_hits(self, file: IO[bytes]) -> set[int]:
        """The texts that stand in a file byte for byte."""
        plain = Reader(self.matcher.plain)
        plain.search_raw(pieces_of(file, skip_holes=True) if self.matcher.texts else (), Place(""))
        self.reading.gaps |= plain.reading.gaps
        return {needle for needle, _ in plain.reading.hits}

    def ignoring_damage(self) -> AbstractContextManager[None]:
        """For bytes that a wrong guess may have garbled. Real damage shows where they are read as given."""
        return self.excusing(lambda gap: gap.code == DAMAGED)

    def search(self, data: bytes, place: Place) -> None:
        """Search one piece of data, and what base64 and hex hide in it."""
        found = Found()
        with self.guard(place, "not read in full"):
            for decoded in self.matcher.search(data, found):
                self.spend(len(decoded))
                with self.ignoring_damage() if isinstance(decoded, Guess) else nullcontext():
                    self.nested([decoded], place, cost=0)
        for needle, (doubtful, note) in found.items():
            if not doubtful:
                self.hit(needle, place._replace(spelling=note))
            elif place.kind != "index":  # there every word stands alone
                where = ", ".join(filter(None, [place.file, place.where]))
                self.gap(Place(where), IN_DOUBT, note, needle=needle)

    @staticmethod
    def can_batch(data: bytes, name: str) -> bool:
        """Whether it is a small text whose start and end do not matter, as a format's or base64's do."""
        is_text = len(data) < SMALL_FILE and b"\0" not in data and not compiled(rb"[\w+/-]{24}").match(data)
        return is_text and not formats_of(data[:HEAD], data[-8:], name)

    def search_each(
        self, items: Sequence[tuple[Any, bytes]], sought: set[int] | None = None
    ) -> Iterator[tuple[Any, Reading]]:
        """The keys of the small pieces of data that show anything, or else one of the `sought` needles.

        They are searched all at once, and in smaller groups only where something shows.
        """
        trial = Reader(self.matcher, self.libraries)
        try:
            trial.search_and_open([SEPARATOR.join(data for _, data in items)], Place(""))
        except LimitReached as error:
            trial.gap(Place(""), PAST_LIMIT, str(error))
        found = {needle for needle, _ in trial.reading.hits}
        step = -(-len(items) // 8)
        for at in range(0, len(items), step or 1):
            if not (found or trial.reading.gaps if sought is None else found & sought):
                return
            yield from (
                self.search_each(items[at : at + step], sought)
                if items[1:]
                else [(items[0][0], trial.reading)]
            )

    def small_members(self, members: Sequence[tuple[bytes, bytes]], archive: Place) -> None:
        """Of the texts, only those that show something when searched together are read singly."""
        texts = [
            (number, name_variants(name) + SEPARATOR + contents)
            for number, (name, contents) in enumerate(members)
            if self.can_batch(contents, name.decode("latin-1"))
        ]
        clear = {number for number, _ in texts} - {number for number, _ in self.search_each(texts)}
        super().small_members([one for number, one in enumerate(members) if number not in clear], archive)

    def search_raw(self, pieces: Iterable[bytes], place: Place) -> None:
        """Search bytes without opening what is embedded in them."""
        deque(WindowSearch(self, place).through(pieces), maxlen=0)

    def search_and_open(
        self, pieces: Iterable[bytes], place: Place, first: Format | None = None, more: Iterable[bytes] = ()
    ) -> bytes:
        """Search bytes and open each format that starts in them, even if it ends in `more`.

        `first` is the format that they are known to start with. Returns the last few kilobytes.
        """
        windows = WindowSearch(self, place, opening=True)
        source = Source(itertools.chain(windows.through(pieces), more))
        if first:
            self.open(first, source, place)
        while windows.starts or not windows.done:
            if not windows.starts:
                source.skip(max(0, windows.size - source.position))
                source.peek(1)  # pulls the next chunk through the windows
                continue
            offset, format = windows.starts.popleft()
            if offset >= source.position and not (offset == 0 and format is first):
                source.skip(offset - source.position)
                self.open(format, source, place)
        return windows.tail

    def open_head(self, source: Source, member: Place) -> None:
        for format in formats_of(source.peek(HEAD), b"", member.file)[:1]:
            self.open(format, source, member)

    def open(self, format: Format, source: Source, place: Place) -> None:
        """Open a format that starts where the source stands."""
        if not format.hides_text:
            for needle in self.sought.vectors:
                self.gap(place, OPAQUE, f"{format.name} is not read; {format.help}", needle=needle)
        elif not format.open:
            self.gap(place, OPAQUE, f"{format.name} is not read; {format.help}", format.name)
        elif format.whole:
            self.gap(place, OPAQUE, f"{format.name} is read only as a file of its own", format.name)
        else:
            if format.name == "zip":
                self.zip_members += 1
            with self.guard(place, format.name):
                format.open(self, source, place)

    def nested(self, pieces: Iterable[bytes], place: Place, name: str = "", cost: int = 1024) -> None:
        """Read decoded bytes as a file in their own right. Only an archive member has a `name`."""
        self.spend(cost)
        place, stream = deeper(place), Stream(pieces)
        head = stream.peek(CHUNK)
        if len(head) < CHUNK:
            self.read(io.BytesIO(head), place, name)
            return
        formats = formats_of(head[:HEAD], b"", name)
        if any(format.whole for format in formats):
            with spooled(stream.take()) as file:
                self.read(file, place, name)
        else:
            self.read_plain(head, stream.take(), place, formats)

    def read(self, file: IO[bytes], place: Place, name: str, path: str | None = None) -> None:
        """Read bytes that can be had in any order."""
        head, tail = ends_of(file, file.seek(0, 2))
        formats = formats_of(head, tail, name)
        first = next((format for format in formats if format.open), None)
        if first and first.open and first.whole:
            source = Source(pieces_of(file), name, path)
            source.file = file
            with self.guard(place, first.name):
                if first.open(self, source, self.mark_opaque(formats, place)):
                    return
        self.read_plain(head, pieces_of(file), place, formats)

    def read_plain(self, head: bytes, pieces: Iterable[bytes], place: Place, formats: list[Format]) -> None:
        """Read bytes from start to end."""
        place, members = self.mark_opaque(formats, place), self.zip_members
        first = next((format for format in formats if format.open and not format.whole), None)
        if first and first.covers:
            self.open(first, source := Source(pieces), place)
            pieces, first = source.take(), None
        tail = self.search_and_open(pieces, place, first)
        check_zip_end(self, head, tail, self.zip_members - members, place)

    def mark_opaque(self, formats: list[Format], place: Place) -> Place:
        """Flag the formats that may hide text. Hits in one carry its name, for calibration."""
        opaque = [format for format in formats if not format.open]
        for format in opaque:
            self.open(format, Source([]), place)
        return place._replace(format=opaque[0].name) if opaque else place


# ==== read/postgres_parts =========================================================================
# Hand each part of a PostgreSQL cluster to its reader, and search what that cannot parse.

@functools.lru_cache(1)
def cluster_at(control: str, reader: Reader) -> PgCluster:
    """Its catalogs are read once for each reader."""
    return PgCluster(Path(control).parents[1])


def pg_part_of(group: Sequence[Entry]) -> re.Match[str] | None:
    part = re.fullmatch(PG_PART, group[0].name)
    return part if part and (part["log"] or group[-1].name == part["folder"] + PG_CONTROL) else None


def read_cluster_part(reader: Reader, group: Sequence[Entry], part: re.Match[str]) -> None:
    """Read one of `pg_parts`. Each database copies the catalogs, and a clear one is read only once."""
    import hashlib

    node, reading = int(part["node"] or FIRST_USER_OID), reader.reading
    if node >= FIRST_USER_OID or len(group) != 2 or group[0].size > IN_MEMORY:
        return parse_cluster_part(reader, group, part)
    contents = node, hashlib.sha256(file_bytes(group[0].path)).digest()
    if contents not in (clear := clear_catalogs(reader.matcher)):
        reader.reading = own = Reading()
        try:
            parse_cluster_part(reader, group, part)
        finally:
            reader.reading = reading
            reading.hits |= own.hits
            reading.gaps |= own.gaps
        clear.update(() if own.hits or own.gaps else [contents])


@functools.lru_cache(1)
def clear_catalogs(matcher: AnyMatcher) -> set[tuple[int, bytes]]:
    """The file numbers and hashes of those in which a matcher has found nothing."""
    return set()


def parse_cluster_part(reader: Reader, group: Sequence[Entry], part: re.Match[str]) -> None:
    """What cannot be parsed is searched as it is."""
    has_control = group[-1].name == part["folder"] + PG_CONTROL
    names = {entry.path: entry.name for entry in (group[:-1] if has_control else group)}
    with closing(ChunkIndex()) as chunks, spooled() as spool:
        pg, unparsed = ClusterReader(reader, part["folder"].rstrip("/"), names, chunks), set(names)
        with reader.guard(pg.folder, "PostgreSQL"):
            if reader.matcher.literal:
                raise Unreadable("--literal does not decode it", OPAQUE)
            cluster = cluster_at(group[-1].path, reader) if has_control else None
            if part["log"]:
                pg.read_log(cluster, spool)
            elif part["relation"] and cluster:
                pg.read_relation(cluster, int(part["database"] or 0), int(part["node"]), bool(part["fork"]))
            unparsed = pg.damaged if part["log"] or part["relation"] else unparsed
    pg.flush()
    for path in unparsed:
        with open_file(path) as file:
            search = reader.search_and_open if path in pg.damaged else reader.search_raw
            search(pieces_of(file, skip_holes=True), pg.place(path))
    for path in pg.damaged:
        reader.gap(pg.place(path), DAMAGED, "PostgreSQL: it is damaged or cut off")


# ==== read/files ==================================================================================
# Read a file, a share of one, or the names of many.

ARROW_STREAM = b"\xff{4}[^\xff]..\0\x10\0\0\0"


class Share(NamedTuple):
    """One of several equal parts of a file. What cannot be split is read with the first."""

    number: int = 0
    of: int = 1

    def bounds(self, size: int, overlap: int) -> tuple[int, float]:
        """The last share is open-ended: some file systems understate a size."""
        start, end = size * self.number // self.of, size * (self.number + 1) // self.of
        return max(0, start - overlap), end if self.number + 1 < self.of else math.inf


WHOLE = Share()


def read_group(reader: Reader, group: Sequence[Entry], share: Share = WHOLE) -> None:
    """Read a file with its SQLite logs, or one share of a large file."""
    reader.allowance = EXPANSION_FLOOR + EXPANSION_RATIO * sum(entry.used for entry in group)
    place = Place(group[0].name)
    try:
        with ExitStack() as stack, reader.guard(place, "not read"):
            if part := pg_part_of(group):
                return None if share.number else read_cluster_part(reader, group, part)
            files = [stack.enter_context(open_file(entry.path)) for entry in group]
            if read_at(files[0], 0, 16) == SQLITE_MAGIC and not reader.matcher.literal:
                if share.number == 0:
                    read_sqlite(reader, files, [Place(entry.name) for entry in group])
            else:
                for file, entry in zip(files, group):
                    (read_literally if reader.matcher.literal else read_share)(reader, file, entry, share)
    except LimitReached as error:
        reader.gap(place, PAST_LIMIT, str(error))
    while reader.kept:
        reader.kept.pop()[1].close()


def read_share(reader: Reader, file: IO[bytes], entry: Entry, share: Share) -> None:
    place, name, (head, tail) = Place(entry.name), entry.telling_name, ends_of(file, entry.size)
    start, end = share.bounds(entry.size, reader.matcher.overlap)
    pieces, formats = pieces_of(file, start, end, skip_holes=True), formats_of(head, tail, name)
    if any(format.open for format in formats):
        if share.number == 0:
            reader.read(file, place, name, entry.path)
    elif not formats and reader.hints.holds_stray_memory(entry.path):
        reader.search_raw(pieces, place)
    elif end < math.inf:
        reader.search_and_open(pieces, reader.mark_opaque(formats, place), more=pieces_of(file, int(end)))
    else:
        reader.read_plain(head, pieces, place, formats)


def read_literally(reader: Reader, file: IO[bytes], entry: Entry, share: Share) -> None:
    head, tail = ends_of(file, entry.size)
    formats = formats_of(head, tail, entry.telling_name)
    place = reader.mark_opaque(formats, Place(entry.name))
    first = next((format for format in formats if format.open), None)
    if first and first.open is check_signature:
        reader.open(first, Source([head]), place)
    elif (first and not first.name.startswith("SQLite")) or compiled(ARROW_STREAM).match(head):
        reader.gap(place, OPAQUE, "--literal does not open archives or compressed formats")
    start, end = share.bounds(entry.size, reader.matcher.overlap)
    if len(reader.matcher.texts) <= FEW_ANCHORS and (data := mapped(file, entry)):
        with data:
            for needle, text in reader.matcher.texts.items():
                if data.find(text.encode(), start, int(min(end, len(data)))) >= 0:
                    reader.hit(needle, place)
    else:
        reader.search_raw(pieces_of(file, start, end, skip_holes=True), place)


def mapped(file: IO[bytes], entry: Entry) -> mmap.mmap | None:
    """A file to search in place, which halves the time of a plain search.

    Not a sparse one; not on Windows, where a mapping blocks its writer; and not before
    Python 3.11, whose search of a mapping is slow.
    """
    if entry.used == entry.size and os.name == "posix" and sys.version_info >= (3, 11):
        with suppress(OSError, ValueError):  # an empty file, or a file system that cannot
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return None


def worth_reading(reader: Reader, groups: Sequence[list[Entry]]) -> Iterator[list[Entry]]:
    """Leaves out the small text files that show nothing when they are searched together."""
    texts = []
    for group in groups:
        if (text := small_text(reader, group)) is None:
            yield group
        else:
            texts.append((group, text))
    for batch in batches_of(texts):
        yield from (group for group, _ in reader.search_each(batch))


def small_text(reader: Reader, group: Sequence[Entry]) -> bytes | None:
    if len(group) == 1 and group[0].size < SMALL_FILE:
        with suppress(OSError), open_file(group[0].path) as file:  # it is reported when read singly
            text = file.read(SMALL_FILE)
            return text if reader.can_batch(text, group[0].telling_name) else None
    return None


def read_names(reader: Reader, names: Sequence[tuple[str, str]]) -> None:
    """(file, a name that it has or points to)."""
    spell = bytes if reader.matcher.literal else name_variants
    spelled = [(file, spell(name.encode("utf-8", "surrogateescape"))) for file, name in names]
    for file, seen in reader.search_each(spelled):
        for needle, place in seen.hits:
            reader.hit(needle, Place(file, FILE_NAME, spelling=place.spelling))
        reader.reading.gaps |= {spot._replace(file=file) for spot in seen.gaps}


# ==== stores/backend ==============================================================================
# What the self-check needs of a library.
#
# Backends run in child processes only, and import their library where they use it.

KEPT, DROPPED = "memories", "dropped"  # collection names
WAYS = {"id": "delete", "subject": "delete_subject", "drop": "drop", "overwrite": "overwrite"}
OUR_VACUUM = "our VACUUM, which the library never runs"
SEARCHES = 9  # records that are also asked for by similarity; all are asked for by id


class Record(SimpleNamespace):
    id: str
    subject: str
    text: str
    vector: list[float]
    collection: str  # matters only to `--delete drop`
    aged = False

    @property
    def metadata(self) -> dict[str, Any]:
        """In the aged scenario the marker is there too, alone and in a list."""
        return {"note": self.marker, "tags": [self.marker, "visit"]} if self.aged else {}

    @property
    def marker(self) -> str:
        return self.text.split()[1]


class LooseEnds(NamedTuple):
    """What an application has done so far besides filling its folder."""

    files: Sequence[str] = ()  # that it opened for writing elsewhere
    unsettled: str = ""  # why it may still write


class Missing(Exception):
    """An engine that a backend needs is not installed. The message says what to install."""


def switch(text: str) -> bool:
    return bool(("off", "on").index(text.lower()))


def number_in(kind: Callable[[str], float], low: float, high: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        if not low <= kind(text) <= high:
            raise ValueError(text)
        return kind(text)

    parse.__name__ = f"a number from {low} to {high}"
    return parse


def one_of(*words: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        return words[words.index(text.lower())]

    parse.__name__ = f"one of {', '.join(words)}"
    return parse


def release_numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall("[0-9]+", version)]


def ids_of(records: Sequence[Record]) -> list[str]:
    return [record.id for record in records]


def by_collection(records: Sequence[Record]) -> Iterable[tuple[str, list[Record]]]:
    names = dict.fromkeys(record.collection for record in records)
    return [(name, [record for record in records if record.collection == name]) for name in names]


def float32(vector: Sequence[float]) -> bytes:
    return struct.pack(f"<{len(vector)}f", *vector)


def sql_list(texts: Iterable[str]) -> str:
    """Ids, subjects and texts are our own, and have no quotes."""
    return "({})".format(", ".join(f"'{text}'" for text in texts))


def vacuum(folder: Path) -> None:
    import sqlite3

    for path in sorted(path for path in folder.rglob("*") if path.suffix in (".db", ".sqlite", ".sqlite3")):
        with closing(sqlite3.connect(path)) as db:
            db.execute("VACUUM")


class Backend:
    """One store. Each way to delete is a method named in WAYS; a store may lack all but `delete`."""

    name: ClassVar[str]
    package: ClassVar[str] = ""  # what pip installs
    module: ClassVar[str] = "sqlite3"
    oldest: ClassVar[str] = "0"  # the first version of the package that this class can drive
    filler: ClassVar[int] = 200
    needs_readers: ClassVar[bool] = False  # whether its files are read with optional libraries too
    slow: ClassVar[bool] = False  # to import or to fill, so it is started first
    settings: ClassVar[dict[str, Callable[[str], Any]]] = {}  # what --set reaches
    compaction = OUR_VACUUM
    has_vectors: bool | None = True  # None: unknown
    dimensions = 32

    def __init__(self, directory: Path, options: dict[str, Any]) -> None:
        self.directory, self.options = directory, options
        self.ids: dict[str, str] = {}  # our id -> the library's, where it makes its own
        self.notes: list[str] = []
        self.open()

    @classmethod
    def load(cls) -> None:
        if cls.is_too_old():
            raise StepFailed(f"too old: needs version {cls.oldest} or later")
        gc.disable()  # these imports make a million objects that stay, and it would visit them all
        importlib.import_module(cls.module)
        gc.freeze()
        gc.enable()

    @classmethod
    def is_too_old(cls) -> bool:
        return bool(cls.package) and release_numbers(cls.version() or cls.oldest) < release_numbers(
            cls.oldest
        )

    @classmethod
    def version(cls) -> str | None:
        from importlib import metadata

        with suppress(metadata.PackageNotFoundError):
            return metadata.version(cls.package)
        return None

    @classmethod
    def ways(cls) -> list[str]:
        return [way for way, method in WAYS.items() if hasattr(cls, method)]

    @classmethod
    def install_hint(cls) -> str:
        return f"pip install {cls.package}"

    @classmethod
    def scratch_parent(cls) -> str | None:
        return None

    def open(self) -> None:
        """Create the store, or open the one that is there."""
        raise NotImplementedError

    def write(self, records: Sequence[Record]) -> dict[str, list[float]] | None:
        """A store that embeds for itself returns {id: the stored vector}."""
        raise NotImplementedError

    def delete(self, records: Sequence[Record]) -> None:
        raise NotImplementedError

    def mature(self) -> None:
        """In the aged scenario, after the write: build the indexes and entities that the library offers."""

    def ask(self, records: Sequence[Record]) -> dict[str, Any]:
        """What each surface of the API returns. The texts in it are what counts."""
        raise NotImplementedError

    def keys(self, records: Sequence[Record]) -> dict[str, str]:
        """For a store that erases by destroying a key: each record's key, as it is on disk."""
        return {}

    def compact(self) -> Any:
        """Returning False says that compaction did not run."""
        if self.compaction:
            vacuum(self.directory)

    def loose_ends(self) -> LooseEnds:
        return LooseEnds()

    def purge(self) -> str:
        """For a server, which `clean` cannot copy: run its remedy, and return the statements as run."""
        raise NotImplementedError

    def close(self) -> None:
        pass


@functools.cache
def event_loop() -> Any:
    import asyncio

    return asyncio.new_event_loop()


def finished(result: Any) -> Any:
    """The result of a call, awaited if need be: an async method that is not awaited never runs."""
    return event_loop().run_until_complete(result) if hasattr(result, "__await__") else result


def is_installed(backend: type[Backend]) -> bool:
    """Without importing it. A data folder of the same name is not an installation."""
    from importlib.machinery import PathFinder
    from importlib.util import find_spec

    top, *inner = backend.module.split(".")
    spec = find_spec(top)
    for name in inner:  # find_spec would import the parents
        folders = [os.path.join(p, name) for p in (spec and spec.submodule_search_locations) or ()]
        spec = PathFinder.find_spec(name, list(map(os.path.dirname, folders))) if folders else None
    return bool(spec and spec.origin)


# ==== stores/base =================================================================================
# What one module knows of one kind of store: how to recognise, explain, count and clean it.

SIDE_FILE = r"(?:-wal|-shm|-journal|\.wal|\.shadow)$"  # what a store in one file keeps beside it


class Remedy(NamedTuple):
    """What removes the residue of a cause."""

    advice: str = ""  # what the user has to do, or to know besides
    by_clean: bool = False
    needs_user: bool = False  # `clean` removes it only for the ids given as --user

    def __str__(self) -> str:
        command = "clean --user ID" if self.needs_user else "clean" if self.by_clean else ""
        return "; ".join(filter(None, [command and f"`{command}` removes it", self.advice]))


BY_CLEAN = Remedy(by_clean=True)


class Cause(NamedTuple):
    """Why deleted data stays at a place. It fits a place in its own store that matches all its fields."""

    id: str  # public, and kept for good
    why: str
    fix: Remedy
    upstream: str = ""
    table: str = ""
    region: str = ""
    role: str = ""
    file: str = ""  # a regular expression for the end of the file's name
    also_live: bool = False  # a record that was never deleted is found there too
    by_chance: bool = False  # it varies from run to run, so baselines and --until-gone leave it out
    place_varies: bool = False  # from run to run, so baselines compare only the store

    def fits(self, place: Place) -> bool:
        region = LEFTOVER if place.region == FREED_INDEX else place.region
        fields = ((self.table, place.table), (self.region, region), (self.role, place.role))
        named = re.search(f"(?:{self.file})$", place.file)
        return bool(named) and region != FILE_NAME and all(wanted in ("", had) for wanted, had in fields)


class Count(NamedTuple):
    """One thing that the census looked at. Without a cause it is only a note."""

    file: str  # relative to the store's root, until the census gives it the name that reports show
    what: str
    number: int
    cause: str | None = None
    kind: str = "text"
    table: str | None = None
    with_vectors: bool = False  # records that are counted as text, and may have vectors too
    nameless: bool = False  # texts that are about a person without naming them, such as "Has asthma"
    store: str = ""  # the census fills in these two
    root: str = ""
    # In the census of owners. These are as in a Finding.
    records: tuple[str, ...] = ()
    record_kind: str = ""
    removal: str = ""
    obstacle: str = ""


class CannotClean(Exception):
    """No safe remedy exists for this store here. The message says why, and never holds a value."""

    def __init__(self, reason: str, install: str = "") -> None:
        super().__init__(reason)
        self.install = install  # what pip has to install, if that is all that is missing


def check_library(backend: type[Backend]) -> None:
    if not is_installed(backend):
        command = backend.install_hint()
        raise CannotClean(f"its library is missing: {command}", command.removeprefix("pip install "))
    if backend.is_too_old():
        raise CannotClean(f"its library is too old: needs {backend.package} {backend.oldest} or later")


class UserId(NamedTuple):
    """A user, document or session whose leftovers are to go."""

    id: str
    place: str = "."  # it holds for the stores at or under this path
    names_store: bool = False  # given as PATH:ID, which vouches for a delete that the files do not show


class Cleaning(NamedTuple):
    """What a remedy is handed."""

    work: Path  # an empty private folder on the same file system, which all its steps share
    users: Sequence[UserId] = ()
    top: Path = Path()  # the whole copy, in which a remedy may read other stores

    def users_of(self, store: Path) -> list[UserId]:
        return [user for user in self.users if store.is_relative_to(self.top / user.place)]


class Store:
    """A kind of store. An instance is one such store on disk.

    Only `survivors` and the `steps` may open it with its library. They run in children, on a copy.
    """

    name: ClassVar[str]

    # Recognition. A kind with `tables` is a SQLite database, and SQLite's own causes apply to it too.
    tables: ClassVar[dict[str, str]] = {}  # table -> some of its columns; it has to have them all
    landmarks: ClassVar[tuple[str, ...]] = ()  # for a folder: globs of files, any of which marks its root
    head: ClassVar[bytes] = b""  # for a single file: a regular expression for its first bytes
    format: ClassVar[str] = ""  # a row of the table of formats that no other store writes

    causes: ClassVar[tuple[Cause, ...]] = ()  # the first that fits a place wins
    shows_live: ClassVar[bool] = True  # whether the reader can tell a live record in it from residue
    if_live: ClassVar[Remedy | None] = None  # for a finding without a cause, which may be live
    backends: ClassVar[tuple[type[Backend], ...]] = ()

    # For the environment of a child.
    offline: ClassVar[dict[str, str]] = {}  # what turns telemetry and downloads off
    homes: ClassVar[tuple[str, ...]] = ()  # variables that are pointed at the scratch home
    inherited: ClassVar[tuple[str, ...]] = ()  # variables of the user's that are passed on

    cost: ClassVar[str] = ""  # what its remedy does not keep
    leaks_memory: ClassVar[bool] = False  # its library writes stray memory to disk, so steps share no process

    def __init__(self, root: Path) -> None:
        self.root = root  # its folder if it has landmarks, else its file

    @classmethod
    def is_at(cls, folder: Path) -> bool:
        return any(any(folder.glob(landmark)) for landmark in cls.landmarks)

    @classmethod
    def is_file(cls, path: Path) -> bool:
        """A further test of a file that starts with its `head`."""
        return True

    @staticmethod
    def holds_stray_memory(path: str) -> bool:
        return False

    @staticmethod
    def advice(cause: Cause, finding: Finding) -> Remedy:
        """What to do about a finding in a user's store."""
        return cause.fix

    @staticmethod
    def statements(findings: Sequence[Finding]) -> str:
        """For a server: what its operator has to run, given all that was found in it."""
        return ""

    def role_of(self, path: Path, kind: str) -> str:
        """What one of its files is to the store, given the kind of residue found in it."""
        return ""

    def census(self) -> Iterator[Count]:
        """The deleted records that it still holds, read from the bytes alone."""
        return iter(())

    def dead_in(self, db: Database, table: str) -> set[int]:
        """In a table of its database, the rowids of the live rows that only a deleted record had."""
        return set()

    def owns(self, path: Path) -> bool:
        """Whether its remedy may change this file, by the path alone. No other file may come or go."""
        if self.landmarks:
            return path.is_relative_to(self.root)
        return str(self.root) in (str(path), re.sub(SIDE_FILE, "", str(path)))

    def residue(self, db: sqlite3.Connection, job: Cleaning) -> dict[str, str]:
        """In a SQLite database of its own: table -> the SQL condition of the rows that are residue.

        SQLite's remedy deletes them table by table, so a condition may not read an earlier table.
        """
        return {}

    def user_ids(self) -> Iterable[str]:
        """The ids in it that --user can name. Only reads."""
        return ()

    def check_cleanable(self) -> None:
        """Raise CannotClean for what shows without opening it, such as a missing library. Only reads."""

    def is_spotless(self) -> bool:
        """Whether it shows that it never deleted anything. Then it is spared the cost of its remedy."""
        return False

    def check_whole(self) -> None:
        """Raise CannotClean if the copy is damaged. A remedy would drop what could still be recovered."""

    def survivors(self, job: Cleaning) -> Iterator[tuple[str, Any]]:
        """(part, item) for all that it would answer, in any order. Items are compared by `repr`."""
        return iter(())

    def kept_note(self, job: Cleaning) -> str:
        """After the remedy: what stays because the files do not show that it was deleted."""
        return ""

    def clean(self, job: Cleaning) -> Iterable[str] | None:
        """Remove the residue in place. May return notes on what was not kept, or is left to the user."""
        raise CannotClean("no remedy is known for it")

    def steps(self) -> Sequence[Callable[[Cleaning], Iterable[str] | None]]:
        """The remedy. Each step runs in a child, and SQLite's remedy follows on its databases."""
        is_only_a_database = self.tables and not self.landmarks and type(self).clean is Store.clean
        return [] if is_only_a_database else [self.clean]


def read_json(path: Path) -> Any:
    return parse_json(file_bytes(path))


def digests(survivors: Iterable[tuple[str, Any]]) -> dict[str, int]:
    """For each part, the sum of its items' hashes. That takes no memory, and no order."""
    import hashlib

    sums = Counter[str]()
    for part, item in survivors:
        sums[part] += int.from_bytes(hashlib.sha256(repr(item).encode()).digest(), "big")
    return dict(sums)


def require_same(before: dict[str, int], rebuilt: Iterable[tuple[str, Any]]) -> None:
    """For a library that cannot write back all that it can hold. Its store is then left as it is."""
    if parts := sorted({part for part, _ in before.items() ^ digests(rebuilt).items()}):
        raise CannotClean(f"its library cannot write it again without changing its {', '.join(parts)}")


# ==== stores/sqlite/remedy ========================================================================
# Rewrite a SQLite database without what was deleted from it, and list what has to survive that.

# The first SQLite whose VACUUM INTO keeps rowids. A plain VACUUM may renumber them.
OLDEST_SQLITE = (3, 31)
SETTINGS_KEPT = ("page_size", "auto_vacuum", "encoding", "journal_mode", "user_version", "application_id")
SAMPLE_TABLES = ("sqlite_stat2", "sqlite_stat3", "sqlite_stat4")  # ANALYZE copies index keys there
FTS_SHADOWS = {5: "data idx", 4: "segments segdir stat"}  # the tables that hold the index itself
FTS_OPTION = r"""[(,]\s*{}\s*=\s*('(?:''|[^'])*'|"(?:""|[^"])*"|\[[^\]]*\]|`[^`]*`|[^\s,)]*)"""
MODULE_USED = re.compile(r"CREATE\s+VIRTUAL\s+TABLE\s.*?\bUSING\s+\W?(\w+)", re.I | re.S)
MODULES_KNOWN = re.compile(r"|fts[345]\w*|vec0|dbstat")


def first_column(db: sqlite3.Connection, query: str, *values: Any) -> list[Any]:
    return [row[0] for row in db.execute(query, values)]


def sqlite_uri(path: Path) -> str:
    """A name need not be text, and its URI is. SQLite takes a Windows share only as a part of the path."""
    return re.sub("^file://(?!/)", "file:////", path.as_uri())


@contextmanager
def connect(path: Path, options: str = "") -> Iterator[sqlite3.Connection]:
    """Open a copy. SQLite then rolls a hot journal back, and takes the -wal in.

    A schema may name the application's own functions and collations. Stand-ins let SQLite read
    it, and stop the remedy if they are ever called.
    """
    import sqlite3

    called = []

    def stand_in(name: str, *_: Any) -> int:
        called.append(name)
        return 0

    with closing(sqlite3.connect(sqlite_uri(path) + options, uri=True, isolation_level=None)) as db:
        db.text_factory = lambda raw: raw.decode("utf-8", "surrogateescape")
        schema = " ".join(first_column(db, "SELECT sql FROM sqlite_master WHERE sql NOT NULL")).lower()
        collations = set(re.findall(r"\bcollate\s+\W?(\w+)", schema)) - {"binary", "nocase", "rtrim"}
        for name in collations:
            db.create_collation(name, functools.partial(stand_in, name))
        functions = set(re.findall(r"\b(\w{1,99})\W?\s*\(", schema))
        for name in functions.difference(first_column(db, "PRAGMA function_list")):
            db.create_function(name, -1, functools.partial(stand_in, name), deterministic=True)
        try:
            yield db
        finally:
            if called:
                raise CannotClean(f"it needs the application's own function or collation {called[0]}")


def sql_texts(texts: Iterable[str]) -> list[str]:
    """As literals, whatever they hold."""
    return ["'{}'".format(text.replace("'", "''")) for text in texts]


def tables_of(db: sqlite3.Connection) -> dict[str, str]:
    return dict(db.execute("SELECT name, sql FROM sqlite_master WHERE type = 'table'"))


def module_of(sql: str) -> str:
    """Of a virtual table; empty for any other."""
    return used[1].lower() if (used := MODULE_USED.match(sql)) else ""


def not_residue(residue: dict[str, str], table: str) -> str:
    return f"({residue.get(table, '0')}) IS NOT TRUE"


class FullText:
    """One FTS3, FTS4 or FTS5 table."""

    def __init__(self, db: sqlite3.Connection, name: str, sql: str, version: int) -> None:
        self.db, self.name, self.sql, self.version = db, name, sql, max(version, 4)
        self.content = self.option("content", name)  # its own name, another table's, or empty for none
        suffixes = FTS_SHADOWS[self.version] + " docsize content" * bool(self.content)
        self.shadows = {f"{name}_{suffix}" for suffix in suffixes.split()} - {self.content}

    def option(self, name: str, default: str) -> str:
        found = re.search(FTS_OPTION.format(name), self.sql, re.I)
        if found and found[1].startswith(tuple("'\"[`")):
            return found[1][1:-1].replace(found[1][0] * 2, found[1][0])
        return found[1] if found else default

    def going(self, residue: dict[str, str]) -> str:
        """The ids of the rows that the remedy deletes, in SQL. No other entry may leave the index."""
        if self.content not in residue:
            return "()"
        table, id = sql_name(self.content), sql_name(self.option("content_rowid", "rowid"))
        return f"(SELECT {table}.{id} FROM {table} WHERE {residue[self.content]})"

    def terms(self, residue: dict[str, str]) -> Iterator[Any]:
        """What a search can find: each term, with its rows or a checksum of them and its positions."""
        module = "fts5vocab(main, {}, instance)" if self.version == 5 else "fts4aux(main, {})"
        self.db.execute(f"CREATE VIRTUAL TABLE temp.terms USING {module.format(sql_name(self.name))}")
        yield from (self.fts5_terms if self.version == 5 else self.fts4_terms)(self.going(residue))
        self.db.execute("DROP TABLE temp.terms")

    def fts5_terms(self, going: str) -> Iterable[Any]:
        names = first_column(self.db, "SELECT name FROM pragma_table_info(?)", self.name)
        column = "ifnull(instr(:columns, '|' || col || '|'), 1)" if len(names) > 1 else "1"
        position = f"(doc % 1000003 + 1) * (ifnull(offset, 0) + 7) * {column} % 1000033"
        query = f"""SELECT term, count(*), sum({position})
            FROM temp.terms WHERE doc NOT IN {going} GROUP BY term"""
        return self.db.execute(query, {"columns": f"|{'|'.join(names)}|"})

    def fts4_terms(self, going: str) -> Iterator[Any]:
        """Its list of terms has only counts, so each is searched for, in the index of each language."""
        table, column = sql_name(self.name), self.option("languageid", "")
        indexes = 1 + len(re.findall(r"\d+", self.option("prefix", "")))
        levels = f"SELECT DISTINCT level / 1024 / {indexes} FROM {sql_name(f'{self.name}_segdir')}"
        terms = "SELECT term, documents, occurrences FROM temp.terms WHERE languageid = ? AND col = '*'"
        for language in first_column(self.db, levels):
            search = f"SELECT docid IN {going}, docid, matchinfo({table}, 'y') FROM {table}"
            search += f" WHERE {table} MATCH ?" + (f" AND {sql_name(column)} = {language}" if column else "")
            number = language * indexes  # fts4aux takes each prefix index for another language
            for term, *counts in self.db.execute(terms, [number]):
                hits = self.db.execute(search, ['"{}"'.format(term.replace('"', " "))]).fetchall()
                # A stem may be stemmed again, and then only its counts are known.
                yield from ((language, term, hit) for goes, *hit in hits or [(False, counts)] if not goes)

    def digest(self, residue: dict[str, str]) -> dict[str, int]:
        return digests(("", term) for term in self.terms(residue))

    def command(self, word: str) -> None:
        self.db.execute(f"INSERT INTO {sql_name(self.name)}({sql_name(self.name)}) VALUES (?)", [word])

    def rebuild(self) -> None:
        """Of another table's rows, those that were left out of the index stay out."""
        sizes = f"{self.name}_docsize"  # it lists the rows in the index
        if self.content == self.name or sizes not in tables_of(self.db):
            return self.command("rebuild")
        self.db.execute(f"CREATE TABLE temp.listed AS SELECT rowid FROM {sql_name(sizes)}")
        self.command("rebuild")
        self.db.execute(f"DELETE FROM {sql_name(self.name)} WHERE rowid NOT IN temp.listed")
        self.db.execute("DROP TABLE temp.listed")

    def rebuilt(self, before: dict[str, int]) -> bool:
        """Build the index anew from its rows, unless a search would then find something else."""
        import sqlite3

        self.db.execute("BEGIN")
        try:
            self.rebuild()
            is_same = self.digest({}) == before
        except sqlite3.OperationalError as error:
            if "tokenizer" not in str(error):  # one that only the application has
                raise
            is_same = False
        self.db.execute("COMMIT" if is_same else "ROLLBACK")
        return is_same

    def keeps_deleted_terms(self) -> bool:
        """In FTS5. A merge drops them only if it reaches the oldest level, which 'optimize' can miss."""
        leaves = f"""SELECT block FROM {sql_name(f"{self.name}_data")}
            WHERE id >> 37 BETWEEN 1 AND 65535 AND id % (1 << 37) < 1 << 31"""
        stored = (term for (leaf,) in self.db.execute(leaves) for term, _, _ in leaf_entries(leaf) if term)
        return sum(term[0] == MAIN_INDEX for term in stored) > sum(1 for _ in self.terms({}))

    def purge(self, before: dict[str, int]) -> None:
        """`before` is the digest of what it has to find."""
        if self.content and self.rebuilt(before):
            return
        if self.content in ("", self.name):
            self.command("optimize")
            if self.version < 5 or not self.keeps_deleted_terms():
                return
        raise CannotClean(
            f"the full-text index {self.name} may hold deleted words, and cannot be built here to find what "
            "it finds now; have its application build it again. If it should find only what its table holds, "
            f"run INSERT INTO {self.name}({self.name}) VALUES ('rebuild')"
        )


def full_text_indexes(db: sqlite3.Connection) -> list[FullText]:
    modules = ((name, sql, module_of(sql)) for name, sql in tables_of(db).items())
    return [FullText(db, name, sql, int(m[3])) for name, sql, m in modules if m in ("fts3", "fts4", "fts5")]


def only_slots(slots: bytes, count: int, kept: bytes) -> bytes:
    """Zero each of `count` slots whose bit in `kept` is not set."""
    size, bits = len(slots) // count, int.from_bytes(kept, "little")
    return b"".join(slots[n * size : (n + 1) * size] if bits >> n & 1 else bytes(size) for n in range(count))


class VectorTable:
    """One vec0 table of sqlite-vec, read without the extension. An old version only marks a slot as free."""

    def __init__(self, db: sqlite3.Connection, name: str) -> None:
        self.db, self.name, self.list = db, name, sql_name(f"{name}_chunks")
        vectors = (t for t in tables_of(db) if re.fullmatch(rf"{re.escape(name)}_vector_chunks\d+", t))
        self.chunks = {f"{name}_chunks": "rowids", **dict.fromkeys(vectors, "vectors")}  # its last column

    def live_slots(self) -> Iterator[tuple[Any, ...]]:
        """By the table of its rows, and not by the marks that `purge` goes by."""
        import hashlib

        used = Counter[int]()
        rows = sql_name(f"{self.name}_rowids")
        for chunk, slot in self.db.execute(f"SELECT chunk_id, chunk_offset FROM {rows}"):
            used[chunk] |= 1 << slot
        for table in map(sql_name, self.chunks):
            query = (
                f"SELECT c.chunk_id, c.size, t.* FROM {table} t JOIN {self.list} c ON c.chunk_id = t._rowid_"
            )
            for chunk, count, *others, slots in self.db.execute(query):
                live = only_slots(slots, count, used[chunk].to_bytes(count, "little"))
                yield table, others, hashlib.sha256(live).digest()

    def purge(self) -> None:
        self.db.create_function("only_slots", 3, only_slots)
        for table, column in ((sql_name(table), column) for table, column in self.chunks.items()):
            live = f"SELECT only_slots({table}.{column}, size, validity) FROM {self.list} c"
            self.db.execute(f"UPDATE {table} SET {column} = ({live} WHERE c.chunk_id = {table}._rowid_)")


def stored_rows(db: sqlite3.Connection, table: str, condition: str) -> Iterator[bytes]:
    """A hash of each row, with its rowid. A column that is computed when read is left out."""
    import hashlib
    import sqlite3

    name = sql_name(table)
    stored = first_column(db, "SELECT name FROM pragma_table_xinfo(?) WHERE hidden IN (0, 3)", table)
    columns = list(map(sql_name, stored))
    for rowid in () if table.startswith("sqlite_") else ("rowid", "_rowid_", "oid"):
        with suppress(sqlite3.OperationalError):  # WITHOUT ROWID
            db.execute(f"SELECT {rowid} FROM {name} LIMIT 0")
            columns.append(rowid)  # under each of its names, as a column may have taken one
    for row in db.execute(f"SELECT {', '.join(columns)} FROM {name} NOT INDEXED WHERE {condition}"):
        yield hashlib.sha256(marshal.dumps(row, 2)).digest()  # version 2 writes equal values alike


def database_survivors(db: sqlite3.Connection, residue: dict[str, str]) -> Iterator[tuple[str, Any]]:
    """The settings, the schema, and all rows and index terms but those of `residue`."""
    yield from (("settings", (name, first_column(db, f"PRAGMA {name}"))) for name in SETTINGS_KEPT)
    schema = "SELECT type, name, tbl_name, sql FROM sqlite_master WHERE name NOT GLOB 'sqlite_*'"
    yield from (("schema", row) for row in db.execute(schema))
    indexes = full_text_indexes(db)
    stored = {name for name, sql in tables_of(db).items() if not module_of(sql)}
    for index in indexes:
        yield from ((f"full-text index {index.name}", term) for term in index.terms(residue))
        stored = stored - index.shadows | ({index.name} if index.content == index.name else set())
    for name in (name for name, sql in tables_of(db).items() if module_of(sql) == "vec0"):
        vectors = VectorTable(db, name)
        yield from ((f"vectors of {name}", chunk) for chunk in vectors.live_slots())
        stored -= set(vectors.chunks)
    versions = {f"{index.name}_config": "k = 'version'" for index in indexes if index.version == 5}
    for table in stored.difference(SAMPLE_TABLES):
        rows = stored_rows(db, table, not_residue({**residue, **versions}, table))
        yield from ((f"table {table}", row) for row in rows)


def delete_residue(db: sqlite3.Connection, residue: dict[str, str]) -> Iterator[str]:
    """Triggers are off meanwhile: one could copy the rows to another table, or delete live ones."""
    triggers = db.execute("SELECT name, sql FROM sqlite_master WHERE type = 'trigger'").fetchall()
    db.execute("BEGIN")
    for name, _ in triggers:
        db.execute(f"DROP TRIGGER {sql_name(name)}")
    for table, condition in residue.items():
        if count := db.execute(f"DELETE FROM {sql_name(table)} WHERE {condition}").rowcount:
            yield f"rows removed from table {table}: {count:,}"
    for _, sql in triggers:
        db.execute(sql)
    db.execute("COMMIT")


def rewrite_database(db: sqlite3.Connection, residue: dict[str, str], new: Path) -> Iterator[str]:
    """Write all that is live, and is not `residue`, to the file `new`."""
    indexes = {index.name: index.digest(residue) for index in full_text_indexes(db) if index.content}
    if residue:
        yield from delete_residue(db, residue)
    for index in full_text_indexes(db):
        index.purge(indexes.get(index.name, {}))
    for table, sql in tables_of(db).items():
        if module_of(sql) == "vec0":
            VectorTable(db, table).purge()
        if table in SAMPLE_TABLES and db.execute(f"DELETE FROM {table}").rowcount:
            yield f"the query planner's samples in {table} are not kept; ANALYZE takes new ones"
        if not MODULES_KNOWN.fullmatch(module := module_of(sql)):
            yield f"table {table} is kept as its module {module} stored it, which may include deleted data"
    vacuum_into(db, new)


def vacuum_into(db: sqlite3.Connection, new: Path) -> None:
    db.execute("VACUUM INTO ?", [sqlite_uri(new)])
    if first_column(db, "PRAGMA journal_mode") == ["wal"]:  # the one setting that VACUUM INTO drops
        with connect(new) as copy:
            copy.execute("PRAGMA journal_mode = WAL")


# ==== stores/sqlite/rows ==========================================================================
# A SQLite store whose library leaves live rows behind for records that it has deleted.

WINDOW = 32  # bytes of a vector, which no other vector has
MOST_COMPARED = 2000  # of the vectors in freed space; any more count as deleted


def text_rows(db: Database, table: str, columns: str) -> Iterator[list[Any]]:
    """The rowid and some columns that hold text."""
    for row in select(db, table, "rowid", *columns.split()):
        yield [v.decode(db.codec, "surrogateescape") if isinstance(v, bytes) else v for v in row]


def freed_vectors(db: Database, table: str, column: str, floats: bytes) -> int:
    """Runs of floats in freed space that no live row has. SQLite also leaves copies of rows that it moves."""
    regions = itertools.chain(*(db.table_regions(t.root) for t in db.tables if t.root), db.unused_regions())
    freed = (piece for _, live, pieces in regions for piece in pieces if not live)
    # A run's ends may be overwritten. Of the rest, one window lines up with a live copy's.
    runs = {run[0][16 : 16 + 2 * WINDOW] for piece in freed for run in compiled(floats).finditer(piece)}
    compared = itertools.islice(runs, MOST_COMPARED)
    windows, live = {run: {run[at : at + WINDOW] for at in range(WINDOW)} for run in compared}, set[bytes]()
    wanted = set().union(*windows.values())
    for (row,) in select(db, table, column) if runs else ():
        live |= wanted.intersection(row[at : at + WINDOW] for at in range(0, len(row or b""), WINDOW))
    return sum(live.isdisjoint(windows.get(run, ())) for run in runs)


class RowStore(Store):
    """One rule, `dead_rows`, says what the census counts, what `clean` removes and what gets a cause."""

    counted: ClassVar[Count]  # what those rows are, and their table
    vectors: ClassVar[tuple[str, bytes] | None] = None  # their column, and a pattern for 96 bytes or more

    def dead_rows(self, db: Database) -> set[int]:
        """The rowids of what is left of deleted records. One in doubt stays out of `rows_to_remove`."""
        raise NotImplementedError

    def dead_in(self, db: Database, table: str) -> set[int]:
        return self.dead_rows(db) if table == self.counted.table else set()

    def rows_to_remove(self, db: Database, job: Cleaning) -> dict[str, set[int]]:
        return {str(self.counted.table): self.dead_rows(db)}

    def answers(self, job: Cleaning) -> dict[str, str]:
        """Table -> the SQL condition of rows that have to stay. It must not rest on `dead_rows`."""
        return {}

    def survivors(self, job: Cleaning) -> Iterator[tuple[str, Any]]:
        with connect(self.root) as db:
            for table, condition in self.answers(job).items():
                rows = stored_rows(db, table, condition) if table in tables_of(db) else ()
                yield from ((f"live rows of {table}", row) for row in rows)

    def census(self) -> Iterator[Count]:
        with open_database(self.root) as db:
            yield self.counted._replace(number=len(self.dead_rows(db)))
            if self.vectors:
                number = freed_vectors(db, str(self.counted.table), *self.vectors)
                yield Count("", "pieces of vectors in freed space", number, "sqlite.free-space", "vector")

    def residue(self, db: Any, job: Cleaning) -> dict[str, str]:
        db.execute("PRAGMA schema_version")  # rolls a hot journal back, before the bytes are read
        with open_database(self.root) as parsed:
            rows = self.rows_to_remove(parsed, job)
        return {table: f"rowid IN ({', '.join(map(str, ids))})" for table, ids in rows.items() if ids}


# ==== stores/agents ===============================================================================
# The SQLite sessions of the OpenAI Agents SDK.

class OpenAIAgents(Backend):
    """Each record is a session of its own. One is never closed, as in a running application."""

    name, package, module = "openai-agents", "openai-agents", "agents.memory"
    has_vectors = False

    def open(self) -> None:
        from agents import SQLiteSession

        self.session = functools.partial(SQLiteSession, db_path=self.directory / "sessions.db")
        self.running = self.session("running")
        finished(self.running.get_items())
        self.notes.append("judged while another session is open; closing the last one removes the -wal")

    def call(self, record: Record, method: str, *arguments: Any) -> Any:
        with closing(self.session(record.id)) as session:
            return finished(getattr(session, method)(*arguments))

    def write(self, records: Sequence[Record]) -> None:
        for record in records:
            self.call(record, "add_items", [{"role": "user", "content": record.text, **record.metadata}])

    def delete(self, records: Sequence[Record]) -> None:
        for record in records:
            self.call(record, "clear_session")

    def ask(self, records: Sequence[Record]) -> dict[str, Any]:
        return {"query": [self.call(record, "get_items") for record in records]}


class AgentSessions(RowStore):
    name, backends, offline = "openai-agents", (OpenAIAgents,), {"OPENAI_AGENTS_DISABLE_TRACING": "1"}
    tables = {"agent_messages": "id session_id message_data", "agent_sessions": "session_id"}
    counted = Count("", "messages that no branch lists", 0, "openai-agents.branch", table="agent_messages")
    cost = "keeps every row but the messages of deleted branches, in the sessions that --user names"
    causes = (
        Cause(
            "openai-agents.branch",
            "no branch lists it: an older delete_branch() left it, or a plain SQLiteSession wrote it",
            Remedy("give the id of each session that no plain SQLiteSession uses", True, needs_user=True),
            "openai/openai-agents-python#3346",
            table="agent_messages",
            role=DEAD_RECORD,
        ),
    )

    def dead_rows(self, db: Database) -> set[int]:
        """Messages from before a session's first listed one are a plain session's, and so are live."""
        listed = {id for (id,) in select(db, "message_structure", "message_id")}
        branched, unlisted = set(), set()
        for rowid, session in select(db, "agent_messages", "rowid", "session_id"):
            if rowid in listed:
                branched.add(session)
            elif session in branched:
                unlisted.add(rowid)
        return unlisted

    def user_ids(self) -> Iterator[str]:
        with open_database(self.root) as db:
            yield from (id for _, id in text_rows(db, "agent_messages", "session_id"))

    def once_listed(self, db: Database) -> set[int]:
        """The unlisted messages whose entries a delete took. A plain session's messages never had one.

        Messages and entries are numbered in step, and no number is used twice. So between two listed
        messages, at least as many numbers of entries have to be missing as there are messages.
        """
        entries = sorted(map(tuple, select(db, "message_structure", "rowid", "message_id")))
        last = {name: number for _, name, number in text_rows(db, "sqlite_sequence", "name seq")}
        end = (last.get("message_structure", 0) + 1, last.get("agent_messages", 0) + 1)
        found, newest, missing = set[int](), 0, 0
        for (before, _), (entry, message) in zip([(0, 0), *entries], [*entries, end]):
            missing += entry - before - 1
            if message > newest:  # and not a branch's copy of an older entry
                if missing >= message - newest - 1:
                    found.update(range(newest + 1, message))
                newest, missing = message, 0
        return found & self.dead_rows(db)

    def named_rows(self, db: Database, job: Cleaning) -> set[int]:
        sessions = {user.id for user in job.users_of(self.root)}
        return {rowid for rowid, id in text_rows(db, "agent_messages", "session_id") if id in sessions}

    def rows_to_remove(self, db: Database, job: Cleaning) -> dict[str, set[int]]:
        return {"agent_messages": self.once_listed(db) & self.named_rows(db, job)}

    def answers(self, job: Cleaning) -> dict[str, str]:
        with open_database(self.root) as db:
            listed = "SELECT message_id FROM message_structure" if db.table("message_structure") else "id"
        sessions = ", ".join(sql_texts(user.id for user in job.users_of(self.root)))
        return {"agent_messages": f"id IN ({listed}) OR session_id NOT IN ({sessions})"}

    def kept_note(self, job: Cleaning) -> str:
        with open_database(self.root) as db:
            number = len(self.dead_rows(db) & self.named_rows(db, job))
        return f"messages kept, as a plain SQLiteSession may have written them: {number:,}" if number else ""


# ==== stores/app/watch ============================================================================
# Watch an application for files that it writes elsewhere, and for threads that may still write.

WRITING = os.O_WRONLY | os.O_RDWR
PATIENCE = 2  # seconds that threads get, unless Store.settle says otherwise
WAITING_MODULES = ("threading", "selectors", "concurrent.futures.thread")


class FileWatch:
    """Python's audit events show each file that it opens or renames, and each SQLite database."""

    def __init__(self) -> None:
        self.paths: set[str] = set()
        sys.addaudithook(self.hear)

    def hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if (event == "open" and arguments[2] & WRITING) or event == "sqlite3.connect":
            path = arguments[0]
        elif event == "os.rename":
            path = arguments[1]
        else:
            return
        if isinstance(path, (str, bytes, os.PathLike)):  # not a descriptor
            plain = re.sub(r"^file:([^?]*).*", r"\1", os.fsdecode(path))
            self.paths.add(os.path.abspath(plain))

    def outside(self, folder: Path) -> list[str]:
        paths = set(map(os.path.realpath, list(self.paths)))
        return sorted(path for path in paths if folder not in Path(path).parents and os.path.isfile(path))


class ThreadWatch:
    """A thread that waits with no time limit is idle. Any other may be about to write."""

    def __init__(self) -> None:
        self.ours = set(threading.enumerate())
        self.before_delete: set[threading.Thread] | None = None

    def mark_delete(self) -> None:
        self.before_delete = set(threading.enumerate())

    def is_new(self, thread: threading.Thread) -> bool:
        return self.before_delete is not None and thread not in self.before_delete

    def at_work(self, housekeeping_too: bool) -> list[threading.Thread]:
        """Housekeeping is a library's daemon from before the delete, such as a progress monitor."""
        frames, found = sys._current_frames(), []
        for thread in set(threading.enumerate()) - self.ours:
            frame = frames.get(thread.ident or 0)
            if frame and not is_idle(frame):
                housekeeping = thread.daemon and not self.is_new(thread) and not runs_own_code(frame)
                found += [thread] if housekeeping_too or not housekeeping else []
        return found

    def settle(self, given: float | None) -> str:
        """Wait for the threads, and say so if one may still write. `given` is Store.settle."""
        seconds = PATIENCE if given is None else given
        deadline = time.monotonic() + seconds
        while set(threading.enumerate()) - self.ours:
            time.sleep(0.05)  # first, so that a thread that was just handed work wakes up
            busy = self.at_work(housekeeping_too=given is not None)
            if not busy or time.monotonic() > deadline:
                # A long-lived thread never ends, so there the application's own word has to do.
                if any(given is None or self.is_new(thread) for thread in busy):
                    return (
                        f"a thread of the application was still running after {seconds:g} s; "
                        "set Store.settle to the seconds that it needs"
                    )
                break
        return ""


def is_idle(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") in WAITING_MODULES and frame.f_locals.get("timeout") is None


def runs_own_code(frame: FrameType) -> bool:
    import traceback

    installed = re.escape(os.path.dirname(threading.__file__)) + "|<frozen|.*(?:site|dist)-packages"
    return not all(re.match(installed, each.f_code.co_filename) for each, _ in traceback.walk_stack(frame))


# ==== stores/app/backend ==========================================================================
# The user's own `Store` class as a backend.

class App(Backend):
    """The `Store` of an --app file, behind the same interface."""

    has_vectors = None
    needs_readers = True  # calibration cannot vouch for a format that it may use in any way
    path: ClassVar[Path]
    user_class: ClassVar[Any]
    files: ClassVar[FileWatch]
    threads: ClassVar[ThreadWatch]
    unsettled = ""

    @classmethod
    def load(cls) -> None:
        cls.files, cls.threads = FileWatch(), ThreadWatch()  # an import may open a log already
        sys.dont_write_bytecode = True
        sys.path.insert(0, str(cls.path.parent))
        module = sys.modules["erasure_selfcheck_app"] = ModuleType("erasure_selfcheck_app")
        module.__file__ = str(cls.path)
        exec(compile(cls.path.read_bytes(), cls.path, "exec"), vars(module))
        cls.user_class = getattr(module, "Store", None)
        if not all(hasattr(cls.user_class, method) for method in ("write", "delete")):
            raise TypeError("the file has to define a class Store with write() and delete()")

    @classmethod
    def version(cls) -> None:
        return None

    @classmethod
    def ways(cls) -> list[str]:
        return [way for way, method in WAYS.items() if hasattr(cls.user_class, method)]

    def open(self) -> None:
        self.store = self.user_class(self.directory)
        self.compaction = "compact()" if hasattr(self.store, "compact") else ""
        self.dimensions = getattr(self.store, "dimensions", self.dimensions)
        if not isinstance(self.dimensions, int) or not 8 <= self.dimensions <= 16384:
            raise ValueError("Store.dimensions has to be a whole number from 8 to 16384")
        self.settle = getattr(self.store, "settle", None)
        if self.settle is not None and not (isinstance(self.settle, (int, float)) and self.settle >= 0):
            raise ValueError("Store.settle has to be a number of seconds")
        if not hasattr(self.store, "read"):
            self.notes.append("the API was not asked: Store has no read()")

    def delete(self, records: Sequence[Record]) -> None:
        self.erase("delete", records)

    def erase(self, method: str, what: Any) -> None:
        self.threads.mark_delete()
        finished(getattr(self.store, method)(what))

    def __getattr__(self, method: str) -> Any:
        if method not in WAYS.values():
            raise AttributeError(method)
        return functools.partial(self.erase, method)

    def write(self, records: Sequence[Record]) -> Any:
        stored = finished(self.store.write(records))
        if not stored or not hasattr(stored, "items"):
            return None
        vectors = {str(id): list(map(float, vector)) for id, vector in stored.items()}
        if not vectors.keys() & set(ids_of(records)):
            raise ValueError("write() has to return None or {record.id: the stored vector}")
        return vectors

    def ask(self, records: Sequence[Record]) -> dict[str, Any]:
        if not hasattr(self.store, "read"):
            return {}
        return {"query": [record.text for record in records if finished(self.store.read(record))]}

    def mature(self) -> None:
        finished(getattr(self.store, "mature", lambda: None)())

    def loose_ends(self) -> LooseEnds:
        return LooseEnds(self.files.outside(self.directory), self.unsettled)

    def compact(self) -> Any:
        self.threads.settle(self.settle)  # a late write may need the store open
        return finished(self.store.compact()) if self.compaction else None

    def close(self) -> None:
        """Also does what a normal exit would, since a log that is flushed only then counts too."""
        import atexit

        finished(getattr(self.store, "close", lambda: None)())
        self.unsettled = self.threads.settle(self.settle)
        atexit._run_exitfuncs()
        for item in gc.get_objects():
            if issubclass(type(item), (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)):
                with suppress(ValueError):  # closed already
                    item.flush()
        self.store = None
        gc.collect()


# ==== stores/hnsw =================================================================================
# The index files of hnswlib and USearch. Both mark a vector as deleted, and keep it to route searches.
#
# The layouts are those of hnswlib's hnswalg.h, and of USearch's index.hpp and index_dense.hpp.

HNSWLIB_HEADER = Layout("<16xQQQQ48x", "elements size label_offset vector_offset")
USEARCH_MATRIX = Layout("<II", "rows width")
USEARCH_HEADER = Layout("<15xBB8xQ31x8xQQ16x", "key_type slot_type deleted upper_links base_links")
USEARCH_FREE_KEYS = {14: 2**64 - 1, 20: 2**63 - 1}  # by the type of the keys: unsigned, signed
USEARCH_32_BIT_SLOTS = 15


class Graph(NamedTuple):
    """Where an index file has each node."""

    vectors: range  # the offset of each node's vector
    width: int  # of a vector, in bytes
    links: Sequence[
        int
    ]  # the offset of each node's neighbours: a count in four bytes, and four bytes for each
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


class UsearchIndex(GraphIndex):
    name = "usearch"
    head = rb"(?!\0{4})....(?!\0\0)..\0\0"  # the rows and the width of its matrix, which the magic follows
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
        matrix = USEARCH_MATRIX.of(file_bytes(path, 0, USEARCH_MATRIX.size))
        end = USEARCH_MATRIX.size + matrix.rows * matrix.width
        return end < path.stat().st_size and file_bytes(path, end, 7) == b"usearch"

    def graph(self, file: IO[bytes]) -> Graph:
        """After the header come each node's level, and then each node: its key, its level and its links."""
        rows, width = USEARCH_MATRIX.at(file, 0)
        vectors = range(USEARCH_MATRIX.size, USEARCH_MATRIX.size + rows * width, width)
        header = USEARCH_HEADER.at(file, vectors.stop)
        if header.key_type not in USEARCH_FREE_KEYS or header.slot_type != USEARCH_32_BIT_SLOTS:
            raise Unreadable("it has a layout that is not known")
        levels = struct.unpack(f"<{rows}H", file.read(2 * rows))
        sizes = (14 + 4 * header.base_links + level * (4 + 4 * header.upper_links) for level in levels)
        *nodes, end = itertools.accumulate(sizes, initial=file.tell())
        if end > file.seek(0, 2):
            raise Unreadable("it is damaged or cut off")
        free = struct.pack("<Q", USEARCH_FREE_KEYS[header.key_type])
        deleted = {node for node, at in enumerate(nodes) if read_at(file, at, 8) == free}
        if len(deleted) != header.deleted:
            raise Unreadable("its header and its keys disagree on how many vectors were removed")
        return Graph(vectors, width, [at + 10 for at in nodes], deleted)


# ==== stores/mem0/history =========================================================================
# mem0 keeps its history apart from its vector store, by default in the user's home folder.

MEM0_FIELDS = {"data", "hash", "created_at"}  # every memory has these
NEEDS_HISTORY = Count("", "whether mem0's history was scanned too", 0)
NO_HISTORY = (
    "it is mem0's, whose history keeps every deleted text and was not scanned; "
    "scan that too: it is ~/.mem0/history.db unless history_db_path or MEM0_DIR is set"
)


def history_needed(file: str, collections: Iterable[str], fields: Iterable[str]) -> Iterator[Count]:
    """For the census of a vector store. An emptied collection is known only by mem0's default name."""
    if "mem0" in collections or MEM0_FIELDS.issubset(fields):
        yield NEEDS_HISTORY._replace(file=file)


def missing_histories(counts: Collection[Count]) -> set[Gap]:
    if any(count.store == "mem0" for count in counts):
        return set()
    return {Gap(count.file, UNAVAILABLE, NO_HISTORY) for count in counts if count.what == NEEDS_HISTORY.what}


# ==== stores/chroma/files =========================================================================
# What Chroma's database and index files hold that no record owns any more.

CHROMA_DATABASE, CHROMA_LOG, CHROMA_FTS = "chroma.sqlite3", "embeddings_queue", "embedding_fulltext_search"
CHROMA_ADD, CHROMA_DELETE = 0, 3  # operations in the log
HNSW_FILES = ("data_level0.bin", "length.bin", "link_lists.bin")
HNSW_IDS = "index_metadata.pickle"
SEGMENT_NAME = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# Table -> the column that names a row's owner, and the table whose `id` that is. Owners come last.
CHROMA_OWNERS = {
    CHROMA_FTS: ("rowid", "embeddings"),
    "embedding_metadata_array": ("id", "embeddings"),
    "embedding_metadata": ("id", "embeddings"),
    "embeddings": ("segment_id", "segments"),
    "segment_metadata": ("segment_id", "segments"),
    "segments": ("collection", "collections"),
    "collection_metadata": ("collection_id", "collections"),
}


def is_hnsw_file(path: str) -> bool:
    """Chroma's index holds vectors and stray process memory, where scraps of any format turn up."""
    folder, name = os.path.split(path)
    return name in HNSW_FILES and os.path.isfile(os.path.join(folder, "header.bin"))


def hnsw_elements(folder: Path) -> tuple[int, int]:
    """How many elements a Chroma index holds, and the size of one."""
    data = file_bytes(folder / "header.bin", 0, 100)  # a version, and then hnswlib's header
    header = HNSWLIB_HEADER.of(data, 4)
    if not data.startswith(b"\1\0\0\0") or not 8 < header.size < 1 << 20:
        raise Unreadable("its header is not one that is known")
    return header.elements, header.size


def log_number(value: Any) -> int:
    """Versions before 1.0 store it as bytes."""
    return int.from_bytes(value, "big") if isinstance(value, bytes) else expect(value, int)


class LogEntry(NamedTuple):
    number: int
    collection: bytes
    id: bytes
    operation: int
    has_vector: bool


class ChromaRows:
    """Tells the rows of a Chroma database that belong to a live record from the others."""

    def __init__(self, db: Database) -> None:
        self.db, self.collections = db, {id for (id,) in select(db, "collections", "id")}
        segments = select(db, "segments", "id", "collection")
        self.segments = {id: collection for id, collection in segments if collection in self.collections}
        self.applied = {id: log_number(n) for id, n in select(db, "max_seq_id", "segment_id", "seq_id")}

    @functools.cached_property
    def embeddings(self) -> dict[int, int]:
        """For each live record's rowid, the number of its last write."""
        rows = select(self.db, "embeddings", "rowid", "segment_id", "seq_id")
        return {rowid: log_number(number) for rowid, segment, number in rows if segment in self.segments}

    @functools.cached_property
    def log(self) -> list[LogEntry]:
        rows = select(self.db, CHROMA_LOG, "rowid", "topic", "id", "operation", "vector")
        return [
            LogEntry(n, expect(topic, bytes)[-36:], id, op, bool(vector)) for n, topic, id, op, vector in rows
        ]

    def dead_entries(self) -> list[LogEntry]:
        """All but the last write of each live record, and the last write that is yet to be applied."""
        applied = dict.fromkeys(self.collections, 0)
        for segment, collection in self.segments.items():
            applied[collection] = max(applied[collection], self.applied.get(segment, 0))
        waiting = {
            (e.collection, e.id): e for e in self.log if e.number > applied.get(e.collection, e.number)
        }
        live = {*self.embeddings.values(), *(entry.number for entry in waiting.values())}
        return [entry for entry in self.log if entry.number not in live or entry.operation == CHROMA_DELETE]

    def dead_in(self, table: str) -> set[int]:
        if table == CHROMA_LOG:
            return {entry.number for entry in self.dead_entries()}
        table = table.removesuffix("_content")
        # By far the longest table. Chroma leaves its rows behind only along with those of `embeddings`.
        if table not in CHROMA_OWNERS or (table == "embedding_metadata" and not self.dead_in("embeddings")):
            return set()
        column, owner = CHROMA_OWNERS[table]
        rows = select(self.db, f"{table}_docsize" if table == CHROMA_FTS else table, "rowid", column)
        return {rowid for rowid, id in rows if id not in getattr(self, owner)}

    def is_orphan(self, folder: Path) -> bool:
        is_segment = self.db.table("segments") and SEGMENT_NAME.fullmatch(folder.name)
        return bool(is_segment) and folder.name.encode() not in self.segments

    def unsynced(self, folder: Path) -> int:
        """Elements that the log has deleted or replaced, and that the index has yet to hear of."""
        segment, path = folder.name.encode(), folder / HNSW_IDS
        own = (entry for entry in self.log if entry.collection == self.segments.get(segment))
        changes = [
            e for e in own if e.operation == CHROMA_DELETE or (e.has_vector and e.operation != CHROMA_ADD)
        ]
        if not (changes and path.is_file()):
            return 0
        loaded = plain_unpickle(file_bytes(path))
        index = getattr(loaded, "state", loaded)  # before 1.0 it is an object, which also knows its progress
        labelled = member_of(index, "id_to_label", dict)
        synced = self.applied.get(segment) or index.get("max_seq_id") or 0
        return len({expect_text(e.id) for e in changes if e.number > synced}.intersection(labelled))

    def counts(self) -> Iterator[Count]:
        dead = self.dead_entries()
        records = {(entry.collection, entry.id) for entry in dead if entry.operation != CHROMA_DELETE}
        what = "deleted records in Chroma's log"
        yield Count(CHROMA_DATABASE, what, len(records), "chroma.log", table=CHROMA_LOG, with_vectors=True)
        deletes = sum(entry.operation == CHROMA_DELETE for entry in dead)
        yield Count(CHROMA_DATABASE, "ids of deletes in Chroma's log", deletes)
        ownerless = sum(len(self.dead_in(table)) for table in CHROMA_OWNERS)
        yield Count(CHROMA_DATABASE, "Chroma rows without an owner", ownerless, "chroma.ownerless")
        names = (name.decode("latin-1") for (name,) in select(self.db, "collections", "name") if name)
        first_keys = itertools.islice(select(self.db, "embedding_metadata", "key"), 100)
        yield from history_needed(CHROMA_DATABASE, names, (key.decode("latin-1") for (key,) in first_keys))


def count_in_hnsw(folder: Path, rows: ChromaRows | None) -> Count:
    name, (count, size) = f"{folder.name}/data_level0.bin", hnsw_elements(folder)
    if rows and rows.is_orphan(folder):
        # An index that was never synced is empty, but its vectors may be in space that the log has freed.
        what = "vectors in an orphaned Chroma segment" if count else "folder of a deleted Chroma collection"
        return Count(name, what, count or 1, "chroma.orphan", "vector")
    with open_file(folder / "data_level0.bin") as file:
        marked = len(marked_elements(file, range(0, count * size, size)))
    unsynced = rows.unsynced(folder) if rows else 0
    return Count(name, "deleted HNSW elements", marked + unsynced, "chroma.hnsw", "vector")


# ==== stores/chroma/remedy ========================================================================
# Empty Chroma's log and vector indexes, and fill them again with the live vectors.
#
# Tenants, collections, documents and metadata never leave their tables, so all that they hold is kept.

CHROMA_BATCH, OPEN_INDEXES, SAVED_VECTORS = 2000, 32, "vectors"
CHROMA_TEXTS = ("documents", "uris", "metadatas")
SEGMENT_FILES = (*HNSW_FILES, "header.bin", HNSW_IDS)
BOOKKEEPING = (CHROMA_LOG, "max_seq_id", "acquire_write", "embeddings")  # these change with any write
# Chroma keeps a cosine vector as a direction and a length, so each write may round its last bits.
COSINE_ROUNDING = 5e-7


class VectorBatch(NamedTuple):
    address: dict[str, Any]  # the tenant, database, collection and ids, as Chroma takes them
    rows: list[Any]  # of `embeddings`, which tie the ids to their documents and metadata
    vectors: Any
    texts: Any  # each record's id, with the other parts that Chroma was asked for


def chroma_query(root: Path, query: str, *values: Any) -> list[Any]:
    """Closed at once: Chroma has a SQLite of its own, which cannot see this one's locks."""
    with connect(root / CHROMA_DATABASE) as db:
        return db.execute(query, values).fetchall()


def chroma_engine(root: Path) -> Any:
    """The layer under the client. It reaches every tenant, and loads no stored embedding function."""
    import chromadb_rust_bindings as rust

    url = root / CHROMA_DATABASE
    is_sha = url.exists() and chroma_query(root, "SELECT 1 FROM migrations WHERE length(hash) > 32")
    hashes = rust.MigrationHash.SHA256 if is_sha else rust.MigrationHash.MD5
    config = rust.SqliteDBConfig(hash_type=hashes, migration_mode=rust.MigrationMode.Apply, url=str(url))
    return rust.Bindings(False, config, hnsw_cache_size=OPEN_INDEXES, persist_path=str(root))


def check_chroma_version(root: Path, work: Path) -> None:
    """Chroma migrates a store as it opens it, so compare with one that it has just made."""
    chroma_engine(work)
    had, wanted = ({*chroma_query(at, "SELECT dir, version FROM migrations")} for at in (root, work))
    if had != wanted:
        why = "a newer chromadb wrote it" if had - wanted else "this chromadb would migrate it"
        raise CannotClean(f"{why}; open it and run clean with one and the same version, 1.0 or later")


def live_vectors(root: Path, parts: Sequence[str] = ()) -> Iterator[VectorBatch]:
    import numpy

    collections = """SELECT d.tenant_id, d.name, c.id, c.dimension, s.id FROM collections c
        LEFT JOIN databases d ON d.id = c.database_id
        LEFT JOIN segments s ON s.collection = c.id AND s.scope = 'METADATA'"""
    unapplied = f"""SELECT 1 FROM {CHROMA_LOG} WHERE substr(topic, -36) = ?
        AND seq_id > (SELECT ifnull(max(seq_id), 0) FROM max_seq_id WHERE segment_id = ?)"""
    records = f"""SELECT embedding_id, id, created_at FROM embeddings
        WHERE segment_id = ? AND embedding_id >= ? ORDER BY 1 LIMIT {CHROMA_BATCH}"""
    engine = chroma_engine(root)
    for tenant, database, collection, dimensions, segment in chroma_query(root, collections):
        if not (database and segment):
            raise CannotClean("one of its collections has lost its database or its records")
        place = {"tenant": tenant, "database": database, "collection_id": collection}
        engine.get(**place, limit=1, include=["embeddings"])  # applies the writes that are only in the log
        if chroma_query(root, unapplied, collection, segment):
            raise CannotClean("its log has writes that Chroma does not apply")
        start = ""
        while rows := chroma_query(root, records, segment, start):
            ids = [row[0] for row in rows]
            found = engine.get(**place, ids=ids, include=["embeddings", *parts])
            by_id = dict(zip(found.ids, found.embeddings))
            if any(len(by_id.get(id, ())) != dimensions for id in ids):
                raise CannotClean("Chroma does not return every record with its vector")
            vectors = numpy.array([by_id[id] for id in ids], "float32")
            texts = list(zip(found.ids, *(getattr(found, part) for part in parts)))
            yield VectorBatch({**place, "ids": ids}, rows, vectors, texts)
            start = ids[-1] + "\0"


def saved_vectors(work: Path) -> Iterator[VectorBatch]:
    import pickle

    with open(work / SAVED_VECTORS, "a+b") as file:
        file.seek(0)
        while file.peek(1):
            yield VectorBatch(*pickle.load(file))


def has_owner(table: str) -> str:
    """A condition in SQL."""
    if table not in CHROMA_OWNERS:
        return "1"
    column, owner = CHROMA_OWNERS[table]
    return f"{column} IN (SELECT id FROM {owner} WHERE {has_owner(owner)})"


def ownerless_rows(db: Any) -> dict[str, str]:
    return {table: f"NOT {has_owner(table)}" for table in CHROMA_OWNERS if table in tables_of(db)}


def chroma_survivors(root: Path, work: Path) -> Iterator[tuple[str, Any]]:
    """After the remedy, vectors that differ from the saved ones only by rounding are given as saved."""
    import hashlib

    import numpy

    check_chroma_version(root, work)
    saved = saved_vectors(work)
    for batch in live_vectors(root, CHROMA_TEXTS):
        yield from (("records", (*texts, sorted((fields or {}).items()))) for *texts, fields in batch.texts)
        old = next(saved, batch)
        same = old.rows == batch.rows and numpy.allclose(batch.vectors, old.vectors, COSINE_ROUNDING, 1e-30)
        yield (
            "vectors",
            (batch.address, batch.rows, hashlib.sha256((old if same else batch).vectors).digest()),
        )
    with connect(root / CHROMA_DATABASE) as db:
        residue = ownerless_rows(db)
        for table in tables_of(db):
            if table not in BOOKKEEPING and not table.startswith(f"{CHROMA_FTS}_"):
                yield from (
                    (f"table {table}", row) for row in stored_rows(db, table, not_residue(residue, table))
                )


def is_segment_part(root: Path, path: Path) -> bool:
    folder = path.parent if path.name in SEGMENT_FILES else path
    return folder.parent == root and bool(SEGMENT_NAME.fullmatch(folder.name))


def index_folders(root: Path) -> list[Path]:
    return [path.parent for path in root.glob("*/data_level0.bin") if is_segment_part(root, path)]


def take_vectors_out(root: Path, work: Path) -> Iterator[str]:
    import pickle

    with open(work / SAVED_VECTORS, "wb") as file:
        for batch in live_vectors(root):
            pickle.dump(tuple(batch), file)
    for folder in index_folders(root):
        for name in SEGMENT_FILES:
            (folder / name).unlink(missing_ok=True)
        if not any(folder.iterdir()):
            folder.rmdir()
    with connect(root / CHROMA_DATABASE) as db:
        yield from delete_residue(db, ownerless_rows(db))
        db.executescript(f"DELETE FROM {CHROMA_LOG}; DELETE FROM max_seq_id")
        # Whatever the next process reads may leak into the new index, so the free space has to go first.
        vacuum_into(db, work / "vacuumed")
    (work / "vacuumed").replace(root / CHROMA_DATABASE)


def put_vectors_back(root: Path, work: Path) -> None:
    """An upsert of a vector alone leaves the record's document and metadata as they are."""
    engine = chroma_engine(root)
    for batch in saved_vectors(work):
        engine.upsert(**batch.address, embeddings=list(batch.vectors))
    del engine
    for folder in index_folders(root):  # the space past the last element is this process's memory
        (count, size), path = hnsw_elements(folder), folder / "data_level0.bin"
        for length in (count * size, path.stat().st_size):
            os.truncate(path, length)


# ==== stores/chroma/store =========================================================================
# Chroma.

STRAY_MEMORY = "chroma.stray-memory"
HNSW_INDEX, ORPHANED_INDEX, UNUSED_INDEX_SPACE = "HNSW index", "orphaned HNSW index", "unused index space"


class Chroma(Backend):
    name, package, module, filler = "chroma", "chromadb", "chromadb", 1200
    settings = {"sync_threshold": number_in(int, 2, 1_000_000)}
    oldest, compaction = "1.0", "`chroma vacuum`"

    def open(self) -> None:
        import chromadb

        # Left unset, the implementation could be switched to a server from outside.
        local = "chromadb.api.rust.RustBindingsAPI"
        settings = chromadb.Settings(anonymized_telemetry=False, chroma_api_impl=local)
        self.client = chromadb.PersistentClient(str(self.directory), settings)

    def collection(self, name: str = KEPT) -> Any:
        configuration = {"hnsw": self.options} if self.options else None
        return self.client.get_or_create_collection(
            name, configuration=configuration, embedding_function=None
        )

    def columns(self, records: Sequence[Record]) -> dict[str, Any]:
        takes_lists = release_numbers(self.client.get_version()) >= [1, 5]
        more = [{k: v for k, v in r.metadata.items() if takes_lists or isinstance(v, str)} for r in records]
        return {
            "ids": ids_of(records),
            "documents": [record.text for record in records],
            "embeddings": [record.vector for record in records],
            "metadatas": [{"subject": record.subject, **fields} for record, fields in zip(records, more)],
        }

    def write(self, records: Sequence[Record]) -> None:
        for name, group in by_collection(records):
            self.collection(name).add(**self.columns(group))

    def delete(self, records: Sequence[Record]) -> None:
        self.collection().delete(ids=ids_of(records))

    def delete_subject(self, subjects: Sequence[str]) -> None:
        self.collection().delete(where={"subject": {"$in": subjects}})

    def drop(self, collection: str) -> None:
        self.client.delete_collection(collection)

    def overwrite(self, records: Sequence[Record]) -> None:
        self.collection().update(**self.columns(records))

    def ask(self, records: Sequence[Record]) -> dict[str, Any]:
        found, listed = [], []
        for collection in self.client.list_collections():
            nearest = collection.query([r.vector for r in records[:SEARCHES]], n_results=3)
            found += [nearest["documents"], collection.get(ids=ids_of(records))["documents"]]
            listed += collection.get(include=["documents"])["documents"]
        return {"query": found, "listing": listed}

    def compact(self) -> bool:
        """The command only prints its errors, but it logs each success."""
        import chromadb_rust_bindings

        before = chroma_query(self.directory, "SELECT 1 FROM maintenance_log")
        chromadb_rust_bindings.cli(["chroma", "vacuum", "--path", str(self.directory), "--force"])
        return chroma_query(self.directory, "SELECT 1 FROM maintenance_log") != before

    def close(self) -> None:
        if hasattr(self.client, "close"):
            self.client.close()
        else:  # before 1.5
            self.client._system.stop()
            self.client.clear_system_cache()


class ChromaStore(Store):
    name, backends, offline = "chroma", (Chroma,), {"ANONYMIZED_TELEMETRY": "False"}
    tables = {CHROMA_LOG: "topic id operation", "collections": "id", "segments": "id collection"}
    landmarks = (CHROMA_DATABASE, "*/data_level0.bin")
    holds_stray_memory = staticmethod(is_hnsw_file)
    leaks_memory = True
    cost = "builds the log and the indexes anew; a cosine vector's last bits may round differently"
    causes = (
        Cause(
            "chroma.log",
            "by design the log keeps writes until sync_threshold (1,000) passes",
            BY_CLEAN,
            "chroma-core/chroma#7659",
            table=CHROMA_LOG,
            role=DEAD_RECORD,
        ),
        Cause(
            "chroma.ownerless",
            "a delete left these rows without an owner, and no call reaches them",
            BY_CLEAN,
            "chroma-core/chroma#7594",
            role=DEAD_RECORD,
        ),
        Cause(
            "chroma.fts",
            "the trigram index keeps deleted terms until a merge reaches them",
            BY_CLEAN,
            "chroma-core/chroma#7662",
            table=CHROMA_FTS,
            region=INDEX,
            also_live=True,
        ),
        Cause(
            "chroma.hnsw",
            "the HNSW index marks a vector deleted and keeps its bytes",
            BY_CLEAN,
            "chroma-core/chroma#7662",
            role=HNSW_INDEX,
            also_live=True,
        ),
        Cause(
            "chroma.orphan",
            "delete_collection() leaves the segment folder on disk",
            BY_CLEAN,
            "chroma-core/chroma#5520",
            role=ORPHANED_INDEX,
        ),
        Cause(
            STRAY_MEMORY,
            "unused index space holds process memory; this varies by run",
            BY_CLEAN,
            "chroma-core/chroma#7688",
            role=UNUSED_INDEX_SPACE,
            by_chance=True,
        ),
    )

    def role_of(self, path: Path, kind: str) -> str:
        if path.name != HNSW_IDS and not is_hnsw_file(str(path)):
            return ""
        is_element = kind == "vector" and path.name == "data_level0.bin" and hnsw_elements(path.parent)[0]
        if not (is_element or path.name == HNSW_IDS):
            return UNUSED_INDEX_SPACE
        with self.rows() as rows:
            return ORPHANED_INDEX if rows and rows.is_orphan(path.parent) else HNSW_INDEX

    @contextmanager
    def rows(self) -> Iterator[ChromaRows | None]:
        """An index folder may have been copied without its database."""
        path = self.root / CHROMA_DATABASE
        with open_database(path) if path.is_file() else nullcontext() as db:
            yield ChromaRows(db) if db else None

    def dead_in(self, db: Database, table: str) -> set[int]:
        return ChromaRows(db).dead_in(table)

    def census(self) -> Iterator[Count]:
        with self.rows() as rows:
            yield from rows.counts() if rows else ()
            for index in sorted(self.root.glob("*/data_level0.bin")):
                yield count_in_hnsw(index.parent, rows)

    def owns(self, path: Path) -> bool:
        is_database = re.sub(SIDE_FILE, "", str(path)) == str(self.root / CHROMA_DATABASE)
        return is_database or is_segment_part(self.root, path)

    def check_cleanable(self) -> None:
        if not (self.root / CHROMA_DATABASE).is_file():
            raise CannotClean(f"it is an index without its {CHROMA_DATABASE}")
        check_library(Chroma)

    def survivors(self, job: Cleaning) -> Iterator[tuple[str, Any]]:
        return chroma_survivors(self.root, job.work)

    def steps(self) -> Sequence[Callable[[Cleaning], Any]]:
        """A process that has opened the old index may leak its memory into the new one."""
        root = self.root
        return [lambda job: take_vectors_out(root, job.work), lambda job: put_vectors_back(root, job.work)]


# ==== stores/delentia =============================================================================
# Delentia.

SEALED_EVENTS = ("add", "edit", "revoke")  # the others have no text
UNSEALED = (
    "there is no safe remedy: each event is part of a hash chain that the audit trail vouches for. "
    "Only a new store without that history would be free of them"
)


class Delentia(Backend):
    """Erases a person by destroying the key that seals their events."""

    name, package, module = "delentia", "delentia-os", "rct_control_plane"
    has_vectors, compaction, settings = False, "", {"seal": switch}

    def open(self) -> None:
        from rct_control_plane import memory_erasure, memory_eventlog, persistence

        os.environ["DELENTIA_MEMORY_KEYS_DIR"] = str(self.directory / "memory_keys")
        if "seal" in self.options:
            os.environ["DELENTIA_MEMORY_SEAL"] = "on" if self.options["seal"] else "off"
        self.store = persistence.ControlPlanePersistence(str(self.directory / "memory.db"))
        self.erasure, self.log = memory_erasure, memory_eventlog.MemoryEventLog(self.store)
        if not memory_erasure.sealing_enabled():
            self.notes.append("sealing is off")

    def write(self, records: Sequence[Record]) -> None:
        for record in records:
            self.store.save_memory(record.id, record.subject, "fact", record.text, record.metadata)
        self.subjects = {record.subject for record in records}

    def mature(self) -> None:
        for subject in self.subjects:
            self.log.checkpoint(subject)

    def keys(self, records: Sequence[Record]) -> dict[str, str]:
        sealed = records if self.erasure.sealing_enabled() else ()
        return {record.id: self.erasure.get_key(record.subject).hex() for record in sealed}

    def delete(self, records: Sequence[Record]) -> None:
        self.delete_subject([record.subject for record in records])

    def delete_subject(self, subjects: Sequence[str]) -> None:
        from rct_control_plane import approvals

        key = f"{self.directory}.pem"
        os.environ["DELENTIA_APPROVER_PUBKEYS"] = approvals.generate_approver_key(key)
        self.vacuumed = []
        for subject in subjects:
            signed = self.erasure.sign_erase(key, subject, self.log.head()["hash"])
            proof = signed["public_key"], signed["signature"]
            self.vacuumed.append(self.erasure.erase_person(self.store, subject, "test", *proof)["vacuumed"])

    def ask(self, records: Sequence[Record]) -> dict[str, Any]:
        subjects = {record.subject for record in records}
        found = [self.store.list_memories(subject, include_revoked=True) for subject in subjects]
        return {"query": found, "history": [self.log.fold(s, include_revoked=True) for s in subjects]}

    def compact(self) -> bool:
        return all(self.vacuumed)  # erase_person() runs its own VACUUM, and says if it could


class DelentiaStore(RowStore):
    name, backends = "delentia", (Delentia,)
    tables = {
        "memory_events": "namespace memory_id payload prev_hash event_hash",
        "memories": "namespace memory_type",
    }
    homes, inherited = ("DELENTIA_HOME",), ("DELENTIA_MEMORY_SEAL",)
    counted = Count("", "unsealed Delentia events of erased people", 0, "delentia.log", table="memory_events")
    cost = "keeps every row; a log with erased people's events in plain text cannot be cleaned"
    causes = (
        Cause(
            "delentia.log",
            "the log is append-only: it keeps ids and provenance, and with sealing off the text",
            Remedy(UNSEALED),
            table="memory_events",
            role=DEAD_RECORD,
        ),
        Cause(
            "delentia.rows",
            "by design no row is deleted: a revoked memory keeps its text, and an erased person their id",
            Remedy("erase_person() scrubs the text of all that person's memories; nothing removes the id"),
            table="memories",
            role=DEAD_RECORD,
        ),
    )

    def dead_in(self, db: Database, table: str) -> set[int]:
        if table == "memories":
            rows = text_rows(db, table, "content revoked_at")
            return {rowid for rowid, text, revoked in rows if revoked or text == "[erased]"}
        events = list(text_rows(db, table, "namespace kind")) if table == "memory_events" else []
        erased = {person: rowid for rowid, person, kind in events if kind == "erase"}
        return {rowid for rowid, person, _ in events if rowid <= erased.get(person, 0)}

    def dead_rows(self, db: Database) -> set[int]:
        events = text_rows(db, "memory_events", "kind payload")
        plain = {n for n, kind, text in events if kind in SEALED_EVENTS and not text.startswith('{"enc":')}
        return plain and plain & self.dead_in(db, "memory_events")

    def check_cleanable(self) -> None:
        if any(count.number for count in self.census()):
            raise CannotClean(f"its log holds erased people's events in plain text, and {UNSEALED}")

    def rows_to_remove(self, db: Database, job: Cleaning) -> dict[str, set[int]]:
        return {}


# ==== stores/embedding_cache ======================================================================
# Files that hold one vector and nothing else, as LangChain's CacheBackedEmbeddings writes them.

# Each has 32 floats or more, as in [0.0132, -0.2087, ...]. Measurements seldom have both signs.
JSON_VECTOR = rb"\[(?=[^\]]*[\s,]-\d)(?:\s*-?\d\d?(?:\.\d+)?(?:e-\d+)?,){31}(?=[^\]]*\.\d{3})"
PICKLED_VECTOR = rb"\x80.(?:\x95.{8})?\](?:\x94|q\0)\((?=(?:G.{8})*G[\xb0-\xc0])(?:G.{8}){32}"
NUMPY_VECTOR = rb"\x93NUMPY.{4}\{'descr': '<f[24]', 'fortran_order': False, 'shape': \((?:1, )?\d{3,4},?\)"
EMPTY_THE_CACHE = "if it is a cache, empty it: the application fills it again from the texts that stay"


class EmbeddingCache(Store):
    """All such files of one folder. They are named for a hash of the text, so nothing says whose each is."""

    name, shows_live = "embedding-cache", False
    head = b"|".join([JSON_VECTOR, PICKLED_VECTOR, NUMPY_VECTOR])
    cost = "none: only you know whether the files are a cache"
    causes = (
        Cause(
            "embedding-cache.entry",
            "a cache keeps a text's vector after the text is gone",
            Remedy(EMPTY_THE_CACHE),
        ),
    )

    def __init__(self, root: Path) -> None:
        super().__init__(root if root.is_dir() else root.parent)

    def owns(self, path: Path) -> bool:
        is_beside = path.parent == self.root and path.is_file()
        return is_beside and bool(compiled(self.head).match(file_bytes(path, 0, HEAD)))

    def census(self) -> Iterator[Count]:
        number = sum(map(self.owns, self.root.iterdir()))
        yield Count("", "files that hold a vector without its text", number, self.causes[0].id, "vector")

    def check_cleanable(self) -> None:
        raise CannotClean(EMPTY_THE_CACHE)


# ==== stores/lance/history ========================================================================
# Which version of a Lance table needs which file, and what of it was deleted.

OLD_VERSION, HELD_VERSION, STRANDED = "old version", "tagged or branched version", "file of no version"
MARKED_FRAGMENT, DROPPED_COLUMN = "fragment with deleted rows", "fragment with a dropped column"
# A data file goes with its folder of blobs, and an index with all its files.
LANCE_PART = re.compile(
    r"data/(?P<blobs>[^/]+)(?=/.*\.blob$)|data/[^/]+\.lance$|data/\.tmp\w+$|_indices/[0-9a-f-]{36}(?=/)"
    r"|_deletions/[^/]+\.(?:arrow|bin)$|_transactions/[^/]+\.txn$|_versions/\d+\.manifest$"
)
LANCE_APPEND, LANCE_REWRITE = 100, 104  # operations of a transaction
# Those that take nothing away, unless the census shows it: also create, index, add a column, reserve, merge.
LANCE_ADDITIONS = {LANCE_APPEND, LANCE_REWRITE, 102, 103, 105, 107, 108}
TRANSACTION_NAME_WITHIN = 4096  # bytes of a manifest's end, past its long list of fragments
# Index files with at most one entry for each row.
ROW_FOR_ROW = ("page_data.lance", "bitmap_page_lookup.lance", "auxiliary.idx", "*docs.lance")


def lance_manifests(table: Path) -> dict[int, Path]:
    """By version, newest first. Names of twenty digits count down."""
    found = [path for path in (table / "_versions").glob("*.manifest") if path.stem.isdigit()]
    versions = {
        2**64 - 1 - int(path.stem) if len(path.stem) == 20 else int(path.stem): path for path in found
    }
    return dict(sorted(versions.items(), reverse=True))


def lance_part(table: Path, path: Path) -> str:
    """The name by which a manifest would need this file. Empty for one that is not Lance's to remove."""
    match = LANCE_PART.match(path.relative_to(table).as_posix())
    return match[0] + (".lance" if match["blobs"] else "") if match else ""


class LanceHistory:
    """All versions of one table."""

    def __init__(self, root: Path) -> None:
        self.root, self.manifests = root, lance_manifests(root)
        self.current = read_manifest(self.manifests[max(self.manifests)])
        self.refs = {path.stem: read_json(path) for path in root.glob("_refs/*/*.json")}
        on_main = (ref for ref in self.refs.values() if not (ref.get("branch") or ref.get("parentBranch")))
        self.tagged = {ref.get("version") or ref["parentVersion"] for ref in on_main} & {*self.manifests}
        # Besides tags: branches, and versions that were committed outside the sequence.
        aside = [*root.glob("tree/**/_versions/*.manifest"), *root.glob("_versions/d*.manifest")]
        self.held, self.old = set[str](), set[str]()  # parts
        self.fragments, self.indexes = set[Fragment](), set[LanceIndex]()
        self.moved: set[str] = set()  # data files whose live rows compaction took elsewhere
        for manifest in map(read_manifest, [*aside, *map(self.manifests.__getitem__, self.tagged)]):
            self.held |= manifest.parts
            self.fragments.update(manifest.fragments)
        self.read_versions()

    def read_versions(self) -> None:
        """A version that was only appended to adds nothing. To read each would take quadratic time."""
        later, next_step = self.current, set[int]()
        for version, path in self.manifests.items():
            next_step = next_step if version + 1 in self.manifests else set()
            if LANCE_APPEND not in next_step:
                manifest = read_manifest(path)
                self.old |= manifest.parts
                self.fragments.update(manifest.fragments)
                self.indexes.update(manifest.indexes)
                self.moved |= manifest.parts - later.parts if LANCE_REWRITE in next_step else set()
                later = manifest
            names = re.findall(
                rb"\d{1,20}-[0-9a-f-]{36}\.txn", lance_message(path)[-TRANSACTION_NAME_WITHIN:]
            )
            transaction = self.root / "_transactions" / b"".join(names[-1:]).decode()
            next_step = set(Message(lance_message(transaction)).fields if transaction.is_file() else ())

    @functools.cached_property
    def roles(self) -> dict[str, str]:
        """Each part that some version names."""
        roles = dict.fromkeys(self.old, OLD_VERSION) | dict.fromkeys(self.held, HELD_VERSION)
        roles |= dict.fromkeys(self.current.parts, "")
        for f in self.current.fragments:
            role = MARKED_FRAGMENT if f.deleted else DROPPED_COLUMN if f.has_dropped_column else LIVE_FRAGMENT
            roles |= dict.fromkeys(f.data, role)
        return roles

    def parts(self) -> dict[Path, str]:
        """The files on disk, each with its part."""
        return {path: lance_part(self.root, path) for path in self.root.rglob("*") if path.is_file()}

    def is_stale(self, index: LanceIndex) -> bool:
        """Whether it covers rows that are gone, or has more entries than there are rows."""
        covered = [fragment for fragment in self.current.fragments if fragment.id in index.fragments]
        gone = index.fragments - {fragment.id for fragment in covered}
        if any(f.deleted and f.id in index.fragments for f in self.fragments):
            return True
        if gone or index.is_of_lists:
            return bool(gone - {f.id for f in self.fragments if f.data[0] in self.moved})
        files = (path for name in ROW_FOR_ROW for path in (self.root / index.folder).glob(name))
        return sum(lance_descriptor(path)[0] for path in files) > sum(f.rows for f in covered)

    def rows_left_behind(self, role: str, on_disk: set[str]) -> int:
        """The rows that were deleted or replaced, in files that the table no longer uses."""
        by_file = Counter[str]()
        for f in self.fragments:
            if files := [file for file in f.data if file in on_disk and self.roles[file] == role]:
                only_moved = self.moved.issuperset(files) and not f.has_dropped_column
                by_file[files[0]] = max(by_file[files[0]], f.deleted if only_moved else f.rows)
        return sum(by_file.values())

    def only_grew(self) -> bool:
        """Whether its whole history is there, and has no delete. Even one of no row leaves its text."""
        transactions = list(self.root.glob("_transactions/*.txn"))
        if not max(self.manifests) == len(self.manifests) <= len(transactions):
            return False
        operations = (Message(lance_message(path)).fields for path in transactions)
        has_residue = any(count.cause and count.number for count in self.counts())
        return not has_residue and all(LANCE_ADDITIONS.intersection(fields) for fields in operations)

    def may_have_lost_a_version(self) -> bool:
        """Data of no version is shown to be dead only by a later commit that did without it."""
        version = max(self.manifests)
        unnamed = ((path, part) for path, part in self.parts().items() if part not in self.roles)
        stranded = [path for path, part in unnamed if part.startswith("data/")]
        committed = self.manifests[version].stat().st_mtime_ns
        starts = (path.name.partition("-")[0] for path in self.root.glob("_transactions/*.txn"))
        went_on = any(start.isdigit() and int(start) >= version for start in starts)
        return any(went_on or path.stat().st_mtime_ns > committed for path in stranded)

    def counts(self) -> Iterator[Count]:
        now, on_disk = self.current.fragments, {*self.parts().values()}
        rows = "Lance rows" if all(f.is_counted for f in self.fragments) else "Lance rows (at least)"
        stranded = {part for part in on_disk - {*self.roles} if part.startswith(("data/", "_indices/"))}
        own = (i for i in self.indexes if i.folder in on_disk and self.roles[i.folder] != HELD_VERSION)
        stale = {index.name for index in own if self.is_stale(index)}
        on_disk.update(f"data/{path.name}" for path in self.root.glob("tree/**/data/*.lance"))
        for cause, number, what in (
            ("fragment", sum(f.deleted for f in now), f"{rows} marked deleted"),
            ("old-version", self.rows_left_behind(OLD_VERSION, on_disk), f"{rows} left in old versions"),
            ("tag", self.rows_left_behind(HELD_VERSION, on_disk), f"{rows} held by a tag or branch"),
            ("column", sum(f.rows for f in now if f.has_dropped_column), f"{rows} with a dropped column"),
            ("stranded", len(stranded), "Lance files that no version names"),
            # Left out when it is 0: an index can keep the terms of a deleted row without showing it.
            *[("index", len(stale), "Lance indexes that cover deleted rows")] * bool(stale),
        ):
            yield Count("", what, number, f"lance.{cause}", with_vectors=True)
        yield Count("", "old Lance versions", len(self.manifests) - 1)


def lance_history(root: Path) -> LanceHistory:
    """A scan asks once for each file with a hit, so it is kept until a version or tag comes or goes."""
    refs = frozenset((path, path.stat().st_mtime_ns) for path in root.glob("_refs/*/*.json"))
    return kept_history(root, frozenset(os.listdir(root / "_versions")), refs, os.stat(root).st_ctime_ns)


@functools.lru_cache(maxsize=1)
def kept_history(root: Path, *state: object) -> LanceHistory:
    return LanceHistory(root)


# ==== stores/sqlite/owned =========================================================================
# The names by which a schema shows that rows have an owner, or can be marked as deleted.

PEOPLE = "user|account|customer|member|person|patient|employee|student|subscriber|contact|author"
OWNER_COLUMN = rf"(?i:(?:{PEOPLE}|owner)_?id)"  # user_id, userId
# deleted_at, isDeleted, delete_time, date_deleted, trashed
MARK_COLUMN = (
    r"(?i:(?:is_?|date_?)?(?:soft_?)?(?:deleted|trashed)(?:_?(?:at|on|date|time|ts))?"
    r"|delet(?:e|ion)_?(?:time|date)|removed_?at)"
)
STATUS_COLUMN = "(?i:status|state)"  # which may say `deleted`
OWNED_ROWS = "rows without an owner or marked as deleted"


def may_have_lost_rows(db: Database) -> bool:
    """By the schema alone, so that most databases are never opened for the census of owners."""
    sign = rf"\b(?:(?i:REFERENCES)|{OWNER_COLUMN}|{MARK_COLUMN}|{STATUS_COLUMN})\b"
    return any(re.search(sign, table.sql) for table in db.tables if table.type == "table")


# ==== stores/records/base =========================================================================
# A record, whose it is, and what holds records: a log, a JSON file, a database, a store.

WHOLE_THING = "whole"  # the RECORD of a file, a folder or a collection
REQUESTED = "of a requested person's account"
OF_AN_ACCOUNT = "it is or belongs to an account that stays"
OF_MANY = "it may hold the records of many people"
OF_ANOTHER_ID = "it is under an id or address that the request lacks; if that is theirs, add it there"
MANY_ADDRESSES = 10
OWNER_FIELD = rf"{OWNER_COLUMN}|(?i:e?_?mail)"
NOBODY = r"(?i)|0+|-\d+|\W*(?:system|default|anonymous|guest|admin|root|none|null|unknown|public|shared)\W*"
ANY_ADDRESS = rb"[\w.+-]{1,64}@[\w-]+\.[\w.-]+"  # anna@example.org
# With or without its dashes. It cannot turn up by chance.
UUID = r"(?i)(?<![0-9a-f])[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}(?![0-9a-f])"
# Beside a list, such a file may hold the vector of each item at the same position.
VECTOR_FILE = r"\.(?:npy|npz|faiss|index|ann|hnsw|usearch|bin|pt|safetensors)$"
BY_REMOVE = Remedy("`clean --remove` takes them, and they cannot be restored afterwards")
RECORD_CAUSES = (
    Cause("records.ownerless", "a delete took their owner, and left them", BY_REMOVE, region=OWNERLESS),
    Cause("records.marked", "the application only marks them as deleted", BY_REMOVE, region=MARKED_DELETED),
)

Chosen = Mapping[str, set[str]]  # table -> the ids of records
# A requested id or e-mail address -> whose id it is (`user`, `customer`; empty for any) -> a needle
Requested = Mapping[str, Mapping[str, int]]


class StoredRecord(NamedTuple):
    table: str  # or collection; empty in most files
    id: str
    data: bytes  # what is searched
    labels: str = ""  # its names and metadata, in which an id tells whose it is
    more: Any = None  # for its container
    owners: tuple[tuple[str, str], ...] = ()


class Standing(NamedTuple):
    """Whose a record is. The default is that nothing is known."""

    owner: str = ""  # the same for all the records of one account or one vanished row
    state: str = ""  # OWNERLESS, MARKED_DELETED or REQUESTED
    is_account: bool = False  # whether the owner is one
    is_sure: bool = False  # that the application has no more use for it
    caution: str = ""  # why it goes only where a PLACE names its RECORD

    @property
    def is_lost(self) -> bool:
        return self.state in (OWNERLESS, MARKED_DELETED)

    def with_caution(self, caution: str) -> Standing:
        """For what a record holds. That is no reason to keep one whose owner goes."""
        return self if self.state or self.caution else self._replace(caution=caution)


def joint_standing(standings: Iterable[Standing]) -> Standing:
    """Of a record with several owners. An account that stays counts for more than a row that is gone."""
    standings = list(standings)
    staying = next((one for one in standings if one.caution and not one.state), Standing())
    going = max(standings, key=lambda one: (bool(one.state), one.is_account, one.is_sure), default=staying)
    if not going.state or (staying.caution and not going.is_account):
        return staying
    return going._replace(caution=next((one.caution for one in standings if one.caution), ""))


def id_text(value: Any) -> str:
    """An id, whether a column keeps it as a number, as text or as bytes."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = value.hex() if isinstance(value, bytes) else str(value)
    if len(text) in (32, 36) and re.fullmatch(UUID, text):
        return text.replace("-", "").lower()
    return text.lower() if "@" in text else text


def is_nobody(id: str) -> bool:
    """An empty id, or one like `system`."""
    return bool(re.fullmatch(NOBODY, id))


def kind_of_person(name: str) -> str:
    """`customer` for a table `shop_customers`, a column `customerId` or a heading `Customer no.`"""
    return ["user", *re.findall(PEOPLE, name.lower())][-1]


def requested_needle(requested: Requested, id: str, named: str) -> int | None:
    """A needle of the person whose id this is, in a table or column so named."""
    needles = requested.get(id, {})
    return needles.get("", needles.get(kind_of_person(named)))


def owners_among(fields: Iterable[tuple[str, Any]]) -> tuple[tuple[str, str], ...]:
    """(field, id) for each field such as `user_id` or `email` that names somebody."""
    ids = ((name, id_text(value)) for name, value in fields if re.fullmatch(OWNER_FIELD, name))
    return tuple((name, id) for name, id in ids if not is_nobody(id))


def uuids_in(text: str) -> tuple[str, ...]:
    return tuple(sorted({id_text(found) for found in re.findall(UUID, text)}))


def holds_many_people(data: bytes, many: int = MANY_ADDRESSES) -> bool:
    """By the e-mail addresses in it."""
    return data.count(b"@") >= many and len(set(re.findall(ANY_ADDRESS, data.lower()))) >= many


def vectors_beside(path: Path) -> str:
    """Why no item may leave a list in this file, if that is so."""
    if any(re.search(VECTOR_FILE, other.name) for other in path.parent.iterdir()):
        return "a file of vectors beside it may go by the position of each record"
    return ""


class ProofFailed(Exception):
    """A removal changed more or less than it was to. The copy cannot be trusted."""


class RecordContainer:
    """Holds records. One list of them serves to name them, to remove them, and to prove that."""

    record_kind: ClassVar[str]
    store: ClassVar[str] = ""
    follows_ids: ClassVar[bool] = False  # whether a vanished owner's id is sought in its labels
    is_log = False  # the application does not read it back

    def __init__(self, path: Path) -> None:
        self.path = path

    def records(self) -> Iterator[StoredRecord]:
        raise NotImplementedError

    def kind_of(self, record: StoredRecord) -> str:
        return self.record_kind

    def store_of(self, table: str) -> str:
        return self.store

    def caution(self, record: StoredRecord) -> str:
        """Why it goes only where a PLACE names its RECORD."""
        return OF_MANY if holds_many_people(record.data) else ""

    def obstacle(self, record: StoredRecord) -> str:
        """Why it cannot go at all."""
        return ""

    def explains(self, place: Place, tables: set[str]) -> bool:
        """Whether a hit in its bytes is no more than the records that were found in these tables."""
        return place.region != FILE_NAME

    def survivors(self, chosen: Chosen) -> Iterator[tuple[str, Any]]:
        """(part, item) for all that has to stay as it is."""
        kept = (record for record in self.records() if record.id not in chosen.get(record.table, ()))
        return (("other records", (record.table, record.id, record.data)) for record in kept)

    def delete(self, chosen: Chosen, work: Path) -> Iterable[str] | None:
        """In place, so only ever in a copy. May return notes."""
        raise CannotClean("its records cannot be removed")

    def remove(self, chosen: Chosen, work: Path) -> list[str]:
        """Delete, and prove that the chosen records are gone and all else is the same."""
        before = digests(self.survivors(chosen))
        notes = list(self.delete(chosen, work) or ())
        after = digests(type(self)(self.path).survivors({}))
        if parts := sorted({part for part, _ in before.items() ^ after.items()}):
            raise ProofFailed(f"the removal changed {', '.join(parts[:5])}")
        return notes


# ==== stores/sqlite/integrity =====================================================================
# Find damage that SQLite would pass over as it rewrites a database.

def committed_frames(log: Path) -> int:
    """The length of a -wal up to its last commit. SQLite itself stops at a wrong checksum, without a word."""
    if not log.is_file():
        return 0
    with open_file(log) as file:
        frames = enumerate(wal_frames(file, WAL_HEADER.at(file, 0).page_size), 1)
        return max((n for n, (_, _, is_current, commits) in frames if is_current and commits), default=0)


def passes(path: Path, check: str) -> bool:
    """Without virtual tables, which may need the application's code. The tables behind them count."""
    with connect(path) as db:  # closing it rolls this back
        db.executescript("""PRAGMA ignore_check_constraints = ON; PRAGMA writable_schema = ON; BEGIN;
            DELETE FROM sqlite_master WHERE type = 'table' AND rootpage = 0;
            PRAGMA writable_schema = RESET""")
        return first_column(db, f"PRAGMA {check}(1)") == ["ok"]


def damage_in(path: Path) -> str:
    """In a copy. Empty if it is whole."""
    import sqlite3

    logged = committed_frames(Path(f"{path}-wal"))
    try:
        with connect(path) as db:
            _, accepted, _ = db.execute("PRAGMA wal_checkpoint").fetchone()
            (page_size,) = first_column(db, "PRAGMA page_size")
        if logged > max(accepted, 0):
            return "its -wal has commits that SQLite cannot read"
        if path.stat().st_size % page_size:
            return "it is cut off"
        try:
            is_whole = passes(path, "integrity_check")
        except CannotClean:  # an index needs the application's own code
            is_whole = passes(path, "quick_check")
    except sqlite3.OperationalError:  # such as a full disk
        raise
    except sqlite3.DatabaseError:
        return "SQLite finds it malformed"
    return "" if is_whole else "it fails SQLite's integrity check"


# ==== stores/sqlite/store =========================================================================
# Any SQLite database.

CHECKSUM_BYTES = 8  # reserved on each page by SQLite's cksumvfs
# How each file that SQLite keeps beside a database starts, unless with zeros.
SIDE_STARTS = {"-wal": WAL_MAGIC, "-journal": [JOURNAL_MAGIC[:4]], "-shm": [b"\x18\xe2-\0", b"\0-\xe2\x18"]}


def unzeroed_pages(db: Database) -> int:
    count, trunk, seen = 0, DATABASE_HEADER.of(db.header).first_trunk, set()
    while trunk and trunk not in seen:
        seen.add(trunk)
        page = db.pages.read(db.pages.live(trunk))
        leaves = unpack(f">{big_endian(page, 4)}I", page, 8)
        contents = (db.pages.read(db.pages.live(leaf)) for leaf in leaves)
        count += sum(map(any, itertools.chain([page[8 + 4 * len(leaves) :]], contents)))
        trunk = big_endian(page)
    return count


def has_database(path: str) -> bool:
    """Whether this file is a database, or the log of one that is there."""
    with suppress(OSError):
        return file_bytes(re.sub(SIDE_FILE, "", path), 0, len(SQLITE_MAGIC)) == SQLITE_MAGIC
    return False


def freed_slots(db: Database, table: str) -> int:
    """A sqlite-vec that keeps a deleted vector keeps its rowid too."""
    count = 0
    for size, validity, rowids in select(db, f"{table}_chunks", "size", "validity", "rowids"):
        unused = bytes(byte ^ 0xFF for byte in expect(validity, bytes))
        freed = only_slots(expect(rowids, bytes), expect(size, int), unused)
        count += sum(map(bool, unpack(f"{size}q", freed)))
    return count


class SlotCause(Cause):
    """Fits the tables in which sqlite-vec keeps vectors. The user chose how their names begin."""

    def fits(self, place: Place) -> bool:
        return bool(re.search(r"_vector_chunks\d+$", place.table or ""))


class SQLite(Backend):
    name, compaction = "sqlite", "VACUUM"
    settings = {"secure_delete": switch, "fts": switch}

    @classmethod
    def version(cls) -> str:
        import sqlite3

        return sqlite3.sqlite_version

    def open(self) -> None:
        import sqlite3

        self.db = sqlite3.connect(self.directory / "memory.db")
        if "secure_delete" in self.options:
            self.db.execute(f"PRAGMA secure_delete = {self.options['secure_delete']:d}")

    def run(self, sql: str, rows: Iterable[Sequence[Any]] = ((),)) -> None:
        with self.db:
            self.db.executemany(sql, rows)

    def write(self, records: Sequence[Record]) -> None:
        plain = "TABLE IF NOT EXISTS {}(id, subject, text, vector)"
        indexed = "VIRTUAL TABLE IF NOT EXISTS {} USING fts5(id, subject, text, vector UNINDEXED)"
        for table, group in by_collection(records):
            self.db.execute("CREATE " + (indexed if self.options.get("fts") else plain).format(table))
            self.run(f"INSERT INTO {table} VALUES (?, ?, ?, ?)", map(self.row, group))

    @staticmethod
    def row(record: Record) -> tuple[str, str, str, bytes]:
        return record.id, record.subject, record.text, float32(record.vector)

    def delete(self, records: Sequence[Record]) -> None:
        self.run(f"DELETE FROM {KEPT} WHERE id IN {sql_list(ids_of(records))}")

    def delete_subject(self, subjects: Sequence[str]) -> None:
        self.run(f"DELETE FROM {KEPT} WHERE subject IN {sql_list(subjects)}")

    def drop(self, collection: str) -> None:
        self.db.execute(f"DROP TABLE {collection}")

    def overwrite(self, records: Sequence[Record]) -> None:
        rows = [(text, vector, id) for id, _, text, vector in map(self.row, records)]
        self.run(f"UPDATE {KEPT} SET text = ?, vector = ? WHERE id = ?", rows)

    def ask(self, records: Sequence[Record]) -> dict[str, Any]:
        tables = self.db.execute(f"SELECT name FROM sqlite_master WHERE name IN {sql_list([KEPT, DROPPED])}")
        return {"query": [self.db.execute(f"SELECT text FROM {t}").fetchall() for (t,) in list(tables)]}

    def close(self) -> None:
        self.db.close()


class SQLiteStore(Store):
    """Every SQLite database, whatever else it is."""

    name, backends = "sqlite", (SQLite,)
    cost = "rewrites the database and its full-text indexes; keeps every row, rowid and setting"
    tenants: Sequence[Store] = ()  # the stores that live in it, and say which rows are residue
    causes = (
        Cause(
            "sqlite.fts",
            "FTS5 keeps deleted terms until a merge; VACUUM does not remove them",
            BY_CLEAN,
            region=INDEX,
            also_live=True,
        ),
        Cause(
            "sqlite.wal",
            "the -wal file keeps old pages until it is truncated or closed",
            BY_CLEAN,
            region=LEFTOVER,
            file="-wal",
        ),
        Cause(
            "sqlite.journal",
            "a persistent journal keeps the old pages of earlier transactions",
            BY_CLEAN,
            region=LEFTOVER,
            file="-journal",
        ),
        Cause(
            "sqlite.free-space",
            "without secure_delete, SQLite does not zero the space it frees",
            BY_CLEAN,
            region=LEFTOVER,
        ),
        SlotCause(
            "sqlite.vec",
            "an old sqlite-vec marks a deleted vector's slot as free, and keeps its bytes",
            BY_CLEAN,
            "asg017/sqlite-vec#54",
            also_live=True,
        ),
    )

    def census(self) -> Iterator[Count]:
        with open_database(self.root) as db:
            yield Count("", "SQLite free pages that are not zeroed", unzeroed_pages(db))
            if may_have_lost_rows(db):
                yield Count("", OWNED_ROWS, 0)  # they are counted once the whole folder is known
            if tables := [table.name for table in db.tables if module_of(table.sql) == "vec0"]:
                number = sum(freed_slots(db, table) for table in tables)
                yield Count("", "deleted sqlite-vec vectors", number, "sqlite.vec", "vector")

    def check_cleanable(self) -> None:
        sqlite3 = optional_module("sqlite3")
        if not sqlite3 or sqlite3.sqlite_version_info < OLDEST_SQLITE:
            raise CannotClean("it takes a Python with SQLite {}.{} or later".format(*OLDEST_SQLITE))
        if DATABASE_HEADER.of(file_bytes(self.root, 0, DATABASE_HEADER.size)).reserved == CHECKSUM_BYTES:
            raise CannotClean("its pages carry checksums, which only its own application writes")
        for suffix, starts in SIDE_STARTS.items():
            side = Path(f"{self.root}{suffix}")
            if side.is_file() and any(start := file_bytes(side, 0, 4)) and start not in starts:
                raise CannotClean(f"SQLite would remove {side.name}, which it did not write; rename that")

    def check_whole(self) -> None:
        if damage := damage_in(self.root):
            raise CannotClean(f"it is damaged: {damage}; restore it, or recover it with the sqlite3 program")

    def residue(self, db: sqlite3.Connection, job: Cleaning) -> dict[str, str]:
        return {table: rows for tenant in self.tenants for table, rows in tenant.residue(db, job).items()}

    def survivors(self, job: Cleaning) -> Iterator[tuple[str, Any]]:
        with connect(self.root) as db:
            yield from database_survivors(db, self.residue(db, job))

    def clean(self, job: Cleaning) -> Iterator[str]:
        new = job.work / "rewritten.db"
        with connect(self.root) as db:
            yield from rewrite_database(db, self.residue(db, job), new)
        for suffix in SIDE_STARTS:
            Path(f"{self.root}{suffix}").unlink(missing_ok=True)
        new.replace(self.root)


# ==== stores/faiss ================================================================================
# A FAISS index file. The layout is that of faiss/impl/index_write.cpp.

FAISS_KINDS = {"flat": "IDMap2,Flat", "ivf": "IVF1,Flat", "hnsw": "IDMap2,HNSW16"}
FAISS_HEADER = struct.Struct("<4siq")  # the kind of index, dimensions, vectors
NO_ID = -1  # FAISS's own mark for "no result", which applications give to what they cannot remove


class Faiss(Backend):
    """FAISS holds only vectors, so the texts go into a file beside it, as in the frameworks that use it."""

    name, package, module, compaction = "faiss", "faiss-cpu", "faiss", ""
    settings = {"index": one_of(*FAISS_KINDS)}

    def open(self) -> None:
        import faiss
        import numpy

        self.faiss, self.array = faiss, numpy.array
        self.path, self.texts_path = self.directory / "index.faiss", self.directory / "texts.json"
        if self.path.exists():
            self.index, self.texts = (
                faiss.read_index(str(self.path)),
                json.loads(self.texts_path.read_bytes()),
            )
        else:
            self.index = faiss.index_factory(self.dimensions, FAISS_KINDS[self.options.get("index", "flat")])
            self.texts = {}
            self.index.train(numpy.zeros((1, self.dimensions), "float32"))
        if self.options.get("index") == "hnsw":
            self.notes.append("HNSW cannot delete, so the targets' ids were set to -1, as applications do")

    def numbers(self, records: Sequence[Record]) -> Any:
        return self.array([int(record.id[-12:], 16) for record in records], "int64")

    def save(self) -> None:
        self.faiss.write_index(self.index, str(self.path))
        self.texts_path.write_text(json.dumps(self.texts))

    def write(self, records: Sequence[Record]) -> None:
        self.index.add_with_ids(self.array([r.vector for r in records], "float32"), self.numbers(records))
        self.texts.update((str(n), [r.text, r.metadata]) for n, r in zip(self.numbers(records), records))
        self.save()

    def delete(self, records: Sequence[Record]) -> None:
        numbers = self.numbers(records)
        if self.options.get("index") == "hnsw":  # remove_ids() raises
            ids = [NO_ID if id in numbers else id for id in self.faiss.vector_to_array(self.index.id_map)]
            self.faiss.copy_array_to_vector(self.array(ids, "int64"), self.index.id_map)
        else:
            self.index.remove_ids(numbers)
        for number in numbers:
            del self.texts[str(number)]
        self.save()

    def ask(self, records: Sequence[Record]) -> dict[str, Any]:
        _, nearest = self.index.search(self.array([record.vector for record in records], "float32"), 10)
        return {"query": [r.text for r, id, ids in zip(records, self.numbers(records), nearest) if id in ids]}


class FaissIndex(Store):
    name, backends, shows_live = "faiss", (Faiss,), False
    head = rb"I[A-Za-z][A-Za-z0-9]{2}.{12}(?:\0\0\x10\0{5}){2}[\0\1]"
    cost = "where vectors have lost their id, builds the index again; the order of near ties may change"
    causes = (
        Cause("faiss.hnsw", "by design an HNSW index cannot remove a vector", BY_CLEAN, also_live=True),
    )

    def ownerless(self) -> int:
        """An index that maps ids ends in them."""
        with open_file(self.root) as file:
            kind, _, count = unpack(FAISS_HEADER.format, file.read(FAISS_HEADER.size))
            if kind not in (b"IxMp", b"IxM2"):
                return 0
            start = file.seek(0, 2) - 8 * count
            if start < 8 or read_at(file, start - 8, 8) != struct.pack("<q", count):
                raise Unreadable("it is cut off")
            return sum(memoryview(piece).cast("q").tolist().count(NO_ID) for piece in pieces_of(file, start))

    def census(self) -> Iterator[Count]:
        yield Count("", "FAISS vectors whose id is -1", self.ownerless(), "faiss.hnsw", "vector")

    def check_cleanable(self) -> None:
        if self.ownerless():
            check_library(Faiss)

    def opened(self) -> tuple[Any, Any, Any]:
        """The index, the one inside it, and its ids."""
        import faiss

        index = faiss.read_index(str(self.root))
        inner = faiss.downcast_index(index.index)
        if not isinstance(inner, (faiss.IndexHNSWFlat, faiss.IndexFlat)):
            raise CannotClean("only a flat or HNSW index can be built again without changing its vectors")
        return index, inner, faiss.vector_to_array(index.id_map)

    def survivors(self, job: Cleaning) -> Iterator[tuple[str, Any]]:
        if not (job.work / "rebuilt").exists() and not self.ownerless():
            with open_file(self.root) as file:
                yield from (("bytes", piece) for piece in enumerate(pieces_of(file)))
            return
        index, inner, ids = self.opened()
        graph = getattr(inner, "hnsw", None)
        effort = graph and (graph.efSearch, graph.efConstruction, graph.nb_neighbors(0))
        yield "settings", (type(index), type(inner), index.d, index.metric_type, index.metric_arg, effort)
        yield from (
            ("vectors", (id, inner.reconstruct(n).tobytes())) for n, id in enumerate(ids) if id != NO_ID
        )

    def clean(self, job: Cleaning) -> None:
        if not self.ownerless():
            return
        import faiss

        index, inner, ids = self.opened()
        vectors = inner.reconstruct_n(0, inner.ntotal)[ids != NO_ID]
        index.reset()
        index.add_with_ids(vectors, ids[ids != NO_ID])
        faiss.write_index(index, str(self.root))
        (job.work / "rebuilt").touch()


# ==== stores/git ==================================================================================
# A git repository. It explains findings, and has no census: nearly every history has deleted something.

KEEP_GIT_FILES = "removing files of the repository by hand breaks it"
REWRITE_HISTORY = (
    "commit the files without the person, and rewrite the history, as git filter-repo does with "
    "--replace-text or --invert-paths; then run git reflog expire --expire=now --all and git gc --prune=now. "
    f"That drops stashes and changes the ids of commits, and each clone keeps its own copy; {KEEP_GIT_FILES}"
)


class GitRepository(Store):
    """Its `.git` folder, or a bare one. It has no landmarks, so `clean` copies it like any other files."""

    name, if_live = "git", Remedy(f"change it with git's own commands: {KEEP_GIT_FILES}")
    cost = "none: clean copies it as it is"
    causes = (
        Cause(
            "git.history",
            "by design git keeps every version that was ever committed",
            Remedy(REWRITE_HISTORY),
            file=r"(?:objects|logs)/.*",
        ),
    )

    @classmethod
    def is_at(cls, folder: Path) -> bool:
        return (folder / "HEAD").is_file() and (folder / "objects").is_dir()

    def owns(self, path: Path) -> bool:
        return path.is_relative_to(self.root)


# ==== stores/inspeximus ===========================================================================
# inspeximus.

class Inspeximus(Backend):
    name = package = module = "inspeximus"

    def open(self) -> None:
        import inspeximus

        self.vectors: dict[str, list[float]] = defaultdict(lambda: [1.0] * self.dimensions)
        path = str(self.directory / "memory.db")
        self.store = inspeximus.Inspeximus(path, embed=self.vectors.__getitem__, persist_vectors=True)
        self.compaction = "vacuum()" if hasattr(self.store, "vacuum") else ""

    def write(self, records: Sequence[Record]) -> None:
        for record in records:
            self.vectors[record.text] = record.vector
            more = {"source": {"doc": record.subject}, "key": record.metadata.get("note")}
            self.ids[record.id] = self.store.remember(record.text, meta=record.metadata, **more)
        self.store.flush()

    def mature(self) -> None:
        self.store.close_session()  # writes a digest of what the session learned
        self.store.flush()

    def delete(self, records: Sequence[Record]) -> None:
        self.store.forget(ids=[self.ids[record.id] for record in records])
        self.store.flush()

    def delete_subject(self, subjects: Sequence[str]) -> None:
        for subject in subjects:
            self.store.forget_subject(subject)
        self.store.flush()

    def ask(self, records: Sequence[Record]) -> dict[str, Any]:
        found = [item for record in records[:SEARCHES] for item in self.store.recall(record.text)]
        return {"query": [item["text"] for item in (*found, *self.store.items)]}

    def compact(self) -> bool:
        return not self.compaction or bool(self.store.vacuum()["vacuumed"])


class InspeximusStore(Store):
    name, backends, homes = "inspeximus", (Inspeximus,), ("INSPEXIMUS_KEY_HOME",)
    tables = {"records": "id ord doc", "meta": "k v"}


# ==== stores/kuzu/graphiti ========================================================================
# Graphiti on Kuzu.

# Kuzu packs a column of floats as integers, which hides them, unless a quarter of them cannot be packed.
UNPACKABLE = 1e-30


class Graphiti(Backend):
    """Each record is an episode with an entity and a fact of its own, so no LLM is asked."""

    name, package, module = "graphiti", "graphiti-core", "graphiti_core"
    slow = True
    compaction = "CHECKPOINT"

    @classmethod
    def install_hint(cls) -> str:
        return "pip install 'graphiti-core[kuzu]' httpx"

    @classmethod
    def version(cls) -> str | None:
        from importlib.util import find_spec

        origin = (spec := find_spec(cls.module)) and spec.origin
        if origin and not Path(origin).with_name("driver").joinpath("kuzu_driver.py").exists():
            raise Missing("this Graphiti has no Kuzu driver: pip install 'graphiti-core[kuzu]==0.31.2' httpx")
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


# ==== stores/kuzu/store ===========================================================================
# Any database of Kuzu, or of its fork Ladybug. Its remedy writes the graph to a new file.
#
# Kuzu's own EXPORT and IMPORT lose defaults and comments, round some types, and advance an unused
# sequence. So they give only the outline of the schema here.

NOT_IN_PARQUET = re.compile("DECIMAL|INT128|INTERVAL|TIMESTAMP_|UNION")  # such a column travels as text
FTS_MACRO = re.compile(r"(?<=^CREATE MACRO `)\d+_(?=.*_TOKENIZE`)")  # an index's own, by its table's number


class KuzuExport(KuzuGraph):
    """The statements that write a database again."""

    def answers(self, cypher: str) -> bool:
        """Some things show only in that a query is refused."""
        with suppress(RuntimeError):
            return bool(self.run(cypher))
        return False

    def has_named_graphs(self) -> bool:
        names = ", ".join(cypher_text(name) for name, *_ in [[""], *self.tables])  # tables count as graphs
        return self.answers(f"CALL show_graphs() WHERE NOT name IN [{names}] RETURN name")

    def schema(self, folder: Path) -> Iterator[str]:
        """The statements that make all but the indexes."""
        outline = folder / os.urandom(8).hex() / "schema.cypher"
        try:
            self.run(f"EXPORT DATABASE {cypher_text(str(outline.parent))} (schema_only=true)")
        except RuntimeError as error:
            if "multiple node pairs" not in str(error):
                raise
            raise CannotClean("this Ladybug cannot export a relationship with several FROM and TO") from None
        # Newer versions of Ladybug declare each table as lying in the export.
        in_export = rf" WITH \(storage = '[^\n]*{outline.parent.name}'[^)]*\)"
        text = re.sub(in_export, "", outline.read_bytes().decode())
        for statement in re.split(r";\n(?=CREATE |DROP |RETURN |$)", text)[:-1]:
            if table := re.match(r"CREATE (\w+) TABLE `(.*?)` ", statement):
                for name, kind, default in self.columns(table[2]):
                    clause = f" DEFAULT {default}" if default not in ("", "NULL") else ""
                    statement = statement.replace(f"`{name}` {kind},", f"`{name}` {kind}{clause},")
                if table[1] == "REL" and not self.answers(f"EXPLAIN MATCH ()-[:`{table[2]}`]-() RETURN 1"):
                    statement += " WITH (storage_direction='fwd')"
            if not statement.startswith("RETURN") or self.answers(statement.replace("nextval", "currval", 1)):
                yield statement
        yield from (f"COMMENT ON TABLE `{name}` IS {cypher_text(text)}" for name, _, text in self.tables)

    def indexes(self) -> list[str]:
        """Ladybug also lists the index of each primary key, which comes with its table."""
        indexes = self.run("CALL show_indexes() RETURN index_type, index_definition")
        if any(kind != "HASH" and not statement for kind, statement in indexes):
            raise CannotClean("an index needs an extension; drop it, run clean, and create it again")
        return [statement for _, statement in indexes if statement]

    def parts(self) -> Iterator[tuple[str, str, list[str], list[str]]]:
        """For each table and pair of ends: how to copy into it, its MATCH, its values, and tests of those."""
        for table, kind, _ in self.tables:
            names, values, tests = [], [], []
            for name, of_type, _ in self.columns(table):
                names.append(f"`{name}`")
                values.append(f"x.`{name}`")
                if NOT_IN_PARQUET.search(of_type):
                    values[-1] = f"CAST(x.`{name}` AS STRING)"
                    tests.append(f"x.`{name}` = CAST({values[-1]} AS {of_type})")  # false if text rounds it
            copy = f"COPY `{table}`({', '.join(names)}) FROM 'rows.parquet'"
            if kind == "NODE":
                yield copy, f"MATCH (x:`{table}`)", values, tests
                continue
            for a, b, a_key, b_key in self.ends(table):
                ends, keys = f"(from={cypher_text(a)}, to={cypher_text(b)})", [f"a.`{a_key}`", f"b.`{b_key}`"]
                yield f"{copy} {ends}", f"MATCH (a:`{a}`)-[x:`{table}`]->(b:`{b}`)", keys + values, tests


def returning(match: str, values: list[str]) -> str:
    return f"{match} RETURN {', '.join(f'{value} AS c{number}' for number, value in enumerate(values))}"


class KuzuStore(Store):
    name, backends, format, shows_live = "kuzu", (Graphiti,), "Kuzu", False
    offline = {"GRAPHITI_TELEMETRY_ENABLED": "false"}
    causes = (Cause("kuzu.pages", "Kuzu marks rows deleted, and their bytes stay", BY_CLEAN, also_live=True),)
    if_live = Remedy("if a query still returns it, first delete its node or relationship", by_clean=True)
    leaks_memory = True
    cost = "writes the graph to a new file; internal ids, row order and CREATE TYPE names are not kept"

    def census(self) -> Iterator[Count]:
        with open_file(self.root) as file, scratch_graph(file) as graph:
            left = kuzu_leftovers(graph)
        count = Count("", "", 0, "kuzu.pages", with_vectors=left.has_vectors)
        yield count._replace(what="deleted graph nodes", number=left.nodes, nameless=True)
        cause = count.cause if left.hides_numbers or left.hides_words else None
        yield count._replace(what="freed graph pages that are not zeroed", number=left.pages, cause=cause)
        log = Path(f"{self.root}.wal")
        has_log = log.is_file() and log.stat().st_size > 0
        yield count._replace(what="graph logs that may hold deletes", number=int(has_log), nameless=True)

    def check_cleanable(self) -> None:
        from importlib.util import find_spec

        magic = file_bytes(self.root, 0, 4)
        if not find_spec(name := KUZU_LIBRARIES[magic]):
            raise CannotClean(f"its library is missing: pip install {name}", name)
        for suffix in (".tmp", ".wal.checkpoint"):
            if Path(f"{self.root}{suffix}").exists():
                raise CannotClean(f"its library would delete the {suffix} beside it; open and close it first")
        stem, _, rest = self.root.name.partition(".")  # the graph `sales` of main.lbug is main.sales.lbug
        main = self.root.with_name(".".join([stem, *rest.split(".")[1:]]))
        if magic == b"LBUG" and rest and main.is_file() and file_bytes(main, 0, 4) == magic:
            raise CannotClean("it may be a named graph of the database beside it")

    def opened(self) -> closing[KuzuExport]:
        """Ladybug would open an older file, and write one that its application cannot read."""
        library = kuzu_library(self.root)
        if file_bytes(self.root, 4, 8) != struct.pack("<Q", library.storage_version):
            raise CannotClean(f"another version of {library.__name__} wrote it; run clean with that")
        return closing(KuzuExport(self.root, library))

    def survivors(self, job: Cleaning) -> Iterator[tuple[str, Any]]:
        with self.opened() as graph:
            yield from (("schema", FTS_MACRO.sub("", statement)) for statement in graph.schema(job.work))
            yield from (("schema", (table, graph.columns(table))) for table, _, _ in graph.tables)
            yield "indexes", sorted(graph.indexes())
            for _, match, values, tests in graph.parts():
                yield from (("rows", (match, row)) for row in graph.rows(returning(match, values + tests)))

    def steps(self) -> Sequence[Callable[[Cleaning], None]]:
        """The new file is written by a process that never held a page of the old one."""
        return [self.unload, self.reload]

    def unload(self, job: Cleaning) -> None:
        os.chdir(job.work)  # Kuzu takes a path as a glob
        with self.opened() as graph:
            if graph.has_named_graphs():
                raise CannotClean("it has named graphs, which lie in other files")
            statements = [one for one in graph.schema(job.work) if not FTS_MACRO.search(one)]
            for number, (copy, match, values, _) in enumerate(graph.parts()):
                graph.run(f"COPY ({returning(match, values)}) TO '{number}.parquet'")
                statements.append(copy.replace("FROM 'rows.", f"FROM '{number}."))
            statements += graph.indexes()
        Path("plan.json").write_text(json.dumps([statements, digests(self.survivors(job))]))

    def reload(self, job: Cleaning) -> None:
        os.chdir(job.work)
        statements, before = read_json(Path("plan.json"))
        fresh = KuzuStore(job.work / "new.kuzu")
        with closing(KuzuGraph(fresh.root, kuzu_library(self.root))) as graph:
            for statement in (*statements, "CHECKPOINT"):
                graph.run(statement)
        with fresh.opened() as graph:
            free = graph.free_pages()
        with open(fresh.root, "r+b") as file:  # so that a scan sees that nothing is left in them
            for page in free:
                file.seek(page * KUZU_PAGE)
                file.write(bytes(KUZU_PAGE))
        require_same(before, fresh.survivors(job))
        fresh.root.replace(self.root)


# ==== stores/lance/remedy =========================================================================
# Rewrite a Lance table without its deleted rows, and list all that has to survive that.

STABLE_ROW_IDS = 2
KNOWN_LANCE_FEATURES = 63 | 1 << 18  # the last comes with an index on a table with stable row ids
LANCE_FOLDERS = ("data", "_versions", "_transactions", "_deletions", "_indices")
LANCE_BATCH = 256
VERSION_HINT = "latest_version_hint.json"  # the one file that Lance overwrites
REMAP_INDEX = "__lance_frag_reuse"  # Lance's own, for indexes that have yet to hear of a compaction
# A setting as an index file has it -> as the library takes it.
INDEX_SETTINGS = {
    "nbits": "num_bits",
    "min_ngram_length": "ngram_min_length",
    "max_ngram_length": "ngram_max_length",
    "batch_size": "zone_size",
    "bloomfilter_item": "number_of_items",
    "bloomfilter_probability": "probability",
    "rows_per_zone": "rows_per_zone",
    "page_size": "page_size",
}


def linked_table(root: Path, work: Path) -> tuple[Path, Any]:
    """A twin of hard links, and the library's table on it.

    LanceDB opens only a folder named *.lance, and may expire old versions at any commit. A branch is
    left out, as it names its parent by the path in SOURCE.
    """
    import shutil
    import tempfile

    import lancedb

    twin = Path(tempfile.mkdtemp(dir=work)) / "twin.lance"
    for name in (name for name in LANCE_FOLDERS if (root / name).exists()):
        shutil.copytree(
            root / name, twin / name, copy_function=os.link, ignore=shutil.ignore_patterns(VERSION_HINT)
        )
    return twin, lancedb.connect(twin.parent).open_table(twin.stem)


def index_config(index: Any, folder: Path) -> Any:
    """The library lists few of an index's settings, so they are read from its files."""
    import dataclasses

    import lancedb.index

    stored = {key: value for path in folder.iterdir() for key, value in lance_descriptor(path)[1].items()}
    kind, details = index.index_type, getattr(index, "index_details", None) or {}
    settings = {key: json.loads(stored[key]) for key in INDEX_SETTINGS if key in stored}
    if kind == "FTS":
        settings = {**details, **json.loads(stored["params"])}
    elif kind.startswith("Ivf"):
        partitions = json.loads(stored.get("lance:hnsw") or stored["lance:flat"])
        graph = json.loads(next(filter(None, partitions), "{}")).get("params", {})
        codes = json.loads(json.loads(stored["storage_metadata"])[0])
        settings = {**json.loads(stored["lance:index"]), **graph, **codes, "num_partitions": len(partitions)}
    elif kind == "Json" and (folder / "page_lookup.lance").exists():
        settings = {"path": details["path"], "target_index_type": "btree"}
    settings = {INDEX_SETTINGS.get(key, key): value for key, value in settings.items()}
    if kind != "FTS" and not kind.startswith("Ivf") and hasattr(lancedb.index, "ScalarPlugin"):
        return lancedb.index.ScalarPlugin(kind.lower(), settings or None)
    config = getattr(lancedb.index, kind.replace("IvfHnsw", "Hnsw"))
    return config(**{f.name: settings[f.name] for f in dataclasses.fields(config) if f.name in settings})


def index_plans(table: Any, root: Path, manifest: Manifest) -> dict[str, tuple[str, Any]]:
    """Name -> the column, and how to build it. The later segments of an index follow its first."""
    listed = {index.name: index for index in table.list_indices()}
    folders = {i.name: root / i.folder for i in reversed(manifest.indexes) if i.name != REMAP_INDEX}
    try:
        return {name: (*listed[name].columns, index_config(listed[name], at)) for name, at in folders.items()}
    except (LookupError, AttributeError, ValueError, OSError):
        raise CannotClean(
            "this LanceDB cannot build one of its indexes anew; use a newer one, or drop it"
        ) from None


def is_blob(field: Any) -> bool:
    return b"lance-encoding:blob" in (field.metadata or {}) or "lance.blob" in f"{field.type}{field.metadata}"


def has_inner_blob(field: Any) -> bool:
    inner = map(field.type.field, range(field.type.num_fields))
    return any(is_blob(child) or has_inner_blob(child) for child in inner)


def exact_values(table: Any, field: Any, batch: Any) -> Any:
    """Python's own types would round nanoseconds and be slow for vectors, and a blob is only a position."""
    import hashlib

    import pyarrow as pa

    column, kind = batch[field.name], field.type
    if is_blob(field) and hasattr(table, "fetch_blob_files") and not has_inner_blob(field):
        if any(place and place["blob_uri"] for place in column.to_pylist()):
            raise CannotClean("it has blobs that lie outside the table")
        files = table.fetch_blob_files(field.name, batch["_rowid"].to_pylist())
        return [None if file is None else hashlib.sha256(file.read()).digest() for file in files]
    if pa.types.is_fixed_size_list(kind) and pa.types.is_floating(kind.value_type):
        return [row.is_valid and row.values.to_numpy(zero_copy_only=False).tobytes() for row in column]
    is_fine_time = pa.types.is_temporal(kind) and kind.bit_width == 64
    return (column.view(pa.int64()) if is_fine_time else column).to_pylist()


def table_rows(table: Any, with_ids: bool) -> Iterator[Any]:
    schema = table.schema
    for batch in table.search().with_row_id(True).limit(None).to_batches(LANCE_BATCH):
        ids = [batch["_rowid"].to_pylist()] * with_ids
        yield from zip(*ids, *(exact_values(table, field, batch) for field in schema))


def lance_survivors(root: Path, work: Path) -> Iterator[tuple[str, Any]]:
    history, (_, table) = LanceHistory(root), linked_table(root, work)
    stable = bool(history.current.features & STABLE_ROW_IDS)
    yield "schema and settings", (history.current.settings, stable)
    for name, (column, config) in index_plans(table, root, history.current).items():
        # Training may choose fewer partitions, and a newer library spells out the options that are off.
        settings = {key: value for key, value in vars(config).items() if value and key != "num_partitions"}
        yield "indexes", (name, column, type(config).__name__, sorted(settings.items()))
    yield from (("rows", row) for row in table_rows(table, stable))
    for version in history.tagged:
        table.checkout(version)
        yield from (("tagged versions", (version, row)) for row in table_rows(table, with_ids=True))
    for path, part in history.parts().items():
        if part in history.held or not (part or path.parent == root / "_versions"):
            yield "tags, branches and other files", (path, path.stat().st_size, path.stat().st_mtime_ns)


def rewrite_table(twin: Path, table: Any, manifest: Manifest) -> None:
    """Compaction skips a fragment with few deletions or a dropped column. An update skips none."""
    import lancedb

    plans, fields = index_plans(table, twin, manifest), list(table.schema)
    for name in plans:  # its centroids, bounds and terms came from deleted rows too
        table.drop_index(name)
    if any(fragment.deleted or fragment.has_dropped_column for fragment in manifest.fragments):
        if any(has_inner_blob(f) or (is_blob(f) and not hasattr(table, "fetch_blob_files")) for f in fields):
            raise CannotClean("this LanceDB cannot rewrite its blobs and read them back")
        functions = json.loads((table.schema.metadata or {}).get(b"embedding_functions", "[]"))
        embedded = {function["source_column"] for function in functions}  # these may not be set alone
        column = min(fields, key=lambda f: (f.name in embedded, is_blob(f), f.type.num_fields)).name
        table.update(values_sql={column: f"`{column}`"})
    table.delete("false")  # the last commit's condition stays on disk, so this has to follow the user's
    rows = table.count_rows()
    builder = finished(finished(lancedb.connect_async(twin.parent)).open_table(twin.stem))
    for name, (column, config) in plans.items():
        if hasattr(config, "num_partitions"):
            config.num_partitions = max(1, min(config.num_partitions, rows))
        try:
            finished(builder.create_index(column, config=config, name=name))
        except (RuntimeError, ValueError):
            raise CannotClean(
                f"one of its indexes cannot be built from the {rows} rows left; drop it"
            ) from None


def check_no_clone(root: Path, top: Path) -> None:
    """A shallow clone reads another table's files, and that table keeps no record of it."""
    for other in (folder.parent for folder in top.rglob("_versions") if not folder.is_relative_to(root)):
        for manifest in map(read_manifest, lance_manifests(other).values()):
            if not manifest.has_base_paths:
                break
            if any((root / file).exists() for fragment in manifest.fragments for file in fragment.data):
                raise CannotClean("a shallow clone of it uses its files")


def clean_lance(root: Path, work: Path) -> Iterator[str]:
    old, (twin, table) = LanceHistory(root), linked_table(root, work)
    rewrite_table(twin, table, old.current)
    new = LanceHistory(twin)
    is_newer = new.current.formats - old.current.formats or new.current.features & ~old.current.features
    if is_newer and new.current.writer != old.current.writer:
        raise CannotClean(
            "another LanceDB wrote it, which may not read this one's formats; run clean with that"
        )
    # Not the library's cleanup, which refuses a tagged table, or spares files by their age.
    for path, part in old.parts().items():
        if part and part not in new.current.parts and part not in old.held:
            path.unlink()
    for path, part in new.parts().items():
        target = root / path.relative_to(twin)
        if (part in new.current.parts and not target.exists()) or path.name == VERSION_HINT:
            os.renames(path, target)
    for folder in (*root.glob("data/*"), *root.glob("_indices/*")):
        if folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()
    if old.refs:
        yield f"tags and branches kept, with all that they hold: {len(old.refs):,}"


# ==== stores/lance/store ==========================================================================
# LanceDB.

class LanceDB(Backend):
    name = package = module = "lancedb"
    filler, compaction = 2000, "optimize(cleanup_older_than=0)"
    oldest = "0.25"

    def open(self) -> None:
        import lancedb

        self.db = lancedb.connect(self.directory)
        self.opened = {path.stem: self.db.open_table(path.stem) for path in self.directory.glob("*.lance")}

    @staticmethod
    def rows(records: Sequence[Record]) -> list[dict[str, Any]]:
        return [vars(record) | record.metadata for record in records]

    def write(self, records: Sequence[Record]) -> None:
        for name, group in by_collection(records):
            if name in self.opened:
                self.opened[name].add(self.rows(group))
            else:
                self.opened[name] = self.db.create_table(name, self.rows(group))

    def mature(self) -> None:
        for table in self.opened.values():
            table.create_scalar_index("note")
            table.create_index(index_type="IVF_FLAT", num_partitions=1)
            table.create_fts_index("text", use_tantivy=False)

    def delete(self, records: Sequence[Record]) -> None:
        self.opened[KEPT].delete(f"id IN {sql_list(ids_of(records))}")

    def delete_subject(self, subjects: Sequence[str]) -> None:
        self.opened[KEPT].delete(f"subject IN {sql_list(subjects)}")

    def drop(self, collection: str) -> None:
        self.db.drop_table(collection)
        self.open()

    def overwrite(self, records: Sequence[Record]) -> None:
        self.opened[KEPT].merge_insert("id").when_matched_update_all().execute(self.rows(records))

    def ask(self, records: Sequence[Record]) -> dict[str, Any]:
        texts = []
        for table in self.opened.values():
            nearest = table.search([record.vector for record in records[:SEARCHES]]).limit(3)
            texts += [rows["text"].to_pylist() for rows in (nearest.to_arrow(), table.to_arrow())]
        return {"query": texts}

    def compact(self) -> None:
        import datetime

        for table in self.opened.values():
            table.optimize(cleanup_older_than=datetime.timedelta(0))


class LanceStore(Store):
    """One table."""

    name, backends, landmarks = "lance", (LanceDB,), ("_versions/*.manifest",)
    cost = "rewrites a table that has deleted rows; old versions go, so tag any that a shallow clone reads"
    causes = (
        Cause(
            "lance.fragment",
            "by design a fragment is rewritten only once over 10% is deleted",
            BY_CLEAN,
            role=MARKED_FRAGMENT,
        ),
        Cause(
            "lance.tag",
            "by design a tag or branch keeps its version, with the rows deleted since",
            Remedy("if you no longer need the tag or branch, delete it, and then run clean"),
            role=HELD_VERSION,
            also_live=True,
        ),
        Cause(
            "lance.predicate",
            "the table's history keeps the WHERE text of a delete, so delete by id",
            BY_CLEAN,
            file=r"_transactions/.*\.txn|_versions/.*\.manifest",
        ),
        Cause(
            "lance.index",
            "an index keeps the values of deleted rows until it is built anew",
            BY_CLEAN,
            file=r"_indices/[0-9a-f-]{36}/.*",
            also_live=True,
        ),
        Cause(
            "lance.old-version",
            "by design old versions stay until a cleanup such as optimize() runs",
            BY_CLEAN,
            "lancedb/lancedb#2266",
            role=OLD_VERSION,
            also_live=True,
        ),
        Cause(
            "lance.column",
            "by design a dropped or replaced column stays until its fragment is rewritten",
            BY_CLEAN,
            role=DROPPED_COLUMN,
        ),
        Cause(
            "lance.stranded",
            "no version names this file, and optimize() spares it without delete_unverified",
            BY_CLEAN,
            "lance-format/lance#8705",
            role=STRANDED,
        ),
    )

    @classmethod
    def is_at(cls, folder: Path) -> bool:
        """A branch is a part of its table."""
        tables = (above.parent for above in folder.parents if above.name == "tree")
        return super().is_at(folder) and not any(map(super().is_at, tables))

    def role_of(self, path: Path, kind: str) -> str:
        if path.is_relative_to(self.root / "tree"):
            return HELD_VERSION
        part = lance_part(self.root, path)
        role = lance_history(self.root).roles.get(part, STRANDED) if part else ""
        return role if part.startswith("data/") or role == HELD_VERSION else ""

    def census(self) -> Iterator[Count]:
        return lance_history(self.root).counts()

    def owns(self, path: Path) -> bool:
        return any(path.is_relative_to(self.root / name) for name in (*LANCE_FOLDERS, "_refs", "tree"))

    def is_spotless(self) -> bool:
        return lance_history(self.root).only_grew()

    def check_cleanable(self) -> None:
        if self.is_spotless():
            return
        check_library(LanceDB)
        if lance_history(self.root).may_have_lost_a_version():
            raise CannotClean(
                "it has data that is newer than its last version: a manifest is lost, or a write failed. "
                "Restore the manifest; after a failed write, any new write to the table settles it"
            )
        current, latest = lance_history(self.root).current, self.root / "_latest.manifest"
        if current.has_base_paths:
            raise CannotClean("it has files in other folders, as a shallow clone does")
        if current.features & ~KNOWN_LANCE_FEATURES or any(self.root.glob("*_mem_wal")):
            raise CannotClean("it has a write-ahead log, or another feature that the remedy does not know")
        if latest.exists() and read_manifest(latest).fragments == current.fragments:
            raise CannotClean("an early Lance wrote it, which could not open it after this one")
        if (self.root / "_indices/fts").exists():
            raise CannotClean("it has a Tantivy index, which finds rows by position; remove _indices/fts")

    def survivors(self, job: Cleaning) -> Iterator[tuple[str, Any]]:
        return lance_survivors(self.root, job.work)

    def clean(self, job: Cleaning) -> Iterator[str]:
        check_no_clone(self.root, job.top)
        return clean_lance(self.root, job.work)


# ==== stores/langgraph ============================================================================
# LangGraph's SQLite checkpointer and store.

CHECKPOINT_KEY = "thread_id checkpoint_ns checkpoint_id"
PATH_STEP = re.compile(r"\[[^]]*]?|[^.[{]+|{.*")


class LangGraphCheckpoint(Backend):
    name, package = "langgraph-checkpoint", "langgraph-checkpoint-sqlite"
    module, has_vectors = "langgraph.checkpoint.sqlite", False
    compaction = f"{OUR_VACUUM}, and close"

    def open(self) -> None:
        import sqlite3

        from langgraph.checkpoint.sqlite import SqliteSaver

        self.saver = SqliteSaver(sqlite3.connect(self.directory / "checkpoints.db", check_same_thread=False))

    @staticmethod
    def thread(record: Record) -> dict[str, Any]:
        return {"configurable": {"thread_id": record.id, "checkpoint_ns": ""}}

    def write(self, records: Sequence[Record]) -> None:
        from langgraph.checkpoint.base import empty_checkpoint

        for record in records:
            checkpoint = {**empty_checkpoint(), "channel_values": {"note": record.text}}
            config = self.saver.put(self.thread(record), checkpoint, record.metadata, {})
            self.saver.put_writes(config, [("note", record.text)], "task")

    def delete(self, records: Sequence[Record]) -> None:
        for record in records:
            self.saver.delete_thread(record.id)

    def ask(self, records: Sequence[Record]) -> dict[str, Any]:
        found = [self.saver.get_tuple(self.thread(record)) for record in records]
        return {"query": found, "history": list(self.saver.list(None))}

    def close(self) -> None:
        self.saver.conn.close()


class LangGraphStore(Backend):
    name, package = "langgraph-store", "langgraph-checkpoint-sqlite"
    module = "langgraph.store.sqlite"

    def open(self) -> None:
        import sqlite3

        from langgraph.store.sqlite import SqliteStore

        db = sqlite3.connect(self.directory / "store.db", check_same_thread=False, isolation_level=None)
        self.vectors: dict[str, list[float]] = {}
        self.has_vectors = hasattr(db, "enable_load_extension")
        if not self.has_vectors:
            self.notes.append("probed without an index: this Python cannot load SQLite extensions")
        index = {"dims": self.dimensions, "embed": self.embed, "text_fields": ["text", "tags[0]"]}
        self.store = SqliteStore(db, index=index if self.has_vectors else None)
        self.store.setup()

    def embed(self, texts: Sequence[str]) -> list[list[float]]:
        return [self.vectors[text] for text in texts]

    def write(self, records: Sequence[Record]) -> None:
        for record in records:
            self.vectors[record.text] = self.vectors[record.marker] = record.vector
            self.store.put((KEPT, record.subject), record.id, {"text": record.text, **record.metadata})

    overwrite = write

    def delete(self, records: Sequence[Record]) -> None:
        for record in records:
            self.store.delete((KEPT, record.subject), record.id)

    def ask(self, records: Sequence[Record]) -> dict[str, Any]:
        self.vectors.update((record.text, record.vector) for record in records)
        found = [self.store.get((KEPT, record.subject), record.id) for record in records]
        for record in records[:SEARCHES]:
            found += self.store.search((KEPT,), query=record.text, limit=3)
        listed = self.store.search((KEPT,), limit=10_000)
        return {"query": [item.value for item in found if item], "listing": [item.value for item in listed]}

    def close(self) -> None:
        self.store.conn.close()


class LangGraphCheckpoints(RowStore):
    name, backends = "langgraph-checkpoint", (LangGraphCheckpoint,)
    tables = {"checkpoints": CHECKPOINT_KEY, "writes": f"{CHECKPOINT_KEY} task_id"}
    offline = {"LANGSMITH_TRACING": "false"}
    counted = Count("", "LangGraph writes without a checkpoint", 0, "langgraph.writes", table="writes")
    cost = "drops the writes whose checkpoint is gone"
    causes = (
        Cause(
            "langgraph.writes",
            "a task that ends after its thread was deleted still saves its writes",
            BY_CLEAN,
            table="writes",
            role=DEAD_RECORD,
        ),
    )

    def dead_rows(self, db: Database) -> set[int]:
        """The saver reads writes only through their checkpoint. Hashes save memory; a clash keeps a row."""
        kept = {hash(tuple(key)) for key in select(db, "checkpoints", *CHECKPOINT_KEY.split())}
        writes = select(db, "writes", "rowid", *CHECKPOINT_KEY.split())
        return {rowid for rowid, *key in writes if hash(tuple(key)) not in kept}

    def answers(self, job: Cleaning) -> dict[str, str]:
        key = ", ".join(CHECKPOINT_KEY.split())
        return {"writes": f"({key}) IN (SELECT {key} FROM checkpoints)"}


def has_field(value: Any, steps: Sequence[str]) -> bool:
    """Whether a path of an index, such as facts[*].text, may still lead to something in an item."""
    if not steps or steps[0] == "$" or value is None:
        return value is not None
    step, members = steps[0], []
    if step.startswith("{"):
        fields = step[1:].partition("}")[0].split(",")
        return any(has_field(value, PATH_STEP.findall(field.strip())) for field in fields)
    if isinstance(value, dict):
        members = list(value.values()) if step == "*" else [value.get(step)]
    elif isinstance(value, list) and step in ("*", "[*]"):
        members = value
    elif isinstance(value, list):
        with suppress(ValueError, IndexError):
            members = [value[int(step[1:-1])]]
    return any(has_field(member, steps[1:]) for member in members)


def stale_vectors(item: Any, fields: Sequence[tuple[int, str]]) -> Iterator[int]:
    """Of an item's (rowid, field name), oldest first, those that an earlier put left.

    A put writes one row PATH for a single text, or else PATH.0, PATH.1 and so on, in that order.
    """
    puts: dict[str, list[int]] = defaultdict(list)  # path -> the rows of its latest put
    for rowid, name in fields:
        numbered = re.fullmatch(r"(.*[*{].*)\.(\d+)", name, re.S)
        if has_field(item, PATH_STEP.findall(name)) and not (numbered and "{" in name):
            path, number = name, "0"
        elif numbered and has_field(item, PATH_STEP.findall(numbered[1])):
            path, number = numbered.groups()
        else:
            yield rowid
            continue
        if number == "0":
            yield from puts.pop(path, ())
        puts[path].append(rowid)


class LangGraphItems(RowStore):
    name, backends = "langgraph-store", (LangGraphStore,)
    tables = {"store_vectors": "prefix key field_name embedding", "store": "prefix key value"}
    vectors = "embedding", rb"(?:...[\x37-\x40\xb7-\xc0]){24,}"
    counted = Count("", "ownerless LangGraph vectors", 0, "langgraph.vectors", "vector", "store_vectors")
    cost = "drops the vectors whose item or field is gone"
    causes = (
        Cause(
            "langgraph.vectors",
            "foreign keys are off, so a delete or a new put does not cascade to the vector",
            BY_CLEAN,
            "langchain-ai/langgraph#8757",
            table="store_vectors",
            role=DEAD_RECORD,
        ),
    )

    def dead_rows(self, db: Database) -> set[int]:
        fields, stale = defaultdict(list), set[int]()
        for rowid, prefix, key, name in select(db, "store_vectors", "rowid", "prefix", "key", "field_name"):
            fields[prefix, key].append((rowid, expect_text(name, db.codec)))
        for prefix, key, value in select(db, "store", "prefix", "key", "value"):
            with suppress(ValueError):  # an item that is too long to read keeps its vectors
                if own := fields.pop((prefix, key), None):
                    stale.update(stale_vectors(json.loads(value), own))
        return stale.union(rowid for ownerless in fields.values() for rowid, _ in ownerless)

    def answers(self, job: Cleaning) -> dict[str, str]:
        """The vectors of plain fields that their item has."""
        has_it = """SELECT 1 FROM store WHERE prefix = store_vectors.prefix AND key = store_vectors.key
            AND CASE WHEN field_name NOT GLOB '*[^a-zA-Z_.]*' AND json_valid(CAST(value AS TEXT))
            THEN json_extract(CAST(value AS TEXT), '$.' || field_name) END NOT NULL"""
        return {"store_vectors": f"EXISTS ({has_it})"}


# ==== stores/llama_index ==========================================================================
# LlamaIndex's persisted docstore.
#
# A node that no index beside it holds was deleted, or is live for a keyword retriever or an index that is
# kept elsewhere. The files cannot say which, so the census counts them all, and `clean` takes only those of
# a named document that went into an index.

NODES, NODE_HASHES, DOCUMENTS = "docstore/data", "docstore/metadata", "docstore/ref_doc_info"
SOURCE_DOCUMENT = "1"  # a kind of relationship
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
        files = self.root.parent.glob("*vector_store.json")  # FAISS writes its binary index under that name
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


# ==== stores/mem0/rules ===========================================================================
# Whose a mem0 record is, and which entities no memory names, in any of mem0's vector stores.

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
    return not updated or all(
        word[: min(STEM, len(word) - 1)] in text for word in re.findall(r"\w+", entity.casefold())
    )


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


# ==== stores/mem0/faiss ===========================================================================
# mem0's FAISS store: for each collection a flat index, and a docstore in JSON or, in mem0 1, a pickle.

FLAT_HEADER = struct.Struct("<4siq21sq")  # the kind of index, dimensions, vectors, the metric, floats
DOCSTORE_ENDS = rb'\{\s*"docstore":.*|\x80.\x95.{8}\}.*\x86\x94\.'  # the pickle is a pair of dicts


def is_docstore(path: Path) -> bool:
    if not path.is_file():
        return False
    with open_file(path) as file:
        ends = file.read(32) + read_at(file, max(0, file.seek(0, 2) - 3), 3)
    return bool(compiled(DOCSTORE_ENDS).fullmatch(ends))


def read_docstore(path: Path) -> tuple[dict[str, Any], dict[int, str]]:
    """Id -> payload, and position in the index -> id."""
    if path.suffix == ".json":
        stored = read_json(path)
        payloads, ids = member_of(stored, "docstore", dict), member_of(stored, "index_to_id", dict)
    else:
        payloads, ids = (expect(part, dict) for part in expect(plain_unpickle(file_bytes(path)), tuple))
    if not all(isinstance(payload, dict) for payload in payloads.values()):
        raise Unreadable("the docstore of a FAISS index is not as mem0 writes it")
    with library_errors(ValueError):
        return payloads, {int(position): id for position, id in ids.items()}


class FaissCollection:
    """What is live in one collection, and what is left of the rest."""

    def __init__(self, docstore: Path) -> None:
        self.docstore, self.index, self.pickle = docstore, *map(docstore.with_suffix, (".faiss", ".pkl"))
        payloads, ids = read_docstore(docstore)
        memories, dead = docstore.with_stem(docstore.stem.removesuffix(ENTITIES)), set()
        if memories != docstore and is_docstore(memories):
            dead = unnamed_entities(payloads.items(), read_docstore(memories)[0].items())
        self.payloads = {id: payload for id, payload in payloads.items() if id not in dead}
        self.ids = {position: ids[position] for position in sorted(ids) if ids[position] not in dead}
        old = read_docstore(self.pickle)[0] if self.pickle != docstore and is_docstore(self.pickle) else {}
        self.outdated = sum(self.payloads.get(id) != payload for id, payload in old.items())
        with open_file(self.index) as file:
            self.header = kind, width, count, _, _ = unpack(FLAT_HEADER.format, file.read(FLAT_HEADER.size))
            if kind not in (b"IxF2", b"IxFI") or file.seek(0, 2) != FLAT_HEADER.size + 4 * width * count:
                raise Unreadable("a FAISS index is cut off, or is not the flat one that mem0 writes")
        self.ownerless = count - len(self.ids)
        # After a delete, mem0 1 maps each new memory to an earlier position, so never to the last.
        self.is_in_step = not ids or max(ids) == count - 1

    def vectors(self) -> Iterator[bytes]:
        size = 4 * self.header[1]
        with open_file(self.index) as file:
            yield from (read_at(file, FLAT_HEADER.size + size * position, size) for position in self.ids)

    def rewrite(self, new: Path) -> None:
        import pickle

        (kind, width, _, metric, _), ids = self.header, dict(enumerate(self.ids.values()))
        with open(new, "wb") as file:
            file.write(FLAT_HEADER.pack(kind, width, len(ids), metric, width * len(ids)))
            file.writelines(self.vectors())
        new.replace(self.index)
        if self.docstore == self.pickle:
            marshal.dumps(self.payloads)  # raises on an object of a class, which was not really read
            self.docstore.write_bytes(pickle.dumps((self.payloads, ids), 4))
        else:
            self.docstore.write_text(json.dumps({"docstore": self.payloads, "index_to_id": ids}, indent=2))


class Mem0Faiss(Store):
    name, landmarks, shows_live = "mem0-faiss", ("*.faiss",), False
    cost = "drops the vectors and entities that no memory has, and a .pkl that a .json has replaced"
    causes = (
        Cause(
            "mem0.faiss",
            "mem0 1 leaves a deleted memory's vector in FAISS, and after a restart mem0 2 its entities",
            Remedy("if clean refuses the index, add the live memories to a new store", by_clean=True),
            file=rf"\.faiss|{ENTITIES}\.json",
            also_live=True,
        ),
        Cause("mem0.pickle", "mem0 keeps the .pkl that it migrated", BY_CLEAN, file=r"\.pkl", also_live=True),
    )

    @classmethod
    def is_at(cls, folder: Path) -> bool:
        return any(cls(folder).docstores())

    def docstores(self) -> Iterator[Path]:
        for index in self.root.glob(self.landmarks[0]):
            yield from list(filter(is_docstore, map(index.with_suffix, (".json", ".pkl"))))[:1]

    def owns(self, path: Path) -> bool:
        is_beside = path.parent == self.root and path.suffix in (".faiss", ".json", ".pkl")
        return is_beside and any(path.stem == docstore.stem for docstore in self.docstores())

    def census(self) -> Iterator[Count]:
        for part in map(FaissCollection, self.docstores()):
            yield Count(part.index.name, "vectors of no mem0 memory", part.ownerless, "mem0.faiss", "vector")
            yield Count(part.pickle.name, "outdated mem0 memories", part.outdated, "mem0.pickle")
            yield NEEDS_HISTORY._replace(file=part.docstore.name)

    def check_cleanable(self) -> None:
        if not all(part.is_in_step for part in map(FaissCollection, self.docstores())):
            raise CannotClean("mem0 1 may have given a deleted memory's vector to a later one")

    def survivors(self, job: Cleaning) -> Iterator[tuple[str, Any]]:
        for part in map(FaissCollection, self.docstores()):
            yield from ((part.docstore.name, item) for item in enumerate(part.payloads.items()))
            yield from ((part.index.name, item) for item in zip(part.ids.values(), part.vectors()))

    def clean(self, job: Cleaning) -> None:
        for part in map(FaissCollection, self.docstores()):
            if part.ownerless:
                part.rewrite(job.work / "index")
            if part.outdated:
                part.pickle.unlink()


# ==== stores/qdrant/local =========================================================================
# The local mode of qdrant-client, and what mem0 leaves in it.

UNLISTED = "unlisted collection"  # a role


class QdrantLocal(Backend):
    name, package, module = "qdrant-local", "qdrant-client", "qdrant_client"

    def open(self) -> None:
        from qdrant_client import QdrantClient, models

        self.client, self.models = QdrantClient(path=str(self.directory)), models

    def write(self, records: Sequence[Record]) -> None:
        for name, group in by_collection(records):
            if not self.client.collection_exists(name):
                config = self.models.VectorParams(size=self.dimensions, distance="Cosine")
                self.client.create_collection(name, config)
            point = self.models.PointStruct
            payloads = ({"text": r.text, "subject": r.subject, **r.metadata} for r in group)
            points = [point(id=r.id, vector=r.vector, payload=p) for r, p in zip(group, payloads)]
            self.client.upsert(name, points)

    overwrite = write

    def delete(self, records: Sequence[Record]) -> None:
        self.client.delete(KEPT, self.models.PointIdsList(points=ids_of(records)))
        for record in [record for record in records if record.aged and record.id not in self.ids]:
            self.ids[record.id] = record.id  # only once: the remedy is to delete it again
            with suppress(KeyError):  # a late update; some versions write the deleted point back
                self.client.set_payload(KEPT, {"seen": True}, [record.id])

    def delete_subject(self, subjects: Sequence[str]) -> None:
        owned = self.models.FieldCondition(key="subject", match=self.models.MatchAny(any=subjects))
        self.client.delete(KEPT, self.models.Filter(must=[owned]))

    def drop(self, collection: str) -> None:
        self.client.delete_collection(collection)

    def ask(self, records: Sequence[Record]) -> dict[str, Any]:
        found, listed = [], []
        for name in (collection.name for collection in self.client.get_collections().collections):
            found += self.client.retrieve(name, ids_of(records))
            for record in records[:SEARCHES]:
                found += self.client.query_points(name, record.vector, limit=3).points
            listed += self.client.scroll(name, limit=10_000)[0]
        return {"query": [p.payload for p in found], "listing": [p.payload for p in listed]}

    def close(self) -> None:
        self.client.close()


def qdrant_points(file: Path, word: bytes = b"") -> Iterator[tuple[int, Any, dict[str, Any]]]:
    """(rowid, id, payload) for each point of a collection. To save time, those without `word` are skipped."""
    if Path(f"{file}-journal").exists():
        raise Unreadable("a Qdrant collection was left in the middle of a write; open it with its client")
    with open_database(file) as db:
        for rowid, pickled in select(db, "points", "rowid", "point"):
            if word in expect(pickled, bytes) or not pickled.endswith(b"."):  # one that is cut off raises
                point = member_of(getattr(plain_unpickle(pickled), "state", {}), "__dict__", dict)
                yield rowid, point["id"], point["payload"] or {}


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


class QdrantLocalStore(RowStore):
    """One collection. Its points are pickles, so the client never opens a user's."""

    name, backends = "qdrant-local", (QdrantLocal,)
    tables = {"points": "id TEXT point BLOB"}
    vectors = "point", rb"(?:G[\0\x3b-\x40\xbb-\xc0].{7}){11,}"
    counted = Count("", "mem0 entities of no memory", 0, "mem0.entities", table="points", with_vectors=True)
    cost = "keeps every point but mem0's unused entities, and a --user's memories if all have expired"
    causes = (
        Cause(
            "qdrant.orphan",
            "meta.json does not list this collection: delete_collection() ignores a failure to remove it",
            Remedy("remove the collection's folder, unless you keep it as a backup"),
            table="points",
            role=UNLISTED,
        ),
        Cause(
            "mem0.entities",
            "after a restart, mem0 leaves the entities of a memory that it deletes or updates",
            BY_CLEAN,
            "mem0ai/mem0#7226",
            table="points",
            role=DEAD_RECORD,
        ),
        Cause(
            "qdrant.returns",
            "an update of a deleted point writes it back, and it returns after a restart",
            Remedy("upgrade qdrant-client (1.21.0 refuses the update), and delete the point again"),
            table="points",
            role=RETURNED,
        ),
    )

    def listed(self) -> list[Path] | None:
        """The files of all its client's collections, if they are known."""
        folder, meta = self.root.parent.parent, self.root.parent.parent.parent / "meta.json"
        if folder.name != "collection" or not meta.is_file():
            return None
        return [folder / name / self.root.name for name in read_json(meta)["collections"]]

    def role_of(self, path: Path, kind: str) -> str:
        files = self.listed()
        return "" if files is None or any(f.exists() and f.samefile(path) for f in files) else UNLISTED

    def unlisted_rows(self, db: Database) -> set[int]:
        return {rowid for (rowid,) in select(db, "points", "rowid")} if self.role_of(self.root, "") else set()

    def dead_in(self, db: Database, table: str) -> set[int]:
        return self.unlisted_rows(db) or self.dead_rows(db) if table == "points" else set()

    def census(self) -> Iterator[Count]:
        yield from super().census()
        with open_database(self.root) as db:
            number = len(self.unlisted_rows(db))
            (first,) = next(select(db, "points", "point"), [b""])
        fields = [field for field in MEM0_FIELDS if field.encode() in first]
        yield from history_needed("", [self.root.parent.name], fields)
        yield Count("", "points of an unlisted Qdrant collection", number, "qdrant.orphan", with_vectors=True)

    def dead_rows(self, db: Database, going: Container[str] = ()) -> set[int]:
        """Its memories are sought in every collection, as theirs may have been renamed or dropped."""
        if not self.root.parent.name.endswith(ENTITIES) or self.root not in (files := self.listed() or ()):
            return set()
        memories = (point[1:] for file in files for point in qdrant_points(file) if point[1] not in going)
        return unnamed_entities((point[::2] for point in qdrant_points(self.root)), memories)

    def user_ids(self) -> Iterable[str]:
        return (id for _, memory in mem0_memories(self.root) for id in mem0_owners(memory))

    def rows_to_remove(self, db: Database, job: Cleaning) -> dict[str, set[int]]:
        going = {memory.id for memory in named_memories(job) if memory.goes}
        points = qdrant_points(self.root, b"expiration_date") if going and job.users_of(self.root) else ()
        return {"points": self.dead_rows(db, going) | {rowid for rowid, id, _ in points if id in going}}

    def answers(self, job: Cleaning) -> dict[str, str]:
        """All points but mem0's entities and its memories that can expire."""
        lacks = "NOT instr(point, CAST('{}' AS BLOB))".format
        return {"points": f"{lacks('linked_memory_ids')} AND {lacks('expiration_date')}"}


# ==== stores/mem0/store ===========================================================================
# mem0.

# The owner of messages, as in agent_id=a&user_id=u. Any of the three may be missing.
MEM0_SCOPE = "(?s)" + "".join(f"(?:(?:^|&){key}_id=(?P<{key}_id>.*?))?" for key in ("agent", "run", "user"))


class StandIn:
    """mem0's embedder, LLM and entity extractor: all answer with the record that is being handled."""

    record: ClassVar[Record]

    def __init__(self, config: Any = None) -> None:
        self.config = config

    @classmethod
    def following(cls, records: Iterable[Record]) -> Iterator[Record]:
        for record in records:
            cls.record = record
            yield record

    def embed(self, *_: Any, **__: Any) -> list[float]:
        return self.record.vector

    def embed_batch(self, texts: Sequence[str], *_: Any, **__: Any) -> list[list[float]]:
        return [self.record.vector] * len(texts)

    def generate_response(self, *_: Any, **__: Any) -> str:
        return json.dumps({"memory": [{"text": self.record.text}]})

    @classmethod
    def entities(cls, _: str) -> list[tuple[str, str]]:
        return [("PROPER", cls.record.marker)] if cls.record.aged else []


class Mem0(Backend):
    slow, oldest = True, "2.0"
    name, package, module = "mem0", "mem0ai", "mem0"

    @classmethod
    def load(cls) -> None:
        sys.modules.update(dict.fromkeys(["spacy", "fastembed"]))  # type: ignore[arg-type]
        super().load()  # with either of those, mem0 would download a model

    def open(self) -> None:
        from mem0 import Memory
        from mem0.memory import main
        from mem0.utils.factory import EmbedderFactory, LlmFactory

        # Provider names come from a fixed list, so the stand-in takes over one of them.
        EmbedderFactory.provider_to_class["openai"] = f"{__name__}.StandIn"
        LlmFactory.register_provider("openai", f"{__name__}.StandIn")
        main.extract_entities = StandIn.entities
        main.extract_entities_batch = lambda texts: list(map(StandIn.entities, texts))
        path, history = str(self.directory / "qdrant"), str(self.directory / "history.db")
        qdrant = {"path": path, "on_disk": True, "embedding_model_dims": self.dimensions}
        store = {"provider": "qdrant", "config": qdrant}
        self.memory = Memory.from_config({"vector_store": store, "history_db_path": history})

    def write(self, records: Sequence[Record]) -> None:
        for record in StandIn.following(records):
            added = self.memory.add(record.text, user_id=record.subject, metadata=record.metadata)
            self.ids[record.id] = added["results"][0]["id"]

    def delete(self, records: Sequence[Record]) -> None:
        for record in records:
            self.memory.delete(self.ids[record.id])

    def delete_subject(self, subjects: Sequence[str]) -> None:
        for subject in subjects:
            self.memory.delete_all(user_id=subject)

    def overwrite(self, records: Sequence[Record]) -> None:
        for record in StandIn.following(records):
            self.memory.update(self.ids[record.id], record.text, metadata=record.metadata)

    def ask(self, records: Sequence[Record]) -> dict[str, Any]:
        ids = [self.ids[record.id] for record in records]
        found, listed = list(map(self.memory.get, ids)), []
        for record in StandIn.following(records[:SEARCHES]):
            user = {"user_id": record.subject}
            found.append(self.memory.search("what is known?", filters=user))
            listed.append(self.memory.get_all(filters=user))
        return {"query": found, "listing": listed, "history": list(map(self.memory.history, ids))}

    def close(self) -> None:
        self.memory.vector_store.client.close()
        self.memory.close()


def spellings_in_scope(user: str) -> set[str]:
    """mem0 2.2 escapes an id, and 2.0 does not. An id that looks escaped would then be another's."""
    if other := re.fullmatch("((?:run|agent)_id=)(.+)", user, re.S):
        return {other[1] + spelling for spelling in spellings_in_scope(other[2])}
    escaped = user.replace("%", "%25").replace("&", "%26").replace("=", "%3D")
    return {escaped, user} if re.search("[&=]|%(?!25|26|3D)", user) else {escaped}


class Mem0Store(RowStore):
    """Its history database. Its entities are in its vector store."""

    name, backends = "mem0", (Mem0,)
    tables = {"history": "memory_id old_memory new_memory event"}
    offline, homes = {"MEM0_TELEMETRY": "False"}, ("MEM0_DIR",)
    counted = Count(
        "", "history rows of deleted mem0 memories", 0, "mem0.history", table="history", nameless=True
    )
    cost = "drops deleted memories' history and entities; with --user, messages and earlier wordings"
    causes = (
        Cause(
            "mem0.history",
            "by design history keeps the text of every add, update and delete",
            Remedy(
                "for an updated memory's old wording, first delete the memory and add it again", by_clean=True
            ),
            table="history",
            role=DEAD_RECORD,
        ),
        Cause(
            "mem0.messages",
            "a user's last 10 messages are kept for the next LLM prompt",
            Remedy(by_clean=True, needs_user=True),
            table="messages",
            region=LIVE_ROW,
        ),
    )

    def census(self) -> Iterator[Count]:
        yield from super().census()
        with open_database(self.root) as db:
            yield Count(
                "", "mem0 messages (of live and erased users alike)", len(list(select(db, "messages")))
            )

    def history_of(self, db: Database, memories: set[str]) -> set[int]:
        return {rowid for rowid, id in text_rows(db, "history", "memory_id") if id in memories}

    def updated(self, db: Database) -> set[str]:
        events = text_rows(db, "history", "memory_id event old_memory new_memory")
        return {id for _, id, event, old, new in events if event == "UPDATE" and old != new}

    def dead_rows(self, db: Database) -> set[int]:
        events = text_rows(db, "history", "memory_id event")
        return self.history_of(db, {id for _, id, event in events if id and event == "DELETE"})

    def dead_in(self, db: Database, table: str) -> set[int]:
        return self.dead_rows(db) | self.history_of(db, self.updated(db)) if table == "history" else set()

    def message_owners(self, db: Database) -> Iterator[tuple[int, set[str]]]:
        for rowid, text in text_rows(db, "messages", "session_scope"):
            scope = re.fullmatch(MEM0_SCOPE, str(text))
            yield rowid, mem0_owners(scope.groupdict() if scope else {})

    def user_ids(self) -> Iterator[str]:
        from urllib.parse import unquote

        with open_database(self.root) as db:
            for id in set[str]().union(*(owners for _, owners in self.message_owners(db))):
                yield from (id, unquote(id))

    def messages_of(self, db: Database, users: Iterable[str]) -> set[int]:
        spellings = {spelling for user in users for spelling in spellings_in_scope(user)}
        return {rowid for rowid, owners in self.message_owners(db) if owners & spellings}

    def rows_to_remove(self, db: Database, job: Cleaning) -> dict[str, set[int]]:
        """A user who still has memories was not erased, unless --user says so by naming this store."""
        memories, updated = named_memories(job), self.updated(db)
        active = {user for memory in memories if not memory.goes for user in memory.users}
        users = {u.id.strip() for u in job.users_of(self.root) if u.names_store or u.id.strip() not in active}
        theirs = {m.id for m in memories if m.goes or (m.id in updated and users.intersection(m.users))}
        history = self.dead_rows(db) | self.history_of(db, theirs)
        return {"history": history, "messages": self.messages_of(db, users)}

    def answers(self, job: Cleaning) -> dict[str, str]:
        deleted = "SELECT memory_id FROM history WHERE event = 'DELETE' AND memory_id <> ''"
        named = ", ".join(sql_texts(memory.id for memory in named_memories(job)))
        ids = (id for user in job.users_of(self.root) for id in spellings_in_scope(user.id.strip()))
        of_named = "".join(f" WHEN instr(session_scope, {id}) THEN 0" for id in sql_texts(ids))
        return {
            "history": f"memory_id NOT IN ({deleted}) AND memory_id NOT IN ({named})",
            "messages": f"CASE{of_named} ELSE 1 END" if of_named else "1",
        }

    def kept_note(self, job: Cleaning) -> str:
        with open_database(self.root) as db:
            number = len(self.messages_of(db, (user.id.strip() for user in job.users_of(self.root))))
        note = "messages kept, as their user still has memories, and --user did not give PATH:ID"
        return f"{note}: {number:,}" if number else ""


# ==== stores/milvus ===============================================================================
# A collection of Milvus Lite 3.
#
# Rows stand in Parquet files that never change. Each has a sequence number, and a later row or a later
# entry of a delta file with the same key ends it.

SEQUENCE, PARTITION = "_seq", "_partition"


class MilvusLite(Backend):
    name, package, module, oldest = "milvus-lite", "milvus-lite", "milvus_lite", "3"
    compaction, needs_readers = "flush() and compact()", True

    @classmethod
    def install_hint(cls) -> str:
        return "pip install milvus-lite pymilvus"

    @classmethod
    def load(cls) -> None:
        super().load()
        if not optional_module("pymilvus"):
            raise Missing(cls.install_hint())

    def open(self) -> None:
        from pymilvus import MilvusClient

        self.path = str(self.directory / "memory.db")
        self.client = MilvusClient(self.path)
        for name in self.client.list_collections():
            self.client.load_collection(name)

    def write(self, records: Sequence[Record]) -> None:
        for name, group in by_collection(records):
            if not self.client.has_collection(name):
                self.client.create_collection(name, self.dimensions, id_type="string", max_length=36)
            fields = ("id", "subject", "text", "vector")
            self.client.upsert(name, [{**{key: vars(r)[key] for key in fields}, **r.metadata} for r in group])
            self.client.flush(name)
        self.close()  # which waits for the index, built in the background
        self.open()

    overwrite = write

    def delete(self, records: Sequence[Record]) -> None:
        self.client.delete(KEPT, ids=ids_of(records))

    def delete_subject(self, subjects: Sequence[str]) -> None:
        self.client.delete(KEPT, filter=f"subject in {json.dumps(subjects)}")

    def drop(self, collection: str) -> None:
        self.client.drop_collection(collection)

    def ask(self, records: Sequence[Record]) -> dict[str, Any]:
        found = []
        for name in self.client.list_collections():
            nearest = self.client.search(
                name, [r.vector for r in records[:SEARCHES]], limit=3, output_fields=["text"]
            )
            found += [hit["entity"] for hits in nearest for hit in hits]
            found += self.client.get(name, ids_of(records), output_fields=["text"])
        return {"query": found}

    def compact(self) -> None:
        self.client.flush(KEPT)
        self.client.compact(KEPT)

    def close(self) -> None:
        from milvus_lite.server_manager import server_manager_instance

        self.client.close()
        server_manager_instance.release_server(self.path)


class MilvusCollection(Store):
    name, backends, shows_live = "milvus-lite", (MilvusLite,), False
    landmarks = ("partitions/*/data/*.parquet", "wal/wal_data_*.arrow")
    cost = "builds the indexes of the rewritten segments again"
    causes = (
        Cause(
            "milvus-lite.segment",
            "by design a segment and its index are rewritten only when four or more are merged",
            BY_CLEAN,
            file="partitions/.*|wal/.*",
            also_live=True,
        ),
    )

    @classmethod
    def is_at(cls, folder: Path) -> bool:
        return (folder / "schema.json").is_file() and super().is_at(folder)

    def owns(self, path: Path) -> bool:
        ours = ("partitions", "wal", "manifest.json", "manifest.json.prev")
        return any(self.root / name in (path, *path.parents) for name in ours)

    def rows_in(self, path: Path, key: str) -> list[tuple[Any, int, str]]:
        """(key, sequence number, partition) for each row of a Parquet file or a log."""
        arrow, parquet = optional_module("pyarrow"), optional_module("pyarrow.parquet")
        if not parquet:
            raise needs_package("pyarrow", "to count the rows of Milvus Lite")
        with open_file(path) as file:
            if path.suffix == ".arrow":
                rows = arrow.ipc.open_stream(file).read_all()
                partitions = rows[PARTITION].to_pylist()
            else:
                rows = parquet.ParquetFile(file).read([key, SEQUENCE])
                partitions = [path.parents[1].name] * len(rows)
        return list(zip(rows[key].to_pylist(), rows[SEQUENCE].to_pylist(), partitions))

    def liveness(self) -> dict[Path, list[bool]]:
        """For each file of rows, which of them are live. A key may be live once in each partition."""
        key = next(f["name"] for f in read_json(self.root / "schema.json")["fields"] if f["is_primary"])
        data = {
            path: self.rows_in(path, key) for pattern in self.landmarks for path in self.root.glob(pattern)
        }
        deltas = [*self.root.glob("partitions/*/delta/*.parquet"), *self.root.glob("wal/wal_delta_*.arrow")]
        deleted = dict(sorted(row[:2] for path in deltas for row in self.rows_in(path, key)))
        newest = dict(sorted(((part, id), at) for rows in data.values() for id, at, part in rows))
        return {
            path: [newest[part, id] == at >= deleted.get(id, 0) for id, at, part in rows]
            for path, rows in data.items()
        }

    def live_rows(self) -> int:
        return sum(live.count(True) for live in self.liveness().values())

    def census(self) -> Iterator[Count]:
        number = sum(live.count(False) for live in self.liveness().values())
        yield Count("", "deleted or replaced Milvus rows", number, "milvus-lite.segment", with_vectors=True)

    def check_cleanable(self) -> None:
        check_library(MilvusLite)
        if any(self.root.glob("snapshots/metadata/*")):
            raise CannotClean("a snapshot shares its files; drop the snapshots first")

    @contextmanager
    def opened(self) -> Iterator[Any]:
        """By the engine itself, which replays the log and builds each index that is missing."""
        from milvus_lite.engine.collection import Collection
        from milvus_lite.schema.persistence import load_schema

        name, schema = load_schema(str(self.root / "schema.json"))
        with closing(Collection(name, str(self.root), schema)) as collection:
            collection.flush()
            collection.load()
            yield collection

    def survivors(self, job: Cleaning) -> Iterator[tuple[str, Any]]:
        """The files are counted first, as the engine removes those that its manifest does not name."""
        unlisted = self.live_rows()
        with self.opened() as collection:
            yield from (("indexes", collection.get_index_info(field)) for field in collection.list_indexes())
            for partition in [None, *collection.list_partitions()]:
                yield "partitions", partition
                rows = collection.query(partition_names=partition and [partition])
                unlisted -= len(rows) if partition else 0
                yield from (("rows", (partition, sorted(row.items()))) for row in rows)
        if unlisted > 0:
            raise CannotClean("it stores rows that were not deleted, and that its library does not list")

    def clean(self, job: Cleaning) -> None:
        from milvus_lite.storage.manifest import Manifest
        from pyarrow import parquet

        with self.opened():
            pass
        manifest = Manifest.load(str(self.root))
        for path, live in self.liveness().items():
            if not any(live):
                manifest.remove_data_files(path.parents[1].name, [f"data/{path.name}"])
            elif not all(live):
                parquet.write_table(parquet.ParquetFile(path).read().filter(live), path)
                for index in path.parents[1].glob(f"indexes/{path.stem}.*"):
                    index.unlink()
        for partition, deltas in manifest.get_all_delta_files().items():
            manifest.remove_delta_files(partition, deltas)  # they hold the deleted keys
        manifest.save()
        manifest.save()  # the one before is kept to fall back on
        with self.opened():  # removes the files that the manifest no longer names
            pass


# ==== stores/postgres/remedy ======================================================================
# The statements with which a PostgreSQL server rids its files of old rows.

# The remedy, as psql runs it on any version from 9.5. It changes no setting.
IN_DATABASE = """\
SELECT datname FROM pg_database WHERE oid = {database} \\gset
\\connect :"datname"
BEGIN; -- ANALYZE alone would keep the samples of an emptied table
DELETE FROM pg_catalog.pg_statistic;
DO $$ DECLARE part name; BEGIN
  FOR part IN SELECT attname FROM pg_attribute WHERE attname IN ('stxdmcv', 'stxdexpr')
      AND attrelid = to_regclass('pg_catalog.pg_statistic_ext_data') LOOP
    EXECUTE format('UPDATE pg_catalog.pg_statistic_ext_data SET %I = NULL', part);
  END LOOP; END $$;
ANALYZE;
COMMIT;
DO $$ BEGIN -- VACUUM FULL copies every row that an older snapshot may still see
  FOR try IN 1..50 LOOP
    PERFORM pg_stat_clear_snapshot(), pg_sleep(0.1) WHERE try > 1;
    PERFORM FROM (SELECT unnest(ARRAY[backend_xid, backend_xmin]) FROM pg_stat_activity
      WHERE pid <> pg_backend_pid() UNION ALL SELECT transaction FROM pg_prepared_xacts UNION ALL
      SELECT unnest(ARRAY[xmin, catalog_xmin]) FROM pg_replication_slots) held(id) WHERE age(id) > 0;
    IF NOT FOUND THEN RETURN; END IF;
  END LOOP;
  RAISE 'an older snapshot is open: end that transaction, or advance that slot, and run this again';
END $$;
{rewrites}VACUUM FULL pg_catalog.pg_statistic;
SELECT coalesce(to_regclass('pg_catalog.pg_statistic_ext_data'), 'pg_statistic') AS extended \\gset
VACUUM FULL :extended;
"""
USE_UP_WAL = """\
DO $$ DECLARE -- retire the segments in use, and then write over all that were recycled
  wal text := CASE WHEN to_regproc('pg_switch_wal') IS NULL THEN 'xlog' ELSE 'wal' END;
  files text := format('FROM pg_ls_dir(%L) f WHERE length(f) = 24', 'pg_' || wal);
  kept int := (SELECT sum(setting::int) FROM pg_settings WHERE name = 'wal_keep_segments');
  last text; first text; before text; stalled int := 0;
BEGIN
  EXECUTE format('SELECT pg_%sfile_name(pg_switch_%1$s())', wal) INTO last;
  kept := coalesce(kept, (SELECT setting::bigint << 20 FROM pg_settings WHERE name = 'wal_keep_size')
    / (SELECT setting::int FROM pg_settings WHERE name = 'wal_segment_size'));
  FOR pass IN 1..2 LOOP
    LOOP
      EXECUTE format('CHECKPOINT; SELECT pg_switch_%s()', wal);
      EXECUTE 'SELECT min(f COLLATE "C") ' || files INTO first;
      EXIT WHEN first > last COLLATE "C";
      stalled := CASE WHEN first = before THEN stalled + 1 ELSE 0 END; before := first;
      PERFORM pg_sleep(0.5) WHERE stalled > kept + 2;
      IF stalled > kept + 10 THEN RAISE 'a replication slot or the archiver holds %', first; END IF;
    END LOOP;
    EXECUTE 'SELECT max(f COLLATE "C") ' || files INTO last;
  END LOOP;
END $$;
"""


def pg_statements(tables: Mapping[str, Iterable[str]]) -> str:
    """The remedy for some tables, by their database's oid. One outside the usual schema comes quoted."""
    script = "\\set ON_ERROR_STOP on\n"
    for database in sorted(tables):
        names = sorted(t if t.startswith('"') else sql_name(usual_schema(t), t) for t in tables[database])
        script += IN_DATABASE.format(
            database=database, rewrites="".join(f"VACUUM FULL {n};\n" for n in names)
        )
    return script + USE_UP_WAL


# ==== stores/postgres/store =======================================================================
# PostgreSQL with pgvector.

# The templates and initdb's log would be most of what each look at a scratch cluster has to read.
FIRST_START = f"""CREATE EXTENSION vector; UPDATE pg_database SET datistemplate = false;
    DROP DATABASE template0; DROP DATABASE template1; {USE_UP_WAL}"""
BY_STATEMENTS = "run the statements for this cluster in psql, as a superuser"


class PgVector(Backend):
    """A throwaway cluster on a private Unix socket. It is never an existing server."""

    name, compaction = "pgvector", "VACUUM and CHECKPOINT"
    settings = {"dimensions": number_in(int, 8, 2000), "text_length": number_in(int, 0, 1_000_000)}

    @staticmethod
    def output(*command: str | Path, **how: Any) -> str:
        import subprocess

        done = subprocess.run(command, capture_output=True, text=True, check=False, **how)
        if done.returncode:
            raise RuntimeError(f"{Path(command[0]).name}: {done.stderr.strip()}")
        return str(done.stdout.strip())

    @classmethod
    def installation(cls) -> tuple[Path, str]:
        """The first folder of PostgreSQL programs that has pgvector, and pgvector's version."""
        for folder in map(Path, os.get_exec_path() if os.name == "posix" else ()):
            beside = (folder / "initdb").resolve().with_name("pg_config")
            for config in (path for path in (beside, folder / "pg_config") if path.is_file()):
                with suppress(OSError, RuntimeError, ValueError):  # a client-only installation
                    programs, share = map(Path, cls.output(config, "--bindir", "--sharedir").splitlines())
                    version = re.search("'([0-9.]+)'", (share / "extension/vector.control").read_text())
                    if version and all((programs / name).exists() for name in ("initdb", "postgres", "psql")):
                        return programs, version[1]
        raise Missing("install PostgreSQL and pgvector, with pg_config on PATH")

    @classmethod
    def version(cls) -> str:
        programs, version = cls.installation()
        return f"{version}, PostgreSQL {cls.output(programs / 'postgres', '-V').split()[2]}"

    @classmethod
    def scratch_parent(cls) -> str | None:
        """A socket's path is short, and under root the server's user has to reach it."""
        import tempfile

        usual = Path(tempfile.gettempdir()).resolve()
        closed = any(not path.stat().st_mode & stat.S_IXOTH for path in (usual, *usual.parents))
        unfit = os.name == "posix" and (len(str(usual)) > 50 or (closed and os.geteuid() == 0))
        return "/tmp" if unfit else None

    def open(self) -> None:
        import subprocess

        self.programs, self.socket = self.installation()[0], self.directory.parent / "socket"
        self.socket.mkdir(0o700, exist_ok=True)
        self.dimensions = self.options.get("dimensions", self.dimensions)
        account: dict[str, Any] = {"cwd": self.directory, **self.unprivileged()}
        if new := not (self.directory / "PG_VERSION").exists():
            flags = ("-U", "probe", "-A", "trust", "--no-sync", "--no-locale", "-E", "UTF8")
            self.output(self.programs / "initdb", "-D", self.directory, *flags, **account)
        settings = ("listen_addresses=", "autovacuum=off", "fsync=off", "shared_buffers=16MB")
        command = [str(self.programs / "postgres"), "-D", str(self.directory), "-k", str(self.socket)]
        self.server = subprocess.Popen(command + [f"--{s}" for s in settings], **account)
        while True:
            try:
                self.sql(FIRST_START if new else "SELECT 1")
                return
            except RuntimeError as error:
                if self.server.poll() is not None or "ERROR" in str(error):
                    raise
                time.sleep(0.05)  # still starting

    def unprivileged(self) -> dict[str, Any]:
        """PostgreSQL refuses to run as root, so hand its folders to `nobody`."""
        if os.geteuid():
            return {}
        import pwd

        nobody = pwd.getpwnam("nobody")
        self.directory.parent.chmod(0o711)
        for folder in (self.directory, self.socket):
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
        return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def sql(self, script: str) -> str:
        login = ("-h", self.socket, "-U", "probe", "-d", "postgres")
        return self.output(self.programs / "psql", "-XqAt", "-vON_ERROR_STOP=1", *login, input=script)

    def write(self, records: Sequence[Record]) -> None:
        for table, group in by_collection(records):
            rows = ", ".join(sql_list([r.id, r.subject, *self.contents(r), str(r.vector)]) for r in group)
            self.sql(f"""
                CREATE TABLE IF NOT EXISTS {table} (id uuid PRIMARY KEY, subject text, body text,
                    metadata jsonb, embedding vector({self.dimensions}));
                CREATE INDEX IF NOT EXISTS {table}_hnsw ON {table} USING hnsw (embedding vector_l2_ops);
                INSERT INTO {table} VALUES {rows} ON CONFLICT (id) DO UPDATE
                    SET body = excluded.body, metadata = excluded.metadata, embedding = excluded.embedding;
                CHECKPOINT""")

    def contents(self, record: Record) -> tuple[str, str]:
        """A long text is compressed, and goes to TOAST."""
        numbers = " ".join(map(str, range(self.options.get("text_length", 0) // 5)))
        return f"{numbers} {record.text}".strip(), json.dumps(record.metadata)

    def mature(self) -> None:
        self.sql(f"""
            CREATE INDEX ON {KEPT} USING gin (to_tsvector('simple', body));
            CREATE INDEX ON {KEPT} USING gin (metadata);
            CREATE STATISTICS pairs ON subject, metadata FROM {KEPT}; CHECKPOINT""")

    def change(self, statement: str) -> None:
        """Autovacuum would have analysed the table by the time of a delete."""
        self.sql(f"ANALYZE {KEPT}; {statement}; CHECKPOINT")

    def delete(self, records: Sequence[Record]) -> None:
        self.change(f"DELETE FROM {KEPT} WHERE id IN {sql_list(ids_of(records))}")

    def delete_subject(self, subjects: Sequence[str]) -> None:
        self.change(f"DELETE FROM {KEPT} WHERE subject IN {sql_list(subjects)}")

    def drop(self, collection: str) -> None:
        self.change(f"ANALYZE {collection}; DROP TABLE {collection}")

    def overwrite(self, records: Sequence[Record]) -> None:
        self.change("SELECT 1")
        self.write(records)

    def ask(self, records: Sequence[Record]) -> dict[str, Any]:
        tables = self.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").split()
        orders = ["id", *(f"embedding <-> '{r.vector}' LIMIT 3" for r in records[:SEARCHES])]
        found = self.sql("".join(f"SELECT body FROM {t} ORDER BY {o};" for t in tables for o in orders))
        return {"query": found, "statistics": self.sql("SELECT * FROM pg_stats WHERE attname = 'body'")}

    def compact(self) -> None:
        self.sql("VACUUM; CHECKPOINT")

    def purge(self) -> str:
        script = pg_statements({self.sql("SELECT oid FROM pg_database WHERE datname = 'postgres'"): [KEPT]})
        self.sql(script)
        return script

    def close(self) -> None:
        self.server.terminate()
        self.server.wait()


def old_rows_in(cluster: PgCluster, database: int, node: int) -> dict[str, int]:
    dead = pages = 0
    for page in cluster.pages(database, node):
        dead += cluster.dead_rows(page)
        pages += not PG_ZERO_PAGE.startswith(page.data[page.lower : page.upper])
    return {"dead rows": dead, "pages with old rows in their free space": pages}


def old_values_in(cluster: PgCluster, database: int, node: int) -> dict[str, int]:
    with closing(ChunkIndex()) as chunks:
        for page in cluster.pages(database, node):
            for start, _ in page.rows():
                if chunk := toast_chunk(page.data, start + ROW_FIELDS):
                    chunks.add(Chunk(node, 0, 0, *chunk, cluster.is_dead(page.data, start)))
            for chunk in page.freed_chunks():
                chunks.add(Chunk(node, 0, 0, *chunk, 2))
        return {"ownerless TOAST values": chunks.ownerless()}


class PostgresStore(Store):
    name, backends, landmarks = "postgres", (PgVector,), (PG_CONTROL,)
    cost = "locks and rewrites the tables, and analyses all; WAL archives and replicas keep their copies"
    cause = functools.partial(Cause, fix=Remedy(BY_STATEMENTS), place_varies=True)
    heap = cause("postgres.heap", "plain VACUUM frees a row's space and does not zero it", role=OLD_ROWS)
    causes = (
        cause(
            "postgres.wal",
            "by design the write-ahead log keeps rows until it is overwritten",
            file="pg_(?:wal|xlog)/.*",
        ),
        cause("postgres.statistics", "ANALYZE copies sample values into pg_statistic", role=SAMPLES),
        heap,
        heap._replace(role=INDEX_KEYS, also_live=True),
    )

    @staticmethod
    def statements(findings: Sequence[Finding]) -> str:
        tables: dict[str, set[str]] = {}
        for finding in findings:
            if finding.table and (file := re.search(rf"{PG_DATABASE}/[^/]*$", finding.file)):
                tables.setdefault(file["database"], set()).update({finding.table} - {*PG_STATISTICS})
        return pg_statements(tables) if any(f.cause or f.live for f in findings) else ""

    def census(self) -> Iterator[Count]:
        cluster, counters = PgCluster(self.root), {"heap": old_rows_in, "toast": old_values_in}
        for database in (int(folder.name) for folder in self.root.glob("base/[0-9]*")):
            for node, (table, kind, builtin, oid) in cluster.relations(database).items():
                if kind in counters and not builtin and table not in PG_STATISTICS:
                    vectors = oid in cluster.tables_with_vectors(database)
                    for path in cluster.find(database, node):
                        for what, number in counters[kind](cluster, database, node).items():
                            file, cause = str(path.relative_to(self.root)), self.heap.id if number else None
                            yield Count(file, what, number, cause, "text", table, vectors)

    def check_cleanable(self) -> None:
        raise CannotClean("only its server can rewrite it; `scan` prints the statements for that")


# ==== stores/qdrant/edge ==========================================================================
# Qdrant's segment engine: a shard of Qdrant Edge, or of the server.

class QdrantEdge(Backend):
    name, package, module = "qdrant-edge", "qdrant-edge-py", "qdrant_edge"
    filler, compaction = 1200, "optimize()"
    settings = {
        "deleted_threshold": number_in(float, 0, 1),
        "vacuum_min_vector_number": number_in(int, 1, 1_000_000),
        "dimensions": number_in(int, 16, 4096),
        "text_length": number_in(int, 0, 100_000),
    }

    def open(self) -> None:
        import qdrant_edge as edge

        self.notes.append("this is Qdrant's segment engine, embedded, and not the server itself")
        options, path = dict(self.options), self.directory / "shard"
        self.edge, self.dimensions = edge, options.pop("dimensions", self.dimensions)
        self.padding = "".join(f" note {n * n % 997}" for n in range(options.pop("text_length", 0) // 18))
        vectors = edge.EdgeVectorParams(size=self.dimensions, distance=edge.Distance.Cosine)
        config = edge.EdgeConfig(vectors=vectors, optimizers=edge.EdgeOptimizersConfig(**options))
        start = edge.EdgeShard.load if path.exists() else edge.EdgeShard.create
        path.mkdir(exist_ok=True)
        self.shard = start(str(path), config)

    def update(self, operation: str, argument: Any) -> None:
        self.shard.update(getattr(self.edge.UpdateOperation, operation)(argument))
        self.shard.flush()

    def write(self, records: Sequence[Record]) -> None:
        self.update("upsert_points", [self.edge.Point(r.id, r.vector, self.payload(r)) for r in records])

    overwrite = write

    def payload(self, record: Record) -> dict[str, Any]:
        return {
            "text": f"{self.padding} {record.text}{self.padding}".lstrip(),
            "subject": record.subject,
            **record.metadata,
        }

    def mature(self) -> None:
        for field, kind in (("subject", "Keyword"), ("tags", "Keyword"), ("text", "Text")):
            index = self.edge.UpdateOperation.create_field_index(
                field, getattr(self.edge.PayloadSchemaType, kind)
            )
            self.shard.update(index)
        self.compact()

    def delete(self, records: Sequence[Record]) -> None:
        self.update("delete_points", ids_of(records))

    def delete_subject(self, subjects: Sequence[str]) -> None:
        owned = self.edge.FieldCondition("subject", match=self.edge.MatchAny(subjects))
        self.update("delete_points_by_filter", self.edge.Filter(must=[owned]))

    def ask(self, records: Sequence[Record]) -> dict[str, Any]:
        found = self.shard.retrieve(ids_of(records), True, False)
        listed, _ = self.shard.scroll(self.edge.ScrollRequest(limit=10_000, with_payload=True))
        return {"query": [p.payload for p in found], "listing": [p.payload for p in listed]}

    def compact(self) -> None:
        self.shard.optimize()  # False means that no segment passed the thresholds: by design
        self.shard.flush()

    def close(self) -> None:
        self.shard.close()


SHARD_FOLDERS = ("segments", "temp_segments", "wal")  # the engine's own; all else in a shard is kept
SHARD_FILE = re.compile(
    r"segments/[0-9a-f-]{36}(?:\.deleted)?|wal/(?:(?:open|closed)-[\d-]+|first-index|\.wal)"
)
# A file of data -> the one beside it that says how much of it counts
SEGMENT_LISTINGS = {
    "mutable_id_tracker.mappings": "mutable_id_tracker.versions",
    "chunk_0.mmap": "status.dat",
}
SERVER_FILES = ("shard_config.json", "replica_state.json", "newest_clocks.json")
ON_A_SERVER = (
    "copy the points to a new collection, and delete the old one and its snapshots. deleted_threshold=0.0001 "
    "with vacuum_min_vector_number=100 rebuilds segments of 100 points or more, but leaves the WAL"
)
KEPT_SEGMENT = Cause(
    "qdrant.segment", "by design a segment is rebuilt from 1,000 points and 20% deleted", BY_CLEAN
)
POINTS_AT_ONCE = 256


@contextmanager
def open_shard(path: Path) -> Iterator[Any]:
    """Loading writes the settings that it derives from the segments into the file, so that is undone."""
    import qdrant_edge as edge

    settings = (path / "edge_config.json").read_bytes()
    with closing(edge.EdgeShard.load(str(path))) as shard:
        yield shard
        shard.flush()
    (path / "edge_config.json").write_bytes(settings)


def point_pages(shard: Any) -> Iterator[list[Any]]:
    import qdrant_edge as edge

    offset = None
    while True:
        page, offset = shard.scroll(edge.ScrollRequest(offset, POINTS_AT_ONCE, None, True, True))
        yield page
        if offset is None:
            return


def plain_vectors(vectors: Any) -> Any:
    """A point's vectors, be they one or named, dense, multiple or sparse, as lists in a fixed order."""
    if isinstance(vectors, dict):
        return [(name, plain_vectors(vectors[name])) for name in sorted(vectors)]
    return (vectors.indices, vectors.values) if hasattr(vectors, "indices") else vectors


class QdrantShard(Store):
    name, shows_live = "qdrant", False  # of a vector, or of an entry in the log, it cannot be told
    backends: ClassVar[tuple[type[Backend], ...]] = (QdrantEdge,)
    landmarks = ("segments/*/segment.json",)
    causes = (
        Cause(
            "qdrant.wal",
            "the WAL keeps writes until its 32 MiB segments rotate",
            BY_CLEAN,
            file="wal/[^/]+",
            also_live=True,
        ),
        KEPT_SEGMENT._replace(region=FREED_PAYLOAD),
        KEPT_SEGMENT._replace(file="segments/[^/]+/(?:payload_index/|vector_).*", also_live=True),
    )
    cost = "writes the live points to a new shard and indexes them; their version numbers start again"

    @classmethod
    def is_at(cls, folder: Path) -> bool:
        served = any((folder / name).exists() for name in SERVER_FILES)
        return served == (cls is not QdrantShard) and super().is_at(folder)

    def owns(self, path: Path) -> bool:
        return any(path.is_relative_to(self.root / name) for name in (*SHARD_FOLDERS, "edge_config.json"))

    def segments(self) -> list[Path]:
        return [path.parent for path in self.root.glob(self.landmarks[0])]

    def census(self) -> Iterator[Count]:
        changes = logged_changes(self.root.glob("wal/[oc]*-*"))
        yield Count("wal", "deletes and updates in the Qdrant WAL", changes, "qdrant.wal", with_vectors=True)
        points = sum(map(deleted_points, self.segments()))
        yield Count("segments", "deleted Qdrant points", points, KEPT_SEGMENT.id, with_vectors=True)
        vectors = sum(sum(deleted_vectors(segment)) for segment in self.segments())
        yield Count("segments", "deleted Qdrant vectors", vectors, KEPT_SEGMENT.id, "vector")
        pages = list(filter(has_leftovers, self.root.glob("segments/**/page_*.dat")))
        yield Count("segments", "Qdrant pages with freed bytes", len(pages), KEPT_SEGMENT.id)
        payloads = sum(freed_payloads(page) for page in pages if page.parent.name == "payload_storage")
        yield Count("segments", "freed Qdrant payloads", payloads, KEPT_SEGMENT.id)

    def check_cleanable(self) -> None:
        check_library(QdrantEdge)
        for path in (*self.root.glob("segments/*"), *self.root.glob("wal/*")):
            if not SHARD_FILE.fullmatch(path.relative_to(self.root).as_posix()):
                raise CannotClean(f"its {path.parent.name} folder holds a file that is not Qdrant's")
        for segment in (path for path in self.root.glob("segments/*") if not path.suffix):
            if lost := [name for name in ("version.info", "segment.json") if not (segment / name).exists()]:
                raise CannotClean(f"a segment has no {lost[0]}, so its library would delete it")
        for data, listing in SEGMENT_LISTINGS.items():
            if not all(path.with_name(listing).exists() for path in self.root.glob(f"segments/**/{data}")):
                raise CannotClean(f"a segment has lost its {listing}, so its library would take it as empty")

    def survivors(self, job: Cleaning) -> Iterator[tuple[str, Any]]:
        listed = 0
        with open_shard(self.root) as shard:
            for point in itertools.chain.from_iterable(point_pages(shard)):
                listed += 1
                yield "points", (point.id, plain_vectors(point.vector), point.payload)
        if listed != sum(point_slots(segment) - deleted_points(segment) for segment in self.segments()):
            raise CannotClean("it stores points that its library does not list")
        yield "settings", (self.root / "edge_config.json").read_bytes()
        indexes = (read_json(path) for path in self.root.glob("segments/*/payload_index/config.json"))
        fields = {json.dumps(f, sort_keys=True) for index in indexes for f in index["indexed_fields"].items()}
        yield "payload indexes", sorted(fields)

    def clean(self, job: Cleaning) -> None:
        """Write the live points to a new shard with the same settings, and swap in its folders."""
        import shutil

        import qdrant_edge as edge

        fresh, operation, before = job.work / "shard", edge.UpdateOperation, digests(self.survivors(job))
        fresh.mkdir()
        with open_shard(self.root) as old:
            shutil.copy(self.root / "edge_config.json", fresh)  # with the derived settings
            with open_shard(fresh) as new:
                for page in point_pages(old):
                    new.update(operation.upsert_points([edge.Point(p.id, p.vector, p.payload) for p in page]))
                for field, index in old.info().payload_schema.items():
                    new.update(operation.create_field_index(field, index.params or index.data_type))
                new.optimize()  # builds the vector indexes that the settings call for
        for name in SHARD_FOLDERS:
            if (self.root / name).exists():
                shutil.rmtree(self.root / name)
            if (fresh / name).exists():
                (fresh / name).rename(self.root / name)
        require_same(before, self.survivors(job))


class QdrantServerShard(QdrantShard):
    """The same files. A server's log, clocks and replicas refer to them, so only it may rewrite them."""

    name, backends = "qdrant-server", ()

    @staticmethod
    def advice(cause: Cause, finding: Finding) -> Remedy:
        return Remedy(ON_A_SERVER)

    def check_cleanable(self) -> None:
        raise CannotClean(f"it is a server's shard: {ON_A_SERVER}")


# ==== stores/ragleap ==============================================================================
# ragleap-memory.

class Ragleap(Backend):
    name, package, module = "ragleap", "ragleap-memory", "ragleap_memory"
    has_vectors, compaction = False, "compact()"

    def open(self) -> None:
        from ragleap_memory import SQLiteStore
        from ragleap_security import Scope

        self.store = SQLiteStore(str(self.directory / "memory.db"))
        self.scope: Callable[[str], Any] = lambda subject: Scope("tenant", subject=subject)

    def write(self, records: Sequence[Record]) -> None:
        for record in records:
            entry = self.store.add(self.scope(record.subject), record.text, metadata=record.metadata)
            self.ids[record.id] = entry.id

    def delete(self, records: Sequence[Record]) -> None:
        for record in records:
            self.store.forget(self.scope(record.subject), [self.ids[record.id]])

    def delete_subject(self, subjects: Sequence[str]) -> None:
        for subject in subjects:
            self.store.erase(self.scope(subject))

    def ask(self, records: Sequence[Record]) -> dict[str, Any]:
        found = [self.store.search(self.scope(r.subject), r.marker) for r in records]
        listed = [self.store.export(self.scope(s)) for s in {r.subject for r in records}]
        return {"query": [hit.entry.text for hits in found for hit in hits], "listing": listed}

    def compact(self) -> None:
        self.store.compact()

    def close(self) -> None:
        self.store.close()


class RagleapStore(Store):
    name, backends = "ragleap", (Ragleap,)
    tables = {"memories": "tenant subject superseded_by derived_from"}


# ==== stores/redis ================================================================================
# Redis and Valkey: the snapshot and the append-only log.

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


# ==== stores/table ================================================================================
# All stores in one list, and their recognition.

# In the order of the self-check's rows.
STORES: tuple[type[Store], ...] = (
    SQLiteStore,
    InspeximusStore,
    QdrantLocalStore,
    LanceStore,
    Mem0Store,
    Mem0Faiss,
    ChromaStore,
    LangGraphCheckpoints,
    LangGraphItems,
    RagleapStore,
    PostgresStore,
    QdrantShard,
    QdrantServerShard,
    KuzuStore,
    DelentiaStore,
    AgentSessions,
    LlamaDocstore,
    FaissIndex,
    MilvusCollection,
    RedisFile,
    HnswlibIndex,
    UsearchIndex,
    EmbeddingCache,
    GitRepository,
)
STORE_KINDS = {kind.name: kind for kind in STORES}
BACKENDS = {backend.name: backend for kind in STORES for backend in kind.backends}
CAUSES = {cause.id: cause for kind in STORES for cause in (*kind.causes, *RECORD_CAUSES)}
# (kind, the end of a landmark's path, how many folders up its root is)
LANDMARKS = [
    (kind, re.compile("/" + re.escape(landmark).replace(r"\*", "[^/]*") + "$"), landmark.count("/"))
    for kind in STORES
    for landmark in kind.landmarks
]


def kinds_of_database(db: Database) -> list[type[Store]]:
    """One file may serve several libraries. The last is always SQLite itself."""
    known = [k for k in STORES if k.tables and all(has_columns(db, *table) for table in k.tables.items())]
    return [*known, SQLiteStore]


def table_owners(db: Database) -> dict[str, str]:
    kinds = kinds_of_database(db)
    owned = ((table, k.name) for k in kinds for table in (*k.tables, *(cause.table for cause in k.causes)))
    return {**dict(owned), "": kinds[0].name}


STORE_HINTS = StoreHints(table_owners, lambda path: any(kind.holds_stray_memory(path) for kind in STORES))


def kinds_starting(path: Path, head: bytes) -> list[type[Store]]:
    return [kind for kind in STORES if kind.head and compiled(kind.head).match(head) and kind.is_file(path)]


def stores_marked_by(path: str) -> Iterator[Store]:
    """The stores that this file is, or is a landmark of. A folder's may be named by several files."""
    slashed = path.replace(os.sep, "/")
    for kind, pattern, depth in LANDMARKS:
        if pattern.search(slashed) and kind.is_at(Path(path).parents[depth]):
            yield kind(Path(path).parents[depth])
    head = file_bytes(path, 0, HEAD)
    if head.startswith(SQLITE_MAGIC):
        with open_database(Path(path)) as db:
            kinds = kinds_of_database(db)
    else:
        names = [format.name for format in formats_of(head)[:1]]
        kinds = [kind for kind in STORES if kind.format in names] + kinds_starting(Path(path), head)
    yield from (kind(Path(path)) for kind in kinds if not kind.landmarks)


def store_around(path: Path) -> Store | None:
    """The nearest store whose folder has this file as its own, or else the store that the file is."""
    folders = (kind(folder) for folder in path.parents for kind in STORES if kind.is_at(folder))
    alone = [kind(path) for kind in kinds_starting(path, file_bytes(path, 0, HEAD))]
    return next((store for store in itertools.chain(folders, alone) if store.owns(path)), None)


# ==== stores/explain ==============================================================================
# Say what a place is to its store, give it a cause, and take the census.

def shown_as(path: Path, entry: Entry) -> str:
    """The name that reports give a path near a listed file."""
    steps = os.path.relpath(path, entry.path)
    return os.path.normpath(os.path.join(entry.name, steps)).replace(os.sep, "/")


def in_its_store(place: Place, entry: Entry) -> Place:
    """With the store, its root and the file's role, where those are recognised."""
    kind = STORE_KINDS.get(place.store) or next((k for k in STORES if k.format == place.format != ""), None)
    if kind is SQLiteStore and "!" not in place.file and not has_database(entry.path):
        return place._replace(store="")  # a stray log, or pages inside another file: no remedy reaches those
    if kind and ("!" in place.file or not kind.landmarks):
        owner = re.sub("-(?:wal|journal)$", "", place.file)
        return place._replace(store=kind.name, root=os.path.dirname(owner) if kind.landmarks else owner)
    with suppress(OSError, Unreadable):  # the finding stands, only unexplained
        if "!" not in place.file and (store := store_around(Path(entry.path))):
            place = place._replace(store=place.store or store.name, root=shown_as(store.root, entry))
            return place if place.where else place._replace(role=store.role_of(Path(entry.path), place.kind))
    return place._replace(store=kind.name) if kind else place


def needles_in(reader: Reader, rows: Iterable[tuple[int, bytes]], needles: set[int]) -> set[int]:
    missing = set(needles)
    for batch in batches_of(rows):
        for _, seen in reader.search_each(batch, missing):
            missing -= {needle for needle, _ in seen.hits}
        if not missing:
            break
    return needles - missing


def tell_dead_rows(reader: Reader, path: Path, hits: Sequence[tuple[int, Place]]) -> None:
    """Search a table again, to tell the rows that only a deleted record had from the others."""
    store, name = STORE_KINDS.get(hits[0][1].store, Store)(path), str(hits[0][1].table)
    with open_database(path) as db:
        if not (table := db.table(name)) or not (dead := store.dead_in(db, name)):
            return
        found = {}
        for role in ("", store.role_of(path, "") or DEAD_RECORD):
            rows = (row[1:] for row in db.records(table.root) if (row[1] in dead) == bool(role))
            found[role] = needles_in(reader, rows, {needle for needle, _ in hits})
    for needle, place in hits:
        if roles := [role for role in found if needle in found[role]]:
            reader.reading.hits.remove((needle, place))
            reader.reading.hits.update((needle, place._replace(role=role)) for role in roles)


def examine(reader: Reader, group: Sequence[Entry], share: Share = WHOLE) -> None:
    """Read a file, and say what it is to its store if it holds anything."""
    earlier, reader.reading.hits = reader.reading.hits, set()
    read_group(reader, group, share)
    by_table = defaultdict(list)
    for needle, place in reader.reading.hits:
        if place.live and "!" not in place.file:
            by_table[place.table].append((needle, place))
    for hits in by_table.values():
        with reader.guard(hits[0][1], "its rows"), suppress(OSError, Unreadable):  # the finding stands
            tell_dead_rows(reader, Path(group[0].path), hits)

    @functools.cache
    def explained(place: Place) -> Place:
        with reader.guard(place, "its store"):
            return in_its_store(place, group[0])
        return place

    earlier.update((needle, explained(place)) for needle, place in reader.reading.hits)
    reader.reading.hits = earlier


def read_folder(
    folder: Path,
    matcher: AnyMatcher,
    libraries: bool,
    more: dict[str, str] | None = None,
    explain: bool = True,
) -> Reading:
    """Read a scratch store in this process, again if a background thread was writing to it.

    `more` maps files outside it to the names under which they are shown.
    """
    for attempt in range(5):
        time.sleep(0.1 * attempt)
        reader, listing = Reader(matcher, libraries, STORE_HINTS), Listing({str(folder): "", **(more or {})})
        read_names(reader, list(listing.names()))
        for group in listing.groups():
            (examine if explain else read_group)(reader, group)
        unsettled = listing.changes() | listing.gaps
        if not unsettled:
            break
    reader.reading.gaps |= unsettled
    return reader.reading


def cause_at(place: Place) -> Cause | None:
    """A cause needs its store to be recognised."""
    kind = STORE_KINDS.get(place.store, Store)
    causes = (*RECORD_CAUSES, *kind.causes, *(SQLiteStore.causes if kind.tables else ()))
    return next((cause for cause in causes if cause.fits(place)), None)


def finding_at(place: Place, cause: Cause | None, show: Callable[[str], str]) -> Finding:
    where, table = show(place.where or "file contents"), place.table and show(place.table)
    finding = Finding(place.kind, show(place.file), where, table, place.live, cause.id if cause else None)
    finding = replace(finding, row=place.row, spelling=place.spelling or None)
    finding = replace(finding, records=place.records, record_kind=place.record_kind)
    finding = replace(finding, removal=place.removal, obstacle=place.obstacle)
    return replace(finding, store=place.store, store_path=show(place.root or ".")) if place.store else finding


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(set(findings), key=lambda f: (f.file, f.where, KINDS.index(f.kind)))


def trial_findings(places: Iterable[Place], show: Callable[[str], str], deleted: bool) -> list[Finding]:
    """In a scratch store, where the API has said whether the record is `deleted`."""
    causes = {place: cause_at(place) for place in places}
    return in_order(
        finding_at(p, c if c and (deleted or not c.also_live) else None, show) for p, c in causes.items()
    )


def scan_findings(
    places: Sequence[Place], show: Callable[[str], str], counts: Iterable[Count]
) -> list[Finding]:
    """In a user's stores, where each store has to show for itself that the record was deleted."""
    causes = {place: cause_at(place) for place in places}
    with_live_row = {(p.store, p.root) for p, cause in causes.items() if p.live and not cause}
    deleted = Counter[tuple[str, Any]]()
    for count in counts:
        deleted[count.root, count.cause] += count.number

    def finding(place: Place, cause: Cause | None) -> Finding:
        if cause and cause.also_live:
            # An old version may hold a row that was moved to another file, and deleted only there.
            is_gone = place.role == OLD_VERSION and (place.store, place.root) not in with_live_row
            if deleted.get((place.root, cause.id)) == 0 and not is_gone:  # the census saw nothing deleted
                return replace(finding_at(place, None, show), live=True)
            shown = STORE_KINDS[place.store].shows_live or deleted[place.root, cause.id]
            cause = cause if shown and (place.store, place.root) not in with_live_row else None
        return finding_at(place, cause, show)

    return in_order(itertools.starmap(finding, causes.items()))


def is_by_chance(finding: Finding) -> bool:
    return finding.cause in CAUSES and CAUSES[finding.cause].by_chance


def census_of(reader: Reader, entry: Entry, counted: set[tuple[str, Path]]) -> Iterator[Count]:
    """What the stores that a file marks show of deleted records. `counted` holds those already done."""
    place = Place(entry.name)
    with reader.guard(place, "not counted"):
        for store in stores_marked_by(entry.path):
            if (store.name, store.root) not in counted:
                counted.add((store.name, store.root))
                with reader.guard(place, "not counted"):
                    yield from counts_in(store, entry)


def counts_in(store: Store, entry: Entry) -> Iterator[Count]:
    for count in store.census():
        file = shown_as(store.root / count.file, entry)
        if not file.startswith("../"):  # or it lies outside what is scanned
            yield count._replace(file=file, store=store.name, root=shown_as(store.root, entry))


# ==== stores/markers ==============================================================================
# The targets, control and filler of a trial.

DEFAULT_SCENARIOS = ("quiet", "busy")
SCENARIOS = (*DEFAULT_SCENARIOS, "aged")
BUSY_TARGETS = 8
HEAVY_SUBJECT = 120  # records of one target in a busy delete by subject: APIs page at 100
LETTERS = "abcdefghijklmnopqrstuvwxyz0123456789"


class RecordMaker:
    """Makes records whose markers share no prefix, so that no index or compressor merges them."""

    def __init__(self, dimensions: int, aged: bool = False) -> None:
        import random

        self.random, self.dimensions = random.Random(), dimensions
        self.common = {"aged": True} if aged else {}
        self.prefixes: set[str] = set()
        self.filler_vector = self.vector()

    def vector(self) -> list[float]:
        """Integers/1024 whose squares sum to exactly 1, so that normalising changes no byte."""
        while True:
            draws = [self.random.gauss(0, 1) for _ in range(self.dimensions)]
            scale = 1024 / math.hypot(*draws)
            numbers = [round(x * scale) or 1 for x in draws[2:]]
            rest = 1024**2 - sum(n * n for n in numbers)
            for a in range(math.isqrt(max(rest, 0) // 2), 0, -1):
                if (b := math.isqrt(rest - a * a)) ** 2 == rest - a * a:
                    return [n / 1024 for n in (*numbers, a, -b)]

    def record(self, filler: bool = False, **given: str) -> Record:
        marker = ""
        while not marker[:1].isalpha() or marker[:4] in self.prefixes:
            marker = "".join(self.random.choices(LETTERS, k=24))
        self.prefixes.add(marker[:4])
        vector = self.random.sample(self.filler_vector, self.dimensions) if filler else self.vector()
        subject, text = f"user-{self.random.getrandbits(64):016x}", f"Remember {marker} for the next visit"
        fields = {"id": self.uuid(), "subject": subject, "text": text, "vector": vector, "collection": KEPT}
        return Record(**{**fields, **self.common, **given})

    def uuid(self) -> str:
        """Version 4. The uuid module takes longer to import than a small scan takes to run."""
        digits = self.random.randbytes(15).hex()
        return f"{digits[:8]}-{digits[8:12]}-4{digits[12:15]}-a{digits[15:18]}-{digits[18:]}"


class TrialRecords:
    """The records of one trial."""

    def __init__(self, maker: RecordMaker, way: str, filler: int) -> None:
        """Without filler, it is the quiet scenario."""
        self.control = maker.record()
        self.targets = [maker.record() for _ in range(BUSY_TARGETS if filler else 1)]
        self.subjects = [target.subject for target in self.targets]
        if filler and way == "subject":
            self.targets[1:1] = [maker.record(subject=self.subjects[0]) for _ in range(HEAVY_SUBJECT - 1)]
        self.watched = [self.control, *self.targets]
        others = [maker.record(filler=True) for _ in range(filler)]
        self.rows = self.in_order(others)
        for record in (*others, *self.targets) if way == "drop" else ():
            record.collection = DROPPED
        overwritten = self.targets if way == "overwrite" else ()
        self.replacements = [maker.record(id=target.id, subject=target.subject) for target in overwritten]
        self.survivors = [r for r in (self.control, *others, *self.replacements) if r.collection == KEPT]

    def in_order(self, filler: Sequence[Record]) -> list[Record]:
        """The control goes early and a target last: compaction may move a last row over a first."""
        rows, last = list(filler), len(filler) + len(self.targets) - 1
        for i, target in enumerate(self.targets):
            rows.insert(i * last // max(1, len(self.targets) - 1), target)
        rows.insert(1 if filler else 0, self.control)
        return rows

    def show(self, text: str) -> str:
        for target in self.targets:
            text = text.replace(target.marker, "[marker]")
        return printable(text)


# ==== stores/records/schema =======================================================================
# The tables of any SQLite database, the links between them, and which of them hold accounts.

ACCOUNT_TABLE = rf"(?i)(?:\w+_)?(?:(?:{PEOPLE})s?|people)"  # users, auth_user, Customer
IDENTITY_COLUMN = (
    r"(?i)(?:user_?)?(?:u?u?id|guid|e?_?mail(?:_?address)?|login)"
    r"|identifier|user_?name|(?:external|public)_?id"
)
WRITER_COLUMN = r"(?i)created_?by(?:_?id)?|(?:creator|sender)(?:_?id)?|owner|user"  # it leads to a user too
PERSONAL_COLUMN = r"(?i)e?_?mail|(?:first|last|full)?_?name"
SHADOW_TABLE = (  # what a virtual table keeps its data in
    r"_(?:data|idx|content|docsize|config|segments|segdir|stat|node|parent|rowids?|info|auxiliary|\w*chunks\d*"
    r"|metadatatext\d+)"
)
CASCADE, UNDECLARED = "CASCADE", ""
PASSES = itertools.count()


class Link(NamedTuple):
    """A foreign key, or a column that is named like one."""

    child: str
    columns: tuple[str, ...]
    parent: str  # empty for a `user_id` in a database without a table of users
    parent_columns: tuple[str, ...]
    on_delete: str = UNDECLARED

    @property
    def names_owner(self) -> bool:
        """As `user_id` does, and `approved_by` does not."""
        return bool(re.fullmatch(OWNER_COLUMN, self.columns[-1]))

    @property
    def lets_go(self) -> bool:
        """Whether the application means the child to outlive its parent."""
        return self.on_delete.startswith("SET")

    @property
    def is_owning(self) -> bool:
        return (self.names_owner and not self.lets_go) or self.on_delete == CASCADE


class SqlRow(NamedTuple):
    table: str
    id: str  # its rowid, or else its primary key
    cells: dict[str, Any]

    def key(self, columns: Sequence[str]) -> str | None:
        return key_of([self.cells[column] for column in columns])


def key_of(cells: Sequence[Any]) -> str | None:
    """A key with a NULL in it leads nowhere."""
    return None if None in cells else "\0".join(map(id_text, cells))


class SqlTable:
    def __init__(self, db: sqlite3.Connection, name: str, sql: str) -> None:
        self.db, self.name, self.is_virtual = db, name, bool(module_of(sql))
        # A column that is computed when read may need the application's own functions.
        listed = db.execute(
            "SELECT name, pk FROM pragma_table_xinfo(?) WHERE hidden IN (0, 3)", [name]
        ).fetchall()
        self.columns = [column for column, _ in listed]
        self.primary = tuple(column for column, position in sorted(listed, key=lambda c: c[1]) if position)
        rowid = next(name for name in ("_rowid_", "rowid", "oid", "") if not self.column(name))
        if re.search(r"(?i)\bWITHOUT\s+ROWID\b[^)]*$", sql):
            rowid = " || ',' || ".join(f"quote({sql_name(column)})" for column in self.primary)
        self.id = f"CAST({rowid} AS TEXT) COLLATE BINARY"  # in SQL

    def column(self, name: str) -> str | None:
        """As the table spells it."""
        return next((column for column in self.columns if column.lower() == name.lower()), None)

    def named(self, pattern: str) -> list[str]:
        return [column for column in self.columns if re.fullmatch(pattern, column)]

    @functools.cached_property
    def identity(self) -> list[str]:
        """The columns that say who a row is, and not whom it mentions, as `manager_email` does."""
        own = [column for column in self.named(IDENTITY_COLUMN) if not re.fullmatch(OWNER_COLUMN, column)]
        return list(dict.fromkeys([*own, *self.primary] if len(self.primary) == 1 else own))

    def rows(self, condition: str = "1", *values: Any) -> Iterator[SqlRow]:
        query = f"SELECT {self.id}, {', '.join(map(sql_name, self.columns))} FROM {sql_name(self.name)}"
        for id, *cells in self.db.execute(f"{query} WHERE {condition}", values):
            yield SqlRow(self.name, id, dict(zip(self.columns, cells)))

    def rows_if(self, test: Callable[..., bool], arguments: str) -> Iterator[SqlRow]:
        """In one pass over the table. Each has its own function, as one may start within another."""
        name = f"erasure_selfcheck_{next(PASSES)}"
        self.db.create_function(name, -1, test)
        return self.rows(f"{name}({arguments})")

    def rows_with(self, columns: Sequence[str], keys: Collection[str | None]) -> Iterator[SqlRow]:
        """Most often there are none, which SQLite's list of the distinct values shows sooner."""
        if not keys or not any(key_of(cells) in keys for cells in self.db.execute(self.select(columns))):
            return iter(())
        return self.rows_if(lambda *cells: key_of(cells) in keys, ", ".join(map(sql_name, columns)))

    def rows_by_id(self, ids: Collection[str]) -> Iterator[SqlRow]:
        return self.rows_if(ids.__contains__, self.id)

    def select(self, columns: Sequence[str]) -> str:
        cells = ", ".join(f"{sql_name(column)} COLLATE BINARY" for column in columns)
        return f"SELECT DISTINCT {cells} FROM {sql_name(self.name)}"

    def keys(self, columns: Sequence[str]) -> set[str]:
        return set(filter(None, map(key_of, self.db.execute(self.select(columns)))))


class Schema:
    def __init__(self, db: sqlite3.Connection) -> None:
        self.db, self.sql = db, tables_of(db)
        virtual = [name for name, sql in self.sql.items() if module_of(sql)]
        hidden = "|".join(["sqlite_.*", *(re.escape(name) + SHADOW_TABLE for name in virtual)])
        self.tables = {
            name: SqlTable(db, name, sql)
            for name, sql in self.sql.items()
            if not re.fullmatch(hidden, name) and (name not in virtual or self.keeps_own_text(name))
        }

    def keeps_own_text(self, name: str) -> bool:
        """Whether it is a full-text table that can be read like any other."""
        sql = self.sql[name]
        is_own = f"{name}_content" in self.sql and not re.search(r"(?i)\bcontent\s*=", sql)
        if not (is_own and module_of(sql).startswith("fts")):
            return False
        try:
            first_column(self.db, f"SELECT 1 FROM {sql_name(name)} LIMIT 1")
        except self.db.OperationalError:  # its tokenizer is the application's own
            return False
        return True

    def table(self, name: str) -> SqlTable | None:
        return next((table for table in self.tables.values() if table.name.lower() == name.lower()), None)

    def declared_links(self, child: SqlTable) -> Iterator[Link]:
        query = 'SELECT id, "table", "from", "to", on_delete FROM pragma_foreign_key_list(?) ORDER BY id, seq'
        for _, parts in itertools.groupby(
            self.db.execute(query, [child.name]).fetchall(), lambda part: part[0]
        ):
            _, (name, *_), sources, targets, (on_delete, *_) = zip(*parts)
            if parent := self.table(name):
                own = tuple(filter(None, map(child.column, sources)))
                theirs = tuple(filter(None, map(parent.column, targets))) if all(targets) else parent.primary
                if len(own) == len(theirs) == len(sources):
                    yield Link(child.name, own, parent.name, theirs, on_delete)

    def named_link(self, child: SqlTable, column: str) -> Link | None:
        """`chat_id` leads to the table `chat` or `chats`, and `user_id` to `auth_user` as well."""
        named = re.fullmatch(r"(\w+?)(?:_id|_ID|_?Id|ID)", column)
        is_owner = re.fullmatch(OWNER_COLUMN, column)
        if re.fullmatch(f"{WRITER_COLUMN}|owner_?id", column):
            name = r"(?i)(?:\w+_)?users?"
        elif named:
            name = rf"(?i)(?:\w+_)?{named[1]}s?" if is_owner else rf"(?i){named[1]}(?:e?s)?"
        else:
            return None
        for parent in sorted(self.tables.values(), key=lambda table: len(table.name)):
            key = parent.primary or tuple(filter(None, [parent.column("id") or parent.column(column)]))
            # A table such as `group_user` has a `user_id` of its own, and lists no users.
            is_beside = (parent.column(column) if named else parent.column("user_id")) not in (None, *key)
            if re.fullmatch(name, parent.name) and len(key) == 1 and not is_beside:
                return None if parent is child else Link(child.name, (column,), parent.name, key)
        is_own_key = child.primary == (column,) and re.fullmatch(ACCOUNT_TABLE, child.name)
        return Link(child.name, (column,), "", ()) if is_owner and not is_own_key else None

    @functools.cached_property
    def links(self) -> dict[str, list[Link]]:
        """By child."""
        links = {}
        for table in self.tables.values():
            declared = list(self.declared_links(table))
            others = (c for c in table.columns if not any(c in link.columns for link in declared))
            links[table.name] = declared + list(filter(None, (self.named_link(table, c) for c in others)))
        return links

    @functools.cached_property
    def links_to(self) -> dict[str, list[Link]]:
        """By parent."""
        by_parent = defaultdict(list)
        for link in itertools.chain(*self.links.values()):
            by_parent[link.parent].append(link)
        return by_parent

    @functools.cached_property
    def accounts(self) -> set[str]:
        """The tables whose rows are people. One such as `group_members` only lists users."""
        named = set()
        for table in (table for table in self.tables.values() if re.fullmatch(ACCOUNT_TABLE, table.name)):
            if table.named("(?i)user_?id") in ([], list(table.primary)) or table.named(PERSONAL_COLUMN):
                named.add(table.name)
        return named | {name for name in self.tables if any(link.names_owner for link in self.links_to[name])}


# ==== stores/records/lost =========================================================================
# The values in a SQLite table that show a loss: an id that leads nowhere, and a mark for `deleted`.

ID_SHAPES = ("[0-9a-f]{32}", "[0-9]+")  # a vanished id looks like those that are left
# A mark is a flag, or a time as a number or a date: 1, 1798701025, 2026-12-01. Some put a time for "never".
NEVER = "2147483647|2534023|92233720"  # how the largest times begin
MARK_SET = rf"(?i)1|t|true|y|yes|(?!{NEVER})\d{{7,}}(?:\.\d+)?|(?:19[89]\d|20\d\d)-\d\d-\d\d.*"
MARK_UNSET = r"(?i)|0|f|false|n|no|none|null|-?\d{7,}|\d{4}-\d\d-\d\d.*"
DELETED_STATUS = ("deleted", "Deleted", "DELETED")


def missing_keys(schema: Schema, link: Link) -> set[str]:
    """Those in a link's columns that its parent lacks. SQLite compares first, so few reach Python."""
    child, parent = schema.tables[link.child], schema.tables[link.parent]
    lacking = schema.db.execute(f"{child.select(link.columns)} EXCEPT {parent.select(link.parent_columns)}")
    keys = {key for key in map(key_of, lacking) if key and not is_nobody(key)}
    if not keys:
        return keys
    present = {key for key in parent.keys(link.parent_columns) if not is_nobody(key)}
    for shape in ID_SHAPES:
        if present and all(re.fullmatch(shape, key) for key in present):
            keys = {key for key in keys if re.fullmatch(shape, key)}
    if link.on_delete == UNDECLARED:  # it may hold the account's e-mail address, or its id elsewhere
        for column in parent.named(f"{IDENTITY_COLUMN}|.*(?:id|mail)"):
            present |= parent.keys([column])
    folded = {key.casefold() for key in present}
    return {key for key in keys if key.casefold() not in folded}


def is_borne_out(schema: Schema, link: Link) -> bool:
    """Whether it is declared, or any column of its name holds the id of a row that is there."""
    if link.on_delete != UNDECLARED:
        return True
    present = schema.tables[link.parent].keys(link.parent_columns)
    alike = (other for other in schema.links_to[link.parent] if other.columns == link.columns)
    return any(present & schema.tables[other.child].keys(other.columns) for other in alike)


def marks_in(table: SqlTable) -> dict[str, set[str]]:
    """Column -> the values that say `deleted`. A column with a value that no mark has is a count."""
    marks = {}
    for column in table.named(MARK_COLUMN):
        values = table.keys([column])
        if all(re.fullmatch(MARK_SET, value) or re.fullmatch(MARK_UNSET, value) for value in values):
            marks[column] = {value for value in values if re.fullmatch(MARK_SET, value)}
    for column in table.named(STATUS_COLUMN):
        if any(table.rows(f"{sql_name(column)} COLLATE BINARY IN (?, ?, ?) LIMIT 1", *DELETED_STATUS)):
            marks[column] = set(DELETED_STATUS)
    return marks


# ==== stores/records/owners =======================================================================
# Whose each row of a SQLite database is: an account's that stays, a requested person's, or nobody's.

NOT_BORNE_OUT = "no id in its column is in the table of accounts, so it may lead elsewhere"
SAME_NUMBER = "only its number matches, and a number may have gone to a new account"


class Owners:
    """`elsewhere` has the UUIDs that other databases have shown to be lost or requested.

    The `spared` tables are those of a known library, which has rules of its own for what is deleted.
    """

    def __init__(
        self,
        name: str,
        schema: Schema,
        requested: Requested,
        elsewhere: Mapping[str, Standing],
        spared: Collection[str],
    ) -> None:
        self.name, self.schema, self.tables = name, schema, schema.tables
        self.requested, self.elsewhere, self.spared = requested, elsewhere, spared
        self.needles: dict[str, int] = {}  # owner -> a needle of the person whose account that is
        self.marks = {name: {} if name in spared else marks_in(table) for name, table in self.tables.items()}
        # Each of these takes a pass over a table, or is asked for many rows.
        self.missing = functools.cache(functools.partial(missing_keys, schema))
        self.is_borne_out = functools.cache(functools.partial(is_borne_out, schema))
        self.going_accounts = functools.cache(self.find_going_accounts)
        self.going_by_key = functools.cache(self.index_going_accounts)
        self.active_owners = functools.cache(self.find_active_owners)
        self.inherited = functools.cache(self.parent_standing)

    def owner_name(self, table: str, key: str | None) -> str:
        """A UUID is the same owner everywhere."""
        return key if key and re.fullmatch(UUID, key) else f"{self.name}:{table}:{key}"

    def claim(self, owner: str, key: str, named: str) -> bool:
        """Whether this key, in a table or column so named, is requested. If so, `owner` is theirs."""
        if (needle := requested_needle(self.requested, key, named)) is not None:
            self.needles[owner] = needle
        return needle is not None

    def is_marked(self, row: SqlRow) -> bool:
        return any(row.key([column]) in values for column, values in self.marks[row.table].items())

    def marked_rows(self, name: str) -> Iterator[SqlRow]:
        for column, values in self.marks[name].items():
            yield from self.tables[name].rows_with([column], values)

    def shows_loss(self, link: Link) -> bool:
        """Whether a row is without an owner when this link leads nowhere."""
        is_binding = link.names_owner if link.on_delete == UNDECLARED else not link.lets_go
        return is_binding and link.child not in self.spared

    def identities(self, row: SqlRow) -> list[str]:
        return list(filter(None, (row.key([column]) for column in self.tables[row.table].identity)))

    def account_standing(self, row: SqlRow) -> Standing:
        owner = self.owner_name(row.table, row.key(self.tables[row.table].primary) or row.id)
        theirs = [key for key in self.identities(row) if self.claim(owner, key, row.table)]
        if self.is_marked(row):
            return Standing(owner, MARKED_DELETED, is_account=True, is_sure=True)
        if not theirs:
            return Standing(owner, is_account=True, caution=OF_AN_ACCOUNT)
        caution = SAME_NUMBER if all(map(str.isdigit, theirs)) else ""
        return Standing(owner, REQUESTED, is_account=True, caution=caution)

    def find_going_accounts(self, name: str) -> list[SqlRow]:
        """Those that are marked as deleted, or may be a requested person's."""
        rows = list(self.marked_rows(name))
        for column in self.tables[name].identity:
            rows += self.tables[name].rows_with([column], self.requested)
        return rows

    def index_going_accounts(self, link: Link) -> dict[str | None, SqlRow]:
        rows = self.going_accounts(link.parent)
        return {key: row for row in rows for key in self.keys_leading_to(row, link)}

    def keys_leading_to(self, row: SqlRow, link: Link) -> set[str | None]:
        """A number in another column of an account could be the id of somebody else."""
        keys = {row.key(link.parent_columns)}
        if link.on_delete == UNDECLARED and row.table in self.schema.accounts:
            keys.update(key for key in self.identities(row) if not key.isdigit())
        return keys - {None}

    def parent_row(self, link: Link, cells: tuple[Any, ...]) -> SqlRow | None:
        condition = " AND ".join(f"{sql_name(column)} = ?" for column in link.parent_columns)
        return next(self.tables[link.parent].rows(f"{condition} LIMIT 1", *cells), None)

    def parent_standing(self, link: Link, cells: tuple[Any, ...], below: frozenset[str]) -> Standing:
        """What a row takes over from the row that one of its links leads to."""
        key, is_account = key_of(cells), link.parent in self.schema.accounts
        if key is None or (is_nobody(key) and not (link.parent and self.parent_row(link, cells))):
            return Standing()
        owner = self.owner_name(link.parent or kind_of_person(link.columns[-1]), key)
        if not link.parent:
            is_theirs = self.claim(owner, key, link.columns[-1])
            return self.elsewhere.get(key, Standing(owner, REQUESTED, True) if is_theirs else Standing())
        if key in self.missing(link):
            return self.vanished(link, key, owner) if self.shows_loss(link) else Standing()
        if is_account:
            row = self.going_by_key(link).get(key)
            parent = self.account_standing(row) if row else Standing(owner, "", True, caution=OF_AN_ACCOUNT)
        else:
            row = self.parent_row(link, cells)
            parent = self.standing(row, below) if row else Standing()
        # A message goes with its author's chat. An order is not lost with its product, nor a setting with
        # whoever changed it last.
        is_below_owned = parent.is_account and not is_account and not link.lets_go
        if parent.state and not (link.is_owning or is_below_owned):
            return Standing()
        state = OWNERLESS if parent.is_lost else parent.state
        return parent._replace(state=state, is_sure=parent.is_sure and link.is_owning)

    def vanished(self, link: Link, key: str, owner: str) -> Standing:
        is_theirs = link.names_owner and self.claim(owner, key, link.columns[-1])
        caution = "" if is_theirs or self.is_borne_out(link) else NOT_BORNE_OUT
        return Standing(owner, OWNERLESS, link.parent in self.schema.accounts, link.is_owning, caution)

    def find_active_owners(self, link: Link) -> set[str | None]:
        return {row.key(link.columns) for row in self.tables[link.child].rows() if not self.is_marked(row)}

    def unlisted_owner(self, row: SqlRow, link: Link) -> Standing:
        """Without a table of users, whoever has a row that is not marked as deleted stays."""
        key = row.key(link.columns)
        has_their_address = any("@" in one and one in self.requested for one in self.identities(row))
        if key is None or is_nobody(key) or has_their_address:
            return Standing()
        stays = not self.is_marked(row) or key in self.active_owners(link)
        owner = self.owner_name(kind_of_person(link.columns[0]), key)
        return Standing(owner, is_account=True, caution=OF_ANOTHER_ID if stays else "")

    def linked_standing(self, row: SqlRow, links: list[Link], below: frozenset[str]) -> Standing:
        """By its owner's column if that tells anything, else by a cascading link, else by any."""
        by_rank, below = defaultdict(list), below | {row.table}
        for link in (link for link in links if link.parent not in below):
            parent = self.inherited(link, tuple(row.cells[column] for column in link.columns), below)
            if parent.owner:
                by_rank[2 if link.names_owner else 1 if link.on_delete == CASCADE else 0].append(parent)
        unlisted = (self.unlisted_owner(row, link) for link in links if not link.parent)
        return joint_standing(by_rank[max(by_rank)] if by_rank else unlisted)

    def standing(self, row: SqlRow, below: frozenset[str] = frozenset()) -> Standing:
        """`below` are the tables through which the row was reached."""
        links = self.schema.links[row.table]
        if row.table in self.schema.accounts:
            # A user's contact is lost with them, and a customer is not with their salesman: count, and ask.
            own = self.account_standing(row)
            above = self.linked_standing(row, [link for link in links if link.names_owner], below)
            return above._replace(caution=own.caution) if above.state and not own.state else own
        standing = self.linked_standing(row, links, below)
        is_in_trash_bin = standing.caution and not standing.state
        if self.is_marked(row) and not standing.is_lost and not is_in_trash_bin:
            owner = standing.owner or self.owner_name(row.table, row.id)
            return standing._replace(owner=owner, state=MARKED_DELETED, is_sure=True)
        return standing

    def first_rows(self, name: str) -> Iterator[SqlRow]:
        """Those that may be lost or requested by what they say themselves."""
        yield from self.going_accounts(name) if name in self.schema.accounts else self.marked_rows(name)
        for link in self.schema.links[name]:
            if not link.parent:
                yield from self.tables[name].rows_with(link.columns, {*self.requested, *self.elsewhere})
            elif self.shows_loss(link):
                yield from self.tables[name].rows_with(link.columns, self.missing(link))

    def going_rows(self) -> Iterator[tuple[SqlRow, Standing]]:
        """Each row that is lost or of a requested account, by following the links down from the first."""
        seen, below = set[tuple[str, str]](), defaultdict[Link, set[Any]](set)
        waiting = [self.first_rows(name) for name in self.tables]
        while waiting or below:
            if not waiting:
                link, keys = below.popitem()
                waiting.append(self.tables[link.child].rows_with(link.columns, keys))
            for row in waiting.pop():
                if row[:2] not in seen and (standing := self.standing(row)).state:
                    seen.add(row[:2])
                    yield row, standing
                    for link in self.schema.links_to[row.table]:
                        below[link] |= self.keys_leading_to(row, link)

    def standing_of_id(self, uuid: str) -> Iterator[Standing]:
        """Of the rows that have it as their primary key."""
        dashed = re.sub("(.{8})(.{4})(.{4})(.{4})", r"\1-\2-\3-\4-", uuid)
        spellings = uuid, uuid.upper(), dashed, dashed.upper(), bytes.fromhex(uuid)
        for table in (table for table in self.tables.values() if len(table.primary) == 1):
            condition = f"{sql_name(table.primary[0])} COLLATE BINARY IN (?, ?, ?, ?, ?)"
            yield from map(self.standing, list(table.rows(condition, *spellings)))


# ==== stores/records/dependents ===================================================================
# What else goes with a SQLite row, and what keeps it from going.

RowName = tuple[str, str]  # its table and its id


class Dependents:
    """The rows that lead to some chosen rows, and on down each cascade."""

    def __init__(
        self,
        owners: Owners,
        chosen: Iterable[RowName],
        is_accepted: Callable[[str, str], bool] = lambda *_: False,
    ) -> None:
        self.owners, self.is_accepted, ids = owners, is_accepted, defaultdict(set)
        for table, id in chosen:
            ids[table].add(id)
        self.rows = {(t, row.id): row for t in ids for row in owners.tables[t].rows_by_id(ids[t])}
        self.chosen = set(self.rows)
        self.children: dict[RowName, list[tuple[RowName, bool]]] = defaultdict(
            list
        )  # and whether each cascades
        fresh = list(self.rows.values())
        while fresh:
            fresh = list(self.follow(fresh))

    def follow(self, rows: list[SqlRow]) -> Iterator[SqlRow]:
        """Note the children of these rows. Yields the new ones that go with them."""
        parents: dict[Link, dict[Any, list[SqlRow]]] = defaultdict(lambda: defaultdict(list))
        for row in rows:
            for link in self.owners.schema.links_to[row.table]:
                for key in self.owners.keys_leading_to(row, link):
                    parents[link][key].append(row)
        for link, by_key in parents.items():
            for child in self.owners.tables[link.child].rows_with(link.columns, by_key):
                name = child.table, child.id
                for parent in by_key[child.key(link.columns)]:
                    cascades = link.on_delete == CASCADE and self.may_follow(child, parent)
                    self.children[parent.table, parent.id].append((name, cascades))
                    if cascades and name not in self.rows:
                        self.rows[name] = child
                        yield child

    def may_follow(self, child: SqlRow, parent: SqlRow) -> bool:
        """A colleague's reply does not go with the post."""
        own, above = self.owners.standing(child), self.owners.standing(parent)
        is_anothers = own.caution and (own.owner, own.caution) != (above.owner, above.caution)
        return not is_anothers and not self.is_accepted(child.table, child.id)

    def cascade(self, roots: Iterable[RowName]) -> set[RowName]:
        going = set(waiting := list(roots))
        while waiting:
            fresh = {name for name, cascades in self.children[waiting.pop()] if cascades} - going
            going |= fresh
            waiting += fresh
        return going

    def with_vectors(self) -> dict[RowName, str]:
        """sqlite-vec declares no link. Its rows go with the smallest table that has most of their ids."""
        schema, found = self.owners.schema, {}
        for name in (name for name, sql in schema.sql.items() if module_of(sql) == "vec0"):
            query = f"SELECT CAST(ifnull(id, rowid) AS TEXT) FROM {sql_name(f'{name}_rowids')}"
            ids, fitting = set(first_column(schema.db, query)), []
            for table in schema.tables.values():
                for column in (table.id, *(f"CAST({sql_name(c)} AS TEXT)" for c in table.primary[:1])):
                    rows = dict(schema.db.execute(f"SELECT {column}, {table.id} FROM {sql_name(table.name)}"))
                    shared = ids & rows.keys()
                    fitting.append((-len(shared), len(rows), [(table.name, rows[id]) for id in shared]))
            best = min((fit[:2] for fit in fitting), default=None)
            found.update({row: name for fit in fitting if fit[:2] == best for row in fit[2]})
        return found

    def decide(self) -> tuple[set[RowName], dict[RowName, str]]:
        """All the rows that go, and for each chosen row that stays, why."""
        vectors, held = self.with_vectors() if self.chosen else {}, dict[RowName, str]()
        while True:
            going, before = self.cascade(self.chosen - held.keys()), len(held)
            for root in sorted(self.chosen - held.keys()):
                for name in sorted(self.cascade([root])):
                    if name in vectors:
                        held[root] = (
                            f"its vector is in {vectors[name]}, which only its application can change"
                        )
                    for (table, _), _ in (child for child in self.children[name] if child[0] not in going):
                        held[root] = f"rows of table {table} depend on it"
            if len(held) == before:
                return going, held


# ==== stores/records/database =====================================================================
# The rows of any SQLite database.

WRITTEN_TABLE = (
    r"""(?i)\b(?:INTO|DELETE\s+FROM|UPDATE(?:\s+OR\s+\w+)?)\s+["'`\[]?(\w+)"""  # in a trigger's body
)


def copy_of_database(files: list[Path], folder: str) -> Path:
    import shutil

    if 2 * sum(file.stat().st_size for file in files) > shutil.disk_usage(folder).free:
        raise Unreadable("no room for a scratch copy with its log; set TMPDIR to a larger disk", UNAVAILABLE)
    for file in files:
        shutil.copyfile(file, Path(folder, file.name))
    return Path(folder, files[0].name)


@contextmanager
def read_only(path: Path) -> Iterator[sqlite3.Connection]:
    """Open a user's database with no lock and no write. One with a log is copied, to take that in."""
    import tempfile

    if not (sqlite3 := optional_module("sqlite3")):
        raise Unreadable("this Python has no sqlite3", UNAVAILABLE)
    beside = (Path(f"{path}{suffix}") for suffix in LOG_SUFFIXES)
    logs = [log for log in beside if log.is_file() and log.stat().st_size]
    try:
        with ExitStack() as stack:
            if logs:
                path = copy_of_database([path, *logs], stack.enter_context(tempfile.TemporaryDirectory()))
            yield stack.enter_context(connect(path, "" if logs else "?mode=ro&immutable=1"))
    except (sqlite3.Error, CannotClean):
        raise Unreadable("SQLite cannot read it") from None


class SqlDatabase(RecordContainer):
    record_kind = "row"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with open_database(path) as db:
            self.libraries = [kind(path) for kind in kinds_of_database(db)[:-1]]
            self.stores = table_owners(db)
        self.indexed: dict[str, str] = {}  # a full-text index -> the table with its text

    def store_of(self, table: str) -> str:
        return self.stores.get(table) or self.stores[""]

    def rows_in(self, schema: Schema, tables: Collection[str]) -> Iterator[StoredRecord]:
        """Without those that only a deleted record had, which have a cause and a remedy of their own."""
        self.indexed = {index.name: index.content for index in full_text_indexes(schema.db)}
        for table in schema.tables.values():
            if table.name in tables or (table.is_virtual and f"{table.name}_content" in tables):
                with open_database(self.path) as db:
                    dead = {str(id) for store in self.libraries for id in store.dead_in(db, table.name)}
                for row in (row for row in table.rows() if row.id not in dead):
                    cells = ((column, cell) for column, cell in row.cells.items() if cell is not None)
                    yield StoredRecord(row.table, row.id, record_text(cells), "", row)

    def explains(self, place: Place, tables: set[str]) -> bool:
        table = str(place.table)
        if place.region == INDEX:
            return self.indexed.get(table) in tables
        is_text_of_index = table.removesuffix("_content") in tables & self.indexed.keys()
        return place.region == LIVE_ROW and not place.role and (table in tables or is_text_of_index)

    def survivors(self, chosen: Chosen) -> Iterator[tuple[str, Any]]:
        """The schema and all stored rows. `delete` checks the full-text indexes."""
        with connect(self.path) as db:
            schema = Schema(db)
            conditions = chosen_conditions(schema, chosen)
            yield from (
                ("the schema", row) for row in db.execute("SELECT type, name, sql FROM sqlite_master")
            )
            indexes = full_text_indexes(db)
            shadows = {name for index in indexes for name in (*index.shadows, f"{index.name}_docsize")}
            for table in (
                name for name, sql in schema.sql.items() if not module_of(sql) and name not in shadows
            ):
                rows = stored_rows(db, table, f"NOT ({conditions.get(table, '0')})")
                yield from ((f"table {table}", row) for row in rows)

    def delete(self, chosen: Chosen, work: Path) -> Iterator[str]:
        """A trigger could copy the rows elsewhere, or delete others. Only those that keep an index run."""
        with connect(self.path) as db:
            schema, indexes = Schema(db), full_text_indexes(db)
            conditions = chosen_conditions(schema, chosen)
            external = [index for index in indexes if index.content not in ("", index.name)]
            fed = {index.name.lower() for index in indexes if index not in external}
            before = {index: indexed_rows(index, schema) for index in indexes}
            may_lose = {index: set(chosen.get(index.name, ())) for index in indexes}
            db.execute("BEGIN")
            silenced = silence_triggers(db, fed)
            for index in external:
                may_lose[index] = unindex(index, schema, conditions, before[index])
            for table, condition in conditions.items():
                db.execute(f"DELETE FROM {sql_name(table)} WHERE {condition}")
            for sql in silenced:
                db.execute(sql)
            by_triggers = sum(map(len, chosen.values()))  # each row may take one entry with it
            for index in indexes:
                after = indexed_rows(index, schema)
                unasked = before[index].keys() - after.keys() - may_lose[index]
                is_same = after.items() <= before[index].items() and may_lose[index].isdisjoint(after)
                if not is_same or len(unasked) > (0 if index in external else by_triggers):
                    raise ProofFailed(f"the removal changed the full-text index {index.name}")
            db.execute("COMMIT")
            known = {index.name.lower() for index in indexes}
            for table, sql in db.execute("SELECT tbl_name, sql FROM sqlite_master WHERE type = 'trigger'"):
                if table in chosen and re.search(r"(?i)\bDELETE\s+ON\b", sql) and written_by(sql) - known:
                    yield f"the application's triggers on table {table} were not run"


def chosen_conditions(schema: Schema, chosen: Chosen) -> dict[str, str]:
    """Table -> the chosen rows, in SQL."""
    conditions = {}
    for number, (table, ids) in enumerate(chosen.items()):
        listed = f"temp.erasure_selfcheck_{number}"
        schema.db.execute(f"CREATE TABLE {listed}(id TEXT PRIMARY KEY)")
        schema.db.executemany(f"INSERT INTO {listed} VALUES (?)", ([id] for id in ids))
        conditions[table] = f"{schema.tables[table].id} IN {listed}"
    return conditions


def written_by(trigger: str) -> set[str]:
    body = re.split(r"(?i)\bBEGIN\b", trigger, maxsplit=1)[-1]
    return {table.lower() for table in re.findall(WRITTEN_TABLE, body)}


def silence_triggers(db: sqlite3.Connection, indexes: set[str]) -> list[str]:
    """Drop all triggers but those that write only to these indexes. Returns what creates them again."""
    triggers = db.execute("SELECT name, sql FROM sqlite_master WHERE type = 'trigger'").fetchall()
    others = {name: sql for name, sql in triggers if not (written_by(sql) and written_by(sql) <= indexes)}
    for name in others:
        db.execute(f"DROP TRIGGER {sql_name(name)}")
    return list(others.values())


def indexed_rows(index: FullText, schema: Schema) -> dict[str, int]:
    """The id of each row in an index, and a hash of its text or its sizes."""
    suffix = "content" if index.content == index.name else "docsize"
    if f"{index.name}_{suffix}" not in schema.sql:
        return {}
    rows = schema.db.execute(f"SELECT * FROM {sql_name(f'{index.name}_{suffix}')}")
    return {str(row[0]): hash(row) for row in rows}


def unindex(index: FullText, schema: Schema, conditions: dict[str, str], listed: Collection[str]) -> set[str]:
    """Take rows out of an index whose text is in their table. That has to come before they go."""
    table = schema.table(index.content)
    if not table or table.name not in conditions:
        return set()
    key = sql_name(table.name, index.option("content_rowid", "rowid"))
    ids = first_column(schema.db, f"SELECT {key} FROM {sql_name(table.name)} WHERE {conditions[table.name]}")
    ids = [id for id in ids if str(id) in listed or f"{index.name}_docsize" not in schema.sql]
    schema.db.executemany(f"DELETE FROM {sql_name(index.name)} WHERE rowid = ?", ([id] for id in ids))
    return set(map(str, ids))


# ==== stores/records/libraries ====================================================================
# The records of Chroma and LanceDB, by their own ids. They are removed through the library.

# Each collection, under the name that a PLACE gives it.
CHROMA_COLLECTIONS = """SELECT CASE WHEN (d.tenant_id, d.name) = ('default_tenant', 'default_database')
        THEN c.name ELSE d.tenant_id || '/' || d.name || '/' || c.name END,
    c.id, c.name, d.tenant_id, d.name FROM collections c JOIN databases d ON d.id = c.database_id"""
CHROMA_FIELDS = """SELECT e.embedding_id, m.key,
        coalesce(m.string_value, m.int_value, m.float_value, m.bool_value)
    FROM segments s JOIN embeddings e ON e.segment_id = s.id LEFT JOIN {} m ON m.id = e.id
    WHERE s.collection = ? ORDER BY e.embedding_id"""
CHROMA_DOCUMENT = "chroma:document"


def chroma_fields(db: Any, collection: str) -> Iterator[tuple[str, list[tuple[str, Any]]]]:
    """The id of each record, with its document and metadata. Lists have a table of their own."""
    import heapq

    tables = sorted({"embedding_metadata", "embedding_metadata_array"}.intersection(tables_of(db)))
    queries = (db.execute(CHROMA_FIELDS.format(table), [collection]) for table in tables)
    for id, rows in itertools.groupby(heapq.merge(*queries, key=lambda row: row[0]), lambda row: row[0]):
        yield id, [(key, value) for _, key, value in rows if key]


class ChromaRecords(RecordContainer):
    """Its path is that of its database. A collection is a record too, which goes once it is empty."""

    record_kind, store, follows_ids = "record", "chroma", True

    def records(self) -> Iterator[StoredRecord]:
        with read_only(self.path) as db:
            for shown, collection, name, *_ in db.execute(CHROMA_COLLECTIONS).fetchall():
                title = [("collection", name), ("collection", name.replace("-", " ").replace("_", " "))]
                yield StoredRecord(shown, WHOLE_THING, record_text(title), name, more=True)
                for id, own in chroma_fields(db, collection):
                    fields = [("id", id), *title, *own]
                    labels = " ".join(str(value) for key, value in fields if key != CHROMA_DOCUMENT)
                    yield StoredRecord(shown, id, record_text(fields), labels, owners=owners_among(own))

    def kind_of(self, record: StoredRecord) -> str:
        return "collection" if record.more else "record"

    def obstacle(self, record: StoredRecord) -> str:
        is_ambiguous = record.id == WHOLE_THING and not record.more
        return "its id is also the word for its collection" if is_ambiguous else ""

    def explains(self, place: Place, tables: set[str]) -> bool:
        """A collection's metadata and a tenant's name are no record's."""
        is_live = place.region in (LIVE_ROW, INDEX) and not place.role
        return is_live and place.table not in ("collection_metadata", "databases", "tenants")

    def survivors(self, chosen: Chosen) -> Iterator[tuple[str, Any]]:
        yield from super().survivors(chosen)
        names = {id: shown for shown, id, *_ in chroma_query(self.path.parent, CHROMA_COLLECTIONS)}
        for batch in live_vectors(self.path.parent):
            name = names[batch.address["collection_id"]]
            for id, vector in zip(batch.address["ids"], batch.vectors):
                if id not in chosen.get(name, ()):
                    yield "vectors", (name, id, vector.tobytes())

    def remove(self, chosen: Chosen, work: Path) -> list[str]:
        check_chroma_version(self.path.parent, work)
        return super().remove(chosen, work)

    def delete(self, chosen: Chosen, work: Path) -> None:
        collections = chroma_query(self.path.parent, CHROMA_COLLECTIONS)
        engine = chroma_engine(self.path.parent)
        for shown, collection, name, tenant, database in collections:
            ids = sorted(chosen.get(shown, set()) - {WHOLE_THING})
            for at in range(0, len(ids), CHROMA_BATCH):
                engine.delete(collection, ids[at : at + CHROMA_BATCH], tenant=tenant, database=database)
            if WHOLE_THING in chosen.get(shown, ()):
                engine.delete_collection(name, tenant, database)


class LanceRecords(RecordContainer):
    """The live rows of one table. A row goes by its column `id` if that tells all apart, else by `_rowid`."""

    record_kind, store = "record", "lance"

    @functools.cached_property
    def table(self) -> Any:
        lancedb = optional_module("lancedb")
        if not lancedb or self.path.suffix != ".lance":
            raise Unreadable("it takes LanceDB, and a folder named *.lance", UNAVAILABLE)
        with library_errors(RuntimeError, ValueError):
            return lancedb.connect(self.path.parent).open_table(self.path.stem)

    def batches(self, columns: list[str]) -> Iterator[tuple[list[str], Any]]:
        """The ids of some rows, and the rows."""
        query = self.table.search().select(list({*columns, self.key} - {"_rowid"})).with_row_id(True)
        with library_errors(RuntimeError, ValueError):
            for batch in query.limit(None).to_batches(LANCE_BATCH):
                yield list(map(str, batch[self.key].to_pylist())), batch

    @functools.cached_property
    def key(self) -> str:
        if "id" in self.table.schema.names:
            with library_errors(RuntimeError, ValueError):
                ids = self.table.search().select(["id"]).limit(None).to_arrow()["id"].to_pylist()
            if len(set(map(str, ids)) - {""}) == len(ids):
                return "id"
        return "_rowid"

    def records(self) -> Iterator[StoredRecord]:
        columns = [field.name for field in self.table.schema if "list<item: float" not in str(field.type)]
        for ids, batch in self.batches(columns):
            for id, row in zip(ids, batch.to_pylist()):
                fields = [(name, cell_text(row[name])) for name in columns if row[name] is not None]
                labels = " ".join(str(text) for name, text in fields if name.lower().endswith("id"))
                yield StoredRecord("", id, record_text(fields), labels, owners=owners_among(fields))

    def explains(self, place: Place, tables: set[str]) -> bool:
        return place.role == LIVE_FRAGMENT or "/_indices/" in f"/{place.file}"

    def survivors(self, chosen: Chosen) -> Iterator[tuple[str, Any]]:
        schema = self.table.schema
        for ids, batch in self.batches(schema.names):
            rows = zip(*(exact_values(self.table, field, batch) for field in schema))
            yield from (("other rows", row) for id, row in zip(ids, rows) if id not in chosen.get("", ()))

    def delete(self, chosen: Chosen, work: Path) -> None:
        """By position, since the table's history keeps the text of a condition."""
        positions = []
        for ids, batch in self.batches(self.table.schema.names[:1]):
            positions += [str(at) for id, at in zip(ids, batch["_rowid"].to_pylist()) if id in chosen[""]]
        self.table.delete(f"_rowid IN ({', '.join(positions)})")


def cell_text(cell: Any) -> Any:
    return json.dumps(cell, ensure_ascii=False, default=str) if isinstance(cell, (dict, list)) else cell


# ==== stores/records/lines ========================================================================
# The entries of a log, of JSON Lines and of CSV, plain or gzipped. They are only ever streamed.

ROTATED = r"(?:[._-][\d_T-]+)?(?:\.gz)?$"  # app.log.1.gz, app.log-20261201
LOG_NAME = rf"(?i)(?:[._]log|\.out|\.err){ROTATED}|(?:^|/)logs?/"
JSON_LINES_NAME = rf"(?i)\.(?:jsonl|ndjson){ROTATED}"
DOCUMENT_OF_DATA = rf"(?i)\.(?:json|xml|ya?ml|html?|sql){ROTATED}"  # no log, also in a folder of logs
CSV_NAME = rf"(?i)\.[ct]sv{ROTATED}"
# 2026-12-01T10:00:00, `10.0.0.1 - - [01/Dec/2026:10:00:00`, `INFO:root:`, or a JSON object
ENTRY_START = re.compile(
    r'(?!\s)(?:.{0,80}?\d\d:\d\d:\d\d|.{0,40}?\b(?:TRACE|DEBUG|INFO|WARN(?:ING)?|ERROR|FATAL|CRITICAL)\b|\{")'
)
LONGEST_ENTRY = 200  # lines; more than a traceback has
MOST_LOOSE_LINES = 20  # that continue an entry without being indented


def open_lines(path: Path, mode: str = "r", is_gzip: bool | None = None) -> IO[str]:
    """Latin-1 gives each byte a letter, so all bytes and line ends come back as they were."""
    import gzip

    is_gzip = file_bytes(path, 0, 2) == b"\x1f\x8b" if is_gzip is None else is_gzip
    opener: Any = gzip.open if is_gzip else open
    file: IO[str] = opener(path, f"{mode}t", encoding="latin-1", newline="")
    return file


def text_start(path: Path) -> str:
    """Empty for a file that is not text, or whose letters take two bytes."""
    with open_lines(path) as file:
        start = file.read(HEAD)
    return "" if re.search("[\0-\6]|^%PDF-", start) else start.removeprefix("\xef\xbb\xbf")


class LineFile(RecordContainer):
    """A record is an entry, and its id is the number of its first line."""

    record_kind = "line"

    def lines(self) -> Iterator[str]:
        with open_lines(self.path) as file:
            while line := file.readline(IN_MEMORY):
                if len(line) == IN_MEMORY or "\0" in line.strip("\0"):  # a crash may leave zeros before one
                    raise Unreadable("a line is too long, or is not text", PAST_LIMIT)
                yield line

    def entries(self) -> Iterator[tuple[list[str], bool]]:
        """The lines of each, and whether its edges are in doubt."""
        raise NotImplementedError

    def records(self) -> Iterator[StoredRecord]:
        number = 1
        for lines, is_doubtful in self.entries():
            yield StoredRecord("", str(number), "".join(lines).encode("latin-1"), "", is_doubtful)
            number += len(lines)

    def caution(self, record: StoredRecord) -> str:
        return OF_MANY if record.more else super().caution(record)

    @functools.cached_property
    def aligned(self) -> str:
        return "" if self.is_log else vectors_beside(self.path)

    def obstacle(self, record: StoredRecord) -> str:
        return self.aligned

    def kept(self, chosen: Chosen) -> Iterator[bytes]:
        gone = chosen.get("", ())
        return (record.data for record in self.records() if record.id not in gone)

    def survivors(self, chosen: Chosen) -> Iterator[tuple[str, Any]]:
        """With nothing chosen, the file is read as it is, and not by its entries."""
        import hashlib

        digest = hashlib.sha256()
        with open_lines(self.path) as file:
            whole = (piece.encode("latin-1") for piece in iter(lambda: file.read(CHUNK), ""))
            for piece in self.kept(chosen) if chosen else whole:
                digest.update(piece)
        yield "other lines", digest.digest()

    def delete(self, chosen: Chosen, work: Path) -> None:
        new = work / "lines"
        with open_lines(new, "w", file_bytes(self.path, 0, 2) == b"\x1f\x8b") as file:
            file.writelines(data.decode("latin-1") for data in self.kept(chosen))
        new.replace(self.path)


class JsonLines(LineFile):
    def entries(self) -> Iterator[tuple[list[str], bool]]:
        """A line that is not one object is a part of one, or several."""
        return (([line], not re.fullmatch(r'(?s)\W{0,3}[\[{"].*[]}"]\s*', line)) for line in self.lines())


class LogFile(LineFile):
    is_log = True

    def entries(self) -> Iterator[tuple[list[str], bool]]:
        """After a line with a time or a level, all lines without one continue it. Else indented ones do."""
        entry, size, is_stamped, is_cut = list[str](), 0, False, False
        for line in self.lines():
            has_stamp = bool(ENTRY_START.match(line))
            starts = has_stamp or not (is_stamped or line[0] in " \t\r\n")
            if entry and (starts or len(entry) == LONGEST_ENTRY or size > IN_MEMORY):
                yield entry, is_cut or not starts
                entry, size, is_cut = [], 0, not starts
            is_stamped = is_stamped or has_stamp
            entry.append(line)
            size += len(line)
        if entry:
            yield entry, is_cut

    def caution(self, record: StoredRecord) -> str:
        """What looks like the rest of an entry may be what the program printed about others."""
        loose = len(re.findall(rb"[\r\n]\S", record.data))
        is_mixed = loose > MOST_LOOSE_LINES or (loose and holds_many_people(record.data, 2))
        return OF_MANY if is_mixed else super().caution(record)


class TimedText(LogFile):
    """Its lines start with a time, but its name is not a log's: it may be read back, as a chat is."""

    is_log = False


class CsvFile(LineFile):
    def entries(self) -> Iterator[tuple[list[str], bool]]:
        import csv

        taken = list[str]()

        def noted(lines: Iterable[str]) -> Iterator[str]:
            for line in lines:
                taken.append(line)
                yield line.removeprefix("\xef\xbb\xbf")

        start = "".join(itertools.islice(self.lines(), 2))
        csv.field_size_limit(IN_MEMORY)
        try:
            for _ in csv.reader(noted(self.lines()), delimiter=max(",;\t|", key=start.count), strict=True):
                yield taken.copy(), len(taken) > LONGEST_ENTRY
                taken.clear()
        except csv.Error:
            raise Unreadable("its quotes do not pair up") from None

    def caution(self, record: StoredRecord) -> str:
        return "it may be the header" if record.id == "1" else super().caution(record)


def line_file(path: Path, name: str) -> LineFile | None:
    """By its name, or else by its first lines."""
    start = text_start(path)
    first = start.splitlines()[:3]
    if not start:
        return None
    if re.search(CSV_NAME, name):
        return CsvFile(path)
    is_json_lines = len(first) > 1 and all(line.startswith('{"') for line in first)
    is_document = re.search(DOCUMENT_OF_DATA, name) and not is_json_lines
    if re.search(LOG_NAME, name) and not is_document:
        return LogFile(path)
    if is_json_lines or re.search(JSON_LINES_NAME, name):
        return JsonLines(path)
    is_timed = len(first) > 1 and all(map(ENTRY_START.match, first))
    return TimedText(path) if is_timed and not is_document else None


# ==== stores/records/members ======================================================================
# The members of a JSON file's outermost collection. All other bytes of the file stay as they are.

LARGEST_JSON = 64 << 20  # it is parsed in memory
FIELD_NAME = r"[^\W\d]+(?:[/.-][^\W\d]+)*[0-9]?"  # `name`, `created_at`, `docstore/data`; not an id
PACKED_VECTORS = r"[\w+/=-]{64,}"  # as nano-vectordb keeps them, in base64
PERSON_FIELD = r"(?i)e?-?mail|phone|(?:full|last|user)?_?name|(?:user|customer|owner)(?:_?id)?"
JSON_SPACE = re.compile(r"[\s\ufeff]*")


class Member(NamedTuple):
    key: str  # in an array, its position from 0
    value: Any
    start: int  # of its key, if it has one
    value_start: int
    end: int


def members_at(text: str, at: int) -> Iterator[Member]:
    """Of the object or array that starts here, in a text that is known to be JSON."""

    def skip(at: int) -> int:
        return JSON_SPACE.match(text, at).end()  # type: ignore[union-attr]

    decode, is_object, number = json.JSONDecoder().raw_decode, text[at := skip(at)] == "{", 0
    while text[at] not in "]}" and text[start := skip(at + 1)] not in "]}":
        key, value_start = str(number), start
        if is_object:
            key, colon = decode(text, start)
            value_start = skip(skip(colon) + 1)
        value, end = decode(text, value_start)
        yield Member(key, value, start, value_start, end)
        at, number = skip(end), number + 1


def is_collection(value: Any) -> bool:
    """A list or a map of records, and not the fields of one record."""
    if not isinstance(value, dict):
        return isinstance(value, list)
    shapes = {frozenset(item) if isinstance(item, dict) else None for item in value.values()}
    is_alike = len(value) > 1 and len(shapes) == 1 and all(shapes)
    return is_alike or 2 * sum(bool(re.fullmatch(FIELD_NAME, key)) for key in value) < len(value)


def items_of(collection: Any) -> list[Any]:
    return list(collection.values() if isinstance(collection, dict) else collection)


def has_records(value: Any) -> bool:
    return is_collection(value) and any(isinstance(item, (dict, list)) for item in items_of(value))


class JsonFile(RecordContainer):
    """Where the file is one object with fields, its collections are those fields, each as a table."""

    record_kind = "member"

    @functools.cached_property
    def text(self) -> str:
        if self.path.stat().st_size > LARGEST_JSON:
            raise Unreadable(f"JSON is taken apart up to {LARGEST_JSON >> 20} MB", PAST_LIMIT)
        return file_bytes(self.path).decode("utf-8", "surrogateescape")

    @functools.cached_property
    def value(self) -> Any:
        try:
            return json.loads(self.text.removeprefix("\ufeff"))
        except (ValueError, RecursionError):
            raise Unreadable("it is not JSON") from None

    def collections(self) -> Iterator[tuple[str, list[Member]]]:
        if is_collection(self.value):
            yield "", list(members_at(self.text, 0))
        elif isinstance(self.value, dict):
            for field in members_at(self.text, 0):
                if field.key and has_records(field.value):
                    yield field.key, list(members_at(self.text, field.value_start))

    def records(self) -> Iterator[StoredRecord]:
        for table, members in self.collections():
            keys = Counter(member.key for member in members)
            for member in members:
                owners = owners_among(member.value.items()) if isinstance(member.value, dict) else ()
                labels, more = " ".join(id for _, id in owners), (member.value, keys[member.key] > 1)
                yield StoredRecord(table, member.key, self.bytes_of(member), labels, more, owners)
        for field in () if is_collection(self.value) else members_at(self.text, 0):
            if not (field.key and has_records(field.value)):
                yield StoredRecord("", field.key, self.bytes_of(field), "", (None, False))

    def bytes_of(self, member: Member) -> bytes:
        return self.text[member.start : member.end].encode("utf-8", "surrogateescape")

    def caution(self, record: StoredRecord) -> str:
        """A member may be a collection in turn, such as all the events of one day."""
        value, _ = record.more
        inner = [value, *(value.values() if isinstance(value, dict) else ())]
        has_people = any(map(lists_several_people, inner))
        is_row = record.id.isdigit() and isinstance(value, list) and not has_records(value)
        is_several = is_collection(value) and len(value) > 1 and not is_row
        return OF_MANY if is_several or has_people else super().caution(record)

    @functools.cache  # noqa: B019
    def aligned(self, table: str) -> str:
        collection = self.value[table] if table else self.value
        for other in (value for key, value in self.value.items() if key != table) if table else ():
            is_packed = isinstance(other, str) and re.fullmatch(PACKED_VECTORS, other)
            if is_packed or (is_collection(other) and len(other) == len(collection)):
                return "another field of the file may go by the position or key of each member"
        return vectors_beside(self.path) if isinstance(collection, list) else ""

    def obstacle(self, record: StoredRecord) -> str:
        if not (record.table or is_collection(self.value)):
            return "it is a field of the file, outside its collections"
        return "its key stands twice" if record.more[1] else self.aligned(record.table)

    def survivors(self, chosen: Chosen) -> Iterator[tuple[str, Any]]:
        """By the parsed file, and not by the positions that `delete` goes by."""

        def without(value: Any, gone: set[str]) -> Any:
            if isinstance(value, dict):
                return {key: item for key, item in value.items() if key not in gone}
            return [item for number, item in enumerate(value) if str(number) not in gone]

        kept = without(self.value, chosen.get("", set()))
        for table in filter(None, chosen):
            kept[table] = without(kept[table], chosen[table])
        yield "other members", kept

    def delete(self, chosen: Chosen, work: Path) -> None:
        """A member goes with the comma after it, and the last ones with the comma before them."""
        cuts = []
        for table, members in self.collections():
            gone = chosen.get(table, set())
            last = max((n for n, member in enumerate(members) if member.key not in gone), default=-1)
            cuts += [(members[n].start, members[n + 1].start) for n in range(last) if members[n].key in gone]
            if members[last + 1 :]:
                cuts.append((members[last].end if last >= 0 else members[0].start, members[-1].end))
        edges = [0, *(edge for cut in cuts for edge in cut), len(self.text)]
        kept = "".join(self.text[start:end] for start, end in zip(edges[::2], edges[1::2]))
        (work / "json").write_bytes(kept.encode("utf-8", "surrogateescape"))
        (work / "json").replace(self.path)


def lists_several_people(value: Any) -> bool:
    """Whether its records have a field for who they are, such as `email` or `user_id`, and differ in it."""
    records = [item for item in items_of(value) if isinstance(item, dict)] if has_records(value) else []
    fields = {key for record in records for key in record if re.fullmatch(PERSON_FIELD, key)}
    return any(len({repr(record[key]) for record in records if key in record}) > 1 for key in fields)


# ==== stores/records/whole ========================================================================
# A file or a folder that is one record, such as an upload.

OFFICE_NAME = r"(?i)\.(?:docx|xlsx|pptx|od[tsp]|epub|pages)$"  # zip files that are documents
DOCUMENT_NAME = r"(?i)\.(?:pdf|docx?|odt|rtf|eml|msg|png|jpe?g|webp|heic)$"
UPLOAD_FOLDER = r"(?i)(?:upload|attachment|document|file|media|input|inbox)[^/]*/"
TEXT_NAME = r"(?i)(?:^|/)[^./]*$|\.(?:txt|md|html?|vcf|ics)$"
# zip, gzip, bz2, xz, zstd, LZ4, 7z, RAR, tar
ARCHIVE_START = rb"(?s)PK\x03\x04|\x1f\x8b|BZh\d|\xfd7zXZ|\(\xb5/\xfd|\x04\"M\x18|7z\xbc\xaf|Rar!|.{257}ustar"
STORE_FILE_NAME = (
    r"(?i)(?:^|/)\.git/|\.(?:db|sqlite3?|duckdb|ldb|sst|wt|wal|lance|pkl|faiss)$|-(?:wal|shm|journal)$"
)


class WholeFile(RecordContainer):
    """Its one record has its name as its labels."""

    record_kind = "file"

    def kind_of(self, record: StoredRecord) -> str:
        return "folder" if self.path.is_dir() else "file"

    def caution(self, record: StoredRecord) -> str:
        """Unless its name tells whose it is. A graph, a spreadsheet or MEMORY.md may be everybody's."""
        if self.path.is_dir():
            return ""
        name, start = record.labels, file_bytes(self.path, 0, IN_MEMORY)
        is_text = re.search(TEXT_NAME, name) and (b"\0" not in start or start.startswith(b"%PDF-"))
        is_document = re.search(DOCUMENT_NAME, name) or (is_text and re.search(UPLOAD_FOLDER, name))
        return "" if is_document and not holds_many_people(start) else OF_MANY

    def obstacle(self, record: StoredRecord) -> str:
        if self.path.is_dir():
            return ""
        name, head = record.labels, file_bytes(self.path, 0, HEAD)
        if re.match(ARCHIVE_START, head) and not re.search(OFFICE_NAME, name):
            return "it is an archive"
        if (
            re.search(STORE_FILE_NAME, name)
            or any(stores_marked_by(str(self.path)))
            or store_around(self.path)
        ):
            return "it is a file of a store"
        return ""

    def explains(self, place: Place, tables: set[str]) -> bool:
        return True

    def survivors(self, chosen: Chosen) -> Iterator[tuple[str, Any]]:
        if self.path.exists() and not chosen:
            yield "the file", True

    def delete(self, chosen: Chosen, work: Path) -> None:
        """A folder goes only once it is empty."""
        if self.path.is_dir():
            self.path.rmdir()
        else:
            self.path.unlink()


# ==== stores/records/found ========================================================================
# What is known of the records that were found, and which kind of container a file is.

CONTAINER_KINDS = {
    kind.__name__: kind
    for kind in (
        LogFile,
        TimedText,
        JsonLines,
        CsvFile,
        JsonFile,
        SqlDatabase,
        ChromaRecords,
        LanceRecords,
        WholeFile,
    )
}
BY_OWNER = "under their id"  # the `spelling` of a record that is theirs without holding a value of theirs
MAYBE_ANOTHERS = "the match is inside a longer word"

Hits = tuple[tuple[int, str], ...]  # (needle, spelling)


class Home(NamedTuple):
    """Where records are kept."""

    name: str  # as reports show it
    path: Path
    container: str  # a key of CONTAINER_KINDS

    def open(self) -> RecordContainer:
        return CONTAINER_KINDS[self.container](self.path)


class Alike(NamedTuple):
    """All that is known of some records of one table, but their ids."""

    home: Home
    table: str
    kind: str
    hits: Hits = ()
    standing: Standing = Standing()
    obstacle: str = ""
    uuids: tuple[str, ...] = ()  # in their labels, until those are looked up

    @property
    def is_certain(self) -> bool:
        return bool(self.standing.state) or any(INSIDE_WORD not in spelling for _, spelling in self.hits)

    @property
    def reason(self) -> str:
        """Why naming their place is not enough to remove them."""
        return self.obstacle or (self.standing.caution if self.is_certain else MAYBE_ANOTHERS)

    @property
    def removal(self) -> str:
        if self.obstacle or not self.is_certain:
            return ""
        if self.standing.caution:
            return BY_RECORD
        is_safe = self.standing.is_sure or CONTAINER_KINDS[self.home.container].is_log
        return SAFE_TO_REMOVE if is_safe else REMOVABLE


class Suspect(NamedTuple):
    """A file or folder that may hold records of interest."""

    name: str
    path: Path
    hits: list[tuple[int, Place]]
    store: str = ""  # what the census took it for, where it has to be looked at without a hit


def hits_of(hits: Iterable[tuple[int, Place]]) -> Hits:
    """For each needle, its surest and plainest spelling."""
    spellings = sorted(((n, p.spelling) for n, p in hits), key=lambda hit: (INSIDE_WORD in hit[1], hit[1]))
    return tuple(sorted(dict(reversed(spellings)).items()))


def container_of(suspect: Suspect) -> RecordContainer | None:
    """None for the other files of a store, which only its own remedy may touch."""
    path, places = suspect.path, [place for _, place in suspect.hits if "!" not in place.file]
    stores = {suspect.store, *(place.store for place in places)} - {""}
    if "chroma" in stores:
        return ChromaRecords(path) if path.name == CHROMA_DATABASE else None
    if any(place.role in (LIVE_FRAGMENT, MARKED_FRAGMENT) for place in places):
        return LanceRecords(store.root) if (store := store_around(path)) else None
    if suspect.store or any(place.region == LIVE_ROW and place.store != "postgres" for place in places):
        return SqlDatabase(path)
    if stores or all(place.region == FILE_NAME for _, place in suspect.hits):
        return None
    if lines := line_file(path, suspect.name):
        return lines
    if re.search(r"(?i)\.json$", suspect.name) and any((document := JsonFile(path)).collections()):
        return document
    return WholeFile(path)


def home_of(suspect: Suspect, container: RecordContainer) -> Home:
    """A Lance table is a folder above the file that had the hit."""
    depth = len(suspect.path.parts) - len(container.path.parts)
    name = "/".join(suspect.name.split("/")[: -depth or None]) or "."
    return Home(name, container.path, type(container).__name__)


# ==== stores/records/survey =======================================================================
# Find the records that hold a person, have no owner, or are marked as deleted.

class Survey:
    """`telling` maps each needle that only one person has, an e-mail address or an id, to that person."""

    def __init__(
        self, matcher: AnyMatcher, needles: Sequence[int], requested: Requested, telling: Mapping[int, int]
    ) -> None:
        self.reader, self.needles = Reader(matcher), needles  # its needle N is the scan's needles[N]
        self.requested, self.telling = requested, telling
        self.found: dict[Alike, list[str]] = defaultdict(list)
        self.followed: dict[str, Standing] = {}  # the UUIDs of owners and rows that are lost or requested
        self.claimed: dict[str, int] = {}  # owner -> a needle of the person whose id that is
        self.with_accounts: set[Home] = set()
        self.containers: dict[Home, RecordContainer] = {}
        self.homes: dict[str, Home] = {}  # by the name of a suspect
        self.uncounted: set[Gap] = set()
        self.unnamed: set[Gap] = set()  # files whose hits stand, but without their records

    def read(self, suspects: Sequence[Suspect], others: Iterable[Suspect]) -> None:
        """Databases come first: they show whose ids to follow. `others` have a UUID in their name."""
        opened = []
        for suspect in suspects:
            with self.attempt(suspect.name, bool(suspect.store)):
                opened.append((suspect, container_of(suspect)))
        databases = [(suspect, one) for suspect, one in opened if isinstance(one, SqlDatabase)]
        unsettled = [database for database in databases if self.read_database(*database)]
        for database in unsettled if self.followed else ():
            self.read_database(*database)
        for suspect, container in (*opened, *((one, None) for one in others if self.is_followed(one.name))):
            is_census = bool(self.followed and suspect.store) or self.is_followed(suspect.name)
            with self.attempt(suspect.name, is_census):
                self.read_file(suspect, container)
        self.look_up_labels()
        self.attribute()

    @contextmanager
    def attempt(self, name: str, is_census: bool) -> Iterator[None]:
        self.reader.reading.gaps = self.uncounted if is_census else self.unnamed
        what = "not counted" if is_census else "its records cannot be told apart"
        with (
            self.reader.guard(Place(name), what),
            library_errors(OSError, EOFError, zlib.error),
        ):  # as of gzip
            yield

    def settle(self, suspect: Suspect, container: RecordContainer) -> Home:
        home = self.homes[suspect.name] = home_of(suspect, container)
        self.containers[home] = container
        return home

    def searched(self, records: Iterable[StoredRecord]) -> Iterator[tuple[StoredRecord, Hits]]:
        """Those that hold a needle."""
        for batch in batches_of((record, record.data) for record in records):
            for record, seen in self.reader.search_each(batch, set(range(len(self.needles)))):
                yield record, hits_of((self.needles[needle], place) for needle, place in seen.hits)

    def is_followed(self, labels: str) -> bool:
        return bool(self.followed) and any(uuid in self.followed for uuid in uuids_in(labels))

    @contextmanager
    def owners_in(self, home: Home) -> Iterator[Owners]:
        spared = [table for store in SqlDatabase(home.path).libraries for table in store.tables]
        with read_only(home.path) as db:
            yield Owners(home.name, Schema(db), self.requested, dict(self.followed), spared)

    def read_database(self, suspect: Suspect, database: SqlDatabase) -> bool:
        """Returns whether it has owners but no table of them, so that other databases may tell more."""
        home, rows = self.settle(suspect, database), {}
        tables = {str(place.table) for _, place in suspect.hits if place.region == LIVE_ROW}
        with self.attempt(suspect.name, bool(suspect.store)), self.owners_in(home) as owners:
            for row, standing in owners.going_rows():
                rows[row.table, row.id] = Alike(home, row.table, "row", (), standing)
                keys = (standing.owner, row.key(owners.tables[row.table].primary) or "")
                self.followed.update((key, standing) for key in keys if re.fullmatch(UUID, key))
            for record, hits in self.searched(database.rows_in(owners.schema, tables)):
                standing = owners.standing(record.more).with_caution(database.caution(record))
                rows[record.table, record.id] = Alike(home, record.table, "row", hits, standing)
            _, held = Dependents(owners, [name for name, alike in rows.items() if alike.removal]).decide()
            for alike in [alike for alike in self.found if alike.home == home]:  # of its first reading
                del self.found[alike]
            for (table, id), alike in rows.items():
                self.found[alike._replace(obstacle=held.get((table, id), ""))].append(id)
            self.claimed.update(owners.needles)
            if owners.schema.accounts:
                self.with_accounts.add(home)
            return bool(owners.schema.links_to[""])
        return False

    def read_file(self, suspect: Suspect, container: RecordContainer | None) -> None:
        """One that is named for a person or a lost id is one record, whatever it holds."""
        names = hits_of(hit for hit in suspect.hits if hit[1].region == FILE_NAME)
        is_followed = self.is_followed(suspect.name)
        is_named = is_followed or any(INSIDE_WORD not in spelling for _, spelling in names)
        if is_named or isinstance(container, WholeFile):
            file, record = WholeFile(suspect.path), StoredRecord("", WHOLE_THING, b"", suspect.name)
            if not file.obstacle(record):
                alike = self.alike(self.settle(suspect, file), record, hits_of(suspect.hits))
                self.found[alike._replace(standing=Standing()) if is_named else alike].append(record.id)
                return
            if is_followed:  # it cannot go, but it counts
                self.containers[home := home_of(suspect, file)] = file
                self.found[self.alike(home, record, ())].append(record.id)
        if (
            container
            and not isinstance(container, (SqlDatabase, WholeFile))
            and (suspect.hits or self.followed)
        ):
            is_new = home_of(suspect, container) not in self.containers
            home = self.settle(suspect, container)
            if is_new:
                self.found.update(self.records_in(home, bool(suspect.hits)))

    def alike(self, home: Home, record: StoredRecord, hits: Hits) -> Alike:
        container = self.containers[home]
        is_anothers = {requested_needle(self.requested, id, name) for name, id in record.owners} == {None}
        standing = Standing(caution=OF_ANOTHER_ID if is_anothers else container.caution(record))
        kind, obstacle = container.kind_of(record), container.obstacle(record)
        return Alike(home, record.table, kind, hits, standing, obstacle, uuids_in(record.labels))

    def records_in(self, home: Home, has_hits: bool) -> dict[Alike, list[str]]:
        """All of them or, after an error, none: half a list would pass for a whole one."""
        container, found, followed = self.containers[home], defaultdict(list), {}

        def to_search() -> Iterator[StoredRecord]:
            for record in container.records():
                if container.follows_ids and self.is_followed(record.labels):
                    followed[record.table, record.id] = self.alike(home, record, ())
                if has_hits:
                    yield record

        for record, hits in self.searched(to_search()):
            found[self.alike(home, record, hits)].append(record.id)
            followed.pop((record.table, record.id), None)
        for (_, id), alike in followed.items():
            found[alike].append(id)
        return found

    def look_up_labels(self) -> None:
        """A record is whoever's the ids in its labels are. An id that one database lost, another may have."""
        standings = defaultdict(list, {uuid: [standing] for uuid, standing in self.followed.items()})
        uuids = {uuid for alike in self.found for uuid in alike.uuids}
        for home in sorted(self.with_accounts) if uuids else ():
            with self.attempt(home.name, True), self.owners_in(home) as owners:
                for uuid in uuids:
                    standings[uuid] += owners.standing_of_id(uuid)

        def settled(alike: Alike) -> Alike:
            told = joint_standing(standing for uuid in alike.uuids for standing in standings[uuid])
            return alike._replace(standing=told.with_caution(alike.standing.caution), uuids=())

        self.change_each(lambda alike: settled(alike) if alike.uuids else alike)

    def attribute(self) -> None:
        """Where the records of a lost owner hold the address or id of one person, all of them are theirs."""
        told: dict[str, dict[int, int]] = defaultdict(dict)  # owner -> person -> needle
        for alike in (alike for alike in self.found if alike.standing.is_lost and not alike.standing.caution):
            for needle, spelling in alike.hits:
                if needle in self.telling and INSIDE_WORD not in spelling:
                    told[alike.standing.owner][self.telling[needle]] = needle
        alone = {owner: min(people.values()) for owner, people in told.items() if len(people) == 1}
        self.claimed = {**alone, **self.claimed}

        def attributed(alike: Alike) -> Alike:
            needle = self.claimed.get(alike.standing.owner)
            if needle is None or not alike.standing.state or needle in dict(alike.hits):
                return alike
            return alike._replace(hits=(*alike.hits, (needle, BY_OWNER)))

        self.change_each(attributed)

    def change_each(self, change: Callable[[Alike], Alike]) -> None:
        found, self.found = self.found, defaultdict(list)
        for alike, ids in found.items():
            self.found[change(alike)] += ids


# ==== stores/records/choice =======================================================================
# Decide which of the records that were found go. None goes from a place that the user did not name.

class Batch(NamedTuple):
    """Some records of one place. They go, unless there is a reason why not."""

    home: Home
    table: str
    kind: str
    ids: list[str]
    reason: str = ""


class Choice:
    """`refusal` says why nothing can be removed from a home, if that is so."""

    def __init__(
        self,
        survey: Survey,
        remove: Sequence[PlacePattern],
        accept: Sequence[PlacePattern],
        refusal: Callable[[Home], str],
    ) -> None:
        self.survey, self.remove, self.accept = survey, remove, accept
        self.going: dict[Alike, list[str]] = defaultdict(list)
        self.held: list[Batch] = []
        self.left: list[Alike] = []  # neither to go nor accepted
        for alike, ids in survey.found.items():
            self.sort(alike, ids, refusal)
        for home in {alike.home for alike in self.going if alike.kind == "collection"}:
            self.keep_filled_collections(home)
        self.keep_links()
        for home in {alike.home for alike in self.going if alike.kind == "row"}:
            self.follow_cascades(home)
        self.keep_filled_folders()

    def is_accepted(self, home: Home, table: str, id: str) -> bool:
        return any(place.covers(home.name, table, id) for place in self.accept)

    def sort(self, alike: Alike, ids: list[str], refusal: Callable[[Home], str]) -> None:
        home, table = alike.home, alike.table
        places = [place for place in self.remove if place.reaches(home.name)]
        refused, held, is_left = refusal(home) if places else "", [], False
        for id in (id for id in ids if not self.is_accepted(home, table, id)):
            naming = [place for place in places if place.covers(home.name, table, id)]
            is_allowed = any(place.record or alike.removal != BY_RECORD for place in naming)
            if is_allowed and alike.removal and not refused:
                self.going[alike].append(id)
            else:
                is_left = True
                held += [id] if naming else []
        if held:
            self.held.append(Batch(home, table, alike.kind, held, refused or alike.reason))
        if is_left:
            self.left.append(alike)

    def hold(self, alike: Alike, reason: str) -> None:
        self.held.append(Batch(alike.home, alike.table, alike.kind, self.going.pop(alike), reason))

    def names(self, home: Home) -> set[tuple[str, str]]:
        return {(alike.table, id) for alike, ids in self.going.items() if alike.home == home for id in ids}

    def keep_filled_collections(self, home: Home) -> None:
        going = self.names(home)
        filled = {
            one.table for one in self.survey.containers[home].records() if (one.table, one.id) not in going
        }
        for alike in list(self.going):
            if alike.home == home and alike.kind == "collection" and alike.table in filled:
                self.hold(alike, "other records are in it")

    def keep_links(self) -> None:
        """A row may be all that shows whose an upload is. Without it, the next scan would not find that."""
        carriers = defaultdict(list)  # owner -> the files in which records of theirs stay that name nobody
        for alike in self.left:
            if alike.standing.state and all(spelling == BY_OWNER for _, spelling in alike.hits):
                carriers[alike.standing.owner].append(alike.home.name)
        gaps = sorted(self.survey.uncounted) if self.survey.followed else []
        unread = [gap.file for gap in gaps if not any(place.covers(gap.file) for place in self.accept)]
        for alike in [alike for alike in self.going if alike.kind == "row" and alike.standing.state]:
            if files := [file for file in carriers[alike.standing.owner] + unread if file != alike.home.name]:
                self.hold(alike, f"only it shows whose records in {files[0]} are; remove or accept those too")

    def follow_cascades(self, home: Home) -> None:
        chosen = self.names(home)
        with self.survey.owners_in(home) as owners:
            going, held = Dependents(owners, chosen, lambda *name: self.is_accepted(home, *name)).decide()
        for alike in [alike for alike in self.going if alike.home == home]:
            for id in self.going.pop(alike):
                if reason := held.get((alike.table, id)):
                    self.held.append(Batch(home, alike.table, alike.kind, [id], reason))
                else:
                    self.going[alike].append(id)
        for table, id in sorted(going - chosen):
            self.going[Alike(home, table, "row")].append(id)
        for batch in (batch for batch in self.held if batch.home == home):
            batch.ids[:] = [id for id in batch.ids if (batch.table, id) not in going]

    def keep_filled_folders(self) -> None:
        gone = {alike.home.path for alike in self.going if alike.kind in ("file", "folder")}
        for alike in [alike for alike in self.going if alike.kind == "folder"]:
            if not gone.issuperset(alike.home.path.rglob("*")):
                self.hold(alike, "other files are in it")

    def batches(self) -> Iterator[Batch]:
        """One for each place and reason."""
        joined: dict[tuple[Home, str, str, str], list[str]] = defaultdict(list)
        going = (Batch(alike.home, alike.table, alike.kind, ids) for alike, ids in self.going.items())
        for batch in (*going, *self.held):
            joined[batch.home, batch.table, batch.kind, batch.reason] += batch.ids
        for (home, table, kind, reason), ids in sorted(joined.items()):
            if ids:
                yield Batch(home, table, kind, sorted(sorted(ids), key=len), reason)


# ==== process/environment =========================================================================
# The scratch folder and private environment of a child.

INHERITED = re.compile(
    r"PATH|LANG|LC_\w+|TZ|(?:LD|DYLD)_\w+|PYTHON(?:HOME|PATH|UTF8|DONTWRITEBYTECODE|PYCACHEPREFIX)"
    r"|SYSTEMROOT|WINDIR|COMSPEC|PATHEXT|PROCESSOR_\w+|OPENBLAS_\w+"
    + "".join(f"|{name}" for kind in STORES for name in kind.inherited)
)
OFFLINE = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "PYTHON_DOTENV_DISABLED": "1",
    "OPENBLAS_NUM_THREADS": "1",
    **{name: value for kind in STORES for name, value in kind.offline.items()},
}
USUAL_TEMP = ("/tmp", "/var/tmp", "/dev/shm")
HOME_VARIABLES = (
    *("HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA", "TMPDIR", "TEMP", "TMP"),
    *(name for kind in STORES for name in kind.homes),
)


def private_environment(home: Path) -> dict[str, str]:
    """A scratch home, no telemetry, and nothing of the user's that could name a server."""
    import site

    home.mkdir(exist_ok=True)
    (home / ".env").touch()  # ends the search for one in the folders above
    variables = {name: value for name, value in os.environ.items() if INHERITED.fullmatch(name)}
    variables["PYTHONUSERBASE"] = site.getuserbase()
    return {**variables, **OFFLINE, **dict.fromkeys(HOME_VARIABLES, str(home))}


def temporary_folder(avoid: Iterable[str] = ()) -> tuple[str, list[str]]:
    """Where scratch folders go, and a note if the user asked for another place.

    Left to itself, `tempfile` tries the working folder too, which may be the user's store.
    """
    import tempfile

    asked = [name for name in ("TMPDIR", "TEMP", "TMP") if os.environ.get(name)]
    inside = tuple(os.path.join(os.path.realpath(path), "") for path in avoid)
    for number, folder in enumerate([*(os.environ[name] for name in asked), *USUAL_TEMP]):
        if not os.path.join(os.path.realpath(folder), "").startswith(inside):
            with suppress(OSError):
                os.rmdir(tempfile.mkdtemp(dir=folder))
                note = f"cannot be written or lies in what is scanned, so scratch files went to {folder}"
                return folder, [without_user(f"{asked[0]} {note}")] if asked and number else []
    raise OSError(errno.EROFS, "no folder for scratch files; set TMPDIR to one outside what is scanned")


@contextmanager
def scratch_folder(parent: str | None = None) -> Iterator[Path]:
    import tempfile

    with tempfile.TemporaryDirectory(
        prefix="erasure-selfcheck-", dir=parent or temporary_folder()[0]
    ) as folder:
        yield Path(folder).resolve()


# ==== process/messages ============================================================================
# Requests and replies as lines of JSON, in which our own records arrive as what they were.

CONTAINERS: dict[str, Any] = {"dict": dict, "tuple": tuple, "set": set, "bytes": bytes}


def tagged(value: Any) -> Any:
    """Each JSON object is {the name of a type: its items}."""
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, Path):
        return {"Path": str(value)}
    if isinstance(value, (dict, SimpleNamespace)):
        name, fields = ("dict", value) if isinstance(value, dict) else (type(value).__name__, vars(value))
        return {name: [[tagged(key), tagged(item)] for key, item in fields.items()]}
    items = [item if type(item) is float else tagged(item) for item in value]
    return items if isinstance(value, list) else {type(value).__name__: items}


def untagged(item: dict[str, Any]) -> Any:
    ((name, items),) = item.items()
    if name == "array":  # a vector
        return array.array("d", items)
    if name in CONTAINERS or name == "Path":
        return CONTAINERS.get(name, Path)(items)
    kind = globals()[name]  # the script is one namespace, and children only ever run the script
    return kind._make(items) if issubclass(kind, tuple) else kind(**dict(items))


def as_line(message: list[Any]) -> bytes:
    return json.dumps(tagged(message)).encode() + b"\n"


def from_line(line: bytes) -> Any:
    return json.loads(line, object_hook=untagged)


# ==== process/serve ===============================================================================
# A child's entry point.

REPLY = b"\x1ereply "
TRACEBACKS = "ERASURE_SELFCHECK_TRACEBACK"  # set, it shows where a step raised


def signal_group(pid: int, name: str) -> None:
    import signal

    if os.name == "posix":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, getattr(signal, name))


def serve(name: str) -> NoReturn:
    """The life of a child. What libraries print goes to the parent as noise, not as replies.

    A reply is ["", the result], or [what went wrong, its traceback].
    """
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        for line in incoming:
            requests.put(line)
        signal_group(os.getpid(), "SIGTERM")  # the parent is gone: leave no server behind
        os._exit(1)

    outgoing.write(b"\n" + REPLY + as_line(["", None]))
    outgoing.flush()
    threading.Thread(target=listen, daemon=True).start()
    service = globals()[name]()  # the script is one namespace
    while True:
        method, *arguments = from_line(requests.get())
        try:
            reply = as_line(["", getattr(service, method)(*arguments)])
        except BaseException as error:  # sys.exit() in a library is a failed step too
            import traceback

            reply = as_line([describe(error) or "it raised", traceback.format_exc()])
        outgoing.write(REPLY + reply)
        outgoing.flush()


# ==== process/child ===============================================================================
# Start, call and stop a child, in which libraries and parsers may crash.
#
# A child gets this script's code on its standard input, so it starts the same way whether the
# script is a file, a module or came down a pipe. Requests and replies are lines of JSON.

THIS_CODE = sys._getframe().f_code
BOOTSTRAP = """\
import marshal, sys
sys.path[:], code = marshal.loads(sys.stdin.buffer.read(int(sys.argv[1])))
module = sys.modules["erasure_selfcheck_child"] = type(sys)("erasure_selfcheck_child")
exec(code, vars(module))
module.serve(sys.argv[2])
"""


Service = TypeVar("Service")


class Proxy:
    """Turns `proxy.method(*arguments)` into `call("method", *arguments)`."""

    def __init__(self, call: Callable[..., Any]) -> None:
        self.call = call

    def __getattr__(self, method: str) -> Any:
        return functools.partial(self.call, method)


def proxy_for(service: type[Service], call: Callable[..., Any]) -> Service:
    """Stands for a service in a child, so that calls to it are type-checked. Pass arguments by position."""
    return cast(Service, Proxy(call))


class Child:
    """The parent's end of one child process."""

    def __init__(self, service: type, stopping: threading.Event, home: Path | None) -> None:
        """With a `home`, the child gets that, and nothing of the user's environment."""
        from subprocess import PIPE, Popen

        self.code = marshal.dumps(([os.path.abspath(path) for path in sys.path], THIS_CODE))
        command = [sys.executable, "-c", BOOTSTRAP, str(len(self.code)), service.__name__]
        variables = private_environment(home) if home else None
        pipes: dict[str, Any] = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE}
        self.process: Any = Popen(command, cwd=home, env=variables, start_new_session=True, **pipes)
        self.stopping, self.last_words = stopping, b""
        self.replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self.noise = threading.Thread(target=self.drain, daemon=True)
        self.noise.start()
        threading.Thread(target=self.listen, daemon=True).start()

    def proxy(self, service: type[Service], timeout: float) -> Service:
        return proxy_for(service, functools.partial(self.call, timeout))

    def drain(self) -> None:
        with self.process.stderr as noise:
            while data := noise.read1():
                self.last_words = (self.last_words + data)[-2000:]

    def listen(self) -> None:
        with self.process.stdout as lines:
            for line in lines:
                if line.startswith(REPLY) and line.endswith(b"\n"):
                    self.replies.put(line[len(REPLY) :])

    def send(self, data: bytes) -> None:
        with suppress(OSError):  # the child has died, which waiting for its reply will show
            self.process.stdin.write(data)
            self.process.stdin.flush()

    def call(self, timeout: float, method: str, *arguments: Any) -> Any:
        if self.code:
            self.send(self.code)
            self.code = b""
            self.receive(max(timeout, 60))  # until it answers, Python's own buffer could swallow a request
        self.send(as_line([method, *arguments]))
        return self.receive(timeout)

    def receive(self, timeout: float) -> Any:
        deadline = time.monotonic() + timeout
        while not self.stopping.is_set():
            status = self.process.poll()
            with suppress(queue.Empty):
                fault, value = from_line(self.replies.get(timeout=0.1))
                if fault and os.environ.get(TRACEBACKS):
                    print(value, file=sys.stderr)
                if fault:
                    raise StepRaised(fault)
                return value
            if status is not None:
                how = f"was killed by signal {-status}" if status < 0 else f"exited with {status}"
                words = self.last_words.decode("utf-8", "replace").strip().splitlines()[-1:]
                raise StepFailed(": ".join([f"the process {how}", *words])[:300])
            if time.monotonic() > deadline:
                raise StepFailed(f"timed out after {timeout:g} s")
        raise KeyboardInterrupt

    def close(self) -> None:
        """Stop the child and all that it started. They share its stderr, which shows their end."""
        if self.process.stdin.closed:
            return
        signal_group(self.process.pid, "SIGTERM")
        self.process.kill()
        self.noise.join(5)
        signal_group(self.process.pid, "SIGKILL")
        self.process.wait()
        with suppress(OSError):
            self.process.stdin.close()


# ==== process/jobs ================================================================================
# Run jobs side by side.

class JobRunner:
    """Runs jobs side by side under a progress line, and winds them down on Ctrl-C."""

    def __init__(self, progress: bool) -> None:
        self.progress = progress and sys.stderr is not None and sys.stderr.isatty()
        self.stopping = threading.Event()

    def run(self, jobs: Sequence[Callable[[], None]], size: int, status: Callable[[], str]) -> None:
        from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

        pool = ThreadPoolExecutor(size)
        try:
            self.show(status())
            running = {pool.submit(job) for job in jobs}
            while running:
                done, running = wait(running, 0.2, FIRST_EXCEPTION)
                for job in done:
                    job.result()
                self.show(status())
        finally:
            self.stopping.set()
            pool.shutdown(cancel_futures=True)
            self.stopping.clear()  # a child that was started before the jobs may be needed after them
            self.show("")

    def show(self, line: str) -> None:
        if self.progress:
            print(f"\r{printable(line)[:79]:79}\r", end="", file=sys.stderr, flush=True)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


# ==== process/mounts ==============================================================================
# Mount points, and what else keeps a folder from being swapped for its clean copy.

class Mount(NamedTuple):
    device: str
    folder: str  # of that device: "/" unless it is a bind mount, as a Docker volume is
    point: str


def mounts_of(process: str) -> set[Mount]:
    """As a process on Linux sees them."""
    table = Path("/proc", process, "mountinfo").read_bytes()

    def unescaped(field: bytes) -> str:
        return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), field))

    return {Mount(*map(unescaped, line.split(b" ")[2:5])) for line in table.splitlines()}


def mount_points_in(folder: Path) -> list[Path]:
    """The folder itself may be one."""
    try:
        points = {Path(mount.point) for mount in mounts_of("self")}
    except OSError:  # not Linux, so there are no bind mounts, which `ismount` would miss
        points = {Path(inner) for inner, _, _ in os.walk(folder) if os.path.ismount(inner)}
    return sorted(point for point in points if point.is_relative_to(folder))


def old_folder(source: Path) -> Path:
    """Where a swap leaves the original."""
    return Path(f"{source}.old")


def swap_refusal(source: str | os.PathLike[str]) -> str:
    """Why `clean SOURCE --swap` would be wrong use, with the way out. Empty if it would not."""
    real = Path(os.path.realpath(source))
    if points := mount_points_in(real):
        return (
            f"SOURCE {'is' if points[0] == real else 'contains'} a mount point, so it cannot be renamed. "
            "Run `clean SOURCE DEST`, with DEST on a disk that lasts: its report has the commands that put "
            "the copy in place. For a Docker volume, --swap also works on the host, on the volume's folder"
        )
    if os.path.lexists(old_folder(real)):
        return "SOURCE.old exists. If the application works without it, remove it; otherwise rename it"
    if Path.cwd().is_relative_to(real):
        return "this shell would be left in the old folder; run --swap from outside SOURCE"
    if not os.access(real.parent, os.W_OK):
        return "the folder that holds SOURCE cannot be written, so SOURCE cannot be renamed"
    return ""


# ==== report/lines ================================================================================
# The wording that all reports share.

NOT_JUDGED = "Not judged: free disk blocks, backups elsewhere, paraphrases, legal compliance."
SELF_ATTESTED = "This is a self-attestation about files, not disks: at most Clear in NIST SP 800-88 Rev. 2."
INSTRUMENT = "the reader's test of itself, on planted markers"
SCENARIO_WORDS = {
    "quiet": "a store of two records",
    "busy": "a store of hundreds or more",
    "aged": "a busy store with metadata and indexes, reopened around the delete",
}
UNEXPLAINED = "unexplained: this finding matches no cause that the tool knows"
MOST_PROBLEMS = 6  # in a report for people; JSON has them all
VERBATIM = "\0"  # stands on both sides of what `unbroken` marks


class Section(NamedTuple):
    """A part of a report for people, which text and Markdown each lay out in their own way."""

    heading: str
    lines: list[tuple[str, str]]  # (key or "", text)
    sql: str = ""  # shown as it is


def unbroken(text: str) -> str:
    """Mark a path, label or command: it is never wrapped, and never taken for markup."""
    return VERBATIM + printable(text) + VERBATIM


def joined(items: Iterable[str], most: int) -> str:
    """Each once, and not too many."""
    names = list(dict.fromkeys(items))
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def listed(names: Iterable[str], most: int = 100) -> str:
    return joined(map(unbroken, dict.fromkeys(names)), most)


def counted(number: int, one: str, several: str = "") -> str:
    return f"{number:,} {one if number == 1 else several or one + 's'}"


def scenarios_defined(report: Report[Any]) -> str:
    shown = {result.scenario for result in report.results}
    return "; ".join(f"{name}: {words}" for name, words in SCENARIO_WORDS.items() if name in shown)


def this_python() -> str:
    return unbroken(without_user(sys.executable))


def utc_now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def causes_in(results: Iterable[TrialResult | ScanResult]) -> dict[str, Cause]:
    findings = (f for result in results for f in (*result.findings, *result.after_delete_findings))
    return {finding.cause: CAUSES[finding.cause] for finding in findings if finding.cause}


def headline(results: Sequence[Result]) -> str:
    """PRESENT if any result is, else a no-verdict, else accepted, else absent."""
    return min(
        (result.verdict for result in results), key=lambda v: (v != PRESENT, v == ABSENT, v == ACCEPTED)
    )


def label(result: TrialResult | ScanResult) -> str:
    way = f"by {result.delete}" if result.delete not in (None, "id") else ""
    return " ".join(filter(None, [result.scenario, way]))


def places_text(findings: Sequence[Finding]) -> list[str]:
    """One line for each file and table of a scratch store, with the kinds of residue in it."""
    kinds: dict[str, dict[str, None]] = defaultdict(dict)
    for finding in without_stale_copies(findings):
        where = "" if finding.where == "file contents" else f" ({finding.where})"
        kinds[file_pattern(finding.file) + where][finding.kind] = None
    return [f"{', '.join(found)} in {place}" for place, found in kinds.items()]


def summary(result: TrialResult) -> str:
    """One line for a trial."""
    if result.verdict == ABSENT and result.after_delete not in (None, ABSENT):
        return f"absent, but only after {result.compaction or 'close'}"
    if result.verdict != PRESENT:
        return result.verdict
    left = f"{result.recovered} of {result.targets} left"
    return f"{left}; the API returns it ({', '.join(result.api_returns)})" if result.api_returns else left


def details(result: TrialResult) -> Iterator[str]:
    """What else happened in a trial."""
    yield from places_text(result.findings)
    if result.after_delete not in (None, result.verdict):
        files = ", ".join(dict.fromkeys(file_pattern(f.file) for f in result.after_delete_findings))
        yield f"after the delete: {result.after_delete}" + (f" in {files}" if files else "")
    yield from result.problems[:MOST_PROBLEMS]
    if result.verdict == NOT_INSTALLED:
        yield f"looked for in {without_user(sys.executable)}"
    if len(result.problems) > MOST_PROBLEMS:
        yield f"and {len(result.problems) - MOST_PROBLEMS} more; --format json lists all"
    for kind, count in (result.writes_until_gone or {}).items():
        when = f"gone after {count} more writes" if count else "gone with the delete"
        yield f"{kind}: {'still there after the last write' if count is None else when}"


def after_remedy(result: TrialResult) -> list[str]:
    return [f"after the remedy: {result.after_purge}"] if result.after_purge else []


def outcome(result: TrialResult) -> list[str]:
    """The lines that say more than the bare verdict."""
    lines = [summary(result), *details(result), *after_remedy(result)]
    return [line for line in lines if line != result.verdict]


def explanation(results: Sequence[Result]) -> list[tuple[str, str]]:
    """(key, text) for what is the same across the trials of one backend."""
    findings = without_stale_copies([f for result in results for f in result.findings])
    whys = [("why", CAUSES[f.cause].why if f.cause else UNEXPLAINED) for f in findings]
    return list(dict.fromkeys(whys + [("note", note) for result in results for note in result.notes]))


def notes_of(report: Report[Any]) -> list[str]:
    """For people. A trial's notes stand in its row."""
    return report.notes + [note for result in report.results if not result.scenario for note in result.notes]


def remedy_in(results: Sequence[TrialResult]) -> dict[str, str] | None:
    return next((result.remedy for result in results if result.remedy), None)


def rows_of(report: Report[TrialResult]) -> dict[str, list[TrialResult]]:
    rows = defaultdict(list)
    for result in report.results:
        if result.required or result.verdict != NOT_INSTALLED:
            rows[result.name].append(result)
    return rows


def about(report: Report[Any]) -> str:
    facts = report.environment
    return "Python {python}, {os}, SQLite {sqlite} (secure_delete {secure_delete})".format(**facts)


def title(report: Report[Any]) -> str:
    return f"erasure {report.job.replace('selfcheck', 'self-check')} {__version__}"


# ==== report/closing ==============================================================================
# The outcome of a run in one line, and the verdict of a baseline.

def tally(report: Report[Any]) -> str:
    """Such as "2 of 50 people PRESENT, 48 absent"."""
    rows = [[result] for result in report.results] if report.scope else list(rows_of(report).values())
    verdicts = Counter(map(headline, rows))
    people = report.scope and report.scope["people"] == len(rows)
    what = ("person", "people") if people else ("result",) if report.scope else ("backend",)
    others = (f", {number:,} {verdict}" for verdict, number in verdicts.items() if verdict != PRESENT)
    return f"{verdicts[PRESENT]:,} of {counted(len(rows), *what)} PRESENT{''.join(others)}"


def outcome_of(report: Report[Any]) -> str:
    if report.instrument != "ok":
        return "no verdict, since the instrument is BROKEN"
    words = tally(report)
    if report.census and report.census in report.results:
        words = f"the stores show {'deleted' if report.census.findings else 'no deleted'} records"
    excluded = report.scope and report.scope["excluded"]
    return f"{words}; left out: {listed(excluded)}" if excluded else words


def gate_section(report: Report[TrialResult]) -> Section:
    """Whether a run with a baseline passed, and what is new."""
    found: dict[str, list[str]] = {"new": [], "gone": [], "known": []}
    for result in report.results:
        for state, keys in (result.baseline or {}).items():
            found[state] += [f"{unbroken(key)} ({unbroken(result.name)}, {label(result)})" for key in keys]
    new = counted(len(found["new"]), "new finding") if found["new"] else "no new residue"
    heading = {0: f"Baseline passed: {new}", 1: f"Baseline FAILED: {new}"}
    lines = [("warning", report.baseline_warning)] if report.baseline_warning else []
    lines += [(state, text) for state in ("new", "gone") for text in found[state]]
    if known := listed(r.name for r in report.results if r.baseline and r.baseline["known"]):
        lines.append(("known", f"{counted(len(found['known']), 'finding')} in {known}"))
    return Section(heading.get(report.exit_code, "Baseline FAILED: a row has no verdict"), lines)


# ==== report/commands =============================================================================
# Commands as reports print them.

class Step(NamedTuple):
    """What the user should do next."""

    words: str
    command: str


def without_home(path: str) -> str:
    home = os.path.expanduser("~")
    return re.sub(rf"^{re.escape(home)}(?=[/\\]|$)", "~", path) if len(home) > 1 else path


def shell_word(word: str) -> str:
    """Quoted for this system's shell. A leading ~ expands, and a masked part of a path becomes a glob."""
    import shlex

    if sys.platform == "win32":  # cmd knows neither single quotes nor ~
        word = re.sub(r"^~(?=[/\\]|$)", "%USERPROFILE%", word)
        return word if re.fullmatch(r"[\w.:/\\-]+", word) else '"{}"'.format(word.replace('"', '""'))
    home = word[:2] if word[:2] in ("~", "~/") else ""
    parts = word.removeprefix(home).split(MASKED)
    return home + "*".join(part and shlex.quote(part) for part in parts) or "''"


def python_name() -> str:
    return "python" if sys.platform == "win32" else "python3"


def is_installed_command() -> bool:
    return os.path.basename(sys.argv[0]).removesuffix(".exe") == "erasure-selfcheck"


def command_line(*words: str) -> str:
    """A command of ours for any machine: it has no path of this one."""
    program = "erasure-selfcheck" if is_installed_command() else f"{python_name()} erasure_selfcheck.py"
    return " ".join([program, *map(shell_word, words)])


def program_word(path: str, name: str) -> str:
    """Its `name` if a shell finds it by that. Another Python may lack the libraries that this one has."""
    import shutil

    found = os.path.dirname(shutil.which(name) or "")
    return name if found == os.path.dirname(path) else shell_word(without_home(path))


def runnable(*words: str) -> str:
    """A command of ours that runs here as it stands: with this Python, and this script."""
    if is_installed_command():
        return " ".join([program_word(sys.argv[0], "erasure-selfcheck"), *map(shell_word, words)])
    script = globals().get("__file__", "")
    if not os.path.isfile(script):  # it was piped
        script = "erasure_selfcheck.py"
    elif os.path.abspath(sys.argv[0]) == os.path.abspath(script):
        script = sys.argv[0]
    return " ".join(
        [program_word(sys.executable, python_name()), *map(shell_word, [without_home(script), *words])]
    )


def pip_command(packages: Iterable[str]) -> str:
    return f"{program_word(sys.executable, python_name())} -m pip install {' '.join(packages)}"


# ==== report/globs ================================================================================
# Name many places that are alike by one glob, so that a report and its command stay short.

FILE_ENDING = r"\.\w{1,8}$"


class Spot(NamedTuple):
    """A file or one of its tables, by the names that reports show."""

    file: str
    table: str | None = None

    def pattern(self) -> PlacePattern:
        table = pasteable_place(self.table) if self.table else ""
        return PlacePattern(pasteable_place(*self), pasteable_place(self.file), table)


def with_globs(pattern: PlacePattern, change: Callable[[str], str]) -> PlacePattern:
    file, table = change(pattern.file), change(pattern.table)
    return PlacePattern(f"{file}:{table}" if table else file, file, table)


def any_uuid(pattern: PlacePattern) -> PlacePattern:
    """uploads/3f2...c56_claim.txt becomes uploads/*_claim.txt."""
    return with_globs(pattern, lambda glob: re.sub(UUID, "*", glob))


def same_ending(pattern: PlacePattern) -> PlacePattern:
    folder, _, name = any_uuid(pattern).file.rpartition("/")
    ending = "".join(re.findall(FILE_ENDING, name))
    glob = f"{folder}/*{ending}"
    return PlacePattern(glob, glob) if folder and not pattern.table else pattern


def same_folder(pattern: PlacePattern) -> PlacePattern:
    folder = any_uuid(pattern).file.rpartition("/")[0]
    return PlacePattern(f"{folder}/*", f"{folder}/*") if folder and not pattern.table else pattern


def globbed(spots: Iterable[Spot], others: Collection[Spot], widely: bool) -> dict[Spot, str]:
    """The PLACE that names each. No glob is made that covers one of the `others`."""
    patterns, names = {spot: spot.pattern() for spot in spots}, dict[Spot, str]()
    shapes = [(same_folder, 2) if widely else (same_ending, 4), (any_uuid, 2)]
    for shape, fewest in shapes:
        alike = defaultdict(list)
        for spot in (spot for spot in patterns if spot not in names):
            alike[shape(patterns[spot])].append(spot)
        for glob, group in alike.items():
            if len(group) >= fewest and not any(glob.covers(*other) for other in others):
                names.update(dict.fromkeys(group, glob.text))
    return {spot: names.get(spot, pattern.text) for spot, pattern in patterns.items()}


# ==== report/reproductions ========================================================================
# For each cause in the five core backends, a program short enough for a maintainer to read and run.
#
# It is the backend's opening, the cause's steps, and a look at the files. This tool only prints it.

DATABASES = {
    "chroma": "chroma.sqlite3",
    "mem0": "history.db",
    "qdrant-local": "collection/notes/storage.sqlite",
}
OPENINGS = {
    "chroma": """\
import chromadb
client = chromadb.PersistentClient(str(path), chromadb.Settings(anonymized_telemetry=False))
notes = client.create_collection("notes", embedding_function=None)
notes.add("a", [0.123, 4.56, 7.89], documents=secret, metadatas={"note": "a note"})
""",
    "lancedb": """\
import lancedb
rows = [{"id": n, "text": f"row {n}" if n else secret} for n in range(20)]
table = lancedb.connect(path).create_table("notes", rows)
""",
    "mem0": """\
os.environ.update(MEM0_TELEMETRY="False", MEM0_DIR=str(path), OPENAI_API_KEY="unused")
sys.modules.update(spacy=None, fastembed=None)  # or they download a model
from mem0.memory import main
store = {"provider": "qdrant", "config": {"path": f"{path}/qdrant", "on_disk": True}}
memory = main.Memory.from_config({"vector_store": store, "history_db_path": f"{path}/history.db"})
memory.embedding_model.embed = lambda *_, **__: [0.5] * 1536
memory.embedding_model.embed_batch = lambda texts, *_, **__: [[0.5] * 1536] * len(texts)
memory.llm.generate_response = lambda **_: json.dumps({"memory": [{"text": secret}]})
""",
    "qdrant-local": """\
from qdrant_client import QdrantClient, models
client = QdrantClient(path=str(path))
client.create_collection("notes", models.VectorParams(size=2, distance="Dot"))
client.upsert("notes", [models.PointStruct(id=1, vector=[0.6, 0.8], payload={"text": secret})])
client.delete("notes", [1])
""",
    "inspeximus": """\
os.environ["INSPEXIMUS_KEY_HOME"] = str(path)
import inspeximus
store = inspeximus.Inspeximus(f"{path}/memory.db")
id = store.remember(secret)
store.flush()
store.forget(ids=[id])
store.flush()
""",
}
CHROMA_INDEXED = """\
notes.add([f"b{n}" for n in range(1000)], [[n, 1, 2] for n in range(1000)])  # writes the index
sought = struct.pack("<3f", 0.123, 4.56, 7.89)
"""
LANCE_OPTIMIZE = "table.optimize(cleanup_older_than=datetime.timedelta(0))\n"
LANCE_TRY_OPTIMIZE = f"with contextlib.suppress(RuntimeError):  # 0.30 refuses\n    {LANCE_OPTIMIZE}"
MEM0_ADD = 'id = memory.add({}, user_id="u")["results"][0]["id"]\n'
# Cause -> (its steps, where to look: a glob of files, or a query on the backend's database).
STEPS = {
    "chroma.log": ('notes.delete("a")\n', "SELECT metadata FROM embeddings_queue"),
    "chroma.ownerless": (
        'notes.update("a", metadatas={"tags": [secret]})  # from 1.5\nclient.delete_collection("notes")\n',
        "SELECT string_value FROM embedding_metadata_array",
    ),
    "chroma.fts": (
        'notes.delete("a")\nsought = sought[-3:]  # the index holds trigrams\n',
        "SELECT block FROM embedding_fulltext_search_data",
    ),
    "chroma.hnsw": (CHROMA_INDEXED + 'notes.delete("a")\n', "data_level0.bin"),
    "chroma.orphan": (CHROMA_INDEXED + 'client.delete_collection("notes")\n', "data_level0.bin"),
    "chroma.stray-memory": ('notes.delete("a")  # the result varies from run to run\n', "*.bin"),
    "lance.fragment": ('table.delete("id = 0")\n' + LANCE_OPTIMIZE, "*.lance"),
    "lance.old-version": ('table.delete("id < 10")\ntable.optimize()\n', "*.lance"),
    "lance.predicate": ("table.delete(f\"text = '{secret}'\")\n", "*.txn"),
    "lance.tag": ('table.tags.create("kept", 1)\ntable.delete("true")\n' + LANCE_TRY_OPTIMIZE, "*.lance"),
    "lance.index": (
        'table.create_scalar_index("text")\ntable.delete("id = 0")\n' + LANCE_OPTIMIZE,
        "page_data.lance",
    ),
    "lance.column": ('table.drop_columns(["text"])\n' + LANCE_OPTIMIZE, "*.lance"),
    "lance.stranded": (
        'next(path.rglob("*.manifest")).unlink()  # as after a crash before the commit\n'
        'table = lancedb.connect(path).create_table("notes", rows[1:], mode="overwrite")\n' + LANCE_OPTIMIZE,
        "*.lance",
    ),
    "mem0.history": (MEM0_ADD.format('"hello"') + "memory.delete(id)\n", "SELECT new_memory FROM history"),
    "mem0.messages": (MEM0_ADD.format("secret") + "memory.delete(id)\n", "SELECT content FROM messages"),
    "mem0.entities": (
        'main.extract_entities_batch = lambda texts: [[("PROPER", secret)]] * len(texts)\n'
        + MEM0_ADD.format('"hello"')
        + "memory.vector_store.client.close()\nmain.Memory(memory.config).delete(id)  # after a restart\n",
        "*_entities/storage.sqlite",
    ),
    "qdrant.orphan": (
        'client.upsert("notes", [models.PointStruct(id=2, vector=[0.6, 0.8], payload={"text": secret})])\n'
        "os.unlink = lambda *_, **__: None  # as where the system will not remove a file that is in use\n"
        'client.delete_collection("notes")\n',
        "storage.sqlite",
    ),
    "qdrant.returns": (
        'with contextlib.suppress(KeyError):\n    client.set_payload("notes", {"seen": True}, [1])\n',
        "SELECT point FROM points",
    ),
}
FREE_SPACE = {"qdrant-local": ("", "storage.sqlite"), "inspeximus": ("", "memory.db*")}
STANDARD_MODULES = r"\b(contextlib|datetime|json|os|pathlib|sqlite3|struct|sys|tempfile)\."


def reproduction(backend: str, cause: str) -> str:
    """The program, or nothing where there is none."""
    known = FREE_SPACE.get(backend) if cause == "sqlite.free-space" else STEPS.get(cause)
    if not (known and backend in OPENINGS):
        return ""
    steps, where = known
    look = f'found = [file.read_bytes() for file in path.rglob("{where}") if file.is_file()]\n'
    if where.startswith("SELECT"):
        look = f'db = sqlite3.connect(path / "{DATABASES[backend]}")\ndb.text_factory = bytes\n'
        look += f'found = [row[0] or b"" for row in db.execute("{where}")]\n'
    code = (
        'path, secret = pathlib.Path(tempfile.mkdtemp()), "secret-of-a-user-zqx"\nsought = secret.encode()\n'
    )
    code += OPENINGS[backend] + steps + look
    code += 'print("the deleted bytes are on disk:", any(sought in data for data in found))\n'
    return f"import {', '.join(sorted(set(re.findall(STANDARD_MODULES, code))))}\n{code}"


# ==== report/worklist =============================================================================
# The findings of a scan, sorted by what the user has to do about them. These are data, not yet words.

# What is to be done about a finding.
BY_CLEANING = "clean removes it"
WILL_REMOVE = "scan proposes --remove"
MAY_REMOVE = "--remove can take it"
IF_NAMED = "--remove takes it only by its :RECORD"
BY_HAND = "the user has to act"
IN_ARCHIVE = "it goes only with its archive"
IS_ACCEPTED = "it is accepted"
ACTION_OF_REMOVAL = {SAFE_TO_REMOVE: WILL_REMOVE, REMOVABLE: MAY_REMOVE, BY_RECORD: IF_NAMED}
FEW = 3  # files, records or people that are named in any case
EXPIRES, CHECKED = "a backup that will expire", "checked by hand"  # reasons that --accept is offered with


class Chore(NamedTuple):
    """A finding, whose it is, and what to do."""

    name: str  # of the result; empty for the census
    finding: Finding
    action: str
    advice: str = ""


def spot_of(finding: Finding) -> Spot:
    """Which table a freed page belonged to makes no difference."""
    file, in_archive, _ = finding.file.partition("!")
    return Spot(file, finding.table if not in_archive and (finding.records or finding.live) else None)


def holder_of(finding: Finding) -> Spot:
    """The archive or store that it lies in, or else its file."""
    file, in_archive, _ = finding.file.partition("!")
    store = finding.store_path or ".."
    return Spot(file if in_archive or store.startswith("..") else store)


def accept_option(place: str, reason: str) -> str:
    return f"{place.replace('=', '[=]')}={reason}"


def way_out(place: str, problem: Problem) -> tuple[str, str]:
    """A bug of ours is never accepted. Its file can only be left out."""
    if problem.code == INTERNAL:
        return "--exclude", Spot(problem.file.partition("!")[0]).pattern().text
    return "--accept", accept_option(place, CHECKED)


class WorkList:
    def __init__(self, report: Report[ScanResult]) -> None:
        self.report = report
        found = [(r.name, f) for r in report.results if r is not report.census for f in r.findings]
        found += [("", f) for f in (report.census.findings if report.census else ())]
        found.sort(key=lambda whose: (whose[1].file, whose[1].table or ""))
        # An index entry or a file's name goes with the record that it belongs to.
        recorded = {(name, holder_of(f)) for name, f in found if f.records and not f.accepted}
        self.chores = [
            Chore(name, f, *self.action_for(f))
            for name, f in found
            if f.records or f.cause or f.live or f.accepted or (name, holder_of(f)) not in recorded
        ]
        for name, problem in filter(self.goes_by_cleaning, self.problems()):
            database = re.sub(SQLITE_SIDE_FILE, "", problem.file)
            leftover = Finding(
                "text", problem.file, LEFTOVER, live=False, store="sqlite", store_path=database
            )
            self.chores.append(Chore(name, leftover, BY_CLEANING, problem.reason))
        # --remove takes all that it can in a place, so it is proposed only where all of that is safe.
        in_use = {spot_of(finding) for finding in self.findings(MAY_REMOVE)}
        patterns = {spot: spot.pattern() for spot in map(spot_of, self.findings(WILL_REMOVE))}
        mixed = {spot for spot, place in patterns.items() if any(place.covers(*other) for other in in_use)}
        for number, chore in enumerate(self.chores):
            if chore.action == WILL_REMOVE and spot_of(chore.finding) in mixed:
                self.chores[number] = chore._replace(action=MAY_REMOVE)

    def action_for(self, finding: Finding) -> tuple[str, str]:
        """And the advice that goes with it."""
        kind = STORE_KINDS.get(finding.store or "", Store)
        remedy = kind.advice(CAUSES[finding.cause], finding) if finding.cause else kind.if_live or Remedy()
        refusal = self.report.refusals.get(finding.store_path or "")
        has_ids = self.report.has_user_ids and (finding.store or "").startswith(("mem0", "qdrant-local"))
        if finding.accepted:
            return IS_ACCEPTED, ""
        if "!" in finding.file and not finding.removal:
            return IN_ARCHIVE, ""
        if (finding.store_path or "").startswith(".."):
            return BY_HAND, "only a part of this store was scanned; scan its whole folder"
        if refusal and (remedy.by_clean or finding.removal):
            return BY_HAND, f"clean cannot rewrite it: {refusal}"
        if remedy.by_clean and finding.cause and (has_ids or not remedy.needs_user):
            return BY_CLEANING, "" if remedy.needs_user else remedy.advice
        if finding.removal:
            return ACTION_OF_REMOVAL[finding.removal], finding.obstacle
        if finding.cause == "llama-index.docstore" and self.report.has_user_ids:
            return MAY_REMOVE, ""
        if remedy.needs_user:
            return BY_HAND, "; ".join(filter(None, ["clean removes it only with --user", remedy.advice]))
        if remedy.by_clean:  # it may be live, and clean does no harm then
            return BY_CLEANING, remedy.advice
        return BY_HAND, finding.obstacle or remedy.advice or "delete it with the program that wrote it"

    def of(self, *actions: str) -> list[Chore]:
        return [chore for chore in self.chores if chore.action in actions]

    def findings(self, *actions: str) -> list[Finding]:
        return [chore.finding for chore in self.of(*actions)]

    def spot_for(self, chore: Chore) -> Spot:
        """Leftover bytes are named by their store: the user never acts on one of its files."""
        is_loose = chore.action == BY_HAND and not chore.finding.records
        return (holder_of if is_loose or chore.action == BY_CLEANING else spot_of)(chore.finding)

    def place_names(self, action: str) -> dict[Spot, str]:
        """--remove leaves alone what it cannot take, but --accept would settle all that a glob covers."""
        others = [chore.finding for chore in self.chores if chore.action != action]
        if action != IN_ARCHIVE:
            others = [f for f in others if f.removal and action in ACTION_OF_REMOVAL.values()]
        spots = map(self.spot_for, self.of(action))
        return globbed(spots, set(map(spot_of, others)), widely=action in (BY_CLEANING, WILL_REMOVE))

    def places(self, action: str) -> list[str]:
        return list(dict.fromkeys(self.place_names(action).values()))

    def problems(self) -> list[tuple[str, Problem]]:
        """What was not read or is in doubt, and whom it concerns if not all."""
        problems = [("", problem) for problem in self.report.unread + self.report.uncounted]
        problems += [(r.name, doubt) for r in self.report.results for doubt in r.doubts if doubt.is_match]
        return [(name, problem) for name, problem in problems if not problem.accepted]

    def goes_by_cleaning(self, whose: tuple[str, Problem]) -> bool:
        problem = whose[1]
        return problem.freed and re.sub(SQLITE_SIDE_FILE, "", problem.file) not in self.report.refusals

    def unseen(self) -> list[tuple[str, str, Problem]]:
        """The problems that `clean` does not end, each after its place."""
        problems = itertools.filterfalse(self.goes_by_cleaning, self.problems())
        spots = [(Spot(p.file.partition("!")[0], p.table), name, p) for name, p in problems]
        found = {spot_of(chore.finding) for chore in self.chores if chore.action != IS_ACCEPTED}
        names = globbed((spot for spot, _, _ in spots), found, widely=False)
        return [(names[spot], name, problem) for spot, name, problem in spots]

    def ways_out(self) -> list[str]:
        """The options that would settle the archives, the unread files and the doubts."""
        options = {place: way_out(place, problem) for place, _, problem in self.unseen()}
        for place in self.places(IN_ARCHIVE):
            options[place] = "--accept", accept_option(place, EXPIRES)
        return [word for option in options.values() for word in option]

    def statements(self) -> dict[str, str]:
        """For each server that was scanned, by its folder: what its operator has to run."""
        by_store = defaultdict(list)
        for finding in (
            chore.finding for chore in self.chores if chore.action not in (IS_ACCEPTED, IN_ARCHIVE)
        ):
            by_store[finding.store, finding.store_path or "."].append(finding)
        scripts = {path: STORE_KINDS[kind].statements(f) for (kind, path), f in by_store.items() if kind}
        return {path: script for path, script in scripts.items() if script}


# ==== report/sections =============================================================================
# A work list in words: a section for each thing to do, with a line for each place and who is in it.

WORK_HEADINGS = {
    BY_CLEANING: "Left over from deletes. clean removes this:",
    WILL_REMOVE: "Logs, and records without an owner or marked as deleted. To remove for good:",
    MAY_REMOVE: "Records that the application may still use. Delete them there, or give clean:",
    IF_NAMED: "Records of people who stay. Edit them, --accept them, or name each to clean:",
    BY_HAND: "For you to deal with, or to --accept:",
    IN_ARCHIVE: "In archives, which clean never changes. Make them anew, or add:",
    IS_ACCEPTED: "Found in accepted places:",
}
LEFT_BY_CLEAN = "Left over from deletes, and not removed; see what is said of the store:"
NAME_ONLY = " (name only)"
NAMESAKE = "(name only): nothing but the name was found, so it may be a namesake's"
LONG_ID = 8  # characters; of such records only one is named in a terminal
MOST_PLACES = 12  # in a section, and as many more as a list has items


def shortened(lines: Sequence[tuple[str, str]], most: int) -> list[tuple[str, str]]:
    more = [("", f"and {len(lines) - most:,} more; --format json lists all")]
    return list(lines) if len(lines) <= most + 1 else [*lines[:most], *more]


def option_text(flag: str, argument: str) -> str:
    return unbroken(f"{flag} {shell_word(argument)}")


def scope_lines(scope: dict[str, Any], most: int) -> Iterator[tuple[str, str]]:
    files = scope["files"]
    counts = [f"{counted(files['read'], 'file')} read"]
    counts += [f"{files['unread']:,} unread"] if files["unread"] else []
    counts += [counted(files["images"], "image")] if files["images"] else []
    size = f"{scope['bytes'] / 1e6:,.1f} MB"
    yield "scanned", f"{listed(scope['paths'], most)} at {scope['time']}; {', '.join(counts)}; {size}"
    if scope["columns"]:
        others = f"; not for {listed(scope['other_columns'])}" if scope["other_columns"] else ""
        yield "searched for", listed(scope["columns"]) + others
    if scope["control_found"] is not None:
        yield "control", "found" if scope["control_found"] else "NOT found"
    if scope["excluded"]:
        matched = counted(len(scope["left_out"]), "path")
        yield "left out", f"{listed(scope['excluded'])} ({matched}), of which nothing is known"
    for place in scope["accepted"]:
        unused = "" if place["used"] else "; it matches nothing that was found or unread"
        yield "accepted", f"{unbroken(place['place'])}: {unbroken(place['reason'])}{unused}"


def where_in_file(finding: Finding) -> str:
    """For a line that names the store or table already."""
    if finding.live is False and finding.where.endswith(LEFTOVER):
        return LEFTOVER
    return finding.where


class WorkSections:
    """Lists are cut near `most` items. Without `detail`, a line says only where and who."""

    def __init__(self, work: WorkList, most: int, detail: bool) -> None:
        self.work, self.report, self.most, self.detail = work, work.report, most, detail
        self.present = [result.name for result in self.report.results if result.verdict == PRESENT]
        self.has_namesakes = False

    def who(self, names: Iterable[str]) -> str:
        named = dict.fromkeys(filter(None, names))
        others = [name for name in self.present if name not in named]
        if len(named) <= FEW or len(others) > min(self.most, len(named) // 2) or named.keys() - self.present:
            return listed(named, max(FEW, self.most))
        everyone = "all" if len(self.present) == len(self.report.results) else "all PRESENT"
        return f"{everyone} but {listed(others)}" if others else f"{everyone} ({len(named):,})"

    def records(self, findings: Sequence[Finding]) -> Iterator[str]:
        """How many of each kind, and which."""
        by_kind: dict[str, dict[tuple[str, str], None]] = defaultdict(dict)
        for finding in findings:
            by_kind[finding.record_kind].update({(finding.file, one): None for one in finding.records})
        for kind, records in (item for item in by_kind.items() if item[1]):
            ids = [record for _, record in records]
            ids = sorted(ids, key=int) if all(map(str.isdecimal, ids)) else ids
            words, is_long = counted(len(ids), kind), max(map(len, ids)) >= LONG_ID
            are_named = len({file for file, _ in records}) == 1 and ids != [WHOLE_THING]
            if are_named and (self.detail or not is_long):
                words += f" ({listed(ids, max(1, self.most // 12) if is_long else max(FEW, self.most // 2))})"
            yield words

    def details(self, chores: Sequence[Chore]) -> Iterator[str]:
        """Where in a store or archive it lies, and how it is spelled."""
        findings = [chore.finding for chore in chores]
        if members := sorted(f.file.partition("!")[2] for f in findings if "!" in f.file):
            yield f"in {listed(members, FEW)}"
        elif loose := [f for f in findings if f.where != "file contents" and not (f.records or f.count)]:
            yield joined(map(where_in_file, loose), self.most)
        exact = {chore.name for chore in chores if not chore.finding.spelling}
        yield from sorted({chore.finding.spelling or "" for chore in chores if chore.name not in exact})

    def people(self, chores: Sequence[Chore]) -> Iterator[str]:
        by_more = {chore.name for chore in chores if chore.finding.column not in self.report.name_columns}
        at_risk = (chore for chore in chores if chore.action not in (BY_CLEANING, IS_ACCEPTED))
        by_name = {chore.name: None for chore in at_risk if chore.name not in by_more}
        yield self.who(chore.name for chore in chores if chore.name not in by_name)
        if by_name:
            self.has_namesakes = True
            yield self.who(by_name) + NAME_ONLY

    def census(self, findings: Sequence[Finding]) -> Iterator[str]:
        numbers = Counter[str]()
        for finding in (finding for finding in findings if finding.count):
            what = finding.where if self.detail or finding.records else "deleted records"
            numbers[what] += finding.count or 0
        yield from (f"{what}: {number:,}" for what, number in numbers.items())

    def facts(self, chores: Sequence[Chore]) -> str:
        """What is in one place, whose it is, and what to do."""
        findings, action = [chore.finding for chore in chores], chores[0].action
        facts = [*self.records(findings), *(self.details(chores) if self.detail else ())]
        facts += [*self.people(chores), *self.census(findings)]
        # What a cause adds to `clean` is a detail.
        needed = (c for c in chores if self.detail or action != BY_CLEANING or not c.finding.cause)
        facts += list({chore.advice: None for chore in needed})[: max(FEW, self.most)]
        return "; ".join(filter(None, facts))

    def place_lines(self, action: str) -> Iterator[tuple[str, str]]:
        names, places = self.work.place_names(action), defaultdict(list)
        for chore in self.work.of(action):
            places[names[self.work.spot_for(chore)]].append(chore)
        for place, chores in places.items():
            first, store = chores[0].finding, chores[0].finding.store or ""
            title = unbroken(place) + (f" ({store})" if action == BY_CLEANING and store not in place else "")
            if action in (WILL_REMOVE, MAY_REMOVE):
                title = option_text("--remove", place)
            elif action == IF_NAMED:
                title = option_text("--remove", pasteable_place(*spot_of(first), first.records[0]))
            elif action == IN_ARCHIVE:
                title = option_text("--accept", accept_option(place, EXPIRES))
            yield "", f"{title}: {self.facts(chores)}"

    def cause_lines(self, action: str) -> list[tuple[str, str]]:
        findings = self.work.findings(action) if self.detail and action in (BY_CLEANING, BY_HAND) else []
        return list({("why", CAUSES[finding.cause].why): None for finding in findings if finding.cause})

    def unseen_lines(self) -> Iterator[tuple[str, str]]:
        places: dict[str, list[tuple[str, Problem]]] = defaultdict(list)
        for place, name, problem in self.work.unseen():
            places[place].append((name, problem))
        for place, problems in places.items():
            first, files = problems[0][1], {problem.file for _, problem in problems}
            can_be_mended = first.install or first.code == UNAVAILABLE
            title = unbroken(place) if can_be_mended else option_text(*way_out(place, first))
            facts = [counted(len(files), "file") if files - {first.file} else "", first.reason]
            yield "", f"{title}: {'; '.join(filter(None, [*facts, self.who(name for name, _ in problems)]))}"

    def doubt_lines(self) -> Iterator[tuple[str, str]]:
        """Why somebody has no verdict, where no file is to blame."""
        people = defaultdict(list)
        for result in (result for result in self.report.results if result.undecided):
            for doubt in (doubt for doubt in result.doubts if doubt.code in (MAY_BE_THEIRS, NOT_SEARCHED)):
                people[str(doubt)].append(result.name)
            for problem in () if result.doubts else result.problems:  # why `clean` failed
                people[problem].append("")
        for words, names in people.items():
            yield "", f"{self.who(names)}: {words}" if any(names) else words

    def all(self) -> list[Section]:
        most, sections = MOST_PLACES + self.most, []
        for action, heading in WORK_HEADINGS.items():
            lines = shortened(list(self.place_lines(action)), most)
            lines += self.cause_lines(action)
            is_left = action == BY_CLEANING and self.report.job == "clean"
            sections.append(Section(LEFT_BY_CLEAN if is_left else heading, lines))
        if self.has_namesakes:
            sections.append(Section("", [("", NAMESAKE)]))
        unseen = shortened(list(self.unseen_lines()), most)
        sections.append(Section("Not read, or in doubt. Look at these yourself, and then add:", unseen))
        sections.append(Section("No verdict:", shortened(list(self.doubt_lines()), most)))
        for folder, sql in self.work.statements().items():
            sections.append(Section(f"Statements for {unbroken(folder)}", [], sql))
        return [section for section in sections if section.lines or section.sql]


# ==== report/text =================================================================================
# The report for a terminal.

WIDTH = 80
SCREEN, PAGE = 40, 120  # lines. A longer report leaves out the detail; and then cuts its lists shorter
FEW_RESULTS = 10  # get a line each, and more are grouped by verdict
NAME_WIDTH = len("qdrant-local")


def wrapped(text: str, first: str = "", rest: int = 0) -> list[str]:
    """No word is broken, and nothing that `unbroken` marks."""
    import textwrap

    parts = text.split(VERBATIM)
    parts[1::2] = [part.replace(" ", VERBATIM) for part in parts[1::2]]
    wrapper = textwrap.TextWrapper(WIDTH, first, " " * (rest or len(first)))
    wrapper.break_on_hyphens = wrapper.break_long_words = False
    return [line.replace(VERBATIM, " ") for line in wrapper.wrap("".join(parts))]


def text_sections(sections: Iterable[Section]) -> Iterator[str]:
    for heading, lines, sql in sections:
        yield from wrapped(heading, rest=2)
        for key, text in lines:
            yield from wrapped(text, f"  {key}: " if key else "  ", 6)
        yield from (f"    {line}".rstrip() for line in sql.splitlines())


def text_trials(results: Sequence[TrialResult]) -> Iterator[str]:
    earlier: list[str] = []
    for result in results:
        lines = [*details(result), *after_remedy(result)]
        again = earlier if earlier and set(earlier) <= set(lines) else []
        above = "" if not again else "; as above" if len(again) == len(lines) else "; as above, and"
        yield from wrapped(f"{label(result) + ':':6} {summary(result)}{above}", "    ", 6)
        yield from (part for line in lines if line not in again for part in wrapped(line, " " * 6, 8))
        earlier = list(details(result))  # each trial says for itself what its remedy left


def text_row(name: str, results: Sequence[TrialResult], width: int) -> list[str]:
    lines = [f"  {name:{width}}  {headline(results):8} {results[0].version or ''}".rstrip()]
    if all(r.baseline and not r.baseline["new"] and not (r.remedy or r.writes_until_gone) for r in results):
        return [f"{lines[0]} (known)" if headline(results) == PRESENT else lines[0]]
    if any(OUR_VACUUM in (result.compaction or "") for result in results):
        lines[0] += " (our VACUUM; it never runs one)"
    if headline(results) == NOT_INSTALLED:
        lines += [line for detail in details(results[0]) for line in wrapped(detail, "    ", 6)]
    elif any(result.verdict != ABSENT or outcome(result) for result in results):
        lines += text_trials(results)
    for heading, text in explanation(results):
        lines += wrapped(text, f"    {heading + ':':7}")
    if remedy := remedy_in(results):
        lines += wrapped(remedy["cost"], "    cost:  ")
        lines += ["    remedy, as it was run:", *(f"    {line}" for line in remedy["code"].splitlines())]
    return lines


def text_instrument(report: Report[Any], width: int) -> list[str]:
    return wrapped(INSTRUMENT, f"  {'instrument':{width}}  {report.instrument:8} ")


def text_selfcheck(report: Report[TrialResult]) -> Iterator[str]:
    rows = rows_of(report)
    width = max([NAME_WIDTH, *map(len, rows)])
    lines = [line for name, results in rows.items() for line in text_row(name, results, width)]
    yield from [*text_instrument(report, width), *lines, ""]
    if report.baseline or any(line.startswith("    ") for line in lines):
        yield from wrapped(scenarios_defined(report), rest=2)
    missing = {result.name for result in report.results} - rows.keys()
    if missing and len(rows) > 1:  # or the closing says it
        yield from wrapped(f"Not installed in {this_python()}: {len(missing)} more (--list)", rest=2)


def text_verdicts(report: Report[ScanResult], most: int, detail: bool) -> Iterator[str]:
    """A line for each result, or else for each verdict."""
    results, names = report.results, defaultdict(list)
    each_has_a_line = detail and len(results) <= FEW_RESULTS
    width = max([NAME_WIDTH, *(len(result.name) for result in results if each_has_a_line)])
    if report.scope and (detail or report.instrument != "ok"):
        yield from text_instrument(report, width)
    for result in results:
        names[result.verdict].append(result.name)
        if each_has_a_line:
            yield from wrapped(unbroken(f"{result.name:{width}}  {result.verdict}"), "  ")
    for verdict in () if each_has_a_line else sorted(names):
        yield from wrapped(listed(names[verdict], 50 + 5 * most), f"  {verdict:{width}}  ", 6)


def text_scan(report: Report[ScanResult], taken: int) -> list[str]:
    """With as much as fits beside the lines that are `taken`."""
    work = WorkList(report)
    for most, detail, room in [(12, True, SCREEN), *((most, False, PAGE) for most in (6, 4, 2, 1))]:
        scope = [Section("", list(scope_lines(report.scope, most)))] if report.scope else []
        gap, sections = [""] if detail else [], WorkSections(work, most, detail).all()
        lines = [*text_sections([*scope, *report.preface]), *gap, *text_verdicts(report, most, detail), ""]
        lines += [*text_sections(sections), ""]
        lines = [line for line, before in zip(lines, [None, *lines]) if line or before != ""]
        if taken + len(lines) - sum(len(section.sql.splitlines()) for section in sections) <= room:
            break
    return lines


def text_end(report: Report[Any]) -> list[str]:
    lines = [line for note in notes_of(report) for line in wrapped(note, rest=2)] + wrapped(NOT_JUDGED)
    if report.scope and report.ok:  # then it may be filed
        lines += wrapped(SELF_ATTESTED)
    for text in report.closing():
        lines += wrapped(text, "  " if text.startswith(VERBATIM) else "", 2)
    return lines


def render_text(report: Report[Any]) -> str:
    heading = f"{title(report)}  {about(report)}"
    lines = [*text_sections([gate_section(report)]), ""] if report.baseline else []
    lines += [heading] if len(heading) <= WIDTH else [title(report), *wrapped(about(report))]
    end = text_end(report)
    lines += text_selfcheck(report) if report.job == "selfcheck" else text_scan(report, len(lines + end))
    return "\n".join(lines + end) + "\n"


def coloured(text: str) -> str:
    """Colours the verdict on each headline."""
    colours = {PRESENT: 31, "BROKEN": 31, ABSENT: 32, "ok": 32}
    verdicts = r"PRESENT|BROKEN|absent|accepted|ok|inconclusive|error|not-installed|\w+-failed"
    headlines = rf"(?m)^(  (?:\S.*?  +)?)({verdicts})(?!\S)"
    return re.sub(headlines, lambda m: f"{m[1]}\x1b[{colours.get(m[2], 33)}m{m[2]}\x1b[0m", text)


# ==== report/markup ===============================================================================
# The report as JSON, Markdown and JUnit.

MOST_FILED = 50  # items of one list in a Markdown work list
LIMITS = f"{NOT_JUDGED} {SELF_ATTESTED}"
VERDICTS_DEFINED = (
    "**PRESENT**: found in the files. **absent**: not found, although every file was read that is not left "
    "out or accepted; for a person, also no deleted vector or nameless record is left that may be theirs. "
    "**accepted**: found only in accepted places. Anything else is no verdict."
)


def json_result(result: TrialResult | ScanResult) -> dict[str, Any]:
    """The keys that belong to an option appear only with it."""
    optional = ("after_purge", "remedy", "writes_until_gone", "baseline", "unseen")
    facts = {field.name: getattr(result, field.name) for field in dataclasses.fields(TrialResult)}
    for key in ("findings", "after_delete_findings"):
        facts[key] = [json_finding(finding) for finding in facts[key]]
    return {key: fact for key, fact in facts.items() if fact is not None or key not in optional}


def json_finding(finding: Finding) -> dict[str, Any]:
    always = ("table", "live", "cause")
    return {key: fact for key, fact in vars(finding).items() if fact not in (None, "", ()) or key in always}


def json_scan(report: Report[ScanResult], census: ScanResult) -> dict[str, Any]:
    unread = [
        {"file": gap.file, "code": gap.code, "reason": gap.reason, "accepted": gap.accepted or None}
        for gap in report.unread
    ]
    return {
        "scope": report.scope,
        "unread": unread,
        "census": [json_finding(finding) for finding in census.findings],
        "statements": WorkList(report).statements(),
    }


def as_json(report: Report[Any]) -> dict[str, Any]:
    causes, notes = causes_in([*report.results, *filter(None, [report.census])]), list(report.notes)
    if report.census and report.census not in report.results:
        notes += [f"census: {line}" for line in [*report.census.notes, *map(str, report.uncounted)]]
    if report.baseline_warning:
        notes.append(report.baseline_warning)
    return {
        "schema": 1,
        "job": report.job,
        "instrument": report.instrument,
        "environment": report.environment,
        "command": report.command,
        **(json_scan(report, report.census) if report.census else {}),
        **report.more_json(),
        "results": [json_result(result) for result in report.results],
        "causes": {
            id: {"why": c.why, "fix": str(c.fix), "upstream": c.upstream or None} for id, c in causes.items()
        },
        "notes": notes,
        "limits": LIMITS,
    }


def character_references(text: str) -> str:
    return "".join(f"&#{ord(char)};" for char in text)


def code_span(text: str) -> str:
    """Text that no Markdown renderer takes for markup, a table cell or a mention, and each shows as it is."""
    parts = re.split("((?: ?[`|<])+ ?)", printable(text))
    return "".join(character_references(p) if n % 2 else f"`{p}`" for n, p in enumerate(parts) if p)


def markdown_text(text: str) -> str:
    """Our own words as they are, and what `unbroken` marks as code."""

    def plain(words: str) -> str:
        return re.sub(r"[][\\`*<|&~@$]|\b_|_\b", lambda m: character_references(m[0]), printable(words))

    return "".join(code_span(p) if n % 2 else plain(p) for n, p in enumerate(text.split(VERBATIM)))


def fenced(code: str, language: str) -> list[str]:
    fence = "`" + max(["``", *re.findall("`+", code)], key=len)
    return ["", fence + language, code.rstrip("\n"), fence]


def markdown_sections(sections: Iterable[Section], level: str = "###") -> Iterator[str]:
    for heading, lines, sql in sections:
        yield from ("", f"{level} {markdown_text(heading.rstrip(':'))}", "") if heading else ("",)
        yield from (f"- {markdown_text(f'{key}: {text}' if key else text)}" for key, text in lines)
        yield from fenced(sql, "sql")[1:] if sql else ()


def markdown_row(name: str, results: Sequence[TrialResult]) -> list[str]:
    lines = ["", f"### {code_span(name)}", ""]
    lines += ["**Expected:** after the delete and compaction, neither the files nor the API hold it.", ""]
    lines += ["**Actual:**", ""]
    for result in results:
        lines.append(f"- {label(result)}: **{result.verdict}**")
        lines += [f"  - {code_span(line)}" for line in outcome(result)]
    lines += [f"- {heading}: {code_span(text)}" for heading, text in explanation(results)]
    upstream = dict.fromkeys(cause.upstream for cause in causes_in(results).values())
    lines += [f"- known upstream: {issue}" for issue in upstream if issue]
    for id, cause in causes_in(results).items():
        if code := reproduction(name, id):
            lines += [
                "",
                f"With the library alone (`{id}`: {markdown_text(cause.why)}):",
                *fenced(code, "python"),
            ]
    if remedy := remedy_in(results):
        lines += ["", f"Remedy ({remedy['cost']}):", *fenced(remedy["code"], "python")]
    return lines


def markdown_selfcheck(report: Report[TrialResult]) -> Iterator[str]:
    rows = rows_of(report)
    yield from ("", "| name | version | scenario | after delete | verdict |", "|---|---|---|---|---|")
    yield f"| instrument | | | | **{report.instrument}** |"
    for result in itertools.chain(*rows.values()):
        cells = [code_span(result.name), result.version, label(result), result.after_delete]
        yield f"| {' | '.join(cell or '' for cell in cells)} | **{result.verdict}** |"
    yield from ("", f"instrument: {INSTRUMENT}; {scenarios_defined(report)}.")
    yield from ("", "To reproduce:", "", f"    {report.command}")
    for name, results in rows.items():
        is_known = all(result.baseline and not result.baseline["new"] for result in results)
        if (explanation(results) or any(map(outcome, results))) and not is_known:
            yield from markdown_row(name, results)


def markdown_scan(report: Report[ScanResult]) -> Iterator[str]:
    """No person is cut from this one: it is what gets filed."""
    yield from markdown_sections(report.preface)
    if report.scope:
        yield from markdown_sections([Section("Scope", list(scope_lines(report.scope, MOST_FILED)))])
        yield f"- command: {code_span(report.command)}"
        yield f"- instrument ({INSTRUMENT}): **{report.instrument}**"
    if report.results:
        yield from ("", "### Verdicts", "", "| name | verdict | column | found in |", "|---|---|---|---|")
        for result in report.results:
            columns = listed(finding.column for finding in result.findings if finding.column)
            holders = listed((holder_of(finding).file for finding in result.findings), MOST_FILED)
            cells = [code_span(result.name), f"**{result.verdict}**", *map(markdown_text, (columns, holders))]
            yield f"| {' | '.join(cells)} |"
        yield from ("", VERDICTS_DEFINED)
    yield from markdown_sections(WorkSections(WorkList(report), MOST_FILED, detail=True).all())


def render_markdown(report: Report[Any]) -> str:
    facts, closing = report.environment, report.closing()
    lines = [*markdown_sections([gate_section(report)], "##"), ""][1:] if report.baseline else []
    lines += [f"## {title(report)}", "", f"{about(report)}; kernel {facts['os_release']}, {facts['machine']}"]
    lines += markdown_selfcheck(report) if report.job == "selfcheck" else markdown_scan(report)
    lines += [line for note in notes_of(report) for line in ("", code_span(note))]
    if report.job == "scan" and report.ok:  # this is the evidence, so no step is left
        closing = closing[:1]
    for text in [LIMITS, *closing]:
        lines += ["", markdown_text(text)]
    return "\n".join(lines) + "\n"


def junit_lines(result: TrialResult | ScanResult) -> Iterator[str]:
    yield result.verdict
    if isinstance(result, TrialResult):
        yield from outcome(result)
        yield from (f"{key}: {text}" for key, text in explanation([result]))
        yield from (f"{state}: {key}" for state, keys in (result.baseline or {}).items() for key in keys)
        return
    for finding in result.findings:
        what = f"{finding.count} {finding.where}" if finding.count else finding.where
        what = counted(len(finding.records), finding.record_kind) if finding.records else what
        yield f"{spot_of(finding).pattern().text}: {what}" + (
            f"; accepted: {finding.accepted}" if finding.accepted else ""
        )
    yield from result.problems


def junit_outcome(report: Report[Any], result: Any) -> tuple[str, dict[str, str], list[str]]:
    """(tag, attributes, lines) for what stands inside a test case."""
    lines = list(dict.fromkeys(junit_lines(result)))
    if report.fails(result):
        return "failure", {"message": result.verdict}, lines
    if result.undecided or not result.required:
        return "error" if result.required else "skipped", {"message": result.verdict}, lines
    return "system-out", {}, lines


def render_junit(report: Report[Any]) -> str:
    from xml.etree.ElementTree import Element, SubElement, indent, tostring

    suite = Element("testsuite", name=title(report))
    properties = SubElement(suite, "properties")
    for name, value in report.environment.items():
        SubElement(properties, "property", name=name, value=value)
    case = SubElement(suite, "testcase", classname=report.job, name="instrument")
    if report.instrument != "ok" or (report.exit_code == 3 and not any(r.undecided for r in report.results)):
        SubElement(case, "error", message=printable("; ".join(report.notes) or "no verdict"))
    for result in report.results:
        name, (tag, attributes, lines) = f"{result.name} {label(result)}", junit_outcome(report, result)
        case = SubElement(suite, "testcase", classname=report.job, name=printable(name.strip()))
        SubElement(case, tag, attributes).text = "\n".join(lines)
    SubElement(suite, "system-out").text = render_text(report)
    totals = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
    suite.attrib.update({name: str(len(suite.findall(path))) for name, path in totals.items()})
    indent(suite)
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + tostring(suite).decode("ascii") + "\n"


# ==== report/report ===============================================================================
# A report, its exit code and its renderers.

Judged = TypeVar("Judged", TrialResult, ScanResult)


class Report(Generic[Judged]):
    """What `selfcheck` and `scan` return. It is true only where the command would exit 0."""

    def __init__(self, job: str, results: list[Judged], faults: Sequence[str] = ()) -> None:
        """`faults` are those of the instrument."""
        self.job = job  # selfcheck, scan or clean
        self.instrument, self.environment = "BROKEN" if faults else "ok", environment()
        self.results: list[Judged] = results
        self.notes = list(faults)
        self.command = ""  # that reproduces the run
        self.next_step = Step("", "")
        self.allow_present = False
        self.baseline = False  # whether the run was compared with one
        self.baseline_warning = ""
        # Only a report on a user's files has these.
        self.scope: dict[str, Any] | None = None
        self.census: ScanResult | None = None
        self.unread: list[Problem] = []
        self.uncounted: list[Problem] = []  # where the census could not be taken
        self.refusals: dict[str, str] = {}  # a store's path -> why `clean` would leave it unchanged
        self.name_columns: set[str] = set()  # of the requests
        self.has_user_ids = False
        self.preface: list[Section] = []

    def outcome(self) -> str:
        return outcome_of(self)

    def closing(self) -> list[str]:
        """The last lines of a report for people."""
        words, command = self.next_step
        return [f"Outcome: {self.outcome()}.", f"Next: {words}:", unbroken(command)]

    def more_json(self) -> dict[str, Any]:
        return {}

    def fails(self, result: Judged) -> bool:
        """Whether this result makes the run exit 1."""
        known = result.baseline is not None and not result.baseline["new"]
        return result.verdict == PRESENT and result.required and not known and not self.allow_present

    @property
    def exit_code(self) -> int:
        if self.instrument != "ok":
            return 3
        if any(map(self.fails, self.results)):
            return 1
        measured = [result for result in self.results if result.required]
        return 3 if not measured or any(result.undecided for result in measured) else 0

    @property
    def ok(self) -> bool:
        return self.exit_code == 0

    def __bool__(self) -> bool:
        return self.ok  # so that a bare `assert scan(...)` cannot pass on residue

    def check(self) -> None:
        """For a test: raise an AssertionError that shows the findings, unless the report is ok."""
        if not self.ok:
            raise AssertionError(f"\n{self.render()}")

    def render(self, format: str = "text") -> str:
        """The report as text, json, markdown or junit."""
        if format not in RENDERERS:
            raise UsageError(f"the formats are {', '.join(RENDERERS)}")
        return RENDERERS[format](self)

    def __repr__(self) -> str:
        return self.render()


RENDERERS: dict[str, Callable[[Report[Any]], str]] = {
    "text": render_text,
    "json": lambda report: json.dumps(as_json(report), indent=1) + "\n",
    "markdown": render_markdown,
    "junit": render_junit,
}


def environment() -> dict[str, str]:
    system, _, release, _, machine, *_ = (os if os.name == "posix" else optional_module("platform")).uname()
    facts = {"tool": __version__, "python": sys.version.split()[0], "os": system}
    facts |= {"os_release": release, "machine": machine}
    sqlite3 = optional_module("sqlite3")
    if not sqlite3:
        return facts | {"sqlite": "missing", "secure_delete": "unknown"}
    with closing(sqlite3.connect(":memory:")) as db:
        secure = ("off", "on", "fast")[db.execute("PRAGMA secure_delete").fetchone()[0]]
    return facts | {"sqlite": sqlite3.sqlite_version, "secure_delete": secure}


# ==== report/receipts =============================================================================
# The hash-chained log of receipts.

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
        log.seek(0)
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(log.fileno(), msvcrt.LK_LOCK, 1)
        else:
            import fcntl

            fcntl.flock(log, fcntl.LOCK_EX)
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


# ==== scan/accept =================================================================================
# --accept 'PLACE=REASON': places that are searched, and whose findings the user answers for.

PLACE_AND_REASON = r"((?:\[=\]|[^=])*)=(.*)"  # an = in brackets belongs to the place


class Acceptance(NamedTuple):
    place: PlacePattern
    reason: str


def checked_acceptances(given: Mapping[str, str] | Iterable[str] | str) -> list[Acceptance]:
    """From PLACE=REASON, or a dict of the two. No message repeats them: they may hold a value."""
    if isinstance(given, Mapping):
        pairs = list(given.items())
    else:
        parts = (re.fullmatch(PLACE_AND_REASON, str(text), re.S) for text in as_list(given))
        pairs = [(part[1], part[2]) if part else ("", "") for part in parts]
    if not all(isinstance(reason, str) and reason.strip() for _, reason in pairs):
        raise UsageError("--accept takes PLACE=REASON, such as 'backups/*=expires after 30 days'")
    return [Acceptance(parse_place(str(place).strip(), "--accept"), why.strip()) for place, why in pairs]


class Acceptor:
    """Gives the reason for what lies in an accepted place, and remembers which places were of `use`."""

    def __init__(self, accepted: Sequence[Acceptance]) -> None:
        self.accepted, self.used = accepted, set[Acceptance]()

    def reason_for(self, file: str, table: str | None = None, record: str | None = None) -> str:
        covering = [one for one in self.accepted if one.place.covers(file, table, record)]
        self.used.update(covering)
        return covering[0].reason if covering else ""

    def marked(self, finding: Finding) -> list[Finding]:
        """It is split where only some of its records are accepted."""
        if not finding.records or not self.accepted:
            return [replace(finding, accepted=self.reason_for(finding.file, finding.table))]
        by_reason = defaultdict(list)
        for record in finding.records:
            by_reason[self.reason_for(finding.file, finding.table, record)].append(record)
        parts = [replace(finding, accepted=why, records=tuple(some)) for why, some in by_reason.items()]
        return [
            replace(part, count=len(part.records)) if part.count and parts[1:] else part for part in parts
        ]


# ==== scan/values =================================================================================
# Read and check the user's values and vectors.

MOST_TEXT_MB, MOST_VECTORS_MB, MOST_LINES = 16, 128, 200_000
SEPARATORS = "\t,;|\uff0c\uff1b"
LOST_LETTER = "has a ? where a letter was lost in saving; type it again, and save the file as UTF-8"
NOT_A_VALUE = (
    r'[\[{]\s*(?:["{\\].*)?',  # JSON or RTF
    r"\d[.,]\d+E\+\d+",  # a number that a spreadsheet has rounded
    r'"[^"]*',  # a quote that does not end
)
SEVERAL_VALUES = (
    rf"(?!, )[{SEPARATORS}]",  # a separator, except as in "Smith, John"
    r"\S {3,}\S",  # aligned columns
    r"\w@\S+\s|\s\S+@\w",  # an e-mail address beside other words
)
EMAIL_IN_TEXT = r"""[^\s<>()[\]{},;:|/"'`\u2018-\u201f«»][^\s<>()[\]{},;:|/"`]{0,99}@[\w-]+(?:\.[\w-]+)+"""
# What a value is pasted with: quotes and brackets, a list's mark, and a word such as `tel:` or `Name: `.
QUOTES = "\"'`\u2018-\u201f«»\u2039\u203a「」<>[\\]*"
PREFIX = r"[-\u2013\u2022] |(?i:mailto|tel|sms|phone|e-?mail|name|id)[:=]"
PADDING = rf"[\s{INVISIBLE}{QUOTES},;]"
WRAPPING = rf"^(?:{PADDING}|{PREFIX})+|(?<!{PADDING}){PADDING}+$"


def unwrapped(text: str) -> str:
    return re.sub(WRAPPING, "", text)


def typed_value(value: str, name: str, literal: bool) -> str:
    """A value of --value or --values, without what it was pasted with."""
    text = checked_value(value, name)
    if len(addresses := re.split(r"[\s,;]+", text)) > 1 and all(
        re.fullmatch(EMAIL_IN_TEXT, a) for a in addresses
    ):
        raise UsageError(f"{name} is several e-mail addresses; give each as a value of its own")
    bare = unwrapped(re.sub(r"^(\d+)\.0$| # .*", r"\1", text))  # a float of pandas, and a remark
    return text if literal or is_too_short(bare) else bare


def is_too_short(value: str) -> bool:
    raw = unicodedata.normalize("NFC", value).encode("utf-8", "replace")
    return len(raw) < (6 if raw.isdigit() else 5) or len(letters_in(value)) < 3


def checked_value(value: str, name: str) -> str:
    """A value without stray spaces. One that was misread would give a false `absent`."""
    if not isinstance(value, str):
        raise UsageError(f"{name} has to be text")
    try:  # in a non-UTF-8 locale, arguments arrive as escaped bytes
        value = value.encode("utf-8", "surrogateescape").decode()
    except UnicodeError:
        value = "\ufffd"
    value = re.sub(rf"^[\s{INVISIBLE}]+|[\s{INVISIBLE}]+$", "", value)
    if re.search("[\0-\x08\x0e-\x1f\ufffd]", value):
        raise UsageError(f"{name} has control characters or a wrong encoding; save it as UTF-8")
    if is_too_short(value):
        raise UsageError(f"{name} is too short to tell from chance; use the full name or address")
    if value.lower().endswith((".txt", ".csv")) and os.path.isfile(value):
        raise UsageError(f"{name} is the name of a file; a file of values goes with --values")
    if len(unicodedata.normalize("NFC", value).encode()) > MAX_VALUE:
        raise UsageError(f"{name} is over {MAX_VALUE} bytes; search for a telling part of it")
    return value


def read_input(source: str, flag: str, most: int = MOST_TEXT_MB) -> bytes:
    """A file or standard input."""
    try:
        with nullcontext(sys.stdin.buffer) if source == "-" else open(source, "rb") as file:
            data = file.read((most << 20) + 1)
    except OSError as error:  # not named: it may be a value that was meant for --value
        raise UsageError(f"{flag}: cannot read the file: {describe(error)}") from None
    if len(data) > most << 20:
        raise UsageError(f"{flag}: the file is over {most} MB; split it, and scan with each part")
    return data


def text_of(data: bytes, flag: str) -> str:
    """In an encoding that is certain."""
    wide = data.startswith((b"\xff\xfe\0\0", b"\0\0\xfe\xff"))
    marked = data.startswith((b"\xff\xfe", b"\xfe\xff"))
    try:
        text = data.decode("utf-32" if wide else "utf-16" if marked else "utf-8-sig")
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise UsageError(f"{flag}: the file's encoding is ambiguous, or it is not text; save it as UTF-8")
    if not text or text.isspace():
        raise UsageError(f"{flag}: the file is empty")
    return text


def read_values(source: str) -> list[str]:
    """One value a line. A spreadsheet's quotes and empty columns are taken off."""
    padding = rf'^(?:[\s{SEPARATORS}{INVISIBLE}]|""(?![^,;\t]))+|(?:[\s{SEPARATORS}]|(?<=[,;\t])"")+$'
    raw = text_of(read_input(source, "--values"), "--values").splitlines()
    if sum(map(bool, raw)) > MOST_LINES:
        raise UsageError(
            f"--values: the file has over {MOST_LINES:,} lines; split it, and scan with each part"
        )
    lines = {number: line for number, text in enumerate(raw, 1) if (line := re.sub(padding, "", text))}
    if not lines:
        raise UsageError("--values: the file has no values")
    # "Smith, John" is one value, unless every line has a comma.
    divided = len(lines) > 1 and all("," in raw[number - 1] for number in lines)
    return [value_on(line, f"--values: line {number}", divided) for number, line in lines.items()]


def value_on(line: str, name: str, divided: bool) -> str:
    """What is taken off only widens the search. What may be several values is refused."""
    line = re.sub(r"^(?:\W*\[[xX]\] |\d+[.)] +|=(?=\")|mailto:)", "", line)  # a list's own letters
    if quoted := re.fullmatch(r'"((?:[^"]|"")*)"', line):
        return checked_value(quoted[1].replace('""', '"'), name)
    if re.fullmatch("|".join(NOT_A_VALUE), line):
        raise UsageError(f"{name} is JSON, RTF, a broken quote or a rounded number, not a plain value")
    if re.search(r"\?\w", line) and not re.search("[=/]", line):  # as Excel's plain CSV does, and no URL
        raise UsageError(f"{name} {LOST_LETTER}; if the ? is meant, put the value in double quotes")
    if re.search("|".join(SEVERAL_VALUES), line) or (divided and "," in line):
        raise UsageError(
            f"{name} looks like a table row with several columns; keep one column, or put "
            "a value that contains the separator in double quotes"
        )
    return checked_value(line, name)


def read_vectors(source: str) -> list[Sequence[float]]:
    """A JSON array of arrays, or one array a line. They are packed one by one, to save memory."""
    text = text_of(read_input(source, "--vectors", MOST_VECTORS_MB), "--vectors")
    vectors: list[Sequence[float]] = []

    def take(match: re.Match[str]) -> str:
        if len(vectors) == MOST_LINES or len(match[0]) > MOST_TEXT_MB << 20:
            raise UsageError(f"--vectors: over {MOST_LINES:,} vectors, or one of over {MOST_TEXT_MB} MB")
        vectors.append(checked_vector(json.loads(match[0]), f"vector {len(vectors) + 1}"))
        return "\0"

    with suppress(ValueError):
        if re.fullmatch(r"\s*(?:\0[\0,\s]*|\[\s*\0[\0,\s]*\]\s*)", re.sub(r"\[[^][]*\]", take, text)):
            return vectors
    raise UsageError("--vectors: expected a JSON array of arrays, or one array a line")


def checked_vector(vector: Any, name: str) -> Sequence[float]:
    vector = vector.tolist() if hasattr(vector, "tolist") else vector
    if fault := vector_fault(vector if isinstance(vector, (list, tuple)) else [None]):
        raise UsageError(f"{name} {fault}")
    return array.array("d", vector)


# ==== scan/cells ==================================================================================
# The values in one cell of a request file. What is taken off a value only widens the search.

# +49 30 2055 5785, (030) 2055-5785 or 415.555.0132. Bare digits could be any number.
PLAIN_PHONE = r"(?:\+|\(\+?|0)\d[\d ()./-]{7,}\d|\d{3}[ .-]\d{3}[ .-]\d{4}"
PHONE_IN_TEXT = r"\(?\+?\d[\d \xa0()./\u2010-\u2015-]*\d"
PHONE_EXTENSION = r"(?i)(?:\bext\.?|(?<![a-z])x) ?\d{1,5}\b"
DATE_START = r"\d\d?[./-]\d\d?[./-](?:19|20)\d\d\b"  # 02.03.2026
CELL_CAPTION = r"(?m)^[^\W\d][\w -]{0,15}: "  # "Mobile: " or "User ID: "
BETWEEN_VALUES = r"[;\r\n\uff1b]|\s[|/]\s"
NAME_JOINER = r"\s(?:and|or|und|oder|et|&|aka|a\.k\.a\.|née|geb\.)\s|[/|\u3001]"
NAME_TITLES = (
    r"^(?:(?:Mrs?|Ms|Miss|Mx|Dr|Prof|Herr|Frau|Mme|Sra?)\b\.? +)+(?=\S+ \S)|,? (?:Jr|Sr|PhD|MD)\.?$"
    r"|\s*(?:様|さん|先生|女士)$"
)
SEVERAL_NAMES = r"\S+ \S+, \S+ \S+"  # Tom Berg, Ida Holm; but also García López, María José
MOST_PHONE_DIGITS = 15


def digits_in(text: str) -> int:
    return sum(map(str.isdigit, text))


def plain_cell(cell: str) -> str:
    """Without what Excel (="0170"), pandas (4711.0) and web forms (O&#39;Holm, <b>) add to it."""
    import html

    cell = re.sub(r'^="(.*)"$|^(\d+)\.0$|</?[a-z]{1,6}>', r"\1\2", cell)
    cell = re.sub(r"&#?\w+;", lambda entity: html.unescape(entity[0]), cell)
    return re.sub(r"[^\S\r\n]+", " ", cell)


def is_whole_name(text: str) -> bool:
    """A first name alone would find everybody who has it. Chinese and its neighbours need no space."""
    return " " in text or text >= "\u2e80"


def kind_by_content(text: str) -> str:
    if re.search(EMAIL_IN_TEXT, text):
        return EMAIL
    if re.fullmatch(PLAIN_PHONE, text) and not re.match(DATE_START, text):
        return PHONE_NUMBER
    if not digits_in(text):
        return ID if text.isascii() and " " not in text and not text.istitle() else NAME
    return POSTAL_ADDRESS if " " in text and re.search(r"[^\W\dA-Z_]{2}", text) else ID


def is_contact(cell: str) -> bool:
    """Whether it is an e-mail address or a phone number, and no sentence that has one in it."""
    first = unwrapped(re.split(BETWEEN_VALUES, cell)[0])
    beside = re.sub(rf"^[^<@]*<|{EMAIL_IN_TEXT}|\(.*\)|mailto:", "", first)
    kind = kind_by_content(first)
    return kind == PHONE_NUMBER or (kind == EMAIL and not re.search(r"\w{4}", beside))


def phones_in(text: str) -> list[str]:
    """A slash may stand inside one number, as in 030/2055 5785, or between two."""
    phones: list[str] = []
    for run in re.findall(PHONE_IN_TEXT, re.sub(PHONE_EXTENSION, "", text)):
        parts = run.split("/")
        phones += parts if min(map(digits_in, parts)) > 6 else [run]
    return phones


class CellValues:
    """`values` are searched for. `is_unclear` says that the cell may hold more than those."""

    def __init__(self, cell: str, kind: str) -> None:
        """With no `kind`, the content decides."""
        self.values: list[Value] = []
        self.is_unclear = False
        cell = unwrapped(re.sub(CELL_CAPTION, "", plain_cell(cell)))
        parts = [part for part in map(unwrapped, re.split(BETWEEN_VALUES, cell)) if part]
        if (kind or kind_by_content(cell)) == POSTAL_ADDRESS:  # whose lines are parts of one value
            parts = [", ".join(filter(None, map(unwrapped, one.splitlines()))) for one in cell.split(";")]
        elif kind == NAME and not all(is_whole_name(part) or is_contact(part) for part in parts):
            parts = [" ".join(parts)]
        for part in filter(None, parts):
            self.add(part, kind)

    def add(self, text: str, kind: str) -> None:
        found = kind_by_content(text)
        if found == EMAIL:
            self.add_addresses(text, kind)
        elif PHONE_NUMBER in (kind, found) and kind != ID and digits_in(text):
            phones = phones_in(text) or [text]
            self.values += [Value(phone.strip(), PHONE_NUMBER) for phone in phones]
            self.is_unclear |= max(map(digits_in, phones)) > MOST_PHONE_DIGITS
        elif kind in (EMAIL, PHONE_NUMBER):  # such as "not given", or a mistyped address
            self.is_unclear |= "@" in text or bool(re.search(r"\w\.\w", text))
        elif (kind or found) == POSTAL_ADDRESS:
            self.values.append(Value(text, POSTAL_ADDRESS))
        elif (kind or found) == NAME and not re.fullmatch(r"\S*\d\S*", text):  # "User" may hold ids
            self.add_names(text)
        else:
            self.add_ids(text)

    def add_addresses(self, text: str, kind: str) -> None:
        """E-mail addresses, and the name in `Ida Holm <ida@example.org>`."""
        addresses = re.findall(EMAIL_IN_TEXT, text)
        self.values += [Value(address, EMAIL) for address in addresses]
        self.values += [Value(phone, PHONE_NUMBER) for phone in re.findall(rf"(?=\+){PHONE_IN_TEXT}", text)]
        name = unwrapped(text.partition(addresses[0])[0].removesuffix("mailto:").rstrip(" ,-<(["))
        if (kind == NAME or "<" in text) and is_whole_name(name):
            self.add_names(name)

    def add_names(self, text: str) -> None:
        remarks = re.findall(r"\((.*?)\)", text)
        self.is_unclear |= any(" " in remark and not remark.islower() for remark in remarks)  # another name?
        names = [name.strip() for name in re.split(NAME_JOINER, re.sub(r"\s*\(.*?\)", "", text))]
        whole = [name for name in names if len(names) == 1 or is_whole_name(name)]  # "Anna and Tom Berg"
        self.values += [Value(re.sub(NAME_TITLES, "", unwrapped(name)), NAME) for name in whole]
        self.is_unclear |= whole != names or any(re.search(SEVERAL_NAMES, name) for name in names)

    def add_ids(self, text: str) -> None:
        if re.fullmatch(r"\d{1,3}(?:,\d{3})+", text):  # 1,234,567
            text = text.replace(",", "")
        is_grouped = re.search(r"\b\w{1,4}(?: |$)", text)  # as an IBAN is; other spaces part two ids
        between = r",|\s\(.*\)" if is_grouped else r",|\s\(.*\)|\s"
        ids = (unwrapped(part).removeprefix("#") for part in re.split(between, text))
        self.values += [Value(id, ID) for id in ids if id]


# ==== scan/columns ================================================================================
# What a column of a request file holds, going by its header.

HEADER_WITHIN = 30  # rows; those above the header are a title

# The roles of a column, besides the kinds of value.
FIRST_NAME, SECOND_NAME, LAST_NAME = "first name", "middle name", "last name"
HOUSE_NUMBER, ADDRESS_PART, STATE = "house number", "part of an address", "state"
USER_ID = "user id"  # the application's own, which also serves as --user
BARE_ID = "id of a person or a ticket"
TICKET, STAFF, OTHER_COLUMN = "ticket", "somebody else", "not a person's"

# English, German, French, Spanish, Portuguese, Italian, Dutch, Polish, Nordic, Turkish, Russian, Arabic,
# Hindi, Chinese, Japanese and Korean. Letter case, accents, spaces and punctuation make no difference.
HEADER_WORDS = {
    TICKET: "ticket request case reference ref dsr dsar issue key vorgang vorgangs anfrage fall aktenzeichen "
    "demande dossier solicitud caso chamado protocolo richiesta pratica verzoek zgłoszenie ärende talep "
    "заявка тикет обращение 工单 チケット 受付 티켓 접수",
    USER_ID: "user-id uid user-uuid benutzer-id nutzer-id id-utilisateur identifiant-utilisateur "
    "id-usuario id-de-usuario id-do-usuário id-utente gebruikers-id id-użytkownika kullanıcı-id "
    "id-пользователя 用户id ユーザーid 사용자id",
    ID: "account-id account-number login username handle benutzername nom-d'utilisateur nombre-de-usuario "
    "gebruikersnaam логин имя-пользователя 用户名 ユーザー名 아이디 iban ip-address",
    FIRST_NAME: "first first-name given-name forename vorname prénom primeiro-nome voornaam imię förnamn "
    "fornavn etunimi ad adı 名",
    SECOND_NAME: "middle middle-name tussenvoegsel segundo-nombre отчество",
    LAST_NAME: "last last-name family-name surname maiden-name nachname familienname geburtsname "
    "nom-de-famille apellido apellido-paterno "
    "sobrenome apelido cognome achternaam nazwisko efternamn etternavn efternavn "
    "sukunimi soyad soyadı фамилия 姓 성",
    NAME: "name subject-name betroffene-person "
    "alias nom nombre nome naam namn navn nimi isim имя фио الاسم नाम 姓名 名字 氏名 名前 お名前 "
    "이름 성명 first-and-last-name vor-und-nachname nom-et-prénom nom-prénom nombre-y-apellidos "
    "nome-e-cognome imię-i-nazwisko ad-soyad adı-soyadı",
    EMAIL: "email mail email-address mail-address email-adresse adresse-email courriel correo "
    "correo-electrónico e-post e-posta почта 邮箱 电子邮件 电子邮箱 メール メールアドレス 이메일",
    PHONE_NUMBER: "phone telephone tel mobile cell fax whatsapp telefon handy mobil rufnummer portable "
    "teléfono móvil celular telefone cellulare telefoon telefonu "
    "телефон телефона الهاتف 电话 手机 電話 携帯 전화 휴대폰",
    ADDRESS_PART: "address-2 address-3 address-line-2 address-line-3 street-2 apartment adresszusatz city "
    "town postcode postal-code zip zip-code "
    "zip-postal-code plz postleitzahl ort wohnort stadt ville code-postal ciudad "
    "localidad código-postal cp cidade cep città comune cap plaats woonplaats miasto kod-pocztowy "
    "postnummer şehir город индекс 城市 邮编 市区町村 郵便番号 우편번호",
    HOUSE_NUMBER: "house-number house-no street-number hausnummer hausnr huisnummer civico дом",
    STATE: "state province",
    POSTAL_ADDRESS: "address address-line street street-address adresse anschrift straße "
    "straße-und-hausnummer rue dirección domicilio calle endereço morada rua indirizzo via adres straat "
    "ulica adress osoite адрес улица العنوان पता 地址 住所 주소",
    OTHER_COLUMN: "date time received created updated due deadline status type request-type priority channel "
    "subject description note comment remark reason country language company organization group tags datum "
    "eingang land betreff bemerkung statut pays fecha estado país data stato дата статус 日期 状态 日付 상태",
}
# What may stand before or after those words: whose it is, which of several, and "number".
PERSON_WORDS = (
    "customer user client member person patient employee kunde kunden benutzer nutzer mitglieds "
    "utilisateur cliente usuario utente klant gebruiker klienta müşteri клиента пользователя 客户 用户 顧客 "
    "会員 고객 회원"
)
# A "requester id" is the help desk's own number, and the application may have given it to somebody else.
REQUESTER_WORDS = "requester requestor contact data-subject antragsteller betroffene demandeur solicitante"
WHICH_WORDS = (
    "full display legal former previous old new other home work private personal primary secondary "
    "alternate alternative postal mailing billing shipping delivery mobile cell of the s vollständiger "
    "voller privat liefer rechnungs complet completo volledige полное de du del do des der"
)
NUMBER_WORDS = "id uuid key number no nr n nummer numéro identifiant код номер 编号 号码 号 番号 번호"
STAFF_WORDS = (
    "agent assignee assigned owner handler handled-by processed-by created-by updated-by closed-by submitter "
    "approved-by approver reviewer operator staff manager dpo bearbeiter zuständig responsable behandelaar "
    "исполнитель 处理人 担当 담당"
)


def header_key(header: str) -> str:
    letters = unicodedata.normalize("NFKD", header.casefold().replace("ı", "i"))
    return "".join(filter(str.isalnum, letters))


def any_of(*lists: str) -> str:
    return f"(?:{'|'.join(header_key(word) for words in lists for word in words.split())})"


@functools.cache
def header_patterns() -> list[tuple[str, re.Pattern[str]]]:
    """Role, and the headers that have it. The first that fits wins."""
    person, number = any_of(PERSON_WORDS), any_of(NUMBER_WORDS)
    around = any_of(PERSON_WORDS, REQUESTER_WORDS, WHICH_WORDS) + "{0,4}"
    patterns = {STAFF: f".*{any_of(STAFF_WORDS)}.*|cc", BARE_ID: number}
    for role, words in HEADER_WORDS.items():
        beside = any_of(WHICH_WORDS, NUMBER_WORDS) + "{0,3}" if role in (TICKET, PHONE_NUMBER) else ""
        patterns[role] = rf"{beside}{around}{any_of(words)}{around}{beside}\d?"
    patterns[ID] += f"|{around}{person}{around}{number}|{number}{around}{person}"  # customer no, id du client
    patterns[NAME] += f"|{any_of(PERSON_WORDS, REQUESTER_WORDS)}"
    return [(role, re.compile(pattern)) for role, pattern in patterns.items()]


@functools.lru_cache(4096)
def header_role(header: str) -> str:
    """Empty where it is not known. A remark in brackets counts only if it names staff."""
    keys = header_key(header[:80]), header_key(re.sub(r"\(.*\)", "", header[:80]))
    return next((role for key in keys for role, fits in header_patterns() if fits.fullmatch(key)), "")


def known_headers(cells: Iterable[str]) -> int:
    return sum(header_role(cell) not in ("", STAFF) for cell in cells if "@" not in cell)


# ==== scan/instrument =============================================================================
# The reader's test of itself.

def plant(folder: Path, records: Sequence[Record], literal: bool) -> list[Any]:
    """Hide a record in a plain file, a compressed one, a page break and FTS5. Returns the needles."""
    import sqlite3

    plain, packed, split, indexed = records
    padding = b"enough for numpy. " * (NUMPY_PAYS // 16)
    folder.mkdir()
    (folder / "plain").write_bytes(padding + plain.text.encode() + float32(plain.vector))
    if literal:
        return [plain.marker]
    (folder / "packed").write_bytes(zlib.compress(padding + json.dumps(vars(packed)).encode()))
    with closing(sqlite3.connect(folder / "db", isolation_level=None)) as db:
        db.executescript("PRAGMA page_size=512; PRAGMA synchronous=OFF; CREATE TABLE t(x)")
        db.execute("INSERT INTO t VALUES (?)", [" " * 580 + split.marker + " " * 496])
        try:
            db.execute("CREATE VIRTUAL TABLE f USING fts5(x, tokenize=trigram, content='')")
        except sqlite3.OperationalError:  # such a SQLite reports those indexes as unread
            db.execute("CREATE TABLE f(x)")
        db.execute("INSERT INTO f VALUES (?)", [indexed.text])
    return [*(record.marker for record in records), plain.vector, packed.vector]


def read_here(folder: Path, needles: list[Any]) -> Reading:
    return read_folder(folder, matcher_for(needles, literal=False), libraries=False)


def check_instrument(
    folder: Path, read: Callable[[Path, list[Any]], Reading] = read_here, literal: bool = False
) -> list[str]:
    """Why the reader cannot be trusted here: it must find what was planted, and nothing else."""
    maker = RecordMaker(32)
    unwritten, *records = (maker.record() for _ in range(5))
    others: list[Any] = [unwritten.marker] if literal else [unwritten.marker, unwritten.vector]
    try:
        planted = plant(folder, records, literal)
        reading = read(folder, planted + others)
    except Exception as error:
        return [f"the instrument failed: {without_paths(describe(error))}"]
    found, expected = {needle for needle, _ in reading.hits}, set(range(len(planted)))
    faults = {
        "missed a planted marker": expected - found,
        "found a marker that was never written": found - expected,
        "could not read its own files": [spot for spot in reading.gaps if spot.needle not in found],
    }
    return [f"the instrument {fault}" for fault, happened in faults.items() if happened]


# ==== scan/mask ===================================================================================
# Keep the user's values out of names that are shown.

WORD_OF_A_NAME = rf"{UUID}|[^\s_.,/!:()[\]-]+"
PART_OF_A_PATH = "[^/!]+"
MOST_WORDS = 60  # a longer text is masked by the parts of its path


class Mask:
    """Makes a name fit to show: only the words that spell a value are replaced.

    It asks less than a search does: the letters of any spelling, or the words of a name in any order.
    """

    def __init__(self, values: Sequence[str]) -> None:
        self.values, self.beyond_ascii = values, not all(map(str.isascii, values))
        self.show = functools.cache(self.masked)

    @functools.cached_property
    def companions(self) -> dict[bytes, set[tuple[bytes, ...]]]:
        """Letters -> the words that have to be there too, for each value that they belong to."""
        companions = defaultdict(set)
        for text, *_ in (spelling for value in self.values for spelling in spellings_for(value)):
            companions[letters_in(text)].add(tuple[bytes, ...]())
            if is_name(text) and min(map(len, words := [letters_in(word) for word in text.split()])) > 2:
                companions[max(words, key=len)].add(tuple(sorted(words)))
        return {letters: words for letters, words in companions.items() if letters}

    @functools.cached_property
    def sieves(self) -> list[Sieve]:
        return Sieve.by_length(self.companions, None)

    def shows_value(self, data: bytes) -> bool:
        letters = skeleton_of(plain_of(data))
        found = (self.companions[part] for sieve in self.sieves for part, _ in sieve.find(letters))
        return any(all(word in letters for word in words) for options in found for words in options)

    def holds_value(self, text: str) -> bool:
        try:
            views = [raw := text.encode("utf-8", "surrogateescape"), *(view for view, _ in views_of(raw, 0))]
        except Unreadable:
            return True
        if self.beyond_ascii and any(view.decode("utf-8", "ignore").encode() != view for view in views):
            return True  # in a code page, perhaps
        decoded = [part for view in set(views) for part in Decoder(8).decodings(view, set())]
        return any(map(self.shows_value, {*views, *decoded}))

    def show_all(self, names: Sequence[str]) -> tuple[str, ...]:
        """Thousands of ids seldom hold a value, and one look at them all shows that."""
        is_plain = len(names) > MOST_WORDS and not self.holds_value("\n".join(names))
        return tuple(map(printable if is_plain else self.show, names))

    def personal_words(self, name: str, words: Sequence[re.Match[str]]) -> set[int]:
        """The numbers of the words in each shortest run of them that holds a value."""
        personal, first = set[int](), 0
        for last, word in enumerate(words):
            start = first
            while first <= last and self.holds_value(name[words[first].start() : word.end()]):
                first += 1
            if first > start:
                personal.update(range(first - 1, last + 1))
        return personal

    def masked(self, name: str) -> str:
        if not self.values or re.fullmatch("[0-9]{1,5}", name) or not self.holds_value(name):
            return printable(name)
        words = list(re.finditer(WORD_OF_A_NAME, name))
        if len(words) > MOST_WORDS or not name.isprintable():  # in a code page, words cannot be told apart
            words = list(re.finditer(PART_OF_A_PATH, name))
        for number in sorted(self.personal_words(name, words), reverse=True):
            name = f"{name[: words[number].start()]}\0{name[words[number].end() :]}"
        name = re.sub(r"\0(?:[^\w/!]*_*\0)*", "\0", name)
        return MASKED if self.holds_value(name.replace("\0", "")) else printable(name.replace("\0", MASKED))


# ==== scan/sheets =================================================================================
# The rows of a request file: CSV, .xlsx, or a dict for each person.

RequestSource = Union[str, "os.PathLike[str]", Iterable[Mapping[str, Any]]]
MOST_PEOPLE, MOST_COLUMNS = 20_000, 200
SAVE_AS = "save it as .xlsx without a password, or as CSV UTF-8"


class SheetRow(NamedTuple):
    at: str  # such as "line 3"
    cells: list[str]
    hidden: bool = False  # by a spreadsheet's filter


def filled_rows(rows: Iterable[SheetRow]) -> list[SheetRow]:
    filled = []
    for row in (row for row in rows if any(map(str.strip, row.cells))):
        filled.append(row._replace(cells=[cell.strip() for cell in row.cells[:MOST_COLUMNS]]))
        if len(filled) > MOST_PEOPLE + 1 or any(map(str.strip, row.cells[MOST_COLUMNS:])):
            limit = f"{MOST_PEOPLE:,} people or {MOST_COLUMNS} columns"
            raise UsageError(f"--requests: {row.at} is past the limit of {limit}")
    return filled


def delimiter_of(text: str) -> str:
    """The one that shows most known headers in a line, and else most cells. A title may have any."""
    lines = text[: 1 << 16].splitlines()[:HEADER_WITHIN]

    def best_line(delimiter: str) -> tuple[int, int]:
        rows = (line.split(delimiter)[:MOST_COLUMNS] for line in lines)
        return max((known_headers(cells), len(cells)) for cells in rows)

    return max(",;\t|", key=best_line)


def csv_rows(text: str) -> Iterator[SheetRow]:
    import csv

    if declared := re.match(r'"?sep=([^\r\n"])"?[,;\t]*(?=[\r\n])', text, re.I):  # for Excel
        text = text[declared.end() :]
    delimiter, line = declared[1] if declared else delimiter_of(text), 1
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            yield SheetRow(f"line {line}", cells)
            line = reader.line_num + 1
    except csv.Error:
        fault = "has a misplaced quote, or a cell that is too long"
        raise UsageError(f"--requests: line {line} {fault}") from None


def xlsx_text(item: Element) -> str:
    """Without the reading aids (`rPh`) that Japanese Excel keeps beside a name."""
    text = "".join(part.text or "" for part in [*item.findall("{*}t"), *item.findall("{*}r/{*}t")])
    return re.sub("_x([0-9A-F]{4})_", lambda escape: chr(int(escape[1], 16)), text)


def xlsx_cell(cell: Element, shared: list[str]) -> str:
    kind, stored, inline = cell.get("t", "n"), cell.findtext("{*}v"), cell.find("{*}is")
    if inline is not None:
        return xlsx_text(inline)
    if not stored:
        return "#FORMULA!" if kind != "str" and cell.find("{*}f") is not None else ""  # never worked out
    if kind == "n":  # 15 digits are all that a spreadsheet keeps; a longer number comes out as 1.2E+15
        return f"{float(stored):.15G}"
    return shared[int(stored)] if kind == "s" else stored


def xlsx_rows(sheet: Element, shared: list[str]) -> Iterator[SheetRow]:
    for number, row in enumerate(sheet.iterfind("{*}sheetData/{*}row"), 1):
        cells: list[str] = []
        for cell in row.iterfind("{*}c"):
            column = 0
            for letter in cell.get("r", "").rstrip("0123456789")[:3]:
                column = column * 26 + ord(letter) - ord("A") + 1
            cells += [*itertools.repeat("", column - 1 - len(cells)), xlsx_cell(cell, shared)]
        yield SheetRow(f"row {row.get('r', number)}", cells, row.get("hidden") in ("1", "true"))


def xlsx_sheets(data: bytes) -> list[list[SheetRow]]:
    """Those that are not hidden."""
    import zipfile
    from xml.etree.ElementTree import fromstring

    book = zipfile.ZipFile(io.BytesIO(data))
    if sum(member.file_size for member in book.infolist()) > 4 * MOST_TEXT_MB << 20:
        raise UsageError(f"--requests: the workbook unpacks to over {4 * MOST_TEXT_MB} MB; save it as CSV")
    parts, shared = {}, []
    for link in fromstring(book.read("xl/_rels/workbook.xml.rels")):
        target = link.attrib["Target"]
        parts[link.get("Id")] = name = target[1:] if target.startswith("/") else f"xl/{target}"
        if link.attrib["Type"].endswith("/sharedStrings"):
            shared = list(map(xlsx_text, fromstring(book.read(name)).iterfind("{*}si")))
    sheets = fromstring(book.read("xl/workbook.xml")).iterfind("{*}sheets/{*}sheet")
    visible = (sheet.attrib for sheet in sheets if sheet.get("state", "visible") == "visible")
    names = (parts[value] for sheet in visible for key, value in sheet.items() if key.endswith("}id"))
    return [filled_rows(xlsx_rows(fromstring(book.read(name)), shared)) for name in names]


def dict_rows(people: Iterable[Any]) -> Iterator[SheetRow]:
    people = as_list(people)
    if not all(isinstance(person, Mapping) for person in people):
        raise UsageError(
            "requests takes a file's path, or a dict for each person, as to_dict('records') gives"
        )
    header = list(dict.fromkeys(column for person in people for column in person))
    yield SheetRow("the header", list(map(str, header)))
    for number, person in enumerate(people, 1):
        cells = (person.get(column, "") for column in header)
        texts = ["\n".join(map(str, c)) if isinstance(c, (list, tuple, set)) else str(c) for c in cells]
        yield SheetRow(f"row {number}", texts)


def sheets_of(source: RequestSource) -> list[list[SheetRow]]:
    """The rows that are not empty. Only a workbook has several sheets."""
    if not isinstance(source, (str, os.PathLike)):
        return [filled_rows(dict_rows(source))]
    data = read_input(os.fspath(source), "--requests")
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise UsageError(f"--requests: the file is an old .xls, or has a password; {SAVE_AS}")
    if not data.startswith(b"PK\3\4"):
        return [filled_rows(csv_rows(text_of(data, "--requests")))]
    try:
        return xlsx_sheets(data)
    except UsageError:
        raise
    except Exception:  # zipfile, zlib and the XML parser each have their own
        raise UsageError(f"--requests: the file is damaged, or is no Excel workbook; {SAVE_AS}") from None


# ==== scan/requests ===============================================================================
# Read a table of erasure requests, in which one row is one person. No message shows a cell.

NAME_ROLES = (NAME, FIRST_NAME, SECOND_NAME, LAST_NAME)
ADDRESS_ROLES = (POSTAL_ADDRESS, HOUSE_NUMBER, ADDRESS_PART, STATE)
OWN_ROLES = (NAME, FIRST_NAME, LAST_NAME, EMAIL, PHONE_NUMBER, POSTAL_ADDRESS, ID, USER_ID)
KIND_OF_ROLE = {role: NAME if role in NAME_ROLES else ID if role == USER_ID else role for role in OWN_ROLES}
NO_VALUE = r"(?i:[-\u2013\u2014]*|#?n/a|null|none|unknown|not (?:given|provided)|k\.a\.)|NA|nan|NaN|<NA>"
SPOILT = r"\d(?:[.,]\d+)?[Ee]\+\d+|#[A-Z/0]+[!?]|###+"  # 4.9E+11, or a phone number taken for a formula
TICKET_NUMBER = r"#?\d+|[A-Z]+(?:-\d+)+"  # 4711 or DSR-101
LIKE_A_NAME = r"[^\W\d_]+(?:[ ,.'\u2019-]+[^\W\d_]+){0,4}"
MOST_VALUES = 100_000


class Request(NamedTuple):
    """One person."""

    label: str
    values: list[tuple[str, Value]]  # (column, value)
    unsearched: list[tuple[str, str]]  # (column, why its cell could not be searched for)
    short_ids: list[tuple[str, str]]  # (column, id) for ids such as 42, which count only under a name


class RequestTable(NamedTuple):
    people: Sequence[Request] = ()
    searched: Sequence[str] = ()  # columns
    passed_over: Sequence[str] = ()
    user_ids: Sequence[str] = ()  # of the `user id` column


def header_in(rows: Sequence[SheetRow], wanted: set[str]) -> int | None:
    """The number of the row that has the `wanted` columns and most known ones; -1 if no header is needed."""

    def score(number: int) -> tuple[int, int]:
        cells = rows[number].cells
        if any(map(is_contact, cells)):
            return 0, 0
        return len(wanted.intersection(map(header_key, cells))), known_headers(cells)

    numbers = range(min(len(rows), HEADER_WITHIN))
    if any(score(best := max(numbers, key=score))):
        return best
    for number in numbers:  # in an unknown language, it stands above the first address or phone number
        if contacts := [n for n, cell in enumerate(rows[number].cells) if is_contact(cell)]:
            above = "".join(rows[number - 1].cells[contacts[0] : contacts[0] + 1])
            return number - 1 if number == 0 or not re.fullmatch(NO_VALUE, above) else None
    return None


class Sheet:
    """The people below a header, and the role of each column."""

    def __init__(self, rows: Sequence[SheetRow], header_at: int) -> None:
        header = rows[header_at].cells if header_at >= 0 else [""] * len(rows[0].cells)
        self.header = [printable(" ".join(name.split())) or f"column {n}" for n, name in enumerate(header, 1)]
        self.at, self.rows = rows[max(0, header_at)].at, list[SheetRow]()
        for row in (row for row in rows[header_at + 1 :] if row.cells != header):
            if row.hidden:
                raise UsageError(f"--requests: {row.at} is hidden; show it if it is meant, or else delete it")
            if any(row.cells[len(header) :]):
                raise UsageError(
                    f"--requests: {row.at} has more cells than the header on {self.at}; "
                    "put a value that contains the separator in double quotes"
                )
            cells = ["" if re.fullmatch(NO_VALUE, cell) else cell for cell in row.cells]
            self.rows.append(row._replace(cells=cells + [""] * (len(header) - len(cells))))
        self.roles = list(map(header_role, self.header))
        self.roles = [self.role_by_content(n) for n in range(len(header))]

    def cells(self, column: int) -> list[str]:
        return [row.cells[column] for row in self.rows if row.cells[column]]

    def mostly(self, column: int, fits: Callable[[str], object]) -> bool:
        cells = self.cells(column)
        return 2 * sum(bool(fits(cell)) for cell in cells) > len(cells)

    def having(self, *roles: str, among: Iterable[int] | None = None) -> list[int]:
        return [n for n in (range(len(self.roles)) if among is None else among) if self.roles[n] in roles]

    def is_shared(self, column: int) -> bool:
        """Whether different people have the same cell there, as they have the same clerk or status."""
        own, first = self.having(*OWN_ROLES), dict[str, list[str]]()
        people = ((row.cells[column], [row.cells[n] for n in own]) for row in self.rows)
        return any(first.setdefault(cell, person) != person for cell, person in people if cell)

    def role_by_content(self, column: int) -> str:
        """Where the header leaves it open."""
        role = self.roles[column]
        if role == BARE_ID:
            role = TICKET if self.mostly(column, re.compile(TICKET_NUMBER).fullmatch) else ID
        if role == TICKET:  # a label is printed, so it must not be what somebody wrote
            return role if self.mostly(column, lambda cell: digits_in(cell) and len(cell.split()) < 3) else ""
        if role == STATE and ADDRESS_PART not in self.roles[max(0, column - 1) : column + 2]:
            return ""  # of the ticket
        if role == POSTAL_ADDRESS and self.mostly(column, is_contact):
            return EMAIL
        if not role and self.mostly(column, is_contact) and not self.is_shared(column):
            return EMAIL if "@" in "".join(self.cells(column)) else PHONE_NUMBER
        return role

    def named(self, name: str, option: str) -> list[int]:
        found = [n for n, column in enumerate(self.header) if header_key(column) == header_key(name)]
        if not found:
            raise UsageError(f"{option}: the header on {self.at} of the requests has no column {name!r}")
        return found

    def known_columns(self, labels: Sequence[int]) -> list[tuple[int, ...]]:
        """The columns of each value, where the user chose none."""
        chosen = [n for n in self.having(*OWN_ROLES, *NAME_ROLES, *ADDRESS_ROLES) if n not in labels]
        groups = [g for g in self.grouped(chosen) if self.having(*OWN_ROLES, among=g)]
        unknown = [n for n in self.having("") if n not in labels and not self.is_shared(n)]
        names = [n for n in unknown if self.mostly(n, re.compile(LIKE_A_NAME).fullmatch)]
        names = [n for n in names if self.mostly(n, lambda cell: " " in cell or not cell.islower())]
        named = [group for group in groups if self.having(*NAME_ROLES, among=group)]
        if names and not any(group[1:] or self.mostly(group[0], is_whole_name) for group in named):
            raise UsageError(self.which_columns(groups, names))
        if not groups:
            raise UsageError(
                f"--requests: {self.at} names no column of names, e-mail addresses, phone numbers, "
                "addresses or ids; choose with --columns A,B"
            )
        return groups

    def which_columns(self, known: list[tuple[int, ...]], names: list[int]) -> str:
        """A column that is passed over in silence could be the one that finds the person."""

        def option(groups: Iterable[tuple[int, ...]]) -> str:
            words = ("+".join(re.sub("[,+]", " ", self.header[n]) for n in group) for group in groups)
            return f"--columns {shell_word(','.join(words))}"

        half_known = self.having(*NAME_ROLES, among=(group[0] for group in known))
        parts, others = sorted(names + half_known), [group for group in known if group[0] not in half_known]
        are_halves = len(parts) == 2 and not any(self.mostly(n, lambda cell: " " in cell) for n in parts)
        guessed = [tuple(parts)] if are_halves else [(n,) for n in parts]
        unknown = " or ".join(repr(self.header[n]) for n in names)
        choice = f"If so, add {option(sorted(guessed + others))}"
        choice += f" and if not, {option(known)}" if known else ""
        return f"--requests: no column is known to hold whole names, and {unknown} might. {choice}"

    def chosen_columns(self, names: Iterable[str]) -> list[tuple[int, ...]]:
        """The columns of each value, from --columns, in which A+B joins two."""
        single, joined = set[int](), []
        for name in names:
            if "+" in name and header_key(name) not in map(header_key, self.header):
                joined.append(tuple(self.named(part, "--columns")[0] for part in name.split("+")))
            else:
                single.update(self.named(name, "--columns"))
        return sorted(joined + self.grouped(sorted(single)))

    def grouped(self, chosen: Sequence[int]) -> list[tuple[int, ...]]:
        """The parts of a name make one value, and so do those of an address."""
        firsts, middles, lasts, names = (
            self.having(role, among=chosen) for role in (FIRST_NAME, SECOND_NAME, LAST_NAME, NAME)
        )
        if bool(firsts) != bool(lasts):  # as in "Vorname, Name" and "Nombre, Apellidos"
            firsts, lasts = firsts or names, lasts or names
        groups: list[tuple[int, ...]] = [*itertools.product(firsts, lasts)]
        groups += itertools.product(firsts, middles, lasts)
        addresses = {street: [street] for street in self.having(POSTAL_ADDRESS, among=chosen)}
        for part in self.having(HOUSE_NUMBER, ADDRESS_PART, STATE, among=chosen) if addresses else ():
            addresses[max((n for n in addresses if n < part), default=min(addresses))].append(part)
        for parts in addresses.values():
            groups.append(tuple(sorted(parts, key=lambda n: (self.roles[n] in (ADDRESS_PART, STATE), n))))
        return sorted(groups + [(n,) for n in chosen if not any(n in group for group in groups)])

    def title_of(self, group: Sequence[int]) -> str:
        return " + ".join(self.header[n] for n in group)

    def text_in(self, row: SheetRow, group: Sequence[int]) -> str:
        cells = {n: row.cells[n] for n in group if row.cells[n]}
        for column, cell in ((self.header[n], cell) for n, cell in cells.items()):
            if re.fullmatch(SPOILT, cell):
                raise UsageError(
                    f"--requests: {row.at}: a spreadsheet has spoilt {column!r}; save it as text"
                )
            if "?" in cell and "=" not in cell:
                raise UsageError(f"--requests: {row.at}: {column!r} {LOST_LETTER}")
        if self.having(POSTAL_ADDRESS, among=group):
            if not self.having(POSTAL_ADDRESS, among=cells):
                return ""  # a town is nobody's own
            parts = self.having(ADDRESS_PART, STATE, among=cells)
            return ", ".join(
                [" ".join(cells[n] for n in cells if n not in parts), *map(cells.__getitem__, parts)]
            )
        text = " ".join(cells.values())
        whole = (cells[n] for n in self.having(NAME, among=cells) if len(cells) > 1)
        return next((name for name in whole if set(text.split()) == set(name.split())), text)

    def says_whose(self, column: int, id: str) -> bool:
        """Number 42 of an unknown kind need not be user 42."""
        is_named = self.roles[column] == USER_ID or re.search(PEOPLE, self.header[column].lower())
        return bool(is_named) or not id.isdigit()

    def request_on(self, row: SheetRow, label: str, groups: Sequence[tuple[int, ...]]) -> Request:
        request = Request(label, [], [], [])
        for group in groups:
            column, roles = self.title_of(group), (self.roles[n] for n in group)
            kind = next((KIND_OF_ROLE[role] for role in roles if role in KIND_OF_ROLE), "")
            cell = CellValues(self.text_in(row, group), kind)
            if cell.is_unclear:
                request.unsearched.append((column, "the cell may hold several values; put ; between them"))
            for value in cell.values:
                if value.kind == ID and is_too_short(value.text) and self.says_whose(group[0], value.text):
                    request.short_ids.append((column, value.text))
                    value = Value(f"{kind_of_person(column)}_id: {value.text}", ID)  # as in a log or JSON
                try:
                    value = value._replace(text=checked_value(value.text, "the cell"))
                except UsageError as error:
                    request.unsearched.append((column, f"not searched: {error}"))
                else:
                    if value not in (known for _, known in request.values):
                        request.values.append((column, value))
        if not request.values:
            whys = (f"; {column!r}: {why}" for column, why in request.unsearched)
            raise UsageError(f"--requests: {row.at} has no value to search for{''.join(whys)}")
        return request


def sheet_of_people(source: RequestSource, wanted: set[str]) -> Sheet:
    """The people of a second sheet might be the staff, so there must be only one."""
    found = [(rows, header_in(rows, wanted)) for rows in sheets_of(source) if rows]
    tables = [(rows, at) for rows, at in found if at is not None and rows[at + 1 :]]
    if len(tables) > 1:
        tables = [(rows, at) for rows, at in tables if {*map(header_role, rows[at].cells)} & {*OWN_ROLES}]
        if len(tables) != 1:
            raise UsageError("--requests: several sheets may list people; hide all but the one that is meant")
    if not tables:
        raise UsageError(
            "--requests: expected a header such as name,email and below it one row for each person; "
            "for other headers, name the columns with --columns A,B"
        )
    return Sheet(*tables[0])


def read_requests(
    source: RequestSource, columns: Iterable[str] | str | None, label: str | None
) -> RequestTable:
    """The people in a CSV or .xlsx file, or in a list of dicts."""
    names = None if columns is None else columns.split(",") if isinstance(columns, str) else list(columns)
    wanted = {header_key(part) for name in [*(names or ()), label or ""] for part in name.split("+")}
    sheet = sheet_of_people(source, wanted - {""})
    labels = [] if label is None else sheet.named(label, "--label")[:1]
    groups = sheet.known_columns(labels) if names is None else sheet.chosen_columns(names)
    searched = {n for group in groups for n in group}
    if searched.intersection(labels):
        raise UsageError("--label is printed and not searched, so it cannot be one of --columns")
    if len(groups) * len(sheet.rows) > MOST_VALUES:
        raise UsageError(
            f"--requests: people times columns is over the limit of {MOST_VALUES:,}; split the file"
        )
    tickets = sorted(
        set(sheet.having(TICKET)) - searched, key=lambda n: (header_role(sheet.header[n]) != TICKET, n)
    )
    labels = labels or tickets[:1]
    people: dict[str, Request] = {}
    for number, row in enumerate(sheet.rows, 1):
        name = "".join(row.cells[n] for n in labels)
        if not any(row.cells[n] for n in searched) and not re.fullmatch(r"\S*\d\S*", name):
            continue  # a total or a remark
        name = name or f"request {number}"
        name = f"{name} ({row.at})" if name in people else name  # one ticket may name two people
        people[name] = sheet.request_on(row, name, groups)
    if not people:
        raise UsageError("--requests: no row has a value to search for")
    cells = (cell for n in sheet.having(USER_ID, among=searched) for cell in sheet.cells(n))
    user_ids = [value.text for cell in cells for value in CellValues(cell, ID).values]
    others = [name for n, name in enumerate(sheet.header) if n not in {*searched, *labels} and sheet.cells(n)]
    return RequestTable(list(people.values()), list(map(sheet.title_of, groups)), others, user_ids)


# ==== scan/search =================================================================================
# What a scan is asked to look for, and where. All of it is checked before any file is read.

class Search(NamedTuple):
    """The checked arguments that `scan` and `clean` share."""

    requests: RequestTable = RequestTable()
    values: Sequence[str] = ()
    vectors: Sequence[Sequence[float]] = ()
    controls: Sequence[str] = ()  # none or one
    literal: bool = False
    exclude: Sequence[str] = ()
    accepted: Sequence[Acceptance] = ()
    sources: Sequence[tuple[str, str]] = ()  # (option, file); "-" for what came from no file
    columns: str = ""  # as --columns was given
    label: str = ""
    notes: Sequence[str] = ()  # on what may not have been meant

    def needles(self) -> list[Any]:
        """In the order of the results, and the control last."""
        personal = [value for person in self.requests.people for _, value in person.values]
        return [*personal, *self.values, *self.vectors, *self.controls]

    def mask(self) -> Mask:
        return Mask(list(texts_among(self.needles()).values()))

    def options(self, show: Callable[[str], str], typed_values: bool = True, inside: str = "") -> list[str]:
        """Those that ask for the same again. No value is printed, so typed ones are read from the terminal.

        `inside` is taken off the accepted places, for a command on that one of several paths.
        """
        pairs = [s for s in self.sources if typed_values or s[1] != "-" or s[0] == "--requests"]
        pairs += [pair for pair in (("--columns", self.columns), ("--label", self.label)) if pair[1]]
        pairs = [(flag, show(without_home(word))) for flag, word in pairs]
        pairs += [("--exclude", show(glob).replace(MASKED, "*")) for glob in self.exclude]
        for place, reason in self.accepted:
            glob = show(place.text).replace(MASKED, "*").replace("[=]", "=").removeprefix(inside)
            pairs.append(("--accept", accept_option(glob, show(reason).replace(MASKED, "..."))))
        return [*itertools.chain(*pairs), *(["--literal"] if self.literal and typed_values else [])]


def checked_search(
    *,
    values: Iterable[str] | str = (),
    vectors: Iterable[Sequence[float]] = (),
    requests: RequestSource | None = None,
    columns: Iterable[str] | str | None = None,
    label: str | None = None,
    control: str | None = None,
    literal: bool = False,
    exclude: Iterable[str] | str = (),
    accept: Mapping[str, str] | Iterable[str] | str = (),
    sources: Sequence[tuple[str, str]] = (),
) -> Search:
    """`sources` are the options that the values and vectors were read by. Raises UsageError."""
    if requests is None and (columns is not None or label is not None):
        raise UsageError("--columns and --label need --requests")
    columns = columns if columns is None or isinstance(columns, str) else list(columns)
    table = RequestTable() if requests is None else read_requests(requests, columns, label)
    if hasattr(values, "columns"):
        raise UsageError("values is a table, of which only the headings would be searched; give one column")
    notes = []
    if isinstance(values, Mapping):
        notes.append("values is a dict: its keys were searched, and not its values")
    texts = [typed_value(value, f"value {n}", literal) for n, value in enumerate(as_list(values), 1)]
    paths = [number for number, text in enumerate(texts, 1) if os.path.isfile(text)]
    notes += (f"value {n} names a file: that name was searched, and not what is in it" for n in paths[:3])
    numbers = [checked_vector(vector, f"vector {n}") for n, vector in enumerate(vectors, 1)]
    controls = [] if control is None else [checked_value(control, "--control")]
    has_text = texts or table.people
    if (controls and not (has_text or numbers)) or (literal and (numbers or not has_text)):
        raise UsageError("--control and --literal need a value, and --literal takes no vectors")
    globs = [os.path.normpath(glob).replace(os.sep, "/") for glob in as_list(exclude)]
    if any(os.path.isabs(glob) or glob.split("/")[0] in (".", "..") for glob in globs):
        raise UsageError("--exclude takes a path inside what is scanned, relative to it, such as uploads")
    if not sources:  # they were given in Python
        sources = [(flag, "-") for flag, items in (("--values", texts), ("--vectors", numbers)) if items]
    if table.people:
        sources = [
            ("--requests", os.fspath(requests) if isinstance(requests, (str, os.PathLike)) else "-"),
            *sources,
        ]
    sources = list({(flag, path if can_be_read_again(path) else "-"): None for flag, path in sources})
    chosen = columns if isinstance(columns, str) else ",".join(columns or ())
    accepted = checked_acceptances(accept)
    return Search(
        table, texts, numbers, controls, literal, globs, accepted, sources, chosen, label or "", notes
    )


def can_be_read_again(source: str) -> bool:
    return os.path.isfile(source) and not source.startswith("/dev/")


def missing_path(path: str, number: int, alone: bool, mask: Mask) -> UsageError:
    """A word that does not look like a path may be a value whose --value was forgotten, or a part of one."""
    is_path = re.match(r"[./\\~]|\w:", path) or os.path.isdir(os.path.dirname(path))
    if is_path or (alone and not mask.values and not re.search("[ @+]", path)):
        return UsageError(f"no such file or folder: {mask.show(path)}")
    return UsageError(f"no such file or folder: PATH number {number} (not shown: a value needs --value)")


def roots_of(paths: Sequence[Any], mask: Mask) -> dict[str, str]:
    """Each path, and the name that reports give it. A lone folder needs none."""
    if not paths:
        raise UsageError("scan needs a path")
    roots, names = dict[str, str](), set[str]()
    for number, path in enumerate(map(os.fsdecode, paths), 1):
        try:
            os.stat(path)
        except (FileNotFoundError, NotADirectoryError, ValueError):
            raise missing_path(path, number, len(paths) == 1, mask) from None
        except OSError:
            pass  # it is there, and the walk will report it as unread
        name = os.path.basename(os.path.abspath(path))
        name = "~" if os.path.abspath(path) == os.path.expanduser("~") else name or "."
        name = f"{name} ({number})" if name in names else name
        names.add(name)
        roots.setdefault(os.path.realpath(path), "" if len(paths) == 1 and os.path.isdir(path) else name)
    return roots


# ==== scan/workers ================================================================================
# Share the files of a scan among children.

NUMPY_FROM = 4 << 20  # bytes in a scan; on fewer, importing it costs more than it saves
SHARE = 64 << 20  # a larger file is split among processes


class Task(NamedTuple):
    """One request to a ScanService."""

    size: int
    groups: Sequence[list[Entry]] = ()
    names: Sequence[tuple[str, str]] = ()
    share: Share = WHOLE


class Seen(NamedTuple):
    """The reply to one task."""

    hits: set[tuple[int, Place]]
    gaps: set[Gap]
    counts: list[Count]
    uncounted: set[Gap]


class ScanService:
    """Reads files inside a child. There it cannot drop the SQLite locks of a calling program."""

    def load(self, needles: list[Any], literal: bool, large: bool) -> None:
        bytes(IN_MEMORY)  # once glibc has freed a block this large, it keeps those of later chunks
        self.matcher = matcher_for(needles, literal, optional_module("numpy") if large and needles else None)
        self.counted: set[tuple[str, Path]] = set()

    def read(self, task: Task) -> Seen:
        reader, counter, counts = Reader(self.matcher, hints=STORE_HINTS), Reader(self.matcher), list[Count]()
        read_names(reader, task.names)
        for group in worth_reading(reader, task.groups) if self.matcher.texts or self.matcher.vectors else ():
            examine(reader, group, task.share)
        for group in task.groups if task.share.number == 0 else ():
            counts += census_of(counter, group[0], self.counted)
        return Seen(reader.reading.hits, reader.reading.gaps, counts, counter.reading.gaps)


def tasks_for(listing: Listing, total: int) -> Iterator[Task]:
    """Small files go many at a time, and large ones in shares."""
    batch, size = [], 0
    for group in listing.groups():
        used = sum(entry.used for entry in group)
        if used > IN_MEMORY:
            shares = max(math.ceil(used / SHARE), 1 if total > 4 * used else cores())
            yield from (Task(used // shares, [group], (), Share(n, shares)) for n in range(shares))
            continue
        batch.append(group)
        size += used
        if size > IN_MEMORY or len(batch) == 256:
            yield Task(size, batch)
            batch, size = [], 0
    yield Task(size, batch)
    names = listing.names()
    while some := list(itertools.islice(names, 4096)):
        yield Task(0, names=some)


class ScanPool:
    """Shares the files of a scan among child processes, and gathers what they saw."""

    def __init__(self, listing: Listing, literal: bool, progress: bool, scratch: Path) -> None:
        self.listing, self.literal, self.progress, self.scratch = listing, literal, progress, scratch
        self.reading = Reading()
        self.counts: set[Count] = set()
        self.uncounted: set[Gap] = set()
        self.faults = ["the instrument was not checked"]
        self.total = sum(entry.used for entry in listing.files)

    def run(self, needles: list[Any]) -> None:
        """Pass over the files, more than once if the needles would not fit into memory together."""
        vectors = [len(needle) for needle in needles if not isinstance(needle, (str, Value))]
        most = max(1, 400_000 // max([800, *vectors])) if vectors else 2000
        for first in range(0, max(1, len(needles)), most):
            self.first, self.needles = first, needles[first : first + most]
            self.run_pass()

    def run_pass(self) -> None:
        self.runner, self.started, self.done = JobRunner(self.progress), time.monotonic(), list[int]()
        # The longest are taken first, from the end. A first share may be a whole archive or database.
        self.waiting = list(tasks_for(self.listing, self.total))
        self.waiting.sort(key=lambda task: task.size * (1 if task.share.number else task.share.of))
        with ExitStack() as stack:
            count = min(cores(), max(1, len(self.waiting) - 1))
            children = [stack.enter_context(closing(self.new_child())) for _ in range(count)]
            jobs = [functools.partial(self.work, child, child is children[-1]) for child in children]
            self.runner.run(jobs, len(jobs), self.status)

    def new_child(self) -> Child:
        return Child(ScanService, self.runner.stopping, self.scratch / "home")

    def status(self) -> str:
        done, seconds = sum(self.done) / 1e6, max(time.monotonic() - self.started, 0.001)
        return f"scan: {done:,.0f} of {self.total / 1e6:,.0f} MB, {done / seconds:,.0f} MB/s"

    def work(self, child: Child, checks_instrument: bool) -> None:
        with closing(child):
            if checks_instrument and not self.first:
                read = functools.partial(self.read_planted, child)
                self.faults = check_instrument(self.scratch / "instrument", read, self.literal)
            self.serve(child)
        while self.waiting:
            with closing(self.new_child()) as child:
                self.serve(child)

    def load(self, child: Child, needles: list[Any]) -> None:
        child.proxy(ScanService, 600).load(needles, self.literal, self.total > NUMPY_FROM)

    def read_planted(self, child: Child, folder: Path, needles: list[Any]) -> Reading:
        """In the same child and with the same settings as the scan, so by the same code."""
        self.load(child, needles)
        seen = child.proxy(ScanService, 600).read(Task(0, list(Listing({str(folder): ""}).groups())))
        reading = Reading()
        reading.hits, reading.gaps = seen.hits, seen.gaps
        return reading

    def serve(self, child: Child) -> None:
        """Hand out tasks until none is left, or the child fails at one."""
        self.load(child, self.needles)
        while True:
            try:
                task = self.waiting.pop()
            except IndexError:
                return
            try:
                self.gather(child.proxy(ScanService, 300 + task.size / 2000).read(task))
            except StepFailed:
                self.recover(task)
                return
            self.done.append(task.size)

    def recover(self, task: Task) -> None:
        if len(task.groups) > 1:  # find the file that did it
            self.waiting += [task._replace(groups=[group]) for group in task.groups]
        else:
            name = task.groups[0][0].name if task.groups else "."
            self.reading.gaps.add(Gap(name, UNAVAILABLE, "the reader crashed or hung on it"))

    def gather(self, seen: Seen) -> None:
        """Several threads do this at once, so each set gets a finished list."""
        self.reading.hits.update([(self.first + needle, place) for needle, place in seen.hits])
        for spot in seen.gaps:
            needle = None if spot.needle is None else self.first + spot.needle
            self.reading.gaps.add(spot._replace(needle=needle))
        self.counts.update(seen.counts)
        self.uncounted.update(seen.uncounted)


def read_roots(
    roots: dict[str, str],
    needles: list[Any],
    literal: bool,
    progress: bool,
    exclude: Sequence[str],
    temp: str,
) -> tuple[ScanPool, list[str]]:
    """Read all that is under the roots. Also returns the faults of the instrument."""
    listing = Listing(roots, exclude)
    listing.other_names |= {(".", os.path.basename(root)) for root, name in roots.items() if not name}
    with scratch_folder(temp) as scratch:
        pool = ScanPool(listing, literal, progress, scratch)
        pool.run(needles)
    pool.reading.gaps |= listing.changes() | listing.gaps | missing_histories(pool.counts)
    empty = [name or "." for root, name in roots.items() if not listing.reaches(root)]
    pool.reading.gaps |= {Gap(name, UNAVAILABLE, "there are no files to read") for name in empty}
    return pool, pool.faults


# ==== scan/records ================================================================================
# After the bytes are read, go back to the files that had a hit, and name their records.

Hit = tuple[int, Place]


class Question(NamedTuple):
    """What a survey is to look at, and for whom."""

    suspects: list[Suspect]
    with_uuid: list[Suspect]  # all other files and folders with a UUID in their name
    needles: dict[int, Any]  # those that were found
    requested: dict[str, dict[str, int]]
    telling: dict[int, int]
    is_large: bool


class Answer(NamedTuple):
    explained: list[Hit]  # hits in bytes, for which these stand now:
    hits: list[Hit]
    counts: list[Count]
    uncounted: set[Gap]


def place_of_records(alike: Alike, store: str) -> Place:
    home, standing = alike.home, alike.standing
    live = {"row": LIVE_ROW, "record": LIVE_RECORD, "collection": LIVE_RECORD}.get(alike.kind, "")
    root = home.name.rpartition("/")[0] or "." if store == "chroma" else home.name
    place = Place(home.name, standing.state if standing.is_lost else live, alike.table or None)
    place = place._replace(record_kind=alike.kind, removal=alike.removal, obstacle=alike.reason)
    return place._replace(store=store, root=root) if store else place


def in_natural_order(ids: Sequence[str]) -> tuple[str, ...]:
    return tuple(sorted(sorted(ids), key=len))


class SurveyService:
    """The child's side. It opens databases and stores, read-only, so it may crash."""

    def find(self, question: Question) -> None:
        numpy = optional_module("numpy") if question.is_large and question.needles else None
        matcher = matcher_for(list(question.needles.values()), False, numpy)
        self.question = question
        self.survey = Survey(matcher, list(question.needles), question.requested, question.telling)
        self.survey.read(question.suspects, question.with_uuid)

    def places(self) -> Iterator[tuple[int | None, Place]]:
        """Under None are the lost records that are not known to be a requested person's."""
        ids: dict[tuple[int | None, Place], list[str]] = defaultdict(list)
        spellings, found = defaultdict(list), self.survey.found
        filled = {(alike.home, alike.table) for alike in found if alike.kind == "record"}
        for alike, records in found.items():
            if alike.kind == "collection" and (alike.home, alike.table) in filled:
                continue  # its records say the same
            place = place_of_records(alike, self.survey.containers[alike.home].store_of(alike.table))
            is_counted = alike.standing.is_lost and alike.standing.owner not in self.survey.claimed
            for needle, spelling in (*alike.hits, *([(None, "")] if is_counted else [])):
                ids[needle, place] += records
                spellings[needle, place].append(spelling)
        for (needle, place), records in ids.items():
            named, spelling = in_natural_order(records), min(spellings[needle, place])
            row = int(named[0]) if place.record_kind == "row" and named[0].isdigit() else None
            yield needle, place._replace(records=named, spelling=spelling, row=row)

    def explained(self) -> Iterator[Hit]:
        tables: dict[tuple[Home, int], set[str]] = defaultdict(set)
        for alike in self.survey.found:
            for needle in (needle for needle, spelling in alike.hits if spelling != BY_OWNER):
                tables[alike.home, needle].add(alike.table)
        for suspect in (suspect for suspect in self.question.suspects if suspect.name in self.survey.homes):
            home = self.survey.homes[suspect.name]
            for needle, place in suspect.hits:
                if tables[home, needle] and self.survey.containers[home].explains(
                    place, tables[home, needle]
                ):
                    yield needle, place

    def answer(self) -> Answer:
        bugs = {gap for gap in self.survey.unnamed if gap.code == INTERNAL}
        answer = Answer(list(self.explained()), [], [], self.survey.uncounted | bugs)
        for needle, place in self.places():
            if needle is None:
                answer.counts.append(count_at(place))
            else:
                answer.hits.append((needle, place))
        reasons = {gap.file: gap.reason for gap in self.survey.unnamed}
        for suspect in (suspect for suspect in self.question.suspects if suspect.name in reasons):
            answer.explained.extend(suspect.hits)
            answer.hits.extend(
                (n, place._replace(obstacle=reasons[suspect.name])) for n, place in suspect.hits
            )
        return answer


def count_at(place: Place) -> Count:
    cause = cause_at(place)
    count = Count(place.file, f"{place.record_kind}s {place.region}", len(place.records), cause and cause.id)
    known = ("table", "store", "root", "records", "record_kind", "removal", "obstacle")
    return count._replace(nameless=True, **{name: getattr(place, name) for name in known})


def suspects_in(pool: ScanPool, sought: dict[int, str]) -> tuple[list[Suspect], list[Suspect]]:
    """Those with a hit or with owned rows, and those that a lost id may be in the name of."""
    paths = {entry.name: entry.path for entry in pool.listing.files} | pool.listing.folders
    chroma = {
        c.file: "chroma" for c in pool.counts if c.store == "chroma" and c.file.endswith(CHROMA_DATABASE)
    }
    stores = {c.file: "sqlite" for c in pool.counts if c.what == OWNED_ROWS and c.file not in chroma}
    hits = defaultdict(list)
    for needle, place in (hit for hit in pool.reading.hits if hit[0] in sought):
        name = place.file if place.file in paths else place.file.partition("!")[0]
        database = re.sub("-(?:wal|journal)$", "", name)
        hits[database if place.region == LIVE_ROW or place.kind == "index" else name].append((needle, place))
    if stores:  # only a database can show that an owner is gone
        stores |= chroma
    names = sorted({*hits, *stores} & paths.keys())
    suspects = [Suspect(name, Path(paths[name]), hits[name], stores.get(name, "")) for name in names]
    others = (name for name in paths if name not in hits and name not in stores and re.search(UUID, name))
    return suspects, [Suspect(name, Path(paths[name]), []) for name in others] if stores else []


def question_for(pool: ScanPool, search: Search) -> Question:
    """The control is somebody who stays, and a literal match may be a part of anything."""
    needles = search.needles()
    sought = {} if search.literal else texts_among(needles[: len(needles) - len(search.controls)])
    suspects, with_uuid = suspects_in(pool, sought)
    found = {needle: needles[needle] for suspect in suspects for needle, _ in suspect.hits}
    requested, telling, first = defaultdict[str, dict[str, int]](dict), {}, 0
    for number, person in enumerate(search.requests.people):
        for needle, (_, value) in enumerate(person.values, first):
            if value.kind in (EMAIL, ID):
                requested[id_text(value.text)][""], telling[needle] = needle, number
        for column, id in person.short_ids:
            requested[id][kind_of_person(column)] = first
        first += len(person.values)
    return Question(suspects, with_uuid, found, dict(requested), telling, pool.total > NUMPY_FROM)


Surveyor = TypeVar("Surveyor", bound=SurveyService)


@contextmanager
def surveying(service: type[Surveyor], question: Question, temp: str) -> Iterator[Surveyor]:
    with (
        scratch_folder(temp) as scratch,
        closing(Child(service, threading.Event(), scratch / "home")) as child,
    ):
        surveyor = child.proxy(service, math.inf)
        surveyor.find(question)
        yield surveyor


def name_records(pool: ScanPool, search: Search, temp: str) -> None:
    """Put records in the place of the pool's hits, and add the census of owners to its counts."""
    question = question_for(pool, search)
    if not question.suspects:
        return
    try:
        with surveying(SurveyService, question, temp) as surveyor:
            answer = surveyor.answer()
    except StepFailed:  # the hits stand as they are
        reason = "not counted: the census of owners crashed"
        pool.uncounted |= {Gap(one.name, UNAVAILABLE, reason) for one in question.suspects if one.store}
        return
    pool.reading.hits = pool.reading.hits - set(answer.explained) | set(answer.hits)
    pool.counts.update(answer.counts)
    pool.uncounted |= answer.uncounted


# ==== scan/verdict ================================================================================
# The verdict of a scan on one person, value or vector. It is decided here and nowhere else.

def scan_verdict(findings: Sequence[Finding], problems: Sequence[Problem]) -> str:
    """`problems` are all that keeps it from being cleared. The first rule that applies wins."""
    unsettled = {problem.code for problem in problems if not problem.accepted}
    if BROKEN_INSTRUMENT in unsettled:
        return INCONCLUSIVE
    if any(not finding.accepted for finding in findings):
        return PRESENT
    if unsettled - {NO_CONTROL}:
        return INCONCLUSIVE
    if unsettled:
        return CONTROL_FAILED
    if findings or any(problem.is_match for problem in problems):
        return ACCEPTED
    return ABSENT


# ==== scan/results ================================================================================
# Sort what a scan saw into the findings and problems of each person, value and vector.

MOST_REPEATED = 3  # unread files that each result names; the report's `unread` has them all
VECTORS_LEFT = Problem(MAY_BE_THEIRS, "deleted vectors remain; a vector has no name, so one may be theirs")
NAMELESS_LEFT = Problem(MAY_BE_THEIRS, "some leftover records name nobody, so one may be theirs")


def census_finding(count: Count) -> Finding:
    finding = Finding(count.kind, count.file, count.what, count.table, None, count.cause, count.number)
    finding = replace(finding, records=count.records, record_kind=count.record_kind)
    finding = replace(finding, removal=count.removal, obstacle=count.obstacle)
    return replace(finding, store=count.store or None, store_path=count.root or None)


class ScanResults:
    """Names are compared with --accept as they are, and masked after that."""

    def __init__(self, pool: ScanPool, search: Search, mask: Mask, faults: Sequence[str]) -> None:
        self.search, self.acceptor = search, Acceptor(search.accepted)
        self.mask, self.show = mask, mask.show
        self.readings: dict[int | None, Reading] = defaultdict(Reading)  # None: what concerns every needle
        for hit in pool.reading.hits:
            self.readings[hit[0]].hits.add(hit)
        for gap in pool.reading.gaps:
            self.readings[gap.needle].gaps.add(gap)
        self.counts: dict[str, list[Count]] = defaultdict(list)  # by store
        for count in sorted(pool.counts, key=lambda count: count[:2]):
            self.counts[count.root].append(count)
        self.needles = itertools.count()
        # Only a person can be in a picture.
        gaps = [gap for gap in self.readings[None].gaps if gap.code != PICTURE or search.requests.people]
        self.unread = self.problems_of(gaps)
        unread_files = {gap.file for gap in gaps}
        self.uncounted = self.problems_of(gap for gap in pool.uncounted if gap.file not in unread_files)
        control = self.readings[len(search.needles()) - 1]
        self.control_found = bool(control.hits) if search.controls else None
        self.is_broken = bool(faults)

    def problems_of(self, gaps: Iterable[Gap], column: str = "") -> list[Problem]:
        problems = set()
        for gap in gaps:
            problem = Problem(gap.code, gap.reason, self.show(gap.file), column, gap.needle is not None)
            accepted = "" if gap.code == INTERNAL else self.acceptor.reason_for(gap.file, gap.table)
            table = self.show(gap.table) or None
            problem = problem._replace(table=table, freed=gap.freed and "!" not in gap.file)
            problems.add(problem._replace(install=gap.install, accepted=self.show(accepted)))
        return sorted(problems, key=lambda problem: (problem.file, problem.table or "", problem.reason))

    def shown(self, findings: Iterable[Finding]) -> Iterator[Finding]:
        """Marked where they are accepted, and with nothing personal in a name."""
        for finding in (part for whole in findings for part in self.acceptor.marked(whole)):
            names = ("file", "where", "table", "store_path", "obstacle", "accepted")
            masked = {name: self.show(text) for name in names if (text := getattr(finding, name))}
            yield replace(finding, records=self.mask.show_all(finding.records), **masked)  # type: ignore[arg-type]

    def next_needle(self, column: str = "") -> tuple[list[Finding], list[Problem]]:
        """In the order of `Search.needles`. A doubtful match says nothing more beside a certain one."""
        needle = next(self.needles)
        places = self.readings[needle].places(needle)
        counts = (count for root in {place.root for place in places} for count in self.counts.get(root, ()))
        findings = [replace(f, column=column or None) for f in self.shown(scan_findings(places, str, counts))]
        is_present = any(not finding.accepted for finding in findings)
        return findings, [] if is_present else self.problems_of(self.readings[needle].gaps, column)

    def shared_problems(self, of_a_person: bool) -> list[Problem]:
        """A few stand for all the files that were not read."""
        unread = [p for p in self.unread if not p.accepted and (of_a_person or p.code != PICTURE)]
        if len(unread) > MOST_REPEATED + 1:
            more = f"and {len(unread) - MOST_REPEATED:,} more, which `unread` lists"
            unread[MOST_REPEATED:] = [Problem(unread[MOST_REPEATED].code, more)]
        if self.control_found is False:
            unread.append(Problem(NO_CONTROL, "the control was not found"))
        if self.is_broken:
            unread.append(Problem(BROKEN_INSTRUMENT, "the instrument is BROKEN"))
        return unread

    def deleted_records(self) -> Iterator[Count]:
        return (count for counts in self.counts.values() for count in counts if count.number and count.cause)

    def census_doubts(self) -> list[Problem]:
        """Nobody has an erased person's embedding any more, or the wording of a fact about them."""
        doubts = set()
        for count in self.deleted_records():
            if not all(part.accepted for part in self.acceptor.marked(census_finding(count))):
                if count.kind == "vector" or count.with_vectors:
                    doubts.add(VECTORS_LEFT)
                elif count.nameless:
                    doubts.add(NAMELESS_LEFT)
        return [*sorted(doubts, key=str), *self.uncounted]

    def person(self, number: int, person: Request, shared: list[Problem]) -> ScanResult:
        findings, problems = [], [Problem(NOT_SEARCHED, why, column=at) for at, why in person.unsearched]
        for column, _ in person.values:
            found, doubts = self.next_needle(column)
            findings += found
            problems += doubts
        holds_a_value = self.show(person.label) != printable(person.label)
        name = f"request {number}" if holds_a_value else person.label
        return judged(name, self.text_kinds(), findings, problems, shared)

    def text_kinds(self) -> list[str]:
        return ["text"] if self.search.literal else ["text", "index"]

    def of_needles(self) -> list[ScanResult]:
        """One for each person, value and vector."""
        shared = self.census_doubts() + self.shared_problems(of_a_person=True)
        results = [self.person(n, one, shared) for n, one in enumerate(self.search.requests.people, 1)]
        shared = self.shared_problems(of_a_person=False)
        for number in range(1, len(self.search.values) + 1):
            results.append(judged(f"value {number}", self.text_kinds(), *self.next_needle(), shared))
        for number in range(1, len(self.search.vectors) + 1):
            results.append(judged(f"vector {number}", ["vector"], *self.next_needle(), shared))
        return results

    def of_census(self) -> ScanResult:
        """Finding nothing shows only that no store that we know has marked anything deleted."""
        counts = [count for counts in self.counts.values() for count in counts]
        findings = list(self.shown(map(census_finding, self.deleted_records())))
        never_absent = [] if findings else [Problem(CENSUS_ALONE, "a census never says absent")]
        shared = self.shared_problems(of_a_person=False) + never_absent
        result = judged("census", sorted({c.what for c in counts}), findings, self.uncounted, shared)
        result.notes = [
            f"{c.number} {c.what} in {self.show(c.file)}" for c in counts if c.number and not c.cause
        ]
        return result


def judged(
    name: str, checked: list[str], findings: list[Finding], own: list[Problem], shared: list[Problem]
) -> ScanResult:
    doubts = own + shared
    result = ScanResult(name, scan_verdict(findings, doubts), checked, findings, doubts=doubts)
    result.problems = [str(doubt) for doubt in doubts if not doubt.accepted and doubt.code != CENSUS_ALONE]
    return result


# ==== scan/steps ==================================================================================
# The one command that gets the user further after a scan.

class RefusalService:
    """Asks stores whether `clean` would refuse them. In a child, since it opens their files."""

    def refusal(self, kind: str, root: Path) -> tuple[str, str]:
        """Why, and what pip would have to install."""
        try:
            STORE_KINDS[kind](root).check_cleanable()
        except CannotClean as error:
            return str(error), error.install
        except (Unreadable, OSError):
            return "it is damaged, or cannot be read", ""
        return "", ""


class Advisor:
    """`roots` maps the real path of each one that was `given` to the name that reports start it with."""

    def __init__(
        self,
        report: Report[ScanResult],
        roots: dict[str, str],
        given: Sequence[str],
        search: Search,
        mask: Mask,
    ) -> None:
        self.report, self.roots, self.given, self.search, self.show = report, roots, given, search, mask.show
        self.installs = [problem.install for problem in report.unread if not problem.accepted]
        self.reads_input = False  # the command that was made last

    def root_of(self, name: str) -> str:
        named = (root for root, start in self.roots.items() if self.show(start) == name.partition("/")[0])
        return next(named, next(iter(self.roots)))

    def ask_stores(self, stores: Iterable[tuple[str, str]]) -> None:
        """For (kind, path as it is named): note those that `clean` would leave unchanged."""
        with suppress(StepFailed), closing(Child(RefusalService, threading.Event(), None)) as child:
            for kind, name in stores:
                root = self.root_of(self.show(name))
                path = os.path.normpath(os.path.join(root, os.path.relpath(name, self.roots[root] or ".")))
                why, install = child.proxy(RefusalService, 60).refusal(kind, Path(path))
                self.installs.append(install)
                if why and not install:
                    self.report.refusals[self.show(name)] = self.show(why)

    def command(self, *words: str) -> str:
        self.reads_input = "-" in words
        return runnable(*(self.show(without_home(word)) for word in words))

    def scan_again(self, *more: str) -> str:
        return self.command("scan", *self.given, *self.search.options(self.show), *more)

    def folder_and_dest(self, root: str) -> list[str]:
        """A folder that was not scanned whole is never swapped, and neither is the home folder."""
        path = next((path for path in self.given if os.path.realpath(path) == root), root)
        source = os.path.normpath(path if os.path.isdir(root) else os.path.dirname(path))
        is_nameless = os.path.basename(source) in ("", ".", "..") or without_home(source) == "~"
        if os.path.isdir(root) and not is_nameless and not swap_refusal(source):
            return [source, "--swap"]
        beside = os.path.join(source, "../data") if is_nameless or MASKED in self.show(source) else source
        if not os.access(os.path.dirname(os.path.abspath(beside)), os.W_OK):
            beside = os.path.expanduser("~/data")
        names = (f"{os.path.normpath(beside)}.clean{number or ''}" for number in itertools.count())
        return [source, next(name for name in names if not os.path.lexists(name))]

    def cleaning(self, work: WorkList, removed: str, *more: str) -> str:
        """For the first of the paths that needs it, with the places of the action `removed`."""
        root = self.root_of(work.findings(BY_CLEANING, removed)[0].file)
        start = f"{self.show(self.roots[root])}/" if self.roots[root] and os.path.isdir(root) else ""
        places = (place for place in work.places(removed) if place.startswith(start))
        removing = [word for place in places for word in ("--remove", place.removeprefix(start))]
        options = self.search.options(self.show, typed_values=bool(removing), inside=start)
        return self.command("clean", *self.folder_and_dest(root), *options, *removing, *more)

    def step_to_clean(self, work: WorkList) -> Step:
        old = old_folder(Path(self.root_of(work.findings(BY_CLEANING, WILL_REMOVE)[0].file)))
        words = "stop the application, and write a clean copy"
        if work.findings(MAY_REMOVE, IF_NAMED, IN_ARCHIVE):
            words = "stop the application, and run this, with any option that you chose above"
        if old.exists():
            words += f" ({self.show(old.name)} from an earlier swap still holds data, and rules out --swap)"
        return Step(words, self.cleaning(work, WILL_REMOVE))

    def step_to_columns(self, unsearched: set[str]) -> Step:
        others = [column for column in self.search.requests.searched if column not in unsearched]
        if not others:
            return Step("correct those cells of the requests, and scan again", self.scan_again())
        search = self.search._replace(columns=",".join(column.replace(",", " ") for column in others))
        words = "correct those cells of the requests and scan again; or leave their columns out"
        return Step(words, self.command("scan", *self.given, *search.options(self.show)))

    def next_step(self) -> Step:
        """No value is printed, so the user has to give again those that were typed."""
        words, command = self.first_step()
        if self.reads_input:
            words += f" (paste the list, and end with {'Ctrl-Z' if os.name == 'nt' else 'Ctrl-D'})"
        return Step(f"{words} (add your --control again)" if self.search.controls else words, command)

    def first_step(self) -> Step:
        """The first that applies: each has to be done before those below it."""
        report, work = self.report, WorkList(self.report)
        verdicts = {result.verdict for result in report.results}
        doubts = [doubt for result in report.results for doubt in result.doubts if not doubt.accepted]
        if report.instrument != "ok":
            return Step("mend what is said above, and scan again", self.scan_again())
        if verdicts <= {ABSENT, ACCEPTED}:
            evidence = self.scan_again("--format", "markdown", "--receipt", "receipts.jsonl")
            return Step("file the evidence", evidence)
        if packages := list(filter(None, dict.fromkeys(self.installs + [doubt.install for doubt in doubts]))):
            return Step(
                "use your application's Python, or install this; then scan again", pip_command(packages)
            )
        if work.findings(BY_CLEANING, WILL_REMOVE):
            return self.step_to_clean(work)
        if work.findings(MAY_REMOVE):
            return Step("see what --remove would take", self.cleaning(work, MAY_REMOVE, "--dry-run"))
        if CONTROL_FAILED in verdicts:
            return Step(
                "check the control, and whether this is the right folder", self.command("scan", *self.given)
            )
        if work.findings(BY_HAND, IF_NAMED) or any(doubt.code == UNAVAILABLE for doubt in doubts):
            return Step("deal with what is listed above, and scan again", self.scan_again())
        if report.census in report.results:
            return Step("search for the people who were erased", self.scan_again("--requests", "-"))
        if accepting := work.ways_out():
            return Step(
                "look at those places yourself, and if what this says of them is true, run",
                self.scan_again(*accepting),
            )
        return self.step_to_columns({doubt.column for doubt in doubts if doubt.code == NOT_SEARCHED})


# ==== scan/run ====================================================================================
# Search a real store.

IMAGE_NAME = r"(?i)\.(?:png|jpe?g|gif|webp|bmp|tiff?|hei[cf]|avif)$"


def file_counts(pool: ScanPool) -> dict[str, int]:
    """Each file is counted once."""
    names = {entry.name for entry in pool.listing.files}
    gaps = {gap.file for gap in pool.reading.gaps if gap.needle is None and gap.code != PICTURE}
    unread = {file if file in names else file.partition("!")[0] for file in gaps}
    images = {name for name in names - unread if re.search(IMAGE_NAME, name)}
    return {"read": len(names - unread - images), "unread": len(unread), "images": len(images)}


def scope_of(pool: ScanPool, paths: Sequence[str], seen: ScanResults) -> dict[str, Any]:
    """What was looked at, so that a report can stand alone."""
    search, show = seen.search, seen.show
    return {
        "time": utc_now(),
        "paths": [show(without_home(path)) for path in paths],
        "excluded": [show(glob) for glob in search.exclude],
        "left_out": sorted(map(show, pool.listing.left_out)),
        "accepted": [
            {"place": show(one.place.text), "reason": show(one.reason), "used": one in seen.acceptor.used}
            for one in search.accepted
        ],
        "control_found": seen.control_found,
        "files": file_counts(pool),
        "bytes": pool.total,
        "people": len(search.requests.people),
        "columns": list(search.requests.searched),
        "other_columns": [show(column) for column in search.requests.passed_over],
    }


def scan_notes(pool: ScanPool, search: Search, results: Sequence[ScanResult]) -> Iterator[str]:
    if others := len(pool.listing.passed_over):
        yield f"passed over: {others} pipes, sockets, devices or links that lead nowhere"
    if search.literal:
        yield "--literal: a plain byte search; other cases, encodings and indexes were not searched"
    if any(result.name != person.label for result, person in zip(results, search.requests.people)):
        yield "a label that holds a value is not printed; `request N` is the Nth person in the file"
    if any(person.short_ids for person in search.requests.people):
        yield "an id as short as 42 counts only under a column or key such as user_id"
    yield from search.notes


def stores_seen(pool: ScanPool) -> list[tuple[str, str]]:
    """(kind, path) of those that hold a value or deleted records."""
    stores = {(place.store, place.root or ".") for _, place in pool.reading.hits if "!" not in place.file}
    stores |= {(count.store, count.root) for count in pool.counts if count.number and count.cause}
    freed = (gap.file for gap in pool.reading.gaps if gap.freed and "!" not in gap.file)
    stores |= {("sqlite", re.sub(SQLITE_SIDE_FILE, "", file)) for file in freed}
    return sorted(store for store in stores if store[0] and not store[1].startswith(".."))


def run_scan(
    paths: Sequence[Any],
    search: Search,
    progress: bool = False,
    shown_as: Any = None,
    avoid: Sequence[Any] = (),
) -> Report[ScanResult]:
    """Scan with checked arguments. A lone folder may be `shown_as` another path.

    No scratch file is made under the paths, or under those to `avoid`.
    """
    mask = search.mask()
    roots = roots_of(paths, mask)
    given = [os.fsdecode(path) for path in (paths if shown_as is None else [shown_as])]
    temp, notes = temporary_folder([*(root for root in roots if root != os.sep), *avoid])
    pool, faults = read_roots(roots, search.needles(), search.literal, progress, search.exclude, temp)
    name_records(pool, search, temp)
    seen = ScanResults(pool, search, mask, faults)
    results, census = seen.of_needles(), seen.of_census()
    if not results:
        looked_at = "; ".join(census.checked) or "no store of a known kind"
        census.notes.append(
            f"A census counts deleted records, and never says absent. It looked at: {looked_at}"
        )
    report = Report("scan", results or [census], faults)
    report.notes += [*notes, *scan_notes(pool, search, results)]
    report.scope, report.census, report.unread = scope_of(pool, given, seen), census, seen.unread
    report.uncounted = seen.uncounted if search.requests.people or not results else []
    values = (pair for person in search.requests.people for pair in person.values)
    report.name_columns = {column for column, value in values if value.kind == NAME}
    report.has_user_ids = bool(search.requests.user_ids)
    report.command = command_line("scan", *report.scope["paths"], *search.options(mask.show))
    advisor = Advisor(report, roots, given, search, mask)
    if (stores := stores_seen(pool)) and any(result.verdict != ABSENT for result in report.results):
        advisor.ask_stores(stores)
    report.next_step = advisor.next_step()
    return report


def scan(
    *paths: str | os.PathLike[str],
    values: Iterable[str] | str = (),
    vectors: Iterable[Sequence[float]] = (),
    requests: RequestSource | None = None,
    columns: Iterable[str] | str | None = None,
    label: str | None = None,
    exclude: Iterable[str] | str = (),
    accept: Mapping[str, str] | Iterable[str] | str = (),
    control: str | None = None,
    literal: bool = False,
    allow_present: bool = False,
    progress: bool = False,
) -> Report[ScanResult]:
    """Search real files, read-only, for people, values and vectors. With none, take a census.

    `requests` is the path of a CSV or .xlsx file, or a dict for each person. `accept` maps places to the
    reasons why what they hold may stay. `control` is a value that is known to be there.
    Raises UsageError on wrong use.
    """
    search = checked_search(
        values=values, vectors=vectors, requests=requests, columns=columns, label=label,
        exclude=exclude, accept=accept, control=control, literal=literal,
    )  # fmt: skip
    report = run_scan([path for items in paths for path in as_list(items)], search, progress)
    report.allow_present = allow_present
    return report


# ==== clean/in_use ================================================================================
# Find a process that has a folder open. After a swap, all that it writes would land in the old folder.

SHARING_VIOLATION = 32  # Windows


def identity(path: str | Path, follow: bool = True) -> tuple[int, int] | None:
    """Unlike its path, this is the same in every container."""
    with suppress(OSError):
        info = os.stat(path, follow_symlinks=follow)
        return info.st_dev, info.st_ino
    return None


def process_name(pid: int) -> str:
    with suppress(OSError):
        return f"process {pid} ({Path(f'/proc/{pid}/comm').read_text(errors='replace').strip()})"
    return f"process {pid}" if pid > 0 else "another process"


def lineage(pid: int) -> Iterator[int]:
    """A process, and those that started it."""
    with suppress(OSError):
        while pid:
            yield pid
            pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])


def paths_held(pid: int, with_working_folder: bool) -> Iterator[str]:
    """Paths that lead to what a process on Linux has open, has mapped for writing, or alone has mounted."""
    process = f"/proc/{pid}"
    yield from (f"{process}/fd/{number}" for number in os.listdir(f"{process}/fd"))
    if with_working_folder:
        yield f"{process}/cwd"
    for line in Path(process, "maps").read_bytes().splitlines():
        if b" rw-s " in line:
            yield f"{process}/root{os.fsdecode(line.split(None, 5)[-1])}"
    mounts = mounts_of(str(pid)) - mounts_of("self")
    yield from (f"{process}/root{mount.point}" for mount in mounts if mount.folder != "/")


def holders_in_proc(top: Path, names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """The user's shell and its pipeline may stand in the folder. Only root sees other users' processes."""
    known = {identity(top / name, follow=False): name for name in names}
    known.pop(None, None)
    own, pipeline = set(lineage(os.getpid())), os.getpgid(os.getppid())
    for pid in (int(name) for name in os.listdir("/proc") if name.isdigit() and int(name) != os.getpid()):
        with suppress(OSError):
            is_stranger = pid not in own and os.getpgid(pid) != pipeline
            for path in paths_held(pid, is_stranger):
                if name := known.get(identity(path)):
                    yield process_name(pid), name


def holders_by_lsof(top: Path) -> Iterator[tuple[str, str]]:
    """For a system without /proc. macOS always has lsof."""
    import subprocess

    with suppress(OSError):
        listing = subprocess.run(["lsof", "-Fpn", "-a", "-d^cwd", "+D", top], capture_output=True).stdout
        for line in map(os.fsdecode, listing.splitlines()):
            if line.startswith("p"):
                pid = int(line[1:])
            elif line.startswith("n"):
                yield process_name(pid), os.path.relpath(line[1:], top)


def lock_holder(path: Path) -> int | None:
    """The process that has locked a file, or 0 for an unknown one. It may be on another machine."""
    if sys.platform == "win32":
        import _winapi

        try:  # without sharing, which fails if anybody has it open
            _winapi.CloseHandle(_winapi.CreateFile(str(path), _winapi.GENERIC_READ, 0, 0, 3, 0, 0))
        except OSError as error:
            return 0 if error.winerror == SHARING_VIOLATION else None
        return None
    import fcntl

    # Of `struct flock`: the type of lock, and the process. The rest is zero, which means the whole file.
    is_linux = sys.platform == "linux"
    layout = struct.Struct("h22xi4x" if is_linux else "16xih10x")
    question = (fcntl.F_WRLCK, 0) if is_linux else (0, fcntl.F_WRLCK)
    try:
        with open_file(path) as file:
            answer = layout.unpack(fcntl.fcntl(file, fcntl.F_GETLK, layout.pack(*question)))
            kind, pid = answer if is_linux else reversed(answer)
            if kind != fcntl.F_UNLCK:
                return int(pid)
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)  # the other family of locks has no such question
    except OSError as error:
        return 0 if isinstance(error, BlockingIOError) else None
    return None


def holders_of(top: Path, names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """(process, the name that it holds). Run it in a child: closing a file drops a process's own locks."""
    if os.path.isdir("/proc/self/fd"):
        yield from holders_in_proc(top, names)
    elif os.name == "posix":
        yield from holders_by_lsof(top)
    for name in names:
        with suppress(OSError):
            if stat.S_ISREG(os.lstat(top / name).st_mode) and (pid := lock_holder(top / name)) is not None:
                yield process_name(pid), name


# ==== clean/plan ==================================================================================
# Find the stores in a folder, and decide in which order they are cleaned.

PLANNED, CLEANED, UNCHANGED, EXCLUDED = "planned", "cleaned", "unchanged", "excluded"


class Unit:
    """The stores that share files. They are cleaned together, or left unchanged together.

    That is a folder store with the stores in its own files, or all the stores in one file.
    """

    def __init__(self, stores: list[Store], top: Path) -> None:
        self.stores = stores
        self.path = stores[0].root.relative_to(top).as_posix()
        self.state = PLANNED
        self.notes: list[str] = []
        self.memory = 0  # in bytes: the most that one of its steps took

    @property
    def libraries(self) -> list[Store]:
        return [store for store in self.stores if type(store) is not SQLiteStore]

    @property
    def store(self) -> str:
        """SQLite is named only where it is nothing more."""
        return ", ".join(dict.fromkeys(store.name for store in self.libraries or self.stores))

    def owns(self, path: Path) -> bool:
        first = self.stores[0]
        return path.is_relative_to(first.root if first.landmarks else first.root.parent) and first.owns(path)

    def refuse(self, reason: str) -> None:
        self.state, self.notes = UNCHANGED, [reason]

    def check(self) -> None:
        """Say what its remedy will do, or refuse what shows without opening a store."""
        self.notes = list(
            dict.fromkeys(store.cost or SQLiteStore.cost for store in self.libraries or self.stores)
        )
        try:
            for store in self.stores:
                store.check_cleanable()
        except (CannotClean, OSError, Unreadable) as error:
            self.refuse(str(error) if isinstance(error, CannotClean) else describe(error))


def stores_in(files: Iterable[Path], top: Path) -> list[Store]:
    found: dict[tuple[str, Path], Store] = {}
    for file in files:
        try:
            for store in stores_marked_by(str(file)):
                found.setdefault((store.name, store.root), store)
        except Unreadable:  # SQLite itself may yet read it, after rolling a journal back
            found.setdefault((SQLiteStore.name, file), SQLiteStore(file))
    return [store for store in found.values() if store.root.is_relative_to(top)]


def units_in(files: Iterable[Path], top: Path) -> list[Unit]:
    """Folders come before what lies in them. In one file, SQLite itself comes last."""
    by_root: dict[Path, list[Unit]] = defaultdict(list)
    for store in sorted(stores_in(files, top), key=lambda store: store.root):
        around = (unit for root in (store.root, *store.root.parents) for unit in by_root.get(root, ()))
        if not store.landmarks and (owner := next((unit for unit in around if unit.owns(store.root)), None)):
            # A database gets SQLite's remedy as well. Any other file is for its owner to rewrite or remove.
            owner.stores += [store] if store.tables or isinstance(store, SQLiteStore) else []
        else:
            by_root[store.root].append(Unit([store], top))
    return [unit for units in by_root.values() for unit in units]


def owned_files(units: Sequence[Unit], paths: Iterable[Path]) -> dict[Unit, list[Path]]:
    """For each unit, those of the paths that it owns."""
    near, owned = defaultdict(list), {unit: list[Path]() for unit in units}
    for unit in units:
        near[unit.stores[0].root].append(unit)
    for path in paths:
        for root in {path, *path.parents, Path(re.sub(SIDE_FILE, "", str(path)))}:
            for unit in near.get(root, ()):
                if unit.owns(path):
                    owned[unit].append(path)
    return owned


# ==== clean/remedies ==============================================================================
# Run the remedies of one unit in children, and prove that all else survived.

DISK_FULL = re.compile("no space left|disk is full|quota exceeded|file too large|disk i/o error", re.I)
CHECK, BEFORE, AFTER = "check", "survivors before", "survivors after"  # the stages around a remedy's steps
SPOTLESS = "it never deleted or replaced anything, so it is as it was"


class NotWritten(Exception):
    """The copy cannot be trusted, so there is no DEST. The message says why."""


class Done(NamedTuple):
    """What one step in a child came to."""

    notes: list[str]
    survivors: dict[str, int]  # part -> digest
    memory: int = 0
    refusal: str = ""
    is_spotless: bool = False


def peak_memory() -> int:
    """In bytes, or 0 on a system without /proc. getrusage would count the parent's peak as the child's."""
    with suppress(OSError, IndexError):
        return int(Path("/proc/self/status").read_bytes().split(b"VmHWM:")[1].split()[0]) << 10
    return 0


class RemedyService:
    """The child's side."""

    def run(self, kinds: list[str], roots: list[Path], job: Cleaning, stage: int | str) -> Done:
        """A stage of the last store's remedy, or the step of that number. The others live in its file."""
        *tenants, store = (STORE_KINDS[kind](root) for kind, root in zip(kinds, roots))
        if isinstance(store, SQLiteStore):
            store.tenants = tenants
        try:
            if isinstance(stage, int):
                return Done(list(store.steps()[stage](job) or ()), {}, peak_memory())
            if stage == CHECK:
                store.check_cleanable()
                store.check_whole()
                return Done([], {}, is_spotless=store.is_spotless())
            notes = [store.kept_note(job)] if stage == AFTER else []
            return Done(list(filter(None, notes)), digests(store.survivors(job)), peak_memory())
        except CannotClean as error:
            return Done([], {}, refusal=str(error))


class Remedies:
    """The parent's side. It changes the folder `job.top` in place, so that has to be a copy."""

    def __init__(self, job: Cleaning, stopping: threading.Event, timeout: float = math.inf) -> None:
        self.job, self.stopping, self.timeout = job, stopping, timeout
        self.children: dict[str, Child] = {}  # by kind of store, so that each library is imported once

    def close(self) -> None:
        while self.children:
            self.children.popitem()[1].close()

    def call(self, unit: Unit, stores: Sequence[Store], stage: int | str) -> Done:
        store = stores[-1]
        kind = store if stage != CHECK and store.steps() else SQLiteStore  # whose child needs no library
        if kind.name not in self.children:
            self.children[kind.name] = Child(RemedyService, self.stopping, self.job.work.with_name("home"))
        kinds, roots = [s.name for s in stores], [self.in_copy(unit, s) for s in stores]
        try:
            service = self.children[kind.name].proxy(RemedyService, self.timeout)
            done = service.run(kinds, roots, self.job, stage)
        finally:
            if kind.leaks_memory:
                self.children.pop(kind.name).close()
        if done.refusal:
            raise CannotClean(done.refusal)
        unit.notes += done.notes
        unit.memory = max(unit.memory, done.memory)
        return done

    def in_copy(self, unit: Unit, store: Store) -> Path:
        return self.job.top / unit.path / store.root.relative_to(unit.stores[0].root)

    @contextmanager
    def proven(self, unit: Unit, stores: Sequence[Store]) -> Iterator[None]:
        """Run the last store's steps, then the block, and compare its survivors before and after."""
        before = self.call(unit, stores, BEFORE).survivors
        for step in range(len(stores[-1].steps())):
            self.call(unit, stores, step)
        yield
        after = self.call(unit, stores[-1:], AFTER).survivors  # no row is excused now
        if parts := sorted({part for part, _ in before.items() ^ after.items()}):
            raise NotWritten(f"the proof failed: {unit.path}: the remedy changed {', '.join(parts[:5])}")

    def run_steps(self, unit: Unit) -> None:
        """Each library's own steps, then SQLite's on each database that is still there."""
        libraries, checks = unit.libraries, [self.call(unit, [store], CHECK) for store in unit.stores]
        if all(check.is_spotless for check in checks):
            unit.notes = [SPOTLESS]
            return
        with ExitStack() as proofs:
            for store in libraries:
                proofs.enter_context(self.proven(unit, [store]))
            for database in (store for store in unit.stores if store not in libraries):
                tenants = [store for store in libraries if store.owns(database.root)]
                if self.in_copy(unit, database).exists():
                    with self.proven(unit, [*tenants, database]):
                        pass

    def clean(self, unit: Unit) -> None:
        """A unit that this leaves UNCHANGED may be half done: the caller has to copy it again."""
        import shutil

        self.job.work.mkdir(0o700, parents=True)
        try:
            self.run_steps(unit)
            unit.state = CLEANED
        except CannotClean as error:
            unit.refuse(str(error))
        except StepFailed as error:
            self.close()
            if (full := DISK_FULL.search(str(error))) or shutil.disk_usage(self.job.top).free < CHUNK:
                reason = full[0] if full else "no space left"
                raise NotWritten(f"the disk was full or failed: {unit.path}: {reason}") from None
            kind = str(error).partition(": ")[0]  # in the rest, a library may quote a record
            unit.refuse(f"its remedy failed: {kind}; {TRACEBACKS}=1 shows more")
        shutil.rmtree(self.job.work)


# ==== clean/copy ==================================================================================
# Copy a folder faithfully, and notice what changes in it or in the copy.

WRITERS = 32
COPY_NAME = "copy"  # in the private folder
JUNCTION = 0xA0000003  # the mark of a link on Windows that Python takes for a folder


class Stamp(NamedTuple):
    """What is kept of a file's status. Any write changes it."""

    mode: int
    size: int
    modified: int
    changed: int
    used: int  # bytes on disk
    links: int


def stamps_in(top: Path, closed: Callable[[str], bool] = lambda name: False) -> dict[str, Stamp]:
    """All that is in a folder, by relative name, each folder before its contents.

    No link is followed, and no folder is entered that is `closed`.
    """
    stamps, waiting = {}, ["."]
    while waiting:
        name = waiting.pop()
        with naming(name):
            info = os.lstat(os.path.join(top, name))
            mode = stat.S_IFLNK if getattr(info, "st_reparse_tag", 0) == JUNCTION else info.st_mode
            if stat.S_ISDIR(mode) and not closed(name):
                children = os.listdir(os.path.join(top, name))
                waiting += [os.path.normpath(os.path.join(name, child)) for child in children]
        used = min(info.st_size, getattr(info, "st_blocks", info.st_size) * 512)
        stamps[name] = Stamp(mode, info.st_size, info.st_mtime_ns, info.st_ctime_ns, used, info.st_nlink)
    return stamps


@contextmanager
def naming(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, StepFailed) as error:
        raise NotWritten(f"{name}: {describe(error)}") from None


def differences(before: dict[str, Stamp], after: dict[str, Stamp]) -> list[str]:
    """The files and links that came, went or were written. A -shm holds only locks."""

    def marks(stamps: dict[str, Stamp]) -> set[tuple[str, Any]]:
        return {(name, None if stat.S_ISDIR(stamp.mode) else stamp[:4]) for name, stamp in stamps.items()}

    return sorted({name for name, _ in marks(before) ^ marks(after) if not name.endswith("-shm")})


class SourceService:
    """Opens the files of SOURCE inside a child. There it cannot drop the locks of a calling program."""

    def plan(self, source: Path, names: list[str]) -> list[tuple[list[tuple[str, Path]], str, list[str]]]:
        """The stores, state and notes of each unit."""
        units = units_in((source / name for name in names), source)
        for unit in units:
            unit.check()
        return [([(s.name, s.root) for s in unit.stores], unit.state, unit.notes) for unit in units]

    def user_ids(self, kind: str, root: Path) -> set[str]:
        """The ids that a store has. A damaged one is refused by its remedy."""
        with suppress(Unreadable):
            return set(STORE_KINDS[kind](root).user_ids())
        return set()

    def holder(self, top: Path, names: list[str]) -> tuple[str, str] | None:
        return next(holders_of(top, names), None)

    def copy(self, source: Path, target: Path) -> None:
        """Runs of zeros become holes, so that a sparse file stays sparse. The proof reads every byte."""
        import filecmp

        with open_file(source) as old, open(target, "xb") as new:
            for piece in pieces_of(old, skip_holes=True):
                if piece[0] or piece.count(0) < len(piece):
                    new.seek(old.tell() - len(piece))
                    new.write(piece)
            info = os.fstat(old.fileno())
            new.truncate(info.st_size)
        os.utime(target, ns=(info.st_atime_ns, info.st_mtime_ns))
        filecmp.clear_cache()
        if not filecmp.cmp(source, target, shallow=False):
            raise OSError(0, "the copy differs from it")


def remove_tree(path: Path) -> None:
    """Also where a part of it is read-only."""
    import shutil

    for folder, children, files in os.walk(path):
        for child in (Path(folder, name) for name in (children if os.name == "posix" else children + files)):
            if not child.is_symlink():
                child.chmod(0o700)
    shutil.rmtree(path)


class Copy:
    """A copy of SOURCE. Until `make_links` it holds only folders and files of its own, and no link."""

    def __init__(self, source: Path, stamps: dict[str, Stamp], top: Path, reader: SourceService) -> None:
        self.source, self.stamps, self.top, self.reader = source, stamps, top, reader
        self.copied = 0  # bytes

    def fill(self, names: Iterable[str]) -> None:
        for name in names:
            with naming(f"could not copy: {name}"):
                if stat.S_ISDIR(self.stamps[name].mode):
                    (self.top / name).mkdir(parents=True, exist_ok=True)
                elif stat.S_ISREG(self.stamps[name].mode):
                    self.reader.copy(self.source / name, self.top / name)
                    self.copied += self.stamps[name].used

    def restore(self, unit: Unit) -> None:
        """Undo a remedy that stopped half way."""

        def owned(name: str) -> bool:
            return unit.owns(self.source / name)

        for name, stamp in reversed(stamps_in(self.top).items()):
            if owned(name) and not stat.S_ISDIR(stamp.mode):
                (self.top / name).unlink()
            elif owned(name) and name not in self.stamps:
                remove_tree(self.top / name)
        self.fill(filter(owned, self.stamps))

    def prove_the_rest(self, units: Sequence[Unit], before: dict[str, Stamp]) -> dict[str, Stamp]:
        """No remedy may touch a file that is not its store's. Returns what there is now."""
        after = stamps_in(self.top)
        touched = {self.source / name for name in differences(before, after)}
        if strays := touched.difference(*owned_files(units, touched).values()):
            name = min(strays).relative_to(self.source)
            raise NotWritten(f"the proof failed: a remedy changed a file that is not its store's: {name}")
        return after

    def link_target(self, name: str, dest: Path) -> str:
        """What a link has to say in `dest` to mean what it did. None leads back into SOURCE."""
        text, real = os.readlink(self.source / name), Path(os.path.realpath(self.source / name))
        if not real.is_relative_to(self.source):
            return text if Path(os.path.realpath((dest / name).parent / text)) == real else str(real)
        leaves = os.path.isabs(text) or Path(os.path.normpath(Path(name).parent / text)).parts[:1] == ("..",)
        return os.path.relpath(real, (self.source / name).parent) if leaves else text

    def make_links(self, dest: Path) -> None:
        """As they have to be once the copy is at `dest`."""
        for name in (name for name, stamp in self.stamps.items() if stat.S_ISLNK(stamp.mode)):
            (self.top / name).unlink(missing_ok=True)
            (self.top / name).symlink_to(self.link_target(name, dest), (self.source / name).is_dir())

    def flush(self) -> None:
        """Many files at once, which then share the waits for the disk."""
        from concurrent.futures import ThreadPoolExecutor

        names = [name for name, stamp in stamps_in(self.top).items() if not stat.S_ISLNK(stamp.mode)]
        shares = (map(self.top.joinpath, names[first::WRITERS]) for first in range(WRITERS))
        with naming("could not write the copy to disk"), ThreadPoolExecutor(WRITERS) as pool:
            list(pool.map(write_to_disk, shares))

    def move_to(self, dest: Path) -> None:
        mode = self.top.stat().st_mode
        self.top.chmod(mode | stat.S_IWUSR)  # or it could not get another parent
        with naming("DEST"):
            self.top.rename(dest)
        dest.chmod(mode)
        with suppress(OSError):  # DEST is there, and its parent need not be readable
            write_to_disk([dest.parent])


def write_to_disk(paths: Iterable[Path]) -> None:
    """The user is about to remove SOURCE, so the copy has to outlast a power cut."""
    is_posix = os.name == "posix"  # Windows syncs no folder, and only a file that is open for writing
    for path in paths if is_posix else filter(Path.is_file, paths):
        handle = os.open(path, os.O_RDONLY if is_posix else os.O_RDWR)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)


# ==== clean/access ================================================================================
# Give the copy the owners and permissions of SOURCE, and never wider ones.

GROUP_AND_OTHERS = stat.S_IRWXG | stat.S_IRWXO
WINDOWS_ACL = 4  # DACL_SECURITY_INFORMATION
NEW_OWNER = "Files that now belong to you, as their owner could not be kept"
NARROWED = "Files that fewer people can use, as their group, ACL or a closed folder above could not be kept"


def stop_inheritance(folder: Path) -> None:
    """Or all that is made in it would get the default ACL of the folder above."""
    if sys.platform == "linux":
        with suppress(OSError):  # it has none
            os.removexattr(folder, "system.posix_acl_default")
    elif sys.platform == "darwin":
        import subprocess

        subprocess.run(["/bin/chmod", "-N", folder], capture_output=True)


def acl_of(path: Path) -> bytes:
    if sys.platform == "linux":
        with suppress(OSError):  # it has none
            return os.getxattr(path, "system.posix_acl_access")
    return b""


def copy_windows_acl(model: Path, path: Path) -> None:
    if sys.platform == "win32":
        import ctypes

        system, size = ctypes.windll.advapi32, ctypes.c_ulong()
        acl = ctypes.create_string_buffer(1 << 17)  # an ACL has at most 64 KiB
        found = system.GetFileSecurityW(str(model), WINDOWS_ACL, acl, len(acl), ctypes.byref(size))
        if not (found and system.SetFileSecurityW(str(path), WINDOWS_ACL, acl)):
            raise ctypes.WinError()


def take_owner(path: Path, model: os.stat_result) -> None:
    """As far as that is allowed. The group alone may be."""
    for owner in (model.st_uid, -1) if os.name == "posix" else ():
        with suppress(OSError):
            return os.lchown(path, owner, model.st_gid)


def safe_mode(model: Path, path: Path) -> int:
    """The model's mode, less what it would grant to other people under the owner and group of `path`."""
    wanted, had = model.stat(), path.stat()
    mode, acl = stat.S_IMODE(wanted.st_mode), acl_of(model)
    if had.st_uid != wanted.st_uid:
        mode &= ~stat.S_ISUID
    if had.st_gid != wanted.st_gid or acl_of(path) != acl:
        everybody = 0 if acl or acl_of(path) else mode >> 3 & mode & stat.S_IRWXO
        mode = mode & ~(GROUP_AND_OTHERS | stat.S_ISGID) | everybody << 3 | everybody
    return mode


def is_sheltered(source: Path, dest: Path) -> bool:
    """Whether a folder above SOURCE keeps people out, and DEST does not lie in it."""
    own = set(source.parents).difference(dest.parents)
    return any(~folder.stat().st_mode & (stat.S_IXGRP | stat.S_IXOTH) or acl_of(folder) for folder in own)


def models_for(copy: Copy, units: Sequence[Unit], now: dict[str, Stamp]) -> dict[str, Path]:
    """For each name in the copy, what it takes after. What is new is like the most private of its store."""
    models = {name: copy.source / name for name in now}

    def openness(path: Path) -> int:
        return bin(path.lstat().st_mode & GROUP_AND_OTHERS).count("1")

    old = owned_files(units, (copy.source / name for name in copy.stamps))
    for unit, new in owned_files(units, (models[name] for name in now.keys() - copy.stamps)).items():
        files = [path for path in old[unit] if path.is_file()] if new else []
        like_file = min(files, key=openness, default=copy.source)
        like_folder = min({path.parent for path in files}, key=openness, default=copy.source)
        for name in (str(path.relative_to(copy.source)) for path in new):
            models[name] = like_folder if stat.S_ISDIR(now[name].mode) else like_file
    return models


def give_access(copy: Copy, units: Sequence[Unit], dest: Path) -> Iterator[str]:
    """Yields notes on what could not be kept."""
    import shutil

    now, changed = stamps_in(copy.top), Counter[str]()
    models = models_for(copy, units, now)
    for name, stamp in reversed(now.items()):
        path, model = copy.top / name, models[name]
        with naming(name):
            wanted = model.lstat()
            take_owner(path, wanted)
            changed[NEW_OWNER] += path.lstat().st_uid != wanted.st_uid
            if stat.S_ISLNK(stamp.mode):
                continue
            shutil.copystat(model, path)
            if stat.S_ISREG(stamp.mode):  # a rewritten file must not look like its old self
                os.utime(path, ns=(stamp.modified, stamp.modified))
            mode = safe_mode(model, path)
            if name == "." and is_sheltered(copy.source, dest):
                mode &= ~GROUP_AND_OTHERS
            if mode != stat.S_IMODE(wanted.st_mode):
                path.chmod(mode)
                changed[NARROWED] += 1
            if path.stat().st_mode & ~mode & GROUP_AND_OTHERS:
                raise PermissionError(0, "the file system of DEST cannot keep it as private as it is")
            copy_windows_acl(model, path)
    yield from (f"{what}: {number:,}." for what, number in changed.items() if number)


# ==== clean/swap ==================================================================================
# Put the clean copy in the place of SOURCE, or say how to do that by hand.

SWAP_NOTE = "swapping"  # a file beside the copy, which identifies SOURCE while a swap is under way


def swap_in(copy: Copy, check: Callable[[Path], None]) -> None:
    """`check` sees the original under its new name, by which no application will open it any more."""
    source, old, note = copy.source, old_folder(copy.source), copy.top.with_name(SWAP_NOTE)
    note.write_text(json.dumps([source.name, source.stat().st_ino]))
    write_to_disk([note, note.parent])
    with naming("SOURCE could not be renamed to SOURCE.old"):
        source.rename(old)  # this replaces nothing but an empty folder
    check(old)
    copy.move_to(source)


def undo_swap(private: Path) -> bool:
    """Give the original its name back, if the run of this private folder stopped between its two renames."""
    try:
        name, inode = read_json(private / SWAP_NOTE)
        source = private.with_name(name)
        if old_folder(source).stat().st_ino != inode or not (private / COPY_NAME).exists():
            return False
    except (FileNotFoundError, ValueError):  # it stopped before the first rename
        return False
    with suppress(OSError):
        source.rmdir()  # an application that started meanwhile may have made an empty one
    if os.path.lexists(source):
        raise UsageError(
            f"a swap was interrupted, and something has made a new {source.name} since. YOUR DATA IS IN "
            f"{old_folder(source).name}: stop the application, move the new folder away, and run clean again"
        )
    old_folder(source).rename(source)
    return True


def free_name(path: Path) -> Path:
    names = (Path(f"{path}{number or ''}") for number in itertools.count())
    return next(name for name in names if not os.path.lexists(name))


def typed(path: Path) -> str:
    """A real path as a word of a command. It is relative only where it lies in the working folder."""
    here = Path.cwd()
    text = str(path.relative_to(here)) if here in path.parents else without_home(str(path))
    return shell_word(f"./{text}" if text.startswith("-") else text)


def steps_by_hand(source: Path, dest: Path) -> tuple[str, Path]:
    """One command that puts DEST in the place of SOURCE, and where it leaves the original.

    Run a second time, or where DEST is missing, it changes nothing.
    """
    points = mount_points_in(source)
    old = free_name(old_folder(dest.with_name(source.name) if points else source))
    original, kept, clean = typed(source), typed(old), typed(dest)
    if sys.platform == "win32":
        moves = f"move {original} {kept} && move {clean} {original}"
        return f"if exist {clean} if not exist {kept} {moves}", old
    guard = f"test -d {clean} && test ! -e {kept}"
    if not points:
        return f"{guard} && mv {original} {kept} && mv {clean} {original}", old
    # A mount point and the folders above it cannot go, so their contents are replaced.
    fixed = {above for point in points for above in (point, *point.parents) if source in above.parents}
    spared = "".join(f" ! -samefile {typed(path)}" for path in sorted(fixed))
    empty = f"find {original} -mindepth 1{spared} -delete"
    refill = f"cp -a {clean}/. {original} && rm -r {clean}"
    return f"{guard} && cp -a {original} {kept} && {empty} && {refill}", old


# ==== clean/private ===============================================================================
# The private folder beside DEST in which the copy is made, and what a killed run left of one.

PRIVATE_PREFIX = ".erasure-clean-"


@contextmanager
def held(folder: Path) -> Iterator[bool]:
    """Lock a folder, and say whether that worked. The system lets go when the process ends in any way."""
    with ExitStack() as stack:
        locked = False
        with suppress(OSError):
            if sys.platform == "win32":  # where a file that is open cannot be removed
                (folder / "lock").unlink(missing_ok=True)
                stack.enter_context(open(folder / "lock", "xb"))
            else:
                import fcntl

                handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
                stack.callback(os.close, handle)
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            locked = True
        yield locked


@contextmanager
def private_folder(parent: Path) -> Iterator[Path]:
    """It stays only where a swap could be neither finished nor undone, so that the next run knows."""
    import tempfile

    folder = Path(tempfile.mkdtemp(prefix=PRIVATE_PREFIX, dir=parent))
    lock = ExitStack()
    try:
        lock.enter_context(held(folder))
        stop_inheritance(folder)
        yield folder
    finally:
        with lock:
            undo_swap(folder)
        with suppress(FileNotFoundError):  # now that it is free, another run may be clearing it too
            remove_tree(folder)


def clear_leftovers(parent: Path, source: Path, dry_run: bool) -> Iterator[str]:
    for folder in sorted(parent.glob(PRIVATE_PREFIX + "?" * 8)):
        if not dry_run and not source.is_relative_to(folder):
            with held(folder) as abandoned:
                if abandoned and undo_swap(folder):
                    yield "Undid the half of a swap that an interrupted run left."
            if abandoned:
                with suppress(OSError):
                    remove_tree(folder)
        if os.path.lexists(folder):
            yield f"{folder.name}, beside DEST, holds another run's copy. Remove it if that run has ended."
        else:
            yield f"Removed {folder.name}, the copy that an interrupted run left beside DEST."


# ==== clean/removal ===============================================================================
# --remove: find the records in SOURCE, and take them out of the copy before the remedies run.

class ChoiceService(SurveyService):
    """Reads SOURCE, in a child."""

    def choose(
        self, source: Path, remove: list[PlacePattern], accept: list[PlacePattern], refused: dict[str, str]
    ) -> list[Batch]:
        """`refused` maps the root of each store that will not be cleaned to the reason."""

        def refusal(home: Home) -> str:
            if not home.path.is_relative_to(source):
                return "it lies outside SOURCE, behind a link"
            if home.container == WholeFile.__name__ and home.path != source / home.name:
                return "it is reached through a link, and may have other names"
            root = str(home.path.parent if home.path.name == CHROMA_DATABASE else home.path)
            return f"its store is left unchanged: {refused[root]}" if root in refused else ""

        gaps = sorted(self.survey.unnamed | self.survey.uncounted)
        unread = [gap for gap in gaps if any(place.reaches(gap.file) for place in remove)]
        held = [
            Batch(Home(gap.file, source / gap.file, ""), "", "file", [WHOLE_THING], gap.reason)
            for gap in unread
        ]
        return [*Choice(self.survey, remove, accept, refusal).batches(), *held]


class RemovalService:
    """Changes the copy, in a child."""

    def remove(self, home: Home, chosen: dict[str, set[str]], work: Path) -> list[str]:
        work.mkdir(0o700)
        if has_database(str(home.path)):  # before opening it drops a damaged -wal
            SQLiteStore(home.path).check_whole()
        notes = home.open().remove(chosen, work)
        remove_tree(work)
        return notes


class Removal:
    """The parent's side."""

    def __init__(self, source: Path, places: Sequence[PlacePattern], units: Sequence[Unit]) -> None:
        self.source, self.places, self.units = source, places, units
        self.batches: list[Batch] = []
        self.of_documents: set[PlacePattern] = set()  # places that a docstore's own remedy sees to

    def plan(self, search: Search, progress: bool) -> None:
        """By the same search as a scan's, so that what goes is what that has shown."""
        temp, _ = temporary_folder([str(self.source)])
        pool, faults = read_roots(
            {str(self.source): ""}, search.needles(), False, progress, search.exclude, temp
        )
        if faults:
            raise NotWritten(f"the search cannot be trusted to choose records: {faults[0]}")
        left = (unit for unit in self.units if unit.state != PLANNED)
        refused = {str(unit.stores[0].root): "; ".join(unit.notes) for unit in left}
        accepted = [acceptance.place for acceptance in search.accepted]
        with surveying(ChoiceService, question_for(pool, search), temp) as surveyor:
            self.batches = surveyor.choose(self.source, list(self.places), accepted, refused)

    def chosen(self) -> dict[Home, dict[str, set[str]]]:
        """What is in a folder comes before the folder."""
        homes: dict[Home, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for batch in sorted(self.batches, key=lambda batch: batch.home.path, reverse=True):
            if not batch.reason:
                homes[batch.home][batch.table].update(batch.ids)
        return homes

    def units_touched(self) -> list[Unit]:
        paths = {home.path for home in self.chosen()}
        owned = owned_files(self.units, paths)
        return [unit for unit in self.units if owned[unit] or unit.stores[0].root in paths]

    def carry_out(self, copy: Copy, stopping: threading.Event) -> Iterator[str]:
        """Yields notes. After any failure the copy may be half done, so there is no DEST."""
        before, work = stamps_in(copy.top), copy.top.with_name("work")
        with closing(Child(RemovalService, stopping, copy.top.with_name("home"))) as child:
            for home, chosen in self.chosen().items():
                in_copy = home._replace(path=copy.top / home.path.relative_to(self.source))
                try:
                    notes = child.proxy(RemovalService, math.inf).remove(in_copy, dict(chosen), work)
                except StepFailed as error:
                    raise NotWritten(f"--remove failed: {home.name}: {without_paths(str(error))}") from None
                yield from (f"{home.name}: {note}" for note in notes)
        touched = {self.source / name for name in differences(before, stamps_in(copy.top))}
        touched -= {home.path for home in self.chosen()}
        if strays := touched.difference(*owned_files(self.units_touched(), touched).values()):
            raise NotWritten(f"the proof failed: --remove changed {min(strays).relative_to(self.source)}")

    def check_purged(self) -> None:
        """A store whose remedy gave up was copied again, with the records that were to go."""
        for unit in (unit for unit in self.units_touched() if unit.state != CLEANED):
            raise NotWritten(f"--remove names a store that cannot be cleaned: {unit.path}: {unit.notes[0]}")

    def place_of(self, batch: Batch, id: str) -> PlacePattern | None:
        return next((place for place in self.places if place.covers(batch.home.name, batch.table, id)), None)

    def idle_places(self) -> list[PlacePattern]:
        def is_idle(place: PlacePattern) -> bool:
            reached = (batch for batch in self.batches if place.reaches(batch.home.name))
            return not any(place.covers(one.home.name, one.table, id) for one in reached for id in one.ids)

        return [place for place in self.places if is_idle(place) and place not in self.of_documents]

    def entries(self, show: Callable[[str], str], in_full: bool) -> list[dict[str, Any]]:
        """For the report. What went is only counted, by the PLACE that named it: a receipt outlives it."""
        entries, counts = [], Counter[tuple[str, str]]()
        for batch in self.batches:
            place = pasteable_place(show(batch.home.name), show(batch.table))
            if in_full or batch.reason:
                entry = {"place": place, "record_kind": batch.kind, "count": len(batch.ids)}
                entries.append(
                    {**entry, "records": list(map(show, batch.ids)), "kept": show(batch.reason) or None}
                )
            else:
                named = (self.place_of(batch, id) for id in batch.ids)
                counts.update((show(one.text) if one else place, batch.kind) for one in named)
        counted = ({"place": place, "record_kind": kind, "count": n} for (place, kind), n in counts.items())
        return [*counted, *entries]


# ==== clean/report ================================================================================
# The report of `clean`: what was done to each store, and what is left to do.

MOST_UNITS = 40  # in a report for people, after those that are alike were joined


class CleanReport(Report[ScanResult]):
    """A scan of the copy, with the stores that were found in SOURCE."""

    def __init__(self, source: str, dest: str) -> None:
        super().__init__("clean", [])
        self.source, self.dest = source, dest  # as they are shown
        self.stores: list[Unit] = []
        self.removed: list[dict[str, Any]] = []  # what --remove took or kept, by place, fit to show
        self.written = self.swapped = False
        self.swap_command = ""  # what puts DEST in the place of SOURCE
        self.old = ""  # where the original is after the swap, as a word of a command
        self.found = ""  # what the scan came to, in words

    def take_scan(self, scanned: Report[ScanResult]) -> None:
        """The census is a result only where it found something, or could not look."""
        vars(self).update(vars(scanned), job="clean", notes=self.notes + scanned.notes, written=True)
        self.results = [result for result in self.results if result is not self.census]
        census = self.census or ScanResult()
        self.found = f"the stores show {'' if census.findings else 'no '}deleted records"
        self.found += f"; {tally(self)}" if self.results else ""
        if census.findings or census.problems:
            self.results.append(census)

    def fail(self, cause: str) -> None:
        self.results = [ScanResult("clean", ERROR, problems=[cause])]
        for unit in (unit for unit in self.stores if unit.state == CLEANED):
            unit.state = PLANNED

    def complete(self, show: Callable[[str], str]) -> None:
        """A file's name or a library's message may hold a value."""

        def masked(lines: list[str]) -> list[str]:
            return list(map(show, lines))

        self.source, self.dest, self.notes = show(self.source), show(self.dest), masked(self.notes)
        self.old, self.swap_command = show(self.old), show(self.swap_command)
        for unit in self.stores:
            unit.path, unit.notes = show(unit.path), masked(unit.notes)
        if self.results and not self.written:
            self.results[0].problems = masked(self.results[0].problems)
        else:
            self.preface = [self.store_list(), *self.record_list()]

    def record_list(self) -> list[Section]:
        """A dry run lists each record."""
        lines = []
        for entry in self.removed:
            said = f"{counted(entry['count'], entry['record_kind'])} in {entry['place']}"
            if (records := entry.get("records", [WHOLE_THING])) != [WHOLE_THING]:
                said += ": " + (listed(records, FEW) if self.written else ", ".join(records))
            state = "kept" if entry.get("kept") else "removed" if self.written else "to remove"
            lines.append((state, f"{said}; {entry['kept']}" if entry.get("kept") else said))
        return [Section("Records", lines)] if lines else []

    def store_list(self) -> Section:
        alike, lines = defaultdict(list), []
        for unit in sorted(self.stores, key=lambda unit: unit.state != UNCHANGED):
            alike[unit.state, unit.store, tuple(unit.notes)].append(unit)
        for (state, store, notes), units in alike.items():
            memory = max(unit.memory for unit in units)
            said = "; ".join([*notes, f"took {memory / 1e6:,.0f} MB of memory"] if memory else notes)
            where = f"{store} in {listed((unit.path for unit in units), FEW)}"
            lines.append((state, f"{where}: {said}" if said else where))
        return Section("Stores", shortened(lines, MOST_UNITS) or [("", "none was recognised")])

    def more_json(self) -> dict[str, Any]:
        keys = ("store", "path", "state", "notes", "memory")
        stores = [{key: getattr(unit, key) for key in keys} for unit in self.stores]
        folders = {"source": self.source, "dest": self.dest, "written": self.written, "swapped": self.swapped}
        return {**folders, "stores": stores, "removed": self.removed}

    def step_after(self, again: str) -> Step:
        """`again` repeats the run, and writes."""
        if not self.written:
            return Step("mend that, and run" if self.results else "stop the application, and run", again)
        rest = "" if self.ok else ". Then scan again, for the way to deal with what is left"
        if self.swapped:
            remove = "rmdir /s" if os.name == "nt" else "rm -r"
            return Step(
                f"try the application, and once it works, remove the old folder{rest}", f"{remove} {self.old}"
            )
        return Step(
            f"before the application starts again, put the copy in its place{rest}", self.swap_command
        )

    def outcome(self) -> str:
        source, dest, old = map(unbroken, (self.source, self.dest, self.old))
        states = Counter(unit.state for unit in self.stores).items()
        stores = ", ".join(f"{counted(number, 'store')} {state}" for state, number in states) or "no store"
        if self.swapped:
            kept = f"{old} holds the data until you remove it"
            return f"{source} is now the clean copy; {stores}; {self.found}. {kept}"
        if self.written:
            kept = f"SOURCE holds the data until you remove it; the swap leaves it at {old}"
            return f"{dest} is written; {stores}; {self.found}. {kept}"
        what = f"{source} was left as it is" if source == dest else f"{dest} was not written"
        return f"{what}; {'see why above' if self.results else stores}. SOURCE still holds the data"

    @property
    def exit_code(self) -> int:
        if self.instrument != "ok" or any(unit.state == UNCHANGED for unit in self.stores):
            return 3
        return super().exit_code if self.results else 0


# ==== clean/users =================================================================================
# Decide which stores each id is meant for. Like a value, an id is never shown.

MEM0_KINDS = (Mem0Store, QdrantLocalStore)


class UserChoice:
    """Two tenants may each have a user 1, and only one of them asked to be erased."""

    def __init__(self, source: Path, ids: Mapping[Store, set[str]], show: Callable[[str], str]) -> None:
        self.source, self.ids, self.show = source, ids, show
        self.chosen: list[UserId] = []
        self.notes: list[str] = []

    def holders(self, id: str, place: str = ".") -> list[Store]:
        within = (store for store in self.ids if store.root.is_relative_to(self.source / place))
        return [store for store in within if self.ids[store] & {id, id.strip()}]

    def path_of(self, store: Store) -> str:
        return store.root.relative_to(self.source).as_posix()

    def rivals(self, stores: Sequence[Store]) -> str:
        """The paths of those that are of one kind, if there are any."""
        by_kind = defaultdict(list)
        for store in stores:
            by_kind[store.name].append(self.show(self.path_of(store)))
        return ", ".join(path for paths in by_kind.values() if len(paths) > 1 for path in paths)

    def parsed(self, text: str) -> UserId:
        """PATH:ID, unless a store has all of it as an id."""
        place, colon, id = text.partition(":")
        if colon and place and id and (self.source / place).exists() and not self.holders(text):
            return UserId(id, os.path.normpath(place), names_store=True)
        return UserId(text)

    def add_option(self, number: int, text: str) -> None:
        user = self.parsed(text)
        stores = self.holders(user.id, user.place)
        if not user.names_store and (rivals := self.rivals(stores)):
            raise UsageError(
                f"several stores have the id of --user number {number}: {rivals}. "
                "Give it as --user PATH:ID, where PATH is the store that you mean, or its folder, in SOURCE"
            )
        if not stores:  # a mistyped id would leave that person's messages in silence
            self.notes.append(f"No store has the id of --user number {number}, so nothing goes for it.")
        self.chosen.append(user)

    def add_documents(self, id: str, place: PlacePattern) -> bool:
        """Where --remove names a docstore, an id of the request is a document's too. Says whether it was."""
        paths = [self.path_of(store) for store in self.holders(id) if isinstance(store, LlamaDocstore)]
        named = [UserId(id, path, names_store=True) for path in paths if place.covers(path, "", "")]
        self.chosen += named
        return bool(named)

    def add_requested(self, id: str) -> None:
        """An id of the request is a user's, and so no document's or session's."""
        stores = [store for store in self.holders(id) if isinstance(store, MEM0_KINDS)]
        if not (rivals := self.rivals(stores)):
            self.chosen += (UserId(id, self.path_of(store)) for store in stores)
        elif all(user.id != id for user in self.chosen):
            note = f"An id of the request is in several stores, so it needs --user PATH:ID: {rivals}"
            self.notes += [] if note in self.notes else [note]


# ==== clean/run ===================================================================================
# Write a copy of a folder without the data that was deleted from its stores.

def check_paths(source: Path, dest: Any, swap: bool) -> None:
    """`source` is a real path, and `dest` is as it was given."""
    if not source.is_dir():
        hint = "; after an interrupted swap, run clean --swap again" if old_folder(source).is_dir() else ""
        raise UsageError(f"SOURCE has to be a folder; for one database, give the folder that holds it{hint}")
    if swap:
        if refusal := swap_refusal(source):
            raise UsageError(f"--swap: {refusal}")
        return
    new = Path(os.path.realpath(dest))
    if os.path.lexists(Path(dest)) or new.exists():
        raise UsageError("DEST exists, and may be out of date: do not use it. clean only writes a new folder")
    if new.is_relative_to(source):
        raise UsageError("DEST lies inside SOURCE; put it beside it")
    if not (new.parent.is_dir() and os.access(new.parent, os.W_OK)):
        raise UsageError("cannot write beside DEST; is its parent folder missing?")


class CleanOptions(NamedTuple):
    """What `clean` is asked to do, besides the search of its copy."""

    source: Any
    dest: Any = None
    swap: bool = False
    users: Sequence[str] = ()
    dry_run: bool = False
    remove: Sequence[str] = ()

    def check(self) -> None:
        if self.swap == (self.dest is not None):
            raise UsageError("give either DEST, or --swap to put the copy in the place of SOURCE")
        if not all(isinstance(user, str) and user.strip() for user in self.users):
            raise UsageError("--user takes an id as text, and not an empty one")

    def flags(self) -> list[str]:
        """Like a value, an id is never shown."""
        words = [word for _ in self.users for word in ("--user", "ID")]
        words += [word for place in self.remove for word in ("--remove", place)]
        return [*words, "--dry-run"] if self.dry_run else words


class CleanRun:
    """One run, from the list of files to the rename."""

    reader: SourceService

    def __init__(self, options: CleanOptions, search: Search, progress: bool) -> None:
        given = [options.source, options.source if options.swap else options.dest]
        self.source, self.dest = (Path(os.path.realpath(path)) for path in given)  # the same, for a swap
        self.options, self.search, self.runner = options, search, JobRunner(progress)
        self.report = CleanReport(*(without_home(os.fspath(path)) for path in given))
        self.stamps: dict[str, Stamp] = {}
        self.users: list[UserId] = []
        self.show = search.mask().show
        places = [parse_place(place, "--remove") for place in options.remove]
        if places and search.literal:
            raise UsageError("--remove cannot go with --literal, whose matches may be parts of anything")
        self.removal = Removal(self.source, places, self.report.stores)
        self.step = ""  # for the progress line

    def run(self) -> None:
        options = self.options
        self.report.notes += clear_leftovers(self.dest.parent, self.source, options.dry_run)
        check_paths(self.source, options.dest, options.swap)
        with closing(Child(SourceService, self.runner.stopping, None)) as child:
            self.reader = child.proxy(SourceService, math.inf)
            self.stamps = stamps_in(self.source, self.is_closed)
            if not options.dry_run:
                self.check_unused(self.source)
            self.plan()
            self.check_space()
            if self.removal.places:
                self.removal.plan(self.search, self.runner.progress)
                idle = self.removal.idle_places()
                self.report.notes += [f"--remove found no record to take in: {place.text}" for place in idle]
            if not options.dry_run:
                self.write()
            self.report.removed = self.removal.entries(self.show, options.dry_run)

    def named(self, is_kind: Callable[[int], bool]) -> list[str]:
        return [name for name, stamp in self.stamps.items() if is_kind(stamp.mode)]

    def is_excluded(self, name: str) -> bool:
        names = (path.as_posix() for path in (Path(name), *Path(name).parents) if path.name)
        return any_fits(names, self.search.exclude)

    def is_closed(self, folder: str, top: Path | None = None) -> bool:
        """Such as lost+found. What cannot be read in it cannot be removed with the old folder either."""
        if os.access((top or self.source) / folder, os.R_OK):
            return False
        if not self.is_excluded(folder):
            raise NotWritten(f"a folder cannot be read: {folder}; --exclude it if the copy does not need it")
        return True

    def plan(self) -> None:
        files = self.named(stat.S_ISREG)
        for name in (name for name in files if not os.access(self.source / name, os.R_OK)):
            raise NotWritten(f"a file cannot be read, so a copy would lose it: {name}")
        for stores, state, notes in self.reader.plan(self.source, files):
            unit = Unit([STORE_KINDS[kind](root) for kind, root in stores], self.source)
            unit.state, unit.notes = (EXCLUDED, []) if self.is_excluded(unit.path) else (state, notes)
            self.report.stores.append(unit)
        links = [self.source / name for name in self.named(stat.S_ISLNK)]
        for unit, own in owned_files(self.planned(), links).items():
            if own:
                unit.refuse(f"a part of it is a link: {own[0].relative_to(self.source)}")
        self.report.notes += self.not_kept(links)
        self.choose_users()

    def choose_users(self) -> None:
        given, requested = self.options.users, self.search.requests.user_ids
        stores = [store for unit in self.planned() for store in unit.libraries] if given or requested else []
        ids = {store: self.reader.user_ids(store.name, store.root) for store in stores}
        choice = UserChoice(self.source, ids, self.show)
        for number, text in enumerate(given, 1):
            choice.add_option(number, text)
        for id in requested:
            choice.add_requested(id)
            self.removal.of_documents.update(p for p in self.removal.places if choice.add_documents(id, p))
        self.users = choice.chosen
        self.report.notes += choice.notes

    def planned(self) -> list[Unit]:
        return [unit for unit in self.report.stores if unit.state == PLANNED]

    def not_kept(self, links: Sequence[Path]) -> Iterator[str]:
        outward = (link for link in links if not Path(os.path.realpath(link)).is_relative_to(self.source))
        special = self.named(lambda mode: stat.S_IFMT(mode) not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK))
        shared = [name for name in self.named(stat.S_ISREG) if self.stamps[name].links > 1]
        for what, names in {
            "Links out of SOURCE are kept, and where they lead needs a clean of its own": [
                str(link.relative_to(self.source)) for link in outward
            ],
            "Excluded folders that cannot be read are empty in the copy": list(
                filter(self.is_closed, self.named(stat.S_ISDIR))
            ),
            "Pipes, sockets and devices are not copied": special,
            "Hard links become files of their own, and their other names keep the old data": shared,
        }.items():
            if names:
                more = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
                yield f"{what}: {min(names)}{more}"

    def check_space(self) -> None:
        """For the copy, and for the largest store once more while its remedy writes it anew."""
        import shutil

        used = {self.source / name: self.stamps[name].used for name in self.named(stat.S_ISREG)}
        stores = [sum(map(used.__getitem__, files)) for files in owned_files(self.planned(), used).values()]
        needed, free = sum(used.values()) + max(stores, default=0), shutil.disk_usage(self.dest.parent).free
        if needed > free:
            sizes = f"{needed / 1e6:,.1f} MB is needed, and {free / 1e6:,.1f} MB is free"
            raise UsageError(f"too little free space beside DEST: {sizes}")

    def check_unused(self, top: Path) -> None:
        if holder := self.reader.holder(top, list(self.stamps)):
            process, name = holder
            raise NotWritten(f"SOURCE is in use by {process}, which has open: {name}; stop that first")

    def check_unchanged(self, top: Path) -> None:
        if changed := differences(self.stamps, stamps_in(top, lambda name: self.is_closed(name, top))):
            raise NotWritten(f"SOURCE changed meanwhile: {changed[0]}; stop the application first")

    def check_source(self, top: Path) -> None:
        """`top` is the name that it has now."""
        self.check_unused(top)
        self.check_unchanged(top)

    def copy_and_clean(self, copy: Copy) -> None:
        try:
            copy.fill(self.stamps)
        finally:
            self.check_unchanged(self.source)  # which would be the cause of a failure too
        if self.removal.chosen():
            self.step = "removing records"
            self.report.notes += self.removal.carry_out(copy, self.runner.stopping)
        self.run_remedies(copy)
        self.removal.check_purged()

    def run_remedies(self, copy: Copy) -> None:
        job = Cleaning(copy.top.with_name("work"), self.users, copy.top)
        files, planned, numbers = stamps_in(copy.top), self.planned(), itertools.count(1)
        with closing(Remedies(job, self.runner.stopping)) as remedies:
            # The other files are checked after each library's remedy, and once for a row of plain databases.
            for _, group in itertools.groupby(planned, lambda u: u if u.stores[0].landmarks else None):
                for unit in (units := list(group)):
                    position = f"store {next(numbers)} of {len(planned)}"
                    self.step = f"{position}, {unit.store} in {self.show(unit.path)}"
                    remedies.clean(unit)
                    if unit.state == UNCHANGED:
                        copy.restore(unit)
                files = copy.prove_the_rest(units, files)

    def write(self) -> None:
        started, total = time.monotonic(), sum(self.stamps[name].used for name in self.named(stat.S_ISREG))

        def status() -> str:
            copying = f"copying, {copy.copied / 1e6:,.0f} of {total / 1e6:,.0f} MB"
            return f"clean: {time.monotonic() - started:.0f} s, {self.step or copying}"

        with private_folder(self.dest.parent) as private:
            copy = Copy(self.source, self.stamps, private / COPY_NAME, self.reader)
            self.runner.run([functools.partial(self.copy_and_clean, copy)], 1, status)
            copy.make_links(copy.top)
            scanned = run_scan([copy.top], self.search, self.runner.progress, self.report.dest, [self.source])
            copy.make_links(self.dest)
            self.runner.show("clean: writing the copy to disk")
            copy.flush()
            self.report.notes += give_access(copy, self.report.stores, self.dest)
            self.runner.show("")
            self.put_in_place(copy)
            self.report.take_scan(scanned)

    def put_in_place(self, copy: Copy) -> None:
        self.check_source(self.source)
        if self.options.swap:
            swap_in(copy, self.check_source)
            old = old_folder(self.source)
        else:
            self.report.swap_command, old = steps_by_hand(self.source, self.dest)
            copy.move_to(self.dest)
            if mount_points_in(self.source):
                self.report.notes.append(
                    "SOURCE is or contains a mount point, so it is refilled, not renamed."
                )
        self.report.swapped, self.report.old = self.options.swap, typed(old)


def run_clean(options: CleanOptions, search: Search, progress: bool) -> CleanReport:
    options.check()
    run = CleanRun(options, search, progress)
    report = run.report
    try:
        run.run()
    except (NotWritten, StepFailed, OSError) as error:
        report.fail(str(error) if isinstance(error, NotWritten) else describe(error))
    report.complete(run.show)
    where = [report.source, "--swap" if options.swap else report.dest]
    searching = search.options(run.show, typed_values=bool(options.remove))
    report.command = command_line("clean", *where, *map(run.show, options.flags()), *searching)
    writing = map(run.show, options._replace(dry_run=False).flags())
    report.next_step = report.step_after(runnable("clean", *where, *writing, *searching))
    return report


def clean(
    source: str | os.PathLike[str],
    dest: str | os.PathLike[str] | None = None,
    *,
    swap: bool = False,
    users: Iterable[str] | str = (),
    remove: Iterable[str] | str = (),
    dry_run: bool = False,
    allow_present: bool = False,
    progress: bool = False,
    **search: Any,
) -> CleanReport:
    """Copy the folder `source` to `dest` without the data that was deleted from its stores.

    With `swap` in place of `dest`, the copy takes the name of `source`, which gets the ending ".old".
    `remove` are the places from which the records go that hold a person, have no owner or are marked deleted.
    `users` are mem0 users, LlamaIndex documents or Agents sessions whose leftovers go too, as ID or PATH:ID.
    The other keywords are those of `scan`, and say what the copy is searched for. No file of `source`
    is changed. Raises UsageError on wrong use.
    """
    options = CleanOptions(source, dest, swap, as_list(users), dry_run, as_list(remove))
    report = run_clean(options, checked_search(**search), progress)
    report.allow_present = allow_present
    return report


# ==== selfcheck/service ===========================================================================
# The child's side of a backend.

class Loaded(NamedTuple):
    """What importing a backend showed."""

    version: str | None = None
    ways: Sequence[str] = ()
    missing: str = ""  # what has to be installed first


class Opened(NamedTuple):
    """What opening a store showed."""

    compaction: str
    has_vectors: bool | None
    dimensions: int
    notes: list[str]


class BackendService:
    """Drives one backend inside a child."""

    backend: type[Backend]
    store: Backend

    def load(self, name: str, app: Path | None) -> Loaded:
        self.backend = App if app else BACKENDS[name]
        if app:
            App.path = app
        try:
            self.backend.load()
            return Loaded(self.backend.version(), self.backend.ways())
        except Missing as error:
            return Loaded(missing=str(error))

    def open(self, directory: Path, options: dict[str, Any], ids: dict[str, str]) -> Opened:
        self.store = store = self.backend(directory, options)
        store.ids.update(ids)
        return Opened(store.compaction, store.has_vectors, store.dimensions, store.notes)

    def write(self, records: list[Record]) -> dict[str, list[float]] | None:
        return self.store.write(records)

    def mature(self) -> None:
        self.store.mature()

    def loose_ends(self) -> LooseEnds:
        return self.store.loose_ends()

    def keys(self, records: list[Record]) -> dict[str, str]:
        return self.store.keys(records)

    def delete(self, way: str, what: Any) -> None:
        getattr(self.store, WAYS[way])(what)

    def read(self, records: Sequence[Record]) -> dict[str, list[str]]:
        """Surface -> the ids of the records whose text it returns."""
        answers = {}
        for surface, answer in self.store.ask(records).items():
            words = set(re.findall("[a-z0-9]+", repr(answer)))
            answers[surface] = [record.id for record in records if record.marker in words]
        return answers

    def compact(self) -> None:
        if self.store.compact() is False:
            raise Unreadable("it reported that it did not run")

    def close(self) -> dict[str, str]:
        self.store.close()
        return self.store.ids

    def purge(self) -> str:
        return self.store.purge()


# ==== selfcheck/session ===========================================================================
# The parent's side of a backend.

class Plan(NamedTuple):
    """What the user asked of every backend."""

    scenarios: Sequence[str]
    ways: Sequence[str]
    options: dict[str, dict[str, Any]]
    timeout: float
    purge: bool
    until_gone: int | None
    keep: Path | None


class BackendSession:
    """One backend or --app file, driven in one child for as long as that lives."""

    scratch: Path

    def __init__(self, name: str, app: Path | None, plan: Plan, runner: JobRunner, named: bool) -> None:
        self.name, self.app, self.plan, self.runner, self.named = name, app, plan, runner, named
        self.backend = App if app else BACKENDS[name]
        self.options = plan.options.get(name, {})
        self.results: list[TrialResult] = []
        self.notes: list[str] = []
        self.loaded, self.service = Loaded(), self.at("")
        self.child: Child | None = None
        self.step = ""

    def start(self) -> Child:
        self.child = child = Child(
            BackendService, self.runner.stopping, None if self.app else self.scratch / "home"
        )
        self.loaded = self.at("import").load(self.name, self.app)
        return child

    def stop(self) -> None:
        if self.child:
            self.child.close()
        self.child, self.step = None, ""

    def at(self, step: str) -> BackendService:
        """The service in the child. An error names the `step`, or else the method."""
        return proxy_for(BackendService, functools.partial(self.call, step))

    def call(self, step: str, method: str, *arguments: Any) -> Any:
        child = self.child or self.start()
        self.step = step or method
        try:
            return child.call(self.plan.timeout, method, *arguments)
        except StepFailed as error:
            raise type(error)(f"{self.step}: {without_paths(str(error))}") from None

    def new_result(self, scenario: str, way: str, **known: Any) -> TrialResult:
        result = TrialResult(self.name, version=self.loaded.version, scenario=scenario, delete=way, **known)
        self.results.append(result)
        return result

    def give_up(self, verdict: str, problem: str) -> None:
        """The same answer for every trial, none of which could start."""
        ways = [way for way in self.plan.ways if self.app or way in self.backend.ways()]
        for way, scenario in itertools.product(ways or self.plan.ways, self.plan.scenarios):
            required = self.named or verdict == ERROR
            self.new_result(scenario, way, verdict=verdict, problems=[printable(problem)], required=required)


# ==== selfcheck/baseline ==========================================================================
# Known, new and gone residue.

RowKey = tuple[str, str, str]  # name, scenario and way
Residue = dict[str, str]  # what is compared -> how it is shown
LARGEST_BASELINE = 16 << 20
# The backends of each earlier release.
RELEASED_BACKENDS = {
    "0.1.0": "sqlite inspeximus qdrant-local lancedb mem0 chroma langgraph-checkpoint langgraph-store "
    "ragleap pgvector qdrant-edge graphiti delentia"
}


class Baseline(NamedTuple):
    """An earlier report of the self-check."""

    release: str
    rows: dict[RowKey, Residue | None]  # None where the row was not PRESENT
    measured: set[RowKey]  # those that had a verdict


def without_numbers(text: str) -> str:
    return re.sub(r"\*[*\d]*|(?<!sqlite)\d[*\d]*", "*", file_pattern(text))


# A report of 0.1.0 has only the sentence for what was not seen. The first pattern found gives its code.
RELEASED_WORDING = {
    "control-key": "^the control's key",
    "control-text": "^the control's text",
    "control-vector": "^the control's vector",
    "api": "^the API did not return",
    OPAQUE: "is not read;|may be compressed|encrypted|pip install|unpack it first|tokenizer|only FTS5",
    PAST_LIMIT: "past the limit|is nested more than|its log has over",
    IN_DOUBT: "may be chance",
    DAMAGED: "damaged|cut off|was not found|page|row is longer|number is too long",
    UNAVAILABLE: "",
}


def migrate_row(row: dict[str, Any]) -> None:
    """Give a row of 0.1.0 its codes. Nothing else reads a problem's words."""
    row["unseen"] = []
    for problem in row.get("problems", ()):
        file, named, reason = problem.partition(": ")
        code = next(code for code, words in RELEASED_WORDING.items() if re.search(words, reason or file))
        row["unseen"].append({"file": file if named else "", "code": code})


def unseen_key(file: str, code: str) -> str:
    return f"not seen: {file} ({code})" if file else f"not seen: {code}"


def residue_keys(
    findings: Sequence[Finding], api_returns: Iterable[str], unseen: Iterable[dict[str, str]]
) -> Residue:
    """What a baseline compares. Which table a freed page last belonged to is chance."""
    keys = {text: text for text in map("the API returns it ({})".format, api_returns)}
    varying = [f for f in findings if f.cause in CAUSES and CAUSES[f.cause].place_varies]
    keys.update((text, text) for text in (f"{f.kind} in {str(f.cause).split('.')[0]}" for f in varying))
    for finding in (f for f in without_stale_copies(findings) if not (is_by_chance(f) or f in varying)):
        table = "leftover bytes" if finding.live is False else finding.table
        start, end = f"{finding.kind} in ", f" ({table})" if table else ""
        keys[start + without_numbers(finding.file) + end] = start + file_pattern(finding.file) + end
    for file, code in ((spot["file"], spot["code"]) for spot in unseen if spot["code"] != IN_DOUBT):
        keys[unseen_key(without_numbers(file), code)] = unseen_key(file_pattern(file), code)
    return keys


def as_known(unseen: Iterable[dict[str, str]], old: Residue) -> Iterator[dict[str, str]]:
    """A file that was not read at all is no new gap when a later release reads a part of it."""
    for spot in unseen:
        yield {**spot, "code": OPAQUE} if unseen_key(without_numbers(spot["file"]), OPAQUE) in old else spot


def baseline_in(report: dict[str, Any]) -> Baseline:
    if report["schema"] != 1 or report["instrument"] != "ok":
        raise UsageError("--baseline needs a report of schema 1 whose instrument was ok")
    if "scope" in report or not all(row.get("scenario") for row in report["results"]):
        raise UsageError("--baseline takes a report of the self-check, not of scan")
    known = Baseline(str(report.get("environment", {}).get("tool")), {}, set())
    for row in (row for row in report["results"] if row["verdict"] != NOT_INSTALLED):
        if "unseen" not in row:
            migrate_row(row)
        findings = [
            Finding(f["kind"], f["file"], "", f.get("table"), f.get("live"), f.get("cause"))
            for f in row["findings"]
        ]
        key, is_present = (row["name"], row["scenario"], row["delete"]), row["verdict"] == PRESENT
        known.rows[key] = residue_keys(findings, row["api_returns"], row["unseen"]) if is_present else None
        if is_present or row["verdict"] == ABSENT:
            known.measured.add(key)
    return known


def load_baseline(path: str | os.PathLike[str]) -> Baseline:
    try:
        with open(path, "rb") as file:
            data = file.read(LARGEST_BASELINE + 1)
        if len(data) > LARGEST_BASELINE:
            raise UsageError(f"--baseline {path} is over the limit of {LARGEST_BASELINE >> 20} MiB")
        return baseline_in(json.loads(data))
    except OSError as error:
        raise UsageError(f"--baseline {path}: {describe(error)}") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise UsageError(f"--baseline {path} is not a report made with --format json") from None


def sort_residue(result: TrialResult, old: Residue | None) -> dict[str, list[str]]:
    now = residue_keys(result.findings, result.api_returns, as_known(result.unseen or (), old or {}))
    if old is None and result.verdict == PRESENT and not now:
        now = {"": "stray process memory"}
    old = old or {}
    return {
        "known": sorted(now[key] for key in now if key in old),
        "new": sorted(now[key] for key in now if key not in old),
        "gone": sorted(old[key] for key in old if key not in now),
    }


def compare(
    results: list[TrialResult], known: Baseline, sessions: Sequence[BackendSession], plan: Plan
) -> None:
    """Sort each result's residue into known, new and gone, and add the rows that are due and missing."""
    named, had = sessions[0].named, {name for name, _, _ in known.rows}
    names = {session.name for session in sessions} if named else had  # a run that names none stands for all
    due = known.rows.keys() & set(itertools.product(names, plan.scenarios, plan.ways))
    older = RELEASED_BACKENDS.get(known.release, "").split()
    for result in results:
        key = (result.name, result.scenario or "", result.delete or "")
        result.required |= key in due
        due.discard(key)
        if result.required and older and not named and result.name not in (*older, *had):
            result.required = False
            result.notes.append(
                f"newer than the baseline's release {known.release}; name it to make it count"
            )
        elif result.verdict in (PRESENT, ABSENT):
            result.baseline = sort_residue(result, known.rows.get(key))
    for name, scenario, way in sorted(due):
        problem = "the baseline has this row, and this run lacks it"
        results.append(TrialResult(name, scenario=scenario, delete=way, problems=[problem]))


# ==== selfcheck/judge =============================================================================
# The verdict, from what was seen before and after the delete.

PART_OF = {"text": "text", "index": "text", "vector": "vector"}  # kind of residue -> part of a record


class Sighting(NamedTuple):
    """One look at a store: through its API, and at its files."""

    api: dict[str, list[str]]  # surface -> record ids
    places: dict[str, list[Place]]  # record id -> where it is
    gaps: set[Gap]

    def shows(self, record: Record, format: str | None = None) -> set[str]:
        """The parts of a record (text, vector, key) that are on disk."""
        places = [p for p in self.places.get(record.id, ()) if format in (None, p.format)]
        return {"key" if place.region == KEY else PART_OF[place.kind] for place in places}


class Judge:
    """Holds a sighting against the calibration: what could be seen before the delete."""

    def __init__(self, records: TrialRecords, before: Sighting, known_parts: set[str]) -> None:
        """`known_parts` are those that the store is known to keep of a record, seen or not."""
        self.records, self.before, self.targets = records, before, set(ids_of(records.targets))
        self.parts = known_parts.union(*map(before.shows, records.watched))
        self.unseen: dict[str, str] = {}
        for part in sorted(self.parts):
            if count := sum(part not in before.shows(record) for record in records.watched):
                share = f"{count} of {len(records.watched)} records"
                self.unseen[part] = f"the {part} was not visible on disk before the delete ({share})"

    def verdict(self, now: Sighting, compaction_fault: str = "") -> TrialResult:
        """The first that applies."""
        result = self.residue(now)
        if lost := self.control_fault(now):
            result.verdict, result.problems = CONTROL_FAILED, [lost]
        elif compaction_fault:
            result.verdict, result.problems = COMPACTION_FAILED, [compaction_fault]
        elif result.recovered:
            result.verdict, blind = PRESENT, self.gaps_in(now)
            result.problems = gap_lines(blind, self.records.show)
            result.unseen = [
                {"file": self.records.show(file), "code": code}
                for file, code in sorted({s[:2] for s in blind})
            ]
            result.notes = list(self.unseen.values())
        else:
            result.problems = [*self.unseen.values(), *gap_lines(self.gaps_in(now), self.records.show)]
            result.verdict = INCONCLUSIVE if result.problems else ABSENT
        return result

    def residue(self, now: Sighting) -> TrialResult:
        surfaces = [surface for surface, ids in now.api.items() if self.targets.intersection(ids)]
        on_disk = {id for id in self.targets if now.places.get(id)}
        places = [place for id in on_disk for place in now.places[id]]
        return TrialResult(
            api_returns=surfaces,
            findings=trial_findings(places, self.records.show, deleted="query" not in surfaces),
            recovered=len(self.targets & on_disk.union(*now.api.values())),
            checked=[kind for kind in KINDS if PART_OF[kind] in self.parts - self.unseen.keys()],
        )

    def control_fault(self, now: Sighting) -> str:
        if now.api and self.records.control.id not in now.api["query"]:
            return "the API does not return the control"
        if self.before.shows(self.records.control) and not now.shows(self.records.control):
            return "the control is no longer on disk"
        return ""

    def gaps_in(self, now: Sighting) -> list[Gap]:
        lost = self.before.shows(self.records.control) - now.shows(self.records.control)
        problems = [
            Gap("", f"control-{part}", f"the control's {part} is no longer visible on disk")
            for part in sorted(lost)
        ]
        if self.before.api and not self.targets.issubset(self.before.api["query"]):
            problems.append(Gap("", "api", "the API did not return every target before the delete"))
        formats = {spot.format for spot in now.gaps if spot.format}
        calibrated = {format for format in formats if self.vouches_for(format, now)}
        return problems + [spot for spot in now.gaps if spot.format not in calibrated]

    def vouches_for(self, format: str, now: Sighting) -> bool:
        """A format hides nothing if every record was seen in it, and the control still is."""
        seen = all(self.before.shows(record, format) for record in self.records.watched)
        return seen and self.before.shows(self.records.control, format) <= now.shows(
            self.records.control, format
        )


# ==== selfcheck/trial =============================================================================
# The method: write, calibrate, delete, compact, judge.

NO_VECTORS = (
    "vectors were not checked: none was seen. To have them checked, store record.vector, or return "
    "{id: the stored vector} from write()"
)


class Needles:
    """What is sought of the watched records."""

    def __init__(
        self, watched: Sequence[Record], opened: Opened, stored: dict[str, list[float]], keys: dict[str, str]
    ) -> None:
        """`stored` holds the vectors of a store that embeds for itself."""
        self.rows: list[tuple[str, str, Any]] = []  # (record id, part, needle)
        copies = Counter(map(tuple, stored.values()))
        for record in watched:
            self.rows.append((record.id, "text", record.marker))
            if record.id in keys:
                self.rows.append((record.id, "key", keys[record.id]))
            vector = stored.get(record.id, record.vector)
            searchable = copies[tuple(vector)] < 2 and not vector_fault(vector)  # or it stays unseen
            if searchable and opened.has_vectors is not False:
                self.rows.append((record.id, "vector", vector))
        self.matcher = Matcher([needle for _, _, needle in self.rows], optional_module("numpy"), parts=False)
        known = {"text": True, "vector": stored or opened.has_vectors, "key": keys}
        self.known_parts = {part for part in known if known[part]}


class Calibration(NamedTuple):
    """A filled store, and what could be seen of it before the delete."""

    opened: Opened
    maker: RecordMaker
    records: TrialRecords
    needles: Needles
    judge: Judge


class Trial:
    """The experiment on one scratch store: write, calibrate, delete, compact, judge."""

    def __init__(self, session: BackendSession, scenario: str, way: str, suffix: str = "") -> None:
        self.session, self.service, self.scenario, self.way = session, session.service, scenario, way
        self.folder = session.scratch / f"{scenario}-{way}{suffix}"
        self.ids: dict[str, str] = {}  # the library's own, for opening the store again
        self.outside: dict[str, str] = {}  # files that an application wrote elsewhere -> their names
        self.unsettled = ""
        self.show: Callable[[str], str] = printable  # until there are markers to hide

    def run(self, result: TrialResult) -> Calibration | None:
        setup = None
        try:
            setup = self.calibrate()
            result.notes, result.compaction = setup.opened.notes, setup.opened.compaction
            result.targets = len(setup.records.targets)
            if self.scenario == "aged":
                self.close()
                self.reopen()
            self.delete(setup.records)
            early = setup.judge.verdict(self.look(setup.needles, self.ask(setup.records.watched)))
            result.after_delete, result.after_delete_findings = early.verdict, early.findings
            final = self.compact(setup)
        except StepFailed as error:
            result.verdict, result.problems = ERROR, [self.failure(error)]
            return setup
        for name in ("verdict", "recovered", "api_returns", "checked", "findings", "problems", "unseen"):
            setattr(result, name, getattr(final, name))
        result.notes += [*final.notes, *remarks_on(setup, final.verdict)]
        return setup

    def open(self) -> Opened:
        return self.service.open(self.folder, self.session.options, self.ids)

    def reopen(self) -> None:
        """In a process that knows nothing of the writes."""
        self.session.stop()
        self.session.at("open again").open(self.folder, self.session.options, self.ids)

    def calibrate(self) -> Calibration:
        """Fill the store, and look at it."""
        self.folder.mkdir()
        opened = self.open()
        maker = RecordMaker(opened.dimensions, aged=self.scenario == "aged")
        records = TrialRecords(
            maker, self.way, 0 if self.scenario == "quiet" else self.session.backend.filler
        )
        self.show = records.show
        stored = self.service.write(records.rows) or {}
        if self.scenario == "aged":
            self.service.mature()
        needles = Needles(records.watched, opened, stored, self.service.keys(records.watched))
        before = self.look(needles, self.ask(records.watched), explain=False)
        return Calibration(opened, maker, records, needles, Judge(records, before, needles.known_parts))

    def delete(self, records: TrialRecords) -> None:
        what = {
            "id": records.targets,
            "subject": records.subjects,
            "drop": DROPPED,
            "overwrite": records.replacements,
        }
        self.service.delete(self.way, what[self.way])

    def compact(self, setup: Calibration) -> TrialResult:
        fault = ""
        try:
            self.service.compact()
        except StepRaised as error:
            fault = self.show(str(error))
        api = self.ask(setup.records.watched)
        self.close()
        now, unsettled = self.look(setup.needles, api), self.unsettled
        if self.scenario == "aged":
            now = self.after_restart(setup.records, now)
        result = setup.judge.verdict(now, fault)
        if unsettled and result.verdict == ABSENT:
            result.verdict, result.problems = INCONCLUSIVE, [unsettled]
        elif unsettled:
            result.notes.append(unsettled)
        return result

    def after_restart(self, records: TrialRecords, now: Sighting) -> Sighting:
        """A target counts if either answer has it, and the control only if the last one has."""
        self.reopen()
        api, places = self.ask(records.watched), dict(now.places)
        self.close()
        for id in set(api.get("query", ())).difference(now.api.get("query", ())) & places.keys():
            places[id] = [place._replace(role=RETURNED) if place.live else place for place in places[id]]
        for surface, ids in now.api.items():
            api.setdefault(surface, []).extend(id for id in ids if id != records.control.id)
        return Sighting(api, places, now.gaps)

    def close(self) -> None:
        self.ids = self.service.close()
        self.note_loose_ends()
        if self.session.app:  # its exit handlers have run
            self.session.stop()

    def note_loose_ends(self) -> None:
        files, self.unsettled = self.service.loose_ends()
        self.outside.update((path, outside_name(path)) for path in files)

    def ask(self, records: Sequence[Record]) -> dict[str, list[str]]:
        answer = self.service.read(records)
        self.note_loose_ends()
        return answer

    def look(self, needles: Needles, api: dict[str, list[str]], explain: bool = True) -> Sighting:
        outside = {path: name for path, name in self.outside.items() if os.path.isfile(path)}
        reading = read_folder(
            self.folder, needles.matcher, self.session.backend.needs_readers, outside, explain
        )
        places = defaultdict(list)
        for needle, (id, part, _) in enumerate(needles.rows):
            for place in reading.places(needle):
                places[id].append(place._replace(region=KEY) if part == "key" else place)
        return Sighting(api, places, reading.gaps)

    def failure(self, error: Exception) -> str:
        self.session.stop()  # it may hang, or hold a server
        return self.show(str(error))


def outside_name(path: str) -> str:
    """Reports are pasted into issues, so they show no folder but those under the working one."""
    inside = Path.cwd().resolve() in Path(path).parents
    return f"./{Path(os.path.relpath(path)).as_posix()}" if inside else f".../{Path(path).name}"


def remarks_on(setup: Calibration, verdict: str) -> Iterator[str]:
    if "key" in setup.needles.known_parts and verdict == ABSENT:
        yield "key destroyed, ciphertext remains"
    if setup.opened.has_vectors is None and "vector" not in setup.judge.parts:
        yield NO_VECTORS
    sought = sum(part == "vector" for _, part, _ in setup.needles.rows)
    if "vector" in setup.judge.parts and sought < len(setup.records.watched):
        yield "write() returned vectors that do not tell records apart"


def keep_store(trial: Trial, setup: Calibration | None, result: TrialResult, parent: Path) -> None:
    """--keep: copy the store as it was judged, with the markers to look for."""
    import shutil

    name = f"{trial.session.name}-{trial.folder.name}"
    names = itertools.chain([name], (f"{name}-{n}" for n in itertools.count(2)))
    copy = next(parent / name for name in names if not (parent / name).exists())
    targets = setup.records.targets if setup else []
    try:
        shutil.copytree(trial.folder, copy, symlinks=True)
        Path(f"{copy}.targets.json").write_text(json.dumps(targets, default=vars))
    except OSError as error:
        result.notes.append(f"--keep failed: {without_paths(describe(error))}")


# ==== selfcheck/remedy ============================================================================
# --purge: run the remedy on a scratch store, and judge it again.

CLEAN_CALL = "clean(source, dest)\n"


def purge_store(trial: Trial, setup: Calibration, result: TrialResult) -> None:
    backend = trial.session.backend
    if trial.session.app:
        result.notes.append("--purge knows no remedy for an --app")
        return
    kind = next(kind for kind in STORES if backend in kind.backends)
    code = CLEAN_CALL
    try:
        if backend.purge is not Backend.purge:
            code = purge_server(trial)
        else:
            if any(CAUSES[f.cause].fix.needs_user for f in result.findings if f.cause):
                code = "clean(source, dest, users=[...])\n"
            if "query" in result.api_returns:  # it is live, and clean keeps all that is
                code = f"# First restart, and delete again until the API no longer returns it.\n{code}"
                trial.reopen()
                trial.delete(setup.records)
                trial.close()
            clean_in_place(trial, [*setup.records.subjects, *(t.id for t in setup.records.targets)])
        after = judge_remedy(trial, setup)
    except NotWritten as error:
        after = TrialResult(verdict=CONTROL_FAILED, problems=[trial.failure(error)])
    except (StepFailed, CannotClean) as error:
        after = TrialResult(verdict=ERROR, problems=[trial.failure(error)])
    result.after_purge, result.remedy = after.verdict, {"code": code, "cost": kind.cost or SQLiteStore.cost}
    left = [f"{finding.kind} left in {finding.file}" for finding in after.findings]
    result.notes += [f"after the remedy: {line}" for line in after.problems + left]


def purge_server(trial: Trial) -> str:
    trial.session.stop()
    trial.open()
    statements = trial.service.purge()
    trial.close()
    return statements


def clean_in_place(trial: Trial, users: Sequence[str]) -> None:
    """What `clean` does to its copy. No step runs in a process that ever held a target."""
    session = trial.session
    session.stop()
    named = [UserId(id, names_store=True) for id in users]
    job = Cleaning(Path(f"{trial.folder}-remedy", "work"), named, trial.folder)
    with closing(Remedies(job, session.runner.stopping, session.plan.timeout)) as remedies:
        for unit in units_in(filter(Path.is_file, trial.folder.rglob("*")), trial.folder):
            unit.check()
            if unit.state == PLANNED:
                remedies.clean(unit)
            if unit.state == UNCHANGED:
                raise CannotClean(unit.notes[0])


def judge_remedy(trial: Trial, setup: Calibration) -> TrialResult:
    files = trial.look(setup.needles, {})  # before asking, which hands the targets to the store again
    trial.open()
    api, kept = trial.ask(setup.records.watched), trial.ask(setup.records.survivors)["query"]
    trial.close()
    after = setup.judge.verdict(files._replace(api=api))
    if len(kept) < len(setup.records.survivors):
        after.verdict, after.problems = CONTROL_FAILED, ["the remedy lost other records"]
    return after


# ==== selfcheck/steps =============================================================================
# The one command that gets the user further after a self-check.

CORE_PACKAGES = "chromadb mem0ai lancedb qdrant-client inspeximus"


def selfcheck_step(report: Report[TrialResult], options: Sequence[str], baseline: str, purged: bool) -> Step:
    """`options` are those of the run, without its backends and its baseline."""
    results = [result for result in report.results if result.required]
    names = [name for name in rows_of(report) if name in BACKENDS]
    failing = list({result.name: None for result in results if report.fails(result)})
    curable = [name for name in failing if name in BACKENDS]
    if report.instrument != "ok":
        return Step("mend what is said above, and run again", report.command)
    if list(rows_of(report)) == ["sqlite"] and len(results) < len(report.results) and report.ok:
        words = f"no memory backend is installed in {this_python()}, so only SQLite itself was checked"
        return Step(
            f"{words}. Use your application's Python, or install some", f"pip install {CORE_PACKAGES}"
        )
    if failing and baseline:
        saving = command_line(*names, *options, "--format", "json", "--output", baseline)
        return Step("mend it, or save it as known", saving)
    if curable and not purged:
        return Step(
            "see what removes it", command_line(*(names if options else curable), *options, "--purge")
        )
    if any(result.verdict == NOT_INSTALLED for result in results):
        return Step("install it, and run again", report.command)
    if any(result.undecided for result in results) or curable != failing:
        return Step("mend it, and run again", report.command)
    return Step("look at a real store", command_line("scan", "--help"))


# ==== selfcheck/until_gone ========================================================================
# --until-gone: count the writes after which residue leaves by itself.

def writes_until_gone(trial: Trial, most: int) -> dict[str, int | None]:
    """Keep writing single records, and note after which one each kind of residue left for good."""
    setup = trial.calibrate()
    trial.delete(setup.records)
    if blind := setup.judge.unseen.get("text"):
        raise Unreadable(blind)
    trial.note_loose_ends()
    left = files_with_residue(trial, setup)
    gone = {place.kind: 0 for place in setup.judge.before.places[setup.records.targets[0].id]}
    for count in range(1, most + 1):
        if not left:
            break
        trial.session.at(f"write {count} of {most}").write([setup.maker.record(filler=True)])
        gone.update(dict.fromkeys(left, count))
        if count == most or not plainly_there(setup.records.targets[0], left):
            left = files_with_residue(trial, setup)
    trial.close()
    return {kind: None if kind in left else gone[kind] for kind in KINDS if kind in {*gone, *left}}


def files_with_residue(trial: Trial, setup: Calibration) -> dict[str, set[Path]]:
    """For each kind. Stray process memory is chance, and is left out."""
    now, files = trial.look(setup.needles, {}), defaultdict(set)
    if problems := setup.judge.gaps_in(now):
        raise Unreadable(gap_lines(problems, trial.show)[0])
    for place in now.places.get(setup.records.targets[0].id, ()):
        if not ((cause := cause_at(place)) and cause.by_chance):
            files[place.kind].add(trial.folder / place.file.partition("!")[0])
    return files


def plainly_there(target: Record, left: dict[str, set[Path]]) -> bool:
    """A quick look for the plain bytes, which spares most writes a reading of the whole store."""
    plain = {"text": target.marker.encode(), "vector": float32(target.vector)}

    def holds(path: Path, raw: bytes) -> bool:
        with suppress(OSError), open_file(path) as file:
            return any(raw in piece for piece in pieces_of(file, skip_holes=True))
        return False

    return all(kind in plain and any(holds(path, plain[kind]) for path in left[kind]) for kind in left)


# ==== selfcheck/run ===============================================================================
# The self-check.

LARGEST_APP = 16 << 20
NOTHING_MEASURED = (
    "nothing that this run checks was measured in the baseline, so it knows no residue; save it anew"
)


def run_session(session: BackendSession) -> None:
    if not session.app and not is_installed(session.backend):
        session.give_up(NOT_INSTALLED, session.backend.install_hint())
        return
    with scratch_folder(session.backend.scratch_parent()) as scratch:
        session.scratch = scratch
        try:
            session.start()
            if session.loaded.missing:
                session.give_up(NOT_INSTALLED, session.loaded.missing)
            else:
                run_trials(session)
        except StepFailed as error:
            session.loaded = Loaded(session.backend.version() if session.backend.package else None)
            session.give_up(ERROR, str(error))
        finally:
            session.stop()


def run_trials(session: BackendSession) -> None:
    plan = session.plan
    if lacking := [way for way in plan.ways if way not in session.loaded.ways]:
        session.notes.append(
            f"{session.name}: left out, as it has no such way to delete: {', '.join(lacking)}"
        )
    for way, scenario in itertools.product([w for w in plan.ways if w not in lacking], plan.scenarios):
        trial, result = Trial(session, scenario, way), session.new_result(scenario, way)
        setup = trial.run(result)
        if plan.keep:
            keep_store(trial, setup, result, plan.keep)
        if plan.purge and setup and result.verdict == PRESENT:
            purge_store(trial, setup, result)
        if plan.until_gone and scenario == "quiet" and result.after_delete:
            later = Trial(session, scenario, way, "-later")
            try:
                result.writes_until_gone = writes_until_gone(later, plan.until_gone)
            except (StepFailed, Unreadable) as error:
                result.notes.append(f"--until-gone has no answer: {later.failure(error)}")


def backends_named(name: str) -> list[str]:
    wanted = name.lower().replace("_", "-")
    names = [b.name for b in BACKENDS.values() if wanted in (b.name, b.package or b.name)]
    if not names:
        raise UsageError(
            f"unknown backend {name!r}; the names are {', '.join(BACKENDS)}. For a folder, use scan"
        )
    return names


def parse_options(options: dict[str, Any]) -> dict[str, dict[str, Any]]:
    known = {f"{b.name}.{key}": parse for b in BACKENDS.values() for key, parse in b.settings.items()}
    parsed: dict[str, dict[str, Any]] = defaultdict(dict)
    for key, value in options.items():
        name, _, option = key.partition(".")
        with suppress(UsageError):
            name = backends_named(name)[0]
        if not (parse := known.get(f"{name}.{option}")):
            raise UsageError(f"--set: unknown option {key!r}; the options are {', '.join(known)}")
        try:
            parsed[name][option] = parse({"True": "on", "False": "off"}.get(str(value), str(value)))
        except ValueError:
            expected = "on or off" if parse is switch else parse.__name__
            raise UsageError(f"--set {key} takes {expected}, not {value!r}") from None
    return dict(parsed)


def choose_sessions(
    names: list[str], apps: list[Path], plan: Plan, runner: JobRunner
) -> list[BackendSession]:
    chosen = dict.fromkeys(backend for name in names for backend in backends_named(name))
    named = bool(names or apps)
    sessions = [BackendSession(name, None, plan, runner, named) for name in (chosen if named else BACKENDS)]
    if unused := plan.options.keys() - {session.name for session in sessions}:
        raise UsageError(f"--set names {min(unused)}, which this run does not check")
    for app in apps:
        if not app.is_file():
            raise UsageError(f"--app {app}: no such file")
        if app.stat().st_size > LARGEST_APP:
            raise UsageError(f"--app {app} is over the limit of {LARGEST_APP >> 20} MiB")
        if app.stem in (session.name for session in sessions):
            raise UsageError(f"two rows would be named {app.stem!r}; rename the --app file")
        sessions.append(BackendSession(printable(app.stem), app.absolute(), plan, runner, named))
    return sessions


def check_plan(plan: Plan) -> None:
    if not set(plan.scenarios) <= set(SCENARIOS) or not set(plan.ways) <= set(WAYS):
        raise UsageError(
            f"the scenarios are {', '.join(SCENARIOS)} and all, and the ways {', '.join(WAYS)} and all"
        )
    if not plan.timeout > 0:
        raise UsageError("--timeout has to be more than 0 seconds")
    if plan.until_gone is not None and (not 0 < plan.until_gone <= 100_000 or "quiet" not in plan.scenarios):
        raise UsageError("--until-gone needs the quiet scenario, and a MAX from 1 to 100000")
    try:
        if plan.keep:
            plan.keep.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"--keep {plan.keep}: {describe(error)}") from None


def nearby(path: str | os.PathLike[str]) -> str:
    """From the working folder if it lies there, else its name alone."""
    inside = os.path.abspath(path).removeprefix(os.path.join(os.getcwd(), ""))
    return printable(os.path.basename(inside) if os.path.isabs(inside) else inside)


def options_for(sessions: Sequence[BackendSession], plan: Plan) -> list[str]:
    """Those that reproduce a run, without the user's paths."""
    words = [word for p in sessions if p.app for word in ("--app", nearby(p.app))]
    if tuple(plan.scenarios) != DEFAULT_SCENARIOS:
        words += ["--scenario", "all" if plan.scenarios[1:] else plan.scenarios[0]]
    if list(plan.ways) != ["id"]:
        words += ["--delete", "all" if plan.ways[1:] else plan.ways[0]]
    if plan.purge:
        words.append("--purge")
    if plan.until_gone:
        words += ["--until-gone", str(plan.until_gone)]
    for name, options in plan.options.items():
        for key, value in options.items():
            words += ["--set", f"{name}.{key}={('off', 'on')[value] if isinstance(value, bool) else value}"]
    return words


def void_verdicts(results: Iterable[TrialResult]) -> None:
    """After a fault of the instrument."""
    for result in (result for result in results if result.verdict != NOT_INSTALLED):
        result.verdict, result.problems = INCONCLUSIVE, ["the instrument is BROKEN"]
        result.after_delete = result.after_purge = result.writes_until_gone = None


def run_sessions(sessions: Sequence[BackendSession], runner: JobRunner) -> list[TrialResult]:
    def status() -> str:
        steps = [f"{p.name}: {p.step}" for p in sessions if p.step]
        return "  ".join(steps or [f"{p.name}: starting" for p in sessions if not p.results])

    slow_first = sorted(sessions, key=lambda session: not session.backend.slow)
    jobs = [functools.partial(run_session, session) for session in slow_first]
    runner.run(jobs, 2 * cores() + 2, status)
    return [result for session in sessions for result in session.results]


def selfcheck(
    *backends: str,
    apps: Iterable[str | os.PathLike[str]] | str | os.PathLike[str] = (),
    scenario: str | None = None,
    delete: str = "id",
    purge: bool = False,
    until_gone: int | None = None,
    options: dict[str, Any] | None = None,
    baseline: str | os.PathLike[str] | None = None,
    allow_present: bool = False,
    timeout: float = 120,
    keep: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> Report[TrialResult]:
    """Run the experiment on scratch stores. With no backend and no app, on all that are installed.

    The arguments are the command line's; `options` is --set. Raises UsageError on wrong use.
    """
    scenarios = SCENARIOS if scenario == "all" else [scenario] if scenario else DEFAULT_SCENARIOS
    ways = list(WAYS) if delete == "all" else [delete]
    kept, runner = Path(keep) if keep else None, JobRunner(progress)
    plan = Plan(scenarios, ways, parse_options(options or {}), timeout, purge, until_gone, kept)
    names = [name for names in backends for name in as_list(names)]
    sessions = choose_sessions(names, list(map(Path, as_list(apps))), plan, runner)
    known = None if baseline is None else load_baseline(baseline)
    check_plan(plan)
    with scratch_folder() as scratch:
        faults = check_instrument(scratch / "instrument")
    results = run_sessions(sessions, runner)
    if known is not None:
        compare(results, known, sessions, plan)
    if faults:
        void_verdicts(results)
    report = Report("selfcheck", results, faults)
    report.notes += temporary_folder()[1] + [note for session in sessions for note in session.notes]
    report.allow_present, report.baseline = allow_present, known is not None
    if known and known.measured.isdisjoint((r.name, r.scenario, r.delete) for r in results):
        report.baseline_warning = NOTHING_MEASURED
    names = [p.name for p in sessions if not p.app and any(result.required for result in p.results)]
    words, saved = options_for(sessions, plan), "" if baseline is None else nearby(baseline)
    report.command = command_line(*names, *words, *(["--baseline", saved] if saved else []))
    report.next_step = selfcheck_step(report, words, saved, purge)
    return report


# ==== cli/common ==================================================================================
# The options and output that all commands share.

EXIT_CODES = "exit: 0 clean, 1 something is PRESENT, 2 wrong use, 3 no verdict"
REPORT_START = (
    rb"\Z|(?:## )?(?:erasure (?:self-check|scan|clean)|Baseline (?:passed|FAILED))"
    rb'|{\s*"schema": 1,\s*"(?:job|time)": |<\?xml.*\s<testsuite name="erasure'
)


def wrong_use(message: str) -> NoReturn:
    raise UsageError(f"{message}; see --help")


def new_parser(command: str, description: str, epilog: str, reports: bool = True) -> argparse.ArgumentParser:
    import argparse

    script = os.path.basename(sys.argv[0])
    program = script if script == "erasure-selfcheck" else "erasure_selfcheck.py"
    parser = argparse.ArgumentParser(
        f"{program} {command}".strip(), description=description, epilog=epilog,
        formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False,
    )  # fmt: skip
    parser.error = wrong_use  # type: ignore[method-assign]
    parser.add_argument("--version", action="version", version=f"erasure-selfcheck {__version__}")
    if reports:
        add = parser.add_argument_group("report").add_argument
        add("--format", choices=list(RENDERERS), default="text", help="default: text")
        add("--output", metavar="FILE", help="write the report there (overwrites)")
        add("--allow-present", action="store_true", help="fail only where there is no verdict")
        add("--receipt", metavar="FILE", help="append the run to a hash-chained log")
    return parser


def parse_arguments(parser: argparse.ArgumentParser, argv: Sequence[str]) -> argparse.Namespace:
    """argparse would repeat what it does not know, and that may be a value."""
    arguments, unknown = parser.parse_known_intermixed_args(argv)
    if unknown:
        flags = [word.partition("=")[0] for word in unknown if re.match("--[a-z-]{1,16}(=|$)", word)]
        wrong_use(f"unknown argument {' '.join(flags)}".strip())
    return arguments


def emit(text: str, to: str = "stdout") -> None:
    if (stream := getattr(sys, to)) is None:
        raise OSError(errno.EBADF, f"{to} is closed")
    encoding = stream.encoding or "ascii"
    try:
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # or exit would flush again
        if not isinstance(error, BrokenPipeError):  # a reader that left changes no verdict
            raise


def start_of(path: str) -> bytes:
    return file_bytes(path, 0, 80) if os.path.isfile(path) else b""


def is_ours(path: str) -> bool:
    """Whether nothing is there, or an earlier report."""
    return bool(re.match(REPORT_START, start_of(path)))


def is_writable(path: str) -> bool:
    existing = path if os.path.exists(path) else os.path.dirname(os.path.realpath(path))
    return not os.path.isdir(path) and os.access(existing, os.W_OK)


def check_outputs(arguments: argparse.Namespace, inputs: Sequence[str]) -> None:
    """Find out before the run, not after it, that a report cannot be written."""
    taken = {os.path.realpath(path) for path in inputs}
    for flag, path in (("--receipt", arguments.receipt), ("--output", arguments.output)):
        if path is None:
            continue
        real = os.path.realpath(path)
        if real in taken:
            raise UsageError(f"{flag} names a file that this run also uses")
        if not path or not is_writable(path):
            raise UsageError(f"{flag}: cannot write there; is the folder missing?")
        if real.startswith(tuple(os.path.join(folder, "") for folder in taken)) and not is_ours(real):
            raise UsageError(f"{flag} names a file of the store that is being scanned")
        taken.add(real)
    if not starts_as_receipt(start_of(arguments.receipt or "").partition(b"\n")[0]):
        raise UsageError("--receipt names a file that is not a receipt log")
    if start_of(arguments.output or "").startswith(RECEIPT_START):
        raise UsageError("--output would overwrite a receipt log; --receipt appends to one")


def deliver(report: Report[Any], arguments: argparse.Namespace) -> int:
    text = report.render(arguments.format)
    try:
        if arguments.output:
            with open(arguments.output, "w", encoding="utf-8", opener=private_if_new) as file:
                file.write(text)
        else:
            colour = arguments.format == "text" and os.name == "posix" and not os.environ.get("NO_COLOR")
            emit(coloured(text) if colour and sys.stdout and sys.stdout.isatty() else text)
    finally:
        if arguments.receipt:
            append_receipt(arguments.receipt, report)
    return report.exit_code


# ==== cli/scan ====================================================================================
# The command line of `scan`.

SCAN_HELP = f"""\
examples:
  %(prog)s ./data --requests erased.csv  one verdict for each person
  %(prog)s ./data --values erased.txt    one value a line
  %(prog)s ./data --values -             from standard input
  %(prog)s ./data                        count deleted records

{EXIT_CODES}"""


def add_search_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("what to search for").add_argument
    repeatable = functools.partial(add, action="append", default=[])
    repeatable(
        "--requests",
        metavar="FILE",
        help="CSV or .xlsx, one person a row; - for standard input",
    )
    repeatable("--columns", metavar="A,B", help="to search for; default: name, e-mail, phone, address, id")
    repeatable("--label", metavar="COLUMN", help="printed in place of a name; default: the ticket")
    # Both go to one list, so that values are numbered in the order given.
    repeatable("--value", dest="values", metavar="TEXT", help="repeatable")
    repeatable("--values", type=Path, metavar="FILE", help="one a line; - for standard input")
    repeatable("--vectors", metavar="FILE", help="JSON arrays of numbers")
    repeatable("--control", metavar="TEXT", help="a value that must be found, or nothing is absent")
    repeatable("--exclude", metavar="GLOB", help="a relative path to leave out; repeatable")
    repeatable("--accept", metavar="PLACE=REASON", help="what is found there may stay; repeatable")
    add("--literal", action="store_true", help="plain byte search: no other cases or encodings")


def search_files(given: argparse.Namespace) -> list[str]:
    """The files that those options name."""
    return [*given.requests, *given.vectors, *(str(v) for v in given.values if isinstance(v, Path))]


def search_from(given: argparse.Namespace) -> Search:
    """Read and check what those options name."""
    single = {name: getattr(given, name) for name in ("requests", "label", "control")}
    for name in (name for name, items in single.items() if len(items) > 1):
        raise UsageError(f"--{name} takes one value")
    values, sources = list[str](), list[tuple[str, str]]()
    for item in given.values:
        values += read_values(str(item)) if isinstance(item, Path) else [item]
        sources.append(("--values", str(item)) if isinstance(item, Path) else ("--values", "-"))
    return checked_search(
        values=values,
        vectors=[vector for source in given.vectors for vector in read_vectors(source)],
        columns=",".join(given.columns) if given.columns else None,
        literal=given.literal,
        exclude=given.exclude,
        accept=given.accept,
        sources=sources + [("--vectors", source) for source in given.vectors],
        **{name: items[0] for name, items in single.items() if items},
    )


def scan_command(argv: Sequence[str]) -> int:
    parser = new_parser(
        "scan", "Search a real store, read-only. With no value, count its deleted records.", SCAN_HELP
    )
    parser.add_argument("paths", nargs="+", metavar="PATH", help="files and folders")
    add_search_options(parser)
    given = parse_arguments(parser, argv)
    check_outputs(given, [*given.paths, *search_files(given)])
    report = run_scan(given.paths, search_from(given), progress=True)
    report.allow_present = given.allow_present
    return deliver(report, given)


# ==== cli/clean ===================================================================================
# The command line of `clean`.

USER_HELP = "a mem0 user, LlamaIndex document or Agents session whose leftovers go too; repeatable"
REMOVE_HELP = "FILE[:TABLE[:RECORD]] whose records of these people, or without an owner, go too; repeatable"
CLEAN_HELP = """\
Stop your application first. No file of SOURCE is changed.

examples:
  %(prog)s ./data --swap --requests erased.csv
  %(prog)s ./data ./data.clean --dry-run

exit: 0 nothing is left, 1 something is left for you to decide, 2 wrong use,
      3 no verdict: there is no copy, or a store in it was copied unchanged"""


def clean_command(argv: Sequence[str]) -> int:
    parser = new_parser("clean", "Copy a folder without its deleted data, and prove the rest.", CLEAN_HELP)
    add = parser.add_argument
    add("source", metavar="SOURCE", help="a folder with stores at any depth")
    add("dest", metavar="DEST", nargs="?", help="the new folder, without --swap")
    add("--swap", action="store_true", help="put the copy in the place of SOURCE, which becomes SOURCE.old")
    add("--user", action="append", default=[], metavar="[PATH:]ID", help=USER_HELP)
    add("--remove", action="append", default=[], metavar="PLACE", help=REMOVE_HELP)
    add(
        "--dry-run", action="store_true", help="list the stores, and the records that would go; write nothing"
    )
    add_search_options(parser)
    given = parse_arguments(parser, argv)
    for path in filter(None, [given.output, given.receipt]):
        if Path(os.path.realpath(path)).is_relative_to(os.path.realpath(given.source)):
            raise UsageError("--output and --receipt have to lie outside SOURCE, which is never changed")
    check_outputs(given, [given.dest or str(old_folder(Path(given.source).resolve())), *search_files(given)])
    options = CleanOptions(given.source, given.dest, given.swap, given.user, given.dry_run, given.remove)
    report = run_clean(options, search_from(given), progress=True)
    report.allow_present = given.allow_present
    return deliver(report, given)


# ==== cli/selfcheck ===============================================================================
# The command line of the self-check.

SELFCHECK_HELP = f"""\
other commands (each has its own --help):
  scan PATH ...        search a real store, read-only
  clean SOURCE DEST    copy a real store without what was deleted from it
  verify FILE          check a receipt log

examples:
  %(prog)s                                  every installed backend
  %(prog)s chroma mem0 --purge              and what makes it go
  %(prog)s chroma --until-gone              and when it goes by itself
  %(prog)s --app my_store.py                your own stack
  %(prog)s chroma --baseline known.json     in CI: fail on new residue

{EXIT_CODES}"""


def list_backends() -> int:
    for backend in BACKENDS.values():
        try:
            state = f"installed {backend.version() or ''}" if is_installed(backend) else ""
        except Missing as error:
            state = f"{NOT_INSTALLED}: {error}"
        emit(f"{backend.name:21} {state or f'{NOT_INSTALLED}: {backend.install_hint()}'}\n")
        emit("".join(f"  --set {backend.name}.{option}=...\n" for option in backend.settings))
    return 0


def selfcheck_parser() -> argparse.ArgumentParser:
    purpose = "Find out whether delete() removes the bytes from a memory store."
    parser = new_parser("", purpose, SELFCHECK_HELP)
    add, repeatable = parser.add_argument, functools.partial(parser.add_argument, action="append", default=[])
    add("backends", nargs="*", metavar="BACKEND", help="default: all that are installed")
    repeatable("--app", metavar="FILE.py", help="check your own Store class")
    sizes = "; ".join(f"{name}: {words}" for name, words in SCENARIO_WORDS.items())
    add("--scenario", choices=[*SCENARIOS, "all"], help=f"{sizes}; default: quiet and busy")
    add("--delete", choices=[*WAYS, "all"], default="id", help="how to delete; default: id")
    add("--purge", action="store_true", help="run the remedy on the scratch store, and read again")
    counting = "count writes until the residue leaves; default: at most 1200"
    add("--until-gone", nargs="?", type=int, const=1200, metavar="MAX", help=counting)
    repeatable("--set", metavar="NAME.OPTION=VALUE", help="see --list")
    add("--baseline", metavar="FILE", help="an earlier JSON report: only new residue fails")
    add("--timeout", type=float, default=120, metavar="SECONDS", help="for each step; default: 120")
    add("--keep", metavar="DIR", help="keep copies of the scratch stores there")
    add("--list", action="store_true", help="list the backends and their options")
    return parser


def selfcheck_command(argv: Sequence[str]) -> int:
    given = parse_arguments(selfcheck_parser(), argv)
    if given.list:
        return list_backends()
    check_outputs(given, given.app)
    passed_on = ("scenario", "delete", "purge", "until_gone", "baseline", "allow_present", "timeout", "keep")
    arguments = {name: getattr(given, name) for name in passed_on}
    options = dict(text.partition("=")[::2] for text in given.set)
    report = selfcheck(*given.backends, apps=given.app, options=options, progress=True, **arguments)
    return deliver(report, given)


# ==== cli/verify ==================================================================================
# The command line of `verify`.

def verify_command(argv: Sequence[str]) -> int:
    parser = new_parser("verify", "Check the hash chain of a receipt log.", "exit: 0 intact, 1 broken", False)
    parser.add_argument("file", metavar="FILE")
    parser.add_argument("--head", metavar="HASH", help="a head that you kept, which must be in it")
    given = parse_arguments(parser, argv)
    chain = verify(given.file, given.head)
    intact = [f"intact: {counted(chain.receipts, 'receipt')}", f"head: {chain.head}"]
    lines = [f"BROKEN: {chain.fault}"] if chain.fault else intact
    lines += [f"line {n} is what an interrupted append left" for n in chain.interrupted]
    emit("\n".join(lines + wrapped(ATTESTATION)) + "\n")
    return 1 if chain.fault else 0


# ==== cli/main ====================================================================================
# Choose the command, and turn what goes wrong into an exit code.

@contextmanager
def stop_on_signals() -> Iterator[None]:
    """Being told to end cleans up as Ctrl-C does."""
    import signal

    with ExitStack() as stack:
        for name in ("SIGTERM", "SIGHUP") if threading.current_thread() is threading.main_thread() else ():
            number = getattr(signal, name, None)
            if number and signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, signal.default_int_handler)
                stack.callback(signal.signal, number, signal.SIG_DFL)
        yield


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit code."""
    words = list(sys.argv[1:] if argv is None else argv)
    command = {"scan": scan_command, "clean": clean_command, "verify": verify_command}.get("".join(words[:1]))
    try:
        with stop_on_signals():
            return command(words[1:]) if command else selfcheck_command(words)
    except SystemExit as error:  # from argparse
        return int(error.code or 0)
    except KeyboardInterrupt:
        code, message = 130, "interrupted"
    except UsageError as error:
        code, message = 2, str(error)
    except Exception as error:  # left alone it would exit 1, which means PRESENT
        code, message = 3, f"the run could not be completed: {describe(error)}"
    with suppress(OSError):  # with nowhere to say it, the exit code still has to be right
        emit(f"erasure-selfcheck: {printable(message)}\n", "stderr")
    return code


# ==== cli/script ==================================================================================
# The public names, and the start of the program.

__all__ = ["Finding", "Report", "Result", "UsageError", "clean", "main", "scan", "selfcheck", "verify"]


if __name__ == "__main__":
    # What lies beside the script, or where it was piped, is the user's data and not a package.
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        del sys.path[0]
    sys.exit(main())
