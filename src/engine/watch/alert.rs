//! Alert levels, and the message that announces a change of level.

use serde::Serialize;

use super::json_line;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    #[default]
    Normal,
    Watch,
    Investigate,
}

impl Level {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Normal => "normal",
            Self::Watch => "watch",
            Self::Investigate => "investigate",
        }
    }
}

/// Shares of all reads, from 0 to 1, or `None` where there is nothing to go by.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rates {
    /// Reads answered with a value.
    pub hit_rate: Option<f64>,
    /// Reads answered `null` or `reject`.
    pub null_ratio: Option<f64>,
    pub baseline_hit_rate: Option<f64>,
    pub baseline_null_ratio: Option<f64>,
}

/// A change of level, with the figures of the window that brought it.
#[derive(Clone, Debug, PartialEq)]
pub struct Alert {
    pub level: Level,
    pub previous: Level,
    pub campaign: bool,
    pub reads: u64,
    /// Misses per hit, as a multiple of their baseline.
    pub miss_multiple: f64,
    /// Nulls and rejects per hit, as a multiple of their baseline.
    pub null_multiple: f64,
    /// The share of the window for which the database was at its limit.
    pub at_limit: f64,
    pub rates: Rates,
}

/// An alert as it is published.
#[derive(Serialize)]
struct Message<'a> {
    prefix: &'a str,
    level: &'static str,
    previous: &'static str,
    campaign: bool,
    reads: u64,
    miss_multiple: f64,
    null_multiple: f64,
    at_limit: f64,
    hit_rate: Option<f64>,
    null_ratio: Option<f64>,
    baseline_hit_rate: Option<f64>,
    baseline_null_ratio: Option<f64>,
}

impl Alert {
    pub fn json(&self, prefix: &[u8]) -> String {
        let hundredths = |number: f64| (number * 1e2).round() / 1e2;
        let share = |share: Option<f64>| share.map(|share| (share * 1e4).round() / 1e4);
        json_line(&Message {
            prefix: &String::from_utf8_lossy(prefix),
            level: self.level.name(),
            previous: self.previous.name(),
            campaign: self.campaign,
            reads: self.reads,
            miss_multiple: hundredths(self.miss_multiple),
            null_multiple: hundredths(self.null_multiple),
            at_limit: hundredths(self.at_limit),
            hit_rate: share(self.rates.hit_rate),
            null_ratio: share(self.rates.null_ratio),
            baseline_hit_rate: share(self.rates.baseline_hit_rate),
            baseline_null_ratio: share(self.rates.baseline_null_ratio),
        })
    }
}

#[cfg(test)]
mod tests {
    use tinyjson::JsonValue;

    use super::*;

    fn alert() -> Alert {
        Alert {
            level: Level::Investigate,
            previous: Level::Normal,
            campaign: false,
            reads: 2000,
            miss_multiple: 1.0,
            null_multiple: 52.126,
            at_limit: 0.25,
            rates: Rates {
                hit_rate: Some(0.475),
                baseline_hit_rate: Some(0.95),
                ..Rates::default()
            },
        }
    }

    fn parsed(prefix: &[u8]) -> JsonValue {
        let line = alert().json(prefix);
        assert!(line.bytes().all(|byte| (b' '..=b'~').contains(&byte)));
        line.parse().unwrap()
    }

    #[test]
    fn an_alert_carries_its_prefix_level_and_figures() {
        let expected = r#"{
            "prefix": "product:", "level": "investigate", "previous": "normal",
            "campaign": false, "reads": 2000, "miss_multiple": 1.0, "null_multiple": 52.13,
            "at_limit": 0.25, "hit_rate": 0.475, "null_ratio": null,
            "baseline_hit_rate": 0.95, "baseline_null_ratio": null
        }"#;
        assert_eq!(parsed(b"product:"), expected.parse().unwrap());
    }

    #[test]
    fn any_prefix_gives_one_line_of_ascii_json() {
        let text = "商品:\"\\\r\n\0\x1b[2J🛒%s";
        assert_eq!(parsed(text.as_bytes())["prefix"], text.to_owned().into());
        let every_byte: Vec<u8> = (0..=255).collect();
        let expected = String::from_utf8_lossy(&every_byte);
        assert_eq!(parsed(&every_byte)["prefix"], expected.into_owned().into());
    }
}
