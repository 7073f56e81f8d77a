import time
from datetime import timedelta

import httpx
import pytest

from fleetmend.simulator.gce.scenario import Scenario
from tests.simulator.support import eventually, settled
from tests.simulator.test_logging import search

SPEED = 'job_steps_per_second{job="train"}'


def ask(fleet, method, **form):
    return httpx.post(f"{fleet.endpoint}/prometheus/api/v1/{method}", data=form, trust_env=False, verify=False)


def sample(fleet, query=SPEED, at=None):
    # Times are rounded to milliseconds, so "now" could fall before a change just made. The near future cannot.
    result = ask(fleet, "query", query=query, time=at or time.time() + 1).json()["data"]["result"]
    return float(result[0]["value"][1]) if result else None


def newest_suspects(fleet):
    [entry] = search(fleet, orderBy="timestamp desc", pageSize=1).json()["entries"]
    return [node["instanceId"] for node in entry["jsonPayload"]["suspectedStragglersDetection"].get("nodes", [])]


@pytest.fixture
def slow(fleet):
    vm = fleet.add_vm("slow")
    vm.pace = 0.5
    return vm


@pytest.fixture
def job(fleet, slow):
    return fleet.add_job([fleet.add_vm("healthy"), slow], spares=[fleet.add_vm("spare")])


def test_leaving_the_slow_vm_restores_the_speed_and_keeps_the_past(fleet, job, slow):
    began = time.time()
    assert sample(fleet) == 50

    job.leave(slow)

    eventually(lambda: sample(fleet) == 100)
    assert [vm.name for vm in job.vms] == ["healthy", "spare"]
    assert [sample(fleet, at=began - minutes * 60) for minutes in (31, 29, 1)] == [100, 50, 50]


def test_a_restarting_job_has_no_samples(fleet, job, slow):
    job.restart_takes, job.zeros_when_down = timedelta(days=1000), True
    job.leave(slow)

    assert sample(fleet) is None


@pytest.mark.parametrize(("switch", "value"), [("spares", []), ("resumes", False)])
def test_a_job_that_cannot_resume_stays_down(fleet, job, slow, switch, value):
    job.restart_takes = timedelta(0)
    setattr(job, switch, value)
    job.leave(slow)

    assert sample(fleet) is None
    job.zeros_when_down = True
    assert sample(fleet) == 0


def test_a_factor_slows_the_job_from_when_it_is_set_and_no_node_shows_it(fleet):
    job = fleet.add_job([fleet.add_vm("gpu-1")], factor=0.8)
    job.factor = 0.4

    assert [sample(fleet, at=time.time() - 600), sample(fleet)] == [80, 40]
    assert sample(fleet, "gpu_sm_clock_mhz") == 1980


def test_noise_is_bounded_and_the_same_when_asked_again(fleet, job):
    job.noise = 0.1
    first, second = (ask(fleet, "query_range", query=SPEED, start=0, end=99, step=1).json() for _ in range(2))

    values = {float(value) for _, value in first["data"]["result"][0]["values"]}
    assert first == second
    assert 90 <= min(values) < 95 < 105 < max(values) <= 110


def test_the_pace_stays_with_the_host(fleet, job, slow):
    clock = 'gpu_sm_clock_mhz{node="slow"}'
    fleet.stop(slow)
    eventually(lambda: sample(fleet, clock) is None)
    fleet.start(slow)
    assert slow.pace == 0.5

    fleet.report(slow)
    settled(slow)

    eventually(lambda: sample(fleet, clock) == 1980)
    assert sample(fleet, clock, at=time.time() - 600) == 990


def test_detection_names_the_slowest_vm_until_the_job_leaves_it(fleet, job, slow):
    job.vms[0].pace = 0.9
    assert search(fleet).json() == {}
    job.detect = True
    assert newest_suspects(fleet) == [slow.id]

    job.leave(slow)
    eventually(lambda: newest_suspects(fleet) == [job.vms[0].id])

    fleet.migrate(job.vms[0])
    eventually(lambda: newest_suspects(fleet) == [])


@pytest.mark.slow
def test_evicting_its_pod_moves_the_job_to_the_spare_node(fleet, job, cluster):
    slow, healthy, spare = nodes = [cluster.add_node(vm=vm) for vm in fleet.vms.values()]
    for node in nodes:
        job.follow(node)
    assert spare.pods() == []

    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "train-slow"}}
    cluster.api("POST", "/api/v1/namespaces/ml/pods/train-slow/eviction", eviction)

    eventually(lambda: not slow.pods())
    assert job.vms == [healthy.vm, spare.vm]
    assert [pod["metadata"]["labels"] for pod in spare.list_pods()] == [{"job": "train"}]


def test_a_scenario_sets_up_a_job_with_its_straggler(fleet):
    Scenario.model_validate({"job": {"vms": ["gpu-1", "stuck"], "stragglers": {"gpu-1": 0.6}}}).apply(fleet)

    assert (sample(fleet), newest_suspects(fleet)) == (60, [fleet.vms["gpu-1"].id])


@pytest.mark.parametrize("keys", [{"vms": ["gpu-9"]}, {"vms": ["gpu-1"], "stragglers": {"gpu-9": 0.5}}])
def test_a_scenario_whose_job_names_a_stranger_is_refused(keys):
    with pytest.raises(ValueError, match=r"(named|vms:) gpu-9"):
        Scenario.model_validate({"job": keys})


def test_a_range_has_prometheus_shape_by_get_and_by_post(fleet, job):
    form = {"query": SPEED, "start": "1970-01-01T00:00:10Z", "end": "11", "step": "0.5"}
    got = httpx.get(f"{fleet.endpoint}/prometheus/api/v1/query_range", params=form, trust_env=False, verify=False)

    series = {
        "metric": {"__name__": "job_steps_per_second", "job": "train"},
        "values": [[10, "100"], [10.5, "100"], [11, "100"]],
    }
    assert got.json() == {"status": "success", "data": {"resultType": "matrix", "result": [series]}}
    assert ask(fleet, "query_range", **form | {"step": "500ms"}).json() == got.json()
    assert sample(fleet, 'job_steps_per_second{job="other"}') is None
    assert (len(fleet.requests("prometheus.query_range")), fleet.writes()) == (2, [])


@pytest.mark.parametrize(
    "change",
    [
        {"query": f"avg({SPEED})"},
        {"query": 'gpu_sm_clock_mhz{node=~"gpu.*"}'},
        {"start": "2026-01-01T00:00:00"},
        {"start": 11},
        {"step": 0},
        {"step": "1.5s"},
        {"end": 11_001},
    ],
)
def test_a_bad_query_is_bad_data(fleet, change):
    reply = ask(fleet, "query_range", **{"query": SPEED, "start": 0, "end": 10, "step": 1} | change)

    assert (reply.status_code, reply.json()["errorType"]) == (400, "bad_data")


def test_an_injected_failure_has_prometheus_envelope(fleet):
    fleet.fail("prometheus.query", 503)

    assert ask(fleet, "query", query=SPEED).json()["errorType"] == "unavailable"
