"""What the guard needs from threads or from an event loop.

The guard is written once, as coroutines. Under threads nothing that it awaits ever suspends: it
blocks instead, so `run_blocking` takes a coroutine to its end in one step, with no event loop.
"""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import functools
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
# Seconds. Each ring looks at all alarms, so those that are close together ring as one.
_TICK = 0.005
_LONGEST_TIMER = 3600.0
# The longest that alarms are put off because the event loop was blocked.
_AFTER_STALL = 0.1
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


class Alarms:
    """Calls functions when their time is up, with one timer for all.

    Few waits run out, and to set and cancel a timer for each would cost more than all else that the
    guard adds to a hit. This timer is left as it is, and set again if it rings too early.
    """

    def __init__(self) -> None:
        # An alarm leaves when it rings. Take it out to stop it.
        self.due: dict[Callable[[], object], float] = {}
        self._earliest = math.inf
        self._timer: asyncio.TimerHandle | None = None

    @functools.cached_property
    def loop(self) -> asyncio.AbstractEventLoop:
        """Before Python 3.12, each search for the running loop makes a system call."""
        return asyncio.get_running_loop()

    def set(self, alarm: Callable[[], object], when: float) -> None:
        self.due[alarm] = when
        if when < self._earliest:
            self._set_timer(when)

    def _set_timer(self, when: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._earliest, now = when, time.monotonic()
        seconds = min(max(when - now, _TICK), _LONGEST_TIMER)
        # An empty context keeps no reader's variables alive.
        empty = contextvars.Context()
        self._timer = self.loop.call_later(seconds, self._ring, now + seconds, context=empty)

    def _ring(self, expected: float) -> None:
        now = time.monotonic()
        if (delay := now - expected) > _TICK:
            # Replies may have come while the loop was blocked, and take some turns to be read.
            self._timer = self.loop.call_later(min(delay, _AFTER_STALL), self._ring, math.inf)
            return
        self._earliest = math.inf
        for alarm in [alarm for alarm, when in self.due.items() if when <= now]:
            del self.due[alarm]
            alarm()
        if self.due:
            self._set_timer(min(self.due.values()))


class _TaskSignal:
    def __init__(self, alarms: Alarms) -> None:
        self.is_set, self._alarms = False, alarms
        self._wakers: list[Callable[[], None]] = []

    def set(self) -> None:
        self.is_set = True
        for wake in self._wakers:
            wake()

    async def wait(self, seconds: float) -> bool:
        if self.is_set or seconds <= 0:
            return self.is_set
        woken = self._alarms.loop.create_future()

        def wake() -> None:
            if not woken.done():
                woken.set_result(None)

        self._alarms.set(wake, time.monotonic() + seconds)
        self._wakers.append(wake)
        try:
            await woken
        finally:
            self._alarms.due.pop(wake, None)
            self._wakers.remove(wake)
        return self.is_set


class Tasks:
    blocking = False

    def __init__(
        self, refresh_context: Callable[[], AbstractAsyncContextManager[object]] | None
    ) -> None:
        self._refresh_context = refresh_context or contextlib.nullcontext
        self._tasks: dict[asyncio.Task[None], Kind] = {}
        self.alarms = Alarms()

    def signal(self) -> Signal:
        return _TaskSignal(self.alarms)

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
