"""What a transaction's own thread sees, what others see, and what is left when it ends."""

import contextlib

import pytest
from asgiref.sync import async_to_sync
from django.core.cache import cache as own
from django.db import connections, transaction
from store.models import Product

INVALIDATIONS = {
    "delete": lambda: own.delete("k"),
    "delete_many": lambda: own.delete_many(["k"]),
    "set for no time": lambda: own.set("k", 0, 0),
    "clear": lambda: own.clear(),
    "key": lambda: own.invalidate("k"),
    "tag": lambda: own.invalidate(tags=["t"]),
    "async": lambda: async_to_sync(own.ainvalidate)(tags=["t"]),
}


@contextlib.contextmanager
def rolled_back():
    with transaction.atomic():
        yield
        transaction.set_rollback(True)


@pytest.fixture
def warm(cache):
    cache.get_or_set("k", "old", tags=["t"])
    cache._shared.guard.drain()


@pytest.mark.parametrize("how", INVALIDATIONS)
def test_an_invalidation_takes_effect_after_the_commit(cache, warm, elsewhere, how):
    with transaction.atomic():
        INVALIDATIONS[how]()
        assert cache.get("k") is None
        assert cache.get_or_set("k", lambda: "new", tags=["t"]) == "new"
        assert elsewhere(lambda: own.get("k")) == "old"
    assert cache.get("k") is None


@pytest.mark.parametrize("how", INVALIDATIONS)
def test_a_rollback_leaves_no_trace(cache, warm, server, how):
    with rolled_back():
        INVALIDATIONS[how]()
        assert cache.get_or_set("k", lambda: "uncommitted") == "uncommitted"
        assert cache.get_or_set("a", lambda: "uncommitted") == "uncommitted"
        assert async_to_sync(cache.aget_or_set)("b", lambda: "uncommitted") == "uncommitted"
        assert cache.get_or_set("c", "uncommitted") == "uncommitted"
        cache.set_many({"k": "uncommitted", "d": "uncommitted"})
    with transaction.atomic():
        assert cache.get("k") == "old"
    assert server.client.keys() == [b":1:k"]


def test_what_was_not_invalidated_is_still_a_hit(cache, warm):
    with transaction.atomic():
        assert cache.delete("other") is False
        cache.invalidate(tags=["other"])
        assert cache.get_or_set("k", pytest.fail) == "old"
        assert cache.delete("k") is True
        assert cache.delete("k") is False


def test_a_transaction_that_has_changed_nothing_caches_as_usual(cache):
    with rolled_back(), transaction.atomic():
        Product.objects.count()
        cache.get_or_set("a", lambda: 1)
        cache.set("b", 2)
    cache._shared.guard.drain()
    assert cache.get_many("ab") == {"a": 1, "b": 2}


@pytest.mark.parametrize("flavour", ["sync", "async"])
def test_a_loader_that_invalidates_stores_nothing(cache, server, flavour):
    read = cache.get_or_set if flavour == "sync" else async_to_sync(cache.aget_or_set)
    with rolled_back():
        assert read("k", lambda: Product.objects.create(price=5).price) == 5
    cache._shared.guard.drain()
    assert cache.get_or_set("k", lambda: "no row") == "no row"


def test_later_writes_are_seen_at_once_and_made_in_order(cache, warm, server, elsewhere):
    with transaction.atomic():
        cache.delete("k")
        assert cache.touch("k") is False
        with pytest.raises(ValueError, match="not found"):
            cache.incr("k")
        assert (cache.add("k", 1), cache.add("k", 5)) == (True, False)
        assert cache.incr("k") == 2
        assert cache.touch("k", 5000) is True
        cache.set("set", "text")
        assert cache.get_or_set("counter", 0) == 0
        assert cache.incr("counter") == 1
        assert cache.get_many(["k", "set"]) == {"k": 2, "set": "text"}
        assert elsewhere(lambda: own.get_many(["k", "set"])) == {"k": "old"}
        elsewhere(lambda: own.set("counter", 10))
    assert cache.get_many(["k", "set", "counter"]) == {"k": 2, "set": "text", "counter": 11}
    assert server.client.ttl(":1:k") > 4000


def test_a_savepoints_rollback_drops_only_its_own_changes(cache):
    cache.set_many({"a": 1, "b": 2, "c": 3})
    with transaction.atomic():
        cache.delete("a")
        with rolled_back():
            cache.delete("b")
        assert cache.get_many("abc") == {"b": 2, "c": 3}
        cache.delete("c")
    assert cache.get_many("abc") == {"b": 2}


def test_another_hook_that_raises_loses_no_invalidation(cache, warm):
    with pytest.raises(ZeroDivisionError), transaction.atomic():
        transaction.on_commit(lambda: 1 / 0)
        cache.delete("k")
    assert cache.get("k") is None


def test_a_hook_from_before_the_change_already_sees_it(cache, warm, elsewhere):
    seen = []
    with transaction.atomic():
        transaction.on_commit(lambda: seen.append(elsewhere(lambda: own.get("k"))))
        cache.delete("k")
    assert seen == [None]


def test_a_savepoint_that_is_rolled_back_by_hand_drops_its_changes(cache):
    with transaction.atomic():
        Product.objects.create()
        cache.set("k", "kept")
        savepoint = connections["default"].savepoint()
        cache.set("k", "undone")
        transaction.savepoint_rollback(savepoint)
    assert cache.get("k") == "kept"


def test_a_transaction_that_loses_its_connection_leaves_nothing_for_the_next(cache, pooled):
    with transaction.atomic(pooled):
        Product.objects.using(pooled).create()
        cache.set("k", "undone")
        connections[pooled].close()
    with transaction.atomic(pooled):
        assert cache.get("k") is None
    assert cache.get("k") is None
    connections[pooled].close()


def test_on_error_may_write_to_the_database_after_a_commit(configure, server, pooled):
    rows = Product.objects.using(pooled)
    cache, before = configure(on_error=lambda _: rows.bulk_create([Product()])), rows.count()
    server.client.config_set("min-replicas-to-write", 1)
    try:
        with transaction.atomic(pooled):
            cache.invalidate("k")
    finally:
        server.client.config_set("min-replicas-to-write", 0)
    connections[pooled].close()
    assert rows.count() == before + 1
    connections[pooled].close()


def test_a_lock_is_taken_and_released_at_once(cache, elsewhere):
    with rolled_back():
        cache.delete("other")
        assert cache.add("lock", 1) is True
        assert elsewhere(lambda: own.add("lock", 2)) is False
        assert cache.delete("lock") is True
    with transaction.atomic():
        assert cache.add("lock", 1) is True
        cache.delete("lock")
        assert elsewhere(lambda: own.add("lock", 2)) is True
    assert cache.get("lock") == 2


def test_without_autocommit_nothing_waits_for_a_hook(cache, warm, elsewhere):
    transaction.set_autocommit(False)
    try:
        with transaction.atomic():
            cache.delete("k")
        assert elsewhere(lambda: own.get("k")) is None
    finally:
        transaction.rollback()
        transaction.set_autocommit(True)


def test_a_row_waits_only_for_its_own_database(cache, pooled, elsewhere):
    product = Product.objects.using(pooled).create()
    key = f"product:{product.pk}"
    cache.set(key, "old")
    with rolled_back():
        with transaction.atomic(pooled):
            product.save()
            assert elsewhere(lambda: own.get(key)) == "old"
        assert cache.get(key) is None
    connections[pooled].close()
