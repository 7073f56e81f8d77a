"""From an Xid and a machine's history to the least action that works. Sources: docs/runbooks/triage-gpu-fault.md."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from fleetmend.contracts.acts import Inspection
from fleetmend.contracts.durations import moment
from fleetmend.contracts.machines import RESTARTS
from fleetmend.contracts.requests import GpuFault
from fleetmend.contracts.symptoms import Symptom
from fleetmend.contracts.xids import NVLINK5, RECOVERY_CHANGED, SXIDS, Recovery, Remedy, XidRule, code_name
from fleetmend.diagnosis.gpus.ladder import RUNGS

_IGNORE, _PERSON, _RESTART, _ASK, _REPORT = Remedy


def _table(*rows: tuple[Iterable[int], XidRule]) -> dict[int, XidRule]:
    return {code: rule for codes, rule in rows for code in codes}


def _through(first: int, last: int) -> range:
    return range(first, last + 1)


# Runs that began with only these rows replay by them, and their questions quote them. Change a verdict in XIDS.
FIRST_XIDS = _table(
    ((0,), XidRule(first=_IGNORE, meaning="no error")),
    ((8, 11, 13, 25, 31, 32, 43, 68, 69, 137), XidRule(first=_IGNORE, meaning="an application's error")),
    ((45,), XidRule(first=_IGNORE, meaning="cleanup after another error")),
    ((92,), XidRule(first=_IGNORE, meaning="corrected memory errors")),
    ((94,), XidRule(first=_IGNORE, meaning="a memory error that was contained to one application")),
    ((154,), XidRule(first=_PERSON, knock_on=True, meaning="another Xid needs a recovery; the kernel log names both")),
    ((63,), XidRule(first=_RESTART, again=_PERSON, meaning="a memory row is to be remapped")),
    ((95,), XidRule(first=_RESTART, again=_PERSON, meaning="an uncontained memory error")),
    ((109,), XidRule(first=_RESTART, again=_PERSON, meaning="a context switch timed out")),
    ((119, 120), XidRule(first=_RESTART, again=_ASK, meaning="a GSP timeout or error, often the driver's")),
    ((144, 146, 147, 148, 149, 150), XidRule(first=_RESTART, again=_ASK, meaning="an NVLink 5 error")),
    ((145,), XidRule(first=_RESTART, again=_ASK, knock_on=True, meaning="an NVLink 5 error, often a peer's")),
    ((48, 171, 172), XidRule(first=_RESTART, meaning="a double-bit memory error")),
    ((64,), XidRule(first=_RESTART, meaning="a memory row could not be remapped")),
    ((74,), XidRule(first=_RESTART, meaning="an NVLink error")),
    ((46, 62, 110, 136, 143, 155, 156, 158), XidRule(first=_RESTART, meaning="a fault that needs a GPU reset")),
    ((79,), XidRule(first=_REPORT, meaning="the GPU fell off the bus")),
    ((140,), XidRule(first=_REPORT, meaning="an unrecovered memory error")),
)
_CATALOG = _through(1, 172)
XIDS = _table(
    (_CATALOG, XidRule(first=_PERSON, meaning="a code that current GPUs do not raise")),
    *(((code,), rule) for code, rule in FIRST_XIDS.items()),
    (
        (39, 40, 41, 70, 71, 72, 75, 76, 77, 85, *_through(126, 135)),
        XidRule(first=_IGNORE, meaning="a copy engine's error, which ends one application"),
    ),
    (
        (60, 82, 83, 84, 86, 88, 89, *_through(96, 105), 139),
        XidRule(first=_IGNORE, meaning="a video or image engine's error, which ends one application"),
    ),
    ((80,), XidRule(first=_IGNORE, meaning="corrupt commands, which end one application")),
    ((14, 37, 38, 44, 66, 67, 108, 141, 152, 153), XidRule(first=_IGNORE, meaning="an error that needs no recovery")),
    ((63,), XidRule(first=_IGNORE, again=_PERSON, meaning="a memory row is to be remapped")),
    ((93,), XidRule(first=_IGNORE, meaning="the InfoROM is written too often")),
    ((106, 107), XidRule(first=_IGNORE, meaning="a test message")),
    ((121,), XidRule(first=_IGNORE, meaning="corrected errors on the link to the CPU")),
    ((157, 160, 161), XidRule(first=_IGNORE, meaning="news of retiring a part of the GPU")),
    (_through(162, 165), XidRule(first=_IGNORE, meaning="news of power smoothing")),
    # By the number alone. Most of 144 to 148 are harmless, most of 149 are fatal, and all of 150 are.
    ((144, 146, 147, 148), XidRule(first=_IGNORE, again=_ASK, meaning="an NVLink 5 error, not known to be fatal")),
    ((145,), XidRule(first=_IGNORE, again=_ASK, knock_on=True, meaning="an NVLink 5 error, not known to be fatal")),
    ((149,), XidRule(first=_PERSON, again=_ASK, meaning="an NVLink 5 error that may be fatal")),
    ((151,), XidRule(first=_RESTART, again=_PERSON, meaning="confidential computing could not rotate its keys")),
    ((54,), XidRule(first=_PERSON, meaning="the GPU's auxiliary power is not connected")),
    ((78,), XidRule(first=_PERSON, meaning="a vGPU could not start; the guest's and the host's drivers may not match")),
    ((142,), XidRule(first=_PERSON, meaning="a video encoder's error")),
    ((159,), XidRule(first=_PERSON, meaning="an error on the link to the CPU, which needs a reset if UVM is in use")),
    ((166, 170), XidRule(first=_PERSON, meaning="an error of NVLink's encryption")),
    ((167,), XidRule(first=_PERSON, meaning="a fatal PCIe timeout")),
    ((168,), XidRule(first=_PERSON, meaning="the GPU has less memory than it should")),
    ((169,), XidRule(first=_PERSON, meaning="the GPU's security processor halted")),
)
# With no provider to take the host, what a restart may cure gets one.
OWN_HARDWARE_XIDS = XIDS | {
    code: rule.model_copy(update={"first": _RESTART}) for code, rule in XIDS.items() if rule.first is _REPORT
}
_SWITCH = XidRule(first=_RESTART, meaning="a fatal NVSwitch error")
_UNKNOWN = XidRule(first=_PERSON, meaning="not a code that fleetmend knows")


@dataclass(frozen=True)
class XidFinding:
    xid: int
    remedy: Remedy
    known: bool
    recurred: bool
    summary: str
    """Like `Xid 79 (the GPU fell off the bus)`."""
    kind: Symptom | None = None
    """Set for a symptom, and for what a probe found. `xid` is then 0, unless that is an Xid."""

    @property
    def gravity(self) -> float:
        # Where a restart has been tried, another code is no reason to try one more.
        return Remedy.RESTART.rank + 0.5 if self.recurred and self.remedy is Remedy.PERSON else self.remedy.rank


NO_FAULT = XidFinding(0, Remedy.IGNORE, known=True, recurred=False, summary="no fault")


def of_kind(kind: Symptom, evidence: str = "", *, recurred: bool = False) -> XidFinding:
    rungs = RUNGS[kind]
    summary = rungs.meaning + (f" ({evidence})" if evidence else "") + ", even after a restart" * recurred
    return XidFinding(0, rungs.after_a_restart if recurred else rungs.first, True, recurred, summary, kind)


def takes_a_recovery(xid: int) -> bool:
    """Whether the code's line says more than its number does."""
    return xid in NVLINK5 or xid == RECOVERY_CHANGED or xid in SXIDS


def rule_for(
    xid: int, overrides: Mapping[int, XidRule], recovery: Recovery | None = None, table: Mapping[int, XidRule] = XIDS
) -> XidRule:
    ours = _SWITCH if xid in SXIDS else table.get(xid, _UNKNOWN)
    if recovery is not None and takes_a_recovery(xid):
        if recovery is Recovery.NONE:
            return XidRule(first=_IGNORE, meaning="no recovery is needed" if xid == RECOVERY_CHANGED else "not fatal")
        ours = _told_by_the_driver(xid, recovery, ours)
    if (override := overrides.get(xid)) is None:
        return ours
    if ours is _UNKNOWN:
        ours = XidRule(first=override.first, meaning="in the site's table")
    return ours.model_copy(update=override.model_dump(exclude_none=True))


def _told_by_the_driver(xid: int, recovery: Recovery, rule: XidRule) -> XidRule:
    if recovery is Recovery.DRAIN_P2P:
        return XidRule(first=_PERSON, knock_on=True, meaning="the driver asks that all traffic between GPUs be stopped")
    if recovery is Recovery.RECOVER_IMEX_DOMAIN:
        return XidRule(first=_PERSON, knock_on=True, meaning="the driver asks that its IMEX domain be recovered")
    if xid == RECOVERY_CHANGED:
        # No knock-on: whoever caused it, this GPU does not work until it is reset.
        asked_for = "a reboot" if recovery is Recovery.REBOOT else "a GPU reset"
        return XidRule(first=_RESTART, again=_ASK, meaning=f"the driver asks for {asked_for}")
    return rule.model_copy(update={"first": _RESTART, "meaning": "a fatal NVLink 5 error"}) if xid in NVLINK5 else rule


def restarts_for(seen: Inspection, since: datetime, evidence_at: datetime) -> dict[int, datetime]:
    """When this VM, on this host, was last restarted for each code before the evidence."""
    vm, found = seen.vm, dict[int, datetime]()
    for checkpoint in reversed(seen.trails):
        if checkpoint.vm.id == vm.id and not vm.is_on_another_host_than(checkpoint.vm):
            for intent in checkpoint.intents:
                if intent.action in RESTARTS and since <= intent.at < evidence_at:
                    found |= dict.fromkeys(checkpoint.restarted_for, intent.at)
    return found


def judge(
    faults: Sequence[GpuFault],
    overrides: Mapping[int, XidRule],
    restarts: Mapping[int, datetime],
    *,
    reported: bool = False,
    found: Sequence[XidFinding] = (),
    table: Mapping[int, XidRule] = XIDS,
) -> XidFinding:
    """The gravest of the codes, the symptoms and what a probe has `found`.

    `reported` says that someone has asked for the host to be reported as well.
    """
    findings, causes = list[XidFinding](), list[XidFinding]()
    for fault in faults:
        for xid in fault.xid:
            rule = rule_for(xid, overrides, fault.recovery, table)
            findings.append(_judge(xid, rule, restarts.get(xid)))
            if not (xid == RECOVERY_CHANGED and fault.recovery and rule.first is Remedy.RESTART):
                causes.append(findings[-1])
    # Many faults raise a 154, so it says nothing of what has come back where the fault itself is known.
    if any(cause.gravity >= Remedy.RESTART.rank for cause in causes):
        findings = causes
    told = [of_kind(kind) for fault in faults for kind in fault.symptom]
    gravest = max([*findings, *found, *told] or [NO_FAULT], key=lambda finding: finding.gravity)
    return replace(gravest, remedy=Remedy.REPORT) if reported else gravest


def _judge(xid: int, rule: XidRule, restarted_at: datetime | None) -> XidFinding:
    summary, known = f"{code_name(xid)} ({rule.meaning})", rule is not _UNKNOWN
    if rule.first is Remedy.RESTART and restarted_at is not None:
        return XidFinding(
            xid, rule.again or Remedy.REPORT, known, True, f"{summary}, again after a restart at {moment(restarted_at)}"
        )
    return XidFinding(xid, rule.first, known, False, summary)
