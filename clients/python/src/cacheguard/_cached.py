"""What the `cached` decorators give."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, overload

from ._arguments import Duration, milliseconds, seconds
from ._keys import Fill, Templates

P = ParamSpec("P")
Rest = ParamSpec("Rest")
T_co = TypeVar("T_co", covariant=True)
Done_co = TypeVar("Done_co", covariant=True)


class Cached(Protocol[P, T_co, Done_co]):
    """A cached function. For a method, `key` and `invalidate` take the object first."""

    __name__: str

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T_co: ...

    def key(self, *args: P.args, **kwargs: P.kwargs) -> str:
        """The key of the call with these arguments."""

    def invalidate(self, *args: P.args, **kwargs: P.kwargs) -> Done_co:
        """Drops the value of the call with these arguments."""

    @overload
    def __get__(self, instance: None, owner: type, /) -> "Cached[P, T_co, Done_co]": ...

    @overload
    def __get__(
        self: "Cached[Concatenate[Any, Rest], T_co, Done_co]", instance: object, owner: type, /
    ) -> Callable[Rest, T_co]: ...


def caching(
    guard: Any, key: str, tags: Iterable[str], ttl: Duration | None, timeout: Duration, codec: Any
) -> Callable[[Any], Any]:
    """The decorator of either guard's `cached`."""
    milliseconds("ttl", ttl)
    seconds("timeout", timeout)
    templates = Templates(key, tags)

    def decorate(function: Any) -> Any:
        if guard._blocking and inspect.iscoroutinefunction(function):
            raise TypeError("an async function needs the CacheGuard of cacheguard.asyncio")
        fill = templates.bind(function)

        def read(*args: Any, **kwargs: Any) -> Any:
            (key, tags), load = fill(args, kwargs), lambda _: function(*args, **kwargs)
            return guard.get_or_load(key, load, timeout=timeout, ttl=ttl, tags=tags, codec=codec)

        async def read_async(*args: Any, **kwargs: Any) -> Any:
            return await read(*args, **kwargs)

        return as_cached(read if guard._blocking else read_async, function, fill, guard.invalidate)

    return decorate


def as_cached(
    read: Callable[..., Any], function: Any, fill: Fill, invalidate: Callable[[str], object]
) -> Any:
    """Makes `read` look like `function`, with `key` and `invalidate`."""

    def key(*args: Any, **kwargs: Any) -> str:
        return fill(args, kwargs)[0]

    wrapper: Any = functools.wraps(function)(read)
    wrapper.key = key
    wrapper.invalidate = lambda *args, **kwargs: invalidate(key(*args, **kwargs))
    return wrapper
