"""List the files under some paths."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ..formats.postgres.names import pg_parts
from ..formats.sqlite.pages import LOG_SUFFIXES
from ..formats.table import formats_by_name
from ..model.errors import UNAVAILABLE, describe
from ..model.patterns import fits_glob
from ..model.places import Gap
from .paths import is_junction


class Entry(NamedTuple):
    """A regular file, as the walk found it."""

    path: str
    name: str  # as reports show it
    size: int
    used: int  # bytes on disk, which is less for a sparse file
    stamp: int

    @property
    def telling_name(self) -> str:
        """For formats known by name: the real path, unless a link's name tells more."""
        path = self.path.replace(os.sep, "/")
        by_link = set() if path.endswith("/" + self.name) else formats_by_name(self.name)
        return self.name if by_link and by_link - formats_by_name(path) else path


def logs_of(path: str, name: str) -> list[tuple[str, str]]:
    """A database is not whole without its logs, even where they lie outside the paths given."""
    return [(path + suffix, name + suffix) for suffix in LOG_SUFFIXES if os.path.exists(path + suffix)]


def any_fits(names: Iterable[str], globs: Sequence[str]) -> bool:
    return any(fits_glob(name, glob) for name in names for glob in globs)


class Listing:
    """Every file under some paths. Links are followed, and nothing is listed twice."""

    def __init__(self, roots: dict[str, str], exclude: Sequence[str] = ()) -> None:
        """`roots` maps each path to the name under which it is shown. `exclude` has globs."""
        self.roots, self.exclude = roots, exclude
        self.left_out: set[str] = set()
        self.folders: dict[str, str] = {}  # name -> path
        self.gaps: set[Gap] = set()
        self.passed_over: set[str] = set()
        self.other_names: set[tuple[str, str]] = set()  # (entry, its name or its link's target)
        self.files = list(self.walk())

    def walk(self) -> Iterator[Entry]:
        waiting: list[tuple[str, str]] = []
        for root, name in reversed(self.roots.items()):
            waiting += [(root, name), *(logs_of(root, name) if os.path.isfile(root) else ())]
        seen: set[object] = set()
        while waiting:
            path, name = waiting.pop()
            if self.exclude and self.excludes(name):
                self.left_out.add(name)
                continue
            try:
                if entry := self.visit(path, name, seen, waiting):
                    yield entry
                    continue
            except OSError as error:
                self.gaps.add(Gap(name or ".", UNAVAILABLE, describe(error)))
            self.other_names.add((name, name))

    def excludes(self, name: str) -> bool:
        """Among several paths, a glob may start with the name of one, or inside it."""
        names = {name, name if "" in self.roots.values() else name.partition("/")[2]} - {""}
        return any_fits(names, self.exclude)

    def visit(self, path: str, name: str, seen: set[object], waiting: list[tuple[str, str]]) -> Entry | None:
        info = os.lstat(path)
        if stat.S_ISLNK(info.st_mode) or is_junction(info):
            self.other_names.add((name, os.readlink(path)))
            info, path = link_target(path) or info, os.path.realpath(path)
            waiting += logs_of(path, name) if stat.S_ISREG(info.st_mode) else ()
        # Shares and cloud drives may give many files one number, so it counts only for a hard link.
        is_hard_link = stat.S_ISREG(info.st_mode) and info.st_nlink > 1 and info.st_ino
        identity = (info.st_dev, info.st_ino) if is_hard_link else path
        # A second name for a file matters only if it tells what the first did not.
        if identity in seen and not (stat.S_ISREG(info.st_mode) and formats_by_name(name)):
            return None
        seen.add(identity)
        if stat.S_ISREG(info.st_mode):
            used = min(info.st_size, getattr(info, "st_blocks", info.st_size) * 512)
            return Entry(path, name, info.st_size, used, info.st_mtime_ns)
        if stat.S_ISDIR(info.st_mode):
            self.folders[name] = path
            for child in sorted(os.listdir(path), reverse=True):
                waiting.append((os.path.join(path, child), f"{name}/{child}" if name else child))
        else:
            self.passed_over.add(name)
        return None

    def names(self) -> Iterator[tuple[str, str]]:
        yield from ((entry.name, entry.name) for entry in self.files)
        yield from sorted(self.other_names)

    def reaches(self, root: str) -> bool:
        """Whether a path has a file in it. Its files may be listed under another path."""
        inside = os.path.join(root, "")
        listed = any(entry.path.startswith(inside) for entry in self.files)
        return listed or bool(Listing({root: self.roots[root]}, self.exclude).files)

    def groups(self) -> Iterator[list[Entry]]:
        """Each file with the -wal and -journal beside it, and PostgreSQL's files by relation."""
        named = {entry.name: entry for entry in self.files}
        parts = [[named[name] for name in names] for names in pg_parts(named)]
        yield from parts
        taken = {entry for part in parts for entry in part}
        logs = {entry.path: entry for entry in self.files if entry.path.endswith(LOG_SUFFIXES)}
        for entry in self.files:
            if not entry.path.endswith(LOG_SUFFIXES) and entry not in taken:
                paths = [entry.path + suffix for suffix in LOG_SUFFIXES]
                yield [entry, *(logs.pop(path) for path in paths if path in logs)]
        yield from ([log] for log in logs.values())

    def changes(self) -> set[Gap]:
        """Walk again, and name the files that came, went or changed."""
        changed = {entry._replace(used=0) for entry in self.files}  # that moves as a fresh copy is flushed
        for entry in self.walk():
            changed ^= {entry._replace(used=0)}
        reason = "it changed while being read; stop the writer, or scan a snapshot"
        return {
            Gap(entry.name, UNAVAILABLE, reason) for entry in changed if not entry.name.endswith("-shm")
        }  # locks


def link_target(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            return None  # a link to nothing holds nothing
        raise  # its target may be there, on a failing disk or a stale mount
