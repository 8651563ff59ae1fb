"""The short way for one key's CG.READ, in the reader's own thread or task.

Whatever is unusual is left to the `Sender`.
"""

import asyncio
import contextvars
import sys
from collections.abc import Callable
from typing import Any

from ._adapters import ClientAdapter
from ._codecs import MISSING
from ._errors import DeadlineError, is_pool_full, is_unavailable
from ._hit_connections import HitConnections
from ._sender import Sender

# From a name and a timeout to a reply, an error, or MISSING if the Sender must do it.
# With asyncio the result is awaited.
DirectReader = Callable[[str, float], Any]


def direct_reader(sender: Sender, adapter: ClientAdapter) -> DirectReader | None:
    execute = adapter.plain_reader()
    if not execute:
        return None
    if not sender.context.runtime.blocking:
        return _in_task(sender, adapter, execute)
    if sender.context.settings.fallback_loads:
        return HitConnections(sender, adapter)
    return _in_thread(sender, adapter, execute)


def _in_thread(sender: Sender, adapter: ClientAdapter, execute: Callable[..., Any]) -> DirectReader:
    only_node = None if adapter.clustered else sender.node("")

    def read(name: str, _: float) -> Any:
        calls = (only_node or sender.node(adapter.node(name))).calls
        if not calls.try_acquire():
            return MISSING
        try:
            return execute("CG.READ", name, NEVER_DECODE=True)
        except Exception as error:
            return MISSING if is_pool_full(error) else error
        finally:
            calls.release()

    return read


class _Watchdog:
    """Cancels one task at a time when its time is up.

    `asyncio.timeout` sets and cancels a timer for each call, which costs more than all else that
    the guard adds to a hit. Here one timer serves many calls, and is set again if it fires early.
    """

    def __init__(self) -> None:
        self.task: asyncio.Task[Any] | None = None
        self.expired = False
        self._deadline = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def watch(self, task: "asyncio.Task[Any]", seconds: float) -> None:
        """To end the watch, set `task` to None."""
        self.task, self.expired = task, False
        self._deadline = task.get_loop().time() + seconds
        if self._timer is None or self._timer.when() > self._deadline:
            self._set_timer(task.get_loop())

    def _set_timer(self, loop: asyncio.AbstractEventLoop) -> None:
        if self._timer:
            self._timer.cancel()
        # No loop takes an endless time. An empty context keeps no reader's variables alive.
        when = min(self._deadline, loop.time() + 3600)
        self._timer = loop.call_at(when, self._fire, when, context=contextvars.Context())

    def _fire(self, when: float) -> None:
        self._timer = None
        if self.task and self._deadline > when:
            self._set_timer(self.task.get_loop())
        elif self.task:
            self.expired = True
            self.task.cancel()


def _in_task(
    sender: Sender, adapter: ClientAdapter, execute: Callable[..., Any]
) -> DirectReader | None:
    if sys.version_info < (3, 11):
        # A task cannot tell there who has cancelled it.
        return None
    settings, watchdog = sender.context.settings, _Watchdog()
    only_node = None if adapter.clustered else sender.node("")

    async def read(name: str, timeout: float) -> Any:
        # Readers that come meanwhile share a pipeline, which costs less.
        if watchdog.task or not (task := asyncio.current_task()):
            return MISSING
        node = only_node or sender.node(adapter.node(name))
        if node.down:
            return MISSING
        if settings.fallback_loads:
            timeout = min(settings.breaker_timeout, timeout / 2)
        cancels = task.cancelling()
        watchdog.watch(task, timeout)
        try:
            reply = await execute("CG.READ", name, NEVER_DECODE=True)
        except asyncio.CancelledError:
            if not watchdog.expired:
                raise
            reply = DeadlineError()
        except Exception as error:
            reply = MISSING if is_pool_full(error) else error
        finally:
            watchdog.task = None
            if watchdog.expired:
                task.uncancel()
        # Also when the client's `wait_for` dropped a cancellation that came as its work ended.
        if task.cancelling() > cancels:
            raise asyncio.CancelledError
        if settings.fallback_loads and isinstance(reply, Exception) and is_unavailable(reply):
            node.open_breaker()
        return reply

    return read
