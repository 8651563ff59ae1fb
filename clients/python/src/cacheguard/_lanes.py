"""Lets concurrent callers share round trips, which cost a client far more than commands do.

A lane has one batch on its way. The commands that come meanwhile are the next batch.
"""

import math
import threading
from collections import deque
from time import monotonic
from typing import Any

from ._adapters.errors import is_pool_full, is_unavailable
from ._context import GuardContext
from ._errors import DeadlineError
from ._outage.breaker import Breaker, node_is_down
from ._protocol import Command, Send
from ._runtime import Signal, run_blocking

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
    """One caller's commands in one lane."""

    is_abandoned = False
    replies: list[Any]
    # Only a reader's call has one. It opens if the lane is silent for `patience` seconds.
    breaker: Breaker | None = None
    patience = math.inf

    def __init__(self, lane: "Lane", commands: list[Command], done: Signal) -> None:
        self._lane, self.commands, self.done, self._queued_at = lane, commands, done, monotonic()

    async def wait(self, deadline: float) -> bool:
        """Tells whether the replies have come."""
        if not (breaker := self.breaker):
            return await self.done.wait(deadline - monotonic())
        while not self.done.is_set:
            silent_at = max(self._queued_at, self._lane.heard_at) + self.patience
            if (left := min(deadline, silent_at) - monotonic()) <= 0:
                break
            await self.done.wait(left)
        is_answered = self.done.is_set
        if any(map(is_unavailable, self.replies)) if is_answered else monotonic() < deadline:
            breaker.open()
        return is_answered

    def end(self) -> list[Any]:
        """Gives a reply or an error for each command. What has not been sent yet never will be."""
        self.is_abandoned = True
        return self.replies if self.done.is_set else [DeadlineError()] * len(self.commands)


class Lane:
    def __init__(self, context: GuardContext, send: Send, breaker: Breaker | None = None) -> None:
        self._context, self._runtime = context, context.runtime
        self._send, self._breaker = send, breaker
        self._queue: deque[Call] = deque()
        # A thread pops one of these to send by itself. That needs no lock.
        self.seats = [True] * _SEATS
        # Stands for whoever may send the next batch. It is None while the lane is idle.
        self.turn: object = None
        self._sent_at = self.heard_at = 0.0
        self._stall, self._is_watched = _FIRST_STALL, False
        # Until then the lane counts as one in which shared batches are flowing.
        self.flows_until = 0.0
        self._lock = threading.Lock()

    def is_stalled(self) -> bool:
        is_slow = self._stall > _FIRST_STALL or monotonic() > self._sent_at + _FIRST_STALL
        return bool(self.turn) and is_slow

    def submit(self, commands: list[Command], timeout: float | None = None) -> Call:
        """Has the commands sent in the background. A reader gives its timeout, for the breaker."""
        call = Call(self, commands, self._runtime.signal())
        if self._breaker and timeout is not None:
            if self._breaker.refuses(commands[0][1]):
                call.replies = [node_is_down()] * len(commands)
                call.done.set()
                return call
            call.breaker, call.patience = self._breaker, self._breaker.patience(timeout)
        if self._context.client.is_in_memory:
            call.replies = run_blocking(self._send(commands))
            call.done.set()
        else:
            self._enqueue([call])
        return call

    async def send_in_place(self, commands: list[Command]) -> list[Any] | None:
        """Sends in the caller's thread, or gives None if the commands must be submitted."""
        if self._breaker and self._breaker.is_open:
            return None
        try:
            seat = self.seats.pop()
        except IndexError:
            return None
        try:
            replies = await self._send(commands)
        finally:
            self.seats.append(seat)
        if self._breaker and any(map(is_unavailable, replies)):
            self._breaker.open()
        return None if is_pool_full(replies[0]) else replies

    def _enqueue(self, calls: list[Call]) -> None:
        with self._lock:
            self._queue.extend(calls)
            turn = None if self.turn else self._new_turn()
            needs_watch = not (turn or self._is_watched)
            self._is_watched |= needs_watch
        if turn:
            # The first batch goes in its caller's context, so that it shows in that caller's trace.
            self._runtime.spawn(self._send_batches(turn, only_one=True), "command")
        elif needs_watch:
            self._runtime.spawn(self._watch(), "loop")

    def _new_turn(self) -> object:
        self.turn, self._sent_at = object(), monotonic()
        return self.turn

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
            self._runtime.spawn(self._send_batches(turn), "shared")

    async def _send_batches(self, turn: object, *, only_one: bool = False) -> None:
        while calls := self._take(turn):
            await self._send_batch(calls, turn)
            if only_one:
                break
        with self._lock:
            if self.turn is not turn:
                return
            if not self._queue:
                self.turn = None
                return
        self._runtime.spawn(self._send_batches(turn), "shared")

    async def _send_batch(self, calls: list[Call], turn: object) -> None:
        replies = await self._send([command for call in calls for command in call.commands])
        self.heard_at, start, again = monotonic(), 0, []
        if self.turn is turn:
            self._stall = _FIRST_STALL
        for call in calls:
            call.replies = replies[start : (start := start + len(call.commands))]
            if is_pool_full(call.replies[0]):
                again.append(call)
            else:
                call.done.set()
        if again:
            await self._context.sleep(POOL_PAUSE)
            self._enqueue(again)
        elif len(calls) > 1:
            self.flows_until = self.heard_at + _FLOW
            # These callers may have more to send, and would each go alone if the lane were free.
            await self._runtime.let_others_run()

    def _take(self, turn: object) -> list[Call]:
        calls: list[Call] = []
        with self._lock:
            while self.turn is turn and self._queue and len(calls) < _MAX_CALLS:
                if not (call := self._queue.popleft()).is_abandoned:
                    calls.append(call)
            if calls:
                self._sent_at = monotonic()
        return calls
