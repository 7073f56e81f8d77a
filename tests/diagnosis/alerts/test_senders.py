from datetime import timedelta

import pytest

from fleetmend.contracts.alerts import Disposition, Source
from fleetmend.diagnosis.alerts.reading import BadDelivery
from fleetmend.diagnosis.alerts.sources import SENDERS, recognise
from tests.diagnosis.alerts.support import STARTED, firing, pushed, read, sample


def only(source, document):
    (alert,) = read(source, document).alerts
    return alert


def health_event(**changes):
    return sample("nvsentinel", data={"healthEvent": changes})


@pytest.mark.parametrize("source", SENDERS)
def test_each_sample_is_recognised_and_read_as_a_firing_alert(source):
    alert = read(source, sample(source)).alerts[0]

    assert recognise(sample(source)) is source
    assert (alert.source, alert.fate, alert.started_at) == (source, None, STARTED)
    assert alert.labels["alertname"]
    assert alert.summary
    assert alert.vouched_at == (STARTED if source in (Source.PUBSUB, Source.NVSENTINEL) else None)


@pytest.mark.parametrize(
    ("route", "sender"),
    [("alertmanager", "pubsub"), ("grafana", "nvsentinel"), ("cloud-monitoring", "pubsub"), ("nvsentinel", "grafana")],
)
def test_a_delivery_to_the_wrong_route_is_told_the_right_one(route, sender):
    with pytest.raises(BadDelivery, match=f"/v1/alerts/{sender}"):
        read(route, sample(sender))


@pytest.mark.parametrize("document", [None, 7, [], {}, {"alerts": None}])
def test_a_document_of_nobodys_shape_is_refused(document):
    assert recognise(document) is None
    with pytest.raises(BadDelivery, match='a list "alerts"'):
        read("alertmanager", document)


@pytest.mark.parametrize(
    ("bad", "why"),
    [
        ("firing", "expected an object"),
        ({"status": "firing"}, "no labels"),
        (firing() | {"labels": ["node"]}, "labels is a list"),
        (firing(node=["gpu-1", "gpu-2"]), "labels.node is a list"),
        (firing() | {"status": None}, "status is missing"),
        (firing() | {"status": "pending"}, "status is 'pending'"),
        (firing(at="2026-05-14 08:30:15"), "no time zone"),
        (firing(at="2026-05-14"), "no time zone"),
        (firing(at="05/04/2026 08:30"), "startsAt is '05/04/2026 08:30'"),
        (firing(at="Thu, 14 May 2026 08:30:15 IST"), "expected a time like"),
        (firing(at=20260514), "expected a time like"),
        (firing(at={"seconds": 1}), "startsAt is an object"),
    ],
)
def test_one_bad_alert_is_malformed_and_the_next_is_read(bad, why):
    first, second = read("alertmanager", {"status": "firing", "alerts": [bad, firing()]}).alerts

    assert (first.fate, second.fate) == (Disposition.MALFORMED, None)
    assert why in first.why


@pytest.mark.parametrize(
    "spelled",
    [
        "2026-05-14T08:30:15.000000000Z",
        "2026-05-14t08:30:15z",
        " 2026-05-14 10:30:15+02:00 ",
        "2026-05-14T03:30:15-0500",
        "2026-05-14 10:30:15 +0200 CEST",
        "2026-05-14 08:30:15 UTC",
        "20260514T083015Z",
        "Thu, 14 May 2026 08:30:15 GMT",
        1778747415,
        "1778747415",
        1778747415000,
    ],
)
def test_each_spelling_of_a_time_reads_alike(spelled):
    assert only("alertmanager", {"alerts": [firing(at=spelled)]}).started_at == STARTED


@pytest.mark.parametrize("spelled", [None, "", 0, "0001-01-01T00:00:00Z", "0001-01-01T00:00:00+14:00"])
def test_a_senders_word_for_no_time_is_no_time(spelled):
    alert = only("alertmanager", {"alerts": [firing(at=spelled)]})

    assert (alert.fate, alert.started_at) == (None, None)


def test_capitals_padding_and_numbers_read_like_clean_values():
    typed = firing(node=" gpu-1 ", xid=79.0, gpu=None) | {"status": " Firing"}

    assert read("grafana", {"alerts": [typed], "truncatedAlerts": "3"}) == read(
        "grafana", {"alerts": [firing()], "truncatedAlerts": 3}
    )


def test_a_resolved_alert_in_a_firing_group_is_resolved():
    assert [alert.fate for alert in read("alertmanager", sample("alertmanager")).alerts] == [None, Disposition.RESOLVED]


@pytest.mark.parametrize("route", ["grafana", "alertmanager"])
@pytest.mark.parametrize(
    ("alert", "disposition"),
    [
        (firing(alertname="TestAlert"), Disposition.TEST),
        (firing(alertname="DatasourceNoData", rulename="GpuXidError"), Disposition.MONITORING_FAILURE),
        (firing(alertname="DatasourceError"), Disposition.MONITORING_FAILURE),
        (firing(datasource_uid="prom", ref_id="A"), Disposition.MONITORING_FAILURE),
        (firing() | {"annotations": {"grafana_state_reason": "NoData, KeepLast"}}, Disposition.MONITORING_FAILURE),
        (firing() | {"annotations": {"grafana_state_reason": "Error"}}, Disposition.MONITORING_FAILURE),
    ],
)
def test_grafanas_tests_and_failures_start_nothing_by_either_route(route, alert, disposition):
    assert only(route, {"alerts": [alert]}).fate is disposition


@pytest.mark.parametrize(
    ("changes", "disposition"),
    [
        ({"incident": {"state": "OPEN"}}, None),
        ({"incident": {"state": "closed"}}, Disposition.RESOLVED),
        ({"incident": {"state": None}}, Disposition.MALFORMED),
        ({"version": "test", "incident": {"state": "OPEN", "ended_at": 0, "documentation": "text"}}, Disposition.TEST),
    ],
)
def test_an_incident_has_the_same_disposition_by_webhook_and_by_pubsub(changes, disposition):
    incident = sample("cloud-monitoring", **changes)

    assert only("cloud-monitoring", incident).fate is disposition
    assert only("pubsub", pushed(incident)).fate is disposition
    assert only("pubsub", incident).fate is disposition


def test_a_pushed_incident_is_as_old_as_its_message_or_else_its_start():
    incident = sample("cloud-monitoring")

    assert only("pubsub", pushed(incident)).vouched_at == STARTED + timedelta(seconds=3)
    assert only("pubsub", incident).vouched_at == STARTED
    assert "age is unknown" in only("pubsub", sample("cloud-monitoring", incident={"started_at": None})).why


@pytest.mark.parametrize(
    ("document", "why"),
    [
        (None, "neither"),
        (pushed([1]), "neither"),
        (sample("alertmanager"), "/v1/alerts/alertmanager"),
        ({"message": {}}, "message.data is missing"),
        (sample("pubsub", message={"data": "é"}), "not base64"),
        (sample("pubsub", message={"data": "aGVsbG8="}), "cannot be read as JSON"),
        (sample("pubsub", message={"publishTime": "today"}), "publishTime"),
        (sample("log-entry", timestamp=None), "age is unknown"),
    ],
)
def test_a_poison_message_is_malformed_and_not_refused(document, why):
    alert = only("pubsub", document)

    assert alert.fate is Disposition.MALFORMED
    assert why in alert.why


def test_a_log_entry_reads_alike_wrapped_and_unwrapped():
    assert read("pubsub", sample("log-entry")) == read("pubsub", sample("pubsub"))


@pytest.mark.parametrize("field", ["message", "MESSAGE"])
@pytest.mark.parametrize("between", ["\n", r"\r\n", " "])
def test_a_log_entry_gives_one_alert_for_each_code(field, between):
    lines = "NVRM: Xid (PCI:0000:84:00 GPU-I:05): 48, pid=9\nNVRM: Xid (0000:84:00): 45, x\nNVRM: Xid (PCI:0:1): 45, y"
    lines = lines.replace("\n", between)

    alerts = read("pubsub", sample("log-entry", textPayload=None, jsonPayload={field: lines})).alerts

    assert [(a.labels["alertname"], a.labels["xid"]) for a in alerts] == [("GpuXidLogged", xid) for xid in ("48", "45")]


@pytest.mark.parametrize("changes", [{"resource": {"type": "k8s_container"}}, {"textPayload": "NVRM: loading"}])
def test_a_workloads_log_or_another_line_starts_nothing(changes):
    assert only("pubsub", sample("log-entry", **changes)).fate is Disposition.NOT_ACTIONABLE


@pytest.mark.parametrize(
    ("event", "disposition"),
    [
        (health_event(isFatal="True", isHealthy="false", processingStrategy=None), None),
        (health_event(isHealthy=True), Disposition.RESOLVED),
        (health_event(isFatal=False), Disposition.NOT_ACTIONABLE),
        (health_event(isFatal="false"), Disposition.NOT_ACTIONABLE),
        (health_event(processingStrategy="STORE_ONLY"), Disposition.NOT_ACTIONABLE),
        (health_event(drainOverrides={"force": False, "skip": True}), Disposition.NOT_ACTIONABLE),
        (health_event(quarantineOverrides={"skip": True}), Disposition.NOT_ACTIONABLE),
        (health_event(quarantineOverrides={"force": True, "skip": False}, drainOverrides=None), None),
        (health_event(processingStrategy="STORE_AND_ANALYSE"), Disposition.NOT_ACTIONABLE),
        (sample("nvsentinel", type="com.nvidia.nvsentinel.other"), Disposition.NOT_ACTIONABLE),
        (health_event(isHealthy=None), Disposition.MALFORMED),
        (health_event(generatedTimestamp=None) | {"time": None}, Disposition.MALFORMED),
        (sample("nvsentinel", data=None), Disposition.MALFORMED),
    ],
)
def test_only_a_fatal_health_event_that_asks_for_remediation_fires(event, disposition):
    assert only("nvsentinel", event).fate is disposition


@pytest.mark.parametrize(
    ("check", "codes", "xids"),
    [
        ("SysLogsXIDError", ["79", 48, "79"], ["79", "48"]),
        ("SysLogsXIDError", ["145.RLW_SRC_TRACK"], ["145"]),
        ("SysLogsXIDError", "79", ["79"]),
        ("SysLogsXIDError", None, [None]),
        ("SysLogsSXIDError", ["79"], [None]),
        ("GpuMemWatch", ["DCGM_FR_VOLATILE_DBE_DETECTED"], [None]),
    ],
)
def test_a_health_event_gives_one_alert_for_each_xid(check, codes, xids):
    alerts = read("nvsentinel", health_event(checkName=check, errorCode=codes)).alerts

    assert [alert.labels.get("xid") for alert in alerts] == xids
    assert {(a.labels["alertname"], a.labels["node"], a.labels["gpu_uuid"]) for a in alerts} == {
        (check, "trainer-4", "GPU-0a")
    }
