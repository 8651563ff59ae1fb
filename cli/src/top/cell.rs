//! Numbers and names, made short enough for a column.

use console::{measure_text_width, style, truncate_str};

/// Of prefixes, keys and callers. JSON has them in full.
const LONGEST_NAME: usize = 120;
const SHORTEST_NAME: usize = 9;

/// At most five characters, so that columns do not move.
pub fn short(value: f64) -> String {
    match value {
        0.0 => "0".to_owned(),
        ..=0.5 => "<1".to_owned(),
        ..9_999.5 => format!("{value:.0}"),
        ..999_500.0 => format!("{:.0}k", value / 1e3),
        _ => format!("{:.1}M", value / 1e6),
    }
}

/// A rate that should be 0, in red if it is not.
pub fn red_unless_zero(rate: f64) -> String {
    match rate > 0.0 {
        true => style(short(rate)).red().bold().to_string(),
        false => short(rate),
    }
}

/// A time, in at most five characters.
pub fn short_time(ms: u64) -> String {
    match ms {
        ..1_000 => format!("{ms}ms"),
        1_000..10_000 => format!("{}.{}s", ms / 1_000, ms % 1_000 / 100),
        10_000..600_000 => format!("{}s", ms / 1_000),
        600_000..36_000_000 => format!("{}m", ms / 60_000),
        _ => format!("{}h", ms / 3_600_000),
    }
}

/// Cuts out the middle, since keys differ in their first and last parts.
pub fn shorten(name: &str, width: usize) -> String {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_rate_of_zero_is_shown_as_zero() {
        let shown = [0.0, 0.2, 0.5, 0.6, 9_999.0, 25_000.0].map(short);
        assert_eq!(shown, ["0", "<1", "<1", "1", "9999", "25k"]);
    }

    #[test]
    fn a_time_gets_a_larger_unit_as_it_grows() {
        let shown = [999, 9_999, 599_999, 600_000, 86_400_000].map(short_time);
        assert_eq!(shown, ["999ms", "9.9s", "599s", "10m", "24h"]);
    }

    #[test]
    fn a_long_name_keeps_both_its_ends() {
        assert_eq!(shorten("shop:product:detail:123", 10), "shop…l:123");
        assert_eq!(shorten("商品商品:商品商品", 9), "商品…商品");
    }
}
