"""The programs under test, and how to talk to one.

A program prints `ready`. Then it takes lines of `NUMBER ACTION ID`, works on them side by side, and
answers each with `NUMBER ROW`. An absent row is the empty text.
"""

import asyncio
import contextlib
import itertools
import os
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

PART = Path(__file__).parent.parent


@dataclass(frozen=True)
class Client:
    name: str
    command: tuple[str, ...]
    prefix: str = "product:"
    # Whether the readers of one key in one process send only one GET.
    merges_reads: bool = False


def _django(name: str, backend: str) -> list[Client]:
    command = (sys.executable, "programs/django_cache.py", backend)
    return [
        Client(f"{name}-{call}", (*command, call), ":1:product:") for call in ("get", "get_or_set")
    ]


REDIS_PY = Client("redis-py", (sys.executable, "programs/redis_py.py"))
POOL_OF_4 = Client("redis-py-pool-of-4", (*REDIS_PY.command, "4"))
DJANGO, DJANGO_GET_OR_SET = _django("django", "django.core.cache.backends.redis.RedisCache")
DJANGO_REDIS, DJANGO_REDIS_GET_OR_SET = _django("django-redis", "django_redis.cache.RedisCache")
IOREDIS = Client("ioredis", ("node", "programs/ioredis.mjs"))
GO_ZERO = Client("go-zero", ("build/go_zero",), "cache:product:id:", merges_reads=True)
PHPREDIS = Client("phpredis", ("php", "programs/phpredis.php"))

GET_OR_SET = [DJANGO_GET_OR_SET, DJANGO_REDIS_GET_OR_SET]
# Each of their readers has a connection to itself while it waits.
CAN_WAIT = [REDIS_PY, DJANGO, DJANGO_REDIS, *GET_OR_SET, GO_ZERO, PHPREDIS]
ALL = [*CAN_WAIT, POOL_OF_4, IOREDIS]


class Program:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self._process, self._numbers = process, itertools.count()
        self._replies: dict[int, asyncio.Future[str]] = {}
        self.ready = asyncio.get_running_loop().create_future()
        self._listener = asyncio.create_task(self._listen())

    @classmethod
    async def start(cls, client: Client, redis_port: int, database_port: int) -> "Program":
        ports = {"REDIS_PORT": str(redis_port), "DATABASE_PORT": str(database_port)}
        process = await asyncio.create_subprocess_exec(
            *client.command,
            cwd=PART,
            env=os.environ | ports,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            start_new_session=True,
        )
        return cls(process)

    async def _listen(self) -> None:
        assert self._process.stdout
        self.ready.set_result(await self._process.stdout.readline() == b"ready\n")
        async for line in self._process.stdout:
            number, _, row = line.decode().rstrip("\n").partition(" ")
            self._replies.pop(int(number)).set_result(row)

    def send(self, action: str, product: object) -> asyncio.Future[str]:
        assert self._process.stdin
        number = next(self._numbers)
        self._process.stdin.write(f"{number} {action} {product}\n".encode())
        return self._replies.setdefault(number, asyncio.get_running_loop().create_future())

    async def stop(self) -> None:
        # The whole group, since PHP has a process for each request.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        await self._process.wait()
        await self._listener
