"""Sends invalidations, and retries those that fail until they land."""

import threading
from time import monotonic

from .._adapters.errors import is_out_of_memory, may_pass
from .._context import GuardContext
from .._errors import CacheGuardError
from .._local import LocalLevel
from .._protocol import Command, tags_in
from .._sender import Sender

_MAX_QUEUED = 10_000
_RETRY_PAUSE = 0.5
# CG.INVALIDATE waits up to 2 s for the other primaries.
_RETRY_TIMEOUT = 3.0


def _may_land_later(error: Exception) -> bool:
    return may_pass(error) or is_out_of_memory(error)


def _to_repeat(commands: list[Command], errors: dict[Command, Exception]) -> list[Command]:
    """If a key is to be sent again, the tags must follow it again."""
    failed = {command for command, error in errors.items() if _may_land_later(error)}
    key_failed = any(command[0] != "CG.INVALIDATE" for command in failed)
    return [
        each
        for each in commands
        if each in failed or (key_failed and each[0] == "CG.INVALIDATE" and each not in errors)
    ]


class Retries:
    def __init__(self, context: GuardContext, sender: Sender, local: LocalLevel | None) -> None:
        self._context, self._sender, self._local = context, sender, local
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
        self._enqueue(_to_repeat(commands, errors))
        if errors:
            raise next(iter(errors.values()))

    async def _attempt(self, commands: list[Command], deadline: float) -> dict[Command, Exception]:
        """Keys go before tags, or a tagged value could be built again from a key's old value."""
        for_keys = [each for each in commands if each[0] != "CG.INVALIDATE"]
        for_tags = [each for each in commands if each[0] == "CG.INVALIDATE"]
        replies: dict[Command, object] = {}
        try:
            for some in filter(None, (for_keys, for_tags)):
                got = await self._sender.exchange(some, deadline, in_place=False)
                replies.update(zip(some, got, strict=True))
        finally:
            if self._local:
                self._local.drop_names(each[1] for each in for_keys)
                self._local.drop_tags(tag for each in for_tags for tag in tags_in(each))
        return {each: reply for each, reply in replies.items() if isinstance(reply, Exception)}

    def take_over(self, other: "Retries") -> None:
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
            self._context.runtime.spawn(self._retry_until_done(), "loop")
        if dropped:
            self._context.report(
                CacheGuardError(f"the retry queue is full: {dropped} invalidations are lost")
            )

    async def _retry_until_done(self) -> None:
        while not await self._context.closed.wait(_RETRY_PAUSE):
            await self.retry()
            with self._lock:
                if not self._queue:
                    self._retrying = False
                    return

    async def retry(self, timeout: float = _RETRY_TIMEOUT) -> None:
        with self._lock:
            commands = list(self._queue)
        began = monotonic()
        errors = await self._attempt(commands, began + timeout)
        staying = set(_to_repeat(commands, errors))
        for command in commands:
            if command in staying:
                continue
            if error := errors.get(command):
                self._context.report(error)
            with self._lock:
                # One that was asked for again meanwhile belongs to a later database write.
                if self._queue.get(command, began) < began:
                    del self._queue[command]

    async def close(self) -> None:
        await self.retry()
        with self._lock:
            lost, self._queue = len(self._queue), {}
        if lost:
            self._context.report(
                CacheGuardError(f"the guard was closed with {lost} invalidations not delivered")
            )
