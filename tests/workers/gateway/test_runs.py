import json

import pytest

from fleetmend.contracts import names
from fleetmend.workers.gateway import server
from fleetmend.workers.registry import runbooks
from tests.drill import ending, eventually
from tests.workers.gateway.support import ALERTS, TOKENS, bearer, group, refusal, report


@pytest.fixture
def vm(fleet):
    return fleet.add_vm("gpu-1", local_ssds=0)


@pytest.fixture
async def alice(http):
    http.headers.update(bearer("alice"))
    return http


@pytest.fixture
async def waiting(drill, alice, vm):
    await drill.serve()
    run_id = (await alice.post("/v1/runs", json=report(vm, mode="approve"))).json()["run_id"]
    await drill.reaches(run_id, "awaiting_approval")
    return run_id


async def test_same_request_twice_is_one_run_that_is_listed(alice, vm):
    first, second = [await alice.post("/v1/runs", json=report(vm, reasons=["xid=Xid 79"])) for _ in range(2)]

    async def listed():
        return [run["run_id"] for run in (await alice.get("/v1/runs")).json()["runs"]]

    assert [(r.status_code, r.json()["details"]["joined_open_run"]) for r in (first, second)] == [
        (202, False),
        (202, True),
    ]
    assert await eventually(listed) == [first.json()["run_id"]]
    shown = (await alice.get(first.headers["Location"])).json()
    assert (shown["target"], shown["phase"], shown["outcome"]) == (vm.path, "queued", None)
    assert "not waiting for an approval" in (await alice.post(f"{first.headers['Location']}/approve")).text


async def test_approver_on_record_is_the_caller_whatever_the_body_says(drill, alice, waiting):
    path = f"/v1/runs/{waiting}/approve"
    assert (await alice.post(path, headers=bearer("am"))).status_code == 403
    assert refusal(await alice.post(path, json={"gate": "other"})) == (409, "not_accepted")
    assert "did you mean note" in (await alice.post(path, json={"nte": "x"})).json()["message"]

    assert (await alice.post(path, json={"by": "mallory", "note": "seen"})).status_code == 200

    await drill.result(waiting)
    run = (await alice.get(f"/v1/runs/{waiting}")).json()
    [answer] = run["details"]["approvals"]
    assert (run["outcome"], answer["by"], answer["note"], answer["verified"]) == ("repaired", "alice", "seen", True)
    assert "Approved by alice: seen" in " ".join((await alice.get(f"/runs/{waiting}")).text.split())
    assert refusal(await alice.post(path)) == (409, "not_accepted")
    assert not any(TOKENS["alice"].encode() in e.SerializeToString() for e in (await drill.history(waiting)).events)


async def test_answer_through_a_gateway_without_callers_is_unverified(drill, open_gateway, fleet, waiting):
    http = await open_gateway()
    assert refusal(await http.post(f"/v1/runs/{waiting}/reject", json={"by": "YOUR NAME"})) == (422, "bad_input")

    answer = (await http.post(f"/v1/runs/{waiting}/reject", json={"by": "bob", "keep_out": True})).json()

    assert (answer["by"], answer["verified"]) == ("bob", False)
    assert ending(await drill.result(waiting))[1:] == ("rejected", "held")
    assert fleet.writes() == []


async def test_linked_page_opens_with_a_password_and_a_cancel_names_its_caller(drill, alice, vm, waiting):
    page = await alice.get(f"/runs/{waiting}", auth=("", TOKENS["watcher"]))
    assert page.headers["Content-Type"].startswith("text/plain")
    assert page.headers["X-Content-Type-Options"] == "nosniff"
    assert all(fact in page.text for fact in ("awaiting_approval", vm.host, "silence is a no"))

    assert (await alice.post(f"/v1/runs/{waiting}/cancel")).status_code == 202

    assert ending(await drill.result(waiting)) == ("stopped", "cancelled", "returned")
    assert any(b"by alice" in event.SerializeToString() for event in (await drill.history(waiting)).events)


async def test_workflows_that_are_not_runs_cannot_be_seen_or_cancelled(drill, alice):
    await alice.post(ALERTS, json=group("gpu-1"))
    await drill.client.wake_guard()
    other = await drill.temporal.start_workflow("billing", id=f"billing-{drill.queue}", task_queue="billing")

    for workflow_id in (drill.guard, names.intake_id(drill.queue, "sim"), other.id):
        for verb in ("approve", "reject", "cancel"):
            assert refusal(await alice.post(f"/v1/runs/{workflow_id}/{verb}")) == (404, "no_such_run")
        assert [(await alice.get(f"{path}/{workflow_id}")).status_code for path in ("/v1/runs", "/runs")] == [404, 404]
        described = await drill.temporal.get_workflow_handle(workflow_id).describe()
        assert not described.raw_description.workflow_extended_info.cancel_requested
    for odd in ("x" * 5000, "%00", "%ff"):
        assert refusal(await alice.get(f"/v1/runs/{odd}")) == (404, "no_such_run")


async def test_largest_workload_that_a_request_allows_is_taken(drill, alice):
    vms = [f"projects/{'p' * 30}/zones/northamerica-northeast1-a/instances/{'g' * 58}{n:05}" for n in range(5001)]

    started, refused = [
        await alice.post("/v1/runs", content=json.dumps({"runbook": "triage-slow-workload", "target": some}, indent=4))
        for some in (vms[:5000], vms)
    ]

    assert (started.status_code, started.json()["target"]) == (202, f"{'g' * 58}00000 and 4999 more")
    assert (refusal(refused), "5,000 VMs" in refused.text) == ((422, "bad_input"), True)


async def test_bad_request_names_its_mistake(alice, vm):
    for body, cause in [
        ([], "names no runbook"),
        ({"runbook": 5}, "names no runbook"),
        (report(vm, runbook="report-faulty-hots"), "did you mean report-faulty-host"),
        (report(vm, target="no such thing"), "does not name a VM"),
        (report(vm, mode="yes"), "observe, approve, auto"),
        (report(vm, reasons="xid=" + "x" * 2001), "it has 2001 characters, and may have at most 2000"),
        (report(vm, agian=True), "did you mean again"),
    ]:
        reply = await alice.post("/v1/runs", json=body)
        assert (refusal(reply), cause in reply.json()["message"]) == ((422, "bad_input"), True), reply.text
    assert refusal(await alice.post("/v1/runs", content="{")) == (400, "unreadable_body")
    assert "limit" in (await alice.get("/v1/runs?limit=-1")).json()["message"]


async def test_sites_own_runbook_is_described_and_can_be_started(open_gateway, monkeypatch):
    class Reseat:
        class request_model(runbooks()["release-node"].request_model):
            runbook = "reseat-cable"
            port: int

    monkeypatch.setattr(server, "runbooks", lambda: runbooks() | {"reseat-cable": Reseat})
    http = await open_gateway()

    schemas = (await http.get("/openapi.json")).json()["components"]["schemas"]
    started = await http.post("/v1/runs", json={"runbook": "Reseat_Cable", "target": "leaf-1", "port": 3})

    assert {"$ref": "#/components/schemas/reseat-cable"} in schemas["RunRequest"]["oneOf"]
    assert schemas["reseat-cable"]["required"] == ["runbook", "target", "port"]
    assert (started.status_code, started.json()["runbook"]) == (202, "reseat-cable")
