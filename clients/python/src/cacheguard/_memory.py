"""The module's commands on a dictionary, with no policies, for `CacheGuard.in_memory`."""

import itertools
import math
import threading
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from ._protocol import Command, Connection
from ._runtime import Runtime, Signal

# The module's defaults.
_TTL_MS = 300_000
_NULL_TTL_MS = 30_000
_LEASE = 5.0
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
    over: Signal
    # The tags that were invalidated since the token was granted.
    fenced: set[bytes] = field(default_factory=set)
    failed: bool = False
    granted: float = field(default_factory=monotonic)


@dataclass
class Store:
    entries: dict[str, _Entry] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)


def _split_tags(words: Command) -> tuple[Command, list[bytes]]:
    at = words.index("TAGS") if "TAGS" in words else len(words)
    return words[:at], list(words[at + 1 :])


class MemoryAdapter:
    """An adapter that is also its own connection."""

    uses_replicas, is_checked = False, True

    def __init__(self, store: Store, runtime: Runtime) -> None:
        self._entries, self._lock, self._runtime = store.entries, store.lock, runtime
        self._flights: dict[str, _Flight] = {}
        self._tokens = itertools.count()
        # The keys whose readers load side by side: until when, and their further loads.
        self._passed: dict[str, tuple[float, dict[bytes, _Flight]]] = {}
        # When each key, or each tag (as bytes), last changed, and the newest time forgotten.
        self._changed: dict[str | bytes, float] = {}
        self._forgotten = -math.inf

    def node(self, key: str) -> str:
        return ""

    def connection(self, key: str, seconds: float) -> Connection:
        return self

    async def close(self) -> None:
        pass

    async def send(self, commands: list[Command], replica: bool) -> list[Any]:
        with self._lock:
            return [self._run(*command) for command in commands]

    async def call(self, command: Command, seconds: float) -> object:
        flight = self._flights.get(command[1]) if command[0] == "CG.GET" else None
        if flight:
            await flight.over.wait(min(seconds, flight.lapses - monotonic()))
            if flight.failed:
                return [b"failed", None, b"0"]
        return (await self.send([command], False))[0]

    def _run(self, verb: str, *words: Any) -> object:
        if verb == "CG.INVALIDATE":
            return self._invalidate(set(_split_tags(words)[1]))
        key, *rest = words
        match verb:
            case "CG.READ":
                return self._cached(key) or [b"ask", None, None]
            case "CG.GET":
                return self._get(key, refresh="REFRESH" in rest)
            case "CG.SET" | "CG.SETNULL":
                value = rest.pop(0) if verb == "CG.SET" else None
                self._entries.pop(key, None)
                if not self._is_too_old(key, tuple(rest), monotonic()):
                    self._store(key, value, tuple(rest))
            case "CG.DEL" | "CG.ADMIT":
                self._entries.pop(key, None)
            case _:
                return self._use_token(verb, key, *rest)
        self._end_flight(key)
        self._passed.pop(key, None)
        self._note_change(key)
        return 1

    def _note_change(self, name: str | bytes) -> None:
        self._changed.pop(name, None)
        self._changed[name] = monotonic()
        if len(self._changed) > _MAX_CHANGES:
            self._forgotten = self._changed.pop(next(iter(self._changed)))

    def _is_too_old(self, key: str, words: Command, since: float) -> bool:
        options, tags = _split_tags(words)
        if "AGE" not in options:
            return False
        began = since - float(options[options.index("AGE") + 1]) / 1000
        names: list[str | bytes] = [key, *tags]
        return any(self._changed.get(name, self._forgotten) >= began for name in names)

    def _cached(self, key: str) -> list[Any] | None:
        entry = self._entries.get(key)
        if not entry or entry.ends <= monotonic():
            self._entries.pop(key, None)
            return None
        fresh = int((entry.ends - monotonic()) * 1000)
        return [b"null" if entry.value is None else b"hit", entry.value, None, fresh, entry.tags]

    def _get(self, key: str, *, refresh: bool) -> list[Any]:
        cached, flight = self._cached(key), self._flights.get(key)
        if flight and flight.lapses > monotonic():
            return cached or [b"busy", None, b"10"]
        if cached and not (refresh and cached[0] == b"hit"):
            return cached
        self._end_flight(key)
        token = b"%032x" % next(self._tokens)
        flight = _Flight(token, monotonic() + _LEASE, self._runtime.signal())
        until, side_by_side = self._passed.get(key, (0, {}))
        if monotonic() < until:
            side_by_side[token] = flight
        else:
            self._flights[key] = flight
        return [b"refresh", cached[1], token] if cached else [b"load", None, token]

    def _use_token(self, verb: str, key: str, token: bytes, *rest: Any) -> int:
        _, side_by_side = self._passed.get(key, (0, {}))
        flight = side_by_side.get(token) or self._flights.get(key)
        if not flight or flight.token != token:
            return 0
        if verb == "CG.RENEW":
            flight.lapses = max(flight.lapses, monotonic() + rest[0] / 1000)
            return 1
        flight.failed = verb == "CG.FAIL"
        if not side_by_side.pop(token, None):
            self._end_flight(key)
        if verb == "CG.PASS":
            self._passed[key] = monotonic() + _NULL_TTL_MS / 1000, side_by_side
        if verb in ("CG.FILL", "CG.FILLNULL"):
            value, options = (rest[0], rest[1:]) if verb == "CG.FILL" else (None, rest)
            fenced = flight.fenced.intersection(_split_tags(options)[1])
            if fenced or self._is_too_old(key, options, flight.granted):
                return 0
            self._passed.pop(key, None)
            self._store(key, value, options)
        return 1

    def _store(self, key: str, value: bytes | None, words: Command) -> None:
        options, tags = _split_tags(words)
        default = _NULL_TTL_MS if value is None else _TTL_MS
        ttl = options[1] if options[:1] == ("PX",) else default
        self._entries[key] = _Entry(value, monotonic() + ttl / 1000, tags)

    def _end_flight(self, key: str) -> None:
        if flight := self._flights.pop(key, None):
            flight.over.set()

    def _invalidate(self, tags: set[bytes]) -> int:
        for key in [key for key, entry in self._entries.items() if tags.intersection(entry.tags)]:
            del self._entries[key]
        for flights in [self._flights] + [each for _, each in self._passed.values()]:
            for flight in flights.values():
                flight.fenced |= tags
        for tag in tags:
            self._note_change(tag)
        return 1
