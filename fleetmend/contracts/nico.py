"""Digests of NICo's records, and what is found wrong in them. None always means unknown, never "no"."""

from datetime import datetime, timedelta

from pydantic import Field

from fleetmend.contracts.base import Record
from fleetmend.contracts.owners import Owner

PREVENT_ALLOCATIONS = "PreventAllocations"
RELEASE_SOURCE = "fleetmend-release"
NVLINK_SOURCE = "fleetmend-nvlink"
REPAIR_SOURCE = "fleetmend-repair"
KEEP_OUT_SOURCE = "fleetmend-keep-out"
"""A person's wish, which no run lifts because the host looks well."""
OUR_SOURCES = (RELEASE_SOURCE, NVLINK_SOURCE, REPAIR_SOURCE, KEEP_OUT_SOURCE)
"""The only health reports that we overwrite or remove. Each runbook has its own, so that none lifts another's hold."""
REPAIR_REQUEST, ONLINE_REPAIR, TENANTS_ISSUE = "repair-request", "request-online-repair", "tenant-reported-issue"
"""The sources of NICo's own repair flow."""
OUR_ALERT = "FleetmendHold"
KEEP_OUT_ALERT = "FleetmendKeepOut"


class Finding(Record):
    kind: str
    """A stable code for the cause."""
    owner: Owner
    evidence: str
    fix: str
    command: str
    """The `nico-admin-cli` line that shows it."""
    machines: tuple[str, ...] = ()
    """Some of those that it is about."""
    count: int = 1
    """How many there are."""


class HealthAlert(Record):
    id: str
    target: str = ""
    message: str = ""
    classifications: tuple[str, ...] = ()
    since: datetime | None = None


class HealthReport(Record):
    source: str
    replaces: bool = False
    """Whether it stands in for the whole aggregate, and so hides every other report."""
    alerts: tuple[HealthAlert, ...] = ()


class IbPort(Record):
    guid: str
    active: bool
    fabric: str | None = None
    """None if UFM did not list the port, or could not be reached."""
    pkeys: tuple[str, ...] | None = None


class Host(Record):
    id: str
    state: str
    state_version: str
    entered_at: datetime | None = None
    wait_reason: str = ""
    """As NICo gives it, with its wrapper about the SLA."""
    errored: bool = False
    """Whether the controller's last outcome was an error."""
    sla: timedelta | None = None
    above_sla: bool = False
    failure: str | None = None
    alerts: tuple[HealthAlert, ...] | None = None
    """The aggregate, its DPUs' included."""
    maintenance: str | None = None
    dpus: tuple[str, ...] = ()
    instance_type: str | None = None
    product: str = ""
    gpus: int = 0
    has_infiniband: bool = False
    """Whether its hardware or its status shows any port."""
    ib_ports: tuple[IbPort, ...] | None = None
    rack: str | None = None
    nvlink_domain: str | None = None
    chassis_serial: str | None = None
    gpu_guids: tuple[str, ...] = ()
    """In decimal, from `nvlink_info`."""

    @property
    def kept_out(self) -> bool:
        return any(alert.id == KEEP_OUT_ALERT for alert in self.alerts or ())


class Instance(Record):
    id: str
    machine: str
    tenant: str = ""
    state: str | None = None
    """Like `TERMINATING`."""
    ib_partitions: dict[str, str] = Field(default_factory=dict)
    """The partition that each port should be in, by GUID."""
    logical_partitions: tuple[str, ...] = ()


class NvlinkPartition(Record):
    """NICo's own record of a tenant's physical partition."""

    id: str
    name: str = ""
    number: int | None = None
    domain: str | None = None
    logical_partition: str | None = None


class LiveGpu(Record):
    """As NMX-C or NMX-M sees it now."""

    guid: str
    health: str
    """Without its prefix, like `NO_NVLINK`; an unknown value as it came."""
    partition: int | None = None


class LivePartition(Record):
    number: int
    name: str = ""
    health: str
    mode: str | None = None
    gpu_guids: tuple[str, ...] = ()


class NicoQuery(Record):
    pool: str
    target: str


class KeepOut(Record):
    pool: str
    machines: tuple[str, ...]
    message: str


class Placed(Record):
    """A host, and the instance on it."""

    host: Host
    instance: Instance | None = None
