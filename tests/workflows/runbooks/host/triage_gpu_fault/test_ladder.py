"""Triage of a machine whose GPUs can be probed."""

import gzip
import json
from pathlib import Path

import pytest

from fleetmend import FaultReport, GpuFault, InspectRequest, ReleaseRequest
from fleetmend.diagnosis.report import question
from tests.drill import FILES, REPORT, ending, eventually, written

pytestmark = pytest.mark.slow

RESET = ("repaired", "gpu_reset", "returned")
RESTARTED = ("repaired", "restarted", "returned")
MOVED = ("repaired", "moved_to_new_host", "returned")
OPERATOR = {f"nvidia.com/gpu.deploy.{part}": "true" for part in ("device-plugin", "dcgm-exporter", "driver")}


@pytest.fixture
def vm(fleet):
    return fleet.add_vm("gpu-1", local_ssds=0, gpus=8)


async def start(drill, vm, **request):
    return (await drill.client.start(GpuFault(target=vm.path, **request))).run_id


async def triage(drill, vm, **request):
    return await drill.result(await start(drill, vm, **request))


async def on_kubernetes(drill, cluster, **pool):
    await drill.serve(pool={"kubernetes": {"kubeconfig": str(cluster.kubeconfig)}, **pool}, deadlines={"guest": "2d"})


@pytest.mark.parametrize(
    ("told", "fault", "cured_by", "end", "resets", "calls"),
    [
        ({}, "remap_pending", "gpu_reset", RESET, [[3]], []),
        ({"symptom": "Missing GPU"}, "gpu_missing", "reboot", RESTARTED, [], ["reset"]),
        ({"xid": 48}, "remap_failed", "repair", MOVED, [], [REPORT]),
        ({"symptom": "slowdown"}, "slowdown", "repair", ("needs_human", "slowdown", "held"), [], []),
        ({"symptom": "remap_failed"}, "fails_dcgm", "repair", ("nothing_to_do", "no_trace", "returned"), [], []),
        ({"symptom": "no_answer"}, "fails_dcgm", "repair", ("nothing_to_do", "no_trace", "returned"), [], []),
        ({}, "fails_dcgm", "repair", ("nothing_to_do", "no_trace", "untouched"), [], []),
    ],
)
async def test_fault_enters_at_the_lowest_rung_that_can_cure_it(
    drill, fleet, vm, told, fault, cured_by, end, resets, calls
):
    vm.gpus.fail(fault, 3, cured_by=cured_by)
    await drill.serve()

    result = await triage(drill, vm, **told)

    assert (ending(result), vm.gpus.resets, written(fleet)) == (end, resets, calls)
    assert all(vm.gpus.services.values())


async def test_each_rung_is_tried_once_and_an_approval_covers_only_those_that_it_names(drill, fleet):
    vm = fleet.add_vm("gpu-1", files=FILES, gpus=8)
    vm.gpus.fail("ecc", 3, cured_by="repair", xid=48)
    old_gpus = vm.gpus.uuids
    await drill.serve(mode="approve")
    run_id = await start(drill, vm, xid=48)

    first = (await drill.reaches(run_id, "awaiting_approval")).gate
    await drill.client.approve(run_id, by="ops")
    await drill.reaches(run_id, "awaiting_approval", saying="Report the host")
    assert (vm.gpus.resets, written(fleet)) == ([[3]], ["reset"])
    await drill.client.approve(run_id, by="ops")
    result = await drill.result(run_id)

    assert (old_gpus[3] in first.action, "restart gpu-1" in first.action) == (True, True)
    assert (ending(result), written(fleet), vm.files()) == (MOVED, ["reset", REPORT], FILES)
    assert [gpu["uuid"] for gpu in result.details["gpus_after"]] == vm.gpus.uuids
    saved = Path(result.details["evidence_location"])
    assert json.loads((saved / "probe.json").read_text())["probe"]["gpus"][3]["uuid"] == old_gpus[3]
    assert "): 48," in (saved / "kernel.log").read_text()
    assert b"): 48," in gzip.decompress((saved / "nvidia-bug-report.log.gz").read_bytes())
    assert {path.stat().st_mode & 0o077 for path in (saved, *fleet.backups.glob("*/*-evidence/**/*"))} == {0}


async def test_xid_that_a_reset_cured_is_not_found_again_and_one_that_comes_back_gets_the_next_rung(drill, fleet, vm):
    vm.gpus.fail("ecc", cured_by="gpu_reset", xid=48)
    await drill.serve()

    first = await triage(drill, vm, xid=48)
    inspected = await drill.client.run(InspectRequest(target=vm.path))
    vm.gpus.fail("ecc", cured_by="gpu_reset", xid=48)
    second = await triage(drill, vm, xid=48, again=True)

    assert (ending(first), inspected.details["findings"], ending(second)) == (RESET, [], RESTARTED)
    assert (vm.gpus.resets, written(fleet)) == ([[0]], ["reset"])


async def test_host_with_no_trace_of_its_fault_is_not_reported_without_a_person(drill, fleet, vm):
    await drill.serve()
    run_id = await start(drill, vm, xid=79)

    asking = await drill.reaches(run_id, "awaiting_approval")
    await drill.client.reject(run_id, by="ops")
    await drill.result(run_id)

    assert ("no trace of Xid 79" in asking.details["evidence"][0], written(fleet)) == (True, [])
    assert "found no trace of Xid 79" in question(asking.gate)
    assert ending(await drill.client.run(FaultReport(target=vm.path))) == MOVED


async def test_new_host_must_have_other_gpus(drill, vm, monkeypatch):
    vm.gpus.fail("gpu_missing", xid=79)
    repair = vm.gpus.repair
    monkeypatch.setattr(vm.gpus, "repair", lambda new_host: repair(new_host=False))
    await drill.serve()

    assert ending(await triage(drill, vm, xid=79)) == ("needs_human", "same_gpus", "held")


async def test_node_that_is_still_faulty_after_its_repair_is_neither_returned_nor_released(drill, vm):
    vm.gpus.fail("remap_failed", cured_by="nothing")
    await drill.serve()

    repaired = await triage(drill, vm, symptom="remap_failed")
    released = await drill.client.run(ReleaseRequest(target="gpu-1"))

    assert ending(repaired) == ending(released) == ("needs_human", "still_faulty", "held")


async def test_refused_reset_and_logs_that_cannot_be_saved_stop_nothing(drill, fleet, vm):
    vm.gpus.fail("ecc", cured_by="gpu_reset")
    vm.gpus.keep_in_use()
    await drill.serve(pool={"backup": {"destination": "/absent"}})

    result = await triage(drill, vm, symptom="ecc")

    assert (ending(result), len(vm.gpus.resets), "evidence_location" in result.details) == (RESTARTED, 1, False)
    assert ("In use by another client" in result.summary, "logs were not saved" in result.summary) == (True, True)


@pytest.mark.parametrize("ssh_up", [False, True])
async def test_machine_that_does_not_answer_is_restarted_past_its_dead_kubelet(drill, fleet, cluster, vm, ssh_up):
    node = cluster.add_node(vm=vm)
    node.add_pod("trainer-0", grace_seconds=1)
    vm.ssh_up, node.kubelet_dead = ssh_up, True
    fleet.on_request("reset", lambda: (setattr(vm, "ssh_up", True), setattr(node, "kubelet_dead", False)))
    await on_kubernetes(drill, cluster)

    result = await triage(drill, vm, symptom="no_answer")

    assert (ending(result), written(fleet), node.unschedulable) == (RESTARTED, ["reset"], False)


async def test_gpu_operators_node_is_reset_by_jobs_through_a_new_worker_and_gets_its_labels_back(
    drill, fleet, cluster, vm, tmp_path
):
    node = cluster.add_node(vm=vm, labels=OPERATOR)
    node.add_pod("trainer-0")
    labels = node.labels
    vm.gpus.fail("ecc", 3, cured_by="gpu_reset", xid=48)
    (gate := tmp_path / "gate").touch()
    vm.gpus.hold_resets_while(gate)
    await on_kubernetes(drill, cluster, guest="job")
    run_id = await start(drill, vm, xid=48)

    await eventually(lambda: vm.gpus.resets)
    meanwhile = [node.labels[key] for key in OPERATOR]
    await on_kubernetes(drill, cluster, guest="job")
    gate.unlink()
    result = await drill.result(run_id)

    assert (meanwhile, ending(result), vm.gpus.resets) == (["false", "false", "true"], RESET, [[3]])
    assert (node.labels, node.annotations, written(fleet)) == (labels, {}, [])
    assert (Path(result.details["evidence_location"]) / "kernel.log").exists()


async def test_run_that_is_terminated_in_its_gpu_reset_is_retried_with_the_labels_back(
    drill, fleet, cluster, vm, tmp_path
):
    node = cluster.add_node(vm=vm, labels={"cloud.google.com/gke-accelerator": "nvidia-h100-80gb"})
    labels = node.labels
    vm.gpus.fail("ecc", 3, cured_by="reboot", xid=48)
    (gate := tmp_path / "gate").touch()
    vm.gpus.hold_resets_while(gate)
    await on_kubernetes(drill, cluster)
    run_id = await start(drill, vm, xid=48)
    await eventually(lambda: vm.gpus.resets)
    await drill.temporal.get_workflow_handle(run_id).terminate()
    assert node.labels["cloud.google.com/gke-gpu-driver-version"] == "reset"
    gate.unlink()

    result = await drill.result((await drill.client.retry(run_id)).run_id)

    assert (ending(result), vm.gpus.resets, node.labels) == (RESTARTED, [[3]], labels)


async def test_hung_vm_with_no_scheduler_is_restarted_for_its_backup(drill, fleet):
    vm = fleet.add_vm("gpu-1", files=FILES)
    vm.ssh_up = False
    fleet.on_request("reset", lambda: setattr(vm, "ssh_up", True))
    await drill.serve()

    result = await triage(drill, vm, xid=79)

    assert (ending(result), written(fleet), vm.files()) == (MOVED, ["reset", REPORT], FILES)
