# Takes all five senders. Keep the callers that you use. docs/setup/alert-sources.md wires each.
mode: observe

pools:
  train:
    gce: {project: my-project, zones: [us-central1-a]}
    kubernetes: {}

gateway:
  listen: 127.0.0.1:8080
  callers:
    alertmanager: {token_file: /etc/fleetmend/alertmanager.token, role: alerts}
    grafana: {token_file: /etc/fleetmend/grafana.token, role: alerts}
    cloud-monitoring: {token_file: /etc/fleetmend/cloud-monitoring.token, role: alerts}
    nvsentinel: {token_file: /etc/fleetmend/nvsentinel.token, role: alerts}
    pubsub:
      role: alerts
      oidc:
        audience: fleetmend
        email: fleetmend-push@my-project.iam.gserviceaccount.com

routes:
  # rules.yml, or a Grafana rule or Cloud Monitoring policy of that name
  - {match: {alertname: GpuXidError}, runbook: triage-gpu-fault, pool: train}
  - {match: {alertname: GpuRowRemapFailed}, runbook: triage-gpu-fault, pool: train, inputs: {symptom: remap_failed}}
  - {match: {alertname: GpuRowRemapPending}, runbook: triage-gpu-fault, pool: train, inputs: {symptom: remap_pending}}
  - {match: {alertname: GpuEccErrors}, runbook: triage-gpu-fault, pool: train, inputs: {symptom: ecc}}
  - {match: {alertname: GpuSlowdown}, runbook: triage-gpu-fault, pool: train, inputs: {symptom: slowdown}}
  - {match: {alertname: GpuMissing}, runbook: triage-gpu-fault, pool: train, inputs: {symptom: gpu_missing}}
  - {match: {alertname: GpuNodeLinkDown}, runbook: triage-gpu-fault, pool: train, inputs: {symptom: link_down}}
  - {match: {alertname: GpuNodeLinkFlapping}, runbook: triage-gpu-fault, pool: train, inputs: {symptom: link_flapping}}
  - {match: {alertname: GpuNodeDiskFailed}, runbook: triage-gpu-fault, pool: train, inputs: {symptom: bad_disk}}
  - {match: {alertname: GpuNodeSilent}, runbook: triage-gpu-fault, pool: train, inputs: {symptom: no_answer}}
  # The log sink
  - {match: {alertname: GpuXidLogged}, runbook: triage-gpu-fault, pool: train}
  # NVSentinel, with its own remediation turned off
  - {match: {alertname: [SysLogsXIDError, SysLogsSXIDError]}, runbook: triage-gpu-fault, pool: train}
  # Its check for a GPU that is lost with no Xid line
  - {match: {alertname: SysLogsGPUFallenOff}, runbook: triage-gpu-fault, pool: train, inputs: {xid: 79}}
