"""What users install: the wheel and the pinned versions."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
LINKED = ("activities", "workers", "workflows")


def output_of(*command: str | Path) -> str:
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_wheel_built_from_the_sdist_holds_the_linked_folders_inside_the_package(tmp_path: Path) -> None:
    source = tmp_path / "source"
    for folder in ("fleetmend", *LINKED):
        shutil.copytree(ROOT / folder, source / folder, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    expected = {
        Path(directory, name).relative_to(source).as_posix()
        for directory, _, names in os.walk(source / "fleetmend", followlinks=True)
        for name in names
    }

    output_of(sys.executable, "-m", "build", "--outdir", tmp_path, source)

    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert {"fleetmend/py.typed", *(f"fleetmend/{folder}/__init__.py" for folder in LINKED)} <= packed
    assert packed == expected  # so no data file is missing, and there is no top-level `workflows`


def test_constraints_pin_every_dependency_by_name_and_version_only() -> None:
    pins = [line for line in (ROOT / "constraints.txt").read_text().splitlines() if not line.startswith("#")]
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = project["dependencies"] + [line for extra in project["optional-dependencies"].values() for line in extra]

    def names(requirements: list[str]) -> set[str]:
        return {re.split(r"[^\w.-]", line)[0].lower().replace("_", "-") for line in requirements}

    assert [pin for pin in pins if not re.fullmatch(r"[\w.-]+==[\w.]+", pin)] == []
    assert names(wanted) - names(pins) == set()
