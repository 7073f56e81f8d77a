import time

import pytest

from fleetmend import MaintenanceRequest
from tests.activities.notify.conftest import Inbox
from tests.drill import FILES, ending, eventually, written

pytestmark = pytest.mark.slow

PLANNED = {"pending_repair": "PLANNED_UPDATE"}


async def test_maintenance_is_drained_for_backed_up_started_once_and_is_no_repair(drill, fleet, cluster):
    vm = fleet.add_vm("gpu-1", files=FILES, reservation=None, machine_type="g2-standard-96", **PLANNED)
    (node := cluster.add_node(vm=vm)).add_pod("trainer-0")
    fleet.drop_reply_to("performMaintenance")
    await drill.serve(pool={"kubernetes": {"kubeconfig": str(cluster.kubeconfig)}})

    plan = await drill.client.run(MaintenanceRequest(target="gpu-1", mode="observe"))
    result, again = [await drill.client.run(MaintenanceRequest(target="gpu-1")) for _ in range(2)]

    assert any(step.startswith("Start the maintenance") for step in plan.details["plan"])
    assert (ending(result), written(fleet)) == (("done", "maintained", "returned"), ["performMaintenance"])
    assert (vm.files(), result.details["restore"]["restored"], node.pods(), node.unschedulable) == (
        FILES,
        True,
        [],
        False,
    )
    assert ending(again) == ("nothing_to_do", "no_maintenance", "untouched")


async def test_sweep_starts_what_can_be_started_and_tells_of_the_rest_once(drill, fleet):
    fleet.add_vm("quiet", local_ssds=0)
    fleet.add_vm("due", local_ssds=0, **PLANNED)
    fleet.add_vm("fixed", can_reschedule=False, **PLANNED)
    with Inbox() as inbox:
        await drill.serve(notify=[{"webhook": inbox.url}])

        (run,) = (await drill.client.run(MaintenanceRequest())).details["runs"]
        result = await drill.result(run["run_id"])
        second = await drill.client.run(MaintenanceRequest())
        await eventually(lambda: inbox.messages)

    assert (run["machine"], result.reason, second.details["runs"]) == ("due", "maintained", [])
    assert ["Google will stop fixed" in str(message) for message in inbox.messages] == [True]
    refused = await drill.client.run(MaintenanceRequest(target="fixed"))
    assert (ending(refused), len(written(fleet))) == (("needs_human", "cannot_be_started", "untouched"), 1)


async def test_people_are_told_while_there_is_still_time(drill, fleet):
    fleet.add_vm("gpu-1", local_ssds=0, **PLANNED).maintenance.window_start = time.time() + 2
    with Inbox() as inbox:
        await drill.serve(mode="approve", notify=[{"webhook": inbox.url, "events": ["needs_human"]}])

        await drill.client.start(MaintenanceRequest(target="gpu-1"))

        assert "has not got as far as starting" in str(await eventually(lambda: inbox.messages))
    assert written(fleet) == []
