//! Policies as operators declare them, and as they apply once inheritance is worked out.

mod effective;
mod field;
mod table;
mod text;
mod trie;

use std::collections::BTreeMap;

pub use cacheguard_syntax::prefix::{MAX_PREFIX_BYTES, parse_prefix, show_prefix};
pub use effective::{Policy, PolicyId};
pub use field::{Ahead, Field, Setting};
pub(super) use table::{PolicyState, PolicyTable};
pub(super) use trie::Trie;

use super::ceiling::MaxLoads;
use super::{Error, quote};

/// Keeps a change, which rebuilds the whole table, to milliseconds.
pub const MAX_POLICIES: usize = 10_000;

/// The fields that each prefix sets for itself. No prefix is without one.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Policies(BTreeMap<Vec<u8>, BTreeMap<Field, Setting>>);

impl Policies {
    /// Merges `field value ...` into a prefix's policy: all of it or nothing.
    pub fn set(&mut self, prefix: &[u8], words: &[impl AsRef<[u8]>]) -> Result<(), Error> {
        let prefix = parse_prefix(prefix)?;
        let mut fields = BTreeMap::new();
        for pair in words.chunks(2) {
            let field = Field::parse(pair[0].as_ref())?;
            let value = pair
                .get(1)
                .ok_or_else(|| Error(format!("{} needs a value", field.name())))?;
            fields.insert(field, field.setting(value.as_ref())?);
        }
        if fields.is_empty() {
            return Err(Error(format!("policy {} sets no field", quote(prefix))));
        }
        if self.0.len() >= MAX_POLICIES && !self.0.contains_key(prefix) {
            return Err(Error(format!(
                "there can be at most {MAX_POLICIES} policies"
            )));
        }
        self.0
            .entry(prefix.to_vec())
            .or_default()
            .append(&mut fields);
        Ok(())
    }

    /// Removes the named fields, or with none the whole policy. Gives how many of either went.
    pub fn remove(&mut self, prefix: &[u8], fields: &[Field]) -> usize {
        let Some(mut declared) = self.0.remove(prefix) else {
            return 0;
        };
        if fields.is_empty() {
            return 1;
        }
        let removed = fields
            .iter()
            .filter_map(|field| declared.remove(field))
            .count();
        if !declared.is_empty() {
            self.0.insert(prefix.to_vec(), declared);
        }
        removed
    }

    /// In byte order, so that a prefix comes before all that extend it.
    pub fn prefixes(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.0.keys().map(Vec::as_slice)
    }

    /// The value that `field` has for keys under `prefix`, declared there, inherited or by default.
    /// `None` if it is unset.
    pub fn effective(&self, prefix: &[u8], field: Field) -> Option<Setting> {
        // These two are inherited together, from the longest prefix that sets either.
        let together: &[Field] = match field {
            Field::MaxLoads | Field::Pool => &[Field::MaxLoads, Field::Pool],
            _ => &[field],
        };
        let nearest = (0..=prefix.len())
            .rev()
            .filter_map(|len| self.0.get(&prefix[..len]))
            .find(|fields| together.iter().any(|field| fields.contains_key(field)));
        let declared = |field| nearest.and_then(|fields| fields.get(&field));
        if let (Field::MaxLoads, Some(Setting::Pool(pool))) = (field, declared(Field::Pool)) {
            let limit = self.pool_limits().get(&**pool).copied();
            return Some(Setting::MaxLoads(limit.unwrap_or(MaxLoads::NONE)));
        }
        let setting = declared(field).cloned().or_else(|| field.default_setting());
        setting.filter(|setting| !matches!(setting, Setting::Allow(None) | Setting::IdField(None)))
    }

    /// The prefixes that set `PLAIN yes` themselves.
    pub fn plain_prefixes(&self) -> impl Iterator<Item = &[u8]> {
        (self.prefixes()).filter(|prefix| self.declared(prefix).any(|s| *s == Setting::Plain(true)))
    }

    /// The `MAXLOADS` and the `POOL` that this very prefix sets.
    fn declared_ceiling(&self, prefix: &[u8]) -> (Option<MaxLoads>, Option<&[u8]>) {
        let (mut max_loads, mut pool) = (None, None);
        for setting in self.declared(prefix) {
            match setting {
                Setting::MaxLoads(count) => max_loads = Some(*count),
                Setting::Pool(name) => pool = Some(&**name),
                _ => {}
            }
        }
        (max_loads, pool)
    }

    /// What `MAXLOADS` comes to for each pool in which a policy sets it.
    fn pool_limits(&self) -> BTreeMap<&[u8], MaxLoads> {
        let mut limits = BTreeMap::new();
        for prefix in self.prefixes() {
            if let (Some(count), Some(pool)) = self.declared_ceiling(prefix) {
                let limit = limits.entry(pool).or_insert(count);
                *limit = count.and(*limit);
            }
        }
        limits
    }

    fn declared(&self, prefix: &[u8]) -> impl Iterator<Item = &Setting> {
        self.0.get(prefix).into_iter().flat_map(BTreeMap::values)
    }

    pub(super) fn settings(&self) -> impl Iterator<Item = (&[u8], &Setting)> {
        self.0
            .iter()
            .flat_map(|(prefix, fields)| fields.values().map(|s| (show_prefix(prefix), s)))
    }
}
