"""Diagnosing a site or a host. Reading and judging share an activity, so that only the verdict enters a history."""

import asyncio

from fleetmend.activities.kinds import read
from fleetmend.activities.providers.nico.client import NicoClients
from fleetmend.activities.providers.nico.survey_reading import Reader
from fleetmend.contracts.diagnoses import Diagnosis
from fleetmend.contracts.nico import Placed
from fleetmend.diagnosis.nico.survey import diagnose_host, diagnose_site


class SurveyActivities:
    def __init__(self, clients: NicoClients) -> None:
        self._clients = clients

    @read
    async def diagnose_nico_site(self, pool: str) -> Diagnosis:
        facts = await Reader(self._clients[pool]).site()
        # In a thread, so that judging thousands of hosts holds up no heartbeat.
        return await asyncio.to_thread(diagnose_site, facts)

    @read
    async def diagnose_nico_host(self, found: tuple[str, Placed]) -> Diagnosis:
        pool, placed = found
        return diagnose_host(*await Reader(self._clients[pool]).host(placed))
