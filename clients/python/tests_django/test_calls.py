"""The calls that behave as before, beside markers, tagged values and the stock backend."""

import contextlib
import json
import pickle
import time

import pytest
import redis
from asgiref.sync import async_to_sync
from django.contrib.sessions.backends.cache import SessionStore
from django.core.cache import caches
from django.core.cache.backends.redis import RedisCache
from django.db import transaction
from django.http import HttpResponse
from django.test import RequestFactory
from django.views.decorators.cache import cache_page
from processes import HOST, Redis, wait_until
from store.models import Product

VALUES = [7, -(2**70), True, None, 1.5, "7", b"", {"a": (1, 2)}]


@pytest.fixture
def stock(server):
    return RedisCache(server.url, {})


@pytest.fixture(params=["CG.GET", "CG.SETNULL"])
def marker(request, server):
    server.call(request.param, ":1:k")
    assert server.client.type(":1:k") == b"cg-marker"


def test_keys_and_bytes_are_the_stock_backends(cache, stock, server):
    for n, value in enumerate(VALUES):
        stock.set(f"stock{n}", value)
        cache.set(f"set{n}", value)
        cache.add(f"add{n}", value)
        cache.get_or_set(f"load{n}", lambda value=value: value)
        wait_until(lambda n=n: cache.has_key(f"load{n}"))
        stored = server.client.mget(f":1:{how}{n}" for how in ("stock", "set", "add", "load"))
        assert len(set(stored)) == 1
        warm = cache.get_or_set(f"stock{n}", pytest.fail)
        assert (warm, type(warm)) == (value, type(value))


def test_a_serializer_of_the_applications_is_used(configure, server):
    cache = configure(serializer=json)
    assert cache.get_or_set("k", lambda: ("é", None)) == ["é", None]
    wait_until(lambda: cache.has_key("k"))
    assert json.loads(server.client.get(":1:k")) == ["é", None]


def test_a_marker_is_no_value(cache, marker):
    assert cache.get("k", "default") == "default"
    assert cache.get_many(["k", "other"]) == {}
    assert "k" not in cache
    assert cache.touch("k") is False
    assert cache.touch("k", None) is False
    with pytest.raises(ValueError, match="not found"):
        cache.incr("k")
    assert cache.delete("k") is False


def test_add_replaces_a_marker(cache, server, marker):
    assert cache.add("k", "first", None) is True
    assert cache.add("k", "second") is False
    assert (cache.get("k"), server.client.ttl(":1:k")) == ("first", -1)


def test_an_add_that_declines_leaves_a_refresh_alone(cache, server):
    cache.set("k", 1)
    _, _, token = server.call("CG.GET", ":1:k", "REFRESH")
    assert cache.add("k", 2) is False
    assert server.call("CG.FILL", ":1:k", token, 3) == 1


def test_a_tagged_value_is_a_value(cache, server):
    server.call("CG.SET", ":1:k", 2**60, "TAGS", "t")
    assert cache.get("k") == 2**60
    assert cache.get_many(["k", "other"]) == {"k": 2**60}
    assert cache.add("k", 0) is False
    assert cache.touch("k", 5000) is True
    assert cache.incr("k") == 2**60 + 1
    assert async_to_sync(cache.adecr)("k", 2) == 2**60 - 1
    assert 4000 < server.client.ttl(":1:k") <= 5000
    cache.invalidate(tags=["t"])
    assert cache.get("k") is None


def test_incr_leaves_a_tagged_value_that_is_no_number_as_it_was(cache, server):
    server.call("CG.SET", ":1:k", pickle.dumps("text"), "TAGS", "t")
    with pytest.raises(redis.ResponseError, match="not an integer"):
        cache.incr("k")
    assert cache.get("k") == "text"
    assert server.call("CG.READ", ":1:k", "META")[4] == [b"t"]


@pytest.mark.parametrize("flavour", ["sync", "async"])
@pytest.mark.parametrize("block", [contextlib.nullcontext, transaction.atomic])
def test_a_new_version_keeps_the_tags(cache, server, flavour, block):
    server.call("CG.SET", ":1:k", 7, "EX", 5000, "TAGS", "t")
    move = cache.incr_version if flavour == "sync" else async_to_sync(cache.aincr_version)
    with block():
        cache.delete("other")
        assert move("k") == 2
        assert (cache.get("k"), cache.get("k", version=2)) == (None, 7)
    assert (cache.get("k"), cache.get("k", version=2)) == (None, 7)
    assert 0 < server.client.ttl(":2:k") <= 300
    cache.invalidate(tags=["t"])
    assert cache.get("k", version=2) is None


def test_timeouts_are_exact_whatever_the_policy(cache, server):
    server.policy("JITTER 1000% STALE 1h IDRULE int")
    cache.set("set", 1, 1000)
    cache.set_many({"many": 1, "more": 1}, 1000)
    cache.add("add", 1, 1000)
    cache.add("touch", 1, 5000)
    cache.touch("touch", 1000)
    assert cache.get_or_set("counter", 0, 1000) == 0
    assert cache.incr("counter") == 1
    for key in "set", "many", "add", "touch", "counter":
        assert cache.get(key) == 1
        assert 800 < server.client.ttl(f":1:{key}") <= 1000


def test_sessions_and_cache_page_work(cache, server):
    server.policy("JITTER 1000%")
    session, pages = SessionStore(), iter(["first", "second"])
    session["basket"] = [7]
    session.save()
    assert SessionStore(session.session_key)["basket"] == [7]
    view = cache_page(1000)(lambda _: HttpResponse(next(pages)))
    assert [view(RequestFactory().get("/")).content for _ in range(2)] == [b"first"] * 2
    assert all(server.client.ttl(key) <= 1000 for key in server.client.keys("*cache_page*"))


def test_the_stock_backend_shares_keys_with_ours(cache, stock):
    def load():
        assert (stock.get("product:7"), stock.get_many(["product:7"])) == (None, {})
        stock.delete("product:7")
        return "old"

    assert cache.get_or_set("product:7", load) == "old"
    cache._shared.guard.drain()
    assert stock.get("product:7") is None
    cache.get_or_set("product:7", lambda: "new", tags=["t"])
    wait_until(lambda: stock.get("product:7") == "new")
    cache.invalidate(tags=["t"])
    assert stock.get("product:7") is None


def test_get_knows_markers_and_tags_with_plain_commands_off(configure):
    with Redis("--cacheguard.plain-commands", "no") as server:
        cache = configure(server.url)
        server.call("CG.SETNULL", ":1:null")
        server.call("CG.SET", ":1:tagged", 7, "TAGS", "t")
        assert (cache.get("null"), cache.get("tagged")) == (None, 7)


@pytest.mark.parametrize("backends", ["ours", "stock", "both"])
def test_get_and_set_have_one_loader_under_a_plain_policy(cache, server, threads, backends):
    server.policy("PLAIN yes PLAINWAIT 1m")
    loads = []

    def blocked_readers():
        clients = server.client.client_list()
        return sum("b" in each["flags"] and each["cmd"] != "cg.poll" for each in clients)

    def read(n):
        is_ours = backends == "ours" or (backends == "both" and n % 2)
        mine = caches["default"] if is_ours else RedisCache(server.url, {})
        if (value := mine.get("k")) is None:
            loads.append(n)
            wait_until(lambda: blocked_readers() == 11)
            mine.set("k", value := "row")
        return value

    assert (list(threads.map(read, range(12))), len(loads)) == (["row"] * 12, 1)


@pytest.mark.parametrize("block", [contextlib.nullcontext, transaction.atomic])
def test_a_plain_policy_fences_and_refreshes_get_and_set(cache, server, elsewhere, block):
    server.policy("PLAIN yes STALE 1h")
    with block():
        Product.objects.count()
        assert cache.get("k") is None
        elsewhere(lambda: caches["default"].delete("k"))
        cache.set("k", "old")
    assert not cache.has_key("k")
    server.call("CG.SET", ":1:due", 1)
    cache.invalidate("due", soft=True)
    # The transaction must begin after that change, by more than the clocks' error.
    time.sleep(0.1)
    with block():
        Product.objects.count()
        assert cache.get("due") is None
        assert elsewhere(lambda: caches["default"].get("due")) == 1
        cache.set("due", 2)
    assert [cache.get("due"), server.client.ttl(":1:due") > 3600] == [2, True]


def test_further_locations_are_replicas_that_answer_hits(configure, server):
    server.client.config_set("repl-diskless-sync-delay", 0)
    with Redis("--replicaof", HOST, str(server.port)) as replica:
        cache = configure([server.url, replica.url])
        assert cache.get_or_set("k", lambda: 1) == 1
        wait_until(lambda: cache.get("k") == 1)
        before = server.calls("cg.read", "cg.get", "cg.peek")
        assert cache.get("k") == cache.get_or_set("k", pytest.fail) == 1
        assert server.calls("cg.read", "cg.get", "cg.peek") == before
