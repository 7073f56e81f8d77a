"""Readings of NVLink domains, and what a run remembers from one to the next."""

from datetime import timedelta
from enum import StrEnum

from pydantic import Field

from fleetmend.contracts.base import Record
from fleetmend.contracts.guard import Lease
from fleetmend.contracts.nico import Finding

NVLINK_MEMO = "nvlink_episode"
DOMAIN_MEMO = "domain"

ByHost = dict[str, int | None]
"""Hosts, each with the number of the partition that it is listed for, if that is known."""


class Condition(StrEnum):
    HEALTHY = "healthy"
    DEGRADED = "degraded"
    UNHEALTHY = "unhealthy"
    UNKNOWN = "unknown"
    GONE = "gone"
    """The controller no longer lists the partition, and no GPU names it."""


class Gpu(Record):
    guid: str
    host: str | None
    health: str


class Partition(Record):
    domain: str
    number: int
    name: str = ""
    mode: str | None
    health: str
    operational: bool | None
    parked: tuple[Gpu, ...] = ()
    hosts: tuple[str, ...] = ()


class UnknownHealth(Record):
    """Why a domain's partitions could not be read."""

    reason: str
    summary: str
    fix: str = ""


class Domain(Record):
    pool: str
    id: str
    hosts: tuple[str, ...]


class DomainReading(Record):
    domain: str
    partitions: tuple[Partition, ...] = ()
    blind: UnknownHealth | None = None
    ailing: tuple[Gpu, ...] = ()
    """The GPUs that are known to be less than healthy."""
    sound: tuple[str, ...] = ()
    """The hosts whose GPUs are all known to be healthy."""
    gpus: dict[str, int] = Field(default_factory=dict)
    """How many each host has."""
    free: tuple[str, ...] = ()
    """Of the hosts that an UNHEALTHY partition puts in question, those with no instance."""
    held: ByHost | None = None
    """The hosts that carry our hold. None if NICo did not answer."""
    kept_out: tuple[str, ...] = ()
    """The hosts that a person keeps out."""


class DomainState(Record):
    needed: int
    """How many readings in a row are believed."""
    interval: timedelta
    taken: int = 0
    read_at: float = 0
    rows: dict[int, tuple[Condition, ...]] = Field(default_factory=dict)
    """Each partition's latest readings."""
    troubles: dict[int, Condition] = Field(default_factory=dict)
    """What is believed of each partition in trouble: UNKNOWN while that is only suspected."""
    suspects: ByHost = Field(default_factory=dict)
    """The hosts of UNHEALTHY partitions. They stay listed when a release takes their GPUs out."""
    held: ByHost = Field(default_factory=dict)
    waived: ByHost = Field(default_factory=dict)
    """The hosts whose hold a person removed."""
    told: tuple[Condition, ...] = ()
    was_down: bool = False


class DomainLook(Record):
    watch: DomainState
    reading: DomainReading


class WatchOrder(Record):
    domain: Domain
    watch: DomainState
    first_row: bool = False
    """Look only until there is one row of readings."""
    at_once: bool = False
    asking: bool = False
    """The guard has been asked already, so hosts that need a hold are no news."""


class HoldOrder(Record):
    domain: Domain
    hosts: ByHost
    lease: Lease


class DomainIncident(Record):
    """One spell of trouble in a domain. It is kept in a memo, since it can outlast a run."""

    guard: str
    id: str = ""
    """Empty until the run has found out which episode it is in."""
    held: ByHost = Field(default_factory=dict)
    waived: ByHost = Field(default_factory=dict)
    over: bool = False


class IncidentQuery(Record):
    pool: str
    domain: str
    guard: str
    still_held: bool


class Troubled(Record):
    domain: Domain
    to_hold: tuple[str, ...] = ()
    held: tuple[str, ...] = ()


class SurveyOrder(Record):
    pool: str
    counted: tuple[str, ...] = ()
    """What the guard counts as out of service with no run."""


class SiteSurvey(Record):
    domains: int
    unread: int
    partitions: tuple[Partition, ...]
    total: int
    """How many partitions there are, listed or not."""
    findings: tuple[Finding, ...]
    troubled: tuple[Troubled, ...]
    """The most urgent of them."""
    total_troubled: int
