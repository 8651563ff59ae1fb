"""What the core needs from threads or from an event loop.

The core is written once, as coroutines. Under threads nothing that it awaits ever suspends: it
blocks instead, so `run_blocking` takes a coroutine to its end in one step, with no event loop.
"""

import asyncio
import contextlib
import contextvars
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import Executor
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from time import monotonic
from typing import Any, Literal, Protocol, TypeVar

from ._arguments import Settings, WaitCheck
from ._workers import Workers

T = TypeVar("T")
Work = Coroutine[Any, Any, None]
# A `loop` may run for as long as the guard lives, and must not keep the process from exiting.
# It belongs to no reader, so it gets no reader's context.
Kind = Literal["command", "refresh", "loop"]
# Threads start on demand. The limit only matters if a frozen server holds this many.
_MAX_COMMAND_THREADS = 4096
_CHECK_INTERVAL = 0.01

_wait_check = contextvars.ContextVar[WaitCheck | None]("cacheguard_wait_check", default=None)


class Signal(Protocol):
    """Set once. `wait` tells whether that happened in time."""

    def set(self) -> None: ...

    def is_set(self) -> bool: ...

    async def wait(self, seconds: float) -> bool: ...


class Runtime(Protocol):
    blocking: bool

    def signal(self) -> Signal: ...

    def spawn(self, work: Work, kind: Kind, done: Callable[[], None]) -> None:
        """Runs `work` with a copy of this context. `done` follows, even if it could not start."""

    async def around_refresh(self, loader: Callable[[], Awaitable[T]]) -> T: ...

    async def close(self) -> None: ...


def _context_for(kind: Kind) -> contextvars.Context:
    return contextvars.Context() if kind == "loop" else contextvars.copy_context()


class _StoppedError(Exception):
    """Carries a loader's StopIteration, which cannot pass through a coroutine."""


def as_coroutine(loader: Callable[[Any], T]) -> Callable[[Any], Awaitable[T]]:
    async def call(argument: Any) -> T:
        try:
            return loader(argument)
        except StopIteration as stop:
            raise _StoppedError(stop) from stop

    return call


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    try:
        work.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    except _StoppedError as error:
        raise error.args[0] from None
    raise AssertionError("the blocking core suspended")


@contextlib.contextmanager
def waiting_for_others(settings: Settings) -> Iterator[WaitCheck | None]:
    """Marks a wait for other readers, which a framework's check may end."""
    check = settings.wait_check() if settings.wait_check else None
    before = _wait_check.set(check)
    try:
        yield check
    finally:
        _wait_check.reset(before)


def block(wait: Callable[[float], bool], seconds: float) -> bool:
    """Calls `wait(seconds)`: in short steps, if there is a check to make between them."""
    if not (check := _wait_check.get()):
        return wait(min(seconds, threading.TIMEOUT_MAX))
    deadline = monotonic() + seconds
    while not wait(max(0, min(deadline - monotonic(), _CHECK_INTERVAL))):
        if monotonic() >= deadline:
            return False
        check()
    return True


class _ThreadSignal:
    def __init__(self) -> None:
        self._event = threading.Event()

    def set(self) -> None:
        self._event.set()

    def is_set(self) -> bool:
        return self._event.is_set()

    async def wait(self, seconds: float) -> bool:
        return block(self._event.wait, seconds)


class Threads:
    blocking = True

    def __init__(
        self,
        max_refreshes: int,
        executor: Executor | None,
        refresh_context: Callable[[], AbstractContextManager[object]] | None,
    ) -> None:
        self._commands = Workers(_MAX_COMMAND_THREADS, "cacheguard-command")
        self._refreshes = Workers(max_refreshes, "cacheguard-refresh")
        self._executor = executor or self._refreshes
        self._refresh_context = refresh_context or contextlib.nullcontext

    def signal(self) -> Signal:
        return _ThreadSignal()

    def spawn(self, work: Work, kind: Kind, done: Callable[[], None]) -> None:
        context = _context_for(kind)

        def run() -> None:
            context.run(run_blocking, work)

        def finish(_: object = None) -> None:
            work.close()
            done()

        def run_and_finish() -> None:
            try:
                run()
            finally:
                finish()

        try:
            if kind == "loop":
                threading.Thread(target=run_and_finish, name="cacheguard", daemon=True).start()
            else:
                executor = self._executor if kind == "refresh" else self._commands
                executor.submit(run).add_done_callback(finish)
        except Exception:
            # The executor refuses, as it may once the interpreter is exiting. A fill must still go.
            (run_and_finish if kind == "command" else finish)()

    async def around_refresh(self, loader: Callable[[], Awaitable[T]]) -> T:
        with self._refresh_context():
            return await loader()

    async def close(self) -> None:
        self._commands.close()
        self._refreshes.close()


class _TaskSignal:
    def __init__(self) -> None:
        self._set = False
        self._waiters: set[asyncio.Future[None]] = set()

    def set(self) -> None:
        self._set = True
        for waiter in self._waiters:
            _wake(waiter)

    def is_set(self) -> bool:
        return self._set

    async def wait(self, seconds: float) -> bool:
        if self._set or seconds <= 0:
            return self._set
        loop = asyncio.get_running_loop()
        waiter = loop.create_future()
        timer = loop.call_later(min(seconds, threading.TIMEOUT_MAX), _wake, waiter)
        self._waiters.add(waiter)
        try:
            await waiter
        finally:
            timer.cancel()
            self._waiters.remove(waiter)
        return self._set


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)


class Tasks:
    blocking = False

    def __init__(
        self, refresh_context: Callable[[], AbstractAsyncContextManager[object]] | None
    ) -> None:
        self._refresh_context = refresh_context or contextlib.nullcontext
        self._tasks: set[asyncio.Task[None]] = set()

    def signal(self) -> Signal:
        return _TaskSignal()

    def spawn(self, work: Work, kind: Kind, done: Callable[[], None]) -> None:
        task = _context_for(kind).run(asyncio.create_task, work)
        self._tasks.add(task)

        def finish(_: object) -> None:
            self._tasks.remove(task)
            done()

        task.add_done_callback(finish)

    async def around_refresh(self, loader: Callable[[], Awaitable[T]]) -> T:
        async with self._refresh_context():
            return await loader()

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)


class Slots:
    """A semaphore that serves its waiters in order."""

    def __init__(self, runtime: Runtime, count: int) -> None:
        self._runtime, self._free = runtime, count
        self._queue: deque[Signal] = deque()
        self._lock = threading.Lock()

    def try_acquire(self) -> bool:
        with self._lock:
            if not self._free:
                return False
            self._free -= 1
            return True

    async def acquire(self, seconds: float, *, first: bool = False) -> bool:
        with self._lock:
            if self._free:
                self._free -= 1
                return True
            if seconds <= 0:
                return False
            turn = self._runtime.signal()
            (self._queue.appendleft if first else self._queue.append)(turn)
        acquired = False
        try:
            acquired = await turn.wait(seconds)
            return acquired
        finally:
            if not acquired:
                self._leave(turn)

    def _leave(self, turn: Signal) -> None:
        with self._lock:
            if not turn.is_set():
                self._queue.remove(turn)
                return
        self.release()

    def release(self) -> None:
        with self._lock:
            if self._queue:
                self._queue.popleft().set()
            else:
                self._free += 1
