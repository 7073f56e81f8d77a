"""What the chart renders and refuses, and that the API server takes it."""

import json
import re
import tomllib

import pytest

from fleetmend.config.loading import load_config
from fleetmend.config.settings import merged
from fleetmend.simulator.cluster.api import ApiError
from tests.deploy.chart import CHART, ROOT, Manifest, samples
from tests.deploy.chart import helm as helm
from tests.deploy.chart import release as release

pytestmark = pytest.mark.slow

GCE = {"gce": {"project": "my-project"}}
ASCEND = {"read": True, "exec": True, "isolate": True}


def acting(pool, **rbac):
    return {"config": {"mode": "approve", "pools": {"train": GCE | pool}}, "rbac": rbac}


def documented():
    """The manual's samples, each over the last, as several --values would be."""
    values = {}
    for sample in samples("setup/helm.md"):
        values = merged(values, sample)
        yield values


def loaded(manifest, folder):
    (folder / "fleetmend.yaml").write_text(manifest.named("ConfigMap", "config")["data"]["fleetmend.yaml"])
    return load_config(folder / "fleetmend.yaml")


def mounted(manifest, component):
    secrets = [volume["secret"] for volume in manifest.pod(component)["spec"]["volumes"] if "secret" in volume]
    return {f"{secret['secretName']}/{item['key']}" for secret in secrets for item in secret["items"]}


def check_strictly(release, objects):
    for found in objects:
        group = "/api/v1" if found["apiVersion"] == "v1" else f"/apis/{found['apiVersion']}"
        place = f"/namespaces/{found['metadata']['namespace']}" if "namespace" in found["metadata"] else ""
        plural = re.sub("y$", "ie", found["kind"].lower()) + "s"
        query = "dryRun=All&fieldValidation=Strict&fieldManager=test&force=true"
        path = f"{group}{place}/{plural}/{found['metadata']['name']}?{query}"
        release.cluster.api("PATCH", path, found, "application/apply-patch+yaml")


def bare_pod(release, component, **changes):
    """Pod Security refuses pods, and only warns of Deployments."""
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": component, "namespace": release.namespace}}
    return merged(release.manifest.pod(component), pod | {"spec": changes})


def test_default_values_install_an_observer_that_can_only_read(release, tmp_path):
    release.helm("lint", "--strict", CHART)

    notes = release.install()

    manifest = release.manifest
    check_strictly(release, [*manifest.objects, bare_pod(release, "worker"), bare_pod(release, "gateway")])
    with pytest.raises(ApiError, match="violates PodSecurity"):
        check_strictly(release, [bare_pod(release, "worker", hostPID=True)])
    config = loaded(manifest, tmp_path)
    assert (config.mode, config.gateway.listen, manifest.of("Service")) == ("observe", "127.0.0.1:8080", [])
    assert {verb for verb, *_ in manifest.rights()} == {"get", "list"}
    assert "in mode observe" in notes
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert manifest.pod("worker")["spec"]["containers"][0]["image"] == f"fleetmend:{version}"


def test_every_feature_installs_and_gives_the_gateway_nothing(release, cluster):
    for namespace in ("cluster-system", "mindx-dl"):
        cluster.add_namespace(namespace)
    placement = {"nodeSelector": {"pool": "system"}, "tolerations": [{"key": "system", "operator": "Exists"}]}
    tls = {name: f"/secrets/tls/{name}" for name in ("cert_file", "key_file", "client_ca_file")}
    more = {
        "rbac": {"jobs": {"namespace": release.jobs_namespace}, "ascend": ASCEND},
        "config": {"gateway": {"tls": tls}},
        "image": {"pullSecrets": ["registry"]},
        "worker": placement | {"sites": ["default"], "podLabels": {"team": "sre"}, "podAnnotations": {"a": "b"}},
        "gateway": placement | {"env": [{"name": "TZ", "value": "UTC"}]},
    }
    *_, values = documented()

    release.install(merged(values, more))

    manifest = release.manifest
    check_strictly(release, [*manifest.objects, bare_pod(release, "worker"), bare_pod(release, "gateway")])
    gateway = manifest.pod("gateway")["spec"]
    user = f"system:serviceaccount:{release.namespace}:{gateway['serviceAccountName']}"
    assert not any(release.may(user, *right) for right in manifest.rights())
    assert gateway["automountServiceAccountToken"] is False
    assert "tcpSocket" in gateway["containers"][0]["readinessProbe"]
    assert manifest.named("Service", "gateway")["spec"]["selector"] == manifest.pod("gateway")["metadata"]["labels"]
    assert "iam.gke.io/gcp-service-account" in manifest.named("ServiceAccount", "worker")["metadata"]["annotations"]


def test_manuals_samples_load_and_each_restarts_the_pods(helm, tmp_path):
    manifests = [helm.render(values) for values in documented()]

    assert [loaded(manifest, tmp_path).mode for manifest in manifests] == ["observe", "observe", "approve", "approve"]
    for component in ("worker", "gateway"):
        assert len({m.pod(component)["metadata"]["annotations"]["checksum/config"] for m in manifests}) == 4


def test_pod_gets_only_the_keys_that_its_part_of_the_config_names(helm):
    pools = {
        "here": GCE | {"backup": {"ssh": {"key_file": "/secrets/all/ssh"}}},
        "there": GCE | {"site": "far", "kubernetes": {"kubeconfig": "/secrets/far/kubeconfig"}},
    }
    config = {
        "temporal": {"api_key_file": "/secrets/temporal.io/key"},
        "gateway": {"callers": {"am": {"token_file": "/secrets/all/am"}}},
        "notify": [{"webhook_file": "/secrets/all/hook"}],
        "pool_defaults": {"backup": {"ssh": {"known_hosts": "/secrets/all/hosts"}}},
        "pools": pools,
    }
    google = {"name": "GOOGLE_APPLICATION_CREDENTIALS", "value": "/secrets/google/key.json"}

    manifest = helm.render({"config": config, "worker": {"sites": ["default"], "env": [google]}})

    assert mounted(manifest, "gateway") == {"temporal.io/key", "all/am"}
    assert mounted(manifest, "worker") == {"temporal.io/key", "all/ssh", "all/hosts", "all/hook", "google/key.json"}


@pytest.mark.parametrize(
    ("values", "said"),
    [
        (acting({"kubernetes": {}}), "Pool train needs rbac.drain=true"),
        (acting({"kubernetes": None}, drain=True), "rbac.gkeLabel=true"),
        (acting({"kubernetes": {}}, drain=True, gkeLabel=True), "rbac.jobs.enabled=true"),
        (acting({"kubernetes": {}, "mode": "observe"}, read=False), "rbac.read=true"),
        (acting({"kubernetes": {"job": {"namespace": "ops"}}}, jobs={"enabled": True}), "rbac.jobs.namespace=ops"),
        (acting({"kubernetes": {}, "ascend": {}, "mode": "observe"}), "rbac.ascend.read=true"),
        (acting({"kubernetes": {}, "ascend": {}}, ascend=ASCEND | {"exec": False}), "rbac.ascend.exec=true"),
        (acting({"kubernetes": {}, "ascend": {}}, ascend=ASCEND | {"isolate": False}), "rbac.ascend.isolate=true"),
        (merged(acting({}), {"config": {"pool_defaults": {"kubernetes": {}}}}), "rbac.drain=true"),
        ({"rbac": {"jobs": {"enabled": True, "namespace": "default"}}}, "must not be the release's"),
        ({"config": {"mode": "auto"}}, "needs config.pools"),
        ({"config": {"temporal": None}}, "Set config.temporal.address"),
        ({"config": {"gateway": {"listen": ":8080"}}}, "Remove config.gateway.listen"),
        ({"gateway": {"service": {"type": "LoadBalancer"}}}, "Set config.gateway.callers"),
        ({"config": {"notify": [{"apprise": "slack://hush"}]}}, "apprise_file"),
        ({"config": {"notify": [{"webhook_file": "/secrets/hook"}]}}, "is not /secrets/NAME/KEY"),
        ({"worker": {"env": [{"name": "FLEETMEND_MODE", "value": "auto"}]}}, "FLEETMEND_MODE"),
        ({"rbac": {"drian": True}}, "drian"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_values_that_could_not_work_are_refused_with_the_fix(helm, values, said):
    done = helm.attempt("template", "fleetmend", CHART, values=values)

    assert (done.returncode, said in done.stderr, "hush" in done.stderr) == (1, True, False), done.stderr


def test_text_that_helm_has_already_changed_is_refused(helm):
    route = {"match": {"rack": 8, "autorepair": ["a", True], "xid": [79], "row": "010"}, "runbook": "triage-gpu-fault"}
    config = {"temporal": {"address": "t:7233", "namespace": 8}, "pools": {"a": GCE}, "routes": [route]}

    said = helm.attempt("template", "fleetmend", CHART, values={"config": config}).stderr

    assert [line.partition(" in quotes")[0] for line in said.splitlines() if " in quotes" in line] == [
        "Put config.routes.0.match.autorepair",
        "Put config.routes.0.match.rack",
        'Put the value of "namespace"',
    ]
    route["match"] |= {"rack": "010", "autorepair": ["yes", "1.10", "null", "0o10", "22:00"]}
    assert helm.render({"config": {"pools": {"a": GCE}, "routes": [route]}}).config["routes"] == [route]


def test_feature_that_no_pool_here_needs_is_not_asked_for(helm):
    pools = {
        "watched": GCE | {"mode": "Observe", "kubernetes": {}},
        "other-cluster": GCE | {"kubernetes": {"kubeconfig": "/secrets/other/kubeconfig"}},
        "other-site": GCE | {"site": "far", "kubernetes": {}},
        "plain": GCE,
        "stored": {"mode": "observe", "kubernetes": {}, "ascend": {"shared_storage": "/mnt/ras"}},
    }
    values = {"config": {"mode": "auto", "pools": pools}, "worker": {"sites": ["default"]}}

    assert helm.render(values | {"rbac": {"ascend": {"read": True}}}).config["pools"] == pools
    assert helm.render(acting({"kubernetes": {}}, create=False)).rights() == set()
    helm.render(acting({"kubernetes": {"report_via": "api"}, "backup": {"policy": "skip"}}, drain=True))


def test_rules_for_a_worker_outside_the_cluster_are_the_charts(helm):
    [role] = [sample for sample in samples("setup/kubernetes.md") if sample.get("kind") == "ClusterRole"]
    granted = helm.render({"rbac": {"drain": True}}).rights()

    assert {right[:3] for right in Manifest(json.dumps(role)).rights()} == {right[:3] for right in granted}
