"""What a caller may ask about a slow workload."""

import re
from datetime import datetime, timedelta
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, TypeAdapter, ValidationError, field_validator, model_validator

from fleetmend.contracts.durations import Duration, moment
from fleetmend.contracts.requests import GCE, MayReport
from fleetmend.contracts.targets import one_spelling, several_vms, vm_target
from fleetmend.contracts.text import Moment

MOST_VMS = 5000
LONGEST_TARGET = 200 * MOST_VMS
"""Room for each VM's full path or URL."""
_JOB = re.compile(r"job/[0-9]{1,12}(?:[_+][0-9]{1,10})?")
_PODS = re.compile(r"pods/[a-z0-9][a-z0-9-]{0,62}/[\w./=!,() -]{1,500}", re.ASCII)
_DURATION, _MOMENT = TypeAdapter[timedelta](Duration), TypeAdapter[datetime](Moment)


def is_scheduled(target: str) -> bool:
    """Whether a scheduler must be asked for its VMs."""
    return target.startswith(("job/", "pods/"))


def _since(text: str) -> timedelta | datetime:
    try:
        return _MOMENT.validate_python(text.upper()) if re.match(r"\d{4}-", text) else _DURATION.validate_python(text)
    except ValidationError:
        raise ValueError(
            f"{text[:60]!r} is neither a duration, like 2h, nor a time with its zone, like 2026-01-31T09:00:00Z"
        ) from None


class SlowWorkload(MayReport):
    """Find a slow workload's stragglers, prove it by moving the work off them, and report their hosts."""

    runbook: ClassVar[str] = "triage-slow-workload"
    provider: ClassVar[str | None] = GCE
    several_targets: ClassVar[bool] = True

    target: Annotated[str, Field(max_length=LONGEST_TARGET)] = ""
    """The workload's VMs, as a list or joined by commas."""
    job: Annotated[str | None, Field(json_schema_extra={"metavar": "ID"})] = None
    """A Slurm job, in place of VMs."""
    selector: str | None = None
    """A Kubernetes label selector for the workload's pods, in place of VMs."""
    namespace: str | None = None
    """That of the pods. Default: default."""
    since: str = "1h"
    """Since when it is slow: a duration such as 2h, or a time such as 2026-01-31T09:00:00Z. Default: 1h."""
    until: Moment | None = None
    """The end of the time to search. Default: now."""

    @model_validator(mode="before")
    @classmethod
    def _as_one_target(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        rest = {key: value for key, value in given.items() if key not in ("job", "selector", "namespace")}
        target, job, selector = given.get("target"), given.get("job"), given.get("selector")
        if sum(way not in (None, "", [], ()) for way in (target, job, selector)) != 1:
            raise ValueError("name the workload in exactly one way: its VMs, --job ID or --selector LABELS")
        if given.get("namespace") and not selector:
            raise ValueError("namespace goes with selector")
        if selector:
            return rest | {"target": f"pods/{given.get('namespace') or 'default'}/{str(selector).strip()}"}
        if isinstance(target, list | tuple):
            return rest | {"target": ",".join(map(str, target))}
        return rest | {"target": target or f"job/{str(job).strip()}"}

    @field_validator("target")
    @classmethod
    def _canonical(cls, target: str) -> str:
        if is_scheduled(target):
            if not (_JOB.fullmatch(target) or _PODS.fullmatch(target)):
                raise ValueError(f"{target[:200]!r} is neither job/NUMBER nor pods/NAMESPACE/LABEL-SELECTOR")
            return target
        vms = sorted({vm_target(name) for name in several_vms(target)})
        if not 1 <= len(vms) <= MOST_VMS:
            raise ValueError(f"a workload has between 1 and {MOST_VMS:,} VMs")
        return ",".join(vms)

    @field_validator("since", mode="before")
    @classmethod
    def _a_time(cls, since: Any) -> str:
        text = f"{since.total_seconds()}s" if isinstance(since, timedelta) else str(since).strip()
        _since(text)
        return text

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.until is not None and isinstance(_since(self.since), datetime):
            self.time_range(self.until)
        return self

    def time_range(self, now: datetime) -> tuple[datetime, datetime]:
        """Raises ValueError if it is reversed. A duration counts back from the evidence, if that has a time."""
        since, end = _since(self.since), min(self.until or now, now)
        start = since if isinstance(since, datetime) else min(self.evidence_at or now, now) - since
        if start >= end:
            raise ValueError(f"the time range is reversed: since {moment(start)} is not before {moment(end)}")
        return start, end

    def _target_in_id(self) -> str:
        if is_scheduled(self.target):
            return self.target
        return ",".join(sorted(set(map(one_spelling, self.target.split(",")))))

    @property
    def subject(self) -> str:
        first, *others = [self.target] if is_scheduled(self.target) else self.target.split(",")
        return f"{first.rpartition('/')[2]} and {len(others)} more" if others else first

    @property
    def variables(self) -> dict[str, str]:
        """For the config's PromQL."""
        kind, _, rest = self.target.partition("/")
        if kind != "pods":
            return {"job": rest} if kind == "job" else {}
        namespace, _, selector = rest.partition("/")
        return {"namespace": namespace, "job": selector.rpartition("=")[2].strip()}
