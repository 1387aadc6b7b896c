"""Copy a folder faithfully, and notice what changes in it or in the copy."""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from ..formats.binary import open_file, pieces_of
from ..model.errors import StepFailed, Unreadable, describe
from ..read.paths import is_junction, real_path
from ..stores.table import STORE_KINDS
from .in_use import holders_of
from .plan import Unit, owned_files, units_in
from .remedies import NotWritten

WRITERS = 32
COPY_NAME = "copy"  # in the private folder


class Stamp(NamedTuple):
    """What is kept of a file's status. Any write changes it."""

    mode: int
    size: int
    modified: int
    changed: int
    used: int  # bytes on disk
    links: int


def stamps_in(top: Path, closed: Callable[[str], bool] = lambda name: False) -> dict[str, Stamp]:
    """All that is in a folder, by relative name, each folder before its contents.

    No link is followed, and no folder is entered that is `closed`.
    """
    stamps, waiting = {}, ["."]
    while waiting:
        name = waiting.pop()
        with naming(name):
            info = os.lstat(os.path.join(top, name))
            mode = stat.S_IFLNK if is_junction(info) else info.st_mode
            if stat.S_ISDIR(mode) and not closed(name):
                children = os.listdir(os.path.join(top, name))
                waiting += [os.path.normpath(os.path.join(name, child)) for child in children]
        used = min(info.st_size, getattr(info, "st_blocks", info.st_size) * 512)
        stamps[name] = Stamp(mode, info.st_size, info.st_mtime_ns, info.st_ctime_ns, used, info.st_nlink)
    return stamps


@contextmanager
def naming(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, StepFailed) as error:
        raise NotWritten(f"{name}: {describe(error)}") from None


def differences(before: dict[str, Stamp], after: dict[str, Stamp]) -> list[str]:
    """The files and links that came, went or were written. A -shm holds only locks."""

    def marks(stamps: dict[str, Stamp]) -> set[tuple[str, Any]]:
        return {(name, None if stat.S_ISDIR(stamp.mode) else stamp[:4]) for name, stamp in stamps.items()}

    return sorted({name for name, _ in marks(before) ^ marks(after) if not name.endswith("-shm")})


class SourceService:
    """Opens the files of SOURCE inside a child. There it cannot drop the locks of a calling program."""

    def plan(self, source: Path, names: list[str]) -> list[tuple[list[tuple[str, Path]], str, list[str]]]:
        """The stores, state and notes of each unit."""
        units = units_in((source / name for name in names), source)
        for unit in units:
            unit.check()
        return [([(s.name, s.root) for s in unit.stores], unit.state, unit.notes) for unit in units]

    def user_ids(self, kind: str, root: Path) -> set[str]:
        """The ids that a store has. A damaged one is refused by its remedy."""
        with suppress(Unreadable):
            return set(STORE_KINDS[kind](root).user_ids())
        return set()

    def holder(self, top: Path, names: list[str]) -> tuple[str, str] | None:
        return next(holders_of(top, names), None)

    def copy(self, source: Path, target: Path) -> None:
        """Runs of zeros become holes, so that a sparse file stays sparse. The proof reads every byte."""
        import filecmp

        with open_file(source) as old, open(target, "xb") as new:
            for piece in pieces_of(old, skip_holes=True):
                if piece[0] or piece.count(0) < len(piece):
                    new.seek(old.tell() - len(piece))
                    new.write(piece)
            info = os.fstat(old.fileno())
            new.truncate(info.st_size)
        os.utime(target, ns=(info.st_atime_ns, info.st_mtime_ns))
        filecmp.clear_cache()
        if not filecmp.cmp(source, target, shallow=False):
            raise OSError(0, "the copy differs from it")


def remove_tree(path: Path) -> None:
    """Also where a part of it is read-only."""
    import shutil

    for folder, children, files in os.walk(path):
        children[:] = [name for name in children if not is_junction(os.lstat(Path(folder, name)))]
        for child in (Path(folder, name) for name in (children if os.name == "posix" else children + files)):
            if not child.is_symlink():
                child.chmod(0o700)
    shutil.rmtree(path)


def make_junction(link: Path, target: Path) -> None:
    """Unlike a symbolic link, it takes no privilege. In variables, the names stay text for cmd."""
    import subprocess

    variables = {**os.environ, "LINK": str(link), "TARGET": str(target)}
    subprocess.run('mklink /J "%LINK%" "%TARGET%"', shell=True, env=variables, capture_output=True)
    if not (os.path.lexists(link) and is_junction(os.lstat(link))):
        raise OSError(0, "a junction cannot be made beside DEST")


class Copy:
    """A copy of SOURCE. Until `make_links` it holds only folders and files of its own, and no link."""

    def __init__(self, source: Path, stamps: dict[str, Stamp], top: Path, reader: SourceService) -> None:
        self.source, self.stamps, self.top, self.reader = source, stamps, top, reader
        self.copied = 0  # bytes

    def fill(self, names: Iterable[str]) -> None:
        for name in names:
            with naming(f"could not copy: {name}"):
                if stat.S_ISDIR(self.stamps[name].mode):
                    (self.top / name).mkdir(parents=True, exist_ok=True)
                elif stat.S_ISREG(self.stamps[name].mode):
                    self.reader.copy(self.source / name, self.top / name)
                    self.copied += self.stamps[name].used

    def restore(self, unit: Unit) -> None:
        """Undo a remedy that stopped half way."""

        def owned(name: str) -> bool:
            return unit.owns(self.source / name)

        for name, stamp in reversed(stamps_in(self.top).items()):
            if owned(name) and not stat.S_ISDIR(stamp.mode):
                (self.top / name).unlink()
            elif owned(name) and name not in self.stamps:
                remove_tree(self.top / name)
        self.fill(filter(owned, self.stamps))

    def prove_the_rest(self, units: Sequence[Unit], before: dict[str, Stamp]) -> dict[str, Stamp]:
        """No remedy may touch a file that is not its store's. Returns what there is now."""
        after = stamps_in(self.top)
        touched = {self.source / name for name in differences(before, after)}
        if strays := touched.difference(*owned_files(units, touched).values()):
            name = min(strays).relative_to(self.source)
            raise NotWritten(f"the proof failed: a remedy changed a file that is not its store's: {name}")
        return after

    def link_target(self, name: str, dest: Path) -> str:
        """What a link has to say in `dest` to mean what it did. None leads back into SOURCE."""
        text, real = os.readlink(self.source / name), real_path(self.source / name)
        if not real.is_relative_to(self.source):
            return text if real_path((dest / name).parent / text) == real else str(real)
        leaves = os.path.isabs(text) or Path(os.path.normpath(Path(name).parent / text)).parts[:1] == ("..",)
        return os.path.relpath(real, (self.source / name).parent) if leaves else text

    def make_links(self, dest: Path) -> None:
        """As they have to be once the copy is at `dest`."""
        for name in (name for name, stamp in self.stamps.items() if stat.S_ISLNK(stamp.mode)):
            old, new = self.source / name, self.top / name
            with naming(f"could not copy: {name}"):
                new.unlink(missing_ok=True)
                if not is_junction(os.lstat(old)):
                    new.symlink_to(self.link_target(name, dest), old.is_dir())
                elif (target := real_path(old)).is_relative_to(self.source):
                    make_junction(new, dest / target.relative_to(self.source))
                else:
                    make_junction(new, target)

    def flush(self) -> None:
        """Many files at once, which then share the waits for the disk."""
        from concurrent.futures import ThreadPoolExecutor

        names = [name for name, stamp in stamps_in(self.top).items() if not stat.S_ISLNK(stamp.mode)]
        shares = (map(self.top.joinpath, names[first::WRITERS]) for first in range(WRITERS))
        with naming("could not write the copy to disk"), ThreadPoolExecutor(WRITERS) as pool:
            list(pool.map(write_to_disk, shares))
        empty_drive_cache(self.top)

    def move_to(self, dest: Path) -> None:
        mode = self.top.stat().st_mode
        self.top.chmod(mode | stat.S_IWUSR)  # or it could not get another parent
        with naming("DEST"):
            self.top.rename(dest)
        dest.chmod(mode)
        with suppress(OSError):  # DEST is there, and its parent need not be readable
            write_to_disk([dest.parent])


def write_to_disk(paths: Iterable[Path]) -> None:
    """The user is about to remove SOURCE, so the copy has to outlast a power cut."""
    is_posix = os.name == "posix"  # Windows syncs no folder, and only a file that is open for writing
    for path in paths if is_posix else filter(Path.is_file, paths):
        handle = os.open(path, os.O_RDONLY if is_posix else os.O_RDWR)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)


def empty_drive_cache(folder: Path) -> None:
    """On macOS, `fsync` gets data only as far as that. This is slow, and one call serves for all files."""
    if sys.platform == "darwin":
        import fcntl

        with suppress(OSError), ExitStack() as stack:  # a share cannot
            handle = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, handle)
            fcntl.fcntl(handle, fcntl.F_FULLFSYNC)
