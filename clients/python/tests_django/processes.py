"""The servers that these tests start, each on loopback and a free port."""

import glob
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import redis

HOST = "127.0.0.1"
# Only a failing test waits this long.
PATIENCE = 120
NOBODY = 65534


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)


def free_port():
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


class Server:
    stop_signal = signal.SIGKILL

    def __init__(self, **user):
        self.folder, self.user = Path(tempfile.mkdtemp()), user
        if user:
            os.chown(self.folder, NOBODY, NOBODY)
        self.prepare()
        self.port = free_port()
        while not self.start():
            self.port = free_port()

    def prepare(self):
        pass

    def start(self):
        """Tells whether the port was free. The log, unlike the port, cannot be another server's."""
        log = self.folder / "log"
        with log.open("w") as output:
            self.process = subprocess.Popen(
                self.command(), cwd=self.folder, stdout=output, stderr=output, **self.user
            )

        def ready():
            return "ready to accept connections" in log.read_text().lower()

        wait_until(lambda: ready() or self.process.poll() is not None)
        assert ready() or "already in use" in log.read_text(), log.read_text()
        return ready()

    def stop(self):
        self.process.send_signal(self.stop_signal)
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)


class Redis(Server):
    def __init__(self, *options, module=True):
        loading = ["--loadmodule", os.environ["CACHEGUARD_MODULE"]] if module else []
        self.options = [*loading, *options]
        super().__init__()
        self.url = f"redis://{HOST}:{self.port}"
        self.client = redis.Redis(HOST, self.port, socket_timeout=PATIENCE)
        self.call = self.client.execute_command

    def command(self):
        address = "--bind", HOST, "--port", str(self.port)
        return [os.environ["CACHEGUARD_SERVER"], *address, "--save", "", *self.options]

    def policy(self, fields):
        """For Django's keys. No lease lapses, and nothing is refreshed, unless the test says so."""
        own = fields and f"; :1: {fields}"
        self.client.config_set("cacheguard.policies", f"* LEASE 1h AHEAD 0{own}")

    def cold_readers(self):
        """How many readers are loading a key, or waiting for such a load."""
        return sum(1 + waiters for *_, waiters in self.call("CG.LOADS"))

    def calls(self, *commands):
        stats = {name.lower(): row for name, row in self.client.info("commandstats").items()}
        return sum(stats.get(f"cmdstat_{name}", {"calls": 0})["calls"] for name in commands)


class PostgreSQL(Server):
    stop_signal = signal.SIGQUIT

    def __init__(self):
        # It refuses to run as root.
        super().__init__(**({"user": NOBODY, "group": NOBODY} if os.geteuid() == 0 else {}))

    def prepare(self):
        found = sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb")) or [shutil.which("initdb")]
        self.programs = Path(found[-1]).parent
        options = "-D", "data", "-U", "shop", "-E", "UTF8", "--auth", "trust"
        command = [self.programs / "initdb", *options, "--no-sync", "--no-locale"]
        subprocess.run(command, cwd=self.folder, check=True, stdout=subprocess.PIPE, **self.user)

    def command(self):
        address = "-h", HOST, "-p", str(self.port), "-k", ""
        return [self.programs / "postgres", "-D", "data", "-F", *address]

    def settings(self, name, pool):
        return {
            "ENGINE": "django.db.backends.postgresql",
            "NAME": name,
            "USER": "shop",
            "HOST": HOST,
            "PORT": self.port,
            "OPTIONS": {"pool": {"min_size": 1, "max_size": pool, "timeout": PATIENCE}},
        }
