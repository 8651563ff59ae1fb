//! The checks that turn a read away before it can reach the database.
//!
//! Bans, signatures and id rules come before the key is looked at. The allow-list is asked only on
//! a miss, by the caller, since lists live in the keyspace.

mod id;
mod list;
mod signature;

pub use id::IdRule;
pub use list::ListName;
pub(super) use signature::{MAX_SECRETS, Signer, secrets};

use super::policy::PolicyId;
use super::time::{Clock, Ms};
use super::watch::Event;
use super::{Answer, Engine, KeyRef, Rejection};

/// One log line a minute for each policy whose gate is open.
const COMPLAINT_INTERVAL: Ms = 60_000;

/// What a reader says about itself.
#[derive(Debug, Clone, Copy, Default)]
pub struct Credentials<'a> {
    pub caller: Option<&'a [u8]>,
    pub signature: Option<&'a [u8]>,
}

/// A read that has been let in. Good until the engine is next configured.
#[derive(Debug, Clone, Copy)]
pub struct Pass<'a> {
    pub(super) key: KeyRef<'a>,
    pub(super) policy: PolicyId,
    pub(super) caller: Option<&'a [u8]>,
    pub(super) turned_hot: bool,
    /// The list denies this id, and the read goes on to find out whether the list is right.
    pub(super) audited: bool,
    /// Already counted in `would_reject`.
    pub(super) excused: bool,
}

/// Where a key's id belongs.
#[derive(Debug, PartialEq, Eq)]
pub struct Listing<'a> {
    pub list: Vec<u8>,
    /// `None` if the key lacks its `IDFIELD`.
    pub id: Option<&'a [u8]>,
}

impl Engine {
    /// The first step of every read. A rejection is the reader's final answer.
    #[inline(always)]
    pub fn screen<'a>(
        &mut self,
        clock: &impl Clock,
        key: KeyRef<'a>,
        credentials: Credentials<'a>,
    ) -> Result<Pass<'a>, Answer> {
        let (policy, caller) = (self.scopes.of(key.name), credentials.caller);
        let mut pass = Pass {
            key,
            policy,
            caller,
            turned_hot: false,
            audited: false,
            excused: false,
        };
        let rules = &self.scopes[policy].policy;
        if rules.signed || !matches!(rules.id_rule, IdRule::Any) || !self.bans.is_empty() {
            self.examine(clock, &mut pass, credentials.signature)?;
        }
        if self.hot.due() {
            let threshold = self.scopes[policy].policy.hot;
            pass.turned_hot = self.hot.sample(clock.mono(), key.db, key.name, threshold);
        }
        Ok(pass)
    }

    #[inline(never)]
    fn examine(
        &mut self,
        clock: &impl Clock,
        pass: &mut Pass,
        signature: Option<&[u8]>,
    ) -> Result<(), Answer> {
        let (rules, name) = (&self.scopes[pass.policy].policy, pass.key.name);
        if pass
            .caller
            .is_some_and(|caller| self.bans.is_banned(clock.mono(), caller))
        {
            return Err(self.reject(clock, pass, Rejection::Banned));
        }
        if rules.signed
            && !signature.is_some_and(|given| self.signer.verify(clock.unix(), name, given))
        {
            return self.object(clock, pass, Rejection::Signature);
        }
        if !rules
            .id_rule
            .accepts(id::extract(name, rules.id_rule_offset, rules.id_field))
        {
            return self.object(clock, pass, Rejection::Id);
        }
        Ok(())
    }

    /// Rejects the read, or under `ENFORCE no` only counts that it would have.
    fn object(
        &mut self,
        clock: &impl Clock,
        pass: &mut Pass,
        why: Rejection,
    ) -> Result<(), Answer> {
        let scope = &mut self.scopes[pass.policy];
        if scope.policy.enforce {
            return Err(self.reject(clock, pass, why));
        }
        if !std::mem::replace(&mut pass.excused, true) {
            scope.meter.note(Event::WouldReject);
        }
        Ok(())
    }

    fn reject(&mut self, clock: &impl Clock, pass: &Pass, why: Rejection) -> Answer {
        let answer = Answer::Reject(why);
        self.count(clock, pass.policy, pass.caller, answer);
        answer
    }

    /// The list to ask about a miss, if its policy has one.
    pub fn listing_for<'a>(&self, pass: &Pass<'a>) -> Option<Listing<'a>> {
        self.listing_under(pass.policy, pass.key.name)
    }

    pub fn listing<'a>(&self, key: &'a [u8]) -> Option<Listing<'a>> {
        self.listing_under(self.scopes.of(key), key)
    }

    fn listing_under<'a>(&self, policy: PolicyId, key: &'a [u8]) -> Option<Listing<'a>> {
        let rules = &self.scopes[policy].policy;
        let list = rules.allow.as_ref()?.for_key(key);
        Some(Listing {
            list,
            id: id::extract(key, rules.allow_offset, rules.id_field),
        })
    }

    /// The list denies the id. The read goes on only as an audit or a dry run.
    pub fn list_denied(&mut self, clock: &impl Clock, pass: &mut Pass) -> Result<(), Answer> {
        let rules = &self.scopes[pass.policy].policy;
        let (budget, owner) = (rules.audit, rules.audit_owner);
        if budget > 0 {
            let (second, audited) = (clock.mono() / 1000, &mut self.scopes[owner].audited);
            *audited = (
                second,
                if audited.0 == second {
                    audited.1 + 1
                } else {
                    1
                },
            );
            if audited.1 <= budget {
                pass.audited = true;
                return Ok(());
            }
        }
        self.object(clock, pass, Rejection::Filter)
    }

    /// The list cannot judge the id, so the read goes on. True if it is time to log why.
    pub fn list_unusable(&mut self, now: Ms, pass: &Pass) -> bool {
        let scope = &mut self.scopes[pass.policy];
        scope.meter.note(Event::GateOpen);
        let due = now >= scope.next_complaint;
        if due {
            scope.next_complaint = now + COMPLAINT_INTERVAL;
        }
        due
    }

    /// An audited read found a row, and its id has been added to the list that lacked it.
    pub fn list_healed(&mut self, key: &[u8]) {
        let policy = self.scopes.of(key);
        self.scopes[policy].meter.note(Event::FalseReject);
    }

    /// `None` without a secret.
    pub fn sign(&self, unix: Ms, key: &[u8]) -> Option<[u8; 16]> {
        self.signer.sign(unix, key)
    }
}
