"""Cancelling is not failing, and no load starts for a reader that has gone."""

import asyncio

from ..database import row, rows
from ..driver import BY_HAND, unused
from ..waiting import same, until
from ..world import scenario


@scenario("single", "cluster", short=True)
async def a_cancelled_loader_hands_over_to_one_of_its_waiters(t):
    """bucketeer 2552"""
    guards, key = [await t.guard(), await t.guard(1)], t.key()
    await t.policy("BACKOFF 1m")
    first = guards[0].get(key, BY_HAND)
    await first.load()
    waiters = [guard.get(key) for guard in guards for _ in range(10)]
    await t.until_waiters(key, 20)
    first.cancel()
    await first.fails("cancelled")
    same(await asyncio.gather(*waiters), [row(key)] * 20)
    same(t.db.queries, [[key]])
    same(await t.sent("CG.FAIL"), [])
    guards[0].errors.clear()


@scenario()
async def a_cancelled_page_hands_back_every_token(t):
    guard, keys = await t.guard(), t.keys(5)
    await t.policy("BACKOFF 1m MAXLOADS 1")
    page = guard.get_many(keys, BY_HAND)
    await page.load()
    page.cancel()
    await page.fails("cancelled")
    await t.until_no_loads()
    same(await guard.get_many(keys), rows(keys))
    guard.errors.clear()


@scenario()
async def no_load_starts_for_readers_that_left_the_queue(t):
    guard, first, keys = await t.guard(wait_connections=2), t.key("first"), t.keys(6)
    await t.ceiling(1)
    token = await t.lease(first)
    readers = [guard.get(key, unused, timeout_ms=500) for key in keys[:3]]
    if not t.blocking:
        readers += [guard.get(key, unused) for key in keys[3:]]
        await t.until_queued(3)
        for reader in readers[3:]:
            reader.cancel()
    for reader in readers:
        await reader.fails("deadline", "cancelled")
    await t.redis("CG.RELEASE", first, token)
    same(await guard.get(keys[0]), row(keys[0]))


@scenario()
async def a_load_or_a_refresh_that_outlasts_the_timeout_is_returned_and_stored(t):
    guard, cold, stale, *page = await t.guard(), *t.keys(4)
    await guard.get(t.key("connect"))
    await t.stale(stale)
    readers = [guard.get(key, BY_HAND, timeout_ms=3000) for key in (cold, stale)]
    readers.append(guard.get_many(page, BY_HAND, timeout_ms=3000))
    loads = [await reader.load() for reader in readers]
    await asyncio.sleep(3.1)
    assert not any(reader.done for reader in readers), "a call ended before its loader"
    for load in loads:
        # The outer timeout does not reach a nested read either.
        same(await load.get(part := f"{load.keys[0]}:part"), row(part))
        load.finish("slow")
    same(await asyncio.gather(*readers), ["slow", "slow", dict.fromkeys(page, "slow")])
    for key in cold, stale, *page:
        await t.until_holds(key, "slow")
    await guard.has_stats(deadlines=0)


@scenario(own={})
async def reads_that_time_out_on_a_frozen_server_start_no_query(t):
    """keyv 1679"""
    guard, keys = await t.guard(await t.new_process(), socket_timeout_ms=1000), t.keys(2000)
    await asyncio.gather(*(guard.get(key).outcome() for key in t.keys(8, "connect")))
    t.primary().freeze()
    readers = [guard.get(key, unused, timeout_ms=1000) for key in keys]
    for reader in readers:
        await reader.fails("deadline", "other")
    t.primary().thaw()
    await guard.drain()
    await t.until_no_loads()

    async def reads_again():
        return await guard.get(keys[0]).outcome() == "ok"

    await until("the guard reads again", reads_again)


@scenario(own={})
async def tokens_that_arrive_late_are_handed_back(t):
    """keyv 1679, with the server stopping between CG.READ and CG.GET"""
    guard, keys = await t.guard(socket_timeout_ms=30_000), t.keys(6)
    await guard.get(t.key("connect"))
    await t.primary().call("CLIENT", "PAUSE", 60_000, "WRITE")
    readers = [guard.get(key, unused, timeout_ms=1000) for key in keys]
    # The readers' time runs only once the driver has taken them.
    await guard.stats()
    await asyncio.sleep(2.5 if t.blocking else 0)
    for reader in readers if not t.blocking else ():
        await reader.fails("deadline")
    await t.primary().call("CLIENT", "UNPAUSE")
    for reader in readers:
        await reader.fails("deadline")
    same(await guard.get_many(keys[:1]), rows(keys[:1]))
    await guard.drain()
    await t.until_no_loads()
