"""Says what is wrong with OPTIONS that were written for django-redis."""

from collections.abc import Iterable

from django.core.exceptions import ImproperlyConfigured

_ADVICE = {
    "CLIENT_CLASS": "remove it",
    "PASSWORD": 'write "password"',
    "USERNAME": 'write "username"',
    "DB": 'write "db"',
    "SOCKET_TIMEOUT": 'write "socket_timeout"',
    "SOCKET_CONNECT_TIMEOUT": 'write "socket_connect_timeout"',
    "CONNECTION_POOL_CLASS": 'write "pool_class"',
    "CONNECTION_POOL_KWARGS": "move its entries into OPTIONS itself",
    "PARSER_CLASS": "remove it, since redis-py finds hiredis by itself",
    "SERIALIZER": 'give "serializer" an object with dumps and loads',
    "COMPRESSOR": 'compress in a "serializer", or remove it and choose a new KEY_PREFIX',
    "IGNORE_EXCEPTIONS": 'remove it, and list the keys that may miss in "fallback_prefixes"',
}


def refuse_django_redis_options(names: Iterable[str]) -> None:
    """Its options are in capitals, and none of ours or of redis-py's is."""
    advice = [f"{name}: {_ADVICE.get(name, 'remove it')}" for name in names if name.isupper()]
    if advice:
        raise ImproperlyConfigured(
            "CacheGuardCache takes the OPTIONS of Django's own Redis backend, not those of "
            f"django-redis. {'. '.join(advice)}."
        )
