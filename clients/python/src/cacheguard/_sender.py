"""Sends commands on the application's client: by node, within a deadline and past a breaker."""

import functools
from collections.abc import Callable
from time import monotonic
from typing import Any

from ._adapters.errors import is_pool_full
from ._arguments import TIMEOUT
from ._context import GuardContext
from ._errors import DeadlineError
from ._lanes import POOL_PAUSE, Call, Lane
from ._outage.breaker import Breaker, node_is_down
from ._protocol import Command
from ._runtime import within

# Seconds for which a read waits among writes.
_RIDE = 0.05

LaneOf = Callable[[Command], Lane]


class Primary:
    """Reads have a lane of their own, so that a write pause does not hold them up."""

    def __init__(self, context: GuardContext) -> None:
        send = context.client.send
        self.breaker = Breaker(context, send) if context.settings.fallback_loads else None
        self.reads = Lane(context, send, self.breaker)
        self.writes = Lane(context, send, self.breaker)


class Trip:
    """A `Call` in each of several lanes. One node's fault loses no other's reply."""

    def __init__(self, commands: list[Command], lanes: list[Lane], timeout: float | None) -> None:
        shares: dict[Lane, list[Command]] = {}
        for command, lane in zip(commands, lanes, strict=True):
            shares.setdefault(lane, []).append(command)
        self._lanes = lanes
        self._calls = {lane: lane.submit(share, timeout) for lane, share in shares.items()}

    async def wait(self, deadline: float) -> bool:
        return all([await call.wait(deadline) for call in self._calls.values()])

    def end(self) -> list[Any]:
        replies = {lane: iter(call.end()) for lane, call in self._calls.items()}
        return [next(replies[lane]) for lane in self._lanes]


class Sender:
    def __init__(self, context: GuardContext) -> None:
        self._context, self._client = context, context.client
        # A thread that sends by itself saves a handover, but only its client can time it out.
        self._sends_in_place = context.runtime.blocking and not context.settings.fallback_loads
        self._primaries: dict[str, Primary] = {}
        self._replicas: dict[str, Lane] = {}
        self.only_primary = None if self._client.clustered else self.primary_at("")
        # CG.INVALIDATE waits for the other primaries, and would hold up what came after it.
        self._tags = Lane(context, context.client.send)

    def primary(self, name: bytes) -> Primary:
        return self.only_primary or self.primary_at(self._client.primary_of(name))

    def primary_at(self, address: str) -> Primary:
        known = self._primaries.get(address)
        return known or self._primaries.setdefault(address, Primary(self._context))

    def is_down(self, name: bytes) -> bool:
        breaker = self.primary(name).breaker
        return bool(breaker and breaker.refuses(name))

    def _to_read(self, command: Command) -> Lane:
        return self.primary(command[1]).reads

    def _to_write(self, command: Command) -> Lane:
        return self._tags if command[0] == "CG.INVALIDATE" else self.primary(command[1]).writes

    def _to_replica(self, command: Command) -> Lane:
        if (address := self._client.replica_of(command[1])) is None:
            return self._to_read(command)
        if address not in self._replicas:
            send = functools.partial(self._client.send_to_replica, address)
            # Half of the patience, so that a reader has time left for the primary.
            breaker = Breaker(self._context, send, share=0.5)
            self._replicas.setdefault(address, Lane(self._context, send, breaker))
        return self._replicas[address]

    async def read(
        self, commands: list[Command], deadline: float, timeout: float, *, on_replica: bool
    ) -> list[Any]:
        """Sends CG.READ. The primary answers for a replica that does not."""
        if not (on_replica and self._client.uses_replicas):
            replies = await self._ride_with_writes(commands, deadline)
            return replies or await self.exchange(commands, deadline, timeout, self._to_read)
        replies = await self.exchange(commands, deadline, timeout, self._to_replica)
        if failed := [n for n, reply in enumerate(replies) if isinstance(reply, Exception)]:
            again = [commands[n] for n in failed]
            got = await self.read(again, deadline, timeout, on_replica=False)
            for n, reply in zip(failed, got, strict=True):
                replies[n] = reply
        return replies

    async def _ride_with_writes(self, commands: list[Command], deadline: float) -> list[Any] | None:
        """In a cold start, tasks' writes flow in shared batches anyway. A read joins the next.

        If that is held up, as in a write pause, the read goes again in its own lane.
        """
        if self._context.runtime.blocking or len(commands) != 1:
            return None
        lane, now = self.primary(commands[0][1]).writes, monotonic()
        if now >= min(lane.flows_until, deadline):
            return None
        call = lane.submit(commands)
        try:
            await call.wait(min(now + _RIDE, deadline))
        finally:
            replies = call.end()
        return None if isinstance(replies[0], Exception) else replies

    async def exchange(
        self,
        commands: list[Command],
        deadline: float,
        timeout: float | None = None,
        lane_of: LaneOf | None = None,
        *,
        in_place: bool = True,
    ) -> list[Any]:
        """Gives a reply or an error for each command. `timeout` is a reader's, for the breakers."""
        if monotonic() >= deadline:
            return [DeadlineError()] * len(commands)
        lanes = list(map(lane_of or self._to_write, commands))
        may_stay = in_place and self._sends_in_place and len(set(lanes)) == 1
        if may_stay and (replies := await lanes[0].send_in_place(commands)):
            return replies
        trip = _submit(commands, lanes, timeout)
        try:
            await trip.wait(deadline)
        finally:
            replies = trip.end()
        return replies

    def start(self, commands: list[Command]) -> Call | Trip:
        """Sends writes, whether or not anybody waits for them."""
        return _submit(commands, list(map(self._to_write, commands)), None)

    def write_later(self, commands: list[Command]) -> Call | Trip:
        """For commands whose failure the server mends by itself. `drain` waits for them."""
        trip = self.start(commands)

        async def finish() -> None:
            await trip.wait(monotonic() + TIMEOUT)
            trip.end()

        self._context.spawn(finish())
        return trip

    async def write_or_never(self, command: Command, deadline: float) -> Any:
        """Alone and inside its caller's call, so that the client cannot send it again later.

        A thread therefore stays until its client gives up, which may be after the deadline.
        """
        if self.is_down(command[1]):
            return node_is_down()
        while (left := deadline - monotonic()) > 0:
            sending = self._client.send([command])
            [reply] = await (sending if self._context.runtime.blocking else within(sending, left))
            if not is_pool_full(reply):
                return reply
            await self._context.sleep(POOL_PAUSE)
        return DeadlineError()


def _submit(commands: list[Command], lanes: list[Lane], timeout: float | None) -> Call | Trip:
    return lanes[0].submit(commands, timeout) if len(lanes) == 1 else Trip(commands, lanes, timeout)
