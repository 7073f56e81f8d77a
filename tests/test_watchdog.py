import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

HANGS = """
import time, pytest

def spin():
    while True:
        try:
            time.sleep(0.1)
        except BaseException:
            pass

@pytest.fixture
def stuck():
    yield
    spin()

@pytest.mark.timeout(2)
def test_hang({fixture}):
    {body}

def test_next():
    pass
"""


@pytest.mark.parametrize(("fixture", "body"), [("stuck", "assert False"), ("", "spin()")], ids=["teardown", "test"])
def test_hang_is_shown_and_the_other_tests_still_run(tmp_path, fixture, body):
    (tmp_path / "test_hangs.py").write_text(HANGS.format(fixture=fixture, body=body))
    plugins = ["-p", "tests.watchdog", "-p", "xdist.plugin", "-p", "pytest_timeout"]
    command = [sys.executable, "-m", "pytest", *plugins, "-n", "1", "--timeout", "60"]
    alone = {"PYTHONPATH": str(Path(__file__).parents[1]), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}

    ran = subprocess.run(command, cwd=tmp_path, env=alone, capture_output=True, text=True, timeout=120, check=False)

    assert "crashed while running 'test_hangs.py::test_hang'" in ran.stdout
    assert "in spin" in ran.stderr
    assert "1 passed" in ran.stdout
