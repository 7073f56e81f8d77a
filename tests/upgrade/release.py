"""The last release, as git has it."""

import os
import subprocess
import tomllib
from pathlib import Path

import pytest

RELEASE = "60b2c45"
ROOT = Path(__file__).parents[2]


def unpack(folder, *paths):
    """Writes the release's files, or only these, into the folder."""
    if subprocess.run(["git", "cat-file", "-e", f"{RELEASE}^{{commit}}"], cwd=ROOT, capture_output=True).returncode:
        why = f"This checkout lacks the release, commit {RELEASE}. Try `git fetch --unshallow`."
        (pytest.fail if os.environ.get("CI") else pytest.skip)(why)
    archive = subprocess.run(["git", "archive", RELEASE, *paths], cwd=ROOT, stdout=subprocess.PIPE, check=True)
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def install(folder, *sources):
    """A PYTHONPATH with these projects and their own entry points, which hide those of the installed fleetmend."""
    for source in sources:
        project = tomllib.loads((source / "pyproject.toml").read_text(encoding="utf-8"))["project"]
        name, version = project["name"].replace("-", "_"), project["version"]
        (info := folder / f"{name}-{version}.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        with (info / "entry_points.txt").open("w") as file:
            for group, entries in project["entry-points"].items():
                print(f"[{group}]", *(f"{key} = {value}" for key, value in entries.items()), sep="\n", file=file)
    return os.pathsep.join(map(str, (folder, *sources)))
