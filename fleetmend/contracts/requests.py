"""What a caller may ask for. A request can lower what the worker's config allows, never raise it."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, AliasChoices, BeforeValidator, Field, field_validator, model_validator

from fleetmend.contracts.base import Input
from fleetmend.contracts.modes import Mode, Word
from fleetmend.contracts.symptoms import Symptom
from fleetmend.contracts.targets import is_path, machine_target, node_target, one_spelling, vm_target
from fleetmend.contracts.text import LONGEST_LINE, Line, Moment
from fleetmend.contracts.xids import Recovery, code_name

GCE = "gce"
MOST_REASONS = 20
BY_FORCE = "If it is gone or cannot be checked, add --force --reason WHY."


def run_id_for(runbook: str, target: str, mode: Mode | None, pool: str | None = None) -> str:
    target = target or pool or "site"
    digest = hashlib.sha256(target.encode()).hexdigest()[:8]
    name = re.sub(r"[^\w.-]+", "-", "workload" if "," in target else target.rpartition("/")[2])
    return f"{name[:63]}.{runbook}.{digest}{'.plan' if mode is Mode.OBSERVE else ''}"


def in_pool(target: str, pool: str | None) -> str:
    """Two pools can each have a node, a job or a SuperPoD of one name. A VM's full path needs no pool."""
    return f"{pool}/{target}" if pool and target and not is_path(target) else target


class PoolKind(Word):
    """Named after the pool's key."""

    NICO = "nico"
    ASCEND = "ascend"


_DISRUPTION_FLAGS = ("backup_to", "backup_path", "no_drain", "ssh_host", "no_backup")


class Request(Input):
    runbook: ClassVar[str]
    pool_kind: ClassVar[PoolKind | None] = None
    """Set if only such pools can have its target."""
    provider: ClassVar[str | None] = None
    """Set if only that provider's machines can be its target."""
    several_targets: ClassVar[bool] = False
    """Whether the command takes several, and joins them by commas."""
    default_mode: ClassVar[Mode | None] = None
    """For its command, where the config sets no mode. Set if whoever types that means it."""
    worker_flags: ClassVar[tuple[str, ...]] = ()
    """Which flags its command has for the worker that it hosts."""
    leaves_runs_open: ClassVar[bool] = False
    """Whether its run may end before the runs that it started, which `details.runs` lists."""

    target: Line
    pool: Line | None = None
    mode: Mode | None = None
    evidence_at: Moment | None = None
    """When the fault was seen, such as 2026-01-31T09:00:00Z. Default: when the run starts."""

    @property
    def subject(self) -> str:
        """The target, short enough to show."""
        return self.target

    @property
    def needs_provider(self) -> str | None:
        return self.provider

    @property
    def run_id(self) -> str:
        return self.id_in(self.pool)

    def id_in(self, pool: str | None) -> str:
        """The id of this request's run, had it named that pool, or none."""
        target = in_pool(self._target_in_id(), None if self.pool_kind is PoolKind.NICO else pool)
        return run_id_for(self.runbook, target, self.mode, self.pool)

    def _target_in_id(self) -> str:
        return self.target

    @classmethod
    def inputs_for_alert(cls, name: str, xid: int | None) -> dict[str, Any]:
        """What an alert's name and code mean to this runbook. A route's own `inputs` outrank these."""
        return {}


class VmRequest(Request):
    worker_flags: ClassVar[tuple[str, ...]] = _DISRUPTION_FLAGS

    @field_validator("target")
    @classmethod
    def _canonical(cls, target: str) -> str:
        return vm_target(target) if cls.provider == GCE else machine_target(target)

    def _target_in_id(self) -> str:
        return one_spelling(self.target)


class MayReport(Request):
    """For a runbook that may have a host repaired, which erases its Local SSD."""

    worker_flags: ClassVar[tuple[str, ...]] = _DISRUPTION_FLAGS

    no_backup: bool = False
    """Give up the data on Local SSD. On shared workers a person must approve that, in any mode."""


class Behavior(Word):
    PERFORMANCE = "PERFORMANCE"
    SILENT_DATA_CORRUPTION = "SILENT_DATA_CORRUPTION"
    UNRECOVERABLE_GPU_ERROR = "UNRECOVERABLE_GPU_ERROR"
    CHIP_ERROR = "CHIP_ERROR"
    BEHAVIOR_UNSPECIFIED = "BEHAVIOR_UNSPECIFIED"
    STRAGGLER = "STRAGGLER"
    """Not in Google's API, which gets it as PERFORMANCE."""


# The words that GKE's label and Cluster Toolkit use for the same things.
_SHORT_BEHAVIORS = {
    "sdc": Behavior.SILENT_DATA_CORRUPTION,
    "xid": Behavior.UNRECOVERABLE_GPU_ERROR,
    "unspecified": Behavior.BEHAVIOR_UNSPECIFIED,
}


class FaultReason(Input):
    behavior: Behavior = Behavior.BEHAVIOR_UNSPECIFIED
    description: Line = ""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        if isinstance(value, str):
            behavior, _, description = value.partition("=")
            return {"behavior": behavior, "description": description}
        return value

    @field_validator("behavior", mode="before")
    @classmethod
    def _from_short_word(cls, value: Any) -> Any:
        return _SHORT_BEHAVIORS.get(str(value).strip().lower(), value)

    def __str__(self) -> str:
        return f"{self.behavior}={self.description}" if self.description else self.behavior.value


class ReportRequest(MayReport, VmRequest):
    provider: ClassVar[str | None] = GCE

    reasons: Annotated[
        tuple[FaultReason, ...],
        Field(
            validation_alias=AliasChoices("reasons", "reason", "faultReasons"),
            json_schema_extra={"flag": "--reason", "metavar": "BEHAVIOR[=DESCRIPTION]"},
        ),
    ] = (FaultReason(),)
    """Repeatable: performance, silent_data_corruption, unrecoverable_gpu_error, chip_error, straggler or
    behavior_unspecified (the default)."""

    @classmethod
    def inputs_for_alert(cls, name: str, xid: int | None) -> dict[str, Any]:
        return {"reasons": [f"unspecified=alert {name}" if xid is None else f"xid={code_name(xid)}"]}

    @field_validator("reasons", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        return [value] if isinstance(value, str | dict | FaultReason) else value

    @field_validator("reasons")
    @classmethod
    def _distinct(cls, reasons: tuple[FaultReason, ...]) -> tuple[FaultReason, ...]:
        distinct = tuple(dict.fromkeys(reasons))
        if not 1 <= len(distinct) <= MOST_REASONS:
            raise ValueError(f"give between 1 and {MOST_REASONS} reasons")
        return distinct


class FaultReport(ReportRequest):
    """Report a VM's host to Google as faulty, and see the repair through."""

    runbook: ClassVar[str] = "report-faulty-host"

    report_anyway: bool = False
    """Report the host even if Google has a repair pending that could be started instead."""
    again: bool = False
    """Go ahead although this VM was repaired less than a day ago."""

    if TYPE_CHECKING:  # the short forms that the validators accept

        def __init__(
            self,
            *,
            target: str,
            reasons: str | FaultReason | Sequence[str | FaultReason | Mapping[str, str]] = ...,
            pool: str | None = None,
            mode: Mode | str | None = None,
            evidence_at: datetime | None = None,
            report_anyway: bool = False,
            again: bool = False,
            no_backup: bool = False,
        ) -> None: ...


def xid_from(value: Any) -> int:
    """From 79, "79", "79.0" or "Xid 79", and likewise a switch's "SXid 12028"."""
    spelled = r"(?:(?:xid[ _:=-]*)?([0-9]{1,4})|(?:s?xid[ _:=-]*)?([1-3][0-9]{4}))(?:\.0*)?"
    found = re.fullmatch(spelled, str(value).strip().lower())
    if found is None:
        raise ValueError(f"{str(value)[:40]!r} is not an Xid; expected a number, like 79")
    return int(found[1] or found[2])


def _a_symptom(kind: Symptom) -> Symptom:
    if kind is Symptom.XID:
        raise ValueError("give an Xid by its number, with --xid")
    return kind


class GpuFault(MayReport, VmRequest):
    """Probe a machine, and do the least that cures it: reset a GPU, restart it, then power-cycle or report its host."""

    runbook: ClassVar[str] = "triage-gpu-fault"

    xid: Annotated[
        tuple[Annotated[int, BeforeValidator(xid_from)], ...],
        Field(max_length=MOST_REASONS, json_schema_extra={"metavar": "N"}),
    ] = ()
    """The code, or a switch's fatal SXid. Repeatable: the gravest decides."""
    symptom: Annotated[
        tuple[Annotated[Symptom, AfterValidator(_a_symptom)], ...],
        Field(max_length=MOST_REASONS, json_schema_extra={"metavar": "KIND"}),
    ] = ()
    """Repeatable: ecc, remap_failed, gpu_missing, slowdown, link_down, link_flapping, bad_disk, no_answer, or another
    kind that inspect-node finds. With neither this nor --xid, the probe says what is wrong."""
    recovery: Annotated[Recovery | None, Field(json_schema_extra={"metavar": "ACTION"})] = None
    """For Xids 144 to 150 and 154: what the kernel's line asks for, such as reset or none. Fatal means reset."""
    again: bool = False
    """Go ahead although this VM was repaired or restarted less than a day ago."""

    if TYPE_CHECKING:

        def __init__(
            self,
            *,
            target: str,
            xid: int | Sequence[int] = (),
            symptom: Symptom | str | Sequence[Symptom | str] = (),
            recovery: Recovery | str | None = None,
            pool: str | None = None,
            mode: Mode | str | None = None,
            evidence_at: datetime | None = None,
            again: bool = False,
            no_backup: bool = False,
        ) -> None: ...

    @classmethod
    def inputs_for_alert(cls, name: str, xid: int | None) -> dict[str, Any]:
        return {} if xid is None else {"xid": [xid]}

    @field_validator("xid", "symptom", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        return value if isinstance(value, list | tuple) else [] if value is None else [value]

    @model_validator(mode="after")
    def _recovery_has_its_code(self) -> Self:
        if self.recovery is not None and not self.xid:
            raise ValueError("recovery is what an Xid's line asks for, so give the xid too")
        return self


class RestoreBackup(VmRequest):
    """Restore a backup to a VM's Local SSD, overwriting nothing."""

    runbook: ClassVar[str] = "restore-backup"
    worker_flags: ClassVar[tuple[str, ...]] = ("ssh_host",)
    default_mode: ClassVar[Mode | None] = Mode.APPROVE

    location: Annotated[
        Annotated[str, Field(max_length=LONGEST_LINE)] | None,
        Field(
            validation_alias=AliasChoices("location", "from"),
            json_schema_extra={"flag": "--from", "metavar": "LOCATION"},
        ),
    ] = None
    """The backup's folder, as `fleetmend backups` lists it. Default: the one that is owed."""

    @field_validator("location")
    @classmethod
    def _folder(cls, typed: str | None) -> str | None:
        return typed if typed is None else backup_location(typed)


def backup_location(typed: str) -> str:
    """From the folder as a shell completes it, or from its manifest."""
    location = typed.strip().rstrip("/").removesuffix("/manifest.json")
    if not re.fullmatch(r"(gs:/)?(/[^/]+){3,}", location) or {".", ".."} & set(location.split("/")):
        raise ValueError(f"{typed[:200]!r} is not a backup's location, like DESTINATION/VM-ID/TIME-1")
    if not location.isprintable():
        raise ValueError("a location cannot have control characters")
    return location


class ReleaseRequest(Request):
    """Validate a node that fleetmend keeps out of service, and give it back."""

    runbook: ClassVar[str] = "release-node"
    default_mode: ClassVar[Mode | None] = Mode.APPROVE

    force: bool = False
    """Give it back unchecked, for a node that is gone or cannot be checked. Needs a reason."""
    no_restore: bool = False
    """Give it back without the files of a backup that is owed to it. Needs a reason."""
    reason: Line | None = None
    """Why, for the record."""
    by: Line | None = None
    """Who releases it. Default: your user name."""

    @field_validator("target")
    @classmethod
    def _canonical(cls, target: str) -> str:
        return node_target(target)

    def _target_in_id(self) -> str:
        return one_spelling(self.target)

    @model_validator(mode="after")
    def _explained(self) -> Self:
        if (self.force or self.no_restore) and not self.reason:
            raise ValueError(f"{'force' if self.force else 'no_restore'} needs a reason (--reason WHY)")
        return self


class Decision(Input):
    """The argument of the `approve` and `reject` updates."""

    by: Line
    note: Line | None = None
    gate: Line | None = None
    """The gate that was read. Without it, the decision answers whichever gate is open."""
    no_backup: bool = False
    """With an approval: give up the data on Local SSD, under this name."""

    @field_validator("by")
    @classmethod
    def _named(cls, by: str) -> str:
        if by in ("", "YOUR NAME"):  # the second is our own example, pasted as it stands
            raise ValueError("say who decides")
        return by
