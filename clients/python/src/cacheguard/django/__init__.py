"""A cache backend for Django, in place of `django.core.cache.backends.redis.RedisCache`.

CACHES = {"default": {"BACKEND": "cacheguard.django.CacheGuardCache", "LOCATION": "redis://..."}}
"""

from ._backend import CacheGuardCache
from ._decorator import cached
from ._loaders import NoSuchRowError
from ._models import invalidates
from ._other_backends import LocMemCache

__all__ = ["CacheGuardCache", "LocMemCache", "NoSuchRowError", "cached", "invalidates"]
