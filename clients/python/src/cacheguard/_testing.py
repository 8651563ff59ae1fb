"""The module's commands on a dictionary, with no policies, for `CacheGuard.in_memory`.

It has no inbox. So a lease lasts `max_load`, and a reader that is told `busy` asks again.
"""

import itertools
import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from ._protocol import Client, Command, tags_in

# The module's defaults.
_TTL_MS = 300_000
_NULL_TTL_MS = 30_000
_MAX_CHANGES = 100_000


@dataclass
class _Entry:
    value: bytes | None
    ends: float
    tags: list[bytes]


@dataclass
class _Flight:
    token: bytes
    lapses: float
    # The requests that were told `busy`.
    waiters: set[int] = field(default_factory=set)
    # The tags that were invalidated since the token was granted.
    fenced: set[bytes] = field(default_factory=set)
    granted: float = field(default_factory=monotonic)


@dataclass
class Store:
    entries: dict[bytes, _Entry] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)


def _option(words: Command, name: bytes) -> Any:
    options = words[: len(words) - len(tags_in(words))]
    return options[options.index(name) + 1] if name in options else None


class MemoryClient(Client):
    is_in_memory = True

    def __init__(self, store: Store, max_load: float) -> None:
        self._entries, self._lock, self._max_load = store.entries, store.lock, max_load
        self._flights: dict[bytes, _Flight] = {}
        self._tokens = itertools.count()
        # The requests that waited for a load that has failed.
        self._failed: set[int] = set()
        # The keys whose readers load side by side: until when, and their further loads.
        self._passed: dict[bytes, tuple[float, dict[bytes, _Flight]]] = {}
        # When each key or tag last changed, and the newest time forgotten.
        self._changed: dict[tuple[str, bytes], float] = {}
        self._forgotten = -math.inf

    def name_encoder(self, prefix: str) -> Callable[[str], bytes]:
        return lambda key: key if isinstance(key, bytes) else f"{prefix}{key}".encode()

    async def send(self, commands: list[Command]) -> list[Any]:
        with self._lock:
            return [self._run(*command) for command in commands]

    def _run(self, verb: str, *words: Any) -> object:
        if verb == "CG.INVALIDATE":
            return self._invalidate(set(tags_in(words)))
        key, *rest = words
        match verb:
            case "CG.READ":
                return self._cached(key) or [b"ask", None, None]
            case "CG.GET":
                return self._get(key, _option(words[1:], b"REQUEST"), refresh=b"REFRESH" in rest)
            case "CG.CANCEL":
                return 0
            case "CG.SET" | "CG.SETNULL":
                value = rest.pop(0) if verb == "CG.SET" else None
                self._entries.pop(key, None)
                if not self._is_too_old(key, tuple(rest), monotonic()):
                    self._store(key, value, tuple(rest))
            case "CG.DEL" | "CG.ADMIT":
                self._entries.pop(key, None)
            case _:
                return self._use_token(verb, key, *rest)
        self._flights.pop(key, None)
        self._passed.pop(key, None)
        self._note_change(("key", key))
        return 1

    def _note_change(self, name: tuple[str, bytes]) -> None:
        self._changed.pop(name, None)
        self._changed[name] = monotonic()
        if len(self._changed) > _MAX_CHANGES:
            self._forgotten = self._changed.pop(next(iter(self._changed)))

    def _is_too_old(self, key: bytes, words: Command, since: float) -> bool:
        if (age := _option(words, b"AGE")) is None:
            return False
        began = since - float(age) / 1000
        names = [("key", key), *(("tag", tag) for tag in tags_in(words))]
        return any(self._changed.get(name, self._forgotten) >= began for name in names)

    def _cached(self, key: bytes) -> list[Any] | None:
        entry = self._entries.get(key)
        if not entry or entry.ends <= monotonic():
            self._entries.pop(key, None)
            return None
        fresh = int((entry.ends - monotonic()) * 1000)
        return [b"null" if entry.value is None else b"hit", entry.value, None, fresh, entry.tags]

    def _get(self, key: bytes, request: int, *, refresh: bool) -> list[Any]:
        if request in self._failed:
            self._failed.remove(request)
            return [b"failed", None, b"0"]
        cached, flight = self._cached(key), self._flights.get(key)
        if flight and flight.lapses > monotonic():
            flight.waiters.add(request)
            return cached or [b"busy", None, b"10"]
        if cached and not (refresh and cached[0] == b"hit"):
            return cached
        token = b"%d" % next(self._tokens)
        flight = _Flight(token, monotonic() + self._max_load)
        until, side_by_side = self._passed.get(key, (0, {}))
        if monotonic() < until:
            side_by_side[token] = flight
        else:
            self._flights[key] = flight
        return [b"refresh", cached[1], token] if cached else [b"load", None, token]

    def _use_token(self, verb: str, key: bytes, token: bytes, *rest: Any) -> int:
        _, side_by_side = self._passed.get(key, (0, {}))
        flight = side_by_side.get(token) or self._flights.get(key)
        if not flight or flight.token != token:
            return 0
        if verb == "CG.FAIL":
            self._failed |= flight.waiters
        if not side_by_side.pop(token, None):
            del self._flights[key]
        if verb == "CG.PASS":
            self._passed[key] = monotonic() + _NULL_TTL_MS / 1000, side_by_side
        if verb in ("CG.FILL", "CG.FILLNULL"):
            value, options = (rest[0], rest[1:]) if verb == "CG.FILL" else (None, rest)
            fenced = flight.fenced.intersection(tags_in(options))
            if fenced or self._is_too_old(key, options, flight.granted):
                return 0
            self._passed.pop(key, None)
            self._store(key, value, options)
        return 1

    def _store(self, key: bytes, value: bytes | None, words: Command) -> None:
        ttl = _option(words, b"PX") or (_NULL_TTL_MS if value is None else _TTL_MS)
        self._entries[key] = _Entry(value, monotonic() + ttl / 1000, list(tags_in(words)))

    def _invalidate(self, tags: set[bytes]) -> int:
        for key in [key for key, entry in self._entries.items() if tags.intersection(entry.tags)]:
            del self._entries[key]
        for flights in [self._flights] + [each for _, each in self._passed.values()]:
            for flight in flights.values():
                flight.fenced |= tags
        for tag in tags:
            self._note_change(("tag", tag))
        return 1
