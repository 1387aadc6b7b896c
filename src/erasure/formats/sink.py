"""All that a format knows of the reader: what is sought, and where to put what it decodes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

from ..model.errors import (
    IN_DOUBT,
    INTERNAL,
    PICTURE,
    UNAVAILABLE,
    UNKNOWN_BYTES,
    LimitReached,
    Unreadable,
    describe_bug,
)
from ..model.places import FILE_NAME, FREED_INDEX, LEFTOVER, Gap, Place, Reading
from .base import DECODE, EXPANSION_FLOOR, UNPACK, Source, advice_at
from .binary import is_uniform
from .fields import Fields
from .sqlite.tables import Database

Parser = Callable[[range], Iterable[Fields]]  # gives the records on some pages, by their numbers


class Sought(NamedTuple):
    """The needles, known by their numbers, for formats that can spare work or have an index to look in."""

    texts: Mapping[int, str] = {}
    vectors: Sequence[int] = ()
    shortest: int = 4  # bytes that any of them takes
    shortest_vector: int = 0
    names: Sequence[int] = ()  # those of the texts that are people's names


def member_place(archive: Place, name: bytes) -> Place:
    return archive._replace(file=f"{archive.file}!{name.decode('utf-8', 'replace')}") if name else archive


class Sink(ABC):
    """A format adds bytes, hits and gaps to this, and reads none of them back."""

    def __init__(self, sought: Sought, libraries: bool = True) -> None:
        self.sought, self.libraries = sought, libraries
        self.reading = Reading()
        self.allowance = EXPANSION_FLOOR  # decoded bytes that the current file may still yield
        self.kept: deque[tuple[str, IO[bytes]]] = deque(maxlen=12)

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

    @abstractmethod
    def records(self, records: Iterable[Fields], place: Place) -> None:
        """Parsed records, whose fields have known edges."""

    def records_in(self, pages: Sequence[bytes], parse: Parser, place: Place) -> None:
        """The same for records that are still raw. A sink may leave pages unparsed that show nothing."""
        self.records(parse(range(len(pages))), place)

    def records_from(self, raw: bytes, records: Iterable[Fields], place: Place) -> None:
        """The same for one page."""
        self.records_in([raw], lambda _: records, place)

    def turn_for(self, work: bytes) -> Sink | None:
        """The sink for some work that has to be done in one piece, or None if another process does it."""
        return self

    @abstractmethod
    def indexed(self, needle: int, order: str, place: Place, before: str = "", after: str = "") -> None:
        """A word index has a value's words. Its terms may have letters `before` and `after` the value's."""

    @abstractmethod
    def read(self, file: IO[bytes], place: Place, name: str, path: str | Path | None = None) -> None:
        """A file whose bytes can be had in any order."""

    def small_members(self, members: Sequence[tuple[bytes, bytes]], archive: Place) -> None:
        """(name, contents) of members that follow each other. A sink may search them all at once."""
        for name, contents in members:
            member = self.member(archive, name)
            if contents:  # a folder has none, and may be named like a file
                self.nested([contents], member, member.file, cost=0)

    def member(self, archive: Place, name: bytes) -> Place:
        """The name of an archive's member. Returns the place for its contents."""
        member = member_place(archive, name)
        self.search(name, member._replace(region=FILE_NAME))
        return member

    @abstractmethod
    def open_head(self, source: Source, member: Place) -> None:
        """A member whose end is not known. Only a format that ends by itself is taken from the source."""

    @abstractmethod
    def cross_check(self, files: Sequence[tuple[IO[bytes], Place]]) -> None:
        """Files that were parsed together, to be searched as they are if the parser may have slipped."""

    @abstractmethod
    def search_parsed_bytes(self, pieces: Iterable[bytes], place: Place) -> None:
        """Bytes whose records were searched already. Only a value that those never showed counts here."""

    def table_owners(self, db: Database) -> dict[str, str]:
        """Table -> its store; "" -> the store of the other bytes."""
        return {}

    def sealed_tables(self, db: Database) -> Sequence[str]:
        """Those that its store is known to encrypt, and that hide nothing."""
        return ()

    def has_format(self, values: Sequence[bytes]) -> bool:
        """Whether a format starts in any of them. That format then reads it, or leaves a gap of its own."""
        return False

    def keep(self, name: str, file: IO[bytes]) -> dict[str, IO[bytes]]:
        """A member that is read together with others. Returns the last few of those, by name."""
        self.kept.append((name, file))
        return dict(self.kept)

    def close_kept(self) -> None:
        while self.kept:
            self.kept.pop()[1].close()

    def hit(self, needle: int, place: Place) -> None:
        kind = place.kind if needle in self.sought.texts else "vector"
        self.reading.hits.add((needle, place._replace(kind=kind, accounted_from=0)))

    def gap(
        self,
        place: Place,
        code: str,
        reason: str,
        format: str = "",
        needle: int | None = None,
        install: str = "",
    ) -> None:
        table = (
            place.table if place.table and place.live and code in (UNKNOWN_BYTES, PICTURE, IN_DOUBT) else ""
        )
        freed = place.region in (LEFTOVER, FREED_INDEX)
        self.reading.gaps.add(Gap(place.file, code, reason, format, needle, install, table, freed))

    def unexplained(self, place: Place) -> None:
        self.gap(
            place, UNKNOWN_BYTES, f"some of it looks encrypted or compressed; {advice_at(place, DECODE)}"
        )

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
