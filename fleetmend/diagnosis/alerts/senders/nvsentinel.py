"""A health event from NVSentinel's CloudEvents exporter."""

import re
from contextlib import suppress
from datetime import datetime
from typing import Any

from fleetmend.contracts.alerts import Alert, Disposition, Source
from fleetmend.contracts.requests import xid_from
from fleetmend.contracts.xids import NVLINK5, OFF_THE_BUS, RECOVERY_CHANGED, RECOVERY_LABEL, SXIDS, Recovery
from fleetmend.diagnosis.alerts.fields import (
    UNNAMED,
    Malformed,
    has,
    inactive,
    labels_in,
    section,
    shown,
    text,
    time_in,
    truth,
    word,
)
from fleetmend.diagnosis.alerts.senders.kernel_lines import MOST_CODES, with_lines

_TYPE = "com.nvidia.nvsentinel.health.v1"
_LABELS = ("agent", "componentClass", "recommendedAction")
_ACTING_STRATEGIES = ("", "0", "unspecified", "execute_remediation")
# A switch's codes (SysLogsSXIDError) are SXids, and never Xids (SysLogsXIDError).
_SWITCH_CHECK = re.compile(r"(?<!syslog)sxid")
_RECOVERIES = {"component_reset": Recovery.RESET, "restart_vm": Recovery.REBOOT, "restart_bm": Recovery.REBOOT}


def is_cloud_event(document: Any) -> bool:
    return has(document, "specversion")


def read_event(document: dict[str, Any]) -> list[Alert]:
    source, labels = Source.NVSENTINEL, dict[str, str]()
    try:
        if word(document.get("type")) != _TYPE:
            why = f"type is {shown(document.get('type'))}; only {_TYPE} is read"
            return [inactive(source, labels, Disposition.NOT_ACTIONABLE, why)]
        data = section(document.get("data"), "data")
        if not (event := section(data.get("healthEvent"), "data.healthEvent")):
            raise Malformed("data.healthEvent is missing")
        labels = labels_in(data.get("metadata"), "data.metadata") | _labels(event)
        if verdict := _verdict(event):
            return [inactive(source, labels, *verdict)]
        at = time_in(event.get("generatedTimestamp"), "generatedTimestamp") or time_in(document.get("time"), "time")
        if at is None:
            raise Malformed("generatedTimestamp and time are missing, so the event's age is unknown")
    except Malformed as error:
        return [inactive(source, labels, Disposition.MALFORMED, error)]
    return alerts_of_event(event, labels, at)


def alerts_of_event(event: dict[str, Any], labels: dict[str, str], at: datetime) -> list[Alert]:
    summary = text(event.get("message"))
    alerts = (
        Alert(source=Source.NVSENTINEL, labels=labels | code, summary=summary, started_at=at, vouched_at=at)
        for code in _codes(event)
    )
    return [read for alert in alerts for read in with_lines(alert, [summary])]


def _labels(event: dict[str, Any]) -> dict[str, str]:
    entities = (entity for entity in _listed(event.get("entitiesImpacted")) if isinstance(entity, dict))
    labels = {field: event.get(field) for field in _LABELS} | {
        "alertname": text(event.get("checkName")) or UNNAMED,
        "node": event.get("nodeName"),
        "gpu_uuid": next((e.get("entityValue") for e in entities if word(e.get("entityType")) == "gpu_uuid"), None),
    }
    return labels_in(labels, "data.healthEvent")


def _verdict(event: dict[str, Any]) -> tuple[Disposition, str] | None:
    if truth(event.get("isHealthy"), "isHealthy"):
        return Disposition.RESOLVED, "NVSentinel says that the check is healthy"
    if not truth(event.get("isFatal"), "isFatal"):
        return Disposition.NOT_ACTIONABLE, "NVSentinel says that it is not fatal"
    strategy = event.get("processingStrategy")
    if word(strategy) not in _ACTING_STRATEGIES or isinstance(strategy, dict | list):
        return Disposition.NOT_ACTIONABLE, f"processingStrategy is {shown(strategy)}, not EXECUTE_REMEDIATION"
    for field in ("quarantineOverrides", "drainOverrides"):
        if truth(section(event.get(field), field).get("skip") or False, f"{field}.skip"):
            return Disposition.NOT_ACTIONABLE, f"{field}.skip asks that the node be left as it is"
    return None


def _codes(event: dict[str, Any]) -> list[dict[str, str]]:
    """The labels that tell the event's alerts apart."""
    check = word(event.get("checkName"))
    codes = [text(code) for code in _listed(event.get("errorCode"))[:MOST_CODES]]
    by_xid: dict[int, dict[str, str]] = {}
    for code in codes:
        if word(code) == "gpu_fallen_off_bus":
            by_xid[OFF_THE_BUS] = {"xid": str(OFF_THE_BUS), "errorCode": code}
        elif "xid" in check:
            with suppress(ValueError):
                xid = xid_from(code.partition(".")[0])  # NVLink 5 codes have a subcode: 145.RLW_SRC_TRACK
                if (xid in SXIDS) == bool(_SWITCH_CHECK.search(check)):
                    by_xid.setdefault(xid, {"xid": str(xid), "errorCode": code} | _recovery(xid, event))
    return list(by_xid.values()) or [{"errorCode": ",".join(codes)} if any(codes) else {}]


def _recovery(xid: int, event: dict[str, Any]) -> dict[str, str]:
    """For an event whose message is not the kernel's line. Only fatal events get this far."""
    if xid == RECOVERY_CHANGED and (recovery := _RECOVERIES.get(word(event.get("recommendedAction")))):
        return {RECOVERY_LABEL: recovery}
    return {RECOVERY_LABEL: Recovery.RESET} if xid in NVLINK5 else {}


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
