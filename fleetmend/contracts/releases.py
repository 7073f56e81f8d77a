"""A NICo release as a run sees it, and the calls that can help it on."""

from datetime import datetime, timedelta
from enum import StrEnum

from fleetmend.contracts.base import Record
from fleetmend.contracts.guard import Lease
from fleetmend.contracts.nico import Finding, NicoQuery


class Standing(StrEnum):
    IN_USE = "in_use"
    """Nobody has released the instance."""
    UNDER_WAY = "under_way"
    DIRTY = "dirty"
    """Ready, but not seen to be free of the tenant's fabrics."""
    UNUSABLE = "unusable"
    """Ready and clean, but an alert keeps it from being allocated."""
    CLEAN = "clean"
    NEW_TENANT = "new_tenant"
    GONE = "gone"


class Fix(StrEnum):
    RELEASE = "release"
    POWER_CYCLE = "power_cycle"
    VALIDATION = "validation"


class Release(Record):
    """Noted at the start, since NICo deletes the instance's record halfway."""

    pool: str
    machine: str
    noted_at: datetime
    """Tells one release of a machine from the next."""
    instance: str | None = None
    tenant: str = ""
    ib_guids: tuple[str, ...] = ()
    had_nvlink: bool = False
    nvlink_partitions: tuple[int, ...] = ()
    by_rest: bool = False
    """Whether a release would be started through the REST layer."""


class ReleaseNote(Record):
    """In a run's memo, for a later run that finds the instance's record gone."""

    release: Release
    at: datetime
    clean: bool = False


class ReleaseLook(Record):
    standing: Standing
    step: str = ""
    state: str = ""
    state_version: str = ""
    patience: timedelta | None = None
    """How long this step may take, in real time."""
    blocker: Finding | None = None
    """What it waits on, late or not."""
    stuck: bool = False
    fix: Fix | None = None
    """What could help, were it stuck."""
    barred: str | None = None
    """Why that must not be sent now."""
    held: bool = False
    """Whether the host carries this runbook's hold."""
    remark: str = ""
    kept_out: bool = False
    """Whether it carries a person's keep-out."""
    quarantine: Finding | None = None
    """Set if it is Ready and clean, and NICo keeps it for repair. Its release is then over."""

    @property
    def gist(self) -> tuple[object, ...]:
        # A fix is offered for one version of the state only.
        version = self.state_version if self.fix else ""
        holds = self.held, self.kept_out, self.quarantine is None
        return self.standing, self.step, self.blocker and self.blocker.kind, self.stuck, holds, version, self.barred

    @property
    def is_set_aside(self) -> bool:
        """Ready and clean, and meant not to be allocated."""
        return self.quarantine is not None or (self.kept_out and self.standing is Standing.UNUSABLE)


class Following(Record):
    release: Release
    last: ReleaseLook


class FixIntent(Record):
    """Noted before a send, in a memo that outlives the run."""

    fix: Fix
    release_noted_at: datetime
    state_version: str
    at: datetime
    run_started_at: datetime


class Fixing(Record):
    release: Release
    intent: FixIntent
    again: bool = False


class FixSend(Record):
    fixing: Fixing
    lease: Lease
    not_after: datetime
    watch_until: datetime


class Lifting(NicoQuery):
    keep_out_too: bool = True
    held_alone: tuple[str, ...] = ()
    """Hosts that a run of their own has left held, whose keep-out is not the domain's to lift."""


class ReleaseHold(Record):
    release: Release
    lease: Lease
    message: str
