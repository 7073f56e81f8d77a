"""What outlives a run: when each machine and each physical host was last acted on."""

import hashlib
from datetime import UTC, datetime, timedelta

from pydantic import BaseModel, Field

from fleetmend.contracts.durations import moment, spoken
from fleetmend.contracts.guard import Admission, Allowance, Ask, MachineRef, Reply
from fleetmend.contracts.results import GPU_RESET, POWER_CYCLED, RESTARTED
from fleetmend.diagnosis.ledger.holds import Hold

_MOST_REMEMBERED = 7500
"""25,000 nodes have about 4,900 faults in 30 days."""
_MOST_ACTS = 5
_KEPT_FOR = timedelta(days=30)
_AGAIN_WITHIN = timedelta(days=1)


class _Past(BaseModel):
    """Short keys and times in seconds keep them all well inside one payload."""

    acts: list[int] = Field(default_factory=list)
    settled: float = 0
    run: str = ""
    """That of the last repair, for a day."""
    end: str = ""

    @property
    def latest(self) -> float:
        return max([self.settled, *self.acts])


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


class Memory(BaseModel):
    machines: dict[str, _Past] = Field(default_factory=dict)
    hosts: dict[str, list[int]] = Field(default_factory=dict)

    @property
    def is_overfull(self) -> bool:
        return max(len(self.machines), len(self.hosts)) > 1.05 * _MOST_REMEMBERED

    def note_act(self, ask: Ask, at: datetime) -> None:
        for machine in ask.machines:
            past = self._past(machine)
            past.acts = [*past.acts, int(at.timestamp())][-_MOST_ACTS:]
            past.run, past.end = ask.run_id, ""
            if machine.host:
                acts = self.hosts.pop(_digest(machine.host), [])
                self.hosts[_digest(machine.host)] = [*acts, int(at.timestamp())][-_MOST_ACTS:]

    def note_end(self, hold: Hold, reason: str, settled_at: datetime | None) -> None:
        if not hold.acted and settled_at is None:
            return
        for machine in hold.ask.machines:
            past = self._past(machine)
            past.settled = max(past.settled, settled_at.timestamp() if settled_at else 0)
            if hold.acted:
                past.run, past.end = hold.ask.run_id, reason

    def why_needless(self, hold: Hold, now: datetime) -> Reply | None:
        ask = hold.ask
        for machine in ask.machines:
            if (past := self.machines.get(_digest(machine.key))) is None:
                continue
            when = datetime.fromtimestamp(past.latest, UTC)
            if ask.evidence_at < when:
                summary = (
                    f"{machine.name} was repaired or put back in service at {moment(when)}, after this fault was seen."
                )
                return hold.reply(
                    Admission.NEEDLESS, "stale_evidence", summary, "Start a new run if the fault is back."
                )
            if ask.by_hand and past.run and now - when < _AGAIN_WITHIN:
                ending = f"ended as {past.end}" if past.end else "was cut short"
                summary = (
                    f"{machine.name} was sent for repair {spoken(now - when)} ago by run {past.run}, which {ending}. "
                    "A new run would act on the host that it has now."
                )
                reply = hold.reply(
                    Admission.NEEDLESS, "recently_repaired", summary, "If that host is faulty too, add --again."
                )
                return reply.model_copy(update={"details": {"previous_run_id": past.run, "previous_reason": past.end}})
        return None

    def repaired_at(self, ask: Ask) -> datetime | None:
        pasts = (self.machines.get(_digest(machine.key), _Past()) for machine in ask.machines)
        latest = max(
            (past.latest for past in pasts if past.run and past.end not in (GPU_RESET, RESTARTED, POWER_CYCLED)),
            default=None,
        )
        return datetime.fromtimestamp(latest, UTC) if latest else None

    def repeat_offence(self, ask: Ask, repeats: Allowance, now: datetime) -> str | None:
        cutoff = (now - repeats.window).timestamp()
        for machine in ask.machines:
            past = self.machines.get(_digest(machine.key), _Past())
            on_host = self.hosts.get(_digest(machine.host), []) if machine.host else []
            for what, acts in ((machine.name, past.acts), (f"The physical host of {machine.name}", on_host)):
                if (count := sum(act >= cutoff for act in acts)) >= repeats.count:
                    times = "once" if count == 1 else f"{count} times"
                    return f"{what} has been repaired {times} in the last {spoken(repeats.window)}."
        return None

    def forget_old(self, repeats: Allowance, now: datetime) -> None:
        """The dictionaries are in order of last use, so the oldest is first."""
        cutoff = (now - max(_KEPT_FOR, repeats.window)).timestamp()
        for key, past in list(self.machines.items()):
            if past.latest >= cutoff and len(self.machines) <= _MOST_REMEMBERED:
                break
            del self.machines[key]
        for past in self.machines.values():
            if past.run and now.timestamp() - past.latest > _AGAIN_WITHIN.total_seconds():
                past.run = past.end = ""
        for key, acts in list(self.hosts.items()):
            if acts[-1] >= cutoff and len(self.hosts) <= _MOST_REMEMBERED:
                break
            del self.hosts[key]

    def _past(self, machine: MachineRef) -> _Past:
        key = _digest(machine.key)
        self.machines[key] = self.machines.pop(key, _Past())
        return self.machines[key]
