"""A proxy in front of one of the suite's servers. It delays and loses things, as a network may."""

import asyncio
import contextlib
import re

from .resp import HOST


def _command(verb, key):
    """Finds a command by its name and its key. With no name, the key alone will do."""
    name = rb"\r\n%b\r\n\$\d+" % re.escape(verb.encode()) if verb else b""
    return re.compile(rb"%b\r\n%b\r\n" % (name, re.escape(key.encode())), re.I)


_POLL = re.compile(rb"\r\ncg\.poll\r\n", re.I)
_READ_OR_FILL = re.compile(rb"\r\ncg\.(read|get|fill)\r\n", re.I)
_DELETE = re.compile(rb"\*(\d+)\r\n\$6\r\ncg\.del\r\n", re.I)


class _Link:
    def __init__(self):
        self.polls = self.forgotten = self.awaits_reply = self.ends_at_reply = False
        self.flowing = asyncio.Event()
        self.flowing.set()


class Proxy:
    def __init__(self, server):
        self._server, self._links, self._tasks = server, [], set()
        self._trigger = self._action = self._refusal = None
        self._holds_all = False
        # Whether a reply is being held back, and whether a connection has been cut.
        self.holding = self.has_cut = False
        # How often a client has sent reads or fills, and then had a reply.
        self.round_trips = 0
        self.refused_deletes = 0

    async def __aenter__(self):
        self._listener = await asyncio.start_server(self._accept, HOST, 0, backlog=1024)
        self.port = self._listener.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        self._listener.close()
        for task in self._tasks:
            task.cancel()

    def hold_reply_to(self, key, verb=None):
        """Holds back the reply to the next command with this key, and all that follows it."""
        self._trigger, self._action = _command(verb, key), "hold"

    def lose_reply_to(self, key, verb):
        """Cuts the connection of the next such command, once the server has run it."""
        self._trigger, self._action = _command(verb, key), "lose the reply"

    def lose_command(self, key, verb):
        """Cuts the connection of the next such command, which the server never gets."""
        self._trigger, self._action = _command(verb, key), "lose the command"

    def refuse_deletes(self, error):
        """Answers each CG.DEL with this error. The server runs a script in its place."""
        self._refusal = f"return {{err='{error}'}}".encode()

    def hold_polls(self):
        """Holds back all that the server sends on the connections that have polled so far."""
        for link in self._links:
            if link.polls:
                link.flowing.clear()

    def hold_everything(self):
        """Holds back every reply, on new connections too."""
        self._holds_all = True
        for link in self._links:
            link.flowing.clear()

    def forget_connections(self):
        """Tells neither end. One that polls goes silent, and the others are cut when next used."""
        self.hold_polls()
        for link in self._links:
            link.forgotten = True

    def release(self):
        self._trigger = self._refusal = None
        self.holding = self._holds_all = False
        for link in self._links:
            link.flowing.set()

    def _accept(self, reader, writer):
        self._tasks.add(asyncio.create_task(self._serve(reader, writer)))

    async def _serve(self, from_client, to_client):
        self._links.append(link := _Link())
        if self._holds_all:
            link.flowing.clear()
        with contextlib.closing(to_client), contextlib.suppress(OSError):
            from_server, to_server = await asyncio.open_connection(HOST, self._server.port)
            self._tasks.add(asyncio.create_task(self._pass_replies(link, from_server, to_client)))
            with contextlib.closing(to_server):
                while data := await from_client.read(1 << 16):
                    if link.forgotten and link.polls:
                        continue
                    if link.forgotten or not self._lets_through(link, data):
                        self.has_cut = True
                        return
                    to_server.write(_DELETE.sub(self._refuse, data) if self._refusal else data)

    def _refuse(self, delete):
        self.refused_deletes += 1
        start = b"*%d\r\n$4\r\nEVAL\r\n" % (int(delete[1]) + 2)
        return start + b"$%d\r\n%b\r\n$1\r\n0\r\n" % (len(self._refusal), self._refusal)

    def _lets_through(self, link, data):
        link.polls |= bool(_POLL.search(data))
        link.awaits_reply |= bool(_READ_OR_FILL.search(data))
        if not (self._trigger and self._trigger.search(data)):
            return True
        self._trigger = None
        if self._action == "hold":
            link.flowing.clear()
        link.ends_at_reply = self._action == "lose the reply"
        return self._action != "lose the command"

    async def _pass_replies(self, link, from_server, to_client):
        with contextlib.closing(to_client), contextlib.suppress(OSError):
            while data := await from_server.read(1 << 16):
                if link.ends_at_reply:
                    self.has_cut = True
                    return
                self.holding |= not link.flowing.is_set()
                await link.flowing.wait()
                self.round_trips += link.awaits_reply
                link.awaits_reply = False
                to_client.write(data)
