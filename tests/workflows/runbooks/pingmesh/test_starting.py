"""The watch on NodeD's faults, a schedule and an alert: one run for each episode."""

import httpx
import pytest

from fleetmend import ConfigError, PingmeshFault
from fleetmend.config.loading import load_config
from fleetmend.workers.detectors.running import detecting
from fleetmend.workers.gateway.server import running_gateway
from fleetmend.workers.schedules import apply_schedules, wanted_schedules
from tests.drill import eventually
from tests.workflows.runbooks.pingmesh.runs import CONFIG_MAPS
from tests.workflows.runbooks.pingmesh.runs import inbox as inbox
from tests.workflows.runbooks.pingmesh.runs import ward as ward
from tests.workflows.system.intake.conftest import alert, delivery


@pytest.mark.slow
async def test_noded_fault_starts_one_run_for_each_episode(ward, drill, site):
    node = ward.build("mesh")[1]
    await ward.serve(watch=True)
    await ward.stack.enter_async_context(detecting(drill.client, ward.config))  # a second worker's

    node.break_npu(3)

    run_id = await ward.started_for(node)
    await drill.reaches(run_id, "watching")
    node.mend()
    assert (await drill.result(run_id)).reason == "npu_recovered"
    assert len(await ward.executions(run_id)) == 1
    node.break_npu(4)
    await eventually(lambda: ward.ours() == {node.name: {4}})

    async def both_are_listed():
        return len(await ward.executions(run_id)) > 1

    await eventually(both_are_listed)
    assert len(await ward.executions(run_id)) == 2


@pytest.mark.slow
async def test_restarted_worker_does_not_start_a_known_episode_again(ward, drill, cluster):
    node, other, _ = ward.build("mesh")
    garbled = {"name": "pingmesh-fault-x", "labels": {"mc-consumer-publicfault": "true"}}
    cluster.api("POST", CONFIG_MAPS, {"metadata": garbled, "data": {"PublicFault": '{"faults": 1}'}})
    ward.broken(node, 3)
    await ward.serve(watch=True, mode="observe")
    run_id = await ward.started_for(node, mode="observe")
    assert (await drill.result(run_id)).outcome == "planned"

    await ward.serve(watch=True, mode="observe")
    ward.broken(other, 6)

    await drill.result(await ward.started_for(other, mode="observe"))
    assert (len(await ward.executions(run_id)), ward.written()) == (1, set())


@pytest.mark.slow
async def test_schedule_finds_what_nothing_reports_in_a_ring(ward, drill):
    node = ward.broken(ward.build()[2], 5)
    await ward.serve(schedules={"sweep": {"runbook": PingmeshFault.runbook, "every": "1m", "pool": ward.pool}})
    wanted = wanted_schedules(ward.config, {PingmeshFault.runbook: PingmeshFault})
    await apply_schedules(drill.temporal, wanted, drill.queue)

    async def swept_thrice():
        return sum(run.reason == "findings" for run in await drill.client.list()) >= 3

    try:
        await eventually(swept_thrice)
        await eventually(lambda: ward.ours() == {node.name: {5}})
    finally:
        await drill.temporal.get_schedule_handle(f"{drill.queue}-schedule.sweep").delete()
    assert len(await ward.executions(await ward.started_for(node))) == 1


@pytest.mark.slow
@pytest.mark.parametrize("label", ["node", "super_pod"])
async def test_alert_starts_it_for_a_node_or_a_super_pod(ward, drill, label):
    node = ward.broken(ward.build()[2], 5)
    route = {"match": {"alertname": "HccsLoss"}, "runbook": PingmeshFault.runbook, "pool": ward.pool}
    await ward.serve(routes=[route | {"target_label": label}], gateway={"listen": "127.0.0.1:0"})
    url = await ward.stack.enter_async_context(running_gateway(drill.client, ward.config))
    firing = alert(None, alertname="HccsLoss", err_code=None, node=f"{node.name}.corp.example", super_pod="0")

    async with httpx.AsyncClient(trust_env=False, timeout=30) as http:
        for _ in range(2):
            (await http.post(f"{url}/v1/alerts/alertmanager", json=delivery(firing))).raise_for_status()

    await drill.reaches(run_id := await ward.started_for(node), "watching")
    node.mend()
    assert (await drill.result(run_id)).reason == "npu_recovered"
    assert len(await ward.executions(run_id)) == 1


@pytest.mark.parametrize(
    ("pool", "said"),
    [
        ({"ascend": {}}, "needs kubernetes"),
        ({"ascend": {"reset_command": "npu-smi reset"}, "kubernetes": {}}, "no shell runs it"),
        ({"ascend": {"reset_command": ["reset", "{npus}"]}, "kubernetes": {}}, "{npus}"),
        ({"ascend": {}, "kubernetes": {}, "validation": {"command": "true"}}, "need a VM"),
    ],
)
def test_settings_that_could_not_work_are_refused(pool, said):
    with pytest.raises(ConfigError, match=said):
        load_config(None, {"pools": {"atlas": pool}})
