"""A file or a folder that is one record, such as an upload."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...formats.binary import HEAD, IN_MEMORY, file_bytes
from ...model.places import Place
from ..table import store_around, stores_marked_by
from .base import OF_MANY, WHOLE_THING, Chosen, RecordContainer, StoredRecord, holds_many_people

OFFICE_NAME = r"(?i)\.(?:docx|xlsx|pptx|od[tsp]|epub|pages)$"  # zip files that are documents
DOCUMENT_NAME = (
    r"(?i)(?:^|/)[^./]*$|\.(?:txt|md|pdf|docx?|odt|rtf|eml|msg|html?|vcf|ics|png|jpe?g|webp|heic)$"
)
# zip, gzip, bz2, xz, zstd, LZ4, 7z, RAR, tar
ARCHIVE_START = rb"(?s)PK\x03\x04|\x1f\x8b|BZh\d|\xfd7zXZ|\(\xb5/\xfd|\x04\"M\x18|7z\xbc\xaf|Rar!|.{257}ustar"
STORE_FILE_NAME = (
    r"(?i)(?:^|/)\.git/|\.(?:db|sqlite3?|duckdb|ldb|sst|wt|wal|lance|pkl|faiss)$|-(?:wal|shm|journal)$"
)


class WholeFile(RecordContainer):
    record_kind = "file"

    def records(self) -> Iterator[StoredRecord]:
        yield StoredRecord("", WHOLE_THING, b"")

    def kind_of(self, record: StoredRecord) -> str:
        return "folder" if self.path.is_dir() else "file"

    def caution(self, record: StoredRecord) -> str:
        """Where its name does not tell whose it is. A graph or a spreadsheet is likely to be everybody's."""
        is_document = re.search(DOCUMENT_NAME, self.path.name)
        return "" if is_document and not holds_many_people(file_bytes(self.path, 0, IN_MEMORY)) else OF_MANY

    def obstacle(self, record: StoredRecord) -> str:
        if self.path.is_dir():
            return ""
        if re.match(ARCHIVE_START, file_bytes(self.path, 0, HEAD)) and not re.search(
            OFFICE_NAME, self.path.name
        ):
            return "it is an archive"
        is_store = re.search(STORE_FILE_NAME, self.path.as_posix()) or any(stores_marked_by(str(self.path)))
        return "it is a file of a store" if is_store or store_around(self.path) else ""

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
