//! Reading ids or keys as people export them: one a line, or a column of a CSV or TSV file.
//!
//! A misread id is missing from the allow-list, and its row is then refused to every reader. So
//! whatever can be read in two ways is an error that names the line and the option that settles it.

mod clean;
mod layout;
mod strays;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use csv::ByteRecord;
use encoding_rs_io::DecodeReaderBytesBuilder;

pub use clean::excerpt;
use layout::{Column, Layout};
use strays::Strays;

/// Enough of the start to find the header and the separator in.
const HEAD_BYTES: u64 = 64 << 10;
/// Keeps memory bounded when a quote never closes or the input has no line ends.
const MAX_ROW_BYTES: u64 = 16 << 20;

#[derive(clap::Args, Clone, Default)]
#[group(skip)]
#[command(next_help_heading = "Input")]
pub struct Format {
    /// Read one column of a CSV or TSV file: its name in the header, or its number from 1
    #[arg(short, long, value_name = "NAME|N", value_parser = Column::parse)]
    column: Option<Column>,
    /// What separates the columns, such as ';' or tab [default: detected]
    #[arg(short, long, value_name = "CHAR", requires = "column")]
    #[arg(value_parser = layout::parse_delimiter)]
    delimiter: Option<u8>,
    /// Skip the first row (implied by a column name)
    #[arg(long)]
    header: bool,
    /// Take each line or cell exactly as it stands, with any spaces, commas or stray bytes
    #[arg(long)]
    verbatim: bool,
}

/// Opens a file, or standard input for `-`.
pub fn open(path: &Path) -> Result<Box<dyn Read + Send>> {
    if path == "-" {
        return Ok(Box::new(io::stdin()));
    }
    let file = File::open(path).with_context(|| format!("cannot read {path:?}"))?;
    Ok(Box::new(file))
}

/// The input as UTF-8 with no byte order mark, and with LF for line ends.
pub fn decoded(input: impl Read) -> impl Read {
    let input = DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(input);
    LineEnds {
        input,
        after_cr: false,
    }
}

pub enum Item<'a> {
    Id(&'a [u8]),
    /// A first row such as `id` that nobody declared a header: hardly an id, but it could be one.
    Heading(&'a [u8]),
}

/// Hands each id to `take`, whose errors get the line number too.
pub fn read(
    input: impl Read,
    format: &Format,
    mut take: impl FnMut(Item) -> Result<()>,
) -> Result<()> {
    let mut input = decoded(input);
    let mut head = Vec::new();
    let peeked = input.by_ref().take(HEAD_BYTES).read_to_end(&mut head);
    let is_whole = (peeked.context("cannot read the input")? as u64) < HEAD_BYTES;
    if head.trim_ascii().is_empty() && is_whole {
        return Ok(());
    }
    ensure!(
        format.verbatim || !head.contains(&0),
        "the input is not text; unpack an archive first, and save a workbook as CSV"
    );
    let layout = Layout::detect(&head, is_whole, format)?;
    // The last line end puts a line break into a cell whose quote is still open at the end.
    let input = Cursor::new(head).chain(input).chain(&b"\n"[..]);
    let mut rows = layout.reader(input.take(MAX_ROW_BYTES));
    let (mut row, mut seen) = (ByteRecord::new(), 0usize);
    let (mut width, mut strays) = (None, Strays::default());
    while rows
        .read_byte_record(&mut row)
        .context("cannot read the input")?
    {
        let is_cut = rows.get_ref().limit() == 0;
        rows.get_mut().set_limit(MAX_ROW_BYTES);
        let line = || first_line(&row, rows.position());
        let mut step = || {
            ensure!(!is_cut, "the row is over 16 MiB; is a quote left open?");
            if layout::is_blank(&row) {
                return Ok(());
            }
            seen += 1;
            if seen >= layout.skip {
                width.get_or_insert(row.len());
            }
            if seen <= layout.skip {
                return Ok(());
            }
            let cell = layout.cell(&row, width.unwrap_or(1), format.verbatim)?;
            match cell {
                [] => Ok(()),
                _ if seen == 1 && is_heading(cell) => take(Item::Heading(cell)),
                // Any word in the first row may be a header, which does no harm.
                _ if seen == 1 && cell[0].is_ascii_alphabetic() || format.verbatim => {
                    take(Item::Id(cell))
                }
                _ => {
                    strays.note(cell, line);
                    take(Item::Id(cell))
                }
            }
        };
        step().with_context(|| format!("line {}", line()))?;
    }
    strays.check()
}

/// A row's own position is that of any blank lines before it, so this counts back from its end.
fn first_line(row: &ByteRecord, end: &csv::Position) -> u64 {
    let breaks = row.as_slice().iter().filter(|&&byte| byte == b'\n').count();
    let earliest = row.position().map_or(1, csv::Position::line);
    end.line().saturating_sub(breaks as u64 + 1).max(earliest)
}

/// Turns CRLF and a lone CR into LF, so that lines are counted alike in every file.
struct LineEnds<R> {
    input: R,
    after_cr: bool,
}

impl<R: Read> Read for LineEnds<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let filled = self.input.read(buffer)?;
            if filled == 0 || !self.after_cr && !buffer[..filled].contains(&b'\r') {
                return Ok(filled);
            }
            let mut kept = 0;
            for at in 0..filled {
                let byte = buffer[at];
                buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                kept += usize::from(!(self.after_cr && byte == b'\n'));
                self.after_cr = byte == b'\r';
            }
            if kept > 0 {
                return Ok(kept);
            }
        }
    }
}

fn is_heading(cell: &[u8]) -> bool {
    let cell = cell.to_ascii_lowercase();
    matches!(&cell[..], b"id" | b"key") || cell.ends_with(b"_id")
}
