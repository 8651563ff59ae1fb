"""Loaders that fail or are slow, and values that do not decode."""

import asyncio

from ..database import row
from ..driver import BY_HAND, unused
from ..waiting import same
from ..world import scenario


@scenario("single", "cluster", short=True)
async def a_loader_that_throws_fails_its_waiters_and_starts_a_backoff(t):
    guard, other, key = await t.guard(), await t.guard(1), t.key()
    await t.policy("BACKOFF 1m")
    first = guard.get(key, BY_HAND)
    load = await first.load()
    waiter = other.get(key, unused)
    await t.until_waiters(key, 1)
    load.throw()
    await first.fails("loader")
    await waiter.fails("load_failed")
    assert 0 < (await guard.get(key, unused).fails("load_failed"))["retry_after_ms"] <= 60_000


@scenario("single", "cluster")
async def leases_are_renewed_while_the_loader_runs(t):
    guard, other, keys = await t.guard(), await t.guard(1), t.keys(3)
    await t.policy("LEASE 3s")
    slow = guard.get_many(keys, BY_HAND)
    load = await slow.load()
    waiters = [other.get(key, unused) for key in keys]
    await asyncio.sleep(4.5)
    load.finish("slow")
    same(await asyncio.gather(*waiters), ["slow"] * 3)


@scenario()
async def a_hung_loader_is_replaced_after_max_load(t):
    guard, key = await t.guard(max_load_ms=1500), t.key()
    await t.policy("LEASE 1s")
    hung = guard.get(key, BY_HAND)
    load = await hung.load()
    same(await guard.get(key), row(key))
    await t.until_holds(key, row(key))
    load.finish("late")
    same(await hung, "late")
    await guard.drain()
    same(await t.redis("GET", key), row(key))


@scenario()
async def a_void_token_is_renewed_so_that_its_query_keeps_its_place(t):
    guard, key = await t.guard(), t.key()
    await t.policy("LEASE 3s DRAIN 100ms MAXLOADS 1")
    slow = guard.get(key, BY_HAND)
    load = await slow.load()
    await t.redis("DEL", key)
    await asyncio.sleep(4.5)
    same(await t.stat("places"), 1)
    load.finish("old")
    same(await slow, "old")


@scenario("single", "cluster", short=True)
async def a_value_that_does_not_decode_is_reloaded_once_for_all(t):
    """FusionCache 324"""
    guards, key = [await t.guard(), await t.guard(1)], t.key()
    await t.redis("SET", key, "bad bytes", "EX", 600)
    t.db.seconds = 0.1
    readers = [guard.get(key, codec="picky") for guard in guards for _ in range(20)]
    same(await asyncio.gather(*readers), [row(key)] * 40)
    same(t.db.queries, [[key]])
    assert any(guard.errors for guard in guards), "on_error heard nothing"
    for guard in guards:
        await guard.drain()
        guard.errors.clear()


@scenario("single", "memory")
async def a_page_reloads_only_the_values_that_do_not_decode(t):
    guard, keys = await t.guard(), t.keys(3)
    for key, value in zip(keys, ["bad", "good", "bad"], strict=True):
        await guard.set(key, value)
    page = await guard.get_many(keys, codec="picky")
    same(page, {keys[0]: row(keys[0]), keys[1]: "good", keys[2]: row(keys[2])})
    same(sorted(key for query in t.db.queries for key in query), [keys[0], keys[2]])
    await guard.reported()
    await guard.has_stats(decode_errors=2)


@scenario()
async def a_loaded_value_that_does_not_decode_is_not_stored_and_starts_no_backoff(t):
    guard, key = await t.guard(), t.key()
    await t.policy("BACKOFF 1m")
    t.db.rows[key] = "bad from the start"
    await guard.get(key, codec="picky").fails("other", "loader")
    same(await t.redis("CG.PEEK", key), None)
    same(len(t.db.queries), 1)
    await t.until_sent("CG.PASS", 1)
    same(await guard.get(key), "bad from the start")
