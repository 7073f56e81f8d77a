import re

import pytest

from fleetmend.activities.errors import Permanent
from fleetmend.activities.schedulers.slurm.client import SlurmClient
from fleetmend.contracts.nodes import NodePhase
from tests.activities.schedulers.slurm.support import claim_on

pytestmark = pytest.mark.slow

CLAIM = claim_on()


def traces(slurm):
    return int(re.search(r"Weight=(\d+)", slurm.run("scontrol", "show", "node", "gpu-1"))[1]), slurm.comment("gpu-1")


def first_choice(slurm, *options):
    """Of a real allocation: a job that is only tested is placed without regard to weights."""
    said = slurm.run("sh", "-c", f"salloc --no-shell {' '.join(options)} 2>&1")
    return slurm.run("squeue", "--noheader", "--format=%N", "--jobs=" + re.search(r"allocation (\d+)", said)[1])


async def test_node_is_the_last_choice_but_still_usable_until_exactly_that_is_undone(slurm, scheduler):
    slurm.update("gpu-1", "Weight=7", "Comment=rack 4")
    slurm.update("gpu-[2-3]", "Weight=8")
    assert first_choice(slurm) == "gpu-1"

    for _ in range(2):
        await scheduler.steer_away(CLAIM)
    await scheduler.stop_steering(claim_on(hold_id="another"))
    assert (first_choice(slurm), first_choice(slurm, "--nodes=3")) == ("gpu-2", "gpu-[1-3]")
    assert (await scheduler.waiters("train"), await scheduler.marked_nodes()) == ([CLAIM], [])

    await scheduler.stop_steering(CLAIM)
    assert (traces(slurm), first_choice(slurm)) == ((7, "rack 4"), "gpu-1")


async def test_what_others_set_meanwhile_stays(slurm, scheduler):
    await scheduler.steer_away(CLAIM)
    slurm.update("gpu-1", "Comment=a health check wrote this")
    await scheduler.stop_steering(CLAIM)
    assert traces(slurm) == (1, "a health check wrote this")

    await scheduler.steer_away(CLAIM)
    slurm.update("gpu-1", "Weight=900000")
    await scheduler.stop_steering(CLAIM)
    with pytest.raises(Permanent, match="too high"):
        await scheduler.steer_away(CLAIM)
    assert traces(slurm) == (900000, "a health check wrote this")


async def test_sweep_steers_again_after_a_reconfigure_and_the_cordon_ends_it(slurm, scheduler):
    await scheduler.steer_away(CLAIM)
    steered = traces(slurm)
    slurm.run("scontrol", "reconfigure")
    await scheduler.sweep()
    assert traces(slurm) == steered

    await scheduler.cordon(CLAIM, NodePhase.DRAINING)
    held = traces(slurm)
    assert held == (1, f"({slurm.reason('gpu-1')})")

    slurm.update("gpu-1", f"Comment={steered[1]}", f"Weight={steered[0]}")  # a steering write that came late
    await scheduler.stop_steering(CLAIM)
    assert traces(slurm) == held


async def test_sweep_lists_the_nodes_once(scheduler, monkeypatch):
    commands, run = [], SlurmClient.run

    def noted(client, *command):
        commands.append(command)
        return run(client, *command)

    monkeypatch.setattr(SlurmClient, "run", noted)
    await scheduler.sweep()

    assert commands == [("scontrol", "--all", "show", "nodes")]
