"""What a site's runbook gets from the kit."""

import pytest

from fleetmend.workers import worker
from fleetmend.workflows import kit
from tests.drill import FILES, REPORT, ending, written
from tests.workflows.reimaging import Reimage, Reimaging

pytestmark = pytest.mark.slow


@pytest.fixture
def vm(fleet):
    return fleet.add_vm("gpu-1", files=FILES)


@pytest.fixture
def erasures(monkeypatch, vm):
    class Erasures(list):
        fails = None
        """An error that each ends with."""

    done = Erasures()

    @kit.once
    async def erase_disks(lease: kit.Lease) -> None:
        await kit.confirm(lease)
        done.append(vm.files())
        vm.guest.wipe_ssd()
        if done.fails:
            raise done.fails

    installed = worker.runbooks() | {Reimage.runbook: Reimaging}
    monkeypatch.setattr(Reimaging, "activities", (erase_disks,))
    monkeypatch.setattr(worker, "runbooks", lambda: installed)
    return done


async def test_sites_runbook_backs_up_restores_runs_a_command_and_restarts(drill, fleet, vm, erasures, tmp_path):
    word = "it's $(text); `not` a command"
    await drill.serve()

    result = await drill.client.run(Reimage(target=vm.path, word=word, file=str(tmp_path / "stamp")))

    assert ending(result) == ("done", "reimaged", "returned")
    assert (erasures, vm.files(), written(fleet)) == ([FILES], FILES, ["reset"])
    assert (tmp_path / "stamp").read_text() == word


@pytest.mark.parametrize("error", [kit.OutcomeUnknown, kit.Permanent])
async def test_sites_act_that_may_have_erased_the_disks_leaves_the_restore_owed(drill, vm, erasures, error):
    erasures.fails = error("outcome_unknown" if error is kit.OutcomeUnknown else "half_done", "It broke off.")
    await drill.serve()

    result = await drill.client.run(Reimage(target=vm.path))

    assert ending(result) == ("needs_human", erasures.fails.reason, "held")
    assert [owed.location for owed in (await drill.client.guard(fresh=True)).owed] == [result.details["restore_owed"]]


async def test_sites_runbook_treats_a_repeat_offender_as_ours_do(drill, fleet, vm, erasures):
    await drill.serve(budget={"repeats": {"repairs": 1}})
    await drill.run(vm)

    assert ending(await drill.client.run(Reimage(target=vm.path))) == ("needs_human", "repeat_offender", "held")
    run_id = (await drill.client.start(Reimage(target=vm.path, mode="approve"))).run_id
    gate = (await drill.reaches(run_id, "awaiting_approval")).gate

    assert "has been repaired" in gate.action
    assert ("First a backup" in gate.data_at_risk, erasures, written(fleet)) == (True, [], [REPORT])


@pytest.mark.parametrize("fails", [False, True], ids=["done", "in doubt"])
async def test_retry_of_a_sites_run_does_not_act_again(drill, fleet, vm, erasures, tmp_path, fails):
    erasures.fails = kit.OutcomeUnknown("outcome_unknown", "The reply was lost.") if fails else None
    await drill.serve()
    first = await drill.client.run(Reimage(target=vm.path, word="new", file=str(tmp_path / "folder/stamp")))
    assert first.reason == ("outcome_unknown" if fails else "not_stamped")
    (tmp_path / "folder").mkdir()

    result = await drill.result((await drill.client.retry(first.run_id)).run_id)

    assert ending(result) == (("needs_human", "outcome_unknown", "held") if fails else ("done", "reimaged", "returned"))
    assert (erasures, vm.files(), written(fleet)) == (([FILES], {}, []) if fails else ([FILES], FILES, ["reset"]))
    assert bool((await drill.client.guard(fresh=True)).owed) == fails
