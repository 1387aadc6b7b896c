"""Find a process that has a folder open. After a swap, all that it writes would land in the old folder."""

from __future__ import annotations

import os
import stat
import struct
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ..formats.binary import open_file
from ..process.mounts import mounts_of

SHARING_VIOLATION = 32  # Windows


def identity(path: str | Path, follow: bool = True) -> tuple[int, int] | None:
    """Unlike its path, this is the same in every container."""
    with suppress(OSError):
        info = os.stat(path, follow_symlinks=follow)
        return info.st_dev, info.st_ino
    return None


def process_name(pid: int) -> str:
    with suppress(OSError):
        return f"process {pid} ({Path(f'/proc/{pid}/comm').read_text(errors='replace').strip()})"
    return f"process {pid}" if pid > 0 else "another process"


def lineage(pid: int) -> Iterator[int]:
    """A process, and those that started it."""
    with suppress(OSError):
        while pid:
            yield pid
            pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])


def paths_held(pid: int, with_working_folder: bool) -> Iterator[str]:
    """Paths that lead to what a process on Linux has open, has mapped for writing, or alone has mounted."""
    process = f"/proc/{pid}"
    yield from (f"{process}/fd/{number}" for number in os.listdir(f"{process}/fd"))
    if with_working_folder:
        yield f"{process}/cwd"
    for line in Path(process, "maps").read_bytes().splitlines():
        if b" rw-s " in line:
            yield f"{process}/root{os.fsdecode(line.split(None, 5)[-1])}"
    mounts = mounts_of(str(pid)) - mounts_of("self")
    yield from (f"{process}/root{mount.point}" for mount in mounts if mount.folder != "/")


def holders_in_proc(top: Path, names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """The user's shell and its pipeline may stand in the folder. Only root sees other users' processes."""
    known = {identity(top / name, follow=False): name for name in names}
    known.pop(None, None)
    own, pipeline = set(lineage(os.getpid())), os.getpgid(os.getppid())
    for pid in (int(name) for name in os.listdir("/proc") if name.isdigit() and int(name) != os.getpid()):
        with suppress(OSError):
            is_stranger = pid not in own and os.getpgid(pid) != pipeline
            for path in paths_held(pid, is_stranger):
                if name := known.get(identity(path)):
                    yield process_name(pid), name


def holders_by_lsof(top: Path) -> Iterator[tuple[str, str]]:
    """For a system without /proc. macOS always has lsof."""
    import shutil
    import subprocess

    lsof = shutil.which("lsof") or "/usr/sbin/lsof"  # which is not on cron's PATH
    with suppress(OSError):
        listing = subprocess.run([lsof, "-Fpcn", "-a", "-d^cwd", "+D", top], capture_output=True).stdout
        for line in map(os.fsdecode, listing.splitlines()):
            if line.startswith("p"):
                pid = int(line[1:])
            elif line.startswith("c"):
                process = f"process {pid} ({line[1:]})"
            elif line.startswith("n"):
                yield process, os.path.relpath(line[1:], top)


def lock_holder(path: Path) -> int | None:
    """The process that has locked a file, or 0 for an unknown one. It may be on another machine."""
    if sys.platform == "win32":
        import _winapi

        try:  # without sharing, which fails if anybody has it open
            _winapi.CloseHandle(_winapi.CreateFile(str(path), _winapi.GENERIC_READ, 0, 0, 3, 0, 0))
        except OSError as error:
            return 0 if error.winerror == SHARING_VIOLATION else None
        return None
    import fcntl

    # Of `struct flock`: the type of lock, and the process. The rest is zero, which means the whole file.
    is_linux = sys.platform == "linux"
    layout = struct.Struct("h22xi4x" if is_linux else "16xih10x")
    question = (fcntl.F_WRLCK, 0) if is_linux else (0, fcntl.F_WRLCK)
    try:
        with open_file(path) as file:
            answer = layout.unpack(fcntl.fcntl(file, fcntl.F_GETLK, layout.pack(*question)))
            kind, pid = answer if is_linux else reversed(answer)
            if kind != fcntl.F_UNLCK:
                return int(pid)
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)  # the other family of locks has no such question
    except OSError as error:
        return 0 if isinstance(error, BlockingIOError) else None
    return None


def holders_of(top: Path, names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """(process, the name that it holds). Run it in a child: closing a file drops a process's own locks."""
    if os.name == "posix" and os.path.isdir("/proc/self/fd"):
        yield from holders_in_proc(top, names)
    elif os.name == "posix":
        yield from holders_by_lsof(top)
    for name in names:
        with suppress(OSError):
            if stat.S_ISREG(os.lstat(top / name).st_mode) and (pid := lock_holder(top / name)) is not None:
                yield process_name(pid), name
