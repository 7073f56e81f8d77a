"""From what nvidia-smi, DCGM and NCCL print to a verdict: the right one, or none."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetmend.activities.guest.agent.gpu_tests import read_dcgm, read_nccl
from fleetmend.activities.guest.agent.smi import read_query
from fleetmend.contracts.probes import Expected, GpuTestOutput
from fleetmend.contracts.symptoms import Symptom
from fleetmend.diagnosis.gpus.load_tests import judge_nccl
from tests.damage import damages, free_text, seeded, with_wrong_values
from tests.diagnosis.gpus.test_findings import judged
from tests.diagnosis.gpus.test_load_tests import dcgm

FIELDS = {
    Symptom.REBOOT_REQUIRED: ("gpu_recovery_action", "None", "Reboot"),
    Symptom.ECC: ("ecc_errors/volatile/dram_uncorrectable", "0", "2"),
    Symptom.REMAP_FAILED: ("remapped_rows/remapped_row_failure", "No", "Yes"),
    Symptom.SLOWDOWN: ("clocks_event_reasons/clocks_event_reason_hw_thermal_slowdown", "Not Active", "Active"),
}
machines = st.lists(st.sets(st.sampled_from(list(FIELDS))), min_size=1, max_size=3)


def element(path, text):
    for tag in reversed(path.split("/")):
        text = f"<{tag}>{text}</{tag}>"
    return f"\t{text}\n"


def query(gpus, process="python"):
    text = '<?xml version="1.0" ?>\n<nvidia_smi_log>\n'
    for index, faults in enumerate(gpus):
        text += "<gpu>\n" + element("uuid", f"GPU-{index}")
        text += "".join(element(path, bad if kind in faults else good) for kind, (path, good, bad) in FIELDS.items())
        text += element("processes/process_info", f"\n\t\t<process_name>{process}</process_name>\n") + "</gpu>\n"
    return text + "</nvidia_smi_log>\n"


def health_of(output, gpus=1):
    return judged(Expected(gpus=gpus), **{"gpus": None} | read_query(output))


@seeded
@given(machines, free_text("&", "<", "\x1b", "</gpu><gpu>", "</process_name>", "</nvidia_smi_log>", "<!--"))
def test_each_fault_is_found_on_its_gpu_whatever_a_process_is_called(gpus, process):
    found = {(each.gpu, each.kind) for each in health_of(query(gpus, process), len(gpus)).findings}

    assert found == {(f"GPU-{index}", kind) for index, faults in enumerate(gpus) for kind in faults}


@seeded
@given(machines, damages)
def test_damaged_query_rules_out_no_fault_and_loses_no_gpu(gpus, damage):
    health, planted = health_of(damage(query(gpus)), len(gpus)), set().union(*gpus)

    found = {each.kind for each in health.findings}
    # An action that we do not know is a finding of its own.
    assert found - {Symptom.OTHER_RECOVERY} <= planted
    assert Symptom.OTHER_RECOVERY in found or not any(map(health.rules_out, planted))


def test_query_that_stops_between_two_gpus_is_no_report():
    assert read_query(query([(), ()]).partition("</gpu>\n")[0] + "</gpu>\n") == {}


def test_process_whose_name_is_not_xml_does_not_blind_the_probe():
    assert [each.kind for each in health_of(query([{Symptom.ECC}], "train & eval\x1b")).findings] == [Symptom.ECC]


@pytest.mark.parametrize(
    ("sram", "dram", "count"),
    [("0", "N/A", 0), ("0", "Unknown Error", None), ("0", "²", None), ("0", "9" * 20, None), ("3", "?", 3)],
)
def test_count_that_cannot_be_read_is_not_zero(sram, dram, count):
    counts = element("sram_uncorrectable", sram) + element("dram_uncorrectable", dram)

    (gpu,) = read_query(element("nvidia_smi_log/gpu/ecc_errors/volatile", counts))["gpus"]

    assert gpu.get("uncorrectable") == count


def result(status, *severities, text="went wrong"):
    warnings = [{"error_id": n, "error_severity": each, "warning": text} for n, each in enumerate(severities)]
    return {"status": status, "warnings": warnings}


def diagnostic(**results):
    # A setting that fails gives the exit status of bad hardware, which so proves nothing.
    results = {"software": [result("Fail", 5)], "memory": [result("Pass")], "pcie": [result("Pass")]} | results
    tests = [{"name": name, "results": each} for name, each in results.items()]
    return {"DCGM Diagnostic": {"runtime_error": "", "test_categories": [{"tests": tests}]}}


@seeded
@given(
    st.lists(st.sampled_from(["Pass", "Warn", "Skip", "Fail"]), min_size=1, max_size=3),
    st.lists(st.sampled_from([1, 1, 1, 2, 3, 6]), max_size=8),
    free_text('"status": "Pass"', "{", "}", "\n", "\ud800"),
)
def test_dcgm_passes_only_if_every_gpu_does(statuses, severities, text):
    results = [result(status, *severities, text=text) for status in statuses]
    broken = "Fail" in statuses or {2, 6} & set(severities)

    verdict = dcgm(json.dumps(diagnostic(memory=results)), 2, status=226)

    assert verdict.failure == ("dcgm_failed" if broken else "test_inconclusive" if "Skip" in statuses else None)


FAILED = diagnostic(memory=[result("Pass"), result("Fail", 1), result("Pass")])


@seeded
@given(damages)
def test_damage_makes_no_pass_of_a_failure_of_dcgms(damage):
    assert dcgm(damage(json.dumps(FAILED, indent=1)), 2, status=226).failure


def test_no_wrong_value_makes_a_pass_of_a_failure_of_dcgms():
    for text in with_wrong_values(FAILED):
        assert dcgm(text, 2, status=226).failure, text


def test_warning_that_isolates_a_gpu_is_not_crowded_out():
    assert dcgm(json.dumps(diagnostic(memory=[result("Warn", 1, 1, 1, 1, 2)])), 2).failure == "dcgm_failed"


def test_status_that_dcgm_never_gives_is_no_pass():
    verdict = dcgm(json.dumps(diagnostic(nvbandwidth=[result("Error")])), 2, status=226)

    assert (verdict.failure, "Error" in verdict.summary) == ("test_inconclusive", True)


def test_two_gpus_results_that_ran_together_are_no_report():
    text = json.dumps(diagnostic(memory=[{"status": "Fail"}, {"status": "Pass"}]))

    assert read_dcgm(text.replace('"Fail"}, {', '"Fail", ')) == {}


def test_json_that_is_nested_without_end_is_no_report():
    assert read_dcgm('{"a":' * 100_000) == {}


def all_reduce(wrong, bandwidth):
    ending = "FAILED" if wrong else "OK"
    return f"# Out of bounds values : {wrong} {ending}\n# Avg bus bandwidth    : {bandwidth:g} \n#\n"


def nccl(output):
    """With the status of a script that runs the test, and forgets its status."""
    return judge_nccl(GpuTestOutput(status=0, **read_nccl(output)), 150).failure


runs = st.tuples(st.sampled_from([0, 0, 1, 2**31 - 1]), st.sampled_from([0, 9.5e-05, 61.5, 150, 468.2, 1e6]))


@seeded
@given(st.lists(runs, min_size=1, max_size=3))
def test_worst_of_nccls_summaries_counts(summaries):
    found = read_nccl("".join(all_reduce(*each) for each in summaries))

    assert found == {"wrong": max(each[0] for each in summaries), "bandwidth": min(each[1] for each in summaries)}


@seeded
@given(runs, damages)
def test_damage_leaves_nccls_verdict_or_none(run, damage):
    right = "nccl_failed" if run[0] or run[1] < 150 else None

    assert nccl(damage(all_reduce(*run))) in (right, "test_inconclusive")


@pytest.mark.parametrize(
    ("output", "failure"),
    [
        (all_reduce(0, 468) + all_reduce(3, 468), "nccl_failed"),
        (all_reduce(3, float("nan")), "nccl_failed"),
        (all_reduce(0, 468).partition("8")[0], "test_inconclusive"),
        (all_reduce(0, 468).replace("468", "468e-05"), "nccl_failed"),
    ],
    ids=["second run", "no bandwidth", "cut in a number", "exponent"],
)
def test_nccls_summary_is_read_whole(output, failure):
    assert nccl(output) == failure
