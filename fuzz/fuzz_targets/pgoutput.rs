//! Any bytes from a PostgreSQL server are decoded or refused, and a row never grows past its message.
#![no_main]

#[allow(dead_code)]
#[path = "../../cli/src/follow/postgres/pgoutput.rs"]
mod pgoutput;

use pgoutput::{Cell, Message, decode};

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    decode(body);
    let logged = [&b"w"[..], &[0; 24], body].concat();
    if let Some(Message::Change(change)) = decode(&logged) {
        let bytes = |cell: &Cell| match cell {
            Cell::Text(text) => 5 + text.len(),
            Cell::Null | Cell::Unchanged => 1,
        };
        assert!(change.new.iter().flatten().map(bytes).sum::<usize>() < body.len());
        // A row that is cut short must not pass for a whole one.
        assert_eq!(decode(&logged[..logged.len() - 1]), None);
    }
});
