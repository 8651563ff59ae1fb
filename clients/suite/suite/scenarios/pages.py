"""A page is one query and one place."""

import asyncio

from ..database import row, rows
from ..driver import BY_HAND, unused
from ..waiting import same
from ..world import EVERYWHERE, scenario


@scenario(*EVERYWHERE, short=True)
async def a_page_of_fifty_is_one_query_and_one_place(t):
    guard, keys = await t.guard(), t.keys(50)
    await t.ceiling(6)
    t.db.hold()
    page = guard.get_many(keys)
    await t.db.until_running(1)
    same(await t.stat("places"), 1)
    t.db.release()
    same(await page, rows(keys))
    same(await guard.get_many(keys, unused), rows(keys))
    same(t.db.queries, [sorted(keys)])


@scenario("single", "cluster", "memory")
async def a_page_loads_only_what_is_missing(t):
    guard, keys = await t.guard(), t.keys(8)
    await guard.set(keys[0], "warm")
    await guard.set(keys[1], None)
    t.db.rows = {keys[2]: None, keys[3]: ""}
    wanted = rows(keys) | t.db.rows | {keys[0]: "warm", keys[1]: None}
    for loader in None, unused:
        same(await guard.get_many([*keys, keys[5]], loader), wanted)
    same(await guard.get_many([], unused), {})
    same(t.db.queries, [keys[2:]])


@scenario("single", "cluster")
async def a_page_that_waited_for_its_place_is_still_one_query(t):
    guard, keys, first = await t.guard(), t.keys(20, "{one}"), t.key("{one}first")
    await t.policy("MAXLOADS 1")
    token = await t.lease(first)
    page = guard.get_many(keys)
    await t.until_queued(1)
    await t.redis("CG.RELEASE", first, token)
    same(await page, rows(keys))
    same(t.db.queries, [sorted(keys)])


@scenario("single", "cluster")
async def a_page_loads_its_own_keys_before_it_waits_for_others(t):
    guard, keys = await t.guard(), t.keys(20)
    await t.ceiling(6)
    token = await t.lease(keys[0])
    page = guard.get_many(keys, BY_HAND)
    load = await page.load()
    same(sorted(load.keys), sorted(keys[1:]))
    same(await t.stat("places"), 2)
    load.finish("mine")
    await t.until_waiters(keys[0], 1)
    await t.redis("CG.FILL", keys[0], token, "theirs")
    same(await page, dict.fromkeys(keys, "mine") | {keys[0]: "theirs"})


@scenario("single", "cluster")
async def overlapping_pages_load_each_key_once(t):
    guards, keys = [await t.guard(n, pool_size=4) for n in range(2)], t.keys(30)
    await t.ceiling(3)
    t.db.seconds = 0.02
    pages = [guards[n % 2].get_many(keys[n:] + keys[:n]) for n in range(0, 30, 3)]
    same(await asyncio.gather(*pages), [rows(keys)] * 10)
    same(sorted(key for query in t.db.queries for key in query), sorted(keys))
    assert t.db.peak <= 3, t.db.peak


@scenario("single", "cluster", short=True)
async def one_failing_row_of_a_page_leaves_the_others_cached(t):
    """Caffeine 627"""
    guard, keys = await t.guard(), t.keys(20)
    await t.policy("BACKOFF 1m")
    page = guard.get_many(keys, BY_HAND)
    (await page.load()).finish(rows(keys[1:]), failed=keys[:1])
    await page.fails("loader")
    await guard.drain()
    same(await guard.get_many(keys[1:], unused), rows(keys[1:]))
    await guard.get(keys[0], unused).fails("load_failed")


@scenario()
async def a_rejected_id_is_absent_but_a_bad_signature_fails_the_page(t):
    guard, good, junk = await t.guard(), t.key(1), t.key("x")
    await t.policy("IDRULE int SIGNED yes")
    signatures = {key: await t.redis("CG.SIGN", key) for key in (good, junk)}
    same(await guard.get_many([good, junk], signatures=signatures), {good: row(good), junk: None})
    page = guard.get_many([good, t.key(2)], unused, signatures={good: signatures[good]})
    same((await page.fails("rejected"))["reason"], "signature")


@scenario("single", "cluster")
async def a_key_of_another_type_strands_no_token_of_its_page(t):
    guard, keys = await t.guard(), t.keys(10)
    await t.redis("RPUSH", keys[4], "item")
    assert "WRONGTYPE" in (await guard.get_many(keys).fails("other"))["message"]
    await t.until_no_loads()


@scenario()
async def a_page_whose_loader_returns_a_strange_key_caches_nothing(t):
    guard, keys = await t.guard(), t.keys(2)
    page = guard.get_many(keys, BY_HAND)
    (await page.load()).finish({keys[0]: "fine", "1": "filed by id"})
    await page.fails("other", "loader")
    await t.until_sent("CG.FAIL", 2)
    same(await t.sent("CG.FILL") + await t.sent("CG.FILLNULL"), [])
