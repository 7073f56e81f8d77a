"""Which rung each fault enters at, and whether a GPU reset can work. Xids have their own table in xids.py."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from fleetmend.contracts.acts import Inspection
from fleetmend.contracts.machines import Action
from fleetmend.contracts.probes import NodeFinding, Probe
from fleetmend.contracts.requests import FaultReason
from fleetmend.contracts.symptoms import Symptom
from fleetmend.contracts.text import inert, some
from fleetmend.contracts.xids import NVLINK5, OFF_THE_BUS, SXIDS, Recovery, Remedy

_PERSON, _RESTART, _ASK, _REPORT = Remedy.PERSON, Remedy.RESTART, Remedy.REPORT_IF_APPROVED, Remedy.REPORT


@dataclass(frozen=True)
class Rungs:
    meaning: str
    first: Remedy
    after_a_restart: Remedy = _PERSON
    gpu_reset: bool = False
    """Whether that comes before the restart."""
    fix: str = "Read its kernel log."


_CABLE = "Have its cable and its switch port checked."
RUNGS = {
    Symptom.ECC: Rungs("uncorrectable memory errors", _RESTART, _REPORT, gpu_reset=True),
    Symptom.REMAP_PENDING: Rungs("a pending row remap", _RESTART, _REPORT, gpu_reset=True),
    Symptom.RESET_REQUIRED: Rungs("a fault that its driver cannot clear", _RESTART, _ASK, gpu_reset=True),
    Symptom.REBOOT_REQUIRED: Rungs("a GPU that needs a reboot", _RESTART, _ASK),
    Symptom.GPU_MISSING: Rungs("a missing GPU", _RESTART, _REPORT),
    # A new host would get the same driver, so a person decides whether these are the hardware's.
    Symptom.SMI_HANGS: Rungs("an nvidia-smi that hangs", _RESTART, _ASK),
    Symptom.DRIVER_ERROR: Rungs("a driver that does not work", _RESTART, fix="Check how its driver is installed."),
    Symptom.FABRIC: Rungs("a GPU outside its fabric", _RESTART, fix="Check Fabric Manager and the NVSwitches."),
    Symptom.NO_ANSWER: Rungs("a machine that does not answer", _RESTART, fix="Read its serial console."),
    Symptom.REMAP_FAILED: Rungs("a failed row remap", _REPORT, _REPORT),
    Symptom.SRAM_THRESHOLD: Rungs("too many SRAM errors", _REPORT, _REPORT),
    Symptom.OTHER_RECOVERY: Rungs("a recovery that fleetmend cannot do", _PERSON, fix="See `nvidia-smi -q`."),
    Symptom.SLOWDOWN: Rungs("a hardware slowdown", _PERSON, fix="Have its cooling and its power checked."),
    Symptom.LINK_DOWN: Rungs("a link that is down", _PERSON, fix=_CABLE),
    Symptom.LINK_FLAPPING: Rungs("a link that flaps", _PERSON, fix=_CABLE),
    Symptom.BAD_DISK: Rungs("a bad Local SSD", _PERSON, fix="Save what can still be read of it."),
}
_FULL_BOARDS = (4, 8, 16)
_OF_NVLINK = (74, *NVLINK5)
# Before Hopper, NVLink peers are reset together, or only while Fabric Manager runs.
_RESET_TOGETHER = (None, "Kepler", "Maxwell", "Pascal", "Volta", "Turing", "Ampere")


def why_no_gpu_reset(seen: Inspection, probe: Probe, faults: Sequence[NodeFinding], recently: datetime) -> str | None:
    """`faults` are those that call for a restart, found or only told."""
    vm = seen.vm
    for fault in faults:
        is_beyond_it = fault.xid is not None and (fault.xid in SXIDS or fault.xid == OFF_THE_BUS)
        by_its_code = is_beyond_it if fault.xid is not None else not RUNGS[fault.kind].gpu_reset
        if by_its_code or fault.recovery == Recovery.REBOOT:
            return f"it does not help with this: {fault.evidence}"
    if not vm.can_reset_gpus:
        return f"a VM of type {vm.machine_type} cannot reset its GPUs"
    if not probe.gpus:
        return "nvidia-smi shows no GPU"
    if any((gpu.virtualization or "").lower() == "vgpu" for gpu in probe.gpus):
        return "a vGPU cannot be reset from its guest"
    if not probe.as_root:
        return "the login is not root, and may not use sudo"
    here = (each for each in seen.trails if each.vm.id == vm.id and not vm.is_on_another_host_than(each.vm))
    if any(each.gpus_reset_at is not None and each.gpus_reset_at >= recently for each in here):
        return "an earlier run has tried one"
    return None


def gpus_to_reset(probe: Probe, faults: Sequence[NodeFinding]) -> tuple[str, ...]:
    """Empty for all of them."""
    found = [fault for fault in faults if fault.gpu]
    unplaced = {(f.kind, f.xid) for f in faults if not f.gpu} - {(f.kind, f.xid) for f in found}
    together = any(gpu.architecture in _RESET_TOGETHER for gpu in probe.gpus or ())
    if unplaced or together or any(fault.xid in _OF_NVLINK for fault in faults):
        return ()
    return tuple(sorted({fault.gpu for fault in found if fault.gpu}))


def describe_gpu_reset(name: str, gpus: tuple[str, ...], fault: str) -> str:
    """It names the highest rung that its approval covers."""
    which = some(gpus, 8) if gpus else "the GPUs"
    return f"Reset {which} of {name}, for {fault}. If that does not cure it, restart {name} with a hard reset."


def describe_restart(name: str, action: Action, reasons: Sequence[FaultReason]) -> str:
    said = "; ".join(inert(reason.description, 500) for reason in reasons)
    if action is Action.POWER_CYCLE:
        return f"Power-cycle {name}, for {said}."
    return f"Restart {name} with a hard reset, for {said}."


def had_a_power_cycle(seen: Inspection, recently: datetime) -> bool:
    intents = (intent for each in seen.trails if each.vm.id == seen.vm.id for intent in each.intents)
    return any(intent.action is Action.POWER_CYCLE and intent.at >= recently for intent in intents)


def may_lack_a_gpu(before: Probe | None, after: Probe) -> bool:
    """For a machine that had lost one, and whose count is unknown. After a boot, a dead GPU is simply not there."""
    count = len(after.gpus or ())
    return count not in _FULL_BOARDS and not (before and before.gpus and count > len(before.gpus))
