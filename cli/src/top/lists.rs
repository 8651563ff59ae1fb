//! The lists below the table of policies, two side by side.

use console::{Alignment, measure_text_width, pad_str, style};

use super::cell::{red_unless_zero, short, short_time, shorten};
use super::frame::{Ceiling, Frame, HotKey, Load, Suspect};
use crate::text::table;

const GAP: usize = 4;
/// The least width of the keys, if there is room. The table to their right then seldom moves.
const KEY_WIDTH: usize = 32;

type Rows = Vec<Vec<String>>;

fn rows<T>(headings: &[&str], items: &[T], cells: impl Fn(&T) -> Vec<String>) -> Rows {
    let mut rows = vec![headings.iter().map(|&heading| heading.into()).collect()];
    rows.extend(items.iter().map(cells));
    rows
}

pub fn hot_keys_and_suspects(frame: &Frame, width: usize) -> Vec<String> {
    let hot_key = |hot: &HotKey| vec![hot.key.clone(), short(hot.reads_per_second as f64)];
    let suspect = |suspect: &Suspect| {
        let mut row = vec![suspect.caller.clone(), short(suspect.count as f64)];
        row.extend(suspect.banned.then(|| "banned".to_owned()));
        row
    };
    side_by_side(
        rows(&["HOT KEY", "READ/s"], &frame.hot_keys, hot_key),
        rows(&["SUSPECT", "COUNT"], &frame.suspects, suspect),
        width,
    )
}

pub fn loads_and_ceilings(frame: &Frame, width: usize) -> Vec<String> {
    let load = |load: &Load| {
        let lease = match load.lease_ms_left {
            0 => style("lapsed").yellow().to_string(),
            left_ms => short_time(left_ms),
        };
        let age = short_time(load.age_ms);
        vec![load.key.clone(), age, lease, load.waiters.to_string()]
    };
    let ceiling = |ceiling: &Ceiling| {
        let places = format!("{}/{}", ceiling.total.places, ceiling.total.max_places);
        let full = match ceiling.full_nodes {
            _ if ceiling.at_limit => style("DB limit".to_owned()).red().bold(),
            0 => style("no".to_owned()),
            nodes if nodes == frame.nodes => style("yes".to_owned()).red().bold(),
            nodes => style(format!("on {nodes}")).red().bold(),
        };
        let shed = red_unless_zero(ceiling.shed_per_second);
        vec![ceiling.name.clone(), places, full.to_string(), shed]
    };
    // As wide as the widest value, so that the columns do not move.
    let load_headings = ["OLDEST LOAD", "  AGE", " LEASE", "WAIT"];
    side_by_side(
        rows(&load_headings, &frame.oldest_loads, load),
        rows(
            &["CEILING", "PLACES", "FULL", "SHED/s"],
            &frame.ceilings,
            ceiling,
        ),
        width,
    )
}

/// The first column of each table has names. Those on the left get the width that is left over.
fn side_by_side(mut left: Rows, mut right: Rows, width: usize) -> Vec<String> {
    let shorten_names = |rows: &mut Rows, width: usize| {
        for row in &mut rows[1..] {
            row[0] = shorten(&row[0], width);
        }
    };
    let widest = |lines: &[String]| {
        let widths = lines.iter().map(|line| measure_text_width(line));
        widths.max().unwrap_or(0)
    };
    shorten_names(&mut right, width / 5);
    let right = table(&right, 1);
    let without_name = |row: &Vec<String>| [&[String::new()], &row[1..]].concat();
    let figures: Rows = left.iter().map(without_name).collect();
    let taken = widest(&table(&figures, 1)) + GAP + widest(&right);
    let name_width = width.saturating_sub(taken);
    shorten_names(&mut left, name_width);
    left[0][0] = format!("{:1$}", left[0][0], name_width.min(KEY_WIDTH));
    let left = table(&left, 1);

    let indent = widest(&left) + GAP;
    // A right table that does not fit is left out, since a number cut short reads as another.
    let right = match indent + widest(&right) <= width {
        true => right,
        false => Vec::new(),
    };
    let line = |n: usize| {
        let [left, right] = [&left, &right].map(|side| side.get(n).map_or("", String::as_str));
        let line = format!("{}{right}", pad_str(left, indent, Alignment::Left, None));
        line.trim_end().to_owned()
    };
    (0..left.len().max(right.len())).map(line).collect()
}
