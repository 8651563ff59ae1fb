"""Carries out the actions of one read, and ends its requests however the read ends."""

import math
from collections.abc import Mapping
from time import monotonic
from typing import TYPE_CHECKING, Any

from ._codecs import MISSING
from ._errors import DeadlineError, LoadFailedError
from ._filling import Filling
from ._inbox import Request
from ._load import Load, Query
from ._protocol import MAX_WAIT, Command, Reply, parse
from ._read import (
    MISSES,
    Ask,
    Delete,
    FallBack,
    Loaded,
    Look,
    Pause,
    Read,
    Release,
    RunLoader,
    TakeTurn,
    Wait,
)
from ._runtime import Slots

if TYPE_CHECKING:
    from ._core import Core

# The pause before a request is sent again whose epoch has ended, or has not been heard of yet.
_EPOCH_PAUSE = 0.02


class Reader:
    def __init__(
        self,
        core: "Core",
        query: Query,
        timeout: float,
        caller: str | None = None,
        signatures: Mapping[str, str | None] | None = None,
    ) -> None:
        self._core, self._query, self._timeout = core, query, timeout
        self._context, self._inbox = core.context, core.inbox
        self._caller, self._signatures = caller, signatures
        self._requests: dict[str, Request] = {}
        self._turn: Slots | None = None
        # The reply to a CG.READ that was sent before this reader was made.
        self._first: Any = None
        self._has_waited = False

    def take_local(self, keys: list[str]) -> dict[str, Any]:
        if not (local := self._core.local):
            return {}
        values = {key: local.take(key, self._query.codec) for key in keys if self._is_kept(key)}
        return {key: value for key, value in values.items() if value is not MISSING}

    async def read(self, keys: list[str], first: Any = None, *, is_page: bool) -> dict[str, Any]:
        """Gives each key's value or RejectedError. `first` is the reply to CG.READ, if it went."""
        query, self._first = self._query, first
        deadline, nested = query.arrived + self._timeout, bool(query.parent)
        habits = self._core.habits
        self._read = read = Read(habits, keys, query.codec, deadline, nested=nested)
        may_skip_look = not is_page and first is None and habits.misses >= MISSES
        # In a write pause CG.GET would hold up a hit.
        lane = may_skip_look and self._core.sender.primary(self._context.name(keys[0])).writes
        read.begin(may_skip_look=bool(lane and not lane.is_stalled()))
        result, is_late = None, False
        try:
            while action := read.step(result, monotonic()):
                result = await _ACTIONS[type(action)](self, action)
            if read.errors:
                raise next(iter(read.errors.values()))
            return {key: found[0] for key, found in read.found.items()}
        except DeadlineError:
            is_late = True
            raise
        finally:
            self._leave(keys, is_late=is_late)

    def _leave(self, keys: list[str], *, is_late: bool) -> None:
        read, stats = self._read, self._context.stats
        if self._requests:
            self._core.release(self._requests.values())
        if self._turn:
            self._turn.release()
        if read.unheard:
            self._context.report(read.unheard)
        if is_late:
            stats.count("deadlines")
        for key in keys:
            if found := read.found.get(key):
                stats.answered(key, found[1])
                if reply := found[2]:
                    self._query.pass_on(reply.tags, reply.fresh)
            elif isinstance(error := read.errors.get(key), LoadFailedError) and error.key == key:
                stats.answered(key, "failed")
            elif is_late:
                stats.answered(key, "deadline")

    def _is_kept(self, key: str) -> bool:
        """Whether the local level may give and keep the key's value."""
        if not self._core.local or self._query.parent or self._caller:
            return False
        return not (self._signatures and self._signatures.get(key))

    def _identity(self, key: str) -> Command:
        options: Command = (b"CALLER", _encoded(self._caller)) if self._caller else ()
        if self._signatures and (signature := self._signatures.get(key)):
            options += b"SIG", _encoded(signature)
        return options

    def _trip_deadline(self) -> float:
        """A reader that outstays its timeout must still find a server that has gone silent."""
        return min(self._read.deadline, monotonic() + self._timeout)

    def _look_command(self, key: str) -> Command:
        name = self._context.name(key)
        if self._is_kept(key) and self._inbox.need(name):
            return "CG.READ", name, *self._inbox.keep_options
        return "CG.READ", name, *self._identity(key), *((b"META",) if self._query.parent else ())

    async def look_up(self, keys: list[str], deadline: float) -> list[Reply | Exception]:
        commands, sent, raws = [self._look_command(key) for key in keys], monotonic(), None
        direct = self._core.direct
        if direct and len(keys) == 1 and sent < deadline:
            raw = direct(commands[0], deadline - sent)
            raw = raw if self._context.runtime.blocking else await raw
            raws = None if raw is None else [raw]
        if raws is None:
            # Only a primary reports changes, or knows what is fresh enough to build on.
            on_replica = not self._query.parent and all(b"INBOX" not in c[2:3] for c in commands)
            sender = self._core.sender
            raws = await sender.read(commands, deadline, self._timeout, on_replica=on_replica)
        replies = [parse(raw) for raw in raws]
        for command, reply in zip(commands, replies, strict=True):
            if isinstance(reply, Reply) and reply.epoch:
                self._inbox.keep(command[1], reply, sent)
        return replies

    async def _look(self, action: Look) -> list[Reply | Exception]:
        if self._first is not None:
            return [parse(self._first)]
        return await self.look_up(action.keys, self._trip_deadline())

    async def _ask(self, action: Ask) -> list[Reply | Exception]:
        keys, outer = action.keys, self._query.outer
        if not action.is_repeat:
            self._inbox.open(keys, self._requests)
        shared: Command = ()
        if action.wait:
            shared = b"WAIT", math.ceil(min(action.wait, MAX_WAIT) * 1000)
        elif len(keys) > 1:
            shared = b"LOAD", self._requests[keys[0]].number
        if within := action.within or (outer and outer.anchor):
            shared += b"WITHIN", within
        commands, sent = [self._get_command(key, shared) for key in keys], monotonic()
        # A thread that has waited keeps its deadline, which it could not inside the client.
        raws = await self._core.sender.exchange(
            commands, self._trip_deadline(), self._timeout, in_place=not self._has_waited
        )
        return [self._take(key, parse(raw), sent) for key, raw in zip(keys, raws, strict=True)]

    def _get_command(self, key: str, options: Command) -> Command:
        inbox, request = self._inbox, self._requests[key]
        request.answer, request.may_be_queued = None, True
        inbox.need(request.name)
        if self._is_kept(key):
            options += inbox.keep_options
        else:
            options += b"INBOX", inbox.name, *self._identity(key)
        if key in self._read.undecodable:
            options += (b"REFRESH",)
        return "CG.GET", request.name, b"REQUEST", request.number, *options

    def _take(self, key: str, reply: Reply | Exception, sent: float | None) -> Reply | Exception:
        """Notes what a reply means for its request. One that came through the inbox has no time."""
        request, is_open = self._requests[key], False
        request.may_be_queued = False
        if isinstance(reply, Reply):
            request.token, request.may_be_queued = reply.token, reply.status == b"queued"
            is_open = bool(request.token) or reply.status in (b"queued", b"busy")
            if is_open and not self._inbox.knows(reply.epoch):
                # The client may just have found the key's primary.
                self._inbox.need(request.name)
            elif sent and not is_open and self._is_kept(key):
                self._inbox.keep(request.name, reply, sent)
        if not is_open:
            self._inbox.forget(self._requests.pop(key))
        return reply

    async def _wait(self, action: Wait) -> Reply | Exception | None:
        if not self._has_waited:
            self._has_waited = True
            self._context.stats.count("waits")
        request, epoch, seconds = self._requests[action.key], action.epoch, action.seconds
        if epoch is not None and not self._inbox.knows(epoch):
            epoch, seconds = None, min(seconds, _EPOCH_PAUSE)
        answer = await self._inbox.wait(request, epoch, seconds, self._context.wait_check())
        return None if answer is None else self._take(action.key, answer, None)

    async def _pause(self, action: Pause) -> None:
        await self._context.sleep(action.seconds)

    async def _take_turn(self, _: TakeTurn) -> bool:
        turn = self._query.outer.turn if self._query.outer else None
        if turn and not await turn.acquire(self._read.deadline - monotonic()):
            return False
        self._turn = turn
        return True

    async def _release(self, action: Release) -> None:
        await self._send_with_releases([], action.keys)

    async def _delete(self, action: Delete) -> None:
        for error in action.errors.values():
            self._context.stats.count("decode_errors")
            self._context.report(error)
        names = [self._context.name(key) for key in action.errors]
        await self._send_with_releases([("CG.DEL", name) for name in names], list(action.errors))
        self._core.drop_local(action.errors)

    async def _send_with_releases(self, commands: list[Command], keys: list[str]) -> None:
        requests = [self._requests.pop(key) for key in keys if key in self._requests]
        commands += self._inbox.cancellations(requests)
        # Sent even after the deadline, and awaited so that the keys can be asked for again.
        await self._core.sender.write_later(commands).wait(self._trip_deadline())

    async def _run_loader(self, action: RunLoader) -> Loaded | None:
        keys, query = list(action.leases), self._query
        load = Load(query, keys, action.leases)
        looks = list(map(self._look_command, reversed(keys))) if query.parent else []
        requests = list(map(self._requests.pop, reversed(keys)))
        filling = Filling(self._core, load, requests, all(map(self._is_kept, keys)), looks)
        if action.in_background:
            await filling.refresh()
            return None
        if action.is_refresh:
            self._context.stats.count("refreshes")
        await filling.run(self._read.deadline)
        return load.result()

    async def _fall_back(self, action: FallBack) -> Loaded:
        return await self._core.fallback.read(self._query, action.keys, self._trip_deadline())


def _encoded(text: str | bytes) -> bytes:
    """Here, because a word that the client cannot send would fail other readers' commands too."""
    return text if isinstance(text, bytes) else str(text).encode()


_ACTIONS: dict[type, Any] = {
    Look: Reader._look,
    Ask: Reader._ask,
    Wait: Reader._wait,
    Pause: Reader._pause,
    TakeTurn: Reader._take_turn,
    Release: Reader._release,
    Delete: Reader._delete,
    RunLoader: Reader._run_loader,
    FallBack: Reader._fall_back,
}
