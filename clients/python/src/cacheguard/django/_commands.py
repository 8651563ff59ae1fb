"""The stock backend's calls, in forms that take a marker for no value and know tagged values.

They go through the stock backend's own client, so their timeouts and errors are as before.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from time import monotonic
from typing import Any, NamedTuple

from .._adapters.errors import is_error_reply, is_unavailable, is_unknown_command, may_pass
from .._errors import UnsupportedServerError
from .._load import current_load
from .._protocol import Reply, parse
from .._runtime import run_blocking
from . import _scripts as scripts
from ._clock import ClockReading, on_servers_clock
from ._internals import Stock
from ._shared import Shared
from ._transactions import Loaded

# The server stores no value with more, and many more would not fit Lua's stack.
_MAX_TAGS = 4096


class View(NamedTuple):
    """The transaction from which values come."""

    began: float
    # When it called `set`.
    called: float
    wrote: bool
    # For the keys that it had read, whether `get` found a value.
    found: Mapping[str, bool]


def _life(seconds: int | None) -> int | str:
    return "" if seconds is None else seconds * 1000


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

    def __init__(self, stock: Stock, shared: Shared) -> None:
        self._stock, self._shared = stock, shared
        self._after_set: ClockReading | None = None

    def get(self, names: Sequence[str], *, breaker: bool, plain: bool) -> dict[str, bytes]:
        """Through the local level, if there is one. With `breaker`, a silent server is an error.

        With `plain`, the one key is read with GET, which a PLAIN policy guards.
        """
        if not (breaker or self._shared.has_local_level):
            return self._get(names[0]) if plain else self._peek(names)
        core, found, unanswered = self._shared.core, {}, []
        for name, reply in run_blocking(core.look_up(list(names), self._shared.timeout)).items():
            if breaker and isinstance(reply, Exception) and is_unavailable(reply):
                raise reply
            # An open breaker is no reason to fail: a session that cannot be read is logged out.
            if isinstance(reply, Exception) or reply.status == b"reject":
                unanswered.append(name)
            elif plain and reply.status == b"ask":
                return self._get(name)
            elif reply.value is not None:
                found[name] = reply.value
        return found | self._peek(unanswered)

    def _get(self, name: str) -> dict[str, bytes]:
        try:
            [data] = self._each([("GET", name)], primary=False)
        except Exception as error:
            # GET fails on a marker or a tagged value with `plain-commands no`, and for an ACL user
            # who may not run CG.PLAINGET.
            if is_error_reply(error):
                return self._peek([name])
            raise
        return {} if data is None else {name: data}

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

    def _each(self, commands: list[tuple[Any, ...]], *, primary: bool) -> list[Any]:
        if not commands:
            return []
        client = self._stock.reused_client(write=primary)
        with _needing_module():
            if len(commands) == 1:
                return [client.execute_command(*commands[0], NEVER_DECODE=True)]
            pipeline = client.pipeline(transaction=False)
            for command in commands:
                pipeline.execute_command(*command, NEVER_DECODE=True)
            # The pipeline's own error would start with other words than the server's.
            replies = list(pipeline.execute(raise_on_error=False))
            if errors := [reply for reply in replies if isinstance(reply, Exception)]:
                raise errors[0]
            return replies

    def add(self, name: str, data: bytes, seconds: int | None, began: float | None) -> bool:
        """With `began`, it stores nothing if the key has changed since then."""
        view = self._on_servers_clock(began) if began else []
        return bool(self._script(scripts.ADD, [name], data, _life(seconds), *view))

    def set(
        self, values: Mapping[str, bytes], seconds: int | None, view: View | None = None
    ) -> None:
        if view:
            self._set_from_transaction(values, seconds, view)
        elif len(values) > 1:
            self._script(scripts.SET_MANY, list(values), _life(seconds), *values.values())
        else:
            with self._writing(list(values)) as client:
                client.set(*next(iter(values.items())), ex=seconds)

    def _set_from_transaction(
        self, values: Mapping[str, bytes], seconds: int | None, view: View
    ) -> None:
        moments = self._on_servers_clock(view.began, view.called)
        arguments: list[object] = [*values, _life(seconds), *moments, int(view.wrote)]
        for name, data in values.items():
            arguments += data, {True: "hit", False: "miss", None: ""}[view.found.get(name)]
        script = "EVAL", scripts.SET_FROM_TRANSACTION, len(values), *arguments
        with self._writing(list(values)):
            _, time = self._each([script, ("TIME",)], primary=True)
        self._after_set = ClockReading.of(time, monotonic())

    def fill(self, name: str, loaded: Loaded, began: float, *, for_another: bool = False) -> None:
        """Stores what was loaded with no lease, unless the key or a tag changed since `began`."""
        if len(loaded.tags) > _MAX_TAGS or self._shared.core.is_down(name):
            return
        script = scripts.VOID_OTHER_LOAD + scripts.FILL if for_another else scripts.FILL
        if loaded.outdates_others:
            script += scripts.DELETE_OTHER_VALUE
        outer = current_load()
        lease = "REFRESH" if loaded.is_rendered else "", (outer and outer.anchor) or ""
        options: list[object] = ["PX", loaded.ttl_ms]
        if loaded.is_rendered:
            options += "JITTER", 0
        if loaded.tags:
            options += "TAGS", *loaded.tags
        self._script(script, [name], *self._on_servers_clock(began), *lease, loaded.data, *options)

    def _on_servers_clock(self, *moments: float) -> list[int]:
        """In microseconds, and never too late. An age would leave out the time in transit."""
        with self._writing(()) as client:
            asked = monotonic()
            now = ClockReading.of(client.time(), monotonic())
        return [on_servers_clock(each, asked, now, self._after_set) for each in moments]

    def try_set(
        self,
        values: Mapping[str, bytes],
        seconds: int | None,
        view: View | None,
        replaced: Sequence[str],
    ) -> None:
        """Goes on if the server cannot take them. The old values of `replaced` then go later."""
        if not replaced and self._shared.core.is_down(next(iter(values))):
            return
        try:
            self.set(values, seconds, view)
        except Exception as error:
            if not may_pass(error):
                raise
            self._shared.report(error)
            self._shared.delete_later(replaced)

    def unset(self, names: Sequence[str]) -> None:
        """Deletes with a plain DEL, which a later set does not take for a rival's change."""
        if names:
            with self._writing(names) as client:
                client.delete(*names)

    def touch(self, name: str, seconds: int | None) -> bool:
        return bool(self._script(scripts.TOUCH, [name], _life(seconds)))

    def copy(self, source: str, target: str, seconds: int | None) -> None:
        """With its tags. On the server, so that no invalidation falls between read and write."""
        self._script(scripts.COPY, [target, source], _life(seconds))

    def incr(self, name: str, delta: int) -> int | None:
        total = self._script(scripts.INCR, [name], delta)
        return None if total is None else int(total)

    def delete(self, names: Sequence[str], *, retry: bool) -> bool:
        """Tells whether any of the keys had a value."""
        hold = ("HOLD", self._shared.hold_ms) if self._shared.hold_ms else ()
        pairs = [each for name in names for each in (("CG.PEEK", name), ("CG.DEL", name, *hold))]
        try:
            with self._writing(names):
                replies = self._each(pairs, primary=True)
        except Exception as error:
            if retry and may_pass(error):
                self._shared.delete_later(names)
            raise
        # CG.DEL counts markers too. It tells which of two callers that saw the value deleted it.
        outcomes = zip(replies[::2], replies[1::2], strict=True)
        return any(value is not None and deleted for value, deleted in outcomes)

    def clear(self) -> bool:
        try:
            return bool(self._stock.client(write=True).flushdb())
        finally:
            if local := self._shared.core.local:
                local.clear()

    def _script(self, script: str, names: Sequence[str], *arguments: object) -> Any:
        with self._writing(names) as client:
            return client.eval(script, len(names), *names, *arguments)

    @contextlib.contextmanager
    def _writing(self, names: Sequence[str]) -> Iterator[Any]:
        try:
            with _needing_module():
                yield self._stock.client(write=True)
        finally:
            self._shared.core.drop_local(names)
