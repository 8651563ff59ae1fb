"""The rules of one read: ask for the keys, load those that fall to it, and wait for the rest.

There is no I/O and no clock here. `Read.step` takes what came of the last action and the time, and
gives the next action. `_reader` carries the actions out.
"""

from collections.abc import Generator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ._adapters.errors import is_unavailable, refuses_writes
from ._codecs import Codec, decode
from ._errors import CacheGuardError, DeadlineError, LoadFailedError, RejectedError
from ._observing import Outcome
from ._protocol import Reply

# While another reader deletes a value that does not decode. After a second, this one does.
_DECODE_PAUSE = 0.02
_MAX_DECODE_PAUSES = 50
# With no inbox, the first pause. The server suggests a longer one, but polls begin at once.
_FIRST_PAUSE = 0.002
_LONGEST_PAUSE = 0.1
# After this many misses in a row, CG.READ would most likely only cost a round trip.
MISSES = 2
OUTCOMES: dict[bytes, Outcome] = {b"hit": "hit", b"null": "null"}


@dataclass(slots=True)
class Look:
    """Send CG.READ. The result is a reply or an error for each key."""

    keys: list[str]


@dataclass(slots=True)
class Ask:
    """Send CG.GET for the keys of one query. The result is a reply or an error for each."""

    keys: list[str]
    within: bytes | None = None
    # For one key: the seconds that it may be queued for, and whether that request was sent before.
    wait: float = 0
    is_repeat: bool = False


@dataclass(slots=True)
class Wait:
    """Wait for the inbox, while `epoch` lasts if one is given. The result is a reply, or None."""

    key: str
    seconds: float
    epoch: int | None = None


@dataclass(slots=True)
class Pause:
    seconds: float


@dataclass(slots=True)
class TakeTurn:
    """Wait until no other read in the same loader has a token. The result is whether in time."""


@dataclass(slots=True)
class Release:
    keys: list[str]


@dataclass(slots=True)
class Delete:
    """Delete values that do not decode, and release their tokens."""

    errors: dict[str, Exception]


@dataclass(slots=True)
class RunLoader:
    """Load with these leases, and end them. In the foreground the result is a `Loaded`."""

    leases: dict[str, Reply]
    is_refresh: bool
    in_background: bool = False


@dataclass(slots=True)
class FallBack:
    """Load with no lease. The result is a `Loaded`."""

    keys: list[str]


class Loaded(NamedTuple):
    values: Mapping[str, Any]
    failure: Exception | None = None
    # Whether the loader said `dont_cache`.
    passed: bool = False


Action = Look | Ask | Wait | Pause | TakeTurn | Release | Delete | RunLoader | FallBack
Steps = Generator[Action, Any, None]


@dataclass(slots=True, kw_only=True)
class Habits:
    """What the rules know of the guard, and what they remember from one read to the next."""

    clustered: bool = False
    falls_back: bool = False
    background_refresh: bool = False
    longest_wait: float = 0
    # In a row.
    misses: int = 0


class Read:
    def __init__(
        self, habits: Habits, keys: list[str], codec: Codec[Any], deadline: float, *, nested: bool
    ) -> None:
        self._habits, self._keys, self._codec, self._nested = habits, keys, codec, nested
        self.deadline, self._last_deadline = deadline, deadline + habits.longest_wait
        # For each key: its value or its RejectedError, its outcome, and the reply that had it.
        self.found: dict[str, tuple[Any, Outcome, Reply | None]] = {}
        self.errors: dict[str, Exception] = {}
        # The failure of a refresh whose reader gets the old value.
        self.unheard: Exception | None = None
        # How often each key's value has failed to decode. Its next CG.GET asks for a refresh.
        self.undecodable: dict[str, int] = {}
        self._deleted: tuple[str, ...] = ()
        self._spoiled: dict[str, Exception] = {}
        self._leases: dict[str, Reply] = {}
        self._spare: list[str] = []
        # Replies whose values serve if no newer one can be had.
        self._old: dict[str, Reply] = {}
        self._busy: list[str] = []
        # The keys for which the server can grant no lease.
        self._offline: list[str] = []
        self._now = 0.0

    def begin(self, *, may_skip_look: bool) -> None:
        self._steps = self._run(may_skip_look)

    def step(self, result: Any, now: float) -> Action | None:
        """Gives None once every key is in `found` or `errors`, or one has an error."""
        self._now = now
        try:
            return self._steps.send(result)
        except StopIteration:
            return None

    def _time_left(self) -> float:
        if not (left := self.deadline - self._now) > 0:
            raise DeadlineError
        return left

    def _cold(self) -> list[str]:
        known = {*self.found, *self.errors, *self._leases, *self._offline, *self._spoiled}
        return [key for key in self._keys if key not in known]

    def _run(self, may_skip_look: bool) -> Steps:
        skips_look = may_skip_look and self._habits.misses >= MISSES and not self._nested
        if skips_look:
            yield from self._wait_for(self._keys[0], has_looked=False)
        else:
            yield from self._look()
        if len(self.found) + len(self.errors) == len(self._keys) and not self._spare:
            return
        # The turn comes before any token. A sibling that has the turn may need this key.
        if self._nested and not (yield TakeTurn()):
            raise DeadlineError
        while True:
            yield from self._ask_for_cold_keys()
            has_loaded = bool(self._leases) and (yield from self._use_leases())
            if self._offline:
                keys, self._offline = self._offline, []
                self._take_loaded(keys, (yield FallBack(keys)), "fallback")
            if self.errors or len(self.found) == len(self._keys):
                return
            # Only now, with no token in hand: two pages could each hold what the other needs.
            if self._busy and not has_loaded:
                yield from self._wait_for(self._busy[0])
            elif not has_loaded:
                yield Pause(min(_DECODE_PAUSE, self._time_left()))

    def _look(self) -> Steps:
        replies = yield Look(self._keys)
        for key, reply in zip(self._keys, replies, strict=True):
            self._note(key, reply)
        if len(replies) == 1:
            self._count_miss(replies[0])

    def _count_miss(self, reply: Reply | Exception) -> None:
        if isinstance(reply, Exception) or reply.value is not None or reply.status == b"null":
            self._habits.misses = 0
        elif reply.status != b"reject":
            self._habits.misses += 1

    def _ask_for_cold_keys(self) -> Steps:
        while True:
            self._busy, cold = [], self._cold()
            if len(self._keys) == 1 and cold:
                yield from self._wait_for(cold[0])
            elif cold:
                yield from self._ask_for_page(cold)
            if self._spare:
                spare, self._spare = self._spare, []
                yield Release(spare)
            if not self._spoiled:
                return
            spoiled, self._spoiled = self._spoiled, {}
            self._deleted += tuple(spoiled)
            for key in spoiled:
                del self.undecodable[key]
            yield Delete(spoiled)

    def _wait_for(self, key: str, *, has_looked: bool = True) -> Steps:
        """Asks for one key until the server has more to say than that it is busy."""
        pause, is_repeat = _FIRST_PAUSE, False
        while True:
            self._time_left()
            [reply] = yield Ask([key], None, self._last_deadline - self._now, is_repeat)
            if not has_looked and not is_repeat:
                self._count_miss(reply)
                if isinstance(reply, Exception):
                    # A replica, or a primary that takes no writes, may still have the value.
                    yield from self._look()
                    return
            if isinstance(reply, Reply) and reply.status in (b"queued", b"busy"):
                self.deadline, is_repeat = self._last_deadline, True
                self._note_busy(key)
                if reply.status == b"queued" and reply.epoch is not None:
                    reply = yield Wait(key, self._time_left(), reply.epoch)
                else:
                    reply = yield Wait(key, min(pause, self._time_left()))
                    pause = min(2 * pause, _LONGEST_PAUSE)
                if reply is None or (isinstance(reply, Reply) and reply.status == b"busy"):
                    continue
            self._note(key, reply)
            return

    def _ask_for_page(self, keys: list[str]) -> Steps:
        """Asks so that all the tokens share one place. Each node of a cluster would give one."""
        if not self._habits.clustered or self._leases:
            yield from self._ask(keys)
            return
        yield from self._ask(keys[:1])
        is_anchored = bool(self._leases)
        yield from self._ask(keys[1:])
        placed = [key for key, lease in self._leases.items() if lease.placed]
        if not is_anchored and placed and (placed[1:] or self._busy):
            others = [key for key in self._leases if key != placed[0]]
            self._leases = {placed[0]: self._leases[placed[0]]}
            yield Release(others)
            # The busy keys may only have lacked a place.
            busy, self._busy = self._busy, []
            yield from self._ask(others + busy)

    def _ask(self, keys: list[str]) -> Steps:
        if keys:
            replies = yield Ask(keys, anchor(self._leases))
            for key, reply in zip(keys, replies, strict=True):
                self._note(key, reply)

    def _note(self, key: str, reply: Reply | Exception) -> None:
        """Files one reply under what is to be done about it."""
        if isinstance(reply, Exception):
            self._note_error(key, reply)
            return
        match reply.status:
            case b"load":
                self._leases[key] = reply
            case b"hit" | b"null" | b"stale" | b"refresh":
                self._note_value(key, reply)
            case b"ask":
                if reply.value is not None:
                    self._old[key] = reply
            case b"busy":
                self._busy.append(key)
                self._note_busy(key)
            case b"reject":
                self.found[key] = RejectedError(key, reply.detail.decode()), "rejected", None
            case b"failed":
                self.errors[key] = LoadFailedError(key, int(reply.detail) / 1000)
            case _:
                self.errors[key] = CacheGuardError(f"unknown reply for {key!r}: {reply!r}")

    def _note_busy(self, key: str) -> None:
        """The value that the key had is gone."""
        self.undecodable.pop(key, None)
        self._old.pop(key, None)

    def _note_error(self, key: str, error: Exception) -> None:
        if not ((self._habits.falls_back and is_unavailable(error)) or refuses_writes(error)):
            self.errors[key] = error
        elif not self._serve_old(key, self._old.get(key)):
            self._offline.append(key)

    def _serve_old(self, key: str, reply: Reply | None) -> bool:
        if not reply or reply.value is None:
            return False
        try:
            self.found[key] = decode(self._codec, reply.value), "stale", reply
        except Exception:
            return False
        return True

    def _note_value(self, key: str, reply: Reply) -> None:
        try:
            value = decode(self._codec, reply.value)
        except Exception as error:
            self._note_undecodable(key, reply, error)
            return
        if reply.token and key not in self.undecodable:
            self._leases[key] = reply
            return
        if reply.token:
            # This reader forced the refresh, but another has replaced the value already.
            self._spare.append(key)
        self.found[key] = value, OUTCOMES.get(reply.status, "stale"), reply

    def _note_undecodable(self, key: str, reply: Reply, error: Exception) -> None:
        if key in self._deleted:
            self.errors[key] = error
            self._spare.append(key)
            return
        self.undecodable[key] = self.undecodable.get(key, 0) + 1
        # The lease of a refresh picks the one reader that deletes the value.
        if reply.token or self.undecodable[key] > _MAX_DECODE_PAUSES:
            self._spoiled[key] = error

    def _use_leases(self) -> Generator[Action, Any, bool]:
        """Loads or refreshes the keys that have tokens. Tells whether the reader waited for it."""
        leases, self._leases = self._leases, {}
        is_refresh = all(lease.status == b"refresh" for lease in leases.values())
        is_late = self._now >= self.deadline
        # A nested refresh uses the outer load's place, so it must end before that load does.
        if is_refresh and (is_late or (self._habits.background_refresh and not self._nested)):
            for key, lease in leases.items():
                self._serve_old(key, lease)
            yield Release(list(leases)) if is_late else RunLoader(leases, True, in_background=True)
            return False
        self._time_left()
        loaded: Loaded = yield RunLoader(leases, is_refresh)
        if loaded.failure and not loaded.passed:
            lacking = [key for key in leases if key not in loaded.values]
            if all([self._serve_old(key, leases[key]) for key in lacking]):
                self.unheard = loaded.failure
        self._take_loaded(list(leases), loaded, "load")
        return True

    def _take_loaded(self, keys: list[str], loaded: Loaded, outcome: Outcome) -> None:
        for key in keys:
            if key in loaded.values:
                self.found[key] = loaded.values[key], outcome, None
            elif loaded.failure and key not in self.found:
                self.errors[key] = loaded.failure


def anchor(leases: Mapping[str, Reply]) -> bytes | None:
    """The token whose place further loads of the same query, or inside it, can use."""
    placed = [lease for lease in leases.values() if lease.placed]
    lease = placed[-1] if placed else next(iter(leases.values()), None)
    return lease.token if lease else None
