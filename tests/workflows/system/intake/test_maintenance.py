import pytest

from fleetmend import MaintenanceRequest
from tests.drill import ending, written
from tests.workflows.system.intake.conftest import alert

pytestmark = pytest.mark.slow


async def test_maintenance_that_an_alert_started_waits_for_another_run_and_is_then_done(site, drill, fleet):
    vm = fleet.add_vm("gpu-1", local_ssds=0, pending_repair="PLANNED_UPDATE")
    await site.serve(routes=[{"match": {"alertname": "GpuXidError"}, "runbook": "perform-maintenance"}])
    first = await drill.start(vm, mode="approve", report_anyway=True)
    await drill.reaches(first, "awaiting_approval")
    run_id = MaintenanceRequest(target=vm.path).run_id

    await site.send(alert("gpu-1"))
    await site.run_of("gpu-1")
    await drill.reaches(run_id, "awaiting_budget", saying=first)
    await drill.client.cancel(first)

    assert (ending(await drill.result(run_id)), written(fleet)) == (
        ("done", "maintained", "returned"),
        ["performMaintenance"],
    )
