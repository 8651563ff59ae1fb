import contextlib
import tempfile
from concurrent.futures import ThreadPoolExecutor

import django
import pytest
from django.conf import settings
from django.core.cache import caches
from django.core.management import call_command
from django.db import connections
from django.test import override_settings
from processes import PATIENCE, PostgreSQL, Redis

FOLDER = tempfile.TemporaryDirectory()
settings.configure(
    SECRET_KEY="for tests",
    ALLOWED_HOSTS=["testserver"],
    INSTALLED_APPS=["store", "django.contrib.sessions"],
    DEFAULT_AUTO_FIELD="django.db.models.AutoField",
    DATABASES={
        "default": {
            "ENGINE": "django.db.backends.sqlite3",
            "NAME": f"{FOLDER.name}/store",
            "OPTIONS": {"init_command": "PRAGMA synchronous=OFF", "timeout": PATIENCE},
        },
    },
)
django.setup()


@pytest.fixture(scope="session")
def session_server():
    call_command("migrate", run_syncdb=True, verbosity=0)
    with Redis() as server:
        yield server


@pytest.fixture
def server(session_server):
    session_server.call("CG.DROPLOADS", ":1:")
    session_server.client.flushall()
    session_server.policy("")
    with connections["default"].cursor() as cursor:
        cursor.execute("DELETE FROM store_note")
        cursor.execute("DELETE FROM store_product")
    return session_server


@pytest.fixture(scope="session")
def postgresql():
    with PostgreSQL() as server:
        yield server


@pytest.fixture(scope="session")
def pooled(postgresql):
    """The name of a second database: PostgreSQL, behind a pool of five."""
    both = {"default": {}, "pooled": postgresql.settings("postgres", pool=5)}
    connections.settings["pooled"] = connections.configure_settings(both)["pooled"]
    call_command("migrate", run_syncdb=True, verbosity=0, database="pooled")
    connections["pooled"].close()
    yield "pooled"
    connections["pooled"].close()
    connections["pooled"].close_pool()


@pytest.fixture
def errors():
    """What on_error has heard. A test that expects some must clear them."""
    heard = []
    yield heard
    assert heard == []


@pytest.fixture
def configure(server, errors):
    """Makes the default cache ours, with these options. Each test has a guard of its own."""
    with contextlib.ExitStack() as stack:

        def configure(location=server.url, **options):
            patient = {"wait_timeout": PATIENCE, "breaker_timeout": PATIENCE}
            backend = {
                "BACKEND": "cacheguard.django.CacheGuardCache",
                "LOCATION": location,
                "OPTIONS": patient | {"on_error": errors.append} | options,
            }
            stack.enter_context(override_settings(CACHES={"default": backend}))
            stack.callback(caches["default"]._shared.guard.close)
            return caches["default"]

        yield configure


@pytest.fixture(params=[0, 1 << 20], ids=["plain", "local"])
def cache(configure, request):
    return configure(local_bytes=request.param)


@pytest.fixture
def threads():
    with ThreadPoolExecutor(32) as pool:
        yield pool


@pytest.fixture
def elsewhere(threads):
    """Calls a function as another request would: with its own backend object and connection."""

    def call(function):
        try:
            return function()
        finally:
            connections.close_all()

    return lambda function: threads.submit(call, function).result(PATIENCE)
