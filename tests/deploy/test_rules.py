"""The alert rules, under promtool. tests/diagnosis/alerts/test_examples.py has those of GpuXidError."""

import re
import subprocess

import pytest
import yaml

from tests.diagnosis.alerts.monitoring import program
from tests.diagnosis.alerts.support import DEPLOY

pytestmark = pytest.mark.slow

FILES = [DEPLOY / "rules.yml", DEPLOY / "fleetmend-rules.yml"]
RULES = {
    rule["alert"]: rule
    for path in FILES
    for group in yaml.safe_load(path.read_text())["groups"]
    for rule in group["rules"]
}


def series(metric, values, **labels):
    written = ",".join(f'{label}="{value}"' for label, value in labels.items())
    return [{"series": f"{metric}{{{written}}}", "values": values}]


def gateways(metric, values, second=None, **labels):
    """As two replicas report it."""
    return [
        *series(f"fleetmend_{metric}", values, instance="a", **labels),
        *series(f"fleetmend_{metric}", second or values, instance="b", **labels),
    ]


def slots(kind, values, **labels):
    return gateways(f"slots_{kind}", values, **{"slot": "out_of_service"} | labels)


def deliveries(status, values, second=None):
    return gateways("deliveries_total", values, second, source="grafana", status=status)


def asks(run_id, values):
    return gateways("approval_expiry_timestamp_seconds", values, pool="train", run_id=run_id)


NO_GATEWAY = "No fleetmend gateway can be scraped, so GPU alerts may start no repair"
NO_GPUS = "No GPU metrics are scraped, so no GPU fault can raise an alert"
TRIPPED = "Too many machines failed at once, and no repair begins until a person resumes"
GPU = {"hostname": "gpu-1", "UUID": "GPU-0"}
PORT = {"node": "gpu-1", "device": "mlx5_0", "port": "1"}
BAD_ROW = {"GPU-0 could not remap a bad row of memory": GPU}

# By rule and situation: what is scraped each minute, and at some minutes the summary and labels of all that fires.
SITUATIONS = {
    "GpuRowRemapFailed": {
        "the flag is set, whatever pod has the GPU": (
            series("DCGM_FI_DEV_ROW_REMAP_FAILURE", "0 1 1 1 stale", pod="trainer", **GPU)
            + series("DCGM_FI_DEV_ROW_REMAP_FAILURE", "_x4 1x9", **GPU),
            {0: {}, 7: BAD_ROW},
        ),
        "under its newer name": (series("DCGM_FI_DEV_ROW_REMAP_FAILED", "1x9", **GPU), {6: BAD_ROW}),
        "a healthy GPU": (series("DCGM_FI_DEV_ROW_REMAP_FAILURE", "0x9", **GPU), {9: {}}),
    },
    "GpuRowRemapPending": {
        "it waits": (
            series("DCGM_FI_DEV_ROW_REMAP_PENDING", "0 1x9", **GPU),
            {3: {}, 7: {"GPU-0 needs a reset to remap a bad row of memory": GPU}},
        )
    },
    "GpuEccErrors": {
        "until a reset clears the count": (
            series("DCGM_FI_DEV_ECC_DBE_VOL_TOTAL", "2x7 0x3", **GPU),
            {6: {"GPU-0 has had uncorrectable memory errors": GPU}, 10: {}},
        )
    },
    "GpuSlowdown": {
        "the power brake": (
            series("DCGM_FI_DEV_CLOCKS_EVENT_REASONS", "136x9", **GPU),
            {8: {"GPU-0 is slowed down by heat or by its power brake": GPU}},
        ),
        "idle, capped and held by a display": (series("DCGM_FI_DEV_CLOCK_THROTTLE_REASONS", "293x9", **GPU), {9: {}}),
    },
    "GpuMissing": {
        "one of two goes": (
            series("DCGM_FI_DEV_GPU_TEMP", "60x50", **GPU)
            + series("DCGM_FI_DEV_GPU_TEMP", "60x30 stale", hostname="gpu-1", UUID="GPU-1"),
            {30: {}, 40: {"A machine shows fewer GPUs than it had": {"hostname": "gpu-1"}}},
        ),
        "a new host has others": (
            series("DCGM_FI_DEV_GPU_TEMP", "60x30 stale", **GPU)
            + series("DCGM_FI_DEV_GPU_TEMP", "_x40 60x20", hostname="gpu-1", UUID="GPU-9"),
            {38: {}, 55: {}},
        ),
    },
    "GpuNodeLinkDown": {
        f"it has gone down {times} times": (
            series("node_infiniband_state_id", "1x9", **PORT)
            + series("node_infiniband_link_downed_total", f"{times}x9", **PORT),
            {6: {"Port mlx5_0 of gpu-1 went down": PORT} if times else {}},
        )
        for times in (0, 1)
    },
    "GpuNodeLinkFlapping": {
        "once a minute": (
            series("node_infiniband_link_downed_total", "40+1x9", **PORT),
            {2: {}, 8: {"Port mlx5_0 of gpu-1 keeps going down": PORT}},
        )
    },
    "GpuNodeDiskFailed": {
        "a Local SSD and a Persistent Disk": (
            series("node_nvme_info", "1x9", node="gpu-1", device="nvme1", model="nvme_card0", state="dead")
            + series("node_nvme_info", "1x9", node="gpu-1", device="nvme0", model="nvme_card-pd", state="dead"),
            {7: {"Local SSD nvme1 of gpu-1 has failed": {"node": "gpu-1", "device": "nvme1"}}},
        )
    },
    "GpuNodeSilent": {
        "until it is cordoned": (
            series("kube_node_status_condition", "1x12", node="gpu-1", condition="Ready", status="unknown")
            + series("kube_node_status_condition", "1x12", node="cpu-1", condition="Ready", status="unknown")
            + series("kube_node_status_capacity", "8x12", node="gpu-1", resource="nvidia_com_gpu")
            + series("kube_node_spec_unschedulable", "0x8 1x4", node="gpu-1"),
            {7: {"The kubelet of gpu-1 has stopped reporting": {"node": "gpu-1"}}, 11: {}},
        )
    },
    "GpuMetricsAbsent": {
        "the last exporter goes": (series("DCGM_FI_DEV_GPU_TEMP", "60 stale", **GPU), {9: {}, 12: {NO_GPUS: {}}}),
        "one machine is away for repair": (
            series("DCGM_FI_DEV_GPU_TEMP", "60 stale", **GPU) + series("DCGM_FI_DEV_GPU_TEMP_CELSIUS", "60x20"),
            {20: {}},
        ),
    },
    "FleetmendGatewayDown": {
        "both go": (gateways("temporal_up", "1 stale"), {4: {}, 7: {NO_GATEWAY: {}}}),
        "one is left, though it has no Temporal": (gateways("temporal_up", "1 stale", "0x10"), {10: {}}),
    },
    "FleetmendTemporalUnreachable": {
        "one gateway is cut off": (
            gateways("temporal_up", "1x10", "1 0x9"),
            {4: {}, 7: {"Gateway b cannot reach Temporal": {"instance": "b"}}},
        ),
        "a short restart": (gateways("temporal_up", "1 0 0 1x9"), {2: {}, 7: {}}),
    },
    "FleetmendNoWorker": {
        "one site has none": (
            gateways("workers", "2x10", queue="fleetmend") + gateways("workers", "1 0x9", queue="fleetmend.east"),
            {4: {}, 7: {"No worker serves the task queue fleetmend.east": {"queue": "fleetmend.east"}}},
        ),
        "Temporal is away, which says nothing of workers": (gateways("workers", "1 stale", queue="q"), {10: {}}),
    },
    "FleetmendBreakerTripped": {
        "at once, over a missed scrape, and until the resume": (
            gateways("breaker_tripped", "0 1 stale 1 0"),
            {0: {}, 1: {TRIPPED: {}}, 2: {TRIPPED: {}}, 4: {}},
        ),
    },
    "FleetmendNodesStranded": {
        "each is counted once, over a missed scrape": (
            gateways("machines", "2x20 stale 2x20", pool="train", state="held")
            + gateways("machines", "1x20 stale 1x20", pool="train", state="orphaned")
            + gateways("machines", "5x40", pool="serve", state="active"),
            {25: {}, 31: {"Pool train has machines out of service with no run: 3": {"pool": "train"}}},
        ),
    },
    "FleetmendBudgetFull": {
        "two pools fill the fleet's": (
            slots("cap", "10x40") + slots("used", "6x40", pool="train") + slots("used", "4x40", pool="serve"),
            {25: {}, 31: {"The budget of the fleet is full, so the next repair waits": {}}},
        ),
        "a pool fills its own, and replicas do not add up to the fleet's": (
            slots("cap", "10x40") + slots("cap", "6x40", pool="train") + slots("used", "6x40", pool="train"),
            {31: {"The budget of pool train is full, so the next repair waits": {"pool": "train"}}},
        ),
        "only the turns are taken": (
            slots("cap", "3x40", slot="disrupting") + slots("used", "3x40", slot="disrupting", pool="train"),
            {40: {}},
        ),
    },
    "FleetmendApprovalWaiting": {
        "one run waits an hour": (
            asks("run-1", "86400x30 stale 86400x30 stale"),
            {
                55: {},
                61: {
                    "run-1 waits for an approval, which lapses at 1970-01-02 00:00:00 +0000 UTC": {
                        "pool": "train",
                        "run_id": "run-1",
                    }
                },
                66: {},
            },
        ),
        "two short waits overlap": (asks("run-1", "86400x40 stale") + asks("run-2", "_x30 86400x40"), {70: {}}),
    },
    "FleetmendDeliveriesRefused": {
        "one gateway has an old token": (
            deliveries("401", "0x30", "0 0 1x28") + deliveries("200", "0+1x30"),
            {
                1: {},
                8: {"The gateway answers deliveries from grafana with 401": {"source": "grafana", "status": "401"}},
                20: {},
            },
        ),
        "nothing gets through": (
            deliveries("503", "0+1x10") + deliveries("200", "7x10"),
            {8: {"The gateway answers deliveries from grafana with 503": {"source": "grafana", "status": "503"}}},
        ),
        "a retry gets through": (deliveries("503", "0 1x9", "0x10") + deliveries("200", "0x10", "0 1x9"), {8: {}}),
    },
    "FleetmendAlertsUnusable": {
        "a new one, but not old ones or repeats": (
            gateways("alerts_total", "3 3 4x70", pool="train", fate="unknown_target")
            + gateways("alerts_total", "9x70", fate="unmatched")
            + gateways("alerts_total", "0+1x70", pool="train", fate="duplicate"),
            {
                1: {},
                3: {
                    "Alerts reach fleetmend but start nothing, as unknown_target": {
                        "pool": "train",
                        "fate": "unknown_target",
                    }
                },
                65: {},
            },
        ),
    },
}


@pytest.mark.parametrize(("rule", "situation"), [(rule, name) for rule, cases in SITUATIONS.items() for name in cases])
def test_rule(rule, situation, tmp_path):
    scraped, firing = SITUATIONS[rule][situation]
    checks = [
        {
            "eval_time": f"{minute}m",
            "alertname": rule,
            "exp_alerts": [
                {"exp_labels": labels | RULES[rule]["labels"], "exp_annotations": {"summary": summary}}
                for summary, labels in alerts.items()
            ],
        }
        for minute, alerts in firing.items()
    ]
    test = {"interval": "1m", "input_series": scraped, "alert_rule_test": checks}
    path = tmp_path / "test.yml"
    path.write_text(yaml.safe_dump({"rule_files": list(map(str, FILES)), "tests": [test]}))

    done = subprocess.run([program("promtool"), "test", "rules", path], capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr


def test_every_rule_has_a_test_and_a_row_in_the_manual():
    manual = (DEPLOY.parents[1] / "docs/setup/monitoring.md").read_text()

    assert RULES.keys() == {"GpuXidError", *SITUATIONS}
    assert dict(re.findall(r"^\| `(\w+)` \| (critical|warning) \|", manual, re.MULTILINE)) == {
        name: rule["labels"]["severity"] for name, rule in RULES.items()
    }


def test_every_symptom_reaches_triage():
    (route,) = yaml.safe_load((DEPLOY / "alertmanager.yml").read_text())["route"]["routes"]
    sent = {name for name in RULES if re.fullmatch(route["matchers"][0].split('"')[1], name)}
    routes = yaml.safe_load((DEPLOY / "fleetmend.yaml").read_text())["routes"]
    symptoms = {each["match"]["alertname"] for each in routes if "symptom" in each.get("inputs", {})}

    assert (
        sent == {"GpuXidError", *symptoms} == {name for name in RULES if name.startswith("Gpu")} - {"GpuMetricsAbsent"}
    )
