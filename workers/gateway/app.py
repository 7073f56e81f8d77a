"""Puts the routes together, and adds those about the gateway itself."""

import logging
from collections.abc import Mapping
from functools import cache
from importlib.metadata import version
from typing import Any, Literal

from fastapi import APIRouter, Depends, FastAPI, Response
from fastapi.responses import PlainTextResponse
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from fleetmend.client.connection import StateUnwritable
from fleetmend.config.gateway import Role
from fleetmend.config.settings import Config
from fleetmend.contracts.base import Record
from fleetmend.contracts.errors import TemporalUnavailable
from fleetmend.contracts.requests import Request
from fleetmend.diagnosis.alerts.routing import Router
from fleetmend.workers.gateway.alerts import alert_routes
from fleetmend.workers.gateway.board.actions import action_routes
from fleetmend.workers.gateway.board.pages import Pages
from fleetmend.workers.gateway.board.routes import board_routes
from fleetmend.workers.gateway.board.search import search_routes
from fleetmend.workers.gateway.board.sessions import Sessions
from fleetmend.workers.gateway.caller_secrets import require_signing_key
from fleetmend.workers.gateway.callers import Callers
from fleetmend.workers.gateway.edge import Edge
from fleetmend.workers.gateway.fleet import fleet_routes
from fleetmend.workers.gateway.link import Link
from fleetmend.workers.gateway.metrics import Metrics
from fleetmend.workers.gateway.oauth import oauth_routes
from fleetmend.workers.gateway.openapi import describe
from fleetmend.workers.gateway.refusals import EXPECTED, refuse
from fleetmend.workers.gateway.runs import run_routes

logger = logging.getLogger(__name__)


class Health(Record):
    status: Literal["ok"] = "ok"


def build_app(config: Config, models: Mapping[str, type[Request]], link: Link, metrics: Metrics) -> ASGIApp:
    settings, callers = config.gateway, Callers(config.gateway)
    require_signing_key(settings)
    app = FastAPI(
        title="fleetmend",
        version=version("fleetmend"),
        openapi_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys([*EXPECTED, Exception], refuse),
        # Its spans would carry the query string, and so Cloud Monitoring's token.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    own, anyone = APIRouter(tags=["gateway"]), [Depends(callers.allowing(*Role))]
    document = cache(lambda: describe(app, models))

    @own.get("/healthz", openapi_extra={"security": []})
    async def health() -> Health:
        """The process is alive."""
        return Health()

    @own.get("/readyz", openapi_extra={"security": []})
    async def readiness() -> Health:
        """Temporal answers, so alerts can be taken."""
        # Anyone may ask, so addresses and paths are left out.
        try:
            async with link.client() as client:
                await client.connection.ping()
        except StateUnwritable as error:
            logger.error("%s", error)
            problem = "The embedded Temporal server cannot write to its state_dir. The log says why."
            raise TemporalUnavailable(problem) from None
        except TemporalUnavailable:
            raise TemporalUnavailable("Temporal does not answer.") from None
        return Health()

    @own.get("/metrics", dependencies=anyone, response_class=PlainTextResponse)
    async def get_metrics() -> Response:
        return Response(await metrics.scrape(), media_type="text/plain; version=0.0.4")

    @own.get("/openapi.json", dependencies=anyone, include_in_schema=False)
    async def get_openapi() -> dict[str, Any]:
        return document()

    app.include_router(alert_routes(settings, callers, Router(config, models), link))
    app.include_router(oauth_routes(settings, callers))
    app.include_router(run_routes(settings, callers, models, link))
    app.include_router(fleet_routes(config, callers, link))
    pages = Pages(settings, Sessions(settings, callers))
    app.include_router(board_routes(config, callers, link, pages))
    app.include_router(search_routes(config, link, pages))
    app.include_router(action_routes(config, link, pages))
    app.add_exception_handler(HTTPException, pages.no_such_page)
    app.include_router(own)
    return Edge(app, settings, metrics)
