import asyncio
import os

import pytest

from fleetmend.activities.errors import Denied, Permanent, Transient
from fleetmend.activities.schedulers.slurm.scheduler import SlurmScheduler
from fleetmend.config.slurm import SlurmSettings
from fleetmend.contracts.nodes import NodePhase
from tests.activities.schedulers.slurm.support import claim_on, scheduler_for


@pytest.mark.slow
async def test_controller_that_is_down_is_unreachable_rather_than_without_nodes(slurm, scheduler):
    slurm.stop()

    with pytest.raises(Transient, match="Unable to contact") as raised:
        await scheduler.get_node("gpu-1")

    assert raised.value.reason == "scheduler_unreachable"


@pytest.mark.slow
async def test_user_who_may_only_look_is_denied(slurm):
    scheduler = scheduler_for(slurm, prefix=["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"])
    assert await scheduler.get_node("gpu-1")

    with pytest.raises(Denied) as raised:
        await scheduler.cordon(claim_on(), NodePhase.DRAINING)

    assert raised.value.reason == "scheduler_forbidden"
    assert slurm.state("gpu-1") == {"IDLE"}


async def test_command_that_hangs_is_ended(monkeypatch):
    settings, started, start = SlurmSettings(prefix=("sh", "-c", "exec sleep 60")), [], asyncio.create_subprocess_exec

    async def noted(*command, **options):
        started.append(await start(*command, **options))
        return started[-1]

    monkeypatch.setattr(asyncio, "create_subprocess_exec", noted)

    with pytest.raises(Transient, match="no answer within"):
        await SlurmScheduler(settings, 0.5).get_node("gpu-1")

    with pytest.raises(ProcessLookupError):
        os.kill(started[-1].pid, 0)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({}, "scheduler_client_missing"),
        ({"conf": "/nonexistent/slurm.conf"}, "scheduler_misconfigured"),
        ({"prefix": ["/bin/true"]}, "scheduler_unreadable"),
        ({"prefix": ["/bin/echo", "NodeName=gpu-1 State=?"]}, "scheduler_unreadable"),
        ({"prefix": ["/bin/false"]}, "scheduler_error"),
    ],
)
async def test_worker_that_is_set_up_wrongly_is_told_what_to_fix(settings, reason, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))

    with pytest.raises(Permanent) as raised:
        await SlurmScheduler(SlurmSettings(**settings), 20).get_node("gpu-1")

    assert raised.value.reason == reason
    assert raised.value.fix
