import inspect
import subprocess
import sys

import pytest
from pydantic import ValidationError

from fleetmend import BlockingClient, Client, FaultReport


def test_import_pulls_in_no_vendor_library():
    code = "import sys; from fleetmend import *; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout.split()

    heavy = (
        "google.cloud",
        "google.auth",
        "asyncssh",
        "kubernetes",
        "rattler",
        "fleetmend.work",
        "fleetmend.activities",
    )
    assert "fleetmend.client" in loaded
    assert [module for module in loaded if module.startswith(heavy)] == []


@pytest.mark.parametrize(
    "method",
    [
        *("start", "run", "follow", "result", "status", "list", "approve", "reject", "cancel", "guard", "pause"),
        *("resume", "retry", "waiting_faults", "start_faults", "discard_faults"),
    ],
)
def test_both_clients_take_the_same_arguments(method):
    assert (
        inspect.signature(getattr(Client, method)).parameters
        == inspect.signature(getattr(BlockingClient, method)).parameters
    )


@pytest.mark.parametrize(
    "target",
    [
        " projects/p/zones/z/instances/gpu-1\r\n",
        "https://www.googleapis.com/compute/beta/projects/p/zones/z/instances/gpu-1",
        "//compute.googleapis.com/projects/p/zones/z/instances/gpu-1/",
        "gce://p/z/GPU-1",
    ],
)
def test_every_spelling_of_a_vm_has_one_run_id(target):
    assert FaultReport(target=target).run_id == "gpu-1.report-faulty-host.f45a7a72"


@pytest.mark.parametrize("target", ["", "gpu 1", "gpu_1", "../gpu-1", "gce://p/gpu-1", 'a" OR "b', "x" * 64])
def test_malformed_target_is_rejected(target):
    with pytest.raises(ValidationError, match="does not name a VM"):
        FaultReport(target=target)


def test_description_keeps_its_equals_signs_and_loses_its_control_characters():
    [reason] = FaultReport(target="gpu-1", reasons=" Silent-Data-Corruption = sum=7\x1b[2J\nagain").reasons

    assert (reason.behavior, reason.description) == ("SILENT_DATA_CORRUPTION", "sum=7 [2J again")
