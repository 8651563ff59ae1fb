"""Threads for background work. Unlike a ThreadPoolExecutor's, they hold up an exit only briefly."""

import atexit
import concurrent.futures
import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from time import monotonic

# Seconds for which a process that exits waits for work that is under way.
EXIT_WAIT = 3.0
_IDLE_LIMIT = 10.0

_unfinished: set[Future[None]] = set()


class Workers:
    """Up to `limit` threads, which start on demand and end when they have long been idle."""

    def __init__(self, limit: int, name: str) -> None:
        self._limit, self._name = limit, name
        self._jobs: deque[tuple[Callable[[], None], Future[None]]] = deque()
        self._threads = self._idle = 0
        self._closed = False
        self._changed = threading.Condition(threading.Lock())

    def submit(self, job: Callable[[], None], /) -> Future[None]:
        future: Future[None] = Future()
        with self._changed:
            if self._closed:
                raise RuntimeError("the workers are closed")
            if len(self._jobs) >= self._idle and self._threads < self._limit:
                threading.Thread(target=self._work, name=self._name, daemon=True).start()
                self._threads += 1
            _unfinished.add(future)
            self._jobs.append((job, future))
            self._changed.notify()
        return future

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _work(self) -> None:
        while self._run_next():
            pass

    def _run_next(self) -> bool:
        with self._changed:
            self._idle += 1
            self._changed.wait_for(lambda: self._jobs or self._closed, _IDLE_LIMIT)
            self._idle -= 1
            if not self._jobs:
                self._threads -= 1
                return False
            job, future = self._jobs.popleft()
        try:
            job()
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(None)
        _unfinished.discard(future)
        return True


def _finish() -> None:
    deadline = monotonic() + EXIT_WAIT
    while _unfinished and (left := deadline - monotonic()) > 0:
        concurrent.futures.wait(_unfinished.copy(), left)


atexit.register(_finish)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unfinished.clear)
