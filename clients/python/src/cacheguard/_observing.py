"""The guard's counts, and the application's observer."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from threading import get_ident
from typing import Literal, Protocol

Outcome = Literal[
    "local", "hit", "null", "stale", "load", "fallback", "rejected", "failed", "deadline"
]
"""How the read of one key ended."""

_OUTCOMES = {
    "hits": "hit",
    "stale": "stale",
    "nulls": "null",
    "loads": "load",
    "fallbacks": "fallback",
    "local_hits": "local",
    "rejected": "rejected",
    "failed": "failed",
}
_EVENTS = "deadlines", "waits", "refreshes", "load_errors", "fills_refused", "decode_errors"


class Observer(Protocol):
    """Hears of reads and loads, for metrics and traces. What it raises goes to `on_error`."""

    def read(self, key: str, outcome: Outcome, /) -> None:
        """Called once for each key that is answered or refused, in its reader's thread or task."""

    def load(self, keys: list[str], /) -> contextlib.AbstractContextManager[object]:
        """Gives a context manager, such as a span, that is entered around one call of a loader."""


class Stats:
    def __init__(self, observer: Observer | None, report: Callable[[Exception], None]) -> None:
        self._observer, self._report = observer, report
        # Each thread writes only its own counts, and so needs no lock. A new thread that gets
        # the id of one that has ended takes its counts over.
        self._by_thread: dict[int, dict[str, int]] = {}

    def _new_counts(self) -> dict[str, int]:
        names = *_OUTCOMES.values(), *_EVENTS, "deadline", "local_nulls"
        return self._by_thread.setdefault(get_ident(), dict.fromkeys(names, 0))

    def count(self, event: str) -> None:
        (self._by_thread.get(get_ident()) or self._new_counts())[event] += 1

    def answered(self, key: str, outcome: Outcome) -> None:
        (self._by_thread.get(get_ident()) or self._new_counts())[outcome] += 1
        if self._observer is not None:
            try:
                self._observer.read(key, outcome)
            except Exception as error:
                self._report(error)

    @contextlib.contextmanager
    def observing(self, keys: list[str]) -> Iterator[None]:
        """The observer's context manager can neither fail the load nor swallow its error."""
        span, failure = contextlib.ExitStack(), None
        try:
            if self._observer is not None:
                span.enter_context(self._observer.load(keys))
        except Exception as error:
            self._report(error)
        try:
            yield
        except BaseException as error:
            failure = error
            raise
        finally:
            try:
                if failure is None:
                    span.close()
                else:
                    span.__exit__(type(failure), failure, failure.__traceback__)
            except Exception as error:
                if error is not failure:
                    self._report(error)

    def take_over(self, other: "Stats") -> None:
        self._by_thread = other._by_thread

    def totals(self) -> dict[str, int]:
        sums = Counter[str]()
        for counts in list(self._by_thread.values()):
            sums.update(counts)
        sums["hit"] += sums["local"] - sums["local_nulls"]
        sums["null"] += sums["local_nulls"]
        outcomes = {name: sums[outcome] for name, outcome in _OUTCOMES.items()}
        return outcomes | {name: sums[name] for name in _EVENTS}
