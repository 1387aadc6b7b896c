"""Put the clean copy in the place of SOURCE, or say how to do that by hand."""

from __future__ import annotations

import itertools
import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ..model.errors import UsageError
from ..process.mounts import mount_points_in, old_folder
from ..process.shell import SH, users_shell
from ..report.commands import cmd_word, sh_word, through_cmd, without_home
from ..stores.base import read_json
from .copy import COPY_NAME, Copy, naming, write_to_disk

SWAP_NOTE = "swapping"  # a file beside the copy, which identifies SOURCE while a swap is under way


def swap_in(copy: Copy, check: Callable[[Path], None]) -> None:
    """`check` sees the original under its new name, by which no application will open it any more."""
    source, old, note = copy.source, old_folder(copy.source), copy.top.with_name(SWAP_NOTE)
    note.write_text(json.dumps([source.name, source.stat().st_ino]))
    write_to_disk([note, note.parent])
    with naming("SOURCE could not be renamed to SOURCE.old"):
        source.rename(old)  # this replaces nothing but an empty folder
    check(old)
    copy.move_to(source)


def undo_swap(private: Path) -> bool:
    """Give the original its name back, if the run of this private folder stopped between its two renames."""
    try:
        name, inode = read_json(private / SWAP_NOTE)
        source = private.with_name(name)
        if old_folder(source).stat().st_ino != inode or not (private / COPY_NAME).exists():
            return False
    except (FileNotFoundError, ValueError):  # it stopped before the first rename
        return False
    with suppress(OSError):
        source.rmdir()  # an application that started meanwhile may have made an empty one
    if os.path.lexists(source):
        raise UsageError(
            f"a swap was interrupted, and something has made a new {source.name} since. YOUR DATA IS IN "
            f"{old_folder(source).name}: stop the application, move the new folder away, and run clean again"
        )
    old_folder(source).rename(source)
    return True


def free_name(path: Path) -> Path:
    names = (Path(f"{path}{number or ''}") for number in itertools.count())
    return next(name for name in names if not os.path.lexists(name))


def typed(path: Path) -> str:
    """A real path as a word for sh or cmd. It is relative only where it lies in the working folder."""
    here = Path.cwd()
    text = str(path.relative_to(here)) if here in path.parents else without_home(str(path))
    text = os.path.join(".", text) if text.startswith("-") else text
    return sh_word(text) if users_shell() == SH else cmd_word(text)


def steps_by_hand(source: Path, dest: Path) -> tuple[str, Path]:
    """One command that puts DEST in the place of SOURCE, and where it leaves the original.

    Run a second time, or where DEST is missing, it changes nothing.
    """
    points = mount_points_in(source)
    old = free_name(old_folder(dest.with_name(source.name) if points else source))
    original, kept, clean = typed(source), typed(old), typed(dest)
    if users_shell() != SH:  # `move` takes no folder to another drive, so the original may have to go back
        fill = "".join(f" & if not exist {original} move {folder} {original}" for folder in (clean, kept))
        return through_cmd(f"if exist {clean} if not exist {kept} move {original} {kept}{fill}"), old
    guard = f"test -d {clean} && test ! -e {kept}"
    if not points:
        return f"{guard} && mv {original} {kept} && mv {clean} {original}", old
    # A mount point and the folders above it cannot go, so their contents are replaced.
    fixed = {above for point in points for above in (point, *point.parents) if source in above.parents}
    spared = "".join(f" ! -samefile {typed(path)}" for path in sorted(fixed))
    empty = f"find {original} -mindepth 1{spared} -delete"
    refill = f"cp -a {clean}/. {original} && rm -r {clean}"
    return f"{guard} && cp -a {original} {kept} && {empty} && {refill}", old
