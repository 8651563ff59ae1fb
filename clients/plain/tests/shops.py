"""A shop: a server, a database that counts, and processes of one program."""

import asyncio
from collections.abc import Iterable, Sequence
from time import monotonic
from types import SimpleNamespace

from clients import Client, Program
from suite.database import Database
from suite.resp import HOST, pairs
from suite.servers import Server
from suite.waiting import soon, until

# No wait and no lease runs out, however busy the machine is.
PATIENT = "PLAINWAIT 2m LEASE 2m"

Reads = list[asyncio.Future[str]]


class Shop:
    def __init__(self, client: Client) -> None:
        self.client, self.server = client, Server()
        self.programs: list[Program] = []

    async def open(self) -> None:
        self.database = Database()
        self._listener = await asyncio.start_server(self._answer_query, HOST, 0, backlog=1024)
        await self.server.start()

    async def close(self) -> None:
        self.database.release()
        for program in self.programs:
            await program.stop()
        self._listener.close()
        self.server.remove()

    async def _answer_query(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        product = (await reader.readline()).decode().strip()
        found = await self.database.query(SimpleNamespace(keys=[product]))
        writer.write((found[product] or "").encode())
        writer.close()

    async def start(self, processes: int = 1) -> None:
        ports = self.server.port, self._listener.sockets[0].getsockname()[1]
        self.programs += [await Program.start(self.client, *ports) for _ in range(processes)]
        for program in self.programs:
            assert await soon("the program", program.ready), "the program did not start"

    async def guard(self, fields: str = PATIENT) -> None:
        """Sets the policy, and begins again with an empty cache and no queries counted."""
        await self.server.call("FLUSHALL")
        policy = f"{self.client.prefix} PLAIN yes {fields}"
        await self.server.call("CONFIG", "SET", "cacheguard.policies", policy)
        self.database.queries.clear()
        self.database.peak = 0

    def key(self, product: object) -> str:
        return f"{self.client.prefix}{product}"

    @property
    def queries(self) -> int:
        return len(self.database.queries)

    async def stat(self, name: str) -> int:
        return pairs(await self.server.call("CG.STATS"))[name]

    def send(self, products: Iterable[object], action: str = "read") -> Reads:
        """Starts a request for each, at the processes in turn."""
        count = len(self.programs)
        return [self.programs[n % count].send(action, each) for n, each in enumerate(products)]

    async def rows(self, reads: Reads) -> list[str]:
        return await soon("the replies", asyncio.gather(*reads))

    async def ask(self, product: object, action: str = "read") -> str:
        [row] = await self.rows(self.send([product], action))
        return row

    async def until_settled(self, reads: Reads, count: int | None = None) -> None:
        """Until so many of the reads have ended, are in the database, or wait in the server."""

        async def settled() -> bool:
            waiters = await self.stat("waiters")
            ended = sum(read.done() for read in reads)
            return ended + self.database.running + waiters >= (count or len(reads))

        await until("every reader has arrived", settled)

    async def crowd(self, products: Sequence[object]) -> list[str]:
        """Reads them all at once. No query ends until every reader has arrived."""
        self.database.hold()
        reads = self.send(products)
        senders = {(n % len(self.programs), each) for n, each in enumerate(products)}
        await self.until_settled(reads, len(senders) if self.client.merges_reads else None)
        self.database.release()
        return await self.rows(reads)

    async def timed(
        self, products: Iterable[object], action: str = "read"
    ) -> tuple[list[str], float]:
        """Also gives the seconds that the slowest read took."""
        began = monotonic()
        return await self.rows(self.send(products, action)), monotonic() - began

    async def delete_during_a_load(self, product: str) -> None:
        """Changes the row from `old` to `new`, and deletes its key, while a reader loads it."""
        self.database.rows[product] = "old"
        self.database.hold()
        slow = self.send([product])
        await self.database.until_running(1)
        self.database.rows[product] = "new"
        assert await self.ask(product, "delete") == ""
        self.database.release()
        assert await self.rows(slow) == ["old"]
