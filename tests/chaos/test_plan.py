from itertools import islice

from fleetmend.workers.registry import runbooks
from tests.chaos import plan
from tests.chaos.stories import STORIES

WRITERS = set(runbooks()) - {"diagnose-nico", "inspect-node", "roll"}  # a roll only starts other runs


def test_every_runbook_that_writes_is_in_the_campaign_and_in_the_quick_wave():
    ours = {name for name in WRITERS if runbooks()[name].__module__.startswith("fleetmend.")}

    assert {STORIES[aim.story].model.runbook for aim in plan.wave(1, "kill-after", WRITERS)} == ours
    assert {STORIES[aim.story].model.runbook for aim in plan.quick_wave(1)} == ours


def test_kills_fall_on_both_sides_of_every_write():
    aims = [*plan.wave(1, "kill-before", WRITERS), *plan.wave(1, "kill-after", WRITERS)]

    writes = {(name, write) for name, story in STORIES.items() for write in story.writes.split()}
    assert {(a.story, a.write, a.side) for a in aims if a.write} == {(*w, s) for w in writes for s in plan.EITHER}


def test_a_wave_of_a_campaign_can_be_repeated_alone():
    seed, fault, aims = list(islice(plan.waves(7, ["cancel", "reset"], WRITERS), 4))[-1]

    assert (seed, fault) == (8, "reset")
    assert aims == plan.wave(8, "reset", WRITERS) != plan.wave(7, "reset", WRITERS)
