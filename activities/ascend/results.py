"""Fetches one SuperPoD's newest results, from shared storage or from its nodes, and has them judged."""

import asyncio
import math
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from fleetmend.activities.ascend.detection import read_detection
from fleetmend.activities.ascend.inventory import AscendInventory, daemons, read_inventory
from fleetmend.activities.ascend.node_logs import tail_log
from fleetmend.activities.ascend.shared_storage import read_csvs
from fleetmend.activities.errors import AdapterError, Denied, Permanent
from fleetmend.activities.schedulers.kubernetes.client import KubeApi
from fleetmend.config.ascend import AscendSettings
from fleetmend.contracts.pingmesh import Verdict
from fleetmend.diagnosis.pingmesh.csv_results import read_csv
from fleetmend.diagnosis.pingmesh.daemons import Daemon, by_node
from fleetmend.diagnosis.pingmesh.detection import Detection, command
from fleetmend.diagnosis.pingmesh.judging import judge
from fleetmend.diagnosis.pingmesh.logs import bytes_wanted, read_log
from fleetmend.diagnosis.pingmesh.results import NodeResults
from fleetmend.diagnosis.pingmesh.topology import Topology, UnreadableResults, UnsupportedHardware, parse_topology
from fleetmend.diagnosis.pingmesh.topology_plan import plan_topology

AT_ONCE = 8
CSV_SECONDS = 45
"""NodeD starts a new CSV at its first write after this long, and keeps one older file."""


async def read_super_pod(api: KubeApi, settings: AscendSettings, super_pod: str) -> Verdict:
    inventory = await read_inventory(api)
    super_pod = inventory.require(super_pod)
    interval = _interval(await read_detection(api), super_pod)
    topology = _topology(inventory, super_pod)
    ready = {name: name in inventory.nodes and inventory.nodes[name].ready for name in topology.nodes}
    reading = _Reading(api, topology, ready, interval, settings.rounds)
    for name in inventory.super_pods[super_pod]:
        if name not in topology.nodes:
            reading.gaps[name] = f"{name}: super-pod-{super_pod} does not list its NPUs, so nothing probes them."
    if settings.shared_storage is None:
        await reading.add_logs(topology.nodes)
        return await reading.verdict()
    return await _from_shared_storage(reading, settings.shared_storage)


def _interval(detection: Detection, super_pod: str) -> int:
    entry, why = detection.entry_for(super_pod), detection.why_off(super_pod)
    if why or entry is None:
        message = f"Detection is not on in SuperPoD {super_pod}: {why}."
        raise Permanent("detection_off", message, fix=f"Run `{command('enable', super_pod)}`.")
    return entry.interval


def _topology(inventory: AscendInventory, super_pod: str) -> Topology:
    fix = "Have ClusterD write it, or without ClusterD run `fleetmend pingmesh topology --apply`."
    try:
        topology = parse_topology(
            inventory.topologies.get(super_pod) or plan_topology(super_pod, inventory.nodes, None).text
        )
    except UnsupportedHardware as error:
        raise Permanent("unsupported_hardware", str(error), fix="Name an A3 SuperPoD.") from None
    except UnreadableResults as error:
        raise Permanent("topology_invalid", f"super-pod-{super_pod} cannot be used. {error}", fix=fix) from None
    if topology.super_pod != super_pod or not topology.nodes:
        raise Permanent("topology_invalid", f"super-pod-{super_pod} lists no NPU of SuperPoD {super_pod}.", fix=fix)
    return topology


@dataclass
class _Reading:
    api: KubeApi
    topology: Topology
    ready: dict[str, bool]
    interval: int
    rounds: int
    began: datetime = field(default_factory=lambda: datetime.now(UTC))
    """Results are aged against this, so that the wait for a slow node makes no other look stale."""
    results: dict[str, NodeResults] = field(default_factory=dict)
    gaps: dict[str, str] = field(default_factory=dict)
    """By node, why it could not be read."""

    async def add_csvs(self, root: Path) -> None:
        servers = {name: node.server for name, node in self.topology.nodes.items()}
        files = await read_csvs(root, self.topology.super_pod, servers, self.api.timeout)
        for name, server in servers.items():
            if name not in files:
                self.gaps[name] = f"{name}: the shared storage has no ping_result_{server}.csv."
                continue
            try:
                self.results[name] = await asyncio.to_thread(read_csv, name, *files[name])
            except UnreadableResults as error:
                self.gaps[name] = f"{name}: {error}"

    async def add_logs(self, nodes: Collection[str]) -> None:
        pods, turns = by_node(await daemons(self.api, "noded")), asyncio.Semaphore(AT_ONCE)

        async def add(name: str) -> None:
            async with turns:
                if why := await self._add_log(name, pods.get(name)):
                    self.gaps[name] = f"{name}: its log was not read. {why}"

        try:
            async with asyncio.TaskGroup() as group:
                for name in nodes:
                    group.create_task(add(name))
        except* Denied as refusals:
            raise refusals.exceptions[0] from None

    async def _add_log(self, name: str, pod: Daemon | None) -> str | None:
        """Returns why not."""
        if not self.ready[name]:
            # Its kubelet would only keep us waiting.
            return "The Node is not Ready."
        if pod is None or not pod.running:
            return "No NodeD pod runs there."
        try:
            tail = await tail_log(self.api, pod, bytes_wanted(len(self.topology.nodes), self.rounds))
            self.results[name] = await asyncio.to_thread(read_log, name, tail.data, written_at=tail.written_at)
        except Denied:
            raise
        except AdapterError as error:
            return error.message
        except UnreadableResults as error:
            return str(error)
        self.gaps.pop(name, None)
        return None

    async def verdict(self) -> Verdict:
        verdict = await asyncio.to_thread(
            judge,
            self.results,
            self.topology,
            ready=self.ready,
            now=self.began,
            interval=self.interval,
            rounds=self.rounds,
        )
        gaps = (gap for _, gap in sorted(self.gaps.items()))
        return verdict.model_copy(update={"not_measured": (*verdict.not_measured, *gaps)})


async def _from_shared_storage(reading: _Reading, root: Path) -> Verdict:
    """The nodes' logs are read only where the CSVs do not reach far enough back."""
    await reading.add_csvs(root)
    fewest = math.ceil(CSV_SECONDS / (10 * reading.interval)) + 1
    short = f"At task_interval {reading.interval} the CSVs may hold only {fewest} rounds"
    if fewest < reading.rounds:
        try:
            await reading.add_logs(reading.topology.nodes)
        except Denied as error:
            message = f"{short}, and {reading.rounds} are needed, so the nodes' logs must be read. {error.message}"
            lower = f"{command('enable', reading.topology.super_pod)} --interval 1"
            raise Denied(error.reason, message, fix=f"Grant that permission, or run `{lower}`.") from None
        return await reading.verdict()
    verdict = await reading.verdict()
    # Weak evidence takes twice the rounds, which the CSVs may never hold however long it lasts.
    unsettled = {each.node for each in verdict.findings if each.node and not each.confirmed and each.rounds >= fewest}
    if not unsettled:
        return verdict
    try:
        await reading.add_logs(unsettled)
    except Denied as error:
        reading.gaps |= {name: f"{name}: {short}, too few to confirm its fault. {error.message}" for name in unsettled}
    return await reading.verdict()
