"""The asyncio guard: tasks, cancellation and more than one event loop."""

import asyncio
import contextlib
import functools
import math
import random
import time

import pytest
import redis.asyncio
from lossy import lossy_proxy
from servers import HOST, PATIENCE, PRIMARY

import cacheguard
from cacheguard.asyncio import CacheGuard


def in_a_loop(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(asyncio.wait_for(test(*args, **kwargs), PATIENCE))

    return run


@contextlib.asynccontextmanager
async def new_guard(**options):
    async with (
        redis.asyncio.Redis(host=HOST, port=PRIMARY) as client,
        CacheGuard(client, **options) as guard,
    ):
        yield guard


async def row(_):
    return "v"


@in_a_loop
async def test_cached_coroutines_nest_through_gather():
    guard, prices = CacheGuard.in_memory(), {1: 10, 2: 20}

    @guard.cached("price:{id}", tags=["product:{id}"])
    async def price(id):
        return prices[id]

    @guard.cached("total")
    async def total():
        return sum(await asyncio.gather(price(1), price(2)))

    assert await total() == 30
    prices[2] = 21
    assert await total() == 30
    await guard.invalidate(tags=["product:2"])
    assert await total() == 31


@in_a_loop
async def test_a_load_and_a_refresh_run_in_their_readers_task(primary):
    async def task_name(_):
        return asyncio.current_task().get_name()

    asyncio.current_task().set_name("reader")
    primary.policy("TTL 1h STALE 1h")
    primary.client.set("p:stale", "old", ex=600)
    async with new_guard() as guard:
        for key in "p:cold", "p:stale":
            assert await guard.get_or_load(key, task_name) == b"reader"


@in_a_loop
async def test_a_cached_coroutine_gives_its_key_and_invalidates_itself():
    prices = {7: 10}

    @CacheGuard.in_memory().cached("price:{id}")
    async def price(id):
        return prices[id]

    assert (await price(7), price.key(7)) == (10, "price:7")
    prices[7] = 11
    await price.invalidate(id=7)
    assert await price(7) == 11


@in_a_loop
async def test_a_task_that_outlives_its_loader_is_not_nested():
    guard, go, tasks = CacheGuard.in_memory(), asyncio.Event(), []

    async def later():
        await go.wait()
        cacheguard.add_tags("late")
        return await guard.get_or_load("k", pytest.fail)

    async def loader(_):
        tasks.append(asyncio.create_task(later()))
        return "v"

    await guard.get_or_load("k", loader)
    go.set()
    assert await tasks[0] == b"v"


def test_a_guard_moves_to_a_new_loop_once_the_old_one_has_stopped(primary):
    client = redis.asyncio.Redis(host=HOST, port=PRIMARY)
    guard = CacheGuard(client)

    async def slow(_):
        while primary.call("CG.LOADS")[0][3] < 2:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        return "v"

    async def read(key):
        readers = (guard.get_or_load(key, slow, timeout=PATIENCE) for _ in range(3))
        assert await asyncio.gather(*readers) == [b"v"] * 3
        await client.aclose()

    asyncio.run(read("p:1"))
    asyncio.run(read("p:2"))
    assert guard.stats()["loads"] == 2


@in_a_loop
async def test_two_running_loops_cannot_share_a_guard():
    guard = CacheGuard.in_memory()
    await guard.get_or_load("k", row)
    with pytest.raises(RuntimeError, match="another event loop"):
        await asyncio.to_thread(asyncio.run, guard.get_or_load("k", row))


@in_a_loop
async def test_a_refresh_runs_inside_the_context_manager_and_close_leaves_no_task(primary):
    events, before = [], asyncio.all_tasks()

    @contextlib.asynccontextmanager
    async def session():
        events.append("opened")
        yield
        events.append("closed")

    primary.policy("TTL 1h STALE 1h")
    primary.client.set("p:1", "old", ex=600)
    async with new_guard(refresh_context=session) as guard:
        assert await guard.get_or_load("p:1", row) == b"old"
    assert (primary.client.get("p:1"), events) == (b"v", ["opened", "closed"])
    assert asyncio.all_tasks() == before


@in_a_loop
async def test_readers_cancelled_at_any_step_leave_no_token_and_no_backoff(primary):
    async def cancel_after(steps, read):
        task = asyncio.ensure_future(read)
        for _ in range(steps):
            await asyncio.sleep(0)
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task

    async def nested(keys):
        await guard.get_or_load(f"{keys[0]}:part", row, timeout=PATIENCE)
        return dict.fromkeys(keys, "v")

    primary.policy("MAXLOADS 2")
    errors, choose = [], random.Random(1).randrange
    async with new_guard(wait_connections=2, on_error=errors.append) as guard:
        for turn in range(60):
            pages = [[f"p:{turn}:{choose(4)}" for _ in range(2)] for _ in range(4)]
            reads = [guard.get_or_load_many(keys, nested, timeout=PATIENCE) for keys in pages]
            await asyncio.gather(*(cancel_after(choose(3 * turn + 1), read) for read in reads))
        await guard.drain()
        while primary.call("CG.LOADS", "p:"):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        assert await guard.get_or_load("p:after", row) == b"v"
    assert (errors, primary.ran("CG.FAIL")) == ([], [])
    assert primary.ran("CG.RELEASE")


@in_a_loop
async def test_hits_that_start_together_do_not_grow_the_pool(primary):
    primary.client.set("p:1", "v")
    async with new_guard() as guard:
        await guard.get_or_load("p:1", row)
        before = primary.client.info()["total_connections_received"]
        hits = await asyncio.gather(*(guard.get_or_load("p:1", row) for _ in range(30)))
        assert hits == [b"v"] * 30
        assert primary.client.info()["total_connections_received"] <= before + 1


@in_a_loop
async def test_a_write_pause_in_a_cold_start_holds_up_no_hit(primary):
    async def pause(_):
        primary.client.client_pause(PATIENCE * 2000, all=False)
        return "v"

    primary.client.set("p:warm", "v")
    async with new_guard() as guard:
        try:
            await asyncio.gather(*(guard.get_or_load(f"p:{n}", pause) for n in range(8)))
            # Their fills are stuck, and after such a run of misses a read would begin by writing.
            assert await guard.get_or_load("p:warm", pytest.fail, timeout=PATIENCE) == b"v"
        finally:
            primary.client.client_unpause()


@in_a_loop
async def test_a_read_among_writes_that_are_held_up_goes_again_by_itself(primary, monkeypatch):
    monkeypatch.setattr("cacheguard._lanes._FLOW", PATIENCE)
    primary.client.set("p:warm", "v")
    async with new_guard() as guard:
        await asyncio.gather(guard.invalidate("p:1"), guard.invalidate("p:2"))
        primary.client.client_pause(PATIENCE * 2000, all=False)
        writing = asyncio.create_task(guard.invalidate("p:3", timeout=PATIENCE))
        try:
            assert await guard.get_or_load("p:warm", pytest.fail, timeout=PATIENCE) == b"v"
        finally:
            primary.client.client_unpause()
        await writing


@pytest.mark.parametrize("cancelled", [False, True])
@in_a_loop
async def test_a_hit_with_no_reply_ends_with_its_own_deadline_or_cancellation(primary, cancelled):
    primary.client.set("p:1", "v")
    with lossy_proxy(PRIMARY, "p:lost", mute=True) as port:
        client = redis.asyncio.Redis(host=HOST, port=port, socket_timeout=None)
        async with client, CacheGuard(client) as guard:
            # This one's timer is still set when the next read begins.
            assert await guard.get_or_load("p:1", row, timeout=math.inf) == b"v"
            timeout = math.inf if cancelled else 1
            reader = asyncio.create_task(guard.get_or_load("p:lost", row, timeout=timeout))
            while cancelled and len(primary.ran("CG.READ")) < 2:  # noqa: ASYNC110
                await asyncio.sleep(0.01)
            if cancelled:
                reader.cancel()
            with pytest.raises(asyncio.CancelledError if cancelled else cacheguard.DeadlineError):
                await reader
            assert await guard.get_or_load("p:1", row, timeout=PATIENCE) == b"v"
    assert primary.ran("CG.GET") == []


@in_a_loop
async def test_the_deadline_of_a_hit_that_has_ended_cancels_nothing(primary):
    class Slow(redis.asyncio.Redis):
        async def execute_command(self, verb, key, **options):
            await asyncio.sleep(float(key) if verb == "CG.READ" else 0)
            return b"v"

    guard = CacheGuard(Slow(host=HOST, port=PRIMARY))
    with contextlib.suppress(cacheguard.DeadlineError):
        await guard.get_or_load("0", row, timeout=0.1)
    assert await guard.get_or_load("0.3", row, timeout=PATIENCE) == b"v"
    with pytest.raises(cacheguard.DeadlineError):
        await guard.get_or_load("3600", row, timeout=0.05)
    # The reader's task goes on, and its own timeouts still work.
    with pytest.raises(asyncio.TimeoutError):
        await asyncio.wait_for(asyncio.sleep(3600), 0.01)


@pytest.mark.parametrize("readers", [1, 3])
@in_a_loop
async def test_a_blocked_event_loop_is_not_taken_for_a_silent_server(primary, monkeypatch, readers):
    async def read():
        return await guard.get_or_load("p:1", row, timeout=PATIENCE)

    monkeypatch.setattr("cacheguard._runtime._AFTER_STALL", PATIENCE)
    primary.client.set("p:1", "cached")
    async with new_guard(fallback_loads=1, breaker_timeout=0.5) as guard:
        while await read() != b"cached":  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        reads = asyncio.gather(*(read() for _ in range(readers)))
        await asyncio.sleep(0)
        time.sleep(3)  # noqa: ASYNC251
        assert await reads == [b"cached"] * readers


def test_an_invalidation_that_failed_on_one_loop_is_retried_on_the_next(primary):
    client = redis.asyncio.Redis(host=HOST, port=PRIMARY)
    guard = CacheGuard(client)

    async def fail():
        with pytest.raises(redis.ResponseError, match="NOREPLICAS"):
            await guard.invalidate("p:1")
        await client.aclose()

    async def close():
        await guard.close()
        await client.aclose()

    primary.client.set("p:1", "old")
    primary.config("min-replicas-to-write", 9)
    asyncio.run(fail())
    primary.config("min-replicas-to-write", 0)
    asyncio.run(close())
    assert primary.client.get("p:1") is None
