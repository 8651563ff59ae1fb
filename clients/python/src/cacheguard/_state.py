"""One call of the guard, one call of a loader, and the context that links nested ones."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from ._arguments import tag_list
from ._codecs import Codec
from ._connections import Borrowed
from ._context import GuardContext
from ._errors import DeadlineError
from ._protocol import Command, Reply, is_under_ceiling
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
    load = running_load.get()
    return load if load and not load.returned.is_set() else None


def view_began(called: float, age: float | None) -> float | None:
    """When a call's view of the database began: its own, or that of the load around it."""
    own = None if age is None else called - age
    load = current_load()
    if not load or load.view_began is None:
        return own
    return load.view_began if own is None else min(own, load.view_began)


def enclosing_loads(load: "Load | None") -> Iterator["Load"]:
    """From the inside out. A task that outlives the loader that started it is not nested."""
    while load and not load.returned.is_set():
        yield load
        load = load.parent


@dataclass(eq=False)
class Read:
    loader: Callable[[list[str]], Awaitable[Mapping[str, object]]]
    codec: Codec[Any]
    timeout: float
    ttl_ms: int | None
    caller: str | None
    signatures: Mapping[str, str | None]
    tags: Mapping[str, list[bytes]]
    arrived: float = field(default_factory=monotonic)
    # When the caller's view of the database began, if that was before the call.
    view_began: float | None = None
    # How much later than its timeout the read may end.
    extension: float = 0
    # The load that this read is inside, and the nearest one that belongs to the same guard.
    parent: "Load | None" = None
    outer: "Load | None" = None
    # Decoded values, None for absent rows, and RejectedErrors.
    found: dict[str, Any] = field(default_factory=dict)
    error: Exception | None = None
    # Values that serve if no newer one can be had.
    old: dict[str, Reply] = field(default_factory=dict)
    # How often each key's value has failed to decode, and the keys deleted for that.
    undecodable: dict[str, int] = field(default_factory=dict)
    deleted: set[str] = field(default_factory=set)

    @property
    def deadline(self) -> float:
        return self.arrived + self.timeout + self.extension

    def time_left(self) -> float:
        left = self.deadline - monotonic()
        if not left > 0:
            raise DeadlineError
        return left

    def command(self, verb: str, name: str, key: str, *options: object) -> Command:
        if self.caller:
            options += "CALLER", self.caller
        if signature := self.signatures.get(key):
            options += "SIG", signature
        return (verb, name, *options, "META") if self.parent else (verb, name, *options)

    def get(self, name: str, key: str, within: bytes | None, *options: object) -> Command:
        within = within or (self.outer.anchor if self.outer else None)
        if within:
            options += "WITHIN", within
        # BOUND frees the lease if the connection drops, so a resent CG.GET is granted it again.
        return self.command("CG.GET", name, key, "BOUND", *options)

    def answer(self, key: str, value: object, reply: Reply) -> None:
        """Takes a value, and passes its tags and its lack of freshness to the load around."""
        self.found[key] = value
        if self.parent:
            self.parent.learned_tags.update(dict.fromkeys(reply.tags))
            if 0 <= reply.fresh <= SHORT_MS:
                self.parent.short = True


@dataclass
class Round:
    """What one pass over a read's keys leaves to do."""

    # Before the first CG.GET of the round was sent.
    asked: float = field(default_factory=monotonic)
    # The first token is the anchor: it holds the place, and the others are WITHIN it.
    tokens: dict[str, bytes] = field(default_factory=dict)
    # The connection that won the anchor by waiting. Closing it would end the lease.
    borrowed: Borrowed | None = None
    # The decoded values that came with `refresh`.
    refreshable: dict[str, tuple[object, Reply]] = field(default_factory=dict)
    busy: dict[str, float] = field(default_factory=dict)
    # Keys for which the server can grant no lease.
    offline: list[str] = field(default_factory=list)
    # Keys to delete because their values do not decode, with the token that gives that right.
    spoiled: dict[str, bytes | None] = field(default_factory=dict)

    @property
    def anchor(self) -> bytes | None:
        return next(iter(self.tokens.values()), None)


class Load:
    """One call of a loader. With no tokens it stores nothing."""

    def __init__(
        self, context: GuardContext, read: Read, keys: list[str], todo: Round, *, nested: bool
    ) -> None:
        self.context, self.read, self.keys = context, read, dict.fromkeys(keys)
        self.tokens, self.borrowed, self.asked = todo.tokens, todo.borrowed, todo.asked
        self.parent = read.parent if nested else None
        self.view_began, self.is_refresh = read.view_began, bool(todo.refreshable)
        outer = read.outer if nested else None
        self.anchor: bytes | None = todo.anchor or (outer.anchor if outer else None)
        self.has_slot: bool = not self.tokens or bool(outer and outer.has_slot)
        # Loads inside this one use its place, so they must run one at a time.
        limited = self.has_slot or is_under_ceiling(self.anchor or b"")
        self.turn = Slots(context.runtime, 1) if limited else None
        todo.tokens, todo.borrowed = {}, None

        self.began = monotonic()
        self.learned_tags: dict[bytes, None] = {}
        self.short = False
        self.cancelled = False
        # Whether the outcome is for the loader's own caller alone.
        self.passed = False
        # Whether it is a framework's page or fragment, and not a loader of the application.
        self.is_rendering = False
        self.returned = context.runtime.signal()
        self.after_return: list[Callable[[], None]] = []
        self.ended = context.runtime.signal()

        self.error: BaseException | None = None
        self.key_errors: dict[str, Exception] = {}
        self.data: dict[str, bytes | None] = {}
        self.values: dict[str, object] = {}
        # For a nested load: what the server says of each value that it stored.
        self.fresh: dict[str, int] = {}

    @property
    def failure(self) -> BaseException | None:
        return self.error or next(iter(self.key_errors.values()), None)

    def tags(self, key: str) -> list[bytes]:
        return list(dict.fromkeys(self.read.tags.get(key, ())) | self.learned_tags)

    def reply(self, key: str) -> Reply:
        """The loaded value, as if the server had given it."""
        data = self.data.get(key)
        status = b"null" if data is None else b"hit"
        return Reply(status, data, b"", self.fresh.get(key, 0), self.tags(key))
