import json
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from fleetmend.activities.errors import Denied, Permanent, Transient
from fleetmend.activities.providers.gce.client import ComputeClients
from fleetmend.activities.schedulers.clients import Schedulers
from fleetmend.activities.workloads import WorkloadActivities
from fleetmend.config.settings import Config, merged
from fleetmend.contracts.workloads import LogSearch, SpeedQuery, WorkloadQuery
from fleetmend.diagnosis.stragglers import named, suspects_in
from tests.diagnosis.alerts.monitoring import Monitoring

END = datetime(2026, 12, 1, 10, tzinfo=UTC)
START = END - timedelta(seconds=190)


@pytest.fixture
async def adapters(fleet):
    opened = []

    def with_pool(*, configured=True, **keys):
        if configured:
            config = Config.model_validate({"pools": {"sim": merged(fleet.pool_config(), keys)}})
        else:
            gce = {"endpoint": fleet.endpoint, "credentials": "anonymous"}
            config = Config.model_validate({"pool_defaults": {"gce": gce} | keys})
        (pool,) = config.served_pools
        compute, schedulers = ComputeClients(config), Schedulers(config)
        opened.append((compute, schedulers))
        activities = WorkloadActivities(config, compute, schedulers)

        def search(*ids):
            now = datetime.now(UTC)
            span = {"since": now - timedelta(hours=1), "until": now}
            return activities.search_straggler_log(
                LogSearch(pool=pool, project=fleet.project, instance_ids=ids, **span)
            )

        def over(variables, start=START, end=END):
            return SpeedQuery(pool=pool, variables=variables, start=start, end=end)

        return SimpleNamespace(
            find=lambda *names: activities.find_workload(WorkloadQuery(pool=pool, target=",".join(names))),
            search=search,
            speed=lambda *span, **variables: activities.read_speed(over(variables, *span)),
            nodes=lambda *span, **variables: activities.read_node_queries(over(variables, *span)),
        )

    yield with_pool
    for compute, schedulers in opened:
        compute.close()
        await schedulers.close()


@pytest.fixture
def scripted():
    """A server for the replies that no well-behaved one gives. Its last reply repeats."""
    script = SimpleNamespace(replies=[], headers=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            script.headers.append(self.headers)
            status, body = script.replies.pop(0) if len(script.replies) > 1 else script.replies[0]
            self.send_response(status)
            self.end_headers()
            self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

        def do_POST(self):
            self.do_GET()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        script.url = f"http://127.0.0.1:{server.server_port}"
        yield script
        server.shutdown()


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    with Monitoring(tmp_path_factory.mktemp("monitoring")) as monitoring:
        nothing = monitoring.exporter(list)
        yield {"url": f"http://{monitoring.prometheus(nothing, SimpleNamespace(address=nothing)).address}"}


async def refusal(call, kind=Permanent):
    with pytest.raises(kind) as raised:
        await call
    return raised.value


def names(workload):
    return [member.name for member in workload.members]


def labelled(value, **labels):
    query = f"vector({value})"
    for label, text in labels.items():
        query = f'label_replace({query}, "{label}", "{text}", "", "")'
    return query


def entry(time, *ids):
    nodes = [{"instanceId": each} for each in ids]
    return {"timestamp": time, "jsonPayload": {"suspectedStragglersDetection": {"nodes": nodes}}}


async def test_vms_named_in_any_way_are_members_once_and_say_why_detection_misses_them(fleet, adapters):
    plain = fleet.add_vm("gpu-1")
    high = fleet.add_vm("gpu-2", machine_type="a3-highgpu-8g")
    fleet.add_vm("gpu-3", reservation=None, provisioning_model="STANDARD")
    fleet.add_vm("gpu-4", labels={"goog-gke-node": ""})

    found = await adapters().find("gpu-4", "gpu-3", str(high.id), plain.path, "gpu-1", "gpu-9")

    assert [(member.name, member.unsupported) for member in found.members] == [
        ("gpu-1", None),
        ("gpu-2", "its machine type is a3-highgpu-8g"),
        ("gpu-3", "it uses no reservation"),
        ("gpu-4", "it belongs to GKE"),
    ]
    assert (found.project, found.machine_type, found.unknown) == (fleet.project, "a3-megagpu-8g", ("gpu-9",))
    assert found.members[0].domain


@pytest.mark.slow
async def test_two_thousand_vms_cost_a_few_calls(fleet, adapters):
    vms = [fleet.add_vm(f"gpu-{n:04}", local_ssds=0) for n in range(2000)]

    found = await adapters().find(*(vm.name for vm in vms))

    assert names(found) == [vm.name for vm in vms]
    assert len(fleet.requests()) <= 8


@pytest.mark.parametrize("count", [2, 11])
async def test_without_pools_the_paths_give_the_project_and_zones(fleet, adapters, count):
    vms = [fleet.add_vm(f"gpu-{n:02}", zone=f"us-east4-{'ab'[n % 2]}") for n in range(count)]
    find = adapters(configured=False).find

    found = await find(*(vm.path for vm in vms))

    assert (found.project, names(found)) == (fleet.project, [vm.name for vm in vms])
    assert (await refusal(find(vms[0].path, "projects/other/zones/z/instances/a"))).reason == "several_projects"
    assert (await refusal(find(vms[0].path, "gpu-01"))).reason == "not_in_a_pool"


@pytest.mark.slow
async def test_a_selector_finds_the_vms_of_its_unfinished_pods(fleet, cluster, adapters):
    nodes = [cluster.add_node(f"node-{n}", vm=fleet.add_vm(f"gpu-{n}")) for n in range(3)]
    ours = {"example.com/job": "llm", "role": "worker"}
    nodes[0].add_pod("a", labels=ours)
    nodes[0].add_pod("b", labels=ours)
    nodes[1].add_pod("done", labels=ours, phase="Succeeded")
    nodes[2].add_pod("other", labels={"role": "worker"})
    kubernetes = {"kubeconfig": str(cluster.kubeconfig)}
    find = adapters(kubernetes=kubernetes).find

    assert names(await find("pods/ml/example.com/job=llm,role in (worker)")) == ["gpu-0"]
    assert names(await find("node-1", "gpu-2")) == ["gpu-1", "gpu-2"]
    assert names(await find("pods/ml/role=nobody")) == []
    assert names(await adapters(configured=False, kubernetes=kubernetes).find("pods/ml/role")) == ["gpu-0", "gpu-2"]
    for bad in ("pods/ml/role in (", "pods/ml/", "pods/../role=worker"):
        assert (await refusal(find(bad))).reason == "bad_selector"
    assert (await refusal(find("job/1"))).reason == "wrong_scheduler"


@pytest.mark.slow
async def test_a_slurm_job_finds_the_vms_of_its_node_list(fleet, slurm, adapters):
    for n in (1, 2, 3):
        fleet.add_vm(f"gpu-{n}")
    running = slurm.submit("gpu-1,gpu-2")
    pending = slurm.run("sbatch", "--parsable", "--hold", "--output=/dev/null", "--wrap=true")
    find = adapters(slurm=slurm.settings).find

    assert names(await find(f"job/{running}")) == ["gpu-1", "gpu-2"]
    assert names(await find(f"job/{pending}")) == []
    for bad in ("job/999", "job/999_1", "job/1,2", "job/"):
        assert (await refusal(find(bad))).reason == "unknown_job"
    assert (await refusal(find("pods/ml/a=b"))).reason == "wrong_scheduler"


@pytest.mark.parametrize("size", [2, 100, 2000])
async def test_a_search_follows_empty_pages_and_counts_only_the_workloads_vms(fleet, adapters, size):
    ids = [str(8_000_000_000_000_000_000 + n) for n in range(size)]
    fleet.logging.add_detection([ids[0], "99"])
    fleet.logging.add_detection([ids[1]], at=datetime.now(UTC) - timedelta(hours=2))
    fleet.logging.empty_pages = 2

    found = await adapters().search(*ids)

    assert (list(found.suspected), found.has_entries, found.unfinished) == (ids[:1], True, None)
    assert len(fleet.requests()) == 3
    assert len(found.filter) <= 2000


async def test_with_no_suspects_a_second_search_tells_whether_detection_runs(fleet, adapters):
    search = adapters().search
    silent = await search("1")
    fleet.logging.add_detection([])
    running = await search("1")
    fleet.logging.quota = 0
    refused = await search("1")

    assert [(found.has_entries, found.worth_retrying) for found in (silent, running, refused)] == [
        (False, False),
        (True, False),
        (None, True),
    ]
    assert silent.unfinished is running.unfinished is None
    assert "quota" in refused.unfinished


async def test_entries_of_any_shape_give_the_latest_time_of_our_vms_only(adapters, scripted):
    large = "8123456789012345678"
    entries = [
        entry("2026-12-01T10:00:00.000000001Z", 1, "99"),
        entry("2026-12-01T09:00:00Z", "1", float(large)),
        {"jsonPayload": {"suspectedStragglersDetection": {"numNodes": 1}}},
        {"textPayload": "1"},
    ]
    scripted.replies = [(200, {"entries": entries})]

    found = await adapters(gce={"logging_endpoint": scripted.url}).search("1", "2", large)

    assert found.suspected == {"1": END, large: END - timedelta(hours=1)}
    assert (found.has_entries, found.unfinished) == (True, None)


@pytest.mark.parametrize(
    ("replies", "calls", "saying", "worth_retrying"),
    [
        ([(200, {"nextPageToken": "more"})], 7, "after 7 pages", False),
        ([(200, {}), (200, {"nextPageToken": "more"})], 4, "after 3 pages", False),
        ([(403, "SECRET")], 1, "logging.logEntries.list", False),
        ([(200, {}), (503, "SECRET")], 2, "503", True),
        ([(200, "<html>SECRET")], 1, "not a page", True),
        ([(200, {"login": "SECRET"})], 1, "not a page", True),
    ],
)
async def test_an_unfinished_search_never_passes_for_none(adapters, scripted, replies, calls, saying, worth_retrying):
    scripted.replies = list(replies)

    found = await adapters(gce={"logging_endpoint": scripted.url}).search("1")

    assert (found.has_entries, found.worth_retrying, len(scripted.headers)) == (None, worth_retrying, calls)
    assert saying in found.unfinished
    assert "SECRET" not in found.unfinished


async def test_the_pools_google_login_reaches_logging_and_cloud_monitoring(adapters, scripted, monkeypatch):
    from google.oauth2.credentials import Credentials

    monkeypatch.setattr("google.auth.default", lambda _: (Credentials("token", quota_project_id="payer"), None))
    scripted.replies = [(403, {})]
    pool = adapters(
        gce={"logging_endpoint": scripted.url, "credentials": "default"},
        stragglers={"speed": "up", "prometheus": {"url": scripted.url, "google": True}},
    )

    await pool.search("1")

    assert "monitoring.timeSeries.list" in (await refusal(pool.speed(), Denied)).fix
    assert [(h["Authorization"], h["X-Goog-User-Project"]) for h in scripted.headers] == [("Bearer token", "payer")] * 2


async def test_the_simulated_job_has_a_speed_and_a_reading_for_each_node(fleet, adapters):
    fleet.add_job([fleet.add_vm("gpu-1"), fleet.add_vm("gpu-2")], factor=0.5)
    pool = adapters(
        stragglers={
            "speed": 'job_steps_per_second{job="$job"}',
            "node_queries": {"clock": "gpu_sm_clock_mhz"},
            "prometheus": {"url": f"{fleet.endpoint}/prometheus"},
        }
    )
    now = datetime.now(UTC)

    assert await pool.speed(now - timedelta(minutes=10), now, job="train") == [50] * 20
    assert [sorted(answer.values) for answer in await pool.nodes(now, now)] == [["gpu-1", "gpu-2"]]


async def test_speed_is_twenty_finite_values_from_start_to_end(adapters, prometheus):
    def speed(query, *span):
        return adapters(stragglers={"speed": query, "prometheus": prometheus}).speed(*span)

    assert await speed("time()") == [START.timestamp() + 10 * n for n in range(20)]
    for span in (timedelta(minutes=10), timedelta(seconds=0.2)):
        times = await speed("time()", END - span, END)
        assert (len(times), times[-1]) == (20, END.timestamp())
    assert await speed("vector(1) / 0") == await speed("no_such_metric") == []
    assert (await refusal(speed(f"{labelled(1, a='x')} or vector(2)"))).reason == "several_series"
    assert "parse error at line 1" in (await refusal(speed("sum("))).message
    assert "$job" in (await refusal(speed('up{job="$job"}'))).message


async def test_a_variable_stays_inside_its_string(adapters, prometheus):
    query = """label_replace(label_replace(vector(1), "a", '${job}', "", ""), "node", "${1}$job", "a", "(?s)().+$")"""
    job = "a\"} or 'b' `c`\\\né"

    (answer,) = await adapters(stragglers={"node_queries": {"q": query}, "prometheus": prometheus}).nodes(job=job)

    assert (answer.values, answer.problem) == ({job: 1}, None)


async def test_a_failing_node_query_leaves_the_others_their_means_by_node(adapters, prometheus):
    series = [
        labelled(60, Hostname="GPU-1.example.com", gpu="0"),
        labelled(80, Hostname="gpu-1", gpu="1"),
        labelled(50, instance_id="4242"),
        labelled(40, node="exporter", exported_node="gpu-2"),
        labelled("NaN", node="gpu-3"),
    ]
    queries = {"broken": "sum(", "heat": " or ".join(series), "nameless": "vector(1)", "empty": "no_such_metric"}

    broken, heat, nameless, empty = await adapters(
        stragglers={"node_queries": queries, "prometheus": prometheus}
    ).nodes()

    assert (heat.query, heat.values, heat.problem) == ("heat", {"gpu-1": 70, "4242": 50, "gpu-2": 40}, None)
    assert "parse error" in broken.problem
    assert "names a node" in nameless.problem
    assert (empty.values, empty.problem) == ({}, None)


@pytest.mark.parametrize(
    ("warning", "whole"),
    [("PromQL warning: mixed", True), ("3 more warning annotations omitted", False), ("a store is down", False)],
)
async def test_a_partial_answer_is_not_used(adapters, scripted, warning, whole):
    data = {"resultType": "vector", "result": [{"metric": {"node": "gpu-1"}, "value": [0, "1"]}]}
    scripted.replies = [(200, {"status": "success", "data": data, "warnings": [warning]})]

    (answer,) = await adapters(stragglers={"node_queries": {"q": "up"}, "prometheus": {"url": scripted.url}}).nodes()

    assert answer.values == ({"gpu-1": 1} if whole else {})


async def test_answers_too_large_for_temporal_become_problems(adapters, scripted):
    result = [{"metric": {"node": f"{'n' * 55}{n}"}, "value": [0, "1"]} for n in range(10_000)]
    scripted.replies = [(200, {"status": "success", "data": {"resultType": "vector", "result": result}})]
    stragglers = {"node_queries": dict.fromkeys("abc", "up"), "prometheus": {"url": scripted.url}}

    answers = await adapters(stragglers=stragglers).nodes()

    assert [(len(a.values), bool(a.problem)) for a in answers] == [(10_000, False), (10_000, False), (0, True)]


@pytest.mark.parametrize(("status", "kind"), [(401, Denied), (404, Permanent), (200, Permanent), (503, Transient)])
async def test_prometheus_failures_are_sorted_and_quote_nothing(adapters, scripted, tmp_path, status, kind):
    (tmp_path / "token").write_text("SECRET\n")
    scripted.replies = [(status, "Bearer SECRET")]
    settings = {"url": scripted.url, "token_file": str(tmp_path / "token")}

    error = await refusal(adapters(stragglers={"speed": "up", "prometheus": settings}).speed(), kind)

    assert type(error) is kind
    assert "SECRET" not in f"{error} {error.fix}"
    assert scripted.headers[0]["Authorization"] == "Bearer SECRET"


async def test_suspects_are_ranked_by_the_latency_of_their_latest_entry(fleet, adapters):
    vms = [fleet.add_vm(f"gpu-{n}") for n in range(4)]
    fleet.logging.add_detection(vms, at=datetime.now(UTC) - timedelta(minutes=5), latencies_ms=[50, 50, 4, 50])
    fleet.logging.add_detection([vms[1], vms[3], vms[0]], latencies_ms=[0, 9])
    pool = adapters()

    workload, log = await pool.find(*(vm.name for vm in vms)), await pool.search(*(vm.id for vm in vms))

    assert named(suspects_in(workload, log), log) == "gpu-3 (9 ms), gpu-2 (4 ms), gpu-1 (0 ms), gpu-0"


async def test_page_of_the_log_that_is_throttled_is_asked_for_again(fleet, adapters):
    fleet.logging.add_detection(["1"])
    fleet.logging.empty_pages = 2
    fleet.on_request("entries.list", lambda: fleet.fail("entries.list", 429))

    found = await adapters().search("1")

    assert (list(found.suspected), found.unfinished) == (["1"], None)
    assert [request.status for request in fleet.requests()] == [200, 429, 200, 200]
