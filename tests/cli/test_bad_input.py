import pytest

pytestmark = pytest.mark.slow

VM = "projects/p/zones/z/instances/gpu-1"
RUN = ("run", "report-faulty-host")


@pytest.mark.parametrize(
    ("words", "variables", "message"),
    [
        ((*RUN, "projects/p/instances/gpu-1"), {}, "does not name a VM"),
        ((*RUN, VM, "--reason", "slow"), {}, "'slow' is not one of PERFORMANCE"),
        ((*RUN, VM, "--dry-run", "--mode", "auto"), {}, "contradicts"),
        ((*RUN, VM, "--backup-to", "s3://bucket"), {}, "neither gs://"),
        (("run", "report-fawlty-host", VM), {}, "did you mean report-faulty-host"),
        ((*RUN, VM, "--config", "absent.yaml"), {}, "Cannot read the config absent.yaml"),
        ((*RUN, VM), {"FLEETMEND_TEMPORAL__ADRESS": "x"}, "did you mean address"),
        ((*RUN, VM), {"TEMPORAL_ADDRESS": "127.0.0.1:9"}, "Cannot reach Temporal at 127.0.0.1:9"),
        ((*RUN, VM), {"FLEETMEND_MDOE": "observe"}, "did you mean mode"),
        (("status",), {}, "no runs in"),
    ],
)
def test_bad_input_gets_one_message_and_starts_nothing(shell, words, variables, message):
    shell.environment |= variables

    command = shell.run(*words, "--json")

    assert command.code == 2
    assert message in command.err
    assert message in command.json["error"]
    assert not (shell.folder / "state").exists()


def test_worker_without_pools_may_only_observe(shell):
    shell.environment["FLEETMEND_MODE"] = "auto"

    worker = shell.run("worker")

    assert (worker.code, "needs pools" in worker.err) == (2, True)
