"""No capture of a hardware failure is to be had, so those here are edits of real output."""

import json

import pytest

from fleetmend.activities.guest.agent.gpu_tests import read_dcgm, read_nccl
from fleetmend.contracts.probes import GpuTestOutput
from fleetmend.diagnosis.gpus.load_tests import judge_dcgm, judge_nccl
from tests.diagnosis.gpus.test_findings import sample

DCGM_4, DCGM_3 = "dcgm-4.5-r2-config-fail.json", "dcgm-legacy-r1-pass.json"


def dcgm(text, level, status=0):
    return judge_dcgm(GpuTestOutput(status=status, **read_dcgm(text)), level)


def of_dcgm_3(**results):
    tests = [{"name": name.replace("_", " "), "results": each} for name, each in results.items()]
    return json.dumps({"DCGM GPU Diagnostic": {"test_categories": [{"category": "All", "tests": tests}]}})


def test_setting_that_fails_is_named_and_is_not_bad_hardware():
    verdict = dcgm(sample(DCGM_4), 2, status=226)

    assert verdict.failure is None
    assert "Persistence mode for GPU 0 is disabled" in verdict.summary


@pytest.mark.parametrize(
    ("old", "new", "level", "failure"),
    [
        ('"error_severity" : 5', '"error_severity" : 2', 2, "dcgm_failed"),
        ('"Pass"', '"Fail"', 2, "dcgm_failed"),
        ('"Pass"', '"Skip"', 2, "test_inconclusive"),
        ('"Pass"', '"Not Run"', 2, "test_inconclusive"),
        ("", "", 3, "test_inconclusive"),
    ],
)
def test_dcgm_4(old, new, level, failure):
    assert dcgm(sample(DCGM_4).replace(old, new), level, status=226).failure == failure


def test_real_dcgm_3_passes_only_the_level_that_it_ran():
    assert [dcgm(sample(DCGM_3), level).failure for level in (1, 2)] == [None, "test_inconclusive"]
    assert dcgm(sample(DCGM_3), 1, status=235).failure == "test_inconclusive"


@pytest.mark.parametrize("warnings", ["off", [{"warning": "off", "error_id": 29}]], ids=["3.1", "3.3"])
def test_dcgm_3_tells_a_setting_from_hardware_by_the_tests_name(warnings):
    passes, skips, fails = {"status": "Pass"}, {"status": "Skip"}, {"status": "Fail", "warnings": warnings}

    setting = dcgm(of_dcgm_3(Persistence_Mode=[fails], GPU_Memory=[skips], PCIe=[skips]), 2, status=226)
    hardware = dcgm(of_dcgm_3(GPU_Memory=[passes, fails], PCIe=[passes]), 2, status=226)
    one_skipped = dcgm(of_dcgm_3(GPU_Memory=[passes, skips], PCIe=[passes, passes]), 2)

    assert (setting.failure, "Persistence Mode (off)" in setting.summary) == ("test_inconclusive", True)
    assert (hardware.failure, one_skipped.failure) == ("dcgm_failed", "test_inconclusive")
    assert dcgm(of_dcgm_3(GPU_Memory=[passes], PCIe=[passes]), 2).failure is None


@pytest.mark.parametrize(
    "text", ["", "Error: unable to connect", "[]", "{}", '{"DCGM Diagnostic": {"runtime_error": "already running"}}']
)
def test_dcgm_that_did_not_run_is_no_pass(text):
    assert dcgm(text, 1).failure == "test_inconclusive"


@pytest.mark.parametrize(
    ("old", "new", "least", "status", "failure"),
    [
        ("", "", 150, 0, None),
        ("", "", 460, 0, "nccl_failed"),
        ("values : 0 OK", "values : 3 FAILED", 150, 1, "nccl_failed"),
        ("# Avg", "", 150, 0, "test_inconclusive"),
        ("", "", 150, None, "test_inconclusive"),
    ],
)
def test_nccl(old, new, least, status, failure):
    output = GpuTestOutput(status=status, **read_nccl(sample("nccl-allreduce-8xa100.txt").replace(old, new)))

    assert judge_nccl(output, least).failure == failure
