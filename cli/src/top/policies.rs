//! The table of policies, with its sparklines.

use std::collections::{HashMap, VecDeque};

use console::{measure_text_width, style};

use super::cell::{red_unless_zero, short, shorten};
use super::frame::{Frame, Row};
use crate::stats::Level;
use crate::text::table;

const BLOCKS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// Frames that a sparkline covers at most.
const HISTORY: usize = 60;
/// Below this, two sparklines say too little, and only that of the database's load is drawn.
const NARROWEST_SPARKLINE: usize = 10;

/// Each policy's reads, and its loads of the database, a second.
#[derive(Default)]
pub struct History(HashMap<String, VecDeque<[f64; 2]>>);

impl History {
    pub fn record(&mut self, frame: &Frame) {
        let mut earlier = std::mem::take(&mut self.0);
        for row in &frame.policies {
            let mut rates = earlier.remove(&row.prefix).unwrap_or_default();
            rates.push_back([row.reads_per_second, database_rate(row)]);
            rates.drain(..rates.len().saturating_sub(HISTORY));
            self.0.insert(row.prefix.clone(), rates);
        }
    }

    fn sparkline(&self, prefix: &str, series: usize, width: usize) -> String {
        let rates = self.0.get(prefix).into_iter().flatten();
        let rates: Vec<f64> = rates.map(|rates| rates[series]).collect();
        sparkline(&rates[rates.len().saturating_sub(width)..])
    }
}

fn database_rate(row: &Row) -> f64 {
    row.rate(&["load", "refresh"])
}

fn sparkline(values: &[f64]) -> String {
    let most = values.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    let block = |value: &f64| BLOCKS[(value / most * 7.0).ceil() as usize];
    values.iter().map(block).collect()
}

fn cells(row: &Row, width: usize) -> Vec<String> {
    let level = match row.level {
        Level::Normal => style("normal").green(),
        Level::Watch => style("watch").yellow().bold(),
        Level::Investigate => style("investigate").red().bold(),
    };
    let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".to_owned());
    vec![
        shorten(&row.prefix, width / 5),
        level.to_string(),
        short(row.reads_per_second),
        or_dash(row.hit_rate.map(|rate| format!("{:.1}", rate * 100.0))),
        short(row.rate(&["null"])),
        short(row.rate(&["reject"])),
        short(database_rate(row)),
        red_unless_zero(row.rate(&["loads_failed"])),
        row.loads.to_string(),
        row.waiters.to_string(),
        short(row.rate(&["stale"])),
        short(row.rate(&["busy"])),
        short(row.rate(&["failed"])),
        red_unless_zero(row.rate(&["shed"])),
        short(row.rate(&["gate_open"])),
        or_dash(row.load_ms_p99.map(|ms| ms.to_string())),
        red_unless_zero(row.rate(&["overflows"])),
        short(row.rate(&["passes"])),
        short(row.rate(&["unleased"])),
        red_unless_zero(row.rate(&["over_ceiling"])),
    ]
}

const HEADINGS: [&str; 20] = [
    "POLICY",
    "LEVEL",
    "READ/s",
    "HIT%",
    "NULL/s",
    "REJ/s",
    "DB/s",
    "ERR/s",
    "LOADS",
    "WAIT",
    "STALE/s",
    "BUSY/s",
    "FAIL/s",
    "SHED/s",
    "OPEN/s",
    "P99ms",
    "OVER/s",
    "PASS/s",
    "NOLEASE/s",
    "NOPLACE/s",
];
/// The columns up to `WAIT` matter more than a sparkline.
const ESSENTIAL: usize = 10;

/// The table, with as many columns and as long sparklines as fit.
pub fn lines(frame: &Frame, history: Option<&History>, width: usize) -> Vec<String> {
    let mut rows = vec![HEADINGS.map(String::from).to_vec()];
    rows.extend(frame.policies.iter().map(|row| cells(row, width)));
    let Some(history) = history else {
        return table(&rows, 2);
    };
    let free_width =
        |rows: &[Vec<String>]| width.saturating_sub(measure_text_width(&table(rows, 2)[0]));
    // Drop whole columns, since a number cut short reads as another number.
    let needed = |columns: usize| match columns {
        ..=1 => 0,
        2..=ESSENTIAL => 1,
        _ => NARROWEST_SPARKLINE + 2,
    };
    while free_width(&rows) < needed(rows[0].len()) {
        rows.iter_mut().for_each(|row| drop(row.pop()));
    }
    let series: &[(usize, &str)] = match free_width(&rows) {
        free_width if free_width >= 2 * (NARROWEST_SPARKLINE + 2) => {
            &[(0, "READ TREND"), (1, "DB TREND")]
        }
        free_width if free_width >= NARROWEST_SPARKLINE => &[(1, "DB TREND")],
        _ => return table(&rows, 2),
    };
    let each = (free_width(&rows) / series.len())
        .saturating_sub(2)
        .min(HISTORY);
    let mut lines = table(&rows, 2);
    for (series, heading) in series {
        lines[0] += &format!("  {heading:each$}");
        for (line, row) in lines[1..].iter_mut().zip(&frame.policies) {
            *line += &format!("  {:each$}", history.sparkline(&row.prefix, *series, each));
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sparkline_is_flat_only_at_zero() {
        assert_eq!(sparkline(&[0.0, 1.0, 50.0, 100.0]), "▁▂▅█");
        assert_eq!(sparkline(&[0.0, 0.0]), "▁▁");
    }
}
