//! What the follower says while it runs. Scripts wait for the word "following", so only the line
//! that says it is ready may have that word.

use std::cmp::Ordering;
use std::time::{Duration, Instant};

use super::source::Finding;
use crate::text;

const QUIET: Duration = Duration::from_secs(60);

/// What happens, on standard output. The follower goes on if nobody reads it.
pub fn say(line: impl AsRef<str>) {
    let _ = text::print([line]);
}

/// What is wrong, on standard error.
pub fn warn(problem: impl AsRef<str>) {
    text::note(format!("cacheguard: {}", problem.as_ref()));
}

pub fn describe(finding: &Finding) -> String {
    let label = if finding.is_fatal { "problem" } else { "note" };
    let remedy = finding.remedy.lines().map(|line| format!("\n    {line}"));
    format!("{label}: {}{}", finding.problem, String::from_iter(remedy))
}

/// Keeps a line that comes again and again from filling the log.
#[derive(Default)]
pub struct Repeats(Vec<(String, Instant)>);

impl Repeats {
    pub fn warn(&mut self, problem: String) {
        self.0.retain(|(_, said)| said.elapsed() < QUIET);
        if self.0.iter().all(|(line, _)| *line != problem) {
            warn(&problem);
            self.0.push((problem, Instant::now()));
        }
    }
}

/// Lets a burst of lines through, and then none for the rest of a minute.
#[derive(Default)]
pub struct Burst {
    began: Option<Instant>,
    lines: u32,
}

impl Burst {
    const LINES: u32 = 60;

    pub fn say(&mut self, line: String) {
        if self.began.is_none_or(|began| began.elapsed() >= QUIET) {
            (self.began, self.lines) = (Some(Instant::now()), 0);
        }
        self.lines += 1;
        match self.lines.cmp(&Self::LINES) {
            Ordering::Less => say(line),
            Ordering::Equal => say(line + " For up to a minute, further ones are only counted."),
            Ordering::Greater => {}
        }
    }
}

/// Says when a progress line is due.
pub struct Pace(Instant);

impl Pace {
    pub const PERIOD: Duration = Duration::from_secs(2);

    pub fn start() -> Self {
        Self(Instant::now())
    }

    pub fn is_due(&mut self) -> bool {
        let is_due = self.0.elapsed() >= Self::PERIOD;
        if is_due {
            *self = Self::start();
        }
        is_due
    }
}
