//! Any events from a MySQL or MariaDB server are decoded or refused. Every row has a value for each
//! column of its rules, the position never moves back, and what goes into SQL needs no escaping.
//!
//! The input is a log file with no checksums, so a real one is a good seed. The table `t` is watched.
#![no_main]

#[allow(dead_code, unused_imports)]
#[path = "../../cli/src/follow"]
mod follow {
    #[path = "mysql/binlog/mod.rs"]
    pub mod binlog;
    pub mod value;
}

use follow::binlog::{
    Charset, Decoder, File, Next, Sink, Spelling, Use, Watched, Watchlist, announced_length,
    foreign_keys,
};
use follow::value::Value;

const MAGIC_BYTES: usize = 4;
const COLUMNS: usize = 8;

struct Rows;

impl Sink for Rows {
    fn change(&mut self, _: usize, old: Option<&[Value]>, new: Option<&[Value]>) {
        assert!(old.or(new).is_some());
        assert!(old.iter().chain(&new).all(|row| row.len() == COLUMNS));
    }

    fn gap(&mut self, reason: String) {
        assert!(!reason.is_empty());
    }
}

/// The columns `a` to `h` are read in every spelling, since the catalogue may not fit the log.
fn watchlist() -> Watchlist {
    let texts =
        ["utf8mb4", "utf32", "gbk", "big5"].map(|name| Spelling::Text(Charset::named(name)));
    let others = [
        Spelling::Compared,
        Spelling::Integer { is_signed: true },
        Spelling::Fractional { scale: None },
        Spelling::Fractional { scale: Some(2) },
        Spelling::Binary,
        Spelling::Boolean,
        Spelling::Time { offset: -3600 },
        Spelling::Uuid,
        Spelling::Inet4,
        Spelling::Inet6,
    ];
    let uses = texts.into_iter().chain(others).map(|spelling| Use {
        table: 0,
        columns: ('a'..)
            .take(COLUMNS)
            .map(|name| (name.into(), spelling))
            .collect(),
    });
    let table = Watched {
        schema: "shop".into(),
        name: "t".into(),
        uses: uses.collect(),
        delete_reaches: Some("child".into()),
        update_reaches: vec![("a".into(), "child".into())],
    };
    Watchlist {
        tables: vec![table],
        ignores_case: true,
    }
}

libfuzzer_sys::fuzz_target!(|log: &[u8]| {
    foreign_keys(&String::from_utf8_lossy(log));
    let mut decoder = Decoder::new(watchlist(), File::new("binlog.000001").unwrap(), 4);
    let mut rest = log.get(MAGIC_BYTES..).unwrap_or_default();
    while let Some(event) =
        announced_length(rest).and_then(|length| rest.split_off(..length.max(1)))
    {
        let before = decoder.settled();
        // The follower stops at an error, but going on reaches more of the input.
        if let Ok(Next::Unpack(mut payload)) = decoder.read(event, &mut Rows) {
            while let Ok(Some(event)) = payload.next_event() {
                if decoder.read_unpacked(event, &mut Rows).is_err() {
                    break;
                }
            }
        }
        assert!(decoder.settled() >= before);
    }
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-:,".contains(&byte);
    assert!(decoder.take_awaited().gtids().bytes().all(is_plain));
    if let Some(bookmark) = decoder.bookmark() {
        assert_eq!(bookmark.to_string().parse().ok().as_ref(), Some(bookmark));
    }
});
