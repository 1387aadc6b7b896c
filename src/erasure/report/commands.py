"""Commands as reports print them."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable
from typing import NamedTuple

from ..model.patterns import MASKED


class Step(NamedTuple):
    """What the user should do next."""

    words: str
    command: str


def without_home(path: str) -> str:
    home = os.path.expanduser("~")
    return re.sub(rf"^{re.escape(home)}(?=[/\\]|$)", "~", path) if len(home) > 1 else path


def shell_word(word: str) -> str:
    """Quoted for this system's shell. A leading ~ expands, and a masked part of a path becomes a glob."""
    import shlex

    if sys.platform == "win32":  # cmd knows neither single quotes nor ~
        word = re.sub(r"^~(?=[/\\]|$)", "%USERPROFILE%", word)
        if re.fullmatch(r"[\w.:/\\-]+", word):
            return word
        word = re.sub(r'(\\+)(?="|$)', r"\1\1", word)  # one backslash would escape the quote after it
        return '"{}"'.format(word.replace('"', '""'))
    home = word[:2] if word[:2] in ("~", "~/") else ""
    parts = word.removeprefix(home).split(MASKED)
    return home + "*".join(part and shlex.quote(part) for part in parts) or "''"


def python_name() -> str:
    return "python" if sys.platform == "win32" else "python3"


def is_installed_command() -> bool:
    return os.path.basename(sys.argv[0]).removesuffix(".exe") == "erasure-selfcheck"


def command_line(*words: str) -> str:
    """A command of ours for any machine: it has no path of this one."""
    program = "erasure-selfcheck" if is_installed_command() else f"{python_name()} erasure_selfcheck.py"
    return " ".join([program, *map(shell_word, words)])


def program_word(path: str, name: str) -> str:
    """Its `name` if a shell finds it by that. Another Python may lack the libraries that this one has."""
    import shutil

    found = os.path.dirname(shutil.which(name) or "")
    return name if found == os.path.dirname(path) else shell_word(without_home(path))


def runnable(*words: str) -> str:
    """A command of ours that runs here as it stands: with this Python, and this script."""
    if is_installed_command():
        return " ".join([program_word(sys.argv[0], "erasure-selfcheck"), *map(shell_word, words)])
    script = globals().get("__file__", "")
    if not os.path.isfile(script):  # it was piped
        script = "erasure_selfcheck.py"
    elif os.path.abspath(sys.argv[0]) == os.path.abspath(script):
        script = sys.argv[0]
    return " ".join(
        [program_word(sys.executable, python_name()), *map(shell_word, [without_home(script), *words])]
    )


def pip_command(packages: Iterable[str]) -> str:
    return f"{program_word(sys.executable, python_name())} -m pip install {' '.join(packages)}"
