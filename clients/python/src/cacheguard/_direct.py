"""The short way for a lone reader's CG.READ, in its own thread or task.

Whatever is unusual is left to the `Sender`.
"""

import asyncio
import sys
import threading
from collections.abc import Callable
from time import monotonic
from typing import Any

from ._adapters.client import ClientAdapter
from ._adapters.connection import BlockingConnection
from ._adapters.errors import is_error_reply, is_pool_full, is_timeout, is_unavailable
from ._context import GuardContext
from ._errors import DeadlineError
from ._protocol import MAX_WAIT, Command
from ._runtime import Alarms, Tasks
from ._sender import Sender

# From a command and a timeout to a reply, an error, or None if the Sender must do it.
# With asyncio the result is awaited.
DirectReader = Callable[[Command, float], Any]
# Seconds. So a connection follows a host name that has moved, and no firewall has forgotten it.
_LIFETIME = 60.0
_RETRY_PAUSE = 1.0


def direct_reader(
    context: GuardContext, sender: Sender, adapter: ClientAdapter
) -> DirectReader | None:
    if adapter.uses_replicas:
        return None
    if isinstance(runtime := context.runtime, Tasks):
        # Before Python 3.11, a task cannot tell who has cancelled it.
        return _in_task(sender, adapter, runtime.alarms) if sys.version_info >= (3, 11) else None
    if not context.settings.fallback_loads:
        return _in_thread(sender, adapter)
    # The first of the guard's own connections is for its polls.
    has_room = context.settings.wait_connections > 1
    return HitConnections(context, sender, adapter) if has_room else None


def _in_thread(sender: Sender, adapter: ClientAdapter) -> DirectReader:
    client, database, only = adapter.client, adapter.database, sender.only_primary

    def read(command: Command, _: float) -> Any:
        seats = (only or sender.primary(command[1])).reads.seats
        if not database.has_passed:
            return None
        try:
            seat = seats.pop()
        except IndexError:
            return None
        try:
            return client.execute_command(*command, NEVER_DECODE=True)
        except Exception as error:
            return None if is_pool_full(error) else error
        finally:
            seats.append(seat)

    return read


class HitConnections:
    """For threads with a breaker: one connection of the guard's own to each primary.

    A thread cannot leave a call of the application's client, which may connect, retry and wait
    without end, and handing each hit to another thread would double its cost. This connection
    times out. It is opened in the background, and a reader that finds it in use goes the long way.
    """

    def __init__(self, context: GuardContext, sender: Sender, adapter: ClientAdapter) -> None:
        self._context, self._sender, self._adapter = context, sender, adapter
        self._silence = min(context.settings.breaker_timeout, MAX_WAIT)
        # By address, each with the time at which it is to be replaced.
        self._idle: dict[str, tuple[BlockingConnection, float]] = {}
        # Each is held while its node has a connection, be it idle, in use or being opened.
        self._taken: dict[str, threading.Lock] = {}

    def __call__(self, command: Command, timeout: float) -> Any:
        address = self._adapter.primary_of(command[1])
        breaker = self._sender.primary_at(address).breaker
        if not breaker or breaker.is_open or not self._adapter.database.has_passed:
            return None
        if not (idle := self._idle.pop(address, None)):
            if self._taken.setdefault(address, threading.Lock()).acquire(False):
                self._context.runtime.spawn(self._open(address), "loop")
            return None
        (connection, ends), is_good = idle, False
        try:
            if monotonic() >= ends or connection.is_replaced():
                return None
            reply, is_good = connection.exchange(command, min(self._silence, timeout / 2)), True
            return reply
        except Exception as error:
            is_good = is_error_reply(error)
            if not is_timeout(error):
                # The client follows a redirection, and replaces a connection that was closed.
                return None
            breaker.open()
            return DeadlineError()
        finally:
            self._put_back(address, idle, is_good=is_good)

    async def _open(self, address: str) -> None:
        try:
            connection = self._adapter.blocking_connection(address, self._silence)
            connection.connect()
        except Exception:
            # Readers meet the same error on the application's client.
            await self._context.closed.wait(_RETRY_PAUSE)
            self._taken[address].release()
        else:
            self._put_back(address, (connection, monotonic() + _LIFETIME), is_good=True)

    def _put_back(
        self, address: str, idle: tuple[BlockingConnection, float], *, is_good: bool
    ) -> None:
        if is_good:
            self._idle[address] = idle
        else:
            idle[0].disconnect()
            self._taken[address].release()
        if self._context.closed.is_set:
            self.close()

    def close(self) -> None:
        for address in list(self._idle):
            if idle := self._idle.pop(address, None):
                idle[0].disconnect()


def _in_task(sender: Sender, adapter: ClientAdapter, alarms: Alarms) -> DirectReader:
    client, database, only = adapter.client, adapter.database, sender.only_primary
    is_taken = False

    async def read(command: Command, timeout: float) -> Any:
        nonlocal is_taken
        primary, now = only or sender.primary(command[1]), monotonic()
        # Readers that come together share a pipeline, which costs less.
        if is_taken or primary.reads.turn or now < primary.writes.flows_until:
            return None
        task, breaker = asyncio.current_task(alarms.loop), primary.breaker
        if not (task and database.has_passed) or (breaker and breaker.is_open):
            return None
        is_taken, cancel, cancels = True, task.cancel, task.cancelling()
        alarms.set(cancel, now + (breaker.patience(timeout) if breaker else timeout))
        try:
            reply = await client.execute_command(*command, NEVER_DECODE=True)
        except asyncio.CancelledError:
            if cancel in alarms.due:
                raise
            reply = DeadlineError()
        except Exception as error:
            reply = None if is_pool_full(error) else error
        finally:
            is_taken = False
            if alarms.due.pop(cancel, None) is None:
                task.uncancel()
        # Also when the client's `wait_for` dropped a cancellation that came as its work ended.
        if task.cancelling() > cancels:
            raise asyncio.CancelledError
        if breaker and is_unavailable(reply):
            breaker.open()
        return reply

    return read
