"""The runbook `triage-gpu-fault`: the least action that works, by an Xid's code and history."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import ValidationError
from temporalio import workflow

from fleetmend.contracts.acts import Inspection
from fleetmend.contracts.machines import Action
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.requests import Behavior, FaultReason, FaultReport, GpuFault
from fleetmend.contracts.results import RESTARTED, Outcome, Result
from fleetmend.contracts.xids import SXIDS, Remedy, code_name
from fleetmend.diagnosis import actions
from fleetmend.diagnosis.gce import eligibility
from fleetmend.diagnosis.xids import FIRST_XIDS, XIDS, XidFinding, judge, restarts_for, takes_a_recovery
from fleetmend.workflows.engine.alerts import await_ruling
from fleetmend.workflows.engine.base import Runbook
from fleetmend.workflows.engine.ends import NeedsHuman, NothingToDo, Refused
from fleetmend.workflows.engine.plans import Plan
from fleetmend.workflows.maintenance.inspection import inspect_vm
from fleetmend.workflows.maintenance.out_of_service import OutOfServiceNode
from fleetmend.workflows.maintenance.restart import restart_vm
from fleetmend.workflows.runbooks.host.plan import RepairPlan, plan_host_repair, plan_restart
from fleetmend.workflows.runbooks.host.repair import repair_host
from fleetmend.workflows.runbooks.host.repair_request import Outgrown

R = TypeVar("R", GpuFault, FaultReport)


@dataclass(frozen=True, kw_only=True)
class CallAPerson(Plan):
    finding: XidFinding


@workflow.defn(name=GpuFault.runbook)
class TriageGpuFault(Runbook[GpuFault, RepairPlan | CallAPerson]):
    request_model = GpuFault

    @workflow.run
    async def run(self, *raw: Any) -> Result:
        return await self.execute(raw)

    async def assess(self, request: GpuFault) -> RepairPlan | CallAPerson:
        seen = await inspect_vm(request.target)
        self._first, self._running_since = request, eligibility.last_restart(seen)
        self._table = XIDS if workflow.patched("whole-xid-catalog") else FIRST_XIDS
        finding = self._judge(seen)
        by_hand = request.evidence_at is None and not request.again
        if trail := actions.interrupted_repair(seen, workflow.info().workflow_start_time):
            if trail.intents[0].action is Action.RESET:
                return await plan_restart(seen, self._reasons(seen), resuming=trail)
            return await self._plan_repair(seen, by_hand=by_hand)
        if finding.remedy is Remedy.IGNORE:
            next_step = f"Look at the job. {self._if_its_line_says_more(finding)}".strip()
            raise NothingToDo("ignored_xid", f"{finding.summary} calls for nothing on {seen.vm.name}.", next_step)
        if finding.remedy is not Remedy.REPORT and (stale := eligibility.why_restart_is_stale(seen, self.evidence_at)):
            raise NothingToDo(stale.reason, stale.summary, stale.next_step)
        match finding.remedy:
            case Remedy.PERSON:
                summary = f"{finding.summary} needs a person."
                return CallAPerson(summary=summary, steps=("Call a person.",), finding=finding)
            case Remedy.RESTART if not eligibility.google_will_repair(seen, self.evidence_at):
                return await plan_restart(seen, self._reasons(seen), by_hand=by_hand)
            case _:
                return await self._plan_repair(seen, by_hand=by_hand)

    async def carry_out(self, plan: RepairPlan | CallAPerson) -> Result:
        if isinstance(plan, CallAPerson):
            await await_ruling()
            raise self._for_a_person(plan.finding, "Nothing was done to it, and it is still in service.")
        async with plan.out_of_service() as service:
            if plan.action is Action.RESET:
                with contextlib.suppress(Outgrown):
                    return await self._restart(plan, service)
                plan = await self._escalate(plan.seen)
            seen = plan.seen
            verdict = await repair_host(plan, service, lambda: self._reasons(seen))
        return self.result(Outcome.REPAIRED, verdict.reason, verdict.summary)

    async def _restart(self, plan: RepairPlan, service: OutOfServiceNode) -> Result:
        def is_outgrown() -> bool:
            return not self.intents and self._judge(plan.seen).remedy is not Remedy.RESTART

        await restart_vm(plan, service, self._xids, is_outgrown)
        finding = self._judge(plan.seen)
        if finding.remedy is not Remedy.RESTART:
            done = "That came too late to stop its restart for a lesser fault."
            raise self._for_a_person(finding, done, "graver_fault")
        summary = f"{plan.place.vm.name} was restarted for {finding.summary}, on the same host."
        return self.result(Outcome.REPAIRED, RESTARTED, summary)

    async def _escalate(self, seen: Inspection) -> RepairPlan:
        if (finding := self._judge(seen)).remedy is Remedy.PERSON:
            raise self._for_a_person(finding, "It was not restarted.")
        try:
            plan = await self._plan_repair(seen, by_hand=False)
            if plan.blockers:
                raise plan.blockers[0]
        except Refused as refusal:
            summary = f"{self._judge(seen).summary} calls for more than a restart. {refusal.summary}"
            raise NeedsHuman(refusal.reason, summary, refusal.next_step) from None
        return plan

    async def _plan_repair(self, seen: Inspection, *, by_hand: bool) -> RepairPlan:
        if self._judge(seen).remedy is Remedy.REPORT_IF_APPROVED:
            self.lower_mode(Mode.APPROVE)
        # Whoever sent the graver fault may have wanted to be asked.
        for request in (*self.joined, *self._reports()):
            self.lower_mode(Mode.APPROVE if request.mode is Mode.APPROVE else None)
        return await plan_host_repair(seen, self._reasons(seen), by_hand=by_hand)

    def _judge(self, seen: Inspection) -> XidFinding:
        restarts = restarts_for(seen, self.evidence_at - self.policy.recurs_within, self.evidence_at)
        finding = judge(self._faults(), self.policy.xids, restarts, reported=bool(self._reports()), table=self._table)
        self.board.details["triage"] = {"xids": self._xids(), "remedy": finding.remedy, "why": finding.summary}
        return finding

    def _faults(self) -> list[GpuFault]:
        return [self._first, *self._current(self.joined)]

    def _xids(self) -> list[int]:
        return [*dict.fromkeys(xid for fault in self._faults() for xid in fault.xid)]

    def _reports(self) -> list[FaultReport]:
        """Requests for report-faulty-host that found this run on the machine."""
        reports = []
        for raw in self.joined_from_elsewhere:
            with contextlib.suppress(ValidationError):
                reports += [FaultReport.model_validate(raw)] if "reasons" in raw else []
        return self._current(reports)

    def _current(self, requests: Sequence[R]) -> list[R]:
        """Evidence from before the VM's last restart calls for nothing."""
        since = self._running_since
        return [r for r in requests if since is None or r.evidence_at is None or r.evidence_at >= since]

    def _reasons(self, seen: Inspection) -> tuple[FaultReason, ...]:
        ours = FaultReason(behavior=Behavior.UNRECOVERABLE_GPU_ERROR, description=self._judge(seen).summary)
        return (ours, *(reason for report in self._reports() for reason in report.reasons))

    def _if_its_line_says_more(self, finding: XidFinding) -> str:
        if not takes_a_recovery(finding.xid) or finding.xid in SXIDS or finding.xid in self.policy.xids:
            return ""
        return (
            "If the kernel log calls the error Fatal or asks for a reset or a reboot, "
            f"`fleetmend run {GpuFault.runbook} {self.board.status.target} --xid {finding.xid} --recovery reset`. "
        )

    def _for_a_person(self, finding: XidFinding, done: str, reason: str = "") -> NeedsHuman:
        target = self.board.status.target
        return NeedsHuman(
            reason
            or ("unknown_xid" if not finding.known else "xid_recurred" if finding.recurred else "xid_needs_a_person"),
            f"{target.rpartition('/')[2]} has {finding.summary}. {done}",
            f"Read its kernel log. {self._if_its_line_says_more(finding)}"
            f"If the host is at fault, `fleetmend run report-faulty-host {target} "
            f"--reason 'xid={code_name(finding.xid)}' --again`. "
            "The pool's `xids` can say what this code calls for.",
        )
