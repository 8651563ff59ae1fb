"""Redis is down, or silent."""

import signal
import threading
import time

import pytest
import redis
from asgiref.sync import async_to_sync
from django.core.cache import cache as own
from django.db import transaction
from processes import Redis, wait_until
from store.models import Product


@pytest.fixture
def fragile():
    with Redis() as server:
        yield server


@pytest.mark.parametrize(("options", "bound"), [({}, 4), ({"fallback_loads": 2}, 2)])
def test_reads_fall_back_on_the_database_within_the_bound(
    configure, fragile, threads, options, bound
):
    configure(fragile.url, **options)
    fragile.stop()
    places, together = threading.Semaphore(bound), threading.Barrier(bound)

    def load():
        assert places.acquire(blocking=False)
        together.wait(60)
        time.sleep(0.02)
        places.release()
        return "row"

    def read(n):
        return (own.get_or_set if n % 2 else async_to_sync(own.aget_or_set))(n, load)

    assert list(threads.map(read, range(16))) == ["row"] * 16


def test_a_silent_server_counts_as_down(configure, fragile):
    cache = configure(fragile.url, breaker_timeout=0.2)
    fragile.process.send_signal(signal.SIGSTOP)
    try:
        assert cache.get_or_set("k", lambda: "row") == "row"
    finally:
        fragile.process.send_signal(signal.SIGCONT)


def test_other_calls_raise_as_before(configure, fragile):
    cache = configure(fragile.url)
    fragile.stop()
    assert cache.get_or_set("k", "plain") == "plain"
    for call in cache.get, cache.incr, lambda key: cache.add(key, 1), lambda k: cache.set(k, 1):
        with pytest.raises(redis.ConnectionError):
            call("k")
    with pytest.raises(redis.ConnectionError):
        configure(fragile.url, fallback_loads=0).get_or_set("k", pytest.fail)


def test_a_commit_stands_and_its_invalidations_land_later(configure, server, errors):
    cache, ran = configure(), []
    product = Product.objects.create(pk=7)
    cache.set_many({"product:7": "old", "a": "old", "b": "old"})
    server.client.config_set("min-replicas-to-write", 1)
    try:
        with transaction.atomic():
            transaction.on_commit(lambda: ran.append(True))
            product.save()
            cache.delete("a")
        with pytest.raises(redis.ResponseError, match="NOREPLICAS"):
            cache.delete("b")
    finally:
        server.client.config_set("min-replicas-to-write", 0)
    assert ran
    assert "NOREPLICAS" in str(errors[0])
    wait_until(lambda: not server.client.keys())
    errors.clear()


def test_a_transaction_goes_on_while_redis_is_down(configure, fragile, errors):
    cache = configure(fragile.url)
    fragile.stop()
    with transaction.atomic():
        Product.objects.create()
        cache.delete("k")
        assert cache.get_or_set("count", Product.objects.count) == 1
    assert Product.objects.count() == 1
    assert isinstance(errors[0], redis.ConnectionError)
    cache._shared.guard.close()
    errors.clear()


@pytest.mark.parametrize("call", ["get", "get_or_set"])
def test_hits_that_can_fall_back_stay_in_their_thread(configure, monkeypatch, call):
    cache = configure(fallback_prefixes=["hot"])
    cache.set("hot", "row")
    runtime, handovers = cache._shared.guard._core().context.runtime, []
    spawn = runtime.spawn
    monkeypatch.setattr(runtime, "spawn", lambda *args: handovers.append(args) or spawn(*args))

    def stays():
        handovers.clear()
        assert getattr(cache, call)("hot", pytest.fail) == "row"
        return not handovers

    wait_until(stays)


@pytest.mark.parametrize("local_bytes", [0, 1 << 20])
def test_a_dead_replica_hides_no_value(configure, server, fragile, local_bytes):
    cache = configure([server.url, fragile.url], local_bytes=local_bytes, fallback_prefixes=["k"])
    cache.set("k", "v")
    fragile.stop()
    assert [cache.get("k") for _ in range(5)] == ["v"] * 5
    assert cache.get_or_set("k", pytest.fail) == "v"


def test_hits_are_spread_over_the_replicas(configure, server, fragile):
    with Redis() as second:
        cache = configure([server.url, fragile.url, second.url])
        for replica in fragile, second:
            replica.client.set(":1:k", replica.port)
        seen = {cache.get_or_set("k", pytest.fail) for _ in range(60)}
    assert seen == {fragile.port, second.port}
