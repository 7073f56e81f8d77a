"""The board's addresses. Its cookie and a proxy's header count here, and nowhere in the API."""

import asyncio
import contextlib
import uuid
from dataclasses import replace
from importlib.resources import files
from urllib.parse import quote

import click
from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from starlette.exceptions import HTTPException

from fleetmend.config.gateway import GatewaySettings, Role
from fleetmend.config.settings import Config
from fleetmend.contracts.errors import NotAccepted, RunNotFound
from fleetmend.contracts.requests import Decision
from fleetmend.contracts.results import Answer
from fleetmend.diagnosis.history import describe_answer
from fleetmend.diagnosis.report import report
from fleetmend.workers.gateway.board.overview import has_worker, read_overview
from fleetmend.workers.gateway.board.pages import Pages, redirect, wants_html
from fleetmend.workers.gateway.board.people import Person
from fleetmend.workers.gateway.board.rows import machine_path
from fleetmend.workers.gateway.board.sessions import Sessions
from fleetmend.workers.gateway.board.timeline import answer_to, read_run
from fleetmend.workers.gateway.callers import Callers
from fleetmend.workers.gateway.link import ANSWER_SECONDS, GatewayClient, Link
from fleetmend.workers.gateway.refusals import Refusal
from fleetmend.workers.gateway.runs import checked

_ASSETS = {"board.css": "text/css", "board.js": "text/javascript", "icon.svg": "image/svg+xml"}
# Beyond the usual wait: a slow page is better than one which says that Temporal is down.
_READING_SECONDS = 5


def board_routes(config: Config, callers: Callers, link: Link, pages: Pages) -> APIRouter:
    routes = APIRouter(tags=["runs"])

    @routes.get("/", include_in_schema=False)
    @pages.explained
    async def show_fleet(request: Request) -> Response:
        pages.admit(request)
        async with link.client(_READING_SECONDS) as client:
            fleet = await read_overview(client, config.budget)
        # In a thread, so that hundreds of rows hold up no alert.
        return await asyncio.to_thread(pages.show, request, "fleet.html", fleet=fleet)

    @pages.explained
    async def run_page(request: Request) -> Response:
        pages.admit(request)
        run_id = request.path_params["run_id"]
        async with link.client(_READING_SECONDS) as client:
            try:
                run, timeline = await read_run(client, run_id, _execution(request))
            except RunNotFound:
                with contextlib.suppress(RunNotFound):  # people type a machine's name there
                    return redirect(request, machine_path((await client.history(run_id)).machine or ""))
                raise
            run = replace(run, status=(await client.as_they_stand([run.status]))[0])
            served = run.ended_at is not None or "served_by" in run.status.details or await has_worker(client)
        request.state.log["run_id"] = run_id
        ui_link = client.connection.link(run_id)
        ui_link = ui_link and f"{ui_link}/{run.execution}/history"
        return pages.show(request, "run.html", run=run, timeline=timeline, ui_link=ui_link, has_worker=served)

    @routes.get("/runs/{run_id:path}", response_class=PlainTextResponse)
    async def show_run(run_id: str, request: Request) -> Response:
        """The run as plain text, for people. A browser gets the board's page."""
        if wants_html(request):
            return await run_page(request)
        await callers.admit(request, [Role.VIEWER])
        async with link.client() as client:
            await client.require_known(run_id)
            request.state.log["run_id"] = run_id
            status = await client.status(run_id)
            text = report(status, client.connection.link(status.run_id))
        return PlainTextResponse(f"{click.unstyle(text)}\n")

    @routes.post("/runs/{run_id:path}", include_in_schema=False)
    @pages.explained
    async def answer_run(request: Request) -> Response:
        person, run_id = pages.admit(request), request.path_params["run_id"]
        if not person.may_answer:
            raise Refusal(403, "forbidden", f"{person.name} has the role {person.role}; this needs operator.")
        form = await pages.form(request)
        decision = _decision(form, person)
        async with link.client(ANSWER_SECONDS) as client:
            await client.require_run(run_id)
            request.state.log["run_id"] = run_id
            try:
                answer = await _answer(client, run_id, decision, form)
            except NotAccepted:
                if (first := await answer_to(client, run_id, None, form["gate"])) is None:
                    raise
                raise Refusal(409, "already_answered", f"This was already {describe_answer(first)}.") from None
        if wants_html(request):
            return redirect(request, _path_of(run_id))
        return JSONResponse(answer.model_dump(mode="json"))

    @routes.get("/answers/{run_id:path}", include_in_schema=False)
    @pages.explained
    async def show_answer(request: Request) -> Response:
        """For a page whose question has gone. Null if nobody answered it."""
        pages.admit(request)
        async with link.client(_READING_SECONDS) as client:
            gate = request.query_params.get("gate", "")
            answer = await answer_to(client, request.path_params["run_id"], _execution(request), gate)
        return JSONResponse(answer and answer.model_dump(mode="json"))

    routes.include_router(_session_routes(config.gateway, callers, pages.sessions, pages))
    routes.include_router(_asset_routes())
    return routes


def _session_routes(settings: GatewaySettings, callers: Callers, sessions: Sessions, pages: Pages) -> APIRouter:
    routes = APIRouter(include_in_schema=False)

    @routes.get("/sign-in")
    async def back_to_board(request: Request) -> Response:
        """A wrong token leaves this address in the browser."""
        return redirect(request, "")

    @routes.post("/sign-in")
    @pages.explained
    async def sign_in(request: Request) -> Response:
        form = await pages.form(request, to_sign_in=True)
        owner = callers.owner_of(form.get("token", "").strip().encode())
        going_to = {key: form.get(key, "") for key in ("run", "execution", "machine")}
        if owner is None or settings.callers[owner[0]].role is Role.ALERTS:
            mistake = "That token may only deliver alerts." if owner else "That is not the token of any caller."
            request.state.log["cause"] = mistake
            return pages.show(request, "sign_in.html", 403 if owner else 401, going_to=going_to, mistake=mistake)
        request.state.log["caller"] = owner[0]
        response = redirect(request, _way_back(**going_to))
        sessions.begin(request, response, *owner)
        return response

    @routes.post("/sign-out")
    @pages.explained
    async def sign_out(request: Request) -> Response:
        response = redirect(request, "")
        if sessions.cookie.read(request):
            await pages.form(request)
            sessions.end(request, response)
        return response

    return routes


def _asset_routes() -> APIRouter:
    routes = APIRouter(include_in_schema=False)
    assets = {name: (files(__package__) / "static" / name).read_bytes() for name in _ASSETS}

    @routes.get("/static/{name}")
    async def get_asset(name: str) -> Response:
        if name not in assets:
            raise HTTPException(404)
        return Response(assets[name], media_type=_ASSETS[name])

    return routes


async def _answer(client: GatewayClient, run_id: str, decision: Decision, form: dict[str, str]) -> Answer:
    await client.require_question(run_id, decision.gate)
    if form["answer"] == "approve":
        return await client.approve(run_id, **decision.model_dump())
    return await client.reject(run_id, **decision.model_dump(exclude={"no_backup"}), keep_out="keep_out" in form)


def _way_back(run: str, execution: str, machine: str) -> str:
    """From names and never a URL, so that nobody can be sent elsewhere."""
    if run:
        return _path_of(run) + (f"?execution={quote(execution, safe='')}" if execution else "")
    return machine_path(machine) if machine else ""


def _decision(form: dict[str, str], person: Person) -> Decision:
    if form.get("answer") not in ("approve", "reject") or not form.get("gate", "").strip():
        raise Refusal(422, "bad_input", "An answer is approve or reject, and names the gate that was read.")
    if form["answer"] == "approve" and "keep_out" in form:
        raise Refusal(422, "bad_input", "Keep out goes only with Reject. Untick it to approve.")
    if not (by := person.name or form.get("by", "").strip()):
        raise Refusal(422, "bad_input", "Give your name, for the record.")
    said = {"by": by, "note": form.get("note", "").strip() or None, "gate": form["gate"]}
    return checked(Decision, said | {"no_backup": "no_backup" in form})


def _execution(request: Request) -> str | None:
    try:
        return str(uuid.UUID(given)) if (given := request.query_params.get("execution")) else None
    except ValueError:
        raise Refusal(422, "bad_input", "The link's execution is not a UUID.") from None


def _path_of(run_id: str) -> str:
    return f"runs/{quote(run_id, safe='')}"
