"""A connection of the guard's own, with the address, credentials and TLS of the application's.

The clients can neither set one of their connections aside, nor give one call a timeout of its own.
"""

import contextlib
from typing import Any

from .._errors import DeadlineError
from .._protocol import Command
from .._runtime import within


class _Connection:
    """`source` is a client's pool, or a node of an asyncio cluster client."""

    def __init__(self, source: Any, timeout: float | None) -> None:
        self._source, self._timeout = source, timeout
        own: dict[str, object] = {
            "retry": None,
            "retry_on_error": [],
            "retry_on_timeout": False,
            "health_check_interval": 0,
            "socket_timeout": timeout,
            "socket_connect_timeout": timeout,
        }
        self._connection = source.connection_class(**source.connection_kwargs | own)

    def is_replaced(self) -> bool:
        """After a Sentinel's failover, an old primary may take writes for some seconds more."""
        address = getattr(self._source, "master_address", None)
        return bool(address) and address != (self._connection.host, self._connection.port)


class BlockingConnection(_Connection):
    """`timeout` bounds the handshake, and each read from the socket."""

    def connect(self) -> None:
        if self.is_replaced():
            self.disconnect()
        # Only this asks a Sentinel for the address. Sending alone would use the default one.
        self._connection.connect()

    def exchange(self, command: Command, seconds: float) -> Any:
        """After `connect`."""
        self._connection.send_command(*command)
        if seconds != self._timeout and not self._connection.can_read(seconds):
            raise DeadlineError
        return self._connection.read_response(disable_decoding=True)

    def disconnect(self) -> None:
        # It may be called while another thread reads, and the client does not expect that.
        with contextlib.suppress(Exception):
            self._connection.disconnect()

    async def call(self, command: Command, seconds: float) -> Any:
        self.connect()
        return self.exchange(command, seconds)

    async def close(self) -> None:
        self.disconnect()


class AsyncConnection(_Connection):
    def __init__(self, source: Any) -> None:
        super().__init__(source, None)

    async def call(self, command: Command, seconds: float) -> Any:
        return await within(self._call(command), seconds)

    async def _call(self, command: Command) -> Any:
        if self.is_replaced():
            await self.close()
        await self._connection.connect()
        await self._connection.send_command(*command)
        return await self._connection.read_response(
            disable_decoding=True, disconnect_on_error=False
        )

    async def close(self) -> None:
        with contextlib.suppress(Exception):
            await self._connection.disconnect(nowait=True)
