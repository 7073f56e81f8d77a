"""The branches that change nothing."""

import asyncio
import time
from datetime import UTC, datetime, timedelta

import pytest
from pydantic import ValidationError

from fleetmend import SlowWorkload
from fleetmend.config.settings import Config
from fleetmend.contracts.alerts import Alert, Delivery
from fleetmend.diagnosis.alerts.routing import Router
from fleetmend.diagnosis.speed import is_faster, outliers, speed_of
from tests.activities.notify.conftest import inbox as inbox
from tests.drill import config_keys, ending, eventually, written


def diagnosed(reason):
    return "diagnosed", reason, "untouched"


@pytest.mark.slow
async def test_vms_that_detection_does_not_cover_are_not_called_innocent(drill, fleet):
    vm = fleet.add_vm("gpu-1", machine_type="a3-highgpu-8g")
    await drill.serve()

    result = await drill.client.run(SlowWorkload(target=vm.path))

    assert (ending(result), result.details["suspects"], fleet.requests("entries.list")) == (
        diagnosed("detection_unsupported"),
        [],
        [],
    )
    assert "healthscan a3-highgpu-8g -c gpu -n gpu-1 --partition" in result.next_step


@pytest.mark.slow
async def test_other_jobs_and_older_entries_make_no_suspect_and_outliers_are_listed(training, fleet):
    training.begin({3: 0.7}, detect=False)
    training.suspect(9)
    training.suspect(1, ago=timedelta(hours=3))
    training.members.remove(training.vms[3])
    training.members.append(fleet.add_vm("hot"))
    training.members[-1].pace = 0.5
    await training.serve(stragglers={"node_queries": {"clock": "gpu_sm_clock_mhz", "broken": "rate("}})

    result = await training.triage(since="2h")

    assert (ending(result), result.details["suspects"], written(fleet)) == (diagnosed("no_stragglers"), [], [])
    assert (list(result.details["outliers"]["clock"]), "broken is unknown" in result.summary) == (["hot"], True)


@pytest.mark.slow
async def test_silent_log_gives_the_text_for_customer_care(training, fleet):
    await training.serve()

    result = await training.triage()

    assert ending(result) == diagnosed("detection_not_running")
    assert f"in project {fleet.project}" in result.next_step.partition("Cloud Customer Care")[2]


@pytest.mark.slow
async def test_new_vms_are_given_their_ten_minutes(training, drill, fleet):
    for vm in training.members:
        vm.last_start = time.time()
    await training.serve(speedup=200)
    loop, started = asyncio.get_running_loop(), asyncio.Future()

    async def has_said_so():
        return any(b"The VMs are new" in e.SerializeToString() for e in (await drill.history(await started)).events)

    def detection_begins_during_the_wait():
        if asyncio.run_coroutine_threadsafe(has_said_so(), loop).result():
            training.suspect(ago=timedelta(minutes=1))

    # The wait is 3 s, too short to be caught as it goes.
    fleet.on_request("entries.list", detection_begins_during_the_wait, after_effect=False, times=None)
    started.set_result(run_id := await training.start())

    assert (await drill.result(run_id)).reason == "no_stragglers"
    first, *_, last = fleet.requests("entries.list")
    assert last.time - first.time > 2.5


@pytest.mark.slow
@pytest.mark.parametrize("trouble", ["endless", "forbidden", "quota"])
async def test_search_that_does_not_finish_is_unknown_and_never_none(training, fleet, trouble):
    training.suspect(1)
    if trouble == "endless":
        fleet.logging.empty_pages = float("inf")
    else:
        fleet.fail("entries.list", 403 if trouble == "forbidden" else 429, times=None)
    await training.serve()

    assert ending(await training.triage()) == diagnosed("detection_unknown")
    assert len(fleet.requests("entries.list")) <= 10


@pytest.mark.slow
async def test_empty_pages_and_a_passing_quota_are_waited_out_and_observe_only_plans(training, fleet, cluster):
    training.begin({2: 0.5}, cluster=cluster)
    fleet.logging.empty_pages = 2
    fleet.fail("entries.list", 429)
    await training.serve(mode="observe")
    writes = len(cluster.writes())

    result = await training.triage(selector="job=train", namespace="ml")

    assert (result.outcome, result.details["suspects"], result.details["vms"]) == ("planned", ["gpu-2"], 8)
    assert any("train-gpu-2" in step for step in result.details["plan"])
    assert (written(fleet), len(cluster.writes())) == ([], writes)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("suspects", "members", "host", "said"),
    [
        (3, 8, "/b/s/{}", "share the sub-block b/s"),
        (5, 10, "/b/{}/h", "share the block b"),
        (2, 4, "/{}/s/h", "no block"),
    ],
)
async def test_many_suspects_are_left_alone(training, drill, fleet, suspects, members, host, said):
    training.members = training.vms[:members]
    for vm in training.vms:
        vm.host = host.format(vm.name)
    training.suspect(*range(suspects))
    await training.serve()

    result = await training.triage()

    assert (ending(result), len(result.details["suspects"])) == (diagnosed("too_many_stragglers"), suspects)
    assert (said in result.summary, written(fleet), await drill.client.guard()) == (True, [], None)


@pytest.mark.slow
async def test_workload_of_2000_vms_takes_few_calls(drill, fleet):
    vms = [fleet.add_vm(f"gpu-{n}", local_ssds=0) for n in range(2000)]
    fleet.logging.add_detection(vms[1500:1504])
    await drill.serve(mode="observe", deadlines={"request": "60s"})

    result = await drill.client.run(SlowWorkload(target=[vm.path for vm in vms]))

    assert (result.outcome, result.details["suspects"]) == ("planned", [f"gpu-{n}" for n in range(1500, 1504)])
    searches = fleet.requests("entries.list")
    assert (len(fleet.requests()) - len(searches) <= 20, len(searches), len(result.target) < 100) == (True, 1, True)


@pytest.mark.slow
async def test_unknown_vm_empty_workload_and_future_time_are_refused_by_name(training, cluster):
    training.begin(cluster=cluster)
    await training.serve()

    unknown = await training.triage(target="gpu-1 gpu-77")
    empty = await training.triage(selector="job=other")
    future = await training.triage(since=(datetime.now(UTC) + timedelta(days=1)).isoformat())

    assert [result.reason for result in (unknown, empty, future)] == ["vm_not_found", "empty_workload", "bad_input"]
    assert ("gpu-77" in unknown.summary, "reversed" in future.summary) == (True, True)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({}, "exactly one way"),
        ({"target": " , "}, "between 1 and"),
        ({"target": "a", "job": 7}, "exactly one way"),
        ({"job": "7; scancel 8"}, "neither job/NUMBER"),
        ({"target": "a", "since": "2"}, "neither a duration"),
        ({"target": "a", "since": "2026-03-02 10:00"}, "with its zone"),
        ({"target": "a", "since": "2026-03-02T10:00:00Z", "until": "2026-03-02T09:00:00Z"}, "reversed"),
    ],
)
def test_bad_request_names_its_cause(given, said):
    with pytest.raises(ValidationError, match=said):
        SlowWorkload(**given)


def test_one_workload_has_one_run_however_it_is_typed():
    ways = [SlowWorkload(target=target, since=since) for target, since in (("B, a", "2H"), (["a", "b", "a"], "90 min"))]

    assert ways[0].run_id == ways[1].run_id
    assert SlowWorkload(job=4711).run_id == SlowWorkload(target="job/4711", since="2026-03-02t10:00:00z").run_id


def test_noise_a_stall_and_a_few_samples_are_no_recovery():
    def speed(*samples, lower_is_better=False):
        return speed_of((samples * 20)[:20], lower_is_better=lower_is_better)

    assert not is_faster(speed(40, 50, 60, 70), speed(50, 60, 70, 80), 0.1)
    assert not is_faster(speed(50, 50), speed(53, 53), 0.1)
    assert is_faster(speed(2, 2.1, lower_is_better=True), speed(1, 1.1, lower_is_better=True), 0.1)
    assert (speed(100, 0), speed_of([100] * 12, lower_is_better=False)) == (None, None)
    assert outliers({"a": 100, "b": 101, "c": 99, "d": 60}) == {"d": 60}


@pytest.mark.slow
async def test_alert_that_names_a_job_starts_the_runbook_and_its_finding_is_told(
    training, drill, fleet, cluster, inbox
):
    training.begin(cluster=cluster)
    routes = [
        {"match": {"alertname": "Slow"}, "runbook": "triage-slow-workload", "workload": "pods/$namespace/job=$job"}
    ]
    await training.serve(notify=[{"webhook": inbox.url}])
    router, now = (
        Router(Config(**config_keys(fleet, routes=routes)), {SlowWorkload.runbook: SlowWorkload}),
        datetime.now(UTC),
    )
    labels = [{"alertname": "Slow", "namespace": "ml", "job": job} for job in ("train", "x,job!=y")]
    alerts = tuple(Alert(source="alertmanager", labels=own, started_at=now) for own in labels)

    await drill.client.deliver(router.batches(Delivery(source="alertmanager", alerts=alerts), now))

    (message,) = await eventually(lambda: inbox.messages)
    assert (message["event"], (await drill.result(message["run_id"])).reason) == ("diagnosed", "no_stragglers")
    assert (await drill.client.alerts())["sim"].counts == {"started": 1, "no_target": 1}
