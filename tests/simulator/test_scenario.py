import dataclasses
import re
from datetime import timedelta
from pathlib import Path

import pytest

from fleetmend.simulator import Fleet, Repair
from fleetmend.simulator.scenario import RepairSpec, load_scenario
from tests.simulator.support import Google

MANUAL = Path(__file__).parents[2] / "docs/reference/simulator.md"


def test_default_begins_with_a_plain_vm(fleet: Fleet) -> None:
    first, *others = load_scenario(None).apply(fleet)
    assert (first.name, first.repair) == ("gpu-1", Repair())
    assert all(vm.files() for vm in (first, *others))


def test_every_switch_of_a_repair_is_a_key_with_the_same_default() -> None:
    assert RepairSpec().model_dump() == dataclasses.asdict(Repair())


def test_manuals_example_works_with_a_bom_and_crlf(fleet: Fleet, google: Google, tmp_path: Path) -> None:
    example = MANUAL.read_text().split("```yaml\n")[1].split("```")[0]
    path = tmp_path / "scenario.yaml"
    path.write_text(example, encoding="utf-8-sig", newline="\r\n")

    first, second = load_scenario(path).apply(fleet)

    assert first.files() == {"ckpt/step-1.txt": b"weights"}
    assert (second.repair.repair_takes, fleet.ignore_request_id) == (timedelta(days=3), True)
    assert [google.http.get(first.path).status_code for _ in range(3)] == [403, 403, 200]


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("vms: [{name: a, repair: {stuk: true}}]", "vms.0.repair: unknown key stuk; did you mean stuck?"),
        ("vms: [{name: a, repair: {report_takes: soon}}]", "vms.0.repair.report_takes"),
        ("vms: [{name: a, local_ssds: '4'}]", "vms.0.local_ssds"),
        ("vms: [{name: a, files: {../b: c}}]", "vms.0.files"),
        ("vms: [{name: A_1}]", "vms.0.name"),
        ("vms: [{name: a}, {name: a}]", "more than one VM"),
        ("faults: [{method: report, drop_reply: true}]", "faults.0.method"),
        ("faults: [{method: start, fail: 200}]", "faults.0.fail"),
        ("faults: [{method: start}]", "exactly one"),
        ("[a]", "top level"),
        ("vms: [", "not valid YAML"),
    ],
)
def test_mistake_is_named(tmp_path: Path, text: str, named: str) -> None:
    path = tmp_path / "scenario.yaml"
    path.write_text(text)
    with pytest.raises(ValueError, match=re.escape(named)):
        load_scenario(path)


def test_missing_file_is_named(tmp_path: Path) -> None:
    with pytest.raises(ValueError, match=r"absent\.yaml"):
        load_scenario(tmp_path / "absent.yaml")
