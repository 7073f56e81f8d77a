"""What `repair-pingmesh-fault` reads and does."""

import asyncio
from datetime import datetime

from temporalio import activity

from fleetmend.activities.ascend.faults import PublicFaults, open_episodes, read_devices
from fleetmend.activities.ascend.inventory import find_super_pod, super_pods
from fleetmend.activities.ascend.prerequisites import check_prerequisites
from fleetmend.activities.ascend.reset import command_for, run_reset
from fleetmend.activities.ascend.results import read_super_pod
from fleetmend.activities.errors import NotYet, Permanent
from fleetmend.activities.guard.leases import confirm
from fleetmend.activities.kinds import once, read, write
from fleetmend.activities.policy import settings_of
from fleetmend.activities.schedulers.clients import Schedulers
from fleetmend.activities.schedulers.protocol import require_ours
from fleetmend.client.open_runs import id_to_use
from fleetmend.config.ascend import AscendSettings
from fleetmend.config.settings import Config
from fleetmend.contracts.node_work import NodeQuery
from fleetmend.contracts.nodes import Node
from fleetmend.contracts.pingmesh import Verdict
from fleetmend.contracts.pingmesh_runs import (
    Aftermath,
    Found,
    Isolating,
    NpuWatch,
    PingmeshFault,
    Recovering,
    Resetting,
    Sight,
    Spot,
    SuperPod,
    Sweep,
    Trouble,
    Troubles,
)
from fleetmend.diagnosis.pingmesh.acting import (
    lagging,
    named,
    next_move,
    sight_of,
    still_out,
    sweep_of,
    to_tell,
    why_no_effect,
)
from fleetmend.diagnosis.pingmesh.book import Book, NpuState

NO_ROOM = "super_pod_full"


class PingmeshActivities:
    def __init__(self, config: Config, schedulers: Schedulers) -> None:
        self._config, self._schedulers = config, schedulers
        self._readings: dict[SuperPod, asyncio.Task[Verdict]] = {}

    @read
    async def find_super_pods(self, query: NodeQuery) -> Found:
        """The SuperPoD that has this name or node, or with no name all of them."""
        api = self._schedulers.kube_api(query.pool)
        if not query.name:
            return Found(super_pods=tuple(SuperPod(pool=query.pool, id=found) for found in await super_pods(api)))
        found, node = await find_super_pod(api, query.name)
        return Found(super_pods=(SuperPod(pool=query.pool, id=found),), node=node)

    @read
    async def find_our_faults(self, query: NodeQuery) -> SuperPod | None:
        """Where a node has open faults of ours, even if it is gone."""
        episodes = await open_episodes(self._schedulers.kube_api(query.pool), query.pool)
        return next((super_pod for super_pod, episode in episodes if episode.node == query.name), None)

    @read
    async def find_missing_prerequisites(self, super_pod: SuperPod) -> list[str]:
        api, settings = self._schedulers.kube_api(super_pod.pool), self._settings(super_pod)
        found = await check_prerequisites(api, settings, super_pod.id)
        # Probes run without the device plugin.
        return [f"{p.summary} {p.fix}" for p in found if p.ok is False and p.name != "device_plugin"]

    @read
    async def sweep_super_pod(self, super_pod: SuperPod) -> Sweep:
        verdict = await self._verdict(super_pod)
        marked = [node.name for node in await self._schedulers[super_pod.pool].marked_nodes()]
        sweep = sweep_of(
            verdict, await self._faults(super_pod).isolations(verdict.nodes), marked, self._settings(super_pod).rounds
        )
        requests = [PingmeshFault(target=node, pool=super_pod.pool) for node in {*sweep.to_run, *sweep.dismissed}]
        run_ids = {request.target: await id_to_use(activity.client(), request) for request in requests}
        return sweep.model_copy(update={"run_ids": run_ids})

    @read
    async def look_at_npus(self, spot: Spot) -> Sight:
        node, verdict = await self._pinned(spot), await self._verdict(spot.super_pod)
        out = await self._faults(spot.super_pod).isolations({*verdict.nodes, spot.node})
        return sight_of(spot.node, verdict, out, self._settings(spot.super_pod), ready=bool(node.ready))

    @read
    async def await_confirmation(self, spot: Spot) -> Sight:
        sight = await self.look_at_npus(spot)
        if doubtful := [finding.evidence for finding in sight.findings if not finding.confirmed]:
            raise NotYet(f"not in enough rounds yet: {doubtful[0]}")
        return sight

    @read
    async def watch_npus(self, watch: NpuWatch) -> Sight:
        sight = await self.look_at_npus(watch.spot)
        if next_move(sight, watch.progress) is watch.move:
            raise NotYet(next((finding.evidence for finding in sight.findings), "not enough clean rounds yet"))
        return sight

    @write
    async def isolate_npus(self, order: Isolating) -> None:
        """Returns once ClusterD lists our fault for each, and shows each to Volcano as unhealthy."""
        spot, settings = order.spot, self._settings(order.spot.super_pod)
        await confirm(order.lease)
        await self._pinned(spot)
        faults, members = self._faults(spot.super_pod), await self._members(spot.super_pod)
        listed = await faults.listed(members)

        def edit(book: Book, now: datetime) -> list[int]:
            if why := book.why_no_room(spot.node, order.npus, listed or (), settings.most_isolated):
                raise Permanent(NO_ROOM, why)
            book.forget_old(settings.flaps.window, now)
            whose = {"hold_id": order.lease.hold_id, "run_id": activity.info().workflow_id or ""}
            book.open(spot.node, order.npus, now, sender=settings.sender, code=settings.fault_code, **whose)
            book.compare(spot.node, listed)
            return [episode.npu for episode in book.open_on(spot.node) if episode.state is NpuState.PUBLISHING]

        if waiting := await faults.change(edit, insist=spot.node):
            raise NotYet(f"waiting for ClusterD to list our fault on {named(waiting)} as SeparateNPU")
        devices = await read_devices(self._schedulers.kube_api(spot.super_pod.pool))
        if why := why_no_effect(spot.node, order.npus, devices):
            raise NotYet(why)

    @write
    async def recover_npus(self, order: Recovering) -> None:
        """Returns once ClusterD no longer lists our faults. The node need not exist any more."""
        spot, faults = order.spot, self._faults(order.spot.super_pod)
        listed = await faults.listed([spot.node])

        def edit(book: Book, now: datetime) -> list[int]:
            # Compared first, so that every recover is sent before its effect is believed.
            book.compare(spot.node, listed)
            return book.close(spot.node, order.npus)

        if waiting := await faults.change(edit, insist=spot.node):
            raise NotYet(f"waiting for ClusterD to drop our fault on {named(waiting)}")

    @read
    async def see_what_stays_out(self, order: Aftermath) -> dict[int, str]:
        """By NPU, the cause. While our fault stood, it hid any other that ClusterD has for the same NPU."""
        node = order.spot.node
        out = await self._faults(order.spot.super_pod).isolations([node])
        causes = still_out(node, out)
        if not order.at_once and (waiting := sorted(lagging(node, out) | (causes.keys() & set(order.awaited)))):
            raise NotYet(f"waiting for ClusterD to give {named(waiting)} back")
        return causes

    @once
    async def reset_card(self, order: Resetting) -> bool:
        """False if a reset was begun for these faults before, by whichever run."""
        spot, settings = order.spot, self._settings(order.spot.super_pod)
        argv = command_for(settings, spot.node, order.npus[0])
        await confirm(order.lease)
        require_ours(order.claim, await self._pinned(spot))

        def edit(book: Book, now: datetime) -> bool:
            episodes = [e for e in book.open_on(spot.node) if e.stands and e.npu in order.npus]
            if not episodes or any(episode.reset_at for episode in episodes):
                return False
            for episode in episodes:
                episode.reset_at = now
            return True

        if is_first := await self._faults(spot.super_pod).change(edit, once=True):
            await run_reset(argv, settings)
        return is_first

    @write
    async def note_troubles(self, seen: Troubles) -> list[Trouble]:
        faults = self._faults(seen.super_pod)
        return await faults.change(lambda book, now: book.note_troubles(seen, to_tell(seen.findings), now))

    @write
    async def note_dismissal(self, spot: Spot) -> None:
        def edit(book: Book, now: datetime) -> None:
            book.dismissed = sorted({*book.dismissed, spot.node})

        await self._faults(spot.super_pod).change(edit)

    async def _verdict(self, super_pod: SuperPod) -> Verdict:
        """The runs of one SuperPoD share a reading that is under way, since a fault can start dozens at once."""
        if (reading := self._readings.get(super_pod)) is None or reading.done():
            api, settings = self._schedulers.kube_api(super_pod.pool), self._settings(super_pod)
            reading = self._readings[super_pod] = asyncio.create_task(read_super_pod(api, settings, super_pod.id))
            reading.add_done_callback(lambda done: done.cancelled() or done.exception())
        return await asyncio.shield(reading)

    async def _pinned(self, spot: Spot) -> Node:
        node = await self._schedulers[spot.super_pod.pool].get_node(spot.node)
        fix = "Start a new run if the fault is still there."
        if node is None or node.uid != spot.uid:
            what = "deleted" if node is None else "replaced"
            raise Permanent(f"node_{what}", f"Node {spot.node} was {what}.", fix=fix)
        if node.opted_out:
            message = f"Node {spot.node} opts out of fleetmend with {node.opted_out}."
            raise Permanent("opted_out", message, fix="Remove that to let fleetmend act.")
        return node

    async def _members(self, super_pod: SuperPod) -> list[str]:
        return (await super_pods(self._schedulers.kube_api(super_pod.pool))).get(super_pod.id, [])

    def _faults(self, super_pod: SuperPod) -> PublicFaults:
        return PublicFaults(self._schedulers.kube_api(super_pod.pool), super_pod)

    def _settings(self, super_pod: SuperPod) -> AscendSettings:
        if (settings := settings_of(self._config, super_pod.pool).ascend) is None:
            fix = "Keep a pool's `ascend` in the config until its runs have ended."
            raise Permanent("pool_changed", f"Pool {super_pod.pool} has no `ascend` in this worker's config.", fix=fix)
        return settings
