"""The suite's driver for cashews, as far as the comparison needs: `cashews_driver.py [lock]`.

With `lock` it uses the option that cashews advises against stampedes between processes.
"""

import asyncio
import contextvars
import json
import sys

from cashews import Cache
from cashews.backends.memory import Memory
from timed_work import InTasks, now

LOCK = sys.argv[1:] == ["lock"]
# cashews bounds its local level by entries. This many bytes hold one of cacheguard's.
ENTRY_BYTES = 700
loader = contextvars.ContextVar("loader")
caches = {}


async def open_cache(request):
    cache, options = Cache(), {"suppress": False, "socket_timeout": 5}
    if size := request.get("local_bytes"):
        # Its listener for invalidations reads RESP2 only.
        options |= {"client_side": True, "local_cache": Memory(size // ENTRY_BYTES), "protocol": 2}
    cache.setup(f"redis://127.0.0.1:{request['port']}", **options)
    await cache.init()

    @cache(ttl="5m", key="{key}", lock=LOCK)
    async def cached(key):
        return await loader.get()(key)

    caches[request["guard"]] = cache, cached


async def serve(request):
    if request["op"] == "open":
        return await open_cache(request)
    cache, cached = caches[request["guard"]]
    if request["op"] == "close":
        return await cache.close()
    work = InTasks(request, lambda key, _: cached(key), cache.delete, None)
    loader.set(work.load)
    return await work.run()


async def main():
    print(json.dumps({"event": "ready", "blocking": False}), flush=True)
    # The suite sends a peer one request at a time.
    while line := await asyncio.to_thread(sys.stdin.readline):
        request = json.loads(line)
        try:
            reply = {"ok": await serve(request), "at": now()}
        except Exception as error:
            reply = {"error": "other", "message": f"{type(error).__name__}: {error}"}
        print(json.dumps({"id": request["id"], **reply}), flush=True)


asyncio.run(main())
