# Each rule must fire for the instance `bad`, and not for the instance `good`.
rule_files:
  - alerts.yml

tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="udepot",instance="bad"}', values: 0x30 }
      - { series: 'up{job="udepot",instance="good"}', values: 1x30 }
      - { series: 'udepot_ready{instance="bad"}', values: 0x30 }
      - { series: 'udepot_ready{instance="good"}', values: 1x30 }
      - { series: 'udepot_io_errors_total{instance="bad"}', values: 0x20 1x10 }
      - { series: 'udepot_io_errors_total{instance="good"}', values: 0x30 }
      - { series: 'udepot_request_errors_total{instance="bad",code="damaged"}', values: 0x20 1x10 }
      - { series: 'udepot_request_errors_total{instance="good",code="conflict"}', values: 0+1x30 }
      - { series: 'udepot_used_bytes{instance="bad"}', values: 90x30 }
      - { series: 'udepot_usable_bytes{instance="bad"}', values: 100x30 }
      - { series: 'udepot_used_bytes{instance="good"}', values: 90x30 }
      - { series: 'udepot_usable_bytes{instance="good"}', values: 100x30 }
      - { series: 'udepot_server_info{instance="bad",mode="store"}', values: 1x30 }
      - { series: 'udepot_server_info{instance="good",mode="cache"}', values: 1x30 }
      - { series: 'udepot_keys{instance="bad"}', values: 90x30 }
      - { series: 'udepot_max_keys{instance="bad"}', values: 100x30 }
      - { series: 'udepot_pool_used_bytes{instance="bad",pool="p"}', values: 90x30 }
      - { series: 'udepot_pool_quota_bytes{instance="bad",pool="p"}', values: 100x30 }
      - { series: 'udepot_pool_used_bytes{instance="bad",pool="unlimited"}', values: 900x30 }
      - { series: 'udepot_evicted_for_memory_keys_total{instance="bad"}', values: 0+5x30 }
      - { series: 'udepot_request_errors_total{instance="bad",code="full"}', values: 0+5x30 }
      - { series: 'udepot_request_duration_seconds_bucket{instance="bad",operation="get",le="0.001"}', values: 0+90x30 }
      - { series: 'udepot_request_duration_seconds_bucket{instance="bad",operation="get",le="1"}', values: 0+100x30 }
      - { series: 'udepot_request_duration_seconds_bucket{instance="bad",operation="get",le="+Inf"}', values: 0+100x30 }
      - { series: 'udepot_request_duration_seconds_bucket{instance="good",operation="get",le="0.001"}', values: 0+100x30 }
      - { series: 'udepot_request_duration_seconds_bucket{instance="good",operation="get",le="1"}', values: 0+100x30 }
      - { series: 'udepot_request_duration_seconds_bucket{instance="good",operation="get",le="+Inf"}', values: 0+100x30 }
    alert_rule_test:
      - alertname: UdepotDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: { instance: bad, severity: critical, job: udepot }
            exp_annotations:
              summary: The server does not answer. Its keys are unavailable.
      - alertname: UdepotNotReady
        eval_time: 30m
        exp_alerts:
          - exp_labels: { instance: bad, severity: critical }
            exp_annotations:
              summary: The server takes no writes. It is recovering, or has turned read-only. See its log.
      - alertname: UdepotDeviceErrors
        eval_time: 30m
        exp_alerts:
          - exp_labels: { instance: bad, severity: critical }
            exp_annotations:
              summary: The device has failed I/O. Take a backup, and check the drive.
      - alertname: UdepotDamage
        eval_time: 30m
        exp_alerts:
          - exp_labels: { instance: bad, severity: critical }
            exp_annotations:
              summary: Requests have met damaged data. Run `udepot check`.
      - alertname: UdepotNearlyFull
        eval_time: 30m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning }
            exp_annotations:
              summary: The store is over 85% full. Run `udepot grow`, or delete keys.
      - alertname: UdepotNearKeyLimit
        eval_time: 30m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning }
            exp_annotations:
              summary: The store has over 85% of the keys that its memory or its format allows.
      - alertname: UdepotPoolNearQuota
        eval_time: 30m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning, pool: p }
            exp_annotations:
              summary: The pool has used over 85% of its quota. Run `udepot pool quota`, or delete keys.
      - alertname: UdepotEvictsForMemory
        eval_time: 30m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning }
            exp_annotations:
              summary: The cache evicts although its disk has room. Give it more memory.
      - alertname: UdepotRefusesRequests
        eval_time: 30m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning, code: full }
            exp_annotations:
              summary: The server keeps refusing requests, because it is full or overloaded.
      - alertname: UdepotSlowGets
        eval_time: 30m
        exp_alerts:
          - exp_labels: { instance: bad, severity: warning }
            exp_annotations:
              summary: Over 1% of gets take more than 50 ms. See `udepot top`.
