"""Sends commands through the application's client, which routes, retries and traces them."""

import importlib
import secrets
from collections.abc import Callable
from typing import Any

from .._protocol import UNKNOWN_NODE, Client, Command, Connection
from .connection import AsyncConnection, BlockingConnection
from .database import DatabaseCheck
from .errors import is_error_reply, is_read_only, is_unavailable

_READS = "CG.READ", "CG.PEEK"
_ASK = [b"ask", None, None]
# Seconds. It bounds the handshake of a connection for polls, and the rest of a reply.
_SOCKET_TIMEOUT = 2.0


def check_client(client: Any, *, blocking: bool) -> None:
    if not hasattr(client, "execute_command") or not hasattr(client, "pipeline"):
        raise TypeError(f"give a redis-py or valkey-py client, not {type(client).__name__}")
    if hasattr(client, "__aenter__") == blocking:
        other = "cacheguard.asyncio" if blocking else "cacheguard"
        raise TypeError(f"this client needs the CacheGuard of {other}")


class ClientAdapter(Client):
    def __init__(self, client: Any, replica: Any, database: DatabaseCheck, blocking: bool) -> None:
        self.client, self._replica, self._blocking = client, replica, blocking
        self.clustered = hasattr(client, "get_node_from_key")
        self._strategy = getattr(client, "load_balancing_strategy", None)
        self._balances = self.clustered and bool(self._strategy or client.read_from_replicas)
        self.uses_replicas = self._balances or replica is not None
        self.database = database

    def name_encoder(self, prefix: str) -> Callable[[str], bytes]:
        encoder = self.client.get_encoder()
        encoding, errors = encoder.encoding, encoder.encoding_errors

        def encode(key: str) -> bytes:
            if type(key) is str:
                return (prefix + key).encode(encoding, errors)
            return bytes(encoder.encode(prefix + key if prefix else key))

        return encode

    def primary_of(self, name: bytes) -> str:
        try:
            return str(self.client.get_node_from_key(name).name) if self.clustered else ""
        except Exception:
            # The map of slots is empty or has gaps. The command will fill it, or say so.
            return UNKNOWN_NODE

    def replica_of(self, name: bytes) -> str | None:
        if not self._balances:
            return ""
        # Clients differ in whether they send a module's commands to replicas by themselves.
        slot, strategy = self.client.keyslot(name), [self._strategy] if self._strategy else []
        try:
            node = self.client.nodes_manager.get_node_from_slot(slot, True, *strategy)
        except Exception:
            return None
        return None if node.server_type == "primary" else str(node.name)

    def is_primary(self, address: str) -> bool:
        if not self.clustered:
            return True
        node = self.client.get_node(node_name=address)
        return bool(node and node.server_type == "primary")

    async def send(self, commands: list[Command]) -> list[Any]:
        try:
            if not self.database.has_passed:
                await self._check_database()
            if not self.clustered:
                return await self._execute(self.client, commands)
            if not self._blocking:
                await self.client.initialize()
            if commands[0][0] == "CG.INVALIDATE":
                return await self._send_to_any_primary(commands)
            return await self._execute(self.client, commands, self._reads_on_primary)
        except Exception as error:
            if self._balances and is_unavailable(error) and commands[0][0] == "CG.READ":
                # A client tries no other node for a command that names its node. So the reader
                # goes on with CG.GET, which finds the primary's successor.
                return [_ASK if each[0] == "CG.READ" else error for each in commands]
            return [error] * len(commands)

    def _reads_on_primary(self, command: Command) -> Any:
        is_named = self._balances and command[0] in _READS
        return self.client.get_node_from_key(command[1]) if is_named else None

    async def _check_database(self) -> None:
        try:
            [info] = await self._execute(self.client, [("CLIENT", "INFO")])
        except Exception as error:
            if is_unavailable(error) or not is_error_reply(error):
                raise
            info = error
        if refusal := self.database.judge(info):
            raise refusal

    async def _send_to_any_primary(self, commands: list[Command]) -> list[Any]:
        name = secrets.token_hex(4)

        async def attempt() -> list[Any]:
            try:
                node = self.client.get_node_from_key(name)
                return await self._execute(self.client, commands, lambda _: node)
            except Exception as error:
                return [error] * len(commands)

        replies = await attempt()
        if not any(is_read_only(each) or is_unavailable(each) for each in replies):
            return replies
        # A write with a key, which changes nothing. Only from one does the client learn of a
        # new primary.
        await self.send([("CG.RELEASE", name, "0")])
        return await attempt()

    async def send_to_replica(self, address: str, commands: list[Command]) -> list[Any]:
        """A cluster's replica is asked through the client's object for that node.

        If the cluster client saw it fail, it would hold up all commands while it asked the other
        nodes for a new map. One frozen node among them would then make every primary seem silent.
        """
        try:
            if not self._balances:
                return await self._execute(self._replica, commands)
            if self._blocking:
                return await self._execute(self._client_of(address), commands)
            node = self.client.get_node(node_name=address)
            entry = importlib.import_module(type(node).__module__).PipelineCommand
            entries = [entry(n, *each, NEVER_DECODE=True) for n, each in enumerate(commands)]
            await node.execute_pipeline(entries)
            return [each.result for each in entries]
        except Exception as error:
            return [error] * len(commands)

    async def _execute(
        self, client: Any, commands: list[Command], node_for: Callable[[Command], Any] | None = None
    ) -> list[Any]:
        target = client if len(commands) == 1 else client.pipeline(transaction=False)
        for command in commands:
            if node_for and (node := node_for(command)):
                result = target.execute_command(*command, NEVER_DECODE=True, target_nodes=node)
            else:
                result = target.execute_command(*command, NEVER_DECODE=True)
        if target is client:
            return [result if self._blocking else await result]
        result = target.execute(raise_on_error=False)
        return list(result if self._blocking else await result)

    def connection(self, address: str) -> Connection:
        if self._blocking:
            return self.blocking_connection(address, _SOCKET_TIMEOUT)
        if self.clustered:
            return AsyncConnection(self.client.get_node(node_name=address))
        return AsyncConnection(self.client.connection_pool)

    def blocking_connection(self, address: str, timeout: float) -> BlockingConnection:
        client = self._client_of(address) if self.clustered else self.client
        return BlockingConnection(client.connection_pool, timeout)

    def _client_of(self, address: str) -> Any:
        package = "valkey" if hasattr(self.client, "get_valkey_connection") else "redis"
        node = self.client.get_node(node_name=address)
        return getattr(self.client, f"get_{package}_connection")(node)
