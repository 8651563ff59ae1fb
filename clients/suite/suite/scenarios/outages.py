"""Redis is killed, frozen, failed over, or refuses writes."""

import asyncio

from ..database import row, rows
from ..driver import BY_HAND, unused
from ..proxy import Proxy
from ..waiting import same, until
from ..world import scenario

# Long enough that a busy machine never opens a breaker, where the scenario freezes nothing.
STEADY = {"breaker_timeout_ms": 4000}


async def until_caching(t, guard, shard=0):
    async def caching():
        key = t.key_on(shard, f"probe{len(guard.calls)}-")
        return await guard.get(key).outcome() == "ok" and await t.redis("CG.PEEK", key)

    await until("the guard fills keys again", caching)


async def row_despite(t, stop_the_server):
    guard, key = await t.guard(socket_timeout_ms=4000), t.key()
    reader = guard.get(key, BY_HAND, timeout_ms=8000)
    load = await reader.load()
    stop_the_server()
    load.finish("row")
    same(await reader, "row")
    assert reader.seconds < 8, reader.seconds


@scenario(own={}, short=True)
async def a_loaded_row_is_returned_though_redis_was_killed(t):
    """cacheable 643"""
    await row_despite(t, t.primary().kill)


@scenario(own={})
async def a_loaded_row_is_returned_though_redis_is_frozen(t):
    """cacheable 643"""
    await row_despite(t, t.primary().freeze)
    t.primary().thaw()


@scenario(own={})
async def the_deadline_holds_for_a_waiter_whose_server_freezes(t):
    guard, key = await t.guard(socket_timeout_ms=3000), t.key()
    await t.lease(key)
    waiter = guard.get(key, unused, timeout_ms=4000)
    await t.until_waiters(key, 1)
    t.primary().freeze()
    await waiter.fails("deadline", "other")
    assert waiter.seconds < 12, waiter.seconds
    t.primary().thaw()


@scenario(own={})
async def by_default_a_dead_server_is_an_error_and_no_query(t):
    guard = await t.guard(socket_timeout_ms=2000)
    await until_caching(t, guard)
    t.primary().kill()
    await guard.get(t.key(), unused, timeout_ms=1500).fails("other", "deadline")
    await guard.get_many(t.keys(3), unused, timeout_ms=1500).fails("other", "deadline")
    await t.primary().restart()
    await until_caching(t, guard)


@scenario(own={}, short=True)
async def fallback_loads_are_bounded_one_per_key_and_end_with_the_outage(t):
    guard, keys, hot = await t.guard(fallback_loads=3, **STEADY), t.keys(20), t.key("hot")
    await until_caching(t, guard)
    t.primary().kill()
    t.db.hold()
    readers = [guard.get(key) for key in keys]
    await t.db.until_running(3)
    await asyncio.sleep(0.3)
    t.db.release()
    same(await asyncio.gather(*readers), [row(key) for key in keys])
    same(t.db.peak, 3)

    t.db.queries, t.db.peak, t.db.seconds = [], 0, 0.3
    same(await asyncio.gather(*(guard.get(hot) for _ in range(30))), [row(hot)] * 30)
    assert t.db.peak == 1 and len(t.db.queries) < 10, (t.db.peak, t.db.queries)
    t.db.queries, t.db.seconds = [], 0
    same(await guard.get_many(keys), rows(keys))
    same(t.db.queries, [sorted(keys)])
    await guard.has_stats(fallbacks=70)

    await t.primary().restart()
    await until_caching(t, guard)
    same(await t.redis("CG.PEEK", hot), None)


@scenario(own={})
async def a_fallback_load_serves_no_reader_that_came_after_it_began(t):
    guard, key = await t.guard(fallback_loads=3, **STEADY), t.key()
    t.primary().kill()
    early = guard.get(key, BY_HAND)
    load = await early.load()
    late = guard.get(key)
    await asyncio.sleep(0.3)
    same(t.db.queries, [])
    load.finish("old")
    same(await asyncio.gather(early, late), ["old", row(key)])


@scenario(own={})
async def nested_fallback_loads_share_their_outer_slot(t):
    guard, parts = await t.guard(fallback_loads=1, **STEADY), t.keys(4)
    t.primary().kill()
    t.db.seconds = 0.05
    outer = guard.get(t.key("outer"), BY_HAND)
    load = await outer.load()
    queued = guard.get(parts[0])
    await asyncio.sleep(0.2)
    same(await asyncio.gather(*(load.get(key) for key in parts)), [row(key) for key in parts])
    await load.get(t.key("outer"), unused).fails("recursive")
    load.finish("built")
    same(await asyncio.gather(outer, queued), ["built", row(parts[0])])
    same(t.db.peak, 1)


@scenario(own={})
async def a_frozen_server_opens_the_breaker(t):
    guard = await t.guard(fallback_loads=2, socket_timeout_ms=1000)
    await until_caching(t, guard)
    t.primary().freeze()

    async def answered_at_once():
        reader = guard.get(key := t.key(len(guard.calls)))
        same(await reader, row(key))
        return reader.seconds < 0.9

    await until("a read no longer waits out the breaker's second", answered_at_once)
    t.primary().thaw()
    await until_caching(t, guard)


@scenario(own={})
async def a_waiter_falls_back_when_its_server_is_killed(t):
    guard, key = await t.guard(fallback_loads=2, **STEADY), t.key()
    await t.lease(key)
    waiters = [guard.get(key) for _ in range(5)]
    await t.until_waiters(key, 5)
    t.primary().kill()
    same(await asyncio.gather(*waiters), [row(key)] * 5)


@scenario("cluster", own={})
async def one_dead_shard_opens_no_breaker_for_the_others(t):
    guard, keys = await t.guard(fallback_loads=2, **STEADY), [t.key_on(n) for n in range(3)]
    for key in keys:
        await guard.set(key, "warm")
    t.servers.primaries[1].kill()
    for _ in range(3):
        same(await guard.get(keys[1]), row(keys[1]))
        same(await guard.get(keys[0], unused), "warm")
        same(await guard.get(keys[2], unused), "warm")
    same(await guard.get_many(keys), dict.fromkeys(keys, "warm") | rows(keys[1:2]))
    await until_caching(t, guard, 2)


@scenario("cluster", own={})
async def an_invalidation_that_a_frozen_node_holds_up_raises_and_lands_later(t):
    guard, tagged, tag = await t.guard(), t.key_on(2), t.key("tag")
    await guard.set(tagged, "old", tags=[tag])
    t.servers.primaries[2].freeze()
    await guard.invalidate(tags=[tag], timeout_ms=4000).fails("other", "deadline")
    t.servers.primaries[2].thaw()
    await t.until_holds(tagged, None)


@scenario(own={})
async def a_failed_invalidation_raises_and_lands_later(t):
    guard, key, null, tagged, tag = await t.guard(socket_timeout_ms=3000), *t.keys(4)
    await guard.set(key, "old")
    await guard.set(tagged, "old", tags=[tag])
    await t.redis("CG.SETNULL", null, "EX", 200)
    await t.primary().call("SAVE")
    t.primary().kill()
    calls = [
        guard.invalidate(key, timeout_ms=1000),
        guard.invalidate(tags=[tag], timeout_ms=1000),
        guard.admit(null, timeout_ms=1000),
    ]
    for call in calls:
        await call.fails("other", "deadline")
    await t.primary().restart()

    async def landed():
        return await t.primary().call("DBSIZE") == 0

    await until("all three land", landed)


@scenario()
async def a_tag_is_invalidated_again_after_a_key_that_lands_late(t):
    async with Proxy(t.primary()) as proxy:
        guard, key, page, tag = await t.guard(port=proxy.port), *t.keys(3)
        await t.redis("SET", key, "old")
        proxy.refuse_deletes("MISCONF the disk is full")
        await guard.invalidate(key, tags=[tag]).fails("other")
        before = proxy.refused_deletes
        await until("a whole retry has failed", lambda: proxy.refused_deletes >= before + 2)
        await t.redis("CG.SET", page, "built from the old key", "TAGS", tag)
        proxy.release()
        await t.until_holds(key, None)
        await t.until_holds(page, None)

        async def tag_follows_key():
            commands = await t.primary().commands(f'"{t.space}')
            verbs = [words[0].upper() for words in commands]
            return "CG.INVALIDATE" in verbs[verbs.index("CG.DEL") :]

        await until("the tag is invalidated after the key", tag_follows_key)
        await guard.close()


@scenario()
async def an_invalidation_that_a_full_server_refuses_lands_later(t):
    for error in (
        "ERR max number of clients reached",
        "ERR max number of clients + cluster connections reached",
        "OOM command not allowed when used memory > maxmemory",
    ):
        async with Proxy(t.primary()) as proxy:
            guard, key = await t.guard(port=proxy.port), t.key()
            await t.redis("SET", key, "old")
            proxy.refuse_deletes(error)
            await guard.invalidate(key, timeout_ms=3000).fails("other", "deadline")
            proxy.release()
            await t.until_holds(key, None)
            await guard.close()


@scenario(own={})
async def invalidations_land_once_the_server_takes_clients_again(t):
    guard, key, tagged, tag = await t.guard(), *t.keys(3)
    await guard.set(key, "old")
    await guard.set(tagged, "old", tags=[tag])
    await t.primary().call("CONFIG", "SET", "maxclients", 1)
    await t.primary().call("CLIENT", "KILL", "TYPE", "normal")
    calls = guard.invalidate(key, timeout_ms=2000), guard.invalidate(tags=[tag], timeout_ms=2000)
    for call in calls:
        await call.fails("other", "deadline")
    await t.primary().call("CONFIG", "SET", "maxclients", 100)
    await t.until_holds(key, None)
    await t.until_holds(tagged, None)


@scenario(own={})
async def reads_go_on_while_writes_are_refused(t):
    guard, warm, stale, cold, doomed = await t.guard(), *t.keys(4)
    await t.policy("IDRULE int", "id:")
    await t.stale(stale)
    for key in warm, doomed:
        await t.redis("SET", key, "warm")
    filling = guard.get(t.key("filling"), BY_HAND)
    load = await filling.load()
    await t.primary().call("CONFIG", "SET", "min-replicas-to-write", 9)

    load.finish("row")
    same(await filling, "row")
    assert "NOREPLICAS" in (await guard.reported())[0]
    same(await guard.get(warm, unused), "warm")
    same(await guard.get(stale, unused), "old")
    await guard.get(t.key("id:x"), unused).fails("rejected")
    t.db.seconds = 0.3
    same(await asyncio.gather(*(guard.get(cold) for _ in range(20))), [row(cold)] * 20)
    assert t.db.peak == 1 and len(t.db.queries) < 10, (t.db.peak, t.db.queries)

    await guard.invalidate(doomed).fails("other")
    await t.primary().call("CONFIG", "SET", "min-replicas-to-write", 0)
    await t.until_holds(doomed, None)


@scenario(own={"replicas": True})
async def reads_go_on_at_a_replica(t):
    replica, warm, cold = t.servers.replicas[0], *t.keys(2)
    await t.redis("SET", warm, "warm")
    await replica.follow(t.primary())
    guard = await t.guard(port=replica.port)
    same(await guard.get_many([warm, cold]), {warm: "warm", cold: row(cold)})


@scenario("sentinel", "cluster", own={"replicas": True, "failover": True})
async def no_read_fails_in_a_failover_and_waits_follow_the_new_primary(t):
    guard, busy = await t.guard(fallback_loads=4, **STEADY), t.key_on(0, "busy")
    doomed, keys, done = t.key_on(0, "doomed"), t.keys(12), asyncio.Event()
    await until_caching(t, guard)
    await guard.invalidate(tags=[t.key("connect")])
    await t.lease(busy)
    waiter = guard.get(busy)
    await t.until_waiters(busy, 1)

    async def keep_reading():
        while not done.is_set():
            same(await asyncio.gather(*map(guard.get, keys)), [row(key) for key in keys])
            await asyncio.sleep(0.2)

    reading = asyncio.create_task(keep_reading())
    try:
        await t.servers.fail_over()
        same(await waiter, row(busy))
        await until_caching(t, guard)
    finally:
        done.set()
        await reading

    key = t.key_on(0, "after")
    token = await t.lease(key)
    waiter = guard.get(key, unused)
    await t.until_waiters(key, 1)
    await t.redis("CG.FILL", key, token, "theirs")
    same(await waiter, "theirs")
    await t.redis("CG.SET", doomed, "old", "TAGS", doomed)
    # It may fail once on a connection to the old primary, and is then retried.
    await guard.invalidate(tags=[doomed]).outcome()
    await t.until_holds(doomed, None)


@scenario("cluster", own={})
async def a_waiter_follows_its_slot_to_another_node(t):
    guard, key = await t.guard(), t.key_on(0)
    source, target, _ = t.servers.primaries
    await t.policy("MARKERS no")
    await t.lease(key, "LEASE", 2000)
    waiter = guard.get(key)
    await until("the reader waits", lambda: waiter.done or t.stat("waiters"))
    slot, owner = t.servers.slot(t.prefix + key), await target.call("CLUSTER", "MYID")
    await target.call("CLUSTER", "SETSLOT", slot, "IMPORTING", await source.call("CLUSTER", "MYID"))
    for node in target, source, t.servers.primaries[2]:
        await node.call("CLUSTER", "SETSLOT", slot, "NODE", owner)
    same(await waiter, row(key))
    same(await guard.get(key), row(key))
    await guard.drain()
    same(await target.call("GET", t.prefix + key), row(key))
