//! Where the ids are: the separator, the column, and the rows above the data.

use std::borrow::Cow;

use anyhow::{Context, Result, bail, ensure};
use csv::ByteRecord;

use super::rows::{Row, is_blank, is_line_end, parser};
use super::{Format, clean, escapes};
use crate::text::printable;

const DELIMITERS: [u8; 4] = *b",\t;|";
/// Rows that are searched for the header, and that must agree on a separator.
const SAMPLE_ROWS: usize = 50;

#[derive(Clone)]
pub enum Column {
    Index(usize),
    Name(String),
}

impl Column {
    pub fn parse(text: &str) -> Result<Self> {
        match text.parse::<usize>() {
            Ok(0) => bail!("columns count from 1"),
            Ok(number) => Ok(Self::Index(number - 1)),
            Err(_) => Ok(Self::Name(text.to_owned())),
        }
    }
}

pub fn parse_delimiter(text: &str) -> Result<u8> {
    match text.as_bytes() {
        b"tab" | br"\t" => Ok(b'\t'),
        [byte] if !b"\"\r\n".contains(byte) => Ok(*byte),
        _ => bail!("give one ASCII character, or the word tab"),
    }
}

#[derive(Clone, Copy)]
pub struct Layout {
    /// `None` if each line is one id.
    pub delimiter: Option<u8>,
    column: usize,
    /// No header, option or table has shown what the separator is, so a cell could be a whole row.
    is_guess: bool,
    is_escaped: bool,
    /// Neither an option nor the first rows have shown what a backslash means.
    is_backslash_unclear: bool,
    /// Rows that are not blank, down to the header.
    pub skip: usize,
}

impl Layout {
    pub fn detect(head: &[u8], is_whole: bool, format: &Format) -> Result<Self> {
        let lines = Self {
            delimiter: None,
            column: 0,
            is_guess: format.delimiter.is_none(),
            is_escaped: format.escaped,
            is_backslash_unclear: !format.escaped && !escapes::has_plain_backslash(head),
            skip: usize::from(format.header),
        };
        let delimiters = format.delimiter.map_or(DELIMITERS.into(), |one| vec![one]);
        let samples = delimiters.into_iter().map(|delimiter| {
            let layout = Self {
                delimiter: Some(delimiter),
                ..lines
            };
            (layout, layout.sample(head, is_whole))
        });
        match &format.column {
            None => Ok(lines),
            Some(Column::Name(name)) => Self::by_name(name, samples.collect()),
            Some(Column::Index(column)) => Ok(Self {
                column: *column,
                ..Self::by_shape(samples.collect())?
            }),
        }
    }

    /// Exports that use tabs and escapes quote nothing.
    pub fn has_quotes(&self) -> bool {
        self.delimiter
            .is_some_and(|delimiter| !self.is_escaped || delimiter != b'\t')
    }

    fn sample(&self, head: &[u8], is_whole: bool) -> Vec<ByteRecord> {
        let rows = parser(head, self.delimiter, self.has_quotes())
            .into_byte_records()
            .flatten();
        let rows = rows.filter(|row| !is_blank(row));
        let mut rows: Vec<ByteRecord> = rows.take(SAMPLE_ROWS).collect();
        if !is_whole && rows.len() > 1 {
            rows.pop();
        }
        rows
    }

    /// The header is the first row that has the name in it. Titles may be above it.
    fn by_name(name: &str, samples: Vec<(Self, Vec<ByteRecord>)>) -> Result<Self> {
        let wanted = name.trim().to_lowercase();
        let is_wanted =
            |cell: &[u8]| clean::unquoted(&String::from_utf8_lossy(cell)).to_lowercase() == wanted;
        let headers = samples.iter().filter_map(|(layout, rows)| {
            let above = rows.iter().position(|row| row.iter().any(is_wanted))?;
            Some((layout, above, &rows[above]))
        });
        let Some((layout, above, header)) = headers.min_by_key(|(_, above, _)| *above) else {
            let first = samples.iter().filter_map(|(_, rows)| rows.first());
            let names = first.max_by_key(|row| row.len()).into_iter().flatten();
            let names: Vec<String> = names.map(clean::excerpt).collect();
            bail!(
                "no column is named '{}'; the first row has {}",
                printable(name),
                names.join(", ")
            );
        };
        let columns: Vec<usize> = (0..header.len())
            .filter(|&n| is_wanted(&header[n]))
            .collect();
        ensure!(
            columns.len() == 1,
            "several columns are named '{}'; give --column a number, with --header",
            printable(name)
        );
        Ok(Self {
            column: columns[0],
            is_guess: false,
            skip: above + 1,
            ..*layout
        })
    }

    /// The separator is the one that splits every row.
    fn by_shape(samples: Vec<(Self, Vec<ByteRecord>)>) -> Result<Self> {
        let splits = |rows: &[ByteRecord]| rows.iter().all(|row| row.len() > 1);
        let mut fitting = samples.iter().filter(|(_, rows)| splits(rows));
        let Some((layout, _)) = fitting.next() else {
            return Ok(samples[0].0);
        };
        if let Some((other, _)) = fitting.next() {
            bail!(
                "the columns could be separated by '{}' or by '{}'; choose with --delimiter",
                printable(layout.delimiter.as_slice()),
                printable(other.delimiter.as_slice())
            );
        }
        Ok(Self {
            is_guess: false,
            ..*layout
        })
    }

    /// The id of a row, in a table that has `width` columns.
    pub fn id<'a>(&self, row: &Row<'a>, width: usize, verbatim: bool) -> Result<Cow<'a, [u8]>> {
        let cell = match self.delimiter {
            Some(_) => self.cell(row.cells, width)?,
            None => row.raw,
        };
        if self.has_quotes() && cell.contains(&b'\\') {
            check_backslash_before_quote(cell, row.raw)?;
        }
        let origin = clean::Origin {
            may_be_row: self.is_guess,
            is_unquoted: self.has_quotes(),
            is_backslash_unclear: self.is_backslash_unclear,
        };
        let id = match verbatim {
            true => cell.into(),
            false => clean::id(cell, origin)?,
        };
        if self.is_escaped && id.contains(&b'\\') {
            return Ok(escapes::read(&id)?.into());
        }
        Ok(id)
    }

    fn cell<'a>(&self, cells: &'a ByteRecord, width: usize) -> Result<&'a [u8]> {
        ensure!(
            cells.len() <= width,
            "the row has {} columns and the first has {width}, so its id may be out of place; \
             quote cells that hold the separator, and remove any title above the table",
            cells.len()
        );
        let cell = cells.get(self.column);
        let cell = cell.with_context(|| format!("the row has no column {}", self.column + 1))?;
        ensure!(
            !cell.iter().any(is_line_end),
            "the id has a line break in it"
        );
        Ok(cell)
    }

    /// A stray quote in any column makes the rows below it part of one cell, so their ids are lost.
    /// The parser allows that, so a cell of several lines must be quoted as a CSV writer does it.
    pub fn check_quotes(&self, row: &Row) -> Result<()> {
        let has_break = || row.cells.as_slice().iter().any(is_line_end);
        let Some(delimiter) = self.delimiter.filter(|_| has_break()) else {
            return Ok(());
        };
        let raw = String::from_utf8_lossy(row.raw);
        for cell in row.cells.iter().filter(|cell| cell.iter().any(is_line_end)) {
            let quoted = format!("\"{}\"", String::from_utf8_lossy(cell).replace('"', "\"\""));
            // Database shells print tabs or bars and quote nothing, so two quotes can pair by chance.
            let may_be_rows = b"\t|".contains(&delimiter) && cell.contains(&delimiter);
            ensure!(
                raw.contains(&quoted) && !may_be_rows,
                "a quote is left open and would hide the rows below; fix it, or export the id \
                 column alone"
            );
        }
        Ok(())
    }
}

/// `INTO OUTFILE ... ENCLOSED BY` writes a quote as `\"`. The parser takes that for the end of the
/// quotes and goes on, and so gives a cell that the row does not have.
fn check_backslash_before_quote(cell: &[u8], row: &[u8]) -> Result<()> {
    let (text, row) = (String::from_utf8_lossy(cell), String::from_utf8_lossy(row));
    ensure!(
        row.contains(&*text) || row.contains(&text.replace('"', "\"\"")),
        "the id has a quote written as \\\", which is not CSV; use --database, or export with tabs \
         and add --escaped"
    );
    Ok(())
}
