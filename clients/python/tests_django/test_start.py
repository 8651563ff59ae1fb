"""What is wrong with the settings or the server is said at the start."""

import os
import re
import signal
import subprocess
import sys
from contextlib import nullcontext
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.db import transaction
from processes import HOST, Redis
from store.models import Product

from cacheguard import UnsupportedServerError
from cacheguard.django import CacheGuardCache

LIBRARY = Path(__file__).parents[1]
ROOT = LIBRARY.parents[1]


def check_the_shop(url):
    path = os.pathsep.join([str(ROOT / "examples/django-shop"), str(LIBRARY / "src")])
    return subprocess.run(
        [sys.executable, "-m", "django", "check", "--settings=shop.settings"],
        env=os.environ | {"PYTHONPATH": path, "REDIS_URL": url},
        capture_output=True,
        text=True,
    )


def test_the_system_checks_fail_with_no_module_but_not_with_no_answer():
    with Redis(module=False) as plain:
        result = check_the_shop(plain.url)
        assert result.returncode == 1
        assert "load the cacheguard module" in result.stderr.splitlines()[-1]
        plain.process.send_signal(signal.SIGSTOP)
        assert check_the_shop(plain.url).returncode == 0
        plain.stop()
        assert check_the_shop(plain.url).returncode == 0


def test_a_server_that_comes_up_with_no_module_is_named_at_each_use(configure):
    with Redis(module=False) as plain:
        plain.stop()
        cache = configure(plain.url)
        plain.start()
        calls = cache.has_key, cache.delete, cache.incr, lambda key: cache.get_or_set(key, dict)
        for call in (*calls, lambda key: cache.get_many([key, "other"])):
            with pytest.raises(UnsupportedServerError):
                call("k")


@pytest.mark.parametrize(
    "options",
    [
        {"fallback_loads": -1},
        {"wait_timeout": 0},
        {"hold": -1},
        {"on_error": 3},
        {"observer": 3},
        {"hold": "1s"},
        {"fallback_prefixes": "product:"},
        {"rendered_tags": "blog"},
        {"rendered_tags": ["b" * 513]},
        {"socket_timeuot": 1},
    ],
)
def test_a_bad_option_is_named(server, options):
    with pytest.raises(ImproperlyConfigured, match=next(iter(options))):
        CacheGuardCache(server.url, {"OPTIONS": options})


def test_the_options_of_django_redis_are_named_with_what_to_do(server):
    options = {"CLIENT_CLASS": "django_redis.client.DefaultClient", "SOCKET_TIMEOUT": 1}
    advice = 'CLIENT_CLASS: remove it. SOCKET_TIMEOUT: write "socket_timeout"'
    with pytest.raises(ImproperlyConfigured, match=advice):
        CacheGuardCache(server.url, {"OPTIONS": options})


def test_an_observer_may_be_given_by_its_path(configure, monkeypatch):
    seen = []
    observer = SimpleNamespace(read=lambda *each: seen.append(each), load=nullcontext)
    monkeypatch.setattr("store.observer", observer, raising=False)
    cache = configure(observer="store.observer")
    assert [cache.get_or_set("k", lambda: 1) for _ in range(2)] == [1, 1]
    assert seen == [(":1:k", "load"), (":1:k", "hit")]


def test_durations_may_be_timedeltas(configure, server):
    hour = timedelta(hours=1)
    cache = configure(wait_timeout=hour, hold=hour, max_load=hour)
    cache.set("k", 1, hour)
    assert 3000 < server.client.ttl(":1:k") <= 3600
    cache.invalidate("k", hold=hour)
    assert cache.get_or_set("k", lambda: 2, hour) == 2


def test_every_call_works_under_the_manuals_acl_rule(configure, server):
    rule = re.search(r"^user app (.*)", (ROOT / "docs/install.md").read_text(), re.MULTILINE)[1]
    server.call("ACL", "SETUSER", "app", "reset", *rule.split())
    server.call("ACL", "LOG", "RESET")
    cache = configure(f"redis://app:PASSWORD@{HOST}:{server.port}")
    cache.set("a", 1)
    cache.set_many({"b": 2, "c": 3}, None)
    assert cache.add("d", 4) and cache.touch("d", None) and cache.touch("d", 100)
    assert cache.get_or_set("tagged", lambda: 5, tags=["t"]) == 5
    cache._shared.guard.drain()
    assert (cache.incr("a"), cache.incr("tagged"), cache.incr_version("tagged")) == (2, 6, 2)
    assert cache.delete("b") and not cache.has_key("b")
    with transaction.atomic():
        Product.objects.create()
        cache.set("e", cache.get("e", 7))
        cache.get_or_set("f", lambda: 8)
        cache.invalidate("c", tags=["t"])
    assert cache.get_many("abcdef") == {"a": 2, "d": 4, "e": 7, "f": 8}
    assert server.call("ACL", "LOG") == []
    server.call("ACL", "SETUSER", "app", "+flushdb")
    assert cache.clear()
    server.call("ACL", "SETUSER", "app", "-get", "-cg.plainget")
    cache.set("a", 1)
    assert cache.get("a") == 1
