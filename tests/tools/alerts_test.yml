# For "promtool test rules". Each check lists all the alerts that fire at its time.
rule_files: [../../tools/monitoring/alerts.yml]
evaluation_interval: 1m

tests:
  - name: a restart of one minute alerts nobody, and an outage does
    interval: 1m
    input_series:
      - series: weft_cluster_groups{cluster="a", state="unavailable"}
        values: 0 16 0 0 0 16x10
      - series: weft_cluster_shards{cluster="a", state="unavailable"}
        values: 0 1 0 0 0 1x10
      - series: weft_cluster_target_up{cluster="a", server="storage 1", target="3"}
        values: 1 0 1 1 1 0x10
      - series: weft_cluster_meta_up{cluster="a", server="meta 0"}
        values: 1 0 1 1 1 0x10
      - series: up{job="weft", service="storage 1"}
        values: 1 0 1 1 1 0x10
      - series: up{job="another"}
        values: 0x15
    promql_expr_test:
      - {eval_time: 1m, expr: &firing 'sum by (alertname) (ALERTS{alertstate="firing"})'}
      - {eval_time: 4m, expr: *firing}
      - eval_time: 10m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="WeftDataUnavailable"}', value: 1}
          - {labels: '{alertname="WeftMetadataUnavailable"}', value: 1}
          - {labels: '{alertname="WeftTargetDown"}', value: 1}
          - {labels: '{alertname="WeftMetadataServerDown"}', value: 1}
          - {labels: '{alertname="WeftScrapeFails"}', value: 1}

  - name: a cluster needs one coordinator in charge, whether the others answer or not
    interval: 1m
    input_series:
      - {series: 'weft_build_info{cluster="led"}', values: 1x3}
      - {series: 'weft_leading{cluster="led", role="coordinator", instance="0"}', values: 0x3}
      - {series: 'weft_leading{cluster="led", role="coordinator", instance="1"}', values: 1x3}
      - {series: 'weft_build_info{cluster="unled"}', values: 1x3}
      - {series: 'weft_leading{cluster="unled", role="coordinator"}', values: 0x3}
      - {series: 'weft_leading{cluster="unled", role="meta"}', values: 1x3}
      - {series: 'up{job="weft", cluster="silent"}', values: 0x3}
    promql_expr_test:
      - eval_time: 3m
        expr: sum by (alertname, cluster) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="WeftNoCoordinator", cluster="unled"}', value: 1}
          - {labels: '{alertname="WeftNoCoordinator", cluster="silent"}', value: 1}

  - name: missing copies count across a change of coordinator, and a move does not count
    interval: 1m
    input_series:
      - {series: 'weft_cluster_groups{cluster="a", state="degraded", instance="0"}', values: 5x14 stale}
      - {series: 'weft_cluster_groups{cluster="a", state="degraded", instance="1"}', values: _x15 5x20}
      - {series: 'weft_cluster_shards{cluster="b", state="degraded"}', values: 1x35}
      - {series: 'weft_cluster_groups{cluster="c", state="moving"}', values: 9x35}
    promql_expr_test:
      - {eval_time: 29m, expr: *firing}
      - eval_time: 31m
        expr: *firing
        exp_samples: [{labels: '{alertname="WeftCopiesMissing"}', value: 2}]

  - name: one incident alerts at once, and old ones do not
    interval: 1m
    input_series:
      - {series: 'weft_incidents_total{kind="corrupt_data"}', values: 7x5 8x70}
      - {series: 'weft_incidents_total{kind="lost_writes"}', values: 0x5 1x70}
      - {series: 'weft_incidents_total{kind="session_lost", role="mount"}', values: 0x5 1x70}
      - {series: 'weft_incidents_total{kind="session_lost", role="meta"}', values: 0x5 1x70}
      - {series: 'weft_operation_faults_total{error="EIO"}', values: 0x5 1x70}
      - {series: 'weft_operation_faults_total{error="EDQUOT"}', values: 0+1x75}
    promql_expr_test:
      - {eval_time: 5m, expr: *firing}
      - eval_time: 6m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="WeftCorruptData"}', value: 1}
          - {labels: '{alertname="WeftWritesLost"}', value: 1}
          - {labels: '{alertname="WeftSessionLost"}', value: 1}
          - {labels: '{alertname="WeftProgramsGetErrors"}', value: 1}
      - {eval_time: 70m, expr: *firing}

  - name: space runs out, and a failed target is not called full
    interval: 1m
    input_series:
      - {series: 'weft_cluster_used_bytes{cluster="a"}', values: 84x20 86x20}
      - {series: 'weft_cluster_free_bytes{cluster="a"}', values: 16x20 14x20}
      - {series: 'weft_target_used_bytes{target="0"}', values: 94x20 96x20}
      - {series: 'weft_target_free_bytes{target="0"}', values: 6x20 4x20}
      - {series: 'weft_target_healthy{target="0"}', values: 1x41}
      - {series: 'weft_target_used_bytes{target="1"}', values: 10x41}
      - {series: 'weft_target_free_bytes{target="1"}', values: 90x20 0x20}
      - {series: 'weft_target_healthy{target="1"}', values: 1x20 0x20}
      - {series: 'weft_disk_size_bytes{service="meta 0"}', values: 100x41}
      - {series: 'weft_disk_free_bytes{service="meta 0"}', values: 11x20 9x20}
      - {series: 'weft_store_healthy{service="meta 0"}', values: 1x20 0x20}
    promql_expr_test:
      - {eval_time: 20m, expr: *firing}
      - eval_time: 40m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="WeftClusterNearlyFull"}', value: 1}
          - {labels: '{alertname="WeftTargetNearlyFull"}', value: 1}
          - {labels: '{alertname="WeftMetadataDiskNearlyFull"}', value: 1}
          - {labels: '{alertname="WeftStoreFailed"}', value: 2}
    alert_rule_test:
      - eval_time: 40m
        alertname: WeftClusterNearlyFull
        exp_alerts:
          - exp_labels: {cluster: a, severity: warning}
            exp_annotations:
              summary: a is 86% full
              description: Delete files, or add a storage server.

  - name: lasting trouble alerts, and waiting for a lock is none
    interval: 1m
    input_series:
      - {series: 'weft_request_duration_seconds_bucket{service="a", method="write", le="1"}', values: 0+90x25}
      - {series: 'weft_request_duration_seconds_bucket{service="a", method="write", le="3"}', values: 0+100x25}
      - {series: 'weft_request_duration_seconds_bucket{service="a", method="write", le="+Inf"}', values: 0+100x25}
      - {series: 'weft_request_duration_seconds_bucket{service="b", method="await_lock", le="1"}', values: 0x25}
      - {series: 'weft_request_duration_seconds_bucket{service="b", method="await_lock", le="3"}', values: 0+9x25}
      - {series: 'weft_request_duration_seconds_bucket{service="b", method="await_lock", le="+Inf"}', values: 0+9x25}
      - {series: 'weft_refused_peers_total{service="a"}', values: 0+10x25}
      - {series: 'weft_refused_peers_total{service="b"}', values: 0 3x24}
      - {series: 'process_start_time_seconds{job="weft", role="meta"}', values: 1x10 2 3 4 5x10}
      - {series: 'process_start_time_seconds{job="weft", role="storage"}', values: 1x10 2x14}
    promql_expr_test:
      - {eval_time: 10m, expr: *firing}
      - eval_time: 20m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="WeftSlowRequests"}', value: 1}
          - {labels: '{alertname="WeftPeersRefused"}', value: 1}
          - {labels: '{alertname="WeftRestartsOften"}', value: 1}
