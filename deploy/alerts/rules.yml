# Prometheus 2.42 or later, scraping dcgm-exporter. docs/setup/alert-sources.md explains each choice.
groups:
  - name: gpus
    # The gauge shows only the last code, and a follow-on code can replace it at the next scrape.
    interval: 10s
    rules:
      - alert: GpuXidError
        # The gauge's value is the code, so rate() and increase() mean nothing on it. The count is off by default.
        # Newer exporters drop the S from its name.
        # The last two parts, a switch's fatal SXid and the recovery that an Xid 154 names, are off by default too.
        # Workload labels are left out: they change at the drain, which would fire a new alert.
        expr: |
          count_values by (node, exported_node, hostname, Hostname, UUID) (
            "xid", DCGM_FI_DEV_XID_ERRORS > 0 or DCGM_FI_DEV_XID_ERROR > 0
          )
          or
          max by (node, exported_node, hostname, Hostname, UUID, xid) (DCGM_EXP_XID_ERRORS_COUNT > 0)
          or
          count_values by (node, exported_node, hostname, Hostname) (
            "xid", DCGM_FI_DEV_NVSWITCH_FATAL_ERRORS >= 10000 or DCGM_FI_DEV_SXID_FATAL_ERROR >= 10000
          )
          or
          label_replace(
            count_values by (node, exported_node, hostname, Hostname, UUID) (
              "xid_recovery", DCGM_FI_DEV_GET_GPU_RECOVERY_ACTION > 0 or DCGM_FI_DEV_GPU_RECOVERY_ACTION > 0
            ),
            "xid", "154", "", ""
          )
        # Longer than Alertmanager's group_wait, so that a code seen once is sent.
        # Shorter than a VM's restart, so that a code which comes back after one is a new alert.
        keep_firing_for: 2m
        labels:
          severity: critical
        annotations:
          summary: Xid {{ $labels.xid }} on {{ or $labels.UUID $labels.hostname $labels.Hostname $labels.node }}

      # The next two are for people. docs/setup/monitoring.md says what to do.
      - alert: GpuRowRemapFailed
        # Unlike the Xid that came with it, this flag outlasts a restart. Newer exporters have the second name.
        expr: |
          max by (node, exported_node, hostname, Hostname, UUID) (
            DCGM_FI_DEV_ROW_REMAP_FAILURE == 1 or DCGM_FI_DEV_ROW_REMAP_FAILED == 1
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.UUID }} could not remap a bad row of memory"

      - alert: GpuMetricsAbsent
        # For the whole fleet, since one machine's metrics stop at every repair.
        # By temperature, since a healthy GPU may have no Xid series.
        expr: absent({__name__=~"DCGM_FI_DEV_GPU_TEMP(_CELSIUS)?"})
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: No GPU metrics are scraped, so no GPU fault can raise an alert
