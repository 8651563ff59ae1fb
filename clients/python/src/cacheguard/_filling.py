"""Runs the loads that have leases, and ends every token whatever their loaders do."""

from collections.abc import Iterable
from time import monotonic
from typing import Any

from ._adapters.errors import explained
from ._arguments import TIMEOUT
from ._context import GuardContext
from ._inbox import Inbox, Request
from ._load import SHORT_MS, Load
from ._protocol import Command, Reply, age_option, parse, tags_option
from ._runtime import Slots
from ._sender import Sender, Trip

# A reader waits this long at most for its fill, so that its next read is a hit.
_FILL_WAIT = 1.0


class Leases:
    """The tokens of one load. `is_kept` says whether the local level may keep its values."""

    def __init__(
        self, load: Load, requests: dict[str, Request], *, is_kept: bool, looks: list[Command]
    ) -> None:
        self.load, self.is_kept = load, is_kept
        # The first token may hold the place of the others, so it ends last.
        self.requests = dict(reversed(requests.items()))
        # For a nested load, a CG.READ for each key. Only the server knows what the policy, or a
        # HOLD, leaves of a value's life.
        self.looks = looks[::-1]


class Filling:
    def __init__(self, context: GuardContext, sender: Sender, inbox: Inbox) -> None:
        self._context, self._sender, self._inbox = context, sender, inbox
        self._refreshes = Slots(context.runtime, context.settings.max_refreshes)

    async def run(self, leases: Leases, deadline: float) -> None:
        """Loads in the reader's own thread or task."""
        await leases.load.call()
        # The deadline does not bound the loader, and may be long past.
        left = deadline - monotonic()
        patience = min(left, _FILL_WAIT) if left > 0 else _FILL_WAIT / 4
        await self._end(leases, 0 if leases.load.is_cancelled else patience)

    async def refresh(self, leases: Leases) -> None:
        """Loads in the background, if there is room for that."""
        load = leases.load

        async def run() -> None:
            await load.call(in_background=True)
            if isinstance(load.failure, Exception):
                self._context.report(load.failure)
            await self._end(leases, 0 if load.is_cancelled else TIMEOUT)

        def done() -> None:
            self._refreshes.release()
            if not load.has_returned:
                self.release(leases.requests.values())

        if await self._refreshes.acquire(0):
            self._context.stats.count("refreshes")
            self._context.spawn(run(), "refresh", done)
        else:
            self.release(leases.requests.values())

    def release(self, requests: Iterable[Request]) -> None:
        """Ends the requests in the background."""
        if commands := self._inbox.cancellations(requests):
            self._sender.write_later(commands)

    async def _end(self, leases: Leases, patience: float) -> None:
        """Waits that long for the server, and leaves the rest to the background."""
        commands = [self._last_command(leases, *each) for each in leases.requests.items()]
        sent, is_answered = monotonic(), False
        trip = self._sender.start(commands + leases.looks)
        try:
            is_answered = await trip.wait(sent + patience)
        finally:
            if is_answered:
                self._settle(leases, trip.end(), sent)
            else:
                self._context.spawn(self._settle_later(leases, trip, sent))

    async def _settle_later(self, leases: Leases, trip: Trip, sent: float) -> None:
        await trip.wait(sent + TIMEOUT)
        self._settle(leases, trip.end(), sent)

    def _last_command(self, leases: Leases, key: str, request: Request) -> Command:
        load, lease = leases.load, (request.name, request.token)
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
        if leases.is_kept:
            options += b"INBOX", self._inbox.name, *self._inbox.keep_option
        options += tags_option(load.tags(key))
        if data is None:
            return "CG.FILLNULL", *lease, *options
        return "CG.FILL", *lease, data, *options

    def _settle(self, leases: Leases, replies: list[Any], sent: float) -> None:
        load, unended = leases.load, list[Request]()
        for place, (key, request) in enumerate(leases.requests.items()):
            reply = replies[place]
            if isinstance(reply, Exception):
                if not unended:
                    self._context.report(explained(reply))
                unended.append(request)
            if key not in load.data:
                continue
            stored, fresh, epoch = reply if isinstance(reply, list) else (reply, 0, None)
            if stored != 1:
                self._context.stats.count("fills_refused")
            elif leases.looks:
                look = parse(replies[len(leases.requests) + place])
                if isinstance(look, Reply) and look.value == load.data[key] and not load.short:
                    load.fresh[key] = look.fresh
            elif fresh:
                copy = Reply(b"hit", load.data[key], None, fresh, load.tags(key), epoch)
                self._inbox.keep(request.name, copy, sent)
        self._inbox.forget(leases.requests.values())
        if unended:
            self.release(unended)
