"""Today's code must replay the histories that users have stored."""

import gzip
import json
import re
import socket
import tempfile
from datetime import timedelta
from pathlib import Path

import pytest
from temporalio.client import WorkflowHistory

from fleetmend import ReleaseRequest
from fleetmend.config.settings import merged
from fleetmend.simulator import Fleet, Repair
from fleetmend.workers.replay import replayer
from tests.drill import FILES, REPORT, SOON, SPEEDUP, Drill
from tests.workflows.replay import alerted, nico, pingmesh, slow

HISTORIES = Path(__file__).parent / "histories"
IN_PLACE = Repair(repair_takes=timedelta(hours=2))

# name: (the VM, the config, what a person does when asked, the reason that the run ends with)
BRANCHES = {
    "moved": ({}, {}, None, "moved_to_new_host"),
    "planned": ({}, {"mode": "observe"}, None, "observe_mode"),
    "refused": ({"status": "TERMINATED"}, {}, None, "not_running"),
    "approved": ({}, {"mode": "approve"}, "approve", "moved_to_new_host"),
    "rejected": ({}, {"mode": "approve"}, "reject", "rejected"),
    "cancelled": ({}, {"mode": "approve"}, "cancel", "cancelled"),
    "expired": ({}, {"mode": "approve", "deadlines": {"approval": SOON}}, None, "approval_expired"),
    "kubernetes": ({}, {"pool": {"validation": {"command": "true"}}}, None, "moved_to_new_host"),
    "overridden": ({}, {"mode": "approve"}, "uncordon", "overridden"),
    "release": ({}, {"mode": "approve"}, "reject", "released"),
    "paused": ({}, {}, None, "moved_to_new_host"),
    "guard": ({}, {}, None, "moved_to_new_host"),
    "lost-reply": ({}, {}, None, "moved_to_new_host"),
    "backup-failed": ({}, {"pool": {"backup": {"paths": "/absent"}}}, None, "source_missing"),
    "allowance": ({"repair": Repair(operation_error="RATE_LIMIT_EXCEEDED")}, {}, None, "report_allowance_spent"),
    "pending-repair": ({"pending_repair": "FAILURE_GPU_XID"}, {}, None, "moved_to_new_host"),
    "in-place": ({"reservation": "ALL_CAPACITY", "repair": IN_PLACE}, {}, None, "repaired_in_place"),
    "migrated": ({"repair": Repair(path="migrate")}, {}, None, "moved_to_new_host"),
    "recreated": ({"instance_group": "zonal"}, {}, None, "moved_to_new_host"),
    "deleted": ({"repair": Repair(path="deleted")}, {}, None, "vm_deleted"),
    "stockout": ({"automatic_restart": False, "repair": Repair(stockouts=2)}, {}, None, "moved_to_new_host"),
    "stuck": ({"repair": Repair(stuck=True)}, {"deadlines": {"stuck_operation": SOON}}, "approve", "moved_to_new_host"),
    "nothing": (
        {"repair": Repair(path="nothing")},
        {"deadlines": {"nothing_happened": SOON}},
        None,
        "nothing_happened",
    ),
    "depleted": (
        {"repair": Repair(depleted=True)},
        {"pool": {"repair": {"when_depleted": "stop"}}, "deadlines": {"replacement_host": SOON}},
        None,
        "block_depleted",
    ),
}


ELSEWHERE = {name: module.record for module in (alerted, nico, pingmesh, slow) for name in module.BRANCHES}
# In mid-repair, after an approval that named its question. That id follows from the question's words.
LEFT_OPEN = ("asked-of-one-disk", "asked-of-empty-dirs")
GUARD = "guard"
ON_KUBERNETES = ("kubernetes", "overridden", "release", GUARD)


async def record(connection, cluster, root, name):
    traits, config, answer, reason = BRANCHES[name]
    with Fleet(root, speedup=SPEEDUP, project=f"replay-{name}") as fleet:
        vm, drill = fleet.add_vm("gpu-1", files=FILES, **traits), Drill(connection, fleet)
        if name == "lost-reply":
            fleet.fail(REPORT, "quota")
            fleet.drop_reply_to(REPORT)
        if cluster is not None:
            node = cluster.add_node(vm=vm)
            node.add_pod("trainer-0")
            config = merged(config, {"pool": {"kubernetes": {"kubeconfig": str(cluster.kubeconfig)}}})
        await drill.serve(**config)
        if name in ("paused", GUARD):
            await drill.client.pause("upgrade", by="ops")
        run_id = await drill.start(vm)
        if name in ("paused", GUARD):
            await drill.reaches(run_id, "awaiting_budget")
            await drill.client.resume()
        if answer:
            await drill.reaches(run_id, "awaiting_approval")
        if answer == "uncordon":
            node.uncordon()
        elif answer:
            await getattr(drill.client, answer)(run_id, by="ops", **({"keep_out": True} if name == "release" else {}))
        result = await drill.result(run_id)
        if name == "release":
            result = await drill.client.run(ReleaseRequest(target="gpu-1"))
        assert result.reason == reason
        await drill.stop_worker()
    return await drill.history(drill.guard if name == GUARD else result.run_id)


def without_this_machine(history):
    history = re.sub(r'"stackTrace": "(?:[^"\\]|\\.)*"', '"stackTrace": ""', history)
    return re.sub(rf"\d+@{re.escape(socket.gethostname())}", "worker", history)


@pytest.fixture
def recording_cluster(request, name):
    wanted = request.config.getoption("--record-histories") and name in ON_KUBERNETES
    return request.getfixturevalue("cluster") if wanted else None


@pytest.mark.parametrize("sandboxed", [False, True], ids=["as the worker does", "sandboxed"])
@pytest.mark.parametrize("name", [*BRANCHES, *ELSEWHERE, *LEFT_OPEN])
async def test_saved_history_replays(request, connection, recording_cluster, name, sandboxed):
    path = HISTORIES / f"{name}.json.gz"
    if request.config.getoption("--record-histories") and not path.exists():
        with tempfile.TemporaryDirectory(prefix="fleet-") as root:
            recording = (
                record(connection, recording_cluster, root, name)
                if name in BRANCHES
                else ELSEWHERE[name](connection, root, name)
            )
            text = without_this_machine((await recording).to_json())
        path.write_bytes(gzip.compress(text.encode(), mtime=0))

    saved = json.loads(gzip.decompress(path.read_bytes()))
    workflow_id = saved["events"][0]["workflowExecutionStartedEventAttributes"]["workflowId"]

    replayed = await replayer(distrust_ours=sandboxed).replay_workflow(WorkflowHistory.from_json(workflow_id, saved))

    assert replayed.replay_failure is None
