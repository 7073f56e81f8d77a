"""From a line of the kernel log to its verdict, by every sender that can carry one, under deploy/alerts."""

import pytest

from fleetmend import GpuFault
from fleetmend.config.loading import load_config
from fleetmend.diagnosis.alerts.routing import Router
from fleetmend.diagnosis.xids import judge
from fleetmend.simulator.gce.log_filters import parse
from tests.diagnosis.alerts.support import DEPLOY, MODELS, NOW, REPORT, firing, pushed, read, router, sample

XID, SXID = "NVRM: Xid (PCI:0000:04:00): ", "nvidia-nvswitch1: SXid (PCI:0000:84:00.0): "
NONFATAL, FATAL = f"{XID}144, SAW_MVB Nonfatal XC0 i0 Link 2", f"{XID}144, SAW_MVB Fatal XC0 i0 Link 2"
CHANGED = f"{XID}154, GPU recovery action changed from "
LOST = (
    "NVRM: The NVIDIA GPU 0000:04:00.0",
    "NVRM: (PCI ID: 10de:2330) installed in this system has",
    "NVRM: fallen off the bus and is not responding to commands.",
)
LINES = {
    **{f"{XID}{code}, UNIT Nonfatal XC0 i0 Link 2": "ignored" for code in range(144, 151)},
    **{f"{XID}{code}, UNIT  Fatal   XC1 i0 Link -1 (0x00000007 0x00000001)": "restart" for code in range(144, 151)},
    f"{XID}149, pid=7, name=Fatal XC0, NETIR_BER_EVENT Nonfatal XC0 i0 Link 2": "ignored",
    f"{XID}149, NETIR_LINK_EVT Fatal XC0 i0 Link 08 (0x02a005c6 0x00000000)": "restart",
    f"{XID}149, NETIR_LINK_EVT Fatal XC0 i0 Link 08 (0x026005c6 0x00000000)": "ignored",
    f"{XID}149, NETIR_LINK_DOWN Fatal XC0 i0 Link 08 (0x02800011 0x00000000)": "ignored",
    f"{CHANGED}0x0 (None) to 0x1 (GPU Reset Required)": "restart",
    f"{CHANGED}0x0 (None) to 0x2 (Node Reboot Required)": "restart",
    f"{CHANGED}0x0 (None) to 0x2 (OS Reboot)": "restart",
    f"{CHANGED}0x0 (None) to 0x3 (Drain P2P)": "person",
    f"{CHANGED}0x0 (None) to 0x4 (Drain and Reset)": "restart",
    f"{CHANGED}0x0 (None) to 0x5 (Recover IMEX Domain)": "person",
    f"{CHANGED}0x0 (None) to 0x9 (Something New)": "person",
    f"{CHANGED}0x1 (GPU Reset Required) to 0x0 (None)": "ignored",
    f"{XID}39, pid=7, CE0 error": "ignored",
    "[81234.5] NVRM: GPU 0000:04:00.0: GPU has fallen off the bus.": "report",
    "NVRM: GPU at 0000:04:00.0 has fallen off the bus.": "report",
    **dict.fromkeys((between.join(LOST) for between in ("\n", r"\r\n", "\n      ", "#012", " ")), "report"),
    " ".join(LOST).replace(" NVRM:", ""): "report",
    LOST[2]: "report",
    f"{SXID}12028, Fatal, Link 32 egress non-posted PRIV error (First)": "restart",
    f"{SXID}10003, Fatal, unhandled interrupt": "restart",
    f"{SXID}12028, Non-fatal, Link 32 egress non-posted PRIV error (First)": "ignored",
}


def entry(line):
    return sample("log-entry", textPayload=line)


def incident(line, kind="gce_instance"):
    document = sample("cloud-monitoring")
    document["incident"]["metric"]["labels"] = {"line": line}
    document["incident"]["resource"]["type"] = kind
    return document


def event(check="SysLogsXIDError", **changes):
    return sample("nvsentinel", data={"healthEvent": {"checkName": check, "errorCode": []} | changes})


SENDERS = {
    "log sink": lambda line: ("pubsub", pushed(entry(line))),
    "annotation": lambda line: ("alertmanager", {"alerts": [firing(xid="") | {"annotations": {"log": line}}]}),
    "label": lambda line: ("grafana", {"alerts": [firing(xid="", message=line)]}),
    "incident": lambda line: ("cloud-monitoring", incident(line)),
    "incident by Pub/Sub": lambda line: ("pubsub", pushed(incident(line))),
    "nvsentinel": lambda line: ("nvsentinel", event(message=line)),
}
SHIPPED = Router(load_config(DEPLOY / "fleetmend.yaml"), MODELS)


def verdict(source, document, routes=SHIPPED):
    """The remedy for what reaches the intake, or the disposition of what does not."""
    (batch,) = routes.batches(read(source, document), NOW)
    faults = [GpuFault(target="gpu-1", **fault.inputs) for fault in batch.faults]
    return judge(faults, {}, {}).remedy if faults else batch.dropped[0].fate


@pytest.mark.parametrize("sender", SENDERS)
def test_each_line_gets_its_verdict(sender):
    assert {line: verdict(*SENDERS[sender](line)) for line in LINES} == LINES


def test_the_log_filter_lets_each_line_through_and_no_other():
    passes = parse((DEPLOY / "xid-log-filter.txt").read_text())

    for line in [*LINES, "NVRM: loading"]:
        payloads = [{"textPayload": line}, {"jsonPayload": {"message": line}}, {"jsonPayload": {"MESSAGE": line}}]
        assert [passes({"resource": {"type": "k8s_node"}} | one) for one in payloads] == [line in LINES] * 3


@pytest.mark.parametrize("line", [*LOST[:2], f"{SXID}12028, Severity 0 Engine instance 32", f"{SXID}12028, Data {{0}}"])
def test_the_rest_of_a_report_is_no_fault_of_its_own(line):
    assert verdict("pubsub", entry(line)) == "not_actionable"


def test_a_harmless_line_hides_no_fatal_one_of_the_same_code():
    assert verdict("pubsub", entry(f"{NONFATAL}\n{FATAL}\n{NONFATAL}")) == "restart"


def test_a_lost_gpu_is_one_fault_however_often_it_is_said():
    said = f"{XID}79, GPU has fallen off the bus.\nNVRM: GPU 0000:04:00.0: GPU has fallen off the bus."

    assert [alert.labels["xid"] for alert in read("pubsub", entry(said)).alerts] == ["79"]


def test_an_alerts_own_code_takes_only_its_own_lines():
    alerts = [firing(xid=xid, summary=FATAL) for xid in ("144", "13")]

    assert [verdict("grafana", {"alerts": [alert]}) for alert in alerts] == ["restart", "ignored"]


def test_a_workloads_line_in_an_incident_is_not_believed():
    (alert,) = read("cloud-monitoring", incident(LOST[2], "k8s_container")).alerts

    assert "xid" not in alert.labels


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        *(({"xid": str(code)}, "ignored") for code in range(144, 149)),
        ({"xid": "149"}, "person"),
        ({"xid": "150"}, "restart"),
        ({"xid": "154"}, "person"),
        ({"xid": "154", "xid_recovery": "1"}, "restart"),
        ({"xid": "154", "xid_recovery": "3"}, "person"),
        ({"xid": "154", "XID_Recovery": " drain-and-RESET"}, "restart"),
        ({"xid": "79", "xid_recovery": "none"}, "report"),
        ({"xid": "12028"}, "restart"),
    ],
)
def test_a_sender_that_has_only_numbers(labels, expected):
    assert verdict("alertmanager", {"alerts": [firing(**labels)]}) == expected


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (event(errorCode=["145.RLW_REMAP"]), "restart"),
        (event(errorCode=["145"], message=f"{XID}145, RLW_REMAP Nonfatal XC0 i0 Link 2"), "ignored"),
        (event(errorCode=["154"], recommendedAction="COMPONENT_RESET"), "restart"),
        (event(errorCode=["154"], recommendedAction="CONTACT_SUPPORT"), "person"),
        (event("SysLogsSXIDError", errorCode=["12028"], message="egress error"), "restart"),
        (event("SysLogsSXIDError", errorCode=["12028"], isFatal=False), "not_actionable"),
        (event(errorCode=["GPU_FALLEN_OFF_BUS"]), "report"),
    ],
)
def test_nvsentinels_own_verdict_counts_where_it_quotes_no_line(document, expected):
    assert verdict("nvsentinel", document) == expected


@pytest.mark.parametrize("line", [NONFATAL, f"{SXID}12028, Non-fatal, Link 32", f"{CHANGED}0x1 (x) to 0x0 (None)"])
def test_a_harmless_line_starts_no_other_runbook_either(line):
    assert verdict("pubsub", entry(line), router(REPORT)) == "ignored"


def test_harmless_errors_never_reach_the_intake_whose_breaker_would_count_them():
    noise = [firing(f"gpu-{n}", "144", summary=NONFATAL * (n % 2)) for n in range(50)]

    (batch,) = SHIPPED.batches(read("alertmanager", {"alerts": [*noise, firing("gpu-99")]}), NOW)

    assert [fault.cause for fault in batch.faults] == ["Xid 79"]


def test_a_gpu_that_comes_to_need_a_reset_is_a_new_fault_and_no_bystander():
    log = f"{CHANGED}0x0 (None) to 0x3 (Drain P2P)\n{CHANGED}0x3 (Drain P2P) to 0x1 (GPU Reset Required)"

    (batch,) = SHIPPED.batches(read("pubsub", entry(log)), NOW)

    assert [(f.cause, f.knock_on) for f in batch.faults] == [("Xid 154 [drain_p2p]", True), ("Xid 154 [reset]", False)]


def test_a_routes_own_recovery_counts_before_a_code_is_ignored():
    route = {"match": {"xid": "145"}, "runbook": "triage-gpu-fault", "inputs": {"recovery": "reset"}}

    assert verdict("alertmanager", {"alerts": [firing(xid="145")]}, router(route)) == "restart"
