"""The figures of a period."""

from datetime import date, datetime

from fleetmend.contracts.base import Record


class RungTally(Record):
    tried: int
    cured: int


class PastFault(Record):
    at: datetime
    machine: str
    cause: str
    outcome: str
    run: str


class Lemon(Record):
    name: str
    faults: tuple[PastFault, ...]
    """Newest first."""


class FleetReport(Record):
    since: datetime
    until: datetime
    pool: str | None = None
    faults: int
    by_outcome: dict[str, int]
    by_cause: dict[str, int]
    by_pool: dict[str, int]
    by_week: dict[date, int]
    """By its Monday, in UTC."""
    median_repair_seconds: float | None
    p90_repair_seconds: float | None
    repair_seconds_by_stage: dict[str, float]
    """The mean over all repairs."""
    accelerator_hours_lost: dict[str, float]
    """By pool."""
    rungs: dict[str, RungTally]
    lemon_machines: tuple[Lemon, ...]
    lemon_hosts: tuple[Lemon, ...]
