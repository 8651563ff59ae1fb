"""What the clients' errors mean. An error's text counts only where a client gives it no type."""

from .._errors import UnsupportedServerError


def _is_a(error: object, *names: str) -> bool:
    # By name, because redis-py and valkey-py have classes of their own, and either may be absent.
    return any(kind.__name__ in names for kind in type(error).__mro__)


def is_error_reply(error: object) -> bool:
    """Whether the server answered with an error, and the connection is still good."""
    return _is_a(error, "ResponseError")


def is_timeout(error: object) -> bool:
    return _is_a(error, "TimeoutError")


def is_read_only(error: object) -> bool:
    return _is_a(error, "ReadOnlyError")


def is_forbidden(error: object) -> bool:
    return _is_a(error, "NoPermissionError")


def is_pool_full(reply: object) -> bool:
    # Older clients raise a plain ConnectionError, as a blocking pool does when its wait is over.
    return isinstance(reply, Exception) and (
        _is_a(reply, "MaxConnectionsError")
        or str(reply) in ("Too many connections", "No connection available.")
    )


def is_unknown_command(error: Exception) -> bool:
    # The last two come from a cluster client, which looks the command up itself.
    signs = "unknown command", "command doesn't exist", "not found in"
    return any(sign in str(error) for sign in signs)


def explained(error: Exception) -> Exception:
    """An UnsupportedServerError, if that is what the server's error means."""
    if is_unknown_command(error) or (is_error_reply(error) and "unknown option" in str(error)):
        unsupported = UnsupportedServerError()
        unsupported.__cause__ = error
        return unsupported
    return error


def is_unavailable(reply: object) -> bool:
    """Whether the node is down, silent, stuck in a script or not ready."""
    if not isinstance(reply, Exception):
        return False
    if _is_a(reply, "AuthenticationError", "AuthorizationError") or is_pool_full(reply):
        return False
    cluster = "ClusterError", "RedisClusterException", "ValkeyClusterException"
    return not is_unknown_command(reply) and (
        _is_a(reply, "ConnectionError", "TimeoutError", "OSError", *cluster)
        or str(reply).startswith(("MASTERDOWN", "CLUSTERDOWN", "BUSY "))
    )


def refuses_writes(error: Exception) -> bool:
    return is_read_only(error) or str(error).startswith(("MISCONF", "NOREPLICAS"))


def may_pass(error: Exception) -> bool:
    """Whether the same write may succeed later."""
    return (
        is_unavailable(error)
        or refuses_writes(error)
        or is_pool_full(error)
        or _is_a(error, "TryAgainError", "AskError")
        or str(error).startswith(("TRYAGAIN", "UNBLOCKED", "max number of clients"))
    )


def is_out_of_memory(error: Exception) -> bool:
    return _is_a(error, "OutOfMemoryError") or str(error).startswith("OOM ")
