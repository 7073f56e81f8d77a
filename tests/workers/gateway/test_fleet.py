"""Running the fleet over REST, and what is then on record."""

import csv
import uuid

import pytest
from starlette.requests import Request

from fleetmend import GpuFault, ReleaseRequest
from fleetmend.workers.gateway import guesses
from tests.drill import eventually
from tests.workers.gateway.board.support import HTML, sign_in
from tests.workers.gateway.support import ALERTS, bearer, group, refusal

slow = pytest.mark.slow


@pytest.fixture
def name():
    """All tests write in one journal."""
    return f"gpu-{uuid.uuid4().hex[:8]}"


async def audit_of(http, name):
    entries = (await http.get("/v1/audit?since=1h", headers=bearer("watcher"))).json()["entries"]
    return [(e["by"], e["action"], e["verified"]) for e in entries[::-1] if name in e["target"] + e["note"]]


@slow
async def test_operator_pauses_and_resumes_under_a_verified_name(drill, http, name):
    await drill.serve()
    http.headers.update(bearer("alice"))
    assert (await http.post("/v1/pause", json={"reason": name}, headers=bearer("watcher"))).status_code == 403
    for bad in ({"reason": " "}, {"reason": name, "pool": "smi"}):
        assert refusal(await http.post("/v1/pause", json=bad)) == (422, "bad_input")

    async def paused_for(*reasons):
        return [each["reason"] for each in (await http.get("/v1/pauses")).json()["pauses"]] == [*reasons]

    assert (await http.post("/v1/pause", json={"reason": f"={name}", "by": "mallory"})).status_code == 202
    await eventually(lambda: paused_for(f"={name}"))
    assert (await http.post("/v1/resume")).json()["pauses"][0]["by"] == "alice"
    await eventually(paused_for)

    assert await audit_of(http, name) == [("alice", "paused", True), ("alice", "resumed", True)]
    await sign_in(http, "watcher")
    assert f"'={name}" in [row["note"] for row in csv.DictReader((await http.get("/audit.csv")).text.splitlines())]
    assert (await http.get("/do/pause", headers=HTML)).status_code == 403


@slow
async def test_temporal_client_cannot_pass_for_verified_and_a_release_by_force_has_a_name(drill, fleet, http, name):
    vm = fleet.add_vm(name, local_ssds=0)
    await drill.reaches(run_id := await drill.start(vm, mode="approve"), "awaiting_approval")
    claim = {"by": "alice", "keep_out": True}
    await drill.temporal.get_workflow_handle(run_id).execute_update("reject", claim, id=f"gateway-{'0' * 64}-1")
    raw = await drill.temporal.get_workflow_handle(run_id).result()

    released = await drill.client.run(ReleaseRequest(target=vm.path, force=True, reason="gone", by="bob"))

    shown = (await http.get(f"/v1/runs/{run_id}", headers=bearer("watcher"))).json()
    assert [each["details"]["approvals"][0]["verified"] for each in (raw, shown)] == [False, False]
    assert released.details["release"]["by"] == "bob"
    (_, started, _), *rest = await audit_of(http, name)
    assert (started, {*rest}) == (
        "started",
        {("alice", "rejected", False), ("bob", "released", False), ("bob", "forced", False)},
    )


@slow
async def test_report_and_map_show_a_real_climb_of_the_ladder(drill, fleet, open_gateway, name):
    vm = fleet.add_vm("gpu-1", local_ssds=0, gpus=8)
    vm.gpus.fail("ecc", cured_by="gpu_reset", xid=48)
    fleet.pool = name
    await drill.serve(deadlines={"guest": "2d"})
    result = await drill.client.run(GpuFault(target=vm.path, xid=48))
    http = await open_gateway()

    report = (await http.get("/v1/report", params={"pool": name})).json()

    assert (result.reason, report["by_cause"]) == ("gpu_reset", {"Xid 48": 1})
    assert report["rungs"] == {"gpu_reset": {"tried": 1, "cured": 1}}
    assert sum(report["repair_seconds_by_stage"].values()) == pytest.approx(report["median_repair_seconds"], rel=0.5)
    assert 0 < report["accelerator_hours_lost"][name] <= 8 * report["median_repair_seconds"] / 3600 + 0.001
    assert "1 of 1" in (await http.get(f"/report?pool={name}&since=7d", headers=HTML)).text
    assert f'machines/{vm.path}">gpu-1 <b>1</b>' in (await http.get("/map", headers=HTML)).text
    assert {refusal(await http.get(f"/v1/report?{bad}")) for bad in ("since=7", "since=1M", "pool=smi")} == {
        (422, "bad_input")
    }


@slow
async def test_stopped_faults_are_listed_started_and_discarded_only_as_named(drill, fleet, http):
    names = [fleet.add_vm(f"gpu-{n}", local_ssds=0).name for n in range(25)]
    await drill.serve()
    http.headers.update(bearer("alice"))
    await http.post(ALERTS, json=group(*names))

    async def stopped(count):
        return sum(each["needs_a_person"] for each in (await http.get("/v1/faults")).json()["faults"]) == count

    await eventually(lambda: stopped(25))
    assert refusal(await http.post("/v1/faults/discard", json={})) == (422, "bad_input")
    assert (await http.post("/v1/faults/discard", json={"machines": ["gpu-3"]})).json()["machines"] == 1
    assert (await http.post("/v1/faults/start", json={"machines": ["gpu-4", "gpu-5"]})).json()["machines"] == 2
    assert (await stopped(22), fleet.writes()) == (True, [])


@slow
async def test_wrong_tokens_are_answered_ever_more_slowly_and_a_right_one_is_not(http, monkeypatch, caplog):
    monkeypatch.setattr(guesses, "_STEP_SECONDS", 0.01)
    caplog.set_level("INFO")
    for token in ["wrong"] * 12 + ["alice"]:
        await http.get("/openapi.json", headers=bearer(token))

    lines = [
        record.fields for record in caplog.records if "/openapi.json" in record.message and hasattr(record, "fields")
    ]
    assert [line.get("delayed") for line in lines] == [None] * 10 + [0.01, 0.02, None]


def test_delay_has_a_limit_and_is_for_one_peer():
    def guess(peer):
        return Request({"type": "http", "method": "POST", "headers": [], "client": (peer, 1)})

    counted = guesses.Guesses()

    assert (max(counted.delay_for(guess("a"), 401) for _ in range(100)), counted.delay_for(guess("b"), 401)) == (5, 0)
