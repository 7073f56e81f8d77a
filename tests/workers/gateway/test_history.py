"""Looking back, over REST and on the board."""

import re
import uuid
from datetime import UTC, datetime, timedelta
from html import unescape

import pytest

from fleetmend import FaultReport, GpuFault, RebootRequest
from fleetmend.client.records import write_lines
from fleetmend.contracts.records import RunLine
from fleetmend.contracts.results import RunStatus
from tests.drill import FILES, REPORT, eventually, written
from tests.workers.gateway.board.support import HTML, board_with, hidden_fields, sign_in

pytestmark = pytest.mark.slow


@pytest.fixture
def name():
    """No other test's record has it."""
    return f"gpu-{uuid.uuid4().hex[:8]}"


async def test_machines_history_is_found_by_its_names_with_no_worker(drill, fleet, open_gateway, name):
    host = (vm := fleet.add_vm(name, files=FILES)).host
    await drill.serve(mode="approve")
    run_id = (await drill.client.start(GpuFault(target=vm.id, xid=79))).run_id
    await drill.reaches(run_id, "awaiting_approval")
    await drill.client.approve(run_id, by="ops", note="<b>go</b>")
    result = await drill.result(run_id)
    await drill.stop_worker()
    http = await open_gateway()

    async def found(typed):
        reply = await http.get(f"/v1/machines/{typed}")
        return reply.status_code == 200 and reply.json()

    names = (vm.path, name.upper(), f"node/{name}", f"{name}.{vm.zone}.c.{fleet.project}.internal", vm.id)
    first, *others = [await eventually(lambda typed=typed: found(typed)) for typed in names]

    (event,) = first["events"]
    assert (others, first["machine"], first["node_state"]) == ([first] * 4, vm.path, "returned")
    assert (event["faults"], event["host"], event["backup"]) == (["Xid 79"], host, result.details["backup"]["location"])
    assert ([each["action"] for each in event["actions"]], event["answers"][0]["by"]) == ([REPORT], "ops")
    page = await http.get(f"/runs/{name}", headers=HTML, follow_redirects=True)
    assert ("approved by ops: &lt;b&gt;go" in page.text, page.url.path) == (True, f"/machines/{vm.path}")
    assert (await http.get("/v1/machines/nobody")).status_code == 404
    assert event["execution"] in {each.execution for each in (await drill.client.history()).events}


async def test_runs_are_filtered_and_paged_and_an_unknown_parameter_is_refused(drill, fleet, open_gateway):
    vms = [fleet.add_vm(f"gpu-{n}", local_ssds=0) for n in (1, 10)]
    await drill.serve(mode="observe")
    for request in [*(FaultReport(target=vm.path) for vm in vms), RebootRequest(target="gpu-1")]:
        await drill.client.run(request)
    http = await open_gateway()

    async def listed(**query):
        body = (await http.get("/v1/runs", params=query)).json()
        return [(run["runbook"], run["target"].rpartition("/")[2]) for run in body["runs"]], body["next"]

    async def all_have_ended():
        return len((await listed(outcome="planned"))[0]) == 3

    await eventually(all_have_ended)
    both = [("reboot-node", "gpu-1"), ("report-faulty-host", "gpu-1")]
    assert [await listed(target=typed) for typed in ("GPU-1", vms[0].path)] == [(both, None)] * 2
    assert await listed(runbook="reboot-node", pool="sim") == (both[:1], None)
    assert [await listed(pool='a"b'), await listed(outcome="needs_human")] == [([], None)] * 2
    first, before = await listed(limit=2)
    assert (len(first), await listed(limit=2, before=before)) == (2, (both[1:], None))
    refused = await http.get("/v1/runs?machine=gpu-1")
    assert (refused.status_code, "machine: no such parameter" in refused.text) == (422, True)
    older = re.search(r'href="\./(runs\?[^"]*)">Older', (await http.get("/runs?limit=2&pool=", headers=HTML)).text)
    assert (await http.get(f"/{unescape(older[1])}", headers=HTML)).text.count("<li id=") == 1


async def test_machine_is_found_by_its_nodes_name_when_temporal_has_none_of_its_runs(drill, open_gateway, name):
    at, path = datetime.now(UTC) - timedelta(days=400), f"projects/p/zones/z/instances/{name}"
    status = RunStatus(run_id="gone", runbook="triage-gpu-fault", target=path, outcome="repaired", started_at=at)
    times = {"began_at": at, "ended_at": at, "evidence_at": at}
    await write_lines(drill.temporal, path, [RunLine(execution=name, status=status, aliases=[f"node-{name}"], **times)])

    page = await (await open_gateway()).get(f"/machines/node-{name}", headers=HTML)

    assert (page.status_code, path in page.text, f"{at:%Y-%m-%d}" in page.text) == (200, True, True)


async def test_viewer_is_told_why_there_are_no_buttons_and_an_operator_reboots_a_node(drill, fleet, http):
    await drill.reaches(await drill.start(fleet.add_vm("gpu-1", local_ssds=0), mode="approve"), "awaiting_approval")
    fleet.add_vm("gpu-2", local_ssds=0)
    await sign_in(http, "watcher")
    assert "do/" not in await board_with(http, "Only an operator can answer.")
    http.cookies.clear()
    await sign_in(http, "alice")
    form = hidden_fields(await http.get("/do/reboot?target=gpu-2", headers=HTML))

    assert (await http.post("/do/reboot", data=form | {"csrf": "other"})).status_code == 403
    started = await http.post("/do/reboot", data=form)

    result = await drill.result(started.headers["Location"].rpartition("/")[2])
    assert (result.reason, written(fleet)) == ("rebooted", ["reset"])
