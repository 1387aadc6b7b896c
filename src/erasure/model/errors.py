"""Exceptions, messages that are fit to print, and optional imports."""

from __future__ import annotations

import importlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

# Why something was not seen. Baselines compare these codes, so a code keeps its spelling for good.
OPAQUE = "opaque"  # a format that is not decoded here, or encryption
DAMAGED = "damaged"  # or cut off
PAST_LIMIT = "limit"
UNAVAILABLE = "unavailable"  # the system would not hand the file over, or it changed meanwhile
UNKNOWN_BYTES = "unexplained"  # bytes that look encrypted or compressed, and are of no known format
PICTURE = "picture"  # or sound or video. It may show a person, and hides no string of --value
INTERNAL = "internal"  # a bug in this tool. Nothing excuses it
IN_DOUBT = "doubt"  # something matched, and it may not be the value

ID_IN_A_TABLE = "a short id may be in its column of ids; unpack it or save it as .csv, and scan that"


class UsageError(Exception):
    """Wrong use. The message names the cause, and never a value."""


class Unreadable(Exception):
    """Bytes that the reader cannot see into. They never count as clean."""

    def __init__(
        self, reason: str = "it is damaged or cut off", code: str = DAMAGED, install: str = ""
    ) -> None:
        super().__init__(reason)
        self.code, self.install = code, install


def needs_package(package: str, why: str = "to read it") -> Unreadable:
    return Unreadable(f"{why}, pip install {package}", OPAQUE, package)


class LimitReached(Exception):
    """Ends the reading of a whole file, however deep it is raised."""


class StepFailed(Exception):
    """A child process raised, crashed or timed out."""


class StepRaised(StepFailed):
    """The step raised, and the child is still there."""


@contextmanager
def library_errors(*kinds: type[BaseException]) -> Iterator[None]:
    """Around a library's call: these errors mean damage. Their message may quote the data, and is dropped."""
    try:
        yield
    except (Unreadable, LimitReached, NameError, KeyboardInterrupt, GeneratorExit):
        raise
    except kinds as error:
        if getattr(error, "strerror", None):  # the system's error, and not the library's
            raise
        raise Unreadable from None


def describe_bug(error: BaseException) -> str:
    """Its type, and the last line of ours that it passed. Its message may quote the data."""
    import traceback

    steps = list(traceback.walk_tb(error.__traceback__))
    frame, line = ([step for step in steps if step[0].f_globals is globals()] or steps)[-1]
    where = f"line {line}, in {frame.f_code.co_name}"
    return f"a bug in this tool ({type(error).__name__} at {where}); please report it"


def describe(error: BaseException) -> str:
    """One line for an exception. An OSError's file name is left out: it may hold a value."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    if isinstance(error, (Unreadable, StepFailed)):
        return str(error)
    return " ".join(f"{type(error).__name__}: {error}".split())[:300]


def printable(text: str) -> str:
    """Escape control characters, and bytes that were not text."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def without_user(text: str) -> str:
    """Take the home folder and the user's name out of a text."""
    import getpass

    home = os.path.expanduser("~")
    if len(home) > 1:
        text = re.sub(re.escape(home) + r"(?![\w-])", "~", text)
    with suppress(KeyError, OSError):  # an account without a name has none to hide
        text = re.sub(rf"(?<![\w-]){re.escape(getpass.getuser())}(?![\w-])", "<user>", text)
    return text


def without_paths(text: str) -> str:
    """Cut each absolute path in a library's message down to its last name."""
    folders = r"(?<![\w.])(?:[A-Za-z]:)?(?:[/\\]+[^\s/\\'\"]+)+[/\\]+(?=[^\s/\\])"
    return without_user(re.sub(folders, ".../", text))


def optional_module(*names: str) -> Any:
    """The first of these modules that is installed, or None."""
    for name in names:
        with suppress(ImportError):
            module = importlib.import_module(name)
            if getattr(module, "__file__", None):  # a data folder imports too, without a file
                return module
    return None
