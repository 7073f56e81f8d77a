from itertools import islice

from fleetmend.workers.registry import runbooks
from tests.chaos import plan
from tests.chaos.stories import RELEASED, STORIES

OURS = {name for name, runbook in runbooks().items() if runbook.__module__.startswith("fleetmend.")}


def test_every_runbook_that_reaches_a_machine_is_in_the_campaign_and_every_one_that_writes_in_the_quick_wave():
    whole, quick = (
        {STORIES[aim.story].model.runbook for aim in aims}
        for aims in (plan.wave(1, "kill-after", STORIES), plan.quick_wave(1))
    )

    assert whole == OURS - {"diagnose-nico"}
    assert quick == whole - {"inspect-node", "roll"}  # a roll only starts other runs


def test_an_upgrade_has_only_what_the_release_has_and_no_more_than_are_open_at_once():
    aims = plan.wave(1, "upgrade", STORIES)

    assert (len(aims), {aim.story for aim in aims} <= RELEASED <= set(STORIES)) == (plan.AT_ONCE, True)


def test_kills_fall_on_both_sides_of_every_write():
    aims = [*plan.wave(1, "kill-before", STORIES), *plan.wave(1, "kill-after", STORIES)]

    writes = {(name, write) for name, story in STORIES.items() for write in story.writes.split()}
    assert {(a.story, a.write, a.side) for a in aims if a.write} == {(*w, s) for w in writes for s in plan.EITHER}


def test_a_wave_of_a_campaign_can_be_repeated_alone():
    seed, fault, aims = list(islice(plan.waves(7, ["cancel", "reset"], STORIES), 4))[-1]

    assert (seed, fault) == (8, "reset")
    assert aims == plan.wave(8, "reset", STORIES) != plan.wave(7, "reset", STORIES)
