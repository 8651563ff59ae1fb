"""Connections for the local level and for hits, with the settings of the application's client.

They always speak RESP2, where an invalidation is an ordinary message of a subscription. In RESP3
each version of each client treats pushes in a way of its own.
"""

import asyncio
from typing import Any, Protocol

from ._database import DatabaseCheck
from ._errors import is_error_reply
from ._protocol import Command

# Seconds. A node that is silent for this long is not trusted.
SILENCE = 1.5
# Options that need RESP3, or would choose its parser.
_LEFT_OUT = "maint", "cache", "parser_class"


class TrackedConnection(Protocol):
    """After any exception, close it: the client would connect again, without tracking."""

    async def exchange(self, commands: list[Command]) -> list[Any]:
        """Gives a reply or an error reply for each command. Raises if the node is silent."""

    async def send(self, command: Command) -> None: ...

    async def receive(self, seconds: float) -> Any:
        """Gives the next message, or None if there is none in time."""

    async def close(self) -> None: ...


class _Blocking:
    def __init__(self, connection: Any) -> None:
        self._connection = connection

    async def exchange(self, commands: list[Command]) -> list[Any]:
        connection, replies = self._connection, []
        connection.send_packed_command(connection.pack_commands(commands))
        for _ in commands:
            try:
                replies.append(connection.read_response())
            except Exception as error:
                if not is_error_reply(error):
                    raise
                replies.append(error)
        return replies

    async def send(self, command: Command) -> None:
        self._connection.send_command(*command)

    async def receive(self, seconds: float) -> Any:
        ready = self._connection.can_read(timeout=seconds)
        return self._connection.read_response() if ready else None

    async def close(self) -> None:
        self._connection.disconnect()


class _Async:
    def __init__(self, connection: Any) -> None:
        self._connection = connection

    async def exchange(self, commands: list[Command]) -> list[Any]:
        connection, replies = self._connection, []
        await connection.send_packed_command(connection.pack_commands(commands))
        for _ in commands:
            try:
                replies.append(await self.receive(SILENCE))
            except Exception as error:
                if not is_error_reply(error):
                    raise
                replies.append(error)
            # None of these commands answers with nil.
            if replies[-1] is None:
                raise TimeoutError("the node is silent")
        return replies

    async def send(self, command: Command) -> None:
        await self._connection.send_command(*command)

    async def receive(self, seconds: float) -> Any:
        return await self._connection.read_response(timeout=seconds)

    async def close(self) -> None:
        await self._connection.disconnect(nowait=True)


class Endpoint:
    """Opens connections to one primary. `source` is a client's pool, or a cluster's node.

    A blocking connection times out after `silence` seconds.
    """

    def __init__(
        self,
        source: Any,
        options: dict[str, Any],
        silence: float,
        database: DatabaseCheck,
        *,
        blocking: bool,
    ) -> None:
        self._source, self._database, self._blocking = source, database, blocking
        self._options = {
            name: value
            for name, value in options.items()
            if not any(part in name for part in _LEFT_OUT)
        }
        self._options |= {"protocol": 2, "decode_responses": False, "health_check_interval": 0}
        if blocking:
            self._options["socket_timeout"] = self._options["socket_connect_timeout"] = silence
        self._address: object = None

    async def connect(self) -> TrackedConnection:
        return self._wrap(await self.open())

    def _wrap(self, connection: Any) -> TrackedConnection:
        return _Blocking(connection) if self._blocking else _Async(connection)

    async def open(self) -> Any:
        """Gives the client's own kind of connection."""
        connection = self._source.connection_class(**self._options)
        try:
            if self._blocking:
                connection.connect()
            else:
                await asyncio.wait_for(connection.connect(), 2 * SILENCE)
        except BaseException:
            await self._wrap(connection).close()
            raise
        if self._address is None and hasattr(self._source, "master_address"):
            self._address = connection.host, connection.port
        return connection

    def is_replaced(self) -> bool:
        """Whether the client has run SELECT, or a Sentinel has given it another primary."""
        if not self._database.has_passed:
            return True
        return bool(self._address) and self._source.master_address not in (None, self._address)
