from datetime import UTC, datetime

import pytest

from fleetmend import GpuFault
from fleetmend.config.policy import policy_for
from fleetmend.config.settings import Config
from fleetmend.contracts.acts import Checkpoint, Inspection
from fleetmend.contracts.gce import Vm
from fleetmend.contracts.probes import NodeFinding, Probe, ProbedGpu
from fleetmend.diagnosis.gpus.faults import GpuFaults
from fleetmend.diagnosis.gpus.findings import Reading
from fleetmend.diagnosis.gpus.ladder import gpus_to_reset, why_no_gpu_reset
from fleetmend.diagnosis.xids import XIDS

NOW = datetime(2026, 1, 1, tzinfo=UTC)
VM = Vm(name="gpu-1", id="1", status="RUNNING", machine_type="a3-megagpu-8g", project="p", zone="z")
POLICY = policy_for(Config(), "default", "queue")


def finding(found, gpu=None):
    return NodeFinding(
        evidence="", gpu=gpu, **{"kind": "xid", "xid": found} if isinstance(found, int) else {"kind": found}
    )


def reading(*found):
    return Reading(tuple(map(finding, found)), ())


def probed(told, found, joined=()):
    first = GpuFault(target="gpu-1", **told)
    faults = GpuFaults(Inspection(vm=VM), POLICY, NOW, XIDS, first, lambda: joined, list, bool)
    faults.take_probe(None if found is None else reading(*found), answers=found is not None)
    return faults


@pytest.mark.parametrize(
    ("told", "found", "remedy", "asks"),
    [
        ({"xid": 79}, None, "report", False),
        ({"xid": 79}, [], "report", True),
        ({"xid": 79}, ["remap_pending", "link_down"], "report", True),
        ({"xid": 79}, ["gpu_missing"], "report", False),
        ({"xid": 79}, [79], "report", False),
        ({"xid": 48}, [], "restart", False),
        ({"xid": 48}, [48, "remap_failed"], "report", False),
        ({"xid": 119}, [140], "report", True),
        ({"symptom": "remap_failed"}, None, "report", True),
        ({"symptom": "remap_failed"}, ["remap_failed"], "report", False),
        ({"symptom": "remap_failed"}, [], "ignore", False),
        ({"symptom": "link_down"}, [119], "restart", True),
        ({}, [119], "restart", False),
        ({}, [79], "report", True),
        ({}, [79, "gpu_missing"], "report", False),
    ],
)
def test_what_was_told_is_held_against_what_was_found(told, found, remedy, asks):
    faults = probed(told, found)

    assert (faults.judge().remedy, faults.why_ask_first() is not None) == (remedy, asks)


@pytest.mark.parametrize(
    ("left", "remedy"),
    [("ecc", "report"), ("smi_hangs", "report_if_approved"), ("driver_error", "person"), (95, "person")],
)
def test_what_a_restart_did_not_cure_decides_the_next_rung(left, remedy):
    faults = probed({"xid": 48}, [48])

    faults.take_probe_after_a_restart(reading(left))

    assert faults.judge().remedy == remedy


def test_graver_fault_that_comes_after_a_probe_is_not_dropped():
    joined = []
    later, after_a_restart, after_a_reset = (probed({"xid": 48}, [48], each) for each in (joined, joined, ()))
    joined.append(GpuFault(target="gpu-1", symptom="remap_failed"))

    after_a_restart.take_probe_after_a_restart(reading("fabric"))
    after_a_reset.take_probe_after_a_gpu_reset(reading(140))

    assert [each.judge().remedy for each in (later, after_a_restart, after_a_reset)] == ["report"] * 3


@pytest.mark.parametrize(
    ("fault", "vm", "probe", "why"),
    [
        ("ecc", {}, {}, None),
        ("gpu_missing", {}, {}, "does not help"),
        (12028, {}, {}, "does not help"),
        ("ecc", {"machine_type": "a2-highgpu-8g"}, {}, "cannot reset"),
        ("ecc", {}, {"as_root": False}, "not root"),
        ("ecc", {}, {"gpus": [{"virtualization": "VGPU"}]}, "vGPU"),
    ],
)
def test_where_a_gpu_reset_cannot_work(fault, vm, probe, why):
    seen = Inspection(vm=VM.model_copy(update=vm))

    said = why_no_gpu_reset(
        seen, Probe(**{"smi_status": 0, "as_root": True, "gpus": [{}]} | probe), [finding(fault)], NOW
    )

    assert said is None if why is None else why in said


def test_gpu_reset_is_not_tried_twice_on_one_host():
    seen = Inspection(vm=VM, trails=[Checkpoint(vm=VM, run_started_at=NOW, gpus_reset_at=NOW)])

    assert "earlier run" in why_no_gpu_reset(seen, Probe(smi_status=0, as_root=True, gpus=[{}]), [], NOW)


@pytest.mark.parametrize(
    ("architecture", "faults", "gpus"),
    [
        ("Hopper", [finding(48), finding(48, "GPU-a")], ("GPU-a",)),
        ("Hopper", [finding(119), finding(48, "GPU-a")], ()),
        ("Hopper", [finding(74, "GPU-a")], ()),
        ("Ampere", [finding(48, "GPU-a")], ()),
    ],
)
def test_only_the_faulty_gpu_is_reset_where_that_is_enough(architecture, faults, gpus):
    assert gpus_to_reset(Probe(smi_status=0, gpus=[ProbedGpu(architecture=architecture)]), faults) == gpus
