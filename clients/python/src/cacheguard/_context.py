"""What the parts of one guard share in one process: settings, counts and background work."""

import logging
import math
import threading
from collections.abc import Callable
from time import monotonic

from ._arguments import Settings
from ._protocol import Adapter
from ._runtime import Kind, Runtime, Signal, Work

_COUNTS = (
    *("hits", "stale", "nulls", "loads", "fallbacks", "local_hits", "rejected", "failed"),
    *("deadlines", "waits", "refreshes", "load_errors", "fills_refused", "decode_errors"),
    "local_bytes",
)


class GuardContext:
    def __init__(self, settings: Settings, runtime: Runtime, adapter: Adapter) -> None:
        self.settings, self.runtime, self.adapter = settings, runtime, adapter
        self.closed = runtime.signal()
        self._counts = dict.fromkeys(_COUNTS, 0)
        self._unfinished: set[Signal] = set()
        self._lock = threading.Lock()

    def name(self, key: str) -> str:
        """The key as the server knows it."""
        return self.settings.key_prefix + key if self.settings.key_prefix else key

    def count(self, name: str) -> None:
        with self._lock:
            self._counts[name] += 1

    def stats(self) -> dict[str, int]:
        with self._lock:
            return dict(self._counts)

    def report(self, error: Exception) -> None:
        try:
            self.settings.on_error(error)
        except Exception:
            logging.getLogger("cacheguard").exception("on_error raised")

    async def sleep(self, seconds: float) -> None:
        await self.runtime.signal().wait(seconds)

    def spawn(
        self, work: Work, kind: Kind = "command", done: Callable[[], None] | None = None
    ) -> None:
        """Starts work that `drain` waits for."""
        finished = self.runtime.signal()
        self.track(finished)

        def finish() -> None:
            try:
                if done:
                    done()
            finally:
                self.untrack(finished)

        self.runtime.spawn(work, kind, finish)

    def track(self, finished: Signal) -> None:
        with self._lock:
            self._unfinished.add(finished)

    def untrack(self, finished: Signal) -> None:
        with self._lock:
            self._unfinished.discard(finished)
        finished.set()

    async def drain(self, seconds: float = math.inf) -> None:
        deadline = monotonic() + seconds
        while (left := deadline - monotonic()) > 0:
            with self._lock:
                finished = next(iter(self._unfinished), None)
            if finished is None:
                return
            await finished.wait(left)
