import pytest

from tests.workers.gateway.support import bearer, refusal, report

pytestmark = pytest.mark.slow


async def test_terminated_run_is_retried_under_the_callers_name(drill, fleet, http):
    http.headers.update(bearer("alice"))
    await drill.serve()
    first = (await http.post("/v1/runs", json=report(fleet.add_vm("gpu-1", local_ssds=0), mode="approve"))).json()
    run_id, path = first["run_id"], f"/v1/runs/{first['run_id']}"
    await drill.reaches(run_id, "awaiting_approval")
    assert refusal(await http.post(f"{path}/retry")) == (409, "not_accepted")
    await drill.temporal.get_workflow_handle(run_id).terminate()
    assert (await http.post(f"{path}/retry", headers=bearer("am"))).status_code == 403
    assert refusal(await http.post(f"/v1/runs/{drill.guard}/retry")) == (404, "no_such_run")

    second = await http.post(f"{path}@{first['execution'][-8:]}/retry", json={"by": "mallory"})

    assert (second.status_code, second.json()["run_id"], second.json()["outcome"]) == (202, run_id, None)
    assert (await http.get(f"{path}@{first['execution'][-8:]}")).json()["reason"] == "terminated"
    await drill.client.cancel(run_id)
    assert (await drill.result(run_id)).details["retry"] == {"execution": first["execution"], "by": "alice"}
