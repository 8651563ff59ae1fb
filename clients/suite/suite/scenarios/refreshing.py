"""One reader refreshes a value inside its own call, unless the guard asks for the background."""

import asyncio

from ..database import row, rows
from ..driver import BY_HAND, broken, unused
from ..local import LOCAL, is_local, keep, until_reads
from ..waiting import same
from ..world import scenario


async def tenant(load):
    return load.context


@scenario("single", "cluster", short=True)
async def one_reader_refreshes_and_gets_the_new_value_while_the_others_get_the_old(t):
    guard, other, key = await t.guard(), await t.guard(1), t.key()
    await t.stale(key)
    reader = guard.get(key, BY_HAND)
    load = await reader.load()
    for each in guard, other:
        same(await each.get(key, unused), "old")
        same(await each.get_many([key], unused), {key: "old"})
    assert not reader.done, "the call ended before its loader"
    load.finish("new")
    same(await reader, "new")
    await t.until_holds(key, "new")
    await guard.has_stats(stale=2, loads=1, refreshes=1)


@scenario()
async def a_refresh_that_finds_no_row_gives_its_reader_none(t):
    guard, key = await t.guard(), t.key()
    await t.stale(key)
    t.db.rows[key] = None
    same(await guard.get(key), None)


@scenario()
async def a_failed_refresh_gives_the_old_value_and_is_reported_to_on_error_and_the_server(t):
    for background in False, True:
        guard, key = await t.guard(background_refresh=background), t.key(background)
        await t.stale(key)
        same(await guard.get(key, broken), "old")
        same(len(await guard.reported()), 1)
        await guard.has_stats(stale=1, loads=0, refreshes=1, load_errors=1)
    same(len(await t.sent("CG.FAIL")), 2)


@scenario()
async def a_cancelled_reader_cancels_its_refresh_and_the_next_reader_refreshes(t):
    guard, key = await t.guard(), t.key()
    await t.stale(key)
    reader = guard.get(key, BY_HAND)
    await reader.load()
    reader.cancel()
    await reader.fails("cancelled")
    await t.until_no_loads()
    same(await guard.get(key), row(key))
    same(await t.sent("CG.FAIL"), [])
    guard.errors.clear()


@scenario(short=True)
async def a_load_and_a_refresh_see_their_readers_context(t):
    """dotnet/extensions 5568"""
    guard, key, stale = await t.guard(), *t.keys(2)
    await t.stale(stale)
    same(await guard.get(key, tenant, context="tenant-a"), "tenant-a")
    same(await guard.get(stale, tenant, context="tenant-b"), "tenant-b")


@scenario()
async def max_refreshes_does_not_bound_the_readers_that_refresh(t):
    guard, keys = await t.guard(max_refreshes=1), t.keys(4)
    for key in keys:
        await t.stale(key)
    t.db.hold()
    readers = [guard.get(key) for key in keys]
    await t.db.until_running(4)
    t.db.release()
    same(await asyncio.gather(*readers), [row(key) for key in keys])


@scenario("single", "cluster")
async def a_page_refreshes_its_stale_keys_with_one_query(t):
    guard, keys = await t.guard(), t.keys(7)
    await t.ceiling(3)
    for key in keys[:6]:
        await t.stale(key)
    same(await guard.get_many(keys[:4]), rows(keys[:4]))
    await guard.drain()
    same(await guard.get_many(keys), rows(keys))
    same(t.db.queries, [keys[:4], keys[4:]])


@scenario()
async def a_page_keeps_the_old_values_whose_refresh_fails(t):
    guard, keys = await t.guard(), t.keys(4)
    for key in keys:
        await t.stale(key)
    same(await guard.get_many(keys[:2], broken), dict.fromkeys(keys[:2], "old"))
    await guard.reported()
    page = guard.get_many(keys[2:], BY_HAND)
    (await page.load()).finish(rows(keys[3:]), failed=keys[2:3])
    same(await page, {keys[2]: "old"} | rows(keys[3:]))
    await guard.reported()


@scenario("single", "cluster", short=True)
async def a_background_refresh_holds_up_no_reader_and_sees_its_readers_context(t):
    guard, key = await t.guard(background_refresh=True), t.key()
    await t.stale(key)
    reader = guard.get(key, BY_HAND, context="tenant-a")
    same(await reader, "old")
    load = await reader.load()
    same(await guard.get(key, unused), "old")
    load.finish(load.context)
    await guard.drain()
    same(await t.redis("GET", key), "tenant-a")


@scenario()
async def a_background_refresh_of_a_page_is_one_query(t):
    guard, keys = await t.guard(background_refresh=True), t.keys(5)
    await t.ceiling(1)
    for key in keys:
        await t.stale(key)
    t.db.hold()
    same(await guard.get_many(keys), dict.fromkeys(keys, "old"))
    t.db.release()
    await guard.drain()
    same(await guard.get_many(keys, unused), rows(keys))
    same(t.db.queries, [keys])


@scenario()
async def a_background_refresh_outlives_its_readers_deadline_and_cancellation(t):
    guard, key, inner = await t.guard(background_refresh=True), *t.keys(2)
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
async def background_refreshes_are_bounded_and_the_rest_hand_their_tokens_back(t):
    guard, keys = await t.guard(background_refresh=True, max_refreshes=2), t.keys(6)
    t.db.hold()
    for key in keys:
        await t.stale(key)
        same(await guard.get(key), "old")
    await t.until_sent("CG.RELEASE", 4)
    await t.db.until_running(2)
    t.db.release()
    await guard.drain()
    same(len(t.db.queries), 2)


@scenario(own={})
async def an_unconfirmed_value_is_refreshed_and_an_unconfirmed_null_is_loaded(t):
    guard, key, null, *page = await t.guard(), *t.keys(4)
    for each in key, *page:
        await guard.set(each, "old")
    await guard.set(null, None)
    await t.everywhere("CG.RECONFIRM")
    reader = guard.get(key, BY_HAND)
    load = await reader.load()
    same(await guard.get(key, unused), "old")
    load.finish("new")
    same(await reader, "new")
    same(await guard.get(null), row(null))
    same(await guard.get_many(page), rows(page))
    await guard.drain()
    same(await guard.get_many([key, *page], unused), {key: "new"} | rows(page))


@scenario(own={})
async def an_unconfirmed_value_is_no_local_hit(t):
    guard, held, read = await t.guard(**LOCAL), *t.keys(2)
    await t.redis("CG.SET", read, "old", "EX", 3600)
    await keep(t, guard, held)
    await t.everywhere("CG.RECONFIRM")
    same((await t.redis("CG.GET", read))[0], "refresh")
    for _ in range(3):
        assert not await is_local(guard, read, unused)
    await until_reads(guard, held, row(held))
