"""Reads inside loaders: places, and the freshness that the outer value inherits."""

import asyncio

from ..database import row, rows
from ..driver import BY_HAND, unused
from ..waiting import same, until
from ..world import EVERYWHERE, scenario


@scenario(*EVERYWHERE, short=True)
async def nested_reads_under_a_full_ceiling_are_all_answered(t):
    """Caffeine 1237"""
    guard, keys = await t.guard(), t.keys(40)
    await t.ceiling(32)
    t.db.seconds = 0.05

    async def product(load):
        await t.db.query(load)
        return await load.get(f"{load.keys[0]}:price")

    readers = [guard.get(key, product) for key in keys]
    same(await asyncio.gather(*readers), [row(f"{key}:price") for key in keys])
    same(len(t.db.queries), 80)
    assert t.db.peak <= 32, t.db.peak


@scenario("single", "cluster")
async def nested_loads_side_by_side_keep_under_the_ceiling(t):
    guard = await t.guard()
    await t.ceiling(3)
    t.db.seconds = 0.03

    async def middle(load):
        await asyncio.gather(*(load.get(f"{load.keys[0]}:{n}") for n in range(2)))
        return await t.db.query(load)

    async def outer(load):
        key = load.keys[0]
        parts = [load.get(f"{key}:{n}", middle) for n in range(3)]
        await asyncio.gather(*parts, load.get_many([f"{key}:a", f"{key}:b"]))
        return "built"

    same(await asyncio.gather(*(guard.get(key, outer) for key in t.keys(5))), ["built"] * 5)
    same(len(t.db.queries), 50)
    assert t.db.peak <= 3, t.db.peak


@scenario()
async def nested_loads_with_no_ceiling_run_at_once(t):
    guard, keys = await t.guard(), t.keys(4)
    outer = guard.get(t.key("outer"), BY_HAND)
    load = await outer.load()
    t.db.hold()
    inner = [load.get(key) for key in keys]
    await t.db.until_running(4)
    t.db.release()
    await asyncio.gather(*inner)
    load.finish("built")
    same(await outer, "built")


@scenario()
async def nested_siblings_that_need_each_other_do_not_deadlock(t):
    guard, a, b = await t.guard(), *t.keys(2)
    await t.ceiling(1)
    outer = guard.get(t.key("outer"), BY_HAND)
    load = await outer.load()
    first = load.get(a, BY_HAND)
    inner = await first.load()
    second = load.get(b)
    await until("the second has asked", lambda: t.verbs(b))
    await asyncio.sleep(0.1)
    inner.finish(await inner.get(b))
    same(await asyncio.gather(first, second), [row(b)] * 2)
    load.finish("built")
    same(await outer, "built")


@scenario()
async def a_nested_read_passes_the_readers_that_wait_for_its_place(t):
    guard, part, other, theirs = await t.guard(wait_connections=1), *t.keys(3)
    await t.ceiling(2)
    token = await t.lease(theirs)
    outer = guard.get(t.key("outer"), BY_HAND)
    load = await outer.load()
    blocked = [guard.get(other)]
    await t.until_queued(1)
    blocked += [guard.get(part), guard.get(theirs, unused)]
    await t.until_queued(3)
    same(await load.get(part), row(part))

    t.db.hold()
    nested = load.get(theirs, unused)
    await t.until_waiters(theirs, 2)
    await t.redis("CG.FILL", theirs, token, "theirs")
    same(await nested, "theirs")
    t.db.release()
    load.finish("built")
    same(await asyncio.gather(outer, *blocked), ["built", row(other), row(part), "theirs"])


@scenario("single", "cluster")
async def a_nested_refresh_never_runs_in_the_background(t):
    guard, part = await t.guard(background_refresh=True), t.key("part")
    await t.ceiling(6)
    await t.stale(part)
    t.db.seconds = 0.2
    outer = guard.get(t.key("outer"), BY_HAND)
    load = await outer.load()
    same(await load.get(part), row(part))
    same(t.db.running, 0)
    load.finish("built")
    same(await outer, "built")


@scenario("single", "cluster", "memory", short=True)
async def a_loader_that_reads_its_own_key_gets_an_error_at_once(t):
    """JetCache 234"""
    guard, key = await t.guard(), t.key()
    outer = guard.get(key, BY_HAND)
    load = await outer.load()
    await load.get(key, unused).fails("recursive")
    await load.get_many([t.key("other"), key], unused).fails("recursive")
    middle = load.get(t.key("middle"), BY_HAND)
    inner = await middle.load()
    await inner.get(key, unused).fails("recursive")
    inner.finish("middle")
    load.finish(await middle)
    same(await outer, "middle")


async def life_of_what_is_built(t, guard, build, result="built"):
    """The milliseconds that a value has left, less the stale window, after `build(load)`."""
    key = t.key(f"outer:{len(guard.calls)}")
    await t.policy("TTL 1h JITTER 100% STALE 10m AHEAD 0", "outer:")
    outer = guard.get(key, BY_HAND)
    load = await outer.load()
    await build(load)
    load.finish(result)
    same(await outer, result)
    await guard.drain()
    return await t.redis("PTTL", key) - (600_000 if result else 0)


@scenario("single", "cluster", short=True)
async def what_is_built_from_a_stale_value_is_fresh_for_a_second(t):
    guard, part = await t.guard(), t.key("part")
    await t.stale(part)
    _, _, token = await t.redis("CG.GET", part)

    async def through_a_middle(load):
        await load.get(t.key("middle"), lambda middle: middle.get(part, unused))

    assert await life_of_what_is_built(t, guard, lambda load: load.get(part, unused)) <= 1000
    assert await life_of_what_is_built(t, guard, lambda load: load.get(part, unused), None) <= 1000
    assert await life_of_what_is_built(t, guard, through_a_middle) <= 1000
    await t.redis("CG.RELEASE", part, token)


@scenario()
async def what_is_built_from_a_value_about_to_end_is_fresh_for_a_second(t):
    guard, cached, by_ttl, held = await t.guard(), *t.keys(3)
    await t.policy("TTL 900ms JITTER 0", "brief:")

    async def from_a_hit(load):
        await t.redis("SET", cached, "ending", "PX", 1000)
        await load.get(cached, ttl_ms=500)

    async def from_a_held_load(load):
        await t.redis("CG.DEL", held, "HOLD", 1000)
        # If the hold is over before the fill, the ttl stands in for it.
        await load.get(held, ttl_ms=800)

    for build in (
        from_a_hit,
        from_a_held_load,
        lambda load: load.get(by_ttl, ttl_ms=500),
        lambda load: load.get(t.key("brief:1")),
    ):
        assert await life_of_what_is_built(t, guard, build) <= 1000


@scenario()
async def what_is_built_from_a_refused_fill_is_fresh_for_a_second(t):
    guard, part = await t.guard(), t.key("part")

    async def overtaken(load):
        await t.redis("DEL", part)
        return "old"

    assert await life_of_what_is_built(t, guard, lambda load: load.get(part, overtaken)) <= 1000


@scenario()
async def what_is_built_from_a_part_that_is_not_cached_is_fresh_for_a_second(t):
    guard, part = await t.guard(), t.key("part")

    async def vetoed(load):
        load.dont_cache()
        return "mine"

    assert await life_of_what_is_built(t, guard, lambda load: load.get(part, vetoed)) <= 1000
    same(len(await t.sent("CG.PASS")), 1)


@scenario("single", "cluster")
async def what_is_built_inherits_no_longer_lifetime(t):
    guard, warm, endless, null = await t.guard(), *t.keys(3)
    await t.redis("SET", warm, "warm", "EX", 200)
    await t.redis("SET", endless, "endless")
    await t.redis("CG.SETNULL", null, "EX", 200)

    async def build(load):
        cold = t.keys(3, f"cold{len(guard.calls)}-")
        for key in warm, endless, null:
            await load.get(key, unused)
        same(await load.get(cold[0]), row(cold[0]))
        same(await load.get_many(cold), rows(cold))

    async def lives_long():
        return await life_of_what_is_built(t, guard, build) > 3_000_000

    # On a busy machine a fill may go unconfirmed for a second, which counts as refused.
    await until("what is built has its own lifetime", lives_long)
