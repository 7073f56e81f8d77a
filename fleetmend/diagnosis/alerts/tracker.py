"""One pool's faults, from their arrival to orders for runs. An intake or a rehearsal carries them out."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta

from pydantic import BaseModel, Field

from fleetmend.contracts.alerts import AlertRecord, Disposition, Fault, digest
from fleetmend.contracts.durations import spoken
from fleetmend.contracts.intake import Alerted, Confirmed, IncidentDecision, IntakeRules, RunEnded, Unconfirmed
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.notices import Notice, NoticeKind
from fleetmend.contracts.requests import in_pool, run_id_for
from fleetmend.contracts.results import Outcome
from fleetmend.contracts.waiting import WaitingFault
from fleetmend.diagnosis.alerts.backlog import StoppedFault, waiting
from fleetmend.diagnosis.alerts.incidents import Incident, IncidentMember
from fleetmend.diagnosis.alerts.logbook import record_of
from fleetmend.diagnosis.alerts.repeats import RepeatFilter

MOST_FAULTS = 10
"""Of one machine, in one run's memo."""
MOST_PLANNED = 100
"""Open runs for planned work, which must leave the guard room for faults."""
_LINGERS_FOR_WINDOWS = 5
_LONGEST_SILENCE = timedelta(hours=6)
_LONGEST_RUN = timedelta(days=60)
_FOR_THE_WINDOW = "For the correlation window to pass."
_TO_DECIDE = "`fleetmend faults` lists the faults that wait, to be started or discarded."


class Order(BaseModel):
    """To start a run (with a `mode`), to have faults join one, or to tell one its decision."""

    run_id: str
    alerted: Alerted | None = None
    mode: Mode | None = None
    ruling: IncidentDecision | None = None


class _Handling(BaseModel):
    run_id: str
    incident: str
    since: datetime
    is_planned: bool = False
    told: dict[str, tuple[int, datetime]] = Field(default_factory=dict)
    """By cause: how often the run has been told, and when it may be again."""
    unsent: dict[str, Fault] = Field(default_factory=dict)

    def worth_telling(self, fault: Fault, found: Confirmed, now: datetime) -> bool:
        """A log can repeat a code every second for weeks, and each signal lengthens the run's history."""
        cause = digest(fault.runbook, fault.cause, str(found.last_start))
        times, due = self.told.get(cause, (0, now))
        if now < due:
            self.unsent[cause] = fault
            return False
        self.unsent.pop(cause, None)
        self.told[cause] = (times + 1, now + min(timedelta(seconds=2 ** min(times, 20) - 1), _LONGEST_SILENCE))
        return True


class TrackerState(BaseModel):
    """All that a tracker keeps between rounds."""

    unconfirmed: dict[str, Fault] = Field(default_factory=dict)
    repeats: RepeatFilter = Field(default_factory=RepeatFilter)
    handling: dict[str, _Handling] = Field(default_factory=dict)
    incidents: dict[str, Incident] = Field(default_factory=dict)
    """By failure domain."""
    ruled: dict[str, tuple[datetime, IncidentDecision]] = Field(default_factory=dict)
    """By failure domain: what latecomers to a shared incident are told, and until when."""
    alerting: dict[str, int] = Field(default_factory=dict)
    """For the breaker: when each machine last had a new fault."""
    unseen: int = 0
    tripped: bool = False
    orders: list[Order] = Field(default_factory=list)
    stopped: dict[str, StoppedFault] = Field(default_factory=dict)
    started_by: dict[str, str] = Field(default_factory=dict)
    """By fault: who has started it, while its machine is confirmed afresh."""

    def waiting(self, why_unconfirmed: str) -> Iterator[WaitingFault]:
        for each in self.stopped.values():
            if not each.is_decided:
                yield waiting(each.fault, each.fate, each.why, each.since, each.machine, stopped=True)
        for fault, machine in self.passing():
            why = _FOR_THE_WINDOW if machine else why_unconfirmed
            yield waiting(fault, Disposition.WAITING, why, fault.received_at, machine, stopped=False)

    def passing(self) -> Iterator[tuple[Fault, str | None]]:
        """The faults that go on by themselves, each with its machine if that is confirmed."""
        yield from ((fault, None) for fault in self.unconfirmed.values())
        for incident in self.incidents.values():
            for machine, member in incident.members.items():
                yield from ((fault, machine) for fault in member.faults if not member.has_had_a_run)


class AlertTracker:
    """One round. What it decides is in `state.orders`, `records`, `notices` and `trip`."""

    def __init__(self, state: TrackerState, rules: IntakeRules, now: datetime, *, observing: bool = False) -> None:
        self.state, self._rules, self.now, self.observing = state, rules, now, observing
        self._arrived: set[str] = set()
        self.records: list[AlertRecord] = []
        self.notices: list[Notice] = []
        self.trip: str | None = None
        """Why the breaker must be tripped, before any order is carried out."""

    def receive(self, faults: Sequence[Fault], unseen_machines: int = 0) -> None:
        for fault in faults:
            if (
                self._rules.keeps_stopped
                and (stopped := self.state.stopped.get(fault.key))
                and stopped.is_repeated_by(fault)
            ):
                self._note(fault, Disposition.DUPLICATE, "It was stopped, and waits for a person.", stopped.machine)
            elif self.state.repeats.is_new(fault, self.now):
                self._queue(fault)
            else:
                self._note(fault, Disposition.DUPLICATE, "It has been heard before.")
        if faults and self.state.unconfirmed:
            self.state.unseen = max(self.state.unseen, unseen_machines)

    def hear_of(self, ended: RunEnded) -> None:
        handling = self.state.handling.get(ended.machine)
        if handling is not None and handling.incident == ended.incident:
            del self.state.handling[ended.machine]
            self.state.repeats.note_end(ended, self.now, self._rules.cooldown)
            if ended.outcome is Outcome.REPAIRED:
                self.take_back(handling.unsent.values())
        self.take_back(ended.unanswered)
        disposition = (
            Disposition(ended.reason)
            if ended.reason in (Disposition.STORM, Disposition.SHARED_FAULT)
            else Disposition.WAITING
        )
        for fault in ended.stopped:
            self._stop(fault, ended.machine, disposition, ended.summary)
        if ended.stopped and disposition is Disposition.WAITING:
            summary = f"Faulty machines are left in service, with no run. {ended.summary}"
            self._say_that_faults_wait(ended.reason, summary)

    def follow_decisions(self) -> None:
        state = self.state
        for key in [key for key, each in state.stopped.items() if each.is_decided]:
            each = state.stopped.pop(key)
            if each.started_by:
                state.started_by[key] = each.started_by
                self.take_back([each.fault])
            else:
                state.repeats.hear_no_more([key], self.now)
                uncounted = each.fault.model_copy(update={"count": 0})
                self._note(uncounted, Disposition.IGNORED, f"{each.discarded_by} discarded it.", each.machine)

    def lose_run(self, order: Order) -> None:
        """It had ended when the order reached it."""
        if order.alerted is not None:
            self.state.handling.pop(order.alerted.machine, None)
            self.take_back(order.alerted.faults)

    def take_back(self, faults: Iterable[Fault]) -> None:
        for fault in faults:
            self._queue(fault.model_copy(update={"count": 0}))  # its alerts have been counted

    def keep_waiting(self, why: str, *, again: bool) -> None:
        """The inventory did not answer. `again`, only the faults of this round are put on record."""
        for key, fault in list(self.state.unconfirmed.items()):
            if self.now - fault.received_at > self._rules.max_age and key not in self.state.started_by:
                self._drop(
                    self.state.unconfirmed.pop(key), Disposition.TOO_OLD, f"Its machine was never confirmed: {why}"
                )
            elif not again or key in self._arrived:
                self._note(fault, Disposition.WAITING, why)

    def calm_down(self) -> None:
        """A person has reset the breaker."""
        self.state.tripped, self.state.alerting = False, {}

    def admit(self, looked_up: Sequence[tuple[Fault, Confirmed | Unconfirmed]]) -> None:
        fresh: dict[str, IncidentMember] = {}
        started_by: dict[str, str] = {}
        for fault, found in looked_up:
            del self.state.unconfirmed[fault.key]
            if (by := self.state.started_by.pop(fault.key, None)) and isinstance(found, Confirmed):
                started_by[found.machine] = by
            if isinstance(found, Unconfirmed):
                self._drop(fault, found.fate, found.why)
            elif old := self.state.repeats.why_old(fault, found, self.now, self._rules.cooldown):
                self._note(fault, old.fate, old.why, found.machine)
            else:
                fresh.setdefault(found.machine, IncidentMember(found=found, faults=[])).faults.append(fault)
        newcomers = [member for member in fresh.values() if not self._joins(member)]
        for member in newcomers:
            if by := started_by.get(member.found.machine):
                self._start(member, _id(member), caveat=f"{by} started it after it had been stopped.", by=by)
        newcomers = [member for member in newcomers if member.found.machine not in started_by]
        self._start_planned_work([member for member in newcomers if self._is_planned(member)])
        newcomers = [member for member in newcomers if not self._is_planned(member)]
        if storm := self._storm(newcomers):
            self._abandon(newcomers, storm)
        else:
            # So that the one which is cordoned at once is the origin, if that came in the same delivery.
            for member in sorted(newcomers, key=lambda each: (not each.has_a_cause_of_its_own, not each.is_suspect)):
                self._correlate(member)

    def forget_old(self) -> None:
        state = self.state
        state.repeats.forget_old(self.now, state.handling if self._rules.remembers_open_runs else ())
        state.handling = {key: run for key, run in state.handling.items() if self.now - run.since < _LONGEST_RUN}

    def close_incidents(self, unread_since: datetime | None = None) -> None:
        state = self.state
        state.ruled = {domain: ruled for domain, ruled in state.ruled.items() if self.now < ruled[0]}
        # A fault whose machine is not confirmed yet may belong to any of them.
        known_until = min(
            [self.now, unread_since or self.now, *(fault.received_at for fault in state.unconfirmed.values())]
        )
        for domain, incident in list(state.incidents.items()):
            if incident.closes_at <= known_until:
                self._close(domain, state.incidents.pop(domain))

    def _queue(self, fault: Fault) -> None:
        if earlier := self.state.unconfirmed.get(fault.key):
            latest = max(earlier, fault, key=lambda fault: fault.evidence_at)
            fault = latest.model_copy(update={"count": earlier.count + fault.count})
        self.state.unconfirmed[fault.key] = fault
        self._arrived.add(fault.key)

    def _joins(self, member: IncidentMember) -> bool:
        machine = member.found.machine
        if (run := self._run_for_its_faults(member)) is None:
            return False
        if (incident := self.state.incidents.get(_domain(member))) and machine in incident.members:
            incident.members[machine].faults = _distinct(incident.members[machine].faults + member.faults)
        news = [fault for fault in _distinct(member.faults) if run.worth_telling(fault, member.found, self.now)]
        alerted = self._handed_over(member, news, run.incident)
        if news:
            self.state.orders.append(Order(run_id=run.run_id, alerted=alerted))
        for fault in member.faults:
            self._note(fault, Disposition.JOINED, "", machine, run.run_id)
        return True

    def _run_for_its_faults(self, member: IncidentMember) -> _Handling | None:
        """One for planned work may wait for days, and the guard lets a fault go before it."""
        run = self.state.handling.get(member.found.machine)
        return None if run is not None and run.is_planned and not self._is_planned(member) else run

    def _is_planned(self, member: IncidentMember) -> bool:
        return all(fault.runbook == self._rules.planned_work for fault in member.faults)

    def _start_planned_work(self, members: Sequence[IncidentMember]) -> None:
        """A provider announces it for whole racks, so it is neither a storm nor an incident."""
        if not members:
            return
        room = max(MOST_PLANNED - sum(run.is_planned for run in self.state.handling.values()), 0)
        why = f"{MOST_PLANNED} runs of {self._rules.planned_work} are open already."
        for member in members[:room]:
            self._start(member, _id(member))
        for member in members[room:]:
            for fault in member.faults:
                self._note(fault, Disposition.WAITING, why, member.found.machine)
                self._stop(fault, member.found.machine, Disposition.WAITING, why)
        if members[room:] and not self.observing:
            self._say_that_faults_wait("planned", f"Machines with maintenance pending are left with no run. {why}")

    def _say_that_faults_wait(self, reason: str, summary: str) -> None:
        self.notices.append(
            Notice(
                event=NoticeKind.NEEDS_HUMAN,
                incident=digest(self._rules.pool, reason, f"{self.now:%F %H}"),
                target=f"pool {self._rules.pool}",
                summary=summary,
                next_step=_TO_DECIDE,
            )
        )

    def _storm(self, newcomers: Sequence[IncidentMember]) -> str | None:
        state, breaker, seconds = self.state, self._rules.breaker, int(self.now.timestamp())
        recent = {key: at for key, at in state.alerting.items() if seconds - at < breaker.window.total_seconds()}
        state.alerting = recent | {digest(member.found.machine): seconds for member in newcomers}
        count, state.unseen = len(state.alerting) + state.unseen, 0
        if not newcomers or count <= min(breaker.count, self._rules.most_machines):
            return None
        ((cause, _),) = Counter(fault.cause for member in newcomers for fault in member.faults).most_common(1)
        about = "about" if count > len(state.alerting) else "at least"
        return f"{about} {count} machines of pool {self._rules.pool} alerted within {spoken(breaker.window)} ({cause})"

    def _abandon(self, newcomers: Sequence[IncidentMember], storm: str) -> None:
        if not self.state.tripped:
            self.state.tripped, self.trip = True, f"the breaker tripped: {storm}"
        summary = f"The breaker {'would have ' if self.observing else ''}tripped: {storm}."
        next_step = f"`fleetmend resume` resets the breaker. {_TO_DECIDE}"
        incidents, self.state.incidents = self.state.incidents, {}
        for incident, members in [*((i.id, list(i.members.values())) for i in incidents.values()), ("", newcomers)]:
            decision = IncidentDecision(incident=incident, fate=Disposition.STORM, summary=summary, next_step=next_step)
            for member in members:
                self._carry_out(decision, member)
                self.state.repeats.listen_again((fault.key for fault in member.faults), self.now)

    def _correlate(self, member: IncidentMember) -> None:
        state, domain, machine = self.state, _domain(member), member.found.machine
        _, decision = state.ruled.get(domain, (None, None))
        if decision is not None and (decision.fate is Disposition.SHARED_FAULT or not member.has_a_cause_of_its_own):
            return self._carry_out(decision, member)
        if (incident := state.incidents.get(domain)) is None:
            incident = state.incidents[domain] = Incident(id=_id(member), closes_at=self.now + self._rules.window)
        # An observing tracker has nothing to cordon, so it plans only what the decision allows.
        at_once = not self.observing and set(incident.members) <= {machine}
        if at_once:
            self._start(member, incident.id, awaits_ruling=True)
        else:
            for fault in member.faults:
                self._note(fault, Disposition.WAITING, _FOR_THE_WINDOW, machine)
        known = incident.members.setdefault(machine, IncidentMember(found=member.found, faults=[]))
        known.faults, known.has_had_a_run = _distinct(known.faults + member.faults), at_once
        return None

    def _close(self, domain: str, incident: Incident) -> None:
        decisions = incident.rule(self._rules.many)
        first = next(iter(decisions.values()))
        if first.fate is Disposition.SHARED_FAULT and not self.observing:
            self.notices.append(self._page(first, incident))
        for machine, decision in decisions.items():
            member = incident.members[machine]
            if decision.fate is not Disposition.STARTED:
                self.state.ruled[domain] = (self.now + _LINGERS_FOR_WINDOWS * self._rules.window, decision)
            self._carry_out(decision, member)

    def _page(self, decision: IncidentDecision, incident: Incident) -> Notice:
        first = next(iter(incident.members.values()))
        run = self._run_for_its_faults(first)
        held = f" `fleetmend release {first.name}` gives back the first, if it was cordoned." if run else ""
        return Notice(
            event=NoticeKind.NEEDS_HUMAN,
            incident=digest(incident.id, decision.fate),
            run_id=run.run_id if run else None,
            target=f"failure domain {first.found.domain}",
            summary=decision.summary,
            next_step=f"{decision.next_step}{held} {_TO_DECIDE}",
        )

    def _carry_out(self, decision: IncidentDecision, member: IncidentMember) -> None:
        machine, run = member.found.machine, self._run_for_its_faults(member)
        if run is not None:
            self.state.orders.append(Order(run_id=run.run_id, ruling=decision))
        if decision.fate is not Disposition.STARTED:
            for fault in member.faults:
                uncounted = fault.model_copy(update={"count": 0}) if member.has_had_a_run else fault
                self._note(uncounted, decision.fate, decision.summary, machine, run.run_id if run else None)
                # Of a shared fault, the one that has a run stays held, and is listed as that.
                if decision.fate is Disposition.STORM or (decision.fate is Disposition.SHARED_FAULT and run is None):
                    self._stop(fault, machine, decision.fate, decision.summary)
            if decision.fate is Disposition.BYSTANDER and member.is_suspect:
                self._keep_for_a_reset(decision, member)
        elif not member.has_had_a_run:
            self._start(member, _id(member), caveat=decision.summary)

    def _keep_for_a_reset(self, decision: IncidentDecision, member: IncidentMember) -> None:
        """Repairing the origin does not bring back a peer's GPU."""
        why = f"Its driver asks for a reset. {decision.summary}"
        for fault in member.faults:
            if not fault.knock_on:
                self._stop(fault, member.found.machine, decision.fate, why)
        if not self.observing:
            self.notices.append(
                Notice(
                    event=NoticeKind.NEEDS_HUMAN,
                    incident=digest(decision.incident, decision.fate),
                    target=f"failure domain {member.found.domain}",
                    summary=f"Peers of a faulty machine need a GPU reset, and are left in service. {decision.summary}",
                    next_step=f"`fleetmend faults start --cause 154` resets them. {_TO_DECIDE}",
                )
            )

    def _stop(self, fault: Fault, machine: str, disposition: Disposition, why: str) -> None:
        if self.observing:
            return
        # One GPU tells which host it was, and thousands of faults must fit a payload.
        fault = fault.model_copy(update={"gpus": fault.gpus[:1]})
        first = StoppedFault(fault=fault, machine=machine, fate=disposition, why=why[:200], since=self.now)
        kept = self.state.stopped.setdefault(fault.key, first)
        kept.fault = max(kept.fault, fault, key=lambda fault: fault.evidence_at)

    def _start(
        self,
        member: IncidentMember,
        incident: str,
        *,
        awaits_ruling: bool = False,
        caveat: str = "",
        by: str | None = None,
    ) -> None:
        state, machine, faults = self.state, member.found.machine, _distinct(member.faults)
        faults.sort(key=lambda fault: fault.runbook == self._rules.planned_work)
        mode = Mode.OBSERVE if self.observing else Mode.AUTO
        for fault in faults:
            mode = mode.lowered_to(fault.mode)
        target = in_pool(machine, self._rules.pool) if member.found.in_pool else machine
        run_id = run_id_for(faults[0].runbook, target, mode, self._rules.pool)
        state.handling[machine] = _Handling(
            run_id=run_id, incident=incident, since=self.now, is_planned=self._is_planned(member)
        )
        alerted = self._handed_over(member, faults, incident)
        alerted = alerted.model_copy(update={"awaits_ruling": awaits_ruling, "caveat": caveat, "started_by": by})
        state.orders.append(Order(run_id=run_id, alerted=alerted, mode=mode))
        for fault in member.faults:
            self._note(fault, Disposition.STARTED, "", machine, run_id)

    def _handed_over(self, member: IncidentMember, faults: Sequence[Fault], incident: str) -> Alerted:
        repeats, machine = self.state.repeats, member.found.machine
        told_before = repeats.told_before(faults, machine)
        for fault in member.faults:
            self.state.stopped.pop(fault.key, None)
        repeats.note_handling(member.faults, member.found, self.now, self._rules.cooldown)
        return Alerted(incident=incident, machine=machine, faults=tuple(faults), told_before=told_before)

    def _drop(self, fault: Fault, disposition: Disposition, why: str) -> None:
        self._note(fault, disposition, why)
        self.state.repeats.listen_again([fault.key], self.now)

    def _note(
        self, fault: Fault, disposition: Disposition, why: str, machine: str | None = None, run_id: str | None = None
    ) -> None:
        self.records.append(record_of(fault, disposition, why, self.now, machine, run_id))


def _domain(member: IncidentMember) -> str:
    return member.found.domain or member.found.machine


def _id(member: IncidentMember) -> str:
    """The same when the same alert is tried again, so that people hear of one trouble once."""
    fault = member.faults[0]
    return digest(member.found.machine, fault.key, str(fault.evidence_at))


def _distinct(faults: Sequence[Fault]) -> list[Fault]:
    """The latest of each, those that are no knock-on first."""
    latest = {fault.key: fault for fault in sorted(faults, key=lambda fault: fault.evidence_at)}
    return sorted(latest.values(), key=lambda fault: (fault.knock_on, -fault.evidence_at.timestamp()))[:MOST_FAULTS]
