"""Ways to watch the connections that a guard has to a server."""

import asyncio

from .waiting import until


async def connections(server):
    lines = (await server.call("CLIENT", "LIST")).splitlines()
    return [dict(field.split("=", 1) for field in line.split()) for line in lines]


async def blocked_in(server, command):
    """The ids of the connections that are blocked in this command."""
    found = [each for each in await connections(server) if each["cmd"].lower() == command]
    return [each["id"] for each in found if "b" in each["flags"]]


async def until_polling(server):
    return await until("a guard polls", lambda: blocked_in(server, "cg.poll"))


async def kill_polls(server):
    for number in await until_polling(server):
        await server.call("CLIENT", "KILL", "ID", number)


async def most_connections(server, work):
    """The most connections beside the suite's own, until `work` is done.

    A count must last for a moment, so that a connection which is being replaced counts once.
    """
    work, most, recent = asyncio.ensure_future(work), 0, [0] * 10
    while not work.done():
        recent = [*recent[1:], await server.info("connected_clients", "clients") - 1]
        most = max(most, min(recent))
        await asyncio.sleep(0.01)
    await work
    return most
