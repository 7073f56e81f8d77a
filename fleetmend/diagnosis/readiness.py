"""Whether a repaired machine is fit to take work."""

import re
from datetime import datetime, timedelta

from fleetmend.contracts.durations import spoken
from fleetmend.contracts.machines import Machine
from fleetmend.contracts.node_work import Readiness
from fleetmend.contracts.nodes import Node
from fleetmend.contracts.policy import Policy
from fleetmend.contracts.text import some
from fleetmend.diagnosis.accelerators import why_short

SETTLING = "ready, and settling"
_MINUTE = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d")

_TAINTS_OF_TROUBLE = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "cloud.google.com/report-and-replace",
    "cloud.google.com/impending-node-termination",
    "ToBeDeletedByClusterAutoscaler",
)
"""How their keys start. Any other that a node had before, like nvidia.com/gpu, only says who may use it."""


def expected_accelerators(
    configured: int | None, vm: Machine, before: Node | None, *, trusted: bool = True
) -> int | None:
    """From the machine type where it says, since a faulty node may have shown one too few.

    A `trusted` node that showed none at all is taken to be in a cluster that does not count them.
    """
    if configured is not None or before is None or (trusted and before.accelerators is None and not before.devices_due):
        return configured
    return vm.accelerators or before.accelerators


def is_another_boot(old: str | None, new: str | None) -> bool:
    """Only if both are known. Slurm's id is a minute, worked out anew at each registration, so it can slip by one."""
    if old is None or new is None:
        return False
    if _MINUTE.fullmatch(old) and _MINUTE.fullmatch(new):
        return abs(datetime.fromisoformat(new) - datetime.fromisoformat(old)) > timedelta(minutes=1)
    return old != new


def why_not_ready(wanted: Readiness, vm: Machine | None, node: Node | None) -> str | None:
    claim = wanted.claim
    if vm is None or vm.id != wanted.vm.id or not vm.running:
        return f"the {wanted.vm.noun} is {vm.status if vm and vm.id == wanted.vm.id else 'gone'}"
    if claim is None:
        return None
    if node is None:
        return f"node {claim.node} has not registered"
    if not claim.unmarked and (node.mark is None or node.mark.hold_id != claim.hold_id):
        return f"node {node.name} does not carry this run's mark"
    if not node.ready:
        return f"node {node.name} is not Ready"
    # A node can show Ready from before its VM was stopped.
    if wanted.old_boot_id is not None and not is_another_boot(wanted.old_boot_id, node.boot_id):
        return f"node {node.name} has not reported a new boot"
    return why_short(node, vm, wanted.accelerators, wanted.old_devices) or _why_tainted(node, wanted.old_taints)


def _why_tainted(node: Node, before: tuple[str, ...] | None) -> str | None:
    bad = [t for t in node.taints or () if t.startswith(_TAINTS_OF_TROUBLE) or (before is not None and t not in before)]
    return (
        f"node {node.name} has the taint {some(bad)}, which keeps pods off and is not ours to remove" if bad else None
    )


def describe_validation(node: Node | None, count: int | None, policy: Policy, *, dcgm_level: int | None = None) -> str:
    checks = ["the node is Ready" + (f" with {count} accelerators" if count else "") if node else "it runs"]
    level, least = dcgm_level or policy.validation.dcgm_level, policy.validation.nccl_bandwidth
    checks += ["a probe finds nothing wrong"] if policy.probes and policy.reaches_guests else []
    checks += [f"DCGM's level {level} test passes"] if level else []
    checks += [f"NCCL's all-reduce reaches {least:g} GB/s"] if least else []
    checks += ["the site's check passes"] if policy.validation.has_command else []
    return f"Return it to service once {' and '.join(checks)}, after settling for {spoken(policy.waits.settle)}."
