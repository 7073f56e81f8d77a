"""Telling a new fault from an old one that is told again. Short keys and times in seconds keep this small."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from pydantic import BaseModel, Field

from fleetmend.contracts.alerts import Disposition, Fault, digest
from fleetmend.contracts.durations import moment, spoken
from fleetmend.contracts.intake import Confirmed, RunEnded, Unconfirmed
from fleetmend.contracts.results import Outcome

_KEPT_FOR = timedelta(days=30).total_seconds()
_MOST_HEARD = 5000
_MOST_MACHINES = 600
_MOST_OF_ONE_MACHINE = 12


class _PastFault(BaseModel):
    """What the last run that alerts started on a machine was about, and how it ended."""

    at: float = 0
    boot: str = ""
    faults: list[str] = Field(default_factory=list)
    causes: list[str] = Field(default_factory=list)
    ever: list[str] = Field(default_factory=list)
    """The causes of earlier runs too."""
    gpus: dict[str, str] = Field(default_factory=dict)
    """The host that each was in."""
    outcome: Outcome | None = None
    settled: float = 0


def _short(text: str) -> str:
    return digest(text)[:8]


def _latest(old: list[str], new: list[str]) -> list[str]:
    return [*dict.fromkeys([*old, *new])][-_MOST_OF_ONE_MACHINE:]


def _host(found: Confirmed) -> str:
    return _short(found.host.rpartition("/")[2]) if found.host else ""


def _boot(found: Confirmed) -> str:
    return _short(f"{found.last_start} {_host(found)}")


class RepeatFilter(BaseModel):
    heard: dict[str, tuple[float, int, bool]] = Field(default_factory=dict)
    """By fault: when it started, until when it is a repeat, and whether each repeat renews that."""
    machines: dict[str, _PastFault] = Field(default_factory=dict)

    def is_new(self, fault: Fault, now: datetime) -> bool:
        key, seconds = fault.key, now.timestamp()
        started = fault.started_at.timestamp() if fault.started_at else 0
        known, until, renews = self.heard.pop(key, (0, 0, False))
        new = started > known or seconds >= until
        self.heard[key] = (
            (max(started, known), int(seconds + _KEPT_FOR), True) if new or renews else (known, until, False)
        )
        return new

    def listen_again(self, keys: Iterable[str], at: datetime) -> None:
        """Nothing was done about these, so their next repeat after `at` counts as new."""
        for key in keys:
            if key in self.heard:
                self.heard[key] = (self.heard[key][0], int(at.timestamp()), False)

    def why_old(self, fault: Fault, found: Confirmed, now: datetime, cooldown: timedelta) -> Unconfirmed | None:
        past = self.machines.get(digest(found.machine), _PastFault())
        told_before = _short(fault.cause) in past.causes
        if found.last_start and fault.evidence_at < found.last_start:
            why = f"It began at {moment(fault.evidence_at)}, before the VM's start at {moment(found.last_start)}."
            return Unconfirmed(fate=Disposition.STALE, why=why)
        if fault.evidence_at.timestamp() < past.settled:
            return Unconfirmed(fate=Disposition.STALE, why="It began before the machine was last put back in service.")
        hosts = {past.gpus.get(_short(gpu), "") for gpu in fault.gpus}
        if hosts and found.host and not hosts & {"", _host(found)}:
            return Unconfirmed(fate=Disposition.STALE, why="It names a GPU of a host that the VM has left.")
        if told_before and past.outcome is Outcome.PLANNED and past.boot == _boot(found):
            return Unconfirmed(fate=Disposition.DUPLICATE, why="Its repair has been planned already.")
        if told_before and past.outcome is Outcome.STOPPED and now.timestamp() - past.at < cooldown.total_seconds():
            return Unconfirmed(fate=Disposition.DUPLICATE, why=f"Its run was stopped less than {spoken(cooldown)} ago.")
        return None

    def told_before(self, faults: Iterable[Fault], machine: str) -> tuple[str, ...]:
        """The causes that could be echoes: a sender's start time can change on its own."""
        past = self.machines.get(digest(machine), _PastFault())
        known = [fault for fault in faults if all(_short(gpu) in past.gpus for gpu in fault.gpus)]
        return tuple(fault.cause for fault in known if _short(fault.cause) in past.ever)

    def note_handling(self, faults: Sequence[Fault], found: Confirmed, now: datetime, cooldown: timedelta) -> None:
        key = digest(found.machine)
        past = self.machines[key] = self.machines.pop(key, _PastFault())
        if past.outcome is not None:
            past.faults = []
            past.causes = past.causes if (past.outcome, past.boot) == (Outcome.PLANNED, _boot(found)) else []
        past.at, past.boot, past.outcome = now.timestamp(), _boot(found), None
        causes = [_short(fault.cause) for fault in faults]
        past.faults = _latest(past.faults, [fault.key for fault in faults])
        past.causes, past.ever = _latest(past.causes, causes), _latest(past.ever, causes)
        past.gpus |= {_short(gpu): _host(found) for fault in faults for gpu in fault.gpus}
        past.gpus = {gpu: past.gpus[gpu] for gpu in _latest([], list(past.gpus))}
        # Until the run says how it ended, a repeat is the only way to find out that it was terminated.
        self.listen_again(past.faults, now + cooldown)

    def note_end(self, ended: RunEnded, now: datetime, cooldown: timedelta) -> None:
        if (past := self.machines.get(digest(ended.machine))) is None:
            return
        past.at, past.outcome = now.timestamp(), ended.outcome
        past.settled = max(past.settled, ended.settled_at.timestamp() if ended.settled_at else 0)
        if ended.outcome is Outcome.REFUSED:
            self.listen_again(past.faults, now if ended.reason == Disposition.STORM else now + cooldown)
        else:
            self.hear_no_more(past.faults, now)

    def hear_no_more(self, keys: Iterable[str], now: datetime) -> None:
        """These are dealt with, so only a new start time counts."""
        until = int(now.timestamp() + _KEPT_FOR)
        self.heard |= {key: (self.heard[key][0], until, True) for key in keys if key in self.heard}

    def forget_old(self, now: datetime, with_runs: Iterable[str] = ()) -> None:
        """Both are in order of last use."""
        seconds = now.timestamp()
        self.heard = dict([entry for entry in self.heard.items() if entry[1][1] > seconds - _KEPT_FOR][-_MOST_HEARD:])
        recent = [(key, past) for key, past in self.machines.items() if seconds - past.at < _KEPT_FOR]
        kept = {digest(machine) for machine in with_runs} if len(recent) > _MOST_MACHINES else ()
        self.machines = dict(
            [entry for entry in recent[:-_MOST_MACHINES] if entry[0] in kept] + recent[-_MOST_MACHINES:]
        )
