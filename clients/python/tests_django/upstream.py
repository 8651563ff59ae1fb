"""Runs Django's tests of its Redis backend and its cache sessions, with our backend in its place.

usage: upstream.py TESTS_FOLDER REDIS_URL OPTIONS_AS_JSON
"""

import json
import sys
import unittest

import django
from django.conf import settings
from django.core.cache import caches
from django.core.cache.backends import redis as stock
from django.test.runner import DiscoverRunner

from cacheguard.django import CacheGuardCache

LABELS = [
    "cache.tests.RedisCacheTests",
    "sessions_tests.tests.CacheSessionTests",
    "sessions_tests.tests.CacheDBSessionTests",
]
# Redis evicts by itself, so Django skips these for its own Redis backend too.
CANNOT_APPLY = {"test_cull", "test_zero_cull", "test_cull_delete_when_store_empty"}


class Runner(DiscoverRunner):
    def suite_result(self, suite, result: unittest.TestResult, **_):
        skipped = {test.id().rpartition(".")[2] for test, _ in result.skipped}
        assert skipped == CANNOT_APPLY, result.skipped
        return not result.wasSuccessful()


def main(folder, url, options):
    sys.path.insert(0, folder)
    # Django's tests look for the stock backend's name in the settings.
    stock.RedisCache = CacheGuardCache
    backend = {"BACKEND": f"{stock.__name__}.RedisCache", "LOCATION": url}
    settings.configure(
        SECRET_KEY="for tests",
        USE_TZ=False,
        INSTALLED_APPS=["django.contrib.sessions", "cache", "sessions_tests"],
        DEFAULT_AUTO_FIELD="django.db.models.AutoField",
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3"}},
        CACHES={"default": backend | {"OPTIONS": json.loads(options)}},
    )
    django.setup()
    assert type(caches["default"]) is CacheGuardCache
    return Runner().run_tests(LABELS)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
