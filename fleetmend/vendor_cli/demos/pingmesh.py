"""The demo of a dead Ascend NPU, on a real Kubernetes API server."""

import asyncio
from dataclasses import dataclass
from pathlib import Path

import click
import yaml

from fleetmend.cli.common import say, temporal
from fleetmend.client.asynchronous import Client
from fleetmend.config.loading import load_config
from fleetmend.contracts.pingmesh_runs import PingmeshFault
from fleetmend.contracts.results import Outcome
from fleetmend.simulator.ascend import AscendSite
from fleetmend.simulator.cluster import Cluster
from fleetmend.vendor_cli.demos.harness import Viewer, running_workers

_NODE, _NPU = "cedar-03", 5
_SPEEDUP, _ROUND_SECONDS, _SECONDS_TO_READ = 60, 0.5, 3


@dataclass(frozen=True)
class PingmeshDemo:
    story: str = "One Ascend NPU answers no probe, and nothing isolates it. Find it, isolate it, reset it, recover it."

    async def play(self, root: Path, viewer: Viewer) -> bool:
        say("NodeD, ClusterD and the NPUs are simulated. The rest is real.\n")
        with Cluster(root / "cluster", say=say) as cluster, AscendSite(cluster, root / "site", _ROUND_SECONDS) as site:
            site.add_super_pod("0", ["cedar-01", "cedar-02", _NODE])
            node = site[_NODE]
            node.node.add_pod("trainer-0")
            node.break_npu(_NPU, until_reset=True)
            site.play()
            config, isolated = _write_config(root, site), dict[str, list[int]]()
            async with temporal(load_config(config), create=True) as connection:
                with running_workers(config) as workers:
                    client = Client(connection)
                    run_id = (await client.start(PingmeshFault(target=_NODE))).run_id
                    status = await workers.follow(client, run_id, _approve(client, run_id, site, isolated))
                    seen = {"isolated": isolated, "resets": node.resets, "left_isolated": len(site.faults())}
                    rows: dict[str, object] = {
                        "Dead NPU": f"{_NODE} {[_NPU]}",
                        "ClusterD had": ", ".join(f"{name} {npus}" for name, npus in isolated.items()),
                        "Resets": len(node.resets),
                        "Isolated now": len(site.faults()),
                    }
                    await viewer.show(status, connection.link(run_id), seen, rows)
        return status.outcome is Outcome.REPAIRED and seen == {
            "isolated": {_NODE: [_NPU]},
            "resets": [_NPU],
            "left_isolated": 0,
        }


def _write_config(root: Path, site: AscendSite) -> Path:
    pool = site.pool_config() | {"ascend": {"reset_command": site.reset_command}}
    keys = {"mode": "auto", "speedup": _SPEEDUP, "state_dir": str(root / "state"), "pools": {"atlas": pool}}
    (path := root / "fleetmend.yaml").write_text(yaml.safe_dump(keys))
    return path


async def _approve(client: Client, run_id: str, site: AscendSite, isolated: dict[str, list[int]]) -> None:
    async for status in client.follow(run_id):
        if status.gate is not None:
            isolated |= {name: sorted(npus) for name, npus in site.isolated().items()}
            await asyncio.sleep(_SECONDS_TO_READ)
            say(click.style("\nThe engineer on call approves.\n", fg="magenta"))
            await client.approve(run_id, by="on-call", gate=status.gate.id)
            return
