//! Text in and out: durations and prefixes from the command line, figures and tables for people.

use std::io::{self, ErrorKind, Write};
use std::time::Duration;

use anyhow::{Result, ensure};
use cacheguard_syntax::text::is_printable;
use cacheguard_syntax::{duration, prefix};
use console::{Alignment, measure_text_width, pad_str};
use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use url::Url;

/// Users' bytes as text with no control characters for a terminal. Different bytes give different text.
pub fn printable(bytes: impl AsRef<[u8]>) -> String {
    let mut text = String::new();
    for chunk in bytes.as_ref().utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                _ if character != '\\' && is_printable(character) => text.push(character),
                _ => text.extend(character.escape_debug()),
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

/// Control characters, and the marks without width that come with text copied from the web. The
/// joiners are left out, since Persian words and emoji are spelt with them.
pub fn is_invisible(character: char) -> bool {
    character.is_control()
        || matches!(
            character,
            '\u{ad}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{202a}'
                ..='\u{202e}' | '\u{2060}' | '\u{feff}'
        )
}

/// An unescaped `/`, `?` or `#` makes part of a login parse as the host, which errors print.
pub fn has_login_after_host(url: &Url) -> bool {
    let tail = [Some(url.path()), url.query(), url.fragment()];
    tail.iter().flatten().any(|part| part.contains('@'))
}

pub fn parse_duration(text: &str) -> Result<Duration> {
    let ms = duration::parse_duration("duration", text.as_bytes())?;
    Ok(Duration::from_millis(ms))
}

pub fn parse_positive_duration(text: &str) -> Result<Duration> {
    let ms = duration::parse_positive_duration("duration", text.as_bytes())?;
    Ok(Duration::from_millis(ms))
}

/// An empty one is refused, since it is most likely a shell variable that was not set.
pub fn parse_prefix(text: &str) -> Result<String> {
    ensure!(!text.is_empty(), "write '*' for every key");
    let prefix = prefix::parse_key_prefix(text.as_bytes())?;
    Ok(text[..prefix.len()].to_owned())
}

/// Such as `1h 5m`.
pub fn span(seconds: u64) -> String {
    humantime::format_duration(Duration::from_secs(seconds)).to_string()
}

/// Such as `1 key` and `20,000 keys`.
pub fn count(number: u64, noun: &str) -> String {
    let plural = if number == 1 { "" } else { "s" };
    format!("{} {noun}{plural}", HumanCount(number))
}

/// Lines up rows. The first `left` columns are flush left, and the others flush right.
pub fn table(rows: &[Vec<String>], left: usize) -> Vec<String> {
    let width = |column: usize| {
        let cells = rows.iter().filter_map(|row| row.get(column));
        cells.map(|cell| measure_text_width(cell)).max()
    };
    let widths: Vec<usize> = (0..).map_while(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().enumerate().map(|(column, cell)| {
            let alignment = if column < left {
                Alignment::Left
            } else {
                Alignment::Right
            };
            pad_str(cell, widths[column], alignment, None)
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

/// Writes lines to standard output. A closed pipe, as after `head`, is not an error.
pub fn print(lines: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
    let mut out = io::stdout().lock();
    let written = lines
        .into_iter()
        .try_for_each(|line| writeln!(out, "{}", line.as_ref()));
    match written {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Writes a line to standard error. Unlike `eprintln!` it does not panic when nobody reads, so
/// work that has to clean up still does.
pub fn note(line: impl AsRef<str>) {
    let _ = writeln!(io::stderr(), "{}", line.as_ref());
}

/// What a command found or did, for people or for scripts.
pub trait Report: Serialize {
    fn lines(&self) -> Vec<String>;
}

#[derive(clap::Args)]
pub struct Output {
    /// Print JSON instead of text
    #[arg(long)]
    pub json: bool,
}

impl Output {
    pub fn show(&self, report: &impl Report) -> Result<()> {
        if self.json {
            print([serde_json::to_string_pretty(report)?])
        } else {
            print(report.lines())
        }
    }
}

/// A bar on standard error, or a counter if the total is unknown. It is drawn only on a terminal.
pub fn progress(noun: &str, total: Option<u64>) -> Result<ProgressBar> {
    let (bar, template) = match total {
        Some(total) => (
            ProgressBar::new(total),
            format!("{{wide_bar}} {{human_pos}} of {{human_len}} {noun}, {{eta}} left"),
        ),
        None => (
            ProgressBar::no_length(),
            format!("{{spinner}} {{human_pos}} {noun} in {{elapsed}}"),
        ),
    };
    Ok(bar
        .with_style(ProgressStyle::with_template(&template)?)
        .with_finish(ProgressFinish::AndClear))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_and_stray_bytes_are_spelt_out() {
        assert_eq!(printable(b"a\x1b[2J\n\xff\\"), r"a\u{1b}[2J\n\xff\\");
        assert_eq!(printable("商品:\"1\"\u{202e}"), r#"商品:"1"\u{202e}"#);
    }

    #[test]
    fn a_duration_needs_a_unit_that_means_one_thing() {
        assert_eq!(parse_duration("1h30m").unwrap().as_secs(), 5400);
        for bad in ["5", "5M", "-1s", "36501d"] {
            assert!(parse_duration(bad).is_err(), "{bad}");
        }
    }
}
