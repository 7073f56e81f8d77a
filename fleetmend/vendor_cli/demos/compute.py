"""The demos on a simulated Compute Engine."""

import contextlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click

from fleetmend.cli.common import say, temporal
from fleetmend.client.asynchronous import Client
from fleetmend.config.loading import load_config
from fleetmend.contracts.requests import FaultReport
from fleetmend.contracts.results import Outcome, RunStatus
from fleetmend.simulator import Fleet, Repair
from fleetmend.simulator.cluster import Cluster
from fleetmend.simulator.gce.scenario import SAMPLE_FILES, SECOND_DISK
from fleetmend.vendor_cli.demos.alerts import Alarm
from fleetmend.vendor_cli.demos.cluster import DemoCluster
from fleetmend.vendor_cli.demos.harness import Viewer, Workers, running_workers
from fleetmend.vendor_cli.simulate import write_config
from fleetmend.workers.gateway.server import running_gateway


@dataclass(frozen=True)
class RepairDemo:
    story: str
    speedup: float = 200
    vm: dict[str, Any] = field(default_factory=dict)
    repair: dict[str, Any] = field(default_factory=dict)
    kill_worker: bool = False
    kubernetes: bool = False
    by_alert: bool = False
    expected: Outcome = Outcome.REPAIRED

    async def play(self, root: Path, viewer: Viewer) -> bool:
        return await _play(self, root, viewer)


SCENARIOS = {
    "alert": RepairDemo(
        "From an Alertmanager webhook to a repaired host, with the worker killed right after the report is sent.",
        kill_worker=True,
        by_alert=True,
    ),
    "crash": RepairDemo("Repair an A3 host, and kill the worker right after the report is sent.", kill_worker=True),
    "kubernetes": RepairDemo(
        "Drain a node on a real Kubernetes API server: an approval, a disruption budget, and the node's return.",
        kubernetes=True,
    ),
    "in-place": RepairDemo(
        "Wait out the 14-day repair of an A4X host in an all-capacity reservation.",
        speedup=30_000,
        vm={"machine_type": "a4x-highgpu-4g", "local_ssds": 4, "reservation": "ALL_CAPACITY"},
    ),
    "stockout": RepairDemo(
        "Start a VM that Google leaves stopped, through two stockouts.",
        vm={"automatic_restart": False},
        repair={"stockouts": 2},
    ),
    "allowance": RepairDemo(
        "Google refuses the report; the run keeps the node out and calls a person.",
        repair={"operation_error": "RATE_LIMIT_EXCEEDED"},
        expected=Outcome.NEEDS_HUMAN,
    ),
}


async def _play(scenario: RepairDemo, root: Path, viewer: Viewer) -> bool:
    say(f"Compute Engine is simulated, {scenario.speedup:g} times faster than life. The rest is real.\n")
    disks = (SAMPLE_FILES, SECOND_DISK)
    with Fleet(root, speedup=scenario.speedup) as fleet, contextlib.ExitStack() as stack:
        vm = fleet.add_vm(
            "gpu-1",
            layout="two_disks",
            files=disks[0],
            second_disk=disks[1],
            repair=Repair(**scenario.repair),
            **scenario.vm,
        )
        stage = (
            DemoCluster(stack.enter_context(Cluster(root / "cluster", say=say)), vm) if scenario.kubernetes else None
        )
        keys = stage.config_keys() if stage else {"mode": "auto"}
        old_host, config = vm.host, write_config(fleet, **keys, gateway={"listen": "127.0.0.1:0"})
        async with (
            temporal(load_config(config), create=True) as connection,
            running_gateway(client := Client(connection), load_config(config)) as gateway,
        ):
            with running_workers(config) as workers:
                if scenario.kill_worker:
                    fleet.on_request("reportHostAsFaulty", lambda: _kill_and_replace(workers))
                alarm = Alarm(client, gateway, vm.name) if scenario.by_alert else None
                request = FaultReport(target=vm.path, reasons="unrecoverable_gpu_error=Xid 79, GPU fell off the bus")
                run_id = await workers.serve(alarm.go_off()) if alarm else (await client.start(request)).run_id
                status = await workers.follow(client, run_id, stage.play_the_people(client, run_id) if stage else None)
                seen = {
                    **({"alerts": await workers.serve(alarm.repeat())} if alarm else {}),
                    "reports": len(fleet.requests("reportHostAsFaulty")),
                    "old_host": old_host,
                    "new_host": vm.host,
                    "files": sorted(
                        name
                        for disk, files in enumerate(disks)
                        for name, data in vm.files(disk).items()
                        if files.get(name) == data.decode()
                    ),
                    "workers_killed": len(workers.started) - 1,
                    **(stage.seen() if stage else {}),
                }
                await viewer.show(status, connection.link(run_id), seen, _rows(status, seen))
    return (
        status.outcome is scenario.expected
        and seen["reports"] == 1
        and seen["files"] == sorted(SAMPLE_FILES | SECOND_DISK)
    )


def _kill_and_replace(workers: Workers) -> None:
    first = workers.started[0]
    first.kill()
    say(click.style(f"\nGoogle has the report. SIGKILL to the worker (pid {first.pid}) before it hears so.", fg="red"))
    say(f"A new worker (pid {workers.start()}) takes over once Temporal misses the old one's heartbeat.\n")


def _rows(status: RunStatus, seen: dict[str, Any]) -> dict[str, object]:
    rows = {"Reports received": seen["reports"], "Old host": seen["old_host"], "Host now": seen["new_host"]}
    rows["Restored files" if "restore" in status.details else "Files"] = ", ".join(seen["files"]) or "none"
    if alerts := seen.get("alerts"):
        rows["Alerts"] = f"{sum(alerts.values())}, of which {alerts.get('duplicate')} were repeats"
    if "node_events" in seen:
        rows["Evictions"] = f"{seen['evictions_refused']} refused, then {seen['evictions_granted']} granted"
        rows["Node events"] = ", ".join(seen["node_events"])
        rows["Node"] = "cordoned" if seen["cordoned"] else "schedulable"
    return rows
