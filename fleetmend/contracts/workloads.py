"""A slow workload: its VMs, what Google suspects of them, and how fast it runs."""

from datetime import datetime, timedelta

from pydantic import Field

from fleetmend.contracts.base import Record

SAMPLES = 20
"""How many points one measurement of speed asks for."""


class Member(Record):
    """Small, since a workload can have thousands."""

    name: str
    id: str
    zone: str
    domain: str | None = None
    last_start: datetime | None = None
    unsupported: str | None = None
    """Why straggler detection does not cover it."""


class WorkloadQuery(Record):
    pool: str
    target: str


class SlowJob(Record):
    project: str
    machine_type: str = ""
    members: tuple[Member, ...] = ()
    unknown: tuple[str, ...] = ()
    """The names that are no VM of the pool."""


class LogSearch(Record):
    pool: str
    project: str
    instance_ids: tuple[str, ...]
    since: datetime
    until: datetime


class LogFindings(Record):
    suspected: dict[str, datetime]
    """By instance id, of those asked about only: the time of its latest entry."""
    latency_ms: dict[str, float] = Field(default_factory=dict)
    """By instance id: the `latencyMs` of that entry, where it has one."""
    has_entries: bool | None
    """Whether the project has any straggler entry in the range. None if that was not found out."""
    unfinished: str | None = None
    """Why the search for suspects did not finish."""
    worth_retrying: bool = False
    filter: str
    """For a person to paste into the Logs Explorer."""


class SpeedQuery(Record):
    pool: str
    variables: dict[str, str]
    start: datetime
    end: datetime


class NodeReadings(Record):
    """One per-node query's answer."""

    query: str
    """Its name in the config."""
    values: dict[str, float] = Field(default_factory=dict)
    problem: str | None = None


class StragglerPolicy(Record):
    most: int
    most_share: float
    rounds: int
    least_gain: float
    has_speed_query: bool
    has_node_queries: bool
    lower_is_better: bool
    settle: timedelta
    window: timedelta
    resume: timedelta
