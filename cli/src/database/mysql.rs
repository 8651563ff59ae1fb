//! The parameters that only MySQL and MariaDB have.

use std::time::Duration;

use anyhow::{Context, Result};

use super::Session;
use super::parameters::Parameters;
use crate::text::parse_duration;

/// A global `sql_select_limit` cuts a result short without a word, and `DEFAULT` may stand for it.
const NO_ROW_LIMIT: &str = "SET SESSION sql_select_limit = 18446744073709551615";

pub fn take_session(parameters: &mut Parameters) -> Result<Session> {
    parameters.take_if_usual("useunicode", &["true yes"])?;
    parameters.take_if_usual("allowpublickeyretrieval", &["true yes"])?;
    let mut session = Session::default();
    session.statements.push(NO_ROW_LIMIT.to_owned());
    for name in ["charset", "collation"] {
        let value = parameters.take_text(name);
        session.pass_on(name, value.as_deref().map(with_all_of_unicode));
    }
    // Go's driver wants it in quotes.
    let zone = parameters.take_text("timezone");
    session.pass_on("timezone", zone.map(|zone| zone.replace('\'', "")));
    session.timeout = take_timeout(parameters)?;
    Ok(session)
}

/// MySQL's `utf8` lacks emoji, and the server sends `?` for what a character set lacks.
fn with_all_of_unicode(name: &str) -> String {
    let name = name.to_ascii_lowercase();
    let (charset, collation) = name.split_at(name.find(['_', ',']).unwrap_or(name.len()));
    match charset {
        // Go's driver takes a list, of which the first counts if the server has it.
        "utf8" | "utf-8" | "utf8mb3" | "utf8mb4" if collation.starts_with(',') => "utf8mb4".into(),
        "utf8" | "utf-8" | "utf8mb3" => format!("utf8mb4{collation}"),
        _ => name,
    }
}

fn take_timeout(parameters: &mut Parameters) -> Result<Option<Duration>> {
    Ok(Some(match parameters.take("connecttimeout") {
        // JDBC and Node count milliseconds, and the others seconds.
        Some(given) if given.spelling == "connectTimeout" => {
            Duration::from_millis(given.parse("a number of milliseconds")?)
        }
        Some(given) => Duration::from_secs(given.parse("a number of seconds")?),
        None => match parameters.take("timeout") {
            Some(given) => parse_duration(&given.value).with_context(|| given.to_string())?,
            None => return Ok(None),
        },
    }))
}
