"""Keeps readers that hold a pool's database connections from waiting for a loader that has none."""

import contextlib
import contextvars
import os
from collections.abc import Iterator
from time import monotonic
from typing import Any

from django.db import connections

from .._arguments import WaitCheck
from ._internals import database_settings, is_in_transaction, is_open, is_pool_exhausted
from ._transactions import transaction_of

# Behind a pooler such as PgBouncer, nothing shows that a loader lacks a connection.
_WAIT_BEHIND_POOLER = 0.25

# For an async reader, which waits in one thread and queries in another.
readers_connections = contextvars.ContextVar[list[Any] | None]("cacheguard_pooled", default=None)
# The pooled connections of each loader that is running in this process.
_loaders: dict[object, list[Any]] = {}
os.register_at_fork(after_in_child=_loaders.clear)


class MustNotWait(BaseException):
    """Ends a reader's wait. It is no Exception, so that the guard takes it for a cancellation."""


def _has_pool(settings: Any) -> bool:
    return bool(settings["OPTIONS"].get("pool"))


def _is_behind_pooler(settings: Any) -> bool:
    # Django needs this setting for a pooler that lends connections to transactions.
    return bool(settings.get("DISABLE_SERVER_SIDE_CURSORS"))


def pooled_connections() -> list[Any]:
    """This reader's, whether they are open or not."""
    if (known := readers_connections.get()) is not None:
        return known
    every = database_settings().items()
    return [connections[name] for name, each in every if _has_pool(each) or _is_behind_pooler(each)]


@contextlib.contextmanager
def loading(pooled: list[Any]) -> Iterator[None]:
    _loaders[name := object()] = pooled
    try:
        yield
    finally:
        _loaders.pop(name, None)


def _starves_a_loader(held: Any) -> bool:
    theirs = (each for pooled in list(_loaders.values()) for each in pooled)
    lacks_one = any(each.alias == held.alias and not is_open(each) for each in theirs)
    return lacks_one and is_pool_exhausted(held)


def wait_check() -> WaitCheck | None:
    """A pool belongs to one process, so only this process's loaders can be waiting for it."""
    held = [each for each in pooled_connections() if is_open(each)]
    from_pools = [each for each in held if _has_pool(each.settings_dict)]
    from_pooler = any(
        _is_behind_pooler(each.settings_dict)
        and is_in_transaction(each)
        and transaction_of(each).began
        for each in held
    )
    give_up = monotonic() + _WAIT_BEHIND_POOLER

    def check() -> None:
        if (from_pooler and monotonic() > give_up) or any(map(_starves_a_loader, from_pools)):
            raise MustNotWait

    return check if from_pools or from_pooler else None
