"""The guard's errors. All of them survive pickling."""

from typing import Any


class CacheGuardError(Exception):
    """The guard gave no answer."""


class RejectedError(CacheGuardError):
    """The server refused the read. `reason` is banned, signature, id or filter."""

    def __init__(self, key: str, reason: str) -> None:
        super().__init__(f"the read of {key!r} was rejected: {reason}")
        self.key, self.reason = key, reason

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.key, self.reason), self.__dict__


class LoadFailedError(CacheGuardError):
    """Another reader's load failed, or this one was shed. Try again in `retry_after` seconds."""

    def __init__(self, key: str, retry_after: float) -> None:
        super().__init__(f"the last load of {key!r} failed; retry in {retry_after} s")
        self.key, self.retry_after = key, retry_after

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.key, self.retry_after), self.__dict__


class DeadlineError(CacheGuardError, TimeoutError):
    """The timeout passed first."""

    def __init__(self) -> None:
        super().__init__("the cache gave no answer before the deadline")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (), self.__dict__


class RecursiveLoadError(CacheGuardError):
    """A loader read a key that it, or a loader around it, is loading."""

    def __init__(self, key: str) -> None:
        super().__init__(f"{key!r} was read inside its own loader")
        self.key = key

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.key,), self.__dict__


class UnsupportedServerError(CacheGuardError):
    """The server lacks the module, or has one that is too old."""

    def __init__(self) -> None:
        super().__init__(
            "the server has no CG.READ or no CG.POLL: load the cacheguard module, or upgrade it "
            "if it is too old"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (), self.__dict__
