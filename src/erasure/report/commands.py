"""Commands as reports print them."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable
from typing import NamedTuple

from ..model.patterns import MASKED
from ..process.shell import CMD, POWERSHELL, SH, users_shell

HOME_SIGN = r"^~(?=[/\\]|$)"
PLAIN_ON_WINDOWS = r"[\w.:/\\-]+"  # needs no quotes: C:\data\app.db


class Step(NamedTuple):
    """What the user should do next."""

    words: str
    command: str


def without_home(path: str) -> str:
    home = os.path.expanduser("~")
    return re.sub(rf"^{re.escape(home)}(?=[/\\]|$)", "~", path) if len(home) > 1 else path


def sh_word(word: str) -> str:
    """A masked part of a path becomes a glob."""
    import shlex

    home = "~/" if word.startswith(("~/", f"~{os.sep}")) else "~" if word == "~" else ""
    parts = word[len(home) :].split(MASKED)
    return home + "*".join(part and shlex.quote(part) for part in parts) or "''"


def cmd_word(word: str) -> str:
    if re.fullmatch(PLAIN_ON_WINDOWS, word):
        return word
    parts = word.split("%") if word.count("%") > 1 else [word]  # %NAME% expands even inside quotes
    parts = [re.sub(r'(\\+)(?="|$)', r"\1\1", part) for part in parts]  # or it would escape the quote
    parts[0] = re.sub(HOME_SIGN, "%USERPROFILE%", parts[0])
    return "^%".join('"{}"'.format(part.replace('"', '""')) for part in parts)


def powershell_word(word: str) -> str:
    if re.fullmatch(PLAIN_ON_WINDOWS, word):
        return word
    escaped = re.sub('[$`"\u201c-\u201e]', r"`\g<0>", word)  # it takes curly quotes for quotes too
    return '"{}"'.format(re.sub(HOME_SIGN, "$env:USERPROFILE", escaped))


def shell_word(word: str) -> str:
    """Quoted for the user's shell, so that only a leading ~ expands."""
    return {SH: sh_word, CMD: cmd_word, POWERSHELL: powershell_word}[users_shell()](word)


def through_cmd(command: str) -> str:
    """Also in PowerShell, whose own commands may stop half way through a move, or delete behind a link."""
    return f"cmd /c --% {command}" if users_shell() == POWERSHELL else command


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

    if os.path.dirname(shutil.which(name) or "") == os.path.dirname(path):
        return name
    word = shell_word(without_home(path))
    return f"& {word}" if users_shell() == POWERSHELL and word.startswith('"') else word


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
