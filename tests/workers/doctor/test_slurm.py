import pytest

NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


@pytest.mark.slow
async def test_root_may_act_and_only_reads_are_run(doctor, fleet, slurm, tmp_path):
    fleet.add_vm("gpu-1")
    fleet.add_vm("stray")
    logging = ["sh", "-c", f'echo "$*" >>{tmp_path}/log; exec "$@"', "sh"]

    report = await doctor(fleet.pool_config() | {"slurm": slurm.settings | {"prefix": logging}}, mode="auto")

    assert report.statuses("slurm") == {"slurm": "ok", "slurm.nodes": "warning", "slurm.act": "ok"}
    commands = (tmp_path / "log").read_text().splitlines()
    assert all(line.startswith(("scontrol --all show", "scontrol show", "squeue", "id")) for line in commands)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prefix", "mode", "status"),
    [
        pytest.param(NOBODY, "auto", "failed", id="ordinary-user"),
        pytest.param(NOBODY, "observe", "warning", id="ordinary-user-observing"),
        pytest.param(["sh", "-c", '[ "$0" != id ] && exec "$0" "$@"'], "auto", "unchecked", id="only-slurms-commands"),
    ],
)
async def test_user_who_is_not_known_to_be_an_admin_is_not_ok(doctor, fleet, slurm, prefix, mode, status):
    report = await doctor(fleet.pool_config() | {"slurm": slurm.settings | {"prefix": prefix}}, mode=mode)

    assert (report["slurm"].status, report["slurm.act"].status) == ("ok", status)


async def test_missing_slurm_conf_leaves_the_rest_unchecked(doctor, fleet):
    report = await doctor(fleet.pool_config() | {"slurm": {"conf": "/nonexistent"}})

    assert report.statuses("slurm") == {"slurm": "failed", "slurm.nodes": "unchecked", "slurm.act": "unchecked"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lines", "status", "saying"),
    [
        ("", "warning", "upgrade to Slurm 23.02"),
        ("SuspendExcStates = (null)", "warning", "each reconfigure drops it"),
        ("SuspendExcStates = down,drain", "ok", "leaves drained nodes alone"),
        ("SuspendExcNodes = gpu-[1-4]", "ok", "leaves drained nodes alone"),
        ("SuspendExcStates = (null)\\nReconfigFlags = KeepPowerSaveSettings", "ok", "keeps its node"),
        ("SuspendExcStates = (null)\\nSuspendExcNodes = gpu-[1-4]:2", "warning", "4 nodes"),
    ],
)
async def test_power_saving_that_can_reach_a_held_node_is_warned_of(doctor, fleet, slurm, lines, status, saying):
    shown = f"SuspendProgram = /suspend.py\\n{lines}\\n"
    saving = ["sh", "-c", f'"$@" | sed /^SuspendExc/d; [ "$3" != config ] || printf "{shown}"', "sh"]

    check = (await doctor(fleet.pool_config() | {"slurm": slurm.settings | {"prefix": saving}}))["slurm.power"]

    assert (check.status, saying in f"{check.summary} {check.fix}") == (status, True)
