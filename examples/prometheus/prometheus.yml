# Scrapes `cacheguard metrics --listen`. One such process covers a whole cluster.
rule_files:
  - alerts.yml

scrape_configs:
  - job_name: cacheguard
    scrape_interval: 10s
    static_configs:
      - targets: ["127.0.0.1:9736"]
