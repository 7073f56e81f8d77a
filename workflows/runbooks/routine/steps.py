"""What rebooting, holding and testing a node have in common."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from datetime import datetime
from typing import Generic, TypeVar

from fleetmend.contracts.acts import Inspection
from fleetmend.contracts.nodes import NodePhase
from fleetmend.contracts.routine_requests import RoutineRequest
from fleetmend.contracts.text import inert
from fleetmend.diagnosis.actions import unproved_restart
from fleetmend.diagnosis.gce.eligibility import repair_under_way
from fleetmend.workflows.engine.approval import await_correlation
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.kit import (
    Disruption,
    NothingToDo,
    OutOfServiceNode,
    Place,
    Plan,
    Purpose,
    Question,
    Refused,
    disrupt,
    inspect_vm,
    locate,
    out_of_service,
)
from fleetmend.workflows.maintenance.disrupt import describe_disruption
from fleetmend.workflows.maintenance.inspection import require_unchanged
from fleetmend.workflows.maintenance.lease import GuardHold
from fleetmend.workflows.maintenance.place import guards_objection

R = TypeVar("R", bound=RoutineRequest)


@dataclass(frozen=True, kw_only=True)
class RoutinePlan(Plan, Generic[R]):
    request: R
    seen: Inspection
    place: Place

    def out_of_service(self) -> AbstractAsyncContextManager[OutOfServiceNode]:
        return out_of_service(self.place.machine, self.place.node, Purpose.DISRUPT, routine=True)


async def plan_routine(request: R, done: str, then: Callable[[Place], Sequence[str]]) -> RoutinePlan[R]:
    """`then` gives the steps that follow the drain."""
    seen = await inspect_vm(request.target)
    vm = seen.vm
    if repair_under_way(seen, current_run().evidence_at):
        summary = f"{vm.name} is being repaired, so it cannot be {done}."
        raise Refused("under_repair", summary, "Run report-faulty-host on it, which follows the repair.")
    if not (vm.running or unproved_restart(seen, current_run().first_started_at)):
        raise Refused("not_running", f"{vm.name} is {vm.status}, so it cannot be {done}.", "Start it first.")
    place = await locate(vm)
    objection = await guards_objection(GuardHold((place.machine,), Purpose.DISRUPT, routine=True))
    steps = [objection or "Ask the guard for a place in the budget.", place.describe_cordon()]
    steps += [*describe_disruption(place, None), *then(place)]
    return RoutinePlan(
        summary=f"{vm.name} would be {done}.",
        steps=tuple(filter(None, steps)),
        blockers=place.blockers(),
        request=request,
        seen=seen,
        place=place,
    )


def why(reason: str | None) -> str:
    current_run().display.details["reason"] = reason
    return inert(reason, 300).rstrip(".") if reason else "no stated reason"


async def take_out(plan: RoutinePlan[R], node: OutOfServiceNode, action: str, *, if_idle: bool = False) -> None:
    """Cordons, asks and drains."""
    await disrupt(_TakeOut(plan.place, node, action, if_idle=if_idle))
    await node.hold.give_back_turn()


def busy(name: str) -> NothingToDo:
    return NothingToDo("busy", f"{name} has work, so it was left to it.")


class _TakeOut(Disruption[bool]):
    only_moves_work = drain_is_the_act = proves_itself = True

    def __init__(self, place: Place, node: OutOfServiceNode, action: str, *, if_idle: bool) -> None:
        super().__init__(node.hold, node.drain(place.vm))
        self._vm, self._node, self._action, self._if_idle = place.vm, node, action, if_idle

    async def cordon(self) -> None:
        await self._node.cordon(NodePhase.DRAINING)
        await self._give_way()
        await await_correlation()

    async def _give_way(self) -> None:
        if self._if_idle and self.drain is not None and not await self.drain.is_empty():
            raise busy(self._vm.name)

    async def question(self) -> Question:
        jobs = await self.drain.describe() if self.drain else f"Whatever runs on the {self._vm.noun} is not drained."
        return Question(self._action, self._vm.identity, jobs)

    async def is_due(self) -> bool:
        await require_unchanged(self._vm, "it was not drained", "Start a new run if it is still needed.")
        return True

    async def act(self, checked_at: datetime) -> bool:
        await self._give_way()
        if self.drain is not None and not self._if_idle:
            await self.drain.evict()
        return True

    def commits(self, done: bool) -> bool:
        return False
