"""What doctor asks for, held against what deploy/ grants."""

import pytest
import yaml

from fleetmend.config.ascend import AscendSettings
from fleetmend.config.pools import PoolSettings
from fleetmend.simulator.gce.contract import METHODS
from fleetmend.workers.doctor.permissions import ON_A_VM, kubernetes_features
from tests.deploy.chart import ROOT, Helm

# Each role of the chart, and the features of doctor's that it is for.
GRANTS = [
    (["read"], ["read"]),
    (["drain"], ["drain", "owners", "watch"]),
    (["jobs"], ["jobs", "progress"]),
    (["ascend-read", "ascend-exec"], ["pingmesh"]),
    (["ascend-isolate"], ["isolate"]),
    (["conditions"], ["conditions"]),
    (["nvsentinel"], ["requests", "answers"]),
]


def role(name):
    return set(yaml.safe_load((ROOT / f"deploy/gcp/{name}.yaml").read_text())["includedPermissions"])


def test_acting_role_adds_exactly_what_doctor_tests_on_a_vm():
    assert role("act") - role("observe") == {*ON_A_VM, "compute.reservationSubBlocks.reportFaulty"}  # no VM's


@pytest.mark.parametrize(
    ("name", "mode", "warned"), [("act", "auto", []), ("observe", "observe", ["compute.act"])], ids=["act", "observe"]
)
async def test_google_role_passes_in_its_mode(doctor, fleet, name, mode, warned):
    fleet.add_vm("gpu-1")
    fleet.withhold(*{method.permission for method in METHODS.values()} - role(name))

    report = await doctor(fleet.pool_config() | {"repair": {"when_depleted": "stop"}}, mode=mode)

    assert [check.name for check in report.checks if check.pool and check.status != "ok"] == warned


def test_chart_grants_exactly_what_doctor_asks_for(tmp_path):
    ascend = dict.fromkeys(("read", "exec", "isolate"), True)
    rbac = {"drain": True, "jobs": {"enabled": True, "namespace": "jobs"}, "ascend": ascend}
    manifest = Helm(tmp_path).render({"rbac": rbac | {"conditions": True, "nvsentinel": True}})
    kubernetes = {"job": {"namespace": "jobs"}, "watch_conditions": True, "nvsentinel_actions": "*"}
    pool = PoolSettings.model_validate({"kubernetes": kubernetes, "drain": {"empty_dirs": "save"}})
    ascend_pool = pool.model_copy(update={"ascend": AscendSettings()})
    needs = {feature.name: feature.needs for feature in kubernetes_features(ascend_pool, runs_jobs=True)}
    del needs["events"]  # the same right as for owners, in one namespace

    assert needs.keys() == {feature for _, features in GRANTS for feature in features}
    everywhere = {right[:3] for right in manifest.rights("read")}
    for roles, features in GRANTS:
        asked = {(a.verb, a.group, a.resource, a.namespace) for feature in features for a in needs[feature]}
        # Doctor reads namespaces if it may, but no run does.
        granted = {right for right in manifest.rights(*roles) if right[2] != "namespaces"}
        assert granted == {right for right in asked if not (right[3] and right[:3] in everywhere)}
