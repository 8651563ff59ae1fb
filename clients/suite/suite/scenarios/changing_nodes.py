"""A server restarts, changes its role or is stuck, or only a replica fails."""

import asyncio
from time import monotonic

from ..database import row
from ..driver import BY_HAND, unused
from ..resp import Connection, ReplyError
from ..waiting import same, until
from ..world import scenario
from .outages import STEADY, until_caching


@scenario(own={})
async def a_set_that_has_failed_never_lands_later(t):
    guard, key = await t.guard(), t.key()
    await guard.set(key, "first")
    t.primary().kill()
    await guard.set(key, "old", timeout_ms=200).fails("other", "deadline")
    await t.primary().restart()

    async def invalidated():
        return await guard.invalidate(key).outcome() == "ok"

    await until("the key is invalidated", invalidated)
    # A client's own retries have had their turn by then.
    await asyncio.sleep(2)
    same(await t.primary().calls("CG.SET"), 0)
    same(await guard.get(key), row(key))


@scenario("cluster", own={"replicas": True})
async def a_guard_that_only_invalidates_tags_finds_the_new_primaries(t):
    guard, key, tag = await t.guard(), t.key(), t.key("tag")
    writer = await t.guard()
    await writer.set(key, "first")
    await guard.invalidate(tags=[tag])
    for shard in range(3):
        await t.servers.switch_over(shard)

    for _ in range(30):
        if await guard.invalidate(tags=[t.key("other")]).outcome() == "ok":
            break
        await asyncio.sleep(0.1)
    else:
        raise AssertionError("every invalidation failed")
    await writer.set(key, "old", tags=[tag])
    same(await t.redis("CG.PEEK", key), "old")
    await guard.invalidate(tags=[tag]).outcome()
    await t.until_holds(key, None)


@scenario("cluster", own={"replicas": True})
async def the_primary_answers_for_a_replica_that_is_dead_or_frozen(t):
    guard = await t.guard(fallback_loads=2, replica_reads=True, breaker_timeout_ms=2000)
    for shard, replica in enumerate(t.servers.replicas[:2]):
        await guard.set(key := t.key_on(shard), "warm")
        await replica.follow(t.primary(key))
        for _ in range(4):
            same(await guard.get(key, unused), "warm")
        replica.kill() if shard else replica.freeze()
        same([await guard.get(key) for _ in range(20)], ["warm"] * 20)
        if replica.alive:
            replica.thaw()


@scenario("cluster", own={"replicas": True})
async def a_dead_replica_beside_a_frozen_one_opens_no_breaker(t):
    """A client that meets the dead one asks any node for a new map, so several clients try."""
    options = {"fallback_loads": 2, "replica_reads": True, "breaker_timeout_ms": 2000}
    guards, keys = [await t.guard(**options) for _ in range(6)], [t.key_on(n) for n in range(3)]
    for key, replica in zip(keys, t.servers.replicas, strict=True):
        await t.redis("SET", key, "warm")
        await replica.follow(t.primary(key))

    async def read(guard):
        same([await guard.get(key) for key in keys for _ in range(6)], ["warm"] * 18)

    await asyncio.gather(*map(read, guards))
    dead, *frozen = t.servers.replicas
    dead.kill()
    for replica in frozen:
        replica.freeze()
    await asyncio.gather(*map(read, guards))
    for replica in frozen:
        replica.thaw()


@scenario(own={"config": ["busy-reply-threshold 10"]})
async def fallback_loads_go_on_while_a_script_is_stuck(t):
    guard, keys = await t.guard(fallback_loads=2, **STEADY), t.keys(4)
    await until_caching(t, guard)
    stuck = await Connection.open(t.primary().port)
    script = asyncio.create_task(stuck.call("EVAL", "while true do end", 0))

    async def busy():
        try:
            await t.primary().call("PING")
        except ReplyError as error:
            return str(error).startswith("BUSY")

    try:
        await until("the server says that it is busy", busy)
        for key in keys:
            same(await guard.get(key), row(key))
            # Long enough, in all, for a probe.
            await asyncio.sleep(0.25)
        await t.primary().call("SCRIPT", "KILL")
        await asyncio.wait([script])
    finally:
        stuck.close()
        await asyncio.gather(script, return_exceptions=True)
    await until_caching(t, guard)


@scenario("cluster", own={})
async def a_place_is_freed_when_its_load_ends_though_its_slot_has_moved(t):
    guard, moved, next_one = await t.guard(), t.key_on(0, "moved"), t.key_on(0, "next")
    await t.ceiling(3)
    reader = guard.get(moved, BY_HAND)
    load = await reader.load()
    await t.servers.move_slot(t.prefix + moved, 1, with_its_keys=True)
    waiter = guard.get(next_one)
    load.finish("mine")
    same(await asyncio.gather(reader, waiter), ["mine", row(next_one)])

    async def free():
        return await t.stat("places") == 0

    await until("every place is free", free)


@scenario("cluster", own={"replicas": True, "shards": 6})
async def an_invalidation_does_not_wait_for_a_primary_that_has_just_been_replaced(t):
    guard, tag, seconds = await t.guard(), t.key("tag"), []

    async def invalidated():
        return await guard.invalidate(tags=[tag]).outcome() == "ok"

    await until("the guard has connected", invalidated)
    # Waiting for that node takes 4 s or more. A busy machine gets further tries.
    for new in t.servers.replicas:

        async def promoted(new=new):
            return await new.info("role", "replication") == "master"

        await new.call("CLUSTER", "FAILOVER")
        await until("the replica is promoted", promoted)
        began = monotonic()
        await until("the tag is invalidated", invalidated)
        seconds.append(monotonic() - began)
        if seconds[-1] < 2:
            return
    raise AssertionError(f"the invalidations took {seconds} s")
