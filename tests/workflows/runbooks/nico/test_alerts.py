"""NICo's own alerts name no machine; a site's may."""

from datetime import UTC, datetime

import pytest

from fleetmend.config.settings import Config
from fleetmend.contracts.alerts import Alert, Delivery
from fleetmend.contracts.errors import ConfigError
from fleetmend.diagnosis.alerts.routing import Router
from fleetmend.workers.registry import runbooks
from tests.activities.notify.conftest import inbox as inbox
from tests.drill import eventually
from tests.workflows.runbooks.nico.test_release import released

MODELS = {name: runbook.request_model for name, runbook in runbooks().items()}
ROUTES = [
    {"match": {"alertname": "NicoMachinesStuck*"}, "runbook": "diagnose-nico", "pool": "site"},
    {"match": {"alertname": "ReleaseLate"}, "runbook": "clean-up-nico-release", "pool": "site"},
]


async def send(drill, site, *labelled):
    router = Router(Config(pools={"site": site.pool_config()}, routes=ROUTES), MODELS)
    now = datetime.now(UTC)
    alerts = tuple(Alert(source="alertmanager", labels=labels, started_at=now) for labels in labelled)
    await drill.client.deliver(router.batches(Delivery(source="alertmanager", alerts=alerts), now))


async def test_alert_that_names_no_machine_has_the_site_diagnosed_and_the_owner_told(site, serve_site, inbox):
    host, _ = released(site, "dpa")
    await eventually(lambda: host.above_sla)
    drill = await serve_site(site, notify=[{"webhook": inbox.url, "owners": "dpa"}])

    await send(drill, site, {"alertname": "NicoMachinesStuckAboveSLAWarning", "severity": "warning"})

    (message,) = await eventually(lambda: inbox.messages)
    result = await drill.result(message["run_id"])
    assert (message["event"], result.outcome, site.writes()) == ("diagnosed", "diagnosed", [])


async def test_alerts_for_an_instance_and_for_its_machine_come_to_one_run(site, serve_site):
    host, instance = released(site, "dpa")
    drill = await serve_site(site)
    ids = (host.id, instance.id, "fm100ht" + "0" * 52, "gpu-1")

    await send(
        drill, site, *({"alertname": "ReleaseLate", "machine_id": id} for id in ids), {"alertname": "ReleaseLate"}
    )

    (run,) = await eventually(drill.client.list)
    await drill.reaches(run.run_id, "blocked")
    assert (await drill.client.alerts())["site"].counts == {"started": 2, "unknown_target": 2, "no_target": 1}


def test_route_must_fit_its_pool():
    config = Config(pools={"site": {"nico": {}}}, routes=[{"match": {"a": "b"}, "runbook": "triage-gpu-fault"}])

    with pytest.raises(ConfigError, match="does not take a NICo id"):
        Router(config, MODELS)
