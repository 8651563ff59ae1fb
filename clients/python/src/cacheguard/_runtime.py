"""What the guard needs from threads or from an event loop.

The guard is written once, as coroutines. Under threads nothing that it awaits ever suspends: it
blocks instead, so `run_blocking` takes a coroutine to its end in one step, with no event loop.
"""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import math
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import Executor
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any, Literal, Protocol, TypeVar

from ._arguments import WaitCheck
from ._errors import DeadlineError
from ._workers import Workers

T = TypeVar("T")
Work = Coroutine[Any, Any, None]
# A `command` and a `refresh` get a copy of their reader's context. `shared` work and a `loop`
# belong to no reader. A `loop` may never end, and must not keep the process from exiting.
Kind = Literal["command", "refresh", "shared", "loop"]
_CHECK_INTERVAL = 0.01
_TICK = 0.005
_WAKING_THREADS = 4
# Seconds for which `close` lets the commands that are on their way finish.
_CLOSE_WAIT = 1.0


class Signal(Protocol):
    """Set once. `wait` tells whether that happened in time."""

    is_set: bool

    def set(self) -> None: ...

    async def wait(self, seconds: float) -> bool: ...


class Runtime(Protocol):
    blocking: bool

    def signal(self) -> Signal: ...

    def spawn(self, work: Work, kind: Kind, done: Callable[[], None] | None = None) -> None:
        """`done` follows the work, even if that could not start."""

    async def let_others_run(self) -> None: ...

    async def around_refresh(self, loader: Callable[[], Awaitable[T]]) -> T: ...

    async def close(self) -> None: ...


def _context_for(kind: Kind) -> contextvars.Context:
    return contextvars.Context() if kind in ("shared", "loop") else contextvars.copy_context()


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
    raise AssertionError("the blocking guard suspended")


async def wait_checking(signal: Signal, seconds: float, check: WaitCheck | None) -> bool:
    """Waits in short steps, if there is a check to make between them."""
    if not check:
        return await signal.wait(seconds)
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        check()
        if await signal.wait(min(left, _CHECK_INTERVAL)):
            break
    return signal.is_set


async def within(work: Coroutine[Any, Any, T], seconds: float) -> T:
    """For asyncio. The work has ended when this does, and `wait_for` does not promise that."""
    task = asyncio.create_task(work)
    try:
        if not (await asyncio.wait([task], timeout=min(seconds, threading.TIMEOUT_MAX)))[0]:
            raise DeadlineError
        return task.result()
    finally:
        await _cancel({task})


async def _cancel(tasks: set[asyncio.Task[Any]]) -> None:
    # Again and again, since a client drops a cancellation that comes just as a write ends.
    while running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running, timeout=_CHECK_INTERVAL)
    for task in tasks:
        if not task.cancelled():
            # Or the event loop would log an error that nobody waits for.
            task.exception()


class _Waker:
    """Wakes threads a few at a time: each that has begun to run lets the next one go.

    A thread that wants the GIL polls for it. Thousands that woke at once would use up the CPU with
    that, and starve the threads that send and poll for them.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._due: OrderedDict[threading.Lock, None] = OrderedDict()
        self._waking: set[threading.Lock] = set()

    def wake(self, gates: Iterable[threading.Lock]) -> None:
        """With the lock held, as for `forget`."""
        for gate in gates:
            self._due[gate] = None
        while self._due and len(self._waking) < _WAKING_THREADS:
            gate, _ = self._due.popitem(last=False)
            self._waking.add(gate)
            gate.release()

    def forget(self, gate: threading.Lock) -> None:
        self._due.pop(gate, None)
        self._waking.discard(gate)
        self.wake(())


class _ThreadSignal:
    def __init__(self, waker: _Waker) -> None:
        self.is_set, self._waker = False, waker
        self._gates: list[threading.Lock] = []

    def set(self) -> None:
        with self._waker.lock:
            if not self.is_set:
                self.is_set = True
                self._waker.wake(self._gates)

    async def wait(self, seconds: float) -> bool:
        gate = threading.Lock()
        gate.acquire()
        with self._waker.lock:
            if self.is_set or seconds <= 0:
                return self.is_set
            self._gates.append(gate)
        try:
            gate.acquire(True, min(seconds, threading.TIMEOUT_MAX))
        finally:
            with self._waker.lock:
                self._gates.remove(gate)
                self._waker.forget(gate)
        return self.is_set


class Threads:
    blocking = True

    def __init__(
        self,
        executor: Executor | None,
        refresh_context: Callable[[], AbstractContextManager[object]] | None,
    ) -> None:
        self._workers, self._executor, self._waker = Workers(), executor, _Waker()
        self._refresh_context = refresh_context or contextlib.nullcontext

    def signal(self) -> Signal:
        return _ThreadSignal(self._waker)

    def spawn(self, work: Work, kind: Kind, done: Callable[[], None] | None = None) -> None:
        context = _context_for(kind)

        def finish(_: object = None) -> None:
            work.close()
            if done:
                done()

        def run() -> None:
            try:
                context.run(run_blocking, work)
            finally:
                finish()

        try:
            if kind == "loop":
                threading.Thread(target=run, name="cacheguard", daemon=True).start()
            elif kind == "refresh" and self._executor:
                self._executor.submit(context.run, run_blocking, work).add_done_callback(finish)
            else:
                self._workers.submit(run)
        except Exception:
            # No thread starts once the interpreter is exiting, but a fill must still go.
            (run if kind in ("command", "shared") else finish)()

    async def let_others_run(self) -> None:
        time.sleep(0)  # noqa: ASYNC251

    async def around_refresh(self, loader: Callable[[], Awaitable[T]]) -> T:
        with self._refresh_context():
            return await loader()

    async def close(self) -> None:
        self._workers.close()


class _Alarms:
    """Wakes the waiters whose time is up.

    Few waits run out, and a timer for each would be a tenth of a miss's cost. So the waits that end
    in the same tick share one.
    """

    def __init__(self) -> None:
        self._by_tick: dict[int, set[asyncio.Future[None]]] = {}

    def add(self, waiter: asyncio.Future[None], seconds: float) -> set[asyncio.Future[None]]:
        """Gives the set that the waiter is to leave."""
        loop = waiter.get_loop()
        tick = math.ceil((loop.time() + min(seconds, threading.TIMEOUT_MAX)) / _TICK)
        if (waiters := self._by_tick.get(tick)) is None:
            waiters = self._by_tick[tick] = set()
            # An empty context keeps no reader's variables alive.
            loop.call_at(tick * _TICK, self._ring, tick, context=contextvars.Context())
        waiters.add(waiter)
        return waiters

    def _ring(self, tick: int) -> None:
        _wake(self._by_tick.pop(tick))


class _TaskSignal:
    def __init__(self, alarms: _Alarms) -> None:
        self.is_set, self._alarms = False, alarms
        self._waiters: list[asyncio.Future[None]] = []

    def set(self) -> None:
        self.is_set = True
        _wake(self._waiters)

    async def wait(self, seconds: float) -> bool:
        if self.is_set or seconds <= 0:
            return self.is_set
        waiter = asyncio.get_running_loop().create_future()
        alarm = self._alarms.add(waiter, seconds)
        self._waiters.append(waiter)
        try:
            await waiter
        finally:
            alarm.remove(waiter)
            self._waiters.remove(waiter)
        return self.is_set


def _wake(waiters: Iterable[asyncio.Future[None]]) -> None:
    for waiter in waiters:
        if not waiter.done():
            waiter.set_result(None)


class Tasks:
    blocking = False

    def __init__(
        self, refresh_context: Callable[[], AbstractAsyncContextManager[object]] | None
    ) -> None:
        self._refresh_context = refresh_context or contextlib.nullcontext
        self._tasks: dict[asyncio.Task[None], Kind] = {}
        self._alarms = _Alarms()

    def signal(self) -> Signal:
        return _TaskSignal(self._alarms)

    def spawn(self, work: Work, kind: Kind, done: Callable[[], None] | None = None) -> None:
        task = _context_for(kind).run(asyncio.create_task, work)
        self._tasks[task] = kind

        def finish(_: object) -> None:
            del self._tasks[task]
            if done:
                done()

        task.add_done_callback(finish)

    async def let_others_run(self) -> None:
        await asyncio.sleep(0)

    async def around_refresh(self, loader: Callable[[], Awaitable[T]]) -> T:
        async with self._refresh_context():
            return await loader()

    async def close(self) -> None:
        if sending := [task for task, kind in self._tasks.items() if kind != "loop"]:
            await asyncio.wait(sending, timeout=_CLOSE_WAIT)
        await _cancel(set(self._tasks))


class Slots:
    """A semaphore that serves its waiters in order."""

    def __init__(self, runtime: Runtime, count: int) -> None:
        self._runtime, self._free = runtime, count
        self._queue: deque[Signal] = deque()
        self._lock = threading.Lock()

    async def acquire(self, seconds: float, check: WaitCheck | None = None) -> bool:
        with self._lock:
            if self._free:
                self._free -= 1
                return True
            turn = self._runtime.signal()
            self._queue.append(turn)
        acquired = False
        try:
            acquired = await wait_checking(turn, seconds, check)
            return acquired
        finally:
            if not acquired:
                self._leave(turn)

    def _leave(self, turn: Signal) -> None:
        with self._lock:
            if not turn.is_set:
                self._queue.remove(turn)
                return
        self.release()

    def release(self) -> None:
        with self._lock:
            if self._queue:
                self._queue.popleft().set()
            else:
                self._free += 1
