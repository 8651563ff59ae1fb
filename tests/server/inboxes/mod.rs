//! `CG.POLL`, `CG.CANCEL`, and the options that name an inbox.

mod copies;
mod leases;
mod requests;

use cacheguard_harness::{Client, Reply, Server, wait_for};

/// The polling connection of the inbox `app`.
pub struct Poller {
    pub client: Client,
    pub epoch: i64,
}

const ANSWERS: usize = 1;
const CHANGED: usize = 2;
const RUNNING: usize = 3;

impl Poller {
    pub fn open(server: &Server) -> Self {
        Self::on(server.client())
    }

    pub fn on(mut client: Client) -> Self {
        let epoch = client.call("CG.POLL app 10000").items()[0].int();
        Self { client, epoch }
    }

    /// Leaves a poll parked, so that the inbox does not stall however slow the test is.
    pub fn begin(&mut self) {
        self.client.send("CG.POLL app 10000");
    }

    /// After [`Self::begin`]: polls until this part of the reply has something, in the same epoch.
    #[track_caller]
    pub fn next(&mut self, part: usize) -> Reply {
        wait_for("the inbox has news", || {
            let mail = self.client.read();
            self.begin();
            assert_eq!(mail.items()[0].int(), self.epoch, "{mail}");
            Some(mail.items()[part].clone()).filter(|news| !news.items().is_empty())
        })
    }

    /// After [`Self::begin`].
    #[track_caller]
    pub fn next_epoch(&mut self) {
        self.epoch = wait_for("the epoch changes", || {
            let epoch = self.client.read().items()[0].int();
            self.begin();
            (epoch != self.epoch).then_some(epoch)
        });
    }
}

pub fn polling(server: &Server) -> Poller {
    let mut poller = Poller::open(server);
    poller.begin();
    poller
}

/// `args` are the key and further options.
pub fn request(client: &mut Client, number: u64, args: &str) -> Reply {
    client.call(format!("CG.GET {args} INBOX app REQUEST {number}"))
}

pub fn queue(client: &mut Client, number: u64, key: &str) {
    let reply = request(client, number, &format!("{key} WAIT 600000"));
    assert_eq!(reply.items()[0].text(), "queued", "{reply}");
}
