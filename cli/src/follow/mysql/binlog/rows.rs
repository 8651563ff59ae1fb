//! The events that hold changed rows.

use anyhow::{Result, ensure};

use super::bytes::{Bitmap, Bytes};
use super::compressed::inflate;
use super::event::RowsFormat;
use super::table_map::{Columns, Layout};
use super::watched::Watched;
use super::{Sink, Spelling, Value};

/// One column of one row.
#[derive(Clone, Copy, PartialEq)]
enum Cell<'a> {
    /// Left out of the row, as under `binlog_row_image=MINIMAL`.
    Absent,
    Null,
    Stored(&'a [u8]),
    /// It has changed, but only the differences are given.
    Partial,
}

/// Where the columns that matter are in the rows of one table map.
pub struct Plan {
    columns: Columns,
    /// For each of the table's uses, and each of its columns.
    used: Vec<Vec<Option<usize>>>,
    /// For each column whose update cascades.
    cascading: Vec<Option<usize>>,
}

impl Plan {
    pub fn new(table: &Watched, columns: Columns) -> Self {
        let used = table.uses.iter().map(|one| {
            let names = one.columns.iter();
            names.map(|(name, _)| columns.find(name)).collect()
        });
        let cascading = table.update_reaches.iter();
        Self {
            used: used.collect(),
            cascading: cascading.map(|(name, _)| columns.find(name)).collect(),
            columns,
        }
    }

    /// `rest` is what follows the table's id.
    pub fn read(
        &self,
        table: &Watched,
        format: RowsFormat,
        rest: &[u8],
        sink: &mut dyn Sink,
    ) -> Result<()> {
        let name = &table.name;
        if self.columns.names.is_none() {
            sink.gap(format!(
                "a change to {name} was logged without binlog_row_metadata=FULL"
            ));
            return Ok(());
        }
        if let (false, Some(child)) = (format.has_new, &table.delete_reaches) {
            sink.gap(format!(
                "a delete in {name} may have cascaded to {child}, which the log does not show"
            ));
        }
        let mut rest = Bytes(rest);
        let _flags = rest.take(2)?;
        if format.has_extra_header {
            let length = rest.little_endian(2)? as usize;
            rest.take(length.saturating_sub(2))?;
        }
        let width = self.columns.layouts.len();
        ensure!(rest.packed()? == width, "it does not fit its table");
        let mut image = |is_given: bool| is_given.then(|| Image::new(&mut rest, width)).transpose();
        let (old, new) = (image(format.has_old)?, image(format.has_new)?);
        let inflated = format.is_compressed.then(|| inflate(rest.0)).transpose()?;
        let rows = Bytes(inflated.as_deref().unwrap_or(rest.0));
        self.read_rows(table, (old, new), format.has_partial_json, rows, sink)
    }

    fn read_rows<'a>(
        &self,
        table: &Watched,
        (mut old, mut new): (Option<Image<'a>>, Option<Image<'a>>),
        has_partial_json: bool,
        mut rows: Bytes<'a>,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        let layouts = &self.columns.layouts;
        let mut values = [Vec::new(), Vec::new()];
        let mut cascade = None;
        loop {
            let before = rows.0.len();
            if let Some(old) = &mut old {
                old.read(layouts, false, &mut rows)?;
            }
            if let Some(new) = &mut new {
                new.read(layouts, has_partial_json, &mut rows)?;
            }
            if let (Some(old), Some(new)) = (&old, &mut new) {
                new.keep_unchanged(old);
                let has_changed =
                    |at: &Option<usize>| at.is_none_or(|at| old.cells[at] != new.cells[at]);
                cascade = cascade.or_else(|| self.cascading.iter().position(has_changed));
            }
            for (one, places) in table.uses.iter().zip(&self.used) {
                for (image, values) in [&old, &new].into_iter().zip(&mut values) {
                    let Some(image) = image else { continue };
                    let spell =
                        |(place, (_, spelling)): (&Option<usize>, &(_, Spelling))| match place
                            .map(|at| (image.cells[at], &layouts[at]))
                        {
                            Some((Cell::Stored(bytes), layout)) => {
                                spelling.of_logged(layout, bytes)
                            }
                            Some((Cell::Null, _)) => Value::Null,
                            _ => Value::Missing,
                        };
                    values.clear();
                    values.extend(places.iter().zip(&one.columns).map(spell));
                }
                let old = old.as_ref().map(|_| &values[0][..]);
                sink.change(one.table, old, new.as_ref().map(|_| &values[1][..]));
            }
            if rows.0.is_empty() {
                break;
            }
            ensure!(rows.0.len() < before, "its rows have no columns");
        }
        if let Some((column, child)) = cascade.map(|index| &table.update_reaches[index]) {
            sink.gap(format!(
                "an update of {}.{column} may have cascaded to {child}, which the log does not show",
                table.name
            ));
        }
        Ok(())
    }
}

/// The old or the new side of each row in turn.
struct Image<'a> {
    given: Bitmap<'a>,
    given_count: usize,
    cells: Vec<Cell<'a>>,
}

impl<'a> Image<'a> {
    fn new(event: &mut Bytes<'a>, width: usize) -> Result<Self> {
        let given = event.bitmap(width)?;
        Ok(Self {
            given,
            given_count: (0..width).filter(|&at| given.has(at)).count(),
            cells: vec![Cell::Absent; width],
        })
    }

    fn read(&mut self, layouts: &[Layout], has_options: bool, rows: &mut Bytes<'a>) -> Result<()> {
        const PARTIAL_JSON: usize = 1;
        let is_json = |layout: &&Layout| matches!(layout, Layout::Json { .. });
        let is_partial = has_options && rows.packed()? & PARTIAL_JSON != 0;
        if is_partial {
            rows.bitmap(layouts.iter().filter(is_json).count())?;
        }
        let (nulls, mut given) = (rows.bitmap(self.given_count)?, 0);
        for (at, (cell, layout)) in self.cells.iter_mut().zip(layouts).enumerate() {
            if !self.given.has(at) {
                *cell = Cell::Absent;
                continue;
            }
            *cell = match nulls.has(given) {
                true => Cell::Null,
                false if is_partial && is_json(&layout) => {
                    layout.take(rows).map(|_| Cell::Partial)?
                }
                false => Cell::Stored(layout.take(rows)?),
            };
            given += 1;
        }
        Ok(())
    }

    /// An update leaves a column out of the new row only if it has not changed.
    fn keep_unchanged(&mut self, old: &Self) {
        for (new, old) in self.cells.iter_mut().zip(&old.cells) {
            if *new == Cell::Absent {
                *new = *old;
            }
        }
    }
}
