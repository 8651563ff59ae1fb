"""Neither a transaction's old view nor its uncommitted rows reach other readers."""

import contextlib

import pytest
from asgiref.sync import async_to_sync
from django.core.cache import cache as own
from django.db import connections, transaction
from django.db.backends.signals import connection_created
from processes import wait_until
from store.models import Product
from test_transactions import rolled_back

from cacheguard.django import _statements


def get_then_set(key, load):
    if (value := own.get(key)) is None:
        own.set(key, value := load())
    return value


READS = {
    "get_or_set": lambda key, load: own.get_or_set(key, load),
    "aget_or_set": lambda key, load: async_to_sync(own.aget_or_set)(key, load),
    "get and set": get_then_set,
}


@pytest.fixture
def cache(configure):
    return configure()


@pytest.fixture(params=READS)
def read(request, cache):
    def call(key, load):
        value = READS[request.param](key, load)
        cache._shared.guard.drain()
        return value

    return call


@pytest.fixture
def rows(pooled):
    """Products in PostgreSQL. Number 7 costs 10."""
    rows = Product.objects.using(pooled)
    with connections[pooled].cursor() as cursor:
        cursor.execute("DELETE FROM store_product")
    rows.bulk_create([Product(pk=7, price=10)])
    yield rows
    connections[pooled].close()


@contextlib.contextmanager
def snapshot(rows):
    with transaction.atomic(rows.db), connections[rows.db].cursor() as cursor:
        cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        rows.count()
        yield


@pytest.mark.parametrize("writes", [False, True], ids=["reading", "writing"])
@pytest.mark.parametrize("evict", [lambda: own.delete("k"), lambda: own.clear()])
def test_a_row_from_an_old_snapshot_is_not_stored(read, rows, elsewhere, evict, writes):
    with snapshot(rows):
        if writes:
            rows.filter(pk=8).update(price=1)
        elsewhere(lambda: (rows.update(price=20), evict()))
        assert read("k", lambda: rows.get().price) == 10
    assert read("k", lambda: rows.get().price) == 20


def test_a_snapshot_stores_what_has_not_changed(read, rows, elsewhere):
    with snapshot(rows):
        elsewhere(lambda: own.delete("other"))
        assert read("k", lambda: rows.get().price) == 10
        assert elsewhere(lambda: own.get("k")) == 10


@pytest.mark.parametrize("commits", [False, True])
def test_what_is_read_after_a_write_is_shared_only_after_the_commit(read, rows, elsewhere, commits):
    with transaction.atomic(rows.db):
        rows.update(price=20)
        assert read("k", lambda: rows.get().price) == 20
        assert read("k", pytest.fail) == 20
        assert elsewhere(lambda: own.get("k")) is None
        transaction.set_rollback(not commits, rows.db)
    assert own.get("k") == (20 if commits else None)


def test_a_write_is_remembered_past_a_savepoints_rollback_but_not_past_the_commit(read, elsewhere):
    with transaction.atomic():
        Product.objects.update(price=20)
        with rolled_back():
            read("dropped", lambda: 1)
        read("late", lambda: 2)
        assert elsewhere(lambda: own.get("late")) is None
    with rolled_back():
        read("early", lambda: 3)
    assert own.get_many(["dropped", "late", "early"]) == {"late": 2, "early": 3}


def test_a_transaction_that_has_written_still_gets_hits(read):
    read("k", lambda: "warm")
    with transaction.atomic():
        Product.objects.create()
        own.delete("other")
        assert read("k", pytest.fail) == "warm"


def test_a_transaction_loads_again_what_it_invalidates_later(cache):
    with transaction.atomic():
        Product.objects.update(price=20)
        assert cache.get_or_set("k", lambda: cache.get_or_set("part", 1, tags=["t"])) == 1
        cache.invalidate(tags=["t"])
        assert cache.get_or_set("k", lambda: 2) == cache.get_or_set("k", pytest.fail) == 2
        cache.delete("k")
        assert cache.get_or_set("k", lambda: 3) == 3
    assert cache.get_many(["k", "part"]) == {}


def test_without_autocommit_a_load_is_stored_only_between_commit_and_write(cache):
    transaction.set_autocommit(False)
    try:
        for key in "ab":
            Product.objects.update(price=20)
            cache.get_or_set("uncommitted", lambda: 1)
            transaction.commit()
            cache.get_or_set(key, lambda: 2)
    finally:
        transaction.rollback()
        transaction.set_autocommit(True)
    cache._shared.guard.drain()
    assert cache.get_many(["uncommitted", "a", "b"]) == {"a": 2, "b": 2}


@pytest.mark.parametrize("queried", [False, True])
def test_a_transaction_that_began_before_the_backend_was_imported(cache, rows, queried):
    connections[rows.db].close()
    connections[rows.db] = connections.create_connection(rows.db)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(connection_created, "send", lambda **_: None)
        connections[rows.db].connect()
    with transaction.atomic(rows.db):
        if queried:
            rows.count()
        cache.get_or_set("k", lambda: 1)
    cache._shared.guard.drain()
    assert cache.get("k") == (None if queried else 1)


@pytest.mark.parametrize("newer_missed", [False, True])
@pytest.mark.parametrize("older_missed", [False, True])
def test_of_two_sets_that_race_the_older_never_stays(
    cache, rows, elsewhere, monkeypatch, older_missed, newer_missed
):
    def put(price, missed):
        with transaction.atomic(rows.db):
            rows.update(price=price)
            if missed:
                own.get("k")
            own.set("k", price)

    def overtaken(*arguments):
        elsewhere(lambda: put(30, newer_missed))
        assert cache.get("k") == 30
        send(*arguments)

    send = cache._commands.set
    monkeypatch.setattr(cache._commands, "set", overtaken)
    put(20, older_missed)
    assert cache.get("k") in (30, None)


@pytest.mark.parametrize("writes", [False, True], ids=["reading", "writing"])
def test_transactions_that_all_missed_a_key_leave_it_cached(cache, rows, elsewhere, writes):
    def request(meanwhile):
        with transaction.atomic(rows.db):
            rows.filter(pk=8).update(price=1) if writes else rows.count()
            get_then_set("k", lambda: (meanwhile(), "row")[1])

    request(lambda: elsewhere(lambda: request(lambda: None)))
    assert cache.get("k") == "row"


@pytest.mark.parametrize("reads", [False, True], ids=["progress", "counter"])
def test_sets_of_one_transaction_after_another_are_all_stored(cache, reads):
    stored = []
    for n in range(200):
        with transaction.atomic():
            Product.objects.update(price=n)
            cache.set("k", cache.get("k", -1) + 1 if reads else n)
        stored.append(cache.get("k") if n % 2 else n)
    assert stored == list(range(200))


@pytest.mark.parametrize("rival_calls_first", [False, True])
def test_of_two_sets_that_follow_a_hit_the_later_call_stays(
    cache, rows, elsewhere, rival_calls_first
):
    def count(step):
        with transaction.atomic():
            Product.objects.update(price=1)
            own.set("k", own.get("k") + step)

    cache.set("k", 100)
    with transaction.atomic(rows.db):
        rows.update(price=1)
        seen = cache.get("k")
        if rival_calls_first:
            elsewhere(lambda: count(10))
        cache.set("k", seen + 1)
        if not rival_calls_first:
            elsewhere(lambda: count(10))
    assert cache.get("k") == (101 if rival_calls_first else 110)


def test_a_counter_survives_transactions_that_overlap(cache, rows, threads):
    def count(_):
        try:
            with transaction.atomic(rows.db):
                rows.filter(pk=8).update(price=1)
                own.set("k", (seen := own.get("k", 0)) + 1)
            return seen
        finally:
            connections.close_all()

    cache.set("k", 1000)
    assert min(threads.map(count, range(200))) == 1000


def test_a_set_after_a_hit_does_not_undo_a_delete(cache, rows, elsewhere):
    cache.set("k", "old")
    with transaction.atomic(rows.db):
        rows.update(price=1)
        seen = cache.get("k")
        elsewhere(lambda: own.delete("k"))
        cache.set("k", seen)
    assert cache.get("k") is None


def test_a_transactions_own_changes_do_not_refuse_its_set(cache, server):
    server.policy("JITTER 1000% STALE 1h")
    cache.set_many({"a": 0, "b": 0, "c": 0})
    with transaction.atomic():
        Product.objects.update(price=20)
        cache.delete_many("abc")
        cache.set("a", 1)
        with transaction.atomic():
            cache.set("a", 2, 1000)
        cache.set("b", 3, None)
        with rolled_back():
            cache.set("c", 4)
    assert cache.get_many("abc") == {"a": 2, "b": 3}
    assert (800 < server.client.ttl(":1:a") <= 1000, server.client.ttl(":1:b")) == (True, -1)


@pytest.mark.parametrize("commits", [False, True])
def test_a_set_waits_for_every_database_that_was_written(cache, rows, commits):
    cache.set("k", "old")
    with transaction.atomic():
        Product.objects.update(price=20)
        with transaction.atomic(rows.db):
            rows.update(price=20)
            cache.set("k", "new")
        transaction.set_rollback(not commits)
    assert cache.get("k") == ("new" if commits else None)


@pytest.mark.parametrize("writes", [False, True])
def test_a_plain_default_from_an_old_snapshot_is_not_stored_but_a_counter_is(
    cache, elsewhere, writes
):
    with transaction.atomic():
        Product.objects.update(price=20) if writes else Product.objects.count()
        elsewhere(lambda: cache.delete_many(["row", "counter"]))
        assert cache.get_or_set("row", "old") == "old"
        assert cache.get_or_set("counter", 0) == 0
        assert cache.incr("counter") == 1
    assert cache.get_many(["row", "counter"]) == {"counter": 1}


def test_a_plain_default_in_a_transaction_keeps_its_exact_timeout(cache, server):
    def is_stored():
        with transaction.atomic():
            Product.objects.count()
            cache.get_or_set("row", "value", None)
        return server.client.ttl(":1:row") == -1

    wait_until(is_stored)


def test_set_many_checks_the_keys_that_were_missed_and_stores_the_others(cache, elsewhere):
    with transaction.atomic():
        Product.objects.count()
        assert cache.get("missed") is None
        elsewhere(lambda: cache.delete_many(["missed", "other"]))
        cache.set_many({"missed": "old", "other": "set"})
    assert cache.get_many(["missed", "other"]) == {"other": "set"}


@pytest.mark.parametrize(
    ("sql", "writes"),
    [
        ('SELECT "update", deleted_at FROM t', False),
        ("/* route */ -- note\n (select 1) UNION (SELECT 2)", False),
        ("WITH a AS (SELECT 1) SELECT * FROM a", False),
        ("SET LOCAL app.tenant = 7", False),
        ("WITH a AS (DELETE FROM t RETURNING 1) SELECT * FROM a", True),
        ("SELECT * FROM t FOR UPDATE", True),
        ("SELECT * FROM t FOR KEY SHARE", True),
        ("SELECT string_agg(share, '; ') FROM t; /* route */", False),
        ("SET LOCAL app.tenant = 7; SELECT 1", False),
        ("SET LOCAL app.tenant = 7; /* audit */ UPDATE t SET a = 1", True),
        ("SELECT 1; TRUNCATE t", True),
        ("/* SELECT */ CALL restock()", True),
        (object(), True),
    ],
)
def test_which_statements_may_write(sql, writes):
    assert _statements.may_write(sql) is writes
