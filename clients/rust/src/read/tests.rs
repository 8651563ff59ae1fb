//! The rules of a read, with no server.

use std::collections::HashMap;
use std::time::Duration;

use super::Query;
use super::rules::{Action, Errors, Found, Response, Rules};
use crate::error::server_error;
use crate::guard::Core;
use crate::protocol::{Reply, Status};
use crate::{Error, Outcome, Raw, testing};

const BUSY: Status = Status::Busy(Duration::from_millis(5));

fn lease(placed: bool) -> Status {
    let token = "opaque".to_owned();
    Status::Lease { token, placed }
}

fn reply(status: Status) -> Response {
    Response::Reply(Reply {
        status,
        ..Reply::default()
    })
}

fn refusal(code: &str) -> Response {
    Response::Failed(server_error(code, "no").into())
}

fn undecodable() -> Found {
    Found::Undecodable("bad bytes".into())
}

fn rules(keys: usize, is_spread: bool) -> Rules {
    let names = (0..keys).map(|n| n.to_string());
    Rules::new(names.collect(), Errors::EndTheRead, is_spread)
}

/// A read whose keys `CG.READ` has all found missing.
fn cold(keys: usize, is_spread: bool) -> Rules {
    let mut rules = rules(keys, is_spread);
    assert!(matches!(rules.next(), Action::LookUp(all) if all.len() == keys));
    (0..keys).for_each(|index| rules.looked_up(index, reply(Status::Ask), Found::Nothing));
    rules
}

impl Rules {
    #[track_caller]
    fn does(&mut self, action: &str) -> &mut Self {
        assert_eq!(format!("{:?}", self.next()), action);
        self
    }

    fn gets(&mut self, index: usize, status: Status) -> &mut Self {
        self.heard(index, reply(status), Found::Nothing);
        self
    }

    fn loads(&mut self, index: usize) -> &mut Self {
        self.answer(index, Ok((Outcome::Load, Default::default())));
        self
    }

    fn outcomes(mut self) -> Vec<Result<Outcome, Error>> {
        self.does("Finish");
        let answers = self.keys.into_iter().filter_map(|key| key.finish().1);
        answers.map(|it| it.map(|(outcome, _)| outcome)).collect()
    }
}

#[test]
fn a_lone_miss_waits_with_its_first_request() {
    let mut read = cold(1, true);
    read.does("Wait(0)")
        .gets(0, lease(true))
        .does("Load([0])")
        .loads(0);
    assert!(matches!(read.outcomes()[..], [Ok(Outcome::Load)]));
}

#[test]
fn a_read_that_skipped_its_look_up_goes_back_to_it_if_the_request_fails() {
    for failure in [refusal("READONLY"), refusal("NOPERM"), Response::Down] {
        let mut read = rules(1, false);
        read.skip_look_up();
        read.does("Wait(0)").heard(0, failure, Found::Nothing);
        read.does("LookUp([0])")
            .looked_up(0, reply(Status::Fresh), Found::Value);
        assert!(matches!(read.outcomes()[..], [Ok(Outcome::Hit)]));
    }
}

#[test]
fn without_writes_a_stale_value_is_served_and_a_missing_one_is_loaded() {
    let mut read = rules(2, false);
    read.looked_up(0, reply(Status::Ask), Found::Value);
    read.looked_up(1, reply(Status::Ask), Found::Nothing);
    read.does("Ask([0, 1])");
    (0..2).for_each(|index| read.heard(index, refusal("MISCONF"), Found::Nothing));
    read.does("LoadWithoutRedis([1])").loads(1);
    assert!(matches!(read.outcomes()[0], Ok(Outcome::Stale)));
}

#[test]
fn a_page_loads_what_it_holds_before_it_waits() {
    let mut page = cold(3, false);
    page.does("Ask([0, 1, 2])")
        .gets(0, BUSY)
        .gets(1, lease(false))
        .gets(2, BUSY);
    page.does("Load([1])")
        .loads(1)
        .does("Ask([0, 2])")
        .gets(0, BUSY)
        .gets(2, BUSY);
    page.does("Wait(0)").gets(0, Status::Fresh).does("Wait(2)");
}

#[test]
fn a_page_on_a_cluster_asks_for_one_key_and_for_the_rest_within_it() {
    let mut page = cold(3, true);
    page.does("Ask([0])")
        .gets(0, lease(true))
        .does("Ask([1, 2])");
    assert_eq!(page.within, Some(0));
    page.gets(1, lease(false))
        .gets(2, lease(false))
        .does("Load([0, 1, 2])");
}

#[test]
fn a_page_on_a_cluster_asks_for_the_rest_together_though_its_first_key_was_a_hit() {
    let mut page = cold(4, true);
    page.does("Ask([0])")
        .gets(0, Status::Fresh)
        .does("Ask([1, 2, 3])");
}

#[test]
fn a_page_that_gets_several_places_keeps_the_first() {
    let mut page = cold(5, true);
    page.does("Ask([0])")
        .gets(0, BUSY)
        .does("Ask([1, 2, 3, 4])");
    page.gets(1, BUSY)
        .gets(2, lease(true))
        .gets(3, lease(true))
        .gets(4, lease(false));
    page.does("Release([3, 4])").does("Ask([0, 1, 3, 4])");
    assert_eq!(page.within, Some(2));
}

#[test]
fn an_error_ends_a_page_after_its_load_and_with_no_wait() {
    let mut page = cold(3, false);
    page.does("Ask([0, 1, 2])")
        .heard(0, refusal("WRONGTYPE"), Found::Nothing);
    page.gets(1, lease(false))
        .gets(2, BUSY)
        .does("Load([1])")
        .loads(1);
    page.does("Ask([2])").gets(2, BUSY).does("Finish");
}

#[test]
fn the_deadline_is_no_error_if_every_open_key_has_a_stale_value() {
    for (found, is_answered) in [(Found::Value, true), (Found::Nothing, false)] {
        let mut read = rules(1, false);
        read.looked_up(0, reply(Status::Ask), found);
        assert_eq!(read.time_out(), is_answered);
    }
}

#[test]
fn the_reader_that_wins_the_refresh_of_an_undecodable_value_deletes_it_once() {
    let mut read = rules(1, false);
    read.looked_up(0, reply(Status::Fresh), undecodable());
    read.does("Wait(0)")
        .heard(0, reply(lease(false)), undecodable());
    assert!(matches!(read.next(), Action::Delete(_)));
    read.does("Wait(0)")
        .heard(0, reply(Status::Fresh), undecodable());
    assert!(matches!(read.outcomes()[..], [Err(Error::Codec { .. })]));
}

#[test]
fn the_other_readers_of_an_undecodable_value_pause_for_a_while_and_then_delete_it() {
    let mut read = rules(1, false);
    read.looked_up(0, reply(Status::Fresh), undecodable());
    for _ in 0..50 {
        read.does("Wait(0)")
            .heard(0, reply(Status::Fresh), undecodable());
        read.does("Pause");
    }
    read.does("Wait(0)")
        .heard(0, reply(Status::Fresh), undecodable());
    assert!(matches!(read.next(), Action::Delete(_)));
}

/// Thousands of readers may wait at once, and most of their time goes into touching this memory.
#[test]
fn a_waiting_read_holds_little_memory() {
    let core = Core::new(testing::adapter(), Default::default(), Default::default());
    let query = Query {
        keys: Vec::new(),
        tags: HashMap::new(),
        options: Default::default(),
        age: None,
        errors: Errors::EndTheRead,
        head: None,
    };
    let read = query.read(&core, Raw, |_| async { Ok(HashMap::new()) });
    assert!(size_of_val(&read) < 4096, "{} bytes", size_of_val(&read));
}
