"""The shared suite's driver: `driver.py (redis|valkey) (sync|asyncio)`."""

import asyncio
import contextvars
import importlib
import itertools
import json
import os
import queue
import sys
import threading
import time

import timed_work

import cacheguard
import cacheguard.asyncio

PACKAGE, FLAVOUR = sys.argv[1:]
BLOCKING = FLAVOUR == "sync"
ROOT = PACKAGE if BLOCKING else f"{PACKAGE}.asyncio"
CLIENTS, CLUSTER, SENTINEL, RETRY = (
    importlib.import_module(ROOT + part) for part in ("", ".cluster", ".sentinel", ".retry")
)
NO_BACKOFF = importlib.import_module(f"{PACKAGE}.backoff").NoBackoff()
Guard = cacheguard.CacheGuard if BLOCKING else cacheguard.asyncio.CacheGuard
HOST = "127.0.0.1"

tenant = contextvars.ContextVar("tenant", default=None)
guards, loads, cancels = {}, {}, {}
load_numbers = itertools.count(1)
output, encoder = threading.Lock(), json.JSONEncoder(default=bytes.hex)


class LoaderError(Exception):
    pass


class Picky:
    @staticmethod
    def dumps(value):
        return value

    @staticmethod
    def loads(data):
        if data.startswith(b"bad"):
            raise ValueError("the value does not decode")
        return data


def write(**message):
    line = encoder.encode(message) + "\n"
    with output:
        sys.stdout.write(line)
        sys.stdout.flush()


def describe(error):
    return f"{type(error).__name__}: {error}"


def options(request, *names):
    """The named fields as the library's arguments, which are in seconds."""
    given = {name: request[name] for name in names if name in request}
    return {
        name.removesuffix("_ms"): value / 1000 if name.endswith("_ms") else value
        for name, value in given.items()
    }


def connect(request, port):
    settings = {"protocol": request["protocol"], "decode_responses": True}
    settings |= options(request, "username", "password", "db")
    if "socket_timeout_ms" in request:
        settings |= options(request, "socket_timeout_ms") | {"retry": RETRY.Retry(NO_BACKOFF, 0)}
        settings["socket_connect_timeout"] = settings["socket_timeout"]
    name, size = PACKAGE.capitalize(), request.get("pool_size")
    addresses = [(HOST, each) for each in (*request.get("other_ports", ()), port)]
    if request["mode"] == "single":
        if not size:
            return getattr(CLIENTS, name)(host=HOST, port=port, **settings)
        pool = CLIENTS.BlockingConnectionPool(
            host=HOST, port=port, max_connections=size, **settings
        )
        client = getattr(CLIENTS, name)(connection_pool=pool)
        client.auto_close_connection_pool = True
        return client
    # These two have no pool that waits, so the guard must.
    settings |= {"max_connections": size} if size else {}
    if request["mode"] == "sentinel":
        return SENTINEL.Sentinel(addresses).master_for("cache", **settings)
    if request.get("replica_reads") and hasattr(CLUSTER, "LoadBalancingStrategy"):
        settings["load_balancing_strategy"] = CLUSTER.LoadBalancingStrategy.ROUND_ROBIN
    elif request.get("replica_reads"):
        settings["read_from_replicas"] = True
    nodes = [CLUSTER.ClusterNode(*each) for each in addresses]
    return getattr(CLUSTER, f"{name}Cluster")(startup_nodes=nodes, **settings)


def open_guard(request):
    name = request["guard"]
    limits = "fallback_loads", "breaker_timeout_ms", "max_load_ms", "wait_connections"
    limits += "background_refresh", "max_refreshes", "local_bytes", "local_ttl_ms"
    settings = options(request, *limits)
    settings["key_prefix"] = request.get("prefix", "")
    settings["on_error"] = lambda error: write(event="error", guard=name, message=describe(error))
    client = None if request["mode"] == "memory" else connect(request, request["port"])
    if request["mode"] == "single" and "other_ports" in request:
        settings["replica"] = connect(request, request["other_ports"][0])
    guard = Guard.in_memory(**settings) if client is None else Guard(client, **settings)
    guards[name] = guard, client


def begin_load(request, keys, steps):
    number = next(load_numbers)
    loads[number] = steps
    keys = keys if isinstance(keys, list) else [keys]
    write(event="load", load=number, call=request["id"], keys=keys, context=tenant.get())
    return number


def obey(step):
    """Does one step of a loader, and tells whether it is the last."""
    if step["op"] == "throw":
        raise LoaderError
    if step["op"] == "cancel":
        raise KeyboardInterrupt
    if step["op"] == "add_tags":
        cacheguard.add_tags(*step["tags"])
    elif step["op"] == "dont_cache":
        cacheguard.dont_cache()
    elif step["op"] != "return":
        start(step)
    return step["op"] == "return"


def rows_of(step, keys):
    rows = {key: bytes.fromhex(row) for key, row in step["rows"].items()}
    rows |= {key: LoaderError() for key in step.get("failed", [])}
    return rows if isinstance(keys, list) else rows.get(keys)


def loader_for(request):
    def load_blocking(keys):
        steps = queue.SimpleQueue()
        cancels[request["id"]] = lambda: steps.put({"op": "cancel"})
        number = begin_load(request, keys, steps)
        try:
            while not obey(step := steps.get()):
                pass
        finally:
            del loads[number]
        return rows_of(step, keys)

    async def load_async(keys):
        steps = asyncio.Queue()
        number = begin_load(request, keys, steps)
        try:
            while not obey(step := await steps.get()):
                pass
        finally:
            del loads[number]
        return rows_of(step, keys)

    return load_blocking if BLOCKING else load_async


def call(request):
    """The library's call for a request: its result, or with asyncio perhaps a coroutine."""
    if request["op"] == "open":
        return open_guard(request)
    guard, client = guards[request["guard"]]
    if request["op"] in timed_work.OPS:
        work = timed_work.InThreads if BLOCKING else timed_work.InTasks
        return work(request, guard.get_or_load, guard.invalidate, client.get).run()
    shared = options(request, "timeout_ms", "ttl_ms", "caller", "tags", "signature", "signatures")
    shared |= options(request, "age_ms")
    shared |= {"codec": Picky} if "codec" in request else {}
    if "context" in request:
        tenant.set(request["context"])
    match request["op"]:
        case "get":
            return guard.get_or_load(request["key"], loader_for(request), **shared)
        case "get_many":
            return guard.get_or_load_many(request["keys"], loader_for(request), **shared)
        case "set":
            value = request["value"]
            return guard.set(request["key"], value and bytes.fromhex(value), **shared)
        case "invalidate":
            shared |= options(request, "soft", "hold_ms")
            return guard.invalidate(*request.get("keys", []), **shared)
        case "select":
            return client.select(request["db"])
        case "admit":
            return guard.admit(request["key"], **shared)
    return getattr(guard, request["op"])()


def answer(request, result=None, error=None):
    at = time.time_ns() // 1000
    cancels.pop(request["id"], None)
    if error is None:
        return write(id=request["id"], ok=result, at=at)
    kind, details = "other", {}
    match error:
        case cacheguard.RejectedError():
            kind, details = "rejected", {"reason": error.reason}
        case cacheguard.LoadFailedError():
            kind, details = "load_failed", {"retry_after_ms": round(error.retry_after * 1000)}
        case cacheguard.DeadlineError():
            kind = "deadline"
        case cacheguard.RecursiveLoadError():
            kind = "recursive"
        case cacheguard.UnsupportedServerError():
            kind = "unsupported"
        case LoaderError():
            kind = "loader"
        case KeyboardInterrupt() | asyncio.CancelledError():
            kind = "cancelled"
    return write(id=request["id"], error=kind, message=describe(error), at=at, **details)


def serve_blocking(request):
    try:
        result = call(request)
        if request["op"] == "close" and (client := guards.pop(request["guard"])[1]):
            client.close()
        answer(request, result)
    except BaseException as error:
        answer(request, error=error)


async def serve_async(request):
    try:
        result = call(request)
        result = await result if asyncio.iscoroutine(result) else result
        if request["op"] == "open" and request["mode"] == "cluster":
            # As the blocking client does when it is made. On a slow machine it takes seconds.
            await guards[request["guard"]][1].initialize()
        if request["op"] == "close" and (client := guards.pop(request["guard"])[1]):
            await (client.aclose() if hasattr(client, "aclose") else client.close())
        answer(request, result)
    except BaseException as error:
        answer(request, error=error)


def start(request):
    if BLOCKING:
        context = contextvars.copy_context()
        threading.Thread(target=context.run, args=[serve_blocking, request], daemon=True).start()
    else:
        cancels[request["id"]] = asyncio.create_task(serve_async(request)).cancel


def dispatch(line):
    """Tells whether the program is to go on."""
    request = json.loads(line)
    if request["op"] == "leave":
        return False
    if "load" in request:
        if steps := loads.get(request["load"]):
            steps.put_nowait(request)
    elif request["op"] == "cancel":
        cancels.get(request["call"], lambda: None)()
    else:
        start(request)
    return True


async def main():
    lines = asyncio.StreamReader(limit=1 << 26)
    protocol = asyncio.StreamReaderProtocol(lines)
    await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, sys.stdin)
    async for line in lines:
        if not dispatch(line):
            return
    os._exit(0)


write(event="ready", blocking=BLOCKING)
if BLOCKING:
    for line in sys.stdin:
        if not dispatch(line):
            sys.exit()
    # Loaders that the suite left waiting would hold up an orderly exit.
    os._exit(0)
asyncio.run(main())
