"""The private folder beside DEST in which the copy is made, and what a killed run left of one."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from .acls import stop_inheritance
from .copy import remove_tree
from .swap import undo_swap

PRIVATE_PREFIX = ".erasure-clean-"


@contextmanager
def held(folder: Path) -> Iterator[bool]:
    """Lock a folder, and say whether that worked. The system lets go when the process ends in any way."""
    with ExitStack() as stack:
        locked = False
        with suppress(OSError):
            if sys.platform == "win32":  # where a file that is open cannot be removed
                (folder / "lock").unlink(missing_ok=True)
                stack.enter_context(open(folder / "lock", "xb"))
            else:
                import fcntl

                handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
                stack.callback(os.close, handle)
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            locked = True
        yield locked


@contextmanager
def private_folder(parent: Path) -> Iterator[Path]:
    """It stays only where a swap could be neither finished nor undone, so that the next run knows."""
    import tempfile

    folder = Path(tempfile.mkdtemp(prefix=PRIVATE_PREFIX, dir=parent))
    lock = ExitStack()
    try:
        lock.enter_context(held(folder))
        stop_inheritance(folder)
        yield folder
    finally:
        with lock:
            undo_swap(folder)
        with suppress(FileNotFoundError):  # now that it is free, another run may be clearing it too
            remove_tree(folder)


def clear_leftovers(parent: Path, source: Path, dry_run: bool) -> Iterator[str]:
    for folder in sorted(parent.glob(PRIVATE_PREFIX + "?" * 8)):
        if not dry_run and not source.is_relative_to(folder):
            with held(folder) as abandoned:
                if abandoned and undo_swap(folder):
                    yield "Undid the half of a swap that an interrupted run left."
            if abandoned:
                with suppress(OSError):
                    remove_tree(folder)
        if os.path.lexists(folder):
            yield f"{folder.name}, beside DEST, holds another run's copy. Remove it if that run has ended."
        else:
            yield f"Removed {folder.name}, the copy that an interrupted run left beside DEST."
