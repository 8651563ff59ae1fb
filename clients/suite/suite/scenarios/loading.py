"""Loaders that fail or are slow, refreshes, and values that do not decode."""

import asyncio

from ..database import row
from ..driver import BY_HAND, broken, unused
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


@scenario("single", "cluster", short=True)
async def a_stale_value_is_served_while_it_is_refreshed(t):
    guard, key = await t.guard(), t.key()
    await t.stale(key)
    t.db.hold()
    same(await guard.get(key), "old")
    same(await guard.get(key, unused), "old")
    t.db.release()
    await guard.drain()
    same(await t.redis("GET", key), row(key))


@scenario()
async def a_failed_refresh_is_reported_to_on_error_and_the_server(t):
    guard, key = await t.guard(), t.key()
    await t.stale(key)
    same(await guard.get(key, broken), "old")
    same(len(await guard.reported()), 1)
    same(len(await t.sent("CG.FAIL")), 1)


@scenario(short=True)
async def a_load_and_a_refresh_see_their_readers_context(t):
    """dotnet/extensions 5568"""
    guard, key, stale = await t.guard(), *t.keys(2)
    await t.stale(stale)

    async def tenant(load):
        return load.context

    same(await guard.get(key, tenant, context="tenant-a"), "tenant-a")
    same(await guard.get(stale, tenant, context="tenant-b"), "old")
    await guard.drain()
    same(await t.redis("GET", stale), "tenant-b")


@scenario()
async def a_refresh_outlives_its_readers_deadline_and_cancellation(t):
    guard, key, inner = await t.guard(), *t.keys(2)
    await guard.get(inner)
    await t.stale(key)
    reader = guard.get(key, BY_HAND, timeout_ms=3000)
    same(await reader, "old")
    load = await reader.load()
    if not t.blocking:
        reader.cancel()
    await asyncio.sleep(3.1)
    load.finish(await load.get(t.key("part")))
    await t.until_holds(key, row(t.key("part")))


@scenario()
async def refreshes_are_bounded_and_the_rest_hand_their_tokens_back(t):
    guard, keys = await t.guard(max_refreshes=2), t.keys(6)
    t.db.hold()
    for key in keys:
        await t.stale(key)
        same(await guard.get(key), "old")
    await t.until_sent("CG.RELEASE", 4)
    await t.db.until_running(2)
    t.db.release()
    await guard.drain()
    same(len(t.db.queries), 2)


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
    slow = guard.get(key, BY_HAND)
    load = await slow.load()
    await t.redis("DEL", key)
    await t.until_sent("CG.RENEW", len(await t.sent("CG.RENEW")) + 2)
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
async def a_loaded_value_that_does_not_decode_is_not_stored(t):
    guard, key = await t.guard(), t.key()
    t.db.rows[key] = "bad from the start"
    await guard.get(key, codec="picky").fails("other", "loader")
    same(await t.redis("CG.PEEK", key), None)
    same(len(t.db.queries), 1)
