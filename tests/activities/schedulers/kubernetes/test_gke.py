import pytest

from fleetmend.activities.errors import Permanent
from fleetmend.activities.schedulers.kubernetes import gke
from fleetmend.config.kubernetes import ReportVia
from fleetmend.contracts.nodes import NodePhase
from fleetmend.contracts.requests import FaultReason
from tests.activities.schedulers.kubernetes.test_nodes_support import claim_on, eventually, marks_on
from tests.activities.schedulers.kubernetes.test_nodes_support import connect as connect

FAULT, DESCRIPTION = "cloud.google.com/fault-behavior", "cloud.google.com/fault-description"
XID = [FaultReason.model_validate("xid=Xid 79")]


@pytest.fixture
async def node(cluster, connect):
    """Cordoned by us, and ignored by the GKE controller, so that a label stays as it was written."""
    node = cluster.add_node("gpu-1")
    await connect().cordon(claim_on(node), NodePhase.REPAIRING)
    return node


def later_patches(cluster):
    return [entry.code for entry in cluster.writes() if entry.resource == "nodes"][1:]


@pytest.mark.slow
async def test_gke_gets_one_report_even_if_asked_again_after_it_has_finished(fleet, cluster, connect):
    node = cluster.add_node(vm=fleet.add_vm("gpu-1"), gke=fleet)
    scheduler, claim = connect(), claim_on(node)
    await scheduler.cordon(claim, NodePhase.REPAIRING)

    assert (await scheduler.report_host(claim, XID, "id-1")).gke.requested
    await eventually(lambda: FAULT not in node.labels)
    report = (await scheduler.report_host(claim, XID, "id-1")).gke
    await scheduler.uncordon(claim)

    (operation,) = fleet.operations("reportHostAsFaulty")
    assert (report.requested, report.status, report.operation) == (False, "OperationDONE", operation["name"])
    assert node.gke_reports == [("XID", "Xid 79")]
    assert (marks_on(node), DESCRIPTION in node.annotations) == ([], False)


@pytest.mark.slow
async def test_a_conflict_is_a_refusal_so_the_label_is_sent_again(cluster, connect, node):
    scheduler = connect(report_via="label", before_writes=[lambda: node.label("busy", "yes")])

    await scheduler.report_host(claim_on(node), XID, "id-1")

    assert (later_patches(cluster), node.labels[FAULT]) == ([409, 200], "XID")


@pytest.mark.slow
async def test_someone_elses_report_is_not_overwritten(connect, node):
    scheduler = connect(report_via="label", before_writes=[lambda: node.label(FAULT, "SDC")])

    report = (await scheduler.report_host(claim_on(node), XID, "id-1")).gke

    assert (report.requested, report.request_id, node.labels[FAULT]) == (True, None, "SDC")


@pytest.mark.slow
async def test_an_uncordon_that_races_the_report_prevents_it(connect, node):
    with pytest.raises(Permanent, match="back in service"):
        await connect(report_via="label", before_writes=[node.uncordon]).report_host(claim_on(node), XID, "id-1")
    assert FAULT not in node.labels


@pytest.mark.slow
async def test_a_node_on_the_api_route_is_never_labelled(cluster, connect, node):
    with pytest.raises(Permanent, match="GKE's label"):
        await connect().report_host(claim_on(node), XID, "id-1")
    assert later_patches(cluster) == []


@pytest.mark.slow
async def test_a_report_that_gke_has_not_finished_keeps_its_annotations(connect, node):
    scheduler, claim = connect(report_via="label"), claim_on(node)
    await scheduler.report_host(claim, XID, "id-1")

    await scheduler.uncordon(claim)

    assert (marks_on(node), node.annotations[DESCRIPTION]) == (["fleetmend/report-request-id"], "Xid 79")


@pytest.mark.parametrize(
    ("version", "via", "label"),
    [
        ("v1.32.3-gke.1057001", "auto", True),
        ("v1.32.10-gke.100", "auto", True),
        ("v1.32.3-gke.1057000", "auto", False),
        ("v1.36.0", "auto", False),
        ("v1.36.0-gke.1", "api", False),
        ("", "label", True),
    ],
)
def test_the_route_follows_the_setting_and_the_version(version, via, label):
    assert gke.takes_label(version, ReportVia(via)) is label


@pytest.mark.parametrize(
    ("reasons", "word"),
    [
        ("performance xid sdc", "SDC"),
        ("straggler chip_error", "XID"),
        ("unspecified straggler", "PERFORMANCE"),
        ("unspecified", "unspecified"),
    ],
)
def test_the_gravest_reason_becomes_the_label(reasons, word):
    patch = gke.reporting([FaultReason.model_validate(reason) for reason in reasons.split()], "id-1")
    assert patch["metadata"]["labels"] == {FAULT: word}
