"""What a plain `scripts/test` leaves out, to stay under ten minutes on two cores. `--all`, a path or `-k` runs it."""

SLOW = (
    "workflows/system/intake/test_incidents.py",
    "workflows/system/intake/test_intake.py",
    "workflows/system/intake/test_stopped.py",
    "workflows/system/intake/test_succession.py",
    "workflows/system/intake/test_telling.py",
    "workflows/maintenance/backups/",
    "workers/gateway/board/test_in_chromium.py",
    "workers/gateway/board/test_lists.py",
    "chaos/test_campaign.py",
    "cli/",
    "deploy/",
    "workers/doctor/test_commands.py",
    "workers/doctor/test_temporal.py",
    "workers/gateway/test_processes.py",
    "workflows/system/guard/test_runs.py",
    "activities/guest/test_bucket.py",
    "activities/schedulers/kubernetes/test_job_guest.py",
    "workflows/maintenance/nodes/",
    "workflows/runbooks/nico/test_nvlink_holds.py",
    "workflows/runbooks/nico/test_nvlink_reading.py",
    "workflows/runbooks/nico/test_release_fixes.py",
    "workflows/runbooks/pingmesh/test_fetching.py",
    "workflows/runbooks/pingmesh/test_isolating.py",
    "workflows/runbooks/pingmesh/test_people.py",
    "workflows/runbooks/pingmesh/test_wider_faults.py",
    "workers/production/",
    "workflows/runbooks/host/report_faulty_host/test_bringing_back.py",
    "workflows/runbooks/host/report_faulty_host/test_following.py",
    "workflows/runbooks/stragglers/test_experiment.py",
    "diagnosis/alerts/test_real_senders.py",
    "test_packaging.py",
)


def leaves_them_out(config):
    return config.args_source is config.ArgsSource.TESTPATHS and not (config.option.all or config.option.keyword)


def pytest_collection_modifyitems(config, items):
    if leaves_them_out(config):
        items[:] = [item for item in items if not item.nodeid.removeprefix("tests/").startswith(SLOW)]


def pytest_terminal_summary(terminalreporter, config):
    if leaves_them_out(config):
        terminalreporter.write_line("The slow tests were left out. `scripts/test --all` runs them too.")
