"""Looking up the machines that alerts name. Each pool's provider does the looking."""

from collections.abc import Awaitable, Callable

from fleetmend.activities.kinds import read
from fleetmend.contracts.intake import Confirmed, Lookup, Unconfirmed


class InventoryActivities:
    def __init__(self, confirm: Callable[[Lookup], Awaitable[list[Confirmed | Unconfirmed]]]) -> None:
        self._confirm = confirm

    @read
    async def confirm_targets(self, lookup: Lookup) -> list[Confirmed | Unconfirmed]:
        return await self._confirm(lookup)
