"""Sends sets and invalidations, and retries the invalidations that fail until they land."""

import secrets
import threading
from collections.abc import Callable
from time import monotonic

from ._connections import Connections
from ._context import GuardContext
from ._errors import (
    CacheGuardError,
    DeadlineError,
    is_moved,
    is_read_only,
    is_redirection,
    is_unavailable,
    may_pass,
)
from ._protocol import UNKNOWN_NODE, Command
from ._sender import Sender

_MAX_QUEUED = 10_000
_RETRY_PAUSE = 0.5
# CG.INVALIDATE waits up to 2 s for the other primaries.
_RETRY_TIMEOUT = 3.0
# Apart from the waiters' connections, so that an invalidation never queues behind a slow load.
_CONNECTIONS = 2


class Writing:
    def __init__(
        self, context: GuardContext, sender: Sender, after_attempt: Callable[[list[Command]], None]
    ) -> None:
        self._context, self._sender, self._after_attempt = context, sender, after_attempt
        self._connections = Connections(context, _CONNECTIONS)
        self._set_connections = Connections(context, context.settings.wait_connections)
        # In order, each with the time at which it last failed for a caller.
        self._queue: dict[Command, float] = {}
        self._retrying = False
        self._lock = threading.Lock()

    async def write(self, commands: list[Command], timeout: float) -> None:
        try:
            errors = await self._attempt(commands, monotonic() + timeout)
        except BaseException:
            # The caller was cancelled, but its database write stands.
            self._enqueue(commands)
            raise
        self._enqueue([command for command, error in errors.items() if may_pass(error)])
        if errors:
            raise next(iter(errors.values()))

    async def _attempt(self, commands: list[Command], deadline: float) -> dict[Command, Exception]:
        try:
            return await self._send(commands, deadline)
        finally:
            self._after_attempt(commands)

    async def _send(self, commands: list[Command], deadline: float) -> dict[Command, Exception]:
        keyed = [command for command in commands if command[0] != "CG.INVALIDATE"]
        replies = zip(keyed, await self._sender.write(keyed, deadline), strict=True)
        errors = {command: reply for command, reply in replies if isinstance(reply, Exception)}
        outage = None
        for command in commands:
            if command[0] == "CG.INVALIDATE":
                error: Exception | None = outage or await self._invalidate(command, deadline)
                if error:
                    errors[command] = error
                    outage = error if may_pass(error) else None
        return errors

    async def _invalidate(self, command: Command, deadline: float) -> Exception | None:
        # Any primary takes the call.
        name = self._context.name(secrets.token_hex(4))
        return await self._call(self._connections, name, command, deadline)

    async def set(self, command: Command, deadline: float) -> Exception | None:
        """Not on the application's client, which may send it again after its caller has gone."""
        name = command[1]
        error = await self._call(self._set_connections, name, command, deadline)
        # The client learns of a moved slot, and waits for a restart if its settings say so.
        is_elsewhere = error and (is_moved(error) or is_unavailable(error))
        if is_elsewhere and not await self._find_primary(name, deadline):
            error = await self._call(self._set_connections, name, command, deadline)
        if error and is_redirection(error):
            # Only the client can follow a slot that is being moved.
            [reply] = await self._sender.write([command], deadline)
            return reply if isinstance(reply, Exception) else None
        return error

    async def _call(
        self, connections: Connections, name: str, command: Command, deadline: float
    ) -> Exception | None:
        adapter = self._context.adapter
        error: Exception = DeadlineError()
        # Twice, since an idle connection may have been closed, or its node demoted.
        for _ in range(2):
            if not adapter.is_checked or adapter.node(name) == UNKNOWN_NODE or is_read_only(error):
                failure = await self._find_primary(name, deadline)
                if failure and not adapter.is_checked:
                    return failure
            node = connections.node(name)
            if monotonic() >= deadline or not await node.slots.acquire(deadline - monotonic()):
                break
            try:
                _, borrowed = await connections.call(node, name, command, deadline)
                await borrowed.give_back()
                return None
            except Exception as raised:
                error = raised
                if not may_pass(error):
                    break
            finally:
                node.slots.release()
        return error

    async def _find_primary(self, name: str, deadline: float) -> Exception | None:
        """A write that changes nothing. The client learns from it where the key's primary is."""
        [reply] = await self._sender.write([("CG.RELEASE", name, "0" * 32)], deadline)
        return reply if isinstance(reply, Exception) else None

    def take_over(self, other: "Writing") -> None:
        """Retries what another still had to, whose event loop has stopped."""
        commands, other._queue = list(other._queue), {}
        self._enqueue(commands)

    def _enqueue(self, commands: list[Command]) -> None:
        dropped = 0
        with self._lock:
            for command in commands:
                if command in self._queue or len(self._queue) < _MAX_QUEUED:
                    self._queue[command] = monotonic()
                else:
                    dropped += 1
            start = bool(self._queue) and not self._retrying
            self._retrying |= start
        if start:
            self._context.runtime.spawn(self._retry_until_done(), "loop", lambda: None)
        if dropped:
            self._context.report(
                CacheGuardError(f"the retry queue is full: {dropped} invalidations are lost")
            )

    async def _retry_until_done(self) -> None:
        while not await self._context.closed.wait(_RETRY_PAUSE):
            await self._retry()
            with self._lock:
                if not self._queue:
                    self._retrying = False
                    return

    async def _retry(self) -> None:
        with self._lock:
            commands = list(self._queue)
        began = monotonic()
        errors = await self._attempt(commands, began + _RETRY_TIMEOUT)
        for command in commands:
            error = errors.get(command)
            if error and may_pass(error):
                continue
            if error:
                self._context.report(error)
            with self._lock:
                # One that was asked for again meanwhile belongs to a later database write.
                if self._queue.get(command, began) < began:
                    del self._queue[command]

    async def close(self) -> None:
        await self._retry()
        with self._lock:
            lost, self._queue = len(self._queue), {}
        if lost:
            self._context.report(
                CacheGuardError(f"the guard was closed with {lost} invalidations not delivered")
            )
        await self._connections.close()
        await self._set_connections.close()
