"""The Xids that a run knows of on its VM, with those that join it later, and what they call for together."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar

from pydantic import ValidationError

from fleetmend.contracts.acts import Inspection
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.policy import Policy
from fleetmend.contracts.requests import Behavior, FaultReason, FaultReport, GpuFault
from fleetmend.contracts.xids import SXIDS, Remedy, XidRule, code_name
from fleetmend.diagnosis.actions import Objection
from fleetmend.diagnosis.gce.eligibility import last_restart
from fleetmend.diagnosis.xids import XidFinding, judge, restarts_for, takes_a_recovery

R = TypeVar("R", GpuFault, FaultReport)


@dataclass(frozen=True)
class GpuFaults:
    seen: Inspection
    policy: Policy
    evidence_at: datetime
    table: Mapping[int, XidRule]
    first: GpuFault
    joined: Callable[[], Sequence[GpuFault]]
    for_other_runbooks: Callable[[], Sequence[dict[str, Any]]]
    show: Callable[[dict[str, object]], None]
    """Hears of each judgement."""

    def wants_approval(self) -> bool:
        """For a report. Whoever sent the graver fault may have wanted to be asked."""
        asked = any(request.mode is Mode.APPROVE for request in (*self.joined(), *self._reports()))
        return asked or self.judge().remedy is Remedy.REPORT_IF_APPROVED

    def judge(self) -> XidFinding:
        restarts = restarts_for(self.seen, self.evidence_at - self.policy.recurs_within, self.evidence_at)
        finding = judge(self._faults(), self.policy.xids, restarts, reported=bool(self._reports()), table=self.table)
        self.show({"xids": self.xids(), "remedy": finding.remedy, "why": finding.summary})
        return finding

    def _faults(self) -> list[GpuFault]:
        return [self.first, *self._current(self.joined())]

    def xids(self) -> list[int]:
        return [*dict.fromkeys(xid for fault in self._faults() for xid in fault.xid)]

    def _reports(self) -> list[FaultReport]:
        """Requests for report-faulty-host that found this run on the machine."""
        reports = []
        for raw in self.for_other_runbooks():
            with contextlib.suppress(ValidationError):
                reports += [FaultReport.model_validate(raw)] if "reasons" in raw else []
        return self._current(reports)

    def _current(self, requests: Sequence[R]) -> list[R]:
        """Evidence from before the VM's last restart calls for nothing."""
        since = last_restart(self.seen)
        return [r for r in requests if since is None or r.evidence_at is None or r.evidence_at >= since]

    def reasons(self) -> tuple[FaultReason, ...]:
        ours = FaultReason(behavior=Behavior.UNRECOVERABLE_GPU_ERROR, description=self.judge().summary)
        return (ours, *(reason for report in self._reports() for reason in report.reasons))

    def if_its_line_says_more(self, finding: XidFinding) -> str:
        if not takes_a_recovery(finding.xid) or finding.xid in SXIDS or finding.xid in self.policy.xids:
            return ""
        return (
            "If the kernel log calls the error Fatal or asks for a reset or a reboot, "
            f"`fleetmend run {GpuFault.runbook} {self.seen.vm.path} --xid {finding.xid} --recovery reset`. "
        )

    def for_a_person(self, finding: XidFinding, done: str, reason: str = "") -> Objection:
        target = self.seen.vm.path
        return Objection(
            reason
            or ("unknown_xid" if not finding.known else "xid_recurred" if finding.recurred else "xid_needs_a_person"),
            f"{target.rpartition('/')[2]} has {finding.summary}. {done}",
            f"Read its kernel log. {self.if_its_line_says_more(finding)}"
            f"If the host is at fault, `fleetmend run report-faulty-host {target} "
            f"--reason 'xid={code_name(finding.xid)}' --again`. "
            "The pool's `xids` can say what this code calls for.",
        )
