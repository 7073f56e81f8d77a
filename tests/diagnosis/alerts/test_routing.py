import json
from collections import Counter
from datetime import timedelta

import pytest
from pydantic import ValidationError

from fleetmend.contracts.alerts import Disposition, Naming
from fleetmend.contracts.errors import ConfigError
from fleetmend.contracts.modes import Mode
from tests.diagnosis.alerts.support import NOW, REPORT, STARTED, TRIAGE, firing, read, router, sample

TWO_POOLS = {"a": {}, "b": {}}
BY_CLUSTER = [TRIAGE | {"match": {"cluster": pool}, "pool": pool} for pool in TWO_POOLS]


def routed(alerts, *routes, truncated=0, **keys):
    delivery = read("alertmanager", {"alerts": alerts, "truncatedAlerts": truncated})
    return router(*routes, **keys).batches(delivery, NOW)


def fault_of(alerts, *routes, **keys):
    (batch,) = routed(alerts, *routes, **keys)
    assert not batch.dropped
    (fault,) = batch.faults
    return fault


def record_of(alerts, *routes, **keys):
    (batch,) = routed(alerts, *routes, **keys)
    assert not batch.faults
    (record,) = batch.dropped
    return record


def test_eight_gpus_of_one_machine_are_one_fault():
    alerts = [firing(UUID=f"GPU-{n}", at=STARTED - timedelta(seconds=n), summary=f"GPU {n}") for n in range(7, 0, -1)]
    alerts.insert(3, firing(None, None, Hostname="GPU-1", err_code="79", gpu_uuid="GPU-0", summary="the latest"))

    fault = fault_of(alerts)

    assert (fault.count, fault.started_at, fault.summary, fault.received_at) == (8, STARTED, "the latest", NOW)
    assert fault.gpus == tuple(f"GPU-{n}" for n in range(8))
    assert (fault.runbook, fault.inputs, fault.xid) == ("triage-gpu-fault", {"xid": [79]}, 79)


def test_each_machine_and_code_is_a_fault_of_its_own():
    (batch,) = routed([firing("gpu-1", "79"), firing("gpu-1", "154"), firing("gpu-2", "79")])

    assert [(f.naming.names["node"], f.xid, f.knock_on) for f in batch.faults] == [
        ("gpu-1", 79, False),
        ("gpu-1", 154, True),
        ("gpu-2", 79, False),
    ]


def test_the_first_route_whose_labels_all_fit_wins():
    careful = REPORT | {"match": {"AlertName": "gpuxiderror", "xid": [48, "7?"], "rack": "*"}, "mode": "approve"}

    assert fault_of([firing(rack="r1")], careful, TRIAGE).mode is Mode.APPROVE
    assert fault_of([firing()], careful, TRIAGE).mode is None
    assert fault_of([firing(xid="140", rack="r1")], careful, TRIAGE).mode is None


def test_an_alert_that_no_route_takes_is_recorded_in_no_pool_with_the_labels_tried():
    record = record_of([firing(alertname="DiskFull")] * 3, TRIAGE | {"match": {"alertname": "GpuXid*", "team": "ml"}})

    assert (record.fate, record.pool, record.count) == (Disposition.UNMATCHED, None, 3)
    assert record.tried == {"alertname": "DiskFull", "team": ""}


def test_a_resolved_alert_is_recorded_in_its_routes_pool():
    record = record_of([firing() | {"status": "resolved"}])

    assert (record.fate, record.pool, record.tried) == (Disposition.RESOLVED, "train", {"node": "gpu-1"})


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        ({"node": " GPU-1 ", "instance": "gpu-2:9400"}, {"node": "gpu-1"}),
        ({"node": None, "Hostname": "gpu-1", "hostname": "gpu-2"}, {"Hostname": "gpu-1", "hostname": "gpu-2"}),
        ({"node": "gpu-1", "hostname": "localhost"}, {"node": "gpu-1"}),
        ({"node": "runs-the-exporter", "exported_node": "gpu-1"}, {"exported_node": "gpu-1"}),
        ({"node": "gpu-1", "project_id": "keeps-the-metric", "zone": "us-east1-b"}, {"node": "gpu-1"}),
    ],
)
def test_every_label_that_names_the_machine_is_handed_on(labels, names):
    assert fault_of([firing(**labels)]).naming == Naming(names=names)


@pytest.mark.parametrize("value", ["gpu-2:9400", "gpu-2:metrics", "gpu-2"])
def test_a_routes_target_label_is_used_alone_and_without_its_port(value):
    assert fault_of([firing(instance=value)], TRIAGE | {"target_label": "instance"}).naming.names == {
        "instance": "gpu-2"
    }


def test_a_provider_id_is_not_cut_at_its_colon():
    path = "gce://example.com:ml/us-east1-b/gpu-2"

    assert fault_of([firing(id=path)], TRIAGE | {"target_label": "id"}).naming.names == {"id": path}


def test_an_alert_with_only_its_scrape_target_has_no_target():
    record = record_of([firing(None, instance="gpu-2:9400")])

    assert (record.fate, record.pool) == (Disposition.NO_TARGET, "train")
    assert record.tried == dict.fromkeys(["node", "hostname", "instance_id", "node_name", "instance_name"], "")
    assert record_of([firing()], TRIAGE | {"target_label": "vm"}).tried == {"vm": ""}


@pytest.mark.parametrize(
    ("kind", "labels", "naming"),
    [
        (
            "gce_instance",
            {"instance_id": 7300000000000000004, "zone": "us-east1-b"},
            Naming(names={"instance_id": "7300000000000000004"}, project="ml", zone="us-east1-b"),
        ),
        ("k8s_node", {"node_name": "n", "location": "us-east1-b"}, Naming(names={"node_name": "n"}, project="ml")),
        ("prometheus_target", {"node_name": "n", "zone": "us-east1-b"}, Naming(names={"node_name": "n"})),
    ],
)
def test_only_a_machines_own_resource_gives_its_project_and_zone(kind, labels, naming):
    incident = sample("cloud-monitoring")
    incident["incident"]["resource"] = {"type": kind, "labels": labels | {"project_id": "ml"}}

    (batch,) = router().batches(read("cloud-monitoring", incident), NOW)

    assert batch.faults[0].naming == naming


def test_an_applications_error_is_ignored_unless_the_pool_or_the_route_says_otherwise():
    assert record_of([firing(xid="31")]).fate is Disposition.IGNORED
    assert fault_of([firing(xid="31")], pools={"train": {"xids": {31: "restart"}}}).xid == 31
    assert fault_of([firing(xid="31")], REPORT).xid == 31
    assert record_of([firing()], pools={"train": {"xids": {79: "ignore"}}}).fate is Disposition.IGNORED


def test_triage_of_an_alert_with_no_code_at_all_is_left_to_the_probe():
    assert fault_of([firing(xid="")]).inputs == {}


@pytest.mark.parametrize("code", ["7 9", "seventy-nine"])
def test_triage_without_a_readable_code_has_bad_inputs(code):
    record = record_of([firing(xid=code)])

    assert (record.fate, record.tried["xid"]) == (Disposition.BAD_INPUTS, code)
    assert "xid is missing" in record.why


def test_a_routes_inputs_outrank_the_alerts_under_any_of_their_names():
    route = REPORT | {"inputs": {"reason": "sdc", "again": True}}

    assert fault_of([firing()], REPORT).inputs == {"reasons": ["xid=Xid 79"]}
    assert fault_of([firing()], route).inputs == {"reasons": "sdc", "again": True}


@pytest.mark.parametrize(
    ("route", "complaint"),
    [
        ({"runbook": "triage-gpu"}, "runbook: triage-gpu is unknown .*did you mean triage-gpu-fault"),
        ({"runbook": "release-node"}, "runbook: release-node does not take a VM"),
        ({"inputs": {"agian": True}}, "inputs: unknown key agian .*did you mean again"),
        ({"inputs": {"xid": "high"}}, "inputs: xid.0: 'high' is not an Xid"),
        *(({"inputs": {key: "x"}}, f"inputs cannot set {key}") for key in ("target", "pool", "mode", "evidence_at")),
    ],
)
def test_a_route_that_could_never_work_is_named_at_the_start(route, complaint):
    with pytest.raises(ConfigError, match=f"routes.1.{complaint}"):
        router(TRIAGE, TRIAGE | route)


@pytest.mark.parametrize("route", [{"match": {}}, {"match": {"node": " * "}}, {"target_label": " "}])
def test_a_route_for_every_alert_or_with_a_blank_label_is_refused(route):
    with pytest.raises(ValidationError):
        router(TRIAGE | route)


def test_a_start_in_the_future_counts_as_absent_beyond_clock_skew():
    assert fault_of([firing(at=NOW + timedelta(minutes=9))]).evidence_at == NOW
    assert fault_of([firing(at=NOW + timedelta(minutes=11))]).started_at is None
    assert fault_of([firing(at="9999-12-31T23:59:59-12:00")]).started_at is None


def test_old_news_is_too_old_but_an_old_alert_that_still_fires_is_not():
    (batch,) = router().batches(read("pubsub", sample("pubsub")), NOW + timedelta(days=2))

    assert [record.fate for record in batch.dropped] == [Disposition.TOO_OLD]
    assert fault_of([firing(at=NOW - timedelta(days=2))]).count == 1


def test_very_many_dropped_alerts_are_a_few_records_whose_counts_add_up():
    (batch,) = routed([firing(f"gpu-{n // 8}", "31") for n in range(800)])

    assert [record.count for record in batch.dropped] == [8] * 20 + [640]


def test_alerts_left_out_are_shared_among_the_pools_that_the_rest_were_for():
    alerts = [firing(f"gpu-{n // 8}", cluster="a" if n < 24 else "b") for n in range(32)]

    batches = routed(alerts, *BY_CLUSTER, pools=TWO_POOLS, truncated=320)

    assert [(b.pool, b.dropped[0].fate, b.dropped[0].count, b.unseen_machines) for b in batches] == [
        ("a", Disposition.TRUNCATED, 240, 30),
        ("b", Disposition.TRUNCATED, 80, 10),
    ]


def test_a_truncated_delivery_with_no_faults_suggests_no_machines():
    (batch,) = routed([], truncated=5)

    assert (batch.pool, batch.dropped[0].count, batch.unseen_machines) == (None, 5, 0)
    assert routed([firing(xid="31")], truncated=5)[0].unseen_machines == 0


def test_a_storm_is_cut_into_signals_that_lose_nothing():
    alerts = [firing(f"gpu-{n // 8}", UUID=f"GPU-{n:036}") for n in range(16_000)]

    batches = routed(alerts, truncated=8)

    assert Counter(fault.count for batch in batches for fault in batch.faults) == {8: 2000}
    assert [batch.unseen_machines for batch in batches] == [1] + [0] * (len(batches) - 1)
    assert max(len(json.dumps(batch.model_dump(mode="json"))) for batch in batches) < 512_000


def test_the_longest_labels_still_fit_in_a_signal():
    long = "🔥" * 700
    names = dict.fromkeys(["hostname", "Hostname", "HOSTNAME", "instance_id", "node_name", "instance_name"], long)
    alerts = [firing(f"{n // 2}{long}", None, alertname=f"GpuXid{long}", UUID=long, **names) for n in range(60)]
    alerts += [alert | {"status": status} for alert in alerts for status in ("resolved", long)]

    batches = routed(alerts, REPORT)

    assert len(batches) > 1
    assert max(len(json.dumps(batch.model_dump(mode="json"))) for batch in batches) < 512_000
    assert sum(item.count for batch in batches for item in batch.faults + batch.dropped) == len(alerts)


def test_no_text_of_an_alert_leaves_as_it_came():
    loud = "<!channel> @here `rm` \x1b[2J\n"
    alert = firing(loud, None, alertname=f"GpuXid{loud}", UUID=loud, summary=loud)
    alerts = [alert, alert | {"status": loud}, firing(alertname=loud), firing(**{loud: []})]

    written = "".join(batch.model_dump_json() for batch in routed(alerts, REPORT))

    assert "channel" in written
    assert not [mark for mark in ("<", "@", "`", "\\u001b", "\\n") if mark in written]


def test_delivery_of_more_faults_than_any_fleet_has_is_cut_and_still_adds_up():
    batches = routed([firing(f"gpu-{n}") for n in range(10_003)])

    assert sum(len(batch.faults) for batch in batches) == 10_000
    assert [(record.fate, record.count) for record in batches[0].dropped] == [("truncated", 3)]
