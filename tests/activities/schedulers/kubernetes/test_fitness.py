"""Whether a Node object, as device plugins and controllers leave it, is fit to return."""

from datetime import timedelta

import pytest

from fleetmend.activities.schedulers.kubernetes.digests import node_from
from fleetmend.config.kubernetes import KubernetesSettings
from fleetmend.contracts.gce import Vm
from fleetmend.contracts.node_work import Readiness
from fleetmend.contracts.nodes import Claim
from fleetmend.diagnosis.readiness import expected_accelerators, why_not_ready

MIXED = {"gpu": 6, "mig-1g.10gb": 14}
BALANCED = {"gpu": 0, "mig-1g.10gb": 16, "mig-2g.20gb": 8, "mig-3g.40gb": 8}


def node_with(offered, capacity=None, labels=None, taints=()):
    status = {
        kind: {f"nvidia.com/{name}": str(count) for name, count in counts.items()}
        for kind, counts in (("allocatable", offered), ("capacity", capacity or offered))
    }
    raw = {
        "metadata": {"name": "n", "uid": "1", "labels": labels or {}},
        "spec": {"taints": [dict(zip(("key", "effect"), taint.split(":"), strict=True)) for taint in taints]},
        "status": status | {"conditions": [{"type": "Ready", "status": "True"}]},
    }
    return node_from(raw, KubernetesSettings())


def complaint(before, after, machine_type="a3-highgpu-8g", configured=None):
    vm = Vm(project="p", zone="z", name="n", id="1", status="RUNNING", machine_type=machine_type)
    wanted = Readiness(
        pool="p",
        vm=vm,
        claim=Claim(pool="p", node="n", uid="1", hold_id="h", run_id="r", unmarked=True),
        old_boot_id=None,
        accelerators=expected_accelerators(configured, vm, before),
        steady_for=timedelta(0),
        old_devices=None if configured else before.devices_due,
        old_taints=before.taints,
    )
    return why_not_ready(wanted, vm, after)


@pytest.mark.parametrize(
    "offered",
    [
        {"gpu": 8},
        {"gpu": 32},
        {"gpu": "1k"},
        {"gpu.shared": 32},
        {"gpu": 56},
        MIXED,
        BALANCED,
        {"mig-1g.10gb": 56},
        {"mig-1g.20gb": 32},
        {"mig-2g.20gb": 24},
        {"mig-2g.20gb": 12, "mig-3g.40gb": 8},
        {"gpu": 4, "mig-4g.40gb": 4},
        {"gpu": 7, "mig-1c.3g.40gb": 6},
    ],
    ids=str,
)
def test_a_whole_node_is_returned_however_its_gpus_are_divided(offered):
    assert complaint(node_with(offered), node_with(offered)) is None


@pytest.mark.parametrize(
    ("before", "after", "said"),
    [
        ({"gpu": 32}, {"gpu": 28}, "28 of 32"),
        ({"gpu": 28}, {"gpu": 28}, "28 of 32"),
        ({"gpu": 32}, {"gpu": 24}, "24 of 32"),
        ({"gpu": 32}, {"gpu": 8}, "8 of 32"),
        ({"gpu.shared": 32}, {"gpu.shared": 28}, "28 of 32"),
        ({"gpu": 49}, {"gpu": 49}, "49 of 56"),
        (MIXED, MIXED | {"gpu": 5}, "7 of 8"),
        (MIXED | {"mig-1g.10gb": 7}, MIXED | {"mig-1g.10gb": 7}, "7 of 8"),
        (MIXED, MIXED | {"mig-1g.10gb": 13}, "13 of 14 accelerators as nvidia.com/mig-1g.10gb"),
        (MIXED, {"gpu": 8}, "0 of 14"),
        ({"mig-3g.40gb": 16}, {}, "0 of 8"),
        (BALANCED, {"mig-1g.10gb": 14, "mig-2g.20gb": 7, "mig-3g.40gb": 7}, "7 of 8"),
        (*[{"mig-1g.10gb": 14, "mig-2g.20gb": 7, "mig-3g.40gb": 7}] * 2, "7 of 8"),
    ],
    ids=str,
)
def test_a_node_that_lacks_a_gpu_or_part_of_one_is_held(before, after, said):
    assert said in complaint(node_with(before), node_with(after))


@pytest.mark.parametrize("label", ["nvidia.com/gpu.replicas", "cloud.google.com/gke-max-shared-clients-per-gpu"])
def test_a_label_shows_what_the_count_alone_hides(label):
    seven_gpus = node_with({"gpu": 56}, labels={label: "8"})
    assert "56 of 64" in complaint(seven_gpus, seven_gpus)


@pytest.mark.parametrize(
    ("offered", "replicas", "said"),
    [
        ({"mig-1g.10gb": 224}, {"gpu": 0, "mig-1g.10gb": 4}, None),
        ({"mig-1g.10gb": 196}, {"gpu": 0, "mig-1g.10gb": 4}, "7 of 8"),
        ({"mig-1g.10gb.shared": 196}, {"mig-1g.10gb": 4}, "7 of 8"),
        ({"gpu": 12, "mig-1g.10gb": 56}, {"gpu": 2, "mig-1g.10gb": 4}, None),
        ({"gpu": 10, "mig-1g.10gb": 56}, {"gpu": 2, "mig-1g.10gb": 4}, "7 of 8"),
        (BALANCED | {"mig-1g.10gb": 48}, {"mig-1g.10gb": 3, "mig-2g.20gb": 1}, None),
        ({"mig-1g.10gb": 42, "mig-2g.20gb": 7, "mig-3g.40gb": 7}, {"mig-1g.10gb": 3, "mig-2g.20gb": 1}, "7 of 8"),
        ({"gpu": 448}, {"gpu": 8}, None),
        ({"gpu": 392}, {"gpu": 8}, "392 of 448"),
    ],
    ids=str,
)
def test_time_slicing_on_top_of_mig_hides_no_gpu_that_was_missing_before_too(offered, replicas, said):
    node = node_with(offered, labels={f"nvidia.com/{name}.replicas": str(n) for name, n in replicas.items()})
    assert complaint(node, node) == (said and f"node n has {said} accelerators")


def test_a_device_that_had_failed_before_is_expected_back_where_the_machine_type_gives_no_count():
    faulty = node_with({"gpu": 12}, capacity={"gpu": 16})
    assert "12 of 16" in complaint(faulty, node_with({"gpu": 12}), "g2-standard-48")
    assert complaint(faulty, node_with({"gpu": 16}), "g2-standard-48") is None


def test_the_same_profile_fills_a_smaller_gpu_sooner():
    node = node_with({"mig-1g.10gb": 32})
    assert complaint(node, node, "a2-highgpu-8g") is None
    assert "5 of 8" in complaint(node, node, "a2-ultragpu-8g")


@pytest.mark.parametrize(
    ("offered", "count", "fit"), [(MIXED, 6, True), ({"gpu": 32}, 32, True), ({"gpu": 28}, 32, False)]
)
def test_a_pools_own_count_is_taken_in_either_unit(offered, count, fit):
    assert (complaint(node_with(offered), node_with(offered), configured=count) is None) is fit


@pytest.mark.parametrize(
    ("taint", "had_it", "fit"),
    [
        ("nvidia.com/gpu:NoSchedule", True, True),
        ("node.kubernetes.io/unschedulable:NoSchedule", False, True),
        ("DeletionCandidateOfClusterAutoscaler:PreferNoSchedule", False, True),
        ("example.com/health-check-failed:NoSchedule", False, False),
        ("node.kubernetes.io/not-ready:NoExecute", True, False),
        ("node.cloudprovider.kubernetes.io/uninitialized:NoSchedule", True, False),
        ("cloud.google.com/report-and-replace-failed:NoSchedule", True, False),
    ],
)
def test_a_taint_holds_a_node_if_it_is_new_or_means_trouble(taint, had_it, fit):
    said = complaint(node_with({"gpu": 8}, taints=[taint] * had_it), node_with({"gpu": 8}, taints=[taint]))
    assert said is None if fit else taint.partition(":")[0] in said
