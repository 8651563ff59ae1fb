"""The library's decorator, on one of Django's caches."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeVar

from django.core.cache import DEFAULT_CACHE_ALIAS, caches
from django.core.cache.backends.base import DEFAULT_TIMEOUT

from .._arguments import Duration, milliseconds
from .._cached import Cached, as_cached
from .._keys import Templates
from ._backend import CacheGuardCache
from ._other_backends import Unguarded

P = ParamSpec("P")
T = TypeVar("T")


def backend(alias: str) -> CacheGuardCache | Unguarded:
    """Looked up at each call, since settings may not be ready when a module is imported."""
    cache = caches[alias]
    return cache if isinstance(cache, CacheGuardCache) else Unguarded(cache)


def cached(
    template: str,
    *,
    tags: Iterable[str] = (),
    ttl: Duration | None = None,
    cache: str = DEFAULT_CACHE_ALIAS,
) -> Callable[[Callable[P, T]], Cached[P, T, Any]]:
    """Caches a function, sync or async, with `get_or_set`. `ttl` is by default the cache's TIMEOUT.

    The key and the tags are `str.format` templates of the function's arguments.
    """
    ttl_ms = milliseconds("ttl", ttl)
    if ttl_ms and ttl_ms < 1000:
        raise ValueError(f"Django counts whole seconds, so ttl must be 1 or more, not {ttl}")
    templates, timeout = Templates(template, tags), ttl_ms // 1000 if ttl_ms else DEFAULT_TIMEOUT

    def decorate(function: Callable[P, T]) -> Any:
        fill = templates.bind(function)

        def read(*args: Any, **kwargs: Any) -> Any:
            key, tags = fill(args, kwargs)
            load = functools.partial(function, *args, **kwargs)
            return backend(cache).get_or_set(key, load, timeout, tags=tags)

        async def read_async(*args: Any, **kwargs: Any) -> Any:
            key, tags = fill(args, kwargs)
            load = functools.partial(function, *args, **kwargs)
            return await backend(cache).aget_or_set(key, load, timeout, tags=tags)

        if inspect.iscoroutinefunction(function):
            return as_cached(read_async, function, fill, lambda k: backend(cache).ainvalidate(k))
        return as_cached(read, function, fill, lambda key: backend(cache).invalidate(key))

    return decorate
