//! The metric names, and Prometheus's text format.

use std::fmt::Display;

use super::{NodeStats, Scrape, Totals};
use crate::stats::{PolicyStats, STATUSES};

/// Figures of `CG.STATS` that need no more than a name: the field, the metric and its help.
#[rustfmt::skip]
const PER_POLICY: [(&str, &str, &str); 12] = [
    ("fills", "fills_total", "Loaded values and nulls that were stored."),
    ("fills_refused", "fills_refused_total", "Fills that were not stored."),
    ("leases_lapsed", "leases_lapsed_total", "Leases that ran out before their fill."),
    ("gate_open", "gate_open_total", "Misses let through because there is no usable allow-list."),
    ("false_rejects", "false_rejects_total", "Real ids that an audit found missing from the allow-list."),
    ("would_reject", "would_reject_total", "Reads let through only because of ENFORCE no."),
    ("loads", "loads", "Loads under way."),
    ("waiters", "waiters", "Readers that wait for a load."),
    ("hit_rate", "hit_rate", "Share of reads that got a value, in the last alert window."),
    ("null_ratio", "null_ratio", "Share of reads that got null or reject, in the last alert window."),
    ("baseline_hit_rate", "baseline_hit_rate", "Usual hit rate."),
    ("baseline_null_ratio", "baseline_null_ratio", "Usual null ratio."),
];

type Total = fn(&Totals) -> u64;

#[rustfmt::skip]
const PER_NODE: [(Total, &str, &str); 4] = [
    (|node| node.flights, "flights", "Flights held in memory."),
    (|node| node.null_markers, "null_markers", "Null markers in the keyspace."),
    (|node| node.bans, "bans", "Callers that are banned."),
    (|node| node.panics, "panics_total", "Faults in the module that it caught."),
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
            for policy in &node.policies {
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
    for NodeStats { member, totals, .. } in nodes {
        let labels = [
            ("node", &member.address.to_string()[..]),
            ("role", member.role.name()),
            ("policies_digest", &totals.policies_digest),
        ];
        writer.sample(&labels, 1);
    }
    for (total, name, help) in PER_NODE {
        writer.family(name, help);
        for node in nodes {
            writer.sample(
                &[("node", &node.member.address.to_string())],
                total(&node.totals),
            );
        }
    }

    writer.family("reads_total", "Guarded reads, by the status that they got.");
    for status in STATUSES {
        writer.per_policy(nodes, Some(("status", status)), |stats| stats.count(status));
    }
    for (field, name, help) in PER_POLICY {
        writer.family(name, help);
        writer.per_policy(nodes, None, |stats| stats.figures.get(field).cloned());
    }
    writer.family("max_loads", "The MAXLOADS in effect, where there is one.");
    writer.per_policy(nodes, None, |stats| {
        Some(stats.max_loads).filter(|cap| *cap > 0)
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
