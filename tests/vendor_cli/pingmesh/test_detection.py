import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from fleetmend.activities.schedulers.kubernetes.client import KubeApi
from fleetmend.cli.main import main
from fleetmend.diagnosis.pingmesh import prerequisites
from fleetmend.diagnosis.pingmesh.daemons import read_daemon
from fleetmend.diagnosis.pingmesh.detection import Detection, DetectionEntry, read_entry
from fleetmend.simulator.ascend import AscendSite
from tests.activities.ascend.test_fetching import LOGS, MAPS, NODES, READ, configure, mark, rule
from tests.activities.ascend.test_fetching import site as site

CONFIG = f"{MAPS}/pingmesh-config"
ON, OFF = '{"activate": "on", "task_interval": 1}', '{"activate": "off", "task_interval": 5}'
WRITE = [rule("configmaps", "create", "patch")]


@pytest.fixture
def pingmesh(cluster, monkeypatch, capsys):
    def pingmesh(*words, rules=None):
        kubeconfig = cluster.kubeconfig if rules is None else cluster.kubeconfig_for("manager", rules)
        monkeypatch.setenv("KUBECONFIG", str(kubeconfig))
        monkeypatch.setattr(sys, "argv", ["fleetmend", "pingmesh", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(
            code=ended.value.code, out=out, text=out + err, json="--json" in words and json.loads(out)
        )

    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    return pingmesh


@pytest.fixture
def bare_site(cluster, tmp_path):
    with AscendSite(cluster, tmp_path / "ascend", round_seconds=None, clusterd=False) as site:
        yield site


def data(site):
    return site.cluster.api("GET", CONFIG)["data"]


def states(answer):
    return {each["name"]: each["ok"] for each in answer.json["prerequisites"]}


@pytest.mark.slow
def test_disabling_stops_the_probes_of_one_super_pod_and_enabling_starts_them(site, pingmesh):
    site.add_super_pod("0", NODES[:1])
    site.add_super_pod("1", ["birch-01"], "mesh")

    def probing():
        before = {name: node.log.stat().st_size for name, node in site.nodes.items()}
        site.play(1)
        return [name for name, node in site.nodes.items() if node.log.stat().st_size > before[name]]

    assert "no longer follows" in pingmesh("disable", "--super-pod", "super-pod-1", rules=READ + WRITE).out
    assert probing() == ["cedar-01"]
    assert json.loads(data(site)["1"]) == {"activate": "off", "task_interval": 1}
    shown = pingmesh("show", rules=READ).out
    assert "SuperPoD 0 (1 node): on, interval 1 s, by the global entry" in shown
    assert "SuperPoD 1 (1 node): off, interval 1 s, by its own entry" in shown

    answer = pingmesh("enable", "--interval", 2)
    assert "SuperPoD 1 stays off" in answer.out
    assert "SuperPoD 0 restarts its probes" in answer.out
    assert pingmesh("enable", "--super-pod", 1, "--json").json["changed"]
    assert probing() == ["cedar-01", "birch-01"]
    assert "SuperPoD 1 stays on" in pingmesh("disable").out
    assert json.loads(data(site)["global"]) == {"activate": "off", "task_interval": 2}


@pytest.mark.slow
def test_a_deleted_config_is_written_anew_with_both_labels(site, pingmesh):
    site.add_super_pod("0", NODES[:1])
    site.cluster.api("DELETE", CONFIG)
    assert "still run" in pingmesh("show").out
    assert pingmesh("disable", rules=READ + WRITE).code == 0
    assert site.cluster.api("GET", CONFIG)["metadata"]["labels"] == {"app": "pingmesh", "mx-consumer-cim": "true"}


@pytest.mark.slow
def test_a_missing_label_is_named_and_added(site, pingmesh):
    site.cluster.api("PATCH", CONFIG, {"metadata": {"labels": {"mx-consumer-cim": None, "team": "net"}}})
    assert "ClusterD does not see" in pingmesh("show").out
    assert "lacked mx-consumer-cim=true" in pingmesh("enable").out
    assert site.cluster.api("GET", CONFIG)["metadata"]["labels"].keys() == {"app", "mx-consumer-cim", "team"}


@pytest.mark.slow
def test_a_foreign_key_bars_enabling_but_not_disabling(site, pingmesh):
    configure(site, "note", "ask Kim first")
    refused = pingmesh("enable", "--interval", 3)
    assert (refused.code, site.cluster.writes()) == (2, [])
    assert '"note" is invalid' in refused.text

    assert "ClusterD ignores all" in pingmesh("disable").out
    assert data(site) == {"global": ON.replace("on", "off"), "note": "ask Kim first"}


@pytest.mark.slow
def test_what_someone_wrote_meanwhile_is_kept_and_reckoned_with(site, pingmesh, monkeypatch):
    site.add_super_pod("0", NODES[:1])
    patch, rivals = KubeApi.patch, ['{"activate": "on", "task_interval": 9, "by": "kim"}']

    async def overtaken(*call):
        if rivals:
            configure(site, "global", rivals.pop())
            configure(site, "roce", OFF)
        return await patch(*call)

    monkeypatch.setattr(KubeApi, "patch", overtaken)
    assert pingmesh("disable").code == 0
    assert data(site) == {"global": '{"activate": "off", "task_interval": 9, "by": "kim"}', "roce": OFF}


@pytest.mark.slow
def test_nothing_is_written_by_a_dry_run_a_repeat_a_mistake_or_an_observer(site, pingmesh, tmp_path):
    site.add_super_pod("0", NODES[:1])
    config = tmp_path / "fleetmend.yaml"
    config.write_text(yaml.safe_dump({"pools": {"npu": site.pool_config()}}))

    assert "would be off" in pingmesh("disable", "--dry-run", "--config", config).out
    assert "was already on" in pingmesh("enable").out
    for words, complaint in (
        (("disable", "--config", config), "mode is observe"),
        (("topology", "--apply", "--config", config), "mode is observe"),
        (("show", "--config", config, "--pool", "nup"), "did you mean npu"),
        (("enable", "--interval", 61), "1<=x<=60"),
        (("enable", "--interval", 0), "1<=x<=60"),
        (("disable", "--super-pod", ""), "not a SuperPoD's id"),
        (("disable", "--super-pod", 3), "No node is in SuperPoD 3"),
        (("show", "--kubeconfig", tmp_path / "absent"), "cannot be used"),
    ):
        answer = pingmesh(*words, "--json")
        assert (answer.code, complaint in answer.json["error"]) == (2, True), answer.text
    assert site.cluster.writes() == []

    config.write_text(yaml.safe_dump({"mode": "approve", "pools": {"npu": site.pool_config()}}))
    assert pingmesh("disable", "--config", config).code == 0


@pytest.mark.slow
def test_other_hardware_is_refused_by_name(bare_site, pingmesh):
    bare_site.cluster.add_node("a2", labels={"accelerator-type": "module-910b-8"})
    for command, code in (("show", 2), ("enable", 2), ("topology", 2), ("check", 1)):
        answer = pingmesh(command)
        assert (answer.code, "a2 is an Atlas A2 machine" in answer.text) == (code, True)


@pytest.mark.parametrize(
    "text",
    [
        "on",
        "[]",
        '{"activate": "off"}',
        '{"task_interval": 1}',
        '{"activate": "ON", "task_interval": 1}',
        '{"activate": true, "task_interval": 1}',
        *(f'{{"activate": "on", "task_interval": {value}}}' for value in ('"1"', "1.0", "true", "0", "61")),
        "\ufeff" + ON,
    ],
)
def test_an_entry_that_the_daemons_reject_is_invalid(text):
    assert isinstance(read_entry(text), str)


def test_an_invalid_entry_does_not_fall_back_and_a_misnamed_one_applies_to_nothing():
    detection = Detection(True, {"app": "pingmesh"}, {"global": ON, "1": "{}", "super-pod-2": OFF})
    assert (detection.entry_for("1"), detection.entry_for("2")) == (None, DetectionEntry(on=True, interval=1))
    assert any('"super-pod-2" applies to nothing' in problem for problem in detection.problems())


@pytest.mark.slow
@pytest.mark.skipif("FLEETMEND_REFERENCE_DATA" not in os.environ, reason="needs the example ConfigMaps")
def test_the_examples_read_as_described_and_the_topology_is_made_as_clusterd_makes_it(bare_site, pingmesh):
    folder = Path(os.environ["FLEETMEND_REFERENCE_DATA"]) / "pingmesh"
    detection = Detection.of(yaml.safe_load((folder / "pingmesh-config.yaml").read_text()))
    assert ([detection.entry_for(each).on for each in "012"], detection.problems()) == ([True, True, False], [])

    bare_site.add_super_pod("0", NODES)
    ours, theirs = yaml.safe_load(pingmesh("topology").out), yaml.safe_load((folder / "super-pod-0.yaml").read_text())
    assert ours["metadata"] == theirs["metadata"]
    assert json.loads(ours["data"]["superPodDevice"]) == json.loads(theirs["data"]["superPodDevice"])


@pytest.mark.slow
def test_generated_topology_starts_the_probes_where_clusterd_is_absent(bare_site, pingmesh):
    site, rules = bare_site, READ + WRITE + LOGS[:1]
    site.add_super_pod("0", NODES, "mesh")
    assert "topology --apply" in pingmesh("check").out
    assert "would be written" in pingmesh("topology", "--apply", "--dry-run").out
    assert site.cluster.writes() == []

    assert "super-pod-0 was written" in pingmesh("topology", "--apply", rules=rules).out
    site.play(1)
    assert "suc_pkt_num" in site["cedar-03"].log.read_text()
    mark(site, "cedar-03", annotations={"baseDeviceInfos": "{"})
    answer = pingmesh("topology", "--apply", rules=rules)
    assert "is up to date" in answer.out
    assert "cedar-03 keeps the entry" in answer.text

    copied = site.cluster.api("GET", "/api/v1/nodes/cedar-01")["metadata"]["annotations"]["baseDeviceInfos"]
    mark(site, "cedar-03", annotations={"baseDeviceInfos": copied})
    assert "cedar-01 and cedar-03 both claim" in pingmesh("topology", "--apply").text


@pytest.mark.slow
def test_topology_is_left_to_clusterd(site, pingmesh):
    site.add_super_pod("0", NODES[:1])
    answer = pingmesh("topology", "--apply")
    assert (answer.code, "ClusterD" in answer.text, site.cluster.writes()) == (2, True, [])


@pytest.mark.slow
def test_check_tells_present_from_missing_from_unseen(site, pingmesh):
    site.add_super_pod("0", NODES[:2])
    owned = site.shared_storage.stat().st_uid == 9000
    answer = pingmesh("check", "--json", rules=[*READ, *LOGS, rule("namespaces", "get")])
    assert states(answer) == dict.fromkeys(states(answer), True) | {"storage_owner": owned}
    assert answer.code == (0 if owned else 1)

    blind = pingmesh("check", "--json", rules=READ)
    assert (blind.code, states(blind)) == (0, dict.fromkeys(states(answer)) | {"hardware": True, "detection": True})

    pingmesh("disable")
    site.clusterd.lose_device_plugin(NODES[0])
    found = states(pingmesh("check", "--json"))
    assert (found["detection"], found["device_plugin"]) == (False, False)

    pods = "/api/v1/namespaces/mindx-dl/pods"
    site.cluster.api("DELETE", f"{pods}?fieldSelector=spec.nodeName=cedar-02", {"gracePeriodSeconds": 0})
    answer = pingmesh("check")
    assert (answer.code, "NodeD has no pod on cedar-02" in answer.out) == (1, True)


@pytest.mark.slow
def test_a_missing_namespace_is_named(bare_site, pingmesh, monkeypatch):
    # No controller here ends a namespace, so the product is pointed at one that never was.
    monkeypatch.setattr("fleetmend.activities.ascend.prerequisites.NAMESPACE", "absent")
    monkeypatch.setattr("fleetmend.activities.ascend.detection.CONFIG_MAPS", "/api/v1/namespaces/absent/configmaps")
    assert states(pingmesh("check", "--json"))["namespace"] is False
    assert "kubectl create namespace" in pingmesh("enable").text


def daemon(app="noded", *, flags="", root="/ras", volume=None, mount=None, tag="v26.0.0", **more):
    container = {
        "name": app,
        "image": f"registry:5000/{app}:{tag}",
        "args": [f"/usr/local/bin/{app} -logLevel=0 {flags}"],
        "env": [{"name": "RAS_NET_ROOT_PATH", "value": root}] if root else [],
        "volumeMounts": [{"name": "ras", "mountPath": "/ras", **(mount or {})}],
    }
    volumes = [{"name": "ras", **(volume or {"nfs": {"server": "files", "path": "/ras"}})}]
    spec = {"nodeName": "cedar-01", "containers": [container | more], "volumes": volumes}
    return read_daemon({"metadata": {"name": app, "namespace": "mindx-dl"}, "spec": spec}, app)


@pytest.mark.parametrize(
    ("flags", "ok"),
    [
        ("", True),
        ("-resultMaxAge=700", True),
        ("--resultMaxAge '30'", True),
        ("-resultMaxAge=7 -resultMaxAge=6", False),
        ("-resultMaxAge 701", False),
        ("-resultMaxAge=7d", False),
        ("-resultMaxAge=08", False),
        ("-resultMaxAge", False),
        ("-resultMaxAge=$(DAYS)", None),
        ("$FLAGS", None),
    ],
)
def test_result_max_age_is_read_as_noded_reads_it(flags, ok):
    assert prerequisites.result_max_age([daemon(flags=flags)]).ok is ok


@pytest.mark.parametrize(
    ("noded", "clusterd", "ok"),
    [
        ({}, {"root": "/ras/"}, True),
        ({"root": None, "tag": "v7.1.RC1"}, {"root": None}, True),
        ({"root": None}, {"root": None}, False),
        ({}, {"root": None}, False),
        ({}, {"root": "/ras/other"}, False),
        ({}, {"mount": {"mountPath": "/elsewhere"}}, False),
        ({}, {"mount": {"readOnly": True}}, False),
        ({}, {"mount": {"subPath": "clusterd"}}, False),
        ({}, {"volume": {"emptyDir": {}}}, False),
        ({}, {"volume": {"persistentVolumeClaim": {"claimName": "ras"}}}, None),
        ({"volume": {"hostPath": {"path": "/a"}}}, {"volume": {"hostPath": {"path": "/b"}}}, None),
        ({}, {"root": None, "envFrom": [{"configMapRef": {"name": "env"}}]}, None),
        ({"root": None, "tag": "latest"}, {"root": None}, None),
    ],
)
def test_shared_storage_must_be_one_writable_root(noded, clusterd, ok):
    assert prerequisites.shared_storage([daemon(**noded)], [daemon("clusterd", **clusterd)]).ok is ok
