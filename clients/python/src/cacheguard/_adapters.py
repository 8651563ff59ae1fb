"""redis-py and valkey-py, blocking and asyncio. Their objects are alike, so neither is imported."""

import asyncio
import inspect
from collections.abc import Callable
from typing import Any

from ._database import DatabaseCheck
from ._errors import DeadlineError, is_error_reply, is_unavailable
from ._protocol import UNKNOWN_NODE, Command, Connection
from ._runtime import block
from ._tracked_connections import Endpoint

_ASK = [b"ask", None, None]


async def _result(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


def check_client(client: Any, *, blocking: bool) -> None:
    if not hasattr(client, "execute_command") or not hasattr(client, "pipeline"):
        raise TypeError(f"give a redis-py or valkey-py client, not {type(client).__name__}")
    if hasattr(client, "__aenter__") == blocking:
        other = "cacheguard.asyncio" if blocking else "cacheguard"
        raise TypeError(f"this client needs the CacheGuard of {other}")


def _is_at_old_primary(connection: Any, source: Any) -> bool:
    """After a Sentinel's failover, an old primary may take writes for some seconds more."""
    address = getattr(source, "master_address", None)
    return bool(address) and address != (connection.host, connection.port)


class _BlockingConnection:
    def __init__(self, connection: Any, source: Any) -> None:
        self._connection, self._source = connection, source

    async def call(self, command: Command, seconds: float) -> object:
        if _is_at_old_primary(self._connection, self._source):
            await self.close()
        # Only `connect` asks a Sentinel for the address. Sending alone would use the default one.
        self._connection.connect()
        self._connection.send_command(*command)
        if not block(self._connection.can_read, seconds):
            raise DeadlineError
        return self._connection.read_response(disable_decoding=True)

    async def close(self) -> None:
        self._connection.disconnect()


class _AsyncConnection:
    def __init__(self, connection: Any, source: Any) -> None:
        self._connection, self._source = connection, source

    async def call(self, command: Command, seconds: float) -> object:
        try:
            return await asyncio.wait_for(self._call(command), seconds)
        except asyncio.TimeoutError:
            raise DeadlineError from None

    async def _call(self, command: Command) -> object:
        if _is_at_old_primary(self._connection, self._source):
            await self.close()
        await self._connection.connect()
        await self._connection.send_command(*command)
        return await self._connection.read_response(disable_decoding=True)

    async def close(self) -> None:
        await self._connection.disconnect(nowait=True)


class ClientAdapter:
    def __init__(self, client: Any, replica: Any, *, blocking: bool) -> None:
        self._client, self._replica, self._blocking = client, replica, blocking
        self.clustered = hasattr(client, "get_node_from_key")
        self._strategy = getattr(client, "load_balancing_strategy", None)
        self._balances = self.clustered and bool(self._strategy or client.read_from_replicas)
        self.uses_replicas = self._balances or replica is not None
        self.database = DatabaseCheck(client, clustered=self.clustered)

    @property
    def is_checked(self) -> bool:
        return self.database.has_passed

    def node(self, key: str) -> str:
        try:
            return str(self._client.get_node_from_key(key).name) if self.clustered else ""
        except Exception:
            # The map of slots is empty or has gaps. The command will fill it, or say so.
            return UNKNOWN_NODE

    async def send(self, commands: list[Command], replica: bool) -> list[Any]:
        reads = all(command[0] == "CG.READ" for command in commands)
        # A replica gives hits even while the primary is down.
        needs_check = not (self.is_checked or (replica and self.uses_replicas))
        if needs_check and (error := await self._check_database()):
            return [error] * len(commands)
        if reads and self._balances:
            replies = await self._send(self._client, commands, replica)
        elif replica and self._replica is not None:
            replies = await self._send(self._replica, commands)
        else:
            return await self._send(self._client, commands)
        if replica and any(isinstance(r, Exception) and is_unavailable(r) for r in replies):
            return await self.send(commands, False)
        # If the primary is down, CG.GET finds its successor by the client's own routing.
        return [_ASK if isinstance(r, Exception) and is_unavailable(r) else r for r in replies]

    async def _check_database(self) -> Exception | None:
        [info] = await self._send(self._client, [("CLIENT", "INFO")])
        if isinstance(info, Exception) and (is_unavailable(info) or not is_error_reply(info)):
            return info
        return self.database.judge(info)

    async def _send(
        self, client: Any, commands: list[Command], replica: bool | None = None
    ) -> list[Any]:
        options: dict[str, Any] = {"NEVER_DECODE": True}
        try:
            if self.clustered and not self._blocking:
                await client.initialize()
            if replica is not None:
                # Clients differ in whether they send a module's commands to replicas.
                options["target_nodes"] = self._reading_node(commands[0][1], replica)
            if len(commands) == 1:
                return [await _result(client.execute_command(*commands[0], **options))]
            pipeline = client.pipeline(transaction=False)
            for command in commands:
                pipeline.execute_command(*command, **options)
            return list(await _result(pipeline.execute(raise_on_error=False)))
        except Exception as error:
            return [error] * len(commands)

    def _reading_node(self, key: str, replica: bool) -> Any:
        if not replica:
            return self._client.get_node_from_key(key)
        strategy = [self._strategy] if self._strategy else []
        slot = self._client.keyslot(key)
        return self._client.nodes_manager.get_node_from_slot(slot, True, *strategy)

    def plain_reader(self) -> Callable[..., Any] | None:
        """The client's own way to send a command, if a hit needs no routing of ours."""
        return None if self.uses_replicas else self._client.execute_command

    def key_encoder(self, prefix: str) -> Callable[[str], bytes]:
        """Gives a function from a key to the bytes that the server knows it by."""
        encoder = self._client.get_encoder()
        encoding, errors = encoder.encoding, encoder.encoding_errors

        def encode(key: str) -> bytes:
            if type(key) is str:
                return (prefix + key).encode(encoding, errors)
            return bytes(encoder.encode(prefix + key if prefix else key))

        return encode

    def endpoint(self, key: str, silence: float) -> Endpoint | None:
        if not self.is_checked:
            return None
        try:
            source, options = self._settings_of(key)
            return Endpoint(source, options, silence, self.database, blocking=self._blocking)
        except Exception:
            # The map of slots has just been emptied, as in `node`.
            return None

    def connection(self, key: str, seconds: float) -> Connection:
        source, options = self._settings_of(key)
        if not self._blocking:
            return _AsyncConnection(source.connection_class(**options), source)
        # This bounds the handshake and the rest of a reply. It outlives this call, so not too low.
        options["socket_timeout"] = options["socket_connect_timeout"] = max(seconds, 1)
        return _BlockingConnection(source.connection_class(**options), source)

    def _settings_of(self, key: str) -> tuple[Any, dict[str, Any]]:
        if not self.clustered:
            source = self._client.connection_pool
        elif self._blocking:
            name = "valkey" if hasattr(self._client, "get_valkey_connection") else "redis"
            client_of = getattr(self._client, f"get_{name}_connection")
            source = client_of(self._client.get_node_from_key(key)).connection_pool
        else:
            source = self._client.get_node_from_key(key)
        # The application's address, credentials and TLS, without its retries and timeouts.
        return source, source.connection_kwargs | {
            "retry": None,
            "retry_on_error": [],
            "retry_on_timeout": False,
            "socket_timeout": None,
        }
