"""Stops readers from waiting for a node that is down."""

import threading
from time import monotonic

from .._adapters.errors import is_pool_full, is_unavailable
from .._context import GuardContext
from .._protocol import Send

_PROBE_INTERVAL = 0.5
# A frozen node keeps each probe for as long as the client's socket timeout, which may be none.
_MAX_PROBES = 4


def node_is_down() -> Exception:
    return ConnectionError("the node is down, and its breaker is open")


class Breaker:
    """`share` is the part of the usual patience that the node gets."""

    def __init__(self, context: GuardContext, send: Send, share: float = 1) -> None:
        self._context, self._send, self._share = context, send, share
        self.is_open = False
        self._next_probe, self._probes = 0.0, 0
        self._lock = threading.Lock()

    def patience(self, timeout: float) -> float:
        """The silence after which a read with this timeout gives the node up."""
        return min(self._context.settings.breaker_timeout, timeout / 2) * self._share

    def open(self) -> None:
        if not self.is_open:
            self.is_open, self._next_probe = True, monotonic() + _PROBE_INTERVAL

    def refuses(self, name: bytes) -> bool:
        """Whether it is open. Asking keeps the probes going, with this key."""
        if not self.is_open:
            return False
        with self._lock:
            if monotonic() < self._next_probe or self._probes == _MAX_PROBES:
                return True
            self._next_probe = monotonic() + _PROBE_INTERVAL
            self._probes += 1
        self._context.runtime.spawn(self._probe(name), "loop", self._end_probe)
        return True

    async def _probe(self, name: bytes) -> None:
        # Through the client, so that it also learns of a failover. CG.PEEK is not counted.
        [reply] = await self._send([("CG.PEEK", name)])
        if not (is_unavailable(reply) or is_pool_full(reply)):
            # A server that is back still has the values that could not be invalidated.
            await self._context.retry_invalidations(self._context.settings.breaker_timeout)
            self.is_open = False

    def _end_probe(self) -> None:
        with self._lock:
            self._probes -= 1
