import socket

import httpx
import pytest
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from fleetmend.simulator import Repair
from fleetmend.simulator.gce.exporter import XID, serving_metrics
from fleetmend.vendor_cli.simulate import simulate
from tests.cli.conftest import wait_until


@pytest.fixture
def url(fleet):
    with serving_metrics(fleet) as url:
        yield url


def xids(url):
    """By GPU."""
    families = text_string_to_metric_families(httpx.get(url, trust_env=False).text)
    return {sample.labels["UUID"]: sample.value for f in families for sample in f.samples if sample.name == XID}


@pytest.mark.parametrize(("path", "same_gpus"), [("move", 0), ("recreate", 0), ("migrate", 0), ("in_place", 4)])
def test_xid_outlasts_a_restart_and_clears_with_the_repair(fleet, url, path, same_gpus):
    vm = fleet.add_vm("gpu-1", machine_type="a4x-highgpu-4g", repair=Repair(path=path))
    vm.repair.repair_takes, vm.xid = vm.repair.report_takes, 79
    before = xids(url)
    assert list(before.values()) == [79, 0, 0, 0]

    fleet.stop(vm)
    assert xids(url) == {}
    fleet.start(vm)
    assert xids(url) == before

    fleet.report(vm)
    wait_until(lambda: list(xids(url).values()) == [0, 0, 0, 0])
    assert len(xids(url).keys() & before.keys()) == same_gpus


def test_compute_engine_is_not_served_on_the_exporters_port(fleet, url):
    path = f"/compute/v1/{fleet.add_vm('gpu-1').path}"

    assert httpx.get(url.replace("/metrics", path), trust_env=False).status_code == 404


def test_bad_or_busy_address_is_named():
    assert "expected HOST:PORT" in CliRunner().invoke(simulate, ["--exporter", "nine"]).stderr
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        for flag, said in (("--exporter", f"Cannot serve metrics on 127.0.0.1:{port}"), ("--ssh-port", f" or {port}")):
            assert said in str(CliRunner().invoke(simulate, ["--port", "0", flag, str(port)]).exception)
