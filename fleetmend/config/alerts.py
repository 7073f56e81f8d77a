"""Which alerts start which runbook, and how alerts that come together are judged."""

import re
from datetime import timedelta
from typing import Annotated, Any

from pydantic import AfterValidator, Field, field_validator, model_validator

from fleetmend.config.nico import PrivateUrl
from fleetmend.config.patterns import label_pattern
from fleetmend.config.pools import Credentials
from fleetmend.contracts.base import Input, Several
from fleetmend.contracts.durations import Duration
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.targets import PROJECT


def _label(name: str) -> str:
    if not name.strip() or set(name) & set("*?=~|,$"):
        raise ValueError(f"{name[:100]!r} is not a label's name; write one name as the alert has it, like alertname")
    return name.strip()


def _subscription(typed: str) -> str:
    name = typed.strip().removeprefix("//pubsub.googleapis.com/").strip("/")
    if not re.fullmatch(rf"projects/{PROJECT}/subscriptions/[A-Za-z][\w.~+%-]{{2,254}}", name, re.ASCII):
        topic = ", not its topic" * ("/topics/" in name)
        raise ValueError(f"expected a subscription's full name{topic}, like projects/PROJECT/subscriptions/NAME")
    return name


class Route(Input):
    match: dict[str, tuple[str, ...]]
    """Each label must fit one of its shell patterns. Letter case does not matter."""
    runbook: str
    pool: Annotated[str, Field(coerce_numbers_to_str=True)] | None = None
    """Needed only where there are several."""
    mode: Mode | None = None
    inputs: dict[str, Any] = Field(default_factory=dict)
    workload: str | None = None
    """For triage-slow-workload, in place of a machine: like `job/$slurm_job_id`, where `$name` is a label."""
    target_label: Annotated[str, AfterValidator(_label)] | None = None
    """The label that names the machine, in place of the usual ones."""

    @field_validator("match", mode="before")
    @classmethod
    def _as_text(cls, match: Any) -> Any:
        if not isinstance(match, dict):
            return match
        listed = {str(label): value if isinstance(value, list | tuple) else [value] for label, value in match.items()}
        return {label: [str(v) if isinstance(v, int) else v for v in values] for label, values in listed.items()}

    @field_validator("match")
    @classmethod
    def _selective(cls, match: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
        if not all(match.values()):
            raise ValueError("a label with an empty list matches nothing")
        if len({label.lower() for label in match}) < len(match):
            raise ValueError("a label is named twice, and letter case does not matter; give it once, with a list")
        match = {_label(label): tuple(label_pattern(label, p) for p in patterns) for label, patterns in match.items()}
        if all(any(set(pattern) == {"*"} for pattern in patterns) for patterns in match.values()):
            raise ValueError("this would match every alert; name at least one value, like {alertname: GpuXidError}")
        return match

    @field_validator("runbook")
    @classmethod
    def _as_registered(cls, runbook: str) -> str:
        return runbook.strip().lower().replace("_", "-")


class Correlation(Input):
    window: Annotated[Duration, Field(le=timedelta(minutes=30))] = timedelta(minutes=2)
    machines: Annotated[int, Field(ge=2)] = 3
    """This many of one failure domain within the window are one incident."""


class Assumed(Input):
    """For observe mode's shadow ledger and for rehearsals."""

    disruption: Duration = timedelta(minutes=15)
    repair: Duration = timedelta(hours=1)
    breaker: Duration = timedelta(hours=1)


class Subscription(Input):
    name: Annotated[str, AfterValidator(_subscription)]
    site: str | None = None
    """Whose workers pull from it. Absent: all."""
    endpoint: PrivateUrl = "https://pubsub.googleapis.com"
    credentials: Credentials = Credentials.DEFAULT

    @model_validator(mode="before")
    @classmethod
    def _from_a_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value


class AlertSettings(Input):
    pubsub: Annotated[tuple[Subscription, ...], Several] = ()
    """Pub/Sub subscriptions that the workers pull alerts from."""
    correlation: Correlation = Correlation()
    max_age: Duration = timedelta(hours=24)
    cooldown: Annotated[Duration, Field(le=timedelta(days=1))] = timedelta(hours=1)
    assumed: Assumed = Assumed()
