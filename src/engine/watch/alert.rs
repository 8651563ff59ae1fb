//! Alert levels, and the message that announces a change of level.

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

impl Alert {
    /// One line of ASCII JSON.
    pub fn json(&self, prefix: &[u8]) -> String {
        let share = |share: Option<f64>| share.map_or("null".into(), |s| format!("{s:.4}"));
        let fields = [
            ("prefix", json_string(prefix)),
            ("level", json_string(self.level.name().as_bytes())),
            ("previous", json_string(self.previous.name().as_bytes())),
            ("campaign", self.campaign.to_string()),
            ("reads", self.reads.to_string()),
            ("miss_multiple", format!("{:.2}", self.miss_multiple)),
            ("null_multiple", format!("{:.2}", self.null_multiple)),
            ("at_limit", format!("{:.2}", self.at_limit)),
            ("hit_rate", share(self.rates.hit_rate)),
            ("null_ratio", share(self.rates.null_ratio)),
            ("baseline_hit_rate", share(self.rates.baseline_hit_rate)),
            ("baseline_null_ratio", share(self.rates.baseline_null_ratio)),
        ];
        let fields = fields.map(|(name, value)| format!("\"{name}\":{value}"));
        format!("{{{}}}", fields.join(","))
    }
}

/// Escapes everything but printable ASCII, since the line also goes to the server's log.
fn json_string(bytes: &[u8]) -> String {
    let mut json = String::from('"');
    for unit in String::from_utf8_lossy(bytes).encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ (b'"' | b'\\')) => json.extend(['\\', byte.into()]),
            Ok(byte @ b' '..=b'~') => json.push(byte.into()),
            _ => json += &format!("\\u{unit:04x}"),
        }
    }
    json + "\""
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
