"""A roll: one piece of routine work, done to many machines under one approval."""

import re
from datetime import datetime
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, field_validator, model_validator

from fleetmend.contracts.base import Record
from fleetmend.contracts.machines import MOST_IN_A_POOL
from fleetmend.contracts.modes import Word
from fleetmend.contracts.names import ROLL
from fleetmend.contracts.requests import Request
from fleetmend.contracts.results import Outcome
from fleetmend.contracts.routine_requests import (
    DcgmLevel,
    GpuTestRequest,
    HoldFor,
    HoldRequest,
    MaintenanceRequest,
    RebootRequest,
)
from fleetmend.contracts.targets import is_pattern, machine_target, several_vms
from fleetmend.contracts.text import Line, Moment

_PATTERN = re.compile(r"[a-z0-9_.*?\[\]!-]{1,100}")
_LONGEST_TARGET = 25_000
"""So that the record keeps the request, for a retry."""
_FLAGS = {"reason": "--reason", "duration": "--for", "level": "--level", "if_idle": "--if-idle"}


class RollWork(Word):
    REBOOT = "reboot-node"
    HOLD = "hold-node"
    TEST = "test-node"
    MAINTENANCE = "perform-maintenance"


_MODELS: dict[str, type[Request]] = {
    model.runbook: model for model in (RebootRequest, HoldRequest, GpuTestRequest, MaintenanceRequest)
}


class RollRequest(Request):
    """Reboot, hold, test or maintain many machines, a few at a time. A target is a name or a pattern; '*' is all."""

    runbook: ClassVar[str] = ROLL
    several_targets: ClassVar[bool] = True
    worker_flags: ClassVar[tuple[str, ...]] = ("backup_to", "backup_path", "no_drain")

    target: Annotated[str, Field(max_length=200 * MOST_IN_A_POOL)]
    """machines and patterns of their names, as a list or joined by commas."""
    evidence_at: Moment | None = None
    """Leave out the machines on which this work was done since then, to go on with a roll that was stopped."""
    work: Annotated[RollWork, Field(json_schema_extra={"metavar": "RUNBOOK"})]
    """reboot-node, hold-node, test-node or perform-maintenance."""
    reason: Line | None = None
    """As for reboot-node and hold-node."""
    duration: HoldFor = None
    """As for hold-node."""
    level: DcgmLevel = None
    """As for test-node."""
    if_idle: bool = False
    """As for test-node."""
    at_once: Annotated[int, Field(ge=1, le=50, json_schema_extra={"metavar": "N"})] = 5
    """The most machines to work on together, within the budget. Default: 5."""
    max_failures: Annotated[int, Field(ge=1, le=50, json_schema_extra={"metavar": "N"})] = 3
    """Start no more once this many have failed. Default: 3."""

    @field_validator("target", mode="before")
    @classmethod
    def _joined(cls, target: Any) -> Any:
        return ",".join(map(str, target)) if isinstance(target, list | tuple) else target

    @field_validator("target")
    @classmethod
    def _canonical(cls, target: str) -> str:
        if re.search(r"\[[^\]]{0,100},", target[:_LONGEST_TARGET]):
            raise ValueError("a pattern has no commas: gpu-[1-35] is gpu-1 to gpu-3, and gpu-5")
        names = sorted({_a_pattern(name) if is_pattern(name) else machine_target(name) for name in several_vms(target)})
        if not 1 <= len(names) <= MOST_IN_A_POOL:
            raise ValueError(f"give between 1 and {MOST_IN_A_POOL} machines or patterns")
        if len(joined := ",".join(names)) > _LONGEST_TARGET:
            raise ValueError(f"the list has over {_LONGEST_TARGET:,} characters; give names or patterns, not paths")
        return joined

    @model_validator(mode="after")
    def _inputs_suit_the_work(self) -> Self:
        if unknown := [_FLAGS[key] for key in self._inputs if key not in _MODELS[self.work].model_fields]:
            raise ValueError(f"{self.work} takes no {' or '.join(unknown)}")
        return self

    @property
    def needs_provider(self) -> str | None:
        return _MODELS[self.work].provider

    @property
    def _inputs(self) -> dict[str, Any]:
        return {key: value for key in _FLAGS if (value := getattr(self, key))}

    def for_one(self, path: str, pool: str, began_at: datetime) -> Request:
        """A restart looks for one since `began_at` itself, since a Reset of the roll would replay the roll's look."""
        since = began_at if self.work is RollWork.REBOOT else None
        given = {"target": path, "pool": pool, "mode": self.mode, "evidence_at": since}
        return _MODELS[self.work].model_validate(given | self._inputs)

    @property
    def words(self) -> list[str]:
        """As it would be typed after `fleetmend run`."""
        words = [self.runbook, self.target, "--work", self.work.value]
        for key, value in self._inputs.items():
            typed = f"{value.total_seconds():.0f}s" if key == "duration" else str(value)
            words += [_FLAGS[key]] if value is True else [_FLAGS[key], typed]
        words += ["--at-once", str(self.at_once), "--max-failures", str(self.max_failures)]
        return words + (["--mode", self.mode.value] if self.mode else [])

    @property
    def subject(self) -> str:
        first, *others = self.target.split(",")
        return f"{self.work} of {first.rpartition('/')[2]}" + (f" and {len(others)} more" if others else "")

    def _target_in_id(self) -> str:
        # Other inputs make another roll, which must not pass for the open one.
        return f"{self.target} {self._inputs}".replace(",", " ") + f"/{self.work}"


def _a_pattern(typed: str) -> str:
    if not _PATTERN.fullmatch(pattern := typed.lower()) or ".*" in pattern:
        raise ValueError(f"{typed[:200]!r} is not a pattern of machines' names, like gpu-* or gpu-[0-4]?")
    return pattern


class Selection(Record):
    pool: str
    targets: tuple[str, ...]


class RollMember(Record):
    """As little of a machine as a roll needs, since its history holds hundreds."""

    path: str
    identity: str
    domain: str | None = None
    left_out: str | None = None
    """A reason code."""

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


class WorkQuery(Record):
    paths: tuple[str, ...]
    runbook: str
    since: datetime
    level: int | None = None


class Ending(Record):
    outcome: Outcome
    reason: str = ""
