import json
import re

import jsonschema
import pytest
import yaml
from click.testing import CliRunner

from fleetmend.config.loading import load_config
from fleetmend.config.schema import config_schema
from fleetmend.diagnosis.alerts.routing import Router
from fleetmend.vendor_cli.init import init
from fleetmend.workers.registry import runbooks
from fleetmend.workers.schedules import wanted_schedules

MODELS = {name: runbook.request_model for name, runbook in runbooks().items()}
FLAGS = [
    "",
    "--project p",
    "--project p --zone us-central1-a --names gpu-* --kubernetes",
    "--project p --slurm --temporal temporal:7233",
    "--redfish gpu-1=10.0.0.5 --redfish gpu_2=https://bmc-2:8443/ --slurm",
    "--redfish gpu-1=10.0.0.5 --kubernetes",
    "--nico",
    "--nico nico:1079",
    "--nico http://127.0.0.1:1079",
    "--ascend --context npu",
    "--project p --kubernetes --nico --ascend",
]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda flags="": CliRunner().invoke(init, flags.split())


def loaded(text, path):
    path.write_text(text)
    config = load_config(path)
    Router(config, MODELS)
    wanted_schedules(config, MODELS)
    jsonschema.Draft7Validator(config_schema()).validate(yaml.safe_load(text))
    return config


@pytest.mark.parametrize("flags", FLAGS)
def test_starter_loads_as_written_and_with_its_samples(run, flags, tmp_path):
    assert run(flags).exit_code == 0
    header, text = (tmp_path / "fleetmend.yaml").read_text().split("\n", 1)
    blocks = list(re.finditer(r"(?m)(^ *# .*\n)+", text))

    def uncommented(part):
        return re.sub(r"(?m)^( *)# ", r"\1", part)

    assert json.loads((tmp_path / header.removeprefix("# yaml-language-server: $schema=")).read_text())
    assert blocks
    each = [text[: block.start()] + uncommented(block[0]) + text[block.end() :] for block in blocks]
    for variant in (text, uncommented(text), *each):
        assert loaded(variant, tmp_path / "variant.yaml").mode == "observe"


def test_flags_arrive_whatever_yaml_would_make_of_them(run, tmp_path):
    run("--project 0123 --zone a-1,b-2 --zone on --names *-gpu --kubeconfig k#1 --context no --temporal [::1]:7233")

    config = load_config(tmp_path / "fleetmend.yaml")

    gce, kubernetes = config.pools["train"].gce, config.pools["train"].kubernetes
    assert (gce.project, gce.zones, gce.names) == ("0123", ("a-1", "b-2", "on"), ("*-gpu",))
    assert (kubernetes.kubeconfig, kubernetes.context) == (tmp_path / "k#1", "no")
    assert config.temporal.address == "[::1]:7233"


def test_nothing_is_overwritten(run, tmp_path):
    for name in ("fleetmend.yaml", "fleetmend.schema.json"):
        (tmp_path / name).write_text("mine")

    assert "exists" in str(run().exception)
    assert "Kept fleetmend.schema.json" in run("other.yaml").output
    assert (tmp_path / "fleetmend.yaml").read_text() == (tmp_path / "fleetmend.schema.json").read_text() == "mine"


@pytest.mark.parametrize(
    "flags",
    [
        "--zone us-central1-a",
        "--kubernetes",
        "--project p --kubernetes --slurm",
        "--project My_Project",
        "--project p --zone US/1",
        "--nico site.yaml",
        "--nico https://user:pw@nico",
        "fleetmend.schema.json",
    ],
)
def test_bad_flags_write_nothing(run, flags, tmp_path):
    assert run(flags).exit_code == 2
    assert not list(tmp_path.iterdir())


def test_schema_is_only_printed(run, tmp_path):
    assert json.loads(run("--schema").output) == config_schema()
    assert not list(tmp_path.iterdir())
