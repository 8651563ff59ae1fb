"""Tests that the blocking guard and the asyncio one both pass, with each kind of client.

The asyncio guards are driven from threads, through `Blocking`.
"""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
import redis.asyncio
from servers import CLUSTER, HOST, PATIENCE, PRIMARY, Cache

import cacheguard
import cacheguard.asyncio

SETUPS = {
    "resp2": {"protocol": 2},
    "resp3-decoding": {"protocol": 3, "decode_responses": True},
    "cluster": {"decode_responses": True},
}


class Blocking:
    def __init__(self, loop, guard):
        self.loop, self.guard = loop, guard

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result()

    def get_or_load(self, key, loader, **options):
        return self.run(self.guard.get_or_load(key, in_thread(loader), **options))

    def get_or_load_many(self, keys, loader, **options):
        return self.run(self.guard.get_or_load_many(keys, in_thread(loader), **options))

    def __getattr__(self, name):
        return lambda *args, **options: self.run(getattr(self.guard, name)(*args, **options))


def in_thread(loader):
    return lambda argument: asyncio.to_thread(loader, argument)


@pytest.fixture(scope="session")
def loop():
    loop = asyncio.new_event_loop()
    loop.set_default_executor(ThreadPoolExecutor(32))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


@pytest.fixture(params=[cacheguard, cacheguard.asyncio], ids=["sync", "asyncio"])
def package(request):
    return request.param


@pytest.fixture
def library(package):
    return redis.asyncio if package.__name__.endswith("asyncio") else redis


@pytest.fixture
def errors():
    """What on_error has heard. A test takes out what it expects."""
    heard = []
    yield heard
    assert heard == []


@pytest.fixture
def guard_for(package, library, loop, errors):
    made = []

    def make(client):
        guard = package.CacheGuard(client, on_error=errors.append)
        made.append((client, guard if library is redis else Blocking(loop, guard)))
        return made[-1][1]

    yield make
    for client, guard in made:
        guard.close()
        if library is redis:
            client.close()
        else:
            guard.run(client.aclose())


@pytest.fixture(params=SETUPS)
def setup(request):
    return request.param


@pytest.fixture
def cache(setup):
    return Cache(cluster=setup == "cluster")


@pytest.fixture
def guard(cache, setup, library, guard_for):
    """A guard whose client has a pool of four connections."""
    kind, port = (
        (library.RedisCluster, CLUSTER[0]) if setup == "cluster" else (library.Redis, PRIMARY)
    )
    options = {"max_connections": 4, "socket_timeout": PATIENCE, **SETUPS[setup]}
    return guard_for(kind(host=HOST, port=port, **options))


@pytest.fixture
def start(guard_for):
    """Starts a reader in a thread. It ends before the guards are closed."""
    with ThreadPoolExecutor(32) as pool:
        yield pool.submit
