"""The guard's errors, and what the clients' errors mean. All of ours survive pickling."""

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
            "the server has no CG.READ or no CG.PASS: load the cacheguard module, or upgrade it "
            "if it is too old"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (), self.__dict__


def _is_a(error: BaseException, *names: str) -> bool:
    # By name, because redis-py and valkey-py have classes of their own, and either may be absent.
    return any(kind.__name__ in names for kind in type(error).__mro__)


def is_error_reply(error: BaseException) -> bool:
    """Whether the server answered with an error, and the connection is still good."""
    return _is_a(error, "ResponseError")


def is_timeout(error: BaseException) -> bool:
    return _is_a(error, "TimeoutError")


def is_moved(reply: object) -> bool:
    return isinstance(reply, Exception) and (
        _is_a(reply, "MovedError") or str(reply).startswith("MOVED")
    )


def is_redirection(error: BaseException) -> bool:
    return is_moved(error) or _is_a(error, "AskError") or str(error).startswith("ASK ")


def is_read_only(error: BaseException) -> bool:
    return _is_a(error, "ReadOnlyError")


def is_pool_full(error: object) -> bool:
    # Older clients raise a plain ConnectionError, as a blocking pool does when its wait is over.
    return isinstance(error, Exception) and (
        _is_a(error, "MaxConnectionsError")
        or str(error) in ("Too many connections", "No connection available.")
    )


def is_unknown_command(error: BaseException) -> bool:
    # The last two come from a cluster client, which looks the command up itself.
    signs = "unknown command", "command doesn't exist", "not found in"
    return any(sign in str(error) for sign in signs)


def explained(error: Exception) -> Exception:
    """An UnsupportedServerError, if that is what the server's error means."""
    if is_unknown_command(error) or "unknown option 'AGE'" in str(error):
        unsupported = UnsupportedServerError()
        unsupported.__cause__ = error
        return unsupported
    return error


def is_unavailable(error: BaseException) -> bool:
    """Whether the node is down, silent, stuck in a script or not ready."""
    if _is_a(error, "AuthenticationError", "AuthorizationError") or is_pool_full(error):
        return False
    cluster = "ClusterError", "RedisClusterException", "ValkeyClusterException"
    return not is_unknown_command(error) and (
        _is_a(error, "ConnectionError", "TimeoutError", "OSError", *cluster)
        or str(error).startswith(("MASTERDOWN", "CLUSTERDOWN", "BUSY "))
    )


def refuses_writes(error: BaseException) -> bool:
    return is_read_only(error) or str(error).startswith(("MISCONF", "NOREPLICAS"))


def may_pass(error: BaseException) -> bool:
    """Whether the same write may succeed later."""
    return (
        is_unavailable(error)
        or refuses_writes(error)
        or is_pool_full(error)
        or _is_a(error, "TryAgainError", "AskError")
        or str(error).startswith(("TRYAGAIN", "UNBLOCKED"))
    )
