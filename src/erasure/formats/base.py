"""What describes a format, and the limits on depth and size."""

from __future__ import annotations

import functools
import io
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple

from ..match.sieve import compiled
from ..model.errors import LimitReached
from ..model.places import Place
from .binary import Stream

if TYPE_CHECKING:
    from .sink import Sink


MAX_DEPTH = 16  # layers of compression, archives and base64
EXPANSION_FLOOR, EXPANSION_RATIO = 256 << 20, 200  # decoded bytes allowed for a file
REMNANT = "a stream among leftover bytes"


def deeper(place: Place) -> Place:
    if place.depth >= MAX_DEPTH:
        raise LimitReached(f"it is nested more than {MAX_DEPTH} deep")
    return place._replace(depth=place.depth + 1)


UNPACK, DECRYPT = "unpack it and scan the result", "scan a decrypted copy"
DECODE = "scan a decoded copy, or accept it if it holds nobody's data"
NO_READER = "this tool has no reader for it, and an export of it would hide the deleted records"


def advice_at(place: Place, advice: str) -> str:
    return "it lies in freed space, which `clean` removes" if place.live is False else advice


class Source(Stream):
    """The bytes that a format opens: forwards, or out of order by way of `file`."""

    def __init__(self, pieces: Iterable[bytes], name: str = "", path: str | Path | None = None) -> None:
        super().__init__(pieces)
        self.name = name  # of a file or an archive member, with slashes; empty for other bytes
        self.path = path  # set where the bytes are a file whose siblings can be read
        self.file: IO[bytes] = io.BytesIO()  # for a format that is read `whole`
        self.explained_to = 0.0

    def explain(self, size: float) -> None:
        """The next bytes may look random, and are no ciphertext. They are still searched."""
        self.explained_to = max(self.explained_to, self.position + size)


@functools.cache
def ending_in(path: str) -> re.Pattern[str]:
    return re.compile(rf"(?:^|[/!])(?:{path})$")


class Format(NamedTuple):
    """How a format is known, and how it is read.

    Of `head`, `tail` and `path`, all that are given have to fit. Alternatives are rows of their own.
    A format is the same format inside other data, so each that has a signature has it in `anywhere`.
    There it has to be strict enough not to turn up by chance, or in a text about the format.

    A format without `open` or `explains` is a gap. One with `open` counts as fully read, unless `open` raises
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
    explains: bool = False  # it may look random, and hides no text: all of it, or what `open` says
    lead: int = 0  # bytes before the magic
    hides_text: bool = True  # False for a gap that concerns only vectors
    help: str = NO_READER

    @property
    def start(self) -> bytes:
        """A pattern for all that the format may start with."""
        signs = (b".{%d}%s(?:%s)" % (self.lead, re.escape(m), rest) for m, rest in self.anywhere.items())
        return b"|".join(filter(None, [self.head, *(() if self.tail else signs)])).replace(b".{0}", b"")

    def ends_fit(self, tail: bytes, name: str) -> bool:
        return bool(
            (not self.path or ending_in(self.path).search(name))
            and (not self.tail or compiled(rb"(?:%s)\Z" % self.tail).search(tail))
        )
