import pytest

from fleetmend.simulator.ascend import AscendSite

READING = [
    {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get", "list"]},
    {"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]},
    {"apiGroups": ["policy"], "resources": ["poddisruptionbudgets"], "verbs": ["list"]},
]
PRIVILEGED = {"pod-security.kubernetes.io/enforce": "privileged"}


def pool_of(fleet, kubeconfig, **kubernetes):
    return fleet.pool_config() | {"kubernetes": {"kubeconfig": str(kubeconfig), **kubernetes}, "guest": "job"}


def written(cluster, *user):
    return {entry.resource for entry in cluster.writes(*user)} - {"selfsubjectaccessreviews"}


@pytest.mark.slow
async def test_cluster_in_order_passes_and_gets_only_questions(doctor, fleet, cluster):
    cluster.api("POST", "/api/v1/namespaces", {"metadata": {"name": "in-order", "labels": PRIVILEGED}})
    cluster.add_node("named-otherwise", vm=fleet.add_vm("gpu-1"))
    fleet.add_vm("login", machine_type="n2-standard-4")

    report = await doctor(pool_of(fleet, cluster.kubeconfig, job={"namespace": "in-order"}), mode="auto")

    assert report.of_pools("failed") == report.of_pools("warning") == []
    assert report.of_pools("unchecked") == ["backup.guest"]
    assert cluster.writes()
    assert not written(cluster)


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "status"), [("observe", "warning"), ("auto", "failed")])
async def test_account_that_only_reads_is_told_what_acting_lacks(doctor, fleet, cluster, mode, status):
    cluster.add_node(vm=fleet.add_vm("gpu-1"))

    report = await doctor(pool_of(fleet, cluster.kubeconfig_for("reader", READING)), mode=mode)

    assert report.statuses("kubernetes.") == {
        "kubernetes.nodes": "ok",
        "kubernetes.read": "ok",
        "kubernetes.drain": status,
        "kubernetes.events": "warning",
        "kubernetes.watch": "warning",
        "kubernetes.jobs": status,
        "kubernetes.progress": "warning",
        "kubernetes.job_namespace": "unchecked",
    }
    assert "patch nodes, create pods/eviction." in report["kubernetes.drain"].fix
    assert "create jobs.batch in fleetmend-jobs" in report["kubernetes.jobs"].fix


@pytest.mark.slow
@pytest.mark.parametrize(("with_node", "status"), [(0, "failed"), (1, "warning")])
async def test_vm_without_a_node_is_named(doctor, fleet, cluster, with_node, status):
    for vm in [fleet.add_vm("gpu-1"), fleet.add_vm("gpu-2")][:with_node]:
        cluster.add_node(vm=vm)
    cluster.add_node("gpu-2", provider_id="kind://gpu-2")

    check = (await doctor(pool_of(fleet, cluster.kubeconfig)))["kubernetes.nodes"]

    assert check.status == status
    assert "gpu-2" in check.summary


@pytest.mark.slow
async def test_gke_pool_needs_no_right_to_report(doctor, fleet, cluster):
    cluster.add_node(vm=fleet.add_vm("gpu-1"), gke=fleet)
    fleet.withhold("compute.instances.update")

    assert (await doctor(pool_of(fleet, cluster.kubeconfig), mode="auto"))["compute.act"].status == "ok"


@pytest.mark.slow
@pytest.mark.parametrize(("level", "status"), [(None, "ok"), ("baseline", "failed"), ("privileged", "ok")])
async def test_namespace_for_jobs_must_admit_them(doctor, fleet, cluster, level, status):
    name = f"jobs-{level}".lower()
    if level:
        cluster.add_namespace(name)
        labels = {"pod-security.kubernetes.io/enforce": level}
        cluster.api("PATCH", f"/api/v1/namespaces/{name}", {"metadata": {"labels": labels}})

    report = await doctor(pool_of(fleet, cluster.kubeconfig, job={"namespace": name}), mode="auto")

    assert report["kubernetes.job_namespace"].status == status


async def test_broken_kubeconfig_fails_once_and_is_not_quoted(doctor, fleet, tmp_path):
    (tmp_path / "kubeconfig").write_text("token: [hunter2")

    report = await doctor(pool_of(fleet, tmp_path / "kubeconfig"))

    assert report.statuses("kubernetes") == {
        "kubernetes": "failed",
        "kubernetes.nodes": "unchecked",
        "kubernetes.rights": "unchecked",
    }
    assert "hunter2" not in str(report.checks)


@pytest.mark.slow
async def test_ascend_pool_has_its_prerequisites_and_rights_checked(doctor, cluster, tmp_path):
    with AscendSite(cluster, tmp_path / "ascend") as site:
        site.add_super_pod("0", ["npu-1", "npu-2"])
        pool = site.pool_config() | {"ascend": {"reset_command": ["/nonexistent/reset"]}}
        report = await doctor(pool, mode="auto")
        reader = {"kubernetes": {"kubeconfig": str(cluster.kubeconfig_for("reader", READING))}}
        limited = await doctor(site.pool_config() | reader)

    assert report.of_pools("failed") == ["ascend.reset_command"]
    assert {"kubernetes.pingmesh", "kubernetes.isolate", "ascend.noded"} <= set(report.of_pools("ok"))
    assert {(e.resource, e.subresource) for e in cluster.writes() if e.resource in written(cluster)} <= {
        ("pods", "exec")
    }
    assert (limited["kubernetes.pingmesh"].status, limited["kubernetes.isolate"].status) == ("failed", "warning")


@pytest.mark.slow
async def test_cluster_without_npus_is_no_ascend_pool(doctor, cluster):
    report = await doctor({"kubernetes": {"kubeconfig": str(cluster.kubeconfig)}, "ascend": {}})

    assert (report["ascend.hardware"].status, report["ascend.noded"].status) == ("failed", "unchecked")


@pytest.mark.slow
async def test_namespace_that_others_share_or_that_cannot_be_made_fails(doctor, fleet, cluster):
    reader = cluster.kubeconfig_for("namespaces", [{"apiGroups": [""], "resources": ["namespaces"], "verbs": ["get"]}])
    for kubeconfig, name, cause in ((cluster.kubeconfig, "default", "forge"), (reader, "absent", "no namespace")):
        report = await doctor(pool_of(fleet, kubeconfig, job={"namespace": name}), mode="auto")
        check = report["kubernetes.job_namespace"]
        assert (check.status, cause in check.summary) == ("failed", True)


@pytest.mark.slow
async def test_jobs_are_tried_when_writes_are_allowed(doctor, fleet, cluster):
    cluster.add_node(vm=fleet.add_vm("gpu-1", layout="gke", files={"models/a": "b"}))

    report = await doctor(pool_of(fleet, cluster.kubeconfig), options={"try_writes": True}, mode="auto")

    assert (report["backup.guest"].status, "1 file" in report["backup.guest"].summary) == ("ok", True)
    assert not [*fleet.backups.iterdir()]
