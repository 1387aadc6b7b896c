"""Watch an application for files that it writes elsewhere, and for threads that may still write."""

from __future__ import annotations

import os
import re
import sys
import threading
import time
from pathlib import Path
from types import FrameType
from typing import Any

WRITING = os.O_WRONLY | os.O_RDWR
PATIENCE = 2  # seconds that threads get, unless Store.settle says otherwise
WAITING_MODULES = ("threading", "selectors", "concurrent.futures.thread")


def path_of_uri(uri: str) -> str:
    """SQLite may be given file:///srv/my%20app/cache.db?mode=rwc."""
    from urllib.parse import urlsplit
    from urllib.request import url2pathname

    return url2pathname(urlsplit(uri).path)


class FileWatch:
    """Python's audit events show each file that it opens or renames, and each SQLite database."""

    def __init__(self) -> None:
        self.paths: set[str] = set()
        sys.addaudithook(self.hear)

    def hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if (event == "open" and arguments[2] & WRITING) or event == "sqlite3.connect":
            path = arguments[0]
        elif event == "os.rename":
            path = arguments[1]
        else:
            return
        if isinstance(path, (str, bytes, os.PathLike)):  # not a descriptor
            name = os.fsdecode(path)
            self.paths.add(os.path.abspath(path_of_uri(name) if name.startswith("file:") else name))

    def outside(self, folder: Path) -> list[str]:
        paths = set(map(os.path.realpath, list(self.paths)))
        return sorted(path for path in paths if folder not in Path(path).parents and os.path.isfile(path))


class ThreadWatch:
    """A thread that waits with no time limit is idle. Any other may be about to write."""

    def __init__(self) -> None:
        self.ours = set(threading.enumerate())
        self.before_delete: set[threading.Thread] | None = None

    def mark_delete(self) -> None:
        self.before_delete = set(threading.enumerate())

    def is_new(self, thread: threading.Thread) -> bool:
        return self.before_delete is not None and thread not in self.before_delete

    def at_work(self, housekeeping_too: bool) -> list[threading.Thread]:
        """Housekeeping is a library's daemon from before the delete, such as a progress monitor."""
        frames, found = sys._current_frames(), []
        for thread in set(threading.enumerate()) - self.ours:
            frame = frames.get(thread.ident or 0)
            if frame and not is_idle(frame):
                housekeeping = thread.daemon and not self.is_new(thread) and not runs_own_code(frame)
                found += [thread] if housekeeping_too or not housekeeping else []
        return found

    def settle(self, given: float | None) -> str:
        """Wait for the threads, and say so if one may still write. `given` is Store.settle."""
        seconds = PATIENCE if given is None else given
        deadline = time.monotonic() + seconds
        while set(threading.enumerate()) - self.ours:
            time.sleep(0.05)  # first, so that a thread that was just handed work wakes up
            busy = self.at_work(housekeeping_too=given is not None)
            if not busy or time.monotonic() > deadline:
                # A long-lived thread never ends, so there the application's own word has to do.
                if any(given is None or self.is_new(thread) for thread in busy):
                    return (
                        f"a thread of the application was still running after {seconds:g} s; "
                        "set Store.settle to the seconds that it needs"
                    )
                break
        return ""


def is_idle(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") in WAITING_MODULES and frame.f_locals.get("timeout") is None


def runs_own_code(frame: FrameType) -> bool:
    import traceback

    installed = re.escape(os.path.dirname(threading.__file__)) + "|<frozen|.*(?:site|dist)-packages"
    return not all(re.match(installed, each.f_code.co_filename) for each, _ in traceback.walk_stack(frame))
