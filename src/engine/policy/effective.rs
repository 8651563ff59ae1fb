//! A policy with every field resolved.

use std::ops::RangeInclusive;

use super::{Ahead, Field, Setting};
use crate::engine::ceiling::CeilingIndex;
use crate::engine::gate::{IdRule, ListName};
use crate::engine::time::Ms;
use crate::engine::ttl::{Jitter, Ttl};

/// A policy's position in the current table. It changes when the policies do.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PolicyId(pub(in crate::engine) u32);

#[derive(Debug, Clone, Default)]
pub struct Policy {
    pub ttl: Ttl,
    pub jitter: Jitter,
    pub stale: Ms,
    pub ahead: Ahead,
    pub null_ttl: Ms,
    pub lease: Ms,
    pub backoff: Ms,
    /// What `MAXLOADS` and `POOL` come to. The table sets it, since a pool spans policies.
    pub ceiling: CeilingIndex,
    /// No policy sets `MAXLOADS` for it, not even to 0, so the libraries' loads get a default ceiling.
    pub has_default_ceiling: bool,
    /// The policy that sets either.
    pub ceiling_owner: PolicyId,
    pub max_wait: Ms,
    pub drain: Ms,
    pub markers: bool,
    pub id_rule: IdRule,
    /// The length of the prefix that sets `IDRULE`.
    pub id_rule_offset: usize,
    pub allow: Option<ListName>,
    /// The length of the prefix that sets `ALLOW`.
    pub allow_offset: usize,
    pub id_field: Option<i32>,
    pub audit: u64,
    /// The policy that sets `AUDIT`: all that inherit it share its budget.
    pub audit_owner: PolicyId,
    pub signed: bool,
    pub enforce: bool,
    pub hot: u64,
    pub hot_ttl: Option<Ttl>,
    pub campaign: Option<RangeInclusive<u64>>,
    pub campaign_ttl: Option<Ttl>,
    pub plain: bool,
    pub plain_wait: Ms,
    pub absent: Option<Box<[u8]>>,
}

impl Policy {
    pub(in crate::engine) fn from_defaults() -> Self {
        let mut policy = Self {
            has_default_ceiling: true,
            ..Self::default()
        };
        for setting in Field::ALL
            .iter()
            .filter_map(|field| field.default_setting())
        {
            policy.apply(setting, PolicyId::default(), b"");
        }
        policy
    }

    /// Overrides one field with what the policy `owner`, of `prefix`, declares.
    pub(in crate::engine) fn apply(&mut self, setting: Setting, owner: PolicyId, prefix: &[u8]) {
        match setting {
            Setting::Ttl(ttl) => self.ttl = ttl,
            Setting::Jitter(jitter) => self.jitter = jitter,
            Setting::Stale(ms) => self.stale = ms,
            Setting::Ahead(ahead) => self.ahead = ahead,
            Setting::NullTtl(ms) => self.null_ttl = ms,
            Setting::Lease(ms) => self.lease = ms,
            Setting::Backoff(ms) => self.backoff = ms,
            Setting::MaxLoads(_) | Setting::Pool(_) => self.ceiling_owner = owner,
            Setting::MaxWait(ms) => self.max_wait = ms,
            Setting::Drain(ms) => self.drain = ms,
            Setting::Markers(flag) => self.markers = flag,
            Setting::IdRule(rule) => (self.id_rule, self.id_rule_offset) = (rule, prefix.len()),
            Setting::Allow(list) => (self.allow, self.allow_offset) = (list, prefix.len()),
            Setting::IdField(position) => self.id_field = position,
            Setting::Audit(count) => (self.audit, self.audit_owner) = (count, owner),
            Setting::Signed(flag) => self.signed = flag,
            Setting::Enforce(flag) => self.enforce = flag,
            Setting::Hot(rate) => self.hot = rate,
            Setting::HotTtl(ttl) => self.hot_ttl = Some(ttl),
            Setting::Campaign(span) => self.campaign = Some(span),
            Setting::CampaignTtl(ttl) => self.campaign_ttl = Some(ttl),
            Setting::Plain(flag) => self.plain = flag,
            Setting::PlainWait(ms) => self.plain_wait = ms,
            Setting::Absent(bytes) => self.absent = Some(bytes),
        }
    }

    /// The bytes that stand for an absent row, under `PLAIN`.
    #[inline(always)]
    pub fn placeholder(&self) -> Option<&[u8]> {
        self.absent.as_deref().filter(|_| self.plain)
    }

    /// The longest of `ttl`, `HOTTTL` and `CAMPAIGNTTL` that applies. `is_hot` is called only if it
    /// matters.
    pub fn longest_ttl(&self, ttl: Ttl, unix: Ms, is_hot: impl FnOnce() -> bool) -> Ttl {
        let hot = self.hot_ttl.filter(|_| is_hot());
        let campaign = self.campaign_ttl.filter(|_| self.in_campaign(unix));
        hot.max(campaign).map_or(ttl, |longer| longer.max(ttl))
    }

    pub fn in_campaign(&self, unix: Ms) -> bool {
        self.campaign
            .as_ref()
            .is_some_and(|span| span.contains(&(unix / 1000)))
    }
}
