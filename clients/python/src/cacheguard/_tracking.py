"""Reads that may be kept, and the invalidations that end them.

Each primary has a link: one connection that listens, and a few that read, with tracking redirected
to it. The server forgets what a connection has read when that one closes, so a link ends as a
whole, with its entries, when any part of it fails. A later read starts a new one.
"""

import threading
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from ._adapters import ClientAdapter
from ._errors import CacheGuardError, is_moved, is_unavailable
from ._local import LocalLevel, Source
from ._protocol import UNKNOWN_NODE, Command, Reply, parse
from ._runtime import Signal, Slots
from ._sender import Sender
from ._tracked_connections import SILENCE, Endpoint, TrackedConnection

_HEARTBEAT = 0.5
_CONNECTIONS = 8
# Before a link that has ended is replaced.
_RETRY_PAUSE = 0.5
_REFUSED_PAUSE = 5.0
# The server keeps the name of every tracked key, even of one that it rejects. So for this long
# after a rejection, a key is tracked only once the application's client has found it.
_WARY_TIME = 60.0


@dataclass
class _Batch:
    """The keys of the readers that came before their round trip could start."""

    done: Signal
    keys: dict[str, None] = field(default_factory=dict)
    replies: dict[str, Reply] = field(default_factory=dict)


class _Link:
    def __init__(self, owner: "Tracking", endpoint: Endpoint) -> None:
        self._owner, self._endpoint = owner, endpoint
        self._context, self._level = owner.context, owner.level
        self.source = Source()
        self.ended, self.retry_at = self._context.runtime.signal(), 0.0
        self._slots = Slots(self._context.runtime, _CONNECTIONS)
        self._idle: deque[TrackedConnection] = deque()
        self._batch: _Batch | None = None
        self._listener_id = 0
        # What the node said of its role and slots when the link began.
        self._duties: list[bytes] | None = None
        # When the last answered ping was sent, and when the last check of the node began.
        self._pinged = self._checked = -SILENCE
        self._lock = threading.Lock()

    async def listen(self) -> None:
        connection = None
        try:
            connection = await self._endpoint.connect()
            commands: list[Command] = [("CLIENT", "ID"), ("SUBSCRIBE", "__redis__:invalidate")]
            self._listener_id, _ = _raise_errors(await connection.exchange(commands))
            self._context.runtime.spawn(self._check_until_ended(), "loop", self.end)
            await self._take_messages(connection)
        except Exception as error:
            self.end(error)
        finally:
            self.end()
            if connection:
                await connection.close()

    async def _take_messages(self, connection: TrackedConnection) -> None:
        pinged, answered = -_HEARTBEAT, True
        while not self.ended.is_set() and not self._owner.stopped:
            if answered and monotonic() >= pinged + _HEARTBEAT:
                pinged, answered = monotonic(), False
                await connection.send(("PING",))
            wait = pinged + (_HEARTBEAT if answered else SILENCE) - monotonic()
            match await connection.receive(max(wait, 0.001)):
                case [b"message", _, list() as names]:
                    self._level.drop_names(names)
                case [b"message", _, None]:
                    self._level.drop_source(self.source)
                case [b"pong", _]:
                    # It proves only that all that was sent before the ping has been dealt with.
                    self._pinged, answered = pinged, True
                    self._extend_trust()
                case None if not answered:
                    return

    async def _check_until_ended(self) -> None:
        """Finds what the server sends no message about: a lost connection, role or slot."""
        try:
            while True:
                # Counted first, or a reader that takes a checked one would leave another out.
                began, idle = monotonic(), len(self._idle)
                await self._check_duties()
                for _ in range(idle - 1):
                    await self._exchange([("PING",)], check=True)
                self._checked = began
                self._extend_trust()
                if await self.ended.wait(began + _HEARTBEAT - monotonic()):
                    return
        except Exception as error:
            self.end(error)
        finally:
            self.end()
            await self._close_idle()

    async def _check_duties(self) -> None:
        # ROLE and INFO are among the dangerous commands, which an ACL often leaves out.
        clustered = self._owner.adapter.clustered
        command = ("CLUSTER", "NODES") if clustered else ("HELLO",)
        [reply] = _raise_errors(await self._exchange([command], check=True))
        duties = _duties_in_cluster(reply) if clustered else [reply[reply.index(b"role") + 1]]
        self._duties = self._duties or duties
        if duties[0] != b"master" or duties != self._duties:
            raise ConnectionError("the node has lost its role or a slot")

    def _extend_trust(self) -> None:
        with self._lock:
            if not self.ended.is_set():
                self.source.trusted_until = min(self._pinged, self._checked) + SILENCE

    def start_read(self, keys: list[str]) -> _Batch:
        """Reads in the background, so that a reader that leaves breaks no connection."""
        with self._lock:
            joins = self._batch is not None
            batch = self._batch = self._batch or _Batch(self._context.runtime.signal())
            batch.keys.update(dict.fromkeys(keys))
        if not joins:
            self._context.runtime.spawn(self._read_batch(batch), "command", batch.done.set)
        return batch

    async def _read_batch(self, batch: _Batch) -> None:
        with self._lock:
            self._batch = None
        batch.replies = await self.read(list(batch.keys))
        batch.done.set()

    async def read(self, keys: list[str]) -> dict[str, Reply]:
        """Gives the keys that the node answers. It raises no error of the client."""
        replies: list[Reply | None] = [None] * len(keys)
        ticket = self._level.begin_read(self.source, keys)
        try:
            raw = await self._exchange([("CG.READ", name, "META") for name in ticket.names])
            replies = [each if isinstance(each, Reply) else None for each in map(parse, raw)]
            self._owner.note_rejections(replies)
            if not all(replies) and any(map(is_moved, raw)):
                self.end()
        except Exception as error:
            self.end(error)
        finally:
            self._level.end_read(ticket, replies)
        return {key: reply for key, reply in zip(keys, replies, strict=True) if reply}

    async def _exchange(self, commands: list[Command], *, check: bool = False) -> list[Any]:
        if not await self._slots.acquire(SILENCE, first=check):
            # A queue of readers is no fault of the node.
            return [TimeoutError("every tracked connection is busy")] * len(commands)
        connection = None
        try:
            self._require_current()
            with self._lock:
                # A check takes the connection that has been idle for longest.
                take = self._idle.popleft if check else self._idle.pop
                connection = take() if self._idle else None
            if not connection:
                connection = await self._endpoint.connect()
                self._require_current()
                track = "CLIENT", "TRACKING", "ON", "REDIRECT", self._listener_id
                _raise_errors(await connection.exchange([track]))
            replies = await connection.exchange(commands)
            with self._lock:
                if not self.ended.is_set():
                    self._idle.append(connection)
                    connection = None
            return replies
        except BaseException as error:
            self.end(error)
            raise
        finally:
            self._slots.release()
            if connection:
                await connection.close()

    def _require_current(self) -> None:
        if self.ended.is_set() or self._endpoint.is_replaced():
            raise ConnectionError("the link has ended")

    def end(self, error: BaseException | None = None) -> None:
        refusal = error if isinstance(error, Exception) and _is_refusal(error) else None
        with self._lock:
            if self.ended.is_set():
                return
            self.source.trusted_until = 0
            self.retry_at = monotonic() + (_REFUSED_PAUSE if refusal else _RETRY_PAUSE)
            self.ended.set()
        self._level.drop_source(self.source)
        if refusal:
            self._owner.report_once(refusal)

    async def _close_idle(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, deque()
        for connection in idle:
            await connection.close()


def _raise_errors(replies: list[Any]) -> list[Any]:
    for reply in replies:
        if isinstance(reply, Exception):
            raise reply
    return replies


def _is_refusal(error: Exception) -> bool:
    # The second is the answer to a redirection whose listener has just been closed.
    return not is_unavailable(error) and not str(error).startswith("The client ID")


def _duties_in_cluster(nodes: bytes) -> list[bytes]:
    """The role and the slots in the node's own line of CLUSTER NODES, without moves under way."""
    words = next(line for line in nodes.splitlines() if b" myself," in line).split()
    return [words[2].split(b",")[1], *(word for word in words[8:] if not word.startswith(b"["))]


class Tracking:
    def __init__(self, sender: Sender, adapter: ClientAdapter) -> None:
        self._sender, self.context, self.adapter = sender, sender.context, adapter
        settings = self.context.settings
        encode_key = adapter.key_encoder(settings.key_prefix)
        self.level = LocalLevel(settings.local_bytes, settings.local_ttl, encode_key)
        adapter.database.on_select = self.level.clear
        self.stopped = self._reported = False
        self._links: dict[str, _Link] = {}
        self._wary_until = 0.0
        self._lock = threading.Lock()

    async def read(self, keys: list[str], timeout: float) -> dict[str, Reply]:
        """Sends CG.READ where tracking is up. Keys left out are for the application's client."""
        if monotonic() < self._wary_until:
            return {}
        by_node = self._by_node(keys)
        settings, runtime = self.context.settings, self.context.runtime
        # Most of the time stays for the usual way, and for a load after it.
        patience = min(timeout / 4, SILENCE)
        if settings.fallback_loads:
            patience = min(patience, settings.breaker_timeout)
        give_up, started = monotonic() + patience, []
        for node, some in by_node.items():
            skip = patience <= 0 or self._sender.node(node).down
            if skip or not (link := self._trusted_link(node, some[0])):
                continue
            if runtime.blocking and patience == SILENCE and len(by_node) == 1:
                # The connection's own timeout is as short, and this saves a handover.
                return await link.read(some)
            started.append((node, some, link.start_read(some)))
        found: dict[str, Reply] = {}
        for node, some, batch in started:
            if await batch.done.wait(give_up - monotonic()):
                found.update((key, batch.replies[key]) for key in some if key in batch.replies)
            elif settings.fallback_loads and patience == settings.breaker_timeout:
                # Or the reader would wait as long again on the application's client.
                self._sender.node(node).open_breaker()
        return found

    def note_rejections(self, replies: Iterable[object]) -> None:
        if any(isinstance(each, Reply) and each.status == b"reject" for each in replies):
            self._wary_until = monotonic() + _WARY_TIME

    def note_untracked(self, replies: Mapping[str, Reply | Exception]) -> None:
        """Takes what the application's client has read. It may read those keys again, to keep."""
        self.note_rejections(replies.values())
        if monotonic() >= self._wary_until:
            return
        found = [
            key
            for key, reply in replies.items()
            if isinstance(reply, Reply) and reply.status in (b"hit", b"null")
        ]
        for node, some in self._by_node(found).items():
            if link := self._trusted_link(node, some[0]):
                link.start_read(some)

    def _by_node(self, keys: list[str]) -> dict[str, list[str]]:
        by_node: dict[str, list[str]] = {}
        for key in keys:
            by_node.setdefault(self.adapter.node(self.context.name(key)), []).append(key)
        return by_node

    def _trusted_link(self, node: str, key: str) -> _Link | None:
        link, now = self._links.get(node), monotonic()
        if link and now < link.source.trusted_until:
            return link
        if node == UNKNOWN_NODE or (link and not (link.ended.is_set() and now >= link.retry_at)):
            return None
        endpoint = self.adapter.endpoint(self.context.name(key), SILENCE)
        with self._lock:
            if not endpoint or self.stopped or self._links.get(node) is not link:
                return None
            self._links[node] = link = _Link(self, endpoint)
        self.context.runtime.spawn(link.listen(), "loop", link.end)
        return None

    def report_once(self, refusal: Exception) -> None:
        with self._lock:
            reported, self._reported = self._reported, True
        if not reported:
            error = CacheGuardError(f"the local level is off, as tracking failed: {refusal}")
            error.__cause__ = refusal
            self.context.report(error)

    def stop(self) -> None:
        """The links end at their next heartbeat. It takes no lock, so a finalizer may call it."""
        self.stopped = True

    def close(self) -> None:
        with self._lock:
            self.stop()
            links = list(self._links.values())
        for link in links:
            link.end()
