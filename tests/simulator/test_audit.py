import json

from fleetmend.simulator.cluster.audit import AuditLog


def test_request_that_is_delivered_twice_is_listed_twice_with_each_answer(tmp_path):
    request = {"auditID": "one", "user": {"username": "ann"}, "verb": "patch", "requestURI": "/api/v1/nodes/gpu-1"}
    events = [
        request | {"requestReceivedTimestamp": f"2026-01-31T09:00:00.{code}000Z"} | stage
        for code in (200, 409)
        for stage in ({"stage": "RequestReceived"}, {"stage": "ResponseComplete", "responseStatus": {"code": code}})
    ]
    (log := tmp_path / "audit.log").write_text("".join(f"{json.dumps(event)}\n" for event in events))

    assert [entry.code for entry in AuditLog(log).entries("ann")] == [200, 409]
