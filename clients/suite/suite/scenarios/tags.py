"""Tags: given, learned, inherited and invalidated."""

import asyncio
import itertools

from ..connections import blocked_in
from ..database import row, rows
from ..driver import BY_HAND, unused
from ..proxy import Proxy
from ..waiting import same, until
from ..world import EVERYWHERE, scenario


@scenario(*EVERYWHERE, "memory", short=True)
async def invalidating_a_tag_drops_every_value_that_has_it(t):
    guard, keys, tag, other = await t.guard(), t.keys(9), t.key("tag"), t.key("other")
    t.db.rows[keys[0]] = None
    await guard.get(keys[0], tags=[tag])
    await guard.get(keys[1], tags=[other, tag])
    await guard.set(keys[2], "given", tags=[tag])
    await guard.set(keys[3], None, tags=[tag])
    await guard.get_many(keys[4:], tags={key: [tag] for key in keys[4:7]} | {keys[7]: [other]})
    await guard.drain()
    if t.servers:
        same(await t.tags(keys[1]), [other, tag])
    await guard.invalidate(tags=[tag])
    t.db.rows, t.db.queries = {}, []
    same(await guard.get_many(keys), rows(keys))
    same(t.db.queries, [keys[:7]])


@scenario(own={})
async def keys_are_invalidated_before_tags_so_that_nothing_is_rebuilt_from_them(t):
    async with Proxy(t.primary()) as proxy:
        writer, reader = await t.guard(port=proxy.port), await t.guard()
        part, whole, tag = t.keys(3)
        await writer.invalidate(part, tags=[tag])
        await reader.set(whole, "old", tags=[tag])
        proxy.hold_reply_to(part)
        call = writer.invalidate(part, tags=[tag])
        await until("the server has deleted the key", lambda: proxy.holding)
        await asyncio.sleep(0.1)
        same(await reader.get(whole), "old")
        proxy.release()
        await call
        same(await reader.get(whole), row(whole))
        await writer.close()


@scenario("single", "cluster", "memory", short=True)
async def a_value_gets_the_tags_that_it_learns_and_those_of_its_parts(t):
    guard, search, warm, cold, null, deep = await t.guard(), *t.keys(5)
    names = {name: t.key(name) for name in ("given", "learned", "warm", "cold", "null", "deep")}
    t.db.rows[null] = None

    async def part(load):
        return await load.get(deep, tags=[names["deep"]])

    async def find(load):
        load.add_tags(names["learned"])
        await load.get(warm, unused)
        await load.get(cold, part, tags=[names["cold"]])
        await load.get_many([null], tags={null: [names["null"]]})
        return await t.db.query(load)

    for tag in names.values():
        await guard.set(warm, "warm", tags=[names["warm"]])
        same(await guard.get(search, find, tags=[names["given"]]), row(search))
        await guard.drain()
        if t.servers:
            same(await t.tags(search), sorted(names.values()))
        await guard.invalidate(tags=[tag])
    same(t.db.queries.count([search]), len(names))


@scenario("single", "cluster")
async def a_nested_waiter_inherits_the_tags_of_the_fill_that_answers_it(t):
    guard, key, part, tag = await t.guard(), *t.keys(3)
    token = await t.lease(part)
    outer = guard.get(key, lambda load: load.get(part, unused))
    await t.until_waiters(part, 1)
    await t.redis("CG.FILL", part, token, "theirs", "TAGS", tag)
    same(await outer, "theirs")
    await guard.drain()
    same(await t.tags(key), [tag])


@scenario()
async def tags_stay_with_their_own_load(t):
    guard, keys = await t.guard(), t.keys(2)
    calls = [guard.get(key, BY_HAND) for key in keys]
    loads = [await call.load() for call in calls]
    for load in loads:
        load.add_tags(f"{load.keys[0]}:tag")
    for load in loads:
        load.finish("v")
    await asyncio.gather(*calls)
    await guard.drain()
    same([await t.tags(key) for key in keys], [[f"{key}:tag"] for key in keys])


@scenario("single", "cluster")
async def a_refresh_whose_tag_is_invalidated_meanwhile_is_not_stored(t):
    """FusionCache 628"""
    guard, other, key, tag = await t.guard(), await t.guard(1), *t.keys(2)
    await t.policy("TTL 1h STALE 1h")
    await guard.set(key, "old", tags=[tag])
    await guard.invalidate(tags=[tag], soft=True)
    reader = guard.get(key, BY_HAND, tags=[tag])
    load = await reader.load()
    await other.invalidate(tags=[tag])
    load.finish("read before the write")
    same(await reader, "read before the write")
    await guard.drain()
    same(await guard.get(key, tags=[tag]), row(key))


@scenario("single", "memory")
async def a_value_whose_part_is_invalidated_meanwhile_is_not_stored(t):
    guard, key, part, tag = await t.guard(), *t.keys(3)
    await guard.set(part, "old", tags=[tag])
    outer = guard.get(key, BY_HAND)
    load = await outer.load()
    same(await load.get(part, unused), "old")
    await guard.invalidate(tags=[tag])
    load.finish("built from old")
    await outer
    await guard.drain()
    same(await guard.get(key), row(key))


@scenario("single", "cluster")
async def an_invalidation_does_not_queue_behind_waiters(t):
    guard, keys = await t.guard(wait_connections=1), t.keys(9)
    tokens = [await t.lease(key) for key in keys]
    readers = [guard.get(key, unused) for key in keys]
    await t.until_queued(9)
    await guard.invalidate(tags=[t.key("tag")])
    for key, token in zip(keys, tokens, strict=True):
        await t.redis("CG.FILL", key, token, "theirs")
    same(await asyncio.gather(*readers), ["theirs"] * 9)


@scenario("cluster", own={})
async def an_invalidation_that_is_blocked_holds_up_no_hit(t):
    guard, nodes, tries = await t.guard(), t.servers.primaries, itertools.count()
    keys = [t.key_on(n) for n in range(3)]
    for key in keys:
        await guard.set(key, "warm")

    async def overtaken():
        """A node blocks the call for 2 s while another one is frozen."""
        frozen = nodes[(number := next(tries)) % 3]
        live = [key for key in keys if t.primary(key) is not frozen]

        async def blocked():
            return [
                each for key in live for each in await blocked_in(t.primary(key), "cg.invalidate")
            ]

        async def begun():
            return call.done or await blocked()

        frozen.freeze()
        try:
            call = guard.invalidate(tags=[t.key(f"tag{number}")], timeout_ms=3000)
            await until("the invalidation is blocked", begun)
            for key in live:
                same(await guard.get(key, unused), "warm")
            return not call.done and await blocked()
        finally:
            frozen.thaw()
            await call.outcome()

    await until("hits overtake an invalidation", overtaken)


@scenario(own={})
async def invalidate_takes_more_tags_than_one_command_does(t):
    guard, tags = await t.guard(), t.keys(10_001, "tag")
    await guard.set(t.key("first"), "old", tags=tags[:1])
    await guard.set(t.key("last"), "old", tags=tags[-1:])
    await guard.invalidate(tags=tags)
    for key in t.key("first"), t.key("last"):
        same(await guard.get(key), row(key))


@scenario(own={})
async def tags_leave_nothing_behind_and_cost_one_command_to_invalidate(t):
    """Laravel 43850 and 25482, Symfony 57189. The module's own tests have the million values."""
    guard, keys, tag, server = await t.guard(), t.keys(300), t.key("tag"), t.primary()
    tags = {key: [tag, key] for key in keys}

    async def empty():
        return await server.call("DBSIZE") == 0

    await guard.get_many(keys, tags=tags, ttl_ms=200)
    await guard.drain()
    await until("the values expire, and no other key is left", empty)
    await guard.get_many(keys, tags=tags)
    await guard.drain()
    same(await server.call("DBSIZE"), 300)
    await server.record_commands()
    await guard.invalidate(tags=[tag])
    same(await server.commands(t.space), [["CG.INVALIDATE", "TAGS", tag]])
    await until("the values are swept", empty)
