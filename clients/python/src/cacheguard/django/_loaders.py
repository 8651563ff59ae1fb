"""Runs the `default` of `get_or_set`, and decides what becomes of its value or its error."""

import threading
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from time import monotonic
from typing import Any

from asgiref.sync import async_to_sync, sync_to_async
from django.core.exceptions import ObjectDoesNotExist
from django.db import DatabaseError, InterfaceError, OperationalError, connections
from django.http import Http404

from .._errors import RejectedError
from .._load import SHORT_MS, current_load, dont_cache
from .._runtime import as_coroutine, run_blocking
from ._commands import Commands
from ._pools import MustNotWait, loading, pooled_connections
from ._shared import Shared
from ._transactions import Change, Loaded, Pending


class NoSuchRowError(RejectedError, Http404, ObjectDoesNotExist):
    """An id rule or an allow-list says that the key has no row. A view answers 404."""


def _is_database_failure(error: BaseException) -> bool:
    """The other database errors, such as DataError, are about one query or one transaction."""
    return any(
        isinstance(each, OperationalError | InterfaceError) or type(each) is DatabaseError
        for each in (error, error.__cause__)
    )


@dataclass
class GuardedRead:
    shared: Shared
    commands: Commands
    name: str
    default: Callable[[], object]
    ttl: int
    tags: list[bytes]
    # When the view of the reader's transaction began.
    view_began: float | None
    # Whether that transaction may have written. It then neither waits nor takes a lease.
    alone: bool
    # Whether the reader stopped waiting for a loader that has no database connection.
    stands_in: bool = False

    def run(self) -> Any:
        def load() -> bytes:
            return self.encode(self.default())

        return self.read(load, lambda: refresh_in_thread(sync_to_async(load), new_loop=True))

    def encode(self, value: object) -> bytes:
        """Part of the load, because pickling a QuerySet runs its query."""
        data, load = self.shared.encoding.encode(value), current_load()
        # Asked again, since the loader itself may have written.
        pending = Pending(self.shared)
        if not load or load.passed or not (pending.is_private or self.stands_in):
            return data
        loaded = Loaded(data, load.tags(self.name), SHORT_MS if load.short else self.ttl * 1000)
        if pending.is_private:
            fill_after_commit(self.shared, self.commands, pending, self.name, loaded, load.began)
            dont_cache()
        else:
            began = self.view_began or load.began
            with self.shared.reporting():
                self.commands.fill(self.name, loaded, began, for_another=True)
        return data

    def read(self, load: Callable[[], bytes], refresh: Callable[[], bytes]) -> Any:
        """`refresh` is for `background_refresh`."""
        shared, reader = self.shared, threading.get_ident()

        def loader(_: str) -> bytes:
            try:
                if threading.get_ident() != reader:
                    return refresh()
                with loading(pooled_connections()):
                    return load()
            except Exception as error:
                self._note_error(error)
                raise

        try:
            if not self.alone:
                return shared.guard.get_or_load(
                    self.name,
                    loader,
                    timeout=shared.timeout,
                    ttl=self.ttl,
                    age=None if self.view_began is None else monotonic() - self.view_began,
                    tags=self.tags,
                    codec=shared.encoding,
                )
        except RejectedError as error:
            if error.reason in ("id", "filter"):
                raise NoSuchRowError(error.key, error.reason) from None
            raise
        except MustNotWait:
            self.stands_in = True
        core = shared.core
        return run_blocking(
            core.load_alone(self.name, as_coroutine(loader), self.tags, shared.encoding)
        )

    def _note_error(self, error: Exception) -> None:
        if not _is_database_failure(error):
            dont_cache()
        load = current_load()
        if isinstance(error, Http404 | ObjectDoesNotExist) and load and load.is_refresh:
            # The row is gone, so its old value must go.
            with self.shared.reporting() as timeout:
                self.shared.guard.invalidate(self.name, timeout=timeout)


def fill_after_commit(
    shared: Shared, commands: Commands, pending: Pending, name: str, loaded: Loaded, began: float
) -> None:
    """Until then only its own transaction gets the value."""
    began, unwatched = min(began, pending.began or began), pending.is_unwatched

    def fill(_: float) -> None:
        if not unwatched:
            commands.fill(name, loaded, began)

    pending.defer(Change(shared, fill, loaded={name: loaded}, before_last_commit=lambda: None))


def refresh_in_thread(load: Callable[[], Awaitable[bytes]], *, new_loop: bool) -> bytes:
    """Runs a load whose sync parts use this thread, and so this thread's database connections.

    asgiref shows the language, the time zone and other Locals only to threads that it has entered.
    """
    try:
        return async_to_sync(load, force_new_loop=new_loop)()
    finally:
        connections.close_all()
