"""The values that a process keeps. `_tracking` decides when they may be kept, and when they end."""

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any

from cachetools import LRUCache

from ._codecs import MISSING, Codec
from ._protocol import Reply

# What CPython spends on an entry, and on each of its tags, beside their bytes.
_ENTRY_BYTES = 600
_TAG_BYTES = 350


@dataclass(eq=False, slots=True)
class Source:
    """The server that some entries came from. They are served only before `trusted_until`."""

    trusted_until: float = 0.0


@dataclass(eq=False, slots=True)
class Ticket:
    """A read in flight. An invalidation of a name takes that name from its ticket."""

    source: Source
    names: list[bytes]
    sent: float
    tag_drops: int


@dataclass(slots=True)
class _Entry:
    value: bytes | None
    ends: float
    source: Source
    tags: Sequence[bytes]
    size: int

    def groups(self) -> set[bytes | Source]:
        return {self.source, *self.tags}


class _Entries(LRUCache[bytes, _Entry]):
    """It also lists the names under each tag and each source."""

    def __init__(self, limit: int) -> None:
        super().__init__(limit, lambda entry: entry.size)
        self.groups: dict[bytes | Source, set[bytes]] = {}

    def add(self, name: bytes, entry: _Entry) -> None:
        self.discard(name)
        if entry.size <= self.maxsize:
            self[name] = entry
            for group in entry.groups():
                self.groups.setdefault(group, set()).add(name)

    def discard(self, name: bytes) -> None:
        if entry := self.pop(name, None):
            self._unlist(name, entry)

    def popitem(self) -> tuple[bytes, _Entry]:
        name, entry = super().popitem()
        self._unlist(name, entry)
        return name, entry

    def _unlist(self, name: bytes, entry: _Entry) -> None:
        for group in entry.groups():
            names = self.groups[group]
            names.remove(name)
            if not names:
                del self.groups[group]


class LocalLevel:
    """Entries are filed by the bytes of their names, as the server's invalidations give them."""

    def __init__(self, limit: int, ttl: float, encode_key: Callable[[str], bytes]) -> None:
        self._limit, self._ttl, self.encode_key = limit, ttl, encode_key
        self._entries = _Entries(limit)
        self._in_flight: dict[bytes, Ticket] = {}
        self._tag_drops = self._hits = self._nulls = 0
        self._lock = threading.Lock()

    def take(self, key: str, codec: Codec[Any] | None) -> Any:
        """Gives the reader's own copy of the value, None for an absent row, or MISSING."""
        name = self.encode_key(key)
        with self._lock:
            try:
                entry = self._entries[name]
            except KeyError:
                return MISSING
            now = monotonic()
            if now >= entry.ends or now >= entry.source.trusted_until:
                self._entries.discard(name)
                return MISSING
            if entry.value is None:
                self._nulls += 1
                return None
            self._hits += 1
        try:
            return entry.value if codec is None else codec.loads(entry.value)
        except Exception:
            # The read from the server meets the same bytes, and has them reloaded.
            with self._lock:
                self._hits -= 1
                self._entries.discard(name)
            return MISSING

    def begin_read(self, source: Source, keys: list[str]) -> Ticket:
        """Call it before the read is sent, and `end_read` whatever comes of it."""
        names = [self.encode_key(key) for key in keys]
        with self._lock:
            ticket = Ticket(source, names, monotonic(), self._tag_drops)
            for name in names:
                # The first read has the name. If the last had, a hot key might never be kept.
                self._in_flight.setdefault(name, ticket)
        return ticket

    def end_read(self, ticket: Ticket, replies: Sequence[Reply | None]) -> None:
        with self._lock:
            trusted = monotonic() < ticket.source.trusted_until
            for name, reply in zip(ticket.names, replies, strict=True):
                if self._in_flight.get(name) is ticket:
                    del self._in_flight[name]
                    if reply and trusted:
                        self._keep(ticket, name, reply)

    def _keep(self, ticket: Ticket, name: bytes, reply: Reply) -> None:
        if reply.status not in (b"hit", b"null") or not reply.fresh:
            return
        if reply.tags and ticket.tag_drops != self._tag_drops:
            return
        life = self._ttl if reply.fresh < 0 else min(self._ttl, reply.fresh / 1000)
        size = _ENTRY_BYTES + len(name) + len(reply.value or b"")
        size += sum(_TAG_BYTES + len(tag) for tag in reply.tags)
        entry = _Entry(reply.value, ticket.sent + life, ticket.source, tuple(reply.tags), size)
        self._entries.add(name, entry)

    def drop_names(self, names: Iterable[bytes]) -> None:
        with self._lock:
            for name in names:
                self._in_flight.pop(name, None)
                self._entries.discard(name)

    def drop_tags(self, tags: Iterable[bytes]) -> None:
        with self._lock:
            # The tags of a read in flight are not known yet, so none with tags is kept.
            self._tag_drops += 1
            for tag in tags:
                self._drop_group(tag)

    def drop_source(self, source: Source) -> None:
        with self._lock:
            flights = self._in_flight.items()
            self._in_flight = {name: each for name, each in flights if each.source is not source}
            self._drop_group(source)

    def _drop_group(self, group: bytes | Source) -> None:
        names = self._entries.groups.get(group, ())
        if len(names) == len(self._entries):
            self._entries = _Entries(self._limit)
            return
        for name in list(names):
            self._entries.discard(name)

    def clear(self) -> None:
        with self._lock:
            self._entries, self._in_flight = _Entries(self._limit), {}

    def add_stats(self, stats: dict[str, int]) -> None:
        with self._lock:
            stats["hits"] += self._hits
            stats["nulls"] += self._nulls
            stats["local_hits"] = self._hits + self._nulls
            stats["local_bytes"] = int(self._entries.currsize)
