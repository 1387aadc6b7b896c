"""A file or a folder that is one record, such as an upload."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...formats.binary import HEAD, IN_MEMORY, file_bytes
from ...model.places import Place
from ..table import store_around, stores_marked_by
from .base import OF_MANY, Chosen, RecordContainer, StoredRecord, holds_many_people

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
        is_of_a_store = re.search(STORE_FILE_NAME, name) or any(stores_marked_by(str(self.path)))
        return "it is a file of a store" if is_of_a_store or store_around(self.path) else ""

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
