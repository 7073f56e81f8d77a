"""The demos on a simulated NICo site."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

import click
import yaml

from fleetmend.cli.common import say, temporal
from fleetmend.client.asynchronous import Client
from fleetmend.config.loading import load_config
from fleetmend.contracts.nico_requests import NicoRelease, NvlinkCheck
from fleetmend.contracts.results import Outcome, Phase
from fleetmend.simulator.nico import NicoSite
from fleetmend.vendor_cli.demos.harness import Viewer, Workers, running_workers

_SPEEDUP = 200
_SECONDS_TO_READ = 3
_HEALTHY, _DEGRADED, _UNHEALTHY = 1, 3, 4


@dataclass(frozen=True)
class NicoDemo:
    story: str
    script: Callable[[NicoSite, Client, Workers, Viewer], Awaitable[bool]]

    async def play(self, root: Path, viewer: Viewer) -> bool:
        say(f"NICo is simulated, {_SPEEDUP} times faster than life. The rest is real.\n")
        with NicoSite(root / "nico", speedup=_SPEEDUP) as site:
            async with _connected(site, root) as (client, workers):
                return await self.script(site, client, workers, viewer)


@contextlib.asynccontextmanager
async def _connected(site: NicoSite, root: Path) -> AsyncIterator[tuple[Client, Workers]]:
    config = root / "fleetmend.yaml"
    keys = {
        "mode": "auto",
        "state_dir": str(root / "state"),
        "speedup": _SPEEDUP,
        "pools": {"site": site.pool_config()},
    }
    await asyncio.to_thread(config.write_text, yaml.safe_dump(keys))
    async with temporal(load_config(config), create=True) as connection:
        with running_workers(config) as workers:
            await workers.serve(workers.ready())
            yield Client(connection), workers


async def _release(site: NicoSite, client: Client, workers: Workers, viewer: Viewer) -> bool:
    host = site.add_host(domain=site.add_domain(hosts=0))
    instance, owners = site.assign(host), list[str]()
    site.block("ufm", keys="unknown")
    _tell("UFM is down, and a tenant releases an instance.")
    site.release(instance)
    run_id = (await client.start(NicoRelease(target=host.id))).run_id

    async def mend_ufm() -> None:
        async for status in client.follow(run_id):
            if status.phase is Phase.BLOCKED and not owners:
                owners.append(status.details["owner"])
                await asyncio.sleep(_SECONDS_TO_READ)
                _tell("The fabric team brings UFM back.")
                site.unblock("ufm")

    status = await workers.follow(client, run_id, mend_ufm())
    writes = [request.method for request in site.writes()]
    seen = {"blocked_on": owners, "writes": writes, "pkeys": host.pkeys, "allocatable": host.allocatable}
    rows: dict[str, object] = {
        "Blocked on": ", ".join(owners),
        "Calls that write": ", ".join(writes),
        "P_Keys left": ", ".join(host.pkeys) or "none",
        "Allocatable": "yes" if host.allocatable else "no",
    }
    await viewer.show(status, client.connection.link(run_id), seen, rows)
    return status.outcome is Outcome.REPAIRED and owners == ["ufm"] and host.allocatable and not host.pkeys


async def _partition(site: NicoSite, client: Client, workers: Workers, viewer: Viewer) -> bool:
    domain = site.add_domain(hosts=0)
    hosts = site.add_hosts(4, domain=domain)
    site.assign(hosts[0])
    partition, free = domain.add_partition(hosts, health=_DEGRADED), hosts[1:]
    partition.park(free[0])
    _tell("A partition of four hosts, one of them a tenant's, has parked a GPU.")
    run_id = (await client.start(NvlinkCheck(target=domain.uuid))).run_id
    held: list[str] = []

    async def break_and_mend() -> None:
        async for status in client.follow(run_id):
            if status.phase not in (Phase.QUEUED, Phase.ASSESSING):
                break
        await asyncio.sleep(_SECONDS_TO_READ)
        _tell("A switch fails.")
        partition.health = _UNHEALTHY
        while any(host.allocatable for host in free):
            await asyncio.sleep(0.1)
        held.extend(host.id for host in free)
        await asyncio.sleep(_SECONDS_TO_READ)
        _tell("The switch is replaced.")
        partition.unpark()
        partition.health = _HEALTHY

    status = await workers.follow(client, run_id, break_and_mend())
    usable = sum(host.allocatable for host in free)
    rows: dict[str, object] = {"Free hosts held": len(held), "Allocatable now": usable}
    await viewer.show(status, client.connection.link(run_id), {"held": held, "allocatable": usable}, rows)
    return status.outcome is Outcome.REPAIRED and len(held) == usable == len(free)


def _tell(event: str) -> None:
    say(click.style(f"\n{event}\n", fg="yellow"))


SCENARIOS = {
    "nico": NicoDemo(
        "A NICo release is blocked on UFM: the run names it, holds the host, and finishes later.", _release
    ),
    "nvlink": NicoDemo(
        "An NVLink partition degrades, fails and recovers; meanwhile its free hosts are held.", _partition
    ),
}
