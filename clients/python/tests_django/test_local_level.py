"""`local_bytes`: what is kept in the process follows every write."""

import os
import signal
from threading import get_ident

import pytest
from asgiref.sync import async_to_sync
from django.core.cache import cache as own
from django.db import transaction
from processes import PATIENCE, wait_until
from store.models import Product

KEY = "product:7"
READS = {
    "get": lambda: own.get(KEY, "gone"),
    "get_many": lambda: own.get_many([KEY]).get(KEY, "gone"),
    "get_or_set": lambda: own.get_or_set(KEY, lambda: "gone"),
    "aget_or_set": lambda: async_to_sync(own.aget_or_set)(KEY, lambda: "gone"),
}
WRITES = {
    "set": (lambda: own.set(KEY, 2), 2),
    "set_many": (lambda: own.set_many({KEY: 2, "other": 3}), 2),
    "incr": (lambda: own.incr(KEY), 2),
    "touch": (lambda: own.touch(KEY, 0), "gone"),
    "delete": (lambda: own.delete(KEY), "gone"),
    "delete_many": (lambda: own.delete_many([KEY]), "gone"),
    "incr_version": (lambda: own.incr_version(KEY), "gone"),
    "clear": (lambda: own.clear(), "gone"),
    "key": (lambda: own.invalidate(KEY), "gone"),
    "tag": (lambda: own.invalidate(tags=["t"]), "gone"),
    "admit": (lambda: own.admit(KEY), "gone"),
    "commit": (transaction.atomic(lambda: own.delete(KEY)), "gone"),
    "model": (lambda: Product.objects.create(pk=7), "gone"),
}


@pytest.fixture
def cache(configure):
    return configure(local_bytes=1 << 20, local_ttl=10 * PATIENCE)


@pytest.fixture
def no_pushes(cache, monkeypatch):
    """As if the server's invalidations were slow, so that only the backend's own drops count."""
    level, me = cache._shared.guard._core().local, get_ident()
    for name in "drop_names", "drop_epoch", "clear":
        real = getattr(level, name)
        monkeypatch.setattr(level, name, lambda *a, real=real: get_ident() == me and real(*a))


def keep(cache, server, read):
    def is_local():
        before = cache.stats()["local_hits"]
        assert read() == 1
        return cache.stats()["local_hits"] > before

    server.call("CG.SET", f":1:{KEY}", 1, "EX", 3600, "TAGS", "t")
    wait_until(is_local)


@pytest.mark.parametrize("how", READS)
def test_reads_follow_a_plain_del_from_elsewhere(cache, server, how):
    keep(cache, server, READS[how])
    server.client.delete(f":1:{KEY}")
    wait_until(lambda: READS[how]() == "gone")


@pytest.mark.parametrize("how", WRITES)
def test_a_write_takes_effect_before_it_returns(cache, server, elsewhere, no_pushes, how):
    write, expected = WRITES[how]
    keep(cache, server, READS["get"])
    write()
    assert [elsewhere(read) for read in READS.values()] == [expected] * len(READS)


def test_an_add_replaces_a_kept_null(cache, server, no_pushes):
    server.call("CG.SETNULL", f":1:{KEY}", "EX", 300)
    wait_until(lambda: cache.get(KEY) is None and cache.stats()["local_hits"])
    assert cache.add(KEY, 2) is True
    assert cache.get(KEY) == 2


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_of_fork_follows_writes_too(cache, server):
    keep(cache, server, READS["aget_or_set"])
    server.client.set(f":1:{KEY}", 2)
    if not (child := os.fork()):
        try:
            signal.alarm(PATIENCE)
            os._exit(0 if [read() for read in READS.values()] == [2] * len(READS) else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
