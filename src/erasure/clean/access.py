"""Give the copy the owners and permissions of SOURCE, and never wider ones."""

from __future__ import annotations

import os
import stat
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from .acls import acl_of, copy_acl
from .copy import Copy, Stamp, naming, stamps_in
from .plan import Unit, owned_files

GROUP_AND_OTHERS = stat.S_IRWXG | stat.S_IRWXO
NEW_OWNER = "Files that now belong to you, as their owner could not be kept"
NARROWED = "Files that fewer people can use, as their group, ACL or a closed folder above could not be kept"


def take_owner(path: Path, model: os.stat_result) -> None:
    """As far as that is allowed. The group alone may be."""
    for owner in (model.st_uid, -1) if os.name == "posix" else ():
        with suppress(OSError):
            return os.lchown(path, owner, model.st_gid)


def safe_mode(model: Path, path: Path) -> int:
    """The model's mode, less what it would grant to other people under the owner and group of `path`."""
    wanted, had = model.stat(), path.stat()
    mode, acl = stat.S_IMODE(wanted.st_mode), acl_of(model)
    if had.st_uid != wanted.st_uid:
        mode &= ~stat.S_ISUID
    if had.st_gid != wanted.st_gid or acl_of(path) != acl:
        everybody = 0 if acl or acl_of(path) else mode >> 3 & mode & stat.S_IRWXO
        mode = mode & ~(GROUP_AND_OTHERS | stat.S_ISGID) | everybody << 3 | everybody
    return mode


def is_sheltered(source: Path, dest: Path) -> bool:
    """Whether a folder above SOURCE keeps people out, and DEST does not lie in it."""
    own = set(source.parents).difference(dest.parents)
    return any(~folder.stat().st_mode & (stat.S_IXGRP | stat.S_IXOTH) or acl_of(folder) for folder in own)


def models_for(copy: Copy, units: Sequence[Unit], now: dict[str, Stamp]) -> dict[str, Path]:
    """For each name in the copy, what it takes after. What is new is like the most private of its store."""
    models = {name: copy.source / name for name in now}

    def openness(path: Path) -> int:
        return bin(path.lstat().st_mode & GROUP_AND_OTHERS).count("1")

    old = owned_files(units, (copy.source / name for name in copy.stamps))
    for unit, new in owned_files(units, (models[name] for name in now.keys() - copy.stamps)).items():
        files = [path for path in old[unit] if path.is_file()] if new else []
        like_file = min(files, key=openness, default=copy.source)
        like_folder = min({path.parent for path in files}, key=openness, default=copy.source)
        for name in (str(path.relative_to(copy.source)) for path in new):
            models[name] = like_folder if stat.S_ISDIR(now[name].mode) else like_file
    return models


def give_access(copy: Copy, units: Sequence[Unit], dest: Path) -> Iterator[str]:
    """Yields notes on what could not be kept."""
    import shutil

    now, changed = stamps_in(copy.top), Counter[str]()
    models = models_for(copy, units, now)
    for name, stamp in reversed(now.items()):
        path, model = copy.top / name, models[name]
        with naming(name):
            wanted = model.lstat()
            take_owner(path, wanted)
            changed[NEW_OWNER] += path.lstat().st_uid != wanted.st_uid
            if stat.S_ISLNK(stamp.mode):
                continue
            shutil.copystat(model, path)
            if stat.S_ISREG(stamp.mode):  # a rewritten file must not look like its old self
                os.utime(path, ns=(stamp.modified, stamp.modified))
            mode = safe_mode(model, path)
            if name == "." and is_sheltered(copy.source, dest):
                mode &= ~GROUP_AND_OTHERS
            if mode != stat.S_IMODE(wanted.st_mode):
                path.chmod(mode)
                changed[NARROWED] += 1
            if path.stat().st_mode & ~mode & GROUP_AND_OTHERS:
                raise PermissionError(0, "the file system of DEST cannot keep it as private as it is")
            copy_acl(model, path)
    yield from (f"{what}: {number:,}." for what, number in changed.items() if number)
