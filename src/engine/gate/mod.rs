//! The checks that turn a read away before it can reach the database.
//!
//! Bans, signatures and id rules come before the key is looked at. The allow-list is asked only on
//! a miss, by the caller, since lists live in the keyspace.

mod id;
mod signature;

pub use cacheguard_syntax::ListName;
pub use id::IdRule;
pub(super) use signature::{MAX_SECRETS, secrets};

use super::policy::{Policy, PolicyId, PolicyState, PolicyTable};
use super::time::{Clock, Ms};
use super::watch::{Bans, Event};
use super::{KeyRef, Rejection};
use signature::Signer;

/// One log line a minute for each policy whose allow-list is unusable.
const WARNING_INTERVAL: Ms = 60_000;

/// What a reader says about itself.
#[derive(Debug, Clone, Copy, Default)]
pub struct Credentials<'a> {
    pub caller: Option<&'a [u8]>,
    pub signature: Option<&'a [u8]>,
}

/// One read on its way through the engine. Good until the engine is next configured.
#[derive(Debug, Clone, Copy)]
pub struct Reader<'a> {
    pub key: KeyRef<'a>,
    pub(super) policy: PolicyId,
    pub(super) caller: Option<&'a [u8]>,
    /// Its read has been counted in the key's heat, and made the key hot.
    pub(super) turned_hot: bool,
    /// The list denies this id, and the read goes on to find out whether the list is right.
    pub(super) audited: bool,
    /// Already counted in `would_reject`.
    pub(super) would_reject: bool,
    /// False for a plain `GET` that no reply could turn away.
    pub(super) can_be_refused: bool,
}

impl<'a> Reader<'a> {
    #[inline(always)]
    pub(super) fn new(key: KeyRef<'a>, policy: PolicyId, caller: Option<&'a [u8]>) -> Self {
        Self {
            key,
            policy,
            caller,
            turned_hot: false,
            audited: false,
            would_reject: false,
            can_be_refused: true,
        }
    }

    pub(super) fn check_id(&mut self, policy: &mut PolicyState) -> Result<(), Rejection> {
        let rules = &policy.policy;
        let id = id::extract(self.key.name, rules.id_rule_offset, rules.id_field);
        if !rules.id_rule.accepts(id) {
            return self.reject(policy, Rejection::Id);
        }
        Ok(())
    }

    /// Rejects the read, or under `ENFORCE no` only counts that it would have.
    fn reject(&mut self, policy: &mut PolicyState, why: Rejection) -> Result<(), Rejection> {
        if policy.policy.enforce && self.can_be_refused {
            return Err(why);
        }
        if !std::mem::replace(&mut self.would_reject, true) {
            policy.meter.note(Event::WouldReject);
        }
        Ok(())
    }
}

/// The allow-list that covers a key, and the key's id in it.
#[derive(Debug, PartialEq, Eq)]
pub struct ListEntry<'a> {
    pub list: Vec<u8>,
    /// `None` if the key lacks its `IDFIELD`.
    pub id: Option<&'a [u8]>,
}

impl<'a> ListEntry<'a> {
    pub(super) fn of(rules: &Policy, key: &'a [u8]) -> Option<Self> {
        Some(Self {
            list: rules.allow.as_ref()?.for_key(key),
            id: id::extract(key, rules.allow_offset, rules.id_field),
        })
    }
}

#[derive(Default)]
pub struct Gate {
    signer: Signer,
    pub bans: Bans,
}

impl Gate {
    pub(super) fn set_secret(&mut self, setting: &[u8]) {
        self.signer = Signer::new(setting);
    }

    /// `None` without a secret.
    pub fn sign(&self, unix: Ms, key: &[u8]) -> Option<[u8; 16]> {
        self.signer.sign(unix, key)
    }

    /// False when [`Self::check`] would pass any reader.
    #[inline(always)]
    pub(super) fn has_checks(&self, rules: &Policy) -> bool {
        rules.signed || !matches!(rules.id_rule, IdRule::Any) || !self.bans.is_empty()
    }

    pub(super) fn check(
        &self,
        clock: &impl Clock,
        policy: &mut PolicyState,
        reader: &mut Reader,
        signature: Option<&[u8]>,
    ) -> Result<(), Rejection> {
        let (rules, name) = (&policy.policy, reader.key.name);
        if (reader.caller).is_some_and(|caller| self.bans.is_banned(clock.mono(), caller)) {
            return Err(Rejection::Banned);
        }
        if rules.signed
            && !signature.is_some_and(|given| self.signer.verify(clock.unix(), name, given))
        {
            return reader.reject(policy, Rejection::Signature);
        }
        reader.check_id(policy)
    }
}

/// The list denies the id. The read goes on only as an audit or a dry run. With `spend` an audit
/// counts against the policy's `AUDIT`.
pub(super) fn list_denies(
    now: Ms,
    policies: &mut PolicyTable,
    reader: &mut Reader,
    spend: bool,
) -> Result<(), Rejection> {
    let rules = &policies[reader.policy].policy;
    let (allowed, owner, second) = (rules.audit, rules.audit_owner, now / 1000);
    let audited = &mut policies[owner].audited;
    let so_far = if audited.0 == second { audited.1 } else { 0 };
    if so_far < allowed {
        *audited = (second, so_far + u64::from(spend));
        reader.audited = true;
        return Ok(());
    }
    reader.reject(&mut policies[reader.policy], Rejection::Filter)
}

/// The list cannot judge the id, so the read goes on. True if it is time to log why.
pub(super) fn list_unusable(now: Ms, policy: &mut PolicyState) -> bool {
    policy.meter.note(Event::GateOpen);
    let due = now >= policy.next_list_warning;
    if due {
        policy.next_list_warning = now + WARNING_INTERVAL;
    }
    due
}
