//! The metric names, and Prometheus's text format.

use std::fmt::Display;

use super::{NodeStats, Scrape};
use crate::fleet::Role;
use crate::stats::{Places, PolicyStats, STATUSES, Stats};

/// Figures of `CG.STATS` that need no more than a name: the field, the metric and its help.
#[rustfmt::skip]
const PER_POLICY: [(&str, &str, &str); 18] = [
    ("fills", "fills_total", "Loaded values and nulls that were stored."),
    ("fills_refused", "fills_refused_total", "Fills that were not stored."),
    ("loads_failed", "loads_failed_total", "Loads that ended in CG.FAIL."),
    ("passes", "passes_total", "Loads whose result the application chose not to cache."),
    ("shed", "shed_total", "Cold readers that got failed because they could get no place in time."),
    ("unleased", "unleased_total", "Plain GETs that got nil with no lease."),
    ("over_ceiling", "over_ceiling_total", "Plain GETs that got nil because they found no place by PLAINWAIT."),
    ("overflows", "overflows_total", "Times that one of the module's tables had no room for the policy."),
    ("leases_lapsed", "leases_lapsed_total", "Leases that ran out before their fill."),
    ("gate_open", "gate_open_total", "Misses that passed unchecked, because there is no usable allow-list."),
    ("false_rejects", "false_rejects_total", "Real ids that an audit found missing from the allow-list."),
    ("would_reject", "would_reject_total", "Reads let through only because of ENFORCE no."),
    ("loads", "loads", "Loads under way."),
    ("waiters", "waiters", "Readers that wait for a load."),
    ("hit_rate", "hit_rate", "Share of reads that got a value, in the last alert window."),
    ("null_ratio", "null_ratio", "Share of reads that got null or reject, in the last alert window."),
    ("baseline_hit_rate", "baseline_hit_rate", "Usual hit rate."),
    ("baseline_null_ratio", "baseline_null_ratio", "Usual null ratio."),
];

/// The same for a node's totals.
#[rustfmt::skip]
const PER_NODE: [(&str, &str, &str); 15] = [
    ("flights", "flights", "Flights held in memory."),
    ("null_markers", "null_markers", "Null markers in the keyspace."),
    ("tracking_bytes", "tracking_bytes", "Memory used for flights, backoffs, holds and markers."),
    ("max_tracking_bytes", "max_tracking_bytes", "The budget for that memory."),
    ("tagged_values", "tagged_values", "Values and nulls that have tags."),
    ("invalidations", "invalidations_total", "Calls of CG.INVALIDATE that the node took."),
    ("unconfirmed", "unconfirmed", "Keys known to be unconfirmed: at least 1 while any value may have missed an invalidation."),
    ("inboxes", "inboxes", "Guards of client libraries that poll the node."),
    ("local_copies", "local_copies", "Values that those guards keep in their own processes."),
    ("followers", "followers", "Followers of a database's change log that the node knows."),
    ("followers_behind", "followers_behind", "Those of them that are more than 10 seconds behind."),
    ("follow_changes", "follow_changes_total", "Changed rows that the followers have applied since they started."),
    ("follow_gaps", "follow_gaps_total", "Times since they started that a log could not say what had changed."),
    ("bans", "bans", "Callers that are banned."),
    ("panics", "panics_total", "Faults in the module that it caught."),
];

#[derive(Default)]
struct Writer {
    lines: Vec<String>,
    family: String,
}

impl Writer {
    fn family(&mut self, name: &str, help: &str) {
        self.family = format!("cacheguard_{name}");
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        self.lines.push(format!("# HELP {} {help}", self.family));
        self.lines.push(format!("# TYPE {} {kind}", self.family));
    }

    /// Label values are printable already, so only quotes and backslashes need escaping.
    fn sample(&mut self, labels: &[(&str, &str)], value: impl Display) {
        let label = |(name, value): &(&str, &str)| {
            format!(
                "{name}=\"{}\"",
                value.replace('\\', r"\\").replace('"', "\\\"")
            )
        };
        let labels: Vec<String> = labels.iter().map(label).collect();
        self.lines
            .push(format!("{}{{{}}} {value}", self.family, labels.join(",")));
    }

    fn per_policy<T: Display>(
        &mut self,
        nodes: &[NodeStats],
        extra: Option<(&str, &str)>,
        figure: impl Fn(&PolicyStats) -> Option<T>,
    ) {
        for node in nodes {
            let address = node.member.address.to_string();
            for policy in &node.stats.policies {
                let mut labels = vec![("node", &address[..]), ("prefix", &policy.prefix)];
                labels.extend(extra);
                if let Some(value) = figure(policy) {
                    self.sample(&labels, value);
                }
            }
        }
    }
}

pub fn lines(Scrape { nodes, down }: &Scrape) -> Vec<String> {
    let mut writer = Writer::default();
    writer.family("up", "Whether the node answers and has the module.");
    let up = nodes.iter().map(|node| (&node.member, 1));
    for (member, value) in up.chain(down.iter().map(|member| (member, 0))) {
        writer.sample(&[("node", &member.address.to_string())], value);
    }
    writer.family(
        "node_info",
        "The node's role, and a digest of its policies.",
    );
    for NodeStats { member, stats } in nodes {
        let labels = [
            ("node", &member.address.to_string()[..]),
            ("role", member.role.name()),
            ("policies_digest", &stats.policies_digest),
        ];
        writer.sample(&labels, 1);
    }
    for (field, name, help) in PER_NODE {
        writer.family(name, help);
        for NodeStats { member, stats } in nodes {
            if let Some(value) = stats.totals.get(field) {
                writer.sample(&[("node", &member.address.to_string())], value);
            }
        }
    }
    writer.family(
        "follow_lag_seconds",
        "The age of the oldest commit that a follower may not have applied.",
    );
    for NodeStats { member, stats } in nodes {
        let seconds = stats.totals["follow_lag_ms"] as f64 / 1000.0;
        writer.sample(&[("node", &member.address.to_string())], seconds);
    }
    write_ceilings(&mut writer, nodes);

    writer.family("reads_total", "Guarded reads, by the status that they got.");
    for status in STATUSES {
        writer.per_policy(nodes, Some(("status", status)), |stats| stats.count(status));
    }
    for (field, name, help) in PER_POLICY {
        writer.family(name, help);
        writer.per_policy(nodes, None, |stats| stats.figures.get(field).cloned());
    }
    writer.family(
        "max_loads",
        "The MAXLOADS in effect, or the upper bound of auto, where there is one.",
    );
    writer.per_policy(nodes, None, |stats| {
        Some(stats.max_loads).filter(|cap| *cap > 0)
    });
    writer.family(
        "at_limit_seconds_total",
        "Time for which an automatic ceiling was full, and more places would not have helped.",
    );
    writer.per_policy(nodes, None, |stats| {
        Some(stats.count("at_limit_ms")? as f64 / 1000.0)
    });
    writer.family(
        "alert_level",
        "0 is normal, 1 is watch and 2 is investigate.",
    );
    writer.per_policy(nodes, None, |stats| Some(stats.level as u8));
    writer.family(
        "load_seconds",
        "Percentiles of the time from lease to fill.",
    );
    for percentile in ["50", "90", "99"] {
        writer.per_policy(nodes, Some(("percentile", percentile)), |stats| {
            Some(stats.count(&format!("load_ms_p{percentile}"))? as f64 / 1000.0)
        });
    }
    writer.lines
}

/// A ceiling has one series on each primary, however many policies share it, so sums are right.
fn write_ceilings(writer: &mut Writer, nodes: &[NodeStats]) {
    let primaries = nodes
        .iter()
        .filter(|node| node.member.role == Role::Primary);
    let primaries: Vec<(String, &Stats)> = primaries
        .map(|node| (node.member.address.to_string(), &node.stats))
        .collect();
    let mut per_ceiling = |name, help, figure: fn(Places) -> u64| {
        writer.family(name, help);
        for (node, stats) in &primaries {
            for (ceiling, places) in stats.ceilings() {
                writer.sample(&[("node", node), ("ceiling", ceiling)], figure(places));
            }
        }
    };
    per_ceiling("places", "Places in use under the ceiling.", |c| c.places);
    per_ceiling("max_places", "The places that the node has now.", |c| {
        c.max_places
    });

    writer.family("ceiling_info", "The ceiling that the policy is under.");
    for (node, stats) in &primaries {
        for PolicyStats {
            prefix, ceiling, ..
        } in &stats.policies
        {
            if let Some(ceiling) = ceiling {
                writer.sample(
                    &[("node", node), ("prefix", prefix), ("ceiling", ceiling)],
                    1,
                );
            }
        }
    }
}
