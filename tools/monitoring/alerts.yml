# Prometheus's alert rules for Weft. docs/monitoring.md says how to use them.
groups:
  - name: weft-availability
    rules:
      - alert: WeftDataUnavailable
        expr: max by (cluster) (weft_cluster_groups{state="unavailable"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: '{{ $value }} groups of {{ $labels.cluster }} have no copy that is up'
          description: >-
            Jobs that use them stall, and then get EIO. "weft status" shows the servers to bring
            back.

      - alert: WeftMetadataUnavailable
        expr: max by (cluster) (weft_cluster_shards{state="unavailable"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: '{{ $value }} shards of {{ $labels.cluster }} have no copy that is up'
          description: >-
            Jobs that use them stall, and then get EIO. "weft status" shows the servers to bring
            back.

      - alert: WeftNoCoordinator
        expr: |
          group by (cluster) (weft_build_info or up{job="weft", cluster!=""})
            unless on (cluster) weft_leading{role="coordinator"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: 'No coordinator of {{ $labels.cluster }} is in charge'
          description: >-
            I/O goes on, but nothing can mount, start or fail over. Check the coordinators and etcd.

      - alert: WeftTargetDown
        expr: max by (cluster, server, target) (weft_cluster_target_up) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: 'Target {{ $labels.target }} on {{ $labels.server }} of {{ $labels.cluster }} is down'
          description: >-
            Any other copies serve in its place, and it is rebuilt after rebuild_after.

      - alert: WeftMetadataServerDown
        expr: max by (cluster, server) (weft_cluster_meta_up) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.server }} of {{ $labels.cluster }} is down'
          description: 'Any other copy of its shard serves in its place.'

      - alert: WeftScrapeFails
        expr: up{job="weft"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.service }} at {{ $labels.instance }} gives no metrics'
          description: >-
            It has stopped, is stuck or cannot listen there, so its alerts are blind. If it is gone
            for good, take it off the list of targets.

      - alert: WeftRestartsOften
        expr: changes(process_start_time_seconds{job="weft", role!="mount"}[30m]) > 3
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.service }} of {{ $labels.cluster }} keeps restarting'
          description: 'Its log says why.'

  - name: weft-data
    rules:
      - alert: WeftCopiesMissing
        expr: |
          max by (cluster) (weft_cluster_groups{state="degraded"}) > 0
            or max by (cluster) (weft_cluster_shards{state="degraded"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.cluster }} has fewer copies than it should'
          description: >-
            One more fault may lose data. "weft status" shows how far healing has come.

      - alert: WeftStoreFailed
        expr: weft_target_healthy == 0 or weft_store_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: 'A store of {{ $labels.service }} of {{ $labels.cluster }} has failed'
          description: '"weft status" gives the cause: a drive, or for a coordinator etcd.'

      - alert: WeftCorruptData
        expr: increase(weft_incidents_total{kind="corrupt_data"}[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.service }} at {{ $labels.instance }} has met corrupt data'
          description: 'Its log names the target. Run "weft scrub", and check that drive.'

      - alert: WeftWritesLost
        expr: increase(weft_incidents_total{kind="lost_writes"}[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: 'The mount at {{ $labels.instance }} could not deliver writes'
          description: >-
            The program gets an error at close or fsync. The log names the inode and the cause.

  - name: weft-capacity
    rules:
      - alert: WeftClusterNearlyFull
        expr: |
          max by (cluster) (
            weft_cluster_used_bytes / (weft_cluster_used_bytes + weft_cluster_free_bytes)
          ) > 0.85
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.cluster }} is {{ $value | humanizePercentage }} full'
          description: 'Delete files, or add a storage server.'

      - alert: WeftTargetNearlyFull
        expr: |
          weft_target_used_bytes / (weft_target_used_bytes + weft_target_free_bytes) > 0.95
            and weft_target_healthy == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: 'Target {{ $labels.target }} of {{ $labels.cluster }} is nearly full'
          description: 'Files that are striped over it are about to get ENOSPC.'

      - alert: WeftMetadataDiskNearlyFull
        expr: weft_disk_free_bytes / weft_disk_size_bytes < 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'The disk of {{ $labels.service }} of {{ $labels.cluster }} is nearly full'
          description: 'Once it is, no file can be created there.'

  - name: weft-jobs
    rules:
      - alert: WeftProgramsGetErrors
        expr: increase(weft_operation_faults_total{error=~"EIO|ENOSPC"}[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: 'Programs get {{ $labels.error }} from the mount at {{ $labels.instance }}'
          description: 'The log of the mount gives the cause of each EIO.'

      - alert: WeftSessionLost
        expr: increase(weft_incidents_total{kind="session_lost", role="mount"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: 'The mount at {{ $labels.instance }} has lost its session'
          description: >-
            It was out of touch for session_timeout, or was evicted. Its locks are gone.

      - alert: WeftSlowRequests
        expr: |
          histogram_quantile(0.99, sum by (cluster, service, le) (rate(
            weft_request_duration_seconds_bucket{method=~"read.*|write|lookup|create"}[5m]
          ))) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.service }} of {{ $labels.cluster }} is slow'
          description: >-
            One request in a hundred takes over a second. See its queues on the dashboard.

      - alert: WeftPeersRefused
        expr: rate(weft_refused_peers_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.service }} of {{ $labels.cluster }} keeps refusing a peer'
          description: 'Its log gives the address and the cause, such as a wrong or revoked key.'
