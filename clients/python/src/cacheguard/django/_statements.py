"""Watches SQL statements, to know when a transaction's view began and whether it has written."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from django.conf import settings
from django.db import connections
from django.db.backends.signals import connection_created

_FIRST_WORD = re.compile(r"(?:[\s(]|/\*.*?\*/|--[^\n]*\n)*(\w*)", re.DOTALL)
_NEXT_STATEMENT = re.compile(r";(?=\s*[A-Za-z(])")
_HARMLESS = "SELECT", "WITH", "SAVEPOINT", "RELEASE", "ROLLBACK", "SET", "SHOW"
# FOR UPDATE and FOR SHARE count too: a transaction that has locked rows must not wait for a loader.
_WRITING = re.compile(
    r"(?<![\"`])\b(?:INSERT|UPDATE|DELETE|MERGE|INTO|(?:FOR|KEY|IN)\s+SHARE)\b", re.IGNORECASE
)
# libpq's status of a connection on which no transaction has begun.
_PQTRANS_IDLE = 0


def may_write(sql: object) -> bool:
    return not isinstance(sql, str) or any(map(_statement_may_write, _NEXT_STATEMENT.split(sql)))


def _statement_may_write(sql: str) -> bool:
    if not (found := _FIRST_WORD.match(sql)):
        return True
    return found[1].upper() not in _HARMLESS or bool(_WRITING.search(sql))


@dataclass(eq=False)
class Progress:
    """What one transaction has done so far.

    It is the transaction's first commit hook, which does nothing. So Django drops it at the end.
    """

    # When its first statement was sent. Its snapshot is no older.
    began: float | None = None
    wrote: bool = False
    # Whether it may have sent statements before they were watched.
    unwatched: bool = False
    # For the keys that it has read, whether `get` found a value.
    found: dict[str, bool] = field(default_factory=dict)

    def __call__(self) -> None:
        pass


def is_in_transaction(connection: Any) -> bool:
    """A TestCase's transaction does not count: the code under test must cache as usual."""
    if connection.in_atomic_block:
        blocks = connection.atomic_blocks
        return not (blocks and blocks[0]._from_testcase)
    return connection.connection is not None and not connection.autocommit


def runs_hooks(connection: Any) -> bool:
    """With autocommit off, a commit runs none."""
    return bool(connection.in_atomic_block and connection.commit_on_exit)


def progress_of(connection: Any) -> Progress:
    hooks = connection.run_on_commit
    if not runs_hooks(connection) and all(isinstance(hook[1], Progress) for hook in hooks):
        # This flag is the only trace of a commit by hand. There is no hook that needs it.
        if connection.run_commit_hooks_on_set_autocommit_on:
            hooks.clear()
        connection.run_commit_hooks_on_set_autocommit_on = False
    if hooks and isinstance(first := hooks[0][1], Progress):
        return first
    progress = Progress()
    # Django imports a cache backend at its first use, which may be inside a transaction.
    if _watch(connection) and not _is_idle(connection):
        progress = Progress(monotonic(), wrote=True, unwatched=True)
    # With no savepoint ids, so that it outlives the rollback of any.
    hooks.insert(0, (set(), progress, False))
    return progress


def _is_idle(connection: Any) -> bool:
    info = getattr(connection.connection, "info", None)
    return getattr(info, "transaction_status", None) == _PQTRANS_IDLE


def _note(execute: Callable[..., Any], sql: Any, params: Any, many: bool, context: Any) -> Any:
    if is_in_transaction(connection := context["connection"]):
        progress = progress_of(connection)
        progress.began = progress.began or monotonic()
        progress.wrote = progress.wrote or may_write(sql)
    return execute(sql, params, many, context)


def _watch(connection: Any, **_: object) -> bool:
    """Tells whether the connection was not watched before."""
    if _note in connection.execute_wrappers:
        return False
    # At the front, since `execute_wrapper` blocks that are open now will each pop the last.
    connection.execute_wrappers.insert(0, _note)
    return True


connection_created.connect(_watch)
for _each in connections.all(initialized_only=True) if settings.configured else ():
    if not is_in_transaction(_each):
        _watch(_each)
