"""The module's commands and replies, and what the guard needs from a client."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, NamedTuple, Protocol

from ._adapters.errors import explained
from ._errors import CacheGuardError

# The command's name, and then the key as the server knows it, which is called a `name`.
Command = tuple[Any, ...]
Send = Callable[[list[Command]], Coroutine[Any, Any, list[Any]]]
UNKNOWN_NODE = "?"
# Seconds. No socket or timer takes an endless time, so a reader with more than this waits again.
MAX_WAIT = 3600.0
_TAGS_PER_CALL = 10_000


class Reply(NamedTuple):
    """An answer of CG.READ or CG.GET. The server sends its first three, five or all parts."""

    status: bytes
    value: bytes | None = None
    # A token, a number of milliseconds or a reason.
    detail: Any = None
    fresh: int = 0
    tags: Sequence[bytes] = ()
    epoch: int | None = None
    placed: int = 0

    @property
    def token(self) -> bytes | None:
        return self.detail if self.status in (b"load", b"refresh") else None


def parse(raw: Any) -> Reply | Exception:
    if type(raw) is bytes:
        return Reply(b"hit", raw)
    if isinstance(raw, list) and len(raw) in (3, 5, 7):
        return Reply(*raw)
    if isinstance(raw, Exception):
        return explained(raw)
    return CacheGuardError(f"unknown reply: {raw!r}")


def age_option(view_began: float | None, now: float) -> Command:
    """Tells the server how old the writer's view of the database is."""
    if view_began is None:
        return ()
    return b"AGE", f"{max(1, math.ceil((now - view_began) * 1e6)) / 1000:.3f}"


def tags_option(tags: Sequence[bytes]) -> Command:
    return (b"TAGS", *tags) if tags else ()


def invalidations(
    names: Sequence[bytes], tags: Sequence[bytes], *, soft: bool, hold_ms: int | None
) -> list[Command]:
    options: Command = (b"SOFT",) if soft else ()
    if hold_ms:
        options += b"HOLD", hold_ms
    commands = [("CG.DEL", name, *options) for name in names]
    for start in range(0, len(tags), _TAGS_PER_CALL):
        some = tags_option(tags[start : start + _TAGS_PER_CALL])
        commands.append(("CG.INVALIDATE", *options, *some))
    return commands


def tags_in(words: Command) -> Sequence[bytes]:
    """The tags among a command's options."""
    return words[words.index(b"TAGS") + 1 :] if b"TAGS" in words else ()


class Connection(Protocol):
    """A connection of the guard's own. It connects at its first call."""

    async def call(self, command: Command, seconds: float) -> Any:
        """Raises DeadlineError if no reply comes in time. It then stays open, but is of no use."""

    async def close(self) -> None: ...


class Client(ABC):
    """Nodes go by their addresses, which are empty outside a cluster."""

    clustered = uses_replicas = False
    # Such a client answers at once, and has no inbox.
    is_in_memory = False

    @abstractmethod
    def name_encoder(self, prefix: str) -> Callable[[str], bytes]:
        """Gives a function from a key to its name."""

    @abstractmethod
    async def send(self, commands: list[Command]) -> list[Any]:
        """Gives a reply or an error for each command. They are all for one primary."""

    async def send_to_replica(self, address: str, commands: list[Command]) -> list[Any]:
        return await self.send(commands)

    def primary_of(self, name: bytes) -> str:
        """As far as the client knows. It does no I/O."""
        return ""

    def replica_of(self, name: bytes) -> str | None:
        """The replica for this key's next hit, or None if it is the primary's turn."""
        return None

    def is_primary(self, address: str) -> bool:
        return True

    def connection(self, address: str) -> Connection:
        raise NotImplementedError
