"""Turns a moment of this process into a time on the server's clock."""

from typing import NamedTuple

# Two clocks tick apart by less than a thousandth.
_SLOWEST_RATE = 0.999


class ClockReading(NamedTuple):
    """A reply of TIME, and the moment by which it had arrived."""

    microseconds: int
    arrived: float

    @classmethod
    def of(cls, time: tuple[int, int], arrived: float) -> "ClockReading":
        return cls(time[0] * 10**6 + time[1], arrived)


def on_servers_clock(
    moment: float, asked: float, now: ClockReading, earlier: ClockReading | None
) -> int:
    """In microseconds, and never too late. `asked` is when the TIME of `now` was sent.

    A slow reply makes the result too early, so that a transaction would take the set before it for
    a rival's. A reading from just after that set prevents it.
    """
    least = now.microseconds - int((now.arrived - moment) * 10**6)
    if not earlier or earlier.arrived > moment:
        return least
    since = earlier.microseconds + int((moment - earlier.arrived) * _SLOWEST_RATE * 10**6)
    most = now.microseconds - int((asked - moment) * 10**6)
    # Past `most`, the server's clock has been set back, or it is another server's.
    return since if least < since <= most else least
