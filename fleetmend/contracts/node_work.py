"""What a run asks of the activities that work on its node."""

from datetime import timedelta

from fleetmend.contracts.base import Record
from fleetmend.contracts.guard import Lease
from fleetmend.contracts.machines import AnyMachine
from fleetmend.contracts.nodes import Claim, DrainOrder, Node, NodePhase, Suspension, Workload, Workloads


class NodeQuery(Record):
    pool: str
    vm: AnyMachine | None = None
    name: str | None = None
    with_holds: bool = False


class Located(Record):
    node: Node
    workloads: Workloads


class Marking(Record):
    claim: Claim
    phase: NodePhase
    lease: Lease


class NodeWatch(Record):
    claim: Claim
    expect_new: bool
    """Whether the node may vanish and come back, as it does when its VM is recreated."""
    marking: Marking | None = None
    """For such a new node."""


class Draining(Record):
    order: DrainOrder
    lease: Lease
    dead_kubelet: timedelta
    past_dead_kubelet: bool
    has_local_ssd: bool = False
    backs_up: bool = False
    """Whether the run goes on to secure the Local SSD, and then calls `declare_ready`."""


class SharedJobs(Record):
    """Where a Slurm node stands with the jobs that were suspended for it."""

    suspended: tuple[Suspension, ...] = ()
    behind: tuple[str, ...] = ()
    """Their other nodes that we hold, whose VMs would go with the jobs before their runs are ready."""


class GpuAgents(Record):
    """What a cluster runs on a node to offer and watch its GPUs."""

    left: tuple[str, ...] = ()
    """Those that have been told to go, and are still there."""
    keeps_persistent: bool = False
    """Whether a daemon that cannot be stopped holds each GPU for as long as its persistence mode is on."""


class SavedVolumes(Record):
    pool: str
    pods: tuple[Workload, ...]
    message: str


class Readiness(Record):
    pool: str
    vm: AnyMachine
    claim: Claim | None
    old_boot_id: str | None
    accelerators: int | None
    steady_for: timedelta
    old_devices: dict[str, int] | None = None
    old_taints: tuple[str, ...] | None = None
