"""The entries of a log, of JSON Lines and of CSV, plain or gzipped. They are only ever streamed."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from ...formats.binary import CHUNK, HEAD, IN_MEMORY, file_bytes
from ...formats.fields import is_id_column, record_text
from ...match.sieve import SEPARATOR
from ...model.errors import PAST_LIMIT, Unreadable
from .base import OF_MANY, Chosen, RecordContainer, StoredRecord, holds_many_people, vectors_beside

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

    def records(self) -> Iterator[StoredRecord]:
        for record in super().records():
            yield record._replace(fields=[("", record.data.decode("utf-8-sig", "replace"))])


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
    def records(self) -> Iterator[StoredRecord]:
        header = list[str]()
        for record in super().records():
            yield record._replace(fields=list(zip(header, self.cells)))
            header = header or [name.strip() for name in self.cells]

    def text_of(self, record: StoredRecord) -> bytes:
        """A short id counts only beside its key."""
        ids = [(name, cell.strip().removesuffix(".0")) for name, cell in record.fields if is_id_column(name)]
        return record.data + SEPARATOR + record_text(ids)

    def entries(self) -> Iterator[tuple[list[str], bool]]:
        """Meanwhile `cells` are those of the entry."""
        import csv

        taken = list[str]()

        def noted(lines: Iterable[str]) -> Iterator[str]:
            for line in lines:
                taken.append(line)
                yield line.removeprefix("\xef\xbb\xbf")

        # The sign that both first lines have, since prose in one of them may have more commas.
        start = list(itertools.islice(self.lines(), 2)) or [""]
        counts = {sign: [line.count(sign) for line in start] for sign in ",;\t|"}
        delimiter = max(counts, key=lambda sign: (min(counts[sign]), sum(counts[sign])))
        csv.field_size_limit(IN_MEMORY)
        try:
            for cells in csv.reader(noted(self.lines()), delimiter=delimiter, strict=True):
                self.cells = [] if taken[0].removeprefix("\xef\xbb\xbf").startswith("sep=") else cells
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
