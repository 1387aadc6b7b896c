"""A backend whose store is a server, which the self-check starts and stops."""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import Any

from .backend import Backend, Missing


def program_on_path(product: str, *names: str) -> str:
    """A server's program, by the first of its names that is there."""
    import shutil

    if os.name == "posix" and (found := next(filter(None, map(shutil.which, names)), None)):
        return found
    raise Missing(f"install {product}, with {' or '.join(names)} on PATH")


def program_output(*command: str | Path, **how: Any) -> str:
    import subprocess

    done = subprocess.run(command, capture_output=True, text=True, check=False, **how)
    if done.returncode:
        raise RuntimeError(f"{Path(command[0]).name}: {done.stderr.strip()}")
    return str(done.stdout.strip())


class Server(Backend):
    """A throwaway server. It is never an existing one."""

    def start(self, *command: str | Path, **how: Any) -> None:
        import subprocess

        self.server = subprocess.Popen(command, **how)
        while not self.is_ready():
            if self.server.poll() is not None:
                raise RuntimeError(f"the server exited with {self.server.returncode}")
            time.sleep(0.02)

    def is_ready(self) -> bool:
        raise NotImplementedError

    def purge(self) -> str:
        """`clean` cannot copy a server. Run its own remedy, and return the statements as they were run."""
        raise NotImplementedError

    def close(self) -> None:
        self.server.terminate()
        self.server.wait()
