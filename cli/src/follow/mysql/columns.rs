//! How each type of column is spelt in a key, and the few that cannot be.

use super::binlog::{Charset, Spelling};
use super::catalogue::Name;
use super::connection::Variables;
use crate::follow::source::Finding;
use crate::text::printable;

/// A row of `information_schema.columns`.
pub struct Column {
    pub name: String,
    /// Such as `int`.
    kind: String,
    /// Such as `int(10) unsigned`.
    full_type: String,
    charset: String,
    scale: Option<usize>,
}

impl Column {
    pub fn new([name, kind, full_type, charset, scale]: [String; 5]) -> Self {
        Self {
            name,
            kind,
            full_type,
            charset,
            scale: scale.parse().ok(),
        }
    }

    /// `zone` is in seconds east of UTC, if that is the same all year.
    pub fn spelling(&self, zone: Option<i32>) -> Spelling {
        match &*self.kind {
            "enum" | "set" => Spelling::Text(Charset::named(&self.charset)),
            _ if self.full_type.contains("COMPRESSED") => Spelling::Unknown,
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint" => Spelling::Integer {
                is_signed: !self.full_type.contains("unsigned"),
            },
            "decimal" | "float" | "double" => Spelling::Fractional { scale: self.scale },
            "char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" => {
                Spelling::Text(Charset::named(&self.charset))
            }
            "bit" if self.full_type == "bit(1)" => Spelling::Boolean,
            "bit" | "binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" => {
                Spelling::Binary
            }
            "year" | "date" | "time" | "datetime" => Spelling::Time { offset: 0 },
            "timestamp" => zone.map_or(Spelling::Unknown, |offset| Spelling::Time { offset }),
            "uuid" => Spelling::Uuid,
            "inet4" => Spelling::Inet4,
            "inet6" => Spelling::Inet6,
            _ => Spelling::Unknown,
        }
    }

    /// For a column that is part of a key or a tag.
    pub fn check_spelling(&self, table: &Name, spelling: Spelling) -> Option<Finding> {
        let column = format!("{}.{}", table.shown(), printable(&self.name));
        let fatal = |problem| Some(Finding::fatal(problem, ""));
        match spelling {
            Spelling::Unknown if self.kind == "timestamp" => fatal(format!(
                "{column} is a TIMESTAMP, whose text depends on the time zone; add the fixed zone \
                 of the keys to --database, such as ?timezone=%2B08:00"
            )),
            Spelling::Unknown => fatal(format!(
                "{column} is {}, which cannot be read as part of a key; add a generated column \
                 with the text that the keys have, and name that",
                printable(&self.full_type)
            )),
            Spelling::Text(Charset::Other) if self.charset != "ascii" => {
                let problem = format!(
                    "{column} is in {}, so each change to a value that is not ASCII is a gap",
                    printable(&self.charset)
                );
                let table = printable(table.sql());
                let remedy = format!("ALTER TABLE {table} CONVERT TO CHARACTER SET utf8mb4;");
                Some(Finding::warning(problem, remedy))
            }
            _ => None,
        }
    }

    /// For any column: the log does not say how long these values are, so no row can be read.
    pub fn check_format(&self, table: &Name) -> Option<Finding> {
        let is_time = matches!(&*self.kind, "time" | "datetime" | "timestamp");
        (is_time && self.full_type.contains("/*")).then(|| {
            let (shown, column) = (table.shown(), printable(&self.name));
            Finding::fatal(
                format!("{shown}.{column} is stored in the format of MariaDB 5"),
                format!(
                    "SET GLOBAL mysql56_temporal_format = ON;\nALTER TABLE {} FORCE;",
                    printable(table.sql())
                ),
            )
        })
    }
}

/// The session's zone in seconds east of UTC, unless it has a name and so may have summer time.
pub fn time_zone(of_url: Option<&str>, variables: &Variables) -> Option<i32> {
    let zone = match of_url.or(variables.get("time_zone"))? {
        "SYSTEM" => variables
            .get("system_time_zone")
            .filter(|zone| *zone == "UTC")?,
        zone => zone,
    };
    if zone.eq_ignore_ascii_case("UTC") {
        return Some(0);
    }
    let (hours, minutes) = zone.strip_prefix(['+', '-'])?.split_once(':')?;
    let minutes =
        60 * i32::from(hours.parse::<u8>().ok()?) + i32::from(minutes.parse::<u8>().ok()?);
    Some(if zone.starts_with('-') { -60 } else { 60 } * minutes)
}
