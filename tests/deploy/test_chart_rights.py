"""Each feature's rights are enough, and all of them are used: runs under the chart's own service account."""

import pytest

from fleetmend import ReleaseRequest
from fleetmend.activities.errors import Denied
from fleetmend.activities.schedulers.kubernetes.client import KubeApi
from fleetmend.config.kubernetes import KubernetesSettings
from fleetmend.config.settings import Config
from fleetmend.workers.doctor.examination import examine
from tests.deploy.chart import release as release
from tests.drill import FILES, config_keys, ending, eventually, written
from tests.workflows.maintenance.nodes.conftest import our_marks
from tests.workflows.maintenance.nodes.conftest import vm as vm
from tests.workflows.runbooks.pingmesh.conftest import site as site
from tests.workflows.runbooks.pingmesh.runs import inbox as inbox
from tests.workflows.runbooks.pingmesh.runs import ward as ward

pytestmark = pytest.mark.slow

BY_API = {"kubernetes": {"report_via": "api"}}


@pytest.fixture
def serve(release, drill, monkeypatch):
    async def serve(rbac, pool, **keys):
        temporal = {"address": drill.temporal.service_client.config.target_host}
        release.install({"rbac": rbac, "config": config_keys(drill.fleet, pool=pool, temporal=temporal, **keys)})
        # In place of the mounted token, whose path is fixed.
        monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
        monkeypatch.setenv("KUBECONFIG", str(release.kubeconfig))
        await drill.serve(**release.manifest.config)

    return serve


async def refuses_patch(release, node, patch):
    api = KubeApi(KubernetesSettings(kubeconfig=release.kubeconfig), 20)
    try:
        await api.request("PATCH", f"/api/v1/nodes/{node.name}", patch, query={"dryRun": "All"})
    except Denied:
        return True
    finally:
        await api.close()
    return False


async def doctors_complaints(config):
    checks = [check for check in await examine(config) if check.name.startswith("kubernetes.")]
    assert checks
    return [check for check in checks if check.status != "ok"]


async def test_default_rights_plan_a_repair_and_cannot_cordon(release, drill, cluster, vm, serve):
    node = cluster.add_node("worker-7", vm=vm)
    node.add_pod("trainer-0")
    cluster.add_budget("trainer")
    await serve({}, {"kubernetes": {}}, mode="observe")

    assert "held by disruption budget ml/trainer" in " ".join((await drill.run(vm)).details["plan"])
    assert (release.refusals(), release.unused("read")) == ([], set())
    assert await refuses_patch(release, node, {"spec": {"unschedulable": True}})


async def test_drain_waits_for_a_budget_holds_and_releases_but_cannot_report_to_gke(
    release, drill, cluster, vm, serve, tmp_path
):
    node = cluster.add_node(vm=vm)
    node.add_pod("trainer-0")
    budget = cluster.add_budget("trainer")
    await serve({"drain": True}, BY_API | {"validation": {"command": f"cat {tmp_path}/mended"}})

    run_id = await drill.start(vm)
    await eventually(lambda: any(entry.code == 429 for entry in release.requests()))
    budget.relax()
    assert ending(await drill.result(run_id)) == ("needs_human", "site_check_failed", "held")
    (tmp_path / "mended").touch()

    assert ending(await drill.client.run(ReleaseRequest(target="gpu-1"))) == ("repaired", "released", "returned")
    assert (node.unschedulable, our_marks(node), node.pods()) == (False, [], [])
    assert (release.refusals(), release.unused("drain")) == ([], set())
    report = {"metadata": {"labels": {"cloud.google.com/fault-behavior": "XID"}}}
    await eventually(lambda: refuses_patch(release, node, report))
    # The policy binds nobody else, and lets the worker mark a node that someone else has reported.
    node.label("cloud.google.com/fault-behavior", "XID")
    assert not await refuses_patch(release, node, {"spec": {"unschedulable": True}})


async def test_gke_label_reports_the_host(release, drill, fleet, cluster, vm, serve):
    node = cluster.add_node(vm=vm, gke=fleet)
    await serve({"drain": True, "gkeLabel": True}, {"kubernetes": {}})

    assert (await drill.run(vm)).outcome == "repaired"
    assert (len(node.gke_reports), written(fleet), release.refusals()) == (1, [], [])


async def test_jobs_back_up_restore_and_validate_in_their_namespace(
    release, drill, fleet, cluster, vm, serve, tmp_path
):
    other = fleet.add_vm("gpu-2", files=FILES)
    cluster.add_node(vm=vm)
    cluster.add_node(vm=other)
    rbac = {"drain": True, "jobs": {"enabled": True, "namespace": release.jobs_namespace}}
    pool = BY_API | {"guest": "job", "validation": {"command": f"touch {tmp_path}/checked"}}
    await serve(rbac, pool, deadlines={"guest": "4d"})

    assert ((await drill.run(vm)).outcome, vm.files(), vm.ssh_commands) == ("repaired", FILES, [])
    assert (tmp_path / "checked").exists()
    assert await doctors_complaints(Config.model_validate(release.manifest.config)) == []

    # A log is read only while a Job runs, and a Job is deleted only when it is given up.
    with (other.ssd / "endless").open("wb") as file:
        file.truncate(1 << 40)
    run_id = await drill.start(other)

    async def copying():
        return "copying" in (await drill.client.status(run_id)).details.get("progress", "")

    await eventually(copying)
    await drill.client.cancel(run_id)
    assert (await drill.result(run_id)).outcome == "stopped"

    # Events are read only when a pod does not start.
    strict = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "baseline"}}}
    cluster.api("PATCH", f"/api/v1/namespaces/{release.jobs_namespace}", strict)
    before = len(release.requests())
    run_id = await drill.start(other)
    await eventually(lambda: any((e.verb, e.resource) == ("list", "events") for e in release.requests()[before:]))
    await drill.client.cancel(run_id)

    assert (await drill.result(run_id)).outcome == "stopped"
    assert (release.refusals(), release.unused("jobs")) == ([], set())
    assert not release.may(release.worker, "create", "batch", "jobs", "default")


async def test_ascend_watches_reads_by_exec_isolates_and_recovers(release, ward, drill):
    node, silent, _ = ward.build("mesh")
    rbac = {"drain": True, "ascend": {"read": True, "exec": True, "isolate": True}}
    release.install({"rbac": rbac, "config": {"mode": "auto", "pools": {"atlas": {"kubernetes": {}, "ascend": {}}}}})
    temporal = {"address": drill.temporal.service_client.config.target_host}
    await ward.serve(watch=True, temporal=temporal, pool={"kubernetes": {"kubeconfig": str(release.kubeconfig)}})
    assert await doctors_complaints(ward.config) == []

    node.break_npu(3)
    await drill.reaches(run_id := await ward.started_for(node), "watching")
    assert ward.ours() == {node.name: {3}}
    node.mend()
    assert (await drill.result(run_id)).reason == "npu_recovered"
    # Only then are the prerequisites read.
    silent.stop_noded(ago=120)
    assert (await ward.run(silent)).reason == "silent"

    assert release.refusals() == []
    # The audit log shows an exec's GET, and not the server's second check of it.
    assert release.unused("ascend-read", "ascend-exec", "ascend-isolate") <= {("create", "pods/exec")}
