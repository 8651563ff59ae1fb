"""The Python helpers of version 0.1 against today's module.

pytest runs the tests that are imported here once more, with this file's fixtures.
"""
# ruff: noqa: F401

import hashlib

import pytest
import released
from test_one_key import (
    test_a_failed_refresh_is_reported_to_on_error_and_the_server,
    test_a_lapsed_lease_passes_to_a_reader,
    test_a_loader_that_raises_fails_the_flight,
    test_a_reader_never_gets_a_load_that_began_before_a_delete,
    test_a_reader_outlasts_the_deadline_of_the_one_that_polled_for_it,
    test_a_sentinel_client_works,
    test_a_stale_value_is_served_while_it_is_refreshed_in_the_background,
    test_a_ttl_overrides_the_policy_and_a_bad_one_takes_no_lease,
    test_an_absent_row_differs_from_an_empty_value_and_both_are_cached,
    test_any_bytes_are_loaded_once_and_stored_as_they_are,
    test_each_reader_is_judged_by_its_own_id_signature_and_caller,
    test_twenty_readers_on_a_pool_of_four_share_one_load_and_one_polls,
)
from test_pages import (
    test_a_key_of_another_type_strands_no_other_key,
    test_a_loader_that_returns_the_wrong_thing_caches_nothing,
    test_a_page_keeps_under_maxloads,
    test_a_page_of_fifty_makes_one_query_and_goes_straight_to_each_node,
    test_a_rejected_id_is_absent_but_a_bad_signature_fails_the_page,
    test_an_id_that_the_allow_list_lacks_is_absent,
    test_overlapping_pages_on_a_small_pool_load_each_key_once,
)
from test_trouble import (
    test_a_refused_fill_still_gives_the_reader_its_value,
    test_readers_share_loads_while_writes_are_refused,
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
