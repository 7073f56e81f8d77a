import asyncio
import os
import shutil
import socket
import threading
import time
from contextlib import asynccontextmanager

import pytest

from fleetmend.activities.ascend import node_logs, shared_storage
from fleetmend.activities.ascend.inventory import daemons, find_super_pod, super_pods
from fleetmend.activities.ascend.results import read_super_pod
from fleetmend.activities.errors import Denied, Permanent, Transient
from fleetmend.activities.schedulers.kubernetes import streams
from fleetmend.config.ascend import AscendSettings
from fleetmend.config.kubernetes import KubernetesSettings
from fleetmend.simulator.ascend import AscendSite
from tests.activities.schedulers.kubernetes.test_client import opened

pytestmark = pytest.mark.slow

MAPS = "/api/v1/namespaces/cluster-system/configmaps"
NODES = ["cedar-01", "cedar-02", "cedar-03"]


def rule(resource, *verbs):
    return {"apiGroups": [""], "resources": [resource], "verbs": list(verbs)}


READ = [rule("nodes", "list"), rule("configmaps", "get", "list")]
LOGS = [rule("pods", "list"), rule("pods/exec", "get", "create")]


@pytest.fixture
def site(cluster, tmp_path):
    with AscendSite(cluster, tmp_path / "ascend", round_seconds=None) as site:
        yield site


@asynccontextmanager
async def connected(site, rules=None, timeout=30):
    kubeconfig = site.cluster.kubeconfig if rules is None else site.cluster.kubeconfig_for("reader", rules)
    async with opened(KubernetesSettings(kubeconfig=kubeconfig), timeout) as api:
        yield api


async def read(site, rules=None, **settings):
    async with connected(site, rules) as api:
        return await read_super_pod(api, AscendSettings(**settings), "0")


def faults(verdict):
    return [(each.kind, each.node, each.npus) for each in verdict.findings if each.confirmed]


def configure(site, key, value):
    site.cluster.api("PATCH", f"{MAPS}/pingmesh-config", {"data": {key: value}})


def mark(site, node, **metadata):
    site.cluster.api("PATCH", f"/api/v1/nodes/{node}", {"metadata": metadata})


def said(verdict, *words):
    return any(all(word in sentence for word in words) for sentence in verdict.not_measured)


async def in_noded(api, *argv, **options):
    pod = (await daemons(api, "noded"))[0]
    return await api.exec(pod.namespace, pod.name, pod.container, argv, **options)


async def test_exec_returns_exactly_what_was_printed(site):
    site.add_super_pod("0", NODES[:1])
    async with connected(site) as api:
        assert await in_noded(api, "printf", r"%s|\377", "a b&c=+%é") == "a b&c=+%é|".encode() + b"\xff"
        assert await in_noded(api, "sh", "-c", "echo noise >&2; head -c 5000000 /dev/zero") == bytes(5_000_000)


async def test_exec_that_fails_floods_or_hangs_is_an_error(site, monkeypatch):
    site.add_super_pod("0", NODES[:1])
    monkeypatch.setattr(streams, "MOST_OUTPUT", 2**20)
    async with connected(site) as api:
        with pytest.raises(Permanent, match="exited with code 3"):
            await in_noded(api, "sh", "-c", "exit 3")
        with pytest.raises(Permanent, match="no-such-program in pod"):
            await in_noded(api, "no-such-program")
        with pytest.raises(Permanent, match="more than 1 MiB"):
            await in_noded(api, "head", "-c", "2000000", "/dev/zero")
        with pytest.raises(Permanent, match="404"):
            await api.exec("mindx-dl", "gone", "noded", ["true"])
        api.timeout = 1
        with pytest.raises(Transient, match="did not answer in time"):
            await in_noded(api, "sleep", "3")


async def test_super_pods_are_found_by_id_or_node_even_without_the_device_plugin(site):
    site.add_super_pod("0", NODES[:2])
    site.add_super_pod("10", ["birch-01"], "mesh")
    site.cluster.add_node("web-1")
    mark(site, "birch-01", annotations={"serverType": None, "serverIndex": None})
    async with connected(site, READ) as api:
        assert await super_pods(api) == {"0": NODES[:2], "10": ["birch-01"]}
        for typed in ("0", "super-pod-0", " Super-Pod-00 "):
            assert await find_super_pod(api, typed) == ("0", None)
        assert await find_super_pod(api, "Birch-01") == ("10", "birch-01")
        site.cluster.add_node("plain-1")
        topology = '{"SuperPodID":"7","NodeDeviceMap":{"plain-1":{"DeviceMap":{"0":"0"}}}}'
        metadata = {"name": "super-pod-7", "labels": {"app": "pingmesh"}}
        site.cluster.api("POST", MAPS, {"metadata": metadata, "data": {"superPodDevice": topology}})
        assert await find_super_pod(api, "plain-1") == ("7", "plain-1")
        for typed, reason, words in (
            ("cedar-1", "not_found", "did you mean cedar-01"),
            ("3", "not_found", "SuperPoDs: 0, 7, 10"),
            ("web-1", "unsupported_hardware", "no annotation superPodID"),
        ):
            with pytest.raises(Permanent, match=words) as raised:
                await find_super_pod(api, typed)
            assert raised.value.reason == reason


@pytest.mark.parametrize(
    ("label", "annotations", "name"),
    [
        ("module-910b-8", {"superPodID": "-2", "serverType": ""}, "Atlas A2"),
        ("module-a3-16", {"superPodID": "4", "serverType": "A3"}, "Atlas 800T"),
        ("", {"superPodID": "4", "serverType": "npu"}, "A5"),
        ("", {"superPodID": "-1"}, "outside any SuperPoD"),
    ],
)
async def test_other_hardware_is_refused_by_name(site, label, annotations, name):
    site.cluster.add_node("other", labels={"accelerator-type": label}, annotations=annotations)
    async with connected(site) as api:
        assert await super_pods(api) == {}
        for target in ("other", *["4"] * (annotations["superPodID"] == "4")):
            with pytest.raises(Permanent, match=f"{name}.*Only the Atlas 900 A3") as raised:
                await find_super_pod(api, target)
            assert raised.value.reason == "unsupported_hardware"


@pytest.mark.parametrize("source", ["mesh log", "ring log", "ring csv"])
async def test_dead_npu_is_confirmed_and_cleared_with_only_the_documented_rights(site, source):
    site.add_super_pod("0", NODES, source.split()[0])
    how = {"rules": READ, "shared_storage": site.shared_storage} if "csv" in source else {"rules": READ + LOGS}
    site["cedar-02"].break_npu(5)
    site.play(3)
    assert faults(await read(site, **how)) == [("dead_npu", "cedar-02", (5,))]

    site["cedar-02"].mend_npu(5)
    site.play(3)
    verdict = await read(site, **how)
    assert (verdict.findings, verdict.nodes["cedar-02"].clean[5]) == ((), 3)


async def test_rounds_in_the_newest_backup_count_just_after_a_rotation(site):
    site.add_super_pod("0", NODES[:1])
    node = site["cedar-01"]
    node.break_npu(5)
    site.play(3)
    data = node.log.read_bytes()
    node.log.with_name("cedar-01-2020-01-01T00-00-00.000.log").write_text("older")
    node.log.with_name("cedar-01-2021-01-01T00-00-00.000.log").write_bytes(data[:-3000])
    node.log.with_name("cedar-01-b.log").write_text("another node's")
    node.log.write_bytes(data[-3000:])

    assert faults(await read(site)) == [("dead_npu", "cedar-01", (5,))]


async def test_a_node_whose_clock_is_hours_off_is_aged_by_that_clock(site, monkeypatch):
    site.add_super_pod("0", NODES[:2])
    then = int(time.time()) - 5 * 3600
    monkeypatch.setattr(node_logs, "_TAIL", f"date() {{ echo {then}; }}\n{node_logs._TAIL}")
    os.utime(site["cedar-01"].log, (then - 2, then - 2))
    os.utime(site["cedar-02"].log, (then - 600, then - 600))

    assert faults(await read(site)) == [("silent", "cedar-02", ())]


async def test_a_dead_node_is_not_waited_for(site):
    site.add_super_pod("0", NODES)
    site["cedar-03"].power_off()
    verdict = await read(site)

    assert faults(verdict) == [("dead_peer", "cedar-03", ())]
    assert said(verdict, "cedar-03", "not Ready")
    assert len({each.name for each in site.cluster.requests() if each.subresource == "exec"}) == 2


async def test_nodes_that_cannot_be_read_are_named_and_the_rest_are_judged(site):
    site.add_super_pod("0", [*NODES, "cedar-04"])
    site["cedar-01"].break_npu(2)
    site.play(3)
    site["cedar-02"].log.unlink()
    site["cedar-03"].log.write_text("Dec 25 kernel: something else\n")
    pods = "/api/v1/namespaces/mindx-dl/pods"
    site.cluster.api("DELETE", f"{pods}?fieldSelector=spec.nodeName=cedar-04", {"gracePeriodSeconds": 0})
    verdict = await read(site)

    assert ("dead_npu", "cedar-01", (2,)) in faults(verdict)
    assert said(verdict, "cedar-02.log does not exist")
    assert said(verdict, "cedar-03", "not a pingmesh result log")
    assert said(verdict, "cedar-04", "No NodeD pod")


async def test_forbidden_exec_is_denied_rather_than_taken_for_silence(site):
    site.add_super_pod("0", NODES)
    with pytest.raises(Denied, match="pods/exec"):
        await read(site, READ + LOGS[:1])


@pytest.mark.parametrize(
    ("key", "value"), [("0", '{"activate": "off", "task_interval": 1}'), ("0", '{"activate": "on"}'), ("global", None)]
)
async def test_detection_that_is_not_on_names_the_command(site, key, value):
    site.add_super_pod("0", NODES[:1])
    configure(site, key, value)
    with pytest.raises(Permanent) as raised:
        await read(site)

    assert raised.value.reason == "detection_off"
    assert "fleetmend pingmesh enable --super-pod 0" in raised.value.fix


async def test_topology_comes_from_the_annotations_once_its_config_map_is_gone(cluster, tmp_path):
    with AscendSite(cluster, tmp_path / "ascend", round_seconds=None) as site:
        site.add_super_pod("0", NODES[:2])
        site["cedar-02"].break_npu(5)
        site.play(3)
        site.clusterd.stop()
        cluster.api("DELETE", f"{MAPS}/super-pod-0")

        assert faults(await read(site)) == [("dead_npu", "cedar-02", (5,))]


async def test_long_interval_falls_back_on_the_logs_or_says_what_it_needs(site):
    site.add_super_pod("0", NODES[:2])
    configure(site, "global", '{"activate": "on", "task_interval": 5}')
    site["cedar-02"].break_npu(5)
    site.play(4)

    assert faults(await read(site, shared_storage=site.shared_storage)) == [("dead_npu", "cedar-02", (5,))]
    assert faults(await read(site, READ, shared_storage=site.shared_storage, rounds=2))
    with pytest.raises(Denied, match="only 2 rounds, and 3 are needed") as raised:
        await read(site, READ, shared_storage=site.shared_storage)
    assert "--interval 1" in raised.value.fix


async def test_shared_storage_without_results_says_why(site, tmp_path):
    site.add_super_pod("0", NODES[:1], "mesh")
    with pytest.raises(Permanent, match="is not a folder on this machine"):
        await read(site, shared_storage=tmp_path / "absent")
    with pytest.raises(Permanent, match="it is not mounted"):
        await read(site, shared_storage=tmp_path)
    (site.shared_storage / "cluster").mkdir(exist_ok=True)
    with pytest.raises(Permanent, match=r"mesh generation .* writes no CSV"):
        await read(site, shared_storage=site.shared_storage)


async def test_one_bad_or_absent_csv_spoils_only_its_node(site, tmp_path):
    site.add_super_pod("0", NODES)
    folder = shutil.copytree(site.shared_storage, tmp_path / "copy") / "cluster/super-pod-0"
    (folder / f"ping_result_{site['cedar-02'].server_id}.csv").write_text("a,b\n1,2\n")
    for path in folder.glob(f"ping_result_{site['cedar-03'].server_id}.*"):
        path.unlink()
    verdict = await read(site, shared_storage=tmp_path / "copy")

    assert verdict.nodes["cedar-01"].clean[0] >= 3
    assert said(verdict, "cedar-02", "not as NodeD writes it")
    assert said(verdict, "cedar-03", "no ping_result_")


async def test_a_hung_mount_times_out(tmp_path, monkeypatch):
    (tmp_path / "cluster").mkdir()
    freed = threading.Event()
    monkeypatch.setattr(shared_storage, "_pair", lambda path: freed.wait())
    try:
        with pytest.raises(Transient, match="no answer in"):
            await shared_storage.read_csvs(tmp_path, "0", {"cedar-01": 15}, 0.05)
    finally:
        freed.set()


async def test_a_kubelet_that_says_nothing_costs_only_a_short_wait(site, monkeypatch):
    site.add_super_pod("0", NODES[:2])
    monkeypatch.setattr(node_logs, "START_WITHIN", 2)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        endpoints = {"kubeletEndpoint": {"Port": mute.getsockname()[1]}}
        site.cluster.api("PATCH", "/api/v1/nodes/cedar-02/status", {"status": {"daemonEndpoints": endpoints}})
        verdict = await asyncio.wait_for(read(site), 15)

    assert said(verdict, "cedar-02", "did not answer in time")
    assert verdict.nodes["cedar-01"].clean[0] >= 3


async def test_weak_evidence_that_outlasts_the_csvs_is_confirmed_from_the_log(site):
    site.add_super_pod("0", NODES[:2])
    configure(site, "global", '{"activate": "on", "task_interval": 3}')
    node = site["cedar-02"]
    node.break_npu(5)
    for _ in range(8):
        node.reset_npu(5)  # so that its own block stays absent
        site.play(1)

    assert said(await read(site, READ, shared_storage=site.shared_storage), "cedar-02", "too few to confirm")
    assert faults(await read(site, shared_storage=site.shared_storage)) == [("dead_npu", "cedar-02", (5,))]
