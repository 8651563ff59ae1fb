"""All that the backend needs of Django, and that Django offers no public way to do.

No other file touches an undocumented name of Django's or asgiref's, or wraps one of their methods.
"""

import asyncio
import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from asgiref.sync import AsyncToSync
from django.core.cache.backends.redis import RedisCache
from django.db import connections
from django.middleware import cache as middleware
from django.templatetags import cache as template_tag

# Enough for the wrappers that tracing tools put around a backend's calls.
_CALLERS = 12
# libpq's status of a connection on which no transaction has begun.
_PQTRANS_IDLE = 0


class Stock:
    """The stock backend's clients and serializer, which it does not show.

    Making our own from OPTIONS would open a second pool, and could come to differ from Django's.
    """

    def __init__(self, backend: Any) -> None:
        self._cache = backend._cache
        self.serializer = self._cache._serializer
        self.has_replicas = len(backend._servers) > 1
        self._client_of = functools.cache(self._cache._client)

    @staticmethod
    def identity(backend: Any) -> tuple[object, Sequence[str]]:
        """With the options, it tells which backend objects are one cache."""
        return backend._class, list(backend._servers)

    @classmethod
    def apart(cls, backend: Any) -> "Stock":
        """With pools of its own, which outlive the backend object and its thread."""
        twin: Any = RedisCache(backend._servers, {"OPTIONS": backend._options})
        twin._class = backend._class
        return cls(twin)

    def client(self, *, write: bool) -> Any:
        """The primary's client, or that of any replica, as the stock backend gets it."""
        return self._cache.get_client(None, write=write)

    def reused_client(self, *, write: bool) -> Any:
        """The same, for reads: making a client costs more than the round trip."""
        return self._client_of(connection_pool=self._cache._get_connection_pool(write))


class TransactionListener(Protocol):
    def savepoint_made(self, name: str) -> None: ...

    def rolled_back_to(self, name: str) -> None: ...

    def rolled_back(self) -> None: ...

    def committed(self) -> bool:
        """Tells whether the listener has itself begun another transaction."""


def listen_to_transactions(connection: Any, listener: TransactionListener) -> None:
    """Wraps four methods of one connection.

    Django signals no rollback. And `on_commit` is too late for an invalidation: the hooks before
    it would still see the old value, and one that raised would lose it.
    """
    commit, rollback = connection.commit, connection.rollback
    savepoint, savepoint_rollback = connection.savepoint, connection.savepoint_rollback

    def commit_and_tell() -> None:
        commit()
        # Autocommit is still off, and an `on_error` may have logged to the database.
        if listener.committed():
            commit()
            listener.rolled_back()

    def rollback_and_tell() -> None:
        rollback()
        listener.rolled_back()

    def savepoint_and_tell() -> Any:
        if name := savepoint():
            listener.savepoint_made(name)
        return name

    def savepoint_rollback_and_tell(sid: str) -> None:
        savepoint_rollback(sid)
        listener.rolled_back_to(sid)

    connection.commit, connection.rollback = commit_and_tell, rollback_and_tell
    connection.savepoint = savepoint_and_tell
    connection.savepoint_rollback = savepoint_rollback_and_tell


def listen_to_statements(connection: Any, wrapper: Callable[..., Any]) -> None:
    """`execute_wrapper` lasts only for a block, and each open block will pop the last wrapper."""
    connection.execute_wrappers.insert(0, wrapper)


def database_settings() -> Mapping[str, Any]:
    """By alias, with their defaults. `connections.all()` would make an object for each of them."""
    return connections.settings


def is_open(connection: Any) -> bool:
    """Django's public calls would connect in order to answer."""
    return connection.connection is not None


def is_pool_exhausted(connection: Any) -> bool:
    """Whether somebody waits for its pool, which cannot grow. Only psycopg's pool can deny it."""
    if not hasattr(connection.pool, "get_stats"):
        return True
    stats = connection.pool.get_stats()
    return bool(stats["requests_waiting"] and stats["pool_size"] >= stats["pool_max"])


def may_have_queried(connection: Any) -> bool:
    """In the open transaction. Django does not record it, and only PostgreSQL's driver knows."""
    info = getattr(connection.connection, "info", None)
    return getattr(info, "transaction_status", None) != _PQTRANS_IDLE


def is_in_transaction(connection: Any) -> bool:
    """A TestCase's transaction does not count: the code under test must cache as usual.

    `get_autocommit` would connect, and cannot tell a TestCase.
    """
    if connection.in_atomic_block:
        blocks = connection.atomic_blocks
        return not (blocks and blocks[0]._from_testcase)
    return is_open(connection) and not connection.autocommit


def will_commit(connection: Any) -> bool:
    """Whether an `atomic` block will end the transaction. With autocommit off, nothing need."""
    return bool(connection.in_atomic_block and connection.commit_on_exit)


def outlives_request(loop: asyncio.AbstractEventLoop) -> bool:
    """Under WSGI, asgiref makes a loop for each async view."""
    return loop not in AsyncToSync.loop_thread_executors


def is_called_for_rendering() -> bool:
    """Whether the cache middleware or `{% cache %}` is the caller. They use plain `get` and `set`.

    Other code asks for their keys too, such as to delete a page, and then renders nothing.
    """
    frame: Any = sys._getframe(1)
    for _ in range(_CALLERS):
        if not (frame := frame.f_back):
            break
        if frame.f_globals.get("__name__") in (middleware.__name__, template_tag.__name__):
            return True
    return False


def wrap_rendering(
    around_response: Callable[[Callable[[], Any]], Any],
    around_fragment: Callable[[Callable[[], Any]], Any],
) -> None:
    """Django tells a backend nothing when it will not store what it has rendered.

    The end of the request is too late to learn that, since a response may stream for hours.
    """
    _wrap(middleware.UpdateCacheMiddleware, "process_response", around_response)
    _wrap(template_tag.CacheNode, "render", around_fragment)


def _wrap(owner: type, name: str, around: Callable[[Callable[[], Any]], Any]) -> None:
    method = getattr(owner, name)

    @functools.wraps(method)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(lambda: method(*args, **kwargs))

    setattr(owner, name, wrapper)
