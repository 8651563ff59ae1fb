"""Sends commands on the application's client: by node, within a deadline and past a breaker."""

import functools
import math
from collections.abc import Callable
from time import monotonic
from typing import Any, NamedTuple

from ._adapters.errors import is_pool_full, is_unavailable
from ._arguments import TIMEOUT
from ._context import GuardContext
from ._errors import DeadlineError
from ._lanes import POOL_PAUSE, Call, Lane
from ._outage.breaker import Breaker
from ._protocol import Command
from ._runtime import within

# Seconds for which a read waits among writes.
_RIDE = 0.05


class Route(NamedTuple):
    lane: Lane
    # Only a reader's commands have one.
    breaker: Breaker | None = None


class Primary:
    """Reads have a lane of their own, so that a write pause does not hold them up."""

    def __init__(self, context: GuardContext) -> None:
        send = context.client.send
        self.breaker = Breaker(context, send) if context.settings.fallback_loads else None
        self.reads = Route(Lane(context, send), self.breaker)
        self.writes = Route(Lane(context, send))
        self.requests = Route(self.writes.lane, self.breaker)


class Trip:
    """Commands on their way, perhaps to several nodes. One node's fault loses no other's reply."""

    def __init__(self, count: int) -> None:
        self._replies: list[Any] = [None] * count
        self._parts: list[tuple[Route, list[int], Call]] = []

    def add(self, route: Route, places: list[int], commands: list[Command]) -> None:
        if route.breaker and route.breaker.refuses(commands[0][1]):
            for place in places:
                self._replies[place] = _node_is_down()
        else:
            self._parts.append((route, places, route.lane.submit(commands)))

    async def wait(self, deadline: float, timeout: float = math.inf) -> bool:
        """Tells whether all replies have come. `timeout` is the reader's, for the breakers."""
        is_complete = True
        for (lane, breaker), _, call in self._parts:
            patience = breaker.patience(timeout) if breaker else math.inf
            is_answered = await lane.wait(call, deadline, patience)
            is_complete &= is_answered
            if breaker and (
                any(map(is_unavailable, call.replies)) if is_answered else monotonic() < deadline
            ):
                breaker.open()
        return is_complete

    def end(self) -> list[Any]:
        """Gives a reply or an error for each command. What has not been sent yet never will be."""
        for _, places, call in self._parts:
            call.is_abandoned = True
            replies = call.replies if call.done.is_set else [DeadlineError()] * len(places)
            for place, reply in zip(places, replies, strict=True):
                self._replies[place] = reply
        return self._replies


def _node_is_down() -> Exception:
    return ConnectionError("the node is down, and its breaker is open")


class Sender:
    def __init__(self, context: GuardContext) -> None:
        self._context, self._client = context, context.client
        # A thread that sends by itself saves a handover, but only its client can time it out.
        self._sends_in_place = context.runtime.blocking and not context.settings.fallback_loads
        self._primaries: dict[str, Primary] = {}
        self._replicas: dict[str, Route] = {}
        # CG.INVALIDATE waits for the other primaries, and would hold up what came after it.
        self._tags = Route(Lane(context, context.client.send))

    def primary(self, name: bytes) -> Primary:
        return self.primary_at(self._client.primary_of(name))

    def primary_at(self, address: str) -> Primary:
        known = self._primaries.get(address)
        return known or self._primaries.setdefault(address, Primary(self._context))

    def is_down(self, name: bytes) -> bool:
        breaker = self.primary(name).breaker
        return bool(breaker and breaker.refuses(name))

    def are_writes_stalled(self, name: bytes) -> bool:
        return self.primary(name).writes.lane.is_stalled()

    def _to_read(self, command: Command) -> Route:
        return self.primary(command[1]).reads

    def _to_request(self, command: Command) -> Route:
        return self.primary(command[1]).requests

    def _to_write(self, command: Command) -> Route:
        return self._tags if command[0] == "CG.INVALIDATE" else self.primary(command[1]).writes

    def _to_replica(self, command: Command) -> Route:
        if (address := self._client.replica_of(command[1])) is None:
            return self._to_read(command)
        if address not in self._replicas:
            send = functools.partial(self._client.send_to_replica, address)
            # Half of the patience, so that a reader has time left for the primary.
            breaker = Breaker(self._context, send, share=0.5)
            self._replicas.setdefault(address, Route(Lane(self._context, send), breaker))
        return self._replicas[address]

    async def read(
        self, commands: list[Command], deadline: float, timeout: float, *, on_replica: bool
    ) -> list[Any]:
        """Sends CG.READ. The primary answers for a replica that does not."""
        if not (on_replica and self._client.uses_replicas):
            if replies := await self._ride_with_writes(commands, deadline):
                return replies
            return await self._exchange(commands, self._to_read, deadline, timeout, in_place=True)
        replies = await self._exchange(commands, self._to_replica, deadline, timeout, in_place=True)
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
        lane, now = self.primary(commands[0][1]).writes.lane, monotonic()
        if now >= min(lane.flows_until, deadline):
            return None
        call = lane.submit(commands)
        try:
            is_answered = await call.done.wait(min(_RIDE, deadline - now))
        finally:
            call.is_abandoned = True
        return call.replies if is_answered and not isinstance(call.replies[0], Exception) else None

    async def request(
        self, commands: list[Command], deadline: float, timeout: float, *, in_place: bool = True
    ) -> list[Any]:
        """Sends a reader's other commands."""
        return await self._exchange(commands, self._to_request, deadline, timeout, in_place)

    async def write(self, commands: list[Command], deadline: float) -> list[Any]:
        """Keys go before tags, or a tagged value could be built again from a key's old value."""
        replies: dict[Command, Any] = {}
        for is_for_tags in False, True:
            if some := [each for each in commands if (each[0] == "CG.INVALIDATE") == is_for_tags]:
                got = await self._exchange(some, self._to_write, deadline, math.inf, in_place=False)
                replies.update(zip(some, got, strict=True))
        return [replies[command] for command in commands]

    def start(self, commands: list[Command]) -> Trip:
        """Sends writes, whether or not anybody waits for them."""
        return _start(commands, _by_route(commands, self._to_write))

    def write_later(self, commands: list[Command]) -> Trip:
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
            return _node_is_down()
        while (left := deadline - monotonic()) > 0:
            sending = self._client.send([command])
            [reply] = await (sending if self._context.runtime.blocking else within(sending, left))
            if not is_pool_full(reply):
                return reply
            await self._context.sleep(POOL_PAUSE)
        return DeadlineError()

    async def _exchange(
        self,
        commands: list[Command],
        route_of: Callable[[Command], Route],
        deadline: float,
        timeout: float,
        in_place: bool,
    ) -> list[Any]:
        if monotonic() >= deadline:
            return [DeadlineError()] * len(commands)
        routes = _by_route(commands, route_of)
        may_stay = in_place and self._sends_in_place and len(routes) == 1
        if may_stay and (replies := await _send_in_place(commands, *routes)):
            return replies
        trip = _start(commands, routes)
        try:
            await trip.wait(deadline, timeout)
        finally:
            replies = trip.end()
        return replies


def _by_route(
    commands: list[Command], route_of: Callable[[Command], Route]
) -> dict[Route, list[int]]:
    routes: dict[Route, list[int]] = {}
    for place, command in enumerate(commands):
        routes.setdefault(route_of(command), []).append(place)
    return routes


def _start(commands: list[Command], routes: dict[Route, list[int]]) -> Trip:
    trip = Trip(len(commands))
    for route, places in routes.items():
        trip.add(route, places, [commands[place] for place in places])
    return trip


async def _send_in_place(commands: list[Command], route: Route) -> list[Any] | None:
    lane, breaker = route
    if breaker and breaker.is_open:
        return None
    try:
        seat = lane.seats.pop()
    except IndexError:
        return None
    try:
        replies = await lane.send(commands)
    finally:
        lane.seats.append(seat)
    if breaker and any(map(is_unavailable, replies)):
        breaker.open()
    return None if is_pool_full(replies[0]) else replies
