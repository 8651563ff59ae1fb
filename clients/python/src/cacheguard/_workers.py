"""Threads for background work. Unlike a ThreadPoolExecutor's, they hold up an exit only briefly."""

import atexit
import os
import queue
import threading
import time
from collections.abc import Callable

# Seconds for which a process that exits waits for work that is under way.
EXIT_WAIT = 3.0
_IDLE_LIMIT = 10.0

Job = Callable[[], None]
_unfinished: set[Job] = set()


class Workers:
    """Threads that start on demand, and end when they have long been idle."""

    def __init__(self) -> None:
        self._jobs = queue.SimpleQueue[Job | None]()
        # The threads that wait, less the jobs that are on their way to them.
        self._idle = 0
        self._closed = False
        self._lock = threading.Lock()

    def submit(self, job: Job) -> None:
        with self._lock:
            if self._idle:
                self._idle -= 1
            else:
                threading.Thread(target=self._work, name="cacheguard", daemon=True).start()
        _unfinished.add(job)
        self._jobs.put(job)

    def close(self) -> None:
        with self._lock:
            self._closed, idle, self._idle = True, self._idle, 0
        for _ in range(idle):
            self._jobs.put(None)

    def _work(self) -> None:
        while self._run_next():
            pass

    def _run_next(self) -> bool:
        try:
            job = self._jobs.get(timeout=_IDLE_LIMIT)
        except queue.Empty:
            with self._lock:
                is_spare = self._idle > 0
                self._idle -= is_spare
            return not is_spare
        if not job:
            return False
        try:
            job()
        finally:
            _unfinished.discard(job)
        with self._lock:
            self._idle += not self._closed
            return not self._closed


def _finish() -> None:
    deadline = time.monotonic() + EXIT_WAIT
    while _unfinished and time.monotonic() < deadline:
        time.sleep(0.005)


atexit.register(_finish)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unfinished.clear)
