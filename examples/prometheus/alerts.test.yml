# promtool test rules alerts.test.yml
rule_files:
  - alerts.yml

tests:
  - interval: 1m
    input_series:
      - { series: 'cacheguard_alert_level{node="a", prefix="product:"}', values: "0x5 2x15" }
      - { series: 'cacheguard_loads{node="a", prefix="product:"}', values: "3x5 16x15" }
      - { series: 'cacheguard_max_loads{node="a", prefix="product:"}', values: "16x21" }
      - { series: 'cacheguard_gate_open_total{node="a", prefix="product:"}', values: "0x5 0+60x15" }
      - { series: 'cacheguard_node_info{node="a", policies_digest="1"}', values: "1x21" }
      - { series: 'cacheguard_node_info{node="b", policies_digest="1"}', values: "1x5 stale" }
      - { series: 'cacheguard_node_info{node="b", policies_digest="2"}', values: "_x6 1x15" }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 5m, exp_samples: [] }
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="CacheguardInvestigate"}', value: 1 }
          - { labels: '{alertname="CacheguardLoadsAtCap"}', value: 1 }
          - { labels: '{alertname="CacheguardGateOpen"}', value: 1 }
          - { labels: '{alertname="CacheguardPoliciesDiffer"}', value: 1 }
