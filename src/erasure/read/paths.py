"""What Python's own functions do not tell about paths on Windows and macOS."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from pathlib import Path

from ..match.letters import canonical

JUNCTION = 0xA0000003  # its reparse tag


def is_junction(info: os.stat_result) -> bool:
    """A link on Windows that `lstat` calls a folder."""
    return getattr(info, "st_reparse_tag", 0) == JUNCTION


def real_path(path: str | os.PathLike[str]) -> Path:
    """For asking whether one path is, or lies in, another."""
    real = Path(os.path.realpath(path))
    return spelt_as_stored(real) if sys.platform == "darwin" else real


def spelt_as_stored(path: Path) -> Path:
    """macOS finds `data` under the name `Data` too, and `realpath` leaves a name as it was typed."""
    if not path.name:
        return path
    folder, name = spelt_as_stored(path.parent), path.name
    with suppress(OSError):
        if os.path.exists(path) and name not in (stored := os.listdir(folder)):
            name = next((other for other in stored if canonical(other) == canonical(name)), name)
    return folder / name
