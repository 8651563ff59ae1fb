"""Read through cacheguard with redis.asyncio: `Redis`, `RedisCluster` or a Sentinel's client.

Copy this file into your project, and share one `CacheGuard` between the tasks of an event loop:

    guard = CacheGuard(redis.asyncio.Redis())
    value = await guard.get_or_load("product:7", load_product)  # bytes, or None: no such row

Every reader sends its own CG.GET, so the server judges each caller and signature. Of the readers
that find a key busy, one polls and the rest wait in the process, holding no connection.
"""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from redis.asyncio import Redis, RedisCluster
from redis.exceptions import MaxConnectionsError, ReadOnlyError, ResponseError, SlotNotCoveredError

Row = bytes | str | None
Loader = Callable[[str], Awaitable[Row]]
BatchLoader = Callable[[list[str]], Awaitable[Mapping[str, Row]]]

# Twice the default lease, so that a reader outlasts a loader that hangs.
TIMEOUT = 10.0
# While the server refuses writes, the process grants its own leases, on the server's defaults.
_LOCAL_LEASE = 5.0
_LOCAL_PAUSE = 0.1
# redis-py's default pools raise when they are empty; a connection is back in about a round trip.
_POOL_PAUSE = 0.005


class CacheGuardError(Exception):
    """The guard gave no answer."""


class RejectedError(CacheGuardError):
    """The server refused the read. `reason` is banned, signature, id or filter."""

    def __init__(self, key: str, reason: str) -> None:
        super().__init__(f"the read of {key!r} was rejected: {reason}")
        self.key, self.reason = key, reason


class LoadFailedError(CacheGuardError):
    """Another reader's load failed, and none is allowed for `retry_after` seconds."""

    def __init__(self, key: str, retry_after: float) -> None:
        super().__init__(f"the last load of {key!r} failed; retry in {retry_after} s")
        self.key, self.retry_after = key, retry_after


class DeadlineError(CacheGuardError, TimeoutError):
    """The timeout passed first."""

    def __init__(self) -> None:
        super().__init__("the cache gave no answer before the deadline")


@dataclass
class _Read:
    """One call of the guard."""

    loader: BatchLoader
    timeout: float
    ttl: float | None
    caller: str | None
    signatures: Mapping[str, str | None]
    arrived: float = field(default_factory=time.monotonic)
    found: dict[str, bytes | RejectedError | None] = field(default_factory=dict)
    polls: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        if self.ttl is not None and not 0 < self.ttl < math.inf:
            raise ValueError(f"ttl must be a positive number of seconds, not {self.ttl}")

    def time_left(self) -> float:
        left = self.arrived + self.timeout - time.monotonic()
        if left <= 0:
            raise DeadlineError
        return left

    def get(self, key: str) -> list[Any]:
        # BOUND frees the lease if the connection drops, so a resent CG.GET is granted it again.
        command = ["CG.GET", key, "BOUND"]
        for name, value in ("CALLER", self.caller), ("SIG", self.signatures.get(key)):
            command += [name, value] if value else []
        return command

    def fill(self, key: str, token: bytes, value: bytes | None) -> list[Any]:
        if value is None:
            return ["CG.FILLNULL", key, token]
        expiry = ["PX", math.ceil(self.ttl * 1000)] if self.ttl else []
        return ["CG.FILL", key, token, value, *expiry]


@dataclass
class _Round:
    """What one CG.GET per key leaves to do. A local lease has no token."""

    asked: float = field(default_factory=time.monotonic)
    tokens: dict[str, bytes | None] = field(default_factory=dict)
    busy: dict[str, float] = field(default_factory=dict)
    error: Exception | None = None

    def note(self, read: _Read, key: str, reply: Any) -> None:
        match reply:
            case [b"hit" | b"stale" | b"null", value, _]:
                read.found[key] = value
            case [b"refresh", value, token]:
                read.found[key], self.tokens[key] = value, token
            case [b"load", _, token]:
                self.tokens[key] = token
            case [b"busy", _, ms]:
                self.busy[key] = int(ms) / 1000
            case [b"failed", _, ms]:
                self.error = LoadFailedError(key, int(ms) / 1000)
            case [b"reject", _, reason]:
                read.found[key] = RejectedError(key, reason.decode())
            case Exception():
                self.error = reply
            case _:
                self.error = CacheGuardError(f"unknown reply for {key!r}: {reply!r}")


@dataclass
class _Wait:
    """The readers of one busy key, and the load that ended their wait, if it ran here."""

    over: asyncio.Event = field(default_factory=asyncio.Event)
    asked: float = -math.inf
    value: bytes | None = None


def _log(error: Exception) -> None:
    logging.getLogger("cacheguard").warning("a refresh or a fill failed: %r", error)


def _refuses_writes(reply: object) -> bool:
    return isinstance(reply, ReadOnlyError) or (
        isinstance(reply, ResponseError) and str(reply).startswith(("MISCONF", "NOREPLICAS"))
    )


def _values(keys: Iterable[str], rows: Mapping[str, Row]) -> dict[str, bytes | None]:
    values: dict[str, bytes | None] = dict.fromkeys(keys)
    for key, row in rows.items():
        # Rows filed under the wrong names would all be cached as absent.
        if key not in values:
            raise ValueError(f"the loader returned {key!r}, which is not one of its keys")
        if not isinstance(row, Row):
            raise TypeError(f"the loader returned {type(row).__name__}, not bytes, str or None")
        values[key] = row.encode() if isinstance(row, str) else row
    return values


class CacheGuard:
    """`on_error` hears of what no reader can: a refresh or a fill that failed."""

    def __init__(
        self, client: Redis | RedisCluster, *, on_error: Callable[[Exception], None] = _log
    ) -> None:
        self._client = client
        self._on_error = on_error
        self._waits: dict[str, _Wait] = {}
        self._local_leases: dict[str, float] = {}
        self._background: set[asyncio.Task[object]] = set()

    async def get_or_load(
        self,
        key: str,
        loader: Loader,
        *,
        timeout: float = TIMEOUT,
        ttl: float | None = None,
        caller: str | None = None,
        signature: str | None = None,
    ) -> bytes | None:
        """Gives the key's value, or None if its row is absent, as `loader(key)` does.

        A load goes on after its reader times out or is cancelled, and still fills the key.
        """

        async def load_one(_: list[str]) -> dict[str, Row]:
            return {key: await loader(key)}

        read = _Read(load_one, timeout, ttl, caller, {key: signature})
        await self._run(read, [key])
        if isinstance(value := read.found[key], RejectedError):
            raise value
        return value

    async def get_or_load_many(
        self,
        keys: Iterable[str],
        loader: BatchLoader,
        *,
        timeout: float = TIMEOUT,
        ttl: float | None = None,
        caller: str | None = None,
        signatures: Mapping[str, str] | None = None,
    ) -> dict[str, bytes | None]:
        """Reads a page, in order. `loader(missing_keys)` leaves absent rows out.

        A key that an id rule or an allow-list rejects counts as absent, and spoils no page.
        """
        if isinstance(keys, str):
            raise TypeError("give a list of keys, or read one key with get_or_load")
        page: dict[str, bytes | None] = dict.fromkeys(keys)
        read = _Read(loader, timeout, ttl, caller, signatures or {})
        await self._run(read, list(page))
        for key, value in read.found.items():
            if not isinstance(value, RejectedError):
                page[key] = value
            elif value.reason not in ("id", "filter"):
                raise value
        return page

    async def drain(self) -> None:
        """Waits for the loads that run in the background. Call it before closing the client."""
        while self._background:
            await asyncio.wait(self._background)

    async def _run(self, read: _Read, keys: list[str]) -> None:
        # In a task of its own, because cancelling a read could lose a token that others wait on.
        task = self._spawn(self._read(read, keys))
        try:
            await asyncio.wait([task], timeout=read.timeout)
        finally:
            if not task.done():
                read.timeout = 0
                task.add_done_callback(self._report)
        if not task.done():
            raise DeadlineError
        task.result()

    def _spawn(self, work: Coroutine[Any, Any, object]) -> asyncio.Task[object]:
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)
        return task

    def _report(self, task: asyncio.Task[object]) -> None:
        error = None if task.cancelled() else task.exception()
        if isinstance(error, Exception) and not isinstance(error, CacheGuardError):
            self._on_error(error)

    async def _read(self, read: _Read, keys: list[str]) -> None:
        """The loop: ask for the keys, load those that fall to this reader, wait for the rest."""
        await self._client.initialize()
        try:
            while keys := [key for key in keys if key not in read.found]:
                read.time_left()
                todo = await self._ask(read, keys)
                must_load = any(key not in read.found for key in todo.tokens)
                # A reader that is about to load cannot poll for the others.
                self._stop_polling(read, keep=() if must_load else todo.busy)
                if must_load:
                    read.found.update(await self._load(read, todo))
                elif todo.tokens:
                    self._spawn(self._load(read, todo)).add_done_callback(self._report)
                if todo.error:
                    raise todo.error
                if todo.busy and not must_load:
                    await self._wait(read, todo.busy)
        finally:
            self._stop_polling(read)

    async def _ask(self, read: _Read, keys: list[str]) -> _Round:
        todo = _Round()
        replies = await self._send([read.get(key) for key in keys], read)
        if refused := [key for key in keys if _refuses_writes(replies[key])]:
            peeked = await self._send([["CG.PEEK", key] for key in refused], read)
            replies |= {key: self._from_peek(key, value) for key, value in peeked.items()}
        for key in keys:
            todo.note(read, key, replies[key])
        return todo

    def _from_peek(self, key: str, value: object) -> object:
        """Puts a reply of CG.PEEK as CG.GET would have."""
        if value is not None:
            return value if isinstance(value, Exception) else [b"hit", value, None]
        if self._local_leases.get(key, -math.inf) > time.monotonic():
            return [b"busy", None, _LOCAL_PAUSE * 1000]
        self._local_leases[key] = time.monotonic() + _LOCAL_LEASE
        return [b"load", None, None]

    async def _load(self, read: _Read, todo: _Round) -> dict[str, bytes | None]:
        """Calls the loader once, and ends every token, whatever the loader does."""
        values: dict[str, bytes | None] = {}
        try:
            values = _values(todo.tokens, await read.loader(list(todo.tokens)))
            return values
        finally:
            commands = [
                read.fill(key, token, values[key]) if values else ["CG.FAIL", key, token]
                for key, token in todo.tokens.items()
                if token
            ]
            replies = await self._send(commands)
            for key in todo.tokens:
                self._local_leases.pop(key, None)
                self._wake(key, todo.asked if values else -math.inf, values.get(key))
            if errors := [reply for reply in replies.values() if isinstance(reply, Exception)]:
                self._on_error(errors[0])

    async def _wait(self, read: _Read, busy: dict[str, float]) -> None:
        """A key's first reader pauses, to poll again. The others sleep until it is done."""
        read.polls |= busy.keys() - self._waits.keys()
        waits = {key: self._waits.setdefault(key, _Wait()) for key in busy}
        pause = min(busy.values()) if read.polls else math.inf
        pause = min(pause, read.time_left())
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(next(iter(waits.values())).over.wait(), pause)
        for key, wait in waits.items():
            # A load that began before this reader came may have missed a write that it has seen.
            if wait.over.is_set() and wait.asked > read.arrived:
                read.found[key] = wait.value

    def _stop_polling(self, read: _Read, keep: Iterable[str] = ()) -> None:
        for key in read.polls.difference(keep):
            read.polls.remove(key)
            self._wake(key)

    def _wake(self, key: str, asked: float = -math.inf, value: bytes | None = None) -> None:
        if wait := self._waits.pop(key, None):
            wait.asked, wait.value = asked, value
            wait.over.set()

    async def _send(self, commands: list[list[Any]], read: _Read | None = None) -> dict[str, Any]:
        """Gives a reply or an error by key, so that one bad key loses no other's token."""
        give_up = read.arrived + read.timeout if read else time.monotonic() + TIMEOUT
        if not isinstance(self._client, RedisCluster) or len(commands) < 2:
            return await self._pipeline(commands, give_up)
        # A cluster's pipeline that cannot reach one node drops the replies of the others.
        by_node: dict[object, list[list[Any]]] = {}
        for command in commands:
            node = None
            with contextlib.suppress(SlotNotCoveredError):
                node = self._client.get_node_from_key(command[1])
            by_node.setdefault(node and node.name, []).append(command)
        parts = await asyncio.gather(*(self._pipeline(part, give_up) for part in by_node.values()))
        return {key: reply for part in parts for key, reply in part.items()}

    async def _pipeline(self, commands: list[list[Any]], give_up: float) -> dict[str, Any]:
        keys = [command[1] for command in commands]
        while True:
            pipeline = self._client.pipeline(transaction=False)
            for command in commands:
                pipeline.execute_command(*command, NEVER_DECODE=True)
            try:
                return dict(zip(keys, await pipeline.execute(raise_on_error=False), strict=True))
            except Exception as error:
                if not isinstance(error, MaxConnectionsError) or time.monotonic() > give_up:
                    return dict.fromkeys(keys, error)
            await asyncio.sleep(_POOL_PAUSE)
