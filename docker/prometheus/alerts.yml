# docs/operations.md says what to do about each.
groups:
  - name: freshrank
    rules:
      - alert: FreshrankAlarm
        expr: freshrank_alarm == 1
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.job }} has raised {{ $labels.name }}"}
      - alert: FreshrankDown
        expr: up{job=~"freshrank-.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.job }} does not answer"}
      - alert: FreshrankNotReady
        expr: up{job="freshrank-server"} == 1 unless on (job, instance) freshrank_version
        for: 10m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} has no version to serve"}
      # Raise 900 above three times publish.every.
      - alert: FreshrankVersionOld
        expr: freshrank_version_age_seconds{job="freshrank-server"} > 900
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} serves a version that is over 15 minutes old"}
      - alert: FreshrankFallingBehind
        expr: sum by (job, instance) (freshrank_lag_events) > 100000 and sum by (job, instance) (deriv(freshrank_lag_events[10m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The daemon's backlog is large and growing"}
      - alert: FreshrankEventsLost
        expr: >-
          sum by (job, instance) (rate(freshrank_events_total{count=~"rejected_.*|late_impressions"}[10m]))
          > 0.01 * sum by (job, instance) (rate(freshrank_events_total{count=~"impressions|clicks"}[10m]))
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Over 1% of events are rejected or late"}
      - alert: FreshrankFeaturesAbsent
        expr: rate(freshrank_feast_absent_entities_total[10m]) > 0.9 * rate(freshrank_feast_entities_total[10m])
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Feast has no values for over 90% of the entities of {{ $labels.view }}"}
      - alert: FreshrankRequestsFail
        expr: >-
          sum by (job, instance) (rate(freshrank_requests_total{code=~"5.."}[5m]))
          > 0.01 * sum by (job, instance) (rate(freshrank_requests_total[5m]))
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Over 1% of requests to {{ $labels.instance }} fail"}
      - alert: FreshrankRequestsSlow
        expr: histogram_quantile(0.99, rate(freshrank_request_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The p99 of {{ $labels.instance }} is over 100 ms"}
