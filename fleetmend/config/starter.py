"""The config that `fleetmend init` writes. In it `##` begins a remark, and `# ` a sample that must load."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from textwrap import indent

import yaml

SCHEMA_FILE = "fleetmend.schema.json"


@dataclass(frozen=True)
class StarterFleet:
    """What is known of the fleet. Each of `project`, `bmcs`, `nico` and `ascend` makes a pool."""

    project: str | None = None
    zones: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    bmcs: tuple[tuple[str, str], ...] = ()
    """Node names, each with its BMC's address."""
    kubernetes: bool = False
    kubeconfig: str | None = None
    context: str | None = None
    slurm: bool = False
    nico: str | None = None
    """Its address; empty for the admin CLI's."""
    ascend: bool = False
    temporal: str | None = None


def starter(fleet: StarterFleet) -> str:
    pools = [
        *([_vm_pool(fleet)] if fleet.project else []),
        *([_metal_pool(fleet)] if fleet.bmcs else []),
        *([_nico_pool(fleet.nico)] if fleet.nico is not None else []),
        *([_ascend_pool(fleet)] if fleet.ascend else []),
    ]
    fleet_keys = "pools:\n" + indent("\n".join(pools), "  ") + _routes(fleet) + _schedules(fleet)
    return _HEAD + _temporal(fleet.temporal) + "\n" + (fleet_keys if pools else _NO_POOL) + _TAIL


def _text(value: str) -> str:
    """Quoted where YAML would read it as something else."""
    plain = (
        re.fullmatch(r"[\w/][\w./-]*", value, re.ASCII) and not value[0].isdigit() and yaml.safe_load(value) == value
    )
    return value if plain else json.dumps(value, ensure_ascii=False)


def _list(values: Iterable[str]) -> str:
    return f"[{', '.join(map(_text, values))}]"


def _key(name: str, value: str | None, sample: str) -> str:
    return f"{name}: {value}" if value else f"# {name}: {sample}"


def _temporal(address: str | None) -> str:
    return f"""
## Where runs are kept. With no address, `fleetmend serve` starts an embedded server with its database in state_dir.
# state_dir: ~/.local/state/fleetmend
temporal:
  {_key("address", address and _text(address), '"temporal.example.com:7233"')}
  # namespace: default
"""


def _vm_pool(fleet: StarterFleet) -> str:
    if fleet.kubernetes:
        scheduler, reach = _kubernetes(fleet), "  ## Without ssh, a Kubernetes Job on the node makes the copy.\n"
    elif fleet.slurm:
        scheduler, reach = _SLURM, ""
    else:
        scheduler, reach = _NO_SCHEDULER, ""
    keys = f"""\
## Read with Google's application default credentials.
gce:
  project: {_text(fleet.project or "")}
  ## Without these, every VM of the project, in every zone.
  {_key("zones", _list(fleet.zones) if fleet.zones else None, "[us-central1-a]")}
  {_key("names", _list(fleet.names) if fleet.names else None, '["gpu-*"]')}
{scheduler}\
## A repair erases Local SSD, and is refused without a destination unless the policy is skip.
## See docs/setup/backup-setup.md.
backup:
  # policy: required
  # destination: gs://my-bucket/fleetmend
  ## All Local SSD is found and saved, but for what a boot makes again and what you let go here.
  # exclude: ["*/cache"]
{reach}\
  # ssh: {{host: "{{internal_ip}}", user: ops, key_file: ~/.ssh/fleetmend}}
## Your own check, run in the guest before a node goes back into service.
# validation: {{command: dcgmi diag -r 2}}
"""
    return "train:\n" + indent(keys, "  ")


def _metal_pool(fleet: StarterFleet) -> str:
    scheduler = _kubernetes(fleet) if fleet.kubernetes else _SLURM if fleet.slurm else _NO_SCHEDULER
    machines = "".join(f"    {_text(name)}: {_text(url)}\n" for name, url in fleet.bmcs)
    keys = f"""\
## See docs/setup/redfish.md.
redfish:
  user: fleetmend
  password_file: /etc/fleetmend/bmc.password
  ## The CA of the BMCs' certificates. For one that is self-signed, give the machine its fingerprint.
  # ca_file: /etc/fleetmend/bmc-ca.pem
  ## How many each machine has, so that a probe misses one that is gone.
  # gpus: 8
  machines:
{machines}{scheduler}\
## SSH probes the GPUs, and proves a restart. Logs are saved to the destination.
backup:
  {"# " * fleet.kubernetes}ssh: {{host: "{{name}}"}}
  # destination: /mnt/shared/fleetmend
"""
    return "metal:\n" + indent(keys, "  ")


def _routes(fleet: StarterFleet) -> str:
    if fleet.project:
        return _ROUTES.replace("POOL", "train") + _REPORTING_ROUTE
    return _ROUTES.replace("POOL", "metal") if fleet.bmcs else ""


def _kubernetes(fleet: StarterFleet) -> str:
    return f"""\
## With no keys: the pod's service account, or else kubectl's current context. See docs/setup/kubernetes.md.
kubernetes:
  {_key("kubeconfig", fleet.kubeconfig and _text(fleet.kubeconfig), "/etc/fleetmend/kubeconfig")}
  {_key("context", fleet.context and _text(fleet.context), "my-cluster")}
  ## Take node conditions as alerts, for the routes. See docs/setup/detectors.md.
  # watch_conditions: true
"""


def _nico_pool(address: str) -> str:
    keys = f"""\
## With no address, nico-admin-cli's own settings are used. See docs/setup/nico.md.
{_key("address", address and _text(address), '"nico.example.com:1079"')}
{"" if address.lower().startswith("http://") else _NICO_CERTIFICATES}\
## NICo's own metrics page, which has the errors of its InfiniBand and NVLink monitors.
# metrics: http://nico.example.com:1080/metrics
"""
    return "nico:\n  nico:\n" + indent(keys, "    ")


def _ascend_pool(fleet: StarterFleet) -> str:
    return "ascend:\n" + indent(_kubernetes(fleet) + _ASCEND, "  ")


def _schedules(fleet: StarterFleet) -> str:
    entries = _NICO_SCHEDULES * (fleet.nico is not None) + _ASCEND_SCHEDULE * fleet.ascend
    return entries and f"\n## Runs that start by the clock. See docs/setup/schedules.md.\nschedules:\n{entries}"


_HEAD = f"""\
# yaml-language-server: $schema={SCHEMA_FILE}
## fleetmend's config. A line that begins with one # is a sample: take the # and its space away to use it.
## `fleetmend doctor` checks this file, and docs/reference/configuration.md has every key.

## observe only reads, and shows what it would do. approve cordons and then asks a person. auto acts.
mode: observe
"""
_NO_POOL = """\
## A pool is a set of machines; a route starts a runbook for the alerts that it matches.
## `fleetmend init --help` lists the flags that fill these in, also for Kubernetes, Slurm, Redfish, NICo and Ascend.
# pools:
#   train:
#     gce: {project: my-project, zones: [us-central1-a]}
# routes:
#   - {match: {alertname: GpuXidError}, runbook: triage-gpu-fault, pool: train}
"""
_NO_SCHEDULER = """\
## What drains a node before its repair: kubernetes, or in its place slurm.
# kubernetes: {}
"""
_SLURM = """\
## Runs scontrol, squeue and scancel on the worker's machine. See docs/setup/slurm.md.
slurm:
  # conf: /etc/slurm/slurm.conf
  ## To act, they must run as root, SlurmUser or a Slurm administrator.
  # prefix: [sudo, -n, -u, slurm]
  ## Take a health check's drains as alerts, for the routes. See docs/setup/detectors.md.
  # health_check_reasons: ["NHC: *"]
"""
_NICO_CERTIFICATES = """\
## With an address, an admin's certificate is needed too.
# ca_file: /etc/fleetmend/nico/ca.pem
# cert_file: /etc/fleetmend/nico/admin.pem
# key_file: /etc/fleetmend/nico/admin.key
"""
_ASCEND = """\
## See docs/setup/ascend.md.
ascend:
  ## RAS_NET_ROOT_PATH, as the worker has it mounted. Without it, each node's log is read through its NodeD pod.
  # shared_storage: /mnt/ras
  ## Your own program that resets an NPU.
  # reset_command: [/opt/site/reset-npu, "{node}", "{card}"]
"""
_ROUTES = """
## The first route that matches takes the alert. docs/guides/connect-alerts.md wires a sender, with this alert's rule.
routes:
  - {match: {alertname: GpuXidError}, runbook: triage-gpu-fault, pool: POOL}
"""

_REPORTING_ROUTE = """\
  ## A route can give the runbook its inputs.
  # - {match: {alertname: SlowGpu}, runbook: report-faulty-host, pool: train, inputs: {reasons: performance}}
"""
_NICO_SCHEDULES = """\
  stuck-hosts: {runbook: diagnose-nico, every: 15m, pool: nico}
  # nvlink: {runbook: check-nvlink-partitions, every: 5m, pool: nico}
"""
_ASCEND_SCHEDULE = """\
  pingmesh: {runbook: repair-pingmesh-fault, every: 5m, pool: ascend}
"""
_TAIL = """
## The most machines that may be out of service, and being drained or reported, at one time.
## Those whose fault the probe has confirmed count apart, up to a share of their pool.
# budget: {out_of_service: 10, confirmed_share: 0.1, disrupting: 3}

## Takes alerts and REST calls. Beyond loopback it needs callers; `openssl rand -hex 32` makes a token.
# gateway:
#   listen: 0.0.0.0:8080
#   callers:
#     alertmanager: {token_file: /etc/fleetmend/alertmanager.token, role: alerts}
#     oncall: {token_file: /etc/fleetmend/oncall.token, role: operator}

## Who is told when a run needs a person. Each file holds one URL. See docs/setup/notifications.md.
# notify:
#   - {apprise_file: /etc/fleetmend/slack.url}
#   - {webhook_file: /etc/fleetmend/webhook.url}
"""
