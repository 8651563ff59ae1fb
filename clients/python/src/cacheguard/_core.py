"""Every call of a guard, for threads and asyncio alike."""

import math
from collections.abc import Awaitable, Callable, Iterable, Mapping
from time import monotonic
from typing import TYPE_CHECKING, Any

from ._arguments import TIMEOUT, Duration, Tags, age_seconds, milliseconds, seconds, tag_list
from ._codecs import BYTES, MISSING, Codec, encode
from ._direct import DirectReader
from ._errors import CacheGuardError, RejectedError, explained
from ._hit_connections import HitConnections
from ._protocol import Command, Reply, age_option, parse
from ._reading import Reading
from ._sender import Sender
from ._state import Read, current_load, running_load, view_began
from ._writing import Writing

if TYPE_CHECKING:
    from ._tracking import Tracking

_TAGS_PER_CALL = 10_000


class Core:
    def __init__(
        self,
        sender: Sender,
        direct: DirectReader | None,
        tracking: "Tracking | None",
    ) -> None:
        self.context = context = sender.context
        self._sender, self.direct, self._tracking = sender, direct, tracking
        self.local = tracking.level if tracking else None
        self._reading = Reading(context, sender, tracking)
        self._writing = Writing(context, sender, self._drop_written)

    def _check(self, timeout: Duration) -> float:
        """Gives the timeout in seconds."""
        # A loader that `close` is waiting for may still read.
        if self.context.closed.is_set() and not current_load():
            raise CacheGuardError("the guard is closed")
        return seconds("timeout", timeout)

    def take_hit(self, reply: object, codec: Codec[Any] | None) -> Any:
        """Gives the value in a direct read's reply, or MISSING if `get` must deal with it."""
        if type(reply) is not bytes:
            return MISSING
        try:
            value = reply if codec is None else codec.loads(reply)
        except Exception:
            return MISSING
        self.context.count("hits")
        return value

    async def get(
        self,
        key: str,
        loader: Callable[[str], Awaitable[object]],
        timeout: Duration,
        ttl: Duration | None,
        age: Duration | None,
        caller: str | None,
        signature: str | None,
        tags: Tags,
        codec: Codec[Any] | None,
        first: tuple[object, float] | None = None,
    ) -> Any:
        """`first` is the answer of a direct read that was no hit, and when that was sent."""

        async def load(_: list[str]) -> dict[str, object]:
            return {key: await loader(key)}

        timeout = self._check(timeout)
        ttl_ms, by_key = milliseconds("ttl", ttl), {key: tag_list(tags)}
        read = Read(load, codec or BYTES, timeout, ttl_ms, caller, {key: signature}, by_key)
        if first:
            read.arrived = first[1]
        read.view_began = view_began(read.arrived, age_seconds(age))
        await self._reading.read(read, [key], [first[0]] if first else None)
        if isinstance(value := read.found[key], RejectedError):
            raise value
        return value

    async def get_many(
        self,
        keys: Iterable[str],
        loader: Callable[[list[str]], Awaitable[Mapping[str, object]]],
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
        ttl_ms = milliseconds("ttl", ttl)
        by_key = {key: tag_list(each) for key, each in (tags or {}).items()}
        read = Read(loader, codec or BYTES, timeout, ttl_ms, caller, signatures or {}, by_key)
        read.view_began = view_began(read.arrived, age_seconds(age))
        await self._reading.read(read, list(page))
        for key, value in read.found.items():
            if not isinstance(value, RejectedError):
                page[key] = value
            elif value.reason not in ("id", "filter"):
                raise value
        return page

    async def load_alone(
        self, key: str, loader: Callable[[str], Awaitable[object]], tags: Tags, codec: Codec[Any]
    ) -> Any:
        """For a framework's reader that may neither wait nor share: no lease, and no fill."""

        async def load(_: list[str]) -> dict[str, object]:
            return {key: await loader(key)}

        read = Read(load, codec, TIMEOUT, None, None, {}, {key: tag_list(tags)})
        await self._reading.load_alone(read, key)
        return read.found[key]

    async def look_up(self, keys: list[str], timeout: float) -> dict[str, Reply | Exception]:
        """CG.READ through the local level, for a framework's `get`. It takes no lease."""

        async def no_load(_: list[str]) -> dict[str, object]:
            raise AssertionError("a look-up loads nothing")

        timeout = self._check(timeout)
        read = Read(no_load, BYTES, timeout, None, None, {}, {})
        direct, sent = self.direct, None
        alone = len(keys) == 1 and timeout > 0 and not running_load.get()
        if direct and alone and self.context.runtime.blocking:
            reply = direct(self.context.name(keys[0]), timeout)
            sent = None if reply is MISSING else {keys[0]: parse(reply)}
        return await self._reading.look_up(read, list(dict.fromkeys(keys)), sent)

    def is_down(self, key: str) -> bool:
        """For a framework that sends plain commands, which would wait for a silent node."""
        return self._sender.is_down(self.context.name(key))

    def drop_local(self, keys: Iterable[str]) -> None:
        """Call it after a write with a plain command, also if that failed."""
        if self.local:
            self.local.drop_names([self.local.encode_key(key) for key in keys])

    def clear_local(self) -> None:
        if self.local:
            self.local.clear()

    def _drop_written(self, commands: list[Command]) -> None:
        if not self.local:
            return
        skip = len(self.context.settings.key_prefix)
        self.drop_local(each[1][skip:] for each in commands if each[0] != "CG.INVALIDATE")
        for command in commands:
            if command[0] == "CG.INVALIDATE":
                self.local.drop_tags(command[command.index("TAGS") + 1 :])

    def stats(self) -> dict[str, int]:
        stats = self.context.stats()
        if self.local:
            self.local.add_stats(stats)
        return stats

    async def set(
        self,
        key: str,
        value: object,
        ttl: Duration | None,
        age: Duration | None,
        tags: Tags,
        codec: Codec[Any] | None,
        timeout: Duration,
    ) -> None:
        began = view_began(monotonic(), age_seconds(age))
        timeout = self._check(timeout)
        if codec is None and not isinstance(value, bytes | str | None):
            raise TypeError(f"a value is bytes, str or None, not {type(value).__name__}")
        name, data = self.context.name(key), encode(codec or BYTES, value)
        ttl_ms, checked = milliseconds("ttl", ttl), tag_list(tags)
        command: Command = ("CG.SETNULL", name) if data is None else ("CG.SET", name, data)
        if ttl_ms and data is not None:
            command += "PX", ttl_ms
        command += age_option(began, monotonic())
        if checked:
            command += "TAGS", *checked
        # Never retried later: by then the value may be out of date.
        try:
            error = await self._writing.set(command, monotonic() + timeout)
        finally:
            self.drop_local([key])
        if error:
            raise explained(error)

    async def invalidate(
        self,
        keys: tuple[str, ...],
        tags: Tags,
        soft: bool,
        hold: Duration | None,
        timeout: Duration,
    ) -> None:
        timeout = self._check(timeout)
        options: Command = ("SOFT",) if soft else ()
        if hold:
            options += "HOLD", milliseconds("hold", hold)
        commands = [("CG.DEL", self._name(key), *options) for key in keys]
        checked = tag_list(tags)
        for start in range(0, len(checked), _TAGS_PER_CALL):
            some = checked[start : start + _TAGS_PER_CALL]
            commands.append(("CG.INVALIDATE", *options, "TAGS", *some))
        await self._writing.write(commands, timeout)

    async def admit(self, key: str, timeout: Duration) -> None:
        timeout = self._check(timeout)
        await self._writing.write([("CG.ADMIT", self._name(key))], timeout)

    def _name(self, key: str) -> str:
        if not isinstance(key, str | bytes):
            raise TypeError(f"a key is a string, not {type(key).__name__}")
        return self.context.name(key)

    def take_over(self, old: "Core") -> None:
        self._writing.take_over(old._writing)

    async def close(self, patience: float = math.inf) -> None:
        self.context.closed.set()
        direct, self.direct = self.direct, None
        if isinstance(direct, HitConnections):
            direct.close()
        if self._tracking:
            self._tracking.close()
        await self.context.drain(patience)
        await self._writing.close()
        await self._reading.waiting.connections.close()
        await self.context.runtime.close()
