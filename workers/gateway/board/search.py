"""The board's pages for looking back: runs by a filter, one machine's history, the report and the map."""

import asyncio
from urllib.parse import urlencode

from fastapi import APIRouter, Request, Response

from fleetmend.config.settings import Config
from fleetmend.diagnosis.fleet_report import ago
from fleetmend.diagnosis.history import audit_as_csv
from fleetmend.workers.gateway.board.domains import by_domain
from fleetmend.workers.gateway.board.pages import Pages
from fleetmend.workers.gateway.fleet import Period, PeriodAndPool
from fleetmend.workers.gateway.link import JOURNAL_SECONDS, Link
from fleetmend.workers.gateway.listing import RunFilter, page_of
from fleetmend.workers.gateway.runs import checked

_READING_SECONDS = 5


def search_routes(config: Config, link: Link, pages: Pages) -> APIRouter:
    routes = APIRouter(include_in_schema=False)

    @routes.get("/runs")
    @pages.explained
    async def show_runs(request: Request) -> Response:
        pages.admit(request)
        given = _given(request)
        async with link.client(_READING_SECONDS) as client:
            runs, before = await page_of(client, checked(RunFilter, given))
        older = before and urlencode(given | {"before": before.isoformat()})
        return pages.show(request, "runs.html", runs=runs, given=given, older=older)

    @routes.get("/machines/{name:path}")
    @pages.explained
    async def show_machine(request: Request) -> Response:
        pages.admit(request)
        async with link.client(JOURNAL_SECONDS) as client:
            history = await client.history(request.path_params["name"])
        return pages.show(request, "machine.html", history=history)

    @routes.get("/report")
    @pages.explained
    async def show_report(request: Request) -> Response:
        pages.admit(request)
        wanted = checked(PeriodAndPool, given := _given(request))
        async with link.client(JOURNAL_SECONDS) as client:
            return pages.show(
                request, "report.html", report=await client.report(wanted.since, wanted.pool, config.pools), given=given
            )

    @routes.get("/audit.csv")
    @pages.explained
    async def export_audit(request: Request) -> Response:
        pages.admit(request)
        wanted = checked(Period, _given(request))
        async with link.client(JOURNAL_SECONDS) as client:
            return Response(audit_as_csv(await client.audit(since=ago(wanted.since))), media_type="text/csv")

    @routes.get("/map")
    @pages.explained
    async def show_map(request: Request) -> Response:
        pages.admit(request)
        since = ago(checked(Period, _given(request)).since)
        async with link.client(JOURNAL_SECONDS) as client:
            history, guard = await asyncio.gather(client.history(since=since), client.guard())
        return pages.show(request, "map.html", domains=by_domain(history.events, guard), since=since, guard=guard)

    return routes


def _given(request: Request) -> dict[str, str]:
    """A form sends its empty fields too."""
    return {key: value.strip() for key, value in request.query_params.items() if value.strip()}
