//! Where the ids come from: a file, standard input, a command or a database. A thread reads them,
//! so that the main thread can talk to servers and notice signals meanwhile.

use std::env;
use std::ffi::OsString;
use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::query::Query;
use super::{Format, Item, count_lines, open, read};
use crate::exit::Interrupt;

/// How soon a signal is noticed while no input arrives.
const POLL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
#[group(skip)]
pub struct Input {
    /// A file with one on each line, unless --column is given, or - [default: standard input]
    file: Option<PathBuf>,
    /// Run this export, and read what it prints
    #[arg(last = true, conflicts_with = "file")]
    command: Vec<OsString>,
    /// Where to run --query: a postgres://, mysql://, mariadb:// or sqlite: URL [default: from
    /// CACHEGUARD_DATABASE]
    #[arg(long, value_name = "URL", requires = "query")]
    database: Option<String>,
    /// Read the rows of this query, which must give one column
    #[arg(long, value_name = "SQL")]
    #[arg(conflicts_with_all = ["file", "command", "column", "header", "escaped"])]
    query: Option<String>,
}

pub enum Source {
    /// `-` is standard input.
    File(PathBuf, Format),
    Export(Command, Format),
    Database(Box<Query>),
}

/// A source that has been started.
pub enum Items {
    Text(Box<dyn Read + Send>, Format),
    Rows(Box<Query>),
}

impl Items {
    pub fn for_each(self, mut take: impl FnMut(Item) -> Result<()>) -> Result<()> {
        match self {
            Self::Text(input, format) => read(input, &format, take),
            Self::Rows(query) => query.run(|id| take(Item::Id(id))),
        }
    }

    /// Calls `take` with each key or tag. What looks like a header may be a real one, which must
    /// not be left out.
    pub fn for_each_name(self, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.for_each(|(Item::Id(name) | Item::Heading(name))| take(name))
    }
}

impl Source {
    /// `noun` says what the input holds, such as `ids`. `timeout` is for reaching a database.
    pub fn new(input: &Input, format: &Format, noun: &str, timeout: Duration) -> Result<Self> {
        if let Some(sql) = &input.query {
            let url = input
                .database
                .clone()
                .or(env::var("CACHEGUARD_DATABASE").ok());
            let url = url.context("--query needs --database, or CACHEGUARD_DATABASE")?;
            let query = Query::new(&url, sql, timeout, format.verbatim)?;
            return Ok(Self::Database(Box::new(query)));
        }
        if let [program, arguments @ ..] = &input.command[..] {
            let mut command = Command::new(program);
            command.args(arguments).stdout(Stdio::piped());
            return Ok(Self::Export(command, format.clone()));
        }
        ensure!(
            input.file.is_some() || !io::stdin().is_terminal(),
            "give --database and --query, a file of {noun}, a pipe, or an export command after --"
        );
        Ok(Self::File(
            input.file.clone().unwrap_or("-".into()),
            format.clone(),
        ))
    }

    /// For sizing and the progress bar. Only a regular file can be read twice.
    pub fn count_lines(&self) -> Result<Option<u64>> {
        let path = match self {
            Self::File(path, _) if path != "-" && !path.starts_with("/dev") => path,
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
        parse: impl FnOnce(Items, SyncSender<Chunk>) -> Result<T> + Send + 'static,
    ) -> Result<Reader<Chunk, T>> {
        let (sender, chunks) = mpsc::sync_channel(1);
        let parse = move |items| parse(items, sender);
        let (thread, export) = match self {
            // Opening a named pipe waits for its writer, so the thread does that too.
            Self::File(path, format) => (
                thread::spawn(move || parse(Items::Text(open(&path)?, format))),
                None,
            ),
            Self::Database(query) => (thread::spawn(move || parse(Items::Rows(query))), None),
            Self::Export(mut command, format) => {
                let program = command.get_program().to_owned();
                let mut child = command
                    .spawn()
                    .with_context(|| format!("cannot run {program:?}"))?;
                let output = child.stdout.take().context("the export has no output")?;
                (
                    thread::spawn(move || parse(Items::Text(Box::new(output), format))),
                    Some(child),
                )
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
