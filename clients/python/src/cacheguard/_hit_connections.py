"""Hits in the reader's own thread, for a blocking guard with a breaker.

A thread cannot leave a call of the application's client, which may connect, retry and wait without
end. So these reads use connections of the guard's own, whose sockets time out. They are opened in
the background, and a reader that finds none free goes through the `Sender`.
"""

import threading
from time import monotonic
from typing import Any

from ._adapters import ClientAdapter
from ._codecs import MISSING
from ._connections import MAX_WAIT
from ._errors import DeadlineError, is_error_reply, is_timeout
from ._sender import Sender
from ._tracked_connections import Endpoint

_CONNECTIONS = 16
# Seconds. So they follow a host name that has moved, and no firewall has forgotten them.
_LIFETIME = 60.0
_RETRY_PAUSE = 1.0


class _Pool:
    """The connections to one primary. They end together when one fails."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.replace_at = monotonic() + _LIFETIME
        self._idle: list[Any] = []
        self._opened = 0
        self._opening = self._ended = False
        self._lock = threading.Lock()

    def take(self) -> Any:
        with self._lock:
            return self._idle.pop() if self._idle else None

    def give_back(self, connection: Any) -> None:
        with self._lock:
            if not self._ended:
                self._idle.append(connection)
                return
        connection.disconnect()

    def begin_opening(self) -> bool:
        """Tells whether the caller is to run `open`."""
        with self._lock:
            if self._ended or self._opening or self._opened == _CONNECTIONS:
                return False
            self._opening = True
            self._opened += 1
            return True

    async def open(self) -> None:
        try:
            connection = await self.endpoint.open()
        except Exception:
            # Readers meet the same error on the application's client.
            self.end()
            return
        if self.endpoint.is_replaced():
            self.end()
        self.give_back(connection)
        self._opening = False

    def end(self) -> None:
        with self._lock:
            if self._ended:
                return
            self._ended, idle, self._idle = True, self._idle, []
            self.replace_at = monotonic() + _RETRY_PAUSE
        for connection in idle:
            connection.disconnect()


class HitConnections:
    def __init__(self, sender: Sender, adapter: ClientAdapter) -> None:
        self._sender, self._adapter = sender, adapter
        self._silence = min(sender.context.settings.breaker_timeout, MAX_WAIT)
        self._pools: dict[str, _Pool] = {}
        self._lock = threading.Lock()

    def __call__(self, name: str, timeout: float) -> Any:
        """A `DirectReader`."""
        address = self._adapter.node(name)
        node, pool = self._sender.node(address), self._pools.get(address)
        if pool and (node.down or pool.endpoint.is_replaced()):
            pool.end()
        if node.down:
            return MISSING
        if not pool or monotonic() >= pool.replace_at:
            pool = self._replace(address, name, pool)
        if not pool:
            return MISSING
        if not (connection := pool.take()):
            if pool.begin_opening():
                self._sender.context.runtime.spawn(pool.open(), "loop", lambda: None)
            return MISSING
        try:
            reply = self._exchange(connection, name, timeout / 2)
        except BaseException as error:
            pool.end()
            if not isinstance(error, Exception):
                raise
            if not is_timeout(error):
                # The server may only have closed an idle connection.
                return MISSING
            node.open_breaker()
            return DeadlineError()
        finally:
            pool.give_back(connection)
        return reply

    def _exchange(self, connection: Any, name: str, patience: float) -> Any:
        connection.send_command("CG.READ", name)
        if patience < self._silence and not connection.can_read(timeout=patience):
            raise DeadlineError
        try:
            return connection.read_response()
        except Exception as error:
            if not is_error_reply(error):
                raise
            # The application's client follows a redirection, and learns from it.
            return MISSING

    def _replace(self, address: str, name: str, old: _Pool | None) -> _Pool | None:
        if old:
            old.end()
        endpoint = self._adapter.endpoint(name, self._silence)
        with self._lock:
            # The map of slots may have changed since the address was read.
            if not endpoint or self._adapter.node(name) != address:
                return None
            if self._sender.context.closed.is_set() or self._pools.get(address) is not old:
                return None
            pool = self._pools[address] = _Pool(endpoint)
        return pool

    def close(self) -> None:
        with self._lock:
            pools = list(self._pools.values())
        for pool in pools:
            pool.end()
