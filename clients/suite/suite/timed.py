"""The suite's end of the requests that loop inside a driver."""

import asyncio
import functools
import itertools
import math
import random
import statistics
import tempfile
from pathlib import Path

ROW = "r" * 100
KEYS = 1_000_000
LOCAL_BYTES = 64 << 20
PROCESSES = 4
_ROUND_NANOS = 25_000_000


def percentile(values, share):
    return sorted(values)[math.ceil(len(values) * share) - 1]


class Repeater:
    """Times reads of one key, in rounds that are short enough to alternate with another's."""

    def __init__(self, guard, key, *, plain=False, workers=1):
        self._guard, self._fields = guard, {"key": key, "plain": plain, "workers": workers}
        self._count, self.nanos = 20, []

    async def round(self):
        took = (await self._guard.request("repeat", count=self._count, **self._fields))["nanos"]
        self.nanos.append(took / self._count / self._fields["workers"])
        self._count = max(20, min(10 * self._count, self._count * _ROUND_NANOS // max(took, 1)))

    @property
    def median(self):
        return statistics.median(self.nanos)

    def times(self, other):
        """How many times as long as the other's a read takes: the median over pairs of rounds."""
        return statistics.median(a / b for a, b in zip(self.nanos, other.nanos, strict=True))


async def alternate(repeaters, rounds):
    """The first half of the rounds is for compilers, and is not counted."""
    for number in range(rounds):
        for repeater in repeaters[:: 1 if number % 2 else -1]:
            await repeater.round()
    for repeater in repeaters:
        del repeater.nanos[: rounds // 2]


@functools.cache
def _zipf_weights():
    return list(itertools.accumulate(rank**-0.99 for rank in range(1, KEYS + 1)))


class Traces:
    """A file for each process: keys drawn by Zipf 0.99 from a million, and 1% of them written."""

    def __init__(self, name, lines):
        self._directory = tempfile.TemporaryDirectory(prefix="cacheguard-")
        self.lines, self.paths = lines * PROCESSES, []
        for process in range(PROCESSES):
            chance = random.Random(f"{name} {lines} {process}")
            ranks = chance.choices(range(KEYS), cum_weights=_zipf_weights(), k=lines)
            verbs = chance.choices("rw", [99, 1], k=lines)
            self.paths.append(path := Path(self._directory.name, str(process)))
            path.write_text("".join(map(f"{{}} {name}:{{}}\n".format, verbs, ranks)))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._directory.cleanup()

    async def replay(self, server, guards, seconds):
        """Gives the counts of all the processes together."""
        before = await server.info("total_commands_processed", "stats")
        fields = {"workers": 8, "load_ms": 1, "duration_ms": round(seconds * 1000)}
        pairs = zip(guards, self.paths, strict=True)
        results = await asyncio.gather(
            *(guard.request("replay", path=str(path), **fields) for guard, path in pairs)
        )
        total = {name: sum(each[name] for each in results) for name in ("reads", "writes", "loads")}
        total["rate"] = total["reads"] * 1e9 / max(each["nanos"] for each in results)
        total["commands"] = await server.info("total_commands_processed", "stats") - before - 1
        return total


async def crowds(guards, keys):
    """Gives the queries for each key, and each read's ms from the end of its key's first query."""
    queries, delays = 0, []
    for number, key in enumerate(keys):
        # The time varies, so that it matches no library's interval of polling.
        fields = {"key": key, "workers": 25, "load_ms": 120 + 13 * number}
        results = await asyncio.gather(*(guard.request("crowd", **fields) for guard in guards))
        loaded = [at for each in results for at in each["loaded"]]
        queries += len(loaded)
        delays += [(at - min(loaded)) / 1000 for each in results for at in each["returned"]]
    return queries / len(keys), delays
