"""The demo's Alertmanager: a webhook for eight GPUs, sent as a pair of peers would, and again after the repair."""

import asyncio
from datetime import UTC, datetime

import httpx

from fleetmend.cli.common import say
from fleetmend.client.asynchronous import Client
from fleetmend.contracts.alerts import AlertLog, Disposition

GPUS = 8


class Alarm:
    def __init__(self, client: Client, gateway: str, node: str) -> None:
        self._client, self._url, self._node = client, f"{gateway}/v1/alerts/alertmanager", node
        self._began = datetime.now(UTC).isoformat()
        self._sent = 0

    async def go_off(self) -> str:
        """The id of the run that it starts."""
        say(f"POST {self._url}: Xid 79 on {GPUS} GPUs of {self._node}, from each of two Alertmanager peers.\n")
        await asyncio.gather(self._post(), self._post())
        return next(record.run_id for record in (await self._settled()).recent if record.run_id)

    async def repeat(self) -> dict[Disposition, int]:
        """What became of all the alerts."""
        say("\nAlertmanager repeats the alert after the repair.")
        await self._post()
        return (await self._settled()).counts

    async def _post(self) -> None:
        labels = {"alertname": "GpuXidError", "Hostname": self._node, "err_code": "79"}
        alerts = [
            {"status": "firing", "labels": labels | {"gpu": str(gpu)}, "annotations": {}, "startsAt": self._began}
            for gpu in range(GPUS)
        ]
        async with httpx.AsyncClient(trust_env=False, timeout=30) as http:
            (await http.post(self._url, json={"version": "4", "status": "firing", "alerts": alerts})).raise_for_status()
        self._sent += GPUS

    async def _settled(self) -> AlertLog:
        while True:
            for log in (await self._client.alerts()).values():
                if sum(log.counts.values()) >= self._sent:
                    return log
            await asyncio.sleep(0.2)
