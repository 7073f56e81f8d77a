"""The agent's work on GPUs, over SSH."""

import json
import os
import signal
from datetime import timedelta

import pytest

from fleetmend.activities.guest.access import seen_through
from fleetmend.activities.guest.ssh import SshGuest
from fleetmend.config.ssh import SshSettings
from fleetmend.contracts.probes import GpuResetOrder
from fleetmend.simulator.gpu_programs import HOLDERS
from tests.drill import eventually


@pytest.fixture
def vm(fleet):
    return fleet.add_vm("gpu-1", gpus=2, local_ssds=2)


@pytest.fixture
def guest(fleet, vm):
    return SshGuest(SshSettings(**fleet.pool_config()["backup"]["ssh"]), {"name": vm.name}, 30)


async def order_for(guest, **fields):
    fields = {"gpus": (), "persistent": (), "boot_id": (await guest.probe("", 30)).boot_id} | fields
    return GpuResetOrder.model_construct(check_id="1", timeout=timedelta(minutes=1), **fields)


async def test_probe_reads_the_machine_and_leaves_nothing_in_it(guest, vm):
    vm.gpus.fail("link_down", 1)

    probe = await guest.probe("1", 30)

    assert [gpu.uuid for gpu in probe.gpus] == vm.gpus.uuids
    assert ([port.is_up for port in probe.ports], len(probe.disks), probe.xids) == ([True, False], 2, ())
    assert list(vm.guest.home.iterdir()) == []


async def test_nvidia_smi_that_hangs_is_given_up_and_the_rest_is_still_read(guest, vm):
    vm.gpus.fail("smi_hangs", xid=119)

    probe = await guest.probe("1", 0.5)

    assert (probe.smi_status, probe.gpus, len(probe.xids)) == (None, None, 1)


async def test_reset_that_is_killed_midway_puts_back_what_it_stopped_and_is_not_repeated(guest, vm, tmp_path):
    (gate := tmp_path / "gate").touch()
    vm.gpus.hold_resets_while(gate)
    order = await order_for(guest, persistent=(vm.gpus.uuids[0],))
    await guest.reset_gpus(order, ["absent", *HOLDERS])
    await eventually(lambda: vm.gpus.resets)
    assert not any(vm.gpus.services.values())

    def job_id():
        return json.loads(next(vm.guest.home.rglob("job.json")).read_text()).get("pid")

    os.kill(await eventually(job_id), signal.SIGKILL)
    gate.unlink()
    report = await seen_through(lambda: guest.reset_gpus(order, ["absent", *HOLDERS]))

    assert ("interrupted" in report.failure, report.stopped, vm.gpus.resets) == (True, HOLDERS, [[0, 1]])
    assert all(vm.gpus.services.values())
    assert [gpu.persistence for gpu in (await guest.probe("2", 30)).gpus] == ["Enabled", "Enabled"]


async def test_reset_that_is_asked_for_again_gives_its_first_outcome(guest, vm):
    order = await order_for(guest, gpus=(vm.gpus.uuids[1],))

    reports = [await seen_through(lambda: guest.reset_gpus(order, HOLDERS)) for _ in range(2)]

    assert (reports[0].failure, reports[0], vm.gpus.resets) == (None, reports[1], [[1]])


async def test_machine_that_has_restarted_since_its_probe_is_not_reset(guest, vm):
    order = await order_for(guest)
    vm.guest.halt()

    report = await seen_through(lambda: guest.reset_gpus(order, HOLDERS))

    assert ("restarted" in report.failure, vm.gpus.resets) == (True, [])
