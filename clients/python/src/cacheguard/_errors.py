"""The guard's errors. All of them survive pickling."""

from typing import Any


class CacheGuardError(Exception):
    """The guard gave no answer."""

    def __reduce__(self) -> tuple[Any, ...]:
        # Without `__init__`, whose arguments differ from `args`.
        return type(self).__new__, (type(self),), self.__dict__ | {"args": self.args}


class RejectedError(CacheGuardError):
    """The server refused the read. `reason` is banned, signature, id or filter."""

    def __init__(self, key: str, reason: str) -> None:
        super().__init__(f"the read of {key!r} was rejected: {reason}")
        self.key, self.reason = key, reason


class LoadFailedError(CacheGuardError):
    """Another reader's load failed, or this one was shed. Try again in `retry_after` seconds."""

    def __init__(self, key: str, retry_after: float) -> None:
        super().__init__(f"the last load of {key!r} failed; retry in {retry_after} s")
        self.key, self.retry_after = key, retry_after


class DeadlineError(CacheGuardError, TimeoutError):
    """The timeout passed first."""

    def __init__(self) -> None:
        super().__init__("the cache gave no answer before the deadline")


class RecursiveLoadError(CacheGuardError):
    """A loader read a key that it, or a loader around it, is loading."""

    def __init__(self, key: str) -> None:
        super().__init__(f"{key!r} was read inside its own loader")
        self.key = key


class UnsupportedServerError(CacheGuardError):
    """The server lacks the module, or has one that is too old."""

    def __init__(self) -> None:
        super().__init__(
            "the server has no CG.READ or no CG.POLL: load the cacheguard module, or upgrade it "
            "if it is too old"
        )
