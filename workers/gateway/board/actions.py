"""What an operator can do from the board. Each has a page that says what will happen, and only its form does it."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from fastapi import APIRouter, Request, Response

from fleetmend.config.settings import Config
from fleetmend.contracts import requests
from fleetmend.contracts.requests import Decision, ReleaseRequest
from fleetmend.contracts.routine_requests import HoldRequest, RebootRequest
from fleetmend.contracts.text import counted
from fleetmend.workers.gateway.board.pages import Pages, redirect
from fleetmend.workers.gateway.board.people import Person
from fleetmend.workers.gateway.link import ANSWER_SECONDS, GatewayClient, Link
from fleetmend.workers.gateway.refusals import Refusal, known_pool
from fleetmend.workers.gateway.runs import checked

_ON_A_NODE: Mapping[str, tuple[type[requests.Request], tuple[str, ...]]] = {
    "release": (ReleaseRequest, ("force", "no_restore")),
    "hold": (HoldRequest, ("duration",)),
    "reboot": (RebootRequest, ()),
}
"""The request, and those of its fields that only this form has."""
_ON_A_RUN, _ON_FAULTS = ("cancel", "retry"), ("start-faults", "discard-faults")
_ACTIONS = (*_ON_A_NODE, *_ON_A_RUN, *_ON_FAULTS, "pause", "resume", "dismiss")
_MOST_MACHINES = 400
"""So many names fit in a form."""


def action_routes(config: Config, link: Link, pages: Pages) -> APIRouter:
    routes = APIRouter(include_in_schema=False)

    def admit(request: Request) -> tuple[Person, str]:
        person, action = pages.admit(request), request.path_params["action"]
        if action not in _ACTIONS:
            raise Refusal(404, "no_such_page", "Check its address.")
        if not person.may_answer:
            raise Refusal(403, "forbidden", f"{person.name} has the role {person.role}; this needs operator.")
        return person, action

    @routes.get("/do/{action}")
    @pages.explained
    async def ask_first(request: Request) -> Response:
        action, given = admit(request)[1], dict(request.query_params)
        async with link.client(ANSWER_SECONDS) as client:
            facts = await _facts(client, action, given)
        return pages.show(request, "confirm.html", action=action, given=given, pools=[*config.pools], **facts)

    @routes.post("/do/{action}")
    @pages.explained
    async def carry_out(request: Request) -> Response:
        person, action = admit(request)
        form = {key: value.strip() for key, value in (await pages.form(request)).items() if value.strip()}
        said = checked(Decision, {"by": person.name or form.get("by", ""), "note": form.get("note")})
        known_pool(form.get("pool") if action == "pause" else None, config.pools)
        async with link.client(ANSWER_SECONDS) as client:
            if action not in (*_ON_A_NODE, *_ON_A_RUN):
                return pages.show(request, "done.html", done=await _on_the_fleet(client, action, said, form))
            run_id = request.state.log["run_id"] = await _on_a_run(client, action, said, form)
        return redirect(request, f"runs/{quote(run_id, safe='')}")

    return routes


async def _facts(client: GatewayClient, action: str, given: Mapping[str, str]) -> dict[str, Any]:
    if action in _ON_A_RUN:
        await client.require_known(given.get("run", ""))
        return {"run": await client.status(given["run"])}
    if action == "resume":
        pauses = guard.pauses if (guard := await client.guard()) else ()
        return {"pauses": [each for each in pauses if each.reason == given.get("reason")]}
    if action in _ON_FAULTS:
        faults = [
            each for each in await client.waiting_faults() if each.needs_a_person and each.pool == given.get("pool")
        ]
        names = dict.fromkeys(each.target or next(filter(None, each.tried.values()), "") for each in faults)
        machines = [name for name in names if name]
        return {"faults": faults, "machines": machines[:_MOST_MACHINES], "more": len(machines[_MOST_MACHINES:])}
    return {}


async def _on_a_run(client: GatewayClient, action: str, said: Decision, form: Mapping[str, str]) -> str:
    """The run's id."""
    if action in _ON_A_NODE:
        model, own = _ON_A_NODE[action]
        given = {key: form[key] for key in ("pool", *own) if key in form}
        wanted = checked(model, given | {"target": form.get("target", ""), "reason": said.note})
        return (await client.start(wanted, by=said.by)).run_id
    await client.require_known(name := form.get("run", ""))
    if action == "retry":
        return (await client.retry(name, by=said.by, no_backup="no_backup" in form)).run_id
    await client.cancel(name, by=said.by, note=said.note, keep_out="keep_out" in form)
    return (await client.status(name)).run_id


async def _on_the_fleet(client: GatewayClient, action: str, said: Decision, form: Mapping[str, str]) -> str:
    """What was done."""
    pool = form.get("pool")
    match action:
        case "pause":
            await client.pause(said.note or "", by=said.by, pool=pool)
            return f"Paused {f'pool {pool}' if pool else 'the fleet'}, as {said.by}."
        case "resume":
            lifted = await client.resume(_required(form, "reason"), by=said.by)
            return f"Lifted the pause, as {said.by}." if lifted else "Nothing was paused."
        case "dismiss":
            await client.dismiss(_required(form, "what"), by=said.by, note=said.note)
            return f"Dismissed, as {said.by}."
    # With no names, the client would take all.
    machines, is_a_start = _required(form, "machines").split(), action == "start-faults"
    chosen = await (client.start_faults if is_a_start else client.discard_faults)(machines, pool=pool, by=said.by)
    left = f" The queue has no room for {chosen.left:,} more." if chosen.left else ""
    what = f"{counted(chosen.faults, 'fault')} on {counted(chosen.machines, 'machine')}"
    return f"{'Started' if is_a_start else 'Discarded'} {what}, as {said.by}.{left}"


def _required(form: Mapping[str, str], field: str) -> str:
    if field not in form:
        raise Refusal(422, "bad_input", f"Nothing was done: the form gives no {field}.")
    return form[field]
