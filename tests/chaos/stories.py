"""What is wrong with each machine, which runbook is started for it, and the writes that it should lead to."""

import math
import os
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial

from fleetmend import (
    FaultReport,
    GpuFault,
    GpuTestRequest,
    HoldRequest,
    MaintenanceRequest,
    NicoRelease,
    NicoRepair,
    NvlinkCheck,
    PingmeshFault,
    RebootRequest,
    ReleaseRequest,
    RestoreBackup,
    SlowWorkload,
    SubBlockReport,
)
from fleetmend.activities.guest import wire
from fleetmend.activities.guest.base import request_for
from fleetmend.contracts.backups import BackupSpec
from fleetmend.contracts.requests import Request
from fleetmend.simulator.cluster import Node
from fleetmend.simulator.gce.vm import Vm
from fleetmend.simulator.gce.wire import sub_block_of
from fleetmend.simulator.nico.host import Host
from tests.chaos.evidence import Change

FILES = {"checkpoints/step 1.ckpt": b"chaos-weights" * 500, "train.log": b"loss 1.9\n"}
HEALTHY, UNHEALTHY = 1, 4
GPUS, BROKEN_NPU = 8, 2
SOON, AFTER_ANY_RESEND = 3, 40


@dataclass(kw_only=True)
class Subject:
    request: Request
    key: str
    """Its name in the guard's ledger."""
    aliases: tuple[str, ...] = ()
    """What else the servers call it."""
    vm: Vm | None = None
    node: Node | None = None
    hosts: tuple[Host, ...] = ()
    files: dict[str, bytes] = field(default_factory=dict)
    identity: str = ""
    leave_alone: str = ""
    never_waits: bool = False
    hold_is_a_cordon: bool = False
    prelude: Request | None = None
    """A run that is rejected first, so that the machine is held."""
    child: Request | None = None
    cure: tuple[str, float, Callable[[], object]] | None = None
    """A write, and how many seconds after it is tried a technician does what."""
    on_eviction: Callable[[], object] | None = None
    mended_at: float = math.inf
    forced_at: float = math.inf
    changes: list[Change] = field(default_factory=list)
    """Those that others made, and no server's log has."""


def _on_google(site, name, model, *, inputs=None, files=None, gke=False, **like):
    vm = site.fleet.add_vm(name, local_ssds=16 if files else 0, files=files, **like)
    node = site.cluster.add_node(vm=vm, gke=site.fleet if gke else None)
    node.add_pod(name)
    request = model(**{"target": vm.path, "pool": "gpu", "evidence_at": datetime.now(UTC)} | (inputs or {}))
    return _subject_for(vm, node, request=request, files=files or {})


def _subject_for(vm, node, **keys):
    return Subject(key=vm.path, aliases=(vm.id,), vm=vm, node=node, identity=f"{vm.id} on {vm.host}", **keys)


def _replaced(site, name):
    subject = _on_google(site, name, FaultReport)

    def replace():
        subject.on_eviction = None
        subject.changes.append(Change(time.time(), "node", by_us=False, blocked=True, marked=False))
        site.fleet.recreate(subject.vm)

    subject.on_eviction = replace
    return subject


def _migrated(site, name):
    subject = _on_google(site, name, FaultReport)

    def migrate():
        subject.on_eviction = None
        site.fleet.migrate(subject.vm)

    subject.on_eviction = migrate
    return subject


def _short_of_a_gpu(site, name, model, write, **how):
    """It boots from its repair with one GPU missing, which only the validation can see."""
    subject = _on_google(site, name, model, **how)
    subject.node.gpus_after_boot = GPUS - 1

    def mend():
        subject.node.gpus_after_boot = None
        subject.node.set_gpus(GPUS)

    subject.cure = (write, AFTER_ANY_RESEND, mend)
    return subject


def _left_alone(site, name, why):
    inputs = {"mode": "observe"} if why == "observe" else {"evidence_at": datetime.now(UTC) - timedelta(days=2)}
    subject = _on_google(site, name, FaultReport, inputs=inputs)
    subject.leave_alone = why
    return subject


def _wiped(site, name):
    """It has a backup from an earlier repair, and none of the files."""
    vm = site.fleet.add_vm(name, files=FILES)
    location = f"{site.fleet.backups}/{name}-{vm.id}/earlier"
    spec = BackupSpec(paths=(str(vm.ssd),), location=location, destination=str(site.fleet.backups))
    command = wire.foreground_command(request_for("back_up", spec), os.devnull)
    # A slow backup prints its progress, which would end up before the campaign's figures.
    subprocess.run(command, env=vm.guest.log_in(name), stdout=subprocess.DEVNULL, check=True)
    vm.guest.wipe_ssd()
    request = RestoreBackup(target=vm.path, pool="gpu", location=location)
    return _subject_for(vm, site.cluster.add_node(vm=vm), request=request, files=FILES)


def _held(site, name):
    subject = _on_google(site, name, FaultReport, inputs={"mode": "approve"})
    subject.prelude, subject.request = subject.request, ReleaseRequest(target=subject.key, pool="gpu")
    return subject


def _straggler(site, name):
    vm, peer, spare = (site.fleet.add_vm(name + suffix, local_ssds=0) for suffix in ("", "-peer", "-spare"))
    vm.pace = 0.5
    job = site.fleet.add_job([vm, peer], [spare], name=name)
    job.follow(node := site.cluster.add_node(vm=vm))
    job.follow(site.cluster.add_node(vm=peer))
    site.fleet.logging.add_detection([vm], time.time())
    request = SlowWorkload(selector=f"job={name}", namespace="ml", pool="gpu")
    child = FaultReport(target=vm.path, pool="gpu", evidence_at=datetime.now(UTC))
    return _subject_for(vm, node, request=request, child=child)


def _rack(site, name):
    subject = _on_google(site, name, SubBlockReport, inputs={"component": "hosts"}, files=FILES, sub_block=name)
    site.cluster.add_node(vm=site.fleet.add_vm(f"{name}-peer", local_ssds=0, sub_block=name))
    subject.aliases += (sub_block_of(subject.vm).rpartition("/")[2],)
    return subject


def _release(site, name, block=None):
    host = site.nico.add_domain(hosts=1).hosts[0]
    instance = site.nico.assign(host)
    if block:
        site.nico.block(block, host)
        site.nico.release(instance)

    def pass_validation():
        site.nico.unblock("validation", host)
        if host.state.startswith("Failed"):
            host.add_validation()
            host.set_state("Ready")

    cure = {
        "dpu": ("power-off", AFTER_ANY_RESEND, partial(site.nico.unblock, "dpu", host)),
        "validation": ("validate", AFTER_ANY_RESEND, pass_validation),
        "nvlink_detach": ("hold", SOON, partial(site.nico.unblock, "nvlink_detach", host)),
    }.get(block)
    request = NicoRelease(target=host.id, pool="site", start_release=block is None)
    return Subject(
        request=request, key=host.id, aliases=(host.id, instance.id), hosts=(host,), cure=cure, never_waits=True
    )


def _faulty(site, name):
    host = site.nico.add_host()
    request = NicoRepair(target=host.id, pool="site", evidence_at=datetime.now(UTC))
    return Subject(request=request, key=host.id, aliases=(host.id,), hosts=(host,), hold_is_a_cordon=True)


def _partition(site, name):
    domain = site.nico.add_domain(hosts=2)
    domain.default.health = UNHEALTHY
    return Subject(
        request=NvlinkCheck(target=domain.uuid, pool="site"),
        key=domain.uuid,
        aliases=tuple(host.id for host in domain.hosts),
        hosts=tuple(domain.hosts),
        cure=("hold", SOON, partial(setattr, domain.default, "health", HEALTHY)),
    )


def _pingmesh(site, name, *, whole_node):
    number = str(len(site.ascend.super_pods))
    site.ascend.add_super_pod(number, [name, f"{name}-peer"], npus=6)
    node = site.ascend[name]
    node.node.add_pod(name)
    node.break_fabric() if whole_node else node.break_npu(BROKEN_NPU, until_reset=True)
    return Subject(
        request=PingmeshFault(target=name, pool="atlas"),
        key=name,
        aliases=(f"fleetmend-super-pod-{number}",),
        node=node.node,
        cure=("evict", SOON, node.mend) if whole_node else ("reset-card", AFTER_ANY_RESEND, node.mend),
    )


@dataclass(frozen=True)
class Story:
    model: type[Request]
    writes: str
    """Those that faults are aimed at. A write that another story of the runbook shares is not listed again."""
    build: Callable[..., Subject]


def _story(model, writes, **how):
    return Story(model, writes, partial(_on_google, model=model, **how))


STORIES = {
    "report": _story(FaultReport, "cordon event evict last-look report mark start uncordon", automatic_restart=False),
    "files": _story(FaultReport, "survey back-up check-source report restore", files=FILES),
    "pending": Story(
        FaultReport,
        "start-repair",
        partial(_short_of_a_gpu, model=FaultReport, write="start-repair", pending_repair="FAILURE_GPU_XID"),
    ),
    "gke": _story(FaultReport, "label", gke=True),
    "replaced": Story(FaultReport, "evict", _replaced),
    "migrated": Story(FaultReport, "evict", _migrated),
    "xid48": _story(GpuFault, "cordon evict reset mark uncordon", inputs={"xid": 48}),
    "xid79": Story(GpuFault, "report", partial(_short_of_a_gpu, model=GpuFault, write="report", inputs={"xid": 79})),
    "reboot": _story(RebootRequest, "evict reset uncordon"),
    "hold": _story(HoldRequest, "cordon", inputs={"duration": "10s"}),
    "test": _story(GpuTestRequest, "uncordon", gpus=GPUS),
    "planned": _story(MaintenanceRequest, "start-repair", files=FILES, pending_repair="PLANNED_UPDATE"),
    "rack": Story(SubBlockReport, "report-rack", _rack),
    "straggler": Story(SlowWorkload, "cordon evict mark report uncordon", _straggler),
    "dpu": Story(NicoRelease, "power-off power-on", partial(_release, block="dpu")),
    "validation": Story(NicoRelease, "validate", partial(_release, block="validation")),
    "tenant": Story(NicoRelease, "release", _release),
    "unclean": Story(NicoRelease, "hold lift", partial(_release, block="nvlink_detach")),
    "faulty": Story(NicoRepair, "hold reboot validate lift", _faulty),
    "partition": Story(NvlinkCheck, "hold lift", _partition),
    "npu": Story(
        PingmeshFault,
        "isolate cordon evict note-reset reset-card recover uncordon",
        partial(_pingmesh, whole_node=False),
    ),
    "fabric": Story(PingmeshFault, "cordon evict uncordon", partial(_pingmesh, whole_node=True)),
    "held": Story(ReleaseRequest, "mark uncordon", _held),
    "wiped": Story(RestoreBackup, "describe restore", _wiped),
    "observe": Story(FaultReport, "", partial(_left_alone, why="observe")),
    "stale": Story(FaultReport, "", partial(_left_alone, why="stale")),
}
