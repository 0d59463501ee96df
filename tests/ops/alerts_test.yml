# For `promtool test rules`: a healthy deployment raises nothing, and each fault raises its own alert.
rule_files: [../../docker/prometheus/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="freshrank-server",instance="well"}', values: 1x30}
      - {series: 'freshrank_version{job="freshrank-server",instance="well"}', values: 1+1x30}
      - {series: 'freshrank_alarm{instance="well",name="gate_shut"}', values: 0x30}
      - {series: 'freshrank_version_age_seconds{job="freshrank-server",instance="well"}', values: 90x30}
      - {series: 'freshrank_lag_events{instance="well"}', values: 900000-10000x30}
      - {series: 'freshrank_events_total{instance="well",count="impressions"}', values: 0+1000x30}
      - {series: 'freshrank_events_total{instance="well",count="rejected_clicks"}', values: 0+1x30}
      - {series: 'freshrank_feast_entities_total{instance="well"}', values: 0+100x30}
      - {series: 'freshrank_feast_absent_entities_total{instance="well"}', values: 0+50x30}
      - {series: 'freshrank_requests_total{instance="well",code="200"}', values: 0+1000x30}
      - {series: 'freshrank_requests_total{instance="well",code="503"}', values: 0+1x30}
      - {series: 'freshrank_request_seconds_bucket{instance="well",le="0.05"}', values: 0+100x30}
      - {series: 'freshrank_request_seconds_bucket{instance="well",le="+Inf"}', values: 0+100x30}

      - {series: 'up{job="freshrank-daemon",instance="sick"}', values: 0x30}
      - {series: 'up{job="freshrank-server",instance="sick"}', values: 1x30}
      - {series: 'freshrank_alarm{instance="sick",name="gate_shut"}', values: 1x30}
      - {series: 'freshrank_version_age_seconds{job="freshrank-server",instance="sick"}', values: 0+60x30}
      - {series: 'freshrank_lag_events{instance="sick"}', values: 900000+10000x30}
      - {series: 'freshrank_events_total{instance="sick",count="impressions"}', values: 0+1000x30}
      - {series: 'freshrank_events_total{instance="sick",count="late_impressions"}', values: 0+50x30}
      - {series: 'freshrank_feast_entities_total{instance="sick"}', values: 0+100x30}
      - {series: 'freshrank_feast_absent_entities_total{instance="sick"}', values: 0+100x30}
      - {series: 'freshrank_requests_total{instance="sick",code="200"}', values: 0+1000x30}
      - {series: 'freshrank_requests_total{instance="sick",code="503"}', values: 0+50x30}
      - {series: 'freshrank_request_seconds_bucket{instance="sick",le="0.05"}', values: 0+90x30}
      - {series: 'freshrank_request_seconds_bucket{instance="sick",le="0.25"}', values: 0+100x30}
      - {series: 'freshrank_request_seconds_bucket{instance="sick",le="+Inf"}', values: 0+100x30}
    promql_expr_test:
      - expr: count by (instance) (count by (instance, alertname) (ALERTS{alertstate="firing"}))
        eval_time: 28m
        exp_samples:
          - {labels: '{instance="sick"}', value: 9}
