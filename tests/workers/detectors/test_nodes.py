"""Node conditions on the real API server, and drain reasons on the real Slurm controller."""

import json
from datetime import UTC, datetime

import pytest

from fleetmend import GpuTestRequest
from tests.drill import ending, eventually, written

pytestmark = pytest.mark.slow

RESTARTED = ("repaired", "restarted", "returned")
CHECK = "NHC: Xid 79 on GPU 3"


def route(alertname):
    return {"match": {"alertname": alertname}, "runbook": "triage-gpu-fault"}


def set_condition(cluster, node, kind, reason, message=""):
    condition = {"type": kind, "status": "True", "reason": reason, "message": message}
    condition["lastTransitionTime"] = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    patch = {"status": {"conditions": [condition]}}
    cluster.api("PATCH", f"{node.path}/status", patch, "application/strategic-merge-patch+json")


async def test_gkes_condition_starts_one_run_through_two_replicas_and_their_restart(replicas, drill, fleet, cluster):
    node, rebooted, unrouted = (cluster.add_node(vm=fleet.add_vm(f"gpu-{n}", local_ssds=0)) for n in (1, 2, 3))
    set_condition(cluster, rebooted, "XidCriticalError", json.dumps({"48": True}), "an earlier boot")
    set_condition(cluster, unrouted, "SysctlChanged", "NodeSysctlChange")
    rules = [{"apiGroups": ["", "policy", "events.k8s.io"], "resources": ["*"], "verbs": ["*"]}]
    pool = {"kubernetes": {"kubeconfig": str(cluster.kubeconfig_for("watcher", rules)), "watch_conditions": True}}
    await replicas.serve(pool=pool, routes=[route("XidCriticalError")], mode="approve")

    boot = node.get()["status"]["nodeInfo"]["bootID"]
    set_condition(cluster, node, "XidCriticalError", json.dumps({"48": True}), boot)
    (started,) = await replicas.started()
    await drill.reaches(started.run_id, "awaiting_approval")
    await replicas.restart()
    records = await replicas.alerts(at_least=4)
    await drill.client.approve(started.run_id, by="ops")

    assert (ending(await drill.result(started.run_id)), written(fleet)) == (RESTARTED, ["reset"])
    assert {record.target.rpartition("/")[2] for record in records if record.target} == {"gpu-1"}
    assert [record.fate for record in records].count("started") == 1


async def test_problem_detectors_condition_from_before_the_worker_came_is_not_missed(on_metal, metal, rack, cluster):
    host = rack.add_host("gpu-1", "dgx-h100")
    host.gpus.fail("ecc", cured_by="gpu_reset", xid=48)
    set_condition(cluster, cluster.add_node(vm=host.vm), "GPUProblem", "Fell", "NVRM: Xid (PCI:0000:04:00): 48, gone")
    pool = {"kubernetes": {"kubeconfig": str(cluster.kubeconfig), "watch_conditions": True}}

    await on_metal.serve(pool=pool, routes=[route("GPUProblem")])

    result = await metal.result((await on_metal.started())[0].run_id)
    assert (ending(result), host.resets, "Xid 48" in result.details["evidence"][0]) == (
        RESTARTED,
        ["ForceRestart"],
        True,
    )


async def test_health_checks_drain_is_repaired_and_lifted_and_a_persons_is_left_alone(on_metal, metal, rack, slurm):
    host, _ = (rack.add_host(name, "dgx-h100") for name in ("gpu-1", "gpu-2"))
    host.gpus.fail("reboot_required", cured_by="reboot", xid=79)
    host.on_boot = lambda: slurm.reboot("gpu-1")
    job = slurm.submit("gpu-1")
    slurm.drain("gpu-1", CHECK)
    slurm.drain("gpu-2", "alice: Xid 79, looking into it")
    pool = {"slurm": slurm.settings | {"health_check_reasons": "nhc: *"}}
    await on_metal.serve(pool=pool, routes=[route("SlurmDrain")])

    (started,) = await on_metal.started()
    await metal.reaches(started.run_id, "draining")
    slurm.finish(job)

    assert (ending(await metal.result(started.run_id)), host.resets) == (RESTARTED, ["ForceRestart"])
    assert ("DRAIN" in slurm.state("gpu-1"), slurm.reason("gpu-2")) == (False, "alice: Xid 79, looking into it")
    assert {record.target.rpartition("/")[2] for record in await on_metal.started()} == {"gpu-1"}


async def test_rejected_repair_puts_the_checks_drain_back_where_it_is_no_new_alert(on_metal, metal, rack, slurm):
    host, _ = (rack.add_host(name, "dgx-h100") for name in ("gpu-1", "gpu-2"))
    host.gpus.fail("reboot_required", cured_by="reboot", xid=79)
    slurm.drain("gpu-1", CHECK)
    pool = {"slurm": slurm.settings | {"health_check_reasons": "NHC: *"}}
    await on_metal.serve(pool=pool, routes=[route("SlurmDrain")], mode="approve")
    (started,) = await on_metal.started()
    await metal.reaches(started.run_id, "awaiting_approval")

    await metal.client.reject(started.run_id, by="ops")
    await metal.result(started.run_id)
    slurm.drain("gpu-2", CHECK)
    await on_metal.restart()

    async def runs():
        names = [record.target.rpartition("/")[2] for record in await on_metal.started()]
        return "gpu-2" in names and sorted(names)

    assert await eventually(runs) == ["gpu-1", "gpu-2"]
    assert ("DRAIN" in slurm.state("gpu-1"), slurm.reason("gpu-1")) == (True, f"{CHECK} (seen by fleetmend)")


async def test_routine_work_does_not_lift_a_health_checks_drain(metal, rack, slurm):
    rack.add_host("gpu-1", "dgx-h100")
    slurm.drain("gpu-1", "NHC: /scratch is not mounted")
    await metal.serve(pool={"slurm": slurm.settings | {"health_check_reasons": "NHC: *"}})

    assert (await metal.do(GpuTestRequest)).outcome == "done"
    assert ("DRAIN" in slurm.state("gpu-1"), slurm.reason("gpu-1").startswith("NHC: /scratch")) == (True, True)
