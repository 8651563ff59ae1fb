"""Loads without the server: one at a time for each key, and `fallback_loads` at a time in all."""

import math
import sys
import threading
from dataclasses import dataclass
from time import monotonic

from ._codecs import decode
from ._context import GuardContext
from ._errors import DeadlineError
from ._loading import Loading
from ._protocol import Reply
from ._runtime import Slots, waiting_for_others
from ._state import Load, Read, Round


@dataclass
class _Key:
    """Kept for as long as a reader or a load is at the key."""

    users: int = 0
    running: Load | None = None
    # Whether the last load was for its own reader alone. Loads then run side by side.
    passed: bool = False
    # The last value that was loaded, and when its load began.
    reply: Reply | None = None
    began: float = -math.inf


class Fallback:
    def __init__(self, context: GuardContext, loading: Loading) -> None:
        self._context, self._loading = context, loading
        # With no limit set, only a server that refuses writes leads here.
        self._slots = Slots(context.runtime, context.settings.fallback_loads or sys.maxsize)
        self._keys: dict[str, _Key] = {}
        self._lock = threading.RLock()

    async def read(self, read: Read, keys: list[str]) -> None:
        self._use(keys, 1)
        try:
            while left := self._take_loaded(read, keys):
                running = [self._running(key) for key in left]
                if first := running[0] if all(running) else None:
                    replaced_in = first.began + self._context.settings.max_load - monotonic()
                    with waiting_for_others(self._context.settings):
                        await first.returned.wait(min(replaced_in, read.time_left()))
                elif await self._load(read, left):
                    return
        finally:
            self._use(keys, -1)

    def _use(self, keys: list[str], change: int) -> None:
        with self._lock:
            for key in keys:
                state = self._keys.setdefault(key, _Key())
                state.users += change
                if not state.users:
                    del self._keys[key]

    def _running(self, key: str) -> Load | None:
        load = None if self._keys[key].passed else self._keys[key].running
        return load if load and monotonic() - load.began < self._context.settings.max_load else None

    def _take_loaded(self, read: Read, keys: list[str]) -> list[str]:
        """Takes the values whose loads began after the reader came, and gives the other keys."""
        for key in keys:
            with self._lock:
                reply, began = self._keys[key].reply, self._keys[key].began
            if reply and began > read.arrived and key not in read.found:
                read.answer(key, decode(read.codec, reply.value), reply)
                self._context.count("fallbacks")
        return [key for key in keys if key not in read.found]

    async def _load(self, read: Read, keys: list[str]) -> bool:
        """Loads the keys that nobody else is loading. Tells whether one of them failed."""
        own_slot = not (read.outer and read.outer.has_slot)
        with waiting_for_others(self._context.settings):
            if own_slot and not await self._slots.acquire(read.time_left()):
                raise DeadlineError
        load = None
        try:
            read.time_left()
            # Only now, with a slot, so that a nested read never waits for one that needs a slot.
            load = self._claim(read, keys)
        finally:
            if own_slot and load:
                load.after_return.append(self._slots.release)
            elif own_slot:
                self._slots.release()
        if not load:
            return False
        await self._loading.run(load)
        if load.error:
            raise load.error
        for key, value in load.values.items():
            read.answer(key, value, load.reply(key))
            self._context.count("fallbacks")
        read.error = read.error or next(iter(load.key_errors.values()), None)
        return bool(load.key_errors)

    def _claim(self, read: Read, keys: list[str]) -> Load | None:
        with self._lock:
            free = [k for k in keys if not self._running(k) and self._keys[k].began <= read.arrived]
            if not free:
                return None
            load = Load(self._context, read, free, Round(), nested=True)
            load.after_return.append(lambda: self._publish(load))
            self._use(free, 1)
            for key in free:
                self._keys[key].running = load
            return load

    def _publish(self, load: Load) -> None:
        # A row from an old view of the database may be older than the readers that wait.
        is_private = load.passed or load.view_began is not None
        with self._lock:
            for key in load.keys:
                state = self._keys[key]
                if state.running is load:
                    state.running = None
                state.passed = is_private
                if key in load.data and not is_private and load.began > state.began:
                    state.reply, state.began = load.reply(key), load.began
            self._use(list(load.keys), -1)
