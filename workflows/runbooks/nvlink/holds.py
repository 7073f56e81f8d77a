"""Keeping a domain's free hosts from being allocated. To the guard, the whole domain is one machine."""

import asyncio
from collections.abc import Iterable

from temporalio import workflow

from fleetmend.activities.guard.leases import LEASE_LOST
from fleetmend.activities.providers.nico.partitions import PartitionActivities
from fleetmend.contracts.guard import MachineRef, Reply
from fleetmend.contracts.nvlink import ByHost, Domain, DomainLook, HoldOrder
from fleetmend.contracts.results import NodeState
from fleetmend.contracts.text import counted
from fleetmend.workflows.engine.approval import require_config_still_allows
from fleetmend.workflows.engine.context import current_run, run_key
from fleetmend.workflows.engine.tasks import abandon
from fleetmend.workflows.kit import CallFailed, End, Lease, NeedsHuman, Phase, Purpose, Refused, call
from fleetmend.workflows.maintenance.lease import GuardHold


def hold_on_domain(domain: Domain, look: DomainLook, adding: ByHost, purpose: Purpose) -> GuardHold:
    accelerators = sum(look.reading.gpus.get(host, 0) for host in look.watch.held | adding)
    machine = MachineRef(key=domain.id, node=domain.id, pool=domain.pool, accelerators=accelerators)
    return GuardHold((machine,), purpose, evidence_at=workflow.now())


class DomainHolds:
    def __init__(self, domain: Domain) -> None:
        self._run, self._domain = current_run(), domain
        self._hold: GuardHold | None = None
        self._ask: asyncio.Task[Reply | End] | None = None
        self._lease = Lease(guard=self._run.policy.guard, hold_id=run_key())
        self._wanted: ByHost = {}
        self.granted = False
        self.in_doubt = False
        """Whether a write failed, perhaps halfway."""
        self.lifted: set[str] = set()

    @property
    def asking(self) -> bool:
        return self._ask is not None

    @property
    def answered(self) -> bool:
        return self._ask is not None and self._ask.done()

    async def take_over(self, look: DomainLook, also: Iterable[str] = ()) -> None:
        """Hosts that an earlier run held are out already, so neither a pause nor the budget delays this."""
        self._hold = hold_on_domain(self._domain, look, dict.fromkeys([*look.reading.kept_out, *also]), Purpose.FOLLOW)
        await self._hold.take()
        self.granted = True
        self._run.node_state = NodeState.HELD

    def ask_for(self, hosts: ByHost, look: DomainLook) -> None:
        """In the background, so that the watch goes on while the guard makes the run wait."""
        hold = self._hold = hold_on_domain(self._domain, look, hosts, Purpose.DISRUPT)

        async def ask() -> Reply | End:
            try:
                return await hold.take()
            except End as end:
                return end

        self._run.display.show(Phase.ACTING, f"Holding {counted(len(hosts), 'free host')} of domain {self._domain.id}.")
        self._wanted, self._ask = hosts, asyncio.create_task(ask())

    async def place(self) -> ByHost:
        """Once the guard has answered. Returns the hosts that a fresh reading still found free and UNHEALTHY."""
        assert self._ask is not None
        answer, self._ask = self._ask.result(), None
        if isinstance(answer, Refused):
            raise NeedsHuman(answer.reason, f"Its free hosts could not be held. {answer.summary}", answer.next_step)
        if isinstance(answer, End):
            raise answer
        self.granted = True
        await require_config_still_allows()
        order = HoldOrder(domain=self._domain, hosts=self._wanted, lease=self._lease)
        try:
            placed = await call(PartitionActivities.hold_nvlink_hosts, order, "Hold the free hosts")
        except CallFailed as failure:
            if failure.reason == LEASE_LOST:
                return {}  # a pause came after the grant, and the next ask waits for it
            self.in_doubt = True
            raise
        if placed:
            self._run.node_state = NodeState.HELD
        return placed

    async def lift(self, hosts: ByHost) -> ByHost:
        order = HoldOrder(domain=self._domain, hosts=hosts, lease=self._lease)
        lifted = await call(PartitionActivities.lift_nvlink_holds, order, "Lift the holds")
        self.lifted |= lifted.keys()
        return lifted

    def allow_for_a_reset(self) -> None:
        """With a grant, the run may have held hosts before a Reset took it back."""
        is_granted = self._ask is not None and self.answered and isinstance(self._ask.result(), Reply)
        if self._run.was_reset and (self.granted or is_granted):
            self.granted = self.in_doubt = True

    async def leave(self, reason: str, *, keep: bool) -> None:
        """Gives the domain's place in the budget back, or leaves it counted for a later run."""
        if self._ask is not None:
            await abandon(self._ask)
        if self._hold is not None:
            await self._hold.finish(reason, keep=keep if self.granted else None, settled_at=None)
        if keep and self.granted:
            self._run.node_state = NodeState.HELD
        elif self._run.node_state is NodeState.HELD:
            self._run.node_state = NodeState.RETURNED
        self._ask, self._hold, self.granted = None, None, False
