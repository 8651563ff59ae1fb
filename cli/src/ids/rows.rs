//! The rows of the input, each with the bytes that it was parsed from.

use std::io::{self, Read};

use csv::{ByteRecord, Reader, ReaderBuilder};

/// Keeps memory bounded when a quote never closes or the input has no line ends.
const MAX_ROW_BYTES: usize = 16 << 20;

pub struct Row<'a> {
    pub cells: &'a ByteRecord,
    /// As written, without the line ends around it.
    pub raw: &'a [u8],
    pub line: u64,
}

/// With no delimiter, a row is a line.
pub fn parser<R: Read>(input: R, delimiter: Option<u8>, has_quotes: bool) -> Reader<R> {
    ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .quoting(has_quotes)
        .delimiter(delimiter.unwrap_or(0))
        .from_reader(input)
}

pub fn is_blank(cells: &ByteRecord) -> bool {
    cells.as_slice().iter().all(u8::is_ascii_whitespace)
}

pub fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}

pub struct Rows<R> {
    parser: Reader<Recorder<R>>,
    cells: ByteRecord,
}

impl<R: Read> Rows<R> {
    pub fn new(input: R, delimiter: Option<u8>, has_quotes: bool) -> Self {
        let recorder = Recorder {
            input,
            bytes: Vec::new(),
            used: 0,
        };
        Self {
            parser: parser(recorder, delimiter, has_quotes),
            cells: ByteRecord::new(),
        }
    }

    pub fn read(&mut self) -> csv::Result<Option<Row<'_>>> {
        let start = self.parser.position().clone();
        if !self.parser.read_byte_record(&mut self.cells)? {
            return Ok(None);
        }
        let length = (self.parser.position().byte() - start.byte()) as usize;
        let recorder = self.parser.get_mut();
        let raw = &recorder.bytes[recorder.used..][..length];
        recorder.used += length;
        let (above, raw) = raw.split_at(raw.iter().take_while(|b| is_line_end(b)).count());
        let blank_lines = above.iter().filter(|&&byte| byte == b'\n').count() as u64;
        Ok(Some(Row {
            cells: &self.cells,
            raw: raw
                .strip_suffix(b"\n")
                .or(raw.strip_suffix(b"\r"))
                .unwrap_or(raw),
            // The parser counts only LF, so a file with CR alone goes by its rows.
            line: (start.line() + blank_lines).max(start.record() + 1),
        }))
    }
}

/// Keeps what the parser has read, from the start of its present row.
struct Recorder<R> {
    input: R,
    bytes: Vec<u8>,
    /// Bytes of earlier rows.
    used: usize,
}

impl<R: Read> Read for Recorder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.bytes.drain(..std::mem::take(&mut self.used));
        if self.bytes.len() > MAX_ROW_BYTES {
            return Err(io::Error::other(
                "a row is over 16 MiB; is a quote left open?",
            ));
        }
        let filled = self.input.read(buffer)?;
        self.bytes.extend_from_slice(&buffer[..filled]);
        Ok(filled)
    }
}
