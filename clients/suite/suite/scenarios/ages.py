"""A caller whose view of the database is older than its call, as in a transaction."""

import asyncio
from time import time

from ..database import row, rows
from ..driver import BY_HAND
from ..waiting import same, until
from ..world import scenario
from .outages import STEADY

# Older than any change that a scenario makes before its read.
OLD = 120_000
# A library may add this much to a set's age, for the command's way to the server.
SET_MARGIN = 5


async def ages_sent(t, verb, count):
    """The AGE of each such command, or None, by key."""
    await t.until_sent(verb, count)
    return {
        words[1].removeprefix(t.prefix): float(words[words.index("AGE") + 1])
        if "AGE" in words
        else None
        for words in await t.sent(verb)
    }


def ms_since(call):
    """Rounded up, with room for two clocks that tick apart."""
    return int((time() - call.sent) * 1000) + 5


async def old(_):
    return "old"


@scenario("single", "cluster", short=True)
async def what_an_old_view_loads_is_not_stored_if_its_key_or_tag_has_changed(t):
    guard, by_key, by_tag, null, tag = await t.guard(), *t.keys(4)
    await guard.invalidate(by_key, null, tags=[tag])
    same(await guard.get(by_key, old, age_ms=OLD), "old")
    same(await guard.get(by_tag, old, age_ms=OLD, tags=[tag]), "old")
    t.db.rows[null] = None
    same(await guard.get(null, age_ms=OLD), None)
    t.db.rows.clear()
    await guard.drain()
    await guard.has_stats(fills_refused=3)
    same(await guard.get_many([by_key, by_tag, null]), rows([by_key, by_tag, null]))


@scenario("single", "memory")
async def what_has_an_age_is_stored_if_nothing_has_changed(t):
    guard = await t.guard()

    async def stored():
        loaded, given = t.keys(2, f"k{len(guard.calls)}-")
        await guard.get(loaded, old, age_ms=1, tags=[t.key("tag")])
        await guard.set(given, "old", age_ms=1, tags=[t.key("tag")])
        await guard.drain()
        return await guard.get_many([loaded, given]) == {loaded: "old", given: "old"}

    # The server may take another key's change for one of these.
    await until("both values are stored", stored)


@scenario()
async def no_age_is_sent_unless_one_is_given(t):
    guard, loaded, given = await t.guard(), *t.keys(2)
    await guard.get(loaded)
    await guard.set(given, "v")
    same(await ages_sent(t, "CG.FILL", 1), {loaded: None})
    same(await ages_sent(t, "CG.SET", 1), {given: None})


@scenario()
async def an_age_grows_by_the_wait_for_the_token_and_not_by_the_load(t):
    guard, key = await t.guard(), t.key()
    token = await t.lease(key)
    reader = guard.get(key, BY_HAND, age_ms=1000)
    await t.until_waiters(key, 1)
    await asyncio.sleep(0.3)
    await t.redis("CG.RELEASE", key, token)
    load = await reader.load()
    most = 1000 + ms_since(reader)
    await asyncio.sleep(0.3)
    load.finish("v")
    await reader
    age = (await ages_sent(t, "CG.FILL", 1))[key]
    assert age and 1300 <= age <= most, (age, most)


@scenario("single", "cluster")
async def a_page_sends_its_age_with_each_load_and_refresh(t):
    guard, keys = await t.guard(), t.keys(4)
    await t.stale(keys[1])
    t.db.rows[keys[0]] = None
    page = guard.get_many(keys, age_ms=1000)
    same(await page, rows(keys) | t.db.rows)
    ages = await ages_sent(t, "CG.FILL", 3) | await ages_sent(t, "CG.FILLNULL", 1)
    assert all(1000 <= (ages[key] or 0) <= 1000 + ms_since(page) for key in keys), ages


@scenario("single", "cluster")
async def nested_reads_inherit_the_age_and_the_time_since(t):
    guard, key, middle, deep, paged = await t.guard(), *t.keys(4)
    outer = guard.get(key, BY_HAND, age_ms=1000)
    load = await outer.load()
    await asyncio.sleep(0.3)
    await load.get(middle, lambda inner: inner.get(deep))
    await load.get_many([paged])
    most = 1000 + ms_since(outer)
    load.finish("built")
    await outer
    ages = await ages_sent(t, "CG.FILL", 4)
    assert all(1300 <= (ages[each] or 0) <= most for each in (middle, deep, paged)), (ages, most)


@scenario("single", "cluster")
async def a_set_with_an_age_deletes_a_key_that_has_changed(t):
    guard, key, null = await t.guard(), *t.keys(2)
    for each, value, verb in (key, "older", "CG.SET"), (null, None, "CG.SETNULL"):
        await t.redis("CG.DEL", each)
        await t.redis("SET", each, "newer")
        await (call := guard.set(each, value, age_ms=OLD, tags=[t.key("tag")]))
        age = (await ages_sent(t, verb, 1))[each]
        assert age and OLD <= age <= OLD + SET_MARGIN + ms_since(call), age
        same(await guard.get(each), row(each))


@scenario()
async def a_fill_that_is_refused_for_its_age_serves_no_reader_that_waited_beside_it(t):
    guard, key = await t.guard(), t.key()
    await t.redis("CG.DEL", key)
    token = await t.lease(key)
    aged = guard.get(key, old, age_ms=OLD)
    await t.until_waiters(key, 1)
    others = [guard.get(key) for _ in range(3)]
    await t.until_waiters(key, 4)
    await t.redis("CG.RELEASE", key, token)
    same(await asyncio.gather(*others), [row(key)] * 3)
    await aged


@scenario(own={})
async def a_fallback_load_with_an_age_serves_no_reader_that_came_after_its_view_began(t):
    guard, key = await t.guard(fallback_loads=3, **STEADY), t.key()
    t.primary().kill()
    load = await guard.get(key, BY_HAND).load()
    aged = guard.get(key, old, age_ms=OLD)
    await asyncio.sleep(0.3)
    other = guard.get(key)
    await asyncio.sleep(0.3)
    load.finish("first")
    same(await other, row(key))
    await aged


@scenario(own={})
async def the_readers_behind_a_fallback_load_with_an_age_load_side_by_side(t):
    guard, key = await t.guard(fallback_loads=3, **STEADY), t.key()
    t.primary().kill()
    first = await guard.get(key, BY_HAND, age_ms=OLD).load()
    readers = [guard.get(key, BY_HAND, age_ms=OLD) for _ in range(2)]
    # Nothing shows that they wait. But a later read needs as long as they do to give Redis up.
    await guard.get(t.key("other"))
    await asyncio.sleep(0.5)
    first.finish("first")
    for n, load in enumerate([await reader.load() for reader in readers]):
        load.finish(f"own {n}")
    same(await asyncio.gather(*readers), ["own 0", "own 1"])
