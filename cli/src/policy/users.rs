//! The ACL users whose plain commands work today, and are refused on keys with `PLAIN yes`.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use redis::cmd;

use crate::fleet::{Fleet, Node};
use crate::text::printable;

/// By user, the ACL rules that it lacks.
pub type Refused = BTreeMap<String, String>;

/// Under these policies, or with `None` under the node's own.
pub fn refused(node: &mut Node, policies: Option<&[String]>) -> Result<Refused> {
    let text = policies.map(|policies| policies.join("; "));
    let users: BTreeMap<Vec<u8>, String> = node.query(cmd("CG.POLICY").arg("USERS").arg(text))?;
    let named = |(user, rules)| (printable(user), rules);
    Ok(users.into_iter().map(named).collect())
}

pub fn describe((user, rules): (&String, &String)) -> String {
    format!("the ACL user '{user}' needs {rules} for keys with PLAIN yes")
}

/// Fails if these policies would refuse a user that a node does not refuse already. A node that
/// cannot be asked is reported when they are applied.
pub fn check_none_is_newly_refused(fleet: &mut Fleet, policies: &[String]) -> Result<()> {
    let replies = fleet.ask_all(|node| {
        let (before, mut after) = (refused(node, None)?, refused(node, Some(policies))?);
        after.retain(|user, rules| before.get(user) != Some(rules));
        Ok(after)
    });
    let mut lines = String::new();
    for (member, users) in &replies.answers {
        lines.extend(
            users
                .iter()
                .map(|user| format!("\n  {member}: {}", describe(user))),
        );
    }
    ensure!(
        lines.is_empty(),
        "some users' commands would begin to fail; give them these rules, or add \
         --allow-refused-users:{lines}"
    );
    Ok(())
}
