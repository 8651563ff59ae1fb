//! Reads the log into the feed, from the saved position or from a new one.
//!
//! A position is a file and an offset on one server. GTIDs could carry it over a failover, but a
//! failover may lose commits that readers have cached and the follower has not seen. So another
//! server is always a gap, and GTIDs serve only to wait for visibility.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::fmt;
use std::time::Duration;

use anyhow::{Context, Error, Result, bail, ensure};
use tokio::time::{Instant, sleep};

use super::binlog::{Bookmark, Decoder, Next, Place, Sink};
use super::connection::{Connection, Refusal};
use super::stream::{LogStream, Purpose};
use super::visibility::Servers;
use super::{catalogue, settings};
use crate::follow::feed::{Feed, Progress};
use crate::follow::source::{Position, Setup, Value};
use crate::text::printable;

/// How often it asks where the log ends, and sends even if nothing has changed.
const TICK: Duration = Duration::from_millis(250);
/// Each send costs every server a query, so changes that come sooner after one share the next.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(4);
/// Twenty minutes of ticks. Further behind than that, the lag is known less exactly.
const MOST_LOG_ENDS: usize = 4800;
const ADDRESS_CHECK_PERIOD: Duration = Duration::from_secs(5);

const DIVERGED: &str = "the log is not the one that was read before, as after a reset or a restore";

/// The log cannot be read on, so it takes a new position. This is the reason for the gap.
#[derive(Debug)]
struct Lost(String);

impl fmt::Display for Lost {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Lost {}

fn lost(reason: &str) -> Error {
    Lost(reason.to_owned()).into()
}

fn unreadable(cause: Error) -> Error {
    let cause = printable(format!("{cause:#}"));
    lost(&format!("an event of the log cannot be read ({cause})"))
}

/// For an error of the stream.
fn lost_if_refused(error: Error) -> Error {
    match Refusal::is(&error, Refusal::LOG_UNREADABLE) {
        true => lost(&format!("the log is purged or cannot be sent ({error})")),
        false => error,
    }
}

impl Sink for Feed {
    fn change(&mut self, table: usize, old: Option<&[Value]>, new: Option<&[Value]>) {
        Feed::change(self, table, old, new);
    }

    fn gap(&mut self, reason: String) {
        Feed::gap(self, printable(reason));
    }
}

pub async fn follow(
    setup: &Setup,
    mut saved: Option<Position>,
    feed: &mut Feed,
) -> Result<Infallible> {
    loop {
        let servers = Servers::connect(setup).await?;
        let instance = servers.primary.instance.clone();
        let reading = async {
            let (reader, stream) = Reader::start(setup, servers, saved.take(), feed).await?;
            reader.run(stream).await
        };
        let Err(error) = tokio::select! {
            failed = reading => failed,
            failed = watch_address(setup, &instance) => failed,
        };
        feed.gap(error.downcast::<Lost>()?.0);
        // If a setting is the cause, a new position would be lost as fast.
        let primary = Connection::open(&setup.primary, setup.timeout).await?;
        let findings = settings::of_log(&primary.variables);
        if let Some(fatal) = findings.into_iter().find(|finding| finding.is_fatal) {
            bail!(fatal.problem);
        }
        primary.close().await;
        sleep(TICK).await;
    }
}

/// After a switchover the old primary may keep our connections, and send nothing but heartbeats.
async fn watch_address(setup: &Setup, instance: &str) -> Result<Infallible> {
    loop {
        sleep(ADDRESS_CHECK_PERIOD).await;
        // A server that has no room for one more connection may still be the right one.
        let Ok(mut now) = Connection::open(&setup.primary, setup.timeout).await else {
            continue;
        };
        ensure!(
            now.instance == instance,
            "--database leads to another server now"
        );
        let hides = now.hides_replicated_changes().await.unwrap_or(false);
        ensure!(!hides, "--database has become a replica");
        now.close().await;
    }
}

struct Reader<'a> {
    setup: &'a Setup,
    feed: &'a mut Feed,
    servers: Servers,
    decoder: Decoder,
    /// Where the log ended at some moments, for as long as it is not read that far.
    log_ends: VecDeque<(Instant, Place)>,
    complete_at: Option<Instant>,
    last_sent: Instant,
}

impl<'a> Reader<'a> {
    /// Ends with the first send.
    async fn start(
        setup: &'a Setup,
        mut servers: Servers,
        saved: Option<Position>,
        feed: &'a mut Feed,
    ) -> Result<(Self, LogStream)> {
        let primary = &mut servers.primary;
        let (asked, end) = (Instant::now(), primary.log_end().await?);
        let end_place = end.file.at(end.offset);
        let saved = saved.map(|saved| {
            if saved.database != primary.variables.identity() {
                return Err(lost("--database is another server than before"));
            }
            let saved: Bookmark =
                (saved.place.parse()).map_err(|_| lost("the position is damaged"))?;
            let is_inside = saved.file.is_of_series(&end.file) && saved.place() <= end_place;
            is_inside.then_some(saved).ok_or_else(|| lost(DIVERGED))
        });
        let saved = saved.transpose()?;
        let (file, offset) = match &saved {
            Some(saved) => (&saved.file, saved.offset),
            None => (
                &end.file,
                end.offset
                    .try_into()
                    .context("the log is about to rotate")?,
            ),
        };
        // After the position, so that every later change of a table is met in the log.
        let watchlist = catalogue::watchlist(primary, setup).await?;
        let mut decoder = Decoder::new(watchlist, file.clone(), offset.into());
        let stream = LogStream::open(setup, &primary.instance, (file, offset), Purpose::Follow);
        let mut stream = stream.await?;
        let greeting = async {
            while decoder.bookmark().is_none() {
                match stream.next_event().map_err(lost_if_refused)? {
                    Some(event) => drop(decoder.read(event, feed).map_err(unreadable)?),
                    None => drop(stream.receive(Instant::now() + TICK).await?),
                }
            }
            anyhow::Ok(())
        };
        match greeting.await {
            // Another new position would fare no better.
            Err(error) if saved.is_none() => bail!("{error:#}"),
            greeted => greeted?,
        }
        if saved.is_some() && saved.as_ref() != decoder.bookmark() {
            return Err(lost(DIVERGED));
        }
        let mut reader = Self {
            setup,
            feed,
            servers,
            decoder,
            log_ends: VecDeque::from([(asked, end_place)]),
            complete_at: None,
            last_sent: asked,
        };
        let progress = reader.progress();
        let visible = async {
            match saved {
                Some(_) => Ok(()),
                None => reader.servers.wait_for_all_before(end_place).await,
            }
        };
        reader.feed.send(progress, visible).await?;
        Ok((reader, stream))
    }

    async fn run(mut self, mut stream: LogStream) -> Result<Infallible> {
        let mut next_tick = Instant::now() + TICK;
        loop {
            while let Some(event) = stream.next_event().map_err(lost_if_refused)? {
                self.read(event).await?;
            }
            let now = Instant::now();
            if now >= next_tick {
                if self.log_ends.len() < MOST_LOG_ENDS {
                    let end = self.servers.primary.log_end().await?;
                    self.log_ends.push_back((now, end.file.at(end.offset)));
                }
                self.send().await?;
                next_tick = Instant::now() + TICK;
            }
            let has_caught_up =
                (self.log_ends.front()).is_some_and(|end| end.1 <= self.decoder.settled());
            let has_news = self.decoder.has_awaited() || has_caught_up;
            let due = self.last_sent + SHORTEST_INTERVAL;
            if has_news && Instant::now() >= due {
                self.send().await?;
            } else {
                stream
                    .receive(if has_news { due } else { next_tick })
                    .await?;
            }
        }
    }

    async fn read(&mut self, event: &[u8]) -> Result<()> {
        let next = self.decoder.read(event, self.feed).map_err(unreadable)?;
        let Next::Unpack(mut payload) = next else {
            return self.go_on(next).await;
        };
        while let Some(event) = payload.next_event().map_err(unreadable)? {
            let next = self.decoder.read_unpacked(event, self.feed);
            self.go_on(next.map_err(unreadable)?).await?;
            if self.last_sent.elapsed() > TICK {
                self.send().await?;
            }
        }
        Ok(())
    }

    async fn go_on(&mut self, next: Next<'_>) -> Result<()> {
        match next {
            Next::Reload => {
                // The new definition is visible once this has ended.
                self.send().await?;
                let watchlist = catalogue::watchlist(&mut self.servers.primary, self.setup);
                self.decoder.watch(watchlist.await?);
            }
            Next::Crashed if !self.servers.primary.variables.is_durable() => self.feed.gap(
                "the database crashed, and may have lost commits because sync_binlog or \
                 innodb_flush_log_at_trx_commit is not 1",
            ),
            _ if self.feed.is_full() => self.send().await?,
            _ => {}
        }
        Ok(())
    }

    async fn send(&mut self) -> Result<()> {
        let (progress, awaited) = (self.progress(), self.decoder.take_awaited());
        self.feed
            .send(progress, self.servers.wait_for(&awaited))
            .await?;
        self.last_sent = Instant::now();
        Ok(())
    }

    fn progress(&mut self) -> Progress {
        let settled = self.decoder.settled();
        while let Some(&(moment, _)) = self.log_ends.front().filter(|(_, end)| *end <= settled) {
            self.complete_at = Some(moment);
            self.log_ends.pop_front();
        }
        let position = self.decoder.bookmark().map(|bookmark| Position {
            database: self.servers.primary.variables.identity(),
            place: bookmark.to_string(),
        });
        Progress {
            position,
            complete_at: self.complete_at.map(Instant::into_std),
        }
    }
}
