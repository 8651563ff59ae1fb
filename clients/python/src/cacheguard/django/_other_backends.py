"""The decorator and the model hook on a backend that is not ours, and a backend for tests.

Such a backend knows no tags, so a value that has or inherits any is not stored.
"""

import contextlib
import contextvars
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from asgiref.sync import sync_to_async
from django.core.cache.backends import locmem
from django.core.cache.backends.base import DEFAULT_TIMEOUT, BaseCache

from .._arguments import TIMEOUT, Duration, Tags, milliseconds, tag_list
from ._async_reads import call_async
from ._transactions import Change, Pending, defer

_MISSING = object()
# The tags that each of the running loaders has, outermost first.
_loads = contextvars.ContextVar[tuple[list[bytes], ...]]("cacheguard_other_loads", default=())


class _Log:
    @contextlib.contextmanager
    def reporting(self) -> Iterator[float]:
        try:
            yield TIMEOUT
        except Exception:
            logging.getLogger("cacheguard").exception("an invalidation failed")


_LOG = _Log()


@contextlib.contextmanager
def _loading(own: list[bytes]) -> Iterator[list[bytes]]:
    """Gives the load's tags, which grow by those of the loads inside it."""
    for outer in _loads.get():
        outer.extend(own)
    before = _loads.set((*_loads.get(), own))
    try:
        yield own
    finally:
        _loads.reset(before)


@dataclass
class Unguarded:
    """The calls of CacheGuardCache that the decorator and the hook make."""

    cache: BaseCache

    def get_or_set(
        self, key: Any, default: Any, timeout: Any, version: int | None = None, *, tags: Tags
    ) -> Any:
        value = self.cache.get(key, _MISSING, version)
        if value is not _MISSING:
            return value
        with _loading(list(tag_list(tags))) as learned:
            value = default() if callable(default) else default
        return value if learned else self._store(key, value, timeout, version)

    async def aget_or_set(
        self, key: Any, default: Any, timeout: Any, version: int | None = None, *, tags: Tags
    ) -> Any:
        value = await self.cache.aget(key, _MISSING, version)
        if value is not _MISSING:
            return value
        with _loading(list(tag_list(tags))) as learned:
            value = await call_async(default) if callable(default) else default
        return value if learned else await sync_to_async(self._store)(key, value, timeout, version)

    def _store(self, key: Any, value: Any, timeout: Any, version: int | None) -> Any:
        if Pending(_LOG).is_private:
            return value
        self.cache.add(key, value, timeout, version)
        return self.cache.get(key, value, version)

    def delete(
        self, keys: Iterable[Any], version: int | None = None, using: str | None = None
    ) -> None:
        """Now, for the transaction's own reads, and again after its commit."""
        keys = list(keys)
        change = Change(_LOG, lambda _: self.cache.delete_many(keys, version))
        defer(change, using)
        change()

    def invalidate(self, key: Any) -> None:
        self.delete([key])

    async def ainvalidate(self, key: Any) -> None:
        await sync_to_async(self.invalidate)(key)

    def _row_changed(
        self, keys: Iterable[str], new_keys: Iterable[str], tags: Tags, using: str
    ) -> None:
        self.delete(keys, using=using)


class LocMemCache(locmem.LocMemCache):
    """Django's LocMemCache, for tests of code that gives tags or calls `invalidate` or `admit`."""

    def get_or_set(
        self,
        key: Any,
        default: Any,
        timeout: Any = DEFAULT_TIMEOUT,
        version: int | None = None,
        *,
        tags: Tags = (),
    ) -> Any:
        return Unguarded(self).get_or_set(key, default, timeout, version, tags=tags)

    async def aget_or_set(
        self,
        key: Any,
        default: Any,
        timeout: Any = DEFAULT_TIMEOUT,
        version: int | None = None,
        *,
        tags: Tags = (),
    ) -> Any:
        return await Unguarded(self).aget_or_set(key, default, timeout, version, tags=tags)

    def invalidate(
        self,
        *keys: Any,
        tags: Tags = (),
        soft: bool = False,
        hold: Duration | None = None,
        version: int | None = None,
    ) -> None:
        """Drops the keys. No tagged value was stored, so tags are only checked."""
        tag_list(tags)
        milliseconds("hold", hold or None)
        Unguarded(self).delete(keys, version)

    async def ainvalidate(self, *keys: Any, **options: Any) -> None:
        """`invalidate`, for async code."""
        await sync_to_async(self.invalidate)(*keys, **options)

    def admit(self, key: Any, version: int | None = None) -> None:
        """Drops the key. There is no allow-list."""
        self.invalidate(key, version=version)

    async def aadmit(self, key: Any, version: int | None = None) -> None:
        """`admit`, for async code."""
        await self.ainvalidate(key, version=version)
