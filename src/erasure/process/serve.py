"""A child's entry point."""

from __future__ import annotations

import os
import queue
import threading
from contextlib import suppress
from typing import NoReturn

from ..model.errors import describe
from .messages import as_line, from_line

REPLY = b"\x1ereply "
TRACEBACKS = "ERASURE_SELFCHECK_TRACEBACK"  # set, it shows where a step raised


def signal_group(pid: int, name: str) -> None:
    import signal

    if os.name == "posix":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, getattr(signal, name))


def serve(name: str) -> NoReturn:
    """The life of a child. What libraries print goes to the parent as noise, not as replies.

    A reply is ["", the result], or [what went wrong, its traceback].
    """
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        for line in incoming:
            requests.put(line)
        signal_group(os.getpid(), "SIGTERM")  # the parent is gone: leave no server behind
        os._exit(1)

    outgoing.write(b"\n" + REPLY + as_line(["", None]))
    outgoing.flush()
    threading.Thread(target=listen, daemon=True).start()
    service = globals()[name]()  # the script is one namespace
    while True:
        method, *arguments = from_line(requests.get())
        try:
            reply = as_line(["", getattr(service, method)(*arguments)])
        except BaseException as error:  # sys.exit() in a library is a failed step too
            import traceback

            reply = as_line([describe(error) or "it raised", traceback.format_exc()])
        outgoing.write(REPLY + reply)
        outgoing.flush()
