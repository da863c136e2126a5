# Alert rules for uDepot. `promtool test rules alerts.test.yml` tests them.
# A cache is meant to be full, so the rules on space and keys are only for stores.
groups:
  - name: udepot
    rules:
      - alert: UdepotDown
        expr: up{job="udepot"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The server does not answer. Its keys are unavailable.

      - alert: UdepotNotReady
        expr: udepot_ready == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The server takes no writes. It is recovering, or has turned read-only. See its log.

      - alert: UdepotDeviceErrors
        expr: increase(udepot_io_errors_total[15m]) > 0
        labels: { severity: critical }
        annotations:
          summary: The device has failed I/O. Take a backup, and check the drive.

      - alert: UdepotDamage
        expr: sum by (instance) (increase(udepot_request_errors_total{code="damaged"}[15m])) > 0
        labels: { severity: critical }
        annotations:
          summary: Requests have met damaged data. Run `udepot check`.

      - alert: UdepotNearlyFull
        expr: udepot_used_bytes / udepot_usable_bytes > 0.85 and on (instance) udepot_server_info{mode="store"}
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The store is over 85% full. Run `udepot grow`, or delete keys.

      - alert: UdepotNearKeyLimit
        expr: udepot_keys / udepot_max_keys > 0.85 and on (instance) udepot_server_info{mode="store"}
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The store has over 85% of the keys that its memory or its format allows.

      - alert: UdepotPoolNearQuota
        expr: udepot_pool_used_bytes / udepot_pool_quota_bytes > 0.85
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The pool has used over 85% of its quota. Run `udepot pool quota`, or delete keys.

      - alert: UdepotEvictsForMemory
        expr: rate(udepot_evicted_for_memory_keys_total[5m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The cache evicts although its disk has room. Give it more memory.

      - alert: UdepotRefusesRequests
        expr: sum by (instance, code) (rate(udepot_request_errors_total{code=~"full|overloaded"}[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The server keeps refusing requests, because it is full or overloaded.

      - alert: UdepotSlowGets
        expr: histogram_quantile(0.99, sum by (instance, le) (rate(udepot_request_duration_seconds_bucket{operation="get"}[5m]))) > 0.05
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Over 1% of gets take more than 50 ms. See `udepot top`.
