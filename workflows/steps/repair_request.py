"""From a held machine to a request that Google has: approval, turn, drain, backup, and the checks before the call."""

from collections.abc import Callable
from datetime import datetime
from functools import partial

from temporalio import workflow

from fleetmend.activities.gce.activities import GceActivities
from fleetmend.contracts.acts import Act, Sighting, Trace
from fleetmend.contracts.machines import Action, Operation, Vm
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.nodes import NodePhase
from fleetmend.contracts.requests import FaultReason
from fleetmend.diagnosis import eligibility
from fleetmend.diagnosis.sending import difference
from fleetmend.workflows.ends import CallFailed, End, NeedsHuman, NothingToDo, Stopped
from fleetmend.workflows.state import current_run
from fleetmend.workflows.steps.act_once import act_on, act_once
from fleetmend.workflows.steps.alerting import ask_if_an_echo, await_ruling
from fleetmend.workflows.steps.approval import Question
from fleetmend.workflows.steps.calls import call
from fleetmend.workflows.steps.clearance import in_rounds, is_still_allowed, take_turn
from fleetmend.workflows.steps.draining import Drain
from fleetmend.workflows.steps.local_ssd import LocalSsd
from fleetmend.workflows.steps.repair_plan import RepairPlan, describe_action
from fleetmend.workflows.steps.service import Service

_DOING = {Action.REPORT: "Report the host of", Action.START_REPAIR: "Start Google's repair of", Action.RESET: "Restart"}


class Outgrown(Stopped):
    """A graver fault has joined the run, and calls for more than the plan."""


class RepairRequest:
    def __init__(
        self,
        plan: RepairPlan,
        service: Service,
        ssd: LocalSsd,
        reasons: Callable[[], tuple[FaultReason, ...]],
        is_outgrown: Callable[[], bool] = bool,
    ) -> None:
        self._run = current_run()
        self._plan, self._service, self._ssd, self._reasons = plan, service, ssd, reasons
        self._vm, self._is_outgrown = plan.place.vm, is_outgrown
        self._drain = Drain(service.marks, self._vm, backs_up=True) if service.marks else None
        self._question: Question | None = None

    async def send(self) -> Operation | None:
        plan, vm = self._plan, self._vm
        last_failure = eligibility.forerunner(plan.seen, plan.action)
        in_gke = self._run.policy.scheduler == "kubernetes" and vm.scheduler == "GKE"
        node = self._run.node if in_gke or plan.gke_node else None
        known = {"last_failure": last_failure, "after_report": plan.after_report, "gke_node": node}
        act = act_on(vm, plan.action, self._run.evidence_at).model_copy(update=known)
        if plan.gke_node is not None and self._service.marks is not None:
            act = act.model_copy(update={"gke": self._service.marks.claim})
        sighting = await act_once(act, f"{_DOING[plan.action]} {vm.name}", self._prepare)
        if sighting.trace is Trace.CHANGED:
            raise _changed(vm, sighting.vm)
        self._run.board.details |= {
            "action": plan.action,
            "adopted": sighting.trace is Trace.FOUND,
            "reasons": self._reasons(),
        }
        await self._catch_up(sighting)
        return sighting.operation

    async def _catch_up(self, sighting: Sighting) -> None:
        """Someone else's report may have come before our cordon or our backup."""
        if self._question is None:
            await self._service.cordon(NodePhase.REPAIRING)
        if not (self._ssd.tried or sighting.before_a_reset) and sighting.vm and sighting.vm.has_run_since(self._vm):
            await self._ssd.secure()

    async def _prepare(self, act: Act) -> tuple[Act, datetime]:
        checked_at = await in_rounds(self._service.guarded, self._vm.name, partial(self._one_round, act))
        return act.model_copy(update={"reasons": self._reasons()}), checked_at

    async def _one_round(self, act: Act) -> datetime | None:
        """When the checks were made, or None if one of them calls for another round."""
        guarded, drain = self._service.guarded, self._drain
        question = self._question = self._question or await self._cordon(act)
        if not await take_turn(
            guarded, question, drain, withdrawn=self._is_outgrown, once_approved=self._ssd.copy_meanwhile
        ):
            self._reconsider()
            return None
        if drain is not None:
            await self._ssd.check_again()
            await self._require_unchanged(act)
            if not await is_still_allowed(question):
                return None
            await drain.evict()
        elif self._ssd.survey_is_stale:
            # A backup of a VM that has moved would be owed to it, and would keep it out for nothing.
            await self._require_unchanged(act)
        checked_at = await self._ssd.secure()
        if drain is not None and not await drain.is_empty():
            return None
        allowed = await is_still_allowed(question)
        self._reconsider()
        if allowed and drain is not None and not await drain.vm_may_stop(guarded):
            return None
        return checked_at if allowed else None

    async def _cordon(self, act: Act) -> Question:
        service, vm = self._service, self._vm
        if service.guarded.waited:
            await self._require_unchanged(act)
        await service.cordon(NodePhase.DRAINING)
        await await_ruling()
        self._reconsider()
        if service.grant is not None and self._plan.action is not Action.RESET:
            ask_if_an_echo(service.grant.repaired_at)
        offence = service.grant.repeat_offence if service.grant else None
        if offence and self._run.mode is Mode.AUTO:
            summary = f"{offence} Another repair is unlikely to help, so none was asked for."
            raise NeedsHuman(
                "repeat_offender", summary, "Find the cause. To repair it even so, use --mode approve --again."
            )
        await self._ssd.check_first()
        jobs = await self._drain.describe() if self._drain else "Whatever runs on the VM is stopped."
        action = " ".join(filter(None, [describe_action(vm, self._plan.action, self._plan.reasons), offence]))
        at_risk, declined = f"{self._ssd.data_at_risk()} {jobs}", self._ssd.plan.declined
        if self._plan.caveats and workflow.patched("caveats-in-the-question"):
            at_risk += f" {self._plan.caveats}"
        waiver = {"may_waive_backup": self._ssd.may_be_waived, "waives_backup": self._ssd.plan.asks_for_none}
        return Question(action, vm.identity, at_risk, always=declined, **waiver)

    def _reconsider(self) -> None:
        if self._is_outgrown():
            raise Outgrown("outgrown", f"{self._vm.name} has a graver fault now.")

    async def _require_unchanged(self, act: Act) -> None:
        sighting = await call(GceActivities.look_for_act, act, "Look at the VM again")
        if sighting.trace in (Trace.FOUND, Trace.CHANGED):
            raise CallFailed("vm_changed", f"{self._vm.name} changed while the run waited.", "Start a new run.")


def _changed(assessed: Vm, now: Vm | None) -> End:
    reason, name = difference(assessed, now) or "repair_withdrawn", assessed.name
    end, fact = {
        "vm_deleted": (Stopped, f"{name} was deleted"),
        "vm_replaced": (Stopped, f"{name} was replaced by a new VM of the same name"),
        "host_changed": (NothingToDo, f"{name} moved to another host"),
        "status_changed": (Stopped, f"{name} became {now.status if now else ''}"),
        "vm_restarted": (Stopped, f"{name} was restarted"),
        "host_unknown": (NeedsHuman, f"Google stopped showing the physical host of {name}"),
        "repair_withdrawn": (NeedsHuman, f"Google's pending repair of {name} could no longer be started"),
    }[reason]
    return end(
        reason, f"{fact} while the run waited, so nothing was sent.", "Start a new run if the fault is still there."
    )
