# A rule file that Prometheus can load as it is. docs/monitoring.md has a runbook for each alert.
groups:
  - name: kiwi-operator
    rules:
      - alert: KiwiOperatorDown
        expr: absent(kiwi_operator_leader == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No Kiwi operator is at work. Stores serve, but edits wait.

      - alert: KiwiOperatorFailing
        expr: sum(rate(kiwi_operator_passes_total{result="error"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The Kiwi operator keeps failing to reconcile a store.

  - name: kiwi-stores
    rules:
      # From both sources, since either can be away.
      - alert: KiwiStoreDown
        expr: |-
          max by (namespace, store) (kiwi_operator_store_ready == 0 or kiwistore_serving == 0)
          unless on (namespace, store)
          (kiwi_operator_store_stopped == 1
          or (kiwistore_stopped == 1 unless on (namespace, store) kiwi_operator_store_stopped == 0)
          or kiwistore_restore_progress_ratio)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.store }} is not serving."

      - alert: KiwiStoreStalled
        expr: max by (namespace, store, reason) (kiwi_operator_store_stalled == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.store }} is stalled: {{ $labels.reason }}."

      # Without the reason, so that a store that goes round several waits is caught.
      - alert: KiwiStoreNotSettling
        expr: |-
          max by (namespace, store) (kiwi_operator_store_reconciling{reason!="WaitingForReshard"} == 1)
          unless on (namespace, store) kiwistore_restore_progress_ratio
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.store }} has not reached its spec."

      - alert: KiwiStoreUnmonitored
        expr: |-
          max by (namespace, store) (kiwi_operator_store_ready == 1 or up{job="kiwistore"} == 0)
          unless on (namespace, store) kiwistore_serving
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.namespace }}/{{ $labels.store }} gives no metrics, so its disk and its backups
            are not watched.

      - alert: KiwiStoreWarning
        expr: max by (namespace, store, reason) (kiwistore_warning)
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.store }} warns of {{ $labels.reason }}."

      - alert: KiwiEngineCrashing
        expr: sum by (namespace, store) (increase(kiwistore_engine_failures_total[30m])) > 2.5
        labels: {severity: warning}
        annotations:
          summary: "Kiwi keeps dying in {{ $labels.namespace }}/{{ $labels.store }}."

      - alert: KiwiWritesSlowed
        expr: |-
          max by (namespace, store) (kiwistore_instance_level0_files)
          >= max by (namespace, store) (kiwistore_level0_slowdown_files)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Compaction is behind in {{ $labels.namespace }}/{{ $labels.store }}."

      - alert: KiwiRouterTurningAway
        expr: sum by (namespace, store) (rate(kiwistore_router_requests_turned_away_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.store }} is turning requests away."

  - name: kiwi-volumes
    rules:
      - alert: KiwiVolumeFillingUp
        expr: |-
          min by (namespace, store) (kiwistore_volume_free_bytes / kiwistore_volume_capacity_bytes) < 0.15
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            The volume of {{ $labels.namespace }}/{{ $labels.store }} has
            {{ $value | humanizePercentage }} free.

      - alert: KiwiVolumeAlmostFull
        expr: |-
          min by (namespace, store) (kiwistore_volume_free_bytes / kiwistore_volume_capacity_bytes) < 0.05
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: >-
            The volume of {{ $labels.namespace }}/{{ $labels.store }} has
            {{ $value | humanizePercentage }} free.

      - alert: KiwiWalSyncLate
        expr: max by (namespace, store) (kiwistore_wal_sync_age_seconds) > 30
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Recent writes to {{ $labels.namespace }}/{{ $labels.store }} are not on disk."

  - name: kiwi-reshards
    rules:
      - alert: KiwiReshardWaiting
        expr: |-
          max by (namespace, store, reason) (kiwistore_reshard_waiting{reason!="AwaitingSwitchWindow"})
        for: 2h
        labels: {severity: info}
        annotations:
          summary: >-
            The reshard of {{ $labels.namespace }}/{{ $labels.store }} waits: {{ $labels.reason }}.

      - alert: KiwiReshardStuck
        expr: |-
          max by (namespace, store) (changes(kiwistore_reshard_progress_ratio[30m])) == 0
          and on (namespace, store) kiwistore_reshard_in_progress == 1
          unless on (namespace, store) kiwistore_reshard_waiting
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The reshard of {{ $labels.namespace }}/{{ $labels.store }} makes no progress."

  # A stopped store does not change, and takes no scheduled backups.
  - name: kiwi-backups
    rules:
      # Counted from when a backup was due, so that one rule fits every schedule.
      - alert: KiwiBackupTooOld
        expr: |-
          time() - max by (namespace, store) (kiwistore_backup_due_timestamp_seconds) > 2 * 3600
          unless on (namespace, store) kiwistore_stopped == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            The backup of {{ $labels.namespace }}/{{ $labels.store }} is
            {{ $value | humanizeDuration }} overdue.

      - alert: KiwiBackupFailing
        expr: |-
          max by (namespace, store) (kiwistore_backup_consecutive_failures) > 0
          unless on (namespace, store) kiwistore_stopped == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The last backup of {{ $labels.namespace }}/{{ $labels.store }} failed."
