//! A frame as lines of text.

use std::collections::{HashMap, VecDeque};

use console::{Alignment, measure_text_width, pad_str, style, truncate_str};

use super::frame::{Frame, Row};
use crate::stats::Level;
use crate::text::table;

const BLOCKS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// Frames that a sparkline covers at most.
const HISTORY: usize = 60;
/// Below this, two sparklines say too little, and only that of the database's load is drawn.
const NARROWEST_SPARKLINE: usize = 10;
/// Of prefixes, keys and callers. JSON has them in full.
const LONGEST_NAME: usize = 120;
const SHORTEST_NAME: usize = 9;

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

/// At most five characters, so that columns keep still.
fn short(value: f64) -> String {
    match value {
        ..9_999.5 => format!("{value:.0}"),
        ..999_500.0 => format!("{:.0}k", value / 1e3),
        _ => format!("{:.1}M", value / 1e6),
    }
}

fn cells(row: &Row, width: usize) -> Vec<String> {
    let level = match row.level {
        Level::Normal => style("normal").green(),
        Level::Watch => style("watch").yellow().bold(),
        Level::Investigate => style("investigate").red().bold(),
    };
    let loads = match row.max_loads {
        0 => style(row.loads.to_string()),
        cap if row.loads < cap => style(format!("{}/{cap}", row.loads)),
        cap => style(format!("{}/{cap}", row.loads)).red().bold(),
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
        loads.to_string(),
        row.waiters.to_string(),
        short(row.rate(&["stale"])),
        short(row.rate(&["busy"])),
        short(row.rate(&["failed"])),
        short(row.rate(&["gate_open"])),
        or_dash(row.load_ms_p99.map(|ms| ms.to_string())),
    ]
}

const HEADINGS: [&str; 14] = [
    "POLICY", "LEVEL", "READ/s", "HIT%", "NULL/s", "REJ/s", "DB/s", "LOADS", "WAIT", "STALE/s",
    "BUSY/s", "FAIL/s", "OPEN/s", "P99ms",
];
/// The columns up to `WAIT` matter more than a sparkline.
const ESSENTIAL: usize = 9;

/// The table of policies, with as many columns and as long sparklines as fit.
fn policies(frame: &Frame, history: Option<&History>, width: usize) -> Vec<String> {
    let mut rows = vec![HEADINGS.map(String::from).to_vec()];
    rows.extend(frame.policies.iter().map(|row| cells(row, width)));
    let Some(history) = history else {
        return table(&rows, 2);
    };
    let room = |rows: &[Vec<String>]| width.saturating_sub(measure_text_width(&table(rows, 2)[0]));
    // Whole columns go, since a number cut short reads as another number.
    let needed = |columns: usize| match columns {
        ..=1 => 0,
        2..=ESSENTIAL => 1,
        _ => NARROWEST_SPARKLINE + 2,
    };
    while room(&rows) < needed(rows[0].len()) {
        rows.iter_mut().for_each(|row| drop(row.pop()));
    }
    let series: &[(usize, &str)] = match room(&rows) {
        room if room >= 2 * (NARROWEST_SPARKLINE + 2) => &[(0, "READ TREND"), (1, "DB TREND")],
        room if room >= NARROWEST_SPARKLINE => &[(1, "DB TREND")],
        _ => return table(&rows, 2),
    };
    let each = (room(&rows) / series.len()).saturating_sub(2).min(HISTORY);
    let mut lines = table(&rows, 2);
    for (series, heading) in series {
        lines[0] += &format!("  {heading:each$}");
        for (line, row) in lines[1..].iter_mut().zip(&frame.policies) {
            *line += &format!("  {:each$}", history.sparkline(&row.prefix, *series, each));
        }
    }
    lines
}

/// Cuts out the middle, since keys differ in their first and last parts.
fn shorten(name: &str, width: usize) -> String {
    let width = width.clamp(SHORTEST_NAME, LONGEST_NAME);
    let reversed = |text: &str| text.chars().rev().collect::<String>();
    match measure_text_width(name) {
        0 => "(empty)".to_owned(),
        length if length <= width => name.to_owned(),
        _ => {
            let tail = reversed(&truncate_str(&reversed(name), width / 2, ""));
            format!("{}{tail}", truncate_str(name, width.div_ceil(2), "…"))
        }
    }
}

/// Hot keys and suspects, side by side. Keys get the room that callers leave.
fn rankings(frame: &Frame, width: usize) -> Vec<String> {
    const GAP: usize = 4;
    let mut suspects = vec![vec!["SUSPECT".to_owned(), "COUNT".to_owned()]];
    for suspect in &frame.suspects {
        let mut row = vec![
            shorten(&suspect.caller, width / 4),
            short(suspect.count as f64),
        ];
        row.extend(suspect.banned.then(|| "banned".to_owned()));
        suspects.push(row);
    }
    let suspects = table(&suspects, 1);
    let taken = suspects.iter().map(|line| measure_text_width(line)).max();
    let left = width.saturating_sub(taken.unwrap_or(0) + GAP + "  READ/s".len());
    let mut hot = vec![vec!["HOT KEY".to_owned(), "READ/s".to_owned()]];
    for key in &frame.hot_keys {
        hot.push(vec![
            shorten(&key.key, left),
            short(key.reads_per_second as f64),
        ]);
    }
    let hot = table(&hot, 1);
    let indent = measure_text_width(&hot[0]) + GAP;
    let line = |n: usize| {
        let [left, right] = [&hot, &suspects].map(|side| side.get(n).map_or("", String::as_str));
        let line = format!("{}{right}", pad_str(left, indent, Alignment::Left, None));
        line.trim_end().to_owned()
    };
    (0..hot.len().max(suspects.len())).map(line).collect()
}

/// Everything, for a pipe or a log.
pub fn once(frame: &Frame) -> Vec<String> {
    let gap = vec![String::new()];
    [
        policies(frame, None, usize::MAX),
        gap,
        rankings(frame, usize::MAX),
    ]
    .concat()
}

/// What fits on a screen.
pub fn screen(
    title: &str,
    frame: &Frame,
    history: &History,
    (width, height): (usize, usize),
) -> Vec<String> {
    let mut lines = vec![style(title).bold().to_string()];
    lines.extend(
        frame
            .errors
            .iter()
            .map(|error| style(error).red().to_string()),
    );
    let (mut policies, rankings) = (
        policies(frame, Some(history), width),
        rankings(frame, width),
    );
    // Policies may take the whole screen but for a third that the rankings can claim.
    let room = height.saturating_sub(lines.len() + 2 + rankings.len().min(height / 3));
    if policies.len() > room.max(3) {
        let hidden = policies.drain(room.max(3) - 1..).count();
        policies.push(format!("and {hidden} more"));
    }
    for mut part in [policies, rankings] {
        part[0] = style(pad_str(&part[0], width, Alignment::Left, None))
            .reverse()
            .to_string();
        lines.push(String::new());
        lines.extend(part);
    }
    let fit = |line: &String| match measure_text_width(line) > width {
        true => truncate_str(line, width, "").into_owned(),
        false => line.clone(),
    };
    lines.iter().take(height).map(fit).collect()
}

#[cfg(test)]
mod tests {
    use super::super::frame::HotKey;
    use super::*;

    #[test]
    fn a_sparkline_is_flat_only_at_zero() {
        assert_eq!(sparkline(&[0.0, 1.0, 50.0, 100.0]), "▁▂▅█");
        assert_eq!(sparkline(&[0.0, 0.0]), "▁▁");
    }

    #[test]
    fn a_long_name_keeps_both_its_ends() {
        assert_eq!(shorten("shop:product:detail:123", 10), "shop…l:123");
        assert_eq!(shorten("商品商品:商品商品", 9), "商品…商品");
    }

    #[test]
    fn a_screen_of_any_size_holds_its_lines() {
        let row = |n| Row {
            prefix: format!("商品:{n}:").repeat(n),
            ..Row::default()
        };
        let frame = Frame {
            nodes: 1,
            policies: (1..40).map(row).collect(),
            hot_keys: vec![HotKey {
                key: "k".repeat(500),
                reads_per_second: 5,
            }],
            suspects: Vec::new(),
            errors: vec!["e".repeat(500)],
        };
        let mut history = History::default();
        (0..100).for_each(|_| history.record(&frame));
        for (width, height) in [(0, 0), (1, 1), (20, 5), (80, 24), (300, 100)] {
            let lines = screen("title", &frame, &history, (width, height));
            assert!(lines.len() <= height);
            assert!(lines.iter().all(|line| measure_text_width(line) <= width));
            assert_eq!(lines.concat().contains("HOT KEY"), height >= 24);
        }
    }
}
