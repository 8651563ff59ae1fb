"""Changes to the cache that wait for a commit, and how the cache looks to their transaction.

Django's list of commit hooks is the only record of them. So a rollback, of a savepoint too, drops
exactly the changes that it should.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

from django.db import connections


class Cache(Protocol):
    """What all the backend objects of one cache share."""

    def reporting(self) -> AbstractContextManager[float]: ...


@dataclass(eq=False)
class Change:
    shared: Cache
    # Takes a timeout.
    make: Callable[[float], object]
    # What the keys will hold, and None for those that will be gone.
    values: Mapping[str, bytes | None] = field(default_factory=dict)
    tags: Iterable[bytes] = ()
    clears: bool = False

    def __call__(self) -> None:
        with self.shared.reporting() as timeout:
            self.make(timeout)


@dataclass
class _Effect:
    """The sum of one transaction's changes to one cache."""

    values: dict[str, bytes | None] = field(default_factory=dict)
    tags: set[bytes] = field(default_factory=set)
    cleared: bool = False

    def add(self, change: Change) -> None:
        if change.clears:
            self.values, self.cleared = {}, True
        self.values.update(change.values)
        self.tags.update(change.tags)


class _Transaction:
    """Our changes are the first of its hooks, so another hook that raises cannot lose them."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self.hooks: list[Any] = connection.run_on_commit
        self.effects: dict[Cache, _Effect] = {}
        self._count = 0
        for _, hook, _ in self.hooks:
            if isinstance(hook, Change):
                self._note(hook)

    def defer(self, change: Change) -> None:
        self._connection.on_commit(change)
        self.hooks.insert(self._count, self.hooks.pop())
        self._note(change)

    def _note(self, change: Change) -> None:
        self._count += 1
        self.effects.setdefault(change.shared, _Effect()).add(change)


def _open_transactions(using: str | None = None) -> list[_Transaction]:
    found = []
    every: Iterable[Any] = [connections[using]] if using else connections.all(initialized_only=True)
    for connection in every:
        # No hook runs after a TestCase's transaction, nor reliably with autocommit off.
        if (
            connection.in_atomic_block
            and connection.commit_on_exit
            and not any(block._from_testcase for block in connection.atomic_blocks[:1])
        ):
            known = getattr(connection, "_cacheguard_transaction", None)
            # Django starts a new list at each commit and rollback.
            if known is None or known.hooks is not connection.run_on_commit:
                known = connection._cacheguard_transaction = _Transaction(connection)
            found.append(known)
    return found


def in_transaction(using: str | None = None) -> bool:
    return bool(_open_transactions(using))


def defer(change: Change, using: str | None = None) -> bool:
    """Makes the change after each commit that is to come. Tells whether there is one."""
    transactions = _open_transactions(using)
    for transaction in transactions:
        transaction.defer(change)
    return bool(transactions)


class Pending:
    """True if an open transaction of this thread has invalidated something, in any cache."""

    def __init__(self, shared: Cache) -> None:
        self._transactions = [each for each in _open_transactions() if each.effects]
        self._effects = [t.effects[shared] for t in self._transactions if shared in t.effects]

    def __bool__(self) -> bool:
        return bool(self._transactions)

    def covers(self, name: str) -> bool:
        """Whether the transaction decides what the key holds, whatever the server has."""
        return any(effect.cleared or name in effect.values for effect in self._effects)

    def value(self, name: str) -> bytes | None:
        return next((each.values[name] for each in self._effects if name in each.values), None)

    def has_invalidated(self, tags: Iterable[bytes]) -> bool:
        return any(tag in effect.tags for tag in tags for effect in self._effects)

    def defer(self, change: Change) -> None:
        for transaction in self._transactions:
            transaction.defer(change)
