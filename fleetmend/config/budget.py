"""How much of the fleet may be disturbed, and when."""

import re
from datetime import datetime, time, timedelta
from typing import Annotated, Any
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, field_validator

from fleetmend.contracts.base import Input, Several
from fleetmend.contracts.durations import Duration
from fleetmend.contracts.modes import Word

Count = Annotated[int, Field(ge=0)]
USUAL_CONFIRMED_SHARE = 0.1


def _from_percent(value: Any) -> Any:
    found = re.fullmatch(r"(\d{1,3}(?:\.\d+)?) ?%", value.strip()) if isinstance(value, str) else None
    return float(found[1]) / 100 if found else value


Share = Annotated[float, Field(ge=0, le=1), BeforeValidator(_from_percent)]


class Day(Word):
    MON = "mon"
    TUE = "tue"
    WED = "wed"
    THU = "thu"
    FRI = "fri"
    SAT = "sat"
    SUN = "sun"


def _time_of_day(value: Any) -> Any:
    if isinstance(value, str) and (found := re.fullmatch(r"(\d{1,2}):(\d\d)", value.strip())):
        return time(int(found[1]) % 24 if value.strip() == "24:00" else int(found[1]), int(found[2]))
    raise ValueError("expected a time of day, like 22:00")


class Window(Input):
    """From `start` on each of `days` until the next `end`."""

    days: Annotated[tuple[Day, ...], Several] = tuple(Day)
    start: Annotated[time, BeforeValidator(_time_of_day)] = time()
    end: Annotated[time, BeforeValidator(_time_of_day)] = time()
    timezone: ZoneInfo = Field(default_factory=lambda: ZoneInfo("UTC"))

    @field_validator("days", mode="before")
    @classmethod
    def _whole_names_too(cls, days: Any) -> Any:
        listed = [days] if isinstance(days, str) else days
        return [d[:3] if str(d).lower().endswith("day") else d for d in listed] if isinstance(listed, list) else days

    def is_open(self, now: datetime) -> bool:
        local = now.astimezone(self.timezone)
        opened_on = local.weekday() - (local.time() < self.start)
        within = (
            self.start <= local.time() < self.end
            if self.start < self.end
            else not self.end <= local.time() < self.start
        )
        return within and list(Day)[opened_on] in self.days


class PoolBudget(Input):
    out_of_service: Count | None = None
    confirmed_share: Share | None = None
    disrupting: Count | None = None
    windows: tuple[Window, ...] = ()
    """Empty: the top level's."""


class DomainBudget(Input):
    out_of_service: Count = 4
    disrupting: Count = 2


class Rate(Input):
    machines: Count = 30
    window: Duration = timedelta(hours=1)


class Breaker(Input):
    machines: Count = 20
    window: Duration = timedelta(minutes=10)


class Repeats(Input):
    repairs: Annotated[int, Field(ge=1, le=5)] = 2
    window: Duration = timedelta(days=7)


class Budget(Input):
    out_of_service: Count = 10
    confirmed_share: Share | None = None
    """Of each pool, for faults that the probe has confirmed. Default: 0.1, or 0 where `out_of_service` is set."""
    disrupting: Count = 3
    per_domain: DomainBudget = DomainBudget()
    rate: Rate = Rate()
    breaker: Breaker = Breaker()
    repeats: Repeats = Repeats()
    windows: tuple[Window, ...] = ()
    """Empty: always."""

    def confirmed_share_of(self, pool: PoolBudget) -> float:
        """Whoever has written down how many machines may be out is not given more unasked."""
        is_capped = pool.out_of_service is not None or any(
            "out_of_service" in caps.model_fields_set for caps in (self, self.per_domain)
        )
        shares = (pool.confirmed_share, self.confirmed_share)
        return next((share for share in shares if share is not None), 0 if is_capped else USUAL_CONFIRMED_SHARE)
