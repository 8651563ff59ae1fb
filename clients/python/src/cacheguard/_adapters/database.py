"""Finds a client that has left the database of its settings.

`select()` moves only one connection of a pool. The others, and the guard's own, would read and
write another database's keys.
"""

import re
import weakref
from typing import Any

from .._errors import CacheGuardError
from .._local import LocalLevel


class _SelectWatch:
    """A client's callback for the reply to SELECT. All the guards of that client share it."""

    def __init__(self, client: Any) -> None:
        self._parse = client.response_callbacks.get("SELECT")
        self._asked: int | None = None
        self.checks = weakref.WeakSet[DatabaseCheck]()
        client.set_response_callback("SELECT", self)
        # The reply does not name the database, and a CLIENT INFO may go to another connection.
        owner, select = weakref.ref(client), type(client).select

        def watched_select(index: int, **options: object) -> object:
            self._asked = int(index)
            return select(owner(), index, **options)

        client.select = watched_select

    def __call__(self, reply: object, **options: object) -> object:
        asked, self._asked = self._asked, None
        for check in list(self.checks):
            check.has_passed = False
            check.note(asked)
            for level in list(check.levels):
                level.clear()
        return self._parse(reply, **options) if self._parse else reply


class DatabaseCheck:
    """The server tells of a SELECT from before the guard was made, and the client of later ones."""

    def __init__(self, client: Any) -> None:
        # Neither a cluster nor a guard in memory has databases.
        self.has_passed = hasattr(client, "get_node_from_key") or not hasattr(client, "select")
        self.levels = weakref.WeakSet[LocalLevel]()
        self._selected: int | None = None
        if self.has_passed:
            return
        self._given = int(client.connection_pool.connection_kwargs.get("db") or 0)
        if not isinstance(watch := client.response_callbacks.get("SELECT"), _SelectWatch):
            watch = _SelectWatch(client)
        watch.checks.add(self)

    def note(self, database: int | None) -> None:
        """One of the client's connections is in this database."""
        if database is not None and database != self._given:
            self._selected, self.has_passed = database, False

    def judge(self, info: object) -> Exception | None:
        """Takes the reply to CLIENT INFO, which an ACL or a proxy may have refused."""
        found = re.search(r" db=(\d+)", str(info))
        self.note(int(found[1]) if found else None)
        if self._selected is None:
            self.has_passed = True
            return None
        return CacheGuardError(
            f"the client has run SELECT {self._selected}, which moves only one of its connections: "
            f"make it with db={self._selected}"
        )
