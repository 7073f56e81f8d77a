"""The dashboard's queries, in a real Prometheus that scrapes two real gateways. Grafana itself is not run."""

import asyncio
import json
import re
import time

import pytest

from tests.deploy.test_rules import RULES
from tests.diagnosis.alerts.conftest import monitoring as monitoring
from tests.diagnosis.alerts.support import DEPLOY
from tests.drill import eventually
from tests.workers.gateway.conftest import open_gateway as open_gateway
from tests.workers.gateway.support import ALERTS, group

pytestmark = pytest.mark.slow

PANELS = {p["title"]: p for p in json.loads((DEPLOY.parent / "grafana/fleetmend.json").read_text())["panels"]}


def test_panels_have_their_own_ids_and_places_and_the_chosen_data_source():
    places = [panel["gridPos"] for panel in PANELS.values()]
    cells = [(p["x"] + x, p["y"] + y) for p in places for x in range(p["w"]) for y in range(p["h"])]

    assert len({panel["id"] for panel in PANELS.values()}) == len(PANELS)
    assert len(set(cells)) == len(cells)
    assert max(x for x, _ in cells) == 23
    assert {panel["datasource"]["uid"] for panel in PANELS.values()} == {"${datasource}"}


async def test_two_gateways_show_one_fleet(drill, fleet, open_gateway, monitoring):
    await drill.serve(deadlines={"approval": "30d"})
    gateways = [await open_gateway(), await open_gateway()]
    prometheus = await asyncio.to_thread(monitoring.scraping, [http.base_url.netloc.decode() for http in gateways])

    moment = {}

    async def query(expression):
        expression = expression.replace("$__range", "10m").replace("$__rate_interval", "10m")
        reply = await asyncio.to_thread(prometheus.http, "GET", "/api/v1/query", params={"query": expression} | moment)
        assert reply.is_success, reply.text
        return reply.json()["data"]["result"]

    async def shown(panel):
        """Each value by its legend."""
        return {
            re.sub(r"{{(\w+)}}", lambda m, s=series: s["metric"][m[1]], target["legendFormat"]): float(
                series["value"][1]
            )
            for target in panel["targets"]
            for series in await query(target["expr"])
        }

    def both_say(expression):
        return eventually(lambda: query(f"count({expression}) == 2"))

    await both_say('fleetmend_runs_total{runbook="report-faulty-host", outcome="repaired"} == 0')
    await both_say('fleetmend_alerts_total{pool="", fate="unmatched"} == 0')
    await drill.run(fleet.add_vm("repaired", local_ssds=0))
    stranded = await drill.start(fleet.add_vm("stranded", local_ssds=0), mode="approve")
    waiting = await drill.start(fleet.add_vm("waiting", local_ssds=0), mode="approve")
    for run_id in (stranded, waiting):
        await drill.reaches(run_id, "awaiting_approval")
    await drill.client.reject(stranded, keep_out=True)
    await drill.result(stranded)
    await drill.client.pause("firmware", pool="sim")
    for http in gateways:
        await http.post(ALERTS, json=group("gpu-1", name="Other"))
    await both_say('fleetmend_alerts_total{fate="unmatched"} == 2')
    await both_say("sum by (instance) (fleetmend_runs_total) == 2")
    await both_say("sum by (instance) (fleetmend_open_runs) == 1")
    await both_say('fleetmend_machines{state="held"} == 1')
    await both_say("fleetmend_pauses == 1")

    moment["time"] = time.time() // 1 + 1
    panels = {title: await shown(panel) for title, panel in PANELS.items()}

    assert panels.pop("Mean time in each phase")["awaiting_approval"] > 0
    # increase() extrapolates, so these are held against what one gateway alone says.
    for title, legend, counter in (
        ("Outcomes", "repaired", 'fleetmend_runs_total{runbook="report-faulty-host", outcome="repaired"}'),
        ("Alerts by fate", "unmatched", 'fleetmend_alerts_total{pool="", fate="unmatched"}'),
        ("Accelerator hours lost", "sim", "fleetmend_accelerator_hours_out_of_service_total"),
    ):
        (alone,) = await query(f"max(increase({counter}[10m]))")
        assert panels.pop(title)[legend] == pytest.approx(float(alone["value"][1]), rel=0.3)
    assert panels.pop("Deliveries").keys() == {"alertmanager 200"}
    assert panels == {
        "Temporal": {"": 1},
        "Workers": {"": 1},
        "Breaker": {"": 0},
        "Pauses": {"": 1},
        "Awaiting approval": {"": 1},
        "Stranded machines": {"": 1},
        "Open runs": {"awaiting_approval": 1},
        "Budget": {"out_of_service": 2, "disrupting": 0, "out_of_service cap": 10, "disrupting cap": 3},
        "Accelerators out of service": {"sim": 16},
        "Workers by task queue": {drill.queue: 1, drill.guard: 1, f"{drill.queue}.default": 1},
    }

    # The rules' own tests invent their series, so here each is held against those that exist.
    ours = {name: rule["expr"] for name, rule in RULES.items() if name.startswith("Fleetmend")}
    for selector in re.findall(r"fleetmend_\w+(?:{[^}]*})?", " ".join(ours.values())):
        assert await query(selector) or 'pool!=""' in selector, selector
    assert {name for name, expression in ours.items() if await query(expression)} == {
        "FleetmendNodesStranded",
        "FleetmendApprovalWaiting",
        "FleetmendAlertsUnusable",
    }
