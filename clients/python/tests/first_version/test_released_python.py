"""The Python helpers of version 0.1 against today's module.

pytest runs the tests that are imported here once more, with this file's fixtures. Those that
are written here count on how these helpers poll.
"""
# ruff: noqa: F401

import hashlib
from collections import Counter

import pytest
import released
from database import Database, unused
from servers import PATIENCE, wait_until
from test_one_key import (
    test_a_failed_refresh_is_reported_to_on_error_and_the_server,
    test_a_lapsed_lease_passes_to_a_reader,
    test_a_loader_that_raises_fails_the_flight,
    test_a_reader_outlasts_the_deadline_of_the_one_that_polled_for_it,
    test_a_sentinel_client_works,
    test_a_stale_value_is_served_while_it_is_refreshed_in_the_background,
    test_a_ttl_overrides_the_policy_and_a_bad_one_takes_no_lease,
    test_an_absent_row_differs_from_an_empty_value_and_both_are_cached,
    test_any_bytes_are_loaded_once_and_stored_as_they_are,
    test_each_reader_is_judged_by_its_own_id_signature_and_caller,
)
from test_pages import (
    ROWS,
    test_a_key_of_another_type_strands_no_other_key,
    test_a_loader_that_returns_the_wrong_thing_caches_nothing,
    test_a_page_of_fifty_makes_one_query_and_goes_straight_to_each_node,
    test_a_rejected_id_is_absent_but_a_bad_signature_fails_the_page,
    test_an_id_that_the_allow_list_lacks_is_absent,
    test_overlapping_pages_on_a_small_pool_load_each_key_once,
)
from test_trouble import (
    test_a_refused_fill_still_gives_the_reader_its_value,
    test_reads_go_on_at_a_replica,
    test_reads_go_on_while_the_server_cannot_save,
    test_reads_go_on_without_enough_replicas,
)


@pytest.fixture(scope="module", params=["cacheguard", "cacheguard_asyncio"])
def helper(request):
    return released.load(request.param)


@pytest.fixture(params=["resp2", "cluster"])
def setup(request):
    return request.param


@pytest.mark.parametrize("name", released.SHA256)
def test_the_fixture_is_byte_for_byte_what_was_released(name):
    content = (released.FOLDER / name).read_bytes()
    assert hashlib.sha256(content).hexdigest() == released.SHA256[name]


def test_twenty_readers_on_a_pool_of_four_share_one_load_and_one_polls(guard, cache, start):
    db = Database({"p:1": b"v"}, held=True)
    readers = [
        start(guard.get_or_load, "p:1", db.one, caller=f"r{n}", timeout=PATIENCE) for n in range(20)
    ]

    def asks():
        return sorted(Counter(words[-1] for words in cache.ran("CG.GET")).values())

    wait_until(lambda: len(asks()) == 20 and asks()[-1] > 3)
    before_the_fill = asks()
    db.release()
    assert [reader.result() for reader in readers] == [b"v"] * 20
    assert db.queries == [["p:1"]]
    assert before_the_fill[:-1] == [1] * 19


def test_a_reader_never_gets_a_load_that_began_before_a_delete(guard, cache, start):
    db = Database({"p:1": b"old"}, held=True)
    early = start(guard.get_or_load, "p:1", db.one)
    wait_until(lambda: db.queries)
    cache.client.delete("p:1")
    token = cache.lease("p:1")
    late = start(guard.get_or_load, "p:1", unused)
    wait_until(lambda: len(cache.ran("CG.GET")) > 3)
    db.release()
    assert early.result() == b"old"
    cache.call("CG.FILL", "p:1", token, "new")
    assert late.result() == b"new"


def test_a_page_keeps_under_maxloads(guard, cache):
    # A prefix of its own: the tokens that other tests abandon outlive FLUSHALL, and would count.
    cache.everywhere("CG.POLICY", "SET", "capped:", "MAXLOADS", 4)
    db = Database({f"capped:{key}": row for key, row in ROWS.items()})
    assert guard.get_or_load_many(db.rows, db.many, timeout=PATIENCE) == db.rows
    assert max(map(len, db.queries)) == 4 * len(cache.nodes)


def test_readers_share_loads_while_writes_are_refused(guard, cache, start):
    cache.config("min-replicas-to-write", 9)
    first, second = (Database({"p:1": row}, held=True) for row in (b"old", b"new"))
    early = start(guard.get_or_load, "p:1", first.one, timeout=PATIENCE)
    wait_until(lambda: first.queries)
    readers = [start(guard.get_or_load, "p:1", second.one, timeout=PATIENCE) for _ in range(20)]
    wait_until(lambda: len(cache.ran("CG.PEEK")) > 24)
    assert second.queries == []
    asked = len(cache.ran("CG.PEEK"))
    # The first load is older than the twenty, so they need another.
    first.release()
    assert early.result() == b"old"
    wait_until(lambda: len(cache.ran("CG.PEEK")) > asked + 24)
    second.release()
    assert [reader.result() for reader in readers] == [b"new"] * 20
    assert len(second.queries) < 10
