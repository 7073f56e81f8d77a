"""The routes that start, show and answer runs."""

from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any, TypeVar
from urllib.parse import quote

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import BaseModel, ValidationError

from fleetmend.config.gateway import GatewaySettings, Role
from fleetmend.contracts import requests
from fleetmend.contracts.base import Input
from fleetmend.contracts.history import History
from fleetmend.contracts.mistakes import explain, suggest
from fleetmend.contracts.results import Answer, RunStatus
from fleetmend.contracts.text import Line
from fleetmend.diagnosis.alerts.reading import read_json
from fleetmend.workers.gateway.bodies import read_run, read_small
from fleetmend.workers.gateway.callers import Callers
from fleetmend.workers.gateway.link import ANSWER_SECONDS, JOURNAL_SECONDS, Link
from fleetmend.workers.gateway.listing import RunFilter, Runs, page_of
from fleetmend.workers.gateway.openapi import RUN_REQUEST, optional_body
from fleetmend.workers.gateway.refusals import Refusal

M = TypeVar("M", bound=BaseModel)


class Named(Input):
    by: Line | None = None
    """Ignored, unless the gateway has no callers: the name on record is the authenticated caller's."""


class _Said(Named):
    note: Line | None = None
    """Why, for the record."""


class _Answered(_Said):
    gate: Line | None = None
    """The question that was read. Without it, whichever is open is answered."""


class Approval(_Answered):
    no_backup: bool = False
    """Give up the data on Local SSD, under the caller's name."""


class Cancellation(_Said):
    keep_out: bool = False
    """Leave the node out of service."""


class Retrial(Named):
    no_backup: bool = False
    """Give up the data on Local SSD. A person must then approve that, in any mode."""


class Rejection(_Answered, Cancellation):
    pass


def run_routes(
    settings: GatewaySettings, callers: Callers, models: Mapping[str, type[requests.Request]], link: Link
) -> APIRouter:
    routes = APIRouter(tags=["runs"])
    viewer, operator = Depends(callers.allowing(Role.VIEWER)), Depends(callers.allowing(Role.OPERATOR))

    async def existing(run_id: str, request: Request) -> None:
        async with link.client() as client:
            await client.require_known(run_id)
        request.state.log["run_id"] = run_id

    said = partial(read_said, settings)

    @routes.post("/v1/runs", status_code=202, dependencies=[operator], openapi_extra=RUN_REQUEST)
    async def start_run(request: Request, response: Response, caller: Annotated[str | None, operator]) -> RunStatus:
        """Starts a run, or joins the one that is open for the same target (`details.joined_open_run`)."""
        wanted = _run_request(read_json(await read_run(request, settings)), models)
        by = caller or (wanted.by if isinstance(wanted, requests.ReleaseRequest) else None) or "anonymous"
        request.state.log["run_id"] = wanted.run_id
        async with link.client() as client:
            status = await client.start(wanted, by=checked(requests.Decision, {"by": by}).by)
        request.state.log["run_id"] = status.run_id
        response.headers["Location"] = f"{settings.public_url or ''}/v1/runs/{quote(status.run_id, safe='')}"
        return status

    @routes.get("/v1/runs", dependencies=[viewer])
    async def list_runs(wanted: Annotated[RunFilter, Query()]) -> Runs:
        """Every open run that fits, then up to `limit` recent ones, without details. It can lag by a second."""
        async with link.client() as client:
            found, older = await page_of(client, wanted)
            return Runs(runs=await client.as_they_stand([row.status for row in found]), next=older)

    @routes.get("/v1/machines/{name:path}", dependencies=[viewer])
    async def get_machine(name: str) -> History:
        """Every run of the machine that its record still has, newest first."""
        async with link.client(JOURNAL_SECONDS) as client:
            return await client.history(name)

    @routes.get("/v1/runs/{run_id}", dependencies=[viewer, Depends(existing)])
    async def get_run(run_id: str) -> RunStatus:
        async with link.client() as client:
            return await client.status(run_id)

    answering = [operator, Depends(existing)]

    @routes.post("/v1/runs/{run_id}/approve", dependencies=answering, openapi_extra=optional_body(Approval))
    async def approve_run(run_id: str, request: Request, caller: Annotated[str | None, operator]) -> Answer:
        """Says yes to the run's open question."""
        decision = await said(request, Approval, caller)
        async with link.client(ANSWER_SECONDS) as client:
            await client.require_question(run_id, decision["gate"])
            return await client.approve(run_id, **decision)

    @routes.post("/v1/runs/{run_id}/reject", dependencies=answering, openapi_extra=optional_body(Rejection))
    async def reject_run(run_id: str, request: Request, caller: Annotated[str | None, operator]) -> Answer:
        """Says no. The node goes back into service, unless `keep_out`."""
        decision = await said(request, Rejection, caller)
        async with link.client(ANSWER_SECONDS) as client:
            await client.require_question(run_id, decision["gate"])
            return await client.reject(run_id, **decision)

    @routes.post(
        "/v1/runs/{run_id}/cancel", status_code=202, dependencies=answering, openapi_extra=optional_body(Cancellation)
    )
    async def cancel_run(run_id: str, request: Request, caller: Annotated[str | None, operator]) -> RunStatus:
        """Stops what has not begun. A report that has been sent is still followed to its end."""
        decision = await said(request, Cancellation, caller)
        async with link.client() as client:
            await client.cancel(run_id, **decision)
            return await client.status(run_id)

    @routes.post(
        "/v1/runs/{run_id}/retry", status_code=202, dependencies=answering, openapi_extra=optional_body(Retrial)
    )
    async def retry_run(run_id: str, request: Request, caller: Annotated[str | None, operator]) -> RunStatus:
        """Takes up a run that ended needs_human or was terminated, where it stopped. Nothing is sent twice."""
        decision = await said(request, Retrial, caller)
        async with link.client() as client:
            return await client.retry(run_id, **decision)

    return routes


async def read_said(
    settings: GatewaySettings, request: Request, model: type[Named], caller: str | None
) -> dict[str, Any]:
    body = await read_small(request, settings)
    given = checked(model, read_json(body) if body.strip() else {})
    return given.model_dump() | {"by": checked(requests.Decision, {"by": caller or given.by or "anonymous"}).by}


def _run_request(raw: Any, models: Mapping[str, type[requests.Request]]) -> requests.Request:
    if not isinstance(raw, dict) or not isinstance(raw.get("runbook"), str):
        example = '{"runbook": "report-faulty-host", "target": "gpu-17"}'
        raise Refusal(422, "bad_input", f"The body names no runbook. Expected an object like {example}.")
    name = raw.pop("runbook").strip().lower().replace("_", "-")[:100]
    model = {known.lower().replace("_", "-"): model for known, model in models.items()}.get(name)
    if model is None:
        raise Refusal(422, "bad_input", f"There is no runbook {name} ({suggest(name, models)})")
    return checked(model, raw)


def checked(model: type[M], raw: Any) -> M:
    try:
        return model.model_validate(raw)
    except ValidationError as error:
        raise Refusal(422, "bad_input", f"Bad input: {explain(error, model)}.") from None
