"""Finding, marking, draining and returning a node."""

import asyncio
import time
from datetime import UTC, datetime

from temporalio import activity

from fleetmend.activities.ascend.faults import fault_marks
from fleetmend.activities.errors import NotYet, Permanent
from fleetmend.activities.guard.leases import confirm
from fleetmend.activities.heartbeats import note, noted
from fleetmend.activities.kinds import outwaited, read, write
from fleetmend.activities.providers.protocol import Providers
from fleetmend.activities.schedulers.clients import Schedulers
from fleetmend.activities.schedulers.kubernetes.events import announce_saved
from fleetmend.activities.schedulers.kubernetes.lookout import NodeLookout
from fleetmend.activities.schedulers.kubernetes.remediation_requests import why_withdrawn
from fleetmend.contracts.durations import spoken
from fleetmend.contracts.guard import MachineRef, Marked, MarksSeen
from fleetmend.contracts.intake import Mandate
from fleetmend.contracts.names import QUIET
from fleetmend.contracts.node_work import (
    Draining,
    GpuAgents,
    Located,
    Marking,
    NodeQuery,
    NodeWatch,
    Readiness,
    SavedVolumes,
    SharedJobs,
)
from fleetmend.contracts.nodes import Claim, DrainOrder, DrainState, Node, NodePhase, Workloads
from fleetmend.contracts.text import some
from fleetmend.diagnosis.ownership import why_not_ours
from fleetmend.diagnosis.readiness import SETTLING, why_not_ready

_LONGEST_GAP_SECONDS = 60


class SchedulerActivities:
    def __init__(self, schedulers: Schedulers, providers: Providers) -> None:
        self._schedulers = schedulers
        self._providers = providers

    @read
    async def locate_node(self, query: NodeQuery) -> Located | None:
        scheduler = self._schedulers[query.pool]
        if query.vm is None:
            node = await scheduler.get_node(query.name or "")
            return Located(node=node, workloads=Workloads()) if node else None
        node = await scheduler.find_node(query.vm)
        return (
            Located(node=node, workloads=await scheduler.workloads(node.name, with_holds=query.with_holds))
            if node
            else None
        )

    @read
    async def list_workloads(self, claim: Claim) -> Workloads:
        return await self._schedulers[claim.pool].workloads(claim.node)

    @write
    async def find_marks(self, pool: str) -> MarksSeen:
        """Where the mode allows, it also clears up after runs that are gone."""
        if self._schedulers.may_act(pool):
            await self._schedulers[pool].sweep()
        at = datetime.now(UTC)
        marks = [
            Marked(
                machine=MachineRef(
                    key=node.vm or node.name,
                    pool=pool,
                    node=node.name,
                    domain=node.domain,
                    accelerators=node.accelerators or 0,
                ),
                **node.mark.model_dump(exclude={"phase"}),
            )
            for node in await self._schedulers[pool].marked_nodes()
            if node.mark is not None
        ]
        if self._schedulers.is_ascend(pool):
            marks = [*await fault_marks(self._schedulers.kube_api(pool), pool), *marks]
        if waiters := self._schedulers.waiters(pool):
            # The worker that tainted them may be gone.
            for claim in await self._schedulers[pool].waiters(pool):
                waiters.add(claim, activity.client())
        return MarksSeen(pool=pool, at=at, marks=tuple(marks))

    @write
    async def steer_away(self, claim: Claim) -> None:
        if waiters := self._schedulers.waiters(claim.pool):
            waiters.add(claim, activity.client())
            await self._schedulers[claim.pool].steer_away(claim)

    @write
    async def stop_steering(self, claim: Claim) -> None:
        await self._schedulers[claim.pool].stop_steering(claim)
        if waiters := self._schedulers.waiters(claim.pool):
            waiters.forget(claim)

    @write
    async def cordon_node(self, marking: Marking) -> Node:
        # Only a run that has not acted yet is stopped by a pause.
        await confirm(marking.lease, disrupts=marking.phase is NodePhase.DRAINING)
        return await self._schedulers[marking.claim.pool].cordon(marking.claim, marking.phase)

    @write
    async def keep_marked(self, marking: Marking) -> Node:
        """After the act: shows the phase, and marks a node that has registered afresh."""
        claim = marking.claim
        scheduler = self._schedulers[claim.pool]
        try:
            return await scheduler.set_phase(claim, marking.phase)
        except Permanent as error:
            if error.reason not in ("node_deleted", "node_replaced"):
                raise
        if (node := await scheduler.get_node(claim.node)) is None:
            self._expect_new(marking)
            raise NotYet(f"node {claim.node} has not registered")
        return await self.cordon_node(marking.model_copy(update={"claim": claim.model_copy(update={"uid": node.uid})}))

    @write
    async def watch_node(self, watch: NodeWatch) -> tuple[str, str]:
        """Returns once the node is no longer the run's, with the reason and a sentence. Marks a new node meanwhile."""
        claim, lookout = watch.claim, self._schedulers.lookout(watch.claim.pool)
        with lookout.bell(claim) as bell:
            node = await self._schedulers[claim.pool].look_after(claim)
            why_not = why_not_ours(claim, node)
            if why_not is None or (node is None and watch.expect_new):
                self._expect_new(watch.marking)
                lookout.not_yet(bell, QUIET)
        return why_not

    def _expect_new(self, marking: Marking | None) -> None:
        """In Slurm a node keeps its drain through a repair."""
        if marking and isinstance(lookout := self._schedulers.lookout(marking.claim.pool), NodeLookout):
            lookout.expect(marking)

    @write
    @outwaited
    async def drain_node(self, draining: Draining) -> DrainState:
        """Returns once the node is empty."""
        state = await self._drain(draining)
        if not state.remaining:
            return state
        obstacles = state.obstacles
        if hopeless := [obstacle for obstacle in obstacles if obstacle.hopeless]:
            raise Permanent(hopeless[0].reason, "; ".join(o.summary for o in hopeless), fix=hopeless[0].fix)
        unconfirmed = obstacles and all(obstacle.reason == "kubelet_dead" for obstacle in obstacles)
        note((noted() or time.time()) if unconfirmed else None)
        if unconfirmed and time.time() - noted() > draining.dead_kubelet.total_seconds():
            if draining.past_dead_kubelet:
                return state
            fix = "If the pods may be stopped with the VM, set the pool's drain.past_dead_kubelet and run this again."
            raise Permanent("kubelet_dead", f"its kubelet seems dead: {obstacles[0].summary}", fix=fix)
        raise NotYet(f"{state.remaining} left" + "".join(f"; {obstacle.summary}" for obstacle in obstacles[:2]))

    @write
    async def last_drain_look(self, draining: Draining) -> DrainState:
        """Only an eviction tells which disruption budget refuses it."""
        return await self._drain(draining)

    async def _drain(self, draining: Draining) -> DrainState:
        order = draining.order
        if order.evict:
            await confirm(draining.lease)
        scheduler = self._schedulers[order.claim.pool]
        return await scheduler.drain(order, has_local_ssd=draining.has_local_ssd, backs_up=draining.backs_up)

    @write
    async def declare_ready(self, marking: Marking) -> SharedJobs:
        """For a node with suspended jobs, once only the call that stops its VM is left."""
        await confirm(marking.lease)
        return await self._schedulers[marking.claim.pool].declare_ready(marking.claim)

    @read
    async def await_other_nodes(self, claim: Claim) -> None:
        """Returns once no other node that we hold would lose its VM too early with this node's suspended jobs."""
        if (shared := await self._schedulers[claim.pool].shared_jobs(claim)).behind:
            raise NotYet(f"{some(shared.behind)} of job {some(each.job for each in shared.suspended)} is not ready")

    @write
    @outwaited
    async def pause_gpu_agents(self, marking: Marking) -> GpuAgents:
        """Returns once they have gone."""
        await confirm(marking.lease)
        if (agents := await self._schedulers[marking.claim.pool].pause_gpu_agents(marking.claim)).left:
            raise NotYet(f"{some(agents.left)} has not left")
        return agents

    @write
    async def resume_gpu_agents(self, claim: Claim) -> None:
        await self._schedulers[claim.pool].resume_gpu_agents(claim)

    @write
    async def tell_owners(self, saved: SavedVolumes) -> bool:
        """Whether each of them could be told."""
        api = self._schedulers.kube_api(saved.pool)
        return all(await asyncio.gather(*(announce_saved(api, pod, saved.message) for pod in saved.pods)))

    @read
    async def check_mandate(self, mandate: Mandate) -> str | None:
        """Why it no longer stands."""
        return await why_withdrawn(self._schedulers.kube_api(mandate.pool), mandate)

    @read
    async def watch_mandate(self, mandate: Mandate) -> str:
        if (why := await self.check_mandate(mandate)) is None:
            raise NotYet(QUIET)
        return why

    @read
    async def count_workloads(self, claim: Claim) -> int:
        """On a node that is still the run's."""
        return (await self._schedulers[claim.pool].drain(DrainOrder(claim=claim, evict=False))).remaining

    @read
    async def await_readiness(self, wanted: Readiness) -> None:
        """Returns once every reading has been good for `steady_for`."""
        claim = wanted.claim
        vm = await self._providers[wanted.pool].refresh(wanted.vm)
        node = await self._schedulers[claim.pool].get_node(claim.node) if claim else None
        if why_not := why_not_ready(wanted, vm, node):
            note(None)
            raise NotYet(why_not)
        now = time.time()
        since, last = noted() or (now, now)
        # Two good readings say nothing of an outage between them.
        since = since if now - last < _LONGEST_GAP_SECONDS else now
        note((since, now))
        if now - since < wanted.steady_for.total_seconds():
            raise NotYet(f"{SETTLING} for {spoken(wanted.steady_for)}")

    @write
    async def uncordon_node(self, claim: Claim) -> Node | None:
        return await self._schedulers[claim.pool].uncordon(claim)
