"""The local level: what the shared suite cannot reach through a driver."""

import asyncio
import contextvars
import gc
import math
import multiprocessing
import threading
import time
import tracemalloc
import weakref

import pytest
import redis
import redis.asyncio
from lossy import lossy_proxy
from servers import HOST, PATIENCE, PRIMARY, wait_until

import cacheguard.asyncio
from cacheguard import JSON, CacheGuard, CacheGuardError
from cacheguard._codecs import MISSING
from cacheguard._local import Epoch, LocalLevel
from cacheguard._protocol import Reply
from cacheguard._runtime import run_blocking

LOCAL = {"local_bytes": 1 << 20, "local_ttl": 600}


@pytest.fixture
def guard(primary):
    with redis.Redis(HOST, PRIMARY) as client, CacheGuard(client, **LOCAL) as guard:
        yield guard


def until_kept(guard, key, value):
    def kept():
        before = guard.stats()["local_hits"]
        return guard.get_or_load(key, pytest.fail) == value and guard.stats()["local_hits"] > before

    wait_until(kept)


def test_each_local_hit_is_a_copy_of_its_own(primary, guard):
    primary.client.set("p:1", "[]")
    until_kept(guard, "p:1", b"[]")
    guard.get_or_load("p:1", pytest.fail, codec=JSON).append("changed")
    assert guard.get_or_load("p:1", pytest.fail, codec=JSON) == []


def test_a_local_hit_refuses_what_a_miss_would(primary, guard):
    primary.client.set("p:1", "v")
    until_kept(guard, "p:1", b"v")
    for bad in {"tags": ""}, {"ttl": -1}, {"timeout": float("nan")}:
        with pytest.raises((TypeError, ValueError)):
            guard.get_or_load("p:1", pytest.fail, **bad)
    guard.close()
    with pytest.raises(CacheGuardError, match="closed"):
        guard.get_or_load("p:1", pytest.fail)


@pytest.mark.parametrize(
    "bad", [{"local_bytes": -1}, {"local_bytes": 1.5}, {"local_ttl": 0}, {"local_ttl": None}]
)
def test_a_bad_option_is_named(bad):
    with pytest.raises((TypeError, ValueError), match=next(iter(bad))):
        CacheGuard.in_memory(**bad)


@pytest.mark.parametrize(("key", "encoding"), [("é", "latin-1"), (b"\xff\0", "utf-8")])
def test_invalidations_find_keys_in_the_clients_encoding_and_database(primary, key, encoding):
    with (
        redis.Redis(HOST, PRIMARY, db=3, encoding=encoding, health_check_interval=1) as client,
        CacheGuard(client, **LOCAL) as guard,
    ):
        client.set(key, "old")
        until_kept(guard, key, b"old")
        client.set(key, "new")
        until_kept(guard, key, b"new")
        guard.invalidate(key)
        assert guard.get_or_load(key, lambda _: "loaded") == b"loaded"


def test_a_silent_read_opens_the_breaker_and_is_not_waited_for_twice(primary):
    primary.client.mset({"p:1": "v", "p:muted": "cached"})
    with (
        lossy_proxy(PRIMARY, "p:muted", mute=True) as port,
        redis.Redis(HOST, port) as client,
        CacheGuard(client, fallback_loads=1, breaker_timeout=1, **LOCAL) as guard,
    ):

        def read(key):
            return guard.get_or_load(key, lambda _: "queried", timeout=PATIENCE)

        wait_until(lambda: read("p:1") and guard.stats()["local_hits"])
        # Only its first reply is lost, so a second try would give the cached value.
        assert read("p:muted") == b"queried"
        wait_until(lambda: read("p:muted") == b"cached")


def test_a_look_up_is_kept_and_takes_no_lease(primary, guard):
    def look_up():
        replies = run_blocking(guard._core().look_up(["p:1", "p:cold"], PATIENCE))
        assert [reply[:2] for reply in map(replies.get, ["p:1", "p:cold"])] == [
            (b"hit", b"v"),
            (b"ask", None),
        ]
        return guard.stats()["local_hits"]

    primary.client.set("p:1", "v")
    wait_until(look_up)
    guard._core().drop_local(["p:1"])
    assert (guard.stats()["local_bytes"], primary.ran("CG.GET")) == (0, [])


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_child_of_fork_starts_a_level_of_its_own_and_leaves_its_parents_alone(primary, guard):
    def in_the_child():
        assert guard.stats()["local_bytes"] == 0
        until_kept(guard, "p:1", b"old")
        primary.client.set("p:1", "child's")
        until_kept(guard, "p:1", b"child's")
        guard.close()

    primary.client.set("p:1", "old")
    until_kept(guard, "p:1", b"old")
    child = multiprocessing.get_context("fork").Process(target=in_the_child)
    child.start()
    child.join(PATIENCE)
    assert child.exitcode == 0
    until_kept(guard, "p:1", b"child's")


def test_a_guard_that_is_dropped_without_close_ends_its_threads(primary):
    before = set(threading.enumerate())
    primary.client.set("p:1", "v")
    until_kept(CacheGuard(redis.Redis(HOST, PRIMARY), **LOCAL), "p:1", b"v")
    gc.collect()
    wait_until(lambda: not set(threading.enumerate()) - before)


def test_an_event_loop_that_was_blocked_serves_nothing_from_before(primary):
    async def main():
        client = redis.asyncio.Redis(host=HOST, port=PRIMARY)
        async with client, cacheguard.asyncio.CacheGuard(client, **LOCAL) as guard:
            while not guard.stats()["local_hits"]:
                await guard.get_or_load("p:1", pytest.fail)
            primary.client.set("p:1", "new")
            time.sleep(1.6)  # noqa: ASYNC251
            assert await guard.get_or_load("p:1", pytest.fail) == b"new"
        assert len(asyncio.all_tasks()) == 1

    primary.client.set("p:1", "old")
    asyncio.run(main())


def new_level(limit):
    return LocalLevel(CacheGuard.in_memory(local_bytes=limit)._core().context)


def keep(level, key, epoch, sent, tags=()):
    level.keep(key.encode(), Reply(b"hit", b"v".ljust(100), None, 600_000, tags), epoch, sent)


def end(level, epoch):
    epoch.trusted_until = 0
    level.drop_epoch(epoch)


@pytest.mark.parametrize(
    ("event", "kept"),
    [
        (lambda level, _: end(level, Epoch(2, math.inf)), True),
        (lambda level, _: level.drop_names([b"k"]), False),
        (lambda level, _: level.drop_tags([b"tag"]), False),
        (end, False),
        (lambda level, _: level.clear(), False),
    ],
)
@pytest.mark.parametrize("overtakes", [False, True])
def test_what_ends_an_entry_also_ends_its_read_in_flight(event, kept, overtakes):
    level, epoch, sent = new_level(10_000), Epoch(1, math.inf), time.monotonic()
    steps = [lambda: keep(level, "k", epoch, sent, [b"tag"]), lambda: event(level, epoch)]
    for step in reversed(steps) if overtakes else steps:
        step()
    assert (level.take("k", None) is not MISSING, bool(level.size)) == (kept, kept)


def test_an_entry_that_is_read_outlasts_those_that_are_not():
    level, epoch = new_level(5000), Epoch(1, math.inf)
    keep(level, "hot", epoch, time.monotonic())
    for n in range(100):
        assert level.take("hot", None) is not MISSING
        keep(level, f"cold:{n}", epoch, time.monotonic())
    assert level.take("cold:0", None) is MISSING


@pytest.mark.parametrize("tags", [0, 3])
def test_the_memory_that_python_really_spends_stays_within_the_limit(tags):
    limit, epoch = 400_000, Epoch(1, math.inf)
    level = new_level(limit)
    tracemalloc.start()
    try:
        for n in range(10 * limit // 700):
            names = [b"%d:%d" % (n, t) for t in range(tags)]
            keep(level, f"key:{n}", epoch, time.monotonic(), names)
        ours = tracemalloc.Filter(True, __file__), tracemalloc.Filter(True, "*/cacheguard/*")
        spent = sum(each.size for each in tracemalloc.take_snapshot().filter_traces(ours).traces)
    finally:
        tracemalloc.stop()
    assert limit / 2 < spent < limit


def test_the_levels_threads_keep_no_readers_context_alive(primary, guard):
    def request():
        variable.set(session := threading.Event())
        guard.get_or_load("p:1", pytest.fail)
        return weakref.ref(session)

    primary.client.set("p:1", "v")
    variable = contextvars.ContextVar("session")
    session = contextvars.Context().run(request)
    until_kept(guard, "p:1", b"v")
    gc.collect()
    assert session() is None
