"""Saved deliveries, played through the router, the trackers and the ledger as if in mode auto. Runs are imagined."""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial

from fleetmend.config.policy import intake_rules, limits_at, shadow_rules
from fleetmend.config.settings import Config
from fleetmend.contracts.alerts import AlertRecord, Batch, Disposition, Naming
from fleetmend.contracts.base import Record
from fleetmend.contracts.guard import BREAKER, Admission, Ask, MachineRef, Pause, Reply
from fleetmend.contracts.intake import Alerted, Confirmed, RunEnded, ShadowStatus, Unconfirmed
from fleetmend.contracts.names import TASK_QUEUE
from fleetmend.contracts.requests import GpuFault, Request
from fleetmend.contracts.results import RESTARTED, Outcome
from fleetmend.contracts.routine_requests import MaintenanceRequest
from fleetmend.contracts.workload_requests import SlowWorkload
from fleetmend.contracts.xids import Remedy
from fleetmend.diagnosis.alerts.inventory import as_vm, confirm_on_metal
from fleetmend.diagnosis.alerts.recordings import Recording
from fleetmend.diagnosis.alerts.routing import Router
from fleetmend.diagnosis.alerts.tracker import AlertTracker, TrackerState
from fleetmend.diagnosis.ledger.shadow import Books, Shadow
from fleetmend.diagnosis.xids import XidFinding, judge

_END_OF_TIME = datetime.max.replace(tzinfo=UTC)
_FORGET_EVERY = timedelta(days=1)


class RehearsalStep(Record):
    at: datetime
    what: str
    """`ignored`, `queued`, `started`, `repaired`, `stopped_by_breaker` or `needs_human`."""
    target: str
    why: str
    count: int = 1


class Rehearsed(Record):
    steps: tuple[RehearsalStep, ...]
    totals: dict[str, int]
    """Of alerts for `ignored`, and of machines for the rest."""
    budget: ShadowStatus


def rehearse(
    config: Config,
    models: Mapping[str, type[Request]],
    recordings: Sequence[Recording],
    on_progress: Callable[[int], object] = bool,
) -> Rehearsed:
    """`on_progress` hears of each step: two for a delivery, the second once what it started is over."""
    router, stage = Router(config, models), _Stage(config.model_copy(update={"speedup": 1}), recordings[0].at)
    for recording in recordings:
        deque(stage.steps_until(recording.at), maxlen=0)
        for batch in router.batches(recording.delivery, recording.at):
            stage.deliver(batch)
        on_progress(1)
    left, told = stage.open_runs, 0
    for _ in stage.steps_until(_END_OF_TIME):
        done = len(recordings) * (left - min(stage.open_runs, left)) // max(left, 1)
        if done > told:
            on_progress(done - told)
            told = done
    on_progress(len(recordings) - told)
    totals = Counter(dict.fromkeys(("ignored", "repaired", "queued", "stopped_by_breaker", "needs_human"), 0))
    for step in stage.steps:
        totals[step.what] += step.count
    return Rehearsed(steps=tuple(stage.steps), totals=dict(totals), budget=stage.shadow.status())


class _Stage:
    def __init__(self, config: Config, now: datetime) -> None:
        self._config, self._now, self._forgot_at = config, now, now
        self._rules = {pool: intake_rules(config, pool, TASK_QUEUE) for pool in config.pools}
        self._states = {pool: TrackerState() for pool in config.pools}
        self._runs: dict[str, tuple[str, Alerted, XidFinding | None]] = {}
        self._restarts: dict[str, dict[int, datetime]] = {}
        self._queued: set[str] = set()
        books = Books(totals=ShadowStatus(since=now), now=now)
        self.shadow = Shadow(books, partial(limits_at, config), shadow_rules(config, now).assumed)
        self.steps: list[RehearsalStep] = []

    @property
    def open_runs(self) -> int:
        return len(self._runs)

    def steps_until(self, end: datetime) -> Iterator[None]:
        while True:
            closings = [incident.closes_at for state in self._states.values() for incident in state.incidents.values()]
            if (due := min([*closings, self.shadow.next_due() or _END_OF_TIME])) >= end:
                break
            self._now = due
            self.shadow.advance(due)
            self._hear_the_shadow()
            if forgets := due - self._forgot_at >= _FORGET_EVERY:
                self._forgot_at = due
            for pool in self._states:
                tracker = self._tracker(pool)
                if forgets:
                    tracker.forget_old()
                tracker.close_incidents()
                self._carry_out(pool, tracker)
            yield
        self._now = end

    def deliver(self, batch: Batch) -> None:
        self._note_records(batch.dropped)
        if batch.pool is None:
            return
        tracker = self._tracker(batch.pool)
        tracker.receive(batch.faults, batch.unseen_machines)
        if not self.shadow.status().tripped and tracker.state.tripped:
            tracker.calm_down()
        tracker.admit([(f, self._at_face_value(batch.pool, f.naming)) for f in tracker.state.unconfirmed.values()])
        self._carry_out(batch.pool, tracker)

    def _tracker(self, pool: str) -> AlertTracker:
        return AlertTracker(self._states[pool], self._rules[pool], self._now)

    def _at_face_value(self, pool: str, naming: Naming) -> Confirmed | Unconfirmed:
        if self._config.pools[pool].kind is not None or naming.is_workload:
            return Confirmed(machine=f"{pool}/{next(iter(naming.names.values()), 'site')}")
        if redfish := self._config.pools[pool].redfish:
            found = confirm_on_metal(pool, redfish, naming)
            return (
                found.model_copy(update={"machine": f"{pool}/{found.machine.rpartition('/')[2]}"})
                if isinstance(found, Confirmed)
                else found
            )
        vms = [
            vm for name in naming.names.values() if (vm := as_vm(name)) and self._config.pools[pool].gce.may_hold(vm)
        ]
        if not vms:
            return Unconfirmed(fate=Disposition.UNKNOWN_TARGET, why=f"No VM of pool {pool} can have that name.")
        return Confirmed(machine=f"{pool}/{min(vms, key=lambda vm: vm.name.isdigit()).name}")

    def _carry_out(self, pool: str, tracker: AlertTracker) -> None:
        self._note_records(tracker.records)
        if tracker.trip:
            self.shadow.apply(Pause(reason=tracker.trip, by=BREAKER, at=self._now), self._now)
        orders, tracker.state.orders = tracker.state.orders, []
        for order in orders:
            if order.alerted is not None:
                _, first, _ = self._runs.get(
                    order.run_id, (pool, order.alerted.model_copy(update={"faults": ()}), None)
                )
                alerted = first.model_copy(update={"faults": first.faults + order.alerted.faults})
                self._runs[order.run_id] = (pool, alerted, self._judge(pool, alerted))
            if order.ruling is not None and order.ruling.fate is not Disposition.STARTED:
                self._end(order.run_id, Outcome.REFUSED, order.ruling.fate)
            elif order.ruling is not None or (order.mode and order.alerted and not order.alerted.awaits_ruling):
                self._begin(order.run_id)

    def _judge(self, pool: str, alerted: Alerted) -> XidFinding | None:
        """None if the table has no say."""
        if any(fault.runbook != GpuFault.runbook for fault in alerted.faults):
            return None
        faults = [GpuFault(target="any", **fault.inputs) for fault in alerted.faults]
        since = self._now - self._config.budget.repeats.window
        restarts = {xid: at for xid, at in self._restarts.get(alerted.machine, {}).items() if at >= since}
        if not any(fault.xid or fault.symptom for fault in faults):
            return None
        return judge(faults, self._config.pools[pool].xids, restarts)

    def _begin(self, run_id: str) -> None:
        pool, alerted, finding = self._runs[run_id]
        if finding is not None and finding.remedy in (Remedy.PERSON, Remedy.IGNORE):
            self._note(
                "needs_human" if finding.remedy is Remedy.PERSON else "ignored", alerted.machine, finding.summary
            )
            return self._end(run_id, Outcome.NEEDS_HUMAN, finding.remedy)
        if self._config.pools[pool].kind is not None or alerted.faults[0].runbook == SlowWorkload.runbook:
            # What it would do depends on what it would find.
            self._note("started", alerted.machine, f"{alerted.faults[0].runbook}, for {alerted.faults[0].cause}.")
            return self._end(run_id, Outcome.DIAGNOSED, "")
        machines, evidence_at = (MachineRef(key=alerted.machine, pool=pool),), alerted.faults[0].evidence_at
        ask = Ask(hold_id=alerted.incident, run_id=run_id, machines=machines, at=self._now, evidence_at=evidence_at)
        is_planned = alerted.faults[0].runbook == MaintenanceRequest.runbook
        self.shadow.apply(ask.model_copy(update={"routine": is_planned}), self._now)
        return self._hear_the_shadow()

    def _hear_the_shadow(self) -> None:
        happenings, self.shadow.happenings = self.shadow.happenings, []
        for happening in happenings:
            self._hear(happening.reply)

    def _hear(self, reply: Reply) -> None:
        run_id = reply.run_id
        _, alerted, finding = self._runs[run_id]
        restart = finding is not None and finding.remedy is Remedy.RESTART
        cause = finding.summary if finding else alerted.faults[0].cause
        doing = f"{'A restart' if restart else 'A repair of its host'}, for {cause}."
        if reply.reason == "breaker_tripped":
            self._note("stopped_by_breaker", alerted.machine, reply.summary)
            self._end(run_id, Outcome.REFUSED, Disposition.STORM)
        elif reply.repeat_offence or reply.reason == "expired":
            self._note("needs_human", alerted.machine, reply.repeat_offence or "It waited until deadlines.queue.")
            self._end(run_id, Outcome.NEEDS_HUMAN, reply.reason)
        elif reply.ruling is Admission.GRANTED:
            self._note("started", alerted.machine, f"{doing} {alerted.caveat}".strip())
        elif reply.ruling is Admission.WAIT:
            self._note("queued", alerted.machine, reply.summary, count=int(reply.hold_id not in self._queued))
            self._queued.add(reply.hold_id)
        elif reply.reason == "repaired":
            self._note("repaired", alerted.machine, doing)
            earlier = self._restarts.pop(alerted.machine, {})
            if restart and finding:
                self._restarts[alerted.machine] = earlier | {finding.xid: self._now}
            self._end(run_id, Outcome.REPAIRED, RESTARTED if restart else "repaired")
        else:
            self._note("ignored", alerted.machine, f"{reply.reason}: {reply.summary}")
            self._end(run_id, Outcome.NOTHING_TO_DO, reply.reason)

    def _end(self, run_id: str, outcome: Outcome, reason: str) -> None:
        pool, alerted, _ = self._runs.pop(run_id)
        settled_at = self._now if outcome is Outcome.REPAIRED else None
        self._tracker(pool).hear_of(
            RunEnded(
                machine=alerted.machine,
                incident=alerted.incident,
                outcome=outcome,
                reason=reason,
                settled_at=settled_at,
            )
        )

    def _note_records(self, records: Sequence[AlertRecord]) -> None:
        for record in records:
            target = record.target or " ".join(f"{label}={value}" for label, value in record.tried.items())
            if record.fate is Disposition.STORM:
                self._note("stopped_by_breaker", target, record.why)
            elif record.fate not in (Disposition.STARTED, Disposition.WAITING):
                why = f"{record.name} ({record.fate}). {record.why}".strip()
                self._note("ignored", target, why, count=record.count)

    def _note(self, what: str, target: str, why: str, *, count: int = 1) -> None:
        self.steps.append(RehearsalStep(at=self._now, what=what, target=target, why=why, count=count))
