"""The alerts behind one run, and which of them its result leaves unanswered."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, TypeVar

from fleetmend.contracts.alerts import Disposition, Fault, Source
from fleetmend.contracts.durations import moment
from fleetmend.contracts.intake import Alerted, IncidentDecision, Mandate, RunEnded
from fleetmend.contracts.results import NodeState, Outcome, Result

J = TypeVar("J", bound=Iterable[Any])

MOST_JOINS = 20
MOST_EVIDENCE = 6
_STOPPED_BY = (
    Disposition.STORM,
    "breaker_tripped",
    "budget_full",
    "paused",
    "queue_full",
    "guard_silent",
    "intent_open",
)


class RunAlerts:
    def __init__(self, first: Alerted | None) -> None:
        self.first = first
        """Set if alerts started the run."""
        self.decision: IncidentDecision | None = None
        self.evidence: list[str] = []
        """A sentence for each alert, for people."""
        self.may_be_an_echo = False
        self.settled_at: datetime | None = None
        """When the fault was cured or dismissed. Older alerts are answered by that."""
        self._unreported: list[Alerted] = []
        self._assessed: list[Fault] = []
        self._causes: set[str] = set()

    @property
    def mandate(self) -> Mandate | None:
        return self.first.mandate if self.first else None

    @property
    def why_only_a_boot_will_do(self) -> str | None:
        if self.mandate is not None:
            return "NVSentinel's taint would keep the device plugin from coming back, and its fault lasts until a boot"
        by_a_condition = self.first and any(fault.source is Source.KUBERNETES for fault in self.first.faults)
        return "a node's condition may last until a boot, and would hide the next fault" if by_a_condition else None

    def take(self, alerted: Alerted) -> None:
        self._unreported = [*self._unreported[:1], *self._unreported[1:][-MOST_JOINS:], alerted]
        news = [fault for fault in alerted.faults if fault.cause not in self._causes]
        self._causes |= {fault.cause for fault in news}
        self.may_be_an_echo |= any(fault.cause in alerted.told_before for fault in news)
        said = [*map(_describe, news), alerted.caveat]
        self.evidence = [*dict.fromkeys(filter(None, self.evidence + said))][:MOST_EVIDENCE]

    def mark_assessed(self) -> None:
        self._assessed = [fault for alerted in self._unreported for fault in alerted.faults]

    def endings(self, result: Result, evidence_at: datetime, *, observed: bool) -> Iterator[tuple[str, RunEnded]]:
        """Goes on until no alert has joined meanwhile: Temporal does not let a run end with a signal unread."""
        while self._unreported:
            alerted = self._unreported.pop(0)
            stopped, is_first = _is_stopped(alerted, result), alerted is self.first
            joined = () if stopped else alerted.faults[is_first:]
            ended = RunEnded(
                machine=alerted.machine,
                incident=alerted.incident,
                outcome=result.outcome,
                reason=result.reason,
                observed=observed,
                settled_at=self.settled_at,
                unanswered=tuple(fault for fault in joined if self._is_unanswered(fault, result, evidence_at)),
                # The intake has kept those of a storm that it knew of.
                stopped=alerted.faults if stopped and not (result.reason == Disposition.STORM and is_first) else (),
                summary=result.summary[:400] if stopped else "",
            )
            if alerted.mandate is None:
                yield alerted.intake, ended

    def _is_unanswered(self, fault: Fault, result: Result, evidence_at: datetime) -> bool:
        if result.node_state is NodeState.HELD or result.outcome is Outcome.STOPPED:
            return False
        if self.decision is not None and self.decision.fate is not Disposition.STARTED:
            return self.decision.fate is Disposition.BYSTANDER and not fault.knock_on
        if result.outcome is Outcome.REPAIRED:
            return self.settled_at is not None and fault.evidence_at > self.settled_at
        newer = result.outcome is Outcome.NOTHING_TO_DO and fault.evidence_at > evidence_at
        return newer or fault not in self._assessed


def _describe(fault: Fault) -> str:
    code = "" if fault.xid is None else f", {fault.cause}"
    gpus = f", on {fault.gpus[0] if len(fault.gpus) == 1 else f'{len(fault.gpus)} GPUs'}" if fault.gpus else ""
    return f"{fault.name}{code} from {fault.source}{gpus}, since {moment(fault.evidence_at)}. {fault.summary}".strip()


def _is_stopped(alerted: Alerted, result: Result) -> bool:
    """Whether the run leaves its machine in service for a reason that says nothing about the fault."""
    if result.outcome is Outcome.REFUSED:
        return result.reason in _STOPPED_BY or alerted.started_by is not None
    return result.reason == Disposition.SHARED_FAULT and result.node_state is not NodeState.HELD


def with_latest(joined: list[J], new: J) -> list[J]:
    """A request that is only repeated takes no room from one that says something new."""

    def gist(request: J) -> dict[str, Any]:
        return dict(request) | {"evidence_at": None}

    others = [request for request in joined if gist(request) != gist(new)]
    return [*others, new] if len(others) < MOST_JOINS else joined
