# Example alerts. docs/runbook.md says what to do about each.
groups:
  - name: cacheguard
    rules:
      - alert: CacheguardInvestigate
        expr: cacheguard_alert_level == 2
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.prefix }} on {{ $labels.node }} has far more misses or nulls than usual, or its database is at its limit"

      - alert: CacheguardWatch
        expr: cacheguard_alert_level == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.prefix }} on {{ $labels.node }} has more misses or nulls than usual, or its database is at its limit at times"

      # It needs no baseline, so it also fires for a cache that has just started.
      - alert: CacheguardDatabaseAtLimit
        expr: rate(cacheguard_at_limit_seconds_total[2m]) > 0.5
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Cold readers of {{ $labels.prefix }} on {{ $labels.node }} queue, and more queries at once would not help"

      # A ceiling has one series on each primary, however many prefixes share it.
      - alert: CacheguardLoadsAtCap
        expr: cacheguard_places >= cacheguard_max_places
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "The ceiling {{ $labels.ceiling }} on {{ $labels.node }} stays full, so cold readers queue"

      - alert: CacheguardShedding
        expr: rate(cacheguard_shed_total[2m]) > 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "Cold readers of {{ $labels.prefix }} on {{ $labels.node }} get no place in time, and are turned away"

      # Over 5% of the loads fail, even if stale values hide it from readers; or readers get
      # `failed` for a reason other than shedding.
      - alert: CacheguardLoadsFailing
        expr: >-
          0.95 * rate(cacheguard_loads_failed_total[2m]) > 0.05 * rate(cacheguard_fills_total[2m])
          or (
            sum without (status) (rate(cacheguard_reads_total{status="failed"}[2m])) > 0
            unless rate(cacheguard_shed_total[2m]) > 0
          )
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "Loads of {{ $labels.prefix }} on {{ $labels.node }} fail"

      - alert: CacheguardOverflowing
        expr: increase(cacheguard_overflows_total[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.prefix }} on {{ $labels.node }} has filled one of the module's tables; the server's log says which"

      - alert: CacheguardLeasesLapsing
        expr: rate(cacheguard_leases_lapsed_total[5m]) > 0.05 * rate(cacheguard_fills_total[5m])
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Over 5% of the loads of {{ $labels.prefix }} outlast their lease"

      - alert: CacheguardGateOpen
        expr: rate(cacheguard_gate_open_total[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Misses of {{ $labels.prefix }} on {{ $labels.node }} pass unchecked, because its allow-list cannot be used"

      - alert: CacheguardRealIdsRejected
        expr: increase(cacheguard_false_rejects_total[15m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "The allow-list of {{ $labels.prefix }} lacks ids that exist"

      - alert: CacheguardFollowerBehind
        expr: cacheguard_followers_behind > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Changes in the database have not reached {{ $labels.node }} for over a minute"

      # A node that restarts with no AOF forgets its followers, until they are heard again.
      - alert: CacheguardFollowerMissing
        expr: cacheguard_followers < max_over_time(cacheguard_followers[1d])
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.node }} no longer hears from a follower that it knew"

      - alert: CacheguardFollowerGaps
        expr: increase(cacheguard_follow_gaps_total[1h]) > 3
        labels: { severity: warning }
        annotations:
          summary: "The change log often cannot say what changed, so {{ $labels.node }} keeps loading its values again"

      - alert: CacheguardPoliciesDiffer
        expr: count by (job, instance) (count by (job, instance, policies_digest) (cacheguard_node_info)) > 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The nodes do not have the same policies"

      - alert: CacheguardNodeDown
        expr: cacheguard_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.node }} does not answer, or lacks the module"

      - alert: CacheguardExporterDown
        expr: up{job="cacheguard"} == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "cacheguard metrics does not answer, so no other alert can fire"

      - alert: CacheguardPanicked
        expr: increase(cacheguard_panics_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "The module on {{ $labels.node }} caught a fault of its own; see the server's log"
