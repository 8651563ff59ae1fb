//! The text of an alert.

use std::io;

use serde::Serialize;
use serde_json::Serializer;
use serde_json::ser::Formatter;

/// Escapes everything but printable ASCII, since the line also goes to the server's log.
struct Ascii;

impl Formatter for Ascii {
    fn write_string_fragment<W>(&mut self, writer: &mut W, text: &str) -> io::Result<()>
    where
        W: io::Write + ?Sized,
    {
        (text.encode_utf16()).try_for_each(|unit| match u8::try_from(unit) {
            Ok(byte @ b' '..=b'~') => writer.write_all(&[byte]),
            _ => write!(writer, "\\u{unit:04x}"),
        })
    }
}

/// One line of ASCII JSON.
pub fn json_line(alert: &impl Serialize) -> String {
    let mut line = Vec::new();
    let written = alert.serialize(&mut Serializer::with_formatter(&mut line, Ascii));
    written.expect("an alert has only text and numbers");
    String::from_utf8(line).expect("it is ASCII")
}
