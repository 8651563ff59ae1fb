"""As much of a Redis client as the suite needs, so that it depends on no library under test."""

import asyncio

HOST = "127.0.0.1"


class ReplyError(Exception):
    pass


def pairs(reply):
    return dict(zip(reply[::2], reply[1::2], strict=True))


class Connection:
    """Strings are Latin-1 on the way back, so that each character is one byte."""

    def __init__(self, reader, writer):
        self._reader, self._writer, self._lock = reader, writer, asyncio.Lock()

    @classmethod
    async def open(cls, port):
        return cls(*await asyncio.open_connection(HOST, port, limit=1 << 26))

    async def call(self, *words):
        # Shielded, or a cancelled caller would leave its reply for the next.
        [reply] = await asyncio.shield(self.pipeline([words]))
        if isinstance(reply, ReplyError):
            raise reply
        return reply

    async def pipeline(self, commands):
        async with self._lock:
            for words in commands:
                parts = [w if isinstance(w, bytes) else str(w).encode() for w in words]
                bulks = b"".join(b"$%d\r\n%b\r\n" % (len(part), part) for part in parts)
                self._writer.write(b"*%d\r\n%b" % (len(parts), bulks))
            return [await self.read() for _ in commands]

    async def read(self):
        line = (await self._reader.readuntil(b"\r\n"))[:-2].decode("latin-1")
        kind, rest = line[0], line[1:]
        if kind in "+-":
            return rest if kind == "+" else ReplyError(rest)
        if kind == ":":
            return int(rest)
        if rest == "-1":
            return None
        if kind == "$":
            return (await self._reader.readexactly(int(rest) + 2))[:-2].decode("latin-1")
        return [await self.read() for _ in range(int(rest))]

    def close(self):
        self._writer.close()
