"""Loads without the server: one at a time for each key, and `fallback_loads` at a time in all."""

import math
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any

from .._codecs import decode
from .._context import GuardContext
from .._errors import DeadlineError
from .._load import Load, Query
from .._read import Loaded
from .._runtime import Signal, Slots, wait_checking


@dataclass
class _Key:
    """Kept for as long as a reader or a load is at the key."""

    users: int = 0
    # When the running load began, and the signal of its end.
    running: tuple[float, Signal] | None = None
    # Whether the last load was for its own reader alone. Loads then run side by side.
    passed: bool = False
    # The last value that was loaded, and when its load began.
    data: bytes | None = None
    tags: Sequence[bytes] = ()
    began: float = -math.inf


class Fallback:
    def __init__(self, context: GuardContext) -> None:
        self._context, self._max_load = context, context.settings.max_load
        # With no limit set, only a server that refuses writes leads here.
        self._slots = Slots(context.runtime, context.settings.fallback_loads or sys.maxsize)
        self._keys: dict[str, _Key] = {}
        self._lock = threading.RLock()

    async def read(self, query: Query, keys: list[str], deadline: float) -> Loaded:
        values: dict[str, Any] = {}
        self._use(keys, 1)
        try:
            while left := self._take_loaded(query, keys, values):
                running = [self._running(key) for key in left]
                if first := running[0] if all(running) else None:
                    seconds = min(first[0] + self._max_load - monotonic(), _time_left(deadline))
                    await wait_checking(first[1], seconds, self._context.wait_check())
                elif loaded := await self._load(query, left, deadline):
                    values |= loaded.values
                    if loaded.failure:
                        return Loaded(values, loaded.failure)
            return Loaded(values)
        finally:
            self._use(keys, -1)

    def _use(self, keys: list[str], change: int) -> None:
        with self._lock:
            for key in keys:
                state = self._keys.setdefault(key, _Key())
                state.users += change
                if not state.users:
                    del self._keys[key]

    def _running(self, key: str) -> tuple[float, Signal] | None:
        running = None if self._keys[key].passed else self._keys[key].running
        return running if running and monotonic() - running[0] < self._max_load else None

    def _take_loaded(self, query: Query, keys: list[str], values: dict[str, Any]) -> list[str]:
        """Takes the values whose loads began after the reader came, and gives the other keys."""
        for key in keys:
            with self._lock:
                state = self._keys[key]
                data, tags, began = state.data, state.tags, state.began
            if began > query.arrived and key not in values:
                values[key] = decode(query.codec, data)
                query.pass_on(tags, 0)
        return [key for key in keys if key not in values]

    async def _load(self, query: Query, keys: list[str], deadline: float) -> Loaded | None:
        """Loads the keys that nobody else is loading."""
        needs_slot = not (query.outer and query.outer.has_slot)
        check = self._context.wait_check()
        if needs_slot and not await self._slots.acquire(_time_left(deadline), check):
            raise DeadlineError
        try:
            _time_left(deadline)
            # Only now, with a slot, so that a nested read never waits for one that needs a slot.
            running = monotonic(), self._context.runtime.signal()
            if not (free := self._claim(query, keys, running)):
                return None
            load = Load(query, free)
            try:
                await load.call()
                return load.result()
            finally:
                self._publish(load, running)
        finally:
            if needs_slot:
                self._slots.release()

    def _claim(self, query: Query, keys: list[str], running: tuple[float, Signal]) -> list[str]:
        with self._lock:
            free = [key for key in keys if not self._running(key)]
            free = [key for key in free if self._keys[key].began <= query.arrived]
            for key in free:
                self._keys[key].running = running
            return free

    def _publish(self, load: Load, running: tuple[float, Signal]) -> None:
        # A row from an old view of the database may be older than the readers that wait.
        is_private = load.passed or load.query.view_began is not None
        with self._lock:
            for key in load.keys:
                state = self._keys[key]
                if state.running is running:
                    state.running = None
                state.passed = is_private
                if key in load.data and not is_private and load.began > state.began:
                    state.data, state.tags, state.began = load.data[key], load.tags(key), load.began
        running[1].set()


def _time_left(deadline: float) -> float:
    if not (left := deadline - monotonic()) > 0:
        raise DeadlineError
    return left
