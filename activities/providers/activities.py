"""Looking at any provider's machine, and acting on it once."""

import asyncio
import time
from collections import defaultdict
from datetime import timedelta

from fleetmend.activities.errors import NotYet, Permanent
from fleetmend.activities.guard.leases import confirm
from fleetmend.activities.kinds import once, read, write
from fleetmend.activities.other_runs import earlier_checkpoints
from fleetmend.activities.providers.protocol import Providers
from fleetmend.contracts.acts import Act, Inspection, Observation, Send, Trace
from fleetmend.contracts.machines import (
    MOST_IN_A_POOL,
    Boot,
    Machine,
    MachineQuery,
    Operation,
    OperationQuery,
    PoolMachines,
    VmQuery,
)
from fleetmend.contracts.rolls import RollMember, Selection
from fleetmend.contracts.targets import is_pattern
from fleetmend.contracts.text import some
from fleetmend.diagnosis.boots import describe_old_boot, is_new_boot
from fleetmend.diagnosis.rolls import matching, member

_MOST_CHECKPOINTS = 5
_SECONDS_BETWEEN_COUNTS = 3600


class ProviderActivities:
    def __init__(self, providers: Providers) -> None:
        self._providers = providers
        self._sizes: dict[str, tuple[float, int]] = {}
        self._counting: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    @read
    async def inspect_vms(self, query: VmQuery) -> list[Inspection]:
        """Every machine of the pool that the target could mean."""
        return [
            seen.model_copy(update={"trails": tuple(await earlier_checkpoints(seen.vm.path))[:_MOST_CHECKPOINTS]})
            for seen in await self._providers[query.pool].find(query.target)
        ]

    @read
    async def list_machines(self, pool: str) -> PoolMachines:
        machines = await self._providers[pool].all_machines()
        if len(machines) > MOST_IN_A_POOL:
            message = f"Pool {pool} has {len(machines):,} machines, and one run takes {MOST_IN_A_POOL} at most."
            raise Permanent("pool_too_large", message, fix="Name one machine, or split the pool.")
        return PoolMachines(machines=tuple(machines))

    @read
    async def count_machines(self, pool: str) -> int:
        """Those that have accelerators. A listing of thousands is too slow to make for every fault."""
        async with self._counting[pool]:
            if pool not in self._sizes or time.monotonic() - self._sizes[pool][0] > _SECONDS_BETWEEN_COUNTS:
                self._sizes[pool] = (time.monotonic(), await self._providers[pool].count())
        return self._sizes[pool][1]

    @read
    async def select_machines(self, selection: Selection) -> list[RollMember]:
        machines, chosen = await self._providers[selection.pool].all_machines(selection.targets), dict[str, Machine]()
        for target in selection.targets:
            if not (found := matching(target, machines)):
                message = f"No VM of pool {selection.pool} matches {target}."
                raise Permanent("vm_not_found", message, fix="Check the name, which is the VM's and not its node's.")
            if len(found) > 1 and not is_pattern(target):
                message = f"{target} could mean: {some(vm.path for vm in found)}."
                raise Permanent("ambiguous_target", message, fix="Give the full path.")
            chosen |= {vm.path: vm for vm in found}
        if len(chosen) > MOST_IN_A_POOL:
            message = f"That matches {len(chosen):,} machines, and one roll takes {MOST_IN_A_POOL} at most."
            raise Permanent("pool_too_large", message, fix="Use a narrower pattern.")
        return [member(chosen[path]) for path in sorted(chosen)]

    @read
    async def look_for_act(self, act: Act) -> Observation:
        return await self._providers[act.pool].look_for(act, await earlier_checkpoints(act.vm.path))

    @read
    async def watch_for_act(self, act: Act) -> Observation:
        seen = await self.look_for_act(act)
        if seen.trace in (Trace.NONE, Trace.SETTLING):
            raise NotYet(f"{act.vm.provider_name} shows no trace of {act.action} yet")
        return seen

    @read
    async def check_act(self, act: Act) -> str | None:
        return await self._providers[act.pool].require_safe(act)

    @once
    async def send_act(self, send: Send) -> Observation:
        provider, seen = self._providers[send.act.pool], await self.look_for_act(send.act)
        if seen.trace is not Trace.NONE:
            return seen
        await provider.require_safe(send.act)
        if settling := await confirm(send.lease, intent_until=send.watch_until):
            return Observation(trace=Trace.SETTLING, vm=seen.vm, watch_until=settling)
        return Observation(trace=Trace.SENT, vm=seen.vm, operation=await provider.send(send))

    @read
    async def await_operation(self, query: OperationQuery) -> Operation:
        """Returns once it has finished, or the provider has forgotten it."""
        if query.operation.boot_before is not None:
            return await self._await_boot(query, query.operation.boot_before)
        found = await self._providers[query.pool].get_operation(query.vm, query.operation.name)
        if found is not None and found.unfinished:
            raise NotYet(f"operation {found.status}")
        known = query.operation
        return found or (known.model_copy(update={"status": "EXPIRED"}) if known.unfinished else known)

    async def _await_boot(self, query: OperationQuery, before: Boot) -> Operation:
        if query.operation.ended_at is not None:
            return query.operation
        if not is_new_boot(before, now := await self.read_boot(query)):
            raise NotYet(describe_old_boot(before, now))
        # When it booted, since a fault that is seen from then on is a new one.
        booted_at = now.at if now.uptime is None else max(now.at - timedelta(seconds=now.uptime), before.at)
        return query.operation.model_copy(update={"status": "DONE", "ended_at": booted_at})

    @read
    async def read_boot(self, query: MachineQuery) -> Boot:
        return await self._providers[query.pool].read_boot(query.vm)

    @write
    async def finish_act(self, query: OperationQuery) -> None:
        await self._providers[query.pool].finish(query.vm, query.operation)
