"""Guards `cache_page`, the cache middleware and `{% cache %}`, which `get`, render and `set`.

A page has two keys. Its header key lists the request headers that the page varies on, and its page
key is made from their values. A reader that finds no header key does not know its page key yet. So
readers wait at the header key, which is filled only once the page is stored. Each then looks for
the page of its own headers, and nobody is handed a response that was not stored for it.

`cache_page` stores a page before the session middleware has added `Vary: Cookie`. The cache
middleware around it then corrects the header key. Waiting readers must not wake between the two.
"""

import asyncio
import contextvars
from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any, NamedTuple

from .._adapters.errors import may_pass
from .._errors import DeadlineError, RejectedError
from .._load import add_tags, current_load
from .._runtime import run_blocking
from ._commands import Commands
from ._internals import is_called_for_rendering, wrap_rendering
from ._leases import Lease, end_lease, end_leases, find_lease, own_leases
from ._loaders import fill_after_commit
from ._pools import MustNotWait
from ._reading import building_load
from ._requests import request_began
from ._shared import Shared
from ._transactions import Loaded, Pending

_HEADER = "views.decorators.cache.cache_header."
_FRAGMENT = "template.cache."
# Stands for both keys of the request's page.
_PAGE = ""
# A fragment whose rendering raises leaves its miss behind.
_REMEMBERED_MISSES = 64


class _Miss(NamedTuple):
    # When the view of the database began.
    began: float
    # Whether the reader stopped waiting for a loader that has no database connection.
    stands_in: bool = False


# A page's miss stays, since `cache_page` and the middleware may both store the page.
_misses = contextvars.ContextVar[dict[str, _Miss] | None]("cacheguard_misses", default=None)
_last_page_stored = contextvars.ContextVar[object]("cacheguard_page_stored", default=None)
# A page may have no lease to remember this, as when its request began while Redis was down.
_has_old_fragment = contextvars.ContextVar[bool]("cacheguard_old_fragment", default=False)


def _note_old_value(key: str) -> None:
    if key.startswith(_FRAGMENT):
        _has_old_fragment.set(True)
        if load := current_load():
            load.short = True


def has_old_part(key: str) -> bool:
    """Whether this is a key of a page that was built from a stale or unconfirmed value."""
    if key.startswith(_FRAGMENT):
        return False
    return _has_old_fragment.get() or any(lease.load.short for lease in own_leases())


def _note_miss(key: str, miss: _Miss | None) -> None:
    subject, misses = key if key.startswith(_FRAGMENT) else _PAGE, dict(_misses.get() or {})
    misses.pop(subject, None)
    if len(misses) > _REMEMBERED_MISSES:
        del misses[next(filter(None, misses))]
    _misses.set(misses | {subject: miss} if miss else misses)


def _view_began(key: str, pending: Pending) -> float | None:
    """A fragment may show rows that the view had read before the template asked for it."""
    moments = pending.began, request_began() if key.startswith(_FRAGMENT) else None
    return min(filter(None, moments), default=None)


def _is_on_event_loop() -> bool:
    try:
        return bool(asyncio.get_running_loop())
    except RuntimeError:
        return False


class Rendering:
    def __init__(self, shared: Shared, commands: Commands) -> None:
        self._shared, self._commands = shared, commands

    def _tags(self, key: str) -> Sequence[bytes]:
        """A header key shows no rows."""
        return () if key.startswith(_HEADER) else self._shared.rendered_tags

    def get(self, key: str, name: str, usual_get: Callable[[bool], bytes | None]) -> bytes | None:
        """Gives the bytes, or None if the caller must render.

        `usual_get` is told whether a value that is due for a refresh counts as missing.
        """
        if key.startswith(_HEADER):
            _has_old_fragment.set(False)
        # With both `cache_page` and the middleware, one request asks twice.
        if own_leases() and (lease := find_lease(self._shared, name)):
            if not key.startswith(_FRAGMENT) and is_called_for_rendering():
                lease.inner_misses += 1
            return None
        pending = Pending(self._shared)
        if pending.is_private or building_load():
            add_tags(*self._tags(key))
            if (
                data := usual_get(not key.startswith(_HEADER) and is_called_for_rendering())
            ) is None:
                _note_miss(key, _Miss(_view_began(key, pending) or monotonic()))
            return data
        core = self._shared.core
        reply = run_blocking(core.look_up([name], self._shared.timeout))[name]
        if isinstance(reply, Exception) or reply.status == b"reject":
            _note_miss(key, None)
            return usual_get(False)
        # A header key is refreshed with its page.
        if reply.value is not None and (reply.status != b"ask" or key.startswith(_HEADER)):
            if reply.status == b"stale":
                _note_old_value(key)
            return reply.value
        if not is_called_for_rendering():
            return reply.value
        return self._wait_or_lease(key, name, reply.value, _view_began(key, pending))

    def _wait_or_lease(
        self, key: str, name: str, old: bytes | None, began: float | None
    ) -> bytes | None:
        found, stands_in = old, False
        try:
            # `cache_page` reads on an async view's loop. To wait there could stop the loader. It
            # renders in spite of an old value, which nobody else would refresh.
            lease = Lease(self._shared, name, self._tags(key))
            found = None if _is_on_event_loop() else lease.take(began)
        except MustNotWait:
            stands_in = True
        except DeadlineError:
            pass
        except RejectedError:
            _note_miss(key, None)
            return old
        if isinstance(found, bytes):
            if found == old:
                _note_old_value(key)
            return found
        _note_miss(key, _Miss(began or monotonic(), stands_in))
        return None

    def set(self, key: str, name: str, data: bytes, ttl: int) -> bool:
        """Stores what was rendered after a miss. Tells whether it has dealt with this `set`."""
        if not is_called_for_rendering():
            return False
        is_fragment, is_header = key.startswith(_FRAGMENT), key.startswith(_HEADER)
        miss, tags = (_misses.get() or {}).get(key if is_fragment else _PAGE), self._tags(key)
        if not miss:
            # As when Redis was down at the `get`. A plain set would store it without its tags.
            return bool(tags)
        loaded = Loaded(data, tags, ttl * 1000, is_rendered=True, outdates_others=is_header)
        if is_fragment:
            _note_miss(key, None)
            self._store(name, loaded, miss)
            return True
        store = self._set_header if is_header else self._set_page
        outer = [each for each in own_leases() if each.inner_misses and each.shared is self._shared]
        if outer:
            outer[0].inner_sets[_HEADER if is_header else _PAGE] = lambda: store(name, loaded, miss)
        else:
            store(name, loaded, miss)
        if not is_header:
            _last_page_stored.set(object())
            for lease in outer:
                lease.inner_misses -= 1
        return True

    def _set_header(self, name: str, loaded: Loaded, miss: _Miss) -> None:
        if lease := find_lease(self._shared, name):
            lease.held_back = loaded
        else:
            self._store(name, loaded, miss)

    def _set_page(self, name: str, loaded: Loaded, miss: _Miss) -> None:
        self._store(name, loaded, miss)
        for header in reversed(own_leases().copy()):
            if header.held_back and header.shared is self._shared:
                self._store(header.name, header.held_back, miss)

    def _store(self, name: str, loaded: Loaded, miss: _Miss) -> None:
        pending, lease = Pending(self._shared), find_lease(self._shared, name)
        if pending.is_private or not loaded.ttl_ms:
            if lease:
                end_lease(lease)
            if loaded.ttl_ms:
                fill_after_commit(self._shared, self._commands, pending, name, loaded, miss.began)
        elif lease:
            end_lease(lease, loaded.data, loaded.ttl_ms)
        else:
            try:
                self._commands.fill(name, loaded, miss.began, for_another=miss.stands_in)
            except Exception as error:
                if not (self._shared.falls_back and may_pass(error)):
                    raise
                self._shared.report(error)


def _end_leases_of_unstored_page(process_response: Callable[[], Any]) -> Any:
    before = _last_page_stored.get()
    response = process_response()
    if _last_page_stored.get() is before and getattr(response, "is_rendered", True):
        for store in [each for lease in own_leases() for each in lease.inner_sets.values()]:
            store()
        end_leases()
    return response


def _end_leases_of_fragment(render: Callable[[], Any]) -> Any:
    outer = len(own_leases())
    try:
        return render()
    finally:
        end_leases(keep=outer)


wrap_rendering(_end_leases_of_unstored_page, _end_leases_of_fragment)
