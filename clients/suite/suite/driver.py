"""The suite's end of the line protocol. Values are Latin-1 strings here, and hex on the line."""

import asyncio
import contextlib
import itertools
import json
import signal
import time

from .waiting import PATIENCE, same, soon, until

_ids = itertools.count(1)
# As a loader: the scenario takes the load with `await call.load()`, and ends it itself.
BY_HAND = object()


def _to_hex(value):
    return None if value is None else value.encode("latin-1").hex()


def _from_hex(value):
    if isinstance(value, dict):
        return {key: _from_hex(each) for key, each in value.items()}
    return bytes.fromhex(value).decode("latin-1") if isinstance(value, str) else value


class CallError(Exception):
    def __init__(self, reply):
        super().__init__(f"{reply['error']}: {reply.get('message')}")
        self.kind, self.reply = reply["error"], reply


class Call:
    """A request that has been sent. Await it for its result."""

    def __init__(self, guard, request, loader):
        self.guard, self.request, self.loader = guard, request, loader
        self.id, self.loads, self.sent = request["id"], [], time.time()
        self.reply = asyncio.get_running_loop().create_future()

    def __await__(self):
        return self._result().__await__()

    async def _reply(self):
        return await soon(f"a reply to {self.request!r:.300}", self.reply)

    async def _result(self):
        reply = await self._reply()
        if "error" in reply:
            raise CallError(reply)
        return _from_hex(reply.get("ok"))

    async def outcome(self):
        """`ok`, or the kind of error."""
        return (await self._reply()).get("error", "ok")

    async def fails(self, *kinds):
        reply = await self._reply()
        assert reply.get("error") in kinds, f"wanted an error of {kinds}, not {reply}"
        return reply

    async def load(self, number=0):
        await until("the loader is called", lambda: self.loads[number:] or self.done)
        assert self.loads[number:] or await self.outcome() == "ok", self.reply.result()
        await until("the refresh begins", lambda: self.loads[number:])
        return self.loads[number]

    @property
    def done(self):
        return self.reply.done()

    @property
    def returned(self):
        """The Unix time at which the library's call returned."""
        return self.reply.result()["at"] / 1e6

    @property
    def seconds(self):
        return self.returned - self.sent

    def cancel(self):
        self.guard.driver.send(op="cancel", id=next(_ids), guard=self.guard.name, call=self.id)


class Reader:
    """The reads of a guard, or of a loader."""

    def get(self, key, loader=None, **options):
        return self._read("get", loader, key=key, **options)

    def get_many(self, keys, loader=None, **options):
        return self._read("get_many", loader, keys=keys, **options)


class Load(Reader):
    """A loader that is running in the driver."""

    def __init__(self, call, event):
        self.guard, self._number, self.ended = call.guard, event["load"], False
        self.keys, self.context = event["keys"], event.get("context")

    def _read(self, op, loader, **fields):
        return self.guard._read(op, loader, load=self._number, **fields)

    def _step(self, op, **fields):
        guard = self.guard
        guard.driver.send(op=op, id=next(_ids), guard=guard.name, load=self._number, **fields)

    def add_tags(self, *tags):
        self._step("add_tags", tags=tags)

    def dont_cache(self):
        self._step("dont_cache")

    def finish(self, rows, failed=()):
        """Returns a map of rows, or one row for every key."""
        rows = rows if isinstance(rows, dict) else dict.fromkeys(self.keys, rows)
        rows = {key: _to_hex(row) for key, row in rows.items() if row is not None}
        self._step("return", rows=rows, failed=list(failed))
        self.ended = True

    def throw(self):
        self._step("throw")
        self.ended = True


class Guard(Reader):
    def __init__(self, driver, default_loader):
        self.driver, self.name, self._default_loader = driver, f"g{next(_ids)}", default_loader
        self.calls, self.errors, self.faults, self.scripts = [], [], [], set()
        self.closed = False
        driver.guards[self.name] = self

    def request(self, op, loader=None, **fields):
        request = {"op": op, "id": next(_ids), "guard": self.name, **fields}
        self.calls.append(call := Call(self, request, loader))
        self.driver.calls[call.id] = call
        self.driver.send(**request)
        return call

    def _read(self, op, loader, **fields):
        fields.setdefault("timeout_ms", PATIENCE * 1000)
        return self.request(op, loader or self._default_loader, **fields)

    def set(self, key, value, **options):
        return self.request("set", key=key, value=_to_hex(value), **options)

    def invalidate(self, *keys, tags=(), **options):
        options.setdefault("timeout_ms", PATIENCE * 1000)
        return self.request("invalidate", keys=keys, tags=tags, **options)

    def admit(self, key, **options):
        return self.request("admit", key=key, **options)

    def drain(self):
        return self.request("drain")

    def close(self):
        self.closed = True
        return self.request("close")

    def stats(self):
        return self.request("stats")

    async def has_stats(self, **wanted):
        stats = await self.stats()
        same({name: stats.get(name) for name in wanted}, wanted)

    async def reported(self):
        """Waits until on_error has heard something, and takes all that it has."""
        await until("on_error is called", lambda: self.errors)
        await self.drain()
        heard, self.errors = self.errors, []
        return heard

    def begin_load(self, call, event):
        call.loads.append(load := Load(call, event))
        if call.loader is not BY_HAND:
            self.scripts.add(task := asyncio.create_task(self._run_script(call.loader, load)))
            task.add_done_callback(self.scripts.discard)

    async def _run_script(self, script, load):
        try:
            load.finish(await script(load))
        except Exception as error:
            if not isinstance(error, CallError | ConnectionError):
                self.faults.append(error)
            load.throw()

    def end_loads(self):
        for task in self.scripts:
            task.cancel()
        for call in self.calls:
            call.loader = broken
            for load in call.loads:
                if not load.ended:
                    load.throw()


async def broken(_):
    raise ConnectionError("the database is down")


async def unused(load):
    raise AssertionError(f"the loader was called for {load.keys}")


class Driver:
    """One process of the library under test."""

    def __init__(self):
        self.calls, self.guards, self._process = {}, {}, None

    async def start(self, command):
        pipe = asyncio.subprocess.PIPE
        self._process = await asyncio.create_subprocess_exec(
            *command, stdin=pipe, stdout=pipe, limit=1 << 26
        )
        line = await soon("the driver", asyncio.ensure_future(self._process.stdout.readline()))
        assert line, "the driver ended before it was ready"
        self.blocking = json.loads(line)["blocking"]
        self._listener = asyncio.create_task(self._listen())
        return self

    def send(self, **request):
        if self.alive:
            self._process.stdin.write(json.dumps(request).encode() + b"\n")

    @property
    def alive(self):
        return not self._process.stdin.is_closing()

    async def _listen(self):
        try:
            async for line in self._process.stdout:
                message = json.loads(line)
                match message.get("event"):
                    case "load":
                        call = self.calls[message["call"]]
                        call.guard.begin_load(call, message)
                    case "error":
                        self.guards[message["guard"]].errors.append(message["message"])
                    case _ if message.get("id") in self.calls:
                        self.calls[message["id"]].reply.set_result(message)
        finally:
            for call in self.calls.values():
                if not call.done:
                    call.reply.set_result({"error": "no driver", "message": "the driver ended"})

    def kill(self):
        self._process.stdin.close()
        if self._process.returncode is None:
            self._process.kill()

    @contextlib.contextmanager
    def frozen(self):
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    async def leaves_within(self, seconds):
        """Lets the driver's program come to its end, and tells whether the process then exits."""
        self.send(op="leave", id=next(_ids), guard="")
        try:
            return await asyncio.wait_for(self._process.wait(), seconds) == 0
        except asyncio.TimeoutError:
            return False
        finally:
            self.kill()

    async def stop(self):
        """Ends the driver, and tells whether it left by itself without a complaint."""
        if not self._process:
            return True
        self._process.stdin.close()
        try:
            return await asyncio.wait_for(self._process.wait(), 15) == 0
        except asyncio.TimeoutError:
            self.kill()
            await self._process.wait()
            return False
