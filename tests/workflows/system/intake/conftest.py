import contextlib
from datetime import UTC, datetime

import httpx
import pytest

from fleetmend.config.settings import Config, merged
from fleetmend.workers.gateway.server import running_gateway
from tests.activities.notify.conftest import inbox as inbox
from tests.drill import config_keys, eventually

ROUTES = [
    {"match": {"alertname": "GpuXidError"}, "runbook": "triage-gpu-fault"},
    {"match": {"alertname": "HostSick"}, "runbook": "report-faulty-host"},
]


def alert(node, xid=79, /, *, at=None, status="firing", summary="", **labels):
    named = {"alertname": "GpuXidError", "Hostname": node, "err_code": str(xid)}
    named |= {"xid_recovery": "Fatal" if xid in (145, 149) else None} | labels
    return {
        "status": status,
        "labels": {label: value for label, value in named.items() if value is not None},
        "annotations": {"summary": summary},
        "startsAt": (at or datetime.now(UTC)).isoformat(),
    }


def delivery(*alerts, **more):
    return {"version": "4", "status": "firing", "alerts": list(alerts), **more}


class Site:
    """A worker, a gateway and a webhook that takes their notifications."""

    def __init__(self, drill, inbox, stack, http):
        self._http = http
        self._drill, self._inbox, self._stack, self._url = drill, inbox, stack, None

    async def serve(self, **keys):
        gateway = {"listen": "127.0.0.1:0", "public_url": "https://fleetmend.example"}
        keys = merged({"routes": ROUTES, "notify": [{"webhook": self._inbox.url}], "gateway": gateway}, keys)
        await self._drill.serve(**keys)
        config = Config.model_validate(config_keys(self._drill.fleet, **keys))
        self._url = await self._stack.enter_async_context(running_gateway(self._drill.client, config))

    async def send(self, *alerts, **more):
        if self._url is None:
            await self.serve()
        (
            await self._http.post(f"{self._url}/v1/alerts/alertmanager", json=delivery(*alerts, **more))
        ).raise_for_status()

    async def dispositions(self, **expected):
        """Waits until so many alerts have met each disposition, and none any other."""
        counts = {}

        async def settled():
            counts.clear()
            for log in (await self._drill.client.alerts()).values():
                counts.update(
                    {
                        disposition: counts.get(disposition, 0) + count
                        for disposition, count in log.counts.items()
                        if count
                    }
                )
            return sum(counts.values()) >= sum(expected.values())

        await eventually(settled, seconds=120)
        assert counts == expected

    async def records(self, disposition):
        logs = await self._drill.client.alerts()
        return [record for log in logs.values() for record in log.recent if record.fate == disposition]

    async def run_of(self, name):
        async def started():
            return next((r.run_id for r in await self.records("started") if r.target.endswith(f"/{name}")), None)

        return await eventually(started)

    async def result(self, name):
        return await self._drill.result(await self.run_of(name))

    async def heard(self, *events):
        with contextlib.suppress(AssertionError):  # the next line says what is missing
            await eventually(lambda: len(self._inbox.messages) >= len(events))
        assert sorted(self._inbox.events()) == sorted(events)
        return self._inbox.messages


@pytest.fixture
async def site(drill, inbox):
    async with contextlib.AsyncExitStack() as stack, httpx.AsyncClient(trust_env=False, timeout=30) as http:
        yield Site(drill, inbox, stack, http)
