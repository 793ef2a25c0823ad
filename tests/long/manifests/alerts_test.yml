# For `promtool test rules`.
rule_files:
  - ../../../deploy/monitoring/alerts.yml

tests:
  - name: a restart is no outage
    interval: 1m
    input_series:
      - {series: 'up{job="muster"}', values: 1 0 1 0 0 0}
    alert_rule_test:
      - {alertname: MusterCoordinatorDown, eval_time: 4m}
      - alertname: MusterCoordinatorDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: muster}
            exp_annotations: &down
              summary: The coordinator does not answer. Ranks stop when its --lease ends.

  - name: a target that has gone from service discovery
    interval: 1m
    input_series:
      - {series: 'up{job="other"}', values: 1 1 1 0 0 0}
    alert_rule_test:
      - alertname: MusterCoordinatorDown
        eval_time: 5m
        exp_alerts:
          - {exp_labels: {severity: critical, job: muster}, exp_annotations: *down}

  - name: the coordinator's own faults
    interval: 1m
    input_series:
      - {series: muster_journal_failing, values: 0 1 1}
      - {series: muster_discovery_failing, values: 1 0 1x10}
    alert_rule_test:
      - {alertname: MusterJournalFailing, eval_time: 1m}
      - alertname: MusterJournalFailing
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The coordinator cannot write its journal, and refuses new jobs. Check its disk.
      - {alertname: MusterDiscoveryFailing, eval_time: 6m}
      - alertname: MusterDiscoveryFailing
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Discovery fails, so an old list of hosts stands. muster status says why.

  - name: hosts that were drained or have left are no fault
    interval: 1m
    input_series:
      - {series: 'muster_host_not_ready{host="a", state="drained"}', values: 1x20}
      - {series: 'muster_host_not_ready{host="b", state="absent"}', values: 1x20}
      - {series: 'muster_host_not_ready{host="c", state="lost"}', values: 1x20}
      - {series: muster_gpus_faulty, values: 0 2}
    alert_rule_test:
      - {alertname: MusterHostOut, eval_time: 9m}
      - alertname: MusterHostOut
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, host: c, state: lost}
            exp_annotations: {summary: Host c is lost.}
      - {alertname: MusterGpusFaulty, eval_time: 0m}
      - alertname: MusterGpusFaulty
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "GPUs out of use: 2. muster undrain puts a repaired one back."}

  - name: a job that waits and then fails, beside one that is only queued
    interval: 1m
    input_series:
      - {series: 'muster_job_info{job_id="1", state="waiting"}', values: 1x9 stale}
      - {series: 'muster_job_info{job_id="1", state="failed"}', values: _x10 1x9 stale}
      - {series: 'muster_job_info{job_id="2", state="queued"}', values: 1x30}
    alert_rule_test:
      - {alertname: MusterJobShortOfHosts, eval_time: 4m}
      - alertname: MusterJobShortOfHosts
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job_id: "1", state: waiting}
            exp_annotations: {summary: "Job 1 lacks slots, and fails at its --elastic-timeout."}
      - {alertname: MusterJobFailed, eval_time: 9m}
      - alertname: MusterJobFailed
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job_id: "1", state: failed}
            exp_annotations: {summary: Job 1 has failed. muster status has the root cause.}
      - {alertname: MusterJobFailed, eval_time: 21m}

  - name: a job that thrashes, one that is calm and one that has ended
    interval: 1m
    input_series:
      - {series: 'muster_job_info{job_id="1", state="running"}', values: 1x40}
      - {series: 'muster_job_info{job_id="2", state="running"}', values: 1x40}
      - {series: 'muster_job_info{job_id="3", state="cancelled"}', values: 1x40}
      - {series: 'muster_job_resets_total{job_id="1"}', values: 0+1x40}
      - {series: 'muster_job_resets_total{job_id="2"}', values: 50x40}
      - {series: 'muster_job_resets_total{job_id="3"}', values: 0+1x40}
      - {series: 'muster_job_goodput_ratio{job_id="1"}', values: 0.5x40}
      - {series: 'muster_job_goodput_ratio{job_id="2"}', values: 0.95x40}
      - {series: 'muster_job_goodput_ratio{job_id="3"}', values: 0.5x40}
    alert_rule_test:
      - {alertname: MusterJobResetsOften, eval_time: 5m}
      - alertname: MusterJobResetsOften
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job_id: "1"}
            exp_annotations: {summary: Job 1 has reset more than 10 times in 15 minutes.}
      - {alertname: MusterJobGoodputLow, eval_time: 29m}
      - alertname: MusterJobGoodputLow
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: info, job_id: "1"}
            exp_annotations: {summary: Job 1 has run for only 50% of its time.}
