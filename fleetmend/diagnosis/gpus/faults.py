"""The faults that a run is told of, then or later, and those that it finds; and what they call for together."""

import contextlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, TypeVar

from pydantic import ValidationError

from fleetmend.contracts.acts import Inspection
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.policy import Policy
from fleetmend.contracts.probes import NodeFinding
from fleetmend.contracts.requests import Behavior, FaultReason, FaultReport, GpuFault
from fleetmend.contracts.symptoms import Symptom
from fleetmend.contracts.xids import OFF_THE_BUS, SXIDS, Recovery, Remedy, XidRule, code_name
from fleetmend.diagnosis.actions import Objection
from fleetmend.diagnosis.gce.eligibility import last_restart
from fleetmend.diagnosis.gpus.findings import Reading
from fleetmend.diagnosis.gpus.ladder import RUNGS
from fleetmend.diagnosis.xids import XidFinding, judge, of_kind, restarts_for, rule_for, takes_a_recovery

R = TypeVar("R", GpuFault, FaultReport)

_OFF_THE_BUS = (Symptom.GPU_MISSING, Symptom.SMI_HANGS, Symptom.DRIVER_ERROR)
_RESTART = Remedy.RESTART
_NOT_READ = (Symptom.NO_ANSWER, Symptom.XID)


@dataclass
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
    is_asked_for: bool = False
    """Another controller has emptied the machine for a repair, so it gets a restart at least."""
    is_probed: bool = False
    _health: Reading | None = None
    _ruled_out: frozenset[Symptom] = frozenset()
    _probed_for: tuple[GpuFault, ...] = ()
    _fresh: tuple[NodeFinding, ...] = ()
    _restarted: bool = False

    def take_probe(self, health: Reading | None, *, answers: bool) -> None:
        """The first. A machine `answers` even if it refuses the login."""
        self.is_probed, self._health, self._probed_for = True, health, tuple(self._faults())
        read = {kind for kind in Symptom if health and kind not in _NOT_READ and health.rules_out(kind)}
        self._ruled_out = frozenset(read | ({Symptom.NO_ANSWER} if answers else set()))

    def take_probe_after_a_gpu_reset(self, health: Reading) -> None:
        """A restart would erase the line of a graver fault."""
        self._fresh = tuple(each for each in health.findings if self._judged(each).remedy.rank > _RESTART.rank)

    def take_probe_after_a_restart(self, health: Reading | None) -> None:
        self.is_probed, self._health, self._restarted = True, health, True

    def has(self, symptom: Symptom) -> bool:
        return any(symptom in fault.symptom for fault in self._faults())

    def lost_a_gpu(self) -> bool:
        found = any(each.kind is Symptom.GPU_MISSING for each in self._found())
        return found or self.has(Symptom.GPU_MISSING) or OFF_THE_BUS in self.xids()

    def may_need_a_power_cycle(self) -> bool:
        """Whether it is a fault that a restart is for, and one has not cured it."""
        finding = self.judge()
        return finding.recurred and (finding.kind not in RUNGS or RUNGS[finding.kind].first is _RESTART)

    def outlasts(self, health: Reading) -> bool:
        """Whether a probe after a rung shows something that a higher one is for."""
        return any(self._judged(each).remedy.rank >= _RESTART.rank for each in health.findings)

    def calling_for_a_restart(self) -> list[NodeFinding]:
        told = [
            NodeFinding(kind=Symptom.XID, evidence=code_name(xid), xid=xid, recovery=fault.recovery)
            for fault in self._faults()
            for xid in fault.xid
        ]
        told += [NodeFinding(kind=k, evidence=RUNGS[k].meaning) for fault in self._faults() for k in fault.symptom]
        return [each for each in (*self._found(), *told) if self._judged(each).remedy is Remedy.RESTART]

    def why_ask_first(self) -> str | None:
        """Why the run does not go on without a person, in any mode."""
        finding, name = self.judge(), self.seen.vm.name
        reports = finding.remedy.rank > _RESTART.rank
        if self._reports() or self._restarted or self._fresh or finding.remedy.rank < _RESTART.rank:
            return None
        live = [each for each in self._found() if each.xid is None and self._judged(each).remedy.rank >= _RESTART.rank]
        was_told = bool(self.first.xid or self.first.symptom)
        if finding.kind is Symptom.XID and (reports or was_told) and not self._bears_out(finding, live):
            return f"Only the kernel log of {name} tells of {finding.summary}, which may have been cured since."
        if not reports or (self._health is None and finding.kind is None):
            return None
        if self._health is None:
            return f"No probe has confirmed {finding.summary} on {name}."
        if self._bears_out(finding, live) or any(each.xid and each.xid == finding.xid for each in self._found()):
            return None
        unread = " Its kernel log could not be read." * any(Symptom.XID in u.kinds for u in self._health.unknown)
        return f"A probe of {name} found no trace of {finding.summary}.{unread}"

    def _bears_out(self, finding: XidFinding, live: Sequence[NodeFinding]) -> bool:
        """`live` is what nvidia-smi shows now."""
        if any(self._judged(each).remedy is Remedy.REPORT for each in live):
            return True
        return bool(finding.xid) and any(finding.xid != OFF_THE_BUS or each.kind in _OFF_THE_BUS for each in live)

    def _found(self) -> list[NodeFinding]:
        return [*(self._health.findings if self._health else ()), *self._fresh]

    def _judged(self, found: NodeFinding, restarts: Mapping[int, datetime] | None = None) -> XidFinding:
        if found.xid is None:
            return of_kind(found.kind, found.evidence, recurred=restarts is not None and self._restarted)
        fault = self.first.model_copy(
            update={"xid": (found.xid,), "symptom": (), "recovery": found.recovery and Recovery(found.recovery)}
        )
        return replace(judge([fault], self.policy.xids, restarts or {}, table=self.table), kind=Symptom.XID)

    def wants_approval(self) -> bool:
        """For a report. Whoever sent the graver fault may have wanted to be asked."""
        asked = any(request.mode is Mode.APPROVE for request in (*self.joined(), *self._reports()))
        return asked or self.judge().remedy is Remedy.REPORT_IF_APPROVED

    def judge(self) -> XidFinding:
        restarts = restarts_for(self.seen, self.evidence_at - self.policy.recurs_within, self.evidence_at)
        faults = self._faults()
        if self._restarted:
            # What is left decides: those of the faults that a restart was for may well be cured.
            faults = [f for f in faults if judge([f], self.policy.xids, {}, table=self.table).gravity > _RESTART.rank]
            restarts = {each.xid: self.evidence_at for each in self._found() if each.xid}
        found = [self._judged(each, restarts) for each in self._found()]
        finding = judge(
            faults, self.policy.xids, restarts, reported=bool(self._reports()), found=found, table=self.table
        )
        if self.is_asked_for and finding.remedy is Remedy.IGNORE and not self._restarted:
            finding = of_kind(Symptom.REBOOT_REQUIRED, "NVSentinel asks for a repair", recurred=False)
        self.show({"xids": self.xids(), "remedy": finding.remedy, "why": finding.summary})
        return finding

    def _faults(self) -> list[GpuFault]:
        """Less the symptoms that the probe has ruled out. It says nothing of those that came later."""
        return [
            fault.model_copy(update={"symptom": tuple(kind for kind in fault.symptom if kind not in self._ruled_out)})
            if fault in self._probed_for
            else fault
            for fault in (self.first, *self._current(self.joined()))
        ]

    def xids(self) -> list[int]:
        logged = [each.xid for each in self._found() if each.xid]
        return [*dict.fromkeys([*(xid for fault in self._faults() for xid in fault.xid), *logged])]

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

    def calls_for_nothing(self) -> Objection:
        finding, name = self.judge(), self.seen.vm.name
        if self.first.xid:
            next_step = f"Look at the job. {self.if_its_line_says_more(finding)}".strip()
            return Objection("ignored_xid", f"{finding.summary} calls for nothing on {name}.", next_step)
        told = " or ".join(RUNGS[kind].meaning for kind in self.first.symptom) or "a fault"
        next_step = "If it comes and goes, `fleetmend run test-node` puts the machine under load."
        return Objection("no_trace", f"A probe of {name} found no trace of {told}.", next_step)

    def for_a_person(self, finding: XidFinding, done: str, reason: str = "") -> Objection:
        target = self.seen.vm.path
        if finding.kind is not None and finding.kind is not Symptom.XID:
            summary, then = f"{self.seen.vm.name} has {finding.summary}. {done}", f"unspecified={finding.kind}"
            return Objection(
                reason or finding.kind.value, summary, f"{RUNGS[finding.kind].fix} {self._if_faulty(then)}"
            )
        return Objection(
            reason
            or ("unknown_xid" if not finding.known else "xid_recurred" if finding.recurred else "xid_needs_a_person"),
            f"{target.rpartition('/')[2]} has {finding.summary}. {done}",
            f"Read its kernel log. {self.if_its_line_says_more(finding)}"
            f"{self._if_faulty(f'xid={code_name(finding.xid)}')} The pool's `xids` can say what this code calls for.",
        )

    def _if_faulty(self, reason: str) -> str:
        vm = self.seen.vm
        if vm.can_be_handed_over:
            return f"If the host is at fault, `fleetmend run report-faulty-host {vm.path} --reason '{reason}' --again`."
        return f"To empty it for a technician, `fleetmend run hold-node {vm.path}`."


def confirms_a_fault(findings: Sequence[NodeFinding], told: Collection[int], rules: Mapping[int, XidRule]) -> bool:
    """One that leaves the machine unfit for work. A logged Xid that nobody has `told` of may have been cured."""
    remedies = (
        RUNGS[each.kind].first
        if each.xid is None
        else rule_for(each.xid, rules, Recovery(each.recovery) if each.recovery else None).first
        for each in findings
        if each.xid is None or each.xid in told
    )
    return any(remedy.rank >= _RESTART.rank for remedy in remedies)
