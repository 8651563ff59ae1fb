"""With `fallback_loads`, a blocking guard's hits stay in their thread and can still time out."""

import contextlib
import threading

import pytest
import redis
import valkey
from lossy import lossy_proxy
from servers import CLUSTER, HOST, PATIENCE, PRIMARY, SENTINEL, Cache, wait_until

from cacheguard import CacheGuard, _direct
from cacheguard._runtime import run_blocking

PATIENT = {"fallback_loads": 1, "breaker_timeout": PATIENCE}
CLIENTS = {
    "single": lambda: redis.Redis(HOST, PRIMARY, protocol=3, decode_responses=True),
    "sentinel": lambda: redis.Sentinel([(HOST, SENTINEL)]).master_for("cache"),
    "cluster": lambda: redis.RedisCluster(HOST, CLUSTER[0]),
    "valkey": lambda: valkey.Valkey(HOST, PRIMARY),
    "valkey sentinel": lambda: valkey.Sentinel([(HOST, SENTINEL)]).master_for("cache"),
    "valkey cluster": lambda: valkey.ValkeyCluster(HOST, CLUSTER[0]),
}


@contextlib.contextmanager
def handovers(guard):
    """Lists the work that this thread gives to others."""
    runtime, reader, seen = guard._core().context.runtime, threading.get_ident(), []
    spawn = runtime.spawn

    def note(work, kind, done=None):
        if threading.get_ident() == reader:
            seen.append(kind)
        return spawn(work, kind, done)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runtime, "spawn", note)
        yield seen


def stays_in_its_thread(guard, key="p:1"):
    with handovers(guard) as seen:
        value = guard.get_or_load(key, lambda _: "queried", timeout=2 * PATIENCE)
    return value == b"v" and not seen


def connections(cache, name):
    return {each["id"] for each in cache.client.client_list() if each["name"] == name}


@pytest.mark.parametrize("kind", CLIENTS)
def test_hits_and_look_ups_change_no_thread(kind):
    cache, keys = Cache(cluster="cluster" in kind), [f"p:{n}" for n in range(6)]
    with CLIENTS[kind]() as client, CacheGuard(client, **PATIENT) as guard:
        for key in keys:
            cache.client.set(key, "v")
            wait_until(lambda key=key: stays_in_its_thread(guard, key))
            with handovers(guard) as seen:
                replies = run_blocking(guard._core().look_up([key], PATIENCE))
            assert (replies[key].value, seen) == (b"v", [])
        assert guard.get_or_load("p:cold", lambda _: "loaded", timeout=PATIENCE) == b"loaded"


@pytest.mark.parametrize(("breaker_timeout", "timeout"), [(0.5, 3600), (3600, 6)])
def test_silence_opens_the_breaker_though_the_client_has_no_timeout(
    primary, breaker_timeout, timeout
):
    primary.client.mset({"p:1": "v", "p:muted": "cached"})
    with (
        lossy_proxy(PRIMARY, "p:muted", mute=True) as port,
        redis.Redis(HOST, port, socket_timeout=None) as client,
        CacheGuard(client, fallback_loads=1, breaker_timeout=breaker_timeout) as guard,
    ):
        wait_until(lambda: stays_in_its_thread(guard))
        assert guard.get_or_load("p:muted", lambda _: "queried", timeout=timeout) == b"queried"
        assert guard._core().is_down("p:1")
        wait_until(lambda: stays_in_its_thread(guard))


def test_a_connection_that_the_server_closed_is_no_outage_and_close_ends_the_next(primary):
    primary.client.set("p:1", "v")
    with redis.Redis(HOST, PRIMARY, client_name="closed") as client:
        with CacheGuard(client, **PATIENT) as guard:
            wait_until(lambda: stays_in_its_thread(guard))
            for number in connections(primary, "closed") - {str(client.client_id())}:
                primary.client.client_kill_filter(_id=number)
            assert guard.get_or_load("p:1", pytest.fail, timeout=PATIENCE) == b"v"
            wait_until(lambda: stays_in_its_thread(guard))
        wait_until(lambda: connections(primary, "closed") == {str(client.client_id())})


def test_old_connections_are_replaced(primary, monkeypatch):
    primary.client.set("p:1", "v")
    with (
        redis.Redis(HOST, PRIMARY, client_name="old") as client,
        CacheGuard(client, **PATIENT) as guard,
    ):
        wait_until(lambda: stays_in_its_thread(guard))
        old, now = (
            connections(primary, "old") - {str(client.client_id())},
            _direct.monotonic,
        )
        monkeypatch.setattr(_direct, "monotonic", lambda: now() + 61)
        assert not stays_in_its_thread(guard)
        wait_until(lambda: stays_in_its_thread(guard))
        wait_until(lambda: old and not old & connections(primary, "old"))


def test_hits_leave_a_primary_that_the_client_knows_to_be_replaced(primary):
    primary.client.set("p:1", "v")
    with CLIENTS["sentinel"]() as client, CacheGuard(client, **PATIENT) as guard:
        wait_until(lambda: stays_in_its_thread(guard))
        pool = client.connection_pool
        getattr(pool, "proxy", pool).master_address = "replaced", 0
        assert not stays_in_its_thread(guard)
        wait_until(lambda: stays_in_its_thread(guard))
