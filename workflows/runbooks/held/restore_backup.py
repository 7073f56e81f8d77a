"""The runbook `restore-backup`: put a backup onto a VM's Local SSD. Its node stays in or out of service, as it was."""

import posixpath
from dataclasses import dataclass
from typing import Any

from temporalio import workflow

from fleetmend.activities.guard.leases import read_guard
from fleetmend.activities.guest.activities import GuestActivities
from fleetmend.contracts.backups import BackupSpec
from fleetmend.contracts.guard import MachineRef, Owed
from fleetmend.contracts.machines import Machine
from fleetmend.contracts.requests import RestoreBackup
from fleetmend.contracts.results import NodeState
from fleetmend.diagnosis.gce.eligibility import repair_under_way
from fleetmend.workflows.engine import commands
from fleetmend.workflows.engine.children import has_own_worker
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.kit import (
    End,
    NothingToDo,
    Outcome,
    Phase,
    Plan,
    Purpose,
    Refused,
    Result,
    Runbook,
    call,
    inspect_vm,
    locate,
)
from fleetmend.workflows.maintenance.guest import guest_job, wait_for_guest
from fleetmend.workflows.maintenance.lease import GuardHold
from fleetmend.workflows.maintenance.next_steps import how_to_settle
from fleetmend.workflows.maintenance.restoring import owed_to, restore


@dataclass(frozen=True, kw_only=True)
class RestorePlan(Plan):
    vm: Machine
    machine: MachineRef
    node: str | None
    location: str
    owed: list[Owed]


@workflow.defn(name=RestoreBackup.runbook)
class RestoreLocalSsd(Runbook[RestoreBackup, RestorePlan]):
    request_model = RestoreBackup

    @workflow.run
    async def run(self, *raw: Any) -> Result:
        return await self.execute(raw)

    async def assess(self, request: RestoreBackup) -> RestorePlan:
        run = current_run()
        seen = await inspect_vm(request.target)
        vm, machine = seen.vm, (await locate(seen.vm, needs_node=False)).machine
        if not vm.running or repair_under_way(seen, run.evidence_at):
            summary = f"{vm.name} is {vm.status}, and its Local SSD is not there or will be erased."
            raise Refused("under_repair", summary, "Run this again once the VM is running after its repair.")
        guard = await call(read_guard, run.policy.guard, "Ask the guard which restores are owed")
        owed = await owed_to(machine, guard)
        listing = commands.command("backups", vm.path, keeping=("--ssh-host", "--backup-to"))
        if request.location is None and not owed:
            next_step = f"{listing} lists its backups, and --from restores one of them."
            raise NothingToDo("nothing_owed", f"No restore is owed to {vm.name}.", next_step)
        # The newest first, so that its files win where two backups have the same name.
        location = request.location or owed[-1].location
        if not self._may_be_read(location, owed):
            summary = f"{location} is not under the backup.destination of pool {run.policy.pool}."
            raise Refused("not_our_backup", summary, f"Give a location that {listing} lists.")
        step = f"Restore {location}, and verify it by checksum. Nothing is overwritten."
        node = machine.node
        machine = next((each.machine for each in owed), machine)  # as the guard knows it, if it has changed zones
        summary = f"A backup would be restored to {vm.name}."
        return RestorePlan(
            summary=summary, steps=(step,), vm=vm, machine=machine, node=node, location=location, owed=owed
        )

    def _may_be_read(self, location: str, owed: list[Owed]) -> bool:
        """A manifest names the files that root writes, so a request may not bring its own."""
        destination = current_run().policy.backup.destination
        if any(each.location == location for each in owed):
            return True
        return has_own_worker() if destination is None else location.startswith(f"{destination.rstrip('/')}/")

    async def carry_out(self, plan: RestorePlan) -> Result:
        hold = GuardHold((plan.machine,), Purpose.RELEASE)
        was_held = False
        try:
            was_held = (await hold.take()).took_over
            current_run().node_state = NodeState.HELD if was_held else NodeState.UNTOUCHED
            for owed in plan.owed:
                await hold.owe(owed)
            await self._restore(plan)
            # Another machine's backup is still owed to that machine.
            await hold.owe(None, settled=[owed.location for owed in plan.owed if owed.location == plan.location])
        except End as end:
            await self._finish(hold, end.reason, plan, was_held=was_held)
            raise
        await self._finish(hold, "restored", plan, was_held=was_held)
        return self.result(Outcome.DONE, "restored", f"{plan.location} is back on {plan.vm.name}.")

    async def _restore(self, plan: RestorePlan) -> None:
        run = current_run()
        spec = BackupSpec(
            paths=(),
            location=plan.location,
            destination=posixpath.dirname(posixpath.dirname(plan.location)),
            require_mount=run.policy.backup.require_mount and not plan.location.endswith("-empty-dirs"),
            exclude=tuple(pattern.replace("{name}", plan.vm.name) for pattern in run.policy.backup.exclude),
        )
        pinned = next((each.manifest_sha256 for each in plan.owed if each.location == plan.location), None)
        run.display.show(Phase.RESTORING, f"Reading the manifest in {plan.location}.")
        job = guest_job(plan.vm, plan.node, spec, manifest_sha256=pinned)
        backup = await wait_for_guest(GuestActivities.describe_backup, job, "Read the manifest")
        run.display.details["backup"] = {"location": plan.location, "paths": backup.spec.paths}
        await restore(plan.vm, plan.node, backup)

    async def _finish(self, hold: GuardHold, reason: str, plan: RestorePlan, *, was_held: bool) -> None:
        await hold.finish(reason, keep=None, settled_at=None)
        if hold.owed:
            current_run().display.afterwards = how_to_settle(hold.owed[-1])
        elif was_held:
            release = commands.command("release", plan.machine.node or plan.machine.key)
            current_run().display.afterwards = f"It is still out of service: {release} validates it and gives it back."
