"""`aget_or_set`: the read waits in a thread, and its loader runs in the reader's own task.

Async readers use the process's one blocking guard too, from threads that do nothing else. So they
share its connections, its bounds and its local level, whichever event loop they are on.
"""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import functools
import inspect
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any

from asgiref.sync import sync_to_async

from .._load import Load, running_load
from ._internals import outlives_request
from ._loaders import GuardedRead, refresh_in_thread
from ._pools import readers_connections

# Threads start on demand. A low limit would let readers that wait keep out the nested read that
# they are waiting for.
_MAX_THREADS = 4096
_LOOP_CHECK = 0.5


@functools.cache
def _threads(pid: int) -> concurrent.futures.ThreadPoolExecutor:
    """By process, since a child of fork has none of its parent's threads."""
    return concurrent.futures.ThreadPoolExecutor(_MAX_THREADS, "cacheguard-django")


async def call_async(default: Callable[[], object]) -> Any:
    """Calls it where it may use the ORM, and awaits its result if that is needed."""
    value = await sync_to_async(lambda: default())()
    return await value if inspect.isawaitable(value) else value


async def read_async(read: GuardedRead, pooled: list[Any]) -> Any:
    """`pooled` are the pooled connections of the thread in which this task uses the ORM."""
    loop, threads = asyncio.get_running_loop(), _threads(os.getpid())
    loop_lasts = outlives_request(loop)
    # From the thread: the load that falls to this reader, if one does, and then None.
    news = asyncio.Queue[Load | None]()
    outcome = concurrent.futures.Future[bytes]()

    async def load() -> bytes:
        return await sync_to_async(read.encode)(await call_async(read.default))

    def tell_reader(load: Load | None) -> None:
        # The loop of a reader that has gone may be closed.
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(news.put_nowait, load)

    def ask_reader_to_load() -> bytes:
        tell_reader(running_load.get())
        return outcome.result()

    def refresh() -> bytes:
        if not loop_lasts:
            return refresh_in_thread(load, new_loop=True)
        # On the reader's loop, to which the loader's own clients may be tied.
        in_thread = sync_to_async(refresh_in_thread, thread_sensitive=False, executor=threads)
        return _run_on(loop, in_thread(load, new_loop=False))

    def in_thread() -> Any:
        readers_connections.set(pooled)
        return read.read(ask_reader_to_load, refresh)

    reading = threads.submit(contextvars.copy_context().run, in_thread)
    reading.add_done_callback(lambda _: tell_reader(None))
    try:
        while granted := await news.get():
            outer = running_load.set(granted)
            try:
                outcome.set_result(await load())
            except Exception as error:
                outcome.set_exception(error)
            finally:
                running_load.reset(outer)
        return reading.result()
    finally:
        if not outcome.done():
            outcome.set_exception(asyncio.CancelledError())


def _run_on(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, bytes]) -> bytes:
    """Runs it as a task with this thread's context, and waits for it while the loop is open."""
    try:
        future = asyncio.run_coroutine_threadsafe(work, loop)
    except RuntimeError:
        work.close()
        raise asyncio.CancelledError from None
    finished = threading.Event()
    future.add_done_callback(lambda _: finished.set())
    while not finished.wait(_LOOP_CHECK) and not loop.is_closed():
        pass
    if future.cancelled() or not future.done():
        raise asyncio.CancelledError
    return future.result()
