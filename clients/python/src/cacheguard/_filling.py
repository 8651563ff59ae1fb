"""Runs a load that has leases, and ends every token whatever its loader does."""

from collections.abc import Sequence
from time import monotonic
from typing import TYPE_CHECKING, Any

from ._adapters.errors import explained
from ._arguments import TIMEOUT
from ._inbox import Request
from ._lanes import Call
from ._load import SHORT_MS, Load
from ._protocol import Command, Reply, age_option, parse, tags_option
from ._sender import Trip

if TYPE_CHECKING:
    from ._core import Core

# A reader waits this long at most for its fill, so that its next read is a hit.
_FILL_WAIT = 1.0


class Filling:
    """The first token may hold the place of the others, so it comes last in `requests`.

    `is_kept` says whether the local level may keep the values. For a nested load, `looks` has a
    CG.READ for each key: only the server knows what the policy or a HOLD leaves of a value's life.
    """

    def __init__(
        self, core: "Core", load: Load, requests: list[Request], is_kept: bool, looks: list[Command]
    ) -> None:
        self._core, self._load, self._requests = core, load, requests
        self._is_kept, self._looks = is_kept, looks

    async def run(self, deadline: float) -> None:
        """Loads in the reader's own thread or task."""
        await self._load.call()
        # The deadline does not bound the loader, and may be long past.
        left = deadline - monotonic()
        await self._end(min(left, _FILL_WAIT) if left > 0 else _FILL_WAIT / 4)

    async def refresh(self) -> None:
        """Loads in the background, if there is room for that."""
        core, load = self._core, self._load

        async def run() -> None:
            await load.call(in_background=True)
            if isinstance(load.failure, Exception):
                core.context.report(load.failure)
            await self._end(TIMEOUT)

        def done() -> None:
            core.refreshes.release()
            if not load.has_returned:
                core.release(self._requests[::-1])

        if await core.refreshes.acquire(0):
            core.context.stats.count("refreshes")
            core.context.spawn(run(), "refresh", done)
        else:
            core.release(self._requests[::-1])

    async def _end(self, patience: float) -> None:
        """Waits that long for the server, and leaves the rest to the background."""
        sent, is_answered = monotonic(), False
        trip = self._core.sender.start([*map(self._last_command, self._requests), *self._looks])
        try:
            is_answered = await trip.wait(sent if self._load.is_cancelled else sent + patience)
        finally:
            if is_answered:
                self._settle(trip.end(), sent)
            else:
                self._core.context.spawn(self._settle_later(trip, sent))

    async def _settle_later(self, trip: Call | Trip, sent: float) -> None:
        await trip.wait(sent + TIMEOUT)
        self._settle(trip.end(), sent)

    def _last_command(self, request: Request) -> Command:
        load, key, lease = self._load, request.key, (request.name, request.token)
        if load.passed:
            return "CG.PASS", *lease
        if key not in load.data:
            return "CG.RELEASE" if load.is_cancelled else "CG.FAIL", *lease
        data, ttl = load.data[key], load.query.ttl_ms
        options = age_option(load.query.view_began, load.began)
        if load.short:
            options += b"PX", min(ttl or SHORT_MS, SHORT_MS), b"JITTER", 0
        elif ttl and data is not None:
            options += (b"PX", ttl, b"JITTER", 0) if load.is_rendering else (b"PX", ttl)
        if self._is_kept:
            options += self._core.inbox.keep_options
        options += tags_option(load.tags(key))
        if data is None:
            return "CG.FILLNULL", *lease, *options
        return "CG.FILL", *lease, data, *options

    def _settle(self, replies: Sequence[Any], sent: float) -> None:
        core, load, unended = self._core, self._load, list[Request]()
        for place, request in enumerate(self._requests):
            reply, key = replies[place], request.key
            core.inbox.forget(request)
            if isinstance(reply, Exception):
                if not unended:
                    core.context.report(explained(reply))
                unended.append(request)
            if key not in load.data:
                continue
            stored, fresh, epoch = reply if isinstance(reply, list) else (reply, 0, None)
            if stored != 1:
                core.context.stats.count("fills_refused")
            elif self._looks:
                look = parse(replies[len(self._requests) + place])
                if isinstance(look, Reply) and look.value == load.data[key] and not load.short:
                    load.fresh[key] = look.fresh
            elif fresh:
                copy = Reply(b"hit", load.data[key], None, fresh, load.tags(key), epoch)
                core.inbox.keep(request.name, copy, sent)
        if unended:
            core.release(unended[::-1])
