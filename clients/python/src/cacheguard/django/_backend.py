"""The backend: Django's cache calls, and when each of them takes effect."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from functools import cached_property
from time import monotonic
from typing import Any

from asgiref.sync import sync_to_async
from django.core.cache.backends.base import DEFAULT_TIMEOUT
from django.core.cache.backends.redis import RedisCache
from redis import ResponseError

from .._adapters.errors import is_unavailable
from .._arguments import Duration, Tags, milliseconds, tag_list
from .._load import SHORT_MS, add_tags
from ._async_reads import call_async, read_async
from ._commands import Commands, View
from ._internals import Stock
from ._loaders import GuardedRead
from ._outage import RENDERED
from ._pools import pooled_connections
from ._reading import read_or_fall_back, read_values
from ._rendering import Rendering, has_old_part
from ._shared import OWN_OPTIONS, Shared, shared_for
from ._transactions import Change, Pending, defer, in_transaction

# A fill always has an expiry. This one stands for Django's None.
_TEN_YEARS = 3650 * 24 * 3600
_REMEMBERED_ADDS = 64
_MISSING = object()
# The cache has the only copy of these, so no race may delete one. `cached_db` has its own prefix.
_SESSION = re.compile(r"django\.contrib\.sessions\.cache(?!d_db)")


def _is_rendered(key: object) -> bool:
    return isinstance(key, str) and key.startswith(RENDERED)


class CacheGuardCache(RedisCache):
    """The stock Redis backend's keys, encoding and options, with loads and pages guarded."""

    def __init__(self, server: Any, params: dict[str, Any]) -> None:
        self._all_options = params.get("OPTIONS", {})
        stock = {k: v for k, v in self._all_options.items() if k not in OWN_OPTIONS}
        super().__init__(server, params | {"OPTIONS": stock})
        # Deleting a key that this thread has added is taken for the release of a lock. That must
        # not wait for a commit that may never come, nor be repeated when another has the lock.
        self._added: dict[str, None] = {}
        if server:
            # Django's system checks make each backend, so they meet bad settings and no module.
            _ = self._shared

    @cached_property
    def _shared(self) -> Shared:
        return shared_for(self, self._all_options)

    @cached_property
    def _commands(self) -> Commands:
        return Commands(Stock(self), self._shared)

    @cached_property
    def _rendering(self) -> Rendering:
        return Rendering(self._shared, self._commands)

    def _name(self, key: Any, version: int | None) -> str:
        return self.make_and_validate_key(key, version=version)

    def _seconds(self, timeout: Any) -> int | None:
        if isinstance(timeout, timedelta):
            timeout = timeout.total_seconds()
        seconds = self.get_backend_timeout(timeout)
        return None if seconds is None else int(seconds)

    def _values(self, names: Sequence[str]) -> dict[str, bytes]:
        return read_values(self._commands, names, Pending(self._shared))

    def _look_up(
        self, keys: Mapping[str, Any], *, plain: bool = False, can_load: bool = False
    ) -> dict[str, bytes]:
        """`keys` are the application's, by their names on the server."""
        pending = Pending(self._shared)
        if keys and self._shared.outage.covers(keys.values()):
            found = read_or_fall_back(
                self._shared, self._commands, list(keys), pending, plain=plain, can_load=can_load
            )
        else:
            found = read_values(self._commands, list(keys), pending, plain=plain, can_load=can_load)
        if pending.open:
            pending.note_reads(keys, found)
        return found

    def get(self, key: Any, default: Any = None, version: int | None = None) -> Any:
        name = self._name(key, version)
        if _is_rendered(key):
            data = self._rendering.get(
                key, name, lambda can_load: self._look_up({name: key}, can_load=can_load).get(name)
            )
        else:
            data = self._look_up({name: key}, plain=True).get(name)
        return default if data is None else self._shared.encoding.loads(data)

    def get_many(self, keys: Iterable[Any], version: int | None = None) -> dict[Any, Any]:
        by_name = {self._name(key, version): key for key in keys}
        found = self._look_up(by_name)
        loads = self._shared.encoding.loads
        return {key: loads(found[name]) for name, key in by_name.items() if name in found}

    def has_key(self, key: Any, version: int | None = None) -> bool:
        return bool(self._look_up({self._name(key, version): key}))

    def get_or_set(
        self,
        key: Any,
        default: Any,
        timeout: Any = DEFAULT_TIMEOUT,
        version: int | None = None,
        *,
        tags: Tags = (),
    ) -> Any:
        """One reader in all processes calls `default`, and the others get its result."""
        found = self._begin_read(key, default, timeout, version, tags)
        if found is _MISSING:
            return default() if callable(default) else default
        return found.run() if isinstance(found, GuardedRead) else found

    async def aget_or_set(
        self,
        key: Any,
        default: Any,
        timeout: Any = DEFAULT_TIMEOUT,
        version: int | None = None,
        *,
        tags: Tags = (),
    ) -> Any:
        """`default` may be async too. Waiting holds up neither the loop nor the ORM's thread."""

        def begin() -> tuple[Any, list[Any]]:
            return self._begin_read(key, default, timeout, version, tags), pooled_connections()

        found, pooled = await sync_to_async(begin)()
        if found is _MISSING:
            return await call_async(default) if callable(default) else default
        return await read_async(found, pooled) if isinstance(found, GuardedRead) else found

    def _begin_read(
        self, key: Any, default: Any, timeout: Any, version: int | None, tags: Tags
    ) -> Any:
        """Gives a GuardedRead to run, or the value, or _MISSING if `default` is not to be kept."""
        name, seconds, checked = self._name(key, version), self._seconds(timeout), tag_list(tags)
        pending, loads = Pending(self._shared), callable(default) or bool(checked)
        read = _MISSING
        if loads and seconds != 0:
            loader = default if callable(default) else lambda: default
            ttl = min(seconds or _TEN_YEARS, _TEN_YEARS)
            began, alone = pending.began, pending.is_private
            read = GuardedRead(
                self._shared, self._commands, name, loader, ttl, checked, began, alone
            )
            if not alone or self._shared.core.is_down(name):
                return read
        add_tags(*checked)
        try:
            data = read_values(self._commands, [name], pending, can_load=loads).get(name)
            # A plain value, such as a counter's 0, needs no load and keeps its exact timeout.
            if data is None and not loads:
                # It may be a row from an old snapshot. But `incr` must find its counter.
                began = None if isinstance(default, int) or pending.covers(name) else pending.began
                self._add(name, default, seconds, pending, began, wait_for_commit=bool(pending))
                data = self._values([name]).get(name)
        except Exception as error:
            if not (self._shared.falls_back and is_unavailable(error)):
                raise
            return read
        return read if data is None else self._shared.encoding.loads(data)

    def add(
        self, key: Any, value: Any, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None
    ) -> bool:
        name, pending = self._name(key, version), Pending(self._shared)
        covered = pending.covers(name)
        added = self._add(
            name, value, self._seconds(timeout), pending, None, wait_for_commit=covered
        )
        if added and not covered:
            self._added[name] = None
            for oldest in list(self._added)[:-_REMEMBERED_ADDS]:
                self._added.pop(oldest, None)
        return added

    def _add(
        self,
        name: str,
        value: Any,
        seconds: int | None,
        pending: Pending,
        began: float | None,
        *,
        wait_for_commit: bool,
    ) -> bool:
        data = self._shared.encoding.encode(value)
        if not wait_for_commit:
            return self._commands.add(name, data, seconds, began)
        if pending.value(name) is not None:
            return False
        if seconds != 0:
            self._later(
                pending, {name: data}, lambda: self._commands.add(name, data, seconds, began)
            )
        return True

    def set(
        self, key: Any, value: Any, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None
    ) -> None:
        self._set([(key, value)], self._seconds(timeout), version)

    def set_many(
        self, data: Mapping[Any, Any], timeout: Any = DEFAULT_TIMEOUT, version: int | None = None
    ) -> list[Any]:
        if data:
            self._set(list(data.items()), self._seconds(timeout), version)
        return []

    def _set(self, pairs: list[tuple[Any, Any]], seconds: int | None, version: int | None) -> None:
        keys, encoded = {}, {}
        for key, value in pairs:
            name = self._name(key, version)
            keys[name], encoded[name] = key, self._shared.encoding.encode(value)
        filled = self._shared.outage.fill(keys)
        if len(pairs) == 1 and _is_rendered(key):
            if seconds != 0 and has_old_part(key):
                seconds = SHORT_MS // 1000
            ttl = _TEN_YEARS if seconds is None else min(seconds, _TEN_YEARS)
            if self._rendering.set(key, name, encoded[name], ttl):
                return
        if seconds == 0:
            self._delete(list(encoded))
            return
        for name in encoded:
            self._added.pop(name, None)

        pending, view = Pending(self._shared), None
        found, now = pending.take_reads(encoded), monotonic()
        is_session = any(_SESSION.match(str(key)) for key in keys.values())
        if not is_session and (pending or (pending.began and not all(found.values()))):
            view = View(pending.began or now, now, pending.is_private, found)

        def write(values: Mapping[str, Any]) -> None:
            if self._shared.outage.covers(keys.values()):
                written = (name for name in values if not _is_rendered(keys[name]))
                self._commands.try_set(
                    values, seconds, view, [n for n in written if n not in filled]
                )
            else:
                self._commands.set(values, seconds, view)

        if pending:
            self._set_after_commit(pending, dict(encoded), write)
        else:
            write(encoded)

    def _set_after_commit(
        self,
        pending: Pending,
        values: dict[str, bytes | None],
        write: Callable[[Mapping[str, Any]], None],
    ) -> None:
        def make(_: float) -> None:
            try:
                if values:
                    write(values)
            except Exception:
                # The row has changed, and nobody is left to hear that its old value stays.
                self._shared.delete_later(list(values))
                raise

        def unset() -> None:
            self._commands.unset(list(values))

        pending.defer(Change(self._shared, make, values, is_set=True, before_last_commit=unset))

    def touch(self, key: Any, timeout: Any = DEFAULT_TIMEOUT, version: int | None = None) -> bool:
        name, seconds = self._name(key, version), self._seconds(timeout)
        pending = Pending(self._shared)
        if not pending.covers(name):
            return self._commands.touch(name, seconds)
        if (data := pending.value(name)) is None:
            return False
        left = {name: None if seconds == 0 else data}
        self._later(pending, left, lambda: self._commands.touch(name, seconds))
        return True

    def incr(self, key: Any, delta: int = 1, version: int | None = None) -> int:
        name, pending, total = self._name(key, version), Pending(self._shared), None
        if not pending.covers(name):
            total = self._commands.incr(name, delta)
        elif (data := pending.value(name)) is not None:
            if not data.removeprefix(b"-").isdigit():
                raise ResponseError("value is not an integer or out of range")
            total = int(data) + delta
            self._later(pending, {name: b"%d" % total}, lambda: self._commands.incr(name, delta))
        if total is None:
            raise ValueError(f"Key {name!r} not found.")
        return total

    async def aincr(self, key: Any, delta: int = 1, version: int | None = None) -> int:
        # Django 5.2 would get and set, which loses counts, the expiry and the tags.
        return await sync_to_async(self.incr)(key, delta, version)

    def incr_version(self, key: Any, delta: int = 1, version: int | None = None) -> int:
        version = self.version if version is None else version
        old, new = self._name(key, version), self._name(key, version + delta)
        pending, seconds = Pending(self._shared), self._seconds(DEFAULT_TIMEOUT)
        reply = None if pending.covers(old) else self._commands.read([old]).get(old)
        if not (reply and reply.tags) or pending.has_invalidated(reply.tags):
            return super().incr_version(key, delta, version)
        # Django would get and set, which loses the tags.
        if pending:
            self._later(pending, {new: reply.value}, lambda: self._commands.copy(old, new, seconds))
        else:
            self._commands.copy(old, new, seconds)
        self._delete([old])
        return version + delta

    async def aincr_version(self, key: Any, delta: int = 1, version: int | None = None) -> int:
        return await sync_to_async(self.incr_version)(key, delta, version)

    def _later(
        self, pending: Pending, values: dict[str, bytes | None], write: Callable[[], object]
    ) -> None:
        pending.defer(Change(self._shared, lambda _: values and write(), values))

    def delete(self, key: Any, version: int | None = None) -> bool:
        name = self._name(key, version)
        if name in self._added or not in_transaction():
            return self._delete([name])
        try:
            return bool(self._values([name]))
        except Exception as error:
            # The database's write need not fail with the cache. The delete is retried after it.
            if not is_unavailable(error):
                raise
            return False
        finally:
            self._delete([name])

    def delete_many(self, keys: Iterable[Any], version: int | None = None) -> None:
        self._delete([self._name(key, version) for key in keys or ()])

    def _delete(self, names: Sequence[str]) -> bool:
        """Tells whether it has deleted a value by now."""
        pending, found = Pending(self._shared), False
        locks = [name for name in names if name in self._added and not pending.covers(name)]
        others = [name for name in names if name not in locks]
        for name in names:
            self._added.pop(name, None)
        if others and not defer(self._invalidation(others)):
            found = self._commands.delete(others, retry=True)
        return (bool(locks) and self._commands.delete(locks, retry=False)) or found

    def clear(self) -> bool:  # type: ignore[override]
        change = Change(self._shared, lambda _: self._commands.clear(), clears=True)
        return defer(change) or self._commands.clear()

    def close(self, **kwargs: Any) -> None:
        """Django calls it after each request. The guard lives as long as the process."""
        self._added.clear()

    def invalidate(
        self,
        *keys: Any,
        tags: Tags = (),
        soft: bool = False,
        hold: Duration | None = None,
        version: int | None = None,
    ) -> None:
        """Drops these keys and the values with these tags: after the commit, if one is due."""
        names = [self._name(key, version) for key in keys]
        change = self._invalidation(names, tag_list(tags), soft=soft, hold=hold)
        if not defer(change):
            change.make(self._shared.timeout)

    async def ainvalidate(self, *keys: Any, **options: Any) -> None:
        """`invalidate`, for async code."""
        await sync_to_async(self.invalidate)(*keys, **options)

    def admit(self, key: Any, version: int | None = None) -> None:
        """Says that the key's row was inserted: now, and again after the commit if one is due."""
        change = self._admission(self._name(key, version))
        if defer(change):
            change()
        else:
            change.make(self._shared.timeout)

    async def aadmit(self, key: Any, version: int | None = None) -> None:
        """`admit`, for async code."""
        await sync_to_async(self.admit)(key, version)

    def stats(self) -> dict[str, int]:
        """Counts of this process's guarded reads by outcome."""
        return self._shared.guard.stats()

    def _row_changed(
        self, keys: Iterable[str], new_keys: Iterable[str], tags: Tags, using: str
    ) -> None:
        """For the model hook. The row is written already, so a failure is only reported."""
        for key in new_keys:
            admission = self._admission(self._name(key, None))
            defer(admission, using)
            admission()
        change = self._invalidation([self._name(key, None) for key in keys], tag_list(tags))
        if not defer(change, using):
            change()

    def _admission(self, name: str) -> Change:
        guard = self._shared.guard
        return Change(self._shared, lambda left: guard.admit(name, timeout=left), {name: None})

    def _invalidation(
        self,
        names: Sequence[str],
        tags: Sequence[bytes] = (),
        *,
        soft: bool = False,
        hold: Duration | None = None,
    ) -> Change:
        hold = self._shared.hold if hold is None else hold
        milliseconds("hold", hold or None)

        gone: dict[str, bytes | None] = dict.fromkeys(names)

        def make(timeout: float) -> None:
            self._shared.guard.invalidate(*gone, tags=tags, soft=soft, hold=hold, timeout=timeout)

        return Change(self._shared, make, gone, tags)
