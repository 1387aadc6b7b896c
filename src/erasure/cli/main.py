"""Choose the command, and turn what goes wrong into an exit code."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from ..model.errors import UsageError, describe, printable
from .clean import clean_command
from .common import emit
from .scan import scan_command
from .selfcheck import selfcheck_command
from .verify import verify_command


@contextmanager
def stop_on_signals() -> Iterator[None]:
    """Being told to end cleans up as Ctrl-C does."""
    import signal

    with ExitStack() as stack:
        for name in ("SIGTERM", "SIGHUP") if threading.current_thread() is threading.main_thread() else ():
            number = getattr(signal, name, None)
            if number and signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, signal.default_int_handler)
                stack.callback(signal.signal, number, signal.SIG_DFL)
        yield


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit code."""
    words = list(sys.argv[1:] if argv is None else argv)
    command = {"scan": scan_command, "clean": clean_command, "verify": verify_command}.get("".join(words[:1]))
    try:
        with stop_on_signals():
            return command(words[1:]) if command else selfcheck_command(words)
    except SystemExit as error:  # from argparse
        return int(error.code or 0)
    except KeyboardInterrupt:
        code, message = 130, "interrupted"
    except UsageError as error:
        code, message = 2, str(error)
    except Exception as error:  # left alone it would exit 1, which means PRESENT
        code, message = 3, f"the run could not be completed: {describe(error)}"
    with suppress(OSError):  # with nowhere to say it, the exit code still has to be right
        emit(f"erasure-selfcheck: {printable(message)}\n", "stderr")
    return code
