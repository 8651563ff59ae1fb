//! Where the ids come from, and the thread that reads them while the server takes earlier ones.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use indicatif::HumanBytes;

use super::build::Kind;
use super::lists::{Batch, Batcher, Lists};
use crate::exit::Interrupt;
use crate::fleet::slot::SLOTS;
use crate::ids::{self, Format, Item};

/// How soon a signal is noticed while the input is silent.
const POLL: Duration = Duration::from_millis(200);
/// A bitmap of this many ids in every slot comes to 512 MiB, where Bloom filters take a few.
const PER_SLOT_OFFSETS: u32 = 1 << 18;

pub enum Source {
    /// `-` is standard input.
    File(PathBuf),
    Export(Command),
}

impl Source {
    pub fn new(file: Option<&Path>, command: &[OsString]) -> Result<Self> {
        if let [program, arguments @ ..] = command {
            let mut command = Command::new(program);
            command.args(arguments).stdout(Stdio::piped());
            return Ok(Self::Export(command));
        }
        ensure!(
            file.is_some() || !io::stdin().is_terminal(),
            "give a file of ids, a pipe, or an export command after --"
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
        let lines = ids::count_lines(ids::open(path)?);
        lines.map(Some).with_context(unreadable)
    }

    pub fn start(self, format: &Format, lists: &Lists, kind: Kind) -> Result<Feed> {
        let (sender, parcels) = mpsc::sync_channel(1);
        let (format, batcher) = (format.clone(), Batcher::new(lists));
        let pack = move |input: &mut dyn Read| pack(input, &format, kind, batcher, &sender);
        let (reader, export) = match self {
            // Opening a named pipe waits for its writer, so the thread does that too.
            Self::File(path) => (thread::spawn(move || pack(&mut ids::open(&path)?)), None),
            Self::Export(mut command) => {
                let program = command.get_program().to_owned();
                let mut child = command
                    .spawn()
                    .with_context(|| format!("cannot run {program:?}"))?;
                let mut output = child.stdout.take().context("the export has no output")?;
                (thread::spawn(move || pack(&mut output)), Some(child))
            }
        };
        Ok(Feed {
            parcels,
            reader: Some(reader),
            export,
        })
    }
}

/// Some batches, and the number of ids read so far.
type Parcel = (Vec<Batch>, u64);

fn pack(
    input: impl Read,
    format: &Format,
    kind: Kind,
    mut batcher: Batcher,
    sender: &SyncSender<Parcel>,
) -> Result<u64> {
    let send = |parcel: Parcel| sender.send(parcel).map_err(|_| anyhow!("the build ended"));
    let mut count = 0;
    ids::read(input, format, |item| {
        match (item, kind) {
            (Item::Id(id), _) => {
                if let Kind::Bitmap = kind {
                    check_offset(id, batcher.is_per_slot())?;
                }
                batcher.push(id);
                count += 1;
            }
            // A word too many in a filter does no harm, and an id too few does.
            (Item::Heading(word), Kind::Bloom { .. }) => batcher.push(word),
            (Item::Heading(_), Kind::Bitmap) => {}
        }
        if batcher.is_full() {
            send((batcher.take(), count))?;
        }
        Ok(())
    })?;
    send((batcher.take(), count))?;
    Ok(count)
}

fn check_offset(id: &[u8], is_per_slot: bool) -> Result<()> {
    let offset: Option<u32> = match id {
        [b'0'] | [b'1'..=b'9', ..] => str::from_utf8(id).ok().and_then(|id| id.parse().ok()),
        _ => None,
    };
    let Some(offset) = offset else {
        bail!(
            "--bitmap takes whole numbers below 2^32 with no leading zero, not {}; \
             if that is a header, add --header",
            ids::excerpt(id)
        );
    };
    ensure!(
        !is_per_slot || offset < PER_SLOT_OFFSETS,
        "each slot's bitmap spans all ids, so ids as high as {offset} would take {} or more; \
         leave out --bitmap",
        HumanBytes(u64::from(offset) / 8 * SLOTS as u64)
    );
    Ok(())
}

pub struct Feed {
    parcels: Receiver<Parcel>,
    reader: Option<JoinHandle<Result<u64>>>,
    export: Option<Child>,
}

impl Feed {
    /// Hands over every batch, or none now and then while the input is silent. Gives the number of
    /// ids if the input came to a proper end.
    pub fn drain(
        &mut self,
        interrupt: &Interrupt,
        mut take: impl FnMut(Vec<Batch>, u64) -> Result<()>,
    ) -> Result<u64> {
        let mut count = 0;
        loop {
            let batches;
            (batches, count) = match self.parcels.recv_timeout(POLL) {
                Ok(parcel) => parcel,
                Err(RecvTimeoutError::Timeout) => (Vec::new(), count),
                Err(RecvTimeoutError::Disconnected) => break,
            };
            interrupt.check()?;
            take(batches, count)?;
        }
        interrupt.check()?;
        let outcome = self.reader.take().and_then(|reader| reader.join().ok());
        let count = outcome.context("reading the input failed")??;
        while let Some(export) = &mut self.export {
            match export.try_wait()? {
                Some(status) if status.success() => self.export = None,
                Some(status) => bail!("the export failed ({status})"),
                None => thread::sleep(POLL / 10),
            }
            interrupt.check()?;
        }
        Ok(count)
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        if let Some(mut export) = self.export.take() {
            // It may have ended already.
            let _ = export.kill().and_then(|()| export.wait());
        }
    }
}
