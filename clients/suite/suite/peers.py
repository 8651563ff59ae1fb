"""Runs the same work through a library and its peers, each with and without a local level.

They take turns in every round, so that a noisy moment falls on all alike.
"""

import contextlib
import statistics
from collections import defaultdict

from .timed import LOCAL_BYTES, PROCESSES, Repeater, Traces, alternate, crowds, percentile
from .warm_up import warm_compilers
from .world import Shared, World

_WARM_UP = 1.5
_ROUNDS = 5
# A pass ends here if a library has not finished it.
_LONGEST_PASS = 5
_PASSES = "cold", "warm"
_HEAD = """\
| library | local level | hits a second | cold: reads a second | queries | warm: reads a second \
| queries | commands a read | crowd: queries a key | p99 |
| --- | --- | --- | --- | --- | --- | --- | --- | --- | --- |"""
_RATIOS_HEAD = """
| local level | pass | best peer | times its reads | in each round | target | met |
| --- | --- | --- | --- | --- | --- | --- |"""
_LEGEND = """
Hits: one reader of one key. Cold and warm: the same {lines:,} requests twice, for keys that are new
to the server (Zipf 0.99, a million keys, 1% writes, 4 processes of 8 readers, 1 ms loads). Each is
the median of {rounds} rounds, in which the libraries take turns. Crowd: 100 readers of a cold key
in 4 processes, timed from the end of the first query."""


class _Entrant:
    """One library, with a server of its own."""

    def __init__(self, name, t, guards):
        self.name, self._t, self._guards = name, t, guards
        self.hit, self.totals = Repeater(guards[0], t.key()), defaultdict(list)

    def replay(self, traces, seconds):
        return traces.replay(self._t.primary(), self._guards, seconds)

    def rates(self, which):
        return [total["rate"] for total in self.totals[which]]

    async def cells(self, lines):
        await crowds(self._guards, self._t.keys(2, "warm"))
        queries, delays = await crowds(self._guards, self._t.keys(8))
        cells = [f"{1e9 / self.hit.median:,.0f}"]
        for which in _PASSES:
            total = sorted(self.totals[which], key=lambda each: each["rate"])[_ROUNDS // 2]
            share = (total["reads"] + total["writes"]) / lines
            cut = f" in the first {share:.0%}" if share < 1 else ""
            cells += f"{total['rate']:,.0f}", f"{total['loads']:,}{cut}"
        commands = f"{total['commands'] / total['reads']:.2f}"
        return *cells, commands, f"{queries:.3g}", f"{percentile(delays, 0.99):.1f} ms"


def _line(*cells):
    return f"| {' | '.join(cells)} |"


async def _race(entrants, lines):
    """Gives the lines of each process. The first library sets them, so that all do the same."""
    with Traces("warm", 50_000) as traces:
        done = [(await each.replay(traces, _WARM_UP))["reads"] for each in entrants]
    lines = lines or max(done[0] // PROCESSES, 500)
    for number in range(_ROUNDS):
        first = number % len(entrants)
        with Traces(f"round{number}", lines) as traces:
            for each in entrants[first:] + entrants[:first]:
                for which in _PASSES:
                    each.totals[which].append(await each.replay(traces, _LONGEST_PASS))
    await alternate([each.hit for each in entrants], 40)
    return lines


def _ratio(which, ours, peers):
    best = max(peers, key=lambda peer: statistics.median(peer.rates(which)))
    ratios = [a / b for a, b in zip(ours.rates(which), best.rates(which), strict=True)]
    ratio = statistics.median(ratios)
    met = "yes" if ratio >= 1.25 else "ahead only" if ratio > 1 else "NO"
    return which, best.name, f"{ratio:.2f}", " ".join(f"{r:.2f}" for r in ratios), "1.25", met


async def _compare(libraries):
    print(_HEAD)
    lines, ratios = 0, []
    for level, size in ("no", 0), ("asked for", LOCAL_BYTES):
        async with contextlib.AsyncExitStack() as worlds:
            entrants = []
            for name, shared in libraries.items():
                t = await worlds.enter_async_context(World(shared, "single", {}).opened())
                guards = [await t.guard(n, local_bytes=size) for n in range(PROCESSES)]
                entrants.append(_Entrant(name, t, guards))
            lines = await _race(entrants, lines)
            for each in entrants:
                print(_line(each.name, level, *await each.cells(lines * PROCESSES)), flush=True)
            ratios += [_line(level, *_ratio(which, entrants[0], entrants[1:])) for which in _PASSES]
    print(_RATIOS_HEAD, *ratios, sep="\n")
    print(_LEGEND.format(lines=lines * PROCESSES, rounds=_ROUNDS))


async def compare(commands, protocol, warm_up_seconds):
    """`commands` maps each library's name to its driver, ours first. Tells if all ended well."""
    libraries = {name: Shared(command, protocol) for name, command in commands.items()}
    try:
        for shared in libraries.values():
            await warm_compilers(shared, warm_up_seconds)
        await _compare(libraries)
    finally:
        ended_well = [await shared.stop() for shared in libraries.values()]
    return all(ended_well)
