"""Emptying a node of 50 pods, beside `kubectl drain`."""

import asyncio
import subprocess
import time
from functools import partial

from benchmarks.figures import BenchError, Figure, spread, times_faster
from benchmarks.peers import find_kubectl
from benchmarks.processes import until
from benchmarks.stage import Bench, Stage, reported_at, staged
from benchmarks.watching import last_of, watching
from fleetmend import FaultReport
from fleetmend.simulator.gce.vm import Vm

PODS = 50


async def measure(bench: Bench) -> Figure:
    done: dict[str, list[float]] = {"fleetmend": [], "kubectl": []}
    emptied: dict[str, list[float]] = {"fleetmend": [], "kubectl": []}
    async with staged(bench) as stage, stage.fleetmend("worker"):
        with watching(bench.cluster, pods=True) as seen:
            for sample, pods in enumerate([0] + [PODS] * (1 if bench.quick else 5)):
                for side, drain in (("fleetmend", _by_a_run), ("kubectl", _by_kubectl)):
                    (vm,) = stage.add_machines(f"{side}-{sample}", 1, pods=pods)
                    began = time.time()
                    ended = await drain(stage, vm)
                    if left := bench.cluster.nodes[vm.name].pods():
                        raise BenchError(f"{side} left {len(left)} pods on {vm.name}.")
                    # The empty node only warms each side up.
                    if pods:
                        done[side].append(ended - began)
                        emptied[side].append(await last_of(seen.last_pod_gone, [vm.name], "the drain") - began)
    notes = [f"{side}: {spread(done[side])}; until the last pod had gone, {spread(emptied[side])}" for side in done]
    return Figure(times_faster(done["fleetmend"], done["kubectl"]), notes)


async def _by_a_run(stage: Stage, vm: Vm) -> float:
    """When the report reaches Google, which is the first sign outside that the run knows the node to be empty."""
    await stage.client.start(FaultReport(target=vm.path))
    return await until(partial(reported_at, stage.fleet, vm), f"the report of {vm.name}")


async def _by_kubectl(stage: Stage, vm: Vm) -> float:
    access = [f"--kubeconfig={stage.bench.cluster.kubeconfig}", f"--cache-dir={stage.bench.root / 'kubectl'}"]
    command = [str(find_kubectl()), *access, "drain", vm.name, "--timeout=10m"]
    done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
    if done.returncode:
        raise BenchError(f"kubectl drain failed: {done.stderr[-1000:]}")
    return time.time()
