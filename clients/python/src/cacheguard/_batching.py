"""Joins the commands that tasks send in one pass of the event loop into one pipeline."""

import asyncio
from dataclasses import dataclass, field
from typing import Any

from ._protocol import Adapter, Command, Connection


@dataclass
class _Batch:
    commands: list[Command] = field(default_factory=list)
    replies: list[Any] = field(default_factory=list)
    answered: asyncio.Event = field(default_factory=asyncio.Event)


class BatchingAdapter:
    """A round trip costs the client far more than a command does."""

    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter
        self.uses_replicas = adapter.uses_replicas
        self._open: dict[tuple[str, bool, bool], _Batch] = {}

    @property
    def is_checked(self) -> bool:
        return self._adapter.is_checked

    def node(self, key: str) -> str:
        return self._adapter.node(key)

    def connection(self, key: str, seconds: float) -> Connection:
        return self._adapter.connection(key, seconds)

    async def send(self, commands: list[Command], replica: bool) -> list[Any]:
        # CG.READ is routed in a way of its own.
        route = self.node(commands[0][1]), replica, commands[0][0] == "CG.READ"
        batch = self._open.setdefault(route, _Batch())
        start = len(batch.commands)
        batch.commands += commands
        if start:
            await batch.answered.wait()
            return batch.replies[start : start + len(commands)]
        try:
            try:
                await asyncio.sleep(0)
            finally:
                del self._open[route]
            batch.replies = await self._adapter.send(batch.commands, replica)
            return batch.replies[: len(commands)]
        except BaseException:
            batch.replies = [ConnectionError("the pipeline was cancelled")] * len(batch.commands)
            raise
        finally:
            batch.answered.set()
