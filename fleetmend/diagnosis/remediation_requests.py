"""NVSentinel's ExternalRemediationRequest: what it asks for, and what it is told."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple, Self

from fleetmend.contracts.alerts import Fault, Naming, Source
from fleetmend.contracts.results import NodeState, Outcome, RunStatus
from fleetmend.contracts.symptoms import Symptom
from fleetmend.contracts.text import inert, shortened
from fleetmend.contracts.xids import RECOVERY_LABEL, Recovery
from fleetmend.diagnosis.alerts.fields import text, word
from fleetmend.diagnosis.alerts.senders.nvsentinel import alerts_of_event
from fleetmend.diagnosis.xids import takes_a_recovery

RELEASED, COMPLETE = "NVSentinelOwnershipReleased", "ExternalRemediationComplete"
_OURS = "fleetmend: "
_MOST_CODES = 10


@dataclass(frozen=True)
class RemediationRequest:
    name: str
    uid: str
    created: datetime
    is_deleted: bool
    event: dict[str, Any]
    conditions: dict[str, dict[str, Any]]

    @classmethod
    def of(cls, raw: dict[str, Any]) -> Self:
        metadata, conditions = raw["metadata"], (raw.get("status") or {}).get("conditions") or ()
        return cls(
            name=metadata["name"],
            uid=metadata["uid"],
            created=datetime.fromisoformat(metadata["creationTimestamp"]),
            is_deleted="deletionTimestamp" in metadata,
            event=(raw.get("spec") or {}).get("healthEvent") or {},
            conditions={text(each.get("type")): each for each in conditions},
        )

    @property
    def node(self) -> str:
        return text(self.event.get("nodeName"))

    @property
    def action(self) -> str:
        said = text(self.event.get("recommendedAction"))
        return text(self.event.get("customRecommendedAction")) or said if word(said) == "custom" else said

    @property
    def is_released(self) -> bool:
        return not self.is_deleted and self._status(RELEASED) == "True"

    @property
    def is_unanswered(self) -> bool:
        return self._status(COMPLETE) not in ("True", "False")

    @property
    def is_ours_to_answer(self) -> bool:
        """Our own False may yet become True. Anyone else's answer stands."""
        we_said_no = self._status(COMPLETE) == "False" and text(self.conditions[COMPLETE].get("message")).startswith(
            _OURS
        )
        return self.is_released and (self.is_unanswered or we_said_no)

    def _status(self, kind: str) -> str:
        return text(self.conditions.get(kind, {}).get("status"))

    def faults(self, runbook: str, now: datetime) -> list[Fault]:
        """One for each code."""
        alerts, faults = alerts_of_event(self.event, {}, self.created)[:_MOST_CODES], []
        for alert in alerts:
            xid = int(alert.labels["xid"]) if "xid" in alert.labels else None
            inputs: dict[str, Any] = {"xid": [xid]} if xid else {"symptom": [Symptom.REBOOT_REQUIRED]}
            if xid and takes_a_recovery(xid) and (recovery := _recovery(alert.labels.get(RECOVERY_LABEL, ""))):
                inputs["recovery"] = recovery
            fault = Fault(
                source=Source.NVSENTINEL,
                name=inert(text(self.event.get("checkName")) or self.name, 100),
                naming=Naming(names={"node": self.node}),
                runbook=runbook,
                inputs=inputs,
                xid=xid,
                summary=inert(alert.summary, 200),
                started_at=self.created,
                received_at=now,
            )
            faults.append(fault)
        return faults


def _recovery(said: str) -> str | None:
    try:
        return Recovery(said).value
    except ValueError:
        return None


class Completion(NamedTuple):
    is_done: bool
    reason: str
    message: str

    def as_a_condition(self, now: datetime) -> dict[str, str]:
        said = {"status": str(self.is_done), "reason": self.reason, "message": self.message}
        return {"type": COMPLETE, "lastTransitionTime": f"{now:%Y-%m-%dT%H:%M:%SZ}", **said}


def completion_of(run: RunStatus) -> Completion | None:
    """None while there is nothing to say: NVSentinel reads False as a failure, never as "not yet".

    True gives the node to its monitors, which uncordon it only if they too find it well.
    """
    if run.outcome in (None, Outcome.PLANNED):
        return None
    message = shortened(f"{_OURS}{run.run_id}: {run.summary} {run.next_step}", 1000)
    if run.node_state_at_end is NodeState.HELD and run.node_state is NodeState.RETURNED:
        return Completion(
            True, "Released", f"{_OURS}{run.run_id} left the node held, and it has been given back since."
        )
    is_well = run.outcome in (Outcome.REPAIRED, Outcome.NOTHING_TO_DO) and run.node_state is not NodeState.HELD
    message += "" if is_well else " Deleting this request gives the node back to NVSentinel."
    return Completion(is_well, run.outcome.title().replace("_", ""), message)
