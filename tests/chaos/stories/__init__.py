"""What is wrong with each machine, which runbook is started for it, and the writes that it should lead to."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from fleetmend import (
    FaultReport,
    GpuFault,
    GpuTestRequest,
    HoldRequest,
    InspectRequest,
    MaintenanceRequest,
    NicoRelease,
    NicoRepair,
    NvlinkCheck,
    PingmeshFault,
    RebootRequest,
    ReleaseRequest,
    RestoreBackup,
    RollRequest,
    SlowWorkload,
    SubBlockReport,
)
from fleetmend.contracts.requests import Request
from tests.chaos.stories import ascend, backups, google, nico, own_hardware
from tests.chaos.stories.subject import FILES, GPUS, Subject


@dataclass(frozen=True)
class Story:
    model: type[Request]
    writes: str
    """Those that faults are aimed at. A write that another story of the runbook shares is not listed again."""
    build: Callable[..., Subject]


def _story(model, writes, **how):
    return Story(model, writes, partial(google.on_google, model=model, **how))


STORIES = {
    "report": _story(FaultReport, "cordon event evict last-look report mark start uncordon", automatic_restart=False),
    "files": _story(FaultReport, "survey back-up check-source report restore", files=FILES),
    "pending": Story(
        FaultReport,
        "start-repair",
        partial(google.short_of_a_gpu, model=FaultReport, write="start-repair", pending_repair="FAILURE_GPU_XID"),
    ),
    "gke": _story(FaultReport, "label", gke=True),
    "replaced": Story(FaultReport, "evict", google.replaced),
    "migrated": Story(FaultReport, "evict", google.migrated),
    "xid48": _story(GpuFault, "cordon evict reset mark uncordon", inputs={"xid": 48}),
    "xid79": Story(
        GpuFault, "report", partial(google.short_of_a_gpu, model=GpuFault, write="report", inputs={"xid": 79})
    ),
    "reboot": _story(RebootRequest, "evict reset uncordon"),
    "hold": _story(HoldRequest, "cordon", inputs={"duration": "10s"}),
    "test": _story(GpuTestRequest, "uncordon", gpus=GPUS),
    "planned": _story(MaintenanceRequest, "start-repair", files=FILES, pending_repair="PLANNED_UPDATE"),
    "rack": Story(SubBlockReport, "report-rack", google.rack),
    "straggler": Story(SlowWorkload, "cordon evict mark report uncordon", google.straggler),
    "dpu": Story(NicoRelease, "power-off power-on", partial(nico.release, block="dpu")),
    "validation": Story(NicoRelease, "validate", partial(nico.release, block="validation")),
    "tenant": Story(NicoRelease, "release", nico.release),
    "unclean": Story(NicoRelease, "hold lift", partial(nico.release, block="nvlink_detach")),
    "faulty": Story(NicoRepair, "hold reboot validate lift", nico.faulty),
    "partition": Story(NvlinkCheck, "hold lift", nico.partition),
    "npu": Story(
        PingmeshFault,
        "isolate cordon evict note-reset reset-card recover uncordon",
        partial(ascend.pingmesh, whole_node=False),
    ),
    "fabric": Story(PingmeshFault, "cordon evict uncordon", partial(ascend.pingmesh, whole_node=True)),
    "held": Story(ReleaseRequest, "mark uncordon", google.held),
    "wiped": Story(RestoreBackup, "describe restore", backups.wiped),
    "disks": Story(FaultReport, "back-up report restore", backups.two_disks),
    "job": Story(FaultReport, "survey-job back-up-job report restore-job", backups.by_jobs),
    "bucket": Story(FaultReport, "commit restore", backups.to_a_bucket),
    "scratch": Story(FaultReport, "set-aside evict back-up", backups.with_an_empty_dir),
    "slurm": Story(FaultReport, "drain requeue renote resume", own_hardware.under_slurm),
    "metal": Story(RebootRequest, "bmc-restart", own_hardware.on_metal),
    "cycle": Story(GpuFault, "bmc-restart bmc-off bmc-on", own_hardware.needs_a_power_cycle),
    "ecc": Story(GpuFault, "reset-gpus", google.needs_a_gpu_reset),
    "hung": Story(FaultReport, "reset report", google.hung),
    "roll": Story(RollRequest, "cordon reset", google.rolled),
    "alert": Story(GpuFault, "deliver cordon reset", google.alerted),
    "neighbour": Story(GpuFault, "deliver reset", partial(google.alerted, after_a_neighbour=True)),
    "inspect": Story(InspectRequest, "probe", google.inspected),
    "observe": Story(FaultReport, "", partial(google.left_alone, why="observe")),
    "stale": Story(FaultReport, "", partial(google.left_alone, why="stale")),
}
ALERTED = {"alert", "neighbour"}
# The last release has their runbooks, and takes their pools' config.
RELEASED = {
    *(
        "report",
        "files",
        "pending",
        "gke",
        "replaced",
        "migrated",
        "xid48",
        "xid79",
        "straggler",
        "held",
        "job",
        "slurm",
    ),
    *("dpu", "validation", "tenant", "unclean", "partition", "npu", "fabric"),
}
