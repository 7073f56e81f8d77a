"""Stopped faults, which wait until a person starts or discards them."""

import re
from collections import Counter
from collections.abc import Iterable
from datetime import datetime

from pydantic import BaseModel

from fleetmend.contracts import memos
from fleetmend.contracts.alerts import Disposition, Fault
from fleetmend.contracts.waiting import MOST_STARTED, Backlog, Choice, Chosen, TypedNames, WaitingFault
from fleetmend.diagnosis.alerts.logbook import record_of


class StoppedFault(BaseModel):
    fault: Fault
    machine: str
    fate: Disposition
    why: str
    since: datetime
    started_by: str | None = None
    discarded_by: str | None = None

    @property
    def is_decided(self) -> bool:
        return bool(self.started_by or self.discarded_by)

    def is_repeated_by(self, fault: Fault) -> bool:
        """One that only the guard held up may try again."""
        return self.fate is not Disposition.WAITING and fault.started_at in (None, self.fault.started_at)

    @property
    def causes(self) -> set[str]:
        """`154` stands for `Xid 154 [reset]` too."""
        return {_plain(cause) for cause in (self.fault.cause, self.fault.cause.partition("[")[0], self.fault.name)}


def waiting(
    fault: Fault, disposition: Disposition, why: str, since: datetime, machine: str | None, *, stopped: bool
) -> WaitingFault:
    record = dict(record_of(fault, disposition, why, since, machine)) | {"count": max(fault.count, 1)}
    return WaitingFault(**record, cause=fault.cause, seen_at=fault.evidence_at, needs_a_person=stopped)


def decide(stopped: Iterable[StoppedFault], choice: Choice) -> Chosen:
    """Marks those that it names. The next round carries that out."""
    causes, named = set(map(_plain, choice.causes)), TypedNames(choice.machines)
    machines: set[str] = set()
    faults = left = 0
    for each in stopped:
        if each.is_decided or (causes and not causes & each.causes):
            continue
        if choice.machines and not named.of(each.machine, each.fault.naming.names.values()):
            continue
        if choice.action == "discard":
            each.discarded_by = choice.by
        elif each.machine in machines or len(machines) < MOST_STARTED:
            each.started_by = choice.by
        else:
            left += 1
            continue
        machines.add(each.machine)
        faults += 1
    return Chosen(faults=faults, machines=len(machines), left=left)


def totals(stopped: Iterable[StoppedFault], others: int, held_up_by: str) -> Backlog:
    causes = Counter(each.fault.cause for each in stopped)
    shown = memos.as_many_as_fit(causes.most_common(20), dict, memos.INTAKE_WAITING // 2)
    return Backlog(
        faults=causes.total() + others, stopped=causes.total(), causes=dict(shown), held_up_by=held_up_by[:300]
    )


def _plain(cause: str) -> str:
    """`79`, `xid79` and `Xid 79` are one cause."""
    return re.sub(r"^s?xid(?=\d)", "", re.sub(r"[\s_=-]", "", cause.lower()))
