"""A machine with something wrong, and all that the campaign knows of it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from fleetmend.contracts.requests import Request
from fleetmend.simulator.cluster import Node
from fleetmend.simulator.gce.vm import Vm
from fleetmend.simulator.metal.host import MetalHost
from fleetmend.simulator.nico.host import Host
from tests.chaos.evidence import Change

FILES = {"checkpoints/step 1.ckpt": b"chaos-weights" * 500, "train.log": b"loss 1.9\n"}
GPUS = 8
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
    slurm_node: object = None
    hosts: tuple[Host, ...] = ()
    metal: MetalHost | None = None
    files: dict[str, bytes] = field(default_factory=dict)
    """As `files_on` gives them."""
    empty_dir: dict[str, bytes] = field(default_factory=dict)
    identity: str = ""
    leave_alone: str = ""
    never_waits: bool = False
    hold_is_a_cordon: bool = False
    has_a_gpu_fault: bool = False
    """One that its guest shows. It is fit when that is cured, by whichever act."""
    lower_rungs: tuple[str, ...] = ()
    """The acts that come first, and do not cure it."""
    prelude: Request | None = None
    """A run that is rejected first, so that the machine is held."""
    child: Request | None = None
    alerts: tuple[dict[str, str], ...] = ()
    """The labels of the alerts, all in one delivery, that start its run."""
    cure: tuple[str, float, Callable[[], object]] | None = None
    """A write, and how many seconds after it is tried a technician does what."""
    on_eviction: Callable[[], object] | None = None
    mended_at: float = math.inf
    changes: list[Change] = field(default_factory=list)
    """Those that others made, and no server's log has."""


def files_on(vm):
    """On all its Local SSD mounts, by their paths in the guest."""
    return {str(disk / name): data for n, disk in enumerate(vm.guest.disks) for name, data in vm.files(n).items()}
