"""Requests for everyday work, which is for no fault and is never counted as one."""

from typing import Annotated, Any, ClassVar

from pydantic import AliasChoices, Field, field_validator

from fleetmend.contracts.durations import Duration
from fleetmend.contracts.requests import GCE, MayReport, VmRequest
from fleetmend.contracts.targets import is_pattern, machine_target, several_vms, vm_target
from fleetmend.contracts.text import Line

HoldFor = Annotated[
    Duration | None,
    Field(validation_alias=AliasChoices("duration", "for"), json_schema_extra={"flag": "--for", "metavar": "DURATION"}),
]
DcgmLevel = Annotated[int | None, Field(ge=1, le=4, json_schema_extra={"metavar": "1..4"})]


class VmOrPoolRequest(VmRequest):
    target: Line = ""

    @field_validator("target")
    @classmethod
    def _canonical(cls, target: str) -> str:
        return target and (vm_target(target) if cls.provider == GCE else machine_target(target))


class InspectRequest(VmOrPoolRequest):
    """Probe a machine's GPUs, ports and disks, or with no target a pool's, and say what is wrong. It only reads."""

    runbook: ClassVar[str] = "inspect-node"
    worker_flags: ClassVar[tuple[str, ...]] = ("ssh_host",)


class MaintenanceRequest(VmOrPoolRequest, MayReport):
    """Drain and back up a VM, and start the maintenance that Google plans for it. With no target, sweep a pool."""

    runbook: ClassVar[str] = "perform-maintenance"
    provider: ClassVar[str | None] = GCE
    leaves_runs_open: ClassVar[bool] = True


class RoutineRequest(VmRequest):
    worker_flags: ClassVar[tuple[str, ...]] = ("no_drain", "ssh_host")

    @field_validator("target", mode="before")
    @classmethod
    def _only_one(cls, target: Any) -> Any:
        if isinstance(target, str) and (is_pattern(target) or len(several_vms(target)) > 1):
            raise ValueError(f"this takes one VM. For several, use `fleetmend run roll TARGET... --work {cls.runbook}`")
        return target


class RebootRequest(RoutineRequest):
    """Drain a node, restart its machine, validate it and give it back."""

    runbook: ClassVar[str] = "reboot-node"

    reason: Line | None = None
    """Why, for whoever approves and for the record."""


class HoldRequest(RoutineRequest):
    """Drain a node and keep it out of service, until it is released or for a set time."""

    runbook: ClassVar[str] = "hold-node"

    reason: Line | None = None
    """Why, for whoever approves and for the record."""
    duration: HoldFor = None
    """Validate it and give it back after this long, like 2h. Default: it stays out until it is released."""


class GpuTestRequest(RoutineRequest):
    """Drain a node, test its GPUs with DCGM and as the pool's validation says, and give it back if it passes."""

    runbook: ClassVar[str] = "test-node"

    level: DcgmLevel = None
    """DCGM's level: 1 (seconds), 2 (minutes), 3 (about 15 minutes) or 4 (hours). Default: the pool's, or else 2."""
    if_idle: bool = False
    """Evict nothing: leave the node alone if any job runs on it."""
