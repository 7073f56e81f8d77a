"""From an Alertmanager webhook to a cordon on the API server, beside ansible-rulebook."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import httpx

from benchmarks import rulebook
from benchmarks.bare_chain import bare_chain
from benchmarks.figures import Figure, spread, times_faster
from benchmarks.processes import CpuMeter, Process
from benchmarks.stage import Bench, Stage, names_of, staged
from benchmarks.watching import Observations, last_of, watching

_WARM_UPS = 3
_SENDERS = 10
# Both sides have more to do after the cordon, which must not count against the other.
_REST_SECONDS = 0.7
_KEYS = {
    "routes": [{"match": {"alertname": "GpuXidError"}, "runbook": "triage-gpu-fault"}],
    # The cordon does not wait for this window, and the drain does. So no repair starts beside the measurement.
    "alerts": {"correlation": {"window": "30m"}},
}


@dataclass(frozen=True)
class _Alerter:
    stage: Stage
    seen: Observations
    http: httpx.AsyncClient

    async def seconds_to_cordon(self, url: str, nodes: Sequence[str], *, at_once: bool = False) -> float:
        """Sends a delivery for each node, or one for all, and waits for the last cordon."""
        await asyncio.sleep(_REST_SECONDS)
        waiting, began = [nodes] if at_once else [[node] for node in nodes], time.time()

        async def send() -> None:
            while waiting:
                (await self.http.post(url, json=_delivery(waiting.pop()))).raise_for_status()

        await asyncio.gather(*(send() for _ in range(_SENDERS)))
        return await last_of(self.seen.cordoned, nodes, "the cordon") - began

    def add_nodes(self, prefix: str, count: int) -> Sequence[str]:
        return names_of(self.stage.add_machines(prefix, count))

    async def warm_up(self, url: str, prefix: str) -> float:
        """Returns what the very first alert took."""
        first, *_ = [await self.seconds_to_cordon(url, [node]) for node in self.add_nodes(prefix, _WARM_UPS)]
        return first


async def one_at_a_time(bench: Bench) -> Figure:
    samples = 5 if bench.quick else 31
    async with _alerter(bench) as alerter, _peer(bench) as peer, _fleetmend(alerter.stage) as (gateway, _):
        cold = await alerter.warm_up(gateway, "warm-ours"), await alerter.warm_up(f"{peer}/each", "warm-theirs")
        ours, theirs = [], []
        for our_node, their_node in zip(*(alerter.add_nodes(s, samples) for s in ("ours", "theirs")), strict=True):
            ours.append(await alerter.seconds_to_cordon(gateway, [our_node]))
            # Or it would go on watching its node during the peer's turn.
            for run in await alerter.stage.client.list():
                if run.outcome is None:
                    await alerter.stage.client.connection.temporal.get_workflow_handle(run.run_id).terminate()
            theirs.append(await alerter.seconds_to_cordon(f"{peer}/each", [their_node]))
        async with bare_chain(alerter.stage.client.connection.temporal, _SENDERS) as seconds_for:
            floor = [await seconds_for(1) for _ in range(samples)]
    notes = [
        f"bare Temporal: {spread(floor)}, a ratio of {times_faster(floor, theirs):.1f}",
        f"fleetmend: {spread(ours)}; the first after its start {cold[0]:.2f} s",
        f"ansible-rulebook: {spread(theirs)}; the first after its start {cold[1]:.2f} s",
    ]
    return Figure(times_faster(ours, theirs), notes)


async def burst(bench: Bench) -> Figure:
    count = 40 if bench.quick else 100
    async with _alerter(bench) as alerter:
        # One after the other, since our runs stay open and go on watching their nodes.
        async with _peer(bench) as peer:
            await alerter.warm_up(f"{peer}/each", "warm-theirs")
            nodes, meter = alerter.add_nodes("theirs", count), CpuMeter({})
            theirs = await alerter.seconds_to_cordon(f"{peer}/each", nodes)
            their_cpu = meter.each(count)
            together = await alerter.seconds_to_cordon(f"{peer}/together", alerter.add_nodes("together", count))
        async with bare_chain(alerter.stage.client.connection.temporal, _SENDERS) as seconds_for:
            floor = await seconds_for(count)
        async with _fleetmend(alerter.stage) as (gateway, worker):
            await alerter.warm_up(gateway, "warm-ours")
            nodes = alerter.add_nodes("ours", count)
            meter = alerter.stage.meter(worker)
            ours = await alerter.seconds_to_cordon(gateway, nodes)
            cpu = meter.each(count)
    notes = [
        f"bare Temporal: {floor:.2f} s, a ratio of {theirs / floor:.1f}",
        f"fleetmend: {ours:.2f} s for {count} nodes; {cpu}",
        f"ansible-rulebook, a playbook run for each alert: {theirs:.2f} s; {their_cpu}",
        f"ansible-rulebook, one run for all the alerts of a second: {together:.2f} s, a ratio of {together / ours:.2f}",
    ]
    return Figure(theirs / ours, notes)


async def in_a_larger_fleet(bench: Bench) -> Figure:
    """Twelve alerts in one delivery, until the last cordon. The fleet then grows tenfold."""
    size, times = 60 if bench.quick else 200, []
    async with _alerter(bench) as alerter, _fleetmend(alerter.stage) as (gateway, _):
        await alerter.warm_up(gateway, "warm")
        for prefix, more in (("small", size), ("large", 9 * size)):
            nodes = alerter.add_nodes(prefix, more)
            times.append(
                [await alerter.seconds_to_cordon(gateway, nodes[n : n + 12], at_once=True) for n in (0, 12, 24)]
            )
    notes = [f"{count} nodes: {spread(took)}" for count, took in zip((size, 10 * size), times, strict=True)]
    return Figure(times_faster(*times), notes)


@contextlib.asynccontextmanager
async def _alerter(bench: Bench) -> AsyncIterator[_Alerter]:
    async with staged(bench) as stage, httpx.AsyncClient(trust_env=False, timeout=600) as http:
        with watching(bench.cluster) as seen:
            yield _Alerter(stage, seen, http)


def _peer(bench: Bench) -> contextlib.AbstractAsyncContextManager[str]:
    return rulebook.serving(bench.root / "rulebook", bench.cluster.kubeconfig)


@contextlib.asynccontextmanager
async def _fleetmend(stage: Stage) -> AsyncIterator[tuple[str, Process]]:
    async with stage.fleetmend("serve", **_KEYS) as process:
        url = (await process.says(r"Gateway ready on (\S+)"))[1]
        yield f"{url}/v1/alerts/alertmanager", process


def _delivery(nodes: Sequence[str]) -> dict[str, object]:
    labels = [{"alertname": "GpuXidError", "hostname": node, "xid": "79"} for node in nodes]
    alerts = [{"status": "firing", "labels": each, "startsAt": datetime.now(UTC).isoformat()} for each in labels]
    return {"version": "4", "status": "firing", "commonLabels": labels[0] if len(nodes) == 1 else {}, "alerts": alerts}
