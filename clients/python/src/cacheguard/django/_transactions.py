"""Changes to the cache that wait for a commit, and how the cache looks to their transaction."""

import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, Protocol

from django.conf import settings
from django.db import connections
from django.db.backends.signals import connection_created

from ._internals import (
    is_in_transaction,
    listen_to_statements,
    listen_to_transactions,
    may_have_queried,
    will_commit,
)
from ._statements import may_write

_REMEMBERED_READS = 10_000


class Cache(Protocol):
    """What all the backend objects of one cache share."""

    def reporting(self) -> AbstractContextManager[float]: ...


@dataclass
class Loaded:
    """A value that was loaded with no lease."""

    data: bytes
    tags: Sequence[bytes]
    ttl_ms: int
    # A page or a fragment gets no jitter, and replaces what is there.
    is_rendered: bool = False
    # Whether another value of the key must go even if this one is refused.
    outdates_others: bool = False
    at: float = field(default_factory=monotonic)


@dataclass(eq=False)
class Change:
    shared: Cache
    # Takes a timeout.
    make: Callable[[float], object]
    # What the keys will hold, and None for those that will be gone. At the commit, the keys that
    # the transaction has set again are taken out, and `make` should leave them alone.
    values: dict[str, bytes | None] = field(default_factory=dict)
    tags: Iterable[bytes] = ()
    clears: bool = False
    is_set: bool = False
    loaded: Mapping[str, Loaded] = field(default_factory=dict)
    # If it is given, `make` waits until the transactions of all databases have committed.
    before_last_commit: Callable[[], object] | None = None
    commits_left: int = 0

    def __call__(self) -> None:
        self.commits_left -= 1
        with self.shared.reporting() as timeout:
            if self.before_last_commit and self.commits_left > 0:
                self.before_last_commit()
            else:
                self.make(timeout)


@dataclass
class _Effect:
    """The sum of one transaction's changes to one cache."""

    values: dict[str, bytes | None] = field(default_factory=dict)
    # Each with a number, which tells whether a tag was invalidated after a value was loaded.
    tags: dict[bytes, int] = field(default_factory=dict)
    loaded: dict[str, tuple[Loaded, int]] = field(default_factory=dict)
    cleared: bool = False

    def add(self, change: Change, number: int) -> None:
        if change.clears:
            self.values, self.loaded, self.cleared = {}, {}, True
        for name in change.values:
            self.loaded.pop(name, None)
        self.values.update(change.values)
        self.tags.update(dict.fromkeys(change.tags, number))
        self.loaded.update({name: (each, number) for name, each in change.loaded.items()})

    def own_load(self, name: str) -> Loaded | None:
        loaded, number = self.loaded.get(name, (None, 0))
        if not loaded or any(self.tags.get(tag, 0) > number for tag in loaded.tags):
            return None
        return loaded if monotonic() < loaded.at + loaded.ttl_ms / 1000 else None


@dataclass(eq=False)
class Transaction:
    """What one transaction has done so far."""

    # When its first statement was sent. Its snapshot is no older.
    began: float | None = None
    wrote: bool = False
    # Whether it may have sent statements before they were watched.
    unwatched: bool = False
    # For the keys that it has read, whether `get` found a value.
    found: dict[str, bool] = field(default_factory=dict)
    changes: list[Change] = field(default_factory=list)
    effects: dict[Cache, _Effect] = field(default_factory=dict)
    # How many changes there were when each savepoint was made.
    savepoints: dict[str, int] = field(default_factory=dict)

    def defer(self, change: Change) -> None:
        change.commits_left += 1
        self._add(change)

    def _add(self, change: Change) -> None:
        self.changes.append(change)
        self.effects.setdefault(change.shared, _Effect()).add(change, len(self.changes))

    def roll_back_to(self, savepoint: str) -> None:
        # One that is not known was made before the connection was watched.
        if (count := self.savepoints.get(savepoint, 0)) < len(self.changes):
            kept, self.changes, self.effects = self.changes[:count], [], {}
            for change in kept:
                self._add(change)

    def make_changes(self) -> None:
        # The server would take a key's earlier changes for a rival's, and refuse its set.
        set_later: set[tuple[Cache, str]] = set()
        for change in reversed(self.changes):
            for name in list(change.values):
                if (change.shared, name) in set_later:
                    del change.values[name]
                elif change.is_set:
                    set_later.add((change.shared, name))
        for change in self.changes:
            change()


class _Watch:
    """Follows the transactions of one connection."""

    def __init__(self) -> None:
        self._current: Transaction | None = None

    def current(self) -> Transaction:
        self._current = self._current or Transaction()
        return self._current

    def __call__(
        self, execute: Callable[..., Any], sql: Any, params: Any, many: bool, context: Any
    ) -> Any:
        if is_in_transaction(context["connection"]):
            transaction = self.current()
            transaction.began = transaction.began or monotonic()
            transaction.wrote = transaction.wrote or may_write(sql)
        else:
            self._current = None
        return execute(sql, params, many, context)

    def savepoint_made(self, name: str) -> None:
        if self._current:
            self._current.savepoints[name] = len(self._current.changes)

    def rolled_back_to(self, name: str) -> None:
        if self._current:
            self._current.roll_back_to(name)

    def rolled_back(self) -> None:
        self._current = None

    def committed(self) -> bool:
        ended, self._current = self._current, None
        if ended:
            ended.make_changes()
        return self._current is not None


_watches = weakref.WeakKeyDictionary[Any, _Watch]()


def _watch(connection: Any) -> _Watch:
    if not (watch := _watches.get(connection)):
        watch = _watches[connection] = _Watch()
        listen_to_statements(connection, watch)
        listen_to_transactions(connection, watch)
    return watch


def _watch_anew(connection: Any, **_: object) -> None:
    """A transaction that was open has ended with the last connection."""
    _watch(connection).rolled_back()


def transaction_of(connection: Any) -> Transaction:
    """For a connection that is in one."""
    if watch := _watches.get(connection):
        return watch.current()
    # Django imports a cache backend at its first use, which may be inside a transaction.
    transaction = _watch(connection).current()
    if may_have_queried(connection):
        transaction.began, transaction.wrote, transaction.unwatched = monotonic(), True, True
    return transaction


def _to_be_committed(using: str | None = None) -> list[Any]:
    every: Iterable[Any] = [connections[using]] if using else connections.all(initialized_only=True)
    return [each for each in every if is_in_transaction(each) and will_commit(each)]


def in_transaction() -> bool:
    return bool(_to_be_committed())


def defer(change: Change, using: str | None = None) -> bool:
    """Makes the change after each commit that is to come. Tells whether there is one."""
    busy = _to_be_committed(using)
    for connection in busy:
        transaction_of(connection).defer(change)
    return bool(busy)


class Pending:
    """This thread's open transactions. True if what it stores must wait for a commit.

    That is once one of them may have written, or has invalidated something in any cache.
    """

    open: Sequence[Transaction] = ()
    # Those that changes must wait for.
    _transactions: Sequence[Transaction] = ()
    _effects: Sequence[_Effect] = ()
    # When the oldest view of a database began.
    began: float | None = None
    # As the truth of this object, but also with autocommit off, where nothing can wait.
    is_private = False

    def __init__(self, shared: Cache) -> None:
        for connection in connections.all(initialized_only=True):
            if not is_in_transaction(connection):
                continue
            transaction = transaction_of(connection)
            self.open = *self.open, transaction
            if transaction.began and not (self.began and self.began < transaction.began):
                self.began = transaction.began
            if transaction.wrote or transaction.changes:
                self.is_private = True
                if will_commit(connection):
                    self._transactions = *self._transactions, transaction
            if effect := transaction.effects.get(shared):
                self._effects = *self._effects, effect

    def __bool__(self) -> bool:
        return bool(self._transactions)

    @property
    def is_unwatched(self) -> bool:
        return any(each.unwatched for each in self.open)

    def covers(self, name: str) -> bool:
        """Whether the transaction decides what the key holds, whatever the server has."""
        return any(effect.cleared or name in effect.values for effect in self._effects)

    def value(self, name: str) -> bytes | None:
        return next((each.values[name] for each in self._effects if name in each.values), None)

    def own_load(self, name: str) -> Loaded | None:
        return next(filter(None, (each.own_load(name) for each in self._effects)), None)

    def has_invalidated(self, tags: Iterable[bytes]) -> bool:
        return any(tag in effect.tags for tag in tags for effect in self._effects)

    def note_reads(self, names: Iterable[str], found: Mapping[str, bytes]) -> None:
        known = self.open[0].found
        if len(known) < _REMEMBERED_READS:
            for name in names:
                # After one miss, the value that is set may be a loaded row.
                known[name] = name in found and known.get(name, True)

    def take_reads(self, names: Iterable[str]) -> dict[str, bool]:
        """Whether each key that was read was found. A miss ends with a set or an invalidation."""
        reads = {}
        for name in names:
            for each in self.open:
                if each.found.get(name):
                    reads[name] = True
                elif each.found.pop(name, None) is False and not self.covers(name):
                    reads[name] = False
        return reads

    def defer(self, change: Change) -> None:
        for transaction in self._transactions:
            transaction.defer(change)


connection_created.connect(_watch_anew)
for _each in connections.all(initialized_only=True) if settings.configured else ():
    if not is_in_transaction(_each):
        _watch(_each)
