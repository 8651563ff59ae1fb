"""Runs the same work through a library and its peers, each with and without a local level."""

from .timed import LOCAL_BYTES, PROCESSES, Repeater, Traces, alternate, crowds, percentile
from .warm_up import warm_compilers
from .world import Shared, World

_WARM_UP = 1.5
# A pass ends here if a library has not finished it.
_LONGEST_PASS = 5
_HEAD = """\
| library | local level | hits a second | cold: reads a second | queries | warm: reads a second \
| queries | commands a read | crowd: queries a key | p99 |
| --- | --- | --- | --- | --- | --- | --- | --- | --- | --- |"""
_LEGEND = """
Hits: one reader of one key. Cold and warm: the same {lines:,} requests twice, on an empty server
(Zipf 0.99, a million keys, 1% writes, 4 processes of 8 readers, 1 ms loads). Crowd: 100 readers of
a cold key in 4 processes, timed from the end of the first query."""


class _Comparison:
    def __init__(self, warm_up):
        self._warm_up, self.traces = warm_up, None

    async def measure(self, t, local_bytes):
        server = t.primary()
        guards = [await t.guard(n, local_bytes=local_bytes) for n in range(PROCESSES)]
        done = (await self._warm_up.replay(server, guards, _WARM_UP))["reads"]
        # The first library sets how much work all get, so that their queries can be compared.
        self.traces = self.traces or Traces("key", max(done // PROCESSES, 500))
        cold = await self.traces.replay(server, guards, _LONGEST_PASS)
        warm = await self.traces.replay(server, guards, _LONGEST_PASS)
        await alternate([hit := Repeater(guards[0], t.key())], 40)
        await crowds(guards, t.keys(2, "warm"))
        queries, delays = await crowds(guards, t.keys(8))
        return [
            f"{1e9 / hit.median:,.0f}",
            *self._cells(cold),
            *self._cells(warm),
            f"{warm['commands'] / warm['reads']:.2f}",
            f"{queries:.3g}",
            f"{percentile(delays, 0.99):.1f} ms",
        ]

    def _cells(self, total):
        share = (total["reads"] + total["writes"]) / self.traces.lines
        cut = f" in the first {share:.0%}" if share < 1 else ""
        return f"{total['rate']:,.0f}", f"{total['loads']:,}{cut}"


async def compare(commands, protocol, warm_up_seconds):
    """`commands` maps each library's name to its driver. Tells whether all ended well."""
    print(_HEAD)
    ended_well = True
    with Traces("warm", 50_000) as warm_up:
        comparison = _Comparison(warm_up)
        for name, command in commands.items():
            shared = Shared(command, protocol)
            try:
                await warm_compilers(shared, warm_up_seconds)
                for size in 0, LOCAL_BYTES:
                    world = World(shared, "single", {})
                    cells = await world.run(lambda t, size=size: comparison.measure(t, size))
                    cells = name, "asked for" if size else "no", *cells
                    print(f"| {' | '.join(cells)} |", flush=True)
            finally:
                ended_well &= await shared.stop()
    with comparison.traces as traces:
        print(_LEGEND.format(lines=traces.lines))
    return ended_well
