groups:
  - name: muster
    rules:
      - alert: MusterCoordinatorDown
        expr: up{job="muster"} == 0 or absent(up{job="muster"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The coordinator does not answer. Ranks stop when its --lease ends.

      - alert: MusterJournalFailing
        expr: muster_journal_failing == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The coordinator cannot write its journal, and refuses new jobs. Check its disk.

      - alert: MusterDiscoveryFailing
        expr: muster_discovery_failing == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Discovery fails, so an old list of hosts stands. muster status says why.

      - alert: MusterHostOut
        expr: muster_host_not_ready{state=~"lost|unhealthy"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Host {{ $labels.host }} is {{ $labels.state }}.

      - alert: MusterGpusFaulty
        expr: muster_gpus_faulty > 0
        labels: {severity: warning}
        annotations:
          summary: "GPUs out of use: {{ $value }}. muster undrain puts a repaired one back."

      # A job keeps its series for 10 minutes after its end, so this clears by itself.
      - alert: MusterJobFailed
        expr: muster_job_info{state="failed"} == 1
        labels: {severity: warning}
        annotations:
          summary: Job {{ $labels.job_id }} has failed. muster status has the root cause.

      - alert: MusterJobShortOfHosts
        expr: muster_job_info{state="waiting"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Job {{ $labels.job_id }} lacks slots, and fails at its --elastic-timeout.

      - alert: MusterJobResetsOften
        expr: >-
          increase(muster_job_resets_total[15m]) > 10
          and on (instance, job_id) muster_job_info{state=~"running|waiting"}
        labels: {severity: warning}
        annotations:
          summary: Job {{ $labels.job_id }} has reset more than 10 times in 15 minutes.

      - alert: MusterJobGoodputLow
        expr: >-
          muster_job_goodput_ratio < 0.8
          and on (instance, job_id) muster_job_info{state=~"running|waiting"}
        for: 30m
        labels: {severity: info}
        annotations:
          summary: Job {{ $labels.job_id }} has run for only {{ $value | humanizePercentage }} of its time.
