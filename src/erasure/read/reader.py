"""Search bytes, and open what they hold.

Every byte of a file is searched, as it is or by a format that accounts for it. Whatever else the bytes
turn out to hold (a stream, an archive member, a table) is searched again, decoded, under a place of its own.
"""

from __future__ import annotations

import io
import itertools
import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import IO, Any, NamedTuple

from ..formats.archives import check_zip_end
from ..formats.base import Format, Source, deeper
from ..formats.binary import CHUNK, HEAD, SMALL_FILE, Stream, ends_of, is_uniform, pieces_of, spooled
from ..formats.blocks import is_raw_block
from ..formats.fields import Fields, RecordWriter
from ..formats.sink import Sink, Sought, member_place
from ..formats.sqlite.tables import Database
from ..formats.table import formats_of
from ..match.decoder import Decoded
from ..match.judge import Found, Match, judge
from ..match.letters import looks_like_text
from ..match.matcher import AnyMatcher, Matcher
from ..match.sieve import BASE64, SEPARATOR, base64_end, compiled
from ..model.errors import DAMAGED, IN_DOUBT, OPAQUE, PAST_LIMIT, PICTURE, UNKNOWN_BYTES, LimitReached
from ..model.places import Place, Reading
from .account import Account, has_known_format, is_small_ciphertext, is_unexplained
from .signs import SIGN_CONTEXT, sign_finder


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
        self, reader: Reader, place: Place, opening: bool = False, has_edges: bool | None = None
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


class Reader(Sink):
    """Searches files for needles. The self-check and `scan` both use it."""

    def __init__(self, matcher: AnyMatcher, libraries: bool = True, hints: StoreHints = NO_HINTS) -> None:
        vectors = matcher.vectors
        sought = Sought(matcher.texts, shortest=matcher.shortest, names=matcher.names)
        if vectors:
            sought = sought._replace(vectors=list(vectors.vectors), shortest_vector=vectors.shortest)
        super().__init__(sought, libraries)
        self.matcher, self.hints = matcher, hints
        self.zip_members = 0
        self.with_stores: set[str] = set()  # the archives that hold a vector store
        self.probing: Found | None = None  # set while it only asks whether there is anything to judge
        self.last_had_leads = False
        self.judged: dict[str, set[int]] = defaultdict(set)  # file -> the needles with a candidate in it

    def table_owners(self, db: Database) -> dict[str, str]:
        return self.hints.owners(db)

    def sealed_tables(self, db: Database) -> Sequence[str]:
        return self.hints.sealed_tables(db)

    def has_format(self, values: Sequence[bytes]) -> bool:
        return has_known_format(values, self.matcher.numpy)

    def cross_check(self, files: Sequence[tuple[IO[bytes], Place]]) -> None:
        """The parser may have slipped if it left a gap, or if a plain search finds what it never met."""
        gaps = (gap for gap in self.reading.gaps if gap.code not in (PICTURE, UNKNOWN_BYTES))
        faulty = {gap.file for gap in gaps if gap.needle is None}
        for file, place in files:
            if faulty & {place.file, files[0][1].file} or self.plain_hits(file) - self.judged[place.file]:
                self.search_parsed_bytes(pieces_of(file, skip_holes=True), place)

    def search_parsed_bytes(self, pieces: Iterable[bytes], place: Place) -> None:
        again = Reader(self.matcher, self.libraries)
        again.allowance = self.allowance
        again.search_raw(pieces, place)
        self.reading.hits.update(hit for hit in again.reading.hits if hit[0] not in self.judged[place.file])
        self.reading.gaps.update(gap for gap in again.reading.gaps if gap.code != IN_DOUBT)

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
        self.search_window(data, place, looks_like_text(data), (False, False))

    def search_window(self, data: bytes, place: Place, has_edges: bool, cut: tuple[bool, bool]) -> None:
        """Search one piece of data, and what base64 and hex hide in it."""
        found = Found() if self.probing is None else self.probing
        with self.guard(place, "not read in full"):
            for decoded in self.matcher.search(data, found, has_edges, cut):
                self.spend(len(decoded.data))
                with self.ignoring_damage() if decoded.may_be_garbled else nullcontext():
                    self.read_decoded(decoded, place.with_keys(layers=2))  # `Account` judges each run
        self.last_had_leads |= found.has_leads
        self.judged[place.file] |= found.judged
        for needle, match in found.items():
            if place.kind != "index" or not match.doubtful:  # there every word stands alone
                self.note(needle, match, place)

    def read_decoded(self, decoded: Decoded, place: Place) -> None:
        if decoded.has_edges or not looks_like_text(head := decoded.data[:HEAD]) or formats_of(head):
            self.nested([decoded.data], place, cost=0)
        else:  # it reads as text, but one run may follow another at once
            self.search_and_open([decoded.data], deeper(place), has_edges=False)

    def note(self, needle: int, match: Match | None, place: Place) -> None:
        if match and match.doubtful:
            self.gap(place, IN_DOUBT, match.note, needle=needle)
        elif match:
            self.hit(needle, place._replace(spelling=match.note))

    def indexed(self, needle: int, order: str, place: Place, before: str = "", after: str = "") -> None:
        if isinstance(self.matcher, Matcher):  # an index does not hold the very bytes that --literal asks for
            self.note(needle, judge(self.matcher.indexed_candidate(needle, order, before, after)), place)

    def records(self, records: Iterable[Fields], place: Place, raw: bytes | None = None) -> None:
        if raw is not None and self.shows_nothing(raw, place):
            return
        self.last_had_leads, writer = False, RecordWriter()
        try:
            for fields in records:
                writer.add(fields)
                if writer.size > CHUNK:
                    writer, full = RecordWriter(), writer
                    self.search_written(full, place)
        finally:  # what was parsed before any damage
            self.search_written(writer, place)

    def shows_nothing(self, raw: bytes, place: Place) -> bool:
        """Most bytes hold nothing to judge, and then need no parsing. After some that did, more will."""
        if self.matcher.needs_parsing or self.last_had_leads or self.probing is not None:
            return False
        probe = Reader(self.matcher, self.libraries, self.hints)
        probe.allowance, probe.probing = self.allowance, Found(only_probing=True)
        probe.search_and_open([raw], place, has_edges=False)
        if probe.probing.has_leads or probe.reading.hits:
            return False
        self.allowance = probe.allowance
        self.reading.gaps |= probe.reading.gaps
        return True

    def search_written(self, writer: RecordWriter, place: Place) -> None:
        self.search_and_open([writer.text()], place, has_edges=True)
        self.search_and_open([writer.rest()], place, has_edges=False)

    @staticmethod
    def can_batch(data: bytes, name: str) -> bool:
        """Whether it is a small text whose start and end do not matter, as a format's or base64's do."""
        is_text = (
            len(data) < SMALL_FILE
            and looks_like_text(data)
            and b"\0" not in data
            and not compiled(rb"[\w+/-]{24}").match(data)
        )
        return is_text and not formats_of(data[:HEAD], data[-8:], name)

    def account_for(self, text: bytes, place: Place, name: str) -> None:
        """For a small text that was searched together with others."""
        if is_unexplained(text, self.matcher.numpy) or is_small_ciphertext(text, name):
            self.unexplained(place)

    def search_each(
        self, items: Sequence[tuple[Any, bytes]], sought: set[int] | None = None
    ) -> Iterator[tuple[Any, Reading]]:
        """The keys of the small pieces of data that show anything, or else one of the `sought` needles.

        They are searched all at once, and in smaller groups only where something shows.
        """
        trial = Reader(self.matcher, self.libraries)
        try:
            trial.search_and_open(
                [SEPARATOR.join(data for _, data in items)], Place("").with_keys(), has_edges=True
            )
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
            (number, name + SEPARATOR + contents)
            for number, (name, contents) in enumerate(members)
            if self.can_batch(contents, name.decode("latin-1"))
        ]
        clear = {number for number, _ in texts} - {number for number, _ in self.search_each(texts)}
        for name, contents in map(members.__getitem__, clear):
            self.account_for(contents, member := member_place(archive, name), member.file)
        super().small_members([one for number, one in enumerate(members) if number not in clear], archive)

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
        place, members = self.mark_opaque(formats, place), self.zip_members
        first = next((format for format in formats if format.open and not format.whole), None)
        if first and first.covers:
            self.open(first, source := Source(pieces), place)
            pieces, first = source.take(), None
        tail = self.search_and_open(pieces, place, first)
        check_zip_end(self, head, tail, self.zip_members - members, place)

    def mark_opaque(self, formats: list[Format], place: Place) -> Place:
        """Flag the formats that may hide text. Hits in one carry its name, for calibration."""
        unread = [format for format in formats if not format.open]
        place = place.with_keys() if unread else place
        opaque = [format for format in unread if not format.explains]
        for format in opaque:
            self.open(format, Source([]), place)
        return place._replace(format=opaque[0].name) if opaque else place
