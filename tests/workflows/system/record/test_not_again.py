"""Runs that a retry must not simply do again."""

import pytest

from fleetmend.workers import worker
from fleetmend.workflows import kit
from tests.drill import ending
from tests.workflows.reimaging import Reimage, Reimaging

pytestmark = pytest.mark.slow


async def test_act_whose_second_call_is_refused_is_partly_done_and_not_repeated(drill, fleet, monkeypatch):
    vm, calls, disrupt = fleet.add_vm("gpu-1", local_ssds=0), [], kit.disrupt

    @kit.once
    async def erase_disks(lease: kit.Lease) -> None:
        calls.append(lease)
        if len(calls) > 1:
            raise kit.Transient("busy", "It had no effect.")

    def in_two_calls(place, node, act, **given):
        async def twice(lease):
            await act(lease)
            await act(lease)

        return disrupt(place, node, twice, **given)

    installed = worker.runbooks() | {Reimage.runbook: Reimaging}
    monkeypatch.setattr(kit, "disrupt", in_two_calls)
    monkeypatch.setattr(Reimaging, "activities", (erase_disks,))
    monkeypatch.setattr(worker, "runbooks", lambda: installed)
    await drill.serve()

    first = await drill.client.run(Reimage(target=vm.path))
    second = await drill.result((await drill.client.retry(first.run_id)).run_id)

    assert ending(first) == ("needs_human", "partly_done", "held")
    assert (ending(second), len(calls)) == (("needs_human", "outcome_unknown", "held"), 2)


async def test_act_that_found_the_guard_busy_has_sent_nothing_and_is_tried_again(drill, fleet, monkeypatch):
    vm, calls = fleet.add_vm("gpu-1", local_ssds=0), []

    @kit.once
    async def erase_disks(lease: kit.Lease) -> None:
        calls.append(lease)
        if len(calls) == 1:
            raise kit.Transient("guard_silent", "The guard is busy.")

    installed = worker.runbooks() | {Reimage.runbook: Reimaging}
    monkeypatch.setattr(worker, "runbooks", lambda: installed)
    monkeypatch.setattr(Reimaging, "activities", [erase_disks])
    await drill.serve()

    result = await drill.client.run(Reimage(target=vm.path))

    assert (result.node_state, len(calls)) == ("returned", 2), result.summary
