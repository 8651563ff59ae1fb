"""Sends commands on the application's client, by node, within a deadline and past a breaker."""

import math
import threading
from dataclasses import dataclass
from time import monotonic
from typing import Any

from ._arguments import TIMEOUT
from ._context import GuardContext
from ._errors import DeadlineError, is_pool_full, is_unavailable
from ._protocol import Command, parse, token_of
from ._runtime import Slots

# Some pools have no limit, and would open a connection for each of thousands of readers.
_CALLS_PER_NODE = 32
# The default pools raise when they are empty; a connection is back in about a round trip.
_POOL_PAUSE = 0.005
_PROBE_INTERVAL = 0.5
# A frozen node keeps each probe for as long as the client's socket timeout, which may be none.
_MAX_PROBES = 4
# Seconds for which hits go to the primary after a replica was silent.
_REPLICA_PAUSE = 5.0


@dataclass
class _Node:
    calls: Slots
    # The breaker is open while this is set.
    down: bool = False
    next_probe: float = 0
    probes: int = 0
    replicas_from: float = 0

    def open_breaker(self) -> None:
        self.down, self.next_probe = True, monotonic() + _PROBE_INTERVAL


class _Call:
    """One round trip. If its caller gives up, it hands back the tokens in its replies."""

    def __init__(self, sender: "Sender", commands: list[Command]) -> None:
        self._sender, self._context = sender, sender.context
        self.commands = commands
        self.replies: list[Any] | None = None
        self.done = self._context.runtime.signal()
        self.abandoned = False
        self._lock = threading.Lock()

    async def run(self, replica: bool, give_up: float) -> None:
        replies = await self._context.adapter.send(self.commands, replica)
        while full := [n for n, reply in enumerate(replies) if is_pool_full(reply)]:
            await self._context.sleep(_POOL_PAUSE)
            if self.abandoned or monotonic() > give_up:
                break
            again = await self._context.adapter.send([self.commands[n] for n in full], replica)
            for n, reply in zip(full, again, strict=True):
                replies[n] = reply
        with self._lock:
            self.replies = replies
            if not self.abandoned:
                return
        self._hand_back()

    def finish(self) -> None:
        with self._lock:
            self._context.untrack(self.done)

    def abandon(self) -> None:
        with self._lock:
            self.abandoned = True
            if self.replies is None:
                if not self.done.is_set() and self.commands[0][0] == "CG.GET":
                    self._context.track(self.done)
                return
        self._hand_back()

    def _hand_back(self) -> None:
        pairs = zip(self.commands, self.replies or [], strict=True)
        tokens = ((command[1], token_of(parse(reply))) for command, reply in pairs)
        self._sender.release({name: token for name, token in tokens if token})


class Sender:
    def __init__(self, context: GuardContext) -> None:
        self.context = context
        self._nodes: dict[str, _Node] = {}
        self._lock = threading.Lock()

    async def read(
        self, commands: list[Command], deadline: float, timeout: float, **how: bool
    ) -> list[Any]:
        """Sends for a reader. With `fallback_loads`, a node that is down fails at once."""
        settings = self.context.settings
        if not settings.fallback_loads:
            return await self._send(commands, deadline, None, inline=True, **how)
        patience = min(settings.breaker_timeout, timeout / 2)
        if how.get("replica") and self.context.adapter.uses_replicas:
            return await self._read_replicas_first(commands, deadline, patience)
        return await self._send(commands, deadline, patience, **how)

    async def _read_replicas_first(
        self, commands: list[Command], deadline: float, patience: float
    ) -> list[Any]:
        """A replica's silence says nothing of its primary, so it opens no breaker."""
        now, replies = monotonic(), dict[int, Any]()
        nodes = [self.node(self.context.adapter.node(command[1])) for command in commands]
        asked = [n for n, node in enumerate(nodes) if not node.down and now >= node.replicas_from]
        give_up = min(deadline, now + patience / 2)
        got = await self._send([commands[n] for n in asked], give_up, None, replica=True)
        for n, reply in zip(asked, got, strict=True):
            if isinstance(reply, Exception) and is_unavailable(reply):
                nodes[n].replicas_from = monotonic() + _REPLICA_PAUSE
            else:
                replies[n] = reply
        if left := [n for n in range(len(commands)) if n not in replies]:
            got = await self._send([commands[n] for n in left], deadline, patience)
            replies.update(zip(left, got, strict=True))
        return [replies[n] for n in range(len(commands))]

    async def write(self, commands: list[Command], deadline: float) -> list[Any]:
        return await self._send(commands, deadline, None, first=True)

    async def end_tokens(self, commands: list[Command]) -> list[Any]:
        """For work that is in the background already, where nobody waits for a deadline."""
        return await self._send(commands, monotonic() + TIMEOUT, None, inline=True, first=True)

    def release(self, tokens: dict[str, bytes]) -> None:
        """Hands tokens back in the background. One that cannot be, ends with its lease."""

        async def run() -> None:
            await self.end_tokens([("CG.RELEASE", *pair) for pair in reversed(tokens.items())])

        if tokens:
            self.context.spawn(run())

    async def _send(
        self,
        commands: list[Command],
        deadline: float,
        patience: float | None,
        *,
        inline: bool = False,
        first: bool = False,
        replica: bool = False,
    ) -> list[Any]:
        """Gives a reply or an error for each command, so that one node loses no other's tokens.

        `first` goes ahead of waiting readers. `inline` saves threads a handover, but then only the
        client's own timeouts can end the call.
        """
        runtime = self.context.runtime
        by_node: dict[str, list[int]] = {}
        for n, command in enumerate(commands):
            by_node.setdefault(self.context.adapter.node(command[1]), []).append(n)
        replies: list[Any] = [None] * len(commands)
        started: list[tuple[_Node, list[int], _Call, float]] = []
        try:
            # Always in the same order, so that two pages never each hold what the other needs.
            for name, places in sorted(by_node.items()):
                node, call = self.node(name), _Call(self, [commands[n] for n in places])
                if refusal := await self._admit(node, call, deadline, patience, first):
                    for n in places:
                        replies[n] = refusal
                    continue
                started.append((node, places, call, monotonic() + (patience or math.inf)))
                if inline and runtime.blocking:
                    await call.run(replica, deadline)
                    call.done.set()
                else:
                    runtime.spawn(call.run(replica, deadline), "command", call.finish)
            for node, places, call, silent_at in started:
                await call.done.wait(min(deadline, silent_at) - monotonic())
                got = call.replies
                if got is None:
                    call.abandon()
                    got = [DeadlineError()] * len(places)
                    failed = silent_at <= deadline
                else:
                    failed = any(isinstance(r, Exception) and is_unavailable(r) for r in got)
                if patience and failed:
                    node.open_breaker()
                for n, reply in zip(places, got, strict=True):
                    replies[n] = reply
            return replies
        except BaseException:
            for _, _, call, _ in started:
                if not call.abandoned:
                    call.abandon()
            raise
        finally:
            for node, *_ in started:
                node.calls.release()

    def node(self, name: str) -> _Node:
        if node := self._nodes.get(name):
            return node
        with self._lock:
            if name not in self._nodes:
                self._nodes[name] = _Node(Slots(self.context.runtime, _CALLS_PER_NODE))
            return self._nodes[name]

    def is_down(self, name: str) -> bool:
        """Whether the breaker of the key's node is open. Asking keeps the probes going."""
        node = self.node(self.context.adapter.node(name))
        if down := node.down:
            self._probe(node, name)
        return down

    async def _admit(
        self, node: _Node, call: _Call, deadline: float, patience: float | None, first: bool
    ) -> Exception | None:
        """Takes one of the node's calls, or says why not."""
        while not (patience and node.down):
            left = deadline - monotonic()
            if left <= 0:
                return DeadlineError()
            if await node.calls.acquire(left, first=first):
                if not (patience and node.down):
                    return None
                node.calls.release()
        self._probe(node, call.commands[0][1])
        return ConnectionError("the node is down, and its breaker is open")

    def _probe(self, node: _Node, name: str) -> None:
        async def run() -> None:
            # Through the client, so that it also learns of a failover. CG.PEEK is not counted.
            [reply] = await self.context.adapter.send([("CG.PEEK", name)], False)
            if not isinstance(reply, Exception) or not (
                is_unavailable(reply) or is_pool_full(reply)
            ):
                node.down = False

        def done() -> None:
            with self._lock:
                node.probes -= 1

        with self._lock:
            if monotonic() < node.next_probe or node.probes == _MAX_PROBES:
                return
            node.next_probe = monotonic() + _PROBE_INTERVAL
            node.probes += 1
        self.context.runtime.spawn(run(), "loop", done)
