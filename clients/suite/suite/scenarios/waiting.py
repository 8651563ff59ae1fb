"""Waiting is in the server and in order, and holds up none of the application's connections."""

import asyncio

from ..database import row
from ..driver import BY_HAND, unused
from ..waiting import same, until
from ..world import EVERYWHERE, scenario


@scenario(*EVERYWHERE, short=True)
async def the_readers_of_a_busy_key_wait_in_the_server_and_none_keeps_asking(t):
    guards, key = [await t.guard(n) for n in range(2)], t.key()
    t.db.hold()
    readers = [guard.get(key) for guard in guards for _ in range(15)]
    await t.until_waiters(key, 29)

    async def quiet():
        asked = len(await t.sent("CG.GET"))
        # Several times the longest pause that `busy` asks of a reader.
        await asyncio.sleep(0.4)
        return len(await t.sent("CG.GET")) == asked

    await until("no reader asks again", quiet)
    t.db.release()
    same(await asyncio.gather(*readers), [row(key)] * 30)
    same(t.db.queries, [[key]])


@scenario("memory")
async def readers_of_one_key_share_one_load(t):
    guard, key = await t.guard(), t.key()
    t.db.seconds = 0.2
    same(await asyncio.gather(*(guard.get(key) for _ in range(20))), [row(key)] * 20)
    same(t.db.queries, [[key]])


@scenario("single", "cluster")
async def waiters_leave_the_applications_connections_free(t):
    guard, keys, warm = await t.guard(pool_size=2), t.keys(10), t.key("warm")
    await t.redis("SET", warm, "warm")
    tokens = [await t.lease(key) for key in keys]
    readers = [guard.get(key, unused) for key in keys]
    for key in keys:
        await t.until_waiters(key, 1)
    same(await guard.get(warm, unused), "warm")
    same(await guard.get(t.key("cold")), row(t.key("cold")))
    for key, token in zip(keys, tokens, strict=True):
        await t.redis("CG.FILL", key, token, "theirs")
    same(await asyncio.gather(*readers), ["theirs"] * 10)


@scenario()
async def readers_get_a_place_in_the_order_in_which_they_came(t):
    guard, keys, first = await t.guard(wait_connections=1), t.keys(8), t.key("first")
    await t.ceiling(1)
    token, readers = await t.lease(first), []
    for key in keys:
        readers.append(guard.get(key))
        await t.until_queued(len(readers))
    await t.redis("CG.FILL", first, token, "theirs")
    same(await asyncio.gather(*readers), [row(key) for key in keys])
    same(t.db.queries, [[key] for key in keys])


@scenario("single", "cluster")
async def a_waiter_that_leaves_ends_no_other_lease_of_its_guard(t):
    guard = await t.guard(wait_connections=1)
    won, other = t.key_on(0, "won"), t.key_on(0, "other")
    tokens = {key: await t.lease(key) for key in (won, other)}
    winner = guard.get(won, BY_HAND)
    await t.until_waiters(won, 1)
    await t.redis("CG.RELEASE", won, tokens[won])
    load = await winner.load()

    waiter = guard.get(other, unused, timeout_ms=30_000 if not t.blocking else 4000)
    await t.until_waiters(other, 1)
    if not t.blocking:
        waiter.cancel()
    await waiter.fails("cancelled", "deadline")
    await t.until_waiters(other, 0)
    same((await t.redis("CG.GET", won))[0], "busy")
    load.finish("mine")
    same(await winner, "mine")
    await t.redis("CG.RELEASE", other, tokens[other])


@scenario()
async def readers_are_shed_with_those_ahead_of_them(t):
    guard, first = await t.guard(wait_connections=1), t.key("first")
    await t.policy("MAXLOADS 1 MAXWAIT 1s")
    token = await t.lease(first)
    # One at a time, each after a full MAXWAIT, would take 60 s.
    readers = [guard.get(key, unused, timeout_ms=25_000) for key in t.keys(60)]
    for reader in readers:
        await reader.fails("load_failed")
    await t.redis("CG.RELEASE", first, token)


@scenario()
async def a_failed_load_sheds_no_reader_of_another_key(t):
    guard, bad, good = await t.guard(wait_connections=1), *t.keys(2)
    tokens = {key: await t.lease(key) for key in (bad, good)}
    ahead = guard.get(bad, unused)
    await t.until_waiters(bad, 1)
    behind = guard.get(good, unused)
    await t.until_waiters(good, 1)
    await t.redis("CG.FAIL", bad, tokens[bad])
    await ahead.fails("load_failed")
    await t.until_waiters(good, 1)
    await t.redis("CG.FILL", good, tokens[good], "theirs")
    same(await behind, "theirs")


@scenario("single", "cluster")
async def a_reader_never_gets_a_load_that_began_before_a_delete(t):
    guard, key = await t.guard(), t.key()
    first = guard.get(key, BY_HAND)
    load = await first.load()
    early = guard.get(key, unused)
    await t.until_waiters(key, 1)
    await t.redis("DEL", key)
    token = await t.lease(key)
    late = guard.get(key, unused)
    await t.until_queued(2)
    load.finish("old")
    same(await first, "old")
    same(await early, "old")
    await t.redis("CG.FILL", key, token, "new")
    same(await late, "new")


@scenario()
async def a_banned_caller_gets_nothing_from_the_readers_that_wait(t):
    guard, key = await t.guard(), t.key()
    await t.everywhere("CG.BAN", t.key("scraper"), "1h")
    token = await t.lease(key)
    waiter = guard.get(key, unused, caller="shopper")
    await t.until_waiters(key, 1)
    await guard.get(key, unused, caller=t.key("scraper")).fails("rejected")
    await t.redis("CG.FILLNULL", key, token)
    same(await waiter, None)


@scenario()
async def a_reader_outlasts_the_deadline_of_one_that_came_before_it(t):
    guard, key = await t.guard(), t.key()
    token = await t.lease(key)
    hasty = guard.get(key, unused, timeout_ms=1500)
    await until("the first reader waits", lambda: hasty.done or t.stat("waiters"))
    patient = guard.get(key, unused)
    await hasty.fails("deadline")
    await t.until_waiters(key, 1)
    await t.redis("CG.FILL", key, token, "theirs")
    same(await patient, "theirs")
    await guard.has_stats(deadlines=1, hits=1)


@scenario()
async def readers_share_loads_that_cannot_be_stored(t):
    guard, key = await t.guard(), t.key()
    await t.policy("MARKERS no")
    t.db.rows[key] = None
    t.db.hold()
    readers = [guard.get(key) for _ in range(30)]
    await t.until_waiters(key, 29)
    t.db.release()
    same(await asyncio.gather(*readers), [None] * 30)
    assert len(t.db.queries) <= 4, t.db.queries


@scenario("single", "cluster")
async def a_ceiling_holds_over_several_processes(t):
    guards, keys = [await t.guard(n) for n in range(2)], t.keys(60)
    await t.ceiling(3)
    t.db.seconds = 0.02
    readers = [guard.get(key) for key in keys for guard in guards]
    same(await asyncio.gather(*readers), [row(key) for key in keys for _ in guards])
    same(len(t.db.queries), 60)
    assert t.db.peak <= 3, t.db.peak
