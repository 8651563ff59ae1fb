"""Readers that hold every connection of a pool, and a loader that needs one."""

import threading

import pytest
from asgiref.sync import async_to_sync
from django.core.cache import cache as own
from django.db import connections, transaction
from processes import PATIENCE, wait_until
from store.models import Product

POOL = 5


@pytest.fixture(params=["sync", "async"])
def request_of(request, cache, pooled, threads):
    """Starts a request that reads the key: if it `holds`, in a transaction that has queried."""
    connections[pooled].close()
    pool = connections[pooled].pool
    pool.resize(POOL)
    wait_until(lambda: pool.get_stats()["pool_available"] == POOL)

    def read(key, load):
        get = own.get_or_set if request.param == "sync" else async_to_sync(own.aget_or_set)
        return get(key, load)

    def run(key, load, holds):
        try:
            if not holds:
                return read(key, load)
            with transaction.atomic(pooled):
                Product.objects.using(pooled).count()
                return read(key, load)
        finally:
            connections.close_all()

    return lambda key, load, holds: threads.submit(run, key, load, holds)


def held_loader(pooled, *, queries_first):
    started, go_on = threading.Event(), threading.Event()

    def load():
        if queries_first:
            Product.objects.using(pooled).count()
        started.set()
        assert go_on.wait(PATIENCE)
        Product.objects.using(pooled).count()
        return "loader's"

    return load, started, go_on


def test_holders_stop_waiting_for_a_loader_that_they_starve(request_of, server, pooled):
    load, started, go_on = held_loader(pooled, queries_first=False)
    loader = request_of("k", load, holds=False)
    assert started.wait(PATIENCE)
    holders = [request_of("k", lambda: "own", holds=True) for _ in range(POOL)]
    other = request_of("k", pytest.fail, holds=False)
    wait_until(lambda: server.cold_readers() == POOL + 2)
    assert not any(each.done() for each in holders)
    go_on.set()
    assert loader.result(PATIENCE) == "loader's"
    assert "own" in [each.result(PATIENCE) for each in holders]
    assert other.result(PATIENCE) in ("own", "loader's")


def test_holders_wait_for_a_loader_that_has_its_connection(request_of, server, pooled):
    load, started, go_on = held_loader(pooled, queries_first=True)
    readers = [request_of("k", load, holds=False)]
    assert started.wait(PATIENCE)
    readers += [request_of("k", pytest.fail, holds=True) for _ in range(2 * POOL)]
    stats = connections[pooled].pool.get_stats
    wait_until(lambda: server.cold_readers() == POOL)
    wait_until(lambda: stats()["requests_waiting"] == POOL + 1)
    go_on.set()
    assert {each.result(PATIENCE) for each in readers} == {"loader's"}


def test_behind_a_pooler_a_transaction_waits_only_briefly(request_of, server, pooled, monkeypatch):
    monkeypatch.setitem(connections.settings[pooled], "DISABLE_SERVER_SIDE_CURSORS", True)
    server.call("CG.GET", ":1:k")
    assert request_of("k", lambda: "own", holds=True).result(PATIENCE) == "own"
    assert own.get("k") == "own"
