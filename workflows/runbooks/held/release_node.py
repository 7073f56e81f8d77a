"""The runbook `release-node`: validate a node that an earlier run left out of service, and give it back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from temporalio import workflow

from fleetmend.activities.guard.leases import read_guard
from fleetmend.activities.providers.nico.release import ReleaseActivities
from fleetmend.contracts.guard import MachineRef, Owed
from fleetmend.contracts.machines import Machine
from fleetmend.contracts.nico_requests import NicoRelease, NicoRepair, NvlinkCheck, is_machine_id
from fleetmend.contracts.nodes import Node, NodePhase
from fleetmend.contracts.pingmesh_runs import Spot
from fleetmend.contracts.releases import Lifting
from fleetmend.contracts.requests import BY_FORCE, ReleaseRequest
from fleetmend.diagnosis.readiness import describe_validation, expected_accelerators
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.kit import Outcome, Plan, Purpose, Refused, Result, Runbook, call, out_of_service
from fleetmend.workflows.maintenance.load_tests import dcgm_level_for
from fleetmend.workflows.maintenance.next_steps import how_to_settle
from fleetmend.workflows.maintenance.restoring import owed_to
from fleetmend.workflows.runbooks.held.finding import checkable_vm, find_held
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


@workflow.defn(name=ReleaseRequest.runbook)
class ReleaseNode(Runbook[ReleaseRequest, ReleasePlan]):
    request_model = ReleaseRequest

    @workflow.run
    async def run(self, *raw: Any) -> Result:
        return await self.execute(raw)

    async def assess(self, request: ReleaseRequest) -> ReleasePlan:
        run = current_run()
        guard = await call(read_guard, run.policy.guard, "Ask the guard who is out of service")
        machine, node = await find_held(request.target, guard, force=request.force)
        run.machine = machine.key
        if self._is_in_nico(machine) and not request.force:
            runbook = NicoRelease.runbook if is_machine_id(machine.key) else NvlinkCheck.runbook
            holders = guard.holders if guard else ()
            if any(each.machine == machine.key and f".{NicoRepair.runbook}." in each.run_id for each in holders):
                runbook = NicoRepair.runbook
            lifts = f"`fleetmend run {runbook} {machine.key}` lifts the hold once it is safe, but not a keep-out."
            next_step = f"{lifts} {BY_FORCE}"
            raise Refused(
                "held_in_nico", f"{machine.name} is held in NICo, where a release cannot check it.", next_step
            )
        if run.policy.is_ascend and run.policy.pool == machine.pool:
            spot = await spot_to_release(machine, node, force=request.force)
            steps: tuple[str, ...] = ("Recover our faults, take our marks off and free its place in the budget.",)
            summary = f"{machine.name} would be given back."
            return ReleasePlan(summary=summary, steps=steps, machine=machine, node=node, spot=spot, request=request)
        owed = await owed_to(machine, guard) if not run.policy.is_nico and workflow.patched("owed-restores") else []
        if owed and not request.no_restore:
            run.display.details["restore_owed"] = owed[-1].location
            summary = f"{machine.name} was not given back: the files in {owed[-1].location} have not been restored."
            raise Refused("restore_owed", summary, how_to_settle(owed[-1], force=request.force))
        vm = None if request.force else await checkable_vm(machine, node)
        step = (
            describe_validation(node, self._accelerators(vm, node), run.policy, dcgm_level=dcgm_level_for())
            if vm
            else "Take our marks off and free its place in the budget, unchecked."
        )
        summary = f"{machine.name} would be given back."
        steps = (*(f"Waive the restore of {each.location}. The backup is kept." for each in owed), step)
        in_nico = guard.holders if guard and self._is_in_nico(machine) else ()
        others = tuple(each.machine for each in in_nico if each.pool == machine.pool and each.machine != machine.key)
        return ReleasePlan(
            summary=summary, steps=steps, machine=machine, node=node, vm=vm, request=request, owed=owed, others=others
        )

    async def carry_out(self, plan: ReleasePlan) -> Result:
        run = current_run()
        run.display.details["release"] = {
            "forced": plan.request.force,
            "reason": plan.request.reason,
            "by": plan.request.by,
        }
        async with out_of_service(plan.machine, plan.node, Purpose.RELEASE) as held:
            if waived := [owed.location for owed in plan.owed]:
                await held.hold.owe(None, settled=waived)
                run.display.details["restore_waiver"] = {
                    "locations": waived,
                    "why": plan.request.reason,
                    "by": plan.request.by,
                }
                who = f"{plan.request.by or 'someone'} ({plan.request.reason})"
                run.display.notes.append(f"Its restore was waived by {who}; {', '.join(waived)} is kept.")
            await held.take_over_marks(NodePhase.VALIDATING)
            if self._is_in_nico(plan.machine):
                query = Lifting(pool=plan.machine.pool, target=plan.machine.key, held_alone=plan.others)
                await call(ReleaseActivities.lift_nico_holds, query, "Lift our holds in NICo")
            if plan.spot is not None:
                await give_back(plan.spot, force=plan.request.force)
            checked = plan.spot is not None and not plan.request.force
            if plan.vm is not None:
                checked = await held.validate(
                    plan.vm, rebooted=False, accelerators=self._accelerators(plan.vm, plan.node)
                )
            held.back_at = workflow.now()
        if not checked:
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
        return current_run().policy.is_nico and current_run().policy.pool == machine.pool

    def _accelerators(self, vm: Machine, node: Node | None) -> int | None:
        # Showing none may be the very reason why it is held.
        return expected_accelerators(current_run().policy.validation.accelerators, vm, node, trusted=False)
