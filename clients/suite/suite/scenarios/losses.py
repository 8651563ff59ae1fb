"""A reply, a connection or a whole process is lost, and no key or place stays taken."""

import asyncio

from ..connections import kill_polls, until_polling
from ..database import row
from ..driver import BY_HAND, unused
from ..local import LOCAL, SILENCE, keep
from ..proxy import Proxy
from ..waiting import same, until
from ..world import scenario


async def polling_guard(t, **options):
    guard = await t.guard(**options)
    await guard.get(t.key("connect"))
    await until_polling(t.primary())
    return guard


@scenario(own={}, short=True)
async def waits_and_loads_survive_the_loss_of_the_polling_connection(t):
    guard, key, mine = await polling_guard(t), *t.keys(2)
    reader = guard.get(mine, BY_HAND)
    load, token = await reader.load(), await t.lease(key)
    waiters = [guard.get(key, unused) for _ in range(3)]
    for _ in range(2):
        await t.until_waiters(key, 3)
        await kill_polls(t.primary())
    await t.until_waiters(key, 3)
    await t.redis("CG.FILL", key, token, "theirs")
    same(await asyncio.gather(*waiters), ["theirs"] * 3)
    load.finish("mine")
    same(await reader, "mine")
    await t.until_no_loads()


@scenario(own={})
async def an_answer_that_is_lost_with_the_polling_connection_is_asked_for_again(t):
    async with Proxy(t.primary()) as proxy:
        guard, filled, released = await polling_guard(t, port=proxy.port), *t.keys(2)
        tokens = [await t.lease(key) for key in (filled, released)]
        waiters = [guard.get(filled, unused), guard.get(released)]
        await t.until_queued(2)
        proxy.hold_polls()
        await t.redis("CG.FILL", filled, tokens[0], "theirs")
        await t.redis("CG.RELEASE", released, tokens[1])
        same(await asyncio.gather(*waiters), ["theirs", row(released)])
        await t.until_no_loads()
        await guard.close()


@scenario(own={})
async def a_load_keeps_its_lease_while_a_silent_polling_connection_is_replaced(t):
    async with Proxy(t.primary()) as proxy:
        guard, key = await polling_guard(t, port=proxy.port), t.key()
        reader = guard.get(key, BY_HAND)
        load, silent = await reader.load(), set(await until_polling(t.primary()))
        proxy.hold_polls()

        async def replaced():
            return set(await until_polling(t.primary())) - silent

        await until("another connection polls", replaced)
        same((await t.redis("CG.GET", key))[0], "busy")
        load.finish("mine")
        same(await reader, "mine")
        await guard.close()


@scenario(own={})
async def a_lost_reply_to_a_request_frees_its_lease(t):
    async with Proxy(t.primary()) as proxy:
        guard = await polling_guard(t, port=proxy.port, socket_timeout_ms=3000)
        proxy.lose_reply_to(cut := t.key("cut"), "CG.GET")
        await guard.get(cut).outcome()
        assert proxy.has_cut
        await t.until_no_loads()

        async def reads_again():
            return await guard.get(t.key("connect")).outcome() == "ok"

        await until("the client has connected again", reads_again)
        proxy.hold_reply_to(silent := t.key("silent"), "CG.GET")
        await guard.get(silent, timeout_ms=3000).outcome()
        await until("the server has answered", lambda: proxy.holding)
        await t.until_no_loads()
        proxy.release()
        await guard.close()


@scenario(own={})
async def a_lost_fill_frees_its_lease_and_its_reader_gets_the_row(t):
    async with Proxy(t.primary()) as proxy:
        guard, key = await polling_guard(t, port=proxy.port, socket_timeout_ms=3000), t.key()
        proxy.lose_command(key, "CG.FILL")
        same(await guard.get(key), row(key))
        await until("the fill is lost", lambda: proxy.has_cut)
        await t.until_no_loads()
        await guard.close()


@scenario(own={})
async def a_guard_recovers_from_a_proxy_that_forgets_its_connections(t):
    async with Proxy(t.primary()) as proxy:
        guard, key, tag = await polling_guard(t, port=proxy.port, pool_size=1), *t.keys(2)
        await guard.set(tagged := t.key("tagged"), "old", tags=[tag])
        await guard.invalidate(tags=[t.key("other")])
        proxy.forget_connections()

        async def hits():
            return await guard.get(tagged, unused).outcome() == "ok"

        await until("the application's client has recovered", hits)
        token = await t.lease(key)
        waiter = guard.get(key, unused)
        await t.until_waiters(key, 1)
        await t.redis("CG.FILL", key, token, "theirs")
        same(await waiter, "theirs")
        # It may fail once on a forgotten connection, and is then retried.
        await guard.invalidate(tags=[tag]).outcome()
        await t.until_holds(tagged, None)
        await guard.close()


@scenario()
async def a_killed_process_passes_its_lease_on_at_once(t):
    doomed, guard, key = await t.guard(await t.new_process()), await t.guard(), t.key()
    await doomed.get(key, BY_HAND).load()
    waiter = guard.get(key)
    await t.until_waiters(key, 1)
    doomed.driver.kill()
    same(await waiter, row(key))


@scenario()
async def a_frozen_process_loses_its_lease_and_serves_nothing_old_when_it_wakes(t):
    frozen, guard = await t.guard(await t.new_process(), **LOCAL), await t.guard()
    loading, kept, awaited = t.key("brief:1"), *t.keys(2)
    await t.policy("LEASE 2s", "brief:")
    await keep(t, frozen, kept)
    token = await t.lease(awaited)
    waiter, reader = frozen.get(awaited, unused), frozen.get(loading, BY_HAND)
    load = await reader.load()
    await t.until_waiters(awaited, 1)
    with frozen.driver.frozen():
        same(await guard.get(loading), row(loading))
        await t.redis("CG.FILL", awaited, token, "theirs")
        await t.redis("SET", kept, "new")
        await asyncio.sleep(SILENCE)
        first = frozen.get(kept, unused)
    same(await asyncio.gather(first, waiter), ["new", "theirs"])
    load.finish("late")
    same(await reader, "late")
    await frozen.drain()
    same(await t.redis("GET", loading), row(loading))
    frozen.errors.clear()


@scenario()
async def a_process_exits_though_its_background_refresh_hangs(t):
    guard, key = await t.guard(await t.new_process(), background_refresh=True), t.key()
    await t.stale(key)
    reader = guard.get(key, BY_HAND)
    same(await reader, "old")
    await reader.load()
    # Half of max_load, which would end the wait by itself.
    assert await guard.driver.leaves_within(30), "the process did not exit with 0"
    same(await t.redis("CG.PEEK", key), "old")


@scenario(own={})
async def close_waits_no_longer_than_max_load_for_a_refresh_that_hangs(t):
    guard, key = await t.guard(background_refresh=True, max_load_ms=3000), t.key()
    await t.stale(key)
    reader = guard.get(key, BY_HAND)
    same(await reader, "old")
    await reader.load()
    await guard.close()
    same(await t.redis("CG.PEEK", key), "old")
