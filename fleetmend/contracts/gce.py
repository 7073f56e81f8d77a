"""Compute Engine's kind of machine. None always means unknown, never "no"."""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import ClassVar

from fleetmend.contracts.base import Record
from fleetmend.contracts.machines import Action, ActionRule, Machine


class Maintenance(Record):
    status: str
    reasons: tuple[str, ...] = ()
    can_reschedule: bool = False
    window_start: datetime | None = None
    window_end: datetime | None = None


class Vm(Machine):
    provider_name: ClassVar[str] = "Google"
    noun: ClassVar[str] = "VM"
    actions: ClassVar[Mapping[Action, ActionRule]] = {
        Action.REPORT: ActionRule("Report the host of", erases_local_ssd=True, has_request_id=True),
        Action.START_REPAIR: ActionRule("Start Google's repair of", erases_local_ssd=True, has_request_id=True),
        Action.RESET: ActionRule("Restart", has_request_id=True, proved_by_new_boot=True, deadline="stuck_operation"),
        Action.STOP: ActionRule("Stop", erases_local_ssd=True, has_request_id=True, deadline="automatic_restart"),
    }

    project: str
    zone: str
    provisioning_model: str | None = None
    reservation: str | None = None
    sub_block: str | None = None
    """The path of its reservation's sub-block."""
    automatic_restart: bool = True
    maintenance: Maintenance | None = None
    instance_group: str | None = None

    @property
    def path(self) -> str:
        return f"projects/{self.project}/zones/{self.zone}/instances/{self.name}"

    @property
    def running(self) -> bool:
        return self.status == "RUNNING"

    @property
    def stopped(self) -> bool:
        return self.status in ("TERMINATED", "STOPPED")

    @property
    def can_reset_gpus(self) -> bool:
        return not self.machine_type.startswith(("n1-", "g2-", "a2-"))

    @property
    def may_be_recreated(self) -> bool:
        return self.instance_group is not None

    @property
    def domain(self) -> str | None:
        """The sub-block: all of the physical host but its last part."""
        parts = [part for part in (self.host or "").split("/") if part]
        return "/".join(parts[:-1]) or None

    @property
    def accelerators(self) -> int | None:
        """Where the machine type says."""
        in_name = re.search(r"-(\d+)g(-|$)", self.machine_type)
        return int(in_name[1]) if in_name else None

    @property
    def identity(self) -> str:
        return f"{self.path}, instance id {self.id}, physical host {self.host or 'not shown'}"

    @property
    def where_to_look(self) -> str:
        return (
            f"See `gcloud compute operations list --project {self.project} --filter targetId={self.id}` and the VM's "
            "audit log."
        )
