//! What the follower says while it runs. Scripts wait for the word "following", so only the line
//! that says it is ready may have that word.

use std::time::{Duration, Instant};

use super::source::Finding;
use crate::text;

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
    const QUIET: Duration = Duration::from_secs(60);

    pub fn warn(&mut self, problem: String) {
        self.0.retain(|(_, said)| said.elapsed() < Self::QUIET);
        if self.0.iter().all(|(line, _)| *line != problem) {
            warn(&problem);
            self.0.push((problem, Instant::now()));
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
