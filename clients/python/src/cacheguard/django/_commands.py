"""The stock backend's calls, in forms that take a marker for no value and know tagged values.

They go through the stock backend's own client, so their timeouts and errors are as before.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .._errors import UnsupportedServerError, is_unavailable, is_unknown_command, may_pass
from .._protocol import Reply, parse
from .._runtime import run_blocking
from ._shared import Shared

# Not CG.SET NX, which adds the policy's STALE to the timeout.
_ADD = """
if redis.call('CG.PEEK', KEYS[1]) then return 0 end
if ARGV[2] == '' then redis.call('SET', KEYS[1], ARGV[1])
elseif ARGV[2] ~= '0' then redis.call('SET', KEYS[1], ARGV[1], 'EX', ARGV[2]) end
return 1
"""
_TOUCH = """
if not redis.call('CG.PEEK', KEYS[1]) then return 0 end
if ARGV[1] == '' then return redis.call('PERSIST', KEYS[1]) end
return redis.call('EXPIRE', KEYS[1], ARGV[1])
"""
_COPY = """
redis.call('CG.DEL', KEYS[1])
if not redis.call('CG.PEEK', KEYS[2]) then return 0 end
redis.call('COPY', KEYS[2], KEYS[1])
if ARGV[1] == '' then return redis.call('PERSIST', KEYS[1]) end
return redis.call('EXPIRE', KEYS[1], ARGV[1])
"""
_DELETE = """
local found = 0
for _, key in ipairs(KEYS) do
    if redis.call('CG.PEEK', key) then found = found + 1 end
    redis.call('CG.DEL', key, unpack(ARGV))
end
return found
"""
# The sum is read back as text, because Lua's numbers have only 53 bits. INCRBY takes no tagged
# value, so that becomes a string for a moment, and then gets its tags and its expiry back.
_INCR = """
local key = KEYS[1]
local value = redis.call('CG.PEEK', key)
if not value then return false end
if redis.call('TYPE', key).ok == 'string' then
    redis.call('INCRBY', key, ARGV[1])
    return redis.call('GET', key)
end
local tags, left = redis.call('CG.READ', key, 'META')[5], redis.call('PTTL', key)
if #tags == 0 then return false end
redis.call('SET', key, value)
local sum = redis.pcall('INCRBY', key, ARGV[1])
value = redis.call('GET', key)
redis.call('DEL', key)
redis.call('CG.SET', key, value, 'TAGS', unpack(tags))
if left < 0 then redis.call('PERSIST', key) else redis.call('PEXPIRE', key, left) end
if type(sum) == 'table' then return sum end
return value
"""


@contextlib.contextmanager
def _needing_module() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        in_script = "command called from script" in str(error) and "Unknown" in str(error)
        if in_script or is_unknown_command(error):
            raise UnsupportedServerError from error
        raise


class Commands:
    """Keys are the server's, values are encoded, and timeouts are whole seconds or None."""

    def __init__(self, stock: Any, shared: Shared) -> None:
        self._stock, self._shared = stock, shared
        # The stock backend makes a client for each call, which costs more than the round trip.
        self._only_client = stock.get_client(write=True) if len(stock._servers) == 1 else None

    def get(self, names: Sequence[str], *, breaker: bool) -> dict[str, bytes]:
        """Through the local level, if there is one. With `breaker`, a silent server is an error."""
        if not (breaker or self._shared.has_local_level):
            return self._peek(names)
        core, found, unanswered = self._shared.guard._core(), {}, []
        for name, reply in run_blocking(core.look_up(list(names), self._shared.timeout)).items():
            if breaker and isinstance(reply, Exception) and is_unavailable(reply):
                raise reply
            # An open breaker is no reason to fail: a session that cannot be read is logged out.
            if isinstance(reply, Exception) or reply.status == b"reject":
                unanswered.append(name)
            elif reply.value is not None:
                found[name] = reply.value
        return found | self._peek(unanswered)

    def _peek(self, names: Sequence[str], *, primary: bool = False) -> dict[str, bytes]:
        values = self._each([("CG.PEEK", name) for name in names], primary=primary)
        return {name: data for name, data in zip(names, values, strict=True) if data is not None}

    def read(self, names: Sequence[str]) -> dict[str, Reply]:
        """The primary's values, with their tags and freshness."""
        raws = self._each([("CG.READ", name, "META") for name in names], primary=True)
        found, rejected = {}, []
        for name, reply in zip(names, map(parse, raws), strict=True):
            if isinstance(reply, Exception):
                raise reply
            if reply.value is not None:
                found[name] = reply
            elif reply.status == b"reject":
                rejected.append(name)
        # The gate protects the database. A value that was set must still be found.
        unchecked = self._peek(rejected, primary=True)
        return found | {name: Reply(b"hit", data) for name, data in unchecked.items()}

    def _each(self, commands: list[tuple[str, ...]], *, primary: bool) -> list[Any]:
        if not commands:
            return []
        client = self._only_client or self._stock.get_client(commands[0][1], write=primary)
        with _needing_module():
            if len(commands) == 1:
                return [client.execute_command(*commands[0], NEVER_DECODE=True)]
            pipeline = client.pipeline(transaction=False)
            for command in commands:
                pipeline.execute_command(*command, NEVER_DECODE=True)
            return list(pipeline.execute())

    def add(self, name: str, data: bytes, seconds: int | None) -> bool:
        return bool(self._script(_ADD, [name], data, "" if seconds is None else seconds))

    def set(self, values: Mapping[str, bytes], seconds: int | None) -> None:
        with self._writing(list(values)) as client:
            target = client.pipeline() if len(values) > 1 else client
            for name, data in values.items():
                target.set(name, data, ex=seconds)
            if target is not client:
                target.execute()

    def try_set(
        self, values: Mapping[str, bytes], seconds: int | None, replaced: Sequence[str]
    ) -> None:
        """Goes on if the server cannot take them. The old values of `replaced` then go later."""
        if not replaced and self._shared.guard._core().is_down(next(iter(values))):
            return
        try:
            self.set(values, seconds)
        except Exception as error:
            if not may_pass(error):
                raise
            self._shared.report(error)
            self._shared.delete_later(replaced)

    def touch(self, name: str, seconds: int | None) -> bool:
        return bool(self._script(_TOUCH, [name], "" if seconds is None else seconds))

    def copy(self, source: str, target: str, seconds: int | None) -> None:
        """With its tags. On the server, so that no invalidation falls between read and write."""
        self._script(_COPY, [target, source], "" if seconds is None else seconds)

    def incr(self, name: str, delta: int) -> int | None:
        total = self._script(_INCR, [name], delta)
        return None if total is None else int(total)

    def delete(self, names: Sequence[str], *, retry: bool) -> bool:
        """Tells whether any of the keys had a value."""
        hold = ("HOLD", self._shared.hold_ms) if self._shared.hold_ms else ()
        try:
            return bool(self._script(_DELETE, names, *hold))
        except Exception as error:
            if retry and may_pass(error):
                self._shared.delete_later(names)
            raise

    def clear(self) -> bool:
        try:
            return bool(self._stock.clear())
        finally:
            self._shared.guard._core().clear_local()

    def _script(self, script: str, names: Sequence[str], *arguments: object) -> Any:
        with self._writing(names) as client:
            return client.eval(script, len(names), *names, *arguments)

    @contextlib.contextmanager
    def _writing(self, names: Sequence[str]) -> Iterator[Any]:
        try:
            with _needing_module():
                yield self._stock.get_client(names[0], write=True)
        finally:
            self._shared.guard._core().drop_local(names)
