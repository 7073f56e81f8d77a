import asyncio
import re
import subprocess
import sys

import pytest

from tests.workers.gateway.support import TOKENS

pytestmark = pytest.mark.slow

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
ANSWERS = ("approve", "reject", "cancel", "retry")


async def test_schemathesis_finds_no_server_error_and_no_undescribed_answer(http, drill, fleet, tmp_path):
    await drill.serve(mode="approve")
    # Or a made-up id would only ever get a 404.
    runs = {answer: await drill.start(fleet.add_vm(f"to-{answer}", local_ssds=0)) for answer in ANSWERS}
    before = {answer: await drill.reaches(run_id, "awaiting_approval") for answer, run_id in runs.items()}
    await drill.temporal.get_workflow_handle(runs["retry"]).terminate()
    named = {f"/v1/runs/{{run_id}}/{answer}": f'run_id = "{run_id}"' for answer, run_id in runs.items()}
    named |= {"/v1/runs/{run_id}": f'run_id = "{runs["retry"]}"', "/v1/machines/{name}": 'name = "to-retry"'}
    settings = (f'[[operations]]\ninclude-path = "{path}"\nparameters = {{ {given} }}' for path, given in named.items())
    (tmp_path / "schemathesis.toml").write_text("\n".join(settings))
    command = [sys.executable, "-m", "schemathesis.cli", "run", str(http.base_url.join("/openapi.json"))]
    command += ["--header", f"Authorization: Bearer {TOKENS['alice']}", "--checks", CHECKS]
    command += ["--seed", "1", "--max-examples", "10", "--phases", "fuzzing", "--suppress-health-check", "all"]

    done = await asyncio.to_thread(subprocess.run, command, cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    paths = (await http.get("/openapi.json", headers={"Authorization": f"Bearer {TOKENS['alice']}"})).json()["paths"]
    assert re.findall(r"Tested: (\d+)", done.stdout) == [str(sum(map(len, paths.values())))]
    for answer, run_id in runs.items():
        assert await drill.client.status(run_id) != before[answer]
    assert (await drill.client.status(runs["retry"])).execution != before["retry"].execution
