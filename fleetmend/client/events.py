"""From the lines of machines' records to the events of their histories."""

import contextlib
import re
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from fleetmend.client.audit import actions_of_start
from fleetmend.contracts import names
from fleetmend.contracts.history import MachineEvent
from fleetmend.contracts.intake import Alerted
from fleetmend.contracts.machines import Action
from fleetmend.contracts.nico_requests import NicoDiagnosis, NicoRelease, NvlinkCheck
from fleetmend.contracts.records import Outage, RunLine
from fleetmend.contracts.requests import ReleaseRequest, RestoreBackup
from fleetmend.contracts.results import GPU_RESET, POWER_CYCLED, RESTARTED, Answer, Outcome, Retry
from fleetmend.contracts.rolls import RollRequest
from fleetmend.contracts.routine_requests import (
    GpuTestRequest,
    HoldRequest,
    InspectRequest,
    MaintenanceRequest,
    RebootRequest,
)
from fleetmend.contracts.text import shortened
from fleetmend.contracts.workload_requests import SlowWorkload

_ANSWERS = TypeAdapter(tuple[Answer, ...])
_MOST_FAULTS, _MOST_SERIALS = 3, 16
RUNG_SIGNS = {
    "gpu_reset": (GPU_RESET,),
    "reboot": (RESTARTED, Action.RESET, "reboot", "instance_reboot"),
    "power_cycle": (POWER_CYCLED, Action.POWER_CYCLE, "power_cycle"),
    "provider": (Action.REPORT, Action.START_REPAIR, Action.STOP, "repair_request", "online_repair", "release"),
}
"""What shows that each rung was tried: a run's own word for it, or a call."""
_FOR_NO_FAULT = {
    model.runbook
    for model in (
        *(ReleaseRequest, RestoreBackup, RollRequest, SlowWorkload, NicoDiagnosis, NicoRelease, NvlinkCheck),
        *(InspectRequest, MaintenanceRequest, RebootRequest, HoldRequest, GpuTestRequest),
    )
}


def facts_in(details: Mapping[str, Any], request: Mapping[str, Any] | None) -> dict[str, Any]:
    """Those fields of a line that outlast its details. A site's runbook may keep anything under our keys."""
    asked = request or {}
    named = [f"Xid {xid}" for xid in _list(asked.get("xid"))] + _list(asked.get("symptom"))
    reasons = _list(asked.get("reasons"))
    told = named + [_at(each, "description") or _at(each, "behavior") or each for each in reasons]
    faults = (
        _list(details.get("evidence")) or told or [_at(each, "evidence") for each in _list(details.get("findings"))]
    )
    probed = _at(details.get("probe"), "gpus")
    before, after = _serials(details.get("gpus_before") or probed), _serials(details.get("gpus_after") or probed)
    causes = [*named, *map(_cause, reasons)]
    outage = None
    with contextlib.suppress(ValidationError):
        outage = Outage.model_validate(details.get("outage"))
    return {
        "cause": next(
            iter(_texts([*causes, *(_at(each, "kind") for each in _list(details.get("findings")))], 60)), None
        ),
        "rungs": _texts([*(_at(each, "rung") for each in _list(details.get("rungs"))), details.get("action")], 40),
        "outage": outage,
        "aliases": _texts([_at(details.get("node"), "name"), _at(details.get("before"), "id")], 253),
        "faults": _texts(faults, 160)[:_MOST_FAULTS],
        "gpu_serials": before,
        "new_gpu_serials": tuple(serial for serial in after if serial not in before),
        "backup": next(iter(_texts([_at(details.get("backup"), "location")], 1000)), None),
        "case_file": next(iter(_texts([details.get("case_file"), details.get("evidence_location")], 1000)), None),
    }


def _serials(gpus: Any) -> tuple[str, ...]:
    return _texts((_at(gpu, "serial") for gpu in _list(gpus)), 40)[:_MOST_SERIALS]


def _cause(reason: Any) -> Any:
    """A description is free text, which would make each fault a cause of its own."""
    said = f"{_at(reason, 'behavior')}={_at(reason, 'description')}" if isinstance(reason, dict) else str(reason)
    behavior, _, description = said.partition("=")
    named = re.match(r"S?Xid \d+|alert \S+", description)
    return named[0].removeprefix("alert ") if named else behavior.lower().removeprefix("behavior_")


def _list(value: Any) -> list[Any]:
    return [*value] if isinstance(value, list | tuple) else [value] if value else []


def _at(value: Any, key: str) -> Any:
    return value.get(key) if isinstance(value, dict) else None


def _texts(values: Iterable[Any], longest: int) -> tuple[str, ...]:
    return tuple(shortened(value, longest) for value in values if value and isinstance(value, str))


def events_of(key: str, lines: Iterable[RunLine]) -> tuple[MachineEvent, ...]:
    return tuple(_event(key, line) for line in lines)


def _event(key: str, line: RunLine) -> MachineEvent:
    answers: tuple[Answer, ...] = ()
    with contextlib.suppress(ValidationError):
        answers = _ANSWERS.validate_python(line.status.details.get("approvals", ()))
    facts = {fact: getattr(line, fact) or found for fact, found in facts_in(line.status.details, line.request).items()}
    signs, retry = {*facts["rungs"], *(sent.action for sent in line.sent)}, line.note(names.RETRY_MEMO, Retry)
    if (checkpoint := line.checkpoint) and checkpoint.revived and line.status.reason != RESTARTED:
        signs.discard(Action.RESET)
    facts["rungs"] = [rung for rung, its in RUNG_SIGNS.items() if signs.intersection(its)]
    known = {"execution": line.execution, "started_at": line.status.started_at or line.began_at}
    return MachineEvent(
        **dict(line.status) | known | facts,
        machine=key,
        ended_at=line.ended_at,
        first_started_at=retry.first_started_at if retry else line.began_at,
        started_by=retry.by if retry else _starter(line),
        asked=("retried",) if retry else actions_of_start(line.status.runbook, line.request or {}),
        is_a_fault=_is_a_fault(line),
        actions=line.sent,
        host=line.host,
        gpus=line.gpus,
        answers=answers,
    )


def _starter(line: RunLine) -> str:
    if alerted := line.note(names.ALERTED_MEMO, Alerted):
        return alerted.started_by or f"(alert {shortened(alerted.faults[0].name, 100)})"
    return next(iter(_texts([_at(line.request, "by")], 100)), "")


def _is_a_fault(line: RunLine) -> bool:
    """The other VMs of a reported sub-block go down with no fault of their own."""
    status, is_routine = line.status, line.outage and line.outage.routine
    if status.runbook in _FOR_NO_FAULT or is_routine or names.SUMMONS_MEMO in line.notes:
        return False
    return status.outcome in (Outcome.REPAIRED, Outcome.NEEDS_HUMAN) or (
        status.outcome is Outcome.STOPPED and line.touched
    )
