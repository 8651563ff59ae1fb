"""A proxy in front of one of the suite's servers. It holds replies back, as a network may."""

import asyncio
import contextlib
import re

from .resp import HOST

_TRACKS = re.compile(rb"\r\n(tracking|subscribe)\r\n", re.I)


class _Link:
    def __init__(self):
        # Whether the client has turned tracking on here, or listens here for invalidations.
        self.tracks = False
        self.flowing = asyncio.Event()
        self.flowing.set()


class Proxy:
    def __init__(self, server):
        self._server, self._links, self._tasks = server, [], set()
        self._trigger = None
        # Whether a reply is being held back by `hold_reply_to`.
        self.holding = False

    async def __aenter__(self):
        self._listener = await asyncio.start_server(self._accept, HOST, 0)
        self.port = self._listener.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        self._listener.close()
        for task in self._tasks:
            task.cancel()

    def hold_reply_to(self, key):
        """Holds back the reply to the next command with this key, and all that follows it."""
        self._trigger = b"\r\n%b\r\n" % key.encode()

    def hold_invalidations(self):
        """Holds back all that the server sends on today's tracked and listening connections."""
        for link in self._links:
            if link.tracks:
                link.flowing.clear()

    def release(self):
        self._trigger, self.holding = None, False
        for link in self._links:
            link.flowing.set()

    def _accept(self, reader, writer):
        self._tasks.add(asyncio.create_task(self._serve(reader, writer)))

    async def _serve(self, from_client, to_client):
        self._links.append(link := _Link())
        with contextlib.closing(to_client), contextlib.suppress(OSError):
            from_server, to_server = await asyncio.open_connection(HOST, self._server.port)
            self._tasks.add(asyncio.create_task(self._pass_replies(link, from_server, to_client)))
            with contextlib.closing(to_server):
                while data := await from_client.read(1 << 16):
                    link.tracks |= bool(_TRACKS.search(data))
                    if self._trigger and self._trigger in data:
                        self._trigger = None
                        link.flowing.clear()
                    to_server.write(data)

    async def _pass_replies(self, link, from_server, to_client):
        with contextlib.closing(to_client), contextlib.suppress(OSError):
            while data := await from_server.read(1 << 16):
                self.holding |= not link.flowing.is_set()
                await link.flowing.wait()
                to_client.write(data)
