"""Lets `get` miss while Redis is down, and bounds how many requests then go on to the database.

Only for keys that can be built again. A rate limit or a session must not seem to be absent.
"""

import asyncio
import contextvars
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from time import monotonic

from django.core.signals import request_finished

from .._errors import DeadlineError

# Django's keys for `cache_page` and the cache middleware, `{% cache %}`, and `cached_db` sessions.
RENDERED = "views.decorators.cache.", "template.cache."
_DJANGO_PREFIXES = *RENDERED, "django.contrib.sessions.cached_db"


@dataclass(eq=False)
class _Place:
    """One request's leave to use the database, until it has set what it missed or has ended."""

    until: float
    # None on an event loop, where the place ends with its task.
    thread: int | None
    missed: set[str] = field(default_factory=set)


class Outage:
    def __init__(self, prefixes: Sequence[str], places: int, max_load: float) -> None:
        if not isinstance(prefixes, list | tuple) or not all(isinstance(p, str) for p in prefixes):
            raise TypeError(f"fallback_prefixes is a list of strings, not {prefixes!r}")
        self._prefixes = (*_DJANGO_PREFIXES, *prefixes) if places else ()
        self._places, self._max_load = places, max_load
        self._held: set[_Place] = set()
        self._changed = threading.Condition()
        self._own = contextvars.ContextVar[_Place | None]("cacheguard_place", default=None)
        request_finished.connect(self._request_finished)

    def covers(self, keys: Iterable[object]) -> bool:
        """Whether all these keys, as the application gives them, fall back."""
        return all(str(key).startswith(self._prefixes) for key in keys)

    def miss(self, names: Iterable[str], timeout: float) -> None:
        """Waits until this request has a place."""
        with self._changed:
            place = self._own.get()
            if place is None or place not in self._held:
                place = self._take(timeout)
                self._own.set(place)
            place.missed.update(names)

    def fill(self, names: Iterable[str]) -> set[str]:
        """Notes that this request has built these values, and gives those that it had missed."""
        place = self._own.get()
        if place is None:
            return set()
        with self._changed:
            filled = place.missed.intersection(names)
            place.missed -= filled
            if not place.missed:
                self._release(place)
        return filled

    def _take(self, timeout: float) -> _Place:
        try:
            task = asyncio.current_task()
        except RuntimeError:
            task = None
        # `cache_page` reads on an async view's loop. To wait there would stop the places' holders.
        deadline = monotonic() + (0 if task else timeout)
        while True:
            now = monotonic()
            self._held = {place for place in self._held if now < place.until}
            if len(self._held) < self._places:
                break
            if now >= deadline:
                raise DeadlineError
            self._changed.wait(min(deadline, *(place.until for place in self._held)) - now)
        place = _Place(now + self._max_load, None if task else threading.get_ident())
        self._held.add(place)
        if task:
            task.add_done_callback(lambda _: self._release(place))
        return place

    def _release(self, place: _Place) -> None:
        with self._changed:
            self._held.discard(place)
            place.missed.clear()
            self._changed.notify()

    def _request_finished(self, **_: object) -> None:
        # By thread, since under ASGI the signal is sent outside the view's context.
        for place in self._held.copy():
            if place.thread == threading.get_ident():
                self._release(place)
