//! `cacheguard top`: a live view on a terminal, and one frame anywhere else.

mod cell;
mod frame;
mod lists;
mod policies;
mod sampler;
mod view;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use crossterm::event::{self, Event, KeyCode, KeyModifiers};
use crossterm::terminal::{self, Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{cursor, execute, queue};

use crate::exit::{self, Interrupt};
use crate::fleet::{self, Fleet};
use crate::stats::Level;
use crate::text::{Output, Report, count, note, parse_positive_duration};
use frame::Frame;
use policies::History;
use sampler::Sampler;

const EXAMPLES: &str = "\
Examples:
  cacheguard top
  cacheguard top --once --interval 5s
  cacheguard top --json

Press q to leave. With --once or --json, the exit code is 3 if any policy's level is not normal.";

/// How soon a new frame or a signal is noticed.
const POLL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The time between frames, over which rates are measured
    #[arg(long, value_name = "DURATION", default_value = "1s")]
    #[arg(value_parser = parse_positive_duration)]
    interval: Duration,
    /// Print one frame and stop, as when the output is not a terminal
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: fleet::Options,
}

impl Report for Frame {
    fn lines(&self) -> Vec<String> {
        view::once(self)
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut sampler = Sampler::new(Fleet::open(&args.connection)?);
    let (first, failures) = sampler.sample();
    if first.nodes == 0 {
        return Ok(exit::conclude(&failures, false));
    }
    if !args.once && !args.output.json && io::stdout().is_terminal() {
        watch(sampler, first, args.interval)?;
        return Ok(ExitCode::SUCCESS);
    }
    thread::sleep(args.interval);
    let (frame, failures) = sampler.sample();
    args.output.show(&frame)?;
    // Other errors, such as a replica's, do not change the exit code.
    let of_primaries = fleet::messages(&failures);
    for error in frame.errors.iter().filter(|e| !of_primaries.contains(e)) {
        note(format!("cacheguard: note: {error}"));
    }
    let is_behind = frame.totals.following.is_some_and(|it| it.is_behind);
    let has_alert = is_behind || frame.policies.iter().any(|row| row.level != Level::Normal);
    Ok(exit::conclude(&failures, has_alert))
}

fn watch(mut sampler: Sampler, mut frame: Frame, interval: Duration) -> Result<()> {
    // A node that hangs must not delay key presses.
    let (sender, frames) = mpsc::sync_channel(1);
    thread::spawn(move || {
        thread::sleep(interval);
        while sender.send(sampler.sample().0).is_ok() {
            thread::sleep(interval);
        }
    });
    let (interrupt, screen) = (Interrupt::catch()?, Screen::enter()?);
    let (mut history, mut is_drawn) = (History::default(), false);
    loop {
        if !is_drawn {
            screen.draw(&frame, &history, interval)?;
        }
        interrupt.check()?;
        is_drawn = true;
        if event::poll(POLL)? {
            if is_quit(&event::read()?) {
                return Ok(());
            }
            is_drawn = false;
        }
        if let Ok(next) = frames.try_recv() {
            history.record(&next);
            (frame, is_drawn) = (next, false);
        }
    }
}

fn is_quit(event: &Event) -> bool {
    event.as_key_event().is_some_and(|key| match key.code {
        KeyCode::Char('c') => key.modifiers.contains(KeyModifiers::CONTROL),
        code => matches!(code, KeyCode::Char('q' | 'Q') | KeyCode::Esc),
    })
}

/// The whole terminal, restored to its earlier state when this is dropped.
struct Screen;

impl Screen {
    fn enter() -> Result<Self> {
        terminal::enable_raw_mode()?;
        let screen = Self;
        execute!(io::stdout(), EnterAlternateScreen, cursor::Hide)?;
        Ok(screen)
    }

    fn draw(&self, frame: &Frame, history: &History, interval: Duration) -> Result<()> {
        let mut nodes = match frame.nodes {
            1 => "1 primary".to_owned(),
            n => format!("{n} primaries"),
        };
        if frame.replicas > 0 {
            nodes += &format!(", {}", count(frame.replicas as u64, "replica"));
        }
        let every = humantime::format_duration(interval);
        let title = format!("cacheguard: {nodes}, every {every}. Press q to leave.");
        let (width, height) = terminal::size()?;
        let lines = view::screen(&title, frame, history, (width.into(), height.into()));
        let mut bytes = Vec::new();
        for row in 0..height {
            queue!(bytes, cursor::MoveTo(0, row), Clear(ClearType::CurrentLine))?;
            bytes.extend(
                lines
                    .get(usize::from(row))
                    .into_iter()
                    .flat_map(|line| line.bytes()),
            );
        }
        let mut out = io::stdout();
        out.write_all(&bytes)?;
        Ok(out.flush()?)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // A terminal that has gone needs no restoring.
        let _ = execute!(io::stdout(), cursor::Show, LeaveAlternateScreen);
        let _ = terminal::disable_raw_mode();
    }
}
