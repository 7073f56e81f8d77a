"""An Alertmanager that sends until the gateway acknowledges, and a person who reads `fleetmend faults`."""

import asyncio
import time
from contextlib import suppress
from datetime import UTC, datetime

import httpx

from fleetmend.contracts.errors import NotAccepted, RunNotFound, TemporalUnavailable
from tests.chaos.people import LOOK_EVERY
from tests.chaos.plan import AFTER, BEFORE

# Of the time that Temporal answers. Far beyond the correlation window, a freeze, and an intake's succession.
_MOST_LOOKS = 60


async def run_of_the_alert(client, gate, url, case):
    """Sends it, and says whether it got a run."""
    await _deliver(gate, url, case)
    looks = 0
    while looks < _MOST_LOOKS:
        with suppress(TemporalUnavailable, NotAccepted):
            with suppress(RunNotFound):
                return bool(await client.status(case.subject.request.run_id))
            if case.subject.key in await waiting_for_a_person(client):
                await client.start_faults([case.subject.key], by="ops")
            looks += 1
        await asyncio.sleep(LOOK_EVERY)
    return False


async def waiting_for_a_person(client):
    return {fault.target for fault in await client.waiting_faults() if fault.needs_a_person}


async def _deliver(gate, url, case):
    case.alerted_at, began = time.time(), datetime.now(UTC).isoformat()
    alerts = [{"status": "firing", "labels": labels, "startsAt": began} for labels in case.subject.alerts]
    await asyncio.to_thread(gate.meet, case.name, "deliver", BEFORE)
    await _post(url, alerts)
    case.acknowledged_at = time.time()
    await asyncio.to_thread(gate.meet, case.name, "deliver", AFTER)
    # After any other fault it is not sent again, which would hide its loss.
    if case.aim.write == "deliver" and case.aim.fault in ("drop-reply", "duplicate-request"):
        await _post(url, alerts)


async def _post(url, alerts):
    async with httpx.AsyncClient(trust_env=False, timeout=30) as http:
        while True:
            with suppress(httpx.TransportError):
                reply = await http.post(f"{url}/v1/alerts/alertmanager", json={"version": "4", "alerts": alerts})
                if reply.status_code != 503:
                    return reply.raise_for_status()
            await asyncio.sleep(1)
