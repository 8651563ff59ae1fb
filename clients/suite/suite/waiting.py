"""Waits for conditions."""

import asyncio
import inspect
from time import monotonic

# Seconds. Only a failing scenario waits this long.
PATIENCE = 60


async def until(what, condition):
    """Gives the first true result of `condition`, which may be async."""
    give_up, pause = monotonic() + PATIENCE, 0.005
    while True:
        result = condition()
        if result := await result if inspect.isawaitable(result) else result:
            return result
        assert monotonic() < give_up, f"gave up waiting until {what}"
        await asyncio.sleep(pause)
        pause = min(pause * 1.5, 0.1)


async def soon(what, future):
    done, _ = await asyncio.wait([future], timeout=PATIENCE + 5)
    assert done, f"gave up waiting for {what}"
    return future.result()


def same(got, wanted):
    assert got == wanted, f"got {got!r:.600}, not {wanted!r:.600}"
