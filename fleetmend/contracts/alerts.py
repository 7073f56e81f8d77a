"""An alert on its way to a run: as it was sent, as a fault on one machine, and what became of it."""

import hashlib
from datetime import datetime
from enum import StrEnum
from typing import Any

from pydantic import Field

from fleetmend.contracts.base import Record
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.xids import code_name


class Source(StrEnum):
    """One that sends to the gateway is the last part of its route there."""

    ALERTMANAGER = "alertmanager"
    GRAFANA = "grafana"
    CLOUD_MONITORING = "cloud-monitoring"
    PUBSUB = "pubsub"
    NVSENTINEL = "nvsentinel"
    KUBERNETES = "kubernetes"
    SLURM = "slurm"


class Disposition(StrEnum):
    """docs/reference/alerts.md says what each means. Those down to `truncated` are decided by the gateway."""

    RESOLVED = "resolved"
    TEST = "test"
    MONITORING_FAILURE = "monitoring_failure"
    NOT_ACTIONABLE = "not_actionable"
    MALFORMED = "malformed"
    TOO_OLD = "too_old"
    UNMATCHED = "unmatched"
    NO_TARGET = "no_target"
    BAD_INPUTS = "bad_inputs"
    IGNORED = "ignored"
    TRUNCATED = "truncated"

    WAITING = "waiting"
    DUPLICATE = "duplicate"
    UNKNOWN_TARGET = "unknown_target"
    CONFLICTING_LABELS = "conflicting_labels"
    STALE = "stale"
    STORM = "storm"
    BYSTANDER = "bystander"
    SHARED_FAULT = "shared_fault"
    JOINED = "joined"
    STARTED = "started"


class Alert(Record):
    """The one event type. It never enters a history, so its text is still as the sender wrote it."""

    source: Source
    labels: dict[str, str]
    """`alertname` among them, whatever the source calls it."""
    summary: str = ""
    started_at: datetime | None = None
    may_be_newer: bool = False
    """Whether `started_at` only tells it from its repeats. It is then evidence as of its delivery."""
    vouched_at: datetime | None = None
    """When it was last known to hold, if that was before its delivery: a queue or a backfill delivers old news."""
    fate: Disposition | None = None
    """Set if the alert itself says that it must start nothing."""
    why: str = ""


class Delivery(Record):
    source: Source
    alerts: tuple[Alert, ...]
    truncated: int = 0
    """How many more the sender left out."""


class Naming(Record):
    """What an alert says of its machine. None of it is believed until the inventory agrees."""

    names: dict[str, str]
    """By label: a node's or VM's name, a numeric id, or a VM's path."""
    project: str | None = None
    zone: str | None = None
    is_workload: bool = False
    """Whether the one name is a job or a selector instead, which its run confirms with the scheduler."""


class Fault(Record):
    """All that one delivery says of one machine and one cause."""

    source: Source
    name: str
    naming: Naming
    runbook: str
    mode: Mode | None = None
    inputs: dict[str, Any] = Field(default_factory=dict)
    """The request, but for target, pool, mode and evidence time."""
    xid: int | None = None
    knock_on: bool = False
    """Whether its code is one that a neighbour's fault raises."""
    gpus: tuple[str, ...] = ()
    """The UUIDs that its alerts name."""
    summary: str = ""
    started_at: datetime | None = None
    """Of the latest of its alerts."""
    may_be_newer: bool = False
    received_at: datetime
    count: int = 1

    @property
    def cause(self) -> str:
        if self.xid is None:
            return self.name
        # A code that now asks for a reset is no repeat of one that did not.
        recovery = self.inputs.get("recovery")
        return code_name(self.xid) + (f" [{recovery}]" if recovery else "")

    @property
    def evidence_at(self) -> datetime:
        return self.received_at if self.may_be_newer else min(self.started_at or self.received_at, self.received_at)

    @property
    def key(self) -> str:
        """The same for every repeat, whenever it says that it started."""
        naming = self.naming
        return digest(self.runbook, self.cause, naming.project or "", naming.zone or "", *sorted(naming.names.values()))


class AlertRecord(Record):
    """One line of `fleetmend status --alerts`."""

    at: datetime
    source: Source
    name: str
    fate: Disposition
    why: str = ""
    count: int = 1
    tried: dict[str, str] = Field(default_factory=dict)
    """The labels that were looked at, for its route or its machine. An empty value was missing."""
    pool: str | None = None
    target: str | None = None
    run_id: str | None = None


class Batch(Record):
    """One signal to one intake."""

    pool: str | None
    """None for the intake that only keeps the record of alerts which no route took."""
    faults: tuple[Fault, ...] = ()
    dropped: tuple[AlertRecord, ...] = ()
    """Alerts that start nothing. Of very many, one record stands for the rest of its disposition."""
    unseen_machines: int = 0
    """A guess at how many machines the alerts which the sender left out were about."""
    routes: tuple[str, ...] = ()
    """The keys of the routes that took its delivery's alerts."""


class AlertLog(Record):
    recent: tuple[AlertRecord, ...] = ()
    """Newest first."""
    counts: dict[Disposition, int] = Field(default_factory=dict)
    """Of every alert so far whose disposition is settled."""
    matched: dict[str, datetime] = Field(default_factory=dict)
    """By a route's key: when it last took an alert."""


def digest(*parts: str) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:12]
