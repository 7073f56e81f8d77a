"""The Xids that a run knows of on its VM, with those that join it later, and what they call for together."""

import contextlib
from collections.abc import Callable, Sequence
from typing import TypeVar

from pydantic import ValidationError
from temporalio import workflow

from fleetmend.contracts.acts import Inspection
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.requests import Behavior, FaultReason, FaultReport, GpuFault
from fleetmend.contracts.xids import SXIDS, Remedy, code_name
from fleetmend.diagnosis.gce.eligibility import last_restart
from fleetmend.diagnosis.xids import FIRST_XIDS, XIDS, XidFinding, judge, restarts_for, takes_a_recovery
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.kit import NeedsHuman

R = TypeVar("R", GpuFault, FaultReport)


class GpuFaults:
    def __init__(self, seen: Inspection, first: GpuFault, joined: Callable[[], Sequence[GpuFault]]) -> None:
        self._run, self._seen, self._first, self._joined = current_run(), seen, first, joined
        self._running_since = last_restart(seen)
        self._table = XIDS if workflow.patched("whole-xid-catalog") else FIRST_XIDS

    def wants_approval(self) -> bool:
        """For a report. Whoever sent the graver fault may have wanted to be asked."""
        asked = any(request.mode is Mode.APPROVE for request in (*self._joined(), *self._reports()))
        return asked or self.judge().remedy is Remedy.REPORT_IF_APPROVED

    def judge(self) -> XidFinding:
        restarts = restarts_for(
            self._seen, self._run.evidence_at - self._run.policy.recurs_within, self._run.evidence_at
        )
        finding = judge(
            self._faults(), self._run.policy.xids, restarts, reported=bool(self._reports()), table=self._table
        )
        self._run.display.details["triage"] = {"xids": self.xids(), "remedy": finding.remedy, "why": finding.summary}
        return finding

    def _faults(self) -> list[GpuFault]:
        return [self._first, *self._current(self._joined())]

    def xids(self) -> list[int]:
        return [*dict.fromkeys(xid for fault in self._faults() for xid in fault.xid)]

    def _reports(self) -> list[FaultReport]:
        """Requests for report-faulty-host that found this run on the machine."""
        reports = []
        for raw in self._run.inbox.for_other_runbooks:
            with contextlib.suppress(ValidationError):
                reports += [FaultReport.model_validate(raw)] if "reasons" in raw else []
        return self._current(reports)

    def _current(self, requests: Sequence[R]) -> list[R]:
        """Evidence from before the VM's last restart calls for nothing."""
        since = self._running_since
        return [r for r in requests if since is None or r.evidence_at is None or r.evidence_at >= since]

    def reasons(self) -> tuple[FaultReason, ...]:
        ours = FaultReason(behavior=Behavior.UNRECOVERABLE_GPU_ERROR, description=self.judge().summary)
        return (ours, *(reason for report in self._reports() for reason in report.reasons))

    def if_its_line_says_more(self, finding: XidFinding) -> str:
        if not takes_a_recovery(finding.xid) or finding.xid in SXIDS or finding.xid in self._run.policy.xids:
            return ""
        return (
            "If the kernel log calls the error Fatal or asks for a reset or a reboot, "
            f"`fleetmend run {GpuFault.runbook} {self._run.target} --xid {finding.xid} --recovery reset`. "
        )

    def for_a_person(self, finding: XidFinding, done: str, reason: str = "") -> NeedsHuman:
        target = self._run.target
        return NeedsHuman(
            reason
            or ("unknown_xid" if not finding.known else "xid_recurred" if finding.recurred else "xid_needs_a_person"),
            f"{target.rpartition('/')[2]} has {finding.summary}. {done}",
            f"Read its kernel log. {self.if_its_line_says_more(finding)}"
            f"If the host is at fault, `fleetmend run report-faulty-host {target} "
            f"--reason 'xid={code_name(finding.xid)}' --again`. "
            "The pool's `xids` can say what this code calls for.",
        )
