"""A reservation's sub-block: a rack of hosts, which one report has Google repair together."""

from datetime import datetime
from typing import Annotated, ClassVar

from pydantic import Field

from fleetmend.contracts.acts import SharedAct
from fleetmend.contracts.base import Record
from fleetmend.contracts.gce import Vm
from fleetmend.contracts.machines import Operation
from fleetmend.contracts.modes import Word
from fleetmend.contracts.requests import ReportRequest


class Component(Word):
    HOSTS = "hosts"
    NVLINK_SWITCH = "nvlink_switch"


class SubBlockReport(ReportRequest):
    """Report the whole sub-block of a VM to Google as faulty. It stops every VM there, and always asks first."""

    runbook: ClassVar[str] = "report-faulty-sub-block"
    # The others would speak for one VM, and be applied to all.
    worker_flags: ClassVar[tuple[str, ...]] = ("backup_to", "backup_path", "no_drain")
    leaves_runs_open: ClassVar[bool] = True

    component: Annotated[Component, Field(json_schema_extra={"metavar": "PART"})]
    """Required. What has failed: hosts, for several of them, or nvlink_switch."""
    again: bool = False
    """Go ahead although this VM was repaired less than a day ago."""


class SubBlockQuery(Record):
    pool: str
    vm: Vm


class SubBlock(Record):
    path: str
    id: str
    running: tuple[Vm, ...]
    """The pool's VMs in it, less those that are down already."""
    strangers: tuple[str, ...]
    """The names of those that run in it, and are not the pool's."""
    unseen: int
    """How many more Google counts, as it does those of other projects that share the reservation."""
    reports: tuple[Operation, ...]


class Summons(Record):
    """In the memo of a run that makes one of the other VMs ready."""

    shared: SharedAct
    leader: str
    leaders_hold: str


class StandingBy(Record):
    """From such a run to its leader."""

    run_id: str
    checked_at: datetime | None = None
    """Set once it has been checked again, and stays as it is until the report can no longer come."""
