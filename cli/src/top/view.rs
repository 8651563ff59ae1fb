//! A frame as lines of text: all of it, or what fits a screen.

use console::{Alignment, measure_text_width, pad_str, style, truncate_str};
use indicatif::HumanBytes;

use super::cell::{red_unless_zero, short, shorten};
use super::frame::{Frame, RANKED, Row};
use super::lists;
use super::policies::{self, History};
use crate::text::count;

/// The figures that belong to no one policy.
fn summary(frame: &Frame) -> String {
    let totals = &frame.totals;
    let mut parts = Vec::new();
    if let Some((used, budget)) = totals.tracking_bytes.zip(totals.max_tracking_bytes) {
        let overflows = frame.policies.iter().map(|row| row.rate(&["overflows"]));
        parts.push(format!(
            "Tracking {} of {}, {} overflows/s.",
            HumanBytes(used),
            HumanBytes(budget),
            red_unless_zero(overflows.sum())
        ));
    }
    if let Some((values, rate)) = totals.tagged_values.zip(totals.invalidations_per_second) {
        let (values, rate) = (short(values as f64), short(rate));
        parts.push(format!("{values} tagged, {rate} invalidations/s."));
    }
    if let Some(keys) = totals.unconfirmed.filter(|keys| *keys > 0) {
        // First, since a narrow screen cuts the line.
        let text = format!("{}+ unconfirmed.", short(keys as f64));
        parts.insert(0, style(text).yellow().bold().to_string());
    }
    parts.join(" ")
}

fn following(frame: &Frame) -> Option<String> {
    let it = frame.totals.following.as_ref()?;
    let (lag, rate, gaps) = (
        it.lag_ms as f64 / 1000.0,
        short(it.changes_per_second),
        count(it.gaps, "gap"),
    );
    let line = format!("Following the database {lag:.1} s behind, {rate} changes/s, {gaps}.");
    Some(if it.is_behind {
        style(line).red().bold().to_string()
    } else {
        line
    })
}

/// Empty unless some policy's loads are failing.
fn warning(frame: &Frame, width: usize) -> String {
    let failing = frame.policies.iter().filter(|row| row.failing);
    let name = |row: &Row| shorten(&row.prefix, width / 5);
    match failing.map(name).collect::<Vec<_>>().join(" ") {
        names if names.is_empty() => names,
        names => style(format!("Loads are failing under {names}"))
            .red()
            .bold()
            .to_string(),
    }
}

/// Everything, for a pipe or a log.
pub fn once(frame: &Frame) -> Vec<String> {
    let mut last = vec![summary(frame), warning(frame, usize::MAX)];
    last.extend(following(frame));
    last.retain(|line| !line.is_empty());
    let mut parts = vec![
        policies::lines(frame, None, usize::MAX),
        lists::hot_keys_and_suspects(frame, usize::MAX),
        lists::loads_and_ceilings(frame, usize::MAX),
        last,
    ];
    parts.retain(|part| !part.is_empty());
    parts.join(&String::new())
}

/// What fits on a screen.
pub fn screen(
    title: &str,
    frame: &Frame,
    history: &History,
    (width, height): (usize, usize),
) -> Vec<String> {
    let mut lines = vec![style(title).bold().to_string(), summary(frame)];
    lines.extend(following(frame));
    let errors = frame.errors.iter().take(height / 4);
    lines.extend(errors.map(|error| style(error).red().to_string()));
    let mut parts = [
        policies::lines(frame, Some(history), width),
        lists::hot_keys_and_suspects(frame, width),
        lists::loads_and_ceilings(frame, width),
    ];
    // The number of loads changes with every frame, and must not move the other tables.
    let wanted = [
        parts[0].len(),
        parts[1].len(),
        parts[2].len().max(1 + RANKED),
    ];
    let heights = share_height(height.saturating_sub(lines.len() + parts.len()), wanted);
    if (2..wanted[0]).contains(&heights[0]) {
        let hidden = parts[0].drain(heights[0] - 1..).count();
        parts[0].push(format!("and {hidden} more"));
    }
    // The warning takes the place of an empty line, for the same reason.
    let lines_above = [warning(frame, width), String::new(), String::new()];
    for ((mut part, height), above) in parts.into_iter().zip(heights).zip(lines_above) {
        let heading = pad_str(&part[0], width, Alignment::Left, None);
        part[0] = style(heading).reverse().to_string();
        lines.push(above);
        lines.extend(part.into_iter().take(height));
    }
    let fit = |line: &String| match measure_text_width(line) > width {
        true => truncate_str(line, width, "").into_owned(),
        false => line.clone(),
    };
    lines.iter().take(height).map(fit).collect()
}

/// Gives out lines in turns: two to the policies, then one to each list.
fn share_height(mut free: usize, wanted: [usize; 3]) -> [usize; 3] {
    let mut given = [0; 3];
    for part in [0, 0, 1, 2].into_iter().cycle() {
        if free == 0 || given == wanted {
            break;
        }
        if given[part] < wanted[part] {
            given[part] += 1;
            free -= 1;
        }
    }
    given
}

#[cfg(test)]
mod tests {
    use super::super::frame::{Ceiling, HotKey, Load};
    use super::*;

    fn crowded_frame() -> Frame {
        let row = |n| Row {
            prefix: format!("商品:{n}:").repeat(n),
            failing: n == 1,
            ..Row::default()
        };
        Frame {
            nodes: 1,
            policies: (1..40).map(row).collect(),
            hot_keys: vec![HotKey {
                key: "k".repeat(500),
                reads_per_second: 5,
            }],
            oldest_loads: vec![Load {
                key: "l".repeat(500),
                node: String::new(),
                age_ms: 7200,
                lease_ms_left: 0,
                waiters: 3,
            }],
            ceilings: vec![Ceiling {
                name: "c".repeat(500),
                full_nodes: 1,
                ..Ceiling::default()
            }],
            errors: vec!["e".repeat(500); 30],
            ..Frame::default()
        }
    }

    #[test]
    fn a_screen_of_any_size_holds_its_lines() {
        let (frame, mut history) = (crowded_frame(), History::default());
        (0..100).for_each(|_| history.record(&frame));
        for (width, height) in [(0, 0), (1, 1), (20, 5), (40, 12), (80, 24), (300, 100)] {
            let lines = screen("title", &frame, &history, (width, height));
            assert!(lines.len() <= height);
            assert!(lines.iter().all(|line| measure_text_width(line) <= width));
        }
    }

    #[test]
    fn a_standard_terminal_shows_failures_and_every_list() {
        let text = screen("title", &crowded_frame(), &History::default(), (80, 24)).concat();
        let expected = "failing under 商品:1:|ERR/s|more|HOT KEY|SUSPECT|7.2s|lapsed|CEILING|yes";
        for words in expected.split('|') {
            assert!(text.contains(words), "{words}");
        }
    }
}
