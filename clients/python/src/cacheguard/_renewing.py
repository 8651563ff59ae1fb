"""Keeps the leases of running loads alive, up to `max_load`."""

import math
import threading
from time import monotonic

from ._context import GuardContext
from ._protocol import Command
from ._sender import Sender
from ._state import Load

_TICK = 0.05
# The client does not know the policy's LEASE, so the first renewal is early. Most loads end sooner.
_FIRST = 0.2
_INTERVAL = 1.0
# Two renewals can be lost or late before the lease lapses.
_EXTENSION = 3.0


class Renewer:
    def __init__(self, context: GuardContext, sender: Sender) -> None:
        self._context, self._sender = context, sender
        # When each load is next renewed: never, while a renewal is on its way.
        self._due: dict[Load, float] = {}
        self._running = False
        self._lock = threading.Lock()

    def add(self, load: Load) -> None:
        with self._lock:
            self._due[load] = load.began + _FIRST
            running, self._running = self._running, True
        if not running:
            self._context.runtime.spawn(self._run(), "loop", lambda: None)

    def remove(self, load: Load) -> None:
        with self._lock:
            self._due.pop(load, None)

    async def _run(self) -> None:
        while True:
            await self._context.sleep(_TICK)
            now = monotonic()
            with self._lock:
                if not self._due:
                    self._running = False
                    return
                loads = [load for load, due in self._due.items() if due <= now]
                self._due.update(dict.fromkeys(loads, math.inf))
            # Node by node, so that a frozen one holds up no other's renewals.
            by_node: dict[str, list[tuple[Load, Command]]] = {}
            for load in loads:
                left = load.began + self._context.settings.max_load - now
                for key, token in load.tokens.items() if left > 0 else ():
                    name = self._context.name(key)
                    command = "CG.RENEW", name, token, math.ceil(min(left, _EXTENSION) * 1000)
                    by_node.setdefault(self._context.adapter.node(name), []).append((load, command))
            for renewals in by_node.values():
                self._context.runtime.spawn(self._renew(renewals), "command", lambda: None)

    async def _renew(self, renewals: list[tuple[Load, Command]]) -> None:
        # A reply of 0 is no reason to stop: a void token keeps its place while it is renewed.
        await self._sender.end_tokens([command for _, command in renewals])
        with self._lock:
            for load, _ in renewals:
                if load in self._due:
                    self._due[load] = monotonic() + _INTERVAL
