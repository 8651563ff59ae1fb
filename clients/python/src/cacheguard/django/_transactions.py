"""Changes to the cache that wait for a commit, and how the cache looks to their transaction.

Django's list of commit hooks is the only record of them. So a rollback, of a savepoint too, drops
exactly the changes that it should.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, Protocol

from django.db import connections

from ._statements import Progress, is_in_transaction, progress_of, runs_hooks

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
    # Each key's changes, from its last set on.
    changes: dict[str, list[Change]] = field(default_factory=dict)
    # Each with a number, which tells whether a tag was invalidated after a value was loaded.
    tags: dict[bytes, int] = field(default_factory=dict)
    loaded: dict[str, tuple[Loaded, int]] = field(default_factory=dict)
    cleared: bool = False

    def add(self, change: Change, number: int) -> None:
        if change.clears:
            self.values, self.loaded, self.cleared = {}, {}, True
        for name in change.values:
            self.loaded.pop(name, None)
            if change.is_set or name not in self.changes:
                self.changes[name] = []
            self.changes[name].append(change)
        self.values.update(change.values)
        self.tags.update(dict.fromkeys(change.tags, number))
        self.loaded.update({name: (each, number) for name, each in change.loaded.items()})

    def own_load(self, name: str) -> Loaded | None:
        loaded, number = self.loaded.get(name, (None, 0))
        if not loaded or any(self.tags.get(tag, 0) > number for tag in loaded.tags):
            return None
        return loaded if monotonic() < loaded.at + loaded.ttl_ms / 1000 else None


class _Transaction:
    """Our changes come before its other hooks, so that one that raises cannot lose them."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        # Puts the Progress in the first place, where it must stay.
        progress_of(connection)
        self.hooks: list[Any] = connection.run_on_commit
        self.effects: dict[Cache, _Effect] = {}
        self._count = 0
        for _, hook, _ in self.hooks:
            if isinstance(hook, Change):
                self._note(hook)

    def defer(self, change: Change) -> None:
        if change.is_set and (effect := self.effects.get(change.shared)):
            self._call_off(change, effect)
        change.commits_left += 1
        self._insert(change, self._count)

    def _call_off(self, change: Change, effect: _Effect) -> None:
        """The server would take the key's earlier changes for a rival's, and refuse the set."""
        earlier = [(each, name) for name in change.values for each in effect.changes.get(name, ())]

        def take_keys_out(_: float) -> None:
            for each, name in earlier:
                each.values.pop(name, None)

        if earlier:
            self._insert(Change(change.shared, take_keys_out), 0)

    def _insert(self, change: Change, place: int) -> None:
        self._connection.on_commit(change)
        self.hooks.insert(1 + place, self.hooks.pop())
        self._note(change)

    def _note(self, change: Change) -> None:
        self._count += 1
        self.effects.setdefault(change.shared, _Effect()).add(change, self._count)


def _in_transactions(using: str | None = None) -> list[Any]:
    every: Iterable[Any] = [connections[using]] if using else connections.all(initialized_only=True)
    return [connection for connection in every if is_in_transaction(connection)]


def _with_hooks(busy: list[Any]) -> list[_Transaction]:
    found = []
    for connection in filter(runs_hooks, busy):
        known = getattr(connection, "_cacheguard_transaction", None)
        # Django starts a new list at each commit and rollback.
        if known is None or known.hooks is not connection.run_on_commit:
            known = connection._cacheguard_transaction = _Transaction(connection)
        found.append(known)
    return found


def in_transaction() -> bool:
    return any(map(runs_hooks, _in_transactions()))


def defer(change: Change, using: str | None = None) -> bool:
    """Makes the change after each commit that is to come. Tells whether there is one."""
    transactions = _with_hooks(_in_transactions(using))
    for transaction in transactions:
        transaction.defer(change)
    return bool(transactions)


class Pending:
    """This thread's open transactions. True if what it stores must wait for a commit.

    That is once one of them may have written, or has invalidated something in any cache.
    """

    progress: Sequence[Progress] = ()
    _transactions: Sequence[_Transaction] = ()
    _effects: Sequence[_Effect] = ()
    # When the oldest view of a database began.
    began: float | None = None
    # As the truth of this object, but also with autocommit off, where nothing can wait.
    is_private = False

    def __init__(self, shared: Cache) -> None:
        for connection in connections.all(initialized_only=True):
            if not is_in_transaction(connection):
                continue
            progress = progress_of(connection)
            self.progress = *self.progress, progress
            if progress.began and not (self.began and self.began < progress.began):
                self.began = progress.began
            if progress.wrote or len(connection.run_on_commit) > 1:
                self._add_changes(shared, connection, progress)

    def _add_changes(self, shared: Cache, connection: Any, progress: Progress) -> None:
        self.is_private |= progress.wrote
        for transaction in _with_hooks([connection]):
            if transaction.effects or progress.wrote:
                self._transactions, self.is_private = (*self._transactions, transaction), True
            if effect := transaction.effects.get(shared):
                self._effects = *self._effects, effect

    def __bool__(self) -> bool:
        return bool(self._transactions)

    @property
    def is_unwatched(self) -> bool:
        return any(each.unwatched for each in self.progress)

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
        known = self.progress[0].found
        if len(known) < _REMEMBERED_READS:
            for name in names:
                # After one miss, the value that is set may be a loaded row.
                known[name] = name in found and known.get(name, True)

    def take_reads(self, names: Iterable[str]) -> dict[str, bool]:
        """Whether each key that was read was found. A miss ends with a set or an invalidation."""
        reads = {}
        for name in names:
            for each in self.progress:
                if each.found.get(name):
                    reads[name] = True
                elif each.found.pop(name, None) is False and not self.covers(name):
                    reads[name] = False
        return reads

    def defer(self, change: Change) -> None:
        for transaction in self._transactions:
            transaction.defer(change)
