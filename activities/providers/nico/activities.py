"""The look-up that every NICo runbook starts with."""

from fleetmend.activities.kinds import read
from fleetmend.activities.providers.nico.client import NicoClients
from fleetmend.contracts.nico import NicoQuery, Placed
from fleetmend.contracts.nico_requests import is_machine_id


class NicoActivities:
    def __init__(self, clients: NicoClients) -> None:
        self._clients = clients

    @read
    async def find_nico_host(self, query: NicoQuery) -> Placed | None:
        """By machine or instance id."""
        nico = self._clients[query.pool]
        if is_machine_id(query.target):
            host = await nico.host(query.target)
            return Placed(host=host, instance=await nico.instance_on(host.id)) if host else None
        instance = await nico.instance(query.target)
        host = await nico.host(instance.machine) if instance else None
        return Placed(host=host, instance=instance) if host else None
