//! Where the ids come from: a file, standard input or a command. A thread reads them, so that the
//! main thread can talk to servers and notice signals meanwhile.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::{count_lines, open};
use crate::exit::Interrupt;

/// How soon a signal is noticed while no input arrives.
const POLL: Duration = Duration::from_millis(200);

pub enum Source {
    /// `-` is standard input.
    File(PathBuf),
    Export(Command),
}

impl Source {
    /// `noun` says what the input holds, such as `ids`.
    pub fn new(file: Option<&Path>, command: &[OsString], noun: &str) -> Result<Self> {
        if let [program, arguments @ ..] = command {
            let mut command = Command::new(program);
            command.args(arguments).stdout(Stdio::piped());
            return Ok(Self::Export(command));
        }
        ensure!(
            file.is_some() || !io::stdin().is_terminal(),
            "give a file of {noun}, a pipe, or an export command after --"
        );
        Ok(Self::File(file.unwrap_or(Path::new("-")).to_owned()))
    }

    /// For sizing and the progress bar. Only a regular file can be read twice.
    pub fn count_lines(&self) -> Result<Option<u64>> {
        let path = match self {
            Self::File(path) if path != "-" && !path.starts_with("/dev") => path,
            _ => return Ok(None),
        };
        let unreadable = || format!("cannot read {path:?}");
        if !path.metadata().with_context(unreadable)?.is_file() {
            return Ok(None);
        }
        count_lines(open(path)?).map(Some).with_context(unreadable)
    }

    /// Runs `parse` on the input in a new thread. It may send chunks of its result as it goes.
    pub fn start<Chunk: Send + 'static, T: Send + 'static>(
        self,
        parse: impl FnOnce(&mut dyn Read, SyncSender<Chunk>) -> Result<T> + Send + 'static,
    ) -> Result<Reader<Chunk, T>> {
        let (sender, chunks) = mpsc::sync_channel(1);
        let parse = move |input: &mut dyn Read| parse(input, sender);
        let (thread, export) = match self {
            // Opening a named pipe waits for its writer, so the thread does that too.
            Self::File(path) => (thread::spawn(move || parse(&mut open(&path)?)), None),
            Self::Export(mut command) => {
                let program = command.get_program().to_owned();
                let mut child = command
                    .spawn()
                    .with_context(|| format!("cannot run {program:?}"))?;
                let mut output = child.stdout.take().context("the export has no output")?;
                (thread::spawn(move || parse(&mut output)), Some(child))
            }
        };
        Ok(Reader {
            chunks,
            thread: Some(thread),
            export,
        })
    }
}

/// An input that is being read. Dropping it kills an export that is still running.
pub struct Reader<Chunk, T> {
    chunks: Receiver<Chunk>,
    thread: Option<JoinHandle<Result<T>>>,
    export: Option<Child>,
}

impl<Chunk, T> Reader<Chunk, T> {
    /// Calls `take` with every chunk, and with `None` now and then while no input arrives. Gives
    /// the parser's result if the whole input was read and the export, if any, succeeded.
    pub fn finish(
        mut self,
        interrupt: &Interrupt,
        mut take: impl FnMut(Option<Chunk>) -> Result<()>,
    ) -> Result<T> {
        loop {
            let chunk = match self.chunks.recv_timeout(POLL) {
                Err(RecvTimeoutError::Disconnected) => break,
                received => received.ok(),
            };
            interrupt.check()?;
            take(chunk)?;
        }
        interrupt.check()?;
        let outcome = self.thread.take().and_then(|thread| thread.join().ok());
        let parsed = outcome.context("reading the input failed")??;
        while let Some(export) = &mut self.export {
            match export.try_wait()? {
                Some(status) if status.success() => self.export = None,
                Some(status) => bail!("the export failed ({status})"),
                None => thread::sleep(POLL / 10),
            }
            interrupt.check()?;
        }
        Ok(parsed)
    }
}

impl<Chunk, T> Drop for Reader<Chunk, T> {
    fn drop(&mut self) {
        if let Some(mut export) = self.export.take() {
            // It may have ended already.
            let _ = export.kill().and_then(|()| export.wait());
        }
    }
}
