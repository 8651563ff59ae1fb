"""A stand-in for the database, which counts its queries and can hold them up."""

import asyncio
from time import monotonic

from .waiting import until


def row(key):
    return f"row of {key!a}"


def rows(keys):
    return {key: row(key) for key in keys}


class Database:
    def __init__(self):
        # Rows that differ from `row(key)`. None is an absent one.
        self.rows = {}
        self.queries, self.seconds = [], 0
        self.running = self.peak = self.busy_seconds = 0
        self._released = asyncio.Event()
        self._released.set()

    def hold(self):
        self._released.clear()

    def release(self):
        self._released.set()

    async def until_running(self, count):
        await until(f"{count} queries run", lambda: self.running >= count)

    async def query(self, load):
        """The default loader. It reads the rows as they are when the query begins."""
        found = {key: self.rows.get(key, row(key)) for key in load.keys}
        self.queries.append(sorted(load.keys))
        self.running += 1
        self.peak, began = max(self.peak, self.running), monotonic()
        try:
            await self._released.wait()
            await asyncio.sleep(self.seconds)
        finally:
            self.running -= 1
            self.busy_seconds += monotonic() - began
        return found
