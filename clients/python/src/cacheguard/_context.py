"""What the parts of one guard share in one process: settings, counts and background work."""

import functools
import math
from collections.abc import Awaitable, Callable
from time import monotonic

from ._arguments import Settings, WaitCheck, report_to
from ._observing import Stats
from ._protocol import Client
from ._runtime import Kind, Runtime, Signal, Work


class GuardContext:
    # Takes a timeout.
    retry_invalidations: Callable[[float], Awaitable[None]]

    def __init__(self, settings: Settings, runtime: Runtime, client: Client) -> None:
        self.settings, self.runtime, self.client = settings, runtime, client
        # From a key to the bytes that the server knows it by.
        self.name = client.name_encoder(settings.key_prefix)
        self.report = functools.partial(report_to, settings.on_error)
        self.stats = Stats(settings.observer, self.report)
        self.closed = runtime.signal()
        self._unfinished: set[Signal] = set()

    def wait_check(self) -> WaitCheck | None:
        """What a framework checks while this reader waits for others."""
        return self.settings.wait_check() if self.settings.wait_check else None

    async def sleep(self, seconds: float) -> None:
        await self.runtime.signal().wait(seconds)

    def spawn(
        self, work: Work, kind: Kind = "command", done: Callable[[], None] | None = None
    ) -> None:
        """Starts work that `drain` waits for."""
        finished = self.runtime.signal()
        self._unfinished.add(finished)

        def finish() -> None:
            try:
                if done:
                    done()
            finally:
                self._unfinished.discard(finished)
                finished.set()

        self.runtime.spawn(work, kind, finish)

    async def drain(self, seconds: float = math.inf) -> None:
        deadline = monotonic() + seconds
        while (unfinished := self._unfinished.copy()) and monotonic() < deadline:
            for finished in unfinished:
                await finished.wait(deadline - monotonic())
