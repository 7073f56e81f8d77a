import pytest

from fleetmend.config.settings import merged

pytestmark = pytest.mark.slow


async def test_rack_in_order_passes_and_is_only_read(doctor, rack):
    hosts = [rack.add_host(f"gpu-{n}", vendor) for n, vendor in enumerate(("dell", "gb200"))]

    report = await doctor(merged(rack.pool_config(), {"redfish": {"gpus": 8}}), mode="auto")

    checks = {"redfish": "ok", "redfish.identity": "ok", "redfish.proof": "ok", "redfish.act": "unchecked"}
    assert (report.statuses("redfish"), [host.resets for host in hosts]) == (checks, [[], []])


async def test_swapped_bmcs_an_unknown_count_and_a_missing_node_are_named(doctor, rack, slurm):
    one, other = rack.add_host("gpu-1"), rack.add_host("gpu-9")
    swapped = {"redfish": {"machines": {"gpu-1": other.url, "gpu-9": one.url}}, "slurm": slurm.settings}

    report = await doctor(merged(rack.pool_config(), swapped), mode="auto")

    assert (report["redfish.identity"].status, report["redfish.gpus"].status) == ("failed", "warning")
    assert "gpu-9" in report["slurm.nodes"].summary


async def test_wrong_password_is_tried_on_one_bmc(doctor, rack):
    hosts = [rack.add_host(f"gpu-{n}", gpus=0) for n in range(3)]
    rack.password_file.write_text("wrong")

    report = await doctor(rack.pool_config())

    assert (report["redfish"].status, [host.refused_logins for host in hosts]) == ("failed", [1, 0, 0])
