"""Ways to watch the connections that a guard has to a server."""

import asyncio

from .waiting import until


async def connections(server):
    lines = (await server.call("CLIENT", "LIST")).splitlines()
    return [dict(field.split("=", 1) for field in line.split()) for line in lines]


async def until_polling(server):
    """Gives the ids of the connections that are blocked in CG.POLL, once there is one."""

    async def polling():
        polls = [each for each in await connections(server) if each["cmd"].lower() == "cg.poll"]
        return [each["id"] for each in polls if "b" in each["flags"]]

    return await until("a guard polls", polling)


async def kill_polls(server):
    for number in await until_polling(server):
        await server.call("CLIENT", "KILL", "ID", number)


async def most_connections(server, work):
    """The most connections beside the suite's own, until `work` is done.

    A count must be seen twice, so that a connection which is being replaced counts once.
    """
    work, most, last = asyncio.ensure_future(work), 0, 0
    while not work.done():
        now = await server.info("connected_clients", "clients") - 1
        most, last = max(most, min(now, last)), now
        await asyncio.sleep(0.01)
    await work
    return most
