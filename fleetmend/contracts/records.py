"""A machine's record: a line for each execution that has concerned it."""

import hashlib
import re
from collections.abc import Callable, Iterable
from datetime import datetime
from functools import cache
from typing import Any, Self, TypeVar

from pydantic import Field, TypeAdapter

from fleetmend.contracts.acts import Checkpoint
from fleetmend.contracts.base import Record
from fleetmend.contracts.guard import MachineRef
from fleetmend.contracts.names import CHECKPOINT_MEMO, RECORD
from fleetmend.contracts.nico_requests import is_machine_id, is_uuid
from fleetmend.contracts.results import NodeState, Outcome, Result, RunStatus

T = TypeVar("T")
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def machine_key(target: str, pool: str | None) -> str:
    """Two pools can each have a node of one name. A path and NICo's ids need no pool."""
    is_unique = "/" in target or is_machine_id(target) or is_uuid(target)
    return f"{pool}/{target}" if target and pool and not is_unique else target


def record_id(key: str) -> str:
    name = re.sub(r"[^\w.-]+", "-", key.rpartition("/")[2])[:63]
    return f"{RECORD}.{name}.{hashlib.sha256(key.encode()).hexdigest()[:16]}"


class SentCall(Record):
    """A call that cannot be undone, and that was made or may have been."""

    action: str
    at: datetime


class OwnCallsQuery(Record):
    key: str
    began_at: datetime


class Outage(Record):
    """How a run took its machine out of service."""

    since: datetime
    machine: MachineRef
    took_over: bool = False
    """Whether an earlier run had left it out."""
    routine: bool = False


class RunLine(Record):
    execution: str
    """Temporal's run id."""
    status: RunStatus
    """With those details that a history needs: the evidence, the answers, the backup."""
    began_at: datetime
    """The same before and after a Reset."""
    ended_at: datetime | None = None
    events: int = 0
    """How long its history was when this was read."""
    evidence_at: datetime
    request: dict[str, Any] | None = None
    """None in an old line, which has given up its request and notes for room."""
    sent: tuple[SentCall, ...] = ()
    host: str | None = None
    gpus: tuple[str, ...] = ()
    gpu_serials: tuple[str, ...] = ()
    """As it found them, on `host`."""
    new_gpu_serials: tuple[str, ...] = ()
    faults: tuple[str, ...] = ()
    backup: str | None = None
    case_file: str | None = None
    cause: str | None = None
    rungs: tuple[str, ...] = ()
    outage: Outage | None = None
    aliases: tuple[str, ...] = ()
    """Its node's name and its id."""
    notes: dict[str, Any] = Field(default_factory=dict)
    """Its memos, which later executions decide by. Untyped, so that an older worker passes on what a newer wrote."""

    def note(self, memo: str, kind: type[T]) -> T | None:
        found: T | None = _adapter(kind).validate_python(self.notes[memo]) if memo in self.notes else None
        return found

    @property
    def checkpoint(self) -> Checkpoint | None:
        return self.note(CHECKPOINT_MEMO, Checkpoint)

    @property
    def touched(self) -> bool:
        return bool(self.sent) or self.status.node_state is not NodeState.UNTOUCHED

    @property
    def may_be_a_typo(self) -> bool:
        """Whether nothing shows that its target exists. Such a line joins a record, but begins none."""
        turned_away = self.status.outcome in (Outcome.REFUSED, Outcome.STOPPED) or self.status.reason == "not_held"
        return turned_away and not self.touched

    def after(self, known: "RunLine") -> "RunLine":
        """The later of two readings of one execution, in whichever order they arrive."""
        old, new = sorted([known, self], key=lambda line: (line.ended_at is not None, line.events))
        # Only where the run notes no intents of its own can a later reading know less.
        unnoted = tuple(sent for sent in old.sent if sent.action.startswith(UNNOTED) and sent not in new.sent)
        return new.model_copy(update={"sent": unnoted + new.sent})


UNNOTED = "activity "
"""Begins the action of a call that is known only by the activity which makes it."""


class MachineRecord(Record):
    key: str
    lines: tuple[RunLine, ...] = ()
    """In the order in which they were first written, which is the same for every reader."""

    def with_lines(self, lines: Iterable[RunLine]) -> Self:
        known = {line.execution: line for line in self.lines}
        for line in lines:
            known[line.execution] = line.after(known[line.execution]) if line.execution in known else line
        return self.model_copy(update={"lines": tuple(known.values())})

    @property
    def newest_first(self) -> list[RunLine]:
        return sorted(self.lines, key=lambda line: line.status.started_at or line.began_at)[::-1]

    @property
    def open_lines(self) -> list[RunLine]:
        return [line for line in self.lines if line.ended_at is None]

    @property
    def node_state(self) -> NodeState:
        states = (line.status.node_state for line in self.newest_first)
        return next((state for state in states if state is not NodeState.UNTOUCHED), NodeState.UNTOUCHED)


class LineOrder(Record):
    """A run's order to have its own line written."""

    key: str
    result: Result | None = None
