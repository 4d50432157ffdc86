# Prometheus rules. The chart puts them in a PrometheusRule; without the Prometheus operator, load this file itself.
groups:
  - name: firecube
    rules:
      # A schedule answers for its runs, so that one alert lasts until one of them succeeds.
      - alert: FirecubeRunFailed
        expr: |
          max by (namespace, product, run, reason) (firecube_run_phase{phase="Failed", schedule=""})
          or max by (namespace, product, schedule, reason) (firecube_schedule_failed)
        for: 0s
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ or $labels.run $labels.schedule }} has failed: {{ $labels.reason }}"
          description: "See: firecube status {{ or $labels.run $labels.schedule }} -n {{ $labels.namespace }}"
          runbook_url: docs/monitoring.md#firecuberunfailed

      # A finished batch or a new phase restarts the clock.
      - alert: FirecubeRunStalled
        expr: |
          max by (namespace, product, run, phase) (firecube_run_phase{phase=~"Pending|Planning|Running|Committing"})
          unless on (namespace, run) changes(firecube_run_batches_done[5m]) > 0
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.run }} is {{ $labels.phase }} and makes no progress"
          description: "See: firecube status {{ $labels.run }} -n {{ $labels.namespace }}"
          runbook_url: docs/monitoring.md#firecuberunstalled

      - alert: FirecubeClaimWaitTooLong
        expr: max by (namespace, product, run) (firecube_run_phase{phase="Waiting"})
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.run }} still waits for its target"
          description: "This names the holder: firecube status {{ $labels.run }} -n {{ $labels.namespace }}"
          runbook_url: docs/monitoring.md#firecubeclaimwaittoolong

      # Without the five minutes, a busy schedule would be due whenever Prometheus looked.
      - alert: FirecubeProductStale
        expr: |
          max by (namespace, product, schedule) (
            (time() - firecube_schedule_due_timestamp_seconds > 300)
            or (
              firecube_schedule_max_data_age_seconds < on (namespace, target) group_left ()
              (time() - max by (namespace, target) (firecube_newest_data_timestamp_seconds))
            )
          )
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.schedule }} does not keep its product current"
          description: "See: kubectl describe ingestschedule {{ $labels.schedule }} -n {{ $labels.namespace }}"
          runbook_url: docs/monitoring.md#firecubeproductstale

      - alert: FirecubeOperatorDown
        expr: absent(firecube_operator_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Firecube operator leads, or Prometheus cannot scrape it
          description: No run starts or ends, and the other Firecube alerts cannot fire.
          runbook_url: docs/monitoring.md#firecubeoperatordown
