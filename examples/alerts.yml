# Prometheus alert rules for Stoker. List this file under `rule_files`, and set the thresholds to suit your queues.
# Every process reports the same queue gauges, so those are combined with max() or min(), never sum().
groups:
  - name: stoker
    rules:
      - alert: StokerStoreDown
        expr: stoker_store_up == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot read the store."

      - alert: StokerWorkerNotConsuming
        expr: stoker_worker_consuming == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The worker at {{ $labels.instance }} takes no jobs. Its /health says why."

      - alert: StokerQueueUnserved
        expr: >
          max by (queue) (stoker_queue_jobs{status="waiting"}) > 0
          and max by (queue) (stoker_queue_workers) == 0
          unless max by (queue) (stoker_queue_paused) == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Jobs wait on {{ $labels.queue }}, which no worker serves."

      - alert: StokerQueueBehind
        expr: >
          max by (queue) (stoker_queue_oldest_age_seconds) > 600
          unless max by (queue) (stoker_queue_paused) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "A job on {{ $labels.queue }} has waited for over ten minutes."

      - alert: StokerJobsFailing
        expr: >
          sum by (queue, task) (rate(stoker_jobs_total{outcome="failed"}[15m]))
          / sum by (queue, task) (rate(stoker_jobs_total{outcome=~"completed|failed"}[15m])) > 0.05
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Over 5% of the jobs of {{ $labels.task }} fail for good."

      - alert: StokerScheduleLate
        expr: histogram_quantile(0.9, sum by (task, le) (rate(stoker_schedule_lag_seconds_bucket[30m]))) > 60
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.task }} starts over a minute after its ticks."

      - alert: StokerProcessesDying
        expr: increase(stoker_process_deaths_total[15m]) > 3
        labels:
          severity: warning
        annotations:
          summary: "The processes of the worker at {{ $labels.instance }} keep dying."

      - alert: StokerStoreSlow
        expr: >
          histogram_quantile(0.99, sum by (instance, le) (rate(stoker_store_call_seconds_bucket[5m]))) > 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Calls to the store from {{ $labels.instance }} take over a second."
