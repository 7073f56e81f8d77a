import asyncio
from datetime import timedelta

import pytest
from temporalio.client import Schedule, ScheduleActionStartWorkflow, ScheduleOverlapPolicy, ScheduleSpec
from temporalio.service import RPCError

from fleetmend import ConfigError, FaultReport, GpuFault
from fleetmend.config.loading import load_config
from fleetmend.contracts.nico_requests import NvlinkCheck
from fleetmend.workers.schedules import apply_schedules, schedule_id, wanted_schedules
from tests.cli.conftest import shell as shell
from tests.cli.conftest import wait_until
from tests.drill import eventually

MODELS = {model.runbook: model for model in (FaultReport, GpuFault, NvlinkCheck)}
SITE = {"nico": {"address": "127.0.0.1:9", "plaintext": True}}
SWEEP = {"runbook": "check-nvlink-partitions", "every": "300d"}
TRIAGE = {"runbook": "triage-gpu-fault", "target": "gpu-1", "inputs": {"xid": 13}, "every": "1m"}


def wanted(schedules, **keys):
    return wanted_schedules(load_config(None, {"pools": {"a": SITE}, "schedules": schedules} | keys), MODELS)


class Clock:
    def __init__(self, drill):
        self.temporal, self.queue = drill.temporal, drill.queue

    async def apply(self, **schedules):
        await apply_schedules(self.temporal, wanted(schedules), self.queue)

    def handle(self, name):
        return self.temporal.get_schedule_handle(schedule_id(self.queue, name))

    async def stored(self, name):
        return (await self.handle(name).describe()).schedule

    async def listed(self):
        return {s.id.partition(".")[2] async for s in await self.temporal.list_schedules() if self.queue in s.id}

    async def lists(self, *names):
        async def so():
            return await self.listed() == set(names)

        await eventually(so)

    async def add_foreign(self, name):
        action = ScheduleActionStartWorkflow("theirs", id="theirs", task_queue="theirs")
        await self.temporal.create_schedule(self.handle(name).id, Schedule(action=action, spec=ScheduleSpec()))


@pytest.fixture
async def clock(drill):
    clock = Clock(drill)
    yield clock
    await clock.apply()


@pytest.mark.parametrize(
    ("entry", "complaint"),
    [
        (SWEEP | {"runbook": "check-nvlink"}, "schedules.s.runbook: .* mean check-nvlink-partitions"),
        (SWEEP | {"cron": "0 * * * *"}, "schedules.s: give one of every"),
        ({"runbook": "check-nvlink-partitions"}, "schedules.s: give one of every"),
        (SWEEP | {"every": "1s"}, "schedules.s.every: the shortest is 10 s"),
        (SWEEP | {"evry": "1h"}, "schedules.s.evry .* mean every"),
        (SWEEP | {"pool": "b"}, "schedules.s: There is no pool b"),
        (SWEEP | {"target": "rack-1"}, "schedules.s: target: 'rack-1' is neither"),
        (SWEEP | {"inputs": {"xid": 1}}, "schedules.s: unknown key xid"),
        (SWEEP | {"inputs": {"mode": "auto"}}, "schedules.s.inputs cannot set mode"),
        (SWEEP | {"runbook": "report-faulty-host"}, "schedules.s: target is missing"),
        (TRIAGE, "schedules.s: gpu-1 is not in any configured pool"),
    ],
)
def test_bad_schedule_is_refused_by_its_key(entry, complaint):
    with pytest.raises(ConfigError, match=complaint):
        wanted({"s": entry})


def test_sweep_must_say_which_of_several_sites():
    with pytest.raises(ConfigError, match=r"schedules.s.pool is missing \(known: a, b\)"):
        wanted({"s": SWEEP}, pools={"a": SITE, "b": SITE})


@pytest.mark.parametrize(("speedup", "seconds"), [(1, 600), (60, 10), (30_000, 2)])
def test_speedup_divides_the_interval_down_to_a_floor(speedup, seconds):
    (schedule,) = wanted({"s": SWEEP | {"every": "10m"}}, speedup=speedup)

    assert schedule.spec.intervals[0].every == timedelta(seconds=seconds)


@pytest.mark.slow
async def test_changed_schedule_is_updated_and_keeps_a_persons_pause(clock):
    await clock.apply(sweep=SWEEP)
    await clock.handle("sweep").pause(note="rack move")

    await clock.apply(sweep={"runbook": SWEEP["runbook"], "cron": "CRON_TZ=Asia/Tokyo 0 6 1 1 *", "mode": "observe"})

    stored = await clock.stored("sweep")
    assert (stored.state.paused, stored.state.note) == (True, "rack move")
    assert (stored.spec.intervals, stored.spec.time_zone_name) == ([], "Asia/Tokyo")
    assert stored.action.id.endswith(".plan")
    assert (stored.policy.overlap, stored.policy.catchup_window) == (ScheduleOverlapPolicy.SKIP, timedelta(minutes=1))


@pytest.mark.slow
async def test_only_our_schedules_that_left_the_config_are_deleted(clock):
    await clock.add_foreign("theirs")
    await clock.apply(old=SWEEP, kept=SWEEP)
    await clock.lists("theirs", "old", "kept")

    await asyncio.gather(*(clock.apply(kept=SWEEP) for _ in range(3)))

    await clock.lists("theirs", "kept")
    with pytest.raises(RPCError):
        await clock.stored("old")
    with pytest.raises(ConfigError, match="not fleetmend's"):
        await clock.apply(theirs=SWEEP)


@pytest.mark.slow
async def test_workers_that_start_at_once_make_one_schedule_and_never_rewrite_it(clock):
    await asyncio.gather(*(clock.apply(sweep=SWEEP) for _ in range(4)))

    await clock.lists("sweep")
    assert (await clock.handle("sweep").describe()).info.last_updated_at is None


@pytest.mark.slow
@pytest.mark.parametrize("exists", [False, True])
async def test_cron_line_that_temporal_refuses_is_named(clock, exists):
    if exists:
        await clock.apply(sweep=SWEEP)

    with pytest.raises(ConfigError, match=r"schedules\.sweep\.cron: Temporal refuses it"):
        await clock.apply(sweep={"runbook": SWEEP["runbook"], "cron": "0 25 * * *"})


@pytest.mark.slow
async def test_with_no_worker_one_run_waits_and_the_rest_are_skipped(clock, drill):
    await apply_schedules(drill.temporal, wanted({"sweep": SWEEP | {"every": "1m"}}, speedup=3000), drill.queue)

    async def skipped():
        return (await clock.handle("sweep").describe()).info.num_actions_skipped_overlap

    await eventually(skipped)
    (run,) = await eventually(drill.client.list)
    assert (run.runbook, run.phase, run.outcome) == ("check-nvlink-partitions", "queued", None)


@pytest.mark.slow
def test_worker_starts_the_configs_runs_and_status_shows_them(shell, fleet):
    vm = fleet.add_vm("gpu-1")
    shell.configure(fleet, schedules={"triage": TRIAGE})
    shell.start("worker").says("Worker ready")

    run = wait_until(lambda: [r for r in shell.run("status", "--json").json["runs"] if r["outcome"]])[0]

    assert (run["runbook"], run["target"], run["reason"]) == ("triage-gpu-fault", vm.path, "ignored_xid")
    assert "ignored_xid" in shell.run("status", run["run_id"]).out
