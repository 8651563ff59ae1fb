"""One call of a loader, and the context that links it to the reads inside it."""

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from time import monotonic
from typing import Any

from ._arguments import tag_list
from ._codecs import Codec, decode, encode
from ._context import GuardContext
from ._errors import RecursiveLoadError
from ._protocol import Reply
from ._read import Loaded, anchor
from ._runtime import Slots

# What is built from a value with no more freshness than this gets no more itself.
SHORT_MS = 1000

running_load: ContextVar["Load | None"] = ContextVar("cacheguard_load", default=None)


def add_tags(*tags: str | bytes) -> None:
    """Tags the value that is being loaded. Outside a loader it does nothing."""
    checked = tag_list(tags)
    if load := current_load():
        load.learned_tags.update(dict.fromkeys(checked))


def dont_cache() -> None:
    """Keeps this loader's value or error for its own caller. Outside a loader it does nothing."""
    if load := current_load():
        load.passed = True


def current_load() -> "Load | None":
    """A task that outlives the loader that started it is not inside that loader."""
    load = running_load.get()
    return load if load and not load.has_returned else None


def view_began(called: float, age: float | None) -> float | None:
    """When a call's view of the database began: its own, or that of the load around it."""
    own, load = None if age is None else called - age, current_load()
    if not load or load.query.view_began is None:
        return own
    return load.query.view_began if own is None else min(own, load.query.view_began)


@dataclass(eq=False, slots=True)
class Query:
    """What the application has asked for, and from where."""

    context: GuardContext
    loader: Callable[[list[str]], Awaitable[Mapping[str, object]]]
    codec: Codec[Any]
    tags: Mapping[str, list[bytes]]
    arrived: float
    ttl_ms: int | None = None
    # When the caller's view of the database began, if that was before the call.
    view_began: float | None = None
    # The load that this read is inside, and the nearest one that belongs to the same guard.
    parent: "Load | None" = None
    outer: "Load | None" = None

    def find_outer_loads(self, keys: list[str]) -> None:
        self.parent = current_load()
        if not self.parent:
            return
        for load in self.parent.from_inside_out():
            if load.query.context is self.context:
                self.outer = self.outer or load
                if own := [key for key in keys if key in load.keys]:
                    raise RecursiveLoadError(own[0])
        # Whatever the answer: the outer value may be built from a rejection or a failure.
        self.pass_on([tag for key in keys for tag in self.tags.get(key, ())], -1)

    def pass_on(self, tags: Sequence[bytes], fresh: int) -> None:
        """Gives a value's tags, and its lack of freshness, to the load around this read."""
        if self.parent:
            self.parent.inherit(tags, fresh)


class Load:
    """With no leases it stores nothing."""

    def __init__(
        self, query: Query, keys: list[str], leases: Mapping[str, Reply] | None = None
    ) -> None:
        self.query, self.keys, self.began = query, dict.fromkeys(keys), monotonic()
        outer, leases = query.outer, leases or {}
        self._leases = leases
        # Whether it counts among the fallback loads.
        self.has_slot: bool = not leases or bool(outer and outer.has_slot)
        # Loads inside this one use its place, so they must run one at a time.
        has_place = any(lease.placed for lease in leases.values()) or (outer and outer.turn)
        self.turn: Slots | None = None
        if self.has_slot or has_place:
            self.turn = Slots(query.context.runtime, 1)

        self.learned_tags: dict[bytes, None] = {}
        self.short = self.has_returned = False
        # Whether the outcome is for the loader's own caller alone.
        self.passed = False
        # Whether it is a framework's page or fragment, and not a loader of the application.
        self.is_rendering = False

        # The loader's own error, or else that of its first failed key.
        self.failure: BaseException | None = None
        self.values: dict[str, object] = {}
        self.data: dict[str, bytes | None] = {}
        # For a nested load: what the server says of each value that it stored.
        self.fresh: dict[str, int] = {}

    @property
    def anchor(self) -> bytes | None:
        return anchor(self._leases) or (self.query.outer.anchor if self.query.outer else None)

    @property
    def is_refresh(self) -> bool:
        return any(lease.value is not None for lease in self._leases.values())

    def from_inside_out(self) -> Iterator["Load"]:
        load: Load | None = self
        while load and not load.has_returned:
            yield load
            load = load.query.parent

    def inherit(self, tags: Sequence[bytes], fresh: int) -> None:
        self.learned_tags.update(dict.fromkeys(tags))
        # A page lives as long as its framework says, unless a part is already out of date.
        if 0 <= fresh <= (0 if self.is_rendering else SHORT_MS):
            self.short = True

    def tags(self, key: str) -> list[bytes]:
        return list(dict.fromkeys(self.query.tags.get(key, ())) | self.learned_tags)

    @property
    def is_cancelled(self) -> bool:
        """Also if the loader was never called."""
        return not self.has_returned or not isinstance(self.failure, Exception | None)

    async def call(self, *, in_background: bool = False) -> None:
        """Runs the loader. It raises nothing."""
        context, outer = self.query.context, running_load.set(self)
        try:
            load = self._observed if context.settings.observer is not None else self.query.loader
            keys = list(self.keys)
            if in_background:
                self._take(await context.runtime.around_refresh(lambda: load(keys)))
            else:
                self._take(await load(keys))
        except BaseException as error:
            self.failure = error
            if isinstance(error, Exception):
                context.stats.count("load_errors")
        finally:
            running_load.reset(outer)
            self.has_returned = True

    async def _observed(self, keys: list[str]) -> Mapping[str, object]:
        with self.query.context.stats.observing(keys.copy()):
            return await self.query.loader(keys)

    def _take(self, rows: Mapping[str, object]) -> None:
        if type(rows) is not dict and not isinstance(rows, Mapping):
            raise TypeError(f"the loader returned {type(rows).__name__}, not a map of rows by key")
        values: dict[str, object] = dict(self.keys)
        for key, row in rows.items():
            # Rows filed under the wrong names would all be cached as absent.
            if key not in self.keys:
                raise ValueError(f"the loader returned {key!r}, which is not one of its keys")
            if isinstance(row, Exception):
                self.failure = self.failure or row
                del values[key]
            else:
                values[key] = row
        try:
            data = {key: encode(self.query.codec, value) for key, value in values.items()}
            # The loader's reader gets what a hit would, and nothing is stored that cannot be read.
            values = {key: decode(self.query.codec, each) for key, each in data.items()}
        except Exception:
            if not self.passed:
                # The database has not failed, so no backoff starts.
                self.passed = True
                raise
        self.values = values
        if not self.passed:
            self.data = data

    def result(self) -> Loaded:
        """For the loader's own reader, whose cancellation it raises."""
        if self.passed:
            self.query.pass_on((), 0)
        if self.query.parent:
            for key in self.values:
                self.query.pass_on(self.tags(key), self.fresh.get(key, 0))
        if self.failure is None or isinstance(self.failure, Exception):
            return Loaded(self.values, self.failure, self.passed)
        raise self.failure
