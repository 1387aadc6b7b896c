"""Pass over bytes in windows, and open the formats that start in them.

Every byte of a file is searched, as it is or by a format that accounts for it. Whatever else the bytes
turn out to hold (a stream, an archive member, a table) is searched again, decoded, under a place of its own.
"""

from __future__ import annotations

import io
import itertools
import math
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from ..formats.archives import check_zip_end
from ..formats.base import Format, Source, deeper
from ..formats.binary import CHUNK, HEAD, Stream, ends_of, is_uniform, pieces_of, spooled
from ..formats.blocks import is_raw_block
from ..formats.sink import Sink, Sought
from ..formats.sqlite.tables import Database
from ..formats.table import formats_of
from ..match.letters import looks_like_text
from ..match.matcher import AnyMatcher
from ..match.numbers import ID_COLUMN
from ..match.sieve import BASE64, base64_end, compiled
from ..model.errors import ID_IN_A_TABLE, IN_DOUBT, OPAQUE
from ..model.places import Place
from .account import Account, has_known_format, is_small_ciphertext
from .signs import SIGN_CONTEXT, sign_finder

# date,user_id,note
HEADER_WITH_IDS = (
    rb"""(?:sep=.\r?\n)?(?=[^\n]*[,;\t|])[^\n{=:\0-\x08]*?%s"? ?[,;\t|\r\n]""" % ID_COLUMN.encode()
)


class StoreHints(NamedTuple):
    """What the reader is told about stores."""

    owners: Callable[[Database], dict[str, str]]  # table -> its store; "" -> that of the other bytes
    holds_stray_memory: Callable[[str], bool]  # by path; scraps of any format turn up in such a file
    sealed_tables: Callable[[Database], Sequence[str]] = lambda _: ()
    has_census: Callable[[str, bytes], bool] = lambda *_: False  # by a member's name and first bytes


NO_HINTS = StoreHints(lambda _: {}, lambda _: False)


class WindowSearch:
    """Searches bytes in overlapping windows as they pass through."""

    def __init__(
        self, reader: FormatOpener, place: Place, opening: bool = False, has_edges: bool | None = None
    ) -> None:
        """Unless a format knows better, words have edges in what starts as text and was not freed."""
        self.reader, self.place, self.opening, self.has_edges = reader, place, opening, has_edges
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
                if self.has_edges is None:
                    self.has_edges = self.place.live is not False and looks_like_text(chunk[:HEAD])
                cut = self.size > 0, bool(stream.peek(1))
                self.reader.search_window(window, self.place, self.has_edges, cut)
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
        is_ascii = data.isascii() and b"\0" not in data
        for at, format in sign_finder(bool(matcher.vectors), is_ascii).find(data, matcher.numpy):
            if len(behind) <= at < len(data) - len(ahead):
                self.starts.append((self.size + skipped + at - len(behind), format))


class FormatOpener(Sink):
    """The part of a reader that knows formats. How a window is searched is left to `Searcher`."""

    def __init__(self, matcher: AnyMatcher, libraries: bool = True, hints: StoreHints = NO_HINTS) -> None:
        vectors = matcher.vectors
        sought = Sought(matcher.texts, shortest=matcher.shortest, names=matcher.names)
        if vectors:
            sought = sought._replace(vectors=list(vectors.vectors), shortest_vector=vectors.shortest)
        super().__init__(sought, libraries)
        self.matcher, self.hints = matcher, hints
        self.zip_members = 0
        self.with_stores: set[str] = set()  # the archives that hold a vector store

    @abstractmethod
    def search_window(self, data: bytes, place: Place, has_edges: bool, cut: tuple[bool, bool]) -> None:
        """One piece of data, and what base64 and hex hide in it. `cut` says at which ends it goes on."""

    def table_owners(self, db: Database) -> dict[str, str]:
        return self.hints.owners(db)

    def sealed_tables(self, db: Database) -> Sequence[str]:
        return self.hints.sealed_tables(db)

    def has_format(self, values: Sequence[bytes]) -> bool:
        return has_known_format(values, self.matcher.numpy)

    def search(self, data: bytes, place: Place) -> None:
        self.search_window(data, place, looks_like_text(data), (False, False))

    def search_raw(self, pieces: Iterable[bytes], place: Place) -> None:
        """Search bytes without opening what is embedded in them."""
        deque(WindowSearch(self, place).through(pieces), maxlen=0)

    def search_and_open(
        self,
        pieces: Iterable[bytes],
        place: Place,
        first: Format | None = None,
        more: Iterable[bytes] = (),
        has_edges: bool | None = None,
        explained: int = 0,
    ) -> bytes:
        """Search bytes and open each format that starts in them, even if it ends in `more`.

        `first` is the format that they are known to start with. Returns the last few kilobytes.
        """
        windows = WindowSearch(self, place, True, has_edges)
        source = Source(itertools.chain(windows.through(pieces), more))
        source.explain(explained)
        account = Account(self, source, place, self.matcher.numpy)
        if first:
            self.open(first, source, place)
        while windows.starts or not windows.done:
            if not windows.starts:
                account.pass_to(windows.size)
                source.peek(1)  # pulls the next chunk through the windows
                continue
            offset, format = windows.starts.popleft()
            if offset >= source.position and not (offset == 0 and format is first):
                account.pass_to(offset)
                self.open(format, source, place)
        account.pass_to(windows.size)
        return windows.tail

    def open_head(self, source: Source, member: Place) -> None:
        for format in formats_of(source.peek(HEAD), b"", member.file)[:1]:
            self.open(format, source, member)

    def open(self, format: Format, source: Source, place: Place) -> None:
        """Open a format that starts where the source stands."""
        if not format.open:
            source.explain(math.inf)  # if it is a gap, it is one under its own name
        if not format.hides_text:
            for needle in self.sought.vectors:
                self.gap(place, OPAQUE, f"{format.name} is not read; {format.help}", needle=needle)
        elif not format.open:
            if not format.explains:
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
        if self.hints.has_census(name, head):
            self.with_stores.add(place.file.partition("!")[0])
        if len(head) < CHUNK:
            self.read(io.BytesIO(head), place, name)
            return
        formats = formats_of(head[:HEAD], b"", name)
        if any(format.whole for format in formats):
            with spooled(stream.take()) as file:
                self.read(file, place, name)
        else:
            self.read_plain(head, stream.take(), place, formats)

    def read(self, file: IO[bytes], place: Place, name: str, path: str | Path | None = None) -> None:
        head, tail = ends_of(file, file.seek(0, 2))
        formats = formats_of(head, tail, name)
        is_unknown_file = name and not any(format.path for format in formats)
        if is_unknown_file and (is_small_ciphertext(head, name) or is_raw_block(head)):
            self.unexplained(place)
        first = next((format for format in formats if format.open), None)
        if first and first.open and first.whole:
            source = Source(pieces_of(file), name, path)
            source.file = file
            with self.guard(place, first.name):
                if first.open(self, source, self.mark_opaque(formats, place)):
                    return
        self.read_plain(head, pieces_of(file, skip_holes=not first), place, formats)

    def read_plain(self, head: bytes, pieces: Iterable[bytes], place: Place, formats: list[Format]) -> None:
        """Read bytes from start to end."""
        self.check_header(head, place)
        place, members = self.mark_opaque(formats, place), self.zip_members
        first = next((format for format in formats if format.open and not format.whole), None)
        if first and first.covers:
            self.open(first, source := Source(pieces), place)
            pieces, first = source.take(), None
        tail = self.search_and_open(pieces, place, first)
        check_zip_end(self, head, tail, self.zip_members - members, place)

    def check_header(self, head: bytes, place: Place) -> None:
        """A short id is far from its key in a table of text. Only the naming of records parses that."""
        if self.matcher.keyed_ids and compiled(HEADER_WITH_IDS).match(head[:HEAD].replace(b"\0", b"")):
            for needle in self.matcher.keyed_ids:
                self.gap(place, IN_DOUBT, ID_IN_A_TABLE, needle=needle)

    def mark_opaque(self, formats: list[Format], place: Place) -> Place:
        """Flag the formats that may hide text. Hits in one carry its name, for calibration."""
        unread = [format for format in formats if not format.open]
        place = place.with_keys() if unread else place
        opaque = [format for format in unread if not format.explains]
        for format in opaque:
            self.open(format, Source([]), place)
        return place._replace(format=opaque[0].name) if opaque else place
