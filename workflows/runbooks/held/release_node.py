"""The runbook `release-node`: validate a node that an earlier run left out of service, and give it back."""

import contextlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from temporalio import workflow

from fleetmend.activities.guard.leases import read_guard
from fleetmend.activities.providers.nico.release import ReleaseActivities
from fleetmend.activities.schedulers.activities import SchedulerActivities
from fleetmend.contracts.guard import GuardStatus, MachineRef, Owed, Purpose
from fleetmend.contracts.machines import Machine
from fleetmend.contracts.nico_requests import NicoRelease, NvlinkCheck, is_machine_id
from fleetmend.contracts.node_work import NodeQuery
from fleetmend.contracts.nodes import Node, NodePhase
from fleetmend.contracts.pingmesh_runs import Spot
from fleetmend.contracts.policy import Policy, PolicyQuery
from fleetmend.contracts.releases import Lifting
from fleetmend.contracts.requests import BY_FORCE, ReleaseRequest
from fleetmend.contracts.results import Outcome, Result
from fleetmend.contracts.targets import may_mean
from fleetmend.diagnosis.gce.eligibility import repair_under_way
from fleetmend.diagnosis.readiness import expected_accelerators
from fleetmend.workflows.engine.base import Runbook
from fleetmend.workflows.engine.calls import call, load_policies
from fleetmend.workflows.engine.commands import how_to_settle
from fleetmend.workflows.engine.ends import CallFailed, NothingToDo, Refused
from fleetmend.workflows.engine.plans import Plan
from fleetmend.workflows.maintenance.inspection import inspect_vm
from fleetmend.workflows.maintenance.out_of_service import out_of_service
from fleetmend.workflows.maintenance.restoring import owed_to
from fleetmend.workflows.maintenance.validation import describe_validation
from fleetmend.workflows.runbooks.pingmesh.recovery import give_back, spot_to_release


@dataclass(frozen=True, kw_only=True)
class ReleasePlan(Plan):
    machine: MachineRef
    node: Node | None
    request: ReleaseRequest
    vm: Machine | None = None
    """To be validated."""
    spot: Spot | None = None
    """For an Ascend node."""
    owed: Sequence[Owed] = ()
    """The restores that are waived."""
    others: tuple[str, ...] = ()
    """What else its NICo site has out of service."""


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


def _is_namesake(node: Node, target: str) -> bool:
    """Its VM is in another project or zone than the target says."""
    elsewhere = node.name != target and node.vm and "/" in node.vm and not may_mean(target, node.vm)
    return bool(elsewhere) and workflow.patched("vm-spellings")


@workflow.defn(name=ReleaseRequest.runbook)
class ReleaseNode(Runbook[ReleaseRequest, ReleasePlan]):
    request_model = ReleaseRequest

    @workflow.run
    async def run(self, *raw: Any) -> Result:
        return await self.execute(raw)

    async def assess(self, request: ReleaseRequest) -> ReleasePlan:
        guard = await call(read_guard, self.policy.guard, "Ask the guard who is out of service")
        machine, node = await self._find(request.target, guard, force=request.force)
        if self._is_in_nico(machine) and not request.force:
            runbook = NicoRelease.runbook if is_machine_id(machine.key) else NvlinkCheck.runbook
            lifts = f"`fleetmend run {runbook} {machine.key}` lifts the hold once it is safe, but not a keep-out."
            next_step = f"{lifts} {BY_FORCE}"
            raise Refused(
                "held_in_nico", f"{machine.name} is held in NICo, where a release cannot check it.", next_step
            )
        if self.policy.is_ascend and self.policy.pool == machine.pool:
            spot = await spot_to_release(machine, node, force=request.force)
            steps: tuple[str, ...] = ("Recover our faults, take our marks off and free its place in the budget.",)
            summary = f"{machine.name} would be given back."
            return ReleasePlan(summary=summary, steps=steps, machine=machine, node=node, spot=spot, request=request)
        owed = await owed_to(machine, guard) if not self.policy.is_nico and workflow.patched("owed-restores") else []
        if owed and not request.no_restore:
            self.board.details["restore_owed"] = owed[-1].location
            summary = f"{machine.name} was not given back: the files in {owed[-1].location} have not been restored."
            raise Refused("restore_owed", summary, how_to_settle(owed[-1], force=request.force))
        vm = None if request.force else await self._checkable_vm(machine, node)
        step = (
            describe_validation(node, self._accelerators(vm, node))
            if vm
            else "Take our marks off and free its place in the budget, unchecked."
        )
        summary = f"{machine.name} would be given back."
        steps = (*(f"Waive the restore of {each.location}. The backup is kept." for each in owed), step)
        holders = guard.holders if guard and self._is_in_nico(machine) else ()
        others = tuple(each.machine for each in holders if each.pool == machine.pool and each.machine != machine.key)
        return ReleasePlan(
            summary=summary, steps=steps, machine=machine, node=node, vm=vm, request=request, owed=owed, others=others
        )

    async def carry_out(self, plan: ReleasePlan) -> Result:
        self.board.details["release"] = {"forced": plan.request.force, "reason": plan.request.reason}
        async with out_of_service(plan.machine, plan.node, Purpose.RELEASE) as service:
            if waived := [owed.location for owed in plan.owed]:
                await service.guarded.owe(None, settled=waived)
                self.board.details["restore_waiver"] = {
                    "locations": waived,
                    "why": plan.request.reason,
                    "by": plan.request.by,
                }
                who = f"{plan.request.by or 'someone'} ({plan.request.reason})"
                self.board.notes.append(f"Its restore was waived by {who}; {', '.join(waived)} is kept.")
            await service.take_over_marks(NodePhase.VALIDATING)
            if self._is_in_nico(plan.machine):
                query = Lifting(pool=plan.machine.pool, target=plan.machine.key, held_alone=plan.others)
                await call(ReleaseActivities.lift_nico_holds, query, "Lift our holds in NICo")
            if plan.spot is not None:
                await give_back(plan.spot, force=plan.request.force)
            if plan.vm is not None:
                await service.validate(plan.vm, rebooted=False, accelerators=self._accelerators(plan.vm, plan.node))
            service.back_at = workflow.now()
        if "validation" not in self.board.details:
            summary = (
                f"{plan.machine.name} was given back unchecked ({plan.request.reason or 'a person uncordoned it'})."
            )
            return self.result(Outcome.REPAIRED, "released_by_force", summary)
        return self.result(
            Outcome.REPAIRED,
            "released",
            f"{plan.machine.name} passed validation and was given back. A release repairs nothing.",
        )

    def _is_in_nico(self, machine: MachineRef) -> bool:
        return self.policy.is_nico and self.policy.pool == machine.pool

    def _accelerators(self, vm: Machine, node: Node | None) -> int | None:
        # Showing none may be the very reason why it is held.
        return expected_accelerators(self.policy.validation.accelerators, vm, node, trusted=False)

    async def _find(self, target: str, guard: GuardStatus | None, *, force: bool) -> tuple[MachineRef, Node | None]:
        """In the guard's ledger, or else by our mark on a node of that name."""
        policies = {policy.pool: policy for policy in self.candidates}
        out = [holder.as_machine for holder in guard.holders if holder.state != "waiting"] if guard else []
        known = dict.fromkeys([*out, *(owed.machine for owed in guard.owed)] if guard else ())
        target = _as_known(target, known)
        held = [machine for machine in known if target in (machine.key, machine.node, machine.name)]
        if held and not any(machine.pool in policies for machine in held) and workflow.patched("renamed-pool"):
            held = [await self._in_its_new_pool(machine, force=force) for machine in held]
        # By force, even a machine whose pool has left the config.
        held = [machine for machine in held if machine.pool in policies] or (held if force else [])
        found = [(machine, await self._node_of(machine, policies.get(machine.pool), force=force)) for machine in held]
        for policy in [] if held else policies.values():
            for name in _node_names(target):
                machine = MachineRef(key=target, pool=policy.pool, node=name)
                node = await self._node_of(machine, policy, force=False)
                if node and node.mark and not _is_namesake(node, target):
                    found.append((machine.model_copy(update={"key": node.vm or target}), node))
        if not found:
            raise NothingToDo(
                "not_held", f"fleetmend does not hold {target}.", "`fleetmend status` lists what it holds."
            )
        if len(found) > 1:
            options = "; ".join(f"{machine.key} in pool {machine.pool}" for machine, _ in found)
            raise Refused(
                "ambiguous_target", f"{target} could mean: {options}.", "Give the full path, or name the pool."
            )
        self.settle_on(policies.get(found[0][0].pool, self.policy))
        self.node = found[0][0].node
        return found[0]

    async def _in_its_new_pool(self, machine: MachineRef, *, force: bool) -> MachineRef:
        with contextlib.suppress(CallFailed):
            # Only a VM's key says where it belongs.
            vm = machine.key if machine.key.startswith("projects/") else None
            for policy in await load_policies(PolicyQuery(vm=vm)) if vm else []:
                return machine.model_copy(update={"pool": policy.pool})
        if force or self.request is None or self.request.pool:
            return machine
        summary = f"{machine.name} is held in pool {machine.pool}, which the config no longer has."
        raise Refused("pool_removed", summary, f"Put that pool back to have it checked. {BY_FORCE}")

    async def _node_of(self, machine: MachineRef, policy: Policy | None, *, force: bool) -> Node | None:
        if policy is None or not policy.has_scheduler or machine.node is None:
            return None
        query = NodeQuery(pool=machine.pool, name=machine.node)
        try:
            located = await call(SchedulerActivities.locate_node, query, f"Look at node {machine.node}", policy=policy)
        except CallFailed as failure:
            if not force:
                raise
            self.board.notes.append(f"Its node may still be cordoned and carry our marks: {failure.summary}")
            return None
        return located.node if located else None

    async def _checkable_vm(self, machine: MachineRef, node: Node | None) -> Machine:
        try:
            # Its group may have recreated it in another zone.
            seen = await inspect_vm(node.vm if node and node.vm and "/" in node.vm else machine.key)
        except Refused as refusal:
            raise Refused(refusal.reason, refusal.summary, BY_FORCE) from None
        if not seen.vm.running or repair_under_way(seen, self.evidence_at):
            summary = f"{machine.name} is {seen.vm.status}, and Google has not finished with it."
            raise Refused(
                "under_repair", summary, f"Run report-faulty-host on it, which follows the repair. {BY_FORCE}"
            )
        if node is None and machine.node is not None:
            raise Refused("node_not_found", f"Node {machine.node} is gone, so it cannot be validated.", BY_FORCE)
        return seen.vm
