"""The module's replies, and what the core needs from a client."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from ._errors import CacheGuardError, explained

# The name, then the key, with its prefix.
Command = tuple[Any, ...]
UNKNOWN_NODE = "?"


class Reply(NamedTuple):
    """An answer of CG.READ or CG.GET. Without META, `fresh` is 0 and there are no tags."""

    status: bytes
    value: bytes | None = None
    detail: bytes = b""
    fresh: int = 0
    tags: Sequence[bytes] = ()


def parse(raw: Any) -> Reply | Exception:
    match raw:
        case bytes():
            return Reply(b"hit", raw)
        case [bytes() as status, value, detail, *meta] if len(meta) in (0, 2):
            return Reply(status, value, detail or b"", *meta)
        case Exception():
            return explained(raw)
    return CacheGuardError(f"unknown reply: {raw!r}")


def token_of(reply: Reply | Exception) -> bytes | None:
    granted = isinstance(reply, Reply) and reply.status in (b"load", b"refresh")
    return reply.detail if isinstance(reply, Reply) and granted else None


def age_option(view_began: float | None, now: float) -> Command:
    """Tells the server how old the writer's view of the database is."""
    if view_began is None:
        return ()
    return "AGE", f"{max(1, math.ceil((now - view_began) * 1e6)) / 1000:.3f}"


def is_under_ceiling(token: bytes) -> bool:
    # A token has 32 digits, and 8 more for each ceiling that it is under.
    return len(token) > 32


class Connection(Protocol):
    """A connection of the guard's own, for commands that block."""

    async def call(self, command: Command, seconds: float) -> object:
        """Raises DeadlineError if no reply comes in time. After any error, close it."""

    async def close(self) -> None: ...


class Adapter(Protocol):
    uses_replicas: bool

    @property
    def is_checked(self) -> bool:
        """Whether `send` has found that the client is in the database of its settings."""

    def node(self, key: str) -> str:
        """Names the key's primary, as far as the client knows. It does no I/O."""

    async def send(self, commands: list[Command], replica: bool) -> list[Any]:
        """Sends one node's commands on the application's client: a reply or an error for each."""

    def connection(self, key: str, seconds: float) -> Connection:
        """A new connection to the key's primary, which connects at its first call."""
