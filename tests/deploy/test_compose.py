"""docker-compose.yml, as far as it can be proved with no container engine."""

import json
import re
import shlex

import httpx
import pytest
import yaml

from tests.cli.conftest import wait_until
from tests.deploy.local_compose import ROOT, LocalCompose, compose_services

pytestmark = pytest.mark.slow

JOBS = {"secrets", "schema", "namespace"}
CHECKPOINT = "checkpoints/step-2000.ckpt"


@pytest.fixture(scope="module")
def services():
    return compose_services()


def test_ports_are_published_on_loopback_only(services):
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}


def test_images_are_pinned_and_ours_is_not_root(services):
    dockerfile = (ROOT / "deploy/Dockerfile").read_text()
    images = [service["image"] for service in services.values() if "build" not in service]

    for image in [*images, re.search(r"^FROM (\S+)", dockerfile, re.MULTILINE)[1]]:
        assert re.fullmatch(r"postgres:\d+\.\d+\S*|\S+:v?\d+\.\d+\.\d+\S*", image)
    assert services["schema"]["image"].partition(":")[2] == services["temporal"]["image"].partition(":")[2]
    assert re.findall(r"^USER (.*)", dockerfile, re.MULTILINE) == ["10001:10001"]


def test_every_service_has_a_health_check_or_is_a_job_that_is_waited_for(services):
    waits = {
        (name, on["condition"]) for service in services.values() for name, on in service.get("depends_on", {}).items()
    }

    assert {name for name, service in services.items() if "healthcheck" not in service} == JOBS
    # `up --wait` fails on a job that ends unless something waits for just that.
    assert {name for name, condition in waits if condition != "service_healthy"} == JOBS
    assert {condition for name, condition in waits if name in JOBS} == {"service_completed_successfully"}


def test_each_secret_reaches_only_those_that_need_it(services):
    readers = {}
    for name, service in services.items():
        assert [key for key in service.get("environment", {}) if re.search("(PASSWORD|PWD|TOKEN)$", key)] == []
        for mount in service.get("volumes", []):
            if mount["source"].endswith("-secret") and name != "secrets":
                assert mount["read_only"]
                readers.setdefault(mount["source"], set()).add(name)

    assert readers == {
        "database-secret": {"database", "schema", "temporal"},
        "alertmanager-secret": {"alertmanager", "gateway"},
        "prometheus-secret": {"prometheus", "gateway"},
        "operator-secret": {"gateway"},
    }


def test_what_is_reached_from_another_container_does_not_listen_on_loopback(services):
    """The local run cannot tell, since there everything is on loopback."""
    config = yaml.safe_load((ROOT / "deploy/compose/fleetmend.yaml").read_text())

    assert config["gateway"]["listen"] == "0.0.0.0:8080"
    assert services["temporal"]["environment"]["BIND_ON_IP"] == "0.0.0.0"
    for name, port in (("simulator", 9400), ("alertmanager", 9093), ("prometheus", 9090)):
        assert any(word.endswith(f"=0.0.0.0:{port}") for word in services[name]["command"])
    assert services["worker"]["network_mode"] == "service:simulator"


def from_the_manual(stack, *words):
    """Runs the one `docker compose exec` line that has these words."""
    lines = re.findall(r"^docker compose exec (.*)", (ROOT / "docs/setup/compose.md").read_text(), re.MULTILINE)
    (command,) = [split for line in lines if set(words) <= set(split := shlex.split(line, comments=True))]
    done = stack.exec(*command)
    assert done.returncode == 0, done.stderr
    return done.stdout


def board(stack, token):
    with httpx.Client(
        base_url=stack.url(8080), headers={"Accept": "text/html"}, follow_redirects=True, trust_env=False, timeout=30
    ) as browser:
        hidden = re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', browser.get("/").text)
        return browser.post("/sign-in", data=dict(hidden, token=token)).raise_for_status().text


def health_of_rules(stack):
    groups = stack.get(9090, "/api/v1/rules").json()["data"]["groups"]
    return {rule["health"] for group in groups for rule in group["rules"]}


def secrets_of(stack):
    return {path: path.read_text() for path in stack.volume("").glob("*-secret/secret")}


def test_after_up_an_alert_fires_and_one_verified_repair_follows(tmp_path):
    with LocalCompose(tmp_path) as stack:
        stack.up()
        token = from_the_manual(stack, "cat")
        operator = {"Authorization": f"Bearer {token}"}

        def query(expression):
            return stack.get(9090, "/api/v1/query", params={"query": expression}).json()["data"]["result"]

        def runs():
            return stack.get(8080, "/v1/runs", headers=operator).json()["runs"]

        assert stack.get(8080, "/v1/runs").status_code == 401
        namespace = stack.get(8233, "/api/v1/namespaces/fleetmend").json()
        assert namespace["config"]["workflowExecutionRetentionTtl"] == f"{30 * 86400}s"
        (alert,) = wait_until(lambda: stack.get(9093, "/api/v2/alerts").json())
        assert alert["labels"].items() >= {"alertname": "GpuXidError", "Hostname": "gpu-1", "xid": "79"}.items()

        # As at a second `up`, and while the repair goes on.
        secrets = secrets_of(stack)
        for job in sorted(JOBS):
            stack.run_job(job)
        assert secrets_of(stack) == secrets
        assert len({secret for secret in secrets.values() if re.fullmatch("[0-9a-f]{64}", secret)}) == 4

        wait_until(lambda: any(run["outcome"] for run in runs()))
        (run,) = runs()
        assert (run["runbook"], run["outcome"], run["node_state"]) == ("triage-gpu-fault", "repaired", "returned")
        assert run["run_id"] in from_the_manual(stack, "status")
        get = "import sys, urllib.request; print(urllib.request.urlopen(sys.argv[1]).read().decode())"
        calls = stack.exec("worker", "python", "-c", get, "http://127.0.0.1:8081/simulator/requests").stdout
        assert json.loads(calls)["reportHostAsFaulty"] == 1
        assert (stack.volume("fleet") / "sim/vms/gpu-1/localssd" / CHECKPOINT).read_text() == "weights after 2000 steps"

        from_the_manual(stack, "run", "gpu-2")
        wait_until(lambda: len(query("DCGM_FI_DEV_XID_ERRORS == 0")) == 32 and not query("DCGM_FI_DEV_XID_ERRORS > 0"))
        wait_until(lambda: query('fleetmend_runs_total{outcome="repaired"} == 1'))
        wait_until(lambda: len(query("fleetmend_workers == 1")) == 3)
        wait_until(lambda: any(run["phase"] == "awaiting_approval" for run in runs()))
        assert "gpu-2" in board(stack, token)
        wait_until(lambda: "unknown" not in health_of_rules(stack))  # a group may take a minute to be first evaluated
        assert health_of_rules(stack) == {"ok"}
        assert {series["metric"]["alertname"] for series in query('ALERTS{alertstate="firing"}')} <= {"GpuXidError"}

        for name in ("worker", "gateway", "simulator"):
            assert (stack.stop(name), stack.healthy(name)) == (0, False)
        for name in stack.services:
            assert not any(secret in stack.log(name) for secret in secrets.values())
