"""What a scenario works with: servers, driver processes, a database and keys of its own."""

import asyncio
import contextlib
import itertools
from dataclasses import dataclass

from .database import Database
from .driver import Driver, Guard
from .resp import pairs
from .servers import Deployment
from .waiting import same, until

EVERYWHERE = "single", "sentinel", "cluster"
SCENARIOS = []
_numbers = itertools.count(1)


@dataclass
class Scenario:
    function: object
    mode: str
    short: bool
    # How to start servers that no other scenario uses, if it needs them.
    own: dict | None

    @property
    def name(self):
        return f"{self.function.__name__}[{self.mode}]"


def scenario(*modes, short=False, own=None):
    def register(function):
        SCENARIOS.extend(Scenario(function, mode, short, own) for mode in modes or ["single"])
        return function

    return register


class Shared:
    """The servers and processes that scenarios share. Each starts when it is first wanted."""

    def __init__(self, command, protocol):
        self.command, self.protocol = command, protocol
        self._starting, self._deployments, self._drivers = {}, [], []

    async def _once(self, name, start):
        if name not in self._starting:
            self._starting[name] = asyncio.create_task(start())
        return await asyncio.shield(self._starting[name])

    async def deployment(self, mode):
        async def start():
            self._deployments.append(servers := Deployment(mode))
            await servers.start(replicas=mode == "cluster")
            for node in servers.nodes:
                await node.record_commands()
            return servers

        return await self._once(mode, start)

    async def driver(self, number):
        async def start():
            self._drivers.append(driver := Driver())
            return await driver.start(self.command)

        return await self._once(number, start)

    async def stop(self):
        """Tells whether every driver ended well."""
        try:
            for task in self._starting.values():
                task.cancel()
            return all(await asyncio.gather(*(driver.stop() for driver in self._drivers)))
        finally:
            for servers in self._deployments:
                servers.remove()


class World:
    """Its methods take keys as the library does. On Sentinel and a cluster there is a prefix."""

    def __init__(self, shared, mode, own):
        self._shared, self.mode, self._own = shared, mode, own
        self.prefix = "app:" if mode in ("sentinel", "cluster") else ""
        self.space = f"s{next(_numbers)}:"
        self.db, self.servers = Database(), None
        self._guards, self._own_drivers = [], []

    async def run(self, function):
        async with self.opened():
            return await function(self)

    @contextlib.asynccontextmanager
    async def opened(self):
        try:
            await self._start()
            yield self
            await self._check()
        except Exception as error:
            # A loader script that failed is the cause of what followed.
            for guard in self._guards:
                if guard.faults:
                    raise guard.faults[0] from error
            raise
        finally:
            await self._stop()

    async def _start(self):
        self.blocking = (await self._shared.driver(0)).blocking
        if self._own is not None:
            self.servers = Deployment(self.mode)
            await self.servers.start(**self._own)
        elif self.mode != "memory":
            self.servers = await self._shared.deployment(self.mode)
        if self.servers and (self._own or {}).get("module", True):
            # No lease lapses, so a token that is not ended shows.
            await self.policy("LEASE 2m")

    async def _check(self):
        for guard in self._guards:
            if guard.faults:
                raise guard.faults[0]
        if self._own is not None:
            return
        guards = [guard for guard in self._guards if guard.driver.alive and not guard.closed]
        for guard in guards:
            await guard.drain()
        if self.servers:
            await self.until_no_loads()
        for guard in guards:
            await guard.close()
            same(guard.errors, [])

    async def _stop(self):
        closing = []
        for guard in self._guards:
            guard.end_loads()
            if not guard.closed and guard.driver.alive:
                closing.append(guard.close().reply)
        try:
            if closing:
                await asyncio.wait(closing, timeout=3)
            await asyncio.gather(*(driver.stop() for driver in self._own_drivers))
        finally:
            if self._own is not None and self.servers:
                self.servers.remove()

    async def new_process(self):
        """A driver that no other scenario uses."""
        self._own_drivers.append(driver := Driver())
        return await driver.start(self._shared.command)

    async def guard(self, process=0, **options):
        """A new client and guard, in the shared process of this number or in a new one."""
        driver = process if isinstance(process, Driver) else await self._shared.driver(process)
        if not driver.blocking:
            options.pop("socket_timeout_ms", None)
        if self.prefix:
            options["prefix"] = self.prefix
        options.setdefault("port", self.servers.port if self.servers else 0)
        self._guards.append(guard := Guard(driver, self.db.query))
        await guard.request("open", mode=self.mode, protocol=self._shared.protocol, **options)
        return guard

    def key(self, name="k"):
        """A key, or a tag, that no other scenario has."""
        return f"{self.space}{name}"

    def keys(self, count, name="k"):
        return [self.key(f"{name}{n}") for n in range(count)]

    def key_on(self, shard, name="k"):
        keys = (self.key(f"{name}{n}") for n in itertools.count())
        return next(key for key in keys if self.servers.shard(self.prefix + key) == shard)

    def primary(self, key=""):
        return self.servers.primaries[self.servers.shard(self.prefix + key)]

    async def redis(self, verb, key, *words):
        return await self.primary(key).call(verb, self.prefix + key, *words)

    async def everywhere(self, *words):
        return [await node.call(*words) for node in self.servers.nodes]

    async def policy(self, fields, under=""):
        await self.everywhere("CG.POLICY", "SET", self.prefix + self.key(under), *fields.split())

    async def ceiling(self, count):
        """A ceiling for each primary, or on a cluster for all three together."""
        pool = f" POOL {self.space[:-1]}" if self.mode == "cluster" else ""
        await self.policy(f"MAXLOADS {count}{pool}")

    async def stale(self, key, value="old"):
        await self.policy("TTL 1h STALE 1h")
        await self.redis("SET", key, value, "EX", 600)

    async def lease(self, key, *options):
        """Takes the key's lease, as another process would."""
        status, _, token = await self.redis("CG.GET", key, *options)
        same(status, "load")
        return token

    async def tags(self, key):
        return sorted((await self.redis("CG.READ", key, "META"))[4])

    async def stat(self, name):
        """A count of CG.STATS for this scenario's keys, over all primaries."""
        command = "CG.STATS", self.prefix + self.space
        return sum([pairs(await node.call(*command))[name] for node in self.servers.primaries])

    async def loads(self):
        command = "CG.LOADS", self.prefix + self.space
        return [load for node in self.servers.primaries for load in await node.call(*command)]

    async def until_no_loads(self):
        async def none():
            return not await self.loads()

        await until("every token is ended", none)

    async def until_waiters(self, key, count):
        async def parked():
            return (
                sum(n for name, *_, n in await self.loads() if name == self.prefix + key) == count
            )

        await until(f"{key} has {count} waiters in the server", parked)

    async def until_queued(self, count):
        """Waits until that many readers wait in the server, for a key or for a place."""

        async def queued():
            return await self.stat("waiters") >= count

        await until(f"{count} readers wait in the server", queued)

    async def verbs(self, key):
        """The names of the module's commands that the key's primary has run for it, in order."""
        commands = await self.primary(key).commands(f'"{self.prefix}{key}"')
        return [verb for words in commands if (verb := words[0].upper()).startswith("CG.")]

    async def sent(self, verb, nodes=None):
        """The commands of this name, for this scenario's keys, that the servers have run."""
        nodes = nodes or self.servers.primaries
        lists = [await node.commands(f'"{self.prefix}{self.space}') for node in nodes]
        return [words for each in lists for words in each if words[0].upper() == verb]

    async def until_sent(self, verb, count):
        async def enough():
            return len(await self.sent(verb)) >= count

        await until(f"{verb} has run {count} times", enough)

    async def until_holds(self, key, value):
        async def holds():
            return await self.redis("CG.PEEK", key) == value

        await until(f"{key} holds {value!r}", holds)
