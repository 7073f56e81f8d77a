"""The Kubernetes demo's cluster, and the two people in it."""

import asyncio
from typing import Any

import click

from fleetmend.cli.common import say
from fleetmend.client.asynchronous import Client
from fleetmend.simulator import Vm
from fleetmend.simulator.cluster import Cluster

_SECONDS_TO_READ = 3


class DemoCluster:
    def __init__(self, cluster: Cluster, vm: Vm) -> None:
        self._cluster = cluster
        self._node = cluster.add_node(vm=vm)
        self._node.add_pod("trainer-0", labels={"app": "trainer"})
        self._node.add_pod("dcgm-exporter", namespace="monitoring", owner="DaemonSet")
        self._budget = cluster.add_budget("trainer", selector={"app": "trainer"})

    def config_keys(self) -> dict[str, Any]:
        pool = {"kubernetes": {"kubeconfig": str(self._cluster.kubeconfig)}}
        return {"mode": "approve", "deadlines": {"drain": "8h"}, "pool": pool}

    async def play_the_people(self, client: Client, run_id: str) -> None:
        async for status in client.follow(run_id):
            if status.gate is not None:
                await _act("The engineer on call approves.")
                await client.approve(run_id, by="on-call", note="Xid 79 is in dmesg", gate=status.gate.id)
            elif "disruption budget" in status.details.get("progress", ""):
                await _act("The job's owner has a checkpoint, and relaxes the disruption budget.")
                self._budget.relax()
                return

    def seen(self) -> dict[str, Any]:
        codes = [entry.code for entry in self._cluster.writes() if entry.subresource == "eviction"]
        events = sorted(self._node.events(), key=lambda event: int(event["metadata"]["resourceVersion"]))
        return {
            "evictions_refused": codes.count(429),
            "evictions_granted": len(codes) - codes.count(429),
            "node_events": [event["reason"] for event in events],
            "cordoned": self._node.unschedulable,
        }


async def _act(what: str) -> None:
    await asyncio.sleep(_SECONDS_TO_READ)
    say(click.style(f"\n{what}\n", fg="magenta"))
