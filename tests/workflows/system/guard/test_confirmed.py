import pytest

from fleetmend import FaultReport, GpuFault
from fleetmend.cli.rendering import budget
from tests.drill import REPORT, ending, eventually, written

pytestmark = pytest.mark.slow


async def test_confirmed_fault_passes_a_full_budget_and_an_unconfirmed_one_waits(drill, fleet):
    first, blind, healthy, faulty = (fleet.add_vm(f"gpu-{n}", local_ssds=0, gpus=8) for n in range(4))
    for number in range(16):
        fleet.add_vm(f"spare-{number}", local_ssds=0)
        fleet.add_vm(f"login-{number}", local_ssds=0, machine_type="n2-standard-4")
    for vm in (first, faulty):
        vm.gpus.fail("remap_failed", cured_by="repair")
        vm.repair.paused = True
    await drill.serve(budget={"out_of_service": 1, "confirmed_share": "10%"})
    await drill.reaches((await drill.client.start(GpuFault(target=first.path))).run_id, "repairing")

    asking = (await drill.client.start(GpuFault(target=blind.path, xid=79))).run_id
    await drill.reaches(asking, "awaiting_approval")
    waiting = (await drill.client.start(FaultReport(target=healthy.path))).run_id
    await drill.reaches(waiting, "awaiting_budget", saying="did not confirm")
    passing = (await drill.client.start(GpuFault(target=faulty.path, symptom="remap_failed"))).run_id
    await eventually(lambda: written(fleet) == [REPORT, REPORT])

    shown = budget(await drill.client.guard(fresh=True), [])
    assert shown.startswith("Out of service: 1 of 1. Confirmed faults in sim: 2 of 2. ")
    assert (await drill.client.status(waiting)).phase == "awaiting_budget"
    assert len([request for request in fleet.requests("instances.list") if "filter" not in request.query]) == 1
    faulty.repair.paused = False
    assert ending(await drill.result(passing)) == ("repaired", "moved_to_new_host", "returned")
