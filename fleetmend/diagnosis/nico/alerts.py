"""Who owns each of NICo's health alerts."""

import re
from collections.abc import Mapping

from fleetmend.contracts.durations import moment
from fleetmend.contracts.nico import KEEP_OUT_ALERT, OUR_ALERT, Finding, HealthAlert, Host
from fleetmend.contracts.owners import Owner
from fleetmend.contracts.text import some
from fleetmend.diagnosis.nico.causes import SHOW_HEALTH, SHOW_VALIDATION, NicoCause, clipped

PREVENT_STATE_CHANGES = "PreventHostStateChanges"
PREVENT_DELETION = "PreventInstanceDeletion"
SHOW_BMCS = "site-explorer get-report endpoint --erroronly"
SHOW_DPUS = "dpu network status"

VALIDATION_FAILED = NicoCause(
    "validation_failed",
    Owner.VALIDATION,
    "Read the failed test's output and mend what it found. Only a new validation clears it: "
    "`nico-admin-cli machine-validation on-demand start --machine {host}`, which reboots the host.",
    SHOW_VALIDATION,
)
SKU_MISMATCH = NicoCause(
    "sku_mismatch",
    Owner.SKU,
    "The inventory differs from the SKU. Repair the hardware, or assign the SKU that it really has.",
    SHOW_HEALTH,
)
IB_PORT_DOWN = NicoCause(
    "ib_port_down", Owner.UFM, "Look those GUIDs up in UFM, then check their cables and switch ports.", SHOW_HEALTH
)
IB_PORT_UNLISTED = NicoCause(
    "ib_port_not_in_ufm",
    Owner.UFM,
    "NICo does not know the state of a port that UFM does not list. Check that NICo reads the UFM of the port's "
    "fabric, and that the adapter is in InfiniBand mode and has the GUID that NICo recorded; only then its cable.",
    SHOW_HEALTH,
)
IB_EXTRA_PORT = NicoCause(
    "ib_extra_port",
    Owner.SKU,
    "Compare the number of ports with the hardware's specification before touching a cable. A port that is "
    "meant for Ethernet may be in InfiniBand mode: switch it back, and correct the SKU if that lists it.",
    SHOW_HEALTH,
)
IB_CLEANUP_PENDING = NicoCause(
    "ib_cleanup_pending",
    Owner.UFM,
    "NICo unbinds the ports by itself once UFM answers. The alert can clear without proof, so see that each "
    "port's associated_pkeys is present and empty.",
    SHOW_HEALTH,
)
UFM_UNREACHABLE = NicoCause(
    "ufm_unreachable",
    Owner.UFM,
    "Restore UFM, or NICo's route and credentials to it. NICo then catches up by itself; leave the hosts and "
    "their cables alone.",
    "ib-partition show",
)
DPU_SILENT = NicoCause(
    "dpu_heartbeat_lost",
    Owner.DPU,
    "Read the DPU agent's journal and restart it. If the DPU is dead, power-cycle the host once it has no tenant.",
    SHOW_DPUS,
)
TENANT_ISSUE = NicoCause(
    "tenant_reported_issue",
    Owner.TENANT,
    "If the host passes validation, look at the tenant's OS, driver, CUDA, fabric settings and workload.",
    SHOW_HEALTH,
)
_SCOUT_SILENT = NicoCause(
    "scout_heartbeat_lost", Owner.SCOUT, "Check the host's power, its serial console and scout's log.", SHOW_HEALTH
)
_DPU_UNHEALTHY = NicoCause(
    "dpu_unhealthy", Owner.DPU, "Check the DPU's services, its uplinks and their BGP sessions.", SHOW_DPUS
)
_REPAIR = NicoCause(
    "repair_requested", Owner.OPERATOR, "Finish the repair; the repair system then lifts its own hold.", SHOW_HEALTH
)
_ONLINE_REPAIR = NicoCause(
    _REPAIR.kind,
    Owner.OPERATOR,
    "Finish the online repair, then end it (onlineRepair.enabled: false). Until then NICo refuses a release.",
    SHOW_HEALTH,
)
KEPT_OUT = NicoCause(
    "kept_out",
    Owner.OPERATOR,
    "A person asked for that. `fleetmend release` with --force --reason WHY gives it back.",
    SHOW_HEALTH,
)
_UNKNOWN = NicoCause("unknown_alert", Owner.UNKNOWN, "Find the report's source, and ask whoever runs it.", SHOW_HEALTH)

_ALERTS = {
    "ibportdown": IB_PORT_DOWN,
    "ibcleanuppending": IB_CLEANUP_PENDING,
    "failedvalidationtest": VALIDATION_FAILED,
    "failedvalidationtestcompletion": VALIDATION_FAILED,
    "skuvalidation": SKU_MISMATCH,
    "tenantreportedissue": TENANT_ISSUE,
    "requestrepair": _REPAIR,
    "requestonlinerepair": _ONLINE_REPAIR,  # as the admin CLI names it
    "onlinerepair": _ONLINE_REPAIR,  # and as the REST layer does
    KEEP_OUT_ALERT.lower(): KEPT_OUT,
    "maintenance": NicoCause(
        "maintenance", Owner.OPERATOR, "Ask whoever set it whether it is still needed.", SHOW_HEALTH
    ),
    "hostupdateinprogress": NicoCause(
        "host_update", Owner.OPERATOR, "This is routine after a release. Wait for the update to end.", SHOW_HEALTH
    ),
    "bgppeeringtor": _DPU_UNHEALTHY,
    "bgppeeringrouteserver": _DPU_UNHEALTHY,
    "bgpstats": _DPU_UNHEALTHY,
    "servicerunning": _DPU_UNHEALTHY,
    "dhcpserver": _DPU_UNHEALTHY,
    "staleagentversion": NicoCause(
        "dpu_agent_outdated", Owner.DPU, "Find out why the agent is not upgraded.", "dpu status"
    ),
    "postconfigcheckwait": NicoCause(
        "dpu_settling", Owner.DPU, "The DPU has just taken a new config. This clears within minutes.", SHOW_DPUS
    ),
    "bmcexplorationfailure": NicoCause(
        "bmc_unreachable", Owner.BMC, "Check that the BMC answers, and NICo's credentials for it.", SHOW_BMCS
    ),
    "poweredoff": NicoCause("powered_off", Owner.BMC, "Find out from the BMC's log why it is off.", SHOW_HEALTH),
    "bmcsensor": NicoCause("bmc_sensor", Owner.BMC, "Inspect the part that the sensor measures.", SHOW_HEALTH),
    OUR_ALERT.lower(): NicoCause(
        "held_by_fleetmend",
        Owner.OPERATOR,
        "Mend what the hold names. The runbook that set it lifts it; if `fleetmend status` shows no open run, "
        "run that runbook again.",
        SHOW_HEALTH,
    ),
}
_HEARTBEATS = {"dpu-agent": DPU_SILENT, "scout": _SCOUT_SILENT}
_PORTS_DOWN = re.compile(r"(\d{1,4}) of (\d{1,4}) ports")


def cause_of(alert: HealthAlert) -> NicoCause:
    if alert.id.lower() == "heartbeattimeout":
        return next((cause for sender, cause in _HEARTBEATS.items() if sender in alert.target.lower()), _UNKNOWN)
    return _ALERTS.get(alert.id.lower(), _UNKNOWN)


def describe(alert: HealthAlert) -> str:
    target = f" ({clipped(alert.target, 80)})" if alert.target else ""
    since = f" since {moment(alert.since)}" if alert.since else ""
    message = f": {clipped(alert.message, 400)}" if alert.message else ""
    return f"{clipped(alert.id, 80)}{target}{since}{message}"


def alert_finding(host: Host, alert: HealthAlert) -> Finding:
    cause, evidence = cause_of(alert), describe(alert)
    if cause is not IB_PORT_DOWN:
        return cause.on(host, evidence)
    inactive = [port for port in host.ib_ports or () if not port.active]
    meant = [port for port in inactive if port.guid.lower() in alert.message.lower()]
    # NICo calls a port down that it did not find in UFM, too. Only a port that it found has a fabric.
    if unlisted := [port.guid for port in meant if not port.fabric]:
        evidence = f"UFM does not list {some(unlisted)}. {evidence}"
        cause = IB_PORT_UNLISTED if len(unlisted) == len(meant) else cause
    if ports := _PORTS_DOWN.search(alert.message):
        down, total = map(int, ports.groups())
        if down and total - down == host.gpus > 0:
            cause, evidence = IB_EXTRA_PORT, f"It has {total} ports for {host.gpus} GPUs. {evidence}"
    return cause.on(host, evidence)


def ufm_outage(problems: Mapping[str, str]) -> Finding:
    """`problems` has the error of each fabric whose UFM does not answer."""
    errors = "; ".join(f"fabric {fabric}: {clipped(error, 300)}" for fabric, error in problems.items())
    return UFM_UNREACHABLE.found(f"NICo cannot read UFM ({errors}).")
