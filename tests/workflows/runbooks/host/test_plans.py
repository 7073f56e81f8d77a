"""An observe run's plan is what a real run then does, in that order."""

import pytest

from fleetmend import FaultReport, GpuFault
from tests.drill import FILES, activities_in

pytestmark = pytest.mark.slow

# How a step begins, and the activity that does it.from tests.drill import activities_in

DONE_BY = {
    "Ask the guard": "tell_guard",
    "Cordon": "cordon_node",
    "Probe": "probe_machine",
    "Reset the GPU": "start_gpu_reset",
    "Find the data": "survey",
    "Evict": "drain_node",
    "Back up": "back_up",
    "Report the host": "send_act",
    "Restart": "send_act",
    "Wait for Google": "look_at_repair",  # a quick repair needs no more than this first look
    "Start the VM": "start_vm",
    "Check that the VM": None,  # a judgement of what the wait saw
    "Restore": "restore",
    "Return it": "await_readiness",
}


@pytest.mark.parametrize(
    ("model", "inputs", "traits"),
    [
        (FaultReport, {}, {"files": FILES}),
        (FaultReport, {}, {"local_ssds": 0, "automatic_restart": False}),
        (GpuFault, {"xid": 48}, {"files": FILES, "gpus": 8}),
    ],
    ids=["report", "report with a start", "every rung below a report"],
)
async def test_real_run_takes_the_steps_of_its_plan_and_no_others(drill, fleet, cluster, model, inputs, traits):
    vm = fleet.add_vm("gpu-1", **traits)
    if "gpus" in traits:
        vm.gpus.fail("ecc", cured_by="reboot")
    cluster.add_node(vm=vm).add_pod("trainer-0")
    await drill.serve(pool={"kubernetes": {"kubeconfig": str(cluster.kubeconfig)}})

    plan = await drill.client.run(model(target=vm.path, mode="observe", **inputs))
    result = await drill.client.run(model(target=vm.path, **inputs))

    planned = [[by for words, by in DONE_BY.items() if step.startswith(words)] for step in plan.details["plan"]]
    assert all(planned), plan.details["plan"]
    called = dict.fromkeys(name for name, _ in activities_in(await drill.history(result.run_id)))
    assert [name for name in called if name in DONE_BY.values()] == [by for (by,) in planned if by]
