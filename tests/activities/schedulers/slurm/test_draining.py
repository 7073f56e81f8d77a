import pytest

from fleetmend.activities.errors import Permanent
from fleetmend.contracts.nodes import DrainOrder, NodePhase
from tests.activities.schedulers.slurm.support import claim_on, drained

CLAIM = claim_on()
LOOK = DrainOrder(claim=CLAIM, evict=False)
EVICT = DrainOrder(claim=CLAIM, evict=True)


async def test_waiting_leaves_a_job_alone_until_it_ends_whether_it_runs_or_is_suspended(slurm, scheduler, monkeypatch):
    job = slurm.submit("gpu-1", requeue=False)
    await scheduler.cordon(CLAIM, NodePhase.DRAINING)
    monkeypatch.setenv("SQUEUE_USERS", "nobody")

    (obstacle,) = (await scheduler.drain(LOOK)).obstacles
    assert (obstacle.reason, obstacle.hopeless) == ("running", False)
    assert obstacle.summary == f"job {job} (root) is still running"

    slurm.run("scontrol", "suspend", job)
    assert slurm.state("gpu-1") == {"IDLE", "DRAIN"}
    assert [each.reason for each in (await scheduler.drain(LOOK)).obstacles] == ["suspended"]

    slurm.run("scontrol", "resume", job)
    slurm.finish(job)
    assert (await scheduler.drain(LOOK)).remaining == 0


async def test_eviction_requeues_a_job_of_two_nodes_once_and_spares_the_neighbour(slurm, scheduler):
    job, neighbour = slurm.submit("gpu-1,gpu-2"), slurm.submit("gpu-2")
    await scheduler.cordon(CLAIM, NodePhase.DRAINING)
    assert [each.name for each in (await scheduler.workloads("gpu-1")).listed] == [f"job {job} (root, 2 nodes)"]

    await drained(scheduler, EVICT)

    assert slurm.state("gpu-1") == {"IDLE", "DRAIN"}
    assert slurm.restarts(job) == 1
    assert (slurm.job_state(neighbour), slurm.requeued(neighbour)) == ("RUNNING", False)


async def test_job_that_cannot_be_requeued_holds_up_every_eviction_until_it_may_be_cancelled(slurm, scheduler):
    job, bare = slurm.submit("gpu-1"), slurm.submit("gpu-1", requeue=False)
    await scheduler.cordon(CLAIM, NodePhase.DRAINING)
    assert [(each.uid, each.bare) for each in (await scheduler.workloads("gpu-1")).listed] == [
        (bare, True),
        (job, False),
    ]

    state = await scheduler.drain(EVICT)
    assert (state.remaining, state.obstacles[0].hopeless) == (2, True)
    assert "drain.bare: true" in state.obstacles[0].fix
    assert not slurm.requeued(job)

    await drained(scheduler, DrainOrder(claim=CLAIM, evict=True, bare=True))
    assert (slurm.job_state(bare), slurm.requeued(job)) == ("CANCELLED", True)


async def test_array_task_that_has_the_id_of_its_array_is_requeued_alone(slurm, scheduler):
    for node in ("gpu-1", "gpu-2"):
        slurm.boot(node)
    options = ("--array=1-2", "--exclusive", "--exclude=gpu-3", "--output=/dev/null")
    array = slurm.run("sbatch", "--parsable", *options, "--wrap=exec sleep 600")
    slurm.wait_until(lambda: slurm.run("squeue", "-h", "-o%T").split() == ["RUNNING"] * 2, "both tasks")
    claim = claim_on(slurm.run("squeue", "-h", "-o%N", f"--jobs={array}_2"))
    await scheduler.cordon(claim, NodePhase.DRAINING)

    await drained(scheduler, DrainOrder(claim=claim, evict=True))

    assert (slurm.restarts(f"{array}_1"), slurm.restarts(f"{array}_2")) == (0, 1)


async def test_node_that_a_person_resumed_keeps_its_jobs(slurm, scheduler):
    job = slurm.submit("gpu-1")
    await scheduler.cordon(CLAIM, NodePhase.DRAINING)
    slurm.resume("gpu-1")

    with pytest.raises(Permanent) as raised:
        await scheduler.drain(EVICT)

    assert raised.value.reason == "overridden"
    assert not slurm.requeued(job)


async def test_job_that_a_dead_slurmd_never_completes_is_requeued_once_and_named(slurm, scheduler):
    slurm.silence("gpu-1")
    job = slurm.run("sbatch", "--parsable", "--nodelist=gpu-1", "--output=/dev/null", "--wrap=true")
    slurm.wait_until(lambda: slurm.job_state(job) == "RUNNING", "the job")
    await scheduler.cordon(CLAIM, NodePhase.DRAINING)

    first, second = await scheduler.drain(EVICT), await scheduler.drain(EVICT)

    assert (first.remaining, second.remaining, slurm.restarts(job)) == (1, 1, 1)
    assert second.obstacles[0].reason == "completing"
    assert f"job {job}" in second.obstacles[0].summary
