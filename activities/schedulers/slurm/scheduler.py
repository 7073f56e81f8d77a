"""Slurm as a `Scheduler`.

Slurm has no compare-and-set. Each write follows at once on the read that it is judged by, but a reason that
someone sets between the two is lost.
"""

from collections.abc import Sequence
from datetime import UTC, datetime

from fleetmend.activities.errors import Permanent
from fleetmend.activities.schedulers.protocol import Scheduler
from fleetmend.activities.schedulers.slurm import draining
from fleetmend.activities.schedulers.slurm.controller import Controller
from fleetmend.activities.schedulers.slurm.holds import clear_leftovers, give_back, hold, note_of
from fleetmend.activities.schedulers.slurm.nodes import SlurmNode
from fleetmend.activities.schedulers.slurm.power import exposed, keep_all_spared, keep_spared
from fleetmend.activities.schedulers.slurm.steering import Waiter
from fleetmend.activities.schedulers.slurm.waiters import steer, steer_again, stop_steering
from fleetmend.config.slurm import SlurmSettings
from fleetmend.contracts.alerts import Alert
from fleetmend.contracts.machines import Machine
from fleetmend.contracts.node_work import SharedJobs
from fleetmend.contracts.nodes import Claim, DrainOrder, DrainState, Node, NodePhase, Workloads
from fleetmend.diagnosis.alerts.senders.slurm_drains import alerts_of_a_drain
from fleetmend.diagnosis.ownership import why_not_ours

_FEW = 3


class SlurmScheduler(Scheduler):
    def __init__(self, settings: SlurmSettings, timeout: float) -> None:
        self._slurm = Controller(settings, timeout)

    async def find_node(self, vm: Machine) -> Node | None:
        if (found := await self._find(vm)) is None:
            return None
        node = self._slurm.describe(found)
        # It shows as idle under a job that is suspended, as for another of that job's nodes.
        if node.powers_down_when_idle and any(not job.leaving for job in await self._slurm.jobs(node.name)):
            return node.model_copy(update={"powers_down_when_idle": False})
        return node

    async def _find(self, vm: Machine) -> SlurmNode | None:
        namesake = await self._slurm.read(vm.name)
        if vm.node_name is not None or (namesake and namesake.vm == vm.name):
            return namesake
        nodes = await self._slurm.read_all()
        found = [node for node in nodes if node.vm == vm.name]
        found = found or [node for node in nodes if node.name.partition(".")[0] == vm.name]
        if len(found) > 1:
            raise Permanent(
                "node_ambiguous",
                f"VM {vm.name} matches several Slurm nodes, such as {found[0].name} and {found[1].name}.",
                fix="Repair it by hand: fleetmend drains one node for each VM.",
            )
        return found[0] if found else None

    async def get_node(self, name: str) -> Node | None:
        node = await self._slurm.read(name)
        return self._slurm.describe(node) if node else None

    async def all_nodes(self) -> list[Node]:
        return [self._slurm.describe(node) for node in await self._slurm.read_all()]

    async def nodes_of(self, workload: str) -> list[str]:
        return await self._slurm.nodes_of(workload)

    async def marked_nodes(self) -> list[Node]:
        return [self._slurm.describe(node) for node in await self._slurm.read_all() if node.mark and node.cordoned]

    async def failed_checks(self) -> list[tuple[Node, list[Alert]]]:
        """The nodes that a health check has drained."""
        return [
            (self._slurm.describe(node), alerts_of_a_drain(node.name, node.failed_check, _time(node.reason_time)))
            for node in await self._slurm.read_all()
            if node.failed_check
        ]

    async def sweep(self) -> None:
        nodes = await self._slurm.read_all()
        for node in nodes:
            await clear_leftovers(self._slurm, node)
        # What a reconfigure resets, also for a node that stays held after its run.
        await keep_all_spared(self._slurm, nodes)
        for node in nodes:
            await steer_again(self._slurm, node)

    async def look_after(self, claim: Claim) -> Node | None:
        """Also puts a node that we hold back into SuspendExcNodes, which a reconfigure resets."""
        if (node := await self._slurm.read(claim.node)) is None:
            return None
        if note_of(claim.hold_id, node):
            await keep_spared(self._slurm, node)
        return self._slurm.describe(node)

    async def are_lost(self, claims: Sequence[Claim]) -> list[bool]:
        """`look_after` for many, and whether each is no longer its run's."""
        if len(claims) <= _FEW:
            return [why_not_ours(claim, await self.look_after(claim)) is not None for claim in claims]
        nodes = {node.name: node for node in await self._slurm.read_all()}
        found = [(claim, nodes.get(claim.node)) for claim in claims]
        await keep_all_spared(self._slurm, [node for claim, node in found if node and note_of(claim.hold_id, node)])
        return [node is None or bool(why_not_ours(claim, self._slurm.describe(node))) for claim, node in found]

    async def steer_away(self, claim: Claim) -> None:
        if node := await self._slurm.read(claim.node):
            await steer(self._slurm, node, Waiter(claim.hold_id, claim.run_id))

    async def stop_steering(self, claim: Claim) -> None:
        await stop_steering(self._slurm, claim)

    async def waiters(self, pool: str) -> list[Claim]:
        return [
            Claim(pool=pool, node=node.name, uid=node.name, hold_id=node.waiter.hold_id, run_id=node.waiter.run_id)
            for node in await self._slurm.read_all()
            if node.waiter
        ]

    async def workloads(self, name: str, *, with_holds: bool = False) -> Workloads:
        return await draining.workloads(self._slurm, name)

    async def cordon(self, claim: Claim, phase: NodePhase) -> Node:
        node = await hold(self._slurm, claim, phase, afresh=True)
        may_suspend = {"suspends_jobs": True} if await exposed(self._slurm.client, [node]) else {}
        return self._slurm.describe(node).model_copy(update=may_suspend)

    async def set_phase(self, claim: Claim, phase: NodePhase) -> Node:
        return self._slurm.describe(await hold(self._slurm, claim, phase))

    async def drain(self, order: DrainOrder, *, has_local_ssd: bool = False, backs_up: bool = False) -> DrainState:
        return await draining.drain(self._slurm, order, has_local_ssd=has_local_ssd, backs_up=backs_up)

    async def declare_ready(self, claim: Claim) -> SharedJobs:
        return await draining.declare_ready(self._slurm, claim)

    async def shared_jobs(self, claim: Claim) -> SharedJobs:
        return await draining.shared_jobs(self._slurm, claim)

    async def uncordon(self, claim: Claim) -> Node | None:
        if (node := await give_back(self._slurm, claim.node, claim.hold_id)) is None:
            return None
        left = self._slurm.describe(node)
        if left.cordoned and not (left.mark or left.foreign_cordon):
            return left.model_copy(update={"foreign_cordon": f'Slurm\'s own drain with the reason "{node.reason}"'})
        return left


def _time(printed: str) -> datetime | None:
    try:
        return datetime.fromisoformat(printed).replace(tzinfo=UTC)
    except ValueError:
        return None
