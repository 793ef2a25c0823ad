# Merge this into your own configuration. The rules expect the job's name.
rule_files:
  - alerts.yml

scrape_configs:
  - job_name: muster
    scrape_interval: 15s
    authorization:
      # A copy of http-token, from the coordinator's --state-dir.
      credentials_file: /etc/prometheus/muster-http-token
    static_configs:
      - targets: ["head:29380"]
