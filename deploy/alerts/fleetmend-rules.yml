# Alerts about fleetmend itself, for people. docs/setup/monitoring.md says what to do about each.
#
# Every gateway reports the same values for the fleet, hence `max`. A scrape that Temporal did not answer lacks them,
# and `last_over_time` keeps that from starting a long `for` again.
groups:
  - name: fleetmend
    rules:
      - alert: FleetmendGatewayDown
        # Every gateway has this series, whatever its scrape job is called.
        expr: absent(fleetmend_temporal_up)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No fleetmend gateway can be scraped, so GPU alerts may start no repair

      - alert: FleetmendTemporalUnreachable
        # By gateway: one that is cut off still turns its share of the alerts away.
        expr: max by (instance) (fleetmend_temporal_up) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Gateway {{ $labels.instance }} cannot reach Temporal

      - alert: FleetmendNoWorker
        expr: max by (queue) (fleetmend_workers) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No worker serves the task queue {{ $labels.queue }}

      - alert: FleetmendBreakerTripped
        expr: max(last_over_time(fleetmend_breaker_tripped[3m])) == 1
        labels:
          severity: critical
        annotations:
          summary: Too many machines failed at once, and no repair begins until a person resumes

      - alert: FleetmendNodesStranded
        expr: sum by (pool) (max by (pool, state) (last_over_time(fleetmend_machines{state=~"held|orphaned"}[3m]))) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "Pool {{ $labels.pool }} has machines out of service with no run: {{ $value }}"

      - alert: FleetmendBudgetFull
        # A pool's cap, or the fleet's, which has no pool. Turns are left out: a busy hour fills them by design.
        expr: |
          max by (pool) (last_over_time(fleetmend_slots_used{slot="out_of_service"}[3m]))
            >= max by (pool) (last_over_time(fleetmend_slots_cap{slot="out_of_service", pool!=""}[3m]) > 0)
          or
          sum(max by (pool) (last_over_time(fleetmend_slots_used{slot="out_of_service"}[3m])))
            >= max(last_over_time(fleetmend_slots_cap{slot="out_of_service", pool=""}[3m]) > 0)
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: The budget of {{ with $labels.pool }}pool {{ . }}{{ else }}the fleet{{ end }} is full, so the next repair waits

      - alert: FleetmendApprovalWaiting
        expr: max by (pool, run_id) (last_over_time(fleetmend_approval_expiry_timestamp_seconds[3m]))
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.run_id }} waits for an approval, which lapses at {{ $value | humanizeTimestamp }}"

      - alert: FleetmendDeliveriesRefused
        # Each gateway counts its own, hence `sum`. A 503 asks for a retry, so it counts only while none gets through.
        expr: |
          sum by (source, status) (increase(fleetmend_deliveries_total{status!~"200|503"}[15m])) > 0
          or
          (
            sum by (source, status) (increase(fleetmend_deliveries_total{status="503"}[15m])) > 0
            unless on (source)
            sum by (source) (increase(fleetmend_deliveries_total{status="200"}[15m])) > 0
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The gateway answers deliveries from {{ $labels.source }} with {{ $labels.status }}

      - alert: FleetmendAlertsUnusable
        # Each of these fates can hide a real fault, and fleetmend notifies nobody of them.
        expr: |
          max by (pool, fate) (increase(fleetmend_alerts_total{
            fate=~"unmatched|no_target|bad_inputs|malformed|unknown_target|conflicting_labels"
          }[1h])) > 0
        labels:
          severity: warning
        annotations:
          summary: Alerts reach fleetmend but start nothing, as {{ $labels.fate }}
