"""A plain install has no py-rattler. The real child and the real pip run here, with a folder for an index."""

import sys
import zipfile
from pathlib import Path

import pytest

from fleetmend import conda

CHILD = """
import sys
from importlib.machinery import PathFinder

sys.path.insert(0, {root!r})
from fleetmend import conda

installed = PathFinder.find_spec("rattler").submodule_search_locations[0]
sys.path = [folder for folder in sys.path if f"{{folder}}/rattler" != installed]
conda.download_and_exit({{"conda-forge": conda.from_conda_forge(["tool"])}})
"""
STAND_IN = """
from types import SimpleNamespace as Gateway

VirtualPackage = Gateway(detect=list)

async def solve(channels, packages, **_):
    return packages

async def install(records, target_prefix, **_):
    (target_prefix / "bin").mkdir(parents=True)
    (target_prefix / "bin" / records[0]).touch(0o755)
"""


@pytest.fixture
def fetch(tmp_path, monkeypatch):
    (tmp_path / "child.py").write_text(CHILD.format(root=str(Path(conda.__file__).parents[1])))
    monkeypatch.setenv("PIP_CONFIG_FILE", "/dev/null")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    binary = tmp_path / "cache/tool/bin/tool"
    return lambda: conda.fetch_once("a tool", binary, str(tmp_path / "child.py"), ["conda-forge"], sys.stderr.write)


def test_fetch_borrows_py_rattler_and_leaves_none_of_it(fetch, tmp_path):
    version = conda.RATTLER.partition("==")[2]
    with zipfile.ZipFile(tmp_path / f"py_rattler-{version}-py3-none-any.whl", "w") as wheel:
        info = f"py_rattler-{version}.dist-info"
        wheel.writestr("rattler/__init__.py", STAND_IN)
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: py-rattler\nVersion: {version}\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")

    fetch()

    left = {path.relative_to(tmp_path / "cache").as_posix() for path in (tmp_path / "cache").rglob("*")}
    assert left == {"fetch.lock", "tool", "tool/bin", "tool/bin/tool"}


def test_when_pip_cannot_get_it_one_line_names_the_extra(fetch):
    with pytest.raises(conda.FetchFailed, match=r"\A  conda-forge: .*pip install '\S+\[embedded\]'\Z"):
        fetch()


def test_what_is_borrowed_is_the_version_that_the_tests_pass_with():
    assert conda.RATTLER in (Path(__file__).parents[1] / "constraints.txt").read_text().split()
