"""Lets concurrent callers share round trips, which cost a client far more than commands do.

A lane has one batch on its way. The commands that come meanwhile are the next batch.
"""

import threading
from collections import deque
from collections.abc import Callable, Coroutine
from time import monotonic
from typing import Any

from ._adapters.errors import is_pool_full
from ._context import GuardContext
from ._protocol import Command
from ._runtime import Signal, run_blocking

Send = Callable[[list[Command]], Coroutine[Any, Any, list[Any]]]

# Seconds after which a batch no longer holds up the next. Its connection may be lost for good. The
# time doubles while none comes back, so that a frozen node does not use up the client's pool.
_FIRST_STALL, _LONGEST_STALL = 0.1, 2.0
# Threads that may send by themselves at once. With so few, a batch costs more in handovers than it
# saves in round trips.
_SEATS = 4
_FLOW = 0.02
# A larger batch saves nothing more, and could take long enough to look like silence.
_MAX_CALLS = 256
# The default pools raise when they are empty. A connection is back in about a round trip.
POOL_PAUSE = 0.005


class Call:
    """One caller's commands."""

    __slots__ = "commands", "done", "is_abandoned", "queued_at", "replies"

    def __init__(self, commands: list[Command], done: Signal) -> None:
        self.commands, self.done, self.queued_at = commands, done, monotonic()
        self.replies: list[Any] = []
        self.is_abandoned = False


class Lane:
    def __init__(self, context: GuardContext, send: Send) -> None:
        self._context, self._runtime, self.send = context, context.runtime, send
        self._queue: deque[Call] = deque()
        # A thread pops one of these to send by itself. That needs no lock.
        self.seats = [True] * _SEATS
        # Stands for whoever may send the next batch. It is None while the lane is idle.
        self.turn: object = None
        self._sent_at = self._heard_at = 0.0
        self._stall, self._is_watched = _FIRST_STALL, False
        # Until then the lane counts as one in which shared batches are flowing.
        self.flows_until = 0.0
        self._lock = threading.Lock()

    def is_stalled(self) -> bool:
        is_slow = self._stall > _FIRST_STALL or monotonic() > self._sent_at + _FIRST_STALL
        return bool(self.turn) and is_slow

    def submit(self, commands: list[Command]) -> Call:
        """Has the commands sent in the background."""
        call = Call(commands, self._runtime.signal())
        if self._context.client.is_in_memory:
            call.replies = run_blocking(self.send(commands))
            call.done.set()
            return call
        self._enqueue([call])
        return call

    def _enqueue(self, calls: list[Call]) -> None:
        with self._lock:
            self._queue.extend(calls)
            turn = None if self.turn else self._new_turn()
            needs_watch = not (turn or self._is_watched)
            self._is_watched |= needs_watch
        if turn:
            self._runtime.spawn(self._send_one(turn), "command")
        elif needs_watch:
            self._runtime.spawn(self._watch(), "loop")

    def _new_turn(self) -> object:
        self.turn, self._sent_at = object(), monotonic()
        return self.turn

    def _leave(self, turn: object) -> None:
        with self._lock:
            if self.turn is not turn:
                return
            if not self._queue:
                self.turn = None
                return
        self._runtime.spawn(self._send_all(turn), "shared")

    async def wait(self, call: Call, deadline: float, patience: float) -> bool:
        """Waits for the call until the deadline, or until the lane has long been silent."""
        while not call.done.is_set:
            left = min(deadline, max(call.queued_at, self._heard_at) + patience) - monotonic()
            if left <= 0:
                return False
            await call.done.wait(left)
        return True

    async def _watch(self) -> None:
        """Runs while calls are queued, and lets them pass a batch that has stalled."""
        while True:
            await self._context.sleep(min(self._sent_at + self._stall - monotonic(), _FIRST_STALL))
            with self._lock:
                if not self._queue:
                    self._is_watched = False
                    return
                if monotonic() < self._sent_at + self._stall:
                    continue
                turn, self._stall = self._new_turn(), min(2 * self._stall, _LONGEST_STALL)
            self._runtime.spawn(self._send_all(turn), "shared")

    async def _send_one(self, turn: object) -> None:
        """The first batch goes in its caller's context, so that it shows in that caller's trace."""
        await self._send_next(turn)
        self._leave(turn)

    async def _send_all(self, turn: object) -> None:
        while await self._send_next(turn):
            pass
        self._leave(turn)

    async def _send_next(self, turn: object) -> bool:
        if not (calls := self._take(turn)):
            return False
        replies = await self.send([command for call in calls for command in call.commands])
        self._heard_at, start, again = monotonic(), 0, []
        if self.turn is turn:
            self._stall = _FIRST_STALL
        for call in calls:
            call.replies = replies[start : start + len(call.commands)]
            start += len(call.commands)
            if is_pool_full(call.replies[0]):
                again.append(call)
            else:
                call.done.set()
        if again:
            await self._context.sleep(POOL_PAUSE)
            self._enqueue(again)
        elif len(calls) > 1:
            self.flows_until = self._heard_at + _FLOW
            # These callers may have more to send, and would each go alone if the lane were free.
            await self._runtime.let_others_run()
        return True

    def _take(self, turn: object) -> list[Call]:
        calls: list[Call] = []
        with self._lock:
            while self.turn is turn and self._queue and len(calls) < _MAX_CALLS:
                if not (call := self._queue.popleft()).is_abandoned:
                    calls.append(call)
            if calls:
                self._sent_at = monotonic()
        return calls
