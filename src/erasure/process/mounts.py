"""Mount points, and what else keeps a folder from being swapped for its clean copy."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple

from ..read.paths import real_path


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
    if os.name == "nt":  # where one inside it is a junction, and is kept as a link
        return [folder] if os.path.ismount(folder) else []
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
    real = real_path(source)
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
