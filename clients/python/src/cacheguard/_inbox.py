"""The guard's requests, and one poll loop for each primary, which collects their answers.

While a loop runs, its server renews the guard's leases and says which local copies to drop. It also
cancels the requests that the guard has forgotten, so nothing else need handle a late or lost reply.
"""

import math
import secrets
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from time import monotonic
from typing import Any

from ._adapters.errors import is_forbidden
from ._arguments import WaitCheck
from ._context import GuardContext
from ._errors import CacheGuardError, DeadlineError
from ._local import Epoch, LocalLevel
from ._protocol import UNKNOWN_NODE, Command, Connection, Reply, parse
from ._runtime import Signal, wait_checking

_POLL_MS = 500
# Seconds. A node that is silent for this long is not trusted.
_SILENCE = 1.5
# From one connection to the next.
_RETRY_PAUSE = 0.25
_FORBIDDEN_PAUSE = 5.0
_IDLE_LIMIT = 60.0
# The most that the server takes.
_MAX_CANCELS = 16_384
_LONGEST = 36_500 * 24 * 3600


@dataclass(eq=False, slots=True)
class Request:
    """One CG.GET. It is known until it is answered without a token, or its token has been used."""

    number: int
    key: str
    name: bytes
    token: bytes | None = None
    # Whether the server may have it in a queue.
    may_be_queued: bool = False
    # What has come through the inbox, and the epoch and the signal of a reader that waits for it.
    answer: Reply | Exception | None = None
    waiter: tuple[int | None, Signal] | None = None


@dataclass(eq=False)
class _Loop:
    address: str
    needed_at: float
    epoch: Epoch | None = None
    connection: Connection | None = None
    connected_at: float = 0
    # Closing it would end the guard's leases. So it stays open until another has taken over.
    silent: Connection | None = None


class Inbox:
    def __init__(self, context: GuardContext, local: LocalLevel | None) -> None:
        self._context, self._local, settings = context, local, context.settings
        self.name = secrets.token_hex(8).encode()
        durations = settings.max_load, settings.local_ttl
        renew_ms, keep_ms = (math.ceil(min(each, _LONGEST) * 1000) for each in durations)
        self._poll: Command = "CG.POLL", self.name, _POLL_MS, b"RENEW", renew_ms
        self.keep_options: Command = b"INBOX", self.name, b"KEEP", b"%d" % keep_ms
        self._requests: dict[int, Request] = {}
        self._last_number = 0
        self._loops: dict[str, _Loop] = {}
        self._epochs: dict[int | None, Epoch] = {}
        self._is_stopped, self._has_reported = context.client.is_in_memory, False
        self._lock = threading.Lock()

    def open(self, keys: list[str], requests: dict[str, Request]) -> None:
        """Puts a new request for each key into `requests`. They get consecutive numbers."""
        with self._lock:
            for key in keys:
                # A page's key that was busy still has its last request.
                if key in requests:
                    self.forget(requests[key])
                self._last_number = number = self._last_number + 1
                request = Request(number, key, self._context.name(key))
                requests[key] = self._requests[number] = request

    def forget(self, request: Request) -> None:
        self._requests.pop(request.number, None)

    def cancellations(self, requests: Iterable[Request]) -> list[Command]:
        """Forgets the requests, and gives the commands that end them in the server at once."""
        commands: list[Command] = []
        for request in requests:
            self.forget(request)
            if request.token:
                commands.append(("CG.RELEASE", request.name, request.token))
            elif request.may_be_queued:
                commands.append(("CG.CANCEL", request.name, self.name, request.number))
        # The first token may hold the place of the others.
        return commands[::-1]

    def need(self, name: bytes) -> bool:
        """Starts the loop of the key's primary. Tells whether that has been polled by now."""
        address = self._context.client.primary_of(name)
        if loop := self._loops.get(address):
            loop.needed_at = monotonic()
            return loop.epoch is not None
        new = _Loop(address, monotonic())
        is_wanted = not self._is_stopped and address != UNKNOWN_NODE
        if is_wanted and self._loops.setdefault(address, new) is new:
            self._context.runtime.spawn(self._run(new), "loop", lambda: self._remove(new))
        return False

    def knows(self, epoch: int | None) -> bool:
        return epoch in self._epochs

    def keep(self, name: bytes, reply: Reply, sent: float) -> None:
        """Keeps a local copy, if the server has promised to report the key's next change."""
        if self._local and reply.fresh > 0 and (epoch := self._epochs.get(reply.epoch)):
            self._local.keep(name, reply, epoch, sent)

    async def wait(
        self, request: Request, epoch: int | None, seconds: float, check: WaitCheck | None
    ) -> Reply | Exception | None:
        """Gives the answer, or None if the time or the epoch ends first."""
        signal = self._context.runtime.signal()
        request.waiter = epoch, signal
        # Only now, so that neither an answer nor the epoch's end can be missed.
        if request.answer is None and (epoch is None or epoch in self._epochs):
            await wait_checking(signal, seconds, check)
        return request.answer

    async def _run(self, loop: _Loop) -> None:
        unknown: list[int] = []
        try:
            while self._is_wanted(loop):
                try:
                    unknown = await self._poll_once(loop, unknown)
                except Exception as error:
                    await self._recover(loop, error)
        finally:
            self._end_epoch(loop)
            await _disconnect(loop)

    def _is_wanted(self, loop: _Loop) -> bool:
        if self._is_stopped or not self._context.client.is_primary(loop.address):
            return False
        idle_limit = max(_IDLE_LIMIT, self._context.settings.local_ttl if self._local else 0)
        with self._lock:
            if self._requests or monotonic() < loop.needed_at + idle_limit:
                return True
            # Under the lock, so that a reader with a new request finds no loop that is ending.
            self._remove(loop)
        return False

    def _remove(self, loop: _Loop) -> None:
        if self._loops.get(loop.address) is loop:
            del self._loops[loop.address]

    async def _poll_once(self, loop: _Loop, cancel: list[int]) -> list[int]:
        """Gives the requests that have leases, but no reader."""
        if not loop.connection:
            loop.connected_at = monotonic()
            loop.connection = self._context.client.connection(loop.address)
        command, sent = (*self._poll, b"CANCEL", *cancel) if cancel else self._poll, monotonic()
        number, answers, changed, running = await loop.connection.call(command, _SILENCE)
        if silent := loop.silent:
            loop.silent = None
            await silent.close()
        if changed and self._local:
            self._local.drop_names(changed)
        if loop.epoch and loop.epoch.number == number:
            loop.epoch.trusted_until = sent + _SILENCE
        else:
            self._end_epoch(loop)
            if number:
                loop.epoch = self._epochs[number] = Epoch(number, sent + _SILENCE)
        unknown = self._hand_out(answers) + [n for n in running if n not in self._requests]
        # The others are listed again.
        return unknown[:_MAX_CANCELS]

    def _hand_out(self, answers: list[Any]) -> list[int]:
        unclaimed = []
        for numbers, raw in answers:
            reply = parse(raw)
            for number in numbers:
                if request := self._requests.get(number):
                    request.answer = reply
                    if waiter := request.waiter:
                        waiter[1].set()
                elif isinstance(reply, Reply) and reply.token:
                    unclaimed.append(number)
        return unclaimed

    async def _recover(self, loop: _Loop, error: Exception) -> None:
        was_working = loop.epoch is not None
        self._end_epoch(loop)
        # Beside a second one for polls, threads may have one for hits.
        has_room = self._context.settings.wait_connections > 2
        if was_working and has_room and isinstance(error, DeadlineError):
            loop.silent = loop.connection
        elif loop.connection:
            await loop.connection.close()
        loop.connection = None
        if is_forbidden(error):
            self._report_once(error)
        if not self._is_stopped:
            pause = _FORBIDDEN_PAUSE if is_forbidden(error) else _RETRY_PAUSE
            await self._context.sleep(loop.connected_at + pause - monotonic())

    def _report_once(self, refusal: Exception) -> None:
        with self._lock:
            has_reported, self._has_reported = self._has_reported, True
        if not has_reported:
            error = CacheGuardError(
                "the ACL user needs +cg.poll +cg.cancel: until it has them, leases are not "
                "renewed, waiting readers ask again and again, and there is no local level"
            )
            error.__cause__ = refusal
            self._context.report(error)

    def _end_epoch(self, loop: _Loop) -> None:
        epoch, loop.epoch = loop.epoch, None
        if not epoch:
            return
        epoch.trusted_until = 0
        self._epochs.pop(epoch.number, None)
        for request in self._requests.copy().values():
            if (waiter := request.waiter) and waiter[0] == epoch.number:
                waiter[1].set()
        if self._local:
            self._local.drop_epoch(epoch)

    def stop(self) -> None:
        """The loops end after their next polls. It takes no lock, so a finalizer may call it."""
        self._is_stopped = True

    async def close(self) -> None:
        self.stop()
        for loop in self._loops.copy().values():
            await _disconnect(loop)


async def _disconnect(loop: _Loop) -> None:
    for connection in loop.connection, loop.silent:
        if connection:
            await connection.close()
