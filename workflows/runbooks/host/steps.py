"""The steps of Google's procedure that only a VM's repair has."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NoReturn

from temporalio import workflow

from fleetmend.contracts.acts import Observation
from fleetmend.contracts.durations import moment
from fleetmend.contracts.machines import RESTARTS, Action, Operation
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.nodes import NodePhase
from fleetmend.contracts.requests import FaultReason
from fleetmend.diagnosis.actions import Objection, forerunner
from fleetmend.diagnosis.gce.eligibility import UnderWay, describe_pending
from fleetmend.diagnosis.gce.repair_steps import unreportable
from fleetmend.workflows.engine.approval import approved_if_needed, await_correlation
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.kit import LocalSsd, NeedsHuman, OutOfServiceNode, Question, Stopped
from fleetmend.workflows.maintenance.act_once import act_on
from fleetmend.workflows.maintenance.disrupt import adopt
from fleetmend.workflows.maintenance.empty_dirs import EmptyDirSaver
from fleetmend.workflows.maintenance.provider_action import ProviderAction
from fleetmend.workflows.runbooks.host.plan import RepairPlan


class Outgrown(Stopped):
    """A graver fault has joined the run, and calls for more than the plan."""


class RepairRequest(ProviderAction):
    """A report, the start of Google's own repair, or a reset for a fault."""

    proves_itself = True

    def __init__(
        self,
        plan: RepairPlan,
        node: OutOfServiceNode,
        reasons: Callable[[], tuple[FaultReason, ...]],
        backup: LocalSsd | None = None,
        is_outgrown: Callable[[], bool] = bool,
        probed: Callable[[], object] = bool,
        action: str | None = None,
    ) -> None:
        """`probed` is called once the machine has been. `action` is what to ask, in place of the plan's."""
        run, vm = current_run(), plan.place.vm
        in_gke = run.policy.scheduler == "kubernetes" and vm.scheduler == "GKE"
        act = act_on(
            vm,
            plan.action,
            run.evidence_at,
            last_failure=forerunner(plan.seen, plan.action),
            after_report=plan.after_report,
            planned=plan.planned,
            shared=plan.shared,
            gke_node=plan.place.machine.node if in_gke or plan.gke_node else None,
            gke=node.marks.claim if plan.gke_node and node.marks else None,
        )
        super().__init__(node, act, action or plan.description, backup)
        self._plan, self._reasons, self._is_outgrown = plan, reasons, is_outgrown
        self._probed, self._is_cordoned = probed, False
        self.is_prepared = False
        """Whether the machine is cordoned and probed, and the fault still calls for this."""

    async def cordon(self) -> None:
        if not self._is_cordoned:
            await super().cordon()
            self._is_cordoned = True
        self._probed()
        self.reconsider()
        self.is_prepared = True
        run, repaired_at = current_run(), self.node.grant.repaired_at if self.node.grant else None
        is_recent = repaired_at is not None and run.evidence_at - repaired_at < run.policy.cooldown
        # A second report would be of a healthy host.
        if repaired_at and is_recent and run.alerts.may_be_an_echo and self._plan.action not in RESTARTS:
            run.lower_mode(Mode.APPROVE)
            run.alerts.evidence.append(
                f"Its host was repaired at {moment(repaired_at)}, and this alert may be an echo."
            )

    async def question(self) -> Question:
        question = await super().question()
        if self._plan.caveats and workflow.patched("caveats-in-the-question"):
            return replace(question, data_at_risk=f"{question.data_at_risk} {self._plan.caveats}")
        return question

    async def ask(self, question: Question) -> None:
        await approved_if_needed(question, withdrawn=self._is_outgrown)
        self.reconsider()

    async def act(self, checked_at: datetime) -> Observation | None:
        try:
            self.reconsider()
        except Outgrown as end:
            return await self.despite(end)
        self._sender.act = self._sender.act.model_copy(update={"reasons": self._reasons()})
        return await super().act(checked_at)

    async def accepted(self, seen: Observation | None) -> Operation | None:
        operation = await super().accepted(seen)
        current_run().display.details["reasons"] = self._reasons()
        return operation

    def reconsider(self) -> None:
        if self._is_outgrown():
            raise Outgrown("outgrown", f"{self._vm.name} has a graver fault now.")


def with_later(plan: RepairPlan, later: Callable[[], Sequence[FaultReason]]) -> Callable[[], tuple[FaultReason, ...]]:
    """Evidence that comes after the plan goes into the report too."""
    return lambda: tuple(dict.fromkeys([*plan.reasons, *later()]))


def mention_pending_maintenance(plan: RepairPlan) -> None:
    if plan.action is Action.REPORT and not plan.under_way and (pending := describe_pending(plan.vm)):
        current_run().display.notes.append(f"When the run began: {pending}")


async def hold_for_a_person(plan: RepairPlan, objection: Objection, node: OutOfServiceNode) -> NoReturn:
    await node.cordon(NodePhase.DRAINING)
    await await_correlation()
    current_run().stop_if_cancelled()
    await node.look(plan.vm)
    raise NeedsHuman(*unreportable(plan.vm.name, plan.reasons, objection))


async def adopt_repair(
    plan: RepairPlan, under_way: UnderWay, node: OutOfServiceNode, ssd: LocalSsd
) -> Operation | None:
    """Saves what can still be saved."""
    display, located = current_run().display, plan.place.located
    await adopt(node)
    ssd.erasure_is_coming = True
    display.details |= {"action": under_way.action, "adopted": True}
    if current_run().retry is not None and under_way.resumed:
        display.notes.append("The run that this one takes up had sent the report, so none was sent now.")
    else:
        display.notes.append("The repair was under way already, so this run sent no report.")
    node.checkpoints.note_operation(under_way.action, under_way.operation)
    if plan.vm.running and not under_way.resumed:
        await ssd.secure()
        if node.marks and located and any(pod.scratch for pod in located.workloads.listed):
            await EmptyDirSaver(node.marks, node.checkpoints, plan.vm).rescue()
    return under_way.operation


@contextlib.contextmanager
def after(done: str) -> Iterator[None]:
    """Whatever fails now, the message first says what has been done."""
    try:
        yield
    except NeedsHuman as failure:
        raise NeedsHuman(failure.reason, f"{done} {failure.summary}", failure.next_step) from None
