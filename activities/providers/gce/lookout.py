"""Following all of a pool's repairs with two calls at a time: one for 25 VMs, and one for their operations."""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from fleetmend.activities.lookouts import PollingLookout
from fleetmend.activities.providers.gce.client import NAMES_IN_A_FILTER, Compute, ComputeClients
from fleetmend.contracts.gce import Vm
from fleetmend.contracts.policy import Waits
from fleetmend.contracts.repairs import Repair
from fleetmend.diagnosis.gce.repair_progress import advance, has_news


class Followed(NamedTuple):
    repair: Repair
    """As it was last seen."""
    since: datetime

    @property
    def vm(self) -> Vm:
        return self.repair.vm or self.repair.before


class RepairLookouts:
    """One per pool."""

    def __init__(self, clients: ComputeClients, waits: Waits) -> None:
        self._clients, self._waits = clients, waits
        self._lookouts: dict[str, PollingLookout[Followed]] = {}

    def __getitem__(self, pool: str) -> PollingLookout[Followed]:
        if pool not in self._lookouts:
            self._lookouts[pool] = PollingLookout(
                partial(_have_news, self._clients[pool]),
                every=self._every,
                pause=0.4 * self._waits.first_look.total_seconds(),  # 60 calls a minute
                batch=NAMES_IN_A_FILTER,
                together=lambda followed: (followed.vm.project, followed.vm.zone),
            )
        return self._lookouts[pool]

    async def close(self) -> None:
        for lookout in self._lookouts.values():
            await lookout.close()

    def _every(self, followed: Followed) -> float:
        """Late by about a hundredth of the wait."""
        waited = datetime.now(UTC) - followed.since
        return min(max(waited / 100, self._waits.first_look), self._waits.longest_look).total_seconds()


def can_be_left_to_the_lookout(repair: Repair) -> bool:
    """Not if its news may come from GKE's node, or from another zone."""
    may_change_zones = repair.vm is None and "/regions/" in (repair.before.instance_group or "")
    return not (may_change_zones or (repair.gke_node and repair.operation is None))


async def _have_news(compute: Compute, batch: Sequence[Followed]) -> list[bool]:
    project, zone = batch[0].vm.project, batch[0].vm.zone
    operations = await compute.operations_on(project, zone, {vm.id for f in batch for vm in (f.vm, f.repair.before)})
    vms = {vm.name: vm for vm in await compute.named_in(project, zone, {followed.vm.name for followed in batch})}
    news = []
    for repair, _ in batch:
        vm, leading = repair.vm or repair.before, repair.operation
        own = [op for target in {vm.id, repair.before.id} for op in operations.get(target, ())]
        is_unlisted = leading is not None and leading.unfinished and all(op.name != leading.name for op in own)
        now = advance(repair, vms.get(vm.name), own, datetime.now(UTC))
        news.append(is_unlisted or now.vm != repair.vm or has_news(repair, now))
    return news
