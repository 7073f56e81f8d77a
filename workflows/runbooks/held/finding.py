"""Finding the held machine that a target means."""

import contextlib
from collections.abc import Collection

from temporalio import workflow

from fleetmend.activities.inventory import InventoryActivities
from fleetmend.activities.schedulers.activities import SchedulerActivities
from fleetmend.contracts.guard import MachineRef
from fleetmend.contracts.guard_status import GuardStatus
from fleetmend.contracts.machines import Machine, VmQuery
from fleetmend.contracts.node_work import NodeQuery
from fleetmend.contracts.nodes import Node
from fleetmend.contracts.policy import Policy, PolicyQuery
from fleetmend.contracts.requests import BY_FORCE
from fleetmend.contracts.targets import may_mean
from fleetmend.diagnosis.gce.eligibility import why_not_checkable
from fleetmend.workflows.engine.calls import load_policies
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.kit import CallFailed, NothingToDo, Refused, call, inspect_vm

_WHAT_IS_HELD = "`fleetmend status` lists what it holds."


async def find_held(target: str, guard: GuardStatus | None, *, force: bool) -> tuple[MachineRef, Node | None]:
    """In the guard's ledger, or else by our mark on a node of that name."""
    run = current_run()
    policies = {policy.pool: policy for policy in run.candidates}
    out = [holder.as_machine for holder in guard.holders if holder.state != "waiting"] if guard else []
    known = dict.fromkeys([*out, *(owed.machine for owed in guard.owed)] if guard else ())
    target = _as_known(target, known)
    held = [machine for machine in known if target in (machine.key, machine.node, machine.name)]
    if held and not any(machine.pool in policies for machine in held) and workflow.patched("renamed-pool"):
        held = [await _in_its_new_pool(machine, force=force) for machine in held]
    # By force, even a machine whose pool has left the config.
    held = [machine for machine in held if machine.pool in policies] or (held if force else [])
    found = [(machine, await _node_of(machine, policies.get(machine.pool), force=force)) for machine in held]
    is_a_node = False
    for policy in [] if held else policies.values():
        for name in _node_names(target):
            machine = MachineRef(key=target, pool=policy.pool, node=name)
            node = await _node_of(machine, policy, force=False)
            is_a_node |= node is not None and not _is_elsewhere(node, target)
            if node and node.mark and not (_is_elsewhere(node, target) and workflow.patched("vm-spellings")):
                found.append((machine.model_copy(update={"key": node.vm or target}), node))
    if not found:
        is_known = is_a_node or any(target in (machine.key, machine.node, machine.name) for machine in known)
        if not is_known and workflow.patched("unknown-target"):
            await _require_a_machine(target)
        raise NothingToDo("not_held", f"fleetmend does not hold {target}.", _WHAT_IS_HELD)
    if len(found) > 1:
        options = "; ".join(f"{machine.key} in pool {machine.pool}" for machine, _ in found)
        raise Refused("ambiguous_target", f"{target} could mean: {options}.", "Give the full path, or name the pool.")
    run.settle_on(policies.get(found[0][0].pool, run.policy))
    return found[0]


async def _require_a_machine(target: str) -> None:
    """A typo must not pass for a node that is back in service."""
    doubt = ""
    for policy in current_run().candidates:
        query = VmQuery(pool=policy.pool, target=target)
        try:
            if await call(InventoryActivities.knows_machine, query, "Look for the machine", policy=policy):
                return
        except CallFailed as failure:
            doubt = f" Pool {policy.pool} could not be asked: {failure.summary}"
    summary = f"fleetmend does not hold {target}, and found no machine of that name.{doubt}"
    raise Refused("unknown_target", summary, f"Check the name. {_WHAT_IS_HELD}")


async def _in_its_new_pool(machine: MachineRef, *, force: bool) -> MachineRef:
    run = current_run()
    with contextlib.suppress(CallFailed):
        # Only a VM's key says where it belongs.
        vm = machine.key if machine.key.startswith("projects/") else None
        for policy in await load_policies(PolicyQuery(vm=vm)) if vm else []:
            return machine.model_copy(update={"pool": policy.pool})
    if force or run.request is None or run.request.pool:
        return machine
    summary = f"{machine.name} is held in pool {machine.pool}, which the config no longer has."
    raise Refused("pool_removed", summary, f"Put that pool back to have it checked. {BY_FORCE}")


async def _node_of(machine: MachineRef, policy: Policy | None, *, force: bool) -> Node | None:
    if policy is None or not policy.has_scheduler or machine.node is None:
        return None
    query = NodeQuery(pool=machine.pool, name=machine.node)
    try:
        located = await call(SchedulerActivities.locate_node, query, f"Look at node {machine.node}", policy=policy)
    except CallFailed as failure:
        if not force:
            raise
        current_run().display.notes.append(f"Its node may still be cordoned and carry our marks: {failure.summary}")
        return None
    return located.node if located else None


async def checkable_vm(machine: MachineRef, node: Node | None) -> Machine:
    try:
        # Its group may have recreated it in another zone.
        seen = await inspect_vm(node.vm if node and node.vm and "/" in node.vm else machine.key)
    except Refused as refusal:
        raise Refused(refusal.reason, refusal.summary, BY_FORCE) from None
    if why_not := why_not_checkable(seen, current_run().evidence_at):
        raise Refused(why_not.reason, why_not.summary, f"{why_not.next_step} {BY_FORCE}")
    if node is None and machine.node is not None:
        raise Refused("node_not_found", f"Node {machine.node} is gone, so it cannot be validated.", BY_FORCE)
    return seen.vm


def _as_known(target: str, known: Collection[MachineRef]) -> str:
    """The path of the one machine that a DNS name means."""
    if any(target in (machine.key, machine.node, machine.name) for machine in known):
        return target
    paths = {machine.key for machine in known if machine.key.startswith("projects/") and may_mean(target, machine.key)}
    return paths.pop() if len(paths) == 1 and workflow.patched("vm-spellings") else target


def _node_names(target: str) -> list[str]:
    short = target.partition(".")[0]
    is_dns_name = "/" not in target and short != target and may_mean(target, short)
    return [target, short] if is_dns_name and workflow.patched("vm-spellings") else [target.rpartition("/")[2]]


def _is_elsewhere(node: Node, target: str) -> bool:
    """Its VM is in another project or zone than the target says."""
    return bool(node.name != target and node.vm and "/" in node.vm and not may_mean(target, node.vm))
