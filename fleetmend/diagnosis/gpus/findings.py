"""From a probe to what is wrong, and what could not be read. Unknown is not healthy, and not faulty."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from fleetmend.contracts.machines import Machine
from fleetmend.contracts.policy import ValidationPolicy
from fleetmend.contracts.probes import NOT_ASKED, Expected, NodeFinding, Port, Probe, ProbedGpu
from fleetmend.contracts.symptoms import Symptom
from fleetmend.contracts.text import counted, some
from fleetmend.contracts.xids import RECOVERY_CHANGED, Recovery, Remedy, XidRule, code_name
from fleetmend.diagnosis.alerts.senders.kernel_lines import lines_in
from fleetmend.diagnosis.xids import rule_for

_PROSE = re.compile(r"deprecated|not supported|error|permission|unknown|is lost|n/a", re.IGNORECASE)
_FEWEST_FLAPS = 3
_MAY_BE_STARTING = (Symptom.GPU_MISSING, Symptom.SMI_HANGS, Symptom.DRIVER_ERROR, Symptom.FABRIC, Symptom.LINK_DOWN)
_OFF_THE_BUS = 15
"""nvidia-smi's exit code."""


@dataclass(frozen=True)
class Unread:
    what: str
    kinds: tuple[Symptom, ...]
    """The faults that it could have shown."""


@dataclass(frozen=True)
class Reading:
    findings: tuple[NodeFinding, ...]
    unknown: tuple[Unread, ...]

    def rules_out(self, kind: Symptom) -> bool:
        return not any(each.kind is kind for each in self.findings) and not any(kind in u.kinds for u in self.unknown)


def _said(*values: str | None, bad: str = "Yes", good: str = "No") -> bool | None:
    """Whether any is bad. None if none is there, or if one is neither."""
    return True if bad in values else False if set(values) - {None} == {good} else None


def _action(gpu: ProbedGpu) -> str | None:
    if any("requires reset" in str(value).lower() for _, value in gpu):
        return "Reset"  # a driver in that state answers many a query so
    if gpu.recovery_action and not _PROSE.search(gpu.recovery_action):
        return gpu.recovery_action
    return {True: "Reset", False: "None", None: None}[_said(gpu.reset_required, gpu.drain_and_reset)]


def _asks_for(*actions: str, other: bool = False) -> Callable[[ProbedGpu], bool | None]:
    return lambda gpu: None if (action := _action(gpu)) is None else (action in actions) != other


def _fabric_is_down(gpu: ProbedGpu) -> bool | None:
    if gpu.fabric_state in ("Not Started", "In Progress") or gpu.fabric_health == "Unhealthy":
        return True
    return gpu.fabric_status != "Success" if gpu.fabric_state == "Completed" and gpu.fabric_status else None


@dataclass(frozen=True)
class _Check:
    kind: Symptom
    reads: str | None
    """None for what only some GPUs have, so that its absence is not worth saying."""
    fails: Callable[[ProbedGpu], bool | None]
    says: str


_RESETS = ("Reset", "Drain and Reset")
_CHECKS = (
    _Check(Symptom.RESET_REQUIRED, "the recovery action", _asks_for(*_RESETS), "needs a reset, its driver says"),
    _Check(Symptom.REBOOT_REQUIRED, "the recovery action", _asks_for("Reboot"), "needs a reboot, its driver says"),
    _Check(
        Symptom.OTHER_RECOVERY,
        "the recovery action",
        _asks_for(*_RESETS, "Reboot", "None", other=True),
        "needs the recovery action {recovery_action}",
    ),
    _Check(
        Symptom.ECC,
        "the ECC counts",
        lambda gpu: None if gpu.uncorrectable is None else gpu.uncorrectable > 0,
        "has had uncorrectable memory errors ({uncorrectable})",
    ),
    _Check(Symptom.REMAP_PENDING, "the remapped rows", lambda g: _said(g.remap_pending), "has a row remap pending"),
    _Check(
        Symptom.REMAP_PENDING,
        None,
        lambda g: _said(g.channel_repair, g.tpc_repair),
        "has a repair of its own pending",
    ),
    _Check(Symptom.REMAP_FAILED, "the remapped rows", lambda g: _said(g.remap_failed), "failed to remap a row"),
    _Check(
        Symptom.SRAM_THRESHOLD,
        "the SRAM threshold",
        lambda g: _said(g.sram_threshold),
        "is past its limit of SRAM errors",
    ),
    _Check(
        Symptom.SLOWDOWN,
        "the slowdowns",
        lambda gpu: _said(gpu.thermal_slowdown, bad="Active", good="Not Active"),
        "is slowed down by heat",
    ),
    _Check(
        Symptom.SLOWDOWN,
        "the slowdowns",
        lambda gpu: _said(gpu.power_brake, bad="Active", good="Not Active"),
        "is slowed down by the power brake",
    ),
    _Check(
        Symptom.FABRIC, "the fabric state", _fabric_is_down, "is not in its fabric ({fabric_state}, {fabric_status})"
    ),
)
_OF_GPUS = (*dict.fromkeys(check.kind for check in _CHECKS), Symptom.GPU_MISSING)


def expected_of(vm: Machine, policy: ValidationPolicy, before: Probe | None = None) -> Expected:
    gpus = vm.accelerators or (len(before.gpus) if before and before.gpus else None)
    if gpus and policy.accelerators is not None:
        gpus = min(gpus, policy.accelerators)  # the pool's own count may be of shared GPUs
    up_before = sum(port.is_up or bool(port.downed) for port in before.ports or ()) if before else None
    return Expected(gpus=gpus, ports=up_before if policy.ports is None else policy.ports, local_ssds=vm.local_ssds)


def nothing_read(why: str) -> Reading:
    return Reading((), (Unread(why, tuple(Symptom)),))


def judge_probe(probe: Probe, expected: Expected, xids: Mapping[int, XidRule], since: Probe | None = None) -> Reading:
    """With `since`, an earlier probe, what a log or a counter had already then is left out."""
    this_boot = since if since is not None and since.boot_id == probe.boot_id else None
    logged = probe.without({line.digest for line in this_boot.xids or ()}) if this_boot else probe
    found = [
        *_of_the_driver(probe, expected),
        *_of_each_gpu(probe),
        *_of_the_log(logged, xids),
        *_of_the_ports(probe, expected, since),
        *_of_the_disks(probe, expected, this_boot),
    ]
    return Reading(
        tuple(each for each in found if isinstance(each, NodeFinding)),
        tuple(each for each in found if isinstance(each, Unread)),
    )


def _of_the_driver(probe: Probe, expected: Expected) -> Iterator[NodeFinding | Unread]:
    status, said = probe.smi_status, f": {probe.smi_said}" if probe.smi_said else ""
    if status is None:
        yield NodeFinding(kind=Symptom.SMI_HANGS, evidence="nvidia-smi hangs")
    elif status not in NOT_ASKED:
        lost = status == _OFF_THE_BUS or "device handle" in probe.smi_said
        kind = Symptom.GPU_MISSING if lost else Symptom.DRIVER_ERROR
        yield NodeFinding(kind=kind, evidence=f"nvidia-smi ends with status {status}{said}")
    if probe.gpus is None:
        why = f"nvidia-smi gave no report{said}" if probe.has_smi else "the guest has no nvidia-smi"
        yield Unread(f"the GPUs: {why}", _OF_GPUS)
    elif expected.gpus is None:
        yield Unread("how many GPUs there should be: the machine type does not say", (Symptom.GPU_MISSING,))
    elif len(probe.gpus) < expected.gpus:
        evidence = f"nvidia-smi shows {len(probe.gpus)} of {expected.gpus} GPUs"
        # With none at all, the driver is likelier than every GPU.
        yield NodeFinding(kind=Symptom.GPU_MISSING if probe.gpus else Symptom.DRIVER_ERROR, evidence=evidence)


def _of_each_gpu(probe: Probe) -> Iterator[NodeFinding | Unread]:
    unread: dict[str, set[int]] = defaultdict(set)
    gpus = probe.gpus or ()
    for index, gpu in enumerate(gpus):
        for check in _CHECKS:
            if fails := check.fails(gpu):
                yield NodeFinding(kind=check.kind, gpu=gpu.id, evidence=f"GPU {index} {check.says.format(**dict(gpu))}")
            elif fails is None and check.reads:
                unread[check.reads].add(index)
    for what, indexes in unread.items():
        whose = "every GPU" if len(indexes) == len(gpus) > 1 else f"GPU {', '.join(map(str, sorted(indexes)))}"
        yield Unread(f"{what} of {whose}", tuple(check.kind for check in _CHECKS if check.reads == what))


def _of_the_log(probe: Probe, overrides: Mapping[int, XidRule]) -> Iterator[NodeFinding | Unread]:
    if probe.xids is None:
        yield Unread("the kernel log", (Symptom.XID,))
    for logged in probe.xids or ():
        for line, bus in product(lines_in(logged.line), logged.buses or [""]):
            # nvidia-smi writes 00000000:04:00.0 where the kernel writes 0000:04:00.
            gpu = next((each for each in probe.gpus or () if bus and bus in (each.bus or "").lower()), ProbedGpu())
            rule = rule_for(line.xid, overrides, recovery := _recovery(line.recovery))
            is_withdrawn = line.xid == RECOVERY_CHANGED and _action(gpu) == "None"
            if rule.first is not Remedy.IGNORE and not is_withdrawn:
                evidence = f"the kernel log has {code_name(line.xid)} ({rule.meaning}){f' on {bus}' if bus else ''}"
                yield NodeFinding(kind=Symptom.XID, evidence=evidence, gpu=gpu.id, xid=line.xid, recovery=recovery)


def _recovery(said: str) -> Recovery | None:
    try:
        return Recovery(said)
    except ValueError:
        return None  # the number alone decides


def _of_the_ports(probe: Probe, expected: Expected, since: Probe | None) -> Iterator[NodeFinding | Unread]:
    """A port that has never been up may well have no cable, so only a count can miss it."""
    ports, kinds = probe.ports or (), (Symptom.LINK_DOWN, Symptom.LINK_FLAPPING)
    down, up = [port for port in ports if port.state and not port.is_up], sum(port.is_up for port in ports)
    if not ports and not expected.ports:
        yield Unread("the InfiniBand and RoCE ports: the guest shows none", kinds)
    elif expected.ports is None:
        for port in down:
            if port.downed:
                yield NodeFinding(kind=kinds[0], evidence=f"port {port.name} went down, and is {_state_of(port)}")
        if never_up := [port.name for port in down if not port.downed]:
            yield Unread(f"whether {some(never_up)} should be up: set validation.ports", kinds[:1])
    elif up < expected.ports:
        names = f"; down: {some(port.name for port in down)}" if down else ""
        yield NodeFinding(kind=kinds[0], evidence=f"{up} of {expected.ports} ports are up{names}")
    yield from _of_the_flaps(probe, since)


def _of_the_flaps(probe: Probe, since: Probe | None) -> Iterator[NodeFinding | Unread]:
    earlier = {port.name: port.downed or 0 for port in since.ports or ()} if since else {}
    same_boot, kind = since is not None and since.boot_id == probe.boot_id, Symptom.LINK_FLAPPING
    for port in probe.ports or ():
        # The counter is the card's, and need not start again at a boot.
        before, now = earlier.get(port.name, 0), port.downed or 0
        flaps = now - before if now >= before else now
        if port.is_up and flaps >= (1 if same_boot else max(_FEWEST_FLAPS, (probe.uptime or 0) / 86400)):
            yield NodeFinding(kind=kind, evidence=f"port {port.name} went down {counted(flaps, 'time')}")
        elif port.is_up and flaps:
            yield Unread(f"when port {port.name} went down, which it has {counted(flaps, 'time')}", (kind,))
    if uncounted := [port.name for port in probe.ports or () if port.downed is None]:
        yield Unread(f"how often {some(uncounted)} went down", (kind,))


def _state_of(port: Port) -> str:
    return (port.phys_state or port.state or "").rpartition(": ")[2]


def _of_the_disks(probe: Probe, expected: Expected, since: Probe | None) -> Iterator[NodeFinding | Unread]:
    disks, bad = probe.disks or (), Symptom.BAD_DISK
    earlier = {disk.name: disk.io_errors or 0 for disk in since.disks or ()} if since else {}
    if not disks and expected.local_ssds:
        yield Unread("the Local SSDs: none was recognised", (bad,))
    elif len(disks) < expected.local_ssds:
        yield NodeFinding(kind=bad, evidence=f"the guest shows {len(disks)} of {expected.local_ssds} Local SSDs")
    for disk in disks:
        if disk.state not in (None, "live", "running"):
            yield NodeFinding(kind=bad, evidence=f"Local SSD {disk.name} is {disk.state}")
        elif (errors := (disk.io_errors or 0) - earlier.get(disk.name, 0)) > 0:
            yield NodeFinding(kind=bad, evidence=f"Local SSD {disk.name} has had {counted(errors, 'I/O error')}")
    if any(disk.io_errors is None for disk in disks):
        yield Unread("the Local SSDs' errors", (bad,))


def why_still_starting(probe: Probe, expected: Expected, old_boot_id: str | None) -> str | None:
    """A driver, a fabric and a link can each take minutes to come up after a boot."""
    if old_boot_id is not None and probe.boot_id == old_boot_id:
        return "it is still in the boot that it had before"
    if not probe.has_smi:
        return "the guest has no nvidia-smi" if expected.has_smi else None
    return listed([each for each in judge_probe(probe, expected, {}).findings if each.kind in _MAY_BE_STARTING]) or None


def same_gpus(before: Probe, after: Probe) -> list[str]:
    """The UUIDs that both have."""
    return sorted({gpu.id for gpu in before.gpus or () if gpu.id} & {gpu.id for gpu in after.gpus or () if gpu.id})


def listed(findings: Sequence[NodeFinding], most: int = 3) -> str:
    more = f"; and {len(findings) - most} more" if len(findings) > most else ""
    return "; ".join(finding.evidence for finding in findings[:most]) + more
