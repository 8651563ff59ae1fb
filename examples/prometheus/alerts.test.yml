# promtool test rules alerts.test.yml
rule_files:
  - alerts.yml

tests:
  - interval: 1m
    input_series:
      - { series: 'cacheguard_alert_level{node="a", prefix="product:"}', values: "0x5 2x15" }
      - { series: 'cacheguard_places{node="a", ceiling="POOL shop"}', values: "3x5 16x15" }
      - { series: 'cacheguard_max_places{node="a", ceiling="POOL shop"}', values: "16x21" }
      - { series: 'cacheguard_at_limit_seconds_total{node="a", prefix="product:"}', values: "0x5 0+50x15" }
      - { series: 'cacheguard_at_limit_seconds_total{node="a", prefix="user:"}', values: "0+5x20" }
      - { series: 'cacheguard_overflows_total{node="a", prefix="product:"}', values: "0x5 0+60x15" }
      - { series: 'cacheguard_gate_open_total{node="a", prefix="product:"}', values: "0x5 0+60x15" }
      - { series: 'cacheguard_followers_behind{node="a"}', values: "0x5 1x15" }
      - { series: 'cacheguard_followers{node="a"}', values: "1x21" }
      - { series: 'cacheguard_followers{node="b"}', values: "1x5 0x15" }
      - { series: 'cacheguard_follow_gaps_total{node="a"}', values: "0x5 0+1x15" }
      - { series: 'cacheguard_follow_gaps_total{node="b"}', values: "0x5 1x15" }
      - { series: 'cacheguard_node_info{node="a", policies_digest="1"}', values: "1x21" }
      - { series: 'cacheguard_node_info{node="b", policies_digest="1"}', values: "1x5 stale" }
      - { series: 'cacheguard_node_info{node="b", policies_digest="2"}', values: "_x6 1x15" }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 5m, exp_samples: [] }
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="CacheguardInvestigate"}', value: 1 }
          - { labels: '{alertname="CacheguardDatabaseAtLimit"}', value: 1 }
          - { labels: '{alertname="CacheguardLoadsAtCap"}', value: 1 }
          - { labels: '{alertname="CacheguardOverflowing"}', value: 1 }
          - { labels: '{alertname="CacheguardGateOpen"}', value: 1 }
          - { labels: '{alertname="CacheguardFollowerBehind"}', value: 1 }
          - { labels: '{alertname="CacheguardFollowerMissing"}', value: 1 }
          - { labels: '{alertname="CacheguardFollowerGaps"}', value: 1 }
          - { labels: '{alertname="CacheguardPoliciesDiffer"}', value: 1 }

  # stale: every query fails, and stale values hide it. cold: the same with no stale values.
  # rare: one load in 600 fails. slow: no load fails, but readers are shed.
  - interval: 1m
    input_series:
      - { series: 'cacheguard_loads_failed_total{prefix="stale"}', values: "0+60x10" }
      - { series: 'cacheguard_fills_total{prefix="stale"}', values: "0+0x10" }
      - { series: 'cacheguard_reads_total{status="failed", prefix="stale"}', values: "0+0x10" }
      - { series: 'cacheguard_shed_total{prefix="stale"}', values: "0+0x10" }
      - { series: 'cacheguard_loads_failed_total{prefix="cold"}', values: "0+60x10" }
      - { series: 'cacheguard_fills_total{prefix="cold"}', values: "0+0x10" }
      - { series: 'cacheguard_reads_total{status="failed", prefix="cold"}', values: "0+600x10" }
      - { series: 'cacheguard_shed_total{prefix="cold"}', values: "0+0x10" }
      - { series: 'cacheguard_loads_failed_total{prefix="rare"}', values: "0+1x10" }
      - { series: 'cacheguard_fills_total{prefix="rare"}', values: "0+600x10" }
      - { series: 'cacheguard_reads_total{status="failed", prefix="rare"}', values: "0+0x10" }
      - { series: 'cacheguard_shed_total{prefix="rare"}', values: "0+0x10" }
      - { series: 'cacheguard_loads_failed_total{prefix="slow"}', values: "0+0x10" }
      - { series: 'cacheguard_fills_total{prefix="slow"}', values: "0+60x10" }
      - { series: 'cacheguard_reads_total{status="failed", prefix="slow"}', values: "0+600x10" }
      - { series: 'cacheguard_shed_total{prefix="slow"}', values: "0+600x10" }
    promql_expr_test:
      - expr: count by (alertname, prefix) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="CacheguardLoadsFailing", prefix="stale"}', value: 1 }
          - { labels: '{alertname="CacheguardLoadsFailing", prefix="cold"}', value: 1 }
          - { labels: '{alertname="CacheguardShedding", prefix="slow"}', value: 1 }
