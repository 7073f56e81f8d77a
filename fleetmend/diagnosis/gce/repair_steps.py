"""A repair in words that a person can check."""

from collections.abc import Sequence

from fleetmend.contracts.gce import Vm
from fleetmend.contracts.machines import Action
from fleetmend.contracts.nodes import Node
from fleetmend.contracts.requests import FaultReason
from fleetmend.contracts.text import inert
from fleetmend.diagnosis.actions import Objection
from fleetmend.diagnosis.gce.eligibility import describe_pending


def describe_action(vm: Vm, action: Action, reasons: Sequence[FaultReason]) -> str:
    said = "; ".join(inert(str(reason), 500) for reason in reasons)
    if action is Action.START_REPAIR and vm.maintenance is not None:
        found = ", ".join(vm.maintenance.reasons)
        return f"Start the repair that Google has pending for {vm.name} ({found}), instead of reporting its host."
    return f"Report the host of {vm.name} as faulty ({said}). This cannot be undone."


def describe_following(vm: Vm, *, in_place: bool) -> list[str]:
    if in_place:
        wait, check = "repair the host, which takes 3 to 14 days", "Check that the VM is back on its repaired host."
    else:
        wait, check = "move the VM to a healthy host", f"Check that the VM has left host {vm.host}."
    if vm.host is None:
        check = "Call a person: Google shows no physical host, so the repair cannot be verified."
    start = [] if vm.automatic_restart else ["Start the VM, since its automaticRestart is off."]
    return [f"Wait for Google to {wait}.", *start, check]


def describe_rivals(vm: Vm, node: Node | None) -> str:
    """What else Google may do to the VM, for whoever decides."""
    said = [describe_pending(vm)]
    if vm.scheduler == "GKE" and node is not None and not node.ready:
        said.append(
            f"Node {node.name} is not Ready. After about 10 min of that, GKE's auto-repair may recreate the VM, "
            "which erases its Local SSD and reports no host."
        )
    return " ".join(filter(None, said))


def sum_up_repair(name: str, action: Action, *, under_way: bool) -> str:
    if under_way:
        return f"Google is already at work on {name}; the run would follow that repair and send no report."
    if action is Action.START_REPAIR:
        return f"Google has a repair pending for {name}, which would be started instead of a report."
    return f"The host of {name} would be reported as faulty."


def unreportable(name: str, reasons: Sequence[FaultReason], why: Objection) -> Objection:
    fault = "; ".join(inert(reason.description or str(reason), 200) for reason in reasons)
    return Objection(
        why.reason,
        f"{name} has a fault that calls for a new host ({fault}), but nothing was drained or reported. {why.summary}",
        f"Move its work off. {why.next_step} Or save its Local SSD and replace the VM yourself, "
        "if you can get the capacity again.",
    )
