"""The routes about the whole fleet: its pauses, its stopped faults, its figures and its audit log."""

from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from typing import Annotated, Any, Self

from fastapi import APIRouter, Depends, Query, Request
from pydantic import Field, model_validator

from fleetmend.config.gateway import Role
from fleetmend.config.settings import Config
from fleetmend.contracts.base import Input, Record
from fleetmend.contracts.durations import Age
from fleetmend.contracts.fleet_report import FleetReport
from fleetmend.contracts.guard import Pause
from fleetmend.contracts.history import AuditEntry
from fleetmend.contracts.text import Line
from fleetmend.contracts.waiting import Chosen, WaitingFault
from fleetmend.diagnosis.fleet_report import ago
from fleetmend.workers.gateway.callers import Callers
from fleetmend.workers.gateway.link import ANSWER_SECONDS, JOURNAL_SECONDS, Link
from fleetmend.workers.gateway.openapi import json_body, optional_body
from fleetmend.workers.gateway.refusals import known_pool
from fleetmend.workers.gateway.runs import Named, read_said


class Pausing(Named):
    reason: Annotated[Line, Field(min_length=1)]
    pool: Line | None = None
    """Without it, every pool."""


class Resuming(Named):
    reason: Line | None = None
    """The exact reason of the pause to lift, where there are several."""
    all: bool = False
    """Lift every pause, the breaker's too."""


class WhichFaults(Named):
    machines: tuple[Line, ...] = ()
    causes: tuple[Line, ...] = ()
    pool: Line | None = None
    all: bool = False

    @model_validator(mode="after")
    def _chosen(self) -> Self:
        if self.all == bool(self.machines or self.causes):
            raise ValueError('name machines or causes, or else give "all": true')
        return self


class Period(Input):
    since: Age = timedelta(days=30)
    """How far back to look, such as 7d."""


class PeriodAndPool(Period):
    pool: Line | None = None


class Pauses(Record):
    pauses: Sequence[Pause]


class WaitingFaults(Record):
    faults: Sequence[WaitingFault]


class AuditLog(Record):
    entries: Sequence[AuditEntry]


def fleet_routes(config: Config, callers: Callers, link: Link) -> APIRouter:
    routes, said = APIRouter(tags=["fleet"]), partial(read_said, config.gateway)
    viewer, operator = Depends(callers.allowing(Role.VIEWER)), Depends(callers.allowing(Role.OPERATOR))
    which = json_body(WhichFaults.model_json_schema())

    @routes.get("/v1/pauses", dependencies=[viewer])
    async def list_pauses() -> Pauses:
        async with link.client() as client:
            return Pauses(pauses=guard.pauses if (guard := await client.guard()) else ())

    @routes.post("/v1/pause", status_code=202, openapi_extra=json_body(Pausing.model_json_schema()))
    async def pause(request: Request, caller: Annotated[str | None, operator]) -> Pause:
        """Stops every disruption that has not begun. Repairs under way are followed, and their nodes return."""
        given = await said(request, Pausing, caller)
        async with link.client() as client:
            return await client.pause(given["reason"], by=given["by"], pool=known_pool(given["pool"], config.pools))

    @routes.post("/v1/resume", status_code=202, openapi_extra=optional_body(Resuming))
    async def resume(request: Request, caller: Annotated[str | None, operator]) -> Pauses:
        """Lifts the pause with this reason, or the only one, and answers with those that it lifted."""
        given = await said(request, Resuming, caller)
        async with link.client(ANSWER_SECONDS) as client:
            return Pauses(pauses=await client.resume(given["reason"], everything=given["all"], by=given["by"]))

    @routes.get("/v1/faults", dependencies=[viewer])
    async def list_faults() -> WaitingFaults:
        """Every fault that was acknowledged and has no run."""
        async with link.client(ANSWER_SECONDS) as client:
            return WaitingFaults(faults=await client.waiting_faults())

    async def choice(request: Request, caller: str | None) -> dict[str, Any]:
        return {key: value for key, value in (await said(request, WhichFaults, caller)).items() if key != "all"}

    @routes.post("/v1/faults/start", openapi_extra=which)
    async def start_faults(request: Request, caller: Annotated[str | None, operator]) -> Chosen:
        """Gives stopped faults their runs."""
        given = await choice(request, caller)
        async with link.client(ANSWER_SECONDS) as client:
            return await client.start_faults(**given)

    @routes.post("/v1/faults/discard", openapi_extra=which)
    async def discard_faults(request: Request, caller: Annotated[str | None, operator]) -> Chosen:
        """Forgets stopped faults. Their alerts start nothing until they fire anew."""
        given = await choice(request, caller)
        async with link.client(ANSWER_SECONDS) as client:
            return await client.discard_faults(**given)

    @routes.get("/v1/report", dependencies=[viewer])
    async def get_report(wanted: Annotated[PeriodAndPool, Query()]) -> FleetReport:
        """A period's faults, what they cost, what cured them, and which machines keep failing."""
        async with link.client(JOURNAL_SECONDS) as client:
            return await client.report(wanted.since, wanted.pool, config.pools)

    @routes.get("/v1/audit", dependencies=[viewer])
    async def get_audit(wanted: Annotated[Period, Query()]) -> AuditLog:
        """Who did what, newest first."""
        async with link.client(JOURNAL_SECONDS) as client:
            return AuditLog(entries=await client.audit(since=ago(wanted.since)))

    return routes
