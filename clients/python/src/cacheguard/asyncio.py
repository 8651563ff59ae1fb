"""The guard for asyncio: `cacheguard.CacheGuard` with async loaders, and every call awaited."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from time import monotonic
from typing import Any, ParamSpec, TypeVar, overload

from ._arguments import (
    TIMEOUT,
    Duration,
    Settings,
    Tags,
    check_read,
    guard_durations,
    log_error,
    milliseconds,
    seconds,
)
from ._base import BaseGuard
from ._cached import Cached, as_cached
from ._codecs import JSON, MISSING, Codec, Row
from ._core import Core
from ._keys import Templates
from ._load import running_load
from ._observing import Observer
from ._read import MISSES
from ._runtime import Runtime, Tasks
from ._testing import Store

__all__ = ["BatchLoader", "CacheGuard", "Loader"]

P = ParamSpec("P")
T = TypeVar("T")
Guard = TypeVar("Guard", bound="CacheGuard")
Loader = Callable[[str], Awaitable[Row]]
"""Takes a key, and gives its row."""
BatchLoader = Callable[[list[str]], Awaitable[Mapping[str, Row | Exception]]]
"""Takes a page's missing keys, and gives the rows that exist."""


class CacheGuard(BaseGuard):
    """Share one between the tasks of an event loop. `client` is from `redis.asyncio`.

    The options are those of the blocking guard. Giving `refresh_context` turns on
    `background_refresh`: a refresh is then a task, inside that context.
    """

    def __init__(
        self,
        client: Any,
        *,
        on_error: Callable[[Exception], None] = log_error,
        observer: Observer | None = None,
        key_prefix: str = "",
        replica: Any = None,
        fallback_loads: int = 0,
        breaker_timeout: Duration = 1.0,
        max_load: Duration = 60.0,
        wait_connections: int = 16,
        background_refresh: bool = False,
        max_refreshes: int = 32,
        local_bytes: int = 0,
        local_ttl: Duration = 10.0,
        refresh_context: Callable[[], AbstractAsyncContextManager[object]] | None = None,
    ) -> None:
        counts = fallback_loads, wait_connections, max_refreshes, local_bytes
        times = guard_durations(breaker_timeout, max_load, local_ttl)
        in_background = background_refresh or bool(refresh_context)
        settings = Settings(on_error, observer, key_prefix, *counts, *times, in_background)
        super().__init__(client, replica, settings, blocking=False)
        self._refresh_context = refresh_context
        self._loop: tuple[asyncio.AbstractEventLoop, Core] | None = None

    @classmethod
    def in_memory(cls: type[Guard], **options: Any) -> Guard:
        """A guard with no Redis and no policies, for an application's unit tests."""
        return cls(Store(), **options)

    def _runtime(self) -> Runtime:
        return Tasks(self._refresh_context)

    def _core_of_loop(self) -> Core:
        """Tasks and connections belong to one loop. Once that has stopped, another starts anew."""
        loop, core = asyncio.get_running_loop(), self._core()
        if self._loop and self._loop[1] is core:
            if self._loop[0] is loop:
                return core
            if self._loop[0].is_running():
                raise RuntimeError("this guard is in use on another event loop: make one for each")
            if not core.context.closed.is_set:
                self._cores.clear()
                old, core = core, self._core()
                core.take_over(old)
        self._loop = loop, core
        return core

    @overload
    async def get_or_load(
        self,
        key: str,
        loader: Loader,
        *,
        timeout: Duration = ...,
        ttl: Duration | None = ...,
        age: Duration | None = ...,
        caller: str | None = ...,
        signature: str | None = ...,
        tags: Tags = ...,
    ) -> bytes | None: ...

    @overload
    async def get_or_load(
        self,
        key: str,
        loader: Callable[[str], Awaitable[T | None]],
        *,
        timeout: Duration = ...,
        ttl: Duration | None = ...,
        age: Duration | None = ...,
        caller: str | None = ...,
        signature: str | None = ...,
        tags: Tags = ...,
        codec: Codec[T],
    ) -> T | None: ...

    async def get_or_load(
        self,
        key: str,
        loader: Callable[[str], Awaitable[object]],
        *,
        timeout: Duration = TIMEOUT,
        ttl: Duration | None = None,
        age: Duration | None = None,
        caller: str | None = None,
        signature: str | None = None,
        tags: Tags = (),
        codec: Codec[Any] | None = None,
    ) -> Any:
        """Gives the key's value, or None if its row is absent, as `loader(key)` does.

        The timeout bounds the waiting. It does not bound the loader, which runs in this task.
        Cancelling the reader cancels its load, and another reader takes over.
        """
        core = self._core_of_loop()
        first = None
        # A hit stays in this function, because each call costs a tenth of a local one.
        if not (caller or signature or running_load.get()):
            limit = TIMEOUT
            if tags != () or ttl is not None or timeout is not TIMEOUT or age is not None:
                limit, tags = check_read(timeout, ttl, age, tags)
            if local := core.local:
                if (value := local.take(key, codec)) is not MISSING:
                    return value
            elif limit > 0 and core.habits.misses < MISSES:
                command, sent = ("CG.READ", core.context.name(key)), monotonic()
                if not (direct := core.direct) or (reply := await direct(command, limit)) is None:
                    reply = await core.read_with_others(command, limit)
                if (value := core.take_hit(key, reply, codec)) is not MISSING:
                    return value
                first = reply, sent
        return await core.get(key, loader, timeout, ttl, age, caller, signature, tags, codec, first)

    @overload
    async def get_or_load_many(
        self,
        keys: Iterable[str],
        loader: BatchLoader,
        *,
        timeout: Duration = ...,
        ttl: Duration | None = ...,
        age: Duration | None = ...,
        caller: str | None = ...,
        signatures: Mapping[str, str] | None = ...,
        tags: Mapping[str, Tags] | None = ...,
    ) -> dict[str, bytes | None]: ...

    @overload
    async def get_or_load_many(
        self,
        keys: Iterable[str],
        loader: Callable[[list[str]], Awaitable[Mapping[str, T | Exception | None]]],
        *,
        timeout: Duration = ...,
        ttl: Duration | None = ...,
        age: Duration | None = ...,
        caller: str | None = ...,
        signatures: Mapping[str, str] | None = ...,
        tags: Mapping[str, Tags] | None = ...,
        codec: Codec[T],
    ) -> dict[str, T | None]: ...

    async def get_or_load_many(
        self,
        keys: Iterable[str],
        loader: Callable[[list[str]], Awaitable[Mapping[str, object]]],
        *,
        timeout: Duration = TIMEOUT,
        ttl: Duration | None = None,
        age: Duration | None = None,
        caller: str | None = None,
        signatures: Mapping[str, str] | None = None,
        tags: Mapping[str, Tags] | None = None,
        codec: Codec[Any] | None = None,
    ) -> dict[str, Any]:
        """Reads a page, in order. `loader(missing_keys)` leaves absent rows out.

        An exception in a row's place fails that key: the others are cached, and it is raised.
        A key that an id rule or an allow-list rejects counts as absent, and spoils no page.
        """
        core = self._core_of_loop()
        return await core.get_many(keys, loader, timeout, ttl, age, caller, signatures, tags, codec)

    def cached(
        self,
        template: str,
        *,
        tags: Iterable[str] = (),
        ttl: Duration | None = None,
        timeout: Duration = TIMEOUT,
        codec: Codec[Any] = JSON,
    ) -> Callable[[Callable[P, Awaitable[T]]], Cached[P, Coroutine[Any, Any, T], Awaitable[None]]]:
        """Caches a function. The key and the tags are `str.format` templates of its arguments."""
        milliseconds("ttl", ttl)
        seconds("timeout", timeout)
        templates = Templates(template, tags)

        def decorate(function: Callable[P, Awaitable[T]]) -> Any:
            fill = templates.bind(function)

            async def read(*args: P.args, **kwargs: P.kwargs) -> Any:
                key, tags = fill(args, kwargs)
                return await self.get_or_load(
                    key,
                    lambda _: function(*args, **kwargs),
                    timeout=timeout,
                    ttl=ttl,
                    tags=tags,
                    codec=codec,
                )

            return as_cached(read, function, fill, self.invalidate)

        return decorate

    async def set(
        self,
        key: str,
        value: object,
        *,
        ttl: Duration | None = None,
        age: Duration | None = None,
        tags: Tags = (),
        codec: Codec[Any] | None = None,
        timeout: Duration = TIMEOUT,
    ) -> None:
        """Stores a value, or for None that the row is absent."""
        await self._core_of_loop().set(key, value, ttl, age, tags, codec, timeout)

    async def invalidate(
        self,
        *keys: str,
        tags: Tags = (),
        soft: bool = False,
        hold: Duration | None = None,
        timeout: Duration = TIMEOUT,
    ) -> None:
        """Drops these keys, and every value with one of these tags. Call it after the commit.

        If Redis cannot take it now, it raises, and is retried in the background until it lands.
        """
        await self._core_of_loop().invalidate(keys, tags, soft, hold, timeout)

    async def admit(self, key: str, *, timeout: Duration = TIMEOUT) -> None:
        """Says that the key's row was inserted. It fails, and is retried, as `invalidate` is."""
        await self._core_of_loop().admit(key, timeout)

    def stats(self) -> dict[str, int]:
        """Counts of this process's reads by outcome, and of the work that they caused."""
        return self._core().stats()

    async def drain(self) -> None:
        """Waits for the loads and fills that run in the background."""
        await self._core_of_loop().context.drain()

    async def close(self) -> None:
        """Drains, then ends the guard's own connections and tasks. The client stays open."""
        await self._core_of_loop().close()

    aclose = close

    async def __aenter__(self: Guard) -> Guard:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
