"""Looking up the machines that alerts and people name. Each pool's provider does the looking."""

from typing import Protocol

from temporalio import activity

from fleetmend.activities.kinds import read
from fleetmend.activities.records import reaching_the_record
from fleetmend.client.guard import describe
from fleetmend.contracts.intake import Confirmed, Lookup, Unconfirmed
from fleetmend.contracts.machines import VmQuery
from fleetmend.contracts.records import machine_key, record_id


class Inventories(Protocol):
    async def confirm(self, lookup: Lookup) -> list[Confirmed | Unconfirmed]: ...

    async def has(self, pool: str, target: str) -> bool: ...


class InventoryActivities:
    def __init__(self, inventories: Inventories) -> None:
        self._inventories = inventories

    @read
    async def confirm_targets(self, lookup: Lookup) -> list[Confirmed | Unconfirmed]:
        return await self._inventories.confirm(lookup)

    @read
    async def knows_machine(self, query: VmQuery) -> bool:
        """Whether it has a record, or the pool has it now."""
        with reaching_the_record():
            recorded = await describe(activity.client(), record_id(machine_key(query.target, query.pool)))
        return recorded is not None or await self._inventories.has(query.pool, query.target)
