"""Loads that begin in `get` and end in `set`, with Django's rendering between them."""

import atexit
import contextlib
import contextvars
import os
import threading
import types
from collections.abc import Callable, Generator, Sequence
from time import monotonic
from typing import Any

from django.core.signals import request_finished

from .._load import Load, dont_cache, running_load
from ._pools import loading, pooled_connections
from ._shared import Shared
from ._transactions import Loaded

# The open leases of each thread, outermost first. By thread, since under ASGI the end of a request
# is signalled outside its view's context.
_open: dict[int, list["Lease"]] = {}
# A child of fork must neither end its parent's leases nor collect them.
_inherited: list[object] = []


@types.coroutine
def _pause() -> Generator[None, bytes | None, bytes | None]:
    return (yield)


class Lease:
    """A read of the guard that is paused in its loader. The guard renews it meanwhile."""

    load: Load

    def __init__(self, shared: Shared, name: str, tags: Sequence[bytes]) -> None:
        self.shared, self.name, self._tags = shared, name, tags
        # A header key's value, which waits for its page to be stored.
        self.held_back: Loaded | None = None
        # How many `cache_page`s have missed the page inside the middleware, and have yet to set it.
        self.inner_misses = 0
        # Their last header and page. These are stored only if the middleware stores nothing.
        self.inner_sets: dict[str, Callable[[], None]] = {}
        self._context, self._outer = contextvars.copy_context(), running_load.get()

    def take(self, view_began: float | None) -> Any:
        """Gives the key's bytes, perhaps after a wait, or this lease if the caller must render."""
        age = None if view_began is None else monotonic() - view_began
        core, timeout = self.shared.core, self.shared.timeout
        self._read = core.get(self.name, self._loader, timeout, None, age, None, None, (), None)
        try:
            self._context.run(self._read.send, None)
        except StopIteration as stop:
            return stop.value
        _open.setdefault(threading.get_ident(), []).append(self)
        # The loads of its parts must use its place, or they would wait for it.
        running_load.set(self.load)
        return self

    async def _loader(self, _: str) -> bytes | None:
        load = running_load.get()
        assert load
        self.load, load.is_rendering = load, True
        with loading(pooled_connections()):
            data = await _pause()
        # In place of those that it has inherited from its parts.
        load.learned_tags = dict.fromkeys(self._tags)
        if data is None:
            dont_cache()
        return data

    def end(self, data: bytes | None = None, ttl_ms: int | None = None) -> None:
        """Stores the value. With none, the key's readers go on side by side."""
        self.load.query.ttl_ms = ttl_ms
        if running_load.get() is self.load:
            running_load.set(self._outer)
        with contextlib.suppress(StopIteration):
            self._context.run(self._read.send, data)


def own_leases() -> list[Lease]:
    return _open.get(threading.get_ident(), [])


def find_lease(shared: Shared, name: str) -> Lease | None:
    return next((each for each in own_leases() if (each.shared, each.name) == (shared, name)), None)


def end_lease(lease: Lease, data: bytes | None = None, ttl_ms: int | None = None) -> None:
    """Those that were taken inside it end first, with no value."""
    leases = own_leases()
    while (last := leases.pop()) is not lease:
        last.end()
    if not leases:
        del _open[threading.get_ident()]
    lease.end(data, ttl_ms)


def end_leases(keep: int = 0, **_: object) -> None:
    """Ends this thread's leases with no value, apart from the outermost `keep`."""
    if len(leases := own_leases()) > keep:
        end_lease(leases[keep])


def _end_all() -> None:
    for leases in list(_open.values()):
        while leases:
            leases.pop().end()


def _leave_to_parent() -> None:
    _inherited.append(_open.copy())
    _open.clear()


request_finished.connect(end_leases)
atexit.register(_end_all)
os.register_at_fork(after_in_child=_leave_to_parent)
