"""Kubernetes as a scheduler: find a VM's node, cordon and mark it, drain it, and give it back."""

import contextlib
import re
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence

from fleetmend.activities.errors import Permanent, Transient
from fleetmend.activities.schedulers.kubernetes import events, gke, gpu_agents, marks, taints
from fleetmend.activities.schedulers.kubernetes.client import Json, KubeApi
from fleetmend.activities.schedulers.kubernetes.digests import node_from
from fleetmend.activities.schedulers.kubernetes.drain import budgets_around, drain, pods_in_the_way
from fleetmend.activities.schedulers.kubernetes.index import NodeIndex
from fleetmend.activities.schedulers.protocol import Scheduler, require_ours
from fleetmend.config.kubernetes import KubernetesSettings
from fleetmend.contracts.machines import Machine
from fleetmend.contracts.node_work import GpuAgents
from fleetmend.contracts.nodes import Claim, DrainOrder, DrainState, Mark, Node, NodePhase, Workloads
from fleetmend.contracts.requests import FaultReason
from fleetmend.diagnosis.pods import Pod, workloads_of

NODES = "/api/v1/nodes"
MOST_CONFLICTS = 5
_NODE_NAME = re.compile(r"[a-z0-9][a-z0-9.-]{0,252}")
_NAMESPACE = re.compile(r"[a-z0-9][a-z0-9-]{0,62}")
_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"


class KubernetesScheduler(Scheduler):
    """A `Scheduler` that `ReportsHosts`. Keep one per pool, so that all runs share its index of nodes."""

    def __init__(self, api: KubeApi, settings: KubernetesSettings, *, saves_empty_dirs: bool = False) -> None:
        self._api = api
        self._settings = settings
        self._saves_empty_dirs = saves_empty_dirs
        self._index = NodeIndex(api)

    async def find_node(self, vm: Machine) -> Node | None:
        if vm.node_name is not None:
            return await self.get_node(vm.node_name.lower())
        known = self._index.name_of(vm.path)
        tried = dict.fromkeys(filter(None, (known, vm.name)))
        for name in tried:
            if node := await self._node_if_of(vm, name):
                return node
        await self._index.refresh()
        listed = self._index.name_of(vm.path)
        return await self._node_if_of(vm, listed) if listed and listed not in tried else None

    async def get_node(self, name: str) -> Node | None:
        return self._digest(await self._read(name))

    async def changes(
        self, is_wanted: Callable[[str], bool], on_deletion: Callable[[str], object], on_a_gap: Callable[[], object]
    ) -> AsyncGenerator[Node, None]:
        """Each node with a wanted name, whenever it changes or registers from now on."""
        async with contextlib.aclosing(self._api.watch(NODES, on_deletion=on_deletion, on_a_gap=on_a_gap)) as changes:
            async for raw in changes:
                if is_wanted(raw["metadata"]["name"]):
                    yield node_from(raw, self._settings)

    async def all_nodes(self) -> list[Node]:
        return [node_from(raw, self._settings) async for raw in self._api.each(NODES)]

    async def nodes_of(self, workload: str) -> list[str]:
        namespace, _, selector = workload.partition("/")
        message = f"{workload[:200]!r} is not a namespace and a label selector."
        mistake = Permanent("bad_selector", message, fix="Write it like pods/ml/app=trainer, as for `kubectl get -l`.")
        # An empty selector would match every pod.
        if not _NAMESPACE.fullmatch(namespace) or not selector.strip():
            raise mistake
        pods = self._api.each(f"/api/v1/namespaces/{namespace}/pods", labelSelector=selector, fieldSelector=_UNFINISHED)
        try:
            return sorted({name async for pod in pods if (name := pod["spec"].get("nodeName"))})
        except Permanent as error:
            raise (mistake if error.reason == "scheduler_refused" else error) from None

    async def marked_nodes(self) -> list[Node]:
        nodes = [node_from(raw, self._settings) async for raw in self._api.each(NODES, labelSelector=marks.PHASE_LABEL)]
        return [node for node in nodes if node.mark]

    async def workloads(self, name: str, *, with_holds: bool = False) -> Workloads:
        pods = await self._pods(name) if _NODE_NAME.fullmatch(name) else []
        budgets = await budgets_around(self._api, pods) if with_holds else []
        return workloads_of(pods, self._settings.kubelet_dir.replace("{name}", name), budgets)

    async def steer_away(self, claim: Claim) -> None:
        """Makes the node the scheduler's last choice. One that we have cordoned, or may not touch, is left."""

        def judge(raw: Json | None) -> Json | None:
            node = self._digest(raw)
            if raw is None or node is None or node.uid != claim.uid or node.opted_out or (node.mark and node.cordoned):
                return None
            return taints.steering(raw, claim)

        await self._change(claim.node, judge)

    async def stop_steering(self, claim: Claim) -> None:
        await self._change(claim.node, lambda raw: raw and taints.unsteering(raw, claim.hold_id))

    async def waiters(self, pool: str) -> list[Claim]:
        listed = self._api.each(NODES, labelSelector=taints.WAITING)
        return [claim async for raw in listed if (claim := taints.waiter_of(raw, pool))]

    async def cordon(self, claim: Claim, phase: NodePhase) -> Node:
        def judge(raw: Json | None) -> Json | None:
            node = self._digest(raw)
            if raw is None or node is None or (node.mark and node.mark.hold_id == claim.hold_id):
                return marks.marking(*self._ours(claim, raw), claim, phase)
            # Not ours yet: what could still stand against it once it is?
            mark = Mark(hold_id=claim.hold_id, run_id=claim.run_id, phase=phase)
            require_ours(claim, node.model_copy(update={"cordoned": True, "mark": mark}))
            return marks.marking(raw, node, claim, phase)

        return await self._enter(claim, phase, judge)

    async def set_phase(self, claim: Claim, phase: NodePhase) -> Node:
        return await self._enter(claim, phase, lambda raw: marks.marking(*self._ours(claim, raw), claim, phase))

    async def drain(self, order: DrainOrder, *, has_local_ssd: bool = False, backs_up: bool = False) -> DrainState:
        claim = order.claim

        async def remember(owners: Mapping[str, list[str]]) -> None:
            def judge(raw: Json | None) -> Json:
                self._ours(claim, raw)
                return marks.noting_evicted(claim, owners)

            await self._change(claim.node, judge)

        raw, node = self._ours(claim, await self._read(claim.node))
        return await drain(self._api, node, order, await self._pods(node.name), marks.evicted_by(raw, claim), remember)

    async def uncordon(self, claim: Claim) -> Node | None:
        before, after = await self._change(claim.node, lambda raw: raw and marks.unmarking(raw, claim))
        if before and after and before.mark and not after.mark:
            await events.announce_return(self._api, claim, before)
        return after

    async def pause_gpu_agents(self, claim: Claim) -> GpuAgents:
        await self._change(claim.node, lambda raw: gpu_agents.pausing(self._ours(claim, raw)[0]))
        raw, _ = self._ours(claim, await self._read(claim.node))
        changed, manager = gpu_agents.labels_before(raw), gpu_agents.manager_of(raw)
        here = f"spec.nodeName={claim.node},{_UNFINISHED}"
        pods = await self._api.items("/api/v1/pods", fieldSelector=here) if changed else []
        left = [pod["metadata"]["name"] for pod in pods if gpu_agents.must_leave(pod, changed)]
        return GpuAgents(left=tuple(left), keeps_persistent=manager == "gpu_operator")

    async def resume_gpu_agents(self, claim: Claim) -> None:
        await self._change(claim.node, lambda raw: raw and gpu_agents.resuming(raw))

    async def report_host(self, claim: Claim, reasons: Sequence[FaultReason], request_id: str) -> Node:
        def judge(raw: Json | None) -> Json | None:
            node = self._digest(raw)
            if node and node.uid == claim.uid and node.gke and node.gke.request_id == request_id:
                return None  # sent, whoever has the node now
            report = require_ours(claim, node).gke
            if report is None:
                message = f"Node {claim.node} is not one that is reported through GKE's label."
                raise Permanent("report_route_changed", message, fix="Check `report_via`, and start a new run.")
            return None if report.requested else gke.reporting(reasons, request_id)

        _, after = await self._change(claim.node, judge, once=True)
        assert after is not None
        return after

    async def _enter(self, claim: Claim, phase: NodePhase, judge: Callable[[Json | None], Json | None]) -> Node:
        _, after = await self._change(claim.node, judge)
        assert after is not None
        # Even if nothing changed: the attempt before may have died between the patch and its Event.
        await events.announce_phase(self._api, claim, after, phase)
        return after

    async def _change(
        self, name: str, judge: Callable[[Json | None], Json | None], *, once: bool = False
    ) -> tuple[Node | None, Node | None]:
        """Applies the patch that `judge` gives, to the very version that it saw. Returns the node before and after."""
        for _ in range(MOST_CONFLICTS):
            raw = await self._read(name)
            before, patch = self._digest(raw), judge(raw)
            if raw is None or patch is None:
                return before, before
            patch["metadata"] |= {key: raw["metadata"][key] for key in ("uid", "resourceVersion")}
            if written := await self._api.patch(f"{NODES}/{name}", patch, once=once):
                return before, self._digest(written)
        message = f"Node {name} was changed by someone else during each of {MOST_CONFLICTS} attempts to write to it."
        raise Transient("scheduler_conflict", message, fix="Look for a controller that rewrites the node in a loop.")

    def _ours(self, claim: Claim, raw: Json | None) -> tuple[Json, Node]:
        node = require_ours(claim, self._digest(raw))
        assert raw is not None
        return raw, node

    async def _pods(self, name: str) -> list[Pod]:
        return await pods_in_the_way(self._api, name, saves_empty_dirs=self._saves_empty_dirs)

    async def _node_if_of(self, vm: Machine, name: str) -> Node | None:
        node = await self.get_node(name)
        return node if node and node.vm == vm.path else None

    async def _read(self, name: str) -> Json | None:
        # People type these names, and one with a slash would be another resource.
        return await self._api.get(f"{NODES}/{name}") if _NODE_NAME.fullmatch(name) else None

    def _digest(self, raw: Json | None) -> Node | None:
        return node_from(raw, self._settings) if raw else None
