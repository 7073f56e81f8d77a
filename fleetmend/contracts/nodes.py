"""A machine as its scheduler sees it. None always means unknown, never "no"."""

from datetime import datetime
from enum import StrEnum

from fleetmend.contracts.base import Record
from fleetmend.contracts.modes import Word

MOST_WORKLOADS = 100


class NodePhase(StrEnum):
    DRAINING = "draining"
    REPAIRING = "repairing"
    VALIDATING = "validating"


class Mark(Record):
    """Ours, on a node."""

    hold_id: str
    run_id: str
    phase: NodePhase
    since: datetime | None = None


class GkeReport(Record):
    """What a GKE node's labels say of a report."""

    requested: bool = False
    """Whether the fault label is there. GKE takes it off when it has finished, well or badly."""
    request_id: str | None = None
    """Of the last report that we asked for on this node."""
    status: str | None = None
    operation: str | None = None


class Node(Record):
    name: str
    uid: str
    """Slurm has only the name."""
    vm: str | None = None
    """The VM's full path, or where the scheduler knows no more, its name."""
    instance_id: str | None = None
    ready: bool | None = None
    boot_id: str | None = None
    system_uuid: str | None = None
    """The firmware's."""
    accelerators: int | None = None
    devices: dict[str, int] | None = None
    """What it offers of each accelerator resource, shared GPUs and MIG devices among them."""
    devices_due: dict[str, int] | None = None
    """What it should offer: its capacity, failed devices included, as that was when we took it out if we have."""
    replicas: int | None = None
    """How many times each GPU is offered, where a label says."""
    mig_replicas: dict[str, int] | None = None
    """The same for each MIG resource that is shared."""
    taints: tuple[str, ...] | None = None
    """The keys of those that keep pods off, a cordon's aside."""
    domain: str | None = None
    """The value of the configured failure domain label."""
    cordoned: bool = False
    mark: Mark | None = None
    foreign_cordon: str | None = None
    """Someone else's cordon or drain, as a phrase like `a drain with the reason "bad DIMM"`. It stays."""
    reported_by_toolkit: bool = False
    """Whether its Slurm drain reason is one on which Cluster Toolkit reports the host by itself."""
    powers_down_when_idle: bool = False
    """Whether Slurm has a power-down pending, and no job to put it off."""
    suspends_jobs: bool | None = None
    """Whether a drain suspends its Slurm jobs, or has done so."""
    powered_down: bool | None = None
    """By Slurm's power saving, which also ends a drain."""
    opted_out: str | None = None
    """The label or feature by which it opts out."""
    gke: GkeReport | None = None
    """Set if, and only if, the node is to be reported through GKE's label."""


class Claim(Record):
    """A run's right to one node."""

    pool: str
    node: str
    uid: str
    hold_id: str
    run_id: str
    unmarked: bool = False
    """Whether someone else's drain left no room for our mark, as in Slurm, which has one reason per node."""
    devices_due: dict[str, int] | None = None
    """Goes into the mark, so that a later release expects as much, even of a node that has registered afresh."""


class Workload(Record):
    """A pod or a job that stands in the way."""

    name: str
    """Like `pod ml/trainer-3` or `job 4711 (alice)`."""
    uid: str
    bare: bool = False
    """Nothing would run it again."""
    held: str | None = None
    """Where that was asked: what would hold up its eviction now, as a clause."""
    scratch: tuple[str, ...] = ()
    """Directories on the host that go when it does: its emptyDir volumes, except those in memory."""
    gives_up_scratch: bool = False
    """Whether it has more such volumes, which its owner says may be lost."""
    may_return: bool = False
    """Whether its replacement may land on the node in spite of the cordon."""


class Suspension(Record):
    """A Slurm job that is suspended in place of a requeue, since its end would delete the VM."""

    job: str
    way_out: str
    """The command that frees its nodes."""


class Workloads(Record):
    total: int = 0
    listed: tuple[Workload, ...] = ()
    """At most MOST_WORKLOADS; those that are bare or have scratch come first."""
    to_suspend: tuple[Suspension, ...] = ()
    suspended: tuple[Suspension, ...] = ()
    """By us, for this node or another."""
    caveat: str = ""
    """What the scheduler may do to the node once it is empty, in sentences."""


class DrainHow(Word):
    EVICT = "evict"
    """In Slurm, requeue."""
    WAIT = "wait"


class DrainOrder(Record):
    claim: Claim
    evict: bool
    """False only looks."""
    bare: bool = False
    """Whether what nothing would run again may go."""
    any_scratch: bool = False
    saved: tuple[str, ...] = ()
    """The uids of the workloads whose scratch has been saved, and so may go."""


class Obstacle(Record):
    """Why one workload is still there."""

    reason: str
    """`disruption_budget`, `finalizer`, `kubelet_dead`, `bare_pod`, `empty_dir`, `terminating`, `running`…"""
    summary: str
    """A clause that names both: `pod ml/trainer-3 is held by disruption budget ml/trainer`."""
    fix: str
    hopeless: bool = False
    """Whether waiting cannot help."""


class DrainState(Record):
    remaining: int
    obstacles: tuple[Obstacle, ...] = ()
    """At most five, the gravest first."""
    returned: tuple[str, ...] = ()
    """What came back in place of an evicted workload, and is left there."""
    suspended: tuple[Suspension, ...] = ()
