"""What every page of the board shares: who may see it, its form's token, and refusals that a person can read."""

import functools
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import parse_qsl

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse

from fleetmend.config.gateway import GatewaySettings
from fleetmend.workers.gateway.board.csrf import Csrf
from fleetmend.workers.gateway.board.people import Person, identify
from fleetmend.workers.gateway.board.rendering import render
from fleetmend.workers.gateway.board.sessions import Sessions
from fleetmend.workers.gateway.bodies import read_small
from fleetmend.workers.gateway.refusals import EXPECTED, Refusal, logged_refusal, refuse

Handler = Callable[[Request], Awaitable[Response]]


def wants_html(request: Request) -> bool:
    return "text/html" in request.headers.get("accept", "")


def redirect(request: Request, path: str) -> Response:
    return RedirectResponse(_root(request) + path, 303)


def _root(request: Request) -> str:
    """Links are relative, so that a proxy can serve the board under any path."""
    depth: int = request.scope["raw_path"].count(b"/") - 1
    return "../" * depth or "./"


class Pages:
    def __init__(self, settings: GatewaySettings, sessions: Sessions) -> None:
        self._settings, self.sessions = settings, sessions
        self._csrf = Csrf(settings, sessions.cookie)

    def admit(self, request: Request) -> Person:
        person = request.state.person = identify(request, self._settings, self.sessions)
        if person is None:
            raise Refusal(401, "signed_out", "You are not signed in.")
        if person.name:
            request.state.log["caller"] = person.name
        return person

    async def form(self, request: Request, *, to_sign_in: bool = False) -> dict[str, str]:
        form = dict(parse_qsl((await read_small(request, self._settings)).decode(errors="replace")))
        self._csrf.check(request, form.get("csrf", ""), to_sign_in=to_sign_in)
        return form

    def show(self, request: Request, template: str, status: int = 200, **values: Any) -> Response:
        person = getattr(request.state, "person", None)
        csrf = self._csrf.token(request, to_sign_in=template == "sign_in.html")
        response = HTMLResponse(render(template, root=_root(request), person=person, csrf=csrf, **values), status)
        self._csrf.remember(request, response)
        return response

    def explained(self, handler: Handler) -> Handler:
        @functools.wraps(handler)
        async def handle(request: Request) -> Response:
            try:
                return await handler(request)
            except EXPECTED as error:
                return self._refused(request, logged_refusal(request, error))

        return handle

    async def no_such_page(self, request: Request, error: Exception) -> Response:
        if not wants_html(request) or getattr(error, "status_code", None) != 404:
            return await refuse(request, error)
        return self._refused(request, logged_refusal(request, Refusal(404, "no_such_page", "Check its address.")))

    def _refused(self, request: Request, refusal: Refusal) -> Response:
        # With none of the API's headers, since its challenge would open the browser's own password box.
        if not wants_html(request):
            return JSONResponse(refusal.problem.model_dump(), refusal.status)
        if refusal.status == 401:
            going_to = {"run": request.path_params.get("run_id", ""), "machine": request.path_params.get("name", "")}
            going_to["execution"] = request.query_params.get("execution", "")
            return self.show(request, "sign_in.html", 401, going_to=going_to, mistake="")
        retry = refusal.status == 503 and request.method == "GET"
        return self.show(request, "refused.html", refusal.status, problem=refusal.problem, retry=retry)
