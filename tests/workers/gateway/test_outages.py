import asyncio

import httpx
import pytest

from fleetmend.config.settings import Config
from fleetmend.workers.gateway import link, metrics
from fleetmend.workers.gateway.server import Gateway
from tests.drill import eventually
from tests.workers.gateway.support import ALERTS, Relay, Scrape, group, refusal


@pytest.mark.parametrize("outage", ["down", "silent"])
async def test_gateway_answers_503_while_temporal_is_away_and_recovers(connection, monkeypatch, outage):
    for module in (link, metrics):
        monkeypatch.setattr(module, "PATIENCE_SECONDS", 0.5)

    async def is_away():
        *replies, scraped = await asyncio.gather(
            http.post(ALERTS, json=group("gpu-1")), http.get("/v1/runs/x"), http.get("/readyz"), http.get("/metrics")
        )
        assert [refusal(reply) for reply in replies] == [(503, "temporal_unavailable")] * 3
        assert (Scrape(scraped)("temporal_up"), Scrape(scraped)("open_runs")) == (0, None)
        assert (await http.get("/healthz")).status_code == 200

    async def is_back():
        return (await http.post(ALERTS, json=group("gpu-1"))).status_code == 200

    async with Relay(connection) as relay:
        relay.become(outage)
        gateway = Gateway(Config(temporal={"address": relay.address}, gateway={"listen": 0}))
        async with gateway.serving(None) as url, httpx.AsyncClient(base_url=url, timeout=60, trust_env=False) as http:
            for _ in ("from the start", "later"):
                relay.become(outage)
                await is_away()
                relay.become("up")
                await eventually(is_back)
