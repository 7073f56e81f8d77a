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

      # Symptoms, which triage confirms with a probe. docs/setup/monitoring.md says what each needs.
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

      - alert: GpuRowRemapPending
        expr: max by (node, exported_node, hostname, Hostname, UUID) (DCGM_FI_DEV_ROW_REMAP_PENDING == 1)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.UUID }} needs a reset to remap a bad row of memory"

      - alert: GpuEccErrors
        expr: max by (node, exported_node, hostname, Hostname, UUID) (DCGM_FI_DEV_ECC_DBE_VOL_TOTAL > 0)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.UUID }} has had uncorrectable memory errors"

      - alert: GpuSlowdown
        # 64 is the bit for heat, and 128 that for the power brake.
        expr: |
          max by (node, exported_node, hostname, Hostname, UUID) (
            floor((DCGM_FI_DEV_CLOCKS_EVENT_REASONS or DCGM_FI_DEV_CLOCK_THROTTLE_REASONS) / 64) % 4 > 0
          )
        for: 6m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.UUID }} is slowed down by heat or by its power brake"

      # This one is for people.
      - alert: GpuMetricsAbsent
        # For the whole fleet, since one machine's metrics stop at every repair.
        # By temperature, since a healthy GPU may have no Xid series.
        expr: absent({__name__=~"DCGM_FI_DEV_GPU_TEMP(_CELSIUS)?"})
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: No GPU metrics are scraped, so no GPU fault can raise an alert

  - name: gpu-machines
    interval: 1m
    rules:
      - alert: GpuMissing
        # Each GPU counts once, however many series it has. A machine with no series at all is away, or its exporter is.
        expr: |
          count by (node, exported_node, hostname, Hostname) (
            group by (node, exported_node, hostname, Hostname, UUID) ({__name__=~"DCGM_FI_DEV_GPU_TEMP(_CELSIUS)?"})
          )
          <
          quantile_over_time(0.9,
            count by (node, exported_node, hostname, Hostname) (
              group by (node, exported_node, hostname, Hostname, UUID) ({__name__=~"DCGM_FI_DEV_GPU_TEMP(_CELSIUS)?"})
            )[6h:5m]
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A machine shows fewer GPUs than it had

      # The next three read node_exporter, whose targets need a `node` label.
      - alert: GpuNodeLinkDown
        # A port that has never been up may have no cable.
        expr: |
          max by (node, device, port) (node_infiniband_state_id{node!=""} != 4)
          and on (node, device, port) node_infiniband_link_downed_total > 0
        for: 4m
        labels:
          severity: warning
        annotations:
          summary: Port {{ $labels.device }} of {{ $labels.node }} went down

      - alert: GpuNodeLinkFlapping
        expr: max by (node, device, port) (increase(node_infiniband_link_downed_total{node!=""}[1d])) >= 5
        labels:
          severity: warning
        annotations:
          summary: Port {{ $labels.device }} of {{ $labels.node }} keeps going down

      - alert: GpuNodeDiskFailed
        expr: max by (node, device) (node_nvme_info{node!="", model=~"nvme_card[0-9]*", state!="live"})
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Local SSD {{ $labels.device }} of {{ $labels.node }} has failed

      - alert: GpuNodeSilent
        # From kube-state-metrics. A cordoned node is in someone's hands, and is silent at every restart.
        expr: |
          max by (node) (kube_node_status_condition{condition="Ready", status="unknown"} == 1)
          and on (node) kube_node_status_capacity{resource="nvidia_com_gpu"} > 0
          unless on (node) kube_node_spec_unschedulable == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The kubelet of {{ $labels.node }} has stopped reporting
