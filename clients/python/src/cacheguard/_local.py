"""The values that a process keeps. The inbox says when they may be kept, and when they end."""

import threading
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any

from ._codecs import MISSING, Codec
from ._context import GuardContext
from ._protocol import Reply

# What CPython spends on an entry, and on each of its tags, beside their bytes.
_ENTRY_BYTES = 400
_TAG_BYTES = 400
# Two names that share one of these can only cost each other a copy.
_STRIPES = 4096


@dataclass(eq=False, slots=True)
class Epoch:
    """A time in which one primary's news has had no gap. Its copies serve while it is trusted."""

    number: int
    trusted_until: float = 0.0


@dataclass(slots=True)
class _Entry:
    value: bytes | None
    ends: float
    epoch: Epoch
    tags: Sequence[bytes]
    size: int
    is_used: bool = False


class LocalLevel:
    """A hit takes no lock, so entries leave oldest first, with a second chance after a hit."""

    def __init__(self, context: GuardContext) -> None:
        self._name, self._stats = context.name, context.stats
        self._limit, self.size = context.settings.local_bytes, 0
        self._entries: OrderedDict[bytes, _Entry] = OrderedDict()
        self._by_tag: dict[bytes, set[bytes]] = {}
        # When a name or a tag with this hash was last dropped. A reply to a command that was sent
        # before then may be older than the drop.
        self._dropped_at = [0.0] * _STRIPES
        self._lock = threading.Lock()

    def take(self, key: str, codec: Codec[Any] | None) -> Any:
        """Gives the reader's own copy of the value, None for an absent row, or MISSING."""
        entry = self._entries.get(name := self._name(key))
        if not entry or (now := monotonic()) >= entry.ends or now >= entry.epoch.trusted_until:
            return MISSING
        if not entry.is_used:
            entry.is_used = True
        value = entry.value
        if value is None:
            self._stats.count("local_nulls")
        elif codec is not None:
            try:
                value = codec.loads(value)
            except Exception:
                # The read from the server meets the same bytes, and has them reloaded.
                self.drop_names([name])
                return MISSING
        self._stats.answered(key, "local")
        return value

    def keep(self, name: bytes, reply: Reply, epoch: Epoch, sent: float) -> None:
        """Takes the reply to a command with KEEP that was sent at `sent`."""
        size = _ENTRY_BYTES + len(name) + len(reply.value or b"")
        with self._lock:
            for tag in reply.tags:
                size += _TAG_BYTES + len(tag)
                if self._dropped_at[hash(tag) % _STRIPES] >= sent:
                    return
            if self._dropped_at[hash(name) % _STRIPES] >= sent or not epoch.trusted_until:
                return
            self._discard(name)
            if size > self._limit:
                return
            while self.size + size > self._limit:
                self._evict()
            ends = sent + reply.fresh / 1000
            self._entries[name] = _Entry(reply.value, ends, epoch, tuple(reply.tags), size)
            self.size += size
            for tag in reply.tags:
                self._by_tag.setdefault(tag, set()).add(name)

    def _evict(self) -> None:
        name, entry = next(iter(self._entries.items()))
        if entry.is_used:
            entry.is_used = False
            self._entries.move_to_end(name)
        else:
            self._discard(name)

    def _discard(self, name: bytes) -> None:
        if entry := self._entries.pop(name, None):
            self.size -= entry.size
            for tag in set(entry.tags):
                self._by_tag[tag].remove(name)
                if not self._by_tag[tag]:
                    del self._by_tag[tag]

    def drop_names(self, names: Iterable[bytes]) -> None:
        with self._lock:
            now = monotonic()
            for name in names:
                self._dropped_at[hash(name) % _STRIPES] = now
                self._discard(name)

    def drop_tags(self, tags: Iterable[bytes]) -> None:
        with self._lock:
            now = monotonic()
            for tag in tags:
                self._dropped_at[hash(tag) % _STRIPES] = now
                for name in list(self._by_tag.get(tag, ())):
                    self._discard(name)

    def drop_epoch(self, epoch: Epoch) -> None:
        with self._lock:
            for name in [name for name, entry in self._entries.items() if entry.epoch is epoch]:
                self._discard(name)

    def clear(self) -> None:
        with self._lock:
            self._entries, self._by_tag, self.size = OrderedDict(), {}, 0
            self._dropped_at = [monotonic()] * _STRIPES
