"""A loader says `dont_cache`: its result is its caller's alone, and nobody queues for it."""

import asyncio

from ..database import row, rows
from ..driver import BY_HAND, broken
from ..local import LOCAL, keep
from ..waiting import same
from ..world import scenario
from .outages import STEADY


async def mine(load):
    load.dont_cache()
    return "mine"


async def refused(load):
    load.dont_cache()
    await broken(load)


def private(t):
    """A loader that queries, and returns its own reader's context."""

    async def loader(load):
        load.dont_cache()
        await t.db.query(load)
        return load.context

    return loader


def crowd(t, guards, key, count):
    """That many readers in each guard, and what each must get."""
    names = [(guard, f"{guard.name}-{n}") for guard in guards for n in range(count)]
    return {name: guard.get(key, private(t), context=name) for guard, name in names}


async def each_gets_its_own(readers):
    same(await asyncio.gather(*readers.values()), list(readers))


async def only_passes(t, count):
    await t.until_sent("CG.PASS", count)
    same([await t.sent(verb) for verb in ("CG.FAIL", "CG.FILL", "CG.FILLNULL")], [[], [], []])


@scenario("single", "cluster", "memory", short=True)
async def dont_cache_gives_the_loaders_value_or_error_and_starts_no_backoff(t):
    guard, key = await t.guard(), t.key()
    if t.servers:
        await t.policy("BACKOFF 1m")
    same(await guard.get(key, mine), "mine")
    await guard.get(key, refused).fails("loader")
    if t.servers:
        await only_passes(t, 2)
    same(await guard.get(key), row(key))
    await guard.drain()
    same(await guard.get(key, mine), row(key))


@scenario("single", "cluster", "memory")
async def dont_cache_covers_a_whole_page(t):
    guard, keys = await t.guard(), t.keys(4)
    same(await guard.get_many(keys, mine), dict.fromkeys(keys, "mine"))
    page = guard.get_many(keys, BY_HAND)
    load = await page.load()
    load.dont_cache()
    load.finish(rows(keys[2:]), failed=keys[:1])
    await page.fails("loader")
    await guard.drain()
    if t.servers:
        await only_passes(t, 8)
    same(await guard.get_many(keys), rows(keys))
    same(t.db.queries, [keys])


@scenario("single", "cluster", "memory", short=True)
async def after_dont_cache_the_waiters_and_later_readers_load_side_by_side(t):
    processes, key = range(2 if t.servers else 1), t.key()
    guards = [await t.guard(n, wait_connections=2) for n in processes]
    first = guards[0].get(key, BY_HAND)
    load = await first.load()
    t.db.hold()
    readers = crowd(t, guards, key, 12)
    if t.servers:
        await t.until_waiters(key, len(readers))
    await asyncio.sleep(0.25)
    load.dont_cache()
    load.finish("mine")
    same(await first, "mine")
    await t.db.until_running(len(readers))
    later = crowd(t, guards, key, 3)
    await t.db.until_running(len(readers) + len(later))
    t.db.release()
    await each_gets_its_own(readers)
    await each_gets_its_own(later)


@scenario("single", "memory")
async def after_dont_cache_and_a_throw_each_waiter_loads_for_itself(t):
    guard, key = await t.guard(), t.key()
    first = guard.get(key, BY_HAND)
    load = await first.load()
    readers = crowd(t, [guard], key, 5)
    if t.servers:
        await t.until_waiters(key, 5)
    load.dont_cache()
    load.throw()
    await first.fails("loader")
    await each_gets_its_own(readers)


@scenario()
async def after_dont_cache_readers_fill_the_ceiling_and_keep_under_it(t):
    guards, key = [await t.guard(n, wait_connections=2) for n in range(2)], t.key()
    await t.ceiling(5)
    await guards[0].get(key, mine)
    t.db.hold()
    t.db.seconds = 0.02
    readers = crowd(t, guards, key, 12)
    await t.db.until_running(5)
    await asyncio.sleep(0.25)
    t.db.release()
    await each_gets_its_own(readers)
    same(t.db.peak, 5)


@scenario()
async def dont_cache_on_a_refresh_gives_the_loaders_value_or_error_and_keeps_the_old_value(t):
    guard, key = await t.guard(), t.key()
    await t.stale(key)
    for read, wanted in (guard.get, key), (guard.get_many, [key]):
        assert await read(wanted, mine) in ("mine", {key: "mine"})
        await guard.drain()
        await read(wanted, refused).fails("loader")
        await guard.drain()
    await only_passes(t, 4)
    same(await t.redis("CG.PEEK", key), "old")


@scenario()
async def dont_cache_in_a_background_refresh_stores_nothing(t):
    guard, key = await t.guard(background_refresh=True), t.key()
    await t.stale(key)
    same(await guard.get(key, mine), "old")
    await only_passes(t, 1)


@scenario()
async def dont_cache_leaves_nothing_in_the_local_level(t):
    guard, key = await t.guard(**LOCAL), t.key()
    await keep(t, guard, t.key("warm"))
    for _ in range(3):
        await each_gets_its_own(crowd(t, [guard], key, 1))
    same(len(t.db.queries), 3)
    same(await guard.get(key), row(key))


@scenario(own={})
async def dont_cache_keeps_a_fallback_load_from_other_readers(t):
    guard, key = await t.guard(fallback_loads=3, **STEADY), t.key()
    t.primary().kill()
    load = await guard.get(key, BY_HAND).load()
    denied = [guard.get(key, refused) for _ in range(3)]
    readers = crowd(t, [guard], key, 6)
    await asyncio.sleep(0.3)
    load.dont_cache()
    load.finish("mine")
    await each_gets_its_own(readers)
    for reader in denied:
        await reader.fails("loader")
