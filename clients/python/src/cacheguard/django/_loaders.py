"""Runs the `default` of `get_or_set`: for its reader, or in the background as its reader would.

Async readers use the process's one blocking guard too, from threads that do nothing else. So they
share its connections, its bounds and its local level, whichever event loop they are on.
"""

import asyncio
import concurrent.futures
import contextvars
import functools
import inspect
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from asgiref.sync import AsyncToSync, async_to_sync, sync_to_async
from django.core.exceptions import ObjectDoesNotExist
from django.db import connections
from django.http import Http404

from .._errors import RejectedError
from ._shared import Shared
from ._transactions import Pending

# Threads start on demand. A low limit would let readers that wait keep out the nested read that
# they are waiting for.
_MAX_THREADS = 4096
_LOOP_CHECK = 0.5


class NoSuchRowError(RejectedError, Http404, ObjectDoesNotExist):
    """An id rule or an allow-list says that the key has no row. A view answers 404."""


class _NotStored(BaseException):
    """Ends a load with no value and no failure: the guard releases its token, as if cancelled."""

    def __init__(self, outcome: bytes | BaseException) -> None:
        self.outcome = outcome


@functools.cache
def _threads(pid: int) -> concurrent.futures.ThreadPoolExecutor:
    """By process, since a child of fork has none of its parent's threads."""
    return concurrent.futures.ThreadPoolExecutor(_MAX_THREADS, "cacheguard-django")


async def call_async(default: Callable[[], object]) -> Any:
    """Calls it where it may use the ORM, and awaits its result if that is needed."""
    value = await sync_to_async(lambda: default())()
    return await value if inspect.isawaitable(value) else value


@dataclass
class GuardedRead:
    shared: Shared
    name: str
    default: Callable[[], object]
    ttl: float
    tags: list[bytes]

    def run(self) -> Any:
        def load() -> bytes:
            return self._encode(self.default())

        return self._read(load, lambda: _refresh(sync_to_async(load), new_loop=True))

    async def run_async(self) -> Any:
        loop = asyncio.get_running_loop()
        # Under WSGI a loop ends with its view.
        loop_lasts = loop not in AsyncToSync.loop_thread_executors
        loading: asyncio.Task[Any] | None = None
        reader_gone = False

        async def load() -> bytes:
            return await sync_to_async(self._encode)(await call_async(self.default))

        async def load_for_reader() -> bytes:
            nonlocal loading
            if reader_gone:
                raise asyncio.CancelledError
            loading = asyncio.current_task()
            return await load()

        def refresh() -> bytes:
            if not loop_lasts:
                return _refresh(load, new_loop=True)
            # On the reader's loop, to which the loader's own clients may be tied.
            in_thread = sync_to_async(_refresh, thread_sensitive=False, executor=threads)
            return _run_on(loop, in_thread(load, new_loop=False))

        def read() -> Any:
            return self._read(lambda: _run_on(loop, load_for_reader()), refresh)

        threads = _threads(os.getpid())
        try:
            return await loop.run_in_executor(threads, contextvars.copy_context().run, read)
        finally:
            reader_gone = True
            if loading:
                loading.cancel()

    def _encode(self, value: object) -> bytes:
        """Part of the load, because pickling a QuerySet runs its query."""
        data = self.shared.encoding.encode(value)
        # The loader itself has invalidated something, in a transaction that may yet roll back.
        if Pending(self.shared):
            raise _NotStored(data)
        return data

    def _read(self, load: Callable[[], bytes], refresh: Callable[[], bytes]) -> Any:
        shared, reader = self.shared, threading.get_ident()

        def loader(_: str) -> bytes:
            in_background = threading.get_ident() != reader
            try:
                return refresh() if in_background else load()
            except (Http404, ObjectDoesNotExist) as error:
                if in_background:
                    # The row is gone, so its old value must go.
                    with shared.reporting() as timeout:
                        shared.guard.invalidate(self.name, timeout=timeout)
                raise _NotStored(error) from None

        try:
            return shared.guard.get_or_load(
                self.name,
                loader,
                timeout=shared.timeout,
                ttl=self.ttl,
                tags=self.tags,
                codec=shared.encoding,
            )
        except RejectedError as error:
            if error.reason in ("id", "filter"):
                raise NoSuchRowError(error.key, error.reason) from None
            raise
        except _NotStored as ended:
            outcome = ended.outcome
        if isinstance(outcome, BaseException):
            raise outcome
        return shared.encoding.loads(outcome)


def _refresh(load: Callable[[], Awaitable[bytes]], *, new_loop: bool) -> bytes:
    """Runs a load whose sync parts use this thread, and so this thread's database connections.

    asgiref shows the language, the time zone and other Locals only to threads that it has entered.
    """
    try:
        return async_to_sync(load, force_new_loop=new_loop)()
    finally:
        connections.close_all()


def _run_on(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, bytes]) -> bytes:
    """Runs it as a task with this thread's context, and waits for it while the loop is open."""
    try:
        future = asyncio.run_coroutine_threadsafe(work, loop)
    except RuntimeError:
        work.close()
        raise _NotStored(asyncio.CancelledError()) from None
    finished = threading.Event()
    future.add_done_callback(lambda _: finished.set())
    while not finished.wait(_LOOP_CHECK) and not loop.is_closed():
        pass
    if future.cancelled() or not future.done():
        raise _NotStored(asyncio.CancelledError())
    return future.result()
