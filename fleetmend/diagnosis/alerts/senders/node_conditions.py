"""A Kubernetes node's conditions, as GKE's device plugin, node-problem-detector and the kubelet write them."""

import contextlib
import json
import re
from datetime import datetime, timedelta
from typing import Any

from fleetmend.contracts.alerts import Alert, Source
from fleetmend.diagnosis.alerts.fields import Malformed, text, time_in
from fleetmend.diagnosis.alerts.senders.kernel_lines import MOST_CODES, with_lines

NOT_READY = "NotReady"
GKE_XID = "XidCriticalError"

_TRUE_WHEN_WELL = re.compile(r"(?<!Not)(Ready|(?<!Un)Healthy)$")
_XID_IN_A_REASON = re.compile(r"xid[ _:=-]*([0-9]{1,3})(?![0-9])", re.IGNORECASE)


def alerts_of(node: dict[str, Any]) -> list[Alert]:
    """One for each condition that is abnormal, and each code in it."""
    status, found = node.get("status", {}), list[Alert]()
    for condition in status.get("conditions") or ():
        kind, said = condition["type"], condition["status"]
        # A detector that says Unknown has found nothing, but a kubelet that is Unknown has gone silent.
        if said not in (
            ("False", "Unknown") if kind == "Ready" else ("False",) if _TRUE_WHEN_WELL.search(kind) else ("True",)
        ):
            continue
        reason, message = text(condition.get("reason")), text(condition.get("message"))
        labels = {"alertname": NOT_READY if kind == "Ready" else kind, "node": node["metadata"]["name"]}
        labels |= {"source": Source.KUBERNETES.value, "reason": reason}
        alert = Alert(source=Source.KUBERNETES, labels=labels, summary=message, started_at=_since(condition))
        if kind != GKE_XID:
            found += with_its_code(alert, reason, message)
        elif message in ("", status.get("nodeInfo", {}).get("bootID")):  # or else it is of an earlier boot
            found += _of_gke(alert, reason)
    return found


def is_due(alert: Alert, now: datetime, patience: timedelta) -> bool:
    """A node is often not Ready for a moment."""
    return alert.labels["alertname"] != NOT_READY or alert.started_at is None or now - alert.started_at >= patience


def with_its_code(alert: Alert, reason: str, message: str = "") -> list[Alert]:
    code = {"xid": named[1]} if (named := _XID_IN_A_REASON.search(reason)) else {}
    return with_lines(alert.model_copy(update={"labels": alert.labels | code}), [message or reason])


def _of_gke(alert: Alert, reason: str) -> list[Alert]:
    codes: list[str] = []
    with contextlib.suppress(ValueError, TypeError):
        codes = [*map(str, json.loads(reason))][:MOST_CODES]
    # The plugin adds a code without touching the condition's time, and does not keep their order.
    undated = {"summary": "", "may_be_newer": len(codes) > 1}
    return [alert.model_copy(update={"labels": alert.labels | {"xid": code}} | undated) for code in codes] or [alert]


def _since(condition: dict[str, Any]) -> datetime | None:
    with contextlib.suppress(Malformed):
        return time_in(condition.get("lastTransitionTime"), "lastTransitionTime")
    return None
