"""The short campaign. scripts/chaos runs the whole one."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


@pytest.mark.timeout(1200)
def test_every_runbook_keeps_the_rules_through_a_kill_and_other_faults():
    ran = subprocess.run(
        [sys.executable, "-m", "tests.chaos", "--quick", "--json"],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        check=False,
    )

    assert ran.returncode == 0, ran.stderr
    figures = json.loads(ran.stdout)
    assert (figures["violations"], len(figures["by_runbook"])) == ([], 14)
    # Runs that gave up early would break no rule either.
    assert (figures["waves"][0]["missed"], set(figures["acts"])) == (
        {},
        {"report", "report-rack", "reset", "power-off", "start-repair", "reboot", "validate"},
    )
