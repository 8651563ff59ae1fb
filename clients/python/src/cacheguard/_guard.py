"""The guard for threads."""

import functools
import inspect
from collections.abc import Callable, Coroutine, Iterable, Mapping
from contextlib import AbstractContextManager
from time import monotonic
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar, overload

from ._arguments import TIMEOUT, Duration, Tags, check_read
from ._base import BaseGuard, Guard, KeyOptions, PageOptions
from ._cached import Cached, caching
from ._codecs import JSON, MISSING, Codec, Row
from ._core import Core
from ._load import running_load
from ._read import MISSES
from ._runtime import as_coroutine, run_blocking

if TYPE_CHECKING:
    from typing_extensions import Unpack

P = ParamSpec("P")
T = TypeVar("T")
Loader = Callable[[str], Row]
"""Takes a key, and gives its row."""
BatchLoader = Callable[[list[str]], Mapping[str, Row | Exception]]
"""Takes a page's missing keys, and gives the rows that exist."""


def _run(
    call: Callable[Concatenate[Core, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["CacheGuard", P], T]:
    """Makes a call of the core a method of the guard."""

    @functools.wraps(call)
    def method(self: "CacheGuard", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return run_blocking(call(self._core(), *args, **kwargs))

    # Or the API documentation would follow that link, and show the method as async.
    vars(method)["__signature__"] = inspect.signature(vars(method).pop("__wrapped__"))
    return method


class CacheGuard(BaseGuard[AbstractContextManager[object]]):
    """Share one between your threads. `client` is a `Redis`, a cluster or a Sentinel's client."""

    _blocking = True

    @overload
    def get_or_load(
        self, key: str, loader: Loader, **options: "Unpack[KeyOptions]"
    ) -> bytes | None: ...

    @overload
    def get_or_load(
        self,
        key: str,
        loader: Callable[[str], T | None],
        *,
        codec: Codec[T],
        **options: "Unpack[KeyOptions]",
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
        self, keys: Iterable[str], loader: BatchLoader, **options: "Unpack[PageOptions]"
    ) -> dict[str, bytes | None]: ...

    @overload
    def get_or_load_many(
        self,
        keys: Iterable[str],
        loader: Callable[[list[str]], Mapping[str, T | Exception | None]],
        *,
        codec: Codec[T],
        **options: "Unpack[PageOptions]",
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
        return caching(self, template, tags, ttl, timeout, codec)

    set = _run(Core.set)
    invalidate = _run(Core.invalidate)
    admit = _run(Core.admit)
    drain = _run(Core.drain)

    def close(self) -> None:
        """Drains, then ends the guard's own connections and threads. The client stays open."""
        run_blocking(self._core().close())

    def __enter__(self: Guard) -> Guard:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
