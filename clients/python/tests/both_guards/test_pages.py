import pytest
import redis
from database import Database, unused
from servers import HOST, PATIENCE, PRIMARY

import cacheguard

KEYS = [f"p:{n}" for n in range(1, 51)]
ROWS = {key: key.encode() for key in KEYS}


def test_a_page_of_fifty_makes_one_query_and_goes_straight_to_each_node(guard, cache):
    cache.policy("TTL 1h STALE 1h")
    cache.client.set("p:1", ROWS["p:1"])
    cache.client.set("p:2", "old", ex=600)
    db = Database({**ROWS, "p:3": b"", "p:4": None})
    del db.rows["p:5"]
    for loader in db.many, unused:
        page = guard.get_or_load_many([*KEYS, "p:9"], loader)
        assert list(page.items()) == [(key, db.rows.get(key)) for key in KEYS]
    assert db.queries == [KEYS[1:]]
    assert cache.redirections() == 0


def test_an_empty_page_makes_no_query(guard):
    assert guard.get_or_load_many([], unused) == {}


def test_one_key_is_not_read_as_a_page_of_its_letters(guard):
    with pytest.raises(TypeError, match="list of keys"):
        guard.get_or_load_many("p:1", unused)


def test_overlapping_pages_on_a_small_pool_load_each_key_once(guard, start):
    db = Database(ROWS)
    pages = [KEYS[n:] + KEYS[:n] for n in range(0, 50, 4)]
    readers = [start(guard.get_or_load_many, keys, db.many, timeout=PATIENCE) for keys in pages]
    assert all(reader.result() == ROWS for reader in readers)
    assert sorted(key for query in db.queries for key in query) == sorted(KEYS)


def test_a_rejected_id_is_absent_but_a_bad_signature_fails_the_page(guard, cache):
    cache.config("cacheguard.secret", "s3cret")
    cache.policy("IDRULE int SIGNED yes")
    keys = ["p:1", "p:x"]
    signatures = {key: cache.nodes[0].execute_command("CG.SIGN", key).decode() for key in keys}
    page = guard.get_or_load_many(keys, Database(ROWS).many, signatures=signatures)
    assert page == {"p:1": b"p:1", "p:x": None}
    with pytest.raises(cacheguard.RejectedError, match="signature"):
        guard.get_or_load_many([*keys, "p:2"], unused, signatures=signatures)


def test_an_id_that_the_allow_list_lacks_is_absent(primary, library, guard_for):
    primary.allow_only(1)
    db = Database(ROWS)
    guard = guard_for(library.Redis(host=HOST, port=PRIMARY))
    assert guard.get_or_load_many(["p:1", "p:2"], db.many) == {"p:1": b"p:1", "p:2": None}
    assert db.queries == [["p:1"]]


def test_a_key_of_another_type_strands_no_other_key(guard, cache):
    cache.client.rpush("p:1", "item")
    with pytest.raises(redis.ResponseError, match="WRONGTYPE"):
        guard.get_or_load_many(KEYS, Database(ROWS).many)
    assert cache.client.get("p:50") == b"p:50"


@pytest.mark.parametrize(
    ("rows", "error", "end"),
    [({1: b"v"}, ValueError, "CG.FAIL"), ({"p:1": 7}, TypeError, "CG.PASS")],
)
def test_a_loader_that_returns_the_wrong_thing_caches_nothing(guard, cache, rows, error, end):
    with pytest.raises(error, match="the loader returned"):
        guard.get_or_load_many(["p:1", "p:2"], lambda _: rows)
    assert len(cache.ran(end)) == 2
