//! A read's way through the gate.

use super::gate::{self, Credentials, Gate, ListEntry, Reader};
use super::time::{Clock, Ms};
use super::watch::Event;
use super::{Answer, Engine, KeyRef, Rejection};

impl Engine {
    /// The first step of every read. A rejection is the reader's final answer.
    #[inline(always)]
    pub fn check_reader<'a>(
        &mut self,
        clock: &impl Clock,
        key: KeyRef<'a>,
        credentials: Credentials<'a>,
    ) -> Result<Reader<'a>, Rejection> {
        let mut reader = Reader::new(key, self.policies.of(key.name), credentials.caller);
        if self.gate.has_checks(&self.policies[reader.policy].policy) {
            self.run_checks(clock, &mut reader, credentials.signature)?;
        }
        Ok(reader)
    }

    #[inline(never)]
    fn run_checks(
        &mut self,
        clock: &impl Clock,
        reader: &mut Reader,
        signature: Option<&[u8]>,
    ) -> Result<(), Rejection> {
        let policy = &mut self.policies[reader.policy];
        let checked = self.gate.check(clock, policy, reader, signature);
        checked.inspect_err(|why| {
            let answer = Answer::Reject(*why);
            (self.traffic).count(clock.mono(), &mut policy.meter, reader.caller, answer);
        })
    }

    /// The list to ask about a reader's miss, if its policy has one.
    #[inline]
    pub fn list_entry_for<'a>(&self, reader: &Reader<'a>) -> Option<ListEntry<'a>> {
        ListEntry::of(&self.policies[reader.policy].policy, reader.key.name)
    }

    pub fn list_entry<'a>(&self, key: &'a [u8]) -> Option<ListEntry<'a>> {
        ListEntry::of(&self.policies[self.policies.of(key)].policy, key)
    }

    /// The list denies the id. A rejection is the reader's final answer.
    pub fn list_denies(
        &mut self,
        now: Ms,
        reader: &mut Reader,
        read_only: bool,
    ) -> Result<(), Rejection> {
        // On a primary the `CG.GET` that follows spends the audit. A replica never sees it, and
        // would otherwise send every junk id on.
        let spend = !read_only || !self.primary;
        gate::list_denies(now, &mut self.policies, reader, spend).inspect_err(|why| {
            let meter = &mut self.policies[reader.policy].meter;
            self.traffic.add_heat_quietly(now, reader.key);
            (self.traffic).count(now, meter, reader.caller, Answer::Reject(*why));
        })
    }

    /// The list cannot judge the id, so the read goes on. True if it is time to log why.
    pub fn list_unusable(&mut self, now: Ms, reader: &Reader) -> bool {
        gate::list_unusable(now, &mut self.policies[reader.policy])
    }

    /// An audited read found a row, and its id has been added to the list that lacked it.
    pub fn list_corrected(&mut self, key: &[u8]) {
        let policy = self.policies.of(key);
        self.policies[policy].meter.note(Event::FalseReject);
    }

    pub fn gate(&mut self) -> &mut Gate {
        &mut self.gate
    }
}
