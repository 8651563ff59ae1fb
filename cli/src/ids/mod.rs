//! Reading ids or keys as people export them: one a line, or a column of a CSV or TSV file.
//!
//! A misread id is missing from the allow-list, and its row is then refused to every reader. So
//! whatever can be read in two ways is an error that names the line and the option to use.

mod clean;
mod complete;
mod escapes;
mod layout;
mod query;
mod rows;
mod source;
#[cfg(test)]
mod tests;
mod value;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use anyhow::{Context, Result};
use encoding_rs_io::DecodeReaderBytesBuilder;

pub use clean::excerpt;
use layout::{Column, Layout};
use rows::{Rows, is_line_end};
pub use source::{Input, Items, Source};

/// Enough of the start to find the header and the separator in.
const HEAD_BYTES: u64 = 64 << 10;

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
    /// Read backslash escapes, as COPY ... TO, the mysql command and INTO OUTFILE write them
    #[arg(long)]
    escaped: bool,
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

/// The input as UTF-8 with no byte order mark.
pub fn decoded(input: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(input)
}

/// The lines that are not empty, counted without parsing them.
fn count_lines(input: impl Read) -> io::Result<u64> {
    let mut input = BufReader::with_capacity(1 << 16, decoded(input));
    let starts_line = |(before, byte): &(&u8, &u8)| is_line_end(before) & !is_line_end(byte);
    let (mut lines, mut before) = (0, b'\n');
    while let chunk @ [first, rest @ ..] = input.fill_buf()? {
        lines += u64::from(starts_line(&(&before, first)));
        lines += chunk.iter().zip(rest).filter(starts_line).count() as u64;
        let used = chunk.len();
        before = chunk[used - 1];
        input.consume(used);
    }
    Ok(lines)
}

pub enum Item<'a> {
    Id(&'a [u8]),
    /// A first row such as `id` that nobody declared a header: probably not an id, but it may be.
    Heading(&'a [u8]),
}

/// Calls `take` with each id. Its errors get the line number too.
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
    let layout = Layout::detect(&head, is_whole, format)?;
    // The last line end puts a line break into a cell whose quote is still open at the end.
    let input = Cursor::new(head).chain(input).chain(&b"\n"[..]);
    let mut rows = Rows::new(input, layout.delimiter, layout.has_quotes());
    let (mut seen, mut width) = (0, 0);
    while let Some(row) = rows.read().context("cannot read the input")? {
        if rows::is_blank(row.cells) {
            continue;
        }
        seen += 1;
        if seen <= layout.skip.max(1) {
            width = row.cells.len();
        }
        let mut step = || {
            layout.check_quotes(&row)?;
            if seen <= layout.skip {
                return Ok(());
            }
            match &*layout.id(&row, width, format.verbatim)? {
                [] => Ok(()),
                id if seen == 1 && is_heading(id) => take(Item::Heading(id)),
                id => take(Item::Id(id)),
            }
        };
        step().with_context(|| format!("line {}", row.line))?;
    }
    Ok(())
}

fn is_heading(cell: &[u8]) -> bool {
    let cell = cell.to_ascii_lowercase();
    matches!(&cell[..], b"id" | b"key") || cell.ends_with(b"_id")
}
