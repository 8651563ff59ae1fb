"""The short way for one key's CG.READ: straight to the application's client, in the reader's own
thread or task. Whatever is unusual is left to the `Sender`.
"""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from typing import Any

from ._adapters import ClientAdapter
from ._codecs import MISSING
from ._errors import DeadlineError, is_pool_full, is_unavailable
from ._sender import Sender

# From a name and a timeout to a reply, an error, or MISSING if the Sender must do it.
DirectReader = Callable[[str, float], Awaitable[Any]]


def direct_reader(sender: Sender, adapter: ClientAdapter) -> DirectReader | None:
    execute = adapter.plain_reader()
    if not execute:
        return None
    if not sender.context.runtime.blocking:
        return _in_task(sender, adapter, execute)
    # A breaker must be able to leave a call, and a thread cannot leave its own.
    return None if sender.context.settings.fallback_loads else _in_thread(sender, adapter, execute)


def _in_thread(sender: Sender, adapter: ClientAdapter, execute: Callable[..., Any]) -> DirectReader:
    only_node = None if adapter.clustered else sender.node("")

    async def read(name: str, _: float) -> Any:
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


def _in_task(
    sender: Sender, adapter: ClientAdapter, execute: Callable[..., Any]
) -> DirectReader | None:
    if sys.version_info < (3, 11):
        # It has no asyncio.timeout.
        return None
    settings, busy = sender.context.settings, False

    async def read(name: str, timeout: float) -> Any:
        nonlocal busy
        node, task = sender.node(adapter.node(name)), asyncio.current_task()
        # Readers that come meanwhile share a pipeline, which costs less.
        if busy or node.down or not task:
            return MISSING
        if settings.fallback_loads:
            timeout = min(settings.breaker_timeout, timeout / 2)
        busy, cancels = True, task.cancelling()
        try:
            async with asyncio.timeout(timeout) as limit:
                reply = await execute("CG.READ", name, NEVER_DECODE=True)
        except Exception as error:
            reply = DeadlineError() if limit.expired() else error
            if settings.fallback_loads and is_unavailable(reply):
                node.open_breaker()
        finally:
            busy = False
        # The client's `wait_for` drops a cancellation that comes just as its own work ends.
        if task.cancelling() > cancels:
            raise asyncio.CancelledError
        return MISSING if type(reply) is not bytes and is_pool_full(reply) else reply

    return read
