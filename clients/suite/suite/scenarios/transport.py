"""What a guard costs in connections and round trips."""

import asyncio

from ..connections import most_connections, until_polling
from ..database import row
from ..driver import unused
from ..local import LOCAL
from ..proxy import Proxy
from ..waiting import same, until
from ..world import EVERYWHERE, scenario


async def own_connections_in_a_cold_start(t, count, **options):
    """The client has one connection, so all others are the guard's."""
    guard, keys = await t.guard(await t.new_process(), pool_size=1, **options), t.keys(count)
    await t.ceiling(32)

    async def cold_start():
        t.db.hold()
        readers = [guard.get(key) for key in keys]
        await t.until_queued(count - 32)
        # Long enough for the connections to be counted.
        await asyncio.sleep(0.5)
        t.db.release()
        same(await asyncio.gather(*readers), [row(key) for key in keys])

    most = await most_connections(t.primary(), cold_start())
    assert t.db.peak <= 32, t.db.peak
    return most - 1


@scenario(own={})
async def thousands_of_cold_keys_need_at_most_three_connections_of_the_guards_own(t):
    own = await own_connections_in_a_cold_start(t, 2000)
    assert 1 <= own <= 3, own


@scenario(own={})
async def one_connection_of_the_guards_own_serves_all_waits_and_the_local_level(t):
    own = await own_connections_in_a_cold_start(t, 200, wait_connections=1, **LOCAL)
    same(own, 1)


@scenario(own={})
async def a_guard_that_only_hits_never_polls(t):
    guard, key = await t.guard(), t.key()
    await t.redis("SET", key, "warm")
    for _ in range(5):
        same(await guard.get(key, unused), "warm")
    same(await t.primary().calls("CG.POLL"), 0)
    await guard.get(t.key("cold"))
    await until_polling(t.primary())


@scenario(*EVERYWHERE, short=True)
async def each_miss_in_a_run_is_two_commands_and_a_later_hit_is_one(t):
    for name, options in ("plain", {}), ("local", LOCAL):
        guard, keys = await t.guard(**options), t.keys(8, name)
        for key in keys:
            same(await guard.get(key), row(key))
        await guard.drain()
        for key in keys[2:]:
            same(await t.verbs(key), ["CG.GET", "CG.FILL"])
        for key in (warm := t.keys(2, f"{name}-warm")):
            await t.redis("SET", key, "warm")
            same(await guard.get(key, unused), "warm")
        same([await t.verbs(key) for key in warm], [["CG.GET"], ["CG.READ"]])


@scenario(own={})
async def readers_that_come_while_a_reply_is_on_its_way_share_round_trips(t):
    async with Proxy(t.primary()) as proxy:
        guard, keys = await t.guard(port=proxy.port), t.keys(60)
        await t.primary().call("MSET", *(word for key in keys for word in (key, "warm")))
        await guard.get(keys[0], unused)

        async def shared():
            before = proxy.round_trips
            proxy.hold_everything()
            readers = [guard.get(key, unused) for key in keys]
            await guard.stats()
            # Nothing shows that a reader has joined a batch. One that is late goes alone.
            await asyncio.sleep(0.3)
            proxy.release()
            same(await asyncio.gather(*readers), ["warm"] * len(keys))
            return proxy.round_trips - before <= 10

        await until("sixty readers need at most ten round trips", shared)
        await guard.close()
