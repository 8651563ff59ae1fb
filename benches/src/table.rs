//! Markdown tables, and figures compared with their targets.

use std::fmt;

/// Prints a row at a time, so that a long section shows its progress.
pub struct Table(());

impl Table {
    pub fn new<'a>(title: &'a str, columns: impl IntoIterator<Item = &'a str>) -> Self {
        let columns: Vec<String> = columns.into_iter().map(String::from).collect();
        let rules = vec!["---:".to_owned(); columns.len()];
        let table = Self(());
        table.row(title, columns);
        table.row("---", rules);
        table
    }

    pub fn row(&self, title: &str, cells: impl IntoIterator<Item = String>) {
        let cells: Vec<String> = cells.into_iter().collect();
        println!("| {title} | {} |", cells.join(" | "));
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        println!();
    }
}

#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
}

impl Target {
    /// The figure with its target beside it. It is compared before it is rounded.
    pub fn beside(self, figure: f64, decimals: usize) -> String {
        let met = match self {
            Self::AtMost(limit) => figure <= limit,
            Self::AtLeast(limit) => figure >= limit,
        };
        let word = if met { "target" } else { "**misses**" };
        format!("{figure:.decimals$} ({word} {self})")
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::AtMost(limit) => write!(f, "≤ {limit}"),
            Self::AtLeast(limit) => write!(f, "≥ {limit}"),
        }
    }
}

/// Rounded, with commas between the thousands.
pub fn whole(figure: f64) -> String {
    let mut text = format!("{figure:.0}");
    let sign = usize::from(text.starts_with('-'));
    for at in (sign + 1..text.len()).rev().skip(2).step_by(3) {
        text.insert(at, ',');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_miss_is_not_rounded_away() {
        assert_eq!(Target::AtMost(1.4).beside(1.4, 2), "1.40 (target ≤ 1.4)");
        assert_eq!(
            Target::AtMost(1.4).beside(1.401, 2),
            "1.40 (**misses** ≤ 1.4)"
        );
        assert_eq!(Target::AtLeast(5.0).beside(4.99, 1), "5.0 (**misses** ≥ 5)");
    }

    #[test]
    fn thousands_are_separated() {
        let figures = [0.0, 999.4, 999.6, -123.0, -1234.0, 10_000_000.0];
        let texts = ["0", "999", "1,000", "-123", "-1,234", "10,000,000"];
        assert_eq!(figures.map(whole), texts);
    }
}
