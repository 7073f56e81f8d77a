"""The switches that choose what happens to a VM after its host is reported."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

RepairPath = Literal["move", "in_place", "migrate", "recreate", "nothing", "deleted"]


@dataclass(slots=True, kw_only=True)
class Repair:
    """Read as the repair goes on, so any field can be changed midway."""

    path: RepairPath | None = None
    """By default recreate in an instance group, in_place on an ALL_CAPACITY reservation, otherwise move."""
    recreate_zone: str | None = None
    report_takes: timedelta = timedelta(minutes=11)
    repair_takes: timedelta | None = None
    """By default 14 days in place, otherwise 5 minutes."""
    scheduled_in: timedelta | None = None
    """A report only schedules the repair, for this much later, as with emergent maintenance."""
    can_start_early: bool = True
    """Whether performMaintenance starts a repair that a report has scheduled."""
    stop_before_done: bool = False
    """The VM stops before the report is DONE. Google documents both orders."""
    system_operations: bool = True
    operation_error: str | None = None
    """The next report ends DONE with this token and leaves the VM untouched."""
    bare_error: bool = False
    """Failed operations have `error` but no httpError* fields."""
    stuck: bool = False
    """The report stays RUNNING until the VM is restarted."""
    stuck_for_good: bool = False
    paused: bool = False
    """Nothing advances past the running report."""
    depleted: bool = False
    """There is no host: the VM stays REPAIRING, and a start ends in a stockout."""
    ends_terminated: bool = False
    """REPAIRING turns TERMINATED although automaticRestart is true."""
    stockouts: int = 0
    """This many more starts end in a stockout."""
    start_error: str | None = None
    """Every start ends with this code, such as QUOTA_EXCEEDED."""
    hide_host_after: bool = False
