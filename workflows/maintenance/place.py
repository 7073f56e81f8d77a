"""Where a VM stands in its scheduler, and what a plan says of that. It only reads."""

from dataclasses import dataclass

from fleetmend.activities.schedulers.activities import SchedulerActivities
from fleetmend.contracts.guard import MachineRef
from fleetmend.contracts.machines import OPT_OUT_LABEL, Machine
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.node_work import Located, NodeQuery
from fleetmend.contracts.nodes import Node
from fleetmend.diagnosis.drain_plan import describe_drain, why_not_drainable
from fleetmend.diagnosis.readiness import expected_accelerators
from fleetmend.diagnosis.runs.guard_replies import objection_in
from fleetmend.workflows.engine.calls import call
from fleetmend.workflows.engine.children import has_own_worker
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.engine.ends import Refused
from fleetmend.workflows.maintenance.lease import GuardHold


@dataclass(frozen=True)
class Place:
    """A VM, and its node if its pool has a scheduler."""

    vm: Machine
    located: Located | None

    @property
    def node(self) -> Node | None:
        return self.located.node if self.located else None

    @property
    def machine(self) -> MachineRef:
        return MachineRef.of(self.vm, self.node, current_run().policy.pool)

    @property
    def accelerators(self) -> int | None:
        """How many it must show to pass validation."""
        return expected_accelerators(current_run().policy.validation.accelerators, self.vm, self.node)

    def blockers(self) -> tuple[Refused, ...]:
        why_not = why_not_drainable(
            self.vm, self.node, no_drain=current_run().policy.no_drain, by_flags=has_own_worker()
        )
        return (Refused(*why_not),) if why_not else ()

    def describe_cordon(self) -> str | None:
        if self.node is None:
            return None
        stays = f" It is under {self.node.foreign_cordon}, which stays." if self.node.foreign_cordon else ""
        return f"Cordon node {self.node.name}.{stays}"

    def describe_drain(self) -> str | None:
        at = self.located
        return describe_drain(at.node.name, at.workloads, current_run().policy.drain) if at else None


async def locate(vm: Machine, *, needs_node: bool = True) -> Place:
    run, located = current_run(), None
    if run.policy.has_scheduler:
        located = await call(
            SchedulerActivities.locate_node,
            NodeQuery(pool=run.policy.pool, vm=vm, with_holds=run.mode is Mode.OBSERVE),
            f"Find the node of {vm.name}",
            nearby=True,
        )
        if located is None and needs_node:
            summary = f"The scheduler of pool {run.policy.pool} has no node for {vm.name}, so it cannot be drained."
            raise Refused("node_not_found", summary, "Check that the pool names the right cluster.")
    node = located.node if located else None
    if label := (OPT_OUT_LABEL if vm.opted_out else node and node.opted_out):
        raise Refused(
            "opted_out", f"{vm.name} opts out of fleetmend with {label}.", "Remove that to let fleetmend act."
        )
    return Place(vm, located)


async def guards_objection(hold: GuardHold, *, of_repeats: bool = True, confirms: bool = False) -> str | None:
    """Only an observe run asks beforehand; any other simply finds out."""
    reply = await hold.preview() if current_run().mode is Mode.OBSERVE else None
    return objection_in(reply, of_repeats=of_repeats, confirms=confirms) if reply else None
