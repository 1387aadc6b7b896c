"""The scratch folder and private environment of a child."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..model.errors import without_user
from ..read.paths import real_path
from ..stores.table import STORES

INHERITED = re.compile(
    r"PATH|LANG|LC_\w+|TZ|(?:LD|DYLD)_\w+|PYTHON(?:HOME|PATH|UTF8|DONTWRITEBYTECODE|PYCACHEPREFIX)"
    r"|SYSTEMROOT|WINDIR|COMSPEC|PATHEXT|PROCESSOR_\w+|OPENBLAS_\w+"
    + "".join(f"|{name}" for kind in STORES for name in kind.inherited)
)
OFFLINE = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "PYTHON_DOTENV_DISABLED": "1",
    "OPENBLAS_NUM_THREADS": "1",
    **{name: value for kind in STORES for name, value in kind.offline.items()},
}
USUAL_TEMP = ("/tmp", "/var/tmp", "/dev/shm")
HOME_VARIABLES = (
    *("HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA", "TMPDIR", "TEMP", "TMP"),
    *(name for kind in STORES for name in kind.homes),
)


def private_environment(home: Path) -> dict[str, str]:
    """A scratch home, no telemetry, and nothing of the user's that could name a server."""
    import site

    home.mkdir(exist_ok=True)
    (home / ".env").touch()  # ends the search for one in the folders above
    variables = {name: value for name, value in os.environ.items() if INHERITED.fullmatch(name)}
    variables["PYTHONUSERBASE"] = site.getuserbase()
    return {**variables, **OFFLINE, **dict.fromkeys(HOME_VARIABLES, str(home))}


def temporary_folder(avoid: Iterable[str] = ()) -> tuple[str, list[str]]:
    """Where scratch folders go, and a note if the user asked for another place.

    Left to itself, `tempfile` tries the working folder too, which may be the user's store.
    """
    import tempfile

    asked = [name for name in ("TMPDIR", "TEMP", "TMP") if os.environ.get(name)]
    inside = tuple(os.path.join(real_path(path), "") for path in avoid)
    for number, folder in enumerate([*(os.environ[name] for name in asked), *USUAL_TEMP]):
        if not os.path.join(real_path(folder), "").startswith(inside):
            with suppress(OSError):
                os.rmdir(tempfile.mkdtemp(dir=folder))
                note = f"cannot be written or lies in what is scanned, so scratch files went to {folder}"
                return folder, [without_user(f"{asked[0]} {note}")] if asked and number else []
    raise OSError(errno.EROFS, "no folder for scratch files; set TMPDIR to one outside what is scanned")


@contextmanager
def scratch_folder(parent: str | None = None) -> Iterator[Path]:
    import tempfile

    with tempfile.TemporaryDirectory(
        prefix="erasure-selfcheck-", dir=parent or temporary_folder()[0]
    ) as folder:
        yield Path(folder).resolve()
