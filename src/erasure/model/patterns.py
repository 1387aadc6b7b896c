"""A PLACE, as --remove and --accept take it and as reports print it: FILE[:TABLE[:RECORD]]."""

from __future__ import annotations

import os
import re
import unicodedata
from fnmatch import fnmatchcase
from typing import NamedTuple

from .errors import UsageError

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
    """macOS stores é as e and an accent, and a keyboard types it as one letter."""
    name, glob = unicodedata.normalize("NFC", name), unicodedata.normalize("NFC", glob)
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
