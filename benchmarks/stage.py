"""What each measurement stands on: the cluster, a simulated fleet, a new Temporal server, and fleetmend's processes."""

import asyncio
import contextlib
import os
import sys
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from temporalio.client import WorkflowFailureError

from benchmarks.figures import BenchError
from benchmarks.processes import PATIENCE_SECONDS, CpuMeter, Process, running
from fleetmend import Client, FaultReport
from fleetmend.config.settings import Config, merged
from fleetmend.config.state import ServerRecord
from fleetmend.contracts.results import Outcome, Phase, Result
from fleetmend.simulator import Fleet, Repair
from fleetmend.simulator.cluster import Cluster
from fleetmend.simulator.gce.vm import Vm
from fleetmend.workers.embedded.binary import BINARY_VARIABLE
from fleetmend.workers.embedded.server import embedded_server

LIFTED = 10_000
_CAPS = {"out_of_service": LIFTED, "disrupting": LIFTED}
_BUDGET = _CAPS | {"per_domain": _CAPS, "rate": {"machines": LIFTED}, "breaker": {"machines": LIFTED}}
_NOT_INHERITED = ("FLEETMEND_", "TEMPORAL_", "GOOGLE_", "ANSIBLE_", "EDA_", "KUBE")


def isolate_environment() -> None:
    """Nothing here may find the user's own fleet, Temporal or Google credentials."""
    for name in list(os.environ):
        if name.startswith(_NOT_INHERITED) and name != BINARY_VARIABLE:
            del os.environ[name]
    os.environ["TEMPORAL_CONFIG_FILE"] = os.devnull
    os.environ |= dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP", "GCE_METADATA_ROOT"), "127.0.0.1:9")
    for name in ("no_proxy", "NO_PROXY"):
        os.environ[name] = ",".join(filter(None, [os.environ.get(name), "127.0.0.1"]))


@dataclass(frozen=True)
class Bench:
    root: Path
    cluster: Cluster
    quick: bool


@dataclass(frozen=True)
class Stage:
    bench: Bench
    fleet: Fleet
    server: ServerRecord
    client: Client

    def add_machines(self, prefix: str, count: int, *, pods: int = 0, repair: Repair | None = None) -> list[Vm]:
        """VMs with no Local SSD, each in a failure domain of its own, and their nodes."""
        vms = [self.fleet.add_vm(f"{prefix}-{n}", local_ssds=0, repair=repair) for n in range(count)]
        for vm in vms:
            node = self.bench.cluster.add_node(vm=vm)
            for n in range(pods):
                node.add_pod(f"{vm.name}-{n}")
        return vms

    def write_config(self, **keys: Any) -> Path:
        pool = self.fleet.pool_config() | {"kubernetes": {"kubeconfig": str(self.bench.cluster.kubeconfig)}}
        base = {
            "mode": "auto",
            "temporal": {"address": self.server.address},
            "gateway": {"listen": "127.0.0.1:0"},
            "budget": _BUDGET,
            "pools": {"bench": pool},
        }
        path = self.bench.root / "fleetmend.yaml"
        path.write_text(yaml.safe_dump(merged(base, keys)))
        return path

    @contextlib.asynccontextmanager
    async def python(self, module: str, *words: object) -> AsyncIterator[Process]:
        with running([sys.executable, "-m", module, *words], self.bench.root / f"{module}.log") as process:
            await process.says("Worker ready")
            yield process

    def fleetmend(self, command: str, **keys: Any) -> contextlib.AbstractAsyncContextManager[Process]:
        return self.python("fleetmend", command, "--config", self.write_config(**keys))

    def meter(self, worker: Process) -> CpuMeter:
        return CpuMeter({"worker": worker.pid, "Temporal": self.server.pid})

    async def repair(self, vm: Vm) -> Result:
        run_id = (await self.client.start(FaultReport(target=vm.path))).run_id
        with contextlib.suppress(WorkflowFailureError):
            await self.client.connection.temporal.get_workflow_handle(run_id).result()
        result = await self.client.result(run_id)
        if result.outcome is not Outcome.REPAIRED or len(vm.reported_hosts) != 1:
            raise BenchError(f"{vm.name} was not repaired with one report: {result.summary}")
        return result

    async def open_repairs(self, vms: Sequence[Vm], *, in_all: int) -> None:
        """Returns once `in_all` runs wait for Google."""
        for vm in vms:
            await self.client.start(FaultReport(target=vm.path))
        query = f"FleetmendPhase = '{Phase.REPAIRING}' AND ExecutionStatus = 'Running'"
        deadline = time.monotonic() + PATIENCE_SECONDS
        while (found := (await self.client.connection.temporal.count_workflows(query)).count) != in_all:
            if time.monotonic() > deadline:
                raise BenchError(f"{found} repairs wait for Google, not {in_all}.")
            await asyncio.sleep(0.5)


@contextlib.asynccontextmanager
async def staged(bench: Bench, *, speedup: float = 1) -> AsyncIterator[Stage]:
    """`speedup` is the simulator's alone."""
    bench.root.mkdir(parents=True)
    with Fleet(bench.root / "fleet", speedup=speedup) as fleet:
        async with embedded_server(bench.root / "state") as server:
            yield Stage(bench, fleet, server, await Client.connect(Config(), address=server.address))


def names_of(vms: Iterable[Vm]) -> Sequence[str]:
    return [vm.name for vm in vms]


def reported_at(fleet: Fleet, vm: Vm) -> float | None:
    return next((sent.time for sent in fleet.requests("reportHostAsFaulty") if sent.target == vm.id), None)
