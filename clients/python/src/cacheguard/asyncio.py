"""The guard for asyncio: `cacheguard.CacheGuard` with async loaders, and every call awaited."""

import asyncio
import functools
import os
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from time import monotonic
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar, overload

from ._arguments import TIMEOUT, Duration, Tags, check_read
from ._base import BaseGuard, Guard, KeyOptions, PageOptions
from ._cached import Cached, caching
from ._codecs import JSON, MISSING, Codec, Row
from ._core import Core
from ._load import running_load
from ._read import MISSES

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["BatchLoader", "CacheGuard", "Loader"]

P = ParamSpec("P")
T = TypeVar("T")
Loader = Callable[[str], Awaitable[Row]]
"""Takes a key, and gives its row."""
BatchLoader = Callable[[list[str]], Awaitable[Mapping[str, Row | Exception]]]
"""Takes a page's missing keys, and gives the rows that exist."""


def _awaited(
    call: Callable[Concatenate[Core, P], Awaitable[T]],
) -> Callable[Concatenate["CacheGuard", P], Coroutine[Any, Any, T]]:
    """Makes a call of the core a method of the guard."""

    @functools.wraps(call)
    async def method(self: "CacheGuard", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await call(self._core_of_loop(), *args, **kwargs)

    return method


class CacheGuard(BaseGuard[AbstractAsyncContextManager[object]]):
    """Share one between the tasks of an event loop. `client` is from `redis.asyncio`."""

    _blocking = False

    def _core_of_loop(self) -> Core:
        """Tasks and connections belong to one loop. Once that has stopped, another starts anew."""
        loop, core = asyncio.get_running_loop(), self._core()
        if core.loop is loop:
            return core
        if core.loop and core.loop.is_running():
            raise RuntimeError("this guard is in use on another event loop: make one for each")
        if core.loop and not core.context.closed.is_set:
            self._cores.clear()
            old, core = core, self._core()
            core.take_over(old)
        core.loop = loop
        return core

    @overload
    async def get_or_load(
        self, key: str, loader: Loader, **options: "Unpack[KeyOptions]"
    ) -> bytes | None: ...

    @overload
    async def get_or_load(
        self,
        key: str,
        loader: Callable[[str], Awaitable[T | None]],
        *,
        codec: Codec[T],
        **options: "Unpack[KeyOptions]",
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
        core, first = self._cores.get(os.getpid()), None
        if not core or core.loop is not asyncio.get_running_loop():
            core = self._core_of_loop()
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
        self, keys: Iterable[str], loader: BatchLoader, **options: "Unpack[PageOptions]"
    ) -> dict[str, bytes | None]: ...

    @overload
    async def get_or_load_many(
        self,
        keys: Iterable[str],
        loader: Callable[[list[str]], Awaitable[Mapping[str, T | Exception | None]]],
        *,
        codec: Codec[T],
        **options: "Unpack[PageOptions]",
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
        return caching(self, template, tags, ttl, timeout, codec)

    set = _awaited(Core.set)
    invalidate = _awaited(Core.invalidate)
    admit = _awaited(Core.admit)
    drain = _awaited(Core.drain)

    async def close(self) -> None:
        """Drains, then ends the guard's own connections and tasks. The client stays open."""
        await self._core_of_loop().close()

    aclose = close

    async def __aenter__(self: Guard) -> Guard:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
