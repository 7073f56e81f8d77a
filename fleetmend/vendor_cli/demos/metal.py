"""The demo of a repair on bare metal."""

import asyncio
import contextlib
from pathlib import Path
from typing import Any

import yaml

from fleetmend.cli.common import say, temporal
from fleetmend.client.asynchronous import Client
from fleetmend.config.loading import load_config
from fleetmend.contracts.errors import FleetmendError
from fleetmend.contracts.requests import GpuFault
from fleetmend.contracts.results import POWER_CYCLED
from fleetmend.simulator.metal import MetalHost, Rack
from fleetmend.simulator.slurm.controller import Slurm
from fleetmend.simulator.slurm.daemons import SlurmFailed, why_no_slurm, with_munge
from fleetmend.vendor_cli.demos.harness import Viewer, running_workers

_SPEEDUP = 100
_CHECK_SAYS = "NHC: Xid 79, a GPU has fallen off the bus"


class MetalDemo:
    story = "A DGX loses a GPU. A restart does not bring it back, a power cycle does, and a lost reply repeats nothing."

    async def play(self, root: Path, viewer: Viewer) -> bool:
        say(f"The BMC and the GPUs are simulated, {_SPEEDUP} times faster than life. The rest is real.")
        with contextlib.ExitStack() as stack:
            slurm = _open_slurm(stack)
            rack = stack.enter_context(Rack(root, _SPEEDUP))
            host = rack.add_host("gpu-1", "dgx-h100")
            host.gpus.fail("gpu_missing", gpu=3, cured_by="power_cycle", xid=79)
            host.replies_to_drop = 1
            config = _write_config(rack, slurm)
            async with temporal(load_config(config), create=True) as connection:
                with running_workers(config) as workers:
                    client = Client(connection)
                    run_id = await workers.serve(_begin(client, host, slurm))
                    status = await workers.follow(client, run_id, None)
                    node = slurm and ("drained" if "DRAIN" in slurm.state(host.name) else "resumed")
                    rows: dict[str, object] = {"The BMC was sent": ", ".join(host.resets)}
                    rows |= {"Slurm's node": node} if node else {}
                    await viewer.show(status, connection.link(run_id), {"resets": host.resets, "slurm": node}, rows)
        return (status.reason, host.resets) == (POWER_CYCLED, ["ForceRestart", "ForceOff", "On"])


def _open_slurm(stack: contextlib.ExitStack) -> Slurm | None:
    if why := why_no_slurm():
        say(f"It plays without Slurm, since {why}.\n")
        return None
    try:
        slurm = Slurm(stack.enter_context(with_munge()))
        stack.callback(slurm.stop)
        slurm.start()
        slurm.boot("gpu-1")
    except SlurmFailed as error:
        raise FleetmendError(f"The demo's own Slurm did not start. {error}") from None
    say(f"A Slurm controller of its own runs, where a health check drains the node with `{_CHECK_SAYS}`.\n")
    return slurm


def _write_config(rack: Rack, slurm: Slurm | None) -> Path:
    pool: dict[str, Any] = rack.pool_config()
    pool |= {"slurm": slurm.settings | {"health_check_reasons": "NHC: *"}} if slurm else {}
    routes = [{"match": {"alertname": "SlurmDrain"}, "runbook": GpuFault.runbook}]
    keys = {"state_dir": str(rack.root / "state"), "speedup": rack.speedup, "mode": "auto", "routes": routes}
    (path := rack.root / "fleetmend.yaml").write_text(yaml.safe_dump(keys | {"pools": {"metal": pool}}))
    return path


async def _begin(client: Client, host: MetalHost, slurm: Slurm | None) -> str:
    if slurm is None:
        return (await client.start(GpuFault(target=host.name, xid=79))).run_id
    host.on_boot = lambda: slurm.reboot(host.name)
    slurm.drain(host.name, _CHECK_SAYS)
    while not (runs := await client.list()):
        await asyncio.sleep(0.3)
    return runs[0].run_id
