import asyncio
import subprocess
import sys

import pytest

from tests.workers.gateway.support import TOKENS

pytestmark = pytest.mark.slow

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


async def test_schemathesis_finds_no_server_error_and_no_undescribed_answer(http, tmp_path):
    command = [sys.executable, "-m", "schemathesis.cli", "run", str(http.base_url.join("/openapi.json"))]
    command += ["--header", f"Authorization: Bearer {TOKENS['alice']}", "--checks", CHECKS]
    command += ["--seed", "1", "--max-examples", "10", "--phases", "fuzzing", "--suppress-health-check", "all"]

    done = await asyncio.to_thread(subprocess.run, command, cwd=tmp_path, capture_output=True, text=True)

    assert (done.returncode, "generated" in done.stdout) == (0, True), done.stdout + done.stderr
