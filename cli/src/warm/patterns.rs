//! The cache keys that a per-slot list guards.
//!
//! An id goes to the slot of its cache key. A kind of key that is left out would be looked up in
//! lists that lack its id, so the patterns must cover every policy that names the list.

use anyhow::{Result, ensure};
use cacheguard_syntax::ListName;

use super::lists::{Lists, Pattern};
use crate::fleet::{Fleet, Request};
use crate::policy::{Policies, Policy};
use crate::text::{note, printable};

/// Any id serves to see which part of a key the server takes for the id.
const SAMPLE_ID: &[u8] = b"4294967291";

pub fn choose_lists(fleet: &mut Fleet, list: &str, given: &[Pattern]) -> Result<Lists> {
    let name = ListName::parse("list name", list.as_bytes())?;
    if !name.is_per_slot() {
        ensure!(
            given.is_empty(),
            "--keys is for a list with {{}} in its name"
        );
        if fleet.is_cluster() {
            note("cacheguard: note: a cluster's ALLOW can only name a list with {} in it");
        }
        return Ok(Lists::single(list));
    }
    let mut patterns = given.to_vec();
    for policies in fleet.ask_primaries(Policies::read)? {
        for policy in policies.iter().filter(|policy| policy.uses_list(list)) {
            match derive(fleet, policy)? {
                Some(pattern) if patterns.contains(&pattern) => {}
                Some(pattern) => patterns.push(pattern),
                None => ensure!(
                    given.iter().any(|p| covers(p, policy, &policies, list)),
                    "the policy {0} takes the id from a field of the key; spell out each kind of \
                     its keys with * for the id, such as --keys '{0}*:price'",
                    printable(&policy.prefix)
                ),
            }
        }
    }
    ensure!(
        !patterns.is_empty(),
        "no policy has ALLOW {}, so say which keys it is for, such as --keys 'product:*'",
        printable(list)
    );
    let lists = Lists::per_slot(&name, patterns.clone());
    for pattern in given {
        let key = pattern.key(SAMPLE_ID);
        let Some((name, id)) = list_key(fleet, &key)? else {
            continue;
        };
        ensure!(
            id == SAMPLE_ID || !lists.names().contains(&name),
            "the * of --keys is not where the policy has the id: for the key {} that is {}",
            printable(&key),
            printable(&id)
        );
    }
    Ok(lists)
}

/// The pattern of a policy whose id is the rest of the key.
fn derive(fleet: &mut Fleet, policy: &Policy) -> Result<Option<Pattern>> {
    if policy.id_field.is_some() {
        return Ok(None);
    }
    let key = [&policy.prefix, SAMPLE_ID].concat();
    let id = list_key(fleet, &key)?.map_or(SAMPLE_ID.to_vec(), |(_, id)| id);
    Ok(key.strip_suffix(&id[..]).map(|before| Pattern {
        before: before.to_vec(),
        after: Vec::new(),
    }))
}

/// Whether the pattern makes keys of this policy, or of a parent that finds its ids the same way.
fn covers(pattern: &Pattern, policy: &Policy, policies: &Policies, list: &str) -> bool {
    let owner = policies.of(&pattern.key(SAMPLE_ID));
    // A longer prefix may have unset ALLOW, and then its keys say nothing about this policy's.
    let is_below = pattern.before.starts_with(&policy.prefix) && owner.uses_list(list);
    owner.id_field == policy.id_field && (is_below || policy.prefix.starts_with(&pattern.before))
}

/// The key's list and its id there, if it has a list.
pub fn list_key(fleet: &mut Fleet, key: &[u8]) -> Result<Option<(Vec<u8>, Vec<u8>)>> {
    let mut replies = fleet.route(&[Request::new("CG.LISTKEY", key)])?;
    Ok(replies.pop().flatten())
}
