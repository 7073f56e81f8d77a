import pytest

from fleetmend.activities.schedulers.kubernetes import gpu_agents

PLUGIN, DCGM = "nvidia.com/gpu.deploy.device-plugin", "nvidia.com/gpu.deploy.dcgm"
NO_PLUGIN, DRIVER = "gke-no-default-nvidia-gpu-device-plugin", "cloud.google.com/gke-gpu-driver-version"
GKE = {"cloud.google.com/gke-accelerator": "nvidia-h100-80gb"}


def patched(raw, patch):
    parts = {part: raw["metadata"].get(part, {}) | changes for part, changes in patch["metadata"].items()}
    return {"metadata": {part: {k: v for k, v in kept.items() if v is not None} for part, kept in parts.items()}}


@pytest.mark.parametrize(
    ("labels", "changes"),
    [
        ({PLUGIN: "true", DCGM: "paused-for-mig-change"}, {PLUGIN: "false"}),
        (GKE | {DRIVER: "latest"}, {NO_PLUGIN: "true", DRIVER: "reset"}),
        (GKE | {NO_PLUGIN: "true", PLUGIN: "true"}, {PLUGIN: "false"}),
    ],
    ids=["GPU Operator", "GKE", "GPU Operator on GKE"],
)
def test_exactly_the_labels_that_were_there_come_back(labels, changes):
    raw = {"metadata": {"labels": labels, "annotations": {}}}

    paused = patched(raw, gpu_agents.pausing(raw))

    assert (paused["metadata"]["labels"], gpu_agents.pausing(paused)) == (labels | changes, None)
    assert patched(paused, gpu_agents.resuming(paused)) == raw


def test_label_that_a_person_has_changed_meanwhile_stays():
    raw = {"metadata": {"labels": {PLUGIN: "true", DCGM: "true"}}}
    paused = patched(raw, gpu_agents.pausing(raw))
    paused["metadata"]["labels"][DCGM] = "mine"

    assert patched(paused, gpu_agents.resuming(paused))["metadata"]["labels"] == {PLUGIN: "true", DCGM: "mine"}


def test_annotation_can_bring_back_no_other_label():
    raw = {
        "metadata": {
            "labels": {},
            "annotations": {gpu_agents.LABELS_BEFORE: '{"cloud.google.com/fault-behavior": "XID"}'},
        }
    }

    assert gpu_agents.resuming(raw)["metadata"]["labels"] == {}


def requiring(*terms):
    terms = [{"matchExpressions": [{"key": key, "operator": how, "values": values}]} for key, how, values in terms]
    return {
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
    }


@pytest.mark.parametrize(
    ("spec", "leaves"),
    [
        ({}, False),
        ({"nodeSelector": {PLUGIN: "true"}}, True),
        ({"nodeSelector": {"nvidia.com/gpu.deploy.driver": "true"}}, False),
        (requiring((NO_PLUGIN, "NotIn", ["true"])), True),
        (requiring((NO_PLUGIN, "DoesNotExist", [])), True),
        (requiring((NO_PLUGIN, "NotIn", ["true"]), ("zone", "Exists", [])), False),
    ],
)
def test_only_pods_that_no_longer_fit_are_waited_for(spec, leaves):
    assert gpu_agents.must_leave({"spec": spec}, {PLUGIN: "true", NO_PLUGIN: None}) is leaves
