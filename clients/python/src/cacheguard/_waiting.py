"""Waits for busy keys. Of a key's readers one waits in the server, and the rest behind it."""

import math
import threading
from dataclasses import dataclass
from time import monotonic

from ._connections import MAX_WAIT, Connections
from ._context import GuardContext
from ._errors import DeadlineError, may_pass
from ._protocol import Reply, parse, token_of
from ._runtime import Signal
from ._state import Read, Round

_SHARED = b"hit", b"stale", b"null", b"failed"
# After an error on the guard's own connection, before the application's client is asked again.
_ERROR_PAUSE = 0.05


@dataclass(eq=False)
class _Follower:
    arrived: float
    # Set with a reply, or with none when this reader is to wait in the server.
    woken: Signal
    reply: Reply | None = None


class Waiting:
    def __init__(self, context: GuardContext) -> None:
        self._context = context
        self.connections = Connections(context, context.settings.wait_connections)
        # A key is here while it has a waiter.
        self._followers: dict[str, dict[_Follower, None]] = {}
        self._lock = threading.Lock()

    async def wait(self, read: Read, key: str, pause: float, todo: Round) -> Reply | None:
        """Gives the server's answer, or None if the reader is to ask again."""
        if read.parent:
            # The readers ahead may be waiting for the very place that this one's outer load has.
            return await self._wait_in_server(read, key, todo, pause)
        me = _Follower(read.arrived, self._context.runtime.signal())
        with self._lock:
            if key in self._followers:
                self._followers[key][me] = None
            else:
                self._followers[key] = {}
                me.woken.set()
        try:
            if not await me.woken.wait(read.time_left()):
                raise DeadlineError
            if me.reply:
                return me.reply
            reply = await self._wait_in_server(read, key, todo, None)
            if reply and reply.status in _SHARED:
                self.share(key, reply, todo.asked)
            return reply
        finally:
            self._leave(key, me)

    def share(self, key: str, reply: Reply, asked: float) -> None:
        """Answers the readers that came before `asked`. A later one may have seen a newer write."""
        with self._lock:
            followers = self._followers.get(key, {})
            for follower in [each for each in followers if each.arrived < asked]:
                del followers[follower]
                follower.reply = reply
                follower.woken.set()

    def _leave(self, key: str, me: _Follower) -> None:
        with self._lock:
            if me.reply:
                return
            followers = self._followers[key]
            if not me.woken.is_set():
                del followers[me]
            elif followers:
                successor = next(iter(followers))
                del followers[successor]
                successor.woken.set()
            else:
                del self._followers[key]

    async def _wait_in_server(
        self, read: Read, key: str, todo: Round, poll: float | None
    ) -> Reply | None:
        name = self._context.name(key)
        node = self.connections.node(name)
        options: list[object] = []
        if not await node.slots.acquire(0):
            if poll is not None:
                await self._context.sleep(min(poll, read.time_left()))
                return None
            queued = monotonic()
            if not await node.slots.acquire(read.time_left()):
                raise DeadlineError
            options += "WAITED", math.ceil((monotonic() - queued) * 1000)
        try:
            # One long wait, because a new one would go to the back of the server's queue.
            options += "WAIT", math.ceil(min(read.time_left(), MAX_WAIT) * 1000)
            self._context.count("waits")
            todo.asked = monotonic()
            command = read.get(name, key, None, *options)
            raw, borrowed = await self.connections.call(node, name, command, read.deadline)
        except Exception as error:
            if not may_pass(error):
                self._context.report(error)
            # The client follows redirections and failovers, and reports an error that lasts.
            await self._context.sleep(min(_ERROR_PAUSE, read.time_left()))
            return None
        finally:
            node.slots.release()
        reply = parse(raw)
        if token_of(reply):
            todo.borrowed = borrowed
        else:
            await borrowed.give_back()
        return reply if isinstance(reply, Reply) and reply.status != b"busy" else None
