"""The guard for threads."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from contextlib import AbstractContextManager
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
from ._keys import Templates
from ._load import running_load
from ._observing import Observer
from ._read import MISSES
from ._runtime import Runtime, Threads, as_coroutine, run_blocking
from ._testing import Store

P = ParamSpec("P")
T = TypeVar("T")
Guard = TypeVar("Guard", bound="CacheGuard")
Loader = Callable[[str], Row]
"""Takes a key, and gives its row."""
BatchLoader = Callable[[list[str]], Mapping[str, Row | Exception]]
"""Takes a page's missing keys, and gives the rows that exist."""


class CacheGuard(BaseGuard):
    """Share one between your threads. `client` is a `Redis`, a cluster or a Sentinel's client.

    `on_error` hears of what no reader can, such as a refresh or a fill that failed. `observer`
    hears of each read and load. `replica` is a second client, which answers hits. Giving `executor`
    or `refresh_context` turns on `background_refresh`: a refresh then runs on the one, inside the
    other.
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
        executor: Executor | None = None,
        refresh_context: Callable[[], AbstractContextManager[object]] | None = None,
    ) -> None:
        counts = fallback_loads, wait_connections, max_refreshes, local_bytes
        times = guard_durations(breaker_timeout, max_load, local_ttl)
        in_background = background_refresh or bool(executor or refresh_context)
        settings = Settings(on_error, observer, key_prefix, *counts, *times, in_background)
        super().__init__(client, replica, settings, blocking=True)
        self._executor, self._refresh_context = executor, refresh_context

    @classmethod
    def in_memory(cls: type[Guard], **options: Any) -> Guard:
        """A guard with no Redis and no policies, for an application's unit tests."""
        return cls(Store(), **options)

    def _runtime(self) -> Runtime:
        return Threads(self._executor, self._refresh_context)

    @overload
    def get_or_load(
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
    def get_or_load(
        self,
        key: str,
        loader: Callable[[str], T | None],
        *,
        timeout: Duration = ...,
        ttl: Duration | None = ...,
        age: Duration | None = ...,
        caller: str | None = ...,
        signature: str | None = ...,
        tags: Tags = ...,
        codec: Codec[T],
    ) -> T | None: ...

    def get_or_load(
        self,
        key: str,
        loader: Callable[[str], object],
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

        The timeout bounds the waiting. It does not bound the loader, which runs in this thread.
        `age` says how long ago the caller's view of the database, such as a transaction, began.
        """
        core = self._core()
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
                if not (direct := core.direct) or (reply := direct(command, limit)) is None:
                    reply = run_blocking(core.read_with_others(command, limit))
                if (value := core.take_hit(key, reply, codec)) is not MISSING:
                    return value
                first = reply, sent
        load = as_coroutine(loader)
        return run_blocking(
            core.get(key, load, timeout, ttl, age, caller, signature, tags, codec, first)
        )

    @overload
    def get_or_load_many(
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
    def get_or_load_many(
        self,
        keys: Iterable[str],
        loader: Callable[[list[str]], Mapping[str, T | Exception | None]],
        *,
        timeout: Duration = ...,
        ttl: Duration | None = ...,
        age: Duration | None = ...,
        caller: str | None = ...,
        signatures: Mapping[str, str] | None = ...,
        tags: Mapping[str, Tags] | None = ...,
        codec: Codec[T],
    ) -> dict[str, T | None]: ...

    def get_or_load_many(
        self,
        keys: Iterable[str],
        loader: Callable[[list[str]], Mapping[str, object]],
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

        core, load = self._core(), as_coroutine(loader)
        page = core.get_many(keys, load, timeout, ttl, age, caller, signatures, tags, codec)
        return run_blocking(page)

    def cached(
        self,
        template: str,
        *,
        tags: Iterable[str] = (),
        ttl: Duration | None = None,
        timeout: Duration = TIMEOUT,
        codec: Codec[Any] = JSON,
    ) -> Callable[[Callable[P, T]], Cached[P, T, None]]:
        """Caches a function. The key and the tags are `str.format` templates of its arguments."""
        milliseconds("ttl", ttl)
        seconds("timeout", timeout)
        templates = Templates(template, tags)

        def decorate(function: Callable[P, T]) -> Any:
            if inspect.iscoroutinefunction(function):
                raise TypeError("an async function needs the CacheGuard of cacheguard.asyncio")
            fill = templates.bind(function)

            def read(*args: P.args, **kwargs: P.kwargs) -> Any:
                key, tags = fill(args, kwargs)
                return self.get_or_load(
                    key,
                    lambda _: function(*args, **kwargs),
                    timeout=timeout,
                    ttl=ttl,
                    tags=tags,
                    codec=codec,
                )

            return as_cached(read, function, fill, self.invalidate)

        return decorate

    def set(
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
        """Stores a value, or for None that the row is absent.

        It lasts until the client gives up, even past the timeout, so that it never lands later.
        """
        run_blocking(self._core().set(key, value, ttl, age, tags, codec, timeout))

    def invalidate(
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
        run_blocking(self._core().invalidate(keys, tags, soft, hold, timeout))

    def admit(self, key: str, *, timeout: Duration = TIMEOUT) -> None:
        """Says that the key's row was inserted. It fails, and is retried, as `invalidate` is."""
        run_blocking(self._core().admit(key, timeout))

    def stats(self) -> dict[str, int]:
        """Counts of this process's reads by outcome, and of the work that they caused."""
        return self._core().stats()

    def drain(self) -> None:
        """Waits for the loads and fills that run in the background."""
        run_blocking(self._core().context.drain())

    def close(self) -> None:
        """Drains, then ends the guard's own connections and threads. The client stays open."""
        run_blocking(self._core().close())

    def __enter__(self: Guard) -> Guard:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
