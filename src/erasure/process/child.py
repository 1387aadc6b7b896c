"""Start, call and stop a child, in which libraries and parsers may crash.

A child gets this script's code on its standard input, so it starts the same way whether the
script is a file, a module or came down a pipe. Requests and replies are lines of JSON.
"""

from __future__ import annotations

import functools
import marshal
import os
import queue
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

from ..model.errors import StepFailed, StepRaised
from .environment import private_environment
from .messages import as_line, from_line
from .serve import REPLY, TRACEBACKS, signal_group

THIS_CODE = sys._getframe().f_code
BOOTSTRAP = """\
import marshal, sys
sys.path[:], code = marshal.loads(sys.stdin.buffer.read(int(sys.argv[1])))
module = sys.modules["erasure_selfcheck_child"] = type(sys)("erasure_selfcheck_child")
exec(code, vars(module))
module.serve(sys.argv[2])
"""


Service = TypeVar("Service")


class Proxy:
    """Turns `proxy.method(*arguments)` into `call("method", *arguments)`."""

    def __init__(self, call: Callable[..., Any]) -> None:
        self.call = call

    def __getattr__(self, method: str) -> Any:
        return functools.partial(self.call, method)


def proxy_for(service: type[Service], call: Callable[..., Any]) -> Service:
    """Stands for a service in a child, so that calls to it are type-checked. Pass arguments by position."""
    return cast(Service, Proxy(call))


class Child:
    """The parent's end of one child process."""

    def __init__(self, service: type, stopping: threading.Event, home: Path | None) -> None:
        """With a `home`, the child gets that, and nothing of the user's environment."""
        from subprocess import PIPE, Popen

        self.code = marshal.dumps(([os.path.abspath(path) for path in sys.path], THIS_CODE))
        command = [sys.executable, "-c", BOOTSTRAP, str(len(self.code)), service.__name__]
        variables = private_environment(home) if home else None
        pipes: dict[str, Any] = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE}
        self.process: Any = Popen(command, cwd=home, env=variables, start_new_session=True, **pipes)
        self.stopping, self.last_words = stopping, b""
        self.replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self.noise = threading.Thread(target=self.drain, daemon=True)
        self.noise.start()
        threading.Thread(target=self.listen, daemon=True).start()

    def proxy(self, service: type[Service], timeout: float) -> Service:
        return proxy_for(service, functools.partial(self.call, timeout))

    def drain(self) -> None:
        with self.process.stderr as noise:
            while data := noise.read1():
                self.last_words = (self.last_words + data)[-2000:]

    def listen(self) -> None:
        with self.process.stdout as lines:
            for line in lines:
                if line.startswith(REPLY) and line.endswith(b"\n"):
                    self.replies.put(line[len(REPLY) :])

    def send(self, data: bytes) -> None:
        with suppress(OSError):  # the child has died, which waiting for its reply will show
            self.process.stdin.write(data)
            self.process.stdin.flush()

    def call(self, timeout: float, method: str, *arguments: Any) -> Any:
        if self.code:
            self.send(self.code)
            self.code = b""
            self.receive(max(timeout, 60))  # until it answers, Python's own buffer could swallow a request
        self.send(as_line([method, *arguments]))
        return self.receive(timeout)

    def receive(self, timeout: float) -> Any:
        deadline = time.monotonic() + timeout
        while not self.stopping.is_set():
            status = self.process.poll()
            with suppress(queue.Empty):
                fault, value = from_line(self.replies.get(timeout=0.1))
                if fault and os.environ.get(TRACEBACKS):
                    print(value, file=sys.stderr)
                if fault:
                    raise StepRaised(fault)
                return value
            if status is not None:
                how = f"was killed by signal {-status}" if status < 0 else f"exited with {status}"
                words = self.last_words.decode("utf-8", "replace").strip().splitlines()[-1:]
                raise StepFailed(": ".join([f"the process {how}", *words])[:300])
            if time.monotonic() > deadline:
                raise StepFailed(f"timed out after {timeout:g} s")
        raise KeyboardInterrupt

    def close(self) -> None:
        """Stop the child and all that it started. They share its stderr, which shows their end."""
        if self.process.stdin.closed:
            return
        signal_group(self.process.pid, "SIGTERM")
        self.process.kill()
        self.noise.join(5)
        signal_group(self.process.pid, "SIGKILL")
        self.process.wait()
        with suppress(OSError):
            self.process.stdin.close()
