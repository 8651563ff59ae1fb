"""The requests of the suite's benchmark, for threads and for asyncio.

`read(key, loader)` and `invalidate(key)` are the calls of the library that is measured.
"""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

ROW = b"r" * 100
OPS = "repeat", "replay", "crowd", "watch"


def now():
    return time.time_ns() // 1000


class Work:
    def __init__(self, request, read, invalidate, plain_get):
        self.request, self.read, self.invalidate, self.get = request, read, invalidate, plain_get
        self.workers, self.load_seconds = request.get("workers", 1), request.get("load_ms", 0) / 1e3
        self.loaded, self.returned, self.done, self.seen = [], [], [], {}
        self.lines = Path(request["path"]).read_text().splitlines() if "path" in request else []

    def begin(self):
        self.began = time.perf_counter_ns()
        self.ends = time.monotonic() + self.request.get("duration_ms", 0) / 1000

    def share_of(self, worker):
        for line in self.lines[worker :: self.workers]:
            if time.monotonic() >= self.ends:
                return
            self.done.append(line[0])
            yield line[0] == "r", line[2:]

    def result(self):
        nanos = time.perf_counter_ns() - self.began
        counts = {"reads": self.done.count("r"), "writes": self.done.count("w")}
        return {
            "repeat": {"nanos": nanos},
            "replay": {**counts, "loads": len(self.loaded), "nanos": nanos},
            "crowd": {"loaded": self.loaded, "returned": self.returned},
            "watch": {"seen": [[*pair, at] for pair, at in self.seen.items()]},
        }[self.request["op"]]


class InThreads(Work):
    def run(self):
        ready = Barrier(self.workers, self.begin)

        def work(worker):
            ready.wait()
            getattr(self, self.request["op"])(worker)

        with ThreadPoolExecutor(self.workers) as pool:
            list(pool.map(work, range(self.workers)))
        return self.result()

    def load(self, _):
        time.sleep(self.load_seconds)
        self.loaded.append(now())
        return ROW

    def repeat(self, _):
        key, read, load, get = self.request["key"], self.read, self.load, self.get
        if self.request.get("plain"):
            for _ in range(self.request["count"]):
                get(key)
        else:
            for _ in range(self.request["count"]):
                read(key, load)

    def replay(self, worker):
        for is_read, key in self.share_of(worker):
            self.read(key, self.load) if is_read else self.invalidate(key)

    def crowd(self, _):
        self.read(self.request["key"], self.load)
        self.returned.append(now())

    def watch(self, _):
        while time.monotonic() < self.ends:
            for key in self.request["keys"]:
                began = now()
                self.seen[key, self.read(key, self.load)] = began
            time.sleep(0)


class InTasks(Work):
    async def run(self):
        self.begin()
        await asyncio.gather(*map(getattr(self, self.request["op"]), range(self.workers)))
        return self.result()

    async def load(self, _):
        await asyncio.sleep(self.load_seconds)
        self.loaded.append(now())
        return ROW

    async def repeat(self, _):
        key, read, load, get = self.request["key"], self.read, self.load, self.get
        if self.request.get("plain"):
            for _ in range(self.request["count"]):
                await get(key)
        else:
            for _ in range(self.request["count"]):
                await read(key, load)

    async def replay(self, worker):
        for is_read, key in self.share_of(worker):
            await (self.read(key, self.load) if is_read else self.invalidate(key))

    async def crowd(self, _):
        await self.read(self.request["key"], self.load)
        self.returned.append(now())

    async def watch(self, _):
        while time.monotonic() < self.ends:
            for key in self.request["keys"]:
                began = now()
                self.seen[key, await self.read(key, self.load)] = began
            await asyncio.sleep(0)
