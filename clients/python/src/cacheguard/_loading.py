"""Runs loaders, and ends every token whatever they do."""

from collections.abc import Mapping
from time import monotonic

from ._codecs import decode, encode
from ._context import GuardContext
from ._errors import CacheGuardError, explained
from ._protocol import Command, Reply, age_option, parse
from ._renewing import Renewer
from ._runtime import Slots
from ._sender import Sender
from ._state import SHORT_MS, Load, Read, Round, running_load
from ._waiting import Waiting

# A reader waits this long at most for its fill, so that its next read is a hit.
_FILL_WAIT = 1.0


class Loading:
    def __init__(self, context: GuardContext, sender: Sender, waiting: Waiting) -> None:
        self._context, self._sender, self._waiting = context, sender, waiting
        self._renewer = Renewer(context, sender)
        self._refreshes = Slots(context.runtime, context.settings.max_refreshes)

    async def run(self, load: Load) -> None:
        """Runs a load in its reader's thread or task. The outcome is left in `load`."""
        if load.tokens:
            self._renewer.add(load)
        await self._call(load)
        if not load.tokens:
            return
        self._context.spawn(self._end(load))
        if not load.cancelled:
            # The deadline does not bound the loader, and may be long past.
            left = load.read.deadline - monotonic()
            await load.ended.wait(min(left, _FILL_WAIT) if left > 0 else _FILL_WAIT / 4)

    async def refresh(self, read: Read, todo: Round) -> None:
        """Starts a load in the background. With no room for it, the tokens stay in `todo`."""
        if not await self._refreshes.acquire(0):
            return
        load = Load(self._context, read, list(todo.tokens), todo, nested=False)
        self._context.count("refreshes")
        self._renewer.add(load)

        def done() -> None:
            self._refreshes.release()
            self._settle(load)

        self._context.spawn(self._call_and_end(load), "refresh", done)

    def _settle(self, load: Load) -> None:
        """Hands back the tokens of a load that was cancelled or refused before it could start."""
        if not load.returned.is_set():
            load.cancelled, load.error = True, CacheGuardError("the load could not start")
            self._mark_returned(load)
            self._context.spawn(self._end(load))

    async def _call_and_end(self, load: Load) -> None:
        await self._call(load, in_background=True)
        if isinstance(load.failure, Exception):
            self._context.report(load.failure)
        await self._end(load)

    async def _call(self, load: Load, *, in_background: bool = False) -> None:
        async def call() -> Mapping[str, object]:
            return await load.read.loader(list(load.keys))

        outer = running_load.set(load)
        try:
            rows = await (self._context.runtime.around_refresh(call) if in_background else call())
            _take_rows(load, rows)
        except BaseException as error:
            load.error = error
            if isinstance(error, Exception):
                self._context.count("load_errors")
            else:
                load.cancelled = True
        finally:
            running_load.reset(outer)
            if load.passed and load.parent:
                load.parent.short = True
            self._mark_returned(load)

    def _mark_returned(self, load: Load) -> None:
        for action in load.after_return:
            action()
        load.returned.set()

    async def _end(self, load: Load) -> None:
        clean = False
        try:
            clean = await self._end_tokens(load)
        finally:
            self._renewer.remove(load)
            load.ended.set()
            if load.borrowed:
                # Closing the connection ends a lease that no command could.
                await (load.borrowed.give_back() if clean else load.borrowed.connection.close())

    async def _end_tokens(self, load: Load) -> bool:
        # The anchor holds the place, so it goes last.
        keys = list(reversed(load.tokens))
        replies = await self._sender.end_tokens([self._last_command(load, key) for key in keys])
        stored: list[str] = []
        unended: dict[str, bytes] = {}
        for key, reply in zip(keys, replies, strict=True):
            if isinstance(reply, Exception):
                if not unended:
                    self._context.report(explained(reply))
                unended[self._context.name(key)] = load.tokens[key]
            if key in load.data:
                # A row from an old view of the database may be older than the readers that wait.
                if load.view_began is None:
                    self._waiting.share(key, load.reply(key), load.asked)
                if reply == 1:
                    stored.append(key)
                else:
                    self._context.count("fills_refused")
        self._sender.release(unended)
        if load.parent and stored and not load.short:
            await self._learn_freshness(load, stored)
        return not unended

    def _last_command(self, load: Load, key: str) -> Command:
        name, token = self._context.name(key), load.tokens[key]
        if load.passed:
            return "CG.PASS", name, token
        if key not in load.data:
            return "CG.RELEASE" if load.cancelled else "CG.FAIL", name, token
        data, ttl = load.data[key], load.read.ttl_ms
        options: list[object] = []
        if load.short:
            options += "PX", min(ttl or SHORT_MS, SHORT_MS), "JITTER", 0
        elif ttl and data is not None:
            options += ("PX", ttl, "JITTER", 0) if load.is_rendering else ("PX", ttl)
        options += age_option(load.view_began, load.began)
        if tags := load.tags(key):
            options += "TAGS", *tags
        if data is None:
            return "CG.FILLNULL", name, token, *options
        return "CG.FILL", name, token, data, *options

    async def _learn_freshness(self, load: Load, keys: list[str]) -> None:
        """Only the server knows what the policy, or a HOLD, left of a value's life."""
        commands = [load.read.command("CG.READ", self._context.name(key), key) for key in keys]
        for key, raw in zip(keys, await self._sender.end_tokens(commands), strict=True):
            reply = parse(raw)
            if isinstance(reply, Reply) and reply.value == load.data[key]:
                load.fresh[key] = reply.fresh


def _take_rows(load: Load, rows: Mapping[str, object]) -> None:
    if not isinstance(rows, Mapping):
        raise TypeError(f"the loader returned {type(rows).__name__}, not a map of rows by key")
    for key in rows:
        # Rows filed under the wrong names would all be cached as absent.
        if key not in load.keys:
            raise ValueError(f"the loader returned {key!r}, which is not one of its keys")
    errors = {key: row for key, row in rows.items() if isinstance(row, Exception)}
    values = {key: rows.get(key) for key in load.keys if key not in errors}
    try:
        data = {key: encode(load.read.codec, value) for key, value in values.items()}
        # The loader's reader gets what a hit would, and nothing is stored that cannot be read.
        values = {key: decode(load.read.codec, each) for key, each in data.items()}
    except Exception:
        if not load.passed:
            # The database has not failed, so no backoff starts.
            load.passed = True
            raise
    load.values, load.key_errors = values, errors
    if not load.passed:
        load.data = data
