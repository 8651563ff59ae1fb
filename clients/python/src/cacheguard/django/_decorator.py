"""The library's decorator, on one of Django's caches."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeVar, cast

from django.core.cache import DEFAULT_CACHE_ALIAS, caches
from django.core.cache.backends.base import DEFAULT_TIMEOUT

from .._arguments import Templates, milliseconds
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
    ttl: int | None = None,
    cache: str = DEFAULT_CACHE_ALIAS,
) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Caches a function, sync or async, with `get_or_set`. `ttl` is by default the cache's TIMEOUT.

    The key and the tags are `str.format` templates of the function's arguments.
    """
    milliseconds("ttl", ttl)
    if ttl is not None and ttl < 1:
        raise ValueError(f"Django counts whole seconds, so ttl must be 1 or more, not {ttl}")
    templates, timeout = Templates(template, tags), ttl or DEFAULT_TIMEOUT

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        fill = templates.bind(function)

        def read(*args: Any, **kwargs: Any) -> Any:
            key, tags = fill(args, kwargs)
            load = functools.partial(function, *args, **kwargs)
            return backend(cache).get_or_set(key, load, timeout, tags=tags)

        async def read_async(*args: Any, **kwargs: Any) -> Any:
            key, tags = fill(args, kwargs)
            load = functools.partial(function, *args, **kwargs)
            return await backend(cache).aget_or_set(key, load, timeout, tags=tags)

        wrapper = read_async if inspect.iscoroutinefunction(function) else read
        return cast(Callable[P, T], functools.wraps(function)(wrapper))

    return decorate
