"""The demo of a GPU's repair, one rung at a time."""

from pathlib import Path

from fleetmend.cli.common import say, temporal
from fleetmend.client.asynchronous import Client
from fleetmend.config.loading import load_config
from fleetmend.contracts.requests import GpuFault
from fleetmend.contracts.results import RESTARTED
from fleetmend.simulator import Fleet
from fleetmend.simulator.scenario import SAMPLE_FILES
from fleetmend.vendor_cli.demos.harness import Viewer, running_workers
from fleetmend.vendor_cli.simulate import write_config

_SPEEDUP = 200


class LadderDemo:
    story = "A GPU has a memory error. A GPU reset does not cure it, a restart does, and no host is given up."

    async def play(self, root: Path, viewer: Viewer) -> bool:
        say(f"Compute Engine and the GPUs are simulated, {_SPEEDUP} times faster than life. The rest is real.\n")
        with Fleet(root, speedup=_SPEEDUP) as fleet:
            vm = fleet.add_vm("gpu-1", files=SAMPLE_FILES, gpus=8)
            vm.gpus.fail("ecc", gpu=3, cured_by="reboot", xid=48)
            config = write_config(fleet, mode="auto")
            async with temporal(load_config(config), create=True) as connection:
                with running_workers(config) as workers:
                    client = Client(connection)
                    run_id = (await client.start(GpuFault(target=vm.path, xid=48))).run_id
                    status = await workers.follow(client, run_id, None)
                    calls = [request.method for request in fleet.writes()]
                    logs = sorted(path.name for path in fleet.backups.glob("*/*-evidence/*.*"))
                    seen = {"gpu_resets": vm.gpus.resets, "calls": calls, "logs": logs}
                    rows: dict[str, object] = {
                        "GPU resets": "; ".join(f"GPU {', '.join(map(str, each))}" for each in vm.gpus.resets),
                        "Calls to Google": ", ".join(calls),
                        "Logs saved": ", ".join(logs),
                    }
                    await viewer.show(status, connection.link(run_id), seen, rows)
        return (status.reason, seen["gpu_resets"], calls) == (RESTARTED, [[3]], ["reset"])
