import asyncio
import re

import pytest
from pydantic import ValidationError

from fleetmend import GpuTestRequest, HoldRequest, RebootRequest, ReleaseRequest, RollRequest
from fleetmend.config.settings import merged
from fleetmend.contracts.results import Outcome, Question, RollApproval
from fleetmend.contracts.rolls import Ending, RollMember
from fleetmend.diagnosis.rolls import RollProgress
from fleetmend.diagnosis.runs.gates import Gates
from tests.drill import ending, eventually, written

slow = pytest.mark.slow


def reboots(target="*", **inputs):
    return RollRequest(target=target, work="reboot-node", **inputs)


def add(fleet, *names, **how):
    return [fleet.add_vm(name, local_ssds=0, **how) for name in names]


@pytest.mark.parametrize(
    ("inputs", "said"),
    [
        ({"target": " , "}, "between 1 and 500"),
        ({"target": [f"gpu-{n}" for n in range(501)]}, "between 1 and 500"),
        ({"target": [f"projects/training/zones/us-central1-a/instances/gpu-{n}" for n in range(500)]}, "not paths"),
        ({"target": "gpu-.*"}, "not a pattern"),
        ({"target": "gpu-[1-3,5]"}, "no commas"),
        ({"level": 2}, "reboot-node takes no --level"),
        ({"work": "report-faulty-host"}, "reboot-node"),
    ],
)
def test_bad_input_is_refused(inputs, said):
    with pytest.raises(ValidationError, match=said):
        RollRequest.model_validate({"target": "*", "work": "reboot-node"} | inputs)


@pytest.mark.parametrize("target", ["gpu-*", "gpu-1,gpu-2"])
def test_runbook_for_one_vm_points_to_the_roll(target):
    with pytest.raises(ValidationError, match=re.escape("roll TARGET... --work reboot-node")):
        RebootRequest(target=target)


def test_same_roll_has_one_id_however_it_is_typed_and_another_has_its_own():
    typed = RollRequest(target=["GPU-2", "node/gpu-1\n", "Gpu-2"], work="Reboot_Node")

    assert typed.run_id == reboots("gpu-1,gpu-2").run_id != reboots("gpu-1,gpu-2", reason="new kernel").run_id
    assert typed.run_id.startswith("reboot-node.roll.")


def test_one_goes_alone_until_the_work_is_proved_and_then_one_of_each_domain():
    progress = RollProgress(
        reboots(at_once=3), [RollMember(path=p, identity="", domain=p[0]) for p in ("a1", "a2", "a3", "b1", "c1", "d1")]
    )

    def wave(outcome):
        while machine := progress.next_up():
            progress.waiting.remove(machine)
            progress.working.append(machine)
        started, progress.working = progress.working, []
        for machine in started:
            progress.note(machine, Ending(outcome=outcome, reason="whatever"))
        return [machine.path for machine in started]

    assert [wave(outcome) for outcome in (Outcome.NEEDS_HUMAN, Outcome.DONE, Outcome.REFUSED, Outcome.DONE)] == [
        ["a1"],
        ["a2"],
        ["a3", "b1", "c1"],
        [],
    ]


@pytest.mark.parametrize(
    ("identity", "how", "covered"),
    [("vm", {}, True), ("other", {}, False), ("vm", {"always": True}, False), ("vm", {"waives_backup": True}, False)],
)
def test_approval_of_a_roll_covers_only_plain_work_on_the_machine_that_was_named(identity, how, covered):
    answer = {"gate": "1", "action": "Roll.", "approved": True, "by": "ops", "at": "2026-01-01T00:00:00Z"}
    gates = Gates("execution", None, RollApproval(answer=answer, identity="vm"))

    assert gates.is_covered(Question("Restart it.", identity, "", **how)) is covered


@slow
async def test_one_approval_reboots_each_match_once_through_a_restart_and_trips_no_breaker(drill, fleet):
    first, *_ = add(fleet, "gpu-1", "gpu-2", "gpu-3", "cpu-1", "cpu-2")
    add(fleet, "gpu-off", status="TERMINATED")
    config = {"mode": "approve", "budget": {"breaker": {"machines": 1}}}
    await drill.serve(**config)

    plan, typo = [await drill.client.run(each) for each in (reboots("gpu-*", mode="observe"), reboots("gpu-*,gpu-9"))]
    run_id = (await drill.client.start(reboots(["gpu-*", "cpu-2"], reason="new kernel"))).run_id
    asking = await drill.reaches(run_id, "awaiting_approval")
    future = await drill.client.run(reboots(evidence_at="2999-01-01T00:00:00Z"))
    assert (plan.outcome, typo.reason, future.reason, written(fleet)) == ("planned", "vm_not_found", "bad_input", [])
    await drill.client.approve(run_id, by="ops")
    await eventually(lambda: written(fleet))
    await drill.serve(**config)
    result = await drill.result(run_id)

    assert "(new kernel) on 4 machines: cpu-2, gpu-1, gpu-2, gpu-3." in asking.gate.action
    assert (ending(result), written(fleet)) == (("done", "rolled", "untouched"), ["reset"] * 4)
    assert result.summary == "reboot-node: 4 of 5 machines done. Left out: gpu-off (not_running)."
    own = await drill.result(RebootRequest(target=first.path).run_id)
    assert [answer["by"] for answer in own.details["approvals"]] == ["ops"]


@slow
async def test_roll_stops_at_its_failures_and_a_retry_does_only_the_rest(drill, fleet):
    good, bad, last = add(fleet, "gpu-1", "gpu-2", "gpu-3", gpus=8)
    bad.gpus.fail("fails_dcgm")
    await drill.serve()

    stopped = await drill.client.run(RollRequest(target="*", work="test-node", at_once=1, max_failures=1))
    assert (stopped.reason, stopped.details["roll"]["waiting"]) == ("too_many_failures", ["gpu-3"])
    await drill.client.retry(stopped.run_id)
    result = await drill.result(stopped.run_id)

    assert (result.reason, result.summary) == (
        "some_failed",
        "test-node: 2 of 3 machines done. Failed: gpu-2 (dcgm_failed).",
    )
    assert [vm.gpus.commands.count("dcgmi diag -r 2 -j") for vm in (good, bad, last)] == [1, 1, 1]


@slow
async def test_cancel_ends_the_open_run_and_starts_no_more(drill, fleet):
    first, _ = add(fleet, "gpu-1", "gpu-2")
    await drill.serve()
    run_id = (await drill.client.start(RollRequest(target="*", work="hold-node", duration="30d"))).run_id
    await drill.reaches(run_id, "acting", "Now: gpu-1")
    own_id = HoldRequest(target=first.path).run_id

    async def is_held():
        guard = await drill.client.guard()
        return guard and any(holder.run_id == own_id for holder in guard.holders)

    await eventually(is_held)
    await drill.reaches(own_id, "watching")
    await drill.client.cancel(run_id)
    result = await drill.result(run_id)

    assert (result.reason, result.details["roll"]["waiting"]) == ("cancelled", ["gpu-2"])
    assert "`fleetmend run roll '*' --work hold-node --for 2592000s --at-once 5 " in result.next_step
    assert ending(await drill.result(own_id)) == ("stopped", "cancelled", "returned")


@slow
async def test_holds_with_no_end_leave_room_for_faults(drill, fleet):
    add(fleet, "gpu-1", "gpu-2")
    await drill.serve(budget={"out_of_service": 3})

    both, one = [await drill.client.run(RollRequest(target=each, work="hold-node")) for each in ("*", "gpu-1")]

    assert (both.reason, one.reason) == ("over_budget", "rolled")
    assert (await drill.client.run(ReleaseRequest(target="gpu-1"))).reason == "released"


@slow
async def test_idle_test_gives_way_to_work_even_if_that_came_while_it_waited(drill, fleet, cluster):
    idle, busy, late = [cluster.add_node(vm=vm) for vm in add(fleet, "idle", "busy", "late", gpus=8)]
    busy.add_pod("trainer-0")
    await drill.serve(pool={"kubernetes": {"kubeconfig": str(cluster.kubeconfig)}})

    rolled = await drill.client.run(RollRequest(target="idle,busy", work="test-node", if_idle=True))
    await drill.client.pause("a moment", by="ops")
    run_id = (await drill.client.start(GpuTestRequest(target="late", if_idle=True))).run_id
    await drill.reaches(run_id, "awaiting_budget")
    late.add_pod("trainer-1")
    await drill.client.resume()

    assert rolled.summary == "test-node: 1 of 2 machines done. Left out: busy (busy)."
    assert ending(await drill.result(run_id)) == ("nothing_to_do", "busy", "returned")
    assert [(len(node.pods()), node.unschedulable) for node in (idle, busy, late)] == [
        (0, False),
        (1, False),
        (1, False),
    ]


@slow
async def test_someone_elses_open_run_is_neither_counted_nor_waited_for(drill, fleet):
    (vm,) = add(fleet, "gpu-1")
    await drill.serve()
    theirs = (await drill.client.start(HoldRequest(target=vm.path, duration="30d"))).run_id

    result = await drill.client.run(RollRequest(target="*", work="hold-node", duration="1m"))

    assert result.details["roll"]["left_out"] == {vm.path: "already_running"}
    assert (await drill.client.status(theirs)).outcome is None


@slow
async def test_reset_to_just_before_a_vms_run_does_not_restart_it_again(drill, fleet):
    add(fleet, "gpu-1")
    await drill.serve()
    run_id = (await drill.client.run(reboots())).run_id

    await drill.reset(run_id, before="read_guard", last=True)

    assert ((await drill.result(run_id)).details["roll"]["done"], written(fleet)) == (["gpu-1"], ["reset"])


@slow
async def test_pool_is_the_one_that_has_the_targets(drill, fleet):
    add(fleet, "gpu-1", "other-1")
    pools = {name: merged(fleet.pool_config(), {"gce": {"names": [f"{name}-*"]}}) for name in ("gpu", "other")}
    await drill.serve(pool={"gce": {"names": ["none-*"]}}, pools=pools)

    results = [await drill.client.run(reboots(target, mode="observe")) for target in ("gpu-*", "*-1", "x*")]

    assert [result.reason for result in results] == ["observe_mode", "ambiguous_target", "vm_not_found"]


@slow
async def test_cancel_after_a_reset_ends_the_run_that_the_roll_has_not_come_back_to(drill, fleet):
    _, *others = add(fleet, "gpu-1", "gpu-2", "gpu-3")
    loop, own_ids = asyncio.get_running_loop(), [RebootRequest(target=vm.path).run_id for vm in others]
    fleet.on_request("reset", lambda: asyncio.run_coroutine_threadsafe(drill.client.pause("wait"), loop).result())
    await drill.serve()
    run_id = (await drill.client.start(reboots())).run_id

    async def both_wait():
        guard = await drill.client.guard(fresh=True)
        return guard and sorted(holder.run_id for holder in guard.holders) == own_ids

    await eventually(both_wait)
    await drill.reset(run_id, before="load_policy")
    await drill.reaches(run_id, "acting", "Now: gpu-2. To do: gpu-3")
    await drill.client.cancel(run_id)

    assert (await drill.result(run_id)).details["roll"]["left_out"] == {vm.path: "cancelled" for vm in others}
    assert ((await drill.client.guard(fresh=True)).holders, written(fleet)) == ((), ["reset"])
