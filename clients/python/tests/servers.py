"""The servers that `clients/suite/run --with-servers` starts, and ways to watch them."""

import contextlib
import os
import time
from pathlib import Path

import redis

HOST = "127.0.0.1"
PRIMARY, REPLICA, SENTINEL = (
    int(os.environ[f"{name}_PORT"]) for name in ("PRIMARY", "REPLICA", "SENTINEL")
)
CLUSTER = [int(port) for port in os.environ["CLUSTER_PORTS"].split()]
# Only a failing test waits this long.
PATIENCE = 60


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.005)


class Cache:
    """An emptied server or cluster, as another process sees it."""

    def __init__(self, cluster=False):
        self.nodes = [redis.Redis(HOST, port) for port in (CLUSTER if cluster else [PRIMARY])]
        self.client = redis.RedisCluster(HOST, CLUSTER[0]) if cluster else self.nodes[0]
        self.call = self.client.execute_command
        self.config("min-replicas-to-write", 0, "slowlog-log-slower-than", 0)
        self.config("slowlog-max-len", 100_000)
        self.policy("")
        for command in "FLUSHALL", "CONFIG RESETSTAT", "SLOWLOG RESET":
            self.everywhere(command)

    def everywhere(self, *command):
        return [node.execute_command(*command) for node in self.nodes]

    def config(self, *settings):
        self.everywhere("CONFIG SET", *settings)

    def policy(self, fields):
        """No lease lapses unless the test says so."""
        self.config("cacheguard.policies", "* LEASE 1h" + (fields and f"; p: {fields}"))

    def allow_only(self, row_id):
        self.policy("ALLOW ids")
        build = self.call("CG.BF.BEGIN", "ids", "BITMAP")
        self.call("CG.BF.ADD", "ids", row_id)
        self.call("CG.BF.COMMIT", "ids", build)

    def lease(self, key, *options):
        status, _, token = self.call("CG.GET", key, *options)
        assert status == b"load"
        return token

    def ran(self, name):
        """The words of every command of this name that has run."""
        log = (entry for node in self.nodes for entry in node.slowlog_get(-1))
        commands = (entry["command"].split() for entry in log)
        return [words for words in commands if words[0] == name.encode()]

    def redirections(self):
        return sum("errorstat_MOVED" in node.info("errorstats") for node in self.nodes)

    @contextlib.contextmanager
    def failing_to_save(self):
        """Provokes MISCONF with a folder in the snapshot's place."""
        obstacle = Path(self.client.config_get("dir")["dir"], "dump.rdb")
        obstacle.unlink(missing_ok=True)
        obstacle.mkdir()
        self.config("save", "3600 1")
        self.client.bgsave()
        wait_until(lambda: self.client.info()["rdb_last_bgsave_status"] == "err")
        try:
            yield
        finally:
            obstacle.rmdir()
            self.config("save", "")
            self.client.save()
