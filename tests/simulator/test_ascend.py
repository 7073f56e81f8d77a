"""The Ascend side: commands in NodeD's pod, NodeD's results, and ClusterD's handling of public faults."""

import json
import re
import shutil
import socket
import ssl
import subprocess
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from urllib.parse import urlencode

import pytest
import websocket

from fleetmend.simulator.ascend import AscendSite
from fleetmend.simulator.cluster.api import wait_until

pytestmark = pytest.mark.slow

NODES = ["cedar-01", "cedar-02", "cedar-03"]
RESULTS = "/user/mind-cluster/pingmesh"
MAPS = "/api/v1/namespaces/cluster-system/configmaps"


@pytest.fixture
def site(cluster, tmp_path):
    with AscendSite(cluster, tmp_path, round_seconds=None, recover_after=0.3) as site:
        yield site


def execute(site, node, *command):
    """Return stdout, stderr and the status."""
    config = json.loads(site.cluster.kubeconfig.read_text())
    server, token = config["clusters"][0]["cluster"], config["users"][0]["user"]["token"]
    (pod,) = site[node].node.pods()
    query = urlencode({"container": "noded", "stdout": "true", "stderr": "true", "command": command}, doseq=True)
    address = server["server"].removeprefix("https://")
    tls = ssl.create_default_context(cafile=server["certificate-authority"])
    plain = socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2])), timeout=60)
    channels = {1: b"", 2: b"", 3: b""}
    with tls.wrap_socket(plain, server_hostname="127.0.0.1") as secured:
        connection = websocket.create_connection(
            f"wss://{address}/api/v1/namespaces/mindx-dl/pods/{pod}/exec?{query}",
            header=[f"Authorization: Bearer {token}"],
            subprotocols=["v4.channel.k8s.io"],
            socket=secured,
        )
        while message := connection.recv():
            channels[message[0]] += message[1:]
    return channels[1], channels[2], json.loads(channels[3])


def test_a_command_in_the_pod_reads_that_nodes_log_and_no_other(site):
    site.add_super_pod("0", NODES, "mesh")

    out, err, status = execute(site, "cedar-02", "sh", "-c", f"ls {RESULTS}/* >&2; cat {RESULTS}/$NODE_NAME.log")

    assert out == (site.logs / "cedar-02.log").read_bytes()
    assert len(out) > 100_000
    assert err.decode() == f"{RESULTS}/cedar-02.log\n"
    assert status["status"] == "Success"


def test_a_failing_command_gives_its_exit_code_and_a_missing_one_an_error(site):
    site.add_super_pod("0", NODES[:1])

    assert execute(site, "cedar-01", "sh", "-c", "exit 3")[2]["details"]["causes"][0]["message"] == "3"
    assert execute(site, "cedar-01", "no-such-program")[2]["reason"] == "InternalError"


def test_the_kubelet_of_a_powered_off_node_is_unreachable(site):
    site.add_super_pod("0", NODES[:1])
    site["cedar-01"].power_off()

    with pytest.raises(websocket.WebSocketBadStatusException, match="error dialing backend"):
        execute(site, "cedar-01", "true")

    site["cedar-01"].power_on()
    assert execute(site, "cedar-01", "date", "+%z")[0] == b"+0800\n"


def test_the_kubelet_runs_nothing_for_a_client_without_a_certificate(site, tmp_path):
    site.add_super_pod("0", NODES[:1])
    node = site["cedar-01"].node
    port = node.get()["status"]["daemonEndpoints"]["kubeletEndpoint"]["Port"]
    query = urlencode({"command": ["touch", tmp_path / "ran"], "output": 1}, doseq=True)
    tls = ssl.create_default_context(cafile=site.cluster.root / "control-plane/kubelet.crt")

    def knock():
        with (
            tls.wrap_socket(socket.create_connection(("127.0.0.1", port)), server_hostname="127.0.0.1") as secured,
            pytest.raises((OSError, websocket.WebSocketConnectionClosedException)),
        ):
            websocket.create_connection(
                f"wss://127.0.0.1:{port}/exec/mindx-dl/{node.pods()[0]}/noded?{query}",
                subprotocols=["v4.channel.k8s.io"],
                socket=secured,
            )

    # OpenSSL can keep a reset in its thread's error queue, where that thread's other sockets would then meet it.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(knock).result()

    assert not (tmp_path / "ran").exists()


def rounds(site, node):
    """Each round's records."""
    chunks = (site.logs / f"{node}.log").read_text().split("uid: ")[1:]
    return [[json.loads(line[line.index("{") :]) for line in c.splitlines() if "source_addr" in line] for c in chunks]


def failing(site, node):
    return {(r["source_addr"], r["target_addr"]) for r in rounds(site, node)[-1] if r["fail_pkt_num"]}


def test_the_ring_shows_a_dead_npu_in_two_pairs_and_isolates_nothing(site):
    site.add_super_pod("0", NODES)
    site["cedar-03"].break_npu(5)
    site.play()

    assert failing(site, "cedar-03") == {("192.16.3.196", "192.16.3.194"), ("192.16.3.194", "192.16.3.192")}
    assert not failing(site, "cedar-01")
    folder = site.shared_storage / "cluster/super-pod-0"
    assert "0,0,67436547,0,67698693,-1,-1,-1,1.000,1.000,1.000," in (folder / "ping_result_16.csv").read_text()
    assert len((folder / "ping_result_16.csv-bak").read_text().splitlines()) == 1 + 5 * 16
    assert not site.messages


def test_the_mesh_raises_and_recovers_a_dead_npu_by_itself(site):
    site.add_super_pod("1", NODES, "mesh", npus=6)
    site["cedar-02"].break_npu(3)
    site.play()
    wait_until(lambda: site.isolated() == {"cedar-02": {3}}, "the isolation")
    assert failing(site, "cedar-01") == {("192.15.3.196", "192.20.3.196")}

    site["cedar-02"].mend()
    site.play()
    wait_until(lambda: not site.isolated(), "the recovery")
    assert [(name, assertion) for name, _, assertion in site.messages] == [
        ("pingmesh-fault-cedar-02", "occur"),
        ("pingmesh-fault-cedar-02", "recover"),
    ]


@pytest.mark.parametrize(
    ("trouble", "pairs_here", "pairs_elsewhere"),
    [
        (lambda site: site["cedar-02"].break_fabric(), 12, 0),
        (lambda site: site["cedar-02"].break_uplink(), 8, 4),
        (lambda site: site["cedar-02"].power_off(), 0, 4),
        (lambda site: site["cedar-02"].stop_noded(), 0, 0),
        (lambda site: site["cedar-02"].break_npu(1, loss=0.4), 8, 1),
        (lambda site: site.super_pods["1"].break_plane(), 8, 8),
        (lambda site: site.super_pods["1"].break_plane(npu=2), 2, 2),
    ],
    ids=["fabric", "uplink", "power", "noded", "degraded", "plane", "one-plane"],
)
def test_the_mesh_shows_other_troubles_and_raises_no_fault(site, trouble, pairs_here, pairs_elsewhere):
    site.add_super_pod("1", NODES, "mesh", npus=4)
    trouble(site)
    site.play()

    assert (len(failing(site, "cedar-02")), len(failing(site, "cedar-01"))) == (pairs_here, pairs_elsewhere)
    assert not [item for item in site.cluster.api("GET", MAPS)["items"] if "PublicFault" in item["data"]]


def test_a_reset_leaves_a_gap_restarts_the_counters_and_may_heal(site):
    site.add_super_pod("0", NODES[:1])
    site["cedar-01"].break_npu(5, until_reset=True)
    subprocess.run([word.format(node="cedar-01", npu=5) for word in site.reset_command], check=True)
    site.play(4)

    own = [
        [r["ping_total_num"] for r in each if r["source_addr"] == "192.15.3.194"] for each in rounds(site, "cedar-01")
    ]
    assert own[-5:] == [[70], [], [], [], [10]]
    assert not failing(site, "cedar-01")


@pytest.mark.parametrize("old_prefix", [False, True])
def test_backdating_moves_the_log_its_mtime_and_the_csv(site, old_prefix):
    site.add_super_pod("0", NODES[:1], old_prefix=old_prefix)
    log, csv = site.logs / "cedar-01.log", site.shared_storage / "cluster/super-pod-0/ping_result_15.csv"

    def clocks():
        stamp = re.findall(r"\d{4}.\d\d.\d\d [\d:.]{15}", log.read_text())[-1].replace("/", "-")
        written = datetime.fromisoformat(f"{stamp}+08:00").timestamp()
        return written, log.stat().st_mtime, int(csv.read_text().rpartition(",")[2]) / 1000

    before = clocks()
    site["cedar-01"].stop_noded(ago=600)
    site.play()

    assert before[0] == pytest.approx(before[2], abs=0.01)
    assert clocks() == pytest.approx([clock - 600 for clock in before], abs=0.01)


def test_rotation_cuts_between_lines_and_loses_none(site):
    site.add_super_pod("0", NODES[:1])
    site["cedar-01"].noded.log.rotate_at = 4000
    site.play(2)

    *backups, current = sorted(site.logs.iterdir())
    assert len(backups) > 2
    assert current.name == "cedar-01.log"
    assert sum(len(path.read_text().splitlines()) for path in (*backups, current)) == 1 + 9 * 33


def test_broken_shared_storage_leaves_rounds_of_one_line(site):
    site.add_super_pod("0", NODES[:1])
    shutil.rmtree(site.shared_storage / "cluster")
    site.play(1)

    assert rounds(site, "cedar-01")[-1] == []


def configure(site, **entries):
    data = {key.strip("_"): json.dumps(value) if value else None for key, value in entries.items()}
    site.cluster.api("PATCH", f"{MAPS}/pingmesh-config", {"data": data})


def is_probing(site):
    before = len(rounds(site, "cedar-01"))
    site.play(1)
    return len(rounds(site, "cedar-01")) > before


ON, OFF = {"activate": "on", "task_interval": 1}, {"activate": "off", "task_interval": 1}


def test_a_super_pods_entry_replaces_the_global_one_and_a_bad_one_changes_nothing(site):
    site.add_super_pod("0", NODES[:1])

    configure(site, _0={"activate": "off"})
    assert is_probing(site)
    configure(site, _0=OFF)
    assert not is_probing(site)
    configure(site, _0=ON | {"task_interval": 61})
    assert not is_probing(site)
    configure(site, _0=None)
    assert is_probing(site)
    site.cluster.api("DELETE", f"{MAPS}/pingmesh-config")
    assert is_probing(site)


def test_an_extra_key_makes_clusterd_ignore_a_config_that_noded_obeys(site):
    site.add_super_pod("0", NODES[:1])
    conf = site.shared_storage / "cluster/super-pod-0/cathelper.conf"

    configure(site, _global=OFF, note="ours")
    assert not is_probing(site)
    assert "netFault=on" in conf.read_text()
    configure(site, note=None)
    wait_until(lambda: "netFault=off" in conf.read_text(), "ClusterD to obey")


def test_a_node_leaves_the_topology_when_deleted_and_not_when_down(site):
    site.add_super_pod("0", NODES)
    site["cedar-01"].power_off()
    site["cedar-02"].node.delete()

    def listed():
        return list(
            json.loads(site.cluster.api("GET", f"{MAPS}/super-pod-0")["data"]["superPodDevice"])["NodeDeviceMap"]
        )

    wait_until(lambda: listed() == ["cedar-01", "cedar-03"], "the new topology")


def test_without_clusterd_the_mesh_starts_once_someone_writes_the_topology(cluster, tmp_path):
    with AscendSite(cluster, tmp_path, round_seconds=0.05, clusterd=False) as site:
        site.add_super_pod("0", NODES[:1], "mesh", npus=2)
        assert not is_probing(site)

        nodes = {"cedar-01": {"DeviceMap": {str(npu): str(site["cedar-01"].sdid(npu)) for npu in (0, 1)}}}
        data = {"superPodDevice": json.dumps({"SuperPodID": "0", "NodeDeviceMap": nodes})}
        cluster.api("POST", MAPS, {"metadata": {"name": "super-pod-0", "labels": {"app": "pingmesh"}}, "data": data})
        wait_until(lambda: len(rounds(site, "cedar-01")) > 2, "rounds that go on by themselves")

    assert not cluster.api("GET", MAPS)["items"]


OURS = "/api/v1/namespaces/default/configmaps"


def fault(assertion="occur", npus=(5,), **changes):
    entry = {"faultId": "our-fault", "faultType": "NPU", "faultCode": "220001001", "faultTime": 1_787_000_000_000}
    return entry | {"assertion": assertion, "influence": [{"nodeName": "cedar-01", "deviceIds": npus}]} | changes


def publish(site, *faults, name="ours", **changes):
    """Returns once ClusterD has looked at it, which a later message shows, since it takes them in order."""
    envelope = {"id": "message-1", "timestamp": time.time_ns() // 10**6, "version": "1.0", "resource": "pingmesh"}
    mark = uuid.uuid4().hex
    harmless = {"faults": [fault("recover", faultId=mark)]}
    for each, message in ((name, {"faults": faults} | changes), (mark, harmless)):
        metadata = {"name": each, "labels": {"mc-consumer-publicfault": "true"}}
        body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}
        body["data"] = {"PublicFault": json.dumps(envelope | message)}
        site.cluster.api("PATCH", f"{OURS}/{each}?fieldManager=test", body, "application/apply-patch+yaml")
    wait_until(lambda: (mark, mark, "recover") in site.messages, "ClusterD")


def test_an_occur_shows_in_both_summaries_and_only_its_own_recover_clears_it(site):
    site.add_super_pod("0", NODES[:1])
    site.clusterd.recover_after = 0
    publish(site, fault())
    publish(site, fault(npus=[6]))
    publish(site, fault("recover"), resource="CCAE")
    publish(site, fault("recover", faultId="another-fault"), name="other")
    site.cluster.api("DELETE", f"{OURS}/ours")
    publish(site)

    assert site.isolated() == {"cedar-01": {5}}
    statistics = site.cluster.api("GET", f"{MAPS}/statistic-fault-info")["data"]
    (entry,) = json.loads(statistics["PublicFaults"])["cedar-01"]
    assert (entry["devIds"], entry["level"], entry["faultTime"]) == ([5], "SeparateNPU", 1_787_000_000)
    devices = site.cluster.api("GET", "/api/v1/namespaces/mindx-dl/configmaps/cluster-info-device-0")["data"]
    listed = json.loads(devices["cluster-info-device-0"])["mindx-dl-deviceinfo-cedar-01"]["DeviceList"]
    assert listed["huawei.com/Ascend910-Unhealthy"] == "Ascend910-5"

    publish(site, fault("recover"), name="mended")
    assert not site.isolated()


def test_a_bad_envelope_or_a_wrong_type_loses_the_message_and_a_bad_fault_only_itself(site):
    envelopes = [{"id": "short"}, {"timestamp": 1_787_000_000}, {"version": "1"}, {"resource": "fleetmend"}]
    for number, changes in enumerate(envelopes):
        publish(site, fault(), name=f"bad-{number}", **changes)
    publish(site, fault(), fault(faultCode=220001001), name="wrong-type")
    assert not site.faults()

    publish(
        site,
        *(fault(npus=npus) for npus in ([], [5, 5], [32])),
        fault(faultId="cedar-01/5"),
        fault(faultType="npu"),
        fault(faultCode="999999999"),
        fault(faultTime=1_700_000_000_000),
        fault("Occur"),
        fault(faultLocation={"k" * 17: ""}),
        fault(influence=[{"nodeName": "Cedar-01", "deviceIds": [5]}]),
        fault(influence=[{"nodeSN": "unknown", "deviceIds": [5]}]),
        fault(description="two\nlines"),
        fault(faultId="the-good-one"),
    )
    assert [each.fault_id for each in site.faults()] == ["the-good-one"]


def test_an_update_of_an_unreadable_message_is_missed(site):
    publish(site, fault(), timestamp="soon")
    publish(site, fault())

    assert not site.faults()


def test_a_recover_for_an_unknown_fault_erases_the_occur_that_follows_it(site):
    site.clusterd.recover_after = 1
    publish(site, fault("recover"), fault())

    assert ("ours", "our-fault", "occur") in site.messages
    wait_until(lambda: not site.faults(), "the deletion")


def test_an_early_recover_waits_and_a_restart_brings_a_leftover_occur_back(site):
    site.clusterd.recover_after = 3600
    publish(site, fault(), fault("recover"), name="early")
    site.cluster.api("DELETE", f"{OURS}/early")
    site.clusterd.stop()
    site.clusterd.start()
    assert site.isolated() == {"cedar-01": {5}}

    site.clusterd.recover_after = 0
    publish(site, fault(), name="leftover")
    publish(site, fault("recover"))
    site.cluster.api("DELETE", f"{OURS}/ours")
    assert not site.isolated()
    site.clusterd.stop()
    site.clusterd.start()
    assert site.isolated() == {"cedar-01": {5}}
