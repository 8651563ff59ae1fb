"""The guard's own connections, for the commands that block or must not be sent late."""

import threading
from dataclasses import dataclass, field
from time import monotonic

from ._context import GuardContext
from ._protocol import Command, Connection
from ._runtime import Slots

# No socket takes an endless timeout. A reader with more time than this waits again.
MAX_WAIT = 3600.0
# Seconds. Short of the minutes after which firewalls drop a quiet connection and tell neither end.
_IDLE_LIMIT = 30.0


@dataclass
class _Node:
    slots: Slots
    # Each with the time since when it is idle. The newest is the last.
    idle: list[tuple[Connection, float]] = field(default_factory=list)


class Connections:
    """At most `limit` calls at once to each primary. Further callers queue, in order."""

    def __init__(self, context: GuardContext, limit: int) -> None:
        self._context, self._limit = context, limit
        self._nodes: dict[str, _Node] = {}
        self._lock = threading.Lock()

    def node(self, name: str) -> _Node:
        address = self._context.adapter.node(name)
        with self._lock:
            if address not in self._nodes:
                self._nodes[address] = _Node(Slots(self._context.runtime, self._limit))
            return self._nodes[address]

    async def call(
        self, node: _Node, name: str, command: Command, deadline: float
    ) -> tuple[object, "Borrowed"]:
        """The caller holds one of the node's slots, and must give the connection back."""
        seconds = min(max(deadline - monotonic(), 0.001), MAX_WAIT + 1)
        with self._lock:
            connection, since = node.idle.pop() if node.idle else (None, 0.0)
        if connection and monotonic() - since > _IDLE_LIMIT:
            await connection.close()
            await self._close_idle(node)
            connection = None
        connection = connection or self._context.adapter.connection(name, seconds)
        try:
            return await connection.call(command, seconds), Borrowed(self, node, connection)
        except BaseException as error:
            # Closing it ends the wait in the server, and any BOUND lease that is on its way.
            await connection.close()
            if isinstance(error, Exception) and monotonic() < deadline:
                await self._close_idle(node)
            raise

    async def give_back(self, node: _Node, connection: Connection) -> None:
        with self._lock:
            if len(node.idle) < self._limit and not self._context.closed.is_set():
                node.idle.append((connection, monotonic()))
                return
        await connection.close()

    async def _close_idle(self, node: _Node) -> None:
        with self._lock:
            idle, node.idle = node.idle, []
        for connection, _ in idle:
            await connection.close()

    async def close(self) -> None:
        for node in list(self._nodes.values()):
            await self._close_idle(node)


@dataclass
class Borrowed:
    owner: Connections
    node: _Node
    connection: Connection

    async def give_back(self) -> None:
        await self.owner.give_back(self.node, self.connection)
