"""The options and output that all commands share."""

from __future__ import annotations

import errno
import os
import re
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from ..formats.binary import file_bytes
from ..model.errors import UsageError
from ..model.version import __version__
from ..read.paths import real_path
from ..report.receipts import RECEIPT_START, append_receipt, private_if_new, starts_as_receipt
from ..report.report import RENDERERS, Report
from ..report.text import coloured

if TYPE_CHECKING:
    import argparse


EXIT_CODES = "exit: 0 absent or accepted, 1 something is PRESENT, 2 wrong use, 3 no verdict"
READER_LEFT = (errno.EPIPE, errno.EINVAL)  # of a pipe. The second is how Windows says it
REPORT_START = (
    rb"\Z|(?:## )?(?:erasure (?:self-check|scan|clean)|Baseline (?:passed|FAILED))"
    rb'|{\s*"schema": 1,\s*"(?:job|time)": |<\?xml.*\s<testsuite name="erasure'
)


def wrong_use(message: str) -> NoReturn:
    raise UsageError(f"{message}; see --help")


def new_parser(command: str, description: str, epilog: str, reports: bool = True) -> argparse.ArgumentParser:
    import argparse

    script = os.path.basename(sys.argv[0])
    program = script if script == "erasure-selfcheck" else "erasure_selfcheck.py"
    parser = argparse.ArgumentParser(
        f"{program} {command}".strip(), description=description, epilog=epilog,
        formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False,
    )  # fmt: skip
    parser.error = wrong_use  # type: ignore[method-assign]
    parser.add_argument("--version", action="version", version=f"erasure-selfcheck {__version__}")
    if reports:
        add = parser.add_argument_group("report").add_argument
        add("--format", choices=list(RENDERERS), default="text", help="default: text")
        add("--output", metavar="FILE", help="write the report there (overwrites)")
        add("--allow-present", action="store_true", help="fail only where there is no verdict")
        add("--receipt", metavar="FILE", help="append the run to a hash-chained log")
    return parser


def parse_arguments(parser: argparse.ArgumentParser, argv: Sequence[str]) -> argparse.Namespace:
    """argparse would repeat what it does not know, and that may be a value."""
    arguments, unknown = parser.parse_known_intermixed_args(argv)
    if unknown:
        flags = [word.partition("=")[0] for word in unknown if re.match("--[a-z-]{1,16}(=|$)", word)]
        wrong_use(f"unknown argument {' '.join(flags) or '(not shown: a value with spaces needs quotes)'}")
    return arguments


def emit(text: str, to: str = "stdout") -> None:
    if (stream := getattr(sys, to)) is None:
        raise OSError(errno.EBADF, f"{to} is closed")
    if sys.platform == "win32" and hasattr(stream, "reconfigure") and "PYTHONIOENCODING" not in os.environ:
        stream.reconfigure(encoding="utf-8")  # or a file or pipe gets a code page, which lacks most letters
    encoding = stream.encoding or "ascii"
    try:
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # or exit would flush again
        if error.errno not in READER_LEFT:  # which changes no verdict
            raise


def start_of(path: str) -> bytes:
    return file_bytes(path, 0, 80) if os.path.isfile(path) else b""


def is_ours(path: str) -> bool:
    """Whether nothing is there, or an earlier report."""
    return bool(re.match(REPORT_START, start_of(path)))


def is_writable(path: str) -> bool:
    existing = path if os.path.exists(path) else os.path.dirname(os.path.realpath(path))
    return not os.path.isdir(path) and os.access(existing, os.W_OK)


def check_outputs(arguments: argparse.Namespace, inputs: Sequence[str]) -> None:
    """Find out before the run, not after it, that a report cannot be written."""
    taken = {str(real_path(path)) for path in inputs}
    for flag, path in (("--receipt", arguments.receipt), ("--output", arguments.output)):
        if path is None:
            continue
        real = str(real_path(path))
        if real in taken:
            raise UsageError(f"{flag} names a file that this run also uses")
        if not path or not is_writable(path):
            raise UsageError(f"{flag}: cannot write there; is the folder missing?")
        if real.startswith(tuple(os.path.join(folder, "") for folder in taken)) and not is_ours(real):
            raise UsageError(f"{flag} names a file of the store that is being scanned")
        taken.add(real)
    if not starts_as_receipt(start_of(arguments.receipt or "").partition(b"\n")[0]):
        raise UsageError("--receipt names a file that is not a receipt log")
    if start_of(arguments.output or "").startswith(RECEIPT_START):
        raise UsageError("--output would overwrite a receipt log; --receipt appends to one")


def deliver(report: Report[Any], arguments: argparse.Namespace) -> int:
    text = report.render(arguments.format)
    try:
        if arguments.output:
            with open(arguments.output, "w", encoding="utf-8", opener=private_if_new) as file:
                file.write(text)
        else:
            colour = arguments.format == "text" and os.name == "posix" and not os.environ.get("NO_COLOR")
            emit(coloured(text) if colour and sys.stdout and sys.stdout.isatty() else text)
    finally:
        if arguments.receipt:
            append_receipt(arguments.receipt, report)
    return report.exit_code
