"""Every call of a guard in one process, for threads and asyncio alike."""

import math
import weakref
from asyncio import AbstractEventLoop
from collections.abc import Awaitable, Callable, Iterable, Mapping
from time import monotonic
from typing import Any

from ._adapters.client import ClientAdapter
from ._adapters.errors import explained
from ._arguments import (
    TIMEOUT,
    Duration,
    Settings,
    Tags,
    age_seconds,
    milliseconds,
    seconds,
    tag_list,
)
from ._codecs import BYTES, MISSING, Codec, encode
from ._context import GuardContext
from ._direct import DirectReader, HitConnections, direct_reader
from ._errors import CacheGuardError, RejectedError
from ._inbox import Inbox, Request
from ._load import Load, Query, current_load, running_load, view_began
from ._local import LocalLevel
from ._outage.fallback import Fallback
from ._outage.retries import Retries
from ._protocol import Client, Command, Reply, age_option, invalidations, tags_option
from ._read import OUTCOMES, Habits
from ._reader import Reader
from ._runtime import Runtime, Slots
from ._sender import Sender

Loader = Callable[[str], Awaitable[object]]
PageLoader = Callable[[list[str]], Awaitable[Mapping[str, object]]]


def _as_page(loader: Loader) -> PageLoader:
    async def load(keys: list[str]) -> dict[str, object]:
        return {keys[0]: await loader(keys[0])}

    return load


async def _no_load(_: list[str]) -> dict[str, object]:
    raise AssertionError("a look-up loads nothing")


class Core:
    # For asyncio, from the first call on.
    loop: AbstractEventLoop | None = None

    def __init__(self, settings: Settings, runtime: Runtime, client: Client) -> None:
        self.context = context = GuardContext(settings, runtime, client)
        self.sender = sender = Sender(context)
        self.local: LocalLevel | None = None
        self.direct: DirectReader | None = None
        if isinstance(client, ClientAdapter):
            self.direct = direct_reader(context, sender, client)
            if settings.local_bytes:
                self.local = LocalLevel(context)
                client.database.levels.add(self.local)
        self.inbox = inbox = Inbox(context, self.local)
        self.habits = Habits(
            clustered=client.clustered,
            falls_back=bool(settings.fallback_loads),
            background_refresh=settings.background_refresh,
            longest_wait=settings.longest_wait,
        )
        self.fallback, self.refreshes = Fallback(context), Slots(runtime, settings.max_refreshes)
        self._retries = Retries(context, sender, self.local)
        context.retry_invalidations = self._retries.retry
        # The loops would outlive a guard that is dropped without `close`.
        weakref.finalize(self, inbox.stop).atexit = False

    def _check(self, timeout: Duration) -> float:
        """Gives the timeout in seconds."""
        # A loader that `close` is waiting for may still read.
        if self.context.closed.is_set and not current_load():
            raise CacheGuardError("the guard is closed")
        return seconds("timeout", timeout)

    async def read_with_others(self, command: Command, timeout: float) -> Any:
        """Sends a CG.READ that could not go directly. A hit still needs no `Reader`."""
        deadline = monotonic() + self._check(timeout)
        return (await self.sender.read([command], deadline, timeout, on_replica=True))[0]

    def take_hit(self, key: str, reply: object, codec: Codec[Any] | None) -> Any:
        """Gives the value in the reply to CG.READ, or MISSING if `get` must deal with it."""
        if type(reply) is not bytes:
            return MISSING
        try:
            value = reply if codec is None else codec.loads(reply)
        except Exception:
            return MISSING
        self.habits.misses = 0
        self.context.stats.answered(key, "hit")
        return value

    async def get(
        self,
        key: str,
        loader: Loader,
        timeout: Duration,
        ttl: Duration | None,
        age: Duration | None,
        caller: str | None,
        signature: str | None,
        tags: Tags,
        codec: Codec[Any] | None,
        first: tuple[object, float] | None = None,
    ) -> Any:
        """Past the local level. `first` is the reply to CG.READ, and when that was sent."""
        reply, arrived = first or (None, monotonic())
        timeout, by_key = self._check(timeout), {key: tag_list(tags)}
        query = self._query([key], _as_page(loader), codec, by_key, arrived, ttl, age)
        reader = Reader(self, query, timeout, caller, {key: signature} if signature else None)
        # A task that has outlived a loader is not nested, but the guard's quick test took it so.
        found = reader.take_local([key]) if running_load.get() else None
        value = (found or await reader.read([key], reply, is_page=False))[key]
        if isinstance(value, RejectedError):
            raise value
        return value

    async def get_many(
        self,
        keys: Iterable[str],
        loader: PageLoader,
        timeout: Duration,
        ttl: Duration | None,
        age: Duration | None,
        caller: str | None,
        signatures: Mapping[str, str] | None,
        tags: Mapping[str, Tags] | None,
        codec: Codec[Any] | None,
    ) -> dict[str, Any]:
        timeout = self._check(timeout)
        if isinstance(keys, str):
            raise TypeError("give a list of keys, or read one key with get_or_load")
        if not isinstance(tags, Mapping | None):
            raise TypeError("give a page's tags as a map by key")
        page: dict[str, Any] = dict.fromkeys(keys)
        by_key = {key: tag_list(each) for key, each in (tags or {}).items()}
        query = self._query(list(page), loader, codec, by_key, monotonic(), ttl, age)
        reader = Reader(self, query, timeout, caller, signatures)
        found = reader.take_local(list(page))
        if missing := [key for key in page if key not in found]:
            found |= await reader.read(missing, is_page=True)
        for key, value in found.items():
            if not isinstance(value, RejectedError):
                page[key] = value
            elif value.reason not in ("id", "filter"):
                raise value
        return page

    def _query(
        self,
        keys: list[str],
        loader: PageLoader,
        codec: Codec[Any] | None,
        tags: Mapping[str, list[bytes]],
        arrived: float,
        ttl: Duration | None = None,
        age: Duration | None = None,
    ) -> Query:
        ttl_ms, began = milliseconds("ttl", ttl), view_began(arrived, age_seconds(age))
        query = Query(self.context, loader, codec or BYTES, tags, arrived, ttl_ms, began)
        query.find_outer_loads(keys)
        return query

    async def load_alone(self, key: str, loader: Loader, tags: Tags, codec: Codec[Any]) -> Any:
        """For a framework's reader that may neither wait nor share: no lease, and no fill."""
        query = self._query([key], _as_page(loader), codec, {key: tag_list(tags)}, monotonic())
        load = Load(query, [key])
        await load.call()
        values, failure, _ = load.result()
        if failure:
            raise failure
        self.context.stats.answered(key, "fallback")
        return values[key]

    async def look_up(self, keys: list[str], timeout: float) -> dict[str, Reply | Exception]:
        """CG.READ through the local level, for a framework's `get`. It takes no lease."""
        # A page inherits nothing here: it may go on to load the key, or nobody ever will.
        parent = load if (load := current_load()) and not load.is_rendering else None
        query = Query(self.context, _no_load, BYTES, {}, monotonic(), parent=parent)
        reader = Reader(self, query, self._check(timeout))
        replies: dict[str, Reply | Exception] = {
            key: Reply(b"null" if value is None else b"hit", value)
            for key, value in reader.take_local(keys).items()
        }
        if missing := [key for key in keys if key not in replies]:
            got = await reader.look_up(missing, query.arrived + timeout)
            for key, reply in zip(missing, got, strict=True):
                replies[key] = reply
                if isinstance(reply, Reply) and (
                    reply.value is not None or reply.status == b"null"
                ):
                    query.pass_on(reply.tags, reply.fresh)
                    self.context.stats.answered(key, OUTCOMES.get(reply.status, "stale"))
        return replies

    def is_down(self, key: str) -> bool:
        """For a framework that sends plain commands, which would wait for a silent node."""
        return self.sender.is_down(self.context.name(key))

    def drop_local(self, keys: Iterable[str]) -> None:
        """Call it after a write with a plain command, also if that failed."""
        if local := self.local:
            local.drop_names([self.context.name(key) for key in keys])

    def release(self, requests: Iterable[Request]) -> None:
        """Ends the requests in the background."""
        if commands := self.inbox.cancellations(requests):
            self.sender.write_later(commands)

    async def set(
        self,
        key: str,
        value: object,
        *,
        ttl: Duration | None = None,
        age: Duration | None = None,
        tags: Tags = (),
        codec: Codec[Any] | None = None,
        timeout: Duration = TIMEOUT,
    ) -> None:
        """Stores a value, or for None that the row is absent.

        A thread stays until its client gives up, even past the timeout, so it never lands later.
        """
        began = view_began(monotonic(), age_seconds(age))
        timeout = self._check(timeout)
        if codec is None and not isinstance(value, bytes | str | None):
            raise TypeError(f"a value is bytes, str or None, not {type(value).__name__}")
        name, data = self.context.name(key), encode(codec or BYTES, value)
        command: Command = ("CG.SETNULL", name) if data is None else ("CG.SET", name, data)
        if (ttl_ms := milliseconds("ttl", ttl)) and data is not None:
            command += b"PX", ttl_ms
        command += age_option(began, monotonic()) + tags_option(tag_list(tags))
        # Never retried later: by then the value may be out of date.
        try:
            reply = await self.sender.write_or_never(command, monotonic() + timeout)
        finally:
            self.drop_local([key])
        if isinstance(reply, Exception):
            raise explained(reply)

    async def invalidate(
        self,
        *keys: str,
        tags: Tags = (),
        soft: bool = False,
        hold: Duration | None = None,
        timeout: Duration = TIMEOUT,
    ) -> None:
        """Drops these keys, and every value with one of these tags. Call it after the commit.

        If Redis cannot take it now, it raises, and is retried in the background until it lands.
        """
        timeout, hold_ms = self._check(timeout), milliseconds("hold", hold or None)
        names = [self._name(key) for key in keys]
        commands = invalidations(names, tag_list(tags), soft=soft, hold_ms=hold_ms)
        await self._retries.write(commands, timeout)

    async def admit(self, key: str, *, timeout: Duration = TIMEOUT) -> None:
        """Says that the key's row was inserted. It fails, and is retried, as `invalidate` is."""
        timeout = self._check(timeout)
        await self._retries.write([("CG.ADMIT", self._name(key))], timeout)

    def _name(self, key: str) -> bytes:
        if not isinstance(key, str | bytes):
            raise TypeError(f"a key is a string, not {type(key).__name__}")
        return self.context.name(key)

    async def drain(self) -> None:
        """Waits for the loads and fills that run in the background."""
        await self.context.drain()

    def take_over(self, old: "Core") -> None:
        self.context.stats.take_over(old.context.stats)
        self._retries.take_over(old._retries)

    async def close(self, patience: float = math.inf) -> None:
        self.context.closed.set()
        direct, self.direct = self.direct, None
        if isinstance(direct, HitConnections):
            direct.close()
        local, self.local = self.local, None
        # The loops must still renew the leases of the refreshes that this waits for.
        await self.context.drain(min(patience, self.context.settings.max_load))
        await self._retries.close()
        await self.inbox.close()
        if local:
            local.clear()
        await self.context.runtime.close()
