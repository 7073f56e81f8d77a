"""The demo of a slow training job, on a real Kubernetes API server."""

from dataclasses import dataclass
from pathlib import Path

from fleetmend.cli.common import say, temporal
from fleetmend.client.asynchronous import Client
from fleetmend.config.loading import load_config
from fleetmend.contracts.results import Outcome
from fleetmend.contracts.workload_requests import SlowWorkload
from fleetmend.simulator import Fleet
from fleetmend.simulator.cluster import Cluster
from fleetmend.vendor_cli.demos.harness import Viewer, running_workers
from fleetmend.vendor_cli.simulate import write_config

_SPEEDUP = 300


@dataclass(frozen=True)
class StragglerDemo:
    story: str = "A training job runs at the pace of one slow host. Prove which, by moving off it, and report that one."

    async def play(self, root: Path, viewer: Viewer) -> bool:
        say(f"Google and the job are simulated, {_SPEEDUP} times faster than life. The rest is real.\n")
        with Fleet(root, speedup=_SPEEDUP) as fleet, Cluster(root / "cluster", say=say) as cluster:
            vms = [fleet.add_vm(f"gpu-{number}", local_ssds=0) for number in range(1, 10)]
            guilty = vms[2]
            guilty.pace = 0.6
            job = fleet.add_job(vms[:-1], spares=vms[-1:])
            job.noise, job.detect = 0.03, True
            for vm in vms:
                job.follow(cluster.add_node(vm=vm))
            metrics = {
                "prometheus": {"url": f"{fleet.endpoint}/prometheus"},
                "speed": 'job_steps_per_second{job="$job"}',
            }
            pool = {"kubernetes": {"kubeconfig": str(cluster.kubeconfig)}, "stragglers": metrics}
            config = write_config(fleet, pool, mode="auto")
            async with temporal(load_config(config), create=True) as connection:
                with running_workers(config) as workers:
                    client = Client(connection)
                    run_id = (await client.start(SlowWorkload(selector="job=train", namespace="ml"))).run_id
                    status = await workers.follow(client, run_id, None)
                    speed, reported = status.details.get("speed", {}), [vm.name for vm in vms if vm.reported_hosts]
                    rows = {
                        "Speed before": speed.get("before"),
                        "Speed after": speed.get("after"),
                        "Slow host": guilty.name,
                        "Hosts reported": ", ".join(reported) or "none",
                    }
                    seen = {"guilty": guilty.name, "reported": reported}
                    await viewer.show(status, connection.link(run_id), seen, rows)
        return status.outcome is Outcome.REPAIRED and reported == [guilty.name]
