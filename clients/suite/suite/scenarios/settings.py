"""The guard follows its client's settings: the database, the addresses and the ACL user."""

import asyncio

from ..database import row, rows
from ..driver import unused
from ..local import LOCAL, follows_writes, keep
from ..ports import free_port
from ..resp import Connection
from ..waiting import same, until
from ..world import scenario
from .outages import STEADY

# The rule for an application in the manual of 0.1, which has no CG.POLL.
RULE_OF_0_1 = """~* +@connection -@dangerous +cluster|slots +cluster|shards +del +cg.read +cg.get
+cg.mget +cg.peek +cg.fill +cg.fillnull +cg.fail +cg.release +cg.renew +cg.set +cg.setnull
+cg.expire +cg.del +cg.invalidate +cg.admit +cg.listkey +cg.bf.add +cg.bf.madd +cg.bf.exists
+cg.bf.mexists"""


async def in_database_3(t, *words):
    connection = await Connection.open(t.primary().port)
    try:
        return (await connection.pipeline([("SELECT", 3), words]))[1]
    finally:
        connection.close()


async def set_in_both(t, key):
    await t.redis("SET", key, "of 0")
    await in_database_3(t, "SET", key, "of 3")


@scenario(own={})
async def reads_waits_and_the_local_level_use_the_clients_database(t):
    guard, key, busy = await t.guard(db=3, fallback_loads=2, **STEADY, **LOCAL), *t.keys(2)
    await set_in_both(t, key)

    async def kept():
        same(await guard.get(key, unused), "of 3")
        return (await guard.stats())["local_hits"]

    async def changed():
        return await guard.get(key, unused) == "new"

    await until("the value is kept", kept)
    await in_database_3(t, "SET", key, "new")
    await until("the guard sees the write", changed)
    await t.redis("SET", busy, "of 0")
    _, _, token = await in_database_3(t, "CG.GET", busy)
    waiter = guard.get(busy, unused)
    await t.until_queued(1)
    await in_database_3(t, "CG.FILL", busy, token, "of 3")
    same(await waiter, "of 3")


@scenario(own={})
async def after_select_on_the_client_a_read_gives_that_databases_value_or_an_error(t):
    """A client that has no call for SELECT stays where it was."""

    async def reads(guard, key, wanted):
        call = guard.get(key, unused)
        if await call.outcome() != "other":
            same(await call, wanted)

    brief = LOCAL | {"local_ttl_ms": 1500}
    for options in {}, {"fallback_loads": 2, **STEADY}, brief:
        for reads_before in 0, 20:
            guard = await t.guard(**options)
            early, late, written = t.keys(3, f"{guard.name}-")
            for key in early, late:
                await set_in_both(t, key)
            for _ in range(reads_before):
                same(await guard.get(early, unused), "of 0")
            moved = await guard.request("select", db=3)
            wanted = "of 3" if moved else "of 0"
            await asyncio.gather(*(reads(guard, late, wanted) for _ in range(10)))
            if await guard.set(written, "v").outcome() == "ok":
                same(await in_database_3(t, "GET", written), "v" if moved else None)
            await asyncio.sleep(1.55 if options is brief and reads_before else 0)
            await reads(guard, early, wanted)


@scenario("sentinel", "cluster")
async def a_dead_address_among_the_clients_hides_nothing(t):
    guard, busy, tag = await t.guard(other_ports=[free_port()], **LOCAL), *t.keys(2)
    await follows_writes(t, guard, t.key("kept"))
    token = await t.lease(busy)
    waiter = guard.get(busy, unused)
    await t.until_waiters(busy, 1)
    await t.redis("CG.FILL", busy, token, "theirs", "TAGS", tag)
    same(await waiter, "theirs")
    await guard.invalidate(tags=[tag])
    same(await guard.get(busy), row(busy))


@scenario(own={"replicas": True})
async def with_several_servers_of_which_one_is_dead_a_read_gives_the_value_or_an_error(t):
    replica, key = t.servers.replicas[0], t.key()
    await t.redis("SET", key, "warm")
    await replica.follow(t.primary())
    plain = await t.guard(other_ports=[replica.port])
    falling_back = await t.guard(other_ports=[replica.port], fallback_loads=2, **STEADY)
    for guard in plain, falling_back:
        same(await guard.get(key, unused), "warm")
    replica.kill()
    for _ in range(5):
        if await (call := plain.get(key, unused)).outcome() != "other":
            same(await call, "warm")
        same(await falling_back.get(key, unused), "warm")


@scenario(own={}, short=True)
async def a_user_with_the_acl_rule_of_0_1_still_reads_and_hears_what_to_allow(t):
    server, key, busy, tag = t.primary(), *t.keys(3)
    await server.call("ACL", "SETUSER", "shop", "on", ">hush-hush", *RULE_OF_0_1.split())
    guard = await t.guard(username="shop", password="hush-hush", **LOCAL)
    same(await guard.get(key, tags=[tag]), row(key))
    same(await guard.get_many(page := t.keys(3, "page")), rows(page))

    token, asked = await t.lease(busy), await server.calls("CG.GET")
    waiter = guard.get(busy, unused)

    async def asks_again():
        return await server.calls("CG.GET") >= asked + 2

    await until("the reader asks again", asks_again)
    await t.redis("CG.FILL", busy, token, "theirs")
    same(await waiter, "theirs")
    await guard.invalidate(tags=[tag])
    same(await t.redis("CG.PEEK", key), None)

    await guard.set(key, "given")
    await until("on_error is called", lambda: guard.errors)
    for _ in range(6):
        await asyncio.sleep(0.25)
        same(await guard.get(key, unused), "given")
    await guard.has_stats(local_hits=0, local_bytes=0)
    [message] = guard.errors
    assert "+cg.poll +cg.cancel" in message and "hush-hush" not in message, message

    await server.call("ACL", "SETUSER", "shop", "+cg.poll", "+cg.cancel")
    await keep(t, await t.guard(username="shop", password="hush-hush", **LOCAL), key)
