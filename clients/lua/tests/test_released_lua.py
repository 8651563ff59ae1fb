"""The Lua helper of version 0.1 against today's module.

pytest runs the tests that are imported here once more, with this file's fixtures.
"""
# ruff: noqa: F401

import pytest
import released
import test_lua
from test_lua import (
    setup,
    test_a_busy_key_tells_the_client_how_long_to_pause,
    test_a_key_of_another_type_strands_no_other_key,
    test_a_loader_that_raises_fails_the_flight,
    test_a_page_calls_its_loader_once,
    test_a_stale_value_is_refreshed_or_else_served,
    test_a_ttl_overrides_the_policy_and_a_bad_one_takes_no_lease,
    test_a_value_or_an_absent_row_is_loaded_once,
    test_an_id_that_the_allow_list_lacks_is_absent,
    test_it_works_in_a_function_library,
    test_reads_go_on_where_writes_are_refused,
    test_the_caller_and_the_signature_are_judged,
)


@pytest.fixture(autouse=True)
def released_helper(monkeypatch):
    text = (released.FOLDER / "cacheguard.lua").read_text(encoding="utf-8")
    monkeypatch.setattr(test_lua, "HELPER", text)
