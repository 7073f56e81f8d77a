"""What a caller may ask of `repair-pingmesh-fault`, and what its runs say to their activities."""

import re
from datetime import datetime
from enum import StrEnum
from typing import ClassVar

from pydantic import Field, field_validator

from fleetmend.contracts.base import Record
from fleetmend.contracts.guard import Lease, MachineRef
from fleetmend.contracts.nodes import Claim
from fleetmend.contracts.pingmesh import PingFinding
from fleetmend.contracts.requests import PoolKind, Request
from fleetmend.contracts.text import Line

SUPER_POD = "super-pod-"


class PingmeshFault(Request):
    """Find, isolate and recover the faulty NPU of a node, of a SuperPoD, or with no target of the whole pool."""

    runbook: ClassVar[str] = "repair-pingmesh-fault"
    pool_kind: ClassVar[PoolKind] = PoolKind.ASCEND
    leaves_runs_open: ClassVar[bool] = True

    target: Line = ""
    again: bool = False
    """Go ahead on a node that waits for a person, or for which a person said no."""

    @field_validator("target", mode="before")
    @classmethod
    def _a_node_or_a_super_pod(cls, target: object) -> object:
        if not isinstance(target, str | int):
            return target
        name = str(target).strip().lower()
        if found := re.fullmatch(r"(?:super[-_ ]?pod[-_ /]?)?([0-9]{1,10})", name):
            return f"{SUPER_POD}{int(found[1])}"
        if not re.fullmatch(r"([a-z0-9][a-z0-9.-]{0,252})?", name := name.removeprefix("node/")):
            raise ValueError(f"{name[:100]!r} is neither a node's name nor a SuperPoD, like super-pod-0")
        return name


class SuperPod(Record):
    pool: str
    id: str

    @property
    def name(self) -> str:
        return f"{SUPER_POD}{self.id}"

    def machine(self, node: str, accelerators: int | None = None) -> MachineRef:
        key, domain = f"{self.pool}/{node}", f"{self.pool}/{self.name}"
        return MachineRef(key=key, pool=self.pool, node=node, domain=domain, accelerators=accelerators or 0)


class Found(Record):
    super_pods: tuple[SuperPod, ...]
    node: str | None = None


class Spot(Record):
    """A node, pinned."""

    super_pod: SuperPod
    node: str
    uid: str


class Trouble(Record):
    """A finding that only people can mend. `since` is the same for every run that sees it."""

    finding: PingFinding
    since: datetime


class Sight(Record):
    """One node at one moment: its results, and what is isolated. NPUs are physical ids."""

    findings: tuple[PingFinding, ...]
    """Its own, and those of the fabric that it shares."""
    not_measured: tuple[str, ...]
    measured: bool
    faulty: tuple[int, ...]
    flapping: tuple[int, ...]
    recurring: tuple[int, ...]
    """Ours that have been isolated too often."""
    clean: tuple[int, ...]
    all_clean: bool
    ours: tuple[int, ...]
    """Those for which a fault of ours is not known to be over."""
    isolated: tuple[int, ...]
    """Those of ours that ClusterD took."""
    lifted: tuple[int, ...]
    """Those that it took, and no longer lists."""
    by_others: tuple[int, ...]
    resettable: tuple[int, ...]
    has_reset_command: bool
    no_room: str | None
    dismissed: bool
    can_isolate: bool = True
    """False if ClusterD shows Volcano no devices of this node."""


class NodeProgress(Record):
    """What a run has taken on, and done."""

    npus: tuple[int, ...] = ()
    whole_node: bool = False
    drained: bool = False
    offered: tuple[int, ...] = ()
    """The NPUs whose reset has been asked about."""
    was_reset: bool = False
    again: bool = False


class Move(StrEnum):
    DRAIN = "drain"
    ISOLATE = "isolate"
    RESET = "reset"
    RETURN = "return"
    WAIT_FOR_REPAIR = "wait_for_repair"
    WAIT_FOR_FABRIC = "wait_for_fabric"
    WAIT_FOR_ROOM = "wait_for_room"
    FLAPPING = "flapping"
    LIFTED = "lifted"


class NpuWatch(Record):
    spot: Spot
    progress: NodeProgress
    move: Move
    """The look ends once something else is called for."""


class Recovering(Record):
    spot: Spot
    npus: tuple[int, ...] | None = None
    """None: all."""


class Aftermath(Record):
    spot: Spot
    awaited: tuple[int, ...] = ()
    """The look is repeated while any of these is out."""
    at_once: bool = False


class Isolating(Record):
    spot: Spot
    npus: tuple[int, ...]
    lease: Lease


class Resetting(Isolating):
    """The NPUs are those of one card."""

    claim: Claim


class Sweep(Record):
    findings: tuple[PingFinding, ...]
    not_measured: tuple[str, ...]
    isolated: dict[str, tuple[int, ...]] = Field(default_factory=dict)
    """By anyone."""
    to_run: tuple[str, ...]
    """The nodes that call for a run of their own."""
    dismissed: tuple[str, ...]
    """Those that would, had a person not said no."""
    measured: tuple[str, ...]
    clean: tuple[str, ...]
    run_ids: dict[str, str] = Field(default_factory=dict)
    """By node: that of its open run, or of a new one."""


class Troubles(Record):
    super_pod: SuperPod
    findings: tuple[PingFinding, ...]
    measured: tuple[str, ...]
    """The nodes of which `findings` says all."""
    clean: tuple[str, ...]
