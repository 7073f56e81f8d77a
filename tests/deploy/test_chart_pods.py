"""The chart's containers, run as local processes with their own commands, config, secrets and probes."""

import asyncio
import contextlib
import re

import httpx
import pytest

from fleetmend.config.state import running_server
from fleetmend.workers.embedded.server import embedded_server
from tests.deploy.chart import helm as helm
from tests.deploy.chart import release as release
from tests.deploy.local_pod import LocalPod, free_port
from tests.drill import eventually

pytestmark = pytest.mark.slow

TOKEN = "alice-0123456789abcdef"
SECRETS = {"callers": {"alice": TOKEN}}
CALLERS = {"alice": {"token_file": "/secrets/callers/alice", "role": "operator"}}
PROBES = ("startup", "liveness", "readiness")


async def plan(port, vm):
    async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as http:
        assert (await http.get("/v1/runs")).status_code == 401
        http.headers["Authorization"] = f"Bearer {TOKEN}"
        started = await http.post("/v1/runs", json={"runbook": "report-faulty-host", "target": vm.path})

        async def ended():
            run = (await http.get(f"/v1/runs/{started.json()['run_id']}")).json()
            return run["outcome"] and run

        return (await eventually(ended, 120))["details"]["plan"]


async def test_pods_answer_their_probes_plan_a_repair_satisfy_the_doctor_and_stop(release, cluster, fleet, tmp_path):
    vm, port = fleet.add_vm("gpu-1"), free_port()
    cluster.add_node(vm=vm).add_pod("trainer-0")
    ports = {"listenHost": "127.0.0.1", "worker": {"probePort": free_port()}, "gateway": {"port": port}}

    # A server of its own, since this worker serves the real queues.
    async with embedded_server(tmp_path / "temporal"):
        config = {
            "temporal": {"address": running_server(tmp_path / "temporal").address},
            "gateway": {"callers": CALLERS},
            "pools": {"train": fleet.pool_config() | {"kubernetes": {}}},
        }
        notes = release.install({"config": config} | ports)
        with (
            LocalPod(release.manifest, "worker", tmp_path / "worker", SECRETS, release.kubeconfig) as worker,
            LocalPod(release.manifest, "gateway", tmp_path / "gateway", SECRETS, release.kubeconfig) as gateway,
        ):
            await eventually(lambda: worker.passes(*PROBES) and gateway.passes(*PROBES), 120)

            assert "Cordon node gpu-1." in await plan(port, vm)
            doctor = await asyncio.to_thread(worker.exec, *re.search(r" -- (fleetmend doctor.*)", notes)[1].split())
            assert doctor.returncode == 0, doctor.stdout + doctor.stderr
            assert await asyncio.gather(asyncio.to_thread(worker.stop), asyncio.to_thread(gateway.stop)) == [0, 0]

    assert (bool(release.requests()), release.refusals(), fleet.writes()) == (True, [], [])
    # The home directory is on the read-only root file system.
    assert list(tmp_path.glob("*/unwritten")) == []


async def test_gateway_on_loopback_is_probed_from_inside_and_is_unready_without_temporal(helm, tmp_path):
    async with contextlib.AsyncExitStack() as temporal:
        await temporal.enter_async_context(embedded_server(tmp_path / "temporal"))
        config = {"temporal": {"address": running_server(tmp_path / "temporal").address}}
        manifest = helm.render({"config": config, "gateway": {"port": free_port()}})
        with LocalPod(manifest, "gateway", tmp_path / "gateway", {}, None) as gateway:
            await eventually(lambda: gateway.passes(*PROBES), 120)

            await temporal.aclose()

            await eventually(lambda: not gateway.passes("readiness"))
            assert gateway.passes("liveness")
