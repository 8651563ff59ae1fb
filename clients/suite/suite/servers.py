"""Real servers on loopback: one alone, a Sentinel's pair, or a cluster."""

import asyncio
import binascii
import contextlib
import itertools
import os
import re
import signal
import subprocess
import tempfile
from pathlib import Path

from .ports import free_port
from .resp import HOST, Connection, ReplyError, pairs
from .waiting import until

SLOTS = 16384
_marks = itertools.count()


def module_path():
    return Path(os.environ["CACHEGUARD_MODULE"]).resolve()


class Server:
    def __init__(self, *config, module=True, sentinel=False):
        self._config, self._module, self._sentinel = config, module, sentinel
        self._directory = tempfile.TemporaryDirectory(prefix="cacheguard-")
        self.path = Path(self._directory.name)
        self._process = self._connection = self._monitor = None
        self._commands = []

    async def start(self):
        while True:
            self.port, self.bus_port = free_port(), free_port()
            lines = [f"bind {HOST}", f"port {self.port}", f'dir "{self.path}"']
            if not self._sentinel:
                lines += ['save ""', "repl-diskless-sync-delay 0", f"cluster-port {self.bus_port}"]
            if self._module and not self._sentinel:
                lines += [f'loadmodule "{module_path()}"', "cacheguard.secret suite"]
            (self.path / "redis.conf").write_text("\n".join([*lines, *self._config, ""]))
            if await self._launch():
                return self
            assert "Address already in use" in self.log(), f"the server failed:\n{self.log()}"

    async def restart(self):
        self.kill()
        assert await self._launch(), f"the server did not restart:\n{self.log()}"

    def _spawn(self):
        program = os.environ.get("CACHEGUARD_SERVER", "redis-server")
        words = [program, self.path / "redis.conf", *["--sentinel"] * self._sentinel]
        with (self.path / "log").open("w") as log:
            return subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    async def _launch(self):
        self._process = process = self._spawn()
        # The log, unlike the port, cannot belong to somebody else's server.
        ready = "Sentinel ID is" if self._sentinel else "Ready to accept"
        await until("the server starts", lambda: ready in self.log() or process.poll() is not None)
        if process.poll() is None:
            self._connection = await Connection.open(self.port)
        return process.poll() is None

    def log(self):
        return (self.path / "log").read_text(errors="replace")

    @property
    def alive(self):
        return self._process is not None

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def kill(self):
        if self._monitor:
            self._monitor.cancel()
        if self._connection:
            self._connection.close()
        if self._process:
            self._process.kill()
            self._process.wait()
        self._process = self._connection = self._monitor = None

    def remove(self):
        self.kill()
        self._directory.cleanup()

    async def call(self, *words):
        try:
            return await self._connection.call(*words)
        except (asyncio.IncompleteReadError, ConnectionError):
            # A Sentinel closes the connections of a server that it promotes.
            self._connection.close()
            self._connection = await Connection.open(self.port)
            return await self._connection.call(*words)

    async def info(self, field, section="everything"):
        found = re.search(rf"^{re.escape(field)}:(.*)\r", await self.call("INFO", section), re.M)
        return found and (int(found[1]) if found[1].isdigit() else found[1])

    async def calls(self, command):
        """How often the server has run a command."""
        stats = re.search(rf"cmdstat_{command}:calls=(\d+)", await self.call("INFO", "all"), re.I)
        return int(stats[1]) if stats else 0

    async def follow(self, primary):
        async def linked():
            return await self.info("master_link_status", "replication") == "up"

        await until("the replica's link is up", linked)
        offset = await primary.info("master_repl_offset", "replication")

        async def caught_up():
            return await self.info("slave_repl_offset", "replication") >= offset

        await until("the replica catches up", caught_up)

    async def record_commands(self):
        connection = await Connection.open(self.port)
        await connection.call("MONITOR")

        async def record():
            try:
                while True:
                    self._commands.append(await connection.read())
            finally:
                connection.close()

        self._monitor = asyncio.create_task(record())

    async def commands(self, containing):
        """The words of each command so far that has this text, as MONITOR prints them."""
        lines = await self.command_lines(containing)
        return [re.findall(r'"((?:[^"\\]|\\.)*)"', line) for line in lines]

    async def command_lines(self, containing):
        mark, start = f"mark-{next(_marks)}-", len(self._commands)
        await self.call("ECHO", mark)
        await until("MONITOR catches up", lambda: any(mark in c for c in self._commands[start:]))
        return [line for line in self._commands if containing in line]


class Deployment:
    """What a client connects to. `replicas[n]`, if there are any, follows `primaries[n]`."""

    def __init__(self, mode):
        self.mode, self.primaries, self.replicas, self.sentinel = mode, [], [], None
        self._servers, self._moved_slots = [], {}

    async def start(self, *, replicas=False, module=True, failover=False, config=(), shards=3):
        if self.mode == "cluster":
            await self._start_cluster(shards, replicas, failover, module)
            return self
        self.primaries = [await self._add(*config, module=module)]
        if self.mode == "sentinel" or replicas:
            self.replicas = [await self._add(f"replicaof {HOST} {self.primaries[0].port}")]
            await self.replicas[0].follow(self.primaries[0])
        if self.mode == "sentinel":
            self.sentinel = await self._add(
                f"sentinel monitor cache {HOST} {self.primaries[0].port} 1",
                # The suite orders each failover, so that a busy machine never looks like one.
                "sentinel down-after-milliseconds cache 60000",
                sentinel=True,
            )
        return self

    async def _add(self, *config, **options):
        self._servers.append(server := Server(*config, **options))
        return await server.start()

    async def _start_cluster(self, shards, replicas, failover, module):
        config = ["cluster-enabled yes", "cluster-require-full-coverage no"]
        # Nodes gossip at half this interval, and it is how soon a dead one is replaced.
        config.append("cluster-node-timeout 2000")
        config += [] if failover else ["cluster-replica-no-failover yes"]
        count = 2 * shards if replicas else shards
        nodes = await asyncio.gather(*(self._add(*config, module=module) for _ in range(count)))
        self.primaries, self.replicas = nodes[:shards], nodes[shards:]
        for n, node in enumerate(nodes):
            await node.call("CLUSTER", "SET-CONFIG-EPOCH", n + 1)
            if n < shards:
                first, last = n * SLOTS // shards, (n + 1) * SLOTS // shards - 1
                await node.call("CLUSTER", "ADDSLOTSRANGE", first, last)
            for earlier in nodes[:n]:
                await earlier.call("CLUSTER", "MEET", HOST, node.port, node.bus_port)
        await self._until_all_see("master", count)
        for primary, replica in zip(self.primaries, self.replicas, strict=False):
            await replica.call("CLUSTER", "REPLICATE", await primary.call("CLUSTER", "MYID"))
        for primary, replica in zip(self.primaries, self.replicas, strict=False):
            await replica.follow(primary)
            # CLUSTER SLOTS leaves out a replica that has received nothing yet.
            await primary.call("PUBLISH", "suite", "")
            await primary.call("FLUSHALL")
        await self._until_all_see("slave", len(self.replicas))
        # From now on a busy machine must not look like a failure, unless one is wanted.
        for node in nodes if not failover else ():
            await node.call("CONFIG", "SET", "cluster-node-timeout", 60_000)

    async def _until_all_see(self, role, count):
        async def formed():
            for node in self._servers:
                if (await node.call("CLUSTER", "NODES")).count(role) != count:
                    return False
                if "cluster_state:ok" not in await node.call("CLUSTER", "INFO"):
                    return False
                listed = sum(len(each) - 3 for each in await node.call("CLUSTER", "SLOTS"))
                if role == "slave" and listed != count:
                    return False
            return True

        await until("the cluster forms", formed)

    @property
    def port(self):
        return (self.sentinel or self.primaries[0]).port

    @property
    def nodes(self):
        return [node for node in self.primaries + self.replicas if node.alive]

    @staticmethod
    def slot(name):
        tag = re.match(r"[^{]*\{([^}]+)\}", name)
        return binascii.crc_hqx((tag[1] if tag else name).encode(), 0) % SLOTS

    def shard(self, name):
        count, slot = len(self.primaries), self.slot(name)
        first_owner = next(n for n in range(count) if slot < (n + 1) * SLOTS // count)
        return self._moved_slots.get(slot, first_owner)

    async def _until_all_agree(self, slot, owner):
        async def agreed():
            maps = [await node.call("CLUSTER", "SLOTS") for node in self.nodes]
            ports = [
                [primary[1] for first, last, primary, *_ in slots if first <= slot <= last]
                for slots in maps
            ]
            return all(each == [owner.port] for each in ports)

        await until(f"every node knows who has slot {slot}", agreed)

    async def move_slot(self, name, shard, *, with_its_keys):
        """Moves a key's slot. Without its keys, the old owner learns of it from the new one."""
        slot, source, target = (
            self.slot(name),
            self.primaries[self.shard(name)],
            self.primaries[shard],
        )
        old, new = [await node.call("CLUSTER", "MYID") for node in (source, target)]
        await target.call("CLUSTER", "SETSLOT", slot, "IMPORTING", old)
        if with_its_keys:
            await source.call("CLUSTER", "SETSLOT", slot, "MIGRATING", new)
            keys = await source.call("CLUSTER", "GETKEYSINSLOT", slot, 1000)
            await source.call("MIGRATE", HOST, target.port, "", 0, 60_000, "KEYS", *keys)
        for node in (target, source) if with_its_keys else (target,):
            await node.call("CLUSTER", "SETSLOT", slot, "NODE", new)
        await self._until_all_agree(slot, target)
        self._moved_slots[slot] = shard

    async def switch_over(self, shard):
        """Makes a cluster's primary and its replica change places. Both stay up."""
        old, new = self.primaries[shard], self.replicas[shard]
        await new.follow(old)
        await new.call("CLUSTER", "FAILOVER", "TAKEOVER")
        await self._until_all_agree(shard * SLOTS // len(self.primaries), new)
        self.primaries[shard], self.replicas[shard] = new, old

    async def fail_over(self, shard=0):
        """Kills a primary, and returns once its replica has taken over."""
        old, new = self.primaries[shard], self.replicas[shard]
        await new.follow(old)
        if self.sentinel:

            async def knows_the_replica():
                known = await self.sentinel.call("SENTINEL", "REPLICAS", "cache")
                return known and pairs(known[0]).get("master-link-status") == "ok"

            await until("the Sentinel knows the replica", knows_the_replica)
        old.kill()

        async def promoted():
            if self.sentinel:
                return await self._sentinel_promotes(new)
            maps = [await node.call("CLUSTER", "SLOTS") for node in self.nodes]
            return all(new.port in [each[2][1] for each in slots] for slots in maps)

        await until("the replica is promoted", promoted)
        self.primaries[shard], self.replicas[shard] = new, old

    async def _sentinel_promotes(self, new):
        """A Sentinel that has stalled refuses or aborts a failover, so it may be ordered again."""
        state = pairs(await self.sentinel.call("SENTINEL", "MASTER", "cache"))
        if state["port"] == str(new.port):
            return True
        if "failover_in_progress" not in state["flags"]:
            with contextlib.suppress(ReplyError):
                await self.sentinel.call("SENTINEL", "FAILOVER", "cache")
        return False

    def remove(self):
        for server in self._servers:
            server.remove()
