from datetime import UTC, datetime, timedelta

import pytest

from fleetmend.diagnosis.alerts.senders.node_conditions import alerts_of, is_due

SINCE = datetime(2026, 1, 1, tzinfo=UTC)


def alerts(kind, status, reason="", message=""):
    condition = {"type": kind, "status": status, "reason": reason, "message": message}
    conditions = [condition | {"lastTransitionTime": "2026-01-01T00:00:00Z"}]
    return alerts_of({"metadata": {"name": "gpu-1"}, "status": {"conditions": conditions, "nodeInfo": {"bootID": "b"}}})


@pytest.mark.parametrize(
    ("condition", "found"),
    [
        (("Ready", "True"), []),
        (("Ready", "Unknown"), [("NotReady", None)]),
        (("KernelDeadlock", "True"), [("KernelDeadlock", None)]),
        (("KernelDeadlock", "Unknown"), []),
        (("GpuUnhealthy", "True"), [("GpuUnhealthy", None)]),
        (("GpuUnhealthy", "False"), []),
        (("AcceleratedHardwareReady", "False", "NvidiaXID79Error"), [("AcceleratedHardwareReady", "79")]),
        (("XidCriticalError", "True", '{"48":true,"63":true}', "b"), [("XidCriticalError", x) for x in ("48", "63")]),
        (("XidCriticalError", "True", '{"48":true}', "an earlier boot"), []),
        (("XidCriticalError", "True", "not JSON", "b"), [("XidCriticalError", None)]),
    ],
)
def test_abnormal_conditions_become_alerts_with_their_codes(condition, found):
    assert [(alert.labels["alertname"], alert.labels.get("xid")) for alert in alerts(*condition)] == found


def test_node_that_is_not_ready_for_a_moment_is_no_alert():
    (alert,), patience = alerts("Ready", "False"), timedelta(minutes=5)

    assert [is_due(alert, SINCE + timedelta(minutes=later), patience) for later in (4, 5)] == [False, True]
