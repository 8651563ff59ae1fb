//! What the shared suite does not cover: a guard on the application's own connection (`stories`),
//! and what belongs to Rust, Tokio and this crate's connections.

mod context;
mod futures;
mod json;
mod local;
mod observer;
mod proxy;
mod routing;
mod stories;
mod support;
mod trouble;
mod types;

macro_rules! on_a_server_and_a_cluster {
    ($($story:ident,)*) => {
        mod server {
            $(#[tokio::test(flavor = "multi_thread")]
            async fn $story() {
                crate::stories::$story(crate::support::server().await).await;
            })*
        }
        mod cluster {
            $(#[tokio::test(flavor = "multi_thread")]
            async fn $story() {
                crate::stories::$story(crate::support::cluster().await).await;
            })*
        }
    };
}

on_a_server_and_a_cluster! {
    any_bytes_an_empty_value_and_an_absent_row_are_each_loaded_once,
    a_ttl_overrides_the_policy_and_a_bad_one_takes_no_lease,
    twenty_readers_on_one_connection_share_one_load,
    a_reader_outlasts_the_deadline_of_an_earlier_one,
    a_slow_load_keeps_its_lease,
    a_dropped_reader_ends_its_load,
    a_loader_that_fails_or_panics_or_misnames_its_rows_fails_the_flight,
    one_reader_refreshes_while_the_others_get_the_old_value,
    a_reader_never_gets_a_load_that_began_before_a_delete,
    each_reader_is_judged_by_its_own_id_signature_and_caller,
    a_page_of_fifty_makes_one_query_and_goes_straight_to_each_node,
    overlapping_pages_under_maxloads_load_each_key_once,
    a_key_of_another_type_strands_no_other_key,
    reads_go_on_and_share_loads_without_enough_replicas,
}
