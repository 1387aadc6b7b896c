"""Run jobs side by side."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Sequence

from ..model.errors import printable


class JobRunner:
    """Runs jobs side by side under a progress line, and winds them down on Ctrl-C."""

    def __init__(self, progress: bool) -> None:
        self.progress = progress and sys.stderr is not None and sys.stderr.isatty()
        self.stopping = threading.Event()

    def run(self, jobs: Sequence[Callable[[], None]], size: int, status: Callable[[], str]) -> None:
        from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

        pool = ThreadPoolExecutor(size)
        try:
            self.show(status())
            running = {pool.submit(job) for job in jobs}
            while running:
                done, running = wait(running, 0.2, FIRST_EXCEPTION)
                for job in done:
                    job.result()
                self.show(status())
        finally:
            self.stopping.set()
            pool.shutdown(cancel_futures=True)
            self.stopping.clear()  # a child that was started before the jobs may be needed after them
            self.show("")

    def show(self, line: str) -> None:
        if self.progress:
            print(f"\r{printable(line)[:79]:79}\r", end="", file=sys.stderr, flush=True)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
