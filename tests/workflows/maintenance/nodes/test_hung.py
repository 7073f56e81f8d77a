import pytest

from fleetmend import GpuFault
from tests.drill import FILES, REPORT, ending, written

pytestmark = pytest.mark.slow


@pytest.fixture
def wake(fleet, vm, node):
    """The VM hangs until this is called, or it is reset."""

    def wake():
        vm.ssh_up, node.kubelet_dead = True, False

    node.add_pod("trainer-0")
    vm.ssh_up, node.kubelet_dead = False, True
    fleet.on_request("reset", wake)
    return wake


async def test_hung_vm_is_restarted_then_drained_backed_up_and_reported(drill, fleet, vm, node, wake):
    plan, result = await drill.run(vm, mode="observe"), await drill.run(vm)

    assert any("restart the VM first" in step for step in plan.details["plan"])
    assert (ending(result), written(fleet)) == (("repaired", "moved_to_new_host", "returned"), ["reset", REPORT])
    assert (vm.files(), node.pods(), "restarted first" in result.summary) == (FILES, [], True)


async def test_vm_that_wakes_while_a_person_is_asked_is_not_restarted(drill, fleet, vm, wake):
    run_id = await drill.start(vm, mode="approve")
    await drill.reaches(run_id, "awaiting_approval", "hard reset")

    wake()
    await drill.client.approve(run_id, by="ops")
    await drill.reaches(run_id, "awaiting_approval", "Report the host")
    await drill.client.reject(run_id, by="ops")

    assert (ending(await drill.result(run_id)), written(fleet)) == (("stopped", "rejected", "returned"), [])


async def test_triage_that_is_retried_after_the_restart_goes_on_to_its_report(drill, fleet, vm, node, wake):
    fleet.on_request("reset", lambda: setattr(vm, "ssh_up", False))
    stopped = await drill.client.run(GpuFault(target="gpu-1", xid=79))
    assert (stopped.reason, written(fleet)) == ("guest_unreachable", ["reset"])

    wake()
    await drill.client.retry(stopped.run_id)

    assert ((await drill.result(stopped.run_id)).reason, written(fleet)) == ("moved_to_new_host", ["reset", REPORT])
